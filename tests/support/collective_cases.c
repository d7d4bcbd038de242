#include "tests/support/collective_cases.h"

#include <stdio.h>
#include <string.h>

#define ONE "v = s32[1] reshape(rank)\n"
#define GATHER(size, attributes) ONE "g = s32[" #size "] all-gather(v), dimensions={0}, " attributes
#define GLOBAL ", channel_id=1, use_global_device_ids=true"
#define NEXT "one = s32[] constant(1)\n next = s32[] add(rank, one)\n"

const collective_case collective_cases[] = {
    // The four meanings of a group's numbers.
    {2, 2, GATHER(2, "replica_groups={}"), "0 2 | 1 3 | 0 2 | 1 3"},
    {2, 2, GATHER(2, "replica_groups={{1,0}}"), "2 0 | 3 1 | 2 0 | 3 1"},
    {2, 2, GATHER(4, "replica_groups={{1,0}}, channel_id=1"), "2 3 0 1 | 2 3 0 1 | 2 3 0 1 | 2 3 0 1"},
    {2, 2, GATHER(2, "replica_groups={{0},{1}}, channel_id=1"), "0 1 | 0 1 | 2 3 | 2 3"},
    {2, 2, GATHER(2, "replica_groups={{3,0},{1,2}}" GLOBAL), "3 0 | 1 2 | 1 2 | 3 0"},
    {2, 2, "t = s32[4] all-to-all(x), dimensions={0}, replica_groups={}, channel_id=1",
     "0 1 10 11 | 2 3 12 13 | 20 21 30 31 | 22 23 32 33"},
    {2, 2, NEXT "p = s32[] collective-permute(next), source_target_pairs={{0,1}}", "0 | 0 | 1 | 2"},
    {2, 2, NEXT "p = s32[] collective-permute(next), source_target_pairs={{0,1}}, channel_id=2", "0 | 1 | 0 | 3"},
    // The short forms.
    {6, 1, GATHER(3, "replica_groups=[2,3]<=[3,2]T(1,0)"), "0 2 4 | 1 3 5 | 0 2 4 | 1 3 5 | 0 2 4 | 1 3 5"},
    {4, 1, GATHER(4, "replica_groups=mesh['a'=2,'b'=2] {'b','a'}"), "0 2 1 3 | 0 2 1 3 | 0 2 1 3 | 0 2 1 3"},
    {4, 1, GATHER(2, "replica_groups=mesh['a'=4], device_ids=(3,2,1,0) {'a':(1)2}"), "2 0 | 3 1 | 2 0 | 3 1"},
    {4, 1, GATHER(2, "replica_groups=mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'b'}"), "0 2 | 1 3 | 0 2 | 1 3"},
    // Inner dimensions.
    {2, 1, "m = s32[2,2] reshape(x)\n g = s32[2,4] all-gather(m), dimensions={1}, replica_groups={{1,0}}",
     "10 11 0 1 12 13 2 3 | 10 11 0 1 12 13 2 3"},
    {2, 1, "m = s32[2,2] reshape(x)\n t = s32[2,2] all-to-all(m), dimensions={1}", "0 10 2 12 | 1 11 3 13"},
    {2, 1, "m = s32[2,2] reshape(x)\n s = s32[2,1] reduce-scatter(m), dimensions={1}, to_apply=sum", "10 14 | 12 16"},
    // Reducers go by position, and groups may differ in size.
    {3, 1, "r = s32[] all-reduce(rank), replica_groups={{2,0,1}}, to_apply=digits", "20001 | 20001 | 20001"},
    {4, 1, NEXT "r = s32[] all-reduce(next), replica_groups={{3,0,2},{1}}, to_apply=digits",
     "40103 | 2 | 40103 | 40103"},
    {3, 1, NEXT "r = s32[] all-reduce(next), replica_groups={{1},{0,2}}, to_apply=sum", "4 | 2 | 4"},
    {2, 1, "s = s32[2] reduce-scatter(x), dimensions={0}, replica_groups={{1,0}}, to_apply=digits",
     "1202 1303 | 1000 1101"},
    {2, 1,
     ONE "t = (s32[4], s32[1]) all-reduce(x, v), to_apply=max\n a = s32[4] get-tuple-element(t), index=0\n"
         "b = s32[1] get-tuple-element(t), index=1\n c = s32[5] concatenate(a, b), dimensions={0}",
     "10 11 12 13 1 | 10 11 12 13 1"},
    // An operand that is needed afterwards, and one that is given twice.
    {2, 1,
     "t = (s32[4], s32[4]) all-reduce(x, x), to_apply=sum\n a = s32[4] get-tuple-element(t), index=0\n"
     "b = s32[4] get-tuple-element(t), index=1\n c = s32[4] add(a, b)\n d = s32[4] subtract(c, x)",
     "20 23 26 29 | 10 13 16 19"},
    {2, 1,
     "y = s32[4] negate(x)\n t = (s32[4], s32[4]) all-to-all(x, y)\n a = s32[4] get-tuple-element(t), index=0\n"
     "b = s32[4] get-tuple-element(t), index=1\n c = s32[8] concatenate(a, b), dimensions={0}",
     "0 1 2 3 10 11 12 13 | 0 -1 -2 -3 -10 -11 -12 -13"},
    {4, 1, NEXT "b = s32[] collective-broadcast(next), replica_groups={{2,0},{3}}", "3 | 0 | 3 | 4"},
    {4, 1, NEXT "p = s32[] collective-permute(next), source_target_pairs={{0,1},{1,0},{3,3}}", "2 | 1 | 0 | 4"},
    // Each sends its row 0 to rank 0, and its rows 1 and 2 to rank 1.
    {2, 1,
     "from = s32[2] constant({0, 1})\n sizes = s32[2] constant({1, 2})\n ranks = s32[2] broadcast(rank), "
     "dimensions={}\n"
     "to = s32[2] multiply(sizes, ranks)\n old = s32[5] constant({-1, -2, -3, -4, -5})\n"
     "r = s32[5] ragged-all-to-all(x, old, from, sizes, to, sizes), replica_groups={{0,1}}",
     "0 10 -3 -4 -5 | 1 2 11 12 -5"},
    {2, 1,
     "s = (s32[4], s32[8]) all-gather-start(x), dimensions={0}\n g = s32[8] all-gather-done(s)\n"
     "t = s32[8] all-reduce-start(g), to_apply=sum\n r = s32[8] all-reduce-done(t)",
     "0 2 4 6 20 22 24 26 | 0 2 4 6 20 22 24 26"},
    // Nothing is folded, though its operands are constant.
    {3, 1, "c = s32[] constant(5)\n r = s32[] all-reduce(c), to_apply=sum", "15 | 15 | 15"},
    {3, 1, "c = s32[] constant(5)\n r = s32[] while(c), condition=is_low, body=add_replica", "100 | 101 | 101"},
    // Each group turns as often as it needs.
    {4, 1, NEXT "r = s32[] while(next), condition=is_low, body=double", "192 | 192 | 112 | 112"},
};
const size_t collective_case_count = sizeof collective_cases / sizeof *collective_cases;

#define TWO "{a = s32[] parameter(0)\n b = s32[] parameter(1)\n"

const char *collective_program(const collective_case *test) {
  static char text[4096];
  (void)snprintf(
      text, sizeof text,
      "HloModule m, replica_count=%zu, num_partitions=%zu\n"
      "sum " TWO "r = s32[] add(a, b)}\n max " TWO
      "r = s32[] maximum(a, b)}\n"
      "digits " TWO
      "c = s32[] constant(100)\n d = s32[] multiply(a, c)\n r = s32[] add(d, b)}\n"
      "is_low {a = s32[] parameter(0)\n b = s32[] constant(100)\n r = pred[] compare(a, b), direction=LT}\n"
      "add_replica {a = s32[] parameter(0)\n i = u32[] replica-id()\n b = s32[] convert(i)\n c = s32[] constant(1)\n"
      "  d = s32[] add(b, c)\n r = s32[] add(a, d)}\n"
      "%s"
      "ENTRY main {replica = u32[] replica-id()\n partition = u32[] partition-id()\n count = u32[] constant(%zu)\n"
      "first = u32[] multiply(replica, count)\n own = u32[] add(first, partition)\n rank = s32[] convert(own)\n"
      "ten = s32[] constant(10)\n tens = s32[] multiply(rank, ten)\n base = s32[4] broadcast(tens), dimensions={}\n"
      "units = s32[4] iota(), iota_dimension=0\n x = s32[4] add(base, units)\n%s}\n",
      test->replicas, test->partitions,
      test->replicas == 4 ? "double {a = s32[] parameter(0)\n"
                            "  r = s32[] all-reduce(a), replica_groups={{0,1},{2,3}}, to_apply=sum}\n"
                          : "",
      test->partitions, test->body);
  return text;
}

void print_rank(ranks_text *ranks, const int32_t *elements, size_t count) {
  for (size_t i = 0; i < count; i++) {
    size_t length = strlen(ranks->text);
    (void)snprintf(ranks->text + length, sizeof ranks->text - length, "%s%d",
                   i        ? " "
                   : length ? " | "
                            : "",
                   elements[i]);
  }
}

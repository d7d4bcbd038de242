// status, run, bench and profile.
#include <jansson.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/client/tensorctl/harness.h"

START_TEST(run_prints_or_writes_the_result) {
  TENSORCTL_GIVES(0, "f32[2]\n[-1.  -2.5]\n", "run", "negate.hlo", "pair.npy");
  setenv("TENSORD_SERVER", "private", 1);
  TENSORCTL_GIVES(0, "", "run", "--out", "new/folder", "negate.hlo", "--device", "interpreter:0", "pair.npy");
  expect_array("new/folder/out0.npy", TD_LITERAL(F32(2), F32S(-1, -2.5F)));
}
END_TEST

// The limit on the size of files stands for a full disk.
START_TEST(a_failed_write_keeps_the_earlier_file) {
  static const char *const commands[] = {"run negate.hlo out0.npy --out .", "profile negate.hlo --trace out0.npy"};
  write_array("out0.npy", TD_LITERAL(F32(2), F32S(3, 4)));
  char line[256];
  snprintf(line, sizeof line, "(trap '' XFSZ; ulimit -f 0; tensorctl %s 2>&1; echo \"exit $?\") | cat", commands[_i]);
  SHELL_GIVES(0, "File too large\nexit 1", line);
  expect_array("out0.npy", TD_LITERAL(F32(2), F32S(3, 4)));
  SHELL_GIVES(0, "<out0.npy>", "echo \\<$(ls | grep out0)\\>");
}
END_TEST

START_TEST(a_protected_file_is_not_replaced) {
  ck_assert(getuid() != 0 || prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE) == 0);
  SHELL_GIVES(0, "", "echo kept | tee out0.npy >a.dot && chmod a-w out0.npy a.dot");
  TENSORCTL_GIVES(1, "PERMISSION_DENIED", "run", "negate.hlo", "pair.npy", "--out", ".");
  TENSORCTL_GIVES(1, "PERMISSION_DENIED", "explain", "negate.hlo", "--graph", "a.dot");
  SHELL_GIVES(0, "kept\nkept\n", "cat out0.npy a.dot");
}
END_TEST

START_TEST(a_compiled_module_runs) {
  TENSORCTL_GIVES(0, "", "run", (SOURCE "/tests/core/programs/dumped.hlo"), "--out", ".", "--device",
                  _i ? "cpu" : "interpreter");
  expect_array("out0.npy", TD_LITERAL(F32(2), F32S(7, 4)));
  expect_array("out1.npy", TD_LITERAL(TD_SHAPE(TD_S32, 2), (int32_t[]){1, 0}));
  expect_array("out2.npy", TD_LITERAL(TD_SHAPE(TD_S32, 4), (int32_t[]){3, 2, 0, 1}));
  expect_array("out3.npy", TD_LITERAL(F32(1, 1), F32S(2)));
  expect_array("out4.npy", TD_LITERAL(F32(1), F32S(0)));
}
END_TEST

START_TEST(tuples_and_feeds_are_flattened) {
  td_program_builder *b = td_builder_new("feeds");
  td_shape both = TD_TUPLE_SHAPE(F32(2), TD_SCALAR(TD_TOKEN), TD_TUPLE_SHAPE(F32(1)));
  td_op *given = td_op_parameter(b, 0, both);
  td_op_outfeed(td_op_infeed(b, TD_TUPLE_SHAPE(F32(1), F32(2))));
  td_op_infeed(b, TD_EMPTY_TUPLE_SHAPE);
  td_op_outfeed(td_op_negate(td_op_infeed(b, F32(1))));
  write_program("feeds.hlo", b, given);
#define FEEDING "run", "feeds.hlo", "pair.npy", "one.npy", "--infeed", "one.npy", "--infeed", "pair.npy"
  TENSORCTL_GIVES(0, "", FEEDING, "--infeed", "one.npy", "--infeed", "pair.npy", "--out", ".");
  expect_array("out1.npy", TD_LITERAL(F32(1), F32S(7)));
  expect_array("outfeed1.npy", TD_LITERAL(F32(2), F32S(1, 2.5F)));
  expect_array("outfeed2.npy", TD_LITERAL(F32(1), F32S(-7)));
  ck_assert(access("out2.npy", F_OK) && access("outfeed3.npy", F_OK));
  TENSORCTL_GIVES(1, "OUT_OF_RANGE", FEEDING);
  TENSORCTL_GIVES(1, "pair.npy, for infeed entry 2", FEEDING, "--infeed", "pair.npy");
  TENSORCTL_GIVES(1, "infeed", "bench", "feeds.hlo");
}
END_TEST

START_TEST(each_rank_has_its_arguments_feeds_and_result) {
  write_text("ranks.hlo",
             "HloModule m, replica_count=2\nENTRY e {\n x = f32[2] parameter(0)\n t = token[] after-all()\n"
             " fed = (f32[2], token[]) infeed(t)\n y = f32[2] get-tuple-element(fed), index=0\n"
             " u = token[] get-tuple-element(fed), index=1\n v = token[] outfeed(y, u), outfeed_shape=f32[2]\n"
             " ROOT z = f32[2] collective-permute(x), source_target_pairs={{0,1},{1,0}}\n}\n");
  write_array("other.npy", TD_LITERAL(F32(2), F32S(3, 4)));
  TENSORCTL_GIVES(0, "rank 0: f32[2]\n[3. 4.]\nrank 1: f32[2]\n[1.  2.5]\n", "run", "ranks.hlo", "pair.npy",
                  "other.npy", "--infeed", "pair.npy");
  TENSORCTL_GIVES(0, "", "run", "ranks.hlo", "pair.npy", "--device", "interpreter:5,2", "--infeed", "1:other.npy",
                  "--infeed", "pair.npy", "--out", ".");
  expect_array("rank0/outfeed0.npy", TD_LITERAL(F32(2), F32S(1, 2.5F)));
  expect_array("rank1/outfeed0.npy", TD_LITERAL(F32(2), F32S(3, 4)));
  expect_array("rank1/out0.npy", TD_LITERAL(F32(2), F32S(1, 2.5F)));
  TENSORCTL_GIVES(1, "OUT_OF_RANGE", "run", "ranks.hlo", "pair.npy", "--infeed", "0:pair.npy");
  TENSORCTL_GIVES(1, "only 2 ranks", "run", "ranks.hlo", "pair.npy", "--infeed", "2:pair.npy");
  TENSORCTL_GIVES(1, "1 for all alike, or 2 rank by rank", "run", "ranks.hlo");
  TENSORCTL_GIVES(1, "lists 3, but the program runs on 2", "run", "ranks.hlo", "--device", "cpu:0-2");
  TENSORCTL_GIVES(1, "a list such as", "run", "ranks.hlo", "--device", "cpu:2-1");
  TENSORCTL_GIVES(1, "one device, not 2", "put", "name", "pair.npy", "--device", "cpu:0,1");
  TENSORCTL_GIVES(0, "median of 10", "bench", "negate.hlo", "--replicas", "3", "--partitions", "2");
  TENSORCTL_GIVES(0, "in all", "profile", "negate.hlo", "--replicas", "2");
}
END_TEST

START_TEST(a_partitioned_program_takes_and_gives_whole_arrays) {
  write_text("parts.hlo",
             "HloModule m, num_partitions=4\nENTRY e {\n x = f32[2,4] parameter(0), sharding={devices=[2,2]3,1,0,2}\n"
             " y = f32[2] parameter(1)\n w = f32[2,4] broadcast(y), dimensions={0}\n z = f32[2,4] add(x, w)\n"
             " ROOT t = (f32[2,4], f32[2]) tuple(z, y), sharding={{devices=[1,2,2]<=[4] last_tile_dim_replicate}, "
             "{replicated}}\n}\n");
  write_array("x.npy", TD_LITERAL(F32(2, 4), F32S(0, 10, 20, 30, 40, 50, 60, 70)));
  SHELL_GIVES(0, "", "sed 's/False/True /' x.npy >columns.npy");
  TENSORCTL_GIVES(0, "", "run", "parts.hlo", "x.npy", "pair.npy", "--out", ".");
  expect_array("out0.npy", TD_LITERAL(F32(2, 4), F32S(1, 11, 21, 31, 42.5F, 52.5F, 62.5F, 72.5F)));
  expect_array("out1.npy", TD_LITERAL(F32(2), F32S(1, 2.5F)));
  TENSORCTL_GIVES(0, "", "put", "x", "x.npy");
  TENSORCTL_GIVES(0, "", "run", "parts.hlo", "--replicas", "2", "columns.npy", "pair.npy", "@x", "pair.npy", "--out",
                  ".");
  expect_array("replica0/out0.npy", TD_LITERAL(F32(2, 4), F32S(1, 21, 41, 61, 12.5F, 32.5F, 52.5F, 72.5F)));
  expect_array("replica1/out0.npy", TD_LITERAL(F32(2, 4), F32S(1, 11, 21, 31, 42.5F, 52.5F, 62.5F, 72.5F)));
  TENSORCTL_GIVES(0, "replica 1: ", "run", "parts.hlo", "--replicas", "2", "x.npy", "pair.npy");
  TENSORCTL_GIVES(1, "array 1: it is f32[2,4], not f32[2]", "run", "parts.hlo", "@x", "@x");
  TENSORCTL_GIVES(1, "Give 2 whole, or 8 pieces rank by rank", "run", "parts.hlo", "x.npy");
  write_text("uneven.hlo",
             "HloModule m, num_partitions=4\nENTRY e {\n x = f32[5] parameter(0), sharding={devices=[4]<=[4]}\n"
             " ROOT y = f32[5] reverse(x), dimensions={0}, sharding={devices=[4]<=[4]}\n}\n");
  write_array("five.npy", TD_LITERAL(F32(5), F32S(1, 2, 3, 4, 5)));
  TENSORCTL_GIVES(0, "", "run", "uneven.hlo", "five.npy", "--out", ".");
  expect_array("out0.npy", TD_LITERAL(F32(5), F32S(5, 4, 3, 2, 1)));
  write_text("terms.hlo",
             "HloModule m, num_partitions=2\nENTRY e {\n x = f32[5] parameter(0), sharding={unreduced}\n"
             " ROOT y = f32[5] negate(x)\n}\n");
  TENSORCTL_GIVES(1, "unreduced or manual", "run", "terms.hlo", "five.npy");
  TENSORCTL_GIVES(0, "", "run", "terms.hlo", "five.npy", "five.npy", "--out", ".");
  expect_array("out0.npy", TD_LITERAL(F32(5), F32S(-2, -4, -6, -8, -10)));
}
END_TEST

START_TEST(ten_thousand_arguments) {
  enum { COUNT = 10000, FIRST = 5 };
  static const char *command[FIRST + COUNT + 1] = {"tensorctl", "run", "--device", "interpreter", "sum.hlo"};
  td_program_builder *b = td_builder_new("sum");
  td_op *sum = td_op_scalar(b, TD_F32, 0);
  for (size_t i = 0; i < COUNT; i++) {
    sum = td_op_add(sum, td_op_parameter(b, i, F32(1)));
    command[FIRST + i] = "one.npy";
  }
  write_program("sum.hlo", b, sum);
  expect_exit(0, "[70000.]", command);
}
END_TEST

START_TEST(status_and_bench_print_json) {
  json_int_t clients = 0, bytes = -1;
  TENSORCTL_GIVES(0, "interpreter:0", "status");
  TENSORCTL_GIVES(0, "", "status", "--json");
  json_t *report = json_loads(output, 0, NULL), *runs = NULL;
  ck_assert_int_eq(json_unpack(report, "{sI sI}", "clients", &clients, "live_bytes", &bytes), 0);
  ck_assert(clients >= 1 && bytes == 0);
  json_decref(report);

  TENSORCTL_GIVES(0, "median of 10", "bench", "negate.hlo");
  TENSORCTL_GIVES(0, "", "bench", "negate.hlo", "pair.npy", "--runs", "3", "--json", "--out", ".");
  double compile_ms = 0;
  report = json_loads(output, 0, NULL);
  ck_assert_int_eq(json_unpack(report, "{sf so sI}", "compile_ms", &compile_ms, "run_ms", &runs, "temp_bytes", &bytes),
                   0);
  ck_assert(compile_ms > 0 && json_array_size(runs) == 3 && json_real_value(json_array_get(runs, 2)) > 0);
  json_decref(report);
  expect_array("out0.npy", TD_LITERAL(F32(2), F32S(-1, -2.5F)));
}
END_TEST

START_TEST(profile_counts_the_work_of_each_kernel) {
  write_text("loop.hlo",
             "HloModule m\ntest {\n s = (s32[], f32[64,64]) parameter(0)\n i = s32[] get-tuple-element(s), index=0\n"
             "n = s32[] constant(7)\n r = pred[] compare(i, n), direction=LT\n}\n"
             "turn {\n s = (s32[], f32[64,64]) parameter(0)\n i = s32[] get-tuple-element(s), index=0\n"
             "x = f32[64,64] get-tuple-element(s), index=1\n one = s32[] constant(1)\n j = s32[] add(i, one)\n"
             "square = f32[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
             "r = (s32[], f32[64,64]) tuple(j, square)\n}\n"
             "ENTRY e {\n x = f32[64,64] parameter(0)\n i = s32[] constant(0)\n s = (s32[], f32[64,64]) tuple(i, x)\n"
             "w = (s32[], f32[64,64]) while(s), condition=test, body=turn\n}\n");
  TENSORCTL_GIVES(0, "GFLOP/s", "profile", "loop.hlo");
  TENSORCTL_GIVES(0, "", "profile", "loop.hlo", "--json", "--trace", "trace.json");
  json_t *report = json_loads(output, 0, NULL), *trace = json_load_file("trace.json", 0, NULL), *item = NULL;
  json_int_t calls = 0, events = 0;
  size_t i = 0;
  json_array_foreach(json_object_get(report, "steps"), i, item) {
    if (strcmp(json_string_value(json_object_get(item, "ops")), "square") != 0) continue;
    calls += json_integer_value(json_object_get(item, "calls"));
    ck_assert_double_eq(json_real_value(json_object_get(item, "flops")), 2 * 64 * 64 * 64);
    ck_assert_double_eq(json_real_value(json_object_get(item, "bytes")), 2 * 64 * 64 * 4);
    ck_assert_double_gt(json_real_value(json_object_get(item, "ms")), 0);
  }
  json_array_foreach(json_object_get(trace, "traceEvents"), i, item) {
    events += strcmp(json_string_value(json_object_get(item, "name")), "square") == 0;
  }
  ck_assert(calls == 7 && events == 7);
  json_decref(report);
  json_decref(trace);
  TENSORCTL_GIVES(1, "can profile", "profile", "loop.hlo", "--device", "interpreter");
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("tensorctl");
  TCase *tests = add_command_case(suite, "run");
  tcase_add_test(tests, run_prints_or_writes_the_result);
  tcase_add_loop_test(tests, a_failed_write_keeps_the_earlier_file, 0, 2);
  tcase_add_test(tests, a_protected_file_is_not_replaced);
  tcase_add_loop_test(tests, a_compiled_module_runs, 0, 2);
  tcase_add_test(tests, tuples_and_feeds_are_flattened);
  tcase_add_test(tests, each_rank_has_its_arguments_feeds_and_result);
  tcase_add_test(tests, a_partitioned_program_takes_and_gives_whole_arrays);
  tcase_add_test(tests, ten_thousand_arguments);
  tcase_add_test(tests, status_and_bench_print_json);
  tcase_add_test(tests, profile_counts_the_work_of_each_kernel);
  return suite;
}

// Collectives on a client's several devices, compiled and interpreted.
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/collective_cases.h"
#include "tests/support/fixture.h"

enum { MOST_RANKS = 6 };

// `arguments` is NULL, or has one for each rank.
static void run_ranks(int kind, const char *text, size_t count, td_literal *const *arguments, td_literal **results) {
  int64_t devices[MOST_RANKS];
  td_handle program = 0, given[MOST_RANKS], handles[MOST_RANKS];
  for (size_t rank = 0; rank < count; rank++) {
    char name[40];
    uint32_t device = 0;
    (void)snprintf(name, sizeof name, "%s:%zu", kind == CPU ? "cpu" : "interpreter", rank);
    ASSERT_OK(td_find_device(session, name, &device));
    devices[rank] = device;
    if (arguments) given[rank] = upload_to(device, *arguments[rank]);
  }
  td_program_options options = {.device = (uint32_t)devices[0]};
  ASSERT_OK(td_compile_program(session, text, strlen(text), &options, &program, NULL, NULL));
  ASSERT_OK(td_execute_gang(session, program, (td_handles){arguments ? count : 0, given},
                            &(td_gang_options){.devices = {count, devices}}, &(td_execute_options){.donate = true},
                            handles, NULL));
  for (size_t rank = 0; rank < count; rank++) ASSERT_OK(td_download(session, handles[rank], &results[rank], NULL));
}

static void expect_ranks(const char *text, size_t count, const char *expected) {
  for (int kind = 0; kind < DEVICE_KINDS; kind++) {
    td_literal *results[MOST_RANKS];
    run_ranks(kind, text, count, NULL, results);
    ranks_text got = {""};
    for (size_t rank = 0; rank < count; rank++) {
      print_rank(&got, results[rank]->leaves[0], (size_t)td_shape_element_count(&results[rank]->shape));
      td_literal_free(results[rank]);
    }
    ck_assert_str_eq(got.text, expected);
  }
}

START_TEST(known_results) {
  for (const collective_case *test = collective_cases; test < collective_cases + collective_case_count; test++)
    expect_ranks(collective_program(test), test->replicas * test->partitions, test->expected);
}
END_TEST

static void expect_built(td_op *root, const char *expected) {
  const char *text = NULL;
  ASSERT_OK(td_builder_text(root, &text));
  expect_ranks(text, 4, expected);
}

START_TEST(the_builder_takes_groups) {
  td_program_builder *b = td_builder_new("groups");
  td_builder_set_devices(b, 2, 2);
  td_subroutine *sum = td_builder_scalar_op(b, TD_S32, td_op_add);
  td_op *replica = td_op_replica_id(b);
  td_op *rank = td_op_convert(td_op_add(td_op_add(replica, replica), td_op_partition_id(b)), TD_S32);
  td_op *own = td_op_reshape(rank, TD_INTS(1));
  td_groups crossed = {2, (td_ints[]){TD_INTS(3, 0), TD_INTS(1, 2)}}, all = {0};
  td_op *pair = td_op_all_gather_among(own, 0, crossed);
  td_op *zeros = td_op_subtract(pair, pair), *ones = td_op_constant(b, TD_LITERAL(TD_SHAPE(TD_S32, 2), S32S(1, 1)));
  td_op *parts[] = {
      pair,
      td_op_all_gather(own, 0),
      td_op_all_reduce_among(own, sum, all),
      td_op_reduce_scatter_among(pair, sum, 0, crossed),
      td_op_all_to_all_among(pair, 0, crossed),
      td_op_collective_broadcast_among(own, crossed),
      td_op_collective_permute_among(own, TD_INTS(1, 2, 3, 0)),
      td_op_ragged_all_to_all_among(own, zeros, zeros, ones, ones, ones, crossed),
  };
  expect_built(td_op_concatenate((td_ops){LENGTH(parts), parts}, 0),
               "3 0 0 2 6 0 0 0 3 3 0 0 | 1 2 1 3 6 2 1 1 1 0 0 2 | 1 2 0 2 6 4 2 2 1 1 0 2 | 3 0 1 3 6 6 3 3 3 0 0 0");
  td_builder_free(b);

  b = td_builder_new("too few devices");
  td_op *root = td_op_all_gather_among(td_op_iota(b, TD_SHAPE(TD_S32, 2), 0), 0, crossed);
  ASSERT_FAILS(td_builder_text(root, &(const char *){NULL}), TD_INVALID_ARGUMENT, "names device 3");
  td_builder_free(b);
}
END_TEST

// Several tiles with a short last one, for each kind of exchange. The sums have the interpreter's bits.
START_TEST(large_arrays_agree_with_the_interpreter) {
  static const char text[] =
      "HloModule m, replica_count=3, input_output_alias={ {0}: (0, {}) }\n"
      "sum {a = f32[] parameter(0)\n b = f32[] parameter(1)\n c = f32[] add(a, b)}\n"
      "ENTRY e {x = f32[3,23001] parameter(0)\n a = f32[3,23001] all-reduce(x), to_apply=sum\n"
      "b = f32[3,23001] all-to-all(x), dimensions={0}\n c = f32[3,23001] all-reduce(b), to_apply=sum\n"
      "d = f32[1,23001] reduce-scatter(x), dimensions={0}, to_apply=sum\n"
      "e = f32[3,23001] all-gather(d), dimensions={0}, replica_groups={{2,0,1}}\n"
      "f = f32[3,23001] collective-permute(e), source_target_pairs={{0,1},{1,0}}\n"
      "t = (f32[3,23001], f32[3,23001], f32[3,23001]) tuple(a, c, f)}\n";
  td_literal *arguments[3], *results[DEVICE_KINDS][3];
  for (uint32_t rank = 0; rank < 3; rank++) arguments[rank] = random_array(TD_SHAPE(TD_F32, 3, 23001), rank);
  for (int kind = 0; kind < DEVICE_KINDS; kind++) run_ranks(kind, text, 3, arguments, results[kind]);
  for (size_t rank = 0; rank < 3; rank++) {
    ASSERT_OK(td_literal_expect_equal(*results[CPU][rank], *results[INTERPRETER][rank]));
    td_literal_free(arguments[rank]);
    for (int kind = 0; kind < DEVICE_KINDS; kind++) td_literal_free(results[kind][rank]);
  }
}
END_TEST

Suite *td_test_suite(void) {
  setenv("TENSORD_CPU_DEVICES", "6", true);
  Suite *suite = suite_create("collectives");
  TCase *tests = add_server_case(suite, "collectives");
  tcase_add_test(tests, known_results);
  tcase_add_test(tests, the_builder_takes_groups);
  tcase_add_test(tests, large_arrays_agree_with_the_interpreter);
  return suite;
}

// Graphs, and the addresses that they depend on.
#include <stdlib.h>

#include "tests/cuda/gpu.h"

static void expect_and_release(td_handle value, int size, int factor) {
  expect_ramp(session, value, size, factor);
  td_release(session, value);
}

// ---- Loops ----

// Adds the ramp, in kernels that cannot be joined.
static const char *adding_program(int turns) {
  return loop_program(
      40000, turns,
      "r = s32[40000] reverse(x), dimensions={0} a = s32[100] slice(r), slice={[0:100]}\n"
      "b = s32[39900] slice(r), slice={[100:40000]} c = s32[40000] concatenate(a, b), dimensions={0}\n"
      "d = s32[40000] reverse(c), dimensions={0} e = s32[40000] iota(), iota_dimension=0 y = s32[40000] add(d, e)");
}

START_TEST(a_counted_loop_runs_as_a_graph_and_never_waits_for_the_host) {
  enum { TURNS = 60 };
  setenv("TENSORD_SIM_TRACE", "1", 1);
  uint32_t gpu = start_on_gpu(NULL);
  forget_visits();
  td_handle result =
      start_run(session, gpu, compile(session, gpu, adding_program(TURNS)), upload_ramp(session, gpu, 40000), NULL);
  expect_ramp(session, result, 40000, 1 + TURNS);
  ck_assert_msg(graph_launches("hit") >= TURNS / 3 && !graph_launches("failed"), "%s", server_log());
  ck_assert_uint_eq(graph_launches("captured"), 1);
  ck_assert_uint_eq(graph_launches("missed"), 2 + 1);  // The steps before the loop run once.
  ck_assert_uint_eq(report().graph_hits, graph_launches("hit"));
  ck_assert_uint_eq(report().graph_misses, 4);
  if (!is_simulated()) return;
  ck_assert_uint_eq(visits("cudaGraphLaunch"), graph_launches("hit") + 1);
  ck_assert_uint_eq(visits("cudaGraphInstantiate"), 1);
  ck_assert_uint_lt(visits("cudaLaunchKernel"), TURNS);
  ck_assert_uint_lt(visits("cudaMemcpyAsync") + visits("cudaEventRecord"), TURNS / 3);
}
END_TEST

// Each turn is one thread's work, of a millisecond by estimate. It leaves a ramp of one element as it is.
static const char *narrow_program(int turns) {
  const char *loop = loop_program(1, turns,
                                  "v = s32[] reshape(x) e = s32[100000] iota(), iota_dimension=0\n"
                                  "d = s32[] reduce(e, v), dimensions={0}, to_apply=other y = s32[1] reshape(d)");
  return td_arena_printf(&arena,
                         "HloModule narrow\nother { a = s32[] parameter(0) b = s32[] parameter(1)\n"
                         "  c = s32[] multiply(a, b) ROOT d = s32[] subtract(c, a) }%s",
                         strchr(loop, '\n'));
}

// A cancel waits for what is queued, in batches.
START_TEST(narrow_kernels_are_not_queued_as_if_they_were_short) {
  enum { TURNS = 8 };
  setenv("TENSORD_SIM_TRACE", "1", 1);
  uint32_t gpu = start_on_gpu(NULL);
  const char *text = narrow_program(TURNS);
  td_handle ramp = upload_ramp(session, gpu, 1);
  expect_ramp(session, ramp, 1, 1);
  size_t before = visits("cudaEventRecord");
  ASSERT_OK(td_wait(session, start_run(session, gpu, compile(session, gpu, text), ramp, NULL), NULL));
  ck_assert_uint_ge(visits("cudaEventRecord") - before, TURNS);
}
END_TEST

// ---- Steady steps ----

static const char *tripling_program(int turns) {
  (void)turns;
  return scale_program(40000, 3, "x");
}

static const struct {
  const char *(*program)(int turns);
  int turns, size, factor;
  uint64_t graphs;
} steps[] = {{tripling_program, 0, 40000, 3, 1}, {adding_program, 5, 40000, 6, 1}, {narrow_program, 12, 1, 1, 2}};

START_TEST(a_steady_step_is_one_graph_or_a_few) {
  setenv("TENSORD_SIM_TRACE", "1", 1);
  uint32_t gpu = start_on_gpu(NULL);
  td_handle program = compile(session, gpu, steps[_i].program(steps[_i].turns));
  td_handle ramp = upload_ramp(session, gpu, steps[_i].size);
  uint64_t hits = 0;
  for (int i = 0; i < 5; i++) {
    forget_visits();
    hits = graph_launches("hit");
    expect_and_release(start_run(session, gpu, program, ramp, NULL), steps[_i].size, steps[_i].factor);
  }
  ck_assert_uint_eq(graph_launches("hit") - hits, steps[_i].graphs);
  ck_assert_uint_eq(visits("cudaLaunchKernel") + visits("cudaMallocFromPoolAsync"), 0);
}
END_TEST

static const char *const pools[] = {"repeating", "moving"};

// Adds the ramp, in three kernels or more.
static const char chain_lines[] =
    "x = s32[600] parameter(0) e = s32[600] iota(), iota_dimension=0 a = s32[600] add(x, e)\n"
    "b = s32[600] sort(a), dimensions={0}, to_apply=before r = s32[600] reverse(b), dimensions={0}\n"
    "ROOT y = s32[600] sort(r), dimensions={0}, to_apply=before";

// Each result is the next one's argument, as in training.
static void run_chain(uint32_t gpu, int runs, bool keeps_results) {
  td_handle program = compile(session, gpu, module_of(chain_lines)), value = upload_ramp(session, gpu, 600);
  for (int i = 0; i < runs; i++) {
    td_handle old = value;
    value = start_run(session, gpu, program, old, NULL);
    if (!keeps_results) td_release(session, old);
    expect_ramp(session, value, 600, 2 + i);
  }
}

START_TEST(runs_reuse_a_graph_wherever_the_pool_puts_their_arrays) {
  enum { RUNS = 30 };
  setenv("TENSORD_SIM_POOLS", pools[_i], 1);
  setenv("TENSORD_SIM_TRACE", "1", 1);
  run_chain(start_on_gpu(NULL), RUNS, false);
  ck_assert_msg(!graph_launches("failed"), "%s", server_log());
  ck_assert_uint_le(graph_launches("missed"), 4);
  ck_assert_uint_eq(graph_launches("hit") + graph_launches("captured") + graph_launches("missed"), RUNS);
  ck_assert_uint_ge(graph_launches("hit"), RUNS - 10);
  ck_assert_uint_le(visits("cudaGraphInstantiate"), 3);
}
END_TEST

START_TEST(results_of_one_size_keep_their_addresses_in_any_order_of_release) {
  enum { LEAVES = 6, RUNS = 20 };
  setenv("TENSORD_SIM_POOLS", pools[_i], 1);
  uint32_t gpu = start_on_gpu(NULL), seed = 1;
  td_handle program =
      compile(session, gpu,
              module_of("a = s32[9] parameter(0) b = s32[9] add(a, a) c = s32[9] add(b, a)\n"
                        "d = s32[9] add(c, a) e = s32[9] add(d, a) f = s32[9] add(e, a)\n"
                        "ROOT t = (s32[9], s32[9], s32[9], s32[9], s32[9], s32[9]) tuple(a, b, c, d, e, f)"));
  td_handle ramp = upload_ramp(session, gpu, 9), results[LEAVES];
  for (int i = 0; i < RUNS; i++) {
    ASSERT_OK(td_execute(session, program, TD_HANDLES(ramp), &(td_execute_options){gpu, .result_leaves = LEAVES},
                         results, NULL));
    for (int left = LEAVES, k = 0; left; k = rand_r(&seed) % LEAVES) {
      if (!results[k]) continue;
      expect_and_release(results[k], 9, 1 + k);
      results[k] = 0;
      left--;
    }
  }
  ck_assert_uint_ge(graph_launches("hit"), RUNS - 4);
}
END_TEST

START_TEST(a_graph_is_updated_to_addresses_that_keep_moving) {
  enum { RUNS = 20 };
  setenv("TENSORD_SIM_TRACE", "1", 1);
  run_chain(start_on_gpu(NULL), RUNS, true);
  ck_assert_uint_eq(graph_launches("captured"), RUNS - 4);
  if (is_simulated()) ck_assert_uint_eq(visits("cudaGraphInstantiate"), 1);
}
END_TEST

START_TEST(a_graph_that_cannot_be_updated_is_made_anew) {
  setenv("TENSORD_SIM_TRACE", "1", 1);
  setenv("TENSORD_SIM_FAULT", "cudaGraphExecUpdate:910@1", 1);
  run_chain(start_on_gpu(NULL), 8, true);
  ck_assert_uint_eq(graph_launches("captured"), 4);
  ck_assert_uint_eq(visits("cudaGraphInstantiate"), 2);
}
END_TEST

START_TEST(a_graph_that_fails_is_launched_step_by_step_and_then_tried_again) {
  enum { RUNS = 30, PAUSE = 16 };
  static const char *const faults[] = {"cudaStreamBeginCapture@1", "cudaGraphInstantiate@1", "cudaGraphExecUpdate@1",
                                       "cudaGraphLaunch@1"};
  setenv("TENSORD_SIM_FAULT", faults[_i], 1);
  run_chain(start_on_gpu(NULL), RUNS, true);
  ck_assert_uint_eq(graph_launches("failed"), 1);
  ck_assert_uint_eq(graph_launches("captured"), RUNS - 4 - 1 - PAUSE);
  ck_assert_uint_eq(occurrences(server_log(), "launches failed"), 1);
  ck_assert_uint_eq(occurrences(server_log(), "(cudaErrorMemoryAllocation)"), 1);
}
END_TEST

// The first run's arrays are freed in the stream of uploads, which the simulator runs no further until there is
// another.
START_TEST(no_client_waits_for_memory_that_another_is_to_free) {
  setenv("TENSORD_SIM_TRACE", "1", 1);
  run_chain(start_on_gpu(NULL), 3, false);
  ck_assert_uint_eq(visits("the pool makes a stream wait for another"), 0);
}
END_TEST

START_TEST(clients_that_share_a_program_keep_their_own_data) {
  enum { CLIENTS = 4, ROUNDS = 5, TURNS = 4 };
  setenv("TENSORD_SIM_POOLS", pools[_i], 1);
  uint32_t gpu = start_on_gpu(NULL);
  td_session *clients[CLIENTS];
  td_handle programs[CLIENTS], values[CLIENTS];
  for (int c = 0; c < CLIENTS; c++) {
    clients[c] = open_session();
    programs[c] = compile(clients[c], gpu, adding_program(TURNS));
    values[c] = start_run(clients[c], gpu, compile(clients[c], gpu, scale_program(40000, 100 * c, "x")),
                          upload_ramp(clients[c], gpu, 40000), NULL);
  }
  for (int i = 0; i < ROUNDS * CLIENTS; i++) {
    int c = i % CLIENTS;
    td_handle old = values[c];
    values[c] = start_run(clients[c], gpu, programs[c], old, NULL);
    td_release(clients[c], old);
  }
  for (int c = 0; c < CLIENTS; c++) {
    expect_ramp(clients[c], values[c], 40000, 100 * c + ROUNDS * TURNS);
    td_disconnect(clients[c]);
  }
}
END_TEST

// ---- Room ----

START_TEST(what_is_kept_for_its_address_gives_way) {
  enum { SIZE = 250000 };
  setenv("TENSORD_SIM_MEMORY_MIB", "8", 1);
  uint32_t gpu = start_on_gpu(NULL);
  for (int size = SIZE; size < SIZE + 12; size++) {
    td_handle program = compile(session, gpu, scale_program(size, 1, "x")), ramp = upload_ramp(session, gpu, size);
    for (int i = 0; i < 2; i++) expect_and_release(start_run(session, gpu, program, ramp, NULL), size, 1);
    td_release(session, ramp);
  }
  expect_ramp(session, upload_ramp(session, gpu, 7 * SIZE), 7 * SIZE, 1);
}
END_TEST

// Each has over 500 launches, and so 70 are more than the worker keeps graphs for.
START_TEST(the_graphs_of_idle_programs_give_way) {
  enum { PROGRAMS = 70, RUNS = 5 };
  td_text body = {0};
  td_text_printf(&arena, &body, "v0 = s32[2] reverse(x), dimensions={0}\n");
  for (int i = 0; i < 64; i++)
    td_text_printf(&arena, &body, "n%1$d = s32[2] negate(v%1$d) v%2$d = s32[2] opt-barrier(n%1$d)\n", i, i + 1);
  td_text_printf(&arena, &body, "y = s32[2] reverse(v64), dimensions={0}");
  const char *text = loop_program(2, 8, body.items);
  setenv("TENSORD_SIM_PTXAS", "", 1);
  uint32_t gpu = start_on_gpu(NULL);
  td_handle ramp = upload_ramp(session, gpu, 2);
  for (int p = 0; p < PROGRAMS; p++) {
    td_handle program = 0;
    ASSERT_OK(td_compile_program(session, text, strlen(text), &(td_program_options){gpu, true}, &program, NULL, NULL));
    uint64_t hits = graph_launches("hit");
    for (int i = 0; i < RUNS; i++) expect_and_release(start_run(session, gpu, program, ramp, NULL), 2, 1);
    ck_assert_uint_gt(graph_launches("hit"), hits);
  }
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("cuda graphs");
  TCase *tests = add_case(suite, "any GPU");
  int pool_count = is_simulated() ? TD_COUNT(pools) : 1;
  tcase_add_test(tests, a_counted_loop_runs_as_a_graph_and_never_waits_for_the_host);
  tcase_add_loop_test(tests, a_steady_step_is_one_graph_or_a_few, 0, TD_COUNT(steps));
  tcase_add_loop_test(tests, runs_reuse_a_graph_wherever_the_pool_puts_their_arrays, 0, pool_count);
  tcase_add_loop_test(tests, results_of_one_size_keep_their_addresses_in_any_order_of_release, 0, pool_count);
  tcase_add_test(tests, a_graph_is_updated_to_addresses_that_keep_moving);
  tcase_add_loop_test(tests, clients_that_share_a_program_keep_their_own_data, 0, pool_count);
  if (!is_simulated()) return suite;
  tests = add_case(suite, "simulated GPU");
  tcase_add_test(tests, narrow_kernels_are_not_queued_as_if_they_were_short);
  tcase_add_test(tests, no_client_waits_for_memory_that_another_is_to_free);
  tcase_add_loop_test(tests, a_graph_that_fails_is_launched_step_by_step_and_then_tried_again, 0, 4);
  tcase_add_test(tests, a_graph_that_cannot_be_updated_is_made_anew);
  tcase_add_test(tests, what_is_kept_for_its_address_gives_way);
  tcase_add_test(tests, the_graphs_of_idle_programs_give_way);
  return suite;
}

// The cuda device, as clients see it.
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cuda/gpu.h"

static td_status download_error(td_session *owner, td_handle value) {
  td_literal *literal = NULL;
  td_status status = td_download(owner, value, &literal, NULL);
  td_literal_free(literal);
  return status;
}

// ---- Finding GPUs ----

START_TEST(the_gpu_is_the_first_device) {
  ck_assert_uint_eq(start_on_gpu(NULL), 0);
  const td_device_description *first = td_list_devices(session, &(size_t){0});
  ck_assert_str_eq(first->kind, "cuda");
  ck_assert_int_eq(strstr(first->description, "simulated") != NULL, is_simulated());
  ck_assert_uint_gt(first->memory_limit, 0);
  run_scale(session, 0, 1000, 3, "x");
}
END_TEST

static const struct {
  const char *variable, *value, *reason;
} absences[] = {
    {"TENSORD_SIM_DEVICES", "0", "no GPU can be reached"},
    {"TENSORD_SIM_FAULT", "cudaGetDeviceCount:35", "NVIDIA driver is missing"},
    {"TENSORD_SIM_CAPABILITY", "70", "sm_75 is needed"},
    {"TENSORD_SIM_POOLS", "none", "has no stream-ordered memory pools"},
    // The real runtime, whose words depend on whether the machine has a driver.
    {"LD_LIBRARY_PATH", "", "(cudaError"},
};

START_TEST(without_a_gpu_the_server_says_why_and_serves_the_cpu) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  setenv(absences[_i].variable, absences[_i].value, 1);
  start_server(NULL);
  ck_assert_uint_eq(occurrences(server_log(), "cuda:"), 1);
  ck_assert_uint_eq(occurrences(server_log(), absences[_i].reason), 1);
  ASSERT_FAILS(td_find_device(session, "cuda", &(uint32_t){0}), TD_NOT_FOUND, absences[_i].reason);
  ck_assert_uint_eq(device_called("cpu"), 0);
  run_scale(session, 0, 1000, 3, "x");
}
END_TEST

START_TEST(a_program_runs_on_every_gpu) {
  setenv("TENSORD_SIM_DEVICES", "3", 1);
  uint32_t first = start_on_gpu(NULL);
  td_handle program = compile(session, first, scale_program(500, 7, "x"));
  uint32_t second = device_called("cuda:1"), third = device_called("cuda:2");
  td_handle ramp = upload_ramp(session, third, 500);
  expect_ramp(session, start_run(session, third, program, ramp, NULL), 500, 7);
  expect_ramp(session, start_run(session, second, program, upload_ramp(session, second, 500), NULL), 500, 7);
  ASSERT_FAILS(td_wait(session, start_run(session, second, program, ramp, NULL), NULL), TD_INVALID_ARGUMENT, "device");
  ASSERT_FAILS(td_find_device(session, "cuda:3", &(uint32_t){0}), TD_NOT_FOUND, "cuda:2");
}
END_TEST

// ---- Faults ----

START_TEST(a_sticky_fault_fails_that_gpus_handles_and_nothing_else) {
  setenv("TENSORD_SIM_DEVICES", "2", 1);
  uint32_t gpu = start_on_gpu(NULL), other_gpu = device_called("cuda:1"), cpu = device_called("cpu");
  td_session *bystander = open_session();
  td_handle lost = upload_ramp(bystander, gpu, 100), on_other_gpu = upload_ramp(bystander, other_gpu, 100);
  td_handle on_cpu = upload_ramp(session, cpu, 100), program = compile(session, gpu, scale_program(100, 3, "x"));
  expect_ramp(bystander, lost, 100, 1);
  expect_ramp(bystander, on_other_gpu, 100, 1);

  inject("kernel");
  td_handle result = start_run(session, gpu, program, upload_ramp(session, gpu, 100), NULL);
  ASSERT_FAILS(td_wait(session, result, NULL), TD_ABORTED, "cudaErrorIllegalAddress");
  ASSERT_FAILS(download_error(bystander, lost), TD_ABORTED, "cuda:0 failed");
  ASSERT_FAILS(td_wait(session, start_run(session, gpu, program, result, NULL), NULL), TD_ABORTED, "cuda:0 failed");
  expect_ramp(bystander, on_other_gpu, 100, 1);
  expect_ramp(session, on_cpu, 100, 1);

  expect_ramp(session, start_run(session, gpu, program, upload_ramp(session, gpu, 100), NULL), 100, 3);
  run_scale(bystander, gpu, 100, 5, "x");
  ck_assert_uint_eq(occurrences(server_log(), "cuda:0 failed"), 1);
  td_disconnect(bystander);
}
END_TEST

START_TEST(a_guests_name_and_its_handles_outlast_a_fault) {
  start_team_server(NULL);
  uint32_t gpu = device_called("cuda");
  td_session *alice = open_as("alice");
  td_handle published = upload_ramp(alice, gpu, 100), lost = upload_ramp(alice, gpu, 100), found = 0;
  ASSERT_OK(td_publish(alice, "w", published, &(td_publish_options){.shared = true, .memory_only = _i}));
  ASSERT_OK(td_lookup(session, "alice:w", &found, NULL));
  td_handle program = compile(alice, gpu, scale_program(100, 3, "x"));
  expect_ramp(alice, start_run(alice, gpu, program, lost, NULL), 100, 3);
  kill(executor_of("alice", "cuda:0"), SIGKILL);
  ASSERT_FAILS(download_error(alice, lost), TD_ABORTED, "cuda:0 failed");
  expect_ramp(alice, start_run(alice, gpu, program, published, NULL), 100, 3);
  expect_ramp(session, start_run(session, gpu, compile(session, gpu, scale_program(100, 5, "x")), found, NULL), 100, 5);
  td_disconnect(alice);
}
END_TEST

START_TEST(a_worker_that_dies_is_replaced) {
  uint32_t gpu = start_on_gpu(NULL);
  td_handle result = 0;
  td_future *run = start_endless(session, gpu, &result);
  ck_assert_int_eq(kill(gpu_worker(), SIGKILL), 0);
  ASSERT_FAILS(outcome_of(run), TD_ABORTED, "its executor died (Killed)");
  run_scale(session, gpu, 100, 3, "x");
}
END_TEST

START_TEST(signals_to_the_whole_job_leave_the_worker_alone) {
  static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGALRM};
  uint32_t gpu = start_on_gpu(NULL);
  td_handle ramp = upload_ramp(session, gpu, 100);
  expect_ramp(session, ramp, 100, 1);
  for (size_t i = 0; i < TD_COUNT(signals); i++) ck_assert_int_eq(kill(gpu_worker(), signals[i]), 0);
  expect_ramp(session, ramp, 100, 1);
}
END_TEST

static bool is_reported_down(uint32_t gpu, const char *words) {
  td_server_report *answer = NULL;
  ASSERT_OK(td_get_server_report(session, &answer));
  bool is_down = answer->devices[gpu].fault && strstr(answer->devices[gpu].fault, words);
  td_free(answer);
  return is_down;
}

START_TEST(a_gpu_that_cannot_restart_is_reported_until_it_can) {
  uint32_t gpu = start_on_gpu(NULL);
  ck_assert(!is_reported_down(gpu, ""));
  inject("cudaMemPoolCreate");
  ck_assert_int_eq(kill(gpu_worker(), SIGKILL), 0);
  AWAIT(is_reported_down(gpu, "cannot create a memory pool"));
  AWAIT(!is_reported_down(gpu, ""));
  run_scale(session, gpu, 100, 3, "x");
}
END_TEST

START_TEST(a_call_that_fails_costs_one_request) {
  static const char *const places[] = {"cudaLaunchKernel", "cudaStreamCreateWithFlags", "cudaMallocHost",
                                       "cudaLibraryLoadData"};
  uint32_t gpu = start_on_gpu(NULL);
  td_handle ramp = upload_ramp(session, gpu, 100);
  inject(places[_i]);
  td_handle program = compile(session, gpu, scale_program(100, 3, "x"));
  ASSERT_FAILS(td_wait(session, start_run(session, gpu, program, ramp, NULL), NULL), TD_RESOURCE_EXHAUSTED, "memory");
  program = compile(session, gpu, scale_program(100, 3, "x"));
  expect_ramp(session, start_run(session, gpu, program, ramp, NULL), 100, 3);
}
END_TEST

START_TEST(ptx_that_the_driver_refuses_comes_with_its_compilers_words) {
  const char *ptxas = path_of("ptxas");
  write_file(ptxas, "#!/bin/sh\ngrep -q 'entry copy' /dev/stdin || { echo 'line 7: no such opcode' >&2; exit 1; }\n");
  ck_assert_int_eq(chmod(ptxas, 0700), 0);
  setenv("TENSORD_SIM_PTXAS", ptxas, 1);
  uint32_t gpu = start_on_gpu(NULL);
  ASSERT_FAILS(td_wait(session, compile(session, gpu, scale_program(100, 3, "x")), NULL), TD_INTERNAL,
               "(cudaErrorInvalidPtx): line 7: no such opcode");
}
END_TEST

// The orphan becomes this process's child, so that its exit status can be read.
START_TEST(the_worker_ends_by_itself_when_the_server_dies) {
  ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  uint32_t gpu = start_on_gpu(NULL);
  td_future *run = start_endless(session, gpu, &(td_handle){0});
  pid_t worker = gpu_worker();
  ck_assert_int_eq(kill(server_pid, SIGKILL), 0);
  wait_for_exit(server_pid);
  ck_assert_int_eq(wait_for_exit(worker), 0);
  td_future_free(run);
}
END_TEST

START_TEST(a_server_that_stops_lets_its_worker_finish) {
  setenv("TENSORD_SIM_TRACE", "1", 1);
  uint32_t gpu = start_on_gpu(NULL);
  forget_visits();
  run_scale(session, gpu, 100, 3, "x");
  stop_server();
  ck_assert_uint_eq(visits("cudaLibraryUnload"), 1);
  ck_assert_uint_eq(visits("cudaDeviceSynchronize"), 1);
}
END_TEST

// ---- Memory ----

START_TEST(the_quota_counts_arrays_and_runs) {
  enum { SIZE = 700000 };
  uint32_t gpu = start_on_gpu(FLAGS("--gpu-memory-limit", "4M"));
  td_handle ramp = upload_ramp(session, gpu, SIZE), program = compile(session, gpu, scale_program(SIZE, 3, "x"));
  ASSERT_OK(td_wait(session, ramp, NULL));
  ck_assert_uint_ge(report().live_bytes, SIZE * sizeof(int32_t));
  ASSERT_FAILS(td_wait(session, upload_ramp(session, gpu, 2 * SIZE), NULL), TD_RESOURCE_EXHAUSTED, "cuda:0 memory");
  ASSERT_FAILS(td_wait(session, start_run(session, gpu, program, ramp, NULL), NULL), TD_RESOURCE_EXHAUSTED,
               "cuda:0 memory");
  expect_ramp(session, upload_ramp(session, device_called("cpu"), SIZE), SIZE, 1);
  td_release(session, ramp);
  run_scale(session, gpu, SIZE, 3, "x");  // In place.
}
END_TEST

// The card holds one of these arrays, and alice's part of the host two.
START_TEST(idle_arrays_are_parked_as_far_as_the_host_has_room) {
  enum { SIZE = 700000, HELD = 3 };
  start_team_server(FLAGS("--user-gpu-memory-limit", "4M", "--user-memory-limit", "7M"));
  uint32_t gpu = device_called("cuda");
  td_session *alice = open_as("alice");
  td_handle ramps[HELD], program = compile(alice, gpu, scale_program(SIZE, 3, "x")), pair = 0;
  for (int i = 0; i < HELD; i++) ASSERT_OK(td_wait(alice, ramps[i] = upload_ramp(alice, gpu, SIZE), NULL));
  ASSERT_FAILS(td_wait(alice, upload_ramp(alice, gpu, SIZE), NULL), TD_RESOURCE_EXHAUSTED, "cuda:0 memory");

  // Reading moves nothing, even if the value lies in both memories and would not fit on the card.
  td_literal *read = NULL;
  ASSERT_OK(td_construct_tuple(alice, gpu, TD_HANDLES(ramps[2], ramps[0], ramps[2]), &pair));
  ASSERT_OK(td_download(alice, pair, &read, NULL));
  int right = 0;
  while (right < 3 * SIZE && ((int32_t *)read->leaves[right / SIZE])[right % SIZE] == right % SIZE) right++;
  ck_assert_int_eq(right, 3 * SIZE);
  td_literal_free(read);
  td_release(alice, pair);

  // Each run fits only in place.
  td_release(alice, ramps[2]);
  for (int i = 0; i < 4; i++) {
    ASSERT_OK(td_execute(alice, program, TD_HANDLES(ramps[i % 2]), &(td_execute_options){gpu, .donate = true},
                         &ramps[i % 2], NULL));
  }
  for (int i = 0; i < 2; i++) expect_ramp(alice, ramps[i], SIZE, 9);
  td_disconnect(alice);
}
END_TEST

START_TEST(a_parked_array_outlasts_a_fault_and_a_failed_fetch) {
  enum { SIZE = 700000 };
  uint32_t gpu = start_on_gpu(FLAGS("--gpu-memory-limit", "7M"));
  td_handle program = compile(session, gpu, scale_program(SIZE, 3, "x")), ramps[3];
  for (int i = 0; i < 3; i++) expect_ramp(session, ramps[i] = upload_ramp(session, gpu, SIZE), SIZE, 1);
  ck_assert_int_eq(kill(gpu_worker(), SIGKILL), 0);
  AWAIT(strstr(server_log(), "error fault"));
  ASSERT_FAILS(download_error(session, ramps[2]), TD_ABORTED, "died");
  run_scale(session, gpu, 100, 3, "x");
  inject("cudaMemcpyAsync");
  ASSERT_FAILS(td_wait(session, start_run(session, gpu, program, ramps[0], NULL), NULL), TD_ABORTED, "cuda:0 failed");
  expect_ramp(session, start_run(session, gpu, program, ramps[0], NULL), SIZE, 3);
}
END_TEST

START_TEST(a_card_that_others_have_filled_refuses_the_array) {
  setenv("TENSORD_SIM_FAULT", "cudaMallocFromPoolAsync", 1);
  uint32_t gpu = start_on_gpu(NULL);
  td_handle ramp = upload_ramp(session, gpu, 100);
  ASSERT_FAILS(download_error(session, ramp), TD_RESOURCE_EXHAUSTED, "other processes may be using it");
  ck_assert_ptr_null(strstr(server_log(), "failed, and"));
}
END_TEST

// ---- Sharing ----

START_TEST(a_published_array_outlives_its_publisher_and_is_never_written) {
  uint32_t gpu = start_on_gpu(NULL);
  td_session *publisher = open_session();
  ASSERT_OK(td_publish(publisher, "ramp", upload_ramp(publisher, gpu, 1000), NULL));
  td_disconnect(publisher);
  td_handle program = compile(session, gpu, scale_program(1000, 3, "x"));
  for (int i = 0; i < 2; i++) {
    td_handle ramp = 0, result = 0;
    ASSERT_OK(td_lookup(session, "ramp", &ramp, NULL));
    ASSERT_OK(
        td_execute(session, program, TD_HANDLES(ramp), &(td_execute_options){gpu, .donate = true}, &result, NULL));
    expect_ramp(session, result, 1000, 3);
  }
}
END_TEST

START_TEST(a_runaway_holds_up_nobody_and_can_be_cancelled) {
  uint32_t gpu = start_on_gpu(NULL);
  td_session *runaway = open_session();
  td_handle result = 0;
  td_future *run = NULL;
  if (_i) {
    td_handle program = compile(runaway, gpu, loop_program(100, INT32_MAX, "y = s32[100] multiply(x, x)"));
    ASSERT_OK(td_wait(runaway, program, NULL));
    start_run(runaway, gpu, program, upload_ramp(runaway, gpu, 100), &run);
  } else {
    run = start_endless(runaway, gpu, &result);
  }
  run_scale(session, gpu, 1000, 3, "x");
  ck_assert(!td_future_is_ready(run, 0));
  td_future_cancel(run);
  ASSERT_FAILS(outcome_of(run), TD_CANCELLED, "");
  run_scale(runaway, gpu, 1000, 5, "x");
  // Closing cancels too, or the server would not come to hold nothing.
  td_future_free(start_endless(runaway, gpu, &result));
  td_disconnect(runaway);
}
END_TEST

// With equal shares, alice has done a quarter of her work when bob ends. If streams were equal, she would end first.
START_TEST(users_get_equal_shares_whatever_their_connections) {
  enum { ALICES = 8, TURNS = 3000, SIZE = 100 };
  static const char body[] = "e = s32[100] iota(), iota_dimension=0 y = s32[100] add(x, e)";
  start_team_server(NULL);
  uint32_t gpu = device_called("cuda");
  td_session *clients[1 + ALICES];
  td_handle programs[1 + ALICES], values[1 + ALICES];
  td_future *runs[1 + ALICES];
  for (int c = 0; c <= ALICES; c++) {
    clients[c] = open_as(c ? "alice" : "bob");
    programs[c] = compile(clients[c], gpu, loop_program(SIZE, c ? TURNS : 2 * TURNS, body));
    values[c] = upload_ramp(clients[c], gpu, SIZE);
    ASSERT_OK(td_wait(clients[c], programs[c], NULL));
  }
  for (int c = 0; c <= ALICES; c++) values[c] = start_run(clients[c], gpu, programs[c], values[c], &runs[c]);
  ASSERT_OK(outcome_of(runs[0]));
  int ended = 0;
  for (int c = 1; c <= ALICES; c++) ended += td_future_is_ready(runs[c], 0);
  ck_assert_int_le(ended, ALICES / 2);
  for (int c = 0; c <= ALICES; c++) {
    if (c) ASSERT_OK(outcome_of(runs[c]));
    expect_ramp(clients[c], values[c], SIZE, 1 + (c ? TURNS : 2 * TURNS));
    td_disconnect(clients[c]);
  }
}
END_TEST

START_TEST(a_users_streams_take_turns_and_can_be_cancelled_while_they_wait) {
  enum { RUNAWAYS = 4 };
  start_team_server(NULL);
  uint32_t gpu = device_called("cuda");
  td_session *runaways[RUNAWAYS], *alice = open_as("alice");
  td_future *runs[RUNAWAYS];
  for (int c = 0; c < RUNAWAYS; c++) {
    runaways[c] = open_as(c ? "alice" : "bob");
    runs[c] = start_endless(runaways[c], gpu, &(td_handle){0});
  }
  run_scale(alice, gpu, 1000, 3, "x");
  run_scale(session, gpu, 1000, 3, "x");
  for (int c = RUNAWAYS; c--;) {
    td_future_cancel(runs[c]);
    ASSERT_FAILS(outcome_of(runs[c]), TD_CANCELLED, "");
    td_disconnect(runaways[c]);
  }
  td_disconnect(alice);
}
END_TEST

// ---- Feeds ----

static td_handle start_feeding(td_feed_queue *queue, int turns) {
  const char *program = loop_program(3, turns,
                                     "k = token[] after-all() in = (s32[3], token[]) infeed(k)\n"
                                     "e = s32[3] get-tuple-element(in), index=0 y = s32[3] add(x, e)\n"
                                     "l = token[] get-tuple-element(in), index=1\n"
                                     "out = token[] outfeed(y, l), outfeed_shape=s32[3]");
  return start_run(session, queue->device, compile(session, queue->device, program),
                   upload_ramp(session, queue->device, 3), &queue->run);
}

static void feed_turn(td_feed_queue queue, int32_t turn) {
  td_literal *entry = NULL;
  ASSERT_OK(td_infeed_put(session, queue, TD_LITERAL(TD_SHAPE(TD_S32, 3), ((int32_t[]){0, 1, 2})), NULL));
  ASSERT_OK(td_outfeed_take(session, queue, &entry, NULL));
  ck_assert_ptr_nonnull(entry);
  int32_t want[] = {0, turn + 2, 2 * (turn + 2)};
  ASSERT_OK(td_literal_expect_equal(*entry, TD_LITERAL(TD_SHAPE(TD_S32, 3), want)));
  td_literal_free(entry);
}

START_TEST(feeds_stream_through_a_loop) {
  enum { TURNS = 30 };
  td_feed_queue queue = {start_on_gpu(NULL)};
  td_handle result = start_feeding(&queue, TURNS);
  for (int turn = 0; turn < TURNS; turn++) feed_turn(queue, turn);
  ASSERT_OK(outcome_of(queue.run));
  expect_ramp(session, result, 3, 1 + TURNS);
}
END_TEST

START_TEST(a_run_that_waits_at_a_feed_can_end_early) {
  static const td_code codes[] = {TD_CANCELLED, TD_OUT_OF_RANGE, TD_ABORTED};
  td_feed_queue queue = {start_on_gpu(NULL)};
  start_feeding(&queue, 5);
  feed_turn(queue, 0);
  td_shape *wanted = NULL;
  ASSERT_OK(td_infeed_wanted(session, queue, &wanted));
  td_free(wanted);
  if (codes[_i] == TD_CANCELLED) td_future_cancel(queue.run);
  if (codes[_i] == TD_OUT_OF_RANGE) ASSERT_OK(td_infeed_close(session, queue));
  if (codes[_i] == TD_ABORTED) ck_assert_int_eq(kill(gpu_worker(), SIGKILL), 0);
  ASSERT_FAILS(outcome_of(queue.run), codes[_i], "");
  run_scale(session, queue.device, 100, 3, "x");
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("cuda device");
  TCase *tests = add_case(suite, "any GPU");
  tcase_add_test(tests, the_gpu_is_the_first_device);
  tcase_add_loop_test(tests, without_a_gpu_the_server_says_why_and_serves_the_cpu,
                      is_simulated() ? 0 : TD_COUNT(absences) - 1, TD_COUNT(absences));
  tcase_add_test(tests, a_worker_that_dies_is_replaced);
  tcase_add_test(tests, signals_to_the_whole_job_leave_the_worker_alone);
  tcase_add_test(tests, the_worker_ends_by_itself_when_the_server_dies);
  tcase_add_test(tests, the_quota_counts_arrays_and_runs);
  tcase_add_test(tests, idle_arrays_are_parked_as_far_as_the_host_has_room);
  tcase_add_loop_test(tests, a_runaway_holds_up_nobody_and_can_be_cancelled, 0, 2);
  tcase_add_test(tests, a_users_streams_take_turns_and_can_be_cancelled_while_they_wait);
  tcase_add_test(tests, a_published_array_outlives_its_publisher_and_is_never_written);
  tcase_add_test(tests, feeds_stream_through_a_loop);
  tcase_add_loop_test(tests, a_run_that_waits_at_a_feed_can_end_early, 0, 3);
  if (!is_simulated()) return suite;
  tests = add_case(suite, "simulated GPU");
  tcase_add_test(tests, a_program_runs_on_every_gpu);
  tcase_add_test(tests, users_get_equal_shares_whatever_their_connections);
  tcase_add_test(tests, a_sticky_fault_fails_that_gpus_handles_and_nothing_else);
  tcase_add_loop_test(tests, a_guests_name_and_its_handles_outlast_a_fault, 0, 2);
  tcase_add_test(tests, a_gpu_that_cannot_restart_is_reported_until_it_can);
  tcase_add_loop_test(tests, a_call_that_fails_costs_one_request, 0, 4);
  tcase_add_test(tests, a_parked_array_outlasts_a_fault_and_a_failed_fetch);
  tcase_add_test(tests, a_card_that_others_have_filled_refuses_the_array);
  tcase_add_test(tests, ptx_that_the_driver_refuses_comes_with_its_compilers_words);
  tcase_add_test(tests, a_server_that_stops_lets_its_worker_finish);
  return suite;
}

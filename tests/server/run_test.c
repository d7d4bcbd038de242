// Runs: wrong calls, order, cancellation, donation, memory, and many clients.
#include <signal.h>
#include <stdlib.h>

#include "tests/server/harness.h"

enum { MIB = 1 << 20 };

static td_handle execute(uint32_t device, td_handle program, td_handles arguments, bool donate) {
  td_handle result = 0;
  ASSERT_OK(td_execute(session, program, arguments, &(td_execute_options){device, donate}, &result, NULL));
  return result;
}

static td_status run(uint32_t device, td_handle program, td_handles arguments) {
  return td_wait(session, execute(device, program, arguments, false), NULL);
}

START_TEST(a_wrong_call_fails_with_its_cause) {
  start_server(NULL);
  td_handle program = compile(session, _i, scale_program(4, 2, "x")), right = upload_ramp(session, _i, 4);
  ASSERT_FAILS(run(_i, program, TD_HANDLES(upload_ramp(session, _i, 5))), TD_INVALID_ARGUMENT,
               "argument 0 is s32[5], but the parameter is s32[4]");
  ASSERT_FAILS(run(_i, program, TD_HANDLES(right, right)), TD_INVALID_ARGUMENT, "takes 1 arguments, but 2");
  ASSERT_FAILS(run(_i, program, TD_HANDLES(upload_ramp(session, !_i, 4))), TD_INVALID_ARGUMENT, "is on the device");
  ASSERT_FAILS(run(!_i, program, TD_HANDLES(right)), TD_INVALID_ARGUMENT, "was compiled for");
  ASSERT_FAILS(run(_i, right, TD_HANDLES(right)), TD_INVALID_ARGUMENT, "not an executable");
  ASSERT_FAILS(run(_i, program, TD_HANDLES(program)), TD_INVALID_ARGUMENT, "not a value");
  ASSERT_FAILS(run(_i, program, TD_HANDLES(123456)), TD_NOT_FOUND, "123456 is unknown");
  td_handle leaves[2];
  td_execute_options options = {_i, .result_leaves = 2};
  ASSERT_OK(td_execute(session, program, TD_HANDLES(right), &options, leaves, NULL));
  ASSERT_FAILS(td_wait(session, leaves[1], NULL), TD_INVALID_ARGUMENT, "has 1 leaves, but 2");
  expect_ramp(session, execute(_i, program, TD_HANDLES(right), true), 4, 2);
  ASSERT_FAILS(run(_i, program, TD_HANDLES(right)), TD_NOT_FOUND, "freed or donated");
}

START_TEST(an_error_travels_down_a_long_pipeline) {
  start_server(NULL);
  td_handle program = compile(session, CPU, endless_program), value = 0;
  td_future *endless = start_endless(session, CPU, &value);
  for (int i = 0; i < 50000; i++) value = execute(CPU, program, TD_HANDLES(value), true);
  td_future_cancel(endless);
  ASSERT_FAILS(outcome_of(endless), TD_CANCELLED, "cancelled");
  ASSERT_FAILS(td_wait(session, value, NULL), TD_CANCELLED, "cancelled");
  run_scale(session, CPU, 4, 3, "x");
}

START_TEST(a_pipeline_keeps_its_order) {
  start_server(NULL);
  td_handle program = compile(session, _i, scale_program(9, 3, "x")), value = upload_ramp(session, _i, 9);
  uint32_t factor = 1;
  for (int i = 0; i < 5000; i++, factor *= 3) value = execute(_i, program, TD_HANDLES(value), true);
  expect_ramp(session, value, 9, (int)factor);
}

START_TEST(cancelling_spares_all_but_what_depends_on_the_run) {
  start_server(FLAGS("--threads", "1"));
  td_handle program = compile(session, _i, scale_program(4, 2, "x")), input = upload_ramp(session, _i, 4), doomed = 0;
  td_future *endless = start_endless(session, _i, NULL), *queued = NULL;
  ASSERT_OK(td_execute(session, program, TD_HANDLES(input), &(td_execute_options){_i}, &doomed, &queued));
  td_handle heir = execute(_i, program, TD_HANDLES(doomed), true);
  td_handle spared = execute(_i, program, TD_HANDLES(input), false);
  td_future_cancel(queued);
  ASSERT_FAILS(outcome_of(queued), TD_CANCELLED, "cancelled");
  ASSERT_FAILS(td_wait(session, heir, NULL), TD_CANCELLED, "cancelled");
  // Reads and other clients pass the stream.
  expect_ramp(session, input, 4, 1);
  td_session *other = open_session();
  run_scale(other, _i, 4, 2, "x");
  td_disconnect(other);
  td_future_cancel(endless);
  ASSERT_FAILS(outcome_of(endless), TD_CANCELLED, "cancelled");
  expect_ramp(session, spared, 4, 2);
}

static td_handle execute_endless(uint32_t device) {
  td_handle odd = 0;
  ASSERT_OK(td_upload(session, device, TD_LITERAL(TD_SCALAR(TD_U32), &(uint32_t){1}), &odd, NULL));
  return execute(device, compile(session, device, endless_program), TD_HANDLES(odd), true);
}

// The first few are on the device, and the rest wait in the server.
START_TEST(runs_that_nothing_can_observe_are_dropped) {
  start_server(NULL);
  td_handle program = compile(session, _i, endless_program), value = execute_endless(_i), tuple = 0;
  for (int i = 0; i < 100; i++) value = execute(_i, program, TD_HANDLES(value), true);
  ASSERT_OK(td_construct_tuple(session, _i, TD_HANDLES(value), &tuple));
  td_release(session, value);
  td_future *last = NULL, *behind = NULL;
  td_execute_options options = {_i};
  td_handle odd = execute_endless(_i);
  ASSERT_OK(td_execute_for_results(session, program, TD_HANDLES(odd), &options, &value, &last));
  td_release(session, odd);
  td_release(session, value);
  ASSERT_FAILS(outcome_of(last), TD_CANCELLED, "its results had been freed");

  td_handle scale = compile(session, _i, scale_program(4, 2, "x"));
  ASSERT_OK(td_execute(session, scale, TD_HANDLES(upload_ramp(session, _i, 4)), &options, &value, &behind));
  ck_assert(!td_future_is_ready(behind, 0.1));
  td_release(session, tuple);
  ASSERT_OK(outcome_of(behind));
  expect_ramp(session, value, 4, 2);
  ck_assert_ptr_null(strstr(server_log(), "failure"));
}

// The first run waits for its compile, and so holds up the others for longer than a new run is spared.
START_TEST(the_calls_of_a_timing_loop_all_run) {
  start_server(NULL);
  td_handle program = compile(session, CPU, scale_program(4, 2, "x")), input = upload_ramp(session, CPU, 4), result = 0;
  ASSERT_OK(td_wait(session, program, NULL));
  td_handle other = compile(session, CPU, scale_program(4, 3, "x"));
  ASSERT_OK(td_wait(session, other, NULL));
  pid_t worker = stop_worker();
  td_future *runs[3] = {0};
  td_handle programs[] = {program, other, program};
  td_handle first = execute(CPU, compile(session, CPU, scale_program(4, 5, "x")), TD_HANDLES(input), false);
  for (size_t i = 0; i < TD_COUNT(runs); i++) {
    td_release(session, result);
    ASSERT_OK(td_execute_for_results(session, programs[i], TD_HANDLES(input), NULL, &result, &runs[i]));
  }
  ASSERT_FAILS(outcome_of(runs[1]), TD_CANCELLED, "dropped");
  kill(worker, SIGCONT);
  ASSERT_OK(outcome_of(runs[0]));
  ASSERT_OK(outcome_of(runs[2]));
  expect_ramp(session, first, 4, 5);
}

START_TEST(a_run_whose_answer_or_feed_can_be_seen_goes_on) {
  static const char talker[] =
      "HloModule talker\nENTRY main {\n t = token[] after-all()\n x = s32[] constant(7)\n"
      " ROOT done = token[] outfeed(x, t), outfeed_shape=s32[]\n}\n";
  start_server(NULL);
  td_handle result = 0;
  td_future *endless = start_endless(session, CPU, &result);
  td_release(session, result);
  td_release(session, execute(CPU, compile(session, CPU, talker), TD_NO_HANDLES, false));
  ck_assert(!td_future_is_ready(endless, 1));
  td_future_cancel(endless);
  ASSERT_FAILS(outcome_of(endless), TD_CANCELLED, "the request was cancelled");
  run_scale(session, CPU, 4, 2, "x");
  ck_assert_uint_eq(report().runs, 3);
}

static double logged_number(const char *key) {
  AWAIT(strstr(server_log(), key));
  return strtod(strstr(server_log(), key) + strlen(key), NULL);
}

START_TEST(the_log_has_the_time_of_a_run_whose_client_left) {
  start_server(FLAGS("--slow-run", "100"));
  td_session *other = open_session();
  td_future *endless = start_endless(other, CPU, NULL);
  AWAIT(strstr(server_log(), " compile "));
  ck_assert(!td_future_is_ready(endless, 0.5));
  td_future_free(endless);
  td_disconnect(other);
  ck_assert_double_ge(logged_number("busy_ms="), 100);
  AWAIT(strstr(server_log(), "outcome=stopped"));
}

// The limit has room for the array once but not twice.
START_TEST(a_donated_array_holds_the_result_unless_it_is_shared) {
  enum { SIZE = 5 * MIB };
  start_server(FLAGS("--memory-limit", "32M"));
  td_handle program = compile(session, CPU, scale_program(SIZE, 3, "x")), value = upload_ramp(session, CPU, SIZE);
  ASSERT_FAILS(run(CPU, program, TD_HANDLES(value)), TD_RESOURCE_EXHAUSTED, "the run needs");
  for (int i = 0; i < 3; i++) value = execute(CPU, program, TD_HANDLES(value), true);
  td_handle tuple = 0;
  ASSERT_OK(td_construct_tuple(session, CPU, TD_HANDLES(value), &tuple));
  ASSERT_FAILS(td_wait(session, execute(CPU, program, TD_HANDLES(value), true), NULL), TD_RESOURCE_EXHAUSTED, "needs");
  ASSERT_OK(td_deconstruct_tuple(session, tuple, 1, &value));
  expect_ramp(session, value, SIZE, 27);
}

START_TEST(donation_on_start_spares_the_arguments_of_a_refused_run) {
  enum { SIZE = 5 * MIB };
  start_server(FLAGS("--memory-limit", "32M"));
  td_handle program = compile(session, CPU, scale_program(SIZE, 3, "x")), value = upload_ramp(session, CPU, SIZE);
  td_execute_options options = {CPU, .donate = true, .donate_on_start = true};
  td_handle tuple = 0, result = 0;
  ASSERT_OK(td_construct_tuple(session, CPU, TD_HANDLES(value), &tuple));
  ASSERT_OK(td_execute(session, program, TD_HANDLES(value), &options, &result, NULL));
  ASSERT_FAILS(td_wait(session, result, NULL), TD_RESOURCE_EXHAUSTED, "needs");
  expect_ramp(session, value, SIZE, 1);
  td_release(session, tuple);
  ASSERT_OK(td_execute(session, program, TD_HANDLES(value), &options, &result, NULL));
  expect_ramp(session, result, SIZE, 3);
  ASSERT_FAILS(td_wait(session, value, NULL), TD_FAILED_PRECONDITION, "update it in place");
}

START_TEST(donation_does_not_spoil_an_earlier_read) {
  enum { SIZE = 4 * MIB };
  start_server(NULL);
  td_handle program = compile(session, CPU, scale_program(SIZE, 3, "x")), value = upload_ramp(session, CPU, SIZE);
  ASSERT_OK(td_wait(session, program, NULL));
  td_literal *before = NULL;
  td_future *read = NULL;
  ASSERT_OK(td_download(session, value, &before, &read));
  expect_ramp(session, execute(CPU, program, TD_HANDLES(value), true), SIZE, 3);
  ASSERT_OK(outcome_of(read));
  ck_assert_int_eq(((int32_t *)before->leaves[0])[SIZE - 1], SIZE - 1);
  td_literal_free(before);
}

START_TEST(a_run_waits_for_memory_that_may_come_free) {
  start_server(FLAGS("--memory-limit", "32M"));
  td_session *other = open_session();
  td_future *holder = hold_memory(other, 16 * MIB), *waiter = NULL;
  AWAIT(report().live_bytes >= 16 * MIB);
  ASSERT_FAILS(outcome_of(hold_memory(session, 33 * MIB)), TD_RESOURCE_EXHAUSTED, "limit of 32.0 MiB");

  td_handle program = compile(session, CPU, scale_program(MIB, 2, "x")), result = 0;
  td_handle input = upload_ramp(session, CPU, MIB), ballast = upload_ramp(session, CPU, 5 * MIB / 2);
  ASSERT_OK(td_wait(session, program, NULL));
  ASSERT_OK(td_execute(session, program, TD_HANDLES(input), NULL, &result, &waiter));
  ck_assert(!td_future_is_ready(waiter, 0.2));
  if (_i) td_release(session, ballast);
  if (!_i) td_future_cancel(holder);
  ASSERT_OK(outcome_of(waiter));
  expect_ramp(session, result, MIB, 2);
  td_future_free(holder);
  td_disconnect(other);
}

START_TEST(a_tuple_cannot_grow_without_bound) {
  start_server(NULL);
  td_handle wide = upload_ramp(session, CPU, 1), deep = wide;
  for (int i = 0; i < 40; i++) {
    ASSERT_OK(td_construct_tuple(session, CPU, TD_HANDLES(wide, wide), &wide));
    ASSERT_OK(td_construct_tuple(session, CPU, TD_HANDLES(deep), &deep));
  }
  ASSERT_FAILS(td_wait(session, wide, NULL), TD_RESOURCE_EXHAUSTED, "parts is over the limit");
  ASSERT_FAILS(td_wait(session, deep, NULL), TD_INVALID_ARGUMENT, "nested more than");
}

// Values, both kinds of queue, a run that is going, and requests that wait.
static void keep_busy(td_session *owner, uint32_t device) {
  static const char talker[] =
      "HloModule talker\nENTRY main {\n t = token[] after-all()\n x = s32[1000] iota(), iota_dimension=0\n"
      " ROOT done = token[] outfeed(x, t), outfeed_shape=s32[1000]\n}\n";
  td_execute_options options = {device};
  td_handle result = 0;
  ASSERT_OK(td_execute(owner, compile(owner, device, talker), TD_NO_HANDLES, &options, NULL, NULL));
  ASSERT_OK(td_infeed_put(owner, (td_feed_queue){device, 3}, TD_LITERAL(TD_SCALAR(TD_S32), &(int32_t){1}), NULL));
  td_future_free(start_endless(owner, device, &result));
  td_handle program = compile(owner, device, scale_program(MIB, 2, "x"));
  ASSERT_OK(td_execute(owner, program, TD_HANDLES(upload_ramp(owner, device, MIB)), &options, &result, NULL));
  ASSERT_OK(td_construct_tuple(owner, device, TD_HANDLES(result), &result));
  AWAIT(report().live_bytes > 4 * MIB);
}

START_TEST(leaving_frees_everything) {
  start_server(NULL);
  td_session *other = open_session();
  keep_busy(other, _i);
  ck_assert_uint_eq(report().clients, 1);
  td_disconnect(other);
  AWAIT(report().live_bytes == 0 && report().clients == 0);
}

START_TEST(a_reset_frees_only_the_callers_state_on_that_device) {
  start_server(NULL);
  td_session *other = open_session();
  td_handle theirs = upload_ramp(other, _i, 2), elsewhere = upload_ramp(session, !_i, 3);
  td_handle lost = upload_ramp(session, _i, 4), program = compile(session, _i, scale_program(4, 2, "x"));
  keep_busy(session, _i);
  ASSERT_OK(td_wait(other, theirs, NULL));
  ASSERT_OK(td_reset_device(session, _i));
  AWAIT(report().live_bytes == sizeof(int32_t[2 + 3]));
  ASSERT_FAILS(td_wait(session, lost, NULL), TD_NOT_FOUND, "unknown");
  expect_ramp(other, theirs, 2, 1);
  expect_ramp(session, elsewhere, 3, 1);
  expect_ramp(session, execute(_i, program, TD_HANDLES(upload_ramp(session, _i, 4)), false), 4, 2);
  td_disconnect(other);
}

START_TEST(many_clients_get_their_own_answers) {
  enum { CLIENTS = 100, SIZE = 30000 };
  start_server(NULL);
  td_session *clients[CLIENTS];
  td_handle results[CLIENTS];
  for (int i = 0; i < CLIENTS; i++) {
    td_execute_options options = {i % DEVICE_COUNT};
    clients[i] = open_session();
    td_handle program = compile(clients[i], options.device, scale_program(SIZE, i % 7, "x"));
    td_handle input = upload_ramp(clients[i], options.device, SIZE);
    ASSERT_OK(td_execute(clients[i], program, TD_HANDLES(input), &options, &results[i], NULL));
  }
  ck_assert_uint_eq(report().clients, CLIENTS);
  for (int i = 0; i < CLIENTS; i++) {
    expect_ramp(clients[i], results[i], SIZE, i % 7);
    td_disconnect(clients[i]);
  }
  ck_assert_uint_eq(report().compiles, 7 * DEVICE_COUNT);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("run");
  TCase *tests = add_case(suite, "run");
  tcase_add_loop_test(tests, a_wrong_call_fails_with_its_cause, 0, DEVICE_COUNT);
  tcase_add_test(tests, an_error_travels_down_a_long_pipeline);
  tcase_add_loop_test(tests, a_pipeline_keeps_its_order, 0, DEVICE_COUNT);
  tcase_add_loop_test(tests, cancelling_spares_all_but_what_depends_on_the_run, 0, DEVICE_COUNT);
  tcase_add_loop_test(tests, runs_that_nothing_can_observe_are_dropped, 0, DEVICE_COUNT);
  tcase_add_test(tests, a_run_whose_answer_or_feed_can_be_seen_goes_on);
  tcase_add_test(tests, the_calls_of_a_timing_loop_all_run);
  tcase_add_test(tests, the_log_has_the_time_of_a_run_whose_client_left);
  tcase_add_test(tests, a_donated_array_holds_the_result_unless_it_is_shared);
  tcase_add_test(tests, donation_on_start_spares_the_arguments_of_a_refused_run);
  tcase_add_test(tests, donation_does_not_spoil_an_earlier_read);
  tcase_add_loop_test(tests, a_run_waits_for_memory_that_may_come_free, 0, 2);
  tcase_add_test(tests, a_tuple_cannot_grow_without_bound);
  tcase_add_loop_test(tests, leaving_frees_everything, 0, DEVICE_COUNT);
  tcase_add_loop_test(tests, a_reset_frees_only_the_callers_state_on_that_device, 0, DEVICE_COUNT);
  tcase_add_test(tests, many_clients_get_their_own_answers);
  return suite;
}

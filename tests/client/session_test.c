// Handles, futures and threads, against a server that works.
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/fixture.h"

#define PAIR TD_SHAPE(TD_S32, 2)

static const char doubling[] =
    "HloModule doubling\nENTRY main {\n  x = s32[2] parameter(0)\n  ROOT y = s32[2] add(x, x)\n}";
static const char endless[] =
    "HloModule endless\n"
    "more {\n  x = u32[] parameter(0)\n  zero = u32[] constant(0)\n  ROOT go = pred[] compare(x, zero), "
    "direction=NE\n}\n"
    "step {\n  x = u32[] parameter(0)\n  ROOT next = u32[] multiply(x, x)\n}\n"
    "ENTRY main {\n  x = u32[] parameter(0)\n  ROOT last = u32[] while(x), condition=more, body=step\n}";

static td_handle compile_text(const char *text) {
  td_handle program = 0;
  ASSERT_OK(td_compile_program(session, text, strlen(text), NULL, &program, NULL, NULL));
  return program;
}

static td_handle upload_pair(int32_t first, int32_t second) {
  return upload_to(0, TD_LITERAL(PAIR, S32S(first, second)));
}

static td_handle apply(td_handle program, td_handle argument) {
  td_handle result = 0;
  ASSERT_OK(td_execute(session, program, TD_HANDLES(argument), NULL, &result, NULL));
  return result;
}

// Nothing can be answered until the infeed comes, so a call that waited would hang.
START_TEST(calls_do_not_wait_for_each_other) {
  td_program_builder *b = td_builder_new("fed");
  td_handle value = 0, program = compile_text(doubling);
  ASSERT_OK(td_execute(session, compile_on(0, td_op_infeed(b, PAIR)), TD_NO_HANDLES, NULL, &value, NULL));
  for (int i = 0; i < 3; i++) {
    td_execute_options donating = {.donate = true};
    ASSERT_OK(td_execute(session, program, (td_handles){1, &value}, &donating, &value, NULL));
  }
  int32_t got[2] = {0};
  td_future *done = NULL;
  ASSERT_OK(td_download_into(session, value, TD_LITERAL(PAIR, got), &done));
  td_release(session, value);
  td_release(session, program);
  ck_assert(!td_future_is_ready(done, 0));
  ASSERT_OK(td_infeed_put(session, (td_feed_queue){0}, TD_LITERAL(PAIR, S32S(1, -2)), NULL));
  while (!td_future_is_ready(done, 0)) continue;
  ASSERT_OK(td_future_wait(done));
  ck_assert(got[0] == 8 && got[1] == -16);
  td_future_free(done);
  td_builder_free(b);
}
END_TEST

START_TEST(errors_stick_to_handles) {
  td_handle good = compile_text(doubling), pair = upload_pair(1, 2);
  td_handle failed = apply(good, apply(compile_text("HloModule m\nENTRY e { ROOT x = f32[] nonsense() }"), pair));
  ASSERT_FAILS(td_download(session, failed, &(td_literal *){0}, NULL), TD_UNIMPLEMENTED, "nonsense");
  td_handle scalar = upload_to(0, TD_LITERAL(TD_SCALAR(TD_F32), F32S(1)));
  ASSERT_FAILS(td_wait(session, apply(good, scalar), NULL), TD_INVALID_ARGUMENT, "s32[2]");
  td_release(session, scalar);
  ASSERT_FAILS(td_wait(session, scalar, NULL), TD_NOT_FOUND, "handle");
  ASSERT_FAILS(td_download_into(session, pair, TD_LITERAL(TD_SCALAR(TD_S32), &(int32_t){0}), NULL), TD_INVALID_ARGUMENT,
               "cannot download s32[2] into s32[]");
  ASSERT_FAILS(td_upload(session, 0, TD_LITERAL(PAIR, NULL), &scalar, NULL), TD_INVALID_ARGUMENT, "lacks");
  ck_assert_uint_eq(scalar, 0);
  ASSERT_FAILS(td_find_device(session, "abacus", &(uint32_t){0}), TD_NOT_FOUND, "abacus");
  expect_value(apply(good, pair), TD_LITERAL(PAIR, S32S(2, 4)), 0);
}
END_TEST

START_TEST(large_values_come_back_in_any_layout) {
  td_shape rows = TD_SHAPE(TD_F32, 1001, 1003), columns = TD_WITH_LAYOUT(rows, 0, 1);
  td_literal *sent = random_array(_i & 1 ? columns : rows, 1), *back = NULL;
  ASSERT_OK(td_literal_new(_i & 2 ? columns : rows, &back));
  td_handle value = upload_to(0, *sent);
  // The data of a download that is given up must not get in the way.
  td_future *abandoned = NULL;
  td_literal *unwanted = NULL;
  ASSERT_OK(td_download(session, value, &unwanted, &abandoned));
  td_future_is_ready(abandoned, 1e-4);
  td_future_free(abandoned);
  td_literal_free(unwanted);
  ASSERT_OK(td_download_into(session, value, *back, NULL));
  ASSERT_OK(td_literal_expect_equal(*back, *sent));
  td_literal_free(sent);
  td_literal_free(back);
}
END_TEST

START_TEST(tuples_are_made_and_taken_apart) {
  enum { SIZE = 3000 };
  static td_handle elements[SIZE];
  for (int32_t i = 0; i < SIZE; i++) elements[i] = upload_pair(i, -i);
  td_handle tuple = 0;
  ASSERT_OK(td_construct_tuple(session, 0, (td_handles){SIZE, elements}, &tuple));
  for (size_t i = 0; i < SIZE; i++) td_release(session, elements[i]);
  td_shape *shape = NULL;
  ASSERT_OK(td_get_shape(session, tuple, &shape, NULL));
  ck_assert(shape->tuple_size == SIZE && td_shape_equal(&shape->elements[SIZE - 1], &PAIR));
  td_free(shape);
  td_literal *whole = NULL;
  ASSERT_OK(td_download(session, tuple, &whole, NULL));
  ASSERT_OK(td_deconstruct_tuple(session, upload_to(0, *whole), SIZE, elements));
  expect_value(elements[SIZE - 1], TD_LITERAL(PAIR, S32S(SIZE - 1, 1 - SIZE)), 0);
  td_literal_free(whole);
}
END_TEST

START_TEST(results_come_as_leaves_and_donation_spares_what_is_kept) {
  td_program_builder *b = td_builder_new("both");
  td_op *x = td_op_parameter(b, 0, PAIR), *y = td_op_parameter(b, 1, PAIR);
  td_handle program = compile_on(0, td_op_tuple(b, TD_OPS(td_op_add(x, y), td_op_tuple(b, TD_OPS(td_op_negate(y))))));
  td_handle given = upload_pair(1, 2), kept = upload_pair(10, 20), leaves[2];
  td_execute_options options = {.donate = true, .kept_arguments = TD_INTS(1), .result_leaves = 2};
  ASSERT_OK(td_execute(session, program, TD_HANDLES(given, kept), &options, leaves, NULL));
  expect_value(leaves[0], TD_LITERAL(PAIR, S32S(11, 22)), 0);
  expect_value(leaves[1], TD_LITERAL(PAIR, S32S(-10, -20)), 0);
  expect_value(kept, TD_LITERAL(PAIR, S32S(10, 20)), 0);
  ASSERT_FAILS(td_wait(session, given, NULL), TD_NOT_FOUND, "handle");
  ASSERT_FAILS(td_execute(session, program, TD_HANDLES(kept), &options, leaves, NULL), TD_INVALID_ARGUMENT,
               "argument 1");
  td_builder_free(b);
}
END_TEST

START_TEST(compiling_tells_of_the_program) {
  td_handle program = compile_text(doubling);
  td_program_info *info = NULL;
  ASSERT_OK(td_get_program_info(session, program, &info, NULL));
  ck_assert(info->parameter_count == 1 && td_shape_equal(info->parameters, &PAIR) &&
            td_shape_equal(&info->result, &PAIR));
  td_free(info);
  ASSERT_OK(td_compile_program(session, doubling, strlen(doubling), NULL, &program, &info, NULL));
  ck_assert(info->cache_hit);
  td_free(info);
  td_program_options dumping = {.dumped_passes = (const char *[]){"all", NULL}};
  ASSERT_OK(td_compile_program(session, doubling, strlen(doubling), &dumping, &program, &info, NULL));
  ck_assert(!info->cache_hit && info->dump_count > 1);
  ck_assert_ptr_nonnull(memmem(info->dumps[1].text, info->dumps[1].text_bytes, "add(", 4));
  td_free(info);
}
END_TEST

START_TEST(values_are_copied_between_devices) {
  td_literal *large = random_array(TD_SHAPE(TD_F32, 300, 701), 1);
  td_literal tuple =
      TD_LITERAL(TD_TUPLE_SHAPE(TD_SHAPE(TD_F32, 0), large->shape, TD_SCALAR(TD_S32)), NULL, large->leaves[0], S32S(7));
  td_handle original = upload_to(device_of(CPU), tuple), away = 0, same = 0, holder = 0, failed = 0;
  ASSERT_OK(td_copy_to_device(session, original, device_of(INTERPRETER), &away, NULL));
  ASSERT_OK(td_copy_to_device(session, away, device_of(INTERPRETER), &same, NULL));
  td_release(session, original);
  td_release(session, away);
  ASSERT_OK(td_construct_tuple(session, device_of(INTERPRETER), TD_HANDLES(same), &holder));
  ASSERT_OK(td_wait(session, holder, NULL));
  expect_value(same, tuple, 0);
  ASSERT_OK(td_copy_to_device(session, same, 99, &failed, NULL));
  ASSERT_FAILS(td_wait(session, failed, NULL), TD_NOT_FOUND, "99");
  td_literal_free(large);
}
END_TEST

START_TEST(watched_futures_come_as_they_end) {
  td_handle one = upload_to(0, TD_LITERAL(TD_SCALAR(TD_U32), S32S(1))), program = compile_text(endless), results[3];
  td_future *runs[3];
  for (size_t i = 0; i < LENGTH(runs); i++) {
    ASSERT_OK(td_execute(session, program, TD_HANDLES(one), NULL, &results[i], &runs[i]));
    ck_assert(td_future_watch(runs[i], &runs[i]));
  }
  ck_assert_ptr_null(td_next_ready(session, 0.01));
  td_future_fail(runs[1], TD_DATA_LOSS, "my own reason");
  ck_assert_ptr_eq(td_next_ready(session, 60), &runs[1]);
  ck_assert(!td_future_watch(runs[1], &runs[1]));
  ASSERT_FAILS(td_wait(session, results[1], NULL), TD_DATA_LOSS, "my own reason");

  td_session *other = open_session(server_address());
  td_hang_up(other);
  ck_assert_ptr_null(td_next_ready(other, 1e9));
  ASSERT_FAILS(td_wait(other, 1, NULL), TD_CANCELLED, "closed");
  td_disconnect(other);
  for (size_t i = 0; i < LENGTH(runs); i++) td_future_free(runs[i]);
  ck_assert_ptr_null(td_next_ready(session, 0));
}
END_TEST

START_TEST(a_run_can_be_cancelled) {
  td_handle one = upload_to(0, TD_LITERAL(TD_SCALAR(TD_U32), S32S(1))), program = compile_text(endless), result = 0;
  ASSERT_OK(td_wait(session, program, NULL));
  td_future *run = NULL;
  ASSERT_OK(td_execute(session, program, TD_HANDLES(one), NULL, &result, &run));
  ck_assert(!td_future_is_ready(run, 0.05));
  td_future_cancel(run);
  ASSERT_FAILS(td_future_wait(run), TD_CANCELLED, "");
  ASSERT_FAILS(td_wait(session, result, NULL), TD_CANCELLED, "");
  td_future_free(run);
}
END_TEST

START_TEST(frees_reach_the_server_without_another_request) {
  td_session *watcher = open_session(server_address());
  for (int round = 0; round < 3; round++) {
    td_handle value = upload_pair(1, 2);
    td_server_report *report = NULL;
    ASSERT_OK(td_wait(session, value, NULL));
    ASSERT_OK(td_get_server_report(watcher, &report));
    ck_assert_uint_gt(report->live_bytes, 0);
    td_free(report);
    td_release(session, value);
    await_live_bytes(watcher, 0);
    nanosleep(&(struct timespec){.tv_nsec = 30000000}, NULL);  // So that the sender goes to sleep.
  }
  td_disconnect(watcher);
}
END_TEST

// Answers pile up unread while this sends, until the server stops reading too.
START_TEST(a_writer_keeps_reading) {
  enum { COUNT = 40 };
  td_literal *sent = random_array(TD_SHAPE(TD_F32, 1 << 18), 2), *back[COUNT];
  td_future *done[COUNT];
  for (size_t i = 0; i < COUNT; i++) ASSERT_OK(td_download(session, upload_to(0, *sent), &back[i], &done[i]));
  for (size_t i = 0; i < COUNT; i++) {
    ASSERT_OK(td_future_wait(done[i]));
    ck_assert_int_eq(memcmp(back[i]->leaves[0], sent->leaves[0], td_shape_bytes(&sent->shape)), 0);
    td_future_free(done[i]);
    td_literal_free(back[i]);
  }
  td_literal_free(sent);
}
END_TEST

static void *work(void *number) {
  int32_t own = *(int32_t *)number;
  td_handle program = compile_text(doubling);
  td_literal *large = random_array(TD_SHAPE(TD_S32, 600000), (uint32_t)own);
  for (int32_t i = 0; i < 100; i++) {
    td_handle pair = upload_pair(own, i), result = apply(program, pair), bulk = i % 25 ? 0 : upload_to(0, *large);
    td_release(session, pair);
    expect_value(result, TD_LITERAL(PAIR, S32S(2 * own, 2 * i)), 0);
    if (bulk) expect_value(bulk, *large, 0);
    td_release(session, result);
    td_release(session, bulk);
  }
  td_literal_free(large);
  return NULL;
}

START_TEST(threads_share_a_session) {
  pthread_t threads[8];
  int32_t numbers[LENGTH(threads)];
  for (size_t i = 0; i < LENGTH(threads); i++) {
    numbers[i] = (int32_t)i;
    ck_assert_int_eq(pthread_create(&threads[i], NULL, work, &numbers[i]), 0);
  }
  for (size_t i = 0; i < LENGTH(threads); i++) ck_assert_int_eq(pthread_join(threads[i], NULL), 0);
  await_live_bytes(session, 0);
}
END_TEST

static int unused_port(void) {
  struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  int probe = socket(AF_INET, SOCK_STREAM, 0);
  ck_assert_int_eq(bind(probe, (struct sockaddr *)&name, sizeof name), 0);
  ck_assert_int_eq(getsockname(probe, (struct sockaddr *)&name, &(socklen_t){sizeof name}), 0);
  close(probe);
  return ntohs(name.sin_port);
}

START_TEST(tcp_needs_the_token) {
  char token_file[] = "/tmp/tensord-test-XXXXXX", address[32];
  int file = mkstemp(token_file);
  ck_assert(dprintf(file, "a token that only this test knows\n") > 0 && close(file) == 0);
  (void)snprintf(address, sizeof address, "127.0.0.1:%d", unused_port());
  td_private_server *server = NULL;
  const char *flags[] = {"--listen", address, "--token-file", token_file, NULL};
  ASSERT_OK(td_private_server_start(&(td_private_server_options){.arguments = flags}, &server));
  td_disconnect(open_session(td_private_server_address(server)));  // Once it answers, it listens on both.
  td_disconnect(session);
  ASSERT_FAILS(td_connect(&(td_connect_options){address}, &session), TD_UNAUTHENTICATED, "token");
  ASSERT_OK(td_connect(&(td_connect_options){address, .token_file = token_file}, &session));
  td_literal *large = random_array(TD_SHAPE(TD_F32, 1 << 21), 3);
  expect_value(upload_to(0, *large), *large, 0);
  td_literal_free(large);
  td_disconnect(session);
  session = NULL;
  ASSERT_OK(td_private_server_stop(server));
  unlink(token_file);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("sessions");
  TCase *tests = add_server_case(suite, "sessions");
  tcase_add_test(tests, calls_do_not_wait_for_each_other);
  tcase_add_test(tests, errors_stick_to_handles);
  tcase_add_loop_test(tests, large_values_come_back_in_any_layout, 0, 4);
  tcase_add_test(tests, tuples_are_made_and_taken_apart);
  tcase_add_test(tests, results_come_as_leaves_and_donation_spares_what_is_kept);
  tcase_add_test(tests, compiling_tells_of_the_program);
  tcase_add_test(tests, values_are_copied_between_devices);
  tcase_add_test(tests, watched_futures_come_as_they_end);
  tcase_add_test(tests, a_run_can_be_cancelled);
  tcase_add_test(tests, frees_reach_the_server_without_another_request);
  tcase_add_test(tests, a_writer_keeps_reading);
  tcase_add_test(tests, threads_share_a_session);
  tcase_add_test(tests, tcp_needs_the_token);
  suite_add_tcase(suite, tests);
  return suite;
}

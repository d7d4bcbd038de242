// Infeed and outfeed. The index of each test picks the device.
#include <pthread.h>

#include "tests/support/fixture.h"

#define F32(...) TD_SHAPE(TD_F32, __VA_ARGS__)

// A few of these fill a queue.
enum { LARGE_ENTRY = 1 << 20 };

static td_program_builder *b;

static void begin(void) {
  b = td_builder_new("test");
}

static void end(void) {
  td_builder_free(b);
}

static td_handle start(td_op *root, td_feed_queue *queue) {
  td_handle result = 0;
  ASSERT_OK(td_execute(session, compile_on(queue->device, root), TD_NO_HANDLES,
                       &(td_execute_options){.device = queue->device}, &result, &queue->run));
  return result;
}

static void expect_entry(td_feed_queue queue, td_literal want) {
  td_literal *entry = NULL;
  ASSERT_OK(td_outfeed_take(session, queue, &entry, NULL));
  ck_assert_ptr_nonnull(entry);
  ASSERT_OK(td_literal_expect_equal(*entry, want));
  td_literal_free(entry);
}

static void expect_end(td_feed_queue queue) {
  td_literal *entry = NULL;
  ASSERT_OK(td_outfeed_take(session, queue, &entry, NULL));
  ck_assert_ptr_null(entry);
  ASSERT_OK(td_future_wait(queue.run));
  td_future_free(queue.run);
}

START_TEST(entries_of_any_shape_pass_through) {
  td_shape column_major = TD_WITH_LAYOUT(F32(2, 3), 0, 1), cube = TD_SHAPE(TD_S32, 2, 2, 2);
  const struct {
    td_literal entry;
    td_shape declared;
  } cases[] = {
      {TD_LITERAL(TD_SCALAR(TD_PRED), "\1"), TD_SCALAR(TD_PRED)},
      {TD_LITERAL(TD_SCALAR(TD_F64), (double[]){-0.5}), TD_SCALAR(TD_F64)},
      {TD_LITERAL(column_major, F32S(1, 4, 2, 5, 3, 6)), F32(2, 3)},
      {TD_LITERAL(F32(2, 3), F32S(1, 2, 3, 4, 5, 6)), column_major},
      {TD_LITERAL(TD_WITH_LAYOUT(cube, 1, 2, 0), S32S(1, 2, 3, 4, 5, 6, 7, 8)), TD_WITH_LAYOUT(cube, 0, 2, 1)},
      {TD_LITERAL(TD_TUPLE_SHAPE(F32(1), TD_TUPLE_SHAPE(F32(0), column_major)), F32S(9), NULL, F32S(1, 4, 2, 5, 3, 6)),
       TD_TUPLE_SHAPE(F32(1), TD_TUPLE_SHAPE(F32(0), F32(2, 3)))},
      {{TD_EMPTY_TUPLE_SHAPE}, TD_EMPTY_TUPLE_SHAPE},
  };
  for (size_t i = 0; i < LENGTH(cases); i++) {
    td_feed_queue queue = {device_of(_i)};
    ASSERT_OK(td_infeed_put(session, queue, cases[i].entry, NULL));
    td_op *fed = td_op_infeed(b, cases[i].declared);
    td_op_outfeed(fed);
    expect_value(start(fed, &queue), cases[i].entry, 0);
    expect_entry(queue, cases[i].entry);
    expect_end(queue);
    end();
    begin();
  }
}
END_TEST

// Adds entries to `sum` until its first element reaches `limit`. With `echo`, each new sum is fed out.
static td_op *summing_loop(td_op *sum, double limit, bool echo) {
  td_shape shape = td_op_shape(sum);
  td_program_builder *test = td_builder_nested(b, "test"), *body = td_builder_nested(b, "body");
  td_op *first = td_op_slice(td_op_parameter(test, 0, shape), TD_INTS(0), TD_INTS(1), TD_NO_INTS);
  td_op *more = td_op_lt(td_op_reshape(first, TD_NO_INTS), td_op_scalar(test, TD_F32, limit));
  td_op *next = td_op_add(td_op_parameter(body, 0, shape), td_op_infeed(body, shape));
  if (echo) td_op_outfeed(next);
  return td_op_while(td_builder_finish(more), td_builder_finish(next), sum);
}

static td_op *zeros(int64_t size) {
  return td_op_broadcast(td_op_scalar(b, TD_F32, 0), TD_INTS(size));
}

START_TEST(a_loop_is_fed_while_it_runs) {
  td_feed_queue queue = {device_of(_i)};
  td_handle result = start(summing_loop(zeros(2), 40, true), &queue);
  for (int i = 1; i <= 4; i++) {
    td_shape *wanted = NULL;
    ASSERT_OK(td_infeed_wanted(session, queue, &wanted));
    ck_assert(wanted && td_shape_equal(wanted, &F32(2)));
    td_free(wanted);
    ck_assert(!td_future_is_ready(queue.run, 0.001));
    ASSERT_OK(td_infeed_put(session, queue, TD_LITERAL(F32(2), F32S(10, 1)), NULL));
    expect_entry(queue, TD_LITERAL(F32(2), F32S(10 * i, i)));
  }
  td_shape *wanted = NULL;
  ASSERT_OK(td_infeed_wanted(session, queue, &wanted));
  ck_assert_ptr_null(wanted);
  expect_value(result, TD_LITERAL(F32(2), F32S(40, 4)), 0);
  expect_end(queue);
}
END_TEST

// The second loop does not use the first one's result, and takes another shape.
START_TEST(two_loops_are_fed_in_order) {
  td_op *first = summing_loop(zeros(2), 5, false);
  td_op *second = summing_loop(zeros(1), 100, false);
  td_feed_queue queue = {device_of(_i)};
  ASSERT_OK(td_infeed_put(session, queue, TD_LITERAL(F32(2), F32S(2, 10)), NULL));
  td_handle result = start(td_op_tuple(b, TD_OPS(second, first)), &queue);
  ASSERT_OK(td_infeed_put(session, queue, TD_LITERAL(F32(2), F32S(4, 20)), NULL));
  for (int i = 1; i <= 4; i++) ASSERT_OK(td_infeed_put(session, queue, TD_LITERAL(F32(1), F32S(11 * i)), NULL));
  expect_value(result, TD_LITERAL(TD_TUPLE_SHAPE(F32(1), F32(2)), F32S(110), F32S(6, 30)), 0);
  expect_end(queue);
}
END_TEST

static td_literal *large_entry(void) {
  td_literal *entry = NULL;
  ASSERT_OK(td_literal_new(F32(LARGE_ENTRY), &entry));
  *(float *)entry->leaves[0] = 1;
  return entry;
}

static void *feed_until_refused(void *queue) {
  td_literal *entry = large_entry();
  td_status status = NULL;
  while (!status) status = td_infeed_put(session, *(td_feed_queue *)queue, *entry, NULL);
  td_literal_free(entry);
  return status;
}

START_TEST(another_thread_feeds_more_than_the_queues_hold) {
  enum { ENTRIES = 20 };
  td_feed_queue queue = {device_of(_i)};
  start(summing_loop(zeros(LARGE_ENTRY), ENTRIES, true), &queue);
  pthread_t feeder;
  ck_assert_int_eq(pthread_create(&feeder, NULL, feed_until_refused, &queue), 0);
  ck_assert(!td_future_is_ready(queue.run, 0.1));
  td_literal *want = large_entry();
  for (int i = 1; i <= ENTRIES; i++) {
    *(float *)want->leaves[0] = (float)i;
    expect_entry(queue, *want);
  }
  void *refusal = NULL;
  ck_assert_int_eq(pthread_join(feeder, &refusal), 0);
  ASSERT_FAILS(refusal, TD_ABORTED, "the run has ended");
  expect_end(queue);
  td_literal_free(want);
}
END_TEST

START_TEST(a_wrong_or_missing_entry_fails_only_its_run) {
  td_op *fed = td_op_infeed(b, F32(2));
  td_feed_queue queue = {device_of(_i)};
  ASSERT_OK(td_infeed_put(session, queue, TD_LITERAL(F32(1), F32S(1)), NULL));
  ASSERT_FAILS(td_wait(session, start(fed, &queue), NULL), TD_INVALID_ARGUMENT, "f32[1]");
  td_future_free(queue.run);

  td_handle starved = start(fed, &queue);
  ASSERT_OK(td_infeed_close(session, queue));
  ASSERT_FAILS(td_wait(session, starved, NULL), TD_OUT_OF_RANGE, "infeed");
  td_future_free(queue.run);

  ASSERT_OK(td_reset_device(session, queue.device));
  td_handle result = start(fed, &queue);
  td_shape *wanted = NULL;
  ASSERT_OK(td_infeed_wanted(session, queue, &wanted));
  ASSERT_OK(td_infeed_put(session, queue, TD_LITERAL(*wanted, F32S(1, 2)), NULL));
  expect_value(result, TD_LITERAL(F32(2), F32S(1, 2)), 0);
  td_free(wanted);
  expect_end(queue);
}
END_TEST

START_TEST(channels_are_separate_queues) {
  td_op_send(td_op_scalar(b, TD_F32, 5), 7);
  td_op *sent = td_op_send(td_op_negate(td_op_recv(b, F32(1), 8)), 9);
  td_feed_queue queue = {device_of(_i), 7};
  start(sent, &queue);
  expect_entry(queue, TD_LITERAL(TD_SCALAR(TD_F32), F32S(5)));
  queue.channel = 8;
  ASSERT_OK(td_infeed_put(session, queue, TD_LITERAL(F32(1), F32S(6)), NULL));
  queue.channel = 9;
  expect_entry(queue, TD_LITERAL(F32(1), F32S(-6)));
  expect_end(queue);
}
END_TEST

START_TEST(an_entry_for_one_run_never_reaches_another) {
  td_feed_queue first = {device_of(_i), 5, .for_run_only = true};
  td_op *root = td_op_recv(b, F32(1), 5);
  start(root, &first);
  td_future_cancel(first.run);
  ASSERT_OK(td_infeed_put(session, first, TD_LITERAL(F32(1), F32S(1)), NULL));
  td_feed_queue second = first;
  td_handle result = start(root, &second);
  ASSERT_OK(td_infeed_put(session, second, TD_LITERAL(F32(1), F32S(2)), NULL));
  expect_value(result, TD_LITERAL(F32(1), F32S(2)), 0);
  td_future_free(first.run);
  td_future_free(second.run);
}
END_TEST

START_TEST(a_reader_for_one_run_leaves_the_entries_of_another) {
  td_feed_queue first = {device_of(_i), 5, .for_run_only = true, .timeout_seconds = 10}, second = first;
  td_op_send(td_op_scalar(b, TD_S32, 1), 5);
  td_handle program = compile_on(first.device, td_op_recv(b, F32(1), 6));
  td_execute_options options = {.device = first.device};
  ASSERT_OK(td_execute(session, program, TD_NO_HANDLES, &options, NULL, &first.run));
  ASSERT_OK(td_execute(session, program, TD_NO_HANDLES, &options, NULL, &second.run));
  td_literal *entry = NULL;
  td_future *taken = NULL;
  ASSERT_OK(td_outfeed_take(session, second, &entry, &taken));
  expect_entry(first, TD_LITERAL(TD_SCALAR(TD_S32), S32S(1)));
  for (int i = 0; i < 2; i++)
    ASSERT_OK(td_infeed_put(session, (td_feed_queue){first.device, 6}, TD_LITERAL(F32(1), F32S(1)), NULL));
  expect_end(first);
  ASSERT_OK(td_future_wait(taken));
  ck_assert_ptr_nonnull(entry);
  td_literal_free(entry);
  td_future_free(taken);
  expect_end(second);
}
END_TEST

// ---- Receipts ----

// Leaves the entries 0, 1 and 2 in the outfeed.
static td_feed_queue fill_outfeed(int kind) {
  td_feed_queue queue = {device_of(kind), .timeout_seconds = 10}, watched = queue;
  for (int i = 0; i < 3; i++) td_op_outfeed(td_op_scalar(b, TD_S32, i));
  start(td_op_scalar(b, TD_S32, 0), &watched);
  ASSERT_OK(td_future_wait(watched.run));
  td_future_free(watched.run);
  return queue;
}

static void expect_numbers(td_feed_queue queue, td_ints numbers) {
  for (size_t i = 0; i < numbers.count; i++) {
    expect_entry(queue, TD_LITERAL(TD_SCALAR(TD_S32), S32S((int32_t)numbers.items[i])));
  }
  queue.timeout_seconds = 0.01;
  ASSERT_FAILS(td_outfeed_take(session, queue, &(td_literal *){0}, NULL), TD_DEADLINE_EXCEEDED, "");
}

static uint64_t borrow(td_session *reader, td_feed_queue queue, int32_t want) {
  td_literal *entry = NULL;
  uint64_t receipt = 0;
  ASSERT_OK(td_outfeed_borrow(reader, queue, &entry, &receipt, NULL));
  ck_assert_int_eq(*(int32_t *)entry->leaves[0], want);
  td_literal_free(entry);
  return receipt;
}

START_TEST(declined_entries_return_in_order) {
  td_feed_queue queue = fill_outfeed(_i);
  uint64_t receipts[3];
  for (int i = 0; i < 3; i++) receipts[i] = borrow(session, queue, i);
  ASSERT_OK(td_outfeed_decline(session, queue, receipts[0]));
  ASSERT_OK(td_outfeed_confirm(session, queue, receipts[1]));
  ASSERT_OK(td_outfeed_decline(session, queue, receipts[2]));
  ASSERT_FAILS(td_outfeed_confirm(session, queue, receipts[0]), TD_NOT_FOUND, "is lent");
  expect_numbers(queue, TD_INTS(0, 2));
}
END_TEST

// One entry has arrived unseen, one is on its way, and one request still waits.
START_TEST(a_freed_future_leaves_its_entry) {
  td_feed_queue queue = fill_outfeed(_i);
  td_literal *entries[4];
  td_future *takes[4];
  for (int i = 0; i < 4; i++) {
    ASSERT_OK(td_outfeed_take(session, queue, &entries[i], &takes[i]));
    if (i == 1) ASSERT_OK(td_future_wait(takes[1]));
  }
  td_future_cancel(takes[0]);
  for (int i = 0; i < 4; i++) {
    td_future_free(takes[i]);
    ck_assert_int_eq(entries[i] != NULL, i == 1);
  }
  td_literal_free(entries[1]);
  expect_numbers(queue, TD_INTS(0, 2));
}
END_TEST

START_TEST(a_reader_that_leaves_keeps_only_what_it_has_confirmed) {
  td_feed_queue queue = fill_outfeed(CPU), attached;
  ASSERT_OK(td_publish_queue(session, "numbers", queue, NULL));
  td_session *reader = open_session(server_address());
  ASSERT_OK(td_attach_queue(reader, "numbers", 7, &attached));
  borrow(reader, attached, 0);
  borrow(reader, attached, 1);
  td_literal *entry = NULL;
  ASSERT_OK(td_outfeed_take(reader, attached, &entry, NULL));
  td_literal_free(entry);
  // This waits, and must be given the older of the two.
  td_future *take = NULL;
  ASSERT_OK(td_outfeed_take(session, queue, &entry, &take));
  ASSERT_OK(td_unpublish(session, "numbers"));
  if (_i) ASSERT_OK(td_reset_device(reader, attached.device));
  td_disconnect(reader);
  ASSERT_OK(td_future_wait(take));
  ck_assert_int_eq(*(int32_t *)entry->leaves[0], 0);
  td_literal_free(entry);
  td_future_free(take);
  expect_numbers(queue, TD_INTS(1));
}
END_TEST

static uint64_t live_bytes(void) {
  td_server_report *report = NULL;
  ASSERT_OK(td_get_server_report(session, &report));
  uint64_t bytes = report->live_bytes;
  td_free(report);
  return bytes;
}

// The run ends though no entry is confirmed, so they take no room in the queue.
START_TEST(lent_entries_stay_charged) {
  enum { COUNT = 6, BYTES = 4 * LARGE_ENTRY };
  td_feed_queue queue = {device_of(CPU)};
  for (int i = 0; i < COUNT; i++) td_op_outfeed(td_op_iota(b, F32(LARGE_ENTRY), 0));
  start(td_op_scalar(b, TD_S32, 0), &queue);
  td_literal *entries[COUNT];
  td_future *takes[COUNT];
  for (int i = 0; i < COUNT; i++) ASSERT_OK(td_outfeed_take(session, queue, &entries[i], &takes[i]));
  ASSERT_OK(td_future_wait(queue.run));
  for (int i = COUNT; i--;) {
    ck_assert_uint_ge(live_bytes(), (i + 1) * BYTES);
    ASSERT_OK(td_future_wait(takes[i]));
    td_future_free(takes[i]);
    td_literal_free(entries[i]);
  }
  await_live_bytes(session, BYTES - 1);
  expect_end(queue);
}
END_TEST

START_TEST(another_clients_run_leaves_an_entry_that_is_not_for_it) {
  td_feed_queue gate = {device_of(CPU), 1}, queue = {gate.device, 2, .for_run_only = true}, attached;
  td_op *opened = td_op_recv(b, F32(1), 1);
  td_handle result = start(td_op_add(opened, td_op_recv(b, F32(1), 2)), &queue);
  ASSERT_OK(td_publish_queue(session, "inputs", queue, NULL));
  ASSERT_OK(td_infeed_put(session, queue, TD_LITERAL(F32(1), F32S(1)), NULL));

  td_session *other = open_session(server_address());
  td_program_builder *second = td_builder_new("second");
  td_handle program = 0;
  ASSERT_OK(td_attach_queue(other, "inputs", 2, &attached));
  ASSERT_OK(td_infeed_put(other, attached, TD_LITERAL(F32(1), F32S(2)), NULL));
  ASSERT_OK(
      td_compile_built(other, td_op_recv(second, F32(1), 2), &(td_program_options){gate.device}, &program, NULL, NULL));
  ASSERT_OK(td_execute(other, program, TD_NO_HANDLES, &(td_execute_options){gate.device}, NULL, NULL));
  ASSERT_OK(td_infeed_close(other, attached));
  td_builder_free(second);
  td_disconnect(other);

  ASSERT_OK(td_infeed_put(session, gate, TD_LITERAL(F32(1), F32S(10)), NULL));
  expect_value(result, TD_LITERAL(F32(1), F32S(11)), 0);
  td_future_free(queue.run);
  ASSERT_OK(td_unpublish(session, "inputs"));
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("feeds");
  TCase *tests = add_server_case(suite, "feeds");
  tcase_add_checked_fixture(tests, begin, end);
  tcase_add_loop_test(tests, entries_of_any_shape_pass_through, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, a_loop_is_fed_while_it_runs, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, two_loops_are_fed_in_order, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, another_thread_feeds_more_than_the_queues_hold, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, a_wrong_or_missing_entry_fails_only_its_run, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, channels_are_separate_queues, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, an_entry_for_one_run_never_reaches_another, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, a_reader_for_one_run_leaves_the_entries_of_another, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, declined_entries_return_in_order, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, a_freed_future_leaves_its_entry, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, a_reader_that_leaves_keeps_only_what_it_has_confirmed, 0, 2);
  tcase_add_test(tests, lent_entries_stay_charged);
  tcase_add_test(tests, another_clients_run_leaves_an_entry_that_is_not_for_it);
  suite_add_tcase(suite, tests);
  return suite;
}

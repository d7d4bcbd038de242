// One job, upset at each point in turn. The server must give the right answer or an error, and come to hold nothing.
// That its accounts balance and that it has leaked nothing is seen when it exits.
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/server/failing_allocator.h"
#include "tests/server/peer.h"
#include "tests/server/plan_file.h"
#include "tests/support/job.h"

enum { GANG = DEVICE_COUNT, JOB_COUNT };

// On that device, or in a gang.
static job_frames choose_job(int kind) {
  return kind == GANG ? make_gang_job(&arena) : make_job(&arena, (uint32_t)kind);
}

static void await_nothing_held(void) {
  AWAIT(report().clients == 0);
  td_status_free(td_unpublish(session, "value"));
  td_status_free(td_unpublish(session, "queue"));
  AWAIT(report().live_bytes == 0);
}

static void send_frames(int peer, job_frames job, size_t first, size_t end) {
  for (size_t i = first; i < end; i++) send(peer, job.items[i].data, job.items[i].size, MSG_NOSIGNAL);
}

// Returns whether the job's result came. Without memory, the server may also hang up.
static bool read_answers(int peer, size_t count, bool may_give_up) {
  bool has_result = false, awaits_result = false;
  bool *is_answered = TD_NEW(&arena, bool, count + 1);
  for (size_t left = count; (left || awaits_result) && recv(peer, &(char){0}, 1, MSG_PEEK) > 0;) {
    frame next = next_frame(peer);
    if (!next.id || next.id > count) continue;
    left -= !is_answered[next.id];
    is_answered[next.id] = true;
    const Td__Error *error = next.response ? next.response->error : NULL;
    ck_assert_msg(!error || error->code != TD_INTERNAL, "%s", error ? error->message : "");
    // A run may now wait for a feed whose requests were both refused.
    if (error && error->code == TD_RESOURCE_EXHAUSTED && may_give_up) break;
    if (next.id != JOB_DOWNLOAD_ID) continue;
    awaits_result = next.response && !error;
    has_result = !next.response;
    if (has_result) ck_assert_mem_eq(next.payload.data, ((int32_t[]){-11, -22, -33, -44}), sizeof(int32_t[4]));
  }
  return has_result;
}

static allocation_plan *start_failing_server(void) {
  allocation_plan *plan = offer_plan(ALLOCATION_PLAN_VARIABLE, path_of("plan"), sizeof *plan);
  server_program = FAILING_TENSORD;
  start_server(FLAGS("--cache-limit", "0", "--cache-dir", path_of("cache"), "--compile-workers", "1", "--data-dir",
                     path_of("data")));
  return plan;
}

// Either the one allocation fails, or all from there on.
START_TEST(each_allocation_fails_in_turn) {
  allocation_plan *plan = start_failing_server();
  job_frames job = choose_job(_i % JOB_COUNT);
  long turn = 0, failed_jobs = 0;
  for (bool has_failed = true; has_failed;) {
    int peer = greet();
    plan->first_failed = plan->made + ++turn;
    plan->last_failed = _i / JOB_COUNT ? LONG_MAX : plan->first_failed;
    send_frames(peer, job, 0, job.count);
    bool has_result = read_answers(peer, job.count, true);
    has_failed = plan->made >= plan->first_failed;
    ck_assert(has_result || has_failed);
    failed_jobs += !has_result;
    shutdown(peer, SHUT_WR);
    expect_end(peer);
    plan->last_failed = 0;
    await_nothing_held();
  }
  ck_assert_int_gt(failed_jobs, 50);
}

START_TEST(a_connection_that_finds_no_memory_costs_nothing) {
  allocation_plan *plan = start_failing_server();
  long turn = 0;
  for (bool has_failed = true; has_failed;) {
    td_session *other = NULL;
    plan->last_failed = plan->first_failed = plan->made + ++turn;
    td_status status = td_connect(&(td_connect_options){server_address()}, &other);
    has_failed = plan->made >= plan->first_failed;
    plan->last_failed = 0;
    ck_assert(!status || has_failed);
    td_status_free(status);
    td_disconnect(other);
    await_nothing_held();
  }
  ck_assert_int_gt(turn, 3);
}

// After each frame, each request before it is cancelled, or with 0 the device is reset.
START_TEST(each_request_is_cancelled_at_each_step) {
  start_server(FLAGS("--data-dir", path_of("data")));
  job_frames job = choose_job(_i);
  size_t results = 0, tries = 0;
  for (size_t step = 1; step <= TD_MIN(JOB_DOWNLOAD_ID + 1, job.count); step++) {
    for (size_t target = 0; target <= step; target++, tries++) {
      int peer = greet();
      send_frames(peer, job, 0, step);
      Td__Request *upset = target ? NEW_CALL(cancel) : NEW_CALL(reset_device);
      if (target) upset->cancel->request = target;
      if (!target) upset->reset_device->device = _i;
      send_request(peer, job.count + 1, upset, NO_BYTES);
      send_frames(peer, job, step, job.count);
      results += read_answers(peer, job.count + 1, false);
      close(peer);
      await_nothing_held();
    }
  }
  ck_assert(results > 0 && results < tries);
}

START_TEST(the_client_leaves_at_each_byte) {
  start_server(NULL);
  job_frames job = make_job(&arena, CPU);
  td_text bytes = {0};
  for (size_t i = 0; i < job.count; i++) td_text_append(&arena, &bytes, job.items[i].data, job.items[i].size);
  for (size_t size = bytes.count; size; size--) {
    int peer = greet();
    send_bytes(peer, bytes.items, size);
    if (size == bytes.count) ck_assert(read_answers(peer, job.count, false));
    shutdown(peer, SHUT_WR);
    expect_end(peer);
  }
  await_nothing_held();
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("failure");
  TCase *tests = add_case(suite, "failure");
  tcase_add_loop_test(tests, each_allocation_fails_in_turn, 0, 2 * JOB_COUNT);
  tcase_add_test(tests, a_connection_that_finds_no_memory_costs_nothing);
  tcase_add_loop_test(tests, each_request_is_cancelled_at_each_step, 0, JOB_COUNT);
  tcase_add_test(tests, the_client_leaves_at_each_byte);
  return suite;
}

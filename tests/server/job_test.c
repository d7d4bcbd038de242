// Jobs across two servers on two hosts.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/server/members.h"

enum { SIZE = 300000 };

// Sums its argument over two replicas, again and again if `is_endless`.
static td_handle compile_sum(td_session *owner, int size, bool is_endless) {
  const char *text = td_arena_printf(
      &arena,
      "HloModule m, replica_count=2\nadd {\n a = s32[] parameter(0)\n b = s32[] parameter(1)\n c = s32[] add(a, b)\n}\n"
      "always {\n x = s32[%1$d] parameter(0)\n yes = pred[] constant(true)\n}\n"
      "sum {\n x = s32[%1$d] parameter(0)\n y = s32[%1$d] all-reduce(x), replica_groups={}, to_apply=add\n}\n"
      "ENTRY f {\n x = s32[%1$d] parameter(0)\n y = s32[%1$d] %2$s\n}\n",
      size, is_endless ? "while(x), condition=always, body=sum" : "call(x), to_apply=sum");
  return compile(owner, CPU, text);
}

typedef struct part {
  td_handle result;
  td_future *done;
} part;

static part launch_on(uint32_t member, uint64_t number, td_handle program, td_handle argument) {
  td_gang_options gang = {TD_INTS(CPU, CPU), .members = TD_INTS(0, 1), .member = member, .launch = number};
  part started = {0};
  ASSERT_OK(td_execute_gang(members[member], program, TD_HANDLES(argument), &gang,
                            &(td_execute_options){.donate = true}, &started.result, &started.done));
  return started;
}

static part launch_sum(uint32_t member, uint64_t number, int size, bool is_endless) {
  td_session *owner = members[member];
  return launch_on(member, number, compile_sum(owner, size, is_endless), upload_ramp(owner, CPU, size));
}

static void check_sum(uint64_t number) {
  part parts[] = {launch_sum(0, number, SIZE, false), launch_sum(1, number, SIZE, false)};
  for (size_t i = 0; i < MEMBERS; i++) {
    ASSERT_OK(outcome_of(parts[i].done));
    expect_ramp(members[i], parts[i].result, SIZE, 2);
    td_release(members[i], parts[i].result);
  }
}

START_TEST(jobs_are_off_until_a_network_is_named) {
  start_server(NULL);
  ASSERT_FAILS(td_open_job(session, &secret, 0, 2, &(td_member_address){0}), TD_FAILED_PRECONDITION,
               "start tensord with --job-network");
  members[0] = session;
  ASSERT_FAILS(outcome_of(launch_sum(0, 1, 4, false).done), TD_FAILED_PRECONDITION, "has joined none");
  ASSERT_FAILS(outcome_of(launch_sum(0, 0, 4, false).done), TD_INVALID_ARGUMENT, "needs a launch number");
}

START_TEST(a_job_outlives_the_runs_that_fail) {
  start_servers(PATIENT);
  join();
  check_sum(1);

  part waiting = launch_sum(0, 2, SIZE, false), wrong = launch_on(1, 2, compile_sum(members[1], SIZE, false), 12345);
  ASSERT_FAILS(outcome_of(wrong.done), TD_NOT_FOUND, "12345");
  ASSERT_FAILS(outcome_of(waiting.done), TD_ABORTED, "failed at member 1 of the job: handle 12345");

  part endless[] = {launch_sum(0, 3, SIZE, true), launch_sum(1, 3, SIZE, true)};
  ck_assert(!td_future_is_ready(endless[0].done, 0.05));
  td_future_cancel(endless[0].done);
  ASSERT_FAILS(outcome_of(endless[0].done), TD_CANCELLED, "");
  ASSERT_FAILS(outcome_of(endless[1].done), TD_ABORTED, "failed at member 0");

  // Their numbers differ, then their sizes, and then how often they exchange.
  for (int i = 0; i < 3; i++) {
    part first = launch_sum(0, 4, SIZE, i == 2), second = launch_sum(1, i ? 4 : 5, i == 1 ? 4 : SIZE, false);
    td_status cause = outcome_of(first.done);
    ck_assert_msg(strstr(td_status_message(cause), "runs do not match"), "%d: %s", i, td_status_message(cause));
    td_status_free(cause);
    td_status_free(outcome_of(second.done));
  }
  check_sum(6);
  leave();
}

typedef enum mishap { SERVER_DIES, LINK_DROPS, CLIENT_LEAVES, EXECUTOR_DIES, MISHAP_COUNT } mishap;

START_TEST(the_loss_of_a_member_fails_the_others_runs_and_nothing_else) {
  static const char *const causes[] = {"connection to member 1 broke", "member 1 has not answered",
                                       "member 1 of the job: the client has left", "connection to member 0 broke"};
  start_servers(_i == LINK_DROPS ? 2 : PATIENT);
  join();
  td_session *bob = open_as("bob");
  td_handle kept = upload_ramp(bob, CPU, SIZE), unread = 0;
  td_future *others = start_endless(bob, CPU, &unread);
  part parts[] = {launch_sum(0, 1, SIZE, true), launch_sum(1, 1, SIZE, true)}, queued = launch_sum(0, 2, 4, false);
  ck_assert(!td_future_is_ready(parts[0].done, 0.1));

  if (_i == SERVER_DIES) stop_second_server(SIGKILL);
  if (_i == LINK_DROPS) cut_link();
  if (_i == EXECUTOR_DIES) kill(executor_of("alice", "cpu"), SIGKILL);
  if (_i == CLIENT_LEAVES) {
    td_future_free(parts[1].done);
    td_disconnect(members[1]);
    members[1] = NULL;
  }
  size_t survivor = _i == EXECUTOR_DIES;
  ASSERT_FAILS(outcome_of(parts[survivor].done), _i == CLIENT_LEAVES ? TD_ABORTED : TD_UNAVAILABLE, causes[_i]);
  if (members[1]) ASSERT_FAILS(outcome_of(parts[!survivor].done), survivor ? TD_ABORTED : TD_UNAVAILABLE, "");
  ASSERT_FAILS(outcome_of(queued.done), survivor ? TD_ABORTED : TD_UNAVAILABLE, "");

  ck_assert(!td_future_is_ready(others, 0));
  td_future_cancel(others);
  td_status_free(outcome_of(others));
  expect_ramp(bob, kept, SIZE, 1);
  td_disconnect(bob);
  AWAIT(report().live_bytes == 0);
  run_scale(members[0], CPU, 1000, 2, "x");
  leave();
}

START_TEST(a_client_that_leaves_is_not_held_by_a_member_that_is_cut_off) {
  start_servers(PATIENT);
  join();
  cut_link();
  part waiting = launch_sum(0, 1, SIZE, false);
  AWAIT(report().live_bytes >= SIZE * sizeof(int32_t) && report().compiles);
  ck_assert(!td_future_is_ready(waiting.done, 0.2));
  td_future_free(waiting.done);
  pid_t executor = executor_of("alice", "cpu");
  leave();
  AWAIT(report().live_bytes == 0);
  ck_assert_int_eq(kill(executor, 0), 0);
}

START_TEST(only_members_can_join) {
  start_servers(PATIENT);
  td_member_address addresses[MEMBERS];
  ASSERT_FAILS(td_join_job(members[0], addresses, 0, NULL), TD_FAILED_PRECONDITION, "after it has been opened");
  ASSERT_FAILS(td_open_job(members[0], &secret, 2, 2, addresses), TD_INVALID_ARGUMENT, "no member 2");
  ASSERT_OK(td_open_job(members[0], &secret, 0, MEMBERS, &addresses[0]));
  ASSERT_FAILS(td_open_job(members[0], &secret, 0, MEMBERS, &addresses[0]), TD_ALREADY_EXISTS, "only one job");
  ASSERT_OK(td_open_job(members[1], &(td_job_secret){"a guess"}, 1, MEMBERS, &addresses[1]));
  ASSERT_FAILS(td_join_job(members[1], addresses, MEMBERS, NULL), TD_UNAUTHENTICATED, "not from this job");

  char *host = memmem(addresses[1].bytes, addresses[1].size, "192.0.2.2", strlen("192.0.2.2"));
  host[strlen("192.0.")] = '3';
  ASSERT_FAILS(td_join_job(members[0], addresses, MEMBERS, NULL), TD_PERMISSION_DENIED, "outside this server's");
  join();
  check_sum(1);
  leave();
}

// Each run fits by itself, and waits for the other.
START_TEST(members_that_share_a_server_do_not_wait_for_memory_for_ever) {
  make_two_hosts();
  start_server(FLAGS("--job-network", HOSTS_SUBNET, "--peer-timeout", "1", "--memory-limit", "128M"));
  for (size_t i = 0; i < MEMBERS; i++) members[i] = open_session();
  join();
  check_sum(1);
  const char *text =
      "HloModule m, replica_count=2\nENTRY f {\n x = s32[4] parameter(0)\n"
      " y = s32[8] all-gather(x), dimensions={0}, replica_groups={}\n"
      " z = s32[2000000,8] broadcast(y), dimensions={1}\n}\n";
  part parts[MEMBERS];
  for (uint32_t i = 0; i < MEMBERS; i++)
    parts[i] = launch_on(i, 2, compile(members[i], CPU, text), upload_ramp(members[i], CPU, 4));
  for (size_t i = 0; i < MEMBERS; i++) {
    td_status cause = outcome_of(parts[i].done);
    ck_assert_msg(strstr(td_status_message(cause), "waited 1 s for memory"), "%s", td_status_message(cause));
    td_status_free(cause);
  }
  leave();
}

Suite *td_test_suite(void) {
  skip_without_namespaces();
  Suite *suite = suite_create("job");
  TCase *tests = add_case(suite, "job");
  tcase_add_test(tests, jobs_are_off_until_a_network_is_named);
  tcase_add_test(tests, a_job_outlives_the_runs_that_fail);
  tcase_add_loop_test(tests, the_loss_of_a_member_fails_the_others_runs_and_nothing_else, 0, MISHAP_COUNT);
  tcase_add_test(tests, a_client_that_leaves_is_not_held_by_a_member_that_is_cut_off);
  tcase_add_test(tests, only_members_can_join);
  tcase_add_test(tests, members_that_share_a_server_do_not_wait_for_memory_for_ever);
  return suite;
}

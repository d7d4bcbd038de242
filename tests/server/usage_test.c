// What users have used, and its files.
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "tests/server/harness.h"

enum { DAY_SECONDS = 86400, SIZE = 1 << 20 };

static uint32_t today(void) {
  return (uint32_t)(time(NULL) / DAY_SECONDS);
}

static const char *file_of(uint32_t day) {
  char name[64];
  strftime(name, sizeof name, "state/usage/%F.json", gmtime(&(time_t){(time_t)day * DAY_SECONDS}));
  return path_of(name);
}

static void write_day(uint32_t day, const char *text) {
  umask(022);
  mkdir(path_of("state"), 0700);
  mkdir(path_of("state/usage"), 0700);
  write_file(file_of(day), text);
}

// Its `user` is NULL if the asker sees none.
static td_user_usage usage_in(td_session *asker, const char *user, uint32_t first_day, uint32_t last_day) {
  td_usage_list *list = NULL;
  ASSERT_OK(td_get_usage(asker, first_day, last_day, &list));
  td_user_usage found = {0};
  for (size_t i = 0; i < list->count; i++) {
    if (strcmp(list->items[i].user, user) != 0) continue;
    found = list->items[i];
    found.user = user;
  }
  td_free(list);
  return found;
}

static td_user_usage usage_of(td_session *asker, const char *user) {
  return usage_in(asker, user, 0, UINT32_MAX);
}

START_TEST(usage_is_counted_for_each_user_and_outlives_restarts) {
  start_team_server(FLAGS("--no-cache-dir", "--drain-timeout", "0"));
  for (uint64_t round = 1; round <= 2; round++) {
    td_session *alice = open_as("alice"), *bob = open_as("bob");
    for (int i = 0; i < 3; i++) run_scale(alice, CPU, SIZE, 2, "x");
    ck_assert_uint_eq(usage_of(alice, "alice").runs, 3 * round);
    ck_assert_ptr_null(usage_of(bob, "alice").user);
    td_user_usage before = usage_of(session, "alice");
    td_disconnect(alice);
    td_disconnect(bob);
    restart_server(SIGTERM);
    td_user_usage after = usage_of(session, "alice");
    ck_assert_uint_eq(after.runs, 3 * round);
    ck_assert_uint_eq(after.compiles, round);
    ck_assert(after.cpu_seconds > 0 && after.compile_seconds > 0 && after.gpu_seconds == 0);
    ck_assert_double_ge(after.cpu_seconds, before.cpu_seconds - 1e-9);
    ck_assert(after.peak_memory_bytes >= sizeof(int32_t) * SIZE &&
              after.peak_memory_bytes < 8 * sizeof(int32_t) * SIZE);
    ck_assert_uint_eq(usage_of(session, "bob").runs, 0);
  }
}
END_TEST

START_TEST(a_run_counts_while_it_computes_and_memory_while_it_is_held) {
  start_team_server(NULL);
  td_session *alice = open_as("alice"), *bob = open_as("bob");
  td_future *endless = start_endless(alice, CPU, NULL), *starving = hold_memory(bob, SIZE);
  td_shape *wanted = NULL;
  ASSERT_OK(td_infeed_wanted(bob, (td_feed_queue){.run = starving}, &wanted));
  td_free(wanted);
  td_user_usage busy = usage_of(session, "alice"), waiting = usage_of(session, "bob");
  AWAIT(usage_of(session, "alice").cpu_seconds > busy.cpu_seconds + 0.2);
  ck_assert_double_lt(usage_of(session, "bob").cpu_seconds, waiting.cpu_seconds + 0.1);
  ck_assert_double_gt(usage_of(session, "bob").memory_byte_seconds, waiting.memory_byte_seconds);
  td_future_free(endless);
  td_future_free(starving);
  td_disconnect(alice);
  td_disconnect(bob);
}
END_TEST

static double cpu_seconds_of(pid_t pid) {
  clockid_t clock = 0;
  struct timespec used = {0};
  ck_assert(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0);
  return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

// Four streams take turns on one thread, for the server's own user or for a guest.
START_TEST(the_time_of_threads_counts_and_not_that_of_streams) {
  start_team_server(FLAGS("--threads", "1"));
  const char *user = _i ? "alice" : td_arena_printf(&arena, "%s", getpwuid(geteuid())->pw_name);
  td_session *clients[4];
  td_future *runs[TD_COUNT(clients)];
  for (size_t i = 0; i < TD_COUNT(clients); i++) {
    clients[i] = _i ? open_as(user) : open_session();
    runs[i] = start_endless(clients[i], CPU, NULL);
  }
  AWAIT(usage_of(session, user).cpu_seconds > 0.3);
  double counted = usage_of(session, user).cpu_seconds;
  ck_assert_double_le(counted, cpu_seconds_of(_i ? executor_of(user, "cpu") : server_pid) + 1e-6);
  for (size_t i = 0; i < TD_COUNT(clients); i++) {
    td_future_free(runs[i]);
    td_disconnect(clients[i]);
  }
}
END_TEST

// The event loop does them itself.
START_TEST(brief_runs_count_too) {
  start_team_server(NULL);
  const char *user = td_arena_printf(&arena, "%s", getpwuid(geteuid())->pw_name);
  td_handle program = compile(session, CPU, scale_program(4, 1, "x")), value = upload_ramp(session, CPU, 4);
  ASSERT_OK(td_wait(session, program, NULL));
  double counted = usage_of(session, user).cpu_seconds, used = cpu_seconds_of(server_pid);
  for (int i = 0; i < 2000; i++) ASSERT_OK(td_execute(session, program, TD_HANDLES(value), NULL, NULL, NULL));
  used = cpu_seconds_of(server_pid) - used;
  ck_assert_double_ge(usage_of(session, user).cpu_seconds - counted, used / 2);
}
END_TEST

START_TEST(usage_is_saved_when_a_run_does_not_stop) {
  start_team_server(FLAGS("--drain-timeout", "0", "--no-data-dir"));
  td_session *alice = open_as("alice");
  run_scale(alice, CPU, 4, 2, "x");
  td_future *endless = start_endless(alice, CPU, NULL);
  kill(executor_of("alice", "cpu"), SIGSTOP);
  end_server(SIGTERM);
  ck_assert_ptr_nonnull(strstr(server_log(), "a cancelled run has not stopped"));
  start_server_again();
  ck_assert_uint_eq(usage_of(session, "alice").runs, 1);
  td_future_free(endless);
  td_disconnect(alice);
}
END_TEST

#define DAY(runs, peak) \
  "{\"version\": 1, \"users\": [{\"user\": \"bob\", \"runs\": " runs ", \"peak_memory_bytes\": " peak "}]}"

START_TEST(a_period_takes_its_days_and_old_files_go) {
  uint32_t now = today();
  write_day(now - 500, DAY("1000", "1"));
  write_day(now - 20, DAY("100", "7"));
  write_day(now - 10, DAY("10", "9"));
  write_file(path_of("state/usage/draft-abcdef"), "{\"version\": 1, \"us");
  write_file(path_of("state/usage/notes"), "the operator's");
  start_team_server(NULL);
  ck_assert_uint_eq(usage_of(session, "bob").runs, 110);
  ck_assert_uint_eq(usage_of(session, "bob").peak_memory_bytes, 9);
  ck_assert_uint_eq(usage_in(session, "bob", now - 20, now - 11).runs, 100);
  ck_assert_uint_eq(usage_in(session, "bob", now - 19, now - 10).runs, 10);
  ASSERT_FAILS(td_get_usage(session, now, now - 1, &(td_usage_list *){0}), TD_INVALID_ARGUMENT, "ends before");
  restart_server(SIGTERM);
  ck_assert(access(file_of(now - 500), F_OK) != 0 && access(path_of("state/usage/draft-abcdef"), F_OK) != 0);
  ck_assert(access(file_of(now - 20), F_OK) == 0 && access(path_of("state/usage/notes"), F_OK) == 0);
}
END_TEST

static const char *const bad_days[][2] = {
    {"{\"version\": 2}", "it has version 2"},
    {"{\"version\": 1, \"us", "line 1 is not JSON"},
    {DAY("-1", "1"), "runs is out of range"},
};

// Tomorrow's is bad too, in case the day ends meanwhile.
START_TEST(a_bad_file_is_named_and_left) {
  uint32_t now = today();
  for (uint32_t day = now; day <= now + 1; day++) write_day(day, bad_days[_i][0]);
  write_day(now - 1, DAY("5", "1"));
  start_team_server(NULL);
  ASSERT_FAILS(td_get_usage(session, 0, now, &(td_usage_list *){0}), TD_DATA_LOSS, bad_days[_i][1]);
  ck_assert_uint_eq(usage_in(session, "bob", 0, now - 1).runs, 5);
  run_scale(session, CPU, 4, 2, "x");
  stop_server();
  ck_assert_ptr_nonnull(strstr(server_log(), "warning usage code=DATA_LOSS"));
  ck_assert_str_eq(read_file(file_of(now)), bad_days[_i][0]);
}
END_TEST

START_TEST(a_full_day_puts_further_users_together) {
  td_text text = {0};
  td_text_printf(&arena, &text, "{\"version\": 1, \"users\": [");
  for (int i = 0; i < 1000; i++) td_text_printf(&arena, &text, "%s{\"user\": \"u%d\"}", i ? ", " : "", i);
  td_text_printf(&arena, &text, "]}");
  for (uint32_t now = today(), day = now; day <= now + 1; day++) write_day(day, text.items);
  start_team_server(NULL);
  td_session *alice = open_as("alice");
  run_scale(alice, CPU, 4, 2, "x");
  td_disconnect(alice);
  restart_server(SIGTERM);
  ck_assert_uint_eq(usage_of(session, "+others").runs, 1);
  ck_assert_ptr_null(usage_of(session, "alice").user);
}
END_TEST

START_TEST(a_private_server_counts_and_leaves_nothing) {
  td_private_server *server = NULL;
  td_private_server_options options = {server_program, FLAGS("--no-cache-dir", "--state-dir", path_of("state"))};
  ASSERT_OK(td_private_server_start(&options, &server));
  td_session *own = NULL;
  ASSERT_OK(td_connect(&(td_connect_options){td_private_server_address(server)}, &own));
  run_scale(own, CPU, 4, 2, "x");
  td_usage_list *list = NULL;
  ASSERT_OK(td_get_usage(own, 0, UINT32_MAX, &list));
  ck_assert(list->count == 1 && list->items[0].runs == 1);
  td_free(list);
  td_disconnect(own);
  ASSERT_OK(td_private_server_stop(server));
  ck_assert_int_ne(access(path_of("state"), F_OK), 0);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("usage");
  TCase *tests = add_case(suite, "usage");
  tcase_add_test(tests, usage_is_counted_for_each_user_and_outlives_restarts);
  tcase_add_test(tests, a_run_counts_while_it_computes_and_memory_while_it_is_held);
  tcase_add_loop_test(tests, the_time_of_threads_counts_and_not_that_of_streams, 0, 2);
  tcase_add_test(tests, brief_runs_count_too);
  tcase_add_test(tests, usage_is_saved_when_a_run_does_not_stop);
  tcase_add_test(tests, a_period_takes_its_days_and_old_files_go);
  tcase_add_loop_test(tests, a_bad_file_is_named_and_left, 0, TD_COUNT(bad_days));
  tcase_add_test(tests, a_full_day_puts_further_users_together);
  tcase_add_test(tests, a_private_server_counts_and_leaves_nothing);
  return suite;
}

// What an operator relies on: the log, metrics, readiness, the default cache, limits and the workers' sandbox.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/wire/address.h"
#include "devices/child/sandbox.h"
#include "server/base/folder.h"
#include "server/base/machine.h"
#include "tests/server/peer.h"

static size_t count_of(const char *text, const char *words) {
  size_t count = 0;
  for (; (text = strstr(text, words)); text++) count++;
  return count;
}

static void fail_requests(int count) {
  for (int i = 0; i < count; i++) ASSERT_FAILS(td_wait(session, UINT32_MAX, NULL), TD_NOT_FOUND, "");
}

START_TEST(a_flood_is_counted_and_hides_nothing_else) {
  start_server(FLAGS("--slow-run", "0"));
  fail_requests(5000);
  run_scale(session, CPU, 4, 2, "x");
  AWAIT(strstr(server_log(), "topic=failures lines="));
  ck_assert_uint_lt(count_of(server_log(), "warning failure"), 2500);
  const char *line = strstr(server_log(), "info slow-run client=");
  ck_assert_ptr_nonnull(line);
  line = td_arena_printf(&arena, "%.*s", (int)strcspn(line, "\n"), line);
  const char *const fields[] = {" user=",
                                td_arena_printf(&arena, " pid=%d ", getpid()),
                                " name=operation_test request=",
                                " program=",
                                " device=cpu bytes=",
                                " waited_ms=",
                                " ms="};
  for (size_t i = 0; i < TD_COUNT(fields); i++) ck_assert_msg(strstr(line, fields[i]), "no%s in %s", fields[i], line);
}

START_TEST(a_log_that_nobody_reads_stalls_nothing) {
  ck_assert_int_eq(mkfifo(path_of("pipe"), 0600), 0);
  int reader = open(path_of("pipe"), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  pid_t pid = spawn_server("pipe", FLAGS("--listen", server_address(), "--log-level", "debug"));
  AWAIT(try_connecting());
  const char *name = td_arena_printf(&arena, "%0400d", 0);
  for (int i = 0; i < 3000; i++) ASSERT_FAILS(td_unpublish(session, name), TD_NOT_FOUND, "");
  run_scale(session, CPU, 4, 2, "x");
  td_text log = {0};
  for (char piece[64 << 10]; _i && !(log.count && strstr(log.items, "warning dropped lines=")); pause_briefly()) {
    ssize_t bytes = read(reader, piece, sizeof piece);
    if (bytes > 0) td_text_append(&arena, &log, piece, (size_t)bytes);
  }
  kill(pid, SIGTERM);
  ck_assert_int_eq(wait_for_exit(pid), 0);
  close(reader);
}

static const char *ask(const char *request) {
  int peer = dial_to(td_arena_printf(&arena, "unix:%s", path_of("metrics")));
  const char *line = td_arena_printf(&arena, "%s HTTP/1.0\r\n\r\n", request);
  send_bytes(peer, line, strlen(line));
  char *answer = TD_NEW(&arena, char, 1 << 16);
  ck_assert_int_gt(recv(peer, answer, (1 << 16) - 1, MSG_WAITALL), 0);
  close(peer);
  return answer;
}

START_TEST(metrics_and_health_are_served) {
  start_server(FLAGS("--metrics-listen", td_arena_printf(&arena, "unix:%s", path_of("metrics"))));
  run_scale(session, CPU, 4, 2, "x");
  fail_requests(3);
  td_handle held = upload_ramp(session, CPU, 10);
  ASSERT_OK(td_wait(session, held, NULL));
  const char *page = strstr(ask("GET /metrics"), "\r\n\r\n") + 4;
  static const char *const lines[] = {"\ntensord_clients 1\n", "\ntensord_run_duration_seconds_count 1\n",
                                      "\ntensord_compile_duration_seconds_bucket{le=\"+Inf\"} 1\n",
                                      "\ntensord_failures_total{code=\"NOT_FOUND\"} 3\n",
                                      "\ntensord_memory_live_bytes{memory=\"host\"} 40\n"};
  for (size_t i = 0; i < TD_COUNT(lines); i++)
    ck_assert_msg(strstr(page, lines[i]), "no %s in %.3000s", lines[i], page);
  ck_assert(strstr(ask("GET /healthz"), " 200 ") && strstr(ask("GET /"), " 404 ") &&
            strstr(ask("PUT /metrics"), " 405 "));
  kill(server_pid, SIGTERM);
  AWAIT(strstr(ask("GET /healthz"), " 503 "));
  td_release(session, held);
  ck_assert_int_eq(wait_for_exit(server_pid), 0);
}

START_TEST(a_server_that_cannot_read_its_tokens_is_unhealthy) {
  start_team_server(FLAGS("--metrics-listen", td_arena_printf(&arena, "unix:%s", path_of("metrics"))));
  const char *tokens = read_file(path_of("state/tokens.json"));
  write_file(path_of("state/tokens.json"), "{");
  AWAIT(strstr(ask("GET /healthz"), "the tokens cannot be read"));
  write_file(path_of("state/tokens.json"), tokens);
  AWAIT(strstr(ask("GET /healthz"), " 200 "));
}

START_TEST(systemd_hears_of_readiness_and_stopping) {
  td_address address;
  ASSERT_OK(td_address_parse(td_arena_printf(&arena, "unix:%s", path_of("notify")), &address));
  int listener = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  ck_assert_int_eq(bind(listener, (struct sockaddr *)&address.local, sizeof address.local), 0);
  setenv("NOTIFY_SOCKET", address.local.sun_path, 1);
  server_pid = spawn_server("log", FLAGS("--listen", server_address()));
  char ready[64] = "", stopping[64] = "";
  ck_assert(recv(listener, ready, sizeof ready - 1, 0) > 0 && strcmp(ready, "READY=1") == 0);
  stop_server();
  ck_assert(recv(listener, stopping, sizeof stopping - 1, 0) > 0 && strcmp(stopping, "STOPPING=1") == 0);
  close(listener);
}

START_TEST(the_cache_is_on_disk_by_default) {
  setenv("XDG_CACHE_HOME", path_of("cache"), 1);
  for (int start = 0; start < 3; start++) {
    start_server(start == 2 ? FLAGS("--no-cache-dir") : NULL);
    ck_assert(run_scale(session, CPU, 4, 2, "x") == (start == 1));
    stop_server();
  }
}

// A limit on the size of files makes a write fail half way, as a full disk does.
START_TEST(a_write_that_fails_costs_only_a_compile) {
  for (int start = 0; start < 3; start++) {
    start_server(FLAGS("--cache-dir", path_of("cache"), "--log-level", "error"));
    if (!start) ck_assert_int_eq(prlimit(server_pid, RLIMIT_FSIZE, &(struct rlimit){200, 200}, NULL), 0);
    ck_assert(run_scale(session, CPU, 4, 2, "x") == (start == 2));
    stop_server();
  }
}

static void write_limit(const char *group, const char *name, const char *text) {
  ck_assert(td_make_folders(path_of(group)));
  write_file(td_path_in(path_of(group), name).text, text);
}

static void expect_machine(const char *membership, uint64_t cores, uint64_t memory_bytes) {
  td_machine machine = {64, 1000};
  write_file(path_of("membership"), membership);
  td_machine_limit(&machine, path_of("membership"), path_of("groups"));
  ck_assert_uint_eq(machine.cores, cores);
  ck_assert_uint_eq(machine.memory_bytes, memory_bytes);
}

START_TEST(defaults_follow_the_cgroup_and_those_above_it) {
  write_limit("groups/a", "memory.max", "500\n");
  write_limit("groups/a", "cpu.max", "max 100000\n");
  write_limit("groups/a/b", "memory.max", "max\n");
  write_limit("groups/a/b", "cpu.max", "250000 100000\n");
  write_limit("groups/memory", "memory.limit_in_bytes", "700\n");
  write_limit("groups/cpu,cpuacct", "cpu.cfs_quota_us", "-1\n");
  write_limit("groups/cpu,cpuacct", "cpu.cfs_period_us", "100000\n");
  write_limit("groups/cpu,cpuacct/c", "cpu.cfs_quota_us", "50000\n");
  write_limit("groups/cpu,cpuacct/c", "cpu.cfs_period_us", "100000\n");
  expect_machine("0::/\n", 64, 1000);
  expect_machine("0::/a\n", 64, 500);
  expect_machine("0::/a/b\n", 3, 500);
  expect_machine("5:memory:/not/mounted\n3:cpu,cpuacct:/c\n0::/\n", 1, 700);
}

static void *do_nothing(void *context) {
  return context;
}

static bool is_refused(int result) {
  return result < 0 && errno == EPERM;
}

static int try_the_sandbox(const char *path) {
  pthread_t thread;
  if (td_enter_sandbox()) return 1;
  if (!is_refused(open(path, O_RDONLY)) || !is_refused(unlink(path))) return 2;
  if (!is_refused(socket(AF_UNIX, SOCK_STREAM, 0)) || !is_refused(socket(AF_INET, SOCK_STREAM, 0))) return 3;
  if (!is_refused(kill(getpid(), 0)) || !is_refused(execv(path, (char *[]){"", NULL}))) return 4;
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) || sched_setaffinity(0, sizeof cores, &cores)) return 6;
  if (!is_refused(sched_setaffinity(getpid(), sizeof cores, &cores))) return 7;
  return pthread_create(&thread, NULL, do_nothing, NULL) || pthread_join(thread, NULL) ? 5 : 0;
}

START_TEST(a_compile_worker_can_open_nothing) {
  start_server(NULL);
  run_scale(session, CPU, 4, 2, "x");
  pid_t worker = first_worker();
  ck_assert_ptr_nonnull(strstr(read_file(td_arena_printf(&arena, "/proc/%d/status", worker)), "Seccomp:\t2"));
  for (int descriptor = 4; descriptor < 64; descriptor++) {
    ck_assert_int_ne(access(td_arena_printf(&arena, "/proc/%d/fd/%d", worker, descriptor), F_OK), 0);
  }
  pid_t pid = fork();
  if (pid == 0) _exit(try_the_sandbox(path_of("log")));
  ck_assert_int_eq(wait_for_exit(pid), 0);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("operation");
  TCase *tests = add_case(suite, "operation");
  tcase_add_test(tests, a_flood_is_counted_and_hides_nothing_else);
  tcase_add_loop_test(tests, a_log_that_nobody_reads_stalls_nothing, 0, 2);
  tcase_add_test(tests, metrics_and_health_are_served);
  tcase_add_test(tests, a_server_that_cannot_read_its_tokens_is_unhealthy);
  tcase_add_test(tests, systemd_hears_of_readiness_and_stopping);
  tcase_add_test(tests, the_cache_is_on_disk_by_default);
  tcase_add_test(tests, a_write_that_fails_costs_only_a_compile);
  tcase_add_test(tests, defaults_follow_the_cgroup_and_those_above_it);
  tcase_add_test(tests, a_compile_worker_can_open_nothing);
  return suite;
}

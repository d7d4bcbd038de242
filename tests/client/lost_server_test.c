// Servers that die, never start, or are no tensord at all.
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/fixture.h"

static struct sockaddr_un socket_name(const char *address) {
  struct sockaddr_un name = {AF_UNIX};
  (void)snprintf(name.sun_path, sizeof name.sun_path, "%s", address + strlen("unix:"));
  return name;
}

// Of a private server that the test has started.
static pid_t pid_of(const td_private_server *server) {
  struct sockaddr_un name = socket_name(td_private_server_address(server));
  int probe = socket(AF_UNIX, SOCK_STREAM, 0);
  struct ucred peer;
  ck_assert_int_eq(connect(probe, (struct sockaddr *)&name, sizeof name), 0);
  ck_assert_int_eq(getsockopt(probe, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}), 0);
  close(probe);
  ck_assert_int_gt(peer.pid, 1);
  return peer.pid;
}

static void *take_outfeed(void *unused) {
  (void)unused;
  return td_outfeed_take(session, (td_feed_queue){0}, &(td_literal *){0}, NULL);
}

// Blocks on the socket or on credit.
static void *fill_infeed(void *entry) {
  td_status status = NULL;
  while (!status) {
    td_future *done = NULL;
    status = td_infeed_put(session, (td_feed_queue){0}, *(td_literal *)entry, &done);
    td_future_free(done);
  }
  return status;
}

START_TEST(every_waiting_call_fails) {
  td_private_server *server = NULL;
  ASSERT_OK(td_private_server_start(NULL, &server));
  pid_t pid = pid_of(server);
  session = open_session(td_private_server_address(server));
  td_literal *large = random_array(TD_SHAPE(TD_F32, 1 << 21), 1), *entry = NULL;
  td_future *pending = NULL;
  ASSERT_OK(td_outfeed_take(session, (td_feed_queue){0}, &entry, &pending));
  if (_i) kill(pid, SIGSTOP);
  pthread_t threads[4];
  for (size_t i = 0; i < LENGTH(threads); i++) {
    ck_assert_int_eq(pthread_create(&threads[i], NULL, i % 2 ? fill_infeed : take_outfeed, large), 0);
  }
  ck_assert(!td_future_is_ready(pending, 0.2));
  td_release(session, 12345);
  kill(pid, SIGKILL);
  for (size_t i = 0; i < LENGTH(threads); i++) {
    void *status = NULL;
    ck_assert_int_eq(pthread_join(threads[i], &status), 0);
    ASSERT_FAILS(status, TD_UNAVAILABLE, "lost the server");
  }
  ASSERT_FAILS(td_future_wait(pending), TD_UNAVAILABLE, "lost the server");
  ASSERT_FAILS(td_upload(session, 0, *large, &(td_handle){0}, NULL), TD_UNAVAILABLE, "lost the server");
  ASSERT_FAILS(td_wait(session, 1, NULL), TD_UNAVAILABLE, "lost the server");
  td_future_cancel(pending);
  td_future_free(pending);
  td_disconnect(session);
  td_literal_free(large);
  ASSERT_FAILS(td_private_server_stop(server), TD_UNAVAILABLE, "signal 9");
}
END_TEST

START_TEST(writing_to_a_stopped_server_raises_no_signal) {
  td_private_server *server = NULL;
  ASSERT_OK(td_private_server_start(NULL, &server));
  session = open_session(td_private_server_address(server));
  char *address = strdup(td_private_server_address(server));
  ASSERT_OK(td_private_server_stop(server));
  ASSERT_FAILS(td_upload(session, 0, TD_LITERAL(TD_SCALAR(TD_F32), F32S(1)), &(td_handle){0}, NULL), TD_UNAVAILABLE,
               "");
  td_disconnect(session);
  ASSERT_FAILS(td_connect(&(td_connect_options){address}, &session), TD_UNAVAILABLE, address);
  free(address);
}
END_TEST

START_TEST(a_server_that_cannot_start_says_why) {
  td_private_server *server = NULL;
  ASSERT_FAILS(td_private_server_start(&(td_private_server_options){"/nonexistent/tensord"}, &server), TD_NOT_FOUND,
               "cannot run /nonexistent/tensord");
  td_private_server_options options = {.arguments = (const char *[]){"--threads", "many", NULL}};
  ASSERT_FAILS(td_private_server_start(&options, &server), TD_UNAVAILABLE, "many");
  ck_assert_ptr_null(server);
}
END_TEST

static void *start_server(void *unused) {
  (void)unused;
  td_private_server *server = NULL;
  const char *flags[] = {"--drain-timeout", "100", NULL};
  ASSERT_OK(td_private_server_start(&(td_private_server_options){.arguments = flags}, &server));
  return server;
}

// The client is killed, or runs another program. A forked child keeps its connection open, with a handle.
START_TEST(a_private_server_outlives_its_thread_but_not_its_process) {
  int link[2];
  ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, link), 0);
  pid_t parent = fork(), pid = 0;
  ck_assert_int_ge(parent, 0);
  if (parent == 0) {
    pthread_t thread;
    void *server = NULL;
    close(link[0]);
    if (pthread_create(&thread, NULL, start_server, NULL) || pthread_join(thread, &server)) _exit(EXIT_FAILURE);
    pid = pid_of(server);
    session = open_session(td_private_server_address(server));
    ASSERT_OK(td_wait(session, upload_to(0, TD_LITERAL(TD_SCALAR(TD_F32), F32S(1))), NULL));
    if (fork() == 0) _exit(poll(&(struct pollfd){link[1], POLLRDHUP}, 1, -1));
    if (write(link[1], &pid, sizeof pid) == sizeof pid && read(link[1], &(char){0}, 1) == 1) {
      execlp("sleep", "sleep", "100", NULL);
    }
    _exit(EXIT_FAILURE);
  }
  close(link[1]);
  ck_assert_int_eq(read(link[0], &pid, sizeof pid), sizeof pid);
  char path[64];
  (void)snprintf(path, sizeof path, "/proc/%d/exe", pid);
  usleep(200000);
  ck_assert_int_eq(access(path, F_OK), 0);
  ck_assert(_i ? write(link[0], "", 1) == 1 : kill(parent, SIGKILL) == 0);
  for (int tries = 0; tries < 1000 && access(path, F_OK) == 0; tries++) usleep(10000);
  ck_assert_int_ne(access(path, F_OK), 0);
  kill(parent, SIGKILL);
  waitpid(parent, NULL, 0);
  close(link[0]);
}
END_TEST

static void signal_job(pid_t server) {
  const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGTSTP, SIGRTMIN};
  // The server leads a group of processes, which has its workers.
  for (size_t i = 0; i < LENGTH(numbers); i++) ck_assert_int_eq(kill(-server, numbers[i]), 0);
}

// The second compile needs a new worker, which is signalled while it starts.
START_TEST(a_private_server_and_its_workers_ignore_the_jobs_signals) {
  td_private_server *server = NULL;
  const char *flags[] = {"--drain-timeout", "0", "--no-cache-dir", NULL};
  ASSERT_OK(td_private_server_start(&(td_private_server_options){.arguments = flags}, &server));
  pid_t pid = pid_of(server);
  session = open_session(td_private_server_address(server));
  td_literal weights = TD_LITERAL(TD_SHAPE(TD_F32, 2), F32S(1, 2));
  td_handle value = upload_to(0, weights);
  td_future *compiles[2];
  ck_assert_int_eq(kill(pid, SIGSTOP), 0);
  for (size_t i = 0; i < LENGTH(compiles); i++) {
    char text[100];
    int bytes = snprintf(text, sizeof text, "HloModule m\nENTRY e {\n ROOT c = s32[] constant(%zu)\n}\n", i);
    ASSERT_OK(td_compile_program(session, text, (size_t)bytes, NULL, &(td_handle){0}, NULL, &compiles[i]));
  }
  ck_assert_int_eq(kill(pid, SIGCONT), 0);
  for (size_t i = 0; i < LENGTH(compiles); i++) {
    do signal_job(pid);
    while (!td_future_is_ready(compiles[i], 1e-3));
    ASSERT_OK(td_future_wait(compiles[i]));
    td_future_free(compiles[i]);
  }
  td_disconnect(open_session(td_private_server_address(server)));
  expect_value(value, weights, 0);
  td_disconnect(session);
  ASSERT_OK(td_private_server_stop(server));
}
END_TEST

START_TEST(a_private_server_takes_nothing_of_its_clients) {
  struct sockaddr_un name = {AF_UNIX};
  socklen_t size = sizeof name;
  int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0), inherited[2];
  ck_assert(bind(manager, (struct sockaddr *)&name, sizeof name.sun_family) == 0 &&
            getsockname(manager, (struct sockaddr *)&name, &size) == 0 && pipe2(inherited, O_NONBLOCK) == 0);
  name.sun_path[0] = '@';
  setenv("NOTIFY_SOCKET", name.sun_path, 1);
  setenv("WATCHDOG_USEC", "1000", 1);
  setenv("LISTEN_FDS", "1", 1);
  setenv("LISTEN_CLOSELY", "1", 1);
  td_private_server *server = start_server(NULL);
  close(inherited[1]);
  ck_assert_int_eq(read(inherited[0], &(char){0}, 1), 0);

  char path[64], *variable = NULL;
  (void)snprintf(path, sizeof path, "/proc/%d/environ", pid_of(server));
  FILE *variables = fopen(path, "re");
  int kept = 0;
  for (size_t room = 0; getdelim(&variable, &room, '\0', variables) > 0;) {
    ck_assert_msg(strcmp(variable, "WATCHDOG_USEC=1000") != 0 && strcmp(variable, "LISTEN_FDS=1") != 0, "%s", variable);
    kept += strcmp(variable, "LISTEN_CLOSELY=1") == 0;
  }
  ck_assert_int_eq(kept, 1);
  free(variable);
  (void)fclose(variables);
  ASSERT_OK(td_private_server_stop(server));
  ck_assert_int_eq(read(manager, path, sizeof path), -1);
  ck_assert_ptr_nonnull(getenv("NOTIFY_SOCKET"));
}
END_TEST

static const struct {
  const char *answer;
  size_t bytes;
  td_code code;
  const char *words;
} impostors[] = {
    {"", 0, TD_DEADLINE_EXCEEDED, "no answer"},
    {"HTTP/1.1 400 Bad Request\r\n\r\n", 28, TD_UNAVAILABLE, "does not speak"},
    {"\2\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\xff\xff", 18, TD_UNAVAILABLE, "malformed"},
    {"\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0", 16, TD_UNAVAILABLE, "fits no request"},
};

typedef struct impostor {
  int listener, index;
} impostor;

static void *answer_wrongly(void *context) {
  const impostor *self = context;
  int peer = accept(self->listener, NULL, NULL);
  char request[1000];
  ck_assert_int_gt(read(peer, request, sizeof request), 0);
  ck_assert_int_ge(write(peer, impostors[self->index].answer, impostors[self->index].bytes), 0);
  while (read(peer, request, sizeof request) > 0) continue;
  close(peer);
  return NULL;
}

START_TEST(another_kind_of_server_is_refused) {
  char folder[] = "/tmp/tensord-test-XXXXXX", address[64];
  ck_assert_ptr_nonnull(mkdtemp(folder));
  (void)snprintf(address, sizeof address, "unix:%s/socket", folder);
  struct sockaddr_un name = socket_name(address);
  impostor self = {socket(AF_UNIX, SOCK_STREAM, 0), _i};
  ck_assert(bind(self.listener, (struct sockaddr *)&name, sizeof name) == 0 && listen(self.listener, 1) == 0);
  pthread_t thread;
  ck_assert_int_eq(pthread_create(&thread, NULL, answer_wrongly, &self), 0);
  td_status status = td_connect(&(td_connect_options){address, .timeout_seconds = _i ? 60 : 0.05}, &session);
  pthread_join(thread, NULL);
  unlink(name.sun_path);
  rmdir(folder);
  ASSERT_FAILS(status, impostors[_i].code, impostors[_i].words);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("lost servers");
  TCase *tests = tcase_create("lost servers");
  tcase_add_loop_test(tests, every_waiting_call_fails, 0, 2);
  tcase_add_test(tests, writing_to_a_stopped_server_raises_no_signal);
  tcase_add_test(tests, a_server_that_cannot_start_says_why);
  tcase_add_loop_test(tests, a_private_server_outlives_its_thread_but_not_its_process, 0, 2);
  tcase_add_test(tests, a_private_server_and_its_workers_ignore_the_jobs_signals);
  tcase_add_test(tests, a_private_server_takes_nothing_of_its_clients);
  tcase_add_loop_test(tests, another_kind_of_server_is_refused, 0, LENGTH(impostors));
  suite_add_tcase(suite, tests);
  return suite;
}

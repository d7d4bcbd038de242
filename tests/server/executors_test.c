// Guests' executors: where their work runs, what it cannot reach, and what a failure costs.
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "devices/child/file_rules.h"
#include "devices/child/sandbox.h"
#include "tests/server/harness.h"

static const char *const kinds[] = {"cpu", "interpreter"};

static const char *proc_file(pid_t pid, const char *name) {
  return td_arena_printf(&arena, "/proc/%d/%s", pid, name);
}

static bool is_running(pid_t pid) {
  return access(proc_file(pid, "exe"), F_OK) == 0;
}

START_TEST(only_guests_get_a_process_and_it_is_confined) {
  start_team_server(NULL);
  run_scale(session, _i, 1000, 2, "x");
  ck_assert_ptr_null(strstr(server_log(), "info executor"));
  td_session *alice = open_as("alice"), *again = open_as("alice"), *bob = open_as("bob");
  run_scale(alice, _i, 1000, 2, "x");
  pid_t hers = executor_of("alice", kinds[_i]);
  run_scale(again, _i, 3000000, 3, "x");
  run_scale(bob, _i, 1000, 2, "x");
  ck_assert_int_eq(executor_of("alice", kinds[_i]), hers);
  ck_assert_int_ne(executor_of("bob", kinds[_i]), hers);
  ck_assert_ptr_nonnull(strstr(read_file(proc_file(hers, "status")), "Seccomp:\t2"));
  for (int descriptor = 4; descriptor < 64; descriptor++)
    ck_assert_int_ne(access(proc_file(hers, td_arena_printf(&arena, "fd/%d", descriptor)), F_OK), 0);
  td_session *all[] = {alice, again, bob};
  for (size_t i = 0; i < TD_COUNT(all); i++) td_disconnect(all[i]);
}

// The matrix has a ramp on its diagonal, and next to nothing beside it.
START_TEST(lapack_works_in_the_sandbox) {
  start_team_server(NULL);
  td_session *alice = open_as("alice");
  td_handle
      result = 0,
      program = compile(
          alice, CPU,
          "HloModule m\nENTRY f {\n i = f32[200,200] iota(), iota_dimension=0\n j = f32[200,200] iota(), "
          "iota_dimension=1\n"
          "on = pred[200,200] compare(i, j), direction=EQ\n c = f32[] constant(0.001)\n"
          "small = f32[200,200] broadcast(c), dimensions={}\n a = f32[200,200] select(on, i, small)\n"
          "e = (f32[200,200], f32[200]) custom-call(a), custom_call_target=\"Eigh\", backend_config=\"1,1,100,1e-6\"\n"
          "w = f32[200] get-tuple-element(e), index=1\n r = f32[200] round-nearest-even(w)\n n = s32[200] "
          "convert(r)\n}\n");
  ASSERT_OK(td_execute(alice, program, (td_handles){0}, NULL, &result, NULL));
  expect_ramp(alice, result, 200, 1);
  td_disconnect(alice);
}

START_TEST(shared_weights_are_mapped_once_and_read_only) {
  enum { SIZE = 3 << 20 };
  start_team_server(NULL);
  td_session *guests[] = {open_as("alice"), open_as("bob")};
  td_handle weights = upload_ramp(guests[0], CPU, SIZE);
  ASSERT_OK(td_publish(guests[0], "w", weights, &(td_publish_options){.shared = true}));
  td_release(guests[0], weights);
  // Until another user wants them, the publisher keeps its own.
  for (int i = 1; i >= 0; i--) {
    td_handle result = 0, program = compile(guests[i], CPU, scale_program(SIZE, 3, "x"));
    ASSERT_OK(td_lookup(guests[i], "alice:w", &weights, NULL));
    ASSERT_OK(
        td_execute(guests[i], program, TD_HANDLES(weights), &(td_execute_options){.donate = true}, &result, NULL));
    expect_ramp(guests[i], result, SIZE, 3);
    td_release(guests[i], result);
    ck_assert(maps_read_only(executor_of(i ? "bob" : "alice", "cpu"), "tensord-image"));
  }
  AWAIT(report().live_bytes == SIZE * sizeof(int32_t));
  td_disconnect(guests[0]);
  td_disconnect(guests[1]);
}

// Of the first image that the process has mapped, or 0.
static size_t image_bytes(pid_t pid) {
  const char *maps = read_file(proc_file(pid, "maps")), *line = strstr(maps, "tensord-image");
  if (!line) return 0;
  while (line > maps && line[-1] != '\n') line--;
  char *dash = NULL;
  size_t start = strtoul(line, &dash, 16);
  return strtoul(dash + 1, NULL, 16) - start;
}

static void use_part(td_session *user, td_handle part, int size) {
  td_handle result = 0, program = compile(user, CPU, scale_program(size, 3, "x"));
  ASSERT_OK(td_execute(user, program, TD_HANDLES(part), NULL, &result, NULL));
  expect_ramp(user, result, size, 3);
  td_release(user, result);
}

// The pair may have an image by then, its other array may have been freed, and it may be in memory only.
START_TEST(what_is_no_longer_shared_is_in_no_image_that_others_get) {
  enum { SIZE = 1 << 20 };
  bool has_image = _i & 1, is_freed = _i & 2, is_in_memory = _i & 4;
  start_team_server(NULL);
  td_session *alice = open_as("alice"), *bob = open_as("bob"), *olga = open_as("olga");
  td_handle parts[] = {upload_ramp(alice, CPU, SIZE), upload_ramp(alice, CPU, SIZE)}, pair = 0;
  td_publish_options options = {.shared = true, .memory_only = is_in_memory};
  ASSERT_OK(td_construct_tuple(alice, CPU, (td_handles){2, parts}, &pair));
  ASSERT_OK(td_publish(alice, "pair", pair, &options));
  ASSERT_OK(td_publish(alice, "first", parts[0], &(td_publish_options){.shared = true, .memory_only = true}));
  td_release(alice, pair);
  if (has_image) use_part(olga, look_up(olga, "alice:first"), SIZE);
  if (has_image) ck_assert_uint_eq(image_bytes(executor_of("olga", "cpu")), sizeof(int32_t[2][SIZE]));
  if (is_freed) td_release(alice, parts[1]);
  ASSERT_OK(td_unpublish(alice, "pair"));
  use_part(bob, look_up(bob, "alice:first"), SIZE);
  ck_assert_uint_eq(image_bytes(executor_of("bob", "cpu")), has_image && is_in_memory ? 0 : sizeof(int32_t[SIZE]));
  if (!is_freed) use_part(alice, parts[1], SIZE);
  td_session *all[] = {alice, bob, olga};
  for (size_t i = 0; i < TD_COUNT(all); i++) td_disconnect(all[i]);
}

// ---- Failures ----

typedef struct looper {
  td_session *session;
  td_handle program, value;
  atomic_uint turns;
  atomic_bool should_stop;
  pthread_t thread;
} looper;

enum { LOOP_SIZE = 100000 };

static void *keep_multiplying(void *context) {
  looper *self = context;
  for (; !self->should_stop; self->turns++) {
    td_execute_options options = {CPU, .donate = true};
    ASSERT_OK(td_execute(self->session, self->program, TD_HANDLES(self->value), &options, &self->value, NULL));
    ASSERT_OK(td_wait(self->session, self->value, NULL));
    pause_briefly();
  }
  return NULL;
}

static void start_loop(looper *self, td_session *owner) {
  *self = (looper){owner, compile(owner, CPU, scale_program(LOOP_SIZE, 3, "x")), upload_ramp(owner, CPU, LOOP_SIZE)};
  ck_assert_int_eq(pthread_create(&self->thread, NULL, keep_multiplying, self), 0);
  AWAIT(self->turns);
}

static void end_loop(looper *self) {
  unsigned so_far = self->turns;
  AWAIT(self->turns > so_far + 2);
  self->should_stop = true;
  pthread_join(self->thread, NULL);
  uint32_t factor = 1;
  for (unsigned i = 0; i < self->turns; i++) factor *= 3;
  expect_ramp(self->session, self->value, LOOP_SIZE, (int)factor);
  td_disconnect(self->session);
}

START_TEST(a_kill_or_a_crash_costs_one_users_unpublished_work) {
  static const int signals[] = {SIGKILL, SIGABRT};
  start_team_server(NULL);
  const char *victim_name = NULL, *other_name = NULL;
  td_session *victim = open_guest(0, &victim_name);
  looper other;
  start_loop(&other, open_guest(1, &other_name));
  td_handle lost = upload_ramp(victim, CPU, 50), program = compile(victim, CPU, scale_program(50, 7, "x")), result = 0;
  td_handle elsewhere = upload_ramp(victim, INTERPRETER, 50), own = upload_ramp(session, CPU, 50);
  ASSERT_OK(td_publish(victim, "kept", upload_ramp(victim, CPU, 1 << 20), NULL));
  td_future *endless = start_endless(victim, CPU, NULL);
  kill(executor_of(victim_name, "cpu"), signals[_i]);
  ASSERT_FAILS(outcome_of(endless), TD_ABORTED, "cpu failed, and what it held is lost: its executor died");
  ASSERT_FAILS(td_wait(victim, lost, NULL), TD_ABORTED, "its executor died");
  expect_ramp(victim, elsewhere, 50, 1);
  expect_ramp(session, own, 50, 1);
  ASSERT_OK(td_execute(victim, program, TD_HANDLES(upload_ramp(victim, CPU, 50)), NULL, &result, NULL));
  expect_ramp(victim, result, 50, 7);
  ASSERT_OK(td_lookup(victim, "kept", &result, NULL));
  expect_ramp(victim, result, 1 << 20, 1);
  end_loop(&other);
  ck_assert_ptr_nonnull(strstr(server_log(), td_arena_printf(&arena, "error fault device=cpu user=%s", victim_name)));
  td_disconnect(victim);
}

// Both take ten seconds.
START_TEST(an_executor_that_defies_a_cancel_is_killed_and_an_idle_one_ends) {
  start_team_server(NULL);
  td_session *alice = open_as("alice"), *bob = open_as("bob"), *olga = open_as("olga");
  td_handle program = compile(bob, CPU, scale_program(50, 7, "x")), kept = upload_ramp(olga, CPU, 50), result = 0;
  ASSERT_OK(td_wait(bob, program, NULL));
  td_future *endless = start_endless(alice, CPU, NULL);
  run_scale(alice, INTERPRETER, 4, 2, "x");
  pid_t defiant = executor_of("alice", "cpu"), idle = executor_of("bob", "cpu");
  td_session *again = open_as("alice");
  run_scale(again, CPU, 4, 2, "x");
  kill(defiant, SIGSTOP);
  td_future_cancel(endless);
  ASSERT_FAILS(outcome_of(endless), TD_CANCELLED, "");
  run_scale(session, CPU, 100000, 2, "x");
  AWAIT(!is_running(defiant) && !is_running(idle));
  AWAIT(strstr(server_log(), "did not stop a cancelled run"));
  ASSERT_OK(td_execute(bob, program, TD_HANDLES(upload_ramp(bob, CPU, 50)), NULL, &result, NULL));
  expect_ramp(bob, result, 50, 7);
  expect_ramp(olga, kept, 50, 1);
  ck_assert_ptr_null(strstr(server_log(), "fault device=cpu user=bob"));
  td_session *all[] = {alice, again, bob, olga};
  for (size_t i = 0; i < TD_COUNT(all); i++) td_disconnect(all[i]);
}

// ---- Children that lie ----

static const char secret[] = "bob's secret, which must reach no other user";

// Under a sanitizer there are mappings of terabytes.
static bool memory_holds_secret(pid_t pid) {
  enum { LARGEST_MAPPING = 64 << 20 };
  static char contents[LARGEST_MAPPING];
  int memory = open(proc_file(pid, "mem"), O_RDONLY | O_CLOEXEC);
  bool is_found = false;
  for (const char *line = read_file(proc_file(pid, "maps")); *line && !is_found; line = strchr(line, '\n') + 1) {
    char *rest = NULL;
    size_t start = strtoul(line, &rest, 16), bytes = strtoul(rest + 1, &rest, 16) - start;
    bool is_data = rest[2] == 'w' || rest[4] == 's';
    ssize_t count = is_data && bytes <= LARGEST_MAPPING ? pread(memory, contents, bytes, (off_t)start) : 0;
    is_found = count > 0 && memmem(contents, (size_t)count, secret, sizeof secret);
  }
  close(memory);
  return is_found;
}

static void ask_for_everything(td_session *alice, int round, td_future **futures, td_literal **answers) {
  static const char echo[] =
      "HloModule echo%d\nENTRY main {\n t = token[] after-all()\n fed = (s32[], token[]) infeed(t)\n"
      " x = s32[] get-tuple-element(fed), index=0\n u = token[] get-tuple-element(fed), index=1\n"
      " o = token[] outfeed(x, u), outfeed_shape=s32[]\n ROOT y = s32[%d] broadcast(x), dimensions={}\n}\n";
  int variant = round % 2 ? round : 0, size = 300000;  // Only a new program meets a compile worker.
  td_handle scale = compile(alice, CPU, scale_program(size, 2 + variant, "x")), value = upload_ramp(alice, CPU, size);
  ASSERT_OK(td_execute(alice, scale, TD_HANDLES(value), NULL, &value, NULL));
  ASSERT_OK(td_download(alice, value, &answers[0], &futures[0]));
  ASSERT_OK(td_infeed_put(alice, (td_feed_queue){CPU}, TD_LITERAL(TD_SCALAR(TD_S32), &round), &futures[1]));
  td_handle echoer = compile(alice, CPU, td_arena_printf(&arena, echo, variant, 9 + variant));
  ASSERT_OK(td_execute(alice, echoer, TD_NO_HANDLES, NULL, &value, NULL));
  ASSERT_OK(td_download(alice, value, &answers[2], &futures[2]));
  ASSERT_OK(td_outfeed_take(alice, (td_feed_queue){CPU, .timeout_seconds = 0.3}, &answers[3], &futures[3]));
}

// Returns how many of its requests failed.
static int suffer_lies(int round) {
  enum { REQUESTS = 4 };
  write_file(path_of("seed"), td_arena_printf(&arena, "%d", round));
  td_session *alice = open_as("alice");
  td_future *futures[REQUESTS];
  td_literal *answers[REQUESTS] = {0};
  ask_for_everything(alice, round, futures, answers);
  int failures = 0;
  bool is_stuck = false;
  for (int i = 0; i < REQUESTS; i++) {
    is_stuck = is_stuck || !td_future_is_ready(futures[i], 0.3);
    td_status status = is_stuck ? NULL : td_future_wait(futures[i]);
    failures += is_stuck || status;
    td_status_free(status);
  }
  pid_t executor = last_executor_of("alice", "cpu");
  if (round % 16 == 0 && executor) ck_assert(!memory_holds_secret(executor));
  for (int i = 0; i < REQUESTS; i++) td_future_free(futures[i]);
  td_disconnect(alice);
  for (int i = 0; i < REQUESTS; i++) {
    if (answers[i])
      ck_assert(!memmem(answers[i]->leaves[0], td_shape_bytes(&answers[i]->shape), secret, sizeof secret));
    td_literal_free(answers[i]);
  }
  return failures;
}

// So that each round meets new children, and none stays stuck.
static void kill_children_but(pid_t spared) {
  char *list = (char *)read_file(td_arena_printf(&arena, "/proc/%d/task/%d/children", server_pid, server_pid));
  for (pid_t child; (child = (pid_t)strtol(list, &list, 10));) {
    if (child == spared) continue;
    kill(child, SIGKILL);
    AWAIT(access(proc_file(child, "stat"), F_OK) != 0);
  }
}

START_TEST(a_lying_child_harms_only_its_user) {
  const char *rounds = getenv("LYING_ROUNDS");
  server_program = LYING_TENSORD;
  setenv("LYING_SEED_FILE", path_of("seed"), 1);
  start_team_server(FLAGS("--threads", "2"));
  td_session *bob = open_as("bob");
  td_handle hidden = 0;
  ASSERT_OK(td_upload(bob, CPU, TD_LITERAL(TD_SHAPE(TD_U8, sizeof secret), secret), &hidden, NULL));
  looper other;
  start_loop(&other, bob);
  pid_t bobs = executor_of("bob", "cpu");
  ck_assert(memory_holds_secret(bobs));
  int failures = 0;
  for (int round = 1; round <= (rounds ? strtol(rounds, NULL, 10) : 48); round++) {
    failures += suffer_lies(round);
    write_file(path_of("seed"), td_arena_printf(&arena, "%d", round + 1));
    kill_children_but(bobs);
  }
  ck_assert_int_gt(failures, 0);
  ck_assert_ptr_nonnull(strstr(server_log(), "breaks the protocol"));
  end_loop(&other);
}

// ---- The sandbox of a GPU's executor ----

static bool is_refused(long result) {
  return result < 0 && (errno == EPERM || errno == EACCES);
}

// As NVIDIA's driver does. Returns NULL if it cannot.
static void *name_thread(void *success) {
  char path[64];
  snprintf(path, sizeof path, "/proc/self/task/%d/comm", gettid());
  return write(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666), "cuda", 4) == 4 ? success : NULL;
}

// For an executor that may have peers. `given` stands for a socket from the server, and `peer` for one that listens.
static int try_the_means_of_nccl(int given, const struct sockaddr_in *peer, struct sockaddr_in service) {
  char shared[] = "/dev/shm/nccl-XXXXXX";
  if (mkstemp(shared) < 0 || unlink(shared) != 0 || !is_refused(open("/dev/shm", O_RDONLY))) return 12;
  if (!is_refused(socket(AF_INET, SOCK_STREAM, 0)) || !is_refused(socket(AF_NETLINK, SOCK_RAW, 0))) return 13;
  if (!is_refused(setsockopt(given, SOL_SOCKET, SO_BINDTODEVICE, "", 0))) return 14;
  if (!is_refused(connect(given, (struct sockaddr *)&service, sizeof service))) return 15;
  if (!is_refused(bind(given, (struct sockaddr *)&service, sizeof service))) return 16;
  if (!is_refused(sendmsg(given, &(struct msghdr){&service, sizeof service}, MSG_FASTOPEN))) return 17;
  return connect(given, (const struct sockaddr *)peer, sizeof *peer) == 0 ? 0 : 18;
}

static int try_the_gpu_sandbox(bool has_peers) {
  struct sockaddr_in peer = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  int listener = socket(AF_INET, SOCK_STREAM, 0), given = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (struct sockaddr *)&peer, sizeof peer) || listen(listener, 1) ||
      getsockname(listener, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) ||
      setsockopt(given, SOL_SOCKET, SO_BINDTODEVICE, "lo", 2))
    return 19;
  // The test holds a port below those that the system hands out.
  struct sockaddr_in service = {AF_INET, htons(1024), peer.sin_addr};
  for (int held = socket(AF_INET, SOCK_STREAM, 0); bind(held, (struct sockaddr *)&service, sizeof service);)
    service.sin_port = htons(ntohs(service.sin_port) + 1);
  struct sockaddr_un server = {AF_UNIX};
  snprintf(server.sun_path, sizeof server.sun_path, "%s", path_of("socket"));
  const char *tokens = path_of("state/tokens.json"), *memory = proc_file(server_pid, "mem");
  const char *descriptor = proc_file(server_pid, "fd/2"), *made = path_of("made"),
             *comm = proc_file(server_pid, "comm");
  // An abstract name as long as an IPv4 address.
  struct sockaddr_un abstract = {AF_UNIX};
  snprintf(abstract.sun_path + 1, sizeof abstract.sun_path - 1, "test%d", getpid());
  int neighbour = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  if (bind(neighbour, (struct sockaddr *)&abstract, sizeof peer) || listen(neighbour, 1)) return 20;
  bool has_scopes = syscall(SYS_landlock_create_ruleset, NULL, 0, 1) >= 6;
  if (td_enter_gpu_sandbox(path_of(""), has_peers)) return 1;
  if (open("/etc/ld.so.cache", O_RDONLY) < 0 || open("/proc/self/maps", O_RDONLY) < 0) return 2;
  pthread_t thread;
  void *named = NULL;
  if (pthread_create(&thread, NULL, name_thread, &named) || pthread_join(thread, &named) || !named) return 10;
  if (!is_refused(open(comm, O_WRONLY))) return 11;
  if (!is_refused(open(tokens, O_RDONLY)) || !is_refused(open(tokens, O_RDONLY | O_TRUNC))) return 3;
  if (!is_refused(open(made, O_WRONLY | O_CREAT, 0600)) || !is_refused(unlink(tokens))) return 4;
  if (!is_refused(open(memory, O_RDONLY)) || !is_refused(open(descriptor, O_RDONLY))) return 5;
  if (!is_refused(kill(server_pid, 0)) || !is_refused(ptrace(PTRACE_SEIZE, server_pid, 0, 0))) return 6;
  if (!is_refused(socket(AF_INET, SOCK_SEQPACKET, 0)) || !is_refused(socket(AF_UNIX, SOCK_DGRAM, 0))) return 7;
  int local = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  if (local < 0 || connect(local, (struct sockaddr *)&server, sizeof server) == 0 || errno != ENOENT) return 8;
  if (has_scopes && connect(local, (struct sockaddr *)&abstract, sizeof peer) == 0) return 21;
  if (!is_refused(socket(AF_VSOCK, SOCK_SEQPACKET, 0))) return 22;
  if (!is_refused(fcntl(local, F_SETOWN, server_pid)) || !is_refused(fork())) return 9;
  return has_peers ? try_the_means_of_nccl(given, &peer, service) : 0;
}

static int try_the_job_sandbox(void) {
  struct sockaddr_in server = {
      AF_INET, htons((uint16_t)strtol(strchr(tcp_address(), ':') + 1, NULL, 10)), {htonl(INADDR_LOOPBACK)}};
  struct sockaddr_in spare = {AF_INET, 0, server.sin_addr};
  struct msghdr message = {&server, sizeof server, &(struct iovec){"x", 1}, 1};
  if (td_enter_job_sandbox()) return 1;
  int own = socket(AF_INET, SOCK_STREAM, 0);
  if (own < 0 || !is_refused(open("/etc/ld.so.cache", O_RDONLY))) return 2;
  if (!is_refused(bind(own, (struct sockaddr *)&spare, sizeof spare)) || !is_refused(listen(own, 1))) return 3;
  if (connect(own, (struct sockaddr *)&server, sizeof server) == 0 || errno != ENOENT) return 4;
  if (!is_refused(sendto(own, "x", 1, MSG_FASTOPEN, (struct sockaddr *)&server, sizeof server))) return 5;
  if (!is_refused(sendmsg(own, &message, MSG_FASTOPEN))) return 6;
  if (!is_refused(socket(AF_INET, SOCK_DGRAM, 0)) || !is_refused(socket(AF_UNIX, SOCK_STREAM, 0))) return 7;
  return is_refused(fcntl(own, F_SETOWN, server_pid)) ? 0 : 8;
}

START_TEST(an_executor_for_jobs_can_reach_nothing_by_itself) {
  start_team_server(NULL);
  pid_t pid = fork();
  if (pid == 0) _exit(try_the_job_sandbox());
  ck_assert_int_eq(wait_for_exit(pid), 0);
}

START_TEST(a_gpus_executor_can_open_only_what_the_driver_needs) {
  start_team_server(NULL);
  pid_t pid = fork();
  if (pid == 0) _exit(try_the_gpu_sandbox(_i && td_can_restrict_ports()));
  ck_assert_int_eq(wait_for_exit(pid), 0);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("executors");
  TCase *tests = add_case(suite, "executors");
  tcase_add_loop_test(tests, only_guests_get_a_process_and_it_is_confined, 0, DEVICE_COUNT);
  tcase_add_test(tests, lapack_works_in_the_sandbox);
  tcase_add_test(tests, an_executor_for_jobs_can_reach_nothing_by_itself);
  tcase_add_test(tests, shared_weights_are_mapped_once_and_read_only);
  tcase_add_loop_test(tests, what_is_no_longer_shared_is_in_no_image_that_others_get, 0, 8);
  tcase_add_loop_test(tests, a_kill_or_a_crash_costs_one_users_unpublished_work, 0, 2);
  tcase_add_loop_test(tests, a_gpus_executor_can_open_only_what_the_driver_needs, 0, 2);
  tcase_add_test(add_case(suite, "patience"), an_executor_that_defies_a_cancel_is_killed_and_an_idle_one_ends);
  tcase_add_test(add_case(suite, "lies"), a_lying_child_harms_only_its_user);
  return suite;
}

#include "tests/server/harness.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/wire/address.h"

td_arena arena;
pid_t server_pid;
td_session *session;
const char *server_program = TENSORD;
static char folder[] = P_tmpdir "/tensord-test-XXXXXX";

void pause_briefly(void) {
  usleep(2000);
}

const char *path_of(const char *name) {
  return td_arena_printf(&arena, "%s/%s", folder, name);
}

void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "we");
  ck_assert_ptr_nonnull(file);
  fputs(text, file);
  ck_assert_int_eq(fclose(file), 0);
}

const char *read_file(const char *path) {
  td_text text = {0};
  char piece[BUFSIZ];
  FILE *file = fopen(path, "re");
  for (size_t size; file && (size = fread(piece, 1, sizeof piece, file));) td_text_append(&arena, &text, piece, size);
  if (file) fclose(file);
  return text.count ? text.items : "";
}

const char *find_file(const char *pattern) {
  glob_t found;
  ck_assert_int_eq(glob(path_of(pattern), 0, NULL, &found), 0);
  const char *path = td_arena_printf(&arena, "%s", found.gl_pathv[0]);
  globfree(&found);
  return path;
}

size_t count_files(const char *pattern) {
  glob_t found;
  size_t count = glob(path_of(pattern), 0, NULL, &found) == 0 ? found.gl_pathc : 0;
  globfree(&found);
  return count;
}

void damage_file(const char *path, off_t offset) {
  int file = open(path, O_RDWR | O_CLOEXEC);
  off_t size = lseek(file, 0, SEEK_END);
  char byte = 0;
  ck_assert(offset ? pread(file, &byte, 1, size + offset) == 1 : ftruncate(file, size / 2) == 0);
  byte ^= 1;
  ck_assert(!offset || pwrite(file, &byte, 1, size + offset) == 1);
  close(file);
}

static bool write_setting(const char *path, const char *format, unsigned id) {
  FILE *file = fopen(path, "we");
  return file && fprintf(file, format, id) > 0 && fclose(file) == 0;
}

bool become_root_of_own(int namespace) {
  unsigned user = geteuid(), group = getegid();
  return unshare(namespace) == 0 ||
         (unshare(CLONE_NEWUSER | namespace) == 0 && write_setting("/proc/self/uid_map", "0 %u 1", user) &&
          write_setting("/proc/self/setgroups", "deny%.0u", 0) && write_setting("/proc/self/gid_map", "0 %u 1", group));
}

// ---- The process ----

static pid_t spawn(const char *output_name, const char *log_name, const char *const *flags) {
  const char *arguments[32] = {server_program};
  for (size_t i = 0; flags && flags[i]; i++) arguments[1 + i] = flags[i];
  int log = open(path_of(log_name), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  pid_t pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("XDG_RUNTIME_DIR", folder, 1);
    setenv("XDG_CONFIG_HOME", path_of("config home"), 1);
    setenv("XDG_STATE_HOME", path_of("state home"), 1);
    dup2(output_name ? open(path_of(output_name), O_WRONLY | O_CREAT | O_TRUNC, 0600) : log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    execv(arguments[0], (char **)arguments);
    _exit(127);
  }
  close(log);
  ck_assert_int_gt(pid, 0);
  return pid;
}

pid_t spawn_server(const char *log_name, const char *const *flags) {
  return spawn(NULL, log_name, flags);
}

int wait_for_exit(pid_t pid) {
  int status = 0;
  ck_assert_int_eq(waitpid(pid, &status, 0), pid);
  if (pid == server_pid) server_pid = 0;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

const char *server_address(void) {
  return td_arena_printf(&arena, "unix:%s", path_of("socket"));
}

const char *server_log(void) {
  return read_file(path_of("log"));
}

bool try_connecting(void) {
  td_status status = td_connect(&(td_connect_options){.address = server_address()}, &session);
  td_status_free(status);
  if (server_pid && waitpid(server_pid, NULL, WNOHANG)) ck_abort_msg("the server ended: %s", server_log());
  return !status;
}

static const char **last_flags;

void start_server_again(void) {
  td_disconnect(session);
  server_pid = spawn_server("log", last_flags);
  AWAIT(try_connecting());
}

void start_server(const char *const *flags) {
  const char *all[30] = {"--listen", server_address()};
  for (size_t i = 0; flags && flags[i]; i++) all[2 + i] = flags[i];
  last_flags = TD_COPY(&arena, const char *, all, TD_COUNT(all));
  start_server_again();
}

void end_server(int signal_number) {
  for (const char **flag = last_flags; *flag; flag++) {
    if (strcmp(*flag, "127.0.0.1:0") == 0) *flag = tcp_address();
  }
  kill(server_pid, signal_number);
  ck_assert_int_eq(wait_for_exit(server_pid), signal_number == SIGKILL ? 128 + SIGKILL : 0);
}

void restart_server(int signal_number) {
  end_server(signal_number);
  start_server_again();
}

int run_token_command(const char *output_name, const char *const *words) {
  const char *all[16] = {"token", "--state-dir", path_of("state")};
  for (size_t i = 0; words[i]; i++) all[3 + i] = words[i];
  return wait_for_exit(spawn(output_name, "token log", all));
}

void start_team_server(const char *const *flags) {
  ck_assert_int_eq(run_token_command("alice", FLAGS("add", "alice")), 0);
  ck_assert_int_eq(run_token_command("bob", FLAGS("add", "bob")), 0);
  ck_assert_int_eq(run_token_command("olga", FLAGS("add", "olga", "--operator")), 0);
  const char *all[26] = {"--listen", "127.0.0.1:0", "--state-dir", path_of("state")};
  for (size_t i = 0; flags && flags[i]; i++) all[4 + i] = flags[i];
  start_server(all);
}

const char *tcp_address(void) {
  const char *logged = strstr(server_log(), "listen address=127.0.0.1:") + strlen("listen address=");
  return td_arena_printf(&arena, "%.*s", (int)strcspn(logged, "\n"), logged);
}

void stop_server(void) {
  td_disconnect(session);
  session = open_session();
  td_published_list *names = NULL;
  ASSERT_OK(td_list_published(session, &names));
  for (size_t i = 0; i < names->count; i++) {
    const td_published *item = &names->items[i];
    ASSERT_OK(td_unpublish(session, td_arena_printf(&arena, "%s:%s", item->user, item->name)));
  }
  td_free(names);
  AWAIT(report().clients == 0 && report().live_bytes == 0);
  kill(server_pid, SIGTERM);
  int status = wait_for_exit(server_pid);
  const char *log = server_log();
  ck_assert_msg(status == 0, "exit status %d: %s", status, log + TD_MAX(strlen(log), 3000) - 3000);
}

pid_t last_executor_of(const char *user, const char *device) {
  const char *words = td_arena_printf(&arena, "info executor user=%s device=%s pid=", user, device);
  pid_t pid = 0;
  for (const char *at = server_log(); (at = strstr(at, words));) pid = (pid_t)strtol(at += strlen(words), NULL, 10);
  return pid;
}

pid_t executor_of(const char *user, const char *device) {
  AWAIT(last_executor_of(user, device));
  return last_executor_of(user, device);
}

bool maps_read_only(pid_t pid, const char *words) {
  const char *maps = read_file(td_arena_printf(&arena, "/proc/%d/maps", pid)), *line = strstr(maps, words);
  while (line && line > maps && line[-1] != '\n') line--;
  return line && strncmp(strchr(line, ' '), " r--s", 5) == 0;
}

const char *metrics_address(void) {
  return td_arena_printf(&arena, "unix:%s", path_of("metrics"));
}

uint64_t metric(const char *sample) {
  static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
  static char page[1 << 16];
  td_address address;
  ASSERT_OK(td_address_parse(metrics_address(), &address));
  int peer = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  ck_assert_int_eq(connect(peer, (const struct sockaddr *)&address.local, sizeof address.local), 0);
  ck_assert_int_eq(write(peer, request, strlen(request)), strlen(request));
  ssize_t size = recv(peer, page, sizeof page - 1, MSG_WAITALL);
  page[TD_MAX(size, 0)] = '\0';
  close(peer);
  const char *line = strstr(page, sample);
  ck_assert_msg(line, "/metrics lacks %s", sample);
  return strtoull(line + strlen(sample), NULL, 10);
}

pid_t first_worker(void) {
  return (pid_t)strtol(read_file(td_arena_printf(&arena, "/proc/%d/task/%d/children", server_pid, server_pid)), NULL,
                       10);
}

pid_t stop_worker(void) {
  AWAIT(first_worker());
  pid_t worker = first_worker();
  ck_assert_int_eq(kill(worker, SIGSTOP), 0);
  return worker;
}

static void set_up(void) {
  ck_assert_ptr_nonnull(mkdtemp(folder));
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
  (void)about;
  (void)kind;
  (void)place;
  return remove(path);
}

static void tear_down(void) {
  if (server_pid) stop_server();
  td_disconnect(session);
  nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  td_arena_free(&arena);
}

TCase *add_case(Suite *suite, const char *name) {
  TCase *tests = tcase_create(name);
  tcase_add_checked_fixture(tests, set_up, tear_down);
  suite_add_tcase(suite, tests);
  return tests;
}

// ---- Through the library ----

td_session *open_session(void) {
  td_session *opened = NULL;
  ASSERT_OK(td_connect(&(td_connect_options){.address = server_address()}, &opened));
  return opened;
}

td_session *open_as(const char *user) {
  td_session *opened = NULL;
  ASSERT_OK(td_connect(&(td_connect_options){tcp_address(), .token_file = path_of(user)}, &opened));
  return opened;
}

td_session *open_guest(int number, const char **user) {
  static const char *const uids[] = {"61001", "61002"}, *const tokens[] = {"alice", "bob"};
  *user = (getuid() ? tokens : uids)[number];
  if (getuid()) return open_as(*user);
  ck_assert_int_eq(seteuid((uid_t)strtol(*user, NULL, 10)), 0);
  setfsuid(0);
  td_session *opened = open_session();
  ck_assert_int_eq(seteuid(0), 0);
  return opened;
}

td_server_report report(void) {
  td_server_report *answer = NULL;
  ASSERT_OK(td_get_server_report(session, &answer));
  td_server_report numbers = *answer;
  td_free(answer);
  return numbers;
}

const char *scale_program(int size, int factor, const char *name) {
  return td_arena_printf(&arena,
                         "HloModule scale, input_output_alias={ {}: (0, {}, may-alias) }\n"
                         "ENTRY main {\n"
                         "  %s = s32[%d] parameter(0)\n"
                         "  k = s32[] constant(%d)\n"
                         "  ks = s32[%d] broadcast(k), dimensions={}\n"
                         "  ROOT y = s32[%d] multiply(%s, ks)\n"
                         "}\n",
                         name, size, factor, size, size, name);
}

const char endless_program[] =
    "HloModule endless\n"
    "more {\n"
    "  x = u32[] parameter(0)\n"
    "  zero = u32[] constant(0)\n"
    "  ROOT go = pred[] compare(x, zero), direction=NE\n"
    "}\n"
    "step {\n"
    "  x = u32[] parameter(0)\n"
    "  ROOT next = u32[] multiply(x, x)\n"
    "}\n"
    "ENTRY main {\n"
    "  x = u32[] parameter(0)\n"
    "  ROOT last = u32[] while(x), condition=more, body=step\n"
    "}\n";

td_handle compile(td_session *owner, uint32_t device, const char *text) {
  td_handle program = 0;
  ASSERT_OK(td_compile_program(owner, text, strlen(text), &(td_program_options){device}, &program, NULL, NULL));
  return program;
}

td_handle upload_ramp(td_session *owner, uint32_t device, int size) {
  int32_t *numbers = TD_NEW(&arena, int32_t, size);
  for (int i = 0; i < size; i++) numbers[i] = i;
  td_handle value = 0;
  ASSERT_OK(td_upload(owner, device, TD_LITERAL(TD_SHAPE(TD_S32, size), numbers), &value, NULL));
  return value;
}

void expect_ramp(td_session *owner, td_handle value, int size, int factor) {
  uint32_t *numbers = TD_NEW(&arena, uint32_t, size);
  ASSERT_OK(td_download_into(owner, value, TD_LITERAL(TD_SHAPE(TD_S32, size), numbers), NULL));
  int right = 0;
  while (right < size && numbers[right] == (uint32_t)right * (uint32_t)factor) right++;
  ck_assert_int_eq(right, size);
}

td_handle look_up(td_session *asker, const char *name) {
  td_handle value = 0;
  ASSERT_OK(td_lookup(asker, name, &value, NULL));
  return value;
}

bool run_scale(td_session *owner, uint32_t device, int size, int factor, const char *name) {
  td_handle program = compile(owner, device, scale_program(size, factor, name)), result = 0;
  td_execute_options options = {.device = device, .donate = true};
  ASSERT_OK(td_execute(owner, program, TD_HANDLES(upload_ramp(owner, device, size)), &options, &result, NULL));
  expect_ramp(owner, result, size, factor);
  td_program_info *info = NULL;
  ASSERT_OK(td_get_program_info(owner, program, &info, NULL));
  bool was_hit = info->cache_hit;
  td_free(info);
  td_release(owner, result);
  td_release(owner, program);
  return was_hit;
}

td_future *start_endless(td_session *owner, uint32_t device, td_handle *result) {
  td_handle program = compile(owner, device, endless_program), odd = 0;
  ASSERT_OK(td_upload(owner, device, TD_LITERAL(TD_SCALAR(TD_U32), &(uint32_t){3}), &odd, NULL));
  ASSERT_OK(td_wait(owner, program, NULL));
  td_future *run = NULL;
  ASSERT_OK(td_execute(owner, program, TD_HANDLES(odd), &(td_execute_options){device, .donate = true}, result, &run));
  td_release(owner, program);
  // Once this is answered, the server has started the run.
  ASSERT_OK(td_find_device(owner, "cpu", &(uint32_t){0}));
  return run;
}

td_future *hold_memory(td_session *owner, int bytes) {
  const char *text = td_arena_printf(&arena,
                                     "HloModule hold\nENTRY main {\n t = token[] after-all()\n"
                                     " fed = (u8[], token[]) infeed(t)\n x = u8[] get-tuple-element(fed), index=0\n"
                                     " ROOT y = u8[%d] broadcast(x), dimensions={}\n}\n",
                                     bytes);
  td_future *holder = NULL;
  ASSERT_OK(td_execute(owner, compile(owner, CPU, text), TD_NO_HANDLES, NULL, NULL, &holder));
  return holder;
}

td_status outcome_of(td_future *future) {
  td_status status = td_future_wait(future);
  td_future_free(future);
  return status;
}

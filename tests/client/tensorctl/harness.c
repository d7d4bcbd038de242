#include "tests/client/tensorctl/harness.h"

#include <ftw.h>
#include <poll.h>
#include <pty.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/tmp/tensord-test-XXXXXX";
char output[1 << 18];

void write_text(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

void write_array(const char *path, td_literal array) {
  FILE *file = fopen(path, "w");
  ASSERT_OK(td_literal_write_npy(array, file));
  ck_assert_int_eq(fclose(file), 0);
}

void expect_array(const char *path, td_literal want) {
  FILE *file = fopen(path, "r");
  ck_assert_msg(file, "no %s", path);
  td_literal *got = NULL;
  ASSERT_OK(td_literal_read_npy(file, NULL, &got));
  ASSERT_OK(td_literal_expect_equal(*got, want));
  td_literal_free(got);
  ck_assert_int_eq(fclose(file), 0);
}

void write_program(const char *path, td_program_builder *builder, td_op *root) {
  const char *text = NULL;
  ASSERT_OK(td_builder_text(root, &text));
  write_text(path, text);
  td_builder_free(builder);
}

static void write_echo(void) {
  td_program_builder *b = td_builder_new("echo");
  td_op *fed = td_op_infeed(b, F32(2));
  td_op_outfeed(td_op_negate(fed));
  write_program("echo.hlo", b, fed);
}

static void enter_folder(void) {
  ck_assert(mkdtemp(folder) && chdir(folder) == 0);
  setenv("TENSORD_SERVER", server_address(), 1);
  static const char *const homes[] = {"HOME", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "XDG_STATE_HOME"};
  for (size_t i = 0; i < LENGTH(homes); i++) setenv(homes[i], folder, 1);
  unsetenv("TENSORD_TOKEN_FILE");
  char *path = NULL;
  ck_assert_int_gt(asprintf(&path, PROGRAM_FOLDERS ":%s", getenv("PATH")), 0);
  setenv("PATH", path, 1);
  free(path);
  write_echo();
  write_text("negate.hlo", "HloModule m\nENTRY e {\n  x = f32[2] parameter(0)\n  ROOT y = f32[2] negate(x)\n}\n");
  write_array("pair.npy", TD_LITERAL(F32(2), F32S(1, 2.5F)));
  write_array("one.npy", TD_LITERAL(F32(1), F32S(7)));
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
  (void)about, (void)kind, (void)walk;
  return remove(path);
}

static void remove_folder(void) {
  ck_assert_int_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static void remove_names(void) {
  td_published_list *names = NULL;
  ASSERT_OK(td_list_published(session, &names));
  for (size_t i = 0; i < names->count; i++) ASSERT_OK(td_unpublish(session, names->items[i].name));
  td_free(names);
}

TCase *add_command_case(Suite *suite, const char *name) {
  TCase *tests = add_server_case(suite, name);
  tcase_add_checked_fixture(tests, enter_folder, remove_folder);
  tcase_add_checked_fixture(tests, NULL, remove_names);
  return tests;
}

void expect_exit(int want, const char *words, const char *const *command) {
  FILE *capture = tmpfile();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(capture), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(capture), STDERR_FILENO);
  pid_t pid = 0;
  int status = 0;
  ck_assert_int_eq(posix_spawnp(&pid, command[0], &actions, NULL, (char *const *)command, environ), 0);
  ck_assert_int_eq(waitpid(pid, &status, 0), pid);
  posix_spawn_file_actions_destroy(&actions);
  ssize_t bytes = pread(fileno(capture), output, sizeof output - 1, 0);
  ck_assert(bytes >= 0 && fclose(capture) == 0);
  output[bytes] = '\0';
  ck_assert_msg(status == W_EXITCODE(want, 0) && strstr(output, words) && !strstr(output, "Sanitizer"),
                "expected exit %d with \"%s\", got status %#x: %.2000s", want, words, status, output);
}

void start_on_terminal(terminal *self, const char *line) {
  *self = (terminal){0};
  self->pid = forkpty(&self->master, NULL, NULL, &(struct winsize){24, 80});
  ck_assert_int_ge(self->pid, 0);
  if (self->pid) return;
  signal(SIGINT, SIG_DFL);
  execlp("sh", "sh", "-c", line, NULL);
  _exit(127);
}

void type_on(const terminal *self, const char *keys) {
  ck_assert_int_eq(write(self->master, keys, strlen(keys)), strlen(keys));
}

// False once the terminal is closed.
static bool read_more(terminal *self) {
  ck_assert_msg(poll(&(struct pollfd){self->master, POLLIN}, 1, 60000) == 1, "silent after: %.2000s",
                self->screen + self->seen);
  ssize_t bytes = read(self->master, self->screen + self->length, sizeof self->screen - 1 - self->length);
  self->length += bytes > 0 ? (size_t)bytes : 0;
  return bytes > 0;
}

const char *await_on(terminal *self, const char *words) {
  const char *found = NULL;
  while (!(found = strstr(self->screen + self->seen, words)))
    ck_assert_msg(read_more(self), "no \"%s\" in: %.2000s", words, self->screen + self->seen);
  self->seen = (size_t)(found - self->screen) + strlen(words);
  return found;
}

int finish_on(terminal *self) {
  while (read_more(self)) continue;
  int status = 0;
  ck_assert(waitpid(self->pid, &status, 0) == self->pid && close(self->master) == 0);
  return status;
}

// Which server a client uses when none is named. Each test has a /run of its own.
#include <libgen.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/session/session.h"
#include "tests/server/harness.h"

enum { STRANGER = 54322 };
// Each server has another number of threads.
enum { OWN = 3, SERVICE = 4, NAMED = 5 };
#define SERVICE_PATH (&TD_SERVICE_ADDRESS[strlen("unix:")])

static bool cover_run(void) {
  return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
         mount("tmpfs", "/run", "tmpfs", 0, NULL) == 0 && mkdir("/run/tensord", 0755) == 0;
}

// A private server is found in PATH.
static void enter(void) {
  ck_assert(cover_run());
  unsetenv("TENSORD_SERVER");
  setenv("XDG_RUNTIME_DIR", path_of("."), 1);
  setenv("XDG_CACHE_HOME", path_of("."), 1);
  setenv("PATH", dirname(td_arena_printf(&arena, "%s", server_program)), 1);
}

static pid_t serve(const char *address, int threads) {
  const char *log = td_arena_printf(&arena, "log %d", threads), *count = td_arena_printf(&arena, "%d", threads);
  pid_t pid = spawn_server(log, FLAGS("--listen", address, "--threads", count, "--state-dir", path_of(count)));
  AWAIT(strstr(read_file(path_of(log)), " listen "));
  return pid;
}

static void end(pid_t server, int signal_number) {
  kill(server, signal_number);
  wait_for_exit(server);
}

// Its threads, or 0 if it is a private one.
static uint32_t find(void) {
  td_session *found = NULL;
  td_server_report *about = NULL;
  ASSERT_OK(td_connect(&(td_connect_options){.private_by_default = true}, &found));
  ASSERT_OK(td_get_server_report(found, &about));
  uint32_t threads = found->server ? 0 : about->threads;
  td_free(about);
  td_disconnect(found);
  return threads;
}

START_TEST(the_own_server_comes_first_and_then_the_service) {
  enter();
  ck_assert_uint_eq(find(), 0);
  ASSERT_FAILS(td_connect(NULL, &session), TD_UNAVAILABLE, "cannot connect to " TD_SERVICE_ADDRESS);
  pid_t service = serve(TD_SERVICE_ADDRESS, SERVICE);
  ck_assert_uint_eq(find(), SERVICE);
  pid_t own = serve(td_default_address().text, OWN), named = serve(server_address(), NAMED);
  ck_assert_uint_eq(find(), OWN);
  setenv("TENSORD_SERVER", server_address(), 1);
  ck_assert_uint_eq(find(), NAMED);
  setenv("TENSORD_SERVER", "private", 1);
  ck_assert_uint_eq(find(), 0);
  setenv("TENSORD_SERVER", "", 1);
  end(own, SIGKILL);  // Its socket file stays.
  ck_assert_uint_eq(find(), SERVICE);
  end(service, SIGKILL);
  ck_assert_uint_eq(find(), 0);
  end(named, SIGTERM);
}
END_TEST

START_TEST(what_another_user_could_have_put_there_is_passed_over) {
  enter();
  const char *path = _i ? SERVICE_PATH : path_of("tensord.sock");
  pid_t named = serve(server_address(), NAMED);
  ck_assert(symlink(path_of("socket"), path) == 0);
  ck_assert_uint_eq(find(), NAMED);
  ck_assert(lchown(path, STRANGER, STRANGER) == 0);
  ck_assert_uint_eq(find(), 0);
  ASSERT_FAILS(td_connect(NULL, &session), TD_PERMISSION_DENIED, "whose uid is 54322");
  end(named, SIGTERM);

  // The file is root's and is open to the client's group, but the listener is another user.
  td_address bound;
  ASSERT_OK(td_address_parse(td_arena_printf(&arena, "unix:%s", path), &bound));
  int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  ck_assert(unlink(path) == 0 && bind(listener, (struct sockaddr *)&bound.local, sizeof bound.local) == 0);
  ck_assert(chmod(path, 0660) == 0 && seteuid(STRANGER) == 0 && listen(listener, 2) == 0 && seteuid(0) == 0);
  ck_assert_uint_eq(find(), 0);
  ck_assert_int_eq(read(accept(listener, NULL, NULL), &(char){0}, 1), 0);
}
END_TEST

static bool can_cover_run(void) {
  int status = 0;
  pid_t child = fork();
  if (child == 0) _exit(!cover_run());
  return waitpid(child, &status, 0) == child && status == 0;
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("discovery");
  TCase *tests = add_case(suite, "discovery");
  if (!can_cover_run()) return suite;
  tcase_add_test(tests, the_own_server_comes_first_and_then_the_service);
  tcase_add_loop_test(tests, what_another_user_could_have_put_there_is_passed_over, 0, 2);
  return suite;
}

// The config file, and an operator's view of other users.
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/server/harness.h"

#define MIB (UINT64_C(1) << 20)

static void write_config(const char *text) {
  write_file(path_of("limits.conf"), text);
  ck_assert_int_eq(chmod(path_of("limits.conf"), 0644), 0);
}

static void start_with(const char *text) {
  write_config(text);
  start_team_server(FLAGS("--config", path_of("limits.conf"), "--memory-limit", "1G", "--user-memory-limit", "100M"));
}

// Gives the line that the server logs.
static const char *reload(void) {
  size_t seen = strlen(server_log());
  kill(server_pid, SIGHUP);
  AWAIT(strstr(server_log() + seen, " config "));
  report();  // By its answer, the users have their new limits.
  return strstr(server_log() + seen, " config ");
}

static void expect_limits(td_session *user, uint64_t memory, uint32_t share) {
  td_client_list *list = NULL;
  td_server_report *about = NULL;
  ASSERT_OK(td_list_clients(user, &list));
  ASSERT_OK(td_get_server_report(user, &about));
  size_t i = 0;
  while (strcmp(list->accounts[i].user, about->user) != 0) ck_assert_uint_lt(++i, list->account_count);
  ck_assert_uint_eq(list->accounts[i].limit, memory);
  ck_assert_uint_eq(list->accounts[i].share, share);
  td_free(about);
  td_free(list);
}

START_TEST(each_key_comes_from_the_nearest_section) {
  const char *own = td_arena_printf(&arena, "%s", getpwuid(geteuid())->pw_name);
  const char *group = td_arena_printf(&arena, "%s", getgrgid(getpwuid(geteuid())->pw_gid)->gr_name);
  start_with(td_arena_printf(&arena,
                             "\xef\xbb\xbf[default]\r\nshare = 7 # of all\r\n\r\n; a comment\r\n"
                             "[group %s]\r\n  memory = 30M\r\n  share=8\r\n"
                             "[ user  alice ]\r\nmemory = 2T\r\ngpu-memory = 1g\r\ndisk = 0\r\n"
                             "[user %s]\r\nshare = 9",
                             group, own));
  td_session *alice = open_as("alice"), *bob = open_as("bob");
  expect_limits(session, 30 * MIB, 9);
  expect_limits(alice, 1024 * MIB, 7);
  expect_limits(bob, 100 * MIB, 7);
  write_config("[user bob]\nshare = 10000\n");
  ck_assert_ptr_nonnull(strstr(reload(), "sections=1"));
  expect_limits(session, 100 * MIB, 100);
  expect_limits(alice, 100 * MIB, 100);
  expect_limits(bob, 100 * MIB, 10000);
  td_disconnect(alice);
  td_disconnect(bob);
}
END_TEST

START_TEST(a_lowered_limit_refuses_more_and_loses_nothing) {
  enum { SIZE = 2 << 20 };
  start_with("");
  td_session *alice = open_as("alice");
  td_handle held = upload_ramp(alice, CPU, SIZE);
  ASSERT_OK(td_publish(alice, "kept", held, &(td_publish_options){.memory_only = _i}));
  write_config("[user alice]\nmemory = 1M\n");
  reload();
  // If the name is stored, it leaves the memory instead.
  td_status refusal = td_wait(alice, upload_ramp(alice, CPU, 1000), NULL);
  if (_i) ASSERT_FAILS(refusal, TD_RESOURCE_EXHAUSTED, "alice's limit of 1");
  if (!_i) ASSERT_OK(refusal);
  expect_ramp(alice, held, SIZE, 1);
  td_session *later = open_as("alice");
  td_handle found = 0;
  ASSERT_OK(td_lookup(later, "kept", &found, NULL));
  expect_ramp(later, found, SIZE, 1);
  write_config("[user alice]\nmemory = 50M\n");
  reload();
  run_scale(alice, CPU, SIZE, 3, "x");
  td_disconnect(later);
  td_disconnect(alice);
}
END_TEST

START_TEST(a_lowered_disk_limit_refuses_more_and_loses_nothing) {
  enum { SIZE = 1 << 18 };
  start_with("[user alice]\ndisk = 10M\n");
  td_session *alice = open_as("alice");
  ASSERT_OK(td_publish(alice, "first", upload_ramp(alice, CPU, SIZE), NULL));
  write_config("[user alice]\ndisk = 1K\n");
  reload();
  td_handle second = upload_ramp(alice, CPU, SIZE);
  ASSERT_FAILS(td_publish(alice, "second", second, NULL), TD_RESOURCE_EXHAUSTED, "disk");
  expect_ramp(alice, look_up(alice, "first"), SIZE, 1);
  write_config("");
  reload();
  ASSERT_OK(td_publish(alice, "second", second, NULL));
  td_disconnect(alice);
}
END_TEST

static const char *const bad_files[][2] = {
    {"[default]\nmemory = 9M\nmemroy = 1G\n", "line 3: 'memroy' is not one of"},
    {"[default]\n\nmemory = lots\n", "line 3: memory: 'lots' is not a size"},
    {"[default]\nmemory =\n", "line 2: memory: '' is not a size"},
    {"[default]\nmemory = 0\n", "line 2: memory: '0' is not a size"},
    {"[default]\nshare = 10001\n", "line 2: share: '10001' is not a whole number from 1 to 10000"},
    {"[default]\nshare = 1\nshare = 2\n", "line 3: share is given twice"},
    {"[user a]\n[user b]\n[user a]\n", "line 3: the file has this heading already"},
    {"share = 1\n", "line 1: share needs a heading"},
    {"# users\n[alice]\n", "line 2: a heading is [default]"},
    {"[]\n", "line 1: a heading is [default]"},
    {"[user]\n", "line 1: a heading is [default]"},
    {"[user a, b]\n", "line 1: a heading names one user"},
    {"[user alice] share = 5\n", "line 1: a heading ends in ]"},
    {"[user alice\n", "line 1: a heading ends in ]"},
    {"[group tensord-no-such-group]\n", "line 1: the system knows no group"},
    {"[default]\nmemory 4G\nshare = 0\n", "line 2: it is neither a [heading] nor KEY = VALUE"},
};

START_TEST(a_bad_file_is_refused_with_its_line) {
  start_with("[default]\nmemory = 20M\nshare = 5\n");
  for (size_t i = 0; i < TD_COUNT(bad_files); i++) {
    write_config(bad_files[i][0]);
    const char *line = reload();
    ck_assert_msg(strstr(line, bad_files[i][1]), "%s", line);
  }
  write_config(td_arena_printf(&arena, "#%5000s\n[default]\nshare = %05000d\n", "", 1));
  ck_assert_ptr_nonnull(strstr(reload(), "line 3: the line is too long"));
  write_config("[default]\n");
  ck_assert_int_eq(truncate(path_of("limits.conf"), 100), 0);
  ck_assert_ptr_nonnull(strstr(reload(), "not text in UTF-8"));
  write_config("[default]\n");
  ck_assert_int_eq(chmod(path_of("limits.conf"), 0666), 0);
  ck_assert_ptr_nonnull(strstr(reload(), "others can write"));
  ck_assert_int_eq(unlink(path_of("limits.conf")), 0);
  ck_assert_ptr_nonnull(strstr(reload(), "No such file"));
  td_session *bob = open_as("bob");
  expect_limits(session, 20 * MIB, 5);
  expect_limits(bob, 20 * MIB, 5);
  td_disconnect(bob);

  write_config(bad_files[0][0]);
  ck_assert_int_eq(wait_for_exit(spawn_server("second", FLAGS("--config", path_of("limits.conf")))), 1);
  ck_assert_ptr_nonnull(strstr(read_file(path_of("second")), bad_files[0][1]));
}
END_TEST

START_TEST(the_default_file_may_come_and_go) {
  start_server(FLAGS("--memory-limit", "64M"));
  const char *path = path_of("config home/tensord/limits.conf");
  umask(022);
  ck_assert(mkdir(path_of("config home"), 0700) == 0 && mkdir(path_of("config home/tensord"), 0700) == 0);
  write_file(path, "[default]\nmemory = 8M\n");
  reload();
  expect_limits(session, 8 * MIB, 100);
  ck_assert(unlink(path) == 0 && symlink(path, path) == 0);
  ck_assert_ptr_nonnull(strstr(reload(), "symbolic links"));
  expect_limits(session, 8 * MIB, 100);
  ck_assert_int_eq(unlink(path), 0);
  reload();
  expect_limits(session, 64 * MIB, 100);
}
END_TEST

// ---- Seeing and ending ----

// NULL if the asker sees no client of that name.
static const char *function_of(td_session *asker, const char *name) {
  td_client_list *list = NULL;
  ASSERT_OK(td_list_clients(asker, &list));
  const char *function = NULL;
  for (const td_client_info *client = list->clients; client < list->clients + list->client_count; client++) {
    if (strcmp(client->name, name) != 0) continue;
    function = td_arena_printf(&arena, "%s", client->job_count ? client->jobs[0].function : "");
  }
  td_free(list);
  return function;
}

START_TEST(only_its_owner_and_operators_see_a_job_or_end_its_user) {
  start_team_server(FLAGS("--slow-run", "0"));
  td_session *alice = open_as("alice"), *bob = open_as("bob"), *olga = open_as("olga");
  setenv("TENSORD_CLIENT_NAME", "from the variable", 1);
  td_session *job = open_as("alice");
  unsetenv("TENSORD_CLIENT_NAME");
  ck_assert_pstr_eq(function_of(alice, "from the variable"), "");
  ASSERT_OK(td_set_client_name(job, "sweep 7"));
  td_handle program = 0, odd = 0;
  td_future *run = NULL;
  ASSERT_OK(td_compile_named_program(job, "train\nstep", endless_program, strlen(endless_program), NULL, &program, NULL,
                                     NULL));
  ASSERT_OK(td_upload(job, CPU, TD_LITERAL(TD_SCALAR(TD_U32), &(uint32_t){3}), &odd, NULL));
  ASSERT_OK(td_wait(job, program, NULL));
  ASSERT_OK(td_execute(job, program, TD_HANDLES(odd), NULL, NULL, &run));
  ASSERT_OK(td_wait(job, odd, NULL));
  ck_assert_pstr_eq(function_of(alice, "sweep 7"), "train?step");
  ck_assert_pstr_eq(function_of(olga, "sweep 7"), "train?step");
  ck_assert_ptr_null(function_of(bob, "sweep 7"));

  ASSERT_FAILS(td_kill_user(bob, "alice"), TD_NOT_FOUND, "only an operator");
  ASSERT_FAILS(td_kill_user(bob, "nobody at all"), TD_NOT_FOUND, "only an operator");
  ASSERT_FAILS(td_kill_user(olga, "olga"), TD_NOT_FOUND, "no client of the user olga");
  ASSERT_OK(td_kill_user(olga, "alice"));
  ASSERT_FAILS(outcome_of(run), TD_ABORTED, "killed by olga");
  ASSERT_FAILS(td_wait(alice, 1, NULL), TD_ABORTED, "killed by olga");
  AWAIT(strstr(server_log(), "outcome=stopped function=\"train?step\""));
  ck_assert_ptr_nonnull(strstr(server_log(), "name=\"sweep 7\" request="));
  run_scale(bob, CPU, 4, 2, "x");
  td_session *all[] = {alice, bob, olga, job};
  for (size_t i = 0; i < TD_COUNT(all); i++) td_disconnect(all[i]);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("config");
  TCase *tests = add_case(suite, "config");
  tcase_add_test(tests, each_key_comes_from_the_nearest_section);
  tcase_add_loop_test(tests, a_lowered_limit_refuses_more_and_loses_nothing, 0, 2);
  tcase_add_test(tests, a_lowered_disk_limit_refuses_more_and_loses_nothing);
  tcase_add_test(tests, a_bad_file_is_refused_with_its_line);
  tcase_add_test(tests, the_default_file_may_come_and_go);
  tcase_add_test(tests, only_its_owner_and_operators_see_a_job_or_end_its_user);
  return suite;
}

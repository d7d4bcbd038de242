// Compile workers and the executable cache. A worker is held up by stopping its process.
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "tests/server/harness.h"

#define ONE_WORKER "--compile-workers", "1"

static td_status compile_with(const char *text, td_program_options options, td_program_info **info) {
  td_handle program = 0;
  TD_TRY(td_compile_program(session, text, strlen(text), &options, &program, info, NULL));
  return td_wait(session, program, NULL);
}

static bool is_hit_with(const char *text, td_program_options options) {
  td_program_info *info = NULL;
  ASSERT_OK(compile_with(text, options, &info));
  bool was_hit = info->cache_hit;
  td_free(info);
  return was_hit;
}

// Returns once the server has the request.
static td_future *start_compile(td_session *owner, int factor) {
  const char *text = scale_program(8, factor, "x");
  td_future *compiling = NULL;
  ASSERT_OK(td_compile_program(owner, text, strlen(text), NULL, &(td_handle){0}, NULL, &compiling));
  ASSERT_OK(td_find_device(owner, "cpu", &(uint32_t){0}));
  return compiling;
}

static const char *sines(const char *name, int count) {
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule %s\nENTRY main {\n x0 = f32[] parameter(0)\n", name);
  for (int i = 0; i < count; i++) td_text_printf(&arena, &text, " x%d = f32[] sine(x%d)\n", i + 1, i);
  td_text_printf(&arena, &text, "}\n");
  return text.items;
}

START_TEST(an_invalid_program_fails_with_its_cause) {
  start_server(NULL);
  td_handle program = compile(session, CPU, "HloModule bad\nENTRY main {\n  ROOT y = f32[] negate(nobody)\n}\n");
  td_handle result = 0;
  ASSERT_OK(td_execute(session, program, TD_NO_HANDLES, NULL, &result, NULL));
  ASSERT_FAILS(td_wait(session, result, NULL), TD_INVALID_ARGUMENT, "nobody");
  ASSERT_FAILS(td_wait(session, compile(session, CPU, ""), NULL), TD_INVALID_ARGUMENT, "");
  td_program_options options = {.disabled_passes = FLAGS("no-such-pass")};
  ASSERT_FAILS(compile_with(scale_program(8, 2, "x"), options, NULL), TD_INVALID_ARGUMENT, "no-such-pass");
  run_scale(session, CPU, 8, 2, "x");
}

START_TEST(a_crash_fails_only_the_compile_that_met_it) {
  start_server(FLAGS(ONE_WORKER));
  td_session *other = open_session();
  pid_t worker = stop_worker();
  td_future *unlucky = start_compile(session, 2), *queued = start_compile(other, 3);
  kill(worker, SIGKILL);
  ASSERT_FAILS(outcome_of(unlucky), TD_INTERNAL, "the compiler crashed (Killed)");
  ASSERT_OK(outcome_of(queued));
  ck_assert(!run_scale(session, CPU, 8, 2, "x"));
  ck_assert_ptr_nonnull(strstr(server_log(), "error failure"));
  td_disconnect(other);
}

START_TEST(a_worker_outlives_the_servers_sighup) {
  start_server(FLAGS(ONE_WORKER));
  run_scale(session, CPU, 8, 2, "x");
  pid_t worker = first_worker();
  ck_assert(worker > 0 && kill(worker, SIGHUP) == 0);
  run_scale(session, CPU, 8, 3, "x");
  ck_assert_int_eq(first_worker(), worker);
}

START_TEST(a_slow_compile_times_out) {
  start_server(FLAGS(ONE_WORKER, "--compile-timeout", "1"));
  pid_t worker = stop_worker();
  ASSERT_FAILS(outcome_of(start_compile(session, 2)), TD_DEADLINE_EXCEEDED, "--compile-timeout");
  AWAIT(first_worker() && first_worker() != worker);
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
START_TEST(a_large_compile_runs_out_of_memory_alone) {
  start_server(FLAGS(ONE_WORKER, "--compile-memory-limit", "64M"));
  ASSERT_FAILS(compile_with(sines("long", 500000), (td_program_options){0}, NULL), TD_RESOURCE_EXHAUSTED,
               "--compile-memory-limit");
  run_scale(session, CPU, 8, 2, "x");
}
#endif

START_TEST(cancelling_a_compile_frees_its_worker) {
  start_server(FLAGS(ONE_WORKER));
  stop_worker();
  td_future *running = start_compile(session, 2), *queued = start_compile(session, 3);
  td_future_cancel(queued);
  td_future_cancel(running);
  ASSERT_FAILS(outcome_of(queued), TD_CANCELLED, "cancelled");
  ASSERT_FAILS(outcome_of(running), TD_CANCELLED, "cancelled");
  ck_assert(!run_scale(session, CPU, 8, 3, "x"));
}

START_TEST(equal_requests_share_a_compile_that_outlives_its_first_asker) {
  start_server(FLAGS(ONE_WORKER, "--cache-limit", "0"));
  pid_t worker = stop_worker();
  td_session *first = open_session(), *second = open_session();
  td_future_free(start_compile(first, 2));
  td_future *sharers[] = {start_compile(second, 2), start_compile(session, 2)};
  td_disconnect(first);
  AWAIT(report().clients == 1);
  kill(worker, SIGCONT);
  for (size_t i = 0; i < TD_COUNT(sharers); i++) ASSERT_OK(outcome_of(sharers[i]));
  ck_assert(report().compiles == 1 && report().cache_hits == 1 && report().cache_entries == 0);
  ck_assert_int_eq(first_worker(), worker);
  td_disconnect(second);
}

START_TEST(users_share_neither_a_worker_nor_what_it_made) {
  start_team_server(FLAGS(ONE_WORKER, "--cache-dir", path_of("cache")));
  td_session *alice = open_as("alice"), *again = open_as("alice"), *bob = open_as("bob");
  pid_t hers = first_worker();
  ck_assert(!run_scale(alice, CPU, 8, 2, "x"));
  ck_assert(run_scale(again, CPU, 8, 2, "x"));
  kill(hers, SIGSTOP);
  ck_assert(!run_scale(bob, CPU, 8, 2, "x"));
  ck_assert(!run_scale(session, CPU, 8, 2, "x"));
  td_session *all[] = {alice, again, bob};
  for (size_t i = 0; i < TD_COUNT(all); i++) td_disconnect(all[i]);
}

static uint64_t bytes_held(td_session *asker) {
  td_client_list *list = NULL;
  ASSERT_OK(td_list_clients(asker, &list));
  uint64_t held = list->accounts[0].held;
  td_free(list);
  return held;
}

START_TEST(who_leaves_a_shared_compile_pays_no_more) {
  start_team_server(FLAGS(ONE_WORKER));
  td_session *askers[] = {open_as("alice"), open_as("alice")};
  pid_t worker = stop_worker();
  const char *text = td_arena_printf(&arena, "%s%*s", scale_program(8, 2, "x"), 2 << 20, "");
  td_future *compiling[2];
  for (int i = 0; i < 2; i++) {
    ASSERT_OK(td_compile_program(askers[i], text, strlen(text), NULL, &(td_handle){0}, NULL, &compiling[i]));
    ck_assert_uint_gt(bytes_held(askers[i]), (i + 1) * (2 << 20));
  }
  td_future_cancel(compiling[0]);
  ASSERT_FAILS(outcome_of(compiling[0]), TD_CANCELLED, "cancelled");
  ck_assert_uint_lt(bytes_held(askers[0]), 3 << 20);
  td_disconnect(askers[0]);
  kill(worker, SIGCONT);
  ASSERT_OK(outcome_of(compiling[1]));
  td_disconnect(askers[1]);
}

START_TEST(the_cache_ignores_names_and_nothing_else) {
  start_server(FLAGS(ONE_WORKER));
  ck_assert(!run_scale(session, CPU, 8, 2, "x"));
  ck_assert(run_scale(session, CPU, 8, 2, "renamed"));
  ck_assert(!run_scale(session, CPU, 8, 3, "x"));
  ck_assert(!run_scale(session, INTERPRETER, 8, 2, "x"));
  const char *text = scale_program(8, 2, "x");
  ck_assert(!is_hit_with(text, (td_program_options){.bypass_cache = true}));
  ck_assert(!is_hit_with(text, (td_program_options){.disabled_passes = FLAGS("fusion")}));
  ck_assert_uint_eq(report().cache_entries, 4);
  // Bytes that have been seen need no worker.
  stop_worker();
  ck_assert(run_scale(session, CPU, 8, 2, "renamed"));
}

START_TEST(equal_programs_that_compile_side_by_side_are_loaded_once) {
  start_server(FLAGS("--compile-workers", "2"));
  td_handle programs[2];
  for (int i = 0; i < 2; i++) programs[i] = compile(session, CPU, sines(i ? "first" : "second", 3000));
  for (int i = 0; i < 2; i++) ASSERT_OK(td_wait(session, programs[i], NULL));
  uint64_t both = bytes_held(session);
  td_release(session, programs[0]);
  ck_assert_uint_lt(both - bytes_held(session), report().cache_bytes / 2);
}

START_TEST(dumps_come_back_and_are_never_cached) {
  start_server(NULL);
  run_scale(session, CPU, 8, 2, "x");
  td_program_info *info = NULL;
  ASSERT_OK(compile_with(scale_program(8, 2, "x"), (td_program_options){.dumped_passes = FLAGS("all")}, &info));
  ck_assert(!info->cache_hit && info->dump_count > 2);
  ck_assert_ptr_nonnull(memmem(info->dumps[0].text, info->dumps[0].text_bytes, "multiply", 8));
  ck_assert_str_eq(info->dumps[info->dump_count - 1].pass, "assembly");
  td_free(info);
}

START_TEST(the_least_recently_used_is_evicted_but_stays_usable) {
  start_server(FLAGS("--cache-limit", "200K"));
  td_handle held = compile(session, CPU, scale_program(8, 3, "x")), result = 0;
  for (int factor = 4; factor < 24; factor++) {
    ck_assert(!run_scale(session, CPU, 8, factor, "x"));
    ck_assert(run_scale(session, CPU, 8, 2, "x") == (factor > 4));
    ck_assert_uint_le(report().cache_bytes, 200 << 10);
  }
  ck_assert(!run_scale(session, CPU, 8, 3, "x"));
  ASSERT_OK(td_execute(session, held, TD_HANDLES(upload_ramp(session, CPU, 8)), NULL, &result, NULL));
  expect_ramp(session, result, 8, 3);
}

static glob_t cache_files(void) {
  glob_t files;
  ck_assert_int_eq(glob(path_of("made/cache/*.tdx"), 0, NULL, &files), 0);
  return files;
}

static void restart(const char *limit) {
  if (server_pid) stop_server();
  start_server(FLAGS(ONE_WORKER, "--cache-dir", path_of("made/cache"), "--cache-dir-limit", limit));
}

START_TEST(a_restart_does_not_compile_again) {
  restart("1M");
  ck_assert(!run_scale(session, _i, 8, 2, "secret_name"));
  restart("1M");
  pid_t worker = stop_worker();
  ck_assert(run_scale(session, _i, 8, 2, "secret_name"));
  kill(worker, SIGCONT);
  restart("1M");
  ck_assert(run_scale(session, _i, 8, 2, "renamed"));
  glob_t files = cache_files();
  for (size_t i = 0; i < files.gl_pathc; i++) {
    struct stat about;
    ck_assert_int_eq(stat(files.gl_pathv[i], &about), 0);
    ck_assert_ptr_null(memmem(read_file(files.gl_pathv[i]), (size_t)about.st_size, "secret", 6));
  }
  globfree(&files);
}

static size_t count_files_since(time_t start) {
  glob_t files = {0};
  size_t count = 0;
  glob(path_of("made/cache/*.tdx"), 0, NULL, &files);
  for (size_t i = 0; i < files.gl_pathc; i++) {
    struct stat about;
    count += stat(files.gl_pathv[i], &about) == 0 && about.st_mtime >= start;
  }
  globfree(&files);
  return count;
}

START_TEST(a_hit_in_memory_keeps_the_files_young) {
  restart("1M");
  run_scale(session, CPU, 8, 2, "x");
  AWAIT(count_files_since(0) == 2);
  glob_t files = cache_files();
  for (size_t i = 0; i < 2; i++) utimensat(AT_FDCWD, files.gl_pathv[i], (struct timespec[2]){0}, 0);
  globfree(&files);
  ck_assert_uint_eq(count_files_since(1), 0);
  ck_assert(run_scale(session, CPU, 8, 2, "x"));
  AWAIT(count_files_since(1) == 2);
}

START_TEST(failed_writes_do_not_flood_the_log) {
  restart("1M");
  ck_assert_int_eq(rmdir(path_of("made/cache")), 0);
  // Each new name is one more link to write. A slow server stays within the budget, and needs no limit.
  enum { COMPILES = 700 };
  time_t start = time(NULL);
  for (int i = 0; i < COMPILES; i++) run_scale(session, INTERPRETER, 1, 2, td_arena_printf(&arena, "x%d", i));
  stop_server();
  int lines = 0;
  for (const char *at = server_log(); (at = strstr(at, "warning cache")); at++) lines++;
  ck_assert(lines >= 500 && lines <= 500 + 20 * (time(NULL) - start + 2));
  ck_assert(lines > COMPILES || strstr(server_log(), "suppressed topic=cache"));
}

static void damage(const glob_t *files, size_t index, int kind) {
  const char *path = files->gl_pathv[index];
  FILE *file = fopen(path, "r+e");
  ck_assert(file && fseek(file, -5, SEEK_END) == 0);
  switch (kind) {
  case 0: ck_assert_int_eq(truncate(path, ftell(file)), 0); break;
  case 1: ck_assert_int_eq(truncate(path, 0), 0); break;
  case 2: fputs("\xa5\x5a\xa5\x5a", file); break;
  case 3: ck_assert_int_eq(chmod(path, 0666), 0); break;
  default:
    // Whole entries under the wrong keys.
    if (index) ck_assert_int_eq(rename(path, files->gl_pathv[index - 1]), 0);
  }
  fclose(file);
}

START_TEST(a_damaged_entry_costs_one_compile) {
  restart("1M");
  for (int factor = 2; factor < 5; factor++) run_scale(session, CPU, 8, factor, "x");
  stop_server();
  glob_t files = cache_files();
  for (size_t i = 0; i < files.gl_pathc; i++) damage(&files, i, _i);
  globfree(&files);
  for (int is_mended = 0; is_mended < 2; is_mended++) {
    restart("1M");
    for (int factor = 2; factor < 5; factor++) ck_assert(run_scale(session, CPU, 8, factor, "x") == is_mended);
  }
}

START_TEST(the_folder_is_bounded_and_strangers_files_stay) {
  restart("64K");
  write_file(path_of("made/cache/notes.txt"), "mine");
  for (int factor = 2; factor < 30; factor++) run_scale(session, CPU, 8, factor, "x");
  restart("64K");
  glob_t files = cache_files();
  ck_assert_uint_le(files.gl_pathc, 64 / 4);
  globfree(&files);
  ck_assert(run_scale(session, CPU, 8, 29, "x"));
  ck_assert(!run_scale(session, CPU, 8, 2, "x"));
  ck_assert_str_eq(read_file(path_of("made/cache/notes.txt")), "mine");
}

#ifdef __x86_64__
START_TEST(code_for_another_cpu_has_other_keys) {
  restart("1M");
  run_scale(session, CPU, 100, 3, "x");
  stop_server();
  start_server(FLAGS("--cache-dir", path_of("made/cache"), "--cpu", "x86-64"));
  ck_assert(!run_scale(session, CPU, 100, 3, "x"));
}
#endif

Suite *td_test_suite(void) {
  Suite *suite = suite_create("compile");
  TCase *tests = add_case(suite, "compile");
  tcase_add_test(tests, an_invalid_program_fails_with_its_cause);
  tcase_add_test(tests, a_crash_fails_only_the_compile_that_met_it);
  tcase_add_test(tests, a_worker_outlives_the_servers_sighup);
  tcase_add_test(tests, a_slow_compile_times_out);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  tcase_add_test(tests, a_large_compile_runs_out_of_memory_alone);
#endif
  tcase_add_test(tests, cancelling_a_compile_frees_its_worker);
  tcase_add_test(tests, equal_requests_share_a_compile_that_outlives_its_first_asker);
  tcase_add_test(tests, users_share_neither_a_worker_nor_what_it_made);
  tcase_add_test(tests, who_leaves_a_shared_compile_pays_no_more);
  tcase_add_test(tests, a_hit_in_memory_keeps_the_files_young);
  tcase_add_test(tests, failed_writes_do_not_flood_the_log);
  tcase_add_test(tests, the_cache_ignores_names_and_nothing_else);
  tcase_add_test(tests, equal_programs_that_compile_side_by_side_are_loaded_once);
  tcase_add_test(tests, dumps_come_back_and_are_never_cached);
  tcase_add_test(tests, the_least_recently_used_is_evicted_but_stays_usable);
  tcase_add_loop_test(tests, a_restart_does_not_compile_again, 0, DEVICE_COUNT);
  tcase_add_loop_test(tests, a_damaged_entry_costs_one_compile, 0, 5);
  tcase_add_test(tests, the_folder_is_bounded_and_strangers_files_stay);
#ifdef __x86_64__
  tcase_add_test(tests, code_for_another_cpu_has_other_keys);
#endif
  return suite;
}

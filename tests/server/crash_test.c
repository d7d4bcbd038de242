// A name stays whole, old or new, whatever happens to the server or its disk while the name changes.
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "tests/server/failing_disk.h"
#include "tests/server/harness.h"
#include "tests/server/plan_file.h"

// Each version of the name is a pair of ramps, whose sizes and metadata tell which it is. 0 is none.
enum { SIZE = 40000 };

// Of 50 each. A server with sanitizers is slow to start.
#ifdef __SANITIZE_ADDRESS__
enum { ROUNDS_OF_KILLS = 1 };
#else
enum { ROUNDS_OF_KILLS = 4 };
#endif

static disk_plan *plan;

static void start(void) {
  start_server(FLAGS("--data-dir", path_of("data"), "--threads", "1"));
}

static void start_failing(void) {
  plan = offer_plan(DISK_PLAN_VARIABLE, path_of("plan"), sizeof *plan);
  server_program = FAILING_TENSORD;
  start();
}

static td_status change_to(int version) {
  if (!version) return td_unpublish(session, "w");
  td_handle parts[] = {upload_ramp(session, CPU, SIZE + version), upload_ramp(session, CPU, version)}, pair = 0;
  ASSERT_OK(td_construct_tuple(session, CPU, (td_handles){2, parts}, &pair));
  td_publish_options options = {.replace = true, .metadata = td_arena_printf(&arena, "%d", version)};
  td_status status = td_publish(session, "w", pair, &options);
  td_release(session, parts[0]);
  td_release(session, parts[1]);
  td_release(session, pair);
  return status;
}

static int read_version(void) {
  td_handle pair = 0, parts[2];
  td_published *about = NULL;
  td_status status = td_lookup(session, "w", &pair, &about);
  if (td_status_code(status) == TD_NOT_FOUND) {
    td_status_free(status);
    return 0;
  }
  ASSERT_OK(status);
  int version = (int)strtol(about->metadata, NULL, 10);
  td_free(about);
  ASSERT_OK(td_deconstruct_tuple(session, pair, 2, parts));
  expect_ramp(session, parts[0], SIZE + version, 1);
  expect_ramp(session, parts[1], version, 1);
  td_release(session, parts[0]);
  td_release(session, parts[1]);
  td_release(session, pair);
  return version;
}

static void restart(void) {
  end_server(SIGKILL);
  if (plan) plan->last_failed = 0;
  start();
}

// A kill that is planned for later than the last call comes after the answer.
START_TEST(kills_at_random_points_leave_the_name_whole) {
  enum { KILLS = 50, MOST_CALLS = 11 };
  start_failing();
  ASSERT_OK(td_publish(session, "bystander", upload_ramp(session, CPU, 9), NULL));
  int version = 0, kept_old = 0, got_new = 0, removed = 0;
  unsigned seed = 1 + (unsigned)_i;
  for (int turn = 1; turn <= KILLS; turn++) {
    int wanted = version && rand_r(&seed) % 3 == 0 ? 0 : turn;
    plan->last_failed = plan->first_failed = plan->made + 1 + rand_r(&seed) % (wanted ? MOST_CALLS : 3);
    td_status status = change_to(wanted);
    restart();
    int found = read_version();
    ck_assert_msg(found == wanted || (status && found == version), "%d became %d, not %d", version, found, wanted);
    kept_old += found == version;
    got_new += status && found == wanted;
    removed += version && !found;
    version = found;
    td_status_free(status);
    ck_assert_uint_eq(count_files("data/*.safetensors"), 1 + (version != 0));
    ck_assert_uint_eq(count_files("data/aside/*"), 0);
  }
  ck_assert(kept_old && got_new && removed);
  expect_ramp(session, look_up(session, "bystander"), 9, 1);
}

// This order is what makes a change outlast a power cut.
START_TEST(all_is_synced_before_the_answer) {
  start_failing();
  static const char *const endings[] = {"wfrd", "wflrd", "rd"};
  for (int i = 0; i < 3; i++) {
    *plan = (disk_plan){0};
    ASSERT_OK(change_to((i + 1) % 3));
    ck_assert_str_eq(plan->calls + strlen(plan->calls) - strlen(endings[i]), endings[i]);
  }
}

// Of a first publish, a replacement and a removal, with an error of the disk and with a full one.
START_TEST(each_call_fails_in_turn) {
  int old = _i % 3 ? 1 : 0, wanted = _i % 3 == 2 ? 0 : 2, failures = 0;
  start_failing();
  if (old) ASSERT_OK(change_to(old));
  plan->error = _i / 3 ? ENOSPC : EIO;
  for (td_status status;; failures++) {
    plan->made = 0;
    plan->last_failed = plan->first_failed = 1 + failures;
    if (!(status = change_to(wanted))) break;
    ASSERT_FAILS(status, _i / 3 ? TD_RESOURCE_EXHAUSTED : TD_UNAVAILABLE, _i / 3 ? "disk is full" : "Input/output");
    ck_assert_int_eq(read_version(), old);
    AWAIT(count_files("data/aside/*") == 0);
    // Only these calls can have changed what a new server finds.
    if (!strchr("lrd", plan->calls[plan->first_failed - 1])) continue;
    restart();
    ck_assert_int_eq(read_version(), old);
  }
  ck_assert_int_ge(failures, wanted ? 6 : 2);
  restart();
  ck_assert_int_eq(read_version(), wanted);
}

// A download has asked for the next reads already, which would then miss the checksum.
START_TEST(a_failed_read_is_not_taken_for_damage) {
  enum { LARGE = 1 << 18 };
  start();
  ASSERT_OK(td_publish(session, "w", upload_ramp(session, CPU, LARGE), NULL));
  td_disconnect(session);
  session = NULL;
  end_server(SIGKILL);
  start_failing();
  td_handle value = look_up(session, "w");
  long turn = 0;
  for (td_literal *literal = NULL;;) {
    plan->reads_until_failure = ++turn;
    td_status status = td_download(session, value, &literal, NULL);
    td_literal_free(literal);
    if (!status) break;
    ASSERT_FAILS(status, TD_UNAVAILABLE, "cannot read the stored file");
  }
  plan->reads_until_failure = 0;
  ck_assert_int_gt(turn, 2);
  expect_ramp(session, look_up(session, "w"), LARGE, 1);
  ck_assert_ptr_null(strstr(server_log(), "error damage"));
}

START_TEST(a_full_disk_fails_the_publish_and_keeps_the_old_value) {
  ck_assert(mkdir(path_of("data"), 0700) == 0 && mount("none", path_of("data"), "tmpfs", 0, "size=256k,mode=700") == 0);
  start();
  ASSERT_OK(change_to(1));
  ASSERT_FAILS(change_to(2), TD_RESOURCE_EXHAUSTED, "w cannot be stored: the server's disk is full");
  ASSERT_OK(
      td_publish(session, "large", upload_ramp(session, CPU, 4 * SIZE), &(td_publish_options){.memory_only = true}));
  restart();
  ck_assert_int_eq(read_version(), 1);
  ASSERT_OK(change_to(0));
  AWAIT(count_files("data/aside/*") == 0);
  ASSERT_OK(change_to(2));
  stop_server();
  ck_assert_int_eq(umount2(path_of("data"), MNT_DETACH), 0);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("crash");
  TCase *tests = add_case(suite, "crash");
  tcase_add_loop_test(tests, kills_at_random_points_leave_the_name_whole, 0, ROUNDS_OF_KILLS);
  tcase_add_test(tests, all_is_synced_before_the_answer);
  tcase_add_loop_test(tests, each_call_fails_in_turn, 0, 6);
  tcase_add_test(tests, a_failed_read_is_not_taken_for_damage);
  // The mounts are then this process's own.
  if (become_root_of_own(CLONE_NEWNS) && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0) {
    tcase_add_test(tests, a_full_disk_fails_the_publish_and_keeps_the_old_value);
  }
  return suite;
}

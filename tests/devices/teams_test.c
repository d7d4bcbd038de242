// How many threads the tasks of one team get.
#include <unistd.h>

#include "core/base/arena.h"
#include "devices/host/threads.h"
#include "tests/support/testing.h"

enum { THREADS = 4, MEMBERS = 8 };

typedef struct spinner {
  td_task task;
  atomic_long turns;
} spinner;

static atomic_bool should_end;
static atomic_int running_members, unfinished;

static bool spin(td_task *task, td_thread *thread) {
  running_members += task->team_name != 0;
  ((spinner *)task)->turns++;
  while (!should_end && !td_thread_turn_is_over(thread, 100000)) usleep(50);
  running_members -= task->team_name != 0;
  if (!should_end) return true;
  unfinished--;
  return false;
}

static void start(td_threads *threads, spinner *added, uint64_t team) {
  *added = (spinner){{spin, team}};
  unfinished++;
  td_threads_submit(threads, &added->task);
}

static void end(td_threads *threads) {
  should_end = true;
  while (unfinished) usleep(50);
  td_threads_destroy(threads);
}

// Returns the most that ran at one time.
static int await_a_turn_of_each(const spinner *members) {
  int most = 0;
  for (const spinner *member = members; member < members + MEMBERS; member++) {
    for (long turns = member->turns; member->turns == turns; usleep(50)) {
      int running = running_members;
      most = TD_MAX(most, running);
    }
  }
  return most;
}

START_TEST(a_team_has_all_threads_until_it_has_a_rival) {
  td_threads *threads = NULL;
  spinner members[MEMBERS], rival;
  ASSERT_OK(td_threads_create(THREADS, 64, NULL, &threads));
  for (int i = 0; i < MEMBERS; i++) start(threads, &members[i], 1);
  while (running_members < THREADS) usleep(50);
  await_a_turn_of_each(members);
  start(threads, &rival, _i ? 0 : 2);
  int rivals_in_teams = !_i;
  // Each thread has ended the turn that it had begun before.
  for (int i = 0; i < 2; i++) await_a_turn_of_each(members);
  ck_assert_int_le(await_a_turn_of_each(members), THREADS / 2 + rivals_in_teams);
  ck_assert_int_gt(rival.turns, 0);
  end(threads);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("teams");
  TCase *tests = tcase_create("teams");
  tcase_add_loop_test(tests, a_team_has_all_threads_until_it_has_a_rival, 0, 2);
  suite_add_tcase(suite, tests);
  return suite;
}

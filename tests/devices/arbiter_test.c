// Who gets how much of a device, on simulated time.
#include "devices/fair/arbiter.h"

#include "core/base/arena.h"
#include "tests/support/testing.h"

typedef struct user {
  td_seat seat;
  td_allotment allotment;
  uint32_t weight, wanted;
  double had_ticks;
} user;

static const uint32_t thread_counts[] = {1, 2, 7, 64};
static td_arbiter arbiter;
static user users[4];
static size_t user_count;
static int64_t now;

static int64_t read_clock(void) {
  return now;
}

static void ignore(td_arbiter *unused) {
  (void)unused;
}

static void open_device(uint32_t threads) {
  arbiter = (td_arbiter){threads, read_clock, ignore};
}

static user *add_user(uint32_t weight, uint32_t wanted) {
  user *added = &users[user_count++];
  *added = (user){{&arbiter}, .weight = weight, .wanted = wanted};
  td_seat_attach(&added->seat, &added->allotment);
  td_seat_begin_job(&added->seat, &added->weight);
  return added;
}

// A GPU's driver splits its time between those who may work.
static void simulate(int ticks) {
  for (size_t i = 0; i < user_count; i++) users[i].had_ticks = 0;
  for (int tick = 0; tick < ticks; tick++, now += TD_TICK_MS * INT64_C(1000000), td_arbiter_tick(&arbiter)) {
    uint32_t allotted = 0;
    for (size_t i = 0; i < user_count; i++) allotted += users[i].seat.jobs ? users[i].allotment.threads : 0;
    if (arbiter.threads) ck_assert_uint_eq(allotted, arbiter.threads);
    for (user *next = users; next < users + user_count; next++) {
      if (!next->seat.jobs || !next->allotment.threads) continue;
      td_allotment_want(&next->allotment, next->wanted);
      next->had_ticks += (double)TD_MIN(next->allotment.threads, next->wanted) / allotted / ticks;
    }
  }
}

static void expect_share(const user *checked, double share) {
  ck_assert_double_eq_tol(checked->had_ticks, share, share / 20);
}

START_TEST(a_gpus_time_is_counted_once) {
  const int64_t tick_ns = TD_TICK_MS * INT64_C(1000000);
  open_device(0);
  now += 50 * tick_ns;
  user *first = add_user(100, 1);
  td_seat_begin_job(&first->seat, &first->weight);
  simulate(100);
  ck_assert_int_eq(td_seat_take_gpu_ns(&first->seat), 100 * tick_ns);
  user *second = add_user(300, 1);
  simulate(4000);
  td_seat_end_job(&second->seat);
  simulate(100);
  int64_t seconds_ns = td_seat_take_gpu_ns(&second->seat);
  ck_assert_int_eq(td_seat_take_gpu_ns(&first->seat) + seconds_ns, 4100 * tick_ns);
  ck_assert_double_eq_tol((double)seconds_ns / (double)tick_ns, 3000, 100);
}

START_TEST(users_get_time_by_their_weights) {
  open_device(_i < (int)TD_COUNT(thread_counts) ? thread_counts[_i] : 0);
  user *light = add_user(100, 1000), *other = add_user(100, 64), *heavy = add_user(300, 64);
  simulate(3000);
  expect_share(light, 0.2);
  expect_share(other, 0.2);
  expect_share(heavy, 0.6);
  heavy->weight = 50;
  simulate(3000);
  expect_share(light, 0.4);
  expect_share(heavy, 0.2);
}

START_TEST(threads_that_one_user_cannot_use_go_to_the_others) {
  open_device(64);
  user *serial = add_user(100, 1), *parallel = add_user(100, 64);
  simulate(1000);
  expect_share(serial, 1.0 / 64);
  expect_share(parallel, 63.0 / 64);
  serial->wanted = 64;
  simulate(1000);
  expect_share(serial, 0.5);
}

START_TEST(a_user_who_wakes_starts_at_once_and_has_saved_nothing_up) {
  open_device(thread_counts[_i]);
  user *sleeper = add_user(100, 64);
  td_seat_end_job(&sleeper->seat);
  add_user(100, 64);
  add_user(100, 64);
  simulate(5000);
  td_seat_begin_job(&sleeper->seat, &sleeper->weight);
  ck_assert_uint_gt(sleeper->allotment.threads, 0);
  simulate(500);
  expect_share(sleeper, 1.0 / 3);
}

START_TEST(a_user_whose_runs_all_wait_gets_no_thread) {
  open_device(thread_counts[_i]);
  user *waiting = add_user(100, 64), *busy = add_user(100, 64);
  waiting->allotment.is_idle = true;
  simulate(1000);
  expect_share(busy, 1);
  waiting->allotment.is_idle = false;
  simulate(1000);
  expect_share(waiting, 0.5);
  waiting->allotment.is_idle = true;
  simulate(10);
  td_seat_begin_job(&waiting->seat, &waiting->weight);
  ck_assert_uint_gt(waiting->allotment.threads, 0);
}

START_TEST(the_last_user_gets_everything_back) {
  open_device(thread_counts[_i]);
  user *first = add_user(1, 64), *second = add_user(10000, 64);
  simulate(100);
  td_seat_end_job(&second->seat);
  ck_assert_uint_eq(first->allotment.threads, thread_counts[_i]);
  ck_assert(!td_arbiter_tick(&arbiter));
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("arbiter");
  TCase *tests = tcase_create("arbiter");
  tcase_add_loop_test(tests, users_get_time_by_their_weights, 0, TD_COUNT(thread_counts) + 1);
  tcase_add_test(tests, threads_that_one_user_cannot_use_go_to_the_others);
  tcase_add_loop_test(tests, a_user_who_wakes_starts_at_once_and_has_saved_nothing_up, 0, TD_COUNT(thread_counts));
  tcase_add_loop_test(tests, the_last_user_gets_everything_back, 0, TD_COUNT(thread_counts));
  tcase_add_loop_test(tests, a_user_whose_runs_all_wait_gets_no_thread, 0, TD_COUNT(thread_counts));
  suite_add_tcase(suite, tests);
  tcase_add_test(tests, a_gpus_time_is_counted_once);
  return suite;
}

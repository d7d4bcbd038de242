// The plan runner, streams and threads, through the device interface.
#include "tests/devices/jobs.h"

// Its first step copies the argument to the result.
static Td__Executable *new_copy(int64_t words) {
  Td__Executable *executable = new_executable(1, words);
  Td__Step *copy = STEP(executable, COPY, 0);
  add_slice(copy, RESULT, 0, 0, 4 * (uint64_t)words);
  add_slice(copy, PARAMETER, 0, 0, 4 * (uint64_t)words);
  return executable;
}

static Td__Executable *new_tiled(const char *symbol, int64_t tiles, double tile_cost, int repeats) {
  Td__Executable *executable = new_copy(tiles);
  uint32_t kernel = add_kernel(executable, symbol, (uint64_t)tiles, tile_cost);
  for (int i = 0; i < repeats; i++) add_slice(STEP(executable, KERNEL, kernel), RESULT, 0, 0, 4 * (uint64_t)tiles);
  return executable;
}

// Either a jump to itself, or one kernel that would take years.
static Td__Executable *new_endless(bool is_one_kernel) {
  Td__Executable *executable = new_executable(1, 1);
  if (is_one_kernel) STEP(executable, KERNEL, add_kernel(executable, "waste", UINT64_C(1) << 50, 5000));
  if (!is_one_kernel) set_targets(STEP(executable, JUMP, 0), TD_INTS(0));
  return executable;
}

START_TEST(a_loop_branches_on_what_its_kernel_wrote) {
  open_device(2);
  Td__Executable *executable = new_copy(2);
  Td__Step *body = STEP(executable, KERNEL, add_kernel(executable, "count_down", 1, 2));
  add_slice(body, RESULT, 0, 0, 4);
  add_slice(body, RESULT, 0, 4, 4);
  add_slice(body, TEMP, 0, 63, 1);
  Td__Step *branch = STEP(executable, BRANCH, 0);
  add_slice(branch, TEMP, 0, 63, 1);
  set_targets(branch, TD_INTS(1, 3));
  int32_t *result = finish(start(executable, (int32_t[]){1000, 7}));
  ck_assert_int_eq(result[0], 0);
  ck_assert_int_eq(result[1], 500507);
}

START_TEST(a_counted_loop_starts_afresh_each_time) {
  open_device(1);
  Td__Executable *executable = new_copy(1);
  Td__Step *outer = STEP(executable, REPEAT, 0), *inner = STEP(executable, REPEAT, 0);
  add_slice(STEP(executable, KERNEL, add_kernel(executable, "visit", 1, 1)), RESULT, 0, 0, 4);
  set_targets(STEP(executable, JUMP, 0), TD_INTS(2));
  set_targets(outer, TD_INTS(2, 5));
  set_targets(inner, TD_INTS(3, 1));
  outer->count = 3;
  for (inner->count = 0; inner->count < 3; inner->count++) {
    ck_assert_int_eq(*finish(start(executable, NULL)), 3 * inner->count);
  }
}

START_TEST(a_switch_takes_its_last_branch_when_out_of_range) {
  open_device(1);
  Td__Executable *executable = new_executable(1, 1);
  Td__Step *choice = STEP(executable, SWITCH, 0);
  add_slice(choice, PARAMETER, 0, 0, 4);
  set_targets(choice, TD_INTS(1, 3, 5));
  for (int32_t i = 0; i < 3; i++) {
    Td__Step *copy = STEP(executable, COPY, 0);
    add_slice(copy, RESULT, 0, 0, 4);
    add_slice(copy, CONSTANT, add_constant(executable, (int32_t[]){-1, 10 + i}, 8), 4, 4);
    set_targets(STEP(executable, JUMP, 0), TD_INTS(7));
  }
  static const int32_t cases[][2] = {{0, 10}, {1, 11}, {2, 12}, {3, 12}, {-1, 12}, {INT32_MIN, 12}};
  for (size_t i = 0; i < TD_COUNT(cases); i++) ck_assert_int_eq(*finish(start(executable, cases[i])), cases[i][1]);
}

START_TEST(a_large_copy_is_whole) {
  open_device(thread_counts[_i]);
  enum { WORDS = 1000003 };
  int32_t *numbers = TD_NEW(&plan_arena, int32_t, WORDS);
  for (int32_t i = 0; i < WORDS; i++) numbers[i] = i + 1;
  ck_assert(memcmp(finish(start(new_copy(WORDS), numbers)), numbers, sizeof(int32_t[WORDS])) == 0);
}

START_TEST(seeds_differ) {
  open_device(1);
  Td__Executable *executable = new_executable(1, 8);
  for (int i = 0; i < 2; i++) add_slice(STEP(executable, RANDOM_SEED, 0), RESULT, 0, 16 * (uint64_t)i, 16);
  int32_t *first = finish(start(executable, NULL)), *second = finish(start(executable, NULL));
  ck_assert_mem_ne(first, first + 4, 16);
  ck_assert_mem_ne(first, second, 16);
}

static void expect_visits(job *self, int32_t visits) {
  size_t tiles = self->bytes / 4, right = 0;
  const int32_t *result = finish(self);
  while (right < tiles && result[right] == visits) right++;
  ck_assert_uint_eq(right, tiles);
}

START_TEST(every_tile_runs_once) {
  open_device(thread_counts[_i]);
  static const int64_t counts[] = {0, 1, 2, 3, 7, 64, 1001};
  static const double costs[] = {0, 1, 900, 20000, 1e30};
  for (size_t i = 0; i < TD_COUNT(counts) * TD_COUNT(costs); i++) {
    expect_visits(start(new_tiled("visit", counts[i / TD_COUNT(costs)], costs[i % TD_COUNT(costs)], 20), NULL), 20);
  }
}

// With more streams than threads, kernels are interrupted and taken up again by other threads.
START_TEST(interrupted_kernels_lose_no_tile) {
  open_device(thread_counts[_i]);
  enum { TILES = 3001, STREAMS = 8 };
  Td__Executable *ordered = new_tiled("follow", TILES, 20000, 1);
  ordered->plan->kernels[0]->ordered = true;
  job *jobs[STREAMS], *in_order[STREAMS];
  for (int i = 0; i < STREAMS; i++) {
    jobs[i] = start(new_tiled("visit", TILES, 20000, 3), NULL);
    in_order[i] = start(ordered, NULL);
  }
  for (int i = 0; i < STREAMS; i++) {
    expect_visits(jobs[i], 3);
    ck_assert_int_eq(finish(in_order[i])[TILES - 1], TILES);
  }
}

START_TEST(endless_runs_give_way_and_can_be_cancelled) {
  open_device(thread_counts[_i]);
  job *endless[12];
  for (size_t i = 0; i < TD_COUNT(endless); i++) endless[i] = start(new_endless(i % 2), NULL);
  expect_visits(start(new_tiled("visit", 100, 20000, 2), NULL), 2);
  for (size_t i = 0; i < TD_COUNT(endless); i++) cancel(endless[i]);
}

// Gives whether the run had ended when the call came back.
static bool run_again(job *self) {
  ASSERT_OK(await(&self->run.command));
  self->run.command.done = mark_done;
  device->calls->run(self->stream, &self->run);
  return completions.newest != NULL;
}

START_TEST(a_short_run_that_is_repeated_loses_no_tile) {
  open_device(thread_counts[_i]);
  Td__Executable *executable = new_executable(1, 12);
  add_slice(STEP(executable, KERNEL, add_kernel(executable, "visit", 12, 20000)), RESULT, 0, 0, 48);
  job *self = start(executable, NULL);
  ASSERT_OK(await(&self->run.command));
  device->calls->write(device, self->result, 0, (td_bytes){(int32_t[12]){0}, 48});
  for (int i = 0; i < 500; i++) run_again(self);
  expect_visits(self, 500);
}

START_TEST(a_run_that_was_short_does_not_hold_its_caller) {
  open_device(thread_counts[_i]);
  Td__Executable *executable = new_executable(1, 1);
  Td__Step *branch = STEP(executable, BRANCH, 0);
  add_slice(branch, PARAMETER, 0, 0, 1);
  set_targets(branch, TD_INTS(0, 1));
  job *self = start(executable, NULL);
  for (int i = 0; i < 20; i++) run_again(self);
  ASSERT_OK(await(&self->run.command));
  device->calls->write(device, self->argument, 0, (td_bytes){"\1", 1});
  ck_assert(!run_again(self));
  cancel(self);
}

START_TEST(runs_of_a_stream_keep_their_order) {
  open_device(2);
  job *first = start(new_endless(false), NULL);
  td_program *program = NULL;
  Td__Executable *in_place = new_executable(1, 1);
  add_slice(STEP(in_place, KERNEL, add_kernel(in_place, "visit", 1, 1)), RESULT, 0, 0, 4);
  ASSERT_OK(load(in_place, &program));
  td_run later[50];
  for (size_t i = 0; i < TD_COUNT(later); i++) {
    later[i] = (td_run){{mark_done}, program, &first->argument, &first->argument};
    device->calls->run(first->stream, &later[i]);
  }
  device->calls->cancel(first->stream, &later[20]);
  ck_assert_int_eq(*read_back(first->argument, 4), 0);
  device->calls->cancel(first->stream, &first->run);
  ASSERT_OK(await(&later[49].command));
  for (size_t i = 0; i < TD_COUNT(later); i++) ck_assert(!later[i].command.done);
  ASSERT_FAILS(later[20].command.status, TD_CANCELLED, "cancelled");
  ck_assert_int_eq(*read_back(first->argument, 4), 49);
  cancel(first);
  program->unload(program);
}

static void resume(job *self, td_feed_transfer *transfer) {
  self->run.command.done = mark_done;
  device->calls->resume(self->stream, transfer);
}

START_TEST(a_run_at_a_feed_holds_no_thread) {
  open_device(1);
  Td__Executable *executable = new_executable(1, 2);
  td_shape entry = TD_TUPLE_SHAPE(TD_SCALAR(TD_TOKEN), TD_SHAPE(TD_S32, 2));
  for (int to_device = 1; to_device >= 0; to_device--) {
    Td__Step *feed = STEP(executable, FEED, add_feed(executable, &entry, to_device));
    add_slice(feed, TEMP, 0, 0, 0);
    add_slice(feed, RESULT, 0, 0, 8);
  }
  job *fed = start(executable, (int32_t[]){3, 4}), *dropped = start(executable, NULL);
  ASSERT_OK(await(&fed->run.command));
  ASSERT_OK(await(&dropped->run.command));
  ck_assert(fed->run.feed->to_device && td_shape_equal(fed->run.feed->shape, &entry));
  expect_visits(start(new_tiled("visit", 10, 20000, 1), NULL), 1);

  td_feed_transfer in = {{mark_done}, (td_buffer *[]){NULL, fed->argument}};
  resume(fed, &in);
  ASSERT_OK(await(&fed->run.command));
  ck_assert(!in.command.done && !fed->run.feed->to_device);
  td_feed_transfer out = {{mark_done}, (td_buffer *[]){NULL, dropped->argument}};
  resume(fed, &out);
  ck_assert_int_eq(finish(fed)[0], 3);
  ck_assert_int_eq(read_back(dropped->argument, 8)[1], 4);

  device->calls->cancel(dropped->stream, &dropped->run);
  resume(dropped, NULL);
  cancel(dropped);
}

START_TEST(a_plan_that_would_stray_is_refused) {
  open_device(1);
  Td__Executable *executable = new_copy(2);
  Td__Step *copy = executable->plan->steps[0];
  switch (_i) {
  case 0: copy->slices[0]->offset = 1; break;
  case 1: copy->slices[0]->offset = UINT64_MAX; break;
  case 2: copy->slices[1]->index = 1; break;
  case 3: copy->slices[1]->space = CONSTANT; break;
  case 4: copy->slices[1]->bytes = 4; break;
  case 5: set_targets(STEP(executable, JUMP, 0), TD_INTS(3)); break;
  case 6: set_targets(STEP(executable, BRANCH, 0), TD_INTS(0, 0)); break;
  case 7: STEP(executable, KERNEL, 0); break;
  case 8: STEP(executable, FEED, 0); break;
  default: add_slice(STEP(executable, FEED, add_feed(executable, &TD_SHAPE(TD_S32, 2), true)), TEMP, 0, 0, 4);
  }
  ASSERT_FAILS(load(executable, &(td_program *){0}), TD_INTERNAL, "of the plan");
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("cpu");
  TCase *tests = tcase_create("cpu");
  tcase_add_checked_fixture(tests, NULL, close_device);
  tcase_add_test(tests, a_loop_branches_on_what_its_kernel_wrote);
  tcase_add_test(tests, a_counted_loop_starts_afresh_each_time);
  tcase_add_test(tests, a_switch_takes_its_last_branch_when_out_of_range);
  tcase_add_loop_test(tests, a_large_copy_is_whole, 0, TD_COUNT(thread_counts));
  tcase_add_test(tests, seeds_differ);
  tcase_add_loop_test(tests, every_tile_runs_once, 0, TD_COUNT(thread_counts));
  tcase_add_loop_test(tests, interrupted_kernels_lose_no_tile, 0, TD_COUNT(thread_counts));
  tcase_add_loop_test(tests, endless_runs_give_way_and_can_be_cancelled, 0, TD_COUNT(thread_counts));
  tcase_add_test(tests, runs_of_a_stream_keep_their_order);
  tcase_add_loop_test(tests, a_short_run_that_is_repeated_loses_no_tile, 0, TD_COUNT(thread_counts));
  tcase_add_loop_test(tests, a_run_that_was_short_does_not_hold_its_caller, 0, TD_COUNT(thread_counts));
  tcase_add_test(tests, a_run_at_a_feed_holds_no_thread);
  tcase_add_loop_test(tests, a_plan_that_would_stray_is_refused, 0, 10);
  suite_add_tcase(suite, tests);
  return suite;
}

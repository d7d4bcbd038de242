// Runs of one program on the same weights, through the device interface.
#include "tests/devices/jobs.h"

enum { TILES = 64, WORDS = (8 << 20) / 4, TURNS = 100, ENDLESS = INT32_MAX, STREAMS = 20 };

// A run's result, which it also starts from.
typedef struct tally {
  int32_t turns_left, turn_sum;
  int32_t sums[TILES], shared_visits[TILES], own_visits[TILES], preparing_visits[TILES];
} tally;

#define FIELD(name) RESULT, 0, offsetof(tally, name), sizeof((tally){0}.name)

static td_program *program;
static td_buffer *weights[2];  // All are 1 in the first, and 2 in the second.

static void add_preparing_step(Td__Executable *executable, uint32_t visit, uint32_t preparation) {
  Td__Step *step = STEP(executable, KERNEL, visit);
  add_slice(step, FIELD(preparing_visits));
  step->n_preparations = 1;
  step->preparations = TD_COPY(&plan_arena, uint32_t, &preparation, 1);
}

// Each turn has a step that reads the weights, a large one that does not, and small ones. A step that prepares weights
// stands before each. After the loop comes an outfeed, if that is asked for.
static Td__Executable *new_loop(bool has_shared_function, bool has_feed) {
  Td__Executable *executable = new_executable(1, WORDS);
  executable->signature->result = td_shape_to_proto(&plan_arena, &TD_SHAPE(TD_S32, sizeof(tally) / 4));
  uint32_t add = add_kernel(executable, "add_weights", TILES, 5000);
  uint32_t visit = add_kernel(executable, "visit", TILES, 1000), preparation = add_preparation(executable);
  Td__Kernel *kernel = executable->plan->kernels[add];
  if (has_shared_function) kernel->shared_symbol = (char *)"add_weights_shared";
  kernel->n_shared_slices = 1;
  kernel->shared_slices = TD_COPY(&plan_arena, uint32_t, &(uint32_t){1}, 1);

  add_preparing_step(executable, visit, preparation);
  Td__Step *step = STEP(executable, KERNEL, add);
  add_slice(step, FIELD(sums));
  add_slice(step, PARAMETER, 0, 0, sizeof(int32_t[WORDS]));
  add_slice(step, FIELD(shared_visits));
  add_preparing_step(executable, visit, preparation);
  add_slice(STEP(executable, KERNEL, visit), FIELD(own_visits));
  add_preparing_step(executable, visit, preparation);
  step = STEP(executable, KERNEL, add_kernel(executable, "count_down", 1, 2));
  add_slice(step, FIELD(turns_left));
  add_slice(step, FIELD(turn_sum));
  add_slice(step, TEMP, 0, 0, 1);
  step = STEP(executable, BRANCH, 0);
  add_slice(step, TEMP, 0, 0, 1);
  set_targets(step, TD_INTS(0, 7));
  if (has_feed) add_slice(STEP(executable, FEED, add_feed(executable, &TD_SCALAR(TD_S32), false)), FIELD(turn_sum));
  return executable;
}

static void set_up(size_t threads, bool has_shared_function, bool has_feed) {
  open_device(threads);
  ASSERT_OK(load(new_loop(has_shared_function, has_feed), &program));
  for (int32_t i = 0; i < 2; i++) {
    int32_t numbers[TILES];
    for (size_t tile = 0; tile < TILES; tile++) numbers[tile] = 1 + i;
    ASSERT_OK(device->calls->allocate(device, sizeof(int32_t[WORDS]), &weights[i]));
    device->calls->write(device, weights[i], 0, (td_bytes){numbers, sizeof numbers});
  }
}

static void tear_down(void) {
  for (size_t i = 0; i < 2; i++) device->calls->release(device, weights[i]);
  program->unload(program);
  close_device();
}

typedef struct client {
  td_stream *stream;
  td_buffer *result, *prepared[2];
  td_run run;
  int32_t turns, weight;
} client;

static client *start_client(int32_t turns, int32_t weight, bool is_prepared) {
  client *self = TD_NEW(&plan_arena, client, 1);
  *self = (client){.prepared = {is_prepared ? weights[0] : NULL}, .turns = turns, .weight = weight};
  ASSERT_OK(device->calls->open_stream(device, &self->stream));
  ASSERT_OK(device->calls->allocate(device, sizeof(tally), &self->result));
  device->calls->write(device, self->result, 0, (td_bytes){&(tally){turns}, sizeof(tally)});
  self->run = (td_run){{mark_done}, program, &weights[weight - 1], &self->result, self->prepared};
  device->calls->run(self->stream, &self->run);
  return self;
}

static void dismiss(const client *self) {
  device->calls->close_stream(self->stream);
  device->calls->release(device, self->result);
}

// Gives how many tiles the shared function did for it.
static int32_t expect_whole(client *self) {
  ASSERT_OK(await(&self->run.command));
  const tally *got = (const tally *)read_back(self->result, sizeof(tally));
  ck_assert_int_eq(got->turn_sum, self->turns * (self->turns + 1) / 2);
  int32_t shared_visits = 0;
  for (size_t tile = 0; tile < TILES; tile++) {
    ck_assert_int_eq(got->sums[tile], self->turns * self->weight);
    ck_assert_int_eq(got->own_visits[tile], self->turns);
    ck_assert_int_eq(got->preparing_visits[tile], self->prepared[0] ? 0 : 3 * self->turns);
    shared_visits += got->shared_visits[tile];
  }
  dismiss(self);
  return shared_visits;
}

static void expect_cancelled(client *self) {
  ASSERT_FAILS(await(&self->run.command), TD_CANCELLED, "cancelled");
  dismiss(self);
}

static void cancel_client(client *self) {
  device->calls->cancel(self->stream, &self->run);
  expect_cancelled(self);
}

// They are more than one convoy holds, and end at different times.
START_TEST(runs_in_company_do_each_tile_once) {
  bool has_shared_function = _i % 2;
  set_up(thread_counts[_i / 2], has_shared_function, false);
  client *clients[STREAMS];
  for (int32_t i = 0; i < STREAMS; i++) clients[i] = start_client(TURNS - 3 * i, 1, i % 5);
  int32_t shared_visits = 0;
  for (size_t i = 0; i < STREAMS; i++) shared_visits += expect_whole(clients[i]);
  ck_assert_int_eq(shared_visits > 0, has_shared_function);
}

START_TEST(only_runs_on_the_same_weights_share_a_call) {
  set_up(thread_counts[_i], true, false);
  client *endless[] = {start_client(ENDLESS, 1, true), start_client(ENDLESS, 1, true)};
  ck_assert_int_eq(expect_whole(start_client(TURNS, 2, true)), 0);
  ck_assert_int_gt(expect_whole(start_client(TURNS, 1, true)), 0);
  for (size_t i = 0; i < TD_COUNT(endless); i++) cancel_client(endless[i]);
}

START_TEST(cancelled_runs_leave_the_others_whole) {
  set_up(thread_counts[_i], true, false);
  client *steady = start_client(10 * TURNS, 1, true);
  for (int32_t round = 0; round < 40; round++) {
    client *endless[] = {start_client(ENDLESS, 1, true), start_client(ENDLESS, 1, round % 2)};
    client *brief = start_client(1 + round % 7, 1, true), *longer = start_client(10, 1, true);
    expect_whole(brief);
    for (size_t i = 0; i < TD_COUNT(endless); i++) device->calls->cancel(endless[i]->stream, &endless[i]->run);
    for (size_t i = 0; i < TD_COUNT(endless); i++) expect_cancelled(endless[i]);
    expect_whole(longer);
  }
  expect_whole(steady);
}

START_TEST(nobody_waits_for_a_run_at_a_feed) {
  set_up(thread_counts[_i], true, true);
  client *clients[4];
  for (int32_t i = 0; i < 4; i++) clients[i] = start_client(10 + 30 * i, 1, true);
  for (size_t i = 0; i < 4; i++) ASSERT_OK(await(&clients[i]->run.command));
  td_buffer *entry = NULL;
  ASSERT_OK(device->calls->allocate(device, 4, &entry));
  for (size_t i = 0; i < 4; i++) {
    client *one = clients[i];
    ck_assert_ptr_nonnull(one->run.feed);
    td_feed_transfer out = {{mark_done}, &entry};
    one->run.command.done = mark_done;
    device->calls->resume(one->stream, &out);
    expect_whole(one);
    ck_assert_int_eq(*read_back(entry, 4), one->turns * (one->turns + 1) / 2);
  }
  device->calls->release(device, entry);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("convoy");
  TCase *tests = tcase_create("convoy");
  tcase_add_checked_fixture(tests, NULL, tear_down);
  tcase_add_loop_test(tests, runs_in_company_do_each_tile_once, 0, 2 * TD_COUNT(thread_counts));
  tcase_add_loop_test(tests, only_runs_on_the_same_weights_share_a_call, 0, TD_COUNT(thread_counts));
  tcase_add_loop_test(tests, cancelled_runs_leave_the_others_whole, 0, TD_COUNT(thread_counts));
  tcase_add_loop_test(tests, nobody_waits_for_a_run_at_a_feed, 0, TD_COUNT(thread_counts));
  suite_add_tcase(suite, tests);
  return suite;
}

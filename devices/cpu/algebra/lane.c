#include "devices/cpu/algebra/lane.h"

#include "core/base/clock.h"

enum { CLOCK_INTERVAL_NS = 20000 };

// A lane may wake on another thread. So no function that pauses uses this, and none that uses it is inlined.
static _Thread_local td_lane *current;

__attribute__((noinline)) static td_lane *swap_current(td_lane *lane) {
  td_lane *earlier = current;
  current = lane;
  return earlier;
}

__attribute__((noinline)) static td_lane *current_lane(void) {
  return current;
}

bool td_resume_lane(td_lane *lane) {
  lane->slice_end = td_now_ns() + TD_LANE_SLICE_NS;
  swap_current(lane);
  bool has_returned = td_fiber_resume(lane->fiber);
  swap_current(NULL);
  return has_returned;
}

bool td_is_in_lane(void) {
  return current_lane() != NULL;
}

static bool should_pause(td_lane *lane, int64_t cost_ns) {
  if (lane->run) return atomic_load(lane->run->cancelled) || td_thread_turn_is_over(lane->run->thread, cost_ns);
  lane->unclocked_ns += cost_ns;
  if (lane->unclocked_ns < CLOCK_INTERVAL_NS) return false;
  lane->unclocked_ns = 0;
  return td_now_ns() >= lane->slice_end;
}

void td_pause_point(int64_t cost_ns) {
  td_lane *lane = current_lane();
  if (lane && should_pause(lane, cost_ns)) td_fiber_pause(lane->fiber);
}

typedef struct grid_work {
  td_grid grid;
  int64_t tiles_across;
  void (*work)(const void *context, td_rectangle tile);
  const void *context;
} grid_work;

static void run_tiles(const void *context, int64_t first_tile, int64_t end_tile, void *scratch) {
  (void)scratch;
  const grid_work *job = context;
  const td_grid *grid = &job->grid;
  td_lane *lane = swap_current(NULL);
  for (int64_t tile = first_tile; tile < end_tile; tile++) {
    int64_t row = tile / job->tiles_across * grid->tile_rows, column = tile % job->tiles_across * grid->tile_columns;
    job->work(job->context, (td_rectangle){row, column, TD_MIN(grid->tile_rows, grid->rows - row),
                                           TD_MIN(grid->tile_columns, grid->columns - column)});
  }
  swap_current(lane);
}

void td_run_grid(td_grid grid, void (*work)(const void *context, td_rectangle tile), const void *context) {
  if (grid.rows <= 0 || grid.columns <= 0) return;
  grid_work job = {grid, (grid.columns - 1) / grid.tile_columns + 1, work, context};
  int64_t count = ((grid.rows - 1) / grid.tile_rows + 1) * job.tiles_across;
  td_lane *lane = current_lane();
  if (lane && lane->run) {
    while (!td_run_pass(lane->run, run_tiles, &job, count, grid.tile_ns)) td_fiber_pause(lane->fiber);
    return;
  }
  for (int64_t tile = 0; tile < count; tile++) {
    run_tiles(&job, tile, tile + 1, NULL);
    td_pause_point((int64_t)grid.tile_ns);
  }
}

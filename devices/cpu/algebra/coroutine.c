#include "devices/cpu/algebra/coroutine.h"

#include "core/base/clock.h"

enum { CLOCK_INTERVAL_NS = 20000 };

// A coroutine may wake on another thread. So no function that pauses uses this, and none that uses it is inlined.
static _Thread_local td_coroutine *current;

__attribute__((noinline)) static td_coroutine *swap_current(td_coroutine *coroutine) {
  td_coroutine *earlier = current;
  current = coroutine;
  return earlier;
}

__attribute__((noinline)) static td_coroutine *current_coroutine(void) {
  return current;
}

bool td_resume_coroutine(td_coroutine *coroutine) {
  coroutine->slice_end = td_now_ns() + TD_COROUTINE_SLICE_NS;
  swap_current(coroutine);
  bool has_returned = td_fiber_resume(coroutine->fiber);
  swap_current(NULL);
  return has_returned;
}

bool td_is_in_coroutine(void) {
  return current_coroutine() != NULL;
}

static bool should_pause(td_coroutine *coroutine, int64_t cost_ns) {
  if (coroutine->run)
    return atomic_load(coroutine->run->cancelled) || td_thread_turn_is_over(coroutine->run->thread, cost_ns);
  coroutine->unclocked_ns += cost_ns;
  if (coroutine->unclocked_ns < CLOCK_INTERVAL_NS) return false;
  coroutine->unclocked_ns = 0;
  return td_now_ns() >= coroutine->slice_end;
}

void td_pause_point(int64_t cost_ns) {
  td_coroutine *coroutine = current_coroutine();
  if (coroutine && should_pause(coroutine, cost_ns)) td_fiber_pause(coroutine->fiber);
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
  td_coroutine *coroutine = swap_current(NULL);
  for (int64_t tile = first_tile; tile < end_tile; tile++) {
    int64_t row = tile / job->tiles_across * grid->tile_rows, column = tile % job->tiles_across * grid->tile_columns;
    job->work(job->context, (td_rectangle){row, column, TD_MIN(grid->tile_rows, grid->rows - row),
                                           TD_MIN(grid->tile_columns, grid->columns - column)});
  }
  swap_current(coroutine);
}

void td_run_grid(td_grid grid, void (*work)(const void *context, td_rectangle tile), const void *context) {
  if (grid.rows <= 0 || grid.columns <= 0) return;
  grid_work job = {grid, (grid.columns - 1) / grid.tile_columns + 1, work, context};
  int64_t count = ((grid.rows - 1) / grid.tile_rows + 1) * job.tiles_across;
  td_coroutine *coroutine = current_coroutine();
  if (coroutine && coroutine->run) {
    while (!td_run_pass(coroutine->run, run_tiles, &job, count, grid.tile_ns)) td_fiber_pause(coroutine->fiber);
    return;
  }
  for (int64_t tile = 0; tile < count; tile++) {
    run_tiles(&job, tile, tile + 1, NULL);
    td_pause_point((int64_t)grid.tile_ns);
  }
}

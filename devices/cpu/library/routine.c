#include "devices/cpu/library/routine.h"

#include <math.h>

typedef struct pass {
  td_pass_function *function;
  const void *context;
} pass;

static void run_tiles(void *const *slices, int64_t first_tile, int64_t end_tile, void *scratch) {
  const pass *current = slices[0];
  current->function(current->context, first_tile, end_tile, scratch);
}

bool td_run_pass(td_routine_run *run, td_pass_function *function, const void *context, int64_t count, double tile_ns) {
  td_tiles tiles = {run_tiles, count, (int64_t)fmin(fmax(tile_ns, 1), TD_LONGEST_TILE_NS)};
  if (count >= TD_LEAST_SHARED_NS / tiles.tile_ns)
    return td_thread_run_tiles(run->thread, &tiles, (void *[]){&(pass){function, context}}, run->progress,
                               run->cancelled);
  if (atomic_load(run->cancelled) || td_thread_turn_is_over(run->thread, count * tiles.tile_ns)) return false;
  function(context, 0, count, run->thread->scratch);
  return true;
}

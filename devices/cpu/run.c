#include "devices/cpu/run.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/clock.h"

enum {
  HUGE_PAGE_BYTES = 2 << 20,
  HUGE_PAGE_NS = 100000,  // If it is new.
};

int64_t td_prepared_routine_ns(const td_prepared_routine *called) {
  return (int64_t)fmin(called->code->whole_ns ? called->code->whole_ns(called->prepared) : INFINITY,
                       TD_LONGEST_TILE_NS);
}

// The slices are the destination, the source, and the destination's end.
static void copy_tiles(void *const *slices, int64_t first_tile, int64_t end_tile, void *scratch) {
  (void)scratch;
  char *to = slices[0];
  int64_t first = first_tile * TD_COPY_TILE_BYTES, end = TD_MIN(end_tile * TD_COPY_TILE_BYTES, (char *)slices[2] - to);
  memcpy(to + first, (const char *)slices[1] + first, (size_t)(end - first));
}

static bool copy(td_cpu_run *run, char *to, char *from, size_t bytes) {
  if (to == from) return true;
  if (bytes <= TD_MOST_INLINE_COPY_BYTES) {
    memcpy(to, from, bytes);
    return true;
  }
  td_tiles tiles = {copy_tiles, (int64_t)((bytes - 1) / TD_COPY_TILE_BYTES + 1), TD_COPY_TILE_NS};
  return td_thread_run_tiles(run->thread, &tiles, (void *[]){to, from, to + bytes}, run->progress, run->cancelled);
}

// A write that changes nothing, as the array may be an operand too.
static void touch_pages(void *const *slices, int64_t first_tile, int64_t end_tile, void *scratch) {
  (void)scratch;
  for (int64_t page = first_tile; page < end_tile; page++)
    atomic_fetch_or_explicit((atomic_char *)slices[0] + page * HUGE_PAGE_BYTES, 0, memory_order_relaxed);
}

td_tiles td_cpu_run_tiles(const td_cpu_run *run, const td_cpu_kernel *kernel, td_lookahead *ahead) {
  td_tiles tiles = kernel->tiles;
  if (!run->ahead) return tiles;
  const td_weights_ahead *next = &run->ahead[run->cursor->step];
  *ahead = (td_lookahead){next->tile_count};
  for (size_t i = 0; i < TD_MOST_ARRAYS_AHEAD && next->slices[i]; i++) {
    const td_plan_slice *slice = next->slices[i];
    ahead->arrays[i] = (td_bytes){run->cursor->bases[slice->base] + slice->offset, slice->bytes};
  }
  tiles.ahead = ahead;
  return tiles;
}

static bool run_tiles(td_cpu_run *run, const td_cpu_kernel *called, const td_plan_step *step, void *const *slices) {
  for (; run->touched_slices < called->spread_count; run->touched_slices++) {
    size_t number = called->spread_slices[run->touched_slices];
    td_tiles pages = {touch_pages, (int64_t)(step->slices[number].bytes / HUGE_PAGE_BYTES), HUGE_PAGE_NS};
    if (!td_thread_run_tiles(run->thread, &pages, &slices[number], run->progress, run->cancelled)) return false;
  }
  td_lookahead ahead;
  td_tiles tiles = td_cpu_run_tiles(run, called, &ahead);
  if (!td_thread_run_tiles(run->thread, &tiles, slices, run->progress, run->cancelled)) return false;
  run->touched_slices = 0;
  return true;
}

void td_cpu_run_end_routine(td_cpu_run *run) {
  if (run->call.own) run->called->code->release(run->call.own);
  run->call = (td_routine_run){0};
  run->called = NULL;
}

static bool run_routine(td_cpu_run *run, const td_prepared_routine *called, void *const *slices) {
  run->called = called;
  run->call = (td_routine_run){slices, run->call.pass, run->call.own, NULL, run->thread, run->progress, run->cancelled};
  run->last_step_ns = TD_LEAST_SHARED_NS;
  if (!called->code->advance(called->prepared, &run->call)) return false;
  td_cpu_run_end_routine(run);
  return true;
}

static void book_time(const td_plan_step *step, uint64_t (*totals)[2], uint64_t (*events)[2]) {
  if (!step->count) {
    memset(totals, 0, step->slices[0].bytes);
    memset(events, 0, step->slices[1].bytes);
  }
  uint64_t now = (uint64_t)td_now_ns(), *event_count = &totals[0][0];
  uint64_t spent = now - totals[0][1];
  totals[0][1] = now;
  if (!step->count) return;
  totals[step->count][0]++;
  totals[step->count][1] += spent;
  if (*event_count >= step->slices[1].bytes / sizeof *events) return;
  events[*event_count][0] = step->count;
  events[(*event_count)++][1] = spent;
}

static inline bool do_step(td_cpu_run *run, const td_plan_step *step, void *const *slices) {
  if (step->kind == TD__STEP__KIND__COPY) return copy(run, slices[0], slices[1], step->slices[0].bytes);
  if (step->kind == TD__STEP__KIND__RANDOM_SEED) {
    arc4random_buf(slices[0], step->slices[0].bytes);
    return true;
  }
  if (step->kind == TD__STEP__KIND__CLOCK) {
    book_time(step, slices[0], slices[1]);
    return true;
  }
  if (step->kind == TD__STEP__KIND__ROUTINE) return run_routine(run, &run->routines[step->index], slices);
  const td_cpu_kernel *called = &run->kernels[step->index];
  run->last_step_ns = called->inline_ns;
  if (called->inline_ns) {
    called->tiles.function(slices, 0, called->all_tiles, run->thread->scratch);
  } else if (!run_tiles(run, called, step, slices)) {
    return false;
  }
  run->done_ns += (uint64_t)called->whole_ns;
  return true;
}

static inline bool work(void *context, const td_plan_step *step, void *const *slices) {
  td_cpu_run *run = context;
  run->is_within_step = !do_step(run, step, slices);
  return !run->is_within_step;
}

bool td_cpu_run_do_step(td_cpu_run *run, const td_plan_step *step, void *const *slices) {
  return work(run, step, slices);
}

void td_cpu_run_fetch(void *context, void *value, const void *slice, size_t bytes) {
  (void)context;
  memcpy(value, slice, bytes);
}

static bool should_stop(void *context) {
  td_cpu_run *run = context;
  return atomic_load_explicit(run->cancelled, memory_order_relaxed) || td_cpu_run_has_company(run) ||
         td_thread_turn_is_over(run->thread, run->last_step_ns);
}

td_plan_state td_cpu_run_advance(td_cpu_run *run, const td_feed **feed) {
  static const td_plan_backend backend = {work, td_cpu_run_fetch, should_stop};
  return td_plan_advance(run->cursor, &backend, run, feed);
}

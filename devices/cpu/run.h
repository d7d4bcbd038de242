// A loaded program on the CPU, and the steps of one run of it.
#pragma once

#include "devices/cpu/library/routine.h"
#include "devices/cpu/loader.h"
#include "devices/host/host.h"
#include "devices/plan.h"

enum { TD_COPY_TILE_BYTES = 128 << 10, TD_COPY_TILE_NS = 4000, TD_MOST_INLINE_COPY_BYTES = 2 * TD_COPY_TILE_BYTES };

typedef struct td_cpu_kernel {
  td_tiles tiles;
  int64_t all_tiles;  // Of all passes.
  int64_t whole_ns;
  int64_t inline_ns;  // The same if it is simply called, or else 0.
  size_t spread_count;
  const uint32_t *spread_slices;
  td_tile_function *shared_function;  // See Kernel.shared_symbol. May be NULL.
  size_t shared_count;
  const uint32_t *shared_slices;
} td_cpu_kernel;

typedef struct td_prepared_routine {
  const td_cpu_routine *code;
  const void *prepared;
} td_prepared_routine;

// The weights of the next kernel that streams any.
typedef struct td_weights_ahead {
  int64_t tile_count;
  const td_plan_slice *slices[TD_MOST_ARRAYS_AHEAD];
} td_weights_ahead;

typedef struct td_cpu_program {
  td_program base;
  td_plan plan;
  td_cpu_kernel *kernels;
  td_prepared_routine *routines;
  void *constants;
  td_loaded_code *code;
  td_weights_ahead *ahead;     // By step, or NULL.
  struct td_convoys *convoys;  // NULL if its runs gain nothing by going in step.
  // By its plan and estimates, and by the clock when it last ran.
  td_run_length least_length;
  _Atomic td_run_length last_length;
} td_cpu_program;

typedef struct td_cpu_run {
  const td_cpu_kernel *kernels;
  const td_prepared_routine *routines;
  const td_weights_ahead *ahead;
  const atomic_bool *cancelled;
  td_thread *thread;
  int64_t last_step_ns;
  int64_t stretch_ns;  // Since the start, or the last feed.
  uint64_t done_ns;    // The estimates of all kernels so far. Runs that agree in this are at the same place.
  void *temp;
  td_plan_cursor *cursor;
  td_tile_progress *progress;
  bool is_within_step;
  size_t touched_slices;              // Of the present kernel's spread ones.
  const td_prepared_routine *called;  // The one that has begun, or NULL.
  td_routine_run call;
  const atomic_size_t *companions;  // How many other runs could go in step with it. NULL for none.
  struct td_convoy_place *place;    // Among those, or NULL.
} td_cpu_run;

static inline bool td_cpu_run_has_company(const td_cpu_run *run) {
  return run->companions && atomic_load_explicit(run->companions, memory_order_relaxed) && !run->is_within_step;
}

// Those of the present step, which is this kernel. They may point to `ahead`.
td_tiles td_cpu_run_tiles(const td_cpu_run *run, const td_cpu_kernel *kernel, td_lookahead *ahead);

// An estimate.
int64_t td_prepared_routine_ns(const td_prepared_routine *called);

// Also stops once the run has company.
td_plan_state td_cpu_run_advance(td_cpu_run *run, const td_feed **feed);
// As td_plan_backend.work.
bool td_cpu_run_do_step(td_cpu_run *run, const td_plan_step *step, void *const *slices);
void td_cpu_run_fetch(void *context, void *value, const void *slice, size_t bytes);
void td_cpu_run_end_routine(td_cpu_run *run);

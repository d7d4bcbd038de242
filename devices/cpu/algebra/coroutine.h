// Lets long, sequential code such as LAPACK's keep the device's rules. It runs on a fiber, where it pauses often and
// hands out tiles. Outside a coroutine and within a tile, nothing pauses and tiles run on the spot.
#pragma once

#include "devices/cpu/algebra/fiber.h"
#include "devices/cpu/library/routine.h"

enum { TD_COROUTINE_SLICE_NS = 1000000 };

typedef struct td_coroutine {
  td_fiber *fiber;
  // Set if the coroutine is the only one, and has the run's threads to itself. Otherwise it runs as a tile, for a slice
  // of time, and does its own tiles one after another.
  td_routine_run *run;
  int64_t slice_end, unclocked_ns;
} td_coroutine;

// True once its call has returned.
bool td_resume_coroutine(td_coroutine *coroutine);

// Whether the caller is in a coroutine and not in a tile, and so must cut up long work.
bool td_is_in_coroutine(void);
// May pause. `cost_ns` estimates the work since the last such point.
void td_pause_point(int64_t cost_ns);

typedef struct td_rectangle {
  int64_t row, column, rows, columns;
} td_rectangle;

// Rows and columns, cut into tiles. Results must not depend on the threads, so only shapes may decide the cut.
typedef struct td_grid {
  int64_t rows, columns, tile_rows, tile_columns;
  double tile_ns;
} td_grid;

// Calls `work` once for each tile, in any order.
void td_run_grid(td_grid grid, void (*work)(const void *context, td_rectangle tile), const void *context);

// How a GPU runs a plan: as stretches of launches, each of which is one CUDA graph. The worker runs them, and `explain`
// counts them.
#pragma once

#include "core/base/arena.h"
#include "proto/executable.pb-c.h"

// A graph cannot be stopped, so a stretch is no longer than this by estimate, unless it is a single launch.
enum { TD_LONGEST_STRETCH_NS = 8000000 };

// How many exchanges of one run may have begun and not been awaited.
enum { TD_MOST_OPEN_EXCHANGES = 16 };

// A copy, one pass of a kernel, the library's call in place of all passes, or a routine.
typedef struct td_launch {
  uint32_t step, pass;
  int64_t ns;  // An estimate.
} td_launch;

typedef struct td_stretch {
  const td_launch *launches;
  size_t count;
  int64_t ns;
  bool waits;  // It is one routine that waits for the card, and so is no graph.
} td_stretch;

// Steps that are entered only at the first and whose order is known: kernels, copies, routines, and short counted loops
// of them, which are written out. The fallback of a routine is passed over, and has segments of its own.
typedef struct td_segment {
  size_t end;  // The step after it.
  TD_VECTOR(td_stretch) stretches;
} td_segment;

// Gives for each step the segment that it begins, or NULL. `calls_library` is by step. The plan's numbers of steps,
// kernels and routines must be in range.
td_segment **td_find_segments(td_arena *arena, const Td__Plan *plan, const bool *calls_library);

// Estimates, each with the time to launch it.
int64_t td_gpu_launch_ns(double work_ns);
int64_t td_gpu_copy_ns(uint64_t bytes);
// `bytes` is the size of all its slices.
int64_t td_gpu_exchange_ns(uint64_t bytes);

// A routine on the CPU: C code that does a ROUTINE step in passes of tiles, on the threads of its run.
#pragma once

#include "core/base/arena.h"
#include "devices/host/threads.h"
#include "proto/library.pb-c.h"

// A step that has begun.
typedef struct td_routine_run {
  void *const *slices;  // The operands, the results, and the workspace. That is aligned to 64, and holds anything.
  int64_t pass;         // The routine's own record of how far it has come. 0 at first.
  void *own;            // More of that. NULL at first.
  td_status failure;    // If a routine sets this and stops, the run fails.
  td_thread *thread;
  td_tile_progress *progress;
  const atomic_bool *cancelled;
} td_routine_run;

typedef struct td_cpu_routine {
  // Called when a program is loaded. The arena is the program's, and under a guard. `call` does not outlast this.
  td_status (*prepare)(td_arena *arena, const Td__LibraryRoutine *call, const void **prepared);
  // Returns false as soon as a pass does. It is then called again, perhaps on another thread, unless the run ends.
  bool (*advance)(const void *prepared, td_routine_run *run);
  // Frees `own`, if it is set when the step or the run ends.
  void (*release)(void *own);
  // An estimate for one thread, which may be NULL. A run of short steps is not handed to another thread.
  double (*whole_ns)(const void *prepared);
} td_cpu_routine;

// `scratch` has TD_MAX_KERNEL_SCRATCH_BYTES, aligned to 64, and is private to the thread.
typedef void td_pass_function(const void *context, int64_t first_tile, int64_t end_tile, void *scratch);

// Runs `count` tiles, with the help of idle threads. A tile cannot be interrupted, so it should take a few milliseconds
// at most. Returns false if it stopped early. The next call must then be for the same pass, and does the rest.
bool td_run_pass(td_routine_run *run, td_pass_function *function, const void *context, int64_t count, double tile_ns);

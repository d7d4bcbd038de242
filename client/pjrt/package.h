// What the Python package calls through ctypes, on the session that JAX has open. client/python/tensord/_library.py
// repeats these declarations.
#pragma once

#include "tensord.h"

// `addresses` are those that JAX gives for arrays on its device `device_id`. `leaf_names` ends in NULL.
TD_API TD_MUST_USE td_status td_pjrt_publish(const char *name, int device_id, const uint64_t *addresses,
                                             const char *const *leaf_names, const char *metadata, bool shared,
                                             bool replace, bool memory_only);
TD_API TD_MUST_USE td_status td_pjrt_unpublish(const char *name);

typedef struct td_pjrt_leaf {
  td_handle handle;  // 0 once an array has it.
  const char *name, *type;
  size_t rank;
  const int64_t *dims;
} td_pjrt_leaf;

typedef struct td_pjrt_found {
  int device_id;  // Among this process's.
  const char *metadata;
  size_t count;
  td_pjrt_leaf *leaves;
} td_pjrt_found;

TD_API TD_MUST_USE td_status td_pjrt_lookup(const char *name, td_pjrt_found **found);
// Makes the next array of its shape that this thread uploads stand for the leaf, and send no data.
TD_API void td_pjrt_adopt(td_pjrt_leaf *leaf);
TD_API void td_pjrt_end_lookup(td_pjrt_found *found);

typedef struct td_pjrt_figures {
  uint64_t clients, live_bytes, memory_limit, runs, compiles, cache_hits;
} td_pjrt_figures;

TD_API TD_MUST_USE td_status td_pjrt_status(td_pjrt_figures *figures);
TD_API TD_MUST_USE td_status td_pjrt_set_client_name(const char *name);

// Says that this thread is about to wait. For so long, the plugin may hold it up where JAX only means to listen for an
// outcome. 0 ends that.
TD_API void td_pjrt_expect_wait(int microseconds);

// ---- Stopping ----

// Cancels every unfinished run, and waits until they have stopped.
TD_API TD_MUST_USE td_status td_pjrt_cancel(void);

// Cancels the reads up to this one, but for those of the arrays at these addresses, which are sorted.
TD_API TD_MUST_USE td_status td_pjrt_abandon_reads(uint64_t newest, const uint64_t *addresses, size_t count);

// Runs and reads are numbered from 1 as they are sent. All are 0 without a connection.
typedef struct td_pjrt_progress {
  uint64_t newest_run, oldest_unfinished_run;  // The second is 0 if all have ended.
  uint64_t newest_unfinished_read;
  uint64_t operands_handed;  // To callbacks.
  uint64_t oldest_ending;    // The compile option tensord_ending of the oldest unfinished run.
} td_pjrt_progress;

TD_API void td_pjrt_get_progress(td_pjrt_progress *progress);
// Waits at most so long for this thread's runs that call back, or only for those with effects. True if none is left.
TD_API bool td_pjrt_await_callbacks(bool only_effects, double seconds);
// Waits for the callbacks that are running, and fails all later ones.
TD_API void td_pjrt_stop_callbacks(void);

// What the Python package calls through ctypes. client/python/tensord/_library.py repeats these declarations.
#pragma once

#include "tensord.h"

// The session that JAX has open. `devices` gets the server's numbers for JAX's first `count` local devices.
TD_API TD_MUST_USE td_status td_pjrt_session(td_session **session, int64_t *devices, size_t count);

// ---- Names, and the server. These serve any session. ----

// `values` has handles, or the addresses that JAX gives for its arrays. `leaf_names` ends in NULL.
TD_API TD_MUST_USE td_status td_pjrt_publish(td_session *session, const char *name, uint32_t device,
                                             const uint64_t *values, const char *const *leaf_names,
                                             const char *metadata, bool shared, bool replace, bool memory_only);
TD_API TD_MUST_USE td_status td_pjrt_unpublish(td_session *session, const char *name);

typedef struct td_pjrt_leaf {
  td_handle handle;  // 0 once an array has it.
  const char *name, *type;
  size_t rank;
  const int64_t *dims;
} td_pjrt_leaf;

typedef struct td_pjrt_found {
  size_t device;  // Its place in the caller's list.
  const char *metadata;
  size_t count;
  td_pjrt_leaf *leaves;
} td_pjrt_found;

// A value that is on none of `devices` is copied to the first.
TD_API TD_MUST_USE td_status td_pjrt_lookup(td_session *session, const char *name, const int64_t *devices, size_t count,
                                            td_pjrt_found **found);
// Makes the next array of its shape that this thread uploads stand for the leaf, and send no data.
TD_API void td_pjrt_adopt(td_pjrt_leaf *leaf);
TD_API void td_pjrt_end_lookup(td_pjrt_found *found);

typedef struct td_pjrt_figures {
  uint64_t clients, live_bytes, memory_limit, runs, compiles, cache_hits;
} td_pjrt_figures;

TD_API TD_MUST_USE td_status td_pjrt_status(td_session *session, td_pjrt_figures *figures);

// ---- The text of a partitioned program ----

// PJRT has no call for text, and JAX does not show its executables. So until this is called with NULL, this thread's
// request for an executable's program writes the executable here. The request fails if it has several partitions.
TD_API void td_pjrt_catch_executable(const void **executable);
// What each device runs, as HLO text that lasts until `owner` is given to td_free.
TD_API TD_MUST_USE td_status td_pjrt_partitioned_text(const void *caught, const char **text, size_t *bytes,
                                                      void **owner);

// ---- Waiting and stopping, in JAX's session ----

// Says that this thread is about to wait. For so long, the plugin may hold it up where JAX only means to listen for an
// outcome. 0 ends that.
TD_API void td_pjrt_expect_wait(int microseconds);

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

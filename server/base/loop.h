// The event loop: libuv's, with the devices' completions, and a short poll before each sleep.
#pragma once

#include <uv.h>

#include "devices/device.h"

typedef struct td_loop {
  uv_loop_t uv;
  td_completions completions;
  // Called before each wait for events. Returns whether it found anything to do.
  bool (*turn)(struct td_loop *loop);
  // Called before it sleeps. Returns false if it has found work after all.
  bool (*may_sleep)(struct td_loop *loop);
  // Called once when there has been nothing to do for a while.
  void (*rest)(struct td_loop *loop);
  bool is_work_out;  // Set by `turn`: a run or a compile may need the core.

  uv_prepare_t before_wait;
  uv_idle_t poller;
  uv_async_t waker;
  uv_timer_t rest_timer;
  uint64_t poll_until, crowded_until, crowded_ns;
  // To tell whether it has a core to itself. The first is 0 after a sleep, and the last is on the thread's own clock.
  uint64_t last_turn_time, awake_ns, window_ns, running_time;
  bool has_worked_since_rest;
  atomic_bool is_asleep;
} td_loop;

// Set `turn`, `may_sleep` and `rest` first.
TD_MUST_USE td_status td_loop_init(td_loop *loop);
// Closes every handle that is still open, and waits for libuv's requests. No device may post any more.
void td_loop_close(td_loop *loop);

// NULL if `result` is no error. Otherwise "WHAT: libuv's words".
TD_MUST_USE td_status td_uv_status(int result, td_code code, const char *what);

// Waking from sleep costs more than a small run, so a wait begins by looking again and again.
#pragma once

#include <poll.h>
#include <sched.h>
#include <stdbool.h>

#include "core/base/clock.h"

// A client's next request, or the end of a small run, comes within this time.
#define TD_SPIN_NS 100000

// Set `ns` to how long the looking may go on.
typedef struct td_spin {
  int64_t ns, end;
} td_spin;

// Call it between two looks. It offers the core to other threads, and returns false once it is time to sleep.
static inline bool td_spin_on(td_spin *spin) {
  if (!spin->end) spin->end = td_now_ns() + spin->ns;
  sched_yield();
  return td_now_ns() < spin->end;
}

// As poll without a timeout.
static inline int td_spin_and_poll(struct pollfd *file) {
  td_spin spin = {TD_SPIN_NS};
  int ready = 0;
  while (!(ready = poll(file, 1, 0)) && td_spin_on(&spin)) continue;
  return ready ? ready : poll(file, 1, -1);
}

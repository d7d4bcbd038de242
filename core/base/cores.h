// Linux takes many milliseconds to part two busy threads on one core, even while another core is idle.
#pragma once

#include <sched.h>

// Moves this thread to a core that it may use and that is not among `taken`, if there is one. It is not bound there.
static inline void td_leave_cores(const cpu_set_t *taken) {
  cpu_set_t allowed, others;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  CPU_AND(&others, &allowed, taken);
  CPU_XOR(&others, &allowed, &others);
  if (CPU_COUNT(&others) && sched_setaffinity(0, sizeof others, &others) == 0) {
    sched_setaffinity(0, sizeof allowed, &allowed);
  }
}

// The same for one core, if the thread is on it.
static inline void td_leave_core(int core) {
  if (sched_getcpu() != core) return;
  cpu_set_t taken;
  CPU_ZERO(&taken);
  CPU_SET(core, &taken);
  td_leave_cores(&taken);
}

#include "client/pjrt/interrupt.h"

#include <unistd.h>

// From Python's stable ABI. They are NULL in a process without Python.
// NOLINTBEGIN(readability-identifier-naming)
__attribute__((weak)) int PyGILState_Ensure(void);
__attribute__((weak)) void PyGILState_Release(int state);
__attribute__((weak)) int PyOS_InterruptOccurred(void);
__attribute__((weak)) void PyErr_SetInterrupt(void);
// NOLINTEND(readability-identifier-naming)

bool pjrt_is_interrupted(void) {
  // Only the main thread handles signals, and any other could be ended for taking the lock while Python exits.
  if (!PyGILState_Ensure || gettid() != getpid()) return false;
  int state = PyGILState_Ensure();
  bool is_interrupted = PyOS_InterruptOccurred();
  if (is_interrupted) PyErr_SetInterrupt();  // Asking has cleared the flag.
  PyGILState_Release(state);
  return is_interrupted;
}

td_status pjrt_await_interruptibly(td_future *future) {
  while (!td_future_is_ready(future, PJRT_INTERRUPT_SECONDS)) {
    if (pjrt_is_interrupted()) td_future_cancel(future);
  }
  td_status status = td_future_wait(future);
  td_future_free(future);
  return status;
}

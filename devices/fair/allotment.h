// How much of a device one user may use now. For an executor this lies in memory that it shares with the server.
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef struct td_allotment {
  // The server sets this. On a GPU it is 1, or 0 for a pause.
  _Alignas(64) _Atomic uint32_t threads;
  // The user's threads raise this to how many they could use, and the server clears it now and then.
  _Atomic uint32_t wanted;
  _Alignas(64) _Atomic uint32_t sleepers;
  // Set while the user's threads have no task. Its runs may all wait at exchanges, which the server does not hear of.
  _Atomic uint32_t is_idle;
  // Set when a member of a job works on an exchange, or would. The server clears it.
  _Atomic uint32_t has_moved;
} td_allotment;

static inline void td_allotment_set(td_allotment *allotment, uint32_t threads) {
  if (atomic_exchange(&allotment->threads, threads) < threads && allotment->sleepers)
    syscall(SYS_futex, &allotment->threads, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

// Sleeps while there are no more than `too_few` threads, but may return early. `timeout` may be NULL.
static inline void td_allotment_await(td_allotment *allotment, uint32_t too_few, const struct timespec *timeout) {
  allotment->sleepers++;
  uint32_t seen = allotment->threads;
  if (seen <= too_few) syscall(SYS_futex, &allotment->threads, FUTEX_WAIT, seen, timeout, NULL, 0);
  allotment->sleepers--;
}

static inline void td_allotment_want(td_allotment *allotment, size_t threads) {
  if (threads > atomic_load_explicit(&allotment->wanted, memory_order_relaxed))
    atomic_store_explicit(&allotment->wanted, (uint32_t)threads, memory_order_relaxed);
}

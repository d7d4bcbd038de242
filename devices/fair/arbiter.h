// Deals one device out to the users who have work for it. The server's thread calls all of this.
#pragma once

#include <stdbool.h>

#include "devices/fair/allotment.h"
#include "devices/fair/queue.h"

// While several users have work, call td_arbiter_tick this often.
enum { TD_TICK_MS = 2 };

// Set the first group, and zero the rest.
typedef struct td_arbiter {
  uint32_t threads;  // 0 for a GPU. Its driver takes equal turns between users, so only those who are far ahead pause.
  int64_t (*now_ns)(void);
  void (*need_ticks)(struct td_arbiter *arbiter);

  struct td_seat *busy;
  int64_t clock_ns, settled_time, metered_time;
} td_arbiter;

// One user's place at a device. Set `arbiter`, and zero the rest.
typedef struct td_seat {
  td_arbiter *arbiter;
  td_allotment *allotment;
  const uint32_t *weight;
  size_t jobs;
  uint32_t threads, paid_threads;  // It does not pay for those that nobody wants.
  uint32_t last_wanted, ticks, idle_ticks;
  td_rival rival;
  int64_t gpu_ns;  // That td_seat_take_gpu_ns has not given yet.
  int64_t used_before_deal_ns;
  struct td_seat *prev, *next;
} td_seat;

// `allotment` may be NULL.
void td_seat_attach(td_seat *seat, td_allotment *allotment);
// Around the time in which one of the user's streams has work. The weight must last that long, and may change.
void td_seat_begin_job(td_seat *seat, const uint32_t *weight);
void td_seat_end_job(td_seat *seat);
// Its part of a GPU's time since the last call. Those who have the GPU at one time get equal parts.
int64_t td_seat_take_gpu_ns(td_seat *seat);
// Returns whether it should be called again.
bool td_arbiter_tick(td_arbiter *arbiter);

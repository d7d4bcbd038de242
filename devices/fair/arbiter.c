#include "devices/fair/arbiter.h"

#include <utlist.h>

#include "core/base/arena.h"

enum {
  TICK_NS = TD_TICK_MS * 1000000,
  // A tile can last several ticks, so what a user wants is taken over this many.
  TICKS_PER_WINDOW = 8,
  // A user whose threads have had no task at so many ticks in a row gets only those that nobody wants.
  IDLE_TICKS = 2,
  // How far a user may get ahead on a GPU, where a pause takes effect only between graphs.
  GPU_LEAD_NS = 30000000,
};

static bool is_contended(const td_arbiter *self) {
  return self->busy && self->busy->next;
}

static void allot(td_seat *seat, uint32_t threads) {
  if (seat->allotment && threads != seat->threads) td_allotment_set(seat->allotment, threads);
  seat->threads = threads;
}

// Charges for the time since the last deal. Time that nobody else wanted is free.
static void settle(td_arbiter *self) {
  int64_t now = self->now_ns(), elapsed = now - self->settled_time, sharers = 0;
  self->settled_time = now;
  if (!is_contended(self)) return;
  for (const td_seat *seat = self->busy; seat; seat = seat->next) sharers += seat->paid_threads;
  if (!self->threads) elapsed /= TD_MAX(sharers, 1);
  for (td_seat *seat = self->busy; seat; seat = seat->next)
    td_fair_charge(&seat->rival, elapsed * seat->paid_threads, *seat->weight);
}

// Before any change in who has a GPU.
static void meter(td_arbiter *self) {
  if (self->threads) return;
  int64_t now = self->now_ns(), sharers = 0;
  for (const td_seat *seat = self->busy; seat; seat = seat->next) sharers += seat->threads;
  int64_t each_ns = (now - self->metered_time) / TD_MAX(sharers, 1);
  for (td_seat *seat = self->busy; seat; seat = seat->next) seat->gpu_ns += each_ns * seat->threads;
  self->metered_time = now;
}

static uint32_t wanted_by(const td_seat *seat) {
  return TD_MAX(seat->last_wanted, seat->allotment ? seat->allotment->wanted : 0);
}

// One thread at a time, each paid for a tick in advance. Returns how many are left.
static uint32_t deal_wanted_threads(td_arbiter *self, td_fair_queue *queue) {
  uint32_t left = self->threads;
  const td_seat *last = NULL;
  for (td_rival *first; left && (first = td_fair_take(queue)); left--) {
    td_seat *seat = TD_CONTAINER(first, td_seat, rival);
    td_fair_charge(first, TICK_NS, *seat->weight);
    if (++seat->paid_threads < wanted_by(seat)) td_fair_add(queue, first);
    last = seat;
  }
  if (last) self->clock_ns = TD_MAX(self->clock_ns, last->used_before_deal_ns);
  return left;
}

static void deal_gpu(td_arbiter *self, td_fair_queue *queue) {
  int64_t least_ns = queue->waiting->used_ns;
  self->clock_ns = TD_MAX(self->clock_ns, least_ns);
  for (td_seat *seat = self->busy; seat; seat = seat->next)
    seat->paid_threads = seat->rival.used_ns <= least_ns + GPU_LEAD_NS;
}

static void deal(td_arbiter *self) {
  if (!is_contended(self)) {
    if (self->busy) allot(self->busy, TD_MAX(self->threads, 1));
    return;
  }
  td_fair_queue queue = {.clock_ns = self->clock_ns};
  uint32_t seats = 0, left = 0;
  for (td_seat *seat = self->busy; seat; seat = seat->next, seats++) {
    if (seat->idle_ticks < IDLE_TICKS) td_fair_add(&queue, &seat->rival);
    seat->used_before_deal_ns = seat->rival.used_ns;
    seat->paid_threads = 0;
  }
  if (self->threads) left = deal_wanted_threads(self, &queue);
  if (!self->threads) deal_gpu(self, &queue);
  for (td_seat *seat = self->busy; seat; seat = seat->next, seats--) {
    seat->rival.used_ns = seat->used_before_deal_ns;
    uint32_t spare = left / TD_MAX(seats, 1);
    left -= spare;
    allot(seat, seat->paid_threads + spare);
  }
}

void td_seat_attach(td_seat *seat, td_allotment *allotment) {
  seat->allotment = allotment;
  if (!seat->jobs) seat->threads = seat->arbiter ? TD_MAX(seat->arbiter->threads, 1) : 1;
  if (allotment) td_allotment_set(allotment, seat->threads);
}

void td_seat_begin_job(td_seat *seat, const uint32_t *weight) {
  td_arbiter *self = seat->arbiter;
  seat->weight = weight;
  bool was_idle = seat->idle_ticks >= IDLE_TICKS;
  seat->idle_ticks = 0;
  if (seat->jobs++ && !was_idle) return;
  meter(self);
  if (self->busy) settle(self);
  if (seat->jobs == 1) DL_APPEND(self->busy, seat);
  deal(self);
  if (is_contended(self)) self->need_ticks(self);
}

void td_seat_end_job(td_seat *seat) {
  td_arbiter *self = seat->arbiter;
  if (--seat->jobs) return;
  meter(self);
  if (is_contended(self)) settle(self);
  DL_DELETE(self->busy, seat);
  deal(self);
}

int64_t td_seat_take_gpu_ns(td_seat *seat) {
  if (seat->jobs) meter(seat->arbiter);
  int64_t taken = seat->gpu_ns;
  seat->gpu_ns = 0;
  return taken;
}

bool td_arbiter_tick(td_arbiter *arbiter) {
  meter(arbiter);
  settle(arbiter);
  for (td_seat *seat = arbiter->busy; seat; seat = seat->next) {
    bool is_idle = arbiter->threads && seat->allotment && seat->allotment->is_idle;
    if (is_idle && atomic_exchange(&seat->allotment->has_moved, false)) is_idle = false;
    seat->idle_ticks = is_idle ? TD_MIN(seat->idle_ticks + 1, IDLE_TICKS) : 0;
    if (seat->allotment && seat->threads && ++seat->ticks % TICKS_PER_WINDOW == 0)
      seat->last_wanted = atomic_exchange(&seat->allotment->wanted, 0);
  }
  deal(arbiter);
  return is_contended(arbiter);
}

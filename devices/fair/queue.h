// The one rule of fairness: whoever has had the least, for its weight, goes next. Users share a device by it, a user's
// streams share its threads, and users share the compile workers.
#pragma once

#include <stdint.h>

enum { TD_USUAL_WEIGHT = 100 };

typedef struct td_rival {
  int64_t used_ns;  // As if its weight were the usual one.
  struct td_rival *prev, *next;
} td_rival;

// Zero-initialize to start.
typedef struct td_fair_queue {
  td_rival *waiting;  // The least used first.
  int64_t clock_ns;   // The most that any rival had used when it was served.
} td_fair_queue;

// A rival that has been idle keeps only a little of the time that it did not use.
void td_fair_add(td_fair_queue *queue, td_rival *rival);
void td_fair_remove(td_fair_queue *queue, td_rival *rival);
// For a rival that is served.
void td_fair_note_turn(td_fair_queue *queue, const td_rival *rival);
// Removes the first and notes its turn, or returns NULL.
td_rival *td_fair_take(td_fair_queue *queue);

// Not for a rival that waits.
static inline void td_fair_charge(td_rival *rival, int64_t ns, uint32_t weight) {
  rival->used_ns += ns * TD_USUAL_WEIGHT / weight;
}

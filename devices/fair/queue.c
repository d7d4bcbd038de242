#include "devices/fair/queue.h"

#include <utlist.h>

#include "core/base/arena.h"

// How much unused time can be saved up. It puts a small run first, and makes up for the gaps between a client's runs.
enum { MOST_CREDIT_NS = 4000000 };

void td_fair_add(td_fair_queue *queue, td_rival *rival) {
  rival->used_ns = TD_MAX(rival->used_ns, queue->clock_ns - MOST_CREDIT_NS);
  td_rival *before = queue->waiting ? queue->waiting->prev : NULL;
  while (before && before->used_ns > rival->used_ns) before = before == queue->waiting ? NULL : before->prev;
  DL_APPEND_ELEM(queue->waiting, before, rival);
}

void td_fair_remove(td_fair_queue *queue, td_rival *rival) {
  DL_DELETE(queue->waiting, rival);
}

void td_fair_note_turn(td_fair_queue *queue, const td_rival *rival) {
  queue->clock_ns = TD_MAX(queue->clock_ns, rival->used_ns);
}

td_rival *td_fair_take(td_fair_queue *queue) {
  td_rival *first = queue->waiting;
  if (!first) return NULL;
  td_fair_remove(queue, first);
  td_fair_note_turn(queue, first);
  return first;
}

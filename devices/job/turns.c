#include "devices/job/turns.h"

#include <pthread.h>
#include <utlist.h>

#include "core/base/clock.h"

// The server tells nobody here when it allots more, so the first in line looks again this often.
enum { LOOK_NS = 500000, PATIENCE_NS = 50000000, SECOND_NS = 1000000000 };

typedef struct waiter {
  pthread_cond_t is_first;
  struct waiter *prev, *next;
} waiter;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static waiter *line;
static size_t working_count, waiting_count;

static void wait_until(waiter *self, int64_t time) {
  pthread_cond_clockwait(&self->is_first, &mutex, CLOCK_MONOTONIC,
                         &(struct timespec){time / SECOND_NS, time % SECOND_NS});
}

bool td_members_take_turn(td_allotment *allotment) {
  waiter self = {PTHREAD_COND_INITIALIZER};
  bool has_turn = false;
  pthread_mutex_lock(&mutex);
  DL_APPEND(line, &self);
  waiting_count++;
  for (int64_t deadline = 0;;) {
    td_allotment_want(allotment, working_count + waiting_count);
    if (!allotment->has_moved) allotment->has_moved = true;
    if ((has_turn = line == &self && working_count < allotment->threads)) break;
    int64_t now = td_now_ns();
    if (!deadline) deadline = now + PATIENCE_NS;
    if (now >= deadline) break;
    wait_until(&self, line == &self ? now + LOOK_NS : deadline);
  }
  DL_DELETE(line, &self);
  waiting_count--;
  working_count += has_turn;
  if (line) pthread_cond_signal(&line->is_first);
  pthread_mutex_unlock(&mutex);
  pthread_cond_destroy(&self.is_first);
  return has_turn;
}

void td_members_end_turn(void) {
  pthread_mutex_lock(&mutex);
  working_count--;
  if (line) pthread_cond_signal(&line->is_first);
  pthread_mutex_unlock(&mutex);
}

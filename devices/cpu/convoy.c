// Who belongs to which convoy, and who drives it.
#include "devices/cpu/convoy.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <utlist.h>

#include "devices/cpu/convoy_steps.h"

// A move without kernels counts as this much.
enum { LEAST_MOVE_NS = 100 };

typedef struct convoy convoy;

// A run that is enlisted. It becomes a member between two steps, once it has companions.
typedef struct td_convoy_place {
  td_convoy_member member;
  convoy *convoy;
  bool is_member;
  struct td_convoy_place *prev, *next;
} place;

struct convoy {
  td_convoys *all;
  // Under the mutex of `all`.
  place *places;
  atomic_size_t companions;  // One less than the places.
  struct convoy *prev, *next;

  // Whoever holds `wheel` has the `work`. One who wants to join or leave holds `door` and knocks for it.
  pthread_mutex_t door, wheel;
  _Alignas(64) atomic_bool has_knock;
  _Atomic(td_thread *) driver;
  _Alignas(64) int64_t most_held_ns;
  td_convoy_work work;
};

struct td_convoys {
  const td_cpu_program *program;
  const td_streaming *streaming;
  _Atomic uint64_t run_ns;  // See td_convoy_pace.
  pthread_mutex_t mutex;
  convoy *list;
};

// ---- Which runs belong together ----

td_convoys *td_convoys_create(td_cpu_program *program, const td_streaming *streaming) {
  td_convoys all = {program, streaming, .mutex = PTHREAD_MUTEX_INITIALIZER};
  return TD_COPY(&program->base.arena, td_convoys, &all, 1);
}

static td_reading shared_reading(const td_convoys *all, const td_cpu_run *a, const td_cpu_run *b) {
  td_reading sum = {0};
  for (size_t base = 0; base < all->program->plan.base_count; base++) {
    if (a->cursor->bases[base] != b->cursor->bases[base]) continue;
    sum.extent += all->streaming->readings[base].extent;
    sum.bytes += all->streaming->readings[base].bytes;
  }
  return sum;
}

static convoy *new_convoy(td_convoys *all, const td_cpu_run *first, const td_thread *thread) {
  const td_plan *plan = &all->program->plan;
  convoy *made = aligned_alloc(_Alignof(convoy), TD_ROUND_UP(sizeof *made + plan->base_count, _Alignof(convoy)));
  if (!made) return NULL;
  *made = (convoy){all, .door = PTHREAD_MUTEX_INITIALIZER, .wheel = PTHREAD_MUTEX_INITIALIZER,
                   .work = {plan, all->program->kernels, .is_shared = (bool *)(made + 1)}};
  // As long as one pass over the weights takes.
  made->most_held_ns =
      TD_MAX(all->streaming->plan_ns, (int64_t)(shared_reading(all, first, first).extent / TD_MEMORY_BYTES_PER_NS));
  td_status failure = td_tile_progress_create(thread, &made->work.progress);
  if (!failure) return made;
  td_status_free(failure);
  free(made);
  return NULL;
}

static bool would_take(const convoy *c, const td_cpu_run *run) {
  return c->companions + 1 < TD_CONVOY_ROOM &&
         shared_reading(c->all, c->places->member.run, run).bytes >= c->all->streaming->least_bytes;
}

void td_convoy_enlist(td_convoys *convoys, td_cpu_run *run, const td_thread *thread) {
  place *own = malloc(sizeof *own);
  if (!own) return;
  pthread_mutex_lock(&convoys->mutex);
  convoy *c = convoys->list;
  while (c && !would_take(c, run)) c = c->next;
  if (c) c->companions++;
  if (!c && (c = new_convoy(convoys, run, thread))) DL_APPEND(convoys->list, c);
  if (c) {
    *own = (place){{run}, c};
    DL_APPEND(c->places, own);
    run->place = own;
    run->companions = &c->companions;
  }
  pthread_mutex_unlock(&convoys->mutex);
  if (!c) free(own);
}

// ---- Joining and leaving ----

static void set_membership(place *own, bool is_member) {
  convoy *c = own->convoy;
  pthread_mutex_lock(&c->door);
  c->has_knock = true;
  pthread_mutex_lock(&c->wheel);
  if (is_member) td_convoy_add(&c->work, &own->member);
  if (!is_member) td_convoy_remove(&c->work, &own->member);
  own->is_member = is_member;
  pthread_mutex_unlock(&c->wheel);
  c->has_knock = false;
  pthread_mutex_unlock(&c->door);
}

void td_convoy_withdraw(td_cpu_run *run) {
  place *own = run->place;
  if (!own) return;
  if (own->is_member) set_membership(own, false);
  convoy *c = own->convoy;
  td_convoys *all = c->all;
  if (run->cursor->step == run->cursor->end) all->run_ns = run->done_ns;
  run->place = NULL;
  run->companions = NULL;
  pthread_mutex_lock(&all->mutex);
  DL_DELETE(c->places, own);
  bool was_last = !c->places;
  if (was_last) DL_DELETE(all->list, c);
  if (!was_last) c->companions--;
  pthread_mutex_unlock(&all->mutex);
  free(own);
  if (!was_last) return;
  free(c->work.progress);
  free(c);
}

bool td_convoy_has_run(const td_cpu_run *run) {
  return run->place && (run->place->is_member || td_cpu_run_has_company(run));
}

// ---- Driving ----

// False if it stopped early.
static bool make_move(convoy *c, td_thread *thread) {
  td_convoy_work *work = &c->work;
  if (!work->move) {
    work->group = td_convoy_choose(&work->members, (td_convoy_pace){c->all->run_ns, c->most_held_ns});
    td_convoy_begin_move(work);
  }
  const td_cpu_run *sample = td_convoy_any_run(&work->group);
  uint64_t before = sample->done_ns;
  if (!td_convoy_finish_move(work, thread)) return false;
  td_convoy_note_move(&work->members, &work->group, (int64_t)(sample->done_ns - before) + LEAST_MOVE_NS);
  return true;
}

// Needs the wheel, and gives it up. Returns true if the run should go on alone.
static bool drive(place *own, td_thread *thread) {
  convoy *c = own->convoy;
  c->driver = thread;
  thread->interruptions[0] = &c->has_knock;
  thread->interruptions[1] = own->member.run->cancelled;
  bool is_alone = false;
  while (!own->member.has_arrived && !(is_alone = !c->companions && !c->work.move) && make_move(c, thread)) {
  }
  thread->interruptions[0] = NULL;
  c->driver = NULL;
  pthread_mutex_unlock(&c->wheel);
  return is_alone;
}

td_plan_state td_convoy_advance(td_cpu_run *run, td_thread *thread, const td_feed **feed) {
  place *own = run->place;
  convoy *c = own->convoy;
  const atomic_bool *has_arrived = &own->member.has_arrived;
  if (!own->is_member) set_membership(own, true);
  bool is_alone = false;
  while (!*has_arrived && !is_alone) {
    if (*run->cancelled || td_thread_turn_is_over(thread, 0)) return TD_PLAN_STOPPED;
    if (c->driver) {
      td_thread_assist(thread, &c->driver, run->cancelled, has_arrived);
    } else if (!c->has_knock && pthread_mutex_trylock(&c->wheel) == 0) {
      is_alone = drive(own, thread);
    } else {
      sched_yield();
    }
  }
  td_plan_state state = *has_arrived ? own->member.state : TD_PLAN_STOPPED;
  *feed = own->member.feed;
  td_convoy_withdraw(run);
  return state;
}

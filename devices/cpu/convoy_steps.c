#include "devices/cpu/convoy_steps.h"

#include <string.h>

#include "core/base/limits.h"

enum {
  // Such as the number of a layer or of an expert. Runs that have copies of their own may still agree in it.
  MOST_COMPARED_BYTES = 64,
  // A move of small steps ends after this long, as they may be a loop.
  SMALL_STEPS_NS = 50000,
  LEAST_STEP_NS = 20,
};

// ---- Members ----

static void find_shared_bases(td_convoy_work *work) {
  for (size_t base = 0; base < work->plan->base_count; base++) {
    work->is_shared[base] = true;
    for (size_t i = 1; i < work->members.count; i++) {
      work->is_shared[base] &=
          work->members.items[i]->run->cursor->bases[base] == work->members.items[0]->run->cursor->bases[base];
    }
  }
}

// No member rests at a step that it skips, as the next move would do that step.
static void go_to(td_plan_cursor *cursor, size_t step) {
  while (step < cursor->end && td_plan_skips(cursor, &cursor->plan->steps[step])) step++;
  cursor->step = step;
}

void td_convoy_add(td_convoy_work *work, td_convoy_member *member) {
  go_to(member->run->cursor, member->run->cursor->step);
  work->members.items[work->members.count++] = member;
  find_shared_bases(work);
}

// What is shared stays so for fewer members.
void td_convoy_remove(td_convoy_work *work, const td_convoy_member *member) {
  size_t place = 0;
  while (work->members.items[place] != member) place++;
  work->members.items[place] = work->members.items[--work->members.count];
  bool has_others = false;
  for (size_t i = 0; i < work->group.count; i++) {
    if (work->group.items[i] == member) work->group.items[i] = NULL;
    has_others |= work->group.items[i] != NULL;
  }
  if (has_others) return;
  work->move = TD_NO_MOVE;
  td_tile_progress_reset(work->progress);
}

// ---- Kinds of steps ----

static bool reads_weights(const td_convoy_work *work, const td_plan_step *step) {
  for (size_t i = 0; i < step->slice_count; i++) {
    if (step->slices[i].bytes >= TD_LEAST_WEIGHT_BYTES && work->is_shared[step->slices[i].base]) return true;
  }
  return false;
}

static td_convoy_move move_for(const td_convoy_work *work, const td_plan_step *step) {
  switch (step->kind) {
  case TD__STEP__KIND__KERNEL: break;
  case TD__STEP__KIND__COPY: return step->slices[0].bytes <= TD_MOST_INLINE_COPY_BYTES ? TD_SMALL_STEPS : TD_OWN_STEP;
  case TD__STEP__KIND__ROUTINE:
  case TD__STEP__KIND__RANDOM_SEED:
  case TD__STEP__KIND__CLOCK: return TD_OWN_STEP;
  default: return TD_SMALL_STEPS;
  }
  const td_cpu_kernel *kernel = &work->kernels[step->index];
  bool may_share = kernel->tiles.count > 1 && !kernel->tiles.is_ordered && !kernel->spread_count &&
                   kernel->all_tiles < INT64_MAX / 2 / TD_CONVOY_ROOM;
  if (may_share && reads_weights(work, step)) return TD_SHARED_STEP;
  return kernel->inline_ns ? TD_SMALL_STEPS : TD_OWN_STEP;
}

static bool have_same_weights(const td_convoy_work *work, const td_cpu_kernel *kernel) {
  void *const *first = work->group.items[0]->run->cursor->slices;
  for (size_t i = 1; i < work->group.count; i++) {
    void *const *other = work->group.items[i]->run->cursor->slices;
    for (const uint32_t *slice = kernel->shared_slices; slice < kernel->shared_slices + kernel->shared_count; slice++) {
      size_t bytes = work->step->slices[*slice].bytes;
      if (first[*slice] == other[*slice]) continue;
      if (bytes > MOST_COMPARED_BYTES || memcmp(first[*slice], other[*slice], bytes) != 0) return false;
    }
  }
  return true;
}

void td_convoy_begin_move(td_convoy_work *work) {
  const td_plan_cursor *cursor = work->group.items[0]->run->cursor;
  work->step = &work->plan->steps[cursor->step];
  work->move = cursor->step < cursor->end ? move_for(work, work->step) : TD_SMALL_STEPS;
  if (work->move == TD_OWN_STEP) work->group.count = 1;
  if (work->move == TD_SMALL_STEPS) return;
  for (size_t i = 0; i < work->group.count; i++) td_plan_locate(work->group.items[i]->run->cursor, work->step);
  const td_cpu_kernel *kernel = work->move == TD_SHARED_STEP ? &work->kernels[work->step->index] : NULL;
  work->is_at_once = kernel && kernel->shared_function && have_same_weights(work, kernel);
}

// ---- A shared step ----

// The runs that one call serves.
typedef struct call {
  td_tile_function *function;  // NULL if they have all left.
  void *const *slices;
  void *lists[TD_RUNS_AT_ONCE];
} call;

typedef struct calls {
  int64_t count;
  call items[TD_CONVOY_ROOM];
} calls;

// Tile t of the kernel becomes one for each call, in a row. So none gets longer, and a thread mostly takes all of them.
static void call_in_turn(void *const *slices, int64_t first_tile, int64_t end_tile, void *scratch) {
  const calls *all = (const calls *)slices;
  for (int64_t number = first_tile; number < end_tile; number++) {
    const call *one = &all->items[number % all->count];
    int64_t tile = number / all->count;
    if (one->function) one->function(one->slices, tile, tile + 1, scratch);
  }
}

static void describe_call(const td_cpu_kernel *kernel, td_convoy_member *const *members, size_t count, call *made) {
  size_t present = 0;
  *made = (call){0};
  for (size_t i = 0; i < count; i++) {
    if (members[i]) made->lists[present++] = (void *)members[i]->run->cursor->slices;
  }
  if (!present) return;
  for (size_t i = present; i < TD_RUNS_AT_ONCE; i++) made->lists[i] = made->lists[0];
  made->function = present > 1 ? kernel->shared_function : kernel->tiles.function;
  made->slices = present > 1 ? made->lists : (void *const *)made->lists[0];
}

static bool share_step(td_convoy_work *work, td_thread *thread) {
  static const atomic_bool never;
  const td_cpu_kernel *kernel = &work->kernels[work->step->index];
  const td_convoy_members *group = &work->group;
  size_t width = work->is_at_once ? TD_RUNS_AT_ONCE : 1;
  calls all;
  all.count = 0;
  for (size_t i = 0; i < group->count; i += width)
    describe_call(kernel, group->items + i, TD_MIN(width, group->count - i), &all.items[all.count++]);
  td_lookahead ahead;
  td_tiles tiles = td_cpu_run_tiles(td_convoy_any_run(group), kernel, &ahead);
  tiles.count *= all.count;
  if (work->is_at_once && group->count > 1) tiles.tile_ns *= 2;
  bool is_plain = all.count == 1 && all.items[0].function;
  tiles.function = is_plain ? all.items[0].function : call_in_turn;
  if (!td_thread_run_tiles(thread, &tiles, is_plain ? all.items[0].slices : (void *const *)&all, work->progress,
                           &never))
    return false;
  for (size_t i = 0; i < group->count; i++) {
    if (!group->items[i]) continue;
    td_cpu_run *run = group->items[i]->run;
    run->done_ns += (uint64_t)kernel->whole_ns;
    go_to(run->cursor, run->cursor->step + 1);
  }
  return true;
}

// ---- Small steps ----

static int64_t small_step_ns(const td_convoy_work *work, const td_plan_step *step) {
  if (step->kind == TD__STEP__KIND__KERNEL) return work->kernels[step->index].inline_ns;
  return step->kind == TD__STEP__KIND__COPY ? (int64_t)step->slices[0].bytes / (TD_COPY_TILE_BYTES / TD_COPY_TILE_NS)
                                            : 0;
}

typedef struct stretch {
  const td_convoy_work *work;
  td_cpu_run *run;
  td_thread thread;  // Only for its scratch.
  int64_t ns;
} stretch;

static bool do_small_step(void *context, const td_plan_step *step, void *const *slices) {
  stretch *s = context;
  if (move_for(s->work, step) != TD_SMALL_STEPS) return false;
  s->ns += small_step_ns(s->work, step);
  return td_cpu_run_do_step(s->run, step, slices);
}

static bool has_lasted(void *context) {
  stretch *s = context;
  s->ns += LEAST_STEP_NS;
  return s->ns > SMALL_STEPS_NS;
}

static void take_small_steps(void *const *slices, int64_t first_tile, int64_t end_tile, void *scratch) {
  static const td_plan_backend backend = {do_small_step, td_cpu_run_fetch, has_lasted};
  const td_convoy_work *work = (const td_convoy_work *)slices;
  for (int64_t i = first_tile; i < end_tile; i++) {
    td_convoy_member *member = work->group.items[i];
    if (!member) continue;
    stretch s = {work, member->run, {scratch}};
    member->run->thread = &s.thread;
    member->state = td_plan_advance(member->run->cursor, &backend, &s, &member->feed);
    member->run->thread = NULL;
  }
}

// Up to the next jump.
static int64_t small_steps_ns(const td_convoy_work *work) {
  int64_t ns = LEAST_STEP_NS;
  for (const td_plan_step *step = work->step; step < work->plan->steps + work->plan->step_count; step++) {
    if (ns > SMALL_STEPS_NS || step->target_count || move_for(work, step) != TD_SMALL_STEPS) break;
    ns += LEAST_STEP_NS + small_step_ns(work, step);
  }
  return ns;
}

static bool share_small_steps(td_convoy_work *work, td_thread *thread) {
  static const atomic_bool never;
  td_tiles tiles = {take_small_steps, (int64_t)work->group.count, small_steps_ns(work)};
  if (!td_thread_run_tiles(thread, &tiles, (void *const *)work, work->progress, &never)) return false;
  for (size_t i = 0; i < work->group.count; i++) {
    td_convoy_member *member = work->group.items[i];
    if (member && member->state != TD_PLAN_STOPPED) member->has_arrived = true;
  }
  return true;
}

// ---- A step of one run ----

// A run that has failed or is cancelled can go no further. Its own task finds out why.
static bool take_own_step(const td_convoy_work *work, td_thread *thread) {
  td_convoy_member *member = work->group.items[0];
  td_cpu_run *run = member->run;
  run->thread = thread;
  if (td_cpu_run_do_step(run, work->step, run->cursor->slices)) {
    go_to(run->cursor, run->cursor->step + 1);
    return true;
  }
  if (!run->call.failure && !*run->cancelled) return false;
  member->state = TD_PLAN_STOPPED;
  member->has_arrived = true;
  return true;
}

bool td_convoy_finish_move(td_convoy_work *work, td_thread *thread) {
  bool is_done = work->move == TD_SHARED_STEP   ? share_step(work, thread)
                 : work->move == TD_SMALL_STEPS ? share_small_steps(work, thread)
                                                : take_own_step(work, thread);
  if (is_done) work->move = TD_NO_MOVE;
  return is_done;
}

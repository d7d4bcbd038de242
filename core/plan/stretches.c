#include "core/plan/stretches.h"

#include <math.h>

#include "core/plan/libraries.h"

enum {
  // From one launch to the next, and the speed of a large card's memory.
  LAUNCH_NS = 2000,
  BYTES_PER_NS = 2000,
  // Guesses for the links between cards.
  EXCHANGE_NS = 20000,
  LINK_BYTES_PER_NS = 100,
  // A longer loop launches its body's graph at each turn, which costs little more and is made sooner.
  MOST_TURNS = 8,
  MOST_LOOP_LAUNCHES = 4096,
  MOST_LOOP_DEPTH = 3,
};

typedef struct finder {
  td_arena *arena;
  const Td__Plan *plan;
  const bool *calls_library;
  uint32_t *jump_counts;  // To each step.
  TD_VECTOR(td_launch) launches;
} finder;

int64_t td_gpu_launch_ns(double work_ns) {
  const double a_day = 864e11;
  return LAUNCH_NS + (int64_t)fmin(fmax(work_ns, 0), a_day);
}

int64_t td_gpu_copy_ns(uint64_t bytes) {
  return td_gpu_launch_ns(2.0 * (double)bytes / BYTES_PER_NS);
}

int64_t td_gpu_exchange_ns(uint64_t bytes) {
  return td_gpu_launch_ns(EXCHANGE_NS + (double)bytes / LINK_BYTES_PER_NS);
}

static bool launches(const finder *f, uint32_t number) {
  Td__Step__Kind kind = f->plan->steps[number]->kind;
  return kind == TD__STEP__KIND__KERNEL || kind == TD__STEP__KIND__COPY || f->calls_library[number];
}

// NULL for any other step.
static const Td__Routine *routine_at(const finder *f, uint32_t number) {
  const Td__Step *step = f->plan->steps[number];
  return step->kind == TD__STEP__KIND__ROUTINE ? f->plan->routines[step->routine] : NULL;
}

static void add_launches(finder *f, uint32_t number) {
  const Td__Step *step = f->plan->steps[number];
  const Td__Kernel *kernel = step->kind == TD__STEP__KIND__KERNEL ? f->plan->kernels[step->kernel] : NULL;
  const Td__Routine *routine = routine_at(f, number);
  if (!kernel || f->calls_library[number]) {
    int64_t ns = routine  ? td_gpu_launch_ns(routine->ns)
                 : kernel ? td_gpu_launch_ns(kernel->library_ns)
                          : td_gpu_copy_ns(step->slices[0]->bytes);
    TD_PUSH(f->arena, &f->launches, (td_launch){number, 0, ns});
    return;
  }
  for (uint32_t pass = 0; pass < kernel->pass_count; pass++)
    TD_PUSH(f->arena, &f->launches, (td_launch){number, pass, td_gpu_launch_ns(kernel->pass_ns)});
}

// A REPEAT, a body and a JUMP back.
static bool is_short_loop(const finder *f, uint32_t head, uint32_t own_jumps) {
  const Td__Step *test = f->plan->steps[head];
  if (test->kind != TD__STEP__KIND__REPEAT || test->count > MOST_TURNS) return false;
  if (test->targets[0] != head + 1 || test->targets[1] <= head + 1) return false;
  const Td__Step *last = f->plan->steps[test->targets[1] - 1];
  return last->kind == TD__STEP__KIND__JUMP && last->targets[0] == head && f->jump_counts[head] == own_jumps + 1;
}

static uint32_t add_steps(finder *f, uint32_t first, uint32_t own_jumps, int depth);

// Adds nothing unless it can add all.
static bool add_loop(finder *f, uint32_t head, int depth) {
  const Td__Step *test = f->plan->steps[head];
  size_t start = f->launches.count;
  bool is_plain = add_steps(f, head + 1, 1, depth + 1) == test->targets[1] - 1;
  size_t each = f->launches.count - start;
  bool fits = is_plain && each * test->count <= MOST_LOOP_LAUNCHES;
  for (size_t i = each; fits && i < each * test->count; i++) {
    td_launch again = f->launches.items[start + i - each];
    TD_PUSH(f->arena, &f->launches, again);
  }
  f->launches.count = start + (fits ? each * test->count : 0);
  return fits;
}

// Returns the step at which it stops. `own_jumps` is how many of the jumps to the first are the caller's own.
static uint32_t add_steps(finder *f, uint32_t first, uint32_t own_jumps, int depth) {
  uint32_t at = first;
  while (at < f->plan->n_steps) {
    const Td__Step *step = f->plan->steps[at];
    if (launches(f, at) && f->jump_counts[at] == own_jumps) {
      add_launches(f, at);
      bool is_routine = routine_at(f, at) != NULL;
      at = is_routine ? step->targets[0] : at + 1;
      // Those are the routine's and its fallback's. If a guard also leads to that, a segment must start after it.
      own_jumps = is_routine && f->jump_counts[step->targets[1]] == 1 ? 2 : 0;
    } else if (depth < MOST_LOOP_DEPTH && is_short_loop(f, at, own_jumps) && add_loop(f, at, depth)) {
      at = step->targets[1];
      own_jumps = 1;
    } else {
      break;
    }
  }
  return at;
}

static void cut_stretches(const finder *f, td_segment *segment) {
  for (const td_launch *launch = f->launches.items; launch < TD_END(f->launches); launch++) {
    const Td__Routine *routine = routine_at(f, launch->step);
    bool waits = routine && td_gpu_library_waits(routine->call);
    td_stretch *last = segment->stretches.count ? TD_END(segment->stretches) - 1 : NULL;
    if (!last || last->waits || waits || last->ns + launch->ns > TD_LONGEST_STRETCH_NS) {
      TD_PUSH(f->arena, &segment->stretches, (td_stretch){launch, .waits = waits});
      last = TD_END(segment->stretches) - 1;
    }
    last->count++;
    last->ns += launch->ns;
  }
}

td_segment **td_find_segments(td_arena *arena, const Td__Plan *plan, const bool *calls_library) {
  uint32_t *jump_counts = TD_NEW(arena, uint32_t, plan->n_steps + 1);
  for (size_t i = 0; i < plan->n_steps; i++) {
    for (size_t k = 0; k < plan->steps[i]->n_targets; k++) jump_counts[plan->steps[i]->targets[k]]++;
  }
  td_segment **segments = TD_NEW(arena, td_segment *, plan->n_steps);
  bool *is_taken = TD_NEW(arena, bool, plan->n_steps);
  for (uint32_t first = 0; first < plan->n_steps; first++) {
    finder f = {arena, plan, calls_library, jump_counts};
    if (is_taken[first] || !launches(&f, first)) continue;
    td_segment *segment = segments[first] = TD_NEW(arena, td_segment, 1);
    segment->end = add_steps(&f, first, jump_counts[first], 0);
    cut_stretches(&f, segment);
    for (size_t i = 0; i < f.launches.count; i++) is_taken[f.launches.items[i].step] = true;
  }
  return segments;
}

// The plan runner: control flow and addresses, for every device that runs compiled kernels.
#pragma once

#include "devices/device.h"
#include "devices/exchange.h"

// A slice, as an offset from one of a run's bases.
typedef struct td_plan_slice {
  size_t base, offset, bytes;
} td_plan_slice;

typedef struct td_plan_step {
  Td__Step__Kind kind;
  uint32_t index;  // Of the kernel, the routine, the feed or the exchange.
  uint32_t slice_count, target_count;
  const td_plan_slice *slices;
  const uint32_t *targets;
  uint64_t count;  // Of a REPEAT, whose `index` numbers its counter.
  size_t preparation_count;
  const uint32_t *preparations;
} td_plan_step;

// An array of a preparation: its place in the preparation's buffer, and in a run without one.
typedef struct td_prepared_array {
  size_t preparation, offset;
  td_plan_slice unkept;
} td_prepared_array;

// A Plan, checked and decoded.
typedef struct td_plan {
  const td_program *program;
  size_t step_count;
  const td_plan_step *steps;
  size_t base_count, most_slices, counter_count;
  // The device keeps all constants in one piece of memory, each aligned to 64.
  const size_t *constant_offsets;
  size_t constant_bytes;
  size_t prepared_count;
  const td_prepared_array *prepared;
  size_t rank_count, exchange_count;
  const td_exchange *exchanges;
} td_plan;

// Fails unless every slice lies within its buffer and every number names something. The result lives in the
// program's arena, which must be under a guard.
TD_MUST_USE td_status td_plan_decode(td_program *program, const Td__Plan *source, td_plan *plan);

// Whether the base is the constants, a parameter or a prepared array.
bool td_plan_is_input(const td_plan *plan, size_t base);

// Where a run stands.
typedef struct td_plan_cursor {
  const td_plan *plan;
  size_t step;
  size_t end;  // The run is done at this step. It is the plan's end, unless a device runs a fallback by itself.
  char **bases;
  uint64_t *counters;
  void **slices;  // The addresses for the present step.
  void *const *prepared;
} td_plan_cursor;

// Takes device addresses. Free the cursor with free().
TD_MUST_USE td_status td_plan_start(const td_plan *plan, void *temp, void *constants, void *const *arguments,
                                    void *const *results, td_plan_cursor **cursor);
// Before the first step. `prepared` is as in a td_run, and must outlive the cursor.
void td_plan_use_prepared(td_plan_cursor *cursor, void *const *prepared);
// Before the first step. The rank is below the plan's count, and is 0 unless it is set.
void td_plan_set_rank(td_plan_cursor *cursor, size_t rank);

// After TD_PLAN_AT_EXCHANGE.
static inline const td_exchange *td_plan_exchange(const td_plan_cursor *cursor) {
  return &cursor->plan->exchanges[cursor->plan->steps[cursor->step - 1].index];
}

static inline bool td_plan_skips(const td_plan_cursor *cursor, const td_plan_step *step) {
  if (!step->preparation_count || !cursor->prepared) return false;
  for (size_t i = 0; i < step->preparation_count; i++) {
    if (!cursor->prepared[2 * (size_t)step->preparations[i]]) return false;
  }
  return true;
}

// Sets the cursor's `slices` to the addresses for this step.
static inline void td_plan_locate(const td_plan_cursor *cursor, const td_plan_step *step) {
  void **slices = cursor->slices;
  for (size_t i = 0; i < step->slice_count; i++) {
    slices[i] = cursor->bases[step->slices[i].base] + step->slices[i].offset;
  }
}

// Does a REPEAT, and returns the next step.
static inline size_t td_plan_repeat(const td_plan_step *step, uint64_t *counters) {
  uint64_t *counter = &counters[step->index];
  *counter = *counter < step->count ? *counter + 1 : 0;
  return step->targets[*counter ? 0 : 1];
}

// What a plan asks of its device.
typedef struct td_plan_backend {
  // Does a KERNEL, ROUTINE, COPY, RANDOM_SEED, CLOCK or AWAIT step. If it returns false the plan stops, and later asks
  // for the same step. It may do the next steps too, or skip a fallback, and then moves the cursor to the last of them.
  bool (*work)(void *context, const td_plan_step *step, void *const *slices);
  // Reads what a BRANCH or a SWITCH tests.
  void (*fetch)(void *context, void *value, const void *slice, size_t bytes);
  // Asked before each step.
  bool (*should_stop)(void *context);
} td_plan_backend;

typedef enum td_plan_state { TD_PLAN_DONE, TD_PLAN_STOPPED, TD_PLAN_AT_FEED, TD_PLAN_AT_EXCHANGE } td_plan_state;

// At a feed or an exchange, the cursor's `slices` are its own, and the next call goes on after it. This is inline so
// that the calls to a constant `backend` are too: a step may be only a few nanoseconds of work.
static inline td_plan_state td_plan_advance(td_plan_cursor *cursor, const td_plan_backend *backend, void *context,
                                            const td_feed **feed) {
  const td_plan *plan = cursor->plan;
  void **slices = cursor->slices;
  while (cursor->step < cursor->end) {
    const td_plan_step *step = &plan->steps[cursor->step];
    if (td_plan_skips(cursor, step)) {
      cursor->step++;
      continue;
    }
    if (backend->should_stop(context)) return TD_PLAN_STOPPED;
    td_plan_locate(cursor, step);
    switch (step->kind) {
    case TD__STEP__KIND__JUMP: cursor->step = step->targets[0]; break;
    case TD__STEP__KIND__BRANCH: {
      uint8_t condition = 0;
      backend->fetch(context, &condition, slices[0], sizeof condition);
      cursor->step = step->targets[condition ? 0 : 1];
      break;
    }
    case TD__STEP__KIND__SWITCH: {
      uint32_t choice = 0;  // A negative index is thus a large one.
      backend->fetch(context, &choice, slices[0], sizeof choice);
      cursor->step = step->targets[TD_MIN(choice, step->target_count - 1)];
      break;
    }
    case TD__STEP__KIND__REPEAT: cursor->step = td_plan_repeat(step, cursor->counters); break;
    case TD__STEP__KIND__FEED:
      *feed = &plan->program->feeds[step->index];
      cursor->step++;
      return TD_PLAN_AT_FEED;
    case TD__STEP__KIND__EXCHANGE: cursor->step++; return TD_PLAN_AT_EXCHANGE;
    default:
      if (!backend->work(context, step, slices)) return TD_PLAN_STOPPED;
      cursor->step++;
    }
  }
  return TD_PLAN_DONE;
}

// Walks back from each read to the writes that reach it, so the work is in proportion to the lifetimes.
#include "compiler/plan/liveness.h"

#include <stdlib.h>

typedef struct block {
  size_t first, last;  // Moments.
  TD_VECTOR(struct block *) predecessors;
  // These hold the number of the buffer being traced, plus 1, when they apply to it.
  size_t written_mark, live_in_mark;
  size_t last_write;
  bool is_gate;  // See td_find_gates.
  struct block *next_gate;
} block;

typedef struct event {
  size_t moment;
  block *block;
  bool is_write;
} event;

typedef TD_VECTOR(event) events;
typedef TD_VECTOR(block *) blocks;

// For each step.
static block **find_blocks(td_plan_draft *draft) {
  td_steps steps = draft->steps;
  block **of_step = TD_NEW(draft->arena, block *, steps.count);
  for (size_t t = 0; t < steps.count; t++) {
    const td_step *step = steps.items[t];
    bool follows_jump = t > 0 && steps.items[t - 1]->targets.count;
    if (t == 0 || follows_jump || (step->is_void && step->kind == TD__STEP__KIND__JUMP)) {
      of_step[t] = TD_COPY(draft->arena, block, &(block){2 * t}, 1);
      if (t > 0 && !follows_jump) TD_PUSH(draft->arena, &of_step[t]->predecessors, of_step[t - 1]);
    } else {
      of_step[t] = of_step[t - 1];
    }
    of_step[t]->last = 2 * t + 1;
    steps.items[t]->position = t;
  }
  for (size_t t = 0; t < steps.count; t++) {
    for (size_t i = 0; i < steps.items[t]->targets.count; i++) {
      TD_PUSH(draft->arena, &of_step[steps.items[t]->targets.items[i]->position]->predecessors, of_step[t]);
    }
  }
  return of_step;
}

static void find_gates(td_plan_draft *draft, block **of_step) {
  td_steps steps = draft->steps;
  const bool *is_gate = td_find_gates(draft);
  for (size_t t = 0; t < steps.count; t++) {
    if (of_step[t]->first == 2 * t) of_step[t]->is_gate = is_gate[t];
  }
  for (size_t t = steps.count; t-- > 1;) {
    if (of_step[t] != of_step[t - 1])
      of_step[t - 1]->next_gate = of_step[t]->is_gate ? of_step[t] : of_step[t]->next_gate;
  }
}

static events *list_events(td_plan_draft *draft, block **of_step) {
  events *lists = TD_NEW(draft->arena, events, draft->buffers.count);
  for (size_t t = 0; t < draft->steps.count; t++) {
    const td_step *step = draft->steps.items[t];
    if (step->is_void && step->kind == TD__STEP__KIND__COPY) continue;
    for (int is_write = 0; is_write < 2; is_write++) {
      for (size_t i = 0; i < step->operands.count; i++) {
        td_step_operand operand = step->operands.items[i];
        if ((operand.usage == TD_WRITE) != is_write) continue;
        event e = {2 * t + (operand.usage != TD_READ_IN_PLACE), of_step[t], is_write};
        TD_PUSH(draft->arena, &lists[td_planned(operand.buffer)->buffer.id], e);
      }
    }
  }
  return lists;
}

static int compare_spans(const void *a, const void *b) {
  size_t left = ((const td_span *)a)->first, right = ((const td_span *)b)->first;
  return (left > right) - (left < right);
}

// Makes one of the spans that touch, from `first` on. They are sorted.
static void join_touching(td_lifetime *lifetime, size_t first) {
  td_span *kept = &lifetime->items[first];
  for (size_t i = first + 1; i < lifetime->count; i++) {
    if (lifetime->items[i].first > kept->last + 1) {
      *++kept = lifetime->items[i];
    } else {
      kept->last = TD_MAX(kept->last, lifetime->items[i].last);
    }
  }
  lifetime->count = (size_t)(kept - lifetime->items) + 1;
}

typedef struct tracer {
  td_arena *arena;
  block *start;
  size_t mark;
  td_lifetime spans;
  blocks live_in;  // Blocks whose predecessors are still to be visited.
} tracer;

static void need_at(tracer *t, block *b, size_t moment) {
  bool is_written = b->written_mark == t->mark;
  TD_PUSH(t->arena, &t->spans, (td_span){is_written ? b->last_write : b->first, moment});
  if (is_written || b->live_in_mark == t->mark) return;
  b->live_in_mark = t->mark;
  TD_PUSH(t->arena, &t->live_in, b);
}

// The first gate after the buffer's last event before `gate`. Without such an event, the plan's start.
static block *gate_after_events(const tracer *t, events list, block *gate) {
  size_t low = 0;
  for (size_t high = list.count; low < high;) {
    size_t middle = (low + high) / 2;
    if (list.items[middle].moment < gate->first) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low ? list.items[low - 1].block->next_gate : t->start;
}

static td_lifetime trace(tracer *t, events list) {
  t->mark++;
  t->spans.count = 0;
  for (size_t i = 0; i < list.count; i++) {
    event e = list.items[i];
    if (e.is_write) {
      e.block->written_mark = t->mark;
      e.block->last_write = e.moment;
    }
    need_at(t, e.block, e.moment);
  }
  while (t->live_in.count) {
    block *b = t->live_in.items[--t->live_in.count];
    // Loops and branches that leave the buffer alone are passed in one go.
    block *earlier = b->is_gate ? gate_after_events(t, list, b) : b;
    if (earlier != b) need_at(t, earlier, b->first - 1);
    for (size_t i = 0; earlier == b && i < b->predecessors.count; i++)
      need_at(t, b->predecessors.items[i], b->predecessors.items[i]->last);
  }
  if (!t->spans.count) return (td_lifetime){0};
  qsort(t->spans.items, t->spans.count, sizeof(td_span), compare_spans);
  join_touching(&t->spans, 0);
  return (td_lifetime){TD_COPY(t->arena, td_span, t->spans.items, t->spans.count), t->spans.count, t->spans.count};
}

td_lifetime *td_find_lifetimes(td_plan_draft *draft, const td_alias *aliases, size_t alias_count) {
  block **of_step = find_blocks(draft);
  find_gates(draft, of_step);
  events *lists = list_events(draft, of_step);
  td_lifetime *lifetimes = TD_NEW(draft->arena, td_lifetime, draft->buffers.count);
  tracer t = {draft->arena, of_step[0]};
  for (size_t id = draft->parameter_count; id < draft->buffers.count; id++) {
    if (!td_is_constant(draft->buffers.items[id])) lifetimes[id] = trace(&t, lists[id]);
  }
  for (size_t i = 0; i < alias_count; i++)
    lifetimes[aliases[i].parameter_leaf] = trace(&t, lists[aliases[i].parameter_leaf]);
  return lifetimes;
}

// A chain of loops makes one lifetime of very many spans, so these two never go through all of the longer one.
bool td_lifetimes_overlap(const td_lifetime *a, const td_lifetime *b) {
  if (a->count > b->count) return td_lifetimes_overlap(b, a);
  for (size_t i = 0, low = 0; i < a->count; i++) {
    for (size_t high = b->count; low < high;) {
      size_t middle = (low + high) / 2;
      if (b->items[middle].last < a->items[i].first) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    if (low < b->count && b->items[low].first <= a->items[i].last) return true;
  }
  return false;
}

void td_join_lifetimes(td_arena *arena, td_lifetime *into, td_lifetime *other) {
  td_lifetime shorter = other->count > into->count ? *into : *other;
  if (other->count > into->count) *into = *other;
  *other = (td_lifetime){0};
  if (!shorter.count) return;
  size_t unmoved = into->count;
  for (size_t i = 0; i < shorter.count; i++) TD_PUSH(arena, into, shorter.items[i]);
  for (size_t left = shorter.count, to = into->count; left;) {
    bool is_later = unmoved && into->items[unmoved - 1].first > shorter.items[left - 1].first;
    into->items[--to] = is_later ? into->items[--unmoved] : shorter.items[--left];
  }
  join_touching(into, unmoved ? unmoved - 1 : 0);
}

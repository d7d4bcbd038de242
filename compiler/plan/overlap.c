// Lets a GPU compute while it exchanges. In each run of steps without a jump, an exchange first moves up past as much
// work as it is expected to take. Then the steps that need it give way to those that do not, until it should have
// ended. An AWAIT goes before the first that cannot, and keeps the exchange's buffers alive.
#include <string.h>

#include "compiler/plan/draft.h"
#include "core/plan/stretches.h"

enum {
  REACH = 256,  // How many steps another may pass.
  // These bound the memory. A step is passed by so many early exchanges. Running ahead, and exchanges under way, may
  // each hold so many times the largest exchange.
  MOST_OVERTAKINGS = 2,
  MOST_EXTRA_EXCHANGES = 2,
  MOST_OPEN = TD_MOST_OPEN_EXCHANGES / 2,
};
// Waiting too late costs less than waiting too soon.
static const double caution = 2;

typedef struct item {
  td_step *step;
  double ns;
  int64_t bytes;   // Of all its operands.
  int64_t growth;  // Of the temporaries in use.
  size_t overtakings;
  bool is_placed;
} item;

typedef struct buffer_notes {
  const td_step *first_user, *last_user;
  size_t read_mark, write_mark;  // Equal to the present mark if a step of the marked set does so.
  size_t reader, writer;         // The number of the last exchange that did so, from 1.
} buffer_notes;

typedef struct open_exchange {
  const item *item;
  double end_ns;
} open_exchange;

typedef struct scheduler {
  td_plan_draft *draft;
  td_step_timer *time_step;
  buffer_notes *notes;  // By id.
  size_t mark;
  TD_VECTOR(item) items;  // Of the present block.
  // Ranks in different branches may have to meet in the order of the program.
  bool keeps_order;
  int64_t budget;

  double now_ns;
  TD_VECTOR(open_exchange) exchanges;  // All that have begun.
  size_t awaited;
  int64_t open_bytes;
} scheduler;

// ---- What must follow what ----

static buffer_notes *notes_of(const scheduler *s, td_step_operand operand) {
  return &s->notes[td_planned(operand.buffer)->buffer.id];
}

// The last reader of a buffer may be given its memory to write, which spares a copy. So it stays the last.
static bool may_write(const scheduler *s, const td_step *step, td_step_operand operand) {
  bool may_take = operand.usage == TD_READ_IN_PLACE || step->kind == TD__STEP__KIND__COPY;
  return td_is_written(operand) || (may_take && notes_of(s, operand)->last_user == step);
}

static void mark_step(scheduler *s, const td_step *step) {
  for (const td_step_operand *each = step->operands.items; each < TD_END(step->operands); each++) {
    buffer_notes *notes = notes_of(s, *each);
    *(may_write(s, step, *each) ? &notes->write_mark : &notes->read_mark) = s->mark;
  }
}

static bool meets_marked(const scheduler *s, const td_step *step) {
  for (const td_step_operand *each = step->operands.items; each < TD_END(step->operands); each++) {
    const buffer_notes *notes = notes_of(s, *each);
    if (notes->write_mark == s->mark || (notes->read_mark == s->mark && may_write(s, step, *each))) return true;
  }
  return false;
}

// The number of the last exchange that must have ended before it, or 0.
static size_t last_needed(const scheduler *s, const td_step *step) {
  size_t last = 0;
  for (const td_step_operand *each = step->operands.items; each < TD_END(step->operands); each++) {
    const buffer_notes *notes = notes_of(s, *each);
    last = TD_MAX(last, TD_MAX(notes->writer, may_write(s, step, *each) ? notes->reader : 0));
  }
  return last;
}

// ---- Starting early ----

// A gather is there for the next step, and a sum is often for a much later one.
static bool may_pass(const scheduler *s, const item *other) {
  const Td__Exchange *exchange = other->step->exchange;
  if (!exchange) return other->overtakings < MOST_OVERTAKINGS;
  return !s->keeps_order &&
         (exchange->kind == TD__EXCHANGE__KIND__ALL_REDUCE || exchange->kind == TD__EXCHANGE__KIND__REDUCE_SCATTER);
}

// The small steps that make its operands go with it.
static void start_early(scheduler *s, size_t at) {
  item *items = s->items.items, exchange = items[at], moved[REACH + 1];
  bool goes_along[REACH + 1] = {true};  // By distance.
  size_t distance = 0;
  double passed_ns = 0;
  int64_t carried_bytes = 0;
  s->mark++;
  mark_step(s, exchange.step);
  for (size_t back = 1; back <= TD_MIN(at, REACH) && passed_ns < caution * exchange.ns; back++) {
    const item *other = &items[at - back];
    goes_along[back] = meets_marked(s, other->step);
    if (goes_along[back]) {
      carried_bytes += other->bytes;
      if (other->step->exchange || carried_bytes > 2 * exchange.bytes) break;
      mark_step(s, other->step);
    } else if (!may_pass(s, other)) {
      break;
    } else if (!other->step->exchange) {
      passed_ns += other->ns;
      distance = back;
    }
  }
  size_t count = 0;
  for (int is_passed = 0; is_passed < 2; is_passed++) {
    for (size_t back = distance + 1; back--;) {
      if (goes_along[back] == is_passed) continue;
      moved[count] = items[at - back];
      moved[count++].overtakings += (size_t)is_passed;
    }
  }
  memcpy(&items[at - distance], moved, count * sizeof *moved);
}

// ---- Waiting late ----

static double end_of(const scheduler *s, size_t number) {
  return number ? s->exchanges.items[number - 1].end_ns : 0;
}

static void await_through(scheduler *s, size_t number) {
  if (number <= s->awaited) return;
  td_step *last = TD_END(s->draft->steps)[-1], *await = NULL;
  if (last->exchange && s->awaited + 1 == s->exchanges.count) {
    last->count = 0;
  } else {
    await = td_new_step(s->draft, TD__STEP__KIND__AWAIT);
    await->count = s->exchanges.count - number;
  }
  for (; s->awaited < number; s->awaited++) {
    const item *ended = s->exchanges.items[s->awaited].item;
    s->open_bytes -= ended->bytes;
    for (size_t i = 0; await && i < ended->step->operands.count; i++) {
      td_step_operand operand = ended->step->operands.items[i];
      TD_PUSH(s->draft->arena, &await->operands,
              (td_step_operand){operand.buffer, td_is_written(operand) ? TD_UPDATE : TD_READ});
    }
  }
  s->now_ns = TD_MAX(s->now_ns, end_of(s, number));
}

// An exchange ends a graph anyway, so it is the place to let go of those that have ended.
static size_t last_to_close(const scheduler *s) {
  size_t number = s->awaited;
  for (int64_t bytes = s->open_bytes; number < s->exchanges.count; bytes -= s->exchanges.items[number++].item->bytes) {
    if (end_of(s, number + 1) > s->now_ns && bytes <= s->budget && s->exchanges.count - number < MOST_OPEN) break;
  }
  return number;
}

static void place(scheduler *s, item *next) {
  td_step *step = next->step;
  await_through(s, TD_MAX(last_needed(s, step), step->exchange ? last_to_close(s) : 0));
  TD_PUSH(s->draft->arena, &s->draft->steps, step);
  next->is_placed = true;
  if (!step->exchange) {
    s->now_ns += next->ns;
    return;
  }
  step->count = 1;
  double start_ns = TD_MAX(s->now_ns, end_of(s, s->exchanges.count));
  TD_PUSH(s->draft->arena, &s->exchanges, (open_exchange){next, start_ns + caution * next->ns});
  s->open_bytes += next->bytes;
  for (const td_step_operand *each = step->operands.items; each < TD_END(step->operands); each++)
    *(td_is_written(*each) ? &notes_of(s, *each)->writer : &notes_of(s, *each)->reader) = s->exchanges.count;
}

// The first that need not wait, or else `head`. `lead` is the growth of the steps that have gone ahead of that.
static item *choose(scheduler *s, item *head, int64_t lead) {
  bool has_passed_exchange = false;
  s->mark++;
  for (item *each = head; each < TD_END(s->items) && each <= head + REACH; each++) {
    if (each->is_placed) continue;
    const td_step *step = each->step;
    bool is_free = !meets_marked(s, step) && end_of(s, last_needed(s, step)) <= s->now_ns &&
                   !(step->exchange && has_passed_exchange && s->keeps_order);
    if (is_free) return lead + each->growth <= s->budget ? each : head;
    has_passed_exchange |= step->exchange != NULL;
    mark_step(s, step);
  }
  return head;
}

static void wait_late(scheduler *s) {
  int64_t lead = 0;
  for (item *head = s->items.items; head < TD_END(s->items); lead -= head++->growth) {
    while (!head->is_placed) {
      item *next = choose(s, head, lead);
      lead += next->growth;
      place(s, next);
    }
  }
  await_through(s, s->exchanges.count);
}

// ---- Blocks ----

static void measure(scheduler *s, item *self) {
  td_step *step = self->step;
  s->mark++;
  for (const td_step_operand *each = step->operands.items; each < TD_END(step->operands); each++) {
    buffer_notes *notes = notes_of(s, *each);
    self->bytes += each->buffer->bytes;
    if (notes->read_mark != s->mark && td_planned(each->buffer)->space == TD__SLICE__SPACE__TEMP)
      self->growth += each->buffer->bytes * ((notes->first_user == step) - (notes->last_user == step));
    notes->read_mark = s->mark;
  }
  // Most copies will be removed.
  if (step->kind == TD__STEP__KIND__KERNEL) self->ns = s->time_step(s->draft->target, step);
  if (!step->exchange) return;
  self->ns = (double)td_gpu_exchange_ns((uint64_t)self->bytes);
  s->budget = TD_MAX(s->budget, MOST_EXTRA_EXCHANGES * self->bytes);
}

static void end_block(scheduler *s) {
  bool has_exchange = false;
  for (size_t i = 0; i < s->items.count; i++) has_exchange |= s->items.items[i].step->exchange != NULL;
  s->budget = 0;
  for (size_t i = 0; has_exchange && i < s->items.count; i++) measure(s, &s->items.items[i]);
  for (size_t i = 0; i < s->items.count; i++) {
    if (s->items.items[i].step->exchange) start_early(s, i);
  }
  wait_late(s);
  s->items.count = 0;
}

static bool can_move(const td_step *step) {
  return step->kind == TD__STEP__KIND__KERNEL || step->kind == TD__STEP__KIND__COPY || step->exchange;
}

void td_overlap_exchanges(td_plan_draft *draft, td_step_timer *time_step) {
  td_steps steps = draft->steps;
  scheduler s = {draft, time_step, TD_NEW(draft->arena, buffer_notes, draft->buffers.count)};
  for (td_step **step = steps.items; step < TD_END(steps); step++) {
    for (const td_step_operand *each = (*step)->operands.items; each < TD_END((*step)->operands); each++) {
      buffer_notes *notes = notes_of(&s, *each);
      if (!notes->first_user) notes->first_user = *step;
      notes->last_user = *step;
    }
  }
  draft->steps = (td_steps){0};
  size_t depth = 0, branch_depth = 0;  // Of loops and branches. The second is of the outermost branch, or 0.
  for (td_step **step = steps.items; step < TD_END(steps); step++) {
    if (can_move(*step)) {
      TD_PUSH(draft->arena, &s.items, (item){*step});
      continue;
    }
    s.keeps_order = branch_depth;
    end_block(&s);
    TD_PUSH(draft->arena, &draft->steps, *step);
    depth += (*step)->opens != NULL;
    if ((*step)->opens && (*step)->opens->opcode != TD_OP_WHILE && !branch_depth) branch_depth = depth;
    if ((*step)->kind == TD__STEP__KIND__JUMP && !(*step)->is_void && depth-- == branch_depth) branch_depth = 0;
  }
  s.keeps_order = false;
  end_block(&s);
}

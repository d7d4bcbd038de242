// Turns a module into steps. Tuples vanish, control flow becomes jumps, and every value that changes hands is copied;
// memory assignment removes the copies that were not needed.
#include <string.h>

#include "compiler/collectives/collectives.h"
#include "compiler/lower/fusion.h"
#include "compiler/plan/packed_steps.h"
#include "compiler/plan/updates.h"
#include "compiler/rewrite/trip_count.h"
#include "core/base/limits.h"
#include "core/base/nibbles.h"
#include "core/hlo/collectives.h"

typedef struct scheduler {
  td_plan_draft *draft;
  td_arena *arena;
  const td_module *module;
  bool with_fusion, keeps_sources;
  const bool *effects;
  int loop_depth;
  size_t work, loop_count;
  td_map feed_numbers, constants, exchanges;  // By instruction.
} scheduler;

typedef TD_VECTOR(kir_buffer *) leaves;

static kir_buffer *new_array(scheduler *s, const td_shape *shape) {
  kir_buffer *buffer = td_new_buffer(s->draft, (int64_t)td_shape_device_bytes(shape));
  td_planned(buffer)->shape = shape;
  buffer->is_packed =
      td_shape_device_bytes(shape) < td_shape_bytes(shape);  // A single element is the same in both forms.
  return buffer;
}

static td_storage new_storage(scheduler *s, const td_shape *shape) {
  if (shape->type != TD_TUPLE) return (td_storage){new_array(s, shape)};
  td_storage tuple = {.elements = TD_NEW(s->arena, td_storage, shape->tuple_size)};
  for (size_t i = 0; i < shape->tuple_size; i++) tuple.elements[i] = new_storage(s, &shape->elements[i]);
  return tuple;
}

static void collect_leaves(scheduler *s, const td_shape *shape, td_storage storage, leaves *list) {
  if (shape->type != TD_TUPLE) TD_PUSH(s->arena, list, storage.buffer);
  for (size_t i = 0; i < shape->tuple_size; i++) collect_leaves(s, &shape->elements[i], storage.elements[i], list);
}

static leaves leaves_of(scheduler *s, const td_shape *shape, td_storage storage) {
  leaves list = {0};
  collect_leaves(s, shape, storage, &list);
  s->work += list.count;
  return list;
}

static td_step *add_label(scheduler *s) {
  td_step *label = td_new_step(s->draft, TD__STEP__KIND__JUMP);
  label->is_void = true;
  return label;
}

static td_step *add_step_on(scheduler *s, Td__Step__Kind kind, leaves operands, td_usage usage) {
  td_step *step = td_new_step(s->draft, kind);
  for (size_t i = 0; i < operands.count; i++)
    TD_PUSH(s->arena, &step->operands, (td_step_operand){operands.items[i], usage});
  return step;
}

static td_step *add_copy(scheduler *s, kir_buffer *to, kir_buffer *from) {
  td_step *copy = td_add_copy(s->draft, to, from);
  if (copy) copy->loop_depth = s->loop_depth;
  return copy;
}

static td_status schedule_computation(scheduler *s, const td_computation *computation, const td_storage *arguments,
                                      td_storage *result);

typedef struct loop {
  const td_instruction *instruction;
  td_storage state;
  bool is_counted;
} loop;

// State moves by way of spare buffers, since the body may swap it around.
static void carry_state(scheduler *s, const loop *l, td_storage next) {
  leaves to = leaves_of(s, l->instruction->shape, l->state), from = leaves_of(s, l->instruction->shape, next);
  kir_buffer **spares = TD_NEW(s->arena, kir_buffer *, to.count);
  for (size_t i = 0; i < to.count; i++) {
    if (td_planned(from.items[i]) == td_planned(to.items[i])) continue;
    spares[i] = new_array(s, ((td_planned_buffer *)to.items[i])->shape);
    add_copy(s, spares[i], from.items[i]);
  }
  for (size_t i = 0; i < to.count; i++) {
    if (spares[i]) add_copy(s, to.items[i], spares[i]);
  }
}

// State that the body hands on unchanged is the very memory that the loop was given.
static void share_fixed_state(leaves state, leaves next, leaves initial, td_step **first_copies) {
  for (size_t i = 0; i < state.count; i++) {
    if (!first_copies[i] || td_planned(next.items[i]) != td_planned(state.items[i])) continue;
    first_copies[i]->is_void = true;
    td_planned(state.items[i])->same_as = td_planned(initial.items[i]);
  }
}

// Goes on at the next step, or else at a second target that the caller adds.
static td_status add_test(scheduler *s, const loop *l, const td_storage *state, td_step **test) {
  td_storage goes_on = {0};
  if (!l->is_counted) TD_TRY(schedule_computation(s, l->instruction->called[0], state, &goes_on));
  *test = add_step_on(s, l->is_counted ? TD__STEP__KIND__REPEAT : TD__STEP__KIND__BRANCH,
                      (leaves){&goes_on.buffer, !l->is_counted}, TD_READ);
  TD_PUSH(s->arena, &(*test)->targets, add_label(s));
  return NULL;
}

static td_status add_turn(scheduler *s, const loop *l, const td_storage *state) {
  td_storage next = {0};
  TD_TRY(schedule_computation(s, l->instruction->called[1], state, &next));
  carry_state(s, l, next);
  return NULL;
}

static void add_jump(scheduler *s, td_step *target) {
  td_step *jump = td_new_step(s->draft, TD__STEP__KIND__JUMP);
  TD_PUSH(s->arena, &jump->targets, target);
}

// On a CPU a small array costs nothing to copy, and one that is only updated is never copied.
static bool has_state_to_copy(const scheduler *s, const td_instruction *instruction) {
  const td_instruction *root = instruction->called[1]->root;
  for (size_t i = 0; root->opcode == TD_OP_TUPLE && i < root->operand_count; i++) {
    td_opcode opcode = root->operands[i]->opcode;
    bool is_updated = opcode == TD_OP_DYNAMIC_UPDATE_SLICE || opcode == TD_OP_SCATTER;
    if (td_shape_device_bytes(root->operands[i]->shape) > KIR_MOST_PRIVATE_BYTES && !is_updated &&
        td_changes_part(instruction, i))
      return true;
  }
  return root->opcode != TD_OP_TUPLE || s->draft->target->kind != TD_TARGET_CPU;
}

static void list_inductions(scheduler *s, const loop *l, uint64_t bodies, td_step *repeat) {
  const td_shape *state = l->instruction->shape;
  for (size_t i = 0; i < state->tuple_size; i++) {
    kir_induction induction = {state->elements[i].type};
    if (!td_is_induction(l->instruction, i, &induction.start, &induction.step) || td_type_of(induction.type)->bits < 8)
      continue;
    induction.step *= bodies;
    TD_PUSH(s->arena, &repeat->inductions, induction);
    TD_PUSH(s->arena, &repeat->counters, l->state.elements[i].buffer);
  }
}

// A short body is written out twice. State that cannot be updated in place then goes back and forth between two
// buffers, and is not copied at each turn. The kernels are the same, so this adds no code.
static td_status schedule_while(scheduler *s, const td_instruction *instruction, td_storage operand,
                                td_storage *result) {
  enum { MOST_DOUBLED_STEPS = 64 };
  uint64_t count = 0;
  loop l = {instruction, new_storage(s, instruction->shape), td_trip_count(instruction, &count)};
  *result = l.state;
  leaves initial = leaves_of(s, instruction->shape, operand), state = leaves_of(s, instruction->shape, l.state);
  td_step **first_copies = TD_NEW(s->arena, td_step *, state.count);
  for (size_t i = 0; i < state.count; i++) first_copies[i] = add_copy(s, state.items[i], initial.items[i]);

  size_t loop_number = ++s->loop_count, first_step = s->draft->steps.count;
  s->loop_depth++;
  td_step *head = add_label(s), *test = NULL, *second_test = NULL;
  td_storage next = {0};
  TD_TRY(add_test(s, &l, &l.state, &test));
  TD_TRY(schedule_computation(s, instruction->called[1], &l.state, &next));
  share_fixed_state(state, leaves_of(s, instruction->shape, next), initial, first_copies);
  bool doubles = s->with_fusion && s->loop_count == loop_number && s->work < TD_MAX_PLAN_SIZE / 8 &&
                 s->draft->steps.count - first_step <= MOST_DOUBLED_STEPS && has_state_to_copy(s, instruction);
  head->opens = instruction;
  head->is_doubled = doubles;
  test->count = doubles ? count / 2 : count;
  if (l.is_counted) list_inductions(s, &l, doubles ? 2 : 1, test);
  if (!doubles) {
    carry_state(s, &l, next);
  } else {
    add_label(s);
    if (!l.is_counted) TD_TRY(add_test(s, &l, &next, &second_test));
    TD_TRY(add_turn(s, &l, &next));
  }
  add_jump(s, head);
  s->loop_depth--;
  if (second_test) {
    TD_PUSH(s->arena, &second_test->targets, add_label(s));
    carry_state(s, &l, next);
  }
  TD_PUSH(s->arena, &test->targets, add_label(s));
  if (!doubles || count % 2 == 0) return NULL;
  TD_TRY(add_turn(s, &l, &l.state));
  add_label(s);
  return NULL;
}

static td_status schedule_conditional(scheduler *s, const td_instruction *conditional, const td_storage *storage,
                                      td_storage *result) {
  *result = new_storage(s, conditional->shape);
  leaves results = leaves_of(s, conditional->shape, *result);
  const td_instruction *selector = conditional->operands[0];
  Td__Step__Kind kind = selector->shape->type == TD_PRED ? TD__STEP__KIND__BRANCH : TD__STEP__KIND__SWITCH;
  td_step *choice = add_step_on(s, kind, leaves_of(s, selector->shape, storage[selector->id]), TD_READ);
  td_step **exits = TD_NEW(s->arena, td_step *, conditional->called_count);
  for (size_t b = 0; b < conditional->called_count; b++) {
    TD_PUSH(s->arena, &choice->targets, add_label(s));
    choice->targets.items[b]->opens = conditional;
    td_storage outcome = {0};
    TD_TRY(schedule_computation(s, conditional->called[b], &storage[conditional->operands[b + 1]->id], &outcome));
    leaves outcomes = leaves_of(s, conditional->shape, outcome);
    for (size_t i = 0; i < results.count; i++) add_copy(s, results.items[i], outcomes.items[i]);
    exits[b] = td_new_step(s->draft, TD__STEP__KIND__JUMP);
  }
  td_step *end = add_label(s);
  for (size_t b = 0; b < conditional->called_count; b++) TD_PUSH(s->arena, &exits[b]->targets, end);
  return NULL;
}

static td_status schedule_routine(scheduler *s, const td_instruction *call, const td_storage *storage,
                                  td_storage *result) {
  const td_routine *routine = call->attributes->routine;
  size_t count = call->operand_count - routine->has_guard;
  td_storage *arguments = TD_NEW(s->arena, td_storage, call->operand_count);
  for (size_t i = 0; i < call->operand_count; i++) arguments[i] = storage[call->operands[i]->id];
  *result = new_storage(s, call->shape);
  leaves results = leaves_of(s, call->shape, *result);

  td_step *guard = NULL;
  if (routine->has_guard) {
    guard = add_step_on(s, TD__STEP__KIND__BRANCH, (leaves){&arguments[count].buffer, 1}, TD_READ);
    TD_PUSH(s->arena, &guard->targets, add_label(s));
  }
  td_step *step = td_new_step(s->draft, TD__STEP__KIND__ROUTINE);
  step->routine = routine;
  for (size_t i = 0; i < count; i++)
    TD_PUSH(s->arena, &step->operands, (td_step_operand){arguments[i].buffer, TD_READ});
  for (size_t i = 0; i < results.count; i++)
    TD_PUSH(s->arena, &step->operands, (td_step_operand){results.items[i], TD_WRITE});
  TD_PUSH(s->arena, &step->sources, call);
  if (!call->called_count) return NULL;

  td_step *fallback = add_label(s);
  fallback->opens = call;
  if (guard) TD_PUSH(s->arena, &guard->targets, fallback);
  td_storage outcome = {0};
  TD_TRY(schedule_computation(s, call->called[0], arguments, &outcome));
  leaves outcomes = leaves_of(s, call->shape, outcome);
  for (size_t i = 0; i < results.count; i++) add_copy(s, results.items[i], outcomes.items[i]);
  td_step *exit = td_new_step(s->draft, TD__STEP__KIND__JUMP), *end = add_label(s);
  TD_PUSH(s->arena, &exit->targets, end);
  TD_PUSH(s->arena, &step->targets, end);
  TD_PUSH(s->arena, &step->targets, fallback);
  return NULL;
}

static td_storage constant_storage(scheduler *s, const td_instruction *instruction, const td_shape *shape,
                                   const void *data) {
  void **slot = td_map_slot(s->arena, &s->constants, &instruction, sizeof instruction);
  if (!*slot) {
    td_planned_buffer *constant = *slot = td_planned(new_array(s, shape));
    constant->space = TD__SLICE__SPACE__CONSTANT;
    constant->literal = (td_bytes){td_device_form(s->arena, shape, data), (size_t)constant->buffer.bytes};
  }
  return (td_storage){*slot};
}

static td_storage schedule_feed(scheduler *s, const td_instruction *feed, const td_storage *storage) {
  static const uint32_t context = 0;
  bool is_incoming = feed->opcode == TD_OP_INFEED || feed->opcode == TD_OP_RECV;
  td_storage result = new_storage(s, feed->shape);
  td_storage data = is_incoming ? result.elements[0] : storage[feed->operands[0]->id];
  td_step *step =
      add_step_on(s, TD__STEP__KIND__FEED, leaves_of(s, td_feed_shape(feed), data), is_incoming ? TD_WRITE : TD_READ);
  step->feed = *(size_t *)td_map_get(&s->feed_numbers, &feed, sizeof feed);
  if (feed->opcode == TD_OP_SEND || feed->opcode == TD_OP_RECV) {
    result.elements[0] = data;
    result.elements[1] = constant_storage(s, feed, &feed->shape->elements[1], &context);
  }
  return result;
}

static td_storage device_id_storage(scheduler *s, const td_instruction *id) {
  size_t rank_count = td_rank_count(s->module->counts);
  td_storage storage = constant_storage(s, id, id->shape, NULL);
  td_planned_buffer *table = td_planned(storage.buffer);
  char *entries = td_arena_alloc(s->arena, rank_count, TD_RANK_ENTRY_BYTES);
  for (size_t rank = 0; rank < rank_count; rank++) {
    uint32_t value = td_device_id(s->module->counts, id->opcode, rank);
    memcpy(entries + rank * TD_RANK_ENTRY_BYTES, &value, sizeof value);
  }
  table->space = TD__SLICE__SPACE__RANK;
  table->literal = (td_bytes){entries, rank_count * TD_RANK_ENTRY_BYTES};
  return storage;
}

// An all-reduce updates a copy of a temporary, and that copy is removed unless the operand is needed later.
static td_storage schedule_exchange(scheduler *s, const td_instruction *collective, const td_storage *storage) {
  td_storage result = new_storage(s, collective->shape);
  leaves results = leaves_of(s, collective->shape, result);
  td_step_operand *operands = TD_NEW(s->arena, td_step_operand, 2 * results.count);
  for (size_t i = 0; i < results.count; i++) {
    kir_buffer *from = storage[collective->operands[i]->id].buffer, *to = results.items[i];
    bool is_in_place = collective->opcode == TD_OP_ALL_REDUCE && td_planned(from)->space == TD__SLICE__SPACE__TEMP;
    if (is_in_place) add_copy(s, to, from);
    operands[2 * i] = (td_step_operand){is_in_place ? to : from, TD_READ};
    operands[2 * i + 1] = (td_step_operand){to, is_in_place ? TD_UPDATE : TD_WRITE};
  }
  td_step *step = td_new_step(s->draft, TD__STEP__KIND__EXCHANGE);
  for (size_t i = 0; i < 2 * results.count; i++) TD_PUSH(s->arena, &step->operands, operands[i]);
  void **exchange = td_map_slot(s->arena, &s->exchanges, &collective, sizeof collective);
  if (!*exchange) *exchange = td_describe_exchange(s->module, collective);
  step->exchange = *exchange;
  TD_PUSH(s->arena, &step->sources, collective);
  return result;
}

// An instruction and what is fused into it, without the ops that only change the view.
static td_sources list_sources(const td_stage_inputs *inputs, const td_instruction *root) {
  td_sources fused = {0}, sources = {0};
  td_map seen = {0};
  TD_PUSH(inputs->arena, &fused, root);
  for (size_t next = 0; next < fused.count; next++) {
    const td_instruction *x = fused.items[next];
    if (x == root || !td_op_is(x->opcode, TD_IS_VIEW)) TD_PUSH(inputs->arena, &sources, x);
    for (size_t i = 0; i < x->operand_count; i++) {
      void **slot = td_map_slot(inputs->arena, &seen, &x->operands[i], sizeof x);
      if (!*slot && !inputs->storage[x->operands[i]->id].buffer) TD_PUSH(inputs->arena, &fused, x->operands[i]);
      *slot = x->operands[i];
    }
  }
  return sources;
}

static td_status schedule_computed(scheduler *s, const td_stage_inputs *inputs, const td_instruction *instruction,
                                   td_storage *result) {
  if (instruction->opcode == TD_OP_RESHAPE && inputs->storage[instruction->operands[0]->id].buffer) {
    *result = inputs->storage[instruction->operands[0]->id];
    return NULL;
  }
  td_storage fresh = new_storage(s, instruction->shape);
  size_t first_step = s->draft->steps.count;
  td_status status = td_add_packed_steps(s->draft, inputs, instruction, leaves_of(s, instruction->shape, fresh).items);
  td_sources sources = s->keeps_sources ? list_sources(inputs, instruction) : (td_sources){0};
  for (size_t t = first_step; t < s->draft->steps.count; t++) {
    if (s->draft->steps.items[t]->kind == TD__STEP__KIND__KERNEL)
      td_add_sources(s->draft, s->draft->steps.items[t], sources);
  }
  *result = fresh;
  return td_status_prefix(status, "%s", instruction->name ? instruction->name : td_op_of(instruction->opcode)->name);
}

static td_status schedule_instruction(scheduler *s, const td_stage_inputs *inputs, const td_instruction *instruction,
                                      const td_storage *arguments) {
  td_storage *storage = inputs->storage, *result = &storage[instruction->id];
  td_storage first = instruction->operand_count ? storage[instruction->operands[0]->id] : (td_storage){0};
  switch (instruction->opcode) {
  case TD_OP_PARAMETER: *result = arguments[instruction->attributes->index]; return NULL;
  case TD_OP_CONSTANT:
    *result = constant_storage(s, instruction, instruction->shape, instruction->attributes->literal.data);
    return NULL;
  case TD_OP_GET_TUPLE_ELEMENT: *result = first.elements[instruction->attributes->index]; return NULL;
  case TD_OP_TUPLE:
    result->elements = TD_NEW(s->arena, td_storage, instruction->operand_count);
    for (size_t i = 0; i < instruction->operand_count; i++) result->elements[i] = storage[instruction->operands[i]->id];
    return NULL;
  case TD_OP_OPT_BARRIER:
    add_label(s);  // No fusion of stages reaches past one.
    *result = first;
    return NULL;
  case TD_OP_AFTER_ALL:
  case TD_OP_SEND_DONE: *result = new_storage(s, instruction->shape); return NULL;
  case TD_OP_RECV_DONE:
    result->elements = TD_COPY(s->arena, td_storage, ((td_storage[]){first.elements[0], first.elements[2]}), 2);
    return NULL;
  case TD_OP_INFEED:
  case TD_OP_OUTFEED:
  case TD_OP_RECV:
  case TD_OP_SEND: *result = schedule_feed(s, instruction, storage); return NULL;
  case TD_OP_PARTITION_ID:
  case TD_OP_REPLICA_ID: *result = device_id_storage(s, instruction); return NULL;
  case TD_OP_RNG_STATE:
    *result = new_storage(s, instruction->shape);
    add_step_on(s, TD__STEP__KIND__RANDOM_SEED, (leaves){&result->buffer, 1}, TD_WRITE);
    return NULL;
  case TD_OP_WHILE: return schedule_while(s, instruction, first, result);
  case TD_OP_CONDITIONAL: return schedule_conditional(s, instruction, storage, result);
  case TD_OP_CALL:
  case TD_OP_CUSTOM_CALL: return schedule_routine(s, instruction, storage, result);
  default:
    if (!td_op_is(instruction->opcode, TD_IS_COLLECTIVE)) return schedule_computed(s, inputs, instruction, result);
    *result = schedule_exchange(s, instruction, storage);
    return NULL;
  }
}

static td_status schedule_computation(scheduler *s, const td_computation *computation, const td_storage *arguments,
                                      td_storage *result) {
  const td_instructions *instructions = &computation->instructions;
  s->work += instructions->count;
  if (s->work > TD_MAX_PLAN_SIZE) {
    return td_error(TD_RESOURCE_EXHAUSTED,
                    "the program has over %d instructions and arrays, with each loop and branch written out",
                    TD_MAX_PLAN_SIZE);
  }
  bool *fused = td_choose_fused(computation, s->with_fusion, s->draft->target);
  td_instructions order = td_order_around_updates(computation, s->effects, fused);
  td_stage_inputs inputs = {s->arena, TD_NEW(s->arena, td_storage, instructions->count), s->draft->target};
  for (size_t i = 0; i < order.count; i++) TD_TRY(schedule_instruction(s, &inputs, order.items[i], arguments));
  *result = inputs.storage[computation->root->id];
  return NULL;
}

// As td_module_signature lists them.
static void number_feeds(scheduler *s, const td_module *module) {
  size_t number = 0;
  for (size_t c = 0; c < module->computations.count; c++) {
    const td_instructions *instructions = &module->computations.items[c]->instructions;
    for (size_t i = 0; i < instructions->count; i++) {
      if (!td_feed_shape(instructions->items[i])) continue;
      *td_map_slot(s->arena, &s->feed_numbers, &instructions->items[i], sizeof instructions->items[i]) =
          TD_COPY(s->arena, size_t, &number, 1);
      number++;
    }
  }
}

static void place_new_buffers(td_plan_draft *draft, size_t first, Td__Slice__Space space) {
  for (size_t id = first; id < draft->buffers.count; id++) {
    draft->buffers.items[id]->space = space;
    draft->buffers.items[id]->index = id - first;
  }
}

td_status td_schedule(const td_module *module, const td_compile_options *options, td_plan_draft *draft) {
  *draft = (td_plan_draft){module->arena, &options->target};
  scheduler s = {draft,
                 module->arena,
                 module,
                 td_pass_is_enabled(options, "fusion"),
                 options->profiles || td_plan_is_dumped(options),
                 td_module_effects(module)};
  number_feeds(&s, module);
  const td_computation *entry = module->entry;
  td_storage *arguments = TD_NEW(s.arena, td_storage, entry->parameters.count);
  for (size_t i = 0; i < entry->parameters.count; i++)
    arguments[i] = new_storage(&s, entry->parameters.items[i]->shape);
  place_new_buffers(draft, 0, TD__SLICE__SPACE__PARAMETER);
  draft->parameter_count = draft->buffers.count;
  leaves results = leaves_of(&s, entry->root->shape, new_storage(&s, entry->root->shape));
  place_new_buffers(draft, draft->parameter_count, TD__SLICE__SPACE__RESULT);

  td_storage outcome = {0};
  TD_TRY(schedule_computation(&s, entry, arguments, &outcome));
  leaves outcomes = leaves_of(&s, entry->root->shape, outcome);
  for (size_t i = 0; i < results.count; i++) add_copy(&s, results.items[i], outcomes.items[i]);
  // The end of the plan reads the results.
  add_step_on(&s, TD__STEP__KIND__JUMP, results, TD_READ)->is_void = true;
  return NULL;
}

// A program as a Plan message, and as text.
#include <inttypes.h>

#include "compiler/kernel/key.h"
#include "compiler/plan/draft.h"
#include "core/base/message.h"
#include "core/plan/libraries.h"

typedef struct encoder {
  td_arena *arena;
  Td__Plan *plan;
  td_steps *kernels;
  td_map kernel_numbers, constant_numbers, routine_numbers, exchange_numbers;
  TD_VECTOR(Td__Exchange *) exchanges;
  TD_VECTOR(Td__Routine *) routines;
  TD_VECTOR(ProtobufCBinaryData) constants;
  td_text key;
} encoder;

// A compiled loop is three steps: one starts its progress, one calls it, and one calls it again unless it has ended.
enum { LOOP_STEPS = 3 };

static bool begins_loop(const td_plan_draft *draft, size_t t) {
  return draft->steps.items[t]->loop && (!t || draft->steps.items[t - 1]->loop != draft->steps.items[t]->loop);
}

// Returns how many the plan has. A void step has the position of the next one that is not, and a step within a compiled
// loop that of the call.
static size_t number_steps(td_plan_draft *draft) {
  size_t count = 0;
  for (size_t t = 0; t < draft->steps.count; t++) {
    td_step *step = draft->steps.items[t];
    step->position = step->loop && !begins_loop(draft, t) ? count - LOOP_STEPS + 1 : count;
    count += begins_loop(draft, t) ? LOOP_STEPS : !step->loop && !step->is_void;
    if (step->kind == TD__STEP__KIND__KERNEL && !step->kernel.buffers.count)
      kir_list_buffers(draft->arena, &step->kernel);
  }
  return count;
}

static size_t slice_count(const td_step *step) {
  return step->kind == TD__STEP__KIND__KERNEL ? step->kernel.argument_count : step->operands.count;
}

static kir_buffer *slice_buffer(const td_step *step, size_t i) {
  return step->kind == TD__STEP__KIND__KERNEL ? step->kernel.buffers.items[i] : step->operands.items[i].buffer;
}

// The number that the key was first seen with; `next` if it is new.
static uint32_t number_of(td_arena *arena, td_map *numbers, td_bytes key, size_t next) {
  void **slot = td_map_slot(arena, numbers, key.data, key.size);
  if (!*slot) *slot = TD_COPY(arena, size_t, &next, 1);
  return (uint32_t)(*(size_t *)*slot);
}

static Td__Slice *encode_place(encoder *e, const td_planned_buffer *buffer) {
  Td__Slice *slice = td_message_new(e->arena, &td__slice__descriptor);
  slice->space = buffer->space;
  slice->index = (uint32_t)buffer->index;
  slice->offset = (uint64_t)buffer->offset;
  slice->bytes = (uint64_t)buffer->buffer.bytes;
  if (!td_is_constant(buffer)) return slice;
  slice->index = number_of(e->arena, &e->constant_numbers, (td_bytes){&buffer, sizeof buffer}, e->constants.count);
  if (slice->index == e->constants.count) {
    TD_PUSH(e->arena, &e->constants, (ProtobufCBinaryData){buffer->literal.size, (uint8_t *)buffer->literal.data});
  }
  return slice;
}

static Td__Slice *encode_slice(encoder *e, const td_planned_buffer *buffer) {
  Td__Slice *slice = encode_place(e, buffer);
  if (!buffer->prepared_number) return slice;
  slice->space = TD__SLICE__SPACE__PREPARED;
  slice->index = (uint32_t)buffer->prepared_number - 1;
  slice->offset = 0;
  return slice;
}

static Td__Preparation *encode_preparation(encoder *e, const td_planned_preparation *planned) {
  Td__Preparation *encoded = td_message_new(e->arena, &td__preparation__descriptor);
  encoded->recipe = (ProtobufCBinaryData){planned->recipe.size, (uint8_t *)planned->recipe.data};
  encoded->n_weights = planned->weights.count;
  encoded->weights = planned->weights.items;
  encoded->n_arrays = planned->arrays.count;
  encoded->arrays = TD_NEW(e->arena, Td__Slice *, encoded->n_arrays);
  for (size_t i = 0; i < encoded->n_arrays; i++) encoded->arrays[i] = encode_place(e, planned->arrays.items[i]);
  return encoded;
}

static void print_library_call(td_arena *arena, td_text *text, const td_library_call *call) {
  if (call) td_text_printf(arena, text, "  or a library's %s\n", td_summarize_library_call(arena, call));
}

// Of the kernel whose key has just been written.
static uint32_t number_kernel(encoder *e, td_step *step) {
  uint32_t number = number_of(e->arena, &e->kernel_numbers, (td_bytes){e->key.items, e->key.count}, e->kernels->count);
  if (number == e->kernels->count) TD_PUSH(e->arena, e->kernels, step);
  e->key.count = 0;
  return number;
}

static uint32_t number_stages(encoder *e, td_step *step) {
  kir_add_kernel_key(e->arena, &e->key, &step->kernel);
  print_library_call(e->arena, &e->key, step->library_call);
  return number_kernel(e, step);
}

static uint32_t number_routine(encoder *e, Td__Routine *routine) {
  uint32_t number =
      number_of(e->arena, &e->routine_numbers, td_message_pack(e->arena, &routine->base), e->routines.count);
  if (number == e->routines.count) TD_PUSH(e->arena, &e->routines, routine);
  return number;
}

static uint32_t number_exchange(encoder *e, const Td__Exchange *exchange) {
  uint32_t number =
      number_of(e->arena, &e->exchange_numbers, (td_bytes){&exchange, sizeof exchange}, e->exchanges.count);
  if (number == e->exchanges.count) TD_PUSH(e->arena, &e->exchanges, (Td__Exchange *)exchange);
  return number;
}

static Td__Step *add_step(encoder *e, Td__Step__Kind kind, size_t slice_count, size_t target_count) {
  Td__Step *encoded = td_message_new(e->arena, &td__step__descriptor);
  encoded->kind = kind;
  encoded->n_slices = slice_count;
  encoded->slices = TD_NEW(e->arena, Td__Slice *, slice_count);
  encoded->n_targets = target_count;
  encoded->targets = TD_NEW(e->arena, uint32_t, target_count);
  return e->plan->steps[e->plan->n_steps++] = encoded;
}

static void encode_step(encoder *e, td_step *step) {
  Td__Step *encoded = add_step(e, step->kind, slice_count(step), step->targets.count);
  encoded->count = step->count;
  encoded->feed = (uint32_t)step->feed;
  encoded->n_preparations = step->preparations.count;
  encoded->preparations = step->preparations.items;
  for (size_t i = 0; i < encoded->n_slices; i++)
    encoded->slices[i] = encode_slice(e, td_planned(slice_buffer(step, i)));
  for (size_t i = 0; i < encoded->n_targets; i++) encoded->targets[i] = (uint32_t)step->targets.items[i]->position;
  if (step->kind == TD__STEP__KIND__KERNEL) encoded->kernel = number_stages(e, step);
  if (step->routine) encoded->routine = number_routine(e, step->routine->message);
  if (step->exchange) encoded->exchange = number_exchange(e, step->exchange);
}

// `head` is the label that the loop begins with.
static void encode_loop(encoder *e, td_step *head) {
  td_compiled_loop *loop = head->loop;
  Td__Step *start = add_step(e, TD__STEP__KIND__COPY, 2, 0);
  start->slices[0] = encode_slice(e, loop->progress);
  start->slices[1] = encode_slice(e, loop->start);

  Td__Step *call = add_step(e, TD__STEP__KIND__KERNEL, loop->buffers.count + 1, 0);
  for (size_t i = 0; i < loop->buffers.count; i++) call->slices[i] = encode_slice(e, loop->buffers.items[i]);
  call->slices[loop->buffers.count] = start->slices[0];
  for (size_t i = 0; i < loop->steps.count; i++) {
    kir_statement *statement = &loop->nest.statements.items[i];
    if (statement->kernel && !statement->is_inline) statement->callee = number_stages(e, loop->steps.items[i]);
  }
  kir_add_loop_nest_key(e->arena, &e->key, &loop->nest);
  call->kernel = number_kernel(e, head);

  Td__Step *choice = add_step(e, TD__STEP__KIND__SWITCH, 1, loop->exits.count + 1);
  choice->slices[0] = encode_slice(e, loop->progress);
  choice->slices[0]->bytes = sizeof(int32_t);
  for (size_t i = 0; i < loop->exits.count; i++) choice->targets[i] = (uint32_t)loop->exits.items[i]->position;
  choice->targets[loop->exits.count] = (uint32_t)head->position + 1;
}

Td__Plan *td_encode_plan(td_plan_draft *draft, td_steps *kernels) {
  Td__Plan *plan = td_message_new(draft->arena, &td__plan__descriptor);
  encoder e = {draft->arena, plan, kernels};
  plan->steps = TD_NEW(e.arena, Td__Step *, number_steps(draft));
  for (size_t t = 0; t < draft->steps.count; t++) {
    td_step *step = draft->steps.items[t];
    if (begins_loop(draft, t)) encode_loop(&e, step);
    if (!step->loop && !step->is_void) encode_step(&e, step);
  }
  plan->n_preparations = draft->preparations.count;
  plan->preparations = TD_NEW(e.arena, Td__Preparation *, plan->n_preparations);
  for (size_t i = 0; i < plan->n_preparations; i++)
    plan->preparations[i] = encode_preparation(&e, draft->preparations.items[i]);
  plan->n_constants = e.constants.count;
  plan->constants = e.constants.items;
  plan->n_routines = e.routines.count;
  plan->routines = e.routines.items;
  plan->n_exchanges = e.exchanges.count;
  plan->exchanges = e.exchanges.items;
  plan->n_reusable = draft->reusable.count;
  plan->reusable = TD_NEW(e.arena, Td__Signature__Alias *, plan->n_reusable);
  for (size_t i = 0; i < plan->n_reusable; i++) {
    plan->reusable[i] = td_message_new(e.arena, &td__signature__alias__descriptor);
    plan->reusable[i]->result_leaf = (uint32_t)draft->reusable.items[i].result_leaf;
    plan->reusable[i]->parameter_leaf = (uint32_t)draft->reusable.items[i].parameter_leaf;
  }
  return plan;
}

static void print_buffer(td_arena *arena, td_text *text, const td_planned_buffer *buffer, bool with_places) {
  static const char *const spaces[] = {"temp", "parameter", "result", "constant", "prepared", "rank"};
  bool is_leaf = buffer->space == TD__SLICE__SPACE__PARAMETER || buffer->space == TD__SLICE__SPACE__RESULT;
  if (buffer->prepared_number) {
    td_text_printf(arena, text, " prepared%zu", buffer->prepared_number - 1);
  } else if (with_places && buffer->space == TD__SLICE__SPACE__TEMP) {
    td_text_printf(arena, text, " temp+%" PRId64, buffer->offset);
  } else {
    td_text_printf(arena, text, " %s%zu", spaces[buffer->space], is_leaf ? buffer->index : buffer->buffer.id);
  }
  td_text_printf(arena, text, "[%" PRId64 "]", buffer->buffer.bytes);
}

static void print_loop(td_arena *arena, td_text *text, const td_step *head, bool with_places) {
  const td_compiled_loop *loop = head->loop;
  td_text_printf(arena, text, "%zu: LOOPS", head->position + 1);
  for (size_t i = 0; i < loop->buffers.count; i++) print_buffer(arena, text, loop->buffers.items[i], with_places);
  for (size_t i = 0; i < loop->exits.count; i++) td_text_printf(arena, text, " -> %zu", loop->exits.items[i]->position);
  td_text_printf(arena, text, "\n");
  kir_print_loop_nest(arena, text, &loop->nest);
}

void td_print_draft(td_plan_draft *draft, td_text *text, bool with_places) {
  td_arena *arena = draft->arena;
  number_steps(draft);
  for (size_t t = 0; t < draft->steps.count; t++) {
    const td_step *step = draft->steps.items[t];
    if (begins_loop(draft, t)) print_loop(arena, text, step, with_places);
    if (step->is_void || step->loop) continue;
    td_text_printf(arena, text, "%zu: %s", step->position,
                   protobuf_c_enum_descriptor_get_value(&td__step__kind__descriptor, (int)step->kind)->name);
    for (size_t i = 0; i < slice_count(step); i++)
      print_buffer(arena, text, td_planned(slice_buffer(step, i)), with_places);
    for (size_t i = 0; i < step->targets.count; i++)
      td_text_printf(arena, text, " -> %zu", step->targets.items[i]->position);
    td_text_printf(arena, text, "\n");
    if (step->kind == TD__STEP__KIND__KERNEL) kir_print(arena, text, &step->kernel);
    print_library_call(arena, text, step->library_call);
    if (step->exchange) td_text_printf(arena, text, "  %s\n", td_op_of(step->sources.items[0]->opcode)->name);
    if (step->routine)
      td_text_printf(arena, text, "  a library's %s\n", td_routine_name(step->routine->message->call->routine));
  }
}

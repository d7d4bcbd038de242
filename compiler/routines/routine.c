#include "compiler/routines/routine.h"

#include <math.h>

#include "compiler/library/description.h"
#include "compiler/target/cost.h"
#include "core/base/message.h"
#include "core/plan/libraries.h"

static Td__LibraryArray *describe_array(td_arena *arena, size_t slice, const td_shape *shape) {
  td_ints strides = td_dense_view(arena, &(td_instruction){.shape = shape}).strides;
  Td__LibraryArray *array = td_new_library_array(arena, shape->type, td_shape_dims(shape), strides);
  array->slice = (uint32_t)slice;
  return array;
}

td_routine_draft td_begin_routine(td_rewriter *r, Td__LibraryRoutine__Kind kind, hlo_value guard, size_t count,
                                  hlo_value *operands) {
  td_routine_draft draft = {TD_NEW(r->arena, td_routine, 1), td_message_new(r->arena, &td__library_routine__descriptor),
                            td_rewrite_callee(r, "routine")};
  *draft.routine = (td_routine){td_message_new(r->arena, &td__routine__descriptor), guard != NULL};
  Td__LibraryCall *call = draft.routine->message->call = td_message_new(r->arena, &td__library_call__descriptor);
  call->kind_case = TD__LIBRARY_CALL__KIND_ROUTINE;
  call->routine = draft.options;
  draft.options->kind = kind;
  draft.options->n_operands = count;
  draft.options->operands = TD_NEW(r->arena, Td__LibraryArray *, count);
  for (size_t i = 0; i < count; i++) draft.options->operands[i] = describe_array(r->arena, i, operands[i]->shape);
  for (size_t i = 0; i < count; i++) TD_PUSH(r->arena, &draft.operands, operands[i]);
  if (guard) TD_PUSH(r->arena, &draft.operands, guard);
  for (size_t i = 0; i < draft.operands.count; i++) td_emit_parameter(&draft.body, draft.operands.items[i]->shape);
  draft.parameters = draft.body.computation->parameters.items;
  return draft;
}

static double estimate_ns(const td_routine_draft *draft, const td_shape *results, const td_target *target) {
  const td_routine *routine = draft->routine;
  td_type type = draft->operands.items[0]->shape->type;
  if (td_type_is(type, TD_CLASS_COMPLEX)) type = td_type_of(type)->component;
  double bytes = (double)td_shape_bytes(results);
  for (size_t i = 0; i < draft->operands.count; i++) bytes += (double)td_shape_bytes(draft->operands.items[i]->shape);
  double arithmetic = routine->multiplications > 0 ? routine->multiplications * td_tensor_core_cost(target, type)
                                                   : routine->flops / 2 * td_product_cost(target, type);
  return fmax(bytes * td_traffic_cost(target, INFINITY), arithmetic) / target->cores;
}

static void describe_results(td_arena *arena, td_routine_draft *draft, const td_target *target, const td_shape *tuple) {
  Td__LibraryRoutine *options = draft->options;
  draft->routine->message->ns = estimate_ns(draft, tuple, target);
  if (options->n_results) return;
  options->n_results = tuple->tuple_size;
  options->results = TD_NEW(arena, Td__LibraryArray *, tuple->tuple_size);
  for (size_t i = 0; i < tuple->tuple_size; i++)
    options->results[i] = describe_array(arena, options->n_operands + i, &tuple->elements[i]);
}

static hlo_value name_call(const td_rewriter *r, hlo_value call) {
  call->name = r->origin->name ? r->origin->name : td_op_of(r->origin->opcode)->name;
  return call;
}

hlo_value td_end_routine(td_rewriter *r, td_routine_draft *draft, const td_target *target, size_t count,
                         hlo_value *results) {
  td_computation *body = draft->body.computation;
  body->root = td_emit_tuple(&draft->body, count, results);
  describe_results(r->arena, draft, target, body->root->shape);
  return name_call(r, td_emit_calling(r, TD_OP_CALL, TD_ATTRIBUTES(r, .routine = draft->routine), body,
                                      draft->operands.count, draft->operands.items));
}

// Passes compare calls by their attributes, so the description is spelled out in one.
static const char *spell(td_arena *arena, const Td__LibraryRoutine *options) {
  td_bytes packed = td_message_pack(arena, &options->base);
  td_text text = {0};
  for (size_t i = 0; i < packed.size; i++) td_text_printf(arena, &text, "%02x", ((const uint8_t *)packed.data)[i]);
  return text.items;
}

hlo_value td_end_cpu_routine(td_rewriter *r, td_routine_draft *draft, const td_target *target, size_t count,
                             const td_shape *const *results, int64_t workspace_bytes) {
  describe_results(r->arena, draft, target, td_tuple_shape(r->arena, count, results));
  const td_shape **all = TD_NEW(r->arena, const td_shape *, count + 1);
  for (size_t i = 0; i < count; i++) all[i] = results[i];
  all[count] = td_array_shape(r->arena, TD_U8, 1, &(int64_t){TD_ROUND_UP(workspace_bytes, 64)});
  const td_attributes *attributes =
      TD_ATTRIBUTES(r, .custom_call_target = td_routine_name(draft->options),
                    .backend_config = spell(r->arena, draft->options), .routine = draft->routine);
  return name_call(r, td_emit(r, (td_instruction){TD_OP_CUSTOM_CALL, .shape = td_tuple_shape(r->arena, count + 1, all),
                                                  .operand_count = draft->operands.count,
                                                  .operands = draft->operands.items, .attributes = attributes}));
}

#include "compiler/routines/routine.h"

#include <math.h>

#include "compiler/library/description.h"
#include "compiler/target/cost.h"
#include "core/base/message.h"

static Td__LibraryArray **describe_arrays(td_arena *arena, size_t first_slice, size_t count, const hlo_value *values) {
  Td__LibraryArray **arrays = TD_NEW(arena, Td__LibraryArray *, count);
  for (size_t i = 0; i < count; i++) {
    const td_instruction *x = values[i];
    arrays[i] = td_new_library_array(arena, x->shape->type, td_dims_of(x), td_dense_view(arena, x).strides);
    arrays[i]->slice = (uint32_t)(first_slice + i);
  }
  return arrays;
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
  draft.options->operands = describe_arrays(r->arena, 0, count, operands);
  for (size_t i = 0; i < count; i++) TD_PUSH(r->arena, &draft.operands, operands[i]);
  if (guard) TD_PUSH(r->arena, &draft.operands, guard);
  for (size_t i = 0; i < draft.operands.count; i++) td_emit_parameter(&draft.body, draft.operands.items[i]->shape);
  draft.parameters = draft.body.computation->parameters.items;
  return draft;
}

static double estimate_ns(const td_routine_draft *draft, const td_target *target) {
  const td_routine *routine = draft->routine;
  td_type type = draft->operands.items[0]->shape->type;
  if (td_type_is(type, TD_CLASS_COMPLEX)) type = td_type_of(type)->component;
  double bytes = (double)td_shape_bytes(draft->body.computation->root->shape);
  for (size_t i = 0; i < draft->operands.count; i++) bytes += (double)td_shape_bytes(draft->operands.items[i]->shape);
  double arithmetic = routine->multiplications > 0 ? routine->multiplications * td_tensor_core_cost(target, type)
                                                   : routine->flops / 2 * td_product_cost(target, type);
  return fmax(bytes * td_traffic_cost(target, INFINITY), arithmetic) / target->cores;
}

hlo_value td_end_routine(td_rewriter *r, td_routine_draft *draft, const td_target *target, size_t count,
                         hlo_value *results) {
  draft->options->n_results = count;
  draft->options->results = describe_arrays(r->arena, draft->options->n_operands, count, results);
  draft->body.computation->root = td_emit_tuple(&draft->body, count, results);
  draft->routine->message->ns = estimate_ns(draft, target);
  hlo_value call = td_emit_calling(r, TD_OP_CALL, TD_ATTRIBUTES(r, .routine = draft->routine), draft->body.computation,
                                   draft->operands.count, draft->operands.items);
  call->name = r->origin->name ? r->origin->name : td_op_of(r->origin->opcode)->name;
  return call;
}

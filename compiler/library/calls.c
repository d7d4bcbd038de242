#include "compiler/library/calls.h"

#include "compiler/library/convolution.h"
#include "compiler/rewrite/match.h"

td_library_call *td_describe_library_call(td_arena *arena, const td_target *target, const td_instruction *instruction) {
  td_product_form product;
  td_convolution_form convolution;
  if (td_find_product_form(arena, target, instruction, &product))
    return td_describe_product(arena, instruction, &product);
  return td_find_convolution_form(arena, target, instruction, &convolution)
             ? td_describe_convolution(arena, instruction, &convolution)
             : NULL;
}

static bool is_ours_too(const td_target *target, const td_product_form *form) {
  return form->has_tensor_cores && target->tensor_core_types;
}

bool td_is_worth_copying(const td_target *target, const td_product_form *form, double bytes) {
  // At about half of the library's speed, our kernel loses over this many multiplications what a byte's copy costs.
  enum { MULTIPLIES_PER_COPIED_BYTE = 256 };
  return !is_ours_too(target, form) || td_multiplies_of(form->sizes) >= bytes * MULTIPLIES_PER_COPIED_BYTE;
}

static double dynamically_sliced_bytes(const td_instruction *factor) {
  const td_instruction *x = factor;
  while (td_op_is(x->opcode, TD_IS_VIEW)) x = x->operands[0];
  return x->opcode == TD_OP_DYNAMIC_SLICE ? (double)td_shape_bytes(factor->shape) : 0;
}

bool td_is_better_fused(const td_target *target, const td_product_form *form, const td_instruction *user) {
  enum { SHORT_SUM = 256 };
  double copied = dynamically_sliced_bytes(form->factors[0].value) + dynamically_sliced_bytes(form->factors[1].value);
  if (!td_is_worth_copying(target, form, copied)) return true;
  return user && td_is_pointwise(user) && form->sizes.depth <= SHORT_SUM && is_ours_too(target, form);
}

// ---- Placing ----

// The lists are by id.
typedef struct placer {
  td_arena *arena;
  const td_target *target;
  td_placement *placements;
  const td_placement *given;
  const td_instruction **only_users;
  bool *has_other_user;  // Than a dot.
} placer;

static bool is_free(const placer *p, const td_instruction *x, const td_library_call *call) {
  for (size_t i = 0; i < 2; i++) {
    const td_instruction *operand = x->operands[i], *source = call->inputs.items[i].source;
    if (p->given[operand->id] == TD_FUSED || p->placements[source->id] == TD_FUSED) return false;
    if (operand->shape->type != source->shape->type && p->has_other_user[operand->id]) return false;
  }
  return p->placements[x->id] != TD_FUSED;
}

// To store a term only for the library would cost the pass that it is meant to save.
static bool is_stored_anyway(const placer *p, const td_instruction *x) {
  if (p->placements[x->id]) return p->placements[x->id] == TD_IN_MEMORY;
  if (td_is_given_in_memory(x)) return true;
  return !p->only_users[x->id] && !td_op_is(x->opcode, TD_IS_VIEW) && x->opcode != TD_OP_IOTA;
}

// The addition that reads `sum` and that the call has taken on, or NULL.
static const td_instruction *absorb_addition(const placer *p, const td_instruction *sum, td_library_call *call) {
  const td_instruction *add = p->only_users[sum->id];
  if (!add || add->opcode != TD_OP_ADD || p->placements[add->id] || add->operands[0] == add->operands[1]) return NULL;
  const td_instruction *term = add->operands[add->operands[0] == sum], *source = td_source_of_term(call, term);
  bool is_cheap = source == term ? is_stored_anyway(p, term) : p->placements[source->id] != TD_FUSED;
  return is_cheap && td_add_product_term(p->arena, call, term) ? add : NULL;
}

static void place(const placer *p, const td_instruction *x) {
  td_library_call *call = td_describe_library_call(p->arena, p->target, x);
  if (!call || !is_free(p, x, call)) return;
  const td_instruction *last = x;
  for (const td_instruction *add = NULL; (add = absorb_addition(p, last, call));) last = add;
  td_product_form form;
  if (td_find_product_form(p->arena, p->target, x, &form) &&
      td_is_better_fused(p->target, &form, p->only_users[last->id]))
    return;
  for (const td_instruction *sum = x; sum != last; sum = p->only_users[sum->id]) p->placements[sum->id] = TD_FUSED;
  p->placements[last->id] = TD_IN_MEMORY;
  for (size_t i = 0; i < call->inputs.count; i++) {
    const td_instruction *source = call->inputs.items[i].source;
    p->placements[source->id] = TD_IN_MEMORY;
    if (i < 2 && source->shape->type != x->operands[i]->shape->type) p->placements[x->operands[i]->id] = TD_FUSED;
  }
}

void td_place_for_libraries(const td_computation *computation, const td_target *target, td_placement *placements) {
  td_arena *arena = computation->module->arena;
  td_instructions all = computation->instructions;
  placer p = {arena,
              target,
              placements,
              TD_COPY(arena, td_placement, placements, all.count),
              td_find_only_users(computation),
              TD_NEW(arena, bool, all.count)};
  p.has_other_user[computation->root->id] = true;
  for (td_instruction **user = all.items; user < TD_END(all); user++) {
    for (size_t i = 0; i < (*user)->operand_count; i++)
      p.has_other_user[(*user)->operands[i]->id] |= (*user)->opcode != TD_OP_DOT;
  }
  for (size_t id = 0; id < all.count; id++) place(&p, all.items[id]);
}

// ---- For people ----

static bool is_product(const td_library_call *call) {
  return call->message->kind_case == TD__LIBRARY_CALL__KIND_PRODUCT;
}

const char *td_summarize_library_call(td_arena *arena, const td_library_call *call) {
  static const char *const kinds[] = {"convolution", "data gradient", "filter gradient"};
  const Td__LibraryProduct *product = is_product(call) ? call->message->product : NULL;
  return td_arena_printf(arena, "%s of %s%s%s%s", product ? "product" : kinds[call->message->convolution->kind],
                         td_type_name((td_type)call->inputs.items[0].array->element_type),
                         call->message->allows_tf32 ? " as tf32" : "", product && product->bias ? " plus a bias" : "",
                         product && product->addend ? " plus an array" : "");
}

bool td_library_uses_tensor_cores(const td_library_call *call, const td_target *target) {
  // Those of the A100 and the H100 also take f64, in any layout.
  bool takes_doubles = is_product(call) && (target->compute_capability == 80 || target->compute_capability == 90);
  return call->message->wants_tensor_cores || (takes_doubles && call->result->element_type == TD_F64);
}

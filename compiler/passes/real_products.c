// A large product of complex matrices becomes one of real ones, which has blocks in registers. Each factor gets a first
// dimension for its two parts, and the four products of parts are combined afterwards.
#include "compiler/passes/list.h"
#include "core/base/limits.h"

enum { LEAST_SIDE = 8 };
static const double least_work = 1 << 15;

static hlo_value stack_parts(td_rewriter *r, hlo_value x) {
  int64_t *dims = TD_NEW(r->arena, int64_t, x->shape->rank + 1);
  for (size_t d = 0; d <= x->shape->rank; d++) dims[d] = d ? x->shape->dims[d - 1] : 1;
  x = td_emit_reshape(r, x, (td_ints){x->shape->rank + 1, dims});
  return td_emit_concatenate(r, 0, TD_VALUES(td_emit_unary(r, TD_OP_REAL, x), td_emit_unary(r, TD_OP_IMAG, x)));
}

static td_ints one_further(td_rewriter *r, td_ints list) {
  return td_pick(r->arena, td_sequence(r->arena, TD_MAX_RANK + 1) + 1, list);
}

static double count_points(const td_instruction *x, td_ints dimensions) {
  double count = 1;
  for (size_t i = 0; i < dimensions.count; i++) count *= (double)x->shape->dims[dimensions.items[i]];
  return count;
}

static hlo_value split(td_rewriter *r, td_instruction *dot) {
  if (dot->opcode != TD_OP_DOT || !td_type_is(dot->shape->type, TD_CLASS_COMPLEX)) return NULL;
  hlo_value a = dot->operands[0], b = dot->operands[1];
  const td_dot_dims *dims = &dot->attributes->dot;
  double steps = count_points(a, dims->lhs_contracting), shared = steps * count_points(a, dims->lhs_batch);
  if (a->shape->type != dot->shape->type || steps < LEAST_SIDE || (double)td_count_of(dot) * steps < least_work ||
      (double)TD_MIN(td_count_of(a), td_count_of(b)) < LEAST_SIDE * shared ||
      TD_MAX(dot->shape->rank, TD_MAX(a->shape->rank, b->shape->rank)) + 2 > TD_MAX_RANK)
    return NULL;
  td_dot_dims moved = *dims;
  td_ints *lists[] = {&moved.lhs_batch, &moved.rhs_batch, &moved.lhs_contracting, &moved.rhs_contracting};
  for (size_t i = 0; i < TD_COUNT(lists); i++) *lists[i] = one_further(r, *lists[i]);
  hlo_value all = td_emit_dot(r, stack_parts(r, a), stack_parts(r, b), moved), parts[2][2];
  size_t part_of_a = dims->lhs_batch.count, part_of_b = a->shape->rank + 1 - dims->lhs_contracting.count;
  for (int i = 0; i < 4; i++) {
    hlo_value part = td_emit_range(r, td_emit_range(r, all, part_of_a, i / 2, 1), part_of_b, i % 2, 1);
    parts[i / 2][i % 2] = td_emit_reshape(r, part, td_dims_of(dot));
  }
  return td_emit_binary(r, TD_OP_COMPLEX, td_emit_binary(r, TD_OP_SUBTRACT, parts[0][0], parts[1][1]),
                        td_emit_binary(r, TD_OP_ADD, parts[0][1], parts[1][0]));
}

td_status td_make_products_real(td_module *module) {
  return td_rewrite_module(module, split, NULL);
}

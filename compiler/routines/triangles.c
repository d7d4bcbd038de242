#include "compiler/routines/triangles.h"

#include "compiler/rewrite/match.h"

static bool transposes(hlo_value x, hlo_value a) {
  if (x->opcode != TD_OP_TRANSPOSE || x->operands[0] != a) return false;
  int64_t rank = (int64_t)x->shape->rank;
  for (int64_t d = 0; d < rank; d++) {
    if (x->attributes->dimensions.items[d] != (d < rank - 2 ? d : 2 * rank - 3 - d)) return false;
  }
  return true;
}

hlo_value td_find_symmetrized(hlo_value x) {
  double divisor = 0;
  if (x->shape->type != TD_F32 && x->shape->type != TD_F64) return NULL;
  if (x->opcode != TD_OP_DIVIDE || !td_splat_number(x->operands[1], &divisor) || divisor != 2) return NULL;
  hlo_value sum = x->operands[0];
  return sum->opcode == TD_OP_ADD && transposes(sum->operands[1], sum->operands[0]) ? sum->operands[0] : NULL;
}

// The dimension along which `x` counts from 0, or -1.
static int64_t counted_dimension(hlo_value x) {
  double zero = 1;
  if (x->shape->type != TD_S32 && x->shape->type != TD_S64) return -1;
  if (x->opcode == TD_OP_IOTA) return x->attributes->dimensions.items[0];
  if (x->opcode == TD_OP_ADD && td_splat_number(x->operands[1], &zero) && zero == 0)
    return counted_dimension(x->operands[0]);
  int64_t inner = x->opcode == TD_OP_BROADCAST ? counted_dimension(x->operands[0]) : -1;
  return inner < 0 ? -1 : x->attributes->dimensions.items[inner];
}

bool td_is_lower_mask(hlo_value mask) {
  int64_t rank = (int64_t)mask->shape->rank;
  if (mask->opcode == TD_OP_BROADCAST)
    return td_ints_equal(mask->attributes->dimensions, TD_INTS(rank - 2, rank - 1)) &&
           td_is_lower_mask(mask->operands[0]);
  return rank >= 2 && mask->opcode == TD_OP_COMPARE && mask->attributes->direction == TD_DIR_GE &&
         counted_dimension(mask->operands[0]) == rank - 2 && counted_dimension(mask->operands[1]) == rank - 1;
}

hlo_value td_find_lower_triangle(hlo_value x) {
  const unsigned char *rest = x->opcode == TD_OP_SELECT ? td_splat_constant(x->operands[2]) : NULL;
  for (size_t i = 0; rest && i < td_type_size(x->shape->type); i++) {
    if (rest[i]) return NULL;
  }
  return rest && td_is_lower_mask(x->operands[0]) ? x->operands[1] : NULL;
}

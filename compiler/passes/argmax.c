// JAX's argmax is one reduction of pairs, which has to run in order. Here it becomes plain reductions, which many
// threads can share.
#include <string.h>

#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"

enum { LEAST_LENGTH = 16, MOST_CACHED_LENGTH = 1 << 16 };

// Of the best value and position so far, and of the next two. The first NaN wins, and so does the first of equals.
#define POSITION_FORMULA(beats) "select(or(or(" beats "(a,b),NE(a,a)),and(EQ(a,b),LT(i,j))),i,j)"
#define VALUE_FORMULA(beats) "select(or(" beats "(a,b),NE(a,a)),a,b)"
#define FORMULA(beats) "tuple(" VALUE_FORMULA(beats) "," POSITION_FORMULA(beats) ")"

static bool counts_along(const td_instruction *x, int64_t dimension) {
  if (x->opcode == TD_OP_IOTA) return x->attributes->dimensions.items[0] == dimension;
  int64_t source = x->opcode == TD_OP_BROADCAST ? td_ints_find(x->attributes->dimensions, dimension) : -1;
  return source >= 0 && x->operands[0]->shape->dims[source] > 1 && counts_along(x->operands[0], source);
}

// The least position at which the best value is found. That reads the operand twice.
static hlo_value search_for_best(td_rewriter *r, const td_instruction *reduce, td_opcode extreme) {
  hlo_value x = reduce->operands[0], positions = reduce->operands[1], init = reduce->operands[2];
  td_ints along = reduce->attributes->dimensions;
  int64_t *kept = td_sequence(r->arena, x->shape->rank);
  for (size_t d = (size_t)along.items[0]; d < x->shape->rank; d++) kept[d]++;
  hlo_value best = td_emit_reduce(r, extreme, x, init, along);
  hlo_value bests = td_emit_broadcast(r, best, td_dims_of(x), (td_ints){x->shape->rank - 1, kept});
  hlo_value is_best =
      td_emit_binary(r, TD_OP_OR, td_emit_compare(r, TD_DIR_EQ, x, bests), td_emit_compare(r, TD_DIR_NE, x, x));
  hlo_value last = td_emit_number(r, positions->shape->type, (double)x->shape->dims[along.items[0]]);
  hlo_value first = td_emit_reduce(r, TD_OP_MINIMUM, td_emit_select(r, is_best, positions, last), last, along);
  return td_emit_select(r, td_emit_compare(r, TD_DIR_EQ, best, init), reduce->operands[3], first);
}

// An s32 that is the larger, the better `x` is.
static hlo_value rank_of(td_rewriter *r, hlo_value x, td_opcode extreme) {
  bool is_float = td_type_is(x->shape->type, TD_CLASS_FLOAT);
  hlo_value rank = NULL;
  if (is_float) {
    x = td_emit_convert(r, x, TD_F32);
    rank = td_emit_flip_negatives(r, td_emit_bitcast_convert(r, td_emit_with_number(r, TD_OP_ADD, x, 0), TD_S32));
  } else {
    rank = td_emit_convert(r, x, TD_S32);
    if (x->shape->type == TD_U32) rank = td_emit_with_number(r, TD_OP_XOR, rank, INT32_MIN);
  }
  if (extreme == TD_OP_MINIMUM) rank = td_emit_unary(r, TD_OP_NOT, rank);
  if (!is_float) return rank;
  return td_emit_select(r, td_emit_compare(r, TD_DIR_NE, x, x), td_emit_number(r, TD_S32, INT32_MAX), rank);
}

// The rank above the complement of the position, so that the first of equals is the largest.
static hlo_value pack(td_rewriter *r, hlo_value x, hlo_value position, td_opcode extreme) {
  hlo_value high = td_emit_with_number(r, TD_OP_SHIFT_LEFT, td_emit_convert(r, rank_of(r, x, extreme), TD_S64), 32);
  hlo_value low = td_emit_unary(r, TD_OP_NOT, td_emit_convert(r, position, TD_U32));
  return td_emit_binary(r, TD_OP_OR, high, td_emit_convert(r, low, TD_S64));
}

static hlo_value find_position(td_rewriter *r, const td_instruction *reduce, td_opcode extreme) {
  hlo_value x = reduce->operands[0], positions = reduce->operands[1];
  size_t dimension = (size_t)reduce->attributes->dimensions.items[0];
  bool stays_in_cache = dimension + 1 == x->shape->rank && x->shape->dims[dimension] <= MOST_CACHED_LENGTH;
  if (stays_in_cache || td_type_size(x->shape->type) > 4) return search_for_best(r, reduce, extreme);
  hlo_value best =
      td_emit_reduce(r, TD_OP_MAXIMUM, pack(r, x, positions, extreme),
                     pack(r, reduce->operands[2], reduce->operands[3], extreme), reduce->attributes->dimensions);
  return td_emit_convert(r, td_emit_unary(r, TD_OP_NOT, td_emit_convert(r, best, TD_U32)), positions->shape->type);
}

// The value is left to the old reduction, which JAX never asks for it.
static hlo_value rewrite_position(td_rewriter *r, td_instruction *instruction) {
  if (instruction->opcode != TD_OP_GET_TUPLE_ELEMENT || instruction->attributes->index != 1) return NULL;
  const td_instruction *reduce = instruction->operands[0];
  if (reduce->opcode != TD_OP_REDUCE || reduce->operand_count != 4 || reduce->attributes->dimensions.count != 1)
    return NULL;
  hlo_value positions = reduce->operands[1];
  int64_t dimension = reduce->attributes->dimensions.items[0], length = positions->shape->dims[dimension];
  bool holds_length = positions->shape->type == TD_S32 || positions->shape->type == TD_S64;
  double init = 0, first = 0;
  if (length < LEAST_LENGTH || length > INT32_MAX || !holds_length || !counts_along(positions, dimension)) return NULL;
  if (!td_splat_number(reduce->operands[2], &init) || init != init) return NULL;
  if (!td_splat_number(reduce->operands[3], &first) || first != 0) return NULL;
  const char *formula = td_spell_formula(r->arena, reduce->called[0], "aibj");
  if (strcmp(formula, FORMULA("GT")) == 0) return find_position(r, reduce, TD_OP_MAXIMUM);
  return strcmp(formula, FORMULA("LT")) == 0 ? find_position(r, reduce, TD_OP_MINIMUM) : NULL;
}

td_status td_split_argmax(td_module *module) {
  return td_rewrite_module(module, rewrite_position, NULL);
}

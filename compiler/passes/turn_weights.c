// A loop may multiply a few vectors by the same matrix at each turn, summing along the matrix's rows. Vector code sums
// down columns faster, so the matrix is transposed, which the `loops` pass then moves ahead of the loop.
#include "compiler/passes/list.h"
#include "compiler/rewrite/trip_count.h"
#include "core/base/map.h"

enum { LEAST_TURNS = 8, LEAST_COLUMNS = 16, MOST_VECTORS = 32, LONG_ROW = 128 };

static bool is_fixed(const td_computation *body, const td_instruction *x) {
  return x->opcode == TD_OP_GET_TUPLE_ELEMENT && x->operands[0]->opcode == TD_OP_PARAMETER &&
         body->root->operands[x->attributes->index] == x;
}

static hlo_value transpose_weights(td_rewriter *r, td_instruction *dot) {
  if (dot->opcode != TD_OP_DOT || !td_map_get(r->pass->context, &dot, sizeof dot)) return NULL;
  size_t side = *(size_t *)td_map_get(r->pass->context, &dot, sizeof dot);
  td_attributes *a = TD_COPY(r->arena, td_attributes, dot->attributes, 1);
  *(side ? &a->dot.rhs_contracting : &a->dot.lhs_contracting) = (td_ints){1, td_sequence(r->arena, 1)};
  td_instruction transposed = *dot;
  transposed.attributes = a;
  transposed.operands = TD_COPY(r->arena, hlo_value, dot->operands, 2);
  transposed.operands[side] = td_emit_transpose(r, dot->operands[side], TD_INTS(1, 0));
  return td_emit(r, transposed);
}

static bool is_worth_transposing(const td_instruction *dot, size_t side) {
  const td_dot_dims *dims = &dot->attributes->dot;
  const td_shape *matrix = dot->operands[side]->shape;
  if (matrix->rank != 2 || dims->lhs_batch.count || matrix->dims[0] < LEAST_COLUMNS) return false;
  int64_t vectors = td_count_of(dot) / matrix->dims[0];
  // One vector can run along long rows as well.
  return td_ints_equal(side ? dims->rhs_contracting : dims->lhs_contracting, TD_INTS(1)) &&
         (vectors == 1 ? matrix->dims[1] < LONG_ROW : side == 1 && vectors <= MOST_VECTORS);
}

static void find_dots(td_map *sides, const td_instruction *loop) {
  const td_computation *body = loop->called[1];
  td_arena *arena = body->module->arena;
  uint64_t turns = 0;
  if (body->root->opcode != TD_OP_TUPLE || (td_trip_count(loop, &turns) && turns < LEAST_TURNS)) return;
  void **seen = td_map_slot(arena, sides, &body, sizeof body);
  for (size_t i = 0; !*seen && i < body->instructions.count; i++) {
    const td_instruction *dot = body->instructions.items[i];
    for (size_t side = 0; dot->opcode == TD_OP_DOT && side < 2; side++) {
      if (is_fixed(body, dot->operands[side]) && is_worth_transposing(dot, side))
        *td_map_slot(arena, sides, &dot, sizeof dot) = TD_COPY(arena, size_t, &side, 1);
    }
  }
  *seen = sides;
}

td_status td_turn_weights(td_module *module) {
  td_map sides = {0};  // For each dot to change, the operand.
  for (size_t c = 0; c < module->computations.count; c++) {
    const td_instructions *instructions = &module->computations.items[c]->instructions;
    for (size_t i = 0; i < instructions->count; i++) {
      if (instructions->items[i]->opcode == TD_OP_WHILE) find_dots(&sides, instructions->items[i]);
    }
  }
  return td_rewrite_module(module, transpose_weights, &sides);
}

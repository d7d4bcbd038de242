// bitcast keeps the order of memory, so it is a reshape between two transposes.
#include "compiler/passes/list.h"

// The dimensions in the order of memory, slowest first.
static td_ints major_to_minor(td_arena *arena, const td_shape *shape) {
  int64_t *order = td_sequence(arena, shape->rank);
  for (size_t i = 0; shape->minor_to_major && i < shape->rank; i++)
    order[shape->rank - 1 - i] = shape->minor_to_major[i];
  return (td_ints){shape->rank, order};
}

// Between types of one width. bitcast-convert does not go between c64 and a real type, so that takes a pair of f32.
static hlo_value reinterpret(td_rewriter *r, hlo_value x, td_type type) {
  if ((x->shape->type == TD_C64) == (type == TD_C64)) return td_emit_bitcast_convert(r, x, type);
  int64_t count = td_count_of(x), pairs[] = {count, 2};
  td_instruction conversion = {TD_OP_BITCAST_CONVERT, .operand_count = 1, .operands = &x};
  if (type != TD_C64) {
    x = td_emit_reshape(r, x, TD_INTS(count, 1));
    hlo_value real = td_emit_unary(r, TD_OP_REAL, x), imaginary = td_emit_unary(r, TD_OP_IMAG, x);
    x = td_emit_concatenate(r, 1, TD_VALUES(real, imaginary));
    conversion.shape = td_array_shape(r->arena, type, 1, pairs);
    return td_emit(r, conversion);
  }
  x = td_emit_reshape(r, x, TD_INTS(count));
  conversion.shape = td_array_shape(r->arena, TD_F32, 2, pairs);
  hlo_value parts = td_emit(r, conversion), real = td_emit_range(r, parts, 1, 0, 1);
  return td_emit_binary(r, TD_OP_COMPLEX, real, td_emit_range(r, parts, 1, 1, 1));
}

static hlo_value resolve(td_rewriter *r, td_instruction *instruction) {
  if (instruction->opcode != TD_OP_BITCAST) return NULL;
  const td_shape *shape = instruction->shape;
  hlo_value x = instruction->operands[0];
  td_ints order = major_to_minor(r->arena, shape);
  int64_t *stored = TD_NEW(r->arena, int64_t, shape->rank), *inverse = TD_NEW(r->arena, int64_t, shape->rank);
  for (size_t i = 0; i < shape->rank; i++) {
    stored[i] = shape->dims[order.items[i]];
    inverse[order.items[i]] = (int64_t)i;
  }
  x = td_emit_transpose(r, x, major_to_minor(r->arena, x->shape));
  x = td_emit_reshape(r, reinterpret(r, x, shape->type), (td_ints){shape->rank, stored});
  x = td_emit_transpose(r, x, (td_ints){shape->rank, inverse});
  // The copy has the declared layout, which a later bitcast reads.
  hlo_value copy = td_emit_unary(r, TD_OP_COPY, x);
  copy->shape = shape;
  copy->shardings = instruction->shardings;
  return copy;
}

td_status td_resolve_bitcasts(td_module *module) {
  return td_rewrite_module(module, resolve, NULL);
}

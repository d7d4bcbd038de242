// Terse ways to make instructions. Lists are copied, and an op that would change nothing is not made.
#pragma once

#include "compiler/rewrite/rewrite.h"

#define TD_VALUES(...) TD_COUNT(((hlo_value[]){__VA_ARGS__})), ((hlo_value[]){__VA_ARGS__})
#define TD_ATTRIBUTES(r, ...) TD_COPY((r)->arena, td_attributes, (&(td_attributes){__VA_ARGS__}), 1)

static inline td_ints td_dims_of(const td_instruction *x) {
  return td_shape_dims(x->shape);
}
static inline int64_t td_count_of(const td_instruction *x) {
  return td_shape_element_count(x->shape);
}
// 0, 1, ..., count - 1.
int64_t *td_sequence(td_arena *arena, size_t count);
// The entries of `table` at these positions.
td_ints td_pick(td_arena *arena, const int64_t *table, td_ints positions);
// Whether converting from `narrow` to `wide` keeps every value.
bool td_type_holds(td_type wide, td_type narrow);
// f32 for the narrower floats, whose own rounding would ruin a long calculation; otherwise the type itself.
td_type td_working_type(td_type type);

hlo_value td_emit_plain(td_rewriter *r, td_opcode opcode, const td_attributes *attributes, size_t count,
                        hlo_value *operands);
hlo_value td_emit_calling(td_rewriter *r, td_opcode opcode, const td_attributes *attributes, td_computation *callee,
                          size_t count, hlo_value *operands);
// Each makes the next parameter.
hlo_value td_emit_parameter(td_rewriter *r, const td_shape *shape);
hlo_value td_emit_scalar_parameter(td_rewriter *r, td_type type);
hlo_value td_emit_tuple(td_rewriter *r, size_t count, hlo_value *elements);
hlo_value td_emit_element(td_rewriter *r, hlo_value tuple, size_t index);

// `data` must live in the arena.
hlo_value td_emit_constant(td_rewriter *r, td_type type, td_ints dims, const void *data);
hlo_value td_emit_bits(td_rewriter *r, td_type type, uint64_t code);
hlo_value td_emit_number(td_rewriter *r, td_type type, double value);
hlo_value td_emit_zeros(td_rewriter *r, td_type type, td_ints dims);
hlo_value td_emit_iota(td_rewriter *r, td_type type, td_ints dims, int64_t dimension);

// The op of `model`, which is elementwise or bitcast-convert, on other operands. Here and in the next five, scalar
// operands are broadcast to the dimensions of the others.
hlo_value td_emit_like(td_rewriter *r, const td_instruction *model, const hlo_value *operands);
hlo_value td_emit_unary(td_rewriter *r, td_opcode opcode, hlo_value x);
hlo_value td_emit_binary(td_rewriter *r, td_opcode opcode, hlo_value x, hlo_value y);
hlo_value td_emit_with_number(td_rewriter *r, td_opcode opcode, hlo_value x, double y);
hlo_value td_emit_compare(td_rewriter *r, td_direction direction, hlo_value x, hlo_value y);
hlo_value td_emit_select(td_rewriter *r, hlo_value predicate, hlo_value on_true, hlo_value on_false);
hlo_value td_emit_convert(td_rewriter *r, hlo_value x, td_type type);
hlo_value td_emit_bitcast_convert(td_rewriter *r, hlo_value x, td_type type);
// Signed integers between a sign with a magnitude, as a float's bits are, and two's complement, in either direction.
hlo_value td_emit_flip_negatives(td_rewriter *r, hlo_value bits);

hlo_value td_emit_broadcast(td_rewriter *r, hlo_value x, td_ints dims, td_ints dimensions);
// `x` is a scalar, or has these dimensions already.
hlo_value td_emit_splat(td_rewriter *r, hlo_value x, td_ints dims);
hlo_value td_emit_reshape(td_rewriter *r, hlo_value x, td_ints dims);
hlo_value td_emit_transpose(td_rewriter *r, hlo_value x, td_ints permutation);
hlo_value td_emit_reverse(td_rewriter *r, hlo_value x, td_ints dimensions);
// NULL strides are all 1.
hlo_value td_emit_slice(td_rewriter *r, hlo_value x, const int64_t *starts, td_ints sizes, const int64_t *strides);
// The lists must live in the arena.
hlo_value td_emit_pad(td_rewriter *r, hlo_value x, hlo_value filler, const int64_t *low, const int64_t *high);
hlo_value td_emit_concatenate(td_rewriter *r, int64_t dimension, size_t count, hlo_value *parts);

// These work along one dimension and leave the others whole. Resizing cuts the end off, or adds zeros to it.
hlo_value td_emit_range(td_rewriter *r, hlo_value x, size_t dimension, int64_t start, int64_t size);
hlo_value td_emit_resize(td_rewriter *r, hlo_value x, size_t dimension, int64_t size);
hlo_value td_emit_dynamic_range(td_rewriter *r, hlo_value x, size_t dimension, hlo_value start, int64_t size);
hlo_value td_emit_update_range(td_rewriter *r, hlo_value x, size_t dimension, hlo_value start, hlo_value update);

hlo_value td_emit_dot(td_rewriter *r, hlo_value x, hlo_value y, td_dot_dims dims);
td_computation *td_emit_reducer(td_rewriter *r, td_opcode opcode, td_type type);
hlo_value td_emit_reduce(td_rewriter *r, td_opcode opcode, hlo_value x, hlo_value initial, td_ints dimensions);

// A while loop over the s64 `index` = 0, step, ... below `limit`. The body replaces the entries of `state` that it
// changes, and can use no other outside value. On return `state` holds the values after the loop.
typedef void (*td_loop_body)(td_rewriter *r, hlo_value index, hlo_value *state, const void *context);
void td_emit_loop(td_rewriter *r, int64_t limit, int64_t step, size_t count, hlo_value *state, td_loop_body body,
                  const void *context);
// The same in steps of 1, but it ends early once `state[0]`, a pred, is false.
void td_emit_loop_while(td_rewriter *r, int64_t limit, size_t count, hlo_value *state, td_loop_body body,
                        const void *context);

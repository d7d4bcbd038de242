// Recognizing instructions and small computations.
#pragma once

#include "core/hlo/graph.h"

// The bytes of the one value that fills `x`, if it is a scalar constant or the broadcast of one. Otherwise NULL.
const void *td_splat_constant(const td_instruction *x);
// The value of such a constant, if its type is real. Integers beyond 2^53 are rounded.
bool td_splat_number(const td_instruction *x, double *value);

// Whether a reduce or reduce-window applies one op to real numbers, and its init value counts the same however often
// it is combined.
bool td_has_simple_reducer(const td_instruction *instruction);

// Whether each element comes from the operands' elements at the same place.
bool td_is_pointwise(const td_instruction *x);

// Whether it is a concatenate of a few pieces that each have one place along its dimension, as a stack does.
bool td_has_thin_pieces(const td_instruction *x);

// By id: the one instruction that reads it, or NULL if there are several or none, or it is the root.
const td_instruction **td_find_only_users(const td_computation *computation);

// Whether a dot or a convolution of f32 may round its operands to TF32.
bool td_allows_tf32(const td_instruction *product);

// A small computation as text, such as "add(a,b)", with a letter of `names` for each parameter.
const char *td_spell_formula(td_arena *arena, const td_computation *computation, const char *names);

// Whether reduce, reduce-window, scatter and sort may call this in a module that is ready for a back end.
bool td_is_scalar_computation(const td_computation *computation);
static inline bool td_calls_on_scalars(td_opcode opcode) {
  return opcode == TD_OP_REDUCE || opcode == TD_OP_REDUCE_WINDOW || opcode == TD_OP_SCATTER || opcode == TD_OP_SORT;
}

// Cumulative sums and their like come as reduce-windows. This is the window of one.
td_window td_cumulative_window(td_arena *arena, td_ints dims, size_t axis, bool is_reversed);
// The dimension along which each window of a reduce-window reaches from its own place to one end of the array, or -1.
int64_t td_scanned_dimension(const td_instruction *instruction);
// The same for any instruction, but -1 unless td_has_simple_reducer holds.
int64_t td_simple_scan_dimension(const td_instruction *instruction);

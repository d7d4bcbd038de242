// One element of any HLO type as kernel IR, and the elementwise ops on it.
#pragma once

#include "compiler/kernel/ir.h"
#include "core/hlo/graph.h"

// An integer narrower than a byte is held extended to one.
typedef struct td_element {
  td_type type;
  kir_node *value;
  kir_node *imaginary;  // Of a complex type; else NULL.
} td_element;

// ---- representation.c ----

// The kernel IR type that holds an element, or each half of a complex one.
td_type td_holder_type(td_type type);
td_element td_element_constant(kir_stage *stage, td_type type, const void *bytes);
td_element td_element_zero(kir_stage *stage, td_type type);
// `load` is kir_load or kir_reload.
td_element td_element_load(kir_node *(*load)(kir_buffer *, td_type, kir_node *), kir_buffer *buffer, td_type type,
                           kir_node *index);
// The buffer must not be packed.
void td_element_store(kir_buffer *buffer, kir_node *index, td_element element, kir_node *guard);
// One byte of a packed buffer.
void td_element_store_pair(kir_buffer *buffer, kir_node *byte, const td_element pair[2], kir_node *guard);
td_element td_element_select(kir_node *condition, td_element a, td_element b);
// The bits of a type that is not complex, in the low end of an unsigned integer. Higher bits are ignored, or zero.
kir_node *td_element_to_bits(td_element element);
td_element td_element_from_bits(td_type type, kir_node *bits);
// What arithmetic is done on: the value, with a narrow float as f32.
kir_node *td_element_open(td_element element);
// Rounds or wraps the result of such arithmetic to `type`.
td_element td_element_close(td_type type, kir_node *value);
td_element td_element_convert(td_type type, td_element element);

// ---- reduce_precision.c ----

// On f32 or f64.
kir_node *td_reduce_precision(kir_node *value, int64_t exponent_bits, int64_t mantissa_bits);
// Gives an f32. The subnormals of f16 round by their own bits, and are kept if its exponent is.
kir_node *td_reduce_f16_precision(kir_node *half, int64_t exponent_bits, int64_t mantissa_bits);

// ---- elementwise.c ----

// An elementwise instruction, or a bitcast-convert between types of one width.
td_element td_lower_elementwise(const td_instruction *instruction, const td_element *operands);
// Between types of one width.
td_element td_lower_bitcast(td_type type, td_element element);
// A computation on scalars. `results` gets each leaf of its root.
void td_lower_scalar_call(const td_computation *computation, const td_element *arguments, td_element *results);

// ---- complex.c ----

// An elementwise op, other than select and convert, whose operands are complex.
td_element td_lower_complex(const td_instruction *instruction, const td_element *operands);
td_element td_complex_multiply(td_element a, td_element b);

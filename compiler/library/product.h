// The dots that cuBLASLt can do.
#pragma once

#include "compiler/library/description.h"

// One operand of a dot.
typedef struct td_factor {
  td_instruction *value;  // The operand, or what that is widened from if the tensor cores take it as it is.
  td_ints batch, free, contracting;
} td_factor;

typedef struct td_product_form {
  td_factor factors[2];
  td_product_sizes sizes;
  td_type result_type;  // That the library gives. It may be wider than the dot's.
  bool has_tensor_cores;
  bool needs_depth_last;  // Both factors must have the contracting dimensions innermost.
} td_product_form;

// False unless the types and sizes suit the library.
bool td_find_product_form(td_arena *arena, const td_target *target, const td_instruction *dot, td_product_form *form);

// How a factor lies as a batch of matrices: which of its two dimensions is innermost.
typedef enum td_matrix_order { TD_NO_MATRIX, TD_DEPTH_LAST, TD_FREE_LAST } td_matrix_order;
td_matrix_order td_order_of_factor(const td_product_form *form, size_t side, td_view view);

// NULL unless the dot is laid out for the library.
td_library_call *td_describe_product(td_arena *arena, const td_instruction *dot, const td_product_form *form);
// What the call would read to add `term` to its result: a vector for a bias, and otherwise the term itself.
const td_instruction *td_source_of_term(const td_library_call *call, const td_instruction *term);
// False if it cannot.
bool td_add_product_term(td_arena *arena, td_library_call *call, const td_instruction *term);

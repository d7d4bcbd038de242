// A call to a GPU vendor's library, and what products and convolutions have in common.
#pragma once

#include "compiler/library/views.h"
#include "compiler/target/target.h"
#include "proto/library.pb-c.h"

// The tensor cores want each row of each array to start at a multiple of this many bytes.
enum { TD_LIBRARY_ALIGNMENT = 16 };

typedef struct td_library_input {
  Td__LibraryArray *array;
  const td_instruction *source;  // In whose memory it lies.
} td_library_input;

// The arrays are those of the message. Their slices are not set yet.
typedef struct td_library_call {
  Td__LibraryCall *message;
  TD_VECTOR(td_library_input) inputs;  // The two factors, and then what is added.
  Td__LibraryArray *result;
} td_library_call;

td_library_call *td_new_library_call(td_arena *arena, const td_instruction *product, bool wants_tensor_cores);
// Copies the lists.
Td__LibraryArray *td_new_library_array(td_arena *arena, td_type type, td_ints dimensions, td_ints strides);

// Whether the libraries would multiply the factors of this dot or convolution, given in `type`, on the tensor cores.
bool td_has_tensor_cores_for(const td_target *target, const td_instruction *product, td_type type);

// A dot or a convolution as a batch of matrix products.
typedef struct td_product_sizes {
  int64_t batch, rows, depth, columns;
} td_product_sizes;

static inline double td_multiplies_of(td_product_sizes s) {
  return (double)s.batch * (double)s.rows * (double)s.depth * (double)s.columns;
}

// Whether the work is enough to make up for what is then not fused, and our own kernel a fair fallback.
bool td_is_work_for_library(td_product_sizes sizes, bool we_have_tensor_cores);

// Questions about finished stages.
#pragma once

#include "compiler/kernel/ir.h"

typedef struct kir_access {
  kir_buffer *buffer;
  td_type type;
  kir_node *index;  // NULL if it may be anywhere.
  kir_node *load;   // NULL for a store.
} kir_access;

typedef TD_VECTOR(kir_access) kir_accesses;

// Loads, then stores.
kir_accesses kir_list_accesses(const kir_stage *stage);

// Whether each element is loaded only to compute the same element of the arrays that are stored.
bool kir_is_read_in_place(const kir_stage *stage, const kir_access *access);

// A set of loops.
uint64_t kir_loops_of_kind(const kir_stage *stage, kir_loop_kind kind);
// The product of their extents.
double kir_trip_count(const kir_stage *stage, uint64_t loops);

// Whether the reduction may be done in any order.
bool kir_is_reorderable(const kir_stage *stage);

// A stage that sums the products of two factors, each of which is used again along a loop that only the other has.
typedef struct kir_contraction {
  const kir_node *a, *b;  // NULL for any other stage.
  // Parallel loops that both factors have, that only `a` has, that only `b` has, and that neither has.
  uint64_t batch, rows, columns, broadcast;
  uint64_t summed;
} kir_contraction;
kir_contraction kir_find_contraction(const kir_stage *stage);
// The same, with the factors in each other's places.
kir_contraction kir_swap_factors(kir_contraction c);
bool kir_is_matrix_product(const kir_stage *stage);

bool kir_has_inner_sums(const kir_stage *stage);
// Of its contraction and its inner sums.
double kir_multiplication_count(const kir_stage *stage);

// The loads of a stage without a reduction that run along another loop than its stores do.
enum { KIR_MAX_TRANSPOSED_LOADS = 4 };
typedef struct kir_transpose {
  size_t read_loop, write_loop;
  size_t count;  // 0 if there are none.
  const kir_node *loads[KIR_MAX_TRANSPOSED_LOADS];
} kir_transpose;
// A `widest_stride` of 2 also finds runs of the parts of complex numbers.
kir_transpose kir_find_transpose(const kir_stage *stage, int64_t widest_stride);

// How often a sort moves its arrays: once for each byte of its key, or else for each doubling of the merged runs.
int kir_sort_move_count(const kir_stage *stage);

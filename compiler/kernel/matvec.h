// Products of a large matrix with one vector or a few. Their time goes to reading the matrix and widening it.
#pragma once

#include "compiler/kernel/analysis.h"

enum { KIR_MAX_MATRICES = 4, KIR_MAX_VECTORS = 32, KIR_LEAST_WEIGHTS = 1 << 15 };

// Each accumulator sums the products of a matrix and a vector. Both are any expression, so a matrix may be made of
// integers, scales and zero points. A "row" is the part of a matrix that gives one result.
typedef struct kir_matvec {
  const kir_node *load;  // The largest in the matrices. NULL for any other stage.
  const kir_node *matrices[KIR_MAX_MATRICES], *vectors[KIR_MAX_MATRICES];
  size_t row_loop;
  size_t dense_loop;         // Along which `load` reads neighbours: a reduction loop, or the row loop.
  uint64_t vector_loops;     // The parallel loops that no matrix has.
  uint64_t unpacking_loops;  // Short reduction loops over the fields of one loaded word.
  double weight_bits;        // What `load` reads for one element of a matrix.
} kir_matvec;

kir_matvec kir_find_matvec(const kir_stage *stage);

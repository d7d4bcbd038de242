// How a matrix meets a few vectors. Each weight is read once, widened in a register, and multiplied by all of them.
//
// A result has one register of partial sums, which takes its terms in order. So its bits do not depend on how many rows
// or vectors are worked on beside it.
#pragma once

#include "compiler/cpu/schedule.h"
#include "compiler/kernel/matvec.h"

typedef TD_VECTOR(const kir_node *) cpu_nodes;

typedef struct cpu_matvec {
  const kir_stage *stage;
  kir_matvec form;
  int lanes;
  // The registers hold the sums of so many rows and vectors, for each matrix.
  int rows, vectors;
  bool serves_runs;  // The vectors are those of several runs. See Kernel.shared_symbol.
  ll_tiling parallel, vector_loops, unpacking;
  ll_tiling blocks;  // The reduction loops around the dense one.

  cpu_nodes matrix_nodes;  // All that the matrices are made of, operands first.
  cpu_nodes streams;       // Loads that run along the dense loop, and move evenly from row to row.
  cpu_nodes block_values;  // Such as scales. They are computed in vectors beforehand, into scratch.
  // If set, each matrix is a function of this load of 4 bits and of what is constant in a block. Its 16 values then
  // fill a register, in which a permutation looks them up.
  const kir_node *codes[KIR_MAX_MATRICES];
  cpu_nodes table_constants;  // The parts of those functions that need no loop, such as a codebook.

  int64_t block_room;  // For one row of one of the block values.
  int64_t blocks_offset, scratch_bytes;
} cpu_matvec;

// ---- matvec_plan.c ----

cpu_matvec cpu_plan_matvec(const td_target *target, const kir_stage *stage, bool is_alone, bool serves_runs);
double cpu_matvec_cost(const td_target *target, const cpu_matvec *p);

// ---- matvec_weights.c ----

// The rows that are in registers, within one block.
typedef struct cpu_weights {
  const cpu_matvec *p;
  ll_scope *rows;
  ll_value *tables;  // By row, and then by matrix.
} cpu_weights;

// Gives the scope the values of `table_constants`.
void cpu_emit_table_constants(const cpu_matvec *p, ll_scope *s);
// Computes the block values of one vector of rows, from `first_row` on.
void cpu_emit_block_values(const cpu_matvec *p, const ll_scope *s, ll_value first_row);
// `place` is that of the first row's block among the block values.
cpu_weights cpu_enter_block(const cpu_matvec *p, const ll_scope *s, ll_value first_row, ll_value place);
// For later rows, as much as `count` steps from `step` on read.
void cpu_prefetch_weights(const cpu_weights *w, ll_value step, int count);
// Writes a vector for each matrix. `at` has the lanes of the dense loop, `offset` after `step`, and the unpacking
// loops.
void cpu_emit_weights(const cpu_weights *w, int row, const ll_scope *at, ll_value step, int offset, ll_value *weights);
// Puts the lanes of the other factor in the order of the weights'.
ll_value cpu_match_lanes(const cpu_weights *w, ll_value factor);
// A copy of `s` with the dense loop and the unpacking loops as in `at`.
ll_scope cpu_scope_at(const cpu_matvec *p, const ll_scope *s, const ll_scope *at);

// The execution of one instruction, and what the ops share.
#pragma once

#include <stdatomic.h>

#include "core/evaluator/value.h"

// What every part of one evaluation shares.
typedef struct td_eval_run {
  uint64_t spent, limit;  // In element operations.
  const atomic_bool *cancelled;
  uint64_t random_key, random_counter;
  td_device_counts counts;
  size_t rank;
  void **met;  // During a collective of several devices, as td_evaluation_collective gives them.
} td_eval_run;

// Every loop whose length a program chooses calls this.
TD_MUST_USE static inline td_status td_eval_spend(td_eval_run *run, int64_t operations) {
  run->spent += (uint64_t)operations;
  if (run->spent > run->limit) return td_error(TD_RESOURCE_EXHAUSTED, "the evaluation is over its budget");
  if (run->cancelled && atomic_load_explicit(run->cancelled, memory_order_relaxed)) {
    return td_error(TD_CANCELLED, "the run was cancelled");
  }
  return NULL;
}

// Any instruction but a parameter, a feed, or one that transfers control.
TD_MUST_USE td_status td_eval_execute(td_eval_run *run, const td_instruction *instruction,
                                      td_eval_value *const *operands, td_eval_value **result);
// What that takes for arrays beside its operands, its result and the values of its callees.
size_t td_eval_scratch_bytes(const td_instruction *instruction);
// What an instruction is handed by the devices of its group, for one of its operands.
size_t td_eval_met_bytes(td_device_counts counts, const td_instruction *instruction, size_t operand);
// Runs a computation that has no feeds to its end, on lists of leaves.
TD_MUST_USE td_status td_eval_compute(td_eval_run *run, const td_computation *computation, const void *const *arguments,
                                      void *const *results);

typedef struct td_eval_step {
  td_eval_run *run;
  td_arena *arena;  // Under a guard, and freed when the instruction is done.
  const td_instruction *instruction;
  const td_attributes *attributes;
  td_eval_value *const *in;
  td_eval_value *const *out;  // The result, or the arrays of its tuple. They start as zeros, and one is not empty.
} td_eval_step;

typedef td_status td_eval_op(const td_eval_step *step);
td_eval_op td_eval_batch_norm_grad, td_eval_batch_norm_inference, td_eval_batch_norm_training;
td_eval_op td_eval_convolution, td_eval_dot, td_eval_ragged_dot;
td_eval_op td_eval_fft, td_eval_cholesky, td_eval_lu, td_eval_triangular_solve;
td_eval_op td_eval_qr, td_eval_householder_product, td_eval_eigh, td_eval_svd, td_eval_tridiagonal_solve;
td_eval_op td_eval_dynamic_slice, td_eval_dynamic_update_slice, td_eval_gather, td_eval_scatter;
td_eval_op td_eval_bitcast, td_eval_broadcast, td_eval_concatenate, td_eval_iota, td_eval_pad, td_eval_reshape;
td_eval_op td_eval_reverse, td_eval_slice, td_eval_transpose;
td_eval_op td_eval_rng, td_eval_rng_bit_generator, td_eval_rng_state;
td_eval_op td_eval_scan;
td_eval_op td_eval_all_gather, td_eval_all_to_all, td_eval_device_id, td_eval_from_source, td_eval_ragged_all_to_all,
    td_eval_reduce_across;
td_eval_op td_eval_map, td_eval_reduce, td_eval_reduce_window, td_eval_select_and_scatter, td_eval_sort, td_eval_topk;

// Sets every element of the result.
TD_MUST_USE td_status td_eval_fill(const td_eval_step *step, const td_eval_value *scalar);

typedef size_t td_eval_scratch(const td_instruction *instruction);
td_eval_scratch td_eval_contraction_scratch, td_eval_fft_scratch, td_eval_matrix_scratch, td_eval_scan_scratch,
    td_eval_sort_scratch;
td_eval_scratch td_eval_two_matrix_scratch, td_eval_svd_scratch, td_eval_tridiagonal_scratch;

// ---- Callees on scalars ----

// Fill `arguments`, invoke, and read `results`.
typedef struct td_eval_callee {
  td_eval_run *run;
  const td_computation *computation;
  td_eval_element *arguments, *results;
  size_t result_count;
  td_eval_element *values;  // By instruction, if all of them work on single elements. Otherwise NULL.
  void **leaves;            // For a full evaluation: arguments, then results.
} td_eval_callee;

td_eval_callee td_eval_callee_of(const td_eval_step *step, size_t number);
TD_MUST_USE td_status td_eval_invoke(const td_eval_callee *callee);

// Whether result `k` of a reducer of so many arrays only adds floats.
bool td_eval_is_float_sum(const td_computation *reducer, size_t arrays, size_t k);

// ---- Views ----

// Some elements of an array, taken in the row-major order of `dims`. Strides and offset count elements.
typedef struct td_eval_view {
  size_t rank;
  int64_t *dims, *strides;
  int64_t offset;
} td_eval_view;

// Each of these has lists of its own, which the caller may change.
td_eval_view td_eval_whole(td_arena *arena, const td_shape *shape);
// Only the listed dimensions, in the order of the list.
td_eval_view td_eval_pick(td_arena *arena, td_eval_view view, td_ints dimensions);
td_eval_view td_eval_omit(td_arena *arena, td_eval_view view, td_ints dimensions);

int64_t td_eval_count(td_eval_view view);
// Where the view's element number `position` is in the array.
int64_t td_eval_at(td_eval_view view, int64_t position);
// The views have the same dimensions.
TD_MUST_USE td_status td_eval_copy(td_eval_run *run, const td_eval_value *to, td_eval_view to_view,
                                   const td_eval_value *from, td_eval_view from_view);
// Copies a whole array to dense memory, and gives a narrow type its one proper byte for each value.
TD_MUST_USE td_status td_eval_export(td_eval_run *run, void *to, const td_eval_value *from);

// A window that slides over `input`, with one placement for each element of `output`.
typedef struct td_eval_window {
  const td_window *window;
  td_eval_view input, output;
  int64_t tap_count;
} td_eval_window;

td_eval_window td_eval_window_of(const td_eval_step *step, td_eval_view input, td_eval_view output);
// Where in the input array a tap of a placement falls, or -1 for padding and for the holes of a dilated input.
int64_t td_eval_tap(const td_eval_window *window, int64_t placement, int64_t tap);

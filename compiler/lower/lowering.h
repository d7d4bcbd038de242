// What the files that lower HLO to stages share. A "place" is an index for each dimension of an array.
#pragma once

#include "compiler/lower/element.h"
#include "compiler/lower/inputs.h"

typedef struct td_lowering {
  const td_stage_inputs *inputs;
  kir_stage *stage;
  bool has_reduction;  // A dot within its terms becomes an inner sum.
  td_map known;        // Elements, by instruction and place.
} td_lowering;

static inline td_lowering td_begin_stage(const td_stage_inputs *inputs) {
  return (td_lowering){inputs, kir_stage_new(inputs->arena)};
}

// ---- stages.c ----

// Adds a parallel loop for each dimension.
kir_node **td_loop_over(td_lowering *l, const td_shape *shape);

// ---- index_maps.c ----

kir_node **td_new_place(td_lowering *l, size_t rank);
kir_node *td_flat_index(td_lowering *l, const td_shape *shape, kir_node **place);
kir_node **td_place_of_index(td_lowering *l, const td_shape *shape, kir_node *index);
// An operand's element: computed if it is fused, else loaded.
td_element td_read(td_lowering *l, const td_instruction *operand, kir_node **place);
// Computes an element of an instruction whose result is an array.
td_element td_compute(td_lowering *l, const td_instruction *instruction, kir_node **place);
// A scalar operand as an index, clamped to [0, max].
kir_node *td_read_start(td_lowering *l, const td_instruction *operand, int64_t max);
// The index in the result of a dynamic-update-slice, for a place in its window.
kir_node *td_updated_index(td_lowering *l, const td_instruction *update, kir_node **place);
// Where a point loads the old element of an array of `count` that it updates. On a GPU, a point that `stores` nothing
// loads from before the array, and not what another thread may be storing.
kir_node *td_index_or_outside(td_lowering *l, kir_node *index, kir_node *stores, int64_t count);
// From a position in a dimension of `size` elements that lie `dilation` apart. Adds to `inside` that it hits one.
kir_node *td_undilate(kir_node *position, int64_t dilation, int64_t size, kir_node **inside);
// The place in the operand of a gather or scatter, for a place in its result or updates, which have `shape`. Windows
// are clamped into the operand; `fits` says that this changed nothing.
kir_node **td_indexed_place(td_lowering *l, const td_instruction *instruction, const td_shape *shape, kir_node **place,
                            kir_node **fits);

// ---- packed.c ----

// td_lower_whole and td_lower_update, for a packed result.
kir_stage *td_lower_packed(td_lowering *l, const td_instruction *instruction, kir_buffer *result);
kir_stage *td_lower_packed_update(td_lowering *l, const td_instruction *update, kir_buffer *result);

// ---- reductions.c ----

// Adds the stage's reduction, for a reduce or a reduce-window. `results` gets an element for each leaf.
void td_compute_reduce(td_lowering *l, const td_instruction *instruction, kir_node **place, td_element *results);
kir_stage *td_lower_scan(td_lowering *l, const td_instruction *scan, kir_buffer *result);
bool td_folds_in_any_order(const td_computation *computation);
// For such a computation: adds an accumulator over the stage's reduction loops, with no init value.
td_element td_fold_terms(const td_computation *computation, td_element term);
td_element td_compute_dot(td_lowering *l, const td_instruction *dot, kir_node **place);
td_element td_compute_convolution(td_lowering *l, const td_instruction *convolution, kir_node **place);

// The stages that compute an instruction, with everything that is fused into it. They are not finished yet.
#pragma once

#include "compiler/lower/inputs.h"
#include "core/hlo/graph.h"

// Whether this is a cumulative sum, or the like, that becomes one stage of linear work. It is then fused into nothing.
bool td_is_native_scan(const td_instruction *instruction, const td_target *target);

// Whether a dynamic-update-slice or a scatter has one update at most for each element, and can be fused.
bool td_update_is_a_select(const td_instruction *update);

// A packed buffer can be written by td_lower_whole and td_lower_update, if no reduction is fused into them, and by a
// scatter of this kind. Its windows take whole rows of even length.
bool td_scatter_writes_pairs(const td_stage_inputs *inputs, const td_instruction *scatter);

// Any instruction whose elements are independent. `results` has a buffer for each leaf.
kir_stage *td_lower_whole(const td_stage_inputs *inputs, const td_instruction *instruction, kir_buffer **results);
// A piece of a concatenate's result, which starts at the place `origin`.
kir_stage *td_lower_piece(const td_stage_inputs *inputs, const td_instruction *piece, const td_shape *whole,
                          const int64_t *origin, kir_buffer *result);
// All of a concatenate of thin pieces along the last dimension. NULL if a reduction is fused into it.
kir_stage *td_lower_interleaved(const td_stage_inputs *inputs, const td_instruction *concatenate, kir_buffer *result);

// The results of these two already hold the operands.
kir_stage *td_lower_update(const td_stage_inputs *inputs, const td_instruction *update, kir_buffer *result);
kir_stage *td_lower_scatter(const td_stage_inputs *inputs, const td_instruction *scatter, kir_buffer **results);

// Where threads may not wait for each other, a scatter's updates are taken as rows, any two of which land on the very
// same elements or on none in common. `order` has the rows' positions sorted by target, so that each run of them is
// independent; if it is NULL, they are all one run.
//
// So that a long run takes few steps, level 0 of `folds` has each 16 sorted rows combined into one, level 1 each 16 of
// those, and so on. A run leaps over all the rows of the largest fold that lies within it.
enum { TD_SCATTER_FOLD = 16, TD_MOST_FOLD_LEVELS = 16, TD_LEAST_FOLDED_WINDOWS = 512 };
typedef struct td_scatter_rows {
  kir_buffer *order;
  size_t level_count;
  kir_buffer *folds[TD_MOST_FOLD_LEVELS];  // NULL where the last update wins.
} td_scatter_rows;

int64_t td_scatter_row_count(const td_instruction *scatter);
// The bytes of a level: 0 if it needs none, and -1 if there is no such level.
int64_t td_scatter_fold_bytes(const td_instruction *scatter, size_t level);
kir_stage *td_lower_scatter_sort(const td_stage_inputs *inputs, const td_instruction *scatter, kir_buffer *order);
// Makes the last level.
kir_stage *td_lower_scatter_fold(const td_stage_inputs *inputs, const td_instruction *scatter,
                                 const td_scatter_rows *rows);
kir_stage *td_lower_scatter_runs(const td_stage_inputs *inputs, const td_instruction *scatter,
                                 const td_scatter_rows *rows, kir_buffer **results);

static inline td_type td_position_type(int64_t row_length) {
  return row_length <= INT32_MAX ? TD_S32 : TD_S64;
}
// Compares the operands' elements, or those of `rows` if that is not NULL. The caller says what the sort writes.
kir_stage *td_lower_sort(const td_stage_inputs *inputs, const td_instruction *sort, kir_buffer *const *rows);
// Moves the operands' elements as the sorted positions say.
kir_stage *td_lower_permutation(const td_stage_inputs *inputs, const td_instruction *sort, kir_buffer *positions,
                                kir_buffer **results);
// From the operands to buffers in which each sorted row is dense, and from those to the results.
kir_stage *td_lower_into_rows(const td_stage_inputs *inputs, const td_instruction *sort, kir_buffer **rows);
kir_stage *td_lower_out_of_rows(const td_stage_inputs *inputs, const td_instruction *sort, kir_buffer *const *rows,
                                kir_buffer **results);

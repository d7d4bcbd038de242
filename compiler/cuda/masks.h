// Finding the tiles of a chain in which a mask hides all the scores, as a causal mask does in half of them.
#pragma once

#include "compiler/cuda/tiles.h"
#include "compiler/kernel/tensor_cores.h"

typedef struct gpu_mask {
  const kir_node *condition;  // Of a select. NULL if there is no mask whose tiles can be told from the positions.
  bool hiding_value;
  bool hides[KIR_MOST_INNER_SUMS];  // With that value, the stage's terms do not use these scores.
} gpu_mask;

gpu_mask gpu_find_mask(const kir_stage *stage, const kir_chain *chain);
// The mask hides the block's rows at all steps before `ends[0]`, and from `ends[1]` on. Both are multiples of a tile.
void gpu_find_visible_steps(const ll_scope *outer, const gpu_mask *mask, const gpu_axis *rows, const gpu_axis *steps,
                            const gpu_lane *lane, ll_value ends[2]);

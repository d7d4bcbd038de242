// Rewrites of a finished stage's loops. Each returns a new, finished stage, or the same one.
#pragma once

#include "compiler/kernel/ir.h"

// Splits loops where that removes a division from an index, and joins those that always move together.
kir_stage *kir_simplify_loops(kir_stage *stage);
// Splits the last loop for a division by a small number, even if that does not divide its extent.
const kir_stage *kir_split_last_loop(const kir_stage *stage, int64_t most_period);

// Cuts the first loops into `part_count` equal runs, and puts each buffer's slab in its place. The count is the product
// of the extents of some loops, and of a divisor of the next one's.
kir_stage *kir_cut_into_parts(kir_stage *stage, int64_t part_count);
// For a stage with only parallel loops: makes them one, at the price of divisions.
kir_stage *kir_flatten_loops(const kir_stage *stage);
// `loops` is a set of parallel ones.
kir_stage *kir_put_loops_first(kir_stage *stage, uint64_t loops);
// For a stage with only parallel loops: writes out the stores of each point of the last one.
kir_stage *kir_unroll_last_loop(const kir_stage *stage);
// Writes out the steps of a reduction, in order. A scan may have only one.
kir_stage *kir_unroll_reduction(const kir_stage *stage);

// For a reduction in any order: deals the terms out to `ways` sets of accumulators, which need not wait for each other.
// `ways` divides the last loop's extent.
kir_stage *kir_interleave_reduction(const kir_stage *stage, int ways);

// For a reduction in any order: one stage that reduces blocks of about `block` terms into `partials`, whose size is
// set here, and one that reduces those. `partials` has a buffer for each accumulator. The loops over blocks go before
// or after the parallel loops.
void kir_split_reduction(kir_stage *stage, int64_t block, bool has_blocks_first, kir_buffer **partials,
                         kir_stage *halves[2]);

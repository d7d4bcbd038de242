// What emitted code knows of its device, and the collectives along axes of the grid.
#pragma once

#include "compiler/partition/grid.h"
#include "compiler/rewrite/emit.h"
#include "core/base/map.h"

// One for each computation that is emitted.
typedef struct spmd_emitter {
  td_rewriter r;
  const spmd_grid *grid;
  td_type index_type;  // It holds sums of a few sizes of any dimension.
  hlo_value partition;
  td_map lookups;
} spmd_emitter;

spmd_emitter spmd_emit_callee(const spmd_emitter *e, const char *name);
// A tuple of this form, from the next leaves, and the reverse.
hlo_value spmd_emit_pack(td_rewriter *r, const td_shape *form, const hlo_value *leaves, size_t *next);
void spmd_emit_unpack(td_rewriter *r, hlo_value whole, hlo_value *leaves, size_t *next);

hlo_value spmd_emit_index(spmd_emitter *e, int64_t number);
// This device's entry of a table that has one for each piece.
hlo_value spmd_emit_lookup(spmd_emitter *e, spmd_split split, const int64_t *table);
// Where this device's piece starts.
hlo_value spmd_emit_offset(spmd_emitter *e, spmd_split split, int64_t piece_size);
hlo_value spmd_emit_holds_piece(spmd_emitter *e, spmd_split split, int64_t piece);
// Whether each place along one dimension is at `first` or after it, and before `end`. Either may be NULL.
hlo_value spmd_emit_in_range(spmd_emitter *e, td_ints dims, size_t dimension, hlo_value first, hlo_value end);
// The scalar that changes nothing, for a combiner that is not idempotent. For floats that is -0.
hlo_value spmd_emit_neutral(td_rewriter *r, td_opcode combiner, td_type type);

hlo_value spmd_emit_all_gather(spmd_emitter *e, hlo_value x, spmd_split split, size_t dimension);
hlo_value spmd_emit_all_reduce(spmd_emitter *e, hlo_value x, spmd_split split, td_opcode combiner);
hlo_value spmd_emit_reduce_scatter(spmd_emitter *e, hlo_value x, spmd_split split, size_t dimension,
                                   td_opcode combiner);
// The axes split `from` last, and afterwards `to`.
hlo_value spmd_emit_all_to_all(spmd_emitter *e, hlo_value x, spmd_split split, size_t from, size_t to);
// All along the axes get what one of them has.
hlo_value spmd_emit_copy_from(spmd_emitter *e, hlo_value x, spmd_split split, int64_t piece);
// For each position, the one that it gets `x` from, or -1.
hlo_value spmd_emit_permute(spmd_emitter *e, hlo_value x, const int64_t *sources);
// Between the partitions that the grid has for the pieces and `holders`, which may be NULL for the same.
hlo_value spmd_emit_from_holders(spmd_emitter *e, hlo_value x, spmd_tiling tiling, const int64_t *holders);
hlo_value spmd_emit_to_holders(spmd_emitter *e, hlo_value x, spmd_tiling tiling, const int64_t *holders);

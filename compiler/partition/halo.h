// Gives each device a range of a dimension that need not be its own piece, as slices, pads and windows need.
#pragma once

#include "compiler/partition/exchange.h"

typedef struct spmd_halo {
  size_t dimension;
  int64_t size;      // Of the whole dimension.
  spmd_split held;   // How the array has it split: not at all, or as `split`.
  spmd_split split;  // Piece i wants `length` elements from start + i * step.
  int64_t start, step, length;
  int64_t wanted;  // The pieces from this one on are all padding, and want nothing.
} spmd_halo;

// What lies outside the array comes from `around`: a scalar, an array like the result, or NULL if anything will do.
hlo_value spmd_emit_halo(spmd_emitter *e, hlo_value x, spmd_halo halo, hlo_value around);

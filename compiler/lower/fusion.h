// Loop fusion: which instructions get no memory, and are computed inside the stages that use them.
#pragma once

#include "compiler/options.h"
#include "core/hlo/graph.h"

// For each instruction, by id. None, if not `enabled`. Nothing is fused with a call to a library.
bool *td_choose_fused(const td_computation *computation, bool enabled, td_target target);

// About how many machine instructions the op takes for an element.
int td_fusion_weight(const td_instruction *instruction);

// Whether an array of `bytes` has waited long, once `written` bytes of others have been written after it: it has then
// left the cache, and more than its neighbours in one calculation lie between.
static inline bool td_is_far(double written, double bytes) {
  enum { CACHE_BYTES = 4 << 20, NEIGHBOURS = 4 };
  return written > CACHE_BYTES && written > NEIGHBOURS * bytes;
}

#include "compiler/library/description.h"

#include <math.h>

#include "compiler/rewrite/match.h"
#include "core/base/message.h"

td_library_call *td_new_library_call(td_arena *arena, const td_instruction *product, bool wants_tensor_cores) {
  td_library_call *call = TD_NEW(arena, td_library_call, 1);
  call->message = td_message_new(arena, &td__library_call__descriptor);
  call->message->allows_tf32 = td_allows_tf32(product);
  call->message->wants_tensor_cores = wants_tensor_cores;
  return call;
}

Td__LibraryArray *td_new_library_array(td_arena *arena, td_type type, td_ints dimensions, td_ints strides) {
  Td__LibraryArray *array = td_message_new(arena, &td__library_array__descriptor);
  array->element_type = (int32_t)type;
  array->n_dimensions = array->n_strides = dimensions.count;
  array->dimensions = TD_COPY(arena, int64_t, dimensions.items, dimensions.count);
  array->strides = TD_COPY(arena, int64_t, strides.items, strides.count);
  return array;
}

bool td_has_tensor_cores_for(const td_target *target, const td_instruction *product, td_type type) {
  switch (type) {
  case TD_S8:
  case TD_F16: return true;
  case TD_BF16: return target->compute_capability >= 80;
  case TD_F32: return target->compute_capability >= 80 && td_allows_tf32(product);
  // Between two additions in f32, these are summed in fewer bits.
  case TD_F8E4M3FN:
  case TD_F8E5M2:
    return target->compute_capability >= 89 &&
           !td_ints_contain(product->attributes->operand_precision, TD_PRECISION_HIGHEST);
  default: return false;
  }
}

// The fallback of a library's step is one kernel, which cannot share a sum among blocks. Left to us, the sum is split.
static bool would_fall_back_badly(td_product_sizes s) {
  enum { TILE_SIDE = 32, FEW_TILES = 16, LONG_SUM = 2048 };
  double tiles = ceil((double)s.batch * (double)s.columns / TILE_SIDE) * ceil((double)s.rows / TILE_SIDE);
  return tiles <= FEW_TILES && s.depth >= LONG_SUM;
}

bool td_is_work_for_library(td_product_sizes s, bool we_have_tensor_cores) {
  enum { LEAST_MULTIPLIES = 1 << 22, LEAST_ON_TENSOR_CORES = 1 << 26 };
  return td_multiplies_of(s) >= (we_have_tensor_cores ? LEAST_ON_TENSOR_CORES : LEAST_MULTIPLIES) &&
         !would_fall_back_badly(s);
}

// Which dots and convolutions go to a GPU vendor's library.
#pragma once

#include "compiler/library/product.h"
#include "compiler/rewrite/placement.h"

// NULL unless it suits a library and is laid out for one.
td_library_call *td_describe_library_call(td_arena *arena, const td_target *target, const td_instruction *instruction);

// Whether the library is faster than our own kernel, if so many bytes must first be copied for it.
bool td_is_worth_copying(const td_target *target, const td_product_form *form, double bytes);
// Whether our own kernel should do this dot. It reads a dynamic slice in place, such as one layer's weights in a loop.
// And with `user`, the dot's only one or NULL, a short sum takes less time than a second pass over its result.
bool td_is_better_fused(const td_target *target, const td_product_form *form, const td_instruction *user);

// `placements` is by id. A product that is TD_FUSED already, or has such an operand, is left to our own kernels.
// A dot is fused into the additions that its call can do, and the last of them then stands for the call.
void td_place_for_libraries(const td_computation *computation, const td_target *target, td_placement *placements);

const char *td_summarize_library_call(td_arena *arena, const td_library_call *call);
// As far as the types and sizes of its arrays tell.
bool td_library_uses_tensor_cores(const td_library_call *call, const td_target *target);

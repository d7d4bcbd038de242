// Keeps the layout that one convolution gives until the next, whatever order the program has its dimensions in.
#pragma once

#include "compiler/rewrite/emit.h"
#include "core/base/map.h"

// The transposes that only give the program its order back, each with the order that it undoes.
typedef td_map td_restored;

td_ints td_invert_order(td_arena *arena, td_ints order);
// A transpose, which cancels against one before it.
hlo_value td_emit_in_order(td_rewriter *r, hlo_value x, td_ints order);
// `x` has the program's dimensions in `order`.
hlo_value td_restore_order(td_rewriter *r, td_restored *restored, hlo_value x, td_ints order);
// A rule that moves such a transpose from an operand of `x` to its result.
hlo_value td_keep_features_last(td_rewriter *r, td_restored *restored, const td_instruction *x);

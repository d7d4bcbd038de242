// Most vectors of a stencil are far from its edges, and many of a masked array are masked out whole. A long stage has a
// second, shorter version of its code for those.
#pragma once

#include "compiler/llvm/scope.h"

// In place of ll_emit_stores, for a stage without a reduction.
void cpu_emit_stores_with_shortcut(ll_scope *s);

// Two copies of a calculation can differ in the last bit, as sums are ordered and products fused with additions in each
// on its own. That matters where floats are compared with each other: the gradient of a maximum finds the elements
// that equal it, and would find none.
#pragma once

#include "core/hlo/graph.h"

// By id: whether the op may round in more than one way, and its result may be so compared. No pass may compute such an
// op twice.
const bool *td_find_compared(const td_computation *computation);

// The extensions that tell JAX of layouts and shardings. Without them it would convert each program to HLO to learn of
// those, and would not notice that a layout it asked for was ignored.
#pragma once

#include "client/pjrt/abi.h"
#include "tensord.h"

// Every array is row-major, so a layout stands for a rank and a width of elements. JAX works out sizes from it.
const void *pjrt_layout_of(const td_shape *array);
extern const pjrt_extension pjrt_extensions;

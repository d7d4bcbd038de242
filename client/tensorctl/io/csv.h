// A table of numbers, without a heading.
#pragma once

#include "core/base/literal.h"

// Fails unless CSV can hold such an array.
TD_MUST_USE td_status ctl_check_csv(const td_shape *shape);
// A row for each index of the first dimension. Every number reads back exactly, even as an f64.
void ctl_write_csv(td_literal array, FILE *file);

// The product of a matrix in compressed sparse rows with a dense vector or matrix, in plain ops.
#pragma once

#include "core/formats/replace.h"

// The operands are the entries, where each row starts, the entries' columns, and the dense side. NULL if their ranks or
// types do not fit.
td_instruction *td_replace_sparse_product(td_replacer r, const char *config);

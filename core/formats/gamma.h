// lgamma and digamma, which HLO lacks, as formulas in f64. `x` is an array of floats.
#pragma once

#include "core/formats/replace.h"

td_instruction *td_replace_lgamma(td_replacer r, td_instruction *x);
td_instruction *td_replace_digamma(td_replacer r, td_instruction *x);

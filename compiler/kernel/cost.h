// The cost model, applied to finished stages.
#pragma once

#include "compiler/kernel/analysis.h"
#include "compiler/target/cost.h"

// About how many nodes it has once it is legalized.
size_t kir_stage_size(const kir_stage *stage);
// About how many instructions a node takes, and a whole stage with its loops written out. That is infinite for a sort,
// and for a stage of a kernel with parts.
int kir_op_count(const kir_node *node);
double kir_scalar_op_count(const kir_stage *stage);
// With its arrays in cache.
double kir_stage_cost(const td_target *target, const kir_stage *stage);

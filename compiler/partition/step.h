// One op, once it is settled how its factors are split.
#pragma once

#include "compiler/partition/exchange.h"
#include "compiler/partition/factors.h"

typedef struct spmd_step {
  spmd_emitter *e;
  td_rewriter *r;
  const spmd_node *node;
  spmd_tiling *tilings;  // By tensor.
  spmd_split reduced;    // The axes of all factors that are SPMD_REDUCED.
  // While it is emitted:
  hlo_value *operands;
  td_attributes *attributes;  // A copy, to change.
} spmd_step;

// `splits` is by factor.
spmd_step spmd_make_step(spmd_emitter *e, const spmd_node *node, const spmd_split *splits);

static inline const td_shape *spmd_whole_shape(const spmd_step *s, size_t tensor) {
  return s->node->tensors.items[tensor]->shape;
}
// Of the first result.
static inline spmd_split spmd_result_split(const spmd_step *s, size_t dimension) {
  return s->tilings[s->node->operand_count].dims[dimension];
}
td_ints spmd_local_dims(const spmd_step *s, size_t tensor);
// The op itself, on the step's operands and attributes.
td_instruction spmd_local_op(spmd_step *s);
hlo_value spmd_emit_local(spmd_step *s);
// Makes a list of the attributes the step's own, to change.
int64_t *spmd_own_list(const spmd_step *s, td_ints *list);

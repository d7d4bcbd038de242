// Which stages a GPU's tensor cores can do, and how their loops fit them.
#pragma once

#include "compiler/kernel/analysis.h"
#include "compiler/target/target.h"

// The type in which they take the factors of a product's term: f16, bf16, s8, or f32 for TF32. Or TD_INVALID_TYPE.
td_type kir_tensor_core_type(const td_target *target, const kir_node *term);

// An inner sum's factors fill whole multiples of this many bytes, and all those of a stage must fit in registers.
enum { KIR_DEPTH_BYTES = 64, KIR_MOST_INNER_BYTES = 512, KIR_MOST_INNER_SUMS = 2 };

// A matrix of scores: one factor is fixed for a row, and the other changes with each step.
typedef struct kir_score_product {
  const kir_node *sum, *fixed, *moving;
  td_type type;
} kir_score_product;

// A reduction whose terms are made from such scores, as those of attention are.
typedef struct kir_chain {
  size_t count;  // 0 if the stage is no chain.
  kir_score_product scores[KIR_MOST_INNER_SUMS];
  size_t row_loop, step_loop;
  // If the stage is a contraction on the tensor cores: `a` is made from the scores. Otherwise that is NULL.
  kir_contraction product;
} kir_chain;

kir_chain kir_find_chain(const td_target *target, const kir_stage *stage);
// Whether it is a chain, or a product that is large enough for them.
bool kir_uses_tensor_cores(const td_target *target, const kir_stage *stage);
// For such a stage. Each term that they do becomes a TD_OP_DOT of factors of their type, which is its `value`.
kir_stage *kir_narrow_factors(const td_target *target, const kir_stage *stage);

// By node id: whether the node is made from one of this kind.
bool *kir_find_users(const kir_stage *stage, kir_kind kind);

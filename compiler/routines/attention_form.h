// Recognizing softmax(scale Q K^T) V, with no mask or a causal one.
#pragma once

#include "core/hlo/graph.h"

// What a dimension counts. Each head of the keys serves a group of heads of the queries.
typedef enum td_role { TD_BATCH, TD_POSITION, TD_HEAD, TD_GROUP, TD_WIDTH, TD_NO_ROLE } td_role;

enum { TD_Q, TD_K, TD_V, TD_OUTPUT, TD_ATTENTION_ARRAYS };

typedef struct td_attention_form {
  td_instruction *scores;  // The first dot.
  td_instruction *arrays[TD_ATTENTION_ARRAYS];
  td_role *roles[TD_ATTENTION_ARRAYS];  // For each dimension. Those of size 1 have none.
  size_t key_side, value_side;          // Which operands of the two dots those are.
  double scale;
  bool is_causal;
} td_attention_form;

// `output` is the second dot. The scores must be of f32 or bf16 throughout, and a mask must put minus infinity or
// nearly that in their place, so that no finite input can tell how either is done.
bool td_find_attention_form(td_arena *arena, td_instruction *output, td_attention_form *form);

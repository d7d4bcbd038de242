// Recognizing softmax(mask(scale Q K^T + bias)) V.
#pragma once

#include "core/hlo/graph.h"

// What a dimension counts. Each head of the keys serves a group of heads of the queries.
typedef enum td_role { TD_BATCH, TD_POSITION, TD_HEAD, TD_GROUP, TD_WIDTH, TD_NO_ROLE } td_role;

enum { TD_Q, TD_K, TD_V, TD_OUTPUT, TD_ATTENTION_ARRAYS };
enum { TD_BIAS, TD_MASK, TD_SCORE_TABLES };

// An array with a number for each score, before it is broadcast. Its keys have the role TD_POSITION, and its queries
// TD_WIDTH.
typedef struct td_score_table {
  td_instruction *x;  // NULL if there is none.
  td_role *roles;
} td_score_table;

typedef struct td_attention_form {
  td_instruction *scores;  // The first dot.
  td_instruction *arrays[TD_ATTENTION_ARRAYS];
  td_role *roles[TD_ATTENTION_ARRAYS];  // For each dimension. Those of size 1 have none.
  size_t key_side, value_side;          // Which operands of the two dots those are.
  td_score_table tables[TD_SCORE_TABLES];
  double scale;
  double fill;                     // Takes the place of a hidden score.
  double least_peak, least_total;  // Of a row. They keep one with no visible score from becoming NaN.
  bool is_causal;                  // There is then no table for the mask.
  bool hides_where_true;
  bool converts;  // Somewhere between the dots.
} td_attention_form;

// `output` is the second dot. The scores must be of f32 or bf16 throughout.
bool td_find_attention_form(td_arena *arena, td_instruction *output, td_attention_form *form);

// 1 if the array has no such dimension.
int64_t td_attention_size(const td_attention_form *form, size_t array, td_role role);
// In both products, with those that a mask hides.
double td_attention_multiplications(const td_attention_form *form);
// About how many of those a causal mask leaves.
double td_attention_visible_share(const td_attention_form *form);

// Attention in f32 with an online softmax. A tile takes a few vectors of one head's queries through all keys.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "devices/cpu/simd/levels.h"

enum { TD_QUERIES, TD_KEYS, TD_VALUES, TD_BIAS, TD_MASK, TD_RESULT, TD_ATTENTION_SLICES };
enum { TD_HEAD_LOOPS = 3 };  // The batch, the heads of the keys, and the heads of the queries in each.

// Its rows are positions. The bias and the mask have a row for each key, and a column for each query.
typedef struct td_attention_array {
  bool exists;
  size_t slice;
  int64_t offset, head_strides[TD_HEAD_LOOPS], row_stride;
  bool has_one_column;
} td_attention_array;

typedef struct td_attention {
  td_attention_array arrays[TD_ATTENTION_SLICES];
  int64_t heads[TD_HEAD_LOOPS], queries, keys, key_width, value_width;
  float scale, fill, least_peak, least_total;
  bool is_causal;
  int64_t tiles_of_a_head;
} td_attention;

typedef struct td_attention_tiles {
  int64_t most_queries;
  void (*run)(const td_attention *attention, void *const *slices, int64_t number, void *scratch);
} td_attention_tiles;

extern const td_attention_tiles TD_OF_ALL_LEVELS(td_attention_tiles);

// What an instruction holds beside its operands. Names follow HLO text. A field that an op does not use is zero.
#pragma once

#include "core/base/shape.h"
#include "core/hlo/ops.h"

// Every list has one entry for each dimension of the window.
typedef struct td_window {
  td_ints size, stride, pad_low, pad_high, base_dilation, window_dilation, reversal;
} td_window;

typedef struct td_conv_dims {
  int64_t input_batch, input_feature, kernel_input_feature, kernel_output_feature, output_batch, output_feature;
  td_ints input_spatial, kernel_spatial, output_spatial;
} td_conv_dims;

// The entries of operand_precision. Only "high" lets a device round the operands.
enum { TD_PRECISION_HIGH = 1, TD_PRECISION_HIGHEST };

typedef enum td_claim { TD_UNCLAIMED, TD_CLAIMED, TD_DENIED } td_claim;

typedef struct td_attributes {
  int64_t index;       // The number of a parameter, or the index of get-tuple-element.
  td_bytes literal;    // Of a constant, which is always an array: row-major, whatever the shape's layout.
  td_ints dimensions;  // Also the one dimension of iota.
  td_ints slice_starts, slice_limits, slice_strides;
  td_ints slice_sizes;  // Of dynamic-slice and gather.
  td_ints pad_low, pad_high, pad_interior;
  td_window window;
  td_dot_dims dot;
  td_ints lhs_ragged, rhs_group;
  td_conv_dims conv;
  int64_t feature_group_count, batch_group_count;  // At least 1 in a convolution.
  td_ints operand_precision;
  td_index_dims index_dims;
  bool indices_are_sorted, unique_indices;
  td_direction direction;
  bool total_order;
  bool is_stable;
  int64_t carry_count;
  bool is_reverse;
  td_claim is_associative;
  int64_t k;
  bool largest;
  int64_t exponent_bits, mantissa_bits;
  td_fft_type fft_type;
  td_ints fft_length;
  bool lower, left_side, unit_diagonal;
  td_transpose_a transpose_a;
  td_distribution distribution;
  td_rng_algorithm algorithm;
  double epsilon;
  int64_t feature_index;
  int64_t channel_id;
  bool is_host_transfer;
  bool use_global_device_ids;
  td_ints replica_ids, group_sizes;  // The members of replica_groups in a row, and how many each has.
  td_ints source_target_pairs;       // Flattened.
  const char *custom_call_target;
  const char *backend_config;  // Kept only for Eigh, as static text.
  // Of a call or custom-call that a library may make. Only the compiler sets it, and no format holds it.
  const struct td_routine *routine;
} td_attributes;

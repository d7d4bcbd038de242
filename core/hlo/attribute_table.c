#include "core/hlo/attribute_table.h"

#include <string.h>

_Static_assert(TD_OP_ABS == 0, "lists of ops end at an op that has no attributes of its own");

static const char *const booleans[] = {"false", "true", NULL};
static const char *const directions[] = {"EQ", "NE", "LT", "LE", "GT", "GE", NULL};
static const char *const claims[] = {"unspecified", "true", "false", NULL};
static const char *const orders[] = {"PARTIAL", "TOTAL", NULL};
static const char *const comparison_types[] = {"", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED", NULL};
static const char *const precisions[] = {"default", "high", "highest", NULL};
static const char *const dot_algorithms[] = {"unset",
                                             "dot_any_f8_any_f8_f32",
                                             "dot_any_f8_any_f8_f32_fast_accum",
                                             "dot_f16_f16_f16",
                                             "dot_f16_f16_f32",
                                             "dot_bf16_bf16_bf16",
                                             "dot_bf16_bf16_f32",
                                             "dot_bf16_bf16_f32_x3",
                                             "dot_bf16_bf16_f32_x6",
                                             "dot_tf32_tf32_f32",
                                             "dot_tf32_tf32_f32_x3",
                                             "dot_f32_f32_f32",
                                             "dot_f64_f64_f64",
                                             "dot_bf16_bf16_f32_x9",
                                             "dot_bf16_bf16_fp8x3",
                                             "dot_bf16_bf16_fp8x4",
                                             NULL};
static const char *const fft_types[] = {"FFT", "IFFT", "RFFT", "IRFFT", NULL};
static const char *const transposes[] = {"", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT", NULL};
static const char *const distributions[] = {"", "rng_uniform", "rng_normal", NULL};
static const char *const algorithms[] = {"rng_default", "rng_three_fry", "rng_philox", NULL};

#define FIELD(kind, field) TD_ATTRIBUTE_##kind, offsetof(td_read_attributes, kept.field)
#define READ(kind, field) TD_ATTRIBUTE_##kind, offsetof(td_read_attributes, field)
#define SYNTAX(kind) TD_ATTRIBUTE_##kind, 0
#define CALLEE(position) TD_ATTRIBUTE_CALLEE, position
#define OPTIONAL TD_ATTRIBUTE_OPTIONAL
#define REQUIRED TD_ATTRIBUTE_REQUIRED
#define READ_ONLY TD_ATTRIBUTE_READ_ONLY

#define WINDOWED TD_OP_CONVOLUTION, TD_OP_REDUCE_WINDOW, TD_OP_SELECT_AND_SCATTER
#define PRODUCTS TD_OP_CONVOLUTION, TD_OP_DOT, TD_OP_RAGGED_DOT
#define BATCH_NORMS TD_OP_BATCH_NORM_GRAD, TD_OP_BATCH_NORM_INFERENCE, TD_OP_BATCH_NORM_TRAINING
#define TRANSFERS TD_OP_SEND, TD_OP_SEND_DONE, TD_OP_RECV, TD_OP_RECV_DONE
#define GROUPED                                                                                              \
  TD_OP_ALL_GATHER, TD_OP_ALL_REDUCE, TD_OP_ALL_TO_ALL, TD_OP_COLLECTIVE_BROADCAST, TD_OP_RAGGED_ALL_TO_ALL, \
      TD_OP_REDUCE_SCATTER
#define COLLECTIVES GROUPED, TD_OP_COLLECTIVE_PERMUTE

const td_attribute td_attribute_rows[] = {
    {NULL, FIELD(INT, index), {TD_OP_PARAMETER}, {9}},
    {NULL, FIELD(LITERAL, literal), {TD_OP_CONSTANT}},
    {"index", FIELD(INT, index), {TD_OP_GET_TUPLE_ELEMENT}, {13}, REQUIRED},
    {"iota_dimension", FIELD(SINGLE, dimensions), {TD_OP_IOTA}, {14}, REQUIRED},
    {"dimensions", FIELD(LIST, dimensions), {TD_OP_BROADCAST, TD_OP_MAP, TD_OP_ALL_TO_ALL}, {14}},
    {"dimensions", FIELD(LIST, dimensions), {TD_OP_CONCATENATE, TD_OP_REVERSE, TD_OP_TRANSPOSE}, {14}, REQUIRED},
    {"dimensions", FIELD(LIST, dimensions), {TD_OP_REDUCE, TD_OP_SCAN, TD_OP_SORT}, {14}, REQUIRED},
    {"dimensions", FIELD(LIST, dimensions), {TD_OP_ALL_GATHER, TD_OP_REDUCE_SCATTER}, {14}, REQUIRED},

    {"direction", FIELD(ENUM, direction), {TD_OP_COMPARE}, {63}, REQUIRED, directions},
    {"order", FIELD(BOOL, total_order), {TD_OP_COMPARE}, {102}, OPTIONAL, orders},
    {"type", READ(ENUM, comparison_type), {TD_OP_COMPARE}, {72}, READ_ONLY, comparison_types},
    {"exponent_bits", FIELD(INT, exponent_bits), {TD_OP_REDUCE_PRECISION}, {18}, REQUIRED},
    {"mantissa_bits", FIELD(INT, mantissa_bits), {TD_OP_REDUCE_PRECISION}, {19}, REQUIRED},

    {"slice", SYNTAX(SLICE), {TD_OP_SLICE}, {0}, REQUIRED},
    {NULL, FIELD(LIST, slice_starts), {TD_OP_SLICE}, {17, 1}},
    {NULL, FIELD(LIST, slice_limits), {TD_OP_SLICE}, {17, 2}},
    {NULL, FIELD(LIST, slice_strides), {TD_OP_SLICE}, {17, 3}},
    {"dynamic_slice_sizes", FIELD(LIST, slice_sizes), {TD_OP_DYNAMIC_SLICE}, {20}, REQUIRED},
    {"padding", SYNTAX(PADDING), {TD_OP_PAD}, {0}, REQUIRED},
    {NULL, FIELD(LIST, pad_low), {TD_OP_PAD}, {21, 1, 1}},
    {NULL, FIELD(LIST, pad_high), {TD_OP_PAD}, {21, 1, 2}},
    {NULL, FIELD(LIST, pad_interior), {TD_OP_PAD}, {21, 1, 3}},

    {"window", SYNTAX(WINDOW), {WINDOWED}},
    {NULL, FIELD(LIST, window.size), {WINDOWED}, {15, 1, 1}},
    {NULL, FIELD(LIST, window.stride), {WINDOWED}, {15, 1, 2}},
    {NULL, FIELD(LIST, window.pad_low), {WINDOWED}, {15, 1, 3}},
    {NULL, FIELD(LIST, window.pad_high), {WINDOWED}, {15, 1, 4}},
    {NULL, FIELD(LIST, window.window_dilation), {WINDOWED}, {15, 1, 5}},
    {NULL, FIELD(LIST, window.base_dilation), {WINDOWED}, {15, 1, 6}},
    {NULL, FIELD(LIST, window.reversal), {WINDOWED}, {15, 1, 7}},

    {"dim_labels", SYNTAX(LABELS), {TD_OP_CONVOLUTION}, {0}, REQUIRED},
    {NULL, FIELD(INT, conv.input_batch), {TD_OP_CONVOLUTION}, {16, 7}},
    {NULL, FIELD(INT, conv.input_feature), {TD_OP_CONVOLUTION}, {16, 8}},
    {NULL, FIELD(LIST, conv.input_spatial), {TD_OP_CONVOLUTION}, {16, 11}},
    {NULL, FIELD(INT, conv.kernel_input_feature), {TD_OP_CONVOLUTION}, {16, 3}},
    {NULL, FIELD(INT, conv.kernel_output_feature), {TD_OP_CONVOLUTION}, {16, 4}},
    {NULL, FIELD(LIST, conv.kernel_spatial), {TD_OP_CONVOLUTION}, {16, 6}},
    {NULL, FIELD(INT, conv.output_batch), {TD_OP_CONVOLUTION}, {16, 9}},
    {NULL, FIELD(INT, conv.output_feature), {TD_OP_CONVOLUTION}, {16, 10}},
    {NULL, FIELD(LIST, conv.output_spatial), {TD_OP_CONVOLUTION}, {16, 12}},
    {"feature_group_count", FIELD(INT, feature_group_count), {TD_OP_CONVOLUTION}, {50}, .initial = 1},
    {"batch_group_count", FIELD(INT, batch_group_count), {TD_OP_CONVOLUTION}, {58}, .initial = 1},

    {"lhs_batch_dims", FIELD(LIST, dot.lhs_batch), {TD_OP_DOT}, {30, 3}},
    {"lhs_contracting_dims", FIELD(LIST, dot.lhs_contracting), {TD_OP_DOT}, {30, 1}},
    {"rhs_batch_dims", FIELD(LIST, dot.rhs_batch), {TD_OP_DOT}, {30, 4}},
    {"rhs_contracting_dims", FIELD(LIST, dot.rhs_contracting), {TD_OP_DOT}, {30, 2}},
    {"lhs_batch_dims", FIELD(LIST, dot.lhs_batch), {TD_OP_RAGGED_DOT}, {90, 1, 3}},
    {"lhs_contracting_dims", FIELD(LIST, dot.lhs_contracting), {TD_OP_RAGGED_DOT}, {90, 1, 1}},
    {"rhs_batch_dims", FIELD(LIST, dot.rhs_batch), {TD_OP_RAGGED_DOT}, {90, 1, 4}},
    {"rhs_contracting_dims", FIELD(LIST, dot.rhs_contracting), {TD_OP_RAGGED_DOT}, {90, 1, 2}},
    {"lhs_ragged_dims", FIELD(LIST, lhs_ragged), {TD_OP_RAGGED_DOT}, {90, 2}, REQUIRED},
    {"rhs_group_dims", FIELD(LIST, rhs_group), {TD_OP_RAGGED_DOT}, {90, 3}},
    {"algorithm", READ(ENUM, dot_algorithm), {PRODUCTS}, {51, 2}, READ_ONLY, dot_algorithms},
    {"operand_precision", FIELD(LIST, operand_precision), {PRODUCTS}, {51, 1}, .words = precisions},

    {"offset_dims", FIELD(LIST, index_dims.window_dims), {TD_OP_GATHER}, {33, 1}, REQUIRED},
    {"collapsed_slice_dims", FIELD(LIST, index_dims.collapsed_dims), {TD_OP_GATHER}, {33, 2}, REQUIRED},
    {"start_index_map", FIELD(LIST, index_dims.index_map), {TD_OP_GATHER}, {33, 3}, REQUIRED},
    {"operand_batching_dims", FIELD(LIST, index_dims.operand_batching_dims), {TD_OP_GATHER}, {33, 5}},
    {"start_indices_batching_dims", FIELD(LIST, index_dims.indices_batching_dims), {TD_OP_GATHER}, {33, 6}},
    {"index_vector_dim", FIELD(INT, index_dims.index_vector_dim), {TD_OP_GATHER}, {33, 4}, REQUIRED},
    {"slice_sizes", FIELD(LIST, slice_sizes), {TD_OP_GATHER}, {34}, REQUIRED},
    {"update_window_dims", FIELD(LIST, index_dims.window_dims), {TD_OP_SCATTER}, {48, 1}, REQUIRED},
    {"inserted_window_dims", FIELD(LIST, index_dims.collapsed_dims), {TD_OP_SCATTER}, {48, 2}, REQUIRED},
    {"scatter_dims_to_operand_dims", FIELD(LIST, index_dims.index_map), {TD_OP_SCATTER}, {48, 3}, REQUIRED},
    {"input_batching_dims", FIELD(LIST, index_dims.operand_batching_dims), {TD_OP_SCATTER}, {48, 5}},
    {"scatter_indices_batching_dims", FIELD(LIST, index_dims.indices_batching_dims), {TD_OP_SCATTER}, {48, 6}},
    {"index_vector_dim", FIELD(INT, index_dims.index_vector_dim), {TD_OP_SCATTER}, {48, 4}, REQUIRED},
    {"indices_are_sorted", FIELD(BOOL, indices_are_sorted), {TD_OP_GATHER, TD_OP_SCATTER}, {67}, .words = booleans},
    {"unique_indices", FIELD(BOOL, unique_indices), {TD_OP_SCATTER}, {69}, .words = booleans},

    {"num_carries", FIELD(INT, carry_count), {TD_OP_SCAN}, {95}, REQUIRED},
    {"is_reverse", FIELD(BOOL, is_reverse), {TD_OP_SCAN}, {94}, .words = booleans},
    {"is_associative", FIELD(ENUM, is_associative), {TD_OP_SCAN}, {96}, OPTIONAL, claims},
    {"k", FIELD(INT, k), {TD_OP_TOPK}, {81}, REQUIRED},
    {"largest", FIELD(BOOL, largest), {TD_OP_TOPK}, {85}, .words = booleans, .initial = true},
    {"is_stable", FIELD(BOOL, is_stable), {TD_OP_SORT, TD_OP_TOPK}, {60}, .words = booleans},

    {"fft_type", FIELD(ENUM, fft_type), {TD_OP_FFT}, {31}, REQUIRED, fft_types},
    {"fft_length", FIELD(LIST, fft_length), {TD_OP_FFT}, {32}, REQUIRED},
    {"lower", FIELD(BOOL, lower), {TD_OP_CHOLESKY}, {62, 1}, .words = booleans},
    {"left_side", FIELD(BOOL, left_side), {TD_OP_TRIANGULAR_SOLVE}, {59, 1}, .words = booleans},
    {"lower", FIELD(BOOL, lower), {TD_OP_TRIANGULAR_SOLVE}, {59, 2}, .words = booleans},
    {"unit_diagonal", FIELD(BOOL, unit_diagonal), {TD_OP_TRIANGULAR_SOLVE}, {59, 3}, .words = booleans},
    {"transpose_a", FIELD(ENUM, transpose_a), {TD_OP_TRIANGULAR_SOLVE}, {59, 4}, OPTIONAL, transposes, TD_A_PLAIN},
    {"epsilon", FIELD(FLOAT, epsilon), {BATCH_NORMS}, {24}, REQUIRED},
    {"feature_index", FIELD(INT, feature_index), {BATCH_NORMS}, {25}, REQUIRED},

    {"distribution", FIELD(ENUM, distribution), {TD_OP_RNG}, {23}, REQUIRED, distributions},
    {"algorithm", FIELD(ENUM, algorithm), {TD_OP_RNG_BIT_GENERATOR}, {70}, REQUIRED, algorithms},

    {"channel_id", FIELD(INT, channel_id), {TRANSFERS}, {26}},
    {"is_host_transfer", FIELD(BOOL, is_host_transfer), {TRANSFERS}, {47}, .words = booleans},
    {"channel_id", FIELD(INT, channel_id), {COLLECTIVES}, {26}},
    {"replica_groups", FIELD(GROUPS, replica_ids), {GROUPED}, {87}},
    {NULL, FIELD(LIST, group_sizes), {GROUPED}},
    {"source_target_pairs", FIELD(PAIRS, source_target_pairs), {TD_OP_COLLECTIVE_PERMUTE}, {52}, REQUIRED},
    {"use_global_device_ids", FIELD(BOOL, use_global_device_ids), {COLLECTIVES}, {71}, .words = booleans},
    {"custom_call_target", FIELD(STRING, custom_call_target), {TD_OP_CUSTOM_CALL}, {28}, REQUIRED},
    {"backend_config", FIELD(STRING, backend_config), {TD_OP_CUSTOM_CALL}, {43}},

    {"to_apply", CALLEE(0), {TD_OP_CALL, TD_OP_MAP, TD_OP_SCAN, TD_OP_SCATTER, TD_OP_SORT}, {0}, REQUIRED},
    {"to_apply", CALLEE(0), {TD_OP_REDUCE, TD_OP_REDUCE_WINDOW, TD_OP_ALL_REDUCE, TD_OP_REDUCE_SCATTER}, {0}, REQUIRED},
    {"calls", CALLEE(0), {TD_OP_FUSION}, {0}, REQUIRED},
    {"condition", CALLEE(0), {TD_OP_WHILE}, {0}, REQUIRED},
    {"body", CALLEE(1), {TD_OP_WHILE}, {0}, REQUIRED},
    {"select", CALLEE(0), {TD_OP_SELECT_AND_SCATTER}, {0}, REQUIRED},
    {"scatter", CALLEE(1), {TD_OP_SELECT_AND_SCATTER}, {0}, REQUIRED},
    {"branch_computations", SYNTAX(CALLEES), {TD_OP_CONDITIONAL}},
    {"true_computation", CALLEE(0), {TD_OP_CONDITIONAL}, {0}, READ_ONLY},
    {"false_computation", CALLEE(1), {TD_OP_CONDITIONAL}, {0}, READ_ONLY},
};
const size_t td_attribute_row_count = TD_COUNT(td_attribute_rows);

// Hints to a compiler, and what the shapes already say. A row without ops is for every op.
static const td_attribute ignored[] = {
    {"metadata"},
    {"frontend_attributes"},
    {"backend_config"},
    {"control-predecessors"},
    {"statistics"},
    {"origin"},
    {"async_execution_thread"},
    {"cross_program_prefetch_index", .ops = {TD_OP_COPY}},
    {"parameter_replication", .ops = {TD_OP_PARAMETER}},
    {"inferred_dimension", .ops = {TD_OP_RESHAPE}},
    {"delta", .ops = {TD_OP_RNG_STATE}},
    {"is_composite", .ops = {TD_OP_CALL}},
    {"kind", .ops = {TD_OP_FUSION}},
    {"output_to_operand_aliasing", .ops = {TD_OP_CALL, TD_OP_FUSION}},
    {"infeed_config", .ops = {TD_OP_INFEED}},
    {"outfeed_config", .ops = {TD_OP_OUTFEED}},
    {"outfeed_shape", .ops = {TD_OP_OUTFEED}},
    {"constrain_layout", .ops = {GROUPED}},
};

const td_window_part td_window_parts[] = {
    {"size", offsetof(td_window, size), 0, -1},
    {"stride", offsetof(td_window, stride), 0, 1},
    {"pad", offsetof(td_window, pad_low), offsetof(td_window, pad_high), 0},
    {"lhs_dilate", offsetof(td_window, base_dilation), 0, 1},
    {"rhs_dilate", offsetof(td_window, window_dilation), 0, 1},
    {"rhs_reversal", offsetof(td_window, reversal), 0, 0},
};

static bool takes(const td_attribute *row, td_opcode opcode) {
  for (const td_opcode *op = row->ops; *op; op++) {
    if (*op == opcode) return true;
  }
  return !row->ops[0];
}

const td_attribute *td_next_attribute(td_opcode opcode, const td_attribute *previous) {
  const td_attribute *end = td_attribute_rows + td_attribute_row_count;
  for (const td_attribute *row = previous ? previous + 1 : td_attribute_rows; row < end; row++) {
    if (takes(row, opcode)) return row;
  }
  return NULL;
}

bool td_attribute_is_ignored(td_opcode opcode, const char *name, size_t length) {
  for (const td_attribute *row = ignored; row < ignored + TD_COUNT(ignored); row++) {
    if (strlen(row->name) == length && memcmp(row->name, name, length) == 0 && takes(row, opcode)) return true;
  }
  return false;
}

int64_t td_attribute_number(const td_attribute *row, const td_attributes *attributes) {
  if (row->kind == TD_ATTRIBUTE_BOOL) return TD_ATTRIBUTE_FIELD(const bool, row, attributes);
  if (row->kind == TD_ATTRIBUTE_ENUM) return TD_ATTRIBUTE_FIELD(const unsigned, row, attributes);
  return TD_ATTRIBUTE_FIELD(const int64_t, row, attributes);
}

void td_attribute_set_number(const td_attribute *row, td_read_attributes *attributes, int64_t value) {
  switch (row->kind) {
  case TD_ATTRIBUTE_BOOL: TD_ATTRIBUTE_FIELD(bool, row, attributes) = value; break;
  case TD_ATTRIBUTE_ENUM: TD_ATTRIBUTE_FIELD(unsigned, row, attributes) = (unsigned)value; break;
  default: TD_ATTRIBUTE_FIELD(int64_t, row, attributes) = value;
  }
}

const char *td_attribute_word(const td_attribute *row, int64_t value) {
  for (int64_t i = 0; row->words[i]; i++) {
    if (i == value && *row->words[i]) return row->words[i];
  }
  return NULL;
}

int64_t td_attribute_value(const td_attribute *row, const char *word, size_t length) {
  for (int64_t i = 0; length && row->words[i]; i++) {
    if (strlen(row->words[i]) == length && strncasecmp(row->words[i], word, length) == 0) return i;
  }
  return -1;
}

// The table of ops. VHLO never changes an op: it adds a version of it.
#include <string.h>

#include "compiler/stablehlo/import.h"
#include "core/hlo/names.h"

#define HAS(...) ((const shlo_property[]){__VA_ARGS__, {0}})
#define FIELD(kind, name, field) {#name, SHLO_##kind, offsetof(td_attributes, field)}
#define INT(name, field) FIELD(INT, name, field)
#define BOOL(name) FIELD(BOOL, name, name)
#define LIST(name, field) FIELD(LIST, name, field)
#define DIMENSION(name) FIELD(SINGLE, name, dimensions)
#define AS(kind, name) {#name, SHLO_##kind}
#define KEPT(name) AS(KEPT, name)

#define CHANNEL INT(channel_id, channel_id)
#define GROUPS AS(GROUPS, replica_groups)
#define GLOBAL_IDS BOOL(use_global_device_ids)
#define PRECISION AS(PRECISION, precision_config)
#define PADDING AS(PADDING, padding)
#define LHS_BATCH LIST(lhs_batching_dimensions, dot.lhs_batch)
#define LHS_CONTRACTING LIST(lhs_contracting_dimensions, dot.lhs_contracting)
#define RHS_BATCH LIST(rhs_batching_dimensions, dot.rhs_batch)
#define RHS_CONTRACTING LIST(rhs_contracting_dimensions, dot.rhs_contracting)
#define DOT_START KEPT(accumulation_type), KEPT(allow_imprecise_accumulation)
#define DOT_REST                                                                                                   \
  LHS_BATCH, KEPT(lhs_component_count), LHS_CONTRACTING, KEPT(lhs_precision_type), KEPT(num_primitive_operations), \
      PRECISION, RHS_BATCH, KEPT(rhs_component_count), RHS_CONTRACTING, KEPT(rhs_precision_type)
#define INDEX_VECTOR INT(index_vector_dim, index_dims.index_vector_dim), BOOL(indices_are_sorted)
#define GATHER_START \
  LIST(collapsed_slice_dims, index_dims.collapsed_dims), INDEX_VECTOR, LIST(offset_dims, index_dims.window_dims)
#define GATHER_SLICES LIST(slice_sizes, slice_sizes), LIST(start_index_map, index_dims.index_map)
#define SCATTER_DIMS \
  LIST(inserted_window_dims, index_dims.collapsed_dims), LIST(scatter_dims_to_operand_dims, index_dims.index_map)
#define SCATTER_END BOOL(unique_indices), LIST(update_window_dims, index_dims.window_dims)
#define CUSTOM_CALL                                                                                                  \
  KEPT(api_version), KEPT(backend_config), KEPT(call_target_name), KEPT(called_computations), KEPT(has_side_effect), \
      KEPT(operand_layouts), KEPT(output_operand_aliases), KEPT(result_layouts)
#define TRANSFER CHANNEL, KEPT(channel_type), BOOL(is_host_transfer)

static const shlo_property accuracy[] = {AS(ACCURACY, result_accuracy), {0}};
static const shlo_property all_gather[] = {DIMENSION(all_gather_dim), CHANNEL, GROUPS, GLOBAL_IDS, {0}};
static const shlo_property all_reduce[] = {CHANNEL, GROUPS, GLOBAL_IDS, {0}};
static const shlo_property all_to_all[] = {CHANNEL,           KEPT(concat_dimension), GROUPS,
                                           KEPT(split_count), KEPT(split_dimension),  {0}};
static const shlo_property batch_norm[] = {FIELD(FLOAT, epsilon, epsilon), INT(feature_index, feature_index), {0}};
static const shlo_property composite[] = {
    KEPT(composite_attributes), KEPT(decomposition), KEPT(name), KEPT(version), {0}};
static const shlo_property dimensions[] = {LIST(dimensions, dimensions), {0}};
static const shlo_property convolution[SHLO_MOST_PROPERTIES + 1] = {
    INT(batch_group_count, batch_group_count),
    INT(feature_group_count, feature_group_count),
    INT(input_batch_dimension, conv.input_batch),
    INT(input_feature_dimension, conv.input_feature),
    LIST(input_spatial_dimensions, conv.input_spatial),
    INT(kernel_input_feature_dimension, conv.kernel_input_feature),
    INT(kernel_output_feature_dimension, conv.kernel_output_feature),
    LIST(kernel_spatial_dimensions, conv.kernel_spatial),
    LIST(lhs_dilation, window.base_dilation),
    INT(output_batch_dimension, conv.output_batch),
    INT(output_feature_dimension, conv.output_feature),
    LIST(output_spatial_dimensions, conv.output_spatial),
    PADDING,
    PRECISION,
    LIST(rhs_dilation, window.window_dilation),
    LIST(window_reversal, window.reversal),
    LIST(window_strides, window.stride),
};

#define FUNCTION(name, opcode)           \
  {name "_v1", TD_OP_##opcode}, {        \
    name "_v2", TD_OP_##opcode, accuracy \
  }

static const shlo_rule vhlo_rules[] = {
    // Elementwise.
    {"abs_v1", TD_OP_ABS},
    {"add_v1", TD_OP_ADD},
    {"and_v1", TD_OP_AND},
    {"atan2_v1", TD_OP_ATAN2},
    {"bitcast_convert_v1", TD_OP_BITCAST_CONVERT},
    {"ceil_v1", TD_OP_CEIL},
    {"clamp_v1", TD_OP_CLAMP},
    {"compare_v1", TD_OP_COMPARE, HAS(AS(COMPARISON, compare_type), AS(DIRECTION, comparison_direction))},
    {"complex_v1", TD_OP_COMPLEX},
    {"convert_v1", TD_OP_CONVERT},
    {"count_leading_zeros_v1", TD_OP_CLZ},
    {"divide_v1", TD_OP_DIVIDE},
    {"exp2_v1", TD_OP_EXP2, accuracy},
    {"floor_v1", TD_OP_FLOOR},
    {"fma_v1", TD_OP_FMA},
    {"imag_v1", TD_OP_IMAG},
    {"is_finite_v1", TD_OP_IS_FINITE},
    {"log2_v1", TD_OP_LOG2, accuracy},
    {"maximum_v1", TD_OP_MAXIMUM},
    {"minimum_v1", TD_OP_MINIMUM},
    {"multiply_v1", TD_OP_MULTIPLY},
    {"negate_v1", TD_OP_NEGATE},
    {"not_v1", TD_OP_NOT},
    {"or_v1", TD_OP_OR},
    {"popcnt_v1", TD_OP_POPCNT},
    {"power_v1", TD_OP_POWER},
    {"real_v1", TD_OP_REAL},
    {"reduce_precision_v1", TD_OP_REDUCE_PRECISION,
     HAS(INT(exponent_bits, exponent_bits), INT(mantissa_bits, mantissa_bits))},
    {"remainder_v1", TD_OP_REMAINDER},
    {"round_nearest_afz_v1", TD_OP_ROUND_AWAY},
    {"round_nearest_even_v1", TD_OP_ROUND_EVEN},
    {"select_v1", TD_OP_SELECT},
    {"shift_left_v1", TD_OP_SHIFT_LEFT},
    {"shift_right_arithmetic_v1", TD_OP_SHIFT_RIGHT_ARITHMETIC},
    {"shift_right_logical_v1", TD_OP_SHIFT_RIGHT_LOGICAL},
    {"sign_v1", TD_OP_SIGN},
    {"subtract_v1", TD_OP_SUBTRACT},
    {"xor_v1", TD_OP_XOR},
    FUNCTION("cbrt", CBRT),
    FUNCTION("cosine", COS),
    FUNCTION("exponential", EXP),
    FUNCTION("exponential_minus_one", EXPM1),
    FUNCTION("log", LOG),
    FUNCTION("log_plus_one", LOG1P),
    FUNCTION("logistic", LOGISTIC),
    FUNCTION("rsqrt", RSQRT),
    FUNCTION("sine", SIN),
    FUNCTION("sqrt", SQRT),
    FUNCTION("tan", TAN),
    FUNCTION("tanh", TANH),

    // Sources.
    {"constant_v1", TD_OP_CONSTANT, HAS(KEPT(value)), shlo_constant},
    {"get_dimension_size_v1", TD_OP_CONSTANT, HAS(INT(dimension, index)), shlo_dimension_size},
    {"iota_v1", TD_OP_IOTA, HAS(DIMENSION(iota_dimension))},
    {"partition_id_v1", TD_OP_PARTITION_ID},
    {"replica_id_v1", TD_OP_REPLICA_ID},
    {"rng_bit_generator_v1", TD_OP_RNG_BIT_GENERATOR, HAS(AS(ALGORITHM, rng_algorithm))},
    {"rng_v1", TD_OP_RNG, HAS(AS(DISTRIBUTION, rng_distribution)), shlo_rng},

    // Moving data.
    {"broadcast_in_dim_v1", TD_OP_BROADCAST, HAS(LIST(broadcast_dimensions, dimensions)), shlo_broadcast_in_dim},
    {"broadcast_v1", TD_OP_BROADCAST, HAS(LIST(broadcast_sizes, dimensions)), shlo_broadcast},
    {"concatenate_v1", TD_OP_CONCATENATE, HAS(DIMENSION(dimension))},
    {"dynamic_slice_v1", TD_OP_DYNAMIC_SLICE, HAS(LIST(slice_sizes, slice_sizes))},
    {"dynamic_update_slice_v1", TD_OP_DYNAMIC_UPDATE_SLICE},
    {"gather_v1", TD_OP_GATHER, HAS(GATHER_START, GATHER_SLICES)},
    {"gather_v2", TD_OP_GATHER,
     HAS(GATHER_START, LIST(operand_batching_dims, index_dims.operand_batching_dims), GATHER_SLICES,
         LIST(start_indices_batching_dims, index_dims.indices_batching_dims))},
    {"pad_v1", TD_OP_PAD,
     HAS(LIST(edge_padding_high, pad_high), LIST(edge_padding_low, pad_low), LIST(interior_padding, pad_interior))},
    {"reshape_v1", TD_OP_RESHAPE},
    {"reverse_v1", TD_OP_REVERSE, dimensions},
    {"scatter_v1", TD_OP_SCATTER, HAS(INDEX_VECTOR, SCATTER_DIMS, SCATTER_END), shlo_reducing},
    {"scatter_v2", TD_OP_SCATTER,
     HAS(INDEX_VECTOR, LIST(input_batching_dims, index_dims.operand_batching_dims), SCATTER_DIMS,
         LIST(scatter_indices_batching_dims, index_dims.indices_batching_dims), SCATTER_END),
     shlo_reducing},
    {"slice_v1", TD_OP_SLICE,
     HAS(LIST(limit_indices, slice_limits), LIST(start_indices, slice_starts), LIST(strides, slice_strides))},
    {"sort_v1", TD_OP_SORT, HAS(DIMENSION(dimension), BOOL(is_stable)), shlo_sort},
    {"transpose_v1", TD_OP_TRANSPOSE, HAS(LIST(permutation, dimensions))},

    // Reductions and linear algebra.
    {"batch_norm_grad_v1", TD_OP_BATCH_NORM_GRAD, batch_norm},
    {"batch_norm_inference_v1", TD_OP_BATCH_NORM_INFERENCE, batch_norm},
    {"batch_norm_training_v1", TD_OP_BATCH_NORM_TRAINING, batch_norm},
    {"cholesky_v1", TD_OP_CHOLESKY, HAS(BOOL(lower))},
    {"convolution_v1", TD_OP_CONVOLUTION, convolution, shlo_convolution},
    {"dot_general_v1", TD_OP_DOT, HAS(LHS_BATCH, LHS_CONTRACTING, PRECISION, RHS_BATCH, RHS_CONTRACTING)},
    {"dot_general_v2", TD_OP_DOT, HAS(DOT_START, DOT_REST), shlo_dot_general},
    {"dot_general_v3", TD_OP_DOT, HAS(DOT_START, AS(UNSET, block_scaling_config), DOT_REST, AS(UNSET, sparsity_config)),
     shlo_dot_general},
    {"dot_v1", TD_OP_DOT, HAS(PRECISION), shlo_dot},
    {"fft_v1", TD_OP_FFT, HAS(LIST(fft_length, fft_length), AS(FFT, fft_type))},
    {"map_v1", TD_OP_MAP, dimensions},
    {"reduce_v1", TD_OP_REDUCE, dimensions, shlo_reducing},
    {"reduce_window_v1", TD_OP_REDUCE_WINDOW,
     HAS(LIST(base_dilations, window.base_dilation), PADDING, LIST(window_dilations, window.window_dilation),
         LIST(window_dimensions, window.size), LIST(window_strides, window.stride)),
     shlo_windowed},
    {"select_and_scatter_v1", TD_OP_SELECT_AND_SCATTER,
     HAS(PADDING, LIST(window_dimensions, window.size), LIST(window_strides, window.stride)), shlo_windowed},
    {"triangular_solve_v1", TD_OP_TRIANGULAR_SOLVE,
     HAS(BOOL(left_side), BOOL(lower), AS(TRANSPOSE, transpose_a), BOOL(unit_diagonal))},

    // Structure and control flow.
    {"after_all_v1", TD_OP_AFTER_ALL},
    {"call_v1", TD_OP_CALL, HAS(KEPT(callee)), shlo_call},
    {"case_v1", TD_OP_CONDITIONAL, NULL, shlo_conditional},
    {"composite_v1", TD_OP_CALL, composite, shlo_composite},
    {"composite_v2", TD_OP_CALL, composite, shlo_composite},
    {"create_token_v1", TD_OP_AFTER_ALL},
    {"custom_call_v1", TD_OP_CUSTOM_CALL, HAS(CUSTOM_CALL), shlo_custom_call},
    {"custom_call_v2", TD_OP_CUSTOM_CALL, HAS(CUSTOM_CALL, KEPT(result_tilings)), shlo_custom_call},
    {"get_tuple_element_v1", TD_OP_GET_TUPLE_ELEMENT, HAS(INT(index, index))},
    {"if_v1", TD_OP_CONDITIONAL, NULL, shlo_conditional},
    {"optimization_barrier_v1", TD_OP_OPT_BARRIER, NULL, shlo_barrier},
    {"tuple_v1", TD_OP_TUPLE},
    {"while_v1", TD_OP_WHILE, NULL, shlo_while},

    // Talking to the client.
    {"infeed_v1", TD_OP_INFEED, HAS(KEPT(infeed_config), KEPT(layout)), shlo_receive},
    {"outfeed_v1", TD_OP_OUTFEED, HAS(KEPT(outfeed_config)), shlo_send},
    {"recv_v1", TD_OP_RECV, HAS(TRANSFER), shlo_receive},
    {"recv_v2", TD_OP_RECV, HAS(TRANSFER, KEPT(source_target_pairs)), shlo_receive},
    {"send_v1", TD_OP_SEND, HAS(TRANSFER), shlo_send},
    {"send_v2", TD_OP_SEND, HAS(TRANSFER, KEPT(source_target_pairs)), shlo_send},

    // Collectives.
    {"all_gather_v1", TD_OP_ALL_GATHER, all_gather},
    {"all_gather_v2", TD_OP_ALL_GATHER, all_gather},
    {"all_reduce_v1", TD_OP_ALL_REDUCE, all_reduce, shlo_reducing},
    {"all_reduce_v2", TD_OP_ALL_REDUCE, all_reduce, shlo_reducing},
    {"all_to_all_v1", TD_OP_ALL_TO_ALL, all_to_all, shlo_all_to_all},
    {"all_to_all_v2", TD_OP_ALL_TO_ALL, all_to_all, shlo_all_to_all},
    {"collective_broadcast_v1", TD_OP_COLLECTIVE_BROADCAST, HAS(CHANNEL, GROUPS)},
    {"collective_broadcast_v2", TD_OP_COLLECTIVE_BROADCAST, HAS(CHANNEL, KEPT(has_dynamic_root), GROUPS), shlo_rooted},
    {"collective_permute_v1", TD_OP_COLLECTIVE_PERMUTE,
     HAS(CHANNEL, FIELD(PAIRS, source_target_pairs, source_target_pairs))},
    {"collective_reduce_v1", TD_OP_ALL_REDUCE, HAS(CHANNEL, KEPT(has_dynamic_root), GROUPS, GLOBAL_IDS), shlo_rooted},
    {"reduce_scatter_v1", TD_OP_REDUCE_SCATTER, HAS(CHANNEL, GROUPS, DIMENSION(scatter_dimension), GLOBAL_IDS),
     shlo_reducing},
    {0},
};

// Shardy's ops have builtin types, so casts stand around them. Here an `out_sharding` is called `sharding` too.
static const shlo_property sharding_first[] = {KEPT(sharding), {0}};
static const shlo_property sharding_second[] = {KEPT(axes), KEPT(sharding), {0}};
static const shlo_rule builtin_rules[] = {{"unrealized_conversion_cast", .convert = shlo_cast}, {0}};
static const shlo_rule sdy_rules[] = {
    {"all_gather", .properties = sharding_second, shlo_constraint},
    {"all_reduce", .properties = sharding_first, shlo_constraint},
    {"all_slice", .properties = sharding_first, shlo_constraint},
    {"all_to_all", .properties = sharding_first, shlo_constraint},
    {"collective_permute", .properties = sharding_first, shlo_constraint},
    {"manual_computation", TD_OP_CALL, HAS(KEPT(in_shardings), KEPT(manual_axes), KEPT(out_shardings)),
     shlo_manual_computation},
    {"named_computation", .convert = shlo_inlined},
    {"propagation_barrier", .convert = shlo_identity},
    {"reduce_scatter", .properties = sharding_first, shlo_constraint},
    {"replicated_to_unreduced", .properties = sharding_second, shlo_constraint},
    {"reshard", .properties = sharding_first, shlo_constraint},
    {"sharded_to_unreduced", .properties = sharding_second, shlo_constraint},
    {"sharding_constraint", .properties = sharding_first, shlo_constraint},
    {"sharding_group", .properties = HAS(KEPT(group_id)), shlo_sharding_group},
    {0},
};

const shlo_rule *shlo_rule_of(mlir_file *file, mlir_op_name *name) {
  static const shlo_rule *const tables[] = {
      [MLIR_BUILTIN] = builtin_rules, [MLIR_VHLO] = vhlo_rules, [MLIR_SDY] = sdy_rules};
  for (const shlo_rule *rule = tables[name->dialect]; !name->rule && rule && rule->name; rule++) {
    if (strcmp(rule->name, name->name) == 0) name->rule = rule;
  }
  if (name->rule) return name->rule;
  MLIR_SUPPORT(file, !strstr(name->name, "dynamic_") && !strstr(name->name, "dimension_size"),
               "the op is for dynamic shapes, which are not supported");
  mlir_fail(file,
            td_error(TD_UNIMPLEMENTED,
                     "the op is unknown or not supported. The program is from %s, and versions up to %d.%d.%d are read",
                     td_brief_name(file->producer).text, TD_MAX_STABLEHLO_VERSION));
}

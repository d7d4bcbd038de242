#include "compiler/partition/factors.h"

#include <string.h>

#include "core/evaluator/evaluator.h"
#include "core/hlo/custom_calls.h"

enum { NO_DIMENSION = -1 };

typedef struct rule_maker {
  td_arena *arena;
  const spmd_grid *grid;
  const spmd_node *node;
  const td_instruction *x;
  const td_attributes *attributes;
  spmd_rule *rule;
} rule_maker;

static const td_shape *shape_of(const rule_maker *m, size_t tensor) {
  return m->node->tensors.items[tensor]->shape;
}

static const td_shape *result_shape(const rule_maker *m) {
  return shape_of(m, m->node->operand_count);
}

static spmd_factor *new_factor(rule_maker *m, int64_t size, spmd_factor_kind kind) {
  TD_PUSH(m->arena, &m->rule->factors, (spmd_factor){size, kind});
  return &m->rule->factors.items[m->rule->factors.count - 1];
}

// Appends the newest factor to a dimension of each tensor from `first` to before `end`, but for scalars.
static void put_each(rule_maker *m, size_t first, size_t end, int64_t dimension) {
  for (size_t tensor = first; tensor < end; tensor++) {
    if (dimension == NO_DIMENSION || (size_t)dimension >= shape_of(m, tensor)->rank) continue;
    spmd_dimension *target = &m->rule->dims[tensor][dimension];
    target->factors[target->count++] = (uint8_t)(m->rule->factors.count - 1);
  }
}

static void put(rule_maker *m, size_t tensor, int64_t dimension) {
  put_each(m, tensor, tensor + 1, dimension);
}

static void put_in_results(rule_maker *m, int64_t dimension) {
  put_each(m, m->node->operand_count, m->node->tensors.count, dimension);
}

// A factor that is the same dimension of all tensors.
static void add_shared(rule_maker *m, size_t dimension, spmd_factor_kind kind) {
  int64_t size = 0;
  for (size_t tensor = 0; tensor < m->node->tensors.count; tensor++) {
    if (dimension < shape_of(m, tensor)->rank) size = TD_MAX(size, shape_of(m, tensor)->dims[dimension]);
  }
  new_factor(m, size, kind);
  put_each(m, 0, m->node->tensors.count, (int64_t)dimension);
}

static void add_leading(rule_maker *m, size_t count) {
  for (size_t d = 0; d < count; d++) add_shared(m, d, SPMD_FREE);
}

// For an op with two operands and one result.
static spmd_factor *add_among_three(rule_maker *m, int64_t size, spmd_factor_kind kind, td_ints dimensions) {
  spmd_factor *factor = new_factor(m, size, kind);
  for (size_t tensor = 0; tensor < dimensions.count; tensor++) put(m, tensor, dimensions.items[tensor]);
  return factor;
}

// Whether a sum of one value and of neutral elements gives that value.
static bool has_neutral_elements(td_type type) {
  return !td_type_is(type, TD_CLASS_FLOAT) || td_type_of(type)->encoding == TD_ENCODING_IEEE;
}

td_opcode spmd_combiner_of(const td_computation *reducer) {
  const td_instruction *root = reducer->root;
  bool is_plain = reducer->parameters.count == 2 && td_op_is(root->opcode, TD_IS_COMMUTATIVE) &&
                  root->opcode != TD_OP_MULHI && root->operands[0] != root->operands[1] &&
                  root->operands[0]->opcode == TD_OP_PARAMETER && root->operands[1]->opcode == TD_OP_PARAMETER;
  return is_plain ? root->opcode : TD_OPCODE_COUNT;
}

// ---- Moving data ----

static void describe_pointwise(rule_maker *m) {
  add_leading(m, shape_of(m, m->node->tensors.count - 1)->rank);
}

static void describe_bitcast_convert(rule_maker *m) {
  add_leading(m, TD_MIN(shape_of(m, 0)->rank, result_shape(m)->rank));
}

static void describe_broadcast(rule_maker *m) {
  for (size_t d = 0; d < result_shape(m)->rank; d++) {
    int64_t size = result_shape(m)->dims[d], source = td_ints_find(m->attributes->dimensions, (int64_t)d);
    if (source >= 0 && shape_of(m, 0)->dims[source] != size) source = NO_DIMENSION;
    add_among_three(m, size, SPMD_FREE, TD_INTS(source, (int64_t)d));
  }
}

static void describe_transpose(rule_maker *m) {
  for (size_t d = 0; d < result_shape(m)->rank; d++)
    add_among_three(m, result_shape(m)->dims[d], SPMD_FREE, TD_INTS(m->attributes->dimensions.items[d], (int64_t)d));
}

static int64_t common_divisor(int64_t a, int64_t b) {
  return b ? common_divisor(b, a % b) : a;
}

// Walks both shapes from the major end. Where they have passed equally many elements, they share what divides both.
static void describe_reshape(rule_maker *m) {
  const td_shape *shapes[] = {shape_of(m, 0), result_shape(m)};
  if (!td_shape_element_count(shapes[0])) return;
  int64_t at[] = {-1, -1}, left[] = {1, 1}, passed[] = {1, 1};
  while (true) {
    for (size_t side = 0; side < 2; side++) {
      while (left[side] == 1 && ++at[side] < (int64_t)shapes[side]->rank) left[side] = shapes[side]->dims[at[side]];
      if (left[side] == 1) return;
    }
    int64_t shared = passed[0] == passed[1] ? common_divisor(left[0], left[1]) : 1;
    bool has_room =
        TD_MAX(m->rule->dims[0][at[0]].count, m->rule->dims[1][at[1]].count) < TD_COUNT(m->rule->dims[0]->factors);
    if (shared > 1 && has_room) {
      add_among_three(m, shared, SPMD_FREE, TD_INTS(at[0], at[1]))->must_divide =
          shared != shapes[0]->dims[at[0]] || shared != shapes[1]->dims[at[1]];
    }
    const bool moves[] = {passed[0] <= passed[1], passed[1] <= passed[0]};
    for (size_t side = 0; side < 2; side++) {
      int64_t step = shared > 1 && has_room ? shared : moves[side] ? left[side] : 1;
      left[side] /= step;
      passed[side] *= step;
    }
  }
}

static void describe_slice(rule_maker *m) {
  for (size_t d = 0; d < result_shape(m)->rank; d++)
    add_shared(m, d, result_shape(m)->dims[d] == shape_of(m, 0)->dims[d] ? SPMD_FREE : SPMD_SHIFTED);
}

static void describe_pad(rule_maker *m) {
  const td_attributes *a = m->attributes;
  for (size_t d = 0; d < result_shape(m)->rank; d++) {
    bool is_padded = a->pad_low.items[d] || a->pad_high.items[d];
    add_shared(m, d, a->pad_interior.items[d] ? SPMD_WHOLE : is_padded ? SPMD_SHIFTED : SPMD_FREE);
  }
}

static void describe_listed(rule_maker *m, spmd_factor_kind kind) {
  for (size_t d = 0; d < result_shape(m)->rank; d++)
    add_shared(m, d, td_ints_contain(m->attributes->dimensions, (int64_t)d) ? kind : SPMD_FREE);
}

static void describe_reverse(rule_maker *m) {
  describe_listed(m, SPMD_SHIFTED);
}

// Each operand costs some exchanges.
static void describe_concatenate(rule_maker *m) {
  enum { MOST_SHIFTED_OPERANDS = 8 };
  describe_listed(m, m->node->operand_count <= MOST_SHIFTED_OPERANDS ? SPMD_SHIFTED : SPMD_WHOLE);
}

static void describe_sort(rule_maker *m) {
  describe_listed(m, SPMD_WHOLE);
}

// Each piece of a row can give its own best, if it has enough.
static void describe_topk(rule_maker *m) {
  size_t last = shape_of(m, 0)->rank - 1;
  int64_t size = shape_of(m, 0)->dims[last], pieces = m->grid->size;
  add_leading(m, last);
  while (pieces > 1 && (m->grid->size % pieces || size % pieces || size / pieces <= m->attributes->k)) pieces--;
  if (m->attributes->k == size) add_shared(m, last, SPMD_WHOLE);
  if (pieces > 1) add_among_three(m, pieces, SPMD_REDUCED, TD_INTS((int64_t)last))->must_divide = true;
}

// ---- Indices that are data ----

static void describe_dynamic_slice(rule_maker *m) {
  for (size_t d = 0; d < result_shape(m)->rank; d++) {
    if (result_shape(m)->dims[d] == shape_of(m, 0)->dims[d]) {
      add_shared(m, d, SPMD_FREE);
    } else if (has_neutral_elements(result_shape(m)->type)) {
      add_among_three(m, shape_of(m, 0)->dims[d], SPMD_REDUCED, TD_INTS((int64_t)d));
    }
  }
}

static void describe_dynamic_update_slice(rule_maker *m) {
  for (size_t d = 0; d < result_shape(m)->rank; d++) {
    int64_t size = result_shape(m)->dims[d];
    add_among_three(m, size, SPMD_FREE,
                    TD_INTS((int64_t)d, shape_of(m, 1)->dims[d] == size ? (int64_t)d : NO_DIMENSION));
    put_in_results(m, (int64_t)d);
  }
}

td_ints spmd_window_sources(td_arena *arena, const td_index_dims *dims, size_t rank) {
  int64_t *sources = TD_NEW(arena, int64_t, rank), of_operand = 0, of_indices = 0;
  for (size_t d = 0; d < rank; d++) {
    if (td_ints_contain(dims->window_dims, (int64_t)d)) {
      while (td_ints_contain(dims->collapsed_dims, of_operand) ||
             td_ints_contain(dims->operand_batching_dims, of_operand))
        of_operand++;
      sources[d] = of_operand++;
    } else {
      of_indices += of_indices == dims->index_vector_dim;
      sources[d] = of_indices++;
    }
  }
  return (td_ints){rank, sources};
}

static int64_t batching_partner(const td_index_dims *dims, int64_t of_indices) {
  int64_t at = td_ints_find(dims->indices_batching_dims, of_indices);
  return at < 0 ? NO_DIMENSION : dims->operand_batching_dims.items[at];
}

static void describe_gather(rule_maker *m) {
  const td_index_dims *dims = &m->attributes->index_dims;
  const td_shape *operand = shape_of(m, 0), *result = result_shape(m);
  td_ints sources = spmd_window_sources(m->arena, dims, result->rank);
  for (int64_t d = 0; d < (int64_t)result->rank; d++) {
    int64_t source = sources.items[d], size = result->dims[d];
    if (!td_ints_contain(dims->window_dims, d)) {
      add_among_three(m, size, SPMD_FREE, TD_INTS(batching_partner(dims, source), source, d));
    } else if (size == operand->dims[source]) {
      add_among_three(m, size, SPMD_FREE, TD_INTS(source, NO_DIMENSION, d));
    }
  }
  for (size_t i = 0; i < dims->index_map.count && has_neutral_elements(operand->type); i++) {
    int64_t d = dims->index_map.items[i];
    if (m->attributes->slice_sizes.items[d] == 1 && operand->dims[d] > 1)
      add_among_three(m, operand->dims[d], SPMD_REDUCED, TD_INTS(d));
  }
}

static spmd_factor *add_to_scatter(rule_maker *m, int64_t size, spmd_factor_kind kind, int64_t of_operands,
                                   int64_t of_indices, int64_t of_updates) {
  size_t count = spmd_result_count(m->node);
  spmd_factor *factor = new_factor(m, size, kind);
  put_each(m, 0, count, of_operands);
  put(m, count, of_indices);
  put_each(m, count + 1, m->node->operand_count, of_updates);
  put_in_results(m, of_operands);
  return factor;
}

static void describe_scatter(rule_maker *m) {
  const td_index_dims *dims = &m->attributes->index_dims;
  const td_shape *operand = shape_of(m, 0), *updates = shape_of(m, m->node->operand_count - 1);
  td_ints sources = spmd_window_sources(m->arena, dims, updates->rank);
  bool combines = spmd_combiner_of(m->x->called[0]) != TD_OPCODE_COUNT && has_neutral_elements(operand->type);
  for (int64_t d = 0; d < (int64_t)updates->rank; d++) {
    int64_t source = sources.items[d], size = updates->dims[d], partner = batching_partner(dims, source);
    if (td_ints_contain(dims->window_dims, d)) {
      bool is_indexed = td_ints_contain(dims->index_map, source), is_full = size == operand->dims[source];
      bool is_free = is_indexed ? size == 1 && !is_full : is_full;
      add_to_scatter(m, operand->dims[source], is_free ? SPMD_FREE : SPMD_WHOLE, source, NO_DIMENSION,
                     is_full ? d : NO_DIMENSION);
    } else if (partner != NO_DIMENSION) {
      add_to_scatter(m, size, SPMD_FREE, partner, source, d);
    } else {
      add_to_scatter(m, size, combines ? SPMD_REDUCED : SPMD_WHOLE, NO_DIMENSION, source, d)->must_divide = true;
    }
  }
  for (size_t i = 0; i < dims->collapsed_dims.count; i++) {
    int64_t d = dims->collapsed_dims.items[i];
    add_to_scatter(m, operand->dims[d], td_ints_contain(dims->index_map, d) ? SPMD_FREE : SPMD_WHOLE, d, NO_DIMENSION,
                   NO_DIMENSION);
  }
}

// ---- Sums and windows ----

static const void *constant_of(const spmd_value *value) {
  while (value->maker && value->maker->kind == SPMD_CONSTRAINT) value = value->maker->tensors.items[0];
  bool is_constant = value->maker && value->maker->instruction->opcode == TD_OP_CONSTANT;
  return is_constant ? value->maker->instruction->attributes->literal.data : NULL;
}

// Each device starts from them, which does no harm if the reducer makes nothing new of meeting them twice.
static bool may_repeat_initial_values(const rule_maker *m) {
  enum { BUDGET = 1000 };
  size_t count = spmd_result_count(m->node);
  const void **given = TD_NEW(m->arena, const void *, 2 * count);
  void **results = TD_NEW(m->arena, void *, count);
  td_instruction **operands = TD_NEW(m->arena, td_instruction *, 2 * count);
  for (size_t i = 0; i < 2 * count; i++) {
    given[i] = constant_of(m->node->tensors.items[count + i % count]);
    operands[i] = m->x->operands[count + i % count];
    if (!given[i]) return false;
    if (i < count) results[i] = td_arena_alloc(m->arena, 1, td_shape_bytes(operands[i]->shape));
  }
  td_instruction twice = {
      TD_OP_REDUCE, 0, m->x->called[0]->root->shape, TD_NEW(m->arena, td_attributes, 1), 2 * count, operands, 1,
      m->x->called};
  td_status status = td_evaluate_instruction(&twice, given, results, BUDGET);
  bool is_same = !status;
  td_status_free(status);
  for (size_t i = 0; i < count && is_same; i++)
    is_same = !memcmp(results[i], given[i], td_shape_bytes(operands[i]->shape));
  return is_same;
}

static void describe_reduce(rule_maker *m) {
  const td_shape *operand = shape_of(m, 0);
  bool combines = spmd_combiner_of(m->x->called[0]) != TD_OPCODE_COUNT || may_repeat_initial_values(m);
  for (int64_t d = 0, kept = 0; d < (int64_t)operand->rank; d++) {
    bool is_reduced = td_ints_contain(m->attributes->dimensions, d);
    new_factor(m, operand->dims[d], !is_reduced ? SPMD_FREE : combines ? SPMD_REDUCED : SPMD_WHOLE);
    put_each(m, 0, m->node->operand_count, d);
    if (!is_reduced) put_in_results(m, kept++);
  }
}

// Partial sums are no use if the whole sum is converted to an integer.
static spmd_factor_kind kind_of_sums(const rule_maker *m) {
  bool is_inexact = td_type_is(result_shape(m)->type, TD_CLASS_INEXACT);
  const td_type types[] = {shape_of(m, 0)->type, shape_of(m, 1)->type, result_shape(m)->type};
  for (size_t i = 0; i < TD_COUNT(types); i++) {
    bool has_zero = td_type_of(types[i])->encoding != TD_ENCODING_POWER_OF_TWO;
    if (!has_zero || !td_type_is(types[i], is_inexact ? TD_CLASS_NUMBER : TD_CLASS_INTEGER)) return SPMD_WHOLE;
  }
  return SPMD_REDUCED;
}

// The group sizes of a ragged-dot have no factors, so what they may run along stays whole.
static void add_to_product(rule_maker *m, spmd_factor_kind kind, int64_t of_lhs, int64_t of_rhs, int64_t of_result) {
  bool is_ragged = m->x->opcode == TD_OP_RAGGED_DOT && of_lhs != NO_DIMENSION &&
                   (of_lhs == m->attributes->lhs_ragged.items[0] || shape_of(m, 2)->rank > 1);
  int64_t size = of_lhs == NO_DIMENSION ? shape_of(m, 1)->dims[of_rhs] : shape_of(m, 0)->dims[of_lhs];
  add_among_three(m, size, is_ragged ? SPMD_WHOLE : kind, TD_INTS(of_lhs, of_rhs));
  put_in_results(m, of_result);
}

static void describe_dot(rule_maker *m) {
  const td_dot_dims *dot = &m->attributes->dot;
  td_ints ragged = m->attributes->lhs_ragged;
  int64_t next = ragged.count && td_ints_contain(dot->lhs_contracting, ragged.items[0]);
  for (size_t i = 0; i < dot->lhs_batch.count; i++)
    add_to_product(m, SPMD_FREE, dot->lhs_batch.items[i], dot->rhs_batch.items[i], next++);
  for (int64_t d = 0; d < (int64_t)shape_of(m, 0)->rank; d++) {
    if (!td_ints_contain(dot->lhs_batch, d) && !td_ints_contain(dot->lhs_contracting, d))
      add_to_product(m, SPMD_FREE, d, NO_DIMENSION, next++);
  }
  for (int64_t d = 0; d < (int64_t)shape_of(m, 1)->rank; d++) {
    if (!td_ints_contain(dot->rhs_batch, d) && !td_ints_contain(dot->rhs_contracting, d) &&
        !td_ints_contain(m->attributes->rhs_group, d))
      add_to_product(m, SPMD_FREE, NO_DIMENSION, d, next++);
  }
  for (size_t i = 0; i < dot->lhs_contracting.count; i++)
    add_to_product(m, kind_of_sums(m), dot->lhs_contracting.items[i], dot->rhs_contracting.items[i], NO_DIMENSION);
}

static int64_t reach_of(const td_window *window, size_t i) {
  return (window->size.items[i] - 1) * window->window_dilation.items[i];
}

// The factor for the places of a window along its dimension `i`, from an operand's `size` to a result's `places`.
static spmd_factor *new_window_factor(rule_maker *m, size_t i, int64_t size, int64_t places) {
  const td_window *window = &m->attributes->window;
  int64_t reach = reach_of(window, i), dilation = window->base_dilation.items[i];
  // A window that reaches over much of the array needs most of it anyway.
  if (reach < 0 || 2 * reach >= size * dilation || places % dilation) return new_factor(m, places, SPMD_WHOLE);
  // Between the elements of a dilated operand, each piece must start at the same point.
  if (dilation > 1) {
    spmd_factor *factor = new_factor(m, places / dilation, SPMD_SHIFTED);
    factor->must_divide = true;
    return factor;
  }
  bool is_plain = !reach && window->stride.items[i] == 1 && !window->pad_low.items[i] && !window->pad_high.items[i];
  return new_factor(m, TD_MAX(size, places), is_plain ? SPMD_FREE : SPMD_SHIFTED);
}

// In the gradient of weights the window is what is large, and each device sums over a part of it.
static void add_spatial(rule_maker *m, size_t i) {
  const td_conv_dims *conv = &m->attributes->conv;
  const td_window *window = &m->attributes->window;
  int64_t d = conv->input_spatial.items[i], places = result_shape(m)->dims[conv->output_spatial.items[i]];
  if (places >= window->size.items[i]) {
    new_window_factor(m, i, shape_of(m, 0)->dims[d], places);
    put(m, 0, d);
    put_in_results(m, conv->output_spatial.items[i]);
  } else if (window->base_dilation.items[i] == 1 && !window->reversal.items[i] && shape_of(m, 0)->dims[d]) {
    add_among_three(m, window->size.items[i], kind_of_sums(m), TD_INTS(d, conv->kernel_spatial.items[i]))->must_divide =
        true;
  }
}

static void describe_convolution(rule_maker *m) {
  const td_conv_dims *conv = &m->attributes->conv;
  const td_shape *input = shape_of(m, 0), *result = result_shape(m);
  int64_t feature_groups = m->attributes->feature_group_count, batch_groups = m->attributes->batch_group_count;
  if (batch_groups == 1) {
    add_among_three(m, result->dims[conv->output_batch], SPMD_FREE,
                    TD_INTS(conv->input_batch, NO_DIMENSION, conv->output_batch));
  }
  for (size_t i = 0; i < conv->input_spatial.count; i++) add_spatial(m, i);
  if (feature_groups == 1) {
    add_among_three(m, input->dims[conv->input_feature], kind_of_sums(m),
                    TD_INTS(conv->input_feature, conv->kernel_input_feature));
  }
  if (feature_groups > 1 && batch_groups > 1) return;
  int64_t groups = feature_groups * batch_groups;
  int64_t grouped = groups == 1 ? NO_DIMENSION : batch_groups == 1 ? conv->input_feature : conv->input_batch;
  add_among_three(m, groups == 1 ? result->dims[conv->output_feature] : groups, SPMD_FREE,
                  TD_INTS(grouped, conv->kernel_output_feature, conv->output_feature))
      ->must_divide = groups > 1;
}

static void describe_reduce_window(rule_maker *m) {
  for (size_t d = 0; d < result_shape(m)->rank; d++) {
    new_window_factor(m, d, shape_of(m, 0)->dims[d], result_shape(m)->dims[d]);
    put_each(m, 0, m->node->tensors.count, (int64_t)d);
  }
}

// Windows that lie side by side never cross from one piece to another.
static void describe_select_and_scatter(rule_maker *m) {
  const td_window *window = &m->attributes->window;
  for (size_t d = 0; d < result_shape(m)->rank; d++) {
    int64_t places = shape_of(m, 1)->dims[d], stride = window->stride.items[d];
    bool is_free = reach_of(window, d) < stride && places * stride == shape_of(m, 0)->dims[d] &&
                   window->base_dilation.items[d] == 1 && !window->pad_low.items[d] && !window->pad_high.items[d];
    new_factor(m, places, is_free ? SPMD_FREE : SPMD_WHOLE)->must_divide = is_free && stride > 1;
    put_each(m, 0, m->node->tensors.count, (int64_t)d);
  }
}

// ---- Batches of problems ----

static void describe_fft(rule_maker *m) {
  size_t rank = result_shape(m)->rank, batch = rank - m->attributes->fft_length.count;
  add_leading(m, batch);
  for (size_t d = batch; d < rank; d++) {
    if (result_shape(m)->dims[d] == shape_of(m, 0)->dims[d]) add_shared(m, d, SPMD_WHOLE);
  }
}

static void describe_cholesky(rule_maker *m) {
  size_t rank = result_shape(m)->rank;
  for (size_t d = 0; d < rank; d++) add_shared(m, d, d + 2 < rank ? SPMD_FREE : SPMD_WHOLE);
}

// Each right side is solved by itself.
static void describe_triangular_solve(rule_maker *m) {
  size_t batch = result_shape(m)->rank - 2;
  int64_t sides = (int64_t)batch + m->attributes->left_side;
  add_leading(m, batch);
  add_among_three(m, result_shape(m)->dims[sides], SPMD_FREE, TD_INTS(NO_DIMENSION, sides, sides));
}

static void describe_custom_call(rule_maker *m) {
  td_custom_call kind = td_custom_call_of(m->attributes);
  if (kind == TD_CUSTOM_ALLOCATE) {
    describe_pointwise(m);
    return;
  }
  td_ints batch = {shape_of(m, 0)->rank - (kind == TD_CUSTOM_TRIDIAGONAL_SOLVE ? 1 : 2), shape_of(m, 0)->dims};
  for (size_t tensor = 0; tensor < m->node->tensors.count; tensor++) {
    const td_shape *shape = shape_of(m, tensor);
    if (shape->rank < batch.count || !td_ints_equal(batch, (td_ints){batch.count, shape->dims})) return;
  }
  add_leading(m, batch.count);
}

// ---- Manual regions ----

// The program's own collectives work along manual axes, so the others can split what they leave alone.
static void describe_collective(rule_maker *m) {
  const td_shape *first = shape_of(m, 0);
  for (size_t i = 0; i < m->node->operand_count; i++) {
    if (!td_ints_equal(td_shape_dims(first), td_shape_dims(shape_of(m, i)))) return;
  }
  for (size_t d = 0; d < first->rank; d++) {
    if (!td_ints_contain(m->attributes->dimensions, (int64_t)d)) add_shared(m, d, SPMD_FREE);
  }
}

static void describe_edge(rule_maker *m) {
  size_t outer = m->node->kind == SPMD_LEAVE;
  const td_shape *inner = shape_of(m, !outer);
  for (size_t d = 0; d < inner->rank; d++) {
    if (!(m->node->edge->open >> d & 1)) continue;
    int64_t pieces = spmd_pieces(m->grid, m->node->edge->outside.dims[d]);
    if (pieces > 1) {
      new_factor(m, pieces, SPMD_WHOLE)->must_divide = true;
      put(m, outer, (int64_t)d);
    }
    add_among_three(m, inner->dims[d], SPMD_FREE, TD_INTS((int64_t)d, (int64_t)d))->must_divide = true;
  }
}

// An op that has no row is done whole on every device.
static void (*const describers[TD_OPCODE_COUNT])(rule_maker *m) = {
    [TD_OP_ALL_GATHER] = describe_collective,
    [TD_OP_ALL_REDUCE] = describe_collective,
    [TD_OP_ALL_TO_ALL] = describe_collective,
    [TD_OP_BITCAST_CONVERT] = describe_bitcast_convert,
    [TD_OP_BROADCAST] = describe_broadcast,
    [TD_OP_CHOLESKY] = describe_cholesky,
    [TD_OP_COLLECTIVE_BROADCAST] = describe_collective,
    [TD_OP_COLLECTIVE_PERMUTE] = describe_collective,
    [TD_OP_CONCATENATE] = describe_concatenate,
    [TD_OP_CONSTANT] = describe_pointwise,
    [TD_OP_CONVOLUTION] = describe_convolution,
    [TD_OP_CUSTOM_CALL] = describe_custom_call,
    [TD_OP_DOT] = describe_dot,
    [TD_OP_DYNAMIC_SLICE] = describe_dynamic_slice,
    [TD_OP_DYNAMIC_UPDATE_SLICE] = describe_dynamic_update_slice,
    [TD_OP_FFT] = describe_fft,
    [TD_OP_GATHER] = describe_gather,
    [TD_OP_IOTA] = describe_pointwise,
    [TD_OP_MAP] = describe_pointwise,
    [TD_OP_PAD] = describe_pad,
    [TD_OP_RAGGED_DOT] = describe_dot,
    [TD_OP_REDUCE] = describe_reduce,
    [TD_OP_REDUCE_SCATTER] = describe_collective,
    [TD_OP_REDUCE_WINDOW] = describe_reduce_window,
    [TD_OP_RESHAPE] = describe_reshape,
    [TD_OP_REVERSE] = describe_reverse,
    [TD_OP_RNG] = describe_pointwise,
    [TD_OP_SCATTER] = describe_scatter,
    [TD_OP_SELECT_AND_SCATTER] = describe_select_and_scatter,
    [TD_OP_SLICE] = describe_slice,
    [TD_OP_SORT] = describe_sort,
    [TD_OP_TOPK] = describe_topk,
    [TD_OP_TRANSPOSE] = describe_transpose,
    [TD_OP_TRIANGULAR_SOLVE] = describe_triangular_solve,
};

const spmd_rule *spmd_make_rule(td_arena *arena, const spmd_grid *grid, const spmd_node *node) {
  const td_instruction *x = node->instruction;
  rule_maker m = {arena, grid, node, x, x->attributes, TD_NEW(arena, spmd_rule, 1)};
  m.rule->dims = TD_NEW(arena, spmd_dimension *, node->tensors.count);
  for (size_t i = 0; i < node->tensors.count; i++)
    m.rule->dims[i] = TD_NEW(arena, spmd_dimension, shape_of(&m, i)->rank);
  if (node->edge) {
    describe_edge(&m);
  } else if (node->kind == SPMD_LINK || node->kind == SPMD_CONSTRAINT ||
             (node->kind == SPMD_OP && td_op_is(x->opcode, TD_IS_ELEMENTWISE))) {
    describe_pointwise(&m);
  } else if (node->kind == SPMD_OP && describers[x->opcode]) {
    describers[x->opcode](&m);
  }
  return m.rule;
}

void spmd_project(const spmd_grid *grid, const spmd_rule *rule, spmd_dimension dimension, spmd_split split,
                  spmd_split *splits) {
  for (size_t i = 0; i < dimension.count; i++) {
    const spmd_factor *factor = &rule->factors.items[dimension.factors[i]];
    spmd_split own = factor->must_divide ? spmd_fit(grid, split, factor->size, true) : split;
    splits[dimension.factors[i]] = own;
    split = spmd_part(split, own.count, spmd_pieces(grid, own) == factor->size ? split.count : 0);
  }
}

spmd_split spmd_compose(const spmd_grid *grid, const spmd_rule *rule, spmd_dimension dimension,
                        const spmd_split *splits) {
  spmd_split split = {0};
  for (size_t i = 0; i < dimension.count; i++) {
    spmd_split own = splits[dimension.factors[i]];
    split = spmd_join(split, own);
    if (spmd_pieces(grid, own) != rule->factors.items[dimension.factors[i]].size) break;
  }
  return split;
}

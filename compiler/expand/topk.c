// topk is the start of a stable sort in total order. A long row is first cut down to the k groups of neighbours that
// have the best maxima, since no other group can hold one of the first k.
#include "compiler/expand/rules.h"

enum { MIN_GROUP = 8 };

// Sorts `count` arrays of [rows, n] by the first, and keeps k of each row.
static void keep_first(td_rewriter *r, td_direction direction, int64_t k, size_t count, hlo_value *arrays) {
  td_rewriter before = td_rewrite_callee(r, "before");
  for (size_t i = 0; i < 2 * count; i++) td_emit_scalar_parameter(&before, arrays[i / 2]->shape->type);
  const td_attributes *order =
      TD_ATTRIBUTES(r, .direction = direction, .total_order = td_type_is(arrays[0]->shape->type, TD_CLASS_FLOAT));
  before.computation->root = td_emit_plain(&before, TD_OP_COMPARE, order, 2, before.computation->parameters.items);

  const td_attributes *along = TD_ATTRIBUTES(r, .dimensions = td_ints_copy(r->arena, TD_INTS(1)), .is_stable = true);
  hlo_value sorted = td_emit_calling(r, TD_OP_SORT, along, before.computation, count, arrays);
  for (size_t i = 0; i < count; i++)
    arrays[i] = td_emit_range(r, count > 1 ? td_emit_element(r, sorted, i) : sorted, 1, 0, k);
}

static bool has_keys(td_type type) {
  return td_type_is(type, TD_CLASS_INTEGER) ||
         (td_type_is(type, TD_CLASS_FLOAT) && td_type_of(type)->encoding == TD_ENCODING_IEEE);
}

// Integers that are the larger, the earlier their numbers are wanted.
static hlo_value to_keys(td_rewriter *r, hlo_value x, bool largest) {
  const td_type_info *type = td_type_of(x->shape->type);
  if (type->type_class == TD_CLASS_FLOAT) {
    x = td_emit_flip_negatives(r, td_emit_bitcast_convert(r, x, td_type_with(TD_CLASS_SIGNED, type->bits)));
  }
  return largest ? x : td_emit_unary(r, TD_OP_NOT, x);
}

static hlo_value from_keys(td_rewriter *r, hlo_value keys, bool largest, td_type type) {
  if (!largest) keys = td_emit_unary(r, TD_OP_NOT, keys);
  return td_type_is(type, TD_CLASS_FLOAT) ? td_emit_bitcast_convert(r, td_emit_flip_negatives(r, keys), type) : keys;
}

// Writes the keys and the positions of the candidates, in their original order. Padding comes last and loses ties.
static void find_candidates(td_rewriter *r, hlo_value x, bool largest, int64_t k, int64_t group,
                            hlo_value *candidates) {
  td_type type = to_keys(r, td_emit_bits(r, x->shape->type, 0), largest)->shape->type;
  int64_t rows = x->shape->dims[0], n = x->shape->dims[1], groups = (n + group - 1) / group;
  hlo_value least = td_emit_bits(r, type, (uint64_t)td_type_is(type, TD_CLASS_SIGNED) << (td_type_of(type)->bits - 1));
  x = td_emit_pad(r, x, from_keys(r, least, largest, x->shape->type), TD_NEW(r->arena, int64_t, 2),
                  td_ints_copy(r->arena, TD_INTS(0, groups * group - n)).items);
  x = td_emit_reshape(r, x, TD_INTS(rows, groups, group));
  hlo_value keys = to_keys(r, x, largest);

  hlo_value best[2] = {td_emit_reduce(r, TD_OP_MAXIMUM, keys, least, TD_INTS(2))};
  best[1] = td_emit_iota(r, TD_S32, TD_INTS(rows, groups), 1);
  keep_first(r, TD_DIR_GT, k, 2, best);
  keep_first(r, TD_DIR_LT, k, 1, &best[1]);

  const int64_t *number = td_sequence(r->arena, 3);
  td_ints row = {1, &number[0]}, which_group = {1, &number[1]}, member = {1, &number[2]};
  const td_attributes *whole_groups = TD_ATTRIBUTES(r, .slice_sizes = td_ints_copy(r->arena, TD_INTS(1, 1, group)),
                                                    .index_dims = {.window_dims = member,
                                                                   .collapsed_dims = which_group,
                                                                   .index_map = which_group,
                                                                   .operand_batching_dims = row,
                                                                   .indices_batching_dims = row,
                                                                   .index_vector_dim = 2});
  candidates[0] = to_keys(r, td_emit_plain(r, TD_OP_GATHER, whole_groups, TD_VALUES(x, best[1])), largest);
  hlo_value starts = td_emit_with_number(r, TD_OP_MULTIPLY, best[1], (double)group);
  starts = td_emit_broadcast(r, starts, TD_INTS(rows, k, group), TD_INTS(0, 1));
  candidates[1] = td_emit_binary(r, TD_OP_ADD, starts, td_emit_iota(r, TD_S32, td_dims_of(starts), 2));
  for (size_t i = 0; i < 2; i++) candidates[i] = td_emit_reshape(r, candidates[i], TD_INTS(rows, k * group));
}

hlo_value td_expand_topk(td_rewriter *r, td_instruction *instruction) {
  hlo_value x = instruction->operands[0], top[2];
  td_type type = x->shape->type;
  td_ints dims = td_shape_dims(instruction->shape->elements);
  if (!td_shape_element_count(instruction->shape->elements)) {
    top[0] = td_emit_zeros(r, type, dims);
    return td_emit_tuple(r, TD_VALUES(top[0], td_emit_zeros(r, TD_S32, dims)));
  }
  bool largest = instruction->attributes->largest;
  // The two sorts have n / group and k * group elements.
  int64_t n = x->shape->dims[dims.count - 1], k = instruction->attributes->k, group = 1;
  while (2 * group * group * k <= n) group *= 2;
  x = td_emit_reshape(r, x, TD_INTS(td_count_of(x) / n, n));
  if (group >= MIN_GROUP && has_keys(type)) {
    find_candidates(r, x, largest, k, group, top);
    keep_first(r, TD_DIR_GT, k, 2, top);
    top[0] = from_keys(r, top[0], largest, type);
  } else {
    top[0] = x;
    top[1] = td_emit_iota(r, TD_S32, td_dims_of(x), 1);
    keep_first(r, largest ? TD_DIR_GT : TD_DIR_LT, k, 2, top);
  }
  for (size_t i = 0; i < 2; i++) top[i] = td_emit_reshape(r, top[i], dims);
  return td_emit_tuple(r, 2, top);
}

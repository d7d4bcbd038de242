// The rules of `simplify` for ops that only move data. The result is not empty.
#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"

// Each slice searches the parts in turn, which must not take quadratic time.
enum { MAX_SEARCHED_PARTS = 64 };

static bool is_splat(const td_instruction *x) {
  return x->opcode == TD_OP_BROADCAST && x->operands[0]->shape->rank == 0;
}

// Of a list with an entry for each dimension of `x`, those for the dimensions that are not 1.
static td_ints without_units(td_rewriter *r, const td_instruction *x, td_ints list) {
  int64_t *kept = TD_NEW(r->arena, int64_t, list.count);
  size_t count = 0;
  for (size_t d = 0; d < list.count; d++) {
    if (x->shape->dims[d] != 1) kept[count++] = list.items[d];
  }
  return (td_ints){count, kept};
}

static hlo_value squeeze(td_rewriter *r, hlo_value x) {
  return td_emit_reshape(r, x, without_units(r, x, td_dims_of(x)));
}

static bool is_ascending(td_ints list) {
  for (size_t i = 1; i < list.count; i++) {
    if (list.items[i] < list.items[i - 1]) return false;
  }
  return true;
}

static hlo_value simplify_broadcast(td_rewriter *r, const td_instruction *broadcast, hlo_value x) {
  td_ints dims = td_dims_of(broadcast), dimensions = broadcast->attributes->dimensions;
  if (!x->shape->rank) return dims.count ? NULL : x;
  if (x->opcode == TD_OP_BROADCAST) {
    return td_emit_broadcast(r, x->operands[0], dims, td_pick(r->arena, dimensions.items, x->attributes->dimensions));
  }
  td_ints varying = without_units(r, x, dimensions);
  if (td_count_of(x) == td_count_of(broadcast) && is_ascending(varying)) return td_emit_reshape(r, x, dims);
  return varying.count < dimensions.count ? td_emit_broadcast(r, squeeze(r, x), dims, varying) : NULL;
}

// The dimension of `to` that is dimension `d` of `from`, neither split nor merged by a reshape; or -1.
static int64_t find_intact(td_ints from, int64_t d, td_ints to) {
  int64_t before = 1, passed = 1;
  for (int64_t i = 0; i < d; i++) before *= from.items[i];
  for (size_t i = 0; i < to.count; passed *= to.items[i++]) {
    if (passed == before && to.items[i] == from.items[d]) return (int64_t)i;
  }
  return -1;
}

static hlo_value reshape_broadcast(td_rewriter *r, const td_instruction *broadcast, td_ints dims) {
  hlo_value x = broadcast->operands[0];
  td_ints varying = without_units(r, x, broadcast->attributes->dimensions);
  int64_t *moved = TD_NEW(r->arena, int64_t, varying.count);
  for (size_t i = 0; i < varying.count; i++) {
    moved[i] = find_intact(td_dims_of(broadcast), varying.items[i], dims);
    if (moved[i] < 0) return NULL;
  }
  return td_emit_broadcast(r, squeeze(r, x), dims, (td_ints){varying.count, moved});
}

static hlo_value simplify_reshape(td_rewriter *r, hlo_value x, td_ints dims) {
  if (td_ints_equal(dims, td_dims_of(x))) return x;
  if (x->opcode == TD_OP_RESHAPE) return td_emit_reshape(r, x->operands[0], dims);
  if (x->opcode == TD_OP_BROADCAST) return reshape_broadcast(r, x, dims);
  return x->shape->rank ? NULL : td_emit_splat(r, x, dims);
}

static hlo_value simplify_transpose(td_rewriter *r, const td_instruction *transpose, hlo_value x) {
  td_ints permutation = transpose->attributes->dimensions, inner = x->attributes->dimensions;
  if (x->opcode == TD_OP_TRANSPOSE)
    return td_emit_transpose(r, x->operands[0], td_pick(r->arena, inner.items, permutation));
  if (is_ascending(without_units(r, transpose, permutation))) return td_emit_reshape(r, x, td_dims_of(transpose));
  if (td_has_thin_pieces(x) && permutation.items[permutation.count - 1] == inner.items[0]) {
    hlo_value *pieces = TD_NEW(r->arena, hlo_value, x->operand_count);
    for (size_t i = 0; i < x->operand_count; i++) pieces[i] = td_emit_transpose(r, x->operands[i], permutation);
    return td_emit_concatenate(r, (int64_t)permutation.count - 1, x->operand_count, pieces);
  }
  if (x->opcode != TD_OP_BROADCAST) return NULL;
  int64_t *moved = TD_NEW(r->arena, int64_t, inner.count);
  for (size_t i = 0; i < inner.count; i++) moved[i] = td_ints_find(permutation, inner.items[i]);
  td_ints dimensions = {inner.count, moved};
  return is_ascending(dimensions) ? td_emit_broadcast(r, x->operands[0], td_dims_of(transpose), dimensions) : NULL;
}

static hlo_value simplify_reverse(hlo_value x, td_ints dimensions) {
  if (x->opcode == TD_OP_REVERSE && td_ints_equal(dimensions, x->attributes->dimensions)) return x->operands[0];
  for (size_t i = 0; i < dimensions.count && !is_splat(x); i++) {
    if (x->shape->dims[dimensions.items[i]] > 1) return NULL;
  }
  return x;
}

static hlo_value slice_slice(td_rewriter *r, const td_instruction *outer, const td_instruction *inner) {
  size_t rank = outer->shape->rank;
  int64_t *starts = TD_NEW(r->arena, int64_t, 2 * rank), *strides = starts + rank;
  for (size_t d = 0; d < rank; d++) {
    int64_t step = inner->attributes->slice_strides.items[d];
    starts[d] = inner->attributes->slice_starts.items[d] + outer->attributes->slice_starts.items[d] * step;
    // A stride that is never taken can be of any size.
    strides[d] = outer->shape->dims[d] > 1 ? step * outer->attributes->slice_strides.items[d] : 1;
  }
  return td_emit_slice(r, inner->operands[0], starts, td_dims_of(outer), strides);
}

static hlo_value slice_broadcast(td_rewriter *r, const td_instruction *slice, const td_instruction *broadcast) {
  td_ints dimensions = broadcast->attributes->dimensions;
  hlo_value part = td_emit_slice(r, broadcast->operands[0],
                                 td_pick(r->arena, slice->attributes->slice_starts.items, dimensions).items,
                                 td_pick(r->arena, slice->shape->dims, dimensions),
                                 td_pick(r->arena, slice->attributes->slice_strides.items, dimensions).items);
  return td_emit_broadcast(r, part, td_dims_of(slice), dimensions);
}

static hlo_value slice_one_part(td_rewriter *r, const td_instruction *slice, const td_instruction *concatenate) {
  const td_attributes *bounds = slice->attributes;
  int64_t d = concatenate->attributes->dimensions.items[0], first = bounds->slice_starts.items[d];
  int64_t span = (slice->shape->dims[d] - 1) * bounds->slice_strides.items[d];
  for (size_t i = 0; i < TD_MIN(concatenate->operand_count, MAX_SEARCHED_PARTS) && first >= 0; i++) {
    hlo_value part = concatenate->operands[i];
    if (first + span < part->shape->dims[d]) {
      int64_t *starts = TD_COPY(r->arena, int64_t, bounds->slice_starts.items, slice->shape->rank);
      starts[d] = first;
      return td_emit_slice(r, part, starts, td_dims_of(slice), bounds->slice_strides.items);
    }
    first -= part->shape->dims[d];
  }
  return NULL;
}

static hlo_value simplify_slice(td_rewriter *r, const td_instruction *slice, hlo_value x) {
  if (td_shape_equal(slice->shape, x->shape)) return x;
  switch (x->opcode) {
  case TD_OP_SLICE: return slice_slice(r, slice, x);
  case TD_OP_BROADCAST: return slice_broadcast(r, slice, x);
  case TD_OP_CONCATENATE: return slice_one_part(r, slice, x);
  default: return NULL;
  }
}

static hlo_value simplify_dynamic_slice(td_rewriter *r, const td_instruction *slice, hlo_value x) {
  if (is_splat(x)) return td_emit_splat(r, x->operands[0], td_dims_of(slice));
  int64_t *starts = TD_NEW(r->arena, int64_t, x->shape->rank);
  for (size_t d = 0; d < x->shape->rank; d++) {
    double start = 0, last = (double)(x->shape->dims[d] - slice->shape->dims[d]);
    if (last > 0 && !td_splat_number(slice->operands[d + 1], &start)) return NULL;
    starts[d] = (int64_t)TD_MAX(0, TD_MIN(start, last));
  }
  return td_emit_slice(r, x, starts, td_dims_of(slice), NULL);
}

// An update of most of an array, at a known place, is one pass that chooses each element. It needs no copy first.
static hlo_value simplify_update(td_rewriter *r, const td_instruction *instruction, hlo_value x) {
  hlo_value update = instruction->operands[1];
  if (td_shape_equal(x->shape, update->shape)) return update;
  if (!td_count_of(update)) return x;
  if (td_count_of(update) <= td_count_of(x) / 2) return NULL;
  int64_t *low = TD_NEW(r->arena, int64_t, 2 * x->shape->rank), *high = low + x->shape->rank;
  for (size_t d = 0; d < x->shape->rank; d++) {
    double start = 0, last = (double)(x->shape->dims[d] - update->shape->dims[d]);
    if (last > 0 && !td_splat_number(instruction->operands[d + 2], &start)) return NULL;
    low[d] = (int64_t)TD_MAX(0, TD_MIN(start, last));
    high[d] = x->shape->dims[d] - update->shape->dims[d] - low[d];
  }
  hlo_value window = td_emit_splat(r, td_emit_bits(r, TD_PRED, 1), td_dims_of(update));
  window = td_emit_pad(r, window, td_emit_bits(r, TD_PRED, 0), low, high);
  return td_emit_select(r, window, td_emit_pad(r, update, td_emit_bits(r, x->shape->type, 0), low, high), x);
}

static bool read_index(const td_instruction *indices, size_t position, int64_t *index) {
  const void *data = td_splat_constant(indices);
  if (!data && indices->opcode != TD_OP_CONSTANT) return false;
  td_type type = indices->shape->type;
  uint64_t code = data ? td_load_bits(type, data, 0) : td_load_bits(type, indices->attributes->literal.data, position);
  *index = td_type_is(type, TD_CLASS_SIGNED) ? td_sign_extend(type, code) : (int64_t)code;
  return true;
}

// JAX writes x.at[slices].set(y) as a scatter of one window at a known place.
static hlo_value simplify_scatter(td_rewriter *r, const td_instruction *scatter, hlo_value x) {
  const td_index_dims *dims = &scatter->attributes->index_dims;
  const td_computation *combiner = scatter->called[0];
  if (scatter->operand_count != 3 || combiner->root != combiner->parameters.items[1]) return NULL;
  hlo_value indices = scatter->operands[1], update = scatter->operands[2];
  if (dims->operand_batching_dims.count || !dims->index_map.count || !td_count_of(update) ||
      td_count_of(indices) != (int64_t)dims->index_map.count) {
    return NULL;
  }
  size_t rank = x->shape->rank;
  int64_t *starts = TD_NEW(r->arena, int64_t, 2 * rank), *sizes = starts + rank;
  for (size_t d = 0, next = 0; d < rank; d++) {
    int64_t component = td_ints_find(dims->index_map, (int64_t)d);
    sizes[d] =
        td_ints_contain(dims->collapsed_dims, (int64_t)d) ? 1 : update->shape->dims[dims->window_dims.items[next++]];
    if (component >= 0 && !read_index(indices, (size_t)component, &starts[d])) return NULL;
    if (starts[d] < 0 || starts[d] > x->shape->dims[d] - sizes[d]) return x;
  }
  hlo_value *operands = TD_NEW(r->arena, hlo_value, rank + 2);
  operands[0] = x;
  operands[1] = td_emit_reshape(r, update, td_ints_copy(r->arena, (td_ints){rank, sizes}));
  for (size_t d = 0; d < rank; d++) operands[d + 2] = td_emit_bits(r, TD_S64, (uint64_t)starts[d]);
  return td_emit_plain(r, TD_OP_DYNAMIC_UPDATE_SLICE, NULL, rank + 2, operands);
}

// A pad that adds nothing is a slice.
static hlo_value simplify_pad(td_rewriter *r, const td_instruction *pad, hlo_value x) {
  if (!td_count_of(x)) return td_emit_splat(r, pad->operands[1], td_dims_of(pad));
  const td_attributes *padding = pad->attributes;
  int64_t *starts = TD_NEW(r->arena, int64_t, x->shape->rank);
  for (size_t d = 0; d < x->shape->rank; d++) {
    if (padding->pad_low.items[d] > 0 || padding->pad_high.items[d] > 0) return NULL;
    if (padding->pad_interior.items[d] && x->shape->dims[d] > 1) return NULL;
    starts[d] = -padding->pad_low.items[d];
  }
  return td_emit_slice(r, x, starts, td_dims_of(pad), NULL);
}

static hlo_value drop_empty_parts(td_rewriter *r, const td_instruction *concatenate) {
  hlo_value *parts = TD_NEW(r->arena, hlo_value, concatenate->operand_count);
  size_t count = 0;
  for (size_t i = 0; i < concatenate->operand_count; i++) {
    if (td_count_of(concatenate->operands[i])) parts[count++] = concatenate->operands[i];
  }
  if (count > 1 && count == concatenate->operand_count) return NULL;
  return td_emit_concatenate(r, concatenate->attributes->dimensions.items[0], count, parts);
}

hlo_value td_simplify_movement(td_rewriter *r, td_instruction *instruction) {
  hlo_value x = instruction->operand_count ? instruction->operands[0] : NULL;
  switch (instruction->opcode) {
  case TD_OP_BROADCAST: return simplify_broadcast(r, instruction, x);
  case TD_OP_CONCATENATE: return drop_empty_parts(r, instruction);
  case TD_OP_DYNAMIC_SLICE: return simplify_dynamic_slice(r, instruction, x);
  case TD_OP_DYNAMIC_UPDATE_SLICE: return simplify_update(r, instruction, x);
  case TD_OP_PAD: return simplify_pad(r, instruction, x);
  case TD_OP_RESHAPE: return simplify_reshape(r, x, td_dims_of(instruction));
  case TD_OP_REVERSE: return simplify_reverse(x, instruction->attributes->dimensions);
  case TD_OP_SCATTER: return td_shape_is_array(instruction->shape) ? simplify_scatter(r, instruction, x) : NULL;
  case TD_OP_SLICE: return simplify_slice(r, instruction, x);
  case TD_OP_TRANSPOSE: return simplify_transpose(r, instruction, x);
  default: return NULL;
  }
}

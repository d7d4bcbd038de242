#include "compiler/partition/indexing.h"

static hlo_value clamp(td_rewriter *r, hlo_value x, hlo_value low, hlo_value high) {
  return td_emit_binary(r, TD_OP_MINIMUM, td_emit_binary(r, TD_OP_MAXIMUM, x, low), high);
}

// Integers of any type as indices. Those below -1 or above `size` become these.
static hlo_value to_indices(spmd_emitter *e, hlo_value x, int64_t size) {
  td_rewriter *r = &e->r;
  if (x->shape->type == TD_U64) x = td_emit_binary(r, TD_OP_MINIMUM, x, td_emit_bits(r, TD_U64, (uint64_t)size));
  td_type wide = td_type_holds(e->index_type, x->shape->type) ? e->index_type : TD_S64;
  x = clamp(r, td_emit_convert(r, x, wide), td_emit_bits(r, wide, UINT64_MAX), td_emit_bits(r, wide, (uint64_t)size));
  return td_emit_convert(r, x, e->index_type);
}

// ---- Dynamic slices ----

// How a range of `size` from a start that is data meets this device's piece of a dimension.
typedef struct overlap {
  hlo_value start;  // Of a part of the piece that has all elements of both.
  int64_t size;     // Of that part.
  hlo_value lead;   // How far the range starts after it, which may be negative.
} overlap;

static overlap find_overlap(spmd_step *s, size_t d, hlo_value start, int64_t size) {
  spmd_emitter *e = s->e;
  int64_t piece_size = s->operands[0]->shape->dims[d], part = TD_MIN(size, piece_size);
  hlo_value zero = spmd_emit_index(e, 0);
  start = clamp(s->r, start, zero, spmd_emit_index(e, spmd_whole_shape(s, 0)->dims[d] - size));
  start = td_emit_binary(s->r, TD_OP_SUBTRACT, start, spmd_emit_offset(e, s->tilings[0].dims[d], piece_size));
  hlo_value inside = clamp(s->r, start, zero, spmd_emit_index(e, piece_size - part));
  return (overlap){inside, part, td_emit_binary(s->r, TD_OP_SUBTRACT, start, inside)};
}

// `size` elements from `start`, which may lie anywhere. `filler` is around the array.
static hlo_value shift(spmd_step *s, hlo_value x, size_t d, hlo_value start, int64_t size, hlo_value filler) {
  int64_t *margins = TD_NEW(s->r->arena, int64_t, x->shape->rank);
  margins[d] = size;
  start = td_emit_binary(s->r, TD_OP_ADD, start, spmd_emit_index(s->e, size));
  return td_emit_dynamic_range(s->r, td_emit_pad(s->r, x, filler, margins, margins), d, start, size);
}

// Puts the starts, which are the last operands, within this device's piece. Gives NULL if no cut dimension is split.
static overlap *localize_starts(spmd_step *s, td_ints sizes) {
  const td_shape *whole = spmd_whole_shape(s, 0);
  hlo_value *starts = s->operands + s->node->operand_count - whole->rank;
  overlap *overlaps = NULL;
  for (size_t d = 0; d < whole->rank; d++) {
    if (s->tilings[0].dims[d].count && sizes.items[d] != whole->dims[d] && !overlaps)
      overlaps = TD_NEW(s->r->arena, overlap, whole->rank);
  }
  for (size_t d = 0; overlaps && d < whole->rank; d++) {
    starts[d] = to_indices(s->e, starts[d], whole->dims[d]);
    if (!s->tilings[0].dims[d].count || sizes.items[d] == whole->dims[d]) continue;
    overlaps[d] = find_overlap(s, d, starts[d], sizes.items[d]);
    starts[d] = overlaps[d].start;
  }
  return overlaps;
}

static hlo_value take_part(spmd_step *s, td_ints sizes, const overlap *overlaps) {
  int64_t *own = spmd_own_list(s, &sizes);
  hlo_value *operands =
      TD_COPY(s->r->arena, hlo_value, s->operands + s->node->operand_count - sizes.count - 1, sizes.count + 1);
  for (size_t d = 0; overlaps && d < sizes.count; d++) {
    if (overlaps[d].start) own[d] = overlaps[d].size;
  }
  operands[0] = s->operands[0];
  return td_emit_plain(s->r, TD_OP_DYNAMIC_SLICE, TD_ATTRIBUTES(s->r, .slice_sizes = sizes), sizes.count + 1, operands);
}

hlo_value spmd_emit_dynamic_slice(spmd_step *s) {
  td_ints sizes = spmd_local_dims(s, s->node->operand_count);
  const overlap *overlaps = localize_starts(s, s->attributes->slice_sizes);
  hlo_value x = take_part(s, sizes, overlaps);
  for (size_t d = 0; overlaps && d < sizes.count; d++) {
    if (overlaps[d].start)
      x = shift(s, x, d, overlaps[d].lead, sizes.items[d], spmd_emit_neutral(s->r, TD_OP_ADD, x->shape->type));
  }
  return x;
}

hlo_value spmd_emit_dynamic_update_slice(spmd_step *s) {
  td_rewriter *r = s->r;
  td_ints sizes = td_dims_of(s->operands[1]);
  const overlap *overlaps = localize_starts(s, td_shape_dims(spmd_whole_shape(s, 1)));
  if (!overlaps) return spmd_emit_local(s);
  hlo_value old = take_part(s, sizes, overlaps), update = s->operands[1], is_new = NULL;
  for (size_t d = 0; d < sizes.count; d++) {
    hlo_value lead = overlaps[d].lead;
    if (!lead) continue;
    update = shift(s, update, d, td_emit_unary(r, TD_OP_NEGATE, lead), overlaps[d].size,
                   td_emit_bits(r, old->shape->type, 0));
    hlo_value end = td_emit_binary(r, TD_OP_ADD, lead, spmd_emit_index(s->e, sizes.items[d]));
    hlo_value is_in = spmd_emit_in_range(s->e, td_dims_of(old), d, lead, end);
    is_new = is_new ? td_emit_binary(r, TD_OP_AND, is_new, is_in) : is_in;
  }
  s->operands[1] = td_emit_select(r, is_new, update, old);
  return spmd_emit_local(s);
}

// ---- Gather and scatter ----

// Numbers for each entry of an index vector, as arrays like the indices.
typedef struct index_bounds {
  hlo_value last, offset, piece_size;
} index_bounds;

static hlo_value like_indices(spmd_step *s, hlo_value indices, hlo_value *entries) {
  const td_index_dims *dims = &s->attributes->index_dims;
  if (dims->index_map.count == 1) return entries[0];
  for (size_t k = 0; k < dims->index_map.count; k++) entries[k] = td_emit_reshape(s->r, entries[k], TD_INTS(1));
  hlo_value vector = td_emit_concatenate(s->r, 0, dims->index_map.count, entries);
  return td_emit_broadcast(s->r, vector, td_dims_of(indices), TD_INTS(dims->index_vector_dim));
}

// Makes them indices, and finds their bounds. `is_cut` is by dimension of the operand.
static index_bounds prepare_indices(spmd_step *s, hlo_value *indices, const bool *is_cut) {
  td_ints map = s->attributes->index_dims.index_map;
  const td_shape *whole = spmd_whole_shape(s, 0);
  hlo_value *lasts = TD_NEW(s->r->arena, hlo_value, 3 * map.count), *offsets = lasts + map.count,
            *sizes = offsets + map.count;
  int64_t longest = 0;
  for (size_t k = 0; k < map.count; k++) {
    int64_t d = map.items[k], size = is_cut[d] ? s->operands[0]->shape->dims[d] : whole->dims[d];
    lasts[k] = spmd_emit_index(s->e, whole->dims[d] - 1);
    offsets[k] = is_cut[d] ? spmd_emit_offset(s->e, s->tilings[0].dims[d], size) : spmd_emit_index(s->e, 0);
    sizes[k] = spmd_emit_index(s->e, size);
    longest = TD_MAX(longest, whole->dims[d]);
  }
  *indices = to_indices(s->e, *indices, longest);
  return (index_bounds){like_indices(s, *indices, lasts), like_indices(s, *indices, offsets),
                        like_indices(s, *indices, sizes)};
}

// The indexed dimensions that are split, but for those that each slice takes whole. NULL if there are none.
static const bool *find_cut_dimensions(const spmd_step *s, const int64_t *slice_sizes) {
  td_ints map = s->attributes->index_dims.index_map;
  const td_shape *whole = spmd_whole_shape(s, 0);
  bool *is_cut = NULL;
  for (const int64_t *d = map.items; map.count && d < map.items + map.count; d++) {
    if (!s->tilings[0].dims[*d].count || (slice_sizes && slice_sizes[*d] == whole->dims[*d])) continue;
    if (!is_cut) is_cut = TD_NEW(s->r->arena, bool, whole->rank);
    is_cut[*d] = true;
  }
  return is_cut;
}

// From whether each index is in range, to whether each element of the result is.
static hlo_value spread_over_slices(spmd_step *s, hlo_value is_in, td_ints result_dims) {
  const td_index_dims *dims = &s->attributes->index_dims;
  if ((size_t)dims->index_vector_dim < is_in->shape->rank)
    is_in = td_emit_reduce(s->r, TD_OP_AND, is_in, td_emit_bits(s->r, TD_PRED, 1), TD_INTS(dims->index_vector_dim));
  return td_emit_broadcast(s->r, is_in, result_dims, td_ints_others(s->r->arena, result_dims.count, dims->window_dims));
}

hlo_value spmd_emit_gather(spmd_step *s) {
  td_rewriter *r = s->r;
  int64_t *sizes = spmd_own_list(s, &s->attributes->slice_sizes);
  const bool *is_cut = find_cut_dimensions(s, sizes);
  for (size_t d = 0; d < s->attributes->slice_sizes.count; d++)
    sizes[d] = TD_MIN(sizes[d], s->operands[0]->shape->dims[d]);
  s->attributes->indices_are_sorted = false;
  if (!is_cut) return spmd_emit_local(s);
  hlo_value *indices = &s->operands[1], zero = spmd_emit_index(s->e, 0);
  index_bounds bounds = prepare_indices(s, indices, is_cut);
  *indices = td_emit_binary(r, TD_OP_SUBTRACT, clamp(r, *indices, zero, bounds.last), bounds.offset);
  hlo_value is_in = td_emit_binary(r, TD_OP_AND, td_emit_compare(r, TD_DIR_GE, *indices, zero),
                                   td_emit_compare(r, TD_DIR_LT, *indices, bounds.piece_size));
  hlo_value slices = spmd_emit_local(s), nothing = spmd_emit_neutral(r, TD_OP_ADD, slices->shape->type);
  return td_emit_select(r, spread_over_slices(s, is_in, td_dims_of(slices)), slices, nothing);
}

// An update whose index is out of range is dropped, as those for other pieces then are.
hlo_value spmd_emit_scatter(spmd_step *s) {
  const bool *is_cut = find_cut_dimensions(s, NULL);
  hlo_value *indices = &s->operands[spmd_result_count(s->node)];
  s->attributes->indices_are_sorted = false;
  if (is_cut) {
    hlo_value offset = prepare_indices(s, indices, is_cut).offset;
    *indices = td_emit_binary(s->r, TD_OP_SUBTRACT, *indices, offset);
  }
  return spmd_emit_local(s);
}

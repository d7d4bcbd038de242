#include "compiler/partition/ops.h"

#include "compiler/partition/halo.h"
#include "compiler/partition/indexing.h"
#include "compiler/partition/reshard.h"

// ---- Sources ----

static hlo_value emit_constant(spmd_step *s) {
  td_instruction constant = *s->node->instruction;
  constant.shardings = NULL;
  spmd_tiling whole = spmd_replicated(s->r->arena, constant.shape->rank);
  return spmd_emit_reshard(s->e, constant.shape, td_emit(s->r, constant), whole, s->tilings[0]);
}

static hlo_value emit_iota(spmd_step *s) {
  int64_t d = s->attributes->dimensions.items[0];
  spmd_split split = spmd_result_split(s, (size_t)d);
  if (!split.count) return spmd_emit_local(s);
  td_ints dims = spmd_local_dims(s, 0);
  hlo_value places = td_emit_iota(s->r, s->e->index_type, dims, d);
  places = td_emit_binary(s->r, TD_OP_ADD, places, spmd_emit_offset(s->e, split, dims.items[d]));
  return td_emit_convert(s->r, places, spmd_whole_shape(s, 0)->type);
}

// Devices that hold the same piece must draw the same numbers.
static hlo_value emit_random(spmd_step *s) {
  size_t result = s->node->operand_count;
  spmd_set differing = s->node->manual | spmd_axes_of(s->tilings[result].dims, spmd_whole_shape(s, result)->rank);
  return spmd_emit_copy_from(s->e, spmd_emit_local(s), spmd_split_of(s->e->grid->all & ~differing), 0);
}

// ---- Ops that shift elements ----

static int64_t divide_up(int64_t dividend, int64_t divisor) {
  return dividend / divisor + (dividend % divisor > 0);
}

static bool is_shifted(const spmd_step *s, size_t d) {
  spmd_dimension dimension = s->node->rule->dims[s->node->operand_count][d];
  return spmd_result_split(s, d).count && s->node->rule->factors.items[dimension.factors[0]].kind == SPMD_SHIFTED;
}

// Where element i of the result's dimension `to` needs `reach` more than element start + i * stride of the operand.
static spmd_halo halo_for(const spmd_step *s, size_t operand, size_t d, size_t to, int64_t start, int64_t stride,
                          int64_t reach) {
  int64_t size = spmd_whole_shape(s, s->node->operand_count)->dims[to];
  int64_t piece_size = spmd_piece_size(s->e->grid, spmd_result_split(s, to), size);
  return (spmd_halo){.dimension = d,
                     .size = spmd_whole_shape(s, operand)->dims[d],
                     .held = s->tilings[operand].dims[d],
                     .split = spmd_result_split(s, to),
                     .start = start,
                     .step = piece_size * stride,
                     .length = (piece_size - 1) * stride + 1 + reach,
                     .wanted = divide_up(size, piece_size)};
}

static hlo_value emit_slice(spmd_step *s) {
  td_ints dims = spmd_local_dims(s, 1), strides = s->attributes->slice_strides;
  int64_t *starts = spmd_own_list(s, &s->attributes->slice_starts);
  // The dimensions that stay on their devices go first, so that less travels.
  int64_t *sizes = TD_COPY(s->r->arena, int64_t, dims.items, dims.count), *steps = spmd_own_list(s, &strides);
  for (size_t d = 0; d < dims.count; d++) {
    if (!spmd_result_split(s, d).count) continue;
    sizes[d] = s->operands[0]->shape->dims[d];
    starts[d] = 0;
    steps[d] = 1;
  }
  hlo_value x = td_emit_slice(s->r, s->operands[0], starts, (td_ints){dims.count, sizes}, steps);
  const td_attributes *given = s->node->instruction->attributes;
  for (size_t d = 0; d < dims.count; d++) {
    starts[d] = 0;
    steps[d] = is_shifted(s, d) ? given->slice_strides.items[d] : 1;
    if (is_shifted(s, d))
      x = spmd_emit_halo(s->e, x, halo_for(s, 0, d, d, given->slice_starts.items[d], steps[d], 0), NULL);
  }
  return td_emit_slice(s->r, x, starts, dims, steps);
}

static hlo_value emit_pad(spmd_step *s) {
  int64_t *low = spmd_own_list(s, &s->attributes->pad_low), *high = spmd_own_list(s, &s->attributes->pad_high);
  for (size_t d = 0; d < s->attributes->pad_low.count; d++) {
    if (!is_shifted(s, d)) continue;
    s->operands[0] = spmd_emit_halo(s->e, s->operands[0], halo_for(s, 0, d, d, -low[d], 1, 0), s->operands[1]);
    low[d] = high[d] = 0;
  }
  return spmd_emit_local(s);
}

static hlo_value emit_reverse(spmd_step *s) {
  for (size_t d = 0; d < spmd_whole_shape(s, 0)->rank; d++) {
    if (!is_shifted(s, d)) continue;
    spmd_halo halo = halo_for(s, 0, d, d, 0, 1, 0);
    halo.start = halo.size - halo.length;
    halo.step = -halo.length;
    s->operands[0] = spmd_emit_halo(s->e, s->operands[0], halo, NULL);
  }
  return spmd_emit_local(s);
}

static hlo_value emit_concatenate(spmd_step *s) {
  size_t d = (size_t)s->attributes->dimensions.items[0];
  if (!is_shifted(s, d)) return spmd_emit_local(s);
  hlo_value result = NULL;
  int64_t start = 0;
  for (size_t i = 0; i < s->node->operand_count; start += spmd_whole_shape(s, i++)->dims[d])
    result = spmd_emit_halo(s->e, s->operands[i], halo_for(s, i, d, d, -start, 1, 0), result);
  return result;
}

static void set_padding(spmd_step *s, size_t i, int64_t low, int64_t high) {
  spmd_own_list(s, &s->attributes->window.pad_low)[i] = low;
  spmd_own_list(s, &s->attributes->window.pad_high)[i] = high;
}

// Puts all that the windows of this device cover into the operand, along the window's dimension `i`.
static void cover_windows(spmd_step *s, size_t operand, size_t i, size_t d, size_t to, hlo_value filler) {
  const td_window *given = &s->node->instruction->attributes->window;
  if (!is_shifted(s, to)) return;
  int64_t reach = (given->size.items[i] - 1) * given->window_dilation.items[i],
          dilation = given->base_dilation.items[i];
  spmd_halo halo = halo_for(s, operand, d, to, -given->pad_low.items[i], given->stride.items[i], reach);
  // So far it counts the holes of a dilated operand too.
  int64_t span = halo.length, lead = divide_up(halo.start, dilation) * dilation - halo.start;
  halo.start = divide_up(halo.start, dilation);
  halo.step /= dilation;
  halo.length = TD_MAX(divide_up(span - lead, dilation), 1);
  s->operands[operand] = spmd_emit_halo(s->e, s->operands[operand], halo, filler);
  set_padding(s, i, lead, span - lead - (halo.length - 1) * dilation - 1);
}

// The same for a device that has only a part of the window.
static void cover_part_of_window(spmd_step *s, size_t i, hlo_value filler) {
  td_window *window = &s->attributes->window;
  const td_conv_dims *conv = &s->attributes->conv;
  size_t d = (size_t)conv->input_spatial.items[i];
  spmd_split split = s->tilings[1].dims[conv->kernel_spatial.items[i]];
  if (!split.count) return;
  int64_t part = s->operands[1]->shape->dims[conv->kernel_spatial.items[i]],
          dilation = window->window_dilation.items[i];
  int64_t places = spmd_whole_shape(s, 2)->dims[conv->output_spatial.items[i]];
  spmd_halo halo = {.dimension = d,
                    .size = spmd_whole_shape(s, 0)->dims[d],
                    .held = split,
                    .split = split,
                    .start = -window->pad_low.items[i],
                    .step = part * dilation,
                    .length = (places - 1) * window->stride.items[i] + (part - 1) * dilation + 1,
                    .wanted = spmd_pieces(s->e->grid, split)};
  s->operands[0] = spmd_emit_halo(s->e, s->operands[0], halo, filler);
  spmd_own_list(s, &window->size)[i] = part;
  set_padding(s, i, 0, 0);
}

static hlo_value emit_reduce_window(spmd_step *s) {
  size_t count = s->node->operand_count / 2;
  for (size_t i = 0; i < count; i++) {
    for (size_t d = 0; d < spmd_whole_shape(s, i)->rank; d++) cover_windows(s, i, d, d, d, s->operands[count + i]);
  }
  return spmd_emit_local(s);
}

// ---- Ops that sum ----

// The padding of a reduced dimension must not count.
static void mask_padding(spmd_step *s, size_t operand, hlo_value filler) {
  const td_shape *whole = spmd_whole_shape(s, operand);
  hlo_value *x = &s->operands[operand];
  for (size_t d = 0; d < whole->rank; d++) {
    spmd_split split = s->tilings[operand].dims[d];
    if (!(spmd_set_of(split) & spmd_set_of(s->reduced)) || whole->dims[d] % spmd_pieces(s->e->grid, split) == 0)
      continue;
    hlo_value offset = spmd_emit_offset(s->e, split, (*x)->shape->dims[d]);
    hlo_value end = td_emit_binary(s->r, TD_OP_SUBTRACT, spmd_emit_index(s->e, whole->dims[d]), offset);
    *x = td_emit_select(s->r, spmd_emit_in_range(s->e, td_dims_of(*x), d, NULL, end), *x, filler);
  }
}

// One device sums narrow floats in f32 and rounds once, and so do several.
static td_type type_of_sums(const spmd_step *s) {
  const spmd_value *result = spmd_result(s->node, 0);
  return s->reduced.count && !result->wish->tiling.partial ? td_working_type(result->shape->type) : result->shape->type;
}

static void mask_factors(spmd_step *s) {
  for (size_t i = 0; s->reduced.count && i < 2; i++)
    mask_padding(s, i, td_emit_bits(s->r, s->operands[i]->shape->type, 0));
}

static hlo_value emit_sums(spmd_step *s) {
  td_instruction op = spmd_local_op(s);
  op.shape = td_array_shape(s->r->arena, type_of_sums(s), op.shape->rank, op.shape->dims);
  return td_emit(s->r, op);
}

static hlo_value emit_product(spmd_step *s) {
  mask_factors(s);
  return emit_sums(s);
}

static hlo_value emit_convolution(spmd_step *s) {
  td_attributes *a = s->attributes;
  hlo_value zero = td_emit_bits(s->r, s->operands[0]->shape->type, 0);
  mask_factors(s);
  for (size_t i = 0; i < a->conv.input_spatial.count; i++) {
    cover_windows(s, 0, i, (size_t)a->conv.input_spatial.items[i], (size_t)a->conv.output_spatial.items[i], zero);
    cover_part_of_window(s, i, zero);
  }
  int64_t pieces = spmd_pieces(s->e->grid, spmd_result_split(s, (size_t)a->conv.output_feature));
  if (a->feature_group_count > 1) a->feature_group_count /= pieces;
  if (a->batch_group_count > 1) a->batch_group_count /= pieces;
  return emit_sums(s);
}

// Any reducer can go over the results of all devices once more.
static hlo_value reduce_twice(spmd_step *s) {
  size_t count = s->node->operand_count / 2;
  for (size_t i = 0; i < count; i++) mask_padding(s, i, s->operands[count + i]);
  spmd_emit_unpack(s->r, spmd_emit_local(s), s->operands, &(size_t){0});
  for (size_t i = 0; i < count; i++) {
    td_ints dims = td_ints_join(s->r->arena, TD_INTS(1), td_dims_of(s->operands[i]));
    s->operands[i] = spmd_emit_all_gather(s->e, td_emit_reshape(s->r, s->operands[i], dims), s->reduced, 0);
  }
  s->attributes = TD_ATTRIBUTES(s->r, .dimensions = td_ints_copy(s->r->arena, TD_INTS(0)));
  return spmd_emit_local(s);
}

static hlo_value emit_reduce(spmd_step *s) {
  td_opcode combiner = spmd_combiner_of(s->node->instruction->called[0]);
  if (!s->reduced.count) return spmd_emit_local(s);
  if (combiner == TD_OPCODE_COUNT) return reduce_twice(s);
  td_type type = spmd_is_idempotent(combiner) ? s->operands[0]->shape->type : type_of_sums(s);
  for (size_t i = 0; i < 2; i++) s->operands[i] = td_emit_convert(s->r, s->operands[i], type);
  mask_padding(s, 0, spmd_is_idempotent(combiner) ? s->operands[1] : spmd_emit_neutral(s->r, combiner, type));
  return td_emit_reduce(s->r, combiner, s->operands[0], s->operands[1], s->attributes->dimensions);
}

// The best of all pieces are among the best of each. They stay in the order of the pieces, which settles ties.
static hlo_value emit_topk(spmd_step *s) {
  td_rewriter *r = s->r;
  hlo_value own = spmd_emit_local(s);
  if (!s->reduced.count) return own;
  size_t last = s->operands[0]->shape->rank - 1;
  hlo_value offset = spmd_emit_offset(s->e, s->reduced, s->operands[0]->shape->dims[last]);
  hlo_value places = td_emit_binary(r, TD_OP_ADD, td_emit_element(r, own, 1), td_emit_convert(r, offset, TD_S32));
  places = spmd_emit_all_gather(s->e, places, s->reduced, last);
  s->operands[0] = spmd_emit_all_gather(s->e, td_emit_element(r, own, 0), s->reduced, last);
  hlo_value best = spmd_emit_local(s);
  const int64_t *dimensions = td_sequence(r->arena, last + 1);
  int64_t *ones = TD_NEW(r->arena, int64_t, last + 1);
  for (size_t d = 0; d <= last; d++) ones[d] = 1;
  td_ints batch = {last, dimensions}, row = {1, dimensions + last};
  const td_attributes *along_rows =
      TD_ATTRIBUTES(r, .index_dims = {{0}, row, row, batch, batch, (int64_t)last + 1}, .slice_sizes = {last + 1, ones});
  places = td_emit_plain(r, TD_OP_GATHER, along_rows, TD_VALUES(places, td_emit_element(r, best, 1)));
  return td_emit_tuple(r, TD_VALUES(td_emit_element(r, best, 0), places));
}

static hlo_value (*const emitters[TD_OPCODE_COUNT])(spmd_step *s) = {
    [TD_OP_CONCATENATE] = emit_concatenate,
    [TD_OP_CONSTANT] = emit_constant,
    [TD_OP_CONVOLUTION] = emit_convolution,
    [TD_OP_DOT] = emit_product,
    [TD_OP_DYNAMIC_SLICE] = spmd_emit_dynamic_slice,
    [TD_OP_DYNAMIC_UPDATE_SLICE] = spmd_emit_dynamic_update_slice,
    [TD_OP_GATHER] = spmd_emit_gather,
    [TD_OP_IOTA] = emit_iota,
    [TD_OP_PAD] = emit_pad,
    [TD_OP_RAGGED_DOT] = emit_product,
    [TD_OP_REDUCE] = emit_reduce,
    [TD_OP_REDUCE_WINDOW] = emit_reduce_window,
    [TD_OP_REVERSE] = emit_reverse,
    [TD_OP_RNG] = emit_random,
    [TD_OP_RNG_STATE] = emit_random,
    [TD_OP_SCATTER] = spmd_emit_scatter,
    [TD_OP_SLICE] = emit_slice,
    [TD_OP_TOPK] = emit_topk,
};

void spmd_emit_step(spmd_step *s, hlo_value *operands, hlo_value *results) {
  const td_instruction *x = s->node->instruction;
  hlo_value (*emit)(spmd_step *) = emitters[x->opcode];
  s->operands = operands;
  s->attributes = emit ? TD_COPY(s->r->arena, td_attributes, x->attributes, 1) : (td_attributes *)x->attributes;
  spmd_emit_unpack(s->r, (emit ? emit : spmd_emit_local)(s), results, &(size_t){0});
}

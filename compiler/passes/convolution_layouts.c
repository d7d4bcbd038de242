// Brings large convolutions into the forms that cuDNN takes, or makes dots of them.
#include "compiler/library/convolution.h"
#include "compiler/passes/features_last.h"
#include "compiler/passes/list.h"

#define DATA_GRADIENT TD__LIBRARY_CONVOLUTION__KIND__DATA_GRADIENT
#define FILTER_GRADIENT TD__LIBRARY_CONVOLUTION__KIND__FILTER_GRADIENT

typedef struct arranger {
  const td_target *target;
  td_restored restored;
} arranger;

// A convolution in the making.
typedef struct draft {
  td_rewriter *r;
  const td_instruction *original;
  td_attributes *a;
  hlo_value operands[2];
  td_convolution_form form;
  td_ints orders[3];  // In which the operands and the result are to have their dimensions.
  size_t feature;     // The place of the features in those orders.
} draft;

static int64_t *copy_list(const draft *d, td_ints *list) {
  int64_t *items = TD_COPY(d->r->arena, int64_t, list->items, list->count);
  list->items = items;
  return items;
}

static hlo_value emit(const draft *d, td_opcode opcode, const td_attributes *attributes) {
  td_instruction product = *d->original;
  product.opcode = opcode;
  product.attributes = attributes;
  product.operands = (hlo_value[]){d->operands[0], d->operands[1]};
  return td_emit(d->r, product);
}

// JAX writes the reversal as an op of its own.
static void absorb_reverse(draft *d) {
  hlo_value filter = d->operands[1];
  if (filter->opcode != TD_OP_REVERSE) return;
  td_ints reversed = filter->attributes->dimensions;
  if (td_ints_contain(reversed, d->a->conv.kernel_input_feature) ||
      td_ints_contain(reversed, d->a->conv.kernel_output_feature))
    return;
  int64_t *reversal = copy_list(d, &d->a->window.reversal);
  for (size_t s = 0; s < d->a->window.size.count; s++)
    reversal[s] = (reversal[s] != 0) != td_ints_contain(reversed, d->a->conv.kernel_spatial.items[s]);
  d->operands[1] = filter->operands[0];
}

static void set_reversal(draft *d) {
  int64_t *reversal = copy_list(d, &d->a->window.reversal), wanted = d->form.kind == DATA_GRADIENT;
  TD_VECTOR(int64_t) reversed = {0};
  for (size_t s = 0; s < d->a->window.size.count; s++) {
    if ((reversal[s] != 0) != wanted && d->a->window.size.items[s] > 1)
      TD_PUSH(d->r->arena, &reversed, d->a->conv.kernel_spatial.items[s]);
    reversal[s] = wanted;
  }
  d->operands[1] = td_emit_reverse(d->r, d->operands[1], (td_ints){reversed.count, reversed.items});
}

// The tensor cores want the features last. The library's other engines work with them second.
static void choose_orders(draft *d) {
  td_arena *arena = d->r->arena;
  td_ints input = d->form.dimensions[0];
  bool is_last =
      d->form.has_tensor_cores || !td_ints_equal(input, (td_ints){input.count, td_sequence(arena, input.count)});
  d->feature = is_last ? input.count - 1 : 1;
  for (size_t i = 0; i < 3; i++) {
    const int64_t *given = d->form.dimensions[i].items;
    td_ints others = td_ints_join(arena, TD_INTS(given[0]), (td_ints){input.count - 2, given + 2});
    d->orders[i] = is_last ? td_ints_join(arena, others, TD_INTS(given[1])) : d->form.dimensions[i];
  }
}

// ---- As a dot ----

// Whether each result meets one pixel, or for a filter's gradient, each pair of pixels in the same place.
static bool is_product(const draft *d) {
  const td_window *w = &d->a->window;
  bool sums_pixels = d->form.kind == FILTER_GRADIENT;
  for (size_t s = 0; s < w->size.count; s++) {
    int64_t pixels = d->operands[0]->shape->dims[d->a->conv.input_spatial.items[s]];
    if (w->size.items[s] != (sums_pixels ? pixels : 1) || w->pad_low.items[s] || w->pad_high.items[s]) return false;
    if (w->stride.items[s] > 1 || w->base_dilation.items[s] > 1 || w->window_dilation.items[s] > 1) return false;
  }
  return d->form.groups == 1 && d->feature > 1;
}

static hlo_value emit_dot(const draft *d, td_ints lhs_contracting, td_ints rhs_contracting) {
  td_dot_dims dims = {td_ints_copy(d->r->arena, lhs_contracting), td_ints_copy(d->r->arena, rhs_contracting)};
  return emit(d, TD_OP_DOT, TD_ATTRIBUTES(d->r, .dot = dims, .operand_precision = d->a->operand_precision));
}

static hlo_value multiply_pixels(draft *d) {
  int64_t in = d->a->conv.kernel_input_feature, out = d->a->conv.kernel_output_feature;
  const int64_t *sizes = d->operands[1]->shape->dims;
  d->operands[0] = td_emit_in_order(d->r, d->operands[0], d->orders[0]);
  d->operands[1] = td_emit_reshape(d->r, d->operands[1], TD_INTS(sizes[TD_MIN(in, out)], sizes[TD_MAX(in, out)]));
  return emit_dot(d, TD_INTS((int64_t)d->feature), TD_INTS(in > out));
}

static hlo_value sum_over_pixels(draft *d) {
  bool swaps = d->a->conv.output_feature < d->a->conv.output_batch;
  hlo_value images[] = {d->operands[0], d->operands[1]};
  for (size_t i = 0; i < 2; i++) d->operands[i ^ swaps] = td_emit_in_order(d->r, images[i], d->orders[i]);
  td_ints pixels = {d->feature, td_sequence(d->r->arena, d->feature)};
  return td_emit_reshape(d->r, emit_dot(d, pixels, pixels), td_dims_of(d->original));
}

// ---- As a convolution ----

static void transpose_operands(draft *d) {
  for (size_t i = 0; i < 2; i++) d->operands[i] = td_emit_in_order(d->r, d->operands[i], d->orders[i]);
  td_conv_dims *dims = &d->a->conv;
  int64_t *roles[3][2];
  td_find_convolution_roles(d->form.kind, dims, roles);
  for (size_t i = 0; i < 3; i++) {
    *roles[i][0] = 0;
    *roles[i][1] = (int64_t)d->feature;
  }
  size_t count = dims->input_spatial.count;
  dims->input_spatial = (td_ints){count, td_sequence(d->r->arena, count + 2) + (d->feature == 1 ? 2 : 1)};
  dims->kernel_spatial = dims->output_spatial = dims->input_spatial;
}

// Where two operands get zeros for a dimension that is summed, these meet only each other.
static void pad_features(draft *d) {
  for (size_t i = 0; i < 3; i++) {
    size_t dimension = i < 2 ? d->feature : 0;
    hlo_value *x = &d->operands[i > 0];
    if (i == 2 && d->form.kind == FILTER_GRADIENT) continue;
    *x = td_emit_resize(d->r, *x, dimension, TD_ROUND_UP((*x)->shape->dims[dimension], d->form.feature_multiple));
  }
}

// Moves the padding that the library cannot add from the window into a pad of the input. A data gradient is made for
// such a padded input instead, and the pad that is returned undoes that.
static td_attributes *take_extra_padding(draft *d) {
  td_arena *arena = d->r->arena;
  size_t rank = d->orders[0].count;
  int64_t *low = TD_NEW(arena, int64_t, 3 * rank), *high = low + rank, *interior = high + rank;
  td_window *w = &d->a->window;
  int64_t *pad_low = copy_list(d, &w->pad_low), *pad_high = copy_list(d, &w->pad_high);
  int64_t *base_dilation = copy_list(d, &w->base_dilation), sign = d->form.kind == DATA_GRADIENT ? -1 : 1;
  bool is_needed = false;
  for (size_t s = 0; s < w->size.count; s++) {
    int64_t i = d->a->conv.input_spatial.items[s];
    pad_low[s] -= low[i] = sign * d->form.axes[s].extra_before;
    pad_high[s] -= high[i] = sign * d->form.axes[s].extra_after;
    if (sign > 0) base_dilation[s] -= interior[i] = base_dilation[s] - 1;
    is_needed |= low[i] || high[i] || interior[i];
  }
  return is_needed
             ? TD_ATTRIBUTES(d->r, .pad_low = {rank, low}, .pad_high = {rank, high}, .pad_interior = {rank, interior})
             : NULL;
}

static hlo_value pad(td_rewriter *r, hlo_value x, const td_attributes *padding) {
  return padding ? td_emit_plain(r, TD_OP_PAD, padding, TD_VALUES(x, td_emit_number(r, x->shape->type, 0))) : x;
}

// The filter becomes a view of an array that has the groups outermost.
static void regroup_filter(draft *d) {
  td_arena *arena = d->r->arena;
  td_ints whole = td_dims_of(d->operands[1]);
  size_t at = d->feature;
  td_ints front =
      td_ints_join(arena, (td_ints){at, whole.items}, TD_INTS(d->form.groups, whole.items[at] / d->form.groups));
  td_ints split = td_ints_join(arena, front, (td_ints){whole.count - at - 1, whole.items + at + 1});
  td_ints order = td_ints_join(arena, TD_INTS((int64_t)at), td_ints_others(arena, split.count, TD_INTS((int64_t)at)));
  hlo_value stored = td_emit_transpose(d->r, td_emit_reshape(d->r, d->operands[1], split), order);
  d->operands[1] = td_emit_reshape(d->r, td_emit_transpose(d->r, stored, td_invert_order(arena, order)), whole);
}

static hlo_value convolve(draft *d) {
  td_rewriter *r = d->r;
  bool is_data_gradient = d->form.kind == DATA_GRADIENT;
  transpose_operands(d);
  pad_features(d);
  const td_attributes *padding = take_extra_padding(d);
  if (!is_data_gradient) d->operands[0] = pad(r, d->operands[0], padding);
  if (is_data_gradient && d->form.groups > 1) regroup_filter(d);
  hlo_value result = pad(r, emit(d, TD_OP_CONVOLUTION, d->a), is_data_gradient ? padding : NULL);
  return td_emit_slice(r, result, TD_NEW(r->arena, int64_t, result->shape->rank),
                       td_pick(r->arena, d->original->shape->dims, d->orders[2]), NULL);
}

static hlo_value arrange(td_rewriter *r, td_instruction *x) {
  arranger *self = r->pass->context;
  if (r->depth) return NULL;
  if (x->opcode != TD_OP_CONVOLUTION) return td_keep_features_last(r, &self->restored, x);
  draft d = {r, x, TD_COPY(r->arena, td_attributes, x->attributes, 1), {x->operands[0], x->operands[1]}};
  absorb_reverse(&d);
  td_instruction absorbed = *x;
  absorbed.attributes = d.a;
  if (!td_find_convolution_form(r->arena, self->target, &absorbed, &d.form)) return NULL;
  set_reversal(&d);
  choose_orders(&d);
  if (d.form.kind != FILTER_GRADIENT)
    return td_restore_order(r, &self->restored, is_product(&d) ? multiply_pixels(&d) : convolve(&d), d.orders[2]);
  if (is_product(&d)) return sum_over_pixels(&d);
  return td_emit_transpose(r, convolve(&d), td_invert_order(r->arena, d.orders[2]));
}

td_status td_lay_out_convolutions(td_module *module, const td_target *target) {
  return td_rewrite_module(module, arrange, &(arranger){target});
}

// On the CPU, a network's convolutions keep their features last from end to end. Vectors then run along the features,
// however small the images get, and each pixel is a row of a product.
#include "compiler/passes/features_last.h"
#include "compiler/passes/list.h"

enum { LEAST_FEATURES = 16 };

typedef struct arranger {
  td_restored restored;
  bool has_changed;
} arranger;

// `order` has the old dimension for each new one.
static void renumber(td_arena *arena, td_ints order, int64_t *first, int64_t *second, td_ints *spatial) {
  const int64_t *places = td_invert_order(arena, order).items;
  *first = places[*first];
  *second = places[*second];
  *spatial = td_pick(arena, places, *spatial);
}

static void reorder_operand(td_rewriter *r, td_instruction *convolution, td_conv_dims *dims, size_t side,
                            td_ints order) {
  convolution->operands[side] = td_emit_in_order(r, convolution->operands[side], order);
  if (side) renumber(r->arena, order, &dims->kernel_input_feature, &dims->kernel_output_feature, &dims->kernel_spatial);
  if (!side) renumber(r->arena, order, &dims->input_batch, &dims->input_feature, &dims->input_spatial);
}

static td_ints around(td_arena *arena, int64_t first, td_ints middle, int64_t last) {
  return td_ints_join(arena, td_ints_join(arena, TD_INTS(first), middle), TD_INTS(last));
}

static int64_t count_points(const td_shape *shape, td_ints dimensions) {
  int64_t count = 1;
  for (size_t i = 0; i < dimensions.count; i++) count *= shape->dims[dimensions.items[i]];
  return count;
}

static bool is_pointwise(const td_instruction *convolution) {
  const td_attributes *a = convolution->attributes;
  const td_window *w = &a->window;
  for (size_t s = 0; s < w->size.count; s++) {
    if (w->size.items[s] != 1 || w->pad_low.items[s] || w->pad_high.items[s]) return false;
    if (w->stride.items[s] > 1 || w->base_dilation.items[s] > 1) return false;
  }
  return a->feature_group_count == 1;
}

// Unlike a convolution, a dot can compute its operands as it goes.
static hlo_value multiply_pixels(td_rewriter *r, td_instruction product) {
  const td_attributes *a = product.attributes;
  int64_t in = a->conv.kernel_input_feature, out = a->conv.kernel_output_feature;
  const int64_t *sizes = product.operands[1]->shape->dims;
  product.operands[1] =
      td_emit_reshape(r, product.operands[1], TD_INTS(sizes[TD_MIN(in, out)], sizes[TD_MAX(in, out)]));
  td_dot_dims dims = {td_ints_copy(r->arena, TD_INTS(a->conv.input_feature)),
                      td_ints_copy(r->arena, TD_INTS(in > out))};
  product.opcode = TD_OP_DOT;
  product.attributes = TD_ATTRIBUTES(r, .dot = dims, .operand_precision = a->operand_precision);
  return td_emit(r, product);
}

// The gradient of a filter has the images' features as its batch, so it wants them as they now lie.
static bool wants_features_last(const td_instruction *convolution, bool has_them_last) {
  const td_conv_dims *dims = &convolution->attributes->conv;
  if (dims->input_batch > dims->input_feature || convolution->attributes->batch_group_count > 1) return false;
  if (dims->output_feature + 1 == (int64_t)convolution->shape->rank || !td_count_of(convolution)) return false;
  int64_t features = convolution->shape->dims[dims->output_feature];
  return features >= (has_them_last ? LEAST_FEATURES / 2 : LEAST_FEATURES) ||
         count_points(convolution->shape, dims->output_spatial) < features;
}

static hlo_value arrange(td_rewriter *r, td_instruction *x) {
  arranger *self = r->pass->context;
  if (r->depth) return NULL;
  if (x->opcode != TD_OP_CONVOLUTION) return td_keep_features_last(r, &self->restored, x);
  const td_ints *given[] = {td_map_get(&self->restored, &x->operands[0], sizeof x),
                            td_map_get(&self->restored, &x->operands[1], sizeof x)};
  bool moves = wants_features_last(x, given[0]);
  if (!moves && !given[0] && !given[1]) return NULL;
  self->has_changed = true;
  td_instruction moved = *x;
  td_attributes *a = TD_COPY(r->arena, td_attributes, x->attributes, 1);
  td_conv_dims *dims = &a->conv;
  moved.attributes = a;
  moved.operands = TD_COPY(r->arena, hlo_value, x->operands, 2);
  for (size_t side = 0; side < 2 && !moves; side++) {
    if (given[side]) reorder_operand(r, &moved, dims, side, *given[side]);
  }
  if (!moves) return td_emit(r, moved);

  td_ints order = around(r->arena, dims->output_batch, dims->output_spatial, dims->output_feature);
  reorder_operand(r, &moved, dims, 0, around(r->arena, dims->input_batch, dims->input_spatial, dims->input_feature));
  if (is_pointwise(x)) return td_restore_order(r, &self->restored, multiply_pixels(r, moved), order);
  if (count_points(x->operands[1]->shape, dims->kernel_spatial) > 1) {
    td_ints features = TD_INTS(dims->kernel_input_feature, dims->kernel_output_feature);
    reorder_operand(r, &moved, dims, 1, td_ints_join(r->arena, dims->kernel_spatial, features));
  }
  renumber(r->arena, order, &dims->output_batch, &dims->output_feature, &dims->output_spatial);
  return td_restore_order(r, &self->restored, td_emit(r, moved), order);
}

// One convolution alone would only pay for two transposes.
static bool has_several_convolutions(const td_module *module) {
  size_t count = 0;
  for (size_t c = 0; c < module->computations.count; c++) {
    const td_instructions *instructions = &module->computations.items[c]->instructions;
    for (size_t i = 0; i < instructions->count; i++) count += instructions->items[i]->opcode == TD_OP_CONVOLUTION;
  }
  return count > 1;
}

td_status td_lay_out_networks(td_module *module) {
  arranger self = {0};
  if (has_several_convolutions(module)) TD_TRY(td_rewrite_module(module, arrange, &self));
  return self.has_changed ? td_simplify(module) : NULL;
}

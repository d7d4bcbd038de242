// Batch normalization, for inference, training and its gradient.
#include "compiler/expand/rules.h"

typedef struct normalization {
  td_rewriter *r;
  td_ints dims, other_dimensions;
  int64_t feature;
  double samples;  // For each feature.
} normalization;

// `x op y`, where `y` has one value for each feature.
static hlo_value by_feature(const normalization *n, td_opcode opcode, hlo_value x, hlo_value y) {
  return td_emit_binary(n->r, opcode, x, td_emit_broadcast(n->r, y, n->dims, TD_INTS(n->feature)));
}

static hlo_value sum(const normalization *n, hlo_value x) {
  return td_emit_reduce(n->r, TD_OP_ADD, x, td_emit_number(n->r, x->shape->type, 0), n->other_dimensions);
}

static hlo_value per_sample(const normalization *n, hlo_value total) {
  return td_emit_with_number(n->r, TD_OP_DIVIDE, total, n->samples);
}

static hlo_value results(td_rewriter *r, const td_shape *shape, size_t count, hlo_value *values) {
  if (shape->type != TD_TUPLE) return td_emit_convert(r, values[0], shape->type);
  for (size_t i = 0; i < count; i++) values[i] = td_emit_convert(r, values[i], shape->elements[i].type);
  return td_emit_tuple(r, count, values);
}

// The operands are x and scale, and then: offset (training); offset, mean, variance (inference); or mean, variance
// and the gradient of the output.
hlo_value td_expand_batch_norm(td_rewriter *r, td_instruction *instruction) {
  hlo_value in[5] = {0};
  td_type type = td_working_type(instruction->operands[0]->shape->type);
  for (size_t i = 0; i < instruction->operand_count; i++) in[i] = td_emit_convert(r, instruction->operands[i], type);
  normalization n = {r, td_dims_of(in[0]), .feature = instruction->attributes->feature_index, .samples = 1};
  int64_t *others = TD_NEW(r->arena, int64_t, n.dims.count);
  for (int64_t d = 0; d < (int64_t)n.dims.count; d++) {
    if (d == n.feature) continue;
    others[n.other_dimensions.count++] = d;
    n.samples *= (double)n.dims.items[d];
  }
  n.other_dimensions.items = others;

  bool trains = instruction->opcode == TD_OP_BATCH_NORM_TRAINING,
       is_gradient = instruction->opcode == TD_OP_BATCH_NORM_GRAD;
  hlo_value mean = trains ? per_sample(&n, sum(&n, in[0])) : in[is_gradient ? 2 : 3];
  hlo_value centered = by_feature(&n, TD_OP_SUBTRACT, in[0], mean);
  hlo_value variance =
      trains ? per_sample(&n, sum(&n, td_emit_binary(r, TD_OP_MULTIPLY, centered, centered))) : in[is_gradient ? 3 : 4];
  hlo_value gain =
      td_emit_unary(r, TD_OP_RSQRT, td_emit_with_number(r, TD_OP_ADD, variance, instruction->attributes->epsilon));
  hlo_value normal = by_feature(&n, TD_OP_MULTIPLY, centered, gain);
  if (!is_gradient) {
    hlo_value output = by_feature(&n, TD_OP_ADD, by_feature(&n, TD_OP_MULTIPLY, normal, in[1]), in[2]);
    return results(r, instruction->shape, TD_VALUES(output, mean, variance));
  }
  hlo_value of_offset = sum(&n, in[4]), of_scale = sum(&n, td_emit_binary(r, TD_OP_MULTIPLY, in[4], normal));
  hlo_value of_x = by_feature(&n, TD_OP_SUBTRACT, in[4], per_sample(&n, of_offset));
  of_x = td_emit_binary(r, TD_OP_SUBTRACT, of_x, by_feature(&n, TD_OP_MULTIPLY, normal, per_sample(&n, of_scale)));
  of_x = by_feature(&n, TD_OP_MULTIPLY, of_x, td_emit_binary(r, TD_OP_MULTIPLY, in[1], gain));
  return results(r, instruction->shape, TD_VALUES(of_x, of_scale, of_offset));
}

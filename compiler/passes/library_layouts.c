// Brings large dots and convolutions into the forms that cuBLASLt and cuDNN take.
#include "compiler/library/calls.h"
#include "compiler/passes/list.h"

static td_ints join_lists(td_arena *arena, td_ints a, td_ints b, td_ints c) {
  TD_VECTOR(int64_t) all = {0};
  const td_ints lists[] = {a, b, c};
  for (size_t l = 0; l < TD_COUNT(lists); l++) {
    for (size_t i = 0; i < lists[l].count; i++) TD_PUSH(arena, &all, lists[l].items[i]);
  }
  return (td_ints){all.count, all.items};
}

static bool is_sequence(td_arena *arena, td_ints list) {
  return td_ints_equal(list, (td_ints){list.count, td_sequence(arena, list.count)});
}

// An operand that is no batch of matrices becomes (batch, free, contracting).
static void arrange_dot(td_rewriter *r, td_instruction *dot) {
  td_attributes *a = TD_COPY(r->arena, td_attributes, dot->attributes, 1);
  for (size_t i = 0; i < 2; i++) {
    if (td_is_matrix_operand(r->arena, dot, i)) continue;
    td_ints *batch = i ? &a->dot.rhs_batch : &a->dot.lhs_batch,
            *contracting = i ? &a->dot.rhs_contracting : &a->dot.lhs_contracting;
    td_ints order = join_lists(r->arena, *batch, td_free_dimensions(r->arena, dot, i), *contracting);
    dot->operands[i] = td_emit_transpose(r, dot->operands[i], order);
    batch->items = td_sequence(r->arena, order.count);
    contracting->items = batch->items + order.count - contracting->count;
    dot->attributes = a;
  }
}

static td_ints image_order(td_arena *arena, int64_t first, int64_t feature, td_ints spatial, bool features_last) {
  return features_last ? join_lists(arena, TD_INTS(first), spatial, TD_INTS(feature))
                       : join_lists(arena, TD_INTS(first), TD_INTS(feature), spatial);
}

// All three arrays get their features second if the input has them there, and otherwise last.
static hlo_value arrange_convolution(td_rewriter *r, const td_instruction *convolution) {
  td_conv_dims d = convolution->attributes->conv;
  const td_window *window = &convolution->attributes->window;
  size_t count = window->size.count;
  bool last = !is_sequence(r->arena, image_order(r->arena, d.input_batch, d.input_feature, d.input_spatial, false));
  td_ints input = image_order(r->arena, d.input_batch, d.input_feature, d.input_spatial, last);
  td_ints filter = image_order(r->arena, d.kernel_output_feature, d.kernel_input_feature, d.kernel_spatial, last);
  td_ints output = image_order(r->arena, d.output_batch, d.output_feature, d.output_spatial, last);
  TD_VECTOR(int64_t) reversed = {0};
  for (size_t s = 0; s < count; s++) {
    if (window->reversal.items[s]) TD_PUSH(r->arena, &reversed, d.kernel_spatial.items[s]);
  }
  if (!reversed.count && is_sequence(r->arena, input) && is_sequence(r->arena, filter) && is_sequence(r->arena, output))
    return NULL;

  td_attributes *a = TD_COPY(r->arena, td_attributes, convolution->attributes, 1);
  int64_t feature = last ? (int64_t)count + 1 : 1;
  td_ints spatial = {count, td_sequence(r->arena, count + 2) + (last ? 1 : 2)};
  a->conv = (td_conv_dims){0, feature, feature, 0, 0, feature, spatial, spatial, spatial};
  a->window.reversal.items = TD_NEW(r->arena, int64_t, count);
  hlo_value weights = td_emit_reverse(r, convolution->operands[1], (td_ints){reversed.count, reversed.items});
  hlo_value images = td_emit_transpose(r, convolution->operands[0], input);
  hlo_value result = td_emit_plain(r, TD_OP_CONVOLUTION, a, TD_VALUES(images, td_emit_transpose(r, weights, filter)));
  int64_t *back = TD_NEW(r->arena, int64_t, output.count);
  for (size_t i = 0; i < output.count; i++) back[output.items[i]] = (int64_t)i;
  return td_emit_transpose(r, result, (td_ints){output.count, back});
}

static hlo_value arrange(td_rewriter *r, td_instruction *instruction) {
  if (!td_suits_library(instruction)) return NULL;
  if (instruction->opcode == TD_OP_DOT) {
    arrange_dot(r, instruction);
    return NULL;
  }
  hlo_value arranged = arrange_convolution(r, instruction);
  return arranged || td_describe_library_call(r->arena, instruction) ? arranged : td_pad_convolution(r, instruction);
}

td_status td_arrange_for_libraries(td_module *module) {
  return td_rewrite_module(module, arrange, NULL);
}

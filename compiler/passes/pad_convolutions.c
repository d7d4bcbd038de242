// Writes a convolution's padding out, once, where each input element is used by many output features. The product
// kernel then reads its input in place, with no test at the edges. An input that an earlier product makes is written
// straight into its place between the borders.
#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"
#include "core/base/nibbles.h"

enum { LEAST_FEATURES = 4, MOST_GROWTH = 8 };

static bool ends_a_product(const td_instruction *x, int depth) {
  enum { MOST_DEPTH = 6 };
  if (x->opcode == TD_OP_DOT || x->opcode == TD_OP_CONVOLUTION) return true;
  for (size_t i = 0; depth < MOST_DEPTH && td_is_pointwise(x) && i < x->operand_count; i++) {
    if (ends_a_product(x->operands[i], depth + 1)) return true;
  }
  return false;
}

static bool can_have_borders(const td_instruction *convolution) {
  const td_attributes *a = convolution->attributes;
  const td_instruction *input = convolution->operands[0];
  for (size_t s = 0; s < a->window.size.count; s++) {
    if (a->window.pad_low.items[s] < 0 || a->window.pad_high.items[s] < 0 || a->window.base_dilation.items[s] > 1)
      return false;
  }
  return a->conv.input_feature + 1 == (int64_t)input->shape->rank && !td_type_is_packed(input->shape->type) &&
         ends_a_product(input, 0);
}

static hlo_value add_borders(td_rewriter *r, hlo_value x, const int64_t *low, const int64_t *high) {
  size_t rank = x->shape->rank;
  for (size_t d = rank; d--;) {
    hlo_value pieces[3];
    size_t count = 0;
    for (int side = 0; side < 2; side++) {
      int64_t *dims = TD_COPY(r->arena, int64_t, x->shape->dims, rank);
      if (side) pieces[count++] = x;
      if ((dims[d] = side ? high[d] : low[d]))
        pieces[count++] = td_emit_zeros(r, x->shape->type, (td_ints){rank, dims});
    }
    x = td_emit_concatenate(r, (int64_t)d, count, pieces);
  }
  return x;
}

static hlo_value pad_convolution(td_rewriter *r, td_instruction *convolution) {
  if (convolution->opcode != TD_OP_CONVOLUTION) return NULL;
  const td_attributes *a = convolution->attributes;
  hlo_value input = convolution->operands[0];
  int64_t features = convolution->shape->dims[a->conv.output_feature];
  // That type has no zero.
  if (input->shape->type == TD_F8E8M0FNU) return NULL;
  bool has_borders = can_have_borders(convolution);
  int64_t outputs = features / a->feature_group_count / a->batch_group_count;
  int64_t inputs = input->shape->dims[a->conv.input_feature] / a->feature_group_count;
  bool is_product = outputs >= LEAST_FEATURES || (outputs > 1 && inputs >= LEAST_FEATURES);
  if (!td_count_of(input) || !(has_borders || is_product)) return NULL;

  size_t rank = input->shape->rank;
  int64_t *low = TD_NEW(r->arena, int64_t, rank), *high = TD_NEW(r->arena, int64_t, rank);
  int64_t *interior = TD_NEW(r->arena, int64_t, rank), *ones = TD_NEW(r->arena, int64_t, rank);
  bool has_padding = false;
  double growth = 1;
  for (size_t s = 0; s < a->window.size.count; s++) {
    int64_t d = a->conv.input_spatial.items[s], size = input->shape->dims[d];
    low[d] = a->window.pad_low.items[s];
    high[d] = a->window.pad_high.items[s];
    interior[d] = a->window.base_dilation.items[s] - 1;
    ones[s] = 1;
    has_padding |= low[d] > 0 || high[d] > 0 || interior[d] > 0;
    double padded = (double)low[d] + (double)high[d] + (double)size + (double)(size - 1) * (double)interior[d];
    if (padded <= 0) return NULL;
    growth *= padded / (double)size;
  }
  if (!has_padding || growth > MOST_GROWTH) return NULL;

  const td_attributes *padding =
      TD_ATTRIBUTES(r, .pad_low = {rank, low}, .pad_high = {rank, high}, .pad_interior = {rank, interior});
  input = has_borders
              ? add_borders(r, input, low, high)
              : td_emit_plain(r, TD_OP_PAD, padding, TD_VALUES(input, td_emit_number(r, input->shape->type, 0)));
  td_attributes *valid = TD_COPY(r->arena, td_attributes, a, 1);
  valid->window.pad_low.items = valid->window.pad_high.items = TD_NEW(r->arena, int64_t, rank);
  valid->window.base_dilation.items = ones;
  td_instruction replacement = *convolution;
  replacement.attributes = valid;
  replacement.operands = (hlo_value[]){input, convolution->operands[1]};
  return td_emit(r, replacement);
}

td_status td_pad_convolutions(td_module *module) {
  return td_rewrite_module(module, pad_convolution, NULL);
}

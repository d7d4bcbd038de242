// A transposed convolution, or the gradient of a strided one, spreads its input out and so meets mostly zeros. The
// outputs at each place within a stride, a phase, meet only some of the taps. Each phase becomes a plain convolution
// with those, and the results are interleaved.
#include "compiler/library/convolution.h"
#include "compiler/passes/list.h"
#include "core/base/limits.h"

enum { MOST_PHASES = 16, LEAST_FEATURES = 8 };
static const double least_work = 1 << 18;

// One phase of one spatial dimension.
typedef struct phase {
  int64_t first_tap, tap_count;
  int64_t first_input;  // Under the first tap of the first output. May be negative.
} phase;

static phase find_phase(const td_window *window, size_t s, int64_t number) {
  int64_t dilation = window->base_dilation.items[s], position = number - window->pad_low.items[s];
  int64_t first_tap = (dilation - position % dilation) % dilation;
  return (phase){first_tap, TD_MAX(window->size.items[s] - first_tap + dilation - 1, 0) / dilation,
                 (position + first_tap) / dilation};
}

// 0 if the convolution is to stay as it is.
static int64_t count_phases(const td_instruction *convolution) {
  const td_attributes *a = convolution->attributes;
  const td_shape *input = convolution->operands[0]->shape, *filter = convolution->operands[1]->shape;
  int64_t count = 1, features = filter->dims[a->conv.kernel_output_feature];
  for (size_t s = 0; s < a->window.size.count; s++) {
    int64_t dilation = a->window.base_dilation.items[s], size = a->window.size.items[s];
    if (a->window.stride.items[s] != 1 || a->window.window_dilation.items[s] != 1 || dilation > MOST_PHASES) return 0;
    if (a->window.reversal.items[s] || a->window.pad_low.items[s] < 0 || a->window.pad_high.items[s] < 0) return 0;
    if (TD_MAX(a->window.pad_low.items[s], a->window.pad_high.items[s]) > size + dilation) return 0;
    if ((count *= dilation) > MOST_PHASES) return 0;
  }
  if (features < LEAST_FEATURES || input->type == TD_F8E8M0FNU || convolution->shape->type == TD_F8E8M0FNU) return 0;
  if (!td_shape_element_count(input) || input->rank + a->window.size.count + 1 > TD_MAX_RANK) return 0;
  double work = (double)td_count_of(convolution) * (double)td_shape_element_count(filter) / (double)features;
  return count > 1 && work >= least_work ? count : 0;
}

// `part_dims` are those of each phase's result. Says how much was added before each dimension.
static hlo_value pad_for_all_phases(td_rewriter *r, const td_instruction *convolution, const int64_t *part_dims,
                                    int64_t *low) {
  const td_attributes *a = convolution->attributes;
  hlo_value input = convolution->operands[0];
  int64_t *high = TD_NEW(r->arena, int64_t, input->shape->rank);
  for (size_t s = 0; s < a->window.size.count; s++) {
    int64_t d = a->conv.input_spatial.items[s], outputs = part_dims[a->conv.output_spatial.items[s]];
    for (int64_t number = 0; number < a->window.base_dilation.items[s]; number++) {
      phase p = find_phase(&a->window, s, number);
      low[d] = TD_MAX(low[d], -p.first_input);
      high[d] = TD_MAX(high[d], p.first_input + outputs + p.tap_count - 1 - input->shape->dims[d]);
    }
  }
  return td_emit_pad(r, input, td_emit_number(r, input->shape->type, 0), low, high);
}

static hlo_value convolve_phase(td_rewriter *r, const td_instruction *convolution, hlo_value padded, const int64_t *low,
                                td_ints part_dims, int64_t number) {
  td_attributes *a = TD_COPY(r->arena, td_attributes, convolution->attributes, 1);
  hlo_value filter = convolution->operands[1];
  size_t rank = part_dims.count, spatial_rank = a->window.size.count;
  int64_t *starts = TD_NEW(r->arena, int64_t, rank), *sizes = TD_COPY(r->arena, int64_t, padded->shape->dims, rank);
  int64_t *first_taps = TD_NEW(r->arena, int64_t, rank), *taps = TD_COPY(r->arena, int64_t, filter->shape->dims, rank);
  int64_t *tap_strides = TD_NEW(r->arena, int64_t, rank), *window_size = TD_NEW(r->arena, int64_t, spatial_rank);
  for (size_t d = 0; d < rank; d++) tap_strides[d] = 1;
  for (size_t s = spatial_rank; s--; number /= a->window.base_dilation.items[s]) {
    int64_t d = a->conv.input_spatial.items[s], k = a->conv.kernel_spatial.items[s];
    tap_strides[k] = a->window.base_dilation.items[s];
    phase p = find_phase(&a->window, s, number % tap_strides[k]);
    if (!p.tap_count) return td_emit_zeros(r, convolution->shape->type, part_dims);
    first_taps[k] = p.first_tap;
    taps[k] = window_size[s] = p.tap_count;
    starts[d] = low[d] + p.first_input;
    sizes[d] = part_dims.items[a->conv.output_spatial.items[s]] + p.tap_count - 1;
  }
  a->window.size.items = window_size;
  a->window.base_dilation = a->window.stride;
  a->window.pad_low.items = a->window.pad_high.items = TD_NEW(r->arena, int64_t, spatial_rank);
  td_instruction plain = *convolution;
  plain.attributes = a;
  plain.shape = td_array_shape(r->arena, convolution->shape->type, rank, part_dims.items);
  plain.operands = (hlo_value[]){td_emit_slice(r, padded, starts, (td_ints){rank, sizes}, NULL),
                                 td_emit_slice(r, filter, first_taps, (td_ints){rank, taps}, tap_strides)};
  return td_emit(r, plain);
}

// `parts` has a first dimension for the phases.
static hlo_value interleave(td_rewriter *r, const td_instruction *convolution, hlo_value parts) {
  const td_attributes *a = convolution->attributes;
  size_t rank = convolution->shape->rank, spatial_rank = a->window.size.count, count = 0;
  int64_t *split = TD_NEW(r->arena, int64_t, spatial_rank + rank),
          *order = TD_NEW(r->arena, int64_t, spatial_rank + rank);
  int64_t *whole = TD_NEW(r->arena, int64_t, rank);
  for (size_t d = 0; d < rank; d++) {
    whole[d] = split[spatial_rank + d] = parts->shape->dims[d + 1];
    order[count++] = (int64_t)(spatial_rank + d);
    int64_t s = td_ints_find(a->conv.output_spatial, (int64_t)d);
    if (s < 0) continue;
    whole[d] *= split[s] = a->window.base_dilation.items[s];
    order[count++] = s;
  }
  parts = td_emit_transpose(r, td_emit_reshape(r, parts, (td_ints){count, split}), (td_ints){count, order});
  parts = td_emit_reshape(r, parts, (td_ints){rank, whole});
  return td_emit_slice(r, parts, TD_NEW(r->arena, int64_t, rank), td_dims_of(convolution), NULL);
}

static hlo_value split(td_rewriter *r, td_instruction *convolution) {
  int64_t count = convolution->opcode == TD_OP_CONVOLUTION ? count_phases(convolution) : 0;
  const td_target *target = r->pass->context;
  td_convolution_form form;
  // cuDNN's data gradient does the same by itself.
  if (!count || (target->kind == TD_TARGET_CUDA && td_find_convolution_form(r->arena, target, convolution, &form)))
    return NULL;
  const td_attributes *a = convolution->attributes;
  size_t rank = convolution->shape->rank;
  int64_t *stacked_dims = TD_NEW(r->arena, int64_t, rank + 1), *part_dims = stacked_dims + 1;
  stacked_dims[0] = 1;
  for (size_t d = 0; d < rank; d++) {
    int64_t s = td_ints_find(a->conv.output_spatial, (int64_t)d),
            dilation = s < 0 ? 1 : a->window.base_dilation.items[s];
    part_dims[d] = (convolution->shape->dims[d] + dilation - 1) / dilation;
  }
  int64_t *low = TD_NEW(r->arena, int64_t, rank);
  hlo_value padded = pad_for_all_phases(r, convolution, part_dims, low),
            *parts = TD_NEW(r->arena, hlo_value, (size_t)count);
  for (int64_t number = 0; number < count; number++) {
    hlo_value part = convolve_phase(r, convolution, padded, low, (td_ints){rank, part_dims}, number);
    parts[number] = td_emit_reshape(r, part, (td_ints){rank + 1, stacked_dims});
  }
  return interleave(r, convolution, td_emit_concatenate(r, 0, (size_t)count, parts));
}

td_status td_split_phases(td_module *module, const td_target *target) {
  return td_rewrite_module(module, split, (void *)target);
}

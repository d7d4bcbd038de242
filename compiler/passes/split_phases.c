// A transposed convolution, or the gradient of a strided one, spreads its input out and so meets mostly zeros. The
// outputs at each place within a stride, a phase, meet only some of the taps. Phases that meet equally many taps become
// more output features of one plain convolution, and the results are interleaved. Along each dimension there are at
// most two such counts.
#include "compiler/library/convolution.h"
#include "compiler/passes/list.h"
#include "core/base/limits.h"

enum { MOST_CONVOLUTIONS = 16, MOST_DILATION = 1 << 16 };
static const double least_work = 1 << 18;

// One spatial dimension, with its outputs in blocks of `dilation`. Output p of a block has the first tap
// dilation - 1 - p, and all of a block's outputs start at the same input.
typedef struct axis {
  int64_t dilation, taps;
  int64_t first_input;  // Of the first block. Not positive.
  int64_t skipped;      // Outputs of the first block that come before the result.
  int64_t blocks;
} axis;

// Outputs of a block that are computed together, along each spatial dimension.
typedef struct phases {
  int64_t *first, *count;
} phases;

typedef struct splitter {
  td_rewriter *r;
  const td_instruction *convolution;
  size_t spatial_rank;
  axis *axes;
  hlo_value padded;
  bool merges;  // The features of a group must stay together, so a grouped convolution takes one phase at a time.
} splitter;

static axis find_axis(const td_instruction *convolution, size_t s) {
  const td_attributes *a = convolution->attributes;
  int64_t dilation = a->window.base_dilation.items[s], low = a->window.pad_low.items[s];
  int64_t skipped = dilation - 1 - low % dilation, outputs = convolution->shape->dims[a->conv.output_spatial.items[s]];
  return (axis){dilation, a->window.size.items[s], -(low / dilation), skipped,
                (skipped + outputs + dilation - 1) / dilation};
}

static int64_t count_taps(const axis *x, int64_t phase) {
  return (x->taps + phase) / x->dilation;
}

static bool is_grouped(const td_instruction *convolution) {
  return convolution->attributes->feature_group_count > 1 || convolution->attributes->batch_group_count > 1;
}

static bool should_split(const td_instruction *convolution) {
  const td_attributes *a = convolution->attributes;
  const td_shape *input = convolution->operands[0]->shape, *filter = convolution->operands[1]->shape;
  size_t spatial_rank = a->window.size.count;
  int64_t count = 1;
  bool is_dilated = false;
  for (size_t s = 0; s < spatial_rank; s++) {
    int64_t dilation = a->window.base_dilation.items[s], size = a->window.size.items[s];
    if (a->window.stride.items[s] != 1 || a->window.window_dilation.items[s] != 1 || dilation > MOST_DILATION)
      return false;
    if (a->window.reversal.items[s] || a->window.pad_low.items[s] < 0 || a->window.pad_high.items[s] < 0) return false;
    if (TD_MAX(a->window.pad_low.items[s], a->window.pad_high.items[s]) > size + dilation) return false;
    if ((count *= is_grouped(convolution) ? dilation : size % dilation ? 2 : 1) > MOST_CONVOLUTIONS) return false;
    is_dilated |= dilation > 1;
  }
  if (input->type == TD_F8E8M0FNU || convolution->shape->type == TD_F8E8M0FNU) return false;
  if (!td_shape_element_count(input) || input->rank + spatial_rank > TD_MAX_RANK) return false;
  double features = (double)TD_MAX(filter->dims[a->conv.kernel_output_feature], 1);
  return is_dilated &&
         (double)td_count_of(convolution) * (double)td_shape_element_count(filter) / features >= least_work;
}

static hlo_value pad_for_all_phases(const splitter *w) {
  hlo_value input = w->convolution->operands[0];
  int64_t *low = TD_NEW(w->r->arena, int64_t, 2 * input->shape->rank), *high = low + input->shape->rank;
  for (size_t s = 0; s < w->spatial_rank; s++) {
    const axis *x = &w->axes[s];
    int64_t d = w->convolution->attributes->conv.input_spatial.items[s];
    low[d] = -x->first_input;
    high[d] = x->first_input + x->blocks + count_taps(x, x->dilation - 1) - 1 - input->shape->dims[d];
  }
  return td_emit_pad(w->r, input, td_emit_number(w->r, input->shape->type, 0), low, high);
}

// Where the features are last in memory, they stay the fastest part of the merged dimension. Else the phases are.
static bool has_features_last(const td_instruction *convolution) {
  return convolution->attributes->conv.output_feature + 1 == (int64_t)convolution->shape->rank;
}

// The taps of these phases, with the phases among the output features.
static hlo_value filter_of(const splitter *w, const phases *p) {
  td_rewriter *r = w->r;
  const td_conv_dims *dims = &w->convolution->attributes->conv;
  hlo_value filter = w->convolution->operands[1];
  size_t rank = filter->shape->rank, split_rank = rank + w->spatial_rank;
  int64_t *split = TD_NEW(r->arena, int64_t, split_rank),
          *merged = TD_COPY(r->arena, int64_t, filter->shape->dims, rank);
  int64_t *places = TD_NEW(r->arena, int64_t, split_rank), *phase_places = places + rank;
  for (size_t d = 0, next = 0; d < rank; d++) {
    int64_t s = td_ints_find(dims->kernel_spatial, (int64_t)d);
    places[d] = (int64_t)next;
    if (s >= 0) {
      const axis *x = &w->axes[s];
      merged[d] = count_taps(x, p->first[s]);
      int64_t least_tap = x->dilation - p->first[s] - p->count[s];
      filter = td_emit_range(r, filter, d, least_tap, x->taps - least_tap);
      filter = td_emit_resize(r, filter, d, merged[d] * x->dilation);
      phase_places[s] = (int64_t)next + 1;
    }
    split[next++] = merged[d];
    if (s >= 0) split[next++] = w->axes[s].dilation;
  }
  filter = td_emit_reshape(r, filter, (td_ints){split_rank, split});
  for (size_t s = 0; s < w->spatial_rank; s++) {
    filter = td_emit_range(r, filter, (size_t)phase_places[s], 0, p->count[s]);
    merged[dims->kernel_output_feature] *= p->count[s];
  }
  filter = td_emit_reverse(r, filter, (td_ints){w->spatial_rank, phase_places});

  int64_t *order = TD_NEW(r->arena, int64_t, split_rank), *next = order;
  for (size_t d = 0; d < rank; d++) {
    bool is_feature = (int64_t)d == dims->kernel_output_feature,
         goes_last = is_feature && has_features_last(w->convolution);
    if (!goes_last) *next++ = places[d];
    for (size_t s = 0; is_feature && s < w->spatial_rank; s++) *next++ = phase_places[s];
    if (goes_last) *next++ = places[d];
  }
  return td_emit_reshape(r, td_emit_transpose(r, filter, (td_ints){split_rank, order}), (td_ints){rank, merged});
}

// Where the phases stand among the dimensions of a result.
static size_t first_phase_dimension(const td_instruction *convolution) {
  return (size_t)convolution->attributes->conv.output_feature + !has_features_last(convolution);
}

static hlo_value convolve(const splitter *w, const phases *p) {
  td_rewriter *r = w->r;
  td_instruction plain = *w->convolution;
  td_attributes *a = TD_COPY(r->arena, td_attributes, plain.attributes, 1);
  size_t rank = plain.shape->rank, at = first_phase_dimension(w->convolution);
  int64_t *dims = TD_COPY(r->arena, int64_t, plain.shape->dims, rank), *taps = TD_NEW(r->arena, int64_t, rank);
  int64_t *split = TD_NEW(r->arena, int64_t, rank + w->spatial_rank);
  bool has_taps = true;
  for (size_t s = 0; s < w->spatial_rank; s++) {
    dims[a->conv.output_spatial.items[s]] = w->axes[s].blocks;
    has_taps &= (taps[s] = count_taps(&w->axes[s], p->first[s])) > 0;
    split[at + s] = p->count[s];
  }
  for (size_t d = 0; d < rank; d++) split[d < at ? d : d + w->spatial_rank] = dims[d];
  if (!has_taps) return td_emit_zeros(r, plain.shape->type, (td_ints){rank + w->spatial_rank, split});

  hlo_value input = w->padded;
  for (size_t s = 0; s < w->spatial_rank; s++) {
    input = td_emit_range(r, input, (size_t)a->conv.input_spatial.items[s], 0, w->axes[s].blocks + taps[s] - 1);
    dims[a->conv.output_feature] *= p->count[s];
  }
  a->window.size.items = taps;
  a->window.base_dilation = a->window.stride;
  a->window.pad_low.items = a->window.pad_high.items = TD_NEW(r->arena, int64_t, w->spatial_rank);
  plain.attributes = a;
  plain.shape = td_array_shape(r->arena, plain.shape->type, rank, dims);
  plain.operands = (hlo_value[]){input, filter_of(w, p)};
  return td_emit_reshape(r, td_emit(r, plain), (td_ints){rank + w->spatial_rank, split});
}

// All phases of the dimensions from `s` on, for those of `p` in the others.
static hlo_value convolve_from(const splitter *w, phases p, size_t s) {
  if (s == w->spatial_rank) return convolve(w, &p);
  const axis *x = &w->axes[s];
  hlo_value parts[MOST_CONVOLUTIONS];
  size_t count = 0;
  for (p.first[s] = 0; p.first[s] < x->dilation; p.first[s] += p.count[s]) {
    p.count[s] = !w->merges ? 1 : p.first[s] ? x->dilation - p.first[s] : x->dilation - x->taps % x->dilation;
    parts[count++] = convolve_from(w, p, s + 1);
  }
  return td_emit_concatenate(w->r, (int64_t)(first_phase_dimension(w->convolution) + s), count, parts);
}

static hlo_value interleave(const splitter *w, hlo_value parts) {
  td_rewriter *r = w->r;
  size_t rank = w->convolution->shape->rank, at = first_phase_dimension(w->convolution), count = 0;
  int64_t *order = TD_NEW(r->arena, int64_t, parts->shape->rank);
  int64_t *whole = TD_COPY(r->arena, int64_t, w->convolution->shape->dims, rank),
          *starts = TD_NEW(r->arena, int64_t, rank);
  for (size_t d = 0; d < rank; d++) {
    order[count++] = (int64_t)(d < at ? d : d + w->spatial_rank);
    int64_t s = td_ints_find(w->convolution->attributes->conv.output_spatial, (int64_t)d);
    if (s < 0) continue;
    order[count++] = (int64_t)at + s;
    whole[d] = w->axes[s].blocks * w->axes[s].dilation;
    starts[d] = w->axes[s].skipped;
  }
  parts = td_emit_reshape(r, td_emit_transpose(r, parts, (td_ints){count, order}), (td_ints){rank, whole});
  return td_emit_slice(r, parts, starts, td_dims_of(w->convolution), NULL);
}

static hlo_value split(td_rewriter *r, td_instruction *convolution) {
  if (convolution->opcode != TD_OP_CONVOLUTION || !should_split(convolution)) return NULL;
  const td_target *target = r->pass->context;
  td_convolution_form form;
  // cuDNN's data gradient does the same by itself.
  if (target->kind == TD_TARGET_CUDA && td_find_convolution_form(r->arena, target, convolution, &form)) return NULL;
  splitter w = {r, convolution, convolution->attributes->window.size.count, .merges = !is_grouped(convolution)};
  w.axes = TD_NEW(r->arena, axis, w.spatial_rank);
  for (size_t s = 0; s < w.spatial_rank; s++) w.axes[s] = find_axis(convolution, s);
  w.padded = pad_for_all_phases(&w);
  phases p = {TD_NEW(r->arena, int64_t, w.spatial_rank), TD_NEW(r->arena, int64_t, w.spatial_rank)};
  return interleave(&w, convolve_from(&w, p, 0));
}

td_status td_split_phases(td_module *module, const td_target *target) {
  return td_rewrite_module(module, split, (void *)target);
}

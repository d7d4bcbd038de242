#include "tests/simulator/libraries/convolution.h"

#include <stdlib.h>

static int64_t area_of(const sim_array *array) {
  return sim_element_count(array) / array->dimensions[0] / array->dimensions[1];
}

// The place in an input image that a tap of the filter reads for an output pixel, or -1 for padding.
static int64_t source_of(const sim_convolution *job, int64_t pixel, int64_t tap) {
  const int64_t *input = job->x.dimensions + 2, *filter = job->w.dimensions + 2, *output = job->y.dimensions + 2;
  int64_t source = 0, stride = 1;
  for (int i = job->x.rank - 3; i >= 0; pixel /= output[i], tap /= filter[i], stride *= input[i--]) {
    int64_t at = pixel % output[i] * job->strides[i] + tap % filter[i] * job->dilations[i] - job->before[i];
    if (at < 0 || at >= input[i]) return -1;
    source += at * stride;
  }
  return source;
}

// `x` and `w` have `depth` features, and `y` is one number.
static void accumulate(sim_convolution_kind kind, double *x, double *w, double *y, int64_t depth) {
  double sum = 0, *to = kind == SIM_DATA_GRADIENT ? x : w;
  const double *from = kind == SIM_DATA_GRADIENT ? w : x, factor = *y;
  if (kind == SIM_FORWARD) {
#pragma omp simd reduction(+ : sum)
    for (int64_t c = 0; c < depth; c++) sum += x[c] * w[c];
    *y += sum;
  } else {
#pragma omp simd
    for (int64_t c = 0; c < depth; c++) to[c] += factor * from[c];
  }
}

// The arrays have their features last.
static void convolve(const sim_contraction *contraction, const double *left, const double *right, double *result) {
  const sim_convolution *job = (const sim_convolution *)contraction;
  double *x = job->kind == SIM_DATA_GRADIENT ? result : (double *)left;
  double *w = job->kind == SIM_FILTER_GRADIENT ? result : (double *)right;
  double *y = job->kind == SIM_FORWARD ? result : (double *)(job->kind == SIM_DATA_GRADIENT ? left : right);
  int64_t channels = job->x.dimensions[1], features = job->w.dimensions[0], depth = job->w.dimensions[1];
  int64_t area = area_of(&job->x), taps = area_of(&job->w), pixels = area_of(&job->y);
  int64_t group_features = features / (channels / depth);
  double *padding = sim_allocate(channels * sizeof(double));
  for (int64_t pair = 0; pair < pixels * taps; pair++) {
    int64_t pixel = pair / taps, tap = pair % taps, source = source_of(job, pixel, tap);
    for (int64_t image = 0; image < job->x.dimensions[0]; image++) {
      double *input = source < 0 ? padding : x + (image * area + source) * channels;
      for (int64_t k = 0; k < features; k++) {
        accumulate(job->kind, input + k / group_features * depth, w + (k * taps + tap) * depth,
                   y + (image * pixels + pixel) * features + k, depth);
      }
    }
  }
  free(padding);
}

static sim_array with_features_last(sim_array array) {
  sim_array moved = array;
  for (int i = 1; i < array.rank; i++) {
    moved.dimensions[i] = array.dimensions[i + 1 < array.rank ? i + 1 : 1];
    moved.strides[i] = array.strides[i + 1 < array.rank ? i + 1 : 1];
  }
  return moved;
}

bool sim_submit_convolution(cudaStream_t stream, sim_convolution *job) {
  sim_contraction *c = &job->contraction;
  c->contract = convolve;
  c->left = with_features_last(job->kind == SIM_DATA_GRADIENT ? job->y : job->x);
  c->right = with_features_last(job->kind == SIM_FILTER_GRADIENT ? job->y : job->w);
  c->result = with_features_last(job->kind == SIM_FORWARD ? job->y : job->kind == SIM_DATA_GRADIENT ? job->x : job->w);
  c->is_wrong |= job->kind != SIM_FORWARD && sim_injected_error("wrong-gradient", 1);
  return sim_submit_contraction(stream, c, sizeof *job);
}

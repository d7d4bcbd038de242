#include "tests/simulator/libraries/array.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int part_count(td_type type) {
  return td_type_is(type, TD_CLASS_COMPLEX) ? 2 : 1;
}

static td_type part_type(td_type type) {
  return part_count(type) == 2 ? td_type_of(type)->component : type;
}

static int64_t element_count(const sim_array *array) {
  int64_t count = 1;
  for (int i = 0; i < array->rank; i++) count *= array->dimensions[i];
  return count;
}

static int64_t position_of(const sim_array *array, int64_t index) {
  int64_t position = 0;
  for (int i = array->rank - 1; i >= 0; index /= array->dimensions[i--]) {
    position += index % array->dimensions[i] * array->strides[i];
  }
  return position;
}

static size_t span_of(const sim_array *array) {
  return (position_of(array, element_count(array) - 1) + 1) * td_type_of(array->type)->bytes;
}

// The real parts, densely, and then any imaginary parts.
static double *gather(const sim_array *array, const void *data, bool uses_tf32) {
  int64_t count = element_count(array), parts = part_count(array->type);
  td_type type = part_type(array->type);
  double *values = sim_allocate(parts * count * sizeof(double));
  for (int64_t i = 0; i < parts * count; i++) {
    uint64_t code = td_load_bits(type, data, position_of(array, i % count) * parts + i / count);
    values[i] = td_float_decode(type, code);
    if (uses_tf32 && type == TD_F32 && isfinite(values[i]))
      values[i] = td_float_decode(type, (code + 0x1000) & ~0x1FFF);
  }
  return values;
}

static void scatter(const sim_array *array, void *data, const double *values) {
  int64_t count = element_count(array), parts = part_count(array->type);
  td_type type = part_type(array->type);
  for (int64_t i = 0; i < parts * count; i++) {
    td_store_bits(type, data, position_of(array, i % count) * parts + i / count, td_float_encode(type, values[i]));
  }
}

static bool overlap(const sim_array *one, const sim_array *other) {
  uintptr_t start = (uintptr_t)one->pointer, other_start = (uintptr_t)other->pointer;
  return start < other_start + span_of(other) && other_start < start + span_of(one);
}

cudaError_t sim_run_contraction(const sim_command *command, int device, char message[SIM_MESSAGE_BYTES]) {
  const sim_contraction *job = (const sim_contraction *)command;
  const void *left_data = sim_device_bytes(job->left.pointer, span_of(&job->left), device);
  const void *right_data = sim_device_bytes(job->right.pointer, span_of(&job->right), device);
  void *result_data = sim_device_bytes(job->result.pointer, span_of(&job->result), device);
  void *workspace = sim_device_bytes(job->workspace, job->workspace_bytes, device);
  const char *cause = !left_data || !right_data || !result_data ? "an array that is not within live memory"
                      : job->workspace_bytes && !workspace      ? "a workspace that is not within live memory"
                      : job->device != device                   ? "a handle of another device"
                      : overlap(&job->result, &job->left) || overlap(&job->result, &job->right)
                          ? "a result that overlaps an operand"
                          : NULL;
  if (cause) {
    snprintf(message, SIM_MESSAGE_BYTES, "a library call has %s", cause);
    return cudaErrorIllegalAddress;
  }
  if (workspace) memset(workspace, SIM_POISON, job->workspace_bytes);

  int parts = part_count(job->result.type);
  double *left = gather(&job->left, left_data, job->uses_tf32),
         *right = gather(&job->right, right_data, job->uses_tf32);
  double *result = sim_allocate(parts * element_count(&job->result) * sizeof(double));
  for (int i = 0; i < parts; i++) {
    for (int j = 0; j < parts; j++) {
      job->contract(job, left + i * element_count(&job->left), right + j * element_count(&job->right), i && j ? -1 : 1,
                    result + (i ^ j) * element_count(&job->result));
    }
  }
  scatter(&job->result, result_data, result);
  free(left);
  free(right);
  free(result);
  return cudaSuccess;
}

bool sim_are_plain_scales(td_type type, const void *alpha, const void *beta) {
  td_type scale = part_type(type) == TD_F64 ? TD_F64 : TD_F32;
  for (int part = 0; part < part_count(type); part++) {
    if (td_float_decode(scale, td_load_bits(scale, alpha, part)) != !part) return false;
    if (td_float_decode(scale, td_load_bits(scale, beta, part)) != 0) return false;
  }
  return true;
}

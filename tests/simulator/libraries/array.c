#include "tests/simulator/libraries/array.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// More than the result of any case on which a worker checks a library.
enum { LARGE_RESULT = 1 << 14 };

int64_t sim_element_count(const sim_array *array) {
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
  return (position_of(array, sim_element_count(array) - 1) + 1) * td_type_of(array->type)->bytes;
}

static double decode(td_type type, uint64_t code, bool uses_tf32) {
  if (td_type_is(type, TD_CLASS_INTEGER)) return (double)td_sign_extend(type, code);
  double value = td_float_decode(type, code);
  return uses_tf32 && type == TD_F32 && isfinite(value) ? td_float_decode(type, (code + 0x1000) & ~0x1FFF) : value;
}

double *sim_gather(const sim_array *array, int device, bool uses_tf32, double *values) {
  const void *data = sim_device_bytes(array->pointer, span_of(array), device);
  for (int64_t i = 0, count = sim_element_count(array); i < count; i++)
    values[i] += decode(array->type, td_load_bits(array->type, data, position_of(array, i)), uses_tf32);
  return values;
}

void sim_scatter(const sim_array *array, int device, const double *values) {
  void *data = sim_device_bytes(array->pointer, span_of(array), device);
  for (int64_t i = 0, count = sim_element_count(array); i < count; i++) {
    uint64_t code = td_type_is(array->type, TD_CLASS_INTEGER) ? (uint64_t)(int64_t)values[i]
                                                              : td_float_encode(array->type, values[i]);
    td_store_bits(array->type, data, position_of(array, i), code);
  }
}

bool sim_overlap(const sim_array *one, const sim_array *other) {
  uintptr_t start = (uintptr_t)one->pointer, other_start = (uintptr_t)other->pointer;
  return start < other_start + span_of(other) && other_start < start + span_of(one);
}

bool sim_is_live(const sim_array *array, int device) {
  return sim_device_bytes(array->pointer, span_of(array), device) != NULL;
}

const char *sim_use_workspace(const void *workspace, size_t bytes, int handle_device, int device) {
  void *memory = bytes ? sim_device_bytes(workspace, bytes, device) : NULL;
  if (bytes && !memory) return "a workspace that is not within live memory";
  if (memory) memset(memory, SIM_POISON, bytes);
  return handle_device != device ? "a handle of another device" : NULL;
}

bool sim_fails_at(const char *place, const sim_array *result) {
  return sim_element_count(result) > LARGE_RESULT && sim_injected_error(place, 1);
}

static const char *find_fault(const sim_contraction *job, int device) {
  const sim_array *arrays[] = {&job->result, &job->left, &job->right, &job->terms[0], &job->terms[1]};
  for (size_t i = 0; i < TD_COUNT(arrays); i++) {
    if (i > 2 && !arrays[i]->pointer) continue;
    if (!sim_is_live(arrays[i], device)) return "an array that is not within live memory";
    bool is_in_place = i == 3 && arrays[i]->pointer == job->result.pointer;
    if (i && !is_in_place && sim_overlap(&job->result, arrays[i])) return "a result that overlaps an operand";
  }
  return sim_use_workspace(job->workspace, job->workspace_bytes, job->device, device);
}

double *sim_new_values(const sim_array *array) {
  return sim_allocate(sim_element_count(array) * sizeof(double));
}

static cudaError_t run(const sim_command *command, int device, char message[SIM_MESSAGE_BYTES]) {
  const sim_contraction *job = (const sim_contraction *)command;
  const char *fault = find_fault(job, device);
  if (fault) {
    snprintf(message, SIM_MESSAGE_BYTES, "a library call has %s", fault);
    return cudaErrorIllegalAddress;
  }
  double *left = sim_gather(&job->left, device, job->uses_tf32, sim_new_values(&job->left));
  double *right = sim_gather(&job->right, device, job->uses_tf32, sim_new_values(&job->right));
  double *result = sim_new_values(&job->result);
  job->contract(job, left, right, result);
  for (size_t i = 0; i < TD_COUNT(job->terms); i++) {
    if (job->terms[i].pointer) sim_gather(&job->terms[i], device, false, result);
  }
  result[sim_element_count(&job->result) - 1] += job->is_wrong;
  sim_scatter(&job->result, device, result);
  free(left);
  free(right);
  free(result);
  return cudaSuccess;
}

bool sim_submit_contraction(cudaStream_t stream, sim_contraction *job, size_t bytes) {
  job->command = (sim_command){run, NULL, bytes};
  job->is_wrong |= sim_injected_error("wrong-sum", 1) != 0;
  job->uses_tf32 |= sim_injected_error("wrong-precision", 1) != 0;
  if (sim_fails_at("large-call", &job->result)) return false;
  return !sim_submit_from_library(stream, &job->command);
}

#include "tests/simulator/libraries/routine.h"

#include <stdio.h>
#include <stdlib.h>

td_type sim_type_of(cudaDataType type) {
  switch (type) {
  case CUDA_R_32F: return TD_F32;
  case CUDA_R_64F: return TD_F64;
  case CUDA_C_32F: return TD_C64;
  case CUDA_C_64F: return TD_C128;
  default: return TD_INVALID_TYPE;
  }
}

td_type sim_real_type(td_type type) {
  return td_type_is(type, TD_CLASS_COMPLEX) ? td_type_of(type)->component : type;
}

sim_array sim_matrix(const void *pointer, td_type type, int64_t rows, int64_t columns, int64_t leading) {
  return (sim_array){pointer, type, 2, {columns, rows}, {leading, 1}};
}

sim_array sim_list(const void *pointer, td_type type, int64_t count) {
  return (sim_array){pointer, type, 1, {count}, {1}};
}

// The real parts, or the imaginary ones, as an array of their own. Its pointer is NULL if there are none.
static sim_array part_of(sim_array array, int part) {
  td_type real = sim_real_type(array.type);
  if (real == array.type) return part ? (sim_array){0} : array;
  for (int i = 0; i < array.rank; i++) array.strides[i] *= 2;
  array.pointer = (const char *)array.pointer + part * td_type_size(real);
  array.type = real;
  return array;
}

static double complex *read_array(const sim_array *array, int device) {
  int64_t count = sim_element_count(array);
  double complex *values = sim_allocate(count * sizeof *values);
  for (int part = 0; part < 2; part++) {
    sim_array parts = part_of(*array, part);
    double *numbers = parts.pointer ? sim_gather(&parts, device, false, sim_new_values(array)) : NULL;
    for (int64_t i = 0; numbers && i < count; i++) ((double *)values)[2 * i + part] = numbers[i];
    free(numbers);
  }
  return values;
}

static void write_array(const sim_array *array, int device, const double complex *values) {
  double *numbers = sim_new_values(array);
  for (int part = 0; part < 2; part++) {
    sim_array parts = part_of(*array, part);
    for (int64_t i = 0, count = sim_element_count(array); i < count; i++)
      numbers[i] = part ? cimag(values[i]) : creal(values[i]);
    if (parts.pointer) sim_scatter(&parts, device, numbers);
  }
  free(numbers);
}

static const char *find_fault(const sim_routine *job, size_t count, int device) {
  sim_array workspace = sim_list(job->workspace, TD_U8, (int64_t)job->workspace_bytes);
  for (size_t i = 0; i < count; i++) {
    if (!sim_is_live(&job->arrays[i], device)) return "an array that is not within live memory";
    if (job->workspace_bytes && sim_overlap(&job->arrays[i], &workspace)) return "a workspace that overlaps an array";
    for (size_t k = 0; i >= job->read_only_count && k < i; k++) {
      if (sim_overlap(&job->arrays[i], &job->arrays[k])) return "a result that overlaps another array";
    }
  }
  return sim_use_workspace(job->workspace, job->workspace_bytes, job->device, device);
}

static cudaError_t run(const sim_command *command, int device, char message[SIM_MESSAGE_BYTES]) {
  const sim_routine *job = (const sim_routine *)command;
  size_t count = 0;
  while (count < SIM_MAX_ARRAYS && job->arrays[count].pointer) count++;
  const char *fault = find_fault(job, count, device);
  double complex *values[SIM_MAX_ARRAYS] = {0};
  for (size_t i = 0; !fault && i < count; i++) values[i] = read_array(&job->arrays[i], device);
  if (!fault) fault = job->compute(job, values);
  if (!fault) values[job->read_only_count][0] += job->is_wrong;
  for (size_t i = job->read_only_count; !fault && i < count; i++) write_array(&job->arrays[i], device, values[i]);
  for (size_t i = 0; i < count; i++) free(values[i]);
  if (fault) snprintf(message, SIM_MESSAGE_BYTES, "a library call has %s", fault);
  return fault ? cudaErrorIllegalAddress : cudaSuccess;
}

bool sim_submit_routine(cudaStream_t stream, sim_routine *job, size_t bytes) {
  job->command = (sim_command){run, NULL, bytes};
  job->is_wrong |= sim_injected_error("wrong-sum", 1) != 0;
  if (sim_fails_at("large-call", &job->arrays[job->read_only_count])) return false;
  return !sim_submit_from_library(stream, &job->command);
}

// Work for the stand-ins that is no single contraction. It is done on the host, in complex numbers of 64 bits.
#pragma once

#include <complex.h>
#include <library_types.h>

#include "tests/simulator/libraries/array.h"

enum { SIM_MAX_ARRAYS = 4 };

typedef struct sim_routine sim_routine;
// Gets the elements of each array, dense and row-major. Returns a rule that they break, or NULL.
typedef const char *sim_method(const sim_routine *job, double complex *const *values);

// The start of a command.
struct sim_routine {
  sim_command command;
  sim_method *compute;
  sim_array arrays[SIM_MAX_ARRAYS];  // Up to the first without a pointer.
  size_t read_only_count;            // The others are written, and the first of them is the result.
  void *workspace;                   // Overwritten, as a real library may.
  size_t workspace_bytes;
  int device;
  bool is_wrong;  // The first element of the result is off by one.
};

// TD_INVALID_TYPE unless it is one of the four that these libraries take.
td_type sim_type_of(cudaDataType type);
td_type sim_real_type(td_type type);
// As (column, row), so that its dense elements lie by columns too.
sim_array sim_matrix(const void *pointer, td_type type, int64_t rows, int64_t columns, int64_t leading);
sim_array sim_list(const void *pointer, td_type type, int64_t count);

// Queues the job, whose size is `bytes`. False on failure.
bool sim_submit_routine(cudaStream_t stream, sim_routine *job, size_t bytes);

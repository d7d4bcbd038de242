// What the stand-ins for NVIDIA's libraries share.
#pragma once

#include "core/base/types.h"
#include "tests/simulator/runtime/runtime.h"

enum { SIM_MAX_RANK = 5 };

// Elements in device memory.
typedef struct sim_array {
  const void *pointer;
  td_type type;
  int rank;
  int64_t dimensions[SIM_MAX_RANK], strides[SIM_MAX_RANK];
} sim_array;

// Adds the contraction of two dense row-major arrays to a third.
typedef struct sim_contraction sim_contraction;
typedef void sim_contract(const sim_contraction *job, const double *left, const double *right, double *result);

// The start of a command.
struct sim_contraction {
  sim_command command;
  sim_contract *contract;
  sim_array left, right, result;
  sim_array terms[2];  // Those with a pointer are added to the result, whose dimensions they have.
  void *workspace;     // Overwritten, as a real library may.
  size_t workspace_bytes;
  int device;
  bool uses_tf32;  // Wherever a library may round its operands so, the stand-in does.
  bool is_wrong;   // The last element of the result is off by one.
};

int64_t sim_element_count(const sim_array *array);
bool sim_is_live(const sim_array *array, int device);
bool sim_overlap(const sim_array *one, const sim_array *other);
// Zeros, one for each element.
double *sim_new_values(const sim_array *array);
// Adds the elements, which are real, to `values`, which is dense. Returns that.
double *sim_gather(const sim_array *array, int device, bool uses_tf32, double *values);
void sim_scatter(const sim_array *array, int device, const double *values);
// Overwrites it. Returns what is wrong with it or with the handle, or NULL.
const char *sim_use_workspace(const void *workspace, size_t bytes, int handle_device, int device);
// Whether a test has asked for a fault at this place, which only calls with large results pass.
bool sim_fails_at(const char *place, const sim_array *result);

// Queues the job, whose size is `bytes`. False on failure.
bool sim_submit_contraction(cudaStream_t stream, sim_contraction *job, size_t bytes);

// A caller that falls back to its own kernel would hide a wrong call, so that ends all work in the process.
#define SIM_REQUIRE(condition, error)         \
  do {                                        \
    if (!(condition)) {                       \
      sim_break_device(__func__, #condition); \
      return error;                           \
    }                                         \
  } while (0)

#define SIM_FAIL_IF_ASKED(usual_error)                        \
  do {                                                        \
    int injected = sim_injected_error(__func__, usual_error); \
    if (injected) return injected;                            \
  } while (0)

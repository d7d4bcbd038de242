// What the stand-ins for cuBLASLt and cuDNN share.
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

// Adds `sign` times the real contraction of two dense row-major arrays to a third.
typedef struct sim_contraction sim_contraction;
typedef void sim_contract(const sim_contraction *job, const double *left, const double *right, double sign,
                          double *result);

// The start of a command, whose `run` is sim_run_contraction.
struct sim_contraction {
  sim_command command;
  sim_contract *contract;
  sim_array left, right, result;
  void *workspace;  // Overwritten, as a real library may.
  size_t workspace_bytes;
  int device;
  bool uses_tf32;  // Wherever a library may round its operands so, the stand-in does.
};
cudaError_t sim_run_contraction(const sim_command *command, int device, char message[SIM_MESSAGE_BYTES]);

// Whether the scales, which are f64 for elements of f64 and otherwise f32, are one and zero: no others are simulated.
bool sim_are_plain_scales(td_type type, const void *alpha, const void *beta);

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

// What the stand-in for cuDNN computes.
#pragma once

#include "tests/simulator/libraries/array.h"

enum { SIM_MAX_SPATIAL = SIM_MAX_RANK - 2 };

typedef enum sim_convolution_kind { SIM_FORWARD, SIM_DATA_GRADIENT, SIM_FILTER_GRADIENT } sim_convolution_kind;

typedef struct sim_convolution {
  sim_contraction contraction;
  sim_convolution_kind kind;
  sim_array x, w, y;  // With the features second.
  int64_t before[SIM_MAX_SPATIAL], after[SIM_MAX_SPATIAL], strides[SIM_MAX_SPATIAL], dilations[SIM_MAX_SPATIAL];
} sim_convolution;

// Fills in the arrays of the contraction first. False on failure.
bool sim_submit_convolution(cudaStream_t stream, sim_convolution *job);

// Known-answer checks of the instructions that the compiler writes by hand.
#pragma once

#include "devices/cuda/worker/process.h"

// Sets the card's `probe_failures`. `skipped` has a bit for each td_cuda_probe that is not to run.
void td_gpu_run_probes(td_cuda_card *card, uint32_t skipped);

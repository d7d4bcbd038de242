// How a GPU's executor is started, and what it finds out about its card.
#pragma once

#include <stdint.h>

// The command line is: tensord-cuda VERSION ORDINAL SKIPPED ADDRESS NETWORK. SKIPPED has a bit for each td_cuda_probe
// that is not to run. A guest's executor has a word there instead: it runs no probe, and enters a sandbox. NCCL may
// listen at ADDRESS, on the interface NETWORK. That is empty for a guest's that can have no peer.
#define TD_CUDA_ARGUMENT_COUNT 6
#define TD_CUDA_LOOPBACK "lo"
#define TD_CUDA_LOOPBACK_ADDRESS "127.0.0.1"
#define TD_CUDA_FOR_GUEST "guest"

// Groups of instructions that a worker tries on data with a known answer, since only a real card can show that we have
// read NVIDIA's manual rightly. The first four are the tensor cores for a type.
typedef enum td_cuda_probe {
  TD_PROBE_F16,
  TD_PROBE_BF16,
  TD_PROBE_TF32,
  TD_PROBE_S8,
  TD_PROBE_HALVES,
  TD_PROBE_COUNT
} td_cuda_probe;

enum { TD_PROBE_FAILURE_BYTES = 200 };

typedef struct td_cuda_card {
  char description[320];
  uint64_t memory_limit;   // What the card had free, less a reserve for the driver and the libraries.
  uint64_t context_bytes;  // About what each further executor takes of that.
  int32_t compute_capability, multiprocessors;
  int64_t block_shared_bytes, multiprocessor_shared_bytes, l2_bytes;
  char sharing_failure[TD_PROBE_FAILURE_BYTES];                 // Why processes cannot share its memory, or empty.
  char probe_failures[TD_PROBE_COUNT][TD_PROBE_FAILURE_BYTES];  // Empty unless that probe has failed.
} td_cuda_card;

// A bit for each.
static inline uint32_t td_cuda_failed_probes(const td_cuda_card *card) {
  uint32_t failed = 0;
  for (int probe = 0; probe < TD_PROBE_COUNT; probe++) failed |= (card->probe_failures[probe][0] ? 1U : 0) << probe;
  return failed;
}

static inline const char *td_cuda_probe_name(td_cuda_probe probe) {
  static const char *const names[] = {"tensor cores for f16", "tensor cores for bf16", "tensor cores for TF32",
                                      "tensor cores for s8", "instructions on pairs of halves"};
  return names[probe];
}

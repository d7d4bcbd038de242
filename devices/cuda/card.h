// What a GPU's worker finds out about its card.
#pragma once

#include <stdint.h>

typedef struct td_cuda_card {
  char description[320];
  uint64_t memory_limit;  // What the card had free, less a reserve for the driver and the libraries.
  int32_t compute_capability, multiprocessors;
  int64_t block_shared_bytes, multiprocessor_shared_bytes, l2_bytes;
} td_cuda_card;

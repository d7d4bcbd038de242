#include <stdio.h>

#include "compiler/target/target.h"

// The newest that LLVM 19 knows and that is no later than the GPU. The driver compiles its PTX for later ones.
static int choose_architecture(int compute_capability) {
  static const int known[] = {90, 89, 87, 86, 80};
  for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
    if (known[i] <= compute_capability) return known[i];
  }
  return 75;
}

td_target td_describe_gpu(td_gpu_properties card) {
  td_target target = {
      .kind = TD_TARGET_CUDA,
      .cores = card.multiprocessors,
      .vector_bytes = 128,
      .vector_registers = 255,
      .local_bytes = card.block_shared_bytes,
      .core_cache_bytes = card.multiprocessor_shared_bytes,
      .shared_cache_bytes = card.l2_bytes,
      .compute_capability = card.compute_capability,
      .launch_ns = 3000,
      .converts_f16 = true,
      .rounds_to_bf16 = card.compute_capability >= 80,
      .tensor_core_types = card.compute_capability >= 80 ? TD_ALL_TENSOR_TYPES & ~card.faulty_tensor_types : 0,
      .has_half_arithmetic = card.compute_capability >= 80 && !card.has_faulty_halves,
      .features = "+ptx81"};  // PTX 8.1 lets a kernel have over 4 KiB of parameters.
  snprintf(target.processor, sizeof target.processor, "sm_%d", choose_architecture(card.compute_capability));
  return target;
}

td_target td_typical_gpu(int compute_capability) {
  return td_describe_gpu((td_gpu_properties){compute_capability, 128, 48 << 10, 228 << 10, 40 << 20});
}

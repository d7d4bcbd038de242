// What the compiler knows of a device. The cost model and the back ends ask nothing else about it.
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/base/status.h"

typedef enum td_target_kind { TD_TARGET_INTERPRETER, TD_TARGET_CPU, TD_TARGET_CUDA } td_target_kind;

// The types of factors that a GPU's tensor cores take, as bits of a set.
enum { TD_TENSOR_F16 = 1, TD_TENSOR_BF16 = 2, TD_TENSOR_TF32 = 4, TD_TENSOR_S8 = 8, TD_ALL_TENSOR_TYPES = 15 };

// It has no pointers and no padding, as its bytes go to the compile workers and into the cache's key.
typedef struct td_target {
  td_target_kind kind;
  // A CPU's compute threads, or a GPU's multiprocessors. On a CPU no choice that changes a result depends on this.
  int cores;
  // On a GPU a vector is a warp, with a word in each lane.
  int vector_bytes, vector_registers;
  // On a CPU, its three levels of cache. On a GPU: a block's shared memory, a multiprocessor's, and the second level.
  int64_t local_bytes, core_cache_bytes, shared_cache_bytes;
  int compute_capability;  // Of a GPU: 75 for sm_75.
  int launch_ns;           // For how long the cores wait between two kernels.
  bool is_x86, has_avx512;
  bool converts_f16;    // To and from f32.
  bool rounds_to_bf16;  // From f32, with subnormals.
  // Matrix units that we generate code for: instructions that sum the products of two bf16, or of four bytes.
  bool has_bf16_dot, has_byte_dot;
  uint8_t tensor_core_types;
  bool has_half_arithmetic;            // It adds and multiplies f16 and bf16, two at a time.
  char processor[56], features[4096];  // By LLVM's names.
} td_target;
static_assert(sizeof(td_target) == offsetof(td_target, features) + 4096, "td_target has padding");

// This machine's CPU. With a `level`, such as "x86-64-v3", it has only that level's instructions.
TD_MUST_USE td_status td_describe_cpu(const char *level, int threads, td_target *target);

// A CPU of no particular kind.
td_target td_typical_cpu(void);

// What is known of a card.
typedef struct td_gpu_properties {
  int compute_capability, multiprocessors;
  int64_t block_shared_bytes, multiprocessor_shared_bytes, l2_bytes;
  // What has failed its check when the card was opened.
  uint8_t faulty_tensor_types;
  bool has_faulty_halves;
} td_gpu_properties;

td_target td_describe_gpu(td_gpu_properties card);
// A large card of that generation, for showing code where there is none.
td_target td_typical_gpu(int compute_capability);

// A block of threads, and the ways to run a stage on blocks.
#pragma once

#include "compiler/llvm/walk.h"

enum { GPU_WARP = 32, GPU_BLOCK_THREADS = 256, GPU_GLOBAL_SPACE = 1, GPU_SHARED_SPACE = 3 };

// Indices.
typedef struct gpu_place {
  ll_value block, thread, pass;
} gpu_place;

typedef struct gpu_launch {
  int64_t blocks, passes;
  int64_t shared_bytes;  // Of gpu_dynamic_shared_array.
} gpu_launch;

// ---- block.c ----

// Of indices that are not negative.
static inline ll_value gpu_quotient(ll_function *f, ll_value index, int64_t divisor) {
  return LLVMBuildUDiv(f->builder, index, ll_index(f, divisor), "");
}
static inline ll_value gpu_modulus(ll_function *f, ll_value index, int64_t divisor) {
  return LLVMBuildURem(f->builder, index, ll_index(f, divisor), "");
}

ll_value gpu_special_register(ll_function *f, const char *name);
void gpu_barrier(ll_function *f);
// The scalar that the thread at `distance` (by exclusive or) in the warp holds.
ll_value gpu_exchange(ll_function *f, td_type type, ll_value value, int distance);
// Each of `count` lanes of a warp that lie `stride` apart gets the fold of their scalars. Both are powers of two.
ll_value gpu_combine_lanes(ll_function *f, const kir_accumulator *accumulator, ll_value value, int stride, int count);
ll_value gpu_shared_array(ll_function *f, int64_t bytes);
// One whose size is given at the launch, and which may be larger.
ll_value gpu_dynamic_shared_array(ll_function *f);
// Shared memory at a multiple of `lanes`, which may be pred.
ll_value gpu_load_shared(ll_function *f, td_type type, int lanes, ll_value array, ll_value index);
void gpu_store_shared(ll_function *f, td_type type, ll_value value, ll_value array, ll_value index);

// A scalar if there is one part.
ll_value gpu_gather(ll_function *f, const ll_value *parts, int count);

// What LLVM must know of an instruction: that all the threads of a warp do it together, and that it uses memory.
typedef enum gpu_effect { GPU_PURE, GPU_JOINS_WARP, GPU_USES_MEMORY } gpu_effect;
// PTX, in which $0 and so on stand for the results, which may be none or a structure, and then for the operands.
ll_value gpu_assembly(ll_function *f, gpu_effect effect, LLVMTypeRef result, const char *text, size_t count,
                      ll_value *operands);
// An instruction of one operand, for each lane.
ll_value gpu_convert_lanes(ll_function *f, td_type to, const char *text, ll_value values);

// ---- Each emits a whole stage for every thread of a block ----

// nest.c. Unless `is_alone`, the block does all of the stage's part by itself.
gpu_launch gpu_emit_nest(ll_scope *s, const gpu_place *place, bool is_alone);
// The others return no blocks for a stage that is not of their kind.
gpu_launch gpu_emit_transpose(ll_scope *s, const gpu_place *place);
gpu_launch gpu_emit_product(ll_scope *s, const gpu_place *place);
gpu_launch gpu_emit_tensor_product(ll_scope *s, const gpu_place *place);
gpu_launch gpu_emit_chain(ll_scope *s, const gpu_place *place);
gpu_launch gpu_emit_scan(ll_scope *s, const gpu_place *place);
gpu_launch gpu_emit_sort(ll_scope *s, const gpu_place *place);

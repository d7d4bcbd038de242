#include "compiler/cuda/kernel.h"

#include <string.h>

#include "compiler/cuda/estimate.h"
#include "compiler/cuda/nest.h"
#include "compiler/kernel/analysis.h"

// CUDA allows 32,764 bytes of parameters.
enum { MAX_ARGUMENTS = 4094 };

// Leaves room for padding: of a sort's rows to a power of two, of a team's threads, and of tiles.
static bool fits_32_bits(const kir_stage *stage) {
  const int64_t most = INT32_MAX - (1 << 20);
  uint64_t reduction = kir_loops_of_kind(stage, KIR_REDUCTION);
  double points = kir_trip_count(stage, ~reduction),
         steps = stage->sort ? (double)stage->loops[stage->loop_count - 1].extent : kir_trip_count(stage, reduction);
  double threads = points * (stage->sort ? 4 * steps : TD_MIN(2 * steps - 1, GPU_WARP));
  if (threads > (double)most || steps > (double)most) return false;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->min < -most || node->max > most || (node->kind == KIR_IN_RANGE && node->value > most)) return false;
  }
  return true;
}

// Such a buffer is read through the non-coherent cache. One that is read in place may be the one that is written.
static bool stays_unchanged(const kir_kernel *kernel, const kir_accesses *accesses, const kir_buffer *buffer) {
  for (size_t s = 0; s < kernel->stages.count; s++) {
    for (size_t i = 0; i < accesses[s].count; i++) {
      const kir_access *access = &accesses[s].items[i];
      if (access->buffer != buffer) continue;
      if (!access->load || (kernel->stages.count == 1 && kir_is_read_in_place(kernel->stages.items[s], access)))
        return false;
    }
  }
  return true;
}

static void annotate(ll_function *f, const char *key, int value) {
  LLVMMetadataRef parts[] = {LLVMValueAsMetadata(f->function), LLVMMDStringInContext2(f->context, key, strlen(key)),
                             LLVMValueAsMetadata(LLVMConstInt(ll_type(f, TD_S32, 1), (uint64_t)value, false))};
  LLVMAddNamedMetadataOperand(
      f->module, "nvvm.annotations",
      LLVMMetadataAsValue(f->context, LLVMMDNodeInContext2(f->context, parts, TD_COUNT(parts))));
}

static gpu_place begin_function(ll_function *f, const char *symbol) {
  const kir_kernel *kernel = f->kernel;
  unsigned count = (unsigned)kernel->argument_count;
  LLVMTypeRef *parameters = TD_NEW(f->arena, LLVMTypeRef, count + 1);
  for (unsigned i = 0; i < count; i++) parameters[i] = LLVMPointerTypeInContext(f->context, GPU_GLOBAL_SPACE);
  parameters[count] = ll_type(f, TD_U32, 1);
  f->function = LLVMAddFunction(f->module, symbol,
                                LLVMFunctionType(LLVMVoidTypeInContext(f->context), parameters, count + 1, false));
  LLVMSetFunctionCallConv(f->function, LLVMPTXKernelCallConv);
  annotate(f, "kernel", 1);
  annotate(f, "maxntidx", GPU_BLOCK_THREADS);
  LLVMPositionBuilderAtEnd(f->builder, LLVMAppendBasicBlockInContext(f->context, f->function, ""));

  kir_accesses *accesses = TD_NEW(f->arena, kir_accesses, kernel->stages.count);
  for (size_t s = 0; s < kernel->stages.count; s++) accesses[s] = kir_list_accesses(kernel->stages.items[s]);
  f->buffers = TD_NEW(f->arena, ll_value, kernel->buffers.count);
  for (unsigned i = 0; i < kernel->buffers.count; i++) {
    f->buffers[i] = i < count ? LLVMGetParam(f->function, i) : gpu_shared_array(f, kernel->buffers.items[i]->bytes);
    if (i >= count || !stays_unchanged(kernel, accesses, kernel->buffers.items[i])) continue;
    ll_add_attribute(f, f->function, 1 + i, "noalias");
    ll_add_attribute(f, f->function, 1 + i, "readonly");
  }
  gpu_place place = {gpu_special_register(f, "ctaid.x"), gpu_special_register(f, "tid.x"),
                     LLVMBuildZExt(f->builder, LLVMGetParam(f->function, count), ll_type(f, f->index_type, 1), "")};
  ll_value is_in_block = LLVMBuildICmp(f->builder, LLVMIntULT, place.thread, ll_index(f, GPU_BLOCK_THREADS), "");
  ll_intrinsic(f, "llvm.assume", 0, NULL, 1, &is_in_block);
  return place;
}

static gpu_launch emit_single_stage(ll_function *f, const gpu_place *place) {
  ll_scope s = ll_stage_scope(f, f->kernel->stages.items[0]);
  gpu_launch launch = gpu_emit_sort(&s, place);
  if (!launch.blocks) launch = gpu_emit_scan(&s, place);
  if (launch.blocks) return launch;
  launch = gpu_emit_chain(&s, place);
  if (!launch.blocks) launch = gpu_emit_tensor_product(&s, place);
  if (!launch.blocks) launch = gpu_emit_product(&s, place);
  // Or ptxas would spill registers to fit one block more.
  if (launch.blocks) annotate(f, "minctasm", launch.shared_bytes ? 1 : 2);
  if (!launch.blocks) launch = gpu_emit_transpose(&s, place);
  if (launch.blocks) return launch;
  s = ll_stage_scope(f, gpu_join_odd_rows(f->target, s.stage));
  return gpu_emit_nest(&s, place, true);
}

// A block takes one part through all the stages.
static gpu_launch emit_parts(ll_function *f, const gpu_place *place) {
  for (size_t i = 0; i < f->kernel->stages.count; i++) {
    ll_scope s = ll_stage_scope(f, f->kernel->stages.items[i]);
    if (f->kernel->part_count > 1) ll_bind(&s, 0, place->block);
    if (i) gpu_barrier(f);
    gpu_emit_nest(&s, place, false);
  }
  return (gpu_launch){f->kernel->part_count, 1};
}

td_status gpu_emit_kernel(ll_function f, Td__Kernel *description) {
  const kir_kernel *kernel = f.kernel;
  if (kernel->argument_count > MAX_ARGUMENTS)
    return td_error(TD_RESOURCE_EXHAUSTED, "an instruction uses over %d arrays, which is a GPU's limit", MAX_ARGUMENTS);
  f.index_type = TD_S32;
  for (size_t i = 0; i < kernel->stages.count; i++) {
    if (!fits_32_bits(kernel->stages.items[i])) f.index_type = TD_S64;
  }
  gpu_place place = begin_function(&f, description->symbol);
  gpu_launch launch = kernel->stages.count == 1 ? emit_single_stage(&f, &place) : emit_parts(&f, &place);
  LLVMBuildRetVoid(f.builder);
  if (launch.blocks > INT32_MAX) return td_error(TD_RESOURCE_EXHAUSTED, "an array is too large for a GPU");
  description->tile_count = (uint64_t)launch.blocks;
  description->pass_count = (uint32_t)launch.passes;
  description->shared_bytes = (uint32_t)launch.shared_bytes;
  description->block_threads = GPU_BLOCK_THREADS;
  gpu_estimate_time(f.target, kernel, description);
  return NULL;
}

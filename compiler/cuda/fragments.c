#include "compiler/cuda/fragments.h"

gpu_lane gpu_find_lane(ll_function *f, ll_value thread) {
  ll_value number = gpu_modulus(f, thread, GPU_WARP);
  return (gpu_lane){number, gpu_quotient(f, number, 4), gpu_modulus(f, number, 4), gpu_quotient(f, thread, GPU_WARP)};
}

static void emit_four(ll_function *f, gpu_effect effect, LLVMTypeRef type, const char *text, size_t count,
                      ll_value *operands, ll_value results[4]) {
  LLVMTypeRef four = LLVMStructTypeInContext(f->context, (LLVMTypeRef[]){type, type, type, type}, 4, false);
  ll_value all = gpu_assembly(f, effect, four, text, count, operands);
  for (unsigned i = 0; i < 4; i++) results[i] = LLVMBuildExtractValue(f->builder, all, i, "");
}

void gpu_multiply_fragments(ll_function *f, td_type type, const ll_value rows[4], const ll_value columns[2],
                            ll_value sums[GPU_MMA_SUMS]) {
  const char *factor = type == TD_F32 ? "tf32" : td_type_name(type), *sum = type == TD_S8 ? "s32" : "f32";
  const char *text = td_arena_printf(f->arena,
                                     "mma.sync.aligned.m16n8k%zu.row.col.%s.%s.%s.%s {$0, $1, $2, $3}, "
                                     "{$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};",
                                     GPU_MMA_BYTES / td_type_size(type), sum, factor, factor, sum);
  ll_value operands[] = {rows[0],    rows[1], rows[2], rows[3], columns[0],
                         columns[1], sums[0], sums[1], sums[2], sums[3]};
  emit_four(f, GPU_JOINS_WARP, LLVMTypeOf(sums[0]), text, TD_COUNT(operands), operands, sums);
}

void gpu_load_squares(ll_function *f, ll_value address, bool is_transposed, ll_value words[4]) {
  const char *text = is_transposed ? "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {$0, $1, $2, $3}, [$4];"
                                   : "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0, $1, $2, $3}, [$4];";
  emit_four(f, GPU_USES_MEMORY, ll_type(f, TD_U32, 1), text, 1, &address, words);
}

void gpu_start_copy(ll_function *f, ll_value to, ll_value from, ll_value exists) {
  LLVMTypeRef word = ll_type(f, TD_U32, 1);
  ll_value bytes = LLVMConstInt(word, 16, false);
  ll_value operands[] = {to, from, exists ? LLVMBuildSelect(f->builder, exists, bytes, LLVMConstNull(word), "") : NULL};
  const char *text =
      exists ? "cp.async.cg.shared.global [$0], [$1], 16, $2;" : "cp.async.cg.shared.global [$0], [$1], 16;";
  gpu_assembly(f, GPU_USES_MEMORY, LLVMVoidTypeInContext(f->context), text, exists ? 3 : 2, operands);
}

void gpu_await_copies(ll_function *f) {
  gpu_assembly(f, GPU_USES_MEMORY, LLVMVoidTypeInContext(f->context), "cp.async.wait_all;", 0, NULL);
}

ll_value gpu_round_to_tf32(ll_function *f, ll_value values) {
  return gpu_convert_lanes(f, TD_U32, "cvt.rna.tf32.f32 $0, $1;", values);
}

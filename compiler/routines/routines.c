#include "compiler/routines/routines.h"

#include "compiler/routines/rules.h"
#include "core/hlo/custom_calls.h"

static td_routine_rule *find_gpu_rule(const td_instruction *instruction) {
  if (instruction->opcode == TD_OP_CHOLESKY) return td_route_cholesky;
  if (instruction->opcode == TD_OP_FFT) return td_route_fft;
  if (instruction->opcode == TD_OP_TRIANGULAR_SOLVE) return td_route_triangular_solve;
  switch (td_custom_call_of(instruction->attributes)) {
  case TD_CUSTOM_EIGH: return td_route_eigh;
  case TD_CUSTOM_HOUSEHOLDER_PRODUCT: return td_route_householder_product;
  case TD_CUSTOM_LU: return td_route_lu;
  case TD_CUSTOM_QR: return td_route_qr;
  default: return NULL;
  }
}

static td_routine_rule *find_cpu_rule(const td_instruction *instruction) {
  if (instruction->opcode == TD_OP_FFT) return td_route_cpu_fft;
  return NULL;
}

static hlo_value route(td_rewriter *r, td_instruction *instruction) {
  if (r->depth) return NULL;  // A routine's computation has the op again.
  const td_target *target = r->pass->context;
  td_routine_rule *rule = target->kind == TD_TARGET_CPU ? find_cpu_rule(instruction) : find_gpu_rule(instruction);
  for (size_t i = 0; rule && i < instruction->operand_count; i++) {
    if (!td_count_of(instruction->operands[i])) return NULL;
  }
  return rule ? rule(r, instruction, target) : NULL;
}

td_status td_use_routines(td_module *module, const td_target *target) {
  return td_rewrite_module(module, route, (void *)target);
}

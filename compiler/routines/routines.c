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
  return instruction->opcode == TD_OP_FFT ? td_route_cpu_fft : td_route_to_lapack;
}

static hlo_value apply(td_rewriter *r, td_instruction *instruction, td_routine_rule *rule) {
  if (!rule || r->depth) return NULL;  // A routine's computation has the op again.
  for (size_t i = 0; i < instruction->operand_count; i++) {
    if (!td_shape_is_array(instruction->operands[i]->shape) || !td_count_of(instruction->operands[i])) return NULL;
  }
  return rule(r, instruction, r->pass->context);
}

static hlo_value route(td_rewriter *r, td_instruction *instruction) {
  const td_target *target = r->pass->context;
  return apply(r, instruction, target->kind == TD_TARGET_CPU ? find_cpu_rule(instruction) : find_gpu_rule(instruction));
}

td_status td_use_routines(td_module *module, const td_target *target) {
  return td_rewrite_module(module, route, (void *)target);
}

static hlo_value route_needed(td_rewriter *r, td_instruction *instruction) {
  return apply(r, instruction, td_route_unexpandable);
}

td_status td_use_needed_routines(td_module *module, const td_target *target) {
  return td_rewrite_module(module, route_needed, (void *)target);
}

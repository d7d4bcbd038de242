#include "compiler/expand/expand.h"

#include "compiler/expand/rules.h"
#include "core/hlo/custom_calls.h"

static hlo_value first_operand(td_rewriter *r, td_instruction *instruction) {
  (void)r;
  return instruction->operands[0];
}

static hlo_value zeros(td_rewriter *r, td_instruction *instruction) {
  return td_emit_zeros(r, instruction->shape->type, td_dims_of(instruction));
}

// The CPU has made routines of those that have work to do.
static hlo_value call_for_cpu(td_rewriter *r, td_instruction *instruction, td_custom_call kind) {
  bool is_idle = false;
  for (size_t i = 0; i < instruction->operand_count; i++) is_idle |= !td_count_of(instruction->operands[i]);
  if (!is_idle) td_rewrite_fail(r, td_refuse_cpu_call(instruction->attributes));
  if (instruction->shape->type != TD_TUPLE) return instruction->operands[instruction->operand_count - 1];
  hlo_value results[4];
  for (size_t i = 0; i < instruction->shape->tuple_size; i++) {
    const td_shape *shape = &instruction->shape->elements[i];
    results[i] = td_emit_iota(r, shape->type, td_shape_dims(shape), (int64_t)shape->rank - 1);
  }
  // Only this one can have entries.
  if (kind == TD_CUSTOM_PIVOTED_QR) results[1] = td_emit_with_number(r, TD_OP_ADD, results[1], 1);
  return td_emit_tuple(r, instruction->shape->tuple_size, results);
}

static hlo_value custom_call(td_rewriter *r, td_instruction *instruction) {
  td_custom_call kind = td_custom_call_of(instruction->attributes);
  if (kind == TD_CUSTOM_ROUTINE) return NULL;
  if (kind == TD_CUSTOM_LU) return td_expand_lu(r, instruction);
  if (kind == TD_CUSTOM_QR) return td_expand_qr(r, instruction);
  if (kind == TD_CUSTOM_HOUSEHOLDER_PRODUCT) return td_expand_householder_product(r, instruction);
  if (kind == TD_CUSTOM_EIGH) return td_expand_eigh(r, instruction);
  if (kind == TD_CUSTOM_SVD) return td_expand_svd(r, instruction);
  if (kind == TD_CUSTOM_TRIDIAGONAL_SOLVE) return td_expand_tridiagonal_solve(r, instruction);
  if (td_is_only_for_cpu(kind)) return call_for_cpu(r, instruction, kind);
  if (kind == TD_CUSTOM_ALLOCATE) return zeros(r, instruction);
  return instruction->operand_count == 1 ? instruction->operands[0]
                                         : td_emit_tuple(r, instruction->operand_count, instruction->operands);
}

static const td_rule expanders[TD_OPCODE_COUNT] = {
    [TD_OP_ADD_DEPENDENCY] = first_operand,
    [TD_OP_BATCH_NORM_GRAD] = td_expand_batch_norm,
    [TD_OP_BATCH_NORM_INFERENCE] = td_expand_batch_norm,
    [TD_OP_BATCH_NORM_TRAINING] = td_expand_batch_norm,
    [TD_OP_CHOLESKY] = td_expand_cholesky,
    [TD_OP_COPY] = first_operand,
    [TD_OP_CUSTOM_CALL] = custom_call,
    [TD_OP_FFT] = td_expand_fft,
    [TD_OP_RAGGED_DOT] = td_expand_ragged_dot,
    [TD_OP_RNG] = td_expand_rng,
    [TD_OP_RNG_BIT_GENERATOR] = td_expand_rng_bit_generator,
    [TD_OP_SCAN] = td_expand_scan,
    [TD_OP_SELECT_AND_SCATTER] = td_expand_select_and_scatter,
    [TD_OP_TOPK] = td_expand_topk,
    [TD_OP_TRIANGULAR_SOLVE] = td_expand_triangular_solve,
};

static hlo_value expand(td_rewriter *r, td_instruction *instruction) {
  td_rule expander = expanders[instruction->opcode];
  return expander ? expander(r, instruction) : NULL;
}

td_status td_expand_ops(td_module *module) {
  return td_rewrite_module(module, expand, NULL);
}

static hlo_value expand_svd(td_rewriter *r, td_instruction *instruction) {
  return td_custom_call_of(instruction->attributes) == TD_CUSTOM_SVD ? td_expand_svd(r, instruction) : NULL;
}

td_status td_expand_svds(td_module *module) {
  return td_rewrite_module(module, expand_svd, NULL);
}

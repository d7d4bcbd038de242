// From an instruction to the code that gives its value.
#include "core/evaluator/step.h"
#include "core/hlo/custom_calls.h"

static td_status elementwise(const td_eval_step *step) {
  for (int64_t i = 0; i < step->out[0]->count; i++) {
    TD_TRY(td_eval_spend(step->run, 1));
    td_eval_element operands[3] = {0};
    for (size_t k = 0; k < step->instruction->operand_count; k++) {
      operands[k] = td_eval_get(step->in[k], step->in[k]->shape->rank ? i : 0);
    }
    td_eval_set(step->out[0], i, td_eval_apply(step->instruction, operands));
  }
  return NULL;
}

static td_status leave_zeros(const td_eval_step *step) {
  (void)step;
  return NULL;
}

static td_status refuse(const td_eval_step *step) {
  return td_refuse_cpu_call(step->attributes);
}

typedef struct method {
  td_eval_op *fill;  // NULL if the op makes no array of its own.
  td_eval_scratch *scratch_bytes;
} method;

static const method ops[TD_OPCODE_COUNT] = {
    [TD_OP_AFTER_ALL] = {leave_zeros},
    [TD_OP_ALL_GATHER] = {td_eval_all_gather},
    [TD_OP_ALL_REDUCE] = {td_eval_reduce_across},
    [TD_OP_ALL_TO_ALL] = {td_eval_all_to_all},
    [TD_OP_BATCH_NORM_GRAD] = {td_eval_batch_norm_grad},
    [TD_OP_BATCH_NORM_INFERENCE] = {td_eval_batch_norm_inference},
    [TD_OP_BATCH_NORM_TRAINING] = {td_eval_batch_norm_training},
    [TD_OP_BITCAST] = {td_eval_bitcast},
    [TD_OP_BITCAST_CONVERT] = {td_eval_bitcast},
    [TD_OP_BROADCAST] = {td_eval_broadcast},
    [TD_OP_CHOLESKY] = {td_eval_cholesky, td_eval_matrix_scratch},
    [TD_OP_COLLECTIVE_BROADCAST] = {td_eval_from_source},
    [TD_OP_COLLECTIVE_PERMUTE] = {td_eval_from_source},
    [TD_OP_CONCATENATE] = {td_eval_concatenate},
    [TD_OP_CONVOLUTION] = {td_eval_convolution, td_eval_contraction_scratch},
    [TD_OP_DOT] = {td_eval_dot, td_eval_contraction_scratch},
    [TD_OP_DYNAMIC_SLICE] = {td_eval_dynamic_slice},
    [TD_OP_DYNAMIC_UPDATE_SLICE] = {td_eval_dynamic_update_slice},
    [TD_OP_FFT] = {td_eval_fft, td_eval_fft_scratch},
    [TD_OP_GATHER] = {td_eval_gather},
    [TD_OP_IOTA] = {td_eval_iota},
    [TD_OP_MAP] = {td_eval_map},
    [TD_OP_PAD] = {td_eval_pad},
    [TD_OP_PARTITION_ID] = {td_eval_device_id},
    [TD_OP_RAGGED_ALL_TO_ALL] = {td_eval_ragged_all_to_all},
    [TD_OP_RAGGED_DOT] = {td_eval_ragged_dot, td_eval_contraction_scratch},
    [TD_OP_REDUCE] = {td_eval_reduce},
    [TD_OP_REDUCE_SCATTER] = {td_eval_reduce_across},
    [TD_OP_REDUCE_WINDOW] = {td_eval_reduce_window},
    [TD_OP_REPLICA_ID] = {td_eval_device_id},
    [TD_OP_RESHAPE] = {td_eval_reshape},
    [TD_OP_REVERSE] = {td_eval_reverse},
    [TD_OP_RNG] = {td_eval_rng},
    [TD_OP_RNG_BIT_GENERATOR] = {td_eval_rng_bit_generator},
    [TD_OP_RNG_STATE] = {td_eval_rng_state},
    [TD_OP_SCAN] = {td_eval_scan, td_eval_scan_scratch},
    [TD_OP_SCATTER] = {td_eval_scatter},
    [TD_OP_SELECT_AND_SCATTER] = {td_eval_select_and_scatter},
    [TD_OP_SEND_DONE] = {leave_zeros},
    [TD_OP_SLICE] = {td_eval_slice},
    [TD_OP_SORT] = {td_eval_sort, td_eval_sort_scratch},
    [TD_OP_TOPK] = {td_eval_topk, td_eval_sort_scratch},
    [TD_OP_TRANSPOSE] = {td_eval_transpose},
    [TD_OP_TRIANGULAR_SOLVE] = {td_eval_triangular_solve, td_eval_matrix_scratch},
};

static td_status refuse_manual_edge(const td_eval_step *step) {
  (void)step;
  return td_error(TD_FAILED_PRECONDITION, "a program with a manual region must be partitioned first");
}

static method method_of(const td_instruction *instruction) {
  td_custom_call kind = td_custom_call_of(instruction->attributes);
  if (td_is_only_for_cpu(kind) || kind == TD_CUSTOM_ROUTINE) return (method){refuse};
  switch (kind) {
  case TD_CUSTOM_ANNOTATION: {
    bool is_same =
        instruction->operand_count != 1 || td_shape_equal(instruction->shape, instruction->operands[0]->shape);
    return (method){is_same ? NULL : refuse_manual_edge};
  }
  case TD_CUSTOM_ALLOCATE: return (method){leave_zeros};
  case TD_CUSTOM_LU: return (method){td_eval_lu, td_eval_matrix_scratch};
  case TD_CUSTOM_QR: return (method){td_eval_qr, td_eval_matrix_scratch};
  case TD_CUSTOM_HOUSEHOLDER_PRODUCT: return (method){td_eval_householder_product, td_eval_two_matrix_scratch};
  case TD_CUSTOM_EIGH: return (method){td_eval_eigh, td_eval_two_matrix_scratch};
  case TD_CUSTOM_SVD: return (method){td_eval_svd, td_eval_svd_scratch};
  case TD_CUSTOM_TRIDIAGONAL_SOLVE: return (method){td_eval_tridiagonal_solve, td_eval_tridiagonal_scratch};
  default: return td_op_is(instruction->opcode, TD_IS_ELEMENTWISE) ? (method){elementwise} : ops[instruction->opcode];
  }
}

size_t td_eval_scratch_bytes(const td_instruction *instruction) {
  td_eval_scratch *scratch_bytes = method_of(instruction).scratch_bytes;
  return scratch_bytes && td_shape_total_bytes(instruction->shape) ? scratch_bytes(instruction) : 0;
}

// The ops that make no array of their own.
static td_eval_value *forward(const td_instruction *instruction, td_eval_value *const *operands) {
  const td_shape *shape = instruction->shape;
  switch (instruction->opcode) {
  case TD_OP_CONSTANT: return td_eval_borrow(shape, &(const void *const *){&instruction->attributes->literal.data});
  case TD_OP_GET_TUPLE_ELEMENT: return td_eval_retain(operands[0]->elements[instruction->attributes->index]);
  case TD_OP_RECV_DONE:
    return td_eval_tuple(shape, (td_eval_value *[]){operands[0]->elements[0], operands[0]->elements[2]});
  case TD_OP_TUPLE: return td_eval_tuple(shape, operands);
  default:
    // Annotations pass their operand on, or several as a tuple.
    if (instruction->opcode == TD_OP_CUSTOM_CALL && instruction->operand_count != 1)
      return td_eval_tuple(shape, operands);
    return td_eval_retain(operands[0]);
  }
}

static td_status fill(void *context) {
  const td_eval_step *step = context;
  return method_of(step->instruction).fill(step);
}

td_status td_eval_execute(td_eval_run *run, const td_instruction *instruction, td_eval_value *const *operands,
                          td_eval_value **result) {
  if (!method_of(instruction).fill) {
    *result = forward(instruction, operands);
    return *result ? NULL : td_out_of_memory();
  }
  // Memory is charged before it is taken, so that a small budget never allocates much.
  size_t bytes = td_shape_total_bytes(instruction->shape);
  TD_TRY(td_eval_spend(run, (int64_t)(bytes / 64 + td_eval_scratch_bytes(instruction) / 64)));
  td_eval_value *value = td_eval_zeros(instruction->shape);
  if (!value) return td_out_of_memory();
  td_arena arena = {0};
  td_eval_step step = {run,         &arena,
                       instruction, instruction->attributes,
                       operands,    instruction->shape->type == TD_TUPLE ? value->elements : &value};
  td_status status = bytes ? td_arena_guard(&arena, fill, &step) : NULL;
  td_arena_free(&arena);
  if (status) td_eval_release(value);
  *result = status ? NULL : value;
  return status;
}

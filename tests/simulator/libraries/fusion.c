#include "tests/simulator/libraries/fusion.h"

#include <math.h>
#include <stdlib.h>

// ---- Reading ----

static cudnnStatus_t add_tensor(sim_fusion *job, sim_operation *operation, const sim_descriptor *d, bool is_result) {
  sim_tensor tensor;
  TRY(sim_read_tensor(d, &tensor));
  size_t number = 0;
  while (number < job->tensor_count && job->tensors[number].id != tensor.id) number++;
  bool is_new = number == job->tensor_count;
  REQUIRE(tensor.array.rank == 4 && number < SIM_MAX_TENSORS && (is_result ? is_new : !is_new || !tensor.is_virtual));
  if (is_new) job->tensors[job->tensor_count++] = tensor;
  operation->tensors[operation->tensor_count++] = number;
  return CUDNN_STATUS_SUCCESS;
}

static size_t operand_count_of(int mode) {
  switch (mode) {
  case CUDNN_POINTWISE_EXP:
  case CUDNN_POINTWISE_LOG:
  case CUDNN_POINTWISE_GEN_INDEX: return 1;
  case CUDNN_POINTWISE_ADD:
  case CUDNN_POINTWISE_CMP_GE:
  case CUDNN_POINTWISE_DIV:
  case CUDNN_POINTWISE_MUL:
  case CUDNN_POINTWISE_SUB: return 2;
  case CUDNN_POINTWISE_BINARY_SELECT: return 3;
  default: return 0;
  }
}

static bool is_single(const sim_attribute *type) {
  return type && type->values.code == CUDNN_DATA_FLOAT;
}

static cudnnStatus_t read_operation(const sim_descriptor *d, sim_fusion *job, sim_operation *operation) {
#define NAME(rest) CUDNN_ATTR_OPERATION_##rest
  static const cudnnBackendAttributeName_t product[] = {NAME(MATMUL_DESC), NAME(MATMUL_CDESC), NAME(MATMUL_ADESC),
                                                        NAME(MATMUL_BDESC)},
                                           reduction[] = {NAME(REDUCTION_DESC), NAME(REDUCTION_YDESC),
                                                          NAME(REDUCTION_XDESC)},
                                           pointwise[] = {NAME(POINTWISE_PW_DESCRIPTOR), NAME(POINTWISE_YDESC),
                                                          NAME(POINTWISE_XDESC), NAME(POINTWISE_BDESC),
                                                          NAME(POINTWISE_TDESC)};
  REQUIRE(d && d->is_final);
  operation->kind = d->kind;
  bool multiplies = d->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
  bool reduces = d->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR;
  const cudnnBackendAttributeName_t *names = multiplies ? product : reduces ? reduction : pointwise;
  const sim_descriptor *how = sim_follow(d, names[0]);
  REQUIRE(how);
  size_t count = multiplies ? 2 : 1;
  if (multiplies) {
    REQUIRE(is_single(FIND(how, MATMUL_COMP_TYPE, DATA_TYPE, 1)));
  } else if (reduces) {
    const sim_attribute *op = FIND(how, REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, 1);
    REQUIRE(op && is_single(FIND(how, REDUCTION_COMP_TYPE, DATA_TYPE, 1)));
    operation->mode = op->values.code;
    REQUIRE(operation->mode == CUDNN_REDUCE_TENSOR_ADD || operation->mode == CUDNN_REDUCE_TENSOR_MAX);
  } else {
    const sim_attribute *mode = FIND(how, POINTWISE_MODE, POINTWISE_MODE, 1),
                        *axis = FIND(how, POINTWISE_AXIS, INT64, 1);
    REQUIRE(mode && FIND(how, POINTWISE_MATH_PREC, DATA_TYPE, 1));
    operation->mode = mode->values.code;
    operation->axis = axis ? axis->values.integers[0] : -1;
    count = operand_count_of(operation->mode);
    REQUIRE(count && (operation->mode != CUDNN_POINTWISE_GEN_INDEX || (operation->axis >= 0 && operation->axis < 4)));
  }
  for (size_t i = 0; i <= count; i++) TRY(add_tensor(job, operation, sim_follow(d, names[1 + i]), !i));
  return CUDNN_STATUS_SUCCESS;
}

// Heads are rows of whole 16 bytes. Several heads on the left may share one on the right.
static cudnnStatus_t check_product(const sim_fusion *job, const sim_operation *product, bool is_first) {
  REQUIRE(product->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  const sim_array *c = &job->tensors[product->tensors[0]].array, *a = &job->tensors[product->tensors[1]].array,
                  *b = &job->tensors[product->tensors[2]].array;
  REQUIRE(a->type == b->type && (a->type == TD_F16 || a->type == TD_BF16) && c->type == (is_first ? TD_F32 : a->type));
  REQUIRE(a->dimensions[0] == b->dimensions[0] && a->dimensions[1] % b->dimensions[1] == 0);
  REQUIRE(a->dimensions[3] == b->dimensions[2] && c->dimensions[3] == b->dimensions[3]);
  for (int d = 0; d < 3; d++) REQUIRE(c->dimensions[d] == a->dimensions[d]);
  for (size_t i = 0; i < 3; i++) {
    const sim_tensor *t = &job->tensors[product->tensors[i]];
    REQUIRE(t->is_virtual == (i == !is_first));
    int width = is_first && i == 2 ? 2 : 3;
    for (int d = 0; !t->is_virtual && d < 4; d++)
      REQUIRE(t->alignment >= 16 && (d == width ? t->array.strides[d] == 1 : t->array.strides[d] % 8 == 0));
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t sim_read_fusion(const sim_attribute *operations, sim_fusion *job) {
  *job = (sim_fusion){.operation_count = (size_t)operations->count};
  for (size_t i = 0; i < job->operation_count; i++)
    TRY(read_operation(operations->values.pointers[i], job, &job->operations[i]));
  TRY(check_product(job, &job->operations[0], true));
  return check_product(job, &job->operations[job->operation_count - 1], false);
}

// ---- Computing ----

// Dense.
typedef struct values {
  const int64_t *sizes;
  double *numbers;
} values;

// A dimension of size 1 is repeated.
static double *row_of(values x, const int64_t *index) {
  int64_t place = 0;
  for (int d = 0; d < 3; d++) place = place * x.sizes[d] + index[d] % x.sizes[d];
  return x.numbers + place * x.sizes[3];
}

static double apply(const sim_operation *operation, const double *x, const int64_t *index) {
  switch (operation->mode) {
  case CUDNN_POINTWISE_ADD: return x[0] + x[1];
  case CUDNN_POINTWISE_BINARY_SELECT: return x[2] != 0 ? x[0] : x[1];
  case CUDNN_POINTWISE_CMP_GE: return x[0] >= x[1];
  case CUDNN_POINTWISE_DIV: return x[0] / x[1];
  case CUDNN_POINTWISE_EXP: return exp(x[0]);
  case CUDNN_POINTWISE_GEN_INDEX: return (double)index[operation->axis];
  case CUDNN_POINTWISE_LOG: return log(x[0]);
  case CUDNN_POINTWISE_MUL: return x[0] * x[1];
  default: return x[0] - x[1];
  }
}

// `all` has the result and then the operands.
static void compute_row(const sim_operation *operation, const values *all, int64_t *index) {
  double *result = row_of(all[0], index), *rows[3] = {row_of(all[1], index)};
  if (operation->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
    const double *right = row_of(all[2], (int64_t[]){index[0], index[1] / (all[1].sizes[1] / all[2].sizes[1]), 0});
    for (int64_t k = 0; k < all[1].sizes[3]; k++, right += all[0].sizes[3]) {
      for (int64_t j = 0; j < all[0].sizes[3]; j++) result[j] += rows[0][k] * right[j];
    }
  } else if (operation->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
    *result = rows[0][0];
    for (int64_t k = 1; k < all[1].sizes[3]; k++)
      *result = operation->mode == CUDNN_REDUCE_TENSOR_ADD ? *result + rows[0][k] : fmax(*result, rows[0][k]);
  } else {
    for (size_t i = 2; i < operation->tensor_count; i++) rows[i - 1] = row_of(all[i], index);
    for (index[3] = 0; index[3] < all[0].sizes[3]; index[3]++) {
      double x[3] = {0};
      for (size_t i = 1; i < operation->tensor_count; i++) x[i - 1] = rows[i - 1][all[i].sizes[3] > 1 ? index[3] : 0];
      result[index[3]] = apply(operation, x, index);
    }
  }
}

static void compute(const sim_fusion *job, const sim_operation *operation, const values *tensors) {
  values all[4] = {tensors[operation->tensors[0]], tensors[operation->tensors[1]]};
  for (size_t i = 2; i < operation->tensor_count; i++) all[i] = tensors[operation->tensors[i]];
  const sim_array *result = &job->tensors[operation->tensors[0]].array;
  const int64_t *sizes = result->dimensions;
  for (int64_t row = 0; row < sizes[0] * sizes[1] * sizes[2]; row++)
    compute_row(operation, all, (int64_t[]){row / sizes[2] / sizes[1], row / sizes[2] % sizes[1], row % sizes[2], 0});
  bool is_narrow = result->type == TD_F16 || result->type == TD_BF16;
  for (int64_t i = 0, count = sim_element_count(result); is_narrow && i < count; i++)
    all[0].numbers[i] = td_float_decode(result->type, td_float_encode(result->type, all[0].numbers[i]));
}

static bool is_in_memory(const sim_tensor *tensor) {
  return !tensor->is_virtual && !tensor->is_by_value;
}

static size_t output_of(const sim_fusion *job) {
  return job->operations[job->operation_count - 1].tensors[0];
}

static const char *run(const sim_routine *routine, double complex *const *arrays) {
  const sim_fusion *job = (const sim_fusion *)routine;
  values tensors[SIM_MAX_TENSORS] = {0};
  for (size_t t = 0, next = 0; t < job->tensor_count; t++) {
    const sim_tensor *tensor = &job->tensors[t];
    tensors[t] = (values){tensor->array.dimensions, sim_new_values(&tensor->array)};
    tensors[t].numbers[0] = job->numbers[t];
    if (!is_in_memory(tensor) || t == output_of(job)) continue;
    for (int64_t i = 0, count = sim_element_count(&tensor->array); i < count; i++)
      tensors[t].numbers[i] = creal(arrays[next][i]);
    next++;
  }
  for (size_t i = 0; i < job->operation_count; i++) compute(job, &job->operations[i], tensors);
  size_t last = routine->read_only_count;
  for (int64_t i = 0; i < sim_element_count(&routine->arrays[last]); i++)
    arrays[last][i] = tensors[output_of(job)].numbers[i];
  for (size_t t = 0; t < job->tensor_count; t++) free(tensors[t].numbers);
  return NULL;
}

bool sim_submit_fusion(cudaStream_t stream, sim_fusion *job) {
  sim_routine *routine = &job->routine;
  for (size_t t = 0; t < job->tensor_count; t++) {
    const sim_tensor *tensor = &job->tensors[t];
    if (tensor->is_by_value) job->numbers[t] = *(const float *)tensor->array.pointer;
    if (!is_in_memory(tensor) || t == output_of(job)) continue;
    SIM_REQUIRE(routine->read_only_count < SIM_MAX_ARRAYS - 1, false);
    routine->arrays[routine->read_only_count++] = tensor->array;
  }
  routine->arrays[routine->read_only_count] = job->tensors[output_of(job)].array;
  routine->compute = run;
  return sim_submit_routine(stream, routine, sizeof *job);
}

#include "tests/simulator/libraries/descriptor.h"

#include <string.h>

const sim_attribute *sim_find(const sim_descriptor *d, cudnnBackendAttributeName_t name,
                              cudnnBackendAttributeType_t type, int64_t count) {
  for (const sim_attribute *a = d->attributes; a < d->attributes + d->attribute_count; a++) {
    if (a->name == name && a->type == type && (!count || a->count == count)) return a;
  }
  return NULL;
}

const sim_descriptor *sim_follow(const sim_descriptor *d, cudnnBackendAttributeName_t name) {
  const sim_attribute *a = sim_find(d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1);
  const sim_descriptor *other = a ? a->values.pointers[0] : NULL;
  return other && other->is_final ? other : NULL;
}

static bool is_set(const sim_attribute *a) {
  return a && a->values.flag;
}

cudnnStatus_t sim_read_tensor(const sim_descriptor *d, sim_tensor *tensor) {
  static const td_type types[] = {
      [CUDNN_DATA_FLOAT] = TD_F32,     [CUDNN_DATA_DOUBLE] = TD_F64, [CUDNN_DATA_HALF] = TD_F16,
      [CUDNN_DATA_BFLOAT16] = TD_BF16, [CUDNN_DATA_INT32] = TD_S32,  [CUDNN_DATA_BOOLEAN] = TD_PRED};
  REQUIRE(d && d->kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  const sim_attribute *type = FIND(d, TENSOR_DATA_TYPE, DATA_TYPE, 1), *sizes = FIND(d, TENSOR_DIMENSIONS, INT64, 0);
  REQUIRE(type && (size_t)type->values.code < TD_COUNT(types) && types[type->values.code]);
  REQUIRE(sizes && sizes->count >= 4 && sizes->count <= SIM_MAX_RANK);
  const sim_attribute *strides = FIND(d, TENSOR_STRIDES, INT64, sizes->count);
  const sim_attribute *name = FIND(d, TENSOR_UNIQUE_ID, INT64, 1), *bytes = FIND(d, TENSOR_BYTE_ALIGNMENT, INT64, 1);
  REQUIRE(strides && name && bytes && bytes->values.integers[0] > 0);
  *tensor = (sim_tensor){{NULL, types[type->values.code], (int)sizes->count},
                         name->values.integers[0],
                         bytes->values.integers[0],
                         is_set(FIND(d, TENSOR_IS_VIRTUAL, BOOLEAN, 1)),
                         is_set(FIND(d, TENSOR_IS_BY_VALUE, BOOLEAN, 1))};
  sim_array *array = &tensor->array;
  memcpy(array->dimensions, sizes->values.integers, sizeof array->dimensions);
  memcpy(array->strides, strides->values.integers, sizeof array->strides);
  REQUIRE(tensor->is_virtual || td_type_is(array->type, TD_CLASS_FLOAT));
  REQUIRE(!tensor->is_by_value || (array->type == TD_F32 && sim_element_count(array) == 1));
  return CUDNN_STATUS_SUCCESS;
}

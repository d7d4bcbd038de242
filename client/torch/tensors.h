// Reading many of PyTorch's tensors at once, which in Python would take a tenth of a small model's time.
#pragma once

#include "tensord.h"

// Functions of PyTorch's stable C interface, which return 0 on success. Each takes the address of an at::Tensor.
typedef struct td_torch_accessors {
  size_t offset;  // Of the at::Tensor in its Python object.
  int32_t (*data)(const void *tensor, void **data);
  int32_t (*type)(const void *tensor, int32_t *type);
  int32_t (*rank)(const void *tensor, int64_t *rank);
  int32_t (*sizes)(const void *tensor, const int64_t **sizes);
  int32_t (*strides)(const void *tensor, const int64_t **strides);
} td_torch_accessors;

// A hash of the addresses, types, sizes and strides of the tensors at `positions` in a Python list. It is 0 if one
// cannot be read. The caller holds Python's lock.
TD_API uint64_t td_torch_hash_layouts(const td_torch_accessors *get, void *list, const td_ints *positions);

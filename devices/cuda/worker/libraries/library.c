#include "devices/cuda/worker/libraries/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

enum { SLICE_ALIGNMENT = 16 };

static td_status load(const td_gpu_library *library) {
  void *code = dlopen(library->file, RTLD_NOW | RTLD_LOCAL);
  if (!code) return td_error(TD_UNAVAILABLE, "%s", dlerror());
  for (size_t i = 0; library->names[i]; i++) {
    void *function = dlsym(code, library->names[i]);
    if (!function) return td_error(TD_UNAVAILABLE, "%s has no %s", library->file, library->names[i]);
    memcpy((char *)library->functions + i * sizeof function, (const void *)&function, sizeof function);
  }
  return td_status_prefix(library->create_handle(), "%s does not start", library->file);
}

td_status td_gpu_library_open(td_gpu_library *library) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&mutex);
  td_status status = library->is_open ? NULL : load(library);
  library->is_open = !status;
  pthread_mutex_unlock(&mutex);
  return status;
}

// ---- Arrays ----

int64_t td_gpu_array_count(const Td__LibraryArray *array) {
  int64_t count = 1;
  for (size_t i = 0; i < array->n_dimensions; i++) count *= array->dimensions[i];
  return count;
}

size_t td_gpu_array_offset_bytes(const Td__LibraryArray *array) {
  return (size_t)array->offset * td_type_size(td_gpu_array_type(array));
}

void *td_gpu_array_address(const Td__LibraryArray *array, void *const *slices) {
  return (char *)slices[array->slice] + td_gpu_array_offset_bytes(array);
}

uint32_t td_gpu_array_alignment(const Td__LibraryArray *array) {
  size_t bits = td_gpu_array_offset_bytes(array) | SLICE_ALIGNMENT;
  return (uint32_t)(bits & -bits);
}

static td_status check_array(const Td__LibraryArray *array, size_t rank) {
  TD_REQUIRE(array && array->n_dimensions == rank && array->n_strides == rank, "an array is not of rank %zu", rank);
  for (size_t i = 0; i < rank; i++)
    TD_REQUIRE(array->dimensions[i] >= 1 && array->strides[i] >= 1, "an array is empty, or lies backwards");
  return NULL;
}

static td_status check_product(const Td__LibraryProduct *product) {
  TD_TRY(check_array(product->lhs, 3));
  TD_TRY(check_array(product->rhs, 3));
  if (product->bias) TD_TRY(check_array(product->bias, 1));
  if (product->addend) TD_TRY(check_array(product->addend, 3));
  return check_array(product->result, 3);
}

static td_status check_convolution(const Td__LibraryConvolution *c) {
  size_t count = c->n_strides;
  TD_REQUIRE((count == 2 || count == 3) && c->n_dilations == count && c->n_padding_before == count &&
                 c->n_padding_after == count && c->kind <= TD__LIBRARY_CONVOLUTION__KIND__FILTER_GRADIENT,
             "a convolution is malformed");
  TD_TRY(check_array(c->input, 2 + count));
  TD_TRY(check_array(c->filter, 2 + count));
  return check_array(c->output, 2 + count);
}

td_status td_gpu_check_call(const Td__LibraryCall *source) {
  TD_REQUIRE(source->kind_case != TD__LIBRARY_CALL__KIND__NOT_SET, "a library call is empty");
  return td_gpu_is_product(source) ? check_product(source->product) : check_convolution(source->convolution);
}

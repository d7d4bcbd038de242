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
  if (!library->create_handle) return NULL;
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

size_t td_gpu_array_bytes(const Td__LibraryArray *array) {
  return (size_t)td_gpu_array_count(array) * td_type_size(td_gpu_array_type(array));
}

size_t td_gpu_array_offset_bytes(const Td__LibraryArray *array) {
  return (size_t)array->offset * td_type_size(td_gpu_array_type(array));
}

void *td_gpu_array_address(const Td__LibraryArray *array, void *const *slices) {
  return (char *)slices[array->slice] + td_gpu_array_offset_bytes(array);
}

void *td_gpu_entry_address(const Td__LibraryArray *array, void *const *slices, int64_t entry) {
  size_t stride = (size_t)array->strides[0] * td_type_size(td_gpu_array_type(array));
  return (char *)td_gpu_array_address(array, slices) + (size_t)entry * stride;
}

td_status td_gpu_find_data_type(const Td__LibraryArray *array, cudaDataType_t *data) {
  static const struct {
    td_type type;
    cudaDataType_t data;
  } rows[] = {{TD_F16, CUDA_R_16F},          {TD_BF16, CUDA_R_16BF},      {TD_F32, CUDA_R_32F}, {TD_F64, CUDA_R_64F},
              {TD_F8E4M3FN, CUDA_R_8F_E4M3}, {TD_F8E5M2, CUDA_R_8F_E5M2}, {TD_S8, CUDA_R_8I},   {TD_S32, CUDA_R_32I},
              {TD_C64, CUDA_C_32F},          {TD_C128, CUDA_C_64F}};
  for (size_t i = 0; i < TD_COUNT(rows); i++) {
    *data = rows[i].data;
    if (rows[i].type == td_gpu_array_type(array)) return NULL;
  }
  return td_error(TD_UNIMPLEMENTED, "it does not take these element types");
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

static td_status check_routine(const Td__LibraryRoutine *routine) {
#define KIND(name) [TD__LIBRARY_ROUTINE__KIND__##name]
  // The rank of each array. A star is that of a transform.
  static const struct {
    const char *operands, *results;
  } ranks[] = {KIND(CHOLESKY) = {"3", "3"},   KIND(LU) = {"3", "322"},
               KIND(QR) = {"3", "32"},        KIND(HOUSEHOLDER_PRODUCT) = {"32", "3"},
               KIND(EIGH) = {"3", "32"},      KIND(TRIANGULAR_SOLVE) = {"33", "3"},
               KIND(FFT) = {"*", "*"},        KIND(INVERSE_FFT) = {"*", "*"},
               KIND(ATTENTION) = {"444", "4"}};
#undef KIND
  TD_REQUIRE((size_t)routine->kind < TD_COUNT(ranks), "a routine is of no known kind");
  const char *operands = ranks[routine->kind].operands, *results = ranks[routine->kind].results;
  size_t count = routine->n_operands;
  TD_REQUIRE(count == strlen(operands) && routine->n_results == strlen(results), "a routine is malformed");
  size_t fft_rank = TD_MIN(TD_MAX(routine->operands[0]->n_dimensions, 2), 1 + TD_GPU_MOST_FFT_RANK);
  for (size_t i = 0; i < count + routine->n_results; i++) {
    const char *rank = i < count ? &operands[i] : &results[i - count];
    TD_TRY(check_array(i < count ? routine->operands[i] : routine->results[i - count],
                       *rank == '*' ? fft_rank : (size_t)(*rank - '0')));
  }
  return NULL;
}

td_status td_gpu_check_call(const Td__LibraryCall *source) {
  TD_REQUIRE(source->kind_case != TD__LIBRARY_CALL__KIND__NOT_SET, "a library call is empty");
  if (td_gpu_is_routine(source)) return check_routine(source->routine);
  return td_gpu_is_product(source) ? check_product(source->product) : check_convolution(source->convolution);
}

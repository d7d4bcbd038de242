#include "devices/cuda/worker/libraries/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "core/base/types.h"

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

size_t td_gpu_array_offset_bytes(const Td__LibraryArray *array) {
  return (size_t)array->offset * (size_t)td_type_of((td_type)array->element_type)->bytes;
}

void *td_gpu_array_address(const Td__LibraryArray *array, void *const *slices) {
  return (char *)slices[array->slice] + td_gpu_array_offset_bytes(array);
}

td_status td_gpu_array_check(const Td__LibraryArray *array, size_t rank) {
  TD_REQUIRE(array && array->n_dimensions == rank && array->n_strides == rank, "an array is not of rank %zu", rank);
  int64_t last = 0;
  for (size_t i = 0; i < rank; i++) {
    int64_t size = array->dimensions[i], stride = size == 1 ? 1 : array->strides[i];
    TD_REQUIRE(size >= 1 && stride >= 1, "an array is empty, or lies backwards");
    last += size > INT32_MAX || stride > INT32_MAX ? INT32_MAX : (size - 1) * stride;
    TD_SUPPORT(last < INT32_MAX, "an array has 2^31 elements or more");
  }
  return NULL;
}

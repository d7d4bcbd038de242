#include "devices/cuda/worker/images.h"

#include <cuda.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The runtime has no such calls, but it finds the driver's.
#define DRIVER_CALLS(X)            \
  X(cuMemGetAllocationGranularity) \
  X(cuMemCreate)                   \
  X(cuMemRelease)                  \
  X(cuMemAddressReserve)           \
  X(cuMemAddressFree)              \
  X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle)

#define DECLARE(name) __typeof__(name) *(name);
static struct {
  DRIVER_CALLS(DECLARE)
} driver;

static CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
static size_t granule;

static td_status check(CUresult result, const char *what) {
  if (result == CUDA_SUCCESS) return NULL;
  return td_error(result == CUDA_ERROR_OUT_OF_MEMORY ? TD_RESOURCE_EXHAUSTED : TD_INTERNAL,
                  "cannot %s shared memory on the GPU (CUresult %d)", what, (int)result);
}

static bool find(const char *name, void *function) {
  enum cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
  cudaGetDriverEntryPointByVersion(name, (void **)function, CUDA_VERSION / 1000 * 1000, cudaEnableDefault, &found);
  cudaGetLastError();
  return found == cudaDriverEntryPointSuccess;
}

void td_gpu_images_open(int ordinal) {
  bool has_all = true;
#define FIND(name) has_all &= find(#name, (void *)&driver.name);
  DRIVER_CALLS(FIND)
  properties.location = (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  if (!has_all || driver.cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM))
    granule = 0;
}

static td_status make_record(size_t bytes, td_gpu_image **image) {
  if (!granule) return td_error(TD_UNIMPLEMENTED, "the driver cannot share the GPU's memory between processes");
  *image = td_gpu_new(sizeof **image);
  (*image)->bytes = TD_ROUND_UP(bytes, granule);
  return NULL;
}

static void destroy(td_gpu_task *task) {
  td_gpu_image *self = (td_gpu_image *)task;
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  if (self->address) {
    driver.cuMemUnmap((CUdeviceptr)self->address, self->bytes);
    driver.cuMemAddressFree((CUdeviceptr)self->address, self->bytes);
  }
  if (self->handle) driver.cuMemRelease(self->handle);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  free(self);
}

static td_status map(td_gpu_image *self, CUmemAccess_flags access) {
  CUdeviceptr address = 0;
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  CUresult result = driver.cuMemAddressReserve(&address, self->bytes, granule, 0, 0);
  if (!result) result = driver.cuMemMap(address, self->bytes, 0, self->handle, 0);
  if (!result) result = driver.cuMemSetAccess(address, self->bytes, &(CUmemAccessDesc){properties.location, access}, 1);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  self->address = (char *)address;  // NOLINT(performance-no-int-to-ptr)
  return check(result, "map");
}

// Takes `status`.
static td_status hand_over(td_gpu_image *made, td_status status, td_gpu_image **image) {
  if (status) destroy(&made->task);
  *image = status ? NULL : made;
  return status;
}

td_status td_gpu_image_create(size_t bytes, cudaStream_t stream, td_gpu_image **image) {
  td_gpu_image *made = NULL;
  TD_TRY(make_record(bytes, &made));
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  td_status status = check(driver.cuMemCreate(&made->handle, made->bytes, &properties, 0), "make");
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  if (!status) status = map(made, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  if (!status) status = td_gpu_check(cudaMemsetAsync(made->address, 0, made->bytes, stream), "cannot clear an image");
  return hand_over(made, status, image);
}

td_status td_gpu_image_export(const td_gpu_image *image, int *file) {
  return check(driver.cuMemExportToShareableHandle(file, image->handle, properties.requestedHandleTypes, 0), "export");
}

static td_status import(int file, size_t bytes, td_gpu_image **image) {
  td_gpu_image *made = NULL;
  TD_TRY(make_record(bytes, &made));
  void *number = (void *)(intptr_t)file;  // NOLINT(performance-no-int-to-ptr): the driver takes it so.
  td_status status =
      check(driver.cuMemImportFromShareableHandle(&made->handle, number, properties.requestedHandleTypes), "import");
  return hand_over(made, status ? status : map(made, CU_MEM_ACCESS_FLAGS_PROT_READ), image);
}

td_status td_gpu_image_import(int file, size_t bytes, td_gpu_image **image) {
  td_status status = import(file, bytes, image);
  if (file >= 0) close(file);
  return status;
}

// As a task, because unmapping may wait for the card.
void td_gpu_image_close(td_gpu_image *image) {
  image->task.run = destroy;
  td_gpu_start(&image->task);
}

static td_status copy_now(void *to, const void *from, size_t bytes, cudaStream_t stream) {
  TD_TRY(td_gpu_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cannot copy"));
  return td_gpu_check(cudaStreamSynchronize(stream), "cannot copy");
}

// The maker lets go first, as it does in real use.
static td_status pass_through_image(const char *text, char *found, size_t bytes, cudaStream_t stream) {
  td_gpu_image *image = NULL;
  int file = -1;
  TD_TRY(td_gpu_image_create(bytes, stream, &image));
  td_status status = copy_now(image->address, text, bytes, stream);
  if (!status) status = td_gpu_image_export(image, &file);
  destroy(&image->task);
  TD_TRY(status);
  TD_TRY(td_gpu_image_import(file, bytes, &image));
  status = copy_now(found, image->address, bytes, stream);
  destroy(&image->task);
  return status;
}

td_status td_gpu_check_images(void) {
  static const char text[] = "These bytes must outlast the mapping that they were written through.";
  char found[sizeof text] = "";
  cudaStream_t stream = NULL;
  TD_TRY(td_gpu_check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cannot create a stream"));
  td_status status = pass_through_image(text, found, sizeof text, stream);
  cudaStreamDestroy(stream);
  TD_TRY(status);
  return memcmp(text, found, sizeof text) == 0 ? NULL : td_error(TD_INTERNAL, "other bytes came back");
}

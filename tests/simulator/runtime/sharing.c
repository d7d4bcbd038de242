// The driver's calls for memory that processes share. An allocation is a file in memory, and its handle is a
// descriptor.
#include <cuda.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/simulator/runtime/runtime.h"

enum { GRANULE = 2 << 20 };

// The runtime's numbers for errors are the driver's.
#define DRIVER_CALL(expression)            \
  cudaError_t error = sim_enter(__func__); \
  return (CUresult)sim_leave(error ? error : (expression))

static cudaError_t check_size(size_t bytes) {
  return bytes && bytes % GRANULE == 0 ? cudaSuccess : sim_refuse(cudaErrorInvalidValue, "not whole granules");
}

static bool is_for_sharing(const CUmemAllocationProp *properties) {
  return properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
         properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
         properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE && properties->location.id == sim_current_device;
}

static CUresult get_granularity(size_t *bytes, const CUmemAllocationProp *properties,
                                CUmemAllocationGranularity_flags option) {
  (void)option;
  DRIVER_CALL((*bytes = GRANULE, is_for_sharing(properties) ? cudaSuccess : cudaErrorInvalidValue));
}

static cudaError_t make_file(CUmemGenericAllocationHandle *handle, size_t bytes,
                             const CUmemAllocationProp *properties) {
  if (check_size(bytes) || !is_for_sharing(properties)) return cudaErrorInvalidValue;
  if (bytes > sim_setting.memory_bytes) return cudaErrorMemoryAllocation;
  int file = memfd_create("simulated GPU memory", MFD_CLOEXEC);
  void *data = ftruncate(file, (off_t)bytes) ? MAP_FAILED : mmap(NULL, bytes, PROT_WRITE, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) return cudaErrorMemoryAllocation;
  munmap(memset(data, SIM_POISON, bytes), bytes);
  *handle = (CUmemGenericAllocationHandle)file;
  return cudaSuccess;
}

static CUresult create(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                       unsigned long long flags) {
  DRIVER_CALL(flags ? cudaErrorInvalidValue : make_file(handle, bytes, properties));
}

static CUresult release(CUmemGenericAllocationHandle handle) {
  DRIVER_CALL(close((int)handle) ? cudaErrorInvalidValue : cudaSuccess);
}

static cudaError_t duplicate(int file, CUmemAllocationHandleType type, int *copy) {
  *copy = type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? fcntl(file, F_DUPFD_CLOEXEC, 1) : -1;
  return *copy < 0 ? cudaErrorInvalidValue : cudaSuccess;
}

static CUresult export_handle(void *file, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                              unsigned long long flags) {
  DRIVER_CALL(flags ? cudaErrorInvalidValue : duplicate((int)handle, type, file));
}

static CUresult import_handle(CUmemGenericAllocationHandle *handle, void *file, CUmemAllocationHandleType type) {
  int copy = -1;
  DRIVER_CALL(duplicate((int)(intptr_t)file, type, &copy) ? cudaErrorInvalidValue
                                                          : (*handle = (unsigned)copy, cudaSuccess));
}

static CUresult reserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr wish,
                        unsigned long long flags) {
  (void)wish;
  DRIVER_CALL(check_size(bytes) || flags || (alignment & (alignment - 1)) ? cudaErrorInvalidValue
              : (*address = sim_reserve_region(bytes))                    ? cudaSuccess
                                                                          : cudaErrorMemoryAllocation);
}

static CUresult free_address(CUdeviceptr address, size_t bytes) {
  DRIVER_CALL(sim_unreserve_region(address, bytes));
}

// Nothing can reach it before access is set.
static cudaError_t map_file(CUdeviceptr address, size_t bytes, int file) {
  sim_region *region = sim_reserved_region(address, bytes);
  struct stat about;
  if (!region || region->data || fstat(file, &about) != 0 || (size_t)about.st_size != bytes)
    return sim_refuse(cudaErrorInvalidValue, "a mapping must be of a whole allocation, at a reserved address");
  void *data = mmap(NULL, bytes, PROT_NONE, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) return cudaErrorMemoryAllocation;
  *region = (sim_region){data, bytes, NULL, sim_current_device};
  return cudaSuccess;
}

static CUresult map(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                    unsigned long long flags) {
  DRIVER_CALL(offset || flags ? cudaErrorInvalidValue : map_file(address, bytes, (int)handle));
}

static cudaError_t protect(sim_region *region, const CUmemAccessDesc *access) {
  if (!region || !region->data || access->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
      access->location.id != region->device)
    return cudaErrorInvalidValue;
  int protection = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? PROT_READ | PROT_WRITE : PROT_READ;
  return mprotect(region->data, region->bytes, protection) ? cudaErrorInvalidValue : cudaSuccess;
}

static CUresult set_access(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count) {
  DRIVER_CALL(count == 1 ? protect(sim_reserved_region(address, bytes), access) : cudaErrorInvalidValue);
}

// It waits for nothing, so a kernel that still uses the memory meets a fault.
static cudaError_t unmap_region(sim_region *region) {
  if (!region || !region->data) return cudaErrorInvalidValue;
  munmap(region->data, region->bytes);
  *region = (sim_region){0};
  return cudaSuccess;
}

static CUresult unmap(CUdeviceptr address, size_t bytes) {
  DRIVER_CALL(unmap_region(sim_reserved_region(address, bytes)));
}

static cudaError_t find_call(const char *name, void **function, enum cudaDriverEntryPointQueryResult *outcome) {
#define ROW(name, function) {#name, (void *)(1 ? (function) : (__typeof__(name) *)NULL)}
  const struct {
    const char *name;
    void *function;
  } rows[] = {
      ROW(cuMemGetAllocationGranularity, get_granularity),
      ROW(cuMemCreate, create),
      ROW(cuMemRelease, release),
      ROW(cuMemExportToShareableHandle, export_handle),
      ROW(cuMemImportFromShareableHandle, import_handle),
      ROW(cuMemAddressReserve, reserve),
      ROW(cuMemAddressFree, free_address),
      ROW(cuMemMap, map),
      ROW(cuMemSetAccess, set_access),
      ROW(cuMemUnmap, unmap),
  };
  *function = NULL;
  for (size_t i = 0; i < TD_COUNT(rows); i++) {
    if (strcmp(rows[i].name, name) == 0) *function = rows[i].function;
  }
  *outcome = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned int cudaVersion,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
  SIM_CALL(flags || cudaVersion > CUDART_VERSION ? cudaErrorInvalidValue : find_call(symbol, funcPtr, driverStatus));
}

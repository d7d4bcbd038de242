#include <stdio.h>

#include "tests/simulator/runtime/runtime.h"

enum { MULTIPROCESSORS = 128 };

static cudaError_t check_device(int device) {
  return device >= 0 && device < sim_setting.device_count ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceCount(int *count) {
  SIM_CALL((*count = sim_setting.device_count, cudaSuccess));
}

static cudaError_t set_device(int device) {
  if (!check_device(device)) sim_current_device = device;
  return check_device(device);
}

cudaError_t cudaSetDevice(int device) {
  SIM_CALL(set_device(device));
}

static cudaError_t get_properties(struct cudaDeviceProp *properties, int device) {
  *properties = (struct cudaDeviceProp){
      .totalGlobalMem = sim_setting.memory_bytes,
      .sharedMemPerBlock = SIM_MAX_SHARED_BYTES,
      .sharedMemPerMultiprocessor = 228 << 10,
      .l2CacheSize = 40 << 20,
      .warpSize = SIM_LANES,
      .maxThreadsPerBlock = SIM_MAX_BLOCK_THREADS,
      .maxThreadsDim = {SIM_MAX_BLOCK_THREADS, 1, 1},
      .maxGridSize = {INT32_MAX, 1, 1},
      .major = sim_setting.capability / 10,
      .minor = sim_setting.capability % 10,
      .multiProcessorCount = MULTIPROCESSORS,
      .maxThreadsPerMultiProcessor = 2048,
      .unifiedAddressing = 1,
      .memoryPoolsSupported = sim_setting.pools != SIM_POOLS_NONE,
      .hostRegisterSupported = 1,
      .pciBusID = device,
  };
  snprintf(properties->name, sizeof properties->name, "simulated GPU");
  return check_device(device);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
  SIM_CALL(get_properties(prop, device));
}

// Device memory, pools, pinned memory and copies.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <utlist.h>

#include "tests/simulator/runtime/runtime.h"

enum {
  REGION_COUNT = 1 << SIM_REGION_BITS,
  RECENT_FREES = 64,
  ALLOCATION_STEP = 512,
  MAX_WATCHED_BYTES = 4 << 20,  // Races go unseen in larger allocations.
  MIN_MAPPED_BYTES = 64 << 10,
};

struct CUmemPoolHandle_st {
  int device;
  uint64_t limit, used;
  bool is_destroyed, may_add_waits;
};

// An allocation as the host sees it. Its sim_region follows in stream order.
typedef struct allocation {
  cudaMemPool_t pool;  // NULL once freed.
  uint64_t bytes;
  int device;
  sim_mark freed;
} allocation;

// Stands as the pool of an address that has been reserved for a mapping.
static struct CUmemPoolHandle_st no_pool;

typedef struct pinned_range {
  char *start;
  size_t bytes;
  bool is_registered;
  struct pinned_range *next;
} pinned_range;

static sim_region regions[REGION_COUNT];
static allocation allocations[REGION_COUNT];
static uint32_t recent_frees[RECENT_FREES], free_count;
static uint64_t used_bytes[SIM_MAX_DEVICES];
static pinned_range *pinned;

const sim_region *sim_regions(void) {
  return regions;
}

bool sim_take_memory(int device, int64_t bytes) {
  pthread_mutex_lock(&sim_lock);
  bool has_room = used_bytes[device] + bytes <= sim_setting.memory_bytes;
  if (has_room) used_bytes[device] += bytes;
  pthread_mutex_unlock(&sim_lock);
  return has_room;
}

static bool fits(uint64_t address, size_t bytes, uint64_t region_bytes) {
  uint64_t offset = sim_offset_of(address);
  return sim_space_of(address) == SIM_GLOBAL && offset <= region_bytes && bytes <= region_bytes - offset;
}

void *sim_device_bytes(const void *pointer, size_t bytes, int device) {
  uint64_t address = (uintptr_t)pointer;
  const sim_region *region = &regions[sim_region_of(address)];
  bool is_good = region->data && region->device == device && fits(address, bytes, region->bytes);
  return is_good ? region->data + sim_offset_of(address) : NULL;
}

typedef struct region_command {
  sim_command command;
  uint32_t number;
  uint64_t bytes;
} region_command;

// Most of a large history is never touched, and a mapping of its own keeps that part free.
static sim_history *new_history(uint64_t bytes) {
  if (bytes > MAX_WATCHED_BYTES) return NULL;
  size_t size = bytes * sizeof(sim_history);
  if (bytes < MIN_MAPPED_BYTES) return sim_allocate(size);
  void *history = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (history == MAP_FAILED) abort();
  return history;
}

static cudaError_t run_allocation(const sim_command *command, int device, char message[SIM_MESSAGE_BYTES]) {
  const region_command *order = (const region_command *)command;
  uint8_t *data = malloc(order->bytes);
  if (!data) {
    snprintf(message, SIM_MESSAGE_BYTES, "the host has no room for %zu bytes of device memory", order->bytes);
    return cudaErrorLaunchFailure;
  }
  memset(data, SIM_POISON, order->bytes);
  regions[order->number] = (sim_region){data, order->bytes, new_history(order->bytes), device};
  return cudaSuccess;
}

static cudaError_t run_free(const sim_command *command, int device, char message[SIM_MESSAGE_BYTES]) {
  sim_region *region = &regions[((const region_command *)command)->number];
  if (!region->data) {
    snprintf(message, SIM_MESSAGE_BYTES, "device %d frees memory with no wait for its allocation", device);
    return cudaErrorIllegalAddress;
  }
  free(region->data);
  if (region->bytes < MIN_MAPPED_BYTES) {
    free(region->history);
  } else if (region->history) {
    munmap(region->history, region->bytes * sizeof(sim_history));
  }
  *region = (sim_region){0};
  return cudaSuccess;
}

// As a real pool may, gives an address out again: at once on the stream that freed it, and on another either later
// or by making it wait.
static uint32_t choose_region(uint64_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  static uint32_t cursor;
  for (uint32_t age = 1; bytes && age <= RECENT_FREES && sim_setting.pools == SIM_POOLS_REPEATING; age++) {
    uint32_t number = recent_frees[(free_count - age) % RECENT_FREES];
    const allocation *old = &allocations[number];
    if (old->pool || old->bytes != bytes) continue;
    if (old->freed.stream == stream || sim_is_reached(old->freed)) return number;
    if (!pool->may_add_waits) continue;
    sim_trace("the pool makes a stream wait for another");
    sim_enqueue_wait(stream, old->freed);
    return number;
  }
  for (uint32_t tries = 0; tries < REGION_COUNT; tries++) {
    uint32_t number = SIM_MAX_TABLES + cursor++ % (REGION_COUNT - SIM_MAX_TABLES);
    if (!allocations[number].pool && sim_is_reached(allocations[number].freed)) return number;
  }
  return 0;
}

static cudaError_t allocate(void **pointer, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  cudaError_t error = sim_forbid_capture(stream);
  if (error) return error;
  if (pool->device != sim_stream_device(stream)) {
    return sim_refuse(cudaErrorInvalidValue, "the pool and the stream are of different devices");
  }
  *pointer = NULL;
  if (!bytes) return cudaSuccess;
  uint64_t charge = TD_ROUND_UP(bytes, ALLOCATION_STEP);
  uint64_t room = TD_MIN(pool->limit - pool->used, sim_setting.memory_bytes - used_bytes[pool->device]);
  uint32_t number = bytes <= room && charge <= room ? choose_region(bytes, pool, stream) : 0;
  if (!number) return cudaErrorMemoryAllocation;
  pool->used += charge;
  used_bytes[pool->device] += charge;
  allocations[number] = (allocation){pool, bytes, pool->device};
  *pointer = (void *)sim_address(SIM_GLOBAL, number);  // NOLINT(performance-no-int-to-ptr)
  return sim_submit(stream, &(region_command){{run_allocation, NULL, sizeof(region_command)}, number, bytes}.command);
}

cudaError_t cudaMallocFromPoolAsync(void **ptr, size_t size, cudaMemPool_t memPool, cudaStream_t stream) {
  SIM_CALL(allocate(ptr, size, memPool, stream));
}

uint64_t sim_reserve_region(size_t bytes) {
  uint32_t number = choose_region(0, &no_pool, NULL);
  if (number) allocations[number] = (allocation){&no_pool, bytes, sim_current_device};
  return number ? sim_address(SIM_GLOBAL, number) : 0;
}

sim_region *sim_reserved_region(uint64_t address, size_t bytes) {
  uint32_t number = sim_region_of(address);
  bool is_reserved = allocations[number].pool == &no_pool && allocations[number].bytes == bytes;
  return is_reserved && address == sim_address(SIM_GLOBAL, number) ? &regions[number] : NULL;
}

cudaError_t sim_unreserve_region(uint64_t address, size_t bytes) {
  const sim_region *region = sim_reserved_region(address, bytes);
  if (!region || region->data) return sim_refuse(cudaErrorInvalidValue, "the address is not reserved, or is mapped");
  allocations[sim_region_of(address)] = (allocation){0};
  return cudaSuccess;
}

static cudaError_t drop_pool_if_unused(cudaMemPool_t pool) {
  if (pool->is_destroyed && !pool->used) free(pool);
  return cudaSuccess;
}

static cudaError_t free_allocation(void *pointer, cudaStream_t stream) {
  cudaError_t error = sim_forbid_capture(stream);
  if (error || !pointer) return error;
  uint32_t number = sim_region_of((uintptr_t)pointer);
  allocation *freed = &allocations[number];
  cudaMemPool_t pool = freed->pool;
  if (!pool || pool == &no_pool || (uintptr_t)pointer != sim_address(SIM_GLOBAL, number)) {
    return sim_refuse(cudaErrorInvalidValue, "%p is not the start of a live allocation", pointer);
  }
  sim_submit(stream, &(region_command){{run_free, NULL, sizeof(region_command)}, number}.command);
  pool->used -= TD_ROUND_UP(freed->bytes, ALLOCATION_STEP);
  used_bytes[pool->device] -= TD_ROUND_UP(freed->bytes, ALLOCATION_STEP);
  freed->pool = NULL;
  freed->freed = sim_stream_end(stream);
  recent_frees[free_count++ % RECENT_FREES] = number;
  return drop_pool_if_unused(pool);
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream) {
  SIM_CALL(free_allocation(devPtr, hStream));
}

static cudaError_t create_pool(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties) {
  if (sim_setting.pools == SIM_POOLS_NONE) return cudaErrorNotSupported;
  int device = properties->location.id;
  if (properties->allocType != cudaMemAllocationTypePinned || properties->location.type != cudaMemLocationTypeDevice ||
      device < 0 || device >= sim_setting.device_count) {
    return sim_refuse(cudaErrorInvalidValue, "a pool must be of pinned memory on a device");
  }
  *pool = sim_allocate(sizeof **pool);
  **pool = (struct CUmemPoolHandle_st){device, properties->maxSize ? properties->maxSize : UINT64_MAX,
                                       .may_add_waits = true};
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *memPool, const struct cudaMemPoolProps *poolProps) {
  SIM_CALL(create_pool(memPool, poolProps));
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t memPool) {
  SIM_CALL((memPool->is_destroyed = true, drop_pool_if_unused(memPool)));
}

static cudaError_t set_attribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, const void *value) {
  if (!pool || !value) return cudaErrorInvalidValue;
  switch (attribute) {
  case cudaMemPoolAttrReleaseThreshold: return cudaSuccess;  // A simulated pool keeps nothing back.
  case cudaMemPoolReuseAllowInternalDependencies: pool->may_add_waits = *(const int *)value; return cudaSuccess;
  default: return sim_refuse(cudaErrorNotSupported, "attribute %d is not simulated", attribute);
  }
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t memPool, enum cudaMemPoolAttr attr, void *value) {
  SIM_CALL(set_attribute(memPool, attr, value));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t memPool, enum cudaMemPoolAttr attr, void *value) {
  SIM_CALL(attr == cudaMemPoolAttrReservedMemCurrent
               ? (*(uint64_t *)value = memPool->used, cudaSuccess)
               : sim_refuse(cudaErrorNotSupported, "attribute %d is not simulated", attr));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t memPool, size_t minBytesToKeep) {
  (void)minBytesToKeep;
  SIM_CALL(memPool ? cudaSuccess : cudaErrorInvalidValue);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  SIM_CALL((*total = sim_setting.memory_bytes,
            *free = *total - sim_setting.context_bytes - used_bytes[sim_current_device], cudaSuccess));
}

static pinned_range *find_pinned(const char *start, size_t bytes) {
  pinned_range *range = pinned;
  while (range && (start >= range->start + range->bytes || start + bytes <= range->start)) range = range->next;
  return range;
}

static cudaError_t pin(void *start, size_t bytes, bool is_registered) {
  if (!start) return is_registered ? cudaErrorInvalidValue : cudaErrorMemoryAllocation;
  if (find_pinned(start, bytes)) return sim_refuse(cudaErrorHostMemoryAlreadyRegistered, "it is pinned already");
  pinned_range *range = sim_allocate(sizeof *range);
  *range = (pinned_range){start, bytes, is_registered};
  LL_PREPEND(pinned, range);
  if (!is_registered) memset(start, SIM_POISON, bytes);
  return cudaSuccess;
}

static cudaError_t unpin(void *start, bool is_registered) {
  cudaError_t error = sim_finish_all_streams();
  if (error) return error;
  pinned_range *range = find_pinned(start, 1);
  if (!range || range->start != start || range->is_registered != is_registered) {
    return sim_refuse(cudaErrorInvalidValue, "%p is not the start of such memory", start);
  }
  LL_DELETE(pinned, range);
  free(range);
  if (!is_registered) free(start);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
  SIM_CALL(pin(*ptr = malloc(size), size, false));
}

cudaError_t cudaFreeHost(void *ptr) {
  SIM_CALL(ptr ? unpin(ptr, false) : cudaSuccess);
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned int flags) {
  SIM_CALL(flags & ~cudaHostRegisterPortable ? cudaErrorNotSupported : pin(ptr, size, true));
}

cudaError_t cudaHostUnregister(void *ptr) {
  SIM_CALL(unpin(ptr, true));
}

typedef struct copy_command {
  sim_command command;
  void *to;
  const void *from;  // NULL to fill with `value`.
  size_t bytes;
  int value;
  bool owns_source;
} copy_command;

static bool is_on_device(const void *pointer) {
  return sim_space_of((uintptr_t)pointer) != SIM_GENERIC;
}

static cudaError_t run_copy(const sim_command *command, int device, char message[SIM_MESSAGE_BYTES]) {
  const copy_command *copy = (const copy_command *)command;
  char *to = is_on_device(copy->to) ? sim_device_bytes(copy->to, copy->bytes, device) : copy->to;
  const char *from = is_on_device(copy->from) ? sim_device_bytes(copy->from, copy->bytes, device) : copy->from;
  bool is_live = to && (from || !copy->from);
  if (!is_live || (from && from < to + copy->bytes && to < from + copy->bytes)) {
    snprintf(message, SIM_MESSAGE_BYTES, "a copy or fill of %zu bytes %s", copy->bytes,
             is_live ? "overlaps itself" : "touches memory that is not live on its stream's device");
    return cudaErrorIllegalAddress;
  }
  from ? memcpy(to, from, copy->bytes) : memset(to, copy->value, copy->bytes);
  return cudaSuccess;
}

static void release_copy(const sim_command *command) {
  const copy_command *copy = (const copy_command *)command;
  if (copy->owns_source) free((void *)copy->from);
}

static cudaError_t check_side(const void *pointer, size_t bytes, bool should_be_on_device) {
  if (!pointer || is_on_device(pointer) != should_be_on_device) {
    return sim_refuse(cudaErrorInvalidValue, "%p is not %s memory", pointer, should_be_on_device ? "device" : "host");
  }
  if (should_be_on_device) {
    const allocation *found = &allocations[sim_region_of((uintptr_t)pointer)];
    if (found->pool && fits((uintptr_t)pointer, bytes, found->bytes)) return cudaSuccess;
  } else {
    const pinned_range *range = find_pinned(pointer, bytes);
    const char *start = pointer;
    if (!range || (start >= range->start && start + bytes <= range->start + range->bytes)) return cudaSuccess;
  }
  return sim_refuse(cudaErrorInvalidValue, "%zu bytes at %p are not within one live allocation", bytes, pointer);
}

static void trace_host_side(const void *pointer, size_t bytes) {
  const pinned_range *range = find_pinned(pointer, bytes);
  char place[64];
  snprintf(place, sizeof place, "a copy within %zu pinned MiB", range ? range->bytes >> 20 : 0);
  sim_trace(range ? place : "a copy of pageable memory");
}

// Pinned memory is touched when the copy runs. Pageable memory is read at once, or the call waits to write it.
static cudaError_t copy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream) {
  if (!bytes) return sim_check_stream(stream);
  bool is_inferred = kind == cudaMemcpyDefault;
  bool to_device = is_inferred ? is_on_device(to) : kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  bool from_device =
      is_inferred ? is_on_device(from) : kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  bool to_pageable = !to_device && !find_pinned(to, bytes), from_pageable = !from_device && !find_pinned(from, bytes);
  cudaError_t error = check_side(to, bytes, to_device);
  if (!error) error = check_side(from, bytes, from_device);
  if (!error && (to_pageable || from_pageable)) error = sim_forbid_capture(stream);
  if (error) return error;
  if (to_device != from_device) trace_host_side(to_device ? from : to, bytes);
  if (from_pageable) from = memcpy(sim_allocate(bytes), from, bytes);
  copy_command command = {{run_copy, release_copy, sizeof command}, to, from, bytes, .owns_source = from_pageable};
  error = sim_submit(stream, &command.command);
  return error || !to_pageable ? error : sim_reach(sim_stream_end(stream));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream) {
  SIM_CALL(copy(dst, src, count, kind, stream));
}

static cudaError_t fill(void *to, int value, size_t bytes, cudaStream_t stream) {
  if (!bytes) return sim_check_stream(stream);
  cudaError_t error = check_side(to, bytes, true);
  copy_command command = {{run_copy, NULL, sizeof command}, to, NULL, bytes, value};
  return error ? error : sim_submit(stream, &command.command);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  SIM_CALL(fill(devPtr, value, count, stream));
}

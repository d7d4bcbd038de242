// Where values and executables are.
#pragma once

#include "compiler/target/target.h"
#include "devices/cuda/cuda.h"
#include "server/base/memory.h"

// The CPU and the interpreter, which come last.
#define TD_HOST_DEVICES 2
#define TD_MAX_DEVICES (TD_MAX_GPUS + TD_HOST_DEVICES)
// Of one client. Each costs it a lane, and a part in each gang.
#define TD_MAX_CPU_DEVICES 256
// The host's comes first.
#define TD_MAX_MEMORIES (TD_MAX_GPUS + 1)

// A device, with the account that its buffers are charged to. Each user has one of these for each device.
typedef struct td_place {
  td_device *device;
  td_memory *memory;
  const char *name;
  const td_target *target;
  uint32_t number;  // The same for all users, whose td_devices may differ.
  struct td_arrays *arrays;
} td_place;

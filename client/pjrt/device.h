// Devices, each with a memory of each kind.
#pragma once

#include "client/pjrt/client.h"
#include "client/pjrt/usage.h"
#include "core/base/status.h"

extern const char *const pjrt_kind_names[PJRT_MEMORY_KINDS];

struct pjrt_memory {
  const pjrt_memory_calls *calls;
  pjrt_device *device;
  pjrt_kind kind;
  uint32_t number;  // Of the server's device that holds its arrays. For a host memory, that is the cpu.
};

struct pjrt_device {
  pjrt_client *client;
  int id, process, local_id;
  const td_device_description *described;
  const char *name, *text;
  pjrt_named_value attribute;
  uint32_t number;  // On its process's server.
  // The rest is only for this process's devices.
  pjrt_memory memories[PJRT_MEMORY_KINDS];
  // These are under the client's lock.
  pjrt_usage usage;
  struct pjrt_hosted_run *hosted_runs;  // Those that call back, oldest first.
  bool has_host_thread;
  pthread_cond_t host_work;
};

// Gives the device the next id, and adds it to `all_devices`, which has room. It is in the client's arena.
pjrt_device *pjrt_device_new(pjrt_client *client, int process, const td_device_description *described);
// The same for one of this process, which is added to `devices` and `memories` too.
void pjrt_local_device_new(pjrt_client *client, uint32_t number);
TD_MUST_USE td_status pjrt_check_local(const pjrt_device *device);

// How to start an executor, and whom to tell about it.
#pragma once

#include <sys/types.h>

#include "devices/child/link.h"
#include "devices/device.h"

// All that it points to must outlive the device.
typedef struct td_remote_options {
  td_device_options device;
  const char *kind, *name;  // Such as "cuda" and "cuda:0".
  const char *path;
  char *const *arguments;
  uint32_t ordinal;           // Among the devices that can run the same programs.
  td_gpu_counts *gpu_counts;  // To add to. NULL unless it is a GPU.
  // The server's own executor is trusted, and always runs. A guest's starts on demand, and ends when it holds nothing.
  bool is_servers;
  void *owner;  // For the rest, which may be NULL.
  // Gets COUNTED, PROBING and READY. An error ends the executor.
  td_status (*on_greeting)(void *owner, td_link_message message, const char *body);
  void (*on_change)(void *owner, pid_t pid, bool has_started);
  // Asked every second about a guest's. An error ends the executor.
  td_status (*check)(void *owner, pid_t pid);
} td_remote_options;

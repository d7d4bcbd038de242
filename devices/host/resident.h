// What a process really holds of the host's memory.
#pragma once

#include <stdint.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TD_HAS_SHADOW_MEMORY 1
#elif defined(__has_feature)
#define TD_HAS_SHADOW_MEMORY (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define TD_HAS_SHADOW_MEMORY 0
#endif

// Neither has the pages of files, which the system can drop.
typedef struct td_resident_bytes {
  int64_t own, shared;
} td_resident_bytes;

// `status_file` is the process's /proc/PID/status.
td_resident_bytes td_read_resident(int status_file);

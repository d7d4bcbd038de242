// What this process may use of the machine.
#pragma once

#include <stdint.h>
#include <time.h>

typedef struct td_machine {
  uint64_t cores, memory_bytes;
} td_machine;

// Lowers `machine` to the limits of the process's cgroup and of all above it, in version 1 or 2. `membership` is
// /proc/self/cgroup, and `mounts` is /sys/fs/cgroup.
void td_machine_limit(td_machine *machine, const char *membership, const char *mounts);

// How the mappings that a process may have are divided. The rest are for libraries, threads and compiled code.
typedef struct td_mapping_shares {
  uint64_t for_arrays, for_malloc, for_rings, for_images;
} td_mapping_shares;
td_mapping_shares td_share_mappings(void);

// As many as there are descriptors and mappings for, beside the server's own and those of the compile workers.
typedef struct td_connection_limits {
  uint64_t clients, strangers;
  uint64_t images;  // Of published arrays, from what is left.
} td_connection_limits;
td_connection_limits td_limit_connections(uint64_t wanted_clients, uint64_t compile_workers);

// Of a process's or a thread's clock, or 0 if it has gone.
int64_t td_cpu_time_ns(clockid_t clock);

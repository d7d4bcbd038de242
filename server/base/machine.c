#include "server/base/machine.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "server/base/folder.h"

// Those that are missing, "max" or negative are 0.
static void read_numbers(const char *folder, const char *name, uint64_t *first, uint64_t *second) {
  char line[64] = "", *end = NULL;
  FILE *file = fopen(td_path_in(folder, name).text, "re");
  if (file && !fgets(line, sizeof line, file)) line[0] = '\0';
  if (file) fclose(file);
  long long number = strtoll(line, &end, 10);
  *first = (uint64_t)TD_MAX(number, 0);
  if (second) *second = strtoull(end, NULL, 10);
}

static void limit_to_group(td_machine *machine, const char *folder) {
  static const char *const memory_files[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
  for (size_t i = 0; i < TD_COUNT(memory_files); i++) {
    uint64_t bytes = 0;
    read_numbers(folder, memory_files[i], &bytes, NULL);
    if (bytes) machine->memory_bytes = TD_MIN(machine->memory_bytes, bytes);
  }
  uint64_t quota = 0, period = 0;
  read_numbers(folder, "cpu.max", &quota, &period);
  if (!quota) {
    read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
    read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
  }
  if (quota && period) machine->cores = TD_MIN(machine->cores, (quota - 1) / period + 1);
}

// A line is ID:CONTROLLERS:PATH, with no controllers in version 2. In a container the mount may be the group itself,
// and is then reached by going up.
void td_machine_limit(td_machine *machine, const char *membership, const char *mounts) {
  FILE *file = fopen(membership, "re");
  for (char line[PATH_MAX]; file && fgets(line, sizeof line, file);) {
    char *path = line;
    strsep(&path, ":");
    const char *controllers = strsep(&path, ":");
    if (!path) continue;
    path[strcspn(path, "\n")] = '\0';
    td_path mount = td_path_in(mounts, controllers);
    for (char *slash = path + strlen(path); slash; slash = strrchr(path, '/')) {
      *slash = '\0';
      limit_to_group(machine, td_path_in(mount.text, path).text);
    }
  }
  if (file) fclose(file);
}

td_mapping_shares td_share_mappings(void) {
  enum { DEFAULT_COUNT = 65530 };
  uint64_t count = 0;
  read_numbers("/proc/sys/vm", "max_map_count", &count, NULL);
  if (!count) count = DEFAULT_COUNT;
  return (td_mapping_shares){count / 2, count / 16, count / 4, count / 128};
}

// A client has a socket and may have a ring, with two descriptors and a mapping. A child has two descriptors, and there
// can be twice as many workers as asked for.
td_connection_limits td_limit_connections(uint64_t wanted_clients, uint64_t compile_workers) {
  enum { OWN_DESCRIPTORS = 160, OWN_IMAGES = 16, FEWEST_LEFT = 32, MOST_STRANGERS = 2048 };
  struct rlimit files = {0};
  getrlimit(RLIMIT_NOFILE, &files);
  uint64_t reserved = OWN_DESCRIPTORS + 4 * compile_workers;
  uint64_t left = TD_MAX(files.rlim_max, reserved + FEWEST_LEFT) - reserved;
  uint64_t strangers = TD_MIN(left / 5, MOST_STRANGERS);
  uint64_t clients = TD_MIN((left - strangers) / 3, td_share_mappings().for_rings);
  clients = TD_MIN(wanted_clients, clients);
  uint64_t images = TD_MIN(OWN_IMAGES + left - strangers - 3 * clients, td_share_mappings().for_images);
  return (td_connection_limits){clients, strangers, images};
}

int64_t td_cpu_time_ns(clockid_t clock) {
  struct timespec time = {0};
  clock_gettime(clock, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

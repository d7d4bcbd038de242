// What a test and its failing tensord share about the calls that change files.
#pragma once

#include <stdatomic.h>

#define DISK_PLAN_VARIABLE "DISK_PLAN"

// Calls are numbered from 1.
typedef struct disk_plan {
  atomic_long made, first_failed, last_failed;
  atomic_int error;                 // 0 kills the server, after half of a write.
  atomic_long reads_until_failure;  // Reads are counted apart, and one fails for a passing cause.
  // For the first calls: w for a write, f and d for the sync of a file and of a folder, l for link and r for rename.
  char calls[256];
} disk_plan;

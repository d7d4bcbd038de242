// What users have used, and the files that keep it: one for each day. Any thread may call these.
#pragma once

#include "core/base/arena.h"

// In the order of UsageList.User. Each figure of the GPUs follows that of the host.
typedef enum td_figure {
  TD_RUNS,
  TD_CPU_SECONDS,
  TD_GPU_SECONDS,
  TD_COMPILES,
  TD_COMPILE_SECONDS,
  TD_MEMORY_BYTE_SECONDS,
  TD_GPU_MEMORY_BYTE_SECONDS,
  TD_PEAK_MEMORY_BYTES,
  TD_PEAK_GPU_MEMORY_BYTES,
  TD_FIGURE_COUNT
} td_figure;

typedef struct td_usage_row {
  uint32_t day;  // In UTC, from 0 for 1970-01-01.
  char user[64];
  double figures[TD_FIGURE_COUNT];
} td_usage_row;

// In the order of day and user. Zero-initialize to start, and free `items`.
typedef struct td_usage_rows {
  size_t count, capacity;
  td_usage_row *items;
} td_usage_rows;

enum { TD_USAGE_DAYS_KEPT = 400, TD_USAGE_USERS_PER_DAY = 1000 };

uint32_t td_usage_today(void);
// Adds to the row of that day and user. Once a day is full, further users share the row of "+others".
TD_MUST_USE td_status td_usage_add(td_usage_rows *rows, const td_usage_row *row);
// Adds the rows to their files, and leaves only those that could not be. Removes the files that are too old.
TD_MUST_USE td_status td_usage_save(const char *folder, td_usage_rows *rows);

typedef struct td_usage_period {
  uint32_t first_day, last_day;
  const char *user;  // NULL for all.
} td_usage_period;

// Sums each user's figures, from the files and from `unsaved`. `folder` may be NULL.
TD_MUST_USE td_status td_usage_sum(const char *folder, const td_usage_rows *unsaved, td_usage_period period,
                                   td_usage_rows *sums);

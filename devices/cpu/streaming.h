// Programs whose time goes to reading more weights than the caches hold, as in the generation of a token.
#pragma once

#include "devices/cpu/run.h"

enum { TD_MEMORY_BYTES_PER_NS = 25, TD_LEAST_WEIGHT_BYTES = 16 << 10 };

// What the kernels do with one of the plan's bases.
typedef struct td_reading {
  size_t extent, bytes;
} td_reading;

typedef struct td_streaming {
  td_reading *readings;  // By base.
  size_t least_bytes;    // So much reading is a fair part of a run's time.
  int64_t plan_ns;
} td_streaming;

// NULL for any other program. For such a one, it also tunes the kernels that read the weights.
const td_streaming *td_plan_streaming(td_cpu_program *program);

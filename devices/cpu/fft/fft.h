// Fourier transforms on the CPU, as passes of short tiles. core/plan/fft.h has the method.
#pragma once

#include "core/plan/fft.h"

typedef struct td_fft td_fft;

// Plans it and makes its tables, all in the arena. Its vectors are the widest that the CPU has, up to `vector_bytes`.
const td_fft *td_prepare_fft(td_arena *arena, const td_fft_problem *problem, int vector_bytes);

// A pass starts when the one before it has ended. Its tiles may run in any order, on any threads.
int64_t td_fft_pass_count(const td_fft *fft);

typedef struct td_fft_pass {
  const td_fft *fft;
  int64_t tile_count, tile_ns;
  const struct fft_sweep *sweep;  // NULL if each tile does all sweeps of a chunk.
  int64_t first_entry;
  int64_t tile_units, unit_count;
  bool touches_pages;  // It does nothing else.
} td_fft_pass;

td_fft_pass td_fft_pass_of(const td_fft *fft, int64_t number);

// The three arrays do not overlap. `scratch` is aligned to 64, and has TD_MAX_KERNEL_SCRATCH_BYTES.
void td_run_fft_tiles(const td_fft_pass *pass, const void *operand, void *result, void *workspace, int64_t first_tile,
                      int64_t end_tile, void *scratch);

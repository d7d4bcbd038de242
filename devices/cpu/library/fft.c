// Fourier transforms as a routine.
#include "devices/cpu/library/fft.h"

#include "core/base/types.h"
#include "devices/cpu/fft/fft.h"

static td_status prepare(td_arena *arena, const Td__LibraryRoutine *call, const void **prepared) {
  bool is_inverse = call->kind == TD__LIBRARY_ROUTINE__KIND__INVERSE_FFT;
  const Td__LibraryArray *signal = is_inverse ? call->results[0] : call->operands[0];
  td_type type = (td_type)signal->element_type;
  td_fft_problem problem = {type == TD_F64 || type == TD_C128, type == TD_F32 || type == TD_F64, is_inverse,
                            signal->dimensions[0], signal->n_dimensions - 1};
  if (problem.rank < 1 || problem.rank > TD_FFT_MAX_RANK)
    return td_error(TD_INTERNAL, "a Fourier transform has %zu dimensions", problem.rank);
  for (size_t i = 0; i < problem.rank; i++) problem.lengths[i] = signal->dimensions[i + 1];
  *prepared = td_prepare_fft(arena, &problem, TD_FFT_GROUP_BYTES);
  return NULL;
}

typedef struct job {
  td_fft_pass pass;
  void *const *slices;
} job;

static void run_tiles(const void *context, int64_t first_tile, int64_t end_tile, void *scratch) {
  const job *j = context;
  td_run_fft_tiles(&j->pass, j->slices[0], j->slices[1], j->slices[2], first_tile, end_tile, scratch);
}

static bool advance(const void *prepared, td_routine_run *run) {
  for (; run->pass < td_fft_pass_count(prepared); run->pass++) {
    job j = {td_fft_pass_of(prepared, run->pass), run->slices};
    if (!td_run_pass(run, run_tiles, &j, j.pass.tile_count, (double)j.pass.tile_ns)) return false;
  }
  return true;
}

const td_cpu_routine td_fft_routine = {prepare, advance};

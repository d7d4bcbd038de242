#include "devices/cpu/fft/fft.h"

#include "core/base/limits.h"
#include "devices/cpu/fft/tables.h"

enum {
  CYCLES_PER_NS = 3,
  TILE_CYCLES = 12000,
  HUGE_PAGE_BYTES = 2 << 20,
  HUGE_PAGE_NS = 100000,
  LEAST_SPREAD_PAGES = 16
};

// Scratch memory has a chunk's work arrays, and then the kernels' two blocks, or three of at most half the length.
_Static_assert(TD_FFT_MAX_LOCAL_BYTES + 2 * TD_FFT_GROUP_BYTES * (2 * TD_FFT_MAX_BLOCK + 3 * FFT_MAX_LANES) <=
                   TD_MAX_KERNEL_SCRATCH_BYTES,
               "a tile's scratch memory is too small");

struct td_fft {
  td_fft_plan plan;
  const fft_kernels *kernels;
  fft_sweep *setup, *sweeps;
  int64_t chunk_count;
  // A tile of columns writes all over its array, and would wait long for the system to clear so many new pages. If a
  // chunk is that large, a first pass touches the pages of the result and the workspace.
  int64_t result_pages, pages;
};

static const fft_kernels *choose_kernels(bool is_double, int vector_bytes) {
#if defined(__x86_64__)
  if (vector_bytes >= 64 && __builtin_cpu_supports("avx512dq"))
    return is_double ? &fft_kernels_f64_64 : &fft_kernels_f32_64;
  if (vector_bytes >= 32 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return is_double ? &fft_kernels_f64_32 : &fft_kernels_f32_32;
#endif
  (void)vector_bytes;
  return is_double ? &fft_kernels_f64_16 : &fft_kernels_f32_16;
}

static fft_sweep *prepare_sweeps(fft_tables *tables, td_fft_sweeps plans) {
  fft_sweep *sweeps = TD_NEW(tables->arena, fft_sweep, plans.count);
  for (size_t i = 0; i < plans.count; i++) sweeps[i] = fft_prepare_sweep(tables, &plans.items[i]);
  return sweeps;
}

const td_fft *td_prepare_fft(td_arena *arena, const td_fft_problem *problem, int vector_bytes) {
  td_fft *fft = TD_NEW(arena, td_fft, 1);
  *fft = (td_fft){td_plan_fft(arena, problem), choose_kernels(problem->is_double, vector_bytes)};
  fft_tables tables = {arena, problem->is_double, fft->kernels};
  fft->setup = prepare_sweeps(&tables, fft->plan.setup);
  fft->sweeps = prepare_sweeps(&tables, fft->plan.sweeps);
  fft->chunk_count = (problem->batch - 1) / fft->plan.chunk + 1;
  if (td_fft_array_bytes(&fft->plan, TD_FFT_RESULT) >= (int64_t)LEAST_SPREAD_PAGES * HUGE_PAGE_BYTES) {
    fft->result_pages = problem->batch * fft->plan.sizes[TD_FFT_RESULT] * td_fft_real_bytes(problem) / HUGE_PAGE_BYTES;
    fft->pages = fft->result_pages + td_fft_workspace_bytes(&fft->plan) / HUGE_PAGE_BYTES;
  }
  return fft;
}

int64_t td_fft_pass_count(const td_fft *fft) {
  return (fft->pages > 0) + (int64_t)fft->plan.setup.count +
         (fft->plan.is_local ? 1 : fft->chunk_count * (int64_t)fft->plan.sweeps.count);
}

static int64_t entries_from(const td_fft *fft, int64_t first) {
  return TD_MIN(fft->plan.chunk, fft->plan.problem.batch - first);
}

static td_fft_pass local_pass(const td_fft *fft) {
  double cycles = 0;
  for (size_t i = 0; i < fft->plan.sweeps.count; i++) {
    const td_fft_sweep *sweep = &fft->plan.sweeps.items[i];
    cycles += sweep->cycles * (double)td_fft_unit_count(&fft->plan.problem, sweep, fft->plan.chunk);
  }
  return (td_fft_pass){fft, fft->chunk_count, (int64_t)cycles / CYCLES_PER_NS + 1};
}

td_fft_pass td_fft_pass_of(const td_fft *fft, int64_t number) {
  if (fft->pages && !number--) return (td_fft_pass){fft, fft->pages, HUGE_PAGE_NS, .touches_pages = true};
  int64_t later = number - (int64_t)fft->plan.setup.count, count = (int64_t)fft->plan.sweeps.count;
  if (later >= 0 && fft->plan.is_local) return local_pass(fft);
  td_fft_pass pass = {fft, .sweep = later < 0 ? &fft->setup[number] : &fft->sweeps[later % count],
                      .first_entry = later < 0 ? 0 : later / count * fft->plan.chunk};
  const td_fft_sweep *sweep = &pass.sweep->plan;
  pass.unit_count = td_fft_unit_count(&fft->plan.problem, sweep, later < 0 ? 1 : entries_from(fft, pass.first_entry));
  pass.tile_units = (int64_t)(TILE_CYCLES / sweep->cycles) + 1;
  if (pass.sweep->pairs_groups) pass.tile_units = TD_ROUND_UP(pass.tile_units, 2);
  pass.tile_units = TD_MIN(pass.tile_units, pass.unit_count);
  pass.tile_count = (pass.unit_count - 1) / pass.tile_units + 1;
  pass.tile_ns = (int64_t)(sweep->cycles * (double)pass.tile_units) / CYCLES_PER_NS + 1;
  return pass;
}

static void find_arrays(const td_fft *fft, const void *operand, void *result, char *filters, char *work, int64_t entry,
                        void **arrays) {
  int64_t bytes = entry * td_fft_real_bytes(&fft->plan.problem);
  arrays[TD_FFT_OPERAND] = (char *)operand + bytes * fft->plan.sizes[TD_FFT_OPERAND];
  arrays[TD_FFT_RESULT] = (char *)result + bytes * fft->plan.sizes[TD_FFT_RESULT];
  arrays[TD_FFT_FILTERS] = filters;
  arrays[TD_FFT_WORK] = work;
  arrays[TD_FFT_OTHER_WORK] = work + td_fft_array_bytes(&fft->plan, TD_FFT_WORK);
}

void td_run_fft_tiles(const td_fft_pass *pass, const void *operand, void *result, void *workspace, int64_t first_tile,
                      int64_t end_tile, void *scratch) {
  const td_fft *fft = pass->fft;
  const td_fft_plan *plan = &fft->plan;
  if (pass->touches_pages) {
    for (int64_t page = first_tile; page < end_tile; page++) {
      bool is_result = page < fft->result_pages;
      ((char *)(is_result ? result : workspace))[(is_result ? page : page - fft->result_pages) * HUGE_PAGE_BYTES] = 0;
    }
    return;
  }
  bool shares_work = !plan->is_local && plan->sizes[TD_FFT_WORK];
  char *work = shares_work ? (char *)workspace + td_fft_array_bytes(plan, TD_FFT_FILTERS) : scratch;
  void *arrays[TD_FFT_ARRAYS], *blocks = (char *)scratch + TD_FFT_MAX_LOCAL_BYTES;
  if (pass->sweep) {
    bool is_setup = pass->sweep->plan.to.array == TD_FFT_FILTERS;
    find_arrays(fft, operand, result, workspace, work, pass->first_entry, arrays);
    fft->kernels->run(pass->sweep, arrays, is_setup ? 1 : entries_from(fft, pass->first_entry),
                      first_tile * pass->tile_units, TD_MIN(end_tile * pass->tile_units, pass->unit_count), blocks);
    return;
  }
  for (int64_t entry = first_tile * plan->chunk; entry < end_tile * plan->chunk; entry += plan->chunk) {
    int64_t entries = entries_from(fft, entry);
    find_arrays(fft, operand, result, workspace, work, entry, arrays);
    for (const fft_sweep *sweep = fft->sweeps; sweep < fft->sweeps + plan->sweeps.count; sweep++)
      fft->kernels->run(sweep, arrays, entries, 0, td_fft_unit_count(&plan->problem, &sweep->plan, entries), blocks);
  }
}

#include "compiler/cuda/estimate.h"

#include "compiler/kernel/analysis.h"
#include "compiler/kernel/cost.h"

// Nanoseconds for the steps that one thread has to take in order, each waiting for the one before.
static double serial_cost(const kir_stage *stage) {
  const double step_ns = 10;
  if (!stage->accumulators.count || stage->is_scan || kir_is_reorderable(stage)) return 0;
  return step_ns * kir_trip_count(stage, kir_loops_of_kind(stage, KIR_REDUCTION));
}

void gpu_estimate_time(const td_target *target, const kir_kernel *kernel, Td__Kernel *description) {
  double cost = 0, serial = 0;
  for (size_t i = 0; i < kernel->stages.count; i++) {
    cost += kir_stage_cost(target, kernel->stages.items[i]);
    serial += serial_cost(kernel->stages.items[i]);
  }
  description->tile_cost = TD_MAX(cost / (double)description->tile_count / (double)description->pass_count, serial);
}

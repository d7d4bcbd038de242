// A roofline: a kernel takes as long as its bytes or its arithmetic, whichever is longer.
#include "compiler/cuda/estimate.h"

#include <math.h>

#include "compiler/kernel/cost.h"
#include "compiler/kernel/tensor_cores.h"
#include "compiler/kernel/traffic.h"
#include "core/plan/stretches.h"

// A product of the stage, which has some.
static const kir_node *find_term(const kir_stage *stage) {
  for (size_t i = 0; i < stage->live.count; i++) {
    if (stage->live.items[i]->kind == KIR_INNER_SUM) return stage->live.items[i]->operands[0];
  }
  return stage->accumulators.items[0].term;
}

static double multiplication_cost(const td_target *target, const kir_stage *stage, bool is_library) {
  const double own_slowdown = 2.5;
  double count = kir_multiplication_count(stage);
  if (count == 0) return 0;
  const kir_node *term = find_term(stage);
  td_type type = kir_tensor_core_type(target, term);
  bool is_fast = type != TD_INVALID_TYPE && (is_library || kir_uses_tensor_cores(target, stage));
  return count * (is_fast ? td_tensor_core_cost(target, type) : td_product_cost(target, term->type)) *
         (is_library ? 1 : own_slowdown);
}

// The stage is legalized, so what is left of conversions is the card's own.
static int node_instructions(const kir_node *node) {
  if (kir_applies(node, TD_OP_BITCAST_CONVERT)) return 0;
  return kir_applies(node, TD_OP_CONVERT) ? 1 : kir_op_count(node);
}

// All but the products.
static double instruction_count(const kir_stage *stage) {
  if (stage->sort) {
    const double each_comparison = 10;
    double length = (double)stage->loops[stage->loop_count - 1].extent;
    return kir_trip_count(stage, UINT64_MAX) / length * log2(length) * log2(length) / 4 * each_comparison;
  }
  const kir_node *term = kir_is_matrix_product(stage) ? stage->accumulators.items[0].term : NULL;
  double count = 0;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node != term && !(node->loops & KIR_INNER_LOOPS))
      count += node_instructions(node) * kir_trip_count(stage, node->loops);
  }
  return count;
}

// Nanoseconds for the steps that one thread has to take in order, each waiting for the one before.
static double serial_ns(const kir_stage *stage) {
  const double step_ns = 10, store_ns = 200;
  if (stage->is_ordered && !stage->follows && stage->loop_count) return store_ns * (double)stage->loops[0].extent;
  if (!stage->accumulators.count || stage->is_scan || kir_is_reorderable(stage)) return 0;
  return step_ns * kir_trip_count(stage, kir_loops_of_kind(stage, KIR_REDUCTION));
}

void gpu_estimate_time(const td_target *target, const kir_kernel *kernel, Td__Kernel *description) {
  double traffic = td_kernel_bytes(kernel->stages.items[0]->arena, *kernel) * td_traffic_cost(target, INFINITY);
  double own = 0, library = 0, serial = 0;
  for (size_t i = 0; i < kernel->stages.count; i++) {
    const kir_stage *stage = kernel->stages.items[i];
    own += instruction_count(stage) * td_instruction_cost(target) + multiplication_cost(target, stage, false);
    library += multiplication_cost(target, stage, true);
    serial += serial_ns(stage);
  }
  double passes = fmax((double)description->pass_count, 1);
  double busy_cores = fmin(fmax((double)description->tile_count, 1), target->cores);
  description->pass_ns = fmax(fmax(traffic, own / passes) / busy_cores, serial);
  if (description->library) description->library_ns = fmax(traffic, library) / target->cores;
}

double gpu_guess_time(const td_target *target, const td_step *step) {
  Td__Kernel description = {.tile_count = (uint64_t)target->cores};
  description.library = step->library_call ? step->library_call->message : NULL;
  gpu_estimate_time(target, &step->kernel, &description);
  return (double)td_gpu_launch_ns(description.library ? description.library_ns : description.pass_ns);
}

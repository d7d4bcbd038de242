#include "compiler/figures.h"

#include "compiler/kernel/tensor_cores.h"
#include "core/plan/stretches.h"

// ---- One step ----

static bool comes_from_product(const td_step *step) {
  for (size_t i = 0; i < step->sources.count; i++) {
    td_opcode opcode = step->sources.items[i]->opcode;
    if (opcode == TD_OP_DOT || opcode == TD_OP_CONVOLUTION) return true;
  }
  return false;
}

// Those of a product with a vector, or of a depthwise convolution, which is no contraction.
static double count_plain_products(const td_step *step, const kir_stage *stage) {
  const kir_accumulator *sum = stage->accumulators.items;
  bool sums_products =
      stage->accumulators.count && sum->combiner == TD_OP_ADD && kir_applies(sum->term, TD_OP_MULTIPLY);
  return sums_products && comes_from_product(step) ? kir_trip_count(stage, UINT64_MAX) : 0;
}

// The stage of a convolution with a dilated input, as a strided one's data gradient is, also walks the holes.
static double share_without_holes(const td_step *step) {
  double share = 1;
  for (size_t i = 0; i < step->sources.count; i++) {
    const td_instruction *x = step->sources.items[i];
    if (x->opcode != TD_OP_CONVOLUTION) continue;
    td_ints dilations = x->attributes->window.base_dilation;
    for (size_t d = 0; d < dilations.count; d++) share /= (double)dilations.items[d];
    break;
  }
  return share;
}

static void count_products(const td_target *target, const td_step *step, const kir_stage *stage, td_gpu_figures *sum) {
  double all = kir_multiplication_count(stage), slow = 0;
  double real = share_without_holes(step);
  if (all == 0) sum->vector_multiplications += real * (all = count_plain_products(step, stage));
  if (step->library_call ? !td_library_uses_tensor_cores(step->library_call, target)
                         : !kir_uses_tensor_cores(target, stage)) {
    slow = all;
  } else if (kir_has_inner_sums(stage) && kir_is_matrix_product(stage) && !kir_find_chain(target, stage).product.a) {
    slow = kir_trip_count(stage, UINT64_MAX);
  }
  sum->multiplications += real * all;
  sum->slow_multiplications += real * slow;
}

td_gpu_figures td_count_step(const td_plan_draft *draft, const td_step *step) {
  td_gpu_figures figures = {td_bytes_of_step(draft->arena, step), step->routine ? step->routine->multiplications : 0};
  for (size_t i = 0; i < step->kernel.stages.count; i++)
    count_products(draft->target, step, step->kernel.stages.items[i], &figures);
  return figures;
}

double td_instructions_per_element(const td_step *step, const Td__Kernel *kernel, const td_machine_code *code) {
  double elements = 1;
  for (size_t i = 0; i < step->kernel.stages.count; i++)
    elements = TD_MAX(elements, kir_trip_count(step->kernel.stages.items[i], UINT64_MAX));
  double threads = (double)kernel->tile_count * kernel->block_threads;
  if (code->has_loops || kernel->pass_count != 1) return 0;
  return (double)code->instructions * TD_MIN(threads / elements, 1);
}

// ---- A run ----

typedef struct counter {
  const td_plan_draft *draft;
  const Td__Plan *plan;
  td_segment **segments;
  td_gpu_figures sum;
} counter;

static void count_launches(counter *c, size_t position, double times) {
  const td_segment *segment = c->segments[position];
  for (size_t i = 0; segment && i < segment->stretches.count; i++) {
    const td_stretch *stretch = &segment->stretches.items[i];
    c->sum.launches += times * (double)stretch->count;
    c->sum.graphs += stretch->waits ? 0 : times;
    c->sum.launches_outside_graphs += stretch->waits ? times : 0;
    c->sum.host_waits += stretch->waits ? times : 0;
  }
  const Td__Step *step = c->plan->steps[position];
  bool is_feed = step->kind == TD__STEP__KIND__FEED;
  bool is_test = step->kind == TD__STEP__KIND__BRANCH || step->kind == TD__STEP__KIND__SWITCH;
  c->sum.host_waits += is_feed || is_test ? times : 0;
  // These are copies, of bytes or to places that the host learns only then.
  for (size_t i = 0; (is_feed || is_test || step->kind == TD__STEP__KIND__RANDOM_SEED) && i < step->n_slices; i++) {
    c->sum.launches += step->slices[i]->bytes ? times : 0;
    c->sum.launches_outside_graphs += step->slices[i]->bytes ? times : 0;
  }
}

static void count_nodes(counter *c, td_flow_nodes nodes, double times) {
  for (size_t i = 0; i < nodes.count; i++) {
    const td_flow_node *node = nodes.items[i];
    if (node->kind == TD_FLOW_BRANCH && node->step->opens->attributes->routine) continue;
    count_nodes(c, node->nodes, node->repeat ? times * (double)node->repeat->count : times);
    if (node->kind != TD_FLOW_STEP) continue;
    td_gpu_figures own = td_count_step(c->draft, node->step);
    c->sum.bytes += times * own.bytes;
    c->sum.multiplications += times * own.multiplications;
    c->sum.slow_multiplications += times * own.slow_multiplications;
    c->sum.vector_multiplications += times * own.vector_multiplications;
    count_launches(c, node->step->position, times);
  }
}

td_gpu_figures td_count_run(const td_plan_draft *draft, const Td__Plan *plan, td_flow_nodes nodes) {
  bool *calls_library = TD_NEW(draft->arena, bool, plan->n_steps);
  for (size_t i = 0; i < plan->n_steps; i++) {
    const Td__Step *step = plan->steps[i];
    calls_library[i] = step->kind == TD__STEP__KIND__ROUTINE ||
                       (step->kind == TD__STEP__KIND__KERNEL && plan->kernels[step->kernel]->library);
  }
  counter c = {draft, plan, td_find_segments(draft->arena, plan, calls_library)};
  count_nodes(&c, nodes, 1);
  return c.sum;
}

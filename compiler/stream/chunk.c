// Chooses how much of a region's axis each turn does.
#include <math.h>

#include "compiler/library/description.h"
#include "compiler/lower/fusion.h"
#include "compiler/rewrite/emit.h"
#include "compiler/stream/region.h"
#include "compiler/target/cost.h"

// Memory has a price too. Holding as much again as a region's inputs and results is worth this share of its time. What
// the device can spare is free.
static const double memory_price = 0.2;
// A loop that is slower by more than this must save far more: beyond it, memory has the lower price.
static const double tolerated_slowdown = 0.25, lower_memory_price = 0.005;
// Work is done twice for the sake of memory only if an array is so many times larger than any input or result. That
// leaves out the hidden layers of networks.
static const double least_recomputed_growth = 10;

// A region's costs and bytes, summed by how they change with the chunk.
typedef struct totals {
  double cut_work;                // Is shared out between the turns.
  double vector_work;             // The same, but a chunk of it takes whole vectors.
  double whole_work;              // Each turn does all of it.
  double copied_work;             // Is also done outside the region.
  double packed_elements;         // Of factors that each turn multiplies whole.
  double cut_bytes, whole_bytes;  // Of the stored arrays.
  double kept_bytes;              // Of those that are needed outside.
  double reread_bytes;            // Each turn loads or stores all of them.
  double outer_bytes;             // Of the inputs and the results.
  double steps;
  double largest_stored, largest_outer;  // Elements.
  double problems;                       // The points of the batch dimensions of its products.
} totals;

static double work_of(const td_target *target, const td_instruction *x) {
  double count = (double)td_count_of(x);
  // A short row still takes whole vectors, whose lanes must then be folded.
  if (x->opcode == TD_OP_REDUCE)
    return (2 * (double)td_count_of(x->operands[0]) + count * target->vector_bytes / 4) * td_instruction_cost(target);
  if (x->opcode != TD_OP_DOT) return count * td_element_cost(target, x);
  td_ints summed = x->attributes->dot.lhs_contracting;
  for (size_t i = 0; i < summed.count; i++) count *= (double)x->operands[0]->shape->dims[summed.items[i]];
  td_type type = x->operands[0]->shape->type;
  if (target->kind == TD_TARGET_CUDA && td_has_tensor_cores_for(target, x, type))
    return count * td_tensor_core_cost(target, type);
  return count * td_product_cost(target, x->shape->type);
}

// While a GPU finishes the last tiles of a product, half of its cores have none.
static double idle_work(const td_target *target, double work_of_a_result) {
  if (target->kind != TD_TARGET_CUDA) return 0;
  return work_of_a_result * (double)(td_product_tile_rows(target) * td_product_tile_columns(target)) * target->cores /
         2;
}

static bool is_cut_within_vectors(const td_region_node *node) {
  if (node->x->opcode == TD_OP_DOT) return node->axis >= (int64_t)node->x->attributes->dot.lhs_batch.count;
  return node->axis + 1 >= (int64_t)node->x->shape->rank && node->x->opcode != TD_OP_REDUCE;
}

static double count_problems(const td_instruction *dot) {
  double count = 1;
  for (size_t d = 0; d < dot->attributes->dot.lhs_batch.count; d++) count *= (double)dot->shape->dims[d];
  return count;
}

static void add_op(const td_target *target, const td_region *region, const td_region_node *node, totals *t) {
  double work = work_of(target, node->x), bytes = (double)td_shape_bytes(node->x->shape);
  bool is_whole = node->axis == TD_WHOLE;
  *(is_whole ? &t->whole_work : is_cut_within_vectors(node) ? &t->vector_work : &t->cut_work) += work;
  if (node->is_stored) *(is_whole ? &t->whole_bytes : &t->cut_bytes) += bytes;
  if (node->is_needed && !node->is_sink) t->copied_work += work;
  if (node->is_needed && node->is_stored) t->kept_bytes += bytes;
  if (td_is_accumulated(node)) t->reread_bytes += 2 * bytes;
  if (node->is_stored) t->largest_stored = TD_MAX(t->largest_stored, (double)td_count_of(node->x));
  if (node->x->opcode == TD_OP_DOT) t->problems = TD_MIN(t->problems, count_problems(node->x));
  if (node->x->opcode == TD_OP_DOT && !is_whole && !td_is_accumulated(node))
    t->whole_work += idle_work(target, work / TD_MAX((double)td_count_of(node->x), 1));
  t->steps += node->is_stored || node->is_sink;
  for (size_t i = 0; node->x->opcode == TD_OP_DOT && !is_whole && i < 2; i++) {
    if (region->nodes.items[node->operands[i]].axis != TD_WHOLE) continue;
    t->packed_elements += (double)td_count_of(node->x->operands[i]);
    t->reread_bytes += (double)td_shape_bytes(node->x->operands[i]->shape);
  }
}

static totals add_up(const td_target *target, const td_region *region) {
  totals t = {.problems = INFINITY};
  for (const td_region_node *n = region->nodes.items; n < TD_END(region->nodes); n++) {
    if (n->operands) add_op(target, region, n, &t);
    if (n->operands && !(n->is_sink && n->is_needed)) continue;
    t.outer_bytes += (double)td_shape_bytes(n->x->shape);
    t.largest_outer = TD_MAX(t.largest_outer, (double)td_count_of(n->x));
  }
  if (isinf(t.problems) || !td_chunks_are_independent(region)) t.problems = 1;
  return t;
}

// The time, and the memory in multiples of the inputs and results.
typedef struct estimate {
  double cost, memory;
} estimate;

static estimate estimate_with(const td_target *target, const totals *t, int64_t extent, int64_t chunk) {
  enum { ACCESSES = 3, INSTRUCTIONS_OF_A_STEP = 20 };
  double turns = ceil((double)extent / (double)chunk), lanes = target->vector_bytes / 4.0;
  double held = t->whole_bytes + t->cut_bytes * (double)chunk / (double)extent;
  // Row fusion takes one problem at a time through the cache, if there are enough of them and one fits.
  double problem_bytes = t->cut_bytes / t->problems;
  bool is_gpu = target->kind == TD_TARGET_CUDA;
  bool is_fused = !is_gpu && t->problems * (double)chunk / (double)extent >= td_busy_tiles(target) &&
                  problem_bytes <= 3 * (double)target->core_cache_bytes;
  if (is_fused) held = t->whole_bytes + problem_bytes + (chunk == extent ? t->kept_bytes : 0);
  double byte = td_traffic_cost(target, (is_fused ? problem_bytes : held) + t->reread_bytes);
  // A product goes through its other factor once for each tile of rows in any case. A GPU's tiles do so together.
  double rereads = turns * (is_gpu ? 1 : ceil((double)chunk / (double)td_product_tile_rows(target)));
  double cost = t->cut_work + t->vector_work * turns * ceil((double)chunk / lanes) * lanes / (double)extent;
  cost += ACCESSES * t->cut_bytes * byte +
          rereads * (t->packed_elements * td_packing_cost(target) + t->reread_bytes * byte);
  cost += turns * (t->whole_work + ACCESSES * t->whole_bytes * byte + t->steps * td_step_cost(target));
  if (chunk < extent) cost += t->copied_work;
  if (extent % chunk) cost += t->steps * INSTRUCTIONS_OF_A_STEP * td_code_cost(target);
  double share = (double)td_spare_bytes(target);
  return (estimate){cost, TD_MAX(held - share / 2, 0) / TD_MAX(t->outer_bytes, share)};
}

static double with_memory(estimate e) {
  return e.cost * (1 + memory_price * e.memory);
}

double td_cost_without_loop(const td_target *target, const td_region *region) {
  totals t = add_up(target, region);
  return estimate_with(target, &t, region->extent, region->extent).cost;
}

double td_choose_chunk(const td_target *target, td_region *region) {
  totals t = add_up(target, region);
  if (t.cut_bytes + t.whole_bytes <= (double)td_spare_bytes(target)) return INFINITY;
  if (t.largest_stored < (t.kept_bytes > 0 ? least_recomputed_growth : TD_LEAST_GROWTH) * t.largest_outer)
    return INFINITY;
  int64_t extent = region->extent;
  estimate direct = estimate_with(target, &t, extent, extent), best = {INFINITY};
  // Sizes a few percent apart: in whole vectors, and as near as leaves no short chunk at the end.
  for (int64_t size = 1; size <= extent / 2; size += 1 + size / 16) {
    int64_t choices[] = {size, TD_ROUND_UP(size, target->vector_bytes / 4), extent / (extent / size)};
    for (size_t i = 0; i < TD_COUNT(choices); i++) {
      estimate e = estimate_with(target, &t, extent, choices[i]);
      if (choices[i] > extent / 2 || with_memory(e) >= with_memory(best)) continue;
      best = e;
      region->chunk = choices[i];
    }
  }
  double later = TD_MAX(region->later_cost - t.copied_work, 0), saved = direct.memory - best.memory;
  double worth = TD_MIN(memory_price * saved, tolerated_slowdown) + lower_memory_price * saved;
  return (best.cost + later) / ((direct.cost + later) * (1 + worth));
}

bool td_chunks_are_independent(const td_region *region) {
  bool has_product = false;
  for (const td_region_node *n = region->nodes.items; n < TD_END(region->nodes); n++) {
    if (!n->operands || n->x->opcode != TD_OP_DOT || n->axis == TD_WHOLE) continue;
    if (n->axis >= (int64_t)n->x->attributes->dot.lhs_batch.count) return false;
    has_product = true;
  }
  return has_product;
}

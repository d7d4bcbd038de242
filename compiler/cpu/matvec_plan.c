// Sorts the parts of a matrix by how they are best computed, and chooses the registers and the tiles.
#include "compiler/cpu/matvec.h"
#include "core/base/limits.h"

static cpu_nodes list_matrix_nodes(const kir_stage *stage, const kir_matvec *form) {
  bool *is_used = TD_NEW(stage->arena, bool, stage->node_count);
  for (size_t i = 0; i < stage->accumulators.count; i++) is_used[form->matrices[i]->id] = true;
  for (size_t i = stage->live.count; i--;) {
    const kir_node *node = stage->live.items[i];
    for (size_t k = 0; is_used[node->id] && k < node->count; k++) is_used[node->operands[k]->id] = true;
  }
  cpu_nodes nodes = {0};
  for (size_t i = 0; i < stage->live.count; i++) {
    if (is_used[stage->live.items[i]->id]) TD_PUSH(stage->arena, &nodes, stage->live.items[i]);
  }
  return nodes;
}

static bool is_stream(const cpu_matvec *p, const kir_node *node) {
  size_t dense = p->form.dense_loop, row = p->form.row_loop;
  if (node->kind != KIR_LOAD || node->count > 1 || (node->loops & p->form.unpacking_loops)) return false;
  const kir_node *index = node->operands[0];
  if (!kir_is_linear_in(index, KIR_BIT(dense) | KIR_BIT(row)) || kir_factor(index, dense) != 1) return false;
  if (kir_factor(index, row) <= 0) return false;
  return !td_type_is_packed(node->type) ||
         (ll_is_aligned(index, dense, 2) && p->stage->loops[dense].extent % p->lanes == 0);
}

static bool contains(cpu_nodes nodes, const kir_node *node) {
  for (size_t i = 0; i < nodes.count; i++) {
    if (nodes.items[i] == node) return true;
  }
  return false;
}

// What a node that runs along the dense loop is a function of.
typedef struct sources {
  const kir_node *code;
  bool has_others;  // That run along it too.
  bool needs_loops;
} sources;

static sources find_sources(const cpu_matvec *p, const kir_node *node, const sources *known) {
  if (!(node->loops & KIR_BIT(p->form.dense_loop))) return (sources){.needs_loops = node->loops != 0};
  if (td_type_is_packed(node->type) && is_stream(p, node)) return (sources){node};
  sources all = {.has_others = node->kind == KIR_LOOP};
  for (size_t i = 0; i < node->count; i++) {
    sources one = known[node->operands[i]->id];
    all.has_others |= one.has_others || (one.code && all.code && one.code != all.code);
    all.needs_loops |= one.needs_loops;
    if (one.code) all.code = one.code;
  }
  return all;
}

static void plan_tables(cpu_matvec *p) {
  const kir_stage *stage = p->stage;
  sources *known = TD_NEW(stage->arena, sources, stage->node_count);
  for (size_t i = 0; i < p->matrix_nodes.count; i++)
    known[p->matrix_nodes.items[i]->id] = find_sources(p, p->matrix_nodes.items[i], known);
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    sources found = known[p->form.matrices[i]->id];
    if (!found.code || found.has_others) return;
  }
  for (size_t i = 0; i < stage->accumulators.count; i++) p->codes[i] = known[p->form.matrices[i]->id].code;
  for (size_t i = 0; i < p->matrix_nodes.count; i++) {
    const kir_node *node = p->matrix_nodes.items[i];
    if (known[node->id].code && !known[node->id].needs_loops) TD_PUSH(stage->arena, &p->table_constants, node);
  }
}

static void plan_block_values(cpu_matvec *p) {
  enum { MOST_VALUES = 8, MOST_BLOCKS = 2048 };
  if (!p->blocks.count || p->blocks.tile_points > MOST_BLOCKS) return;
  uint64_t within = KIR_BIT(p->form.dense_loop) | p->form.unpacking_loops;
  uint64_t blocks = kir_loops_of_kind(p->stage, KIR_REDUCTION) & ~within;
  for (size_t i = 0; i < p->matrix_nodes.count; i++) {
    const kir_node *user = p->matrix_nodes.items[i];
    for (size_t k = 0; user->kind == KIR_APPLY && (user->loops & within) && k < user->count; k++) {
      const kir_node *node = user->operands[k];
      if ((node->loops & within) || !(node->loops & blocks) || !(node->loops & KIR_BIT(p->form.row_loop))) continue;
      bool fits = node->type != TD_PRED && td_type_size(node->type) <= sizeof(float);
      if (fits && p->block_values.count < MOST_VALUES && !contains(p->block_values, node))
        TD_PUSH(p->stage->arena, &p->block_values, node);
    }
  }
  p->block_room = p->blocks.tile_points + p->lanes;
}

// Eight sums keep the multipliers busy. But memory is quickest for one row after another, so wide weights get only as
// many as keep up with it.
static int sums_for_one_vector(const td_target *target, const cpu_matvec *p) {
  enum { LEAST_SUMS = 2, BITS_AT_ONCE = 512 };
  return TD_MIN(TD_MAX((int)(BITS_AT_ONCE / p->form.weight_bits) / p->lanes, LEAST_SUMS), target->vector_registers / 4);
}

// With several vectors the sums take half of the registers.
static void plan_registers(const td_target *target, cpu_matvec *p) {
  enum { MOST_VECTORS = 4 };
  int64_t all = p->vector_loops.tile_points;
  p->vectors = p->serves_runs ? TD_RUNS_AT_ONCE : (int)kir_ceil_div(all, kir_ceil_div(all, MOST_VECTORS));
  int sums = p->vectors > 1 ? target->vector_registers / 2 : sums_for_one_vector(target, p);
  int each = p->vectors * (int)p->stage->accumulators.count;
  p->rows = 1;
  while (2 * p->rows * each <= sums && 2 * p->rows <= p->lanes) p->rows *= 2;
}

double cpu_matvec_cost(const td_target *target, const cpu_matvec *p) {
  const double memory_byte = 0.03, instructions_at_once = 1.5;
  double weights = kir_trip_count(p->stage, ~p->form.vector_loops) * (double)p->stage->accumulators.count;
  double instructions = (double)(p->vector_loops.tile_points + 1) / instructions_at_once;
  return weights * TD_MAX(p->form.weight_bits / 8 * memory_byte, instructions * td_instruction_cost(target));
}

cpu_matvec cpu_plan_matvec(const td_target *target, const kir_stage *stage, bool is_alone, bool serves_runs) {
  // Short tiles let the threads end together.
  const double tile_cost = 400;
  kir_matvec form = kir_find_matvec(stage);
  uint64_t blocks = kir_loops_of_kind(stage, KIR_REDUCTION) & ~form.unpacking_loops & ~KIR_BIT(form.dense_loop);
  cpu_matvec p = {
      stage,
      form,
      target->vector_bytes / (int)sizeof(float),
      .serves_runs = serves_runs,
      .parallel = ll_order_loops(stage, kir_loops_of_kind(stage, KIR_PARALLEL) & ~form.vector_loops, form.row_loop),
      .vector_loops = ll_order_loops(stage, form.vector_loops, LL_NO_LOOP),
      .unpacking = ll_order_loops(stage, form.unpacking_loops, LL_NO_LOOP),
      .blocks = ll_order_loops(stage, blocks, LL_NO_LOOP),
      .matrix_nodes = list_matrix_nodes(stage, &form)};
  for (size_t i = 0; i < p.matrix_nodes.count; i++) {
    if (is_stream(&p, p.matrix_nodes.items[i])) TD_PUSH(stage->arena, &p.streams, p.matrix_nodes.items[i]);
  }
  if (target->has_avx512 && !form.unpacking_loops) plan_tables(&p);
  plan_block_values(&p);
  plan_registers(target, &p);
  if (is_alone)
    ll_cut_tiles(stage, &p.parallel, (double)p.parallel.tile_points * tile_cost / cpu_matvec_cost(target, &p), p.lanes);
  p.blocks_offset = (int64_t)stage->accumulators.count * p.vectors * 2 * p.lanes * target->vector_bytes;
  p.scratch_bytes = p.blocks_offset + (int64_t)p.block_values.count * p.block_room * target->vector_bytes;
  return p;
}

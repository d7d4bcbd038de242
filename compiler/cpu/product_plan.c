#include "compiler/cpu/product_plan.h"

#include <math.h>
#include <stdlib.h>

#include "compiler/cpu/product_words.h"
#include "compiler/kernel/analysis.h"

enum {
  MAX_LANES = 16,
  MAX_REGISTER_ROWS = 8,  // Each needs a general register for its address,
  MAX_INLINE_ROWS = 14,   // unless all rows fit at once, and lie at known distances.
  // A block of B and a tile of sums share the second-level cache; a few rows of A stay in the first.
  BLOCK_STEPS = 256,
  // An inline B is read once, along few enough rows at a time for the prefetcher.
  INLINE_BLOCK_STEPS = 32,
  // Steps of B that lie further apart than this fall into too few of the cache's sets.
  MOST_IN_PLACE_STRIDE_BYTES = 1024,
  CONFLICTING_STRIDE_BYTES = 512,  // So do those of A, in the first-level cache, at any multiple of this.
};

// The cost of the loads that an expression makes, for one vector of a loop.
static double load_cost(const kir_node *node, size_t loop, int lanes, bool *seen) {
  if (seen[node->id]) return 0;
  seen[node->id] = true;
  double cost = node->kind == KIR_LOAD ? ll_access_cost(node->operands[0], false, loop, lanes) : 0;
  for (size_t i = 0; i < node->count; i++) cost += load_cost(node->operands[i], loop, lanes, seen);
  return cost;
}

static double vector_cost(const kir_node *node, size_t loop, int lanes) {
  return load_cost(node, loop, lanes, TD_NEW(node->stage->arena, bool, node->stage->node_count));
}

// Whether the address is a part that moves evenly with the loops, plus a part that does not move with them.
static bool is_plain_load(const kir_node *node, uint64_t loops) {
  return node->kind == KIR_LOAD && node->count == 1 && kir_is_linear_in(node->operands[0], loops);
}

int64_t cpu_step_stride(const cpu_product *p, const kir_node *index) {
  const ll_tiling *steps = &p->steps;
  int64_t stride = kir_factor(index, steps->loops[steps->count - 1]), next = stride;
  for (size_t i = steps->count; i-- > steps->cut;) {
    if (!kir_is_linear(index, steps->loops[i]) || kir_factor(index, steps->loops[i]) != next) return 0;
    if (__builtin_mul_overflow(next, index->stage->loops[steps->loops[i]].extent, &next)) return 0;
  }
  return stride;
}

static int panel_width_of(const kir_node *factor) {
  return factor->kind == KIR_LOAD ? factor->buffer->panel_width : 0;
}

// The bytes of the arrays that an expression loads from, or NAN if it depends on anything that is not fixed.
static double fixed_bytes(const kir_node *node, bool *seen) {
  if (seen[node->id]) return 0;
  seen[node->id] = true;
  double bytes = node->kind != KIR_LOAD ? 0 : node->buffer->is_fixed ? (double)node->buffer->bytes : NAN;
  for (size_t i = 0; i < node->count; i++) bytes += fixed_bytes(node->operands[i], seen);
  return bytes;
}

// Quantized weights are not kept widened, nor a few weights repeated many times.
static bool is_worth_preparing(const cpu_product *p) {
  const double most_growth = 2;
  const kir_stage *stage = p->b->stage;
  double count = kir_trip_count(stage, p->b->loops | kir_loops_of_kind(stage, KIR_REDUCTION));
  return count * (double)td_type_size(p->b->type) <=
         most_growth * fixed_bytes(p->b, TD_NEW(stage->arena, bool, stage->node_count));
}

// Returns the cycles for one step of all rows and columns.
static double choose_registers(const td_target *target, cpu_product *p, bool is_inline) {
  int64_t rows = p->rows.tile_points, vectors = kir_ceil_div(p->columns, p->registers.lanes);
  double best = INFINITY;
  p->registers.has_spare_row = is_inline && cpu_is_biased(&p->registers);
  for (int width = target->vector_registers / 8; width >= 1; width--) {
    if (panel_width_of(p->b) && width * p->registers.lanes != panel_width_of(p->b)) continue;
    int spare = p->registers.has_spare_row;
    int most = TD_MIN((target->vector_registers - width - 1 - cpu_is_biased(&p->registers)) / width - spare,
                      is_inline ? MAX_INLINE_ROWS : MAX_REGISTER_ROWS);
    for (int height = most; height >= (is_inline ? rows : 1); height--) {
      // Two multiplications and two loads start each cycle, and a sum waits four for the one before.
      double cycles =
          TD_MAX(TD_MAX((height + spare) * width / 2.0, (height + width) / 2.0), 4) + 0.15 * (height + 2 * width);
      cycles *= (double)kir_ceil_div(rows, height) * (double)kir_ceil_div(vectors, width);
      // The first choice is the commonest, and each other one is another routine to compile.
      if (cycles >= best * (is_inline ? 1 : 0.96)) continue;
      best = cycles;
      p->registers.rows = height;
      p->registers.vectors = width;
    }
  }
  return best;
}

static double store_cost(const kir_stage *stage, size_t loop, int lanes) {
  double cost = 0;
  for (size_t i = 0; i < stage->stores.count; i++) {
    const kir_store *store = &stage->stores.items[i];
    cost += ll_access_cost(store->index, true, loop, lanes) + vector_cost(store->value, loop, lanes);
  }
  return cost;
}

static bool can_read_b_in_place(const cpu_product *p) {
  if (!is_plain_load(p->b, KIR_BIT(p->column_loop)) || p->columns % cpu_panel_width(p)) return false;
  const kir_node *index = p->b->operands[0];
  int64_t stride_bytes = llabs(cpu_step_stride(p, index)) * (int64_t)td_type_size(p->b->type);
  return kir_factor(index, p->column_loop) == 1 && stride_bytes && stride_bytes % 64 == 0 &&
         stride_bytes <= MOST_IN_PLACE_STRIDE_BYTES;
}

// Returns the cycles for one step of one row. `step_share` is how much of its vectors the last reduction loop wastes.
static double choose_a_packing(const td_target *target, const kir_stage *stage, cpu_product *p, double step_share) {
  const cpu_registers *r = &p->registers;
  size_t step_loop = stage->loop_count - 1, row_loop = p->rows.count ? p->rows.loops[p->rows.count - 1] : LL_NO_LOOP;
  bool may_go_across = p->b_packing != CPU_INLINE &&
                       (p->rows.count == 1 || (p->rows.count && stage->loops[row_loop].extent % r->rows == 0));
  double along = (vector_cost(p->a, step_loop, r->lanes) + 3) * step_share / r->lanes;
  double across = may_go_across ? (vector_cost(p->a, row_loop, cpu_across_lanes(p)) + 3) / r->rows : INFINITY;
  p->a_packing = across < along ? CPU_ACROSS : CPU_PACKED;
  if (cpu_may_flush(r) || !is_plain_load(p->a, kir_loops_of_kind(stage, KIR_REDUCTION))) return TD_MIN(along, across);
  // Steps that fall into a few of the cache's sets would be loaded from further away for each panel.
  int64_t stride_bytes = kir_factor(p->a->operands[0], step_loop) * (int64_t)td_type_size(p->a->type);
  if (across >= along || stride_bytes % CONFLICTING_STRIDE_BYTES || p->columns <= cpu_panel_width(p))
    p->a_packing = CPU_IN_PLACE;
  // A large one that is read across its rows comes from memory a line at a time, which nothing prefetches.
  return across < along && p->a->buffer->bytes > td_cached_bytes(target) ? across : 0;
}

// Returns the cycles for one step of all rows and columns. `b_cost` is that of a vector of steps.
static double choose_along(const td_target *target, const kir_stage *stage, cpu_product *p, double b_cost,
                           double step_share) {
  enum { MOST_ROWS = 24, BLOCK_BYTES = 32 << 10 };
  const double folding = 5;
  cpu_registers *r = &p->registers;
  int64_t rows = p->rows.tile_points;
  if (rows > MOST_ROWS || r->steps_per_word > 1) return INFINITY;
  int64_t groups = kir_ceil_div(rows, target->vector_registers / 4);
  r->rows = (int)kir_ceil_div(rows, groups);
  r->vectors = 1;
  // Each column's own register is loaded once, and each row's as it is needed.
  p->along_columns = 4;
  while (p->along_columns > 1 &&
         (p->along_columns * (r->rows + 1) >= target->vector_registers || p->along_columns > r->lanes))
    p->along_columns /= 2;
  p->a_packing = CPU_PACKED;
  p->b_packing = CPU_ALONG;
  ll_cut_tiles(stage, &p->steps, (double)BLOCK_BYTES / r->rows / (double)td_type_size(r->type), r->lanes);
  double products = r->rows * p->along_columns, loads = r->rows + b_cost * p->along_columns;
  double each_vector = TD_MAX(TD_MAX(products, loads) / 2, 4) + 0.15 * loads;
  int64_t columns = TD_ROUND_UP(p->columns, r->lanes);
  return (double)groups * (double)columns *
         (each_vector / p->along_columns * step_share / r->lanes + folding * r->rows / (double)p->steps.tile_points);
}

// Returns the cycles for one step of all rows and columns.
static double choose_panels(const td_target *target, const kir_stage *stage, cpu_product *p, double b_cost,
                            double step_share, bool prepares) {
  int lanes = p->registers.lanes;
  double straight = vector_cost(p->b, p->column_loop, lanes) + 2, transposed = (b_cost + 5) * step_share;
  // Factors that may be flushed are looked at once they are packed.
  bool may_flush = cpu_may_flush(&p->registers);
  bool is_prepared = panel_width_of(p->b) || (prepares && is_worth_preparing(p));
  if (is_prepared) straight = transposed = 0;
  bool is_inline = !may_flush && !is_prepared && !prepares && straight <= transposed &&
                   p->rows.tile_points <=
                       TD_MIN(MAX_INLINE_ROWS, target->vector_registers / 2 - 2 - 2 * cpu_is_biased(&p->registers));
  double each_step = choose_registers(target, p, is_inline);
  ll_cut_tiles(stage, &p->steps, is_inline ? INLINE_BLOCK_STEPS : BLOCK_STEPS, lanes);
  p->b_packing = is_inline ? CPU_INLINE : transposed < straight ? CPU_TRANSPOSED : CPU_PACKED;
  if (p->b_packing == CPU_PACKED && !may_flush && can_read_b_in_place(p)) p->b_packing = CPU_IN_PLACE;
  if (is_prepared) p->b_packing = CPU_PREPARED;
  double each_row = choose_a_packing(target, stage, p, step_share);
  double vectors = (double)kir_ceil_div(p->columns, lanes), rows = (double)p->rows.tile_points;
  return each_step + vectors * TD_MIN(straight, transposed) * ceil(rows / (double)td_product_tile_rows(target)) +
         rows * each_row;
}

// Returns the stage's cycles with `loop` as the columns.
static double try_columns(const td_target *target, const kir_stage *stage, size_t loop, bool prepares, cpu_product *p) {
  const kir_node *term = stage->accumulators.items[0].term;
  kir_contraction c = kir_find_contraction(stage);
  if (c.rows & KIR_BIT(loop)) c = kir_swap_factors(c);
  if (!(c.columns & KIR_BIT(loop))) return INFINITY;
  if (panel_width_of(c.a) || (panel_width_of(c.b) && kir_factor(c.b->operands[0], loop) > 1)) return INFINITY;
  int lanes = TD_MIN(target->vector_bytes / (int)td_type_size(term->type), MAX_LANES);
  *p = (cpu_product){c.a, c.b, .column_loop = loop, .columns = stage->loops[loop].extent,
                     .registers = {term->type, term->opcode == TD_OP_DOT ? (int)term->value : 1, lanes}};
  p->rows = ll_order_loops(stage, c.rows | c.broadcast, LL_NO_LOOP);
  p->batch = ll_order_loops(stage, (c.batch | c.columns) & ~KIR_BIT(loop), LL_NO_LOOP);
  p->steps = ll_order_loops(stage, c.summed, LL_NO_LOOP);

  size_t step_loop = stage->loop_count - 1;
  int64_t step_extent = stage->loops[step_loop].extent;
  double step_share = (double)(kir_ceil_div(step_extent, lanes) * lanes) / (double)step_extent;
  double b_cost = vector_cost(p->b, step_loop, lanes);
  cpu_product along = *p;
  double each_step = choose_panels(target, stage, p, b_cost, step_share, prepares);
  double each_step_along =
      prepares || p->b_packing == CPU_PREPARED ? INFINITY : choose_along(target, stage, &along, b_cost, step_share);
  if (each_step_along < each_step) *p = along;
  each_step = TD_MIN(each_step, each_step_along);
  double vectors = (double)kir_ceil_div(p->columns, lanes), row_count = (double)p->rows.tile_points;
  return (double)p->batch.tile_points *
         (each_step * kir_trip_count(stage, c.summed) + row_count * vectors * store_cost(stage, loop, lanes));
}

// Equal pieces of at most about `most`, in whole `unit`s.
static int64_t even_size(int64_t total, int64_t most, int64_t unit) {
  int64_t units = kir_ceil_div(total, unit);
  return kir_ceil_div(units, kir_ceil_div(units, TD_MAX(most / unit, 1))) * unit;
}

int64_t cpu_product_tile_count(const cpu_product *p) {
  return p->batch.tile_points * kir_ceil_div(p->rows.tile_points, p->tile_rows) *
         kir_ceil_div(p->columns, p->tile_columns);
}

// Cycles until the last thread is done. Fewer columns make A be read again, and fewer rows B.
static double finishing_time(const td_target *target, const cpu_product *p) {
  const double overhead = 400, unevenness = 0.3;
  double rows = (double)p->tile_rows, vectors = (double)p->tile_columns / p->registers.lanes;
  double steps = (double)p->steps.tile_count * (double)p->steps.tile_points;
  double each_step = rows * vectors / 2 +
                     vectors * (p->b_packing == CPU_IN_PLACE || p->b_packing == CPU_PREPARED ? 1.5 : 4) +
                     rows *
                         (p->a_packing == CPU_IN_PLACE ? 1.5
                          : p->a_packing == CPU_PACKED ? 4
                                                       : 8) /
                         p->registers.lanes;
  double tile = steps * each_step + 2 * rows * vectors + overhead;
  double rounds = ceil((double)cpu_product_tile_count(p) / target->cores) + (target->cores > 1 ? unevenness : 0);
  return rounds * tile;
}

static void share_between_threads(const td_target *target, cpu_product *p) {
  cpu_product best = *p, candidate = *p;
  for (int64_t columns = p->tile_columns; columns > 0; columns -= cpu_panel_width(p)) {
    candidate.tile_columns = even_size(p->columns, columns, cpu_panel_width(p));
    for (int64_t rows = p->tile_rows; rows > 0; rows = candidate.tile_rows - p->registers.rows) {
      candidate.tile_rows = even_size(p->rows.tile_points, rows, p->registers.rows);
      if (finishing_time(target, &candidate) < finishing_time(target, &best)) best = candidate;
    }
  }
  *p = best;
}

static int64_t count_pass_blocks(const td_target *target, const cpu_product *p) {
  const double longest_pass_cost = 3e6, b_element_cost = 0.2;
  double blocks = (double)p->steps.tile_count, rows = (double)TD_MIN(p->tile_rows, p->rows.tile_points);
  double b_elements = (double)TD_MIN(p->tile_columns, p->columns) * (double)p->steps.tile_points * blocks;
  double cost =
      b_elements * (b_element_cost + rows * p->registers.steps_per_word * td_product_cost(target, p->registers.type));
  return (int64_t)ceil(blocks / ceil(cost / longest_pass_cost));
}

static const kir_node *find_streamed(const td_target *target, const cpu_product *p) {
  const kir_stage *stage = p->b->stage;
  uint64_t loops = kir_loops_of_kind(stage, KIR_REDUCTION) | KIR_BIT(p->column_loop);
  if (p->b_packing == CPU_PREPARED) return p->b;
  for (size_t i = 0; i < stage->live.count && cpu_calls_routine(p); i++) {
    const kir_node *load = stage->live.items[i];
    if (load->kind != KIR_LOAD || (load->loops & ~p->b->loops) || load->buffer->bytes < 2 * target->core_cache_bytes)
      continue;
    const kir_node *index = load->operands[0];
    int64_t step = cpu_step_stride(p, index), column = kir_factor(index, p->column_loop);
    if (kir_is_linear_in(index, loops) && TD_MIN(step, column) == 1 && step != column) return load;
  }
  return NULL;
}

static void lay_out_scratch(cpu_product *p) {
  const cpu_registers *r = &p->registers;
  // Packing by vectors of steps may run one vector past the block.
  p->packed_steps = (kir_ceil_div(p->steps.tile_points, r->lanes) + 1) * r->lanes;
  int64_t size = (int64_t)td_type_size(r->type), packed_row = p->packed_steps * size;
  bool packs_b = p->b_packing == CPU_PACKED || p->b_packing == CPU_TRANSPOSED;
  p->transposing_offset = packs_b ? packed_row * p->tile_columns : 0;
  p->a_offset = p->transposing_offset + (p->b_packing == CPU_TRANSPOSED ? packed_row * r->lanes
                                         : p->b_packing == CPU_ALONG    ? 2 * r->rows * r->lanes * r->lanes * size
                                                                        : 0);
  p->row_table_offset =
      TD_ROUND_UP(p->a_offset + (p->a_packing == CPU_IN_PLACE ? 0 : packed_row * cpu_across_lanes(p)), 64);
  p->least_offset = p->row_table_offset + p->tile_rows * (int64_t)sizeof(void *);
  p->wanted_offset = p->least_offset + (int64_t)sizeof(uint32_t[2]);
  p->bias_offset = TD_ROUND_UP(p->wanted_offset + p->packed_steps * (int64_t)sizeof(void *), 64);
  p->sums_offset = p->bias_offset + (cpu_is_biased(r) ? p->tile_columns * size : 0);
  p->scratch_bytes = p->sums_offset + (p->steps.tile_count > 1 ? p->tile_rows : r->rows) * p->tile_columns * size;
}

static cpu_product choose_columns(const td_target *target, const kir_stage *stage, bool prepares) {
  cpu_product p = {0};
  double best = INFINITY;
  for (size_t loop = stage->loop_count; loop--;) {
    cpu_product candidate;
    double cycles = try_columns(target, stage, loop, prepares, &candidate);
    if (cycles >= best) continue;
    best = cycles;
    p = candidate;
  }
  return p;
}

static cpu_product choose_factors(const td_target *target, const kir_stage *stage) {
  cpu_product p = choose_columns(target, stage, false);
  // A few rows of bf16 do not pay for the packing that its instruction needs.
  const kir_stage *gathered =
      !cpu_calls_routine(&p) && p.registers.type == TD_F32 ? stage : cpu_gather_steps(target, stage);
  return gathered == stage ? p : choose_columns(target, gathered, false);
}

// All plans that call the routine add the same terms in the same order.
bool cpu_plan_prepared_product(const td_target *target, const kir_stage *stage, cpu_product *p) {
  *p = choose_factors(target, stage);
  if (!cpu_calls_routine(p)) return false;
  *p = choose_columns(target, p->b->stage, true);
  return p->b_packing == CPU_PREPARED;
}

cpu_product cpu_plan_product(const td_target *target, const kir_stage *stage, bool is_alone) {
  cpu_product p = choose_factors(target, stage);
  int64_t column_bytes = (p.b_packing == CPU_INLINE ? 8 : 1) * td_product_tile_columns(target) * 4;
  p.tile_rows = even_size(p.rows.tile_points, td_product_tile_rows(target), p.registers.rows);
  p.tile_columns =
      even_size(p.columns, column_bytes / TD_MAX((int64_t)td_type_size(p.registers.type), 4), cpu_panel_width(&p));
  // Several groups of rows read B again, so a tile's share of it must stay in the cache.
  if (p.b_packing == CPU_ALONG && p.rows.tile_points > p.registers.rows)
    p.tile_columns = TD_MIN(p.tile_columns, 4 * cpu_panel_width(&p));
  // The weights are then read in the order in which they lie, and A costs nothing to read again.
  if (p.b_packing == CPU_PREPARED && p.a_packing == CPU_IN_PLACE) p.tile_columns = cpu_panel_width(&p);
  if (is_alone) share_between_threads(target, &p);
  p.pass_blocks = is_alone ? count_pass_blocks(target, &p) : p.steps.tile_count;
  if (p.b_packing == CPU_PREPARED) p.registers.streamed_lines = (int)kir_ceil_div(cpu_streamed_bytes(&p), 64);
  p.streamed = find_streamed(target, &p);
  lay_out_scratch(&p);
  return p;
}

#include "compiler/cpu/product_pack.h"

static void pack_b_step(ll_scope *s, const ll_walk *walk) {
  const cpu_tile *t = walk->context;
  const cpu_registers *r = &t->p->registers;
  ll_value step = ll_position_in_tile(s, walk);
  ll_region panels = ll_begin_loop(t->f, ll_index(t->f, 0), NULL, 0);
  ll_value panel = tile_packed_b(t, panels.counter, step);
  for (int offset = 0; offset < cpu_panel_width(t->p); offset += r->lanes) {
    ll_scope vector = tile_column_scope(t, s, ll_offset(t->f, panels.counter, offset), r->lanes, cpu_panel_width(t->p));
    ll_store(t->f, t->factor, ll_emit_lanes(&vector, t->p->b),
             ll_address(t->f, t->factor, panel, ll_index(t->f, offset)), NULL);
  }
  ll_end_loop(t->f, &panels, cpu_panel_width(t->p), tile_column_count(t));
}

static void pack_along_steps(ll_scope *s, const ll_walk *walk) {
  const cpu_tile *t = walk->context;
  ll_value place = ll_address(t->f, t->factor, t->packed_row, ll_position_in_tile(s, walk));
  ll_store(t->f, t->factor, ll_emit_lanes(s, t->packed), place, NULL);
}

static void pack_row(cpu_tile *t, const ll_scope *s, const kir_node *node, int64_t byte_offset, ll_value row) {
  t->packed = node;
  t->packed_row = tile_scratch_at(t, byte_offset, tile_times(t, row, t->p->packed_steps));
  tile_walk_steps(t, s, t->p->registers.lanes, pack_along_steps, NULL, 0);
}

// Columns past the last repeat it, up to the end of their panel.
static void pack_b_transposed(cpu_tile *t, const ll_scope *outer) {
  ll_function *f = t->f;
  const cpu_product *p = t->p;
  int64_t width = cpu_panel_width(p);
  ll_region panels = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_region vectors = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_region lanes = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_scope s = ll_inner_scope(outer);
  ll_value column =
      tile_sum(t, tile_sum(t, tile_sum(t, t->first_column, panels.counter), vectors.counter), lanes.counter);
  ll_bind(&s, p->column_loop, p->columns % width ? ll_min(f, column, ll_index(f, p->columns - 1)) : column);
  pack_row(t, &s, p->b, p->transposing_offset, lanes.counter);
  ll_end_loop(f, &lanes, 1, ll_index(f, p->registers.lanes));
  cpu_call_transpose(f, t->factor, p->registers.lanes, tile_scratch_at(t, p->transposing_offset, ll_index(f, 0)),
                     p->packed_steps,
                     ll_address(f, t->factor, tile_packed_b(t, panels.counter, ll_index(f, 0)), vectors.counter), width,
                     tile_step_count(t));
  ll_end_loop(f, &vectors, p->registers.lanes, ll_index(f, width));
  ll_end_loop(f, &panels, width, tile_column_count(t));
}

static void pack_across_rows(ll_scope *s, const ll_walk *walk) {
  const cpu_tile *t = walk->context;
  ll_value place = tile_scratch_at(t, t->p->a_offset, tile_times(t, ll_position_in_tile(s, walk), s->lanes));
  ll_store(t->f, t->factor, ll_emit_lanes(s, t->p->a), place, NULL);
}

static void pack_a_across(cpu_tile *t, const ll_scope *outer) {
  ll_scope s = ll_inner_scope(outer);
  const ll_tiling *rows = &t->p->rows;
  size_t loop = rows->loops[rows->count - 1];
  ll_bind_flat(&s, rows->loops, rows->count, t->row);
  ll_value count = ll_min(t->f, tile_difference(t, t->end_row, t->row), ll_index(t->f, t->p->registers.rows));
  int lanes = cpu_across_lanes(t->p);
  ll_bind_lanes(&s, loop, s.counters[loop], lanes, ll_lanes_below(t->f, lanes, count));
  tile_walk_steps(t, &s, 1, pack_across_rows, NULL, 0);
}

static void pack_a_along(cpu_tile *t, const ll_scope *outer) {
  ll_scope s = ll_inner_scope(outer);
  ll_region rows = ll_begin_loop(t->f, ll_index(t->f, 0), NULL, 0);
  tile_bind_row(t, &s, tile_sum(t, t->row, rows.counter));
  pack_row(t, &s, t->p->a, t->p->a_offset, rows.counter);
  ll_end_loop(t->f, &rows, 1, ll_index(t->f, t->p->registers.rows));
}

// 0 for A, 1 for B.
static ll_value least_of(const cpu_tile *t, int side) {
  return tile_scratch_at(t, t->p->least_offset, ll_index(t->f, side));
}

// Looks at `run_count` runs of packed words, `distance` apart.
static void find_least(const cpu_tile *t, int side, ll_value first, ll_value run_count, int64_t distance,
                       ll_value run) {
  ll_function *f = t->f;
  ll_store(f, TD_U16, LLVMConstAllOnes(ll_type(f, TD_U16, 1)), least_of(t, side), NULL);
  ll_region runs = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  cpu_call_find_least(f, ll_address(f, t->factor, first, tile_times(t, runs.counter, distance)), run,
                      least_of(t, side));
  ll_end_loop(f, &runs, 1, run_count);
}

void cpu_pack_a(cpu_tile *t, const ll_scope *s) {
  const cpu_product *p = t->p;
  if (p->a_packing == CPU_IN_PLACE) return;
  bool is_across = p->a_packing == CPU_ACROSS;
  (is_across ? pack_a_across : pack_a_along)(t, s);
  if (!cpu_may_flush(&p->registers)) return;
  find_least(t, 0, tile_scratch_at(t, p->a_offset, ll_index(t->f, 0)),
             ll_index(t->f, is_across ? 1 : p->registers.rows), p->packed_steps,
             tile_times(t, tile_step_count(t), is_across ? cpu_across_lanes(p) : 1));
}

void cpu_pack_b(cpu_tile *t, const ll_scope *s) {
  const cpu_product *p = t->p;
  if (p->b_packing == CPU_PACKED) tile_walk_steps(t, s, 1, pack_b_step, NULL, 0);
  if (p->b_packing == CPU_TRANSPOSED) pack_b_transposed(t, s);
  if (!cpu_may_flush(&p->registers)) return;
  int64_t width = cpu_panel_width(p);
  ll_value panels =
      LLVMBuildUDiv(t->f->builder, ll_offset(t->f, tile_column_count(t), width - 1), ll_index(t->f, width), "");
  find_least(t, 1, t->panels, panels, width * cpu_panel_room(p), tile_times(t, tile_step_count(t), width));
}

ll_value cpu_packed_may_underflow(const cpu_tile *t) {
  ll_value least_a = ll_load(t->f, TD_U16, 1, least_of(t, 0), NULL);
  return cpu_may_underflow(t->f, least_a, ll_load(t->f, TD_U16, 1, least_of(t, 1), NULL));
}

// Emits one tile of a blocked product:
//
//   for each block of steps:
//     pack B, in panels
//     for each register's worth of rows:
//       for each panel: sum the block in registers, and add that to the tile's sums; prefetch some of the next B
//       after the last block: take those rows' sums through the rest of the stage, and store
#include "compiler/cpu/product_along.h"
#include "compiler/cpu/product_pack.h"
#include "compiler/cpu/product_prefetch.h"

// ---- Where A is, for the routine ----

static ll_value row_table_at(const cpu_tile *t, ll_value row) {
  return ll_address(t->f, TD_S64, tile_scratch_at(t, t->p->row_table_offset, ll_index(t->f, 0)), row);
}

static void fill_row_table(const cpu_tile *t, const ll_scope *outer) {
  ll_function *f = t->f;
  const cpu_product *p = t->p;
  ll_region rows = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_scope s = ll_inner_scope(outer);
  if (p->a_packing == CPU_IN_PLACE) {
    ll_value row = ll_min(f, tile_sum(t, t->first_row, rows.counter), ll_index(f, p->rows.tile_points - 1));
    ll_bind_flat(&s, p->rows.loops, p->rows.count, row);
    ll_bind_flat(&s, p->steps.loops, p->steps.count, ll_index(f, 0));
  }
  ll_value address =
      p->a_packing == CPU_IN_PLACE
          ? tile_address_of(&s, p->a)
          : tile_scratch_at(t, p->a_offset,
                            tile_times(t, rows.counter, p->a_packing == CPU_ACROSS ? 1 : p->packed_steps));
  LLVMBuildStore(f->builder, address, row_table_at(t, rows.counter));
  ll_end_loop(f, &rows, 1, ll_index(f, p->a_packing == CPU_IN_PLACE ? p->tile_rows : p->registers.rows));
}

static ll_value list_step_offsets(const cpu_tile *t, const kir_stage *stage) {
  const ll_tiling *steps = &t->p->steps;
  int64_t *offsets = TD_NEW(t->f->arena, int64_t, (size_t)steps->tile_points);
  for (int64_t step = 0; step < steps->tile_points; step++) {
    if (t->p->a_packing != CPU_IN_PLACE)
      offsets[step] = step * (t->p->a_packing == CPU_ACROSS ? cpu_across_lanes(t->p) : 1);
    for (int64_t i = (int64_t)steps->count, rest = step;
         t->p->a_packing == CPU_IN_PLACE && i-- > (int64_t)steps->cut;) {
      int64_t extent = stage->loops[steps->loops[i]].extent;
      offsets[step] += rest % extent * kir_factor(t->p->a->operands[0], steps->loops[i]);
      rest /= extent;
    }
  }
  return ll_constant_bytes(t->f, (td_bytes){offsets, (size_t)steps->tile_points * sizeof *offsets});
}

static ll_value block_offset_in_a(const cpu_tile *t, const ll_scope *s) {
  const ll_tiling *steps = &t->p->steps;
  ll_value offset = ll_index(t->f, 0);
  for (size_t i = 0; t->p->a_packing == CPU_IN_PLACE && i <= steps->cut; i++) {
    ll_value counter = i == steps->cut ? t->steps.first : s->counters[steps->loops[i]];
    offset = ll_scale_add(t->f, counter, kir_factor(t->p->a->operands[0], steps->loops[i]), offset);
  }
  return offset;
}

// ---- Multiplying ----

static bool has_one_row_group(const cpu_product *p) {
  return p->rows.tile_points <= p->registers.rows;
}

// With a single block, only the rows in registers have sums.
static ll_value sums_address(const cpu_tile *t, ll_value row, ll_value column) {
  if (t->p->steps.tile_count > 1) row = tile_sum(t, tile_difference(t, t->row, t->first_row), row);
  return tile_scratch_at(t, t->p->sums_offset, ll_scale_add(t->f, row, t->p->tile_columns, column));
}

static ll_value emit_a(const cpu_tile *t, const ll_scope *outer, int row, ll_value step) {
  if (t->p->a_packing == CPU_PACKED)
    return ll_load(t->f, t->factor, 1,
                   tile_scratch_at(t, t->p->a_offset, ll_offset(t->f, step, row * t->p->packed_steps)), NULL);
  ll_scope s = ll_inner_scope(outer);
  for (size_t i = 0; i < t->p->rows.count; i++)
    ll_bind(&s, t->p->rows.loops[i], t->rows[row].counters[t->p->rows.loops[i]]);
  return ll_emit(&s, t->p->a);
}

static void multiply_step_inline(ll_scope *s, const ll_walk *walk) {
  const cpu_tile *t = walk->context;
  const cpu_registers *r = &t->p->registers;
  ll_value step = ll_position_in_tile(s, walk), *b = TD_NEW(t->f->arena, ll_value, (size_t)r->vectors);
  for (int v = 0; v < r->vectors; v++) {
    ll_value column = ll_offset(t->f, t->column, v * r->lanes);
    // A vector that lies wholly past the last column repeats the last one, which is cheaper than a mask.
    bool repeats = t->p->columns % r->lanes == 0 && t->p->columns % cpu_panel_width(t->p);
    if (repeats) {
      column = ll_min(t->f, column, ll_offset(t->f, tile_column_count(t), -1));
      column = LLVMBuildAnd(t->f->builder, column, ll_index(t->f, -r->lanes), "");
    }
    ll_scope vector = tile_column_scope(t, s, column, r->lanes, repeats ? r->lanes : cpu_panel_width(t->p));
    b[v] = ll_emit_lanes(&vector, t->p->b);
  }
  for (int row = 0; row < r->rows; row++) cpu_multiply_row(t->f, r, row, emit_a(t, s, row, step), b, walk->carried);
}

// Factors so tiny are rare, so their routine is small and takes a row at a time.
static void multiply_keeping_subnormals(const cpu_tile *t, cpu_multiplication m) {
  ll_function *f = t->f;
  ll_value may_underflow = cpu_packed_may_underflow(t);
  ll_region usual = ll_begin_if(f, LLVMBuildNot(f->builder, may_underflow, ""), NULL, 0);
  cpu_call_multiply(f, &t->p->registers, m);
  ll_end_if(f, &usual);

  cpu_registers *one_row = TD_COPY(f->arena, cpu_registers, &t->p->registers, 1);
  one_row->rows = 1;
  one_row->unpacks = true;
  ll_region rare = ll_begin_if(f, may_underflow, NULL, 0);
  ll_region rows = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  m.rows = row_table_at(t, rows.counter);
  m.sums = sums_address(t, rows.counter, t->column);
  cpu_call_multiply(f, one_row, m);
  ll_end_loop(f, &rows, 1, ll_index(f, t->p->registers.rows));
  ll_end_if(f, &rare);
}

static bool has_bias_row(const cpu_product *p) {
  return cpu_is_biased(&p->registers) && !p->registers.has_spare_row;
}

// The tile's first rows do this for all of them.
static void sum_bias(const cpu_tile *t, cpu_multiplication m) {
  cpu_registers *bias = TD_COPY(t->f->arena, cpu_registers, &t->p->registers, 1);
  bias->rows = 1;
  bias->sums_bias = true;
  ll_region first = ll_begin_if(t->f, LLVMBuildICmp(t->f->builder, LLVMIntEQ, t->row, t->first_row, ""), NULL, 0);
  m.sums = tile_scratch_at(t, t->p->bias_offset, t->column);
  cpu_call_multiply(t->f, bias, m);
  ll_end_if(t->f, &first);
}

static void multiply_panel(const cpu_tile *t, const ll_scope *s) {
  ll_function *f = t->f;
  const cpu_product *p = t->p;
  ll_value zero = ll_index(f, 0), sums = sums_address(t, zero, t->column), sums_stride = ll_index(f, p->tile_columns);
  if (p->b_packing == CPU_INLINE) {
    ll_value *totals = cpu_zero_totals(f, &p->registers);
    tile_walk_steps(t, s, 1, multiply_step_inline, totals, cpu_total_count(&p->registers));
    cpu_store_totals(f, &p->registers, totals, sums, sums_stride, t->block);
    return;
  }
  if (p->b_packing == CPU_ALONG) {
    cpu_multiply_along(t, s, sums);
    return;
  }
  bool is_in_place = p->b_packing == CPU_IN_PLACE;
  cpu_multiplication m = {
      .rows = row_table_at(t, p->a_packing == CPU_IN_PLACE ? tile_difference(t, t->row, t->first_row) : zero),
      .a_offset = block_offset_in_a(t, s),
      .offsets = t->step_offsets,
      .step_count = tile_step_count(t),
      .b = is_in_place ? ll_address(f, t->factor, tile_block_address(t, s, p->b), t->column)
                       : tile_packed_b(t, t->column, zero),
      .b_stride = ll_index(f, is_in_place ? cpu_step_stride(p, p->b->operands[0]) : cpu_panel_width(p)),
      .sums = sums,
      .sums_stride = sums_stride,
      .block = t->block,
      .wanted = t->wanted,
  };
  if (p->b_packing == CPU_PREPARED) cpu_stream_next_b(t, &m);
  if (has_bias_row(p)) sum_bias(t, m);
  if (cpu_may_flush(&p->registers)) {
    multiply_keeping_subnormals(t, m);
  } else {
    cpu_call_multiply(f, &p->registers, m);
  }
}

static void finish_rows(const cpu_tile *t, const ll_scope *outer) {
  ll_function *f = t->f;
  const cpu_product *p = t->p;
  ll_scope s = ll_inner_scope(outer);
  ll_region rows = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_bind_flat(&s, p->rows.loops, p->rows.count, tile_sum(t, t->row, rows.counter));
  ll_region vectors = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  int lanes = p->registers.lanes;
  ll_scope vector = tile_column_scope(t, &s, vectors.counter, lanes, lanes);
  ll_value total = ll_load(f, p->registers.type, lanes, sums_address(t, rows.counter, vectors.counter), NULL);
  if (has_bias_row(p)) {
    ll_value bias = ll_load(f, p->registers.type, lanes, tile_scratch_at(t, p->bias_offset, vectors.counter), NULL);
    total = ll_binary(f, TD_OP_SUBTRACT, p->registers.type, total, bias);
  }
  ll_bind_accumulators(&vector, KIR_REDUCED, &total);
  ll_emit_stores(&vector);
  ll_end_loop(f, &vectors, lanes, tile_column_count(t));
  ll_end_loop(f, &rows, 1, ll_min(f, ll_index(f, p->registers.rows), tile_difference(t, t->end_row, t->row)));
}

static bool lists_wanted(const cpu_product *p) {
  return cpu_calls_routine(p) && p->b_packing != CPU_PREPARED;
}

static void multiply_rows(cpu_tile *t, const ll_scope *s, ll_value *runs_done) {
  ll_function *f = t->f;
  const cpu_product *p = t->p;
  cpu_pack_a(t, s);
  for (int row = 0; p->b_packing == CPU_INLINE && row < p->registers.rows; row++) {
    t->rows[row] = *s;
    tile_bind_row(t, &t->rows[row], ll_offset(f, t->row, row));
  }
  ll_region panels = ll_begin_loop(f, ll_index(f, 0), runs_done, p->streamed != NULL);
  t->column = panels.counter;
  if (lists_wanted(p)) cpu_list_wanted(t, s, runs_done);
  multiply_panel(t, s);
  ll_end_loop(f, &panels, cpu_panel_width(p), tile_column_count(t));
  ll_region last = ll_begin_if(f, ll_less(f, ll_index(f, p->steps.tile_count - 2), t->block), NULL, 0);
  finish_rows(t, s);
  ll_end_if(f, &last);
}

static int64_t count_passes(const cpu_product *p) {
  return kir_ceil_div(p->steps.tile_count, p->pass_blocks);
}

static void emit_tile(ll_scope *s, const void *plan, ll_value number, ll_value pass) {
  ll_function *f = s->f;
  const cpu_product *p = plan;
  cpu_tile t = {f, p, cpu_factor_type(&p->registers), .rows = TD_NEW(f->arena, ll_scope, (size_t)p->registers.rows)};
  ll_scope outside = ll_inner_scope(s);
  tile_enter(&t, s, number);
  ll_hoist(s);
  if (cpu_calls_routine(p)) {
    fill_row_table(&t, s);
    if (lists_wanted(p)) t.wanted = cpu_clear_wanted(&t);
    t.step_offsets = list_step_offsets(&t, s->stage);
  }

  ll_region blocks = {.counter = ll_index(f, 0)}, rows = blocks;
  ll_value first_block = NULL, end_block = NULL;
  ll_take_range(f, pass, p->steps.tile_count, p->pass_blocks, &first_block, &end_block);
  if (p->steps.tile_count > 1) blocks = ll_begin_loop(f, first_block, NULL, 0);
  t.block = blocks.counter;
  t.steps = ll_enter_tile(s, &p->steps, t.block);
  t.panels = p->b_packing == CPU_PREPARED ? tile_block_address(&t, s, p->b) : f->scratch;
  cpu_pack_b(&t, s);
  if (p->streamed) t.next_b = cpu_locate_next_b(&t, &outside, number);
  ll_value runs_done = ll_index(f, 0);
  if (!has_one_row_group(p)) rows = ll_begin_loop(f, t.first_row, &runs_done, p->streamed != NULL);
  t.row = rows.counter;
  multiply_rows(&t, s, &runs_done);
  if (!has_one_row_group(p)) ll_end_loop(f, &rows, p->registers.rows, t.end_row);
  if (p->steps.tile_count > 1) ll_end_loop(f, &blocks, 1, end_block);
}

cpu_schedule cpu_schedule_product(const td_target *target, const kir_stage *stage, bool is_alone) {
  cpu_product p = cpu_plan_product(target, stage, is_alone);
  return (cpu_schedule){p.b->stage,
                        cpu_product_tile_count(&p),
                        p.scratch_bytes,
                        emit_tile,
                        TD_COPY(stage->arena, cpu_product, &p, 1),
                        count_passes(&p),
                        .keeps_scratch = true};
}

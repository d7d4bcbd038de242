#include "compiler/cpu/product_tile.h"

ll_value tile_scratch_at(const cpu_tile *t, int64_t byte_offset, ll_value index) {
  return ll_address(t->f, t->factor, ll_address(t->f, TD_U8, t->f->scratch, ll_index(t->f, byte_offset)), index);
}

ll_value tile_sum(const cpu_tile *t, ll_value a, ll_value b) {
  return ll_scale_add(t->f, a, 1, b);
}

ll_value tile_difference(const cpu_tile *t, ll_value a, ll_value b) {
  return LLVMBuildSub(t->f->builder, a, b, "");
}

ll_value tile_times(const cpu_tile *t, ll_value a, int64_t factor) {
  return ll_scale_add(t->f, a, factor, ll_index(t->f, 0));
}

ll_value tile_column_count(const cpu_tile *t) {
  if (t->p->columns % t->p->tile_columns == 0) return ll_index(t->f, t->p->tile_columns);
  return tile_difference(t, t->end_column, t->first_column);
}

ll_value tile_step_count(const cpu_tile *t) {
  const ll_tiling *steps = &t->p->steps;
  return tile_times(t, tile_difference(t, t->steps.end, t->steps.first), steps->tile_points / steps->run);
}

ll_scope tile_column_scope(const cpu_tile *t, const ll_scope *outer, ll_value column, int lanes, int64_t granule) {
  ll_scope s = ll_inner_scope(outer);
  ll_value mask =
      t->p->columns % granule ? ll_lanes_below(t->f, lanes, tile_difference(t, tile_column_count(t), column)) : NULL;
  ll_bind_lanes(&s, t->p->column_loop, tile_sum(t, column, t->first_column), lanes, mask);
  return s;
}

void tile_bind_row(const cpu_tile *t, ll_scope *s, ll_value row) {
  const ll_tiling *rows = &t->p->rows;
  if (rows->tile_points % t->p->registers.rows) row = ll_min(t->f, row, ll_index(t->f, rows->tile_points - 1));
  ll_bind_flat(s, rows->loops, rows->count, row);
}

void tile_walk_steps(const cpu_tile *t, const ll_scope *outer, int lanes, void (*body)(ll_scope *, const ll_walk *),
                     ll_value *carried, size_t count) {
  ll_scope s = ll_inner_scope(outer);
  ll_walk walk = t->steps;
  walk.lanes = lanes;
  walk.keeps_lanes = true;
  walk.body = body;
  walk.context = (void *)t;
  walk.carried = carried;
  walk.carried_count = count;
  ll_emit_walk(&s, &walk);
}

ll_value tile_address_of(ll_scope *s, const kir_node *load) {
  return ll_element_address(s, load->buffer, load->type, ll_emit(s, load->operands[0]));
}

ll_value tile_block_address(const cpu_tile *t, const ll_scope *outer, const kir_node *load) {
  const ll_tiling *steps = &t->p->steps;
  ll_scope s = ll_inner_scope(outer);
  for (size_t i = steps->cut; i < steps->count; i++)
    ll_bind(&s, steps->loops[i], i == steps->cut ? t->steps.first : ll_index(t->f, 0));
  ll_bind(&s, t->p->column_loop, t->first_column);
  return tile_address_of(&s, load);
}

ll_value tile_packed_b(const cpu_tile *t, ll_value column, ll_value step) {
  return ll_address(t->f, t->factor, t->panels,
                    ll_scale_add(t->f, step, cpu_panel_width(t->p), tile_times(t, column, cpu_panel_room(t->p))));
}

void tile_enter(cpu_tile *t, ll_scope *s, ll_value number) {
  const cpu_product *p = t->p;
  number = ll_take_range(t->f, number, p->columns, p->tile_columns, &t->first_column, &t->end_column);
  number = ll_take_range(t->f, number, p->rows.tile_points, p->tile_rows, &t->first_row, &t->end_row);
  ll_bind_flat(s, p->batch.loops, p->batch.count, number);
}

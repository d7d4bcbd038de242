#include "compiler/cpu/product_along.h"

typedef struct column_group {
  cpu_tile tile;  // First, since a walk over the steps is given its address.
  ll_value *columns;
} column_group;

// The next group's columns of each large array that B is made from.
static void prefetch_next(ll_scope *s, const cpu_product *p) {
  kir_accesses accesses = kir_list_accesses(s->stage);
  for (const kir_access *a = accesses.items; a < TD_END(accesses); a++) {
    if (!a->load || (a->load->loops & ~p->b->loops) || a->buffer->bytes <= s->f->target->core_cache_bytes) continue;
    ll_value address = ll_address_ahead(s, a, p->column_loop, p->along_columns);
    if (address) ll_prefetch(s->f, address);
  }
}

static void multiply_steps(ll_scope *s, const ll_walk *walk) {
  const column_group *g = walk->context;
  const cpu_tile *t = &g->tile;
  const cpu_product *p = t->p;
  ll_function *f = t->f;
  cpu_registers r = p->registers;
  r.vectors = p->along_columns;
  ll_value zeros = LLVMConstNull(ll_type(f, r.type, r.lanes)), *b = TD_NEW(f->arena, ll_value, (size_t)r.vectors);
  for (int i = 0; i < r.vectors; i++) {
    ll_scope column = ll_inner_scope(s);
    ll_bind(&column, p->column_loop, g->columns[i]);
    b[i] = ll_emit_lanes(&column, p->b);
    if (s->mask) b[i] = LLVMBuildSelect(f->builder, s->mask, b[i], zeros, "");
    if (!s->mask) prefetch_next(&column, p);
  }
  ll_value step = ll_position_in_tile(s, walk);
  for (int row = 0; row < r.rows; row++) {
    ll_value place = tile_scratch_at(t, p->a_offset, ll_offset(f, step, row * p->packed_steps));
    cpu_multiply_row(f, &r, row, ll_load(f, r.type, r.lanes, place, s->mask), b, walk->carried);
  }
}

// Each row has a queue of vectors for ll_fold_queue, which starts with one for each column.
static ll_value queue_of(const cpu_tile *t, ll_value row) {
  int lanes = t->p->registers.lanes;
  return tile_scratch_at(t, t->p->transposing_offset, tile_times(t, row, 2 * lanes * lanes));
}

void cpu_multiply_along(const cpu_tile *t, const ll_scope *s, ll_value sums) {
  ll_function *f = t->f;
  const cpu_product *p = t->p;
  cpu_registers r = p->registers;
  r.vectors = p->along_columns;
  column_group g = {*t, TD_NEW(f->arena, ll_value, (size_t)r.vectors)};
  ll_region groups = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  for (int i = 0; i < r.vectors; i++) {
    g.columns[i] = ll_offset(f, tile_sum(t, tile_sum(t, t->first_column, t->column), groups.counter), i);
    if (p->columns % r.lanes) g.columns[i] = ll_min(f, g.columns[i], ll_index(f, p->columns - 1));
  }
  ll_value *totals = cpu_zero_totals(f, &r);
  tile_walk_steps(&g.tile, s, r.lanes, multiply_steps, totals, cpu_total_count(&r));
  cpu_store_totals(f, &r, totals,
                   ll_address(f, r.type, queue_of(t, ll_index(f, 0)), tile_times(t, groups.counter, r.lanes)),
                   ll_index(f, 2 * r.lanes * r.lanes), ll_index(f, 0));
  ll_end_loop(f, &groups, r.vectors, ll_index(f, r.lanes));

  r.rows = r.vectors = 1;
  ll_region rows = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_value total = ll_fold_queue(f, TD_OP_ADD, r.type, r.lanes, queue_of(t, rows.counter));
  cpu_store_totals(f, &r, &total, ll_address(f, r.type, sums, tile_times(t, rows.counter, p->tile_columns)), NULL,
                   t->block);
  ll_end_loop(f, &rows, 1, ll_index(f, p->registers.rows));
}

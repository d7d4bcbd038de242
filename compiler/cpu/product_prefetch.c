#include "compiler/cpu/product_prefetch.h"

enum { LINE_BYTES = 64 };

// The next block of B as runs of memory, of which each panel of each group of rows fetches a share.
typedef struct runs {
  int64_t count, bytes, distance, share;
} runs;

typedef struct list {
  const cpu_tile *t;
  int64_t spacing;
  ll_value next;
} list;

static ll_value entry_at(const cpu_tile *t, ll_value position) {
  return ll_address(t->f, TD_S64, tile_scratch_at(t, t->p->wanted_offset, ll_index(t->f, 0)), position);
}

// Those that find no room overwrite the entry after the last.
static void want(list *l, ll_value address) {
  ll_function *f = l->t->f;
  LLVMBuildStore(f->builder, address, entry_at(l->t, ll_min(f, l->next, ll_index(f, l->t->p->steps.tile_points))));
  l->next = ll_offset(f, l->next, l->spacing);
}

ll_value cpu_clear_wanted(const cpu_tile *t) {
  ll_value list_start = entry_at(t, ll_index(t->f, 0)),
           address = LLVMBuildPtrToInt(t->f->builder, list_start, ll_type(t->f, TD_S64, 1), "");
  int lanes = t->p->registers.lanes;
  ll_region entries = ll_begin_loop(t->f, ll_index(t->f, 0), NULL, 0);
  ll_store(t->f, TD_S64, ll_splat(t->f, address, lanes), entry_at(t, entries.counter), NULL);
  ll_end_loop(t->f, &entries, lanes, ll_index(t->f, t->p->steps.tile_points));
  return list_start;
}

static runs find_runs(const cpu_product *p) {
  if (!p->streamed) return (runs){0};
  const kir_node *index = p->streamed->operands[0];
  int64_t bits = td_type_of(p->streamed->type)->bits;
  int64_t step = cpu_step_stride(p, index) * bits, column = kir_factor(index, p->column_loop) * bits;
  runs r = column < step ? (runs){p->steps.tile_points, p->tile_columns * column / 8, step / 8}
                         : (runs){p->tile_columns, p->steps.tile_points * step / 8, column / 8};
  r.share = kir_ceil_div(r.count, p->tile_rows / p->registers.rows * (p->tile_columns / cpu_panel_width(p)));
  return r;
}

static void want_b(list *l, runs r, ll_value *runs_done) {
  const cpu_tile *t = l->t;
  ll_function *f = t->f;
  ll_region wanted = ll_begin_if(f, ll_less(f, *runs_done, ll_index(f, r.count)), &l->next, 1);
  ll_region each = ll_begin_loop(f, *runs_done, &l->next, 1);
  ll_value run = ll_address(f, TD_U8, t->next_b, tile_times(t, each.counter, r.distance));
  ll_region lines = ll_begin_loop(f, ll_index(f, 0), &l->next, 1);
  want(l, ll_address(f, TD_U8, run, lines.counter));
  ll_end_loop(f, &lines, LINE_BYTES, ll_index(f, r.bytes));
  ll_end_loop(f, &each, 1, ll_offset(f, *runs_done, r.share));
  ll_end_if(f, &wanted);
  *runs_done = ll_offset(f, *runs_done, r.share);
}

static kir_accesses list_streams(const td_target *target, const cpu_product *p, const kir_stage *stage) {
  kir_accesses accesses = kir_list_accesses(stage), streams = {accesses.items};
  uint64_t later = kir_loops_of_kind(stage, KIR_REDUCTION) | KIR_AFTER_REDUCTION;
  for (size_t i = 0; i < accesses.count; i++) {
    uint64_t loops = accesses.items[i].index->loops;
    if (accesses.items[i].buffer->bytes > td_cached_bytes(target) && !(loops & later) && (loops & ~p->b->loops))
      streams.items[streams.count++] = accesses.items[i];
  }
  // The processor follows one stream well enough by itself.
  if (streams.count == 1) streams.count = 0;
  return streams;
}

static void want_streams(list *l, const ll_scope *outer, kir_accesses streams) {
  const cpu_tile *t = l->t;
  ll_function *f = t->f;
  const cpu_product *p = t->p;
  ll_region last = ll_begin_if(f, ll_less(f, ll_index(f, p->steps.tile_count - 2), t->block), NULL, 0);
  ll_scope s = ll_inner_scope(outer);
  ll_region rows = ll_begin_loop(f, t->row, &l->next, 1);
  tile_bind_row(t, &s, rows.counter);
  ll_value first = tile_sum(t, t->first_column, t->column);
  ll_region vectors = ll_begin_loop(f, first, &l->next, 1);
  ll_bind_lanes(&s, p->column_loop, vectors.counter, p->registers.lanes, NULL);
  for (size_t i = 0; i < streams.count; i++) {
    ll_value address = ll_address_ahead(&s, &streams.items[i], p->column_loop, 0);
    if (address) want(l, address);
  }
  ll_end_loop(f, &vectors, p->registers.lanes, ll_offset(f, first, cpu_panel_width(p)));
  ll_end_loop(f, &rows, 1, ll_offset(f, t->row, p->registers.rows));
  ll_end_if(f, &last);
}

void cpu_list_wanted(const cpu_tile *t, const ll_scope *s, ll_value *runs_done) {
  const cpu_product *p = t->p;
  runs r = find_runs(p);
  kir_accesses streams = list_streams(t->f->target, p, s->stage);
  int64_t count =
      r.share * kir_ceil_div(r.bytes, LINE_BYTES) + (int64_t)streams.count * p->registers.rows * p->registers.vectors;
  list l = {t, TD_MAX(p->steps.tile_points / TD_MAX(count, 1), 1), ll_index(t->f, 0)};
  if (p->streamed) want_b(&l, r, runs_done);
  if (streams.count) want_streams(&l, s, streams);
}

void cpu_stream_next_b(const cpu_tile *t, cpu_multiplication *m) {
  ll_function *f = t->f;
  const cpu_product *p = t->p;
  int64_t bytes = cpu_streamed_bytes(p);
  ll_value group =
      LLVMBuildUDiv(f->builder, tile_difference(t, t->row, t->first_row), ll_index(f, p->registers.rows), "");
  ll_value panel = ll_address(f, t->factor, t->next_b, tile_times(t, t->column, cpu_panel_room(p)));
  m->wanted = ll_address(f, TD_U8, panel, tile_times(t, group, bytes * p->steps.tile_points));
  m->b_stride = ll_index(f, bytes);
}

// After its last block, a thread most likely goes on to the next tile, or the next part.
ll_value cpu_locate_next_b(const cpu_tile *t, const ll_scope *outside, ll_value number) {
  ll_function *f = t->f;
  cpu_tile next = *t;
  ll_scope s = ll_inner_scope(outside);
  ll_value block = ll_offset(f, t->block, 1), block_count = ll_index(f, t->p->steps.tile_count);
  number = tile_sum(t, number, LLVMBuildUDiv(f->builder, block, block_count, ""));
  ll_value tile_count = ll_index(f, cpu_product_tile_count(t->p));
  if (kir_loops_of_kind(s.stage, KIR_PART) && t->p->b_packing == CPU_PREPARED) {
    ll_value part = tile_sum(t, s.counters[0], LLVMBuildUDiv(f->builder, number, tile_count, ""));
    ll_bind(&s, 0, ll_min(f, part, ll_index(f, f->kernel->part_count - 1)));
    number = LLVMBuildURem(f->builder, number, tile_count, "");
  }
  tile_enter(&next, &s, ll_min(f, number, ll_offset(f, tile_count, -1)));
  next.steps = ll_enter_tile(&s, &t->p->steps, LLVMBuildURem(f->builder, block, block_count, ""));
  return tile_block_address(&next, &s, t->p->streamed);
}

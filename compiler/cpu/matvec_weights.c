// From the bytes of a matrix to vectors of f32.
#include "compiler/cpu/matvec.h"

enum { LINE_BYTES = 64, TABLE_LANES = 16 };
// Memory delivers about this much to one core in the time that it takes to answer.
enum { AHEAD_BYTES = 8192 };

static bool has_tables(const cpu_matvec *p) {
  return p->codes[0] != NULL;
}

static int64_t bytes_of(const kir_node *load, int64_t count) {
  return count * td_type_of(load->type)->bits / 8;
}

ll_scope cpu_scope_at(const cpu_matvec *p, const ll_scope *s, const ll_scope *at) {
  ll_scope inner = ll_inner_scope(s);
  ll_bind_lanes(&inner, p->form.dense_loop, at->counters[p->form.dense_loop], at->lanes, at->mask);
  for (size_t i = 0; i < p->unpacking.count; i++)
    ll_bind(&inner, p->unpacking.loops[i], at->counters[p->unpacking.loops[i]]);
  return inner;
}

// ---- Block values ----

static ll_value block_value_address(const cpu_matvec *p, ll_function *f, size_t number, ll_value place) {
  int64_t offset = p->blocks_offset + (int64_t)number * p->lanes * p->block_room * (int64_t)sizeof(float);
  return ll_address(f, p->block_values.items[number]->type, ll_address(f, TD_U8, f->scratch, ll_index(f, offset)),
                    place);
}

typedef struct block_row {
  const cpu_matvec *p;
  ll_value place;
} block_row;

// A short vector is stored whole, as there is room after each row.
static void store_block_values(ll_scope *s, const ll_walk *walk) {
  const block_row *row = walk->context;
  const cpu_matvec *p = row->p;
  ll_value place = ll_scale_add(s->f, ll_position_in_tile(s, walk), 1, row->place);
  for (size_t i = 0; i < p->block_values.count; i++) {
    const kir_node *node = p->block_values.items[i];
    ll_store(s->f, node->type, ll_emit_lanes(s, node), block_value_address(p, s->f, i, place), NULL);
  }
  for (size_t i = 0; s->lanes == p->lanes && i < p->matrix_nodes.count; i++) {
    const kir_node *node = p->matrix_nodes.items[i];
    if (node->kind != KIR_LOAD || !s->values[node->id]) continue;
    kir_access access = {node->buffer, node->type, node->operands[0]};
    ll_value ahead = ll_address_ahead(s, &access, p->form.row_loop, 2 * (int64_t)p->lanes);
    if (ahead) ll_prefetch_near(s->f, ahead);
  }
}

void cpu_emit_block_values(const cpu_matvec *p, const ll_scope *s, ll_value first_row) {
  ll_function *f = s->f;
  if (!p->block_values.count) return;
  ll_region rows = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_scope row = ll_inner_scope(s);
  ll_bind(&row, p->form.row_loop, ll_scale_add(f, rows.counter, 1, first_row));
  ll_walk walk = ll_enter_tile(&row, &p->blocks, NULL);
  walk.lanes = p->lanes;
  walk.body = store_block_values;
  walk.context = &(block_row){p, ll_scale_add(f, rows.counter, p->block_room, ll_index(f, 0))};
  ll_emit_walk(&row, &walk);
  ll_end_loop(f, &rows, 1, ll_index(f, p->lanes));
}

// ---- Tables ----

// Lane i of each code has the bits i.
static ll_scope table_scope(const cpu_matvec *p, const ll_scope *s) {
  ll_scope all = ll_inner_scope(s);
  ll_bind_lanes(&all, p->form.dense_loop, ll_index(s->f, 0), TABLE_LANES, NULL);
  for (size_t i = 0; i < p->stage->accumulators.count; i++) {
    ll_value codes[TABLE_LANES];
    for (int bits = 0; bits < TABLE_LANES; bits++) {
      int code = p->codes[i]->type == TD_S4 && bits >= TABLE_LANES / 2 ? bits - TABLE_LANES : bits;
      codes[bits] = LLVMConstInt(ll_type(s->f, TD_S8, 1), (uint64_t)code, true);
    }
    all.values[p->codes[i]->id] = LLVMConstVector(codes, TABLE_LANES);
  }
  return all;
}

void cpu_emit_table_constants(const cpu_matvec *p, ll_scope *s) {
  if (!has_tables(p)) return;
  ll_scope all = table_scope(p, s);
  for (size_t i = 0; i < p->table_constants.count; i++)
    s->values[p->table_constants.items[i]->id] = ll_emit(&all, p->table_constants.items[i]);
}

// Eight bytes are loaded into every pair of lanes, which needs no shuffle. So the even lanes get the first eight codes,
// and the odd lanes the others.
static int code_in_lane(int lane) {
  return lane / 2 + lane % 2 * (TABLE_LANES / 2);
}

// The permutation ignores all but the last four bits of a lane.
static ll_value look_up(ll_function *f, ll_value table, ll_value address) {
  ll_value pair = ll_load(f, TD_U64, 1, address, NULL), shifts[TABLE_LANES];
  LLVMSetAlignment(pair, 1);
  ll_value words =
      LLVMBuildBitCast(f->builder, ll_splat(f, pair, TABLE_LANES / 2), ll_type(f, TD_U32, TABLE_LANES), "");
  for (int i = 0; i < TABLE_LANES; i++)
    shifts[i] = LLVMConstInt(ll_type(f, TD_U32, 1), (uint64_t)(code_in_lane(i) % (TABLE_LANES / 2)) * 4, false);
  words = LLVMBuildLShr(f->builder, words, LLVMConstVector(shifts, TABLE_LANES), "");
  return ll_intrinsic(f, "llvm.x86.avx512.permvar.sf.512", 0, NULL, 2, (ll_value[]){table, words});
}

ll_value cpu_match_lanes(const cpu_weights *w, ll_value factor) {
  if (!has_tables(w->p)) return factor;
  int picks[TABLE_LANES];
  for (int i = 0; i < TABLE_LANES; i++) picks[i] = code_in_lane(i);
  return ll_shuffle(w->rows->f, factor, factor, TABLE_LANES, picks);
}

// ---- Rows ----

cpu_weights cpu_enter_block(const cpu_matvec *p, const ll_scope *s, ll_value first_row, ll_value place) {
  ll_function *f = s->f;
  size_t count = p->stage->accumulators.count;
  cpu_weights w = {p, TD_NEW(f->arena, ll_scope, (size_t)p->rows), TD_NEW(f->arena, ll_value, (size_t)p->rows * count)};
  for (int r = 0; r < p->rows; r++) {
    ll_scope *row = &w.rows[r];
    *row = ll_inner_scope(s);
    ll_bind(row, p->form.row_loop, ll_offset(f, first_row, r));
    for (size_t i = 0; i < p->block_values.count; i++) {
      const kir_node *node = p->block_values.items[i];
      ll_value address = ll_address(f, node->type, block_value_address(p, f, i, place), ll_index(f, r * p->block_room));
      row->values[node->id] = ll_load(f, node->type, 1, address, NULL);
    }
    if (!has_tables(p)) continue;
    ll_scope all = table_scope(p, row);
    for (size_t i = 0; i < count; i++) w.tables[(size_t)r * count + i] = ll_emit(&all, p->form.matrices[i]);
  }
  return w;
}

static ll_value first_row_index(const cpu_weights *w, const kir_node *stream, ll_value step) {
  ll_scope first = ll_inner_scope(w->rows);
  ll_bind(&first, w->p->form.dense_loop, step);
  return ll_emit(&first, stream->operands[0]);
}

// All rows are at constant distances from one address, since LLVM would compute each of theirs anew.
static ll_value stream_address(const cpu_weights *w, const kir_node *stream, ll_value index, int64_t row,
                               int64_t offset) {
  ll_function *f = w->rows->f;
  int64_t distance = row * kir_factor(stream->operands[0], w->p->form.row_loop) + offset;
  return ll_address(f, TD_U8, ll_element_address(w->rows, stream->buffer, stream->type, index),
                    ll_index(f, bytes_of(stream, distance)));
}

static ll_value row_start_index(const cpu_weights *w, const kir_node *stream) {
  ll_scope start = ll_stage_scope(w->rows->f, w->p->stage);
  for (size_t i = 0; i < start.stage->loop_count; i++)
    ll_bind(&start, i, start.stage->loops[i].kind == KIR_REDUCTION ? ll_index(start.f, 0) : w->rows->counters[i]);
  return ll_emit(&start, stream->operands[0]);
}

// Rows that follow each other in memory are fetched as one run, in order.
static void prefetch_stream(const cpu_weights *w, const kir_node *stream, ll_value step, int count) {
  const cpu_matvec *p = w->p;
  ll_function *f = w->rows->f;
  int64_t length = (int64_t)kir_trip_count(p->stage, stream->loops & kir_loops_of_kind(p->stage, KIR_REDUCTION));
  int64_t ahead = TD_ROUND_UP(kir_ceil_div(AHEAD_BYTES, bytes_of(stream, length)), p->rows);
  int64_t line = LINE_BYTES * 8 / td_type_of(stream->type)->bits, runs = p->rows;
  ll_value index = first_row_index(w, stream, step);
  if (kir_factor(stream->operands[0], p->form.row_loop) == length) {
    index = ll_scale_add(f, index, p->rows, ll_scale_add(f, row_start_index(w, stream), 1 - p->rows, ll_index(f, 0)));
    count *= p->rows;
    runs = 1;
  }
  for (int64_t run = 0; run < runs; run++) {
    for (int64_t offset = 0; offset < count; offset += line)
      ll_prefetch_near(f, stream_address(w, stream, index, ahead + run, offset));
  }
}

void cpu_prefetch_weights(const cpu_weights *w, ll_value step, int count) {
  for (size_t i = 0; i < w->p->streams.count; i++) prefetch_stream(w, w->p->streams.items[i], step, count);
}

static ll_value load_stream(const ll_scope *s, const kir_node *stream, ll_value address) {
  if (!td_type_is_packed(stream->type)) return ll_load(s->f, stream->type, s->lanes, address, s->mask);
  return ll_unpack_nibbles(s->f, stream->type, ll_load(s->f, TD_U8, s->lanes / 2, address, NULL), s->lanes, 0, 1);
}

void cpu_emit_weights(const cpu_weights *w, int row, const ll_scope *at, ll_value step, int offset, ll_value *weights) {
  const cpu_matvec *p = w->p;
  size_t count = p->stage->accumulators.count;
  if (has_tables(p)) {
    for (size_t i = 0; i < count; i++) {
      ll_value address = stream_address(w, p->codes[i], first_row_index(w, p->codes[i], step), row, offset);
      weights[i] = look_up(at->f, w->tables[(size_t)row * count + i], address);
    }
    return;
  }
  ll_scope s = cpu_scope_at(p, &w->rows[row], at);
  for (size_t i = 0; i < p->streams.count; i++) {
    const kir_node *stream = p->streams.items[i];
    s.values[stream->id] =
        load_stream(&s, stream, stream_address(w, stream, first_row_index(w, stream, step), row, offset));
  }
  for (size_t i = 0; i < count; i++) weights[i] = ll_emit_lanes(&s, p->form.matrices[i]);
}

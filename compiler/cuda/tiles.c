#include "compiler/cuda/tiles.h"

#include <stdlib.h>

#include "compiler/cuda/nest.h"

enum {
  ACCESS_BYTES = 16,
  // Where a vector is taken apart to be stored, this many neighbouring threads have neighbouring steps, and so banks.
  SCATTERED_STEPS = 16,
  MOST_WRITTEN_PIECES = 8,
};

// ---- Axes ----

gpu_axis gpu_axis_of_loop(const kir_stage *stage, size_t loop, int64_t size) {
  return (gpu_axis){{1, {loop}, .tile_points = stage->loops[loop].extent}, size};
}

int gpu_axis_lanes(const kir_stage *stage, const gpu_axis *axis, int most) {
  return (int)kir_gcd(stage->loops[gpu_innermost(axis)].extent, TD_MIN(most, axis->size));
}

ll_value gpu_bind_axis(ll_scope *s, const gpu_axis *axis, ll_value offset, int lanes) {
  ll_function *f = s->f;
  int64_t count = axis->loops.tile_points / lanes;
  ll_value number = gpu_quotient(f, ll_scale_add(f, offset, 1, axis->origin), lanes), exists = NULL;
  if (axis->loops.tile_points % axis->size) {
    exists = ll_less(f, number, ll_index(f, count));
    number = ll_min(f, number, ll_index(f, count - 1));
  }
  gpu_bind_number(s, &(gpu_space){axis->loops, lanes}, number, NULL);
  return exists;
}

// ---- Layouts ----

static void add_loads(const kir_node *node, bool *seen, kir_nodes *loads) {
  if (seen[node->id]) return;
  seen[node->id] = true;
  if (node->kind == KIR_LOAD) TD_PUSH(node->stage->arena, loads, (kir_node *)node);
  for (size_t i = 0; i < node->count; i++) add_loads(node->operands[i], seen, loads);
}

static kir_nodes list_loads(const kir_node *factor) {
  kir_nodes loads = {0};
  add_loads(factor, TD_NEW(factor->stage->arena, bool, factor->stage->node_count), &loads);
  return loads;
}

// The bytes of the arrays that lie along the loop.
static int64_t dense_bytes(kir_nodes loads, size_t loop) {
  int64_t bytes = 0;
  for (size_t i = 0; i < loads.count; i++)
    bytes += llabs(kir_factor(loads.items[i]->operands[0], loop)) == 1 ? loads.items[i]->buffer->bytes : 0;
  return bytes;
}

static bool is_scattered(const gpu_tile *tile) {
  return tile->runs_along_points && !tile->is_transposed;
}

void gpu_lay_out_tile(gpu_tile *tile, int64_t *bytes) {
  kir_nodes loads = list_loads(tile->factor);
  int64_t size = (int64_t)td_type_size(tile->type);
  tile->runs_along_points =
      dense_bytes(loads, gpu_innermost(tile->points)) > dense_bytes(loads, gpu_innermost(tile->depth));
  tile->is_transposed = tile->runs_along_points && size == 2 && !tile->is_interleaved;
  const gpu_axis *fast = tile->runs_along_points ? tile->points : tile->depth;
  tile->lanes = gpu_axis_lanes(tile->factor->stage, fast, (int)(ACCESS_BYTES / size));
  // LLVM 19 loads 16 bytes as four words, whatever their alignment.
  for (size_t i = 0; i < loads.count && tile->lanes == ACCESS_BYTES; i++) {
    const kir_node *index = loads.items[i]->operands[0];
    if ((index->loops & KIR_BIT(gpu_innermost(fast))) && !ll_is_aligned(index, gpu_innermost(fast), tile->lanes))
      tile->lanes /= 2;
  }
  tile->is_copied = tile->factor->kind == KIR_LOAD && tile->factor->count == 1 && tile->type != TD_F32 &&
                    !is_scattered(tile) && tile->lanes * size == ACCESS_BYTES &&
                    ll_is_aligned(tile->factor->operands[0], gpu_innermost(fast), tile->lanes) &&
                    kir_factor(tile->factor->operands[0], gpu_innermost(fast)) == 1;
  // With an odd number of accesses to a line, the lines of a square lie in different banks.
  tile->pitch = ((tile->is_transposed ? tile->points : tile->depth)->size * size) | ACCESS_BYTES;
  tile->offset = *bytes;
  *bytes += tile->pitch * (tile->is_transposed ? tile->depth : tile->points)->size;
}

// ---- Filling ----

// A thread's vector of a tile.
typedef struct gpu_piece {
  const gpu_tile *tile;
  ll_scope s;
  ll_value point, step;
  ll_value shared, slot;
  ll_value is_in_tile, is_in_sum;  // NULL if always.
} piece;

static int64_t vector_count(const gpu_tile *tile) {
  return tile->points->size * tile->depth->size / tile->lanes;
}

static void place_piece(ll_function *f, piece *p, ll_value number) {
  const gpu_tile *tile = p->tile;
  int64_t vectors = (tile->runs_along_points ? tile->points : tile->depth)->size / tile->lanes;
  int64_t run = is_scattered(tile) && tile->lanes > 1 ? SCATTERED_STEPS : 1;
  ll_value fast = ll_scale_add(f, gpu_modulus(f, gpu_quotient(f, number, run), vectors), tile->lanes, ll_index(f, 0));
  ll_value slow = ll_scale_add(f, gpu_quotient(f, number, run * vectors), run, gpu_modulus(f, number, run));
  p->point = tile->runs_along_points ? fast : slow;
  p->step = tile->runs_along_points ? slow : fast;
}

static int64_t pitch_in_elements(const gpu_tile *tile) {
  return tile->pitch / (int64_t)td_type_size(tile->type);
}

static void start_copy(piece *p) {
  ll_function *f = p->s.f;
  const kir_node *load = p->tile->factor;
  ll_value from = ll_element_address(&p->s, load->buffer, load->type, ll_emit_first_lane(&p->s, load->operands[0]));
  ll_region copied = p->is_in_tile ? ll_begin_if(f, p->is_in_tile, NULL, 0) : (ll_region){0};
  gpu_start_copy(f, ll_address(f, load->type, p->shared, p->slot), from, p->is_in_sum);
  if (p->is_in_tile) ll_end_if(f, &copied);
}

// Emits only its loads.
static piece begin_piece(const ll_scope *outer, const gpu_tile *tile, ll_value thread, ll_value turn, ll_value shared) {
  ll_function *f = outer->f;
  piece p = {tile, ll_inner_scope(outer)};
  ll_value number = ll_scale_add(f, turn, GPU_BLOCK_THREADS, thread);
  if (vector_count(tile) % GPU_BLOCK_THREADS) {
    p.is_in_tile = ll_less(f, number, ll_index(f, vector_count(tile)));
    number = ll_min(f, number, ll_index(f, vector_count(tile) - 1));
  }
  place_piece(f, &p, number);
  gpu_bind_axis(&p.s, tile->points, p.point, tile->runs_along_points ? tile->lanes : 1);
  p.is_in_sum = gpu_bind_axis(&p.s, tile->depth, p.step, tile->runs_along_points ? 1 : tile->lanes);
  p.shared = ll_address(f, TD_U8, shared, ll_index(f, tile->offset));
  p.slot = ll_scale_add(f, tile->is_transposed ? p.step : p.point, pitch_in_elements(tile),
                        tile->is_transposed ? p.point : p.step);
  if (tile->is_copied) start_copy(&p);
  kir_nodes loads = list_loads(tile->factor);
  for (size_t i = 0; i < loads.count && !tile->is_copied; i++) ll_emit(&p.s, loads.items[i]);
  return p;
}

static void finish_piece(piece *p) {
  ll_function *f = p->s.f;
  const gpu_tile *tile = p->tile;
  if (tile->is_copied) return;
  td_type word = kir_word_type(tile->type);
  ll_value value = ll_emit_lanes(&p->s, tile->factor);
  if (tile->type == TD_F32) value = gpu_round_to_tf32(f, value);
  if (p->is_in_sum) value = LLVMBuildSelect(f->builder, p->is_in_sum, value, LLVMConstNull(LLVMTypeOf(value)), "");
  ll_region stored = p->is_in_tile ? ll_begin_if(f, p->is_in_tile, NULL, 0) : (ll_region){0};
  if (!is_scattered(tile)) gpu_store_shared(f, word, value, p->shared, p->slot);
  for (int i = 0; is_scattered(tile) && i < tile->lanes; i++)
    gpu_store_shared(f, word, ll_pick_lanes(f, value, 1, i, 1), p->shared,
                     ll_offset(f, p->slot, i * pitch_in_elements(tile)));
  if (p->is_in_tile) ll_end_if(f, &stored);
}

static void await_tiles(ll_function *f, gpu_tile *const *tiles, size_t count) {
  bool has_copies = false;
  for (size_t i = 0; i < count; i++) has_copies |= tiles[i]->is_copied;
  if (has_copies) gpu_await_copies(f);
  if (count) gpu_barrier(f);
}

static int64_t piece_count(const gpu_tile *tile) {
  return kir_ceil_div(vector_count(tile), GPU_BLOCK_THREADS);
}

// All the loads go first, unless they are too many to write out.
void gpu_fill_tiles(const ll_scope *s, gpu_tile *const *tiles, size_t count, ll_value thread, ll_value shared) {
  ll_function *f = s->f;
  TD_VECTOR(piece) pieces = {0};
  for (size_t i = 0; i < count; i++) {
    int64_t total = piece_count(tiles[i]);
    for (int64_t turn = 0; turn < total && total <= MOST_WRITTEN_PIECES; turn++)
      TD_PUSH(f->arena, &pieces, begin_piece(s, tiles[i], thread, ll_index(f, turn), shared));
    if (total <= MOST_WRITTEN_PIECES) continue;
    ll_region turns = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
    piece p = begin_piece(s, tiles[i], thread, turns.counter, shared);
    finish_piece(&p);
    ll_end_loop(f, &turns, 1, ll_index(f, total));
  }
  for (size_t i = 0; i < pieces.count; i++) finish_piece(&pieces.items[i]);
  await_tiles(f, tiles, count);
}

// ---- Fragments ----

// The lane's square begins at this point, and at this many bytes of depth.
static void load_squares(ll_function *f, const gpu_tile *tile, const gpu_lane *lane, ll_value shared, ll_value point,
                         ll_value depth, ll_value words[4]) {
  ll_value line = gpu_modulus(f, lane->number, 8), offset = NULL;
  if (tile->is_interleaved) line = ll_scale_add(f, gpu_modulus(f, line, 2), 4, gpu_quotient(f, line, 2));
  if (tile->is_transposed) {
    offset = ll_scale_add(f, ll_scale_add(f, gpu_quotient(f, depth, 2), 1, line), tile->pitch,
                          ll_scale_add(f, point, 2, ll_index(f, tile->offset)));
  } else {
    offset = ll_scale_add(f, ll_scale_add(f, point, 1, line), tile->pitch, ll_offset(f, depth, tile->offset));
  }
  gpu_load_squares(f, ll_address(f, TD_U8, shared, offset), tile->is_transposed, words);
}

void gpu_load_rows(ll_function *f, const gpu_tile *tile, const gpu_lane *lane, ll_value shared, ll_value first,
                   ll_value depth_bytes, ll_value words[4]) {
  ll_value square = gpu_quotient(f, lane->number, 8);
  load_squares(f, tile, lane, shared, ll_scale_add(f, gpu_modulus(f, square, 2), 8, first),
               ll_scale_add(f, gpu_quotient(f, square, 2), ACCESS_BYTES, depth_bytes), words);
}

void gpu_load_columns(ll_function *f, const gpu_tile *tile, const gpu_lane *lane, ll_value shared, ll_value first,
                      ll_value depth_bytes, ll_value words[4]) {
  load_squares(f, tile, lane, shared, first,
               ll_scale_add(f, gpu_quotient(f, lane->number, 8), ACCESS_BYTES, depth_bytes), words);
}

// ---- The pipeline ----

static ll_value copy_for(const gpu_pipeline *p, ll_value origin) {
  ll_function *f = p->s->f;
  ll_value number = gpu_modulus(f, gpu_quotient(f, origin, p->axis->size), 2);
  return ll_address(f, TD_U8, gpu_dynamic_shared_array(f), ll_scale_add(f, number, p->bytes, ll_index(f, 0)));
}

void gpu_begin_pipeline(gpu_pipeline *p, ll_value first, ll_value end, ll_value *carried, size_t count) {
  ll_function *f = p->s->f;
  p->axis->origin = first;
  gpu_fill_tiles(p->s, p->tiles, p->count, p->thread, copy_for(p, first));
  p->loop = ll_begin_loop(f, first, carried, count);
  p->end = end;
  p->pieces.count = 0;
  // The last turn loads its own tiles again, which takes no branch.
  ll_value next = ll_offset(f, p->loop.counter, p->axis->size);
  p->axis->origin = LLVMBuildSelect(f->builder, ll_less(f, next, end), next, p->loop.counter, "");
  for (size_t i = 0; i < p->count && p->axis->loops.tile_points > p->axis->size; i++) {
    for (int64_t turn = 0; turn < piece_count(p->tiles[i]); turn++)
      TD_PUSH(f->arena, &p->pieces, begin_piece(p->s, p->tiles[i], p->thread, ll_index(f, turn), copy_for(p, next)));
  }
  p->axis->origin = p->loop.counter;
  p->shared = copy_for(p, p->loop.counter);
}

void gpu_end_pipeline(gpu_pipeline *p) {
  for (size_t i = 0; i < p->pieces.count; i++) finish_piece(&p->pieces.items[i]);
  await_tiles(p->s->f, p->tiles, p->count);
  ll_end_loop(p->s->f, &p->loop, p->axis->size, p->end);
}

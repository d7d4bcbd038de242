// The ranges are cut into transfers from one piece to another. These are sorted into rounds, in which each device sends
// and receives at most one, and a round is a collective-permute.
#include "compiler/partition/halo.h"

#include <stdlib.h>

// Beyond this, gathering the dimension is cheaper.
enum { MOST_ROUNDS = 9 };

typedef struct transfer {
  int64_t source, target;  // Pieces.
  int64_t from, to, count;
  size_t round;  // Round 0 is for what a device has already.
} transfer;
typedef TD_VECTOR(transfer) transfers;

static bool list_transfers(spmd_emitter *e, const spmd_halo *halo, int64_t held_size, transfers *all) {
  for (int64_t target = 0; target < halo->wanted; target++) {
    int64_t start = halo->start + target * halo->step, end = TD_MIN(start + halo->length, halo->size);
    for (int64_t at = TD_MAX(start, 0), count = 0; at < end; at += count) {
      count = TD_MIN(end - at, held_size - at % held_size);
      TD_PUSH(e->r.arena, all,
              (transfer){halo->held.count ? at / held_size : target, target, at % held_size, at - start, count});
    }
    if (all->count > (size_t)(MOST_ROUNDS * halo->wanted)) return false;
  }
  return true;
}

// A round moves as much as its largest transfer. Those that go equally far never clash.
static int compare_transfers(const void *first, const void *second) {
  const transfer *a = first, *b = second;
  const int64_t differences[] = {b->count - a->count, (a->target - a->source) - (b->target - b->source),
                                 a->target - b->target};
  for (size_t i = 0; i < TD_COUNT(differences); i++) {
    if (differences[i]) return differences[i] > 0 ? 1 : -1;
  }
  return 0;
}

static bool sort_into_rounds(td_arena *arena, transfers *all, int64_t pieces) {
  unsigned *sends = TD_NEW(arena, unsigned, 2 * (size_t)pieces), *receives = sends + pieces;
  if (all->count) qsort(all->items, all->count, sizeof *all->items, compare_transfers);
  for (transfer *t = all->items; t < TD_END(*all); t++) {
    if (t->source == t->target) continue;
    t->round = (size_t)__builtin_ctz(~(sends[t->source] | receives[t->target] | 1));
    if (t->round >= MOST_ROUNDS) return false;
    sends[t->source] |= 1U << t->round;
    receives[t->target] |= 1U << t->round;
  }
  return true;
}

// Tables by piece. A piece that has no part in the round gets the numbers of one that has, so that most are uniform.
typedef struct round_tables {
  int64_t *taken_from, *sources, *shifts, *firsts, *ends;
  int64_t chunk, lowest_shift, highest_shift;
  bool fills_all;
} round_tables;

static round_tables plan_round(td_arena *arena, transfers all, size_t round, const spmd_halo *halo, int64_t held_size,
                               int64_t pieces) {
  int64_t *lists = TD_NEW(arena, int64_t, 5 * (size_t)pieces), filled = 0;
  round_tables tables = {lists, lists + pieces, lists + 2 * pieces, lists + 3 * pieces, lists + 4 * pieces};
  for (const transfer *t = all.items; t < TD_END(all); t++) {
    if (t->round != round) continue;
    bool is_largest = !tables.chunk;
    if (is_largest) tables.chunk = t->count;
    int64_t from = TD_MIN(t->from, held_size - tables.chunk), shift = t->to - (t->from - from);
    for (int64_t piece = 0; is_largest && piece < pieces; piece++) {
      tables.taken_from[piece] = from;
      tables.sources[piece] = -1;
      tables.shifts[piece] = tables.lowest_shift = tables.highest_shift = shift;
    }
    tables.taken_from[t->source] = from;
    tables.sources[t->target] = t->source;
    tables.shifts[t->target] = shift;
    tables.firsts[t->target] = t->to;
    tables.ends[t->target] = t->to + t->count;
    tables.lowest_shift = TD_MIN(tables.lowest_shift, shift);
    tables.highest_shift = TD_MAX(tables.highest_shift, shift);
    filled += t->count == halo->length;
  }
  tables.fills_all = filled == halo->wanted;
  return tables;
}

static hlo_value send_chunks(spmd_emitter *e, hlo_value chunk, spmd_split split, const int64_t *sources) {
  int64_t *positions = TD_NEW(e->r.arena, int64_t, (size_t)e->grid->size);
  for (int64_t position = 0; position < e->grid->size; position++) {
    int64_t source = sources[spmd_coordinate(e->grid, split, position)];
    positions[position] = source < 0 ? -1 : spmd_neighbour(e->grid, split, position, source);
  }
  return spmd_emit_permute(e, chunk, positions);
}

// A range of `length` with the chunk at its shift.
static hlo_value place_chunk(spmd_emitter *e, hlo_value chunk, const spmd_halo *halo, round_tables *tables) {
  td_rewriter *r = &e->r;
  size_t rank = chunk->shape->rank, d = halo->dimension;
  int64_t *low = TD_NEW(r->arena, int64_t, 2 * rank), *high = low + rank;
  low[d] = TD_MAX(tables->highest_shift, 0);
  high[d] = TD_MAX(halo->length - tables->lowest_shift - tables->chunk, 0);
  for (int64_t piece = 0; piece < spmd_pieces(e->grid, halo->split); piece++)
    tables->shifts[piece] = low[d] - tables->shifts[piece];
  hlo_value padded = td_emit_pad(r, chunk, td_emit_bits(r, chunk->shape->type, 0), low, high);
  return td_emit_dynamic_range(r, padded, d, spmd_emit_lookup(e, halo->split, tables->shifts), halo->length);
}

hlo_value spmd_emit_halo(spmd_emitter *e, hlo_value x, spmd_halo halo, hlo_value around) {
  td_rewriter *r = &e->r;
  size_t d = halo.dimension;
  int64_t held_size = x->shape->dims[d], pieces = spmd_pieces(e->grid, halo.split);
  transfers all = {0};
  if (!list_transfers(e, &halo, held_size, &all) || !sort_into_rounds(r->arena, &all, pieces)) {
    x = spmd_emit_all_gather(e, x, halo.held, d);
    halo.held.count = 0;
    return spmd_emit_halo(e, x, halo, around);
  }
  int64_t *dims = TD_COPY(r->arena, int64_t, x->shape->dims, x->shape->rank);
  dims[d] = halo.length;
  td_ints result_dims = {x->shape->rank, dims};
  hlo_value result = around ? td_emit_splat(r, around, result_dims) : NULL;
  for (size_t round = 0; round < MOST_ROUNDS; round++) {
    round_tables tables = plan_round(r->arena, all, round, &halo, held_size, pieces);
    if (!tables.chunk) continue;
    hlo_value chunk = td_emit_dynamic_range(r, x, d, spmd_emit_lookup(e, halo.split, tables.taken_from), tables.chunk);
    if (round) chunk = send_chunks(e, chunk, halo.split, tables.sources);
    chunk = place_chunk(e, chunk, &halo, &tables);
    if (result && !tables.fills_all) {
      hlo_value first = spmd_emit_lookup(e, halo.split, tables.firsts),
                end = spmd_emit_lookup(e, halo.split, tables.ends);
      chunk = td_emit_select(r, spmd_emit_in_range(e, result_dims, d, first, end), chunk, result);
    }
    result = chunk;
  }
  return result ? result : td_emit_zeros(r, x->shape->type, result_dims);
}

#include "compiler/partition/exchange.h"

#include "core/hlo/collectives.h"

spmd_emitter spmd_emit_callee(const spmd_emitter *e, const char *name) {
  return (spmd_emitter){td_rewrite_callee(&e->r, name), e->grid, e->index_type};
}

hlo_value spmd_emit_pack(td_rewriter *r, const td_shape *form, const hlo_value *leaves, size_t *next) {
  if (form->type != TD_TUPLE) return leaves[(*next)++];
  hlo_value *elements = TD_NEW(r->arena, hlo_value, form->tuple_size);
  for (size_t i = 0; i < form->tuple_size; i++) elements[i] = spmd_emit_pack(r, &form->elements[i], leaves, next);
  return td_emit_tuple(r, form->tuple_size, elements);
}

void spmd_emit_unpack(td_rewriter *r, hlo_value whole, hlo_value *leaves, size_t *next) {
  if (whole->shape->type != TD_TUPLE) leaves[(*next)++] = whole;
  for (size_t i = 0; i < whole->shape->tuple_size; i++) spmd_emit_unpack(r, td_emit_element(r, whole, i), leaves, next);
}

// ---- Numbers that depend on the device ----

hlo_value spmd_emit_index(spmd_emitter *e, int64_t number) {
  return td_emit_bits(&e->r, e->index_type, (uint64_t)number);
}

hlo_value spmd_emit_lookup(spmd_emitter *e, spmd_split split, const int64_t *table) {
  td_rewriter *r = &e->r;
  int64_t count = e->grid->size;
  size_t bytes = (size_t)count * td_type_size(e->index_type);
  void *entries = td_arena_alloc(r->arena, bytes, 1);
  bool varies = false;
  for (int64_t position = 0; position < count; position++) {
    int64_t entry = table[spmd_coordinate(e->grid, split, position)];
    td_store_bits(e->index_type, entries, e->grid->partitions[position], (uint64_t)entry);
    varies |= entry != table[0];
  }
  if (!varies) return spmd_emit_index(e, table[0]);
  hlo_value *known = (hlo_value *)td_map_slot(r->arena, &e->lookups, entries, bytes);
  if (*known) return *known;
  if (!e->partition) e->partition = td_emit_plain(r, TD_OP_PARTITION_ID, NULL, 0, NULL);
  hlo_value all = td_emit_constant(r, e->index_type, TD_INTS(count), entries);
  return *known = td_emit_reshape(r, td_emit_dynamic_range(r, all, 0, e->partition, 1), (td_ints){0});
}

hlo_value spmd_emit_offset(spmd_emitter *e, spmd_split split, int64_t piece_size) {
  int64_t pieces = spmd_pieces(e->grid, split), *offsets = TD_NEW(e->r.arena, int64_t, (size_t)pieces);
  for (int64_t piece = 0; piece < pieces; piece++) offsets[piece] = piece * piece_size;
  return spmd_emit_lookup(e, split, offsets);
}

hlo_value spmd_emit_holds_piece(spmd_emitter *e, spmd_split split, int64_t piece) {
  return td_emit_compare(&e->r, TD_DIR_EQ, spmd_emit_offset(e, split, 1), spmd_emit_index(e, piece));
}

hlo_value spmd_emit_in_range(spmd_emitter *e, td_ints dims, size_t dimension, hlo_value first, hlo_value end) {
  td_rewriter *r = &e->r;
  hlo_value places = td_emit_iota(r, e->index_type, dims, (int64_t)dimension);
  hlo_value after = first ? td_emit_compare(r, TD_DIR_GE, places, first) : NULL;
  hlo_value before = end ? td_emit_compare(r, TD_DIR_LT, places, end) : NULL;
  return after && before ? td_emit_binary(r, TD_OP_AND, after, before) : after ? after : before;
}

hlo_value spmd_emit_neutral(td_rewriter *r, td_opcode combiner, td_type type) {
  if (combiner != TD_OP_ADD || !td_type_is(type, TD_CLASS_INEXACT))
    return td_emit_number(r, type, combiner == TD_OP_MULTIPLY);
  if (td_type_is(type, TD_CLASS_FLOAT)) return td_emit_number(r, type, -0.0);
  hlo_value part = td_emit_number(r, td_type_of(type)->component, -0.0);
  return td_emit_binary(r, TD_OP_COMPLEX, part, part);
}

// ---- Collectives ----

static td_attributes *across_ranks(spmd_emitter *e) {
  return TD_ATTRIBUTES(&e->r, .channel_id = 1, .use_global_device_ids = true);
}

static size_t replica_count(const spmd_emitter *e) {
  return e->r.computation->module->counts.replicas;
}

// Each group goes round from the piece `first`.
static td_attributes *along(spmd_emitter *e, spmd_split split, int64_t first) {
  const spmd_grid *grid = e->grid;
  int64_t pieces = spmd_pieces(grid, split);
  TD_VECTOR(int64_t) ranks = {0}, sizes = {0};
  for (int64_t base = 0; base < (int64_t)replica_count(e) * grid->size; base += grid->size) {
    for (int64_t position = 0; position < grid->size; position++) {
      if (spmd_coordinate(grid, split, position)) continue;
      TD_PUSH(e->r.arena, &sizes, pieces);
      for (int64_t i = 0; i < pieces; i++)
        TD_PUSH(e->r.arena, &ranks,
                base + grid->partitions[spmd_neighbour(grid, split, position, (first + i) % pieces)]);
    }
  }
  td_attributes *attributes = across_ranks(e);
  attributes->replica_ids = (td_ints){ranks.count, ranks.items};
  attributes->group_sizes = (td_ints){sizes.count, sizes.items};
  return attributes;
}

static td_attributes *along_dimension(spmd_emitter *e, spmd_split split, size_t dimension) {
  td_attributes *attributes = along(e, split, 0);
  attributes->dimensions = td_ints_copy(e->r.arena, TD_INTS((int64_t)dimension));
  return attributes;
}

hlo_value spmd_emit_all_gather(spmd_emitter *e, hlo_value x, spmd_split split, size_t dimension) {
  return split.count ? td_emit_plain(&e->r, TD_OP_ALL_GATHER, along_dimension(e, split, dimension), 1, &x) : x;
}

hlo_value spmd_emit_all_reduce(spmd_emitter *e, hlo_value x, spmd_split split, td_opcode combiner) {
  td_computation *reducer = td_emit_reducer(&e->r, combiner, x->shape->type);
  return td_emit_calling(&e->r, TD_OP_ALL_REDUCE, along(e, split, 0), reducer, 1, &x);
}

hlo_value spmd_emit_reduce_scatter(spmd_emitter *e, hlo_value x, spmd_split split, size_t dimension,
                                   td_opcode combiner) {
  td_computation *reducer = td_emit_reducer(&e->r, combiner, x->shape->type);
  return td_emit_calling(&e->r, TD_OP_REDUCE_SCATTER, along_dimension(e, split, dimension), reducer, 1, &x);
}

// The pieces go first, where they are contiguous.
hlo_value spmd_emit_all_to_all(spmd_emitter *e, hlo_value x, spmd_split split, size_t from, size_t to) {
  td_rewriter *r = &e->r;
  size_t rank = x->shape->rank;
  int64_t pieces = spmd_pieces(e->grid, split), *dims = TD_COPY(r->arena, int64_t, x->shape->dims, rank);
  int64_t *apart = TD_NEW(r->arena, int64_t, 3 * (rank + 1)), *out = apart + rank + 1, *back = out + rank + 1;
  dims[to] /= pieces;
  for (size_t d = 0; d <= rank; d++) {
    apart[d] = d == to ? pieces : dims[d - (d > to)];
    out[d] = (int64_t)(d ? d - (d <= to) : to);
    back[d] = (int64_t)(d == from ? 0 : d + (d < from));
  }
  dims[from] *= pieces;
  x = td_emit_transpose(r, td_emit_reshape(r, x, (td_ints){rank + 1, apart}), (td_ints){rank + 1, out});
  x = td_emit_plain(r, TD_OP_ALL_TO_ALL, along_dimension(e, split, 0), 1, &x);
  return td_emit_reshape(r, td_emit_transpose(r, x, (td_ints){rank + 1, back}), (td_ints){rank, dims});
}

hlo_value spmd_emit_copy_from(spmd_emitter *e, hlo_value x, spmd_split split, int64_t piece) {
  if (!split.count || !td_shape_is_array(x->shape)) return x;
  return td_emit_plain(&e->r, TD_OP_COLLECTIVE_BROADCAST, along(e, split, piece), 1, &x);
}

// Partition `targets[i]` gets `x` from `sources[i]`.
static hlo_value send_between(spmd_emitter *e, hlo_value x, const int64_t *sources, const int64_t *targets) {
  int64_t count = e->grid->size;
  TD_VECTOR(int64_t) pairs = {0};
  for (int64_t base = 0; base < (int64_t)replica_count(e) * count; base += count) {
    for (int64_t i = 0; i < count; i++) {
      if (sources[i] < 0) continue;
      TD_PUSH(e->r.arena, &pairs, base + sources[i]);
      TD_PUSH(e->r.arena, &pairs, base + targets[i]);
    }
  }
  td_attributes *attributes = across_ranks(e);
  attributes->source_target_pairs = (td_ints){pairs.count, pairs.items};
  return td_emit_plain(&e->r, TD_OP_COLLECTIVE_PERMUTE, attributes, 1, &x);
}

hlo_value spmd_emit_permute(spmd_emitter *e, hlo_value x, const int64_t *sources) {
  int64_t *partitions = TD_NEW(e->r.arena, int64_t, (size_t)e->grid->size);
  for (int64_t i = 0; i < e->grid->size; i++) partitions[i] = sources[i] < 0 ? -1 : e->grid->partitions[sources[i]];
  return send_between(e, x, partitions, e->grid->partitions);
}

static bool must_move(hlo_value x, spmd_tiling tiling, const int64_t *holders) {
  return holders && (tiling.partial || spmd_axes_of(tiling.dims, x->shape->rank));
}

hlo_value spmd_emit_from_holders(spmd_emitter *e, hlo_value x, spmd_tiling tiling, const int64_t *holders) {
  return must_move(x, tiling, holders) ? send_between(e, x, holders, e->grid->partitions) : x;
}

hlo_value spmd_emit_to_holders(spmd_emitter *e, hlo_value x, spmd_tiling tiling, const int64_t *holders) {
  return must_move(x, tiling, holders) ? send_between(e, x, e->grid->partitions, holders) : x;
}

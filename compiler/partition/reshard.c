// Steps that make the pieces smaller come first, and gathering comes last.
#include "compiler/partition/reshard.h"

#include "compiler/partition/factors.h"
#include "compiler/rewrite/match.h"
#include "core/base/limits.h"

// What starting any collective costs, in bytes.
enum { LATENCY = 256 };

// An array on its way.
typedef struct journey {
  const spmd_grid *grid;
  spmd_emitter *e;  // NULL if only the cost is wanted.
  hlo_value x;
  double cost, element_bytes;
  size_t rank;
  int64_t local[TD_MAX_RANK];
  spmd_split dims[TD_MAX_RANK];
  spmd_set partial;
  td_opcode combiner;
} journey;

static void pay(journey *j, double pieces_received) {
  double bytes = j->element_bytes;
  for (size_t d = 0; d < j->rank; d++) bytes *= (double)j->local[d];
  j->cost += LATENCY + pieces_received * bytes;
}

static void add_axes(journey *j, size_t d, spmd_split axes) {
  j->dims[d] = spmd_join(j->dims[d], axes);
  j->local[d] /= spmd_pieces(j->grid, axes);
}

static spmd_split remove_axes(journey *j, size_t d, size_t count) {
  spmd_split last = spmd_part(j->dims[d], j->dims[d].count - count, j->dims[d].count);
  j->dims[d].count = (uint8_t)(j->dims[d].count - count);
  j->local[d] *= spmd_pieces(j->grid, last);
  return last;
}

// The axes that the dimension must get next, for as long as they are among `allowed`.
static spmd_split next_axes(const journey *j, size_t d, spmd_tiling to, spmd_set allowed) {
  size_t first = j->dims[d].count, end = first;
  if (!spmd_is_prefix(j->dims[d], to.dims[d])) return (spmd_split){0};
  while (end < to.dims[d].count && spmd_has(allowed, to.dims[d].axes[end])) end++;
  return spmd_part(to.dims[d], first, end);
}

// How many of the dimension's last axes must go.
static size_t surplus(const journey *j, size_t d, spmd_tiling to) {
  return j->dims[d].count - spmd_common(j->dims[d], to.dims[d]);
}

static void cut(journey *j, size_t d, spmd_split axes) {
  add_axes(j, d, axes);
  if (j->e) j->x = td_emit_dynamic_range(&j->e->r, j->x, d, spmd_emit_offset(j->e, axes, j->local[d]), j->local[d]);
}

static bool slice(journey *j, spmd_tiling to) {
  for (size_t d = 0; d < j->rank; d++) {
    spmd_split axes = next_axes(j, d, to, ~(spmd_axes_of(j->dims, j->rank) | j->partial));
    if (!axes.count) continue;
    cut(j, d, axes);
    return true;
  }
  return false;
}

static bool reduce(journey *j, spmd_tiling to) {
  spmd_set pending = j->partial & ~(j->combiner == to.combiner ? to.partial : 0);
  for (size_t d = 0; pending && d < j->rank; d++) {
    spmd_split axes = next_axes(j, d, to, pending);
    if (!axes.count) continue;
    add_axes(j, d, axes);
    pay(j, (double)spmd_pieces(j->grid, axes) - 1);
    if (j->e) j->x = spmd_emit_reduce_scatter(j->e, j->x, axes, d, j->combiner);
    j->partial &= ~spmd_set_of(axes);
    return true;
  }
  if (!pending) return false;
  pay(j, 2 - 2 / (double)spmd_pieces(j->grid, spmd_split_of(pending)));
  if (j->e) j->x = spmd_emit_all_reduce(j->e, j->x, spmd_split_of(pending), j->combiner);
  j->partial &= ~pending;
  return true;
}

static bool move_axes(journey *j, spmd_tiling to) {
  for (size_t target = 0; target < j->rank; target++) {
    spmd_split wanted = next_axes(j, target, to, j->grid->all);
    for (size_t d = 0; wanted.count && d < j->rank; d++) {
      for (size_t count = surplus(j, d, to); count; count--) {
        if (!spmd_is_prefix(spmd_part(j->dims[d], j->dims[d].count - count, j->dims[d].count), wanted)) continue;
        pay(j, 1);
        spmd_split axes = remove_axes(j, d, count);
        add_axes(j, target, axes);
        if (j->e) j->x = spmd_emit_all_to_all(j->e, j->x, axes, d, target);
        return true;
      }
    }
  }
  return false;
}

// A dimension that must get smaller pieces along other axes is cut along any that is free, before the pieces move.
static bool slice_ahead(journey *j, spmd_tiling to) {
  spmd_split free_axes = spmd_split_of(spmd_axes_of(to.dims, j->rank) & ~spmd_axes_of(j->dims, j->rank));
  for (size_t d = 0; d < j->rank; d++) {
    for (size_t i = 0; surplus(j, d, to) && i < free_axes.count; i++) {
      spmd_split axis = spmd_part(free_axes, i, i + 1);
      if (spmd_pieces(j->grid, to.dims[d]) % spmd_pieces(j->grid, spmd_join(j->dims[d], axis))) continue;
      cut(j, d, axis);
      return true;
    }
  }
  return false;
}

// Removes the first axis of this size from the list, and gives it. -1 if there is none.
static int take_axis(const spmd_grid *grid, spmd_split *list, size_t like) {
  for (size_t i = 0; i < list->count; i++) {
    int axis = list->axes[i];
    if (grid->axes[axis].size != grid->axes[like].size) continue;
    *list = spmd_without(*list, 1U << axis);
    return axis;
  }
  return -1;
}

// Each device gets the piece that has its coordinates along the new axes.
static hlo_value emit_renaming(journey *j, const spmd_split *renamed) {
  const spmd_grid *grid = j->grid;
  spmd_split before = {0}, after = {0};
  for (size_t d = 0; d < j->rank; d++) {
    before = spmd_join(before, j->dims[d]);
    after = spmd_join(after, renamed[d]);
  }
  spmd_split freed = spmd_without(before, spmd_set_of(after)), taken = spmd_without(after, spmd_set_of(before));
  before = spmd_join(before, taken);
  after = spmd_join(after, freed);
  int64_t *sources = TD_NEW(j->e->r.arena, int64_t, (size_t)grid->size);
  for (int64_t position = 0; position < grid->size; position++)
    sources[position] = spmd_neighbour(grid, before, position, spmd_coordinate(grid, after, position));
  return spmd_emit_permute(j->e, j->x, sources);
}

// Pieces of one size can change places at the cost of one. Each dimension gets as many of its final axes as it has
// room for, and then those that other dimensions lack.
static bool rename_axes(journey *j, spmd_tiling to) {
  spmd_split renamed[TD_MAX_RANK], slots[TD_MAX_RANK], spare = {0};
  bool helps = false;
  for (size_t d = 0; d < j->rank; d++) {
    size_t count = 0;
    slots[d] = j->dims[d];
    while (count < to.dims[d].count && take_axis(j->grid, &slots[d], to.dims[d].axes[count]) >= 0) count++;
    renamed[d] = spmd_part(to.dims[d], 0, count);
    spare = spmd_join(spare, spmd_part(to.dims[d], count, to.dims[d].count));
    helps |= count > spmd_common(j->dims[d], to.dims[d]);
  }
  if (!helps) return false;
  spare = spmd_join(spare, spmd_split_of(spmd_axes_of(j->dims, j->rank) & ~spmd_axes_of(to.dims, j->rank)));
  for (size_t d = 0; d < j->rank; d++) {
    for (size_t i = 0; i < slots[d].count; i++)
      spmd_append(&renamed[d], (size_t)take_axis(j->grid, &spare, slots[d].axes[i]));
  }
  pay(j, 1);
  if (j->e) j->x = emit_renaming(j, renamed);
  for (size_t d = 0; d < j->rank; d++) j->dims[d] = renamed[d];
  return true;
}

// Each device keeps its piece in its place, with nothing around it.
static void spread_out(journey *j, size_t d, size_t count) {
  int64_t piece_size = j->local[d];
  spmd_split axes = remove_axes(j, d, count);
  j->partial |= spmd_set_of(axes);
  j->combiner = TD_OP_ADD;
  if (!j->e) return;
  td_rewriter *r = &j->e->r;
  hlo_value nothing =
      td_emit_splat(r, spmd_emit_neutral(r, TD_OP_ADD, j->x->shape->type), (td_ints){j->rank, j->local});
  j->x = td_emit_update_range(r, nothing, d, spmd_emit_offset(j->e, axes, piece_size), j->x);
}

static size_t count_last_among(const journey *j, size_t d, spmd_tiling to, spmd_set set) {
  size_t count = 0;
  while (count < surplus(j, d, to) && spmd_has(set, j->dims[d].axes[j->dims[d].count - 1 - count])) count++;
  return count;
}

static bool gather(journey *j, spmd_tiling to) {
  spmd_set summed = to.combiner == TD_OP_ADD ? to.partial : 0;
  const spmd_set choices[] = {summed, ~(spmd_axes_of(to.dims, j->rank) | summed), j->grid->all};
  for (size_t choice = 0; choice < TD_COUNT(choices); choice++) {
    for (size_t d = 0; d < j->rank; d++) {
      size_t count = count_last_among(j, d, to, choices[choice]);
      if (!count) continue;
      if (choice == 0) {
        spread_out(j, d, count);
        return true;
      }
      spmd_split axes = remove_axes(j, d, count);
      pay(j, 1 - 1 / (double)spmd_pieces(j->grid, axes));
      if (j->e) j->x = spmd_emit_all_gather(j->e, j->x, axes, d);
      return true;
    }
  }
  return false;
}

// Only the first device along the new axes keeps the value.
static void make_partial(journey *j, spmd_tiling to) {
  spmd_split axes = spmd_split_of(to.partial & ~j->partial);
  double number = 1;
  j->partial = to.partial;
  j->combiner = to.combiner;
  if (!j->e || !axes.count || spmd_is_idempotent(to.combiner)) return;
  if (td_splat_number(j->x, &number) && number == (to.combiner == TD_OP_MULTIPLY)) return;
  td_rewriter *r = &j->e->r;
  j->x = td_emit_select(r, spmd_emit_holds_piece(j->e, axes, 0), j->x,
                        spmd_emit_neutral(r, to.combiner, j->x->shape->type));
}

static void travel(journey *j, spmd_tiling to) {
  while (slice(j, to) || reduce(j, to) || move_axes(j, to) || slice_ahead(j, to) || rename_axes(j, to) || gather(j, to))
    continue;
  make_partial(j, to);
}

static int64_t padded_size(const spmd_grid *grid, spmd_split split, int64_t size) {
  return spmd_pieces(grid, split) * spmd_piece_size(grid, split, size);
}

// A dimension must be whole while its padding changes.
static void reshard(journey *j, const td_shape *whole, spmd_tiling from, spmd_tiling to) {
  spmd_split halfway[TD_MAX_RANK];
  bool must_stop = false;
  j->rank = whole->rank;
  j->partial = from.partial;
  j->combiner = from.combiner;
  for (size_t d = 0; d < j->rank; d++) {
    int64_t size = whole->dims[d];
    bool changes = padded_size(j->grid, from.dims[d], size) != padded_size(j->grid, to.dims[d], size);
    j->dims[d] = from.dims[d];
    j->local[d] = spmd_piece_size(j->grid, from.dims[d], size);
    halfway[d] = changes ? (spmd_split){0} : to.dims[d];
    must_stop |= changes && from.dims[d].count;
  }
  if (must_stop) travel(j, (spmd_tiling){halfway, to.partial, to.combiner});
  for (size_t d = 0; d < j->rank; d++) {
    if (j->dims[d].count) continue;
    j->local[d] = padded_size(j->grid, to.dims[d], whole->dims[d]);
    if (j->e) j->x = td_emit_resize(&j->e->r, j->x, d, j->local[d]);
  }
  travel(j, to);
}

hlo_value spmd_emit_reshard(spmd_emitter *e, const td_shape *whole, hlo_value x, spmd_tiling from, spmd_tiling to) {
  if (!td_shape_is_array(whole) || spmd_same_tiling(from, to, whole->rank)) return x;
  if (!td_shape_element_count(whole))
    return td_emit_zeros(&e->r, x->shape->type, td_shape_dims(spmd_local_shape(e->r.arena, e->grid, whole, to)));
  journey j = {e->grid, e, x};
  reshard(&j, whole, from, to);
  return j.x;
}

double spmd_reshard_cost(const spmd_grid *grid, const td_shape *whole, spmd_tiling from, spmd_tiling to) {
  if (!td_shape_is_array(whole) || spmd_same_tiling(from, to, whole->rank) || !td_shape_element_count(whole)) return 0;
  journey j = {grid, .element_bytes = (double)td_type_size(whole->type)};
  reshard(&j, whole, from, to);
  return j.cost;
}

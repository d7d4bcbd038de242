#include "compiler/partition/grid.h"

#include <inttypes.h>

#include "core/base/limits.h"

_Static_assert(TD_MAX_RANKS <= 1 << SPMD_MOST_AXES, "each axis at least doubles the devices");

// ---- Lists of axes ----

spmd_set spmd_set_of(spmd_split split) {
  spmd_set set = 0;
  for (size_t i = 0; i < split.count; i++) set |= 1U << split.axes[i];
  return set;
}

spmd_split spmd_split_of(spmd_set set) {
  spmd_split split = {0};
  for (size_t axis = 0; axis < SPMD_MOST_AXES; axis++) {
    if (spmd_has(set, axis)) spmd_append(&split, axis);
  }
  return split;
}

spmd_split spmd_join(spmd_split major, spmd_split minor) {
  for (size_t i = 0; i < minor.count; i++) spmd_append(&major, minor.axes[i]);
  return major;
}

spmd_split spmd_part(spmd_split split, size_t first, size_t end) {
  spmd_split part = {0};
  for (size_t i = first; i < end; i++) spmd_append(&part, split.axes[i]);
  return part;
}

spmd_split spmd_without(spmd_split split, spmd_set set) {
  spmd_split left = {0};
  for (size_t i = 0; i < split.count; i++) {
    if (!spmd_has(set, split.axes[i])) spmd_append(&left, split.axes[i]);
  }
  return left;
}

size_t spmd_common(spmd_split a, spmd_split b) {
  size_t length = 0;
  while (length < a.count && length < b.count && a.axes[length] == b.axes[length]) length++;
  return length;
}

int64_t spmd_pieces(const spmd_grid *grid, spmd_split split) {
  int64_t pieces = 1;
  for (size_t i = 0; i < split.count; i++) pieces *= grid->axes[split.axes[i]].size;
  return pieces;
}

int64_t spmd_piece_size(const spmd_grid *grid, spmd_split split, int64_t size) {
  int64_t pieces = spmd_pieces(grid, split);
  return (size + pieces - 1) / pieces;
}

int64_t spmd_coordinate(const spmd_grid *grid, spmd_split split, int64_t position) {
  td_axis axes[SPMD_MOST_AXES];
  for (size_t i = 0; i < split.count; i++) axes[i] = grid->axes[split.axes[i]];
  return td_axes_coordinate((td_axes){split.count, axes}, position);
}

int64_t spmd_neighbour(const spmd_grid *grid, spmd_split split, int64_t position, int64_t coordinate) {
  for (size_t i = split.count; i-- > 0;) {
    td_axis axis = grid->axes[split.axes[i]];
    position += (coordinate % axis.size - position / axis.stride % axis.size) * axis.stride;
    coordinate /= axis.size;
  }
  return position;
}

spmd_split spmd_fit(const spmd_grid *grid, spmd_split split, int64_t size, bool must_divide) {
  for (; split.count; split.count--) {
    int64_t pieces = spmd_pieces(grid, split);
    if (size % pieces == 0 || (!must_divide && pieces < size)) break;
  }
  return split;
}

spmd_split spmd_whole_axes(const spmd_grid *grid, spmd_set firsts, spmd_split split) {
  size_t whole = 0;
  for (size_t i = 0; i < split.count; i++) {
    size_t axis = split.axes[i];
    if (i == whole ? !spmd_has(firsts, axis) : axis != split.axes[i - 1] + 1U) break;
    if (axis + 1 == grid->count || spmd_has(firsts, axis + 1)) whole = i + 1;
  }
  return spmd_part(split, 0, whole);
}

// ---- Tilings ----

spmd_tiling spmd_replicated(td_arena *arena, size_t rank) {
  return (spmd_tiling){TD_NEW(arena, spmd_split, rank), 0, TD_OP_ADD};
}

spmd_set spmd_axes_of(const spmd_split *dims, size_t rank) {
  spmd_set set = 0;
  for (size_t d = 0; d < rank; d++) set |= spmd_set_of(dims[d]);
  return set;
}

bool spmd_same_tiling(spmd_tiling a, spmd_tiling b, size_t rank) {
  for (size_t d = 0; d < rank; d++) {
    if (!spmd_same_split(a.dims[d], b.dims[d])) return false;
  }
  return a.partial == b.partial && (!a.partial || a.combiner == b.combiner);
}

const td_shape *spmd_local_shape(td_arena *arena, const spmd_grid *grid, const td_shape *leaf, spmd_tiling tiling) {
  if (!spmd_axes_of(tiling.dims, leaf->rank)) return leaf;
  td_shape *local = TD_COPY(arena, td_shape, leaf, 1);
  int64_t *dims = TD_NEW(arena, int64_t, leaf->rank);
  for (size_t d = 0; d < leaf->rank; d++) dims[d] = spmd_piece_size(grid, tiling.dims[d], leaf->dims[d]);
  local->dims = dims;
  return local;
}

// ---- Making the grid ----

// The strides at which axes start or end. Each divides those above it.
typedef struct cuts {
  size_t count;
  int32_t items[SPMD_MOST_AXES + 1];
} cuts;

static bool add_cut(cuts *all, int32_t cut) {
  for (size_t i = 0; i < all->count; i++) {
    if (all->items[i] == cut) return true;
    if (all->items[i] % cut && cut % all->items[i]) return false;
  }
  all->items[all->count++] = cut;
  return true;
}

static size_t list_count(const td_sharding *sharding) {
  return sharding->rank + 3;
}

static td_axes list_at(const td_sharding *sharding, size_t index) {
  const td_axes sets[] = {sharding->unreduced, sharding->manual, sharding->replicated};
  return index < sharding->rank ? sharding->dims[index] : sets[index - sharding->rank];
}

static bool add_cuts_of(cuts *all, const td_sharding *sharding) {
  for (size_t i = 0; i < list_count(sharding); i++) {
    td_axes list = list_at(sharding, i);
    for (size_t k = 0; k < list.count; k++) {
      td_axis axis = list.items[k];
      if (axis.size > 1 && !(add_cut(all, axis.stride) && add_cut(all, axis.stride * axis.size))) return false;
    }
  }
  return true;
}

static bool uses_mesh(const td_sharding *sharding) {
  for (size_t i = 0; i < list_count(sharding); i++) {
    if (td_axes_size(list_at(sharding, i)) > 1) return true;
  }
  return false;
}

static int64_t partition_at(td_mesh mesh, int64_t position) {
  return mesh.devices.count ? mesh.devices.items[position] : position;
}

static bool has_order(const spmd_grid *grid, td_mesh mesh) {
  for (int64_t position = 0; position < grid->size; position++) {
    if (grid->partitions[position] != partition_at(mesh, position)) return false;
  }
  return true;
}

static void take_order(td_arena *arena, spmd_grid *grid, td_mesh mesh) {
  int64_t *partitions = TD_NEW(arena, int64_t, (size_t)grid->size);
  for (int64_t position = 0; position < grid->size; position++) partitions[position] = partition_at(mesh, position);
  grid->partitions = partitions;
}

static void make_axes(spmd_grid *grid, const cuts *all) {
  for (int32_t end = (int32_t)grid->size; end > 1; grid->count++) {
    int32_t below = 1, prime = 2;
    for (size_t i = 0; i < all->count; i++) {
      if (all->items[i] < end) below = TD_MAX(below, all->items[i]);
    }
    while (end / below % prime) prime++;
    end /= prime;
    grid->axes[grid->count] = (td_axis){end, prime};
  }
  grid->all = (1U << grid->count) - 1;
}

static spmd_set find_firsts(const spmd_grid *grid, td_mesh mesh) {
  spmd_set firsts = 0;
  int64_t end = grid->size;
  for (size_t i = 0; i < mesh.sizes.count; end /= mesh.sizes.items[i++]) {
    for (size_t axis = 0; axis < grid->count; axis++)
      firsts |= (spmd_set)(end == (int64_t)grid->axes[axis].stride * grid->axes[axis].size) << axis;
  }
  return firsts;
}

typedef struct grid_maker {
  td_arena *arena;
  spmd_grid *grid;
  cuts cuts;
  td_mesh first_mesh;
} grid_maker;

static td_status fit_mesh(grid_maker *m, const td_sharding *sharding) {
  spmd_grid *grid = m->grid;
  TD_REQUIRE(sharding->device < grid->size, "a sharding names device %" PRId64 ", but there are %" PRId64 " partitions",
             sharding->device, grid->size);
  if (!uses_mesh(sharding)) return NULL;
  TD_REQUIRE(td_mesh_size(sharding->mesh) == grid->size,
             "a sharding is for %" PRId64 " devices, but there are %" PRId64 " partitions",
             td_mesh_size(sharding->mesh), grid->size);
  if (!grid->partitions) take_order(m->arena, grid, m->first_mesh = sharding->mesh);
  cuts more = m->cuts;
  if (!has_order(grid, sharding->mesh) || !add_cuts_of(&more, sharding)) return NULL;
  m->cuts = more;
  int32_t end = (int32_t)grid->size;
  for (size_t i = 0; i < sharding->mesh.sizes.count; end /= (int32_t)sharding->mesh.sizes.items[i++])
    add_cut(&m->cuts, end);
  return NULL;
}

static td_status fit_meshes(grid_maker *m, const td_computation *computation, bool of_manual_regions) {
  for (size_t i = 0; i < computation->instructions.count; i++) {
    const td_instruction *x = computation->instructions.items[i];
    for (size_t k = 0, count = x->shardings ? td_sharding_count(td_sharded_shape(x)) : 0; k < count; k++) {
      if (of_manual_regions == (x->shardings[k].manual.count > 0))
        TD_TRY(td_status_at(fit_mesh(m, &x->shardings[k]), x));
    }
  }
  return NULL;
}

td_status spmd_make_grid(const td_module *module, spmd_grid *grid) {
  *grid = (spmd_grid){.size = (int64_t)module->counts.partitions};
  grid_maker m = {module->arena, grid};
  for (int round = 0; round < 2; round++) {
    for (size_t id = module->computations.count; id-- > 0;)
      TD_TRY(fit_meshes(&m, module->computations.items[id], round == 0));
  }
  if (!grid->partitions) take_order(m.arena, grid, (td_mesh){0});
  make_axes(grid, &m.cuts);
  grid->firsts = find_firsts(grid, m.first_mesh);
  return NULL;
}

// ---- Between shardings and the grid ----

static bool fits(const spmd_grid *grid, const td_sharding *sharding) {
  cuts all = {0};
  for (size_t axis = 0; axis < grid->count; axis++) add_cut(&all, grid->axes[axis].stride);
  return !uses_mesh(sharding) || (has_order(grid, sharding->mesh) && add_cuts_of(&all, sharding));
}

// `names` has what each axis of the grid is called in the outcome.
static spmd_split split_for(const spmd_grid *grid, spmd_split names, td_axes list) {
  spmd_split split = {0};
  for (size_t i = 0; i < list.count; i++) {
    for (size_t axis = 0; axis < grid->count; axis++) {
      if (!td_axes_are_independent(grid->axes[axis], list.items[i])) spmd_append(&split, names.axes[axis]);
    }
  }
  return split;
}

// Both grids have the same primes, in some order.
static spmd_split match_axes(const spmd_grid *own, const spmd_grid *grid) {
  spmd_split names = {0};
  for (size_t i = 0; i < own->count; i++) {
    size_t axis = 0;
    while (spmd_has(spmd_set_of(names), axis) || grid->axes[axis].size != own->axes[i].size) axis++;
    spmd_append(&names, axis);
  }
  return names;
}

spmd_stated spmd_translate(td_arena *arena, const spmd_grid *grid, const td_sharding *sharding, size_t rank) {
  static const td_opcode combiners[] = {TD_OP_ADD, TD_OP_MAXIMUM, TD_OP_MINIMUM};
  spmd_stated stated = {sharding, spmd_replicated(arena, rank), sharding->open};
  spmd_grid own = *grid;
  spmd_split names = spmd_split_of(grid->all);
  if (!fits(grid, sharding)) {
    cuts all = {0};
    add_cuts_of(&all, sharding);
    own.count = 0;
    make_axes(&own, &all);
    names = match_axes(&own, grid);
    int64_t *holders = TD_NEW(arena, int64_t, (size_t)grid->size);
    for (int64_t position = 0; position < grid->size; position++)
      holders[position] = partition_at(sharding->mesh, spmd_coordinate(grid, names, position));
    stated.holders = holders;
  }
  for (size_t d = 0; d < rank; d++) stated.tiling.dims[d] = split_for(&own, names, td_sharding_dim(sharding, d));
  if (td_mesh_size(sharding->mesh) == grid->size)
    stated.firsts = stated.holders ? grid->firsts : find_firsts(grid, sharding->mesh);
  stated.tiling.combiner = combiners[sharding->pending];
  stated.tiling.partial =
      sharding->kind == TD_ALL_UNREDUCED ? grid->all : spmd_set_of(split_for(&own, names, sharding->unreduced));
  stated.replicated = spmd_set_of(split_for(&own, names, sharding->replicated));
  stated.manual = spmd_set_of(split_for(&own, names, sharding->manual));
  // Where the other axes run in a mesh that does not fit is of no use, so they are not split at all.
  if (sharding->kind == TD_ALL_MANUAL || (stated.holders && stated.manual)) stated.manual = grid->all;
  return stated;
}

static td_axes axes_for(td_arena *arena, const spmd_grid *grid, spmd_split split) {
  td_axis *axes = TD_NEW(arena, td_axis, split.count);
  for (size_t i = 0; i < split.count; i++) axes[i] = grid->axes[split.axes[i]];
  return (td_axes){split.count, axes};
}

td_sharding spmd_describe(td_arena *arena, const spmd_grid *grid, spmd_tiling tiling, size_t rank) {
  td_axes *dims = TD_NEW(arena, td_axes, rank);
  for (size_t d = 0; d < rank; d++) dims[d] = axes_for(arena, grid, tiling.dims[d]);
  return (td_sharding){.mesh.devices = {(size_t)grid->size, grid->partitions},
                       .rank = rank,
                       .dims = dims,
                       .unreduced = axes_for(arena, grid, spmd_split_of(tiling.partial))};
}

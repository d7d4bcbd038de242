// Random shardings for a program that was made for one device.
#include <stdlib.h>

#include "compiler/rewrite/emit.h"
#include "core/base/literal.h"
#include "core/formats/manual.h"
#include "tests/fuzz/differential/fuzzer.h"

enum { MOST_MESH_AXES = 4 };

typedef struct sharder {
  td_module *module;
  uint64_t seed;
  td_mesh meshes[2];  // The second is rare, and need not fit the first.
  int percent;        // Of the instructions that get a sharding.
  int64_t feeding_device;
  const bool *works_on_arrays;  // By computation.
} sharder;

static void shuffle(dice *d, int64_t *items, size_t count) {
  for (size_t i = count; i > 1; i--) {
    int64_t *other = &items[between(d, 0, (int64_t)i - 1)], kept = *other;
    *other = items[i - 1];
    items[i - 1] = kept;
  }
}

static td_mesh random_mesh(td_arena *arena, dice *d, int64_t size, int percent_in_disorder) {
  int64_t *sizes = TD_NEW(arena, int64_t, MOST_MESH_AXES), *devices = td_sequence(arena, (size_t)size);
  size_t count = 0;
  for (int64_t left = size; left > 1; left /= sizes[count++]) {
    do {
      sizes[count] = between(d, 2, left);
    } while (left % sizes[count]);
  }
  shuffle(d, devices, (size_t)size);
  return (td_mesh){{count, sizes}, {chance(d, percent_in_disorder) ? (size_t)size : 0, devices}};
}

// The mesh's axes in any order, some of them in two parts.
static td_axes random_axes(td_arena *arena, dice *d, td_mesh mesh) {
  TD_VECTOR(td_axis) axes = {0};
  int64_t *order = td_sequence(arena, mesh.sizes.count);
  shuffle(d, order, mesh.sizes.count);
  for (size_t i = 0; i < mesh.sizes.count; i++) {
    td_axis axis;
    if (td_mesh_axis(mesh, order[i], 0, 0, &axis)) abort();
    if (axis.size > 2 && axis.size % 2 == 0 && chance(d, 30)) {
      TD_PUSH(arena, &axes, (td_axis){axis.stride, 2});
      axis = (td_axis){2 * axis.stride, axis.size / 2};
    }
    TD_PUSH(arena, &axes, axis);
  }
  return (td_axes){axes.count, axes.items};
}

static void append_axis(td_arena *arena, td_axes *axes, td_axis axis) {
  td_axis *items = TD_NEW(arena, td_axis, axes->count + 1);
  for (size_t i = 0; i <= axes->count; i++) items[i] = i < axes->count ? axes->items[i] : axis;
  *axes = (td_axes){axes->count + 1, items};
}

static td_sharding random_sharding(const sharder *s, dice *d, const td_shape *leaf) {
  td_arena *arena = s->module->arena;
  if (!td_shape_is_array(leaf)) return (td_sharding){0};
  if (chance(d, 2)) return (td_sharding){TD_ON_ONE_DEVICE, between(d, 0, (int64_t)s->module->counts.partitions - 1)};
  td_axes *dims = TD_NEW(arena, td_axes, leaf->rank);
  td_sharding sharding = {.mesh = s->meshes[chance(d, 10)], .rank = leaf->rank, .dims = dims};
  sharding.open = chance(d, 30) ? roll(d) : 0;
  sharding.group = chance(d, 3);
  // Only sums of integers are the same however they are cut up.
  bool may_be_unreduced = td_type_is(leaf->type, TD_CLASS_INTEGER) && chance(d, 35);
  sharding.pending = may_be_unreduced && chance(d, 20) ? TD_PENDING_MAX : TD_PENDING_SUM;
  td_axes axes = random_axes(arena, d, sharding.mesh);
  for (size_t i = 0; i < axes.count; i++) {
    td_axis axis = axes.items[i];
    td_axes *list = may_be_unreduced && chance(d, 60) ? &sharding.unreduced
                    : chance(d, 5)                    ? &sharding.replicated
                                                      : NULL;
    for (int tries = chance(d, 85) ? 3 : 0; !list && leaf->rank && tries; tries--) {
      size_t at = (size_t)between(d, 0, (int64_t)leaf->rank - 1);
      if (leaf->dims[at] % (td_axes_size(dims[at]) * axis.size) == 0 || tries == 1) list = &dims[at];
    }
    if (list) append_axis(arena, list, axis);
  }
  return sharding;
}

static dice dice_for(const sharder *s, const td_instruction *x) {
  dice d = {s->seed ^ (uint64_t)x->opcode << 32};
  for (size_t i = 0; i < x->shape->rank; i++) d.state = roll(&d) + (uint64_t)x->shape->dims[i];
  d.state = roll(&d) + x->shape->type + (x->opcode == TD_OP_PARAMETER ? (uint64_t)x->attributes->index << 8 : 0);
  return d;
}

static const td_sharding *random_shardings(const sharder *s, dice *d, const td_shape *shape) {
  size_t count = 0;
  const td_shape **leaves = td_list_leaves(s->module->arena, shape, &count);
  td_sharding *shardings = td_repeat_sharding(s->module->arena, &(td_sharding){0}, shape);
  for (size_t i = 0; i < count; i++) shardings[i] = random_sharding(s, d, leaves[i]);
  return shardings;
}

// Does an elementwise op in a manual region along the first axis, and in regions within that along the others.
static td_instruction *in_manual_region(td_replacer r, dice *d, td_mesh mesh, td_axes axes, td_instruction **operands) {
  td_arena *arena = td_replacer_arena(r);
  const td_instruction *x = r.original;
  const td_shape *shape = operands[0]->shape;
  if (!axes.count) {
    const td_shape *local = td_array_shape(arena, x->shape->type, shape->rank, shape->dims);
    return td_replacer_emit(r, x->opcode, local, x->attributes, x->operand_count, operands);
  }
  td_axes *dims = TD_NEW(arena, td_axes, shape->rank), manual = {1, axes.items};
  size_t at = (size_t)between(d, 0, (int64_t)shape->rank - 1);
  if (shape->dims[at] % axes.items[0].size == 0) dims[at] = manual;
  td_sharding outside = {.mesh = mesh, .rank = shape->rank, .dims = dims, .open = roll(d)};
  td_replacer body = {td_computation_new(r.computation->module, NULL), x};
  td_instruction *arguments[3], *parameters[3];
  for (size_t i = 0; i < x->operand_count; i++) {
    arguments[i] = operands[i];
    if (td_enter_manual(r, &outside, manual, &arguments[i])) abort();
    parameters[i] =
        td_replacer_emit(body, TD_OP_PARAMETER, arguments[i]->shape, &(td_attributes){.index = (int64_t)i}, 0, NULL);
  }
  td_axes others = {chance(d, 50) ? axes.count - 1 : 0, axes.items + 1};
  td_instruction *root = body.computation->root = in_manual_region(body, d, mesh, others, parameters);
  td_instruction *result = td_computation_append(
      r.computation,
      &(td_instruction){
          TD_OP_CALL, 0, root->shape, NULL, x->operand_count, arguments, 1, &body.computation,
          .shardings = chance(d, 70) ? td_manual_call_shardings(arena, mesh, manual, root->shape) : NULL});
  if (td_leave_manual(r, &outside, manual, &result)) abort();
  return result;
}

static bool has_operands_like_itself(const td_instruction *x) {
  for (size_t i = 0; i < x->operand_count; i++) {
    if (x->operands[i]->shape->rank != x->shape->rank) return false;
  }
  return td_op_is(x->opcode, TD_IS_ELEMENTWISE) && x->shape->rank;
}

static hlo_value annotate(td_rewriter *r, td_instruction *x) {
  const sharder *s = r->pass->context;
  dice d = dice_for(s, x);
  if (x->opcode == TD_OP_PARTITION_ID) x->opcode = TD_OP_REPLICA_ID;
  if (!s->works_on_arrays[r->computation->id]) return NULL;
  if (td_feed_shape(x)) {
    if (s->feeding_device || x->opcode == TD_OP_INFEED || x->opcode == TD_OP_OUTFEED)
      x->shardings =
          td_repeat_sharding(r->arena, &(td_sharding){TD_ON_ONE_DEVICE, s->feeding_device}, td_sharded_shape(x));
    return NULL;
  }
  if (has_operands_like_itself(x) && chance(&d, 10)) {
    td_axes axes = random_axes(r->arena, &d, s->meshes[0]);
    // A bitcast may read the layout.
    hlo_value result = in_manual_region((td_replacer){r->computation, x}, &d, s->meshes[0], axes, x->operands);
    return td_replacer_emit((td_replacer){r->computation, x}, TD_OP_COPY, x->shape, NULL, 1, &result);
  }
  if (chance(&d, s->percent)) x->shardings = random_shardings(s, &d, x->shape);
  return NULL;
}

static const bool *find_computations_on_arrays(const td_module *module) {
  bool *found = TD_NEW(module->arena, bool, module->computations.count);
  found[module->entry->id] = true;
  for (size_t id = module->computations.count; id--;) {
    const td_instructions *instructions = &module->computations.items[id]->instructions;
    for (size_t i = 0; found[id] && i < instructions->count; i++) {
      const td_instruction *x = instructions->items[i];
      bool transfers_control = x->opcode == TD_OP_WHILE || x->opcode == TD_OP_CONDITIONAL || x->opcode == TD_OP_CALL ||
                               x->opcode == TD_OP_FUSION;
      for (size_t k = 0; k < x->called_count; k++) found[x->called[k]->id] = transfers_control;
    }
  }
  return found;
}

static bool has_effects(const td_module *module) {
  return td_module_effects(module)[module->entry->id];
}

void add_shardings(td_module *module, uint64_t seed, td_compile_options *options) {
  enum { MOST_CHOSEN = 64 };
  td_arena *arena = module->arena;
  dice d = {roll(&(dice){~seed})};
  int64_t size = ONE_OF(&d, int64_t, 2, 2, 3, 4, 4, 4, 6, 8, 8, 8, 12);
  module->counts = (td_device_counts){chance(&d, 10) && size <= 4 && !has_effects(module) ? 2 : 1, (size_t)size};
  sharder s = {module, roll(&d), .works_on_arrays = find_computations_on_arrays(module)};
  for (size_t i = 0; i < 2; i++) s.meshes[i] = random_mesh(arena, &d, size, i ? 40 : 10);
  s.percent = ONE_OF(&d, int, 0, 10, 30, 30, 100);
  s.feeding_device = chance(&d, 50) ? 0 : between(&d, 0, size - 1);
  options->chosen_parameters = (td_ints){chance(&d, 50) ? MOST_CHOSEN : 0, td_sequence(arena, MOST_CHOSEN)};
  options->chosen_results = (td_ints){chance(&d, 80) ? MOST_CHOSEN : 1, td_sequence(arena, MOST_CHOSEN)};
  for (size_t i = 0; i < module->entry->parameters.count; i++) {
    td_instruction *parameter = module->entry->parameters.items[i];
    dice own = dice_for(&s, parameter);
    if (chance(&own, 85)) parameter->shardings = random_shardings(&s, &own, parameter->shape);
  }
  if (td_rewrite_module(module, annotate, &s)) abort();
}

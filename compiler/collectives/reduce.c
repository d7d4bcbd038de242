// All-reduce and reduce-scatter. Unless the exchange does the sum, it only brings the terms together, and ordinary ops
// combine them by position. So any type and reducer works, and every rank gets the same bits.
#include <string.h>

#include "compiler/collectives/team.h"
#include "compiler/rewrite/match.h"

// Up to this, it is quicker for each rank to reduce the whole than to meet twice.
enum { MOST_STACKED_BYTES = 64 << 10 };

bool td_is_sum(td_arena *arena, const td_computation *reducer) {
  const char *formula = td_spell_formula(arena, reducer, "ab");
  return !strcmp(formula, "add(a,b)") || !strcmp(formula, "add(b,a)");
}

// A sum of narrow floats is kept in f32, and rounded once.
static td_type type_of_partial(const td_team *team, td_type type) {
  return td_is_sum(team->r->arena, team->collective->called[0]) ? td_working_type(type) : type;
}

static hlo_value combine(const td_team *team, hlo_value partial, hlo_value term) {
  td_rewriter *r = team->r;
  if (partial->shape->type != term->shape->type)
    return td_emit_binary(r, TD_OP_ADD, partial, td_emit_convert(r, term, partial->shape->type));
  return td_emit_calling(r, TD_OP_MAP, NULL, team->collective->called[0], TD_VALUES(partial, term));
}

static hlo_value reduce_stack(const td_team *team, hlo_value stack) {
  td_rewriter *r = team->r;
  hlo_value partial = td_emit_convert(r, td_emit_layer(r, stack, 0), type_of_partial(team, stack->shape->type));
  for (int64_t position = 1; position < team->size; position++)
    partial = combine(team, partial, td_emit_layer(r, stack, position));
  return td_emit_convert(r, partial, stack->shape->type);
}

// The rank's piece of the result, of a stack with a piece for each member.
static hlo_value reduce_own_piece(const td_team *team, hlo_value pieces, bool is_device_sum) {
  if (is_device_sum) return td_emit_layer(team->r, td_emit_exchange(team, TD_OP_REDUCE_SCATTER, pieces), 0);
  return reduce_stack(team, td_emit_exchange(team, TD_OP_ALL_TO_ALL, pieces));
}

hlo_value td_lower_reduce_scatter(const td_team *team, hlo_value x, bool is_device_sum) {
  size_t dimension = (size_t)team->collective->attributes->dimensions.items[0];
  if (is_device_sum && !dimension) return td_emit_exchange(team, TD_OP_REDUCE_SCATTER, x);
  return reduce_own_piece(team, td_emit_cut(team, x, dimension), is_device_sum);
}

// The array of the member at `position`, in the groups that are large enough to have one.
static hlo_value broadcast_from(const td_team *team, hlo_value x, size_t position) {
  td_rewriter *r = team->r;
  TD_VECTOR(td_ints) groups = {0};
  for (const td_ints *group = team->groups.items; group < team->groups.items + team->groups.count; group++) {
    if (group->count <= position) continue;
    td_ints later = {group->count - position, group->items + position};
    TD_PUSH(r->arena, &groups, td_ints_join(r->arena, later, (td_ints){position, group->items}));
  }
  td_attributes *attributes = TD_ATTRIBUTES(r, .channel_id = 1, .use_global_device_ids = true);
  td_set_groups(r->arena, attributes, (td_groups){groups.count, groups.items});
  return td_emit_plain(r, TD_OP_COLLECTIVE_BROADCAST, attributes, 1, &x);
}

static hlo_value own_group_size(const td_team *team) {
  td_rewriter *r = team->r;
  td_device_counts counts = r->computation->module->counts;
  uint32_t *sizes = TD_NEW(r->arena, uint32_t, td_rank_count(counts));
  for (const td_ints *group = team->groups.items; group < team->groups.items + team->groups.count; group++) {
    for (size_t i = 0; i < group->count; i++) sizes[group->items[i]] = (uint32_t)group->count;
  }
  hlo_value table = td_emit_constant(r, TD_U32, TD_INTS((int64_t)td_rank_count(counts)), sizes);
  hlo_value replica = td_emit_plain(r, TD_OP_REPLICA_ID, NULL, 0, NULL);
  hlo_value rank =
      td_emit_binary(r, TD_OP_ADD, td_emit_with_number(r, TD_OP_MULTIPLY, replica, (double)counts.partitions),
                     td_emit_plain(r, TD_OP_PARTITION_ID, NULL, 0, NULL));
  return td_emit_reshape(r, td_emit_dynamic_range(r, table, 0, rank, 1), (td_ints){0});
}

static hlo_value reduce_unevenly(const td_team *team, hlo_value x) {
  td_rewriter *r = team->r;
  hlo_value size = own_group_size(team);
  hlo_value partial = td_emit_convert(r, broadcast_from(team, x, 0), type_of_partial(team, x->shape->type));
  for (size_t position = 1; position < (size_t)team->size; position++) {
    hlo_value has_member = td_emit_compare(r, TD_DIR_GT, size, td_emit_bits(r, TD_U32, position));
    partial = td_emit_select(r, has_member, combine(team, partial, broadcast_from(team, x, position)), partial);
  }
  return td_emit_convert(r, partial, x->shape->type);
}

hlo_value td_lower_all_reduce(const td_team *team, hlo_value x, bool is_device_sum) {
  td_rewriter *r = team->r;
  if (is_device_sum) return td_emit_exchange(team, TD_OP_ALL_REDUCE, x);
  if (!team->is_even) return reduce_unevenly(team, x);
  if (td_shape_bytes(x->shape) * (size_t)team->size <= MOST_STACKED_BYTES)
    return reduce_stack(team, td_emit_stacked(team, x));
  int64_t count = td_count_of(x);
  hlo_value padded = td_emit_resize(r, td_emit_reshape(r, x, TD_INTS(count)), 0, TD_ROUND_UP(count, team->size));
  hlo_value whole =
      td_emit_exchange(team, TD_OP_ALL_GATHER, reduce_own_piece(team, td_emit_cut(team, padded, 0), false));
  return td_emit_reshape(r, td_emit_resize(r, whole, 0, count), td_dims_of(x));
}

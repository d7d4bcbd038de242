#include "compiler/collectives/team.h"

#include "core/base/nibbles.h"

td_team td_team_of(td_rewriter *r, const td_instruction *collective) {
  td_team team = {r, collective, td_collective_groups(r->arena, r->computation->module->counts, collective), 0, true};
  for (size_t g = 0; g < team.groups.count; g++) {
    team.size = TD_MAX(team.size, (int64_t)team.groups.items[g].count);
    team.is_even &= team.groups.items[g].count == team.groups.items[0].count;
  }
  return team;
}

hlo_value td_emit_exchange(const td_team *team, td_opcode opcode, hlo_value x) {
  td_rewriter *r = team->r;
  if (team->size == 1) return x;
  // A piece of a packed array might end within a byte.
  td_type type = x->shape->type;
  if (td_type_is_packed(type)) x = td_emit_convert(r, x, td_type_with(td_type_of(type)->type_class, 8));
  td_attributes *attributes = TD_ATTRIBUTES(r, .channel_id = 1, .use_global_device_ids = true);
  if (opcode != TD_OP_ALL_REDUCE) attributes->dimensions = td_ints_copy(r->arena, TD_INTS(0));
  td_set_groups(r->arena, attributes, team->groups);
  bool reduces = opcode == TD_OP_ALL_REDUCE || opcode == TD_OP_REDUCE_SCATTER;
  td_instruction exchange = {opcode,
                             .attributes = attributes,
                             .operand_count = 1,
                             .operands = &x,
                             .called_count = reduces,
                             .called = team->collective->called,
                             .name = team->collective->name};
  return td_emit_convert(r, td_emit(r, exchange), type);
}

hlo_value td_emit_stacked(const td_team *team, hlo_value x) {
  td_ints dims = td_ints_join(team->r->arena, TD_INTS(1), td_dims_of(x));
  return td_emit_exchange(team, TD_OP_ALL_GATHER, td_emit_reshape(team->r, x, dims));
}

hlo_value td_emit_layer(td_rewriter *r, hlo_value stack, int64_t position) {
  td_ints dims = {stack->shape->rank - 1, stack->shape->dims + 1};
  return td_emit_reshape(r, td_emit_range(r, stack, 0, position, 1), dims);
}

hlo_value td_emit_cut(const td_team *team, hlo_value x, size_t dimension) {
  td_rewriter *r = team->r;
  size_t rank = x->shape->rank + 1;
  int64_t *dims = TD_NEW(r->arena, int64_t, rank), *order = td_sequence(r->arena, rank);
  for (size_t i = 0; i < rank; i++) dims[i] = i == dimension ? team->size : x->shape->dims[i - (i > dimension)];
  dims[dimension + 1] /= team->size;
  for (size_t i = 0; i <= dimension; i++) order[i] = (int64_t)(i ? i - 1 : dimension);
  return td_emit_transpose(r, td_emit_reshape(r, x, (td_ints){rank, dims}), (td_ints){rank, order});
}

hlo_value td_emit_joined(td_rewriter *r, hlo_value stack, size_t dimension) {
  size_t rank = stack->shape->rank;
  int64_t *dims = TD_COPY(r->arena, int64_t, stack->shape->dims + 1, rank - 1), *order = td_sequence(r->arena, rank);
  dims[dimension] *= stack->shape->dims[0];
  for (size_t i = 0; i <= dimension; i++) order[i] = i == dimension ? 0 : (int64_t)i + 1;
  return td_emit_reshape(r, td_emit_transpose(r, stack, (td_ints){rank, order}), (td_ints){rank - 1, dims});
}

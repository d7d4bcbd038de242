// What the rules that lower collectives share: the groups of one collective, and exchanges within them.
#pragma once

#include "compiler/rewrite/emit.h"
#include "core/hlo/collectives.h"

typedef struct td_team {
  td_rewriter *r;
  const td_instruction *collective;
  td_groups groups;
  int64_t size;  // Of the largest group.
  bool is_even;  // All groups have that size.
} td_team;

td_team td_team_of(td_rewriter *r, const td_instruction *collective);
// One collective along dimension 0, which is made only if the groups have more than one rank.
hlo_value td_emit_exchange(const td_team *team, td_opcode opcode, hlo_value x);
// The members' arrays along a new first dimension.
hlo_value td_emit_stacked(const td_team *team, hlo_value x);
// The array at one position along the first dimension, without that dimension.
hlo_value td_emit_layer(td_rewriter *r, hlo_value stack, int64_t position);
// An array with a piece for each member along `dimension`, as a stack of the pieces; and the reverse.
hlo_value td_emit_cut(const td_team *team, hlo_value x, size_t dimension);
hlo_value td_emit_joined(td_rewriter *r, hlo_value stack, size_t dimension);

// ---- Rules ----

// For one operand. `is_device_sum` if an exchange does the reducer's work.
hlo_value td_lower_all_reduce(const td_team *team, hlo_value x, bool is_device_sum);
hlo_value td_lower_reduce_scatter(const td_team *team, hlo_value x, bool is_device_sum);
bool td_is_sum(td_arena *arena, const td_computation *reducer);
hlo_value td_lower_ragged_all_to_all(const td_team *team);

// A lowered collective as an Exchange message.
#include "compiler/collectives/collectives.h"
#include "core/base/nibbles.h"
#include "core/hlo/collectives.h"
#include "core/plan/exchanges.h"

static Td__Exchange__Kind kind_of(td_opcode opcode) {
  switch (opcode) {
  case TD_OP_ALL_GATHER: return TD__EXCHANGE__KIND__ALL_GATHER;
  case TD_OP_ALL_TO_ALL: return TD__EXCHANGE__KIND__ALL_TO_ALL;
  case TD_OP_ALL_REDUCE: return TD__EXCHANGE__KIND__ALL_REDUCE;
  case TD_OP_REDUCE_SCATTER: return TD__EXCHANGE__KIND__REDUCE_SCATTER;
  default: return TD__EXCHANGE__KIND__PERMUTE;
  }
}

Td__Exchange *td_describe_exchange(const td_module *module, const td_instruction *collective) {
  td_arena *arena = module->arena;
  Td__Exchange *exchange = td_exchange_among(arena, td_collective_groups(arena, module->counts, collective));
  exchange->kind = kind_of(collective->opcode);
  if (collective->called_count) exchange->type = collective->operands[0]->shape->type;
  bool is_cut = collective->opcode == TD_OP_ALL_TO_ALL || collective->opcode == TD_OP_REDUCE_SCATTER;
  size_t pieces = is_cut ? exchange->groups[0]->n_ranks : 1;
  exchange->n_piece_bytes = collective->operand_count;
  exchange->piece_bytes = TD_NEW(arena, uint64_t, collective->operand_count);
  for (size_t i = 0; i < collective->operand_count; i++)
    exchange->piece_bytes[i] = td_shape_device_bytes(collective->operands[i]->shape) / pieces;
  const int64_t *sources = td_collective_sources(arena, module->counts, collective);
  exchange->n_sources = sources ? td_rank_count(module->counts) : 0;
  exchange->sources = TD_NEW(arena, int32_t, exchange->n_sources);
  for (size_t rank = 0; sources && rank < exchange->n_sources; rank++) exchange->sources[rank] = (int32_t)sources[rank];
  return exchange;
}

#include "devices/interpreter/meetings.h"

#include "core/hlo/collectives.h"
#include "core/plan/exchanges.h"

static td_status plan_meeting(const td_module *module, const td_instruction *collective, uint32_t number,
                              td_exchange *exchange) {
  td_arena *arena = module->arena;
  Td__Exchange *gather = td_exchange_among(arena, td_collective_groups(arena, module->counts, collective));
  gather->kind = TD__EXCHANGE__KIND__ALL_GATHER;
  gather->n_piece_bytes = collective->operand_count;
  gather->piece_bytes = TD_NEW(arena, uint64_t, collective->operand_count);
  for (size_t i = 0; i < collective->operand_count; i++)
    gather->piece_bytes[i] = td_shape_bytes(collective->operands[i]->shape);
  return td_exchange_decode(arena, gather, number, td_rank_count(module->counts), exchange);
}

td_status td_plan_meetings(const td_module *module, td_map *exchanges) {
  uint32_t count = 0;
  for (size_t c = 0; c < module->computations.count; c++) {
    const td_instructions *instructions = &module->computations.items[c]->instructions;
    for (size_t i = 0; i < instructions->count; i++) {
      const td_instruction *instruction = instructions->items[i];
      if (!td_op_is(instruction->opcode, TD_IS_COLLECTIVE)) continue;
      td_exchange *exchange = TD_NEW(module->arena, td_exchange, 1);
      TD_TRY(plan_meeting(module, instruction, count++, exchange));
      *td_map_slot(module->arena, exchanges, (const void *)&instruction, sizeof instruction) = exchange;
    }
  }
  return NULL;
}

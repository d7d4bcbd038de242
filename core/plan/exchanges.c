#include "core/plan/exchanges.h"

#include "core/base/message.h"

Td__Exchange *td_exchange_among(td_arena *arena, td_groups groups) {
  Td__Exchange *exchange = td_message_new(arena, &td__exchange__descriptor);
  exchange->n_groups = groups.count;
  exchange->groups = TD_NEW(arena, Td__Exchange__Group *, groups.count);
  for (size_t g = 0; g < groups.count; g++) {
    Td__Exchange__Group *group = exchange->groups[g] = td_message_new(arena, &td__exchange__group__descriptor);
    group->n_ranks = groups.items[g].count;
    group->ranks = TD_NEW(arena, uint32_t, group->n_ranks);
    for (size_t i = 0; i < group->n_ranks; i++) group->ranks[i] = (uint32_t)groups.items[g].items[i];
  }
  return exchange;
}

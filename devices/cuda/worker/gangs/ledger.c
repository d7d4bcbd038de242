#include "devices/cuda/worker/gangs/ledger.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "devices/cuda/worker/process.h"

// How often that rank has been the next in a group, and the one before.
typedef struct td_gpu_account {
  uint64_t credits, debits;
} account;

static bool has_branches(const td_plan *plan) {
  for (size_t i = 0; i < plan->step_count; i++) {
    if (plan->steps[i].kind == TD__STEP__KIND__BRANCH || plan->steps[i].kind == TD__STEP__KIND__SWITCH) return true;
  }
  return false;
}

td_gpu_ledger *td_gpu_ledger_create(const td_plan *plan) {
  static const uint64_t piece_bytes = sizeof(uint64_t);
  if (!has_branches(plan)) return NULL;
  size_t count = plan->rank_count;
  td_gpu_ledger *self = td_gpu_new(sizeof *self + count * (sizeof(account) + sizeof(td_exchange_member)));
  self->accounts = (account *)(self + 1);
  td_exchange_member *members = (td_exchange_member *)(self->accounts + count);
  for (size_t rank = 0; rank < count; rank++) members[rank] = (td_exchange_member){&self->everybody, rank};
  self->everybody.size = count;
  self->sum = (td_exchange){.kind = TD__EXCHANGE__KIND__ALL_REDUCE,
                            .type = TD_U64,
                            .rank_count = count,
                            .group_count = 1,
                            .groups = &self->everybody,
                            .members = members,
                            .array_count = 1,
                            .piece_bytes = &piece_bytes};
  return self;
}

static uint64_t entry(uint64_t exchange, uint64_t from, uint64_t to, uint64_t count) {
  const uint64_t words[] = {exchange, from, to, count};
  return XXH3_64bits(words, sizeof words);
}

void td_gpu_ledger_book(td_gpu_ledger *ledger, const td_exchange *exchange, uint32_t rank) {
  if (!ledger) return;
  const td_exchange_member *own = &exchange->members[rank];
  size_t size = own->group->size;
  uint32_t next = own->group->ranks[(own->position + 1) % size];
  uint32_t before = own->group->ranks[(own->position + size - 1) % size];
  ledger->balance += entry(exchange->number, rank, next, ledger->accounts[next].credits++);
  ledger->balance -= entry(exchange->number, before, rank, ledger->accounts[before].debits++);
}

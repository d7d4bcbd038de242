// No one server sees all ranks of a run across hosts, so if they branch to different exchanges, NCCL may give garbage.
// Each rank therefore books its exchanges, in such a way that the entries of all ranks cancel out if they have matched.
// A last exchange adds them up.
#pragma once

#include "devices/plan.h"

typedef struct td_gpu_ledger {
  uint64_t balance;
  td_exchange sum;  // Of one balance from each rank.

  td_exchange_group everybody;
  struct td_gpu_account *accounts;  // By rank.
} td_gpu_ledger;

// For free(). NULL if all ranks are sure to reach the same exchanges.
td_gpu_ledger *td_gpu_ledger_create(const td_plan *plan);
// Accepts NULL.
void td_gpu_ledger_book(td_gpu_ledger *ledger, const td_exchange *exchange, uint32_t rank);

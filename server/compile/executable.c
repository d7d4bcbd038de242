#include "server/compile/executable.h"

#include <stdlib.h>

#include "server/arrays/value.h"

td_executable *td_executable_create(const td_place *place, td_program *program) {
  td_executable *executable = malloc(sizeof *executable);
  if (!executable) {
    program->unload(program);
    return NULL;
  }
  *executable = (td_executable){
      .references = 1, .bytes = sizeof *executable + program->bytes, .place = place, .program = program};
  executable->run_bytes = td_saturating_add(
      td_value_cost(program->result), td_saturating_add(program->signature->temp_bytes, program->workspace_bytes));
  for (size_t i = 0; i < program->signature->n_feeds; i++) {
    const td_feed *feed = &program->feeds[i];
    if (!feed->to_device) executable->outfeed_bytes = TD_MAX(executable->outfeed_bytes, td_value_cost(feed->shape));
  }
  return executable;
}

td_executable *td_executable_retain(td_executable *executable) {
  executable->references++;
  return executable;
}

void td_executable_release(td_executable *executable) {
  if (--executable->references) return;
  executable->program->unload(executable->program);
  free(executable);
}

typedef struct td_holding {
  td_memory *account;
  size_t count;
  struct td_holding *next;
} holding;

uint64_t td_executable_cost(const td_executable *executable, const td_memory *account) {
  holding *held = NULL;
  LL_SEARCH_SCALAR(executable->holdings, held, account, account);
  // While nobody holds it, it is a part of what is stranded.
  uint64_t counted = executable->holdings ? 0 : TD_MIN(account->whole->stranded, executable->bytes);
  return held || td_memory_make_room(account, executable->bytes, 0, counted) ? 0 : executable->bytes;
}

td_status td_executable_hold(td_executable *executable, td_memory *account) {
  holding *held = NULL;
  LL_SEARCH_SCALAR(executable->holdings, held, account, account);
  if (!held) {
    if (td_executable_cost(executable, account)) TD_TRY(td_memory_check(account, executable->bytes, "the executable"));
    if (!(held = malloc(sizeof *held))) return td_out_of_memory();
    *held = (holding){account};
    LL_PREPEND(executable->holdings, held);
    td_memory_charge(account, TD_OVERHEAD, executable->bytes);
  }
  held->count++;
  td_executable_retain(executable);
  return NULL;
}

void td_executable_let_go(td_executable *executable, const td_memory *account) {
  holding *held = executable->holdings;
  while (held->account != account) held = held->next;
  if (!--held->count) {
    td_memory_refund(held->account, TD_OVERHEAD, executable->bytes);
    LL_DELETE(executable->holdings, held);
    free(held);
  }
  td_executable_release(executable);
}

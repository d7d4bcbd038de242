// All ranks of a module on one thread. Each goes on until it has to wait for its group.
#include <stdlib.h>
#include <string.h>

#include "core/evaluator/evaluator.h"
#include "core/hlo/collectives.h"

typedef struct rank_state {
  td_evaluation *evaluation;
  td_evaluation_state state;
} rank_state;

typedef struct all_ranks {
  td_arena arena;
  td_device_counts counts;
  rank_state *ranks;
  const td_feeder *feeder;
  size_t rank;  // That is looked at.
  bool has_moved;
} all_ranks;

static const td_instruction *awaited(const rank_state *rank, void *const **arrays) {
  return rank->state == TD_EVALUATION_AT_COLLECTIVE ? td_evaluation_collective(rank->evaluation, arrays) : NULL;
}

static td_status meet_if_all_have_come(void *context) {
  all_ranks *all = context;
  void *const *to = NULL, *const *from = NULL;
  const td_instruction *collective = awaited(&all->ranks[all->rank], &to);
  td_ints group = td_group_with(td_collective_groups(&all->arena, all->counts, collective), all->rank);
  for (size_t i = 0; i < group.count; i++) {
    if (awaited(&all->ranks[group.items[i]], &to) != collective) return NULL;
  }
  for (size_t pair = 0; pair < group.count * group.count; pair++) {
    size_t sender = pair % group.count;
    awaited(&all->ranks[group.items[pair / group.count]], &to);
    awaited(&all->ranks[group.items[sender]], &from);
    for (size_t k = 0; k < collective->operand_count; k++) {
      size_t bytes = td_shape_bytes(collective->operands[k]->shape);
      if (bytes) memcpy((char *)to[2 * k + 1] + sender * bytes, from[2 * k], bytes);
    }
  }
  for (size_t i = 0; i < group.count; i++) all->ranks[group.items[i]].state = TD_EVALUATION_YIELDED;
  all->has_moved = true;
  return NULL;
}

static td_status take_turn(all_ranks *all) {
  rank_state *rank = &all->ranks[all->rank];
  if (rank->state == TD_EVALUATION_YIELDED) {
    TD_TRY(td_evaluation_run(rank->evaluation, INT64_MAX, &rank->state));
    all->has_moved = true;
  }
  if (rank->state == TD_EVALUATION_AT_FEED) {
    TD_SUPPORT(all->feeder, "nothing feeds a program whose ranks are evaluated together");
    void *const *leaves = NULL;
    const td_instruction *feed = td_evaluation_feed(rank->evaluation, &leaves);
    rank->state = TD_EVALUATION_YIELDED;
    return all->feeder->serve(all->feeder->context, all->rank, feed, leaves);
  }
  if (rank->state != TD_EVALUATION_AT_COLLECTIVE) return NULL;
  td_status status = td_arena_guard(&all->arena, meet_if_all_have_come, all);
  td_arena_free(&all->arena);
  return status;
}

static td_status run_all(all_ranks *all) {
  size_t count = td_rank_count(all->counts);
  do {
    all->has_moved = false;
    for (all->rank = 0; all->rank < count; all->rank++) TD_TRY(take_turn(all));
  } while (all->has_moved);
  for (size_t rank = 0; rank < count; rank++) {
    const td_instruction *collective = awaited(&all->ranks[rank], &(void *const *){NULL});
    if (!collective) continue;
    return td_status_at(
        td_error(TD_FAILED_PRECONDITION, "rank %zu waits at %s, to which others of its group never come", rank,
                 td_op_of(collective->opcode)->name),
        collective);
  }
  return NULL;
}

td_status td_evaluate_ranks(const td_module *module, const void *const *const *arguments, void *const *const *results,
                            uint64_t random_seed, const td_feeder *feeder) {
  size_t count = td_rank_count(module->counts);
  all_ranks all = {.counts = module->counts, .ranks = calloc(count, sizeof(rank_state)), .feeder = feeder};
  if (!all.ranks) return td_out_of_memory();
  td_status status = NULL;
  for (size_t rank = 0; rank < count && !status; rank++) {
    rank_state *own = &all.ranks[rank];
    own->state = TD_EVALUATION_YIELDED;
    status = td_evaluation_create(module, arguments[rank], results[rank], random_seed + rank, NULL, &own->evaluation);
    if (!status) td_evaluation_set_rank(own->evaluation, rank);
  }
  if (!status) status = run_all(&all);
  for (size_t rank = 0; rank < count; rank++) td_evaluation_free(all.ranks[rank].evaluation);
  free(all.ranks);
  return status;
}

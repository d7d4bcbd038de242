// The reference evaluator: the meaning of every op. It takes verified modules. Arrays are dense and row-major, and
// values pass as lists of leaves (see shape.h), in which a token's entry is ignored.
#pragma once

#include <stdatomic.h>

#include "core/hlo/graph.h"

// One run of a module, which can be put aside between instructions and so holds no thread while it waits.
typedef struct td_evaluation td_evaluation;

typedef enum td_evaluation_state {
  TD_EVALUATION_DONE,
  TD_EVALUATION_YIELDED,        // The budget is spent.
  TD_EVALUATION_AT_FEED,        // See td_evaluation_feed.
  TD_EVALUATION_AT_COLLECTIVE,  // See td_evaluation_collective. Never on one device.
} td_evaluation_state;

// The module, `arguments` and `results` must outlive the evaluation, and no result may overlap an argument. The module
// is only read, its arena included, so threads can share it. Once `*cancelled` is set, even a long instruction soon
// fails with CANCELLED; it may be NULL.
TD_MUST_USE td_status td_evaluation_create(const td_module *module, const void *const *arguments, void *const *results,
                                           uint64_t random_seed, const atomic_bool *cancelled,
                                           td_evaluation **evaluation);
// Before it first runs. Otherwise it is rank 0.
void td_evaluation_set_rank(td_evaluation *evaluation, size_t rank);
// Goes on for about `budget` element operations, and for one instruction at least. After an error, only free it.
TD_MUST_USE td_status td_evaluation_run(td_evaluation *evaluation, int64_t budget, td_evaluation_state *state);
// At a feed: the instruction, and the leaves of td_feed_shape to fill or to read before running on.
const td_instruction *td_evaluation_feed(const td_evaluation *evaluation, void *const **leaves);
// At a collective: the instruction, and two arrays for each operand. The first is the operand. Before running on, fill
// the second with that operand of each member of the rank's td_collective_groups, one after another.
const td_instruction *td_evaluation_collective(const td_evaluation *evaluation, void *const **arrays);
void td_evaluation_free(td_evaluation *evaluation);

// Does what td_evaluation_feed asks for a rank.
typedef struct td_feeder {
  td_status (*serve)(void *context, size_t rank, const td_instruction *feed, void *const *leaves);
  void *context;
} td_feeder;

// Runs all ranks of a module to their end. `arguments` and `results` have a list of leaves for each. Fails if they come
// to different collectives, or to a feed while `feeder` is NULL.
TD_MUST_USE td_status td_evaluate_ranks(const td_module *module, const void *const *const *arguments,
                                        void *const *const *results, uint64_t random_seed, const td_feeder *feeder);

// No less than the array bytes that a run holds at any time, without arguments and results.
size_t td_evaluation_temp_bytes(const td_module *module);

// For constant folding: one instruction without effects, as on the only device. `operands` has the leaves of all its
// operands in a row. Gives up with RESOURCE_EXHAUSTED after about `budget` element operations.
TD_MUST_USE td_status td_evaluate_instruction(const td_instruction *instruction, const void *const *operands,
                                              void *const *results, int64_t budget);

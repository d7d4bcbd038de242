// What the ranks of a run hand each other at one step. See Exchange in executable.proto.
#pragma once

#include "core/base/shape.h"
#include "proto/executable.pb-c.h"

typedef struct td_exchange_group {
  size_t size;
  const uint32_t *ranks;  // By position.
} td_exchange_group;

typedef struct td_exchange_member {
  const td_exchange_group *group;
  size_t position;
  int64_t source;  // Of a PERMUTE: the position whose operands it gets, or -1 for zeros.
} td_exchange_member;

// An Exchange, checked and decoded. Members of a group match if they stand at exchanges of the same `number`.
typedef struct td_exchange {
  uint32_t number;
  Td__Exchange__Kind kind;
  td_type type;  // Of what is summed.
  size_t rank_count, group_count, largest_group;
  const td_exchange_group *groups;
  const td_exchange_member *members;  // By rank.
  size_t array_count;
  const uint64_t *piece_bytes;  // For each array.
  size_t all_piece_bytes;       // Their sum.
} td_exchange;

// The result lives in the arena, which must be under a guard, and keeps nothing of `source`.
TD_MUST_USE td_status td_exchange_decode(td_arena *arena, const Td__Exchange *source, uint32_t number,
                                         size_t rank_count, td_exchange *exchange);

// A member's slices are the operand and the result of the first array, then those of the second, and so on.
static inline size_t td_exchange_slice_count(const td_exchange *exchange) {
  return 2 * exchange->array_count;
}
size_t td_exchange_slice_bytes(const td_exchange *exchange, size_t slice);

// Adds `count` arrays from the first to the last, and writes the sum to each of `results`. A result may be the very
// bytes of a term. Nothing needs to be aligned.
void td_exchange_sum(td_type type, size_t bytes, const void *const *terms, size_t count, void *const *results,
                     size_t result_count);

// ---- A whole exchange within one memory ----

// Any thread may do any tile of a group, in any order. Each takes about TD_EXCHANGE_TILE_NS or less.
enum { TD_EXCHANGE_TILE_NS = 50000 };
int64_t td_exchange_tile_count(const td_exchange *exchange, const td_exchange_group *group);
// `slices` has a list for each position in the group.
void td_exchange_run_tiles(const td_exchange *exchange, const td_exchange_group *group, void *const *const *slices,
                           int64_t first_tile, int64_t end_tile);

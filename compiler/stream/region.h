// Streaming. Some programs make arrays that are far larger than their inputs and results, as attention makes its
// scores. The ops around such arrays become a loop, each turn of which does one chunk of an axis.
//
// A "large" array is such an intermediate one. A "sink" is an op that reads a large array and makes one that is not. A
// region is some sinks, with a copy of all that makes their large operands. So a gradient computes the scores again.
#pragma once

#include "compiler/rewrite/axes.h"
#include "compiler/target/target.h"

// Of a large array over the arrays that it is made from, and that are made from it.
enum { TD_LEAST_GROWTH = 4 };

typedef struct td_region_node {
  td_instruction *x;
  int64_t axis;      // Of `x`, along which it is cut, or TD_WHOLE.
  size_t *operands;  // Nodes. NULL for an input, which is made outside the region.
  bool is_sink;
  bool is_stored;  // It is large, and fusion would leave it in memory.
  bool is_needed;  // Outside the region. A sink is then a result of the loop, and any other op is computed twice.
  hlo_value result;
} td_region_node;

typedef struct td_region {
  TD_VECTOR(td_region_node) nodes;  // Operands first.
  int64_t extent;                   // Of the axis.
  int64_t chunk;
  double later_cost;  // Of the region that will compute its arrays again, or 0.
  bool is_emitted;
} td_region;

static inline bool td_is_accumulated(const td_region_node *node) {
  return node->is_sink && td_is_reduced_axis(node->x, (size_t)node->axis);
}

// chunk.c: sets the best chunk, and returns its cost as a share of the cost without a loop.
double td_choose_chunk(const td_target *target, td_region *region);
double td_cost_without_loop(const td_target *target, const td_region *region);
// Whether the axis is a batch dimension of its products, as the heads of attention are. Cutting then repeats no work.
bool td_chunks_are_independent(const td_region *region);

// loop.c: sets the `result` of each sink that is needed. That of each input must have been set.
void td_emit_region(td_rewriter *r, td_region *region);

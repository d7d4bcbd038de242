// Cutting a nest of loops into tiles, and emitting the loops of one tile.
#pragma once

#include "compiler/llvm/scope.h"

// A tile is one point of the loops before `cut`, a run of the loop at `cut`, and all of the loops after it.
typedef struct ll_tiling {
  size_t count;
  size_t loops[KIR_MAX_LOOPS];  // Outermost first.
  size_t cut;
  int64_t run, run_count;
  int64_t tile_count, tile_points;
  size_t neighbours;  // So many loops just before the cut count fastest in a tile's number.
} ll_tiling;

// One tile that holds these loops, with `innermost` moved last if it is among them.
ll_tiling ll_order_loops(const kir_stage *stage, uint64_t loops, size_t innermost);
// Makes tiles of about `points`. A run of the innermost loop is a multiple of `lanes`.
void ll_cut_tiles(const kir_stage *stage, ll_tiling *tiling, double points, int lanes);

typedef struct ll_walk {
  const ll_tiling *tiling;
  ll_value first, end;    // Of the run. Set by ll_enter_tile.
  int lanes;              // Of the innermost loop. 0 or 1 for scalars.
  uint64_t folded_loops;  // See ll_scope. They are not in the tiling.
  bool keeps_lanes;       // A short last vector is masked, but not narrowed.
  bool masks_all;         // If the last vector is short, all take a mask, so that the body is emitted once.
  bool unrolls;           // Writes out each turn of the scalar loops. There must be one tile.
  bool hoists;            // Emits each node of the stage as far out as it can be.
  ll_value *carried;
  size_t carried_count;
  void (*body)(ll_scope *s, const struct ll_walk *walk);
  void *context;
} ll_walk;

// Binds the loops before the cut. `tile` is ignored if there is only one.
ll_walk ll_enter_tile(ll_scope *s, const ll_tiling *tiling, ll_value tile);
void ll_emit_walk(ll_scope *s, const ll_walk *walk);
// Within the body: the number of the point in its tile.
ll_value ll_position_in_tile(const ll_scope *s, const ll_walk *walk);

// Takes the position along one axis out of a tile's number, and returns the rest. `end` may be NULL.
ll_value ll_take_range(ll_function *f, ll_value number, int64_t total, int64_t size, ll_value *first, ll_value *end);

// A body for a walk over reduction loops that carries the stage's accumulators.
void ll_accumulate(ll_scope *s, const ll_walk *walk);
// The accumulators' first values, with `lanes` lanes.
ll_value *ll_start_accumulators(ll_scope *s, int lanes);
// `queue` starts with `lanes` vectors, and has room for as many more. Lane i of the result combines the lanes of vector
// i.
ll_value ll_fold_queue(ll_function *f, td_opcode combiner, td_type type, int lanes, ll_value queue);

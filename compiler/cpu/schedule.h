// The ways to run a stage on a CPU. Each plans first, and emits one tile of that plan later.
#pragma once

#include "compiler/kernel/cost.h"
#include "compiler/llvm/walk.h"

// A part's rows of an array, which a stage fetches bit by bit as it works.
typedef struct cpu_prefetch {
  const kir_buffer *buffer;
  bool is_for_next_part;
} cpu_prefetch;

typedef TD_VECTOR(cpu_prefetch) cpu_prefetches;

typedef struct cpu_schedule {
  const kir_stage *stage;  // The one that was given, or a rewrite of it.
  int64_t tile_count, scratch_bytes;
  void (*emit_tile)(ll_scope *s, const void *plan, ll_value tile, ll_value pass);
  const void *plan;
  // If over 1, each tile is run that often, and sees all that the pass before has stored.
  int64_t pass_count;
  // The passes only cut a long tile into pieces: it needs nothing of other tiles, and finds its scratch as it left it.
  bool keeps_scratch;
  bool writes_in_order;        // A tile writes one short run of each array.
  cpu_prefetches *prefetches;  // In the plan, if it can take any.
  bool is_ordered;             // The tiles must run one after another.
  double cost;                 // Of all tiles, if it knows better than kir_stage_cost.
  // If set, `emit_tile` makes of it the tile for several runs, which all have the same `shared_buffers`.
  const void *shared_plan;
  TD_VECTOR(const kir_buffer *) shared_buffers;
} cpu_schedule;

// `is_alone`: the stage's tiles are the kernel's, to be shared between threads. Only then may it have passes.

// nest.c: any stage but a sort.
cpu_schedule cpu_schedule_nest(const td_target *target, const kir_stage *stage, bool is_alone);
// The same with every loop written out.
cpu_schedule cpu_schedule_scalars(const kir_stage *stage);
// ordered.c: an ordered stage that is alone.
cpu_schedule cpu_schedule_ordered(const td_target *target, const kir_stage *stage);
// product.c: register and cache blocking, for a stage that kir_is_matrix_product accepts.
cpu_schedule cpu_schedule_product(const td_target *target, const kir_stage *stage, bool is_alone);
// matvec.c: a stage that kir_find_matvec accepts.
cpu_schedule cpu_schedule_matvec(const td_target *target, const kir_stage *stage, bool is_alone);
// copy.c: a stage that only moves long runs or transposes. For any other, `stage` is NULL.
cpu_schedule cpu_schedule_copy(const td_target *target, const kir_stage *stage);
// A stage that only moves c64 moves them as one u64 each. Any other is returned as it is.
const kir_stage *cpu_join_moved_pairs(const kir_stage *stage);
// window.c: rewrites a depthwise convolution for a nest. Any other stage is returned as it is.
const kir_stage *cpu_share_window(const kir_stage *stage);
// transpose.c: a stage that loads along another loop than it stores. For any other, `stage` is NULL.
cpu_schedule cpu_schedule_transpose(const td_target *target, const kir_stage *stage);
// sort.c: finds positions, by a key.
cpu_schedule cpu_schedule_sort(const td_target *target, const kir_stage *stage);
// radix_sort.c and merge_sort.c: move the arrays, by a key and by any comparison.
cpu_schedule cpu_schedule_radix_sort(const kir_stage *stage);
cpu_schedule cpu_schedule_merge_sort(const td_target *target, const kir_stage *stage);

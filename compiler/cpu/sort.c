// Sorts the positions of short rows by an integer key: by counting the keys before each, or with the device's radix
// sort.
#include "compiler/cpu/sorting.h"
#include "compiler/llvm/module.h"

enum {
  ROOM_FOR_EACH_KEY = 3 * sizeof(uint64_t),  // As td_sort_keys asks.
  RANKED_VECTORS = 4,                        // At a time.
  MOST_RANKED_VECTORS = 16,
};

static int64_t row_length(const kir_stage *stage) {
  return stage->loops[stage->loop_count - 1].extent;
}

static td_type ranked_type(const kir_stage *stage) {
  return td_type_size(stage->sort->key->type) > 4 ? TD_U64 : TD_U32;
}

static int ranked_lanes(const ll_scope *s) {
  return s->f->target->vector_bytes / (int)td_type_size(ranked_type(s->stage));
}

static bool should_rank(const ll_scope *s) {
  return row_length(s->stage) <= MOST_RANKED_VECTORS * ranked_lanes(s);
}

static void store_keys(ll_scope *s, const ll_walk *walk) {
  ll_function *f = s->f;
  td_type type = should_rank(s) ? ranked_type(s->stage) : TD_U64;
  ll_value key = LLVMBuildZExt(f->builder, cpu_emit_sort_key(s), ll_type(f, type, s->lanes), "");
  ll_store(f, type, key, ll_address(f, type, f->scratch, ll_position_in_tile(s, walk)), NULL);
}

// Quadratic, but in vectors, and with no branch to mispredict.
static void sort_by_rank(const ll_scope *s, ll_value positions) {
  ll_function *f = s->f;
  LLVMBuilderRef b = f->builder;
  td_type type = ranked_type(s->stage);
  int64_t length = row_length(s->stage);
  int lanes = TD_MIN(ll_power_of_two_above(length), RANKED_VECTORS * ranked_lanes(s));
  ll_value all_ranks = ll_address(f, type, f->scratch, ll_index(f, TD_ROUND_UP(length, lanes)));
  ll_region blocks = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_value keys = ll_load(f, type, lanes, ll_address(f, type, f->scratch, blocks.counter), NULL);
  ll_value ranks = LLVMConstNull(LLVMTypeOf(keys));
  ll_region others = ll_begin_loop(f, ll_index(f, 0), &ranks, 1);
  ll_value other = ll_splat(f, ll_load(f, type, 1, ll_address(f, type, f->scratch, others.counter), NULL), lanes);
  ll_value distance = LLVMBuildTrunc(b, LLVMBuildSub(b, others.counter, blocks.counter, ""), ll_type(f, type, 1), "");
  ll_value wins_tie = LLVMBuildAnd(b, ll_less(f, ll_splat(f, distance, lanes), ll_ramp(f, type, lanes, 1)),
                                   LLVMBuildICmp(b, LLVMIntEQ, other, keys, ""), "");
  ll_value is_before = LLVMBuildOr(b, LLVMBuildICmp(b, LLVMIntULT, other, keys, ""), wins_tie, "");
  ranks = LLVMBuildSub(b, ranks, LLVMBuildSExt(b, is_before, LLVMTypeOf(ranks), ""), "");
  ll_end_loop(f, &others, 1, ll_index(f, length));
  ll_store(f, type, ranks, ll_address(f, type, all_ranks, blocks.counter), NULL);
  ll_end_loop(f, &blocks, lanes, ll_index(f, length));

  ll_region elements = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_value rank = ll_load(f, type, 1, ll_address(f, type, all_ranks, elements.counter), NULL);
  ll_store(f, TD_S32, LLVMBuildTrunc(b, elements.counter, ll_type(f, TD_S32, 1), ""),
           ll_address(f, TD_S32, positions, rank), NULL);
  ll_end_loop(f, &elements, 1, ll_index(f, length));
}

static void sort_row(ll_scope *s, const ll_walk *outer) {
  (void)outer;
  ll_function *f = s->f;
  const kir_sort *sort = s->stage->sort;
  ll_value positions = ll_address(f, TD_S32, ll_buffer(s, sort->positions), ll_emit(s, sort->row));
  ll_tiling elements = ll_order_loops(s->stage, KIR_BIT(s->stage->loop_count - 2), LL_NO_LOOP);
  ll_walk walk = ll_enter_tile(s, &elements, NULL);
  walk.lanes = ranked_lanes(s);
  walk.body = store_keys;
  ll_emit_walk(s, &walk);
  if (should_rank(s)) {
    sort_by_rank(s, positions);
  } else {
    ll_call_routine(f, (ll_routine){"td_sort_keys", "ppi"},
                    (ll_value[]){f->scratch, positions, ll_index(f, row_length(s->stage))});
  }
}

static void emit_tile(ll_scope *s, const void *plan, ll_value tile, ll_value pass) {
  (void)pass;
  ll_walk walk = ll_enter_tile(s, plan, tile);
  walk.body = sort_row;
  ll_emit_walk(s, &walk);
}

cpu_schedule cpu_schedule_sort(const td_target *target, const kir_stage *stage) {
  ll_tiling rows = ll_order_loops(stage, kir_loops_of_kind(stage, KIR_PARALLEL), LL_NO_LOOP);
  ll_cut_tiles(stage, &rows, (double)rows.tile_points * td_tile_cost(target) / kir_stage_cost(target, stage), 1);
  int64_t scratch_bytes = ll_power_of_two_above(row_length(stage)) * (int64_t)ROOM_FOR_EACH_KEY;
  return (cpu_schedule){stage, rows.tile_count, scratch_bytes, emit_tile, TD_COPY(stage->arena, ll_tiling, &rows, 1)};
}

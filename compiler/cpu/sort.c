// Sorts the positions of short rows by an integer key, with the device's radix sort.
#include "compiler/cpu/sorting.h"
#include "compiler/llvm/module.h"

enum { ROOM_FOR_EACH_KEY = 3 * sizeof(uint64_t) };  // As td_sort_keys asks.

static void store_keys(ll_scope *s, const ll_walk *walk) {
  ll_function *f = s->f;
  ll_value key = LLVMBuildZExt(f->builder, cpu_emit_sort_key(s), ll_type(f, TD_U64, s->lanes), "");
  ll_store(f, TD_U64, key, ll_address(f, TD_U64, f->scratch, ll_position_in_tile(s, walk)), s->mask);
}

static void sort_row(ll_scope *s, const ll_walk *outer) {
  (void)outer;
  ll_function *f = s->f;
  const kir_sort *sort = s->stage->sort;
  size_t loop = s->stage->loop_count - 2;
  ll_value row = ll_emit(s, sort->row);
  ll_tiling elements = ll_order_loops(s->stage, KIR_BIT(loop), LL_NO_LOOP);
  ll_walk walk = ll_enter_tile(s, &elements, NULL);
  walk.lanes = ((const td_target *)f->target)->vector_bytes / 8;
  walk.body = store_keys;
  ll_emit_walk(s, &walk);
  ll_call_routine(f, (ll_routine){"td_sort_keys", "ppi"},
                  (ll_value[]){f->scratch, ll_address(f, TD_S32, ll_buffer(s, sort->positions), row),
                               ll_index(f, s->stage->loops[loop].extent)});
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
  int64_t scratch_bytes = stage->loops[stage->loop_count - 1].extent * ROOM_FOR_EACH_KEY;
  return (cpu_schedule){stage, rows.tile_count, scratch_bytes, emit_tile, TD_COPY(stage->arena, ll_tiling, &rows, 1)};
}

#include "compiler/cpu/sorting.h"

cpu_sort_tiling cpu_tile_sort(const kir_stage *stage, int64_t chunk) {
  cpu_sort_tiling t = {ll_order_loops(stage, kir_loops_of_kind(stage, KIR_PARALLEL), LL_NO_LOOP),
                       stage->loops[stage->loop_count - 1].extent, chunk};
  ll_cut_tiles(stage, &t.rows, (double)chunk / (double)t.length, 1);
  return t;
}

int64_t cpu_sort_tile_count(const cpu_sort_tiling *tiling) {
  return tiling->rows.tile_count * kir_ceil_div(tiling->length, tiling->chunk);
}

void cpu_walk_sort_tile(ll_scope *s, const cpu_sort_tiling *tiling, ll_value tile, ll_value pass, ll_value moves,
                        void (*body)(ll_scope *, const ll_walk *)) {
  ll_function *f = s->f;
  const kir_sort *sort = s->stage->sort;
  cpu_sort_tile t = {tiling, pass, .from = TD_NEW(f->arena, ll_value, sort->moved.count),
                     .to = TD_NEW(f->arena, ll_value, sort->moved.count)};
  ll_value is_odd = LLVMBuildTrunc(f->builder, moves, ll_type(f, TD_PRED, 1), "");
  for (size_t i = 0; i < sort->moved.count; i++) {
    kir_buffer *const *buffers = sort->moved.items[i].buffers;
    ll_value first = ll_buffer(s, buffers[0]), second = ll_buffer(s, buffers[1]);
    t.from[i] = LLVMBuildSelect(f->builder, is_odd, second, first, "");
    t.to[i] = LLVMBuildSelect(f->builder, is_odd, first, second, "");
    f->buffers[kir_buffer_slot(f->kernel, buffers[0])] = t.from[i];
  }
  ll_value rows = ll_take_range(f, tile, tiling->length, tiling->chunk, &t.first, &t.end);
  ll_walk walk = ll_enter_tile(s, &tiling->rows, rows);
  walk.body = body;
  walk.context = &t;
  ll_emit_walk(s, &walk);
}

ll_value cpu_sorted_element(ll_scope *s, const ll_value *buffers, size_t array, ll_value position) {
  ll_function *f = s->f;
  const kir_sort *sort = s->stage->sort;
  ll_value index = ll_scale_add(f, position, 1, ll_emit(s, sort->row));
  return ll_address(f, TD_U8, buffers[array],
                    ll_scale_add(f, index, sort->moved.items[array].element_bytes, ll_index(f, 0)));
}

ll_value cpu_emit_sort_key(ll_scope *s) {
  const kir_sort *sort = s->stage->sort;
  const td_type_info *type = td_type_of(sort->key->type);
  uint64_t sign = type->type_class == TD_CLASS_SIGNED ? KIR_BIT(type->bits - 1) : 0;
  ll_value key = ll_emit_lanes(s, sort->key);
  return LLVMBuildXor(s->f->builder, key, ll_integer_like(s->f, key, (int64_t)(sort->descends ? ~sign : sign)), "");
}

// Sorts long rows by an integer key, a byte at a time from the lowest. Each such digit takes three passes over the
// chunks. The kernel only finds the digits, and the device's routines do the rest.
#include "compiler/cpu/sorting.h"
#include "compiler/llvm/module.h"

enum { COUNT_PASS, SUM_PASS, MOVE_PASS, PASSES_PER_DIGIT };

// Scratch has the chunk's digits, and then room for its elements of one array.
static void store_digits(ll_scope *outer, const cpu_sort_tile *t, ll_value digit_number, ll_value length) {
  ll_function *f = outer->f;
  LLVMBuilderRef b = f->builder;
  int lanes = ((const td_target *)f->target)->vector_bytes / 4;
  ll_value shift = LLVMBuildTrunc(b, ll_scale_add(f, digit_number, 8, ll_index(f, 0)),
                                  ll_type(f, outer->stage->sort->key->type, 1), "");
  ll_region vectors = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_scope s = ll_inner_scope(outer);
  ll_value mask = ll_lanes_below(f, lanes, LLVMBuildSub(b, length, vectors.counter, ""));
  ll_bind_lanes(&s, s.stage->loop_count - 2, ll_scale_add(f, vectors.counter, 1, t->first), lanes, mask);
  ll_value digits = LLVMBuildLShr(b, cpu_emit_sort_key(&s), ll_splat(f, shift, lanes), "");
  ll_store(f, TD_U8, LLVMBuildTrunc(b, digits, ll_type(f, TD_U8, lanes), ""),
           ll_address(f, TD_U8, f->scratch, vectors.counter), NULL);
  ll_end_loop(f, &vectors, lanes, length);
}

static ll_region begin_if_kind(ll_function *f, ll_value kind, LLVMIntPredicate relation, int wanted) {
  return ll_begin_if(f, LLVMBuildICmp(f->builder, relation, kind, ll_index(f, wanted), ""), NULL, 0);
}

static void sort_chunk(ll_scope *s, const ll_walk *walk) {
  ll_function *f = s->f;
  const cpu_sort_tile *t = walk->context;
  const kir_sort *sort = s->stage->sort;
  int64_t chunks = kir_ceil_div(t->tiling->length, KIR_SORT_CHUNK);
  ll_value chunk = LLVMBuildUDiv(f->builder, t->first, ll_index(f, KIR_SORT_CHUNK), ""),
           chunk_count = ll_index(f, chunks);
  ll_value zero = ll_index(f, 0), length = LLVMBuildSub(f->builder, t->end, t->first, "");
  ll_value row = LLVMBuildUDiv(f->builder, ll_emit(s, sort->row), ll_index(f, t->tiling->length), "");
  ll_value counts = ll_address(f, TD_S64, ll_buffer(s, sort->digit_counts),
                               ll_scale_add(f, row, KIR_SORT_DIGITS * (chunks + 1), zero));
  ll_value kind = NULL, digit_number = ll_take_range(f, t->pass, PASSES_PER_DIGIT, 1, &kind, NULL);

  ll_region pass = begin_if_kind(f, kind, LLVMIntNE, SUM_PASS);
  store_digits(s, t, digit_number, length);
  ll_end_if(f, &pass);

  pass = begin_if_kind(f, kind, LLVMIntEQ, COUNT_PASS);
  ll_call_routine(f, (ll_routine){"td_count_digits", "piipi"},
                  (ll_value[]){counts, chunk, chunk_count, f->scratch, length});
  ll_end_if(f, &pass);

  pass = begin_if_kind(f, kind, LLVMIntEQ, SUM_PASS);
  ll_call_routine(f, (ll_routine){"td_sum_digit_counts", "pii"}, (ll_value[]){counts, chunk, chunk_count});
  ll_end_if(f, &pass);

  pass = begin_if_kind(f, kind, LLVMIntEQ, MOVE_PASS);
  for (size_t i = 0; i < sort->moved.count; i++) {
    ll_call_routine(
        f, (ll_routine){"td_move_by_digits", "piipippip"},
        (ll_value[]){counts, chunk, chunk_count, f->scratch, length, cpu_sorted_element(s, t->to, i, zero),
                     cpu_sorted_element(s, t->from, i, t->first), ll_index(f, sort->moved.items[i].element_bytes),
                     ll_address(f, TD_U8, f->scratch, ll_index(f, KIR_SORT_CHUNK))});
  }
  ll_end_if(f, &pass);
}

static void emit_tile(ll_scope *s, const void *plan, ll_value tile, ll_value pass) {
  ll_value moves = LLVMBuildUDiv(s->f->builder, pass, ll_index(s->f, PASSES_PER_DIGIT), "");
  cpu_walk_sort_tile(s, plan, tile, pass, moves, sort_chunk);
}

cpu_schedule cpu_schedule_radix_sort(const kir_stage *stage) {
  cpu_sort_tiling tiling = cpu_tile_sort(stage, KIR_SORT_CHUNK);
  int64_t widest = 0;
  for (size_t i = 0; i < stage->sort->moved.count; i++)
    widest = TD_MAX(widest, stage->sort->moved.items[i].element_bytes);
  return (cpu_schedule){stage,
                        cpu_sort_tile_count(&tiling),
                        KIR_SORT_CHUNK * (1 + widest),
                        emit_tile,
                        TD_COPY(stage->arena, cpu_sort_tiling, &tiling, 1),
                        (int64_t)PASSES_PER_DIGIT * kir_sort_move_count(stage)};
}

// A bottom-up merge sort. Each pass doubles the sorted runs, and a tile makes one chunk of them. Whatever the
// comparison answers, each row ends as a permutation of itself.
#include "compiler/cpu/sorting.h"

// The parts of two runs that are still to be merged.
enum { LEFT, LEFT_END, RIGHT, RIGHT_END, BOUND_COUNT };

static ll_value goes_before(ll_scope *s, ll_value first, ll_value second) {
  ll_scope pair = ll_inner_scope(s);
  ll_bind(&pair, pair.stage->loop_count - 2, first);
  ll_bind(&pair, pair.stage->loop_count - 1, second);
  return ll_emit(&pair, s->stage->sort->before);
}

static ll_value plus(ll_function *f, ll_value a, ll_value b) {
  return LLVMBuildAdd(f->builder, a, b, "");
}

static ll_value minus(ll_function *f, ll_value a, ll_value b) {
  return LLVMBuildSub(f->builder, a, b, "");
}

static ll_value half_of(ll_function *f, ll_value a) {
  return LLVMBuildLShr(f->builder, a, ll_index(f, 1), "");
}

// How many of the first `count` merged elements come from the left run. There are at least so many.
static ll_value count_from_left(ll_scope *s, const ll_value *bounds, ll_value count) {
  ll_function *f = s->f;
  ll_value range[2] = {minus(f, count, ll_min(f, count, minus(f, bounds[RIGHT_END], bounds[RIGHT]))),
                       ll_min(f, count, minus(f, bounds[LEFT_END], bounds[LEFT]))};
  ll_region is_open = ll_begin_if(f, ll_less(f, range[0], range[1]), range, 2);
  ll_region search = ll_begin_loop(f, ll_index(f, 0), range, 2);
  ll_value middle = half_of(f, plus(f, range[0], range[1])), after = ll_offset(f, middle, 1);
  ll_value is_enough = goes_before(s, plus(f, bounds[RIGHT], minus(f, count, after)), plus(f, bounds[LEFT], middle));
  range[0] = LLVMBuildSelect(f->builder, is_enough, range[0], after, "");
  range[1] = LLVMBuildSelect(f->builder, is_enough, middle, range[1], "");
  ll_end_loop_if(f, &search, search.counter, ll_less(f, range[0], range[1]));
  ll_end_if(f, &is_open);
  return range[0];
}

// Halves the merge, of `size` elements at most, until only the tile's chunk is left. All tiles make the same cuts on
// their way, so no element goes to two of them.
static void narrow_to_chunk(ll_scope *s, const cpu_sort_tile *t, ll_value size, ll_value *bounds) {
  ll_function *f = s->f;
  LLVMBuilderRef b = f->builder;
  ll_value chunk = ll_index(f, t->tiling->chunk);
  ll_region is_shared = ll_begin_if(f, ll_less(f, chunk, size), bounds, BOUND_COUNT);
  ll_region halving = ll_begin_loop(f, size, bounds, BOUND_COUNT);
  ll_value half = half_of(f, halving.counter);
  ll_value total = plus(f, minus(f, bounds[LEFT_END], bounds[LEFT]), minus(f, bounds[RIGHT_END], bounds[RIGHT]));
  ll_value count = ll_min(f, half, total), from_left = count_from_left(s, bounds, count);
  ll_value is_upper = LLVMBuildIsNotNull(b, LLVMBuildAnd(b, t->first, half, ""), "");
  for (int side = LEFT; side <= RIGHT; side += RIGHT - LEFT) {
    ll_value cut = plus(f, bounds[side], side == LEFT ? from_left : minus(f, count, from_left));
    bounds[side] = LLVMBuildSelect(b, is_upper, cut, bounds[side], "");
    bounds[side + 1] = LLVMBuildSelect(b, is_upper, bounds[side + 1], cut, "");
  }
  ll_end_loop_if(f, &halving, half, ll_less(f, chunk, half));
  ll_end_if(f, &is_shared);
}

// Fills the positions from `first` to before `end`, without a branch that depends on the data.
static void merge(ll_scope *s, const cpu_sort_tile *t, const ll_value *bounds, ll_value first, ll_value end) {
  ll_function *f = s->f;
  LLVMBuilderRef b = f->builder;
  ll_value heads[2] = {bounds[LEFT], bounds[RIGHT]}, last = ll_index(f, t->tiling->length - 1);
  ll_region loop = ll_begin_loop(f, first, heads, 2);
  ll_value left = ll_min(f, heads[0], last), right = ll_min(f, heads[1], last);
  ll_value prefers_right =
      LLVMBuildOr(b, goes_before(s, right, left), LLVMBuildNot(b, ll_less(f, heads[0], bounds[LEFT_END]), ""), "");
  ll_value takes_right = LLVMBuildAnd(b, prefers_right, ll_less(f, heads[1], bounds[RIGHT_END]), "");
  ll_value step = LLVMBuildZExt(b, takes_right, ll_type(f, TD_S64, 1), "");
  ll_value taken = LLVMBuildSelect(b, takes_right, right, left, "");
  for (size_t i = 0; i < s->stage->sort->moved.count; i++) {
    LLVMBuildMemCpy(b, cpu_sorted_element(s, t->to, i, loop.counter), 1, cpu_sorted_element(s, t->from, i, taken), 1,
                    ll_index(f, s->stage->sort->moved.items[i].element_bytes));
  }
  heads[0] = minus(f, ll_offset(f, heads[0], 1), step);
  heads[1] = plus(f, heads[1], step);
  ll_end_loop(f, &loop, 1, end);
}

static void merge_chunk(ll_scope *s, const ll_walk *walk) {
  ll_function *f = s->f;
  const cpu_sort_tile *t = walk->context;
  ll_value length = ll_index(f, t->tiling->length), run = LLVMBuildShl(f->builder, ll_index(f, 1), t->pass, "");
  ll_value size = plus(f, run, run);
  ll_hoist(s);
  ll_region pairs = ll_begin_loop(f, t->first, NULL, 0);
  ll_value start = LLVMBuildAnd(f->builder, pairs.counter, LLVMBuildNeg(f->builder, size, ""), "");
  ll_value middle = ll_min(f, plus(f, start, run), length), end = ll_min(f, plus(f, start, size), length);
  ll_value bounds[BOUND_COUNT] = {start, middle, middle, end};
  if (t->tiling->length > t->tiling->chunk) narrow_to_chunk(s, t, size, bounds);
  merge(s, t, bounds, pairs.counter, ll_min(f, end, t->end));
  ll_end_loop_if(f, &pairs, end, ll_less(f, end, t->end));
}

static void emit_tile(ll_scope *s, const void *plan, ll_value tile, ll_value pass) {
  cpu_walk_sort_tile(s, plan, tile, pass, pass, merge_chunk);
}

cpu_schedule cpu_schedule_merge_sort(const td_target *target, const kir_stage *stage) {
  enum { LEAST_CHUNK = 256 };  // Long beside the search for its bounds.
  const double tile_cost = 4 * td_tile_cost(target);
  int passes = kir_sort_move_count(stage);
  double elements = kir_trip_count(stage, ~KIR_BIT(stage->loop_count - 1));
  int64_t chunk = ll_power_of_two_above((int64_t)(tile_cost * passes * elements / kir_stage_cost(target, stage)));
  cpu_sort_tiling tiling = cpu_tile_sort(stage, TD_MAX(chunk, LEAST_CHUNK));
  return (cpu_schedule){
      stage, cpu_sort_tile_count(&tiling), 0, emit_tile, TD_COPY(stage->arena, cpu_sort_tiling, &tiling, 1), passes};
}

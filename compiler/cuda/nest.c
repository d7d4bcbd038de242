// Emits a nest. Teams combine their sums by shuffles and through shared memory, always in the same order.
#include "compiler/cuda/nest.h"

// One load at a time from each thread is too few to cover the memory's latency.
enum { LOADS_IN_FLIGHT = 4, MAX_UNROLLED_NODES = 32 };

void gpu_bind_number(ll_scope *s, const gpu_space *among, ll_value number, ll_value mask) {
  if (!among->order.count) return;
  ll_function *f = s->f;
  size_t outer_count = among->order.count - 1, last = among->order.loops[outer_count];
  ll_value vectors = ll_index(f, s->stage->loops[last].extent / among->lanes);
  ll_value vector = outer_count ? LLVMBuildURem(f->builder, number, vectors, "") : number;
  ll_bind_flat(s, among->order.loops, outer_count, LLVMBuildUDiv(f->builder, number, vectors, ""));
  ll_bind_lanes(s, last, ll_scale_add(f, vector, among->lanes, ll_index(f, 0)), among->lanes, mask);
}

// Each update of a run waits for the one before it, so the thread at the run's head does them all.
static void emit_run(const ll_scope *outer) {
  ll_function *f = outer->f;
  const kir_stage *stage = outer->stage;
  ll_scope head = ll_inner_scope(outer), member = ll_inner_scope(outer), next = ll_inner_scope(outer);
  ll_region is_head = ll_begin_if(f, LLVMBuildNot(f->builder, ll_emit(&head, stage->follows), ""), NULL, 0);
  ll_region run = ll_begin_loop(f, outer->counters[0], NULL, 0);
  ll_bind(&member, 0, run.counter);
  ll_emit_stores(&member);
  ll_value following = ll_offset(f, run.counter, 1);
  if (stage->leap) following = ll_scale_add(f, ll_emit(&member, stage->leap), 1, following);
  ll_value goes_on = ll_less(f, following, ll_index(f, stage->loops[0].extent));
  ll_bind(&next, 0, LLVMBuildSelect(f->builder, goes_on, following, run.counter, ""));
  ll_end_loop_if(f, &run, following, LLVMBuildAnd(f->builder, goes_on, ll_emit(&next, stage->follows), ""));
  ll_end_if(f, &is_head);
}

static void emit_unit(const ll_scope *outer, const gpu_nest *n, ll_value unit, ll_value mask) {
  ll_scope s = ll_inner_scope(outer);
  gpu_bind_number(&s, &n->units, unit, mask);
  if (s.stage->follows) {
    emit_run(&s);
    return;
  }
  if (s.stage->accumulators.count) {
    ll_walk walk = ll_enter_tile(&s, &n->steps.order, NULL);
    walk.carried = ll_start_accumulators(&s, s.lanes);
    walk.carried_count = s.stage->accumulators.count;
    walk.body = ll_accumulate;
    ll_emit_walk(&s, &walk);
    ll_bind_accumulators(&s, KIR_REDUCED, walk.carried);
  }
  ll_emit_stores(&s);
}

static void emit_alone(const ll_scope *s, const gpu_nest *n, ll_value unit) {
  ll_function *f = s->f;
  int64_t whole = n->units.order.tile_points / n->units.lanes, rest = n->units.order.tile_points % n->units.lanes;
  ll_region exists = ll_begin_if(f, ll_less(f, unit, ll_index(f, whole)), NULL, 0);
  emit_unit(s, n, unit, NULL);
  ll_end_if(f, &exists);
  if (!rest) return;
  exists = ll_begin_if(f, LLVMBuildICmp(f->builder, LLVMIntEQ, unit, ll_index(f, whole), ""), NULL, 0);
  emit_unit(s, n, unit, ll_lanes_below(f, n->units.lanes, ll_index(f, rest)));
  ll_end_if(f, &exists);
}

static ll_value combine_in_team(ll_function *f, const kir_accumulator *accumulator, ll_value value, int team,
                                ll_value thread) {
  value = gpu_combine_lanes(f, accumulator, ll_fold_lanes(f, accumulator, value, 1), 1, TD_MIN(team, GPU_WARP));
  if (team <= GPU_WARP) return value;
  td_type type = accumulator->term->type;
  int warps = team / GPU_WARP;
  ll_value totals = gpu_shared_array(f, GPU_BLOCK_THREADS / GPU_WARP * (int64_t)td_type_size(type));
  ll_value warp = LLVMBuildUDiv(f->builder, thread, ll_index(f, GPU_WARP), "");
  ll_region leads = ll_begin_if(
      f, LLVMBuildIsNull(f->builder, LLVMBuildAnd(f->builder, thread, ll_index(f, GPU_WARP - 1), ""), ""), NULL, 0);
  gpu_store_shared(f, type, value, totals, warp);
  ll_end_if(f, &leads);
  gpu_barrier(f);
  ll_value first_warp = LLVMBuildAnd(f->builder, warp, ll_index(f, -warps), "");
  value = gpu_load_shared(f, type, 1, totals,
                          ll_scale_add(f, first_warp, 1, LLVMBuildAnd(f->builder, thread, ll_index(f, warps - 1), "")));
  return gpu_combine_lanes(f, accumulator, value, 1, warps);
}

// From `first` to `end`, which leaves each thread at least one turn of `count` steps.
static void take_steps(const ll_scope *s, const gpu_nest *n, const ll_walk *walk, ll_value first, int64_t end,
                       int64_t count) {
  ll_function *f = s->f;
  ll_region turns = ll_begin_loop(f, first, walk->carried, walk->carried_count);
  for (int64_t i = 0; i < count; i++) {
    ll_scope step = ll_inner_scope(s);
    gpu_bind_number(&step, &n->steps, ll_offset(f, turns.counter, i * n->team), NULL);
    ll_accumulate(&step, walk);
  }
  ll_end_loop(f, &turns, count * n->team, ll_index(f, end));
}

static size_t count_step_nodes(const kir_stage *stage) {
  uint64_t reduction = kir_loops_of_kind(stage, KIR_REDUCTION);
  size_t count = 0;
  for (size_t i = 0; i < stage->live.count; i++) count += (stage->live.items[i]->loops & reduction) != 0;
  return count;
}

static void take_short_step(const ll_scope *s, const gpu_nest *n, ll_walk walk, ll_value member) {
  ll_function *f = s->f;
  int64_t rest = n->steps.order.tile_points % (walk.lanes = n->steps.lanes);
  if (!rest) return;
  ll_region leads = ll_begin_if(f, LLVMBuildIsNull(f->builder, member, ""), walk.carried, walk.carried_count);
  ll_scope step = ll_inner_scope(s);
  gpu_bind_number(&step, &n->steps, ll_index(f, n->steps.count), ll_lanes_below(f, walk.lanes, ll_index(f, rest)));
  ll_accumulate(&step, &walk);
  ll_end_if(f, &leads);
}

// Units past the last repeat it, since all threads must meet at the shuffles and barriers.
static ll_value *reduce_share(ll_scope *s, const gpu_nest *n, ll_value unit, ll_value member) {
  ll_function *f = s->f;
  gpu_bind_number(s, &n->units, ll_min(f, unit, ll_index(f, n->units.count - 1)), NULL);
  ll_walk walk = {.carried = ll_start_accumulators(s, n->units.lanes * n->steps.lanes),
                  .carried_count = s->stage->accumulators.count};
  take_short_step(s, n, walk, member);
  int64_t count =
      count_step_nodes(s->stage) <= MAX_UNROLLED_NODES ? TD_MIN(LOADS_IN_FLIGHT, n->steps.count / n->team) : 1;
  int64_t whole = n->steps.count - n->steps.count % (count * n->team);
  if (whole) take_steps(s, n, &walk, member, whole, count);
  if (whole == n->steps.count) return walk.carried;
  ll_value first = ll_offset(f, member, whole);
  ll_region rest = ll_begin_if(f, ll_less(f, first, ll_index(f, n->steps.count)), walk.carried, walk.carried_count);
  take_steps(s, n, &walk, first, n->steps.count, 1);
  ll_end_if(f, &rest);
  return walk.carried;
}

static ll_region begin_if_leader(ll_function *f, const gpu_nest *n, ll_value unit, ll_value member) {
  ll_value exists = ll_less(f, unit, ll_index(f, n->units.count));
  return ll_begin_if(f, LLVMBuildAnd(f->builder, LLVMBuildIsNull(f->builder, member, ""), exists, ""), NULL, 0);
}

static void emit_row_team(const ll_scope *outer, const gpu_nest *n, ll_value slot, ll_value thread) {
  ll_function *f = outer->f;
  ll_scope s = ll_inner_scope(outer);
  ll_value unit = LLVMBuildUDiv(f->builder, slot, ll_index(f, n->team), "");
  ll_value member = LLVMBuildURem(f->builder, thread, ll_index(f, n->team), "");
  ll_value *sums = reduce_share(&s, n, unit, member);
  for (size_t i = 0; i < s.stage->accumulators.count; i++)
    sums[i] = combine_in_team(f, &s.stage->accumulators.items[i], sums[i], n->team, thread);
  ll_region leads = begin_if_leader(f, n, unit, member);
  ll_bind_accumulators(&s, KIR_REDUCED, sums);
  ll_emit_stores(&s);
  ll_end_if(f, &leads);
}

static void emit_column_team(const ll_scope *outer, const gpu_nest *n, const gpu_place *place) {
  ll_function *f = outer->f;
  ll_scope s = ll_inner_scope(outer);
  const kir_accumulator *accumulators = s.stage->accumulators.items;
  size_t count = s.stage->accumulators.count;
  int width = GPU_BLOCK_THREADS / n->team, lanes = n->units.lanes, in_warp = TD_MAX(GPU_WARP / width, 1);
  ll_value member = LLVMBuildUDiv(f->builder, place->thread, ll_index(f, width), "");
  ll_value unit =
      ll_scale_add(f, place->block, width, LLVMBuildURem(f->builder, place->thread, ll_index(f, width), ""));
  ll_value *sums = reduce_share(&s, n, unit, member), *shares = TD_NEW(f->arena, ll_value, count);
  ll_value own = ll_scale_add(f, place->thread, lanes, ll_index(f, 0));
  for (size_t i = 0; i < count; i++) {
    td_type type = accumulators[i].term->type;
    ll_value *parts = TD_NEW(f->arena, ll_value, (size_t)lanes);
    for (int k = 0; k < lanes; k++)
      parts[k] = gpu_combine_lanes(f, &accumulators[i], ll_pick_lanes(f, sums[i], 1, k, 1), width, in_warp);
    sums[i] = gpu_gather(f, parts, lanes);
    shares[i] = gpu_shared_array(f, (int64_t)td_type_size(type) * lanes * GPU_BLOCK_THREADS);
    gpu_store_shared(f, type, sums[i], shares[i], own);
  }
  gpu_barrier(f);
  ll_region leads = begin_if_leader(f, n, unit, member);
  ll_region others = ll_begin_loop(f, ll_index(f, in_warp), sums, count);
  for (size_t i = 0; i < count; i++) {
    td_type type = accumulators[i].term->type;
    ll_value share =
        gpu_load_shared(f, type, lanes, shares[i], ll_scale_add(f, others.counter, (int64_t)width * lanes, own));
    sums[i] = ll_binary(f, accumulators[i].combiner, type, sums[i], share);
  }
  ll_end_loop(f, &others, in_warp, ll_index(f, n->team));
  ll_bind_accumulators(&s, KIR_REDUCED, sums);
  ll_emit_stores(&s);
  ll_end_if(f, &leads);
}

gpu_launch gpu_emit_nest(ll_scope *s, const gpu_place *place, bool is_alone) {
  ll_function *f = s->f;
  gpu_nest n = gpu_plan_nest(s->f->target, s->stage, is_alone);
  int64_t rounds = kir_ceil_div(n.units.count * n.team, GPU_BLOCK_THREADS);
  bool loops = !is_alone && rounds > 1;
  ll_region round = {.counter = is_alone ? place->block : ll_index(f, 0)};
  if (loops) round = ll_begin_loop(f, round.counter, NULL, 0);
  ll_value slot = ll_scale_add(f, round.counter, GPU_BLOCK_THREADS, place->thread);
  if (n.reads_columns) {
    emit_column_team(s, &n, place);
  } else if (n.team > 1) {
    emit_row_team(s, &n, slot, place->thread);
  } else {
    emit_alone(s, &n, slot);
  }
  if (loops && n.team > GPU_WARP) gpu_barrier(f);
  if (loops) ll_end_loop(f, &round, 1, ll_index(f, rounds));
  return (gpu_launch){rounds, 1};
}

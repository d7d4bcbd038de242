// A scan in one pass. A team takes a row in chunks of a vector for each member, and carries the total from chunk to
// chunk. A scan down many columns has teams of one.
#include "compiler/cuda/nest.h"

typedef struct scanner {
  ll_function *f;
  const kir_accumulator *accumulator;
  td_type type;
  int team;
  ll_value thread, neutral;
} scanner;

// Of the members before this one, and of all.
typedef struct sums {
  ll_value before, total;
} sums;

static ll_value combine(const scanner *c, ll_value a, ll_value b) {
  return ll_binary(c->f, c->accumulator->combiner, c->type, a, b);
}

static ll_value combine_if(const scanner *c, ll_value condition, ll_value a, ll_value b) {
  return LLVMBuildSelect(c->f->builder, condition, combine(c, a, b), a, "");
}

static ll_value thread_bits(const scanner *c, int bits) {
  return LLVMBuildAnd(c->f->builder, c->thread, ll_index(c->f, bits), "");
}

static ll_value scan_lanes(const scanner *c, ll_value terms) {
  ll_value sum = NULL;
  for (int lane = 0, lanes = ll_lanes(terms); lanes > 1 && lane < lanes; lane++) {
    ll_value term = ll_pick_lanes(c->f, terms, 1, lane, 1);
    sum = lane ? combine(c, sum, term) : term;
    terms = LLVMBuildInsertElement(c->f->builder, terms, sum, ll_index(c->f, lane), "");
  }
  return terms;
}

static sums scan_warp(const scanner *c, ll_value own) {
  sums result = {c->neutral, own};
  for (int distance = 1; distance < TD_MIN(c->team, GPU_WARP); distance *= 2) {
    ll_value other = gpu_exchange(c->f, c->type, result.total, distance);
    result.before =
        combine_if(c, LLVMBuildIsNotNull(c->f->builder, thread_bits(c, distance), ""), result.before, other);
    result.total = combine(c, result.total, other);
  }
  return result;
}

static sums scan_team(const scanner *c, ll_value own) {
  ll_function *f = c->f;
  sums in_warp = scan_warp(c, own), result = {in_warp.before, c->neutral};
  if (c->team <= GPU_WARP) return in_warp;
  ll_value totals = gpu_shared_array(f, GPU_BLOCK_THREADS / GPU_WARP * (int64_t)td_type_size(c->type));
  ll_value warp = LLVMBuildUDiv(f->builder, c->thread, ll_index(f, GPU_WARP), "");
  ll_region leads = ll_begin_if(f, LLVMBuildIsNull(f->builder, thread_bits(c, GPU_WARP - 1), ""), NULL, 0);
  gpu_store_shared(f, c->type, in_warp.total, totals, warp);
  ll_end_if(f, &leads);
  gpu_barrier(f);
  int warps = c->team / GPU_WARP;
  for (int i = 0; i < warps; i++) {
    ll_value other = ll_offset(f, LLVMBuildAnd(f->builder, warp, ll_index(f, -warps), ""), i);
    ll_value total = gpu_load_shared(f, c->type, 1, totals, other);
    result.before = combine_if(c, ll_less(f, other, warp), result.before, total);
    result.total = combine(c, result.total, total);
  }
  gpu_barrier(f);
  return result;
}

// Threads past the last unit or step repeat it, since all must meet at the shuffles and barriers. They store nothing,
// and come after all whose sums count.
gpu_launch gpu_emit_scan(ll_scope *s, const gpu_place *place) {
  ll_function *f = s->f;
  if (!s->stage->is_scan) return (gpu_launch){0};
  gpu_nest n = gpu_plan_scan(s->f->target, s->stage);
  const kir_accumulator *accumulator = s->stage->accumulators.items;
  scanner c = {f, accumulator, accumulator->term->type, n.team, place->thread, ll_emit(s, accumulator->start)};
  ll_value slot = ll_scale_add(f, place->block, GPU_BLOCK_THREADS, place->thread), carry = c.neutral;
  ll_value unit = LLVMBuildUDiv(f->builder, slot, ll_index(f, n.team), "");
  gpu_bind_number(s, &n.units, ll_min(f, unit, ll_index(f, n.units.count - 1)), NULL);

  ll_region chunks = ll_begin_loop(f, ll_index(f, 0), &carry, 1);
  ll_value step = ll_scale_add(f, chunks.counter, 1, thread_bits(&c, n.team - 1));
  ll_scope inner = ll_inner_scope(s);
  gpu_bind_number(&inner, &n.steps, ll_min(f, step, ll_index(f, n.steps.count - 1)), NULL);
  int lanes = n.steps.lanes;
  ll_value own = scan_lanes(&c, ll_emit_lanes(&inner, accumulator->term));
  sums others = scan_team(&c, ll_pick_lanes(f, own, 1, lanes - 1, 1));
  own = combine(&c, ll_splat(f, combine(&c, carry, others.before), lanes), own);
  carry = combine(&c, carry, others.total);
  ll_value has_unit = ll_less(f, unit, ll_index(f, n.units.count));
  ll_region exists =
      ll_begin_if(f, LLVMBuildAnd(f->builder, has_unit, ll_less(f, step, ll_index(f, n.steps.count)), ""), NULL, 0);
  ll_bind_accumulators(&inner, KIR_REDUCED, &own);
  ll_emit_stores(&inner);
  ll_end_if(f, &exists);
  ll_end_loop(f, &chunks, n.team, ll_index(f, n.steps.count));
  return (gpu_launch){kir_ceil_div(n.units.count * n.team, GPU_BLOCK_THREADS), 1};
}

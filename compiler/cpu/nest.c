#include "compiler/cpu/nest.h"

#include <stdlib.h>
#include "compiler/cpu/part_prefetch.h"
#include "compiler/cpu/shortcuts.h"
#include "compiler/cpu/stream_prefetch.h"

typedef struct nest_pass {
  const cpu_nest *nest;
  ll_value number;
} nest_pass;

// Between passes, scratch has this much for each accumulator.
static int64_t kept_bytes(const cpu_nest *n) {
  return (int64_t)sizeof(uint64_t) * n->parallel_lanes * n->reduction_lanes;
}

static ll_value kept_address(ll_function *f, const cpu_nest *n, size_t accumulator) {
  return ll_address(f, TD_U8, f->scratch, ll_index(f, (int64_t)accumulator * kept_bytes(n)));
}

static void resume(ll_function *f, const nest_pass *pass, ll_value *totals, size_t count) {
  ll_region later = ll_begin_if(f, ll_less(f, ll_index(f, 0), pass->number), totals, count);
  for (size_t i = 0; i < count; i++) {
    totals[i] = LLVMBuildLoad2(f->builder, LLVMTypeOf(totals[i]), kept_address(f, pass->nest, i), "");
    LLVMSetAlignment(totals[i], sizeof(uint64_t));
  }
  ll_end_if(f, &later);
}

static ll_value *reduce(ll_scope *s, const nest_pass *pass, void (*body)(ll_scope *, const ll_walk *)) {
  const cpu_nest *n = pass->nest;
  bool has_passes = n->reduction.tile_count > 1;
  ll_scope inner = has_passes ? ll_inner_scope(s) : *s;
  ll_walk walk = ll_enter_tile(&inner, &n->reduction, pass->number);
  walk.lanes = n->reduction_lanes;
  walk.masks_all = n->masks_reduction;
  walk.unrolls = n->unrolls;
  walk.keeps_lanes = walk.hoists = true;
  walk.carried = ll_start_accumulators(&inner, walk.lanes * s->lanes);
  walk.carried_count = s->stage->accumulators.count;
  walk.body = body;
  walk.context = (void *)n;
  if (has_passes) resume(s->f, pass, walk.carried, walk.carried_count);
  ll_emit_walk(&inner, &walk);
  for (size_t i = 0; has_passes && i < walk.carried_count; i++)
    LLVMSetAlignment(LLVMBuildStore(s->f->builder, walk.carried[i], kept_address(s->f, n, i)), sizeof(uint64_t));
  return walk.carried;
}

static void prefetch(ll_scope *s, const cpu_nest *n) {
  cpu_prefetch_rows(s, n->prefetches, &n->parallel, &n->reduction);
  if (!n->prefetches.count) cpu_prefetch_streams(s);
}

static void accumulate(ll_scope *s, const ll_walk *walk) {
  prefetch(s, walk->context);
  ll_accumulate(s, walk);
}

// Combines each lane with all those before it.
static ll_value scan_lanes(ll_scope *s, const kir_accumulator *accumulator, ll_value terms) {
  ll_value start = ll_emit_lanes(s, accumulator->start);
  int *picks = TD_NEW(s->f->arena, int, (size_t)s->lanes);
  if (s->mask) terms = LLVMBuildSelect(s->f->builder, s->mask, terms, start, "");
  for (int distance = 1; distance < s->lanes; distance *= 2) {
    for (int i = 0; i < s->lanes; i++) picks[i] = s->lanes + i - distance;
    ll_value earlier = ll_shuffle(s->f, start, terms, s->lanes, picks);
    terms = ll_binary(s->f, accumulator->combiner, accumulator->term->type, earlier, terms);
  }
  return terms;
}

static void scan_step(ll_scope *s, const ll_walk *walk) {
  const kir_accumulator *accumulator = s->stage->accumulators.items;
  td_type type = accumulator->term->type;
  prefetch(s, walk->context);
  ll_value terms = ll_emit_lanes(s, accumulator->term), last = terms;
  if (walk->lanes > 1) {
    terms = scan_lanes(s, accumulator, terms);
    last = ll_pick_lanes(s->f, terms, s->lanes, s->lanes - 1, 0);
  }
  ll_value totals = ll_binary(s->f, accumulator->combiner, type, walk->carried[0], terms);
  walk->carried[0] = ll_binary(s->f, accumulator->combiner, type, walk->carried[0], last);
  ll_bind_accumulators(s, KIR_REDUCED, &totals);
  ll_emit_stores(s);
}

static ll_value queue_of(const ll_scope *s, size_t accumulator) {
  return ll_address(s->f, TD_U64, s->f->scratch, ll_index(s->f, (int64_t)accumulator * 2 * s->lanes * s->lanes));
}

// Each row's partial sums go into a queue, which is then folded into one lane for each row.
static ll_value *reduce_each_lane(ll_scope *s, const nest_pass *pass) {
  ll_function *f = s->f;
  const kir_accumulator *accumulators = s->stage->accumulators.items;
  size_t count = s->stage->accumulators.count;
  int64_t extent = s->stage->loops[s->vector_loop].extent;
  ll_region rows = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_scope row = ll_inner_scope(s);
  ll_value number = ll_scale_add(f, s->counters[s->vector_loop], 1, rows.counter);
  ll_bind(&row, s->vector_loop, extent % s->lanes ? ll_min(f, number, ll_index(f, extent - 1)) : number);
  row.lanes = 1;
  row.mask = NULL;
  ll_value *totals = reduce(&row, pass, accumulate);
  for (size_t i = 0; i < count; i++) {
    ll_value partial = ll_fold_lanes(f, &accumulators[i], totals[i], s->lanes);
    td_type type = accumulators[i].term->type;
    ll_store(f, type, partial,
             ll_address(f, type, queue_of(s, i), ll_scale_add(f, rows.counter, s->lanes, ll_index(f, 0))), NULL);
  }
  ll_end_loop(f, &rows, 1, ll_index(f, s->lanes));
  for (size_t i = 0; i < count; i++)
    totals[i] = ll_fold_queue(f, accumulators[i].combiner, accumulators[i].term->type, s->lanes, queue_of(s, i));
  return totals;
}

static void reduce_and_store(ll_scope *s, const nest_pass *pass) {
  ll_function *f = s->f;
  ll_value *totals = reduce(s, pass, accumulate);
  int64_t count = pass->nest->reduction.tile_count;
  ll_region last =
      count > 1 ? ll_begin_if(f, ll_less(f, ll_index(f, count - 2), pass->number), NULL, 0) : (ll_region){0};
  for (size_t i = 0; i < s->stage->accumulators.count; i++)
    totals[i] = ll_fold_lanes(f, &s->stage->accumulators.items[i], totals[i], s->lanes);
  ll_bind_accumulators(s, KIR_REDUCED, totals);
  ll_emit_stores(s);
  if (count > 1) ll_end_if(f, &last);
}

static void emit_point(ll_scope *s, const ll_walk *outer) {
  const nest_pass *pass = outer->context;
  if (s->stage->is_scan) {
    reduce(s, pass, scan_step);
  } else if (s->lanes > 1 && pass->nest->reduction_lanes > 1) {
    ll_bind_accumulators(s, KIR_REDUCED, reduce_each_lane(s, pass));
    ll_emit_stores(s);
  } else if (s->stage->accumulators.count) {
    reduce_and_store(s, pass);
  } else {
    prefetch(s, pass->nest);
    cpu_emit_stores_with_shortcut(s);
  }
}

static void emit_tile(ll_scope *s, const void *plan, ll_value tile, ll_value pass) {
  const cpu_nest *n = plan;
  ll_walk walk = ll_enter_tile(s, &n->parallel, tile);
  walk.lanes = n->parallel_lanes;
  walk.folded_loops = n->folded_loops;
  walk.masks_all = n->masks_parallel;
  walk.unrolls = n->unrolls;
  walk.hoists = true;
  walk.body = emit_point;
  walk.context = &(nest_pass){n, pass};
  ll_emit_walk(s, &walk);
}

static bool writes_in_order(const cpu_nest *n) {
  const kir_stage *stage = n->stage;
  if (!n->parallel.count || n->folded_loops) return true;
  size_t innermost =
      stage->is_scan && n->reduction_lanes > 1 ? stage->loop_count - 1 : n->parallel.loops[n->parallel.count - 1];
  for (size_t i = 0; i < stage->stores.count; i++) {
    const kir_node *index = stage->stores.items[i].index;
    if (!kir_is_linear(index, innermost) || llabs(kir_factor(index, innermost)) > LL_MAX_DENSE_STRIDE) return false;
  }
  return true;
}

cpu_schedule cpu_schedule_nest(const td_target *target, const kir_stage *stage, bool is_alone) {
  cpu_nest n = cpu_plan_nest(target, stage, is_alone);
  int64_t queue_bytes = n.reduction_lanes > 1 ? 2 * n.parallel_lanes * n.parallel_lanes * (int64_t)sizeof(uint64_t) : 0;
  int64_t scratch_bytes = n.reduction.tile_count > 1 ? kept_bytes(&n) * (int64_t)n.stage->accumulators.count
                                                     : queue_bytes * (int64_t)stage->accumulators.count;
  cpu_nest *plan = TD_COPY(stage->arena, cpu_nest, &n, 1);
  return (cpu_schedule){n.stage,
                        n.parallel.tile_count,
                        scratch_bytes,
                        emit_tile,
                        plan,
                        n.reduction.tile_count,
                        .keeps_scratch = true,
                        .writes_in_order = writes_in_order(&n),
                        .prefetches = stage->is_scan || n.folded_loops ? NULL : &plan->prefetches};
}

cpu_schedule cpu_schedule_scalars(const kir_stage *stage) {
  cpu_nest n = cpu_plan_scalars(stage);
  return (cpu_schedule){stage, 1, 0, emit_tile, TD_COPY(stage->arena, cpu_nest, &n, 1)};
}

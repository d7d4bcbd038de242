// A condition is bounded over a tile by interval arithmetic, in which a pred is 0 or 1.
#include "compiler/cuda/masks.h"

// ---- Choosing the mask ----

static bool is_whole(const kir_node *node) {
  return !td_type_is(node->type, TD_CLASS_FLOAT);
}

static bool is_ordering(const kir_node *node) {
  return kir_applies(node, TD_OP_COMPARE) && node->value >= TD_DIR_LT && is_whole(node->operands[0]);
}

// Whether bound_op can do better than the range of the type.
static bool has_bounds(const kir_node *node) {
  if (node->kind != KIR_APPLY || !is_whole(node)) return false;
  switch (node->opcode) {
  case TD_OP_AND:
  case TD_OP_NOT:
  case TD_OP_OR: return node->type == TD_PRED;
  case TD_OP_CONVERT: return node->type != TD_PRED && is_whole(node->operands[0]);
  case TD_OP_ADD:
  case TD_OP_SELECT:
  case TD_OP_SUBTRACT: return true;
  default: return is_ordering(node);
  }
}

// By node id: whether its bounds follow the steps.
static bool *find_bounded(const kir_stage *stage, size_t step_loop) {
  bool *is_bounded = TD_NEW(stage->arena, bool, stage->node_count);
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    is_bounded[node->id] = node->kind == KIR_AFFINE && kir_factor(node, step_loop);
    for (size_t k = 0; has_bounds(node) && k < node->count; k++)
      is_bounded[node->id] |= is_bounded[node->operands[k]->id];
  }
  return is_bounded;
}

static void mark_used(const kir_node *node, const gpu_mask *mask, bool *is_used) {
  if (is_used[node->id]) return;
  is_used[node->id] = true;
  bool is_masked = kir_applies(node, TD_OP_SELECT) && node->operands[0] == mask->condition;
  for (size_t i = 0; i < node->count; i++) {
    if (!is_masked || i == (mask->hiding_value ? 1 : 2)) mark_used(node->operands[i], mask, is_used);
  }
}

static bool hides_any(const kir_stage *stage, const kir_chain *chain, gpu_mask *mask) {
  bool *is_used = TD_NEW(stage->arena, bool, stage->node_count), any = false;
  for (size_t i = 0; i < stage->accumulators.count; i++) mark_used(stage->accumulators.items[i].term, mask, is_used);
  for (size_t i = 0; i < chain->count; i++) any |= mask->hides[i] = !is_used[chain->scores[i].sum->id];
  return any;
}

gpu_mask gpu_find_mask(const kir_stage *stage, const kir_chain *chain) {
  const bool *is_bounded = find_bounded(stage, chain->step_loop), *uses_scores = kir_find_users(stage, KIR_INNER_SUM);
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (!kir_applies(node, TD_OP_SELECT) || (node->loops & KIR_INNER_LOOPS) || !uses_scores[node->id]) continue;
    const kir_node *condition = node->operands[0];
    for (int value = 0; value < 2 && is_bounded[condition->id] && !uses_scores[condition->id]; value++) {
      gpu_mask mask = {condition, value};
      if (hides_any(stage, chain, &mask)) return mask;
    }
  }
  return (gpu_mask){0};
}

// ---- Bounds ----

// Integers of 128 bits, which no sum of two indices overflows.
typedef struct range {
  ll_value low, high;
} range;

typedef struct bounder {
  ll_scope *s;
  size_t loops[2];
  range counters[2];  // Indices.
  range *known;       // By node id.
} bounder;

static LLVMTypeRef wide_type(const bounder *b) {
  return LLVMInt128TypeInContext(b->s->f->context);
}

static ll_value widen(const bounder *b, ll_value value, bool is_signed) {
  return LLVMBuildIntCast2(b->s->f->builder, value, wide_type(b), is_signed, "");
}

static range whole_range(const bounder *b, td_type type) {
  bool is_signed = td_type_is(type, TD_CLASS_SIGNED);
  uint64_t largest = UINT64_MAX >> (64 - td_type_of(type)->bits + is_signed);
  return (range){LLVMConstInt(wide_type(b), is_signed ? ~largest : 0, is_signed),
                 LLVMConstInt(wide_type(b), largest, false)};
}

static range choose(ll_function *f, ll_value condition, range a, range b) {
  return (range){LLVMBuildSelect(f->builder, condition, a.low, b.low, ""),
                 LLVMBuildSelect(f->builder, condition, a.high, b.high, "")};
}

static ll_value larger(ll_function *f, ll_value a, ll_value b) {
  return LLVMBuildSelect(f->builder, ll_less(f, a, b), b, a, "");
}

// What wraps around may be anything.
static range wrap(const bounder *b, range r, td_type type) {
  ll_function *f = b->s->f;
  range all = whole_range(b, type);
  return choose(f, LLVMBuildOr(f->builder, ll_less(f, r.low, all.low), ll_less(f, all.high, r.high), ""), all, r);
}

static range bound_index(const bounder *b, const kir_node *index) {
  ll_value ends[2];
  for (int is_high = 0; is_high < 2; is_high++) {
    ll_scope corner = ll_inner_scope(b->s);
    for (size_t i = 0; i < 2; i++) {
      if (!kir_is_linear(index, b->loops[i])) return whole_range(b, TD_S64);
      bool rises = kir_factor(index, b->loops[i]) > 0;
      ll_bind(&corner, b->loops[i], rises == is_high ? b->counters[i].high : b->counters[i].low);
    }
    ends[is_high] = widen(b, ll_emit(&corner, index), true);
  }
  return (range){ends[0], ends[1]};
}

static range bound_comparison(const bounder *b, td_direction direction, range x, range y) {
  static const LLVMIntPredicate predicates[] = {
      [TD_DIR_LT] = LLVMIntSLT, [TD_DIR_LE] = LLVMIntSLE, [TD_DIR_GT] = LLVMIntSGT, [TD_DIR_GE] = LLVMIntSGE};
  LLVMBuilderRef builder = b->s->f->builder;
  ll_value at_least = widen(b, LLVMBuildICmp(builder, predicates[direction], x.low, y.high, ""), false);
  ll_value at_most = widen(b, LLVMBuildICmp(builder, predicates[direction], x.high, y.low, ""), false);
  return direction >= TD_DIR_GT ? (range){at_least, at_most} : (range){at_most, at_least};
}

static range bound(bounder *b, const kir_node *node);

static range bound_op(bounder *b, const kir_node *node) {
  ll_function *f = b->s->f;
  LLVMBuilderRef builder = f->builder;
  range r[3] = {0};
  for (size_t i = 0; i < node->count; i++) r[i] = bound(b, node->operands[i]);
  ll_value one = LLVMConstInt(wide_type(b), 1, false);
  switch (node->opcode) {
  case TD_OP_AND: return (range){ll_min(f, r[0].low, r[1].low), ll_min(f, r[0].high, r[1].high)};
  case TD_OP_OR: return (range){larger(f, r[0].low, r[1].low), larger(f, r[0].high, r[1].high)};
  case TD_OP_NOT: return (range){LLVMBuildSub(builder, one, r[0].high, ""), LLVMBuildSub(builder, one, r[0].low, "")};
  case TD_OP_CONVERT: return wrap(b, r[0], node->type);
  case TD_OP_ADD:
    return wrap(b,
                (range){LLVMBuildAdd(builder, r[0].low, r[1].low, ""), LLVMBuildAdd(builder, r[0].high, r[1].high, "")},
                node->type);
  case TD_OP_SUBTRACT:
    return wrap(b,
                (range){LLVMBuildSub(builder, r[0].low, r[1].high, ""), LLVMBuildSub(builder, r[0].high, r[1].low, "")},
                node->type);
  case TD_OP_SELECT: {
    range either = {ll_min(f, r[1].low, r[2].low), larger(f, r[1].high, r[2].high)};
    return choose(f, LLVMBuildIsNull(builder, r[0].high, ""), r[2],
                  choose(f, LLVMBuildIsNull(builder, r[0].low, ""), either, r[1]));
  }
  default: return bound_comparison(b, (td_direction)node->value, r[0], r[1]);
  }
}

static range bound(bounder *b, const kir_node *node) {
  range *known = &b->known[node->id];
  if (known->low) return *known;
  if (!(node->loops & (KIR_BIT(b->loops[0]) | KIR_BIT(b->loops[1])))) {
    known->low = known->high = widen(b, ll_emit(b->s, node), td_type_is(node->type, TD_CLASS_SIGNED));
    return *known;
  }
  if (node->kind == KIR_AFFINE) return *known = bound_index(b, node);
  return *known = has_bounds(node) ? bound_op(b, node) : whole_range(b, node->type);
}

static range tile_range(ll_function *f, const gpu_axis *axis, ll_value origin) {
  ll_value last = ll_index(f, axis->loops.tile_points - 1);
  return (range){ll_min(f, origin, last), ll_min(f, ll_offset(f, origin, axis->size - 1), last)};
}

// Each lane of a warp looks at some of the tiles.
void gpu_find_visible_steps(const ll_scope *outer, const gpu_mask *mask, const gpu_axis *rows, const gpu_axis *steps,
                            const gpu_lane *lane, ll_value ends[2]) {
  ll_function *f = outer->f;
  ll_value end = ll_index(f, TD_ROUND_UP(steps->loops.tile_points, steps->size));
  ends[0] = end;
  ends[1] = ll_index(f, 0);
  ll_region turns = ll_begin_loop(f, ll_index(f, 0), ends, 2);
  ll_value origin =
      ll_min(f, ll_scale_add(f, lane->number, steps->size, turns.counter), ll_offset(f, end, -steps->size));
  ll_scope s = ll_inner_scope(outer);
  bounder b = {&s,
               {rows->loops.loops[0], steps->loops.loops[0]},
               {tile_range(f, rows, rows->origin), tile_range(f, steps, origin)},
               TD_NEW(f->arena, range, s.stage->node_count)};
  range condition = bound(&b, mask->condition);
  ll_value is_hidden = mask->hiding_value ? LLVMBuildIsNotNull(f->builder, condition.low, "")
                                          : LLVMBuildIsNull(f->builder, condition.high, "");
  ends[0] = LLVMBuildSelect(f->builder, is_hidden, ends[0], ll_min(f, ends[0], origin), "");
  ends[1] = LLVMBuildSelect(f->builder, is_hidden, ends[1], ll_offset(f, origin, steps->size), "");
  ll_end_loop(f, &turns, GPU_WARP * steps->size, end);
  for (int distance = GPU_WARP / 2; distance; distance /= 2) {
    ends[0] = ll_min(f, ends[0], gpu_exchange(f, f->index_type, ends[0], distance));
    ends[1] = larger(f, ends[1], gpu_exchange(f, f->index_type, ends[1], distance));
  }
  ends[0] = ll_min(f, ends[0], ends[1]);
}

// Scopes, indices, and the walk over an expression.
#include "compiler/kernel/analysis.h"
#include "compiler/llvm/scope.h"

ll_scope ll_stage_scope(ll_function *f, const kir_stage *stage) {
  return (ll_scope){f, stage, .vector_loop = LL_NO_LOOP, .lanes = 1,
                    .values = TD_NEW(f->arena, ll_value, stage->node_count)};
}

ll_scope ll_inner_scope(const ll_scope *outer) {
  ll_scope inner = *outer;
  inner.values = TD_COPY(outer->f->arena, ll_value, outer->values, outer->stage->node_count);
  return inner;
}

void ll_bind(ll_scope *s, size_t loop, ll_value counter) {
  s->counters[loop] = counter;
  s->bound |= KIR_BIT(loop);
}

void ll_bind_lanes(ll_scope *s, size_t loop, ll_value first, int lanes, ll_value mask) {
  ll_bind(s, loop, first);
  if (lanes == 1) return;
  s->vector_loop = loop;
  s->lanes = lanes;
  s->mask = mask;
}

void ll_bind_flat(ll_scope *s, const size_t *loops, size_t count, ll_value position) {
  for (size_t i = count; i--;) {
    ll_value extent = ll_index(s->f, s->stage->loops[loops[i]].extent);
    ll_bind(s, loops[i], i ? LLVMBuildURem(s->f->builder, position, extent, "") : position);
    if (i) position = LLVMBuildUDiv(s->f->builder, position, extent, "");
  }
}

void ll_bind_accumulators(ll_scope *s, kir_kind kind, const ll_value *values) {
  for (size_t i = 0; i < s->stage->live.count; i++) {
    const kir_node *node = s->stage->live.items[i];
    if (node->kind == kind) s->values[node->id] = values[node->value];
  }
}

ll_value ll_buffer(const ll_scope *s, const kir_buffer *buffer) {
  return s->f->buffers[kir_buffer_slot(s->f->kernel, buffer)];
}

// ---- Indices. A vector of them is 32 bits wide if its range allows. ----

static td_type lane_type(const kir_node *index) {
  return index->min >= INT32_MIN && index->max <= INT32_MAX ? TD_S32 : TD_S64;
}

static ll_value resized(ll_scope *s, ll_value index, td_type type) {
  return LLVMBuildIntCast2(s->f->builder, index, ll_type(s->f, type, ll_lanes(index)), true, "");
}

// The terms that are scalars, with the vector loop at its first lane. Those of outer loops come first, so that LLVM
// can hoist their sum. On a CPU the constant comes last, so that neighbouring accesses share one register.
ll_value ll_emit_first_lane(ll_scope *s, const kir_node *index) {
  int64_t displacement = s->f->target->kind == TD_TARGET_CPU ? index->value : 0;
  ll_value sum = ll_index(s->f, index->value - displacement);
  for (int is_inner = 0; is_inner < 2; is_inner++) {
    for (size_t i = 0; i < index->count; i++) {
      const kir_node *atom = index->operands[i];
      if (ll_varies(s, atom) ? !is_inner || atom->kind != KIR_LOOP : is_inner) continue;
      sum = ll_scale_add(s->f, resized(s, ll_emit(s, atom), s->f->index_type), index->factors[i], sum);
    }
  }
  return ll_offset(s->f, sum, displacement);
}

static ll_value emit_index(ll_scope *s, const kir_node *index) {
  ll_value sum = ll_emit_first_lane(s, index);
  if (!ll_varies(s, index)) return sum;
  td_type type = lane_type(index);
  ll_value steps = s->folded_loops ? ll_folded_ramp(s, index, type)
                                   : ll_ramp(s->f, type, s->lanes, kir_factor(index, s->vector_loop));
  sum = ll_scale_add(s->f, ll_splat(s->f, resized(s, sum, type), s->lanes), 1, steps);
  for (size_t i = 0; i < index->count; i++) {
    const kir_node *atom = index->operands[i];
    if (ll_varies(s, atom) && atom->kind != KIR_LOOP)
      sum = ll_scale_add(s->f, resized(s, ll_emit(s, atom), type), index->factors[i], sum);
  }
  return sum;
}

ll_value ll_emit_value(ll_scope *s, const kir_node *node) {
  return node->kind == KIR_AFFINE ? resized(s, ll_emit(s, node), TD_S64) : ll_emit(s, node);
}

static ll_value emit_on_index(ll_scope *s, const kir_node *node) {
  ll_function *f = s->f;
  const kir_node *operand = node->operands[0];
  ll_value index = node->kind == KIR_CLAMP || node->value > INT32_MAX ? ll_emit_value(s, operand) : ll_emit(s, operand);
  ll_value limit = ll_integer_like(f, index, node->value);
  switch (node->kind) {
  case KIR_QUOTIENT: return LLVMBuildUDiv(f->builder, index, limit, "");
  case KIR_MODULUS: return LLVMBuildURem(f->builder, index, limit, "");
  case KIR_IN_RANGE: return LLVMBuildICmp(f->builder, LLVMIntULT, index, limit, "");
  default: return LL_CALL(f, "llvm.smin", LL_CALL(f, "llvm.smax", index, ll_integer_like(f, index, 0)), limit);
  }
}

// ---- Expressions ----

static ll_value emit_apply(ll_scope *s, const kir_node *node) {
  ll_value operands[3] = {0};
  for (size_t i = 0; i < node->count; i++) {
    operands[i] = ll_splat(s->f, ll_emit_value(s, node->operands[i]), ll_varies(s, node) ? s->lanes : 1);
  }
  return ll_apply(s->f, node, operands);
}

static ll_value emit_inner_sum(ll_scope *s, const kir_node *node) {
  ll_value sum = LLVMConstNull(ll_type(s->f, node->type, ll_varies(s, node) ? s->lanes : 1));
  ll_region steps = ll_begin_loop(s->f, ll_index(s->f, 0), &sum, 1);
  ll_scope step = ll_inner_scope(s);
  ll_bind(&step, (size_t)node->value, steps.counter);
  sum = ll_binary(s->f, TD_OP_ADD, node->type, sum, ll_emit(&step, node->operands[0]));
  ll_end_loop(s->f, &steps, 1, ll_index(s->f, s->stage->loops[node->value].extent));
  return sum;
}

static ll_value emit_node(ll_scope *s, const kir_node *node) {
  switch (node->kind) {
  case KIR_AFFINE: return emit_index(s, node);
  case KIR_LOOP: return s->counters[node->value];
  case KIR_LOAD: return ll_emit_load(s, node);
  case KIR_APPLY: return emit_apply(s, node);
  case KIR_INNER_SUM: return emit_inner_sum(s, node);
  case KIR_CONSTANT: {
    LLVMTypeRef word = ll_type(s->f, node->type == TD_PRED ? TD_PRED : kir_word_type(node->type), 1);
    return LLVMConstBitCast(LLVMConstInt(word, (uint64_t)node->value, false), ll_type(s->f, node->type, 1));
  }
  default: return emit_on_index(s, node);
  }
}

ll_value ll_emit(ll_scope *s, const kir_node *node) {
  if (!s->values[node->id]) s->values[node->id] = emit_node(s, node);
  return s->values[node->id];
}

ll_value ll_emit_lanes(ll_scope *s, const kir_node *node) {
  return ll_splat(s->f, ll_emit_value(s, node), s->lanes);
}

void ll_hoist(ll_scope *s) {
  for (size_t i = 0; i < s->stage->live.count; i++) {
    const kir_node *node = s->stage->live.items[i];
    if (node->kind != KIR_AFFINE && !(node->loops & ~s->bound)) ll_emit(s, node);
  }
}

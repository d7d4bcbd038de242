#include "compiler/cpu/shortcuts.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/kernel/cost.h"

enum { LEAST_VECTORS_IN_A_ROW = 4, INSTRUCTIONS_OF_A_GUARD = 4 };

// Where `test` holds, all lanes of these conditions are `value`.
typedef struct shortcut {
  ll_value test;
  kir_nodes conditions;
  bool value;
} shortcut;

static bool pays_for_its_code(const ll_scope *s, double saved_for_each_point) {
  const td_target *target = s->f->target;
  return kir_trip_count(s->stage, UINT64_MAX) * saved_for_each_point >
         (double)kir_stage_size(s->stage) * td_code_cost(target) / 8;
}

// Whether the first and the last lane of a guard's index are in range.
static ll_value test_ends(ll_scope *s, const kir_node *guard) {
  ll_function *f = s->f;
  ll_value first = ll_emit_first_lane(s, guard->operands[0]);
  int64_t span = kir_factor(guard->operands[0], s->vector_loop) * (s->lanes - 1);
  return LLVMBuildICmp(f->builder, LLVMIntULT, ll_offset(f, first, TD_MIN(span, 0)),
                       ll_index(f, TD_MAX(guard->value - llabs(span), 0)), "");
}

static shortcut find_interior(ll_scope *s) {
  shortcut found = {.value = true};
  for (size_t i = 0; i < s->stage->live.count; i++) {
    kir_node *node = s->stage->live.items[i];
    if (node->kind == KIR_IN_RANGE && ll_varies(s, node) && kir_is_linear(node->operands[0], s->vector_loop))
      TD_PUSH(s->f->arena, &found.conditions, node);
  }
  double saved = (double)found.conditions.count * INSTRUCTIONS_OF_A_GUARD * td_instruction_cost(s->f->target);
  if (!pays_for_its_code(s, saved)) return (shortcut){0};
  for (size_t i = 0; i < found.conditions.count; i++) {
    ll_value test = test_ends(s, found.conditions.items[i]);
    found.test = found.test ? LLVMBuildAnd(s->f->builder, found.test, test, "") : test;
  }
  return found;
}

// The bytes that one point of an expression loads from beyond the core's cache.
static size_t far_bytes(const ll_scope *s, const kir_node *node, bool *seen) {
  if (seen[node->id]) return 0;
  seen[node->id] = true;
  bool is_far = node->kind == KIR_LOAD && ll_varies(s, node) && node->buffer->bytes > s->f->target->core_cache_bytes;
  size_t bytes = is_far ? td_type_size(node->type) : 0;
  for (size_t i = 0; i < node->count; i++) bytes += far_bytes(s, node->operands[i], seen);
  return bytes;
}

// A mask that is made from positions and small arrays comes in long runs, so the branch is predicted well.
static shortcut find_masked_out(ll_scope *s) {
  ll_function *f = s->f;
  const kir_node *select = s->stage->stores.items[0].value;
  if (s->stage->stores.count > 1 || select->kind != KIR_APPLY || select->opcode != TD_OP_SELECT) return (shortcut){0};
  size_t bytes[3];
  for (size_t i = 0; i < 3; i++)
    bytes[i] = far_bytes(s, select->operands[i], TD_NEW(f->arena, bool, s->stage->node_count));
  double saved =
      (double)(bytes[1] + bytes[2]) / 2 * td_traffic_cost(f->target, (double)f->target->shared_cache_bytes / 2);
  if (!ll_varies(s, select->operands[0]) || bytes[0] || (bytes[1] && bytes[2]) || !pays_for_its_code(s, saved))
    return (shortcut){0};
  shortcut found = {.conditions = {select->operands, 1}, .value = bytes[2] != 0};
  ll_value condition = ll_emit(s, select->operands[0]);
  found.test = found.value ? LL_CALL(f, "llvm.vector.reduce.and", condition)
                           : LLVMBuildNot(f->builder, LL_CALL(f, "llvm.vector.reduce.or", condition), "");
  return found;
}

void cpu_emit_stores_with_shortcut(ll_scope *s) {
  ll_function *f = s->f;
  bool has_long_rows =
      s->lanes > 1 && !s->folded_loops && s->stage->loops[s->vector_loop].extent >= LEAST_VECTORS_IN_A_ROW * s->lanes;
  shortcut found = has_long_rows ? find_interior(s) : (shortcut){0};
  if (has_long_rows && !found.test) found = find_masked_out(s);
  if (!found.test) {
    ll_emit_stores(s);
    return;
  }
  for (int is_short = 0; is_short < 2; is_short++) {
    ll_scope version = ll_inner_scope(s);
    for (size_t i = 0; is_short && i < found.conditions.count; i++) {
      version.values[found.conditions.items[i]->id] =
          ll_splat(f, LLVMConstInt(ll_type(f, TD_PRED, 1), found.value, false), s->lanes);
    }
    ll_region taken = ll_begin_if(f, is_short ? found.test : LLVMBuildNot(f->builder, found.test, ""), NULL, 0);
    if (is_short)
      LLVMSetValueName2(LLVMBasicBlockAsValue(LLVMGetInsertBlock(f->builder)), "shortcut", strlen("shortcut"));
    ll_emit_stores(&version);
    ll_end_if(f, &taken);
  }
}

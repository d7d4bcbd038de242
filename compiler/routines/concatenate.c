// A concatenate of many arrays that are in memory anyway. As stages, each would be compiled and started by itself.
#include "compiler/rewrite/match.h"
#include "compiler/routines/routine.h"
#include "compiler/routines/routines.h"
#include "core/base/map.h"
#include "core/base/nibbles.h"

enum { LEAST_PARTS = 16 };

typedef struct router {
  const td_target *target;
  td_map nested;  // The concatenates that are only used by another along the same dimension.
} router;

static bool is_nested(const router *w, const td_instruction *x) {
  return td_map_get(&w->nested, &x, sizeof x) != NULL;
}

// False if one is computed.
static bool list_parts(td_rewriter *r, const td_instruction *concatenate, td_instructions *parts) {
  td_instructions pending = {0};
  TD_PUSH(r->arena, &pending, (hlo_value)concatenate);
  while (pending.count) {
    hlo_value x = pending.items[--pending.count];
    if (x == concatenate || is_nested(r->pass->context, x)) {
      for (size_t i = x->operand_count; i--;) TD_PUSH(r->arena, &pending, x->operands[i]);
      continue;
    }
    td_opcode source = (x->opcode == TD_OP_RESHAPE ? x->operands[0] : x)->opcode;
    if (source != TD_OP_PARAMETER && source != TD_OP_GET_TUPLE_ELEMENT) return false;
    if (td_count_of(x)) TD_PUSH(r->arena, parts, x);
  }
  return true;
}

static hlo_value route(td_rewriter *r, td_instruction *concatenate) {
  const router *w = r->pass->context;
  const td_shape *shape = concatenate->shape;
  if (concatenate->opcode != TD_OP_CONCATENATE || is_nested(w, concatenate) || td_type_is_packed(shape->type))
    return NULL;
  td_instructions parts = {0};
  // A loop of small steps is compiled whole, which a routine would prevent.
  bool is_small =
      r->computation != r->computation->module->entry && (int64_t)td_shape_bytes(shape) < w->target->local_bytes;
  if (is_small || !list_parts(r, concatenate, &parts) || parts.count < LEAST_PARTS) return NULL;
  int64_t rows = 1;
  for (int64_t d = 0; d < concatenate->attributes->dimensions.items[0]; d++) rows *= shape->dims[d];
  for (size_t i = 0; i < parts.count; i++)
    parts.items[i] = td_emit_reshape(r, parts.items[i], TD_INTS(rows, td_count_of(parts.items[i]) / rows));
  td_routine_draft d = td_begin_routine(r, TD__LIBRARY_ROUTINE__KIND__CONCATENATE, NULL, parts.count, parts.items);
  const td_shape *matrix = td_array_shape(r->arena, shape->type, 2, (int64_t[]){rows, td_count_of(concatenate) / rows});
  return td_emit_reshape(r, td_emit_element(r, td_end_cpu_routine(r, &d, w->target, 1, &matrix, 0), 0),
                         td_dims_of(concatenate));
}

td_status td_route_concatenates(td_module *module, const td_target *target) {
  router w = {target};
  for (size_t c = 0; c < module->computations.count; c++) {
    const td_computation *computation = module->computations.items[c];
    const td_instruction **users = td_find_only_users(computation);
    for (size_t id = 0; id < computation->instructions.count; id++) {
      td_instruction **x = &computation->instructions.items[id];
      const td_instruction *user = users[id];
      if ((*x)->opcode != TD_OP_CONCATENATE || !user || user->opcode != TD_OP_CONCATENATE) continue;
      size_t uses = 0;
      for (size_t i = 0; i < user->operand_count; i++) uses += user->operands[i] == *x;
      if (uses == 1 && td_ints_equal((*x)->attributes->dimensions, user->attributes->dimensions))
        *td_map_slot(module->arena, &w.nested, x, sizeof *x) = *x;
    }
  }
  return td_rewrite_module(module, route, &w);
}

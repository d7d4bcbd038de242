// Attention as a routine. On a GPU, its computation is the very ops that it replaces.
#include <math.h>

#include "compiler/library/description.h"
#include "compiler/rewrite/match.h"
#include "compiler/routines/attention_cpu.h"
#include "compiler/routines/routine.h"
#include "compiler/routines/routines.h"
#include "core/base/map.h"

// The lists are by id, as the computation was before the walk.
typedef struct router {
  const td_target *target;
  size_t *use_counts;
  const td_instruction **only_users;
} router;

// ---- What cuDNN takes ----

// Only a mask that hides every score that is not about to overflow gives what cuDNN's does.
static bool is_plain(const td_attention_form *form) {
  const double highest_fill = -1e38;
  return !form->tables[TD_BIAS].x && !form->tables[TD_MASK].x && (!form->is_causal || form->fill <= highest_fill) &&
         form->least_peak == -INFINITY && form->least_total == -INFINITY;
}

static bool suits_cudnn(const td_attention_form *form, const td_target *target) {
  enum { LEAST_POSITIONS = 64, WIDTH_MULTIPLE = 8, LEAST_MULTIPLICATIONS = 1 << 26, MOST_IN_GRID = 65535 };
  td_type type = form->arrays[TD_Q]->shape->type;
  for (size_t i = 0; i < TD_ATTENTION_ARRAYS; i++) {
    if (form->arrays[i]->shape->type != type || td_count_of(form->arrays[i]) > INT32_MAX) return false;
  }
  int64_t queries = td_attention_size(form, TD_Q, TD_POSITION), keys = td_attention_size(form, TD_K, TD_POSITION);
  int64_t width = td_attention_size(form, TD_Q, TD_WIDTH),
          heads = td_attention_size(form, TD_Q, TD_HEAD) * td_attention_size(form, TD_Q, TD_GROUP);
  return is_plain(form) && (type == TD_F16 || type == TD_BF16) && target->compute_capability >= 80 &&
         width == td_attention_size(form, TD_V, TD_WIDTH) && width % WIDTH_MULTIPLE == 0 &&
         width <= (target->compute_capability == 90 ? 256 : 128) && TD_MIN(queries, keys) >= LEAST_POSITIONS &&
         (!form->is_causal || queries <= keys) &&
         TD_MAX(heads, td_attention_size(form, TD_Q, TD_BATCH)) <= MOST_IN_GRID &&
         td_attention_multiplications(form) >= LEAST_MULTIPLICATIONS;
}

// ---- The ops between the dots ----

typedef struct member {
  hlo_value x, copy;
  size_t uses;  // By other members, and the second dot.
  bool needs_scores;
} member;

typedef struct region {
  td_arena *arena;
  const td_attention_form *form;
  td_map by_instruction;
  TD_VECTOR(member *) members;  // Operands come first.
} region;

// The form bounds how deep this goes.
static member *add_use(region *g, hlo_value x) {
  member *m = td_map_get(&g->by_instruction, &x, sizeof x);
  if (!m) {
    m = *td_map_slot(g->arena, &g->by_instruction, &x, sizeof x) = TD_NEW(g->arena, member, 1);
    *m = (member){x, .needs_scores = x == g->form->scores};
    bool is_given = x == g->form->scores || x == g->form->tables[TD_BIAS].x || x == g->form->tables[TD_MASK].x;
    for (size_t i = 0; !is_given && i < x->operand_count; i++)
      m->needs_scores |= add_use(g, x->operands[i])->needs_scores;
    TD_PUSH(g->arena, &g->members, m);
  }
  m->uses++;
  return m;
}

// A gradient reads the scores or their statistics, which the library would not give.
static bool is_private(const region *g, const size_t *use_counts) {
  for (member *const *m = g->members.items; m < TD_END(g->members); m++) {
    if ((*m)->needs_scores && (*m)->uses != use_counts[(*m)->x->id]) return false;
  }
  return true;
}

// `given` has the queries, the keys and the values in `body`.
static hlo_value copy_region(td_rewriter *body, region *g, const hlo_value *given) {
  const td_attention_form *form = g->form;
  hlo_value operands[3] = {0};
  for (member **m = g->members.items; m < TD_END(g->members); m++) {
    hlo_value x = (*m)->x;
    for (size_t i = 0; i < x->operand_count; i++) {
      const member *source = td_map_get(&g->by_instruction, &x->operands[i], sizeof x);
      operands[i] = x == form->scores ? given[i == form->key_side ? TD_K : TD_Q] : source->copy;
    }
    (*m)->copy = td_emit_copy(body, x, operands);
  }
  operands[form->value_side] = given[TD_V];
  operands[!form->value_side] = TD_END(g->members)[-1]->copy;
  return td_emit_copy(body, form->arrays[TD_OUTPUT], operands);
}

// ---- Layouts ----

// The library takes any order of dimensions in which the width is last, and a group lies right within its head.
static bool is_good_order(const td_role *roles, td_ints order) {
  td_role before = TD_NO_ROLE;
  bool has_head = false, has_stray_group = false;
  for (size_t d = 0; d < order.count; d++) {
    td_role role = roles[order.items[d]];
    has_head |= role == TD_HEAD;
    has_stray_group |= role == TD_GROUP && before != TD_HEAD;
    if (role != TD_NO_ROLE) before = role;
  }
  return before == TD_WIDTH && !(has_head && has_stray_group);
}

// `reader` may be NULL. If it is a transpose, its order saves a copy.
static td_ints choose_order(td_arena *arena, const td_role *roles, size_t rank, const td_instruction *reader) {
  if (reader && reader->opcode == TD_OP_TRANSPOSE && is_good_order(roles, reader->attributes->dimensions))
    return reader->attributes->dimensions;
  int64_t *order = td_sequence(arena, rank), *next = order;
  if (is_good_order(roles, (td_ints){rank, order})) return (td_ints){rank, order};
  for (td_role role = 0; role <= TD_NO_ROLE; role++) {
    for (size_t d = 0; d < rank; d++) {
      if (roles[d] == role) *next++ = (int64_t)d;
    }
  }
  return (td_ints){rank, order};
}

static hlo_value undo_order(td_rewriter *r, hlo_value x, td_ints order) {
  int64_t *inverse = TD_NEW(r->arena, int64_t, order.count);
  for (size_t d = 0; d < order.count; d++) inverse[order.items[d]] = (int64_t)d;
  return td_emit_transpose(r, x, (td_ints){order.count, inverse});
}

// From the dimensions of a dense array in that order to (batch, head, position, width).
static void describe_by_roles(td_arena *arena, Td__LibraryArray **array, const td_role *roles, td_ints order) {
  static const size_t places[] = {[TD_BATCH] = 0, [TD_HEAD] = 1, [TD_GROUP] = 1, [TD_POSITION] = 2, [TD_WIDTH] = 3};
  const Td__LibraryArray *dense = *array;
  int64_t sizes[] = {1, 1, 1, 1}, count = dense->dimensions[0] * dense->strides[0], strides[] = {count, count, 0, 0};
  for (size_t d = 0; d < order.count; d++) {
    td_role role = roles[order.items[d]];
    if (role == TD_NO_ROLE) continue;
    sizes[places[role]] *= dense->dimensions[d];
    strides[places[role]] = dense->strides[d];
  }
  if (sizes[1] == 1) strides[1] = sizes[2] * strides[2];
  *array = td_new_library_array(arena, (td_type)dense->element_type, (td_ints){4, sizes}, (td_ints){4, strides});
  (*array)->slice = dense->slice;
}

// ---- The pass ----

static hlo_value emit_gpu_routine(td_rewriter *r, const td_target *target, region *g, const td_ints *orders) {
  const td_attention_form *form = g->form;
  hlo_value arrays[TD_OUTPUT];
  for (size_t i = 0; i < TD_OUTPUT; i++) arrays[i] = td_emit_transpose(r, form->arrays[i], orders[i]);
  td_routine_draft d = td_begin_routine(r, TD__LIBRARY_ROUTINE__KIND__ATTENTION, NULL, TD_COUNT(arrays), arrays);
  d.options->scale = (float)form->scale;
  d.options->is_causal = form->is_causal;
  d.routine->multiplications = td_attention_multiplications(form) * td_attention_visible_share(form);
  d.routine->flops = 2 * d.routine->multiplications;
  d.routine->message->call->wants_tensor_cores = true;
  for (size_t i = 0; i < TD_OUTPUT; i++) arrays[i] = undo_order(&d.body, d.parameters[i], orders[i]);
  hlo_value own = td_emit_transpose(&d.body, copy_region(&d.body, g, arrays), orders[TD_OUTPUT]);
  hlo_value call = td_end_routine(r, &d, target, 1, &own);
  for (size_t i = 0; i < TD_ATTENTION_ARRAYS; i++)
    describe_by_roles(r->arena, i < TD_OUTPUT ? &d.options->operands[i] : d.options->results, form->roles[i],
                      orders[i]);
  return td_emit_element(r, call, 0);
}

static hlo_value route(td_rewriter *r, td_instruction *instruction) {
  const router *context = r->pass->context;
  td_attention_form form;
  bool is_cpu = context->target->kind == TD_TARGET_CPU;
  if (r->depth || !td_find_attention_form(r->arena, instruction, &form) ||
      !(is_cpu ? td_suits_cpu_attention : suits_cudnn)(&form, context->target))
    return NULL;
  region g = {r->arena, &form};
  add_use(&g, instruction->operands[!form.value_side]);
  if (!is_private(&g, context->use_counts)) return NULL;
  td_ints orders[TD_ATTENTION_ARRAYS];
  for (size_t i = 0; i < TD_ATTENTION_ARRAYS; i++) {
    const td_instruction *reader = i == TD_OUTPUT ? context->only_users[instruction->id] : NULL;
    orders[i] = choose_order(r->arena, form.roles[i], form.arrays[i]->shape->rank, reader);
  }
  hlo_value output = is_cpu ? td_emit_cpu_attention(r, context->target, &form, orders)
                            : emit_gpu_routine(r, context->target, &g, orders);
  return undo_order(r, output, orders[TD_OUTPUT]);
}

td_status td_route_attention(td_module *module, const td_target *target) {
  for (size_t id = 0, count = module->computations.count; id < count; id++) {
    td_computation *computation = module->computations.items[id];
    td_instructions all = computation->instructions;
    router context = {target, TD_NEW(module->arena, size_t, all.count), td_find_only_users(computation)};
    context.use_counts[computation->root->id]++;
    for (td_instruction **user = all.items; user < TD_END(all); user++) {
      for (size_t i = 0; i < (*user)->operand_count; i++) context.use_counts[(*user)->operands[i]->id]++;
    }
    TD_TRY(td_rewrite_computation(&(td_rewrite){.rule = route, .context = &context}, computation));
  }
  td_module_sort(module);
  return NULL;
}

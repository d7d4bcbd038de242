#include "compiler/routines/attention_cpu.h"

#include <math.h>

#include "compiler/library/description.h"
#include "compiler/routines/routine.h"
#include "compiler/target/cost.h"
#include "core/base/limits.h"

enum { RANK = 5, QUERY_MULTIPLE = 16, MOST_GROWTH = 4 };
static const size_t places[] = {[TD_BATCH] = 0, [TD_HEAD] = 1, [TD_GROUP] = 2, [TD_POSITION] = 3, [TD_WIDTH] = 4};

// A table that grows with the square of the length is better streamed.
static bool is_small(const td_score_table *table, const td_attention_form *form, const td_target *target) {
  int64_t spare = td_spare_bytes(target) / (int64_t)sizeof(float);
  return !table->x || td_count_of(table->x) <= TD_MAX(spare, MOST_GROWTH * td_count_of(form->arrays[TD_Q]));
}

bool td_suits_cpu_attention(const td_attention_form *form, const td_target *target) {
  enum { LEAST_QUERIES = 12, LEAST_WIDTH = 8, TILE_QUERIES = 64, LEAST_TILES = 3 };
  const double least_multiplications = 1 << 17, most_for_a_query = 1 << 23;
  for (size_t i = 0; i < TD_ATTENTION_ARRAYS; i++) {
    int64_t width = td_attention_size(form, i, TD_WIDTH);
    if (form->arrays[i]->shape->type != TD_F32 || width < LEAST_WIDTH || width > TD_MOST_ATTENTION_WIDTH) return false;
  }
  int64_t queries = td_attention_size(form, TD_Q, TD_POSITION);
  int64_t rows = td_count_of(form->arrays[TD_Q]) / td_attention_size(form, TD_Q, TD_WIDTH);
  double multiplications = td_attention_multiplications(form);
  return !form->converts && form->scores->shape->type == TD_F32 && queries >= LEAST_QUERIES &&
         rows >= LEAST_TILES * TD_MIN(queries, TILE_QUERIES) && multiplications >= least_multiplications &&
         multiplications / (double)rows <= most_for_a_query && is_small(&form->tables[TD_BIAS], form, target) &&
         is_small(&form->tables[TD_MASK], form, target) && (isfinite(form->least_peak) || form->least_total <= 0);
}

// An operand or the result, with a role for each dimension of the view.
typedef struct placed {
  td_view view;
  const td_role *roles;
} placed;

static const td_role *roles_in_order(td_arena *arena, const td_role *roles, td_ints order) {
  td_role *ordered = TD_NEW(arena, td_role, order.count);
  for (size_t d = 0; d < order.count; d++) ordered[d] = roles[order.items[d]];
  return ordered;
}

static placed place_in_order(td_rewriter *r, hlo_value x, const td_role *roles, td_ints order) {
  return (placed){td_dense_view(r->arena, td_emit_transpose(r, x, order)), roles_in_order(r->arena, roles, order)};
}

static placed place_output(td_arena *arena, const td_attention_form *form, td_ints order) {
  td_ints dims = td_pick(arena, form->arrays[TD_OUTPUT]->shape->dims, order);
  td_instruction shaped = {.shape = td_array_shape(arena, TD_F32, dims.count, dims.items)};
  return (placed){td_dense_view(arena, TD_COPY(arena, td_instruction, &shaped, 1)),
                  roles_in_order(arena, form->roles[TD_OUTPUT], order)};
}

static placed place_factor(td_rewriter *r, hlo_value x, const td_role *roles, td_ints order) {
  td_view view = td_find_deepest_view(r->arena, x);
  bool is_worth_storing =
      td_is_given_in_memory(view.source) || td_count_of(view.source) <= MOST_GROWTH * td_count_of(x);
  for (size_t d = 0; d < x->shape->rank && is_worth_storing; d++) {
    if (roles[d] == TD_WIDTH && view.strides.items[d] == 1) return (placed){view, roles};
  }
  return place_in_order(r, x, roles, order);
}

// The queries go last, and `filler` brings them to whole vectors.
static placed place_table(td_rewriter *r, hlo_value x, const td_role *roles, double filler) {
  size_t rank = x->shape->rank, count = 0;
  int64_t *order = TD_NEW(r->arena, int64_t, rank), *none = TD_NEW(r->arena, int64_t, rank);
  for (int is_query = 0; is_query < 2; is_query++) {
    for (size_t d = 0; d < rank; d++) {
      if ((roles[d] == TD_WIDTH) == is_query) order[count++] = (int64_t)d;
    }
  }
  placed table = place_in_order(r, x, roles, (td_ints){rank, order});
  if (!rank || table.roles[rank - 1] != TD_WIDTH) return table;
  int64_t *high = TD_NEW(r->arena, int64_t, rank), queries = table.view.shape->dims[rank - 1];
  high[rank - 1] = TD_ROUND_UP(queries, QUERY_MULTIPLE) - queries;
  x = td_emit_pad(r, (hlo_value)table.view.source, td_emit_number(r, x->shape->type, filler), none, high);
  return (placed){td_dense_view(r->arena, x), table.roles};
}

static hlo_value widen_mask(td_rewriter *r, const td_attention_form *form) {
  hlo_value mask = form->tables[TD_MASK].x, choices[2];
  for (int i = 0; i < 2; i++) choices[i] = td_emit_splat(r, td_emit_number(r, TD_S32, -i), td_dims_of(mask));
  return td_emit_select(r, mask, choices[!form->hides_where_true], choices[form->hides_where_true]);
}

static Td__LibraryArray *describe(td_arena *arena, placed array, size_t slice) {
  int64_t sizes[RANK] = {1, 1, 1, 1, 1}, strides[RANK] = {1, 1, 1, 1, 1};
  for (size_t d = 0; d < array.view.shape->rank; d++) {
    if (array.roles[d] == TD_NO_ROLE) continue;
    sizes[places[array.roles[d]]] = array.view.shape->dims[d];
    strides[places[array.roles[d]]] = array.view.strides.items[d];
  }
  Td__LibraryArray *made =
      td_new_library_array(arena, array.view.shape->type, (td_ints){RANK, sizes}, (td_ints){RANK, strides});
  made->slice = (uint32_t)slice;
  made->offset = array.view.offset;
  return made;
}

hlo_value td_emit_cpu_attention(td_rewriter *r, const td_target *target, const td_attention_form *form,
                                const td_ints *orders) {
  const td_score_table *bias = &form->tables[TD_BIAS], *mask = &form->tables[TD_MASK];
  placed arrays[TD_OUTPUT + TD_SCORE_TABLES];
  hlo_value operands[TD_COUNT(arrays)];
  size_t count = 0;
  for (; count < TD_OUTPUT; count++)
    arrays[count] = place_factor(r, form->arrays[count], form->roles[count], orders[count]);
  if (bias->x) arrays[count++] = place_table(r, bias->x, bias->roles, -INFINITY);
  if (mask->x) arrays[count++] = place_table(r, widen_mask(r, form), mask->roles, 0);
  for (size_t i = 0; i < count; i++) operands[i] = (hlo_value)arrays[i].view.source;

  td_routine_draft d = td_begin_routine(r, TD__LIBRARY_ROUTINE__KIND__ATTENTION, NULL, count, operands);
  for (size_t i = 0; i < count; i++) d.options->operands[i] = describe(r->arena, arrays[i], i);
  d.options->scale = (float)form->scale;
  d.options->is_causal = form->is_causal;
  d.options->fill = (float)form->fill;
  d.options->least_peak = (float)form->least_peak;
  d.options->least_total = (float)form->least_total;
  d.routine->flops = 2 * td_attention_multiplications(form) * td_attention_visible_share(form);
  placed output = place_output(r->arena, form, orders[TD_OUTPUT]);
  Td__LibraryArray *result = describe(r->arena, output, count);
  d.options->n_results = 1;
  d.options->results = TD_COPY(r->arena, Td__LibraryArray *, &result, 1);
  return td_emit_element(r, td_end_cpu_routine(r, &d, target, 1, &output.view.shape, 0), 0);
}

// Brings large dots into the forms that cuBLASLt takes: batches of matrices, whose rows the tensor cores can load.
#include "compiler/library/calls.h"
#include "compiler/lower/chains.h"
#include "compiler/lower/fusion.h"
#include "compiler/passes/list.h"
#include "compiler/rewrite/compared.h"
#include "compiler/rewrite/match.h"

// A dot that is to be rewritten, and what is known of it from before the walk.
typedef struct candidate {
  bool is_chosen;
  bool is_copy_free[2];  // The factor is computed and then stored, in whatever form.
  bool is_wanted_swapped;
} candidate;

typedef struct arranger {
  const td_target *target;
  candidate *candidates;  // By id.
} arranger;

// With `swaps`, the factors change places and the result is transposed back.
typedef struct arrangement {
  bool swaps, transposes[2];
  int64_t depth_multiple, free_multiples[2];
  double copied_bytes;
} arrangement;

static int64_t multiple_for(const td_product_form *form, td_type type) {
  return form->has_tensor_cores ? (int64_t)(TD_LIBRARY_ALIGNMENT / td_type_size(type)) : 1;
}

static arrangement plan(td_arena *arena, const td_instruction *dot, const td_product_form *form, const candidate *c,
                        bool swaps) {
  arrangement a = {swaps, .depth_multiple = 1, .free_multiples = {1, 1}};
  a.free_multiples[!swaps] = multiple_for(form, form->result_type);
  for (size_t side = 0; side < 2; side++) {
    const td_instruction *value = form->factors[side].value;
    td_matrix_order order = td_order_of_factor(form, side, td_dense_view(arena, value));
    a.transposes[side] = order == TD_NO_MATRIX;
    *(order == TD_FREE_LAST ? &a.free_multiples[side] : &a.depth_multiple) = multiple_for(form, value->shape->type);
  }
  for (size_t side = 0; side < 2; side++) {
    int64_t size = side ? form->sizes.columns : form->sizes.rows;
    bool is_padded = size % a.free_multiples[side] || form->sizes.depth % a.depth_multiple;
    if ((is_padded || a.transposes[side]) && !c->is_copy_free[side])
      a.copied_bytes += (double)td_shape_bytes(form->factors[side].value->shape);
  }
  if (swaps && !c->is_wanted_swapped) a.copied_bytes += (double)td_shape_bytes(dot->shape);
  return a;
}

// From the result of the dot with its factors swapped to that of the dot, or the other way.
static td_ints swapping(td_arena *arena, const td_product_form *form, size_t first_side) {
  size_t batch = form->factors[0].batch.count, first = form->factors[first_side].free.count;
  size_t rank = batch + first + form->factors[!first_side].free.count;
  const int64_t *all = td_sequence(arena, rank);
  td_ints front = td_ints_join(arena, (td_ints){batch, all}, (td_ints){rank - batch - first, all + batch + first});
  return td_ints_join(arena, front, (td_ints){first, all + batch});
}

// ---- Rewriting ----

static void put_depth_last(td_rewriter *r, td_factor *f) {
  td_ints order = td_ints_join(r->arena, td_ints_join(r->arena, f->batch, f->free), f->contracting);
  f->value = td_emit_transpose(r, f->value, order);
  f->batch.items = td_sequence(r->arena, order.count);
  f->free.items = f->batch.items + f->batch.count;
  f->contracting.items = f->free.items + f->free.count;
}

// Which one of `dimensions` makes their product such a multiple with the least growth, and at what `*size`.
static size_t choose_padded(const td_shape *shape, td_ints dimensions, int64_t multiple, int64_t *size) {
  int64_t total = td_joined_size(shape, dimensions), least = INT64_MAX;
  size_t best = 0;
  for (size_t i = 0; i < dimensions.count; i++) {
    int64_t padded = shape->dims[dimensions.items[i]], others = total / padded;
    while (padded * others % multiple) padded++;
    if (padded * others >= least) continue;
    least = padded * others;
    best = i;
    *size = padded;
  }
  return best;
}

// Both factors get zeros along the depth, so these meet only each other. What the other padding gives is cut off.
static void pad_factors(td_rewriter *r, const arrangement *a, td_factor *factors) {
  int64_t depth = 0, size = 0;
  size_t padded_depth = choose_padded(factors[0].value->shape, factors[0].contracting, a->depth_multiple, &depth);
  for (size_t side = 0; side < 2; side++) {
    td_factor *f = &factors[side];
    size_t padded = choose_padded(f->value->shape, f->free, a->free_multiples[side], &size);
    f->value = td_emit_resize(r, f->value, (size_t)f->contracting.items[padded_depth], depth);
    f->value = td_emit_resize(r, f->value, (size_t)f->free.items[padded], size);
  }
}

static hlo_value rewrite(td_rewriter *r, const td_instruction *dot, td_product_form form, const arrangement *a) {
  for (size_t side = 0; side < 2; side++) {
    if (a->transposes[side]) put_depth_last(r, &form.factors[side]);
  }
  pad_factors(r, a, form.factors);
  const td_factor *lhs = &form.factors[a->swaps], *rhs = &form.factors[!a->swaps];
  td_attributes *attributes = TD_COPY(r->arena, td_attributes, dot->attributes, 1);
  attributes->dot = (td_dot_dims){lhs->contracting, rhs->contracting, lhs->batch, rhs->batch};
  td_type type = dot->operands[0]->shape->type;
  td_instruction arranged = *dot;
  arranged.attributes = attributes;
  arranged.shape = td_array_shape(r->arena, form.result_type, 0, NULL);
  arranged.operands = (hlo_value[]){td_emit_convert(r, lhs->value, type), td_emit_convert(r, rhs->value, type)};
  hlo_value result = td_emit(r, arranged);
  if (a->swaps) result = td_emit_transpose(r, result, swapping(r->arena, &form, 1));
  result = td_emit_slice(r, result, TD_NEW(r->arena, int64_t, dot->shape->rank), td_dims_of(dot), NULL);
  return td_emit_convert(r, result, dot->shape->type);
}

// Other pairs of transposes may be there to give an array a layout.
static bool is_swapped_back(const td_instruction *x) {
  return x->opcode == TD_OP_TRANSPOSE && x->operands[0]->opcode == TD_OP_TRANSPOSE &&
         x->operands[0]->operands[0]->opcode == TD_OP_DOT;
}

static hlo_value arrange(td_rewriter *r, td_instruction *x) {
  const arranger *self = r->pass->context;
  if (is_swapped_back(x)) return td_simplify_movement(r, x);
  const candidate *c = r->depth ? NULL : &self->candidates[x->id];
  td_product_form form;
  if (!c || !c->is_chosen || !td_find_product_form(r->arena, self->target, x, &form)) return NULL;
  arrangement a = plan(r->arena, x, &form, c, c->is_wanted_swapped);
  arrangement other = plan(r->arena, x, &form, c, !c->is_wanted_swapped);
  if (other.copied_bytes < a.copied_bytes) a = other;
  if ((!a.swaps || a.copied_bytes > 0) && td_describe_product(r->arena, x, &form)) return NULL;
  return td_is_worth_copying(self->target, &form, a.copied_bytes) ? rewrite(r, x, form, &a) : NULL;
}

// ---- Choosing ----

// Fusion computes it on its way into our own kernel, as it does weights that are widened, or attention's scores.
static bool is_computed_in_flight(const td_instruction *x, const bool *fused) {
  while (fused[x->id] && td_op_is(x->opcode, TD_IS_VIEW)) x = x->operands[0];
  return fused[x->id];
}

static bool has_dot_for_library(const td_computation *computation, const td_target *target) {
  td_product_form form;
  for (size_t id = 0; id < computation->instructions.count; id++) {
    if (td_find_product_form(computation->module->arena, target, computation->instructions.items[id], &form))
      return true;
  }
  return false;
}

static candidate *find_candidates(const td_computation *computation, const td_target *target) {
  td_arena *arena = computation->module->arena;
  size_t count = computation->instructions.count;
  const td_instruction **only_users = td_find_only_users(computation);
  const bool *fused = td_choose_fused(computation, true, target);
  td_placement *chains = TD_NEW(arena, td_placement, count);
  td_place_chains(computation, target, td_find_compared(computation), chains);
  candidate *candidates = TD_NEW(arena, candidate, count);
  for (size_t id = 0; id < count; id++) {
    const td_instruction *user = only_users[id];
    td_product_form form;
    if (chains[id] || !td_find_product_form(arena, target, computation->instructions.items[id], &form)) continue;
    candidate *c = &candidates[id];
    c->is_chosen = !td_is_better_fused(target, &form, user);
    c->is_wanted_swapped = user && user->opcode == TD_OP_TRANSPOSE &&
                           td_ints_equal(user->attributes->dimensions, swapping(arena, &form, 0));
    for (size_t side = 0; side < 2; side++) {
      c->is_chosen &= !is_computed_in_flight(form.factors[side].value, fused);
      c->is_copy_free[side] = td_is_pointwise(form.factors[side].value);
    }
  }
  return candidates;
}

td_status td_lay_out_products(td_module *module, const td_target *target) {
  for (size_t id = 0; id < module->computations.count; id++) {
    td_computation *computation = module->computations.items[id];
    if (!has_dot_for_library(computation, target)) continue;
    td_rewrite pass = {arrange, &(arranger){target, find_candidates(computation, target)}};
    TD_TRY(td_rewrite_computation(&pass, computation));
  }
  return NULL;
}

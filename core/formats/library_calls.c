#include "core/formats/library_calls.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "core/formats/gamma.h"
#include "core/formats/svd.h"

typedef td_instruction *value;

static const td_shape *result_shape(td_replacer r, size_t index) {
  return &r.original->shape->elements[index];
}

// A number or a boolean, or -1 if it is absent. `key` ends in " = ".
static long read_setting(const char *config, const char *key) {
  const char *found = strstr(config, key);
  if (!found) return -1;
  return strncmp(found + strlen(key), "true", strlen("true")) == 0 ? 1 : strtol(found + strlen(key), NULL, 10);
}

// LAPACK takes letters, and cuSOLVER booleans.
static bool read_triangle(const char *config, bool *lower) {
  long letter = read_setting(config, "uplo = "), flag = read_setting(config, "lower = ");
  *lower = letter == 'L' || flag > 0;
  return letter == 'L' || letter == 'U' || flag >= 0;
}

// A library reports a failure in a last result, and JAX then fills the others with NaN. Our ops give NaN themselves.
static value success(td_replacer r) {
  return td_replacer_fill(r, result_shape(r, r.original->shape->tuple_size - 1), 0);
}

static value call_own(td_replacer r, const char *target, const char *config, const td_shape *shape) {
  td_attributes attributes = {.custom_call_target = target, .backend_config = config};
  return td_replacer_emit(r, TD_OP_CUSTOM_CALL, shape, &attributes, r.original->operand_count, r.original->operands);
}

static value cholesky(td_replacer r, const char *config) {
  td_attributes attributes = {0};
  if (!read_triangle(config, &attributes.lower)) return NULL;
  value factor = td_replacer_emit(r, TD_OP_CHOLESKY, result_shape(r, 0), &attributes, 1, r.original->operands);
  return td_replacer_tuple(r, TD_OPERANDS(factor, success(r)));
}

static value triangular_solve(td_replacer r, const char *config) {
  long side = read_setting(config, "side = "), diagonal = read_setting(config, "diag = ");
  long transpose = read_setting(config, "trans_x = ");
  td_attributes attributes = {.left_side = side == 'L', .unit_diagonal = diagonal == 'U'};
  attributes.transpose_a = transpose == 'C' ? TD_A_ADJOINT : transpose == 'T' ? TD_A_TRANSPOSE : TD_A_PLAIN;
  if (!read_triangle(config, &attributes.lower) || side < 0 || diagonal < 0 || transpose < 0) return NULL;
  return td_replacer_emit(r, TD_OP_TRIANGULAR_SOLVE, r.original->shape, &attributes, 2, r.original->operands);
}

// The libraries count rows from 1.
static value lu(td_replacer r, const char *config) {
  (void)config;
  const td_shape *matrices = result_shape(r, 0), *pivots = result_shape(r, 1);
  if (matrices->rank < 2 || pivots->type != TD_S32) return NULL;
  const td_shape results[] = {*matrices, *pivots, {TD_S32, matrices->rank - 1, matrices->dims}};
  value made = call_own(r, "LuDecomposition", NULL, td_replacer_tuple_shape(r, TD_COUNT(results), results));
  value from_zero = td_replacer_element(r, made, 1), one = td_replacer_fill(r, pivots, 1);
  value from_one = td_replacer_emit(r, TD_OP_ADD, pivots, NULL, TD_OPERANDS(from_zero, one));
  value factors = td_replacer_element(r, made, 0);
  return td_replacer_tuple(r, TD_OPERANDS(factors, from_one, success(r)));
}

static value qr(td_replacer r, const char *config) {
  (void)config;
  return call_own(r, "Qr", NULL, r.original->shape);
}

static value householder_product(td_replacer r, const char *config) {
  (void)config;
  return call_own(r, "ProductOfElementaryHouseholderReflectors", NULL, r.original->shape);
}

static value eigh(td_replacer r, const char *config) {
  bool lower = false;
  if (!read_triangle(config, &lower)) return NULL;
  value made =
      call_own(r, "Eigh", lower ? "1,1,100,1e-6" : "0,1,100,1e-6", td_replacer_tuple_shape(r, 2, result_shape(r, 0)));
  value vectors = td_replacer_element(r, made, 0), values = td_replacer_element(r, made, 1);
  return td_replacer_tuple(r, TD_OPERANDS(vectors, values, success(r)));
}

// After the matrices themselves, whose memory the library overwrites, come the values, U, and V or V^H. Factors that
// were not asked for may be scalars.
static value give_svd(td_replacer r, bool gives_adjoint, bool swaps_factors) {
  value a = r.original->operands[0];
  if (a->shape->rank < 2 || !td_type_is(a->shape->type, TD_CLASS_INEXACT)) return NULL;
  const td_shape *first = result_shape(r, 2), *second = result_shape(r, 3);
  size_t rank = a->shape->rank;
  bool has_factors = first->rank == rank && second->rank == rank;
  bool is_full =
      has_factors && first->dims[rank - 1] == first->dims[rank - 2] && second->dims[rank - 1] == second->dims[rank - 2];
  td_svd svd = td_replace_svd(r, a, is_full);
  value factors[] = {svd.u, gives_adjoint ? td_replace_adjoint(r, svd.v) : svd.v};
  for (size_t i = 0; !has_factors && i < 2; i++)
    factors[i] = td_replacer_fill(r, td_array_shape(td_replacer_arena(r), a->shape->type, 0, NULL), 0);
  value results[] = {a, svd.values, factors[swaps_factors], factors[!swaps_factors], success(r)};
  return td_replacer_emit(r, TD_OP_TUPLE, r.original->shape, NULL, TD_COUNT(results), results);
}

static value svd(td_replacer r, const char *config) {
  return give_svd(r, true, read_setting(config, "transposed = ") > 0);
}

static value svd_giving_v(td_replacer r, const char *config) {
  (void)config;
  return give_svd(r, false, false);
}

// Takes a step's number and pivots, and the rows' places after that step. Gives their places before it.
static td_computation *make_swap(td_replacer outer) {
  td_replacer r = td_replacer_callee(outer, "swap");
  const td_shape *rows = r.original->shape,
                 *batch = td_array_shape(td_replacer_arena(r), TD_S32, rows->rank - 1, rows->dims);
  value pair[2];
  for (int64_t i = 0; i < 2; i++) {
    value given = td_replacer_emit(r, TD_OP_PARAMETER, batch, &(td_attributes){.index = i}, 0, NULL);
    pair[i] =
        td_replacer_emit(r, TD_OP_BROADCAST, rows,
                         &(td_attributes){.dimensions = td_replacer_series(r, batch->rank, 0, 1)}, TD_OPERANDS(given));
  }
  value after = td_replacer_emit(r, TD_OP_PARAMETER, rows, &(td_attributes){.index = 2}, 0, NULL), before = after;
  for (size_t i = 0; i < 2; i++)
    before = td_replacer_emit(r, TD_OP_SELECT, rows, NULL,
                              TD_OPERANDS(td_replacer_compare(r, TD_DIR_EQ, after, pair[i]), pair[1 - i], before));
  r.computation->root = td_replacer_tuple(r, TD_OPERANDS(before));
  return r.computation;
}

// Follows each row back through the swaps.
static value permutation(td_replacer r, const char *config) {
  (void)config;
  const td_shape *rows = r.original->shape;
  value pivots = r.original->operands[0];
  if (!rows->rank) return NULL;
  td_attributes along = {.dimensions = td_replacer_series(r, 1, (int64_t)rows->rank - 1, 0)};
  value steps = td_replacer_emit(r, TD_OP_IOTA, pivots->shape, &along, 0, NULL);
  value places = td_replacer_emit(r, TD_OP_IOTA, rows, &along, 0, NULL);
  along.carry_count = 1;
  along.is_reverse = true;
  value scan =
      td_replacer_emit(r, TD_OP_SCAN, td_replacer_tuple_shape(r, 1, rows), &along, TD_OPERANDS(steps, pivots, places));
  scan->called = TD_NEW(td_replacer_arena(r), td_computation *, scan->called_count = 1);
  scan->called[0] = make_swap(r);
  return td_replacer_element(r, scan, 0);
}

static value top_k(td_replacer r, const char *config) {
  (void)config;
  const td_shape *top = result_shape(r, 0);
  if (!top->rank) return NULL;
  td_attributes attributes = {.k = top->dims[top->rank - 1], .largest = true, .is_stable = true};
  return td_replacer_emit(r, TD_OP_TOPK, r.original->shape, &attributes, 1, r.original->operands);
}

static bool maps_floats(td_replacer r) {
  return td_type_is(r.original->shape->type, TD_CLASS_FLOAT) &&
         td_shape_equal(r.original->shape, r.original->operands[0]->shape);
}

static value log_gamma(td_replacer r, const char *config) {
  (void)config;
  return maps_floats(r) ? td_replace_lgamma(r, r.original->operands[0]) : NULL;
}

static value digamma(td_replacer r, const char *config) {
  (void)config;
  return maps_floats(r) ? td_replace_digamma(r, r.original->operands[0]) : NULL;
}

static const struct library_call {
  const char *patterns[3];
  size_t operand_count, tuple_size;
  bool reports;  // In its last result.
  value (*replace)(td_replacer r, const char *config);
} calls[] = {
    {{"lapack_?potrf_ffi", "cusolver_potrf_ffi"}, 1, 2, true, cholesky},
    {{"lapack_?trsm_ffi"}, 2, 0, false, triangular_solve},
    {{"lapack_?getrf_ffi", "cusolver_getrf_ffi"}, 1, 3, true, lu},
    {{"cu_lu_pivots_to_permutation"}, 1, 0, false, permutation},
    {{"lapack_?geqrf_ffi", "cusolver_geqrf_ffi"}, 1, 2, false, qr},
    {{"lapack_?orgqr_ffi", "lapack_?ungqr_ffi", "cusolver_orgqr_ffi"}, 2, 0, false, householder_product},
    {{"lapack_?syevd_ffi", "lapack_?heevd_ffi", "cusolver_syevd_ffi"}, 1, 3, true, eigh},
    {{"lapack_?gesdd_ffi", "lapack_?gesvd_ffi", "cusolver_gesvd_ffi"}, 1, 5, true, svd},
    {{"cusolver_gesvdj_ffi", "cusolver_gesvdp_ffi"}, 1, 5, true, svd_giving_v},
    {{"cpu_lgamma_ffi", "cu_lgamma_ffi"}, 1, 0, false, log_gamma},
    {{"cpu_digamma_ffi", "cu_digamma_ffi"}, 1, 0, false, digamma},
    {{"TopK"}, 1, 2, false, top_k},
};

static bool fits(const struct library_call *call, td_replacer r, const char *target) {
  if (r.original->operand_count != call->operand_count || r.original->shape->tuple_size != call->tuple_size)
    return false;
  if (call->reports && result_shape(r, call->tuple_size - 1)->type != TD_S32) return false;
  for (size_t i = 0; i < TD_COUNT(call->patterns) && call->patterns[i]; i++) {
    if (fnmatch(call->patterns[i], target, 0) == 0) return true;
  }
  return false;
}

td_instruction *td_replace_library_call(td_replacer r, const char *target, const char *config) {
  for (const struct library_call *call = calls; target && call < calls + TD_COUNT(calls); call++) {
    if (fits(call, r, target)) return call->replace(r, config ? config : "");
  }
  return NULL;
}

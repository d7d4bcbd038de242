#include "core/formats/library_calls.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "core/formats/sparse_product.h"
#include "core/hlo/custom_calls.h"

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

static value call_kind(td_replacer r, td_custom_call kind, unsigned options, size_t count, const td_shape *results) {
  return call_own(r, td_custom_target(kind, options), NULL,
                  count > 1 ? td_replacer_tuple_shape(r, count, results) : results);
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

// Matrices like the operand's, with these sizes and this type.
static td_shape resized(td_replacer r, td_type type, int64_t rows, int64_t columns) {
  const td_shape *a = r.original->operands[0]->shape;
  td_ints dims = td_ints_join(td_replacer_arena(r), (td_ints){a->rank - 2, a->dims}, TD_INTS(rows, columns));
  return (td_shape){type, dims.count, dims.items};
}

// A library leaves a result that was not asked for as it is. Here it is zeros.
static value element_or_zeros(td_replacer r, value tuple, size_t index, bool is_wanted, size_t place) {
  return is_wanted ? td_replacer_element(r, tuple, index) : td_replacer_fill(r, result_shape(r, place), 0);
}

static value part_of(td_replacer r, td_opcode part, value x) {
  td_type type = td_type_is(x->shape->type, TD_CLASS_COMPLEX) ? td_type_of(x->shape->type)->component : x->shape->type;
  return td_replacer_emit(r, part, td_array_shape(td_replacer_arena(r), type, x->shape->rank, x->shape->dims), NULL,
                          TD_OPERANDS(x));
}

static value adjoint(td_replacer r, value x) {
  size_t rank = x->shape->rank;
  td_shape shape = resized(r, x->shape->type, x->shape->dims[rank - 1], x->shape->dims[rank - 2]);
  td_ints order = td_ints_join(td_replacer_arena(r), td_replacer_series(r, rank - 2, 0, 1),
                               TD_INTS((int64_t)rank - 1, (int64_t)rank - 2));
  x = td_replacer_emit(r, TD_OP_TRANSPOSE, td_shape_copy(td_replacer_arena(r), &shape),
                       &(td_attributes){.dimensions = order}, TD_OPERANDS(x));
  if (!td_type_is(shape.type, TD_CLASS_COMPLEX)) return x;
  value real = part_of(r, TD_OP_REAL, x), negated = part_of(r, TD_OP_NEGATE, part_of(r, TD_OP_IMAG, x));
  return td_replacer_emit(r, TD_OP_COMPLEX, x->shape, NULL, TD_OPERANDS(real, negated));
}

static value give(td_replacer r, size_t count, value *results) {
  return td_replacer_emit(r, TD_OP_TUPLE, r.original->shape, NULL, count, results);
}

// After the matrices themselves, whose memory the library overwrites, come the values, U, and V or V^H. Factors that
// were not asked for may be scalars.
static value give_svd(td_replacer r, const char *config, bool gives_adjoint, bool swaps_factors) {
  value a = r.original->operands[0];
  const td_shape *first = result_shape(r, 2), *second = result_shape(r, 3);
  size_t rank = a->shape->rank;
  bool has_factors = first->rank == rank && second->rank == rank && read_setting(config, "mode = ") != 'N';
  bool is_full =
      has_factors && first->dims[rank - 1] == first->dims[rank - 2] && second->dims[rank - 1] == second->dims[rank - 2];
  int64_t m = a->shape->dims[rank - 2], n = a->shape->dims[rank - 1], k = has_factors ? TD_MIN(m, n) : 0;
  const td_shape shapes[] = {*result_shape(r, 1), resized(r, a->shape->type, m, is_full ? m : k),
                             resized(r, a->shape->type, is_full ? n : k, n)};
  value made = call_kind(r, TD_CUSTOM_SVD, 0, TD_COUNT(shapes), shapes);
  value factors[] = {element_or_zeros(r, made, 1, has_factors, 2 + swaps_factors),
                     element_or_zeros(r, made, 2, has_factors, 3 - swaps_factors)};
  if (has_factors && !gives_adjoint) factors[1] = adjoint(r, factors[1]);
  value results[] = {a, td_replacer_element(r, made, 0), factors[swaps_factors], factors[!swaps_factors], success(r)};
  return give(r, TD_COUNT(results), results);
}

static value svd(td_replacer r, const char *config) {
  return give_svd(r, config, true, read_setting(config, "transposed = ") > 0);
}

static value svd_giving_v(td_replacer r, const char *config) {
  return give_svd(r, config, false, false);
}

// For a real matrix, LAPACK gives the two parts of the eigenvalues apart.
static size_t put_eigenvalues(td_replacer r, value values, value *results) {
  bool is_real = td_type_is(r.original->operands[0]->shape->type, TD_CLASS_FLOAT);
  results[0] = is_real ? part_of(r, TD_OP_REAL, values) : values;
  if (is_real) results[1] = part_of(r, TD_OP_IMAG, values);
  return 1 + is_real;
}

static td_shape eigenvalues_shape(td_replacer r) {
  const td_shape *a = r.original->operands[0]->shape;
  return (td_shape){a->type == TD_F64 || a->type == TD_C128 ? TD_C128 : TD_C64, a->rank - 1, a->dims};
}

static value eig(td_replacer r, const char *config) {
  bool wanted[] = {read_setting(config, "compute_left = ") != 'N', read_setting(config, "compute_right = ") != 'N'};
  td_shape values = eigenvalues_shape(r);
  int64_t n = values.dims[values.rank - 1];
  const td_shape shapes[] = {values, resized(r, values.type, n, wanted[0] ? n : 0),
                             resized(r, values.type, n, wanted[1] ? n : 0)};
  value made = call_kind(r, TD_CUSTOM_EIG, 0, TD_COUNT(shapes), shapes), results[5];
  size_t count = put_eigenvalues(r, td_replacer_element(r, made, 0), results);
  for (size_t i = 0; i < 2; i++, count++) results[count] = element_or_zeros(r, made, 1 + i, wanted[i], count);
  results[count++] = success(r);
  return give(r, count, results);
}

// The last result but one counts the eigenvalues that were sorted to the front.
static value schur(td_replacer r, const char *config) {
  if (read_setting(config, "sort = ") != 'N') return NULL;
  bool has_vectors = read_setting(config, "mode = ") != 'N';
  td_shape values = eigenvalues_shape(r);
  int64_t n = values.dims[values.rank - 1];
  const td_shape shapes[] = {*result_shape(r, 0), resized(r, result_shape(r, 0)->type, n, has_vectors ? n : 0), values};
  value made = call_kind(r, TD_CUSTOM_SCHUR, 0, TD_COUNT(shapes), shapes), results[6];
  results[0] = td_replacer_element(r, made, 0);
  results[1] = element_or_zeros(r, made, 1, has_vectors, 1);
  size_t count = 2 + put_eigenvalues(r, td_replacer_element(r, made, 2), results + 2);
  results[count] = results[count + 1] = success(r);
  return give(r, count + 2, results);
}

// For a call that gives just what ours does, and then its report.
static value call_and_report(td_replacer r, td_custom_call kind, unsigned options) {
  size_t count = r.original->shape->tuple_size - 1;
  value made = call_kind(r, kind, options, count, result_shape(r, 0)), results[5];
  for (size_t i = 0; i < count; i++) results[i] = td_replacer_element(r, made, i);
  results[count] = success(r);
  return give(r, count + 1, results);
}

static value hessenberg(td_replacer r, const char *config) {
  const td_shape *a = r.original->operands[0]->shape;
  bool is_whole = read_setting(config, "low = ") == 1 && read_setting(config, "high = ") == a->dims[a->rank - 1];
  return is_whole ? call_and_report(r, TD_CUSTOM_HESSENBERG, 0) : NULL;
}

static value tridiagonal(td_replacer r, const char *config) {
  bool lower = false;
  return read_triangle(config, &lower) ? call_and_report(r, TD_CUSTOM_TRIDIAGONAL, lower ? TD_READS_LOWER : 0) : NULL;
}

static value pivoted_qr(td_replacer r, const char *config) {
  (void)config;
  return call_kind(r, TD_CUSTOM_PIVOTED_QR, 0, 1, r.original->shape);
}

static value apply_reflectors(td_replacer r, const char *config) {
  long left = read_setting(config, "left = "), transposes = read_setting(config, "transpose = ");
  if (left < 0 || transposes < 0) return NULL;
  unsigned options = (left ? TD_FROM_THE_LEFT : 0) | (transposes ? TD_TRANSPOSES : 0);
  return call_kind(r, TD_CUSTOM_APPLY_REFLECTORS, options, 1, r.original->shape);
}

// The library also gives the diagonals, which it has overwritten.
static value tridiagonal_solve(td_replacer r, const char *config) {
  (void)config;
  value *given = r.original->operands, x = call_kind(r, TD_CUSTOM_TRIDIAGONAL_SOLVE, 0, 1, result_shape(r, 3));
  value report = success(r);
  return give(r, TD_OPERANDS(given[0], given[1], given[2], x, report));
}

static value perturbed_solve(td_replacer r, const char *config) {
  (void)config;
  return call_kind(r, TD_CUSTOM_TRIDIAGONAL_SOLVE, TD_LIFTS_PIVOTS, 1, r.original->shape);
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

static value log_gamma(td_replacer r, const char *config) {
  (void)config;
  return td_replacer_emit(r, TD_OP_LGAMMA, r.original->shape, NULL, 1, r.original->operands);
}

static value digamma(td_replacer r, const char *config) {
  (void)config;
  return td_replacer_emit(r, TD_OP_DIGAMMA, r.original->shape, NULL, 1, r.original->operands);
}

static const struct library_call {
  const char *patterns[3];
  size_t operand_count, tuple_size;
  bool reports;  // In its last result.
  value (*replace)(td_replacer r, const char *config);
  bool reads_matrices;  // Its function looks at the sizes of operand 0, and fills results.
} calls[] = {
    {{"lapack_?potrf_ffi", "cusolver_potrf_ffi"}, 1, 2, true, cholesky},
    {{"lapack_?trsm_ffi"}, 2, 0, false, triangular_solve},
    {{"lapack_?getrf_ffi", "cusolver_getrf_ffi"}, 1, 3, true, lu},
    {{"cu_lu_pivots_to_permutation"}, 1, 0, false, permutation},
    {{"lapack_?geqrf_ffi", "cusolver_geqrf_ffi"}, 1, 2, false, qr},
    {{"lapack_?orgqr_ffi", "lapack_?ungqr_ffi", "cusolver_orgqr_ffi"}, 2, 0, false, householder_product},
    {{"lapack_?syevd_ffi", "lapack_?heevd_ffi", "cusolver_syevd_ffi"}, 1, 3, true, eigh},
    {{"lapack_?gesdd_ffi", "lapack_?gesvd_ffi", "cusolver_gesvd_ffi"}, 1, 5, true, svd, true},
    {{"cusolver_gesvdj_ffi", "cusolver_gesvdp_ffi"}, 1, 5, true, svd_giving_v, true},
    {{"lapack_[sd]geev_ffi"}, 1, 5, true, eig, true},
    {{"lapack_[cz]geev_ffi"}, 1, 4, true, eig, true},
    {{"lapack_[sd]gees_ffi"}, 1, 6, true, schur, true},
    {{"lapack_[cz]gees_ffi"}, 1, 5, true, schur, true},
    {{"lapack_?gehrd_ffi"}, 1, 3, true, hessenberg, true},
    {{"lapack_?sytrd_ffi", "lapack_?hetrd_ffi", "cusolver_sytrd_ffi"}, 1, 5, true, tridiagonal},
    {{"lapack_?geqp3_ffi"}, 2, 3, false, pivoted_qr},
    {{"lapack_?ormqr_ffi", "lapack_?unmqr_ffi", "cusolver_ormqr_ffi"}, 3, 0, false, apply_reflectors},
    {{"lapack_?gtsv_ffi"}, 4, 5, true, tridiagonal_solve},
    {{"tridiagonal_solve_perturbed_ffi"}, 4, 0, false, perturbed_solve},
    {{"cpu_lgamma_ffi", "cu_lgamma_ffi"}, 1, 0, false, log_gamma},
    {{"cpu_digamma_ffi", "cu_digamma_ffi"}, 1, 0, false, digamma},
    {{"cpu_csr_sparse_dense_ffi"}, 4, 0, false, td_replace_sparse_product},
    {{"TopK"}, 1, 2, false, top_k},
};

static bool decomposes_matrices(td_replacer r) {
  const td_shape *a = r.original->operands[0]->shape;
  for (size_t i = 0; i < r.original->shape->tuple_size; i++) {
    if (!td_type_is(result_shape(r, i)->type, TD_CLASS_NUMBER)) return false;
  }
  return a->rank >= 2 && td_type_is(a->type, TD_CLASS_INEXACT);
}

static bool fits(const struct library_call *call, td_replacer r, const char *target) {
  if (r.original->operand_count != call->operand_count || r.original->shape->tuple_size != call->tuple_size)
    return false;
  if (call->reports && result_shape(r, call->tuple_size - 1)->type != TD_S32) return false;
  if (call->reads_matrices && !decomposes_matrices(r)) return false;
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

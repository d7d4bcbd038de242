// The shapes of the custom-calls of linear algebra. core/hlo/custom_calls.h says what they give.
#include "core/hlo/custom_calls.h"
#include "core/verify/rules.h"

static td_status check_matrices(const td_inference *in, size_t operand_count, size_t matrix) {
  const char *target = in->attributes->custom_call_target;
  TD_REQUIRE(in->operand_count == operand_count, "%s takes %zu operands, not %zu", target, operand_count,
             in->operand_count);
  TD_REQUIRE(td_type_is(td_operand(in, matrix)->type, TD_CLASS_INEXACT) && td_operand(in, matrix)->rank >= 2,
             "%s takes an array of float or complex matrices", target);
  return NULL;
}

static int64_t rows_of(const td_shape *a) {
  return a->dims[a->rank - 2];
}

static int64_t columns_of(const td_shape *a) {
  return a->dims[a->rank - 1];
}

static td_status check_square(const td_inference *in) {
  TD_TRY(check_matrices(in, 1, 0));
  TD_REQUIRE(rows_of(td_operand(in, 0)) == columns_of(td_operand(in, 0)), "%s takes square matrices",
             in->attributes->custom_call_target);
  return NULL;
}

static td_type real_type(const td_shape *a) {
  return td_type_is(a->type, TD_CLASS_COMPLEX) ? td_type_of(a->type)->component : a->type;
}

static td_type complex_type(const td_shape *a) {
  return real_type(a) == TD_F64 ? TD_C128 : TD_C64;
}

// An array of these sizes for each of the matrices.
static td_shape for_each(const td_inference *in, const td_shape *matrices, td_type type, td_ints sizes) {
  td_ints dims = td_ints_join(in->arena, (td_ints){matrices->rank - 2, matrices->dims}, sizes);
  return (td_shape){type, dims.count, dims.items};
}

static td_shape like(const td_shape *a) {
  return (td_shape){a->type, a->rank, a->dims};
}

#define GIVE(in, ...)                                        \
  td_result_tuple(in, TD_COUNT(((td_shape[]){__VA_ARGS__})), \
                  TD_COPY((in)->arena, td_shape, ((td_shape[]){__VA_ARGS__}), TD_COUNT(((td_shape[]){__VA_ARGS__}))))

// The declared shape says which vectors are wanted. 0 if it is of no help.
static int64_t declared_size(const td_inference *in, size_t element, size_t from_end) {
  const td_shape *shape = in->declared && element < in->declared->tuple_size ? &in->declared->elements[element] : NULL;
  return shape && shape->rank >= 2 ? shape->dims[shape->rank - from_end] : 0;
}

static td_shape square_or_empty(const td_inference *in, size_t element, td_type type) {
  const td_shape *a = td_operand(in, 0);
  return for_each(in, a, type, TD_INTS(rows_of(a), declared_size(in, element, 1) ? rows_of(a) : 0));
}

static td_status infer_lu(td_inference *in) {
  TD_TRY(check_matrices(in, 1, 0));
  const td_shape *a = td_operand(in, 0);
  TD_TRY(td_check_range("the number of rows", rows_of(a), 0, INT32_MAX));
  return GIVE(in, like(a), for_each(in, a, TD_S32, TD_INTS(TD_MIN(rows_of(a), columns_of(a)))),
              for_each(in, a, TD_S32, TD_INTS(rows_of(a))));
}

static td_status infer_qr(td_inference *in) {
  TD_TRY(check_matrices(in, 1, 0));
  const td_shape *a = td_operand(in, 0);
  return GIVE(in, like(a), for_each(in, a, a->type, TD_INTS(TD_MIN(rows_of(a), columns_of(a)))));
}

static td_status infer_pivoted_qr(td_inference *in) {
  TD_TRY(check_matrices(in, 2, 0));
  const td_shape *a = td_operand(in, 0), order = for_each(in, a, TD_S32, TD_INTS(columns_of(a)));
  TD_REQUIRE(td_shape_equal(td_operand(in, 1), &order), "operand 1 must hold an s32 for each column");
  return GIVE(in, like(a), order, for_each(in, a, a->type, TD_INTS(TD_MIN(rows_of(a), columns_of(a)))));
}

static td_status check_reflectors(const td_inference *in, size_t operand_count) {
  TD_TRY(check_matrices(in, operand_count, 0));
  const td_shape *a = td_operand(in, 0), *factors = td_operand(in, 1);
  size_t batch = a->rank - 2;
  TD_REQUIRE(factors->type == a->type && factors->rank == batch + 1 &&
                 td_ints_equal((td_ints){batch, a->dims}, (td_ints){batch, factors->dims}),
             "operand 1 must hold a vector of the same type for each matrix");
  TD_REQUIRE(factors->dims[batch] <= TD_MIN(rows_of(a), columns_of(a)),
             "there cannot be more factors than columns or rows");
  return NULL;
}

static td_status infer_householder_product(td_inference *in) {
  TD_TRY(check_reflectors(in, 2));
  const td_shape *a = td_operand(in, 0);
  TD_REQUIRE(rows_of(a) >= columns_of(a), "there cannot be more columns than rows");
  return td_result_array(in, a->type, td_shape_dims(a));
}

static td_status infer_apply_reflectors(td_inference *in) {
  TD_TRY(check_reflectors(in, 3));
  TD_TRY(check_matrices(in, 3, 2));
  const td_shape *a = td_operand(in, 0), *c = td_operand(in, 2);
  bool is_left = td_custom_call_has(in->attributes, TD_FROM_THE_LEFT);
  td_shape fitting =
      for_each(in, a, a->type, TD_INTS(is_left ? rows_of(a) : rows_of(c), is_left ? columns_of(c) : rows_of(a)));
  TD_REQUIRE(td_shape_equal(c, &fitting), "operand 2 must hold matrices that the reflectors can multiply");
  return td_result_array(in, c->type, td_shape_dims(c));
}

static td_status infer_eigh(td_inference *in) {
  TD_TRY(check_square(in));
  const td_shape *a = td_operand(in, 0);
  TD_REQUIRE(td_has_eigh_options(in->attributes),
             "Eigh needs a backend_config of lower, sort, sweeps and tolerance, such as \"1,1,100,1e-6\"");
  return GIVE(in, like(a), for_each(in, a, real_type(a), TD_INTS(rows_of(a))));
}

static td_status infer_svd(td_inference *in) {
  TD_TRY(check_matrices(in, 1, 0));
  const td_shape *a = td_operand(in, 0);
  int64_t m = rows_of(a), n = columns_of(a), k = TD_MIN(m, n);
  int64_t columns = declared_size(in, 1, 1), rows = declared_size(in, 2, 2);
  TD_REQUIRE((columns == m && rows == n) || (columns == rows && (rows == k || rows == 0)),
             "the singular vectors must be all, the first %" PRId64 " or none, on both sides", k);
  return GIVE(in, for_each(in, a, real_type(a), TD_INTS(k)), for_each(in, a, a->type, TD_INTS(m, columns)),
              for_each(in, a, a->type, TD_INTS(rows, n)));
}

static td_status infer_eig(td_inference *in) {
  TD_TRY(check_square(in));
  const td_shape *a = td_operand(in, 0);
  td_type type = complex_type(a);
  return GIVE(in, for_each(in, a, type, TD_INTS(rows_of(a))), square_or_empty(in, 1, type),
              square_or_empty(in, 2, type));
}

static td_status infer_schur(td_inference *in) {
  TD_TRY(check_square(in));
  const td_shape *a = td_operand(in, 0);
  return GIVE(in, like(a), square_or_empty(in, 1, a->type), for_each(in, a, complex_type(a), TD_INTS(rows_of(a))));
}

static td_shape beside_diagonal(const td_inference *in, td_type type) {
  return for_each(in, td_operand(in, 0), type, TD_INTS(TD_MAX(rows_of(td_operand(in, 0)) - 1, 0)));
}

static td_status infer_hessenberg(td_inference *in) {
  TD_TRY(check_square(in));
  return GIVE(in, like(td_operand(in, 0)), beside_diagonal(in, td_operand(in, 0)->type));
}

static td_status infer_tridiagonal(td_inference *in) {
  TD_TRY(check_square(in));
  const td_shape *a = td_operand(in, 0);
  return GIVE(in, like(a), for_each(in, a, real_type(a), TD_INTS(rows_of(a))), beside_diagonal(in, real_type(a)),
              beside_diagonal(in, a->type));
}

static td_status infer_tridiagonal_solve(td_inference *in) {
  TD_TRY(check_matrices(in, 4, 3));
  const td_shape *b = td_operand(in, 3), diagonal = for_each(in, b, b->type, TD_INTS(rows_of(b)));
  for (size_t i = 0; i < 3; i++)
    TD_REQUIRE(td_shape_equal(td_operand(in, i), &diagonal), "operand %zu must hold an entry for each row of operand 3",
               i);
  return td_result_array(in, b->type, td_shape_dims(b));
}

td_status td_infer_decomposition(td_inference *in) {
  static td_status (*const rules[])(td_inference *) = {
      [TD_CUSTOM_LU] = infer_lu,
      [TD_CUSTOM_QR] = infer_qr,
      [TD_CUSTOM_HOUSEHOLDER_PRODUCT] = infer_householder_product,
      [TD_CUSTOM_EIGH] = infer_eigh,
      [TD_CUSTOM_SVD] = infer_svd,
      [TD_CUSTOM_EIG] = infer_eig,
      [TD_CUSTOM_SCHUR] = infer_schur,
      [TD_CUSTOM_HESSENBERG] = infer_hessenberg,
      [TD_CUSTOM_TRIDIAGONAL] = infer_tridiagonal,
      [TD_CUSTOM_PIVOTED_QR] = infer_pivoted_qr,
      [TD_CUSTOM_APPLY_REFLECTORS] = infer_apply_reflectors,
      [TD_CUSTOM_TRIDIAGONAL_SOLVE] = infer_tridiagonal_solve,
  };
  return rules[td_custom_call_of(in->attributes)](in);
}

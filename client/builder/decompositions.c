// Decompositions of matrices, and solves.
#include "client/builder/builder.h"
#include "core/hlo/custom_calls.h"

// Of `wanted`, shape inference reads only how many vectors each result has.
static td_op *decompose(td_custom_call kind, td_ops operands, const td_shape *wanted) {
  return TD_ADD_OP(CUSTOM_CALL, {operands}, .shape = wanted,
                   .attributes.custom_call_target = td_custom_target(kind, 0));
}

td_op *td_op_cholesky(td_op *a, bool lower) {
  return TD_ADD_OP(CHOLESKY, {TD_OPS(a)}, .attributes.lower = lower);
}

td_op *td_op_lu(td_op *a) {
  return decompose(TD_CUSTOM_LU, TD_OPS(a), NULL);
}

td_op *td_op_triangular_solve(td_op *a, td_op *b, td_solve_options options) {
  return TD_ADD_OP(TRIANGULAR_SOLVE, {TD_OPS(a, b)},
                   .attributes = {.left_side = options.left_side,
                                  .lower = options.lower,
                                  .unit_diagonal = options.unit_diagonal,
                                  .transpose_a = options.transpose_a ? options.transpose_a : TD_A_PLAIN});
}

td_op *td_op_qr(td_op *a) {
  return decompose(TD_CUSTOM_QR, TD_OPS(a), NULL);
}

td_op *td_op_householder_product(td_op *reflectors, td_op *factors) {
  return decompose(TD_CUSTOM_HOUSEHOLDER_PRODUCT, TD_OPS(reflectors, factors), NULL);
}

td_op *td_op_eigh(td_op *a, bool lower) {
  return TD_ADD_OP(CUSTOM_CALL, {TD_OPS(a)},
                   .attributes = {.custom_call_target = td_custom_target(TD_CUSTOM_EIGH, 0),
                                  .backend_config = lower ? "1,1,100,1e-6" : "0,1,100,1e-6"});
}

td_op *td_op_eig(td_op *a, bool with_vectors) {
  td_shape none = TD_SCALAR(TD_C64);
  return decompose(TD_CUSTOM_EIG, TD_OPS(a), &TD_TUPLE_SHAPE(none, none, TD_SHAPE(TD_C64, 1, with_vectors)));
}

td_op *td_op_svd(td_op *a, td_singular_vectors vectors) {
  td_shape shape = td_op_shape(a);
  int64_t rows = 0, columns = 0;
  if (shape.rank >= 2 && vectors != TD_VECTORS_NONE) {
    rows = shape.dims[shape.rank - 2];
    columns = shape.dims[shape.rank - 1];
  }
  if (vectors == TD_VECTORS_THIN) rows = columns = TD_MIN(rows, columns);
  return decompose(TD_CUSTOM_SVD, TD_OPS(a),
                   &TD_TUPLE_SHAPE(TD_SCALAR(TD_F32), TD_SHAPE(TD_F32, 1, rows), TD_SHAPE(TD_F32, columns, 1)));
}

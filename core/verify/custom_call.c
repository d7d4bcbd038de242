// The custom-calls that have a meaning here, and the refusal of all others.
#include <string.h>

#include "core/hlo/custom_calls.h"
#include "core/hlo/names.h"
#include "core/verify/rules.h"

// One that marks the edge of a region takes all that crosses it, and gives several as a tuple.
static td_status infer_annotation(td_inference *in) {
  return in->operand_count == 1 ? td_result_is(in, td_operand(in, 0)) : td_infer_tuple(in);
}

static td_status infer_allocation(td_inference *in) {
  TD_REQUIRE(!in->operand_count && in->declared && td_shape_is_array(in->declared),
             "an allocation takes no operands, and gives an array");
  return td_result_is(in, in->declared);
}

static td_status check_matrices(const td_inference *in, size_t operand_count) {
  const char *target = in->attributes->custom_call_target;
  TD_REQUIRE(in->operand_count == operand_count, "%s takes %zu operands, not %zu", target, operand_count,
             in->operand_count);
  TD_REQUIRE(td_type_is(td_operand(in, 0)->type, TD_CLASS_INEXACT) && td_operand(in, 0)->rank >= 2,
             "%s takes an array of float or complex matrices", target);
  return NULL;
}

static td_status infer_qr(td_inference *in) {
  TD_TRY(check_matrices(in, 1));
  const td_shape *a = td_operand(in, 0);
  int64_t *steps = td_copy_dims(in, a);
  steps[a->rank - 2] = TD_MIN(a->dims[a->rank - 2], a->dims[a->rank - 1]);
  return td_result_tuple(in, 2, (td_shape[]){{a->type, a->rank, a->dims}, {a->type, a->rank - 1, steps}});
}

static td_status infer_householder_product(td_inference *in) {
  TD_TRY(check_matrices(in, 2));
  const td_shape *a = td_operand(in, 0), *factors = td_operand(in, 1);
  size_t batch = a->rank - 2;
  TD_REQUIRE(factors->type == a->type && factors->rank == batch + 1 &&
                 td_ints_equal((td_ints){batch, a->dims}, (td_ints){batch, factors->dims}),
             "operand 1 must hold a vector of the same type for each matrix");
  TD_REQUIRE(a->dims[batch] >= a->dims[batch + 1] && a->dims[batch + 1] >= factors->dims[batch],
             "there cannot be more columns than rows, or more factors than columns");
  return td_result_array(in, a->type, td_shape_dims(a));
}

static td_status infer_eigh(td_inference *in) {
  TD_TRY(check_matrices(in, 1));
  const td_shape *a = td_operand(in, 0);
  TD_REQUIRE(a->dims[a->rank - 2] == a->dims[a->rank - 1], "Eigh takes square matrices");
  TD_REQUIRE(td_has_eigh_options(in->attributes),
             "Eigh needs a backend_config of lower, sort, sweeps and tolerance, such as \"1,1,100,1e-6\"");
  td_type real = td_type_is(a->type, TD_CLASS_COMPLEX) ? td_type_of(a->type)->component : a->type;
  return td_result_tuple(in, 2, (td_shape[]){{a->type, a->rank, a->dims}, {real, a->rank - 1, a->dims}});
}

static td_status infer_lu(td_inference *in) {
  TD_TRY(check_matrices(in, 1));
  const td_shape *a = td_operand(in, 0);
  int64_t *steps = td_copy_dims(in, a), rows = a->dims[a->rank - 2];
  TD_TRY(td_check_range("the number of rows", rows, 0, INT32_MAX));
  steps[a->rank - 2] = TD_MIN(rows, a->dims[a->rank - 1]);
  const td_shape results[] = {
      {a->type, a->rank, a->dims}, {TD_S32, a->rank - 1, steps}, {TD_S32, a->rank - 1, a->dims}};
  return td_result_tuple(in, TD_COUNT(results), TD_COPY(in->arena, td_shape, results, TD_COUNT(results)));
}

static bool names_a_library(const char *target) {
  static const char *const prefixes[] = {"lapack_", "blas_", "cpu_",      "cusolver", "cusparse",
                                         "cublas",  "cu_",   "hipsolver", "hipblas",  "hip_"};
  for (size_t i = 0; i < TD_COUNT(prefixes); i++) {
    if (strncmp(target, prefixes[i], strlen(prefixes[i])) == 0) return true;
  }
  return false;
}

static const char *advice_for(const char *target) {
  if (!names_a_library(target)) return "";
  // The plugin makes these callbacks, which only a JAX process can answer.
  static const char *const called_back[] = {"geev", "gees", "geqp3", "gehrd", "sytrd", "hetrd"};
  for (size_t i = 0; i < TD_COUNT(called_back); i++) {
    if (strstr(target, called_back[i]))
      return ": it calls a library of JAX's own. No export of it can run; run the function from JAX, on the `tensord` "
             "platform";
  }
  return ": it calls a library of JAX's own. Export for the `tensord` platform, with its Python package and "
         "jax.jit(f).trace(*args).lower(lowering_platforms=(\"tensord\",))";
}

td_status td_infer_custom_call(td_inference *in) {
  switch (td_custom_call_of(in->attributes)) {
  case TD_CUSTOM_ANNOTATION: return infer_annotation(in);
  case TD_CUSTOM_ALLOCATE: return infer_allocation(in);
  case TD_CUSTOM_ROUTINE: return td_result_is(in, in->declared);
  case TD_CUSTOM_LU: return infer_lu(in);
  case TD_CUSTOM_QR: return infer_qr(in);
  case TD_CUSTOM_HOUSEHOLDER_PRODUCT: return infer_householder_product(in);
  case TD_CUSTOM_EIGH: return infer_eigh(in);
  default: break;
  }
  const char *target = in->attributes->custom_call_target ? in->attributes->custom_call_target : "";
  return td_error(TD_UNIMPLEMENTED, "custom-call target \"%s\" is not supported%s", td_brief_name(target).text,
                  advice_for(target));
}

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
  return ": it calls a library of JAX's own. Export for the `tensord` platform, with its Python package and "
         "jax.jit(f).trace(*args).lower(lowering_platforms=(\"tensord\",))";
}

td_status td_infer_custom_call(td_inference *in) {
  switch (td_custom_call_of(in->attributes)) {
  case TD_CUSTOM_ANNOTATION: return infer_annotation(in);
  case TD_CUSTOM_ALLOCATE: return infer_allocation(in);
  case TD_CUSTOM_ROUTINE: return td_result_is(in, in->declared);
  case TD_CUSTOM_UNKNOWN: break;
  default: return td_infer_decomposition(in);
  }
  const char *target = in->attributes->custom_call_target ? in->attributes->custom_call_target : "";
  return td_error(TD_UNIMPLEMENTED, "custom-call target \"%s\" is not supported%s", td_brief_name(target).text,
                  advice_for(target));
}

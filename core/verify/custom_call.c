// The custom-calls that have a meaning here, and the refusal of all others.
#include <string.h>

#include "core/hlo/custom_calls.h"
#include "core/hlo/names.h"
#include "core/verify/rules.h"

static td_status infer_manual_edge(td_inference *in, bool enters) {
  const td_sharding *own = in->instruction->shardings, *given = in->instruction->operands[0]->shardings;
  const td_shape *array = td_operand(in, 0);
  int64_t *dims = td_copy_dims(in, array);
  TD_TRY(td_sharding_check(own, array));
  for (size_t d = 0; d < array->rank; d++) {
    int64_t pieces = enters ? td_manual_pieces(given, own, d) : td_manual_pieces(own, given, d);
    TD_SUPPORT(!enters || dims[d] % pieces == 0, "the manual axes do not divide dimension %zu evenly", d);
    dims[d] = enters ? dims[d] / pieces : dims[d] * pieces;
  }
  return td_result_array(in, array->type, (td_ints){array->rank, dims});
}

// One that marks the edge of a region takes all that crosses it, and gives several as a tuple.
static td_status infer_annotation(td_inference *in) {
  const td_instruction *x = in->instruction;
  if (td_custom_call_has(in->attributes, TD_ENTERS_MANUAL | TD_LEAVES_MANUAL) && in->operand_count == 1 &&
      td_shape_is_array(td_operand(in, 0)) && x->shardings && x->operands[0]->shardings)
    return infer_manual_edge(in, td_custom_call_has(in->attributes, TD_ENTERS_MANUAL));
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

#include "devices/cuda/worker/libraries/calls.h"

#include <inttypes.h>

#include "devices/cuda/worker/libraries/routes.h"

static td_gpu_library_id library_of(const Td__Kernel *source) {
  return td_gpu_is_product(source->library) ? TD_CUBLASLT : TD_CUDNN;
}

static double elements_from(const Td__LibraryArray *array, size_t first_dimension) {
  double count = 1;
  for (size_t i = first_dimension; array && i < array->n_dimensions; i++) count *= (double)array->dimensions[i];
  return count;
}

double td_gpu_call_multiplies(const Td__Kernel *source) {
  const Td__LibraryCall *call = source->library;
  if (!call || call->kind_case == TD__LIBRARY_CALL__KIND__NOT_SET) return 0;
  if (td_gpu_is_product(call)) return elements_from(call->product->result, 0) * elements_from(call->product->lhs, 2);
  return elements_from(call->convolution->output, 0) * elements_from(call->convolution->filter, 1);
}

// ---- The log ----

static td_status append_numbers(td_status words, const char *before, size_t count, const int64_t *numbers) {
  words = td_status_append(words, "%s[", before);
  for (size_t i = 0; i < count; i++) words = td_status_append(words, "%s%" PRId64, i ? "," : "", numbers[i]);
  return td_status_append(words, "]");
}

static td_status append_array(td_status words, const char *before, const Td__LibraryArray *array) {
  if (!array) return words;
  words = td_status_append(words, "%s%s", before, td_type_name((td_type)array->element_type));
  words = append_numbers(words, "", array->n_dimensions, array->dimensions);
  return append_numbers(words, " with strides ", array->n_strides, array->strides);
}

static td_status describe_product(const Td__LibraryProduct *product) {
  td_status words = append_array(td_error(TD_UNAVAILABLE, "the product"), " of ", product->lhs);
  words = append_array(append_array(words, " and ", product->rhs), " plus ", product->bias);
  return append_array(append_array(words, " plus ", product->addend), " into ", product->result);
}

static td_status describe_convolution(const Td__LibraryConvolution *c) {
  static const char *const kinds[] = {"", "data gradient of the ", "filter gradient of the "};
  td_status words = append_array(td_error(TD_UNAVAILABLE, "the %sconvolution", kinds[c->kind]), " of ", c->input);
  words = append_array(append_array(words, " and ", c->filter), " into ", c->output);
  words = append_numbers(words, ", window strides ", c->n_strides, c->strides);
  words = append_numbers(words, ", padding ", c->n_padding_before, c->padding_before);
  words = append_numbers(words, " and ", c->n_padding_after, c->padding_after);
  return append_numbers(words, ", dilations ", c->n_dilations, c->dilations);
}

// Takes `cause`.
static void report(const Td__Kernel *source, const char *what_happened, td_status cause) {
  bool is_product = library_of(source) == TD_CUBLASLT;
  td_status words =
      is_product ? describe_product(source->library->product) : describe_convolution(source->library->convolution);
  words = td_status_prefix(words, "%s %s", is_product ? "cuBLASLt" : "cuDNN", what_happened);
  td_gpu_notice(td_status_append(words, ": %s", td_status_message(cause)));
  td_status_free(cause);
}

// ---- Planning and counting ----

static td_status ask_library(const Td__LibraryCall *source, td_gpu_call **call) {
  if (td_gpu_is_product(source)) return td_gpu_plan_product(source, call);
#ifdef TD_HAS_CUDNN
  return td_gpu_plan_convolution(source, call);
#else
  return td_error(TD_UNAVAILABLE, "this tensord was built without cuDNN's headers");
#endif
}

void td_gpu_plan_call(const Td__Kernel *source, td_gpu_library_step *step) {
  if (!source->library) return;
  td_status objection = td_gpu_check_call(source->library);
  if (objection) {
    td_gpu_notice(objection);
    return;
  }
  step->source = source;
  objection = td_gpu_check_route(source->library, ask_library);
  if (!objection) objection = ask_library(source->library, &step->call);
  step->planned = !step->call ? TD_LIBRARY_DECLINED : objection ? TD_LIBRARY_MADE_SLOWLY : TD_LIBRARY_MADE;
  if (objection)
    report(source, step->call ? "takes a slower algorithm" : "declined, so a slower kernel runs", objection);
}

void td_gpu_count_call(const td_gpu_library_step *step) {
  td_gpu_counted->library_calls[library_of(step->source)][step->planned]++;
}

void td_gpu_count_failed_call(td_gpu_library_step *step, td_status cause) {
  td_gpu_counted->library_calls[library_of(step->source)][TD_LIBRARY_FAILED]++;
  uint64_t count = ++step->failures;
  if (count & (count - 1)) {  // Only powers of two are told, since a loop may fail in every turn.
    td_status_free(cause);
  } else {
    report(step->source, "failed, so a slower kernel ran", td_status_append(cause, " (failure %" PRIu64 ")", count));
  }
}

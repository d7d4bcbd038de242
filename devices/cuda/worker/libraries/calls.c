#include "devices/cuda/worker/libraries/calls.h"

#include <inttypes.h>

#include "core/base/types.h"

static td_gpu_library_id library_of(const Td__Kernel *source) {
  return source->library->kind_case == TD__LIBRARY_CALL__KIND_PRODUCT ? TD_CUBLASLT : TD_CUDNN;
}

static double elements_from(const Td__LibraryArray *array, size_t first_dimension) {
  double count = 1;
  for (size_t i = first_dimension; array && i < array->n_dimensions; i++) count *= (double)array->dimensions[i];
  return count;
}

double td_gpu_call_multiplies(const Td__Kernel *source) {
  const Td__LibraryCall *call = source->library;
  if (!call) return 0;
  if (library_of(source) == TD_CUBLASLT)
    return elements_from(call->product->result, 0) * elements_from(call->product->lhs, 2);
  return elements_from(call->convolution->result, 0) * elements_from(call->convolution->filter, 1);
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
  return append_array(append_array(words, " and ", product->rhs), " into ", product->result);
}

static td_status describe_convolution(const Td__LibraryConvolution *convolution) {
  td_status words = append_array(td_error(TD_UNAVAILABLE, "the convolution"), " of ", convolution->input);
  words = append_array(append_array(words, " and ", convolution->filter), " into ", convolution->result);
  words = append_numbers(words, ", window strides ", convolution->n_strides, convolution->strides);
  words = append_numbers(words, ", padding ", convolution->n_padding, convolution->padding);
  words = append_numbers(words, ", dilations ", convolution->n_dilations, convolution->dilations);
  return td_status_append(words, ", groups %" PRId64, convolution->group_count);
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

static td_status ask_library(const Td__Kernel *source, td_gpu_call **call) {
  if (library_of(source) == TD_CUBLASLT) return td_gpu_plan_product(source->library->product, call);
#ifdef TD_HAS_CUDNN
  return td_gpu_plan_convolution(source->library->convolution, call);
#else
  return td_error(TD_UNAVAILABLE, "this tensord was built without cuDNN's headers");
#endif
}

void td_gpu_plan_call(const Td__Kernel *source, td_gpu_library_step *step) {
  if (!source->library) return;
  step->source = source;
  td_status objection = ask_library(source, &step->call);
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

#include "devices/cuda/worker/libraries/calls.h"

#include <inttypes.h>

#include "devices/cuda/worker/libraries/routes.h"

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

static td_status describe_routine(const Td__LibraryRoutine *routine) {
  td_status words = td_error(TD_UNAVAILABLE, "the %s", td_routine_name(routine));
  for (size_t i = 0; i < routine->n_operands; i++)
    words = append_array(words, i ? " and " : " of ", routine->operands[i]);
  return append_array(words, " into ", routine->results[0]);
}

static td_status describe(const Td__LibraryCall *call) {
  if (td_gpu_is_routine(call)) return describe_routine(call->routine);
  return td_gpu_is_product(call) ? describe_product(call->product) : describe_convolution(call->convolution);
}

// Takes `cause`.
static void report(const Td__LibraryCall *source, const char *what_happened, td_status cause) {
  td_status words = td_status_prefix(describe(source), "%s %s", td_gpu_library_name(source), what_happened);
  td_gpu_notice(td_status_append(words, ": %s", td_status_message(cause)));
  td_status_free(cause);
}

// ---- Planning and counting ----

static td_status ask_library(const Td__LibraryCall *source, td_gpu_call **call) {
  switch (td_gpu_library_of(source)) {
  case TD_CUBLASLT: return td_gpu_plan_product(source, call);
  case TD_CUBLAS: return td_gpu_plan_triangular_solve(source, call);
  case TD_CUSOLVER: return td_gpu_plan_decomposition(source, call);
  case TD_CUFFT: return td_gpu_plan_fft(source, call);
  default: break;
  }
#ifdef TD_HAS_CUDNN
  return (td_gpu_is_routine(source) ? td_gpu_plan_attention : td_gpu_plan_convolution)(source, call);
#else
  return td_error(TD_UNAVAILABLE, "this tensord was built without cuDNN's headers");
#endif
}

void td_gpu_plan_call(const Td__LibraryCall *source, td_gpu_library_step *step) {
  td_status objection = td_gpu_check_call(source);
  if (objection) {
    td_gpu_notice(objection);
    return;
  }
  step->source = source;
  objection = td_gpu_check_route(source, ask_library);
  if (!objection) objection = ask_library(source, &step->call);
  step->planned = !step->call ? TD_LIBRARY_DECLINED : objection ? TD_LIBRARY_MADE_SLOWLY : TD_LIBRARY_MADE;
  if (objection)
    report(source, step->call ? "takes a slower algorithm" : "declined, so a slower kernel runs", objection);
}

void td_gpu_drop_call(td_gpu_library_step *step) {
  if (step->call) step->call->destroy(step->call);
  step->call = NULL;
}

void td_gpu_count_call(const td_gpu_library_step *step) {
  td_gpu_counted->library_calls[td_gpu_library_of(step->source)][step->planned]++;
}

void td_gpu_count_failed_call(td_gpu_library_step *step, td_status cause) {
  td_gpu_counted->library_calls[td_gpu_library_of(step->source)][TD_LIBRARY_FAILED]++;
  uint64_t count = ++step->failures;
  if (count & (count - 1)) {  // Only powers of two are told, since a loop may fail in every turn.
    td_status_free(cause);
  } else {
    report(step->source, "failed, so a slower kernel ran", td_status_append(cause, " (failure %" PRIu64 ")", count));
  }
}

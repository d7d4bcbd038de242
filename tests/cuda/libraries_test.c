// cuBLASLt and cuDNN. The programs are just large enough for them, and their sums are exact in any order.
#include <stdlib.h>

#include "tests/cuda/gpu.h"

#define CUBLASLT "cublaslt"
#define CUDNN "cudnn"

static const struct {
  const char *library, *lines;
  bool may_be_slow;  // cuDNN's documents do not promise its faster algorithm for it.
} cases[] = {
    {CUBLASLT,
     "x = f32[161,163] parameter(0) y = f32[163,167] parameter(1)\n"
     "ROOT z = f32[161,167] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"},
    {CUDNN,
     "x = f32[2,21,20,32] parameter(0) w = f32[3,3,32,18] parameter(1)\n"
     "ROOT y = f32[2,21,20,18] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"},
    {CUBLASLT,
     "x = f64[3,100,120] parameter(0) y = f64[3,119,100] parameter(1) ROOT z = f64[3,120,119] dot(x, y),\n"
     "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_contracting_dims={2}"},
    {CUBLASLT,
     "x = bf16[130,2,128] parameter(0) y = bf16[128,2,136] parameter(1) ROOT z = f32[2,130,136] dot(x, y),\n"
     "lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={2}, rhs_contracting_dims={0}"},
    {CUBLASLT,
     "x = f16[520,16] parameter(0) y = f16[16,512] parameter(1)\n"
     "ROOT z = f16[520,512] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"},
    {CUDNN,
     "x = f32[2,32,41,30] parameter(0) w = f32[32,16,3,3] parameter(1)\n"
     "ROOT y = f32[2,32,21,26] convolution(x, w), feature_group_count=2,\n"
     "window={size=3x3 stride=2x1 pad=0_2x0_0 rhs_dilate=1x2 rhs_reversal=1x0}, dim_labels=bf01_oi01->bf01",
     true},
    {CUDNN,
     "x = f16[3,2200,8] parameter(0) w = f16[5,8,16] parameter(1)\n"
     "ROOT y = f16[3,2200,16] convolution(x, w), window={size=5 pad=2_2}, dim_labels=b0f_0io->b0f"},
    {CUDNN,
     "x = f64[1,8,12,12,13] parameter(0) w = f64[20,8,3,3,3] parameter(1)\n"
     "ROOT y = f64[1,20,10,10,11] convolution(x, w), window={size=3x3x3}, dim_labels=bf012_oi012->bf012",
     true},
};

static void expect_no_fallback(void) {
  ck_assert_msg(!library_calls(NULL, "declined") && !library_calls(NULL, "failed"), "%s", server_log());
}

START_TEST(libraries_make_the_call_and_agree_with_the_interpreter) {
  start_on_gpu(NULL);
  expect_as_interpreted(module_of(cases[_i].lines), 0);
  expect_no_fallback();
  uint64_t slow_calls = library_calls(cases[_i].library, "made_slowly");
  ck_assert_msg(!slow_calls || cases[_i].may_be_slow, "%s", server_log());
  ck_assert_uint_eq(library_calls(cases[_i].library, "made") + slow_calls, 1);
  ck_assert_uint_eq(occurrences(server_log(), "slow-device"), slow_calls);
}
END_TEST

// The stand-in copies the image with its one feature padded to 8, into 36 MiB.
static const char padded_convolution[] =
    "x = f16[1,1536,1536,1] parameter(0) w = f16[4,4,1,16] parameter(1)\n"
    "ROOT y = f16[1,128,128,16] convolution(x, w), window={size=4x4 stride=12x12}, dim_labels=b01f_01io->b01f";

START_TEST(cudnn_gets_the_workspace_for_its_faster_algorithm) {
  start_on_gpu(NULL);
  expect_as_interpreted(module_of(padded_convolution), 0);
  ck_assert_msg(library_calls(CUDNN, "made") == 1, "%s", server_log());
}
END_TEST

static td_handle upload_zeros(uint32_t gpu, td_shape shape) {
  td_handle value = 0;
  ASSERT_OK(td_upload(session, gpu, TD_LITERAL(shape, TD_NEW(&arena, char, td_shape_bytes(&shape))), &value, NULL));
  return value;
}

START_TEST(the_workspace_counts_against_the_memory_limit) {
  uint32_t gpu = start_on_gpu(FLAGS("--gpu-memory-limit", "30M"));
  td_handle x = upload_zeros(gpu, TD_SHAPE(TD_F16, 1, 1536, 1536, 1)),
            w = upload_zeros(gpu, TD_SHAPE(TD_F16, 4, 4, 1, 16));
  td_handle result = 0;
  ASSERT_OK(td_execute(session, compile(session, gpu, module_of(padded_convolution)), TD_HANDLES(x, w),
                       &(td_execute_options){gpu}, &result, NULL));
  ASSERT_FAILS(td_wait(session, result, NULL), TD_RESOURCE_EXHAUSTED, "cuda:0 memory");
}
END_TEST

// ---- When a library does not do it ----

static const struct {
  size_t program;
  const char *place, *outcome, *reason;
} refusals[] = {
    {0, "cublasLtCreate", "declined", "does not start: cublasLtCreate gave CUBLAS_STATUS_NOT_SUPPORTED"},
    {0, "cublasLtMatmulAlgoGetHeuristic", "declined",
     "cublasLtMatmulAlgoGetHeuristic gave CUBLAS_STATUS_NOT_SUPPORTED"},
    {0, "cublasLtMatmul:13", "failed", "cublasLtMatmul gave CUBLAS_STATUS_EXECUTION_FAILED"},
    {1, "cudnnCreate", "declined", "does not start: cudnnCreate gave CUDNN_STATUS_NOT_SUPPORTED"},
    {1, "cudnnGetConvolutionForwardWorkspaceSize", "declined", "WorkspaceSize gave CUDNN_STATUS_NOT_SUPPORTED"},
    {1, "cudnnGetConvolutionForwardWorkspaceSize@1", "made_slowly", "WorkspaceSize gave CUDNN_STATUS_NOT_SUPPORTED"},
    {1, "cudnnConvolutionForward", "failed", "cudnnConvolutionForward gave CUDNN_STATUS_NOT_SUPPORTED"},
};

START_TEST(a_refusal_is_counted_and_logged_and_the_result_is_right) {
  static const char *const shapes[] = {"the product of f32[1,161,163] with strides [26243,163,1] and f32[1,163,167]",
                                       "the convolution of f32[2,32,21,20] with strides [13440,1,640,32]"};
  size_t program = refusals[_i].program;
  setenv("TENSORD_SIM_FAULT", refusals[_i].place, 1);
  start_on_gpu(NULL);
  expect_as_interpreted(module_of(cases[program].lines), 0);
  ck_assert_uint_eq(library_calls(cases[program].library, refusals[_i].outcome), 1);
  ck_assert_uint_eq(library_calls(NULL, "made"), 0);
  const char *log = server_log();
  ck_assert_msg(
      occurrences(log, "slow-device") == 1 && strstr(log, shapes[program]) && strstr(log, refusals[_i].reason), "%s",
      log);
}
END_TEST

// ---- In a loop ----

enum { TURNS = 20 };

// Each turn multiplies by the identity, turns the rows over, and adds the identity.
static const char *looping_program(void) {
  return td_arena_printf(
      &arena,
      "HloModule loop\n"
      "more { s = (s32[], %1$s, %1$s) parameter(0) i = s32[] get-tuple-element(s), index=0\n"
      "  n = s32[] constant(%2$d) ROOT go = pred[] compare(i, n), direction=LT }\n"
      "turn { s = (s32[], %1$s, %1$s) parameter(0) i = s32[] get-tuple-element(s), index=0\n"
      "  x = %1$s get-tuple-element(s), index=1 m = %1$s get-tuple-element(s), index=2\n"
      "  product = %1$s dot(x, m), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
      "  r = %1$s reverse(product), dimensions={0} y = %1$s add(r, m)\n"
      "  one = s32[] constant(1) j = s32[] add(i, one) ROOT t = (s32[], %1$s, %1$s) tuple(j, y, m) }\n"
      "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }\n"
      "ENTRY main { rows = %1$s iota(), iota_dimension=0 columns = %1$s iota(), iota_dimension=1\n"
      "  same = pred[162,162] compare(rows, columns), direction=EQ m = %1$s convert(same) first = s32[] constant(0)\n"
      "  s = (s32[], %1$s, %1$s) tuple(first, m, m) t = (s32[], %1$s, %1$s) while(s), condition=more, body=turn\n"
      "  y = %1$s get-tuple-element(t), index=1 zero = f32[] constant(0)\n"
      "  ROOT sum = f32[] reduce(y, zero), dimensions={0,1}, to_apply=add }\n",
      "f32[162,162]", TURNS);
}

static void run_loop(void) {
  uint32_t gpu = start_on_gpu(NULL);
  td_handle result = 0;
  float sum = 0;
  ASSERT_OK(td_execute(session, compile(session, gpu, looping_program()), TD_NO_HANDLES, &(td_execute_options){gpu},
                       &result, NULL));
  ASSERT_OK(td_download_into(session, result, TD_LITERAL(TD_SCALAR(TD_F32), &sum), NULL));
  ck_assert_float_eq(sum, 162 * (1 + TURNS));
}

START_TEST(calls_in_a_graph_are_made_and_counted) {
  run_loop();
  expect_no_fallback();
  ck_assert_uint_eq(library_calls(CUBLASLT, "made"), TURNS);
  ck_assert_msg(graph_launches("hit") > 0 && !graph_launches("failed"), "%s", server_log());
}
END_TEST

START_TEST(a_call_that_has_failed_is_tried_again) {
  setenv("TENSORD_SIM_FAULT", "cublasLtMatmul@1", 1);
  run_loop();
  ck_assert_uint_eq(library_calls(CUBLASLT, "failed"), 1);
  ck_assert_uint_eq(library_calls(CUBLASLT, "made"), TURNS - 1);
  ck_assert_uint_eq(report().library_calls, TURNS - 1);
  ck_assert_uint_eq(report().library_fallbacks, 1);
}
END_TEST

START_TEST(a_call_that_always_fails_is_logged_ever_more_rarely) {
  setenv("TENSORD_SIM_FAULT", "cublasLtMatmul", 1);
  run_loop();
  ck_assert_uint_eq(library_calls(CUBLASLT, "failed"), TURNS);
  ck_assert_uint_eq(graph_launches("hit"), 0);
  ck_assert_uint_eq(occurrences(server_log(), "cuBLASLt failed"), 5);  // The failures 1, 2, 4, 8 and 16.
}
END_TEST

// ---- Precision ----

// The sum of 256 terms of 1 + 2^-15, which TF32 rounds to 1.
static float sum_of_fine_terms(uint32_t gpu, const char *product) {
  const char *lines =
      td_arena_printf(&arena,
                      "a = f32[] parameter(0) one = f32[] constant(1) u = f32[1,256,256] broadcast(a), dimensions={}\n"
                      "v = f32[1,256,256] broadcast(one), dimensions={} x = f32[1,256,256] opt-barrier(u)\n"
                      "y = f32[1,256,256] opt-barrier(v) z = f32[1,256,256] %s\n"
                      "ROOT least = f32[] reduce(z, low), dimensions={0,1,2}, to_apply=maximum_f32",
                      product);
  td_handle fine = 0, result = 0;
  float sum = 0;
  ASSERT_OK(td_upload(session, gpu, TD_LITERAL(TD_SCALAR(TD_F32), &(float){1 + 0x1p-15F}), &fine, NULL));
  ASSERT_OK(td_execute(session, compile(session, gpu, module_of(lines)), TD_HANDLES(fine), &(td_execute_options){gpu},
                       &result, NULL));
  ASSERT_OK(td_download_into(session, result, TD_LITERAL(TD_SCALAR(TD_F32), &sum), NULL));
  return sum;
}

START_TEST(tf32_is_used_only_when_asked_for) {
  static const char *const products[] = {
      "dot(x, y), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}",
      "convolution(x, y), window={size=1}, dim_labels=b0f_0io->b0f"};
  uint32_t gpu = start_on_gpu(NULL);
  const float exact = 256 + 0x1p-7F;
  ck_assert_float_eq(sum_of_fine_terms(gpu, products[_i]), exact);
  ck_assert_float_eq(
      sum_of_fine_terms(gpu, td_arena_printf(&arena, "%s, operand_precision={highest,highest}", products[_i])), exact);
  float coarse = sum_of_fine_terms(gpu, td_arena_printf(&arena, "%s, operand_precision={high,high}", products[_i]));
  ck_assert(coarse == 256 || (coarse == exact && !is_simulated()));
  expect_no_fallback();
  ck_assert_uint_eq(library_calls(NULL, "made") + library_calls(NULL, "made_slowly"), 3);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("GPU libraries");
  TCase *tests = add_case(suite, "libraries");
  tcase_add_loop_test(tests, libraries_make_the_call_and_agree_with_the_interpreter, 0, TD_COUNT(cases));
  tcase_add_test(tests, cudnn_gets_the_workspace_for_its_faster_algorithm);
  tcase_add_test(tests, calls_in_a_graph_are_made_and_counted);
  tcase_add_loop_test(tests, tf32_is_used_only_when_asked_for, 0, 2);
  if (!is_simulated()) return suite;
  tests = add_case(suite, "simulated libraries");
  tcase_add_test(tests, the_workspace_counts_against_the_memory_limit);
  tcase_add_loop_test(tests, a_refusal_is_counted_and_logged_and_the_result_is_right, 0, TD_COUNT(refusals));
  tcase_add_test(tests, a_call_that_has_failed_is_tried_again);
  tcase_add_test(tests, a_call_that_always_fails_is_logged_ever_more_rarely);
  return suite;
}

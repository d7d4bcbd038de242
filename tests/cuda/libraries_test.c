// cuBLASLt and cuDNN. The programs are just large enough for them, and their sums are exact in any order.
#include <stdlib.h>
#include <unistd.h>

#include "tests/cuda/gpu.h"

#define CUBLASLT "cublaslt"
#define CUDNN "cudnn"

#define PLAIN "lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
#define BY_ROWS "lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
#define TF32 "operand_precision={high,high}, "

typedef struct program {
  const char *call;  // As the plan prints it. NULL if there is to be none.
  size_t kernels;    // With that call, so that a copy too many shows.
  const char *lines;
} program;

enum { PRODUCT, CONVOLUTION, WITH_BIAS, DATA_GRADIENT };
static const program cases[] = {
    [PRODUCT] = {"product of f32", 1,
                 "x = f32[161,163] parameter(0) y = f32[163,167] parameter(1) ROOT z = f32[161,167] dot(x, y)," PLAIN},
    [CONVOLUTION] = {"convolution of f32", 2,
                     "x = f32[2,21,22,32] parameter(0) w = f32[3,3,32,18] parameter(1) ROOT y = f32[2,21,22,18]\n"
                     "convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"},
    // The array is computed, and the result takes its place.
    [WITH_BIAS] = {"product of f32 plus a bias plus an array", 2,
                   "x = f32[161,163] parameter(0) y = f32[163,167] parameter(1) b = f32[167] parameter(2)\n"
                   "r = f32[161,167] parameter(3) n = f32[161,167] negate(r) kept = f32[161,167] opt-barrier(n)\n"
                   "z = f32[161,167] dot(x, y)," PLAIN "bias = f32[161,167] broadcast(b), dimensions={1}\n"
                   "s = f32[161,167] add(z, bias) ROOT t = f32[161,167] add(kept, s)"},
    // Of a stride of 2 with SAME padding, which off the tensor cores is made for a larger input and then cut.
    [DATA_GRADIENT] = {"data gradient of f32", 3,
                       "g = f32[2,11,11,32] parameter(0) w = f32[3,3,24,32] parameter(1)\n"
                       "r = f32[3,3,24,32] reverse(w), dimensions={0,1} ROOT d = f32[2,22,22,24] convolution(g, r),\n"
                       "window={size=3x3 pad=2_1x2_1 lhs_dilate=2x2}, dim_labels=b01f_01oi->b01f"},

    {"product of f64", 1,
     "x = f64[3,100,120] parameter(0) y = f64[3,119,100] parameter(1) ROOT z = f64[3,120,119] dot(x, y),\n"
     "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_contracting_dims={2}"},
    {"product of f32", 1,
     "x = f32[3,600] parameter(0) y = f32[600,640] parameter(1) ROOT z = f32[3,640] dot(x, y)," PLAIN},
    // Strides take the place of copies: for a batch that is not outermost, a slice, and a transposed result.
    {"product of bf16", 1,
     "x = bf16[330,2,320] parameter(0) y = bf16[320,2,320] parameter(1) ROOT z = f32[2,330,320] dot(x, y),\n"
     "lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={2}, rhs_contracting_dims={0}"},
    {"product of f32", 1,
     "x = f32[161,163] parameter(0) all = f32[2,163,200] parameter(1)\n"
     "part = f32[1,163,167] slice(all), slice={[1:2],[0:163],[0:167]} y = f32[163,167] reshape(part)\n"
     "ROOT z = f32[161,167] dot(x, y)," PLAIN},
    {"product of f32", 1,
     "x = f32[161,163] parameter(0) y = f32[163,167] parameter(1) z = f32[161,167] dot(x, y)," PLAIN
     "ROOT t = f32[167,161] transpose(z), dimensions={1,0}"},
    // Odd sizes. The infinities would meet zeros, or the padding's NaN would show, if either were misplaced.
    {"product of f16", 4,
     "p = f16[1100,63] parameter(0) one = f16[] constant(1) ones = f16[1100,63] broadcast(one), dimensions={}\n"
     "a = f16[1100,63] abs(p) x = f16[1100,63] add(a, ones) q = f16[1001,63] parameter(1) b = f16[1001,63] abs(q)\n"
     "none16 = f16[] constant(0) zeros = f16[1001,63] broadcast(none16), dimensions={}\n"
     "is = pred[1001,63] compare(b, zeros), direction=EQ inf = f16[] constant(inf)\n"
     "infs = f16[1001,63] broadcast(inf), dimensions={} y = f16[1001,63] select(is, infs, b)\n"
     "ROOT z = f16[1100,1001] dot(x, y)," BY_ROWS},
    {"product of s8", 2,
     "x = s8[600,256] parameter(0) y = s8[256,440] parameter(1) ROOT z = s32[600,440] dot(x, y)," PLAIN},
    // The sums wrap.
    {"product of s8", 2,
     "x = s8[400,512] parameter(0) y = s8[340,512] parameter(1) ROOT z = s8[400,340] dot(x, y)," BY_ROWS},
    {"product of f32 as tf32", 1,
     "x = f32[401,400] parameter(0) y = f32[400,420] parameter(1) ROOT z = f32[401,420] dot(x, y), " TF32 PLAIN},

    // A 1x1 convolution, and the gradient of its filter.
    {"product of f32", 1,
     "x = f32[2,21,20,80] parameter(0) w = f32[1,1,80,70] parameter(1)\n"
     "ROOT y = f32[2,21,20,70] convolution(x, w), window={size=1x1}, dim_labels=b01f_01io->b01f"},
    {"product of f32", 1,
     "x = f32[2,21,20,80] parameter(0) g = f32[2,21,20,70] parameter(1)\n"
     "ROOT d = f32[1,1,80,70] convolution(x, g), window={size=21x20}, dim_labels=f01b_i01o->01bf"},
    {"convolution of f32", 3,
     "x = f32[2,32,41,30] parameter(0) w = f32[32,16,3,3] parameter(1)\n"
     "ROOT y = f32[2,32,21,26] convolution(x, w), feature_group_count=2,\n"
     "window={size=3x3 stride=2x1 pad=0_2x0_0 rhs_dilate=1x2 rhs_reversal=1x0}, dim_labels=bf01_oi01->bf01"},
    {"convolution of f32", 2,
     "x = f32[3,2200,8] parameter(0) w = f32[5,8,16] parameter(1)\n"
     "ROOT y = f32[3,2200,16] convolution(x, w), window={size=5 pad=2_2}, dim_labels=b0f_0io->b0f"},
    {"convolution of f64", 1,
     "x = f64[1,8,12,12,13] parameter(0) w = f64[20,8,3,3,3] parameter(1)\n"
     "ROOT y = f64[1,20,10,10,11] convolution(x, w), window={size=3x3x3}, dim_labels=bf012_oi012->bf012"},
    // Three features are padded. The uneven padding of the image needs no copy of its own.
    {"convolution of bf16", 3,
     "x = bf16[2,122,122,3] parameter(0) w = bf16[7,7,3,64] parameter(1) ROOT y = bf16[2,61,61,64]\n"
     "convolution(x, w), window={size=7x7 stride=2x2 pad=2_3x2_3}, dim_labels=b01f_01io->b01f"},
    {"filter gradient of bf16", 2,
     "x = bf16[4,32,32,64] parameter(0) g = bf16[4,16,16,128] parameter(1) ROOT d = bf16[3,3,64,128]\n"
     "convolution(x, g), window={size=16x16 pad=0_1x0_1 rhs_dilate=2x2}, dim_labels=f01b_i01o->01bf"},
    {"data gradient of f16", 2,
     "g = f16[2,16,16,64] parameter(0) w = f16[3,3,64,64] parameter(1) r = f16[3,3,64,64] reverse(w), "
     "dimensions={0,1}\n"
     "ROOT d = f16[2,32,32,64] convolution(g, r), window={size=3x3 pad=2_1x2_1 lhs_dilate=2x2},\n"
     "dim_labels=b01f_01oi->b01f"},
    // Groups.
    {"convolution of bf16", 2,
     "x = bf16[2,62,62,64] parameter(0) w = bf16[3,3,1,64] parameter(1) ROOT y = bf16[2,62,62,64] convolution(x, w),\n"
     "window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, feature_group_count=64"},
    {"data gradient of f32", 2,
     "g = f32[2,15,15,48] parameter(0) w = f32[3,3,16,24] parameter(1) ROOT d = f32[2,29,29,24] convolution(g, w),\n"
     "window={size=3x3 pad=1_1x1_1 lhs_dilate=2x2 rhs_reversal=1x1}, dim_labels=b01f_01io->b01f, "
     "feature_group_count=3"},
    {"filter gradient of f32", 2,
     "x = f32[2,20,20,48] parameter(0) g = f32[2,20,20,48] parameter(1) ROOT d = f32[3,3,16,48] convolution(x, g),\n"
     "window={size=20x20 pad=1_1x1_1}, dim_labels=f01b_i01o->01bf, batch_group_count=3"},
};

// These need compute capability 8.9.
static const program fp8_cases[] = {
    {"product of f8e4m3fn", 1,
     "x = f8e4m3fn[1100,64] parameter(0) y = f8e4m3fn[1000,64] parameter(1) ROOT z = bf16[1100,1000] dot(x, "
     "y)," BY_ROWS},
    {"product of f8e5m2", 2,
     "x = f8e5m2[1100,64] parameter(0) y = f8e4m3fn[64,1000] parameter(1) ROOT z = f32[1100,1000] dot(x, y)," PLAIN},
};

#define TIMES_WEIGHTS(rows) " x = bf16[" rows ",1024] parameter(1) ROOT z = bf16[" rows ",16384] dot(x, y)," PLAIN
#define ROUNDED_WEIGHTS(rows) "w = f32[1024,16384] parameter(0) y = bf16[1024,16384] convert(w)" TIMES_WEIGHTS(rows)
#define LAYER_WEIGHTS(rows)                                                                \
  "w = bf16[4,1024,16384] parameter(0) i = s32[] parameter(2) o = s32[] constant(0)\n"     \
  "l = bf16[1,1024,16384] dynamic-slice(w, i, o, o), dynamic_slice_sizes={1,1024,16384}\n" \
  "y = bf16[1024,16384] reshape(l)" TIMES_WEIGHTS(rows)

// Too large to run here.
static const program plans[] = {
    // A few rows meet an odd number of columns, and the matrix is not copied for that.
    {"product of bf16", 2,
     "x = bf16[8,768] parameter(0) y = bf16[20001,768] parameter(1) ROOT z = bf16[8,20001] dot(x, y)," BY_ROWS},
    {NULL, 1, "x = bf16[8,768] parameter(0) y = bf16[768,20001] parameter(1) ROOT z = bf16[8,20001] dot(x, y)," PLAIN},
    {NULL, 1,
     "x = bf16[8,512] parameter(0) y = bf16[16000,512] parameter(1) ROOT z = bf16[8,16000] dot(x, y)," BY_ROWS},
    // Weights that are widened in flight stay so, odd as they are.
    {NULL, 1,
     "x = bf16[512,512] parameter(0) q = s8[512,20001] parameter(1) y = bf16[512,20001] convert(q)\n"
     "ROOT z = bf16[512,20001] dot(x, y)," PLAIN},
    // For few rows, weights are not copied to round them or to take one layer's. For many rows they are.
    {NULL, 1, ROUNDED_WEIGHTS("128")},
    {"product of bf16", 2, ROUNDED_WEIGHTS("256")},
    {NULL, 1, LAYER_WEIGHTS("256")},
    {"product of bf16", 2, LAYER_WEIGHTS("1024")},
    {NULL, 1,
     "x = bf16[4096,64] parameter(0) y = bf16[64,4096] parameter(1) z = bf16[4096,4096] dot(x, y)," PLAIN
     "ROOT t = bf16[4096,4096] tanh(z)"},
    // Scores of attention, and what reads them.
    {NULL, 1,
     "q = bf16[20001,64] parameter(0) k = bf16[1001,64] parameter(1) v = bf16[1001,64] parameter(2)\n"
     "s = bf16[20001,1001] dot(q, k)," BY_ROWS "ROOT o = bf16[20001,64] dot(s, v)," PLAIN},
    // A long sum with few results is split.
    {NULL, 2, "x = bf16[64,65536] parameter(0) y = bf16[65536,64] parameter(1) ROOT z = bf16[64,64] dot(x, y)," PLAIN},
    {NULL, 1,
     "x = f8e4m3fn[2048,512] parameter(0) y = f8e4m3fn[2048,512] parameter(1)\n"
     "ROOT z = f32[2048,2048] dot(x, y), operand_precision={highest,highest}," BY_ROWS},
    // The copy of a depthwise filter lasts through the pass for products.
    {"data gradient of bf16", 3,
     "g = bf16[8,32,32,128] parameter(0) w = bf16[3,3,1,128] parameter(1) m = bf16[1,1,128,512] parameter(2)\n"
     "d = bf16[8,32,32,128] convolution(g, w), window={size=3x3 pad=1_1x1_1 rhs_reversal=1x1},\n"
     "dim_labels=b01f_01io->b01f, feature_group_count=128\n"
     "ROOT y = bf16[8,32,32,512] convolution(d, m), window={size=1x1}, dim_labels=b01f_01io->b01f"},
    // The features come second here, and stay last from the first copy to the last kernel. Each filter has a copy.
    {"convolution of bf16", 9,
     "x = bf16[8,64,32,32] parameter(0) v = bf16[64,64,3,3] parameter(1) w = bf16[128,64,3,3] parameter(2)\n"
     "a = bf16[8,64,32,32] convolution(x, v), window={size=3x3 pad=1_1x1_1}, dim_labels=bf01_oi01->bf01\n"
     "b = bf16[8,64,32,32] tanh(a) c = bf16[8,128,32,32] convolution(b, w), window={size=3x3 pad=1_1x1_1},\n"
     "dim_labels=bf01_oi01->bf01 d = bf16[8,64,32,32] convolution(b, v), window={size=3x3 pad=1_1x1_1},\n"
     "dim_labels=bf01_oi01->bf01 e = bf16[8,64,32,32] add(d, b) n = bf16[8,128,32,32] negate(c)\n"
     "f = bf16[8,32,32,64] transpose(e), dimensions={0,2,3,1} g = bf16[8,32,32,128] transpose(n), "
     "dimensions={0,2,3,1}\n"
     "ROOT t = (bf16[8,32,32,64], bf16[8,32,32,128]) tuple(f, g)"},
};

static const char *library_of(const program *p) {
  return strstr(p->call, "product") ? CUBLASLT : CUDNN;
}

static void expect_plan(uint32_t gpu, const program *p) {
  const char *module = module_of(p->lines);
  td_program_options options = {gpu, .dumped_passes = FLAGS("buffer-reuse")};
  td_handle compiled = 0;
  td_program_info *info = NULL;
  ASSERT_OK(td_compile_program(session, module, strlen(module), &options, &compiled, &info, NULL));
  const char *plan = td_arena_printf(&arena, "%.*s", (int)info->dumps->text_bytes, info->dumps->text);
  td_free(info);
  bool has_call = strstr(plan, p->call ? td_arena_printf(&arena, "a library's %s\n", p->call) : "a library's");
  ck_assert_msg(has_call == (p->call != NULL), "%.3000s", plan);
  ck_assert_uint_eq(occurrences(plan, ": KERNEL"), p->kernels);
}

static void expect_no_fallback(void) {
  ck_assert_msg(!library_calls(NULL, "declined") && !library_calls(NULL, "failed"), "%s", server_log());
}

static void expect_call(const program *p) {
  expect_plan(start_on_gpu(NULL), p);
  expect_as_interpreted(module_of(p->lines), 0);
  expect_no_fallback();
  ck_assert_msg(library_calls(library_of(p), "made") == 1 && !strstr(server_log(), "slow-device"), "%s", server_log());
}

START_TEST(libraries_make_the_call_and_agree_with_the_interpreter) {
  expect_call(&cases[_i]);
}
END_TEST

START_TEST(products_of_fp8_agree_with_the_interpreter) {
  expect_call(&fp8_cases[_i]);
}
END_TEST

START_TEST(our_kernels_agree_with_the_interpreter_where_the_libraries_are_absent) {
  setenv("TENSORD_SIM_FAULT", strcmp(library_of(&cases[_i]), CUDNN) == 0 ? "cudnnCreate" : "cublasLtCreate", 1);
  start_on_gpu(NULL);
  expect_as_interpreted(module_of(cases[_i].lines), 0);
  ck_assert_uint_eq(library_calls(NULL, "declined"), 1);
}
END_TEST

START_TEST(work_goes_where_it_is_done_best) {
  expect_plan(start_on_gpu(NULL), &plans[_i]);
}
END_TEST

// Loading a program is enough to ask it. It makes the plans, and the stand-in runs them on the small cases.
START_TEST(the_real_cudnn_has_an_engine_for_each_convolution) {
  setenv("TENSORD_SIM_CAPABILITY", (const char *[]){"80", "90", "100"}[_i], 1);
  setenv("TENSORD_SIM_CUDNN", REAL_LIBRARIES, 1);
  uint32_t gpu = start_on_gpu(NULL);
  for (const program *p = cases; p < cases + TD_COUNT(cases); p++) {
    if (strcmp(library_of(p), CUDNN) == 0) expect_plan(gpu, p);
  }
  ck_assert_msg(!strstr(server_log(), "slow-device"), "%s", server_log());
}
END_TEST

// A copy of this shape once got wrong addresses from LLVM.
START_TEST(a_few_features_are_transposed_rightly) {
  start_on_gpu(NULL);
  expect_as_interpreted(
      module_of("x = bf16[3,21,8] parameter(0) ROOT y = bf16[3,8,21] transpose(x), dimensions={0,2,1}"), 0);
}
END_TEST

static td_handle upload_zeros(uint32_t gpu, td_shape shape) {
  td_handle value = 0;
  ASSERT_OK(td_upload(session, gpu, TD_LITERAL(shape, TD_NEW(&arena, char, td_shape_bytes(&shape))), &value, NULL));
  return value;
}

// Off the tensor cores, the stand-in copies this image of 18 MiB to have its features second.
START_TEST(the_workspace_counts_against_the_memory_limit) {
  static const char lines[] =
      "x = f32[1,1536,1536,2] parameter(0) w = f32[4,4,2,16] parameter(1)\n"
      "ROOT y = f32[1,128,128,16] convolution(x, w), window={size=4x4 stride=12x12}, dim_labels=b01f_01io->b01f";
  uint32_t gpu = start_on_gpu(FLAGS("--gpu-memory-limit", "30M"));
  td_handle x = upload_zeros(gpu, TD_SHAPE(TD_F32, 1, 1536, 1536, 2)),
            w = upload_zeros(gpu, TD_SHAPE(TD_F32, 4, 4, 2, 16));
  td_handle result = 0;
  ASSERT_OK(td_execute(session, compile(session, gpu, module_of(lines)), TD_HANDLES(x, w), &(td_execute_options){gpu},
                       &result, NULL));
  ASSERT_FAILS(td_wait(session, result, NULL), TD_RESOURCE_EXHAUSTED, "cuda:0 memory");
}
END_TEST

// ---- When a library does not do it ----

#define WRONG "on a small case of its kind: the answer is wrong"

static const struct {
  size_t program;
  const char *place, *outcome, *reason;
} refusals[] = {
    {PRODUCT, "cublasLtCreate", "declined", "does not start: cublasLtCreate gave CUBLAS_STATUS_NOT_SUPPORTED"},
    {PRODUCT, "cublasLtMatmulAlgoGetHeuristic@2", "declined", "GetHeuristic gave CUBLAS_STATUS_NOT_SUPPORTED"},
    {PRODUCT, "cublasLtMatmul", "declined", "on a small case of its kind: cublasLtMatmul gave"},
    {PRODUCT, "large-call", "failed", "cublasLtMatmul gave CUBLAS_STATUS_EXECUTION_FAILED"},
    {PRODUCT, "wrong-sum", "declined", WRONG},
    {PRODUCT, "wrong-precision", "declined", WRONG},
    {WITH_BIAS, "wrong-bias", "declined", WRONG},
    {CONVOLUTION, "cudnnCreate", "declined", "does not start: cudnnCreate gave CUDNN_STATUS_NOT_SUPPORTED"},
    {CONVOLUTION, "cudnnBackendFinalize", "declined", "cudnnBackendFinalize gave CUDNN_STATUS_NOT_SUPPORTED"},
    {CONVOLUTION, "large-call", "failed", "cudnnBackendExecute gave CUDNN_STATUS_EXECUTION_FAILED"},
    {CONVOLUTION, "wrong-sum", "declined", WRONG},
    {CONVOLUTION, "wrong-precision", "declined", WRONG},
    {DATA_GRADIENT, "wrong-gradient", "declined", WRONG},
};

START_TEST(a_refusal_is_counted_and_logged_and_the_result_is_right) {
  static const char *const shapes[] = {
      [PRODUCT] = "the product of f32[1,161,163] with strides [26243,163,1] and f32[1,163,167]",
      [CONVOLUTION] = "the convolution of f32[2,32,21,22] with strides [14784,1,704,32]",
      [WITH_BIAS] = "plus f32[167]",
      [DATA_GRADIENT] = "the data gradient of the convolution of f32[2,24,23,23]"};
  size_t number = refusals[_i].program;
  setenv("TENSORD_SIM_FAULT", refusals[_i].place, 1);
  start_on_gpu(NULL);
  expect_as_interpreted(module_of(cases[number].lines), 0);
  ck_assert_uint_eq(library_calls(library_of(&cases[number]), refusals[_i].outcome), 1);
  ck_assert_uint_eq(library_calls(NULL, "made"), 0);
  const char *log = server_log();
  ck_assert_msg(occurrences(log, "slow-device") == 1 && strstr(log, shapes[number]) && strstr(log, refusals[_i].reason),
                "%s", log);
}
END_TEST

START_TEST(a_slower_engine_is_counted_and_logged) {
  setenv("TENSORD_SIM_FAULT", "first-engines", 1);
  start_on_gpu(NULL);
  expect_as_interpreted(module_of("x = f16[2,32,32,64] parameter(0) w = f16[64,3,3,64] parameter(1)\n"
                                  "ROOT y = f16[2,32,32,64] convolution(x, w), window={size=3x3 pad=1_1x1_1},\n"
                                  "dim_labels=b01f_o01i->b01f"),
                        0);
  ck_assert_uint_eq(library_calls(CUDNN, "made_slowly"), 1);
  ck_assert_msg(strstr(server_log(), "cuDNN takes a slower algorithm"), "%s", server_log());
}
END_TEST

// The wrong answer comes only once, and still stands for a product of other sizes. One with a bias is another route.
START_TEST(each_route_is_judged_once_and_apart) {
  setenv("TENSORD_SIM_FAULT", "wrong-sum@1", 1);
  start_on_gpu(NULL);
  expect_as_interpreted(module_of(cases[PRODUCT].lines), 0);
  expect_as_interpreted(
      module_of("x = f32[170,160] parameter(0) y = f32[160,180] parameter(1) ROOT z = f32[170,180] dot(x, y)," PLAIN),
      0);
  ck_assert_uint_eq(library_calls(CUBLASLT, "declined"), 2);
  expect_as_interpreted(module_of(cases[WITH_BIAS].lines), 0);
  ck_assert_uint_eq(library_calls(CUBLASLT, "made"), 1);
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
  setenv("TENSORD_SIM_FAULT", "large-call@1", 1);
  run_loop();
  ck_assert_uint_eq(library_calls(CUBLASLT, "failed"), 1);
  ck_assert_uint_eq(library_calls(CUBLASLT, "made"), TURNS - 1);
  ck_assert_uint_eq(report().library_calls, TURNS - 1);
  ck_assert_uint_eq(report().library_fallbacks, 1);
}
END_TEST

START_TEST(a_call_that_always_fails_is_logged_ever_more_rarely) {
  setenv("TENSORD_SIM_FAULT", "large-call", 1);
  run_loop();
  ck_assert_uint_eq(library_calls(CUBLASLT, "failed"), TURNS);
  ck_assert_uint_eq(graph_launches("hit"), 0);
  ck_assert_uint_eq(occurrences(server_log(), "cuBLASLt failed"), 5);  // The failures 1, 2, 4, 8 and 16.
}
END_TEST

// ---- Precision ----

// The largest sum of terms of 1 + 2^-13, which TF32 rounds to 1.
static float sum_of_fine_terms(uint32_t gpu, const char *product) {
  const char *lines =
      td_arena_printf(&arena,
                      "a = f32[] parameter(0) one = f32[] constant(1) u = f32[4,256,256] broadcast(a), dimensions={}\n"
                      "v = f32[4,256,256] broadcast(one), dimensions={} x = f32[4,256,256] opt-barrier(u)\n"
                      "y = f32[4,256,256] opt-barrier(v) z = f32[4,256,256] %s\n"
                      "ROOT least = f32[] reduce(z, low), dimensions={0,1,2}, to_apply=maximum_f32",
                      product);
  td_handle fine = 0, result = 0;
  float sum = 0;
  ASSERT_OK(td_upload(session, gpu, TD_LITERAL(TD_SCALAR(TD_F32), &(float){1 + 0x1p-13F}), &fine, NULL));
  ASSERT_OK(td_execute(session, compile(session, gpu, module_of(lines)), TD_HANDLES(fine), &(td_execute_options){gpu},
                       &result, NULL));
  ASSERT_OK(td_download_into(session, result, TD_LITERAL(TD_SCALAR(TD_F32), &sum), NULL));
  return sum;
}

START_TEST(tf32_is_used_only_when_asked_for) {
  static const char *const products[] = {
      "dot(x, y), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}",
      "convolution(x, y), window={size=4 pad=1_2}, dim_labels=b0f_0io->b0f"};
  uint32_t gpu = start_on_gpu(NULL);
  const float terms = _i ? 1024 : 256, exact = terms * (1 + 0x1p-13F);
  ck_assert_float_eq(sum_of_fine_terms(gpu, products[_i]), exact);
  ck_assert_float_eq(
      sum_of_fine_terms(gpu, td_arena_printf(&arena, "%s, operand_precision={highest,highest}", products[_i])), exact);
  float coarse = sum_of_fine_terms(gpu, td_arena_printf(&arena, "%s, operand_precision={high,high}", products[_i]));
  ck_assert(coarse == terms || (coarse == exact && !is_simulated()));
  expect_no_fallback();
  ck_assert_uint_eq(library_calls(NULL, "made") + library_calls(NULL, "made_slowly"), 3);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("GPU libraries");
  TCase *tests = add_case(suite, "libraries");
  tcase_add_loop_test(tests, libraries_make_the_call_and_agree_with_the_interpreter, 0, TD_COUNT(cases));
  tcase_add_test(tests, a_few_features_are_transposed_rightly);
  tcase_add_test(tests, calls_in_a_graph_are_made_and_counted);
  tcase_add_loop_test(tests, tf32_is_used_only_when_asked_for, 0, 2);
  if (!is_simulated()) return suite;
  tests = add_case(suite, "simulated libraries");
  tcase_add_loop_test(tests, products_of_fp8_agree_with_the_interpreter, 0, TD_COUNT(fp8_cases));
  tcase_add_loop_test(tests, our_kernels_agree_with_the_interpreter_where_the_libraries_are_absent, 0, TD_COUNT(cases));
  tcase_add_loop_test(tests, work_goes_where_it_is_done_best, 0, TD_COUNT(plans));
  if (access(REAL_LIBRARIES "/libcudnn_graph.so.9", R_OK) == 0)
    tcase_add_loop_test(tests, the_real_cudnn_has_an_engine_for_each_convolution, 0, 3);
  tcase_add_test(tests, a_slower_engine_is_counted_and_logged);
  tcase_add_test(tests, each_route_is_judged_once_and_apart);
  tcase_add_test(tests, the_workspace_counts_against_the_memory_limit);
  tcase_add_loop_test(tests, a_refusal_is_counted_and_logged_and_the_result_is_right, 0, TD_COUNT(refusals));
  tcase_add_test(tests, a_call_that_has_failed_is_tried_again);
  tcase_add_test(tests, a_call_that_always_fails_is_logged_ever_more_rarely);
  return suite;
}

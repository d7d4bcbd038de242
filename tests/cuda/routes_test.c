// Which code a program gets: by its precision, by what the card has been seen to do rightly, and by what the driver
// takes.
#include <stdlib.h>

#include "client/session/session.h"
#include "tests/cuda/gpu.h"

// ---- Precision ----

enum { SIDE = 64 };

static const char *product_program(const char *attributes) {
  return module_of(
      td_arena_printf(&arena,
                      "x = f32[64,64] parameter(0) t = f32[64,64] transpose(x), dimensions={1,0}\n"
                      "ROOT y = f32[64,64] dot(x, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}%s",
                      attributes));
}

// Whether the factors were rounded: TF32 makes 1 of each.
static bool rounds_factors(uint32_t device, const char *program, bool *was_cache_hit) {
  static float factors[SIDE * SIDE];
  for (size_t i = 0; i < TD_COUNT(factors); i++) factors[i] = 1 + 0x1p-13F;
  td_handle compiled = 0, argument = 0, result = 0;
  td_program_info *info = NULL;
  td_literal *got = NULL;
  ASSERT_OK(
      td_compile_program(session, program, strlen(program), &(td_program_options){device}, &compiled, &info, NULL));
  ASSERT_OK(td_upload(session, device, TD_LITERAL(TD_SHAPE(TD_F32, SIDE, SIDE), factors), &argument, NULL));
  ASSERT_OK(td_execute(session, compiled, TD_HANDLES(argument), &(td_execute_options){device}, &result, NULL));
  ASSERT_OK(td_download(session, result, &got, NULL));
  float sum = *(const float *)got->leaves[0];
  ck_assert_float_eq_tol(sum, SIDE, 0.02);
  if (was_cache_hit) *was_cache_hit = info->cache_hit;
  td_literal_free(got);
  td_free(info);
  return sum == SIDE;
}

START_TEST(the_default_precision_is_tf32_only_on_request_and_only_on_a_gpu) {
  uint32_t gpu = start_on_gpu(NULL), cpu = device_called("cpu");
  bool was_cache_hit = false;
  ck_assert(!rounds_factors(gpu, product_program(""), NULL));
  ck_assert(!rounds_factors(cpu, product_program(""), NULL));
  session->defaults_to_tf32 = true;
  ck_assert(rounds_factors(gpu, product_program(""), &was_cache_hit) && !was_cache_hit);
  ck_assert(!rounds_factors(cpu, product_program(""), &was_cache_hit) && was_cache_hit);
  ck_assert(rounds_factors(gpu, product_program(", operand_precision={default,high}"), NULL));
  ck_assert(!rounds_factors(gpu, product_program(", operand_precision={default,highest}"), NULL));
  ck_assert(!rounds_factors(gpu, product_program(", algorithm=dot_tf32_tf32_f32_x3"), NULL));
}
END_TEST

static const char *after_expanding(uint32_t gpu, const char *lines) {
  const char *program = module_of(lines);
  td_program_options options = {gpu, .dumped_passes = FLAGS("cse")};
  td_program_info *info = NULL;
  ASSERT_OK(td_compile_program(session, program, strlen(program), &options, &(td_handle){0}, &info, NULL));
  const char *text = td_arena_printf(&arena, "%.*s", (int)info->dumps->text_bytes, info->dumps->text);
  td_free(info);
  return text;
}

START_TEST(only_the_programs_own_products_take_the_default) {
  uint32_t gpu = start_on_gpu(NULL);
  session->defaults_to_tf32 = true;
  const char *text =
      after_expanding(gpu,
                      "x = f32[48,48] parameter(0) l = f32[48,48] cholesky(x), lower=true\n"
                      "f = c64[48,25] fft(l), fft_type=RFFT, fft_length={48} r = f32[48,25] real(f)\n"
                      "ROOT y = f32[48,25] dot(x, r), lhs_contracting_dims={1}, rhs_contracting_dims={0}");
  ck_assert_uint_gt(occurrences(text, " dot("), 2);
  ck_assert_uint_eq(occurrences(text, "operand_precision={high,high}"), 1);
  text = after_expanding(gpu,
                         "x = f32[2,9,9,8] parameter(0) w = f32[3,3,8,8] parameter(1)\n"
                         "ROOT y = f32[2,15,15,8] convolution(x, w), window={size=3x3 lhs_dilate=2x2}, "
                         "dim_labels=b01f_01io->b01f");
  ck_assert_uint_gt(occurrences(text, " convolution("), 0);
  ck_assert_uint_eq(occurrences(text, "operand_precision={high,high}"), occurrences(text, " convolution("));
}
END_TEST

// ---- Probes ----

START_TEST(the_card_passes_every_probe) {
  start_on_gpu(NULL);
  ck_assert_msg(!strstr(server_log(), "slow-device"), "%s", server_log());
}
END_TEST

#define PRODUCT(type, sum, attributes)         \
  "a = " type "[32,64] parameter(0) b = " type \
  "[64,32] parameter(1)\n"                     \
  "ROOT y = " sum "[32,32] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}" attributes
#define PAIRS(type, op) \
  "a = " type "[4096] parameter(0) b = " type "[4096] parameter(1) ROOT y = " type "[4096] " op "(a, b)"

static const struct {
  const char *misreading, *words;
  size_t failures;
  const char *lines, *instruction;
} misreadings[] = {
    {"f32.bf16.bf16=f32.f16.f16", "for bf16 failed their check, so our kernels do not use them: mma gives lane 0", 1,
     PRODUCT("bf16", "f32", ""), "mma"},
    {".trans.=.", "for f16 failed their check, so our kernels do not use them: ldmatrix.trans gives", 2,
     PRODUCT("f16", "f32", ""), "mma"},
    {"cvt.rna.tf32.f32=abs.f32", "for TF32 failed", 1, PRODUCT("f32", "f32", ", operand_precision={high,high}"), "mma"},
    {"mma.sync.aligned.m16n8k32=trap; mma.sync.aligned.m16n8k32", "for s8 failed", 1, PRODUCT("s8", "s32", ""), "mma"},
    {"max.NaN.bf16x2=min.NaN.bf16x2", "halves failed", 1, PAIRS("bf16", "maximum"), "bf16x2"},
    {"ldmatrix=no_such_opcode", "cannot load the code", 5, PRODUCT("bf16", "f32", ""), "mma"},
};

START_TEST(what_fails_its_probe_is_logged_and_not_used) {
  start_on_gpu(NULL);
  const char *program = module_of(misreadings[_i].lines);
  ck_assert_ptr_nonnull(strstr(expect_as_interpreted(program, 0), misreadings[_i].instruction));
  stop_server();
  setenv("TENSORD_SIM_MISREAD", misreadings[_i].misreading, 1);
  start_on_gpu(NULL);
  ck_assert_msg(strstr(server_log(), misreadings[_i].words), "%s", server_log());
  ck_assert_uint_eq(occurrences(server_log(), "failed their check"), misreadings[_i].failures);
  ck_assert_ptr_null(strstr(expect_as_interpreted(program, 0), misreadings[_i].instruction));
}
END_TEST

// ---- Machine code ----

START_TEST(machine_code_comes_from_the_cache_and_the_driver_compiles_nothing) {
  setenv("TENSORD_SIM_TRACE", "1", 1);
  for (int start = 0; start < 2; start++) {
    uint32_t gpu = start_on_gpu(FLAGS("--cache-dir", path_of("cache")));
    forget_visits();
    ck_assert_int_eq(run_scale(session, gpu, 100, 3, "x"), start);
    ck_assert_uint_eq(visits("cubin"), 1);
    ck_assert_uint_eq(visits("the driver compiles PTX"), 0);
    stop_server();
  }
}
END_TEST

START_TEST(a_driver_that_refuses_machine_code_gets_the_ptx) {
  uint32_t gpu = start_on_gpu(NULL);
  inject(_i ? "cudaFuncGetAttributes:209" : "cubin");
  run_scale(session, gpu, 100, 3, "x");
  ck_assert_uint_eq(occurrences(server_log(), "refuses a program's machine code"), 1);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("cuda routes");
  TCase *tests = add_case(suite, "any GPU");
  tcase_add_test(tests, the_card_passes_every_probe);
  tcase_add_test(tests, only_the_programs_own_products_take_the_default);
  if (!is_simulated()) return suite;
  tests = add_case(suite, "simulated GPU");
  tcase_add_test(tests, the_default_precision_is_tf32_only_on_request_and_only_on_a_gpu);
  tcase_add_loop_test(tests, what_fails_its_probe_is_logged_and_not_used, 0, TD_COUNT(misreadings));
  tcase_add_test(tests, machine_code_comes_from_the_cache_and_the_driver_compiles_nothing);
  tcase_add_loop_test(tests, a_driver_that_refuses_machine_code_gets_the_ptx, 0, 2);
  return suite;
}

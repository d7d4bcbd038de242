// Decompositions, triangular solves and transforms that go to a library, and their fallbacks.
#include <stdlib.h>

#include "tests/cuda/gpu.h"

#define CUBLAS "cublas"
#define CUFFT "cufft"
#define CUSOLVER "cusolver"

// Makes `a`: the parameter with 1,000 added to its diagonal, so that either triangle is positive definite.
#define DOMINANT(type, dims, row, column)                                       \
  "p = " type dims " parameter(0) i = s32" dims " iota(), iota_dimension=" #row \
  "\n"                                                                          \
  "j = s32" dims " iota(), iota_dimension=" #column " on = pred" dims           \
  " compare(i, j), direction=EQ\n"                                              \
  "n = f32[] constant(1000) m = " type "[] convert(n) big = " type dims         \
  " broadcast(m), dimensions={}\n"                                              \
  "raised = " type dims " add(p, big) a = " type dims " select(on, raised, p)\n"
// The same with 1,000 times the row's number, so that eigenvalues are far apart.
#define SPREAD(type)                                                                                             \
  "p = " type                                                                                                    \
  "[257,257] parameter(0) i = f32[257,257] iota(), iota_dimension=0\n"                                           \
  "j = f32[257,257] iota(), iota_dimension=1 on = pred[257,257] compare(i, j), direction=EQ\n"                   \
  "n = f32[] constant(-1000) big = f32[257,257] broadcast(n), dimensions={} d = f32[257,257] multiply(i, big)\n" \
  "e = " type "[257,257] convert(d) raised = " type "[257,257] add(p, e) a = " type                              \
  "[257,257] select(on, raised, p)\n"
#define CALL(target) "custom-call(a), custom_call_target=\"" target "\""

typedef struct program {
  const char *library;  // NULL if there is to be no call.
  double tolerance;
  const char *lines;
} program;

// The first of each kind is small enough for its fallback to be simulated, and has over 16,384 results.
enum { CHOLESKY, LU, QR, REFLECTORS, SOLVE, FFT, IRFFT, KIND_COUNT };
static const program cases[] = {
    [CHOLESKY] = {CUSOLVER, 1e-4, DOMINANT("f32", "[130,130]", 0, 1) "ROOT l = f32[130,130] cholesky(a), lower=true"},
    [LU] = {CUSOLVER, 1e-9,
            "a = f64[260,64] parameter(0) ROOT f = (f64[260,64], s32[64], s32[260]) " CALL("LuDecomposition")},
    [QR] = {CUSOLVER, 1e-3, "a = f32[260,64] parameter(0) ROOT f = (f32[260,64], f32[64]) " CALL("Qr")},
    [REFLECTORS] =
        {CUSOLVER, 1e-4,
         "p = f32[250,66] parameter(0) t = f32[64] parameter(1) n = f32[] constant(0.01)\n"
         "all = f32[250,66] broadcast(n), dimensions={} a = f32[250,66] multiply(p, all) s = f32[64] sine(t)\n"
         "ROOT q = f32[250,66] custom-call(a, s), custom_call_target=\"ProductOfElementaryHouseholderReflectors\""},
    [SOLVE] =
        {CUBLAS, 1e-6,
         DOMINANT(
             "f32", "[64,64]", 0,
             1) "b = f32[64,260] parameter(1)\n"
                "ROOT x = f32[64,260] triangular-solve(a, b), left_side=true, lower=true, transpose_a=NO_TRANSPOSE"},
    [FFT] = {CUFFT, 1e-3, "x = c64[3,90,64] parameter(0) ROOT y = c64[3,90,64] fft(x), fft_type=FFT, fft_length={64}"},
    // Its input is not Hermitian, and is read again.
    [IRFFT] = {CUFFT, 1e-5,
               "x = c64[30,6,10,6] parameter(0) y = f32[30,6,10,10] fft(x), fft_type=IRFFT, fft_length={6,10,10}\n"
               "ROOT both = (f32[30,6,10,10], c64[30,6,10,6]) tuple(y, x)"},

    {CUSOLVER, 1e-10, DOMINANT("c128", "[2,2,65,65]", 2, 3) "ROOT u = c128[2,2,65,65] cholesky(a), lower=false"},
    {CUSOLVER, 1e-4, DOMINANT("c64", "[64,64]", 0, 1) "ROOT l = c64[64,64] cholesky(a), lower=true"},
    {CUSOLVER, 1e-2, DOMINANT("bf16", "[64,64]", 0, 1) "ROOT u = bf16[64,64] cholesky(a), lower=false"},
    // Only the second matrix is not positive definite.
    {CUSOLVER, 1e-10,
     DOMINANT("f64", "[3,64,64]", 1, 2) "k = s32[3,64,64] iota(), iota_dimension=0 at = s32[3,64,64] multiply(i, k)\n"
                                        "c = s32[] constant(63) last = s32[3,64,64] broadcast(c), dimensions={} is = "
                                        "pred[3,64,64] compare(at, last), direction=EQ\n"
                                        "minus = f64[3,64,64] negate(a) b = f64[3,64,64] select(is, minus, a) ROOT l = "
                                        "f64[3,64,64] cholesky(b), lower=true"},
    {CUSOLVER, 1e-9,
     "p = c128[2,64,70] parameter(0) a = c128[2,64,70] sqrt(p)\n"
     "ROOT f = (c128[2,64,70], s32[2,64], s32[2,64]) " CALL("LuDecomposition")},
    {CUSOLVER, 1e-9, "a = c128[2,64,70] parameter(0) ROOT f = (c128[2,64,70], c128[2,64]) " CALL("Qr")},
    {CUSOLVER, 1e-9,
     "a = c128[2,70,64] parameter(0) f = (c128[2,70,64], c128[2,64]) " CALL(
         "Qr") "\n"
               "v = c128[2,70,64] get-tuple-element(f), index=0 s = c128[2,64] get-tuple-element(f), index=1\n"
               "ROOT q = c128[2,70,64] custom-call(v, s), "
               "custom_call_target=\"ProductOfElementaryHouseholderReflectors\""},
    {CUSOLVER, 1e-5,
     SPREAD("f32") "ROOT f = (f32[257,257], f32[257]) " CALL("Eigh") ", backend_config=\"1,1,100,1e-6\""},
    {CUSOLVER, 1e-6,
     SPREAD("c128") "ROOT f = (c128[257,257], f64[257]) " CALL("Eigh") ", backend_config=\"0,1,100,1e-6\""},
    {CUBLAS, 1e-12,
     DOMINANT("c128", "[2,64,64]", 1,
              2) "b = c128[2,5,64] parameter(1)\n"
                 "ROOT x = c128[2,5,64] triangular-solve(a, b), left_side=false, lower=true, transpose_a=ADJOINT"},
    {CUBLAS, 1e-6,
     DOMINANT("c64", "[64,64]", 0,
              1) "b = c64[64,1] parameter(1)\n"
                 "ROOT x = c64[64,1] triangular-solve(a, b), left_side=true, lower=false, transpose_a=TRANSPOSE"},
    {CUBLAS, 1e-9,
     "p = f64[64,64] parameter(0) a = f64[64,64] sine(p) b = f64[3,64] parameter(1)\n"
     "ROOT x = f64[3,64] triangular-solve(a, b), left_side=false, lower=false, unit_diagonal=true, "
     "transpose_a=NO_TRANSPOSE"},
    {CUFFT, 1e-12, "x = c128[130,131] parameter(0) ROOT y = c128[130,131] fft(x), fft_type=IFFT, fft_length={130,131}"},
    {CUFFT, 1e-3, "x = f32[500,33] parameter(0) ROOT y = c64[500,17] fft(x), fft_type=RFFT, fft_length={33}"},
    {CUFFT, 1e-10,
     "x = f64[2,70,10,12] parameter(0) ROOT y = c128[2,70,10,7] fft(x), fft_type=RFFT, fft_length={10,12}"},
    {CUFFT, 1e-5, "x = c64[512,17] parameter(0) ROOT y = f32[512,32] fft(x), fft_type=IRFFT, fft_length={32}"},
    {CUFFT, 1e-12, "x = c128[261,7,5] parameter(0) ROOT y = f64[261,7,9] fft(x), fft_type=IRFFT, fft_length={7,9}"},

    // Small matrices, many of them, and short transforms.
    {NULL, 1e-4, DOMINANT("f32", "[63,63]", 0, 1) "ROOT l = f32[63,63] cholesky(a), lower=true"},
    {NULL, 1e-4, DOMINANT("f32", "[5,64,64]", 1, 2) "ROOT l = f32[5,64,64] cholesky(a), lower=true"},
    {NULL, 1e-3, "x = c64[1100,16] parameter(0) ROOT y = c64[1100,16] fft(x), fft_type=FFT, fft_length={16}"},
};

static void expect_right(const program *p) {
  expect_as_interpreted(module_of(p->lines), p->tolerance);
}

static uint64_t routine_calls(const char *outcome) {
  return library_calls(CUBLAS, outcome) + library_calls(CUFFT, outcome) + library_calls(CUSOLVER, outcome);
}

START_TEST(a_library_gives_the_interpreters_results) {
  start_on_gpu(NULL);
  expect_right(&cases[_i]);
  ck_assert_msg(!strstr(server_log(), "slow-device"), "%s", server_log());
  ck_assert_uint_eq(routine_calls("made") > 0, cases[_i].library != NULL);
  if (cases[_i].library) ck_assert_uint_eq(library_calls(cases[_i].library, "made"), routine_calls("made"));
}
END_TEST

#define SCALED(number) \
  "p = f32[65,64] parameter(0) n = f32[] constant(" number ") all = f32[65,64] broadcast(n), dimensions={}\n" \
  "a = f32[65,64] multiply(p, all) f = (f32[65,64], f32[64]) " CALL("Qr") "\n"                            \
  "ROOT scales = f32[64] get-tuple-element(f), index=1"

START_TEST(extreme_matrices_stay_with_our_own_code) {
  static const char *const lines[] = {SCALED("1e30"), SCALED("1e-30"), SCALED("nan")};
  start_on_gpu(NULL);
  expect_as_interpreted(module_of(lines[_i]), 1e-3);
  ck_assert_uint_eq(routine_calls("made") + routine_calls("declined") + routine_calls("failed"), 0);
}
END_TEST

// Two columns at each side are zeros.
START_TEST(a_singular_matrix_has_finite_factors) {
  start_on_gpu(NULL);
  expect_as_interpreted(module_of("p = f64[64,60] parameter(0) s = f64[64,60] sine(p) z = f64[] constant(0)\n"
                                  "a = f64[64,64] pad(s, z), padding=0_0x2_2\n"
                                  "ROOT f = (f64[64,64], s32[64], s32[64]) " CALL("LuDecomposition")),
                        1e-9);
  ck_assert_uint_eq(library_calls(CUSOLVER, "failed"), 1);
  ck_assert_msg(strstr(server_log(), "a matrix is singular"), "%s", server_log());
}
END_TEST

START_TEST(qr_stays_with_our_own_code_where_a_workspace_could_overflow) {
  static const int rows[] = {4000000, 24000000};
  start_on_gpu(NULL);
  const char *lines = td_arena_printf(
      &arena,
      "a = f32[%1$d,64] parameter(0) f = (f32[%1$d,64], f32[64]) custom-call(a), custom_call_target=\"Qr\"\n"
      "v = f32[%1$d,64] get-tuple-element(f), index=0 s = f32[64] get-tuple-element(f), index=1\n"
      "ROOT q = f32[%1$d,64] custom-call(v, s), custom_call_target=\"ProductOfElementaryHouseholderReflectors\"",
      rows[_i]);
  const char *text = control("explain", module_of(lines), "");
  ck_assert_int_eq(strstr(text, "QR decomposition by cuSOLVER") != NULL, !_i);
  ck_assert_int_eq(strstr(text, "product of reflectors by cuSOLVER") != NULL, !_i);
}
END_TEST

// ---- Faults ----

START_TEST(a_library_that_fails_its_check_is_not_used) {
  setenv("TENSORD_SIM_FAULT", "wrong-sum", 1);
  start_on_gpu(NULL);
  expect_right(&cases[_i]);
  ck_assert_uint_eq(library_calls(cases[_i].library, "declined"), 1);
  ck_assert_uint_eq(routine_calls("made"), 0);
  ck_assert_msg(strstr(server_log(), "on a small case of its kind: the answer is wrong"), "%s", server_log());
}
END_TEST

START_TEST(the_check_tells_a_reflector_from_its_adjoint) {
  setenv("TENSORD_SIM_FAULT", "conjugate-scales", 1);
  start_on_gpu(NULL);
  expect_as_interpreted(
      module_of("a = c128[70,64] parameter(0) f = (c128[70,64], c128[64]) custom-call(a), custom_call_target=\"Qr\"\n"
                "v = c128[70,64] get-tuple-element(f), index=0 s = c128[64] get-tuple-element(f), index=1\n"
                "ROOT q = c128[70,64] custom-call(v, s), "
                "custom_call_target=\"ProductOfElementaryHouseholderReflectors\""),
      1e-9);
  ck_assert_uint_eq(library_calls(CUSOLVER, "declined"), 1);
}
END_TEST

static const struct {
  int number;
  const char *fault, *outcome, *words;
} faults[] = {
    {CHOLESKY, "cusolverDnCreate", "declined",
     "cuSOLVER declined, so a slower kernel runs: the Cholesky decomposition of f32[1,130,130]"},
    {LU, "large-call", "failed", "cusolverDnXgetrf gave the error 6"},
    {SOLVE, "cublasCreate_v2", "declined", "libcublas.so.13 does not start"},
    {SOLVE, "large-call", "failed", "cuBLAS failed, so a slower kernel ran: the triangular solve"},
    {FFT, "cufftXtMakePlanMany", "declined", "cufftXtMakePlanMany gave the error 16"},
    {IRFFT, "large-call", "failed", "cuFFT failed, so a slower kernel ran: the inverse Fourier transform"},
};

START_TEST(the_fallback_runs_and_the_log_says_why) {
  setenv("TENSORD_SIM_FAULT", faults[_i].fault, 1);
  start_on_gpu(NULL);
  const program *p = &cases[faults[_i].number];
  expect_right(p);
  ck_assert_uint_eq(library_calls(p->library, faults[_i].outcome), 1);
  ck_assert_uint_eq(routine_calls("made"), 0);
  ck_assert_msg(strstr(server_log(), faults[_i].words), "%s", server_log());
}
END_TEST

// The matrix is diagonal, so that our rotations have little to do.
START_TEST(an_eigenproblem_that_does_not_converge_is_solved_again) {
  setenv("TENSORD_SIM_FAULT", "no-convergence", 1);
  start_on_gpu(NULL);
  expect_as_interpreted(
      module_of("i = f32[257,257] iota(), iota_dimension=0 j = f32[257,257] iota(), iota_dimension=1\n"
                "on = pred[257,257] compare(i, j), direction=EQ c = f32[257,257] cosine(i)\n"
                "zeros = f32[257,257] broadcast(zero), dimensions={} a = f32[257,257] select(on, c, zeros)\n"
                "ROOT f = (f32[257,257], f32[257]) " CALL("Eigh") ", backend_config=\"1,1,100,1e-6\""),
      1e-5);
  ck_assert_uint_eq(library_calls(CUSOLVER, "failed"), 1);
  ck_assert_msg(strstr(server_log(), "its info is 1"), "%s", server_log());
}
END_TEST

// ---- Loops and graphs ----

// Each turn adds 1, by way of a transform and its inverse.
static const char there_and_back[] =
    "m = s32[258,64] reshape(x) c = c64[258,64] convert(m) f = c64[258,64] fft(c), fft_type=FFT, fft_length={64}\n"
    "g = c64[258,64] fft(f), fft_type=IFFT, fft_length={64} r = f32[258,64] real(g) w = f32[258,64] "
    "round-nearest-even(r)\n"
    "k = s32[258,64] convert(w) flat = s32[16512] reshape(k) unit = s32[] constant(1)\n"
    "units = s32[16512] broadcast(unit), dimensions={} y = s32[16512] add(flat, units)";

START_TEST(transforms_run_in_graphs) {
  enum { TURNS = 20 };
  start_on_gpu(NULL);
  expect_as_interpreted(loop_program(16512, TURNS, there_and_back), 0);
  ck_assert_uint_eq(library_calls(CUFFT, "made"), 2 * TURNS);
  ck_assert_uint_gt(graph_launches("hit"), 0);
  ck_assert_uint_eq(graph_launches("failed"), 0);
}
END_TEST

// A loop this short is written out among the launches of one graph.
START_TEST(a_loop_goes_on_after_one_call_has_failed) {
  enum { TURNS = 6 };
  setenv("TENSORD_SIM_FAULT", "large-call@4", 1);
  start_on_gpu(NULL);
  expect_as_interpreted(loop_program(16512, TURNS, there_and_back), 0);
  ck_assert_uint_eq(library_calls(CUFFT, "failed"), 1);
  ck_assert_uint_eq(library_calls(CUFFT, "made"), 2 * TURNS - 1);
}
END_TEST

// The factor of a multiple of the identity is its root.
START_TEST(decompositions_stay_outside_graphs) {
  enum { TURNS = 20 };
  start_on_gpu(NULL);
  expect_as_interpreted(
      loop_program(
          4096, TURNS,
          "m = s32[64,64] reshape(x) f = f32[64,64] convert(m) square = f32[64,64] multiply(f, f)\n"
          "p = s32[64,64] iota(), iota_dimension=0 q = s32[64,64] iota(), iota_dimension=1\n"
          "on = pred[64,64] compare(p, q), direction=EQ unit = f32[64,64] convert(on)\n"
          "raised = f32[64,64] add(square, unit) a = f32[64,64] multiply(raised, unit)\n"
          "l = f32[64,64] cholesky(a), lower=true w = f32[64,64] round-nearest-even(l) v = f32[64,64] add(w, unit)\n"
          "k = s32[64,64] convert(v) y = s32[4096] reshape(k)"),
      0);
  ck_assert_uint_eq(library_calls(CUSOLVER, "made"), TURNS);
  ck_assert_uint_gt(graph_launches("hit"), 0);
  ck_assert_uint_eq(graph_launches("failed"), 0);
}
END_TEST

// ---- For people ----

START_TEST(explain_counts_the_call_and_not_its_fallback) {
  start_on_gpu(NULL);
  const char *text = control("explain", module_of(cases[FFT].lines), "--json");
  ck_assert_msg(strstr(text, "\"routine\"") && strstr(text, "\"cuFFT\"") && strstr(text, "\"launches\": 1,"), "%s",
                text);
  ck_assert_ptr_nonnull(strstr(text, "\"moved_bytes\": 276480,"));
  text = control("explain", module_of(cases[QR].lines), "--json");
  ck_assert_msg(strstr(text, "\"launches_outside_graphs\": 2,") && strstr(text, "\"host_waits\": 2"), "%s", text);
  text = control("explain", module_of(cases[QR].lines), "");
  ck_assert_msg(strstr(text, "QR decomposition by cuSOLVER") && strstr(text, "f, if the library does not run"), "%s",
                text);
}
END_TEST

START_TEST(a_profile_says_who_did_the_work) {
  static const char *const places[] = {"", "cufftCreate", "large-call"};
  if (_i) setenv("TENSORD_SIM_FAULT", places[_i], 1);
  start_on_gpu(NULL);
  const char *table = control("profile", module_of(cases[FFT].lines), "--runs 1");
  ck_assert_msg(strstr(table, _i ? "  [not by cuFFT] y" : "  [cuFFT] y"), "%s", table);
  ck_assert_msg((occurrences(table, "\n") > 3) == (_i > 0), "%s", table);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("cuda routines");
  TCase *tests = add_case(suite, "any GPU");
  tcase_add_loop_test(tests, a_library_gives_the_interpreters_results, 0, TD_COUNT(cases));
  tcase_add_loop_test(tests, extreme_matrices_stay_with_our_own_code, 0, 3);
  tcase_add_test(tests, a_singular_matrix_has_finite_factors);
  tcase_add_loop_test(tests, qr_stays_with_our_own_code_where_a_workspace_could_overflow, 0, 2);
  tcase_add_test(tests, transforms_run_in_graphs);
  tcase_add_test(tests, decompositions_stay_outside_graphs);
  tcase_add_test(tests, explain_counts_the_call_and_not_its_fallback);
  tcase_add_loop_test(tests, a_profile_says_who_did_the_work, 0, is_simulated() ? 3 : 1);
  if (!is_simulated()) return suite;
  tests = add_case(suite, "simulated GPU");
  tcase_add_loop_test(tests, a_library_that_fails_its_check_is_not_used, 0, KIND_COUNT);
  tcase_add_test(tests, the_check_tells_a_reflector_from_its_adjoint);
  tcase_add_loop_test(tests, the_fallback_runs_and_the_log_says_why, 0, TD_COUNT(faults));
  tcase_add_test(tests, an_eigenproblem_that_does_not_converge_is_solved_again);
  tcase_add_test(tests, a_loop_goes_on_after_one_call_has_failed);
  return suite;
}

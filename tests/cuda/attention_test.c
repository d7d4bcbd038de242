// Attention that goes to cuDNN, and what only looks like it.
#include <stdlib.h>
#include <unistd.h>

#include "tests/cuda/gpu.h"

#define CUDNN "cudnn"

// Lines that make `masked` from `scaled`. The queries and the keys are its last two dimensions, and `i` and `j` count
// them.
#define UNMASKED "masked = $S copy(scaled)"
#define FILLED(number, direction, order)                                        \
  "mask = $P compare(i, j), direction=" direction " f = f32[] constant(" number \
  ") fill = $S broadcast(f), dimensions={}\n"                                   \
  "masked = $S select(mask, " order ")"
#define CAUSAL FILLED("-2.38e38", "GE", "scaled, fill")

// The lists are of dimensions.
typedef struct attention {
  const char *type, *q, *k, *scores, *rows, *output;
  const char *first_dot, *second_dot;  // The second has its operands too.
  const char *mask, *root;
} attention;

#define HEADS_FIRST(type, queries, keys)                                                                              \
  type, "2,4," #queries ",64", "2,4," #keys ",64", "2,4," #queries "," #keys, "2,4," #queries, "2,4," #queries ",64", \
      "lhs_batch_dims={0,1}, rhs_batch_dims={0,1}, lhs_contracting_dims={3}, rhs_contracting_dims={3}",               \
      "(p, v), lhs_batch_dims={0,1}, rhs_batch_dims={0,1}, lhs_contracting_dims={3}, rhs_contracting_dims={2}"

enum { PLAIN, GROUPED };
static const attention routed[] = {
    [PLAIN] = {HEADS_FIRST("bf16", 256, 256), UNMASKED},
    // With the positions before the heads, and the output transposed twice, as JAX has them.
    [GROUPED] =
        {"bf16", "2,2,2,256,64", "2,256,2,64", "2,2,2,256,256", "2,2,2,256", "2,2,64,2,256",
         "lhs_batch_dims={0,1}, rhs_batch_dims={0,2}, lhs_contracting_dims={4}, rhs_contracting_dims={3}",
         "(v, p), lhs_batch_dims={0,2}, rhs_batch_dims={0,1}, lhs_contracting_dims={1}, rhs_contracting_dims={4}",
         CAUSAL, "bf16[2,256,2,2,64] transpose(o), dimensions={0,4,1,3,2}"},
    {HEADS_FIRST("f16", 250, 300), FILLED("-inf", "LT", "fill, scaled")},
    {HEADS_FIRST("f16", 300, 250), UNMASKED},
    // One head, no batch, and the width first, so that each array is copied.
    {"bf16", "128,520", "128,520", "520,520", "520", "128,520", "lhs_contracting_dims={0}, rhs_contracting_dims={0}",
     "(v, p), lhs_contracting_dims={1}, rhs_contracting_dims={1}", CAUSAL},
    // All heads share their keys.
    {"f16", "4,384,64", "384,64", "4,384,384", "4,384", "4,384,64",
     "lhs_contracting_dims={2}, rhs_contracting_dims={1}", "(p, v), lhs_contracting_dims={2}, rhs_contracting_dims={0}",
     CAUSAL},
};

static const attention kept[] = {
    // Scores could be lower than this.
    {HEADS_FIRST("bf16", 256, 256), FILLED("-1e9", "GE", "scaled, fill")},
    {HEADS_FIRST("bf16", 256, 256), FILLED("-inf", "GT", "scaled, fill")},
    {HEADS_FIRST("bf16", 256, 256), FILLED("-inf", "LE", "scaled, fill")},
    {HEADS_FIRST("bf16", 256, 256), FILLED("-inf", "GE", "fill, scaled")},
    {HEADS_FIRST("bf16", 256, 256), "masked = $S tanh(scaled)"},
    // They could overflow.
    {HEADS_FIRST("f16", 256, 256), "narrow = f16[2,4,256,256] convert(scaled) masked = $S convert(narrow)"},
    {HEADS_FIRST("bf16", 256, 256), CAUSAL, "(bf16[2,4,256,64], f32[2,4,256]) tuple(o, total)"},
    {HEADS_FIRST("f32", 256, 256), UNMASKED},
    {HEADS_FIRST("bf16", 128, 128), UNMASKED},
};

static const char *replaced(const char *text, const char *mark, const char *words) {
  const char *found = strstr(text, mark);
  if (!found) return text;
  return td_arena_printf(&arena, "%.*s%s%s", (int)(found - text), text, words,
                         replaced(found + strlen(mark), mark, words));
}

static const char *program_of(const attention *a) {
  static const char *const leading[] = {"", "0", "0,1", "0,1,2", "0,1,2,3"};
  size_t last = occurrences(a->scores, ",");
  const char *lines = td_arena_printf(
      &arena,
      "q = %1$s[%2$s] parameter(0) k = %1$s[%3$s] parameter(1) v = %1$s[%3$s] parameter(2)\n"
      "s = $S dot(q, k), %4$s\n c = f32[] constant(0.015625) scale = $S broadcast(c), dimensions={}\n"
      "scaled = $S multiply(s, scale) i = s32[%5$s] iota(), iota_dimension=%6$zu j = s32[%5$s] iota(), "
      "iota_dimension=%7$zu\n"
      "%8$s\n top = f32[%9$s] reduce(masked, low), dimensions={%7$zu}, to_apply=maximum_f32\n"
      "tops = $S broadcast(top), dimensions={%10$s} shifted = $S subtract(masked, tops) e = $S exponential(shifted)\n"
      "total = f32[%9$s] reduce(e, zero), dimensions={%7$zu}, to_apply=add_f32\n"
      "totals = $S broadcast(total), dimensions={%10$s} shares = $S divide(e, totals) p = %1$s[%5$s] convert(shares)\n"
      "o = %1$s[%11$s] dot%12$s\n%13$s%14$s",
      a->type, a->q, a->k, a->first_dot, a->scores, last - 1, last, a->mask, a->rows, leading[last], a->output,
      a->second_dot, a->root ? "ROOT r = " : "", a->root ? a->root : "");
  lines = replaced(lines, "$S", td_arena_printf(&arena, "f32[%s]", a->scores));
  return module_of(replaced(lines, "$P", td_arena_printf(&arena, "pred[%s]", a->scores)));
}

static void expect_right(const attention *a) {
  expect_as_interpreted(program_of(a), 0.03);
}

static bool is_routed(const char *program, const char *flags) {
  return strstr(control("explain", program, flags), "attention by cuDNN") != NULL;
}

START_TEST(cudnn_gives_the_interpreters_results) {
  start_on_gpu(NULL);
  expect_right(&routed[_i]);
  ck_assert_msg(library_calls(CUDNN, "made") == 1 && !strstr(server_log(), "slow-device"), "%s", server_log());
}
END_TEST

START_TEST(what_cudnn_would_do_otherwise_is_kept) {
  start_on_gpu(NULL);
  for (size_t i = 0; i < TD_COUNT(kept); i++) ck_assert_msg(!is_routed(program_of(&kept[i]), ""), "case %zu", i);
  const char *plain = program_of(&routed[PLAIN]);
  ck_assert(is_routed(plain, "") && !is_routed(plain, "--disable-pass attention"));
}
END_TEST

// Each power is divided by the sum of three copies of itself, so all weights are a third.
START_TEST(a_sum_along_another_dimension_makes_no_softmax) {
  start_on_gpu(NULL);
  const char *program = replaced(program_of(&routed[PLAIN]), "shares = f32[2,4,256,256] divide(e, totals)",
                                 "copies = f32[2,4,256,256,3] broadcast(e), dimensions={0,1,2,3}\n"
                                 "thrice = f32[2,4,256,256] reduce(copies, zero), dimensions={4}, to_apply=add_f32\n"
                                 "shares = f32[2,4,256,256] divide(e, thrice)");
  expect_as_interpreted(program, 0.03);
  ck_assert_uint_eq(library_calls(CUDNN, "made"), 0);
}
END_TEST

START_TEST(a_table_is_a_causal_mask_only_if_every_entry_fits) {
  start_on_gpu(NULL);
  for (int stray = 0; stray < 2; stray++) {
    td_text mask = {0};
    td_text_printf(&arena, &mask, "table = pred[256,256] constant({");
    for (int i = 0; i < 256 * 256; i++) {
      bool is_shown = i / 256 >= i % 256 || (stray && i == 200 * 256 + 255);
      td_text_printf(&arena, &mask, "%s%d%s", i % 256 ? "," : i ? ",{" : "{", is_shown, i % 256 == 255 ? "}" : "");
    }
    td_text_printf(&arena, &mask,
                   "}) mask = $P broadcast(table), dimensions={2,3}\n"
                   "fill = $S broadcast(low), dimensions={} masked = $S select(mask, scaled, fill)");
    ck_assert_int_eq(is_routed(program_of(&(attention){HEADS_FIRST("bf16", 256, 256), mask.items}), ""), !stray);
  }
}
END_TEST

START_TEST(it_is_one_launch_with_no_copies) {
  start_on_gpu(NULL);
  const char *text = control("explain", program_of(&routed[GROUPED]), "--json");
  ck_assert_msg(strstr(text, "\"launches\": 1,") && strstr(text, "\"launches_outside_graphs\": 0,"), "%s", text);
}
END_TEST

// The check of the route is the first large call.
START_TEST(our_kernels_take_over) {
  static const char *const faults[][3] = {
      {"wrong-sum", "declined", "the answer is wrong"},
      {"large-call@2", "failed", "cuDNN failed, so a slower kernel ran: the attention"},
      {"old-cudnn", "declined", "attention is faulty in cuDNN 9.10.0 and 9.10.1"}};
  setenv("TENSORD_SIM_FAULT", faults[_i][0], 1);
  start_on_gpu(NULL);
  expect_right(&routed[_i]);
  ck_assert_uint_eq(library_calls(CUDNN, faults[_i][1]), 1);
  ck_assert_msg(!library_calls(CUDNN, "made") && strstr(server_log(), faults[_i][2]), "%s", server_log());
}
END_TEST

// The real cuDNN's compiler runs on a second copy of the C library, and a sanitizer does not survive that.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { HAS_SANITIZER = true };
#else
enum { HAS_SANITIZER = false };
#endif

// Loading a program is enough to ask it. It compiles the kernels, and the stand-in runs the graphs.
START_TEST(the_real_cudnn_has_an_engine) {
  static const char *const capabilities[] = {"90", "80", "100"};
  setenv("TENSORD_SIM_CUDNN", REAL_LIBRARIES, 1);
  setenv("TENSORD_SIM_CAPABILITY", capabilities[_i], 1);
  uint32_t gpu = start_on_gpu(NULL);
  for (size_t i = 0; !_i && i < TD_COUNT(routed); i++) {
    const char *program = program_of(&routed[i]);
    td_program_info *info = NULL;
    ASSERT_OK(td_compile_program(session, program, strlen(program), &(td_program_options){gpu}, &(td_handle){0}, &info,
                                 NULL));
    td_free(info);
  }
  expect_right(&routed[GROUPED]);
  ck_assert_msg(library_calls(CUDNN, "made") == 1 && !strstr(server_log(), "slow-device"), "%s", server_log());
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("cuda attention");
  TCase *tests = add_case(suite, "any GPU");
  tcase_add_loop_test(tests, cudnn_gives_the_interpreters_results, 0, TD_COUNT(routed));
  tcase_add_test(tests, what_cudnn_would_do_otherwise_is_kept);
  tcase_add_test(tests, a_sum_along_another_dimension_makes_no_softmax);
  tcase_add_test(tests, a_table_is_a_causal_mask_only_if_every_entry_fits);
  tcase_add_test(tests, it_is_one_launch_with_no_copies);
  if (!is_simulated()) return suite;
  tests = add_case(suite, "simulated GPU");
  tcase_add_loop_test(tests, our_kernels_take_over, 0, 3);
  if (!HAS_SANITIZER && access(REAL_LIBRARIES "/libcudnn_graph.so.9", R_OK) == 0 &&
      access(REAL_LIBRARIES "/stubs/libcuda.so", R_OK) == 0)
    tcase_add_loop_test(tests, the_real_cudnn_has_an_engine, 0, 3);
  return suite;
}

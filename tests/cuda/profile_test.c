// `tensorctl profile` on a GPU.
#include <jansson.h>
#include <stdlib.h>

#include "tests/cuda/gpu.h"

enum { TURNS = 300 };  // More than the worker has events for.

static const char *profile(const char *program, const char *flags) {
  return control("profile", program, td_arena_printf(&arena, "--runs 1 %s", flags));
}

// Over the objects of a list whose member `name` holds these words.
static double sum_of(const json_t *list, const char *name, const char *words, const char *member) {
  double sum = 0;
  for (size_t i = 0; i < json_array_size(list); i++) {
    const json_t *item = json_array_get(list, i);
    if (!strstr(json_string_value(json_object_get(item, name)), words)) continue;
    sum += member ? json_number_value(json_object_get(item, member)) : 1;
  }
  return sum;
}

START_TEST(each_call_in_a_loop_is_timed) {
  start_on_gpu(NULL);
  const char *program = loop_program(100, TURNS, "square = s32[100] multiply(x, x) y = s32[100] add(square, x)");
  json_t *report =
      json_loads(profile(program, td_arena_printf(&arena, "--json --trace %s", path_of("trace.json"))), 0, NULL);
  json_t *trace = json_load_file(path_of("trace.json"), 0, NULL);
  const json_t *steps = json_object_get(report, "steps"), *events = json_object_get(trace, "traceEvents");
  ck_assert_double_eq(sum_of(steps, "ops", "square", "calls"), TURNS);
  ck_assert_double_eq(sum_of(events, "name", "square", NULL), TURNS);
  double ms = sum_of(steps, "ops", "square", "ms");
  ck_assert_double_gt(ms, 0);
  ck_assert_double_eq_tol(sum_of(events, "name", "square", "dur") / 1e3, ms, ms * 1e-6);
  json_decref(report);
  json_decref(trace);
}
END_TEST

static const char library_lines[] =
    "x = f32[162,162] parameter(0) i = f32[2,21,20,32] parameter(1) w = f32[3,3,32,18] parameter(2)\n"
    "product = f32[162,162] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
    "image = f32[2,21,20,18] convolution(i, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f\n"
    "ROOT both = (f32[162,162], f32[2,21,20,18]) tuple(product, image)";

START_TEST(library_calls_are_timed_and_marked) {
  start_on_gpu(NULL);
  const char *table = profile(module_of(library_lines), "");
  ck_assert_msg(strstr(table, "  [cuBLASLt] product") && occurrences(table, "[cuDNN] ") == 1, "%s", table);
  json_t *report = json_loads(profile(module_of(library_lines), "--json"), 0, NULL);
  const json_t *steps = json_object_get(report, "steps");
  ck_assert_double_eq(sum_of(steps, "ops", "product", "library_calls"), 1);
  ck_assert_double_eq(sum_of(steps, "ops", "product", "flops"), 2 * 162 * 162 * 162);
  ck_assert_double_gt(sum_of(steps, "ops", "product", "ms"), 0);
  json_decref(report);
}
END_TEST

START_TEST(the_mark_says_what_ran_and_not_what_was_planned) {
  setenv("TENSORD_SIM_FAULT", "cublasLtMatmul", 1);
  start_on_gpu(NULL);
  const char *table = profile(module_of(library_lines), "");
  ck_assert_msg(strstr(table, "  [not by cuBLASLt] product") && strstr(table, "[cuDNN] "), "%s", table);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("GPU profile");
  TCase *tests = add_case(suite, "profile");
  tcase_add_test(tests, each_call_in_a_loop_is_timed);
  tcase_add_test(tests, library_calls_are_timed_and_marked);
  if (is_simulated()) tcase_add_test(tests, the_mark_says_what_ran_and_not_what_was_planned);
  return suite;
}

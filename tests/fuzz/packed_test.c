// Packed arrays of s4 and u4, read and written in each way. Each program must agree with the evaluator.
#include "compiler/compile.h"
#include "tests/fuzz/samples.h"
#include "tests/support/testing.h"

static const char callees[] =
    "sum {\n a = s4[] parameter(0)\n b = s4[] parameter(1)\n r = s4[] add(a, b)\n}\n"
    "less {\n a = s4[] parameter(0)\n b = s4[] parameter(1)\n r = pred[] compare(a, b), direction=LT\n}\n"
    "second {\n a = s4[] parameter(0)\n b = s4[] parameter(1)\n r = s4[] add(b, b)\n}\n";

#define SLICE(from, to, bounds) \
  "x = s4[" from "] parameter(0)\n s = s4[" to "] slice(x), slice={" bounds "}\n r = f32[" to "] convert(s)"
#define PRODUCT(rows, depth, columns, weights, along)                                              \
  "x = f32[" rows "," depth "] parameter(0)\n w = s4[" weights "] parameter(1)\n v = f32[" weights \
  "] convert(w)\n"                                                                                 \
  "r = f32[" rows "," columns "] dot(x, v), lhs_contracting_dims={1}, rhs_contracting_dims={" along "}"
#define SCATTER(columns, combiner)                                                                           \
  "x = s4[900," columns "] parameter(0)\n i = s32[40,1] parameter(1)\n u = s4[40," columns                   \
  "] parameter(2)\n r = s4[900," columns                                                                     \
  "] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, " \
  "index_vector_dim=1, to_apply=" combiner

static const char *const programs[] = {
    // Loads: from either half of a byte, at each stride that has a way of its own, and up to the very end.
    "x = u4[1001] parameter(0)\n r = f64[1001] convert(x)",
    SLICE("1000", "999", "[1:1000]"),
    SLICE("37,101", "36,99", "[1:37], [2:101]"),
    SLICE("1001", "501", "[0:1001:2]"),
    SLICE("1000", "500", "[1:1000:2]"),
    SLICE("1001", "334", "[1:1001:3]"),
    SLICE("1000", "250", "[3:1000:4]"),
    SLICE("1001", "143", "[6:1001:7]"),
    "x = s4[35,67] parameter(0)\n v = s4[35,67] reverse(x), dimensions={1}\n r = s32[35,67] convert(v)",
    "x = s4[1002] parameter(0)\n r = s4[1002] reverse(x), dimensions={0}",
    "x = u4[67,131] parameter(0)\n t = u4[131,67] transpose(x), dimensions={1,0}\n r = u8[131,67] convert(t)",
    "x = s4[9,61] parameter(0)\n z = s4[] constant(-3)\n r = s4[11,67] pad(x, z), padding=1_1x3_3",
    "x = s4[9,77] parameter(0)\n i = s32[21,1] parameter(1)\n r = s4[21,77] gather(x, i), offset_dims={1}, "
    "collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,77}",
    // The result is as large as the operand, and must not take its place.
    "p = s4[4000] parameter(0)\n n = s4[4000] negate(p)\n x = s4[4000] opt-barrier(n)\n"
    "s = s4[2000] slice(x), slice={[0:2000]}\n r = s8[2000] convert(s)",
    "x = s4[333,2] parameter(0)\n r = u8[333] bitcast-convert(x)",
    "x = u32[77] parameter(0)\n r = u4[77,8] bitcast-convert(x)",
    "c = s4[5] constant({1, -2, 3, -8, 7})\n x = s4[5] parameter(0)\n r = s4[5] multiply(x, c)",
    PRODUCT("1", "300", "513", "300,513", "0"),
    PRODUCT("8", "256", "512", "256,512", "0"),
    PRODUCT("8", "301", "515", "301,515", "0"),
    PRODUCT("40", "301", "515", "515,301", "1"),
    // Ops that write a byte for each element first.
    "x = s4[3,5] parameter(0)\n y = s4[3,2] parameter(1)\n r = s4[3,7] concatenate(x, y), dimensions={1}",
    "x = s4[7,33] parameter(0)\n r = s4[7,33] sort(x), dimensions={1}, to_apply=less",
    "x = s4[7,33] parameter(0)\n z = s4[] constant(1)\n r = s4[7] reduce(x, z), dimensions={1}, to_apply=sum",
    "x = s4[7,33] parameter(0)\n d = s32[7,7] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
    "r = s4[7,7] convert(d)",
    SCATTER("33", "sum"),
};

// Each has an array of 900 rows, of which it changes a few.
#define UPDATE(columns, window, start)                                                                     \
  "x = s4[900," columns "] parameter(0)\n u = s4[" window                                                  \
  "] parameter(1)\n i = s32[] parameter(2)\n"                                                              \
  "two = s32[] constant(2)\n odd = s32[] constant(1)\n a = s32[] abs(i)\n even = s32[] multiply(a, two)\n" \
  "j = s32[] add(even, odd)\n r = s4[900," columns "] dynamic-update-slice(x, u, " start ")"

static const char *const updates[] = {
    UPDATE("64", "3,64", "j, j"),
    UPDATE("65", "3,65", "j, j"),
    UPDATE("65", "4,65", "even, j"),
    UPDATE("65", "5,64", "j, j"),
    UPDATE("65", "5,64", "j, even"),
    UPDATE("64", "5,33", "j, j"),
    UPDATE("64", "1,1", "j, j"),
    "x = s4[900,8] parameter(0)\n y = s8[2,50] parameter(1)\n w = s8[50,8] parameter(2)\n i = s32[] parameter(3)\n"
    "d = s32[2,8] dot(y, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n u = s4[2,8] convert(d)\n"
    "r = s4[900,8] dynamic-update-slice(x, u, i, i)",
    SCATTER("64", "sum"),
    SCATTER("2", "second"),
};

static td_arena arena;

static void free_arena(void) {
  td_arena_free(&arena);
}

START_TEST(loads_and_stores_agree_with_the_evaluator) {
  assert_agreement(sample_program(&arena, callees, programs[_i / 2], STYLE_SMALL),
                   cpu_options(_i % 2 ? "x86-64-v3" : NULL));
}

START_TEST(an_update_works_in_place) {
  program p = sample_program(&arena, callees, updates[_i], STYLE_SMALL);
  p.donates = true;
  td_compile_options options = cpu_options(NULL);
  assert_agreement(p, options);

  td_module *module = sample_program(&arena, callees, updates[_i], STYLE_SMALL).module;
  TD_PUSH(&arena, &module->aliases, (td_alias){0, 0});
  Td__Executable *executable = NULL;
  ASSERT_OK(td_compile(module, &options, &executable));
  ck_assert_uint_eq(executable->plan->n_reusable, 1);
  ck_assert_uint_lt(executable->signature->temp_bytes, 900);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("packed");
  TCase *tests = tcase_create("packed");
  tcase_set_timeout(tests, 60);
  tcase_add_checked_fixture(tests, NULL, free_arena);
  tcase_add_loop_test(tests, loads_and_stores_agree_with_the_evaluator, 0, 2 * TD_COUNT(programs));
  tcase_add_loop_test(tests, an_update_works_in_place, 0, TD_COUNT(updates));
  suite_add_tcase(suite, tests);
  return suite;
}

// The list of passes as a whole: its options, its limits, and how it scales.
#include "core/base/limits.h"
#include "tests/compiler/rewriting.h"
#include "tests/support/argmax.h"
#include "tests/support/targets.h"

static td_arena arena;

static void free_arena(void) {
  td_arena_free(&arena);
}

static void record_dump(void *context, const char *pass, const char *text) {
  td_text_printf(&arena, context, "%s:%zu ", pass, count_instructions(parse_module(&arena, text)));
}

START_TEST(dumps_and_skips_by_name) {
  td_text dumps = {0};
  td_compile_options options = {passes_alone(),
                                .disabled_pass_count = 1,
                                .disabled_passes = (const char *[]){"dce"},
                                .dumped_pass_count = 4,
                                .dumped_passes = (const char *[]){"inline", "expand", "dce", "cse"},
                                .dump = record_dump,
                                .dump_context = &dumps};
  td_module *module = parse_module(
      &arena,
      ENTRY("x = f32[] parameter(0)\n a = f32[] abs(x)\n b = f32[] abs(x)\n c = f32[] copy(b)\n n = f32[] negate(x)"));
  ASSERT_OK(td_run_hlo_passes(module, &options));
  ck_assert_str_eq(dumps.items, "inline:5 expand:4 cse:3 ");
}
END_TEST

START_TEST(keeps_the_entry_layouts) {
  static const char *const texts[] = {
      ENTRY("x = f32[2,3]{1,0} parameter(0)\n y = f32[2,3]{0,1} copy(x)"),
      ENTRY("x = f32[2,3]{1,0} parameter(0)\n n = f32[2,3]{1,0} negate(x)\n y = f32[2,3]{0,1} copy(n)"),
  };
  td_module *module = parse_module(&arena, texts[_i]);
  ASSERT_OK(run_passes(module, true));
  td_text shapes = {0};
  td_shape_print(&arena, &shapes, module->entry->parameters.items[0]->shape, true);
  td_shape_print(&arena, &shapes, module->entry->root->shape, true);
  ck_assert_str_eq(shapes.items, "f32[2,3]{1,0}f32[2,3]{0,1}");
}
END_TEST

// Each level uses the one below it twice.
static td_module *doubling(int levels, const char *op, const char *attributes) {
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule m\nf0 {\n x = f32[] parameter(0)\n y = f32[] sine(x)\n}\n");
  for (int i = 1; i <= levels; i++) {
    td_text_printf(
        &arena, &text,
        "%sf%d {\n x = f32[] parameter(0)\n y = f32[] %s(x), %sto_apply=f%d\n z = f32[] %s(y), %sto_apply=f%d\n}\n",
        i == levels ? "ENTRY " : "", i, op, attributes, i - 1, op, attributes, i - 1);
  }
  return parse_module(&arena, text.items);
}

START_TEST(bounds_inlining) {
  const char *op = _i ? "map" : "call", *attributes = _i ? "dimensions={}, " : "";
  td_module *module = doubling(10, op, attributes);
  ASSERT_OK(run_passes(module, true));
  ck_assert_uint_eq(count_instructions(module), 1 + 1024);
  ASSERT_FAILS(run_passes(doubling(60, op, attributes), true), TD_RESOURCE_EXHAUSTED, "inlining passes the limit");
}
END_TEST

START_TEST(bounds_the_nesting_that_expansion_adds) {
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule m\nf0 {\n x = f32[2,2] parameter(0)\n y = f32[2,2] cholesky(x)\n}\n");
  for (int i = 1; i <= TD_MAX_CALL_DEPTH; i++) {
    td_text_printf(&arena, &text,
                   "%sf%d {\n x = f32[2,2] parameter(0)\n i = s32[] constant(0)\n"
                   "y = f32[2,2] conditional(i, x), branch_computations={f%d}\n}\n",
                   i == TD_MAX_CALL_DEPTH ? "ENTRY " : "", i, i - 1);
  }
  ASSERT_FAILS(run_passes(parse_module(&arena, text.items), false), TD_RESOURCE_EXHAUSTED, "nests calls more than");
}
END_TEST

START_TEST(names_what_a_comparator_cannot_hold) {
  td_module *module = parse_module(
      &arena, PROGRAM("f {\n a = s32[] parameter(0)\n b = s32[] parameter(1)\n table = s32[2] constant({3, 4})\n"
                      "e = s32[1] dynamic-slice(table, b), dynamic_slice_sizes={1}\n s = s32[] reshape(e)\n"
                      "less = pred[] compare(a, s), direction=LT\n}\n",
                      "x = s32[4] parameter(0)\n sorted = s32[4] sort(x), dimensions={0}, to_apply=f"));
  ASSERT_FAILS(run_passes(module, true), TD_UNIMPLEMENTED,
               "sort %sorted: its computation holds a constant of shape s32[2]");
}
END_TEST

// The slice could move up through every concatenate, one call deeper for each.
START_TEST(takes_long_chains) {
  enum { LENGTH = 50000 };
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule m\nENTRY main {\n c0 = f32[1] parameter(0)\n");
  for (int i = 1; i <= LENGTH; i++) {
    td_text_printf(&arena, &text, "c%d = f32[%d] concatenate(c%d, c0), dimensions={0}\n", i, i + 1, i - 1);
  }
  td_text_printf(&arena, &text, "s = f32[1] slice(c%d), slice={[0:1]}\n}\n", LENGTH);
  td_module *module = parse_module(&arena, text.items);
  ASSERT_OK(run_passes(module, true));
  ck_assert_uint_lt(count_instructions(module), LENGTH);
}
END_TEST

START_TEST(keeps_large_expansions_small) {
  static const char *const texts[] = {
      ENTRY("a = f32[9000,9000] parameter(0)\n l = f32[9000,9000] cholesky(a), lower=true"),
      ENTRY("a = f32[9000,9000] parameter(0)\n x = f32[9000,9000] triangular-solve(a, a), transpose_a=NO_TRANSPOSE"),
      ENTRY("x = c64[16777216] parameter(0)\n y = c64[16777216] fft(x), fft_type=FFT, fft_length={16777216}"),
      ENTRY("x = c64[1000003] parameter(0)\n y = c64[1000003] fft(x), fft_type=FFT, fft_length={1000003}"),
  };
  td_module *module = parse_module(&arena, texts[_i]);
  ASSERT_OK(run_passes(module, true));
  ck_assert_uint_lt(count_instructions(module), 1000);
  ck_assert_uint_lt(arena.bytes, 8 << 20);
}
END_TEST

START_TEST(bounds_fft_length) {
  td_module *module = parse_module(
      &arena,
      ENTRY("x = c64[4294967311] parameter(0)\n y = c64[4294967311] fft(x), fft_type=FFT, fft_length={4294967311}"));
  ASSERT_FAILS(run_passes(module, true), TD_RESOURCE_EXHAUSTED, "length 4294967311 is over the limit");
}
END_TEST

#define ARGMAX_DOWN(type, beats, init)                                                                             \
  PROGRAM(ARGMAX_REDUCER(type, beats), "a = " type                                                                 \
                                       "[19,300] parameter(0)\n i = s32[19,300] iota(), iota_dimension=0\n"        \
                                       "m = " type "[] constant(" init                                             \
                                       ")\n z = s32[] constant(0)\n"                                               \
                                       "t = (" type                                                                \
                                       "[300], s32[300]) reduce(a, i, m, z), dimensions={0}, to_apply=best\n r = " \
                                       "s32[300] get-tuple-element(t), index=1")

START_TEST(argmax_reduces_the_value_and_its_position_as_one_number) {
  static const char *const texts[] = {ARGMAX_DOWN("f32", "GT", "-inf"),   ARGMAX_DOWN("bf16", "LT", "inf"),
                                      ARGMAX_DOWN("f4e2m1fn", "GT", "4"), ARGMAX_DOWN("u32", "GT", "0"),
                                      ARGMAX_DOWN("s4", "LT", "7"),       ARGMAX_DOWN("pred", "GT", "false")};
  check_rewrite(&(rewrite_case){texts[_i], "+shift-left"});
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("passes");
  TCase *list = tcase_create("list");
  tcase_add_checked_fixture(list, NULL, free_arena);
  tcase_add_test(list, dumps_and_skips_by_name);
  tcase_add_loop_test(list, keeps_the_entry_layouts, 0, 2);
  tcase_add_loop_test(list, bounds_inlining, 0, 2);
  tcase_add_test(list, bounds_the_nesting_that_expansion_adds);
  tcase_add_test(list, names_what_a_comparator_cannot_hold);
  tcase_add_test(list, takes_long_chains);
  tcase_add_loop_test(list, keeps_large_expansions_small, 0, 4);
  tcase_add_test(list, bounds_fft_length);
  tcase_add_loop_test(list, argmax_reduces_the_value_and_its_position_as_one_number, 0, 6);
  suite_add_tcase(suite, list);
  return suite;
}

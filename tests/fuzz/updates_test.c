// Loops that update arrays in place, and loops that are compiled whole. Each must agree with the evaluator.
#include "compiler/compile.h"
#include "tests/fuzz/samples.h"
#include "tests/support/testing.h"

// The state is a counter i, an array a of 1,000 numbers and an array b of 100. `turn` makes the next ones, x and y.
#define STATE "(s32[], f32[1000], f32[100])"
#define LOOP(name, bound, turn)                                                                                       \
  "test" name " {\n s = " STATE " parameter(0)\n i = s32[] get-tuple-element(s), index=0\n n = s32[] constant(" bound \
  ")\n r = pred[] compare(i, n), direction=LT\n}\n"                                                                   \
  "turn" name " {\n s = " STATE                                                                                       \
  " parameter(0)\n i = s32[] get-tuple-element(s), index=0\n"                                                         \
  "a = f32[1000] get-tuple-element(s), index=1\n b = f32[100] get-tuple-element(s), index=2\n"                        \
  "one = s32[] constant(1)\n j = s32[] add(i, one)\n z = f32[] constant(0)\n" turn "\n r = " STATE                    \
  " tuple(j, x, y)\n}\n"
#define READ(name, array, at) name " = f32[1] dynamic-slice(" array ", " at "), dynamic_slice_sizes={1}\n"
#define KEEP_B "y = f32[100] reshape(b)"
#define ONE_ROW                                                    \
  "zeros = f32[1000] broadcast(z), dimensions={}\n" READ("v", "b", \
                                                         "i") "row = f32[1000] dynamic-update-slice(zeros, v, j)\n"
#define SCATTER(array, at, update, combiner)             \
  "f32[1000] scatter(" array ", " at ", " update         \
  "), update_window_dims={0}, inserted_window_dims={}, " \
  "scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=" combiner "\n"

static const char *const updates[] = {
    // The update is made from the array.
    LOOP("", "50", READ("v", "a", "i") "x = f32[1000] dynamic-update-slice(a, v, j)\n" KEEP_B),
    LOOP("", "50", READ("v", "a", "i") "x = " SCATTER("a", "j", "v", "add") KEEP_B),
    // So is its place.
    LOOP(
        "", "50",
        READ("v", "a",
             "i") "w = f32[] reshape(v)\n k = s32[] convert(w)\n x = f32[1000] dynamic-update-slice(a, v, k)\n" KEEP_B),
    // The old array is read after the update: a part of it, all of it, and beside the new one.
    LOOP("", "50",
         READ("v", "b", "j") "x = f32[1000] dynamic-update-slice(a, v, i)\n" READ(
             "w", "a", "i") "y = f32[100] dynamic-update-slice(b, w, i)"),
    LOOP("", "50",
         READ("v", "b", "j") "x = f32[1000] dynamic-update-slice(a, v, i)\n m = f32[10,100] reshape(a)\n"
                             "y = f32[100] reduce(m, z), dimensions={0}, to_apply=most"),
    LOOP("", "50",
         READ("v", "b", "j") "x = f32[1000] dynamic-update-slice(a, v, i)\n" READ("w", "a", "i")
             READ("u", "x", "i") "d = f32[1] subtract(u, w)\n y = f32[100] dynamic-update-slice(b, d, i)"),
    // An inner loop changes the array.
    LOOP("1", "9", READ("v", "a", "i") "x = f32[1000] dynamic-update-slice(a, v, j)\n y = f32[100] negate(b)")
        LOOP("", "7",
             "t = " STATE " tuple(i, a, b)\n w = " STATE " while(t), condition=test1, body=turn1\n"
             "x = f32[1000] get-tuple-element(w), index=1\n c = f32[100] get-tuple-element(w), index=2\n" READ(
                 "v", "a", "j") "y = f32[100] dynamic-update-slice(c, v, i)"),
    // A -0 that is added to itself stays for a turn.
    LOOP("", "50",
         "k = s32[] multiply(i, i)\n zeros = f32[1000] broadcast(z), dimensions={}\n v = f32[200] dynamic-slice(a, k), "
         "dynamic_slice_sizes={200}\n"
         "row = f32[1000] dynamic-update-slice(zeros, v, k)\n x = f32[1000] add(row, a)\n" KEEP_B),
    // As in gradients: zeros but for a row are added.
    LOOP("", "50", ONE_ROW "x = f32[1000] add(row, a)\n" KEEP_B),
    LOOP("", "50",
         ONE_ROW "more = " SCATTER("zeros", "i", "v", "add") "edge = f32[1000] pad(v, z), padding=900_99\n"
                                                             "both = f32[1000] add(more, edge)\n c = f32[1000] add(a, "
                                                             "row)\n x = f32[1000] add(c, both)\n" KEEP_B),
    LOOP("", "50",
         ONE_ROW "none = f32[1] broadcast(z), dimensions={}\n c = f32[1000] dynamic-update-slice(a, none, i)\n"
                 "x = f32[1000] add(c, row)\n" READ("w", "a", "i") "y = f32[100] dynamic-update-slice(b, w, j)"),
};

static td_arena arena;

static void free_arena(void) {
  td_arena_free(&arena);
}

static void keep_dump(void *context, const char *pass, const char *text) {
  (void)pass;
  td_text_printf(&arena, context, "%s", text);
}

// The negation puts -0 in the state.
static const char *agree_and_dump(const char *loops) {
  const char *callees = td_arena_printf(
      &arena, "most {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n r = f32[] maximum(a, b)\n}\n%s", loops);
  const char *body =
      "p = f32[1000] parameter(0)\n a = f32[1000] negate(p)\n b = f32[100] parameter(1)\n"
      "i = s32[] constant(0)\n s = " STATE " tuple(i, a, b)\n r = " STATE " while(s), condition=test, body=turn";
  td_text dump = {0};
  td_compile_options options = cpu_options(NULL);
  options.dumped_pass_count = 1;
  options.dumped_passes = (const char *[]){"buffer-reuse"};
  options.dump = keep_dump;
  options.dump_context = &dump;
  assert_agreement(sample_program(&arena, callees, body, STYLE_SMALL), options);
  return dump.items;
}

START_TEST(a_turn_does_not_go_through_the_whole_array) {
  const char *dump = agree_and_dump(updates[_i]), *loop = strstr(dump, ": REPEAT"), *end = NULL;
  // A loop that first clears the state of -0 comes before, and then neither is counted.
  for (const char *test = loop ? NULL : dump; test && (test = strstr(test + 1, ": BRANCH"));) loop = test;
  for (const char *jump = loop; jump && (jump = strstr(jump + 1, ": JUMP"));) end = jump;
  ck_assert(loop && end);
  const char *turn = td_arena_printf(&arena, "%.*s", (int)(end - loop), loop);
  ck_assert_msg(!strstr(turn, "<1000"), "%s", turn);
  for (const char *copy = turn; (copy = strstr(copy + 1, ": COPY"));)
    ck_assert_msg(strncmp(strchr(copy, '['), "[4000]", strlen("[4000]")) != 0, "%s", turn);
}

// The loops spend the function's budget many times over, with both counters and the sum in registers.
START_TEST(a_compiled_nest_goes_on_where_it_stopped) {
  enum { OUTER = 70, INNER = 9001 };
#define COUNTED(name, bound, turn)                                                                             \
  "test" name                                                                                                  \
  " {\n s = (u32[], u32[]) parameter(0)\n i = u32[] get-tuple-element(s), index=0\n n = u32[] constant(" bound \
  ")\n"                                                                                                        \
  "r = pred[] compare(i, n), direction=LT\n}\n"                                                                \
  "turn" name                                                                                                  \
  " {\n s = (u32[], u32[]) parameter(0)\n i = u32[] get-tuple-element(s), index=0\n"                           \
  "x = u32[] get-tuple-element(s), index=1\n one = u32[] constant(1)\n j = u32[] add(i, one)\n" turn           \
  "\n y = u32[] add(v, i)\n r = (u32[], u32[]) tuple(j, y)\n}\n"
#define RUN(name)                                                                                             \
  "z = u32[] constant(0)\n t = (u32[], u32[]) tuple(z, x)\n w = (u32[], u32[]) while(t), condition=test" name \
  ", body=turn" name "\n v = u32[] get-tuple-element(w), index=1"
  const char *loops =
      COUNTED("1", "9001", "k = u32[] constant(69069)\n v = u32[] multiply(x, k)") COUNTED("2", "70", RUN("1"));
  program p = sample_program(&arena, loops, "x = u32[] parameter(0)\n" RUN("2"), STYLE_BITS);
  uint32_t x = *(uint32_t *)p.arguments.items[0]->data;
  for (uint32_t i = 0; i < OUTER; x += i++) {
    for (uint32_t j = 0; j < INNER; j++) x = x * 69069 + j;
  }
  trial t = {&arena, .arguments = p.arguments};
  TD_PUSH(&arena, &t.results, blank_datum(&arena, p.module->entry->root->shape));
  *(uint32_t *)t.results.items[0]->data = x;
  td_compile_options options = cpu_options(NULL);
  Td__Executable *executable = NULL;
  ASSERT_OK(td_compile(p.module, &options, &executable));
  ck_assert_uint_eq(executable->plan->n_kernels, 1);
  ck_assert_pstr_eq(run_plan(&t, executable), NULL);
}

// Beside the counter, which counts down, the state has a byte that wraps around. Both are read after the loop.
START_TEST(counters_are_right_in_and_after_a_compiled_loop) {
#define COUNTERS "(s32[], s8[], s32[100])"
  const char *loops =
      "test {\n s = " COUNTERS
      " parameter(0)\n i = s32[] get-tuple-element(s), index=0\n n = s32[] constant(-7)\n"
      "r = pred[] compare(i, n), direction=GT\n}\n"
      "turn {\n s = " COUNTERS
      " parameter(0)\n i = s32[] get-tuple-element(s), index=0\n"
      "b = s8[] get-tuple-element(s), index=1\n a = s32[100] get-tuple-element(s), index=2\n"
      "three = s32[] constant(3)\n j = s32[] subtract(i, three)\n k = s8[] constant(37)\n c = s8[] add(k, b)\n"
      "old = s32[1] dynamic-slice(a, b), dynamic_slice_sizes={1}\n w = s32[] convert(b)\n"
      "v = s32[1] reshape(w)\n new = s32[1] add(old, v)\n u = s32[100] dynamic-update-slice(a, new, i)\n"
      "r = " COUNTERS " tuple(j, c, u)\n}\n";
  const char *body = "a = s32[100] parameter(0)\n i = s32[] constant(110)\n b = s8[] constant(-5)\n s = " COUNTERS
                     " tuple(i, b, a)\n r = " COUNTERS " while(s), condition=test, body=turn";
  assert_agreement(sample_program(&arena, loops, body, STYLE_BITS), cpu_options(NULL));
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("updates");
  TCase *tests = tcase_create("updates");
  tcase_add_checked_fixture(tests, NULL, free_arena);
  tcase_add_loop_test(tests, a_turn_does_not_go_through_the_whole_array, 0, TD_COUNT(updates));
  tcase_add_test(tests, a_compiled_nest_goes_on_where_it_stopped);
  tcase_add_test(tests, counters_are_right_in_and_after_a_compiled_loop);
  suite_add_tcase(suite, tests);
  return suite;
}

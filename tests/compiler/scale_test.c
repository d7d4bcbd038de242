// The compiler's memory must grow in proportion to the program. All of it but LLVM's is in the arena.
#include "compiler/compile.h"
#include "tests/compiler/rewriting.h"

// Each writes step `i`, which makes x<i> from what came before.
typedef void step_writer(td_arena *arena, td_text *text, int i);

static void elementwise(td_arena *arena, td_text *text, int i) {
  td_text_printf(arena, text, "x%d = f32[8,8] %s(x%d, x0)\n", i, i % 2 ? "add" : "multiply", i - 1);
}

static void products(td_arena *arena, td_text *text, int i) {
  td_text_printf(arena, text, "x%d = f32[8,8] dot(x%d, x0), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n", i,
                 i - 1);
}

static void long_lived(td_arena *arena, td_text *text, int i) {
  td_text_printf(arena, text, "x%d = f32[8,8] subtract(x%d, x%d)\n", i, i - 1, i / 2);
}

static void parameters(td_arena *arena, td_text *text, int i) {
  td_text_printf(arena, text, "p%d = f32[8,8] parameter(%d)\n x%d = f32[8,8] add(x%d, p%d)\n", i, i, i, i - 1, i);
}

// As an optimizer's updates: each is a result, and all share one input.
static void siblings(td_arena *arena, td_text *text, int i) {
  td_text_printf(arena, text, "p%d = f32[8,8] parameter(%d)\n x%d = f32[8,8] add(x0, p%d)\n", i, i, i, i);
}

static const char loop_callees[] =
    "test {\n s = f32[8,8] parameter(0)\n c = f32[1,1] slice(s), slice={[0:1], [0:1]}\n x = f32[] reshape(c)\n"
    "z = f32[] constant(0)\n r = pred[] compare(x, z), direction=LT\n}\n"
    "turn {\n s = f32[8,8] parameter(0)\n y = f32[8,8] reverse(s), dimensions={0}\n r = f32[8,8] add(s, y)\n}\n";

// The state of all of them comes to share memory.
static void loops(td_arena *arena, td_text *text, int i) {
  td_text_printf(arena, text, "x%d = f32[8,8] while(x%d), condition=test, body=turn\n", i, i - 1);
}

static void give_all(td_arena *arena, td_text *text, int steps) {
  for (int i = 0; i <= steps; i++) td_text_printf(arena, text, "%sf32[8,8]", i ? ", " : "all = (");
  for (int i = 0; i <= steps; i++) td_text_printf(arena, text, "%sx%d", i ? ", " : ") tuple(", i);
  td_text_printf(arena, text, ")\n");
}

static step_writer *const writers[] = {elementwise, products, long_lived, parameters, siblings, loops};

// Frees the arena.
static size_t bytes_to_compile_text(td_arena *arena, const char *text) {
  td_compile_options options = {0};
  ASSERT_OK(td_describe_cpu(NULL, 1, &options.target));
  Td__Executable *executable = NULL;
  ASSERT_OK(td_compile(parse_module(arena, text), &options, &executable));
  size_t bytes = arena->bytes;
  td_arena_free(arena);
  return bytes;
}

static size_t bytes_to_compile(step_writer *write_step, int steps) {
  td_arena arena = {0};
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule m\n%sENTRY main {\n x0 = f32[8,8] parameter(0)\n", loop_callees);
  for (int i = 1; i <= steps; i++) write_step(&arena, &text, i);
  if (write_step == siblings) give_all(&arena, &text, steps);
  td_text_printf(&arena, &text, "}\n");
  return bytes_to_compile_text(&arena, text.items);
}

START_TEST(memory_grows_linearly) {
  enum { STEPS = 6000, MOST_BYTES_PER_STEP = 64 << 10 };
  size_t bytes = bytes_to_compile(writers[_i], STEPS);
  ck_assert_uint_lt(bytes, 5 * bytes_to_compile(writers[_i], STEPS / 4));
  ck_assert_uint_lt(bytes / STEPS, MOST_BYTES_PER_STEP);
}
END_TEST

// Choosing the rows of a part must not try every number up to a prime.
START_TEST(compiles_products_of_very_many_rows) {
#define BATCHED "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}\n"
  const char *text =
      "HloModule m\nENTRY main {\n a = f32[3,40000000003,4] parameter(0)\n"
      "b = f32[3,4,64] parameter(1)\n c = f32[3,64,4] parameter(2)\n"
      "d = f32[3,40000000003,64] dot(a, b), " BATCHED "e = f32[3,40000000003,4] dot(d, c), " BATCHED "}";
  ck_assert_uint_lt(bytes_to_compile_text(&(td_arena){0}, text), 16 << 20);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("scale");
  TCase *tests = tcase_create("scale");
  tcase_add_loop_test(tests, memory_grows_linearly, 0, TD_COUNT(writers));
  tcase_add_test(tests, compiles_products_of_very_many_rows);
  suite_add_tcase(suite, tests);
  return suite;
}

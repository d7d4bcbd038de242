// Where a GPU's plan starts and awaits its exchanges. tests/cuda/gangs_test.c checks that the results are right.
#include "compiler/compile.h"
#include "tests/compiler/rewriting.h"

enum { LAYERS = 8 };

static td_arena arena;

static void free_arena(void) {
  td_arena_free(&arena);
}

// Each layer makes x<next> from x<own> and the parameter w<own>, and a result r<own>. In `layer`, # is its own number
// and + the next.
static Td__Executable *compile_layers(const char *weight_shape, const char *layer, bool overlaps) {
  td_text text = {0}, results = {0};
  td_text_printf(&arena, &text,
                 "HloModule m, replica_count=4\n"
                 "sum {a = f32[] parameter(0) b = f32[] parameter(1) r = f32[] add(a, b)}\n"
                 "ENTRY main {x0 = f32[4096,1024] parameter(0)\n");
  for (int i = 0; i < LAYERS; i++) {
    td_text_printf(&arena, &text, "w%d = %s parameter(%d)\n", i, weight_shape, i + 1);
    for (const char *at = layer; *at; at++) {
      if (strchr("#+", *at)) td_text_printf(&arena, &text, "%d", i + (*at == '+'));
      if (!strchr("#+", *at)) td_text_append(&arena, &text, at, 1);
    }
    td_text_printf(&arena, &results, ", r%d", i);
  }
  td_text_printf(&arena, &text, "all = (f32[4096,1024]");
  for (int i = 0; i < LAYERS; i++) td_text_printf(&arena, &text, ", %s", weight_shape);
  td_text_printf(&arena, &text, ") tuple(x%d%s)}", LAYERS, results.items);
  td_compile_options options = {td_typical_gpu(90), !overlaps, (const char *[]){"overlap"}, .verifies = true};
  Td__Executable *executable = NULL;
  ASSERT_OK(td_compile(parse_module(&arena, text.items), &options, &executable));
  return executable;
}

// Those that have a kernel between their start and the wait for them.
static size_t count_hidden(const Td__Plan *plan) {
  size_t begun = 0, awaited = 0, begun_at_kernel = 0, hidden = 0;
  for (size_t i = 0; i < plan->n_steps; i++) {
    const Td__Step *step = plan->steps[i];
    if (step->kind == TD__STEP__KIND__EXCHANGE && (begun++, !step->count)) awaited = begun;
    if (step->kind == TD__STEP__KIND__AWAIT) awaited = begun - step->count;
    if (step->kind != TD__STEP__KIND__KERNEL) continue;
    hidden += begun - TD_MAX(awaited, begun_at_kernel);
    begun_at_kernel = begun;
  }
  ck_assert_uint_eq(awaited, begun);
  return hidden;
}

static const struct {
  const char *weight_shape, *layer;
} models[] = {
    // Weights are gathered for each layer.
    {"f32[256,1024]",
     "g# = f32[1024,1024] all-gather(w#), dimensions={0} r# = f32[256,1024] negate(w#)\n"
     "x+ = f32[4096,1024] dot(x#, g#), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"},
    // A gradient is summed, and updates its weights at once.
    {"f32[1024,1024]",
     "x+ = f32[4096,1024] dot(x#, w#), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
     "g# = f32[1024,1024] dot(x#, x+), lhs_contracting_dims={0}, rhs_contracting_dims={0}\n"
     "s# = f32[1024,1024] all-reduce(g#), to_apply=sum r# = f32[1024,1024] subtract(w#, s#)\n"},
};

START_TEST(all_exchanges_but_one_are_hidden_in_little_more_memory) {
  const Td__Executable *plain = compile_layers(models[_i].weight_shape, models[_i].layer, false);
  const Td__Executable *overlapped = compile_layers(models[_i].weight_shape, models[_i].layer, true);
  ck_assert_uint_eq(count_hidden(plain->plan), 0);
  ck_assert_uint_ge(count_hidden(overlapped->plan), LAYERS - 1);
  ck_assert_uint_le(overlapped->signature->temp_bytes, plain->signature->temp_bytes + 3 * sizeof(float[1024][1024]));
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("overlap");
  TCase *tests = tcase_create("overlap");
  tcase_add_checked_fixture(tests, NULL, free_arena);
  tcase_add_loop_test(tests, all_exchanges_but_one_are_hidden_in_little_more_memory, 0, TD_COUNT(models));
  suite_add_tcase(suite, tests);
  return suite;
}

// Collectives in the evaluator, in both formats, and through the passes.
#include "core/hlo/collectives.h"
#include "compiler/compile.h"
#include "core/evaluator/evaluator.h"
#include "core/formats/serialize.h"
#include "core/formats/text.h"
#include "tests/compiler/rewriting.h"
#include "tests/support/collective_cases.h"

static td_arena arena;

static void free_arena(void) {
  td_arena_free(&arena);
}

// The module has no parameter, and gives one array.
static td_status evaluate_all(const td_module *module, char ***results) {
  size_t count = td_rank_count(module->counts);
  const void *const **arguments = TD_NEW(&arena, const void *const *, count);
  void *const **lists = TD_NEW(&arena, void *const *, count);
  *results = TD_NEW(&arena, char *, count);
  for (size_t rank = 0; rank < count; rank++) {
    (*results)[rank] = TD_NEW(&arena, char, td_shape_bytes(module->entry->root->shape));
    lists[rank] = (void *const *)&(*results)[rank];
  }
  return td_evaluate_ranks(module, arguments, lists, 0, NULL);
}

static const char *results_of(const td_module *module) {
  char **results = NULL;
  ASSERT_OK(evaluate_all(module, &results));
  ranks_text *ranks = TD_NEW(&arena, ranks_text, 1);
  for (size_t rank = 0; rank < td_rank_count(module->counts); rank++)
    print_rank(ranks, (int32_t *)results[rank], (size_t)td_shape_element_count(module->entry->root->shape));
  return ranks->text;
}

START_TEST(known_results_survive_formats_and_passes) {
  const collective_case *test = &collective_cases[_i];
  td_module *module = parse_module(&arena, collective_program(test)), *read = NULL;
  ck_assert_str_eq(results_of(module), test->expected);
  td_text text = {0};
  td_print_module(&arena, &text, module);
  ASSERT_OK(td_read_program(&arena, td_serialize_module(&arena, parse_module(&arena, text.items), false), &read));
  ASSERT_OK(run_passes(read, false));
  ck_assert_str_eq(results_of(read), test->expected);
  ASSERT_OK(run_passes(module, true));
  ck_assert_str_eq(results_of(module), test->expected);
}
END_TEST

// `x` is an array of this type and these dimensions that differs from rank to rank.
static const char *program_on(const char *type, const char *reducer, const char *dims, const char *body) {
  return td_arena_printf(
      &arena,
      "HloModule m, replica_count=3\n"
      "reducer {a = %1$s[] parameter(0)\n b = %1$s[] parameter(1)\n r = %1$s[] %2$s(a, b)}\n"
      "ENTRY main {i = u32[] replica-id()\n j = f32[] convert(i)\n k = f32[%3$s] broadcast(j), dimensions={}\n"
      "rows = f32[%3$s] iota(), iota_dimension=0\n columns = f32[%3$s] iota(), iota_dimension=1\n"
      "a = f32[%3$s] multiply(rows, k)\n b = f32[%3$s] add(a, columns)\n c = f32[%3$s] sqrt(b)\n"
      "x = %1$s[%3$s] convert(c)\n%4$s}\n",
      type, reducer, dims, body);
}

static void expect_same_after_passes(const char *text) {
  td_module *module = parse_module(&arena, text);
  char **before = NULL, **after = NULL;
  ASSERT_OK(evaluate_all(module, &before));
  ASSERT_OK(run_passes(module, true));
  ASSERT_OK(evaluate_all(module, &after));
  for (size_t rank = 0; rank < 3; rank++)
    ck_assert_msg(!memcmp(before[rank], after[rank], td_shape_bytes(module->entry->root->shape)), "%s", text);
}

static const char *const reductions[][2] = {{"f32", "add"},      {"f32", "maximum"},  {"bf16", "add"},
                                            {"f8e4m3fn", "add"}, {"c64", "multiply"}, {"s4", "add"},
                                            {"pred", "xor"},     {"s16", "subtract"}};

START_TEST(any_type_is_lowered) {
  const char *type = reductions[_i][0];
  static const char *const ops[][2] = {
      {"3,9", "all-reduce(x), to_apply=reducer"},
      {"3,9", "all-reduce(x), replica_groups={{2,0},{1}}, to_apply=reducer"},
      {"1,9", "reduce-scatter(x), dimensions={0}, to_apply=reducer"},
      {"3,3", "reduce-scatter(x), dimensions={1}, replica_groups={{1,2,0}}, to_apply=reducer"},
      {"9,9", "all-gather(x), dimensions={0}"},
      {"3,27", "all-gather(x), dimensions={1}"},
      {"3,9", "all-to-all(x), dimensions={1}"},
  };
  for (size_t i = 0; i < TD_COUNT(ops); i++) {
    const char *body = td_arena_printf(&arena, "r = %s[%s] %s", type, ops[i][0], ops[i][1]);
    expect_same_after_passes(program_on(type, reductions[_i][1], "3,9", body));
  }
}
END_TEST

START_TEST(large_and_empty_arrays_are_lowered) {
  expect_same_after_passes(program_on("c128", "add", "37,37", "r = c128[37,37] all-reduce(x), to_apply=reducer"));
  expect_same_after_passes(program_on("f32", "add", "0,3", "r = f32[0,9] all-gather(x), dimensions={1}"));
}
END_TEST

static const Td__Plan *plan_of(const char *text) {
  Td__Executable *executable = NULL;
  td_compile_options options = {.verifies = true};
  ASSERT_OK(td_describe_cpu(NULL, 2, &options.target));
  ASSERT_OK(td_compile(parse_module(&arena, text), &options, &executable));
  return executable->plan;
}

static size_t count_steps(const Td__Plan *plan, Td__Step__Kind kind) {
  size_t count = 0;
  for (size_t i = 0; i < plan->n_steps; i++) count += plan->steps[i]->kind == kind;
  return count;
}

START_TEST(small_sums_share_an_exchange_and_need_no_copy) {
  const Td__Plan *plan = plan_of(program_on(
      "f32", "add", "3,9",
      "p = f32[3,9] all-reduce(x), to_apply=reducer\n q = f32[3,9] negate(p)\n unused = f32[9,9] all-gather(x), "
      "dimensions={0}\n s = f32[3,9] all-reduce(b), to_apply=reducer\n t = f32[3,9] add(q, s)\n"
      "u = f32[3,9] all-reduce(t), to_apply=reducer"));
  ck_assert_uint_eq(plan->n_exchanges, 2);
  ck_assert_uint_eq(plan->exchanges[0]->n_piece_bytes, 2);
  ck_assert_uint_eq(count_steps(plan, TD__STEP__KIND__COPY), 0);
}
END_TEST

START_TEST(no_collective_passes_a_feed) {
  const Td__Plan *plan = plan_of(program_on(
      "f32", "add", "3,9",
      "p = f32[3,9] all-reduce(x), to_apply=reducer\n token = token[] after-all()\n"
      "sent = token[] outfeed(b, token)\n s = f32[3,9] all-reduce(b), to_apply=reducer\n t = f32[3,9] add(p, s)"));
  td_text order = {0};
  for (size_t i = 0; i < plan->n_steps; i++) {
    Td__Step__Kind kind = plan->steps[i]->kind;
    td_text_printf(&arena, &order, "%s",
                   kind == TD__STEP__KIND__FEED       ? "f"
                   : kind == TD__STEP__KIND__EXCHANGE ? "e"
                                                      : "");
  }
  ck_assert_str_eq(order.items, "efe");
}
END_TEST

// Each weight is read on the way in, and again on the way out.
START_TEST(large_weights_are_gathered_again) {
  enum { LAYERS = 12 };
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule m, replica_count=4\nENTRY e {x0 = f32[4096,2048] parameter(%d)\n", LAYERS);
  for (int i = 0; i < 2 * LAYERS; i++) {
    if (i < LAYERS) {
      td_text_printf(
          &arena, &text,
          "p%1$d = f32[1024,2048] parameter(%1$d)\n w%1$d = f32[4096,2048] all-gather(p%1$d), dimensions={0}\n", i);
    }
    td_text_printf(&arena, &text, "x%d = f32[4096,2048] multiply(x%d, w%d)\n", i + 1, i, TD_MIN(i, 2 * LAYERS - 1 - i));
  }
  td_module *module = parse_module(&arena, td_arena_printf(&arena, "%s}", text.items));
  ASSERT_OK(run_passes(module, true));
  int gathers[LAYERS] = {0};
  for (size_t id = 0; id < module->entry->instructions.count; id++) {
    const td_instruction *x = module->entry->instructions.items[id];
    if (x->opcode == TD_OP_ALL_GATHER) gathers[x->operands[0]->attributes->index]++;
  }
  ck_assert(gathers[0] == 2 && gathers[3] == 2 && gathers[LAYERS - 4] == 1 && gathers[LAYERS - 1] == 1);
}
END_TEST

START_TEST(ranks_that_part_ways_fail) {
  collective_case test = {4, 1,
                          "big = s32[] multiply(tens, ten)\n r = s32[] while(big), condition=is_low, body=double"};
  ASSERT_FAILS(evaluate_all(parse_module(&arena, collective_program(&test)), &(char **){NULL}), TD_FAILED_PRECONDITION,
               "rank 0 waits at all-reduce");
}
END_TEST

static const struct {
  const char *body, *words;
} refusals[] = {
    {"r = s32[4] all-reduce(x), replica_groups={{0,1}}, to_apply=sum", "must have all 4"},
    {"r = s32[4] all-reduce(x), replica_groups={{0,1},{1,2}}, to_apply=sum", "names replica 1 twice"},
    {"r = s32[4] all-reduce(x), replica_groups={{0,1,2,3},{}}, to_apply=sum", "the size of a group"},
    {"r = s32[8] all-gather(x), dimensions={0}", "from 4 to 8 in groups of 4"},
    {"r = s32[4] all-gather(x), dimensions={0}, replica_groups={{0},{1,2,3}}", "one size"},
    {"r = s32[1] reduce-scatter(x), dimensions={0}, replica_groups={{0,1},{2,3}}, to_apply=sum", "in groups of 2"},
    {"v = s32[1] reshape(rank)\n r = s32[1] all-to-all(v), dimensions={0}", "split among 4"},
    {"r = (s32[4], s32[4]) all-to-all(x, x)", "an operand for each of the 4"},
    {"r = s32[4] collective-permute(x), source_target_pairs={{0,1},{2,1}}", "names replica 1 twice"},
    {"r = s32[4] collective-permute(x), source_target_pairs={{0,1}}, channel_id=1", "is for 1 partition"},
    {"r = s32[4] collective-permute(x), source_target_pairs={{0,1,2}}", "a source and a target"},
    {"r = s32[4] collective-broadcast(x), replica_groups=[3,2]<=[4]", "6 places for 4 devices"},
    {"r = s32[4] collective-broadcast(x), replica_groups=[2,2]<=[2,2]T(1,1)", "transpose"},
    {"r = s32[4] collective-broadcast(x), replica_groups=mesh['a'=2,'b'=2] {'a','a'}", "twice"},
    {"r = s32[4] map(x), to_apply=double", "cannot be applied to elements"},
};

START_TEST(bad_collectives_are_refused) {
  const char *text = collective_program(&(collective_case){4, 1, refusals[_i].body});
  ASSERT_FAILS(td_read_program(&arena, (td_bytes){text, strlen(text)}, &(td_module *){NULL}), TD_INVALID_ARGUMENT,
               refusals[_i].words);
}
END_TEST

START_TEST(given_counts_replace_those_of_the_program) {
  const char *text = collective_program(&(collective_case){1, 1, "r = s32[] all-reduce(rank), to_apply=sum"});
  td_module *module = NULL;
  ASSERT_OK(td_read_program_for(&arena, (td_bytes){text, strlen(text)}, (td_device_counts){3}, &module));
  ck_assert_str_eq(results_of(module), "3 | 3 | 3");
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("collectives");
  TCase *tests = tcase_create("collectives");
  tcase_add_checked_fixture(tests, NULL, free_arena);
  tcase_add_loop_test(tests, known_results_survive_formats_and_passes, 0, (int)collective_case_count);
  tcase_add_loop_test(tests, any_type_is_lowered, 0, TD_COUNT(reductions));
  tcase_add_test(tests, large_and_empty_arrays_are_lowered);
  tcase_add_test(tests, small_sums_share_an_exchange_and_need_no_copy);
  tcase_add_test(tests, no_collective_passes_a_feed);
  tcase_add_test(tests, large_weights_are_gathered_again);
  tcase_add_test(tests, ranks_that_part_ways_fail);
  tcase_add_loop_test(tests, bad_collectives_are_refused, 0, TD_COUNT(refusals));
  tcase_add_test(tests, given_counts_replace_those_of_the_program);
  suite_add_tcase(suite, tests);
  return suite;
}

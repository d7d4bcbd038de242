// A run can stop only between tiles, so no tile may grow with the arrays. benchmarks/stopping.c times the same
// programs.
#include "compiler/compile.h"
#include "tests/compiler/rewriting.h"
#include "tests/support/op_cases.h"

enum { SIDE = 1 << 15, GROUPS = 4 };
// Nanoseconds, as estimated. A tenth of the 50 ms within which a run must stop.
static const double longest_tile_cost = 5e6;

static void check_tiles(const td_op_case *c) {
  td_arena arena = {0};
  td_compile_options options = {0};
  ASSERT_OK(td_describe_cpu(NULL, 1, &options.target));  // With one thread, tiles are as large as they get.
  Td__Executable *executable = NULL;
  ASSERT_OK(td_status_prefix(td_compile(parse_module(&arena, c->text), &options, &executable), "%s", c->name));
  for (size_t k = 0; k < executable->plan->n_kernels; k++) {
    double cost = executable->plan->kernels[k]->tile_cost;
    ck_assert_msg(cost <= longest_tile_cost, "%s: a tile of kernel %zu takes %.0f ms", c->name, k, cost / 1e6);
  }
  td_arena_free(&arena);
}

START_TEST(tiles_are_short_for_every_op) {
  td_arena arena = {0};
  td_op_cases cases = td_list_op_cases(&arena, SIDE);
  for (size_t i = (size_t)_i; i < cases.count; i += GROUPS) check_tiles(&cases.items[i]);
  td_arena_free(&arena);
}

START_TEST(the_cases_have_every_op) {
  td_arena arena = {0};
  td_op_cases cases = td_list_op_cases(&arena, SIDE);
  bool is_used[TD_OPCODE_COUNT] = {0};
  for (size_t i = 0; i < cases.count; i++) {
    const td_module *module = parse_module(&arena, cases.items[i].text);
    for (size_t c = 0; c < module->computations.count; c++) {
      td_instructions instructions = module->computations.items[c]->instructions;
      for (size_t id = 0; id < instructions.count; id++) is_used[instructions.items[id]->opcode] = true;
    }
  }
  for (td_opcode opcode = 0; opcode < TD_OPCODE_COUNT; opcode++)
    ck_assert_msg(is_used[opcode], "tests/support/op_cases.c has no %s", td_op_of(opcode)->name);
  td_arena_free(&arena);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("stopping");
  TCase *tests = tcase_create("stopping");
  tcase_add_loop_test(tests, tiles_are_short_for_every_op, 0, GROUPS);
  tcase_add_test(tests, the_cases_have_every_op);
  suite_add_tcase(suite, tests);
  return suite;
}

#include "devices/cpu/loader.h"

#include <malloc.h>
#include <math.h>
#include <stdio.h>

#include "tests/devices/mappings.h"
#include "tests/devices/plans.h"

static td_loader *loader;

static void set_up(void) {
  ASSERT_OK(td_loader_create(&loader));
}

static void tear_down(void) {
  td_loader_destroy(loader);
  td_arena_free(&plan_arena);
}

static Td__Plan *plan_of(int variant, const char *symbol) {
  Td__Executable *executable = new_executable(variant, 1);
  add_kernel(executable, symbol, 1, 1);
  return executable->plan;
}

static void call_once(const Td__Plan *plan, void *data) {
  td_tile_function *function = NULL;
  td_loaded_code *code = NULL;
  ASSERT_OK(td_loader_load(loader, plan, &function, &code));
  function(&data, 0, 1, NULL);
  td_loader_unload(loader, code);
}

START_TEST(equal_names_live_side_by_side) {
  enum { COUNT = 40 };
  td_tile_function *functions[COUNT];
  td_loaded_code *code[COUNT];
  for (int i = 0; i < COUNT; i++) {
    ASSERT_OK(td_loader_load(loader, plan_of(1 + i % 2, "write_variant"), &functions[i], &code[i]));
  }
  for (int i = 0; i < COUNT; i++) {
    int32_t variant = 0;
    functions[i]((void *[]){&variant}, 0, 1, NULL);
    ck_assert_int_eq(variant, 1 + i % 2);
    td_loader_unload(loader, code[i]);
    call_once(plan_of(2 - i % 2, "write_variant"), &variant);
    ck_assert_int_eq(variant, 2 - i % 2);
  }
}

START_TEST(code_reaches_the_math_libraries) {
  float cube = 27;
  call_once(plan_of(1, "cube_root"), &cube);
  ck_assert_float_eq_tol(cube, 3, 1e-6);
#ifdef __x86_64__
  float angles[] = {0, 1, 2, 3};
  call_once(plan_of(1, "four_sines"), angles);
  for (int i = 0; i < 4; i++) ck_assert_float_eq_tol(angles[i], sinf((float)i), 1e-6);
#endif
}

START_TEST(what_cannot_be_linked_is_named) {
  td_tile_function *function = NULL;
  td_loaded_code *code = NULL;
  ASSERT_FAILS(td_loader_load(loader, plan_of(1, "no_such_kernel"), &function, &code), TD_INTERNAL, "no_such_kernel");
  ASSERT_FAILS(td_loader_load(loader, plan_of(3, "stray"), &function, &code), TD_INTERNAL, "defined_nowhere");
  Td__Plan *cut = plan_of(1, "write_variant");
  cut->objects[0].len = 10;
  ASSERT_FAILS(td_loader_load(loader, cut, &function, &code), TD_INTERNAL, "cannot load");
  int32_t variant = 0;
  call_once(plan_of(2, "write_variant"), &variant);
  ck_assert_int_eq(variant, 2);
}

START_TEST(many_programs_take_few_mappings) {
  enum { COUNT = 1000 };
  Td__Plan *plan = plan_of(1, "write_variant");
  call_once(plan, &(int32_t){0});
  size_t before = count_mappings();
  td_loaded_code *code[COUNT];
  for (int i = 0; i < COUNT; i++) ASSERT_OK(td_loader_load(loader, plan, &(td_tile_function *){0}, &code[i]));
  for (int i = 0; i < COUNT; i += 2) td_loader_unload(loader, code[i]);
  ck_assert_uint_lt(count_mappings(), before + COUNT / 10);
  for (int i = 1; i < COUNT; i += 2) td_loader_unload(loader, code[i]);
}

// Each load has a name of its own, as a name that is never swept is the likeliest leak.
static void cycle(Td__Plan *plan, int first, int end) {
  char *name = plan->kernels[0]->symbol;
  char *in_object = memmem(plan->objects[0].data, plan->objects[0].len, name, strlen(name) + 1);
  for (int i = first; i < end; i++) {
    snprintf(name, sizeof "write_variant", "k%012d", i);
    memcpy(in_object, name, sizeof "write_variant");
    call_once(plan, &(int32_t){0});
  }
}

START_TEST(unloading_leaves_nothing) {
  Td__Plan *plan = plan_of(1, (char[]){"write_variant"});
  cycle(plan, 0, 256);
  size_t heap = mallinfo2().uordblks, mappings = count_mappings();
  cycle(plan, 256, 256 + 2048);
  ck_assert_uint_lt(mallinfo2().uordblks, heap + 32768);
  ck_assert_uint_lt(count_mappings(), mappings + 200);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("loader");
  TCase *tests = tcase_create("loader");
  tcase_add_checked_fixture(tests, set_up, tear_down);
  tcase_add_test(tests, equal_names_live_side_by_side);
  tcase_add_test(tests, code_reaches_the_math_libraries);
  tcase_add_test(tests, what_cannot_be_linked_is_named);
  tcase_add_test(tests, many_programs_take_few_mappings);
  tcase_add_test(tests, unloading_leaves_nothing);
  suite_add_tcase(suite, tests);
  return suite;
}

// The kernel IR's verifier and keys.
#include "compiler/kernel/key.h"
#include "compiler/kernel/legalize.h"
#include "compiler/kernel/verify.h"
#include "tests/support/testing.h"

static td_arena arena;

static void free_arena(void) {
  td_arena_free(&arena);
}

typedef struct sample {
  kir_kernel kernel;
  kir_stage *stage;
  kir_node *counter, *load, *sum;
} sample;

// y[i] = x[i + shift] + 1, in f16, for 10 elements.
static sample make_sample(int64_t shift) {
  kir_buffer *buffers = TD_COPY(&arena, kir_buffer, ((kir_buffer[]){{0, 20}, {1, 20}}), 2);
  sample s = {{.part_count = 1}, kir_stage_new(&arena)};
  s.counter = kir_add_loop(s.stage, KIR_PARALLEL, 10);
  s.load = kir_load(&buffers[0], TD_F16, kir_scale_offset(s.counter, 1, shift));
  s.sum = kir_add(kir_convert(TD_F32, s.load), kir_real(s.stage, TD_F32, 1));
  kir_add_store(s.stage, &buffers[1], s.counter, kir_convert(TD_F16, s.sum), NULL);
  kir_finish(s.stage);
  TD_PUSH(&arena, &s.kernel.stages, s.stage);
  kir_list_buffers(&arena, &s.kernel);
  return s;
}

START_TEST(the_verifier_names_the_broken_rule) {
  sample s = make_sample(3);
  ASSERT_OK(kir_verify(&s.kernel));
  s.load->count = 1;
  ASSERT_FAILS(kir_verify(&s.kernel), TD_INTERNAL, "or is guarded");

  s = make_sample(0);
  s.stage->loops[0].extent++;
  ASSERT_FAILS(kir_verify(&s.kernel), TD_INTERNAL, "holds all its values");

  s = make_sample(0);
  s.stage->stores.items[0].value = kir_add(s.load, s.load);
  kir_finish(s.stage);
  ASSERT_FAILS(kir_verify(&s.kernel), TD_INTERNAL, "a narrow float takes no arithmetic");

  s = make_sample(0);
  s.stage->loops[0].kind = KIR_REDUCTION;
  ASSERT_FAILS(kir_verify(&s.kernel), TD_INTERNAL, "a store comes after the reduction");
}

START_TEST(integers_of_4_bits_are_only_loaded_and_widened) {
  sample s = make_sample(0);
  kir_node *load = kir_load(s.load->buffer, TD_S4, kir_scale_offset(s.counter, 1, 30));
  ck_assert_uint_eq(load->count, 1);  // Its 20 bytes hold 40 elements, so it needs no guard.
  const struct {
    kir_node *value;
    const char *rule;
  } cases[] = {{kir_convert(TD_S8, load), NULL},
               {load, "a store writes whole bytes"},
               {kir_convert(TD_U8, load), "converted only to that of 8 bits"},
               {kir_bitcast(TD_S8, load), "takes no op but a conversion"},
               {kir_convert(TD_S8, kir_add(load, load)), "no op gives an integer of 4 bits"}};
  for (size_t i = 0; i < TD_COUNT(cases); i++) {
    s.stage->stores.items[0].value = cases[i].value;
    kir_finish(s.stage);
    if (cases[i].rule) ASSERT_FAILS(kir_verify(&s.kernel), TD_INTERNAL, cases[i].rule);
    if (!cases[i].rule) ASSERT_OK(kir_verify(&s.kernel));
  }
}

static bool have_equal_keys(sample a, sample b) {
  td_text keys[2] = {0};
  kir_add_kernel_key(&arena, &keys[0], &a.kernel);
  kir_add_kernel_key(&arena, &keys[1], &b.kernel);
  return keys[0].count == keys[1].count && memcmp(keys[0].items, keys[1].items, keys[0].count) == 0;
}

START_TEST(keys_are_equal_if_only_the_buffers_differ) {
  ck_assert(have_equal_keys(make_sample(3), make_sample(3)));
  ck_assert(!have_equal_keys(make_sample(3), make_sample(4)));
}

START_TEST(only_conversions_that_the_target_lacks_become_arithmetic) {
  sample s = make_sample(0);
  size_t size = s.stage->live.count;
  kir_stage **stage = s.kernel.stages.items;
  *stage = kir_legalize(s.stage, &(td_target){.converts_f16 = true});
  ASSERT_OK(kir_verify(&s.kernel));
  ck_assert_uint_eq((*stage)->live.count, size + 2);  // The bitcasts.
  *stage = kir_legalize(s.stage, &(td_target){0});
  ASSERT_OK(kir_verify(&s.kernel));
  for (size_t i = 0; i < (*stage)->live.count; i++) ck_assert(!kir_is_narrow_float((*stage)->live.items[i]->type));
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("kernel");
  TCase *tests = tcase_create("kernel");
  tcase_add_checked_fixture(tests, NULL, free_arena);
  tcase_add_test(tests, the_verifier_names_the_broken_rule);
  tcase_add_test(tests, integers_of_4_bits_are_only_loaded_and_widened);
  tcase_add_test(tests, keys_are_equal_if_only_the_buffers_differ);
  tcase_add_test(tests, only_conversions_that_the_target_lacks_become_arithmetic);
  suite_add_tcase(suite, tests);
  return suite;
}

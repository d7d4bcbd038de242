// What the differential fuzzer has found, and that it can find things.
#include "tests/fuzz/samples.h"
#include "tests/support/testing.h"

static td_arena arena;

static void free_arena(void) {
  td_arena_free(&arena);
}

static program program_of(const char *body, style kind) {
  return sample_program(&arena, "", body, kind);
}

static void assert_agrees(program p, const char *cpu) {
  assert_agreement(p, cpu_options(cpu));
}

typedef struct sample {
  const char *body;
  style kind;
  const char *cpu;
} sample;

static const sample finds[] = {
    {"a = f32[3,929] parameter(0)\n z = f32[] constant(1)\n"
     "r = f32[2,312] reduce-window(a, z), window={size=4x2 stride=2x3 pad=1_2x2_4}, to_apply=add",
     STYLE_SMALL, "x86-64-v3"},
    {"a = f32[3,3] parameter(0)\n r = pred[3,3,32] bitcast-convert(a)", STYLE_BITS},
    {"a = pred[15,8] parameter(0)\n r = s8[15] bitcast-convert(a)", STYLE_BITS},
    {"a = c64[99] parameter(0)\n r = pred[99] convert(a)", STYLE_SMALL},
    {"a = f8e8m0fnu[99] parameter(0)\n r = f8e8m0fnu[99] multiply(a, a)", STYLE_BITS},
    {"a = f32[99] parameter(0)\n r = s2[99] convert(a)", STYLE_FRACTIONS},
    {"a = f8e5m2fnuz[999] parameter(0)\n b = f8e5m2fnuz[999] parameter(1)\n"
     "r = pred[999] compare(a, b), direction=LT, type=TOTALORDER",
     STYLE_SPECIAL},
    {"a = f32[9] parameter(0)\n b = f32[1] parameter(1)\n n = s32[1] constant({4})\n"
     "r = f8e8m0fnu[9] ragged-dot(a, b, n), lhs_ragged_dims={0}, rhs_group_dims={0}",
     STYLE_SMALL},
    {"a = f16[9999] parameter(0)\n b = f16[9999] reduce-precision(a), exponent_bits=6, mantissa_bits=2\n"
     "c = f16[9999] reduce-precision(a), exponent_bits=5, mantissa_bits=10\n"
     "d = f16[9999] reduce-precision(a), exponent_bits=4, mantissa_bits=0\n"
     "r = (f16[9999], f16[9999], f16[9999]) tuple(b, c, d)",
     STYLE_BITS},
    {"a = f6e2m3fn[99] parameter(0)\n b = f6e2m3fn[99] parameter(1)\n"
     "r = pred[99] compare(a, b), direction=LT, type=TOTALORDER",
     STYLE_BITS},
};

START_TEST(past_finds_stay_fixed) {
  // The seed decides on which side of each buffer its guard page lies.
  for (uint64_t seed = 0; seed < 4; seed++) {
    program p = program_of(finds[_i].body, finds[_i].kind);
    p.seed = seed;
    assert_agrees(p, finds[_i].cpu);
  }
}

START_TEST(random_programs_agree) {
  for (uint64_t seed = 1; seed <= 100; seed++)
    assert_agrees(generate(&arena, seed, TD_INVALID_TYPE), seed % 2 ? NULL : "x86-64-v3");
}

START_TEST(every_op_and_type_is_generated) {
  // The state that this op gives has no right answer.
  bool has_op[TD_OPCODE_COUNT] = {[TD_OP_RNG_STATE] = true}, has_type[TD_TYPE_LIMIT] = {false};
  for (uint64_t seed = 1; seed <= 1500; seed++, free_arena()) {
    const td_module *module = generate(&arena, seed, TD_INVALID_TYPE).module;
    for (size_t c = 0; c < module->computations.count; c++) {
      const td_instructions *all = &module->computations.items[c]->instructions;
      for (size_t i = 0; i < all->count; i++)
        has_op[all->items[i]->opcode] = has_type[all->items[i]->shape->type] = true;
    }
  }
  for (td_opcode op = 0; op < TD_OPCODE_COUNT; op++) ck_assert_msg(has_op[op], "no %s", td_op_of(op)->name);
  for (td_type type = 0; type < TD_TYPE_LIMIT; type++) {
    ck_assert_msg(has_type[type] || !td_type_of(type)->name, "no %s", td_type_name(type));
  }
}

static datum *judged(const char *body, style kind) {
  program p = program_of(td_arena_printf(&arena, "a = f32[2000] parameter(0)\n%s", body), kind);
  datum **values = judge_computation(&(judge){&arena}, p.module->entry, p.arguments.items);
  return values ? values[p.module->entry->root->id] : NULL;
}

#define SUM "z = f32[] constant(0)\n r = f32[] reduce(a, z), dimensions={0}, to_apply=add"

static const sample doubtful[] = {
    {SUM, STYLE_FRACTIONS},
    {"m = f32[2000] multiply(a, a)\n r = f32[2000] subtract(m, m)", STYLE_FRACTIONS},
    {"e = f32[2000] exponential(a)\n r = f32[2000] floor(e)", STYLE_SMALL},
    {"q = f32[2000] divide(a, a)\n r = u32[2000] bitcast-convert(q)", STYLE_SMALL},
};

START_TEST(programs_with_several_answers_are_turned_down) {
  ck_assert_ptr_null(judged(doubtful[_i].body, doubtful[_i].kind));
}

static bool accepts_steps(const datum *want, uint64_t steps) {
  void *got = td_arena_copy(&arena, want->data, 1, td_shape_bytes(want->shape));
  td_store_bits(TD_F32, got, 0, td_load_bits(TD_F32, got, 0) + steps);
  return !difference(&arena, want, got);
}

START_TEST(comparisons_are_tight) {
  datum *sum = judged(SUM, STYLE_SMALL), *power = judged("r = f32[2000] exponential(a)", STYLE_FRACTIONS);
  ck_assert(accepts_steps(sum, 0) && !accepts_steps(sum, 1));
  ck_assert(accepts_steps(power, 3) && !accepts_steps(power, 9));
  ck_assert(!accepts_steps(judged("r = f32[2000] subtract(a, a)", STYLE_SMALL), UINT64_C(1) << 31));
}

static bool has_reverse(const program *p, const void *unused) {
  (void)unused;
  const td_instructions *all = &p->module->entry->instructions;
  for (size_t i = 0; i < all->count; i++) {
    if (all->items[i]->opcode == TD_OP_REVERSE) return true;
  }
  return false;
}

START_TEST(shrinking_leaves_only_the_fault) {
  program p = program_of(
      "a = f32[4] parameter(0)\n b = f32[4] parameter(1)\n c = f32[4] add(a, b)\n d = f32[4] reverse(c), "
      "dimensions={0}\n"
      "e = f32[4] negate(d)\n r = (f32[4], f32[4]) tuple(e, c)",
      STYLE_SMALL);
  p.disabled = 5;
  p = shrink(p, has_reverse, NULL);
  ck_assert_uint_eq(p.module->entry->instructions.count, 2);
  ck_assert(has_reverse(&p, NULL) && p.arguments.count == 1 && !p.disabled);
  assert_agrees(p, NULL);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("differential");
  TCase *tests = tcase_create("differential");
  tcase_add_checked_fixture(tests, NULL, free_arena);
  tcase_add_loop_test(tests, past_finds_stay_fixed, 0, TD_COUNT(finds));
  tcase_add_test(tests, random_programs_agree);
  tcase_add_test(tests, every_op_and_type_is_generated);
  tcase_add_loop_test(tests, programs_with_several_answers_are_turned_down, 0, TD_COUNT(doubtful));
  tcase_add_test(tests, comparisons_are_tight);
  tcase_add_test(tests, shrinking_leaves_only_the_fault);
  suite_add_tcase(suite, tests);
  return suite;
}

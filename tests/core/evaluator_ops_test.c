// What the evaluator's ops give, against stated values.
#include <math.h>

#include "core/evaluator/element.h"
#include "core/evaluator/evaluator.h"
#include "core/formats/serialize.h"
#include "tests/support/testing.h"

#define BINARY(name, type, result, root) \
  name " {\n x = " type "[] parameter(0)\n y = " type "[] parameter(1)\n ROOT r = " result "[] " root "\n}\n"

// clang-format off
static const char callees[] =
    BINARY("add", "s32", "s32", "add(x, y)")
    BINARY("add_bf16", "bf16", "bf16", "add(y, x)")
    BINARY("ge", "s32", "pred", "compare(x, y), direction=GE")
    BINARY("subtract", "s32", "s32", "subtract(x, y)")
    BINARY("subtract_by_call", "s32", "s32", "call(x, y), to_apply=subtract")
    "by_key {\n a = s32[] parameter(0)\n b = s32[] parameter(1)\n c = u8[] parameter(2)\n d = u8[] parameter(3)\n"
    " ROOT r = pred[] compare(a, b), direction=LT\n}\n"
    "sum_and_least {\n a = bf16[] parameter(0)\n b = s32[] parameter(1)\n c = bf16[] parameter(2)\n"
    " d = s32[] parameter(3)\n s = bf16[] add(a, c)\n m = s32[] minimum(b, d)\n ROOT r = (bf16[], s32[]) tuple(s, m)\n}\n"
    "twice {\n x = s32[] parameter(0)\n ROOT r = s32[] add(x, x)\n}\n"
    "minus {\n x = s32[] parameter(0)\n ROOT r = s32[] negate(x)\n}\n"
    "small {\n x = s32[] parameter(0)\n n = s32[] constant(100)\n ROOT r = pred[] compare(x, n), direction=LT\n}\n";

#define A(shape, ...) "a = " shape " constant(" #__VA_ARGS__ ")\n"
#define B(shape, ...) "b = " shape " constant(" #__VA_ARGS__ ")\n"
#define C(shape, ...) "c = " shape " constant(" #__VA_ARGS__ ")\n"
#define GRID A("s32[2,3]", {{1, 2, 3}, {4, 5, 6}})

// The last line is the root. `want` has a literal for each of its leaves.
static const struct {
  const char *body, *want[3];
  double tolerance;
} cases[] = {
    // Integers.
    {A("s8[4]", {7, -128, -7, 5}) B("s8[4]", {0, -1, 2, -2}) "r = s8[4] divide(a, b)", {"{-1, -128, -3, -2}"}},
    {A("s64[3]", {7, -9223372036854775808, -7}) B("s64[3]", {0, -1, 2}) "r = s64[3] remainder(a, b)", {"{7, 0, -1}"}},
    {A("f32[2]", {-inf, -inf}) B("f32[2]", {-9223372036854775808, 3}) "r = f32[2] power(a, b)", {"{0, -inf}"}},
    {A("s4[5]", {2, -1, -1, 0, 3}) B("s4[5]", {-1, -3, -2, 0, 3}) "r = s4[5] power(a, b)", {"{0, -1, 1, 1, -5}"}},
    {A("u8[3]", {128, 128, 64}) B("u8[3]", {1, 200, 8}) "r = u8[3] shift-right-arithmetic(a, b)", {"{192, 255, 0}"}},
    {A("s64[3]", {1, 1, 1}) B("s64[3]", {62, 64, -1}) "r = s64[3] shift-left(a, b)", {"{4611686018427387904, 0, 0}"}},
    {A("u64[]", 18446744073709551615) "r = u64[] mulhi(a, a)", {"18446744073709551614"}},
    {A("s8[2]", {-128, -1}) B("s8[2]", {127, 1}) "r = s8[2] mulhi(a, b)", {"{-64, -1}"}},
    {A("s4[3]", {0, 1, -1}) "r = s4[3] count-leading-zeros(a)", {"{4, 3, 0}"}},
    {A("pred[2]", {true, false}) "r = pred[2] add(a, a)", {"{true, false}"}},
    // Floats.
    {A("f32[6]", {nan, inf, -inf, -127.9, 127.9, -0.9}) "r = s8[6] convert(a)", {"{0, 127, -128, -127, 127, 0}"}},
    {A("c64[2]", {(0, 1), (-0, 0)}) "r = pred[2] convert(a)", {"{true, false}"}},
    {A("f8e5m2fnuz[2]", {nan, -1}) B("f8e5m2fnuz[2]", {-1, nan})
     "r = pred[2] compare(a, b), direction=LT, type=TOTALORDER", {"{true, false}"}},
    {A("u64[]", 9259400833873739777) "r = bf16[] convert(a)", {"9295429630892703744"}},
    {A("f32[4]", {nan, 1, -0, 0}) B("f32[4]", {1, nan, 0, -0}) "r = f32[4] minimum(a, b)", {"{nan, nan, -0, -0}"}},
    {A("f16[4]", {-nan, -0, inf, nan}) B("f16[4]", {-inf, 0, nan, nan})
     "r = pred[4] compare(a, b), direction=LT, type=TOTALORDER", {"{true, true, true, false}"}},
    {A("f32[]", 2) B("f32[3]", {0, nan, 9}) C("f32[]", 1) "r = f32[3] clamp(a, b, c)", {"{1, nan, 1}"}},
    {A("f32[5]", {1.25, 1.75, 3.6, -0.75, nan}) "r = f32[5] reduce-precision(a), exponent_bits=2, mantissa_bits=1",
     {"{1, 2, inf, -0, nan}"}},
    {A("f64[2]", {1e-20, 1}) "r = f64[2] exponential-minus-one(a)", {"{1e-20, 1.718281828459045}"}, 3e-16},
    {A("c64[]", (3e38, 3e38)) "r = c64[] divide(a, a)", {"(1, 0)"}},
    {A("c64[3]", {(-4, 0), (-4, -0), (4, -0)}) "r = c64[3] sqrt(a)", {"{(0, 2), (0, -2), (2, -0)}"}},
    {A("c64[3]", {(-4, -0), (4, 0), (-inf, 1)}) "r = c64[3] rsqrt(a)", {"{(0, 0.5), (0.5, -0), (0, -0)}"}},
    {A("c128[]", (1e-20, 1e-30)) "r = c128[] log-plus-one(a)", {"(1e-20, 1e-30)"}, 3e-16},
    // Moving data.
    {GRID "r = s32[3,2] transpose(a), dimensions={1,0}", {"{{1, 4}, {2, 5}, {3, 6}}"}},
    {GRID "b = s32[2,3] reverse(a), dimensions={1}\n r = s32[1,2] slice(b), slice={[1:2], [0:3:2]}", {"{{6, 4}}"}},
    {GRID B("s32[]", 9) "r = s32[2,4] pad(a, b), padding=1_-1_0x-1_0_1", {"{{9, 9, 9, 9}, {9, 2, 9, 3}}"}},
    {GRID "b = s32[2,1] iota(), iota_dimension=0\n r = s32[2,4] concatenate(b, a), dimensions={1}",
     {"{{0, 1, 2, 3}, {1, 4, 5, 6}}"}},
    {GRID "b = s32[2,3]{0,1} copy(a)\n r = s32[6]{0} bitcast(b)", {"{1, 4, 2, 5, 3, 6}"}},
    {GRID "r = s32[3,2]{0,1} bitcast(a)", {"{{1, 4}, {2, 5}, {3, 6}}"}},
    {A("u8[]", 228) "r = u2[4] bitcast-convert(a)", {"{0, 1, 2, 3}"}},
    {A("u16[2]", {0, 16256}) "r = f32[] bitcast-convert(a)", {"1"}},
    {GRID B("u64[]", 18446744073709551615) "r = s32[1,2] dynamic-slice(a, b, b), dynamic_slice_sizes={1,2}",
     {"{{5, 6}}"}},
    {GRID B("s32[1,2]", {{8, 9}}) C("s8[]", -3) "r = s32[2,3] dynamic-update-slice(a, b, c, c)",
     {"{{8, 9, 3}, {4, 5, 6}}"}},
    {GRID B("s32[1,2]", {{7, -1}}) "r = s32[2,2] gather(a, b), offset_dims={0}, collapsed_slice_dims={}, "
     "start_index_map={1}, operand_batching_dims={0}, start_indices_batching_dims={1}, index_vector_dim=0, "
     "slice_sizes={1,2}", {"{{2, 4}, {3, 5}}"}},
    {A("s32[3]", {0, 0, 0}) B("s32[3]", {1, 2, 0}) C("s32[3,2]", {{1, 2}, {40, 50}, {3, 4}})
     "r = s32[3] scatter(a, b, c), update_window_dims={1}, inserted_window_dims={}, "
     "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=subtract", {"{-3, -5, -2}"}},
    {A("s32[5]", {2, 1, 2, 1, 0}) B("u8[5]", {0, 1, 2, 3, 4})
     "r = (s32[5], u8[5]) sort(a, b), dimensions={0}, to_apply=by_key", {"{0, 1, 1, 2, 2}", "{4, 1, 3, 0, 2}"}},
    {A("f32[5]", {-0, 3, 0, 3, nan}) "r = (f32[4], s32[4]) topk(a), k=4, largest=true",
     {"{nan, 3, 3, 0}", "{4, 1, 3, 2}"}},
    // Reductions.
    {GRID B("s32[]", 100) "r = s32[3] reduce(a, b), dimensions={0}, to_apply=subtract_by_call", {"{95, 93, 91}"}},
    {A("bf16[]", 1) "b = bf16[1023] broadcast(a), dimensions={}\n"
     "r = bf16[] reduce(b, a), dimensions={0}, to_apply=add_bf16", {"1024"}},
    {A("bf16[]", 1) "b = bf16[1023] broadcast(a), dimensions={}\n i = s32[1023] iota(), iota_dimension=0\n"
     C("s32[]", 5) "r = (bf16[], s32[]) reduce(b, i, a, c), dimensions={0}, to_apply=sum_and_least", {"1024", "0"}},
    {A("s32[3]", {1, 2, 3}) B("s32[]", 10)
     "r = s32[4] reduce-window(a, b), window={size=2 pad=1_-1 lhs_dilate=2}, to_apply=add", {"{21, 21, 22, 22}"}},
    {A("s32[4]", {1, 5, 5, 2}) B("s32[5]", {1, 2, 4, 8, 16}) C("s32[]", 100)
     "r = s32[4] select-and-scatter(a, b, c), window={size=2 pad=0_2}, select=ge, scatter=add",
     {"{100, 103, 104, 108}"}},
    {GRID "r = s32[2,3] map(a), dimensions={0,1}, to_apply=twice", {"{{2, 4, 6}, {8, 10, 12}}"}},
    {GRID "r = s32[3,2,2] dot(a, a), lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={}, "
     "rhs_contracting_dims={}", {"{{{1, 4}, {4, 16}}, {{4, 10}, {10, 25}}, {{9, 18}, {18, 36}}}"}},
    {A("s8[2]", {-128, 100}) "r = s32[] dot(a, a), lhs_contracting_dims={0}, rhs_contracting_dims={0}", {"26384"}},
    {A("f32[1,2,3]", {{{1, 2, 3}, {4, 5, 6}}}) B("f32[2,1,2]", {{{1, 10}}, {{100, 1000}}})
     "r = f32[1,2,3] convolution(a, b), window={size=2 pad=0_1 rhs_reversal=1}, dim_labels=bf0_oi0->bf0, "
     "feature_group_count=2", {"{{{12, 23, 30}, {4500, 5600, 6000}}}"}},
    {A("s32[2,1,2]", {{{1, 2}}, {{3, 4}}}) B("s32[2,1,2]", {{{1, 10}}, {{100, 1000}}})
     "r = s32[1,2,1] convolution(a, b), window={size=2}, dim_labels=bf0_oi0->bf0, batch_group_count=2",
     {"{{{21}, {4300}}}"}},
    {A("f32[4]", {-3, 0.5, 127, -inf}) "r = f32[4] exp2(a)", {"{0.125, 1.41421354, 1.70141183e+38, 0}"}},
    {A("f32[4]", {8192, 3, 0, inf}) "r = f32[4] log2(a)", {"{13, 1.58496249, -inf, inf}"}},
    {A("c64[2]", {(4, 0), (-1, 0)}) "r = c64[2] log2(a)", {"{(2, 0), (0, 4.53236008)}"}},
    // 4097 * 4097 lies midway between two floats, so any addend decides the rounding.
    {A("f32[4]", {4097, 4097, 4097, inf}) B("f32[4]", {4097, 4097, -4097, 1}) C("f32[4]", {1e-30, -16785408, -1e-30, 1})
     "r = f32[4] fma(a, b, c)", {"{16785410, 1, -16785410, inf}"}},
    // Linear algebra.
    {A("s32[4,1]", {{1}, {2}, {3}, {4}}) B("s32[3,1,1]", {{{10}}, {{100}}, {{1000}}}) C("s32[3]", {1, -5, 2})
     "r = s32[4,1] ragged-dot(a, b, c), lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}, "
     "rhs_group_dims={0}", {"{{10}, {2000}, {3000}, {0}}"}},
    {A("s32[4]", {1, 2, 3, 4}) C("s32[3]", {1, 9, 2})
     "r = s32[3] ragged-dot(a, a, c), lhs_contracting_dims={0}, rhs_contracting_dims={0}, lhs_ragged_dims={0}",
     {"{1, 29, 0}"}},
    {A("f32[3,2]", {{1, 2}, {2, 1}, {4, -4}})
     "r = (f32[3,2], s32[2], s32[3]) custom-call(a), custom_call_target=\"LuDecomposition\"",
     {"{{4, -4}, {0.5, 3}, {0.25, 1}}", "{2, 1}", "{2, 1, 0}"}},
    {A("f32[2,3]", {{3, 5, 0}, {4, 0, 5}}) "r = (f32[2,3], f32[2]) custom-call(a), custom_call_target=\"Qr\"",
     {"{{-5, -3, -4}, {0.5, -4, 3}}", "{1.6, 0}"}, 1e-7},
    {A("f32[2,2]", {{9, 9}, {0.5, 9}}) B("f32[1]", {1.6})
     "r = f32[2,2] custom-call(a, b), custom_call_target=\"ProductOfElementaryHouseholderReflectors\"",
     {"{{-0.6, -0.8}, {-0.8, 0.6}}"}, 1e-7},
    {A("c64[2,2]", {{(16, 7), (99, 99)}, {(0, 12), (9, 0)}})
     "r = (c64[2,2], f32[2]) custom-call(a), custom_call_target=\"Eigh\", backend_config=\"1,1,100,1e-6\"",
     {"{{(0.6, 0), (0.8, 0)}, {(0, -0.8), (0, 0.6)}}", "{0, 25}"}, 1e-7},
    {A("f32[2,2,2]", {{{2, 0}, {nan, 1}}, {{1, inf}, {0, 1}}})
     "r = (f32[2,2,2], f32[2,2]) custom-call(a), custom_call_target=\"Eigh\", backend_config=\"0,0,100,1e-6\"",
     {"{{{1, 0}, {0, 1}}, {{nan, nan}, {nan, nan}}}", "{{2, 1}, {nan, nan}}"}},
    // The block of 1e-30 has eigenvalues of its own.
    {A("f32[3,3]", {{1e30, 0, 0}, {0, 16e-30, 0}, {0, 12e-30, 16e-30}})
     "e = (f32[3,3], f32[3]) custom-call(a), custom_call_target=\"Eigh\", backend_config=\"1,1,100,1e-6\"\n"
     "r = f32[3] get-tuple-element(e), index=1", {"{4e-30, 28e-30, 1e30}"}, 3e-7},
    // The imaginary parts of the first and the middle frequency count for nothing, even as NaN.
    {A("c64[3]", {(4, nan), (0, 4), (8, inf)}) "r = f32[4] fft(a), fft_type=IRFFT, fft_length={4}",
     {"{3, -3, 3, 1}"}, 1e-7},
    {A("f32[2,2,2]", {{{4, 2}, {99, 10}}, {{1, 2}, {2, 1}}}) "r = f32[2,2,2] cholesky(a), lower=false",
     {"{{{2, 1}, {0, 3}}, {{nan, nan}, {nan, nan}}}"}},
    {A("c64[2,2]", {{(2, 0), (9, 9)}, {(0, 1), (1, 0)}}) B("c64[1,2]", {{(2, 0), (3, -1)}})
     "r = c64[1,2] triangular-solve(a, b), lower=true, transpose_a=ADJOINT", {"{{(1, 0), (3, 0)}}"}, 1e-7},
    {A("f64[2,3]", {{1, 2, 3}, {4, 5, 7}}) "r = c128[2,2] fft(a), fft_type=RFFT, fft_length={2,3}",
     {"{{(22, 0), (-3.5, 2.598076211353316)}, {(-10, 0), (0.5, -0.8660254037844386)}}"}, 3e-16},
    {"a = f64[5,6] iota(), iota_dimension=1\n b = c128[5,4] fft(a), fft_type=RFFT, fft_length={5,6}\n"
     "c = f64[5,6] fft(b), fft_type=IRFFT, fft_length={5,6}\n r = f64[1,3] slice(c), slice={[3:4], [3:6]}",
     {"{{3, 4, 5}}"}, 3e-16},
    {A("f32[2,1]", {{1}, {7}}) B("f32[1]", {8}) C("f32[1]", {10})
     "r = (f32[2,1], f32[1], f32[1]) batch-norm-training(a, b, c), epsilon=7, feature_index=1",
     {"{{4}, {16}}", "{4}", "{9}"}},
    {A("f32[2,1]", {{1}, {7}}) B("f32[1]", {4}) C("f32[1]", {9})
     "r = (f32[2,1], f32[1], f32[1]) batch-norm-grad(a, b, b, c, a), epsilon=7, feature_index=1",
     {"{{-1.3125}, {1.3125}}", "{4.5}", "{8}"}},
    // Random bits, as XLA gives them.
    {A("u64[2]", {1, 2}) "r = (u64[2], u64[2]) rng-bit-generator(a), algorithm=rng_three_fry",
     {"{1, 4}", "{9236835810183407956, 16087790271692313299}"}},
    {A("u64[2]", {1, 2}) "r = (u64[2], u32[3,1]) rng-bit-generator(a), algorithm=rng_three_fry",
     {"{1, 4}", "{{43444564}, {2150618427}, {3979645651}}"}},
    {A("u64[2]", {1, 2}) "r = (u64[2], u8[2,2]) rng-bit-generator(a), algorithm=rng_three_fry",
     {"{1, 4}", "{{84, 211}, {59, 3}}"}},
    {A("u64[3]", {1, 18446744073709551615, 3}) "r = (u64[3], u64[3]) rng-bit-generator(a), algorithm=rng_philox",
     {"{1, 1, 4}", "{11247508148441932096, 6629372568639681892, 8119521485933073504}"}},
    {A("u64[2]", {1, 2}) "r = (u64[2], u16[5]) rng-bit-generator(a), algorithm=rng_default",
     {"{1, 4}", "{42825, 48104, 9175, 9433, 9214}"}},
    // Control flow and collectives.
    {A("s32[]", 3) "r = s32[] while(a), condition=small, body=twice", {"192"}},
    {A("s32[]", -1) B("s32[]", 5) "r = s32[] conditional(a, a, b), branch_computations={twice, minus}", {"-5"}},
    {A("pred[]", true) B("s32[]", 5) "r = s32[] conditional(a, b, b), true_computation=twice, false_computation=minus",
     {"10"}},
    {A("s32[]", 1) B("s32[2]", {2, 3}) "r = (s32[], s32[2]) all-reduce(a, b), replica_groups={}, to_apply=add",
     {"1", "{2, 3}"}},
    {A("s32[2]", {2, 3}) "r = s32[2] collective-permute(a), source_target_pairs={}", {"{0, 0}"}},
    {A("s32[2]", {2, 3}) "r = s32[2] custom-call(a), custom_call_target=\"Sharding\"", {"{2, 3}"}},
};
// clang-format on

static td_module *read_entry(td_arena *arena, const char *body) {
  const char *text = td_arena_printf(arena, "HloModule test\n%sENTRY main {\n%s\n}\n", callees, body);
  td_module *module = NULL;
  ASSERT_OK(td_read_program(arena, (td_bytes){text, strlen(text)}, &module));
  return module;
}

static bool matches(td_type type, td_eval_element got, td_eval_element want, double tolerance) {
  td_eval_number x = td_eval_decode(type, got), y = td_eval_decode(type, want);
  if (tolerance) return cabsl(x - y) <= tolerance * cabsl(y);
  return isnan(cabsl(y)) ? isnan(cabsl(x)) : memcmp(&got, &want, sizeof got) == 0;
}

START_TEST(ops_give_the_stated_values) {
  td_arena arena = {0};
  td_module *module = read_entry(&arena, cases[_i].body);
  const td_shape *leaves[3];
  void *results[3];
  size_t count = td_shape_leaves(module->entry->root->shape, leaves);
  for (size_t k = 0; k < count; k++) results[k] = TD_NEW(&arena, char, td_shape_bytes(leaves[k]));
  td_evaluation *evaluation = NULL;
  td_evaluation_state state = TD_EVALUATION_YIELDED;
  ASSERT_OK(td_evaluation_create(module, NULL, results, 0, NULL, &evaluation));
  ASSERT_OK(td_evaluation_run(evaluation, INT64_MAX, &state));
  ck_assert_int_eq(state, TD_EVALUATION_DONE);
  td_evaluation_free(evaluation);
  for (size_t k = 0; k < count; k++) {
    const char *body =
        td_arena_printf(&arena, "r = %s constant(%s)", td_shape_brief(leaves[k]).text, cases[_i].want[k]);
    const void *want = read_entry(&arena, body)->entry->root->attributes->literal.data;
    td_type type = leaves[k]->type;
    for (int64_t i = 0; i < td_shape_element_count(leaves[k]); i++) {
      td_eval_element got = td_eval_load(type, results[k], i);
      ck_assert_msg(matches(type, got, td_eval_load(type, want, i), cases[_i].tolerance),
                    "%s\nleaf %zu has %.20Lg at %d", cases[_i].body, k, creall(td_eval_decode(type, got)), (int)i);
    }
  }
  td_arena_free(&arena);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("evaluator ops");
  TCase *tests = tcase_create("ops");
  tcase_add_loop_test(tests, ops_give_the_stated_values, 0, TD_COUNT(cases));
  suite_add_tcase(suite, tests);
  return suite;
}

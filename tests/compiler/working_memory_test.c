// How much working memory programs take. tests/fuzz/schedules_test.c checks the results of the same rewrites.
#include "compiler/compile.h"
#include "tests/compiler/rewriting.h"
#include "tests/support/argmax.h"
#include "tests/support/networks.h"
#include "tests/support/targets.h"

static const td_target_kind targets[] = {
    TD_TARGET_CPU,
#ifdef TD_HAS_CUDA
    TD_TARGET_CUDA,
#endif
};

static td_arena arena;

static void free_arena(void) {
  td_arena_free(&arena);
}

static const Td__Signature *signature_with(const char *text, td_target_kind target, bool streams) {
  td_compile_options options = {target == TD_TARGET_CPU ? cpu_with_typical_caches(NULL) : td_typical_gpu(80),
                                .disabled_pass_count = !streams, .disabled_passes = (const char *[]){"stream"}};
  Td__Executable *executable = NULL;
  ASSERT_OK(td_compile(parse_module(&arena, text), &options, &executable));
  return executable->signature;
}

// Streaming would hide what the other passes do.
static const Td__Signature *signature_of(const char *text, td_target_kind target) {
  return signature_with(text, target, false);
}

// In arrays of the size of a layer's activations.
static double gradient_memory(td_network network, td_target_kind target) {
  const char *text = td_arena_printf(&arena, PROGRAM("", "%s"), td_write_gradient(&arena, network));
  return (double)signature_of(text, target)->temp_bytes / (4.0 * (double)(network.rows * network.hidden));
}

START_TEST(a_gradient_keeps_one_array_for_each_layer) {
  // A GPU keeps up to 2 GiB more, which is 4 of its arrays here.
  bool is_gpu = targets[_i] == TD_TARGET_CUDA;
  td_network network = {.layers = 20, .rows = is_gpu ? 65536 : 4096, .width = 16, .hidden = 2048};
  ck_assert_double_le(gradient_memory(network, targets[_i]), network.layers + (is_gpu ? 8 : 4));
}

START_TEST(with_barriers_it_keeps_those_of_one_layer) {
  td_network network = {.layers = 20, .rows = 4096, .width = 16, .hidden = 2048, .has_checkpoints = true};
  ck_assert_double_le(gradient_memory(network, targets[_i]), 5);
  network.has_updates = true;
  ck_assert_double_le(gradient_memory(network, targets[_i]), 5);
  network.is_flattened = true;
  ck_assert_double_le(gradient_memory(network, targets[_i]), 5);
}

START_TEST(a_batch_of_small_reflectors_takes_twice_its_arrays_at_most) {
  const char *text = ENTRY(
      "a = f32[20000,8,8] parameter(0)\n t = f32[20000,8] parameter(1)\n q = f32[20000,8,8] "
      "custom-call(a, t), custom_call_target=\"ProductOfElementaryHouseholderReflectors\"");
  ck_assert_uint_le(signature_of(text, TD_TARGET_CPU)->temp_bytes, 4 * sizeof(float[20000][8][8]));
}

// All the products are written first, and all their sums afterwards.
START_TEST(branches_are_finished_one_at_a_time) {
  enum { BRANCHES = 12, SQUARE_BYTES = 4 << 20 };
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule m\nENTRY main {\n t0 = f32[1024,8] parameter(0)\n");
  for (int i = 1; i <= BRANCHES; i++) {
    td_text_printf(&arena, &text,
                   "x%d = f32[1024,8] parameter(%d)\n"
                   "s%d = f32[1024,1024] dot(x%d, x%d), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n",
                   i, i, i, i, i);
  }
  for (int i = 1; i <= BRANCHES; i++) {
    td_text_printf(&arena, &text,
                   "t%d = f32[1024,8] dot(s%d, t%d), lhs_contracting_dims={0}, rhs_contracting_dims={0}\n", i, i,
                   i - 1);
  }
  td_text_printf(&arena, &text, "}\n");
  ck_assert_uint_lt(signature_of(text.items, targets[_i])->temp_bytes, 2 * SQUARE_BYTES);
}

#define ARGMAX_OF_PAIRS(type)                                                                                  \
  PROGRAM(ARGMAX_REDUCER(type, "GT"), "x = " type "[10001] parameter(0)\n a = " type                           \
                                      "[10001,10001] broadcast(x), dimensions={0}\n"                           \
                                      "b = " type "[10001,10001] broadcast(x), dimensions={1}\n d = " type     \
                                      "[10001,10001] subtract(a, b)\n"                                         \
                                      "f = " type                                                              \
                                      "[100020001] reshape(d)\n i = s32[100020001] iota(), iota_dimension=0\n" \
                                      "m = " type                                                              \
                                      "[] constant(-inf)\n z = s32[] constant(0)\n"                            \
                                      "t = (" type                                                             \
                                      "[], s32[]) reduce(f, i, m, z), dimensions={0}, to_apply=best\n"         \
                                      "r = s32[] get-tuple-element(t), index=1")

START_TEST(argmax_does_not_write_out_its_operand) {
  const char *texts[] = {ARGMAX_OF_PAIRS("f32"), ARGMAX_OF_PAIRS("bf16"), ARGMAX_OF_PAIRS("f64")};
  for (size_t i = 0; i < TD_COUNT(texts); i++)
    ck_assert_uint_lt(signature_of(texts[i], targets[_i])->temp_bytes, 4 << 20);
}

START_TEST(sums_over_all_pairs_take_linear_memory) {
  const char *text =
      PROGRAM("add {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n r = f32[] add(a, b)\n}\n",
              "x = f32[4000000] parameter(0)\n a = f32[4000000,4000000] broadcast(x), dimensions={0}\n"
              "b = f32[4000000,4000000] broadcast(x), dimensions={1}\n d = f32[4000000,4000000] maximum(a, b)\n"
              "z = f32[] constant(0)\n r = f32[4000000] reduce(d, z), dimensions={1}, to_apply=add");
  ck_assert_uint_lt(signature_of(text, targets[_i])->temp_bytes, 130 * sizeof(float[4000000]));
  text = ENTRY(
      "x = f32[1,1,8000000,8] parameter(0)\n r = f32[1,1,8000000,1] convolution(x, x), "
      "window={size=8000000x8 pad=0_7999999x0_0}, dim_labels=bf01_oi01->bf01");
  ck_assert_uint_lt(signature_of(text, targets[_i])->temp_bytes, 150 * sizeof(float[8000000]));
}

// The scores would take 8 GB. Both products with them sum along the queries or the keys.
START_TEST(attention_takes_linear_memory) {
  const char *text =
      PROGRAM("add {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n r = f32[] add(a, b)\n}\n",
              "q = f32[45007,64] parameter(0)\n k = f32[45007,64] parameter(1)\n z = f32[] constant(0)\n"
              "s = f32[45007,45007] dot(q, k), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
              "e = f32[45007,45007] exponential(s)\n t = f32[45007] reduce(e, z), dimensions={1}, to_apply=add\n"
              "b = f32[45007,45007] broadcast(t), dimensions={0}\n p = f32[45007,45007] divide(e, b)\n"
              "o = f32[45007,64] dot(p, k), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
              "g = f32[45007,64] dot(p, o), lhs_contracting_dims={0}, rhs_contracting_dims={0}");
  ck_assert_uint_lt(signature_with(text, targets[_i], true)->temp_bytes, 40 * sizeof(float[45007][64]));
}

#ifdef TD_HAS_CUDA
static uint64_t hidden_layer_memory(int rows) {
  const char *text =
      td_arena_printf(&arena,
                      ENTRY("x = bf16[%d,768] parameter(0)\n w = bf16[768,3072] parameter(1)\n"
                            "h = bf16[%d,3072] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
                            "r = bf16[%d,768] dot(h, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}"),
                      rows, rows, rows);
  return signature_with(text, TD_TARGET_CUDA, true)->temp_bytes;
}

// Small chunks would leave most of the card idle.
START_TEST(a_gpu_streams_only_large_arrays_and_in_large_chunks) {
  ck_assert_uint_ge(hidden_layer_memory(16384), sizeof(uint16_t[16384][3072]));
  uint64_t bytes = hidden_layer_memory(1 << 20);
  ck_assert_uint_gt(bytes, 64 << 20);
  ck_assert_uint_lt(bytes, 1 << 30);
}
#endif

START_TEST(narrow_weights_are_widened_in_flight_for_any_number_of_rows) {
  const char *text = td_arena_printf(
      &arena,
      ENTRY("x = f32[%d,2048] parameter(0)\n w = s8[2048,2048] parameter(1)\n f = f32[2048,2048] convert(w)\n"
            "r = f32[%d,2048] dot(x, f), lhs_contracting_dims={1}, rhs_contracting_dims={0}"),
      1 << 3 * _i, 1 << 3 * _i);
  ck_assert_uint_lt(signature_of(text, TD_TARGET_CPU)->temp_bytes, sizeof(float[1024][2048]));
}

START_TEST(a_gather_converts_only_the_rows_that_it_takes) {
  const char *text = ENTRY(
      "t = bf16[50000,256] parameter(0)\n f = f32[50000,256] convert(t)\n i = s32[64] parameter(1)\n"
      "r = f32[64,256] gather(f, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, "
      "index_vector_dim=1, slice_sizes={1,256}");
  ck_assert_uint_eq(signature_of(text, targets[_i])->temp_bytes, 0);
}

#define SORT(order)                                                                                              \
  PROGRAM("less {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n r = pred[] compare(a, b), " order "\n}\n", \
          "x = f32[10000000] parameter(0)\n r = f32[10000000] sort(x), dimensions={0}, to_apply=less")

START_TEST(a_sort_takes_one_more_array) {
  ck_assert_uint_lt(signature_of(SORT("direction=LT, type=TOTALORDER"), targets[_i])->temp_bytes, 42000000);
  ck_assert_uint_lt(signature_of(SORT("direction=LT"), targets[_i])->temp_bytes, 42000000);
}

#define TWO_PRODUCTS(rows)                                                           \
  "x = f32[512,512] parameter(0)\n y = f32[" rows                                    \
  ",512] parameter(1)\n"                                                             \
  "a = f32[512,512] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n" \
  "b = f32[" rows ",512] dot(y, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"

START_TEST(a_result_is_working_memory_until_it_is_written) {
  const char *text =
      ENTRY(TWO_PRODUCTS("8") "r = f32[512,512] dot(b, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}");
  ck_assert_uint_eq(signature_of(text, TD_TARGET_CPU)->temp_bytes, sizeof(float[8][512]));
}

START_TEST(the_signature_names_the_largest_temporaries) {
  const Td__Signature *signature = signature_of(ENTRY(TWO_PRODUCTS("8")), TD_TARGET_CPU);
  ck_assert_uint_eq(signature->n_largest_temporaries, 1);
  const td_shape *shape = NULL;
  ASSERT_OK(td_shape_from_proto(&arena, signature->largest_temporaries[0], &shape));
  ck_assert_str_eq(td_shape_brief(shape).text, "f32[512,512]");
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("working memory");
  TCase *tests = tcase_create("memory");
  tcase_add_checked_fixture(tests, NULL, free_arena);
  tcase_add_loop_test(tests, a_gradient_keeps_one_array_for_each_layer, 0, TD_COUNT(targets));
  tcase_add_loop_test(tests, with_barriers_it_keeps_those_of_one_layer, 0, TD_COUNT(targets));
  tcase_add_loop_test(tests, branches_are_finished_one_at_a_time, 0, TD_COUNT(targets));
  tcase_add_loop_test(tests, argmax_does_not_write_out_its_operand, 0, TD_COUNT(targets));
  tcase_add_loop_test(tests, sums_over_all_pairs_take_linear_memory, 0, TD_COUNT(targets));
  tcase_add_loop_test(tests, attention_takes_linear_memory, 0, TD_COUNT(targets));
#ifdef TD_HAS_CUDA
  tcase_add_test(tests, a_gpu_streams_only_large_arrays_and_in_large_chunks);
#endif
  tcase_add_loop_test(tests, narrow_weights_are_widened_in_flight_for_any_number_of_rows, 0, 5);
  tcase_add_loop_test(tests, a_gather_converts_only_the_rows_that_it_takes, 0, TD_COUNT(targets));
  tcase_add_loop_test(tests, a_sort_takes_one_more_array, 0, TD_COUNT(targets));
  tcase_add_test(tests, a_result_is_working_memory_until_it_is_written);
  tcase_add_test(tests, the_signature_names_the_largest_temporaries);
  tcase_add_test(tests, a_batch_of_small_reflectors_takes_twice_its_arrays_at_most);
  suite_add_tcase(suite, tests);
  return suite;
}

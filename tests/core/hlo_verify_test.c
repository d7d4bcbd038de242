// Shape inference, the verifier and signatures.
#include "core/base/limits.h"
#include "core/hlo/attribute_walk.h"
#include "core/hlo/signature.h"
#include "core/verify/verify.h"
#include "tests/core/hlo_testing.h"

// What the instructions below refer to.
static const char *with_prelude(const char *instruction) {
  return td_arena_printf(
      &arena,
      "sum { a = f32[] parameter(0) b = f32[] parameter(1) r = f32[] add(a, b) }\n"
      "above { a = f32[] parameter(0) b = f32[] parameter(1) r = pred[] compare(a, b), direction=GT }\n"
      "noise { a = f32[] parameter(0) b = f32[] parameter(1) r = f32[] rng(a, b), distribution=rng_normal }\n"
      "noisy { a = f32[] parameter(0) b = f32[] parameter(1) r = f32[] call(a, b), to_apply=noise }\n"
      "same { a = f32[3] parameter(0) }\n"
      "ENTRY main {\n"
      "  s = f32[] parameter(0) v = f32[3] parameter(1) m = f32[2,3] parameter(2) i = s32[] parameter(3)\n"
      "  n = s32[3] parameter(4) z = c64[3] parameter(5) e = f32[0] parameter(6) u = u8[] parameter(7)\n"
      "  q = f32[3,3] parameter(8) c = f32[2,4,2] parameter(9) w = u64[3] parameter(10)\n"
      "  t = token[] after-all() pair = (f32[], f32[3]) tuple(s, v)\n"
      "  out = %s\n"
      "}",
      instruction);
}

#define GATHER(map, collapsed, offset, more) \
  "offset_dims={" offset "}, collapsed_slice_dims={" collapsed "}, start_index_map={" map "}, " more
#define SCATTER(window, inserted)                                    \
  "update_window_dims={" window "}, inserted_window_dims={" inserted \
  "}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum"
#define CONV "f32[2,2,3] convolution(c, c), dim_labels=bf0_oi0->bf0, "

static const refusal refusals[] = {
    {"f32[4] add(v, v)", "line 11, column 3: out = f32[4] add(f32[3], f32[3]): the result should be f32[3]"},
    {"f32[3] add(v, s)", "differ in dimensions"},
    {"f32[3] add(v, n)", "differ in type"},
    {"f32[3] add(v)", "takes 2 operands"},
    {"f32[3] abs(pair)", "must be an array"},
    {"(f32[3]) convert(v)", "result must be an array"},
    {"s32[3] sine(n)", "not defined on s32"},
    {"pred[3] compare(z, z), direction=LT", "no order"},
    {"f32[3] clamp(m, v, s)", "operand 0 must have the shape"},
    {"f32[3] select(v, v, v)", "pred"},
    {"f32[3] reduce-precision(v), exponent_bits=0, mantissa_bits=1", "exponent_bits is 0"},
    {"f32[3] iota(), iota_dimension=-1", "names dimension -1"},
    {"f32[3,3] broadcast(q), dimensions={1,1}", "named already"},
    {"f32[3,2] broadcast(v), dimensions={1}", "differ"},
    {"f32[5] reshape(m)", "6 elements"},
    {"f32[4] bitcast(v)", "3 elements"},
    {"f64[] bitcast-convert(v)", "last dimension must be 2"},
    {"f64[] bitcast-convert(s)", "last dimension must be 2"},
    {"f32[3] concatenate(), dimensions={0}", "needs an operand"},
    {"f32[5,3] concatenate(m, q), dimensions={1}", "differ in dimension 0"},
    {"f32[3] transpose(m), dimensions={1}", "has 1 entries, but needs 2"},
    {"f32[3] reverse(v), dimensions={1}", "the rank is 1"},
    {"f32[1] slice(v), slice={[-1:0]}", "start is -1"},
    {"f32[0] slice(v), slice={[2:1]}", "limit is 1"},
    {"f32[1] slice(v), slice={[0:3:9223372036854775807]}", "stride is"},
    {"f32[1,1] slice(m), slice={[0:1:70368744177664], [0:1:70368744177664]}", "span more than"},
    {"f32[0] pad(v, s), padding=-2_-2", "removes more"},
    {"f32[3] pad(v, s), padding=-9223372036854775808_-9223372036854775808", "low padding is"},
    {"f32[2,3] pad(m, s), padding=-1099511627776_1099511627776x-1099511627776_1099511627776", "span more than"},
    {"f32[1] dynamic-slice(v), dynamic_slice_sizes={1}", "2 operands are needed"},
    {"f32[1,1] dynamic-slice(m, i, u), dynamic_slice_sizes={1,1}", "of one type"},
    {"f32[1] dynamic-slice(v, i), dynamic_slice_sizes={-1}", "has size -1"},
    {"f32[2,3] dynamic-update-slice(m, q, i, i)", "the update has size 3 in dimension 0"},
    {"f32[] dynamic-update-slice(s)", "2 operands are needed"},
    {"f32[3] gather(e, n), " GATHER("0", "0", "", "index_vector_dim=1, slice_sizes={0}"), "is 0, outside [1, 1]"},
    {"f32[3] gather(v, n), " GATHER("0", "0", "", "index_vector_dim=1, slice_sizes={2}"), "is 2, outside [1, 1]"},
    {"f32[3] gather(v, v), " GATHER("0", "0", "", "index_vector_dim=1, slice_sizes={1}"), "must be integers"},
    {"f32[3] gather(v, n), " GATHER("0", "0", "", "index_vector_dim=2, slice_sizes={1}"), "index_vector_dim is 2"},
    {"f32[] gather(v, n), " GATHER("0", "0", "", "index_vector_dim=0, slice_sizes={1}"), "but needs 3"},
    {"f32[3,1,1] gather(m, n), " GATHER("0", "", "2,1", "index_vector_dim=1, slice_sizes={1,1}"), "sorted"},
    {"f32[3,1] gather(v, n), " GATHER("0", "", "2", "index_vector_dim=1, slice_sizes={1}"), "the rank is 2"},
    {"f32[3] gather(m, n), " GATHER(
         "1", "1", "",
         "index_vector_dim=1, slice_sizes={1,1}, operand_batching_dims={0}, start_indices_batching_dims={0}"),
     "differ in batching"},
    {"f32[3] gather(q, n), " GATHER(
         "0", "1", "",
         "index_vector_dim=1, slice_sizes={1,1}, operand_batching_dims={0}, start_indices_batching_dims={0}"),
     "named already"},
    {"f32[3] scatter(v, n), " SCATTER("", "0"), "an update for each"},
    {"f32[3] scatter(v, n, m), " SCATTER("", "0"), "must have rank 1"},
    {"f32[2,3] scatter(m, n, q), " SCATTER("0", "1"), "at most 2"},
    {"f32[] reduce(v), dimensions={0}, to_apply=sum", "initial value"},
    {"f32[] reduce(v, s), dimensions={0}, to_apply=above", "gives pred[], but must give f32[]"},
    {"f32[] reduce(v, s), dimensions={0}, to_apply=noisy", "has an effect"},
    {"f32[3] map(v, v), dimensions={0}, to_apply=noise", "has an effect"},
    {"f32[3] map(v), dimensions={0}, to_apply=sum", "has 2 parameters, but is given 1"},
    {"f32[3] sort(v), dimensions={0}, to_apply=sum", "must give pred[]"},
    {"(f32[4], s32[4]) topk(v), k=4", "k is 4"},
    {"f32[3] reduce-window(v, s), window={size=1 stride=1x1}, to_apply=sum", "the window has 2 entries"},
    {"f32[4] reduce-window(v, s), window={size=0}, to_apply=sum", "size is 0"},
    {"f32[0] reduce-window(v, s), window={size=70368744177664 rhs_dilate=70368744177664}, to_apply=sum",
     "span more than"},
    {"f32[0,0] reduce-window(m, s), window={size=4294967296x4294967296}, to_apply=sum", "span more than"},
    {"f32[3] select-and-scatter(v, v, s), window={size=2}, select=above, scatter=sum", "operand 1 must be f32[2]"},
    {"f32[2,3] batch-norm-inference(m, v, v, v, v), epsilon=0, feature_index=0", "operand 1 must be f32[2]"},
    {"f32[2,3] batch-norm-inference(m, v, v, v, v), epsilon=0, feature_index=2", "feature_index is 2"},
    {"f32[] dot(v, v), lhs_contracting_dims={0}", "1 and 0 contracting"},
    {"f32[3] dot(v, v), lhs_contracting_dims={0}, lhs_batch_dims={0}", "named already"},
    {"f32[3,3] dot(v, z)", "products of c64 cannot give f32"},
    {"f32[3,3] ragged-dot(v, v, n), lhs_ragged_dims={1}", "lhs_ragged_dims is 1"},
    {"f32[3,3] ragged-dot(v, v, v), lhs_ragged_dims={0}", "sizes must be integers"},
    {"f32[3,3] ragged-dot(v, v, n), lhs_ragged_dims={0}", "rhs_group_dims"},
    {"f32[3,3] ragged-dot(v, m, n), lhs_ragged_dims={0}, rhs_group_dims={0}", "number of groups"},
    {"f32[3] custom-call(v), custom_call_target=\"LuDecomposition\"", "matrices"},
    {"f32[3] custom-call(v), custom_call_target=\"Qr\"", "matrices"},
    {"(f32[3], f32[3,2], f32[3,3]) custom-call(q), custom_call_target=\"Svd\"", "singular vectors"},
    {"f32[3] custom-call(m), custom_call_target=\"Eig\"", "square"},
    {"f32[3] custom-call(q, v), custom_call_target=\"PivotedQr\"", "an s32 for each column"},
    {"f32[2,3] custom-call(q, v, m), custom_call_target=\"ReflectFromLeft\"", "can multiply"},
    {"f32[2,3] custom-call(v, v, v, m), custom_call_target=\"TridiagonalSolve\"", "each row"},
    {"f32[3] custom-call(m), custom_call_target=\"Eigh\", backend_config=\"1,1,100,1e-6\"", "square"},
    {"f32[3] custom-call(m, v), custom_call_target=\"ProductOfElementaryHouseholderReflectors\"", "more factors"},
    {"f32[3] custom-call(v), custom_call_target=\"AllocateBuffer\"", "no operands"},
    {"() scan(v, s), dimensions={0}, num_carries=2, to_apply=sum", "num_carries is 2"},
    {"() scan(v, m), dimensions={0}, num_carries=0, to_apply=sum", "differ in length"},
    {"() scan(v, s), dimensions={0}, num_carries=1, to_apply=sum", "outputs and carries"},
    {CONV "window={size=1}", "the window and the kernel differ"},
    {CONV "window={size=2}, feature_group_count=0", "feature_group_count is 0"},
    {CONV "window={size=2}, feature_group_count=2", "4 in each of 2 groups"},
    {CONV "window={size=2}, batch_group_count=3", "does not divide the batch"},
    {"c64[3] fft(z), fft_type=FFT, fft_length={4}", "needs a dimension of 4"},
    {"f32[7] fft(z), fft_type=IRFFT, fft_length={7}", "needs a dimension of 4"},
    {"c64[3] fft(z), fft_type=FFT, fft_length={3,3}", "entries in fft_length"},
    {"f32[2,3] cholesky(m)", "square"},
    {"f32[2,3] triangular-solve(q, m), left_side=true", "differ in dimension 0"},
    {"s32[3] rng(i, i), distribution=rng_normal", "not defined on s32"},
    {"(u64[3], u32[2]) rng-bit-generator(w), algorithm=rng_three_fry", "the state must be"},
    {"f32[] get-tuple-element(pair), index=-1", "outside a tuple of 2"},
    {"f32[3] call(m), to_apply=same", "is f32[3], but is given f32[2,3]"},
    {"f32[3] while(v), condition=same, body=same", "must give pred[]"},
    {"f32[3] conditional(i, v), branch_computations={same, same}", "2 operands and 2 branches"},
    {"f32[3] conditional(i, v, v), false_computation=same", "computation 0 is missing"},
    {"f32[3] conditional(u, v), branch_computations={same}", "selector"},
    {"f32[3] infeed(t)", "must be a tuple"},
    {"token[] outfeed(v, s)", "must be a token"},
    {"(f32[3], u32[], token[]) send(v, t), is_host_transfer=true", "channel_id other than 0"},
    {"token[] send-done(pair), channel_id=1, is_host_transfer=true", "result of a send"},
    {"f32[6] all-gather(v), dimensions={0}", "from 3 to 6 in groups of 1"},
    {"f32[] parameter(0)", "used twice"},
    {"(f32[3], u32[], token[]) send(v, t), channel_id=1", "between devices", TD_UNIMPLEMENTED},
    {"f32[3] all-reduce(v), replica_groups={{0,1}}, to_apply=sum", "the program is for 1 replica"},
    {"f32[3] collective-permute(v), source_target_pairs={{0,1}}", "it names replica 1"},
    {"f32[3] custom-call(v), custom_call_target=\"my\x1b\"", "target \"my_\" is not", TD_UNIMPLEMENTED},
    {"(f32[3,3], s32[]) custom-call(q), custom_call_target=\"lapack_sgehrd_ffi\", api_version=API_VERSION_TYPED_FFI",
     "`tensord` platform", TD_UNIMPLEMENTED},
    {"f32[3,3] custom-call(q), custom_call_target=\"cusolver_getrf_ffi\"", "`tensord` platform", TD_UNIMPLEMENTED},
};

START_TEST(invalid_instructions_are_refused) {
  assert_refused(with_prelude(refusals[_i].text), &refusals[_i]);
}

static const char *const accepted[] = {
    "f16[3,3] dot(v, n)",
    "c128[3,3] dot(z, v)",
    "f32[0] reduce-window(v, s), window={size=4}, to_apply=sum",
    "f32[0] reduce-window(v, s), window={size=1 pad=-2_-2}, to_apply=sum",
    "f32[2] pad(e, s), padding=1_1_5",
    "f32[3,0] gather(m, n), " GATHER("0", "0", "1", "index_vector_dim=1, slice_sizes={0,0}"),
    "f32[2,3] triangular-solve(q, m)",
    "f32[] call(s, s), to_apply=noisy",
    "f32[1,2,3] convolution(c, c), dim_labels=bf0_oi0->bf0, window={size=2 pad=1_1}, batch_group_count=2",
    "(u64[3], u8[2]) rng-bit-generator(w), algorithm=rng_philox",
};

START_TEST(corner_cases_are_accepted) {
  td_module *module = NULL;
  ASSERT_OK(read_text(with_prelude(accepted[_i]), &module));
}

START_TEST(a_dot_takes_the_wider_type) {
  static const td_type cases[][3] = {{TD_BF16, TD_F32, TD_F32}, {TD_F16, TD_BF16, TD_BF16}, {TD_S64, TD_F16, TD_F16},
                                     {TD_U8, TD_S8, TD_S8},     {TD_F64, TD_C64, TD_C64},   {TD_PRED, TD_U2, TD_U2}};
  for (size_t i = 0; i < 2 * TD_COUNT(cases); i++) {
    td_instruction a = {.shape = &(td_shape){cases[i / 2][i % 2]}}, b = {.shape = &(td_shape){cases[i / 2][1 - i % 2]}};
    const td_shape *shape = NULL;
    ASSERT_OK(td_infer_shape(
        &arena, &(td_instruction){TD_OP_DOT, .operand_count = 2, .operands = (td_instruction *[]){&a, &b}}, &shape));
    ck_assert_int_eq(shape->type, cases[i / 2][2]);
  }
}

static const char *nested_calls(int depth) {
  td_text text = {0};
  td_text_printf(&arena, &text, "f0 { x = f32[] parameter(0) }\n");
  for (int i = 1; i <= depth; i++) {
    td_text_printf(&arena, &text,
                   "f%d { x = f32[] parameter(0) y = f32[] call(x), to_apply=f%d z = f32[] call(y), to_apply=f%d }\n",
                   i, i - 1, i - 1);
  }
  return text.items;
}

START_TEST(calls_stop_at_their_limit) {
  ck_assert_double_eq(td_module_signature(must_read(nested_calls(TD_MAX_CALL_DEPTH)))->flops, 0);
  assert_refused(nested_calls(TD_MAX_CALL_DEPTH + 1), &(refusal){.words = "nested more than 256"});
}

START_TEST(broken_graphs_are_refused) {
  td_module *module = must_read(with_prelude("f32[3] call(v), to_apply=same"));
  td_instruction *root = module->entry->root;
  td_computation *callee = root->called[0];
  const char *words = NULL;
  switch (_i) {
  case 0: root->operands[0] = root, words = "no earlier instruction"; break;
  case 1: root->operands[0] = callee->root, words = "no earlier instruction"; break;
  case 2: root->called[0] = module->entry, words = "before its caller"; break;
  case 3: root->id = 0, words = "not its position"; break;
  case 4: module->entry->root = callee->root, words = "no root"; break;
  case 5: module->entry->parameters.items[1] = NULL, words = "no parameter 1"; break;
  case 6:
    TD_PUSH(&arena, &module->aliases, {0, 99});
    words = "out of range";
    break;
  case 7:
    TD_PUSH(&arena, &module->aliases, {0, 0});
    words = "differ in size";
    break;
  default:
    TD_PUSH(&arena, &module->aliases, {0, 1});
    TD_PUSH(&arena, &module->aliases, {0, 4});
    words = "a second time";
  }
  ASSERT_FAILS(td_verify(module), TD_INVALID_ARGUMENT, words);
}

static td_text key_of(td_opcode opcode, const td_attributes *attributes) {
  td_text key = {0};
  td_attributes_key(&arena, &key, opcode, attributes);
  return key;
}

START_TEST(attributes_are_copied_and_told_apart) {
  int64_t dimension = 1;
  td_attributes batched = {.dot.lhs_batch = {1, &dimension}}, contracted = {.dot.lhs_contracting = {1, &dimension}};
  td_text key = key_of(TD_OP_DOT, &batched);
  ck_assert_mem_ne(key.items, key_of(TD_OP_DOT, &contracted).items, key.count);
  const td_attributes *copy = td_attributes_copy(&arena, &batched);
  dimension = 2;
  ck_assert_mem_eq(key.items, key_of(TD_OP_DOT, copy).items, key.count);
  ck_assert_mem_ne(key.items, key_of(TD_OP_DOT, &batched).items, key.count);
}

START_TEST(a_signature_lists_feeds_and_aliases) {
  const Td__Signature *signature = td_module_signature(must_read(load_program("control")));
  ck_assert_uint_eq(signature->n_parameters, 3);
  ck_assert_uint_eq(signature->n_feeds, 4);
  Td__Signature__Feed *const *feeds = signature->feeds;
  ck_assert(feeds[0]->to_device && feeds[0]->channel == 0 && feeds[0]->shape->n_tuple_shapes == 2);
  ck_assert(!feeds[1]->to_device && feeds[1]->channel == 0 && feeds[1]->shape->element_type == TD_F32);
  ck_assert(!feeds[2]->to_device && feeds[2]->channel == 4);
  ck_assert(feeds[3]->to_device && feeds[3]->channel == 5 && feeds[3]->shape->dimensions[0] == 5);
  signature = td_module_signature(must_read(load_program("movement")));
  ck_assert(signature->n_aliases == 2 && signature->aliases[0]->parameter_leaf == 2);
}

START_TEST(a_signature_counts_operations) {
  const Td__Signature *signature = td_module_signature(must_read(
      with_prelude("f32[2,3] dot(m, q), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
                   "bent = f32[2,3] tanh(out) total = f32[] reduce(bent, s), dimensions={0,1}, to_apply=sum")));
  ck_assert_double_eq(signature->flops, 2 * 2 * 3 * 3 + 6);
  ck_assert_double_eq(signature->transcendentals, 6);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("hlo_verify");
  TCase *tests = add_case(suite);
  tcase_add_loop_test(tests, invalid_instructions_are_refused, 0, TD_COUNT(refusals));
  tcase_add_loop_test(tests, corner_cases_are_accepted, 0, TD_COUNT(accepted));
  tcase_add_test(tests, a_dot_takes_the_wider_type);
  tcase_add_test(tests, calls_stop_at_their_limit);
  tcase_add_loop_test(tests, broken_graphs_are_refused, 0, 9);
  tcase_add_test(tests, attributes_are_copied_and_told_apart);
  tcase_add_test(tests, a_signature_lists_feeds_and_aliases);
  tcase_add_test(tests, a_signature_counts_operations);
  return suite;
}

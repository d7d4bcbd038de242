// The StableHLO reader, on the artifacts that artifacts/generate.py writes.
#include "compiler/stablehlo/stablehlo.h"

#include <glob.h>
#include <stdio.h>

#include "core/base/literal.h"
#include "core/formats/serialize.h"
#include "core/formats/text.h"
#include "core/hlo/signature.h"
#include "tests/compiler/rewriting.h"
#include "tests/support/round_trip.h"

static td_arena arena;
static glob_t checked;

static void free_arena(void) {
  td_arena_free(&arena);
}

static td_text read_file(const char *path) {
  FILE *file = fopen(path, "rb");
  ck_assert_msg(file, "cannot open %s", path);
  td_text bytes = {0};
  char block[BUFSIZ];
  for (size_t size = 0; (size = fread(block, 1, sizeof block, file));) td_text_append(&arena, &bytes, block, size);
  fclose(file);
  return bytes;
}

static td_text read_artifact(const char *name) {
  return read_file(td_arena_printf(&arena, "%s/%s.mlirbc", TD_ARTIFACTS, name));
}

static td_status load(td_text bytes, td_module **module) {
  return td_load_program(&arena, (td_bytes){bytes.items, bytes.count}, module);
}

static td_module *load_artifact(const char *name) {
  td_module *module = NULL;
  ASSERT_OK(load(read_artifact(name), &module));
  return module;
}

static size_t count_ops(const td_module *module, td_opcode opcode) {
  size_t count = 0;
  for (size_t id = 0; id < module->computations.count; id++) {
    const td_instructions *instructions = &module->computations.items[id]->instructions;
    for (size_t i = 0; i < instructions->count; i++) count += instructions->items[i]->opcode == opcode;
  }
  return count;
}

static void check_halves_agree(const td_module *module, const char *path) {
  const td_shape *result = module->entry->root->shape;
  size_t half = result->tuple_size / 2;
  void **leaves = evaluate_module(module, false);
  ck_assert(half && !module->entry->parameters.count);
  for (size_t i = 0; i < half; i++) {
    td_literal got = {result->elements[i], &leaves[i]}, want = {result->elements[half + i], &leaves[half + i]};
    ASSERT_OK(td_status_prefix(td_literal_expect_near(got, want, 1e-5, 1e-6), "%s, result %zu", path, i));
  }
}

START_TEST(gives_the_expected_results) {
  ck_assert_msg(checked.gl_pathc, "there are no artifacts");
  td_text bytes = read_file(checked.gl_pathv[_i]);
  td_module *module = NULL;
  ASSERT_OK(load(bytes, &module));
  memset(bytes.items, 0, bytes.count);  // The module keeps nothing of them.
  ASSERT_OK(td_check_round_trips(module));
  check_halves_agree(module, checked.gl_pathv[_i]);
  ASSERT_OK(run_passes(module, false));
  check_halves_agree(module, checked.gl_pathv[_i]);
}
END_TEST

START_TEST(known_composites_become_ops) {
  static const td_opcode natives[] = {TD_OP_ACOS, TD_OP_ACOSH, TD_OP_ASIN,  TD_OP_ASINH, TD_OP_ATANH,     TD_OP_COSH,
                                      TD_OP_ERF,  TD_OP_SINH,  TD_OP_MULHI, TD_OP_TOPK,  TD_OP_RAGGED_DOT};
  const td_module *module = load_artifact("checked/composites");
  for (size_t i = 0; i < TD_COUNT(natives); i++) {
    ck_assert_msg(count_ops(module, natives[i]) == 1, "not one %s", td_op_of(natives[i])->name);
  }
  module = load_artifact("checked/custom_calls");
  ck_assert_uint_eq(count_ops(module, TD_OP_TOPK), 2);
}
END_TEST

START_TEST(transfers_keep_their_channels) {
  static const struct {
    bool to_device;
    int64_t channel;
    const char *shape;
  } feeds[] = {{false, 5, "f32[2]"}, {true, 6, "s32[3]"}, {true, 0, "(s8[4])"}, {false, 0, "(s8[4], s32[3])"}};
  const td_module *module = load_artifact("transfers");
  const Td__Signature *signature = td_module_signature(module);
  ck_assert_str_eq(td_shape_brief(module->entry->root->shape).text, "(token[], s32[3])");
  ck_assert_uint_eq(signature->n_feeds, TD_COUNT(feeds));
  for (size_t i = 0; i < TD_COUNT(feeds); i++) {
    const td_shape *shape = NULL;
    ASSERT_OK(td_shape_from_proto(&arena, signature->feeds[i]->shape, &shape));
    ck_assert_str_eq(td_shape_brief(shape).text, feeds[i].shape);
    ck_assert(signature->feeds[i]->to_device == feeds[i].to_device && signature->feeds[i]->channel == feeds[i].channel);
  }
}
END_TEST

static const struct {
  const char *name, *parts[12];
} spread[] = {
    {"shardings",
     {"num_partitions=8", "device_ids=(7,6,5,4,3,2,1,0), [{'a0'}, {}]}", "dimensions={1,0,2}",
      "parameter(0), sharding={mesh['a0'=2,'a1'=4], [{'a1':(2)2, 'a0'}, {?}], replicated={'a1':(1)2}}", "shard_as 4",
      "\"SPMDFullToShardShape\", sharding={mesh['a0'=2,'a1'=4], [{'a1'}, {}], manual={'a0'}}",
      "\"SPMDShardToFullShape\", sharding={mesh['a0'=2,'a1'=4], [{'a1'}, {'a0'}]}", "[{}, {'a1'}]}",
      "{maximal device=3}", "[{'a1'}, {}], unreduced={'a0'}}, {unknown}, {unknown}}"}},
    {"xla_shardings",
     {"parameter(0), sharding={mesh['a0'=2], [{}, {'a0'}]}", "sharding={manual}", "device_ids=(1,0)",
      "sharding={replicated}"}},
    {"groups",
     {"replica_groups={{0,1,3},{2}}, use_global_device_ids=true", "replica_groups={{3,1},{2,0}}",
      "dimensions={0}, channel_id=1, replica_groups={{0,3},{1,2}}, use_global_device_ids=true",
      "channel_id=1, source_target_pairs={{0,1},{3,2}}"}},
};

START_TEST(shardings_and_groups_are_kept) {
  const td_module *module = load_artifact(spread[_i].name);
  ASSERT_OK(td_check_round_trips(module));
  td_text text = {0};
  td_print_module(&arena, &text, module);
  for (const char *const *part = spread[_i].parts; *part; part++)
    ck_assert_msg(strstr(text.items, *part), "no %s", *part);
}
END_TEST

START_TEST(a_manual_computation_needs_its_partitions) {
  td_text bytes = read_artifact("shardings");
  ASSERT_FAILS(
      td_load_program_for(&arena, (td_bytes){bytes.items, bytes.count}, (td_device_counts){1, 1}, &(td_module *){0}),
      TD_INVALID_ARGUMENT, "written for 8 partitions");
}
END_TEST

// The first donor gets the result that no argument names, and none is left for the second.
START_TEST(donated_arguments_become_aliases) {
  const td_module *module = load_artifact("donation");
  const td_alias expected[] = {{1, 2}, {2, 1}};
  ck_assert_uint_eq(module->aliases.count, TD_COUNT(expected));
  ck_assert_mem_eq(module->aliases.items, expected, sizeof expected);
}
END_TEST

START_TEST(names_and_places_stay_out_of_the_key) {
  const td_module *one = load_artifact("named_one_way"), *other = load_artifact("named_another_way");
  ck_assert_str_eq(one->name, "first");
  td_bytes a = td_serialize_module(&arena, one, false), b = td_serialize_module(&arena, other, false);
  ck_assert_uint_eq(a.size, b.size);
  ck_assert_mem_eq(a.data, b.data, a.size);
}
END_TEST

static const struct {
  const char *name;
  td_code code;
  const char *words;
} refused[] = {
    {"custom_call", TD_UNIMPLEMENTED, "mod?el.py:12:3: f32[] custom-call(f32[]): custom-call target \"mystery\""},
    {"dynamic", TD_UNIMPLEMENTED, "dynamic shapes"},
    {"quantized", TD_UNIMPLEMENTED, "model.py:4:2: vhlo.uniform_quantize_v1: the op is unknown or not supported"},
    {"partitions", TD_INVALID_ARGUMENT, "mhlo.num_partitions must be from 1 to 1024, not 2000"},
    {"recursion", TD_INVALID_ARGUMENT, "function main calls itself"},
    {"no_main", TD_INVALID_ARGUMENT, "there is no function main"},
    {"reducer_capture", TD_UNIMPLEMENTED, "value from outside"},
    {"huge_tuple", TD_RESOURCE_EXHAUSTED, "unfold past the limit"},
    {"deep_regions", TD_INVALID_ARGUMENT, "regions are nested more than 256 deep"},
    {"not_portable", TD_UNIMPLEMENTED, "holds func.func, so it is no portable artifact"},
};

START_TEST(refusals_name_the_cause) {
  td_text bytes = read_artifact(td_arena_printf(&arena, "refused/%s", refused[_i].name));
  ASSERT_FAILS(load(bytes, &(td_module *){0}), refused[_i].code, refused[_i].words);
}
END_TEST

START_TEST(another_bytecode_version_is_refused) {
  td_text bytes = read_artifact("donation");
  bytes.items[4] += 2;
  ASSERT_FAILS(load(bytes, &(td_module *){0}), TD_UNIMPLEMENTED, "bytecode version 7");
}
END_TEST

// From memory of its exact size, so that a sanitizer sees any read past the end.
static td_code try_loading(const char *bytes, size_t size) {
  td_arena own = {0};
  td_status status = td_load_program(&own, (td_bytes){td_arena_copy(&own, bytes, size, 1), size}, &(td_module *){0});
  td_code code = td_status_code(status);
  ck_assert_msg(code != TD_INTERNAL, "%s", td_status_message(status));
  td_status_free(status);
  td_arena_free(&own);
  return code;
}

START_TEST(an_export_takes_the_arguments_of_its_function) {
  td_module *module = NULL;
  ASSERT_OK(load(read_file(TD_ARTIFACTS "/platforms.export"), &module));
  const td_instructions *parameters = &module->entry->parameters;
  ck_assert_uint_eq(parameters->count, 2);
  ck_assert(td_shape_equal(parameters->items[0]->shape, &TD_SHAPE(TD_S32, 3, 4)));
  ck_assert(module->aliases.count == 1 && module->aliases.items->parameter_leaf == 1);
  ck_assert(count_ops(module, TD_OP_NEGATE) == 1 && !count_ops(module, TD_OP_ABS));
}
END_TEST

// Its end is not read, so a cut there does no harm.
START_TEST(damage_to_an_export_is_survived) {
  td_text bytes = read_file(TD_ARTIFACTS "/platforms.export");
  for (size_t i = 0; i < bytes.count; i++) {
    try_loading(bytes.items, i);
    bytes.items[i] = (char)~bytes.items[i];
    try_loading(bytes.items, bytes.count);
    bytes.items[i] = (char)~bytes.items[i];
  }
}
END_TEST

static const char *const damaged[] = {"checked/captures", "checked/rewritten_calls", "transfers",
                                      "shardings",        "xla_shardings",           "groups"};

START_TEST(damage_is_survived) {
  td_text bytes = read_artifact(damaged[_i]);
  for (size_t i = 0; i < bytes.count; i++) {
    ck_assert_msg(try_loading(bytes.items, i) != TD_OK, "the first %zu bytes were accepted", i);
    char flipped = (char)(1 << (i % 3));
    bytes.items[i] ^= flipped;
    try_loading(bytes.items, bytes.count);
    bytes.items[i] ^= flipped;
  }
}
END_TEST

Suite *td_test_suite(void) {
  glob(TD_ARTIFACTS "/checked/*.mlirbc", 0, NULL, &checked);
  Suite *suite = suite_create("stablehlo");
  TCase *reader = tcase_create("reader");
  tcase_add_checked_fixture(reader, NULL, free_arena);
  tcase_add_loop_test(reader, gives_the_expected_results, 0, TD_MAX(checked.gl_pathc, 1));
  tcase_add_test(reader, known_composites_become_ops);
  tcase_add_test(reader, transfers_keep_their_channels);
  tcase_add_loop_test(reader, shardings_and_groups_are_kept, 0, TD_COUNT(spread));
  tcase_add_test(reader, a_manual_computation_needs_its_partitions);
  tcase_add_test(reader, donated_arguments_become_aliases);
  tcase_add_test(reader, names_and_places_stay_out_of_the_key);
  tcase_add_loop_test(reader, refusals_name_the_cause, 0, TD_COUNT(refused));
  tcase_add_test(reader, another_bytecode_version_is_refused);
  tcase_add_test(reader, an_export_takes_the_arguments_of_its_function);
  tcase_add_test(reader, damage_to_an_export_is_survived);
  tcase_add_loop_test(reader, damage_is_survived, 0, TD_COUNT(damaged));
  suite_add_tcase(suite, reader);
  return suite;
}

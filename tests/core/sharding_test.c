// Shardings in text and in messages.
#include "core/formats/manual.h"
#include "core/formats/sharding_proto.h"
#include "core/formats/sharding_text.h"
#include "core/verify/verify.h"
#include "tests/core/hlo_testing.h"
#include "tests/support/round_trip.h"

static const char *with_sharding(const char *shape, const char *sharding) {
  return entry_of(td_arena_printf(&arena, "x = %s parameter(0), sharding=%s", shape, sharding));
}

static const char *printed(const td_instruction *x) {
  td_text text = {0};
  td_print_shardings(&arena, &text, x->shardings, x->shape);
  return text.items;
}

static const struct {
  const char *shape, *given, *printed;
} spellings[] = {
    {"f32[8]", "{replicated metadata={op_name=\"x\"}}", "{replicated}"},
    {"f32[8]", "{maximal device=3}"},
    {"f32[8]", "{manual}"},
    {"f32[8]", "{unreduced}"},
    {"f32[8]", "{unknown shard_as 0}"},
    {"f32[8,8]", "{devices=[2,4]<=[8]}", "{mesh['a0'=2,'a1'=4], [{'a0'}, {'a1'}]}"},
    {"f32[8,8]", "{devices=[2,4]<=[4,2]T(1,0)}", "{mesh['a0'=4,'a1'=2], [{'a1'}, {'a0'}]}"},
    {"f32[8]", "{devices=[4]0,2,1,3}", "{mesh['a0'=2,'a1'=2], [{'a1', 'a0'}]}"},
    {"f32[8]", "{devices=[2,2]2,0,3,1 last_tile_dim_replicate}", "{mesh['a0'=2,'a1'=2], [{'a1'}]}"},
    {"f32[8,8]", "{devices=[1,4]3,2,1,0}", "{mesh['a0'=1,'a1'=4], device_ids=(3,2,1,0), [{}, {'a1'}]}"},
    {"f32[6,6]", "{devices=[2,3]<=[2,3]T(1,0)}", "{mesh['a0'=2,'a1'=3], device_ids=(0,3,1,4,2,5), [{'a0'}, {'a1'}]}"},
    {"f32[8]", "{devices=[2,2,2]<=[8] last_tile_dims={manual, unreduced}}",
     "{mesh['a0'=2,'a1'=2,'a2'=2], [{'a0'}], unreduced={'a2'}, manual={'a1'}}"},
    {"f32[8,8]", "{mesh['x'=8,'y'=1], [{'x':(2)2, 'y', ?}, {?}], replicated={'x':(1)2}, unreduced=max{'x':(4)2}}",
     "{mesh['a0'=8,'a1'=1], [{'a0':(2)2, ?}, {?}], replicated={'a0':(1)2}, unreduced=max{'a0':(4)2}}"},
    {"(f32[2], (), (token[]))", "{{devices=[2]0,1}, {maximal device=1}}",
     "{{mesh['a0'=2], [{'a0'}]}, {maximal device=1}}"},
    {"(f32[2], f32[])", "{manual}", "{{manual}, {manual}}"},
    {"()", "{replicated}"},
};

START_TEST(a_sharding_survives_both_forms) {
  const char *expected = spellings[_i].printed ? spellings[_i].printed : spellings[_i].given;
  td_module *module = must_read(with_sharding(spellings[_i].shape, spellings[_i].given)), *again = NULL;
  ck_assert_str_eq(printed(module->entry->root), expected);
  ck_assert_str_eq(printed(must_read(with_sharding(spellings[_i].shape, expected))->entry->root), expected);
  ASSERT_OK(td_read_program(&arena, td_serialize_module(&arena, module, false), &again));
  ck_assert_str_eq(printed(again->entry->root), expected);
}

static const refusal faults[] = {
    {"{devices=[2]0,0}", "each of its 2 devices once"},
    {"{devices=[2]0,1,2}", "lists 3"},
    {"{devices=[2,2]<=[4]}", "rank 2 does not suit f32[8]"},
    {"{devices=[4]<=[2]}", "4 places for 2 devices"},
    {"{devices=[4]<=[2,2]T(0,0)}", "a dimension twice"},
    {"{devices=[4]<=[2,2]T(0,2)}", "no axis 2"},
    {"{devices=[0]<=[0]}", "cannot have size 0"},
    {"{devices=[4294967296,4294967296]<=[1]}", "more than 4096 devices"},
    {"{devices=[2]0,1 last_tile_dims={manual, manual}}", "fewer counts"},
    {"{maximal}", "must name one device"},
    {"{{replicated}, {replicated}}", "needs 1 shardings"},
    {"{mesh['x'=4], [{'x', 'x':(1)2}]}", "an axis twice"},
    {"{mesh['x'=4], [{'x':(3)2}]}", "no part (3)2"},
    {"{mesh['x'=4], [{'y'}]}", "no such axis"},
    {"{tiled}", "a part of a sharding"},
};

START_TEST(a_faulty_sharding_is_refused_only_with_several_partitions) {
  const char *text = with_sharding("f32[8]", faults[_i].text);
  ck_assert_ptr_null(must_read(text)->entry->root->shardings);
  ASSERT_FAILS(
      td_read_program_for(&arena, (td_bytes){text, strlen(text)}, (td_device_counts){1, 2}, &(td_module *){NULL}),
      TD_INVALID_ARGUMENT, faults[_i].words);
}

START_TEST(clients_get_a_list_of_tiles) {
  const td_instruction *x =
      must_read(with_sharding("f32[8,8]", "{mesh['x'=2,'y'=2,'z'=2], [{}, {'z', 'x'}]}"))->entry->root;
  const Td__OpSharding *tiles = td_sharding_to_tiles(&arena, x->shardings, 2, 8);
  ck_assert(tiles->type == TD__OP_SHARDING__TYPE__OTHER && tiles->replicate_on_last_tile_dim);
  ck_assert(td_ints_equal((td_ints){tiles->n_tile_assignment_dimensions, tiles->tile_assignment_dimensions},
                          TD_INTS(1, 4, 2)));
  ck_assert(td_ints_equal((td_ints){tiles->n_tile_assignment_devices, tiles->tile_assignment_devices},
                          TD_INTS(0, 2, 4, 6, 1, 3, 5, 7)));
}

START_TEST(a_manual_region_has_local_shapes) {
  td_module *module = must_read(with_sharding("f32[8,8]", "{mesh['x'=2,'y'=4], [{'x'}, {'y'}]}"));
  td_instruction *x = module->entry->root;
  td_replacer r = {module->entry, x};
  const td_sharding *outside = x->shardings;
  ASSERT_OK(td_enter_manual(r, outside, outside->dims[1], &x));
  ck_assert_str_eq(td_shape_brief(x->shape).text, "f32[8,2]");
  ck_assert_str_eq(printed(x), "{mesh['a0'=2,'a1'=4], [{'a0'}, {}], manual={'a1'}}");
  ASSERT_OK(td_leave_manual(r, outside, outside->dims[1], &x));
  ck_assert_str_eq(td_shape_brief(x->shape).text, "f32[8,8]");
  ASSERT_OK(td_verify(module));
  ASSERT_OK(td_check_round_trips(module));
  assert_refused(entry_of("x = f32[8] parameter(0), sharding={devices=[4]<=[4]} y = f32[4] custom-call(x), "
                          "custom_call_target=\"SPMDFullToShardShape\", sharding={manual}"),
                 &(refusal){.words = "should be f32[2]"});
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("sharding");
  TCase *tests = add_case(suite);
  tcase_add_loop_test(tests, a_sharding_survives_both_forms, 0, TD_COUNT(spellings));
  tcase_add_loop_test(tests, a_faulty_sharding_is_refused_only_with_several_partitions, 0, TD_COUNT(faults));
  tcase_add_test(tests, clients_get_a_list_of_tiles);
  tcase_add_test(tests, a_manual_region_has_local_shapes);
  return suite;
}

// Tuples of very many parts.
#include "core/base/limits.h"
#include "core/base/literal.h"
#include "tests/server/harness.h"

static td_literal literal_of_scalars(size_t count) {
  td_shape *elements = TD_NEW(&arena, td_shape, count);
  int32_t *numbers = TD_NEW(&arena, int32_t, count);
  void **leaves = TD_NEW(&arena, void *, count);
  for (size_t i = 0; i < count; i++) {
    elements[i] = (td_shape){TD_S32};
    numbers[i] = (int32_t)i;
    leaves[i] = &numbers[i];
  }
  return (td_literal){{.type = TD_TUPLE, .tuple_size = count, .elements = elements}, leaves};
}

static td_handle upload_scalars(size_t count) {
  td_handle tuple = 0;
  ASSERT_OK(td_upload(session, CPU, literal_of_scalars(count), &tuple, NULL));
  return tuple;
}

// The server packs the elements' shapes itself.
START_TEST(a_tuples_shape_comes_back_as_it_went) {
  td_shape inner[] = {TD_SHAPE(TD_F32, 0, 128, INT64_C(1) << 35), {TD_TOKEN}, {TD_TUPLE}, TD_SCALAR(TD_PRED)};
  td_shape outer[] = {{.type = TD_TUPLE, .tuple_size = TD_COUNT(inner), .elements = inner},
                      literal_of_scalars(100).shape};
  td_literal literal = {{.type = TD_TUPLE, .tuple_size = TD_COUNT(outer), .elements = outer},
                        literal_of_scalars(103).leaves};
  start_server(NULL);
  td_handle tuple = 0;
  td_shape *shape = NULL;
  ASSERT_OK(td_upload(session, CPU, literal, &tuple, NULL));
  ASSERT_OK(td_get_shape(session, tuple, &shape, NULL));
  ck_assert(td_shape_equal(shape, &literal.shape));
  ck_assert(td_shape_is_row_major(&shape->elements[0].elements[0]));
  td_free(shape);
}

// Its memory is freed a part at a time, but counts as free at once.
START_TEST(a_large_tuple_is_taken_apart_and_its_memory_used_again) {
  enum { COUNT = 30000 };
  start_server(FLAGS("--memory-limit", "32M"));
  td_handle *elements = TD_NEW(&arena, td_handle, COUNT);
  for (int round = 0; round < 3; round++) {
    td_handle tuple = upload_scalars(COUNT);
    int32_t last = 0;
    ASSERT_OK(td_deconstruct_tuple(session, tuple, COUNT, elements));
    ASSERT_OK(td_download_into(session, elements[COUNT - 1], TD_LITERAL(TD_SCALAR(TD_S32), &last), NULL));
    ck_assert_int_eq(last, COUNT - 1);
    for (size_t i = 0; i < COUNT; i++) td_release(session, elements[i]);
    ASSERT_OK(td_wait(session, tuple, NULL));
    td_release(session, tuple);
  }
}

START_TEST(the_widest_tuple_is_made_of_handles_and_taken_apart) {
  enum { COUNT = TD_MAX_TUPLE_PARTS - 1 };
  start_server(NULL);
  td_handle *elements = TD_NEW(&arena, td_handle, COUNT), tuple = 0;
  td_handle ramps[] = {upload_ramp(session, CPU, 2), upload_ramp(session, CPU, 3), upload_ramp(session, CPU, 4)};
  for (size_t i = 0; i < COUNT; i++) elements[i] = ramps[i % 3];
  ASSERT_OK(td_construct_tuple(session, CPU, (td_handles){COUNT, elements}, &tuple));
  ASSERT_OK(td_deconstruct_tuple(session, tuple, COUNT, elements));
  const int places[] = {0, TD_MAX_NEW_PARTS - 1, TD_MAX_NEW_PARTS, COUNT - 1};
  for (size_t i = 0; i < TD_COUNT(places); i++) expect_ramp(session, elements[places[i]], 2 + places[i] % 3, 1);
}

START_TEST(too_many_parts_are_refused) {
  start_server(NULL);
  ASSERT_FAILS(td_wait(session, upload_scalars(TD_MAX_NEW_PARTS + 1), NULL), TD_RESOURCE_EXHAUSTED, "100001 parts");
  ASSERT_FAILS(td_wait(session, upload_scalars(900000), NULL), TD_RESOURCE_EXHAUSTED, "once decoded");

  td_handle *handles = TD_NEW(&arena, td_handle, TD_MAX_TUPLE_PARTS + 1), shared = upload_scalars(0), copy = 0;
  ASSERT_OK(td_deconstruct_tuple(session, shared, TD_MAX_TUPLE_PARTS + 1, handles));
  ASSERT_FAILS(td_wait(session, handles[7], NULL), TD_RESOURCE_EXHAUSTED, "can list at most");
  for (int i = 0; i < 17; i++) ASSERT_OK(td_construct_tuple(session, CPU, TD_HANDLES(shared, shared), &shared));
  ASSERT_OK(td_wait(session, shared, NULL));
  ASSERT_OK(td_copy_to_device(session, shared, INTERPRETER, &copy, NULL));
  ASSERT_FAILS(td_wait(session, copy, NULL), TD_RESOURCE_EXHAUSTED, "262142 parts");
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("tuple");
  TCase *tests = add_case(suite, "tuple");
  tcase_add_test(tests, a_tuples_shape_comes_back_as_it_went);
  tcase_add_test(tests, a_large_tuple_is_taken_apart_and_its_memory_used_again);
  tcase_add_test(tests, the_widest_tuple_is_made_of_handles_and_taken_apart);
  tcase_add_test(tests, too_many_parts_are_refused);
  return suite;
}

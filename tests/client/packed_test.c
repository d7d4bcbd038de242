// Arrays of s4 and u4 have a byte for each element here, and half a byte on the server. The index of each test picks
// the device.
#include "tests/support/fixture.h"

// Odd, and many frames long.
enum { LARGE = (9 << 20) + 1 };

// The bits above each element are set, and must not matter.
static td_literal *counting(td_shape shape, int step) {
  td_literal *array = NULL;
  ASSERT_OK(td_literal_new(shape, &array));
  for (size_t i = 0; i < td_shape_bytes(&shape); i++)
    ((uint8_t *)array->leaves[0])[i] = (uint8_t)(0xa0 | (i % 13 * (size_t)step & 0xf));
  return array;
}

static uint64_t live_bytes(void) {
  td_server_report *report = NULL;
  ASSERT_OK(td_get_server_report(session, &report));
  uint64_t bytes = report->live_bytes;
  td_free(report);
  return bytes;
}

static td_handle compile_text(uint32_t device, const char *text) {
  td_handle program = 0;
  ASSERT_OK(td_compile_program(session, text, strlen(text), &(td_program_options){device}, &program, NULL, NULL));
  return program;
}

START_TEST(a_large_array_takes_half_its_bytes_and_comes_back) {
  td_literal *sent = counting(TD_SHAPE(TD_S4, LARGE), 1);
  td_handle value = upload_to(device_of(_i), *sent), copy = 0;
  ASSERT_OK(td_wait(session, value, NULL));
  ck_assert_uint_eq(live_bytes(), LARGE / 2 + 1);
  expect_value(value, *sent, 0);
  ASSERT_OK(td_copy_to_device(session, value, device_of(DEVICE_KINDS - 1 - _i), &copy, NULL));
  expect_value(copy, *sent, 0);
  td_literal_free(sent);
}
END_TEST

START_TEST(tuples_and_layouts_are_kept) {
  td_shape rows = TD_SHAPE(TD_U4, 3, 3), columns = TD_WITH_LAYOUT(rows, 0, 1), none = TD_SHAPE(TD_S4, 0);
  td_literal sent = TD_LITERAL(TD_TUPLE_SHAPE(columns, none, TD_SCALAR(TD_S4), TD_SCALAR(TD_F32)),
                               "\1\4\7\2\5\10\3\6\17", NULL, "\16", F32S(2.5F));
  td_handle value = upload_to(device_of(_i), sent);
  for (int is_row_major = 0; is_row_major < 2; is_row_major++) {
    char matrix[10] = "", scalar = 0;
    float last = 0;
    td_shape shape = TD_TUPLE_SHAPE(is_row_major ? rows : columns, none, TD_SCALAR(TD_S4), TD_SCALAR(TD_F32));
    ASSERT_OK(td_download_into(session, value, TD_LITERAL(shape, matrix, NULL, &scalar, &last), NULL));
    ck_assert_str_eq(matrix, is_row_major ? "\1\2\3\4\5\6\7\10\17" : "\1\4\7\2\5\10\3\6\17");
    ck_assert(scalar == '\16' && last == 2.5F);
  }
}
END_TEST

START_TEST(a_donated_array_gives_the_result) {
  const char *text =
      "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }\n"
      "ENTRY e {\n x = s4[600001] parameter(0)\n ROOT y = s4[600001] add(x, x)\n}";
  uint32_t device = device_of(_i);
  td_literal *sent = counting(TD_SHAPE(TD_S4, 600001), 1), *doubled = counting(TD_SHAPE(TD_S4, 600001), 2);
  td_handle result = 0;
  ASSERT_OK(td_execute(session, compile_text(device, text), TD_HANDLES(upload_to(device, *sent)),
                       &(td_execute_options){.device = device, .donate = true}, &result, NULL));
  expect_value(result, *doubled, 0);
  await_live_bytes(session, 300001);
  td_literal_free(sent);
  td_literal_free(doubled);
}
END_TEST

START_TEST(entries_are_fed_in_and_out) {
  td_program_builder *b = td_builder_new("feeds");
  td_shape shape = TD_SHAPE(TD_U4, 1001, 3003);
  td_literal *sent = counting(shape, 1), *doubled = counting(shape, 2), *entry = NULL;
  td_op *fed = td_op_infeed(b, shape);
  td_op_outfeed(td_op_add(fed, fed));
  td_feed_queue queue = {device_of(_i)};
  td_handle result = 0;
  ASSERT_OK(td_infeed_put(session, queue, *sent, NULL));
  ASSERT_OK(td_execute(session, compile_on(queue.device, fed), TD_NO_HANDLES,
                       &(td_execute_options){.device = queue.device}, &result, NULL));
  ASSERT_OK(td_outfeed_take(session, queue, &entry, NULL));
  ASSERT_OK(td_literal_expect_equal(*entry, *doubled));
  expect_value(result, *sent, 0);
  td_literal_free(entry);
  td_literal_free(sent);
  td_literal_free(doubled);
  td_builder_free(b);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("packed");
  TCase *tests = add_server_case(suite, "packed");
  tcase_add_loop_test(tests, a_large_array_takes_half_its_bytes_and_comes_back, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, tuples_and_layouts_are_kept, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, a_donated_array_gives_the_result, 0, DEVICE_KINDS);
  tcase_add_loop_test(tests, entries_are_fed_in_and_out, 0, DEVICE_KINDS);
  suite_add_tcase(suite, tests);
  return suite;
}

// Prepared weights: what the server keeps of them, for whom, and for how long.
#include <signal.h>
#include <string.h>

#include "tests/server/harness.h"

enum { ROWS = 40, SIZE = 500, WEIGHT_BYTES = SIZE * SIZE * sizeof(float) };

typedef struct layer {
  td_session *session;
  td_handle x, weights, scales;
} layer;

static td_handle upload_numbers(td_session *client, td_shape shape, uint32_t seed) {
  size_t count = (size_t)td_shape_element_count(&shape);
  float *numbers = TD_NEW(&arena, float, count);
  for (size_t i = 0; i < count; i++) numbers[i] = (float)((seed = seed * 1664525 + 1013904223) >> 8) * 0x1p-23F - 1;
  td_handle value = 0;
  ASSERT_OK(td_upload(client, CPU, TD_LITERAL(shape, numbers), &value, NULL));
  return value;
}

static layer make_layer(td_session *client, uint32_t seed) {
  return (layer){client, upload_numbers(client, TD_SHAPE(TD_F32, ROWS, SIZE), 1),
                 upload_numbers(client, TD_SHAPE(TD_F32, SIZE, SIZE), seed),
                 upload_numbers(client, TD_SHAPE(TD_F32, SIZE), seed + 1)};
}

// Each row of the weights is scaled first, so one prepared form depends on two arrays.
static td_handle compile_layer(td_session *client, const char *last_op, td_ints weights) {
  const char *text = td_arena_printf(
      &arena,
      "HloModule layer\nENTRY main {\n x = f32[40,500] parameter(0)\n w = f32[500,500] parameter(1)\n"
      " s = f32[500] parameter(2)\n b = f32[500,500] broadcast(s), dimensions={0}\n v = f32[500,500] multiply(w, b)\n"
      " y = f32[40,500] dot(x, v), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n ROOT r = f32[40,500] "
      "%s(y)\n}\n",
      last_op);
  td_handle program = 0;
  ASSERT_OK(td_compile_program(client, text, strlen(text), &(td_program_options){CPU, .weights = weights}, &program,
                               NULL, NULL));
  return program;
}

static td_literal run_layer(layer l, td_handle program) {
  td_handle result = 0;
  td_literal output = {*td_array_shape(&arena, TD_F32, 2, (int64_t[]){ROWS, SIZE}),
                       TD_COPY(&arena, void *, (void *[]){TD_NEW(&arena, float, ROWS *SIZE)}, 1)};
  ASSERT_OK(td_execute(l.session, program, TD_HANDLES(l.x, l.weights, l.scales), NULL, &result, NULL));
  ASSERT_OK(td_download_into(l.session, result, output, NULL));
  td_release(l.session, result);
  return output;
}

// The first run prepares, and the second finds that done.
static void expect_unprepared_bits(layer l, const char *last_op) {
  td_literal want = run_layer(l, compile_layer(l.session, last_op, TD_NO_INTS));
  td_handle program = compile_layer(l.session, last_op, TD_INTS(1, 2));
  for (int i = 0; i < 2; i++) ASSERT_OK(td_literal_expect_equal(run_layer(l, program), want));
}

// Weights and their forms, to the nearest whole matrix.
static uint64_t matrices_held(td_session *client) {
  td_server_report *report = NULL;
  ASSERT_OK(td_get_server_report(client, &report));
  uint64_t count = (report->live_bytes + WEIGHT_BYTES / 4) / WEIGHT_BYTES;
  td_free(report);
  return count;
}

static td_session *open_user(bool is_guest) {
  return is_guest ? open_as("alice") : open_session();
}

START_TEST(programs_and_clients_share_one_form) {
  start_team_server(NULL);
  layer first = make_layer(open_user(_i), 7), second = make_layer(open_user(_i), 7);
  ASSERT_OK(td_publish(first.session, "w", first.weights, NULL));
  ASSERT_OK(td_publish(first.session, "s", first.scales, NULL));
  td_release(second.session, second.weights);
  second.weights = look_up(second.session, "w");
  second.scales = look_up(second.session, "s");
  ck_assert_uint_eq(matrices_held(second.session), 1);
  expect_unprepared_bits(first, "negate");
  ck_assert_uint_eq(matrices_held(first.session), 2);
  expect_unprepared_bits(second, "tanh");
  ck_assert_uint_eq(matrices_held(second.session), 2);

  ASSERT_OK(td_unpublish(first.session, "w"));
  td_disconnect(first.session);
  td_disconnect(second.session);
  AWAIT(matrices_held(session) == 0);
}

static bool is_prepared_after_a_run(layer l, td_handle program, td_literal want) {
  ASSERT_OK(td_literal_expect_equal(run_layer(l, program), want));
  return matrices_held(l.session) == 2;
}

START_TEST(published_arguments_become_weights) {
  start_team_server(NULL);
  layer own = make_layer(open_user(_i), 7), shared = own;
  td_handle program = compile_layer(own.session, "negate", TD_NO_INTS);
  td_literal want = run_layer(own, program);
  ASSERT_OK(td_publish(own.session, "w", own.weights, NULL));
  ASSERT_OK(td_publish(own.session, "s", own.scales, NULL));
  td_release(own.session, own.weights);
  shared.weights = look_up(own.session, "w");
  shared.scales = look_up(own.session, "s");
  ck_assert(!is_prepared_after_a_run(shared, program, want));
  AWAIT(is_prepared_after_a_run(shared, program, want));

  own = make_layer(own.session, 9);
  want = run_layer(own, compile_layer(own.session, "negate", TD_NO_INTS));
  for (int i = 0; i < 5; i++) ASSERT_OK(td_literal_expect_equal(run_layer(own, program), want));
  ck_assert_uint_eq(matrices_held(own.session), 3);
  td_disconnect(own.session);
}

static void negate_in_place(td_session *client, td_handle *value, const char *shape) {
  const char *text = td_arena_printf(&arena,
                                     "HloModule flip, input_output_alias={ {}: (0, {}, may-alias) }\n"
                                     "ENTRY main {\n x = %s parameter(0)\n ROOT y = %s negate(x)\n}\n",
                                     shape, shape);
  ASSERT_OK(td_execute(client, compile(client, CPU, text), TD_HANDLES(*value), &(td_execute_options){.donate = true},
                       value, NULL));
}

START_TEST(a_changed_weight_is_prepared_again) {
  start_team_server(NULL);
  layer l = make_layer(open_user(_i), 7);
  expect_unprepared_bits(l, "negate");
  negate_in_place(l.session, &l.weights, "f32[500,500]");
  expect_unprepared_bits(l, "negate");
  negate_in_place(l.session, &l.scales, "f32[500]");
  expect_unprepared_bits(l, "negate");
  l.scales = upload_numbers(l.session, TD_SHAPE(TD_F32, SIZE), 99);
  expect_unprepared_bits(l, "negate");
  ck_assert_uint_eq(matrices_held(l.session), 2);
  td_disconnect(l.session);
}

START_TEST(forms_give_way_and_no_run_needs_them) {
  enum { LAYERS = 7 };
  start_server(FLAGS("--memory-limit", "12M"));
  layer layers[LAYERS];
  for (uint32_t i = 0; i < LAYERS; i++) layers[i] = make_layer(session, i);
  for (int i = 0; i < LAYERS; i++) expect_unprepared_bits(layers[i], "negate");
  ck_assert_uint_gt(matrices_held(session), LAYERS);
  ck_assert_uint_lt(matrices_held(session), 2 * LAYERS);
  td_handle large = upload_numbers(session, TD_SHAPE(TD_F32, 4, SIZE, SIZE), 3);
  ASSERT_OK(td_wait(session, large, NULL));
  td_release(session, large);
  for (int i = 0; i < LAYERS; i++) expect_unprepared_bits(layers[i], "negate");
}

START_TEST(a_form_that_was_not_finished_is_not_used) {
  start_server(NULL);
  layer l = make_layer(session, 7);
  td_handle program = compile_layer(session, "negate", TD_INTS(1, 2));
  ASSERT_OK(td_wait(session, program, NULL));
  for (int i = 0; i < 20; i++) {
    td_future *run = NULL;
    l.scales = upload_numbers(session, TD_SHAPE(TD_F32, SIZE), (uint32_t)i);
    ASSERT_OK(td_execute(session, program, TD_HANDLES(l.x, l.weights, l.scales), NULL, NULL, &run));
    td_future_cancel(run);
    td_status_free(td_future_wait(run));
    td_future_free(run);
    expect_unprepared_bits(l, "negate");
  }
}

START_TEST(forms_are_made_again_after_their_executor_has_died) {
  start_team_server(NULL);
  layer l = make_layer(open_as("alice"), 7);
  ASSERT_OK(td_publish(l.session, "w", l.weights, NULL));
  expect_unprepared_bits(l, "negate");
  kill(executor_of("alice", "cpu"), SIGKILL);
  AWAIT(matrices_held(session) < 2);
  td_release(l.session, l.weights);
  layer again = make_layer(l.session, 7);
  again.weights = look_up(l.session, "w");
  expect_unprepared_bits(again, "negate");
  td_disconnect(l.session);
}

START_TEST(a_weight_must_be_a_parameter) {
  start_server(NULL);
  ASSERT_FAILS(td_wait(session, compile_layer(session, "negate", TD_INTS(3)), NULL), TD_INVALID_ARGUMENT,
               "parameter 3 cannot be a weight");
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("weights");
  TCase *tests = add_case(suite, "weights");
  tcase_add_loop_test(tests, programs_and_clients_share_one_form, 0, 2);
  tcase_add_loop_test(tests, published_arguments_become_weights, 0, 2);
  tcase_add_loop_test(tests, a_changed_weight_is_prepared_again, 0, 2);
  tcase_add_test(tests, forms_give_way_and_no_run_needs_them);
  tcase_add_test(tests, a_form_that_was_not_finished_is_not_used);
  tcase_add_test(tests, forms_are_made_again_after_their_executor_has_died);
  tcase_add_test(tests, a_weight_must_be_a_parameter);
  return suite;
}

// Clients that run one compiled program on the same weights get the bits that each gets alone.
#include <math.h>
#include <string.h>

#include "tests/server/harness.h"

enum { CLIENTS = 6, RUNS = 12, WIDTH = 1056, HIDDEN = 16411, BLOCK = 32 };

static td_handle upload_numbers(td_session *client, td_shape shape, uint32_t seed) {
  size_t count = (size_t)td_shape_element_count(&shape);
  void *data = TD_NEW(&arena, char, td_shape_bytes(&shape));
  for (size_t i = 0; i < count; i++) {
    seed = seed * 1664525 + 1013904223;
    if (shape.type == TD_F32) ((float *)data)[i] = (float)(seed >> 8) * 0x1p-26F - 0.125F;
    if (shape.type != TD_F32) ((int8_t *)data)[i] = (int8_t)((int)(seed >> 28) - 8);
  }
  td_handle value = 0;
  ASSERT_OK(td_upload(client, CPU, TD_LITERAL(shape, data), &value, NULL));
  return value;
}

// A layer of quantized weights, with arithmetic on both sides of its product. The scales of its input are weights too,
// and can be prepared.
static td_handle compile_layer(td_session *client, td_type type) {
  const char *text = td_arena_printf(
      &arena,
      "HloModule layer\nENTRY main {\n q = %s[16411,33,32] parameter(0)\n s = f32[16411,33] parameter(1)\n"
      " g = f32[1056] parameter(2)\n x = f32[1056] parameter(3)\n f = f32[16411,33,32] convert(q)\n"
      " b = f32[16411,33,32] broadcast(s), dimensions={0,1}\n m = f32[16411,33,32] multiply(f, b)\n"
      " z = f32[16411,33,32] add(m, b)\n w = f32[16411,1056] reshape(z)\n e = f32[1056] exponential(g)\n"
      " u = f32[1056] multiply(x, e)\n v = f32[1056] add(u, x)\n"
      " y = f32[16411] dot(w, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n t = f32[16411] tanh(y)\n"
      " p = f32[16411] multiply(y, t)\n a = f32[16411] add(p, y)\n ROOT r = f32[1056] slice(a), "
      "slice={[571:16411:15]}\n}\n",
      td_type_name(type));
  td_handle program = 0;
  ASSERT_OK(td_compile_program(client, text, strlen(text), &(td_program_options){CPU, .weights = TD_INTS(0, 1, 2)},
                               &program, NULL, NULL));
  return program;
}

typedef struct generator {
  td_session *session;
  td_handle program, codes, scales, gains, start, last;
} generator;

static void take_step(generator *g, td_handle input) {
  ASSERT_OK(td_execute(g->session, g->program, TD_HANDLES(g->codes, g->scales, g->gains, input), NULL, &g->last, NULL));
  if (input != g->start) td_release(g->session, input);
}

static td_literal read_last(const generator *g) {
  td_literal output = {*td_array_shape(&arena, TD_F32, 1, (int64_t[]){WIDTH}),
                       TD_COPY(&arena, void *, (void *[]){TD_NEW(&arena, float, WIDTH)}, 1)};
  ASSERT_OK(td_download_into(g->session, g->last, output, NULL));
  td_release(g->session, g->last);
  return output;
}

START_TEST(results_do_not_depend_on_neighbours) {
  td_type type = _i % 2 ? TD_S4 : TD_S8;
  bool is_guest = _i / 2;
  start_team_server(FLAGS("--threads", is_guest ? "3" : "2"));
  td_session *owner = is_guest ? open_as("alice") : open_session();
  ASSERT_OK(td_publish(owner, "q", upload_numbers(owner, TD_SHAPE(type, HIDDEN, WIDTH / BLOCK, BLOCK), 1), NULL));
  ASSERT_OK(td_publish(owner, "s", upload_numbers(owner, TD_SHAPE(TD_F32, HIDDEN, WIDTH / BLOCK), 2), NULL));
  ASSERT_OK(td_publish(owner, "g", upload_numbers(owner, TD_SHAPE(TD_F32, WIDTH), 3), NULL));
  generator all[CLIENTS];
  for (uint32_t i = 0; i < CLIENTS; i++) {
    td_session *own = is_guest ? open_as("alice") : open_session();
    all[i] = (generator){own,
                         compile_layer(own, type),
                         look_up(own, "q"),
                         look_up(own, "s"),
                         look_up(own, "g"),
                         upload_numbers(own, TD_SHAPE(TD_F32, WIDTH), 10 + i)};
    ASSERT_OK(td_wait(own, all[i].program, NULL));
  }
  // Another user takes threads away from them as they go.
  td_session *rival = open_as("bob");
  td_future *endless = start_endless(rival, CPU, &(td_handle){0});
  for (int run = 0; run < RUNS; run++) {
    for (generator *g = all; g < all + CLIENTS; g++) take_step(g, run ? g->last : g->start);
  }
  td_literal in_company[CLIENTS];
  for (size_t i = 0; i < CLIENTS; i++) in_company[i] = read_last(&all[i]);
  td_future_cancel(endless);
  ASSERT_FAILS(outcome_of(endless), TD_CANCELLED, "cancelled");
  td_disconnect(rival);
  for (generator *g = all; g < all + CLIENTS; g++) {
    for (int run = 0; run < RUNS; run++) take_step(g, run ? g->last : g->start);
    td_literal alone = read_last(g);
    ck_assert(isfinite(*(const float *)alone.leaves[0]));
    ASSERT_OK(td_literal_expect_equal(in_company[g - all], alone));
    td_disconnect(g->session);
  }
  td_disconnect(owner);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("company");
  tcase_add_loop_test(add_case(suite, "company"), results_do_not_depend_on_neighbours, 0, 4);
  return suite;
}

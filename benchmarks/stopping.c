// For every op, on a server with one thread: the longest that another client waits while the op runs on large arrays,
// and how long a Cancel then takes. Exits with 1 if either passes 50 ms. An argument picks the cases that contain it.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "benchmarks/rig.h"
#include "core/base/shape.h"
#include "tests/support/op_cases.h"

enum { SIDE = 1 << 13, MOST_ARGUMENTS = 4, NEIGHBOUR_SIZE = 1 << 16 };
static const double watched_seconds = 1, goal_ms = 50;

// Random, so that sorts and gathers miss the caches.
static td_handle make_argument(td_session *session, td_arena *arena, const td_shape *shape) {
  td_shape reals = *shape;
  reals.type = TD_F32;
  const char *text = td_arena_printf(arena,
                                     "HloModule m\nENTRY e {\n a = f32[] constant(0)\n b = f32[] constant(%d)\n"
                                     "x = %s rng(a, b), distribution=rng_uniform\n r = %s convert(x)\n}",
                                     SIDE, td_shape_brief(&reals).text, td_shape_brief(shape).text);
  td_handle program = compile_text(session, text), value = 0;
  must(td_execute(session, program, (td_handles){0}, NULL, &value, NULL));
  return value;
}

static double ms_since(double start) {
  return 1e3 * (td_monotonic_seconds() - start);
}

typedef struct neighbour {
  td_session *session;
  td_handle program, value;
} neighbour;

static double time_neighbour(const neighbour *n) {
  double start = td_monotonic_seconds();
  must(td_execute(n->session, n->program, TD_HANDLES(n->value), NULL, NULL, NULL));
  return ms_since(start);
}

static td_future *start_case(td_session *session, td_arena *arena, const td_op_case *c) {
  td_handle program = compile_text(session, c->text), arguments[MOST_ARGUMENTS];
  td_program_info *info = NULL;
  must(td_get_program_info(session, program, &info, NULL));
  for (size_t i = 0; i < info->parameter_count; i++) arguments[i] = make_argument(session, arena, &info->parameters[i]);
  td_future *run = NULL;
  must(td_execute(session, program, (td_handles){info->parameter_count, arguments}, NULL, NULL, &run));
  td_free(info);
  return run;
}

int main(int argc, char **argv) {
  start_server((const char *[]){"--threads", "1", NULL});
  td_arena arena = {0};
  neighbour n = {connect_locally()};
  n.program = compile_text(n.session, scale_text(NEIGHBOUR_SIZE, 3));
  n.value = make_argument(n.session, &arena, &TD_SHAPE(TD_S32, NEIGHBOUR_SIZE));
  td_op_cases cases = td_list_op_cases(&arena, SIDE);
  double longest_wait = 0, longest_cancel = 0;
  printf("wait ms  cancel ms\n");
  for (const td_op_case *c = cases.items; c < TD_END(cases); c++) {
    if (argc > 1 && !strstr(c->name, argv[1])) continue;
    td_session *session = connect_locally();
    td_future *run = start_case(session, &arena, c);
    double wait = 0, start = td_monotonic_seconds();
    while (!td_future_is_ready(run, 0.001) && ms_since(start) < 1e3 * watched_seconds)
      wait = fmax(wait, time_neighbour(&n));
    start = td_monotonic_seconds();
    td_future_cancel(run);
    td_status outcome = td_future_wait(run);
    time_neighbour(&n);
    double cancel = ms_since(start);
    if (td_status_code(outcome) != TD_CANCELLED) must(td_status_clone(outcome));
    td_status_free(outcome);
    td_future_free(run);
    td_disconnect(session);
    printf("%7.1f  %9.1f  %s\n", wait, cancel, c->name);
    fflush(stdout);
    longest_wait = fmax(longest_wait, wait);
    longest_cancel = fmax(longest_cancel, cancel);
  }
  td_disconnect(n.session);
  stop_server();
  td_arena_free(&arena);
  bool is_met = show("longest wait of a neighbour", longest_wait, "ms", 0, goal_ms);
  return show("longest Cancel", longest_cancel, "ms", 0, goal_ms) && is_met ? 0 : 1;
}

// What a run on several CPU devices costs, and the share that it gets. Exits with 1 if a goal is missed. Any arguments
// are flags for the server.
#include <math.h>

#include "benchmarks/busy.h"

enum { MOST_SAMPLES = 2000 };

// The median time of a run that has so many all-reduces of f32[size] in a row.
static double time_sums(td_session *session, size_t devices, int size, int turns, size_t runs) {
  td_arena arena = {0};
  const char *array = td_arena_printf(&arena, "f32[%d]", size), *state = td_arena_printf(&arena, "(s32[], %s)", array);
  const char *text = td_arena_printf(
      &arena,
      "HloModule sums\nadd {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}\n"
      "test {\n s = %1$s parameter(0)\n i = s32[] get-tuple-element(s), index=0\n n = s32[] constant(%3$d)\n"
      " ROOT r = pred[] compare(i, n), direction=LT\n}\n"
      "turn {\n s = %1$s parameter(0)\n i = s32[] get-tuple-element(s), index=0\n one = s32[] constant(1)\n j = s32[] "
      "add(i, one)\n"
      " x = %2$s get-tuple-element(s), index=1\n y = %2$s all-reduce(x), replica_groups={}, to_apply=add\n ROOT t = "
      "%1$s tuple(j, y)\n}\n"
      "ENTRY main {\n x = %2$s parameter(0)\n i = s32[] constant(0)\n s = %1$s tuple(i, x)\n"
      " w = %1$s while(s), condition=test, body=turn\n ROOT y = %2$s get-tuple-element(w), index=1\n}\n",
      state, array, turns);
  replicated work = replicate(session, devices, text, TD_SHAPE(TD_F32, size));
  td_arena_free(&arena);
  static double samples[MOST_SAMPLES];
  for (size_t i = 0; i < runs; i++) {
    double start = td_monotonic_seconds();
    run_replicated(&work, NULL);
    samples[i] = td_monotonic_seconds() - start;
  }
  for (size_t i = 0; i < devices; i++) td_release(session, work.arguments[i]);
  return percentile(samples, runs, 0.5);
}

static bool measure_exchanges(size_t devices) {
  enum { SMALL_TURNS = 2000, LARGE = 4 << 20, LARGE_TURNS = 10 };
  td_session *session = connect_locally();
  printf("%zu devices\n", devices);
  show("  a run with one small all-reduce, median", 1e6 * time_sums(session, devices, 1, 1, MOST_SAMPLES), "us", 0,
       INFINITY);
  bool is_met = show("  each of many in a loop", 1e6 * time_sums(session, devices, 1, SMALL_TURNS, 21) / SMALL_TURNS,
                     "us", 0, 20);
  double seconds = time_sums(session, devices, LARGE, LARGE_TURNS, 7) / LARGE_TURNS;
  show("  one of 16 MiB, in bytes read and written", 2e-9 * (double)devices * LARGE * sizeof(float) / seconds, "GB/s",
       0, INFINITY);
  td_disconnect(session);
  return is_met;
}

static bool measure_shares(void) {
  busy_client clients[2];
  double rates[2];
  start_busy(&clients[0], connect_locally(), 1);
  double alone = finish_race(clients, 1, rates);
  start_busy(&clients[0], connect_locally(), MOST_DEVICES);
  bool is_met = show("products on eight devices, of those on one", 100 * finish_race(clients, 1, rates) / alone, "%",
                     90, INFINITY);
  start_busy(&clients[0], connect_locally(), MOST_DEVICES);
  start_busy(&clients[1], connect_locally(), 1);
  double together = finish_race(clients, 2, rates);
  return show("a client with one device beside a client with eight gets", 100 * rates[1] / together, "%", 40, 60) &&
         is_met;
}

int main(int count, char **words) {
  (void)count;
  start_server((const char *const *)words + 1);
  bool is_met = measure_exchanges(2);
  is_met &= measure_exchanges(MOST_DEVICES);
  is_met &= measure_shares();
  stop_server();
  return !is_met;
}

// Fairness, cancellation, and a thousand clients at once. Exits with 1 if a goal is missed. Any arguments are
// flags for the server.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "benchmarks/busy.h"

enum { MOST_BUSY = 8, SMALL_RUNS = 2000, CANCELS = 20, CROWD = 1000 };

// ---- Busy clients ----

// Gives each client's runs in a second, and returns their sum. The last `guests` are another user's.
static double race(size_t count, size_t guests, double *rates) {
  busy_client clients[MOST_BUSY];
  for (size_t i = 0; i < count; i++)
    start_busy(&clients[i], i + guests < count ? connect_locally() : connect_by_tcp(), 1);
  return finish_race(clients, count, rates);
}

static bool measure_shares(void) {
  double rates[MOST_BUSY], alone = race(1, 0, rates), together = race(4, 0, rates), worst = 0;
  for (size_t i = 0; i < 4; i++) worst = fmax(worst, fabs(4 * rates[i] / together - 1));
  show("one client that multiplies matrices of 512 by 512", alone, "runs/s", 0, INFINITY);
  bool is_met = show("four such clients together, of that", 100 * together / alone, "%", 90, INFINITY);
  is_met &= show("  the one that is furthest from an equal share, off by", 100 * worst, "%", 0, 10);
  is_met &= show("another user's one client, of that", 100 * race(1, 1, rates) / alone, "%", 97, INFINITY);
  together = race(MOST_BUSY, 1, rates);
  is_met &= show("two users together, of that", 100 * together / alone, "%", 90, INFINITY);
  return show("a user with one client beside a user with seven gets", 100 * rates[MOST_BUSY - 1] / together, "%", 45,
              55) &&
         is_met;
}

static bool measure_small_runs(td_session *session, size_t busy_count, const char *what) {
  static double samples[SMALL_RUNS];
  busy_client busy[MOST_BUSY];
  for (size_t i = 0; i < busy_count; i++) start_busy(&busy[i], connect_locally(), 1);
  td_handle program = compile_text(session, scale_text(1000, 3)),
            value = upload_zeros(session, 0, TD_SHAPE(TD_S32, 1000));
  for (size_t i = 0; i < SMALL_RUNS; i++) {
    usleep(arc4random_uniform(2000));
    double start = td_monotonic_seconds();
    must(td_execute(session, program, TD_HANDLES(value), NULL, NULL, NULL));
    samples[i] = 1e3 * (td_monotonic_seconds() - start);
  }
  td_disconnect(session);
  for (size_t i = 0; i < busy_count; i++) stop_busy(&busy[i]);
  show(what, percentile(samples, SMALL_RUNS, 0.5), "ms", 0, INFINITY);
  return show("  99th percentile", percentile(samples, SMALL_RUNS, 0.99), "ms", 0, 5);
}

// ---- Cancelling ----

typedef enum stage { QUEUED, COMPILING, LOOPING, MULTIPLYING, AT_FEED, STAGE_COUNT } stage;

static td_future *start_compile(td_session *session) {
  td_arena arena = {0};
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule long\nENTRY main {\n x0 = f32[100] parameter(0)\n");
  for (int i = 0; i < 20000; i++) td_text_printf(&arena, &text, " x%d = f32[100] sine(x%d)\n", i + 1, i);
  td_text_printf(&arena, &text, "}\n");
  td_future *work = NULL;
  must(td_compile_program(session, text.items, text.count, &(td_program_options){.bypass_cache = true}, &(td_handle){0},
                          NULL, &work));
  td_arena_free(&arena);
  return work;
}

static td_future *start_run(td_session *session, stage at) {
  static const char product[] =
      "HloModule large\nENTRY main {\n x = f32[4096,4096] iota(), iota_dimension=0\n"
      " ROOT y = f32[4096,4096] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n}\n";
  static const char hungry[] =
      "HloModule hungry\nENTRY main {\n t = token[] after-all()\n ROOT x = (f32[], token[]) infeed(t)\n}\n";
  td_handle program = compile_text(session, at == MULTIPLYING ? product
                                            : at == AT_FEED   ? hungry
                                                              : endless_text),
            odd = 0;
  must(td_upload(session, 0, TD_LITERAL(TD_SCALAR(TD_U32), &(uint32_t){3}), &odd, NULL));
  td_future *work = NULL;
  must(td_execute(session, program, (td_handles){at == QUEUED || at == LOOPING, &odd}, NULL, NULL, &work));
  return work;
}

// Until the request has failed and, if it was on the device, the stream has done another run.
static double cancel_ms(stage at) {
  td_session *session = connect_locally();
  td_handle small = compile_text(session, scale_text(1, 3)), value = upload_zeros(session, 0, TD_SHAPE(TD_S32, 1));
  if (at == QUEUED) td_future_free(start_run(session, LOOPING));
  td_future *work = at == COMPILING ? start_compile(session) : start_run(session, at);
  usleep(10000 + arc4random_uniform(50000));
  double start = td_monotonic_seconds();
  td_future_cancel(work);
  td_status outcome = td_future_wait(work);
  must_hold(td_status_code(outcome) == TD_CANCELLED, "the work ended before it was cancelled");
  if (at != QUEUED) must(td_execute(session, small, TD_HANDLES(value), NULL, NULL, NULL));
  double ms = 1e3 * (td_monotonic_seconds() - start);
  td_status_free(outcome);
  td_future_free(work);
  td_disconnect(session);
  return ms;
}

static bool measure_cancels(void) {
  static const char *const names[STAGE_COUNT] = {"slowest Cancel of 20: queued", "  compiling", "  in an endless loop",
                                                 "  in a product of 4096 by 4096", "  waiting on a feed"};
  bool is_met = true;
  for (stage at = QUEUED; at < STAGE_COUNT; at++) {
    double slowest = 0;
    for (int i = 0; i < CANCELS; i++) slowest = fmax(slowest, cancel_ms(at));
    is_met &= show(names[at], slowest, "ms", 0, 100);
  }
  return is_met;
}

// ---- A crowd ----

static void measure_crowd(void) {
  enum { SIZE = 1000, ROUNDS = 20 };
  static struct {
    td_session *session;
    td_handle program, value;
  } crowd[CROWD];
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
  uint32_t numbers[SIZE];
  td_literal array = TD_LITERAL(TD_SHAPE(TD_S32, SIZE), numbers);
  sleep(5);  // The server gives back what it has kept for reuse.
  double start = td_monotonic_seconds(), resident = server_resident_mib();
  for (uint32_t i = 0; i < CROWD; i++) {
    for (uint32_t j = 0; j < SIZE; j++) numbers[j] = i + j;
    crowd[i].program = compile_text(crowd[i].session = connect_locally(), scale_text(SIZE, 3));
    must(td_upload(crowd[i].session, 0, array, &crowd[i].value, NULL));
  }
  show("1,000 clients connect, compile and upload", td_monotonic_seconds() - start, "s", 0, INFINITY);
  start = td_monotonic_seconds();
  uint32_t factor = 1;
  for (int round = 0; round < ROUNDS; round++, factor *= 3) {
    for (size_t i = 0; i < CROWD; i++) {
      must(td_execute(crowd[i].session, crowd[i].program, TD_HANDLES(crowd[i].value),
                      &(td_execute_options){.donate = true}, &crowd[i].value, NULL));
    }
  }
  for (uint32_t i = 0; i < CROWD; i++) {
    must(td_download_into(crowd[i].session, crowd[i].value, array, NULL));
    for (uint32_t j = 0; j < SIZE; j++) must_hold(numbers[j] == (i + j) * factor, "a wrong result");
  }
  show("  each has 20 runs done, and gets the right result", td_monotonic_seconds() - start, "s", 0, INFINITY);
  show("  the server's memory for each", (server_resident_mib() - resident) * 1024 / CROWD, "KiB", 0, INFINITY);
  for (size_t i = 0; i < CROWD; i++) td_disconnect(crowd[i].session);
}

int main(int count, char **words) {
  (void)count;
  start_server((const char *const *)words + 1);
  bool is_met = measure_shares();
  is_met &= measure_small_runs(connect_locally(), 1, "a small run beside one client that fills the device, median");
  is_met &= measure_small_runs(connect_locally(), MOST_BUSY, "a small run beside eight such clients, median");
  is_met &= measure_small_runs(connect_by_tcp(), MOST_BUSY, "another user's small run beside those eight, median");
  is_met &= measure_cancels();
  measure_crowd();
  stop_server();
  return !is_met;
}

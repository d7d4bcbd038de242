#include "server/base/loop.h"

#include "core/base/cores.h"
#include "core/base/spin.h"

enum {
  // If offering the core to others costs more than the first, they are using it. A thread that sleeps then gets it back
  // sooner than one that polls, so polling is off for a while. That doubles if it happens again at once.
  CROWDED_YIELD_NS = 500000,
  LEAST_CROWDED_NS = 1000000,
  MOST_CROWDED_NS = 128000000,
  AT_ONCE_NS = 5000000,
  // The loop tries another core if others took much of its own over so long. That doubles while it does not help.
  LEAST_WINDOW_NS = 1000000,
  MOST_WINDOW_NS = 256000000,
  // Python takes about this long between two of the slower eager ops.
  IDLE_SPIN_NS = 3 * TD_SPIN_NS,
  REST_MS = 2000,
};

td_status td_uv_status(int result, td_code code, const char *what) {
  return result < 0 ? td_error(code, "%s: %s", what, uv_strerror(result)) : NULL;
}

static void notify(td_completions *completions) {
  td_loop *loop = TD_CONTAINER(completions, td_loop, completions);
  if (loop->is_asleep && atomic_exchange(&loop->is_asleep, false)) uv_async_send(&loop->waker);
}

// While this is active, libuv does not sleep.
static void keep_polling(uv_idle_t *poller) {
  (void)poller;
}

static void on_rest_timer(uv_timer_t *timer) {
  td_loop *loop = TD_CONTAINER(timer, td_loop, rest_timer);
  if (!loop->has_worked_since_rest) {
    uv_timer_stop(timer);
    loop->rest(loop);
  }
  loop->has_worked_since_rest = false;
}

static void note_crowding(td_loop *loop, uint64_t since) {
  bool is_lasting = since < loop->crowded_until + AT_ONCE_NS;
  loop->crowded_ns = is_lasting ? TD_MIN(2 * loop->crowded_ns, MOST_CROWDED_NS) : LEAST_CROWDED_NS;
  loop->crowded_until = uv_hrtime() + loop->crowded_ns;
}

static void check_core(td_loop *loop) {
  if (loop->awake_ns < loop->window_ns) return;
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  uint64_t running_time = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
  bool is_shared = running_time - loop->running_time < loop->awake_ns / 3 * 2;
  if (is_shared) td_leave_core(sched_getcpu());
  loop->window_ns = is_shared ? TD_MIN(2 * loop->window_ns, MOST_WINDOW_NS) : LEAST_WINDOW_NS;
  loop->running_time = running_time;
  loop->awake_ns = 0;
}

static void before_wait(uv_prepare_t *handle) {
  td_loop *loop = TD_CONTAINER(handle, td_loop, before_wait);
  if (loop->is_asleep) loop->is_asleep = false;
  check_core(loop);
  bool has_worked = loop->turn(loop);
  uint64_t now = uv_hrtime();
  if (loop->last_turn_time) loop->awake_ns += now - loop->last_turn_time;
  loop->last_turn_time = now;
  if (has_worked) {
    loop->poll_until = now + (loop->is_work_out ? TD_SPIN_NS : IDLE_SPIN_NS);
    loop->has_worked_since_rest = true;
    if (!uv_is_active((uv_handle_t *)&loop->rest_timer)) {
      uv_timer_start(&loop->rest_timer, on_rest_timer, REST_MS, REST_MS);
    }
  }
  if (now >= loop->poll_until || (!has_worked && now < loop->crowded_until)) {
    // A device posts and then reads the flag; this sets the flag and then looks for a post.
    loop->is_asleep = true;
    if (!loop->completions.newest && loop->may_sleep(loop)) {
      uv_idle_stop(&loop->poller);
      loop->last_turn_time = 0;
      return;
    }
  }
  // Polling takes only the time that compute threads and clients leave over.
  if (!has_worked && now >= loop->crowded_until) {
    sched_yield();
    if (uv_hrtime() - now > CROWDED_YIELD_NS) note_crowding(loop, now);
  }
  uv_idle_start(&loop->poller, keep_polling);
}

td_status td_loop_init(td_loop *loop) {
  TD_TRY(td_uv_status(uv_loop_init(&loop->uv), TD_RESOURCE_EXHAUSTED, "cannot start the event loop"));
  TD_TRY(td_uv_status(uv_async_init(&loop->uv, &loop->waker, NULL), TD_RESOURCE_EXHAUSTED, "cannot start the loop"));
  loop->completions.notify = notify;
  loop->window_ns = LEAST_WINDOW_NS;
  uv_idle_init(&loop->uv, &loop->poller);
  uv_timer_init(&loop->uv, &loop->rest_timer);
  uv_prepare_init(&loop->uv, &loop->before_wait);
  uv_prepare_start(&loop->before_wait, before_wait);
  return NULL;
}

static void close_handle(uv_handle_t *handle, void *context) {
  (void)context;
  if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

void td_loop_close(td_loop *loop) {
  uv_walk(&loop->uv, close_handle, NULL);
  uv_run(&loop->uv, UV_RUN_DEFAULT);
  uv_loop_close(&loop->uv);
}

#include "client/tensorctl/io/progress.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "client/tensorctl/io/text.h"
#include "core/base/clock.h"

enum { BAR_WIDTH = 24, FRAME_NS = 100000000, DELAY_NS = 500000000, SECOND_NS = 1000000000 };

static struct {
  pthread_mutex_t lock;
  pthread_cond_t ended;
  pthread_t thread;
  const char *activity;  // NULL unless the thread is drawing.
  td_session *session;   // NULL unless bytes are counted.
  uint64_t first_byte, total;
  _Atomic uint64_t rounds;
  int64_t start, quiet_since;
  int drawn_width;
} line = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static uint64_t bytes_moved(const td_session *session) {
  td_traffic traffic = td_session_traffic(session);
  return traffic.sent + traffic.received;
}

static void describe(char *text, size_t room) {
  static const char full[BAR_WIDTH + 1] = "########################";
  double seconds = (double)(td_now_ns() - line.start) / SECOND_NS;
  if (!line.total) {
    snprintf(text, room, "%s, %s", line.activity, ctl_duration(seconds).text);
    return;
  }
  uint64_t done = line.session ? bytes_moved(line.session) - line.first_byte : line.rounds;
  done = TD_MIN(done, line.total);
  double part = (double)done / (double)line.total;
  int used = snprintf(text, room, "%s [%-*.*s] ", line.activity, BAR_WIDTH, (int)(part * BAR_WIDTH), full);
  if (line.session) {
    snprintf(text + used, room - used, "%s of %s, %s/s", td_size(done).text, td_size(line.total).text,
             td_size((uint64_t)((double)done / seconds)).text);
  } else {
    snprintf(text + used, room - used, "%" PRIu64 " of %" PRIu64 ", %s", done, line.total, ctl_duration(seconds).text);
  }
}

static void draw(void) {
  // A job in the background leaves the prompt alone.
  pid_t foreground = tcgetpgrp(STDERR_FILENO);
  if (td_now_ns() - line.quiet_since < DELAY_NS || (foreground > 0 && foreground != getpgrp())) return;
  char text[160];
  describe(text, sizeof text);
  struct winsize size = {0};
  int room = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col - 1 : INT_MAX;
  line.drawn_width = TD_MIN(TD_MAX(line.drawn_width, (int)strlen(text)), room);
  fprintf(stderr, "\r%-*.*s", line.drawn_width, line.drawn_width, text);
  fflush(stderr);
}

static void *keep_drawing(void *unused) {
  pthread_mutex_lock(&line.lock);
  while (line.activity) {
    draw();
    int64_t next = td_now_ns() + FRAME_NS;
    (void)pthread_cond_clockwait(&line.ended, &line.lock, CLOCK_MONOTONIC,
                                 &(struct timespec){next / SECOND_NS, next % SECOND_NS});
  }
  pthread_mutex_unlock(&line.lock);
  return unused;
}

static void show(const char *activity, td_session *session, uint64_t total) {
  if (!isatty(STDERR_FILENO)) return;
  td_status_free(ctl_end_progress(NULL));
  pthread_mutex_lock(&line.lock);
  line.session = session;
  line.first_byte = session ? bytes_moved(session) : 0;
  line.total = total;
  line.rounds = 0;
  line.start = line.quiet_since = td_now_ns();
  if (pthread_create(&line.thread, NULL, keep_drawing, NULL) == 0) line.activity = activity;
  pthread_mutex_unlock(&line.lock);
}

void ctl_show_wait(const char *activity) {
  show(activity, NULL, 0);
}

void ctl_show_transfer(const char *activity, td_session *session, uint64_t bytes) {
  show(activity, session, bytes);
}

void ctl_show_rounds(const char *activity, uint64_t rounds) {
  show(activity, NULL, rounds);
}

void ctl_count_round(void) {
  line.rounds++;
}

td_status ctl_end_progress(td_status outcome) {
  if (!line.activity) return outcome;
  ctl_hide_progress();
  line.activity = NULL;
  pthread_cond_signal(&line.ended);
  ctl_allow_progress();
  pthread_join(line.thread, NULL);
  return outcome;
}

void ctl_hide_progress(void) {
  pthread_mutex_lock(&line.lock);
  if (!line.drawn_width) return;
  fprintf(stderr, "\r%*s\r", line.drawn_width, "");
  fflush(stderr);
  line.drawn_width = 0;
}

void ctl_allow_progress(void) {
  line.quiet_since = td_now_ns();
  pthread_mutex_unlock(&line.lock);
}

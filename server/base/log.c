#include "server/base/log.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <uv.h>

#include "core/base/plain_text.h"

enum {
  MOST_TEXT_BYTES = 1000,
  // A line has few texts, and escaping makes each at most six times as long.
  MOST_LINE_BYTES = 64 << 10,
  BACKLOG_BYTES = 1 << 20,
  FLUSH_SECONDS = 1,
  LINES_PER_SECOND = 20,
  LINES_AT_ONCE = 500,
};

static const char *const level_names[TD_LEVEL_COUNT] = {"debug", "info", "warning", "error"};

static struct {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  td_level least_level;
  bool is_json, has_writer;
  char line[MOST_LINE_BYTES];
  size_t line_bytes;
  char backlog[BACKLOG_BYTES];
  uint64_t added, written;  // Bytes ever.
  uint64_t dropped_lines;
} state;

// ---- Making a line ----

TD_PRINTF(1, 2) static void print(const char *format, ...) {
  size_t room = sizeof state.line - state.line_bytes;
  va_list arguments;
  va_start(arguments, format);
  int bytes = vsnprintf(state.line + state.line_bytes, room, format, arguments);
  va_end(arguments);
  state.line_bytes += TD_MIN((size_t)bytes, room - 1);
}

// As a JSON string in ASCII, in both formats.
static void print_quoted(const char *text) {
  char kept[MOST_TEXT_BYTES + sizeof "..."], quoted[6 * sizeof kept];
  size_t length = strnlen(text, MOST_TEXT_BYTES);
  while (length && text[length] && td_is_within_character(text + length)) length--;
  snprintf(kept, sizeof kept, "%.*s%s", (int)length, text, text[length] ? "..." : "");
  // JSON cannot hold what is not UTF-8, and would leave DEL as it is.
  for (char *at = kept; at < kept + length;) {
    td_character character = td_read_character(at, (size_t)(kept + length - at));
    if (character.bytes == 1 && character.code >= 0x7f) *at = '?';
    at += character.bytes;
  }
  json_t *string = json_string(kept);
  int bytes = (int)json_dumpb(string, quoted, sizeof quoted, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
  print("%.*s", bytes ? bytes : 2, bytes ? quoted : "\"\"");
  json_decref(string);
}

static bool is_plain_word(const char *text) {
  size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/");
  return length > 0 && length <= MOST_TEXT_BYTES && !text[length];
}

static void print_fields(td_log_fields fields) {
  for (size_t i = 0; i < fields.count; i++) {
    const td_log_field *field = &fields.items[i];
    if (!field->text) continue;
    print(state.is_json ? ",\"%s\":" : " %s=", field->name);
    if (field->kind == TD_FIELD_COUNT) {
      print("%" PRIu64, field->number);
    } else if (field->kind == TD_FIELD_MILLISECONDS) {
      print("%.1f", (double)field->number / 1e6);
    } else if (!state.is_json && is_plain_word(field->text)) {
      print("%s", field->text);
    } else {
      print_quoted(field->text);
    }
  }
}

static void make_line(td_level level, const char *event, td_log_fields first, td_log_fields rest) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  char date[32];
  strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
  state.line_bytes = 0;
  print(state.is_json ? "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"event\":\"%s\"" : "%s.%03ldZ %s %s", date,
        now.tv_nsec / 1000000, level_names[level], event);
  print_fields(first);
  print_fields(rest);
  print(state.is_json ? "}\n" : "\n");
}

// ---- Writing ----

static void write_all(const char *data, size_t bytes) {
  while (bytes) {
    ssize_t written = write(STDERR_FILENO, data, bytes);
    if (written < 0 && errno == EAGAIN) poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
    if (written < 0 && errno != EAGAIN && errno != EINTR) return;
    data += TD_MAX(written, 0);
    bytes -= (size_t)TD_MAX(written, 0);
  }
}

static void queue_line(void) {
  if (state.dropped_lines || state.added - state.written + state.line_bytes > BACKLOG_BYTES) {
    state.dropped_lines++;
    return;
  }
  size_t start = state.added % BACKLOG_BYTES, before_end = TD_MIN(state.line_bytes, BACKLOG_BYTES - start);
  memcpy(state.backlog + start, state.line, before_end);
  memcpy(state.backlog, state.line + before_end, state.line_bytes - before_end);
  state.added += state.line_bytes;
  pthread_cond_broadcast(&state.changed);
}

static _Noreturn void *write_backlog(void *context) {
  (void)context;
  pthread_mutex_lock(&state.mutex);
  for (;;) {
    if (state.added == state.written && state.dropped_lines) {
      make_line(TD_WARNING, "dropped", (td_log_fields){0}, TD_LOG_FIELDS(TD_LOG_COUNT("lines", state.dropped_lines)));
      state.dropped_lines = 0;
      queue_line();
    }
    while (state.added == state.written) pthread_cond_wait(&state.changed, &state.mutex);
    size_t start = state.written % BACKLOG_BYTES, bytes = TD_MIN(state.added - state.written, BACKLOG_BYTES - start);
    pthread_mutex_unlock(&state.mutex);
    write_all(state.backlog + start, bytes);
    pthread_mutex_lock(&state.mutex);
    state.written += bytes;
    pthread_cond_broadcast(&state.changed);
  }
}

void td_log(td_level level, const char *event, td_log_fields first, td_log_fields rest) {
  if (!td_log_shows(level)) return;
  pthread_mutex_lock(&state.mutex);
  make_line(level, event, first, rest);
  if (state.has_writer) {
    queue_line();
  } else {
    write_all(state.line, state.line_bytes);
  }
  pthread_mutex_unlock(&state.mutex);
}

td_status td_log_start(td_level least_level, bool is_json) {
  pthread_mutex_init(&state.mutex, NULL);
  pthread_cond_init(&state.changed, NULL);
  state.least_level = least_level;
  state.is_json = is_json;
  struct stat target;
  if (fstat(STDERR_FILENO, &target) != 0 || S_ISREG(target.st_mode)) return NULL;
  pthread_t writer;
  int error = pthread_create(&writer, NULL, write_backlog, NULL);
  if (error) return td_error(TD_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error));
  pthread_setname_np(writer, "log");
  pthread_detach(writer);
  state.has_writer = true;
  return NULL;
}

void td_log_flush(void) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += FLUSH_SECONDS;
  pthread_mutex_lock(&state.mutex);
  while (state.added != state.written && pthread_cond_timedwait(&state.changed, &state.mutex, &deadline) == 0) {
  }
  pthread_mutex_unlock(&state.mutex);
}

bool td_log_shows(td_level level) {
  return level >= state.least_level;
}

td_level td_log_level(td_status status) {
  if (!status) return TD_INFO;
  return td_status_code(status) == TD_INTERNAL ? TD_ERROR : TD_WARNING;
}

bool td_log_spend(td_log_budget *budget) {
  const uint64_t line_ns = 1000000000 / LINES_PER_SECOND, now = uv_hrtime();
  if (state.least_level != TD_DEBUG && budget->spent_until > now + LINES_AT_ONCE * line_ns) {
    budget->suppressed++;
    return false;
  }
  budget->spent_until = TD_MAX(budget->spent_until, now) + line_ns;
  return true;
}

void td_log_suppressed(td_log_budget *budget, const char *user, const char *topic) {
  if (!budget->suppressed) return;
  TD_LOG(TD_WARNING, "suppressed", TD_LOG_TEXT("user", user), TD_LOG_TEXT("topic", topic),
         TD_LOG_COUNT("lines", budget->suppressed));
  budget->suppressed = 0;
}

#include "server/base/usage.h"

#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "server/base/folder.h"

enum { FILE_VERSION = 1, DAY_SECONDS = 86400 };
#define NAME_FORMAT "%Y-%m-%d.json"

static const char *const figure_names[TD_FIGURE_COUNT] = {
    "runs",
    "cpu_seconds",
    "gpu_seconds",
    "compiles",
    "compile_seconds",
    "memory_byte_seconds",
    "gpu_memory_byte_seconds",
    "peak_memory_bytes",
    "peak_gpu_memory_bytes",
};

uint32_t td_usage_today(void) {
  return (uint32_t)(time(NULL) / DAY_SECONDS);
}

// ---- Rows ----

// The position of the first row that does not come before this day and user.
static size_t find_row(const td_usage_rows *rows, uint32_t day, const char *user) {
  size_t low = 0, high = rows->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    const td_usage_row *row = &rows->items[middle];
    bool is_before = row->day != day ? row->day < day : strcmp(row->user, user) < 0;
    if (is_before) low = middle + 1;
    if (!is_before) high = middle;
  }
  return low;
}

static td_status insert_row(td_usage_rows *rows, size_t at, const td_usage_row *row) {
  if (rows->count == rows->capacity) {
    td_usage_row *items = reallocarray(rows->items, 2 * rows->capacity + 4, sizeof *items);
    if (!items) return td_out_of_memory();
    *rows = (td_usage_rows){rows->count, 2 * rows->capacity + 4, items};
  }
  memmove(rows->items + at + 1, rows->items + at, (rows->count++ - at) * sizeof *row);
  rows->items[at] = *row;
  return NULL;
}

static td_status add_within(td_usage_rows *rows, const td_usage_row *row, size_t most_users) {
  size_t at = find_row(rows, row->day, row->user);
  if (at < rows->count && rows->items[at].day == row->day && strcmp(rows->items[at].user, row->user) == 0) {
    double *sums = rows->items[at].figures;
    for (td_figure i = 0; i < TD_FIGURE_COUNT; i++) {
      sums[i] = i >= TD_PEAK_MEMORY_BYTES ? fmax(sums[i], row->figures[i]) : sums[i] + row->figures[i];
    }
    return NULL;
  }
  if (find_row(rows, row->day + 1, "") - find_row(rows, row->day, "") < most_users) return insert_row(rows, at, row);
  td_usage_row others = *row;
  snprintf(others.user, sizeof others.user, "+others");
  return add_within(rows, &others, SIZE_MAX);
}

td_status td_usage_add(td_usage_rows *rows, const td_usage_row *row) {
  return add_within(rows, row, TD_USAGE_USERS_PER_DAY);
}

static void remove_rows(td_usage_rows *rows, size_t first, size_t end) {
  if (first < end) memmove(rows->items + first, rows->items + end, (rows->count - end) * sizeof *rows->items);
  rows->count -= end - first;
}

// ---- One day's file ----

typedef struct file_name {
  char text[32];
} file_name;

static file_name name_of(uint32_t day) {
  file_name name;
  strftime(name.text, sizeof name.text, NAME_FORMAT, gmtime_r(&(time_t){(time_t)day * DAY_SECONDS}, &(struct tm){0}));
  return name;
}

static td_status read_row(json_t *item, td_usage_row *row) {
  const char *user = json_string_value(json_object_get(item, "user"));
  TD_REQUIRE(user && snprintf(row->user, sizeof row->user, "%s", user) < (int)sizeof row->user, "an entry has no user");
  for (td_figure i = 0; i < TD_FIGURE_COUNT; i++) {
    json_t *figure = json_object_get(item, figure_names[i]);
    row->figures[i] = json_number_value(figure);
    TD_REQUIRE(!figure || (json_is_number(figure) && row->figures[i] >= 0 && row->figures[i] < 1e30),
               "%s is out of range, or no number", figure_names[i]);
  }
  return NULL;
}

static td_status read_rows(json_t *root, uint32_t day, td_usage_rows *rows) {
  json_t *list = json_object_get(root, "users");
  json_int_t version = json_integer_value(json_object_get(root, "version"));
  TD_REQUIRE(version == FILE_VERSION, "it has version %lld, and this tensord reads %d", version, FILE_VERSION);
  TD_REQUIRE(json_is_array(list), "it has no list of users");
  for (size_t i = 0; i < json_array_size(list); i++) {
    td_usage_row row = {day};
    TD_TRY(read_row(json_array_get(list, i), &row));
    TD_TRY(add_within(rows, &row, SIZE_MAX));
  }
  return NULL;
}

// A missing file has no rows.
static td_status read_day(const char *folder, uint32_t day, td_usage_rows *rows) {
  file_name name = name_of(day);
  FILE *file = NULL;
  TD_TRY(td_open_trusted_in(folder, name.text, geteuid(), &file));
  if (!file) return NULL;
  json_error_t error;
  json_t *root = json_loadf(file, JSON_REJECT_DUPLICATES, &error);
  fclose(file);
  td_status cause = root ? read_rows(root, day, rows) : td_invalid("line %d is not JSON", error.line);
  json_decref(root);
  if (td_status_code(cause) != TD_INVALID_ARGUMENT) return cause;
  td_status status = td_error(TD_DATA_LOSS, "cannot use %s/%s: %s", folder, name.text, td_status_message(cause));
  td_status_free(cause);
  return status;
}

// NULL without memory.
static json_t *row_json(const td_usage_row *row) {
  json_t *item = json_pack("{ss}", "user", row->user);
  for (td_figure i = 0; i < TD_FIGURE_COUNT; i++) {
    if (json_object_set_new(item, figure_names[i], json_real(row->figures[i])) == 0) continue;
    json_decref(item);
    return NULL;
  }
  return item;
}

static td_status write_day(const char *folder, uint32_t day, const td_usage_rows *rows) {
  json_t *list = json_array();
  for (size_t i = 0; i < rows->count; i++) json_array_append_new(list, row_json(&rows->items[i]));
  bool is_whole = json_array_size(list) == rows->count;
  json_t *root = json_pack("{si so}", "version", FILE_VERSION, "users", list);
  char *text = is_whole ? json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) : NULL;
  td_status status =
      text ? td_replace_file(folder, name_of(day).text, (td_bytes){text, strlen(text)}) : td_out_of_memory();
  free(text);
  json_decref(root);
  return status;
}

static td_status add_to_day(const char *folder, const td_usage_row *added, size_t count) {
  td_usage_rows all = {0};
  td_status status = read_day(folder, added->day, &all);
  for (size_t i = 0; i < count && !status; i++) status = td_usage_add(&all, &added[i]);
  if (!status) status = write_day(folder, added->day, &all);
  free(all.items);
  return status;
}

// ---- The folder ----

static uint32_t oldest_day_kept(void) {
  return TD_MAX(td_usage_today() + 1, TD_USAGE_DAYS_KEPT) - TD_USAGE_DAYS_KEPT;
}

// With the lock, any draft is one that a killed server left.
static void remove_old_files(DIR *listing) {
  file_name oldest = name_of(oldest_day_kept());
  for (const struct dirent *entry; (entry = readdir(listing));) {
    const char *name = entry->d_name, *end = strptime(name, NAME_FORMAT, &(struct tm){0});
    bool is_old = end && !*end && strcmp(name, oldest.text) < 0;
    if (is_old || strncmp(name, "draft-", strlen("draft-")) == 0) unlinkat(dirfd(listing), name, 0);
  }
}

static td_status save_days(const char *folder, td_usage_rows *rows) {
  td_status failure = NULL;
  for (size_t first = 0; first < rows->count;) {
    size_t end = find_row(rows, rows->items[first].day + 1, "");
    td_status status = add_to_day(folder, &rows->items[first], end - first);
    if (!status) {
      remove_rows(rows, first, end);
      continue;
    }
    td_status_free(failure);
    failure = status;
    first = end;
  }
  return failure;
}

// Several servers may have one state folder, so they take turns, and each adds to what it finds.
td_status td_usage_save(const char *folder, td_usage_rows *rows) {
  remove_rows(rows, 0, find_row(rows, oldest_day_kept(), ""));
  if (!folder || !rows->count) return NULL;
  DIR *listing = td_make_folders(folder) ? opendir(folder) : NULL;
  td_status status = listing && TEMP_FAILURE_RETRY(flock(dirfd(listing), LOCK_EX)) == 0
                         ? td_check_folder(folder, geteuid())
                         : td_error(TD_FAILED_PRECONDITION, "cannot use %s: %s", folder, strerror(errno));
  if (!status) {
    remove_old_files(listing);
    status = save_days(folder, rows);
  }
  if (!listing) return status;
  flock(dirfd(listing), LOCK_UN);  // A child that was forked meanwhile would keep it.
  closedir(listing);
  return status;
}

static td_status add_period(td_usage_rows *sums, const td_usage_rows *rows, td_usage_period period) {
  for (size_t i = 0; i < rows->count; i++) {
    td_usage_row row = rows->items[i];
    if (row.day < period.first_day || row.day > period.last_day) continue;
    row.day = 0;
    if (!period.user || strcmp(row.user, period.user) == 0) TD_TRY(add_within(sums, &row, SIZE_MAX));
  }
  return NULL;
}

td_status td_usage_sum(const char *folder, const td_usage_rows *unsaved, td_usage_period period, td_usage_rows *sums) {
  td_status status = add_period(sums, unsaved, period);
  if (!folder || access(folder, F_OK) != 0) return status;
  td_usage_rows stored = {0};
  uint32_t last_day = TD_MIN(period.last_day, td_usage_today());
  for (uint32_t day = TD_MAX(period.first_day, oldest_day_kept()); day <= last_day && !status; day++) {
    stored.count = 0;
    status = read_day(folder, day, &stored);
    if (!status) status = add_period(sums, &stored, period);
  }
  free(stored.items);
  return status;
}

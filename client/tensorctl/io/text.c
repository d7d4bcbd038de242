#include "client/tensorctl/io/text.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/shape.h"

const char *ctl_abridge(td_arena *arena, const char *text, int most_bytes) {
  if (strnlen(text, (size_t)most_bytes + 1) <= (size_t)most_bytes) return text;
  int kept = most_bytes - (int)strlen("...");
  while (kept && td_is_within_character(text + kept)) kept--;
  return td_arena_printf(arena, "%.*s...", kept, text);
}

td_status ctl_parse_json(td_bytes text, json_t **value) {
  static const char mark[] = "\xef\xbb\xbf";
  const char *start = text.size ? text.data : "";
  size_t skipped = text.size >= strlen(mark) && memcmp(start, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
  json_error_t error;
  *value = json_loadb(start + skipped, text.size - skipped, JSON_REJECT_DUPLICATES, &error);
  return *value ? NULL : td_invalid("its JSON is malformed in line %d: %s", error.line, error.text);
}

const char *ctl_json_text(td_arena *arena, const json_t *value, size_t flags) {
  size_t bytes = json_dumpb(value, NULL, 0, JSON_COMPACT | flags);
  char *text = TD_NEW(arena, char, bytes + 1);
  return bytes && json_dumpb(value, text, bytes, JSON_COMPACT | flags) == bytes ? text : NULL;
}

td_status ctl_print_json(json_t *value) {
  if (!value) return td_out_of_memory();
  json_dumpf(value, stdout, JSON_REAL_PRECISION(9) | JSON_ENSURE_ASCII);
  (void)putchar('\n');
  json_decref(value);
  return NULL;
}

ctl_brief ctl_duration(double seconds) {
  static const struct {
    double seconds;
    const char *name;
  } units[] = {{86400, "d"}, {3600, "h"}, {60, "min"}, {1, "s"}};
  size_t unit = 0;
  while (unit + 1 < TD_COUNT(units) && seconds < 2 * units[unit].seconds) unit++;
  ctl_brief brief;
  snprintf(brief.text, sizeof brief.text, "%.1f %s", seconds / units[unit].seconds, units[unit].name);
  return brief;
}

const char *ctl_shape_text(td_arena *arena, const td_shape *shape) {
  td_text text = {0};
  td_shape_print(arena, &text, shape, false);
  return text.items;
}

const char *ctl_number(td_arena *arena, uint64_t number) {
  return td_arena_printf(arena, "%" PRIu64, number);
}

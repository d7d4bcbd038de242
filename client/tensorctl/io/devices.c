#include "client/tensorctl/io/devices.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"

typedef TD_VECTOR(int64_t) numbers;

static td_status add_range(td_arena *arena, td_session *session, const char *kind, uint32_t first, uint32_t last,
                           numbers *found) {
  if (last && (strcmp(kind, "cpu") == 0 || strcmp(kind, "interpreter") == 0))
    TD_TRY(td_want_cpu_devices(session, last + 1));
  for (uint32_t ordinal = first; ordinal <= last; ordinal++) {
    uint32_t device = 0;
    TD_TRY(td_find_device(session, td_arena_printf(arena, "%s:%u", kind, ordinal), &device));
    TD_PUSH(arena, found, device);
  }
  return NULL;
}

static bool read_ordinal(const char **text, uint32_t *ordinal) {
  if (!isdigit((unsigned char)**text)) return false;
  unsigned long number = strtoul(*text, (char **)text, 10);
  *ordinal = (uint32_t)number;
  return number < TD_MAX_RANKS;
}

td_status ctl_find_devices(td_arena *arena, td_session *session, const char *names, td_ints *devices) {
  numbers found = {0};
  const char *rest = strchr(names, ':');
  if (!rest) {
    uint32_t device = 0;
    TD_TRY(td_find_device(session, names, &device));
    TD_PUSH(arena, &found, device);
  }
  const char *kind = rest ? td_arena_printf(arena, "%.*s", (int)(rest - names), names) : NULL;
  while (rest && *rest) {
    uint32_t first = 0;
    rest++;
    bool is_read = read_ordinal(&rest, &first);
    uint32_t last = first;
    if (is_read && *rest == '-') {
      rest++;
      is_read = read_ordinal(&rest, &last);
    }
    if (!is_read || last < first || (*rest && *rest != ',')) {
      return td_invalid("'%s' is not a device such as cuda:1, or a list such as cpu:0-3,6", names);
    }
    TD_TRY(add_range(arena, session, kind, first, last, &found));
  }
  *devices = (td_ints){found.count, found.items};
  return NULL;
}

td_status ctl_find_series(td_arena *arena, td_session *session, uint32_t first, size_t count, td_ints *devices) {
  const td_device_description *start = &td_list_devices(session, &(size_t){0})[first];
  numbers found = {0};
  TD_PUSH(arena, &found, first);
  if (count > 1)
    TD_TRY(add_range(arena, session, start->kind, start->ordinal + 1, start->ordinal + (uint32_t)count - 1, &found));
  *devices = (td_ints){found.count, found.items};
  return NULL;
}

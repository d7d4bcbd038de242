// Text for people and for programs.
#pragma once

#include <jansson.h>

#include "core/base/plain_text.h"

// With "..." in place of its end, if it has more bytes than that.
const char *ctl_abridge(td_arena *arena, const char *text, int most_bytes);
// A byte order mark is skipped. `*value` is the caller's to release.
TD_MUST_USE td_status ctl_parse_json(td_bytes text, json_t **value);
// Compact, and in the arena. NULL if it could not be made.
const char *ctl_json_text(td_arena *arena, const json_t *value, size_t flags);
// Takes `value`, which is NULL if it could not be made.
TD_MUST_USE td_status ctl_print_json(json_t *value);

typedef struct ctl_brief {
  char text[24];
} ctl_brief;
ctl_brief ctl_duration(double seconds);

// As HLO text spells it, without layouts.
const char *ctl_shape_text(td_arena *arena, const td_shape *shape);
const char *ctl_number(td_arena *arena, uint64_t number);

// The user's files and folders.
#pragma once

#include "core/cli/syntax.h"

// From errno.
TD_MUST_USE td_status ctl_file_error(const char *action, const char *path);
TD_MUST_USE td_status ctl_read_file(td_arena *arena, const char *path, td_bytes *contents);
TD_MUST_USE td_status ctl_make_folder(td_arena *arena, const char *path);
// Appends the paths whose names match a shell's pattern, in the order of ctl_compare_names. An empty `folder` is the
// present one.
TD_MUST_USE td_status ctl_list_folder(td_arena *arena, const char *folder, const char *pattern, td_strings *paths);
// The path of `name` in the folder of `path`.
const char *ctl_beside(td_arena *arena, const char *path, const char *name);
// Without its extension.
const char *ctl_stem(td_arena *arena, const char *name);
// Without regard to case. `suffix` has its dot.
bool ctl_has_suffix(const char *path, const char *suffix);

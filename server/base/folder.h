// The server's own folders, writing a file in one so that it is never seen half done, and who else could have.
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "core/base/arena.h"

typedef struct td_path {
  char text[PATH_MAX];
} td_path;
// One that is too long is empty, and so names no file.
td_path td_path_in(const char *folder, const char *name);

// For this user only, with its parents. Sets errno if it fails.
bool td_make_folders(const char *path);
// Only the folder's owner can read the file, even if it is root who writes it.
TD_MUST_USE td_status td_replace_file(const char *folder, const char *name, td_bytes contents);

// These refuse what a user other than root or `owner` can change. A sticky folder passes, since others cannot replace
// its files.
TD_MUST_USE td_status td_check_folder(const char *folder, uid_t owner);
// `*file` is NULL if there is none.
TD_MUST_USE td_status td_open_trusted(const char *path, uid_t owner, FILE **file);
// Also checks the folder, and the one that a link leads into.
TD_MUST_USE td_status td_open_trusted_in(const char *folder, const char *name, uid_t owner, FILE **file);

#include "server/base/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

td_path td_path_in(const char *folder, const char *name) {
  td_path path;
  if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= (int)sizeof path.text) path.text[0] = '\0';
  return path;
}

bool td_make_folders(const char *path) {
  if (mkdir(path, 0700) == 0 || errno == EEXIST) return true;
  const char *slash = strrchr(path, '/');
  if (errno != ENOENT || !slash) return false;
  char *parent = strndup(path, (size_t)(slash - path));
  bool has_parent = parent && td_make_folders(parent);
  free(parent);
  return has_parent && (mkdir(path, 0700) == 0 || errno == EEXIST);
}

static bool fill(int file, int folder, td_bytes contents) {
  struct stat about;
  if (fstat(folder, &about) != 0 || (about.st_uid != geteuid() && fchown(file, about.st_uid, about.st_gid) != 0)) {
    return false;
  }
  errno = ENOSPC;  // A short write sets none.
  return write(file, contents.data, contents.size) == (ssize_t)contents.size && fsync(file) == 0;
}

td_status td_replace_file(const char *folder, const char *name, td_bytes contents) {
  td_path draft = td_path_in(folder, "draft-XXXXXX"), path = td_path_in(folder, name);
  int parent = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
      file = parent < 0 ? -1 : mkostemp(draft.text, O_CLOEXEC);
  bool is_written =
      file >= 0 && fill(file, parent, contents) && rename(draft.text, path.text) == 0 && fsync(parent) == 0;
  td_status status =
      is_written ? NULL : td_error(TD_FAILED_PRECONDITION, "cannot write %s: %s", path.text, strerror(errno));
  if (status && file >= 0) unlink(draft.text);
  if (file >= 0) close(file);
  if (parent >= 0) close(parent);
  return status;
}

// ---- Who can change a file ----

static td_status cannot_read(const char *path) {
  bool may_pass = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
  return td_error(may_pass ? TD_RESOURCE_EXHAUSTED : TD_FAILED_PRECONDITION, "cannot read %s: %s", path,
                  strerror(errno));
}

// Where each ordinary user has a group of their own, the usual umask lets that group write.
static bool is_private_group(const struct stat *about) {
  const struct passwd *user = about->st_uid ? getpwuid(about->st_uid) : NULL;
  const struct group *group = user && user->pw_gid == about->st_gid ? getgrgid(about->st_gid) : NULL;
  return group && !group->gr_mem[0] && strcmp(group->gr_name, user->pw_name) == 0;
}

static td_status check_writers(const char *path, const struct stat *about, uid_t owner) {
  if (about->st_uid != 0 && about->st_uid != owner) {
    return td_error(TD_PERMISSION_DENIED,
                    "%s belongs to the uid %u, but its owner must be root or the server's user, whose uid is %u", path,
                    about->st_uid, owner);
  }
  if (S_ISLNK(about->st_mode) || (S_ISDIR(about->st_mode) && about->st_mode & S_ISVTX)) return NULL;
  if (!(about->st_mode & S_IWOTH) && (!(about->st_mode & S_IWGRP) || is_private_group(about))) return NULL;
  return td_error(TD_PERMISSION_DENIED, "others can write to %s: end that with `chmod go-w`", path);
}

td_status td_check_folder(const char *folder, uid_t owner) {
  struct stat entry, target;
  if (lstat(folder, &entry) != 0 || stat(folder, &target) != 0) return cannot_read(folder);
  TD_TRY(check_writers(folder, &entry, owner));
  return check_writers(folder, &target, owner);
}

// A pipe of the shell's is reached through a link, which is all that is checked of it.
static td_status check_opened(const char *path, FILE *file, uid_t owner) {
  struct stat entry, opened;
  if (lstat(path, &entry) != 0 || fstat(fileno(file), &opened) != 0) return cannot_read(path);
  if (!S_ISLNK(entry.st_mode) && entry.st_ino != opened.st_ino) {
    return td_error(TD_RESOURCE_EXHAUSTED, "%s was replaced while it was opened", path);
  }
  TD_TRY(check_writers(path, &entry, owner));
  return S_ISREG(opened.st_mode) ? check_writers(path, &opened, owner) : NULL;
}

static td_status close_if_failed(td_status status, FILE **file) {
  if (status) {
    fclose(*file);
    *file = NULL;
  }
  return status;
}

td_status td_open_trusted(const char *path, uid_t owner, FILE **file) {
  if (!(*file = fopen(path, "re"))) return errno == ENOENT ? NULL : cannot_read(path);
  return close_if_failed(check_opened(path, *file, owner), file);
}

td_status td_open_trusted_in(const char *folder, const char *name, uid_t owner, FILE **file) {
  td_path path = td_path_in(folder, name), real;
  TD_TRY(td_open_trusted(path.text, owner, file));
  if (!*file) return NULL;
  td_status status = td_check_folder(folder, owner);
  if (!status)
    status = realpath(path.text, real.text) ? td_check_folder(dirname(real.text), owner) : cannot_read(path.text);
  return close_if_failed(status, file);
}

#include "core/wire/listener_check.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/wire/address.h"

enum { MOST_LINKS = 40 };  // As in Linux.

static bool is_own(uid_t uid) {
  return uid == 0 || uid == geteuid();
}

static bool is_expected(uid_t uid) {
  const char *named = secure_getenv("TENSORD_SERVER_UID");
  char text[16];
  (void)snprintf(text, sizeof text, "%u", uid);
  return named && strcmp(named, text) == 0;
}

// As packaging/tensord.conf names it.
static bool is_service(uid_t uid) {
  struct passwd entry, *found = NULL;
  char texts[4 << 10];
  return getpwnam_r("tensord", &entry, texts, sizeof texts, &found) == 0 && found && found->pw_uid == uid;
}

// Only a member can give a file to a group.
static bool is_shared_with_group(const char *path, uid_t listener) {
  struct stat about;
  return stat(path, &about) == 0 && about.st_uid == listener && (about.st_mode & (S_IWGRP | S_IWOTH)) == S_IWGRP &&
         (about.st_gid == getegid() || group_member(about.st_gid));
}

// Whether no step of the path, or of a link on it, is one that any user could have made.
// NOLINTNEXTLINE(misc-no-recursion): it is bounded by the path's length and by `links_left`.
static bool is_protected(const char *path, int *links_left) {
  char copy[PATH_MAX], target[PATH_MAX];
  if (snprintf(copy, sizeof copy, "%s", path) >= (int)sizeof copy) return false;
  const char *folder = dirname(copy);
  if (strcmp(folder, path) == 0) return true;
  struct stat entry, parent;
  if (lstat(path, &entry) != 0 || stat(folder, &parent) != 0) return false;
  if (parent.st_mode & S_IWOTH && !(parent.st_mode & S_ISVTX && is_own(entry.st_uid))) return false;
  if (!is_protected(folder, links_left)) return false;
  if (!S_ISLNK(entry.st_mode)) return true;
  size_t start = (size_t)snprintf(target, sizeof target, "%s/", folder);
  ssize_t length = start < sizeof target ? readlink(path, target + start, sizeof target - start) : -1;
  if (length <= 0 || start + (size_t)length == sizeof target || (*links_left)-- == 0) return false;
  // With a slash at its end, lstat would pass through a link.
  while (length > 1 && target[start + (size_t)length - 1] == '/') length--;
  target[start + (size_t)length] = '\0';
  return is_protected(target[start] == '/' ? target + start : target, links_left);
}

static bool is_believed(uid_t uid, td_socket_kind kind) {
  return is_own(uid) || is_expected(uid) || (kind != TD_OWN_SOCKET && is_service(uid));
}

static td_status refuse(uid_t uid) {
  return td_error(TD_PERMISSION_DENIED,
                  "the socket belongs to another user, whose uid is %u, and nothing shows that it is the server you "
                  "mean; if it is, set TENSORD_SERVER_UID=%u",
                  uid, uid);
}

td_status td_check_socket_file(const char *path, td_socket_kind kind) {
  struct stat entry;
  if (kind == TD_NAMED_SOCKET) return NULL;
  if (lstat(path, &entry) == 0) return is_believed(entry.st_uid, kind) ? NULL : refuse(entry.st_uid);
  return td_error(errno == EACCES ? TD_PERMISSION_DENIED : TD_UNAVAILABLE, "%s", strerror(errno));
}

td_status td_check_listener(int socket, const char *path, td_socket_kind kind) {
  struct ucred peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0) {
    return td_error(TD_UNAVAILABLE, "cannot tell who listens there: %s", strerror(errno));
  }
  if (strcmp(path, td_default_address().text + strlen("unix:")) == 0 && kind == TD_NAMED_SOCKET) kind = TD_OWN_SOCKET;
  if (is_believed(peer.uid, kind)) return NULL;
  if (kind != TD_NAMED_SOCKET) return refuse(peer.uid);
  return is_shared_with_group(path, peer.uid) || is_protected(path, &(int){MOST_LINKS}) ? NULL : refuse(peer.uid);
}

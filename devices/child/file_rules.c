#include "devices/child/file_rules.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/arena.h"

#define READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define USE (READ | LANDLOCK_ACCESS_FS_WRITE_FILE)
#define SHARE                                                                                   \
  (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG | \
   LANDLOCK_ACCESS_FS_REMOVE_FILE)
// The rights of Landlock's first version, and the right to truncate, which its third adds.
#define FIRST_RIGHTS ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define TRUNCATE (UINT64_C(1) << 14)
enum { LEAST_VERSION = 3, VERSION_WITH_PORTS = 4, VERSION_WITH_SCOPES = 6 };
// What the fourth and the sixth add, which older headers lack.
enum { PORT_RULE = 2, BIND_TCP = 1, CONNECT_TCP = 2, ABSTRACT_SOCKETS = 1 };
typedef struct handled_rights {
  uint64_t of_files, of_ports, scopes;
} handled_rights;
typedef struct port_rule {
  uint64_t rights, port;
} port_rule;

// What does not exist is passed over.
static void allow(int rules, const char *pattern, uint64_t rights) {
  glob_t found;
  if (glob(pattern, GLOB_NOSORT | GLOB_BRACE, NULL, &found) != 0) return;
  for (size_t i = 0; i < found.gl_pathc; i++) {
    struct landlock_path_beneath_attr rule = {rights, open(found.gl_pathv[i], O_PATH | O_CLOEXEC)};
    struct stat about;
    if (rule.parent_fd < 0) continue;
    if (fstat(rule.parent_fd, &about) != 0 || !S_ISDIR(about.st_mode))
      rule.allowed_access &= ~LANDLOCK_ACCESS_FS_READ_DIR;
    syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    close(rule.parent_fd);
  }
  globfree(&found);
}

// Not the whole folder, which may be anybody's home.
static void allow_libraries_in(int rules, const char *folders) {
  for (size_t length = 0; folders && *folders; folders += length + (folders[length] == ':')) {
    char pattern[PATH_MAX];
    length = strcspn(folders, ":");
    snprintf(pattern, sizeof pattern, "%.*s/lib*.so*", (int)length, folders);
    allow(rules, pattern, READ);
  }
}

// The driver names its threads by writing to their `comm` files, and does not start if it cannot. The descriptor stays
// open, since a rule belongs to an inode, and /proc makes new ones for folders that nobody holds.
static void allow_own_threads(int rules) {
  struct landlock_path_beneath_attr rule = {USE | TRUNCATE, open("/proc/self/task", O_PATH | O_CLOEXEC)};
  syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

// NCCL's peers listen on such ports, and services do not.
static void allow_ephemeral_ports(int rules) {
  char text[32] = "", *rest = text;
  int file = open("/proc/sys/net/ipv4/ip_local_port_range", O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  bool is_read = read(file, text, sizeof text - 1) > 0;
  close(file);
  uint64_t first = strtoul(rest, &rest, 10), last = strtoul(rest, &rest, 10);
  syscall(SYS_landlock_add_rule, rules, PORT_RULE, &(port_rule){BIND_TCP, 0}, 0);
  for (uint64_t port = first; is_read && port <= last; port++)
    syscall(SYS_landlock_add_rule, rules, PORT_RULE, &(port_rule){CONNECT_TCP, port}, 0);
}

static long landlock_version(void) {
  return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

bool td_can_restrict_ports(void) {
  static _Atomic long version;  // The sandbox forbids asking again.
  if (!version) version = landlock_version();
  return version >= VERSION_WITH_PORTS;
}

td_status td_restrict_files(const char *runtime_folder, bool has_peers) {
  if (landlock_version() < LEAST_VERSION) {
    return td_error(TD_FAILED_PRECONDITION,
                    "other users than the server's own can use a GPU only on Linux 6.2 or later, "
                    "with Landlock among its security modules");
  }
  handled_rights handled = {FIRST_RIGHTS | TRUNCATE, has_peers ? BIND_TCP | CONNECT_TCP : 0};
  if (has_peers && landlock_version() >= VERSION_WITH_SCOPES) handled.scopes = ABSTRACT_SOCKETS;
  int rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
  allow(rules, "{/lib*,/usr/lib*,/usr/local/lib*,/usr/local/cuda*,/usr/share/nvidia,/etc/ld.so.cache,/proc,/sys}",
        READ);
  allow(rules, "/dev/{nvidia*,null,urandom}", USE);
  allow_own_threads(rules);
  if (has_peers) {
    allow(rules, "/dev/shm", SHARE);
    allow_ephemeral_ports(rules);
  }
  allow_libraries_in(rules, getenv("LD_LIBRARY_PATH"));
  allow_libraries_in(rules, runtime_folder);
  bool is_done =
      rules >= 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(SYS_landlock_restrict_self, rules, 0) == 0;
  td_status status = is_done ? NULL : td_error(TD_FAILED_PRECONDITION, "cannot restrict files: %s", strerror(errno));
  if (rules >= 0) close(rules);
  return status;
}

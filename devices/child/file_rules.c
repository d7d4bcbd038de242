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
// The rights of Landlock's first version, and the right to truncate, which its third adds.
#define FIRST_RIGHTS ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define TRUNCATE (UINT64_C(1) << 14)
enum { LEAST_VERSION = 3 };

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

td_status td_restrict_files(const char *runtime_folder) {
  if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) < LEAST_VERSION) {
    return td_error(TD_FAILED_PRECONDITION,
                    "other users than the server's own can use a GPU only on Linux 6.2 or later, "
                    "with Landlock among its security modules");
  }
  struct landlock_ruleset_attr handled = {FIRST_RIGHTS | TRUNCATE};
  int rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
  allow(rules, "{/lib*,/usr/lib*,/usr/local/lib*,/usr/local/cuda*,/usr/share/nvidia,/etc/ld.so.cache,/proc,/sys}",
        READ);
  allow(rules, "/dev/{nvidia*,null,urandom}", USE);
  allow_own_threads(rules);
  allow_libraries_in(rules, getenv("LD_LIBRARY_PATH"));
  allow_libraries_in(rules, runtime_folder);
  bool is_done =
      rules >= 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(SYS_landlock_restrict_self, rules, 0) == 0;
  td_status status = is_done ? NULL : td_error(TD_FAILED_PRECONDITION, "cannot restrict files: %s", strerror(errno));
  if (rules >= 0) close(rules);
  return status;
}

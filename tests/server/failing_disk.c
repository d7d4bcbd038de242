// Linked into a tensord whose disk a test can fail, through a file that both map.
#include "tests/server/failing_disk.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/server/plan_file.h"

static disk_plan *plan;

__attribute__((constructor)) static void map_plan(void) {
  plan = take_plan(DISK_PLAN_VARIABLE, sizeof *plan);
}

static bool is_due(char call) {
  if (!plan) return false;
  long number = ++plan->made;
  if (number < (long)sizeof plan->calls) plan->calls[number - 1] = call;
  return number >= plan->first_failed && number <= plan->last_failed;
}

static int fail(void) {
  if (!plan->error) kill(getpid(), SIGKILL);
  errno = plan->error;
  return -1;
}

#define DECLARE(result, name, parameters) \
  result __real_##name parameters;        \
  result __wrap_##name parameters;        \
  result __wrap_##name parameters

DECLARE(ssize_t, pwrite64, (int file, const void *data, size_t bytes, off_t offset)) {
  if (!is_due('w')) return __real_pwrite64(file, data, bytes, offset);
  __real_pwrite64(file, data, bytes / 2, offset);
  return fail();
}

DECLARE(ssize_t, pread64, (int file, void *data, size_t bytes, off_t offset)) {
  if (!plan || !offset || --plan->reads_until_failure) return __real_pread64(file, data, bytes, offset);
  errno = ENOMEM;
  return -1;
}

DECLARE(int, fsync, (int file)) {
  struct stat about;
  return is_due(fstat(file, &about) == 0 && S_ISDIR(about.st_mode) ? 'd' : 'f') ? fail() : __real_fsync(file);
}

DECLARE(int, link, (const char *from, const char *to)) {
  return is_due('l') ? fail() : __real_link(from, to);
}

DECLARE(int, rename, (const char *from, const char *to)) {
  return is_due('r') ? fail() : __real_rename(from, to);
}

#include "client/tensorctl/io/draft.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/tensorctl/io/files.h"

static ctl_draft *newest;
// Signals may come to any thread. One that finds the drafts in use leaves its number here.
enum { IN_USE = -1 };
static atomic_int interruption;

static void end_process(int number) {
  for (const ctl_draft *draft = newest; draft; draft = draft->earlier) {
    if (draft->temporary) unlink(draft->temporary);
  }
  signal(number, SIG_DFL);
  raise(number);
}

static void interrupt(int number) {
  if (!atomic_exchange(&interruption, number)) end_process(number);
}

static void catch_interruptions(void) {
  static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};
  for (size_t i = 0; i < TD_COUNT(signals); i++) {
    struct sigaction present;
    if (sigaction(signals[i], NULL, &present) != 0 || present.sa_handler == SIG_IGN) continue;
    sigaction(signals[i], &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);
  }
}

void ctl_hold_interruptions(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, catch_interruptions);
  // Another thread is ending the process.
  if (atomic_exchange(&interruption, IN_USE)) pause();
}

void ctl_allow_interruptions(void) {
  int number = IN_USE;
  if (!atomic_compare_exchange_strong(&interruption, &number, 0)) end_process(number);
}

static bool is_standard_output(const struct stat *file) {
  struct stat output;
  return fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file->st_dev && output.st_ino == file->st_ino;
}

td_status ctl_draft_open(td_arena *arena, const char *path, ctl_draft *draft) {
  char target[PATH_MAX];
  if (realpath(path, target)) path = td_arena_printf(arena, "%s", target);
  struct stat about;
  bool exists = lstat(path, &about) == 0;
  bool is_direct = exists && (!S_ISREG(about.st_mode) || is_standard_output(&about));
  const char *temporary = is_direct ? NULL : td_arena_printf(arena, "%s.%d.part", path, getpid());
  // Renaming would get past a file's protection.
  if (temporary && exists && access(path, W_OK) != 0) return ctl_file_error("replace", path);
  FILE *file = temporary ? fopen(temporary, "wbxe") : fopen(path, "wbe");
  if (!file) return ctl_file_error("create", path);
  ctl_hold_interruptions();
  *draft = (ctl_draft){file, path, temporary, temporary && exists, newest};
  newest = draft;
  ctl_allow_interruptions();
  // Some file systems have no modes.
  if (draft->replaces) (void)fchmod(fileno(file), about.st_mode & ACCESSPERMS);
  return NULL;
}

td_status ctl_draft_seal(ctl_draft *draft) {
  FILE *file = draft->file;
  bool is_written = !ferror(file) && fflush(file) == 0 && (!draft->replaces || fsync(fileno(file)) == 0);
  is_written &= fclose(file) == 0;
  draft->file = NULL;
  return is_written ? NULL : ctl_file_error("write", draft->path);
}

td_status ctl_draft_finish(ctl_draft *draft) {
  if (draft->file) TD_TRY(ctl_draft_seal(draft));
  if (draft->temporary && rename(draft->temporary, draft->path) != 0) return ctl_file_error("write", draft->path);
  draft->temporary = NULL;
  return NULL;
}

void ctl_draft_close(ctl_draft *draft) {
  if (!draft->path) return;
  if (draft->file) fclose(draft->file);
  if (draft->temporary) unlink(draft->temporary);
  ctl_hold_interruptions();
  ctl_draft **link = &newest;
  while (*link != draft) link = &(*link)->earlier;
  *link = draft->earlier;
  ctl_allow_interruptions();
}

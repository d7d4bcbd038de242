// An output file that replaces what is there only once it is whole, and keeps its mode. A pipe, a device or the
// standard output is written through.
#pragma once

#include "core/base/arena.h"

// Zero-initialize to start. It must not move until it is closed. One thread at a time works with drafts.
typedef struct ctl_draft {
  FILE *file;
  const char *path;               // Where its links lead.
  const char *_Atomic temporary;  // May be NULL.
  bool replaces;                  // Then it must be on the disk before the old file goes.
  struct ctl_draft *earlier;
} ctl_draft;

TD_MUST_USE td_status ctl_draft_open(td_arena *arena, const char *path, ctl_draft *draft);
// Ends the writing. Several drafts that belong together are all sealed before any is finished.
TD_MUST_USE td_status ctl_draft_seal(ctl_draft *draft);
// Seals it if need be, and gives it its name.
TD_MUST_USE td_status ctl_draft_finish(ctl_draft *draft);
// Needed in any case. Leaves no trace of one that was not finished. Closing the newest first is quickest.
void ctl_draft_close(ctl_draft *draft);

// Between these, Ctrl-C and the like wait.
void ctl_hold_interruptions(void);
void ctl_allow_interruptions(void);

// The folder of --out. It holds one result: out0.npy, ... with the outfeed0.npy, ... of the same run. An earlier result
// stays whole until the new one is. Entries taken from a published queue are the only copies, so they are written
// read-only, and no result takes their place.
#pragma once

#include "core/base/literal.h"

// Files that get their names together.
typedef struct ctl_batch {
  td_arena arena;
  TD_VECTOR(struct ctl_draft *) drafts;
} ctl_batch;

// Zero-initialize to start.
typedef struct ctl_out_folder {
  const char *path;
  bool may_hold_entries;  // They are this run's own outfeed, which went to a queue.
  const char *aside;      // If there is an earlier result, the folder where outfeed waits.
  size_t out_count, outfeed_count;
  bool has_manifest;
  ctl_batch result;
} ctl_out_folder;

// Fails if the folder has files of these names that a result of `array_count` arrays must not replace.
TD_MUST_USE td_status ctl_out_open(td_arena *arena, ctl_out_folder *out, size_t array_count);
TD_MUST_USE td_status ctl_out_add_outfeed(ctl_out_folder *out, td_literal entry);
TD_MUST_USE td_status ctl_out_add_result(ctl_out_folder *out, td_literal value);
TD_MUST_USE td_status ctl_out_add_manifest(ctl_out_folder *out, const char *text);
// Puts what was added in the place of the earlier result.
TD_MUST_USE td_status ctl_out_finish(td_arena *arena, ctl_out_folder *out);
// Needed in any case. Takes the command's outcome, and adds to an error where its outfeed is.
TD_MUST_USE td_status ctl_out_close(ctl_out_folder *out, td_status status);

// Gives the number that follows those of all outfeed files.
TD_MUST_USE td_status ctl_find_entry_number(td_arena *arena, const char *folder, size_t *number);
// Writes all of a queue's entry or none of it, from `*number` or the next that is free, and advances that.
TD_MUST_USE td_status ctl_save_entry(const char *folder, td_literal entry, size_t *number);

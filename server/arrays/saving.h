// Writing values to a stored file, and making values of one.
#pragma once

#include "server/arrays/move.h"
#include "server/arrays/value.h"
#include "server/store/format.h"

// Zero-initialize, and set the fields up to `is_cancelled`. They and the values must last until it is done.
typedef struct td_saving {
  td_stored stored;                                          // Only its `name`, and of its `contents` the last four.
  void (*done)(struct td_saving *saving, td_status status);  // Takes the status.
  const bool *is_cancelled;                                  // May be NULL.

  td_stored_file *file;  // It is aside.
  td_arena arena;
  uint64_t charged_bytes, file_bytes;
  td_move *move;
  td_disk_job job;
} td_saving;

// Makes `file`, which has about its final size but is not written yet. None of the values' blocks is in transit.
TD_MUST_USE td_status td_saving_prepare(td_saving *saving, const td_place *place, td_file_owner owner,
                                        td_file_name name, size_t count, td_value *const *values);
void td_saving_start(td_saving *saving);
// Once the file is in place, it backs the blocks that no other file in place does.
void td_saving_back_blocks(const td_saving *saving);
// It may have failed, or never have been prepared.
void td_saving_close(td_saving *saving);

// What the records of the values take.
uint64_t td_stored_records_cost(const td_stored *stored);
// Their arrays stay in the file until they are used. The caller releases those that were made, even if this fails.
TD_MUST_USE td_status td_stored_make_values(const td_stored *stored, td_stored_file *file, const td_place *place,
                                            td_value **values);

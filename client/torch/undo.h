// The handles that arrays had before the one unconfirmed update in place. All needs td_torch_arrays_lock.
#pragma once

#include "tensord.h"

// Makes room for so many calls of td_undo_replace_handle. The log must be empty.
TD_MUST_USE td_status td_undo_reserve(size_t count);
// Gives the variable the handle, and keeps the one before.
void td_undo_replace_handle(td_handle *variable, td_handle handle);
// The variable is being freed or overwritten, so it must not get its old handle back.
void td_undo_forget(const td_handle *variable);
bool td_undo_is_empty(void);
// These two empty the log. The first releases the old handles, and the second gives them back.
void td_undo_commit(void);
void td_undo_roll_back(void);

// An executor's buffers, and the copies to them and from them. Only the thread that reads calls this.
#pragma once

#include "devices/executor/process.h"

// Before the sandbox is entered.
TD_MUST_USE td_status executor_open_arrays(char *shared);

// Messages.
void executor_write(td_link_message message, void *body);
void executor_read(td_link_message message, void *body);
void executor_pin(td_link_message message, void *body);
void executor_unpin(td_link_message message, void *body);
void executor_release(td_link_message message, void *body);
void executor_map(td_link_message message, void *body);
void executor_borrow(td_link_message message, void *body);
void executor_trim(td_link_message message, void *body);
void executor_limit_spares(td_link_message message, void *body);

// Fails if one of them has found no memory.
TD_MUST_USE td_status executor_find_buffers(const td_remote_range *ranges, size_t count, td_buffer **buffers);
// For memory that has come from malloc or gone back to it.
void executor_note_turnover(size_t bytes);

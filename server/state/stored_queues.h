// The entries of named queues, which are written when the server stops and read when it starts.
#pragma once

#include "server/state/names.h"

// Gives a name the queue that an earlier name with this number has, or else a new one.
TD_MUST_USE td_status td_name_restore_queue(td_service *service, td_name *name, uint64_t stored_number);
// Once the names are there. Their arrays stay in the file until they are read.
TD_MUST_USE td_status td_queue_restore_entries(td_service *service, td_stored_file *file);
// For a queue that is about to be used, or to lose its last name. No entry must come twice after a crash.
void td_queue_discard_file(td_queue *queue);
// No client uses the queues any more. It is done when the store has no jobs and the arrays no moves.
void td_queues_save(td_service *service);

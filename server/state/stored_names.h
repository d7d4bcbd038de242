// The names that the data folder holds.
#pragma once

#include "server/state/names.h"

// Reads which there are, without their values. A file that cannot be used costs only its own name.
TD_MUST_USE td_status td_names_load(td_service *service);
// For a stored value that is not open. Wakes the service's `awaiting_names` once it has a value or an
// `opening_failure`.
TD_MUST_USE td_status td_name_open(td_service *service, td_name *name);
// Closes a stored value that needs another name's file which is damaged or set aside. Its own file then opens it.
void td_name_review_files(td_name *name);
// The link to the file that this name would have, if that could not be read at the start. `*link` is otherwise NULL.
TD_MUST_USE td_status td_names_find_unreadable(td_service *service, const char *user, const char *text,
                                               td_stored_file ***link);

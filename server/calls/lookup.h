// Finding and describing names, and who may.
#pragma once

#include "server/state/names.h"

// `text` is USER:NAME, or a name of the client's own user. Another user's private name is as good as absent. With
// `unreadable`, a name whose file could not be read at the start is no error: that gets the link to the file, and
// `*name` is NULL.
TD_MUST_USE td_status td_find_name(const td_client *client, const char *text, td_name **name,
                                   td_stored_file ***unreadable);
// Of its value, or of its queue's entries.
uint64_t td_name_data_bytes(const td_name *name);

// Where a session's programs and looked-up values came from, so that they can be made again after a restart. Each is
// made under its old handle, when a call first names it.
#pragma once

#include "client/session/request.h"

// After a call has been sent. Without memory for the note, its handles are lost in a restart as others are.
void td_origins_note(td_session *session, const td_client_call *call);
// A Lookup needs this too, with what its answer said.
void td_origins_note_lookup(td_session *session, td_client_call *call, uint64_t version, uint32_t device);
// Frees the handle on the server too, before any thread can make it again on the way to another.
void td_origins_release(td_session *session, td_handle handle);
// Before a call is sent: sends the requests that make its inputs again.
TD_MUST_USE td_status td_origins_restore(td_session *session, const td_client_call *call);
void td_origins_free(td_session *session);

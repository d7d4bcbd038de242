// Making a call, and waiting for one or cancelling it.
#pragma once

#include "client/session/request.h"

// Follows the public header's rules for `done`. After a restart of the server it reconnects first, and brings back the
// handles that the call names.
TD_MUST_USE td_status td_make_call(td_session *session, td_client_call *call, td_future **done);

// Copies text for a request. If it does not fit, it loses its middle.
void td_shorten(const char *message, char *brief, size_t room);

// Making a call, and waiting for one or cancelling it.
#pragma once

#include "client/session/request.h"

// Follows the public header's rules for `done`. After a restart of the server it reconnects first, and brings back the
// handles that the call names.
TD_MUST_USE td_status td_make_call(td_session *session, td_client_call *call, td_future **done);

// Waits until one of the futures is ready, and gives its place. Some may be NULL, but not all.
size_t td_await_any(td_session *session, td_future *const *futures, size_t count);
// The two halves of td_next_ready. The first returns after one read, whichever thread made it, and the second never
// reads.
void td_await_news(td_session *session, double seconds);
void *td_take_announced(td_session *session);

// Copies text for a request. If it does not fit, it loses its middle.
void td_shorten(const char *message, char *brief, size_t room);

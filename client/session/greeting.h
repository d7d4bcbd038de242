// The start of a connection: the server proves who it is, and the client says Hello.
#pragma once

#include "client/session/session.h"

// Takes the connected socket. `last_lost_handle` is 0 unless the connection is to take the place of a lost one.
TD_MUST_USE td_status td_session_open(int socket, const td_contact *contact, uint64_t last_lost_handle,
                                      td_session **session);

// Giving a session a new connection once its server has restarted.
#pragma once

#include "client/session/session.h"

// For new work. Does nothing while the connection is open. Needs no lock to be held.
TD_MUST_USE td_status td_session_reconnect(td_session *session);

// Frees and receipts are batched, and go with the next request or a little later.
#pragma once

#include "client/session/session.h"

// Takes the lock.
void td_release_soon(td_session *session, td_handle handle);
// These two take the loan, and need the lock. The first may let go of it, and the second frees the loan's entry.
void td_confirm_loan(td_session *session, td_loan *loan);
void td_decline_loan(td_session *session, td_loan *loan);

// Ends the thread that sends late ones, and drops those that are left. The session must have ended.
void td_releases_free(td_session *session);

// Published arguments are weights without being declared so. A program that keeps getting them is compiled again for
// that, while its runs go on.
#pragma once

#include "client/session/origin.h"

// Before a run is sent: names the variant in place of its program, if that is ready and suits the arguments.
void td_choose_variant(td_session *session, td_client_call *run);
// Leaves the handle on the server.
void td_variant_clear(td_variant *variant);

// Whether to believe whoever listens on a unix socket.
#pragma once

#include "core/base/status.h"

// For a socket that is connected to `path`. This user, root and the user of $TENSORD_SERVER_UID are believed. Unless
// `own_user` is set or the path is the default, so are the service's user, one who has opened the socket to a group
// that this process is in, and one who listens where not everybody could.
TD_MUST_USE td_status td_check_listener(int socket, const char *path, bool own_user);

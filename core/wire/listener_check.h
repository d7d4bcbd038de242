// Whether to believe whoever listens on a unix socket.
#pragma once

#include "core/base/status.h"

// This user, root and the user of $TENSORD_SERVER_UID are always believed.
typedef enum td_socket_kind {
  // The user has named it. Unless it is the default path, these are believed too: the service's user, one who has
  // opened the socket to a group that this process is in, and one who listens where not everybody could.
  TD_NAMED_SOCKET,
  TD_OWN_SOCKET,
  TD_SERVICE_SOCKET,  // The service's user is believed too.
} td_socket_kind;

// Before connecting. Unless the user has named the path, whoever owns the file or link there must be believed.
TD_MUST_USE td_status td_check_socket_file(const char *path, td_socket_kind kind);
// For a socket that is connected to `path`.
TD_MUST_USE td_status td_check_listener(int socket, const char *path, td_socket_kind kind);

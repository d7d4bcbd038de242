// A socket to a server.
#pragma once

#include <sys/uio.h>

#include "client/session/threads.h"
#include "core/base/status.h"
#include "core/wire/listener_check.h"
#include "core/wire/mailbox.h"
#include "core/wire/ring.h"

// Makes a connected socket. A unix socket that another user may have planted is refused.
TD_MUST_USE td_status td_dial(const char *address, td_socket_kind kind, double seconds, int *socket);
// It does not wait: `*got` is 0 if nothing has come. What the server passes goes to `ring` or `mailbox`, which may both
// be NULL.
TD_MUST_USE td_status td_socket_read(int socket, td_ring *ring, td_mailbox *mailbox, struct iovec place, size_t *got);
TD_MUST_USE td_status td_server_lost(const char *how);

static inline bool td_socket_is_ready(int socket, short events, double seconds) {
  return td_poll(&(struct pollfd){socket, events}, 1, seconds);
}

// Shared memory that carries a unix socket's bytes while their receiver is awake, and so saves both ends a system call.
//
// There is a box for each direction. A sender puts bytes in its box only if that is open, and if the receiver has read
// all that was sent through the socket. Anything else goes through the socket. So what lies in a box always comes
// before what is unread in the socket, and the two make one stream. A receiver closes its box before it sleeps on the
// socket.
#pragma once

#include <stdatomic.h>
#include <sys/uio.h>

#include "core/base/status.h"

enum { TD_BOX_BYTES = 64 << 10 };

// The peer can change all of this at any time. That only garbles what it is sent, or what it sends.
typedef struct td_box {
  _Alignas(64) _Atomic uint64_t state;  // Twice the bytes ever put, and 1 more while it is open.
  _Alignas(64) _Atomic uint64_t taken;
  _Alignas(64) _Atomic uint64_t socket_bytes_read;
  _Alignas(64) char bytes[TD_BOX_BYTES];
} td_box;

// Zero it. Every function below also works before there is any memory.
typedef struct td_mailbox {
  td_box *in, *out;
  // The owner counts these from the start of the connection. Bytes are sent once they are sure to be the next written.
  uint64_t socket_bytes_sent, socket_bytes_read;
  uint64_t taken_seen;  // Of `out`.
} td_mailbox;

#define TD_MAILBOX_BYTES (2 * sizeof(td_box))

// For the server. Gives the memory's descriptor, for the caller to pass and close, or -1.
int td_mailbox_create(td_mailbox *mailbox);
// For the client. Takes the descriptor.
void td_mailbox_accept(td_mailbox *mailbox, int memory);
void td_mailbox_destroy(td_mailbox *mailbox);

// Puts all of the parts, or else none, which must then go through the socket.
bool td_mailbox_put(td_mailbox *mailbox, const struct iovec *parts, size_t count);
// How many bytes have come. At most TD_BOX_BYTES.
size_t td_mailbox_waiting(const td_mailbox *mailbox);
// Takes no more than are waiting.
void td_mailbox_take(const td_mailbox *mailbox, void *to, size_t bytes);
// Call it only once all bytes that have been read from the socket are counted and handled.
void td_mailbox_open(const td_mailbox *mailbox);
// Gives the bytes that are waiting. No more come.
size_t td_mailbox_close(const td_mailbox *mailbox);

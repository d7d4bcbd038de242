// Listening sockets, and those that they accept.
#pragma once

#include <uv.h>

#include "core/wire/address.h"

typedef union td_socket {
  uv_handle_t handle;
  uv_stream_t stream;
  uv_pipe_t local;
  uv_tcp_t tcp;
} td_socket;

typedef struct td_listener {
  td_socket socket;         // Closing it removes a unix socket's file.
  td_address_text address;  // With the port that the system chose, if it was asked to.
  bool is_remote;           // Other hosts can reach it.
  bool is_stalled;          // A connection waits to be accepted.
} td_listener;

typedef struct td_listen_options {
  uv_connection_cb on_connection;  // If NULL, the caller accepts from the descriptor itself.
  const char *group;               // That may open a unix socket besides this user, or NULL.
  uint64_t peer_timeout;           // Seconds of silence after which a TCP peer is given up.
} td_listen_options;

// A unix socket replaces a file that no server listens on. The socket must be closed, even after a failure, if
// `socket.handle.loop` is set.
TD_MUST_USE td_status td_listen(uv_loop_t *loop, const char *address, td_listen_options options, td_listener *listener);

typedef struct td_peer {
  bool is_tcp, is_remote;
  char address[64];   // Over TCP.
  uint32_t uid, pid;  // On a unix socket.
} td_peer;

// The socket must be closed even if this returns false.
bool td_socket_accept(td_socket *socket, uv_stream_t *listener, td_peer *peer);
int td_socket_descriptor(const td_socket *socket);
// Whether a TCP peer has left all that was sent unanswered for this long. One that only does not read still answers.
bool td_socket_is_silent(const td_socket *socket, uint64_t seconds);
// Tells even while what it sent has not been read.
bool td_socket_has_hung_up(const td_socket *socket);
TD_MUST_USE td_status td_peer_vanished(void);

#include "client/session/socket.h"

#include <errno.h>
#include <math.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/arena.h"
#include "core/wire/address.h"
#include "core/wire/frame.h"

// A silent TCP peer is given up after about a minute.
enum { KEEPALIVE_IDLE_SECONDS = 30, KEEPALIVE_INTERVAL_SECONDS = 10, KEEPALIVE_PROBES = 3, SILENCE_MS = 60000 };

// Returns the socket, or -1 with errno set.
static int open_connected(const struct sockaddr *address, socklen_t size, double seconds) {
  int opened = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (opened < 0) return -1;
  // This bounds connect. Later writes never block.
  struct timeval limit = {.tv_sec = (time_t)ceil(fmin(seconds, INT32_MAX))};
  setsockopt(opened, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  if (TEMP_FAILURE_RETRY(connect(opened, address, size)) == 0 || errno == EISCONN) return opened;
  int error = errno == EAGAIN || errno == EINPROGRESS ? ETIMEDOUT : errno;
  close(opened);
  errno = error;
  return -1;
}

static td_status dial_unix(const td_address *address, td_socket_kind kind, double seconds, int *socket) {
  TD_TRY(td_check_socket_file(address->local.sun_path, kind));
  *socket = open_connected((const struct sockaddr *)&address->local, sizeof address->local, seconds);
  if (*socket < 0) return td_error(errno == EACCES ? TD_PERMISSION_DENIED : TD_UNAVAILABLE, "%s", strerror(errno));
  td_status status = td_check_listener(*socket, address->local.sun_path, kind);
  if (status) {
    close(*socket);
    *socket = -1;
    return status;
  }
  // With room for a whole frame, a large upload sleeps less often.
  setsockopt(*socket, SOL_SOCKET, SO_SNDBUF, &(int){TD_MAX_PAYLOAD_BYTES}, sizeof(int));
  return NULL;
}

static td_status dial_tcp(const td_address *address, double seconds, int *socket) {
  struct addrinfo *found = NULL;
  int error = getaddrinfo(address->host, address->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  if (error) return td_error(TD_UNAVAILABLE, "%s", gai_strerror(error));
  for (const struct addrinfo *at = found; at && *socket < 0; at = at->ai_next) {
    *socket = open_connected(at->ai_addr, at->ai_addrlen, seconds);
    error = errno;
  }
  freeaddrinfo(found);
  if (*socket < 0) return td_error(TD_UNAVAILABLE, "%s", strerror(error));
  static const int settings[][3] = {{IPPROTO_TCP, TCP_NODELAY, 1},
                                    {SOL_SOCKET, SO_KEEPALIVE, 1},
                                    {IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS},
                                    {IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS},
                                    {IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES},
                                    {IPPROTO_TCP, TCP_USER_TIMEOUT, SILENCE_MS}};
  for (size_t i = 0; i < TD_COUNT(settings); i++) {
    setsockopt(*socket, settings[i][0], settings[i][1], &settings[i][2], sizeof(int));
  }
  return NULL;
}

td_status td_dial(const char *address, td_socket_kind kind, double seconds, int *socket) {
  *socket = -1;
  td_address parsed;
  TD_TRY(td_address_parse(address, &parsed));
  return parsed.is_unix ? dial_unix(&parsed, kind, seconds, socket) : dial_tcp(&parsed, seconds, socket);
}

td_status td_server_lost(const char *how) {
  return td_error(TD_UNAVAILABLE, "lost the server: %s", how);
}

static void take_descriptors(td_ring *ring, td_mailbox *mailbox, const struct cmsghdr *header) {
  int passed[2];
  size_t count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
  memcpy(passed, CMSG_DATA(header), count * sizeof(int));
  if (count == 2 && ring && !ring->memory) {
    td_ring_accept(ring, passed);
  } else if (count == 1 && mailbox && !mailbox->in) {
    td_mailbox_accept(mailbox, passed[0]);
  } else {
    while (count) close(passed[--count]);
  }
}

td_status td_socket_read(int socket, td_ring *ring, td_mailbox *mailbox, struct iovec place, size_t *got) {
  _Alignas(struct cmsghdr) char control[CMSG_LEN(sizeof(int[2]))];
  struct msghdr message = {
      .msg_iov = &place, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
  ssize_t bytes = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  *got = (size_t)TD_MAX(bytes, 0);
  if (bytes < 0 && errno == EAGAIN) return NULL;
  if (bytes <= 0) return td_server_lost(bytes ? strerror(errno) : "it closed the connection");
  const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  if (header && header->cmsg_type == SCM_RIGHTS) take_descriptors(ring, mailbox, header);
  return NULL;
}

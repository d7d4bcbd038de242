#include "server/net/listener.h"

#include <errno.h>
#include <grp.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/arena.h"

// The system's default holds less than one chunk, so that reader and writer would take turns.
enum { SEND_BUFFER_BYTES = 1 << 20 };

static td_status failure(int result) {
  const char *advice = result == UV_EADDRINUSE      ? "; stop what has the port, or choose another"
                       : result == UV_EADDRNOTAVAIL ? "; name one of this machine's addresses, or 0.0.0.0 for all"
                       : result == UV_ENOENT        ? "; make the socket's folder first"
                       : result == UV_EACCES        ? "; choose a folder of this user's, or a port above 1023"
                                                    : "";
  return result < 0 ? td_error(TD_FAILED_PRECONDITION, "%s%s", uv_strerror(result), advice) : NULL;
}

static td_status remove_stale_socket(const struct sockaddr_un *address) {
  struct stat file;
  if (lstat(address->sun_path, &file) != 0) return NULL;
  if (!S_ISSOCK(file.st_mode)) return td_error(TD_ALREADY_EXISTS, "a file that is no socket is in the way");
  int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (probe < 0) return failure(-errno);
  int error = connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 ? 0 : errno;
  close(probe);
  if (error == 0 || error == EAGAIN)
    return td_error(TD_ALREADY_EXISTS, "another server is listening there; use it, stop it, or choose another address");
  if (error != ECONNREFUSED) return failure(-error);
  return unlink(address->sun_path) == 0 ? NULL : failure(-errno);
}

static td_status open_to_group(const char *path, const char *name) {
  const struct group *named = getgrnam(name);
  char *end = NULL;
  unsigned long number = named ? named->gr_gid : strtoul(name, &end, 10);
  if (end && (*end || number >= UINT32_MAX)) return td_invalid("there is no group %s", name);
  if (lchown(path, (uid_t)-1, (gid_t)number) == 0 && chmod(path, 0660) == 0) return NULL;
  return td_error(TD_PERMISSION_DENIED, "cannot give it to the group %s, which this user must be in: %s", name,
                  strerror(errno));
}

static td_status bind_unix(uv_loop_t *loop, const td_address *address, const char *group, td_listener *listener) {
  TD_TRY(remove_stale_socket(&address->local));
  uv_pipe_init(loop, &listener->socket.local, 0);
  mode_t mask = umask(0177);
  errno = 0;
  int result = uv_pipe_bind(&listener->socket.local, address->local.sun_path);
  umask(mask);
  // libuv reports a missing folder as a lack of permission.
  TD_TRY(failure(result < 0 && errno == ENOENT ? UV_ENOENT : result));
  return group ? open_to_group(address->local.sun_path, group) : NULL;
}

static int describe_tcp(const uv_tcp_t *tcp, int (*get_name)(const uv_tcp_t *, struct sockaddr *, int *), char *text,
                        size_t room, bool *is_remote) {
  struct sockaddr_storage address = {0};
  int size = sizeof address, result = get_name(tcp, (struct sockaddr *)&address, &size);
  char host[INET6_ADDRSTRLEN] = "?", port[8] = "?";
  getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  snprintf(text, room, address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
  *is_remote = !td_is_loopback((struct sockaddr *)&address);
  return result;
}

// Accepted sockets inherit these.
static void probe_idle_peers(int descriptor, uint64_t seconds) {
  enum { PROBES = 3 };
  int interval = (int)TD_MAX(seconds / (PROBES + 1), 1);
  setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
  setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &interval, sizeof interval);
  setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, &interval, sizeof interval);
  setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPCNT, &(int){PROBES}, sizeof(int));
}

static td_status bind_tcp(uv_loop_t *loop, const td_address *address, uint64_t peer_timeout, td_listener *listener) {
  struct addrinfo *found = NULL;
  int error = getaddrinfo(address->host, address->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  if (error) return td_invalid("%s", gai_strerror(error));
  // Of the addresses of a name such as localhost, the one that every machine has.
  const struct addrinfo *chosen = found;
  for (const struct addrinfo *other = found; other; other = other->ai_next) {
    if (chosen->ai_family != AF_INET && other->ai_family == AF_INET) chosen = other;
  }
  uv_tcp_init(loop, &listener->socket.tcp);
  int result = uv_tcp_bind(&listener->socket.tcp, chosen->ai_addr, 0);
  freeaddrinfo(found);
  TD_TRY(failure(result));
  probe_idle_peers(td_socket_descriptor(&listener->socket), peer_timeout);
  // libuv tells only now if the address is in use.
  return failure(describe_tcp(&listener->socket.tcp, uv_tcp_getsockname, listener->address.text,
                              sizeof listener->address.text, &listener->is_remote));
}

td_status td_listen(uv_loop_t *loop, const char *text, td_listen_options options, td_listener *listener) {
  td_address address;
  TD_TRY(td_address_parse(text, &address));
  snprintf(listener->address.text, sizeof listener->address.text, "%s", text);
  td_status status = address.is_unix ? bind_unix(loop, &address, options.group, listener)
                                     : bind_tcp(loop, &address, options.peer_timeout, listener);
  if (!status && options.on_connection) {
    status = failure(uv_listen(&listener->socket.stream, SOMAXCONN, options.on_connection));
  } else if (!status && listen(td_socket_descriptor(&listener->socket), SOMAXCONN) != 0) {
    status = failure(-errno);
  }
  return td_status_prefix(status, "cannot listen on %s", text);
}

int td_socket_descriptor(const td_socket *socket) {
  int descriptor = -1;
  uv_fileno(&socket->handle, &descriptor);
  return descriptor;
}

bool td_socket_accept(td_socket *socket, uv_stream_t *listener, td_peer *peer) {
  *peer = (td_peer){.is_tcp = listener->type == UV_TCP};
  if (peer->is_tcp) {
    uv_tcp_init(listener->loop, &socket->tcp);
    uv_tcp_nodelay(&socket->tcp, true);
  } else {
    uv_pipe_init(listener->loop, &socket->local, 0);
  }
  if (uv_accept(listener, &socket->stream) < 0) return false;
  if (peer->is_tcp) {
    return describe_tcp(&socket->tcp, uv_tcp_getpeername, peer->address, sizeof peer->address, &peer->is_remote) == 0;
  }
  uv_send_buffer_size(&socket->handle, &(int){SEND_BUFFER_BYTES});
  struct ucred process;
  if (getsockopt(td_socket_descriptor(socket), SOL_SOCKET, SO_PEERCRED, &process, &(socklen_t){sizeof process})) {
    return false;
  }
  peer->uid = process.uid;
  peer->pid = (uint32_t)process.pid;
  return true;
}

// Keepalive probes only an idle connection, and TCP_USER_TIMEOUT would also drop a client that is slow to read.
bool td_socket_is_silent(const td_socket *socket, uint64_t seconds) {
  struct tcp_info info;
  if (getsockopt(td_socket_descriptor(socket), IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info})) return false;
  return info.tcpi_last_ack_recv >= seconds * 1000 && (info.tcpi_retransmits >= 2 || info.tcpi_probes >= 2);
}

bool td_socket_has_hung_up(const td_socket *socket) {
  return poll(&(struct pollfd){td_socket_descriptor(socket), POLLRDHUP}, 1, 0) == 1;
}

td_status td_peer_vanished(void) {
  return td_error(TD_UNAVAILABLE, "the peer has vanished");
}

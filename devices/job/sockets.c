#include "devices/job/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <ucs/sys/sock.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/clock.h"

// The made-up addresses lie in a range that no network uses. Their low bits are the member's number.
#define ADDRESS_RANGE UINT32_C(0xf0000000)
#define ADDRESS_MASK UINT32_C(0xffff0000)
// Strangers that one look at the listener turns away. Others' work comes between two looks.
enum { MOST_REFUSALS = 64 };

typedef struct admitted {
  int socket;
  struct admitted *next;
} admitted;

struct td_sockets {
  td_sockets_options options;
  td_status failure;
  // These are under the mutex, since UCX accepts on a thread of its own.
  int lent_listener;
  admitted *waiting;  // For UCX to accept them.
  td_sockets *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static td_sockets *all;
static _Thread_local td_sockets *own;

td_status td_sockets_open(const td_sockets_options *options, td_sockets **sockets) {
  if (!(*sockets = own = malloc(sizeof *own))) return td_out_of_memory();
  *own = (td_sockets){*options, .lent_listener = -1};
  pthread_mutex_lock(&mutex);
  LL_PREPEND(all, own);
  pthread_mutex_unlock(&mutex);
  return NULL;
}

static int take_waiting(td_sockets *self) {
  admitted *first = self->waiting;
  if (!first) return -1;
  int socket = first->socket;
  self->waiting = first->next;
  free(first);
  return socket;
}

void td_sockets_close(td_sockets *sockets) {
  if (!sockets) return;
  pthread_mutex_lock(&mutex);
  LL_DELETE(all, sockets);
  pthread_mutex_unlock(&mutex);
  while (sockets->waiting) close(take_waiting(sockets));
  td_status_free(sockets->failure);
  explicit_bzero(sockets, sizeof *sockets);
  free(sockets);
  own = NULL;
}

bool td_sockets_are_used(const td_sockets *sockets) {
  return sockets->lent_listener >= 0;
}

td_status td_sockets_failure(const td_sockets *sockets) {
  return td_status_clone(sockets->failure);
}

// ---- Seals ----

// Members of other releases, or of jobs of another size, get other seals.
static bool make_seal(const td_job_opening *job, const char *purpose, td_bytes bytes, uint8_t *seal) {
  char label[128];
  uint8_t key[TD_SEAL_BYTES];
  int length = snprintf(label, sizeof label, "tensord " TD_VERSION " job of %u: %s", job->member_count, purpose);
  return HMAC(EVP_sha256(), job->secret, sizeof job->secret, (const uint8_t *)label, (size_t)length, key, NULL) &&
         HMAC(EVP_sha256(), key, sizeof key, bytes.data, bytes.size, seal, NULL);
}

void td_job_seal(const td_job_opening *job, const char *purpose, td_bytes bytes, uint8_t seal[TD_SEAL_BYTES]) {
  if (!make_seal(job, purpose, bytes, seal)) memset(seal, 0, TD_SEAL_BYTES);
}

bool td_job_check_seal(const td_job_opening *job, const char *purpose, td_bytes bytes, const uint8_t *seal) {
  uint8_t expected[TD_SEAL_BYTES];
  return make_seal(job, purpose, bytes, expected) && CRYPTO_memcmp(expected, seal, sizeof expected) == 0;
}

// ---- The handshake ----

// The first bytes of a connection. The answer is another seal of the same call.
typedef struct greeting {
  struct {
    uint32_t from, to;
    uint8_t nonce[24];
  } call;
  uint8_t seal[TD_SEAL_BYTES];
} greeting;

static td_bytes call_of(const greeting *hello) {
  return (td_bytes){&hello->call, sizeof hello->call};
}

static bool send_now(int socket, const void *data, size_t bytes) {
  return send(socket, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)bytes;
}

static bool answer(const td_sockets *self, int socket) {
  const td_job_opening *job = &self->options.job;
  greeting hello;
  uint8_t seal[TD_SEAL_BYTES];
  if (recv(socket, &hello, sizeof hello, MSG_DONTWAIT) != sizeof hello) return false;
  if (hello.call.to != job->member || !td_job_check_seal(job, "greeting", call_of(&hello), hello.seal)) return false;
  td_job_seal(job, "answer", call_of(&hello), seal);
  return send_now(socket, seal, sizeof seal);
}

// Returns a member's connection, or -1 if none is there.
static int admit(const td_sockets *self) {
  for (int refusals = 0; refusals < MOST_REFUSALS; refusals++) {
    int socket = accept4(self->options.listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0 || answer(self, socket)) return socket;
    close(socket);
  }
  return -1;
}

// UCX accepts nothing while it connects, so two members that dial each other would wait for ever.
static void admit_meanwhile(td_sockets *self) {
  int socket = admit(self);
  admitted *added = socket < 0 ? NULL : malloc(sizeof *added);
  if (socket >= 0 && !added) close(socket);
  if (!added) return;
  added->socket = socket;
  pthread_mutex_lock(&mutex);
  LL_PREPEND(self->waiting, added);
  pthread_mutex_unlock(&mutex);
}

// These return 0 or an errno.
static int await(td_sockets *self, int socket, short event) {
  int64_t deadline = td_now_ns() + self->options.job.timeout_seconds * INT64_C(1000000000);
  for (int64_t now = 0; (now = td_now_ns()) < deadline;) {
    struct pollfd files[] = {{socket, event}, {self->options.stop, POLLIN}, {self->options.listener, POLLIN}};
    poll(files, TD_COUNT(files), (int)((deadline - now) / 1000000) + 1);
    if (files[0].revents) return 0;
    if (files[1].revents) return ECANCELED;
    if (files[2].revents) admit_meanwhile(self);
  }
  return ETIMEDOUT;
}

static int send_first(td_sockets *self, int socket, const void *data, size_t bytes) {
  int error = socket < 0 ? -socket : await(self, socket, POLLOUT);
  return error || send_now(socket, data, bytes) ? error : errno;
}

static int greet(td_sockets *self, int socket, uint32_t member) {
  const td_job_opening *job = &self->options.job;
  greeting hello = {{job->member, member}};
  uint8_t seal[TD_SEAL_BYTES];
  if (getentropy(hello.call.nonce, sizeof hello.call.nonce) != 0) return errno;
  td_job_seal(job, "greeting", call_of(&hello), hello.seal);
  int error = send_first(self, socket, &hello, sizeof hello);
  if (!error) error = await(self, socket, POLLIN);
  if (error) return error;
  bool is_whole = recv(socket, seal, sizeof seal, MSG_DONTWAIT) == sizeof seal;
  return is_whole && td_job_check_seal(job, "answer", call_of(&hello), seal) ? 0 : EKEYREJECTED;
}

// UCX accepts only when it finds the listener ready. This makes it so, for those that were admitted meanwhile.
static void knock(td_sockets *self) {
  static const char nothing = 0;
  pthread_mutex_lock(&mutex);
  bool is_needed = self->waiting;
  pthread_mutex_unlock(&mutex);
  if (!is_needed) return;
  int socket = self->options.dial(self->options.owner, self->options.job.member);
  send_first(self, socket, &nothing, sizeof nothing);
  if (socket >= 0) close(socket);
}

// ---- What UCX calls ----

ucs_status_t ucs_netif_get_addr(const char *if_name, sa_family_t af, struct sockaddr *saddr, struct sockaddr *netmask) {
  (void)if_name;
  if (af != AF_INET && af != AF_UNSPEC) return UCS_ERR_NO_DEVICE;
  struct sockaddr_in made_up = {AF_INET, .sin_addr = {htonl(ADDRESS_RANGE | (own ? own->options.job.member : 0))}};
  if (saddr) memcpy(saddr, &made_up, sizeof made_up);
  made_up.sin_addr.s_addr = htonl(ADDRESS_MASK);
  if (netmask) memcpy(netmask, &made_up, sizeof made_up);
  return UCS_OK;
}

ucs_status_t ucs_socket_server_init(const struct sockaddr *saddr, socklen_t socklen, int backlog, int silent_bind,
                                    int reuse_addr, int *listen_fd) {
  (void)saddr, (void)socklen, (void)backlog, (void)silent_bind, (void)reuse_addr;
  if (!own || (*listen_fd = fcntl(own->options.listener, F_DUPFD_CLOEXEC, 0)) < 0) return UCS_ERR_IO_ERROR;
  pthread_mutex_lock(&mutex);
  // The number may have been that of a job which is just closing.
  for (td_sockets *next = all; next; next = next->next) {
    if (next->lent_listener == *listen_fd) next->lent_listener = -1;
  }
  own->lent_listener = *listen_fd;
  pthread_mutex_unlock(&mutex);
  return UCS_OK;
}

ucs_status_t ucs_socket_accept(int fd, struct sockaddr *addr, socklen_t *length_ptr, int *accept_fd) {
  td_sockets *self = NULL;
  pthread_mutex_lock(&mutex);
  LL_SEARCH_SCALAR(all, self, lent_listener, fd);
  *accept_fd = self ? take_waiting(self) : -1;
  if (self && *accept_fd < 0) *accept_fd = admit(self);
  pthread_mutex_unlock(&mutex);
  if (*accept_fd < 0) return UCS_ERR_NO_PROGRESS;
  if (getpeername(*accept_fd, addr, length_ptr) != 0) memset(addr, 0, *length_ptr);
  return UCS_OK;
}

ucs_status_t ucs_socket_connect(int fd, const struct sockaddr *dest_addr) {
  td_sockets *self = own;
  struct sockaddr_in made_up;
  memcpy(&made_up, dest_addr, sizeof made_up);
  uint32_t member = ntohl(made_up.sin_addr.s_addr) ^ ADDRESS_RANGE;
  if (!self || self->failure || member >= self->options.job.member_count) return UCS_ERR_UNREACHABLE;
  int socket = self->options.dial(self->options.owner, member), error = greet(self, socket, member);
  if (!error && dup3(socket, fd, O_CLOEXEC) < 0) error = errno;
  if (socket >= 0) close(socket);
  if (!error) knock(self);
  if (!error) return UCS_OK;
  self->failure = td_error(TD_UNAVAILABLE, "cannot connect to member %u: %s", member,
                           error == EKEYREJECTED ? "what listens at its address is not in this job" : strerror(error));
  return UCS_ERR_UNREACHABLE;
}

// From release 1.20 on, UCX asks the kernel for a route, and there is none to a made-up address. Older headers lack
// these. NOLINTBEGIN(readability-redundant-declaration)
ucs_status_t ucs_ifname_to_ndev_index(const char *ndev_name, unsigned *ndev_index_p);
// NOLINTEND(readability-redundant-declaration)
int ucs_netlink_route_exists(void);
int ucs_netlink_is_best_route(void);

ucs_status_t ucs_ifname_to_ndev_index(const char *ndev_name, unsigned *ndev_index_p) {
  (void)ndev_name;
  *ndev_index_p = 1;
  return UCS_OK;
}

int ucs_netlink_route_exists(void) {
  return true;
}

int ucs_netlink_is_best_route(void) {
  return true;
}

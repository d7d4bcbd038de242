#include "tests/simulator/nccl/network.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "tests/simulator/runtime/runtime.h"

enum { END_OF_BATCH = -1, MOST_LINKS = 256 };

// Carries letters one way.
typedef struct link {
  int socket;
  sim_peer peer;  // Of an incoming one, 0 until its first letter.
  bool is_outgoing, has_open_batch, has_head;
  sim_letter *letters;  // That are to be sent, or that wait for the end of their batch.
  sim_letter *incoming;
  size_t done;  // Of the letter under way.
  struct link *next;
} peer_link;

pthread_mutex_t sim_nccl_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t sim_nccl_news = PTHREAD_COND_INITIALIZER;
sim_peer sim_own_address;

static const sim_network_calls *calls;
static int listener, wake_pipe[2];
static peer_link *links;

static struct sockaddr_in address_of(sim_peer peer) {
  return (struct sockaddr_in){AF_INET, (in_port_t)peer, {(in_addr_t)(peer >> 16)}};
}

static peer_link *add_link(int socket) {
  peer_link *added = sim_allocate(sizeof *added);
  added->socket = socket;
  fcntl(socket, F_SETFL, O_NONBLOCK);
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  LL_APPEND(links, added);
  return added;
}

static void drop_link(peer_link *self) {
  if (self->peer) calls->on_death(self->peer);
  sim_letter *each = NULL, *after = NULL;
  DL_FOREACH_SAFE(self->letters, each, after) free(each);
  LL_DELETE(links, self);
  close(self->socket);
  free(self->incoming);
  free(self);
}

// ---- Sending ----

// A file that has hung up.
static int broken_socket(void) {
  int ends[2];
  if (pipe(ends) != 0) abort();
  close(ends[1]);
  return ends[0];
}

static peer_link *link_to(sim_peer peer) {
  for (peer_link *each = links; each; each = each->next) {
    if (each->is_outgoing && each->peer == peer) return each;
  }
  int file = socket(AF_INET, SOCK_STREAM, 0);
  // The server lends no socket once it has ordered an abort, which may not have reached us yet.
  bool is_late = file < 0 && errno == EACCES;
  peer_link *added = add_link(is_late ? broken_socket() : file);
  added->peer = peer;
  added->is_outgoing = true;
  if (is_late) return added;
  struct sockaddr_in address = address_of(peer);
  if (connect(added->socket, (struct sockaddr *)&address, sizeof address) != 0 && errno != EINPROGRESS &&
      errno != ECONNREFUSED && errno != ENETUNREACH) {
    sim_break_device("NCCL", "a TCP connection to each peer");
  }
  return added;
}

void sim_post(sim_peer to, sim_letter head, const void *body) {
  sim_letter *letter = sim_allocate(sizeof *letter + head.bytes);
  *letter = head;
  letter->sender = sim_own_address;
  body ? memcpy(letter->body, body, head.bytes) : memset(letter->body, SIM_POISON, head.bytes);
  peer_link *way = link_to(to);
  way->has_open_batch = head.kind != END_OF_BATCH;
  DL_APPEND(way->letters, letter);
}

// False if the link has broken.
static bool send_some(peer_link *self) {
  while (self->letters) {
    sim_letter *first = self->letters;
    size_t missing = sizeof *first + first->bytes - self->done;
    ssize_t sent = send(self->socket, (char *)first + self->done, missing, MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN;
    self->done += (size_t)sent;
    if ((size_t)sent < missing) break;
    DL_DELETE(self->letters, first);
    free(first);
    self->done = 0;
  }
  return true;
}

void sim_flush(void) {
  for (peer_link *each = links; each; each = each->next) {
    if (each->has_open_batch) sim_post(each->peer, (sim_letter){.kind = END_OF_BATCH}, NULL);
  }
  if (write(wake_pipe[1], "", 1) < 0 && errno != EAGAIN) abort();
}

// ---- Receiving ----

static void take_letter(peer_link *self, sim_letter *letter) {
  self->peer = letter->sender;
  if (letter->kind != END_OF_BATCH) {
    DL_APPEND(self->letters, letter);
    return;
  }
  free(letter);
  while ((letter = self->letters)) {
    DL_DELETE(self->letters, letter);
    calls->on_letter(letter);
  }
}

// False if the link has closed.
static bool receive_some(peer_link *self) {
  for (;;) {
    if (!self->incoming) self->incoming = sim_allocate(sizeof(sim_letter));
    size_t missing = sizeof(sim_letter) + (self->has_head ? self->incoming->bytes : 0) - self->done;
    ssize_t count = missing ? recv(self->socket, (char *)self->incoming + self->done, missing, 0) : 0;
    if (missing && count <= 0) return count < 0 && errno == EAGAIN;
    self->done += (size_t)count;
    if ((size_t)count < missing) continue;
    self->has_head = !self->has_head;
    if (!self->has_head) {
      take_letter(self, self->incoming);
      self->incoming = NULL;
      self->done = 0;
    } else {
      sim_letter *head = self->incoming;
      self->incoming = memcpy(sim_allocate(sizeof *head + head->bytes), head, sizeof *head);
      free(head);
    }
  }
}

// Only this thread removes links, and new ones go last.
static void serve_once(void) {
  struct pollfd files[2 + MOST_LINKS] = {{listener, POLLIN}, {wake_pipe[0], POLLIN}};
  size_t count = 2;
  for (const peer_link *each = links; each && count < TD_COUNT(files); each = each->next)
    files[count++] = (struct pollfd){each->socket, POLLIN | (each->is_outgoing && each->letters ? POLLOUT : 0)};
  pthread_mutex_unlock(&sim_nccl_lock);
  poll(files, count, -1);
  pthread_mutex_lock(&sim_nccl_lock);
  peer_link *each = links;
  for (size_t i = 2; i < count; i++) {
    peer_link *after = each->next;
    short events = files[i].revents;
    bool is_alive = each->is_outgoing ? !(events & ~POLLOUT) && send_some(each) : !events || receive_some(each);
    if (!is_alive) drop_link(each);
    each = after;
  }
  char wakings[256];
  if (files[1].revents && read(wake_pipe[0], wakings, sizeof wakings) < 0) abort();
  int accepted = files[0].revents ? accept(listener, NULL, NULL) : -1;
  if (accepted >= 0) add_link(accepted);
  pthread_cond_broadcast(&sim_nccl_news);
}

static void *serve(void *unused) {
  pthread_mutex_lock(&sim_nccl_lock);
  for (;;) serve_once();
  return unused;
}

// ---- Starting ----

// Left to itself, NCCL listens on an outside interface.
static const char *find_interface(struct sockaddr_in *address) {
  const char *name = getenv("NCCL_SOCKET_IFNAME"), *failure = "an IPv4 address on the interface that is named";
  if (!name || *name != '=') return "NCCL_SOCKET_IFNAME to name one interface exactly";
  struct ifaddrs *list = NULL;
  if (getifaddrs(&list) != 0) return "a list of the interfaces";
  for (const struct ifaddrs *each = list; each && failure; each = each->ifa_next) {
    if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET || strcmp(each->ifa_name, name + 1) != 0) continue;
    memcpy(address, each->ifa_addr, sizeof *address);
    failure = NULL;
  }
  freeifaddrs(list);
  return failure;
}

// The stand-in has no use for these, but the real library does not start without them.
static const char *try_local_means(void) {
  int datagrams = socket(AF_UNIX, SOCK_DGRAM, 0);
  bool is_bound = bind(datagrams, &(struct sockaddr){AF_UNIX}, sizeof(sa_family_t)) == 0;
  close(datagrams);
  if (!is_bound) return "a unix socket for datagrams";
  char path[] = "/dev/shm/nccl-XXXXXX";
  int file = mkstemp(path);
  bool is_made = file >= 0 && fallocate(file, 0, 0, 1) == 0;
  close(file);
  return unlink(path) == 0 && is_made ? NULL : "files in /dev/shm";
}

const char *sim_network_open(const sim_network_calls *given) {
  if (sim_own_address) return NULL;
  struct sockaddr_in address = {0};
  const char *failure = find_interface(&address);
  if (!failure) failure = try_local_means();
  if (failure) return failure;
  listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 || listen(listener, MOST_LINKS) != 0 ||
      getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0) {
    return "a TCP socket to listen on";
  }
  calls = given;
  sim_own_address = (sim_peer)address.sin_addr.s_addr << 16 | address.sin_port;
  pthread_t thread;
  if (pipe2(wake_pipe, O_NONBLOCK) != 0 || pthread_create(&thread, NULL, serve, NULL) != 0) abort();
  return NULL;
}

#include "devices/cuda/worker/gangs/sockets.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <ifaddrs.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HOOK __attribute__((visibility("default")))

static struct ifaddrs *interfaces;

static struct {
  pthread_mutex_t one_at_a_time, mutex;
  pthread_cond_t has_changed;
  atomic_bool is_started;
  bool is_stopped, has_answer;
  int answer;
} requests = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

// ---- Interfaces ----

HOOK int getifaddrs(struct ifaddrs **ifap) {
  *ifap = interfaces;
  if (interfaces) return 0;
  __typeof__(getifaddrs) *usual = NULL;
  *(void **)&usual = dlsym(RTLD_NEXT, "getifaddrs");
  return usual(ifap);
}

HOOK void freeifaddrs(struct ifaddrs *ifa) {
  if (ifa == interfaces) return;
  __typeof__(freeifaddrs) *usual = NULL;
  *(void **)&usual = dlsym(RTLD_NEXT, "freeifaddrs");
  usual(ifa);
}

// NCCL can be told only an interface, and takes its first address.
void td_gpu_sockets_prepare(const char *interface, const char *address) {
  struct ifaddrs *list = NULL;
  if (getifaddrs(&list) == 0) interfaces = list;
  for (struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
    if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET) continue;
    each->ifa_name[strcspn(each->ifa_name, ":")] = '\0';
    in_addr_t found = ((const struct sockaddr_in *)each->ifa_addr)->sin_addr.s_addr;
    if (strcmp(each->ifa_name, interface) == 0 && found != inet_addr(address)) each->ifa_addr = NULL;
  }
}

// ---- Sockets ----

// -1 if it is refused.
static int ask_server(int type) {
  pthread_mutex_lock(&requests.one_at_a_time);
  td_parent_send((td_link_message){TD_REMOTE_NEEDS_SOCKET, (uint32_t)type}, NULL);
  pthread_mutex_lock(&requests.mutex);
  while (!requests.has_answer && !requests.is_stopped) pthread_cond_wait(&requests.has_changed, &requests.mutex);
  int file = requests.has_answer ? requests.answer : -1;
  requests.has_answer = false;
  pthread_mutex_unlock(&requests.mutex);
  pthread_mutex_unlock(&requests.one_at_a_time);
  return file;
}

HOOK int socket(int domain, int type, int protocol) {
  bool is_nccls = (domain == AF_INET && type == SOCK_STREAM) || (domain == AF_UNIX && type == SOCK_DGRAM);
  // The first thread is the one that would read the answer.
  if (!is_nccls || !requests.is_started || gettid() == getpid())
    return (int)syscall(SYS_socket, domain, type, protocol);
  int file = ask_server(type);
  if (file < 0) errno = EACCES;
  return file;
}

void td_gpu_take_socket(const td_link_message *message, void *body) {
  (void)message;
  (void)body;
  pthread_mutex_lock(&requests.mutex);
  requests.answer = td_parent_take_file();
  requests.has_answer = true;
  pthread_cond_signal(&requests.has_changed);
  pthread_mutex_unlock(&requests.mutex);
}

void td_gpu_sockets_start(void) {
  requests.is_started = true;
}

void td_gpu_sockets_stop(void) {
  pthread_mutex_lock(&requests.mutex);
  requests.is_stopped = true;
  pthread_cond_signal(&requests.has_changed);
  pthread_mutex_unlock(&requests.mutex);
}

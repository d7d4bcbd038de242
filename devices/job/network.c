#include "devices/job/network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "core/base/arena.h"

// ---- Endpoints ----

static bool is_v4(const td_endpoint *endpoint) {
  return endpoint->any.sa_family == AF_INET;
}

static socklen_t size_of(const td_endpoint *endpoint) {
  return is_v4(endpoint) ? sizeof endpoint->v4 : sizeof endpoint->v6;
}

static const uint8_t *host_of(const td_endpoint *endpoint) {
  return is_v4(endpoint) ? (const uint8_t *)&endpoint->v4.sin_addr : endpoint->v6.sin6_addr.s6_addr;
}

static void set_port(td_endpoint *endpoint, uint16_t port) {
  *(is_v4(endpoint) ? &endpoint->v4.sin_port : &endpoint->v6.sin6_port) = htons(port);
}

uint16_t td_endpoint_port(const td_endpoint *endpoint) {
  return ntohs(is_v4(endpoint) ? endpoint->v4.sin_port : endpoint->v6.sin6_port);
}

td_host_text td_endpoint_host(const td_endpoint *endpoint) {
  td_host_text host = {""};
  inet_ntop(endpoint->any.sa_family, host_of(endpoint), host.text, sizeof host.text);
  return host;
}

static bool parse_host(const char *text, td_endpoint *endpoint) {
  *endpoint = (td_endpoint){.v6 = {strchr(text, ':') ? AF_INET6 : AF_INET}};
  return inet_pton(endpoint->any.sa_family, text, (void *)host_of(endpoint)) == 1;
}

// ---- The network ----

// Returns what follows the number, or NULL if there is none in the range.
static const char *parse_number(const char *text, unsigned least, unsigned most, unsigned *number) {
  char *end = NULL;
  unsigned long value = *text >= '0' && *text <= '9' ? strtoul(text, &end, 10) : 0;
  *number = (unsigned)value;
  return value >= least && value <= most ? end : NULL;
}

td_status td_job_network_parse(const char *text, td_job_network *network) {
  td_host_text host;
  size_t length = strcspn(text, "/");
  snprintf(host.text, sizeof host.text, "%.*s", (int)length, text);
  const char *end = NULL;
  if (text[length] && length < sizeof host.text && parse_host(host.text, &network->subnet))
    end = parse_number(text + length + 1, 1, is_v4(&network->subnet) ? 32 : 128, &network->prefix_bits);
  TD_REQUIRE(end && !*end, "expected a subnet, such as 10.1.0.0/16");
  network->text = text;
  return NULL;
}

td_status td_job_network_parse_ports(const char *text, td_job_network *network) {
  unsigned first = 0, last = 0;
  const char *end = parse_number(text, 1, UINT16_MAX, &first);
  end = end && *end == '-' ? parse_number(end + 1, first, UINT16_MAX, &last) : NULL;
  TD_REQUIRE(end && !*end, "expected a range of ports, such as 7100-7355");
  network->first_port = (uint16_t)first;
  network->last_port = (uint16_t)last;
  return NULL;
}

static bool contains(const td_job_network *network, const td_endpoint *endpoint) {
  if (endpoint->any.sa_family != network->subnet.any.sa_family) return false;
  const uint8_t *left = host_of(endpoint), *right = host_of(&network->subnet);
  for (unsigned bit = 0; bit < network->prefix_bits; bit++) {
    if ((left[bit / 8] ^ right[bit / 8]) & (0x80 >> bit % 8)) return false;
  }
  return true;
}

td_status td_job_network_find(const td_job_network *network, td_job_interface *found) {
  if (!network->text) {
    return td_error(TD_FAILED_PRECONDITION,
                    "jobs across processes and hosts are off, since their traffic is not encrypted. To name a network "
                    "that they may use, start tensord with --job-network SUBNET, or for a private server set "
                    "TENSORD_JOB_NETWORK. On one machine, that can be 127.0.0.0/8");
  }
  struct ifaddrs *all = NULL, *next = NULL;
  if (getifaddrs(&all) != 0) return td_error(TD_UNAVAILABLE, "cannot list the interfaces: %s", strerror(errno));
  for (next = all; next; next = next->ifa_next) {
    int family = next->ifa_addr && (next->ifa_flags & IFF_UP) ? next->ifa_addr->sa_family : AF_UNSPEC;
    if (family != network->subnet.any.sa_family) continue;
    memcpy(&found->address, next->ifa_addr, size_of(&network->subnet));
    snprintf(found->interface, sizeof found->interface, "%s", next->ifa_name);
    if (contains(network, &found->address)) break;
  }
  bool is_found = next;
  freeifaddrs(all);
  if (is_found) return NULL;
  return td_error(TD_FAILED_PRECONDITION, "the server's machine has no address in its job network, %s", network->text);
}

td_status td_job_network_locate(const td_job_network *network, const char *host, uint32_t port, td_endpoint *endpoint) {
  TD_REQUIRE(parse_host(host, endpoint), "its host is no IP address");
  if (!contains(network, endpoint) || port < network->first_port || port > network->last_port) {
    return td_error(TD_PERMISSION_DENIED,
                    "port %u of %s is outside this server's --job-network %s and --job-ports %u-%u", port, host,
                    network->text, network->first_port, network->last_port);
  }
  set_port(endpoint, (uint16_t)port);
  return NULL;
}

// ---- Sockets ----

static int fail(int socket) {
  int error = errno;
  close(socket);
  errno = error;
  return -1;
}

static bool turn_on(int socket, int level, int option) {
  return setsockopt(socket, level, option, &(int){1}, sizeof(int)) == 0;
}

static int open_at(td_endpoint address, int level, int option) {
  int opened = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (opened < 0) return -1;
  bool is_ready = turn_on(opened, IPPROTO_TCP, TCP_NODELAY) && turn_on(opened, level, option) &&
                  bind(opened, &address.any, size_of(&address)) == 0;
  return is_ready ? opened : fail(opened);
}

// A connection is accepted only once its first bytes have come, so that checking them never waits.
static int listen_at(td_endpoint address) {
  enum { SILENT_SECONDS = 30 };
  int opened = open_at(address, SOL_SOCKET, SO_REUSEADDR);
  if (opened < 0) return -1;
  bool is_ready = setsockopt(opened, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){SILENT_SECONDS}, sizeof(int)) == 0 &&
                  listen(opened, SOMAXCONN) == 0;
  return is_ready ? opened : fail(opened);
}

td_status td_job_network_listen(const td_job_network *network, td_endpoint *address, int *listener) {
  uint32_t count = network->last_port - network->first_port + 1U;
  uint16_t start = 0;  // A port that has just been freed may still be dialled by its old job.
  if (getentropy(&start, sizeof start) != 0) start = 0;
  for (uint32_t i = 0; i < count; i++) {
    set_port(address, (uint16_t)(network->first_port + (start + i) % count));
    if ((*listener = listen_at(*address)) >= 0) return NULL;
    if (errno != EADDRINUSE) break;
  }
  return td_error(TD_RESOURCE_EXHAUSTED, "cannot listen on %s at any of --job-ports %u-%u: %s",
                  td_endpoint_host(address).text, network->first_port, network->last_port, strerror(errno));
}

int td_job_network_dial(td_endpoint from, td_endpoint to) {
  set_port(&from, 0);
  int opened = open_at(from, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT);
  if (opened < 0) return -1;
  return connect(opened, &to.any, size_of(&to)) == 0 || errno == EINPROGRESS ? opened : fail(opened);
}

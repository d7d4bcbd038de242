// The network that an operator has named for jobs, and the sockets that the server opens on it.
#pragma once

#include <net/if.h>
#include <netinet/in.h>

#include "core/base/status.h"

typedef union td_endpoint {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} td_endpoint;

typedef struct td_job_network {
  const char *text;  // NULL if none has been named.
  td_endpoint subnet;
  unsigned prefix_bits;
  uint16_t first_port, last_port;
} td_job_network;

// These take ADDRESS/BITS, which must outlive the network, and FIRST-LAST.
TD_MUST_USE td_status td_job_network_parse(const char *text, td_job_network *network);
TD_MUST_USE td_status td_job_network_parse_ports(const char *text, td_job_network *network);

typedef struct td_job_interface {
  td_endpoint address;
  char interface[IF_NAMESIZE];
} td_job_interface;
// This machine's place on the network at present. Fails if none has been named.
TD_MUST_USE td_status td_job_network_find(const td_job_network *network, td_job_interface *found);

// Listens on a free port, which it writes to `address`.
TD_MUST_USE td_status td_job_network_listen(const td_job_network *network, td_endpoint *address, int *listener);
// Refuses a host or a port that lies outside the network.
TD_MUST_USE td_status td_job_network_locate(const td_job_network *network, const char *host, uint32_t port,
                                            td_endpoint *endpoint);
// Returns a socket that has begun to connect, or -1 with errno set.
int td_job_network_dial(td_endpoint from, td_endpoint to);

typedef struct td_host_text {
  char text[INET6_ADDRSTRLEN];
} td_host_text;
td_host_text td_endpoint_host(const td_endpoint *endpoint);
uint16_t td_endpoint_port(const td_endpoint *endpoint);

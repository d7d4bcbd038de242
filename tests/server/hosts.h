// Two hosts, which are network namespaces that end with the test, joined by a link that it can cut.
#pragma once

#include "tests/server/harness.h"

#define HOSTS_SUBNET "192.0.2.0/24"

// Call it before making the suite.
void skip_without_namespaces(void);
// Host 0 is 192.0.2.1, and host 1 is 192.0.2.2. It leaves the test on host 0.
void make_two_hosts(void);
// The processes and sockets that the test makes from now on are there.
void enter_host(int host);
// Nothing passes any more, and neither host is told.
void cut_link(void);

void run_program(const char *const *words);

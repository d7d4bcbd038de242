// A job across two servers on two hosts. Member 0 is a guest of the first, and member 1 the second's own user.
#pragma once

#include "tests/server/hosts.h"

enum { MEMBERS = 2, PATIENT = 600 };

extern const td_job_secret secret;
extern td_session *members[MEMBERS];

// With this --peer-timeout. It connects the members.
void start_servers(int timeout);
void join(void);
void stop_second_server(int signal_number);
// Disconnects the members, and stops the second server if it runs.
void leave(void);

// What the server's benchmarks share. Any failure ends the program.
#pragma once

#include <sys/types.h>

#include "client/session/threads.h"
#include "core/base/arena.h"

void must(td_status status);
// For a system call.
void must_hold(bool is_true, const char *what);

// A server of the program's own, with no GPU and no cache on disk. It also listens on loopback, where a client is
// another user. `flags` ends in NULL.
void start_server(const char *const *flags);
void stop_server(void);
const char *server_address(void);
pid_t server_pid(void);
double server_resident_mib(void);
td_session *connect_locally(void);
td_session *connect_by_tcp(void);  // As a guest.
// On the unix socket. NULL unless this is root, who can take another uid.
td_session *connect_as_guest(void);
// Listens on a loopback port that the system chooses.
int listen_on_loopback(int *port);

td_handle compile_text(td_session *session, const char *text);
// s32[size] times `factor`. The text lasts until this thread's next call.
const char *scale_text(int size, int factor);
// Takes a u32[], and runs for ever if that is odd.
extern const char endless_text[];

// Sorts the samples.
double percentile(double *samples, size_t count, double part);
// Prints a figure, and whether it is within its goal. Returns that.
bool show(const char *what, double figure, const char *unit, double least, double most);

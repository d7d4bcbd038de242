// A tensord of the test's own, with flags of the test's choosing, reached through the library.
#pragma once

#include <sys/types.h>

#include "core/base/shape.h"
#include "tests/support/testing.h"

// Each test of the case gets an empty folder. A server that it leaves running must come to hold nothing but
// names, and then exit cleanly.
TCase *add_case(Suite *suite, const char *name);
// Freed after each test.
extern td_arena arena;
const char *path_of(const char *name);
void write_file(const char *path, const char *text);
const char *read_file(const char *path);
// Those in the test's folder that match.
size_t count_files(const char *pattern);
// The path of the first, which must be there.
const char *find_file(const char *pattern);
// Flips a bit at this offset from the end. With 0 it cuts the file in half.
void damage_file(const char *path, off_t offset);
// Enters a new namespace of this kind, such as CLONE_NEWNET. False if the system does not allow that.
bool become_root_of_own(int namespace);

// Fails unless the condition soon holds.
#define AWAIT(condition)                                       \
  for (int tries = 0; !(condition); tries++) {                 \
    if (tries == 30000) ck_abort_msg("never: %s", #condition); \
    pause_briefly();                                           \
  }
void pause_briefly(void);

// ---- The process ----

extern pid_t server_pid;
#define FLAGS(...) ((const char *const[]){__VA_ARGS__, NULL})
// Logs to the file `log_name` in the test's folder. `flags` may be NULL, here and below.
pid_t spawn_server(const char *log_name, const char *const *flags);
// Its exit status, or 128 and the signal.
int wait_for_exit(pid_t pid);
// Listens on `server_address()`, and has `session` connected when this returns.
void start_server(const char *const *flags);
void stop_server(void);
// Ends it with the signal, and starts it again with the same flags and port. `session` is a new one.
void restart_server(int signal_number);
// The two halves of that.
void end_server(int signal_number);
void start_server_again(void);
// For --metrics-listen. `sample` is a name with its labels.
const char *metrics_address(void);
uint64_t metric(const char *sample);
// Sets `session`.
bool try_connecting(void);
const char *server_address(void);
const char *server_log(void);
// For a test that needs another build of the server.
extern const char *server_program;
// Runs `tensord token ...` on the test's state folder. Its output goes to the file `output_name`.
int run_token_command(const char *output_name, const char *const *words);
// Gives alice, bob and the operator olga a token each, in files of their names, and listens on `tcp_address()` too.
void start_team_server(const char *const *flags);
const char *tcp_address(void);
// The first of the server's compile workers, or 0.
pid_t first_worker(void);
// Holds it up with SIGSTOP.
pid_t stop_worker(void);
// A guest's newest executor on the device. The first gives 0 if there has been none, and the second waits for one.
pid_t last_executor_of(const char *user, const char *device);
pid_t executor_of(const char *user, const char *device);
// Whether the process has a shared mapping of a file with these words in its name, and cannot write there.
bool maps_read_only(pid_t pid, const char *words);

// ---- Through the library ----

extern td_session *session;
enum { CPU, INTERPRETER, DEVICE_COUNT };
td_session *open_session(void);
// Over TLS.
td_session *open_as(const char *user);
// Guest 0 or 1 of a team's server. Root takes a real uid for it, and anybody else shows a token.
td_session *open_guest(int number, const char **user);
td_server_report report(void);

// s32[size] times `factor`, with a parameter of this name.
const char *scale_program(int size, int factor, const char *name);
// Takes a u32[], and runs for ever if that is odd.
extern const char endless_program[];
td_handle compile(td_session *owner, uint32_t device, const char *text);
// 0, 1, 2 and so on.
td_handle upload_ramp(td_session *owner, uint32_t device, int size);
void expect_ramp(td_session *owner, td_handle value, int size, int factor);
td_handle look_up(td_session *asker, const char *name);
// Compiles, runs and checks a scale_program. Returns whether it was a cache hit.
bool run_scale(td_session *owner, uint32_t device, int size, int factor, const char *name);
td_future *start_endless(td_session *owner, uint32_t device, td_handle *result);
// Its result is allocated while it waits for an infeed of u8[].
td_future *hold_memory(td_session *owner, int bytes);
// Frees the future.
td_status outcome_of(td_future *future);

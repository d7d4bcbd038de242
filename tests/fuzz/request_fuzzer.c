// Sends each input, after a Hello, to a whole server that runs on a thread of this process. An input's first byte
// is not sent: if it is even, handle 1 is a program that has been compiled.
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/session/socket.h"
#include "core/base/arena.h"
#include "core/wire/frame.h"
#include "server/compile/worker.h"
#include "server/server.h"
#include "tests/support/job.h"

// Requests that are still at work after this much silence are cancelled by leaving.
enum { SILENCE_MS = 2 };

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char address[64];
static pthread_t server;
static td_session *watcher;
static td_arena arena;
static td_bytes hello, compile;

static void must(td_status status) {
  if (!status) return;
  fprintf(stderr, "%s\n", td_status_message(status));
  abort();
}

static void *serve(void *context) {
  (void)context;
  static td_options options;
  char *flags[] = {"tensord",
                   "--listen",
                   address,
                   "--no-cache-dir",
                   "--no-data-dir",
                   "--threads",
                   "2",
                   "--memory-limit",
                   "32M",
                   "--cache-limit",
                   "4M",
                   "--compile-workers",
                   "1",
                   "--drain-timeout",
                   "0"};
  must(td_options_parse(TD_COUNT(flags), flags, &options));
  must(td_log_start(TD_ERROR, false));
  must(td_serve(&options));
  return NULL;
}

// The server then checks its accounts.
static void stop(void) {
  td_disconnect(watcher);
  kill(getpid(), SIGTERM);
  pthread_join(server, NULL);
  td_arena_free(&arena);
}

// An input may have ended the watcher's connection.
static void connect_watcher(void) {
  td_disconnect(watcher);
  for (td_status status; (status = td_connect(&(td_connect_options){address}, &watcher)); usleep(1000))
    td_status_free(status);
}

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
  if (*count == TD_WORKER_ARGUMENT_COUNT && strcmp((*arguments)[1], TD_WORKER_FLAG) == 0)
    _exit(td_worker_main(*arguments));
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  snprintf(address, sizeof address, "unix:" P_tmpdir "/tensord-fuzz-%08x", arc4random());
  hello = make_hello_frame(&arena);
  compile = make_job(&arena, 0).items[0];
  pthread_create(&server, NULL, serve, NULL);
  connect_watcher();
  atexit(stop);
  return 0;
}

static td_status remove_names(void) {
  td_published_list *names = NULL;
  TD_TRY(td_list_published(watcher, &names));
  for (size_t i = 0; i < names->count; i++) td_status_free(td_unpublish(watcher, names->items[i].name));
  td_free(names);
  return NULL;
}

// If it never does, libFuzzer reports a timeout.
static void await_nothing_held(void) {
  for (bool is_idle = false; !is_idle;) {
    td_server_report *report = NULL;
    td_status status = td_get_server_report(watcher, &report);
    if (!status) status = remove_names();
    is_idle = !status && !report->clients && !report->live_bytes;
    if (status) connect_watcher();
    td_status_free(status);
    td_free(report);
  }
}

static char answers[64 << 10];

// libFuzzer's timer can interrupt a wait.
static void call(int peer, td_bytes request) {
  td_frame frame;
  send(peer, request.data, request.size, MSG_NOSIGNAL);
  TEMP_FAILURE_RETRY(recv(peer, answers, TD_FRAME_PREFIX_BYTES, MSG_WAITALL));
  must(td_frame_decode((uint8_t *)answers, &frame));
  TEMP_FAILURE_RETRY(recv(peer, answers, frame.message_bytes, MSG_WAITALL));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!size) return 0;
  int peer = -1;
  must(td_dial(address, TD_OWN_SOCKET, 10, &peer));
  call(peer, hello);
  if (data[0] % 2 == 0) call(peer, compile);
  send(peer, data + 1, size - 1, MSG_NOSIGNAL);
  while (poll(&(struct pollfd){peer, POLLIN}, 1, SILENCE_MS) > 0 && recv(peer, answers, sizeof answers, 0) > 0)
    continue;
  close(peer);
  await_nothing_held();
  return 0;
}

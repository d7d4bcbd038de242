#include "devices/child/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/arena.h"
#include "core/base/clock.h"
#include "core/wire/signals.h"

enum { MOST_PARTS = 128, FLUSH_DELAY_MS = 1 };

typedef struct outgoing {
  struct outgoing *prev, *next;
  size_t sent, charged_bytes;
  int file;  // That goes with its first byte, or -1.
  const char *body;
  void *given;
  td_link_message message;
  char copy[];
} outgoing;

struct td_child {
  td_child_options options;
  pid_t pid;
  int socket;
  int last_words;  // A file in memory that is its standard output and error.
  uv_poll_t watch;
  uv_signal_t child_ended;
  uv_timer_t flush_timer;
  int open_handles;
  bool is_dying, is_congested;
  td_status reason;
  outgoing *queue;
  size_t queued_bytes;
  uint64_t last_number, sent_count;
  td_link_reader reader;
};

// ---- Ending ----

static void drop_oldest(td_child *self) {
  outgoing *oldest = self->queue;
  DL_DELETE(self->queue, oldest);
  self->queued_bytes -= oldest->charged_bytes;
  if (oldest->file >= 0) close(oldest->file);
  free(oldest->given);
  free(oldest);
}

static void fall_silent(td_child *self) {
  self->is_dying = true;
  uv_poll_stop(&self->watch);
  while (self->queue) drop_oldest(self);
}

void td_child_kill(td_child *child, td_status reason) {
  if (child->is_dying) {
    td_status_free(reason);
    return;
  }
  child->reason = reason;
  fall_silent(child);
  if (child->pid) kill(child->pid, SIGKILL);
}

static void on_handle_closed(uv_handle_t *handle) {
  td_child *self = handle->data;
  if (--self->open_handles) return;
  close(self->socket);
  close(self->last_words);
  td_link_reader_free(&self->reader);
  free(self);
}

static void discard(td_child *self) {
  uv_handle_t *handles[] = {(uv_handle_t *)&self->watch, (uv_handle_t *)&self->child_ended,
                            (uv_handle_t *)&self->flush_timer};
  for (size_t i = 0; i < TD_COUNT(handles); i++) {
    if (!handles[i]->loop) continue;
    handles[i]->data = self;
    self->open_handles++;
    uv_close(handles[i], on_handle_closed);
  }
}

static void read_last_words(const td_child *self, td_child_end *end) {
  off_t room = sizeof end->last_words - 1, size = lseek(self->last_words, 0, SEEK_END);
  ssize_t count = pread(self->last_words, end->last_words, (size_t)room, TD_MAX(size - room, 0));
  while (count > 0 && end->last_words[count - 1] == '\n') end->last_words[--count] = '\0';
}

static bool hear(td_child *self);

// False if the process is still there.
static bool reap(td_child *self, int flags) {
  int outcome = 0;
  if (waitpid(self->pid, &outcome, flags) <= 0) return false;
  self->pid = 0;
  while (!self->is_dying && hear(self)) continue;
  fall_silent(self);
  td_child_end end = {self->reason};
  snprintf(end.how, sizeof end.how, "exit status %d", WEXITSTATUS(outcome));
  if (WIFSIGNALED(outcome)) snprintf(end.how, sizeof end.how, "%s", strsignal(WTERMSIG(outcome)));
  read_last_words(self, &end);
  discard(self);
  self->options.on_end(self->options.owner, &end);
  return true;
}

static void on_child_ended(uv_signal_t *handle, int number) {
  (void)number;
  reap(TD_CONTAINER(handle, td_child, child_ended), WNOHANG);
}

// ---- Sending ----

static void on_socket(uv_poll_t *watch, int result, int events);

static outgoing *enqueue(td_child *self, td_link_message message, size_t copied_bytes) {
  self->last_number++;
  outgoing *added = self->is_dying ? NULL : malloc(sizeof *added + copied_bytes);
  if (!added) {
    td_child_kill(self, td_out_of_memory());
    return NULL;
  }
  *added = (outgoing){.charged_bytes = sizeof *added + copied_bytes, .file = -1, .body = added->copy};
  added->message = message;
  self->queued_bytes += added->charged_bytes;
  DL_APPEND(self->queue, added);
  return added;
}

void *td_child_append(td_child *child, td_link_message message) {
  outgoing *added = enqueue(child, message, message.bytes);
  return added ? added->copy : NULL;
}

void td_child_lend(td_child *child, td_link_message message, const void *body) {
  outgoing *added = enqueue(child, message, 0);
  if (added) added->body = body;
}

void td_child_give(td_child *child, td_link_message message, void *body) {
  outgoing *added = enqueue(child, message, 0);
  if (added && body) added->body = added->given = body;
  if (!added) free(body);
}

bool td_child_pass(td_child *child, td_link_message message, int file) {
  int copy = fcntl(file, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return false;
  outgoing *added = enqueue(child, message, 0);
  if (added) added->file = copy;
  if (!added) close(copy);
  return true;
}

// A message with a descriptor goes by itself. False if the socket has taken nothing.
static bool send_batch(td_child *self) {
  struct iovec parts[MOST_PARTS];
  size_t count = 0;
  for (outgoing *next = self->queue; next && count < MOST_PARTS && (!count || next->file < 0); next = next->next) {
    size_t head_sent = TD_MIN(next->sent, sizeof next->message), body_sent = next->sent - head_sent;
    parts[count++] = (struct iovec){(char *)&next->message + head_sent, sizeof next->message - head_sent};
    parts[count++] = (struct iovec){(char *)next->body + body_sent, next->message.bytes - body_sent};
    if (next->file >= 0) break;
  }
  ssize_t sent = td_link_write(self->socket, parts, count, self->queue->sent ? -1 : self->queue->file, MSG_DONTWAIT);
  for (size_t left = (size_t)TD_MAX(sent, 0); left && self->queue;) {
    outgoing *oldest = self->queue;
    size_t missing = sizeof oldest->message + oldest->message.bytes - oldest->sent, taken = TD_MIN(left, missing);
    oldest->sent += taken;
    left -= taken;
    if (taken < missing) break;
    drop_oldest(self);
    self->sent_count++;
  }
  return sent > 0;
}

// A child that has died is noticed by reading.
static void send_some(td_child *self) {
  for (size_t batches = 0; self->queue && batches < 4 && send_batch(self); batches++) continue;
  if (self->is_dying || self->is_congested == (self->queue != NULL)) return;
  self->is_congested = self->queue;
  uv_poll_start(&self->watch, UV_READABLE | (self->queue ? UV_WRITABLE : 0), on_socket);
}

void td_child_flush(td_child *child) {
  if (!child->is_congested) send_some(child);
}

static void on_flush_timer(uv_timer_t *timer) {
  td_child_flush(TD_CONTAINER(timer, td_child, flush_timer));
}

void td_child_flush_soon(td_child *child) {
  if (child->queue && !uv_is_active((uv_handle_t *)&child->flush_timer))
    uv_timer_start(&child->flush_timer, on_flush_timer, FLUSH_DELAY_MS, 0);
}

// ---- Listening ----

// Reads once, so that no child can hold up the loop. False if there was nothing.
static bool hear(td_child *self) {
  td_link_state state = td_link_fill(&self->reader, self->socket);
  if (state == TD_LINK_CLOSED) td_child_kill(self, NULL);  // Its exit says why.
  if (state != TD_LINK_READY) return false;
  td_link_message message;
  char *body = NULL;
  while (!self->is_dying && (state = td_link_next(&self->reader, &message, &body)) != TD_LINK_EMPTY) {
    td_status fault = state == TD_LINK_TOO_LONG
                          ? td_error(TD_INTERNAL, "%s sent a message that is too long", self->options.role)
                      : body ? self->options.on_message(self->options.owner, message, body)
                             : td_out_of_memory();
    if (fault) td_child_kill(self, fault);
  }
  return true;
}

static void on_socket(uv_poll_t *watch, int result, int events) {
  td_child *self = TD_CONTAINER(watch, td_child, watch);
  if (result < 0) {
    while (!self->is_dying && hear(self)) continue;
    td_child_kill(self, NULL);
  }
  if (events & UV_WRITABLE) send_some(self);
  if ((events & UV_READABLE) && !self->is_dying) hear(self);
  if ((events & UV_WRITABLE) && self->options.on_sent) self->options.on_sent(self->options.owner);
}

void td_child_await(td_child *child, int timeout_ms) {
  if (!child->is_dying && poll(&(struct pollfd){child->socket, POLLIN}, 1, timeout_ms) > 0) hear(child);
  while (child->is_dying && !reap(child, 0) && errno == EINTR) continue;
}

// Tools that watch a GPU's driver, such as compute-sanitizer, need the child to finish.
static void await_exit(td_child *self, int grace_ms) {
  td_child_flush(self);
  shutdown(self->socket, SHUT_WR);
  for (int64_t deadline = td_now_ns() + grace_ms * 1000000LL, now = 0; (now = td_now_ns()) < deadline;) {
    poll(&(struct pollfd){self->socket, POLLIN}, 1, (int)((deadline - now) / 1000000) + 1);
    self->reader.received = 0;
    if (td_link_fill(&self->reader, self->socket) == TD_LINK_CLOSED) return;
  }
}

void td_child_stop(td_child *child, int grace_ms) {
  if (grace_ms && !child->is_dying) await_exit(child, grace_ms);
  td_child_kill(child, NULL);
  while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR) continue;
  td_status_free(child->reason);
  discard(child);
}

// ---- Starting ----

// Not by uv_spawn, whose child any signal to the whole job would end until it has come to ignore them.
static int spawn(td_child *self, int socket) {
  const int files[] = {[TD_LINK_SOCKET_FD] = socket,
                       [STDOUT_FILENO] = self->last_words,
                       [STDERR_FILENO] = self->last_words,
                       [TD_LINK_SHARED_FD] = self->options.shared_file};
  int file_count = TD_LINK_SHARED_FD + (self->options.shared_file >= 0), error = 0;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_t actions;
  sigset_t blocked = td_job_signals();
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < file_count && !error; i++) error = posix_spawn_file_actions_adddup2(&actions, files[i], i);
  if (!error) error = posix_spawn_file_actions_addclosefrom_np(&actions, file_count);
  if (!error)
    error = posix_spawn(&self->pid, self->options.path, &actions, &attributes, self->options.arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  return -error;
}

// Returns a libuv result.
static int start(td_child *self, uv_loop_t *loop) {
  if ((self->last_words = memfd_create("last words", MFD_CLOEXEC)) < 0) return -errno;
  int ends[2], result = uv_socketpair(SOCK_STREAM, 0, ends, 0, 0);
  if (result < 0) return result;
  self->socket = ends[0];
  result = uv_poll_init(loop, &self->watch, self->socket);
  if (!result) result = uv_signal_init(loop, &self->child_ended);
  if (!result) result = uv_signal_start(&self->child_ended, on_child_ended, SIGCHLD);
  if (!result) result = spawn(self, ends[1]);
  if (!result) uv_poll_start(&self->watch, UV_READABLE, on_socket);
  close(ends[1]);
  return result;
}

td_status td_child_start(uv_loop_t *loop, const td_child_options *options, td_child **child) {
  td_child *self = calloc(1, sizeof *self);
  if (!self) return td_out_of_memory();
  self->options = *options;
  self->socket = -1;
  self->reader.most_body_bytes = options->most_body_bytes;
  self->reader.takes_files = options->takes_files;
  uv_timer_init(loop, &self->flush_timer);
  int result = start(self, loop);
  if (result < 0) {
    discard(self);
    return td_error(TD_RESOURCE_EXHAUSTED, "cannot start %s, %s: %s", options->role, options->path,
                    uv_strerror(result));
  }
  *child = self;
  return NULL;
}

bool td_child_is_dying(const td_child *child) {
  return child->is_dying;
}

pid_t td_child_pid(const td_child *child) {
  return child->pid;
}

uint64_t td_child_last_number(const td_child *child) {
  return child->last_number;
}

bool td_child_has_sent(const td_child *child, uint64_t number) {
  return number <= child->sent_count;
}

size_t td_child_queued_bytes(const td_child *child) {
  return child->queued_bytes;
}

int td_child_take_file(td_child *child) {
  return td_link_take_file(&child->reader);
}

#include "devices/cuda/link.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

enum {
  // A machine with many GPUs whose driver is not yet loaded takes tens of seconds.
  START_SECONDS = 120,
  STOP_MS = 5000,
  FIRST_RETRY_MS = 250,
  LONGEST_RETRY_MS = 30000,
  LAST_WORDS_BYTES = 1000,
  INPUT_BYTES = 16 << 10,
};

td_cuda_life *td_cuda_life_retain(td_cuda_life *life) {
  life->references++;
  return life;
}

void td_cuda_life_release(td_cuda_life *life) {
  if (!life || --life->references) return;
  td_status_free(life->cause);
  free(life);
}

// ---- Sending ----

typedef struct td_cuda_outgoing {
  struct td_cuda_outgoing *prev, *next;
  size_t sent, charged_bytes;
  int file;  // That goes with its first byte, or -1.
  const char *body;
  td_cuda_message message;
  char copy[];
} outgoing;

static void wake(const td_cuda_link *link) {
  eventfd_write(link->waker, 1);
}

static outgoing *enqueue(td_cuda_link *link, td_cuda_message message, size_t copied_bytes) {
  if (link->life->cause) return NULL;
  outgoing *added = malloc(sizeof *added + copied_bytes);
  if (!added) {
    link->has_lost_message = true;
    wake(link);
    return NULL;
  }
  *added =
      (outgoing){.charged_bytes = sizeof *added + copied_bytes, .file = -1, .body = added->copy, .message = message};
  link->queued_bytes += added->charged_bytes;
  DL_APPEND(link->outgoing, added);
  return added;
}

static void drop_oldest(td_cuda_link *link) {
  outgoing *oldest = link->outgoing;
  DL_DELETE(link->outgoing, oldest);
  link->queued_bytes -= oldest->charged_bytes;
  if (oldest->file >= 0) close(oldest->file);
  free(oldest);
}

static ssize_t send_rest(int socket, outgoing *next) {
  size_t head_sent = TD_MIN(next->sent, sizeof next->message), body_sent = next->sent - head_sent;
  struct iovec parts[] = {{(char *)&next->message + head_sent, sizeof next->message - head_sent},
                          {(char *)next->body + body_sent, next->message.bytes - body_sent}};
  struct msghdr whole = {.msg_iov = parts, .msg_iovlen = TD_COUNT(parts)};
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
  if (next->file >= 0 && !next->sent) {
    whole.msg_control = control;
    whole.msg_controllen = sizeof control;
    *CMSG_FIRSTHDR(&whole) = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&whole)), &next->file, sizeof(int));
  }
  ssize_t sent = sendmsg(socket, &whole, MSG_DONTWAIT | MSG_NOSIGNAL);
  // The user's processes have too many descriptors in flight. The worker does without this one.
  if (sent < 0 && errno == ETOOMANYREFS)
    sent = sendmsg(socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 1}, MSG_DONTWAIT | MSG_NOSIGNAL);
  return sent;
}

// As much as the socket takes now. A worker that has died is noticed by reading.
static void send_some(td_cuda_link *link) {
  while (link->outgoing && link->socket >= 0 && !link->has_lost_message) {
    outgoing *next = link->outgoing;
    ssize_t sent = send_rest(link->socket, next);
    next->sent += (size_t)TD_MAX(sent, 0);
    if (next->sent < sizeof next->message + next->message.bytes) return;
    drop_oldest(link);
  }
}

void *td_cuda_link_append(td_cuda_link *link, td_cuda_message message) {
  outgoing *added = enqueue(link, message, message.bytes);
  return added ? added->copy : NULL;
}

void td_cuda_link_flush(td_cuda_link *link) {
  // Behind older messages, it is left to the thread.
  if (!link->outgoing || link->outgoing->next) return;
  send_some(link);
  if (link->outgoing) wake(link);
}

void td_cuda_link_send(td_cuda_link *link, td_cuda_message message, const void *body) {
  outgoing *added = enqueue(link, message, 0);
  if (added && body) added->body = body;
  td_cuda_link_flush(link);
}

bool td_cuda_link_pass(td_cuda_link *link, td_cuda_message message, int file) {
  int copy = fcntl(file, F_DUPFD_CLOEXEC, 0);
  outgoing *added = copy < 0 ? NULL : enqueue(link, message, 0);
  if (added) added->file = copy;
  if (!added && copy >= 0) close(copy);
  td_cuda_link_flush(link);
  return added != NULL;
}

// ---- The process ----

typedef struct process {
  pid_t pid;
  int socket;
  int last_words;    // A file in memory that is its standard output and error.
  uint32_t probing;  // As TD_CUDA_PROBING last said.
  size_t received;
  char input[INPUT_BYTES];
} process;

static td_status system_error(const char *what, int number) {
  return td_error(TD_UNAVAILABLE, "%s: %s", what, strerror(number));
}

static td_status spawn(const td_cuda_link *link, process *worker) {
  int ends[2];
  worker->last_words = memfd_create("GPU worker messages", MFD_CLOEXEC);
  if (worker->last_words < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return system_error("cannot start its worker", errno);
  }
  worker->socket = ends[0];
  char ordinal[16], skipped[16];
  snprintf(ordinal, sizeof ordinal, "%u", link->ordinal);
  snprintf(skipped, sizeof skipped, "%u", td_cuda_failed_probes(&link->card));
  char *arguments[] = {(char *)link->worker_path, TD_VERSION, ordinal, skipped, NULL};
  const int files[] = {[TD_CUDA_SOCKET_FD] = ends[1],
                       [STDOUT_FILENO] = worker->last_words,
                       [STDERR_FILENO] = worker->last_words,
                       [TD_CUDA_STAGING_FD] = link->staging_file};
  posix_spawn_file_actions_t actions;
  int error = posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < (int)TD_COUNT(files) && !error; i++) {
    error = posix_spawn_file_actions_adddup2(&actions, files[i], i);
  }
  if (!error) error = posix_spawn(&worker->pid, link->worker_path, &actions, NULL, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  return error ? td_status_prefix(system_error(link->worker_path, error), "cannot start its worker") : NULL;
}

// Returns its wait status.
static int reap(process *worker) {
  int outcome = 0;
  if (worker->pid <= 0) return outcome;
  kill(worker->pid, SIGKILL);
  while (waitpid(worker->pid, &outcome, 0) < 0 && errno == EINTR) continue;
  worker->pid = 0;
  return outcome;
}

// Lets the worker end by itself, so that the driver and tools that watch it, such as compute-sanitizer, can finish.
static void dismiss(process *worker) {
  shutdown(worker->socket, SHUT_WR);
  for (int64_t deadline = td_now_ns() + STOP_MS * 1000000LL, now = 0; (now = td_now_ns()) < deadline;) {
    poll(&(struct pollfd){worker->socket, POLLIN}, 1, (int)((deadline - now) / 1000000) + 1);
    ssize_t count = recv(worker->socket, worker->input, INPUT_BYTES, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return;
  }
}

// `what`, and the end of what the worker has printed.
static td_status with_last_words(const process *worker, const char *what) {
  char words[LAST_WORDS_BYTES];
  off_t size = lseek(worker->last_words, 0, SEEK_END);
  ssize_t count = pread(worker->last_words, words, sizeof words, TD_MAX(size - LAST_WORDS_BYTES, 0));
  while (count > 0 && words[count - 1] == '\n') count--;
  return td_error(TD_UNAVAILABLE, "%s%s%.*s", what, count > 0 ? ": " : "", (int)TD_MAX(count, 0), words);
}

static td_status explain_exit(const process *worker, int outcome) {
  char what[128];
  if (WIFSIGNALED(outcome)) {
    snprintf(what, sizeof what, "its worker died (%s)", strsignal(WTERMSIG(outcome)));
  } else {
    snprintf(what, sizeof what, "its worker died (exit status %d)", WEXITSTATUS(outcome));
  }
  return with_last_words(worker, what);
}

// ---- Listening ----

static void set_trouble(td_cuda_link *link, td_status trouble) {
  td_status_free(link->trouble);
  link->trouble = trouble;
}

// Programs have been compiled for the card as the first worker found it, so no other probe may fail later.
static td_status learn_card(td_cuda_link *link, const char *body) {
  td_cuda_card card;
  memcpy(&card, body, sizeof card);
  for (td_cuda_probe probe = 0; probe < TD_PROBE_COUNT; probe++) {
    char *failure = card.probe_failures[probe];
    if (*failure && link->was_ever_ready)
      return td_error(TD_UNAVAILABLE, "its %s now fail their check: %s", td_cuda_probe_name(probe), failure);
    if (!*failure) memcpy(failure, link->card.probe_failures[probe], TD_PROBE_FAILURE_BYTES);
  }
  if (!link->was_ever_ready) link->card = card;
  return NULL;
}

static td_status hear(td_cuda_link *link, process *worker, const td_cuda_message *message, const char *body) {
  switch (message->kind) {
  case TD_CUDA_FAULT: return with_last_words(worker, body);
  case TD_CUDA_COUNTED:
    if (!link->was_ever_ready) link->gpu_count = message->number;
    break;
  case TD_CUDA_PROBING: worker->probing = message->number; break;
  case TD_CUDA_READY:
    TD_TRY(learn_card(link, body));
    link->is_ready = link->was_ever_ready = true;
    set_trouble(link, NULL);
    pthread_cond_signal(&link->first_outcome);
    break;
  default: link->on_reply(link, message, body);
  }
  return NULL;
}

static td_status hear_all(td_cuda_link *link, process *worker) {
  size_t used = 0;
  for (td_cuda_message message; worker->received - used >= sizeof message; used += sizeof message + message.bytes) {
    memcpy(&message, worker->input + used, sizeof message);
    if (message.bytes > TD_CUDA_MOST_REPLY_BYTES) return td_error(TD_INTERNAL, "its worker sent a malformed message");
    if (worker->received - used < sizeof message + message.bytes) break;
    char body[TD_CUDA_MOST_REPLY_BYTES + 1];
    *(char *)mempcpy(body, worker->input + used + sizeof message, message.bytes) = '\0';
    TD_TRY(hear(link, worker, &message, body));
  }
  worker->received -= used;
  memmove(worker->input, worker->input + used, worker->received);
  return NULL;
}

// This and the functions below hold the mutex, but for when they wait. Returns the wait status.
static int await_death(td_cuda_link *link, process *worker) {
  // The driver can take a while to let the process go.
  if (!link->trouble) set_trouble(link, td_error(TD_ABORTED, "cuda:%u failed: its worker died", link->ordinal));
  pthread_mutex_unlock(&link->mutex);
  int outcome = reap(worker);
  pthread_mutex_lock(&link->mutex);
  return outcome;
}

// NULL if the link is stopping.
static td_status listen_to(td_cuda_link *link, process *worker) {
  for (time_t start = time(NULL); !link->is_stopping;) {
    if (link->has_lost_message) return td_error(TD_RESOURCE_EXHAUSTED, "the server ran out of memory");
    if (!link->is_ready && time(NULL) - start > START_SECONDS) {
      return td_error(TD_UNAVAILABLE, "its worker did not start in %d s", START_SECONDS);
    }
    send_some(link);
    link->on_progress(link);
    struct pollfd files[] = {{worker->socket, POLLIN | (link->outgoing ? POLLOUT : 0)}, {link->waker, POLLIN}};
    int timeout_ms = link->is_ready ? -1 : 1000;
    pthread_mutex_unlock(&link->mutex);
    td_cuda_poll(files, TD_COUNT(files), timeout_ms);
    if (files[1].revents) eventfd_read(link->waker, &(eventfd_t){0});
    ssize_t count =
        recv(worker->socket, worker->input + worker->received, INPUT_BYTES - worker->received, MSG_DONTWAIT);
    bool has_left = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
    pthread_mutex_lock(&link->mutex);
    if (has_left) return explain_exit(worker, await_death(link, worker));
    worker->received += (size_t)TD_MAX(count, 0);
    TD_TRY(hear_all(link, worker));
  }
  return NULL;
}

static bool begin_life(td_cuda_link *link) {
  td_cuda_life *life = malloc(sizeof *life);
  if (!life) return false;
  *life = (td_cuda_life){.references = 1, .link = link};
  td_cuda_life_release(link->life);
  link->life = life;
  return true;
}

// Takes `reason`.
static void end_life(td_cuda_link *link, td_status reason) {
  if (link->is_ready) {
    link->life->cause =
        td_error(TD_ABORTED, "cuda:%u failed, and what it held is lost: %s", link->ordinal, td_status_message(reason));
  } else if (link->was_ever_ready) {
    link->life->cause = td_error(TD_UNAVAILABLE, "cuda:%u is down: %s", link->ordinal, td_status_message(reason));
  } else {
    link->life->cause = td_status_clone(reason);
  }
  td_status_free(reason);
  set_trouble(link, td_status_clone(link->life->cause));
  while (link->outgoing) drop_oldest(link);
  link->has_lost_message = false;
  if (link->was_ever_ready) link->on_loss(link);
  // Requests wait for the next worker, unless it is starting that fails.
  if (link->is_ready) begin_life(link);
  link->is_ready = false;
  pthread_cond_signal(&link->first_outcome);
}

// False if a probe has ended the first worker. The next one leaves that probe out.
static bool run_worker(td_cuda_link *link) {
  process worker = {.socket = -1, .last_words = -1};
  pthread_mutex_unlock(&link->mutex);
  td_status reason = spawn(link, &worker);
  pthread_mutex_lock(&link->mutex);
  link->socket = worker.socket;
  if (!reason) reason = listen_to(link, &worker);
  link->socket = -1;
  // Until then, the card might still write to a client's ring.
  if (reason && link->is_ready) await_death(link, &worker);
  bool is_dismissed = !reason && link->is_ready;
  bool is_probes_fault = reason && worker.probing && !link->was_ever_ready;
  if (is_probes_fault) {
    snprintf(link->card.probe_failures[__builtin_ctz(worker.probing)], TD_PROBE_FAILURE_BYTES, "%s",
             td_status_message(reason));
    td_status_free(reason);
  } else if (reason) {
    end_life(link, reason);
  }
  pthread_mutex_unlock(&link->mutex);
  if (is_dismissed) dismiss(&worker);
  reap(&worker);
  if (worker.socket >= 0) close(worker.socket);
  if (worker.last_words >= 0) close(worker.last_words);
  pthread_mutex_lock(&link->mutex);
  return !is_probes_fault;
}

static void *supervise(void *context) {
  td_cuda_link *link = context;
  pthread_mutex_lock(&link->mutex);
  while (!run_worker(link)) continue;
  for (int delay_ms = 0; link->was_ever_ready && !link->is_stopping;) {
    delay_ms = link->life->cause ? TD_MIN(TD_MAX(2 * delay_ms, FIRST_RETRY_MS), LONGEST_RETRY_MS) : 0;
    eventfd_read(link->waker, &(eventfd_t){0});
    pthread_mutex_unlock(&link->mutex);
    poll(&(struct pollfd){link->waker, POLLIN}, 1, delay_ms);
    pthread_mutex_lock(&link->mutex);
    if (!link->is_stopping && (!link->life->cause || begin_life(link))) run_worker(link);
  }
  pthread_mutex_unlock(&link->mutex);
  return NULL;
}

// ---- The link ----

td_status td_cuda_link_start(td_cuda_link *link) {
  pthread_mutex_init(&link->mutex, NULL);
  pthread_cond_init(&link->first_outcome, NULL);
  link->socket = -1;
  link->waker = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  link->staging_file = memfd_create("GPU staging", MFD_CLOEXEC);
  if (link->waker < 0 || link->staging_file < 0 || ftruncate(link->staging_file, TD_CUDA_SHARED_BYTES) != 0) {
    return system_error("cannot make the staging memory", errno);
  }
  void *staging = mmap(NULL, TD_CUDA_SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, link->staging_file, 0);
  if (staging == MAP_FAILED) return system_error("cannot map the staging memory", errno);
  link->staging = staging;
  if (!begin_life(link)) return td_out_of_memory();
  int error = pthread_create(&link->thread, NULL, supervise, link);
  link->has_thread = !error;
  return error ? system_error("cannot start a thread", error) : NULL;
}

td_status td_cuda_link_await(td_cuda_link *link) {
  pthread_mutex_lock(&link->mutex);
  while (!link->was_ever_ready && !link->life->cause) pthread_cond_wait(&link->first_outcome, &link->mutex);
  td_status status = link->was_ever_ready ? NULL : td_status_clone(link->life->cause);
  pthread_mutex_unlock(&link->mutex);
  return status;
}

void td_cuda_link_stop(td_cuda_link *link) {
  pthread_mutex_lock(&link->mutex);
  link->is_stopping = true;
  pthread_mutex_unlock(&link->mutex);
  if (link->has_thread) {
    wake(link);
    pthread_join(link->thread, NULL);
  }
  while (link->outgoing) drop_oldest(link);
  td_cuda_life_release(link->life);
  td_status_free(link->trouble);
  if (link->staging) munmap(link->staging, TD_CUDA_SHARED_BYTES);
  if (link->staging_file >= 0) close(link->staging_file);
  if (link->waker >= 0) close(link->waker);
  pthread_cond_destroy(&link->first_outcome);
  pthread_mutex_destroy(&link->mutex);
}

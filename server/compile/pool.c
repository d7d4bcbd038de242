#include "server/compile/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/wire/signals.h"
#include "server/base/table.h"

enum { HANDLES_PER_WORKER = 3, LAST_WORDS_BYTES = 1000, LONGEST_WARM_UP_MS = 1000 };

typedef struct td_pool_worker {
  td_pool *pool;
  pid_t pid;  // 0 once it has been reaped.
  uv_signal_t child_ended;
  uv_pipe_t pipe;
  uv_timer_t deadline;
  int open_handles;
  int last_words;  // A file in memory that is its standard error.
  td_work *work;
  bool is_ready, awaits_verdict, is_dying, has_had_work, is_for_gpus;
  // The note that is coming in.
  td_note note;
  char *body;
  size_t received;
  struct td_pool_worker *prev, *next;
} worker;

struct td_pool {
  uv_loop_t *loop;
  const td_options *options;
  bool is_for_gpus;  // From the first sign that it must be, since that costs each worker time and memory.
  worker *workers;
  td_work *queue;
};

static void dispatch(td_pool *pool);

// ---- One worker ----

static void on_handle_closed(uv_handle_t *handle) {
  worker *self = handle->data;
  if (--self->open_handles) return;
  close(self->last_words);
  free(self->body);
  free(self);
}

static void discard(worker *self) {
  DL_DELETE(self->pool->workers, self);
  uv_close((uv_handle_t *)&self->child_ended, on_handle_closed);
  uv_close((uv_handle_t *)&self->pipe, on_handle_closed);
  uv_close((uv_handle_t *)&self->deadline, on_handle_closed);
}

static void put_down(worker *self) {
  self->is_dying = true;
  uv_read_stop((uv_stream_t *)&self->pipe);
  if (self->pid) kill(self->pid, SIGKILL);
}

static td_work *detach(worker *self) {
  td_work *work = self->work;
  if (work) work->worker = NULL;
  self->work = NULL;
  self->awaits_verdict = false;
  uv_timer_stop(&self->deadline);
  return work;
}

static void fail(worker *self, td_status error) {
  put_down(self);
  td_work *work = detach(self);
  if (work) work->on_failure(work, error);
  if (!work) td_status_free(error);
}

static td_status explain_exit(const worker *self, int ending) {
  char words[LAST_WORDS_BYTES + 1] = "";
  if (pread(self->last_words, words, LAST_WORDS_BYTES, 0) < 0) words[0] = '\0';
  // LLVM's way to say so is to abort.
  if (strstr(words, "out of memory") || strstr(words, "bad_alloc")) {
    return td_error(TD_RESOURCE_EXHAUSTED, "the compile is over --compile-memory-limit: out of memory");
  }
  const char *separator = words[0] ? ": " : "";
  if (WIFSIGNALED(ending)) {
    return td_error(TD_INTERNAL, "the compiler crashed (%s)%s%s", strsignal(WTERMSIG(ending)), separator, words);
  }
  return td_error(TD_INTERNAL, "the compiler crashed (exit status %d)%s%s", WEXITSTATUS(ending), separator, words);
}

static td_status spawn(td_pool *pool);

static void on_child_ended(uv_signal_t *handle, int number) {
  (void)number;
  worker *self = handle->data;
  int ending = 0;
  if (waitpid(self->pid, &ending, WNOHANG) == 0) return;
  self->pid = 0;
  td_pool *pool = self->pool;
  discard(self);
  fail(self, explain_exit(self, ending));
  dispatch(pool);
  // One that dies by itself before any work would do so again.
  if (!pool->workers && self->has_had_work) td_status_free(spawn(pool));
}

static void on_deadline(uv_timer_t *timer) {
  worker *self = timer->data;
  fail(self, td_error(TD_DEADLINE_EXCEEDED, "the compile took longer than the %" PRIu64 " s of --compile-timeout",
                      self->pool->options->compile_timeout));
}

static void deliver(worker *self) {
  td_note note = self->note;
  char *body = self->body;
  body[note.bytes] = '\0';
  self->body = NULL;
  self->received = 0;
  if (!self->is_ready) {
    self->is_ready = true;
    free(body);
    return;
  }
  bool is_last = note.kind == TD_NOTE_EXECUTABLE || note.kind == TD_NOTE_ERROR;
  td_work *work = is_last ? detach(self) : self->work;
  self->awaits_verdict = note.kind == TD_NOTE_KEY;
  if (note.kind == TD_NOTE_ERROR) {
    work->on_failure(work, td_error((td_code)note.number, "%s", body));
    free(body);
  } else {
    work->on_note(work, (td_note_kind)note.kind, (td_bytes){body, note.bytes});
  }
  if (is_last) dispatch(self->pool);
}

static void lend_rest_of_note(uv_handle_t *pipe, size_t suggested, uv_buf_t *buffer) {
  (void)suggested;
  worker *self = pipe->data;
  *buffer = self->body ? (uv_buf_t){self->body + self->received, self->note.bytes - self->received}
                       : (uv_buf_t){(char *)&self->note + self->received, sizeof self->note - self->received};
}

static void on_read(uv_stream_t *pipe, ssize_t bytes, const uv_buf_t *buffer) {
  (void)buffer;
  worker *self = pipe->data;
  if (bytes < 0 || (bytes > 0 && self->is_ready && !self->work)) {
    put_down(self);  // Its exit says why.
    return;
  }
  self->received += (size_t)bytes;
  if (!self->body) {
    if (self->received < sizeof self->note) return;
    self->received = 0;
    self->body = self->note.bytes <= INT32_MAX ? malloc(self->note.bytes + 1) : NULL;
    if (!self->body) {
      fail(self, td_out_of_memory());
      return;
    }
  }
  if (self->received == self->note.bytes) deliver(self);
}

typedef struct outgoing {
  uv_write_t write;
  td_note note;
  void *body;
} outgoing;

static void on_sent(uv_write_t *write, int result) {
  (void)result;  // A worker that does not read has died.
  free(((outgoing *)write)->body);
  free(write);
}

// Takes the body.
static void send_note(worker *self, td_note_kind kind, td_bytes *body) {
  outgoing *sent = malloc(sizeof *sent);
  if (!sent) {
    put_down(self);
    return;
  }
  *sent = (outgoing){.note = {kind, 0, body->size}, .body = (void *)body->data};
  body->data = NULL;
  uv_buf_t parts[] = {{(char *)&sent->note, sizeof sent->note}, {sent->body, body->size}};
  if (uv_write(&sent->write, (uv_stream_t *)&self->pipe, parts, body->size ? 2 : 1, on_sent) < 0) {
    on_sent(&sent->write, 0);
    put_down(self);
  }
}

// Not by uv_spawn, whose child any signal to the whole job would end until it has come to ignore them. Returns an errno
// value.
static int start_process(worker *self, int socket) {
  const td_pool *pool = self->pool;
  char server_pid[24], memory_limit[24], threads[24];
  snprintf(threads, sizeof threads, "%d", (int)pool->options->threads);
  snprintf(server_pid, sizeof server_pid, "%d", getpid());
  snprintf(memory_limit, sizeof memory_limit, "%" PRIu64, pool->options->compile_memory_limit);
  char *arguments[TD_WORKER_ARGUMENT_COUNT + 1] = {"tensord",
                                                   TD_WORKER_FLAG,
                                                   server_pid,
                                                   memory_limit,
                                                   pool->options->cpu ? (char *)pool->options->cpu : "",
                                                   threads,
                                                   self->is_for_gpus ? "1" : "0"};
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_t actions;
  sigset_t blocked = td_job_signals();
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  if (!error) error = posix_spawn_file_actions_adddup2(&actions, self->last_words, STDERR_FILENO);
  if (!error) error = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  // This very build, even if its file has been replaced.
  if (!error) error = posix_spawn(&self->pid, "/proc/self/exe", &actions, &attributes, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  return error;
}

static int start_worker(worker *self) {
  int ends[2], result = uv_socketpair(SOCK_STREAM, 0, ends, 0, 0);
  if (result < 0) return result;
  if ((result = uv_pipe_open(&self->pipe, ends[0])) < 0) close(ends[0]);
  if (!result) result = uv_signal_start(&self->child_ended, on_child_ended, SIGCHLD);
  if (!result) result = -start_process(self, ends[1]);
  close(ends[1]);
  return result;
}

static td_status cannot_start(int result) {
  return td_error(TD_RESOURCE_EXHAUSTED, "cannot start a compile worker: %s", uv_strerror(result));
}

static td_status spawn(td_pool *pool) {
  int last_words = memfd_create("compiler messages", MFD_CLOEXEC);
  if (last_words < 0) return cannot_start(-errno);
  worker *self = malloc(sizeof *self);
  if (!self) {
    close(last_words);
    return td_out_of_memory();
  }
  *self = (worker){
      .pool = pool, .open_handles = HANDLES_PER_WORKER, .last_words = last_words, .is_for_gpus = pool->is_for_gpus};
  uv_pipe_init(pool->loop, &self->pipe, 0);
  uv_timer_init(pool->loop, &self->deadline);
  uv_signal_init(pool->loop, &self->child_ended);
  DL_APPEND(pool->workers, self);
  int result = start_worker(self);
  self->child_ended.data = self->pipe.data = self->deadline.data = self;
  if (result < 0) {
    discard(self);
    return cannot_start(result);
  }
  uv_read_start((uv_stream_t *)&self->pipe, lend_rest_of_note, on_read);
  return NULL;
}

// ---- The pool ----

static td_work *dequeue(td_pool *pool, td_work *work) {
  DL_DELETE(pool->queue, work);
  work->prev = NULL;
  return work;
}

static void assign(worker *self, td_work *work) {
  self->work = work;
  self->has_had_work = true;
  work->worker = self;
  uv_timer_start(&self->deadline, on_deadline, self->pool->options->compile_timeout * 1000, 0);
  send_note(self, TD_NOTE_OPTIONS, &work->options);
  send_note(self, TD_NOTE_PROGRAM, &work->program);
}

static size_t count_workers_of(const td_pool *pool, const void *user) {
  size_t count = 0;
  for (const worker *other = pool->workers; other; other = other->next)
    count += other->work && other->work->payer->user == user;
  return count;
}

// The oldest work of the user who has the fewest workers, who becomes its payer.
static td_work *choose_work(const td_pool *pool, size_t *fewest) {
  td_work *chosen = pool->queue;
  const void *last_user = NULL;
  *fewest = SIZE_MAX;
  for (td_work *work = chosen; work && *fewest; work = work->next) {
    for (const td_asker *asker = work->askers; asker && *fewest; last_user = asker->user, asker = asker->next) {
      size_t count = asker->user == last_user ? *fewest : count_workers_of(pool, asker->user);
      if (count >= *fewest) continue;
      *fewest = count;
      chosen = work;
      chosen->payer = asker;
    }
  }
  return chosen;
}

static void dispatch(td_pool *pool) {
  while (pool->queue) {
    size_t taken = 0, users_own = 0;
    worker *idle = NULL;
    for (worker *other = pool->workers; other; other = other->next) {
      taken += other->work || other->is_dying;
      if (!idle && !other->work && !other->is_dying) idle = other;
    }
    td_work *work = choose_work(pool, &users_own);
    // A compile cannot be interrupted, so a user who has no worker may get one beyond the limit.
    uint64_t limit = pool->options->compile_workers;
    if (taken >= (users_own ? limit : 2 * limit)) return;
    if (idle && work->is_for_gpu && !idle->is_for_gpus) {
      put_down(idle);
      continue;
    }
    if (idle) {
      assign(idle, dequeue(pool, work));
      continue;
    }
    td_status status = spawn(pool);
    if (status && taken) {
      td_status_free(status);  // The others will get to it.
      return;
    }
    if (status) work->on_failure(dequeue(pool, work), status);
  }
}

void td_pool_join(td_pool *pool, td_work *work, td_asker *asker) {
  DL_APPEND(work->askers, asker);
  if (work->prev) dispatch(pool);
}

void td_pool_leave(td_work *work, td_asker *asker) {
  DL_DELETE(work->askers, asker);
  if (work->payer == asker) work->payer = work->askers;
}

void td_pool_submit(td_pool *pool, td_work *work) {
  pool->is_for_gpus |= work->is_for_gpu;
  DL_APPEND(pool->queue, work);
  dispatch(pool);
}

void td_pool_go_on(td_work *work) {
  work->worker->awaits_verdict = false;
  send_note(work->worker, TD_NOTE_GO_ON, &(td_bytes){0});
}

void td_pool_withdraw(td_pool *pool, td_work *work) {
  if (work->prev) dequeue(pool, work);
  worker *self = work->worker;
  if (!self) return;
  if (self->awaits_verdict) {
    send_note(self, TD_NOTE_STOP, &(td_bytes){0});
  } else {
    put_down(self);
  }
  detach(self);
  dispatch(pool);
}

td_status td_pool_create(uv_loop_t *loop, const td_options *options, bool has_gpu, td_pool **pool) {
  *pool = malloc(sizeof **pool);
  if (!*pool) return td_out_of_memory();
  **pool = (td_pool){.loop = loop, .options = options, .is_for_gpus = has_gpu};
  TD_TRY(spawn(*pool));
  // So that a server that answers also compiles at full speed.
  struct pollfd first = {.events = POLLIN};
  if (uv_fileno((uv_handle_t *)&(*pool)->workers->pipe, &first.fd) == 0) poll(&first, 1, LONGEST_WARM_UP_MS);
  return NULL;
}

void td_pool_stop(td_pool *pool) {
  while (pool->workers) {
    worker *self = pool->workers;
    put_down(self);
    waitpid(self->pid, NULL, 0);
    discard(self);
  }
}

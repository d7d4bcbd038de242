#include "devices/job/job.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/spin.h"
#include "devices/job/presence.h"
#include "devices/job/rounds.h"
#include "devices/job/turns.h"
#include "devices/job/ucx.h"

typedef struct command {
  td_link_message message;
  struct command *prev, *next;
  _Alignas(8) char body[];
} command;

typedef struct job {
  td_member member;
  td_presence presence;
  int listener, bell, stop;
  td_job_exchange *exchanges;
  atomic_bool has_mail, is_asleep;

  // These are under the mutex. Every exchange is for a launch that an earlier command has begun.
  command *commands;
  td_job_exchange *new_exchanges;
  bool has_lost_command, is_closed, is_dialed;
  int dialed;  // A socket, or a negated errno.
  struct job *next;
} job;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static job *jobs;
static size_t closing_count;

// ---- Commands ----

static int dial(void *owner, uint32_t other) {
  job *self = owner;
  td_member_tell(&self->member, (td_link_message){TD_JOB_DIAL, other}, NULL);
  pthread_mutex_lock(&mutex);
  while (!self->is_dialed && !self->is_closed) pthread_cond_wait(&changed, &mutex);
  int dialed = self->is_dialed ? self->dialed : -ECANCELED;
  self->is_dialed = false;
  pthread_mutex_unlock(&mutex);
  return dialed;
}

static td_status open_member(job *self, const td_job_opening *opening) {
  td_member *member = &self->member;
  if (self->listener < 0) return td_error(TD_RESOURCE_EXHAUSTED, "its process has no descriptor to spare");
  if (!(member->peers = calloc(opening->member_count, sizeof *member->peers))) return td_out_of_memory();
  member->number = opening->member;
  member->count = opening->member_count;
  member->timeout_seconds = opening->timeout_seconds;
  TD_TRY(
      td_transport_open(&(td_sockets_options){*opening, self->listener, self->stop, dial, self}, &member->transport));
  td_job_address address;
  TD_TRY(td_transport_address(member->transport, &address));
  td_member_tell(member, (td_link_message){TD_JOB_OPENED, .bytes = sizeof address}, &address);
  return NULL;
}

static void obey(job *self, const command *next) {
  td_member *member = &self->member;
  td_link_message message = next->message;
  td_launch *launch =
      message.kind >= TD_JOB_SHARE && message.kind <= TD_JOB_END ? td_launch_find(member, message.detail) : NULL;
  td_status fault = NULL;
  switch (message.kind) {
  case TD_JOB_OPEN: fault = open_member(self, (const td_job_opening *)next->body); break;
  case TD_JOB_JOIN: fault = td_presence_join(&self->presence, (const td_job_address *)next->body); break;
  case TD_JOB_BEGIN: td_launch_begin(member, message.detail, (const td_job_launch *)next->body, message.bytes); break;
  case TD_JOB_SHARE:
    if (launch) td_launch_share(launch, (td_bytes){next->body, message.bytes});
    break;
  case TD_JOB_BROADCAST:
    if (launch) td_launch_broadcast(launch, (td_bytes){next->body, message.bytes});
    break;
  case TD_JOB_END:
    if (launch) td_launch_end(launch, td_link_outcome(message, next->body));
    break;
  default: break;
  }
  if (fault) td_member_lose(member, fault);
}

// ---- Exchanges ----

static td_status gone(void) {
  return td_error(TD_CANCELLED, "the run was cancelled");
}

static void begin_exchange(job *self, td_job_exchange *added) {
  td_member *member = &self->member;
  td_launch *launch = added->own_launch = td_launch_find(member, added->launch);
  added->rounds = launch ? td_rounds_begin(launch, member->number, added->exchange, added->group, added->slices) : NULL;
  if (added->rounds) {
    td_launch_hold(launch);
    DL_APPEND(self->exchanges, added);
    return;
  }
  td_status cause = launch ? td_launch_failure(launch) : member->loss;
  added->done(added, cause ? td_status_clone(cause) : gone());
}

static bool advance_exchanges(job *self) {
  bool has_advanced = false;
  td_job_exchange *one = NULL, *next = NULL;
  DL_FOREACH_SAFE(self->exchanges, one, next) {
    has_advanced |= td_rounds_advance(one->rounds);
    if (!td_rounds_are_over(one->rounds)) continue;
    td_status outcome = td_status_clone(td_launch_failure(one->own_launch));
    DL_DELETE(self->exchanges, one);
    td_rounds_free(one->rounds);
    td_launch_release(one->own_launch);
    one->done(one, outcome);
    has_advanced = true;
  }
  return has_advanced;
}

// Only when the thread has found nothing to do. A rank that has just come to an exchange has left mail.
static void report_stalls(job *self) {
  for (td_job_exchange *one = self->exchanges; one; one = one->next) {
    const td_job_exchange *first = self->exchanges;
    while (first->own_launch != one->own_launch) first = first->next;
    if (first == one && one->is_stalled(one) && !self->has_mail) td_launch_stall(one->own_launch);
  }
}

// ---- The thread ----

static bool read_mail(job *self) {
  if (!self->has_mail) return false;
  pthread_mutex_lock(&mutex);
  self->has_mail = false;
  command *commands = self->commands, *next = NULL;
  td_job_exchange *exchanges = self->new_exchanges, *following = NULL;
  self->commands = NULL;
  self->new_exchanges = NULL;
  bool has_lost_command = self->has_lost_command, is_closed = self->is_closed;
  pthread_mutex_unlock(&mutex);
  if (has_lost_command) td_member_lose(&self->member, td_out_of_memory());
  for (; commands; commands = next) {
    next = commands->next;
    obey(self, commands);
    explicit_bzero(commands->body, commands->message.bytes);
    free(commands);
  }
  for (; exchanges; exchanges = following) {
    following = exchanges->next;
    begin_exchange(self, exchanges);
  }
  if (is_closed) td_presence_leave(&self->presence);
  return true;
}

static void sleep_briefly(job *self) {
  eventfd_t rings = 0;
  self->is_asleep = true;
  if (!self->has_mail) td_presence_wait(&self->presence, self->bell);
  if (!atomic_exchange(&self->is_asleep, false)) eventfd_read(self->bell, &rings);
}

static void free_job(job *self) {
  const int files[] = {self->listener, self->bell, self->stop, self->is_dialed ? self->dialed : -1};
  for (size_t i = 0; i < TD_COUNT(files); i++) {
    if (files[i] >= 0) close(files[i]);
  }
  td_status_free(self->member.loss);
  free(self->member.peers);
  free(self);
}

// False if there was nothing to do. Without a turn, only the data that is already under way moves.
static bool work(job *self, bool *has_pulsed) {
  bool is_busy = read_mail(self), needs_turn = self->exchanges;
  bool has_turn = needs_turn && td_members_take_turn(self->member.server.allotment);
  is_busy |= td_presence_advance(&self->presence, has_pulsed);
  if (!has_turn) return is_busy || needs_turn;
  is_busy |= advance_exchanges(self);
  td_members_end_turn();
  return is_busy;
}

static void *serve(void *context) {
  job *self = context;
  pthread_setname_np(pthread_self(), "job");
  bool is_due = false;
  for (td_spin spin = {0}; !td_presence_is_over(&self->presence) || self->exchanges;) {
    if (work(self, &is_due)) {
      spin = (td_spin){self->exchanges ? TD_SPIN_NS : 0};
    } else if (is_due) {
      is_due = false;
      report_stalls(self);
    } else if (!spin.ns || !td_spin_on(&spin)) {
      sleep_briefly(self);
    }
  }
  td_presence_free(&self->presence);
  free_job(self);
  OPENSSL_thread_stop();  // The process may exit before this thread does.
  pthread_mutex_lock(&mutex);
  closing_count--;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&mutex);
  return NULL;
}

// ---- Other threads ----

static td_status start_job(td_member member, int listener) {
  job *self = malloc(sizeof *self);
  if (!self) {
    if (listener >= 0) close(listener);
    return td_out_of_memory();
  }
  *self = (job){member, {&self->member}, listener, eventfd(0, EFD_CLOEXEC), eventfd(0, EFD_CLOEXEC)};
  pthread_t thread;
  int error = self->bell < 0 || self->stop < 0 ? errno : pthread_create(&thread, NULL, serve, self);
  if (error) {
    free_job(self);
    return td_error(TD_RESOURCE_EXHAUSTED, "cannot start the job's thread: %s", strerror(error));
  }
  pthread_detach(thread);
  pthread_mutex_lock(&mutex);
  LL_PREPEND(jobs, self);
  pthread_mutex_unlock(&mutex);
  return NULL;
}

// These three need the mutex.
static job *job_named(uint64_t name) {
  job *found = NULL;
  LL_SEARCH_SCALAR(jobs, found, member.name, name);
  return found;
}

static void ring(job *self) {
  self->has_mail = true;
  if (atomic_exchange(&self->is_asleep, false)) eventfd_write(self->bell, 1);
}

static void deliver(job *self, td_link_message message, const void *body, int *file) {
  if (message.kind == TD_JOB_DIALED) {
    self->is_dialed = true;
    self->dialed = *file >= 0 ? *file : -(int)(message.number ? message.number : EMFILE);
    *file = -1;
    pthread_cond_broadcast(&changed);
    return;
  }
  if (message.kind == TD_JOB_CLOSE) {
    LL_DELETE(jobs, self);
    self->is_closed = true;
    closing_count++;
    eventfd_write(self->stop, 1);
    pthread_cond_broadcast(&changed);
  } else {
    command *added = calloc(1, sizeof *added + message.bytes + 1);
    self->has_lost_command |= !added;
    if (added) added->message = message;
    if (added && message.bytes) memcpy(added->body, body, message.bytes);
    if (added) DL_APPEND(self->commands, added);
  }
  ring(self);
}

void td_job_hear(td_job_server server, td_link_message message, const void *body, int file) {
  if (message.kind == TD_JOB_LISTEN) {
    td_member member = {message.subject, server};
    td_status status = start_job(member, file);
    if (status) td_member_tell_outcome(&member, (td_link_message){TD_JOB_LOST}, status);
    td_status_free(status);
    return;
  }
  pthread_mutex_lock(&mutex);
  job *self = job_named(message.subject);
  if (self) deliver(self, message, body, &file);
  pthread_mutex_unlock(&mutex);
  if (file >= 0) close(file);
}

td_status td_job_exchange_start(td_job_exchange *exchange) {
  pthread_mutex_lock(&mutex);
  job *self = job_named(exchange->member);
  if (self) {
    DL_APPEND(self->new_exchanges, exchange);
    ring(self);
  }
  pthread_mutex_unlock(&mutex);
  return self ? NULL : td_error(TD_UNAVAILABLE, "the job has ended");
}

void td_jobs_prepare(void) {
  td_status_free(td_load_ucx());
  td_job_seal(&(td_job_opening){0}, "loading OpenSSL", (td_bytes){"", 0}, (uint8_t[TD_SEAL_BYTES]){0});
}

void td_jobs_await_closed(void) {
  pthread_mutex_lock(&mutex);
  while (closing_count) pthread_cond_wait(&changed, &mutex);
  pthread_mutex_unlock(&mutex);
}

#include "server/server.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "compiler/compile.h"
#include "core/wire/signals.h"
#include "devices/job/job.h"
#include "server/access.h"
#include "server/base/loop.h"
#include "server/compile/compiler.h"
#include "server/dispatch.h"
#include "server/http.h"
#include "server/places.h"
#include "server/state/job.h"
#include "server/state/ledger.h"
#include "server/state/stored_names.h"
#include "server/state/stored_queues.h"

enum {
  // Completions bring more: a run ends, and then its result is read. Taking those too saves the client a wake-up.
  ROUNDS_PER_TURN = 3,
  CHORE_INTERVAL_MS = 1000,
  // For cancelled runs to stop. Only a kernel that cannot be cut into tiles takes longer.
  EXIT_GRACE_MS = 2000,
  // For one request, decoded. A message of many empty parts can take a hundred times its size.
  SCRATCH_BYTES = 64 << 20,
};

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

typedef struct server {
  td_loop loop;
  const td_options *options;
  td_arena arena;
  td_target cpu;
  td_service service;
  td_access access;
  td_ledger ledger;
  td_http http;
  td_listener listeners[TD_MAX_LISTENERS];
  uv_signal_t signals[TD_COUNT(handled_signals)];
  int owner_signals;  // A signalfd, or -1.
  uv_poll_t owner_watch;
  uv_timer_t chore_timer, stop_timer;
  enum { SERVING, DRAINING, STOPPING } phase;
  bool has_saved_queues;
  uint64_t disk_jobs_seen;
  td_connections connections;
} server;

static server *server_of(const void *handle) {
  return (server *)((const uv_handle_t *)handle)->loop;
}

// ---- Stopping ----

static void save_queues(server *self) {
  if (!self->has_saved_queues) td_queues_save(&self->service);
  self->has_saved_queues = true;
}

// Not while the disk is at work.
static void give_up(uv_timer_t *timer) {
  server *self = server_of(timer);
  const td_store *store = &self->service.store;
  bool is_saving = store->jobs || self->ledger.is_working || store->jobs_ever != self->disk_jobs_seen ||
                   (store->folder && !self->has_saved_queues);
  if (!store->jobs) save_queues(self);
  self->disk_jobs_seen = store->jobs_ever;
  if (is_saving) {
    uv_timer_start(timer, give_up, EXIT_GRACE_MS, 0);
    return;
  }
  td_ledger_close(&self->ledger);
  TD_LOG(TD_WARNING, "stop", TD_LOG_TEXT("message", "a cancelled run has not stopped"));
  td_log_flush();
  _exit(EXIT_SUCCESS);
}

static void drop_clients(uv_timer_t *timer) {
  server *self = server_of(timer);
  self->phase = STOPPING;
  self->service.arrays.is_stopping = true;
  self->disk_jobs_seen = self->service.store.jobs_ever;
  for (td_client *client = self->service.clients; client; client = client->next) {
    td_connection_close(&client->connection, td_error(TD_UNAVAILABLE, "the server is stopping"));
  }
  uv_timer_start(timer, give_up, EXIT_GRACE_MS, 0);
}

// A second call ends the drain.
static void drain(server *self, const char *signal_name) {
  if (self->phase == DRAINING) drop_clients(&self->stop_timer);
  if (self->phase != SERVING) return;
  self->phase = DRAINING;
  self->service.is_draining = true;
  td_store_announce_stop(&self->service.store);
  sd_notify(0, "STOPPING=1");
  TD_LOG(TD_INFO, "drain", TD_LOG_TEXT("signal", signal_name), TD_LOG_COUNT("clients", self->service.open_clients));
  for (td_listener *listener = self->listeners; listener < self->listeners + TD_MAX_LISTENERS; listener++) {
    if (listener->socket.handle.loop) uv_close(&listener->socket.handle, NULL);
  }
  uv_timer_start(&self->stop_timer, drop_clients, self->options->drain_timeout * 1000, 0);
}

static void on_signal(uv_signal_t *handle, int number) {
  server *self = server_of(handle);
  if (number == SIGHUP) {
    td_access_reload(&self->access);
    td_users_reconfigure(&self->service);
    td_wake_all(&self->service.short_of_memory);
  } else {
    drain(self, number == SIGTERM ? "SIGTERM" : "SIGINT");
  }
}

static void on_owner_signal(uv_poll_t *watch, int result, int events) {
  (void)result;
  (void)events;
  server *self = server_of(watch);
  for (struct signalfd_siginfo sent; read(self->owner_signals, &sent, sizeof sent) == sizeof sent;) {
    if ((pid_t)sent.ssi_pid != self->options->owner && getppid() == self->options->owner) continue;
    drain(self, NULL);
    if (sent.ssi_code != SI_QUEUE) drain(self, NULL);  // The owner has ended, so no work is worth waiting for.
  }
}

// A client that holds handles may be between two requests of one job.
static bool has_work_in_hand(const td_service *service) {
  for (const td_client *client = service->clients; client; client = client->next) {
    const td_connection *connection = &client->connection;
    if (client->requests || client->handles || connection->is_resting || td_connection_queued_bytes(connection))
      return true;
  }
  return false;
}

static void go_on_stopping(server *self) {
  const td_service *service = &self->service;
  if (!service->open_clients && !service->store.jobs) save_queues(self);
  bool is_storing = !self->has_saved_queues || service->store.jobs || service->arrays.moves;
  if (!service->clients && !is_storing && td_compiler_is_idle(service->compiler)) uv_stop(&self->loop.uv);
}

// ---- Running ----

// libuv holds on to a connection that could not be accepted, and offers no other until it has been.
static void accept_client(server *self, td_listener *listener) {
  if (listener->socket.handle.type == UV_TCP) td_access_update(&self->access);
  listener->is_stalled = !td_client_accept(&self->service, &self->connections, &listener->socket.stream);
  self->service.has_chores = true;
}

static void do_chores(uv_timer_t *timer) {
  server *self = server_of(timer);
  self->service.has_chores = td_clients_drop_silent(&self->service);
  self->service.has_chores |= td_users_tidy(&self->service);
  self->service.has_chores |= td_jobs_tidy(&self->service);
  for (size_t i = 0; i < TD_MAX_LISTENERS && self->phase == SERVING; i++) {
    if (self->listeners[i].is_stalled) accept_client(self, &self->listeners[i]);
  }
}

static bool is_work_out(const td_service *service) {
  for (size_t i = 0; i < service->device_count; i++) {
    if (service->hardware[i].arbiter.busy) return true;
  }
  return service->compiler && !td_compiler_is_idle(service->compiler);
}

static bool turn(td_loop *loop) {
  server *self = (server *)loop;
  td_service *service = &self->service;
  bool has_worked = self->connections.resting;
  td_connections_begin_round(&self->connections);
  has_worked |= td_service_settle(service);
  for (int i = 0; i < ROUNDS_PER_TURN && td_completions_deliver(&loop->completions); i++) {
    td_service_settle(service);
    has_worked = true;
  }
  for (size_t i = 0; i < service->memory_count; i++) has_worked |= td_memory_review(&service->memories[i]);
  td_residence_review(&service->residence);
  if (service->has_chores && !uv_is_active((uv_handle_t *)&self->chore_timer)) {
    uv_timer_start(&self->chore_timer, do_chores, CHORE_INTERVAL_MS, 0);
  }
  if (self->phase == DRAINING && !has_work_in_hand(service)) drop_clients(&self->stop_timer);
  has_worked |= td_connections_flush(&self->connections);
  if (has_worked) td_ledger_wake(&self->ledger);
  if (self->phase == STOPPING) go_on_stopping(self);
  loop->is_work_out = is_work_out(service);
  return has_worked || service->arrays.has_moved || service->woken || service->finished;
}

static bool may_sleep(td_loop *loop) {
  return td_connections_close_mailboxes(&((server *)loop)->connections);
}

static void rest(td_loop *loop) {
  const td_service *service = &((server *)loop)->service;
  for (size_t i = 0; i < service->device_count; i++) {
    td_device *device = service->places[i].device;
    device->calls->trim(device);
  }
  malloc_trim(0);
}

static void on_connection(uv_stream_t *listener, int result) {
  server *self = server_of(listener);
  if (result < 0) {
    self->service.has_chores = true;
    if (!td_log_spend(&self->service.stranger_log_budget)) return;
    TD_LOG(TD_WARNING, "failure", TD_LOG_TEXT("call", "accept"), TD_LOG_TEXT("message", uv_strerror(result)));
    return;
  }
  accept_client(self, (td_listener *)listener);
}

// ---- Starting ----

static void prepare_process(void) {
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static sigset_t owner_signal_set(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, TD_CLIENT_SIGNAL);
  return set;
}

// Until it is blocked, the signal ends the process, so the parent that was seen is the owner.
pid_t td_find_owner(void) {
  int number = 0;
  if (prctl(PR_GET_PDEATHSIG, &number) != 0 || number != TD_CLIENT_SIGNAL) return 0;
  pid_t owner = getppid();
  sigset_t set = owner_signal_set();
  sigprocmask(SIG_BLOCK, &set, NULL);
  return owner;
}

// A private server starts with the usual signals ignored, and leaves them so: they are for its client.
static td_status watch_signals(server *self) {
  if (!self->options->owner) {
    for (size_t i = 0; i < TD_COUNT(handled_signals); i++) {
      uv_signal_init(&self->loop.uv, &self->signals[i]);
      uv_signal_start(&self->signals[i], on_signal, handled_signals[i]);
    }
    return NULL;
  }
  sigset_t set = owner_signal_set();
  self->owner_signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
  int result = self->owner_signals < 0 ? -errno : uv_poll_init(&self->loop.uv, &self->owner_watch, self->owner_signals);
  if (!result) result = uv_poll_start(&self->owner_watch, UV_READABLE, on_owner_signal);
  return td_uv_status(result, TD_RESOURCE_EXHAUSTED, "cannot watch the client");
}

static td_status listen_on(server *self, const char *text, td_listener *listener) {
  td_listen_options how = {on_connection, self->options->socket_group, self->options->peer_timeout};
  TD_TRY(td_listen(&self->loop.uv, text, how, listener));
  if (listener->socket.handle.type == UV_TCP) {
    TD_TRY(td_access_start(&self->access, &self->service, &self->connections, listener));
  }
  TD_LOG(TD_INFO, "listen", TD_LOG_TEXT("address", listener->address.text));
  return NULL;
}

static td_status start(void *context) {
  server *self = context;
  const td_options *options = self->options;
  self->service = (td_service){
      .options = options, .loop = &self->loop.uv, .start_time = uv_hrtime(), .scratch = {.limit = SCRATCH_BYTES}};
  td_clients_init(&self->connections);
  uv_timer_init(&self->loop.uv, &self->chore_timer);
  uv_timer_init(&self->loop.uv, &self->stop_timer);
  TD_TRY(watch_signals(self));
  if (options->token_file) TD_TRY(td_tokens_read_shared(&self->service.tokens, options->token_file, true));
  // A private server has one user, whose flags are all that it follows.
  if (!options->owner || !options->is_config_default) TD_TRY(td_config_load(&self->service.config, options));
  TD_TRY(td_describe_cpu(options->cpu, (int)options->threads, &self->cpu));
  TD_TRY(td_places_open(&self->service, &self->arena, &self->loop.completions, options, &self->cpu));
  bool has_gpu = self->service.places[0].target->kind == TD_TARGET_CUDA;
  TD_TRY(td_compiler_create(&self->loop.uv, options, has_gpu, &self->service.compiler));
  TD_TRY(td_service_start(&self->service));
  td_ledger_start(&self->ledger, &self->service);
  TD_LOG(TD_INFO, "start", TD_LOG_TEXT("version", TD_VERSION), TD_LOG_COUNT("pid", (uint64_t)getpid()),
         TD_LOG_TEXT("cpu", self->cpu.processor), TD_LOG_COUNT("threads", options->threads),
         TD_LOG_COUNT("memory_limit", options->memory_limit), TD_LOG_COUNT("max_connections", options->max_connections),
         TD_LOG_TEXT("cache_dir", options->cache_dir));
  TD_TRY(td_names_load(&self->service));
  if (options->metrics_address) TD_TRY(td_http_start(&self->http, &self->service, options->metrics_address));
  if (!options->listen.count) TD_TRY(listen_on(self, td_default_address().text, self->listeners));
  for (size_t i = 0; i < options->listen.count; i++) {
    TD_TRY(listen_on(self, options->listen.items[i], &self->listeners[i]));
  }
  sd_notify(0, "READY=1");
  return NULL;
}

static void stop(server *self) {
  td_service *service = &self->service;
  td_jobs_await_closed();
  td_completions_deliver(&self->loop.completions);
  td_names_free(service);
  td_service_stop(service);
  if (service->compiler) td_compiler_stop(service->compiler);
  td_ledger_stop(&self->ledger);
  td_users_end_executors(service);
  for (size_t i = 0; i < service->device_count; i++) {
    td_device *device = service->places[i].device;
    device->calls->destroy(device);
  }
  td_loop_close(&self->loop);
  td_store_close(&service->store);
  if (self->owner_signals >= 0) close(self->owner_signals);
  if (service->compiler) td_compiler_free(service->compiler);
  td_http_stop(&self->http);
  td_access_free(&self->access);
  td_ledger_close(&self->ledger);
  td_users_free(service);
  td_config_free(&service->config);
  td_arena_free(&self->arena);
}

// An account that drifts would in time refuse work that fits.
static td_status check_accounts(const td_service *service) {
  for (const td_memory *memory = service->memories; memory < service->memories + service->memory_count; memory++) {
    if (!td_memory_held(memory) && !memory->in_runs && !memory->in_passing_runs) continue;
    return td_error(TD_INTERNAL, "%" PRIu64 " bytes of %s memory are still on the books", td_memory_held(memory),
                    memory->name);
  }
  return NULL;
}

td_status td_serve(const td_options *options) {
  prepare_process();
  server *self = calloc(1, sizeof *self);
  if (!self) return td_out_of_memory();
  self->options = options;
  self->owner_signals = -1;
  self->loop.turn = turn;
  self->loop.may_sleep = may_sleep;
  self->loop.rest = rest;
  td_status status = td_loop_init(&self->loop);
  if (!status) {
    status = td_arena_guard(&self->arena, start, self);
    if (!status) uv_run(&self->loop.uv, UV_RUN_DEFAULT);
    if (!status) TD_LOG(TD_INFO, "stop", TD_LOG_COUNT("runs", self->service.counters.runs.count));
    stop(self);
    if (!status) status = check_accounts(&self->service);
  }
  free(self);
  return status;
}

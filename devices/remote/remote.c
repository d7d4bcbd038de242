// The lives of a device's executors: starting one, hearing from it, watching it, and going on after its end.
#include "devices/remote/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/child/parent.h"
#include "devices/job/protocol.h"
#include "devices/remote/buffers.h"
#include "devices/remote/images.h"
#include "devices/remote/members.h"
#include "devices/remote/pinned.h"
#include "devices/remote/programs.h"
#include "devices/remote/streams.h"
#include "devices/remote/transfers.h"
#include "devices/remote/turns.h"

enum {
  WATCH_MS = 1000,
  // A machine with many GPUs whose driver is not yet loaded takes tens of seconds.
  START_SECONDS = 120,
  STOP_MS = 5000,
  FIRST_RETRY_MS = 250,
  LONGEST_RETRY_MS = 30000,
  // The rest is for guests. Starting again costs some milliseconds on the host, and up to a second on a GPU.
  TRIM_SECONDS = 2,
  HOST_IDLE_SECONDS = 10,
  GPU_IDLE_SECONDS = 60,
  HOST_DEFIANT_SECONDS = 10,
  GPU_DEFIANT_SECONDS = 60,  // A kernel that has started cannot be stopped.
  HOST_STUCK_SECONDS = 60,
  GPU_STUCK_SECONDS = 600,  // The driver may have to compile a program.
};

typedef struct supervised_device {
  remote_device proxy;
  td_device_calls calls;
  uv_timer_t timer;       // Watches the executor, or waits to start the next.
  remote_life *retiring;  // One that was idle, until its process is gone.
  td_status trouble;      // Why the server's own executor is not ready.
  bool was_ever_ready;
  uint64_t retry_ms, spare_bytes;
  uint32_t idle_seconds, stuck_seconds;
  uint64_t last_progress;
} supervised_device;

static void begin_life(supervised_device *self);

static bool is_gpu(const remote_device *proxy) {
  return proxy->options.gpu_counts != NULL;
}

static void set_trouble(supervised_device *self, td_status trouble) {
  td_status_free(self->trouble);
  self->trouble = trouble;
}

// ---- Hearing from the executor ----

static void add_count(_Atomic uint64_t *total, _Atomic uint64_t *counted, uint64_t reported) {
  if (reported <= *counted) return;
  *total += reported - *counted;
  *counted = reported;
}

static void add_up_counts(remote_life *life, td_gpu_counts *totals) {
  const td_gpu_counts *reported = &life->page->gpu_counts;
  for (size_t i = 0; i < TD_GPU_LIBRARY_COUNT; i++) {
    for (size_t j = 0; j < TD_LIBRARY_OUTCOME_COUNT; j++)
      add_count(&totals->library_calls[i][j], &life->counted.library_calls[i][j], reported->library_calls[i][j]);
  }
  for (size_t i = 0; i < TD_GRAPH_OUTCOME_COUNT; i++)
    add_count(&totals->graph_launches[i], &life->counted.graph_launches[i], reported->graph_launches[i]);
}

static td_status greet(supervised_device *self, td_link_message message, const char *body) {
  const td_remote_options *options = &self->proxy.options;
  if (self->proxy.life->is_ready) return remote_breach();
  if (options->on_greeting) TD_TRY(options->on_greeting(options->owner, message, body));
  if (message.kind != TD_REMOTE_READY) return NULL;
  self->proxy.life->is_ready = self->was_ever_ready = true;
  self->retry_ms = 0;
  set_trouble(self, NULL);
  if (options->is_servers) uv_timer_stop(&self->timer);
  return NULL;
}

static td_status hear(remote_device *proxy, td_link_message message, const char *body) {
  const td_remote_options *options = &proxy->options;
  switch (message.kind) {
  case TD_REMOTE_COUNTED:
  case TD_REMOTE_PROBING:
  case TD_REMOTE_READY: return greet((supervised_device *)proxy, message, body);
  case TD_REMOTE_FAULT: return td_error(TD_UNAVAILABLE, "%s", body);
  case TD_REMOTE_NOTICE:
    if (options->device.on_notice) options->device.on_notice(options->device.context, &proxy->base, body);
    return NULL;
  case TD_REMOTE_NEEDS_ROOM:
    if (options->device.on_full) options->device.on_full(options->device.context, &proxy->base);
    return NULL;
  case TD_REMOTE_PINNED: remote_on_pinned(proxy, message.subject); return NULL;
  case TD_REMOTE_SEALED: return remote_on_sealed(proxy, message, body);
  case TD_REMOTE_WRITTEN:
  case TD_REMOTE_READ_FAILED:
  case TD_REMOTE_READ_DONE: return remote_on_transfer_reply(proxy, message, body);
  case TD_REMOTE_LOADED: return remote_on_loaded(proxy, message, body);
  case TD_REMOTE_AT_FEED:
  case TD_REMOTE_MOVED:
  case TD_REMOTE_ENDED:
    if (is_gpu(proxy)) add_up_counts(proxy->life, options->gpu_counts);
    return remote_on_stream_reply(proxy, message, body);
  case TD_REMOTE_OFFERS:
  case TD_REMOTE_ID_MADE:
  case TD_REMOTE_CLIQUE_SIZE:
  case TD_REMOTE_BROKEN:
  case TD_REMOTE_NEEDS_SOCKET: return remote_on_gang_news(proxy, message, body);
  default: return td_is_about_job(message) ? remote_on_member_message(proxy, message, body) : remote_breach();
  }
}

static td_status on_message(void *owner, td_link_message message, char *body) {
  td_status fault = hear(((remote_life *)owner)->device, message, body);
  free(body);
  return fault;
}

static void on_sent(void *owner) {
  remote_grant_room(((remote_life *)owner)->device);
}

// ---- The end of a life ----

// Takes `cause`.
static void close_life(remote_device *proxy, td_status cause) {
  remote_life *life = proxy->life;
  life->cause = cause;
  td_seat_attach(&proxy->base.seat, NULL);
  if (life->shared) munmap(life->shared, td_remote_shared_bytes(proxy->ring_bytes));
  remote_drop_transfers(proxy, cause);
  remote_drop_pinned(proxy);
  remote_fail_seals(proxy, cause);
  remote_fail_streams(proxy);
  remote_fail_gangs(proxy);
}

static void retry(uv_timer_t *timer) {
  begin_life(TD_CONTAINER(timer, supervised_device, timer));
}

// Takes `reason`.
static void end_life(supervised_device *self, td_status reason) {
  remote_device *proxy = &self->proxy;
  const td_remote_options *options = &proxy->options;
  bool was_ready = proxy->life->is_ready, is_first = options->is_servers && !self->was_ever_ready;
  const char *words = td_status_message(reason);
  td_status cause = was_ready  ? td_error(TD_ABORTED, "%s failed, and what it held is lost: %s", options->name, words)
                    : is_first ? td_status_clone(reason)
                               : td_error(TD_UNAVAILABLE, "%s is down: %s", options->name, words);
  td_status_free(reason);
  uv_timer_stop(&self->timer);
  remote_life *ended = remote_life_retain(proxy->life);
  close_life(proxy, cause);
  remote_interrupt_loads(proxy, cause, was_ready);
  if (options->is_servers) set_trouble(self, td_status_clone(cause));
  if (ended->child && !is_first && options->device.on_fault)
    options->device.on_fault(options->device.context, &proxy->base, cause);
  remote_life_release(ended);
  // Requests wait for the next executor, unless it is starting that fails.
  if (was_ready && proxy->life->cause && (options->is_servers || proxy->loading)) begin_life(self);
  if (was_ready || !options->is_servers || is_first) return;
  self->retry_ms = TD_MIN(TD_MAX(2 * self->retry_ms, FIRST_RETRY_MS), LONGEST_RETRY_MS);
  uv_timer_start(&self->timer, retry, self->retry_ms, 0);
}

static void tell_of_change(const remote_life *life, bool has_started) {
  const td_remote_options *options = &life->device->options;
  if (options->on_change) options->on_change(options->owner, life->pid, has_started);
}

static void on_end(void *owner, const td_child_end *end) {
  remote_life *life = owner;
  supervised_device *self = (supervised_device *)life->device;
  tell_of_change(life, false);
  if (life == self->retiring) {
    td_status_free(end->reason);
    remote_life_release(life);
    self->retiring = NULL;
    return;
  }
  td_status reason = end->reason ? end->reason : td_error(TD_UNAVAILABLE, "its executor died (%s)", end->how);
  end_life(self, *end->last_words ? td_status_append(reason, ": %s", end->last_words) : reason);
}

// ---- Watching ----

static void retire(supervised_device *self) {
  uv_timer_stop(&self->timer);
  self->retiring = remote_life_retain(self->proxy.life);
  td_child_kill(self->retiring->child, NULL);
  close_life(&self->proxy, td_error(TD_UNAVAILABLE, "its executor was idle"));
}

static void trim(td_device *device) {
  remote_tell(((remote_device *)device)->life, (td_link_message){TD_REMOTE_TRIM});
}

// Killing is the last resort against code that does not yield.
static td_status check_guest(supervised_device *self) {
  remote_device *proxy = &self->proxy;
  unsigned patience = is_gpu(proxy) ? GPU_DEFIANT_SECONDS : HOST_DEFIANT_SECONDS;
  if (proxy->base.seat.threads && remote_count_defiance(proxy) > patience)
    return td_error(TD_ABORTED, "its executor did not stop a cancelled run within %u s", patience);
  patience = is_gpu(proxy) ? GPU_STUCK_SECONDS : HOST_STUCK_SECONDS;
  uint64_t progress = proxy->write_ring.freed + proxy->read_ring.freed + proxy->loads_ended;
  bool is_awaited = remote_has_transfers(proxy) || proxy->loading;
  self->stuck_seconds = is_awaited && progress == self->last_progress ? self->stuck_seconds + 1 : 0;
  self->last_progress = progress;
  if (self->stuck_seconds > patience)
    return td_error(TD_ABORTED, "its executor has moved no data and loaded no program for %u s", patience);
  return proxy->options.check ? proxy->options.check(proxy->options.owner, proxy->life->pid) : NULL;
}

static td_status check_start(const supervised_device *self) {
  if (uv_now(self->timer.loop) - self->proxy.life->start_ms < START_SECONDS * UINT64_C(1000)) return NULL;
  return td_error(TD_UNAVAILABLE, "its executor did not start in %d s", START_SECONDS);
}

static void watch(uv_timer_t *timer) {
  supervised_device *self = TD_CONTAINER(timer, supervised_device, timer);
  remote_device *proxy = &self->proxy;
  td_status fault = proxy->life->is_ready ? check_guest(self) : check_start(self);
  if (fault) td_child_kill(proxy->life->child, fault);
  if (!proxy->life->is_ready || td_child_is_dying(proxy->life->child)) return;
  self->idle_seconds = proxy->busy_streams || proxy->loading ? 0 : self->idle_seconds + 1;
  if (self->idle_seconds == TRIM_SECONDS) trim(&proxy->base);
  bool is_idle = self->idle_seconds >= (is_gpu(proxy) ? GPU_IDLE_SECONDS : HOST_IDLE_SECONDS);
  if (is_idle && !proxy->life->buffer_count && !proxy->life->member_count && !self->retiring) retire(self);
}

// ---- The start of a life ----

static td_status system_error(const char *what) {
  return td_error(TD_RESOURCE_EXHAUSTED, "%s: %s", what, strerror(errno));
}

// The seals keep the executor from taking pages away under the server.
static td_status share_memory(remote_life *life, int file) {
  size_t ring_bytes = life->device->ring_bytes, bytes = td_remote_shared_bytes(ring_bytes);
  bool is_made = file >= 0 && ftruncate(file, (off_t)bytes) == 0 &&
                 fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  char *shared = is_made ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  if (shared == MAP_FAILED) return system_error("cannot make memory to share with its executor");
  life->shared = shared;
  life->page = td_remote_page_in(shared, ring_bytes);
  td_seat_attach(&life->device->base.seat, &life->page->allotment);
  return NULL;
}

static td_status spawn(remote_life *life) {
  const td_remote_options *options = &life->device->options;
  int file = memfd_create("executor's rings", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  td_child_options child = {"its executor",      options->path, options->arguments, file,    TD_MOST_OUTCOME_BYTES,
                            options->is_servers, life,          on_message,         on_sent, on_end};
  td_status status = share_memory(life, file);
  if (!status) status = td_child_start(options->device.loop, &child, &life->child);
  if (file >= 0) close(file);
  return status;
}

static void begin_life(supervised_device *self) {
  remote_device *proxy = &self->proxy;
  remote_life *life = calloc(1, sizeof *life);
  if (!life) {
    remote_interrupt_loads(proxy, proxy->life->cause, false);
    if (proxy->options.is_servers) uv_timer_start(&self->timer, retry, FIRST_RETRY_MS, 0);
    return;
  }
  remote_life_release(proxy->life);
  proxy->life = life;
  life->references = 1;
  life->device = proxy;
  life->start_ms = uv_now(self->timer.loop);
  self->idle_seconds = self->stuck_seconds = 0;
  self->spare_bytes = 0;
  td_status status = spawn(life);
  if (status) {
    end_life(self, status);
    return;
  }
  life->pid = td_child_pid(life->child);
  uv_timer_start(&self->timer, watch, WATCH_MS, WATCH_MS);
  tell_of_change(life, true);
  remote_retry_loads(proxy);
}

static void rouse(remote_device *proxy) {
  ((supervised_device *)proxy)->idle_seconds = 0;
  if (proxy->life->cause && !proxy->options.is_servers) begin_life((supervised_device *)proxy);
}

void td_remote_start(td_device *device) {
  begin_life((supervised_device *)device);
}

td_status td_remote_await(td_device *device) {
  supervised_device *self = (supervised_device *)device;
  while (!self->was_ever_ready && !self->proxy.life->cause) {
    uv_update_time(self->timer.loop);
    watch(&self->timer);
    td_child_await(self->proxy.life->child, WATCH_MS);
  }
  return self->was_ever_ready ? NULL : td_status_clone(self->proxy.life->cause);
}

// ---- The device ----

void td_remote_forgo_images(td_device *device) {
  ((supervised_device *)device)->calls.allocate_image = NULL;
}

bool td_remote_is_in_use(const td_device *device) {
  const supervised_device *self = (const supervised_device *)device;
  return !self->proxy.life->cause || self->retiring || self->proxy.decoding_count;
}

void td_remote_hear_hosts(uint64_t launch, td_bytes bytes) {
  remote_on_far_offers(launch, bytes);
}

td_remote_memory td_remote_measure(const td_device *device) {
  const supervised_device *self = (const supervised_device *)device;
  const remote_life *life = self->proxy.life;
  if (life->cause) return (td_remote_memory){self->proxy.small_bytes};
  return (td_remote_memory){self->proxy.small_bytes, life->page->stranded_bytes, self->idle_seconds < TRIM_SECONDS};
}

void td_remote_limit_spares(td_device *device, uint64_t bytes) {
  supervised_device *self = (supervised_device *)device;
  if (bytes != self->spare_bytes) remote_tell(self->proxy.life, (td_link_message){TD_REMOTE_SPARE, .detail = bytes});
  self->spare_bytes = bytes;
}

static td_status check_health(td_device *device) {
  const supervised_device *self = (const supervised_device *)device;
  const remote_life *life = self->proxy.life;
  // The driver can take a while to let the process go.
  if (!self->trouble && !life->cause && td_child_is_dying(life->child))
    return td_error(TD_ABORTED, "%s failed: its executor died", self->proxy.options.name);
  return td_status_clone(self->trouble);
}

static void free_device(uv_handle_t *timer) {
  free(TD_CONTAINER(timer, supervised_device, timer));
}

static void destroy(td_device *device) {
  supervised_device *self = (supervised_device *)device;
  remote_life *life = self->proxy.life;
  if (!life->cause) {
    td_child_stop(life->child, self->proxy.options.is_servers && life->is_ready ? STOP_MS : 0);
    close_life(&self->proxy, td_error(TD_UNAVAILABLE, "the server is stopping"));
  }
  if (self->retiring) td_child_stop(self->retiring->child, 0);
  remote_life_release(self->retiring);
  remote_life_release(life);
  td_status_free(self->trouble);
  uv_close((uv_handle_t *)&self->timer, free_device);
}

td_status td_remote_create(const td_remote_options *options, td_device **device) {
  static const td_device_calls calls = {
      .allocate = remote_allocate,
      .release = remote_release,
      .write = remote_write,
      .await_room = remote_await_room,
      .read = remote_read_buffers,
      .pin = remote_pin,
      .unpin = remote_unpin,
      .write_pinned = remote_write_pinned,
      .allocate_image = remote_allocate_image,
      .seal = remote_seal,
      .borrow = remote_borrow,
      .give_back = remote_give_back,
      .load = remote_load,
      .open_stream = remote_open_stream,
      .close_stream = remote_close_stream,
      .run = remote_run,
      .cancel = remote_cancel,
      .resume = remote_resume,
      .tell_member = remote_tell_member,
      .check_health = check_health,
      .trim = trim,
      .destroy = destroy,
  };
  supervised_device *self = calloc(1, sizeof *self);
  remote_life *unborn = calloc(1, sizeof *unborn);
  if (!self || !unborn) {
    free(self);
    free(unborn);
    return td_out_of_memory();
  }
  // A request meets this cause only if there is no memory for a new life.
  *unborn = (remote_life){1, td_out_of_memory()};
  size_t ring_bytes = options->gpu_counts ? TD_GPU_RING_BYTES : TD_HOST_RING_BYTES;
  self->calls = calls;
  self->proxy =
      (remote_device){{&self->calls, options->kind, options->gpu_counts}, *options, ring_bytes, unborn, rouse};
  uv_timer_init(options->device.loop, &self->timer);
  *device = &self->proxy.base;
  return NULL;
}

#include "server/base/executors.h"

#include <fcntl.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/clock.h"
#include "core/base/plain_text.h"
#include "devices/host/resident.h"
#include "devices/remote/remote.h"
#include "server/base/machine.h"

enum {
  // An executor that holds twice what it is charged for, and this much more, for so long, is not to be believed.
  TOLERATED_BYTES = 256 << 20,
  TOLERATED_SECONDS = 3,
};

// ---- Hardware ----

static void tick(uv_timer_t *ticker) {
  if (!td_arbiter_tick(&TD_CONTAINER(ticker, td_hardware, ticker)->arbiter)) uv_timer_stop(ticker);
}

static void start_ticking(td_arbiter *arbiter) {
  uv_timer_t *ticker = &TD_CONTAINER(arbiter, td_hardware, arbiter)->ticker;
  if (!uv_is_active((uv_handle_t *)ticker)) uv_timer_start(ticker, tick, TD_TICK_MS, TD_TICK_MS);
}

void td_hardware_init(td_hardware *hardware, const td_place *place, uint32_t threads, td_remote_options guest_options) {
  *hardware = (td_hardware){place, {threads, td_now_ns, start_ticking}, .guest_options = guest_options};
  uv_timer_init(guest_options.device.loop, &hardware->ticker);
  place->device->seat.arbiter = &hardware->arbiter;
}

void td_hardware_make_room(td_hardware *hardware, const td_device *asker) {
  enum { LEAST_INTERVAL_MS = 20 };  // Or one executor could keep all others busy.
  uint64_t now = uv_now(hardware->ticker.loop);
  if (now < hardware->next_trim_ms) return;
  hardware->next_trim_ms = now + LEAST_INTERVAL_MS;
  td_device *own = hardware->place->device;
  if (own != asker) own->calls->trim(own);
  for (const td_executor *next = hardware->running; next; next = next->next) {
    if (next->place->device != asker) next->place->device->calls->trim(next->place->device);
  }
}

void td_hardware_count_overhead(td_hardware *hardware) {
  if (!hardware->guest_options.gpu_counts) return;
  uint64_t bytes = hardware->guest_options.gpu_counts->communicator_bytes;
  for (const td_executor *next = hardware->running; next; next = next->next)
    bytes += next->process_count * hardware->context_bytes;
  td_memory *card = hardware->place->memory;
  card->stranded = bytes - TD_MIN(bytes, hardware->unlimited_bytes);
  card->has_changed = true;
}

// ---- Executors ----

static void on_change(void *owner, pid_t pid, bool has_started) {
  td_executor *self = owner;
  td_hardware *hardware = self->hardware;
  if (has_started && !self->process_count++) DL_APPEND(hardware->running, self);
  if (!has_started && !--self->process_count) DL_DELETE(hardware->running, self);
  if (has_started) self->taken_cpu_ns = 0;
  if (has_started || pid == self->pid) self->pid = has_started ? pid : 0;
  td_hardware_count_overhead(hardware);
  if (!td_log_spend(&self->log_budget)) return;
  td_log_suppressed(&self->log_budget, self->place->memory->user, "executors");
  TD_LOG(TD_INFO, "executor", TD_LOG_TEXT("user", self->place->memory->user), TD_LOG_TEXT("device", self->place->name),
         TD_LOG_COUNT("pid", (uint64_t)pid), TD_LOG_TEXT("state", has_started ? "started" : "ended"));
}

static td_status check_size(void *owner, pid_t pid) {
  td_executor *self = owner;
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/status", pid);
  int file = TD_HAS_SHADOW_MEMORY ? -1 : open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return NULL;
  uint64_t resident = (uint64_t)td_read_resident(file).own, charged = td_memory_held(self->place->memory);
  close(file);
  uint64_t scratch = self->hardware->arbiter.threads * (uint64_t)TD_MAX_KERNEL_SCRATCH_BYTES;
  bool is_oversized = resident > 2 * charged + self->spare_bytes + scratch + TOLERATED_BYTES;
  self->oversized_seconds = is_oversized ? self->oversized_seconds + 1 : 0;
  if (self->oversized_seconds < TOLERATED_SECONDS) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "its executor took %s of memory, and its user is charged for %s",
                  td_size(resident).text, td_size(charged).text);
}

td_status td_executor_open(td_executor *executor, td_hardware *hardware, td_place *place) {
  td_remote_options options = hardware->guest_options;
  options.owner = executor;
  options.on_change = on_change;
  options.check = options.gpu_counts ? NULL : check_size;
  TD_TRY(td_remote_create(&options, &place->device));
  place->device->seat.arbiter = &hardware->arbiter;
  *executor = (td_executor){hardware, place};
  return NULL;
}

// The kernel counts it, so an executor cannot understate it.
int64_t td_executor_take_cpu_ns(td_executor *executor) {
  clockid_t clock = 0;
  if (!executor->pid || clock_getcpuclockid(executor->pid, &clock) != 0) return 0;
  int64_t fresh_ns = TD_MAX(td_cpu_time_ns(clock) - executor->taken_cpu_ns, 0);
  executor->taken_cpu_ns += fresh_ns;
  return fresh_ns;
}

bool td_executor_is_in_use(const td_executor *executor) {
  return executor->place && td_remote_is_in_use(executor->place->device);
}

void td_executor_close(td_executor *executor) {
  if (executor->process_count) DL_DELETE(executor->hardware->running, executor);
  if (executor->place) executor->place->device->calls->destroy(executor->place->device);
  *executor = (td_executor){0};
}

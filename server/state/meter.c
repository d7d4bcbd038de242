#include "server/state/meter.h"

#include "server/base/machine.h"

static bool is_gpu(const td_service *service, uint32_t device) {
  return service->places[device].memory != &service->memories[0];
}

static double *figure_of(td_user *user, td_figure figure) {
  user->has_figures = true;
  return &user->figures[figure];
}

static uint64_t note_peak(const td_service *service, td_user *user, bool on_gpus) {
  uint64_t held = 0;
  for (size_t i = on_gpus; i < (on_gpus ? service->memory_count : 1); i++) held += td_memory_held(&user->accounts[i]);
  td_figure peak = on_gpus ? TD_PEAK_GPU_MEMORY_BYTES : TD_PEAK_MEMORY_BYTES;
  if ((double)held > user->figures[peak]) *figure_of(user, peak) = (double)held;
  return held;
}

void td_meter_run(td_client *client, uint32_t device) {
  client->user->has_run_on_host |= !is_gpu(client->service, device);
  ++*figure_of(client->user, TD_RUNS);
  note_peak(client->service, client->user, is_gpu(client->service, device));
}

void td_meter_compile(td_user *user, uint64_t nanoseconds) {
  ++*figure_of(user, TD_COMPILES);
  *figure_of(user, TD_COMPILE_SECONDS) += (double)nanoseconds * 1e-9;
}

static void add_time(td_user *user, td_figure figure, int64_t nanoseconds) {
  if (nanoseconds > 0) *figure_of(user, figure) += (double)nanoseconds * 1e-9;
}

// Returns whether the user has a run going on.
static bool read_time(const td_service *service, td_user *user, int64_t servers_cpu_ns) {
  bool is_running = false, is_running_on_host = false;
  for (uint32_t device = 0; device < service->device_count; device++) {
    td_seat *seat = &user->places[device].device->seat;
    is_running |= seat->jobs != 0;
    if (is_gpu(service, device)) {
      add_time(user, TD_GPU_SECONDS, td_seat_take_gpu_ns(seat));
    } else {
      add_time(user, TD_CPU_SECONDS, td_executor_take_cpu_ns(&user->executors[device]));
      is_running_on_host |= seat->jobs != 0;
    }
  }
  if (user->owns_server && (user->has_run_on_host || is_running_on_host))
    add_time(user, TD_CPU_SECONDS, servers_cpu_ns);
  user->has_run_on_host = is_running_on_host;
  return is_running;
}

bool td_meters_read(td_service *service, double seconds) {
  // The loop counts too, since it does the short runs.
  int64_t cpu_ns = td_cpu_time_ns(CLOCK_PROCESS_CPUTIME_ID);
  bool is_running = false;
  for (td_user *user = service->users; user; user = user->hh.next) {
    for (size_t on_gpus = 0; on_gpus < TD_COUNT(user->last_held); on_gpus++) {
      double held = (double)user->last_held[on_gpus];
      if (held > 0) *figure_of(user, TD_MEMORY_BYTE_SECONDS + on_gpus) += held * seconds;
      user->last_held[on_gpus] = note_peak(service, user, on_gpus);
    }
    is_running |= read_time(service, user, cpu_ns - service->metered_cpu_ns);
  }
  service->metered_cpu_ns = cpu_ns;
  return is_running;
}

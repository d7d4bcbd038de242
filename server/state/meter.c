#include "server/state/meter.h"

static bool is_gpu(const td_service *service, uint32_t device) {
  return service->places[device].memory != &service->memories[0];
}

static double *figure_of(td_user *user, td_figure figure) {
  user->has_figures = true;
  return &user->figures[figure];
}

void td_meter_time(td_client *client, uint32_t device, uint64_t now) {
  td_lane *lane = &client->lanes[device];
  double *seconds = figure_of(client->user, is_gpu(client->service, device) ? TD_GPU_SECONDS : TD_CPU_SECONDS);
  if (!lane->is_paused) *seconds += (double)(now - TD_MAX(lane->busy_since, lane->metered_until)) * 1e-9;
  lane->metered_until = now;
}

void td_meter_pause(td_client *client, uint32_t device, bool is_paused) {
  td_meter_time(client, device, uv_hrtime());
  client->lanes[device].is_paused = is_paused;
}

static uint64_t note_peak(const td_service *service, td_user *user, bool on_gpus) {
  uint64_t held = 0;
  for (size_t i = on_gpus; i < (on_gpus ? service->memory_count : 1); i++) held += td_memory_held(&user->accounts[i]);
  td_figure peak = on_gpus ? TD_PEAK_GPU_MEMORY_BYTES : TD_PEAK_MEMORY_BYTES;
  if ((double)held > user->figures[peak]) *figure_of(user, peak) = (double)held;
  return held;
}

void td_meter_run(td_client *client, uint32_t device, uint64_t now) {
  td_meter_time(client, device, now);
  ++*figure_of(client->user, TD_RUNS);
  note_peak(client->service, client->user, is_gpu(client->service, device));
}

void td_meter_compile(td_user *user, uint64_t nanoseconds) {
  ++*figure_of(user, TD_COMPILES);
  *figure_of(user, TD_COMPILE_SECONDS) += (double)nanoseconds * 1e-9;
}

bool td_meters_read(td_service *service, double seconds) {
  for (td_user *user = service->users; user; user = user->hh.next) {
    for (size_t on_gpus = 0; on_gpus < TD_COUNT(user->last_held); on_gpus++) {
      double held = (double)user->last_held[on_gpus];
      if (held > 0) *figure_of(user, TD_MEMORY_BYTE_SECONDS + on_gpus) += held * seconds;
      user->last_held[on_gpus] = note_peak(service, user, on_gpus);
    }
  }
  uint64_t now = uv_hrtime();
  bool is_running = false;
  for (td_client *client = service->clients; client; client = client->next) {
    for (uint32_t device = 0; device < service->device_count; device++) {
      if (!client->lanes[device].running || client->lanes[device].is_paused) continue;
      td_meter_time(client, device, now);
      is_running = true;
    }
  }
  return is_running;
}

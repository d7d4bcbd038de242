// Users' executors, and the hardware that they share. A guest is any user but the server's own.
#pragma once

#include <uv.h>

#include "devices/remote/options.h"
#include "server/base/log.h"
#include "server/base/place.h"

// What all users of one device number have in common.
typedef struct td_hardware {
  const td_place *place;  // The server's own.
  td_arbiter arbiter;
  uv_timer_t ticker;
  td_remote_options guest_options;
  // Of a GPU: what each guest's executor takes of the card, and how much of the card lies beyond the memory limit.
  uint64_t context_bytes, unlimited_bytes;
  uint64_t next_trim_ms;
  struct td_executor *running;  // The guests' that have a process.
} td_hardware;

// `threads` is 0 for a GPU.
void td_hardware_init(td_hardware *hardware, const td_place *place, uint32_t threads, td_remote_options guest_options);

// Has all other users' devices give back the memory that they keep for reuse.
void td_hardware_make_room(td_hardware *hardware, const td_device *asker);

// Of a GPU: lowers the memory limit by what contexts and communicators take, where the card has no room beyond it.
void td_hardware_count_overhead(td_hardware *hardware);

// A guest's way to one device. Its process starts on demand.
typedef struct td_executor {
  td_hardware *hardware;
  td_place *place;  // The guest's.
  size_t process_count;
  pid_t pid;  // Of the newest, or 0 once that has ended.
  int64_t taken_cpu_ns;
  uint64_t spare_bytes;  // That it may keep for reuse.
  uint32_t oversized_seconds;
  td_log_budget log_budget;
  struct td_executor *prev, *next;
} td_executor;

// Gives the place a device of its own.
TD_MUST_USE td_status td_executor_open(td_executor *executor, td_hardware *hardware, td_place *place);
// These three accept a zeroed one. The first gives the CPU time that its process has had since the last call.
int64_t td_executor_take_cpu_ns(td_executor *executor);
bool td_executor_is_in_use(const td_executor *executor);
void td_executor_close(td_executor *executor);

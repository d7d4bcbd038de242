// What all clients share: the devices, the memories, the compiler, and the lists of who is there.
#pragma once

#include <uv.h>

#include "proto/service.pb-c.h"
#include "server/arrays/arrays.h"
#include "server/base/config.h"
#include "server/base/executors.h"
#include "server/base/log.h"
#include "server/base/options.h"
#include "server/base/place.h"
#include "server/base/spool.h"
#include "server/net/tokens.h"
#include "server/state/counters.h"
#include "server/state/residence.h"

typedef struct td_request td_request;
// Requests that wait for one thing. A request is in at most one such list.
typedef td_request *td_waiters;

typedef struct td_service {
  const td_options *options;
  uv_loop_t *loop;
  td_completions *completions;
  uint32_t device_count, memory_count;
  td_place places[TD_MAX_DEVICES];  // With whole memories, so nothing is allocated through these.
  td_hardware hardware[TD_MAX_DEVICES];
  Td__Device descriptions[TD_MAX_DEVICES];
  td_memory memories[TD_MAX_MEMORIES];
  td_residence residence;
  const char *gpu_refusals[TD_MAX_GPUS];  // By ordinal, why a GPU is not among the devices.
  struct td_compiler *compiler;
  td_tokens tokens;
  td_config config;
  struct td_ledger *ledger;
  int64_t metered_cpu_ns;  // Of this process.
  uint64_t id;             // As DeviceList.server_id.
  uint64_t start_time;
  td_counters counters;
  bool is_draining, are_tokens_unreadable;
  bool has_chores;  // Something needs looking at in a second.

  struct td_user *users;
  // Those whose connection has closed stay until their requests are gone. Strangers have not said Hello.
  struct td_client *clients, *strangers;
  size_t open_clients, stranger_count;  // The first counts strangers too.
  size_t most_strangers;
  td_log_budget stranger_log_budget;
  struct td_job *jobs;
  struct td_name *names;  // Everybody's, oldest first.
  uint64_t names_ever;
  bool is_changing_names;     // On the disk.
  td_waiters awaiting_names;  // For that to end, or for one to be opened.
  td_store store;
  struct td_stored_file *unreadable_files;  // Found at the start.
  td_arrays arrays;
  td_waiters awaiting_moves;

  // Requests other than runs that wait for memory: the first of each line, and their data.
  td_waiters short_of_memory;
  size_t entries_short_of_memory;
  uv_timer_t memory_timer;
  td_spool spool;
  // Look for runs that nothing observes.
  uv_timer_t sweep_timer;
  uint64_t sweeps;
  uint64_t gangs_started;

  td_waiters woken, finished;
  td_arena scratch;  // Guarded while a request starts or advances, and freed afterwards.
} td_service;

// Once the places and the compiler are there: fits the service to what the system allows, and watches its memory.
TD_MUST_USE td_status td_service_start(td_service *service);
void td_service_stop(td_service *service);
// With its present health, in the service's scratch arena.
Td__Device *td_place_describe(td_service *service, uint32_t device);

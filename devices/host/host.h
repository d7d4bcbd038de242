// What the devices that compute in their process's own memory share: buffers, streams and threads. Each adds an engine.
#pragma once

#include "devices/device.h"
#include "devices/host/gang.h"
#include "devices/host/members.h"
#include "devices/host/memory.h"
#include "devices/host/threads.h"

typedef struct td_host_device td_host_device;

typedef enum td_engine_state {
  TD_ENGINE_DONE,
  TD_ENGINE_YIELDED,
  TD_ENGINE_AT_FEED,
  TD_ENGINE_AT_EXCHANGE,  // It has been made when `advance` is next called.
} td_engine_state;

// What is expected of a run, until its end or its next feed.
typedef enum td_run_length {
  TD_RUN_LONG,
  TD_RUN_SHORT,  // It fits in TD_CALLER_TURN_NS, and none of its tiles can take longer.
  TD_RUN_BRIEF,  // It costs less than handing it to another thread, and neither stops at a feed nor needs help.
} td_run_length;

// A run that has begun.
typedef struct td_engine_run {
  const td_program *program;
  void *const *arguments, *const *results, *const *prepared;
  const atomic_bool *cancelled;
  uint32_t rank;
  void *own;  // The engine's. NULL at first.
  // The outcome of `advance`, and at a feed or an exchange what is to be moved.
  td_engine_state state;
  const td_feed *feed;
  void *const *feed_leaves;
  const td_exchange *exchange;  // The same address in all parts that have reached the same step.
  void *const *exchange_slices;
} td_engine_run;

// Called on the device's threads, but for short runs, and for `unload`, `destroy` and `length`, which may be NULL.
typedef struct td_engine {
  const char *kind;
  size_t program_bytes;  // Of the engine's own type, which begins with a td_program.
  // The program is zeroed and described, and its arena is under a guard. `unload` follows even if this fails.
  td_status (*load)(td_host_device *device, const Td__Executable *executable, td_program *program);
  void (*unload)(td_host_device *device, td_program *program);
  // Goes on until the end, a feed, the end of the thread's turn, or cancellation. `finish` follows the last call.
  td_status (*advance)(td_host_device *device, td_engine_run *run, td_thread *thread);
  void (*finish)(td_host_device *device, td_engine_run *run);
  void (*destroy)(td_host_device *device);
  td_run_length (*length)(const td_program *program);
} td_engine;

struct td_host_device {
  td_device base;
  const td_engine *engine;
  void *own;  // The engine's.
  td_completions *completions;
  td_threads *threads;
  td_threads *loader;  // One thread that loads programs and seals images, and needs no allotment.
  td_host_gangs gangs;
  td_host_members members;
  td_allotment allotment;
  const td_stream *last_stream;  // To be given work. It may be gone.
};

TD_MUST_USE td_status td_host_device_create(const td_engine *engine, const td_device_options *options,
                                            td_device **device);

// Streams and events. Nothing runs until a thread waits for it, and then that thread runs it.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/clock.h"
#include "tests/simulator/runtime/runtime.h"

// A command, an event that takes the time, or a wait for another stream.
typedef struct entry {
  sim_command *command;
  cudaEvent_t timed;
  sim_mark awaited;
  struct entry *prev, *next;
} entry;

// A destroyed stream is kept for reuse and its counts go on, so that marks stay good.
struct CUstream_st {
  bool is_live;
  int device;
  uint64_t queued, finished;
  int64_t busy_ns;  // Its clock, which stands while it runs no command.
  entry *entries;
  cudaGraph_t capture;
  struct CUstream_st *next;
};

struct CUevent_st {
  int device;
  sim_mark mark;
  bool was_polled, takes_time;
  int64_t ns;
};

static cudaStream_t streams;

// Waiting threads take turns, one command each.
static pthread_cond_t turn_changed = PTHREAD_COND_INITIALIZER;
static uint64_t turns_given, turns_ended;

cudaError_t sim_check_stream(cudaStream_t stream) {
  if (!stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread) {
    return sim_refuse(cudaErrorNotSupported, "default streams are not simulated");
  }
  return stream->is_live ? cudaSuccess : sim_refuse(cudaErrorInvalidResourceHandle, "the stream was destroyed");
}

int sim_stream_device(cudaStream_t stream) {
  return stream->device;
}

cudaGraph_t *sim_stream_capture(cudaStream_t stream) {
  return &stream->capture;
}

sim_mark sim_stream_end(cudaStream_t stream) {
  return (sim_mark){stream, stream->queued};
}

bool sim_is_reached(sim_mark mark) {
  return !mark.stream || mark.stream->finished >= mark.count;
}

static void append(cudaStream_t stream, entry contents) {
  entry *added = memcpy(sim_allocate(sizeof contents), &contents, sizeof contents);
  DL_APPEND(stream->entries, added);
  stream->queued++;
}

void sim_enqueue(cudaStream_t stream, sim_command *command) {
  command->references++;
  append(stream, (entry){command});
}

void sim_enqueue_wait(cudaStream_t stream, sim_mark mark) {
  append(stream, (entry){.awaited = mark});
}

void sim_release(sim_command *command) {
  if (--command->references) return;
  if (command->release) command->release(command);
  free(command);
}

cudaError_t sim_submit(cudaStream_t stream, const sim_command *command) {
  sim_command *copy = memcpy(sim_allocate(command->bytes), command, command->bytes);
  copy->references = 1;
  cudaError_t error = sim_check_stream(stream);
  if (!error && stream->capture) sim_capture(stream->capture, copy);
  if (!error && !stream->capture) sim_enqueue(stream, copy);
  sim_release(copy);
  return error;
}

cudaError_t sim_submit_from_library(cudaStream_t stream, const sim_command *command) {
  SIM_CALL(sim_submit(stream, command));
}

bool sim_is_capturing(cudaStream_t stream) {
  pthread_mutex_lock(&sim_lock);
  bool is_capturing = stream && *sim_stream_capture(stream);
  pthread_mutex_unlock(&sim_lock);
  return is_capturing;
}

// False if it has to wait for another process.
static bool run_one_entry(cudaStream_t stream) {
  while (!sim_is_reached(stream->entries->awaited)) stream = stream->entries->awaited.stream;
  entry *first = stream->entries;
  if (first->command) {
    char message[SIM_MESSAGE_BYTES];
    pthread_mutex_unlock(&sim_lock);
    int64_t start = td_now_ns();
    cudaError_t error = first->command->run(first->command, stream->device, message);
    stream->busy_ns += td_now_ns() - start;
    if (error && error != cudaErrorNotReady) sim_log("%s", message);
    pthread_mutex_lock(&sim_lock);
    if (error == cudaErrorNotReady) return false;
    if (error) sim_sticky_error = error;
    sim_release(first->command);
  }
  if (first->timed) first->timed->ns = stream->busy_ns;
  DL_DELETE(stream->entries, first);
  free(first);
  stream->finished++;
  return true;
}

// As far as it can without another process.
static cudaError_t approach(sim_mark mark) {
  for (bool has_moved = true; has_moved && !sim_sticky_error && !sim_is_reached(mark);) {
    for (uint64_t turn = turns_given++; turn != turns_ended;) pthread_cond_wait(&turn_changed, &sim_lock);
    if (!sim_sticky_error && !sim_is_reached(mark)) has_moved = run_one_entry(mark.stream);
    turns_ended++;
    pthread_cond_broadcast(&turn_changed);
  }
  return sim_sticky_error ? sim_sticky_error : sim_is_reached(mark) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t sim_reach(sim_mark mark) {
  enum { RETRY_US = 300 };
  while (approach(mark) == cudaErrorNotReady) {
    pthread_mutex_unlock(&sim_lock);
    usleep(RETRY_US);
    pthread_mutex_lock(&sim_lock);
  }
  return sim_sticky_error;
}

sim_mark sim_stream_end_from_library(cudaStream_t stream) {
  pthread_mutex_lock(&sim_lock);
  sim_mark end = sim_stream_end(stream);
  pthread_mutex_unlock(&sim_lock);
  return end;
}

cudaError_t sim_reach_from_library(sim_mark mark) {
  SIM_CALL(sim_reach(mark));
}

cudaError_t sim_finish_all_streams(void) {
  for (cudaStream_t stream = streams; stream; stream = stream->next) sim_reach(sim_stream_end(stream));
  return sim_sticky_error;
}

cudaError_t cudaDeviceSynchronize(void) {
  SIM_CALL(sim_finish_all_streams());
}

static cudaError_t create_stream(cudaStream_t *result, unsigned flags) {
  if (flags & ~cudaStreamNonBlocking) return cudaErrorInvalidValue;
  cudaStream_t stream = streams;
  while (stream && (stream->is_live || stream->entries)) stream = stream->next;
  if (!stream) {
    stream = sim_allocate(sizeof *stream);
    LL_PREPEND(streams, stream);
  }
  stream->is_live = true;
  stream->device = sim_current_device;
  *result = stream;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags) {
  SIM_CALL(create_stream(pStream, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority) {
  (void)priority;
  SIM_CALL(create_stream(pStream, flags));
}

static cudaError_t synchronize_stream(cudaStream_t stream) {
  cudaError_t error = sim_forbid_capture(stream);
  return error ? error : sim_reach(sim_stream_end(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  SIM_CALL(synchronize_stream(stream));
}

// Nobody could wait for its work afterwards, so that runs now.
static cudaError_t destroy_stream(cudaStream_t stream) {
  cudaError_t error = synchronize_stream(stream);
  if (!error) stream->is_live = false;
  return error;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  SIM_CALL(destroy_stream(stream));
}

static cudaError_t create_event(cudaEvent_t *result, unsigned flags) {
  if (flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) return cudaErrorInvalidValue;
  *result = sim_allocate(sizeof **result);
  **result = (struct CUevent_st){sim_current_device, .takes_time = !(flags & cudaEventDisableTiming)};
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
  SIM_CALL(create_event(event, flags));
}

static cudaError_t destroy_event(cudaEvent_t event) {
  cudaError_t error = event->takes_time ? sim_reach(event->mark) : cudaSuccess;
  if (!error) free(event);
  return error;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  SIM_CALL(destroy_event(event));
}

static cudaError_t record_event(cudaEvent_t event, cudaStream_t stream) {
  cudaError_t error = sim_forbid_capture(stream);
  if (error) return error;
  if (event->device != stream->device) {
    return sim_refuse(cudaErrorInvalidResourceHandle, "the event and the stream are of different devices");
  }
  if (event->takes_time) append(stream, (entry){.timed = event});
  event->mark = sim_stream_end(stream);
  event->was_polled = false;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  SIM_CALL(record_event(event, stream));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  SIM_CALL(sim_reach(event->mark));
}

static cudaError_t measure(float *ms, cudaEvent_t start, cudaEvent_t end) {
  if (!start->takes_time || !end->takes_time || !start->mark.stream || start->mark.stream != end->mark.stream) {
    return sim_refuse(cudaErrorInvalidResourceHandle, "the events must take time, and be recorded in one stream");
  }
  if (!sim_is_reached(start->mark) || !sim_is_reached(end->mark)) return cudaErrorNotReady;
  *ms = (float)(end->ns - start->ns) / 1e6F;
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  SIM_CALL(measure(ms, start, end));
}

// The first poll finds the work undone, and the second does it.
static cudaError_t poll_event(cudaEvent_t event) {
  if (event->was_polled || sim_is_reached(event->mark)) return approach(event->mark);
  event->was_polled = true;
  return cudaErrorNotReady;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  SIM_CALL(poll_event(event));
}

static cudaError_t wait_for_event(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  cudaError_t error = flags ? cudaErrorInvalidValue : sim_forbid_capture(stream);
  if (!error) sim_enqueue_wait(stream, event->mark);
  return error;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
  SIM_CALL(wait_for_event(stream, event, flags));
}

// The server's end of one GPU's worker: the process, the socket, and the thread that listens and restarts.
#pragma once

#include <pthread.h>

#include "devices/cuda/protocol.h"
#include "devices/device.h"

// The time of one worker process. What was made in it is lost when it ends.
typedef struct td_cuda_life {
  size_t references;
  td_status cause;  // Of its end. NULL until then.
  struct td_cuda_link *link;
  td_command obituary;  // For the link's owner to post.
} td_cuda_life;

// Zero-initialize, and set the first group. The mutex guards the rest, and is held in the callbacks.
typedef struct td_cuda_link {
  const char *worker_path;
  uint32_t ordinal;
  // The body ends in an extra NUL.
  void (*on_reply)(struct td_cuda_link *link, const td_cuda_message *message, const char *body);
  // `queued_bytes` may have fallen, or a new life begun.
  void (*on_progress)(struct td_cuda_link *link);
  // `life` has just ended, and what was not yet sent has been dropped. Not called for a worker that never started.
  void (*on_loss)(struct td_cuda_link *link);

  pthread_mutex_t mutex;
  td_cuda_life *life;  // One that has ended if no worker could be started.
  td_status trouble;   // Why no worker is ready now.
  char *staging;
  size_t queued_bytes;  // Copied, and waiting for room in the socket.
  uint32_t gpu_count;
  td_cuda_card card;  // As the first worker found it.

  pthread_t thread;
  pthread_cond_t first_outcome;
  bool has_thread, is_ready, was_ever_ready, has_lost_message, is_stopping;
  int socket, staging_file, waker;
  struct td_cuda_outgoing *outgoing;
} td_cuda_link;

// It must be stopped even after a failure.
TD_MUST_USE td_status td_cuda_link_start(td_cuda_link *link);
// Waits until the first worker is ready or has failed.
TD_MUST_USE td_status td_cuda_link_await(td_cuda_link *link);
void td_cuda_link_stop(td_cuda_link *link);

// All that follows needs the mutex, and never blocks. A message that cannot be sent ends the worker's life.

// Returns room for the message's bytes, or NULL. Fill it and flush before the mutex is released.
void *td_cuda_link_append(td_cuda_link *link, td_cuda_message message);
void td_cuda_link_flush(td_cuda_link *link);
// `body` is not copied. It must last until the worker has answered this or a later message, or its life has ended.
void td_cuda_link_send(td_cuda_link *link, td_cuda_message message, const void *body);
// Sends a message without bytes, and a copy of the descriptor with it. False if it cannot.
bool td_cuda_link_pass(td_cuda_link *link, td_cuda_message message, int file);

td_cuda_life *td_cuda_life_retain(td_cuda_life *life);
// Accepts NULL.
void td_cuda_life_release(td_cuda_life *life);

// What passes between the server and a GPU's worker process.
#pragma once

#include <assert.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>

#include "core/base/clock.h"
#include "devices/cuda/card.h"
#include "devices/device.h"

// The command line is: tensord-cuda VERSION ORDINAL SKIPPED. The last has a bit for each td_cuda_probe that is not to
// run. The worker ends when the server shuts the socket.
enum {
  TD_CUDA_SOCKET_FD = 0,
  // Shared memory: the ring of writes and the ring of reads, which the worker pins, and then a td_gpu_counts.
  TD_CUDA_STAGING_FD = 3,
  TD_CUDA_RING_BYTES = 16 << 20,
  TD_CUDA_STAGING_BYTES = 2 * TD_CUDA_RING_BYTES,
  TD_CUDA_SHARED_BYTES = TD_CUDA_STAGING_BYTES + sizeof(td_gpu_counts),
};

// The server names buffers, programs, streams and runs, and a name means a new one until it is released. A position
// in a ring counts all bytes ever, and a transfer is known by the position of its end. If a transfer has a
// `subject`, its bytes lie at the offset `number` of that pinned memory instead, and it takes one byte of the ring.
typedef enum td_cuda_kind {
  // To the worker.
  TD_CUDA_WRITE,    // A range, whose bytes end at the position `detail`. If that is 0 they follow the range.
  TD_CUDA_READ,     // Ranges, whose bytes are to end at the position `detail`.
  TD_CUDA_PIN,      // The memory `subject`, of `detail` bytes, whose file comes with the message.
  TD_CUDA_UNPIN,    // The memory `subject`.
  TD_CUDA_RELEASE,  // Of the buffer `subject`.
  TD_CUDA_LOAD,     // The Executable of the program `subject`. Answered if `number` is 1.
  TD_CUDA_UNLOAD,   // Of the program `subject`.
  TD_CUDA_RUN,      // On the stream `subject`, the run `detail`: a td_cuda_run, then a range for each leaf. With no
                    // bytes, a run that is cancelled from the start.
  TD_CUDA_CANCEL,   // On the stream `subject`, of the run `detail`.
  TD_CUDA_RESUME,   // The stream `subject`. If `number` is 1, with a range for each leaf of the entry.
  TD_CUDA_CLOSE,    // Of the stream `subject`.
  TD_CUDA_TRIM,
  // From the worker. Where an outcome is told, `number` is its td_code and the bytes are its message.
  TD_CUDA_COUNTED,      // The machine has `number` GPUs.
  TD_CUDA_PROBING,      // `number` has the bit of the probe that now runs, or is 0.
  TD_CUDA_READY,        // A td_cuda_card.
  TD_CUDA_FAULT,        // The last words.
  TD_CUDA_NOTICE,       // Words for the log.
  TD_CUDA_PINNED,       // The memory `subject`. Not sent if that fails.
  TD_CUDA_WRITTEN,      // All up to the position `detail`.
  TD_CUDA_READ_FAILED,  // The outcome of the read that ends at `detail`, which is yet to be told as done.
  TD_CUDA_READ_DONE,    // All up to the position `detail`.
  TD_CUDA_LOADED,       // The outcome for the program `subject`, whose runs need `detail` bytes of workspace.
  TD_CUDA_AT_FEED,      // The oldest run of the stream `subject` has stopped at the feed `number`.
  TD_CUDA_MOVED,        // The outcome of the entry's transfer on the stream `subject`.
  TD_CUDA_ENDED,        // The outcome of the oldest run of the stream `subject`.
} td_cuda_kind;

// Followed by `bytes` bytes. Both ends are of one version, so all is sent as it lies in memory.
typedef struct td_cuda_message {
  uint32_t kind, number;
  uint64_t subject, detail, bytes;
} td_cuda_message;

typedef struct td_cuda_range {
  uint64_t buffer, buffer_bytes;  // Both 0 for a token.
  uint64_t offset, bytes;
} td_cuda_range;

typedef struct td_cuda_run {
  uint64_t program, user;
} td_cuda_run;

// A message from the worker has no more bytes than this.
enum { TD_CUDA_MOST_REPLY_BYTES = 1536 };
static_assert(sizeof(td_cuda_card) <= TD_CUDA_MOST_REPLY_BYTES, "a card does not fit in a message");

// Where the bytes that end at `end` begin. A transfer never wraps around.
static inline uint64_t td_cuda_ring_offset(uint64_t end, uint64_t bytes) {
  return (end - bytes) % TD_CUDA_RING_BYTES;
}

// Waking from sleep costs more than a small run, so every wait begins by looking again and again for this long.
enum { TD_CUDA_SPIN_NS = 200000 };

// Gives way to other threads. False once the time is up. `*deadline` is 0 at first.
static inline int td_cuda_spin(int64_t *deadline) {
  sched_yield();
  int64_t now = td_now_ns();
  if (!*deadline) *deadline = now + TD_CUDA_SPIN_NS;
  return now < *deadline;
}

static inline int td_cuda_poll(struct pollfd *files, nfds_t count, int timeout_ms) {
  int64_t deadline = 0;
  do {
    int ready = poll(files, count, 0);
    if (ready) return ready;
  } while (td_cuda_spin(&deadline));
  return poll(files, count, timeout_ms);
}

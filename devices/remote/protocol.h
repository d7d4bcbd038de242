// What passes between the server and an executor.
#pragma once

#include "devices/child/link.h"
#include "devices/device.h"

// The server names buffers, programs, streams and runs, and never uses a name twice. A position in a ring counts all
// bytes ever, and a transfer is known by the position of its end. If a transfer has a `subject`, its bytes lie at the
// offset `number` of that pinned memory instead, and it takes one byte of the ring.
typedef enum td_remote_kind {
  // To the executor, which ends when the server shuts the socket.
  TD_REMOTE_WRITE,    // A range, whose bytes end at the position `detail`. If that is 0 they follow the range.
  TD_REMOTE_READ,     // Ranges, whose bytes are to end at the position `detail`.
  TD_REMOTE_PIN,      // The memory `subject`, of `detail` bytes, whose file comes with the message.
  TD_REMOTE_UNPIN,    // The memory `subject`.
  TD_REMOTE_RELEASE,  // Of the buffer or the mapped image `subject`.
  TD_REMOTE_DRAFT,    // The new buffer `subject`, of `detail` bytes, is to become an image. Only to a GPU.
  TD_REMOTE_SEAL,     // Of the draft `subject`.
  TD_REMOTE_MAP,      // The image `subject`, of `detail` bytes, whose file comes with the message.
  TD_REMOTE_BORROW,   // The new buffer `subject` is a range of a mapped image.
  TD_REMOTE_LOAD,     // The Executable of the program `subject`. Answered if `number` is 1.
  TD_REMOTE_UNLOAD,   // Of the program `subject`.
  TD_REMOTE_RUN,      // On the stream `subject`, the run `detail`: a td_remote_run. With no bytes, a run that is
                      // cancelled from the start.
  TD_REMOTE_CANCEL,   // On the stream `subject`, of the run `detail`.
  TD_REMOTE_RESUME,   // The stream `subject`. If `number` is 1, with a range for each leaf of the entry.
  TD_REMOTE_CLOSE,    // Of the stream `subject`.
  TD_REMOTE_TRIM,     // Give back the memory that is kept for reuse.
  TD_REMOTE_SPARE,    // From now on, keep at most `detail` bytes of that. Not sent to a GPU.
  // To a GPU, for gangs. devices/remote/turns.h and cliques.h say what they are for.
  TD_REMOTE_MAKE_ID,  // For the clique `subject`.
  TD_REMOTE_TURN,     // The part of the gang `subject` is to make its next `number` exchanges, in the clique `detail`,
                      // whose id is the body.
  TD_REMOTE_NO_TURN,  // The outcome of all other offers of the part of the gang `subject`.
  TD_REMOTE_ABORT,    // The clique `subject`, with the outcome for its runs. If `detail` is 1, another follows at once.
  TD_REMOTE_SOCKET,   // It comes with the message, unless it is refused.
  // From the executor.
  TD_REMOTE_COUNTED,      // The machine has `number` GPUs.
  TD_REMOTE_PROBING,      // `number` has the bit of the probe that now runs, or is 0.
  TD_REMOTE_READY,        // From a GPU, with a td_cuda_card.
  TD_REMOTE_FAULT,        // The last words.
  TD_REMOTE_NOTICE,       // Words for the log.
  TD_REMOTE_NEEDS_ROOM,   // The card is full, perhaps of what other executors keep for reuse.
  TD_REMOTE_PINNED,       // The memory `subject`. Not sent if that fails.
  TD_REMOTE_SEALED,       // The outcome for the draft `subject`. The image's file comes with a success.
  TD_REMOTE_WRITTEN,      // All up to the position `detail`.
  TD_REMOTE_READ_FAILED,  // The outcome of the read that ends at `detail`, which is yet to be told as done.
  TD_REMOTE_READ_DONE,    // All up to the position `detail`.
  TD_REMOTE_LOADED,       // The outcome for the program `subject`, whose runs need `detail` bytes of workspace.
  TD_REMOTE_AT_FEED,      // The oldest run of the stream `subject` has stopped at the feed `number`.
  TD_REMOTE_MOVED,        // The outcome of the entry's transfer on the stream `subject`.
  TD_REMOTE_ENDED,        // The outcome of the oldest run of the stream `subject`.
  // From a GPU, for gangs.
  TD_REMOTE_OFFERS,        // The next td_remote_offers of the rank `number` of the gang `subject`.
  TD_REMOTE_ID_MADE,       // The id of the clique `subject`.
  TD_REMOTE_CLIQUE_SIZE,   // The clique `subject` has `number` communicators, which take `detail` bytes of the card.
  TD_REMOTE_BROKEN,        // The clique `subject`, with the cause as an outcome.
  TD_REMOTE_NEEDS_SOCKET,  // Of the type `number`. A guest's cannot make one.
} td_remote_kind;

// An exchange that a part is sure to come to, with no wait for anything else.
typedef struct td_remote_offer {
  uint32_t exchange;          // Its number, or one of the two below.
  uint32_t members;           // A bit for each of this host's parts, in the order of their ranks.
  uint32_t first_rank, size;  // Of the group, on all hosts.
  uint64_t plan;              // When a run across hosts opens: a hash of all its exchanges.
} td_remote_offer;

// A run's first offer, which all its parts make.
#define TD_OPENING UINT32_MAX
// The last of a run across hosts, once all its exchanges have ended on the card.
#define TD_CLOSING (UINT32_MAX - 1)
enum { TD_MOST_OFFERS = 64 };

// A clique with more than half of these takes no further gang.
enum { TD_MOST_COMMUNICATORS = 32 };

typedef struct td_clique_id {
  char bytes[128];
} td_clique_id;

typedef struct td_remote_range {
  uint64_t buffer, buffer_bytes;  // Both 0 for a token.
  uint64_t offset, bytes;
} td_remote_range;

typedef struct td_remote_run {
  uint64_t program, team;
  uint32_t rank, gang_bytes;  // The message ends in a td_gang of this size, unless that is 0.
  td_remote_range leaves[];   // Of the arguments, and then of the result.
} td_remote_run;

static inline size_t td_remote_run_leaf_count(const td_remote_run *run, size_t message_bytes) {
  return (message_bytes - sizeof *run - run->gang_bytes) / sizeof(td_remote_range);
}

// NULL if it has none.
static inline const td_gang *td_remote_run_gang(const td_remote_run *run, size_t message_bytes) {
  return run->gang_bytes ? (const td_gang *)(run->leaves + td_remote_run_leaf_count(run, message_bytes)) : NULL;
}

// The shared memory holds the ring of writes, the ring of reads, and then this.
typedef struct td_remote_page {
  td_allotment allotment;
  td_gpu_counts gpu_counts;
  _Atomic uint64_t stranded_bytes;  // What the executor holds of the host's memory besides arrays and spare pages.
} td_remote_page;

enum { TD_GPU_RING_BYTES = 16 << 20, TD_HOST_RING_BYTES = 2 << 20 };

static inline size_t td_remote_shared_bytes(size_t ring_bytes) {
  return 2 * ring_bytes + sizeof(td_remote_page);
}

static inline td_remote_page *td_remote_page_in(char *shared, size_t ring_bytes) {
  return (td_remote_page *)(shared + 2 * ring_bytes);
}

// Where the bytes that end at `end` begin. A transfer never wraps around.
static inline uint64_t td_remote_ring_offset(uint64_t end, uint64_t bytes, size_t ring_bytes) {
  return (end - bytes) % ring_bytes;
}

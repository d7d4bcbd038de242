// A device is a queue of asynchronous commands on opaque buffers. Each user has one of its own for each piece of
// hardware. One thread, the server's, calls all of this.
#pragma once

#include <stdatomic.h>

#include "core/base/shape.h"
#include "core/plan/libraries.h"
#include "devices/child/link.h"
#include "devices/fair/arbiter.h"
#include "proto/executable.pb-c.h"

typedef struct td_device td_device;
typedef struct td_buffer td_buffer;
// Runs that happen one after another. A device shares its compute fairly between its streams.
typedef struct td_stream td_stream;

// ---- Completion ----

// The head of every command. The caller owns a command, and keeps it and all that it names alive until it is done.
typedef struct td_command {
  void (*done)(struct td_command *command);
  td_status status;  // For `done` to take.
  struct td_command *next;
} td_command;

// Where devices put the commands that are done.
typedef struct td_completions {
  _Atomic(td_command *) newest;
  void (*notify)(struct td_completions *completions);  // Called after each, on any thread.
} td_completions;

void td_completions_post(td_completions *completions, td_command *command, td_status status);
// Calls `done` for those that have been posted, oldest first. False if there were none.
bool td_completions_deliver(td_completions *completions);

// ---- Programs ----

typedef struct td_feed {
  const td_shape *shape;
  bool to_device;
  int64_t channel;
} td_feed;

enum { TD_RECIPE_BYTES = 16, TD_PREPARED_ALIGNMENT = 64 };

// See Preparation in executable.proto.
typedef struct td_preparation {
  uint8_t recipe[TD_RECIPE_BYTES];
  size_t weight_count, bytes;
  const uint32_t *weights;
} td_preparation;

// A loaded Executable. A device's own type begins with this.
typedef struct td_program {
  td_device *device;  // That loaded it. A guest's may be gone before its programs are.
  void (*unload)(struct td_program *program);
  td_arena arena;
  Td__Signature *signature;
  const td_shape *parameters;  // A tuple of them.
  const td_shape *result;
  size_t parameter_leaf_count, result_leaf_count;
  const td_shape **parameter_leaves, **result_leaves;
  td_feed *feeds;
  // For each result leaf, the parameter leaf whose buffer it may be given, or -1. No parameter leaf occurs twice.
  int64_t *reusable;
  size_t preparation_count;
  const td_preparation *preparations;
  size_t bytes;            // About what it holds.
  size_t workspace_bytes;  // What a run needs besides the signature's temp_bytes.
} td_program;

// For devices: fills in all but `bytes`, in the program's arena, which must be under a guard.
TD_MUST_USE td_status td_program_describe(td_program *program, const Td__Executable *executable);

// ---- Commands ----

typedef struct td_load {
  td_command command;
  td_bytes executable;  // Packed.
  td_program *program;  // The outcome.
} td_load;

typedef struct td_buffer_range {
  td_buffer *buffer;
  size_t offset, bytes;
} td_buffer_range;

// A mapping of a whole file, which cannot shrink.
typedef struct td_shared_memory {
  int file;
  char *start;
  size_t bytes;
} td_shared_memory;

// Later commands see the bytes, or fail if they were lost. It is done when the device has taken them.
typedef struct td_write {
  td_command command;
  td_buffer_range range;
  const td_shared_memory *pinned;
  const void *source;                 // Within that.
  uint64_t position, message_number;  // The device's own.
} td_write;

// Copies ranges to the host, one after another. Reads that succeed are done in the order of their commands, and
// before any later one fails for the same cause. Keep each small: a device may do it in the caller's thread.
typedef struct td_read {
  td_command command;
  size_t range_count;
  const td_buffer_range *ranges;
  void *destination;
  const td_shared_memory *pinned;  // That the destination lies within, or NULL.
} td_read;

typedef struct td_gang_rank {
  uint32_t host, device;  // The member of the job, and the number of that member's device.
} td_gang_rank;

// A run on several devices, which is a td_run on each. It holds no pointer, so it can be sent to an executor.
//
// The server hands over all its parts of one gang before any of the next. A device need not tell the other parts of a
// failure: the server cancels them.
typedef struct td_gang {
  uint64_t name;         // Rises from gang to gang, over all of a server's devices and users.
  uint64_t job, launch;  // As in devices/job/protocol.h, or 0 if it is no launch.
  uint32_t host, rank_count;
  td_gang_rank ranks[];
} td_gang;

static inline size_t td_gang_bytes(size_t rank_count) {
  return sizeof(td_gang) + rank_count * sizeof(td_gang_rank);
}

// For an exchange with another host in a gang that is no launch.
TD_MUST_USE td_status td_gang_lacks_launch(void);

// Lists of buffers have one entry for each leaf; a token's is NULL.
typedef struct td_run {
  td_command command;
  const td_program *program;
  td_buffer *const *arguments, *const *results;
  // NULL, or two entries for each preparation: a buffer that holds it, and one to fill with it. Either may be NULL.
  td_buffer *const *prepared;
  const td_gang *gang;  // NULL for a run on one device.
  uint32_t rank;
  uint64_t team;  // If not 0, the streams whose runs agree in this have one fair share between them.
  // When the command is done: NULL if the run has ended. Otherwise it has stopped at this feed. Its stream then
  // waits, on no thread, for `resume`, after which the command is done once more.
  const td_feed *feed;
  // The device's own. Zero at first.
  atomic_bool is_cancelled;
  uint64_t name;
  void *own;
  struct td_run *prev, *next;
} td_run;

// One entry, for a run to read or to fill. Done before the run next stops.
typedef struct td_feed_transfer {
  td_command command;
  td_buffer *const *leaves;
} td_feed_transfer;

// Arrays in one read-only piece of a physical device's memory, which every td_device on that can borrow. The
// descriptor keeps it alive: closing that, once all is given back, frees it. It has one address while anything is
// borrowed. Whoever borrows a part can read the whole.
typedef struct td_image {
  int file;
  size_t bytes;
  // For the host's devices in this process. Zero at first.
  char *host_start;
  size_t host_loans;
} td_image;

typedef struct td_populate {
  td_command command;
  td_buffer *draft;
  size_t bytes;  // From its start. The device sets it to how much it has done, which is no less unless that is all.
} td_populate;

typedef struct td_seal {
  td_command command;
  td_buffer *draft;  // It is gone afterwards, even if this fails.
  td_image image;    // The outcome.
} td_seal;

typedef struct td_device_calls {
  // A new buffer may hold anybody's old bytes.
  td_status (*allocate)(td_device *device, size_t bytes, td_buffer **buffer);
  void (*release)(td_device *device, td_buffer *buffer);
  // Takes the bytes before it returns, and later commands see them, or fail if they were lost. Keep it small, as a
  // read. If it returns false, writes are piling up: hold back more until a command given to `await_room` is done.
  bool (*write)(td_device *device, td_buffer *buffer, size_t offset, td_bytes bytes);
  void (*await_room)(td_device *device, td_command *command);
  void (*read)(td_device *device, td_read *read);

  // These three are NULL unless the device can copy by itself. `pin` starts to make the memory ready for that, and says
  // whether it is. `unpin` must follow, once no command names the memory.
  bool (*pin)(td_device *device, const td_shared_memory *memory);
  void (*unpin)(td_device *device, const td_shared_memory *memory);
  void (*write_pinned)(td_device *device, td_write *write);

  // These four may be NULL. The first two are called only on the server's own devices. A draft starts as zeros, is used
  // only with `write` and `read`, and ends with `seal`. A borrowed buffer is never written, and may be given back
  // after a fault.
  td_status (*allocate_image)(td_device *device, size_t bytes, td_buffer **draft);
  void (*seal)(td_device *device, td_seal *seal);
  td_status (*borrow)(td_device *device, td_image *image, size_t offset, size_t bytes, td_buffer **buffer);
  void (*give_back)(td_device *device, td_image *image, td_buffer *buffer);
  // May be NULL by itself. It makes a part of a draft quick to write.
  void (*populate)(td_device *device, td_populate *populate);

  void (*load)(td_device *device, td_load *load);

  td_status (*open_stream)(td_device *device, td_stream **stream);
  // All of its runs must have ended.
  void (*close_stream)(td_stream *stream);
  // Runs end in the order of their commands, and one that fails does not stop the next.
  void (*run)(td_stream *stream, td_run *run);
  // Makes the run end soon after its turn comes, with CANCELLED and its results in any state.
  void (*cancel)(td_stream *stream, td_run *run);
  // `transfer` is NULL if the run has been cancelled.
  void (*resume)(td_stream *stream, td_feed_transfer *transfer);

  // Hands a message of devices/job/protocol.h to a member that lives beside the device. It copies the body, and takes
  // `file`, which may be -1. A fault ends all members. Only the host's devices are asked.
  td_status (*tell_member)(td_device *device, td_link_message message, const void *body, int file);

  // Why the device cannot work at present, or NULL. May itself be NULL.
  td_status (*check_health)(td_device *device);
  // Gives back the memory that is kept for reuse.
  void (*trim)(td_device *device);
  // All that was made on it must be gone.
  void (*destroy)(td_device *device);
} td_device_calls;

// ---- A GPU's fast paths ----

// What became of a step that was meant for a library. In the last two cases a slower kernel of our own did it.
typedef enum td_library_outcome {
  TD_LIBRARY_MADE,
  TD_LIBRARY_MADE_SLOWLY,  // The library took it only with a slower algorithm than the one asked for first.
  TD_LIBRARY_DECLINED,     // When the program was loaded.
  TD_LIBRARY_FAILED,       // This time.
  TD_LIBRARY_OUTCOME_COUNT,
} td_library_outcome;

// What became of launches that are meant to be one graph. In the last two cases they were launched one by one.
typedef enum td_graph_outcome {
  TD_GRAPH_HIT,
  TD_GRAPH_CAPTURED,  // A graph was first made, or updated to new addresses.
  TD_GRAPH_MISSED,
  TD_GRAPH_FAILED,
  TD_GRAPH_OUTCOME_COUNT,
} td_graph_outcome;

// Since the device was created. They include a run by the time that it is done.
typedef struct td_gpu_counts {
  _Atomic uint64_t library_calls[TD_GPU_LIBRARY_COUNT][TD_LIBRARY_OUTCOME_COUNT];
  _Atomic uint64_t graph_launches[TD_GRAPH_OUTCOME_COUNT];
  uint64_t communicator_bytes;  // What NCCL holds of the card now.
} td_gpu_counts;

typedef struct td_gpu_totals {
  uint64_t library_calls, library_fallbacks, graph_hits, graph_misses;
} td_gpu_totals;

// Accepts NULL for `counts`.
static inline void td_gpu_totals_add(td_gpu_totals *totals, const td_gpu_counts *counts) {
  if (!counts) return;
  for (size_t i = 0; i < TD_GPU_LIBRARY_COUNT; i++) {
    const _Atomic uint64_t *calls = counts->library_calls[i];
    totals->library_calls += calls[TD_LIBRARY_MADE] + calls[TD_LIBRARY_MADE_SLOWLY];
    totals->library_fallbacks += calls[TD_LIBRARY_DECLINED] + calls[TD_LIBRARY_FAILED];
  }
  const _Atomic uint64_t *launches = counts->graph_launches;
  totals->graph_hits += launches[TD_GRAPH_HIT];
  totals->graph_misses += launches[TD_GRAPH_CAPTURED] + launches[TD_GRAPH_MISSED] + launches[TD_GRAPH_FAILED];
}

// ---- The device ----

struct td_device {
  const td_device_calls *calls;
  const char *kind;
  const td_gpu_counts *gpu_counts;  // NULL unless it is a GPU. They are of all users.
  td_seat seat;                     // The server sets its arbiter, and says when it has work.
};

// All hosts of a gang make this call once. When it is done, each has the bytes that the host of rank 0 gave.
typedef struct td_share {
  td_command command;
  const td_gang *gang;
  void *data;
  size_t bytes;
} td_share;

typedef struct td_device_options {
  td_completions *completions;
  size_t threads;
  size_t pooled_bytes;  // The most freed memory to keep for reuse.
  // Called from the loop when a device has lost its buffers. The commands that were under way then fail, as do later
  // ones that name those buffers, which must still be released. Programs and streams stay good. May be NULL.
  void (*on_fault)(void *context, td_device *device, td_status cause);
  // Likewise, for what makes a device slower than it should be. May be NULL.
  void (*on_notice)(void *context, td_device *device, const char *words);
  // Likewise, when a GPU has found no room, which other users' devices may be keeping for reuse. May be NULL.
  void (*on_full)(void *context, td_device *device);
  void *context;
  struct uv_loop_s *loop;   // For a device that has an executor.
  td_allotment *allotment;  // Within an executor, what the server allots to it.
  // Called from the loop with what a member of a job says. An error ends an executor. May be NULL if there are no jobs.
  td_status (*on_member)(void *context, td_device *device, td_link_message message, const char *body);
  // The rest is for GPUs. The interface and the IPv4 address by which they may reach other hosts, and two ways to talk
  // to those. All or none are NULL.
  const char *network, *address;
  void (*share)(void *context, td_share *share);
  void (*broadcast)(void *context, const td_gang *gang, td_bytes bytes);
  void (*on_communicators)(void *context, td_device *device, int64_t added_bytes);
} td_device_options;

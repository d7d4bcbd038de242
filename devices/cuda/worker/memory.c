#include "devices/cuda/worker/memory.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <uthash.h>

#include "devices/cuda/worker/images.h"
#include "devices/cuda/worker/pinned.h"
#include "devices/cuda/worker/spares.h"

struct td_gpu_buffer {
  uint64_t name;
  size_t bytes;
  void *address;          // NULL until it is first filled.
  bool was_refused;       // A write found no memory, so the rest must not make it look whole.
  atomic_bool is_steady;  // See td_gpu_mark_steady.
  bool is_borrowed;
  td_gpu_image *image;  // If this is a draft, or a mapped image.
  uint64_t last_write;  // A position in the ring.
  UT_hash_handle hh;
};

// The copies in one direction. A thread tells the server how far they have come.
typedef struct lane {
  td_gpu_task task;
  td_remote_kind news;
  char *ring;
  cudaStream_t stream;
  cudaEvent_t event;
  pthread_mutex_t mutex;
  pthread_cond_t has_copies;
  _Atomic uint64_t queued, done;
  bool is_closed;
} lane;

static struct {
  cudaMemPool_t pool;
  void (*reclaim)(void);
  lane writes, reads;
  cudaEvent_t written;  // For reads to wait on.
  td_gpu_buffer *buffers;
} memory;

// ---- The pool ----

void td_gpu_free(void *address, size_t bytes, cudaStream_t stream) {
  if (!address) return;
  td_gpu_require(cudaFreeAsync(address, stream ? stream : memory.writes.stream), "a fault");
  td_gpu_count_block(-(int64_t)bytes);
}

void td_gpu_set_aside(void *address, size_t bytes) {
  if (address) td_gpu_keep_spare(address, bytes, memory.writes.stream);
}

void td_gpu_trim(void) {
  memory.reclaim();
  td_gpu_drop_spares(memory.writes.stream);
  // The pool lets go only of what the host has seen to be freed.
  td_gpu_require(cudaStreamSynchronize(memory.writes.stream), "a fault");
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  td_gpu_require(cudaMemPoolTrimTo(memory.pool, 0), "cannot trim the pool");
  pthread_rwlock_unlock(&td_gpu_capture_lock);
}

int64_t td_gpu_foreign_bytes(void) {
  size_t free_bytes = 0, total_bytes = 0;
  uint64_t pooled_bytes = 0;
  td_gpu_require(cudaMemGetInfo(&free_bytes, &total_bytes), "a fault");
  td_gpu_require(cudaMemPoolGetAttribute(memory.pool, cudaMemPoolAttrReservedMemCurrent, &pooled_bytes), "a fault");
  return (int64_t)(total_bytes - free_bytes - pooled_bytes);
}

// After the card has been found full: has all its executors give back what they keep, and waits a little. False once it
// is time to give up.
static bool await_room(unsigned *tries) {
  enum { MOST_TRIES = 9 };  // About a second in all.
  if (*tries == MOST_TRIES) return false;
  td_parent_send((td_link_message){TD_REMOTE_NEEDS_ROOM}, NULL);
  td_parent_flush();
  if (!*tries) td_gpu_trim();
  poll(NULL, 0, 2 << (*tries)++);
  return true;
}

td_status td_gpu_allocate(size_t bytes, cudaStream_t stream, void **address) {
  *address = bytes ? td_gpu_take_spare(bytes, stream) : NULL;
  if (!bytes || *address) return NULL;
  cudaError_t error = cudaMallocFromPoolAsync(address, bytes, memory.pool, stream);
  for (unsigned tries = 0; error == cudaErrorMemoryAllocation;) {
    cudaGetLastError();
    td_gpu_require(cudaStreamSynchronize(stream), "a fault");
    if (!await_room(&tries)) break;
    error = cudaMallocFromPoolAsync(address, bytes, memory.pool, stream);
  }
  if (error != cudaSuccess) *address = NULL;
  if (*address) td_gpu_count_block((int64_t)bytes);
  return td_status_prefix(td_gpu_check(error, "other processes may be using it"), "the GPU has no room for %zu bytes",
                          bytes);
}

// ---- Buffers ----

static td_gpu_buffer *find_buffer(uint64_t name) {
  td_gpu_buffer *buffer = NULL;
  HASH_FIND(hh, memory.buffers, &name, sizeof name, buffer);
  return buffer;
}

td_gpu_buffer *td_gpu_buffer_named(const td_remote_range *range) {
  td_gpu_buffer *buffer = find_buffer(range->buffer);
  if (buffer || !range->buffer) return buffer;
  buffer = td_gpu_new(sizeof *buffer);
  *buffer = (td_gpu_buffer){range->buffer, range->buffer_bytes};
  HASH_ADD(hh, memory.buffers, name, sizeof buffer->name, buffer);
  return buffer;
}

void td_gpu_release(const td_link_message *message, void *body) {
  (void)body;
  td_gpu_buffer *buffer = find_buffer(message->subject);
  if (!buffer) return;
  if (buffer->is_borrowed) buffer->address = NULL;  // The image has the memory.
  if (buffer->image) {
    td_gpu_image_close(buffer->image);
  } else if (buffer->is_steady && buffer->last_write <= memory.writes.done) {
    td_gpu_set_aside(buffer->address, buffer->bytes);
  } else {
    td_gpu_free(buffer->address, buffer->bytes, memory.writes.stream);
  }
  HASH_DELETE(hh, memory.buffers, buffer);
  free(buffer);
}

void td_gpu_mark_steady(td_gpu_buffer *const *buffers, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (buffers[i]) buffers[i]->is_steady = true;
  }
}

td_status td_gpu_buffers_to_fill(td_gpu_buffer *const *buffers, size_t count, cudaStream_t stream, void **addresses) {
  for (size_t i = 0; i < count; i++) {
    if (buffers[i] && !buffers[i]->address) TD_TRY(td_gpu_allocate(buffers[i]->bytes, stream, &buffers[i]->address));
    addresses[i] = buffers[i] ? buffers[i]->address : NULL;
  }
  return NULL;
}

td_status td_gpu_buffers_to_read(td_gpu_buffer *const *buffers, size_t count, cudaStream_t stream, cudaEvent_t event,
                                 void **addresses) {
  uint64_t last_write = 0;
  for (size_t i = 0; i < count; i++) {
    const td_gpu_buffer *buffer = buffers[i];
    addresses[i] = buffer ? buffer->address : NULL;
    if (!buffer || !buffer->bytes) continue;
    if (!buffer->address) {
      return td_error(TD_RESOURCE_EXHAUSTED,
                      "the GPU had no room for an array of %zu bytes: other processes may be using it", buffer->bytes);
    }
    last_write = TD_MAX(last_write, buffer->last_write);
  }
  if (last_write <= memory.writes.done) return NULL;
  td_gpu_require(cudaEventRecord(event, memory.writes.stream), "a fault");
  td_gpu_require(cudaStreamWaitEvent(stream, event, 0), "a fault");
  return NULL;
}

// ---- Images ----

// Takes `failure`. Whoever reads a buffer that has no address hears that the card had no room.
static void add_image(const td_link_message *message, td_gpu_image *image, td_status failure) {
  td_gpu_buffer *buffer = td_gpu_buffer_named(&(td_remote_range){message->subject, message->detail});
  buffer->image = image;
  buffer->address = image ? image->address : NULL;
  buffer->was_refused = !image;
  if (failure) td_gpu_notice(failure);
}

void td_gpu_draft(const td_link_message *message, void *body) {
  (void)body;
  td_gpu_image *image = NULL;
  td_status status = td_gpu_image_create(message->detail, memory.writes.stream, &image);
  for (unsigned tries = 0; td_status_code(status) == TD_RESOURCE_EXHAUSTED && await_room(&tries);) {
    td_status_free(status);
    status = td_gpu_image_create(message->detail, memory.writes.stream, &image);
  }
  add_image(message, image, status);
}

void td_gpu_seal(const td_link_message *message, void *body) {
  (void)body;
  const td_gpu_image *image = find_buffer(message->subject)->image;
  td_gpu_require(cudaStreamSynchronize(memory.writes.stream), "a fault");
  int file = -1;
  td_status status = image ? td_gpu_image_export(image, &file)
                           : td_error(TD_RESOURCE_EXHAUSTED, "the GPU had no room: other processes may be using it");
  td_link_message answer = {TD_REMOTE_SEALED, .subject = message->subject};
  if (status) td_parent_send_outcome(answer, status);
  if (!status) td_parent_pass(answer, file);
}

void td_gpu_map(const td_link_message *message, void *body) {
  (void)body;
  td_gpu_image *image = NULL;
  td_status status = td_gpu_image_import(td_parent_take_file(), message->detail, &image);
  add_image(message, image, status);
}

void td_gpu_borrow(const td_link_message *message, void *body) {
  const td_remote_range *range = body;
  char *start = find_buffer(range->buffer)->address;
  td_gpu_buffer *buffer = td_gpu_buffer_named(&(td_remote_range){message->subject, range->bytes});
  buffer->is_borrowed = true;
  buffer->address = start ? start + range->offset : NULL;
}

// ---- Transfers ----

static void report_copies(td_gpu_task *task) {
  lane *self = (lane *)task;
  for (;;) {
    for (td_spin spin = {TD_SPIN_NS}; self->queued == self->done && td_spin_on(&spin);) continue;
    pthread_mutex_lock(&self->mutex);
    while (self->queued == self->done && !self->is_closed) pthread_cond_wait(&self->has_copies, &self->mutex);
    uint64_t position = self->queued;
    pthread_mutex_unlock(&self->mutex);
    if (position == self->done) return;
    td_gpu_require(cudaEventRecord(self->event, self->stream), "a fault");
    td_gpu_event_await(self->event, NULL);
    self->done = position;
    td_parent_send((td_link_message){self->news, .detail = position}, NULL);
  }
}

static void note_queued(lane *self, uint64_t position) {
  pthread_mutex_lock(&self->mutex);
  self->queued = position;
  pthread_cond_signal(&self->has_copies);
  pthread_mutex_unlock(&self->mutex);
}

static char *host_address(const lane *self, const td_link_message *transfer, size_t bytes) {
  return transfer->subject ? td_gpu_pinned_start(transfer->subject) + transfer->number
                           : self->ring + td_remote_ring_offset(transfer->detail, bytes, TD_GPU_RING_BYTES);
}

void td_gpu_write(const td_link_message *message, void *body) {
  const td_remote_range *range = body;
  td_gpu_buffer *buffer = td_gpu_buffer_named(range);
  lane *writes = &memory.writes;
  uint64_t end = message->detail;
  if (!buffer->address && !buffer->was_refused) {
    td_status_free(td_gpu_allocate(buffer->bytes, writes->stream, &buffer->address));
    buffer->was_refused = !buffer->address;
  }
  if (buffer->address) {
    const char *source = end ? host_address(writes, message, range->bytes) : (const char *)(range + 1);
    char *destination = (char *)buffer->address + range->offset;
    td_gpu_require(cudaMemcpyAsync(destination, source, range->bytes, cudaMemcpyHostToDevice, writes->stream),
                   "a fault");
  }
  if (end) {
    buffer->last_write = end;
    note_queued(writes, end);
  } else {
    td_gpu_require(cudaStreamSynchronize(writes->stream), "a fault");  // The message does not last.
  }
}

static td_status queue_read(const td_link_message *message, const td_remote_range *ranges) {
  lane *reads = &memory.reads;
  size_t count = message->bytes / sizeof *ranges, bytes = 0;
  for (size_t i = 0; i < count; i++) bytes += ranges[i].bytes;
  char *destination = host_address(reads, message, bytes);
  for (const td_remote_range *range = ranges; range < ranges + count; destination += range++->bytes) {
    if (!range->bytes) continue;
    td_gpu_buffer *buffer = td_gpu_buffer_named(range);
    void *address = NULL;
    TD_TRY(td_gpu_buffers_to_read(&buffer, 1, reads->stream, memory.written, &address));
    const char *source = (const char *)address + range->offset;
    td_gpu_require(cudaMemcpyAsync(destination, source, range->bytes, cudaMemcpyDeviceToHost, reads->stream),
                   "a fault");
  }
  return NULL;
}

void td_gpu_read(const td_link_message *message, void *body) {
  td_status status = queue_read(message, body);
  if (status) td_parent_send_outcome((td_link_message){TD_REMOTE_READ_FAILED, .detail = message->detail}, status);
  note_queued(&memory.reads, message->detail);
}

// ---- Starting and ending ----

static void create_event(cudaEvent_t *event) {
  td_status status = td_gpu_event_create(event);
  if (status) td_gpu_die(status);
}

static void open_lane(lane *self, td_remote_kind news, char *ring) {
  *self = (lane){{report_copies}, news, .mutex = PTHREAD_MUTEX_INITIALIZER, .has_copies = PTHREAD_COND_INITIALIZER};
  self->ring = ring;
  td_gpu_require(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking), "cannot create a stream");
  create_event(&self->event);
  td_gpu_start(&self->task);
}

bool td_gpu_memory_open(int ordinal, void (*reclaim)(void)) {
  memory.reclaim = reclaim;
  struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                        .location = {.type = cudaMemLocationTypeDevice, .id = ordinal}};
  td_gpu_require(cudaMemPoolCreate(&memory.pool, &properties), "cannot create a memory pool");
  // Or the pool would give its memory back at every wait.
  td_gpu_require(cudaMemPoolSetAttribute(memory.pool, cudaMemPoolAttrReleaseThreshold, &(uint64_t){UINT64_MAX}),
                 "cannot set up the memory pool");
  // Or it would reuse memory that another stream has yet to free, by making this client wait for that one.
  td_gpu_require(cudaMemPoolSetAttribute(memory.pool, cudaMemPoolReuseAllowInternalDependencies, &(int){0}),
                 "cannot set up the memory pool");

  char *staging =
      mmap(NULL, td_remote_shared_bytes(TD_GPU_RING_BYTES), PROT_READ | PROT_WRITE, MAP_SHARED, TD_LINK_SHARED_FD, 0);
  if (staging == MAP_FAILED) td_gpu_die(td_error(TD_INTERNAL, "cannot map the staging memory: %s", strerror(errno)));
  td_remote_page *page = td_remote_page_in(staging, TD_GPU_RING_BYTES);
  td_gpu_counted = &page->gpu_counts;
  td_gpu_allotment = &page->allotment;
  bool is_pinned = cudaHostRegister(staging, 2 * TD_GPU_RING_BYTES, cudaHostRegisterDefault) == cudaSuccess;
  cudaGetLastError();
  create_event(&memory.written);
  open_lane(&memory.writes, TD_REMOTE_WRITTEN, staging);
  open_lane(&memory.reads, TD_REMOTE_READ_DONE, staging + TD_GPU_RING_BYTES);
  return is_pinned;
}

static void close_lane(lane *self) {
  pthread_mutex_lock(&self->mutex);
  self->is_closed = true;
  pthread_cond_signal(&self->has_copies);
  pthread_mutex_unlock(&self->mutex);
}

void td_gpu_memory_close(void) {
  close_lane(&memory.writes);
  close_lane(&memory.reads);
}

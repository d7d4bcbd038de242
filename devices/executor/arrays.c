#include "devices/executor/arrays.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <uthash.h>

#include "core/base/limits.h"
#include "devices/host/memory.h"
#include "devices/host/resident.h"

enum {
  // Memory is measured each time that so much has gone to malloc or come back.
  STRIDE_BYTES = 2 << 20,
  // For stacks, threads' scratch memory in its usual use, and the ends of malloc's heaps.
  UNCOUNTED_BYTES = 8 << 20,
};

// A buffer, a mapped image, or pinned memory.
typedef struct area {
  uint64_t name;
  char *start;  // NULL if there was no memory for it.
  size_t bytes;
  bool is_borrowed;
  td_image image;  // If this is one, and then it is borrowed whole.
  UT_hash_handle hh;
} area;

static struct {
  area *areas;
  char *shared;
  int status_file;
  int64_t allowance, small_bytes, least_excess;
  size_t turnover;
} all;

// ---- Measuring ----

static int64_t measure_excess(void) {
  td_piece_bytes pieces = td_host_memory_measure();
  int64_t on_heap = td_read_resident(all.status_file).own - (int64_t)pieces.resident;
  return TD_HAS_SHADOW_MEMORY ? 0 : on_heap - all.small_bytes - all.allowance;
}

static void report_stranded(bool must_trim) {
  int64_t excess = measure_excess();
  all.least_excess = TD_MIN(all.least_excess, excess);
  if (must_trim || excess > TD_MAX(all.least_excess + STRIDE_BYTES, 0)) {
    malloc_trim(0);
    all.least_excess = excess = measure_excess();
  }
  td_remote_page_in(all.shared, TD_HOST_RING_BYTES)->stranded_bytes = (uint64_t)TD_MAX(excess, 0);
  all.turnover = 0;
}

void executor_note_turnover(size_t bytes) {
  if ((all.turnover += bytes) >= STRIDE_BYTES) report_stranded(false);
}

static void count_buffer(size_t bytes, int sign) {
  if (bytes >= TD_SMALLEST_PIECE_BYTES) return;
  bytes += td_host_padding(bytes);
  all.small_bytes += sign * (int64_t)bytes;
  executor_note_turnover(bytes);
}

void executor_trim(td_link_message message, void *body) {
  (void)message;
  (void)body;
  executor_device->calls->trim(executor_device);
  report_stranded(true);
}

void executor_limit_spares(td_link_message message, void *body) {
  (void)body;
  td_host_memory_limit_spares(message.detail);
}

td_status executor_open_arrays(char *shared) {
  all.shared = shared;
  all.status_file = open("/proc/self/status", O_RDONLY);
  if (all.status_file < 0) return td_error(TD_UNAVAILABLE, "cannot open /proc/self/status: %s", strerror(errno));
  all.allowance = td_read_resident(all.status_file).own + UNCOUNTED_BYTES;
  td_host_memory_keep(SIZE_MAX);
  td_host_memory_limit_spares(0);
  return NULL;
}

// ---- Areas ----

static area *find(uint64_t name) {
  area *found = NULL;
  HASH_FIND(hh, all.areas, &name, sizeof name, found);
  return found;
}

static area *add(uint64_t name, void *start, size_t bytes) {
  area *added = executor_new(sizeof *added);
  *added = (area){name, start, bytes};
  HASH_ADD(hh, all.areas, name, sizeof name, added);
  return added;
}

static void forget(area *old) {
  HASH_DELETE(hh, all.areas, old);
  free(old);
}

static td_status find_buffer(const td_remote_range *range, char **start) {
  const area *found = range->buffer ? find(range->buffer) : NULL;
  if (range->buffer && !found) {
    void *data = NULL;
    td_status_free(td_host_allocate(range->buffer_bytes, &data));
    found = add(range->buffer, data, range->buffer_bytes);
    count_buffer(found->bytes, 1);
  }
  *start = found ? found->start : NULL;
  if (!found || *start) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "the system had no memory for an array of %zu bytes", found->bytes);
}

td_status executor_find_buffers(const td_remote_range *ranges, size_t count, td_buffer **buffers) {
  for (size_t i = 0; i < count; i++) TD_TRY(find_buffer(&ranges[i], (char **)&buffers[i]));
  return NULL;
}

void executor_release(td_link_message message, void *body) {
  (void)body;
  area *old = find(message.subject);
  if (!old) return;
  if (old->image.host_loans) executor_device->calls->give_back(executor_device, &old->image, (td_buffer *)old->start);
  if (!old->is_borrowed) {
    td_host_release(old->start);
    count_buffer(old->bytes, -1);
  }
  forget(old);
}

void executor_map(td_link_message message, void *body) {
  (void)body;
  area *added = add(message.subject, NULL, message.detail);
  added->is_borrowed = true;
  added->image = (td_image){td_parent_take_file(), added->bytes};
  td_buffer *whole = NULL;
  td_status_free(executor_device->calls->borrow(executor_device, &added->image, 0, added->bytes, &whole));
  added->start = (char *)whole;
  close(added->image.file);
}

void executor_borrow(td_link_message message, void *body) {
  const td_remote_range *range = body;
  char *start = find(range->buffer)->start;
  add(message.subject, start ? start + range->offset : NULL, range->bytes)->is_borrowed = true;
}

void executor_pin(td_link_message message, void *body) {
  (void)body;
  int file = td_parent_take_file();
  void *start = mmap(NULL, message.detail, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (start == MAP_FAILED) return;
  add(message.subject, start, message.detail);
  td_parent_send((td_link_message){TD_REMOTE_PINNED, .subject = message.subject}, NULL);
}

void executor_unpin(td_link_message message, void *body) {
  (void)body;
  area *old = find(message.subject);
  if (!old) return;
  munmap(old->start, old->bytes);
  forget(old);
}

// ---- Transfers ----

static char *shared_address(char *ring, td_link_message transfer, size_t bytes) {
  return transfer.subject ? find(transfer.subject)->start + transfer.number
                          : ring + td_remote_ring_offset(transfer.detail, bytes, TD_HOST_RING_BYTES);
}

void executor_write(td_link_message message, void *body) {
  const td_remote_range *range = body;
  char *start = NULL;
  td_status_free(find_buffer(range, &start));  // Whoever reads the buffer hears of it.
  const void *source = message.detail ? shared_address(all.shared, message, range->bytes) : (const void *)(range + 1);
  if (start) memcpy(start + range->offset, source, range->bytes);
  if (message.detail) td_parent_send((td_link_message){TD_REMOTE_WRITTEN, .detail = message.detail}, NULL);
  if (range->bytes >= TD_SMALLEST_PIECE_BYTES) td_parent_flush();
}

static td_status copy_out(const td_remote_range *ranges, size_t count, char *destination) {
  for (const td_remote_range *range = ranges; range < ranges + count; range++) {
    char *start = NULL;
    TD_TRY(find_buffer(range, &start));
    if (start) destination = mempcpy(destination, start + range->offset, range->bytes);
  }
  return NULL;
}

void executor_read(td_link_message message, void *body) {
  const td_remote_range *ranges = body;
  size_t count = message.bytes / sizeof *ranges, bytes = 0;
  for (size_t i = 0; i < count; i++) bytes += ranges[i].bytes;
  td_status status = copy_out(ranges, count, shared_address(all.shared + TD_HOST_RING_BYTES, message, bytes));
  if (status) td_parent_send_outcome((td_link_message){TD_REMOTE_READ_FAILED, .detail = message.detail}, status);
  td_parent_send((td_link_message){TD_REMOTE_READ_DONE, .detail = message.detail}, NULL);
  if (bytes >= TD_SMALLEST_PIECE_BYTES) td_parent_flush();
}

#include "server/state/residence.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/limits.h"
#include "devices/host/memory.h"
#include "server/base/machine.h"
#include "server/compile/compiler.h"

enum {
  // For stacks, the request in hand, and the ends of malloc's heaps.
  UNCOUNTED_BYTES = 8 << 20,
  // Memory is measured each time that this part of the limit has gone to malloc or come back, within these bounds.
  STRIDE_SHARE = 32,
  SHORTEST_STRIDE = 1 << 20,
  LONGEST_STRIDE = 64 << 20,
  // Less than this is not worth a measurement near the limit, or a walk over malloc's free chunks.
  WORTH_MEASURING = 256 << 10,
  WORTH_TRIMMING = 1 << 20,
};

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define HAS_SHADOW_MEMORY 1
#elif defined(__has_feature)
#define HAS_SHADOW_MEMORY (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define HAS_SHADOW_MEMORY 0
#endif

// Without the pages of files, which the system can drop.
static int64_t read_resident(const td_residence *self) {
  static const char *const fields[] = {"RssAnon:", "RssShmem:"};
  char text[16 << 10];
  ssize_t size = pread(self->status_file, text, sizeof text - 1, 0);
  text[TD_MAX(size, 0)] = '\0';
  int64_t kib = 0;
  for (size_t i = 0; i < TD_COUNT(fields); i++) {
    const char *field = strstr(text, fields[i]);
    if (field) kib += strtoll(field + strlen(fields[i]), NULL, 10);
  }
  return kib << 10;
}

// What has been charged and not yet written makes the excess look less, so only some callers believe a fall.
static void measure(td_residence *self, bool may_fall) {
  td_memory *host = self->host;
  td_piece_bytes pieces = td_host_memory_measure();
  int64_t charged_on_heap = (int64_t)(td_memory_held(host) - host->in_pieces);
  // Padding and programs' constants lie in pieces, but are charged with the heap.
  int64_t on_heap =
      read_resident(self) - (int64_t)pieces.resident + TD_MAX((int64_t)pieces.needed - (int64_t)host->in_pieces, 0);
  self->excess = HAS_SHADOW_MEMORY ? 0 : on_heap - charged_on_heap - self->allowance;
  self->least_excess = TD_MIN(self->least_excess, self->excess);
  host->stranded = (uint64_t)TD_MAX(self->excess, may_fall ? 0 : (int64_t)host->stranded);
  self->most_stranded = TD_MAX(self->most_stranded, host->stranded);
  host->turnover = 0;
  int64_t room = (int64_t)(host->limit - host->stranded - self->gauge.stride) - charged_on_heap;
  td_host_memory_set_ceiling((size_t)TD_MAX(room, 0));
}

static void note_turnover(td_memory_gauge *gauge) {
  measure((td_residence *)gauge, false);
}

static void trim(td_residence *self) {
  malloc_trim(0);
  measure(self, true);
  self->least_excess = self->excess;
}

static void recover(td_memory_gauge *gauge, uint64_t bearable, bool is_for_much) {
  td_residence *self = (td_residence *)gauge;
  const td_memory *host = self->host;
  if (self->most_stranded + host->turnover <= bearable) return;
  if (host->stranded <= bearable && host->turnover < WORTH_MEASURING && !is_for_much) return;
  measure(self, true);
  if (host->stranded > bearable && self->excess > self->least_excess + WORTH_TRIMMING) trim(self);
  while (host->stranded > bearable &&
         td_compiler_forget(self->compiler, TD_MAX(host->stranded - bearable, WORTH_TRIMMING))) {
    trim(self);
  }
}

td_status td_residence_start(td_residence *residence, td_memory *host, struct td_compiler *compiler, size_t threads) {
  int status_file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
  if (status_file < 0) return td_error(TD_UNAVAILABLE, "cannot open /proc/self/status: %s", strerror(errno));
  uint64_t stride = TD_MIN(TD_MAX(host->limit / STRIDE_SHARE, SHORTEST_STRIDE), LONGEST_STRIDE);
  *residence = (td_residence){{stride, note_turnover, recover}, host, compiler, status_file};
  residence->allowance = read_resident(residence) + UNCOUNTED_BYTES + (int64_t)threads * TD_MAX_KERNEL_SCRATCH_BYTES;
  host->gauge = &residence->gauge;
  // Chunks and small arrays come and go all the time, so malloc keeps their pages. It cannot be made to give back the
  // end of another thread's heap, which must therefore be small beside the limit.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, (int)TD_MIN(TD_MAX(host->limit / 64, 4 << 20), 32 << 20));
  // Past their shares, both use the heap.
  td_mapping_shares shares = td_share_mappings();
  mallopt(M_MMAP_MAX, (int)shares.for_malloc);
  td_host_memory_limit_mappings(shares.for_arrays);
  measure(residence, true);
  return NULL;
}

void td_residence_stop(td_residence *residence) {
  if (!residence->host) return;
  residence->host->gauge = NULL;
  close(residence->status_file);
}

#include "server/state/residence.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/limits.h"
#include "devices/host/memory.h"
#include "devices/host/resident.h"
#include "devices/remote/protocol.h"
#include "devices/remote/remote.h"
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

static int64_t read_resident(const td_residence *self) {
  td_resident_bytes bytes = td_read_resident(self->status_file);
  // An image is resident even where only executors have mapped it.
  return bytes.own + TD_MAX(bytes.shared, (int64_t)self->host->in_images);
}

typedef struct guests {
  size_t count, keeper_count;  // The second keep spare memory.
  uint64_t small_bytes, stranded;
} guests;

// An executor that overstates its gaps takes no more room than its user could have filled with arrays.
static guests survey_guests(const td_residence *self) {
  guests all = {0};
  for (size_t i = 0; i < TD_HOST_DEVICES; i++) {
    for (const td_executor *next = self->hardware[i].running; next; next = next->next) {
      td_remote_memory memory = td_remote_measure(next->place->device);
      const td_memory *account = next->place->memory;
      all.count++;
      all.keeper_count += memory.keeps_spares;
      all.small_bytes += memory.small_bytes;
      all.stranded += TD_MIN(memory.stranded_bytes, account->limit - TD_MIN(td_memory_held(account), account->limit));
    }
  }
  return all;
}

// What has been charged and not yet written makes the excess look less, so only some callers believe a fall.
static void measure(td_residence *self, bool may_fall) {
  td_memory *host = self->host;
  td_piece_bytes pieces = td_host_memory_measure();
  int64_t charged_on_heap = (int64_t)(td_memory_held(host) - host->in_pieces);
  // Padding and programs' constants lie in pieces, but are charged with the heap.
  int64_t on_heap =
      read_resident(self) - (int64_t)pieces.resident + TD_MAX((int64_t)pieces.needed - (int64_t)host->in_pieces, 0);
  // The rings that it shares with executors are within their allowances.
  guests all = survey_guests(self);
  int64_t allowance = self->allowance + (int64_t)(all.count * td_remote_shared_bytes(TD_HOST_RING_BYTES));
  self->excess = TD_HAS_SHADOW_MEMORY ? 0 : on_heap - charged_on_heap + (int64_t)all.small_bytes - allowance;
  self->least_excess = TD_MIN(self->least_excess, self->excess);
  self->own_stranded = (uint64_t)TD_MAX(self->excess, may_fall ? 0 : (int64_t)self->own_stranded);
  host->stranded = self->own_stranded + self->guests_stranded;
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

// Each change is a message to every executor, so this keeps only the two highest bits.
static uint64_t round_down(uint64_t bytes) {
  return bytes < SHORTEST_STRIDE ? 0 : bytes & (UINT64_C(3) << (62 - __builtin_clzll(bytes)));
}

void td_residence_review(td_residence *residence) {
  guests all = survey_guests(residence);
  if (!all.count && residence->spare_bytes == UINT64_MAX) return;
  td_memory *host = residence->host;
  host->has_changed |= all.stranded != residence->guests_stranded;
  residence->guests_stranded = all.stranded;
  host->stranded = residence->own_stranded + all.stranded;
  uint64_t room = host->limit - TD_MIN(td_memory_held(host) + host->stranded, host->limit);
  uint64_t each =
      all.count ? TD_MIN(round_down(room / (all.keeper_count + 1)), host->limit / TD_POOLED_SHARE) : UINT64_MAX;
  if (each != residence->spare_bytes) td_host_memory_limit_spares(residence->spare_bytes = each);
  for (size_t i = 0; i < TD_HOST_DEVICES; i++) {
    for (td_executor *next = residence->hardware[i].running; next; next = next->next) {
      next->spare_bytes = td_remote_measure(next->place->device).keeps_spares ? each : 0;
      td_remote_limit_spares(next->place->device, next->spare_bytes);
    }
  }
}

td_status td_residence_start(td_residence *residence, td_memory *host, struct td_compiler *compiler,
                             const td_hardware hardware[TD_HOST_DEVICES]) {
  int status_file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
  if (status_file < 0) return td_error(TD_UNAVAILABLE, "cannot open /proc/self/status: %s", strerror(errno));
  uint64_t stride = TD_MIN(TD_MAX(host->limit / STRIDE_SHARE, SHORTEST_STRIDE), LONGEST_STRIDE);
  *residence = (td_residence){{stride, note_turnover, recover}, host, compiler, hardware, status_file,
                              .spare_bytes = UINT64_MAX};
  residence->allowance =
      read_resident(residence) + UNCOUNTED_BYTES + hardware->arbiter.threads * TD_MAX_KERNEL_SCRATCH_BYTES;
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

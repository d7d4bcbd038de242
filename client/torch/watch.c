#include "client/torch/watch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utlist.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
  LEAST_MARKED_BYTES = 16 << 10,  // Less is hashed sooner than Linux is asked.
  MOST_MARKED = 16384,            // Each splits a mapping in three, and a process may have 65,530.
  // The first write to a marked page costs a fault. So what has changed, as weights do in training, gets no marks
  // until it has been the same so many times.
  CALM_CHECKS = 8,
};

// From the headers of Linux 6.7, which a build may lack.
enum { WP_UNPOPULATED = 1 << 13, WP_ASYNC = 1 << 15, SCAN_CHECK_WPASYNC = 1 << 1, PAGE_WRITTEN = 1 << 1 };
typedef struct page_scan {
  uint64_t size, flags, start, end, walk_end, vec, vec_len, max_pages;
  uint64_t category_inverted, category_mask, category_anyof_mask, return_mask;
} page_scan;
#define SCAN_PAGEMAP _IOWR('f', 16, page_scan)

typedef struct td_address_range {
  uintptr_t start, end;
} range;

struct td_watch {
  const char *start;
  // The body is whole pages. The head and the tail share theirs with other data, so they are always hashed.
  size_t head_bytes, body_bytes, tail_bytes;
  XXH128_hash_t head, body, tail;
  bool is_new, may_mark, is_marked;
  bool is_in_doubt;  // Another watch has marked its pages, which may have been written before that.
  int checks_before_marking;
  struct td_watch *prev, *next;
};

typedef struct page_marker {
  bool is_tried;
  int faults, pagemap;  // Files. The second is negative if pages cannot be marked.
  td_watch *marked;
  size_t marked_count;
} page_marker;

static page_marker marker;

// A child has no marks, and the files are about its parent's memory.
static void begin_child(void) {
  for (td_watch *watch = marker.marked; watch; watch = watch->next) watch->is_marked = false;
  if (marker.is_tried && marker.pagemap >= 0) {
    close(marker.faults);
    close(marker.pagemap);
  }
  marker = (page_marker){0};
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, begin_child);
}

static bool can_mark(void) {
  if (!marker.is_tried) {
    marker.is_tried = true;
    marker.faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    struct uffdio_api api = {.api = UFFD_API, .features = WP_ASYNC | WP_UNPOPULATED};
    marker.pagemap = ioctl(marker.faults, UFFDIO_API, &api) ? -1 : open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (marker.pagemap < 0 && marker.faults >= 0) close(marker.faults);
  }
  return marker.pagemap >= 0 && marker.marked_count < MOST_MARKED;
}

// ---- Private memory ----

// Without memory, later ranges are left out.
static void read_private_ranges(td_private_ranges *ranges) {
  ranges->is_read = true;
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) return;
  char *line = NULL;
  for (size_t room = 0, capacity = 0; getline(&line, &room, maps) > 0;) {
    char *rest = NULL;
    range found = {.start = strtoull(line, &rest, 16)};
    found.end = strtoull(rest + 1, &rest, 16);
    if (strncmp(rest, " rw-p", strlen(" rw-p")) != 0) continue;
    if (ranges->count && ranges->items[ranges->count - 1].end == found.start) {
      ranges->items[ranges->count - 1].end = found.end;
      continue;
    }
    if (ranges->count == capacity) {
      range *more = reallocarray(ranges->items, capacity = 2 * capacity + 256, sizeof *more);
      if (!more) break;
      ranges->items = more;
    }
    ranges->items[ranges->count++] = found;
  }
  free(line);
  (void)fclose(maps);
}

static bool is_private(td_private_ranges *ranges, range pages) {
  if (!ranges->is_read) read_private_ranges(ranges);
  for (size_t i = 0; i < ranges->count; i++) {
    if (ranges->items[i].start <= pages.start && pages.end <= ranges->items[i].end) return true;
  }
  return false;
}

// ---- Marks ----

static const char *body_of(const td_watch *watch) {
  return watch->start + watch->head_bytes;
}

static range pages_of(const td_watch *watch) {
  return (range){(uintptr_t)body_of(watch), (uintptr_t)body_of(watch) + watch->body_bytes};
}

static void unmark(td_watch *watch) {
  if (!watch->is_marked) return;
  watch->is_marked = false;
  DL_DELETE(marker.marked, watch);
  marker.marked_count--;
  ioctl(marker.faults, UFFDIO_UNREGISTER, &(struct uffdio_range){pages_of(watch).start, watch->body_bytes});
}

static bool mark(td_watch *watch, td_private_ranges *ranges) {
  range pages = pages_of(watch);
  if (!can_mark() || !is_private(ranges, pages)) return false;
  for (td_watch *other = marker.marked; other; other = other->next) {
    other->is_in_doubt |= pages_of(other).start < pages.end && pages.start < pages_of(other).end;
  }
  // A private mapping of a file shows what others write to the file, until it has its own copy of each page.
  if (madvise((void *)body_of(watch), watch->body_bytes, MADV_POPULATE_WRITE)) return false;
  struct uffdio_range span = {pages.start, watch->body_bytes};
  if (ioctl(marker.faults, UFFDIO_REGISTER, &(struct uffdio_register){span, UFFDIO_REGISTER_MODE_WP})) return false;
  watch->is_marked = true;
  DL_PREPEND(marker.marked, watch);
  marker.marked_count++;
  return !ioctl(marker.faults, UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){span, UFFDIO_WRITEPROTECT_MODE_WP});
}

static bool has_all_marks(const td_watch *watch) {
  uint64_t first_written[3];
  page_scan scan = {.size = sizeof scan,
                    .flags = SCAN_CHECK_WPASYNC,
                    .start = pages_of(watch).start,
                    .end = pages_of(watch).end,
                    .vec = (uintptr_t)first_written,
                    .vec_len = 1,
                    .max_pages = 1,
                    .category_mask = PAGE_WRITTEN,
                    .return_mask = PAGE_WRITTEN};
  return ioctl(marker.pagemap, SCAN_PAGEMAP, &scan) == 0;
}

// ---- Watches ----

td_watch *td_watch_new(const void *start, size_t bytes, bool is_pinned) {
  td_watch *watch = malloc(sizeof *watch);
  if (!watch) return NULL;
  size_t page = (size_t)getpagesize(), head = -(uintptr_t)start % page;
  size_t body = bytes > head ? (bytes - head) / page * page : 0;
  if (body < LEAST_MARKED_BYTES || is_pinned) head = bytes, body = 0;
  *watch = (td_watch){start, head, body, bytes - head - body, .is_new = true, .may_mark = body > 0};
  return watch;
}

// Says whether the hash is another than before.
static bool rehash(XXH128_hash_t *hash, const char *start, size_t bytes) {
  XXH128_hash_t before = *hash;
  *hash = XXH3_128bits(start, bytes);
  return !XXH128_isEqual(before, *hash);
}

static bool has_body_changed(td_watch *watch, td_private_ranges *ranges) {
  if (watch->is_marked && !has_all_marks(watch)) {
    unmark(watch);
    watch->checks_before_marking = CALM_CHECKS;
  }
  if (watch->is_marked && !watch->is_in_doubt) return false;
  // The marks come before the hash, so that no write falls between the two.
  if (!watch->is_marked && watch->may_mark && !watch->checks_before_marking) watch->may_mark = mark(watch, ranges);
  if (!watch->may_mark) unmark(watch);
  watch->is_in_doubt = false;
  if (watch->checks_before_marking) watch->checks_before_marking--;
  bool has_changed = rehash(&watch->body, body_of(watch), watch->body_bytes);
  if (has_changed && !watch->is_marked) watch->checks_before_marking = CALM_CHECKS;
  return has_changed;
}

bool td_watch_has_changed(td_watch *watch, td_private_ranges *ranges) {
  bool has_changed = rehash(&watch->head, watch->start, watch->head_bytes) || watch->is_new;
  watch->is_new = false;
  if (!watch->body_bytes) return has_changed;
  has_changed |= rehash(&watch->tail, body_of(watch) + watch->body_bytes, watch->tail_bytes);
  return has_body_changed(watch, ranges) || has_changed;
}

void td_watch_free(td_watch *watch) {
  if (watch) unmark(watch);
  free(watch);
}

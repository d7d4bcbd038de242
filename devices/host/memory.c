#include "devices/host/memory.h"

#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/arena.h"

enum {
  ALIGNMENT = 64,
  HUGE_PAGE_BYTES = 2 << 20,
  // Eight for each power of two.
  SIZE_CLASSES = 64 * 8,
  // Arrays that begin at the same place in a page would compete for the same cache sets, so each begins a little on.
  COLORS = 8,
  COLOR_BYTES = 7 * ALIGNMENT,
  // Its huge pages, and what lies on either side of them.
  MAPPINGS_PER_PIECE = 3,
  MALLOC_HEADER_BYTES = 16,
};

// Lies right before an array's data.
typedef struct header {
  void *from_malloc;  // NULL in a piece.
} header;

typedef struct piece {
  void *start;
  size_t mapped_bytes;  // 0 if it is on malloc's heap.
  size_t size_class;
  // The next four count from here. Only `extent` can be resident, and `seen` is known to be.
  char *pages;
  size_t needed, extent, huge, seen;
  bool may_be_huge;
  // A kept piece is in its class and in `kept`. One in use is in `loose` if it has spare pages.
  struct piece *prev, *next, *older, *newer, *prev_unseen, *next_unseen;
  _Alignas(ALIGNMENT) char gap[ALIGNMENT - sizeof(header)];
  header header;
} piece;

enum { MOST_BYTES_BEFORE_DATA = (COLORS - 1) * COLOR_BYTES + sizeof(piece) };

static struct {
  pthread_mutex_t mutex;
  size_t needed, extent, kept_bytes;  // Sums over the pieces.
  size_t kept_limit, ceiling, spare_limit;
  piece *kept, *loose, *unseen, *by_class[SIZE_CLASSES];
  _Atomic size_t mappings, most_mappings, pieces_made;
} pool = {PTHREAD_MUTEX_INITIALIZER, .ceiling = SIZE_MAX, .spare_limit = SIZE_MAX / 2, .most_mappings = SIZE_MAX};

static size_t page_bytes(void) {
  return (size_t)getpagesize();
}

static char *align(char *place, size_t alignment) {
  return place + (-(uintptr_t)place & (alignment - 1));
}

size_t td_host_padding(size_t bytes) {
  return bytes < TD_SMALLEST_PIECE_BYTES ? ALIGNMENT + MALLOC_HEADER_BYTES : MOST_BYTES_BEFORE_DATA + page_bytes();
}

// ---- Pieces ----

static piece *make_piece(size_t capacity, size_t size_class) {
  bool is_large = capacity >= HUGE_PAGE_BYTES;
  // Half of the mappings are for those that gain huge pages by them.
  bool is_mapped = pool.mappings < pool.most_mappings / (is_large ? 1 : 2);
  size_t unit = is_mapped && is_large ? HUGE_PAGE_BYTES : page_bytes();
  size_t bytes = TD_ROUND_UP(MOST_BYTES_BEFORE_DATA + capacity, unit) + unit;
  char *start =
      is_mapped ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : malloc(bytes);
  if (!start || start == MAP_FAILED) return NULL;
  char *pages = align(start, unit);
  size_t huge = unit == HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
  if (is_mapped) {
    pool.mappings += MAPPINGS_PER_PIECE;
    // Starting a compile worker then neither copies the page tables nor write-protects the pages.
    madvise(start, bytes, MADV_DONTFORK);
    madvise(start, bytes, MADV_NOHUGEPAGE);
    if (huge) madvise(pages, huge, MADV_HUGEPAGE);
  }
  piece *made = (piece *)(pages + pool.pieces_made++ % COLORS * COLOR_BYTES);
  *made = (piece){start, is_mapped ? bytes : 0, size_class, pages, .huge = huge, .may_be_huge = huge};
  return made;
}

static void destroy_piece(piece *self) {
  piece copy = *self;
  ASAN_UNPOISON_MEMORY_REGION(copy.pages, copy.extent);
  if (copy.mapped_bytes) {
    munmap(copy.start, copy.mapped_bytes);
    pool.mappings -= MAPPINGS_PER_PIECE;
  } else {
    madvise(copy.pages, copy.extent, MADV_DONTNEED);
    free(copy.start);
  }
}

// The next six need the mutex.
static size_t most_extent(void) {
  return TD_MIN(pool.ceiling, pool.needed + pool.spare_limit);
}

static void set_extent(piece *self, size_t extent, size_t seen) {
  if (self->seen < self->extent) DL_DELETE2(pool.unseen, self, prev_unseen, next_unseen);
  pool.extent += extent - self->extent;
  self->extent = extent;
  self->seen = TD_MIN(seen, extent);
  if (self->seen < extent) DL_APPEND2(pool.unseen, self, prev_unseen, next_unseen);
}

static void advise_huge_pages(piece *self) {
  size_t huge = self->may_be_huge ? self->extent / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES : 0;
  if (huge > self->huge) madvise(self->pages + self->huge, huge - self->huge, MADV_HUGEPAGE);
  if (huge < self->huge) madvise(self->pages + huge, self->huge - huge, MADV_NOHUGEPAGE);
  self->huge = huge;
}

static void put_to_use(piece *self, size_t bytes) {
  self->needed = TD_ROUND_UP((size_t)((char *)(self + 1) - self->pages) + bytes, page_bytes());
  pool.needed += self->needed;
  size_t extent = self->may_be_huge ? TD_ROUND_UP(self->needed, HUGE_PAGE_BYTES) : self->needed;
  if (pool.extent - self->extent + extent > most_extent()) extent = TD_MAX(self->needed, self->huge);
  if (extent > self->extent) {
    set_extent(self, extent, self->seen);
    advise_huge_pages(self);
  }
  if (self->extent > self->needed) DL_APPEND(pool.loose, self);
  ASAN_POISON_MEMORY_REGION(self + 1, (size_t)(self->pages + self->extent - (char *)(self + 1)));
  ASAN_UNPOISON_MEMORY_REGION(self + 1, bytes);
}

static void tighten(piece *self) {
  char *spare = self->pages + self->needed;
  size_t bytes = self->extent - self->needed;
  DL_DELETE(pool.loose, self);
  set_extent(self, self->needed, self->seen);
  advise_huge_pages(self);
  ASAN_UNPOISON_MEMORY_REGION(spare, bytes);
  // This splits a huge page at once, which the system would otherwise put off until it is short of memory.
  madvise(spare, page_bytes(), MADV_COLD);
  madvise(spare, bytes, MADV_DONTNEED);
}

static void withdraw(piece *self) {
  DL_DELETE(pool.by_class[self->size_class], self);
  DL_DELETE2(pool.kept, self, older, newer);
  pool.kept_bytes -= self->extent;
}

// Gives back spare pages until the pieces are within the limits, and unlocks the mutex.
static void shed_and_unlock(size_t ceiling) {
  while (pool.loose && pool.extent > ceiling) tighten(pool.loose);
  while (pool.kept && (pool.extent > ceiling || pool.kept_bytes > pool.kept_limit)) {
    piece *oldest = pool.kept;
    size_t extent = oldest->extent;
    withdraw(oldest);
    set_extent(oldest, 0, 0);
    oldest->extent = extent;
    pthread_mutex_unlock(&pool.mutex);
    destroy_piece(oldest);
    pthread_mutex_lock(&pool.mutex);
  }
  pthread_mutex_unlock(&pool.mutex);
}

// ---- Arrays ----

static void *allocate_large(size_t bytes) {
  int shift = 63 - __builtin_clzll(bytes - 1) - 3;
  size_t steps = ((bytes - 1) >> shift) + 1, size_class = (size_t)shift * 8 + steps - 9;
  pthread_mutex_lock(&pool.mutex);
  piece *found = pool.by_class[size_class];
  if (found) {
    withdraw(found);
  } else {
    pthread_mutex_unlock(&pool.mutex);
    if (!(found = make_piece(steps << shift, size_class))) return NULL;
    pthread_mutex_lock(&pool.mutex);
  }
  put_to_use(found, bytes);
  shed_and_unlock(most_extent());
  return found + 1;
}

static void *allocate_small(size_t bytes) {
  char *start = malloc(ALIGNMENT + bytes);
  if (!start) return NULL;
  header *after = (header *)align(start + sizeof(header), ALIGNMENT);
  after[-1].from_malloc = start;
  return after;
}

td_status td_host_allocate(size_t bytes, void **data) {
  *data = bytes < TD_SMALLEST_PIECE_BYTES ? allocate_small(bytes)
          : bytes <= SIZE_MAX / 4         ? allocate_large(bytes)
                                          : NULL;
  return *data ? NULL : td_error(TD_RESOURCE_EXHAUSTED, "the system has no memory for %zu bytes", bytes);
}

void td_host_release(void *data) {
  if (!data) return;
  void *from_malloc = ((header *)data)[-1].from_malloc;
  if (from_malloc) {
    free(from_malloc);
    return;
  }
  piece *self = (piece *)data - 1;
  pthread_mutex_lock(&pool.mutex);
  ASAN_POISON_MEMORY_REGION(data, (size_t)(self->pages + self->extent - (char *)data));
  if (self->extent > self->needed) DL_DELETE(pool.loose, self);
  pool.needed -= self->needed;
  // The newest is the likeliest to be in the caches still. One that can never be kept goes first, and alone.
  DL_PREPEND(pool.by_class[self->size_class], self);
  if (self->extent > pool.kept_limit) {
    DL_PREPEND2(pool.kept, self, older, newer);
  } else {
    DL_APPEND2(pool.kept, self, older, newer);
  }
  pool.kept_bytes += self->extent;
  shed_and_unlock(most_extent());
}

// ---- The whole ----

void td_host_memory_keep(size_t bytes) {
  pthread_mutex_lock(&pool.mutex);
  pool.kept_limit = bytes;
  shed_and_unlock(most_extent());
}

void td_host_memory_set_ceiling(size_t bytes) {
  pthread_mutex_lock(&pool.mutex);
  pool.ceiling = bytes;
  shed_and_unlock(most_extent());
}

void td_host_memory_limit_spares(size_t bytes) {
  pthread_mutex_lock(&pool.mutex);
  pool.spare_limit = TD_MIN(bytes, SIZE_MAX / 2);
  shed_and_unlock(most_extent());
}

void td_host_memory_limit_mappings(size_t count) {
  pool.most_mappings = count;
}

void td_host_memory_trim(void) {
  pthread_mutex_lock(&pool.mutex);
  shed_and_unlock(0);
}

// Needs the mutex. Moves `seen` on, so that a piece that has been written whole is not looked at again.
static size_t count_untouched(piece *self) {
  unsigned char is_resident[4096];
  size_t page = page_bytes(), untouched = 0, seen = self->seen;
  for (size_t at = seen; at < self->extent; at += sizeof is_resident * page) {
    size_t count = TD_MIN((self->extent - at) / page, sizeof is_resident);
    if (mincore(self->pages + at, count * page, is_resident) != 0) break;
    for (size_t i = 0; i < count; i++) {
      if (!(is_resident[i] & 1)) untouched += page;
      if (!untouched) seen += page;
    }
  }
  if (seen == self->extent) set_extent(self, seen, seen);
  self->seen = seen;
  return untouched;
}

td_piece_bytes td_host_memory_measure(void) {
  pthread_mutex_lock(&pool.mutex);
  td_piece_bytes bytes = {pool.needed, pool.extent};
  piece *unseen = NULL, *next = NULL;
  DL_FOREACH_SAFE2(pool.unseen, unseen, next, next_unseen) bytes.resident -= count_untouched(unseen);
  pthread_mutex_unlock(&pool.mutex);
  return bytes;
}

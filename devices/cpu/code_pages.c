#include "devices/cpu/code_pages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/arena.h"

enum { MAPPING_SIZE_CLASS = 26 };

static size_t bytes_of(const td_code_pages *pages) {
  return (size_t)1 << pages->size_class;
}

static td_status no_pages(void) {
  return td_error(TD_RESOURCE_EXHAUSTED, "the system has no pages for compiled code: %s", strerror(errno));
}

static td_status add_mapping(td_code_space *space, int size_class) {
  td_code_pages *mapping = malloc(sizeof *mapping);
  if (!mapping) return td_out_of_memory();
  mapping->size_class = TD_MAX(size_class, MAPPING_SIZE_CLASS);
  // Without MAP_NORESERVE, pages that have once been writable would not merge with the others again.
  mapping->start =
      mmap(NULL, bytes_of(mapping), PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping->start == MAP_FAILED) {
    td_status status = no_pages();
    free(mapping);
    return status;
  }
  madvise(mapping->start, bytes_of(mapping), MADV_DONTFORK);
  madvise(mapping->start, bytes_of(mapping), MADV_NOHUGEPAGE);
  LL_PREPEND(space->mappings, mapping);
  space->cut_bytes = 0;
  return NULL;
}

// Needs the mutex.
static td_status find_pages(td_code_space *space, int size_class, td_code_pages **pages) {
  if ((*pages = space->unused[size_class])) {
    space->unused[size_class] = (*pages)->next;
    return NULL;
  }
  size_t bytes = (size_t)1 << size_class;
  if (!space->mappings || space->cut_bytes + bytes > bytes_of(space->mappings)) TD_TRY(add_mapping(space, size_class));
  if (!(*pages = malloc(sizeof **pages))) return td_out_of_memory();
  **pages = (td_code_pages){space->mappings->start + space->cut_bytes, size_class};
  space->cut_bytes += bytes;
  return NULL;
}

td_status td_code_pages_open(td_code_space *space, size_t bytes, td_code_pages **pages) {
  pthread_mutex_lock(&space->mutex);
  td_status status = find_pages(space, 64 - __builtin_clzll(TD_MAX(bytes, (size_t)getpagesize()) - 1), pages);
  pthread_mutex_unlock(&space->mutex);
  TD_TRY(status);
  return mprotect((*pages)->start, bytes_of(*pages), PROT_READ | PROT_WRITE) == 0 ? NULL : no_pages();
}

td_status td_code_pages_seal(const td_code_pages *pages) {
  __builtin___clear_cache(pages->start, pages->start + bytes_of(pages));
  return mprotect(pages->start, bytes_of(pages), PROT_READ | PROT_EXEC) == 0 ? NULL : no_pages();
}

void td_code_pages_free(td_code_space *space, td_code_pages *pages) {
  if (!pages) return;
  mprotect(pages->start, bytes_of(pages), PROT_READ | PROT_EXEC);  // They may never have been sealed.
  madvise(pages->start, bytes_of(pages), MADV_DONTNEED);
  pthread_mutex_lock(&space->mutex);
  LL_PREPEND(space->unused[pages->size_class], pages);
  pthread_mutex_unlock(&space->mutex);
}

void td_code_space_free(td_code_space *space) {
  td_code_pages *pages = NULL, *next = NULL;
  for (size_t i = 0; i < TD_COUNT(space->unused); i++) {
    LL_FOREACH_SAFE(space->unused[i], pages, next) free(pages);
  }
  LL_FOREACH_SAFE(space->mappings, pages, next) {
    munmap(pages->start, bytes_of(pages));
    free(pages);
  }
}

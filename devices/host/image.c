#include "devices/host/image.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum { HUGE_PAGE_BYTES = 2 << 20 };

// Lies in the page before a draft's bytes.
typedef struct draft_header {
  td_task task;
  td_completions *completions;
  td_seal *seal;
  int file;
  size_t bytes, collapsed_bytes;
} draft_header;

static size_t page_bytes(void) {
  return (size_t)getpagesize();
}

static td_status fail(const char *action) {
  return td_error(TD_RESOURCE_EXHAUSTED, "cannot %s shared memory: %s", action, strerror(errno));
}

// At a multiple of the huge page, and after one private page. NULL if it fails, with errno set.
static char *map(int file, size_t bytes, int protection) {
  size_t page = page_bytes(), length = TD_ROUND_UP(bytes, page), room = page + HUGE_PAGE_BYTES + length;
  char *area = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (area == MAP_FAILED) return NULL;
  size_t before = -(uintptr_t)(area + page) & (HUGE_PAGE_BYTES - 1);
  char *start = area + before + page;
  if (mmap(start, length, protection, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
    munmap(area, room);
    return NULL;
  }
  if (before) munmap(area, before);
  munmap(start + length, HUGE_PAGE_BYTES - before);
  // A child that had the mapping, even for a moment, would make the seal fail.
  madvise(start, length, MADV_DONTFORK);
  madvise(start, length, MADV_HUGEPAGE);
  return start;
}

static void unmap(char *start, size_t bytes) {
  munmap(start - page_bytes(), page_bytes() + bytes);
}

td_status td_host_allocate_image(td_device *device, size_t bytes, td_buffer **draft) {
  (void)device;
  int file = memfd_create("tensord-image", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  char *start = file < 0 || ftruncate(file, (off_t)bytes) != 0 ? NULL : map(file, bytes, PROT_READ | PROT_WRITE);
  if (!start) {
    td_status status = fail("make");
    if (file >= 0) close(file);
    return status;
  }
  ((draft_header *)start)[-1] = (draft_header){.file = file, .bytes = bytes};
  *draft = (td_buffer *)start;
  return NULL;
}

// Huge pages for memory files are off on most systems, but MADV_COLLAPSE makes them all the same. It copies the bytes.
static bool take_seal_turn(td_task *task, td_thread *thread) {
  enum { COLLAPSE_NS = 500000 };
  draft_header *header = (draft_header *)task;
  char *start = (char *)(header + 1);
  while (header->collapsed_bytes + HUGE_PAGE_BYTES <= header->bytes &&
         (madvise(start + header->collapsed_bytes, HUGE_PAGE_BYTES, MADV_COLLAPSE) == 0 || errno == EAGAIN)) {
    header->collapsed_bytes += HUGE_PAGE_BYTES;
    if (td_thread_turn_is_over(thread, COLLAPSE_NS)) return true;
  }
  draft_header draft = *header;
  unmap(start, draft.bytes);
  bool is_sealed = fcntl(draft.file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  td_status status = is_sealed ? NULL : fail("seal");
  if (status) close(draft.file);
  if (!status) draft.seal->image = (td_image){draft.file, draft.bytes};
  td_completions_post(draft.completions, &draft.seal->command, status);
  return false;
}

void td_host_seal(td_threads *threads, td_completions *completions, td_seal *seal) {
  draft_header *header = (draft_header *)seal->draft - 1;
  header->task = (td_task){take_seal_turn};
  header->seal = seal;
  header->completions = completions;
  td_threads_submit(threads, &header->task);
}

td_status td_host_borrow(td_device *device, td_image *image, size_t offset, size_t bytes, td_buffer **buffer) {
  (void)device;
  if (offset > image->bytes || bytes > image->bytes - offset) return td_invalid("an array lies outside its image");
  if (!image->host_loans && !(image->host_start = map(image->file, image->bytes, PROT_READ))) return fail("map");
  image->host_loans++;
  *buffer = (td_buffer *)(image->host_start + offset);
  return NULL;
}

void td_host_give_back(td_device *device, td_image *image, td_buffer *buffer) {
  (void)device;
  (void)buffer;
  if (!--image->host_loans) unmap(image->host_start, image->bytes);
}

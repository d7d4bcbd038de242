#include "devices/host/image.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum { HUGE_PAGE_BYTES = 2 << 20 };

// Lies in the page before a draft's bytes.
typedef struct draft_header {
  td_task task;
  td_completions *completions;
  td_command *command;
  int file;
  size_t bytes, populated_bytes;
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

static void submit(td_threads *threads, td_completions *completions, td_buffer *draft, td_command *command,
                   bool (*take_turn)(td_task *task, td_thread *thread)) {
  draft_header *header = (draft_header *)draft - 1;
  header->task = (td_task){take_turn};
  header->command = command;
  header->completions = completions;
  td_threads_submit(threads, &header->task);
}

// Huge pages for memory files are off on most systems, but MADV_COLLAPSE makes one where there is any page at all.
// Before the bytes are written, that takes a tenth of the time that it would afterwards.
static bool take_populate_turn(td_task *task, td_thread *thread) {
  (void)thread;
  draft_header *header = (draft_header *)task;
  td_populate *populate = (td_populate *)header->command;
  size_t end = TD_MIN(TD_ROUND_UP(populate->bytes, HUGE_PAGE_BYTES), TD_ROUND_UP(header->bytes, page_bytes()));
  while (header->populated_bytes < end) {
    char *start = (char *)(header + 1) + header->populated_bytes;
    size_t bytes = TD_MIN(end - header->populated_bytes, HUGE_PAGE_BYTES);
    bool is_huge = bytes == HUGE_PAGE_BYTES && madvise(start, page_bytes(), MADV_POPULATE_WRITE) == 0 &&
                   madvise(start, bytes, MADV_COLLAPSE) == 0;
    if (!is_huge) madvise(start, bytes, MADV_POPULATE_WRITE);
    header->populated_bytes += bytes;
  }
  populate->bytes = header->populated_bytes;
  td_completions_post(header->completions, header->command, NULL);
  return false;
}

void td_host_populate(td_threads *threads, td_completions *completions, td_populate *populate) {
  submit(threads, completions, populate->draft, &populate->command, take_populate_turn);
}

static bool take_seal_turn(td_task *task, td_thread *thread) {
  (void)thread;
  draft_header *header = (draft_header *)task;
  draft_header draft = *header;
  unmap((char *)(header + 1), draft.bytes);
  // F_SEAL_WRITE would fail while a child that has not yet called exec still has the mapping.
  bool is_sealed = fcntl(draft.file, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  td_status status = is_sealed ? NULL : fail("seal");
  if (status) close(draft.file);
  if (!status) ((td_seal *)draft.command)->image = (td_image){draft.file, draft.bytes};
  td_completions_post(draft.completions, draft.command, status);
  return false;
}

void td_host_seal(td_threads *threads, td_completions *completions, td_seal *seal) {
  submit(threads, completions, seal->draft, &seal->command, take_seal_turn);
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

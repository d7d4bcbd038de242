// Linked into a tensord whose child processes garble what they send, if the file $LYING_SEED_FILE has a seed when they
// start. They also scribble over the memory that they share with the server.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/remote/protocol.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names.
ssize_t __real_td_link_write(int socket, struct iovec *parts, size_t count, int file, int flags);
ssize_t __wrap_td_link_write(int socket, struct iovec *parts, size_t count, int file, int flags);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static unsigned seed;
static unsigned char *page;
static td_link_message last;

static unsigned below(size_t bound) {
  return (unsigned)((size_t)rand_r(&seed) % bound);
}

__attribute__((constructor)) static void read_seed(int count, char **arguments) {
  const char *path = getenv("LYING_SEED_FILE");
  bool is_executor = count > 1 && strcmp(arguments[1], "--executor") == 0;
  FILE *file =
      path && count > 1 && (is_executor || strcmp(arguments[1], "--compile-worker") == 0) ? fopen(path, "re") : NULL;
  char text[32] = "";
  if (!file) return;
  if (fgets(text, sizeof text, file)) seed = (unsigned)strtoul(text, NULL, 10);
  fclose(file);
  // An even seed is for executors, and an odd one for compile workers.
  if (seed % 2 == is_executor) seed = 0;
  if (!seed || !is_executor) return;
  size_t bytes = td_remote_shared_bytes(TD_HOST_RING_BYTES);
  char *shared = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, TD_LINK_SHARED_FD, 0);
  if (shared == MAP_FAILED || ftruncate(TD_LINK_SHARED_FD, 0) == 0) abort();
  page = (unsigned char *)td_remote_page_in(shared, TD_HOST_RING_BYTES);
}

static uint64_t near(uint64_t number) {
  static const uint64_t odd_ones[] = {0, 1, 64, 1 << 20, UINT32_MAX, INT64_MAX, UINT64_MAX};
  return below(2) ? number + below(9) - 4 : odd_ones[below(TD_COUNT(odd_ones))];
}

static void garble(td_link_message *message) {
  switch (below(5)) {
  case 0: message->kind = below(TD_REMOTE_ENDED + 2); break;
  case 1: message->number = (uint32_t)near(message->number); break;
  case 2: message->subject = near(message->subject); break;
  case 3: message->detail = near(message->detail); break;
  default: message->bytes = below(4) ? message->bytes : near(message->bytes);
  }
}

static void send_extra(int socket, td_link_message message) {
  message.bytes = 0;
  if (below(4)) garble(&message);
  __real_td_link_write(socket, &(struct iovec){&message, sizeof message}, 1, below(4) ? -1 : STDERR_FILENO, 0);
}

// A child writes one part at a time. That is whole messages, or a long body.
ssize_t __wrap_td_link_write(int socket, struct iovec *parts, size_t count, int file, int flags) {
  if (!seed) return __real_td_link_write(socket, parts, count, file, flags);
  unsigned char *bytes = parts->iov_base;
  td_link_message head = {0};
  if (parts->iov_len >= sizeof head) memcpy(&head, bytes, sizeof head);
  if (page && !below(4)) page[below(sizeof(td_remote_page))] = (unsigned char)below(256);
  unsigned choice = below(page ? 24 : 8);
  if (choice == 0) send_extra(socket, below(2) ? last : head);
  if (choice == 1 && parts->iov_len >= sizeof head) {
    garble(&head);
    memcpy(bytes, &head, sizeof head);
  }
  bool is_executable = !page && parts->iov_len > 200;
  for (unsigned i = 0; (choice == 2 || is_executable) && i < 3; i++)
    bytes[below(parts->iov_len)] = (unsigned char)below(256);
  last = head;
  return choice == 3 && page ? (ssize_t)parts->iov_len : __real_td_link_write(socket, parts, count, file, flags);
}

#include "devices/child/link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/arena.h"

typedef struct file_note {
  _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
} file_note;

td_link_message td_link_with_outcome(td_link_message message, td_status outcome) {
  message.number = td_status_code(outcome);
  message.bytes = outcome ? strnlen(td_status_message(outcome), TD_MOST_OUTCOME_BYTES) : 0;
  return message;
}

td_status td_link_outcome(td_link_message message, const char *body) {
  if (!message.number) return NULL;
  return td_error(message.number <= TD_UNAUTHENTICATED ? (td_code)message.number : TD_INTERNAL, "%s", body);
}

static size_t missing_bytes(const td_link_reader *reader) {
  bool has_head = reader->received >= sizeof reader->message;
  return sizeof reader->message + (has_head ? reader->message.bytes : 0) - reader->received;
}

// Where they belong, or NULL if they are to be skipped.
static char *destination(td_link_reader *reader) {
  if (reader->received < sizeof reader->message) return (char *)&reader->message + reader->received;
  return reader->body ? reader->body + reader->received - sizeof reader->message : NULL;
}

// A read ends with the message that brings a descriptor, so a second one never comes before the first is taken.
td_link_state td_link_fill(td_link_reader *reader, int socket) {
  bool is_direct = reader->body && missing_bytes(reader) > sizeof reader->input;
  struct iovec part = {reader->input, sizeof reader->input};
  if (is_direct) part = (struct iovec){destination(reader), missing_bytes(reader)};
  file_note note;
  struct msghdr whole = {.msg_iov = &part, .msg_iovlen = 1};
  whole.msg_control = reader->takes_files ? &note : NULL;
  whole.msg_controllen = reader->takes_files ? sizeof note : 0;
  ssize_t count = recvmsg(socket, &whole, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR) ? TD_LINK_EMPTY : TD_LINK_CLOSED;
  const struct cmsghdr *passed = CMSG_FIRSTHDR(&whole);
  if (passed) {
    if (reader->has_file) close(reader->file);
    memcpy(&reader->file, CMSG_DATA(passed), sizeof reader->file);
    reader->has_file = true;
  }
  reader->used = 0;
  reader->filled = is_direct ? 0 : (size_t)count;
  if (is_direct) reader->received += (size_t)count;
  return TD_LINK_READY;
}

// True if nothing is missing any more.
static bool take_input(td_link_reader *reader) {
  size_t missing = missing_bytes(reader), count = TD_MIN(missing, reader->filled - reader->used);
  char *place = destination(reader);
  if (place) memcpy(place, reader->input + reader->used, count);
  reader->used += count;
  reader->received += count;
  return count == missing;
}

td_link_state td_link_next(td_link_reader *reader, td_link_message *message, char **body) {
  if (reader->received < sizeof *message) {
    if (!take_input(reader)) return TD_LINK_EMPTY;
    if (reader->message.bytes > reader->most_body_bytes) return TD_LINK_TOO_LONG;
    if ((reader->body = malloc(reader->message.bytes + 1))) reader->body[reader->message.bytes] = '\0';
  }
  if (!take_input(reader)) return TD_LINK_EMPTY;
  *message = reader->message;
  *body = reader->body;
  reader->body = NULL;
  reader->received = 0;
  return TD_LINK_READY;
}

int td_link_take_file(td_link_reader *reader) {
  int file = reader->has_file ? reader->file : -1;
  reader->has_file = false;
  return file;
}

void td_link_reader_free(td_link_reader *reader) {
  if (reader->has_file) close(reader->file);
  free(reader->body);
}

ssize_t td_link_write(int socket, struct iovec *parts, size_t count, int file, int flags) {
  struct msghdr whole = {.msg_iov = parts, .msg_iovlen = count};
  file_note note = {0};
  if (file >= 0) {
    whole.msg_control = &note;
    whole.msg_controllen = sizeof note;
    *CMSG_FIRSTHDR(&whole) = (struct cmsghdr){CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&whole)), &file, sizeof file);
  }
  ssize_t sent = sendmsg(socket, &whole, flags | MSG_NOSIGNAL);
  // The user's processes have too many descriptors in flight. The other end finds that this one is missing.
  return sent < 0 && errno == ETOOMANYREFS ? td_link_write(socket, parts, count, -1, flags) : sent;
}

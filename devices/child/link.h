// The socket between the server and any of its child processes, and the messages on it. Both ends use this.
#pragma once

#include <sys/uio.h>

#include "core/base/status.h"

// The child has the socket as its standard input, and any memory that it shares with the server as descriptor 3.
enum { TD_LINK_SOCKET_FD = 0, TD_LINK_SHARED_FD = 3 };

// A body of `bytes` bytes follows. Both ends are of one build, so all is sent as it lies in memory. Each kind of child
// gives the other fields their meaning. A message that tells an outcome has its td_code as `number`, and its words as
// the body.
typedef struct td_link_message {
  uint32_t kind, number;
  uint64_t subject, detail, bytes;
} td_link_message;

// The server refuses longer words.
enum { TD_MOST_OUTCOME_BYTES = 8 << 10 };
// The message, for the outcome's words as its body.
td_link_message td_link_with_outcome(td_link_message message, td_status outcome);
// NULL for success. A child may have sent anything.
TD_MUST_USE td_status td_link_outcome(td_link_message message, const char *body);

// Set the first two, and zero the rest.
typedef struct td_link_reader {
  uint64_t most_body_bytes;
  bool takes_files;

  // The present message. Its body ends in an extra NUL, and is NULL if there was no memory for it.
  td_link_message message;
  char *body;
  bool has_file;
  int file;
  size_t received, used, filled;
  char input[16 << 10];
} td_link_reader;

typedef enum td_link_state { TD_LINK_READY, TD_LINK_EMPTY, TD_LINK_CLOSED, TD_LINK_TOO_LONG } td_link_state;

// Reads once, without waiting. Call it only after td_link_next has found nothing.
td_link_state td_link_fill(td_link_reader *reader, int socket);
// Looks for the next whole message in what has been read. The caller then owns the body.
td_link_state td_link_next(td_link_reader *reader, td_link_message *message, char **body);
// The descriptor that came with the last message, for the caller to close, or -1.
int td_link_take_file(td_link_reader *reader);
void td_link_reader_free(td_link_reader *reader);

// As sendmsg. A `file` other than -1 goes with the first byte.
ssize_t td_link_write(int socket, struct iovec *parts, size_t count, int file, int flags);

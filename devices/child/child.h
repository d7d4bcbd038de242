// The server's supervisor of one child process: a compile worker or an executor. Nothing here trusts the child.
#pragma once

#include <uv.h>

#include "devices/child/link.h"

typedef struct td_child td_child;

typedef struct td_child_end {
  td_status reason;       // As given to td_child_kill, for the callee to take. NULL if it died by itself.
  char how[64];           // The signal, or the exit status.
  char last_words[1024];  // The end of what it printed.
} td_child_end;

typedef struct td_child_options {
  const char *role;  // For errors, such as "a compile worker".
  const char *path;
  char *const *arguments;
  int shared_file;  // Or -1.
  uint64_t most_body_bytes;
  bool takes_files;
  void *owner;
  // Takes the body, which is from malloc and ends in an extra NUL. An error kills the child.
  td_status (*on_message)(void *owner, td_link_message message, char *body);
  // The socket has taken some of what was queued. May be NULL.
  void (*on_sent)(void *owner);
  // The process is gone, and so is the td_child when this returns.
  void (*on_end)(void *owner, const td_child_end *end);
} td_child_options;

// The same program as this one, even if its file has been replaced.
#define TD_OWN_PROGRAM "/proc/self/exe"

TD_MUST_USE td_status td_child_start(uv_loop_t *loop, const td_child_options *options, td_child **child);
// Takes `reason`, which may be NULL. Nothing more is sent or heard, and `on_end` follows.
void td_child_kill(td_child *child, td_status reason);
bool td_child_is_dying(const td_child *child);
pid_t td_child_pid(const td_child *child);

// These two block, so they are for when the server starts and stops. The first waits once for something to happen, and
// makes the calls that follow. The second lets the child end by itself for so long, and frees it with no call.
void td_child_await(td_child *child, int timeout_ms);
void td_child_stop(td_child *child, int grace_ms);

// Messages are queued, and numbered from 1. One that cannot be queued kills the child.
// This returns room for the body, or NULL.
void *td_child_append(td_child *child, td_link_message message);
// The body must last until the message has been sent, or the child is dying.
void td_child_lend(td_child *child, td_link_message message, const void *body);
// Takes the body, which is from malloc.
void td_child_give(td_child *child, td_link_message message, void *body);
// A copy of the descriptor goes with the message, which has no body. False if there is none to spare.
bool td_child_pass(td_child *child, td_link_message message, int file);
// Sends what is queued: now, or within a millisecond.
void td_child_flush(td_child *child);
void td_child_flush_soon(td_child *child);

uint64_t td_child_last_number(const td_child *child);
// An answer to a message that has not been sent is a lie.
bool td_child_has_sent(const td_child *child, uint64_t number);
size_t td_child_queued_bytes(const td_child *child);
// The descriptor that came with the last message, or -1.
int td_child_take_file(td_child *child);

// Where UCX gets its sockets.
//
// UCX lets whoever connects to it write to the process's memory. But it opens its sockets through a few functions that
// it calls by name, and the program exports its own of those names. They give UCX only connections whose other end has
// proved that it knows the job's secret. UCX knows a member by a made-up address, and never learns the real network.
#pragma once

#include "core/base/arena.h"
#include "devices/job/protocol.h"

typedef struct td_sockets td_sockets;

typedef struct td_sockets_options {
  td_job_opening job;
  int listener;
  int stop;  // Waiting ends when this can be read.
  // Waits for a socket that has begun to connect. Returns it, or a negated errno.
  int (*dial)(void *owner, uint32_t member);
  void *owner;
} td_sockets_options;

// They serve the UCX worker that this thread makes next. The descriptors stay the caller's.
TD_MUST_USE td_status td_sockets_open(const td_sockets_options *options, td_sockets **sockets);
// After that worker is gone. Accepts NULL.
void td_sockets_close(td_sockets *sockets);
// Whether UCX has taken its listener from here. A build of it that binds these calls to itself has not.
bool td_sockets_are_used(const td_sockets *sockets);
// Why a connection could not be made, or NULL.
td_status td_sockets_failure(const td_sockets *sockets);

enum { TD_SEAL_BYTES = 32 };
// Shows that the bytes are from somebody who knows the secret, and are meant for this purpose.
void td_job_seal(const td_job_opening *job, const char *purpose, td_bytes bytes, uint8_t seal[TD_SEAL_BYTES]);
bool td_job_check_seal(const td_job_opening *job, const char *purpose, td_bytes bytes, const uint8_t *seal);

// Messages between the members of one job, over a UCX worker. It is for one thread, and calls nobody back.
#pragma once

#include "devices/job/sockets.h"

typedef struct td_transport td_transport;

// Tells the data of one launch apart.
typedef struct td_label {
  uint64_t exchange, occurrence, round;
  uint32_t source, target;
} td_label;

// Hosts of one job have the same release and byte order, so this is sent as it lies in memory.
typedef struct td_envelope {
  uint32_t from;  // The transport fills it in.
  uint32_t kind;
  uint64_t launch;                // Counts those that the two members share.
  uint64_t launch_id, placement;  // Which must agree.
  union {
    td_label label;
    uint64_t balance;
    struct {
      uint32_t code, member;
    } failure;
  };
} td_envelope;

// A send or a receive.
typedef struct td_transfer {
  td_transport *transport;
  uint32_t member;
  bool is_going, has_failed;
  bool is_awaited;  // The sender waits until the receiver has taken it.
  td_envelope envelope;
  void *data;
  size_t bytes;
  void (*done)(struct td_transfer *transfer);
  void *registration;
  struct td_transfer *prev, *next;
} td_transfer;

// A message that has come. The bytes of one that is awaited are still with the sender.
typedef struct td_arrival {
  td_envelope envelope;
  size_t bytes;
  void *awaited;
  struct td_arrival *prev, *next;
  char data[];
} td_arrival;

// The most that a message may have unless it is awaited.
enum { TD_MOST_EAGER_BYTES = 32 << 10 };

TD_MUST_USE td_status td_transport_open(const td_sockets_options *options, td_transport **transport);
TD_MUST_USE td_status td_transport_address(td_transport *transport, td_job_address *address);
// Fails unless the address is that of this member of this job.
TD_MUST_USE td_status td_transport_verify(const td_transport *transport, uint32_t member,
                                          const td_job_address *address);
// To another member, whose address has passed that.
TD_MUST_USE td_status td_transport_connect(td_transport *transport, uint32_t member, const td_job_address *address);
// Ends all transfers, and returns those that have not been taken. No arrival may be left with the caller.
td_transfer *td_transport_close(td_transport *transport);

void td_transport_send(td_transport *transport, td_transfer *transfer);
// These two free the arrival. The transfer has as many bytes.
void td_transport_receive(td_transport *transport, td_arrival *arrival, td_transfer *transfer);
void td_transport_drop(td_transport *transport, td_arrival *arrival);

// Moves what can be moved. False if nothing could.
bool td_transport_progress(td_transport *transport);
// These give the oldest, or NULL.
td_arrival *td_transport_take_arrival(td_transport *transport);
td_transfer *td_transport_take_ended(td_transport *transport);
// Whether something has gone wrong since the last call. td_transport_check then says with whom.
bool td_transport_take_alarm(td_transport *transport);
TD_MUST_USE td_status td_transport_check(const td_transport *transport, uint32_t member);
// Sleeps until there may be progress, `file` can be read, or the time has passed.
void td_transport_wait(td_transport *transport, int file, int timeout_ms);

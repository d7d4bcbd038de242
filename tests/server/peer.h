// A client that speaks frame by frame, and so can say what the library never would.
#pragma once

#include "core/base/message.h"
#include "core/wire/frame.h"
#include "proto/service.pb-c.h"
#include "tests/server/harness.h"

// A request whose call is empty, for example NEW_CALL(get_shape).
#define NEW_CALL(name) new_request(#name)
Td__Request *new_request(const char *call);
Td__Request *upload_request(uint64_t handle, td_shape shape);
Td__Request *download_request(uint64_t handle);

// These return the socket. Only `greet` says Hello.
int dial(void);
int greet(void);
int dial_to(const char *address);

void send_bytes(int peer, const void *bytes, size_t size);
void send_frame(int peer, uint64_t id, td_bytes message, td_bytes payload);
void send_request(int peer, uint64_t id, const Td__Request *request, td_bytes payload);
#define NO_BYTES ((td_bytes){0})

typedef struct frame {
  uint64_t id;
  Td__Response *response;  // NULL if the frame continues data.
  td_bytes payload;
} frame;

frame next_frame(int peer);
// The next frame must be a Response with this id. Gives its error. `response` may be NULL.
TD_MUST_USE td_status receive(int peer, uint64_t id, Td__Response **response);
// Sends a request with a new id, and receives.
TD_MUST_USE td_status call(int peer, const Td__Request *request, td_bytes payload, Td__Response **response);
// Passes over what else has come, and closes the socket.
void expect_end(int peer);

// Those that come with the next byte.
void peek_descriptors(int peer, int *passed, size_t count);
// Begins an upload of 12 MiB with the id 2, which makes the server pass the ring.
int greet_with_ring(int passed[2]);
// Continues that upload with `count` frames that all name this slot.
void send_slots(int peer, uint8_t slot, uint32_t bytes, size_t count);

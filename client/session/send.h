// Writing frames, and the batched frees and receipts that go with them.
#pragma once

#include "client/session/session.h"
#include "proto/service.pb-c.h"

// Sends a packed Request and its data. The batched ones go first. Takes the lock.
TD_MUST_USE td_status td_session_send(td_session *session, uint64_t connection, uint64_t id, td_bytes message,
                                      td_pieces *data);
// Needs the lock. Fails unless the connection of this number is the present one, and is open.
TD_MUST_USE td_status td_session_check(const td_session *session, uint64_t connection);
// Only the batched ones. Needs the lock.
void td_session_send_releases(td_session *session);

static inline Td__Queue td_queue_message(td_feed_queue queue) {
  Td__Queue message = TD__QUEUE__INIT;
  message.device = queue.device;
  message.channel = queue.channel;
  return message;
}

// From a call to a request on one connection.
#pragma once

#include "client/session/future.h"
#include "core/wire/frame.h"

typedef struct td_client_call {
  Td__Request request;
  // The data, if any: a literal, whose shape is put in `*shape_field`, or plain bytes.
  const td_literal *literal;
  Td__ShapeProto **shape_field;
  td_bytes bytes;
  // Runs when nothing but the connection can fail any more.
  td_status (*before_sending)(td_session *session, const struct td_client_call *call);
  const void *context;
  const td_answer_type *answer;  // NULL if the Response has no body.
  void *result;
  const td_literal *target;
  const td_loan *loan;  // For an outfeed entry.
  double timeout_seconds;
  bool quiet;         // Without a future, nobody waits for the answer.
  bool is_follow_up;  // It is about earlier work, and so no reason to reconnect.
  uint64_t connection;
} td_client_call;

// A td_client_call for the member `field` of Request, which is numbered `CASE`.
#define TD_CALL(CASE, field, body, ...)                                                   \
  (&(td_client_call){.request = {PROTOBUF_C_MESSAGE_INIT(&td__request__descriptor),       \
                                 .call_case = TD__REQUEST__CALL_##CASE, .field = (body)}, \
                     __VA_ARGS__})

// Follows the public header's rules for `done`. Fails unless `call->connection` is the present one.
TD_MUST_USE td_status td_send_request(td_session *session, td_client_call *call, td_future **done);

#include "client/session/request.h"

#include <math.h>
#include <stdlib.h>

#include "client/session/send.h"
#include "core/base/message.h"
#include "core/base/nibbles.h"

typedef struct packed_call {
  td_arena arena;
  td_client_call *call;
  td_bytes message;
  td_pieces data;
} packed_call;

static td_status pack_call(void *context) {
  packed_call *packed = context;
  td_arena *arena = &packed->arena;
  td_client_call *call = packed->call;
  td_add_piece(arena, &packed->data, call->bytes.data, call->bytes.size);
  call->request.data_bytes = call->bytes.size;
  if (!(call->timeout_seconds >= 0)) return td_invalid("a timeout cannot be %g seconds", call->timeout_seconds);
  call->request.timeout_ms = (uint64_t)ceil(fmin(call->timeout_seconds * 1e3, 0x1p53));
  if (call->literal) {
    const td_shape *shape = &call->literal->shape;
    TD_TRY(td_literal_check(*call->literal));
    size_t count = 0;
    const td_shape **leaves = td_list_leaves(arena, shape, &count);
    for (size_t i = 0; i < count; i++) {
      const void *data = td_row_major(arena, leaves[i], call->literal->leaves[i]);
      td_add_piece(arena, &packed->data, td_device_form(arena, leaves[i], data), td_shape_device_bytes(leaves[i]));
    }
    *call->shape_field = td_shape_to_proto(arena, shape);
    call->request.data_bytes = td_shape_total_device_bytes(shape);
  }
  packed->message = td_message_pack(arena, &call->request.base);
  if (packed->message.size <= TD_MAX_MESSAGE_BYTES) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "a request of %zu bytes, without its data, is over the limit of %d",
                  packed->message.size, TD_MAX_MESSAGE_BYTES);
}

// It is made now, so that no lack of memory can keep a Receipt from being sent.
static td_status add_loan(td_future *future, const td_loan *loan) {
  if (!(future->loan = malloc(sizeof *loan))) return td_out_of_memory();
  *future->loan = *loan;
  future->loan->request = future->id;
  return NULL;
}

td_status td_send_request(td_session *session, td_client_call *call, td_future **done) {
  uint64_t id = ++session->last_id;
  td_future *future = NULL;
  packed_call packed = {.call = call};
  call->request.quiet = call->quiet && !done;
  td_status status = td_arena_guard(&packed.arena, pack_call, &packed);
  if (!status && !call->request.quiet) {
    status = td_future_new(session, id, call->answer, call->result, call->target, &future);
  }
  if (future) future->connection = call->connection;
  if (!status && future && call->loan) status = add_loan(future, call->loan);
  if (!status && call->before_sending) status = call->before_sending(session, call);
  if (!status) status = td_session_send(session, call->connection, id, packed.message, &packed.data);
  td_arena_free(&packed.arena);
  if (!status && future && !done) status = td_future_wait(future);
  if (done) *done = status ? NULL : future;
  if (status || !done) td_future_free(future);
  return status;
}

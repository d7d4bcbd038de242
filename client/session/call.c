#include "client/session/call.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "client/session/send.h"
#include "core/base/message.h"

typedef struct packed_call {
  td_arena arena;
  td_call *call;
  td_bytes message;
  td_pieces data;
} packed_call;

static td_status pack_call(void *context) {
  packed_call *packed = context;
  td_arena *arena = &packed->arena;
  td_call *call = packed->call;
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
      td_add_piece(arena, &packed->data, data, td_shape_bytes(leaves[i]));
    }
    *call->shape_field = td_shape_to_proto(arena, shape);
    call->request.data_bytes = td_shape_total_bytes(shape);
  }
  packed->message = td_message_pack(arena, &call->request.base);
  if (packed->message.size <= TD_MAX_MESSAGE_BYTES) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "a request of %zu bytes, without its data, is over the limit of %d",
                  packed->message.size, TD_MAX_MESSAGE_BYTES);
}

td_status td_make_call(td_session *session, td_call *call, td_future **done) {
  uint64_t id = ++session->last_id;
  td_future *future = NULL;
  packed_call packed = {.call = call};
  call->request.quiet = call->quiet && !done;
  td_status status = td_arena_guard(&packed.arena, pack_call, &packed);
  if (!status && !call->request.quiet) {
    status = td_future_new(session, id, call->answer, call->result, call->target, &future);
  }
  if (!status && call->before_sending) status = call->before_sending(session, call);
  if (!status) status = td_session_send(session, id, packed.message, &packed.data);
  td_arena_free(&packed.arena);
  if (!status && future && !done) status = td_future_wait(future);
  if (done) *done = status ? NULL : future;
  if (status || !done) td_future_free(future);
  return status;
}

static void cancel(td_future *future, Td__Error *reason) {
  Td__Cancel body = TD__CANCEL__INIT;
  body.reason = reason;
  body.request = future->id;
  td_session *session = future->session;
  td_status status = td_make_call(session, TD_CALL(CANCEL, cancel, &body, .quiet = true), NULL);
  if (!status) return;
  // Hanging up is the only other way to cancel.
  pthread_mutex_lock(&session->lock);
  td_session_lose(session, status);
  pthread_mutex_unlock(&session->lock);
}

void td_future_cancel(td_future *future) {
  cancel(future, NULL);
}

static bool continues_character(char byte) {
  return ((unsigned char)byte & 0xc0) == 0x80;
}

// Both ends are kept, as a traceback has its cause last. Python refuses a message with half a character of UTF-8.
void td_shorten(const char *message, char *brief, size_t room) {
  static const char gap[] = " ... ";
  size_t length = strlen(message), head = length, tail = length;
  if (length >= room) {
    head = (room - 1 - strlen(gap)) / 2;
    tail = length - head;
    while (head && continues_character(message[head])) head--;
    while (continues_character(message[tail])) tail++;
  }
  (void)snprintf(brief, room, "%.*s%s%s", (int)head, message, head < length ? gap : "", message + tail);
}

void td_future_fail(td_future *future, td_code code, const char *message) {
  char brief[TD_MAX_REASON_BYTES + 1];
  td_shorten(message, brief, sizeof brief);
  Td__Error reason = TD__ERROR__INIT;
  reason.code = code > TD_OK && code <= TD_UNAUTHENTICATED ? code : TD_UNKNOWN;
  reason.message = brief;
  cancel(future, &reason);
}

// Joining a job across hosts.
#include <string.h>

#include "client/session/answers.h"
#include "client/session/call.h"
#include "core/base/message.h"

static td_status deliver_address(td_future *future) {
  td_bytes packed = td_message_pack(&future->arena, &future->response->job_address->base);
  td_member_address *address = future->result;
  if (packed.size > sizeof address->bytes) return td_error(TD_INTERNAL, "the server gives too long an address");
  *address = (td_member_address){(uint32_t)packed.size};
  memcpy(address->bytes, packed.data, packed.size);
  return NULL;
}

td_status td_open_job(td_session *session, const td_job_secret *secret, uint32_t member, uint32_t member_count,
                      td_member_address *address) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_JOB_ADDRESS, NULL, deliver_address};
  Td__OpenJob body = TD__OPEN_JOB__INIT;
  body.secret = (ProtobufCBinaryData){sizeof secret->bytes, (uint8_t *)secret->bytes};
  body.member = member;
  body.member_count = member_count;
  return td_make_call(session, TD_CALL(OPEN_JOB, open_job, &body, .answer = &answer, .result = address), NULL);
}

typedef struct joining {
  td_arena arena;
  const td_member_address *addresses;
  Td__JoinJob body;
} joining;

static td_status unpack_addresses(void *context) {
  joining *self = context;
  self->body.addresses = TD_NEW(&self->arena, Td__JobAddress *, self->body.n_addresses);
  for (size_t i = 0; i < self->body.n_addresses; i++) {
    const td_member_address *given = &self->addresses[i];
    ProtobufCMessage *address = NULL;
    td_bytes bytes = {given->bytes, TD_MIN(given->size, sizeof given->bytes)};
    TD_TRY(td_status_prefix(td_message_unpack(&self->arena, &td__job_address__descriptor, bytes, &address),
                            "the address of member %zu", i));
    self->body.addresses[i] = (Td__JobAddress *)address;
  }
  return NULL;
}

td_status td_join_job(td_session *session, const td_member_address *addresses, size_t count, td_future **done) {
  joining self = {.addresses = addresses, .body = TD__JOIN_JOB__INIT};
  self.body.n_addresses = count;
  if (done) *done = NULL;
  td_status status = td_arena_guard(&self.arena, unpack_addresses, &self);
  if (!status) status = td_make_call(session, TD_CALL(JOIN_JOB, join_job, &self.body), done);
  td_arena_free(&self.arena);
  return status;
}

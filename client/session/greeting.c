#include "client/session/greeting.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/session/answers.h"
#include "client/session/request.h"
#include "core/wire/proof.h"

static td_status deliver_devices(td_future *future) {
  const Td__DeviceList *list = future->response->devices;
  future->session->server_id = list->server_id;
  td_keep_devices(future);
  return NULL;
}

static td_status call_within(td_session *session, td_client_call *call, double seconds) {
  td_future *done = NULL;
  TD_TRY(td_send_request(session, call, &done));
  td_status status = td_future_is_ready(done, seconds)
                         ? td_future_wait(done)
                         : td_error(TD_DEADLINE_EXCEEDED, "no answer in %g seconds", seconds);
  td_future_free(done);
  return status;
}

typedef struct challenge {
  td_exchange exchange;
  bool is_direct;  // The server is the other end of this very socket, on loopback.
} challenge;

static bool is_digest(ProtobufCBinaryData given, const td_digest *expected) {
  return given.len == sizeof *expected && CRYPTO_memcmp(given.data, expected, sizeof *expected) == 0;
}

static td_status check_proof(td_future *future) {
  const Td__Proof *proof = future->response->proof;
  challenge *asked = future->result;
  td_digest mac, route;
  TD_TRY(td_exchange_finish(&asked->exchange, (td_bytes){proof->share.data, proof->share.len}, &mac));
  if (!is_digest(proof->mac, &mac)) {
    return td_error(TD_UNAUTHENTICATED,
                    "the token is wrong or has been revoked, or this is another server: it could not prove that it has "
                    "this token as its --token-file, and nothing vouches for its certificate");
  }
  asked->is_direct = td_name_loopback_route(future->session->socket, false, &route) && is_digest(proof->route, &route);
  return NULL;
}

static td_status ask_for_proof(td_session *session, const td_token *token, double seconds, bool *is_direct) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_PROOF, NULL, check_proof};
  td_digest hash;
  challenge asked = {0};
  if (!EVP_Digest(token->text, strlen(token->text), hash.bytes, NULL, EVP_sha256(), NULL)) return td_out_of_memory();
  TD_TRY(td_exchange_start(false, hash.bytes, td_session_tls_unverified(session->tls), &asked.exchange));
  Td__Challenge body = TD__CHALLENGE__INIT;
  body.share = (ProtobufCBinaryData){sizeof asked.exchange.share, asked.exchange.share};
  TD_TRY(call_within(session, TD_CALL(CHALLENGE, challenge, &body, .answer = &answer, .result = &asked), seconds));
  *is_direct = asked.is_direct;
  return NULL;
}

// Anybody may have taken a port, so nothing is sent until the server has proved who it is. Only root can read or change
// what then passes directly between two sockets on loopback, so that can do without the cost of TLS.
static td_status secure(td_session *session, const td_contact *contact, bool *leaves_tls) {
  td_address address;
  TD_TRY(td_address_parse(contact->address.text, &address));
  if (address.is_unix) return NULL;
  TD_TRY(td_session_tls_start(session->socket, address.host, &contact->token, contact->timeout_seconds, &session->tls));
  if (!td_session_tls_unverified(session->tls)) return NULL;
  return ask_for_proof(session, &contact->token, contact->timeout_seconds, leaves_tls);
}

static td_status say_hello(td_session *session, const td_contact *contact, uint64_t last_lost_handle) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_DEVICES, NULL, deliver_devices};
  bool leaves_tls = false;
  TD_TRY(secure(session, contact, &leaves_tls));
  Td__Hello body = TD__HELLO__INIT;
  body.version = TD_PROTOCOL_VERSION;
  body.token = (char *)contact->token.text;
  body.name = (char *)contact->name;
  body.takes_ring = body.takes_mailbox = true;
  body.most_ring_slots = TD_RING_MOST_SLOTS;
  body.leaves_tls = leaves_tls;
  body.cpu_devices = contact->cpu_devices;
  body.last_lost_handle = last_lost_handle;
  TD_TRY(call_within(session, TD_CALL(HELLO, hello, &body, .answer = &answer), contact->timeout_seconds));
  if (leaves_tls) {
    td_session_tls_free(session->tls);
    session->tls = NULL;
  }
  return NULL;
}

td_status td_session_open(int socket, const td_contact *contact, uint64_t last_lost_handle, td_session **session) {
  if (!(*session = malloc(sizeof **session))) {
    close(socket);
    return td_out_of_memory();
  }
  **session = (td_session){.socket = socket,
                           .contact = *contact,
                           .reconnecting = PTHREAD_MUTEX_INITIALIZER,
                           .origins.lock = PTHREAD_MUTEX_INITIALIZER,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER,
                           .turn_ended = PTHREAD_COND_INITIALIZER,
                           .releases.wake = PTHREAD_COND_INITIALIZER};
  td_status status = say_hello(*session, contact, last_lost_handle);
  if (status) {
    td_disconnect(*session);
    *session = NULL;
  }
  return status;
}

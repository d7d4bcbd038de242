// Beginning and ending a session.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/session/answers.h"
#include "client/session/call.h"
#include "client/session/infeeds.h"
#include "client/session/releases.h"
#include "client/session/socket.h"
#include "core/wire/proof.h"

static const double default_timeout_seconds = 30;

struct td_device_list {
  size_t count;
  const td_device_description *items;
};

static td_status deliver_devices(td_future *future) {
  const Td__DeviceList *list = future->response->devices;
  struct td_device_list answer = {list->n_devices, td_describe_devices(&future->arena, list->n_devices, list->devices)};
  future->session->devices = td_answer_from(&future->arena, &answer, sizeof answer);
  return NULL;
}

static td_status call_within(td_session *session, td_client_call *call, double seconds) {
  td_future *done = NULL;
  TD_TRY(td_make_call(session, call, &done));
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
static td_status secure(td_session *session, const char *text, const td_connect_options *options, td_token *token,
                        bool *leaves_tls) {
  td_address address;
  TD_TRY(td_address_parse(text, &address));
  const char *path = options->token_file ? options->token_file : address.is_unix ? NULL : getenv("TENSORD_TOKEN_FILE");
  if (path && *path) TD_TRY(td_token_read(path, token));
  if (address.is_unix) {
    *token = (td_token){0};
    return NULL;
  }
  if (!token->text[0]) return td_error(TD_UNAUTHENTICATED, "TCP needs a token, and TENSORD_TOKEN_FILE is not set");
  TD_TRY(td_session_tls_start(session->socket, address.host, token, options->timeout_seconds, &session->tls));
  return td_session_tls_unverified(session->tls) ? ask_for_proof(session, token, options->timeout_seconds, leaves_tls)
                                                 : NULL;
}

static td_status say_hello(td_session *session, const char *address, const td_connect_options *options) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_DEVICES, NULL, deliver_devices};
  td_token token = {""};
  bool leaves_tls = false;
  TD_TRY(secure(session, address, options, &token, &leaves_tls));
  char name[256];
  (void)snprintf(name, sizeof name, "%s", options->name ? options->name : program_invocation_short_name);
  Td__Hello body = TD__HELLO__INIT;
  body.version = TD_PROTOCOL_VERSION;
  body.token = token.text;
  body.name = name;
  body.takes_ring = true;
  body.most_ring_slots = TD_RING_MOST_SLOTS;
  body.leaves_tls = leaves_tls;
  TD_TRY(call_within(session, TD_CALL(HELLO, hello, &body, .answer = &answer), options->timeout_seconds));
  if (leaves_tls) {
    td_session_tls_free(session->tls);
    session->tls = NULL;
  }
  return NULL;
}

static td_status open_session(td_session *session, td_connect_options options) {
  if (!(options.timeout_seconds > 0)) options.timeout_seconds = default_timeout_seconds;
  const char *address = options.address ? options.address : getenv("TENSORD_SERVER");
  bool unnamed = !options.address && (!address || !*address);
  td_address_text usual = td_default_address();
  if (unnamed && options.private_by_default) TD_TRY(td_private_server_start(NULL, &session->server));
  if (unnamed) address = session->server ? td_private_server_address(session->server) : usual.text;
  td_status status = td_dial(address, unnamed, options.timeout_seconds, &session->socket);
  if (!status) status = say_hello(session, address, &options);
  return td_status_prefix(status, "cannot connect to %s", address);
}

td_status td_connect(const td_connect_options *options, td_session **session) {
  *session = malloc(sizeof **session);
  if (!*session) return td_out_of_memory();
  **session = (td_session){.socket = -1,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER,
                           .turn_ended = PTHREAD_COND_INITIALIZER,
                           .releases.wake = PTHREAD_COND_INITIALIZER};
  td_status status = open_session(*session, options ? *options : (td_connect_options){0});
  if (status) {
    td_disconnect(*session);
    *session = NULL;
  }
  return status;
}

void td_hang_up(td_session *session) {
  pthread_mutex_lock(&session->lock);
  td_session_lose(session, td_error(TD_CANCELLED, "the session is closed"));
  pthread_mutex_unlock(&session->lock);
}

void td_disconnect(td_session *session) {
  if (!session) return;
  td_hang_up(session);
  td_releases_free(session);
  if (session->socket >= 0) close(session->socket);
  td_session_tls_free(session->tls);
  td_ring_close(&session->ring);
  td_status_free(td_private_server_stop(session->server));
  td_infeeds_free(session);
  td_free(session->devices);
  td_status_free(session->lost);
  free(session->inbox.bytes);
  free(session);
}

const td_device_description *td_list_devices(const td_session *session, size_t *count) {
  *count = session->devices->count;
  return session->devices->items;
}

td_traffic td_session_traffic(const td_session *session) {
  return (td_traffic){session->data_sent, session->data_received};
}

// Challenge and Hello: who the server is, who gets in, and as whom.
#include <string.h>
#include <unistd.h>

#include "core/base/plain_text.h"
#include "core/wire/proof.h"
#include "core/wire/ring.h"
#include "server/calls/calls.h"
#include "server/calls/status.h"
#include "server/state/turn.h"

// So that an operator can still look when the server is full.
enum { OPERATORS_SPARE_CONNECTIONS = 8 };

static td_status refuse_token(const td_service *service) {
  if (service->are_tokens_unreadable) {
    return td_error(TD_UNAVAILABLE, "the server cannot read its tokens now; its log says why");
  }
  return td_error(TD_UNAUTHENTICATED, "the token is wrong, or has been revoked");
}

// ---- Challenge ----

static td_status challenge(td_request *request, const void *message) {
  const Td__Challenge *call = message;
  td_client *client = request->client;
  td_connection *connection = &client->connection;
  if (client->user || connection->has_proved || !connection->tls) {
    return td_error(TD_FAILED_PRECONDITION, "a Challenge can be sent only once, over TLS and before Hello");
  }
  const td_tokens *tokens = &client->service->tokens;
  if (!tokens->has_shared) return td_status_append(refuse_token(client->service), "; no --token-file is in use");
  td_exchange exchange;
  td_digest mac, route;
  TD_TRY(td_exchange_start(true, tokens->shared.hash.bytes, SSL_get_certificate(connection->tls), &exchange));
  TD_TRY(td_exchange_finish(&exchange, (td_bytes){call->share.data, call->share.len}, &mac));
  Td__Proof proof = TD__PROOF__INIT;
  proof.share = (ProtobufCBinaryData){sizeof exchange.share, exchange.share};
  proof.mac = (ProtobufCBinaryData){sizeof mac, mac.bytes};
  if (td_name_loopback_route(td_socket_descriptor(&connection->socket), true, &route)) {
    proof.route = (ProtobufCBinaryData){sizeof route, route.bytes};
  }
  connection->has_proved = true;
  return td_request_respond(request, TD_RESPONSE(PROOF, proof, &proof));
}

const td_call td_challenge_call = {.bytes = sizeof(td_request), .start = challenge};

// ---- Hello ----

static td_status identify(td_client *client, const char *token, td_grant *grant) {
  if (!client->peer.is_tcp) {
    *grant = (td_grant){.is_operator = client->peer.uid == 0 || client->peer.uid == geteuid()};
    return td_user_name_of(client->service, client->peer.uid, &grant->user);
  }
  if (!token[0]) return td_error(TD_UNAUTHENTICATED, "TCP needs a token");
  TD_TRY(td_token_hash(token, &client->token));
  const td_grant *found = td_tokens_find(&client->service->tokens, &client->token);
  if (!found) return refuse_token(client->service);
  *grant = *found;
  return NULL;
}

static td_status check_connections(const td_service *service, const td_grant *grant) {
  const td_options *options = service->options;
  const td_user *user = td_user_find(service, grant->user.text);
  size_t spare = grant->is_operator ? OPERATORS_SPARE_CONNECTIONS : 0;
  if (user && user->open_clients >= options->max_user_connections + spare) {
    return td_error(TD_RESOURCE_EXHAUSTED, "user %s has the %" PRIu64 " connections that --max-user-connections allows",
                    user->name.text, options->max_user_connections);
  }
  if (service->open_clients - service->stranger_count < options->max_connections + spare) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "the server has the %" PRIu64 " connections that --max-connections allows",
                  options->max_connections);
}

static td_status admit(td_client *client, const Td__Hello *hello) {
  td_grant grant;
  td_user *user = NULL;
  if (hello->leaves_tls && (!client->connection.has_proved || !client->connection.may_be_plain)) {
    return td_invalid("a connection can leave TLS only after a Challenge, and on loopback");
  }
  TD_TRY(identify(client, hello->token, &grant));
  TD_TRY(check_connections(client->service, &grant));
  TD_TRY(td_user_get(client->service, grant.user.text, &user));
  TD_TRY(td_lanes_grow(client, user, hello->cpu_devices));
  td_client_adopt(client, user);
  if (!client->peer.is_tcp) user->uid = client->peer.uid;
  user->has_uid |= !client->peer.is_tcp;
  client->is_operator = grant.is_operator;
  client->connection.takes_ring = hello->takes_ring && !client->peer.is_tcp;
  client->connection.takes_mailbox = hello->takes_mailbox && !client->peer.is_tcp;
  bool has_executor = user->places[0].device->calls->pin != NULL;
  client->connection.pins_ring = has_executor;
  client->connection.ring_slots =
      TD_MAX(TD_MIN(hello->most_ring_slots, has_executor ? TD_RING_MOST_SLOTS : 0), TD_RING_SLOTS);
  client->connection.leaves_tls = hello->leaves_tls;
  td_copy_start(client->name, sizeof client->name, hello->name);
  client->last_lost_handle = hello->last_lost_handle;
  TD_LOG_CLIENT(client, TD_TOPIC_VISITS, TD_INFO, "connect",
                TD_LOG_TEXT("via", !client->peer.is_tcp                           ? "unix"
                                   : client->connection.tls && !hello->leaves_tls ? "tls"
                                                                                  : "tcp"),
                TD_LOG_TEXT("role", client->is_operator ? "operator" : NULL));
  return NULL;
}

static td_status hello(td_request *request, const void *message) {
  const Td__Hello *call = message;
  td_client *client = request->client;
  if (client->user) return td_error(TD_FAILED_PRECONDITION, "Hello can be sent only once");
  if (call->version != TD_PROTOCOL_VERSION) {
    return td_error(TD_FAILED_PRECONDITION, "the client speaks version %u of the protocol, and the server version %d",
                    call->version, TD_PROTOCOL_VERSION);
  }
  TD_TRY(admit(client, call));
  return td_respond_with_devices(request, "");
}

const td_call td_hello_call = {.bytes = sizeof(td_request), .start = hello};

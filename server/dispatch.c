#include "server/dispatch.h"

#include <stdlib.h>

#include "core/base/message.h"
#include "core/base/plain_text.h"
#include "server/calls/calls.h"
#include "server/calls/transfer.h"
#include "server/state/job.h"
#include "server/state/reset.h"

enum { HELLO_SECONDS = 10 };

typedef struct incoming {
  td_bytes bytes;
  td_arena *arena;
  ProtobufCMessage *message;
} incoming;

static td_status unpack(void *context) {
  incoming *frame = context;
  return td_message_unpack(frame->arena, &td__request__descriptor, frame->bytes, &frame->message);
}

// An upload of a vast tuple is the one request that users can make so large. What consumes its handle is told why.
static td_status refuse_undecoded(td_client *client, td_bytes bytes) {
  enum { HANDLE_FIELD = 1 };
  td_status refusal = td_error(TD_RESOURCE_EXHAUSTED, "there is no room for the request once decoded: the limit is %s",
                               td_size(client->service->scratch.limit).text);
  uint64_t handle = td_message_peek(bytes, TD__REQUEST__CALL_TRANSFER_TO_SERVER, HANDLE_FIELD);
  td_refused_add(&client->refused, (td_handles){1, &handle}, refusal);
  return refusal;
}

// An error means that no request was made.
static td_status dispatch(td_client *client, uint64_t id, td_bytes bytes) {
  incoming frame = {bytes, &client->service->scratch};
  td_status undecoded = td_arena_guard(frame.arena, unpack, &frame);
  if (td_status_code(undecoded) == TD_RESOURCE_EXHAUSTED) {
    td_status_free(undecoded);
    return refuse_undecoded(client, bytes);
  }
  TD_TRY(undecoded);
  const Td__Request *message = (const Td__Request *)frame.message;
  if (!client->user && message->call_case != TD__REQUEST__CALL_HELLO &&
      message->call_case != TD__REQUEST__CALL_CHALLENGE) {
    return td_error(TD_UNAUTHENTICATED, "the first request must be Hello");
  }
  const td_call *call = td_find_call(message->call_case);
  if (!call && message->base.n_unknown_fields) return td_error(TD_UNIMPLEMENTED, "this server does not know the call");
  if (!call) return td_invalid("malformed Request: it names no call");

  td_request *request = NULL;
  TD_TRY(td_request_create(client, id, call, &request));
  const ProtobufCFieldDescriptor *field =
      protobuf_c_message_descriptor_get_field(&td__request__descriptor, message->call_case);
  request->name = ((const ProtobufCMessageDescriptor *)field->descriptor)->short_name;
  request->is_quiet = message->quiet;
  request->data_bytes = request->data_bytes_left = message->data_bytes;
  uint64_t timeout_ms = message->timeout_ms;  // The step frees the message.
  td_request_step(request, *(const void *const *)((const char *)message + field->offset));
  td_status status = timeout_ms && !request->is_finished ? td_request_set_deadline(request, timeout_ms) : NULL;
  if (status) td_request_finish(request, status);
  return NULL;
}

static void on_message(td_connection *connection, uint64_t id, td_bytes bytes) {
  td_client *client = (td_client *)connection;
  if (!id || td_request_find(client, id)) {
    td_connection_close(connection, td_invalid("malformed frame: the id %" PRIu64 " is 0 or in use", id));
    return;
  }
  client->requests_ever++;
  td_status status = dispatch(client, id, bytes);
  td_arena_free(&client->service->scratch);
  if (status) td_connection_send_error(&client->connection, id, status);
  if (status && client->user) td_client_log_failure(client, id, NULL, status);
  if (!client->user && !(connection->has_proved && client->requests_ever == 1)) {
    td_connection_close(connection, status ? td_status_clone(status) : td_error(TD_UNAUTHENTICATED, "Hello failed"));
  }
  td_status_free(status);
  td_service_settle(client->service);
}

static void on_payload(td_connection *connection, uint64_t id, td_bytes piece) {
  td_client *client = (td_client *)connection;
  if (!client->user) td_connection_close(connection, td_invalid("malformed frame: data came before Hello"));
  td_request *request = td_request_find(client, id);
  if (!request) return;
  td_request_receive(request, piece);
  td_service_settle(client->service);
}

static void on_drained(td_connection *connection) {
  td_transfers_continue((td_client *)connection);
}

static void on_rested(td_connection *connection) {
  td_client *client = (td_client *)connection;
  td_wake_all(&client->put_off);
  td_service_settle(client->service);
}

static void on_closed(td_connection *connection, td_status reason) {
  td_client *client = (td_client *)connection;
  td_client_unlist_stranger(client);
  if (client->user) client->user->open_clients--;
  // A port that is only probed is no event.
  td_level level = reason || client->user ? td_log_level(reason) : TD_DEBUG;
  TD_LOG_CLIENT(client, reason ? TD_TOPIC_FAILURES : TD_TOPIC_VISITS, level, "disconnect",
                TD_LOG_COUNT("requests", client->requests_ever),
                TD_LOG_COUNT("unfinished", HASH_COUNT(client->requests)), TD_LOG_COUNT("runs", client->runs),
                TD_LOG_NS("busy_ms", td_client_busy_ns(client)), TD_LOG_COUNT("bytes_in", client->bytes_in),
                TD_LOG_COUNT("bytes_out", client->bytes_out), TD_LOG_SINCE(client->connect_time),
                TD_LOG_STATUS(reason));
  td_status left = td_error(TD_CANCELLED, "the client has left");
  td_client_reset_device(client, TD_EVERY_DEVICE, NULL, left);
  td_status_free(left);
  td_job_leave(client);
  client->service->open_clients--;
  td_client_release(client);
}

void td_clients_init(td_connections *group) {
  group->on_message = on_message;
  group->on_payload = on_payload;
  group->on_drained = on_drained;
  group->on_rested = on_rested;
  group->on_closed = on_closed;
}

bool td_client_accept(td_service *service, td_connections *group, uv_stream_t *listener) {
  td_client *client = td_client_create(service);
  if (!client) return false;
  td_connection_accept(&client->connection, group, listener, &client->peer);
  // A newcomer takes the place of the oldest, so that silent connections keep nobody out.
  if (service->stranger_count > service->most_strangers) {
    td_client *oldest = service->strangers;
    td_client_unlist_stranger(oldest);
    td_connection_close(
        &oldest->connection,
        td_error(TD_RESOURCE_EXHAUSTED, "over %zu connections have yet to say Hello", service->most_strangers));
  }
  return true;
}

bool td_clients_drop_silent(td_service *service) {
  bool is_needed = false;
  uint64_t now = uv_hrtime();
  for (td_client *client = service->clients; client; client = client->next) {
    td_connection *connection = &client->connection;
    if (connection->is_closing) continue;
    is_needed |= !client->user || client->peer.is_tcp;
    if (!client->user && now - client->connect_time >= HELLO_SECONDS * UINT64_C(1000000000)) {
      td_connection_close(connection, td_error(TD_DEADLINE_EXCEEDED, "no Hello came in %d s", HELLO_SECONDS));
    } else if (client->peer.is_tcp && td_socket_is_silent(&connection->socket, service->options->peer_timeout)) {
      td_connection_close(connection, td_peer_vanished());
    }
  }
  return is_needed;
}

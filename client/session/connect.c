// Choosing a server, and beginning and ending a session.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/session/call.h"
#include "client/session/greeting.h"
#include "client/session/infeeds.h"
#include "client/session/origins.h"
#include "client/session/releases.h"
#include "client/session/socket.h"
#include "core/base/plain_text.h"

static const double default_timeout_seconds = 30;

// NULL if it is empty too.
static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

// ---- Choosing a server ----

typedef struct choice {
  td_contact contact;
  int socket;
  td_private_server *server;
} choice;

static td_status dial(choice *chosen, const char *address, td_socket_kind kind) {
  td_contact *contact = &chosen->contact;
  td_copy_start(contact->address.text, sizeof contact->address.text, address);
  contact->socket_kind = kind;
  td_status status = td_dial(address, kind, contact->timeout_seconds, &chosen->socket);
  return td_status_prefix(status, "cannot connect to %s", address);
}

static td_status start_private(choice *chosen) {
  const char *network = variable("TENSORD_JOB_NETWORK"), *const arguments[] = {"--job-network", network, NULL};
  TD_TRY(
      td_private_server_start(&(td_private_server_options){.arguments = network ? arguments : NULL}, &chosen->server));
  return dial(chosen, td_private_server_address(chosen->server), TD_OWN_SOCKET);
}

// A socket that is missing, dead, closed to this user or not believed is passed over.
static td_status find_running(choice *chosen) {
  td_status own = dial(chosen, td_default_address().text, TD_OWN_SOCKET);
  if (!own) return NULL;
  td_status service = dial(chosen, TD_SERVICE_ADDRESS, TD_SERVICE_SOCKET), both = NULL;
  if (service) {
    td_code code = td_status_code(td_status_code(own) == TD_UNAVAILABLE ? service : own);
    both = td_error(code, "%s; %s", td_status_message(own), td_status_message(service));
  }
  td_status_free(own);
  td_status_free(service);
  return both;
}

static td_status choose(choice *chosen, const td_connect_options *options) {
  const char *address = options->address ? options->address : variable("TENSORD_SERVER");
  if (address && strcmp(address, TD_PRIVATE_ADDRESS) == 0) return start_private(chosen);
  if (address) return dial(chosen, address, TD_NAMED_SOCKET);
  td_status status = find_running(chosen);
  if (!status || !options->private_by_default) return status;
  td_status_free(status);
  return start_private(chosen);
}

// ---- Beginning ----

static td_status read_token(td_contact *contact, const char *given_path) {
  td_address address;
  TD_TRY(td_address_parse(contact->address.text, &address));
  const char *path = given_path ? given_path : address.is_unix ? NULL : variable("TENSORD_TOKEN_FILE");
  if (path && *path) TD_TRY(td_token_read(path, &contact->token));
  if (address.is_unix) contact->token = (td_token){0};
  if (address.is_unix || contact->token.text[0]) return NULL;
  return td_error(TD_UNAUTHENTICATED, "TCP needs a token, and TENSORD_TOKEN_FILE is not set");
}

static td_status greet(choice *chosen, const td_connect_options *options, td_session **session) {
  td_status status = read_token(&chosen->contact, options->token_file);
  if (status) close(chosen->socket);
  if (!status) status = td_session_open(chosen->socket, &chosen->contact, 0, session);
  return td_status_prefix(status, "cannot connect to %s", chosen->contact.address.text);
}

static td_status read_cpu_devices(uint32_t *count) {
  const char *text = variable("TENSORD_CPU_DEVICES");
  if (!text) return NULL;
  char *end = NULL;
  long long number = strtoll(text, &end, 10);
  if (*end || number < 1 || number > UINT32_MAX) {
    return td_invalid("TENSORD_CPU_DEVICES must be a count of 1 or more, not %.100s", text);
  }
  *count = (uint32_t)number;
  return NULL;
}

td_status td_connect(const td_connect_options *options, td_session **session) {
  td_connect_options given = options ? *options : (td_connect_options){0};
  choice chosen = {.contact.timeout_seconds =
                       given.timeout_seconds > 0 ? given.timeout_seconds : default_timeout_seconds};
  const char *name = variable("TENSORD_CLIENT_NAME");
  if (!name) name = given.name ? given.name : program_invocation_short_name;
  td_copy_start(chosen.contact.name, sizeof chosen.contact.name, name);
  *session = NULL;
  TD_TRY(read_cpu_devices(&chosen.contact.cpu_devices));
  td_status status = choose(&chosen, &given);
  if (!status) status = greet(&chosen, &given, session);
  if (status) {
    td_status_free(td_private_server_stop(chosen.server));
    return status;
  }
  (*session)->server = chosen.server;
  (*session)->can_reconnect = (*session)->server_id && !given.never_reconnects;
  return NULL;
}

td_status td_set_client_name(td_session *session, const char *name) {
  char brief[sizeof session->contact.name];
  td_copy_start(brief, sizeof brief, name);
  Td__Rename body = TD__RENAME__INIT;
  body.name = brief;
  TD_TRY(td_make_call(session, TD_CALL(RENAME, rename, &body), NULL));
  pthread_mutex_lock(&session->lock);
  td_copy_start(session->contact.name, sizeof session->contact.name, brief);
  pthread_mutex_unlock(&session->lock);
  return NULL;
}

// ---- Ending ----

void td_hang_up(td_session *session) {
  pthread_mutex_lock(&session->lock);
  td_session_end(session, td_error(TD_CANCELLED, "the session is closed"));
  pthread_mutex_unlock(&session->lock);
}

void td_disconnect(td_session *session) {
  if (!session) return;
  td_hang_up(session);
  td_releases_free(session);
  if (session->socket >= 0) close(session->socket);
  td_session_tls_free(session->tls);
  td_ring_close(&session->ring);
  td_mailbox_destroy(&session->mailbox);
  td_status_free(td_private_server_stop(session->server));
  td_infeeds_free(session);
  td_origins_free(session);
  for (struct td_device_list *list = session->devices, *shorter; list; list = shorter) {
    shorter = list->shorter;
    td_free(list);
  }
  td_status_free(session->lost);
  free(session->inbox.bytes);
  free(session);
}

const td_device_description *td_list_devices(const td_session *session, size_t *count) {
  const struct td_device_list *list = session->devices;
  *count = list->count;
  return list->items;
}

td_traffic td_session_traffic(const td_session *session) {
  return (td_traffic){session->data_sent, session->data_received};
}

// The calls that show and end work: a client's own, or that of others.
#include <string.h>

#include "core/base/message.h"
#include "core/base/plain_text.h"
#include "server/calls/calls.h"

// The second keeps the list of a full server within one message.
enum { JOBS_PER_CLIENT = 16, JOBS_IN_ALL = 32 << 10 };

static bool oversees(const td_client *asker, const td_user *user) {
  return user && (asker->is_operator || asker->user == user);
}

static const char *state_of(const td_request *request) {
  if (request->detour) return "waits for memory";
  if (request->data_bytes_left) return "receiving";
  if (request->waiting_in == &request->client->senders) return "sending";
  return request->call->describe ? request->call->describe(request) : "waits for inputs";
}

static Td__ClientList__Job *describe_job(td_arena *arena, const td_request *request, uint64_t now) {
  Td__ClientList__Job *job = td_message_new(arena, &td__client_list__job__descriptor);
  job->request = request->id;
  job->call = (char *)request->name;
  job->state = (char *)state_of(request);
  if (request->device != TD_NO_DEVICE) job->device = (char *)td_request_device_name(request);
  job->program = (char *)request->program.text;
  job->function = (char *)request->function;
  job->seconds = (double)(now - request->start_time) / 1e9;
  return job;
}

static Td__ClientList__Client *describe_client(td_arena *arena, const td_client *client, size_t most_jobs) {
  uint64_t now = uv_hrtime();
  Td__ClientList__Client *about = td_message_new(arena, &td__client_list__client__descriptor);
  about->number = client->number;
  about->user = client->user->name.text;
  about->name = (char *)client->name;
  about->peer = (char *)client->peer.address;
  about->pid = client->peer.pid;
  about->seconds = (double)(now - client->connect_time) / 1e9;
  about->handles = HASH_COUNT(client->handles);
  about->bytes = (uint64_t)TD_MIN(client->temp_bytes + client->value_bytes, UINT64_MAX);
  about->runs = client->runs;
  about->busy_seconds = (double)td_client_busy_ns(client) / 1e9;
  about->requests = HASH_COUNT(client->requests);
  about->jobs = TD_NEW(arena, Td__ClientList__Job *, most_jobs);
  for (const td_request *request = client->requests; request && about->n_jobs < most_jobs; request = request->hh.next) {
    about->jobs[about->n_jobs++] = describe_job(arena, request, now);
  }
  return about;
}

static void list_accounts(const td_client *asker, Td__ClientList *list) {
  td_service *service = asker->service;
  list->accounts =
      TD_NEW(&service->scratch, Td__ClientList__Account *, HASH_COUNT(service->users) * service->memory_count);
  for (td_user *user = service->users; user; user = user->hh.next) {
    for (size_t i = 0; i < service->memory_count && oversees(asker, user); i++) {
      Td__ClientList__Account *account = td_message_new(&service->scratch, &td__client_list__account__descriptor);
      account->user = user->name.text;
      account->memory = (char *)user->accounts[i].name;
      account->held = td_memory_held(&user->accounts[i]);
      account->limit = user->accounts[i].limit;
      account->share = user->share;
      list->accounts[list->n_accounts++] = account;
    }
  }
}

static td_status list_clients(td_request *request, const void *message) {
  (void)message;
  td_service *service = request->client->service;
  size_t most_jobs = TD_MIN(JOBS_PER_CLIENT, TD_MAX(JOBS_IN_ALL / service->open_clients, 1));
  Td__ClientList list = TD__CLIENT_LIST__INIT;
  list.clients = TD_NEW(&service->scratch, Td__ClientList__Client *, service->open_clients);
  for (const td_client *client = service->clients; client; client = client->next) {
    if (client == request->client || client->connection.is_closing || !oversees(request->client, client->user))
      continue;
    list.clients[list.n_clients++] = describe_client(&service->scratch, client, most_jobs);
  }
  list_accounts(request->client, &list);
  return td_request_respond(request, TD_RESPONSE(CLIENTS, clients, &list));
}

static td_status cancel(td_request *request, const void *message) {
  const Td__Cancel *call = message;
  const Td__Error *reason = call->reason;
  if (reason && (reason->code <= TD_OK || reason->code > TD_UNAUTHENTICATED)) {
    return td_invalid("%d is not the code of an error", reason->code);
  }
  td_request *target = td_request_find(request->client, call->request);
  if (!target || target == request) return NULL;
  if (reason) target->is_failure_told = true;  // It is the client's, and no matter for the log.
  td_request_finish(target, reason ? td_error((td_code)reason->code, "%.*s", TD_MAX_REASON_BYTES, reason->message)
                                   : td_error(TD_CANCELLED, "the request was cancelled"));
  return NULL;
}

static bool can_kill(const td_client *asker, const td_client *client) {
  return client != asker && !client->connection.is_closing && oversees(asker, client->user);
}

// Ends only `target`, unless that is NULL.
static void kill_client(const td_client *asker, td_client *client, td_request *target) {
  TD_LOG_CLIENT(asker, TD_TOPIC_CHANGES, TD_INFO, "kill", TD_LOG_COUNT("target", client->number),
                TD_LOG_TEXT("target_user", client->user->name.text),
                TD_LOG_UNLESS_0("target_request", target ? target->id : 0));
  td_status reason = td_error(TD_ABORTED, "killed by %s", asker->user->name.text);
  if (target) td_request_finish(target, reason);
  if (!target) td_connection_close(&client->connection, reason);
}

static td_status kill_user(const td_client *asker, const char *name) {
  const td_user *user = td_user_find(asker->service, name);
  bool has_killed = false;
  for (td_client *client = asker->service->clients; client; client = client->next) {
    if (client->user != user || !can_kill(asker, client)) continue;
    kill_client(asker, client, NULL);
    has_killed = true;
  }
  if (has_killed) return NULL;
  bool may = asker->is_operator || user == asker->user;
  return td_error(TD_NOT_FOUND, "there is no client of the user %.100s%s", name,
                  may ? "" : " that you can see, and only an operator can end another user's");
}

static td_status kill_work(td_request *request, const void *message) {
  const Td__Kill *call = message;
  td_client *asker = request->client, *client = NULL;
  if (call->user[0]) return kill_user(asker, call->user);
  DL_SEARCH_SCALAR(asker->service->clients, client, number, call->client);
  if (!client || !can_kill(asker, client)) {
    return td_error(TD_NOT_FOUND, "there is no client %" PRIu64 "%s", call->client,
                    asker->is_operator ? "" : " of yours, and only an operator can end another user's");
  }
  td_request *target = td_request_find(client, call->request);
  if (call->request && !target) {
    return td_error(TD_NOT_FOUND, "client %" PRIu64 " has no unfinished request %" PRIu64, call->client, call->request);
  }
  kill_client(asker, client, target);
  return NULL;
}

static td_status rename_client(td_request *request, const void *message) {
  td_client *client = request->client;
  char name[sizeof client->name];
  td_copy_start(name, sizeof name, ((const Td__Rename *)message)->name);
  TD_LOG_CLIENT(client, TD_TOPIC_VISITS, TD_INFO, "rename", TD_LOG_TEXT("new_name", name));
  memcpy(client->name, name, sizeof name);
  return NULL;
}

const td_call td_rename_call = {.bytes = sizeof(td_request), .start = rename_client};
const td_call td_list_clients_call = {.bytes = sizeof(td_request), .start = list_clients};
const td_call td_cancel_call = {.bytes = sizeof(td_request), .start = cancel};
const td_call td_kill_call = {.bytes = sizeof(td_request), .start = kill_work};

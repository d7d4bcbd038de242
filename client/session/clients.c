// Seeing and ending other sessions, and what users have used.
#include "client/session/answers.h"
#include "client/session/call.h"

static td_client_info describe_client(td_arena *arena, const Td__ClientList__Client *client) {
  td_job_info *jobs = TD_NEW(arena, td_job_info, client->n_jobs);
  for (size_t i = 0; i < client->n_jobs; i++) {
    const Td__ClientList__Job *job = client->jobs[i];
    jobs[i] =
        (td_job_info){job->request, job->call, job->state, job->device, job->program, job->seconds, job->function};
  }
  return (td_client_info){.number = client->number,
                          .user = client->user,
                          .name = client->name,
                          .peer = client->peer,
                          .pid = client->pid,
                          .seconds = client->seconds,
                          .busy_seconds = client->busy_seconds,
                          .handles = client->handles,
                          .bytes = client->bytes,
                          .runs = client->runs,
                          .requests = client->requests,
                          .job_count = client->n_jobs,
                          .jobs = jobs};
}

static td_status deliver_clients(td_future *future) {
  const Td__ClientList *list = future->response->clients;
  td_client_info *clients = TD_NEW(&future->arena, td_client_info, list->n_clients);
  td_account_info *accounts = TD_NEW(&future->arena, td_account_info, list->n_accounts);
  for (size_t i = 0; i < list->n_clients; i++) clients[i] = describe_client(&future->arena, list->clients[i]);
  for (size_t i = 0; i < list->n_accounts; i++) {
    const Td__ClientList__Account *account = list->accounts[i];
    accounts[i] = (td_account_info){account->user, account->memory, account->held, account->limit, account->share};
  }
  td_client_list answer = {list->n_clients, list->n_accounts, clients, accounts};
  *(td_client_list **)future->result = td_answer_from(&future->arena, &answer, sizeof answer);
  return NULL;
}

td_status td_list_clients(td_session *session, td_client_list **list) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_CLIENTS, NULL, deliver_clients};
  Td__ListClients body = TD__LIST_CLIENTS__INIT;
  *list = NULL;
  return td_make_call(session, TD_CALL(LIST_CLIENTS, list_clients, &body, .answer = &answer, .result = list), NULL);
}

td_status td_kill(td_session *session, uint64_t client, uint64_t request) {
  Td__Kill body = TD__KILL__INIT;
  body.client = client;
  body.request = request;
  return td_make_call(session, TD_CALL(KILL, kill, &body), NULL);
}

td_status td_kill_user(td_session *session, const char *user) {
  Td__Kill body = TD__KILL__INIT;
  body.user = (char *)user;
  return td_make_call(session, TD_CALL(KILL, kill, &body), NULL);
}

static td_status deliver_usage(td_future *future) {
  const Td__UsageList *list = future->response->usage;
  td_user_usage *users = TD_NEW(&future->arena, td_user_usage, list->n_users);
  for (size_t i = 0; i < list->n_users; i++) {
    const Td__UsageList__User *user = list->users[i];
    users[i] = (td_user_usage){.user = user->user,
                               .runs = user->runs,
                               .compiles = user->compiles,
                               .cpu_seconds = user->cpu_seconds,
                               .gpu_seconds = user->gpu_seconds,
                               .compile_seconds = user->compile_seconds,
                               .memory_byte_seconds = user->memory_byte_seconds,
                               .gpu_memory_byte_seconds = user->gpu_memory_byte_seconds,
                               .peak_memory_bytes = user->peak_memory_bytes,
                               .peak_gpu_memory_bytes = user->peak_gpu_memory_bytes};
  }
  td_usage_list answer = {list->n_users, users};
  *(td_usage_list **)future->result = td_answer_from(&future->arena, &answer, sizeof answer);
  return NULL;
}

td_status td_get_usage(td_session *session, uint32_t first_day, uint32_t last_day, td_usage_list **list) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_USAGE, NULL, deliver_usage};
  Td__GetUsage body = TD__GET_USAGE__INIT;
  body.first_day = first_day;
  body.last_day = last_day;
  *list = NULL;
  return td_make_call(session, TD_CALL(GET_USAGE, get_usage, &body, .answer = &answer, .result = list), NULL);
}

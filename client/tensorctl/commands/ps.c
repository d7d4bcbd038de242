// The ps command.
#include <inttypes.h>

#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/clients.h"
#include "client/tensorctl/io/table.h"
#include "client/tensorctl/io/text.h"

static json_t *client_json(td_arena *arena, const td_client_info *client) {
  const char *user = td_plain_text(arena, client->user), *name = td_plain_text(arena, client->name);
  json_t *jobs = json_array();
  for (size_t i = 0; i < client->job_count; i++) {
    const td_job_info *job = &client->jobs[i];
    json_array_append_new(
        jobs, json_pack("{sI ss ss ss ss ss sf}", "request", (json_int_t)job->request, "call", job->call, "state",
                        job->state, "device", job->device, "program", td_plain_text(arena, job->program), "function",
                        td_plain_text(arena, job->function), "seconds", job->seconds));
  }
#define COUNTER(name) #name, (json_int_t)client->name
  return json_pack("{sI ss ss ss sI sf sf sI sI sI sI so}", "client", (json_int_t)client->number, "user", user, "name",
                   name, "peer", client->peer, COUNTER(pid), "seconds", client->seconds, "busy_seconds",
                   client->busy_seconds, COUNTER(handles), COUNTER(bytes), COUNTER(runs), COUNTER(requests), "jobs",
                   jobs);
#undef COUNTER
}

static td_status print_clients_json(ctl_job *job) {
  if (!(job->json = json_pack("{s[] s[]}", "clients", "accounts"))) return td_out_of_memory();
  for (size_t i = 0; i < job->clients->client_count; i++) {
    json_array_append_new(json_object_get(job->json, "clients"), client_json(&job->arena, &job->clients->clients[i]));
  }
  for (size_t i = 0; i < job->clients->account_count; i++) {
    const td_account_info *account = &job->clients->accounts[i];
    json_array_append_new(json_object_get(job->json, "accounts"),
                          json_pack("{ss ss sI sI sI}", "user", td_plain_text(&job->arena, account->user), "memory",
                                    account->memory, "held", (json_int_t)account->held, "limit",
                                    (json_int_t)account->limit, "share", (json_int_t)account->share));
  }
  return ctl_print_json(json_incref(job->json));
}

td_status ctl_ps(ctl_job *job) {
  td_arena *arena = &job->arena;
  TD_TRY(ctl_connect(job));
  TD_TRY(td_list_clients(job->session, &job->clients));
  if (job->options->json) return print_clients_json(job);
  ctl_table table = {0};
  CTL_ROW(arena, &table, "ID", "USER", "FROM", "NAME", ">AGE", ">MEMORY", ">RUNS", "WORK");
  for (size_t i = 0; i < job->clients->client_count; i++) {
    const td_client_info *client = &job->clients->clients[i];
    CTL_ROW(arena, &table, ctl_number(arena, client->number), client->user, ctl_client_origin(arena, client),
            client->name, ctl_duration(client->seconds).text, td_size(client->bytes).text,
            ctl_number(arena, client->runs),
            client->requests ? td_arena_printf(arena, "%" PRIu64 " unfinished", client->requests) : "idle");
    for (size_t j = 0; j < client->job_count; j++) {
      CTL_ROW(arena, &table, td_arena_printf(arena, "%" PRIu64 ":%" PRIu64, client->number, client->jobs[j].request),
              "", "", "", "", "", "", ctl_describe_work(arena, &client->jobs[j]));
    }
  }
  ctl_print_table(arena, &table);
  return NULL;
}

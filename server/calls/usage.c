// GetUsage.
#include <stdlib.h>

#include "core/base/message.h"
#include "server/calls/calls.h"
#include "server/state/ledger.h"

// Questions are answered one at a time, so this bounds how long one user can keep another waiting.
enum { MOST_WAITING_PER_USER = 8 };

typedef struct usage_request {
  td_request request;
  td_usage_question question;
  bool is_asking;  // The ledger has a reference.
} usage_request;

static void stop_asking(usage_request *self) {
  self->is_asking = false;
  td_request_wake(&self->request);
  td_request_release(&self->request);
}

static void on_answered(td_usage_question *question) {
  stop_asking(TD_CONTAINER(question, usage_request, question));
}

static td_status start_usage(td_request *request, const void *message) {
  const Td__GetUsage *call = message;
  usage_request *self = (usage_request *)request;
  const td_client *client = request->client;
  td_ledger *ledger = client->service->ledger;
  TD_REQUIRE(call->first_day <= call->last_day, "the period ends before it begins");
  size_t waiting = 0;
  for (td_usage_question *other = ledger->questions; other; other = other->next) {
    waiting += TD_CONTAINER(other, usage_request, question)->request.client->user == client->user;
  }
  if (waiting >= MOST_WAITING_PER_USER) {
    return td_error(TD_RESOURCE_EXHAUSTED, "a user can have %d questions about usage waiting", MOST_WAITING_PER_USER);
  }
  self->question = (td_usage_question){
      {call->first_day, call->last_day, client->is_operator ? NULL : client->user->name.text}, on_answered};
  self->is_asking = true;
  request->references++;
  td_ledger_ask(ledger, &self->question);
  return NULL;
}

static uint64_t whole(double figure) {
  return (uint64_t)TD_MIN(figure, 0x1p62);
}

static Td__UsageList__User *describe(td_arena *arena, td_usage_row *row) {
  Td__UsageList__User *user = td_message_new(arena, &td__usage_list__user__descriptor);
  const double *figures = row->figures;
  user->user = row->user;
  user->runs = whole(figures[TD_RUNS]);
  user->cpu_seconds = figures[TD_CPU_SECONDS];
  user->gpu_seconds = figures[TD_GPU_SECONDS];
  user->compiles = whole(figures[TD_COMPILES]);
  user->compile_seconds = figures[TD_COMPILE_SECONDS];
  user->memory_byte_seconds = figures[TD_MEMORY_BYTE_SECONDS];
  user->gpu_memory_byte_seconds = figures[TD_GPU_MEMORY_BYTE_SECONDS];
  user->peak_memory_bytes = whole(figures[TD_PEAK_MEMORY_BYTES]);
  user->peak_gpu_memory_bytes = whole(figures[TD_PEAK_GPU_MEMORY_BYTES]);
  return user;
}

static td_status advance_usage(td_request *request) {
  const usage_request *self = (usage_request *)request;
  if (self->is_asking) return NULL;
  TD_TRY(td_status_clone(self->question.status));
  td_arena *scratch = td_request_scratch(request);
  Td__UsageList list = TD__USAGE_LIST__INIT;
  list.n_users = self->question.sums.count;
  list.users = TD_NEW(scratch, Td__UsageList__User *, list.n_users);
  for (size_t i = 0; i < list.n_users; i++) list.users[i] = describe(scratch, &self->question.sums.items[i]);
  td_request_finish(request, td_request_respond(request, TD_RESPONSE(USAGE, usage, &list)));
  return NULL;
}

static void usage_finished(td_request *request, td_status status) {
  (void)status;
  usage_request *self = (usage_request *)request;
  if (self->is_asking && td_ledger_withdraw(request->client->service->ledger, &self->question)) stop_asking(self);
}

static void destroy_usage(td_request *request) {
  td_status_free(((usage_request *)request)->question.status);
  free(((usage_request *)request)->question.sums.items);
}

static const char *describe_usage(const td_request *request) {
  (void)request;
  return "reading";
}

const td_call td_get_usage_call = {.bytes = sizeof(usage_request),
                                   .start = start_usage,
                                   .advance = advance_usage,
                                   .finished = usage_finished,
                                   .destroy = destroy_usage,
                                   .describe = describe_usage};

#include "server/calls/admission.h"

#include <stdlib.h>

#include "core/base/plain_text.h"
#include "server/calls/forecast.h"
#include "server/state/run.h"

enum {
  // A request this small passes larger ones that wait.
  SMALL_BYTES = 64 << 10,
  // One this small would take about as much memory by waiting, so it goes whenever it fits.
  TINY_BYTES = 2 << 10,
  PIECE_BYTES = 256 << 10,
  // The end of a run wakes those who wait. All else that can change their prospects is noticed by looking this often.
  REVIEW_MS = 40,
  // For which a connection is not read while the spool is full and none of its requests gets memory. A run of its own
  // may need what comes next: soon if it has feeds, and otherwise only to be cancelled.
  FEED_PATIENCE_SECONDS = 3,
  RUN_PATIENCE_SECONDS = 60,
};

typedef struct admission {
  td_detour detour;
  td_need need;
  td_memory_claim claim;  // Keeps later runs from taking the memory again and again.
  td_spool_part data;
  uint64_t spooled_bytes, forecast_time;
  bool is_granted, overflows;
} admission;

static td_detour **line_of(const td_request *request, td_need need) {
  return &request->client->short_of_memory[need.is_entry];
}

// ---- The spool's bound ----

static bool is_spool_full(const td_memory *account) {
  return account->spooled > account->limit || account->whole->spooled > account->whole->limit;
}

static void count_spooled(admission *self, uint64_t bytes) {
  self->need.account->spooled += bytes - self->spooled_bytes;
  self->need.account->whole->spooled += bytes - self->spooled_bytes;
  self->spooled_bytes = bytes;
}

static void set_overflow(admission *self, bool overflows) {
  if (self->overflows == overflows) return;
  self->overflows = overflows;
  td_client_hold(self->detour.request->client, overflows);
}

static uint64_t patience_seconds(const td_client *client) {
  uint64_t seconds = UINT64_MAX;
  for (size_t i = 0; i < client->device_count; i++) {
    const td_execution *run = td_lane_present_run(&client->lanes[i]);
    if (run)
      seconds = TD_MIN(seconds, run->run.program->signature->n_feeds ? FEED_PATIENCE_SECONDS : RUN_PATIENCE_SECONDS);
  }
  return seconds;
}

static td_status check_overflow(admission *self) {
  td_client *client = self->detour.request->client;
  set_overflow(self, self->overflows && is_spool_full(self->need.account));
  if (!self->overflows) return NULL;
  if (!client->overflow_time) client->overflow_time = uv_hrtime();
  if (td_socket_has_hung_up(&client->connection.socket)) td_connection_close(&client->connection, NULL);
  uint64_t seconds = (uv_hrtime() - client->overflow_time) / 1000000000;
  if (seconds < patience_seconds(client)) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "%s cannot wait for memory: %s of data have been waiting for %" PRIu64 " s",
                  self->need.what, td_size(self->need.account->whole->spooled - self->spooled_bytes).text, seconds);
}

// ---- Waiting ----

static void review(uv_timer_t *timer) {
  td_wake_all(&TD_CONTAINER(timer, td_service, memory_timer)->short_of_memory);
}

void td_request_await_memory(td_request *request) {
  td_service *service = request->client->service;
  td_request_wait(request, &service->short_of_memory);
  if (!uv_is_active((uv_handle_t *)&service->memory_timer))
    uv_timer_start(&service->memory_timer, review, REVIEW_MS, 0);
}

static void wake_for_claim(td_memory_claim *claim) {
  td_request_wake(TD_CONTAINER(claim, admission, claim)->detour.request);
}

// What it must leave for the runs that its client queued before it.
static uint64_t spared_bytes(const td_request *request, td_need need) {
  return need.is_entry || need.bytes <= TINY_BYTES ? 0 : td_forecast_needed(request, need.account);
}

static bool has_room(td_need need, uint64_t spared) {
  uint64_t bytes = td_saturating_add(need.bytes, spared);
  // So much may be only a guess, for which no arrays should move.
  if (spared >= need.account->limit / 2 && need.account->whole->idle) return td_memory_has_room(need.account, bytes);
  return td_memory_make_room(need.account, bytes, 0, 0);
}

static td_status check_prospects(const td_request *request, td_need need) {
  td_freed_bytes freed = td_forecast_freed(request->client->service, need.account, NULL);
  return td_memory_check_prospects(need.account, need.bytes, 0, freed, need.what);
}

// For the first in its line.
static td_status ask(admission *self) {
  td_request *request = self->detour.request;
  uint64_t spared = spared_bytes(request, self->need), now = uv_hrtime();
  if (has_room(self->need, spared)) {
    self->is_granted = true;
    request->client->overflow_time = 0;
    request->client->service->entries_short_of_memory -= self->need.is_entry;
    td_claim_withdraw(&self->claim);
    set_overflow(self, false);
    return self->need.allocate(request);
  }
  if (now - self->forecast_time >= REVIEW_MS * UINT64_C(1000000) / 2) {
    self->forecast_time = now;
    TD_TRY(check_prospects(request, self->need));
  }
  // The claim must not stand in the way of a run whose end it waits for.
  bool may_claim = !spared && !self->need.is_entry;
  td_status is_hopeless = may_claim ? td_claim_ask(&self->claim, &(bool){0}) : NULL;
  if (!may_claim || is_hopeless) td_claim_withdraw(&self->claim);
  td_status_free(is_hopeless);
  return NULL;
}

static void end(td_detour *detour) {
  admission *self = (admission *)detour;
  td_request *request = detour->request;
  td_detour **line = line_of(request, self->need);
  if (*line == detour && detour->next) td_request_wake(detour->next->request);
  DL_DELETE(*line, detour);
  if (!*line) request->client->overflow_time = 0;
  request->client->service->entries_short_of_memory -= self->need.is_entry && !self->is_granted;
  request->detour = NULL;
  td_claim_withdraw(&self->claim);
  set_overflow(self, false);
  count_spooled(self, 0);
  td_spool_close(&self->data);
  free(self);
}

// One piece at a time, so that other clients get their turns.
static td_status pass_on_data(admission *self) {
  td_request *request = self->detour.request;
  size_t bytes = TD_MIN(self->data.written - self->data.read, PIECE_BYTES);
  if (!bytes) {
    td_request_stop_waiting(request);
    end(&self->detour);
    return NULL;
  }
  if (request->client->awaits_room) {
    td_request_await_memory(request);
    return NULL;
  }
  char *piece = TD_NEW(td_request_scratch(request), char, bytes);
  TD_TRY(td_spool_read(&self->data, piece, bytes));
  td_request_wake(request);
  return request->call->receive(request, (td_bytes){piece, bytes});
}

static td_status advance(td_detour *detour) {
  admission *self = (admission *)detour;
  bool is_first = *line_of(detour->request, self->need) == detour;
  if (is_first && !self->is_granted) TD_TRY(ask(self));
  if (self->is_granted) return pass_on_data(self);
  TD_TRY(check_overflow(self));
  if (is_first || self->overflows) td_request_await_memory(detour->request);
  return NULL;
}

static td_status receive(td_detour *detour, td_bytes piece) {
  return td_spool_write(&((admission *)detour)->data, piece);
}

// The newest of those in the line that came before the request, or NULL.
static td_detour *find_older(td_detour *line, const td_request *request) {
  if (!line || line->request->start_time > request->start_time) return NULL;
  td_detour *older = line->prev;
  while (older->request->start_time > request->start_time) older = older->prev;
  return older;
}

td_status td_request_admit(td_request *request, td_need need) {
  td_detour **line = line_of(request, need), *older = find_older(*line, request);
  bool may_pass = !older || need.is_entry || need.bytes <= SMALL_BYTES;
  if (!need.bytes || (may_pass && has_room(need, spared_bytes(request, need)))) return need.allocate(request);
  if (need.bytes > need.account->limit) return td_memory_check(need.account, need.bytes, need.what);
  if (!older) TD_TRY(check_prospects(request, need));
  TD_TRY(td_request_check_load(request));

  td_spool_part data = {0};
  td_status no_spool = request->data_bytes_left
                           ? td_spool_open(&request->client->service->spool, request->data_bytes_left, &data)
                           : NULL;
  if (no_spool && !has_room(need, 0)) return no_spool;
  // It would have waited only for the sake of others.
  if (no_spool) {
    td_status_free(no_spool);
    return need.allocate(request);
  }

  admission *self = malloc(sizeof *self);
  if (!self) {
    td_spool_close(&data);
    return td_out_of_memory();
  }
  *self = (admission){{request, receive, advance, end}, need, {need.account, need.bytes, wake_for_claim}, data};
  td_request_charge(request, sizeof *self);
  request->detour = &self->detour;
  DL_APPEND_ELEM(*line, older, &self->detour);
  request->client->service->entries_short_of_memory += need.is_entry;
  td_request_wake(request);
  count_spooled(self, request->data_bytes_left);
  set_overflow(self, request->data_bytes_left && is_spool_full(need.account));
  return NULL;
}

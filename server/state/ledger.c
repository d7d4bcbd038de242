#include "server/state/ledger.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/plain_text.h"
#include "server/state/meter.h"

enum { READING_MS = 1000, SAVING_MS = 60000 };

// Frees the status of a call whose figures stay where they were if it fails.
static bool has_worked(td_status status) {
  td_status_free(status);
  return !status;
}

// Returns whether any run is going on.
static bool collect(td_ledger *self) {
  uint64_t now = uv_hrtime();
  bool is_running = !self->has_stopped && td_meters_read(self->service, (double)(now - self->reading_time) * 1e-9);
  self->reading_time = now;
  for (td_user *user = self->service->users; user; user = user->hh.next) {
    if (!user->has_figures) continue;
    td_usage_row row = {td_usage_today()};
    td_copy_start(row.user, sizeof row.user, user->name.text);
    memcpy(row.figures, user->figures, sizeof row.figures);
    if (!has_worked(td_usage_add(&self->fresh, &row))) continue;
    memset(user->figures, 0, sizeof user->figures);
    user->has_figures = false;
  }
  return is_running;
}

static void hand_over_figures(td_ledger *self) {
  collect(self);
  while (self->fresh.count && has_worked(td_usage_add(&self->unsaved, TD_END(self->fresh) - 1))) self->fresh.count--;
}

// Takes `failure`. A lasting one is told once.
static void log_failure(td_ledger *self, td_status failure) {
  if (failure && strcmp(td_status_message(failure), td_status_message(self->logged_failure)) != 0) {
    TD_LOG(TD_WARNING, "usage", TD_LOG_STATUS(failure));
  }
  td_status_free(self->logged_failure);
  self->logged_failure = failure;
}

// ---- The other thread ----

static void work(uv_work_t *handle) {
  td_ledger *self = TD_CONTAINER(handle, td_ledger, work);
  td_usage_question *question = self->question;
  if (question) {
    question->status = td_usage_sum(self->folder, &self->unsaved, question->period, &question->sums);
  } else {
    self->failure = td_usage_save(self->folder, &self->unsaved);
  }
}

static void after_work(uv_work_t *handle, int result);

// With no question it saves.
static void begin_work(td_ledger *self) {
  if (self->is_working) return;
  self->is_working = true;
  hand_over_figures(self);
  self->question = self->questions;
  if (self->question) DL_DELETE(self->questions, self->question);
  uv_queue_work(self->service->loop, &self->work, work, after_work);
}

static void after_work(uv_work_t *handle, int result) {
  (void)result;
  td_ledger *self = TD_CONTAINER(handle, td_ledger, work);
  td_usage_question *question = self->question;
  self->question = NULL;
  self->is_working = false;
  if (question) question->answered(question);
  if (!question) log_failure(self, self->failure);
  if (self->questions) begin_work(self);
}

void td_ledger_ask(td_ledger *ledger, td_usage_question *question) {
  DL_APPEND(ledger->questions, question);
  begin_work(ledger);
}

bool td_ledger_withdraw(td_ledger *ledger, td_usage_question *question) {
  if (question == ledger->question) return false;
  DL_DELETE(ledger->questions, question);
  return true;
}

// ---- Timers ----

// Memory that is held counts while nothing happens, so this goes on for as long as there are figures.
static void on_saving_timer(uv_timer_t *timer) {
  td_ledger *self = TD_CONTAINER(timer, td_ledger, saving_timer);
  collect(self);
  if (self->is_working) {
    uv_timer_start(timer, on_saving_timer, READING_MS, 0);
  } else if (self->fresh.count || (self->folder && self->unsaved.count)) {
    begin_work(self);
    uv_timer_start(timer, on_saving_timer, SAVING_MS, 0);
  }
}

static void on_reading_timer(uv_timer_t *timer) {
  td_ledger *self = TD_CONTAINER(timer, td_ledger, reading_timer);
  if (collect(self)) td_ledger_wake(self);
  if (!uv_is_active((uv_handle_t *)&self->saving_timer)) {
    uv_timer_start(&self->saving_timer, on_saving_timer, SAVING_MS, 0);
  }
}

void td_ledger_wake(td_ledger *ledger) {
  if (uv_is_active((uv_handle_t *)&ledger->reading_timer)) return;
  uv_timer_start(&ledger->reading_timer, on_reading_timer, READING_MS, 0);
}

void td_ledger_start(td_ledger *ledger, td_service *service) {
  const td_options *options = service->options;
  *ledger = (td_ledger){service, .reading_time = uv_hrtime()};
  if (options->state_dir && !options->owner) {
    ledger->path = td_path_in(options->state_dir, "usage");
    ledger->folder = ledger->path.text;
  }
  uv_timer_init(service->loop, &ledger->reading_timer);
  uv_timer_init(service->loop, &ledger->saving_timer);
  service->ledger = ledger;
}

void td_ledger_stop(td_ledger *ledger) {
  if (ledger->service) collect(ledger);
  ledger->has_stopped = true;
}

void td_ledger_close(td_ledger *ledger) {
  if (!ledger->service) return;
  hand_over_figures(ledger);
  log_failure(ledger, td_usage_save(ledger->folder, &ledger->unsaved));
  td_status_free(ledger->logged_failure);
  free(ledger->fresh.items);
  free(ledger->unsaved.items);
}

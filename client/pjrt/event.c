// Outcomes as PJRT sees them.
#include <stdlib.h>

#include "client/pjrt/calls.h"
#include "client/pjrt/error.h"
#include "client/pjrt/outcome.h"

td_status pjrt_event_destroy(pjrt_object_args *args) {
  if (args->self) pjrt_outcome_release(((pjrt_event *)args->self)->outcome);
  return NULL;
}

td_status pjrt_event_is_ready(pjrt_bool_args *args) {
  pjrt_outcome *outcome = ((pjrt_event *)args->self)->outcome;
  args->out = pjrt_is_inherited(outcome->client) || pjrt_outcome_is_ready(outcome);
  return NULL;
}

// Takes `status`. A cancelled run fails its results, but its end is no error: JAX would raise that at a later barrier.
static td_status filter_status(bool is_end_of_run, td_status status) {
  if (!is_end_of_run || td_status_code(status) != TD_CANCELLED) return status;
  td_status_free(status);
  return NULL;
}

td_status pjrt_event_await(pjrt_object_args *args) {
  const pjrt_event *event = args->self;
  return filter_status(event == &event->outcome->leisurely, pjrt_outcome_await(event->outcome));
}

typedef struct event_listener {
  pjrt_listener listener;
  void (*callback)(pjrt_error *error, void *user);
  void *user;
  bool is_end_of_run;
} event_listener;

static void call_back(pjrt_listener *listener, td_status lent) {
  event_listener *self = (event_listener *)listener;
  self->callback(pjrt_error_from(filter_status(self->is_end_of_run, td_status_clone(lent))), self->user);
  free(self);
}

td_status pjrt_event_on_ready(pjrt_on_ready_args *args) {
  pjrt_outcome *outcome = args->event->outcome;
  TD_TRY(pjrt_check_process(outcome->client));
  event_listener *listener = malloc(sizeof *listener);
  if (!listener) return td_out_of_memory();
  *listener = (event_listener){{call_back}, args->callback, args->user, args->event == &outcome->leisurely};
  pjrt_outcome_listen(outcome, &listener->listener, !listener->is_end_of_run);
  return NULL;
}

// Keeps one client's requests about one name in the order in which they were sent, though they wait for the disk.
#pragma once

#include "server/state/queue.h"

// The head of a Publish, a Lookup or an Unpublish.
typedef struct td_name_request {
  td_request request;
  char *text;       // NAME or USER:NAME.
  td_queue *queue;  // That a Publish is about, or that a Lookup has attached ahead of its turn.
  struct td_name_request *prev, *next;
} td_name_request;

TD_MUST_USE td_status td_name_request_start(td_name_request *self, const char *text);
// The nearest earlier one about the name, for which this one then waits, or NULL.
td_name_request *td_name_request_await_earlier(td_name_request *self);
// Serves as a td_call's `finished`.
void td_name_request_finished(td_request *request, td_status status);

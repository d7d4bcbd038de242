#include "server/calls/name_order.h"

#include <stdlib.h>
#include <string.h>

td_status td_name_request_start(td_name_request *self, const char *text) {
  if (!(self->text = strdup(text))) return td_out_of_memory();
  td_request_charge(&self->request, strlen(text));
  DL_APPEND(self->request.client->name_requests, self);
  return td_request_check_load(&self->request);
}

static const char *shortest_text(const td_name_request *self) {
  const char *user = self->request.client->user->name.text;
  size_t length = strlen(user);
  return strncmp(self->text, user, length) == 0 && self->text[length] == ':' ? self->text + length + 1 : self->text;
}

td_name_request *td_name_request_await_earlier(td_name_request *self) {
  for (td_name_request *earlier = self; earlier != self->request.client->name_requests;) {
    earlier = earlier->prev;
    if (strcmp(shortest_text(earlier), shortest_text(self)) != 0) continue;
    td_request_wait(&self->request, &earlier->request.watchers);
    return earlier;
  }
  return NULL;
}

void td_name_request_finished(td_request *request, td_status status) {
  (void)status;
  td_name_request *self = (td_name_request *)request;
  if (self->text) DL_DELETE(request->client->name_requests, self);
  free(self->text);
  self->text = NULL;
}

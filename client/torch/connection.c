#include "client/torch/connection.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/session/session.h"

td_torch_connection td_torch;
static pthread_mutex_t connecting = PTHREAD_MUTEX_INITIALIZER;

// The server frees a client's arrays when its socket closes, which a child's copy would put off.
static void begin_child(void) {
  if (td_torch.session) close(td_torch.session->socket);
  td_torch = (td_torch_connection){.forks = td_torch.forks + 1};
  pthread_mutex_init(&connecting, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, begin_child);
}

// The first of TENSORD_DEVICES, or else the server's fastest.
static td_status choose_device(td_session *session, uint32_t *device) {
  const char *variable = getenv("TENSORD_DEVICES");
  char *names = strdup(variable ? variable : ""), *rest = NULL;
  if (!names) return td_out_of_memory();
  const char *name = strtok_r(names, ", ", &rest);
  td_status status = name ? td_find_device(session, name, device) : NULL;
  free(names);
  return td_status_prefix(status, "TENSORD_DEVICES");
}

static td_status open_session(const char *name) {
  td_session *session = NULL;
  TD_TRY(td_connect(&(td_connect_options){.private_by_default = true, .name = name}, &session));
  td_status status = choose_device(session, &td_torch.device);
  if (status) td_disconnect(session);
  if (!status) td_torch.session = session;
  return status;
}

td_status td_torch_connect(const char *name) {
  pthread_mutex_lock(&connecting);
  td_status status = td_torch.session ? NULL : open_session(name);
  pthread_mutex_unlock(&connecting);
  return status;
}

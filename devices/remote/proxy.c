#include "devices/remote/proxy.h"

#include <stdlib.h>

uint64_t remote_new_name(void) {
  static uint64_t count;
  return ++count;
}

remote_life *remote_life_retain(remote_life *life) {
  life->references++;
  return life;
}

void remote_life_release(remote_life *life) {
  if (!life || --life->references) return;
  td_status_free(life->cause);
  free(life);
}

void remote_tell(const remote_life *life, td_link_message message) {
  if (life->cause) return;
  td_child_append(life->child, message);
  td_child_flush(life->child);
}

td_status remote_breach(void) {
  return td_error(TD_INTERNAL, "its executor sent a message that breaks the protocol");
}

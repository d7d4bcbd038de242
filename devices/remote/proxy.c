#include "devices/remote/proxy.h"

#include <stdlib.h>
#include <string.h>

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

void remote_tell_with(const remote_life *life, td_link_message message, const void *body) {
  if (life->cause) return;
  void *room = td_child_append(life->child, message);
  if (room && body) memcpy(room, body, message.bytes);
  td_child_flush(life->child);
}

void remote_tell(const remote_life *life, td_link_message message) {
  remote_tell_with(life, message, NULL);
}

void remote_tell_outcome(const remote_life *life, td_link_message message, td_status outcome) {
  remote_tell_with(life, td_link_with_outcome(message, outcome), td_status_message(outcome));
}

td_status remote_breach(void) {
  return td_error(TD_INTERNAL, "its executor sent a message that breaks the protocol");
}

#include "devices/remote/members.h"

#include <string.h>
#include <unistd.h>

#include "core/base/limits.h"
#include "devices/job/protocol.h"

static void pass(remote_life *life, td_link_message message, int file) {
  if (!td_child_pass(life->child, message, file)) {
    // Without its socket, the member fails by itself.
    td_child_append(life->child, message);
    return;
  }
  if (td_child_has_sent(life->child, life->last_socket_number)) life->unsent_sockets = 0;
  life->last_socket_number = td_child_last_number(life->child);
  // Each member waits for one at a time, and each that is queued costs the server a descriptor.
  if (++life->unsent_sockets > 4 * TD_MAX_USER_JOBS) td_child_kill(life->child, remote_breach());
}

td_status remote_tell_member(td_device *device, td_link_message message, const void *body, int file) {
  remote_device *self = (remote_device *)device;
  // After a member is closed, its executor must stay until it has said goodbye.
  if (message.kind == TD_JOB_LISTEN || (message.kind == TD_JOB_CLOSE && !self->life->cause)) self->rouse(self);
  remote_life *life = self->life;
  if (!life->cause) {
    if (message.kind == TD_JOB_LISTEN) life->member_count++;
    if (message.kind == TD_JOB_CLOSE) life->member_count--;
    if (file >= 0) pass(life, message, file);
    void *room = file >= 0 ? NULL : td_child_append(life->child, message);
    if (room && message.bytes) memcpy(room, body, message.bytes);
    td_child_flush(life->child);
  }
  if (file >= 0) close(file);
  return td_status_clone(life->cause);
}

td_status remote_on_member_message(remote_device *self, td_link_message message, const char *body) {
  const td_device_options *options = &self->options.device;
  return options->on_member ? options->on_member(options->context, &self->base, message, body) : remote_breach();
}

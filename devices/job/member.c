#include "devices/job/member.h"

#include <stdlib.h>
#include <string.h>

void td_member_tell(const td_member *member, td_link_message message, const void *body) {
  message.subject = member->name;
  member->server.tell(member->server.context, message, body);
}

void td_member_tell_outcome(const td_member *member, td_link_message message, td_status outcome) {
  td_member_tell(member, td_link_with_outcome(message, outcome), td_status_message(outcome));
}

void td_member_lose(td_member *member, td_status cause) {
  if (member->loss) td_status_free(cause);
  if (!member->loss) member->loss = td_status_prefix(cause, TD_JOB_LOSS_WORDS);
}

static void free_note(td_transfer *transfer) {
  free(transfer);
}

void td_member_post(td_member *member, uint32_t to, td_envelope envelope, td_bytes bytes) {
  if (member->loss || member->peers[to].has_left) return;
  td_transfer *note = malloc(sizeof *note + bytes.size);
  if (!note) {
    td_member_lose(member, td_out_of_memory());
    return;
  }
  *note = (td_transfer){.member = to, .envelope = envelope, .data = note + 1, .bytes = bytes.size, .done = free_note};
  if (bytes.size) memcpy(note->data, bytes.data, bytes.size);
  td_transport_send(member->transport, note);
}

#include "devices/job/presence.h"

#include <poll.h>

#include "core/base/clock.h"
#include "devices/job/launch.h"

#define SECOND_NS INT64_C(1000000000)
// The shortest --peer-timeout is a second, and hosts may differ in it.
#define PULSE_NS (SECOND_NS / 4)
// For the others to take a member's last messages.
#define LEAVING_NS (2 * SECOND_NS)

static td_status ended(void) {
  return td_error(TD_CANCELLED, "this member has left");
}

static bool is_present(const td_member *member, uint32_t other) {
  return other != member->number && !member->peers[other].has_left;
}

static void post_to_all(td_member *member, td_envelope_kind kind) {
  for (uint32_t i = 0; i < member->count; i++) {
    if (is_present(member, i)) td_member_post(member, i, (td_envelope){.kind = kind}, (td_bytes){0});
  }
}

// ---- Joining and leaving ----

static void check_joined(td_presence *self) {
  if (self->state != TD_JOINING || self->heard_count + 1 < self->member->count) return;
  self->state = TD_JOINED;
  td_member_tell(self->member, (td_link_message){TD_JOB_JOINED}, NULL);
}

td_status td_presence_join(td_presence *presence, const td_job_address *addresses) {
  td_member *member = presence->member;
  if (member->loss) return NULL;
  for (uint32_t i = 0; i < member->count; i++) TD_TRY(td_transport_verify(member->transport, i, &addresses[i]));
  for (uint32_t i = 0; i < member->count; i++) {
    if (i != member->number) TD_TRY(td_transport_connect(member->transport, i, &addresses[i]));
  }
  for (uint32_t i = 0; i < member->count; i++) member->peers[i].silent_since = td_now_ns();
  presence->state = TD_JOINING;
  check_joined(presence);
  return NULL;
}

void td_presence_leave(td_presence *presence) {
  if (presence->state == TD_LEAVING) return;
  if (presence->state == TD_ALONE) td_member_lose(presence->member, ended());
  post_to_all(presence->member, TD_NOTE_GOODBYE);
  presence->leaving_deadline = td_now_ns() + LEAVING_NS;
  presence->state = TD_LEAVING;
}

bool td_presence_is_over(const td_presence *presence) {
  const td_member *member = presence->member;
  if (presence->state != TD_LEAVING) return false;
  if (member->loss) return true;
  for (uint32_t i = 0; i < member->count; i++) {
    if (is_present(member, i)) return false;
  }
  return true;
}

static void close_transport(td_member *member) {
  td_launches_lose(member);
  td_transfer *rest = member->transport ? td_transport_close(member->transport) : NULL;
  member->transport = NULL;
  for (td_transfer *next = NULL; rest; rest = next) {
    next = rest->next;
    rest->done(rest);
  }
}

void td_presence_free(td_presence *presence) {
  td_member_lose(presence->member, ended());
  close_transport(presence->member);
  td_launches_free(presence->member);
}

// ---- Hearing ----

static void hear(td_presence *self, td_arrival *arrival, int64_t now) {
  td_member *member = self->member;
  uint32_t from = arrival->envelope.from, kind = arrival->envelope.kind;
  td_job_peer *other = &member->peers[from];
  other->silent_since = now;
  self->heard_count += !other->was_heard;
  other->was_heard = true;
  check_joined(self);
  if (kind >= TD_NOTE_DATA) {
    td_launches_hear(member, arrival);
    return;
  }
  td_transport_drop(member->transport, arrival);
  if (kind == TD_NOTE_PULSE) return;
  if (kind == TD_NOTE_GOODBYE) td_member_post(member, from, (td_envelope){.kind = TD_NOTE_FAREWELL}, (td_bytes){0});
  other->has_left = true;
  td_launches_miss(member, from);
}

// What has arrived comes first: a member that has said goodbye may close its connection.
static bool take_events(td_presence *self, int64_t now) {
  td_member *member = self->member;
  td_transport *transport = member->transport;
  bool is_busy = td_transport_progress(transport);
  for (td_arrival *arrival = NULL; (arrival = td_transport_take_arrival(transport));) hear(self, arrival, now);
  bool has_alarm = td_transport_take_alarm(transport);
  for (uint32_t i = 0; has_alarm && i < member->count; i++) {
    td_status fault = is_present(member, i) ? td_transport_check(transport, i) : NULL;
    if (fault && self->state == TD_LEAVING) member->peers[i].has_left = true;
    if (fault && self->state == TD_LEAVING) td_status_free(fault);
    if (fault && self->state != TD_LEAVING) td_member_lose(member, fault);
  }
  for (td_transfer *next = NULL; (next = td_transport_take_ended(transport));) next->done(next);
  return is_busy || has_alarm;
}

// If this process has itself been held up, the others' pulses may still be in its sockets.
static void pulse(td_presence *self, int64_t now) {
  td_member *member = self->member;
  int64_t delay = self->next_pulse ? now - self->next_pulse : 0;
  self->next_pulse = now + PULSE_NS;
  td_launches_check(member, now);
  post_to_all(member, TD_NOTE_PULSE);
  for (uint32_t i = 0; i < member->count; i++) {
    td_job_peer *other = &member->peers[i];
    if (delay > PULSE_NS) other->silent_since = TD_MIN(other->silent_since + delay, now);
    if (!is_present(member, i) || now + PULSE_NS - other->silent_since <= member->timeout_seconds * SECOND_NS) continue;
    td_member_lose(member, td_error(TD_UNAVAILABLE, "member %u has not answered within the --peer-timeout of %u s", i,
                                    member->timeout_seconds));
  }
}

static bool has_pulse(const td_presence *self) {
  return self->member->transport && (self->state == TD_JOINING || self->state == TD_JOINED);
}

bool td_presence_advance(td_presence *presence, bool *has_pulsed) {
  td_member *member = presence->member;
  int64_t now = td_now_ns();
  // A member that is still alone could not answer: its server does not know where the others are.
  bool is_busy = presence->state != TD_ALONE && member->transport && !member->loss && take_events(presence, now);
  if (has_pulse(presence) && now >= presence->next_pulse) {
    pulse(presence, now);
    is_busy = *has_pulsed = true;
  }
  // That also takes back the buffers which a silent member has been offered.
  if (presence->state == TD_LEAVING && now >= presence->leaving_deadline) td_member_lose(member, ended());
  if (!member->loss || presence->is_loss_told) return is_busy;
  presence->is_loss_told = true;
  if (presence->state != TD_LEAVING) td_member_tell_outcome(member, (td_link_message){TD_JOB_LOST}, member->loss);
  close_transport(member);
  return true;
}

void td_presence_wait(td_presence *presence, int file) {
  int64_t end = presence->state == TD_LEAVING ? presence->leaving_deadline : presence->next_pulse;
  int timeout_ms = (int)(TD_MAX(end - td_now_ns(), 0) / 1000000) + 1;
  if (presence->member->transport && presence->state != TD_ALONE) {
    td_transport_wait(presence->member->transport, file, timeout_ms);
  } else {
    poll(&(struct pollfd){file, POLLIN}, 1, -1);
  }
}

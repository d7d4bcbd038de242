#include "devices/job/launch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/base/clock.h"
#include "core/base/handle_table.h"

enum {
  // A member that only sends would fill the other's memory, so after this much it waits until a message is taken.
  MOST_UNAWAITED_BYTES = 2 << 20,
  MOST_CAUSE_BYTES = 2000,
  // The server kills an executor that takes twice as long to stop a run.
  DRAIN_SECONDS = 5,
};

// What one launch has to do with one other member. That member may be ahead, and then there is no launch yet.
typedef struct td_channel {
  uint32_t member;
  uint64_t number;
  td_launch *launch;
  td_arrival *inbox;
  td_transfer *expected;
  bool has_failed_there, has_ended_there, has_balance;
  uint64_t balance;  // The other's latest.
  struct td_channel *prev, *next;
} td_channel;

typedef struct occurrence {
  uint64_t handle, count;
  UT_hash_handle hh;
} occurrence;

typedef struct share {
  size_t heard_count, size;
  uint32_t giver;
  uint8_t bytes[TD_MOST_SHARED_BYTES];
} share;

struct td_launch {
  td_member *member;
  uint64_t name, placement;
  td_job_launch *wanted;
  size_t holds;
  td_status failure;
  int64_t failure_time;
  bool has_ended;
  size_t channel_count;
  td_channel **channels;  // By member, or NULL.
  occurrence *occurrences;

  size_t moving_count;   // Transfers that are under way.
  size_t waiting_count;  // Those of them that are sends which wait to be taken.
  uint64_t balance, last_stalled_balance;

  // A member can be at most one round of sharing ahead of another.
  share shares[2];
  uint64_t share_count;
  td_launch *prev, *next;
};

typedef struct delivery {
  td_transfer transfer;
  td_launch *launch;
  size_t *pending;
} delivery;

// ---- Channels ----

static td_channel *channel_for(td_member *member, uint32_t other, uint64_t number, bool may_be_new) {
  td_channel *found = NULL;
  DL_SEARCH_SCALAR(member->peers[other].channels, found, number, number);
  if (found || !may_be_new) return found;
  if (!(found = malloc(sizeof *found))) {
    td_member_lose(member, td_out_of_memory());
    return NULL;
  }
  *found = (td_channel){other, number};
  DL_APPEND(member->peers[other].channels, found);
  return found;
}

static td_arrival *take_from(td_channel *channel, td_arrival *arrival) {
  DL_DELETE(channel->inbox, arrival);
  return arrival;
}

static void end_delivery(td_transfer *transfer) {
  --*((delivery *)transfer)->pending;
  free(transfer);
}

// The other member then gets back the buffers that it has offered.
static void clear_channel(td_member *member, td_channel *channel) {
  while (channel->inbox) td_transport_drop(member->transport, take_from(channel, channel->inbox));
  for (td_transfer *first = NULL; (first = channel->expected); end_delivery(first)) DL_DELETE(channel->expected, first);
}

static void free_channel(td_member *member, td_channel *channel) {
  clear_channel(member, channel);
  DL_DELETE(member->peers[channel->member].channels, channel);
  free(channel);
}

#define FOR_CHANNELS(launch, channel)                       \
  for (uint32_t at = 0; at < (launch)->member->count; at++) \
    for (td_channel * (channel) = (launch)->channels[at]; (channel); (channel) = NULL)

static td_envelope address(const td_launch *launch, const td_channel *channel, td_envelope envelope) {
  envelope.launch = channel->number;
  envelope.launch_id = launch->wanted->id;
  envelope.placement = launch->placement;
  return envelope;
}

static void post_to_all(td_launch *launch, td_envelope envelope, td_bytes bytes) {
  FOR_CHANNELS(launch, channel) td_member_post(launch->member, at, address(launch, channel, envelope), bytes);
}

// ---- Failure ----

static td_bytes words_of(td_status cause) {
  return (td_bytes){td_status_message(cause), strnlen(td_status_message(cause), MOST_CAUSE_BYTES)};
}

static td_envelope failure_note(td_status cause, uint32_t origin) {
  return (td_envelope){.kind = TD_NOTE_FAILED, .failure = {td_status_code(cause), origin}};
}

// Takes `cause`, which has arisen at the member `origin`.
static void fail_from(td_launch *launch, td_status cause, uint32_t origin) {
  td_member *member = launch->member;
  if (launch->failure) {
    td_status_free(cause);
    return;
  }
  post_to_all(launch, failure_note(cause, origin), words_of(cause));
  launch->failure = cause;
  if (origin != member->number) {
    launch->failure =
        td_error(TD_ABORTED, "the run failed at member %u of the job: %s", origin, td_status_message(cause));
    td_status_free(cause);
  }
  launch->failure_time = td_now_ns();
  FOR_CHANNELS(launch, channel) clear_channel(member, channel);
  if (!launch->has_ended)
    td_member_tell_outcome(member, (td_link_message){TD_JOB_FAILED, .detail = launch->name}, launch->failure);
}

void td_launch_fail(td_launch *launch, td_status cause) {
  fail_from(launch, cause, launch->member->number);
}

td_status td_launch_failure(const td_launch *launch) {
  return launch->failure;
}

// Takes `detail`.
static td_status mismatch(td_status detail) {
  return td_status_append(td_status_prefix(detail, "the members' runs do not match"),
                          ". All members of a job must run the same programs in the same order");
}

static td_status unwanted_data(uint32_t from, uint32_t to) {
  return mismatch(td_invalid("member %u has ended its run without the exchange that member %u is at", to, from));
}

static td_status departure(uint32_t other) {
  return td_error(TD_UNAVAILABLE, "member %u has left the job", other);
}

void td_launches_miss(td_member *member, uint32_t other) {
  for (const td_channel *channel = member->peers[other].channels; channel; channel = channel->next) {
    if (channel->launch && !channel->has_ended_there) td_launch_fail(channel->launch, departure(other));
  }
}

void td_launches_lose(td_member *member) {
  for (td_launch *launch = member->launches; launch; launch = launch->next)
    td_launch_fail(launch, td_status_clone(member->loss));
  for (uint32_t i = 0; member->peers && i < member->count; i++) {
    td_channel *channel = NULL, *next = NULL;
    DL_FOREACH_SAFE(member->peers[i].channels, channel, next) {
      if (!channel->launch) free_channel(member, channel);
    }
  }
}

void td_launches_check(td_member *member, int64_t now) {
  for (const td_launch *launch = member->launches; launch; launch = launch->next) {
    if (!launch->failure || !launch->moving_count || now - launch->failure_time < DRAIN_SECONDS * INT64_C(1000000000))
      continue;
    td_member_lose(member, td_error(TD_UNAVAILABLE, "a member has not answered for %d s about a run that was stopped",
                                    DRAIN_SECONDS));
  }
}

// ---- Deadlock ----

// A message adds a number to its sender's balance, and takes the same from its receiver's. So does the news that an
// awaited one has been taken. If every member's balance is from a moment when it could not go on, and they add up to
// zero, then all that any had sent had arrived, and none will ever go on.
static uint64_t weight(uint32_t from, uint32_t to, bool is_receipt) {
  const uint32_t route[] = {from, to, is_receipt};
  return XXH3_64bits(route, sizeof route);
}

void td_launch_stall(td_launch *launch) {
  if (launch->failure || launch->moving_count > launch->waiting_count) return;
  bool is_news = launch->balance != launch->last_stalled_balance;
  launch->last_stalled_balance = launch->balance;
  if (is_news) return;
  post_to_all(launch, (td_envelope){.kind = TD_NOTE_STALLED, .balance = launch->balance}, (td_bytes){0});
  uint64_t sum = launch->balance;
  FOR_CHANNELS(launch, channel) {
    if (!channel->has_balance) return;
    sum += channel->balance;
  }
  if (!sum)
    td_launch_fail(launch,
                   mismatch(td_invalid("each has ended or waits at an exchange that the others do not come to")));
}

// ---- Data ----

static bool is_send(const td_transfer *transfer) {
  return transfer->envelope.kind == TD_NOTE_DATA;
}

static void on_moved(td_transfer *transfer) {
  td_launch *launch = ((delivery *)transfer)->launch;
  td_member *member = launch->member;
  uint32_t other = transfer->member;
  launch->moving_count--;
  launch->waiting_count -= is_send(transfer) && transfer->is_awaited;
  if (transfer->is_awaited)
    launch->balance += is_send(transfer) ? -weight(other, member->number, true) : weight(member->number, other, true);
  if (transfer->has_failed && !launch->failure) {
    td_launch_fail(launch, member->loss                    ? td_status_clone(member->loss)
                           : member->peers[other].has_left ? departure(other)
                                                           : td_transport_check(member->transport, other));
  }
  end_delivery(transfer);
}

static td_transfer *begin_delivery(td_launch *launch, td_piece piece, td_envelope envelope) {
  if (launch->failure) return NULL;
  delivery *added = malloc(sizeof *added);
  if (!added) {
    td_launch_fail(launch, td_out_of_memory());
    return NULL;
  }
  envelope.label = piece.label;
  *added = (delivery){
      {.member = piece.member, .envelope = envelope, .data = piece.data, .bytes = piece.bytes, .done = on_moved},
      launch,
      piece.pending};
  ++*piece.pending;
  return &added->transfer;
}

void td_launch_send(td_launch *launch, td_piece piece) {
  td_member *member = launch->member;
  td_job_peer *other = &member->peers[piece.member];
  if (other->has_left) td_launch_fail(launch, departure(piece.member));
  if (launch->failure) return;
  td_envelope envelope = address(launch, launch->channels[piece.member], (td_envelope){.kind = TD_NOTE_DATA});
  td_transfer *transfer = begin_delivery(launch, piece, envelope);
  if (!transfer) return;
  other->unawaited_bytes += sizeof(td_arrival) + piece.bytes;
  transfer->is_awaited = piece.bytes > TD_MOST_EAGER_BYTES || other->unawaited_bytes > MOST_UNAWAITED_BYTES;
  if (transfer->is_awaited) other->unawaited_bytes = 0;
  launch->moving_count++;
  launch->waiting_count += transfer->is_awaited;
  launch->balance += weight(member->number, piece.member, false);
  td_transport_send(member->transport, transfer);
}

static bool is_for(const td_arrival *arrival, const td_transfer *transfer) {
  return arrival->bytes == transfer->bytes &&
         memcmp(&arrival->envelope.label, &transfer->envelope.label, sizeof(td_label)) == 0;
}

static void receive(td_launch *launch, td_arrival *arrival, td_transfer *transfer) {
  launch->moving_count++;
  td_transport_receive(launch->member->transport, arrival, transfer);
}

void td_launch_expect(td_launch *launch, td_piece piece) {
  td_transfer *transfer = begin_delivery(launch, piece, (td_envelope){0});
  if (!transfer) return;
  td_channel *channel = launch->channels[piece.member];
  td_arrival *arrival = channel->inbox;
  while (arrival && !is_for(arrival, transfer)) arrival = arrival->next;
  if (arrival) receive(launch, take_from(channel, arrival), transfer);
  if (!arrival) DL_APPEND(channel->expected, transfer);
}

static void take_data(td_channel *channel, td_arrival *arrival) {
  td_launch *launch = channel->launch;
  launch->balance -= weight(channel->member, launch->member->number, false);
  td_transfer *transfer = channel->expected;
  while (transfer && !is_for(arrival, transfer)) transfer = transfer->next;
  if (transfer) {
    DL_DELETE(channel->expected, transfer);
    receive(launch, arrival, transfer);
  } else {
    DL_APPEND(channel->inbox, arrival);
  }
}

uint64_t td_launch_count_occurrence(td_launch *launch, uint64_t exchange) {
  occurrence *found = NULL;
  TD_FIND_HANDLE(launch->occurrences, exchange, found);
  if (found) return ++found->count;
  if ((found = calloc(1, sizeof *found))) {
    found->handle = exchange;
    TD_ADD_HANDLE(launch->occurrences, found);
    if (found->hh.tbl) return 0;
  }
  free(found);
  td_launch_fail(launch, td_out_of_memory());
  return 0;
}

// ---- Sharing ----

static void add_share(td_launch *launch, uint64_t round, uint32_t giver, td_bytes bytes) {
  share *self = &launch->shares[round % TD_COUNT(launch->shares)];
  if (bytes.size && bytes.size <= sizeof self->bytes && (!self->size || giver < self->giver)) {
    memcpy(self->bytes, bytes.data, bytes.size);
    self->size = bytes.size;
    self->giver = giver;
  }
  if (self->heard_count++ < launch->channel_count) return;
  td_member_tell(launch->member, (td_link_message){TD_JOB_SHARED, .detail = launch->name, .bytes = self->size},
                 self->bytes);
  *self = (share){0};
}

void td_launch_share(td_launch *launch, td_bytes bytes) {
  if (launch->failure) return;
  post_to_all(launch, (td_envelope){.kind = TD_NOTE_SHARE, .label.round = launch->share_count}, bytes);
  add_share(launch, launch->share_count++, launch->member->number, bytes);
}

void td_launch_broadcast(td_launch *launch, td_bytes bytes) {
  if (!launch->failure) post_to_all(launch, (td_envelope){.kind = TD_NOTE_BROADCAST}, bytes);
}

// ---- Notes ----

static td_status check_match(const td_launch *launch, const td_envelope *note) {
  uint32_t own = launch->member->number;
  if (note->placement != launch->placement)
    return mismatch(td_invalid("members %u and %u place the ranks differently", own, note->from));
  if (note->launch_id == launch->wanted->id) return NULL;
  return mismatch(td_invalid("member %u runs launch %" PRIu64 " where member %u runs launch %" PRIu64, own,
                             launch->wanted->id, note->from, note->launch_id));
}

static void take_note(td_channel *channel, const td_arrival *arrival) {
  const td_envelope *note = &arrival->envelope;
  td_bytes bytes = {arrival->data, arrival->awaited ? 0 : arrival->bytes};
  if (note->kind == TD_NOTE_FAILED) {
    td_code code = note->failure.code && note->failure.code <= TD_UNAUTHENTICATED ? note->failure.code : TD_INTERNAL;
    fail_from(channel->launch, td_error(code, "%.*s", (int)bytes.size, arrival->data), note->failure.member);
  } else if (note->kind == TD_NOTE_SHARE) {
    add_share(channel->launch, note->label.round, channel->member, bytes);
  } else if (note->kind == TD_NOTE_BROADCAST) {
    td_link_message heard = {TD_JOB_HEARD, .detail = channel->launch->name, .bytes = bytes.size};
    td_member_tell(channel->launch->member, heard, bytes.data);
  } else {
    channel->has_balance = true;
    channel->balance = note->balance;
    channel->has_ended_there |= note->kind == TD_NOTE_ENDED;
  }
}

static void hand_to_launch(td_channel *channel, td_arrival *arrival) {
  td_launch *launch = channel->launch;
  td_status fault =
      launch->failure || arrival->envelope.kind == TD_NOTE_FAILED ? NULL : check_match(launch, &arrival->envelope);
  if (fault) td_launch_fail(launch, fault);
  if (!launch->failure && arrival->envelope.kind == TD_NOTE_DATA) {
    take_data(channel, arrival);
    return;
  }
  if (!launch->failure) take_note(channel, arrival);
  td_transport_drop(launch->member->transport, arrival);
}

// After a failure only that is kept, and of the balances only the last.
static void keep_for_launch(td_member *member, td_channel *channel, td_arrival *arrival) {
  td_arrival *last = channel->inbox ? channel->inbox->prev : NULL;
  if (channel->has_failed_there) {
    td_transport_drop(member->transport, arrival);
    return;
  }
  if (last && last->envelope.kind == TD_NOTE_STALLED) td_transport_drop(member->transport, take_from(channel, last));
  channel->has_failed_there = arrival->envelope.kind == TD_NOTE_FAILED;
  if (channel->has_failed_there) clear_channel(member, channel);
  DL_APPEND(channel->inbox, arrival);
}

static void refuse_late(td_member *member, td_arrival *arrival) {
  const td_envelope *note = &arrival->envelope;
  if (note->kind == TD_NOTE_DATA || note->kind == TD_NOTE_SHARE) {
    td_status cause = unwanted_data(note->from, member->number);
    td_envelope answer = failure_note(cause, member->number);
    answer.launch = note->launch;
    td_member_post(member, note->from, answer, words_of(cause));
    td_status_free(cause);
  }
  td_transport_drop(member->transport, arrival);
}

void td_launches_hear(td_member *member, td_arrival *arrival) {
  const td_envelope *note = &arrival->envelope;
  td_channel *channel =
      channel_for(member, note->from, note->launch, note->launch >= member->peers[note->from].launch_count);
  if (!channel) {
    refuse_late(member, arrival);
  } else if (channel->launch) {
    hand_to_launch(channel, arrival);
  } else {
    keep_for_launch(member, channel, arrival);
  }
}

// ---- Life ----

static void open_channel(td_launch *launch, uint32_t other) {
  td_member *member = launch->member;
  if (other == member->number || launch->channels[other]) return;
  launch->channels[other] = channel_for(member, other, member->peers[other].launch_count++, true);
  launch->channel_count += launch->channels[other] != NULL;
}

static void catch_up(td_launch *launch, td_channel *channel) {
  td_arrival *early = channel->inbox;
  channel->inbox = NULL;
  channel->launch = launch;
  for (td_arrival *next = NULL; early; early = next) {
    next = early->next;
    hand_to_launch(channel, early);
  }
  if (launch->member->peers[channel->member].has_left && !channel->has_ended_there)
    td_launch_fail(launch, departure(channel->member));
}

void td_launch_begin(td_member *member, uint64_t name, const td_job_launch *wanted, size_t bytes) {
  size_t rank_count = (bytes - sizeof *wanted) / sizeof(uint32_t);
  td_launch *launch = member->loss ? NULL : calloc(1, sizeof *launch + member->count * sizeof(td_channel *) + bytes);
  if (!launch) {
    td_member_lose(member, td_out_of_memory());
    return;
  }
  *launch = (td_launch){member, name, XXH3_64bits(wanted->members, bytes - sizeof *wanted), .holds = 1};
  launch->channels = (td_channel **)(launch + 1);
  launch->wanted = memcpy(launch->channels + member->count, wanted, bytes);
  DL_APPEND(member->launches, launch);
  for (size_t i = 0; i < rank_count; i++) open_channel(launch, wanted->members[i]);
  if (member->loss) td_launch_fail(launch, td_status_clone(member->loss));
  FOR_CHANNELS(launch, channel) catch_up(launch, channel);
}

td_launch *td_launch_find(const td_member *member, uint64_t name) {
  td_launch *found = NULL;
  DL_SEARCH_SCALAR(member->launches, found, name, name);
  return found && !found->has_ended ? found : NULL;
}

uint32_t td_launch_member_of(const td_launch *launch, uint32_t rank) {
  return launch->wanted->members[rank];
}

void td_launch_hold(td_launch *launch) {
  launch->holds++;
}

void td_launch_release(td_launch *launch) {
  if (--launch->holds) return;
  FOR_CHANNELS(launch, channel) free_channel(launch->member, channel);
  occurrence *first = launch->occurrences;
  HASH_CLEAR(hh, launch->occurrences);
  for (occurrence *next = NULL; first; first = next) {
    next = first->hh.next;
    free(first);
  }
  DL_DELETE(launch->member->launches, launch);
  td_status_free(launch->failure);
  free(launch);
}

void td_launch_end(td_launch *launch, td_status outcome) {
  launch->has_ended = true;
  FOR_CHANNELS(launch, channel) {
    if (!outcome && (channel->inbox || launch->shares[launch->share_count % TD_COUNT(launch->shares)].heard_count))
      outcome = unwanted_data(at, launch->member->number);
  }
  if (outcome) td_launch_fail(launch, outcome);
  if (!launch->failure)
    post_to_all(launch, (td_envelope){.kind = TD_NOTE_ENDED, .balance = launch->balance}, (td_bytes){0});
  td_launch_release(launch);
}

void td_launches_free(td_member *member) {
  while (member->launches) td_launch_end(member->launches, NULL);
}

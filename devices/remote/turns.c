#include "devices/remote/turns.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "devices/remote/cliques.h"
#include "devices/remote/tally.h"

typedef struct part {
  uint32_t rank;
  bool has_ended, has_news;  // The second until other hosts have been told its offers.
  size_t offer_count, granted, told;
  td_remote_offer offers[TD_MOST_OFFERS];
} part;

typedef enum phase { GATHERING, AWAITING_ID, SHARING, OPEN } phase;

// What the host of rank 0 tells the others.
typedef struct choice {
  td_clique_id id;
  bool is_new;
} choice;

// What each host tells the others. It ends after the last offer.
typedef struct news {
  uint64_t rank;
  td_remote_offer offers[TD_MOST_OFFERS];
} news;

typedef struct gang {
  uint64_t name;
  remote_lineup lineup;  // A member has no life until its part has come.
  size_t unfinished;
  phase phase;
  remote_tally *tally;  // Only across hosts.
  remote_clique *clique;
  td_status stop;  // Why it gets no more turns.
  td_share share;
  choice choice;
  struct gang *prev, *next;
  part parts[];
} gang;

static gang *gangs;

static gang *gang_named(uint64_t name) {
  gang *found = NULL;
  DL_SEARCH_SCALAR(gangs, found, name, name);
  return found;
}

// NULL if the rank is not on this host.
static part *part_of(gang *self, uint32_t rank) {
  for (size_t i = 0; self && i < self->lineup.count; i++) {
    if (self->parts[i].rank == rank) return &self->parts[i];
  }
  return NULL;
}

static remote_member *member_of(gang *self, const part *subject) {
  return &self->lineup.members[subject - self->parts];
}

static const td_remote_offer *next_offer(const part *self) {
  return self->granted < self->offer_count ? &self->offers[self->granted] : NULL;
}

// Takes `cause`, which may be NULL.
static void stop(gang *self, td_status cause) {
  if (self->stop) td_status_free(cause);
  if (!self->stop) self->stop = cause;
}

// ---- Opening ----

static void advance_all(void);

static td_status adopt_choice(gang *self) {
  if (self->clique) return NULL;
  if (self->choice.is_new) return remote_clique_create(&self->lineup, &self->choice.id, &self->clique);
  self->clique = remote_clique_find(&self->lineup);
  if (self->clique && memcmp(&self->clique->id, &self->choice.id, sizeof(td_clique_id)) == 0) return NULL;
  return td_error(TD_ABORTED, "this host has lost its communicators for the job, and the next run makes new ones");
}

static bool has_all_lives(const gang *self) {
  for (size_t i = 0; i < self->lineup.count; i++) {
    if (!self->lineup.members[i].life || self->lineup.members[i].life->cause) return false;
  }
  return true;
}

static void on_shared(td_command *command) {
  gang *self = TD_CONTAINER(command, gang, share.command);
  self->phase = OPEN;
  if (command->status) stop(self, command->status);
  if (!command->status && has_all_lives(self)) stop(self, adopt_choice(self));
  if (!self->clique) stop(self, td_error(TD_ABORTED, "an executor of the run has failed"));
  advance_all();
}

static const td_device_options *options_of(const gang *self) {
  return &self->lineup.members[0].life->device->options.device;
}

static td_status meet_other_hosts(gang *self) {
  if (!(self->tally = remote_tally_create(self->lineup.gang->rank_count))) return td_out_of_memory();
  if (self->clique) self->choice.id = self->clique->id;
  self->phase = SHARING;
  self->share = (td_share){{on_shared}, self->lineup.gang, &self->choice, sizeof self->choice};
  options_of(self)->share(options_of(self)->context, &self->share);
  return NULL;
}

// Other hosts' servers give turns by themselves. So the order is only the same everywhere if one client makes it.
static td_status check_rivals(const gang *self) {
  bool has_rival = remote_has_other_job(&self->lineup);
  for (const gang *other = gangs; other && !has_rival; other = other->next) {
    has_rival = other->phase != GATHERING && (other->lineup.gang->job || self->lineup.gang->job) &&
                remote_lineups_compete(&self->lineup, &other->lineup);
  }
  if (!has_rival) return NULL;
  return td_error(TD_FAILED_PRECONDITION,
                  "while one of a user's clients uses a GPU in a job across hosts, its other clients cannot run "
                  "collectives on that GPU");
}

static bool has_first_rank(const gang *self) {
  return !self->parts[0].rank;
}

static td_status choose_clique(gang *self) {
  const td_gang *whole = self->lineup.gang;
  if (!whole->job && self->lineup.count < whole->rank_count) return td_gang_lacks_launch();
  if (whole->job && !options_of(self)->share) {
    return td_error(
        TD_FAILED_PRECONDITION,
        "GPUs cannot reach other hosts, as this server had no IPv4 address on its --job-network when it started");
  }
  TD_TRY(check_rivals(self));
  self->phase = AWAITING_ID;
  if (!has_first_rank(self)) return NULL;
  self->choice.is_new = !remote_has_roomy_clique(&self->lineup);
  if (self->choice.is_new) return remote_clique_create(&self->lineup, NULL, &self->clique);
  self->clique = remote_clique_find(&self->lineup);
  return NULL;
}

static void try_opening(gang *self) {
  for (size_t i = 0; i < self->lineup.count; i++) {
    if (!next_offer(&self->parts[i])) return;
  }
  if (self->phase == GATHERING) self->stop = choose_clique(self);
  if (self->stop || (self->clique && !self->clique->has_id)) return;
  self->phase = OPEN;
  if (self->lineup.gang->job) self->stop = meet_other_hosts(self);
}

// ---- Other hosts ----

static td_status add_to_tally(gang *self, const news *heard, size_t count) {
  for (size_t i = 0; i < count; i++) TD_TRY(remote_tally_add(self->tally, heard->rank, heard->offers[i]));
  return NULL;
}

static td_status spread_offers(gang *self) {
  for (part *each = self->parts; each < self->parts + self->lineup.count; each++) {
    if (!each->has_news) continue;
    each->has_news = false;
    news told = {each->rank};
    size_t bytes = each->offer_count * sizeof *each->offers;
    memcpy(told.offers, each->offers, bytes);
    options_of(self)->broadcast(options_of(self)->context, self->lineup.gang,
                                (td_bytes){&told, offsetof(news, offers) + bytes});
    TD_TRY(add_to_tally(self, &told, each->offer_count));
  }
  return NULL;
}

static td_status take_far_offers(gang *self, td_bytes bytes) {
  news heard = {0};
  TD_REQUIRE(bytes.size >= offsetof(news, offers) && bytes.size <= sizeof heard, "another host's offers are malformed");
  memcpy(&heard, bytes.data, bytes.size);
  TD_REQUIRE(!part_of(self, (uint32_t)heard.rank), "another host speaks for a rank of this one");
  return add_to_tally(self, &heard, (bytes.size - offsetof(news, offers)) / sizeof *heard.offers);
}

static bool awaits_other_hosts(const gang *self, const part *asker) {
  return self->tally && remote_tally_unmatched(self->tally, asker->rank) >= asker->offer_count - asker->granted;
}

// ---- Turns ----

// A member of the group that has not made the same offer, or NULL.
static const part *find_absent(const gang *self, const td_remote_offer *offer) {
  for (size_t i = 0; i < self->lineup.count; i++) {
    const td_remote_offer *other = next_offer(&self->parts[i]);
    if (offer->members >> i & 1 && (!other || memcmp(other, offer, sizeof *offer) != 0)) return &self->parts[i];
  }
  return NULL;
}

static bool grant_one(gang *self, const part *asker) {
  const td_remote_offer *offer = next_offer(asker);
  if (!offer || awaits_other_hosts(self, asker) || find_absent(self, offer)) return false;
  for (size_t i = 0; i < self->lineup.count; i++) self->parts[i].granted += offer->members >> i & 1;
  return true;
}

static void give_turns(gang *self) {
  for (bool has_granted = true; has_granted;) {
    has_granted = false;
    for (size_t i = 0; i < self->lineup.count; i++) has_granted |= grant_one(self, &self->parts[i]);
  }
  for (part *each = self->parts; each < self->parts + self->lineup.count; each++) {
    td_link_message turn = {TD_REMOTE_TURN, (uint32_t)(each->granted - each->told), self->name, self->clique->name,
                            sizeof(td_clique_id)};
    if (turn.number) remote_tell_with(member_of(self, each)->life, turn, &self->clique->id);
    each->told = each->granted;
  }
}

// Follows who waits for whom. That should lead to a part that is still at work.
static td_status check_waiting(const gang *self, const part *waiter) {
  for (size_t hops = 0; next_offer(waiter); hops++) {
    const part *absent = find_absent(self, next_offer(waiter));
    if (!absent) return NULL;  // It waits for another host, which is the tally's concern.
    if (absent->has_ended || hops == self->lineup.count) {
      return td_error(TD_FAILED_PRECONDITION,
                      "the ranks do not reach the same collectives: rank %u waits at exchange %u for rank %u, which %s",
                      waiter->rank, next_offer(waiter)->exchange, absent->rank,
                      absent->has_ended ? "has ended" : "waits at another");
    }
    waiter = absent;
  }
  return NULL;
}

static void refuse_offers(gang *self) {
  for (part *each = self->parts; each < self->parts + self->lineup.count; each++) {
    if (next_offer(each))
      remote_tell_outcome(member_of(self, each)->life, (td_link_message){TD_REMOTE_NO_TURN, 0, self->name}, self->stop);
    each->offer_count = each->granted;
  }
  // Ranks on other hosts may have launched what these never will.
  if (self->lineup.gang->job && self->clique && self->phase != SHARING) remote_clique_abort(self->clique, self->stop);
}

static void destroy(gang *self) {
  DL_DELETE(gangs, self);
  remote_clique_release(self->clique);
  remote_tally_free(self->tally);
  for (size_t i = 0; i < self->lineup.count; i++) remote_life_release(self->lineup.members[i].life);
  td_status_free(self->stop);
  free(self);
}

static void advance(gang *self) {
  if (self->clique && self->clique->failure) stop(self, td_status_clone(self->clique->failure));
  if (!self->stop && self->phase < SHARING) try_opening(self);
  if (!self->stop && self->phase == OPEN && self->tally) self->stop = spread_offers(self);
  if (!self->stop && self->phase == OPEN) give_turns(self);
  for (size_t i = 0; i < self->lineup.count && !self->stop && self->phase == OPEN; i++)
    self->stop = check_waiting(self, &self->parts[i]);
  if (self->stop) refuse_offers(self);
  if (!self->unfinished && self->phase != SHARING) destroy(self);
}

static void advance_all(void) {
  gang *each = NULL, *after = NULL;
  DL_FOREACH_SAFE(gangs, each, after) advance(each);
}

// ---- Parts ----

static gang *create_gang(const td_gang *given) {
  size_t count = 0, gang_bytes = td_gang_bytes(given->rank_count);
  for (size_t rank = 0; rank < given->rank_count; rank++) count += given->ranks[rank].host == given->host;
  gang *self = calloc(1, sizeof *self + count * sizeof(part) + gang_bytes);
  if (!self) return NULL;
  self->name = given->name;
  self->lineup.gang = memcpy(self->parts + count, given, gang_bytes);
  for (uint32_t rank = 0; rank < given->rank_count; rank++) {
    if (given->ranks[rank].host == given->host) self->parts[self->lineup.count++].rank = rank;
  }
  DL_APPEND(gangs, self);
  return self;
}

td_status remote_add_part(remote_device *self, uint64_t stream, const td_run *run) {
  if (!run->gang || !self->options.gpu_counts) return NULL;
  gang *whole = gang_named(run->gang->name);
  if (!whole && !(whole = create_gang(run->gang))) return td_out_of_memory();
  *member_of(whole, part_of(whole, run->rank)) = (remote_member){remote_life_retain(self->life), stream};
  whole->unfinished++;
  return NULL;
}

// NULL unless the run has been added.
static gang *gang_of(const td_run *run) {
  gang *found = run->gang ? gang_named(run->gang->name) : NULL;
  return found && member_of(found, part_of(found, run->rank))->life ? found : NULL;
}

// Stopping a job's gang aborts cliques that others may be waiting in.
static void advance_after_change(gang *self) {
  bool concerns_others = self->lineup.gang->job && self->stop;
  advance(self);
  if (concerns_others) advance_all();
}

void remote_cancel_part(const td_run *run) {
  gang *self = gang_of(run);
  if (!self) return;
  stop(self, td_error(TD_CANCELLED, "the run was cancelled"));
  advance_after_change(self);
}

void remote_end_part(const td_run *run, td_status outcome) {
  gang *self = gang_of(run);
  if (!self) return;
  part *ended = part_of(self, run->rank);
  ended->has_ended = true;
  ended->offer_count = ended->granted;
  self->unfinished--;
  if (outcome) stop(self, td_status_clone(outcome));
  advance_after_change(self);
}

// ---- News ----

static bool are_sound(const gang *self, const part *asker) {
  uint32_t everybody = (uint32_t)((UINT64_C(1) << self->lineup.count) - 1), own = 1U << (asker - self->parts);
  for (size_t i = 0; i < asker->offer_count; i++) {
    td_remote_offer offer = asker->offers[i];
    if (!(offer.members & own) || offer.members & ~everybody) return false;
  }
  return true;
}

static td_status take_offers(remote_device *device, td_link_message message, const char *body) {
  gang *self = gang_named(message.subject);
  part *asker = part_of(self, message.number);
  if (!asker || member_of(self, asker)->life != device->life || asker->has_ended || next_offer(asker) ||
      message.bytes > sizeof asker->offers)
    return remote_breach();
  memcpy(asker->offers, body, message.bytes);
  asker->offer_count = message.bytes / sizeof(td_remote_offer);
  asker->granted = asker->told = 0;
  asker->has_news = true;
  if (!are_sound(self, asker)) {
    asker->offer_count = 0;
    return remote_breach();
  }
  advance_after_change(self);
  return NULL;
}

td_status remote_on_gang_news(remote_device *self, td_link_message message, const char *body) {
  if (!self->options.gpu_counts) return remote_breach();
  if (message.kind == TD_REMOTE_OFFERS) return take_offers(self, message, body);
  TD_TRY(remote_on_clique_news(self, message, body));
  if (message.kind == TD_REMOTE_ID_MADE || message.kind == TD_REMOTE_BROKEN) advance_all();
  return NULL;
}

void remote_on_far_offers(uint64_t launch, td_bytes bytes) {
  gang *self = gangs;
  while (self && self->lineup.gang->launch != launch) self = self->next;
  if (!self || !self->tally || self->stop) return;
  self->stop = take_far_offers(self, bytes);
  advance_after_change(self);
}

void remote_fail_gangs(remote_device *self) {
  remote_abort_cliques_of(self->life, self->life->cause);
  advance_all();
}

void remote_leave_job(uint64_t stream) {
  td_status cause = td_error(TD_ABORTED, "a member of the job has left");
  remote_abort_job_of(stream, cause);
  td_status_free(cause);
}

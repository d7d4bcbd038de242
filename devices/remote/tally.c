#include "devices/remote/tally.h"

#include <stdlib.h>
#include <utlist.h>

// Offers pile up only while one host is heard later than the others.
enum { MOST_ENTRIES = 1 << 18 };

typedef struct entry {
  td_remote_offer offer;
  struct entry *prev, *next;
} entry;

// A rank waits with its oldest entry. Those that wait with the same offer are a meeting, known by the first to come.
typedef struct seat {
  entry *entries;
  size_t entry_count;
  struct seat *meetings;  // Of the groups that begin with this rank.
  struct seat *next;      // In its meeting, or among those that are about to join one.
  // Of the first to come.
  struct seat *next_meeting;
  size_t present_count;
} seat;

struct remote_tally {
  size_t rank_count, waiting_count, entry_count;
  seat seats[];
};

remote_tally *remote_tally_create(size_t rank_count) {
  remote_tally *self = calloc(1, sizeof *self + rank_count * sizeof(seat));
  if (self) self->rank_count = rank_count;
  return self;
}

static void drop_oldest(remote_tally *self, seat *owner) {
  entry *oldest = owner->entries;
  DL_DELETE(owner->entries, oldest);
  free(oldest);
  owner->entry_count--;
  self->entry_count--;
}

void remote_tally_free(remote_tally *tally) {
  for (size_t rank = 0; tally && rank < tally->rank_count; rank++) {
    while (tally->seats[rank].entries) drop_oldest(tally, &tally->seats[rank]);
  }
  free(tally);
}

static bool wait_for_same(const seat *one, const seat *other) {
  const td_remote_offer *a = &one->entries->offer, *b = &other->entries->offer;
  return a->exchange == b->exchange && a->first_rank == b->first_rank && a->size == b->size && a->plan == b->plan;
}

// Returns the meeting if it is now complete.
static seat *join_meeting(remote_tally *self, seat *comer) {
  const td_remote_offer *offer = &comer->entries->offer;
  seat **link = &self->seats[offer->first_rank].meetings;
  while (*link && !wait_for_same(*link, comer)) link = &(*link)->next_meeting;
  if (*link) {
    LL_PREPEND((*link)->next, comer);
  } else {
    comer->next = comer->next_meeting = NULL;
    comer->present_count = 0;
    *link = comer;
  }
  seat *first = *link;
  self->waiting_count++;
  if (++first->present_count < offer->size) return NULL;
  *link = first->next_meeting;
  self->waiting_count -= first->present_count;
  return first;
}

static void match_from(remote_tally *self, seat *comers) {
  for (comers->next = NULL; comers;) {
    seat *comer = comers, *each = NULL, *after = NULL;
    comers = comer->next;
    seat *complete = join_meeting(self, comer);
    LL_FOREACH_SAFE(complete, each, after) {
      drop_oldest(self, each);
      if (each->entries) LL_PREPEND(comers, each);
    }
  }
}

static td_status describe_deadlock(const remote_tally *self) {
  const seat *first = self->seats, *other = first;
  while (other < first + self->rank_count - 1 && wait_for_same(first, other)) other++;
  if (first->entries->offer.exchange == TD_OPENING) {
    return td_invalid("the members' runs do not match: the programs of ranks 0 and %td have different collectives",
                      other - first);
  }
  return td_error(TD_FAILED_PRECONDITION,
                  "the ranks do not reach the same collectives: all wait or have ended, and ranks 0 and %td are at "
                  "different ones",
                  other - first);
}

td_status remote_tally_add(remote_tally *tally, size_t rank, td_remote_offer offer) {
  TD_REQUIRE(rank < tally->rank_count && offer.first_rank < tally->rank_count, "an offer names no rank of the run");
  if (tally->entry_count == MOST_ENTRIES)
    return td_error(TD_RESOURCE_EXHAUSTED, "this host has fallen too far behind the others of the run");
  entry *added = malloc(sizeof *added);
  if (!added) return td_out_of_memory();
  added->offer = offer;
  seat *owner = &tally->seats[rank];
  DL_APPEND(owner->entries, added);
  tally->entry_count++;
  if (!owner->entry_count++) match_from(tally, owner);
  return tally->waiting_count == tally->rank_count ? describe_deadlock(tally) : NULL;
}

size_t remote_tally_unmatched(const remote_tally *tally, size_t rank) {
  return tally->seats[rank].entry_count;
}

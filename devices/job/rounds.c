#include "devices/job/rounds.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/base/limits.h"

enum {
  ROUND_BYTES = 2 << 20,  // That one member handles in a round, unless its spans would be too short.
  LEAST_SPAN_BYTES = 4 << 10,
  MOST_SPAN_BYTES = 512 << 10,
  // More would hide more of the delay, but push the bytes out of the caches before they are used.
  ROUNDS_AT_ONCE = 4,
  ROUNDS_PER_ADDER = 2,
  // Each member makes the whole sum if it must send no more than this for it, which saves a trip.
  MOST_REPEATED_BYTES = 64 << 10,
};
#define EVERYBODY UINT32_MAX

// The same bytes of each piece of one array, or all of several small arrays, which are then packed.
typedef struct span {
  size_t array, end_array, offset, bytes;
} span;

typedef struct slot {
  enum { FREE, SENDING_TERMS, FINISHING } state;
  uint64_t round;
  span span;
  uint32_t adder;  // The member that makes the sum of an ALL_REDUCE.
  size_t pending;
  char *scratch;  // The packed arrays, and then the terms that come from other members.
  size_t scratch_bytes;
} slot;

struct td_rounds {
  td_launch *launch;
  const td_exchange *exchange;
  const td_exchange_group *group;
  void *const *const *slices;
  td_label label;
  uint32_t self;
  size_t size, local_count, member_count;
  // By position, its member, and its number among the positions that are here or among those that are not.
  uint32_t *owners, *ordinals;
  uint32_t *locals, *members;
  size_t pieces[2];  // Of an operand, and of a result.
  size_t span_bytes, packed_bytes;
  bool is_repeated;
  span next;
  uint64_t started;
  size_t slot_count, busy_count;
  slot slots[];
};

static bool is(const td_rounds *self, Td__Exchange__Kind kind) {
  return self->exchange->kind == kind;
}

static bool is_local(const td_rounds *self, size_t position) {
  return self->owners[position] == self->self;
}

// ---- Where a round's bytes lie ----

typedef enum side { OPERAND, RESULT } side;

static bool is_packed(const slot *round) {
  return round->span.end_array - round->span.array > 1;
}

static size_t packed_pieces(const td_rounds *self, const slot *round) {
  return is_packed(round) ? self->local_count * (self->pieces[OPERAND] + self->pieces[RESULT]) : 0;
}

static char *in_array(const td_rounds *self, size_t array, side which, size_t position, size_t piece) {
  return (char *)self->slices[position][2 * array + which] + piece * self->exchange->piece_bytes[array];
}

static char *place(const td_rounds *self, const slot *round, side which, size_t position, size_t piece) {
  if (!is_packed(round)) return in_array(self, round->span.array, which, position, piece) + round->span.offset;
  size_t first = self->ordinals[position] * (self->pieces[OPERAND] + self->pieces[RESULT]);
  return round->scratch + (first + (which == RESULT ? self->pieces[OPERAND] : 0) + piece) * round->span.bytes;
}

// For the sum with this number among those that are made here.
static char *term_place(const td_rounds *self, const slot *round, size_t sum, size_t position) {
  size_t index = packed_pieces(self, round) + sum * (self->size - self->local_count) + self->ordinals[position];
  return round->scratch + index * round->span.bytes;
}

static void repack(const td_rounds *self, const slot *round, side which) {
  for (size_t i = 0; is_packed(round) && i < self->local_count * self->pieces[which]; i++) {
    size_t position = self->locals[i / self->pieces[which]], piece = i % self->pieces[which];
    char *packed = place(self, round, which, position, piece);
    for (size_t array = round->span.array; array < round->span.end_array; array++) {
      char *own = in_array(self, array, which, position, piece);
      memcpy(which == OPERAND ? packed : own, which == OPERAND ? own : packed, self->exchange->piece_bytes[array]);
      packed += self->exchange->piece_bytes[array];
    }
  }
}

static bool is_adder(const td_rounds *self, const slot *round) {
  return round->adder == EVERYBODY || round->adder == self->self;
}

static td_status reserve_scratch(const td_rounds *self, slot *round) {
  size_t sums = is(self, TD__EXCHANGE__KIND__ALL_REDUCE)       ? is_adder(self, round)
                : is(self, TD__EXCHANGE__KIND__REDUCE_SCATTER) ? self->local_count
                                                               : 0;
  size_t bytes = (packed_pieces(self, round) + sums * (self->size - self->local_count)) * round->span.bytes;
  if (bytes <= round->scratch_bytes) return NULL;
  free(round->scratch);
  round->scratch = aligned_alloc(64, TD_ROUND_UP(bytes, 64));
  round->scratch_bytes = round->scratch ? bytes : 0;
  return round->scratch ? NULL : td_out_of_memory();
}

// ---- A round's messages ----

static td_piece piece_of(const td_rounds *self, slot *round, uint32_t member, size_t source, size_t target,
                         void *data) {
  td_label label = {self->label.exchange, self->label.occurrence, round->round, (uint32_t)source, (uint32_t)target};
  return (td_piece){member, label, data, round->span.bytes, &round->pending};
}

static void send_to(const td_rounds *self, slot *round, uint32_t member, size_t source, size_t target, void *data) {
  td_launch_send(self->launch, piece_of(self, round, member, source, target, data));
}

static void send_to_others(const td_rounds *self, slot *round, size_t source, void *data) {
  for (size_t i = 0; i < self->member_count; i++) {
    if (self->members[i] != self->self) send_to(self, round, self->members[i], source, EVERYBODY, data);
  }
}

static void expect_from(const td_rounds *self, slot *round, size_t source, size_t target, void *data) {
  uint32_t member = source == EVERYBODY ? round->adder : self->owners[source];
  td_launch_expect(self->launch, piece_of(self, round, member, source, target, data));
}

static int64_t source_of(const td_rounds *self, size_t position) {
  return self->exchange->members[self->group->ranks[position]].source;
}

// What goes to all ranks of a member is sent once, and lands in the result of the first.
static void start_broadcasts(const td_rounds *self, slot *round) {
  bool is_gather = is(self, TD__EXCHANGE__KIND__ALL_GATHER);
  for (size_t i = 0; i < self->size; i++) {
    if (is_local(self, i) && round->adder == EVERYBODY) {
      send_to_others(self, round, i, place(self, round, OPERAND, i, 0));
    } else if (is_local(self, i) && round->adder != self->self) {
      send_to(self, round, round->adder, i, EVERYBODY, place(self, round, OPERAND, i, 0));
    } else if (!is_local(self, i) && is_adder(self, round)) {
      expect_from(self, round, i, EVERYBODY,
                  is_gather ? place(self, round, RESULT, self->locals[0], i) : term_place(self, round, 0, i));
    }
  }
  // The sum comes only once all of the terms have been read, so it may take their place.
  if (!is_adder(self, round))
    expect_from(self, round, EVERYBODY, EVERYBODY, place(self, round, RESULT, self->locals[0], 0));
}

static void start_pairs(const td_rounds *self, slot *round) {
  bool has_sums = is(self, TD__EXCHANGE__KIND__REDUCE_SCATTER);
  for (size_t i = 0; i < self->local_count * self->size; i++) {
    size_t ordinal = i / self->size, here = self->locals[ordinal], there = i % self->size;
    if (is_local(self, there)) continue;
    send_to(self, round, self->owners[there], here, there, place(self, round, OPERAND, here, there));
    expect_from(self, round, there, here,
                has_sums ? term_place(self, round, ordinal, there) : place(self, round, RESULT, here, there));
  }
}

static void start_permute(const td_rounds *self, slot *round) {
  for (size_t target = 0; target < self->size; target++) {
    int64_t source = source_of(self, target);
    if (source < 0 || is_local(self, (size_t)source) == is_local(self, target)) continue;
    if (is_local(self, target)) {
      expect_from(self, round, (size_t)source, target, place(self, round, RESULT, target, 0));
    } else {
      send_to(self, round, self->owners[target], (size_t)source, target,
              place(self, round, OPERAND, (size_t)source, 0));
    }
  }
}

// ---- What is done here ----

// Into the results of `count` local ranks, from the one with the number `first` on.
static void add_terms(const td_rounds *self, const slot *round, size_t piece, size_t first, size_t count) {
  const void *terms[TD_MAX_RANKS];
  void *results[TD_MAX_RANKS];
  size_t i = 0;
  do {
    terms[i] = is_local(self, i) ? place(self, round, OPERAND, i, piece) : term_place(self, round, first, i);
  } while (++i < self->size);
  for (i = 0; i < count; i++) results[i] = place(self, round, RESULT, self->locals[first + i], 0);
  td_exchange_sum(self->exchange->type, round->span.bytes, terms, self->size, results, count);
}

// Where the bytes for a piece of a local result are by now. NULL stands for zeros.
static const char *origin_of(const td_rounds *self, const slot *round, size_t position, size_t piece) {
  const char *in_first = place(self, round, RESULT, self->locals[0], piece);
  const char *in_own = place(self, round, RESULT, position, piece);
  switch (self->exchange->kind) {
  case TD__EXCHANGE__KIND__ALL_GATHER: return is_local(self, piece) ? place(self, round, OPERAND, piece, 0) : in_first;
  case TD__EXCHANGE__KIND__ALL_TO_ALL:
    return is_local(self, piece) ? place(self, round, OPERAND, piece, position) : in_own;
  case TD__EXCHANGE__KIND__ALL_REDUCE: return is_adder(self, round) ? in_own : in_first;
  case TD__EXCHANGE__KIND__PERMUTE: {
    int64_t source = source_of(self, position);
    if (source < 0) return NULL;
    return is_local(self, (size_t)source) ? place(self, round, OPERAND, (size_t)source, 0) : in_own;
  }
  default: return in_own;
  }
}

static void fill_results(const td_rounds *self, const slot *round) {
  for (size_t i = 0; i < self->local_count * self->pieces[RESULT]; i++) {
    size_t position = self->locals[i / self->pieces[RESULT]], piece = i % self->pieces[RESULT];
    char *result = place(self, round, RESULT, position, piece);
    const char *origin = origin_of(self, round, position, piece);
    if (!origin) memset(result, 0, round->span.bytes);
    if (origin && origin != result) memcpy(result, origin, round->span.bytes);
  }
  repack(self, round, RESULT);
}

// ---- The order of rounds ----

static bool has_more(const td_rounds *self) {
  return self->next.array < self->exchange->array_count && !td_launch_failure(self->launch);
}

static span take_span(td_rounds *self) {
  const uint64_t *sizes = self->exchange->piece_bytes;
  span taken = {self->next.array, self->next.array + 1, self->next.offset};
  taken.bytes = TD_MIN(sizes[taken.array] - taken.offset, self->span_bytes);
  bool is_whole = taken.bytes == sizes[taken.array], is_last = taken.offset + taken.bytes == sizes[taken.array];
  while (is_whole && taken.end_array < self->exchange->array_count &&
         taken.bytes + sizes[taken.end_array] <= self->packed_bytes) {
    taken.bytes += sizes[taken.end_array++];
  }
  self->next = is_last ? (span){taken.end_array} : (span){taken.array, .offset = taken.offset + taken.bytes};
  return taken;
}

static void start_round(td_rounds *self, slot *round) {
  bool has_one_adder = is(self, TD__EXCHANGE__KIND__ALL_REDUCE) && !self->is_repeated;
  round->round = self->started++;
  round->span = take_span(self);
  round->adder = has_one_adder ? self->members[round->round % self->member_count] : EVERYBODY;
  round->state = SENDING_TERMS;
  self->busy_count++;
  td_status status = reserve_scratch(self, round);
  if (status) {
    td_launch_fail(self->launch, status);
    return;
  }
  repack(self, round, OPERAND);
  if (is(self, TD__EXCHANGE__KIND__ALL_GATHER) || is(self, TD__EXCHANGE__KIND__ALL_REDUCE)) {
    start_broadcasts(self, round);
  } else {
    (is(self, TD__EXCHANGE__KIND__PERMUTE) ? start_permute : start_pairs)(self, round);
  }
}

static void make_sums(const td_rounds *self, slot *round) {
  for (size_t i = 0; is(self, TD__EXCHANGE__KIND__REDUCE_SCATTER) && i < self->local_count; i++)
    add_terms(self, round, self->locals[i], i, 1);
  if (!is(self, TD__EXCHANGE__KIND__ALL_REDUCE) || !is_adder(self, round)) return;
  add_terms(self, round, 0, 0, self->local_count);
  if (round->adder != EVERYBODY) send_to_others(self, round, EVERYBODY, place(self, round, RESULT, self->locals[0], 0));
}

static bool advance_round(td_rounds *self, slot *round) {
  if (round->state == FREE || round->pending) return false;
  if (round->state == SENDING_TERMS && !td_launch_failure(self->launch)) make_sums(self, round);
  round->state = FINISHING;
  if (round->pending) return true;
  if (!td_launch_failure(self->launch)) fill_results(self, round);
  round->state = FREE;
  self->busy_count--;
  return true;
}

bool td_rounds_advance(td_rounds *rounds) {
  bool has_advanced = false;
  for (size_t i = 0; i < rounds->slot_count; i++) has_advanced |= advance_round(rounds, &rounds->slots[i]);
  for (slot *next = NULL;
       has_more(rounds) && (next = &rounds->slots[rounds->started % rounds->slot_count])->state == FREE;) {
    start_round(rounds, next);
    has_advanced = true;
  }
  return has_advanced;
}

bool td_rounds_are_over(const td_rounds *rounds) {
  return !rounds->busy_count && !has_more(rounds);
}

// ---- The start ----

// Returns the most ranks that any member has in the group.
static size_t survey(td_rounds *self) {
  size_t counts[TD_MAX_RANKS], most = 0;
  for (uint32_t i = 0; i < self->size; i++) {
    uint32_t owner = self->owners[i] = td_launch_member_of(self->launch, self->group->ranks[i]);
    self->ordinals[i] = (uint32_t)(is_local(self, i) ? self->local_count : i - self->local_count);
    if (is_local(self, i)) self->locals[self->local_count++] = i;
    size_t known = self->member_count;
    while (known && self->members[known - 1] != owner) known--;
    if (!known) {
      self->members[self->member_count] = owner;
      counts[self->member_count] = 0;
      known = ++self->member_count;
    }
    counts[known - 1]++;
    most = TD_MAX(most, counts[known - 1]);
  }
  return most;
}

// All members must come to the same sizes.
static void choose_sizes(td_rounds *self, size_t most_ranks) {
  size_t total = self->exchange->all_piece_bytes;
  bool is_all_reduce = is(self, TD__EXCHANGE__KIND__ALL_REDUCE);
  bool is_pairwise = is(self, TD__EXCHANGE__KIND__ALL_TO_ALL) || is(self, TD__EXCHANGE__KIND__REDUCE_SCATTER);
  self->pieces[OPERAND] = is_pairwise ? self->size : 1;
  self->pieces[RESULT] =
      is(self, TD__EXCHANGE__KIND__ALL_TO_ALL) || is(self, TD__EXCHANGE__KIND__ALL_GATHER) ? self->size : 1;
  self->is_repeated = total <= MOST_REPEATED_BYTES / (most_ranks * self->member_count);
  size_t pieces = is_all_reduce ? self->size : most_ranks * TD_MAX(self->pieces[OPERAND], self->pieces[RESULT]);
  size_t bytes = TD_MIN(ROUND_BYTES / pieces, MOST_SPAN_BYTES);
  if (is_all_reduce && !self->is_repeated) bytes = TD_MIN(bytes, (total - 1) / self->member_count + 1);
  self->span_bytes = TD_ROUND_UP(TD_MAX(bytes, LEAST_SPAN_BYTES), 64);
  self->packed_bytes = TD_MIN(self->span_bytes, TD_MOST_EAGER_BYTES);
  self->slot_count = is_all_reduce && !self->is_repeated ? ROUNDS_PER_ADDER * self->member_count : ROUNDS_AT_ONCE;
}

// Members whose programs differ here never take each other's data.
static uint64_t identify(const td_rounds *self) {
  const td_exchange *exchange = self->exchange;
  const uint32_t traits[] = {exchange->number, exchange->kind, exchange->type};
  uint64_t hash = XXH3_64bits(traits, sizeof traits);
  hash = XXH3_64bits_withSeed(exchange->piece_bytes, exchange->array_count * sizeof(uint64_t), hash);
  return XXH3_64bits_withSeed(self->group->ranks, self->size * sizeof(uint32_t), hash);
}

td_rounds *td_rounds_begin(td_launch *launch, uint32_t member, const td_exchange *exchange,
                           const td_exchange_group *group, void *const *const *slices) {
  size_t size = group->size, most_slots = TD_MAX(ROUNDS_PER_ADDER * size, ROUNDS_AT_ONCE);
  td_rounds *self = td_launch_failure(launch)
                        ? NULL
                        : calloc(1, sizeof *self + most_slots * sizeof(slot) + 4 * size * sizeof(uint32_t));
  if (!self) {
    td_launch_fail(launch, td_out_of_memory());
    return NULL;
  }
  uint32_t *lists = (uint32_t *)(self->slots + most_slots);
  *self = (td_rounds){launch,       exchange,        group,        slices,           .self = member,
                      .size = size, .owners = lists, lists + size, lists + 2 * size, lists + 3 * size};
  choose_sizes(self, survey(self));
  self->label.exchange = identify(self);
  self->label.occurrence = td_launch_count_occurrence(launch, self->label.exchange);
  return self;
}

void td_rounds_free(td_rounds *rounds) {
  for (size_t i = 0; i < rounds->slot_count; i++) free(rounds->slots[i].scratch);
  free(rounds);
}

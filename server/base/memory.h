// Accounts of the memory that clients make the server or a GPU hold, and the admission of runs to it.
#pragma once

#include <inttypes.h>

#include "core/base/status.h"

typedef enum td_use {
  TD_LIVE,      // Arrays, programs being compiled, and runs' working memory.
  TD_OVERHEAD,  // The records of values and names, and the executables that clients hold.
  TD_RECORDS,   // Connections with their buffers, handles, requests and queues.
  TD_USE_COUNT
} td_use;

// Measures what a whole memory really holds, and sets its `stranded`.
typedef struct td_memory_gauge {
  uint64_t stride;  // The turnover at which `measure` is called.
  void (*measure)(struct td_memory_gauge *gauge);
  // Tries to bring `stranded` down to `bearable`. `is_for_much` if a large allocation depends on it.
  void (*recover)(struct td_memory_gauge *gauge, uint64_t bearable, bool is_for_much);
} td_memory_gauge;

struct td_memory;
typedef struct td_part_and_whole {
  uint64_t in_part, in_whole;
} td_shortage, td_freed_bytes;

// Takes idle arrays out of a memory, if there are enough of them. Some go at once, and the others are then `leaving`.
typedef struct td_evictor {
  void (*evict)(struct td_evictor *evictor, const struct td_memory *part, td_shortage shortage, bool spares_recent);
} td_evictor;

// Of a whole memory, or of one user's part in it.
typedef struct td_memory {
  uint64_t limit;
  const char *user;  // NULL for a whole.
  const char *name;  // "host", or the name of a GPU.
  struct td_memory *whole;
  uint64_t used[TD_USE_COUNT];
  // The part that runs were admitted with, which may come free by itself, and of that, those that passed a waiting run.
  uint64_t in_runs, in_passing_runs;
  uint64_t spooled;              // The data of requests that wait for it.
  struct td_memory_claim *line;  // The claims that wait for this account, oldest first.
  // Of a whole: the claims that wait for it or for a part, and whether they should be judged again.
  struct td_memory_claim *claims;
  bool has_changed;
  // Of a whole: what is charged to nobody and has not been given back. It takes room as what is held does.
  // Of a guest's part of a GPU: what its communicators take.
  uint64_t stranded;
  uint64_t in_pieces;  // The large arrays among what is held.
  uint64_t in_images;  // Likewise the images.
  uint64_t turnover;   // All else that has been charged or refunded since it was measured.
  // Of a whole: values that have been freed and are still charged, and how many more this turn of the loop may free.
  struct td_value *litter;
  size_t frees_left;
  void (*clear_litter)(struct td_memory *whole);  // As far as `frees_left` allows.
  td_memory_gauge *gauge;                         // May be NULL.

  struct td_memory *host;  // Of a part: the same user's part of the host's memory.
  struct td_copy *copies;  // Of a part: those that it pays for.
  // Of what is held, the arrays that could be evicted, those that could once they are unpinned, and those that are
  // being.
  uint64_t idle, pinned, leaving;
  struct td_occupant *idle_occupants;  // Of a whole, from the one that was used longest ago.
  td_evictor *evictor;                 // Of a whole.
} td_memory;

static inline bool td_memory_is_host(const td_memory *part) {
  return part->host == part;
}

static inline uint64_t td_memory_held(const td_memory *memory) {
  return memory->used[TD_LIVE] + memory->used[TD_OVERHEAD] + memory->used[TD_RECORDS];
}

// These take a user's part, and count in the whole too.
static inline void td_memory_charge(td_memory *memory, td_use use, uint64_t bytes) {
  memory->used[use] += bytes;
  td_memory *whole = memory->whole;
  whole->used[use] += bytes;
  whole->turnover += bytes;
  if (whole->gauge && whole->turnover >= whole->gauge->stride) whole->gauge->measure(whole->gauge);
}
static inline void td_memory_refund(td_memory *memory, td_use use, uint64_t bytes) {
  memory->used[use] -= bytes;
  memory->whole->used[use] -= bytes;
  memory->whole->turnover += bytes;
  memory->whole->has_changed = true;
}
// For the TD_LIVE bytes of one buffer of a device.
void td_memory_charge_buffer(td_memory *memory, uint64_t bytes);
void td_memory_refund_buffer(td_memory *memory, uint64_t bytes);

bool td_memory_has_room(const td_memory *memory, uint64_t bytes);
// Whether there is room once `freed_in_part` and `freed_in_whole` have come free. This gives back stranded memory if
// that helps, which may shrink the cache of executables. Then it evicts arrays that are not pinned.
bool td_memory_make_room(const td_memory *memory, uint64_t bytes, uint64_t freed_in_part, uint64_t freed_in_whole);
// `what` needs the bytes, for example "the value".
TD_MUST_USE td_status td_memory_check(const td_memory *memory, uint64_t bytes, const char *what);
// Whether there is room now, with `others_bytes` more in the whole.
bool td_memory_make_room_for(const td_memory *memory, uint64_t bytes, uint64_t others_bytes);
// Fails unless there will be, once `freed` has come free and the arrays that are leaving have left.
TD_MUST_USE td_status td_memory_check_prospects(const td_memory *memory, uint64_t bytes, uint64_t others_bytes,
                                                td_freed_bytes freed, const char *what);
// As td_memory_check, for records. A user may always have a few megabytes of them, or could not free anything when
// memory is full.
TD_MUST_USE td_status td_memory_check_records(const td_memory *memory, uint64_t bytes, const char *what);

// Frees more of it, if there is any.
bool td_memory_clear_litter(td_memory *whole);

// A run's wish for memory. Zero-initialize, and set the first three.
typedef struct td_memory_claim {
  td_memory *account;
  uint64_t bytes;
  void (*wake)(struct td_memory_claim *claim);  // Ask again.
  uint64_t others_bytes;                        // That it needs in the whole besides.
  td_memory *waits_for;
  bool has_passed[2];  // In the part and in the whole.
  struct td_memory_claim *prev, *next, *ahead, *behind;
} td_memory_claim;

// Fails if the bytes would not be there even once every run has ended. If they are not granted, the claim waits.
TD_MUST_USE td_status td_claim_ask(td_memory_claim *claim, bool *is_granted);
void td_claim_withdraw(td_memory_claim *claim);
// Around the run of a granted claim. Its bytes themselves are charged as they are allocated.
void td_claim_begin(td_memory_claim *claim);
void td_claim_end(td_memory_claim *claim);
// Call it once in each turn of the loop. Clears some litter, and wakes the claims on a whole that need wait no longer.
// Returns whether it did anything.
bool td_memory_review(td_memory *whole);

static inline uint64_t td_saturating_add(uint64_t a, uint64_t b) {
  return a + b < a ? UINT64_MAX : a + b;
}

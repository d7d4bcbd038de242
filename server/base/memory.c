#include "server/base/memory.h"

#include <utlist.h>

#include "core/base/plain_text.h"
#include "devices/host/memory.h"

enum {
  FREE_RECORD_BYTES = 4 << 20,
  // A run this small never waits behind a larger one.
  SMALL_CLAIM_BYTES = 1 << 20,
  // About a millisecond's work.
  FREES_PER_TURN = 8192,
};

static bool fits(const td_memory *account, uint64_t bytes, uint64_t freed_first) {
  return bytes <= account->limit &&
         td_memory_held(account) + account->stranded + bytes <= td_saturating_add(account->limit, freed_first);
}

static td_status refuse(const td_memory *account, uint64_t bytes, const char *what) {
  td_status refusal =
      td_error(TD_RESOURCE_EXHAUSTED, "%s needs %s of %s memory, and %s are held of %s%s's limit of %s", what,
               td_size(bytes).text, account->name, td_size(td_memory_held(account)).text, account->user ? "user " : "",
               account->user ? account->user : "the server", td_size(account->limit).text);
  if (!account->stranded || bytes > account->limit) return refusal;
  return td_status_append(refusal, "; %s more lie in gaps between small arrays and records",
                          td_size(account->stranded).text);
}

// Large buffers come and go without a trace on malloc's heap, so they are no turnover.
void td_memory_charge_buffer(td_memory *memory, uint64_t bytes) {
  if (bytes < TD_SMALLEST_PIECE_BYTES) {
    td_memory_charge(memory, TD_LIVE, bytes);
    return;
  }
  memory->used[TD_LIVE] += bytes;
  memory->whole->used[TD_LIVE] += bytes;
  memory->whole->in_pieces += bytes;
}

void td_memory_refund_buffer(td_memory *memory, uint64_t bytes) {
  td_memory_refund(memory, TD_LIVE, bytes);
  if (bytes < TD_SMALLEST_PIECE_BYTES) return;
  memory->whole->turnover -= bytes;
  memory->whole->in_pieces -= bytes;
}

bool td_memory_clear_litter(td_memory *whole) {
  whole->frees_left = FREES_PER_TURN;
  if (!whole->litter) return false;
  whole->clear_litter(whole);
  return true;
}

static void recover(const td_memory *whole, uint64_t bytes, uint64_t freed_first) {
  uint64_t wanted = td_saturating_add(td_memory_held(whole), bytes),
           room = td_saturating_add(whole->limit, freed_first);
  if (whole->gauge && wanted <= room) whole->gauge->recover(whole->gauge, room - wanted, bytes > SMALL_CLAIM_BYTES);
}

bool td_memory_make_room(const td_memory *memory, uint64_t bytes, uint64_t freed_in_part, uint64_t freed_in_whole) {
  while (memory->whole->litter && !td_memory_has_room(memory, bytes)) td_memory_clear_litter(memory->whole);
  if (!fits(memory, bytes, freed_in_part)) return false;
  recover(memory->whole, bytes, freed_in_whole);
  return fits(memory->whole, bytes, freed_in_whole);
}

bool td_memory_has_room(const td_memory *memory, uint64_t bytes) {
  return fits(memory, bytes, 0) && fits(memory->whole, bytes, 0);
}

td_status td_memory_check(const td_memory *memory, uint64_t bytes, const char *what) {
  if (td_memory_make_room(memory, bytes, 0, 0)) return NULL;
  return refuse(fits(memory->whole, bytes, 0) ? memory : memory->whole, bytes, what);
}

td_status td_memory_check_records(const td_memory *memory, uint64_t bytes, const char *what) {
  return memory->used[TD_RECORDS] + bytes <= FREE_RECORD_BYTES ? NULL : td_memory_check(memory, bytes, what);
}

// ---- Claims ----

static bool would_pass(const td_memory *account, const td_memory_claim *claim) {
  return account->line && account->line != claim && claim->bytes > SMALL_CLAIM_BYTES;
}

// A later run may take only what the first in line will not need once the runs before that have ended.
static bool can_go(const td_memory *account, const td_memory_claim *claim) {
  if (!fits(account, claim->bytes, 0)) return false;
  return !would_pass(account, claim) ||
         fits(account, account->line->bytes + account->in_passing_runs + claim->bytes, account->in_runs);
}

static td_memory *find_hopeless(const td_memory_claim *claim) {
  td_memory *part = claim->account, *whole = part->whole;
  if (!fits(whole, claim->bytes, whole->in_runs)) return whole;
  return fits(part, claim->bytes, part->in_runs) ? NULL : part;
}

static td_memory *find_blocking(const td_memory_claim *claim) {
  td_memory *account = claim->account;
  while (account && can_go(account, claim)) account = account->whole;
  return account;
}

// `account` may be NULL.
static void wait_for(td_memory_claim *claim, td_memory *account) {
  td_memory *old = claim->waits_for;
  if (account == old) return;
  td_memory *whole = claim->account->whole;
  if (old) DL_DELETE2(old->line, claim, ahead, behind);
  if (account) DL_APPEND2(account->line, claim, ahead, behind);
  if (!old) DL_APPEND(whole->claims, claim);
  if (!account) DL_DELETE(whole->claims, claim);
  claim->waits_for = account;
  whole->has_changed = true;
}

td_status td_claim_ask(td_memory_claim *claim, bool *is_granted) {
  const td_memory *part = claim->account;
  if (!td_memory_make_room(part, claim->bytes, 0, 0)) {
    td_memory_make_room(part, claim->bytes, part->in_runs, part->whole->in_runs);
  }
  const td_memory *hopeless = find_hopeless(claim);
  if (hopeless) return refuse(hopeless, claim->bytes, "the run");
  td_memory *blocking = find_blocking(claim);
  claim->has_passed[0] = would_pass(claim->account, claim);
  claim->has_passed[1] = would_pass(claim->account->whole, claim);
  wait_for(claim, blocking);
  *is_granted = !blocking;
  return NULL;
}

void td_claim_withdraw(td_memory_claim *claim) {
  wait_for(claim, NULL);
}

static void count_run(const td_memory_claim *claim, uint64_t change) {
  td_memory *accounts[] = {claim->account, claim->account->whole};
  for (size_t i = 0; i < 2; i++) {
    accounts[i]->in_runs += change;
    if (claim->has_passed[i]) accounts[i]->in_passing_runs += change;
  }
}

void td_claim_begin(td_memory_claim *claim) {
  count_run(claim, claim->bytes);
}

void td_claim_end(td_memory_claim *claim) {
  count_run(claim, -claim->bytes);
  claim->account->whole->has_changed = true;
}

bool td_memory_review(td_memory *whole) {
  if (whole->gauge && whole->turnover >= whole->gauge->stride) whole->gauge->measure(whole->gauge);
  bool had_litter = td_memory_clear_litter(whole);
  if (!whole->claims || !whole->has_changed) return had_litter;
  whole->has_changed = false;
  for (td_memory_claim *claim = whole->claims; claim; claim = claim->next) {
    if (find_hopeless(claim) || find_blocking(claim) != claim->waits_for) claim->wake(claim);
  }
  return true;
}

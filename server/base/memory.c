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
  return td_status_append(refusal,
                          account->gauge  ? "; %s more lie in gaps between small arrays and records"
                          : account->user ? "; its communicators for NCCL take %s more"
                                          : "; NCCL and other users' executors take %s more",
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

static uint64_t lacking(const td_memory *account, uint64_t bytes, uint64_t freed_first) {
  uint64_t wanted = td_memory_held(account) + account->stranded + bytes;
  return wanted - TD_MIN(wanted, td_saturating_add(td_saturating_add(account->limit, freed_first), account->leaving));
}

static bool fit_both(const td_memory *part, td_shortage need, td_freed_bytes freed) {
  if (!fits(part, need.in_part, freed.in_part)) return false;
  recover(part->whole, need.in_whole, freed.in_whole);
  return fits(part->whole, need.in_whole, freed.in_whole);
}

static bool make_room(const td_memory *part, td_shortage need, td_freed_bytes freed, bool spares_recent) {
  td_memory *whole = part->whole;
  while (whole->litter && !(fits(part, need.in_part, 0) && fits(whole, need.in_whole, 0)))
    td_memory_clear_litter(whole);
  if (fit_both(part, need, freed)) return true;
  if (!whole->idle || need.in_part > part->limit || need.in_whole > whole->limit) return false;
  td_shortage shortage = {lacking(part, need.in_part, freed.in_part), lacking(whole, need.in_whole, freed.in_whole)};
  if (shortage.in_part > part->idle || shortage.in_whole > whole->idle) return false;
  whole->evictor->evict(whole->evictor, part, shortage, spares_recent);
  return fit_both(part, need, freed);
}

bool td_memory_make_room(const td_memory *memory, uint64_t bytes, uint64_t freed_in_part, uint64_t freed_in_whole) {
  return make_room(memory, (td_shortage){bytes, bytes}, (td_freed_bytes){freed_in_part, freed_in_whole}, false);
}

static td_shortage need_of(uint64_t bytes, uint64_t others_bytes) {
  return (td_shortage){bytes, td_saturating_add(bytes, others_bytes)};
}

bool td_memory_make_room_for(const td_memory *memory, uint64_t bytes, uint64_t others_bytes) {
  return make_room(memory, need_of(bytes, others_bytes), (td_freed_bytes){0}, false);
}

td_status td_memory_check_prospects(const td_memory *memory, uint64_t bytes, uint64_t others_bytes,
                                    td_freed_bytes freed, const char *what) {
  const td_memory *whole = memory->whole;
  td_shortage need = need_of(bytes, others_bytes);
  if (make_room(memory, need, freed, false)) return NULL;
  if (fits(memory, need.in_part, td_saturating_add(freed.in_part, memory->leaving)) &&
      fits(whole, need.in_whole, td_saturating_add(freed.in_whole, whole->leaving))) {
    return NULL;
  }
  return fits(whole, need.in_whole, 0) ? refuse(memory, need.in_part, what) : refuse(whole, need.in_whole, what);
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

static uint64_t bytes_in(const td_memory *account, const td_memory_claim *claim) {
  return account->whole ? claim->bytes : td_saturating_add(claim->bytes, claim->others_bytes);
}

static bool would_pass(const td_memory *account, const td_memory_claim *claim) {
  return account->line && account->line != claim && bytes_in(account, claim) > SMALL_CLAIM_BYTES;
}

// A later run may take only what the first in line will not need once the runs before that have ended.
static bool can_go(const td_memory *account, const td_memory_claim *claim) {
  uint64_t bytes = bytes_in(account, claim);
  if (!fits(account, bytes, 0)) return false;
  return !would_pass(account, claim) ||
         fits(account, bytes_in(account, account->line) + account->in_passing_runs + bytes, account->in_runs);
}

// What may come free by itself, or be evicted later.
static uint64_t passing(const td_memory *account) {
  return account->in_runs + account->pinned;
}

static td_memory *find_hopeless(const td_memory_claim *claim) {
  td_memory *part = claim->account, *whole = part->whole;
  if (!fits(whole, bytes_in(whole, claim), passing(whole) + whole->leaving)) return whole;
  return fits(part, claim->bytes, passing(part) + part->leaving) ? NULL : part;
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
  td_shortage need = need_of(claim->bytes, claim->others_bytes);
  // To wait for a run's working memory costs less than to evict arrays that are about to be used again.
  bool can_wait = fits(part, need.in_part, part->in_runs) && fits(part->whole, need.in_whole, part->whole->in_runs);
  if (!make_room(part, need, (td_freed_bytes){0}, can_wait)) {
    make_room(part, need, (td_freed_bytes){passing(part), passing(part->whole)}, false);
  }
  const td_memory *hopeless = find_hopeless(claim);
  if (hopeless) return refuse(hopeless, bytes_in(hopeless, claim), "the run");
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

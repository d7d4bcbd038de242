#include "server/arrays/fetch.h"

#include <stdlib.h>

#include "server/arrays/file_reader.h"
#include "server/arrays/imaging.h"
#include "server/arrays/parking.h"

static td_copy *find_copy(const td_place *place, const td_block *block, td_purpose purpose) {
  td_copy *copy = td_block_copy_on(block, place->device);
  return copy || purpose == TD_TO_RUN ? copy : td_block_trusted_copy(block);
}

// Such a read needs no room, and makes nothing else leave.
static bool is_read_from_file(const td_place *place, const td_block *block, td_purpose purpose) {
  return purpose == TD_TO_READ && block->file &&
         !(td_bundle_has_image(block->bundle) && td_bundle_lends_to(block->bundle, place));
}

// ---- The survey ----

// Once all has gone that can go.
static bool could_hold(const td_memory *account, uint64_t bytes) {
  for (; account; account = account->whole) {
    uint64_t passing = account->idle + account->pinned + account->leaving + account->in_runs;
    if (bytes > account->limit || td_memory_held(account) + bytes > account->limit + passing) return false;
  }
  return true;
}

// What all can use is charged to its publisher, if that one's limit allows.
static td_memory *choose_payer(const td_place *place, td_memory *publisher, uint64_t bytes, td_survey *survey) {
  bool is_others = publisher != place->memory && could_hold(publisher, survey->others_bytes + bytes);
  *(is_others ? &survey->others_bytes : &survey->bytes) += bytes;
  return is_others ? publisher : place->memory;
}

// A GPU's image is never the only copy. False if the others cannot be made.
static bool back_up(td_bundle *bundle, td_survey *survey) {
  if (td_memory_is_host(bundle->place->memory)) return true;
  size_t count = 0;
  for (const td_block *block = bundle->blocks; block; block = block->next) count++;
  td_blocks blocks = {0, (td_block **)malloc(count * sizeof *blocks.items)};
  if (!blocks.items) return false;
  for (td_block *block = bundle->blocks; block; block = block->next) blocks.items[blocks.count++] = block;
  td_parking_progress progress;
  td_status failure = td_blocks_make_safe(blocks, &progress);
  td_status_free(failure);
  free((void *)blocks.items);
  survey->must_wait |= progress.is_moving;
  return !failure && !progress.is_moving && !progress.lacking_bytes;
}

static void plan_image(const td_place *place, td_bundle *bundle, td_survey *survey) {
  bundle->payer = NULL;
  if (bundle->occupant.account || !td_bundle_wants_image(bundle, place) || !back_up(bundle, survey)) return;
  td_shortage room = td_bundle_image_room(bundle);
  uint64_t bytes = room.in_part;
  // One that takes the place of the only copies stays for good, so nobody else is made to pay for it.
  bool may_be_own = bundle->place == place || td_bundle_image_is_spare(bundle);
  if (could_hold(bundle->place->memory, survey->others_bytes + bytes) ||
      (may_be_own && could_hold(place->memory, bytes))) {
    bundle->payer = choose_payer(place, bundle->place->memory, bytes, survey);
    survey->others_bytes += room.in_whole - bytes;
    td_bundle_drop_spare_copies(bundle);
  }
}

static void survey_missing(const td_place *place, td_block *block, td_survey *survey) {
  uint64_t number = place->arrays->surveys;
  if (block->survey == number) return;
  if (block->bundle && block->shared_names && !td_bundle_lends_to(block->bundle, place)) td_bundle_split(block->bundle);
  td_bundle *bundle = block->bundle;
  block->survey = number;
  block->payer = NULL;
  survey->must_wait |= td_block_is_in_transit(block);
  if (td_bundle_lends_to(bundle, place)) {
    if (bundle->survey != number) plan_image(place, bundle, survey);
    bundle->survey = bundle->occupant.survey = number;
    if (td_bundle_has_image(bundle)) return;
  }
  survey->is_complete = false;
  if (td_bundle_lends_to(bundle, place) && bundle->payer) return;
  bool is_for_all = block->was_published && td_place_is_trusted(place);
  block->payer =
      choose_payer(place, is_for_all ? block->place->memory : place->memory, td_copy_cost(block->bytes), survey);
}

// Returns whether all are.
static bool mark_present(const td_place *place, td_blocks blocks, td_purpose purpose, td_survey *survey) {
  bool are_all_present = true;
  for (size_t i = 0; i < blocks.count; i++) {
    td_copy *copy = blocks.items[i] ? find_copy(place, blocks.items[i], purpose) : NULL;
    if (blocks.items[i] && !copy) are_all_present = false;
    if (!copy) continue;
    td_copy_occupant(copy)->survey = place->arrays->surveys;
    survey->is_complete &= !copy->is_arriving;
    survey->must_wait |= copy->occupant.state == TD_LEAVING;
  }
  return are_all_present;
}

td_status td_survey_blocks(const td_place *place, td_blocks blocks, td_purpose purpose, td_survey *survey) {
  *survey = (td_survey){.is_complete = true};
  place->arrays->surveys++;
  if (mark_present(place, blocks, purpose, survey)) return NULL;
  // Twice, as planning an image drops copies that were there.
  for (int round = 0; round < 2; round++) {
    for (size_t i = 0; i < blocks.count; i++) {
      td_block *block = blocks.items[i];
      if (block && block->loss) return td_status_clone(block->loss);
      if (block && !find_copy(place, block, purpose) && !is_read_from_file(place, block, purpose))
        survey_missing(place, block, survey);
    }
  }
  return NULL;
}

// ---- Pins ----

static void on_fetched(td_move *move, td_status status) {
  if (move->count && !status) {
    td_arrays_note_move(move->arrays, move->bytes_from_files ? TD_LOADED : TD_FETCHED,
                        move->items[0].to->occupant.account, move->bytes, move->start_time);
  }
  for (td_move_item *item = move->items; item < move->items + move->count; item++) {
    item->to->is_arriving = false;
    if (status) td_copy_fail(item->to, status);
    if (!item->to->is_dropped && !item->block->was_published) td_copy_drop(item->from);
  }
  td_status_free(status);
  td_move_free(move);
}

typedef struct fetch {
  const td_place *place;
  size_t blocks_left;
  td_move *move;
  td_device *file_reader;
  bool has_charged_others;
} fetch;

static td_status fetch_copy(fetch *self, td_block *block, td_copy **copy) {
  const td_place *place = self->place;
  if (!self->move) {
    if (!(self->move = td_move_create(place, self->blocks_left))) return td_out_of_memory();
    self->move->device = place->device;
    self->move->done = on_fetched;
    self->move->is_cancelled = &place->arrays->is_stopping;
  }
  self->has_charged_others |= block->payer != place->memory;
  return td_move_add_copy(self->move, block, block->payer, copy);
}

static td_status obtain(fetch *self, td_block *block, td_copy **copy) {
  const td_place *place = self->place;
  td_bundle *bundle = block->bundle;
  if (!td_bundle_lends_to(bundle, place)) return fetch_copy(self, block, copy);
  if (bundle->payer && !bundle->occupant.account) {
    td_status failure = td_bundle_start_image(bundle);
    td_status_free(failure);
    self->has_charged_others |= bundle->payer != place->memory;
    bundle->payer = NULL;
  }
  if (bundle->is_loading || td_bundle_has_image(bundle))
    return td_copy_borrow(block, place->device, place->memory, copy);
  if (!block->payer) {
    TD_TRY(td_memory_check(place->memory, td_copy_cost(block->bytes), "a published array"));
    block->payer = place->memory;
  }
  return fetch_copy(self, block, copy);
}

static td_status pin_block(fetch *self, td_block *block, td_purpose purpose, td_copy **copy) {
  *copy = find_copy(self->place, block, purpose);
  if (!*copy && is_read_from_file(self->place, block, purpose)) {
    return td_file_reader_add(&self->file_reader, block, self->place->memory->host, copy);
  }
  if (!*copy) TD_TRY(obtain(self, block, copy));
  td_copy_pin(*copy);
  return NULL;
}

// A publisher's account is charged without waiting for room, and then brought back within its limit.
static void trim_others(const td_pins *pins, const td_place *place) {
  const td_memory *last = place->memory;
  for (size_t i = 0; i < pins->count; i++) {
    td_copy *copy = pins->copies[i];
    if (!copy) continue;
    const td_memory *account = td_copy_occupant(copy)->account;
    if (account != last) td_memory_make_room(account, 0, 0, 0);
    last = account;
  }
}

td_status td_pins_take(td_pins *pins, const td_place *place, td_blocks blocks, td_purpose purpose) {
  pins->copies = (td_copy **)malloc(2 * blocks.count * sizeof(void *) + 1);
  if (!pins->copies) return td_out_of_memory();
  pins->buffers = (td_buffer **)(pins->copies + blocks.count);
  fetch missing = {place};
  td_status status = NULL;
  for (size_t i = 0; i < blocks.count; i++) {
    td_copy *copy = NULL;
    missing.blocks_left = blocks.count - i;
    if (blocks.items[i] && (status = pin_block(&missing, blocks.items[i], purpose, &copy))) break;
    pins->copies[pins->count++] = copy;
    pins->buffers[i] = copy ? copy->buffer : NULL;
  }
  if (missing.move) td_move_start(missing.move);
  if (missing.has_charged_others) trim_others(pins, place);
  return status;
}

td_status td_pins_check(td_pins *pins, bool *have_arrived) {
  *have_arrived = true;
  for (size_t i = 0; i < pins->count; i++) {
    const td_copy *copy = pins->copies[i];
    if (!copy) continue;
    if (copy->failure) return td_status_clone(copy->failure);
    *have_arrived &= !copy->is_arriving;
    pins->buffers[i] = copy->buffer;
  }
  return NULL;
}

void td_pins_release(td_pins *pins) {
  // A long run has pushed the records out of the caches.
  for (size_t i = 0; i < pins->count; i++) {
    if (!pins->copies[i]) continue;
    __builtin_prefetch(pins->copies[i]);
    __builtin_prefetch(&pins->copies[i]->form);
    __builtin_prefetch(pins->copies[i]->block);
    __builtin_prefetch(&pins->copies[i]->block->file);
  }
  for (size_t i = 0; i < pins->count; i++) td_copy_unpin(pins->copies[i]);
  free((void *)pins->copies);
  *pins = (td_pins){0};
}

#include "server/arrays/imaging.h"

#include <stdlib.h>

#include "server/arrays/move.h"

// Less is not worth a descriptor and a mapping, and gains no huge page.
enum { LEAST_IMAGE_BYTES = 2 << 20 };

typedef struct imaging {
  td_seal seal;
  td_bundle *bundle;
  td_move *move;
  uint64_t bytes;
  td_status status;
} imaging;

static td_device *maker_of(const td_bundle *bundle) {
  return bundle->place->arrays->places[bundle->place->number].device;
}

bool td_bundle_lends_to(const td_bundle *bundle, const td_place *place) {
  return bundle && place->device->calls->borrow &&
         (bundle->is_shared || bundle->place == place || td_place_is_trusted(place));
}

bool td_bundle_wants_image(const td_bundle *bundle, const td_place *place) {
  const td_arrays *arrays = place->arrays;
  return td_bundle_lends_to(bundle, place) && (bundle->is_shared || !td_place_is_trusted(place)) &&
         bundle->bytes >= LEAST_IMAGE_BYTES && arrays->images < arrays->most_images && !bundle->cannot_be_made &&
         maker_of(bundle)->calls->allocate_image;
}

// Of those that are in the same memory as the image will be.
static void drop_spare_copies(td_block *block) {
  for (td_copy *copy = block->copies, *next; copy; copy = next) {
    next = copy->next_of_block;
    bool is_beside = copy->occupant.account->whole == block->place->memory->whole;
    if (is_beside && !copy->is_borrowed && !copy->is_arriving && td_copy_is_spare(copy)) td_copy_drop(copy);
  }
}

static bool is_taken_over(const td_copy *source) {
  return source && td_memory_is_host(source->block->place->memory) && !source->is_borrowed && !source->is_in_file &&
         td_copy_is_trusted(source);
}

td_shortage td_bundle_image_room(const td_bundle *bundle) {
  uint64_t freed = 0, largest = 0;
  for (const td_block *block = bundle->blocks; block; block = block->next) {
    const td_copy *source = td_block_trusted_copy(block);
    if (!is_taken_over(source) || source->occupant.pins || td_copy_is_spare(source)) continue;
    freed += block->bytes;
    largest = TD_MAX(largest, block->bytes);
  }
  return (td_shortage){bundle->bytes - freed, bundle->bytes - freed + largest};
}

void td_bundle_drop_spare_copies(td_bundle *bundle) {
  for (td_block *block = bundle->blocks; block; block = block->next) drop_spare_copies(block);
}

static void take_over(td_move *move, td_move_item *item) {
  const imaging *self = move->context;
  if (!is_taken_over(item->from)) return;
  move->is_cancelled = NULL;  // The draft may now have the only copy.
  td_copy_drop(item->from);
  td_copy_unpin(item->from);
  item->from = NULL;
  td_bundle_charge_up_to(self->bundle, TD_MIN(self->bundle->occupant.bytes + item->block->bytes, self->bytes));
}

static void lend(td_block *block, td_status failure) {
  for (td_copy *copy = block->copies, *next; copy; copy = next) {
    next = copy->next_of_block;
    if (!copy->is_borrowed) continue;
    td_device *device = copy->device;
    td_status status = failure ? td_status_clone(failure)
                               : device->calls->borrow(device, &block->bundle->image, block->image_offset, block->bytes,
                                                       &copy->buffer);
    copy->is_arriving = false;
    if (status) td_copy_fail(copy, status);
    td_status_free(status);
  }
}

static void on_sealed(td_command *command) {
  imaging *self = (imaging *)command;
  td_bundle *bundle = self->bundle;
  td_move *move = self->move;
  td_arrays *arrays = move->arrays;
  td_status failure = self->status ? self->status : command->status;
  if (!command->status) bundle->image = self->seal.image;
  bundle->is_loading = false;
  bundle->has_failed = failure != NULL;
  bundle->cannot_be_made = (command->status && !self->status) || td_status_code(failure) == TD_DATA_LOSS;
  if (!failure) {
    td_bundle_charge_up_to(bundle, self->bytes);
    td_arrays_note_move(arrays, move->bytes_from_files ? TD_LOADED : TD_FETCHED, bundle->occupant.account, move->bytes,
                        move->start_time);
  }
  for (td_block *block = bundle->blocks; block; block = block->next) {
    lend(block, failure);
    if (!failure) drop_spare_copies(block);
    if (!td_block_is_backed(block)) td_block_lose(block, failure);
  }
  td_status_free(self->status);
  td_status_free(command->status);
  td_bundle_unpin(bundle);
  td_move_free(move);
  free(self);
  arrays->moves--;
  arrays->has_moved = true;
}

// Only the seal frees a draft, so it follows a failure too.
static void on_filled(td_move *move, td_status status) {
  imaging *self = move->context;
  self->status = status;
  self->seal = (td_seal){{on_sealed}, move->draft};
  move->arrays->moves++;
  move->device->calls->seal(move->device, &self->seal);
}

// A file or an executor can fail the move. So those are read first, before any copy has been given up.
static td_status list_blocks(td_bundle *bundle, td_move *move) {
  uint64_t offset = 0;
  for (int is_late = 0; is_late < 2; is_late++) {
    for (td_block *block = bundle->blocks; block; block = block->next) {
      if (is_taken_over(td_block_trusted_copy(block)) != is_late) continue;
      block->image_offset = offset;
      offset += TD_ROUND_UP(block->bytes, TD_IMAGE_ALIGNMENT);
      TD_TRY(td_move_add(move, block, NULL, block->image_offset));
    }
  }
  return move->device->calls->allocate_image(move->device, offset, &move->draft);
}

td_status td_bundle_start_image(td_bundle *bundle) {
  size_t count = 0;
  for (const td_block *block = bundle->blocks; block; block = block->next) count++;
  uint64_t room = td_bundle_image_room(bundle).in_whole;
  imaging *self = malloc(sizeof *self);
  td_move *move = self ? td_move_create(bundle->place, count) : NULL;
  if (move) move->device = maker_of(bundle);
  td_status status = move ? list_blocks(bundle, move) : td_out_of_memory();
  if (status) {
    td_move_free(move);
    free(self);
    return status;
  }
  *self = (imaging){.bundle = bundle, .move = move, .bytes = bundle->bytes};
  move->on_item = take_over;
  move->done = on_filled;
  move->context = self;
  move->is_cancelled = &move->arrays->is_stopping;
  move->arrays->images++;
  bundle->is_loading = true;
  bundle->occupant = (td_occupant){bundle->payer, .is_image = true};
  td_bundle_charge_up_to(bundle, room);
  td_bundle_pin(bundle);
  td_move_start(move);
  return NULL;
}

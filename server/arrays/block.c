#include "server/arrays/block.h"

#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "devices/host/memory.h"

enum { COPY_RECORD_BYTES = sizeof(td_copy) + 16 };

static uint64_t copy_overhead(size_t bytes) {
  return COPY_RECORD_BYTES + td_host_padding(bytes);
}

uint64_t td_copy_cost(size_t bytes) {
  return copy_overhead(bytes) + bytes;
}

uint64_t td_block_cost(size_t bytes) {
  return TD_BLOCK_RECORD_BYTES + td_copy_cost(bytes);
}

// ---- Occupants ----

static void count_occupant(const td_occupant *occupant, uint64_t change) {
  for (td_memory *account = occupant->account; account; account = account->whole) {
    if (occupant->state == TD_IDLE) account->idle += change;
    if (occupant->state == TD_PINNED) account->pinned += change;
    if (occupant->state == TD_LEAVING) account->leaving += change;
  }
}

void td_occupant_set_state(td_occupant *occupant, int state) {
  if ((int)occupant->state == state) return;
  td_memory *whole = occupant->account->whole;
  if (occupant->state == TD_IDLE) DL_DELETE(whole->idle_occupants, occupant);
  count_occupant(occupant, -occupant->bytes);
  occupant->state = state;
  count_occupant(occupant, occupant->bytes);
  if (state == TD_IDLE) DL_APPEND(whole->idle_occupants, occupant);
  whole->has_changed = true;
}

// After a change in its pins.
static void judge(td_occupant *occupant, bool can_leave, const td_arrays *arrays) {
  if (occupant->state == TD_LEAVING) return;
  td_occupant_set_state(occupant, !can_leave ? TD_FIXED : occupant->pins ? TD_PINNED : TD_IDLE);
  occupant->used_ms = uv_now(arrays->loop);
}

// ---- Where the bytes are ----

bool td_copy_is_trusted(const td_copy *copy) {
  const td_place *place = copy->block->place;
  return copy->is_in_file || copy->device == place->arrays->parking ||
         copy->device == place->arrays->places[place->number].device;
}

td_copy *td_block_trusted_copy(const td_block *block) {
  td_copy *copy = block->copies;
  while (copy && (copy->is_arriving || !td_copy_is_trusted(copy))) copy = copy->next_of_block;
  return copy;
}

bool td_block_is_backed(const td_block *block) {
  return block->file || (block->bundle && block->bundle->occupant.account && !block->bundle->has_failed) ||
         td_block_trusted_copy(block);
}

static bool is_safe_without_image(const td_block *block, const td_copy *besides) {
  if (block->file && !block->file->failure) return true;
  for (const td_copy *copy = block->copies; copy; copy = copy->next_of_block) {
    if (copy == besides || copy->is_arriving || copy->is_borrowed) continue;
    if (td_memory_is_host(copy->occupant.account) && td_copy_is_trusted(copy)) return true;
  }
  return false;
}

bool td_block_is_safe(const td_block *block, const td_copy *copy) {
  return is_safe_without_image(block, copy) ||
         (td_bundle_has_image(block->bundle) && td_memory_is_host(block->bundle->occupant.account));
}

bool td_copy_is_spare(const td_copy *copy) {
  const td_block *block = copy->block;
  if (copy->is_borrowed || copy->form) return true;
  if (!block->was_published && !block->file) return false;
  return td_block_is_safe(block, copy) || (!td_copy_is_trusted(copy) && td_block_trusted_copy(block));
}

bool td_copy_can_be_parked(const td_copy *copy) {
  if (copy->form) return false;
  // A move would read from the file instead, and this one would never leave.
  if (copy->block->file && !td_copy_is_trusted(copy)) return false;
  return !td_memory_is_host(copy->occupant.account) && !copy->block->is_entry && !copy->block->parking_failure;
}

// ---- Bundles ----

static void judge_image(td_bundle *bundle) {
  // To be quick, it looks at one block. Eviction looks at all.
  bool can_leave = !bundle->blocks || is_safe_without_image(bundle->blocks, NULL);
  judge(&bundle->occupant, can_leave, bundle->place->arrays);
}

void td_bundle_pin(td_bundle *bundle) {
  if (!bundle->occupant.pins++) judge_image(bundle);
}

void td_bundle_unpin(td_bundle *bundle) {
  if (--bundle->occupant.pins) return;
  if (bundle->has_failed) {
    td_bundle_drop_image(bundle);
  } else {
    judge_image(bundle);
  }
}

bool td_bundle_image_is_spare(const td_bundle *bundle) {
  const td_block *block = bundle->blocks;
  while (block && is_safe_without_image(block, NULL)) block = block->next;
  return !block;
}

void td_bundle_charge_up_to(td_bundle *bundle, uint64_t bytes) {
  td_occupant *image = &bundle->occupant;
  int state = (int)image->state;
  td_occupant_set_state(image, TD_FIXED);
  image->account->whole->in_images += bytes - image->bytes;
  td_memory_charge(image->account, TD_LIVE, bytes - image->bytes);
  image->bytes = bytes;
  td_occupant_set_state(image, state);
}

void td_bundle_drop_image(td_bundle *bundle) {
  for (td_block *block = bundle->blocks; block; block = block->next) {
    for (td_copy *copy = block->copies, *next; copy; copy = next) {
      next = copy->next_of_block;
      if (copy->is_borrowed) td_copy_drop(copy);
    }
  }
  td_occupant_set_state(&bundle->occupant, TD_FIXED);
  td_memory_refund(bundle->occupant.account, TD_LIVE, bundle->occupant.bytes);
  bundle->occupant.account->whole->in_images -= bundle->occupant.bytes;
  bundle->occupant.account = NULL;
  bundle->place->arrays->images--;
  if (bundle->image.bytes) close(bundle->image.file);
  bundle->image = (td_image){0};
  bundle->has_failed = false;
}

static uint64_t bytes_in_image(const td_block *block) {
  return TD_ROUND_UP(block->bytes, TD_IMAGE_ALIGNMENT);
}

static void leave_bundle(td_block *block) {
  td_bundle *bundle = block->bundle;
  block->bundle = NULL;
  bundle->bytes -= bytes_in_image(block);
  if (block->shared_names) bundle->shared_bytes -= bytes_in_image(block);
  DL_DELETE(bundle->blocks, block);
  if (bundle->blocks) return;
  if (bundle->occupant.account) td_bundle_drop_image(bundle);
  td_memory_refund(bundle->place->memory, TD_OVERHEAD, sizeof *bundle);
  free(bundle);
}

// Makes `*bundle` if it is NULL. False if there is no memory for that.
static bool join_bundle(td_block *block, const td_place *place, td_bundle **bundle) {
  if (!*bundle) {
    if (!(*bundle = malloc(sizeof **bundle))) return false;
    **bundle = (td_bundle){.occupant = {.is_image = true}, .place = place};
    td_memory_charge(place->memory, TD_OVERHEAD, sizeof **bundle);
  }
  if (block->bundle) leave_bundle(block);
  block->bundle = *bundle;
  (*bundle)->bytes += bytes_in_image(block);
  if (block->shared_names) (*bundle)->shared_bytes += bytes_in_image(block);
  DL_APPEND((*bundle)->blocks, block);
  return true;
}

// An array that becomes shared leaves a private bundle, unless that has an image.
static bool may_join(const td_block *block, bool is_shared) {
  const td_bundle *old = block->bundle;
  return !old || (is_shared && !old->is_shared && !old->occupant.account);
}

void td_bundle_blocks(const td_place *place, td_blocks blocks, bool is_shared) {
  td_bundle *bundle = NULL;
  for (size_t i = 0; i < blocks.count; i++) {
    td_block *block = blocks.items[i];
    if (!block || !may_join(block, is_shared)) continue;
    if (!join_bundle(block, place, &bundle)) return;
    bundle->is_shared = is_shared;
  }
}

void td_block_count_sharing(td_block *block, int change) {
  if (block->bundle && block->shared_names) block->bundle->shared_bytes -= bytes_in_image(block);
  block->shared_names += (size_t)change;
  if (block->bundle && block->shared_names) block->bundle->shared_bytes += bytes_in_image(block);
}

// An image still has the bytes of the arrays that have been freed since it was made.
static void review_sharing(td_bundle *bundle) {
  if (bundle->shared_bytes) bundle->is_shared = bundle->shared_bytes >= TD_MAX(bundle->bytes, bundle->image.bytes);
}

void td_block_review_sharing(const td_block *block) {
  if (block->bundle) review_sharing(block->bundle);
}

void td_bundle_split(td_bundle *bundle) {
  if (bundle->is_shared || !bundle->shared_bytes) return;
  if (bundle->occupant.account && (bundle->occupant.pins || !td_bundle_image_is_spare(bundle))) return;
  if (bundle->occupant.account) td_bundle_drop_image(bundle);
  td_bundle *rest = NULL;
  for (td_block *block = bundle->blocks, *next; block; block = next) {
    next = block->next;
    if (!block->shared_names && !join_bundle(block, bundle->place, &rest)) return;
  }
  review_sharing(bundle);
}

// ---- Copies ----

static td_copy **list_of(const td_copy *copy) {
  return copy->form ? &copy->block->prepared : &copy->block->copies;
}

static td_copy *add_copy(td_copy copy) {
  td_copy *added = malloc(sizeof *added);
  if (!added) return NULL;
  *added = copy;
  LL_PREPEND2(*list_of(added), added, next_of_block);
  DL_APPEND(copy.occupant.account->copies, added);
  return added;
}

static td_status add_with_buffer(td_copy fields, td_copy **copy) {
  td_device *device = fields.device;
  size_t bytes = td_copy_bytes(&fields);
  fields.occupant.bytes = td_copy_cost(bytes);
  TD_TRY(device->calls->allocate(device, bytes, &fields.buffer));
  if (!(*copy = add_copy(fields))) {
    device->calls->release(device, fields.buffer);
    return td_out_of_memory();
  }
  td_memory_charge_buffer(fields.occupant.account, bytes);
  td_memory_charge(fields.occupant.account, TD_OVERHEAD, copy_overhead(bytes));
  return NULL;
}

td_status td_copy_create(td_block *block, td_device *device, td_memory *account, td_copy **copy) {
  return add_with_buffer((td_copy){{account}, block, device}, copy);
}

td_status td_copy_create_prepared(td_block *block, td_form *form, const td_place *place, td_copy **copy) {
  td_status status =
      add_with_buffer((td_copy){{place->memory}, block, place->device, .is_arriving = true, .form = form}, copy);
  if (status) free(form);
  return status;
}

td_status td_copy_borrow(td_block *block, td_device *device, td_memory *account, td_copy **copy) {
  td_bundle *bundle = block->bundle;
  td_buffer *buffer = NULL;
  if (!bundle->is_loading)
    TD_TRY(device->calls->borrow(device, &bundle->image, block->image_offset, block->bytes, &buffer));
  *copy = add_copy((td_copy){{account}, block, device, buffer, .is_borrowed = true, .is_arriving = bundle->is_loading});
  if (!*copy) {
    if (buffer) device->calls->give_back(device, &bundle->image, buffer);
    return td_out_of_memory();
  }
  td_memory_charge(account, TD_OVERHEAD, COPY_RECORD_BYTES);
  return NULL;
}

td_copy *td_copy_of_file(td_block *block, td_device *reader, td_buffer *buffer, td_memory *account) {
  td_copy *copy = malloc(sizeof *copy);
  if (!copy) return NULL;
  *copy = (td_copy){{account, .pins = 1}, block, reader, buffer, .is_in_file = true, .is_dropped = true};
  block->references++;
  DL_APPEND(account->copies, copy);
  td_memory_charge(account, TD_OVERHEAD, COPY_RECORD_BYTES);
  return copy;
}

static void free_copy(td_copy *copy) {
  td_memory *account = copy->occupant.account;
  td_device *device = copy->device;
  td_occupant_set_state(&copy->occupant, TD_FIXED);
  DL_DELETE(account->copies, copy);
  bool has_bytes = !copy->is_borrowed && !copy->is_in_file;
  if (has_bytes) td_memory_refund_buffer(account, td_copy_bytes(copy));
  td_memory_refund(account, TD_OVERHEAD, has_bytes ? copy_overhead(td_copy_bytes(copy)) : COPY_RECORD_BYTES);
  if (!copy->is_borrowed) device->calls->release(device, copy->buffer);
  if (copy->is_borrowed && copy->buffer) device->calls->give_back(device, &copy->block->bundle->image, copy->buffer);
  td_status_free(copy->failure);
  free(copy->form);
  free(copy);
}

static void judge_copy(td_copy *copy) {
  if (copy->is_borrowed) return;
  judge(&copy->occupant, td_copy_can_be_parked(copy) || td_copy_is_spare(copy), copy->block->place->arrays);
}

td_copy *td_copy_pin(td_copy *copy) {
  if (!copy) return NULL;
  copy->block->references++;
  if (copy->occupant.pins++) return copy;
  if (copy->is_borrowed) td_bundle_pin(copy->block->bundle);
  judge_copy(copy);
  return copy;
}

void td_copy_unpin(td_copy *copy) {
  if (!copy) return;
  td_block *block = copy->block;
  if (!--copy->occupant.pins) {
    bool is_borrowed = copy->is_borrowed;
    if (copy->is_dropped) {
      free_copy(copy);
    } else {
      judge_copy(copy);
    }
    if (is_borrowed) td_bundle_unpin(block->bundle);
  }
  td_block_release(block);
}

void td_copy_drop(td_copy *copy) {
  if (copy->is_dropped) return;
  copy->is_dropped = true;
  LL_DELETE2(*list_of(copy), copy, next_of_block);
  if (copy->occupant.pins) {
    td_occupant_set_state(&copy->occupant, TD_PINNED);
  } else {
    free_copy(copy);
  }
}

void td_copy_fail(td_copy *copy, td_status cause) {
  if (copy->occupant.pins && !copy->failure) copy->failure = td_status_clone(cause);
  td_copy_drop(copy);
}

void td_copies_drop_spare(td_memory *account, const td_device *device) {
  for (td_copy *copy = account->copies, *next; copy; copy = next) {
    next = copy->next;
    if (copy->device == device && !copy->is_dropped && td_copy_is_spare(copy)) td_copy_drop(copy);
  }
}

// ---- Blocks ----

td_block *td_block_create(const td_place *place, size_t bytes) {
  td_block *block = malloc(sizeof *block);
  if (!block) return NULL;
  *block = (td_block){.references = 1, .bytes = bytes, .place = place, .edition = ++place->arrays->editions};
  td_memory_charge(place->memory, TD_OVERHEAD, TD_BLOCK_RECORD_BYTES);
  return block;
}

void td_block_overwrite(td_block *block) {
  block->edition = ++block->place->arrays->editions;
  block->spans_lanes = false;
  while (block->prepared) td_copy_drop(block->prepared);
}

void td_block_release(td_block *block) {
  if (!block || --block->references) return;
  while (block->prepared) td_copy_drop(block->prepared);
  while (block->copies) td_copy_drop(block->copies);
  if (block->bundle) leave_bundle(block);
  td_stored_file_release(block->file);
  td_status_free(block->loss);
  td_status_free(block->parking_failure);
  td_memory_refund(block->place->memory, TD_OVERHEAD, TD_BLOCK_RECORD_BYTES);
  free(block);
}

void td_block_lose(td_block *block, td_status cause) {
  if (!block->loss) block->loss = td_status_clone(cause);
  while (block->copies) td_copy_fail(block->copies, cause);
}

void td_block_set_file(td_block *block, td_stored_file *file, uint64_t offset, uint64_t checksum) {
  td_stored_file_retain(file);
  td_stored_file_release(block->file);
  td_status_free(block->loss);
  block->loss = NULL;
  block->file = file;
  block->file_offset = offset;
  block->checksum = checksum;
  for (td_copy *copy = block->copies; copy; copy = copy->next_of_block) judge_copy(copy);
  if (td_bundle_has_image(block->bundle)) judge_image(block->bundle);
}

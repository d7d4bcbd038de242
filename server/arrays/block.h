// The bytes of an array, as a set of copies: in buffers, in an image, in a file.
//
// A block that is not published has one copy, which moves to where it is needed. A published one never changes, and
// gains copies. It is backed by one that only the server can write, and all further copies are made from such a one.
#pragma once

#include "server/arrays/arrays.h"
#include "server/store/file.h"

// What takes room in a memory: a copy or an image.
typedef struct td_occupant {
  td_memory *account;
  uint64_t bytes;
  size_t pins;
  // How its account counts it. An idle one is in its whole's list.
  enum { TD_FIXED, TD_IDLE, TD_PINNED, TD_LEAVING } state;
  bool is_image;
  uint64_t survey;   // The last that found it.
  uint64_t used_ms;  // By the loop's clock.
  struct td_occupant *prev, *next;
} td_occupant;

// What a prepared copy holds in place of its block's own bytes: a form that a plan has made of it and of other blocks.
typedef struct td_form {
  uint8_t recipe[TD_RECIPE_BYTES];
  size_t bytes, weight_count;
  uint64_t editions[];  // Of all those blocks.
} td_form;

// A buffer, which is valid only on its own td_device.
typedef struct td_copy {
  td_occupant occupant;
  struct td_block *block;
  td_device *device;
  td_buffer *buffer;
  bool is_borrowed;   // From the image of the block's bundle. Its pins are the image's too.
  bool is_in_file;    // Its device only reads from there. It is dropped from the start.
  bool is_arriving;   // A move, or the run that prepares it, has yet to fill it.
  bool is_dropped;    // The block no longer has it, and it goes with its last pin.
  td_status failure;  // Why it does not hold the bytes.
  td_form *form;      // NULL unless it is prepared.
  struct td_copy *next_of_block, *prev, *next;
} td_copy;

// The arrays of a name. An image of them lets all devices on one memory use one copy.
typedef struct td_bundle {
  td_occupant occupant;  // Of the image. It has an account while that is there or is being made.
  const td_place *place;
  struct td_block *blocks;
  uint64_t bytes;         // That an image of them needs.
  uint64_t shared_bytes;  // The part of that which shared names have.
  td_image image;
  // Whoever borrows an array can read its whole image. So other users may only if all of it was shared, when any last
  // was.
  bool is_shared;
  bool is_loading;
  bool has_failed;  // To load. What there is of the image goes with its last pin.
  bool cannot_be_made;
  uint64_t survey;  // The last that missed one of them, and who is to pay for an image. NULL for no image.
  td_memory *payer;
} td_bundle;

// A value refers to it, and so does each pin, which may outlast the value.
typedef struct td_block {
  size_t references, bytes;
  size_t values;          // Those of the references that are no pins.
  const td_place *place;  // Its owner's.
  td_copy *copies, *prepared;
  uint64_t edition;     // No other block has had this number, and it changes when the bytes do.
  bool was_published;   // Other clients may use it.
  bool spans_lanes;     // Runs on several of its client's devices may use it at one time.
  size_t shared_names;  // How often it occurs in those.
  bool is_entry;        // Of a queue. It is not parked, since a run that has begun may want it.
  td_status loss;       // Why it has no bytes any more.
  td_status parking_failure;

  td_stored_file *file;
  uint64_t file_offset, checksum;
  td_bundle *bundle;
  uint64_t image_offset;
  struct td_block *prev, *next;  // In the bundle.

  uint64_t survey;  // The last that missed it, and who is to pay for the copy.
  td_memory *payer;
  uint32_t number_in_file;  // Among those that a saving has listed, which counts as a survey.
} td_block;

// One for each leaf of some values. A token's is NULL.
typedef struct td_blocks {
  size_t count;
  td_block **items;
} td_blocks;

// What a block without a copy is charged, what a copy of so many bytes is, and the sum.
#define TD_BLOCK_RECORD_BYTES (sizeof(td_block) + 16)
uint64_t td_copy_cost(size_t bytes);
uint64_t td_block_cost(size_t bytes);

// It has no copy yet. NULL if there is no memory.
td_block *td_block_create(const td_place *place, size_t bytes);
// Accepts NULL.
void td_block_release(td_block *block);
// For when its memory is given to a result.
void td_block_overwrite(td_block *block);
// Drops all its copies.
void td_block_lose(td_block *block, td_status cause);
// Takes the place of any file that it had. A block that was lost has its bytes again.
void td_block_set_file(td_block *block, td_stored_file *file, uint64_t offset, uint64_t checksum);

// NULL if it has none there.
static inline td_copy *td_block_copy_on(const td_block *block, const td_device *device) {
  td_copy *copy = block->copies;
  while (copy && copy->device != device) copy = copy->next_of_block;
  return copy;
}
// A whole one that only the server can write, or NULL.
td_copy *td_block_trusted_copy(const td_block *block);
// Whether the server has the bytes anywhere: in such a copy, an image or a file.
bool td_block_is_backed(const td_block *block);
// Whether it has them where no device's fault can reach, besides in `copy`, which may be NULL.
bool td_block_is_safe(const td_block *block, const td_copy *copy);

// ---- Copies ----

static inline bool td_place_is_trusted(const td_place *place) {
  return place->device == place->arrays->places[place->number].device;
}

// What takes the room for its bytes.
static inline td_occupant *td_copy_occupant(td_copy *copy) {
  return copy->is_borrowed ? &copy->block->bundle->occupant : &copy->occupant;
}

static inline size_t td_copy_bytes(const td_copy *copy) {
  return copy->form ? copy->form->bytes : copy->block->bytes;
}

// Whether only the server can write it.
bool td_copy_is_trusted(const td_copy *copy);
// With a new buffer, which holds anybody's old bytes. The caller has checked that there is room.
TD_MUST_USE td_status td_copy_create(td_block *block, td_device *device, td_memory *account, td_copy **copy);
// The same, for a form of the block. It is arriving. Takes `form`, which is from malloc.
TD_MUST_USE td_status td_copy_create_prepared(td_block *block, td_form *form, const td_place *place, td_copy **copy);
// From the block's image. If that is loading, the copy is arriving and has no buffer yet. `account` pays for the
// record.
TD_MUST_USE td_status td_copy_borrow(td_block *block, td_device *device, td_memory *account, td_copy **copy);
// For the file reader. It is pinned, and takes the buffer unless there is no memory for it.
td_copy *td_copy_of_file(td_block *block, td_device *reader, td_buffer *buffer, td_memory *account);
// A copy that is pinned stays where it is, and keeps its block. Both accept NULL.
td_copy *td_copy_pin(td_copy *copy);
void td_copy_unpin(td_copy *copy);
// Takes it from its block.
void td_copy_drop(td_copy *copy);
// The same, and tells those who have pinned it why.
void td_copy_fail(td_copy *copy, td_status cause);
// Whether nothing is lost if it is dropped.
bool td_copy_is_spare(const td_copy *copy);
bool td_copy_can_be_parked(const td_copy *copy);
// Drops the spare copies on a device that an account pays for.
void td_copies_drop_spare(td_memory *account, const td_device *device);

void td_occupant_set_state(td_occupant *occupant, int state);

// ---- Bundles ----

#define TD_IMAGE_ALIGNMENT 256

// Makes one bundle of the blocks that have none. Without memory for it, they are only never put in an image.
void td_bundle_blocks(const td_place *place, td_blocks blocks, bool is_shared);
// For a shared name that comes or goes: call the first for all of its blocks, and then the second.
void td_block_count_sharing(td_block *block, int change);
void td_block_review_sharing(const td_block *block);
// If only some of its arrays are shared, this parts them from the others, unless the image has to stay.
void td_bundle_split(td_bundle *bundle);
static inline bool td_bundle_has_image(const td_bundle *bundle) {
  return bundle && bundle->occupant.account && !bundle->is_loading && !bundle->has_failed;
}
// Whether nothing is lost if its image is dropped.
bool td_bundle_image_is_spare(const td_bundle *bundle);
// Raises what its image is charged.
void td_bundle_charge_up_to(td_bundle *bundle, uint64_t bytes);
// It must not be pinned.
void td_bundle_drop_image(td_bundle *bundle);
void td_bundle_pin(td_bundle *bundle);
void td_bundle_unpin(td_bundle *bundle);

#include "server/arrays/saving.h"

#include <stdlib.h>

#include "core/base/nibbles.h"

// ---- Saving ----

typedef struct listing {
  td_saving *saving;
  const td_place *place;
  td_value *const *values;
  td_blocks blocks;  // Each once.
} listing;

static void list_leaf(listing *self, const td_value *leaf, size_t position) {
  td_stored *stored = &self->saving->stored;
  td_block *block = leaf->block;
  if (block->survey != self->place->arrays->surveys) {
    block->survey = self->place->arrays->surveys;
    block->number_in_file = (uint32_t)self->blocks.count;
    if (stored->keys) stored->keys[self->blocks.count] = stored->contents.leaf_names[position];
    stored->arrays[self->blocks.count] = &leaf->shape;
    self->blocks.items[self->blocks.count++] = block;
  }
  stored->contents.leaves[stored->contents.n_leaves++] = block->number_in_file;
}

static td_status list_arrays(void *context) {
  listing *self = context;
  td_arena *arena = &self->saving->arena;
  td_stored *stored = &self->saving->stored;
  size_t most = 0, count = 0;
  for (size_t i = 0; i < stored->value_count; i++) most += self->values[i]->node_count;
  td_value **leaves = TD_NEW(arena, td_value *, most);
  stored->values = TD_NEW(arena, const td_shape *, stored->value_count);
  for (size_t i = 0; i < stored->value_count; i++) {
    stored->values[i] = &self->values[i]->shape;
    count += td_value_leaves(self->values[i], leaves + count);
  }
  self->blocks.items = TD_NEW(arena, td_block *, count);
  stored->arrays = TD_NEW(arena, const td_shape *, count);
  if (stored->contents.n_leaf_names) stored->keys = TD_NEW(arena, const char *, count);
  stored->contents.leaves = TD_NEW(arena, uint32_t, count);
  self->place->arrays->surveys++;
  for (size_t i = 0; i < count; i++) {
    if (leaves[i]->block) list_leaf(self, leaves[i], i);
  }
  stored->contents.n_checksums = self->blocks.count;
  stored->contents.checksums = TD_NEW(arena, uint64_t, self->blocks.count);
  return NULL;
}

td_status td_saving_prepare(td_saving *saving, const td_place *place, td_file_owner owner, td_file_name name,
                            size_t count, td_value *const *values) {
  listing listed = {saving, place, values};
  saving->stored.value_count = count;
  TD_TRY(td_arena_guard(&saving->arena, list_arrays, &listed));
  if (!(saving->move = td_move_create(place, listed.blocks.count))) return td_out_of_memory();
  td_memory_charge(saving->move->account, TD_RECORDS, saving->charged_bytes = saving->arena.bytes);
  uint64_t offset = saving->stored.contents.data_offset = td_stored_data_offset(&saving->stored);
  for (size_t i = 0; i < listed.blocks.count; offset += listed.blocks.items[i++]->bytes) {
    TD_TRY(td_move_add(saving->move, listed.blocks.items[i], NULL, offset));
  }
  saving->file = td_stored_file_create(place->arrays->store, owner, name, offset);
  return saving->file ? NULL : td_out_of_memory();
}

static td_status complete(td_disk_job *job) {
  td_saving *self = TD_CONTAINER(job, td_saving, job);
  return td_stored_complete(self->file, &self->stored, &self->file_bytes);
}

static void on_completed(td_disk_job *job, td_status status) {
  td_saving *self = TD_CONTAINER(job, td_saving, job);
  if (!status) td_stored_file_resize(self->file, self->file_bytes);
  self->done(self, status);
}

static void on_written(td_move *move, td_status status) {
  td_saving *self = move->context;
  if (status) {
    self->done(self, status);
    return;
  }
  for (size_t i = 0; i < move->count; i++) self->stored.contents.checksums[i] = move->items[i].checksum;
  self->job = (td_disk_job){complete, on_completed};
  td_store_start_job(self->file->store, &self->job);
}

void td_saving_start(td_saving *saving) {
  td_move *move = saving->move;
  move->file = saving->file;
  move->done = on_written;
  move->context = saving;
  move->is_cancelled = saving->is_cancelled;
  td_move_start(move);
}

void td_saving_back_blocks(const td_saving *saving) {
  const td_move *move = saving->move;
  for (const td_move_item *item = move->items; item < move->items + move->count; item++) {
    td_block *block = item->block;
    if (block->file && block->file->is_in_place && !block->file->failure) continue;
    // An executor may have given other bytes to another publish meanwhile.
    if (!td_copy_is_trusted(item->from) && td_block_is_backed(block)) continue;
    td_block_set_file(block, saving->file, item->offset, item->checksum);
  }
}

void td_saving_close(td_saving *saving) {
  if (saving->move) td_memory_refund(saving->move->account, TD_RECORDS, saving->charged_bytes);
  td_move_free(saving->move);
  td_stored_file_release(saving->file);
  td_arena_free(&saving->arena);
  *saving = (td_saving){0};
}

// ---- Restoring ----

uint64_t td_stored_records_cost(const td_stored *stored) {
  uint64_t bytes = stored->contents.n_checksums * TD_BLOCK_RECORD_BYTES;
  for (size_t i = 0; i < stored->value_count; i++) bytes += td_value_records_cost(stored->values[i]);
  return bytes;
}

static td_status make_blocks(const td_stored *stored, td_stored_file *file, const td_place *place, td_block **blocks) {
  uint64_t offset = stored->contents.data_offset;
  for (size_t i = 0; i < stored->contents.n_checksums; offset += blocks[i++]->bytes) {
    if (!(blocks[i] = td_block_create(place, td_shape_device_bytes(stored->arrays[i])))) return td_out_of_memory();
    td_block_set_file(blocks[i], file, offset, stored->contents.checksums[i]);
  }
  return NULL;
}

// Writes a block or NULL for each leaf, and returns where that ends.
static td_block **choose_blocks(const td_shape *shape, td_block *const *blocks, const uint32_t **next,
                                td_block **given) {
  if (shape->type != TD_TUPLE) *given++ = td_shape_is_array(shape) ? blocks[*(*next)++] : NULL;
  for (size_t i = 0; i < shape->tuple_size; i++) given = choose_blocks(&shape->elements[i], blocks, next, given);
  return given;
}

td_status td_stored_make_values(const td_stored *stored, td_stored_file *file, const td_place *place,
                                td_value **values) {
  size_t count = stored->contents.n_checksums, most_leaves = 1;
  for (size_t i = 0; i < stored->value_count; i++)
    most_leaves = TD_MAX(most_leaves, td_shape_leaf_count(stored->values[i]));
  td_block **blocks = (td_block **)calloc(count + most_leaves, sizeof *blocks);
  if (!blocks) return td_out_of_memory();
  td_status status = make_blocks(stored, file, place, blocks);
  const uint32_t *next = stored->contents.leaves;
  for (size_t i = 0; i < stored->value_count && !status; i++) {
    choose_blocks(stored->values[i], blocks, &next, blocks + count);
    status = td_value_create(place, stored->values[i], blocks + count, &values[i]);
  }
  for (size_t i = 0; i < count; i++) td_block_release(blocks[i]);
  free((void *)blocks);
  return status;
}

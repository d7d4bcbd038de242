#include "server/arrays/move.h"

#include <stdlib.h>

#include "server/arrays/file_reader.h"
#include "server/store/checksum.h"

enum {
  // The loop copies one in well under a millisecond.
  MOST_CHUNK_BYTES = 1 << 20,
  LEAST_CHUNK_BYTES = 64 << 10,
  // A move takes a small part of its size for its chunks.
  CHUNKS_PER_MOVE = 32,
  CHUNK_PIECES = 64,
};

typedef struct piece {
  td_move_item *item;
  size_t offset, bytes;
} piece;

// Pieces from one device.
typedef struct chunk {
  td_move *move;
  td_read read;
  td_disk_job job;
  size_t count, bytes;
  piece pieces[CHUNK_PIECES];
  td_buffer_range ranges[CHUNK_PIECES];
  char *data;
} chunk;

// One chunk is filled from the source while the other is drained.
typedef struct td_move_state {
  chunk chunks[2];
  size_t chunk_bytes, filled, drained;
  bool is_filling, is_draining;
  size_t next_item, next_offset;
  td_populate populate;  // Has how much of the draft has been.
  td_checksum *written_sum;
  td_status status;
} move_state;

bool td_blocks_are_in_transit(td_blocks blocks) {
  for (size_t i = 0; i < blocks.count; i++) {
    if (blocks.items[i] && td_block_is_in_transit(blocks.items[i])) return true;
  }
  return false;
}

static size_t record_bytes(size_t capacity) {
  return sizeof(td_move) + capacity * sizeof(td_move_item) + sizeof(move_state);
}

td_move *td_move_create(const td_place *place, size_t capacity) {
  td_move *move = calloc(1, record_bytes(capacity));
  if (!move) return NULL;
  move->arrays = place->arrays;
  move->account = place->memory->host;
  move->capacity = capacity;
  move->state = (move_state *)(move->items + capacity);
  td_memory_charge(move->account, TD_RECORDS, record_bytes(capacity));
  return move;
}

// NULL if it is the file.
static td_status find_source(td_block *block, td_copy **source) {
  if ((*source = td_block_trusted_copy(block))) return NULL;
  if (td_bundle_has_image(block->bundle)) {
    const td_place *place = block->bundle->place;
    return td_copy_borrow(block, place->arrays->places[place->number].device, place->memory, source);
  }
  if (block->file) return NULL;
  for (*source = block->copies; (*source)->is_arriving;) *source = (*source)->next_of_block;
  return NULL;
}

td_status td_move_add(td_move *move, td_block *block, td_copy *to, uint64_t offset) {
  if (block->loss) return td_status_clone(block->loss);
  td_copy *from = NULL;
  TD_TRY(find_source(block, &from));
  if (!td_copy_pin(from)) TD_TRY(td_file_reader_add(&move->file_reader, block, move->account, &from));
  block->references++;
  move->items[move->count++] = (td_move_item){block, from, td_copy_pin(to), offset};
  move->bytes += block->bytes;
  if (from->is_in_file) move->bytes_from_files += block->bytes;
  return NULL;
}

td_status td_move_add_copy(td_move *move, td_block *block, td_memory *account, td_copy **copy) {
  TD_TRY(td_copy_create(block, move->device, account, copy));
  (*copy)->is_arriving = true;
  td_status status = td_move_add(move, block, *copy, 0);
  if (status) td_copy_drop(*copy);
  return status;
}

void td_move_free(td_move *move) {
  if (!move) return;
  for (td_move_item *item = move->items; item < move->items + move->count; item++) {
    td_copy_unpin(item->from);
    td_copy_unpin(item->to);
    td_block_release(item->block);
  }
  td_memory_refund(move->account, TD_RECORDS, record_bytes(move->capacity));
  free(move);
}

static void advance(td_move *move);

static void keep_failure(move_state *state, td_status status) {
  if (state->status) {
    td_status_free(status);
  } else {
    state->status = status;
  }
}

static bool ends_item(const piece *part) {
  return part->offset + part->bytes == part->item->block->bytes;
}

// ---- Filling ----

static void on_read(td_command *command) {
  td_move *move = TD_CONTAINER(command, chunk, read.command)->move;
  move->state->is_filling = false;
  move->state->filled++;
  keep_failure(move->state, command->status);
  advance(move);
}

static void cut_pieces(td_move *move, chunk *self) {
  move_state *state = move->state;
  self->count = self->bytes = 0;
  while (state->next_item < move->count && self->count < CHUNK_PIECES && self->bytes < state->chunk_bytes) {
    td_move_item *item = &move->items[state->next_item];
    piece part = {item, state->next_offset,
                  TD_MIN(item->block->bytes - state->next_offset, state->chunk_bytes - self->bytes)};
    if (part.bytes && self->count && item->from->device != self->pieces[0].item->from->device) return;
    if (part.bytes) self->pieces[self->count++] = part;
    self->bytes += part.bytes;
    state->next_item += ends_item(&part);
    state->next_offset = ends_item(&part) ? 0 : part.offset + part.bytes;
  }
}

static void fill(td_move *move, chunk *self) {
  cut_pieces(move, self);
  if (!self->count) return;
  move->state->is_filling = true;
  const td_copy *first = self->pieces[0].item->from;
  for (size_t i = 0; i < self->count; i++) {
    const piece *part = &self->pieces[i];
    self->ranges[i] = (td_buffer_range){part->item->from->buffer, part->offset, part->bytes};
  }
  self->read = (td_read){{on_read}, self->count, self->ranges, self->data};
  first->device->calls->read(first->device, &self->read);
}

// ---- Draining ----

static void end_draining(chunk *self, td_status status) {
  td_move *move = self->move;
  for (size_t i = 0; i < self->count && move->on_item && !status; i++) {
    if (ends_item(&self->pieces[i])) move->on_item(move, self->pieces[i].item);
  }
  move->state->is_draining = false;
  move->state->drained++;
  keep_failure(move->state, status);
  advance(move);
}

static void on_written(td_command *command) {
  end_draining(TD_CONTAINER(command, chunk, read.command), command->status);
}

// The items lie in a row.
static td_status write_file(td_disk_job *job) {
  const chunk *self = TD_CONTAINER(job, chunk, job);
  td_checksum *sum = self->move->state->written_sum;
  const char *data = self->data;
  for (const piece *part = self->pieces; part < self->pieces + self->count; data += part++->bytes) {
    td_checksum_add(sum, (td_bytes){data, part->bytes});
    if (ends_item(part)) part->item->checksum = td_checksum_take(sum);
  }
  const piece *first = self->pieces;
  return td_stored_file_write(self->move->file, first->item->offset + first->offset,
                              (td_bytes){self->data, self->bytes});
}

static void on_file_written(td_disk_job *job, td_status status) {
  end_draining(TD_CONTAINER(job, chunk, job), status);
}

static void on_populated(td_command *command) {
  move_state *state = TD_CONTAINER(command, move_state, populate.command);
  state->is_draining = false;
  keep_failure(state, command->status);
  advance(state->chunks[0].move);
}

// Only a little ahead, as the sources may be freed while the draft grows. False if the chunk's part is ready.
static bool populate_draft(td_move *move, const chunk *self) {
  const piece *last = &self->pieces[self->count - 1];
  size_t end = last->item->offset + last->offset + last->bytes;
  if (!move->draft || !move->device->calls->populate || end <= move->state->populate.bytes) return false;
  move->state->populate = (td_populate){{on_populated}, move->draft, end + 2 * MOST_CHUNK_BYTES};
  move->device->calls->populate(move->device, &move->state->populate);
  return true;
}

static void drain(td_move *move, chunk *self) {
  move->state->is_draining = true;
  if (populate_draft(move, self)) return;
  if (move->file) {
    self->job = (td_disk_job){write_file, on_file_written};
    td_store_start_job(move->arrays->store, &self->job);
    return;
  }
  td_device *device = move->device;
  const char *data = self->data;
  for (size_t i = 0; i < self->count; data += self->pieces[i++].bytes) {
    const piece *part = &self->pieces[i];
    const td_copy *to = part->item->to;
    self->ranges[i] = (td_buffer_range){to ? to->buffer : move->draft, part->item->offset + part->offset, 1};
    device->calls->write(device, self->ranges[i].buffer, self->ranges[i].offset, (td_bytes){data, part->bytes});
  }
  // A write that fails shows only in a later command, and the source may be dropped next. So a byte of each is read
  // back, which also keeps writes from piling up.
  self->read = (td_read){{on_written}, self->count, self->ranges, self->data};
  device->calls->read(device, &self->read);
}

// ---- The whole ----

static void finish(td_move *move) {
  move_state *state = move->state;
  td_arrays *arrays = move->arrays;
  free(state->chunks[0].data);
  free(state->written_sum);
  td_memory_refund(move->account, TD_RECORDS, 2 * state->chunk_bytes);
  arrays->moves--;
  move->done(move, state->status);
  arrays->has_moved = true;
}

static void advance(td_move *move) {
  move_state *state = move->state;
  if (!state->status && move->is_cancelled && *move->is_cancelled) {
    state->status = td_error(TD_CANCELLED, "the move was cancelled");
  }
  if (!state->status && !state->is_draining && state->drained < state->filled) {
    drain(move, &state->chunks[state->drained % 2]);
  }
  if (!state->status && !state->is_filling && state->filled - state->drained < 2) {
    fill(move, &state->chunks[state->filled % 2]);
  }
  if (!state->is_filling && !state->is_draining) finish(move);
}

static void on_nothing_read(td_command *command) {
  finish(TD_CONTAINER(command, chunk, read.command)->move);
}

static td_status prepare(td_move *move) {
  move_state *state = move->state;
  size_t bytes =
      TD_MIN(TD_MAX(move->bytes / CHUNKS_PER_MOVE, TD_MIN(move->bytes, LEAST_CHUNK_BYTES)), MOST_CHUNK_BYTES);
  if (!(state->chunks[0].data = malloc(2 * bytes + 1))) return td_out_of_memory();
  state->chunks[1].data = state->chunks[0].data + bytes;
  state->chunk_bytes = bytes;
  td_memory_charge(move->account, TD_RECORDS, 2 * bytes);
  return move->file && !(state->written_sum = td_checksum_create()) ? td_out_of_memory() : NULL;
}

void td_move_start(td_move *move) {
  move_state *state = move->state;
  move->start_time = uv_hrtime();
  move->arrays->moves++;
  state->chunks[0].move = state->chunks[1].move = move;
  state->status = prepare(move);
  if (!state->status && move->bytes) {
    fill(move, &state->chunks[0]);
    return;
  }
  // So that it ends in a later turn all the same.
  td_device *device = move->arrays->parking;
  state->chunks[0].read = (td_read){{on_nothing_read}};
  device->calls->read(device, &state->chunks[0].read);
}

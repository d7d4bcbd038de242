#include "server/arrays/parking.h"

static void end_item(const td_move_item *item, td_status status) {
  td_copy *from = item->from;
  item->to->is_arriving = false;
  if (status) td_copy_fail(item->to, status);
  bool was_leaving = from->occupant.state == TD_LEAVING;
  if (was_leaving) td_occupant_set_state(&from->occupant, TD_PINNED);
  if (!status && (was_leaving || td_memory_is_host(from->occupant.account))) td_copy_drop(from);
}

static void on_parked(td_move *move, td_status status) {
  const td_copy *first = move->count ? move->items[0].from : NULL;
  if (first && !status) {
    td_arrays_note_move(move->arrays, TD_PARKED, first->occupant.account, move->bytes, move->start_time);
  }
  for (size_t i = 0; i < move->count; i++) end_item(&move->items[i], status);
  // Another try would fail too, and whoever waits for the room would try for ever.
  for (size_t i = 0; i < move->count && status; i++) {
    td_block *block = move->items[i].block;
    if (!block->parking_failure) block->parking_failure = td_status_clone(status);
  }
  td_status_free(status);
  td_move_free(move);
}

td_move *td_parking_create(const td_place *place, size_t capacity) {
  td_move *move = td_move_create(place, capacity);
  if (!move) return NULL;
  move->device = place->arrays->parking;
  move->done = on_parked;
  return move;
}

static bool is_replaced_at_once(const td_block *block) {
  return block->copies && td_memory_is_host(block->place->memory) && !block->copies->occupant.pins;
}

static void forget_failure(td_block *block) {
  td_status_free(block->parking_failure);
  block->parking_failure = NULL;
}

td_status td_blocks_make_safe(td_blocks blocks, td_parking_progress *progress) {
  enum { BATCH_BYTES = 64 << 20 };
  *progress = (td_parking_progress){0};
  td_move *move = NULL;
  td_status status = NULL;
  for (size_t i = 0; i < blocks.count && !status && !(move && move->bytes >= BATCH_BYTES); i++) {
    td_block *block = blocks.items[i];
    if (!block || td_block_is_safe(block, NULL)) continue;
    td_memory *host = block->place->memory->host;
    uint64_t cost = td_copy_cost(block->bytes), besides = is_replaced_at_once(block) ? cost : 0;
    if (block->loss || block->parking_failure) {
      status = td_status_clone(block->loss ? block->loss : block->parking_failure);
    } else if (td_block_is_in_transit(block) || td_block_copy_on(block, block->place->arrays->parking)) {
      progress->is_moving = true;
    } else if (!td_memory_make_room_for(host, cost - besides, besides)) {
      progress->lacking_bytes = cost - besides;
      progress->lacking_besides = besides;
      break;
    } else {
      if (!move) move = td_parking_create(block->place, blocks.count - i);
      status = move ? td_move_add_copy(move, block, host, &(td_copy *){0}) : td_out_of_memory();
    }
  }
  if (move) td_move_start(move);
  progress->is_moving |= move != NULL;
  for (size_t i = 0; i < blocks.count && status; i++) {
    if (blocks.items[i]) forget_failure(blocks.items[i]);
  }
  return status;
}

#include "server/calls/transfer.h"

#include <stdlib.h>

#include "core/base/nibbles.h"
#include "server/arrays/shape_message.h"
#include "server/calls/admission.h"
#include "server/calls/calls.h"
#include "server/calls/pinning.h"
#include "server/net/ring.h"
#include "server/state/binding.h"

enum {
  CHUNK_BYTES = 256 << 10,
  CHUNK_RANGES = 64,
  // The most data that is read ahead of the socket, and so the most that a small response waits behind.
  WINDOW_BYTES = 2 * CHUNK_BYTES,
  // Setting up a ring costs about as much as moving this through the socket.
  BYTES_BEFORE_RING = 4 << 20,
};

static void consider_ring(td_client *client, uint64_t bytes_left) {
  if (bytes_left >= TD_RING_LEAST_BYTES && client->bytes_in + client->bytes_out + bytes_left >= BYTES_BEFORE_RING) {
    td_connection_offer_ring(&client->connection);
  }
}

// The client's ring, if the device can copy to it and from it by itself. Otherwise NULL.
static const td_shared_memory *pinned_ring(const td_client *client, td_device *device) {
  const td_connection_ring *ring = client->connection.ring;
  return ring && device->calls->pin && device->calls->pin(device, &ring->memory) ? &ring->memory : NULL;
}

// ---- To the device ----

static td_status create_value(td_request *request) {
  td_transfer *transfer = (td_transfer *)request;
  return td_data_cursor_create(&transfer->cursor, td_request_scratch(request), td_request_place(request),
                               transfer->shape);
}

static td_status keep_shape(void *context) {
  td_transfer *transfer = context;
  transfer->shape = td_shape_copy(&transfer->kept, transfer->shape);
  td_request_charge(&transfer->request, transfer->kept.bytes);
  return NULL;
}

static td_status expect_value(td_transfer *transfer, const Td__ShapeProto *proto, bool is_entry) {
  td_request *request = &transfer->request;
  TD_TRY(td_shape_from_proto(td_request_scratch(request), proto, &transfer->shape));
  const td_shape *shape = transfer->shape;
  if (td_shape_total_device_bytes(shape) != request->data_bytes) {
    return td_invalid("%s has %zu bytes, but the request states %" PRIu64, td_shape_brief(shape).text,
                      td_shape_total_device_bytes(shape), request->data_bytes);
  }
  TD_TRY(td_check_new_parts(td_shape_part_count(shape), "the value"));
  td_need need = {td_request_place(request)->memory, td_value_cost(shape), "the value", create_value, is_entry};
  td_status status = td_request_admit(request, need);
  if (status) return td_status_append(status, "; the value is %s", td_shape_brief(shape).text);
  return request->detour ? td_arena_guard(&transfer->kept, keep_shape, transfer) : NULL;
}

td_status td_transfer_expect(td_transfer *transfer, const Td__ShapeProto *proto) {
  return expect_value(transfer, proto, true);
}

static void on_room(td_command *command) {
  td_client *client = TD_CONTAINER(command, td_client, room);
  client->awaits_room = false;
  td_client_hold(client, false);
  td_wake_all(&client->service->short_of_memory);
  td_client_release(client);
}

// The wait is for copies that are under way, and never for a run.
static void await_room(td_client *client, td_device *device) {
  if (client->awaits_room) return;
  client->awaits_room = true;
  td_client_hold(client, true);
  client->references++;
  client->room = (td_command){on_room};
  device->calls->await_room(device, &client->room);
}

typedef struct slot_write {
  td_write write;
  td_client *client;
  uint8_t slot;
} slot_write;

static void end_slot_write(td_command *command) {
  slot_write *done = (slot_write *)command;
  td_connection_release_slot(&done->client->connection, done->slot);
  td_client_release(done->client);
  free(done);
}

// False unless the bytes lie in the slot that is being read, and the device takes them from there.
static bool write_from_slot(td_client *client, td_device *device, td_buffer_range range, const char *source) {
  const td_connection_ring *ring = client->connection.ring;
  uint8_t slot = ring && range.bytes >= TD_RING_LEAST_BYTES ? ring->slot_being_read : 0;
  // Data that has waited for memory may be handed on meanwhile, from elsewhere.
  if (!slot || (uintptr_t)source - (uintptr_t)td_ring_incoming(&ring->shared, slot) >= TD_RING_SLOT_BYTES) return false;
  const td_shared_memory *pinned = pinned_ring(client, device);
  slot_write *added = pinned ? malloc(sizeof *added) : NULL;
  if (!added) return false;
  *added = (slot_write){{{end_slot_write}, range, pinned, source}, client, slot};
  client->references++;
  td_connection_hold_slot(&client->connection, slot);
  device->calls->write_pinned(device, &added->write);
  return true;
}

td_status td_transfer_receive(td_request *request, td_bytes piece) {
  td_device *device = td_request_place(request)->device;
  consider_ring(request->client, request->data_bytes_left);
  for (size_t done = 0; done < piece.size;) {
    td_buffer_range range = td_data_cursor_next(&((td_transfer *)request)->cursor, piece.size - done);
    td_bytes part = {(const char *)piece.data + done, range.bytes};
    done += range.bytes;
    if (write_from_slot(request->client, device, range, part.data)) continue;
    if (!device->calls->write(device, range.buffer, range.offset, part)) await_room(request->client, device);
  }
  return NULL;
}

void td_transfer_destroy(td_request *request) {
  td_data_cursor_close(&((td_transfer *)request)->cursor);
  td_arena_free(&((td_transfer *)request)->kept);
}

static td_status start_upload(td_request *request, const void *message) {
  const Td__TransferToServer *call = message;
  TD_TRY(td_request_bind_one(request, (td_handles){0}, call->handle, call->device));
  return expect_value((td_transfer *)request, call->shape, false);
}

static td_status end_upload(td_request *request) {
  td_slot_set_value(request->outputs[0], ((td_transfer *)request)->cursor.value);
  td_request_finish(request, NULL);
  return NULL;
}

const td_call td_transfer_to_server_call = {.bytes = sizeof(td_transfer),
                                            .only_makes_values = true,
                                            .start = start_upload,
                                            .receive = td_transfer_receive,
                                            .advance = end_upload,
                                            .destroy = td_transfer_destroy};

// ---- To the client ----

typedef struct chunk {
  td_read read;
  td_request *request;
  bool is_last;
  uint8_t slot;  // If not 0, the data goes there.
  size_t bytes;
  td_buffer_range ranges[CHUNK_RANGES];
  char data[];
} chunk;

// What goes straight to a slot costs the server nothing, and the slots bound it.
static size_t staged_bytes(const chunk *self) {
  return sizeof *self + (self->read.pinned ? 0 : self->bytes);
}

static void send_chunk(td_command *command) {
  chunk *ready = (chunk *)command;
  td_request *request = ready->request;
  td_client *client = request->client;
  if (!request->is_finished && !command->status) {
    if (ready->slot) td_connection_send_slot(&client->connection, request->id, ready->slot, ready->bytes);
    if (!ready->slot) td_connection_send(&client->connection, request->id, NULL, (td_bytes){ready->data, ready->bytes});
    client->bytes_out += ready->bytes;
    client->service->counters.bytes_out += ready->bytes;
  } else if (ready->slot) {
    td_ring_put_back(&client->connection.ring->shared, ready->slot);
  }
  if (ready->is_last || command->status) td_request_finish(request, command->status);
  client->staged_bytes -= staged_bytes(ready);
  free(ready);
  td_transfer *transfer = (td_transfer *)request;
  if (!--transfer->reads && transfer->awaits_reads && !request->is_finished) {
    transfer->awaits_reads = false;
    td_request_wait(request, &client->senders);
  }
  td_transfers_continue(client);
  td_request_release(request);
}

// False if it has to wait for a slot.
static bool read_chunk(td_transfer *transfer) {
  td_request *request = &transfer->request;
  td_connection *connection = &request->client->connection;
  uint8_t slot = 0;
  td_device *device = td_data_cursor_device(&transfer->cursor);
  // Only the reads of one device are done in order.
  if (transfer->reads && device != transfer->read_device) {
    transfer->awaits_reads = true;
    td_request_stop_waiting(request);
    return true;
  }
  consider_ring(request->client, transfer->cursor.bytes_left);
  if (transfer->cursor.bytes_left >= TD_RING_LEAST_BYTES && !td_connection_take_slot(connection, &slot)) return false;
  size_t room = TD_MIN(transfer->cursor.bytes_left, slot ? (size_t)TD_RING_SLOT_BYTES : CHUNK_BYTES);
  chunk *next = malloc(sizeof *next + (slot ? 0 : room));
  if (!next) {
    if (slot) td_ring_put_back(&connection->ring->shared, slot);
    td_request_finish(request, td_out_of_memory());
    return true;
  }
  void *destination = slot ? td_ring_outgoing(&connection->ring->shared, slot) : next->data;
  next->read =
      (td_read){{send_chunk},
                0,
                next->ranges,
                destination,
                slot && device == td_request_place(request)->device ? pinned_ring(request->client, device) : NULL};
  next->slot = slot;
  next->request = request;
  for (next->bytes = 0; next->bytes < room && next->read.range_count < CHUNK_RANGES; next->read.range_count++) {
    if (td_data_cursor_device(&transfer->cursor) != device) break;
    next->ranges[next->read.range_count] = td_data_cursor_next(&transfer->cursor, room - next->bytes);
    next->bytes += next->ranges[next->read.range_count].bytes;
  }
  next->is_last = !transfer->cursor.bytes_left;
  if (next->is_last) td_request_stop_waiting(request);
  transfer->reads++;
  transfer->read_device = device;
  request->references++;
  request->client->staged_bytes += staged_bytes(next);
  device->calls->read(device, &next->read);
  return true;
}

static void send_text(td_transfer *transfer) {
  td_bytes piece = {transfer->text.data, TD_MIN(transfer->text.size, CHUNK_BYTES)};
  td_connection_send(&transfer->request.client->connection, transfer->request.id, NULL, piece);
  transfer->text = (td_bytes){(const char *)piece.data + piece.size, transfer->text.size - piece.size};
  if (!transfer->text.size) td_request_finish(&transfer->request, NULL);
}

void td_transfers_continue(td_client *client) {
  while (client->senders && !client->connection.is_closing &&
         client->staged_bytes + td_connection_queued_bytes(&client->connection) < WINDOW_BYTES) {
    td_transfer *transfer = (td_transfer *)client->senders;
    td_request_wait(&transfer->request, &client->senders);  // They take turns.
    if (!transfer->cursor.value) {
      send_text(transfer);
    } else if (!read_chunk(transfer)) {
      return;
    }
  }
}

td_status td_transfer_send(td_transfer *transfer, Td__Response *response, td_value *value) {
  td_request *request = &transfer->request;
  if (value) td_data_cursor_open(&transfer->cursor, value);
  response->data_bytes = value ? transfer->cursor.bytes_left : transfer->text.size;
  consider_ring(request->client, transfer->cursor.bytes_left);
  TD_TRY(td_request_respond(request, response));
  if (!response->data_bytes || request->is_quiet) {
    td_request_finish(request, NULL);
    return NULL;
  }
  td_request_wait(request, &request->client->senders);
  td_transfers_continue(request->client);
  return NULL;
}

static td_status start_download(td_request *request, const void *message) {
  const Td__TransferToClient *call = message;
  TD_TRY(td_request_bind(request, (td_handles){1, &call->handle}, (td_handles){0}));
  return td_request_check_input(request, 0, false);
}

static td_status advance_download(td_request *request) {
  if (!td_request_await_inputs(request, false)) return NULL;
  td_value *value = request->inputs[0]->value;
  bool is_there = false;
  TD_TRY(td_request_pin(request, value, TD_TO_READ, &((td_transfer *)request)->cursor.pins, &is_there));
  if (!is_there) return NULL;
  Td__ShapeProto *shape = NULL;
  TD_TRY(td_value_shape_message(td_request_scratch(request), value, &shape));
  return td_transfer_send((td_transfer *)request, TD_RESPONSE(SHAPE, shape, shape), value);
}

const td_call td_transfer_to_client_call = {
    .bytes = sizeof(td_transfer), .start = start_download, .advance = advance_download, .destroy = td_transfer_destroy};

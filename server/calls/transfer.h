// Moving values' data between a connection and a device, in chunks.
#pragma once

#include "server/state/request.h"

// The head of a request that moves data in either direction.
typedef struct td_transfer {
  td_request request;
  td_data_cursor cursor;
  td_arena kept;  // Has `shape` while the request waits for memory.
  const td_shape *shape;
  size_t reads;  // Under way, all on `read_device`.
  td_device *read_device;
  bool awaits_reads;
  td_bytes text;  // To send, if there is no value.
} td_transfer;

// For an infeed entry. Makes `cursor.value` once there is memory, for the request's data to fill.
TD_MUST_USE td_status td_transfer_expect(td_transfer *transfer, const Td__ShapeProto *shape);
// These two serve as a td_call's `receive` and `destroy`.
TD_MUST_USE td_status td_transfer_receive(td_request *request, td_bytes piece);
void td_transfer_destroy(td_request *request);

// Sends the response, then the data of `value` or if that is NULL of `text`, and then finishes the request. The
// cursor's pins have been taken for the value, and have arrived.
TD_MUST_USE td_status td_transfer_send(td_transfer *transfer, Td__Response *response, td_value *value);
// Sends more of the responses' data, if the connection has room.
void td_transfers_continue(td_client *client);

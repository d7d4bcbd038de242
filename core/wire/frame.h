// The framing of proto/service.proto, and the limits that both ends keep.
#pragma once

#include "core/base/status.h"

#define TD_PROTOCOL_VERSION 1

// On the wire, little-endian: message_bytes in 4 bytes, payload_bytes in 3, slot in 1, and id in 8.
#define TD_FRAME_PREFIX_BYTES 16
// A message is buffered whole. This holds a signature with 100,000 parameters.
#define TD_MAX_MESSAGE_BYTES (8 << 20)
// All that a stranger can make the server hold.
#define TD_MAX_HELLO_BYTES 4096
// How long one transfer can keep other frames waiting.
#define TD_MAX_PAYLOAD_BYTES (1 << 20)
// Protobuf's own limit on an HloModuleProto.
#define TD_MAX_PROGRAM_BYTES INT32_MAX
// For one connection. Each costs the server a few hundred bytes.
#define TD_MAX_HANDLES (1 << 20)
#define TD_MAX_PENDING_REQUESTS (1 << 20)
#define TD_MAX_QUEUES 4096
// Of the reason in a Cancel. Each handle that the failure sticks to holds a copy.
#define TD_MAX_REASON_BYTES 4000
#define TD_MAX_PUBLISHED_NAME_BYTES 255
// Of the name in a Compile.
#define TD_MAX_PROGRAM_NAME_BYTES 255
// What one feed queue holds, unless it has a single entry.
#define TD_FEED_QUEUE_BYTES (16 << 20)

typedef struct td_frame {
  uint32_t message_bytes;  // 0 in a frame that only continues the data of `id`, and in an empty Response.
  uint32_t payload_bytes;
  uint64_t id;
  uint8_t slot;  // If not 0, the payload lies in this slot of the ring and not in the frame.
} td_frame;

// A Response that reports plain success packs to no bytes. It is told from more data by having no payload either.
static inline bool td_frame_continues(td_frame frame) {
  return frame.message_bytes == 0 && frame.payload_bytes != 0;
}

void td_frame_encode(td_frame frame, uint8_t prefix[TD_FRAME_PREFIX_BYTES]);
// Fails if a size is over its limit. The connection cannot go on after that.
TD_MUST_USE td_status td_frame_decode(const uint8_t prefix[TD_FRAME_PREFIX_BYTES], td_frame *frame);

// The fixed part bounds the number of small entries.
static inline uint64_t td_feed_cost(uint64_t data_bytes) {
  return data_bytes + 1024;
}
static inline bool td_feed_has_room(uint64_t queued_cost, uint64_t cost) {
  return queued_cost == 0 || queued_cost + cost <= TD_FEED_QUEUE_BYTES;
}

#include "core/wire/frame.h"

#include <endian.h>
#include <string.h>

#include "core/wire/ring.h"

typedef struct wire_prefix {
  uint32_t message_bytes, payload;
  uint64_t id;
} wire_prefix;
enum { SLOT_SHIFT = 24 };

void td_frame_encode(td_frame frame, uint8_t prefix[TD_FRAME_PREFIX_BYTES]) {
  wire_prefix wire = {htole32(frame.message_bytes), htole32(frame.payload_bytes | (uint32_t)frame.slot << SLOT_SHIFT),
                      htole64(frame.id)};
  memcpy(prefix, &wire, sizeof wire);
}

td_status td_frame_decode(const uint8_t prefix[TD_FRAME_PREFIX_BYTES], td_frame *frame) {
  wire_prefix wire;
  memcpy(&wire, prefix, sizeof wire);
  uint32_t payload = le32toh(wire.payload);
  *frame =
      (td_frame){le32toh(wire.message_bytes), payload % (1U << SLOT_SHIFT), le64toh(wire.id), payload >> SLOT_SHIFT};
  if (frame->message_bytes > TD_MAX_MESSAGE_BYTES) {
    return td_invalid("malformed frame: a message of %u bytes is over the limit of %d", frame->message_bytes,
                      TD_MAX_MESSAGE_BYTES);
  }
  if (frame->payload_bytes > TD_MAX_PAYLOAD_BYTES) {
    return td_invalid("malformed frame: a payload of %u bytes is over the limit of %d", frame->payload_bytes,
                      TD_MAX_PAYLOAD_BYTES);
  }
  if (frame->slot > TD_RING_MOST_SLOTS ||
      (frame->slot && (!frame->payload_bytes || frame->payload_bytes > TD_RING_SLOT_BYTES))) {
    return td_invalid("malformed frame: the ring has no slot %u with %u bytes", frame->slot, frame->payload_bytes);
  }
  return NULL;
}

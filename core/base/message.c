#include "core/base/message.h"

#include "core/base/limits.h"

void *td_message_new(td_arena *arena, const ProtobufCMessageDescriptor *descriptor) {
  void *message = td_arena_alloc(arena, 1, descriptor->sizeof_message);
  protobuf_c_message_init(descriptor, message);
  return message;
}

td_bytes td_message_pack(td_arena *arena, const ProtobufCMessage *message) {
  uint8_t *packed = TD_NEW(arena, uint8_t, protobuf_c_message_get_packed_size(message));
  return (td_bytes){packed, protobuf_c_message_pack(message, packed)};
}

bool td_read_varint(const uint8_t **at, const uint8_t *end, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 64 && *at < end; shift += 7) {
    uint8_t byte = *(*at)++;
    *value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

typedef struct wire_field {
  unsigned number, type;
  uint64_t value;              // Of a varint.
  const uint8_t *start, *end;  // Of any other's contents.
} wire_field;

// Moves `*at` past it. False if it is malformed.
static bool read_field(const uint8_t **at, const uint8_t *end, wire_field *field) {
  uint64_t key = 0, size = 0;
  bool whole = td_read_varint(at, end, &key) && key <= UINT32_MAX;
  *field = (wire_field){(unsigned)(key >> 3), key & 7};
  switch (field->type) {
  case PROTOBUF_C_WIRE_TYPE_VARINT: whole = whole && td_read_varint(at, end, &field->value); break;
  case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED: whole = whole && td_read_varint(at, end, &size); break;
  case PROTOBUF_C_WIRE_TYPE_64BIT: size = 8; break;
  case PROTOBUF_C_WIRE_TYPE_32BIT: size = 4; break;
  default: whole = false;
  }
  if (!whole || size > (uint64_t)(end - *at)) return false;
  field->start = *at;
  field->end = *at += size;
  return true;
}

static td_status check_nesting(const ProtobufCMessageDescriptor *descriptor, const uint8_t *at, const uint8_t *end,
                               int depth) {
  if (depth > TD_MAX_MESSAGE_DEPTH) return td_invalid("messages are nested more than %d deep", TD_MAX_MESSAGE_DEPTH);
  for (wire_field field; at < end;) {
    if (!read_field(&at, end, &field)) return td_invalid("malformed or truncated %s", descriptor->short_name);
    if (field.type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) continue;
    const ProtobufCFieldDescriptor *known = protobuf_c_message_descriptor_get_field(descriptor, field.number);
    if (known && known->type == PROTOBUF_C_TYPE_MESSAGE) {
      TD_TRY(check_nesting(known->descriptor, field.start, field.end, depth + 1));
    }
  }
  return NULL;
}

uint64_t td_message_peek(td_bytes bytes, unsigned outer, unsigned inner) {
  const uint8_t *at = bytes.data, *end = at + bytes.size;
  wire_field field = {0};
  while (field.number != outer) {
    if (!read_field(&at, end, &field)) return 0;
  }
  for (at = field.start, end = field.end; read_field(&at, end, &field);) {
    if (field.number == inner) return field.value;
  }
  return 0;
}

static void *allocate(void *arena, size_t size) {
  return td_arena_alloc(arena, 1, size);
}

static void keep(void *arena, void *memory) {
  (void)arena;
  (void)memory;
}

td_status td_message_unpack(td_arena *arena, const ProtobufCMessageDescriptor *descriptor, td_bytes bytes,
                            ProtobufCMessage **message) {
  const uint8_t *start = bytes.data;
  if (bytes.size) TD_TRY(check_nesting(descriptor, start, start + bytes.size, 0));
  ProtobufCAllocator allocator = {allocate, keep, arena};
  *message = protobuf_c_message_unpack(descriptor, &allocator, bytes.size, start);
  return *message ? NULL : td_invalid("malformed %s", descriptor->short_name);
}

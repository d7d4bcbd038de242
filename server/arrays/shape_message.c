#include "server/arrays/shape_message.h"

#include "core/base/message.h"
#include "core/wire/frame.h"

// The fields of ShapeProto, and the one of LayoutProto.
enum { ELEMENT_TYPE = 2, DIMENSIONS = 3, TUPLE_SHAPES = 4, LAYOUT = 5, MINOR_TO_MAJOR = 1 };

// Writes from the end, so that a field's length is known when it is needed.
typedef struct writer {
  uint8_t *end;  // NULL only to count.
  size_t bytes;
} writer;

static void prepend_varint(writer *self, uint64_t number) {
  size_t count = 1;
  while (count < 10 && number >> 7 * count) count++;
  self->bytes += count;
  for (size_t i = 0; self->end && i < count; i++) {
    (self->end - self->bytes)[i] = (uint8_t)((number >> 7 * i & 0x7f) | (i + 1 < count ? 0x80 : 0));
  }
}

// For what has been written since `start`.
static void prepend_header(writer *self, unsigned field, size_t start) {
  prepend_varint(self, self->bytes - start);
  prepend_varint(self, field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
}

static void prepend_array(writer *self, const td_shape *shape) {
  size_t start = self->bytes;
  for (size_t i = 0; i < shape->rank; i++) prepend_varint(self, i);
  if (shape->rank) prepend_header(self, MINOR_TO_MAJOR, start);
  prepend_header(self, LAYOUT, start);
  start = self->bytes;
  for (size_t i = shape->rank; i-- > 0;) prepend_varint(self, (uint64_t)shape->dims[i]);
  if (shape->rank) prepend_header(self, DIMENSIONS, start);
}

// Stops once it is too long to send.
static void prepend_elements(writer *self, const td_shape *tuple) {
  for (size_t i = tuple->tuple_size; i-- > 0 && self->bytes <= TD_MAX_MESSAGE_BYTES;) {
    const td_shape *element = &tuple->elements[i];
    size_t start = self->bytes;
    (td_shape_is_array(element) ? prepend_array : prepend_elements)(self, element);
    prepend_varint(self, element->type);
    prepend_varint(self, ELEMENT_TYPE << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
    prepend_header(self, TUPLE_SHAPES, start);
  }
}

td_status td_value_shape_message(td_arena *arena, const td_value *value, Td__ShapeProto **message) {
  td_shape outermost = value->shape;
  outermost.tuple_size = 0;
  *message = td_shape_to_proto(arena, &outermost);
  if (!value->shape.tuple_size) return NULL;
  writer counter = {0};
  prepend_elements(&counter, &value->shape);
  if (counter.bytes > TD_MAX_MESSAGE_BYTES) {
    return td_error(TD_RESOURCE_EXHAUSTED,
                    "the shape of a tuple of %zu parts is over the limit of %d bytes for a message", value->node_count,
                    TD_MAX_MESSAGE_BYTES);
  }
  uint8_t *packed = TD_NEW(arena, uint8_t, counter.bytes);
  prepend_elements(&(writer){packed + counter.bytes}, &value->shape);
  // protobuf-c packs an unknown field as its key and then its bytes. So the first element's key is left to it.
  ProtobufCMessageUnknownField elements = {TUPLE_SHAPES, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, counter.bytes - 1,
                                           packed + 1};
  (*message)->base.unknown_fields = TD_COPY(arena, ProtobufCMessageUnknownField, &elements, 1);
  (*message)->base.n_unknown_fields = 1;
  return NULL;
}

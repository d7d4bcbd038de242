#include "core/base/nibbles.h"

size_t td_shape_device_bytes(const td_shape *shape) {
  size_t bytes = td_shape_bytes(shape);
  return td_type_is_packed(shape->type) ? (bytes + 1) / 2 : bytes;
}

size_t td_shape_total_device_bytes(const td_shape *shape) {
  return td_shape_sum_bytes(shape, td_shape_device_bytes);
}

void td_pack_nibbles(void *to, const void *from, size_t count) {
  uint8_t *pairs = to;
  const uint8_t *elements = from;
  for (size_t i = 0; i < count / 2; i++) pairs[i] = (uint8_t)((elements[2 * i] & 0xf) | elements[2 * i + 1] << 4);
  if (count % 2) pairs[count / 2] = elements[count - 1] & 0xf;
}

// From the end, so that no byte is overwritten before it is read.
void td_unpack_nibbles(void *to, const void *from, size_t count) {
  uint8_t *elements = to;
  const uint8_t *pairs = from;
  if (count % 2) elements[count - 1] = pairs[count / 2] & 0xf;
  for (size_t i = count / 2; i--;) {
    uint8_t pair = pairs[i];
    elements[2 * i] = pair & 0xf;
    elements[2 * i + 1] = pair >> 4;
  }
}

const void *td_device_form(td_arena *arena, const td_shape *array, const void *data) {
  if (!td_type_is_packed(array->type)) return data;
  void *packed = td_arena_alloc(arena, 1, td_shape_device_bytes(array));
  td_pack_nibbles(packed, data, td_shape_bytes(array));
  return packed;
}

void td_to_literal_form(const td_shape *array, void *data) {
  if (td_type_is_packed(array->type)) td_unpack_nibbles(data, data, td_shape_bytes(array));
}

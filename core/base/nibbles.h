// On a device and on the wire, an array of s4 or u4 is packed: each byte holds two elements, the first in its low bits.
// A literal has a byte for each element.
#pragma once

#include "core/base/shape.h"

static inline bool td_type_is_packed(td_type type) {
  return type == TD_S4 || type == TD_U4;
}

// td_shape_bytes and td_shape_total_bytes, on a device and on the wire.
size_t td_shape_device_bytes(const td_shape *shape);
size_t td_shape_total_device_bytes(const td_shape *shape);

// These move `count` elements, and leave zero in the bits that hold none. `to` may be `from`.
void td_pack_nibbles(void *to, const void *from, size_t count);
void td_unpack_nibbles(void *to, const void *from, size_t count);

// A row-major array as a device holds it: `data` itself, or else a packed copy in the arena.
const void *td_device_form(td_arena *arena, const td_shape *array, const void *data);
// The reverse, in place. `data` has room for td_shape_bytes.
void td_to_literal_form(const td_shape *array, void *data);

#include "devices/interpreter/staging.h"

#include "core/base/literal.h"
#include "core/base/nibbles.h"

typedef struct request {
  td_staging *staging;
  const td_shape *shape;
  void *const *packed, *const *unpacked;
} request;

static td_status make_copies(void *context) {
  const request *r = context;
  td_staging *s = r->staging;
  s->shapes = td_list_leaves(&s->arena, r->shape, &s->count);
  void *const *given = r->packed ? r->packed : r->unpacked;
  s->packed = TD_COPY(&s->arena, void *, given, s->count);
  s->unpacked = TD_COPY(&s->arena, void *, given, s->count);
  for (size_t i = 0; i < s->count; i++) {
    if (!td_type_is_packed(s->shapes[i]->type)) continue;
    if (r->packed) {
      s->unpacked[i] = td_arena_alloc(&s->arena, 1, td_shape_bytes(s->shapes[i]));
    } else {
      s->packed[i] = td_arena_alloc(&s->arena, 1, td_shape_device_bytes(s->shapes[i]));
    }
  }
  return NULL;
}

td_status td_staging_create(td_staging *staging, const td_shape *shape, void *const *packed, void *const *unpacked) {
  *staging = (td_staging){0};
  return td_arena_guard(&staging->arena, make_copies, &(request){staging, shape, packed, unpacked});
}

void td_staging_free(td_staging *staging) {
  td_arena_free(&staging->arena);
  *staging = (td_staging){0};
}

static size_t copy_bytes(const td_shape *leaf) {
  return td_type_is_packed(leaf->type) ? td_shape_bytes(leaf) : 0;
}

size_t td_staging_bytes(const td_shape *shape) {
  return td_shape_sum_bytes(shape, copy_bytes);
}

static td_status convert(const td_staging *s, bool packs, const atomic_bool *cancelled) {
  enum { PIECE_ELEMENTS = 1 << 18 };
  for (size_t i = 0; i < s->count; i++) {
    for (size_t done = 0, count = copy_bytes(s->shapes[i]); done < count; done += PIECE_ELEMENTS) {
      if (*cancelled) return td_error(TD_CANCELLED, "the run was cancelled");
      char *pairs = (char *)s->packed[i] + done / 2, *elements = (char *)s->unpacked[i] + done;
      if (packs) {
        td_pack_nibbles(pairs, elements, TD_MIN(count - done, PIECE_ELEMENTS));
      } else {
        td_unpack_nibbles(elements, pairs, TD_MIN(count - done, PIECE_ELEMENTS));
      }
    }
  }
  return NULL;
}

td_status td_staging_pack(const td_staging *staging, const atomic_bool *cancelled) {
  return convert(staging, true, cancelled);
}

td_status td_staging_unpack(const td_staging *staging, const atomic_bool *cancelled) {
  return convert(staging, false, cancelled);
}

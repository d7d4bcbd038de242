#include "client/session/answers.h"
#include "core/base/nibbles.h"

#include <string.h>

typedef struct owned_answer {
  td_arena arena;  // Holds this struct too.
  _Alignas(max_align_t) char object[];
} owned_answer;

void *td_answer_from(td_arena *arena, const void *object, size_t size) {
  owned_answer *answer = td_arena_alloc(arena, 1, sizeof *answer + size);
  answer->arena = *arena;
  *arena = (td_arena){.guard = arena->guard};
  return memcpy(answer->object, object, size);
}

void td_free(void *answer) {
  if (!answer) return;
  td_arena arena = ((owned_answer *)((char *)answer - offsetof(owned_answer, object)))->arena;
  td_arena_free(&arena);
}

static void drop_layouts(Td__ShapeProto *shape) {
  shape->layout = NULL;
  for (size_t i = 0; i < shape->n_tuple_shapes; i++) drop_layouts(shape->tuple_shapes[i]);
}

td_status td_read_shape(td_arena *arena, Td__ShapeProto *proto, const td_shape **shape) {
  if (proto) drop_layouts(proto);
  return td_shape_from_proto(arena, proto, shape);
}

td_status td_shape_answer(td_arena *arena, Td__ShapeProto *proto, td_shape **answer) {
  const td_shape *shape = NULL;
  TD_TRY(td_read_shape(arena, proto, &shape));
  *answer = td_answer_from(arena, shape, sizeof *shape);
  return NULL;
}

bool td_place_literal(td_future *future, td_literal literal) {
  size_t count = 0;
  const td_shape **leaves = td_list_leaves(&future->arena, &literal.shape, &count);
  for (size_t i = 0; i < count; i++) {
    if (!td_shape_is_row_major(leaves[i])) return false;
  }
  future->placed = literal;
  for (size_t i = 0; i < count; i++) {
    td_add_piece(&future->arena, &future->pieces, literal.leaves[i], td_shape_device_bytes(leaves[i]));
  }
  return true;
}

td_status td_place_new_literal(td_future *future, Td__ShapeProto *proto) {
  const td_shape *shape = NULL;
  TD_TRY(td_read_shape(&future->arena, proto, &shape));
  TD_TRY(td_literal_new(*shape, &future->literal));
  td_place_literal(future, *future->literal);
  return NULL;
}

td_status td_deliver_literal(td_future *future) {
  *(td_literal **)future->result = future->literal;
  future->literal = NULL;
  return NULL;
}

const td_device_description *td_describe_devices(td_arena *arena, size_t count, Td__Device *const *messages) {
  td_device_description *devices = TD_NEW(arena, td_device_description, count);
  for (size_t i = 0; i < count; i++) {
    const Td__Device *device = messages[i];
    devices[i] = (td_device_description){device->kind, device->ordinal, device->description, device->memory_limit,
                                         device->fault[0] ? device->fault : NULL};
  }
  return devices;
}

void td_keep_devices(td_future *future) {
  const Td__DeviceList *list = future->response->devices;
  struct td_device_list *old = future->session->devices;
  if (old && old->count >= list->n_devices) return;
  struct td_device_list answer = {list->n_devices, td_describe_devices(&future->arena, list->n_devices, list->devices),
                                  old};
  future->session->devices = td_answer_from(&future->arena, &answer, sizeof answer);
}

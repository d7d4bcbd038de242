// From the server's messages to what the caller is given. The arenas must be under a guard.
#pragma once

#include "client/session/future.h"

// A copy of `object` for td_free. It takes over the arena, which holds what the object points to.
void *td_answer_from(td_arena *arena, const void *object, size_t size);

// Without layouts, since data comes row-major.
TD_MUST_USE td_status td_read_shape(td_arena *arena, Td__ShapeProto *proto, const td_shape **shape);
// The same, for td_free.
TD_MUST_USE td_status td_shape_answer(td_arena *arena, Td__ShapeProto *proto, td_shape **answer);

// Has the future's data go to the literal. False if that is not row-major, and so cannot take the data as it comes.
bool td_place_literal(td_future *future, td_literal literal);
// Has it go to a new literal, which the second gives to the caller.
TD_MUST_USE td_status td_place_new_literal(td_future *future, Td__ShapeProto *proto);
TD_MUST_USE td_status td_deliver_literal(td_future *future);

const td_device_description *td_describe_devices(td_arena *arena, size_t count, Td__Device *const *messages);
// For an answer that lists all devices. The list becomes the session's, unless that has as many.
void td_keep_devices(td_future *future);

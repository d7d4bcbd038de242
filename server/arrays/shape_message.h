// The shapes of values, for responses.
#pragma once

#include "server/arrays/value.h"

// Good only for packing, since a tuple's elements are in it as packed bytes. A message for each of very many parts
// would hold up the event loop.
TD_MUST_USE td_status td_value_shape_message(td_arena *arena, const td_value *value, Td__ShapeProto **message);

// protobuf-c messages in an arena.
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "core/base/arena.h"

// An initialized, empty message.
void *td_message_new(td_arena *arena, const ProtobufCMessageDescriptor *descriptor);
td_bytes td_message_pack(td_arena *arena, const ProtobufCMessage *message);
// Takes untrusted bytes: their nesting is bounded before the recursive decoder sees them.
TD_MUST_USE td_status td_message_unpack(td_arena *arena, const ProtobufCMessageDescriptor *descriptor, td_bytes bytes,
                                        ProtobufCMessage **message);
// The varint numbered `inner` in the message numbered `outer`, without decoding the rest. 0 if there is none.
uint64_t td_message_peek(td_bytes bytes, unsigned outer, unsigned inner);
// Moves `*at` past one varint. False if there is no whole one before `end`.
bool td_read_varint(const uint8_t **at, const uint8_t *end, uint64_t *value);

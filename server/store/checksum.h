// The checksum of stored data: XXH3 of 64 bits, which keeps up with any disk.
#pragma once

#include "core/base/arena.h"

uint64_t td_checksum_of(td_bytes bytes);

// For data that comes in pieces.
typedef struct td_checksum td_checksum;
// NULL if there is no memory. Free it with free().
td_checksum *td_checksum_create(void);
void td_checksum_add(td_checksum *checksum, td_bytes piece);
// Of the pieces since the last call.
uint64_t td_checksum_take(td_checksum *checksum);

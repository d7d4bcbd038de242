#include "server/store/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

struct td_checksum {
  XXH3_state_t state;
};

uint64_t td_checksum_of(td_bytes bytes) {
  return XXH3_64bits(bytes.data, bytes.size);
}

td_checksum *td_checksum_create(void) {
  td_checksum *checksum = aligned_alloc(_Alignof(td_checksum), sizeof *checksum);
  if (checksum) XXH3_64bits_reset(&checksum->state);
  return checksum;
}

void td_checksum_add(td_checksum *checksum, td_bytes piece) {
  XXH3_64bits_update(&checksum->state, piece.data, piece.size);
}

uint64_t td_checksum_take(td_checksum *checksum) {
  uint64_t sum = XXH3_64bits_digest(&checksum->state);
  XXH3_64bits_reset(&checksum->state);
  return sum;
}

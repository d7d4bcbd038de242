// uthash tables of items with a 64-bit `handle`. A call may name hundreds of handles that have left the caches, so the
// hash is one multiplication and the chains are short.
#pragma once

#define HASH_NONFATAL_OOM 1
#include <stdint.h>
#include <uthash.h>

static inline unsigned td_hash_handle(uint64_t handle) {
  return (unsigned)(((handle ^ handle >> 32) * UINT64_C(0x9E3779B97F4A7C15)) >> 32);
}

#define TD_FIND_HANDLE(table, key, found) \
  HASH_FIND_BYHASHVALUE(hh, table, &(key), sizeof(uint64_t), td_hash_handle(key), found)

// Without memory, the item's `hh.tbl` is NULL afterwards.
#define TD_ADD_HANDLE(table, item)                                                                   \
  do {                                                                                               \
    HASH_ADD_BYHASHVALUE(hh, table, handle, sizeof(uint64_t), td_hash_handle((item)->handle), item); \
    td_keep_chains_short((item)->hh.tbl);                                                            \
  } while (0)

static inline void td_keep_chains_short(UT_hash_table *table) {
  enum { MOST_BUCKETS = 1 << 12 };
  if (!table || table->num_items <= table->num_buckets || table->num_buckets >= MOST_BUCKETS) return;
  int lacks_memory = 0;
  HASH_EXPAND_BUCKETS(hh, table, lacks_memory);
  (void)lacks_memory;  // The table is then as it was.
}

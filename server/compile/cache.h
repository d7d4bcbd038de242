// The cache of executables in memory.
//
// An executable has two keys. The first is over a program's very bytes, and many first keys may lead to one second
// key, which ignores names and source locations.
#pragma once

#include "server/compile/executable.h"

// Both tables are in the order of last use. Zero-initialize, and set the limit.
typedef struct td_cache {
  uint64_t limit, bytes;
  td_executable *executables;
  struct td_cache_alias *aliases;
} td_cache;

// These give NULL if the key is absent.
const td_key *td_cache_second_key(td_cache *cache, const td_key *first);
td_executable *td_cache_find(td_cache *cache, const td_key *second);
// Both do nothing if the key is there or memory is short.
void td_cache_link(td_cache *cache, const td_key *first, const td_key *second);
void td_cache_add(td_cache *cache, const td_key *second, td_executable *executable);
// Frees about so many bytes of executables that nobody else holds. False if there are none.
bool td_cache_shrink(td_cache *cache, uint64_t bytes);
void td_cache_clear(td_cache *cache);

#include "server/compile/cache.h"

#include <stdlib.h>

enum { MOST_ALIASES = 1 << 16 };

typedef struct td_cache_alias {
  td_key first, second;
  UT_hash_handle hh;
} alias;

static void drop_oldest_alias(td_cache *cache) {
  alias *oldest = cache->aliases;
  HASH_DELETE(hh, cache->aliases, oldest);
  free(oldest);
}

// False if there was no memory, and then it has been freed.
static bool append_alias(td_cache *cache, alias *added) {
  HASH_ADD(hh, cache->aliases, first, sizeof added->first, added);
  bool was_added = TD_WAS_ADDED(added);
  if (!was_added) free(added);
  return was_added;
}

const td_key *td_cache_second_key(td_cache *cache, const td_key *first) {
  alias *found = NULL;
  HASH_FIND(hh, cache->aliases, first, sizeof *first, found);
  if (!found) return NULL;
  HASH_DELETE(hh, cache->aliases, found);
  return append_alias(cache, found) ? &found->second : NULL;
}

void td_cache_link(td_cache *cache, const td_key *first, const td_key *second) {
  if (td_cache_second_key(cache, first)) return;
  if (HASH_COUNT(cache->aliases) == MOST_ALIASES) drop_oldest_alias(cache);
  alias *added = malloc(sizeof *added);
  if (!added) return;
  *added = (alias){*first, *second};
  append_alias(cache, added);
}

// Both pass the cache's reference.
static td_executable *take_out(td_cache *cache, td_executable *executable) {
  HASH_DELETE(hh, cache->executables, executable);
  cache->bytes -= executable->bytes;
  return executable;
}

static bool put_in(td_cache *cache, td_executable *executable) {
  HASH_ADD(hh, cache->executables, key, sizeof executable->key, executable);
  bool was_added = TD_WAS_ADDED(executable);
  if (was_added) cache->bytes += executable->bytes;
  if (!was_added) td_executable_release(executable);
  return was_added;
}

td_executable *td_cache_find(td_cache *cache, const td_key *second) {
  td_executable *found = NULL;
  HASH_FIND(hh, cache->executables, second, sizeof *second, found);
  return found && put_in(cache, take_out(cache, found)) ? found : NULL;
}

void td_cache_add(td_cache *cache, const td_key *second, td_executable *executable) {
  if (executable->bytes > cache->limit || td_cache_find(cache, second)) return;
  while (cache->bytes + executable->bytes > cache->limit) {
    td_executable_release(take_out(cache, cache->executables));
  }
  executable->key = *second;
  put_in(cache, td_executable_retain(executable));
}

bool td_cache_shrink(td_cache *cache, uint64_t bytes) {
  uint64_t freed = 0;
  for (td_executable *oldest = cache->executables, *next; oldest && freed < bytes; oldest = next) {
    next = oldest->hh.next;
    if (oldest->references > 1) continue;
    freed += oldest->bytes;
    td_executable_release(take_out(cache, oldest));
  }
  return freed != 0;
}

void td_cache_clear(td_cache *cache) {
  while (cache->aliases) drop_oldest_alias(cache);
  while (cache->executables) td_executable_release(take_out(cache, cache->executables));
}

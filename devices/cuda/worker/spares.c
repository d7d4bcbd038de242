#include "devices/cuda/worker/spares.h"

#include <stdlib.h>
#include <uthash.h>
#include <utlist.h>

enum { MOST_SPARES = 1 << 13 };

typedef struct spare {
  void *address;
  struct bin *bin;
  struct spare *prev, *next;    // In its bin, by address.
  struct spare *older, *newer;  // Among all.
} spare;

typedef struct bin {
  size_t bytes;
  spare *spares;
  UT_hash_handle hh;
} bin;

static struct {
  pthread_mutex_t mutex;
  bin *bins;
  spare *oldest;
  size_t count;
  int64_t spare_bytes, used_bytes, most_used_bytes;
} all = {PTHREAD_MUTEX_INITIALIZER};

// These four need the mutex.
static bin *find_bin(size_t bytes) {
  bin *found = NULL;
  HASH_FIND(hh, all.bins, &bytes, sizeof bytes, found);
  return found;
}

static void *remove_spare(spare *old) {
  bin *owner = old->bin;
  void *address = old->address;
  all.count--;
  all.spare_bytes -= (int64_t)owner->bytes;
  DL_DELETE(owner->spares, old);
  DL_DELETE2(all.oldest, old, older, newer);
  free(old);
  if (owner->spares) return address;
  HASH_DELETE(hh, all.bins, owner);
  free(owner);
  return address;
}

static void drop_oldest(cudaStream_t stream) {
  td_gpu_require(cudaFreeAsync(remove_spare(all.oldest), stream), "a fault");
}

// Spares may make the worker hold a little more of the card than it has ever needed at once.
static bool holds_too_much(int64_t added_bytes) {
  int64_t most = TD_MAX(all.most_used_bytes, all.used_bytes + added_bytes);
  return all.spare_bytes + all.used_bytes + added_bytes > most + most / 8;
}

void *td_gpu_take_spare(size_t bytes, cudaStream_t stream) {
  pthread_mutex_lock(&all.mutex);
  bin *found = find_bin(bytes);
  void *address = found ? remove_spare(found->spares) : NULL;
  while (!address && all.oldest && holds_too_much((int64_t)bytes)) drop_oldest(stream);
  pthread_mutex_unlock(&all.mutex);
  if (address) td_gpu_count_block((int64_t)bytes);
  return address;
}

void td_gpu_count_block(int64_t bytes) {
  pthread_mutex_lock(&all.mutex);
  all.used_bytes += bytes;
  all.most_used_bytes = TD_MAX(all.most_used_bytes, all.used_bytes);
  pthread_mutex_unlock(&all.mutex);
}

static int compare_addresses(const spare *a, const spare *b) {
  return (uintptr_t)a->address < (uintptr_t)b->address ? -1 : 1;
}

void td_gpu_keep_spare(void *address, size_t bytes, cudaStream_t stream) {
  spare *added = td_gpu_new(sizeof *added);
  pthread_mutex_lock(&all.mutex);
  if (all.count == MOST_SPARES) drop_oldest(stream);
  *added = (spare){address, find_bin(bytes)};
  if (!added->bin) {
    added->bin = td_gpu_new(sizeof(bin));
    added->bin->bytes = bytes;
    HASH_ADD(hh, all.bins, bytes, sizeof bytes, added->bin);
  }
  DL_INSERT_INORDER(added->bin->spares, added, compare_addresses);
  DL_APPEND2(all.oldest, added, older, newer);
  all.count++;
  all.spare_bytes += (int64_t)bytes;
  all.used_bytes -= (int64_t)bytes;
  pthread_mutex_unlock(&all.mutex);
}

void td_gpu_drop_spares(cudaStream_t stream) {
  pthread_mutex_lock(&all.mutex);
  while (all.oldest) drop_oldest(stream);
  all.most_used_bytes = all.used_bytes;
  pthread_mutex_unlock(&all.mutex);
}

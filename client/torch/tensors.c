#include "client/torch/tensors.h"

#include <sys/types.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

// From Python's stable ABI.
__attribute__((weak)) void *PyList_GetItem(void *list, ssize_t index);  // NOLINT(readability-identifier-naming)

enum { LINE_BYTES = 64, FETCHED_BYTES = 3 * LINE_BYTES };

static const void *tensor_at(const td_torch_accessors *get, void *list, int64_t position) {
  return (const char *)PyList_GetItem(list, position) + get->offset;
}

uint64_t td_torch_hash_layouts(const td_torch_accessors *get, void *list, const td_ints *positions) {
  // The last run has pushed the tensors' fields out of the cache. Fetched all at once, they cost one wait.
  for (size_t i = 0; i < positions->count; i++) {
    const char *fields = *(const char *const *)tensor_at(get, list, positions->items[i]);
    for (size_t at = 0; at < FETCHED_BYTES; at += LINE_BYTES) __builtin_prefetch(fields + at);
  }
  uint64_t hash = 0;
  for (size_t i = 0; i < positions->count; i++) {
    const void *tensor = tensor_at(get, list, positions->items[i]);
    void *data = NULL;
    int32_t type = 0;
    int64_t rank = 0;
    const int64_t *sizes = NULL, *strides = NULL;
    if (get->data(tensor, &data) || get->type(tensor, &type) || get->rank(tensor, &rank)) return 0;
    if (get->sizes(tensor, &sizes) || get->strides(tensor, &strides)) return 0;
    uint64_t head[] = {(uintptr_t)data, (uint64_t)type};
    hash = XXH3_64bits_withSeed(head, sizeof head, hash);
    hash = XXH3_64bits_withSeed(sizes, (size_t)rank * sizeof *sizes, hash);
    hash = XXH3_64bits_withSeed(strides, (size_t)rank * sizeof *strides, hash);
  }
  return hash | 1;
}

#include "devices/cpu/routines.h"

#include <stdint.h>
#include <string.h>

#include "core/base/arena.h"

enum { DIGIT_BITS = 8, BUCKETS = 1 << DIGIT_BITS };

// ---- Short rows ----

typedef struct items {
  uint64_t *keys;
  uint32_t *positions;
} items;

static void sort_by_digit(items from, items to, int64_t count, int shift) {
  // Each half has counters of its own, since a run of equal digits makes one counter wait on itself.
  uint32_t starts[2][BUCKETS] = {0};
  int64_t half = count / 2;
  for (int64_t i = 0; i < half; i++) {
    starts[0][from.keys[i] >> shift & (BUCKETS - 1)]++;
    starts[1][from.keys[half + i] >> shift & (BUCKETS - 1)]++;
  }
  if (count % 2) starts[1][from.keys[count - 1] >> shift & (BUCKETS - 1)]++;
  for (uint32_t bucket = 0, total = 0; bucket < BUCKETS; bucket++) {
    uint32_t in_first = starts[0][bucket], in_second = starts[1][bucket];
    starts[0][bucket] = total;
    starts[1][bucket] = total + in_first;
    total += in_first + in_second;
  }
  for (int64_t i = 0; i < count - half; i++) {
    for (int side = i == half; side < 2; side++) {
      uint64_t key = from.keys[side * half + i];
      uint32_t place = starts[side][key >> shift & (BUCKETS - 1)]++;
      to.keys[place] = key;
      to.positions[place] = from.positions[side * half + i];
    }
  }
}

// Writes the keys' positions in the order of a stable sort. `keys` has room for 3 * `count`, and is overwritten.
static void sort_keys(uint64_t *keys, uint32_t *positions, int64_t count) {
  uint64_t varying = 0;
  for (int64_t i = 0; i < count; i++) {
    varying |= keys[i] ^ keys[0];
    positions[i] = (uint32_t)i;
  }
  items from = {keys, positions}, to = {keys + count, (uint32_t *)(keys + 2 * count)};
  while (varying) {
    int shift = __builtin_ctzll(varying);
    sort_by_digit(from, to, count, shift);
    varying &= ~((uint64_t)(BUCKETS - 1) << shift);
    items done = to;
    to = from;
    from = done;
  }
  if (from.positions != positions) memcpy(positions, from.positions, (size_t)count * sizeof *positions);
}

// ---- Long rows, by one digit and a chunk at a time ----
// `counts` has a row for each value of the digit, with a column for each chunk and one for their sum.

// As the high bytes of small numbers are.
static bool are_all_equal(const uint8_t *digits, int64_t length) {
  return memcmp(digits, digits + 1, (size_t)length - 1) == 0;
}

static void count_digits(int64_t *counts, int64_t chunk, int64_t chunk_count, const uint8_t *digits, int64_t length) {
  enum { WAYS = 4 };  // A run of equal digits would make one counter wait on itself.
  uint32_t found[WAYS][BUCKETS] = {0};
  int64_t i = are_all_equal(digits, length) ? length : 0;
  found[0][digits[0]] = (uint32_t)i;
  for (; i + WAYS <= length; i += WAYS) {
    for (int way = 0; way < WAYS; way++) found[way][digits[i + way]]++;
  }
  for (; i < length; i++) found[0][digits[i]]++;
  for (int64_t digit = 0; digit < BUCKETS; digit++)
    counts[digit * (chunk_count + 1) + chunk] = found[0][digit] + found[1][digit] + found[2][digit] + found[3][digit];
}

// Replaces each count by the sum of those before it in its row. Each chunk takes a share of the rows.
static void sum_digit_counts(int64_t *counts, int64_t chunk, int64_t chunk_count) {
  for (int64_t digit = chunk; digit < BUCKETS; digit += chunk_count) {
    int64_t *row = counts + digit * (chunk_count + 1), sum = 0;
    for (int64_t i = 0; i < chunk_count; i++) {
      int64_t count = row[i];
      row[i] = sum;
      sum += count;
    }
    row[chunk_count] = sum;
  }
}

static inline void deal(char *restrict to, const char *restrict from, const uint8_t *restrict digits, int64_t length,
                        uint32_t *restrict places, size_t size) {
  for (int64_t i = 0; i < length; i++) memcpy(to + places[digits[i]]++ * size, from + (size_t)i * size, size);
}

// From the chunk's elements at `from` to their places in the row at `to`. They are first sorted within `room`, since
// writing to so many places of a large array by turns would thrash the cache.
static void move_by_digits(const int64_t *counts, int64_t chunk, int64_t chunk_count, const uint8_t *digits,
                           int64_t length, char *to, const char *from, int64_t size, char *room) {
  char *targets[BUCKETS];
  uint32_t places[BUCKETS];
  for (int64_t digit = 0, in_row = 0, in_chunk = 0; digit < BUCKETS; digit++) {
    const int64_t *row = counts + digit * (chunk_count + 1);
    targets[digit] = to + (in_row + row[chunk]) * size;
    places[digit] = (uint32_t)in_chunk;
    in_row += row[chunk_count];
    in_chunk += row[chunk + 1] - row[chunk];
  }
  if (are_all_equal(digits, length)) {
    memcpy(targets[digits[0]], from, (size_t)(length * size));
    return;
  }
  switch (size) {
  case 1: deal(room, from, digits, length, places, 1); break;
  case 2: deal(room, from, digits, length, places, 2); break;
  case 4: deal(room, from, digits, length, places, 4); break;
  case 8: deal(room, from, digits, length, places, 8); break;
  default: deal(room, from, digits, length, places, (size_t)size);
  }
  enum { AHEAD = 4, LINE_BYTES = 64, MOST_PREFETCHED_BYTES = 1024 };
  for (int64_t digit = 0, first = 0; digit < BUCKETS; first = places[digit++]) {
    if (digit + AHEAD < BUCKETS) {
      int64_t bytes = TD_MIN((places[digit + AHEAD] - places[digit + AHEAD - 1]) * size, MOST_PREFETCHED_BYTES);
      for (int64_t line = 0; line < bytes; line += LINE_BYTES) __builtin_prefetch(targets[digit + AHEAD] + line, 1);
    }
    memcpy(targets[digit], room + first * size, (size_t)((places[digit] - first) * size));
  }
}

#define ROUTINE(name) {"td_" #name, (void (*)(void))(name)}
const td_routine td_routines[] = {ROUTINE(sort_keys), ROUTINE(count_digits), ROUTINE(sum_digit_counts),
                                  ROUTINE(move_by_digits)};
const size_t td_routine_count = TD_COUNT(td_routines);

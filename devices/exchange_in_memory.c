// The work of an exchange whose buffers the host can read and write.
#include <string.h>

#include "core/base/limits.h"
#include "devices/exchange.h"

enum {
  BLOCK_BYTES = 2048,     // Of partial sums, which stay in the nearest cache.
  TILE_BYTES = 256 << 10  // That a tile reads.
};

// sums = left + right. Either may be `sums`.
typedef void adder(char *sums, const char *left, const char *right, size_t bytes);

#define ADD_UNITS(T)                                 \
  for (; at + sizeof(T) <= bytes; at += sizeof(T)) { \
    T a, b;                                          \
    memcpy(&a, left + at, sizeof a);                 \
    memcpy(&b, right + at, sizeof b);                \
    a += b;                                          \
    memcpy(sums + at, &a, sizeof a);                 \
  }
#define DEFINE_ADDER(name, T)                                                       \
  static void name(char *sums, const char *left, const char *right, size_t bytes) { \
    typedef T vector __attribute__((vector_size(16)));                              \
    size_t at = 0;                                                                  \
    ADD_UNITS(vector)                                                               \
    ADD_UNITS(T)                                                                    \
  }
DEFINE_ADDER(add_f32, float)
DEFINE_ADDER(add_f64, double)
DEFINE_ADDER(add_u32, uint32_t)
DEFINE_ADDER(add_u64, uint64_t)

// Only a plan for a GPU sums these types in an exchange.
static void add_halves(td_type type, char *sums, const char *left, const char *right, size_t bytes) {
  for (size_t at = 0; at < bytes; at += sizeof(uint16_t)) {
    uint16_t a = 0, b = 0;
    memcpy(&a, left + at, sizeof a);
    memcpy(&b, right + at, sizeof b);
    a = (uint16_t)td_float_encode(type, td_float_decode(type, a) + td_float_decode(type, b));
    memcpy(sums + at, &a, sizeof a);
  }
}

static void add(td_type type, char *sums, const char *left, const char *right, size_t bytes) {
  int width = td_type_of(type)->bytes;
  if (width == 2) {
    add_halves(type, sums, left, right, bytes);
  } else {
    adder *floats = width == 4 ? add_f32 : add_f64, *integers = width == 4 ? add_u32 : add_u64;
    (td_type_is(type, TD_CLASS_FLOAT) ? floats : integers)(sums, left, right, bytes);
  }
}

void td_exchange_sum(td_type type, size_t bytes, const void *const *terms, size_t count, void *const *results,
                     size_t result_count) {
  _Alignas(64) char sums[BLOCK_BYTES];
  for (size_t at = 0; at < bytes; at += BLOCK_BYTES) {
    size_t length = TD_MIN(bytes - at, BLOCK_BYTES);
    const char *so_far = (const char *)terms[0] + at;
    for (size_t i = 1; i < count; i++) {
      char *next = i + 1 < count ? sums : (char *)results[0] + at;
      add(type, next, so_far, (const char *)terms[i] + at, length);
      so_far = next;
    }
    for (size_t i = count > 1; i < result_count; i++) memmove((char *)results[i] + at, so_far, length);
  }
}

// The pieces of all arrays count as one run of bytes, which is cut into spans. A tile is a span for one member, or for
// all of them in an ALL_REDUCE, whose results may be its operands.
static size_t span_bytes(const td_exchange *exchange, const td_exchange_group *group) {
  if (exchange->kind == TD__EXCHANGE__KIND__PERMUTE) return TILE_BYTES;
  return TD_ROUND_UP(TILE_BYTES / group->size, 64);
}

static size_t tiles_per_span(const td_exchange *exchange, const td_exchange_group *group) {
  return exchange->kind == TD__EXCHANGE__KIND__ALL_REDUCE ? 1 : group->size;
}

int64_t td_exchange_tile_count(const td_exchange *exchange, const td_exchange_group *group) {
  size_t span = span_bytes(exchange, group);
  return (int64_t)((exchange->all_piece_bytes + span - 1) / span * tiles_per_span(exchange, group));
}

// The same bytes of each piece of one array.
typedef struct stretch {
  const td_exchange *exchange;
  const td_exchange_group *group;
  void *const *const *slices;
  size_t array, offset, bytes;
} stretch;

static char *in_operand(const stretch *s, size_t member, size_t piece) {
  return (char *)s->slices[member][2 * s->array] + piece * s->exchange->piece_bytes[s->array] + s->offset;
}

static char *in_result(const stretch *s, size_t member, size_t piece) {
  return (char *)s->slices[member][2 * s->array + 1] + piece * s->exchange->piece_bytes[s->array] + s->offset;
}

static void sum_stretch(const stretch *s, size_t member, size_t result_count) {
  const void *terms[TD_MAX_RANKS];
  void *results[TD_MAX_RANKS];
  terms[0] = in_operand(s, 0, member);
  for (size_t i = 1; i < s->group->size; i++) terms[i] = in_operand(s, i, member);
  for (size_t i = 0; i < result_count; i++) results[i] = in_result(s, member + i, 0);
  td_exchange_sum(s->exchange->type, s->bytes, terms, s->group->size, results, result_count);
}

static void move_stretch(const stretch *s, size_t member) {
  switch (s->exchange->kind) {
  case TD__EXCHANGE__KIND__ALL_REDUCE: sum_stretch(s, 0, s->group->size); break;
  case TD__EXCHANGE__KIND__REDUCE_SCATTER: sum_stretch(s, member, 1); break;
  case TD__EXCHANGE__KIND__ALL_GATHER:
    for (size_t i = 0; i < s->group->size; i++) memcpy(in_result(s, i, member), in_operand(s, member, 0), s->bytes);
    break;
  case TD__EXCHANGE__KIND__ALL_TO_ALL:
    for (size_t i = 0; i < s->group->size; i++) memcpy(in_result(s, member, i), in_operand(s, i, member), s->bytes);
    break;
  default: {
    int64_t source = s->exchange->members[s->group->ranks[member]].source;
    if (source < 0) memset(in_result(s, member, 0), 0, s->bytes);
    if (source >= 0) memcpy(in_result(s, member, 0), in_operand(s, (size_t)source, 0), s->bytes);
  }
  }
}

void td_exchange_run_tiles(const td_exchange *exchange, const td_exchange_group *group, void *const *const *slices,
                           int64_t first_tile, int64_t end_tile) {
  size_t span = span_bytes(exchange, group), per_span = tiles_per_span(exchange, group);
  for (size_t tile = (size_t)first_tile; tile < (size_t)end_tile; tile++) {
    size_t first = tile / per_span * span, end = first + span;
    for (size_t array = 0, start = 0; array < exchange->array_count && start < end; array++) {
      size_t from = TD_MAX(first, start), to = TD_MIN(end, start + exchange->piece_bytes[array]);
      if (from < to) move_stretch(&(stretch){exchange, group, slices, array, from - start, to - from}, tile % per_span);
      start += exchange->piece_bytes[array];
    }
  }
}

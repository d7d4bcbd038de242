// Each lane has a query. So the softmax never folds a vector, and the keys and values are read where they lie, a number
// at a time. This file is compiled for each width of vectors.
#include "devices/cpu/attention/tiles.h"

#include <float.h>
#include <math.h>

#include "core/base/arena.h"
#include "core/base/limits.h"
#include "devices/cpu/simd/vectors.h"

enum { VECTORS = TD_LEVEL == 64 ? 4 : 2, REGISTER_ROWS = 6, BLOCK_KEYS = 96, LINE_NUMBERS = 16 };
static const float vanishing_exponent = -104.5F;  // Its power rounds to 0.

typedef vector row[VECTORS];

// A tile's scratch memory.
typedef struct tile {
  row peak, total;
  row scores[BLOCK_KEYS], queries[TD_MOST_ATTENTION_WIDTH], sums[TD_MOST_ATTENTION_WIDTH];
  const td_attention *a;
  float *starts[TD_ATTENTION_SLICES];
  int64_t first_query, query_count;
  float largest_query;
  bool knows_totals;
} tile;

#define FOR_EACH_V UNROLLED for (int v = 0; v < vectors; v++)

INLINE float *row_of(const tile *t, int array, int64_t number) {
  return t->starts[array] + number * t->a->arrays[array].row_stride;
}

INLINE uint32_t first_lanes(int64_t count) {
  return (1U << TD_MIN(count, LANES)) - 1;
}

INLINE vector choose(words condition, vector a, vector b) {
  return (vector)((condition & (words)a) | (~condition & (words)b));
}

// It is `b` if either is NaN.
INLINE vector larger(vector a, vector b) {
#if TD_LEVEL == 64
  return _mm512_max_ps(a, b);
#elif TD_LEVEL == 32
  return _mm256_max_ps(a, b);
#else
  return choose(a > b, a, b);
#endif
}

INLINE bool holds_everywhere(words condition) {
  word all = -1;
  UNROLLED for (int i = 0; i < LANES; i++) all &= condition[i];
  return all;
}

// Of an x that is not positive.
INLINE vector exponential(vector x) {
  const float rounder = 0x1.8p23F;
  x = larger(splat(vanishing_exponent), x);
  vector shifted = x * (float)M_LOG2E + rounder, n = shifted - rounder;
  vector r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
  vector power = (((r * (1.0F / 5040) + 1.0F / 720) * r + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6;
  power = ((power * r + 0.5F) * r + 1) * r + 1;
#if TD_LEVEL == 64
  return _mm512_scalef_ps(power, n);
#else
  enum { MANTISSA_BITS = 23, BIAS = 127, HEADROOM = 64 };
  typedef uint32_t bits __attribute__((vector_size(TD_LEVEL)));
  return power * (vector)(((bits)shifted + BIAS + HEADROOM) << MANTISSA_BITS) * 0x1p-64F;
#endif
}

// The largest magnitude in some rows. It is NaN if one of their numbers is not finite.
static float find_largest(const tile *t, int array, int64_t first, int64_t count, int64_t width) {
  vector most = {0}, poison = {0};
  for (int64_t i = first; i < first + count; i++) {
    for (int64_t column = 0; column < width; column += LANES) {
      vector x = load_lanes(row_of(t, array, i) + column, first_lanes(width - column), splat(0));
      most = larger((vector)((words)x & INT32_MAX), most);
      poison += x * 0;
    }
  }
  float largest = 0;
  for (int i = 0; i < LANES; i++) largest = TD_MAX(largest, most[i]);
  return holds_everywhere(poison == 0) ? largest : NAN;
}

// ---- Scores ----

INLINE vector load_for_queries(const tile *t, int array, int64_t key, int v) {
  const float *numbers = row_of(t, array, key);
  if (!t->a->arrays[array].has_one_column) return load(numbers + t->first_query + v * LANES);
  word bits = 0;
  memcpy(&bits, numbers, sizeof bits);
  return (vector)((words){0} + bits);
}

INLINE vector apply_masks(const tile *t, vector scores, int64_t key, int v) {
  const td_attention *a = t->a;
  if (a->arrays[TD_BIAS].exists) scores += load_for_queries(t, TD_BIAS, key, v);
  if (a->arrays[TD_MASK].exists) scores = choose((words)load_for_queries(t, TD_MASK, key, v), scores, splat(a->fill));
  if (!a->is_causal || key <= t->first_query) return scores;
  words lanes = {EACH_LANE(COUNTING, 0)};
  return choose(lanes >= (word)(key - t->first_query - v * LANES), scores, splat(a->fill));
}

INLINE bool has_masks(const td_attention *a) {
  return a->is_causal || a->arrays[TD_BIAS].exists || a->arrays[TD_MASK].exists;
}

INLINE bool all_vanish(int vectors, const tile *t, float score, int64_t first, int64_t count) {
  words vanishes = ~(words){0};
  for (int64_t key = first; key < first + count; key++)
    FOR_EACH_V vanishes &= apply_masks(t, splat(score), key, v) - t->peak[v] < vanishing_exponent;
  return holds_everywhere(vanishes);
}

// Whether the block is sure to add only zeros. A value that is not finite would make a NaN even so.
INLINE bool may_skip(int vectors, const tile *t, int64_t first, int64_t count) {
  const td_attention *a = t->a;
  if (t->knows_totals || !has_masks(a) || !all_vanish(vectors, t, 0, first, 1)) return false;
  float bound = INFINITY;
  if (a->arrays[TD_BIAS].exists)
    bound = 2 * (float)a->key_width * t->largest_query * find_largest(t, TD_KEYS, first, count, a->key_width);
  return all_vanish(vectors, t, bound * a->scale, first, count) &&
         isfinite(find_largest(t, TD_VALUES, first, count, a->value_width));
}

// totals[r] += the sum over i of numbers[r][i * stride] * factors[i]
INLINE void multiply(int vectors, int rows, row *totals, const float *const *numbers, int64_t stride,
                     const row *factors, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    UNROLLED for (int r = 0; r < rows; r++) {
      vector number = splat(numbers[r][i * stride]);
      FOR_EACH_V totals[r][v] += number * factors[i][v];
    }
  }
}

INLINE void prefetch_row(const float *numbers, int64_t width) {
  for (int64_t i = 0; i < width; i += LINE_NUMBERS) __builtin_prefetch(numbers + i);
}

INLINE void multiply_keys(int vectors, tile *t, int64_t first, int64_t count) {
  const td_attention *a = t->a;
  for (int64_t key = 0; key < count; key += REGISTER_ROWS) {
    const float *keys[REGISTER_ROWS];
    row totals[REGISTER_ROWS];
    UNROLLED for (int r = 0; r < REGISTER_ROWS; r++) {
      keys[r] = row_of(t, TD_KEYS, first + TD_MIN(key + r, count - 1));
      FOR_EACH_V totals[r][v] = splat(0);
    }
    for (int64_t later = first + key; later < first + key + REGISTER_ROWS; later++) {
      prefetch_row(row_of(t, TD_KEYS, TD_MIN(later + REGISTER_ROWS, a->keys - 1)), a->key_width);
      prefetch_row(row_of(t, TD_VALUES, TD_MIN(later, a->keys - 1)), a->value_width);
    }
    multiply(vectors, REGISTER_ROWS, totals, keys, 1, t->queries, a->key_width);
    UNROLLED for (int r = 0; r < REGISTER_ROWS; r++) FOR_EACH_V t->scores[key + r][v] = totals[r][v] * a->scale;
  }
}

// Turns the scores into powers. `decay` is what the earlier sums must be multiplied by for the new peak.
INLINE void take_powers(int vectors, tile *t, int64_t first, int64_t count, row decay) {
  row peak, total;
  for (int64_t key = 0; key < count && has_masks(t->a); key++)
    FOR_EACH_V t->scores[key][v] = apply_masks(t, t->scores[key][v], first + key, v);
  FOR_EACH_V peak[v] = t->peak[v];
  for (int64_t key = 0; key < count; key++) FOR_EACH_V peak[v] = larger(t->scores[key][v], peak[v]);
  FOR_EACH_V total[v] = splat(0);
  for (int64_t key = 0; key < count; key++) {
    FOR_EACH_V total[v] += t->scores[key][v] = exponential(t->scores[key][v] - peak[v]);
  }
  FOR_EACH_V {
    decay[v] = t->knows_totals ? splat(1) : exponential(t->peak[v] - peak[v]);
    if (!t->knows_totals) t->total[v] = t->total[v] * decay[v] + total[v];
    t->peak[v] = peak[v];
  }
  for (int64_t key = 0; key < count && t->knows_totals; key++) FOR_EACH_V t->scores[key][v] /= t->total[v];
}

// ---- Sums ----

INLINE void multiply_values(int vectors, int rows, tile *t, int64_t first, int64_t count, int64_t column,
                            const row decay) {
  const float *values[REGISTER_ROWS];
  row totals[REGISTER_ROWS];
  UNROLLED for (int r = 0; r < rows; r++) {
    values[r] = row_of(t, TD_VALUES, first) + column + r;
    FOR_EACH_V totals[r][v] = splat(0);
  }
  multiply(vectors, rows, totals, values, t->a->arrays[TD_VALUES].row_stride, t->scores, count);
  UNROLLED for (int r = 0; r < rows; r++) {
    FOR_EACH_V t->sums[column + r][v] = t->sums[column + r][v] * decay[v] + totals[r][v];
  }
}

INLINE void add_block(int vectors, tile *t, int64_t first, int64_t count) {
  enum { FEWER_ROWS = 4 };
  row decay;
  multiply_keys(vectors, t, first, count);
  take_powers(vectors, t, first, count, decay);
  int64_t column = 0, width = t->a->value_width;
  for (; width - column >= REGISTER_ROWS && width - column != 2 * FEWER_ROWS; column += REGISTER_ROWS)
    multiply_values(vectors, REGISTER_ROWS, t, first, count, column, decay);
  for (; width - column >= FEWER_ROWS; column += FEWER_ROWS)
    multiply_values(vectors, FEWER_ROWS, t, first, count, column, decay);
  for (; column < width; column++) multiply_values(vectors, 1, t, first, count, column, decay);
}

// The blocks are the same for all queries, so that a result does not depend on its tile.
INLINE void add_blocks(int vectors, tile *t) {
  const td_attention *a = t->a;
  for (int64_t first = 0; first < a->keys; first += BLOCK_KEYS) {
    int64_t count = TD_MIN(BLOCK_KEYS, a->keys - first), seen = t->first_query + t->query_count - first;
    if (a->is_causal && seen > 0 && seen < count && may_skip(vectors, t, first + seen, count - seen)) count = seen;
    if (!may_skip(vectors, t, first, count)) add_block(vectors, t, first, count);
  }
}

static void add_all_keys(tile *t) {
  memset(t->sums, 0, (size_t)TD_ROUND_UP(t->a->value_width, LANES) * sizeof(row));
  switch ((t->query_count + LANES - 1) / LANES) {
  case 1: add_blocks(1, t); break;
#if TD_LEVEL == 64
  case 2: add_blocks(2, t); break;
  case 3: add_blocks(3, t); break;
#endif
  default: add_blocks(VECTORS, t);
  }
}

// ---- Tiles ----

static void load_queries(tile *t) {
  int64_t width = t->a->key_width;
  for (int64_t query = 0; query < t->query_count; query += LANES) {
    for (int64_t column = 0; column < width; column += LANES) {
      vector square[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) {
        const float *numbers = row_of(t, TD_QUERIES, t->first_query + TD_MIN(query + i, t->query_count - 1));
        square[i] = load_lanes(numbers + column, first_lanes(width - column), splat(0));
      }
      transpose(square);
      UNROLLED for (int i = 0; i < LANES; i++) t->queries[column + i][query / LANES] = square[i];
    }
  }
}

// False if a result is not finite.
static bool store_results(tile *t) {
  int64_t width = t->a->value_width;
  vector poison = {0};
  for (int64_t query = 0; query < t->query_count; query += LANES) {
    vector total = t->total[query / LANES] = larger(splat(t->a->least_total), t->total[query / LANES]);
    vector inverse = t->knows_totals ? splat(1) : 1 / total;
    for (int64_t column = 0; column < width; column += LANES) {
      vector square[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) square[i] = t->sums[column + i][query / LANES] * inverse;
      transpose(square);
      UNROLLED for (int i = 0; i < LANES; i++) {
        if (query + i >= t->query_count) break;
        store_lanes(row_of(t, TD_RESULT, t->first_query + query + i) + column, first_lanes(width - column), square[i]);
        poison += square[i] * 0;
      }
    }
  }
  return holds_everywhere(poison == 0);
}

static void enter_tile(tile *t, void *const *slices, int64_t number) {
  const td_attention *a = t->a;
  int64_t vectors = (a->queries + LANES - 1) / LANES, position = number % a->tiles_of_a_head;
  t->first_query = vectors * position / a->tiles_of_a_head * LANES;
  t->query_count = TD_MIN(vectors * (position + 1) / a->tiles_of_a_head * LANES, a->queries) - t->first_query;
  for (int i = 0; i < TD_ATTENTION_SLICES; i++) {
    const td_attention_array *array = &a->arrays[i];
    int64_t offset = array->offset, head = number / a->tiles_of_a_head;
    for (int d = TD_HEAD_LOOPS; d--; head /= a->heads[d]) offset += head % a->heads[d] * array->head_strides[d];
    t->starts[i] = array->exists ? (float *)slices[array->slice] + offset : NULL;
  }
}

static void run_tile(const td_attention *a, void *const *slices, int64_t number, void *scratch) {
  tile *t = scratch;
  t->a = a;
  enter_tile(t, slices, number);
  load_queries(t);
  if (a->arrays[TD_BIAS].exists)
    t->largest_query = find_largest(t, TD_QUERIES, t->first_query, t->query_count, a->key_width);
  for (int v = 0; v < VECTORS; v++) {
    t->peak[v] = splat(fmaxf(a->least_peak, -FLT_MAX));
    t->total[v] = splat(0);
  }
  t->knows_totals = false;
  add_all_keys(t);
  if (store_results(t)) return;
  // A sum may have overflowed only because it was not divided first, as the program says.
  t->knows_totals = true;
  add_all_keys(t);
  store_results(t);
}

const td_attention_tiles TD_OF_THIS_LEVEL(td_attention_tiles) = {VECTORS * LANES, run_tile};

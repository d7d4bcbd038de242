// The tiles of attention at each level that this CPU has, against the formula.
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/arena.h"
#include "core/base/limits.h"
#include "devices/cpu/attention/tiles.h"
#include "tests/support/testing.h"

enum { HEADS = 2, MOST_KEYS = 320 };
static unsigned short seed[3];

static int64_t between(int64_t least, int64_t most) {
  return least + nrand48(seed) % (most - least + 1);
}

#define ONE_OF(...) ((const float[]){__VA_ARGS__}[between(0, TD_COUNT(((const float[]){__VA_ARGS__})) - 1)])

typedef struct problem {
  td_attention a;
  void *slices[TD_ATTENTION_SLICES];
} problem;

// It ends with its last number, so that a sanitizer sees any read beyond.
static void add_array(problem *p, size_t slice, int64_t rows, int64_t columns) {
  int64_t stride = columns + between(0, 3), count = (HEADS * rows - 1) * stride + columns;
  p->a.arrays[slice] = (td_attention_array){true, slice, 0, {0, rows * stride, 0}, stride, columns == 1};
  float *numbers = p->slices[slice] = malloc((size_t)count * sizeof(float));
  for (int64_t i = 0; i < count; i++) numbers[i] = (float)(2 * erand48(seed) - 1);
}

static float *at(const problem *p, size_t slice, int64_t head, int64_t row, int64_t column) {
  const td_attention_array *array = &p->a.arrays[slice];
  return (float *)p->slices[slice] + head * array->head_strides[1] + row * array->row_stride +
         (array->has_one_column ? 0 : column);
}

// Hides a band of keys from all queries, or each query's future.
static void add_table(problem *p, size_t slice) {
  int64_t columns = between(0, 1) ? 1 : TD_ROUND_UP(p->a.queries, 16), first = between(-100, p->a.keys);
  int64_t end = first + between(0, p->a.keys + 100);
  float hidden = ONE_OF(-INFINITY, -FLT_MAX, -1e4F);
  bool is_causal = between(0, 2) == 0;
  add_array(p, slice, p->a.keys, columns);
  for (int64_t i = 0; i < HEADS * p->a.keys * columns; i++) {
    int64_t key = i / columns % p->a.keys, query = i % columns;
    float *entry = at(p, slice, i / columns / p->a.keys, key, query);
    bool hides = is_causal ? key > query : key >= first && key < end;
    if (slice == TD_MASK) memset(entry, hides ? 0 : -1, sizeof *entry);
    if (slice == TD_BIAS && hides) *entry = hidden;
  }
}

static problem make_problem(void) {
  problem p = {{.heads = {1, HEADS, 1},
                .queries = between(1, 150),
                .keys = between(1, MOST_KEYS),
                .key_width = between(2, 40),
                .value_width = between(2, 40),
                .scale = ONE_OF(0.125F, 1, 3),
                .fill = ONE_OF(-INFINITY, -FLT_MAX, -1e9F, 0),
                .least_peak = -INFINITY,
                .least_total = -INFINITY,
                .is_causal = between(0, 2) == 0}};
  if (between(0, 1)) {
    p.a.least_peak = -FLT_MAX;
    p.a.least_total = 1;
  }
  add_array(&p, TD_QUERIES, p.a.queries, p.a.key_width);
  add_array(&p, TD_KEYS, p.a.keys, p.a.key_width);
  add_array(&p, TD_VALUES, p.a.keys, p.a.value_width);
  add_array(&p, TD_RESULT, p.a.queries, p.a.value_width);
  if (between(0, 1)) add_table(&p, TD_BIAS);
  if (!p.a.is_causal && between(0, 1)) add_table(&p, TD_MASK);
  int64_t key = between(0, p.a.keys - 1);
  switch (between(0, 7)) {
  case 0: *at(&p, TD_KEYS, 0, key, 1) = ONE_OF(NAN, INFINITY); break;
  case 1: *at(&p, TD_VALUES, 0, key, 1) = NAN; break;
  case 2: *at(&p, TD_QUERIES, 0, between(0, p.a.queries - 1), 0) = ONE_OF(NAN, INFINITY); break;
  case 3:
    for (key = 0; key < p.a.keys; key++) *at(&p, TD_VALUES, 0, key, 0) = FLT_MAX / 2;
    break;
  default: break;
  }
  return p;
}

static float score_of(const problem *p, int64_t head, int64_t query, int64_t key) {
  int32_t shows = !p->a.is_causal || key <= query;
  if (p->slices[TD_MASK]) memcpy(&shows, at(p, TD_MASK, head, key, query), sizeof shows);
  double sum = 0;
  for (int64_t i = 0; i < p->a.key_width; i++)
    sum += *at(p, TD_QUERIES, head, query, i) * *at(p, TD_KEYS, head, key, i);
  return shows ? (float)sum * p->a.scale + (p->slices[TD_BIAS] ? *at(p, TD_BIAS, head, key, query) : 0) : p->a.fill;
}

static void check_query(const problem *p, int64_t head, int64_t query) {
  double powers[MOST_KEYS], peak = p->a.least_peak, total = 0;
  for (int64_t key = 0; key < p->a.keys; key++) peak = fmax(peak, powers[key] = score_of(p, head, query, key));
  for (int64_t key = 0; key < p->a.keys; key++) total += powers[key] = exp(powers[key] - peak);
  // Scores near -10,000 keep only three decimals.
  double tolerance = fabs(peak) > 1e3 ? 2e-3 : 2e-5;
  for (int64_t i = 0; i < p->a.value_width; i++) {
    double want = 0, got = *at(p, TD_RESULT, head, query, i);
    for (int64_t key = 0; key < p->a.keys; key++)
      want += powers[key] / fmax(total, p->a.least_total) * *at(p, TD_VALUES, head, key, i);
    if (isnan(want) ? !isnan(got) : !(fabs(got - want) <= tolerance * fmax(fabs(want), 1)))
      ck_abort_msg("query %d has %g, not %g", (int)query, got, want);
  }
}

START_TEST(tiles_follow_the_formula) {
  const td_attention_tiles *levels[] = {&td_attention_tiles_64, &td_attention_tiles_32, &td_attention_tiles_16};
  void *scratch = aligned_alloc(64, TD_MAX_KERNEL_SCRATCH_BYTES);
  for (unsigned short number = 0; number < 15; number++) {
    memcpy(seed, (unsigned short[]){number, (unsigned short)_i, 1}, sizeof seed);
    problem p = make_problem();
    const td_attention_tiles *tiles = levels[TD_MAX(number % 3, TD_HAS_AVX512 ? 0 : TD_HAS_AVX2 ? 1 : 2)];
    p.a.tiles_of_a_head = (p.a.queries + tiles->most_queries - 1) / tiles->most_queries;
    memset(scratch, -1, TD_MAX_KERNEL_SCRATCH_BYTES);
    for (int64_t tile = 0; tile < HEADS * p.a.tiles_of_a_head; tile++) tiles->run(&p.a, p.slices, tile, scratch);
    for (int64_t i = 0; i < HEADS * p.a.queries; i++) check_query(&p, i % HEADS, i / HEADS);
    for (size_t i = 0; i < TD_ATTENTION_SLICES; i++) free(p.slices[i]);
  }
  free(scratch);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("attention");
  TCase *tests = tcase_create("attention");
  tcase_set_timeout(tests, 60);
  tcase_add_loop_test(tests, tiles_follow_the_formula, 0, 20);
  suite_add_tcase(suite, tests);
  return suite;
}

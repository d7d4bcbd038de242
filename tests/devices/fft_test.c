// The CPU's Fourier transforms, with each width of vectors, against sums in long double.
#include "devices/cpu/fft/fft.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/limits.h"
#include "tests/support/testing.h"

typedef long double complex number;

static const struct shape {
  int64_t batch, lengths[TD_FFT_MAX_RANK];
} shapes[] = {
    {1, {1}},       {3, {2}},        {37, {3}},      {5, {4}},         {17, {6}},       {40, {7}},      {1, {64}},
    {33, {15}},     {19, {22}},      {130, {400}},   {18, {1001}},     {16, {127}},     {20, {257}},    {17, {514}},
    {1, {1024}},    {2, {945}},      {1, {1009}},    {1, {4099}},      {9, {4099}},     {2, {8198}},    {1, {20000}},
    {1, {32805}},   {1, {64 * 521}}, {3, {1, 8}},    {3, {8, 1}},      {21, {5, 6}},    {1, {48, 50}},  {2, {131, 9}},
    {1, {5000, 2}}, {1, {4200, 18}}, {1, {4099, 4}}, {2, {6, 10, 12}}, {1, {9, 1, 33}}, {1, {40, 256}}, {130, {512}},
};

static td_arena arena;

// It ends at a page that cannot be touched, or within the alignment of that.
static void *guarded(int64_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), size = TD_ROUND_UP((size_t)bytes, page);
  char *start = mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ck_assert(start != MAP_FAILED && mprotect(start + page, size, PROT_READ | PROT_WRITE) == 0);
  return memset(start + page + size - bytes, 0xff, (size_t)bytes);
}

typedef struct array {
  bool is_double;
  int64_t parts, last, count;  // Of a point; the last dimension; the points of an entry.
  char *bytes;
  size_t size;
} array;

static array new_array(const td_fft_problem *p, bool is_signal) {
  array a = {p->is_double, p->is_real && is_signal ? 1 : 2, p->lengths[p->rank - 1]};
  a.count = a.last = p->is_real && !is_signal ? a.last / 2 + 1 : a.last;
  for (size_t i = 0; i + 1 < p->rank; i++) a.count *= p->lengths[i];
  a.size = (size_t)(p->batch * a.count * a.parts * td_fft_real_bytes(p));
  a.bytes = guarded((int64_t)a.size);
  return a;
}

static long double part_of(const array *a, int64_t i) {
  return a->is_double ? ((double *)a->bytes)[i] : ((float *)a->bytes)[i];
}

static void set_part(const array *a, int64_t i, double value) {
  if (a->is_double) {
    ((double *)a->bytes)[i] = value;
  } else {
    ((float *)a->bytes)[i] = (float)value;
  }
}

static number point_of(const array *a, int64_t i) {
  return a->parts == 1 ? part_of(a, i) : part_of(a, 2 * i) + I * part_of(a, 2 * i + 1);
}

static array random_operand(const td_fft_problem *p) {
  array a = new_array(p, !p->is_inverse);
  unsigned short seed[3] = {1, 2, 3};
  for (int64_t i = 0; i < p->batch * a.count * a.parts; i++) set_part(&a, i, 2 * erand48(seed) - 1);
  return a;
}

// The tiles run one by one from the last, or else all at once.
static array transform(const td_fft_problem *p, const array *x, int vector_bytes, bool is_backwards) {
  static void *scratch;
  if (!scratch) scratch = guarded(TD_MAX_KERNEL_SCRATCH_BYTES);
  td_fft_plan plan = td_plan_fft(&arena, p);
  const td_fft *fft = td_prepare_fft(&arena, p, vector_bytes);
  array y = new_array(p, p->is_inverse);
  void *workspace = guarded(td_fft_workspace_bytes(&plan));
  for (int64_t i = 0; i < td_fft_pass_count(fft); i++) {
    td_fft_pass pass = td_fft_pass_of(fft, i);
    for (int64_t end = pass.tile_count, step = is_backwards ? 1 : end; end; end -= step)
      td_run_fft_tiles(&pass, x->bytes, y.bytes, workspace, end - step, end, scratch);
  }
  return y;
}

// One point of the result, by the definition.
static number sum_for(const td_fft_problem *p, const array *x, const array *y, int64_t place, number *const *roots) {
  int64_t k[TD_FFT_MAX_RANK], first = place / y->count * x->count, n = p->lengths[p->rank - 1];
  for (size_t d = p->rank, is_last = 1; d--; is_last = 0) {
    k[d] = place % (is_last ? y->last : p->lengths[d]);
    place /= is_last ? y->last : p->lengths[d];
  }
  bool is_half = p->is_real && p->is_inverse;
  number sum = 0;
  for (int64_t row = 0; row < x->count / x->last; row++) {
    number along = 0;
    for (int64_t j = 0; j < x->last; j++) {
      long double copies = is_half && j && 2 * j != n ? 2 : 1;
      along += copies * point_of(x, first + row * x->last + j) * roots[p->rank - 1][j * k[p->rank - 1] % n];
    }
    int64_t rest = row;
    for (size_t d = p->rank - 1; d--; rest /= p->lengths[d])
      along *= roots[d][rest % p->lengths[d] * k[d] % p->lengths[d]];
    sum += along;
  }
  return (is_half ? creall(sum) : sum) / (long double)(p->is_inverse ? y->count : 1);
}

static void check(td_fft_problem p, number *const *roots, int64_t samples) {
  array x = random_operand(&p), y[3];
  for (int i = 0; i < 3; i++) y[i] = transform(&p, &x, 16 << i, false);
  ck_assert_mem_eq(transform(&p, &x, 64, true).bytes, y[2].bytes, y[2].size);
  int64_t count = p.batch * y->count;
  long double size = p.is_inverse ? 1 / sqrtl((long double)y->count) : sqrtl((long double)x.count);
  long double bound = 24 * size * (p.is_double ? 0x1p-53L : 0x1p-24L), worst = 0;
  for (int64_t i = 0; i <= samples; i++) {
    int64_t place = i == samples ? count - 1 : i * 1000003 % count;
    number wanted = sum_for(&p, &x, y, place, roots);
    for (int width = 0; width < 3; width++) {
      long double error = cabsl(point_of(&y[width], place) - wanted);
      worst = error <= worst || isnan(worst) ? worst : error;
    }
  }
  // A point that nothing wrote is a NaN.
  for (int64_t i = 0; i < count * y->parts; i++) {
    for (int width = 0; width < 2; width++) {
      if (!(fabsl(part_of(&y[width], i) - part_of(&y[2], i)) <= 2 * bound)) worst = INFINITY;
    }
  }
  ck_assert_msg(worst <= bound, "double %d, real %d, inverse %d: an error of %Lg, over %Lg", p.is_double, p.is_real,
                p.is_inverse, worst, bound);
}

static td_fft_problem problem_of(const struct shape *shape, int variant) {
  td_fft_problem p = {variant & 1, variant & 2, variant & 4, shape->batch};
  for (; p.rank < TD_FFT_MAX_RANK && shape->lengths[p.rank]; p.rank++) p.lengths[p.rank] = shape->lengths[p.rank];
  return p;
}

START_TEST(transforms_are_accurate_in_any_order_of_tiles) {
  number *roots[TD_FFT_MAX_RANK] = {0};
  for (int variant = 0; variant < 8; variant++) {
    td_fft_problem p = problem_of(&shapes[_i], variant);
    int64_t points = 1;
    for (size_t d = 0; d < p.rank; points *= p.lengths[d++]) {
      if (!variant) roots[d] = TD_NEW(&arena, number, (size_t)p.lengths[d]);
      for (int64_t k = 0; variant % 4 == 0 && k < p.lengths[d]; k++) {
        roots[d][k] = variant ? conjl(roots[d][k]) : cexpl(-2 * M_PIl * I * (long double)k / (long double)p.lengths[d]);
      }
    }
    check(p, roots, TD_MIN(TD_MAX(60000 / points, 3), 200));
  }
  td_arena_free(&arena);
}

START_TEST(a_nan_stays_in_its_entry) {
  static const struct shape few[] = {{5, {9}}, {19, {400}}, {3, {257}}, {3, {4099}}, {4, {6, 5}}};
  for (size_t i = 0; i < TD_COUNT(few); i++) {
    td_fft_problem p = problem_of(&few[i], _i);
    array x = random_operand(&p), clean = transform(&p, &x, 64, false);
    set_part(&x, x.count * x.parts, NAN);
    array y = transform(&p, &x, 64, false);
    size_t entry = y.size / (size_t)p.batch;
    ck_assert(isnan(part_of(&y, y.count * y.parts)));
    ck_assert_mem_eq(y.bytes, clean.bytes, entry);
    ck_assert_mem_eq(y.bytes + 2 * entry, clean.bytes + 2 * entry, y.size - 2 * entry);
  }
  td_arena_free(&arena);
}

START_TEST(a_large_transform_first_touches_its_pages) {
  td_fft_problem p = {.is_double = true, .is_real = true, .is_inverse = true, 1, 2, {2048, 2048}};
  ck_assert(td_fft_pass_of(td_prepare_fft(&arena, &p, 64), 0).touches_pages);
  array x = new_array(&p, false);
  memset(x.bytes, 0, x.size);
  set_part(&x, 0, 2048 * 2048);
  array y = transform(&p, &x, 64, false);
  int64_t ones = 0;
  for (int64_t i = 0; i < y.count; i++) ones += part_of(&y, i) == 1;
  ck_assert_int_eq(ones, y.count);
  td_arena_free(&arena);
}

// Only the plans and tables are made, so the sizes can be any.
START_TEST(tiles_tables_and_workspace_stay_small) {
  static const struct shape large[] = {{1, {1 << 30}},      {1, {999999937}},        {1000000, {400}},
                                       {64, {1000003}},     {1, {3000, 3000}},       {5, {1000, 999, 998}},
                                       {1, {100000000, 3}}, {1, {4093LL * 4091 * 6}}};
  for (size_t i = 0; i < TD_COUNT(large); i++) {
    td_fft_problem p = problem_of(&large[i], _i);
    td_fft_plan plan = td_plan_fft(&arena, &p);
    const td_fft *fft = td_prepare_fft(&arena, &p, 64);
    for (int64_t pass = 0; pass < TD_MIN(td_fft_pass_count(fft), 30); pass++)
      ck_assert_int_le(td_fft_pass_of(fft, pass).tile_ns, 500000);
    ck_assert_uint_le(arena.bytes, 16 << 20);
    // An arena's blocks may be half empty.
    int64_t tables = td_fft_table_bytes(&plan);
    ck_assert_int_le((int64_t)arena.bytes, 2 * tables + (64 << 10));
    ck_assert_int_ge(2 * (int64_t)arena.bytes, tables);
    int64_t arrays = p.batch * (plan.sizes[TD_FFT_OPERAND] + plan.sizes[TD_FFT_RESULT]) * td_fft_real_bytes(&p);
    bool is_one_convolution = p.batch == 1 && plan.setup.count;
    ck_assert_int_le(td_fft_workspace_bytes(&plan), arrays * (is_one_convolution ? 6 : 2));
    td_arena_free(&arena);
  }
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("fft");
  TCase *tests = tcase_create("fft");
  tcase_set_timeout(tests, 120);
  tcase_add_loop_test(tests, transforms_are_accurate_in_any_order_of_tiles, 0, TD_COUNT(shapes));
  tcase_add_loop_test(tests, a_nan_stays_in_its_entry, 0, 8);
  tcase_add_test(tests, a_large_transform_first_touches_its_pages);
  tcase_add_loop_test(tests, tiles_tables_and_workspace_stay_small, 0, 8);
  suite_add_tcase(suite, tests);
  return suite;
}

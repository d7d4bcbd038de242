// Runs a sweep. This file is compiled for each precision and each width of vectors.
#include "devices/cpu/fft/butterflies.h"
#include "devices/cpu/fft/groups.h"

// ---- Sweeps by groups ----

typedef struct blocks {
  point *main, *other, *third;
} blocks;

// root * (1 + rest)
INLINE point lane_roots(fft_complex root, point rest) {
  real re = (real)root.re, im = (real)root.im;
  return (point){re + rest.re * re - rest.im * im, im + rest.re * im + rest.im * re};
}

static void twiddle(const fft_sweep *sweep, int64_t line, const uint16_t *places, point *block) {
  const point *rests = sweep->lane_twiddles;
  fft_roots roots = sweep->roots;
  for (int64_t k = 1, length = sweep->length; k < length; k++) {
    point *z = &block[places ? places[k] : k];
    *z = multiply(*z, lane_roots(fft_root(&roots, k * line), rests[k]));
  }
}

static void transform_reals(const fft_sweep *sweep, const group *from, const group *to, blocks b) {
  int64_t n = sweep->length;
  if (sweep->pair_twiddles) {
    load_group(from, n, sweep->places, b.main);
  } else {
    load_rows(from, n, 1, sweep->places, b.main);
  }
  transform_block(sweep, b.main, b.other);
  if (sweep->pair_twiddles) {
    untangle_ends(&b.main[0], &b.main[n], false);
    for (int64_t k = 1; 2 * k <= n; k++)
      untangle(&b.main[k], &b.main[n - k], splat_entry(sweep->pair_twiddles, k), false);
  }
  b.main[0].im = splat(0);
  store_group(to, sweep->plan.length / 2 + 1, 1, b.main);
}

static void transform_to_reals(const fft_sweep *sweep, const group *from, const group *to, blocks b) {
  int64_t n = sweep->length;
  const uint16_t *places = sweep->places;
  load_group(from, sweep->plan.length / 2 + 1, NULL, b.other);
  b.other[0].im = splat(0);
  if (sweep->pair_twiddles) untangle_ends(&b.other[0], &b.other[n], true);
  b.main[0] = b.other[0];
  for (int64_t k = 1; 2 * k <= n; k++) {
    point low = b.other[k], high = sweep->pair_twiddles ? b.other[n - k] : conjugate(low);
    if (sweep->pair_twiddles) untangle(&low, &high, splat_entry(sweep->pair_twiddles, k), true);
    b.main[places[k]] = low;
    b.main[places[n - k]] = high;
  }
  transform_block(sweep, b.main, b.other);
  if (sweep->pair_twiddles) {
    store_group(to, n, (real)sweep->plan.scale, b.main);
  } else {
    store_rows(to, n, 1, (real)sweep->plan.scale, b.main);
  }
}

static void convolve(const fft_sweep *sweep, void *const *arrays, int64_t row, const group *to, blocks b) {
  group filter = *to;
  for (int lane = 0; lane < LANES; lane++) {
    int64_t part = (row + TD_MIN(lane, to->count - 1)) % sweep->plan.filter_lines;
    filter.lines[lane] = (real *)arrays[TD_FFT_FILTERS] + sweep->plan.table + 2 * part * sweep->length;
  }
  load_group(&filter, sweep->length, NULL, b.other);
  for (int k = 0; k < sweep->length; k++) b.third[sweep->passes.places[1][k]] = multiply(b.main[k], b.other[k]);
  run_all_passes(&sweep->passes, b.third);
  store_group(to, sweep->length, 1, b.third);
}

static void transform_complex(const fft_sweep *sweep, const group *from, const int64_t *index, blocks b) {
  const td_fft_sweep *plan = &sweep->plan;
  load_group(from, sweep->length, sweep->places, b.main);
  if (plan->twiddle == TD_FFT_TWIDDLE_BEFORE) twiddle(sweep, index[plan->twiddled], sweep->places, b.main);
  transform_block(sweep, b.main, b.other);
  if (plan->twiddle == TD_FFT_TWIDDLE_AFTER) twiddle(sweep, index[plan->twiddled], NULL, b.main);
}

// Returns how many groups it did: a second one too if it may, and that pays.
static int run_group(const fft_sweep *sweep, void *const *arrays, const int64_t *index, int count, bool may_pair,
                     blocks b) {
  const td_fft_sweep *plan = &sweep->plan;
  group from, to;
  find_group(plan, &plan->from, arrays, index, count, &from);
  find_group(plan, &plan->to, arrays, index, count, &to);
  if (plan->from.form != plan->to.form) {
    (plan->is_inverse ? transform_to_reals : transform_reals)(sweep, &from, &to, b);
    return 1;
  }
  transform_complex(sweep, &from, index, b);
  if (may_pair && sweep->pairs_groups && index[2] + 2 * LANES <= plan->lines[2]) {
    const int64_t next[] = {index[0], index[1], index[2] + LANES};
    find_group(plan, &plan->from, arrays, next, count, &from);
    transform_complex(sweep, &from, next, (blocks){b.other});
    store_two_groups(&to, sweep->length, (real)plan->scale, b.main, b.other);
    return 2;
  }
  if (plan->action == TD_FFT_CONVOLVE) {
    convolve(sweep, arrays, index[0], &to, b);
  } else {
    store_group(&to, sweep->length, (real)plan->scale, b.main);
  }
  return 1;
}

static void run_groups(const fft_sweep *sweep, void *const *arrays, int64_t entries, int64_t first, int64_t end,
                       point *scratch) {
  enum { GROUP_LINES = TD_FFT_GROUP_BYTES / sizeof(real) };
  const int64_t *lines = sweep->plan.lines;
  int64_t room = sweep->passes.length + FFT_MAX_LANES;
  int64_t span = sweep->plan.twiddle ? (lines[2] + GROUP_LINES - 1) / GROUP_LINES * GROUP_LINES : lines[2];
  int64_t total = entries * lines[0] * lines[1] * span;
  for (int64_t line = first * GROUP_LINES; line < end * GROUP_LINES;) {
    int64_t index[] = {line / span / lines[1], line / span % lines[1], line % span};
    int64_t count = TD_MIN(sweep->plan.twiddle ? lines[2] - index[2] : total - line, LANES);
    blocks b = {scratch, scratch + room, scratch + 2 * room};
    line += LANES * (count > 0 ? run_group(sweep, arrays, index, (int)count, line + LANES < end * GROUP_LINES, b) : 1);
  }
}

// ---- Sweeps by pieces: points [first, end) of one line ----

INLINE void untangle_lanes(const fft_sweep *sweep, const real *from, real *to, int64_t k, bool is_inverse) {
  int64_t mirror = sweep->plan.length / 2 - k - (LANES - 1);
  point low = load_point(from + 2 * k), high = reverse(load_point(from + 2 * mirror));
  untangle(&low, &high, lane_roots(fft_root(&sweep->roots, k), *(const point *)sweep->lane_twiddles), is_inverse);
  store_point(to + 2 * k, low);
  store_point(to + 2 * mirror, reverse(high));
}

static void untangle_one(const fft_sweep *sweep, const real *from, real *to, int64_t k) {
  bool is_inverse = sweep->plan.is_inverse;
  int64_t mirror = sweep->plan.length / 2 - k;
  point low = splat_entry(from, k), high = splat_entry(from, k || is_inverse ? mirror : 0);
  if (k) {
    untangle(&low, &high, lane_roots(fft_root(&sweep->roots, k), (point){0}), is_inverse);
  } else {
    untangle_ends(&low, &high, is_inverse);
  }
  memcpy(to + 2 * k, (real[]){low.re[0], low.im[0]}, 2 * sizeof(real));
  if (k || !is_inverse) memcpy(to + 2 * mirror, (real[]){high.re[0], high.im[0]}, 2 * sizeof(real));
}

static void untangle_piece(const fft_sweep *sweep, const real *from, real *to, int64_t first, int64_t end) {
  if (!first) untangle_one(sweep, from, to, first++);
  for (int64_t k = first; k < end; k += end - first < LANES ? 1 : LANES) {
    if (end - first < LANES) {
      untangle_one(sweep, from, to, k);
    } else if (sweep->plan.is_inverse) {
      untangle_lanes(sweep, from, to, TD_MIN(k, end - LANES), true);
    } else {
      untangle_lanes(sweep, from, to, TD_MIN(k, end - LANES), false);
    }
  }
}

static void write_chirp(const fft_sweep *sweep, real *to, int64_t first, int64_t end) {
  int64_t circle = 2 * sweep->plan.length;
  for (int64_t k = first, square = first * first % circle; k < end; k++) {
    fft_complex root = fft_root(&sweep->roots, square);
    to[2 * k] = (real)root.re;
    to[2 * k + 1] = (real)root.im;
    square += 2 * k + 1;
    if (square >= circle) square -= circle;
  }
}

// Where a form's point k is, and the sign of its imaginary part. False if it is 0.
INLINE bool find_point(const td_fft_sweep *plan, td_fft_form form, int64_t *k, real *sign) {
  if (form == TD_FFT_MIRRORED_LINE) *k = TD_MIN(*k, plan->padded - *k);
  if (*k >= plan->length) return false;
  bool is_mirrored = form == TD_FFT_HALF_LINE && 2 * *k > plan->length;
  *sign = is_mirrored || form == TD_FFT_MIRRORED_LINE ? -1 : 1;
  if (is_mirrored) *k = plan->length - *k;
  return true;
}

// These two are for any form and step, a lane at a time unless the lanes are neighbours.
INLINE point read_lanes(const td_fft_sweep *plan, const real *from, int64_t first) {
  td_fft_form form = plan->from.form;
  bool is_inside = first + LANES <= plan->length;
  if (is_inside && form == TD_FFT_COMPLEX_LINE && plan->from.step == 2) return load_point(from + 2 * first);
  if (is_inside && form == TD_FFT_REAL_LINE) return (point){load(from + first)};
  if (form == TD_FFT_HALF_LINE && first && 2 * (first + LANES) < plan->length) return load_point(from + 2 * first);
  if (form == TD_FFT_HALF_LINE && is_inside && 2 * first > plan->length)
    return conjugate(reverse(load_point(from + 2 * (plan->length - first - (LANES - 1)))));
  if (form == TD_FFT_MIRRORED_LINE && is_inside) return conjugate(load_point(from + 2 * first));
  if (form == TD_FFT_MIRRORED_LINE && plan->padded - first < plan->length)
    return conjugate(reverse(load_point(from + 2 * (plan->padded - first - (LANES - 1)))));
  if (first >= plan->length && first + LANES <= plan->padded - plan->length) return (point){0};
  real numbers[2 * LANES] = {0}, sign = 0;
  for (int64_t lane = 0; lane < LANES; lane++) {
    int64_t k = first + lane;
    if (!find_point(plan, form, &k, &sign)) continue;
    numbers[2 * lane] = from[k * plan->from.step];
    if (form != TD_FFT_REAL_LINE && (k || form != TD_FFT_HALF_LINE))
      numbers[2 * lane + 1] = sign * from[k * plan->from.step + 1];
  }
  return load_point(numbers);
}

INLINE void write_lanes(const td_fft_view *view, real *to, int64_t count, point z) {
  if (view->form == TD_FFT_REAL_LINE) {
    store_lanes(to, low_bits(count), z.re);
  } else if (count == LANES && view->step == 2) {
    store_point(to, z);
  } else {
    real numbers[2 * LANES];
    store_point(numbers, z);
    for (int64_t lane = 0; lane < count; lane++) memcpy(to + lane * view->step, numbers + 2 * lane, 2 * sizeof(real));
  }
}

static void copy_piece(td_fft_sweep plan, const real *filters, const real *from, real *to, int64_t first, int64_t end) {
  int64_t k = first;
  if (plan.has_chirp && plan.from.form == plan.to.form && plan.from.step == plan.to.step) {
    for (; k + LANES <= TD_MIN(end, plan.length); k += LANES) {
      point z = multiply(load_point(from + 2 * k), load_point(filters + plan.table + 2 * k));
      store_point(to + 2 * k, scale(z, (real)plan.scale));
    }
  }
  if (k >= plan.length && plan.from.form != TD_FFT_MIRRORED_LINE) {
    memset(to + 2 * k, 0, (size_t)(end - k) * 2 * sizeof *to);
    return;
  }
  for (; k < end; k += LANES) {
    point z = read_lanes(&plan, from, k);
    if (plan.has_chirp && k < plan.length) {
      const real *chirp = filters + plan.table + 2 * k;
      uint32_t bits = low_bits(2 * TD_MIN(plan.length - k, LANES));
      z = multiply(z, unzip(load_lanes(chirp, bits, splat(0)), load_lanes(chirp + LANES, bits >> LANES, splat(0))));
    }
    write_lanes(&plan.to, to + k * plan.to.step, TD_MIN(end - k, LANES), scale(z, (real)plan.scale));
  }
  if (!first && plan.to.form == TD_FFT_HALF_LINE) to[1] = 0;
}

static real *find_line(const td_fft_sweep *plan, const td_fft_view *view, void *const *arrays, int64_t line) {
  return (real *)arrays[view->array] + view->offset + line / plan->lines[2] * view->strides[0] +
         line % plan->lines[2] * view->strides[2];
}

static void run_piece(const fft_sweep *sweep, void *const *arrays, int64_t piece) {
  const td_fft_sweep *plan = &sweep->plan;
  int64_t span = td_fft_piece_span(plan), count = (span + TD_FFT_PIECE - 1) / TD_FFT_PIECE;
  int64_t first = piece % count * TD_FFT_PIECE, end = TD_MIN(first + TD_FFT_PIECE, span);
  real *from = find_line(plan, &plan->from, arrays, piece / count),
       *to = find_line(plan, &plan->to, arrays, piece / count);
  if (plan->action == TD_FFT_UNTANGLE) untangle_piece(sweep, from, to, first, end);
  if (plan->action == TD_FFT_CHIRP) write_chirp(sweep, to, first, end);
  if (plan->action == TD_FFT_COPY) copy_piece(*plan, arrays[TD_FFT_FILTERS], from, to, first, end);
}

static void run_sweep(const fft_sweep *sweep, void *const *arrays, int64_t entries, int64_t first, int64_t end,
                      void *scratch) {
  if (td_fft_is_by_groups(&sweep->plan)) {
    run_groups(sweep, arrays, entries, first, end, scratch);
  } else {
    for (int64_t piece = first; piece < end; piece++) run_piece(sweep, arrays, piece);
  }
}

static void transform_table(const fft_passes *passes, void *table, void *block) {
  real *numbers = table;
  point *x = block;
  for (int k = 0; k < passes->length; k++) x[passes->places[0][k]] = splat_entry(numbers, k);
  run_all_passes(passes, x);
  for (int64_t k = 0; k < passes->length; k++)
    memcpy(numbers + 2 * k, (real[]){x[k].re[0], x[k].im[0]}, 2 * sizeof(real));
}

#define KERNELS(bits, bytes) KERNELS_OF(bits, bytes)
#define KERNELS_OF(bits, bytes) fft_kernels_f##bits##_##bytes
const fft_kernels KERNELS(REAL_BITS, TD_LEVEL) = {LANES, run_sweep, transform_table};

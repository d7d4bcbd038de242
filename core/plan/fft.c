#include "core/plan/fft.h"

#include <math.h>

enum {
  LONGEST_LINE = TD_FFT_MAX_BLOCK / 2,  // Its convolution still fits in a block.
  FIRST_LEVEL_POINTS = 320,             // A block of more leaves the first level of the cache,
  SECOND_LEVEL_POINTS = 2048,           // and one of more than this crowds the second.
  TILE_POINTS = 1 << 13,
  MOST_LOCAL_POINTS = 1 << 16,
  LEAST_LOCAL_CHUNKS = 8,
  ROUND_POINTS = 1 << 19,  // Chunks that all threads share stay in the last level from sweep to sweep.
};

static int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

// ---- Blocks. Costs are cycles for one group. ----

size_t td_fft_radices(int64_t length, int *radices) {
  size_t count = 0;
  int twos = __builtin_ctzll((uint64_t)length);
  length >>= twos;
  for (int prime = 3; length > 1; prime += 2) {
    if (prime * prime > length) prime = (int)length;
    for (; length % prime == 0; length /= prime) radices[count++] = prime;
  }
  while (twos) {
    int bits = twos == 4 ? 2 : TD_MIN(twos, 3);
    radices[count++] = 1 << bits;
    twos -= bits;
  }
  return count;
}

static double cache_cost(int64_t length) {
  return (double)length * (length > SECOND_LEVEL_POINTS ? 16 : length > FIRST_LEVEL_POINTS ? 5 : 0);
}

static double passes_cost(int64_t length) {
  int radices[TD_FFT_MAX_RADICES];
  double each = 0;
  for (size_t i = td_fft_radices(length, radices); i--;) {
    int radix = radices[i];
    each += radix > TD_FFT_MAX_RADIX ? INFINITY : radix % 2 ? 1 + radix * (radix > 7 ? 0.7 : 0.4) : 1.8 + radix * 0.16;
  }
  return each * (double)length + cache_cost(length);
}

// The best length from `least` on that has only the factors 2, 3 and 5 and is a multiple of `granule`, a power of two.
static int64_t smooth_length(int64_t least, int64_t granule) {
  int64_t best = 0;
  double best_cost = INFINITY;
  for (int64_t fives = 1, five_count = 0; fives < 2 * least; fives *= 5, five_count++) {
    for (int64_t odd = fives, odd_count = five_count; odd < 2 * least; odd *= 3, odd_count++) {
      int64_t length = odd * granule;
      while (length < least) length *= 2;
      double cost = (double)length * (30 + (double)odd_count);
      if (cost >= best_cost) continue;
      best = length;
      best_cost = cost;
    }
  }
  return best;
}

// Also chooses whether it goes by a convolution.
static double block_cost(int64_t length, int64_t *padded) {
  double direct = passes_cost(length);
  int64_t smooth = direct > 30 * (double)length ? smooth_length(2 * length - 1, 1) : 0;
  double convolving = smooth ? 2 * (passes_cost(smooth) + cache_cost(smooth)) + 6 * (double)smooth : INFINITY;
  *padded = convolving < direct ? smooth : 0;
  return fmin(direct, convolving);
}

int64_t td_fft_block_length(const td_fft_sweep *sweep) {
  bool is_real = sweep->from.form == TD_FFT_REAL_LINE || sweep->to.form == TD_FFT_REAL_LINE;
  return is_real && sweep->length % 2 == 0 ? sweep->length / 2 : sweep->length;
}

// ---- Sweeps ----

int64_t td_fft_piece_span(const td_fft_sweep *sweep) {
  if (sweep->action == TD_FFT_UNTANGLE) return sweep->length / 4 + 1;
  return sweep->to.form == TD_FFT_HALF_LINE ? sweep->length / 2 + 1 : TD_MAX(sweep->length, sweep->padded);
}

int64_t td_fft_unit_count(const td_fft_problem *problem, const td_fft_sweep *sweep, int64_t entries) {
  int64_t outer = entries * sweep->lines[0] * sweep->lines[1], lanes = td_fft_group_lines(problem);
  if (!td_fft_is_by_groups(sweep)) return outer * sweep->lines[2] * ceil_div(td_fft_piece_span(sweep), TD_FFT_PIECE);
  return sweep->twiddle ? outer * ceil_div(sweep->lines[2], lanes) : ceil_div(outer * sweep->lines[2], lanes);
}

// Lines along the middle dimension of a dense array.
typedef struct axis {
  int64_t outer, length, inner;
} axis;

static td_fft_view view_of(axis a, td_fft_form form) {
  int64_t parts = form == TD_FFT_REAL_LINE ? 1 : 2, points = form == TD_FFT_HALF_LINE ? a.length / 2 + 1 : a.length;
  return (td_fft_view){form, {parts * points * a.inner, 0, parts}, parts * a.inner};
}

static td_fft_sweep sweep_of(td_fft_action action, bool is_inverse, axis a, td_fft_form from, td_fft_form to) {
  td_fft_sweep sweep = {
      action,           is_inverse,     a.length,   {a.outer, 1, a.inner},
      view_of(a, from), view_of(a, to), .scale = 1, .cycles = TD_FFT_PIECE * (action == TD_FFT_CHIRP ? 10 : 1)};
  if (!td_fft_is_by_groups(&sweep)) return sweep;
  int64_t length = td_fft_block_length(&sweep);
  sweep.cycles = (150 + 9 * (double)length + block_cost(length, &sweep.padded)) * (action == TD_FFT_CONVOLVE ? 1.7 : 1);
  return sweep;
}

static td_fft_sweep complex_sweep(td_fft_action action, bool is_inverse, axis a) {
  return sweep_of(action, is_inverse, a, TD_FFT_COMPLEX_LINE, TD_FFT_COMPLEX_LINE);
}

// Along the first factor of the length, which leaves the points where they were.
static td_fft_sweep factor_sweep(bool is_inverse, axis a, int64_t factor, td_fft_twiddle twiddle) {
  td_fft_sweep sweep =
      complex_sweep(TD_FFT_TRANSFORM, is_inverse, (axis){a.outer, factor, a.length / factor * a.inner});
  sweep.twiddle = twiddle;
  sweep.twiddled = 2;
  sweep.cycles += 5 * (double)factor;
  return sweep;
}

// One step of Stockham's method: the factor is done, and moves into the inner dimension.
static td_fft_sweep stockham_sweep(bool is_inverse, axis a, int64_t factor) {
  enum { LEAST_RUN = 5 };
  td_fft_sweep sweep = factor_sweep(is_inverse, a, factor, TD_FFT_TWIDDLE_AFTER);
  size_t rest = sweep.twiddled = a.inner < LEAST_RUN ? 2 : 1, inner = 3 - rest;
  sweep.lines[rest] = a.length / factor;
  sweep.lines[inner] = a.inner;
  sweep.from.strides[inner] = sweep.to.strides[inner] = 2;
  sweep.from.strides[rest] = sweep.to.step = 2 * a.inner;
  sweep.to.strides[rest] = 2 * a.inner * factor;
  if (a.inner > 1 && rest == 2) sweep.cycles += 40 * (double)factor;
  return sweep;
}

static double sweep_cost(const td_fft_plan *plan, td_fft_sweep sweep) {
  return sweep.cycles * (double)td_fft_unit_count(&plan->problem, &sweep, plan->chunk);
}

static double total_cost(const td_fft_plan *plan, size_t first) {
  double cost = 0;
  for (size_t i = first; i < plan->sweeps.count; i++) cost += sweep_cost(plan, plan->sweeps.items[i]);
  return cost;
}

// Of a length that may need several sweeps, whatever its factors.
static double rough_cost(const td_fft_plan *plan, axis a) {
  double bits = log2((double)a.length), points = (double)(plan->chunk * a.outer * a.inner) * (double)a.length;
  return points / (double)td_fft_group_lines(&plan->problem) * (bits + 25 * ceil(bits / 10));
}

// The factor to do first, which may be the whole length. 0 if there is none.
static int64_t choose_factor(const td_fft_plan *plan, axis a) {
  int64_t best = 0;
  double best_cost = INFINITY;
  for (int64_t factor = TD_MIN(a.length, 2); factor <= TD_MIN(a.length, LONGEST_LINE); factor++) {
    if (a.length % factor) continue;
    axis rest = {a.outer, a.length / factor, a.inner * factor};
    double cost = sweep_cost(
        plan, factor == a.length ? complex_sweep(TD_FFT_TRANSFORM, false, a) : stockham_sweep(false, a, factor));
    if (rest.length > LONGEST_LINE) {
      cost += rough_cost(plan, rest);
    } else if (rest.length > 1) {
      cost += sweep_cost(plan, complex_sweep(TD_FFT_TRANSFORM, false, rest));
    }
    if (cost >= best_cost) continue;
    best = factor;
    best_cost = cost;
  }
  return best;
}

// False if a prime factor is too large.
static bool add_factors(td_arena *arena, td_fft_plan *plan, axis a) {
  bool is_inverse = plan->problem.is_inverse;
  for (int64_t factor = 0; (factor = choose_factor(plan, a)) != a.length;) {
    if (!factor) return false;
    TD_PUSH(arena, &plan->sweeps, stockham_sweep(is_inverse, a, factor));
    a = (axis){a.outer, a.length / factor, a.inner * factor};
  }
  TD_PUSH(arena, &plan->sweeps, complex_sweep(TD_FFT_TRANSFORM, is_inverse, a));
  return true;
}

// ---- Long convolutions: j k = (j^2 + k^2 - (k - j)^2) / 2 ----

static int64_t convolution_length(const td_fft_plan *plan, int64_t length) {
  return smooth_length(2 * length - 1, td_fft_group_lines(&plan->problem));
}

// A convolution does not care about the order of the frequencies, so all its sweeps work in place. `middle` is what
// the last factor does. A transform of the filter ends there.
static void add_levels(td_arena *arena, td_fft_plan *plan, axis a, td_fft_action middle, int64_t filter,
                       int64_t filter_lines) {
  td_fft_sweeps *sweeps = middle == TD_FFT_CONVOLVE ? &plan->sweeps : &plan->setup;
  int64_t factor = choose_factor(&(td_fft_plan){plan->problem, .chunk = 1}, (axis){filter_lines, a.length, 1});
  if (factor == a.length) {
    td_fft_sweep sweep = complex_sweep(middle, false, a);
    sweep.table = filter;
    sweep.filter_lines = filter_lines;
    TD_PUSH(arena, sweeps, sweep);
    return;
  }
  TD_PUSH(arena, sweeps, factor_sweep(false, a, factor, TD_FFT_TWIDDLE_AFTER));
  add_levels(arena, plan, (axis){a.outer * factor, a.length / factor, 1}, middle, filter, filter_lines * factor);
  if (middle == TD_FFT_CONVOLVE) TD_PUSH(arena, sweeps, factor_sweep(true, a, factor, TD_FFT_TWIDDLE_BEFORE));
}

static void add_filter(td_arena *arena, td_fft_plan *plan, int64_t length, int64_t padded, int64_t filter,
                       int64_t chirp) {
  size_t first = plan->setup.count;
  axis line = {1, length, 1};
  td_fft_sweep copy = sweep_of(TD_FFT_COPY, false, line, TD_FFT_MIRRORED_LINE, TD_FFT_COMPLEX_LINE);
  copy.padded = padded;
  copy.scale = 1 / (double)padded;
  TD_PUSH(arena, &plan->setup, complex_sweep(TD_FFT_CHIRP, plan->problem.is_inverse, line));
  TD_PUSH(arena, &plan->setup, copy);
  add_levels(arena, plan, (axis){1, padded, 1}, TD_FFT_TRANSFORM, filter, 1);
  for (size_t i = first; i < plan->setup.count; i++) {
    td_fft_sweep *sweep = &plan->setup.items[i];
    sweep->from.array = sweep->to.array = TD_FFT_FILTERS;
    sweep->from.offset = i <= first + 1 ? chirp : filter;
    sweep->to.offset = i == first ? chirp : filter;
  }
}

static void add_convolution(td_arena *arena, td_fft_plan *plan, axis a, td_fft_form from, td_fft_form to) {
  int64_t padded = convolution_length(plan, a.length), filter = plan->sizes[TD_FFT_FILTERS],
          chirp = filter + 2 * padded;
  plan->sizes[TD_FFT_FILTERS] = chirp + ceil_div(2 * a.length, TD_FFT_GROUP_BYTES) * TD_FFT_GROUP_BYTES;
  add_filter(arena, plan, a.length, padded, filter, chirp);
  td_fft_sweep in = sweep_of(TD_FFT_COPY, false, a, from, to), out = in;
  in.to = out.from = (td_fft_view){TD_FFT_COMPLEX_LINE, {2 * padded * a.inner, 0, 2 * padded}, 2};
  in.padded = padded;
  in.has_chirp = out.has_chirp = true;
  in.table = out.table = chirp;
  TD_PUSH(arena, &plan->sweeps, in);
  add_levels(arena, plan, (axis){a.outer * a.inner, padded, 1}, TD_FFT_CONVOLVE, filter, 1);
  TD_PUSH(arena, &plan->sweeps, out);
}

// ---- Axes ----

// With all points as complex numbers.
static void add_complex_axis(td_arena *arena, td_fft_plan *plan, axis a, td_fft_form from, td_fft_form to) {
  size_t first = plan->sweeps.count;
  if (from != to) TD_PUSH(arena, &plan->sweeps, sweep_of(TD_FFT_COPY, false, a, from, TD_FFT_COMPLEX_LINE));
  bool has_factors = add_factors(arena, plan, a);
  if (from != to) TD_PUSH(arena, &plan->sweeps, sweep_of(TD_FFT_COPY, false, a, TD_FFT_COMPLEX_LINE, to));
  axis padded = {a.outer, 2 * a.length, a.inner};
  double convolving = rough_cost(plan, padded) * (3 + 2 / (double)(plan->problem.batch * a.outer * a.inner));
  if (has_factors && (a.length < FIRST_LEVEL_POINTS || total_cost(plan, first) < convolving)) return;
  plan->sweeps.count = first;
  add_convolution(arena, plan, a, from, to);
}

static void add_real_axis(td_arena *arena, td_fft_plan *plan, axis a) {
  bool is_inverse = plan->problem.is_inverse;
  td_fft_form from = is_inverse ? TD_FFT_HALF_LINE : TD_FFT_REAL_LINE;
  td_fft_form to = is_inverse ? TD_FFT_REAL_LINE : TD_FFT_HALF_LINE;
  td_fft_plan before = *plan;
  if (a.length % 2) {
    add_complex_axis(arena, plan, a, from, to);
  } else {
    td_fft_sweep untangle = sweep_of(TD_FFT_UNTANGLE, is_inverse, a, from, to);
    if (is_inverse) TD_PUSH(arena, &plan->sweeps, untangle);
    add_complex_axis(arena, plan, (axis){a.outer, a.length / 2, 1}, TD_FFT_COMPLEX_LINE, TD_FFT_COMPLEX_LINE);
    if (!is_inverse) TD_PUSH(arena, &plan->sweeps, untangle);
  }
  if (a.length > LONGEST_LINE * (2 - a.length % 2)) return;
  td_fft_sweep whole = sweep_of(TD_FFT_TRANSFORM, is_inverse, a, from, to);
  if (sweep_cost(plan, whole) > total_cost(plan, before.sweeps.count)) return;
  *plan = before;
  TD_PUSH(arena, &plan->sweeps, whole);
}

static bool works_in_place(const td_fft_sweep *sweep) {
  return td_fft_is_by_groups(sweep) && sweep->from.form == sweep->to.form && sweep->from.step == sweep->to.step;
}

// From the last sweep back. The result serves as a work array wherever it is large enough.
static void choose_arrays(td_fft_plan *plan) {
  td_fft_array array = TD_FFT_RESULT;
  for (size_t i = plan->sweeps.count; i--;) {
    td_fft_sweep *sweep = &plan->sweeps.items[i];
    int64_t size = sweep->lines[0] * sweep->from.strides[0];
    sweep->to.array = array;
    if (!i) {
      array = TD_FFT_OPERAND;
    } else if (!works_in_place(sweep)) {
      bool fits = array != TD_FFT_RESULT && size <= plan->sizes[TD_FFT_RESULT];
      array = fits ? TD_FFT_RESULT : array == TD_FFT_WORK ? TD_FFT_OTHER_WORK : TD_FFT_WORK;
    }
    sweep->from.array = array;
    plan->sizes[array] = TD_MAX(plan->sizes[array], size);
  }
}

static int64_t point_count(const td_fft_problem *problem) {
  int64_t points = 1;
  for (size_t i = 0; i < problem->rank; i++) points *= problem->lengths[i];
  return points;
}

static td_fft_plan plan_chunks(td_arena *arena, const td_fft_problem *problem, int64_t chunk, bool is_local) {
  td_fft_plan plan = {*problem, .chunk = TD_MIN(chunk, problem->batch), .is_local = is_local};
  int64_t points = point_count(problem), length = problem->lengths[problem->rank - 1];
  axis last = {points / length, length, 1}, a = {last.outer, 1, problem->is_real ? length / 2 + 1 : length};
  if (!problem->is_real) add_complex_axis(arena, &plan, last, TD_FFT_COMPLEX_LINE, TD_FFT_COMPLEX_LINE);
  if (problem->is_real && !problem->is_inverse) add_real_axis(arena, &plan, last);
  for (size_t i = problem->rank - 1; i--;) {
    a = (axis){a.outer / problem->lengths[i], problem->lengths[i], a.inner * a.length};
    if (a.length > 1) add_complex_axis(arena, &plan, a, TD_FFT_COMPLEX_LINE, TD_FFT_COMPLEX_LINE);
  }
  if (problem->is_real && problem->is_inverse) add_real_axis(arena, &plan, last);
  td_fft_sweep *final = &plan.sweeps.items[plan.sweeps.count - 1];
  if (problem->is_inverse) final->scale = 1 / (double)points;
  plan.sizes[TD_FFT_RESULT] = final->lines[0] * final->to.strides[0];
  choose_arrays(&plan);
  return plan;
}

int64_t td_fft_array_bytes(const td_fft_plan *plan, td_fft_array array) {
  int64_t bytes = plan->sizes[array] * (array == TD_FFT_FILTERS ? 1 : plan->chunk) * td_fft_real_bytes(&plan->problem);
  return ceil_div(bytes, TD_FFT_GROUP_BYTES) * TD_FFT_GROUP_BYTES;
}

static int64_t work_bytes(const td_fft_plan *plan) {
  return td_fft_array_bytes(plan, TD_FFT_WORK) + td_fft_array_bytes(plan, TD_FFT_OTHER_WORK);
}

int64_t td_fft_workspace_bytes(const td_fft_plan *plan) {
  return td_fft_array_bytes(plan, TD_FFT_FILTERS) + (plan->is_local ? 0 : work_bytes(plan));
}

static double entry_cost(const td_fft_plan *plan) {
  return plan->is_local && work_bytes(plan) > TD_FFT_MAX_LOCAL_BYTES ? INFINITY
                                                                     : total_cost(plan, 0) / (double)plan->chunk;
}

td_fft_plan td_plan_fft(td_arena *arena, const td_fft_problem *problem) {
  const double sharing =
      1.25;  // The array leaves the core's cache between two sweeps, and threads wait for each other.
  int64_t points = point_count(problem), lanes = td_fft_group_lines(problem), few = ceil_div(TILE_POINTS, points);
  // Half the batch at most, where that keeps the workspace small beside the arrays.
  int64_t round = TD_MIN(ceil_div(ROUND_POINTS, points), problem->batch);
  td_fft_plan best = plan_chunks(arena, problem, ceil_div(problem->batch, problem->batch / round), false);
  if (work_bytes(&best) > 2 * (td_fft_array_bytes(&best, TD_FFT_OPERAND) + td_fft_array_bytes(&best, TD_FFT_RESULT)))
    best = plan_chunks(arena, problem, ceil_div(best.chunk, 2), false);
  double best_cost = entry_cost(&best) * sharing;
  const int64_t chunks[] = {few, ceil_div(few, lanes) * lanes};
  for (size_t i = 0; i < TD_COUNT(chunks); i++) {
    bool is_tiny = problem->batch <= TILE_POINTS / points;
    if (points > MOST_LOCAL_POINTS / chunks[i] || (!is_tiny && problem->batch < LEAST_LOCAL_CHUNKS * chunks[i]))
      continue;
    td_fft_plan local = plan_chunks(arena, problem, chunks[i], true);
    if (entry_cost(&local) >= best_cost) continue;
    best = local;
    best_cost = entry_cost(&local);
  }
  return best;
}

// ---- Tables, as devices/cpu/fft/tables.c makes them ----

// A coarse table and a fine one, in double precision.
static int64_t roots_bytes(int64_t count) {
  return (int64_t)(2.5 * sqrt((double)count) * 2 * sizeof(double));
}

static int64_t table_bytes(const td_fft_problem *problem, td_fft_sweeps sweeps) {
  enum { SMALL_TABLES_BYTES = 4096, PLACES_BYTES = 2 * sizeof(uint16_t), NARROWEST_POINT_BYTES = 32 };
  int64_t bytes = SMALL_TABLES_BYTES * (int64_t)sweeps.count, point_bytes = 2 * td_fft_real_bytes(problem);
  for (const td_fft_sweep *sweep = sweeps.items; sweep < TD_END(sweeps); sweep++) {
    if (sweep->action == TD_FFT_CHIRP) bytes += roots_bytes(2 * sweep->length);
    if (sweep->action == TD_FFT_UNTANGLE) bytes += roots_bytes(sweep->length);
    if (!td_fft_is_by_groups(sweep)) continue;
    bytes += (sweep->length + sweep->padded) * (point_bytes + PLACES_BYTES);
    bytes += sweep->padded * (point_bytes + NARROWEST_POINT_BYTES);
    if (sweep->twiddle)
      bytes += roots_bytes(sweep->length * sweep->lines[sweep->twiddled]) + sweep->length * 2 * TD_FFT_GROUP_BYTES;
  }
  return bytes;
}

int64_t td_fft_table_bytes(const td_fft_plan *plan) {
  return table_bytes(&plan->problem, plan->setup) + table_bytes(&plan->problem, plan->sweeps);
}

// Fourier transforms in O(n log n): Stockham's mixed-radix stages, each one real matrix product, and Bluestein's
// convolution for what has only large prime factors.
#include <inttypes.h>
#include <math.h>

#include "compiler/expand/rules.h"
#include "core/base/limits.h"

enum { BEST_RADIX = 16, MAX_RADIX = 64, MAX_TWIDDLE_TABLE = 1024 };

// A complex array, as two real ones.
typedef struct planes {
  hlo_value re, im;
} planes;

// Applies one of the td_emit functions that move data to both parts.
#define ON_BOTH(emit, r, x, ...)           \
  do {                                     \
    (x).re = emit(r, (x).re, __VA_ARGS__); \
    (x).im = emit(r, (x).im, __VA_ARGS__); \
  } while (0)

// Swapping the parts before and after a transform turns it into the inverse, without scaling.
static planes swapped(planes x) {
  return (planes){x.im, x.re};
}

static planes conjugate(td_rewriter *r, planes x) {
  return (planes){x.re, td_emit_unary(r, TD_OP_NEGATE, x.im)};
}

static planes concatenate(td_rewriter *r, int64_t dimension, planes x, planes y) {
  hlo_value re = td_emit_concatenate(r, dimension, TD_VALUES(x.re, y.re));
  return (planes){re, td_emit_concatenate(r, dimension, TD_VALUES(x.im, y.im))};
}

// `y` is broadcast to `x` along `dimensions`.
static planes multiply(td_rewriter *r, planes x, planes y, td_ints dimensions) {
  ON_BOTH(td_emit_broadcast, r, y, td_dims_of(x.re), dimensions);
  hlo_value rr = td_emit_binary(r, TD_OP_MULTIPLY, x.re, y.re), ii = td_emit_binary(r, TD_OP_MULTIPLY, x.im, y.im);
  hlo_value ri = td_emit_binary(r, TD_OP_MULTIPLY, x.re, y.im), ir = td_emit_binary(r, TD_OP_MULTIPLY, x.im, y.re);
  hlo_value re = td_emit_binary(r, TD_OP_SUBTRACT, rr, ii);
  return (planes){re, td_emit_binary(r, TD_OP_ADD, ri, ir)};
}

static planes divide(td_rewriter *r, planes x, int64_t divisor) {
  hlo_value re = td_emit_with_number(r, TD_OP_DIVIDE, x.re, (double)divisor);
  return (planes){re, td_emit_with_number(r, TD_OP_DIVIDE, x.im, (double)divisor)};
}

// The real part of exp(-2 pi i k / n), turned back by some quarters: one gives minus the imaginary part, and three the
// imaginary part. The angle is reduced in integers, so multiples of a quarter turn are exact.
static double root_of_unity(int64_t k, int64_t n, int64_t quarters) {
  int64_t scaled = 4 * (k % n), quadrant = (scaled / n + 4 - quarters) % 4;
  double angle = M_PI_2 * (double)(scaled % n) / (double)n, size = quadrant % 2 ? sin(angle) : cos(angle);
  return quadrant == 1 || quadrant == 2 ? -size : size;
}

// Entry [j, k] is exp(-2 pi i j k step / n).
static planes root_table(td_rewriter *r, td_type type, int64_t rows, int64_t columns, int64_t step, int64_t n) {
  hlo_value parts[2];
  for (int part = 0; part < 2; part++) {
    void *data = td_arena_alloc(r->arena, (size_t)(rows * columns), td_type_size(type));
    for (int64_t i = 0; i < rows * columns; i++) {
      td_store_bits(type, data, i,
                    td_float_encode(type, root_of_unity(i / columns * (i % columns) * step, n, 3 * part)));
    }
    parts[part] = td_emit_constant(r, type, TD_INTS(rows, columns), data);
  }
  return (planes){parts[0], parts[1]};
}

// The same for step 1 and n = rows * columns. A large table is the product of a coarse one and a fine one.
static planes twiddles(td_rewriter *r, td_type type, int64_t rows, int64_t columns) {
  int64_t n = rows * columns, fine = 1;
  if (n <= MAX_TWIDDLE_TABLE) return root_table(r, type, rows, columns, 1, n);
  while (fine * fine < columns) fine *= 2;
  int64_t coarse = (columns + fine - 1) / fine;
  planes table = root_table(r, type, rows, coarse, fine, n);
  ON_BOTH(td_emit_broadcast, r, table, TD_INTS(rows, coarse, fine), TD_INTS(0, 1));
  table = multiply(r, table, root_table(r, type, rows, fine, 1, n), TD_INTS(0, 2));
  ON_BOTH(td_emit_reshape, r, table, TD_INTS(rows, coarse * fine));
  ON_BOTH(td_emit_resize, r, table, 1, columns);
  return table;
}

// From here on, signals are [n, batch] and are transformed along n. This one is the definition: the complex matrix
// C + iS acts on the stacked parts as [C -S; S C].
static planes direct_transform(td_rewriter *r, planes x) {
  td_type type = x.re->shape->type;
  int64_t n = x.re->shape->dims[0];
  void *data = td_arena_alloc(r->arena, (size_t)(4 * n * n), td_type_size(type));
  for (int64_t row = 0; row < 2 * n; row++) {
    for (int64_t column = 0; column < 2 * n; column++) {
      double entry = root_of_unity(row * column, n, (3 * (row / n) + column / n) % 4);
      td_store_bits(type, data, row * 2 * n + column, td_float_encode(type, entry));
    }
  }
  hlo_value matrix = td_emit_constant(r, type, TD_INTS(2 * n, 2 * n), data);
  hlo_value y =
      td_emit_dot(r, matrix, td_emit_concatenate(r, 0, TD_VALUES(x.re, x.im)), (td_dot_dims){TD_INTS(1), TD_INTS(0)});
  hlo_value re = td_emit_range(r, y, 0, 0, n);
  return (planes){re, td_emit_range(r, y, 0, n, n)};
}

// exp(-pi i k^2 / n) for k below n. It is as long as the signal, so it is computed when the program runs.
static planes chirp(td_rewriter *r, td_type type, int64_t n) {
  hlo_value k = td_emit_iota(r, TD_S64, TD_INTS(n), 0);
  hlo_value phase = td_emit_with_number(r, TD_OP_REMAINDER, td_emit_binary(r, TD_OP_MULTIPLY, k, k), 2 * (double)n);
  hlo_value angle = td_emit_with_number(r, TD_OP_MULTIPLY, td_emit_convert(r, phase, TD_F64), -M_PI / (double)n);
  hlo_value re = td_emit_unary(r, TD_OP_COS, angle);
  planes wave = {re, td_emit_unary(r, TD_OP_SIN, angle)};
  ON_BOTH(td_emit_convert, r, wave, type);
  return wave;
}

static planes transform(td_rewriter *r, planes x);

// jk = (j^2 + k^2 - (k - j)^2) / 2 makes the transform a convolution, which can be padded to a power of two.
static planes bluestein(td_rewriter *r, planes x) {
  int64_t n = x.re->shape->dims[0], padded = 1;
  while (padded < 2 * n - 1) padded *= 2;
  planes wave = chirp(r, x.re->shape->type, n), ahead = conjugate(r, wave), behind = ahead;
  ON_BOTH(td_emit_resize, r, ahead, 0, padded - n + 1);
  ON_BOTH(td_emit_range, r, behind, 0, 1, n - 1);
  ON_BOTH(td_emit_reverse, r, behind, TD_INTS(0));
  planes filter = concatenate(r, 0, ahead, behind);
  ON_BOTH(td_emit_reshape, r, filter, TD_INTS(padded, 1));
  filter = divide(r, transform(r, filter), padded);
  ON_BOTH(td_emit_reshape, r, filter, TD_INTS(padded));

  x = multiply(r, x, wave, TD_INTS(0));
  ON_BOTH(td_emit_resize, r, x, 0, padded);
  x = swapped(transform(r, swapped(multiply(r, transform(r, x), filter, TD_INTS(0)))));
  ON_BOTH(td_emit_resize, r, x, 0, n);
  return multiply(r, x, wave, TD_INTS(0));
}

// A factor of n, or 0 if all are too large.
static int64_t choose_radix(int64_t n) {
  for (int64_t radix = BEST_RADIX; radix > 1; radix--) {
    if (n % radix == 0) return radix;
  }
  for (int64_t radix = BEST_RADIX + 1; radix <= MAX_RADIX; radix++) {
    if (n % radix == 0) return radix;
  }
  return 0;
}

// Each stage moves one factor of n into the batch, which leaves the result in its natural order.
static planes transform(td_rewriter *r, planes x) {
  int64_t n = x.re->shape->dims[0], batch = x.re->shape->dims[1], radix = choose_radix(n);
  if (n == 1) return x;
  if (!radix) return bluestein(r, x);
  if (radix == n) return direct_transform(r, x);
  int64_t rest = n / radix;
  ON_BOTH(td_emit_reshape, r, x, TD_INTS(radix, rest * batch));
  x = direct_transform(r, x);
  ON_BOTH(td_emit_reshape, r, x, TD_INTS(radix, rest, batch));
  x = multiply(r, x, twiddles(r, x.re->shape->type, radix, rest), TD_INTS(0, 1));
  ON_BOTH(td_emit_transpose, r, x, TD_INTS(1, 0, 2));
  ON_BOTH(td_emit_reshape, r, x, TD_INTS(rest, radix * batch));
  x = transform(r, x);
  ON_BOTH(td_emit_reshape, r, x, TD_INTS(n, batch));
  return x;
}

typedef enum direction { FORWARD, BACKWARD, BACKWARD_SCALED } direction;

// Takes a signal of any shape.
static planes transform_along(td_rewriter *r, planes x, size_t dimension, direction way) {
  td_ints dims = td_dims_of(x.re);
  int64_t n = dims.items[dimension], outer = 1;
  if (n > TD_MAX_FFT_LENGTH) {
    td_rewrite_fail(
        r, td_error(TD_RESOURCE_EXHAUSTED, "length %" PRId64 " is over the limit of %" PRId64, n, TD_MAX_FFT_LENGTH));
  }
  for (size_t d = 0; d < dimension; d++) outer *= dims.items[d];
  int64_t inner = td_count_of(x.re) / outer / n;
  ON_BOTH(td_emit_reshape, r, x, TD_INTS(outer, n, inner));
  ON_BOTH(td_emit_transpose, r, x, TD_INTS(1, 0, 2));
  ON_BOTH(td_emit_reshape, r, x, TD_INTS(n, outer * inner));
  x = way == FORWARD ? transform(r, x) : swapped(transform(r, swapped(x)));
  if (way == BACKWARD_SCALED) x = divide(r, x, n);
  ON_BOTH(td_emit_reshape, r, x, TD_INTS(n, outer, inner));
  ON_BOTH(td_emit_transpose, r, x, TD_INTS(1, 0, 2));
  ON_BOTH(td_emit_reshape, r, x, dims);
  return x;
}

// The whole spectrum of a real signal of length n, from its first half. An entry that is its own mirror image is
// real, whatever was given.
static planes mirror(td_rewriter *r, planes x, size_t dimension, int64_t n) {
  planes tail = x;
  ON_BOTH(td_emit_range, r, tail, dimension, 1, (n - 1) / 2);
  hlo_value paired = td_emit_resize(r, tail.im, dimension, n / 2);
  hlo_value first = td_emit_zeros(r, x.im->shape->type, td_dims_of(td_emit_range(r, x.im, dimension, 0, 1)));
  x.im = td_emit_concatenate(r, (int64_t)dimension, TD_VALUES(first, paired));
  ON_BOTH(td_emit_reverse, r, tail, TD_INTS((int64_t)dimension));
  return concatenate(r, (int64_t)dimension, x, conjugate(r, tail));
}

static hlo_value emit_fft(td_rewriter *r, hlo_value operand, const td_attributes *attributes, direction inverse) {
  td_fft_type kind = attributes->fft_type;
  td_ints lengths = attributes->fft_length;
  direction way = kind == TD_FFT_INVERSE || kind == TD_FFT_INVERSE_REAL ? inverse : FORWARD;
  size_t last = operand->shape->rank - 1;
  int64_t n = lengths.items[lengths.count - 1];
  bool is_real = !td_type_is(operand->shape->type, TD_CLASS_COMPLEX);
  planes x = {operand, NULL};
  if (is_real) {
    x.im = td_emit_zeros(r, operand->shape->type, td_dims_of(operand));
  } else {
    x.re = td_emit_unary(r, TD_OP_REAL, operand);
    x.im = td_emit_unary(r, TD_OP_IMAG, operand);
  }
  if (kind != TD_FFT_INVERSE_REAL) x = transform_along(r, x, last, way);
  if (is_real) ON_BOTH(td_emit_resize, r, x, last, n / 2 + 1);
  for (size_t d = last + 1 - lengths.count; d < last; d++) x = transform_along(r, x, d, way);
  if (kind != TD_FFT_INVERSE_REAL) return td_emit_binary(r, TD_OP_COMPLEX, x.re, x.im);
  return transform_along(r, mirror(r, x, last, n), last, way).re;
}

hlo_value td_emit_unscaled_fft(td_rewriter *r, hlo_value operand, const td_attributes *attributes) {
  return emit_fft(r, operand, attributes, BACKWARD);
}

hlo_value td_expand_fft(td_rewriter *r, td_instruction *instruction) {
  hlo_value operand = instruction->operands[0];
  const td_shape *shape = instruction->shape;
  if (!td_count_of(operand) || !td_count_of(instruction)) return td_emit_zeros(r, shape->type, td_shape_dims(shape));
  return emit_fft(r, operand, instruction->attributes, BACKWARD_SCALED);
}

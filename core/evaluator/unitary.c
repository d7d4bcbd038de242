// QR by Householder reflections, and Hermitian eigenproblems and singular values by Jacobi rotations, one matrix at a
// time.
#include <float.h>
#include <math.h>

#include "core/evaluator/step.h"
#include "core/hlo/custom_calls.h"

enum { MOST_SWEEPS = 100 };

size_t td_eval_two_matrix_scratch(const td_instruction *instruction) {
  return 2 * td_eval_matrix_scratch(instruction);
}

// It has the shape of one matrix of the first operand.
typedef struct matrix {
  const td_eval_step *step;
  int64_t rows, columns;
  td_eval_number *entries;
} matrix;

#define AT(m, row, column) ((m)->entries[(row) * (m)->columns + (column)])

static matrix new_matrix(const td_eval_step *step) {
  const td_shape *shape = step->in[0]->shape;
  int64_t rows = shape->dims[shape->rank - 2], columns = shape->dims[shape->rank - 1];
  return (matrix){step, rows, columns, TD_NEW(step->arena, td_eval_number, (size_t)(rows * columns))};
}

static int64_t size_of(const matrix *a) {
  return a->rows * a->columns;
}

static td_status load(const matrix *a, int64_t number) {
  TD_TRY(td_eval_spend(a->step->run, size_of(a)));
  for (int64_t i = 0; i < size_of(a); i++) a->entries[i] = td_eval_get_number(a->step->in[0], number * size_of(a) + i);
  return NULL;
}

static void store(const matrix *a, int64_t number) {
  for (int64_t i = 0; i < size_of(a); i++) td_eval_set_number(a->step->out[0], number * size_of(a) + i, a->entries[i]);
}

static void set_identity(const matrix *a) {
  for (int64_t i = 0; i < size_of(a); i++) a->entries[i] = i / a->columns == i % a->columns;
}

static long double squared_size(td_eval_number x) {
  return creall(x) * creall(x) + cimagl(x) * cimagl(x);
}

// ---- QR ----

// Multiplies the columns of `c` from `first` on by I - tau v v^H. Column `k` of `packed` has v, below its leading 1.
static td_status reflect(const matrix *packed, int64_t k, td_eval_number tau, const matrix *c, int64_t first) {
  for (int64_t j = first; j < c->columns; j++) {
    TD_TRY(td_eval_spend(c->step->run, 2 * c->rows));
    td_eval_number along = AT(c, k, j);
    for (int64_t i = k + 1; i < c->rows; i++) along += conjl(AT(packed, i, k)) * AT(c, i, j);
    AT(c, k, j) -= tau * along;
    for (int64_t i = k + 1; i < c->rows; i++) AT(c, i, j) -= tau * along * AT(packed, i, k);
  }
  return NULL;
}

// Leaves a real number on the diagonal of column `k`, and below it the reflector that does so. Gives its factor.
static td_eval_number make_reflector(const matrix *a, int64_t k) {
  td_eval_number alpha = AT(a, k, k);
  long double below = 0;
  for (int64_t i = k + 1; i < a->rows; i++) below += squared_size(AT(a, i, k));
  if (below == 0 && cimagl(alpha) == 0) return 0;
  long double norm = sqrtl(squared_size(alpha) + below), beta = creall(alpha) < 0 ? norm : -norm;
  for (int64_t i = k + 1; i < a->rows; i++) AT(a, i, k) /= alpha - beta;
  AT(a, k, k) = beta;
  return (beta - alpha) / beta;
}

td_status td_eval_qr(const td_eval_step *step) {
  matrix a = new_matrix(step);
  int64_t steps = TD_MIN(a.rows, a.columns);
  for (int64_t number = 0; number * size_of(&a) < step->out[0]->count; number++) {
    TD_TRY(load(&a, number));
    for (int64_t k = 0; k < steps; k++) {
      td_eval_number tau = make_reflector(&a, k);
      td_eval_set_number(step->out[1], number * steps + k, tau);
      TD_TRY(reflect(&a, k, conjl(tau), &a, k + 1));
    }
    store(&a, number);
  }
  return NULL;
}

td_status td_eval_householder_product(const td_eval_step *step) {
  matrix packed = new_matrix(step), q = new_matrix(step);
  const td_eval_value *taus = step->in[1];
  int64_t steps = taus->shape->dims[taus->shape->rank - 1];
  for (int64_t number = 0; number * size_of(&q) < step->out[0]->count; number++) {
    TD_TRY(load(&packed, number));
    set_identity(&q);
    for (int64_t k = steps; k-- > 0;) TD_TRY(reflect(&packed, k, td_eval_get_number(taus, number * steps + k), &q, 0));
    store(&q, number);
  }
  return NULL;
}

// ---- Eigh ----

static void mirror(const matrix *a, bool lower) {
  for (int64_t i = 0; i < a->rows; i++) {
    AT(a, i, i) = creall(AT(a, i, i));
    for (int64_t j = 0; j < i; j++) {
      if (!lower) AT(a, i, j) = conjl(AT(a, j, i));
      AT(a, j, i) = conjl(AT(a, i, j));
    }
  }
}

static bool has_finite_entries(const matrix *a) {
  for (int64_t i = 0; i < size_of(a); i++) {
    if (!isfinite(squared_size(a->entries[i]))) return false;
  }
  return true;
}

// Beside the diagonal of its own row and column, so that a graded matrix keeps its small eigenvalues.
static bool is_negligible(const matrix *a, int64_t p, int64_t q) {
  return squared_size(AT(a, p, q)) <= LDBL_EPSILON * LDBL_EPSILON * fabsl(creall(AT(a, p, p)) * creall(AT(a, q, q)));
}

static void rotate_pair(td_eval_number *x, td_eval_number *y, long double cosine, td_eval_number sine) {
  td_eval_number old = *x;
  *x = cosine * old + sine * *y;
  *y = cosine * *y - conjl(sine) * old;
}

// Of the smaller of the two angles that clear `entry`. `half` is half of the difference of its two diagonal entries.
static td_eval_number tangent_for(td_eval_number entry, long double half) {
  long double radius = sqrtl(half * half + squared_size(entry));
  return entry / (half < 0 ? half - radius : half + radius);
}

// Clears entry (p, q).
static void rotate(const matrix *a, const matrix *vectors, int64_t p, int64_t q) {
  td_eval_number tangent = tangent_for(AT(a, p, q), creall(AT(a, p, p) - AT(a, q, q)) / 2);
  long double cosine = 1 / sqrtl(1 + squared_size(tangent));
  for (int64_t k = 0; k < a->rows; k++) rotate_pair(&AT(a, p, k), &AT(a, q, k), cosine, cosine * tangent);
  for (int64_t k = 0; k < a->rows; k++) {
    rotate_pair(&AT(a, k, p), &AT(a, k, q), cosine, cosine * conjl(tangent));
    rotate_pair(&AT(vectors, k, p), &AT(vectors, k, q), cosine, cosine * conjl(tangent));
  }
  AT(a, p, q) = AT(a, q, p) = 0;
}

// Each round of a sweep takes the pairs that have one sum, modulo n.
static td_status diagonalize(const matrix *a, const matrix *vectors) {
  int64_t n = a->rows;
  bool has_turned = true;
  for (int sweep = 0; sweep < MOST_SWEEPS && has_turned; sweep++) {
    has_turned = false;
    for (int64_t sum = 0; sum < n; sum++) {
      for (int64_t p = 0; p < n; p++) {
        TD_TRY(td_eval_spend(a->step->run, 3 * n));
        int64_t q = (sum + n - p) % n;
        if (p >= q || is_negligible(a, p, q)) continue;
        rotate(a, vectors, p, q);
        has_turned = true;
      }
    }
  }
  return NULL;
}

// Its place in a stable sort of the diagonal.
static int64_t rank_of(const matrix *a, int64_t k) {
  int64_t before = 0;
  for (int64_t i = 0; i < a->rows; i++) {
    before += i < k ? creall(AT(a, i, i)) <= creall(AT(a, k, k)) : creall(AT(a, i, i)) < creall(AT(a, k, k));
  }
  return before;
}

td_status td_eval_eigh(const td_eval_step *step) {
  const td_eval_number nan = __builtin_complex((double)NAN, (double)NAN);
  td_eigh_options options = td_eigh_options_of(step->attributes);
  matrix a = new_matrix(step), vectors = new_matrix(step);
  int64_t n = a.rows;
  for (int64_t number = 0; number * n * n < step->out[0]->count; number++) {
    TD_TRY(load(&a, number));
    mirror(&a, options.lower);
    set_identity(&vectors);
    bool is_finite = has_finite_entries(&a);
    if (is_finite) TD_TRY(diagonalize(&a, &vectors));
    for (int64_t k = 0; k < n; k++) {
      int64_t place = options.sorted && is_finite ? rank_of(&a, k) : k;
      td_eval_number first = AT(&vectors, 0, k), phase = first == 0 ? 1 : conjl(first) / cabsl(first);
      td_eval_set_number(step->out[1], number * n + place, is_finite ? AT(&a, k, k) : nan);
      for (int64_t i = 0; i < n; i++) {
        td_eval_number entry = i ? phase * AT(&vectors, i, k) : cabsl(first);
        td_eval_set_number(step->out[0], (number * n + i) * n + place, is_finite ? entry : nan);
      }
    }
  }
  return NULL;
}

// ---- Svd ----

size_t td_eval_svd_scratch(const td_instruction *instruction) {
  const td_shape *results = instruction->shape->elements, *a = instruction->operands[0]->shape;
  size_t m = (size_t)a->dims[a->rank - 2], n = (size_t)a->dims[a->rank - 1];
  size_t vectors = m * (size_t)results[1].dims[a->rank - 1] + (size_t)results[2].dims[a->rank - 2] * n;
  return (2 * m * n + vectors + TD_MIN(m, n)) * sizeof(td_eval_number);
}

static matrix new_sized(const td_eval_step *step, int64_t rows, int64_t columns) {
  return (matrix){step, rows, columns, TD_NEW(step->arena, td_eval_number, (size_t)(rows * columns))};
}

static td_eval_number overlap(const matrix *a, int64_t p, int64_t q) {
  td_eval_number sum = 0;
  for (int64_t i = 0; i < a->rows; i++) sum += conjl(AT(a, i, p)) * AT(a, i, q);
  return sum;
}

static void mix_columns(const matrix *a, int64_t p, int64_t q, long double cosine, td_eval_number sine) {
  for (int64_t i = 0; i < a->rows; i++) rotate_pair(&AT(a, i, p), &AT(a, i, q), cosine, sine);
}

// Rotates the columns of both, until those of `a` are orthogonal and the longer ones come first.
static td_status orthogonalize(const matrix *a, const matrix *v) {
  bool has_turned = true;
  for (int sweep = 0; sweep < MOST_SWEEPS && has_turned; sweep++) {
    has_turned = false;
    for (int64_t pair = 0; pair < a->columns * a->columns; pair++) {
      int64_t p = pair / a->columns, q = pair % a->columns;
      if (p >= q) continue;
      TD_TRY(td_eval_spend(a->step->run, 5 * a->rows));
      long double first = creall(overlap(a, p, p)), second = creall(overlap(a, q, q));
      td_eval_number entry = overlap(a, p, q);
      bool turns = cabsl(entry) > DBL_EPSILON / 16 * sqrtl(first) * sqrtl(second) && fminl(first, second) > 0x1p-4400L;
      if (!turns && first >= second) continue;
      td_eval_number tangent = turns ? tangent_for(entry, (first - second) / 2) : 0;
      long double cosine = 1 / sqrtl(1 + squared_size(tangent));
      for (const matrix *each = a; each; each = each == a ? v : NULL) {
        mix_columns(each, p, q, cosine, cosine * conjl(tangent));
        if (first < second) mix_columns(each, p, q, 0, 1);
      }
      has_turned = true;
    }
  }
  return NULL;
}

// The directions of the columns of `a`, and new ones for those that are zero or missing. It overwrites `a`.
static td_status complete_basis(const matrix *a, const matrix *u, td_eval_number *taus) {
  for (int64_t k = 0; k < a->columns; k++) TD_TRY(reflect(a, k, conjl(taus[k] = make_reflector(a, k)), a, k + 1));
  set_identity(u);
  for (int64_t k = 0; k < TD_MIN(a->columns, u->columns); k++) AT(u, k, k) = creall(AT(a, k, k)) < 0 ? -1 : 1;
  for (int64_t k = a->columns; k-- > 0;) TD_TRY(reflect(a, k, taus[k], u, 0));
  return NULL;
}

static void store_factor(const matrix *a, bool as_adjoint, bool is_finite, td_eval_value *to, int64_t number) {
  for (int64_t i = 0; to->count && i < size_of(a); i++) {
    td_eval_number entry = as_adjoint ? conjl(AT(a, i % a->rows, i / a->rows)) : a->entries[i];
    td_eval_set_number(to, number * size_of(a) + i, is_finite ? entry : __builtin_complex((double)NAN, (double)NAN));
  }
}

// A wide matrix is decomposed as its adjoint.
td_status td_eval_svd(const td_eval_step *step) {
  const td_shape *shape = step->in[0]->shape;
  size_t rank = shape->rank;
  int64_t m = shape->dims[rank - 2], n = shape->dims[rank - 1], k = TD_MIN(m, n);
  bool is_wide = m < n;
  matrix a = new_sized(step, TD_MAX(m, n), k), v = new_sized(step, k, k);
  matrix u = new_sized(step, a.rows, step->out[1 + is_wide]->shape->dims[rank - 1 - is_wide]);
  td_eval_number *taus = TD_NEW(step->arena, td_eval_number, (size_t)k);
  int64_t count = k ? step->out[0]->count / k : step->out[1 + is_wide]->count / size_of(&u);
  for (int64_t number = 0; number < count; number++) {
    TD_TRY(td_eval_spend(step->run, size_of(&a) + size_of(&u)));
    for (int64_t i = 0; i < size_of(&a); i++) {
      td_eval_number entry = td_eval_get_number(step->in[0], number * size_of(&a) + i);
      *(is_wide ? &AT(&a, i % n, i / n) : &a.entries[i]) = is_wide ? conjl(entry) : entry;
    }
    set_identity(&v);
    bool is_finite = has_finite_entries(&a);
    if (is_finite) TD_TRY(orthogonalize(&a, &v));
    for (int64_t j = 0; j < k; j++)
      td_eval_set_number(step->out[0], number * k + j, is_finite ? sqrtl(creall(overlap(&a, j, j))) : NAN);
    TD_TRY(complete_basis(&a, &u, taus));
    store_factor(&u, is_wide, is_finite, step->out[1 + is_wide], number);
    store_factor(&v, !is_wide, is_finite, step->out[2 - is_wide], number);
  }
  return NULL;
}

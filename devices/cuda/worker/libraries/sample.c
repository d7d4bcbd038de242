#include "devices/cuda/worker/libraries/sample.h"

#include <inttypes.h>
#include <math.h>

// Of equal strides, one is that of a dimension of size 1, which counts as the inner one.
static bool is_inside(const Td__LibraryArray *array, size_t inner, size_t outer) {
  if (array->strides[inner] != array->strides[outer]) return array->strides[inner] < array->strides[outer];
  return array->dimensions[inner] < array->dimensions[outer];
}

void td_gpu_shrink_array(td_arena *arena, td_gpu_sample *sample, Td__LibraryArray **array, const int64_t *sizes) {
  const Td__LibraryArray *large = *array;
  if (!large) return;
  Td__LibraryArray *small = *array = TD_COPY(arena, Td__LibraryArray, large, 1);
  small->slice = (uint32_t)sample->count;
  small->offset = 0;
  small->dimensions = TD_COPY(arena, int64_t, sizes, large->n_dimensions);
  small->strides = TD_NEW(arena, int64_t, large->n_strides);
  for (size_t i = 0; i < large->n_strides; i++) {
    small->strides[i] = 1;
    for (size_t j = 0; j < large->n_strides; j++) small->strides[i] *= is_inside(large, j, i) ? sizes[j] : 1;
  }
  sample->arrays[sample->count++] = small;
}

void td_gpu_unravel(const Td__LibraryArray *array, int64_t number, int64_t *index) {
  for (size_t i = array->n_dimensions; i--; number /= array->dimensions[i]) index[i] = number % array->dimensions[i];
}

double complex *td_gpu_sample_element(const td_gpu_sample *sample, const Td__LibraryArray *array,
                                      const int64_t *index) {
  double complex *at = sample->values[array->slice];
  for (size_t i = 0; i < array->n_dimensions; i++) at += index[i] * array->strides[i];
  return at;
}

// ---- Elements ----

static void store(td_type type, void *elements, int64_t i, double complex value) {
  if (td_type_is(type, TD_CLASS_COMPLEX)) {
    store(td_type_of(type)->component, elements, 2 * i, creal(value));
    store(td_type_of(type)->component, elements, 2 * i + 1, cimag(value));
  } else {
    bool is_float = td_type_is(type, TD_CLASS_FLOAT);
    td_store_bits(type, elements, i, is_float ? td_float_encode(type, creal(value)) : (uint64_t)(int64_t)creal(value));
  }
}

static double complex load(td_type type, const void *elements, int64_t i) {
  if (td_type_is(type, TD_CLASS_COMPLEX))
    return load(td_type_of(type)->component, elements, 2 * i) +
           I * load(td_type_of(type)->component, elements, 2 * i + 1);
  uint64_t code = td_load_bits(type, elements, i);
  return td_type_is(type, TD_CLASS_FLOAT) ? td_float_decode(type, code) : (double)td_sign_extend(type, code);
}

static double complex rounded(td_type type, double complex value) {
  uint64_t element[2] = {0};
  store(type, element, 0, value);
  return load(type, element, 0);
}

void *td_gpu_encode_sample(td_arena *arena, const td_gpu_sample *sample, size_t number) {
  const Td__LibraryArray *array = sample->arrays[number];
  void *elements = td_arena_alloc(arena, 1, td_gpu_array_bytes(array));
  for (int64_t i = 0; i < td_gpu_array_count(array); i++)
    store(td_gpu_array_type(array), elements, i, sample->values[number][i]);
  return elements;
}

// The factor of size 1 that brings the answer's column, which starts at `first`, closest to that of `elements`.
static double complex find_phase(const Td__LibraryArray *array, const double complex *answer, const void *elements,
                                 int64_t first) {
  double complex overlap = 0;
  for (int64_t i = first; i < first + td_gpu_matrix_rows(array); i++)
    overlap += conj(answer[i]) * load(td_gpu_array_type(array), elements, i);
  return cabs(overlap) > 0 ? overlap / cabs(overlap) : 1;
}

td_status td_gpu_compare_sample(const td_gpu_sample *sample, size_t number, const void *elements) {
  const Td__LibraryArray *array = sample->arrays[number];
  const double complex *answer = sample->values[number];
  td_type type = td_gpu_array_type(array);
  bool is_written = sample->is_written[number],
       turns = is_written && sample->has_free_phases && array->n_dimensions == 3;
  double allowed = 0;
  for (int64_t i = 0; is_written && i < td_gpu_array_count(array); i++)
    allowed = fmax(allowed, sample->tolerance * cabs(answer[i]));
  double complex phase = 1;
  for (int64_t i = 0; i < td_gpu_array_count(array); i++) {
    if (turns && i % td_gpu_matrix_rows(array) == 0) phase = find_phase(array, answer, elements, i);
    double complex got = load(type, elements, i), wanted = rounded(type, phase * answer[i]);
    if (isnan(creal(answer[i])) || cabs(got - wanted) <= allowed) continue;
    if (!is_written) return td_error(TD_INTERNAL, "it has changed an operand");
    bool shows_real = fabs(creal(got - wanted)) >= fabs(cimag(got - wanted)) || isnan(creal(got));
    return td_error(TD_INTERNAL, "the answer is wrong: element %" PRId64 " is %.9g%s, not %.9g%s", i,
                    shows_real ? creal(got) : cimag(got), shows_real ? "" : "i",
                    shows_real ? creal(wanted) : cimag(wanted), shows_real ? "" : "i");
  }
  return NULL;
}

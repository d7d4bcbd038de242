// Fourier transforms as routines.
#include <math.h>

#include "compiler/expand/matrices.h"
#include "compiler/routines/rules.h"
#include "core/base/limits.h"
#include "core/plan/fft.h"

// On a GPU, shorter transforms are one small product each. Fewer elements do not pay for a library's planning.
enum { LEAST_LENGTH = 32, LEAST_COUNT = 1 << 14 };

// Entry k along the dimension is entry -k of `x`, modulo the size.
static hlo_value negate_frequencies(td_rewriter *r, hlo_value x, size_t dimension) {
  hlo_value rest = td_emit_range(r, x, dimension, 1, x->shape->dims[dimension] - 1);
  rest = td_emit_reverse(r, rest, TD_INTS((int64_t)dimension));
  hlo_value first = td_emit_range(r, x, dimension, 0, 1);
  return td_emit_concatenate(r, (int64_t)dimension, TD_VALUES(first, rest));
}

// A complex number's parts are done one by one, so that an infinite one does not spoil the other.
static hlo_value by_number(td_rewriter *r, td_opcode opcode, hlo_value x, double number) {
  hlo_value real = td_emit_with_number(r, opcode, mat_real_part(r, x), number);
  if (!td_type_is(x->shape->type, TD_CLASS_COMPLEX)) return real;
  hlo_value imaginary = td_emit_with_number(r, opcode, td_emit_unary(r, TD_OP_IMAG, x), number);
  return td_emit_binary(r, TD_OP_COMPLEX, real, imaginary);
}

// The entries at this frequency of the last dimension are their own mirror image in the spectrum of a real signal. HLO
// ignores the part of them that is not, and libraries do not.
static hlo_value make_hermitian(td_rewriter *r, hlo_value x, int64_t frequency) {
  size_t last = x->shape->rank - 1;
  hlo_value edge = td_emit_range(r, x, last, frequency, 1);
  edge = td_emit_reshape(r, edge, (td_ints){last, x->shape->dims});
  if (last == 1) {
    edge = td_emit_convert(r, mat_real_part(r, edge), x->shape->type);
  } else {
    hlo_value mirrored = edge = by_number(r, TD_OP_MULTIPLY, edge, 0.5);
    for (size_t d = 1; d < last; d++) mirrored = negate_frequencies(r, mirrored, d);
    edge = td_emit_binary(r, TD_OP_ADD, edge, mat_conjugate(r, mirrored));
  }
  edge = td_emit_broadcast(r, edge, td_dims_of(x), (td_ints){last, td_sequence(r->arena, last)});
  hlo_value place = td_emit_bits(r, TD_S64, (uint64_t)frequency);
  return td_emit_select(r, mat_place_is(r, x, (int64_t)last, TD_DIR_EQ, place), edge, x);
}

// With one dimension for the whole batch.
static td_ints batched_dims(td_arena *arena, const td_instruction *x, size_t transformed) {
  td_ints own = {transformed, x->shape->dims + x->shape->rank - transformed};
  int64_t batch = td_count_of(x);
  for (size_t i = 0; i < transformed; i++) batch /= own.items[i];
  return td_ints_join(arena, TD_INTS(batch), own);
}

static td_routine_draft begin_transform(td_rewriter *r, hlo_value x, bool is_inverse, double length) {
  td_routine_draft d = td_begin_routine(
      r, is_inverse ? TD__LIBRARY_ROUTINE__KIND__INVERSE_FFT : TD__LIBRARY_ROUTINE__KIND__FFT, NULL, 1, &x);
  d.routine->flops = 5 * (double)x->shape->dims[0] * length * log2(length);
  return d;
}

hlo_value td_route_fft(td_rewriter *r, td_instruction *instruction, const td_target *target) {
  td_ints lengths = instruction->attributes->fft_length;
  int64_t length = 1;
  for (size_t i = 0; i < lengths.count; i++) {
    if (lengths.items[i] < 2) return NULL;
    length *= lengths.items[i];
  }
  td_ints dims = batched_dims(r->arena, instruction->operands[0], lengths.count);
  double count = (double)dims.items[0] * (double)length;
  if (length < LEAST_LENGTH || count < LEAST_COUNT) return NULL;

  td_fft_type type = instruction->attributes->fft_type;
  hlo_value x = td_emit_reshape(r, instruction->operands[0], dims);
  int64_t n = lengths.items[lengths.count - 1];
  if (type == TD_FFT_INVERSE_REAL) x = make_hermitian(r, x, 0);
  if (type == TD_FFT_INVERSE_REAL && n % 2 == 0) x = make_hermitian(r, x, n / 2);
  bool is_inverse = type == TD_FFT_INVERSE || type == TD_FFT_INVERSE_REAL;
  td_routine_draft d = begin_transform(r, x, is_inverse, (double)length);
  hlo_value own = td_emit_unscaled_fft(&d.body, d.parameters[0], instruction->attributes);
  hlo_value y = td_emit_element(r, td_end_routine(r, &d, target, 1, &own), 0);
  if (is_inverse) y = by_number(r, TD_OP_DIVIDE, y, (double)length);
  return td_emit_reshape(r, y, td_dims_of(instruction));
}

hlo_value td_route_cpu_fft(td_rewriter *r, td_instruction *instruction, const td_target *target) {
  td_ints lengths = instruction->attributes->fft_length;
  td_fft_type type = instruction->attributes->fft_type;
  hlo_value x = instruction->operands[0];
  if (!td_count_of(instruction)) return NULL;
  td_ints dims = batched_dims(r->arena, x, lengths.count),
          result_dims = batched_dims(r->arena, instruction, lengths.count);
  td_fft_problem problem = {x->shape->type == TD_F64 || x->shape->type == TD_C128,
                            type == TD_FFT_REAL || type == TD_FFT_INVERSE_REAL,
                            type == TD_FFT_INVERSE || type == TD_FFT_INVERSE_REAL, dims.items[0], lengths.count};
  double length = 1;
  for (size_t i = 0; i < lengths.count; i++) {
    if (lengths.items[i] > TD_MAX_FFT_LENGTH) return NULL;
    problem.lengths[i] = lengths.items[i];
    length *= (double)lengths.items[i];
  }
  td_fft_plan plan = td_plan_fft(r->arena, &problem);
  x = td_emit_reshape(r, x, dims);
  td_routine_draft d = begin_transform(r, x, problem.is_inverse, length);
  d.routine->message->table_bytes = (uint64_t)td_fft_table_bytes(&plan);
  const td_shape *shape = td_array_shape(r->arena, instruction->shape->type, result_dims.count, result_dims.items);
  hlo_value call = td_end_cpu_routine(r, &d, target, 1, &shape, td_fft_workspace_bytes(&plan));
  return td_emit_reshape(r, td_emit_element(r, call, 0), td_dims_of(instruction));
}

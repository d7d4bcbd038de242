// Random ops of linear algebra, and random numbers.
#include <math.h>

#include "tests/fuzz/differential/builder.h"

// Products are summed in a class that is no narrower than that of their factors.
static void contract(scope *s, td_opcode opcode, td_attributes *attributes, value x, list other_dims,
                     value group_sizes) {
  td_type type = x->shape->type;
  unsigned alike = td_type_is(type, TD_CLASS_INTEGER) ? TD_CLASS_INTEGER : td_type_of(type)->type_class;
  value y = operand(s, chance(s->d, 90) ? type : random_type(s, alike), other_dims);
  td_shape result = {chance(s->d, 75) ? type : random_type(s, chance(s->d, 80) ? alike : alike | TD_CLASS_INEXACT)};
  attributes->operand_precision = chance(s->d, 10) ? TD_INTS(2, 2) : chance(s->d, 20) ? TD_INTS(1, 1) : (td_ints){0};
  emit_instruction(s, (td_instruction){opcode, 0, shape_with(s, result.type, (list){0}), attributes,
                                       group_sizes ? 3 : 2, (value[]){x, y, group_sizes}});
}

// One vector of sizes, or one for each place in the batch and in the `peers` ahead of the ragged dimension.
static value group_sizes(scope *s, value x, list batch, list peers, int64_t ragged, int64_t groups) {
  list dims = {0};
  td_ints lines = td_ints_join(s->arena, INTS(batch), INTS(peers));
  for (size_t i = 0, varies = chance(s->d, 50); varies && lines.items[i] != ragged; i++)
    push(&dims, x->shape->dims[lines.items[i]]);
  push(&dims, groups);
  datum *sizes = blank_datum(s->arena, shape_with(s, ONE_OF(s->d, td_type, TD_S32, TD_S32, TD_S64, TD_U8), dims));
  for (int64_t i = 0; i < count_of(sizes); i++)
    td_store_bits(sizes->shape->type, sizes->data, i,
                  (uint64_t)between(s->d, -1, 2 * x->shape->dims[ragged] / groups + 1));
  return given(s, sizes);
}

static void make_product(scope *s, td_opcode opcode) {
  value x = subject(s, td_op_of(opcode)->type_classes, (size_t)between(s->d, opcode == TD_OP_RAGGED_DOT, 2)),
        groups = NULL;
  list order = sequence(x->shape->rank), batch = {0}, summed = {0}, sizes = {0};
  if (chance(s->d, 50)) order = shuffled(s->d, order);
  size_t summed_count = ONE_OF(s->d, size_t, 0, 1, 1, 1, 1, 1, 1, 2);
  while (order.count && summed.count < summed_count) push(&summed, order.items[--order.count]);
  for (size_t i = 0; i < order.count && chance(s->d, 30); i++) push(&batch, order.items[i]);
  for (size_t i = 0; i < batch.count; i++) push(&sizes, x->shape->dims[batch.items[i]]);
  int64_t depth = 1;
  for (size_t i = 0; i < summed.count; i++) {
    push(&sizes, x->shape->dims[summed.items[i]]);
    depth *= TD_MAX(x->shape->dims[summed.items[i]], 1);
  }
  int64_t taken = TD_MAX(TD_MAX(product(sizes), product(dims_of(x)) / depth), 1);
  list free_sizes = random_dims(s, ONE_OF(s->d, size_t, 0, 1, 1, 1, 1, 2), 2 * s->b->most_elements / taken);
  for (size_t i = 0; i < free_sizes.count; i++) push(&sizes, free_sizes.items[i]);
  list ragged = {0};
  bool has_matrices = false;
  if (opcode == TD_OP_RAGGED_DOT) {
    push(&ragged, between(s->d, 0, (int64_t)x->shape->rank - 1));
    list peers = summed;
    has_matrices = !td_ints_contain(INTS(summed), ragged.items[0]) && !td_ints_contain(INTS(batch), ragged.items[0]);
    if (has_matrices) peers.count = 0;
    for (int64_t d = 0; has_matrices && d < (int64_t)x->shape->rank; d++) {
      if (!td_ints_contain(INTS(summed), d) && !td_ints_contain(INTS(batch), d)) push(&peers, d);
    }
    int64_t count = between(s->d, 1, 5);
    groups = group_sizes(s, x, batch, peers, ragged.items[0], count);
    if (has_matrices) push(&sizes, count);
  }
  list places = chance(s->d, 50) ? sequence(sizes.count) : shuffled(s->d, sequence(sizes.count)), dims = sizes;
  for (size_t i = 0; i < sizes.count; i++) dims.items[places.items[i]] = sizes.items[i];
  td_attributes attributes = {
      .dot = {INTS(summed), {summed.count, places.items + batch.count}, INTS(batch), {batch.count, places.items}},
      .lhs_ragged = INTS(ragged),
      .rhs_group = {has_matrices, places.items + places.count - has_matrices}};
  contract(s, opcode, &attributes, x, dims, groups);
}

void make_dot(scope *s) {
  make_product(s, TD_OP_DOT);
}

void make_ragged_dot(scope *s) {
  make_product(s, TD_OP_RAGGED_DOT);
}

// Where the two other dimensions go, and then the spatial ones.
static list conv_layout(scope *s, size_t rank, int64_t kind, bool is_kernel) {
  list places = sequence(rank);
  if (kind == 0) return shuffled(s->d, places);
  if (kind == 1) return places;
  places.count -= 2;
  for (size_t d = 0; !is_kernel && d < places.count; d++) places.items[d]++;
  insert(&places, 0, is_kernel ? (int64_t)rank - 1 : 0);
  insert(&places, 1, (int64_t)rank - 1 - is_kernel);
  return places;
}

static int64_t group_count(scope *s, int64_t size) {
  int64_t count = chance(s->d, 40) ? TD_MAX(size, 1) : between(s->d, 2, 4);
  return size % count ? 1 : count;
}

void make_convolution(scope *s) {
  size_t rank = ONE_OF(s->d, size_t, 2, 3, 3, 4, 4, 4, 4, 4, 5);
  value x = subject(s, TD_CLASS_ANY, 2);
  if (x->shape->rank > 5 || (x->shape->rank != rank && chance(s->d, 70))) {
    x = operand(s, x->shape->type, random_dims(s, rank, s->b->most_elements));
  }
  rank = x->shape->rank;
  int64_t kind = between(s->d, 0, 3);
  list in = conv_layout(s, rank, kind, false), kernel = conv_layout(s, rank, kind, true);
  list out = conv_layout(s, rank, kind, false), spatial = {0}, dims = in;
  for (size_t d = 2; d < rank; d++) push(&spatial, x->shape->dims[in.items[d]]);
  window_lists w;
  td_attributes attributes = {.window = choose_window(s, spatial, true, &w),
                              .conv = {in.items[0],
                                       in.items[1],
                                       kernel.items[1],
                                       kernel.items[0],
                                       out.items[0],
                                       out.items[1],
                                       {rank - 2, in.items + 2},
                                       {rank - 2, kernel.items + 2},
                                       {rank - 2, out.items + 2}},
                              .feature_group_count = 1,
                              .batch_group_count = 1};
  int64_t batch = x->shape->dims[in.items[0]], features = x->shape->dims[in.items[1]], groups = 1;
  if (chance(s->d, 25)) groups = attributes.feature_group_count = group_count(s, features);
  if (groups == 1 && chance(s->d, 12)) groups = attributes.batch_group_count = group_count(s, batch);
  int64_t taken = TD_MAX(TD_MAX(batch * product(spatial), features * product(w.size)) * groups, 1);
  dims.items[kernel.items[0]] = groups * random_size(s, 2 * s->b->most_elements / taken);
  dims.items[kernel.items[1]] = features / attributes.feature_group_count;
  for (size_t d = 2; d < rank; d++) {
    dims.items[kernel.items[d]] = w.size.items[d - 2];
    w.reversal.items[d - 2] = chance(s->d, 15);
  }
  contract(s, TD_OP_CONVOLUTION, &attributes, x, dims, NULL);
}

void make_fft(scope *s) {
  td_attributes attributes = {.fft_type = (td_fft_type)between(s->d, TD_FFT_FORWARD, TD_FFT_INVERSE_REAL)};
  value x = subject(s, TD_CLASS_INEXACT, 1);
  bool is_double = chance(s->d, 30);
  x = emit_converted(s, x,
                     attributes.fft_type == TD_FFT_REAL ? (is_double ? TD_F64 : TD_F32)
                     : is_double                        ? TD_C128
                                                        : TD_C64);
  list dims = dims_of(x);
  size_t count = (size_t)between(s->d, 1, (int64_t)TD_MIN(dims.count, 3));
  int64_t *last = &dims.items[dims.count - 1];
  if (attributes.fft_type == TD_FFT_INVERSE_REAL && *last) *last = 2 * *last - between(s->d, 1, 2);
  attributes.fft_length = (td_ints){count, dims.items + dims.count - count};
  emit(s, TD_OP_FFT, &attributes, VALUES(x));
}

// The types that have digits enough for a long calculation.
static td_type algebra_type(scope *s, unsigned classes) {
  td_type type = random_type(s, classes);
  return td_type_of(type)->bits < 16 ? TD_F32 : type;
}

void make_triangular(scope *s) {
  td_type type = algebra_type(s, TD_CLASS_INEXACT);
  list dims = random_dims(s, (size_t)between(s->d, 0, 2), 6);
  int64_t room = s->b->most_elements / TD_MAX(product(dims), 1), n = random_size(s, (int64_t)sqrt((double)room));
  push(&dims, n);
  push(&dims, n);
  datum *matrices = random_datum(s->arena, s->d, shape_with(s, type, dims), STYLE_FRACTIONS);
  for (int64_t i = 0; i < count_of(matrices); i++) {
    td_eval_number entry = number_at(matrices, i);
    set_number(matrices, i, i % n == i / n % n ? 1 + fabsl(creall(entry)) : entry / (8 * (long double)n));
  }
  value a = given(s, matrices);
  td_attributes attributes = {.lower = chance(s->d, 50)};
  if (chance(s->d, 35)) {
    emit(s, TD_OP_CHOLESKY, &attributes, VALUES(a));
    return;
  }
  attributes.left_side = chance(s->d, 50);
  attributes.unit_diagonal = chance(s->d, 30);
  attributes.transpose_a = (td_transpose_a)between(s->d, TD_A_PLAIN, TD_A_ADJOINT);
  dims.items[dims.count - 2 + attributes.left_side] = random_size(s, room / TD_MAX(n, 1));
  emit(s, TD_OP_TRIANGULAR_SOLVE, &attributes, VALUES(a, operand(s, type, dims)));
}

void make_batch_norm(scope *s) {
  td_opcode opcode =
      ONE_OF(s->d, td_opcode, TD_OP_BATCH_NORM_GRAD, TD_OP_BATCH_NORM_INFERENCE, TD_OP_BATCH_NORM_TRAINING);
  td_type type = algebra_type(s, TD_CLASS_FLOAT);
  list dims = random_dims(s, (size_t)between(s->d, 1, 4), TD_MIN(s->b->most_elements, 1000));
  td_attributes attributes = {.epsilon = 0.5, .feature_index = between(s->d, 0, (int64_t)dims.count - 1)};
  value operands[5] = {operand(s, type, dims)};
  size_t count = (size_t)td_op_of(opcode)->arity;
  for (size_t i = 1; i < count; i++) {
    bool is_whole = opcode == TD_OP_BATCH_NORM_GRAD && i == 4;
    operands[i] = fresh(s, type, is_whole ? dims : (list){1, {dims.items[attributes.feature_index]}},
                        i < 3 || is_whole ? STYLE_FRACTIONS : STYLE_POSITIVE);
  }
  unpack(s, emit(s, opcode, &attributes, count, operands));
}

void make_random(scope *s) {
  list dims = random_dims(s, (size_t)between(s->d, 0, 3), s->b->most_elements);
  if (s->allows_effects && chance(s->d, 20)) {
    td_type type = algebra_type(s, TD_CLASS_FLOAT);
    td_attributes attributes = {.distribution = chance(s->d, 50) ? TD_DISTRIBUTION_UNIFORM : TD_DISTRIBUTION_NORMAL};
    value a = emit_constant(s, type, 0.125), b = emit_constant(s, type, 0.25);
    emit_instruction(s, (td_instruction){TD_OP_RNG, 0, shape_with(s, type, dims), &attributes, VALUES(a, b)});
    return;
  }
  td_attributes attributes = {.algorithm = (td_rng_algorithm)between(s->d, TD_ALGORITHM_DEFAULT, TD_ALGORITHM_PHILOX)};
  list words = {1, {attributes.algorithm == TD_ALGORITHM_THREE_FRY ? 2 : between(s->d, 2, 3)}};
  value state = fresh(s, TD_U64, words, chance(s->d, 50) ? STYLE_SMALL : STYLE_BITS);
  const td_shape *parts[] = {state->shape, shape_with(s, random_type(s, TD_CLASS_INTEGER), dims)};
  unpack(s, emit_shaped(s, TD_OP_RNG_BIT_GENERATOR, td_tuple_shape(s->arena, 2, parts), &attributes, state));
}

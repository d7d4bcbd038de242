// Products and chains of the sizes and types that reach a GPU's tensor cores. Their numbers are small and whole, so
// every sum is exact and no slip can hide in a tolerance.
#include "tests/fuzz/differential/builder.h"

enum { ROOM = 30000 };

// With the batch first, and the summed dimension in either of the other places.
typedef struct matrix {
  value x;
  int64_t summed;
} matrix;

static matrix fresh_matrix(scope *s, td_type type, int64_t batch, int64_t points, int64_t depth) {
  int64_t summed = between(s->d, 1, 2);
  return (matrix){
      fresh(s, type, (list){3, {batch, summed == 1 ? depth : points, summed == 1 ? points : depth}}, STYLE_SMALL),
      summed};
}

static value multiply(scope *s, td_type result, matrix a, matrix b) {
  td_attributes attributes = {.dot = {TD_INTS(a.summed), TD_INTS(b.summed), TD_INTS(0), TD_INTS(0)},
                              .operand_precision = TD_INTS(1, 1)};
  return emit_instruction(
      s, (td_instruction){TD_OP_DOT, 0, shape_with(s, result, (list){0}), &attributes, VALUES(a.x, b.x)});
}

// Half of them suit wide accesses.
static int64_t some_size(scope *s, int64_t least, int64_t most) {
  int64_t size = between(s->d, least, most), multiple = ONE_OF(s->d, int64_t, 1, 1, 1, 1, 2, 8, 16, 64);
  return TD_ROUND_UP(size, multiple);
}

void make_narrow_product(scope *s) {
  s->b->most_elements = TD_MAX(s->b->most_elements, ROOM);
  td_type type = ONE_OF(s->d, td_type, TD_BF16, TD_BF16, TD_F16, TD_F32, TD_S8, TD_F8E4M3FN, TD_F8E5M2);
  td_type stored = chance(s->d, 30) ? ONE_OF(s->d, td_type, TD_S8, TD_U8, TD_S4, TD_U4) : type;
  int64_t batch = between(s->d, 1, 2), depth = some_size(s, 8, chance(s->d, 15) ? 1200 : 100);
  int64_t most = TD_MIN(ROOM / batch / depth, 140);
  matrix a = fresh_matrix(s, type, batch, some_size(s, 2, chance(s->d, 40) ? 8 : most), depth);
  matrix b = fresh_matrix(s, stored, batch, some_size(s, 2, most), depth);
  b.x = emit_converted(s, b.x, type);
  td_type result = type == TD_S8 ? TD_S32 : td_type_size(type) == 2 && chance(s->d, 50) ? type : TD_F32;
  value y = chance(s->d, 50) ? multiply(s, result, a, b) : multiply(s, result, b, a);
  if (chance(s->d, 30)) emit(s, TD_OP_TRANSPOSE, &(td_attributes){.dimensions = TD_INTS(0, 2, 1)}, VALUES(y));
}

static value filled(scope *s, value like, double number) {
  return emit_broadcast(s, emit_constant(s, like->shape->type, number), dims_of(like), (list){0});
}

// The diagonal is moved by a constant or an argument, which may make the positions wrap around.
static value half_plane(scope *s, value scores) {
  td_type type = ONE_OF(s->d, td_type, TD_S32, TD_S32, TD_S32, TD_U8, TD_S8, TD_S64, TD_U32);
  value places[2];
  for (int64_t i = 0; i < 2; i++)
    places[i] = emit_shaped(s, TD_OP_IOTA, shape_with(s, type, dims_of(scores)),
                            &(td_attributes){.dimensions = TD_INTS(1 + i)}, NULL);
  value shift =
      chance(s->d, 50) ? emit_constant(s, type, (double)between(s->d, 0, 100)) : fresh(s, type, (list){0}, STYLE_SMALL);
  places[0] = emit(s, chance(s->d, 50) ? TD_OP_ADD : TD_OP_SUBTRACT, NULL,
                   VALUES(places[0], emit_broadcast(s, shift, dims_of(scores), (list){0})));
  return emit_compare(s, ONE_OF(s->d, td_direction, TD_DIR_LT, TD_DIR_LE, TD_DIR_GT, TD_DIR_GE), places[0], places[1]);
}

static value mask(scope *s, value scores) {
  value condition = half_plane(s, scores), other = filled(s, scores, (double)between(s->d, -1, 1));
  if (chance(s->d, 40))
    condition = emit(s, chance(s->d, 70) ? TD_OP_AND : TD_OP_OR, NULL, VALUES(condition, half_plane(s, scores)));
  if (chance(s->d, 20)) condition = emit(s, TD_OP_NOT, NULL, VALUES(condition));
  bool is_first = chance(s->d, 70);
  return emit(s, TD_OP_SELECT, NULL, VALUES(condition, is_first ? scores : other, is_first ? other : scores));
}

static value make_scores(scope *s, td_type type, td_type result, list dims) {
  int64_t depth = some_size(s, 2, 24);
  matrix queries = fresh_matrix(s, type, dims.items[0], dims.items[1], depth);
  return multiply(s, result, queries, fresh_matrix(s, type, dims.items[0], dims.items[2], depth));
}

static value fold(scope *s, value x, int64_t dimension) {
  scope inner = element_scope(s, 1, &x, false);
  inner.computation->root = emit(&inner, ONE_OF(s->d, td_opcode, TD_OP_MAXIMUM, TD_OP_MINIMUM, TD_OP_ADD), NULL, 2,
                                 inner.computation->parameters.items);
  return emit_calling(s, TD_OP_REDUCE, &(td_attributes){.dimensions = TD_INTS(dimension)}, inner.computation,
                      VALUES(x, emit_constant(s, x->shape->type, 0)));
}

void make_chain(scope *s) {
  s->b->most_elements = TD_MAX(s->b->most_elements, ROOM);
  td_type type = ONE_OF(s->d, td_type, TD_BF16, TD_F16, TD_F32), wide = chance(s->d, 50) ? type : TD_F32;
  list dims = {3, {between(s->d, 1, 2), some_size(s, 64, 150), some_size(s, 64, 150)}};
  size_t first_array = s->arrays.count;
  value x = make_scores(s, type, wide, dims);
  if (chance(s->d, 70)) x = mask(s, x);
  if (chance(s->d, 30)) x = emit(s, TD_OP_MAXIMUM, NULL, VALUES(x, make_scores(s, type, wide, dims)));
  if (chance(s->d, 40)) {
    int64_t kept = between(s->d, 1, 2);
    value folded = emit_broadcast(s, fold(s, x, 3 - kept), dims, (list){2, {0, kept}});
    x = emit(s, TD_OP_MINIMUM, NULL, VALUES(x, folded));
  }
  x = emit_converted(s, x, chance(s->d, 70) ? type : wide);
  for (int64_t sinks = between(s->d, 1, 2); sinks--;) {
    matrix weights = {x, between(s->d, 1, 2)};
    matrix values = fresh_matrix(s, x->shape->type, dims.items[0], some_size(s, 1, chance(s->d, 20) ? 150 : 30),
                                 dims.items[weights.summed]);
    bool is_first = chance(s->d, 70);
    multiply(s, TD_F32, is_first ? weights : values, is_first ? values : weights);
  }
  // Any other reader would keep the scores in memory.
  size_t kept = first_array;
  for (size_t i = first_array; i < s->arrays.count; i++) {
    if (!td_ints_equal(td_shape_dims(s->arrays.items[i]->shape), INTS(dims)))
      s->arrays.items[kept++] = s->arrays.items[i];
  }
  s->arrays.count = kept;
}

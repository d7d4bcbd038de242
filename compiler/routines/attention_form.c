// The walk goes back from the second dot. On the way each dimension has a label, which is its number among those of the
// probabilities, so transposes and broadcasts may lie anywhere.
#include "compiler/routines/attention_form.h"

#include <math.h>

#include "compiler/rewrite/axes.h"
#include "compiler/rewrite/emit.h"
#include "compiler/rewrite/match.h"

enum { NONE = -1, MOST_STEPS = 96 };

typedef struct term {
  td_instruction *x;
  const int64_t *labels;  // NONE for a dimension of size 1.
} term;

typedef struct matcher {
  td_arena *arena;
  int steps;
  int64_t key, query;  // Labels. The second is NONE until a mask tells.
  term tables[TD_SCORE_TABLES];
  bool converts;
} matcher;

static int64_t *new_labels(const matcher *m, const td_instruction *x) {
  int64_t *labels = TD_NEW(m->arena, int64_t, x->shape->rank);
  for (size_t d = 0; d < x->shape->rank; d++) labels[d] = NONE;
  return labels;
}

static bool has_range_of_f32(const td_instruction *x) {
  return x->shape->type == TD_F32 || x->shape->type == TD_BF16;
}

// NULL unless it only adds and drops dimensions of size 1.
static const int64_t *labels_before_reshape(const matcher *m, term t) {
  const td_shape *from = t.x->operands[0]->shape, *to = t.x->shape;
  int64_t *labels = new_labels(m, t.x->operands[0]);
  for (size_t d = 0, e = 0; d < from->rank; d++) {
    if (from->dims[d] == 1) continue;
    while (e < to->rank && to->dims[e] == 1) e++;
    if (e == to->rank || to->dims[e] != from->dims[d]) return NULL;
    labels[d] = t.labels[e++];
  }
  return labels;
}

// NULL unless the op only moves its operand, or converts a float that has the range of f32.
static const int64_t *labels_before(const matcher *m, term t) {
  if (t.x->opcode == TD_OP_CONVERT) return has_range_of_f32(t.x->operands[0]) ? t.labels : NULL;
  if (t.x->opcode == TD_OP_RESHAPE) return labels_before_reshape(m, t);
  if (t.x->opcode != TD_OP_TRANSPOSE && t.x->opcode != TD_OP_BROADCAST) return NULL;
  int64_t *labels = new_labels(m, t.x->operands[0]);
  td_ints dimensions = t.x->attributes->dimensions;
  for (size_t d = 0; d < dimensions.count; d++) {
    if (t.x->opcode == TD_OP_TRANSPOSE) {
      labels[dimensions.items[d]] = t.labels[d];
    } else if (t.x->operands[0]->shape->dims[d] > 1) {
      labels[d] = t.labels[dimensions.items[d]];
    }
  }
  return labels;
}

static term peel(matcher *m, term t) {
  for (const int64_t *labels = NULL; ++m->steps < MOST_STEPS && (labels = labels_before(m, t));) {
    m->converts |= t.x->opcode == TD_OP_CONVERT;
    t = (term){t.x->operands[0], labels};
  }
  return t;
}

// Of an elementwise op.
static term operand(matcher *m, term t, size_t number) {
  return peel(m, (term){t.x->operands[number], t.labels});
}

static bool is_number(const td_instruction *x, double number) {
  double value = 0;
  return td_splat_number(x, &value) && value == number;
}

// ---- Softmax ----

// Whether `t` is this reduction of `whole` along the keys.
static bool reduces(matcher *m, term t, td_opcode opcode, double initial, term whole) {
  const td_instruction *x = t.x;
  if (x->opcode != TD_OP_REDUCE || x->operand_count != 2 || x->attributes->dimensions.count != 1) return false;
  if (!td_has_simple_reducer(x) || x->called[0]->root->opcode != opcode || !is_number(x->operands[1], initial))
    return false;
  // If the result still varies with the keys, what was reduced is a dimension that a broadcast added.
  if (td_ints_contain((td_ints){x->shape->rank, t.labels}, m->key)) return false;
  int64_t *labels = new_labels(m, x->operands[0]), along = x->attributes->dimensions.items[0];
  for (int64_t d = 0; d < (int64_t)x->operands[0]->shape->rank; d++)
    labels[d] = d == along ? m->key : t.labels[d - (d > along)];
  term reduced = peel(m, (term){x->operands[0], labels});
  size_t rank = whole.x->shape->rank;
  return reduced.x == whole.x && td_ints_equal((td_ints){rank, reduced.labels}, (td_ints){rank, whole.labels});
}

// Goes from a maximum with a number to its other operand. Returns the number, or minus infinity if there is none.
static double undo_floor(matcher *m, term *t) {
  for (size_t side = 0; t->x->opcode == TD_OP_MAXIMUM && side < 2; side++) {
    double number = 0;
    if (!td_splat_number(t->x->operands[side], &number) || isnan(number)) continue;
    *t = operand(m, *t, !side);
    return number;
  }
  return -INFINITY;
}

// Goes from the probabilities to what they are the softmax of.
static bool undo_softmax(matcher *m, term *t, td_attention_form *form) {
  if (t->x->opcode != TD_OP_DIVIDE || !has_range_of_f32(t->x)) return false;
  term powers = operand(m, *t, 0), total = operand(m, *t, 1);
  form->least_total = undo_floor(m, &total);
  if (powers.x->opcode != TD_OP_EXP || !reduces(m, total, TD_OP_ADD, 0, powers)) return false;
  term shifted = operand(m, powers, 0);
  if (shifted.x->opcode != TD_OP_SUBTRACT) return false;
  *t = operand(m, shifted, 0);
  term largest = operand(m, shifted, 1);
  form->least_peak = undo_floor(m, &largest);
  return reduces(m, largest, TD_OP_MAXIMUM, -INFINITY, *t);
}

// ---- Masks ----

// The label of the dimension that `t` counts along, or NONE.
static int64_t counted_label(term t) {
  td_type type = t.x->shape->type;
  bool counts = t.x->opcode == TD_OP_IOTA && td_type_is(type, TD_CLASS_INTEGER) && td_type_size(type) >= 4;
  return counts ? t.labels[t.x->attributes->dimensions.items[0]] : NONE;
}

static bool take_query(matcher *m, int64_t query, int64_t key) {
  m->query = query;
  return key == m->key && query != key && query != NONE;
}

static bool is_causal_comparison(matcher *m, term t, bool shown) {
  int64_t left = counted_label(operand(m, t, 0)), right = counted_label(operand(m, t, 1));
  td_direction direction = t.x->attributes->direction;
  if (direction == (shown ? TD_DIR_GE : TD_DIR_LT)) return take_query(m, left, right);
  return direction == (shown ? TD_DIR_LE : TD_DIR_GT) && take_query(m, right, left);
}

static bool is_causal_table(matcher *m, term t, bool shown) {
  const td_shape *shape = t.x->shape;
  size_t places[2], count = 0;
  for (size_t d = 0; d < shape->rank; d++) {
    if (shape->dims[d] > 1 && count++ < 2) places[count - 1] = d;
  }
  if (shape->type != TD_PRED || count != 2 || !take_query(m, t.labels[places[0]], t.labels[places[1]])) return false;
  const uint8_t *entries = t.x->attributes->literal.data;
  for (int64_t i = 0, keys = shape->dims[places[1]]; i < td_count_of(t.x); i++) {
    if ((entries[i] != 0) != ((i / keys >= i % keys) == shown)) return false;
  }
  return true;
}

// Whether it has the value `shown` just where the key's position is at most the query's.
static bool is_causal(matcher *m, term t, bool shown) {
  if (m->steps >= MOST_STEPS) return false;
  td_instruction *const *operands = t.x->operands;
  switch (t.x->opcode) {
  case TD_OP_COMPARE: return is_causal_comparison(m, t, shown);
  case TD_OP_CONSTANT: return is_causal_table(m, t, shown);
  case TD_OP_NOT: return is_causal(m, operand(m, t, 0), !shown);
  case TD_OP_SELECT:
    return is_number(operands[1], 1) && is_number(operands[2], 0) && is_causal(m, operand(m, t, 0), shown);
  default: return false;
  }
}

// These three go from the outcome to the scores, if the op is there.
static void undo_mask(matcher *m, term *t, td_attention_form *form) {
  for (size_t side = 1; t->x->opcode == TD_OP_SELECT && side < 3; side++) {
    if (!td_splat_number(t->x->operands[side], &form->fill)) continue;
    term mask = operand(m, *t, 0);
    form->hides_where_true = side == 1;
    form->is_causal = is_causal(m, mask, side == 2);
    if (!form->is_causal) {
      m->query = NONE;
      m->tables[TD_MASK] = mask;
    }
    *t = operand(m, *t, 3 - side);
    return;
  }
}

static double undo_scale(matcher *m, term *t) {
  bool divides = t->x->opcode == TD_OP_DIVIDE;
  for (size_t side = divides; (divides || t->x->opcode == TD_OP_MULTIPLY) && side < 2; side++) {
    double number = 0;
    if (!td_splat_number(t->x->operands[side], &number)) continue;
    *t = operand(m, *t, !side);
    return divides ? 1 / number : number;
  }
  return 1;
}

static void undo_bias(matcher *m, term *t) {
  for (size_t side = 0; t->x->opcode == TD_OP_ADD && side < 2; side++) {
    term scaled = operand(m, *t, side), scores = scaled;
    undo_scale(m, &scores);
    if (scores.x->opcode != TD_OP_DOT) continue;
    m->tables[TD_BIAS] = operand(m, *t, !side);
    *t = scaled;
    return;
  }
}

// ---- Roles ----

static td_ints batch_of(const td_instruction *dot, size_t side) {
  return side ? dot->attributes->dot.rhs_batch : dot->attributes->dot.lhs_batch;
}

static td_ints summed_of(const td_instruction *dot, size_t side) {
  return side ? dot->attributes->dot.rhs_contracting : dot->attributes->dot.lhs_contracting;
}

// The labels of a dot's operand, from those of its result. The summed dimension gets NONE.
static int64_t *labels_of_factor(const matcher *m, term dot, size_t side) {
  int64_t *labels = new_labels(m, dot.x->operands[side]);
  for (size_t axis = 0; axis < dot.x->shape->rank; axis++) {
    int64_t d = td_operand_dimension(dot.x, axis, side);
    if (d >= 0) labels[d] = dot.labels[axis];
  }
  return labels;
}

// By label. False if there are more dimensions than roles.
static bool assign_roles(const matcher *m, const td_attention_form *form, const int64_t *query_labels, td_role *roles) {
  const td_instruction *output = form->arrays[TD_OUTPUT];
  const td_shape *shape = output->operands[!form->value_side]->shape;
  td_ints shared = batch_of(output, !form->value_side);
  size_t rank = form->arrays[TD_Q]->shape->rank, batch_count = 0, free_count = 0;
  int64_t query = m->query;
  for (size_t d = 0; d < rank; d++) {
    int64_t label = query_labels[d];
    if (label == NONE) continue;
    bool is_shared = td_ints_contain(shared, label);
    roles[label] = !is_shared ? TD_GROUP : batch_count ? TD_HEAD : TD_BATCH;
    ++*(is_shared ? &batch_count : &free_count);
    if (!is_shared && !form->is_causal && (query == NONE || shape->dims[label] > shape->dims[query])) query = label;
  }
  if (query == NONE || td_ints_contain(shared, query)) return false;
  roles[query] = roles[m->key] = TD_POSITION;
  return batch_count <= 2 && free_count <= 2;
}

// The one dimension that is longer than 1 and has no label is the width. NULL if there is not just one.
static td_role *roles_of(const matcher *m, const td_instruction *x, const int64_t *labels, const td_role *by_label) {
  td_role *roles = TD_NEW(m->arena, td_role, x->shape->rank);
  size_t widths = 0;
  for (size_t d = 0; d < x->shape->rank; d++) {
    roles[d] = x->shape->dims[d] == 1 ? TD_NO_ROLE : labels[d] == NONE ? TD_WIDTH : by_label[labels[d]];
    widths += roles[d] == TD_WIDTH;
  }
  return widths == 1 ? roles : NULL;
}

static td_score_table describe_table(const matcher *m, term table, const td_role *by_label) {
  td_role *roles = table.x ? TD_NEW(m->arena, td_role, table.x->shape->rank) : NULL;
  for (size_t d = 0; table.x && d < table.x->shape->rank; d++) {
    int64_t label = table.labels[d];
    roles[d] = label == NONE                                       ? TD_NO_ROLE
               : by_label[label] == TD_POSITION && label != m->key ? TD_WIDTH
                                                                   : by_label[label];
  }
  return (td_score_table){table.x, roles};
}

// Whether the keys have the labels of the values, and the queries all but that of the keys.
static bool have_fitting_labels(const matcher *m, const td_attention_form *form, int64_t *const *labels, term whole) {
  for (size_t d = 0; d < whole.x->shape->rank; d++) {
    int64_t label = whole.labels[d];
    bool has[TD_OUTPUT];
    for (size_t i = 0; i < TD_OUTPUT; i++)
      has[i] = td_ints_contain((td_ints){form->arrays[i]->shape->rank, labels[i]}, label);
    if (label != NONE && (has[TD_K] != has[TD_V] || has[TD_Q] == (label == m->key))) return false;
  }
  return true;
}

static bool find_roles(const matcher *m, term probabilities, term scores, td_attention_form *form) {
  td_instruction *output = form->arrays[TD_OUTPUT];
  size_t side = form->value_side;
  int64_t *labels[TD_ATTENTION_ARRAYS] = {[TD_OUTPUT] = new_labels(m, output)};
  for (size_t axis = 0; axis < output->shape->rank; axis++) {
    int64_t d = td_operand_dimension(output, axis, !side);
    if (d >= 0) labels[TD_OUTPUT][axis] = probabilities.labels[d];
  }
  labels[TD_V] = labels_of_factor(m, (term){output, labels[TD_OUTPUT]}, side);
  labels[TD_V][summed_of(output, side).items[0]] = m->key;
  form->key_side =
      td_ints_contain((td_ints){scores.x->operands[1]->shape->rank, labels_of_factor(m, scores, 1)}, m->key);
  for (size_t i = TD_Q; i <= TD_K; i++) {
    size_t own_side = form->key_side == (i == TD_K);
    form->arrays[i] = scores.x->operands[own_side];
    labels[i] = labels_of_factor(m, scores, own_side);
  }
  td_role *by_label = TD_NEW(m->arena, td_role, probabilities.x->shape->rank);
  if (!have_fitting_labels(m, form, labels, probabilities) || !assign_roles(m, form, labels[TD_Q], by_label))
    return false;
  for (size_t i = 0; i < TD_ATTENTION_ARRAYS; i++) {
    if (!(form->roles[i] = roles_of(m, form->arrays[i], labels[i], by_label))) return false;
  }
  for (size_t i = 0; i < TD_SCORE_TABLES; i++) form->tables[i] = describe_table(m, m->tables[i], by_label);
  return true;
}

static bool is_plain_dot(const td_instruction *x) {
  return x->opcode == TD_OP_DOT && summed_of(x, 0).count == 1 && td_count_of(x) && td_count_of(x->operands[0]);
}

static bool match(td_arena *arena, td_instruction *output, size_t value_side, td_attention_form *form) {
  matcher m = {arena, 0, summed_of(output, !value_side).items[0], NONE};
  td_instruction *x = output->operands[!value_side];
  int64_t *labels = new_labels(&m, x);
  for (size_t d = 0; d < x->shape->rank; d++) labels[d] = x->shape->dims[d] > 1 ? (int64_t)d : NONE;
  term probabilities = {x, labels}, t = peel(&m, probabilities);
  *form = (td_attention_form){.arrays = {[TD_V] = output->operands[value_side], output}, .value_side = value_side};
  if (labels[m.key] == NONE || !undo_softmax(&m, &t, form)) return false;
  undo_mask(&m, &t, form);
  undo_bias(&m, &t);
  form->scale = undo_scale(&m, &t);
  form->converts = m.converts;
  form->scores = t.x;
  return is_plain_dot(t.x) && form->scale > 0 && isnormal((float)form->scale) && find_roles(&m, probabilities, t, form);
}

bool td_find_attention_form(td_arena *arena, td_instruction *output, td_attention_form *form) {
  return is_plain_dot(output) && (match(arena, output, 1, form) || match(arena, output, 0, form));
}

int64_t td_attention_size(const td_attention_form *form, size_t array, td_role role) {
  const td_shape *shape = form->arrays[array]->shape;
  for (size_t d = 0; d < shape->rank; d++) {
    if (form->roles[array][d] == role) return shape->dims[d];
  }
  return 1;
}

double td_attention_multiplications(const td_attention_form *form) {
  return (double)(td_count_of(form->arrays[TD_Q]) + td_count_of(form->arrays[TD_OUTPUT])) *
         (double)td_attention_size(form, TD_K, TD_POSITION);
}

double td_attention_visible_share(const td_attention_form *form) {
  double queries = (double)td_attention_size(form, TD_Q, TD_POSITION);
  return form->is_causal ? fmin(queries / (double)td_attention_size(form, TD_K, TD_POSITION) / 2, 1) : 1;
}

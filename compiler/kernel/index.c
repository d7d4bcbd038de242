// Index arithmetic, kept in one canonical form and simplified by ranges.
#include "compiler/kernel/ir.h"

// Leaves room to add a few indices without looking.
#define INDEX_LIMIT (INT64_C(1) << 60)

static int64_t multiply_add(kir_stage *stage, int64_t a, int64_t b, int64_t c) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result) || result > INDEX_LIMIT ||
      result < -INDEX_LIMIT) {
    stage->is_too_large = true;
    return 0;
  }
  return result;
}

// An AFFINE node in the making, with room for `capacity` terms.
static kir_node new_sum(kir_stage *stage, int64_t value, size_t capacity) {
  return (kir_node){KIR_AFFINE,
                    .type = TD_S64,
                    .value = value,
                    .stage = stage,
                    .operands = TD_NEW(stage->arena, kir_node *, capacity),
                    .factors = TD_NEW(stage->arena, int64_t, capacity)};
}

static void add_term(kir_node *sum, kir_node *atom, int64_t factor) {
  if (!factor) return;
  sum->operands[sum->count] = atom;
  sum->factors[sum->count++] = factor;
}

static kir_node *intern_sum(kir_node sum) {
  sum.min = sum.max = sum.value;
  for (size_t i = 0; i < sum.count; i++) {
    int64_t *end = sum.factors[i] > 0 ? &sum.max : &sum.min;  // Every atom starts at 0.
    *end = multiply_add(sum.stage, sum.factors[i], sum.operands[i]->max, *end);
  }
  return kir_intern(sum.stage, sum);
}

static kir_node *atom_index(kir_stage *stage, kir_kind kind, int64_t value, kir_node *operand, int64_t max) {
  kir_node *atom = kir_intern(stage, (kir_node){kind, .type = TD_S64, .value = value, .count = operand != NULL,
                                                .operands = &operand, .max = max});
  kir_node sum = new_sum(stage, 0, 1);
  add_term(&sum, atom, 1);
  return intern_sum(sum);
}

kir_node *kir_index(kir_stage *stage, int64_t value) {
  return intern_sum(new_sum(stage, multiply_add(stage, value, 1, 0), 0));
}

kir_node *kir_add_loop(kir_stage *stage, kir_loop_kind kind, int64_t extent) {
  if (extent > 1 && stage->loop_count == KIR_FIRST_INNER_LOOP) stage->is_too_large = true;
  if (extent <= 1 || stage->is_too_large) return kir_index(stage, 0);
  stage->loops[stage->loop_count] = (kir_loop){kind, extent};
  return atom_index(stage, KIR_LOOP, (int64_t)stage->loop_count++, NULL, extent - 1);
}

kir_node *kir_inner_counter(kir_stage *stage, int64_t extent) {
  for (int64_t loop = KIR_FIRST_INNER_LOOP; loop < KIR_MAX_LOOPS; loop++) {
    if (stage->loops[loop].extent && stage->loops[loop].extent != extent) continue;
    stage->loops[loop] = (kir_loop){KIR_REDUCTION, extent};
    return atom_index(stage, KIR_LOOP, loop, NULL, extent - 1);
  }
  stage->is_too_large = true;
  return kir_index(stage, 0);
}

// (x / n) * n + x % n is x. This undoes a reshape whose operand is read in its own order.
static kir_node *recombine(kir_node sum) {
  for (size_t m = 0; m < sum.count; m++) {
    const kir_node *modulus = sum.operands[m];
    for (size_t q = 0; modulus->kind == KIR_MODULUS && q < sum.count; q++) {
      const kir_node *quotient = sum.operands[q];
      if (quotient->kind != KIR_QUOTIENT || quotient->value != modulus->value ||
          quotient->operands[0] != modulus->operands[0] || sum.factors[q] % modulus->value ||
          sum.factors[q] / modulus->value != sum.factors[m]) {
        continue;
      }
      kir_node rest = new_sum(sum.stage, sum.value, sum.count);
      for (size_t i = 0; i < sum.count; i++) add_term(&rest, sum.operands[i], i == m || i == q ? 0 : sum.factors[i]);
      return kir_scale_add(modulus->operands[0], sum.factors[m], intern_sum(rest));
    }
  }
  return intern_sum(sum);
}

kir_node *kir_scale_add(kir_node *a, int64_t factor, kir_node *b) {
  kir_stage *stage = a->stage;
  kir_node sum = new_sum(stage, multiply_add(stage, a->value, factor, b->value), a->count + b->count);
  // Terms are sorted by id.
  for (size_t i = 0, j = 0; i < a->count || j < b->count;) {
    size_t next_a = i < a->count ? a->operands[i]->id : SIZE_MAX;
    size_t next_b = j < b->count ? b->operands[j]->id : SIZE_MAX;
    kir_node *atom = next_a <= next_b ? a->operands[i] : b->operands[j];
    int64_t from_a = next_a <= next_b ? a->factors[i++] : 0;
    int64_t from_b = next_b <= next_a ? b->factors[j++] : 0;
    add_term(&sum, atom, multiply_add(stage, from_a, factor, from_b));
  }
  return recombine(sum);
}

kir_node *kir_scale_offset(kir_node *a, int64_t factor, int64_t offset) {
  return kir_scale_add(a, factor, kir_index(a->stage, offset));
}

// index = whole * divisor + rest, where rest starts in [0, divisor).
typedef struct division {
  kir_node *whole, *rest;
} division;

static division divide(kir_node *index, int64_t divisor) {
  kir_node whole = new_sum(index->stage, 0, index->count), rest = new_sum(index->stage, index->value, index->count);
  for (size_t i = 0; i < index->count; i++) {
    if (index->factors[i] % divisor == 0) {
      add_term(&whole, index->operands[i], index->factors[i] / divisor);
    } else {
      add_term(&rest, index->operands[i], index->factors[i]);
    }
  }
  int64_t least = intern_sum(rest)->min;
  whole.value = least / divisor - (least % divisor < 0);
  rest.value = multiply_add(index->stage, -whole.value, divisor, rest.value);
  return (division){intern_sum(whole), intern_sum(rest)};
}

kir_node *kir_quotient(kir_node *index, int64_t divisor) {
  division d = divide(index, divisor);
  if (d.rest->max < divisor) return d.whole;
  return kir_scale_add(atom_index(index->stage, KIR_QUOTIENT, divisor, d.rest, d.rest->max / divisor), 1, d.whole);
}

kir_node *kir_modulus(kir_node *index, int64_t divisor) {
  division d = divide(index, divisor);
  return d.rest->max < divisor ? d.rest : atom_index(index->stage, KIR_MODULUS, divisor, d.rest, divisor - 1);
}

kir_node *kir_clamp(kir_node *value, int64_t max) {
  if (max <= 0) return kir_index(value->stage, 0);
  if (value->kind == KIR_CONSTANT) return kir_index(value->stage, TD_MAX(0, TD_MIN(value->value, max)));
  return atom_index(value->stage, KIR_CLAMP, max, value, max);
}

kir_node *kir_in_range(kir_node *index, int64_t limit) {
  if (index->max < 0 || index->min >= limit || limit <= 0) return kir_integer(index->stage, TD_PRED, false);
  if (index->min >= 0 && index->max < limit) return kir_integer(index->stage, TD_PRED, true);
  // If the limit falls between rows, only the row matters, and the test is the same for every lane along one.
  for (size_t i = 0; i < index->count; i++) {
    int64_t row = index->factors[i];
    if (row <= 1 || limit % row) continue;
    division d = divide(index, row);
    if (d.rest->count && d.rest->max < row) return kir_in_range(d.whole, limit / row);
  }
  return kir_intern(index->stage,
                    (kir_node){KIR_IN_RANGE, .type = TD_PRED, .value = limit, .count = 1, .operands = &index});
}

int64_t kir_factor(const kir_node *index, size_t loop) {
  for (size_t i = 0; i < index->count; i++) {
    if (index->operands[i]->kind == KIR_LOOP && index->operands[i]->value == (int64_t)loop) return index->factors[i];
  }
  return 0;
}

bool kir_is_linear_in(const kir_node *index, uint64_t loops) {
  for (size_t i = 0; i < index->count; i++) {
    if (index->operands[i]->kind != KIR_LOOP && (index->operands[i]->loops & loops)) return false;
  }
  return true;
}

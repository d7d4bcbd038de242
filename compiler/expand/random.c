// Random numbers, from the counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
// Counters and words are laid out as in XLA, so rng-bit-generator gives the same bits.
#include <math.h>

#include "compiler/expand/rules.h"

static hlo_value with_bits(td_rewriter *r, td_opcode opcode, hlo_value x, uint64_t y) {
  return td_emit_binary(r, opcode, x, td_emit_bits(r, x->shape->type, y));
}

// Between a u64 and two u32, the low one first.
static void split(td_rewriter *r, hlo_value x, hlo_value *words) {
  words[0] = td_emit_convert(r, x, TD_U32);
  words[1] = td_emit_convert(r, with_bits(r, TD_OP_SHIFT_RIGHT_LOGICAL, x, 32), TD_U32);
}

static hlo_value join(td_rewriter *r, const hlo_value *words) {
  hlo_value high = with_bits(r, TD_OP_SHIFT_LEFT, td_emit_convert(r, words[1], TD_U64), 32);
  return td_emit_binary(r, TD_OP_OR, td_emit_convert(r, words[0], TD_U64), high);
}

// Threefry-2x32 with 20 rounds. Writes two words.
static void threefry(td_rewriter *r, hlo_value key, hlo_value counter, hlo_value *x) {
  static const unsigned rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  hlo_value keys[3];
  split(r, key, keys);
  keys[2] = with_bits(r, TD_OP_XOR, td_emit_binary(r, TD_OP_XOR, keys[0], keys[1]), 0x1BD11BDA);
  split(r, counter, x);
  for (unsigned round = 0;; round++) {
    if (round % 4 == 0) {
      unsigned injection = round / 4;
      x[0] = td_emit_binary(r, TD_OP_ADD, x[0], keys[injection % 3]);
      x[1] = td_emit_binary(r, TD_OP_ADD, x[1], with_bits(r, TD_OP_ADD, keys[(injection + 1) % 3], injection));
    }
    if (round == 20) return;
    x[0] = td_emit_binary(r, TD_OP_ADD, x[0], x[1]);
    hlo_value left = with_bits(r, TD_OP_SHIFT_LEFT, x[1], rotations[round % 8]);
    hlo_value right = with_bits(r, TD_OP_SHIFT_RIGHT_LOGICAL, x[1], 32 - rotations[round % 8]);
    x[1] = td_emit_binary(r, TD_OP_XOR, x[0], td_emit_binary(r, TD_OP_OR, left, right));
  }
}

// Philox-4x32 with 10 rounds, on four words in place.
static void philox(td_rewriter *r, hlo_value key, hlo_value *x) {
  static const uint32_t multipliers[] = {0xCD9E8D57, 0xD2511F53}, key_steps[] = {0x9E3779B9, 0xBB67AE85};
  hlo_value keys[2];
  split(r, key, keys);
  for (uint32_t round = 0; round < 10; round++) {
    hlo_value factors[] = {x[2], x[0]};
    for (size_t i = 0; i < 2; i++) {
      hlo_value high = with_bits(r, TD_OP_MULHI, factors[i], multipliers[i]);
      hlo_value round_key = with_bits(r, TD_OP_ADD, keys[i], (uint32_t)(round * key_steps[i]));
      x[2 * i] = td_emit_binary(r, TD_OP_XOR, td_emit_binary(r, TD_OP_XOR, high, x[2 * i + 1]), round_key);
      x[2 * i + 1] = with_bits(r, TD_OP_MULTIPLY, factors[i], multipliers[i]);
    }
  }
}

static hlo_value word_of(td_rewriter *r, hlo_value state, int64_t index) {
  return td_emit_reshape(r, td_emit_range(r, state, 0, index, 1), (td_ints){0});
}

static hlo_value counters_from(td_rewriter *r, hlo_value first, int64_t count) {
  return td_emit_binary(r, TD_OP_ADD, td_emit_iota(r, TD_U64, TD_INTS(count), 0), first);
}

// Takes runs of `run` elements from each of the parts in turn.
static hlo_value interleave(td_rewriter *r, size_t count, hlo_value *parts, int64_t run) {
  for (size_t i = 0; i < count; i++) parts[i] = td_emit_reshape(r, parts[i], TD_INTS(td_count_of(parts[i]) / run, run));
  return td_emit_concatenate(r, 1, count, parts);
}

// The first even dimension, or else the first of the largest.
static size_t dimension_to_halve(td_ints dims) {
  size_t largest = 0;
  for (size_t d = 0; d < dims.count; d++) {
    if (dims.items[d] % 2 == 0) return d;
    if (dims.items[d] > dims.items[largest]) largest = d;
  }
  return largest;
}

// These two give u64 if `is_wide`, else u32, in some shape with the right number of elements. They advance `state`.
static hlo_value threefry_bits(td_rewriter *r, hlo_value *state, td_ints dims, int64_t count, bool is_wide) {
  // The two words of a counter become neighbours along one dimension.
  int64_t length = 1, inner = 1;
  if (dims.count) length = dims.items[dimension_to_halve(dims)];
  for (size_t d = dimension_to_halve(dims) + 1; d < dims.count; d++) inner *= dims.items[d];
  int64_t outer = count / length / inner, pairs = (length + 1) / 2, used = is_wide ? count : outer * pairs * inner;
  hlo_value words[2];
  threefry(r, state[0], counters_from(r, state[1], used), words);
  state[1] = with_bits(r, TD_OP_ADD, state[1], (uint64_t)used);
  if (is_wide) return join(r, words);
  return td_emit_resize(r, td_emit_reshape(r, interleave(r, 2, words, inner), TD_INTS(outer, 2 * pairs, inner)), 1,
                        length);
}

// The high half of a 128-bit counter, after its low half has grown from `low` to `sum`.
static hlo_value carry_into(td_rewriter *r, hlo_value high, hlo_value low, hlo_value sum) {
  return td_emit_binary(r, TD_OP_ADD, high, td_emit_convert(r, td_emit_compare(r, TD_DIR_LT, sum, low), TD_U64));
}

static hlo_value philox_bits(td_rewriter *r, hlo_value *state, int64_t count, bool is_wide) {
  int64_t yield = is_wide ? 2 : 4, used = (count + yield - 1) / yield;
  hlo_value low = state[1], counters = counters_from(r, low, used), words[4];
  split(r, counters, words);
  split(r, carry_into(r, state[2], low, counters), words + 2);
  philox(r, state[0], words);
  state[1] = with_bits(r, TD_OP_ADD, low, (uint64_t)used);
  state[2] = carry_into(r, state[2], low, state[1]);
  for (size_t i = 0; is_wide && i < 2; i++) words[i] = join(r, words + 2 * i);
  return td_emit_resize(r, td_emit_reshape(r, interleave(r, (size_t)yield, words, 1), TD_INTS(used * yield)), 0, count);
}

hlo_value td_expand_rng_bit_generator(td_rewriter *r, td_instruction *instruction) {
  hlo_value given = instruction->operands[0];
  const td_shape *shape = &instruction->shape->elements[1];
  td_ints dims = td_shape_dims(shape);
  int64_t count = td_shape_element_count(shape), words = td_count_of(given);
  if (!count) return td_emit_tuple(r, TD_VALUES(given, td_emit_zeros(r, shape->type, dims)));

  // Without a third word, the key is also the high half of Philox's counter.
  hlo_value state[3];
  for (int64_t i = 0; i < 3; i++) state[i] = word_of(r, given, i % words);
  int width = td_type_of(shape->type)->bits;
  hlo_value bits = instruction->attributes->algorithm == TD_ALGORITHM_THREE_FRY
                       ? threefry_bits(r, state, dims, count, width == 64)
                       : philox_bits(r, state, count, width == 64);
  bits = td_emit_convert(r, td_emit_reshape(r, bits, dims), td_type_with(TD_CLASS_UNSIGNED, width));
  bits = td_emit_bitcast_convert(r, bits, shape->type);
  for (int64_t i = 0; i < words; i++) state[i] = td_emit_reshape(r, state[i], TD_INTS(1));
  return td_emit_tuple(r, TD_VALUES(td_emit_concatenate(r, 0, (size_t)words, state), bits));
}

static hlo_value random_u64(td_rewriter *r, hlo_value key, hlo_value counter) {
  hlo_value words[2];
  threefry(r, key, counter, words);
  return join(r, words);
}

// In [0, 1).
static hlo_value to_fraction(td_rewriter *r, hlo_value bits, td_type type) {
  int precision = td_type_of(type)->mantissa_bits + 1;
  bits = with_bits(r, TD_OP_SHIFT_RIGHT_LOGICAL, bits, (uint64_t)(64 - precision));
  return td_emit_with_number(r, TD_OP_MULTIPLY, td_emit_convert(r, bits, type), ldexp(1, -precision));
}

static hlo_value one_minus(td_rewriter *r, hlo_value x) {
  return td_emit_binary(r, TD_OP_SUBTRACT, td_emit_number(r, x->shape->type, 1), x);
}

static hlo_value uniform_integer(td_rewriter *r, hlo_value bits, hlo_value low, hlo_value high) {
  hlo_value first = td_emit_convert(r, low, TD_U64);
  hlo_value range = td_emit_binary(r, TD_OP_SUBTRACT, td_emit_convert(r, high, TD_U64), first);
  return td_emit_binary(r, TD_OP_ADD, first, td_emit_binary(r, TD_OP_MULHI, bits, range));
}

// A weighted mean, since high - low may overflow.
static hlo_value uniform_float(td_rewriter *r, hlo_value bits, hlo_value low, hlo_value high) {
  td_type type = td_working_type(low->shape->type);
  hlo_value weight = to_fraction(r, bits, type);
  hlo_value of_high = td_emit_binary(r, TD_OP_MULTIPLY, weight, td_emit_convert(r, high, type));
  hlo_value rest = one_minus(r, weight);
  return td_emit_binary(r, TD_OP_ADD, td_emit_binary(r, TD_OP_MULTIPLY, rest, td_emit_convert(r, low, type)), of_high);
}

static hlo_value uniform(td_rewriter *r, hlo_value bits, hlo_value low, hlo_value high) {
  td_type type = low->shape->type;
  hlo_value x = (td_type_is(type, TD_CLASS_FLOAT) ? uniform_float : uniform_integer)(r, bits, low, high);
  x = td_emit_convert(r, x, type);
  // What rounds to `high` wraps around.
  hlo_value below = td_emit_compare(r, TD_DIR_LT, x, high);
  return td_emit_select(r, td_emit_binary(r, TD_OP_AND, td_emit_compare(r, TD_DIR_GE, x, low), below), x, low);
}

// By the Box-Muller transform.
static hlo_value normal(td_rewriter *r, hlo_value bits, hlo_value more_bits, hlo_value mean, hlo_value deviation) {
  td_type type = mean->shape->type == TD_F64 ? TD_F64 : TD_F32;
  hlo_value radius = td_emit_unary(r, TD_OP_LOG, one_minus(r, to_fraction(r, bits, type)));
  radius = td_emit_unary(r, TD_OP_SQRT, td_emit_with_number(r, TD_OP_MULTIPLY, radius, -2));
  hlo_value angle = td_emit_with_number(r, TD_OP_MULTIPLY, to_fraction(r, more_bits, type), 2 * M_PI);
  hlo_value x = td_emit_binary(r, TD_OP_MULTIPLY, radius, td_emit_unary(r, TD_OP_COS, angle));
  x = td_emit_binary(r, TD_OP_MULTIPLY, x, td_emit_convert(r, deviation, type));
  return td_emit_convert(r, td_emit_binary(r, TD_OP_ADD, x, td_emit_convert(r, mean, type)), mean->shape->type);
}

hlo_value td_expand_rng(td_rewriter *r, td_instruction *instruction) {
  hlo_value state =
      td_emit(r, (td_instruction){TD_OP_RNG_STATE, .shape = td_array_shape(r->arena, TD_U64, 1, (int64_t[]){2})});
  // Hashing the state keeps the streams of nearby states apart.
  hlo_value seed = word_of(r, state, 0), key = random_u64(r, seed, word_of(r, state, 1));
  hlo_value counters = td_emit_iota(r, TD_U64, TD_INTS(td_count_of(instruction)), 0),
            bits = random_u64(r, key, counters);
  hlo_value a = instruction->operands[0], b = instruction->operands[1];
  hlo_value draws = instruction->attributes->distribution == TD_DISTRIBUTION_UNIFORM
                        ? uniform(r, bits, a, b)
                        : normal(r, bits, random_u64(r, key, td_emit_unary(r, TD_OP_NOT, counters)), a, b);
  return td_emit_reshape(r, draws, td_dims_of(instruction));
}

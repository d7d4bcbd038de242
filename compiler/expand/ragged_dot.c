// A ragged dot is a loop over tiles of the ragged dimension, each within one group. A tile is as long as the average
// group, so the work is at most twice that of the products that count.
#include "compiler/expand/rules.h"
#include "core/hlo/ragged.h"

// One set of group sizes serves a line. Lines are numbered by batch, and then by the dimensions ahead of the ragged
// one.
//   Ragged rows:    lhs [line, m, y, k]   rhs [batch * group, k, n]   result [line, m, y, n]
//   Ragged depth:   lhs [line, m, y, f]   rhs [line, m, y, n]         result [batch * group, f, n]
enum { RAGGED = 1 };
enum { LHS, RHS, SIZES, RESULT, LINE, GROUP, GROUP_START, TILE_START, STATE_COUNT };

typedef struct tiling {
  bool sums_groups;
  int64_t groups, lines_in_batch, length, tile;
  const td_attributes *product;
} tiling;

static hlo_value tile_of(td_rewriter *r, const hlo_value *state, int which, int64_t tile) {
  hlo_value line = td_emit_dynamic_range(r, state[which], 0, state[LINE], 1);
  return td_emit_dynamic_range(r, line, RAGGED, state[TILE_START], tile);
}

// Which places of a tile come before `stop`, and not before the tile's start, which the slice may have moved back.
static hlo_value keep_own(td_rewriter *r, const tiling *t, hlo_value start, hlo_value stop, hlo_value x,
                          hlo_value other) {
  hlo_value first = td_emit_with_number(r, TD_OP_MINIMUM, start, (double)(t->length - t->tile));
  hlo_value place = td_emit_binary(r, TD_OP_ADD, td_emit_iota(r, TD_S64, td_dims_of(x), RAGGED), first);
  hlo_value is_past_start = td_emit_compare(r, TD_DIR_GE, place, start);
  return td_emit_select(r, td_emit_binary(r, TD_OP_AND, is_past_start, td_emit_compare(r, TD_DIR_LT, place, stop)), x,
                        other);
}

static hlo_value multiply(td_rewriter *r, const tiling *t, hlo_value x, hlo_value y, hlo_value like) {
  td_instruction dot = {TD_OP_DOT, .shape = like->shape, .attributes = t->product, .operand_count = 2,
                        .operands = (hlo_value[]){x, y}};
  return td_emit_reshape(r, td_emit(r, dot), td_dims_of(like));
}

static hlo_value work_on_tile(td_rewriter *r, const tiling *t, const hlo_value *state, hlo_value stop) {
  hlo_value batch = td_emit_with_number(r, TD_OP_DIVIDE, state[LINE], (double)t->lines_in_batch);
  hlo_value matrix = td_emit_with_number(r, TD_OP_MULTIPLY, batch, (double)t->groups);
  matrix = td_emit_binary(r, TD_OP_ADD, matrix, state[GROUP]);
  hlo_value x = tile_of(r, state, LHS, t->tile), start = state[TILE_START];
  if (t->sums_groups) {
    hlo_value y = tile_of(r, state, RHS, t->tile), sum = td_emit_dynamic_range(r, state[RESULT], 0, matrix, 1);
    x = keep_own(r, t, start, stop, x, td_emit_bits(r, x->shape->type, 0));
    y = keep_own(r, t, start, stop, y, td_emit_bits(r, y->shape->type, 0));
    sum = td_emit_binary(r, TD_OP_ADD, sum, multiply(r, t, x, y, sum));
    return td_emit_update_range(r, state[RESULT], 0, matrix, sum);
  }
  hlo_value old = tile_of(r, state, RESULT, t->tile), zero = td_emit_bits(r, TD_S64, 0);
  hlo_value rows = multiply(r, t, x, td_emit_dynamic_range(r, state[RHS], 0, matrix, 1), old);
  rows = keep_own(r, t, start, stop, rows, old);
  return td_emit_plain(r, TD_OP_DYNAMIC_UPDATE_SLICE, NULL,
                       TD_VALUES(state[RESULT], rows, state[LINE], start, zero, zero));
}

// Each turn does a whole tile or ends a group. Once the last group has ended, turns change nothing.
static void take_tile(td_rewriter *r, hlo_value turn, hlo_value *state, const void *context) {
  (void)turn;
  const tiling *t = context;
  hlo_value size =
      td_emit_dynamic_range(r, td_emit_dynamic_range(r, state[SIZES], 0, state[LINE], 1), 1, state[GROUP], 1);
  hlo_value end = td_emit_binary(r, TD_OP_ADD, state[GROUP_START], td_emit_reshape(r, size, (td_ints){0}));
  end = td_emit_with_number(r, TD_OP_MINIMUM, end, (double)t->length);
  hlo_value stop =
      td_emit_binary(r, TD_OP_MINIMUM, td_emit_with_number(r, TD_OP_ADD, state[TILE_START], (double)t->tile), end);
  state[RESULT] = work_on_tile(r, t, state, stop);
  hlo_value has_next = td_emit_compare(r, TD_DIR_LT, state[GROUP], td_emit_number(r, TD_S64, (double)(t->groups - 1)));
  hlo_value moves_on = td_emit_binary(r, TD_OP_AND, has_next, td_emit_compare(r, TD_DIR_EQ, stop, end));
  state[GROUP] = td_emit_binary(r, TD_OP_ADD, state[GROUP], td_emit_convert(r, moves_on, TD_S64));
  state[GROUP_START] = td_emit_select(r, moves_on, end, state[GROUP_START]);
  state[TILE_START] = stop;
}

static void take_line(td_rewriter *r, hlo_value line, hlo_value *arrays, const void *context) {
  const tiling *t = context;
  hlo_value zero = td_emit_bits(r, TD_S64, 0);
  hlo_value state[STATE_COUNT] = {arrays[LHS], arrays[RHS], arrays[SIZES], arrays[RESULT], line, zero, zero, zero};
  td_emit_loop(r, t->length / t->tile + t->groups, 1, STATE_COUNT, state, take_tile, t);
  arrays[RESULT] = state[RESULT];
}

static hlo_value arrange(td_rewriter *r, hlo_value x, td_ints order, td_ints dims) {
  return td_emit_reshape(r, td_emit_transpose(r, x, order), dims);
}

static hlo_value group_sizes(td_rewriter *r, hlo_value given, int64_t lines, const tiling *t) {
  hlo_value sizes = td_emit_with_number(r, TD_OP_MAXIMUM, td_emit_convert(r, given, TD_S64), 0);
  sizes = td_emit_with_number(r, TD_OP_MINIMUM, sizes, (double)t->length);
  if (given->shape->rank == 1) return td_emit_broadcast(r, sizes, TD_INTS(lines, t->groups), TD_INTS(1));
  return td_emit_reshape(r, sizes, TD_INTS(lines, t->groups));
}

// Masks and rows past the last group need a zero, which f8e8m0fnu lacks.
static td_type with_zero(td_type type) {
  return type == TD_F8E8M0FNU ? TD_F32 : type;
}

hlo_value td_expand_ragged_dot(td_rewriter *r, td_instruction *instruction) {
  td_ragged_form form = td_ragged_form_of(r->arena, instruction);
  hlo_value lhs = instruction->operands[0], rhs = instruction->operands[1];
  td_type type = instruction->shape->type;
  td_attributes *product = TD_ATTRIBUTES(r, .dot = instruction->attributes->dot,
                                         .operand_precision = instruction->attributes->operand_precision);
  if (form.role == TD_RAGGED_BATCH) {
    return td_emit(r, (td_instruction){TD_OP_DOT, .shape = instruction->shape, .attributes = product,
                                       .operand_count = 2, .operands = instruction->operands});
  }
  if (!td_count_of(lhs) || !td_count_of(rhs) || !form.groups)
    return td_emit_splat(r, td_emit_number(r, type, 0), td_dims_of(instruction));

  tiling t = {form.role == TD_RAGGED_CONTRACTING,
              form.groups,
              form.before,
              form.length,
              (form.length + form.groups - 1) / form.groups,
              product};
  lhs = td_emit_convert(r, lhs, with_zero(lhs->shape->type));
  rhs = td_emit_convert(r, rhs, with_zero(rhs->shape->type));
  int64_t lines = form.batch * form.before, matrices = form.batch * form.groups;
  hlo_value arrays[] = {arrange(r, lhs, form.lhs_order, TD_INTS(lines, form.length, form.after, form.across)), NULL,
                        group_sizes(r, instruction->operands[2], lines, &t), NULL};
  if (t.sums_groups) {
    product->dot.lhs_contracting = product->dot.rhs_contracting = (td_ints){3, td_sequence(r->arena, 3)};
    arrays[RHS] = arrange(r, rhs, form.rhs_order, TD_INTS(lines, form.length, form.after, form.columns));
    arrays[RESULT] = td_emit_zeros(r, td_working_type(type), TD_INTS(matrices, form.across, form.columns));
  } else {
    product->dot.lhs_contracting = td_ints_copy(r->arena, TD_INTS(3));
    product->dot.rhs_contracting = td_ints_copy(r->arena, TD_INTS(1));
    arrays[RHS] = arrange(r, rhs, form.rhs_order, TD_INTS(matrices, form.across, form.columns));
    arrays[RESULT] = td_emit_zeros(r, with_zero(type), TD_INTS(lines, form.length, form.after, form.columns));
  }
  product->dot.lhs_batch = product->dot.rhs_batch = (td_ints){0};
  td_emit_loop(r, lines, 1, TD_COUNT(arrays), arrays, take_line, &t);
  hlo_value result = td_emit_convert(r, arrays[RESULT], type);
  if (!t.sums_groups) return td_emit_reshape(r, result, td_dims_of(instruction));
  result = td_emit_reshape(r, result, TD_INTS(form.batch, form.groups, form.across * form.columns));
  return arrange(r, result, TD_INTS(1, 0, 2), td_dims_of(instruction));
}

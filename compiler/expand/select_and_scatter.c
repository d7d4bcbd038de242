// select-and-scatter: a reduce-window finds the position that each window selects, and the source is sent there.
#include <inttypes.h>

#include "compiler/expand/rules.h"
#include "core/base/limits.h"

// Folds (value, position) pairs, where a negative position stands for padding or for nothing yet.
static td_computation *make_selector(td_rewriter *outer, const td_computation *select, td_type type,
                                     td_type index_type) {
  td_rewriter selector = td_rewrite_callee(outer, "select"), *r = &selector;
  hlo_value held = td_emit_scalar_parameter(r, type), held_at = td_emit_scalar_parameter(r, index_type);
  hlo_value next = td_emit_scalar_parameter(r, type), next_at = td_emit_scalar_parameter(r, index_type);
  hlo_value zero = td_emit_bits(r, index_type, 0), prefers_held = td_emit_body(r, select, (hlo_value[]){held, next});
  hlo_value keep = td_emit_binary(r, TD_OP_AND, prefers_held, td_emit_compare(r, TD_DIR_GE, held_at, zero));
  keep = td_emit_binary(r, TD_OP_OR, keep, td_emit_compare(r, TD_DIR_LT, next_at, zero));
  hlo_value value = td_emit_select(r, keep, held, next), position = td_emit_select(r, keep, held_at, next_at);
  r->computation->root = td_emit_tuple(r, TD_VALUES(value, position));
  return r->computation;
}

// A window of nothing but padding selects position -1, which scatter skips.
static hlo_value send_by_scatter(td_rewriter *r, const td_instruction *instruction, hlo_value selected) {
  int64_t windows = td_count_of(selected);
  hlo_value blank = td_emit_splat(r, instruction->operands[2], TD_INTS(td_count_of(instruction)));
  hlo_value targets = td_emit_reshape(r, selected, TD_INTS(windows, 1));
  hlo_value updates = td_emit_reshape(r, instruction->operands[1], TD_INTS(windows));
  td_ints first = {1, td_sequence(r->arena, 1)};
  const td_attributes *by_element =
      TD_ATTRIBUTES(r, .index_dims = {.collapsed_dims = first, .index_map = first, .index_vector_dim = 1});
  hlo_value result =
      td_emit_calling(r, TD_OP_SCATTER, by_element, instruction->called[1], TD_VALUES(blank, targets, updates));
  return td_emit_reshape(r, result, td_dims_of(instruction));
}

// How many windows cover a cell of one stride, along a dimension.
static int64_t overlap_of(const td_window *window, size_t d) {
  return (window->size.items[d] - 1) / window->stride.items[d] + 1;
}

// Whether few windows overlap, and cells of one stride around them cover little more than the operand.
static bool has_cells(const td_instruction *instruction) {
  enum { MOST_OVERLAP = 9 };
  const td_window *window = &instruction->attributes->window;
  double covered = 1, overlap = 1;
  for (size_t d = 0; d < window->size.count; d++) {
    if (imaxabs(window->pad_low.items[d]) > instruction->shape->dims[d]) return false;
    overlap *= (double)overlap_of(window, d);
    covered *= ((double)instruction->operands[1]->shape->dims[d] + (double)overlap_of(window, d) - 1) *
               (double)window->stride.items[d];
  }
  return 2 * window->size.count <= TD_MAX_RANK && overlap <= MOST_OVERLAP &&
         covered <= 4 * (double)td_count_of(instruction);
}

// For each point of the cells, the element of `x` for one of the windows over it. They are numbered in their order.
static hlo_value take_window(td_rewriter *r, const td_window *window, td_ints dims, td_ints of_cells, int64_t number,
                             hlo_value x, hlo_value filler) {
  int64_t *low = TD_NEW(r->arena, int64_t, dims.count), *high = TD_NEW(r->arena, int64_t, dims.count);
  int64_t *unpadded = TD_COPY(r->arena, int64_t, dims.items, dims.count);
  for (size_t d = x->shape->rank; d--; number /= overlap_of(window, d)) {
    int64_t cell = of_cells.items[d];
    unpadded[cell] = x->shape->dims[d];
    high[cell] = number % overlap_of(window, d);
    low[cell] = overlap_of(window, d) - 1 - high[cell];
  }
  return td_emit_pad(r, td_emit_broadcast(r, x, (td_ints){dims.count, unpadded}, of_cells), filler, low, high);
}

// Each element lies in one cell at most, so it can ask whether that cell's windows selected it. No scatter is needed.
static hlo_value send_by_cells(td_rewriter *r, const td_instruction *instruction, hlo_value selected,
                               hlo_value positions) {
  const td_window *window = &instruction->attributes->window;
  size_t rank = instruction->shape->rank, split_rank = 0;
  int64_t *split = TD_NEW(r->arena, int64_t, 2 * rank), *cell_dimensions = TD_NEW(r->arena, int64_t, rank);
  int64_t *covered = TD_NEW(r->arena, int64_t, rank), *high = TD_NEW(r->arena, int64_t, rank);
  int64_t *undo_low = TD_NEW(r->arena, int64_t, rank), *undo_high = TD_NEW(r->arena, int64_t, rank), overlap = 1;
  for (size_t d = 0; d < rank; d++) {
    int64_t cells = selected->shape->dims[d] + overlap_of(window, d) - 1;
    overlap *= overlap_of(window, d);
    cell_dimensions[d] = (int64_t)split_rank;
    split[split_rank++] = cells;
    if (window->stride.items[d] > 1) split[split_rank++] = window->stride.items[d];
    covered[d] = cells * window->stride.items[d];
    high[d] = covered[d] - window->pad_low.items[d] - instruction->shape->dims[d];
    undo_low[d] = -window->pad_low.items[d];
    undo_high[d] = -high[d];
  }
  td_ints dims = {split_rank, split}, of_cells = {rank, cell_dimensions};
  hlo_value initial = instruction->operands[2], nowhere = td_emit_number(r, positions->shape->type, -1);
  // What the padding receives is cut off again.
  positions = td_emit_reshape(r, td_emit_pad(r, positions, nowhere, window->pad_low.items, high), dims);
  hlo_value result = td_emit_splat(r, initial, dims);
  for (int64_t number = 0; number < overlap; number++) {
    hlo_value target = take_window(r, window, dims, of_cells, number, selected, nowhere);
    hlo_value source = take_window(r, window, dims, of_cells, number, instruction->operands[1], initial);
    hlo_value sent = td_emit_calling(r, TD_OP_MAP, NULL, instruction->called[1], TD_VALUES(result, source));
    result = td_emit_select(r, td_emit_compare(r, TD_DIR_EQ, positions, target), sent, result);
  }
  return td_emit_pad(r, td_emit_reshape(r, result, (td_ints){rank, covered}), initial, undo_low, undo_high);
}

hlo_value td_expand_select_and_scatter(td_rewriter *r, td_instruction *instruction) {
  hlo_value x = instruction->operands[0];
  int64_t length = td_count_of(x);
  if (!length || !td_count_of(instruction->operands[1]))
    return td_emit_splat(r, instruction->operands[2], td_dims_of(x));
  td_type type = x->shape->type, index_type = length <= INT32_MAX ? TD_S32 : TD_S64;
  hlo_value positions = td_emit_reshape(r, td_emit_iota(r, index_type, TD_INTS(length), 0), td_dims_of(x));
  hlo_value no_value = td_emit_bits(r, type, 0), nowhere = td_emit_number(r, index_type, -1);
  td_computation *selector = make_selector(r, instruction->called[0], type, index_type);
  hlo_value best = td_emit_calling(r, TD_OP_REDUCE_WINDOW, TD_ATTRIBUTES(r, .window = instruction->attributes->window),
                                   selector, TD_VALUES(x, positions, no_value, nowhere));
  hlo_value selected = td_emit_element(r, best, 1);
  return has_cells(instruction) ? send_by_cells(r, instruction, selected, positions)
                                : send_by_scatter(r, instruction, selected);
}

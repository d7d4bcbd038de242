// Reductions and scatters whose computation holds loops or arrays, which no kernel can: a while loop applies it to one
// element after another. That is slow, but right.
#include "compiler/passes/list.h"

typedef struct folding folding;
// For a turn of the loop: which element of the flattened terms goes into which element of the flattened results.
typedef void (*locator)(td_rewriter *r, const folding *f, hlo_value turn, const hlo_value *state, hlo_value *term,
                        hlo_value *result);

struct folding {
  const td_computation *combiner;
  size_t count;  // The state is this many results, then as many arrays of terms, then perhaps the targets.
  locator locate;
  td_ints padded, placements;
  td_window window;
};

static hlo_value flatten(td_rewriter *r, hlo_value x) {
  return td_emit_reshape(r, x, TD_INTS(td_count_of(x)));
}

static hlo_value element_at(td_rewriter *r, hlo_value x, hlo_value index) {
  return td_emit_reshape(r, td_emit_dynamic_range(r, x, 0, index, 1), (td_ints){0});
}

static void fold_one(td_rewriter *r, hlo_value turn, hlo_value *state, const void *context) {
  const folding *f = context;
  hlo_value term = NULL, result = NULL, *arguments = TD_NEW(r->arena, hlo_value, 2 * f->count);
  f->locate(r, f, turn, state, &term, &result);
  for (size_t i = 0; i < 2 * f->count; i++) arguments[i] = element_at(r, state[i], i < f->count ? result : term);
  hlo_value combined = td_emit_body(r, f->combiner, arguments);
  for (size_t i = 0; i < f->count; i++) {
    hlo_value value = combined->shape->type == TD_TUPLE ? td_emit_element(r, combined, i) : combined;
    state[i] = td_emit_update_range(r, state[i], 0, result, td_emit_reshape(r, value, TD_INTS(1)));
  }
}

static td_ints result_dims(const td_instruction *instruction) {
  const td_shape *shape = instruction->shape;
  return td_shape_dims(shape->type == TD_TUPLE ? &shape->elements[0] : shape);
}

// `results` are flat, and may have spare elements at the end.
static hlo_value gather_results(td_rewriter *r, const td_instruction *instruction, size_t count, hlo_value *results) {
  td_ints dims = result_dims(instruction);
  int64_t length = td_shape_element_count(&(td_shape){TD_PRED, dims.count, dims.items});
  for (size_t i = 0; i < count; i++) results[i] = td_emit_reshape(r, td_emit_resize(r, results[i], 0, length), dims);
  return instruction->shape->type == TD_TUPLE ? td_emit_tuple(r, count, results) : results[0];
}

// Reads `number` as a place among `dims`, and gives the offset of that place with these steps in the padded array.
static hlo_value offset_of(td_rewriter *r, const folding *f, hlo_value number, td_ints dims, td_ints steps) {
  hlo_value offset = td_emit_bits(r, TD_S64, 0);
  int64_t stride = 1;
  for (size_t d = dims.count; d--; stride *= f->padded.items[d]) {
    if (dims.items[d] == 1) continue;
    hlo_value size = td_emit_bits(r, TD_S64, (uint64_t)dims.items[d]);
    hlo_value step = td_emit_bits(r, TD_S64, (uint64_t)(stride * steps.items[d]));
    hlo_value moved = td_emit_binary(r, TD_OP_MULTIPLY, td_emit_binary(r, TD_OP_REMAINDER, number, size), step);
    offset = td_emit_binary(r, TD_OP_ADD, offset, moved);
    number = td_emit_binary(r, TD_OP_DIVIDE, number, size);
  }
  return offset;
}

static int64_t product_of(td_ints sizes) {
  int64_t product = 1;
  for (size_t d = 0; d < sizes.count; d++) product *= sizes.items[d];
  return product;
}

static void locate_tap(td_rewriter *r, const folding *f, hlo_value turn, const hlo_value *state, hlo_value *term,
                       hlo_value *result) {
  (void)state;
  *result = td_emit_binary(r, TD_OP_DIVIDE, turn, td_emit_bits(r, TD_S64, (uint64_t)product_of(f->window.size)));
  hlo_value origin = offset_of(r, f, *result, f->placements, f->window.stride);
  *term = td_emit_binary(r, TD_OP_ADD, origin, offset_of(r, f, turn, f->window.size, f->window.window_dilation));
}

// A reduce is a window that covers some dimensions whole.
static void describe_window(td_rewriter *r, const td_instruction *instruction, folding *f) {
  td_ints dims = td_dims_of(instruction->operands[0]);
  f->window = instruction->attributes->window;
  f->placements = result_dims(instruction);
  if (instruction->opcode == TD_OP_REDUCE_WINDOW) return;
  int64_t *size = TD_NEW(r->arena, int64_t, 4 * dims.count), *placements = size + dims.count;
  int64_t *units = placements + dims.count;
  for (size_t d = 0; d < dims.count; d++) {
    bool is_reduced = td_ints_contain(instruction->attributes->dimensions, (int64_t)d);
    size[d] = is_reduced ? dims.items[d] : 1;
    placements[d] = is_reduced ? 1 : dims.items[d];
    units[d] = 1;
  }
  td_ints ones = {dims.count, units}, zeros = {dims.count, units + dims.count};
  f->window = (td_window){{dims.count, size}, ones, zeros, zeros, ones, ones};
  f->placements = (td_ints){dims.count, placements};
}

static hlo_value reduce_by_loop(td_rewriter *r, const td_instruction *instruction) {
  folding f = {instruction->called[0], instruction->operand_count / 2, locate_tap};
  describe_window(r, instruction, &f);
  size_t rank = f.placements.count;
  int64_t *holes = TD_NEW(r->arena, int64_t, rank), length = product_of(f.placements), turns = 0;
  for (size_t d = 0; d < rank; d++) holes[d] = f.window.base_dilation.items[d] - 1;
  const td_attributes *padding =
      TD_ATTRIBUTES(r, .pad_low = f.window.pad_low, .pad_high = f.window.pad_high, .pad_interior = {rank, holes});
  hlo_value *state = TD_NEW(r->arena, hlo_value, 2 * f.count);
  for (size_t i = 0; i < f.count; i++) {
    hlo_value init = instruction->operands[f.count + i];
    state[i] = td_emit_splat(r, init, TD_INTS(length));
    if (!length) continue;
    hlo_value padded = td_emit_plain(r, TD_OP_PAD, padding, TD_VALUES(instruction->operands[i], init));
    f.padded = td_dims_of(padded);
    state[f.count + i] = flatten(r, padded);
  }
  if (length && __builtin_mul_overflow(length, product_of(f.window.size), &turns)) turns = INT64_MAX;
  if (turns) td_emit_loop(r, turns, 1, 2 * f.count, state, fold_one, &f);
  return gather_results(r, instruction, f.count, state);
}

static void locate_update(td_rewriter *r, const folding *f, hlo_value turn, const hlo_value *state, hlo_value *term,
                          hlo_value *result) {
  *term = turn;
  *result = element_at(r, state[2 * f->count], turn);
}

// Whether each update's window lies inside the operand.
static hlo_value windows_fit(td_rewriter *r, const td_instruction *scatter, td_ints window, td_ints updates) {
  const td_index_dims *dims = &scatter->attributes->index_dims;
  hlo_value starts = td_emit_convert(r, scatter->operands[scatter->operand_count / 2], TD_S64);
  size_t vector = (size_t)dims->index_vector_dim, rank = starts->shape->rank;
  if (vector == rank) starts = td_emit_reshape(r, starts, td_ints_join(r->arena, td_dims_of(starts), TD_INTS(1)));
  int64_t *lasts = TD_NEW(r->arena, int64_t, dims->index_map.count);
  for (size_t i = 0; i < dims->index_map.count; i++)
    lasts[i] = scatter->operands[0]->shape->dims[dims->index_map.items[i]] - window.items[dims->index_map.items[i]];
  hlo_value last = td_emit_constant(r, TD_U64, TD_INTS((int64_t)dims->index_map.count), lasts);
  last = td_emit_broadcast(r, last, td_dims_of(starts), TD_INTS((int64_t)vector));
  hlo_value fits = td_emit_compare(r, TD_DIR_LE, td_emit_convert(r, starts, TD_U64), last);
  fits = td_emit_reduce(r, TD_OP_AND, fits, td_emit_bits(r, TD_PRED, 1), TD_INTS((int64_t)vector));
  return td_emit_broadcast(r, fits, updates, td_ints_others(r->arena, updates.count, dims->window_dims));
}

// For each update, its place in the flattened operand, or the place after the last if it is dropped.
static hlo_value find_targets(td_rewriter *r, const td_instruction *scatter) {
  const td_index_dims *dims = &scatter->attributes->index_dims;
  hlo_value operand = scatter->operands[0];
  td_ints updates = td_dims_of(scatter->operands[scatter->operand_count - 1]);
  int64_t *sizes = TD_NEW(r->arena, int64_t, operand->shape->rank);
  for (size_t d = 0, next = 0; d < operand->shape->rank; d++) {
    bool is_unit =
        td_ints_contain(dims->collapsed_dims, (int64_t)d) || td_ints_contain(dims->operand_batching_dims, (int64_t)d);
    sizes[d] = is_unit ? 1 : updates.items[dims->window_dims.items[next++]];
  }
  td_ints window = {operand->shape->rank, sizes};
  hlo_value places = td_emit_reshape(r, td_emit_iota(r, TD_S64, TD_INTS(td_count_of(operand)), 0), td_dims_of(operand));
  places = td_emit_plain(r, TD_OP_GATHER, TD_ATTRIBUTES(r, .index_dims = *dims, .slice_sizes = window),
                         TD_VALUES(places, scatter->operands[scatter->operand_count / 2]));
  hlo_value fits = windows_fit(r, scatter, window, updates);
  return flatten(r, td_emit_select(r, fits, places, td_emit_bits(r, TD_S64, (uint64_t)td_count_of(operand))));
}

static hlo_value scatter_by_loop(td_rewriter *r, const td_instruction *scatter) {
  folding f = {scatter->called[0], scatter->operand_count / 2, locate_update};
  int64_t length = td_count_of(scatter->operands[0]), turns = td_count_of(scatter->operands[f.count + 1]);
  hlo_value *state = TD_NEW(r->arena, hlo_value, 2 * f.count + 1);
  for (size_t i = 0; i < f.count; i++) {
    state[i] = td_emit_resize(r, flatten(r, scatter->operands[i]), 0, length + 1);
    state[f.count + i] = flatten(r, scatter->operands[f.count + 1 + i]);
  }
  if (length && turns) {
    state[2 * f.count] = find_targets(r, scatter);
    td_emit_loop(r, turns, 1, 2 * f.count + 1, state, fold_one, &f);
  }
  return gather_results(r, scatter, f.count, state);
}

hlo_value td_fold_by_loop(td_rewriter *r, td_instruction *instruction) {
  return instruction->opcode == TD_OP_SCATTER ? scatter_by_loop(r, instruction) : reduce_by_loop(r, instruction);
}

// The stages of a scatter.
#include "compiler/lower/lowering.h"
#include "compiler/lower/stages.h"

static const td_shape *update_shape(const td_instruction *scatter) {
  return scatter->operands[scatter->operand_count - 1]->shape;
}

static bool is_window(const td_instruction *scatter, size_t dimension) {
  return td_ints_contain(scatter->attributes->index_dims.window_dims, (int64_t)dimension);
}

static kir_node *find_target(td_lowering *l, const td_instruction *scatter, kir_node **place, kir_node **fits) {
  return td_flat_index(l, scatter->operands[0]->shape,
                       td_indexed_place(l, scatter, update_shape(scatter), place, fits));
}

// The updates' dimension that runs along the window's last one.
static size_t last_window_dimension(const td_instruction *scatter) {
  td_ints window = scatter->attributes->index_dims.window_dims;
  return (size_t)window.items[window.count - 1];
}

typedef struct combination {
  kir_node *target, *fits;
  td_element *combined;  // For each result.
} combination;

// `folded` takes the place of the one update, unless it is NULL.
static combination combine(td_lowering *l, const td_instruction *scatter, kir_node **place, const td_element *folded,
                           kir_buffer **results) {
  size_t count = scatter->operand_count / 2;
  combination u = {.combined = TD_NEW(l->stage->arena, td_element, count)};
  u.target = find_target(l, scatter, place, &u.fits);
  kir_node *source = td_index_or_outside(l, u.target, u.fits, td_shape_element_count(scatter->operands[0]->shape));
  td_element *arguments = TD_NEW(l->stage->arena, td_element, 2 * count);
  for (size_t i = 0; i < count; i++) {
    arguments[i] = td_element_load(kir_reload, results[i], scatter->operands[i]->shape->type, source);
    arguments[count + i] = folded ? *folded : td_read(l, scatter->operands[count + 1 + i], place);
  }
  td_lower_scalar_call(scatter->called[0], arguments, u.combined);
  return u;
}

static void apply_update(td_lowering *l, const td_instruction *scatter, kir_node **place, const td_element *folded,
                         kir_buffer **results) {
  l->stage->is_ordered = true;
  combination u = combine(l, scatter, place, folded, results);
  if (!results[0]->is_packed) {
    for (size_t i = 0; i < scatter->operand_count / 2; i++)
      td_element_store(results[i], u.target, u.combined[i], u.fits);
    return;
  }
  size_t last = last_window_dimension(scatter);
  place[last] = kir_scale_offset(place[last], 1, 1);
  td_element pair[] = {u.combined[0], combine(l, scatter, place, NULL, results).combined[0]};
  td_element_store_pair(results[0], kir_quotient(u.target, 2), pair, u.fits);
}

static void add_window_loops(td_lowering *l, const td_instruction *scatter, bool in_pairs, kir_node **place) {
  const td_shape *shape = update_shape(scatter);
  for (size_t d = 0; d < shape->rank; d++) {
    if (!is_window(scatter, d)) continue;
    int64_t step = in_pairs && d == last_window_dimension(scatter) ? 2 : 1;
    place[d] = kir_scale_offset(kir_add_loop(l->stage, KIR_PARALLEL, shape->dims[d] / step), step, 0);
  }
}

// A whole window is applied before the next.
kir_stage *td_lower_scatter(const td_stage_inputs *inputs, const td_instruction *scatter, kir_buffer **results) {
  td_lowering l = td_begin_stage(inputs);
  kir_node **place = td_new_place(&l, update_shape(scatter)->rank);
  for (size_t d = 0; d < update_shape(scatter)->rank; d++) {
    if (!is_window(scatter, d)) place[d] = kir_add_loop(l.stage, KIR_PARALLEL, update_shape(scatter)->dims[d]);
  }
  add_window_loops(&l, scatter, results[0]->is_packed, place);
  apply_update(&l, scatter, place, NULL, results);
  return l.stage;
}

// A row is a window, unless two windows can overlap in part. Then it is an element.
static bool rows_are_elements(const td_instruction *scatter) {
  const td_index_dims *dims = &scatter->attributes->index_dims;
  const td_shape *operand = scatter->operands[0]->shape;
  for (int64_t d = 0, next = 0; d < (int64_t)operand->rank; d++) {
    if (td_ints_contain(dims->collapsed_dims, d) || td_ints_contain(dims->operand_batching_dims, d)) continue;
    int64_t size = update_shape(scatter)->dims[dims->window_dims.items[next++]];
    if (td_ints_contain(dims->index_map, d) && size > 1 && size < operand->dims[d]) return true;
  }
  return false;
}

static int64_t window_count(const td_instruction *scatter) {
  const td_shape *shape = update_shape(scatter);
  int64_t windows = 1;
  for (size_t d = 0; d < shape->rank; d++) windows *= is_window(scatter, d) ? 1 : shape->dims[d];
  return windows;
}

int64_t td_scatter_row_count(const td_instruction *scatter) {
  int64_t windows = window_count(scatter);
  return windows > 1 && rows_are_elements(scatter) ? td_shape_element_count(update_shape(scatter)) : windows;
}

bool td_scatter_writes_pairs(const td_stage_inputs *inputs, const td_instruction *scatter) {
  const td_index_dims *dims = &scatter->attributes->index_dims;
  const td_shape *operand = scatter->operands[0]->shape;
  int64_t last = (int64_t)operand->rank - 1;
  if (scatter->operand_count != 3 || td_ints_contain(dims->collapsed_dims, last) ||
      td_ints_contain(dims->operand_batching_dims, last))
    return false;
  if (inputs->target->kind == TD_TARGET_CUDA && (rows_are_elements(scatter) || td_scatter_fold_bytes(scatter, 0) >= 0))
    return false;
  return operand->dims[last] % 2 == 0 &&
         update_shape(scatter)->dims[last_window_dimension(scatter)] == operand->dims[last];
}

// Rows are numbered in the order in which they apply.
static kir_node **place_of_row(td_lowering *l, const td_instruction *scatter, kir_node *row) {
  const td_shape *shape = update_shape(scatter);
  kir_node **place = td_new_place(l, shape->rank);
  for (int in_window = rows_are_elements(scatter); in_window >= 0; in_window--) {
    for (size_t d = shape->rank; d--;) {
      if (is_window(scatter, d) != in_window) continue;
      place[d] = kir_modulus(row, shape->dims[d]);
      row = kir_quotient(row, shape->dims[d]);
    }
  }
  return place;
}

// Rows that fall outside get keys of their own, so that they make no long run.
static kir_node *key_of_row(td_lowering *l, const td_instruction *scatter, kir_node *row) {
  kir_node *fits = NULL, *target = find_target(l, scatter, place_of_row(l, scatter, row), &fits);
  return kir_select(fits, target, kir_scale_offset(row, -1, -1));
}

kir_stage *td_lower_scatter_sort(const td_stage_inputs *inputs, const td_instruction *scatter, kir_buffer *order) {
  td_lowering l = td_begin_stage(inputs);
  int64_t rows = td_scatter_row_count(scatter);
  kir_node *first = key_of_row(&l, scatter, kir_add_loop(l.stage, KIR_REDUCTION, rows));
  kir_node *second = key_of_row(&l, scatter, kir_add_loop(l.stage, KIR_REDUCTION, rows));
  kir_sort sort = {kir_compare(first, TD_DIR_LT, second), kir_index(l.stage, 0), td_position_type(rows), order};
  l.stage->sort = TD_COPY(inputs->arena, kir_sort, &sort, 1);
  return l.stage;
}

static kir_node *row_at(kir_buffer *order, int64_t rows, kir_node *position) {
  return order ? kir_clamp(kir_convert(TD_S64, kir_load(order, td_position_type(rows), position)), rows - 1) : position;
}

static int64_t row_width(const td_instruction *scatter) {
  return td_shape_element_count(update_shape(scatter)) / td_scatter_row_count(scatter);
}

static int64_t rows_per_fold(size_t level) {
  return level ? TD_SCATTER_FOLD * rows_per_fold(level - 1) : TD_SCATTER_FOLD;
}

int64_t td_scatter_fold_bytes(const td_instruction *scatter, size_t level) {
  const td_computation *combiner = scatter->called[0];
  int64_t count = level < TD_MOST_FOLD_LEVELS - 1 ? td_scatter_row_count(scatter) / rows_per_fold(level) : 0;
  if (scatter->operand_count != 3 || window_count(scatter) < TD_LEAST_FOLDED_WINDOWS || count < 4) return -1;
  if (combiner->root == combiner->parameters.items[1]) return 0;
  if (!td_folds_in_any_order(combiner)) return -1;
  return count * row_width(scatter) * (int64_t)td_type_size(update_shape(scatter)->type);
}

// The loops over the elements of one row.
typedef struct row_loops {
  kir_node **place, *offset;
} row_loops;

static row_loops add_row_loops(td_lowering *l, const td_instruction *scatter, bool in_pairs) {
  const td_shape *shape = update_shape(scatter);
  row_loops loops = {NULL, kir_index(l->stage, 0)};
  if (rows_are_elements(scatter)) return loops;
  loops.place = td_new_place(l, shape->rank);
  add_window_loops(l, scatter, in_pairs, loops.place);
  for (size_t d = 0; d < shape->rank; d++) {
    if (is_window(scatter, d)) loops.offset = kir_scale_add(loops.offset, shape->dims[d], loops.place[d]);
  }
  return loops;
}

static kir_node **place_at(td_lowering *l, const td_instruction *scatter, kir_buffer *order, kir_node *position,
                           row_loops loops) {
  kir_node **place = place_of_row(l, scatter, row_at(order, td_scatter_row_count(scatter), position));
  for (size_t d = 0; loops.place && d < update_shape(scatter)->rank; d++) {
    if (is_window(scatter, d)) place[d] = loops.place[d];
  }
  return place;
}

static td_element load_fold(const td_instruction *scatter, kir_buffer *level, kir_node *number, row_loops loops) {
  kir_node *index = kir_scale_add(number, row_width(scatter), loops.offset);
  return td_element_load(kir_load, level, update_shape(scatter)->type, index);
}

kir_stage *td_lower_scatter_fold(const td_stage_inputs *inputs, const td_instruction *scatter,
                                 const td_scatter_rows *rows) {
  td_lowering l = td_begin_stage(inputs);
  size_t level = rows->level_count - 1;
  kir_node *number = kir_add_loop(l.stage, KIR_PARALLEL, td_scatter_row_count(scatter) / rows_per_fold(level));
  row_loops loops = add_row_loops(&l, scatter, false);
  kir_node *part = kir_scale_add(number, TD_SCATTER_FOLD, kir_add_loop(l.stage, KIR_REDUCTION, TD_SCATTER_FOLD));
  td_element term = level ? load_fold(scatter, rows->folds[level - 1], part, loops)
                          : td_read(&l, scatter->operands[2], place_at(&l, scatter, rows->order, part, loops));
  td_element_store(rows->folds[level], kir_scale_add(number, row_width(scatter), loops.offset),
                   td_fold_terms(scatter->called[0], term), NULL);
  return l.stage;
}

static kir_node *have_one_target(td_lowering *l, const td_instruction *scatter, kir_buffer *order, kir_node *position,
                                 kir_node *other) {
  int64_t count = td_scatter_row_count(scatter);
  kir_node *exists = kir_in_range(other, count);
  if (!order) return exists;
  kir_node *key = key_of_row(l, scatter, row_at(order, count, position));
  return kir_and(exists, kir_compare(key, TD_DIR_EQ, key_of_row(l, scatter, row_at(order, count, other))));
}

// Sets the stage's leap, and returns the update for all the rows that this covers.
static td_element take_largest_fold(td_lowering *l, const td_instruction *scatter, const td_scatter_rows *rows,
                                    kir_node *position, row_loops loops) {
  kir_node *leap = kir_integer(l->stage, TD_S64, 0);
  td_element update = td_read(l, scatter->operands[2], place_at(l, scatter, rows->order, position, loops));
  for (size_t level = 0; level < rows->level_count; level++) {
    int64_t size = rows_per_fold(level);
    kir_node *starts = kir_in_range(kir_modulus(position, size), 1), *number = kir_quotient(position, size);
    kir_node *last = kir_scale_offset(number, size, size - 1);
    kir_node *fits = kir_and(starts, have_one_target(l, scatter, rows->order, position, last));
    td_element fold = rows->folds[level]
                          ? load_fold(scatter, rows->folds[level], number, loops)
                          : td_read(l, scatter->operands[2], place_at(l, scatter, rows->order, last, loops));
    update = td_element_select(fits, fold, update);
    leap = kir_select(fits, kir_integer(l->stage, TD_S64, size - 1), leap);
  }
  l->stage->leap = kir_clamp(leap, td_scatter_row_count(scatter));
  return update;
}

kir_stage *td_lower_scatter_runs(const td_stage_inputs *inputs, const td_instruction *scatter,
                                 const td_scatter_rows *rows, kir_buffer **results) {
  td_lowering l = td_begin_stage(inputs);
  kir_node *position = kir_add_loop(l.stage, KIR_PARALLEL, td_scatter_row_count(scatter));
  row_loops loops = add_row_loops(&l, scatter, results[0]->is_packed);
  td_element folded = rows->level_count ? take_largest_fold(&l, scatter, rows, position, loops) : (td_element){0};
  apply_update(&l, scatter, place_at(&l, scatter, rows->order, position, loops), rows->level_count ? &folded : NULL,
               results);
  l.stage->follows = have_one_target(&l, scatter, rows->order, position, kir_scale_offset(position, 1, -1));
  return l.stage;
}

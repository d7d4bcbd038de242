#include "compiler/plan/compute_steps.h"

#include <math.h>
#include <stdlib.h>

#include "compiler/kernel/analysis.h"
#include "compiler/kernel/loops.h"
#include "compiler/kernel/matvec.h"
#include "compiler/plan/gpu_splits.h"
#include "compiler/rewrite/match.h"
#include "compiler/target/cost.h"

td_step *td_add_copy(td_plan_draft *draft, kir_buffer *to, kir_buffer *from) {
  if (!to->bytes) return NULL;
  td_step *step = td_new_step(draft, TD__STEP__KIND__COPY);
  TD_PUSH(draft->arena, &step->operands, (td_step_operand){to, TD_WRITE});
  TD_PUSH(draft->arena, &step->operands, (td_step_operand){from, TD_READ_IN_PLACE});
  return step;
}

void td_set_stage(td_plan_draft *draft, td_step *step, kir_stage *stage, td_usage writing) {
  step->kernel = (kir_kernel){.part_count = 1};
  step->operands.count = 0;
  TD_PUSH(draft->arena, &step->kernel.stages, stage);
  kir_accesses accesses = kir_list_accesses(stage);
  for (size_t i = 0; i < accesses.count; i++) {
    const kir_access *access = &accesses.items[i];
    td_usage usage = !access->load ? writing : kir_is_read_in_place(stage, access) ? TD_READ_IN_PLACE : TD_READ;
    TD_PUSH(draft->arena, &step->operands, (td_step_operand){access->buffer, usage});
  }
}

static void add_kernel_step(td_plan_draft *draft, kir_stage *stage, td_usage writing) {
  td_set_stage(draft, td_new_step(draft, TD__STEP__KIND__KERNEL), stage, writing);
}

// Whether the largest array that is reduced is walked down its columns.
static bool reduces_columns(const kir_stage *stage) {
  uint64_t reduction = kir_loops_of_kind(stage, KIR_REDUCTION);
  size_t column = (size_t)__builtin_ctzll(reduction);
  if (column-- == 0) return false;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->kind != KIR_LOAD || (~node->loops & reduction)) continue;
    if (llabs(kir_factor(node->operands[0], column)) == 1 &&
        llabs(kir_factor(node->operands[0], stage->loop_count - 1)) >= 256)
      return true;
  }
  return false;
}

enum { LONG_BLOCK = 4096 };

static bool reduces_long_rows(const kir_stage *stage) {
  return stage->loops[stage->loop_count - 1].extent >= LONG_BLOCK && !reduces_columns(stage);
}

// As the rows of a matrix do in its product with a vector.
static bool rows_share_terms(const kir_stage *stage) {
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->kind == KIR_LOAD && node->loops == kir_loops_of_kind(stage, KIR_REDUCTION)) return true;
  }
  return false;
}

// Long sums are done in blocks: that bounds the rounding error, and gives threads work when there are few results.
// Columns take short blocks, so that memory is read along a few rows at a time. 0 means not at all.
static int64_t reduction_block(const td_target *target, const kir_stage *stage) {
  enum { PRODUCT_BLOCK = 1024, MANY_ROWS = 32, COLUMN_BLOCK = 32 };
  if (!kir_is_reorderable(stage) || stage->is_scan) return 0;
  uint64_t reduction = kir_loops_of_kind(stage, KIR_REDUCTION);
  double steps = kir_trip_count(stage, reduction);
  kir_matvec matvec = kir_find_matvec(stage);
  if (matvec.load && kir_trip_count(stage, ~reduction & ~matvec.vector_loops) >= 4 * MANY_ROWS) return 0;
  if (kir_is_matrix_product(stage)) {
    // As in the gradient of a small filter. Each block's partial sums are few beside what it reads.
    bool is_deep = steps >= 4 * PRODUCT_BLOCK && kir_trip_count(stage, ~reduction) <= 4 * steps;
    return is_deep ? (int64_t)TD_MAX(PRODUCT_BLOCK, TD_MAX(steps / 256, kir_trip_count(stage, ~reduction) / 16)) : 0;
  }
  bool is_cached = 8 * kir_trip_count(stage, UINT64_MAX) <= (double)td_cached_bytes(target);
  if (steps >= 4 * COLUMN_BLOCK && !is_cached && reduces_columns(stage)) return COLUMN_BLOCK;
  // Enough rows keep the threads busy, and the lanes of a vector are blocks of a kind.
  bool has_rows = reduces_long_rows(stage) && kir_trip_count(stage, ~reduction) >= MANY_ROWS;
  return steps > (has_rows ? 16 : 2) * LONG_BLOCK ? LONG_BLOCK : 0;
}

// Partial sums must stay few beside the arrays that the stage uses, even if its terms come from a broadcast.
static int64_t least_block(const kir_stage *stage) {
  enum { FEW_SUMS = 1 << 22, SUMS_FOR_EACH_RESULT = 64, ELEMENTS_FOR_EACH_SUM = 16 };
  double results = kir_trip_count(stage, ~kir_loops_of_kind(stage, KIR_REDUCTION));
  double most_sums = TD_MAX(FEW_SUMS, SUMS_FOR_EACH_RESULT * results);
  kir_accesses accesses = kir_list_accesses(stage);
  for (const kir_access *a = accesses.items; a < TD_END(accesses); a++)
    most_sums = TD_MAX(most_sums, (double)kir_element_count(a->buffer, a->type) / ELEMENTS_FOR_EACH_SUM);
  // A power of two keeps vectors aligned.
  return (int64_t)exp2(floor(log2(TD_MIN(kir_trip_count(stage, UINT64_MAX) / most_sums, 0x1p62))));
}

static td_status check_stage(const kir_stage *stage) {
  if (stage->unsupported) return td_error(TD_UNIMPLEMENTED, "no code can be generated for this %s", stage->unsupported);
  if (!stage->is_too_large) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "its sizes, strides or called computation are too large to generate code for");
}

static td_status add_finished_stage(td_plan_draft *draft, kir_stage *stage, td_usage writing) {
  TD_TRY(check_stage(stage));
  int64_t block = draft->target->kind == TD_TARGET_CUDA ? td_gpu_reduction_block(draft->target, stage)
                                                        : reduction_block(draft->target, stage);
  if (!block) {
    add_kernel_step(draft, stage, writing);
    return NULL;
  }
  kir_buffer **partials = TD_NEW(draft->arena, kir_buffer *, stage->accumulators.count);
  for (size_t i = 0; i < stage->accumulators.count; i++) partials[i] = td_new_buffer(draft, 0);
  kir_stage *halves[2];
  int64_t least = least_block(stage);
  // Long rows stay outermost, so that each thread goes on with the rows that it has in its cache.
  bool has_blocks_first = draft->target->kind == TD_TARGET_CUDA || kir_is_matrix_product(stage) ||
                          !reduces_long_rows(stage) || rows_share_terms(stage);
  kir_split_reduction(stage, TD_MAX(block, least), has_blocks_first, partials, halves);
  if (least > block) {
    TD_TRY(check_stage(halves[0]));
    add_kernel_step(draft, halves[0], TD_WRITE);
  } else {
    TD_TRY(add_finished_stage(draft, halves[0], TD_WRITE));
  }
  return add_finished_stage(draft, halves[1], writing);
}

static td_status add_stage(td_plan_draft *draft, kir_stage *stage, td_usage writing) {
  TD_TRY(check_stage(stage));
  kir_finish(stage);
  return add_finished_stage(draft, kir_simplify_loops(stage), writing);
}

// A concatenate that is fused into another gives it its pieces. `origin` is left as it was.
static td_status add_pieces(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *concatenate,
                            const td_shape *whole, int64_t *origin, kir_buffer *result) {
  int64_t d = concatenate->attributes->dimensions.items[0];
  for (size_t i = 0; i < concatenate->operand_count; i++) {
    const td_instruction *piece = concatenate->operands[i];
    bool is_first = true;
    for (size_t k = 0; k < whole->rank; k++) is_first &= !origin[k];
    if (piece->opcode == TD_OP_CONCATENATE && !inputs->storage[piece->id].buffer) {
      TD_TRY(add_pieces(draft, inputs, piece, whole, origin, result));
    } else if (td_shape_element_count(piece->shape)) {
      TD_TRY(add_stage(draft, td_lower_piece(inputs, piece, whole, origin, result), is_first ? TD_WRITE : TD_UPDATE));
    }
    origin[d] += piece->shape->dims[d];
  }
  origin[d] -= concatenate->shape->dims[d];
  return NULL;
}

static td_status add_concatenate(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *concatenate,
                                 kir_buffer *result) {
  enum { MOST_INTERLEAVED_NODES = 1000 };
  const td_shape *shape = concatenate->shape;
  bool interleaves = draft->target->kind == TD_TARGET_CPU && td_has_thin_pieces(concatenate) &&
                     concatenate->attributes->dimensions.items[0] + 1 == (int64_t)shape->rank;
  kir_stage *stage = interleaves ? td_lower_interleaved(inputs, concatenate, result) : NULL;
  if (stage && stage->node_count <= MOST_INTERLEAVED_NODES) return add_stage(draft, stage, TD_WRITE);
  return add_pieces(draft, inputs, concatenate, shape, TD_NEW(draft->arena, int64_t, shape->rank), result);
}

// The operand is copied and then updated. The copy goes away if nothing reads the operand afterwards.
static td_status add_update(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *update,
                            kir_buffer *result) {
  td_add_copy(draft, result, inputs->storage[update->operands[0]->id].buffer);
  if (!td_shape_bytes(update->operands[1]->shape)) return NULL;
  return add_stage(draft, td_lower_update(inputs, update, result), TD_UPDATE);
}

static kir_buffer *new_positions(td_plan_draft *draft, int64_t row_length, int64_t count) {
  return td_new_buffer(draft, count * (int64_t)td_type_size(td_position_type(row_length)));
}

static td_status add_scatter(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *scatter,
                             kir_buffer **results) {
  enum { MOST_UNSORTED_ROWS = 32 };
  for (size_t i = 0; i < scatter->operand_count / 2; i++)
    td_add_copy(draft, results[i], inputs->storage[scatter->operands[i]->id].buffer);
  if (td_shape_element_count(scatter->operands[scatter->operand_count - 1]->shape) == 0) return NULL;
  int64_t rows = td_scatter_row_count(scatter);
  bool is_independent = rows == 1 || scatter->attributes->unique_indices;
  if (draft->target->kind != TD_TARGET_CUDA || is_independent) {
    kir_stage *stage = td_lower_scatter(inputs, scatter, results);
    stage->is_ordered = !is_independent;
    return add_stage(draft, stage, TD_UPDATE);
  }
  td_scatter_rows sorted = {rows > MOST_UNSORTED_ROWS ? new_positions(draft, rows, rows) : NULL};
  if (sorted.order) TD_TRY(add_stage(draft, td_lower_scatter_sort(inputs, scatter, sorted.order), TD_WRITE));
  for (int64_t bytes = 0; (bytes = td_scatter_fold_bytes(scatter, sorted.level_count)) >= 0;) {
    sorted.folds[sorted.level_count++] = bytes ? td_new_buffer(draft, bytes) : NULL;
    if (bytes) TD_TRY(add_stage(draft, td_lower_scatter_fold(inputs, scatter, &sorted), TD_WRITE));
  }
  return add_stage(draft, td_lower_scatter_runs(inputs, scatter, &sorted, results), TD_UPDATE);
}

static kir_buffer *new_like(td_plan_draft *draft, kir_buffer *model) {
  kir_buffer *buffer = td_new_buffer(draft, model->bytes);
  td_planned(buffer)->shape = td_planned(model)->shape;
  return buffer;
}

// The arrays go back and forth between two buffers each, one of which can be the result.
static td_status add_moving_sort(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *sort,
                                 kir_buffer **results) {
  const td_shape *shape = sort->operands[0]->shape;
  int64_t dimension = sort->attributes->dimensions.items[0], count = td_shape_element_count(shape);
  kir_buffer **rows = TD_NEW(draft->arena, kir_buffer *, sort->operand_count);
  for (size_t i = 0; i < sort->operand_count; i++) rows[i] = new_like(draft, results[i]);
  TD_TRY(add_stage(draft, td_lower_into_rows(inputs, sort, rows), TD_WRITE));

  kir_stage *stage = td_lower_sort(inputs, sort, rows);
  TD_TRY(check_stage(stage));
  for (size_t i = 0; i < sort->operand_count; i++) {
    kir_moved_array array = {{rows[i], new_like(draft, rows[i])}, rows[i]->bytes / count};
    TD_PUSH(draft->arena, &stage->sort->moved, array);
  }
  if (stage->sort->key) {
    int64_t length = shape->dims[dimension], counts = KIR_SORT_DIGITS * (kir_ceil_div(length, KIR_SORT_CHUNK) + 1);
    stage->sort->digit_counts = td_new_buffer(draft, count / length * counts * (int64_t)sizeof(int64_t));
  }
  TD_TRY(add_stage(draft, stage, TD_WRITE));
  td_step *step = draft->steps.items[draft->steps.count - 1];
  for (size_t i = 0; i < sort->operand_count; i++) {
    TD_PUSH(draft->arena, &step->operands, (td_step_operand){rows[i], TD_READ});
    rows[i] = stage->sort->moved.items[i].buffers[kir_sort_move_count(stage) % 2];
  }

  if (dimension + 1 < (int64_t)shape->rank)
    return add_stage(draft, td_lower_out_of_rows(inputs, sort, rows, results), TD_WRITE);
  for (size_t i = 0; i < sort->operand_count; i++) td_add_copy(draft, results[i], rows[i]);
  return NULL;
}

static td_status add_sort(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *sort,
                          kir_buffer **results) {
  const td_shape *shape = sort->operands[0]->shape;
  int64_t length = shape->dims[sort->attributes->dimensions.items[0]];
  kir_stage *stage = length > 1 ? td_lower_sort(inputs, sort, NULL) : NULL;
  if (stage && draft->target->kind == TD_TARGET_CPU && (!stage->sort->key || length > KIR_LOCAL_SORT_LENGTH))
    return add_moving_sort(draft, inputs, sort, results);
  kir_buffer *positions = new_positions(draft, length, td_shape_element_count(shape));
  if (stage) {
    stage->sort->positions = positions;
    TD_TRY(add_stage(draft, stage, TD_WRITE));
  }
  return add_stage(draft, td_lower_permutation(inputs, sort, positions, results), TD_WRITE);
}

// The call for a product, or for the additions that one is fused into. `depth` counts those.
static td_library_call *find_library_call(const td_stage_inputs *inputs, const td_instruction *x, int depth) {
  enum { MOST_ADDITIONS = 2 };
  if (x->opcode != TD_OP_ADD) return td_describe_library_call(inputs->arena, inputs->target, x);
  for (size_t side = 0; side < 2 && depth < MOST_ADDITIONS; side++) {
    if (inputs->storage[x->operands[side]->id].buffer) continue;
    td_library_call *call = find_library_call(inputs, x->operands[side], depth + 1);
    if (call) return td_add_product_term(inputs->arena, call, x->operands[!side]) ? call : NULL;
  }
  return NULL;
}

// False unless the stage, which is the call's fallback, reads just the memory that the call does.
static bool assign_slices(const td_stage_inputs *inputs, kir_stage *stage, kir_buffer *result, td_library_call *call) {
  kir_kernel kernel = {.stages = {&stage, 1}};
  kir_list_buffers(inputs->arena, &kernel);
  for (const td_library_input *input = call->inputs.items; input < TD_END(call->inputs); input++) {
    input->array->slice = (uint32_t)kir_buffer_slot(&kernel, inputs->storage[input->source->id].buffer);
    if (input->array->slice == kernel.buffers.count) return false;
  }
  call->result->slice = (uint32_t)kir_buffer_slot(&kernel, result);
  return true;
}

// A library call has to be the whole of one step, so its fallback does not split a long sum.
static td_status add_whole(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *instruction,
                           kir_buffer **results) {
  kir_stage *stage = td_lower_whole(inputs, instruction, results);
  td_library_call *call = draft->target->kind == TD_TARGET_CUDA ? find_library_call(inputs, instruction, 0) : NULL;
  if (!call) return add_stage(draft, stage, TD_WRITE);
  TD_TRY(check_stage(stage));
  kir_finish(stage);
  stage = kir_simplify_loops(stage);
  TD_TRY(check_stage(stage));
  if (!assign_slices(inputs, stage, results[0], call)) return add_finished_stage(draft, stage, TD_WRITE);
  add_kernel_step(draft, stage, TD_WRITE);
  td_step *step = draft->steps.items[draft->steps.count - 1];
  kir_list_buffers(draft->arena, &step->kernel);
  step->library_call = call;
  // Whatever the fallback does, the library cannot write over its factors.
  for (size_t i = 0; i < 2; i++)
    TD_PUSH(draft->arena, &step->operands,
            (td_step_operand){inputs->storage[call->inputs.items[i].source->id].buffer, TD_READ});
  return NULL;
}

td_status td_add_compute_steps(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *instruction,
                               kir_buffer **results) {
  if (!results[0]->bytes) return NULL;
  switch (instruction->opcode) {
  case TD_OP_CONCATENATE: return add_concatenate(draft, inputs, instruction, results[0]);
  case TD_OP_DYNAMIC_UPDATE_SLICE: return add_update(draft, inputs, instruction, results[0]);
  case TD_OP_SCATTER: return add_scatter(draft, inputs, instruction, results);
  case TD_OP_SORT: return add_sort(draft, inputs, instruction, results);
  default: return add_whole(draft, inputs, instruction, results);
  }
}

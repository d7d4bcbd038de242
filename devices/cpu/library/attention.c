#include "devices/cpu/library/attention.h"

#include "core/base/types.h"
#include "devices/cpu/attention/tiles.h"

enum { ROWS = TD_HEAD_LOOPS, COLUMNS };

static td_attention_array read_array(const Td__LibraryArray *given) {
  td_attention_array array = {true, given->slice, given->offset, .has_one_column = given->dimensions[COLUMNS] == 1};
  for (size_t d = 0; d <= ROWS; d++)
    *(d < ROWS ? &array.head_strides[d] : &array.row_stride) = given->dimensions[d] > 1 ? given->strides[d] : 0;
  return array;
}

static td_status prepare(td_arena *arena, const Td__LibraryRoutine *call, const void **prepared) {
  const int64_t *queries = call->operands[TD_QUERIES]->dimensions, *values = call->operands[TD_VALUES]->dimensions;
  td_attention *a = TD_NEW(arena, td_attention, 1);
  *a = (td_attention){.heads = {queries[0], queries[1], queries[2]},
                      .queries = queries[ROWS],
                      .keys = values[ROWS],
                      .key_width = queries[COLUMNS],
                      .value_width = values[COLUMNS],
                      .scale = call->scale,
                      .fill = call->fill,
                      .least_peak = call->least_peak,
                      .least_total = call->least_total,
                      .is_causal = call->is_causal};
  for (size_t i = 0; i < call->n_operands; i++)
    a->arrays[call->operands[i]->element_type == TD_S32 ? TD_MASK : i] = read_array(call->operands[i]);
  a->arrays[TD_RESULT] = read_array(call->results[0]);
  int64_t most = TD_OF_BEST_LEVEL(td_attention_tiles)->most_queries;
  a->tiles_of_a_head = (a->queries + most - 1) / most;
  *prepared = a;
  return NULL;
}

typedef struct job {
  const td_attention *attention;
  void *const *slices;
} job;

static void run_tiles(const void *context, int64_t first_tile, int64_t end_tile, void *scratch) {
  const job *j = context;
  for (int64_t tile = first_tile; tile < end_tile; tile++)
    TD_OF_BEST_LEVEL(td_attention_tiles)->run(j->attention, j->slices, tile, scratch);
}

static bool advance(const void *prepared, td_routine_run *run) {
  const double multiplication_ns = 0.01;
  const td_attention *a = prepared;
  int64_t multiplications = a->queries / a->tiles_of_a_head * a->keys * (a->key_width + a->value_width);
  return td_run_pass(run, run_tiles, &(job){a, run->slices},
                     a->heads[0] * a->heads[1] * a->heads[2] * a->tiles_of_a_head,
                     (double)multiplications * multiplication_ns);
}

const td_cpu_routine td_attention_routine = {prepare, advance};

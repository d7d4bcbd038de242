#include "compiler/kernel/analysis.h"

#include <stdlib.h>

static void list_sort_accesses(const kir_stage *stage, kir_accesses *accesses) {
  const kir_sort *sort = stage->sort;
  if (sort->positions) TD_PUSH(stage->arena, accesses, (kir_access){sort->positions, sort->position_type});
  if (sort->digit_counts) TD_PUSH(stage->arena, accesses, (kir_access){sort->digit_counts, TD_S64});
  for (size_t i = 0; i < 2 * sort->moved.count; i++)
    TD_PUSH(stage->arena, accesses, (kir_access){sort->moved.items[i / 2].buffers[i % 2], TD_U8});
}

kir_accesses kir_list_accesses(const kir_stage *stage) {
  kir_accesses accesses = {0};
  for (size_t i = 0; i < stage->live.count; i++) {
    kir_node *node = stage->live.items[i];
    if (node->kind != KIR_LOAD) continue;
    TD_PUSH(stage->arena, &accesses, (kir_access){node->buffer, node->type, node->operands[0], node});
  }
  for (size_t i = 0; i < stage->stores.count; i++) {
    const kir_store *store = &stage->stores.items[i];
    TD_PUSH(stage->arena, &accesses, (kir_access){store->buffer, store->value->type, store->index});
  }
  if (stage->sort) list_sort_accesses(stage, &accesses);
  return accesses;
}

// Threads that share a reduction would all load what one of them then overwrites.
static bool is_in_terms(const kir_stage *stage, const kir_node *load) {
  bool is_reached = false;
  // The terms and their operands come first among the live nodes.
  for (size_t i = 0; i < stage->live.count; i++) {
    is_reached |= stage->live.items[i] == load;
    for (size_t k = 0; is_reached && k < stage->accumulators.count; k++) {
      if (stage->accumulators.items[k].term == stage->live.items[i]) return true;
    }
  }
  return false;
}

bool kir_is_read_in_place(const kir_stage *stage, const kir_access *access) {
  if (!stage->stores.count || stage->is_ordered || stage->is_scan) return false;
  for (size_t i = 0; i < stage->stores.count; i++) {
    const kir_store *store = &stage->stores.items[i];
    if (access->index != store->index || td_type_of(access->type)->bits != td_type_of(store->value->type)->bits)
      return false;
  }
  return !stage->accumulators.count || !is_in_terms(stage, access->load);
}

uint64_t kir_loops_of_kind(const kir_stage *stage, kir_loop_kind kind) {
  uint64_t loops = 0;
  for (size_t i = 0; i < stage->loop_count; i++) loops |= stage->loops[i].kind == kind ? KIR_BIT(i) : 0;
  return loops;
}

double kir_trip_count(const kir_stage *stage, uint64_t loops) {
  double count = 1;
  for (size_t i = 0; i < stage->loop_count; i++) count *= loops & KIR_BIT(i) ? (double)stage->loops[i].extent : 1;
  return count;
}

bool kir_is_reorderable(const kir_stage *stage) {
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    if (stage->accumulators.items[i].combiner == KIR_IN_ORDER) return false;
  }
  return stage->accumulators.count > 0;
}

kir_contraction kir_find_contraction(const kir_stage *stage) {
  const kir_contraction none = {0};
  if (stage->is_scan || stage->accumulators.count != 1 || stage->accumulators.items[0].combiner != TD_OP_ADD)
    return none;
  const kir_node *term = stage->accumulators.items[0].term;
  // A back end may have turned the multiplication into a dot of the elements in one word.
  if (term->kind != KIR_APPLY || (term->opcode != TD_OP_MULTIPLY && term->opcode != TD_OP_DOT)) return none;
  uint64_t parallel = kir_loops_of_kind(stage, KIR_PARALLEL);
  uint64_t a = term->operands[0]->loops & parallel, b = term->operands[1]->loops & parallel;
  kir_contraction c = {term->operands[0],
                       term->operands[1],
                       .batch = a & b,
                       .rows = a & ~b,
                       .columns = b & ~a,
                       .broadcast = parallel & ~(a | b),
                       .summed = kir_loops_of_kind(stage, KIR_REDUCTION)};
  return c.rows && c.columns && c.summed ? c : none;
}

kir_contraction kir_swap_factors(kir_contraction c) {
  return (kir_contraction){c.b, c.a, c.batch, .rows = c.columns, .columns = c.rows, c.broadcast, c.summed};
}

bool kir_is_matrix_product(const kir_stage *stage) {
  return kir_find_contraction(stage).a != NULL;
}

bool kir_has_inner_sums(const kir_stage *stage) {
  return stage->loops[KIR_FIRST_INNER_LOOP].extent != 0;
}

double kir_multiplication_count(const kir_stage *stage) {
  double count = kir_is_matrix_product(stage) ? kir_trip_count(stage, UINT64_MAX) : 0;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->kind == KIR_INNER_SUM)
      count += kir_trip_count(stage, node->loops) * (double)stage->loops[node->value].extent;
  }
  return count;
}

enum { LEAST_TRANSPOSED_EXTENT = 8 };

// KIR_MAX_LOOPS if there is none.
static size_t dense_loop(const kir_node *index, int64_t widest_stride) {
  const kir_stage *stage = index->stage;
  for (int64_t stride = 1; stride <= widest_stride; stride++) {
    for (size_t loop = 0; loop < stage->loop_count; loop++) {
      bool is_long = stage->loops[loop].kind == KIR_PARALLEL && stage->loops[loop].extent >= LEAST_TRANSPOSED_EXTENT;
      if (is_long && llabs(kir_factor(index, loop)) == stride && kir_is_linear(index, loop)) return loop;
    }
  }
  return KIR_MAX_LOOPS;
}

kir_transpose kir_find_transpose(const kir_stage *stage, int64_t widest_stride) {
  kir_transpose t = {KIR_MAX_LOOPS, KIR_MAX_LOOPS};
  if (stage->accumulators.count || stage->follows || !stage->stores.count) return t;
  t.write_loop = dense_loop(stage->stores.items[0].index, widest_stride);
  for (size_t i = 0; t.write_loop != KIR_MAX_LOOPS && i < stage->live.count && t.count < KIR_MAX_TRANSPOSED_LOADS;
       i++) {
    const kir_node *node = stage->live.items[i];
    if (node->kind != KIR_LOAD || llabs(kir_factor(node->operands[0], t.write_loop)) < LEAST_TRANSPOSED_EXTENT)
      continue;
    size_t loop = dense_loop(node->operands[0], widest_stride);
    if (loop == KIR_MAX_LOOPS || (t.count && loop != t.read_loop)) continue;
    t.read_loop = loop;
    t.loads[t.count++] = node;
  }
  return t;
}

int kir_sort_move_count(const kir_stage *stage) {
  if (stage->sort->key) return (int)td_type_size(stage->sort->key->type);
  return 64 - __builtin_clzll((uint64_t)stage->loops[stage->loop_count - 1].extent - 1);
}

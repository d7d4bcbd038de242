#include "compiler/kernel/matvec.h"

#include <stdlib.h>

enum { LEAST_ROWS = 16, LEAST_RUN = 8, LEAST_STEPS = 64, MOST_FIELDS = 16, MOST_VECTOR_STRIDE = 4 };
// A tile holds all steps of a few rows.
enum { MOST_STEPS = 1 << 17 };

static bool sums_products(const kir_stage *stage) {
  size_t count = stage->accumulators.count;
  if (stage->is_scan || stage->is_ordered || !count || count > KIR_MAX_MATRICES) return false;
  for (const kir_accumulator *a = stage->accumulators.items; a < TD_END(stage->accumulators); a++) {
    if (a->combiner != TD_OP_ADD || a->term->type != TD_F32 || !kir_applies(a->term, TD_OP_MULTIPLY)) return false;
    if (a->term->loops & KIR_EACH_TIME) return false;
  }
  return true;
}

static const kir_node *largest_summed_load(const kir_stage *stage) {
  uint64_t summed = kir_loops_of_kind(stage, KIR_REDUCTION);
  const kir_node *largest = NULL;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->kind != KIR_LOAD || !(node->loops & summed)) continue;
    if (!largest || kir_trip_count(stage, node->loops) > kir_trip_count(stage, largest->loops)) largest = node;
  }
  return largest;
}

// False unless just one factor of each term has the row loop, and each row has results of its own.
static bool sort_factors(const kir_stage *stage, kir_matvec *m) {
  m->vector_loops = kir_loops_of_kind(stage, KIR_PARALLEL);
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    kir_node *const *factors = stage->accumulators.items[i].term->operands;
    size_t side = factors[1]->loops >> m->row_loop & 1;
    if ((factors[0]->loops >> m->row_loop & 1) == side) return false;
    m->matrices[i] = factors[side];
    m->vectors[i] = factors[!side];
    m->vector_loops &= ~factors[side]->loops;
  }
  for (const kir_store *store = stage->stores.items; store < TD_END(stage->stores); store++) {
    if (!kir_is_linear(store->index, m->row_loop) || !kir_factor(store->index, m->row_loop)) return false;
  }
  return true;
}

static bool find_loops(const kir_stage *stage, kir_matvec *m) {
  const kir_node *index = m->load->operands[0];
  uint64_t rows = kir_loops_of_kind(stage, KIR_PARALLEL) & index->loops;
  if (!rows) return false;
  m->row_loop = 63 - (size_t)__builtin_clzll(rows);
  m->unpacking_loops = kir_loops_of_kind(stage, KIR_REDUCTION) & ~index->loops;
  for (m->dense_loop = m->row_loop + 1; m->dense_loop < stage->loop_count; m->dense_loop++) {
    if (stage->loops[m->dense_loop].kind != KIR_REDUCTION || kir_factor(index, m->dense_loop) != 1) continue;
    return kir_is_linear_in(index, KIR_BIT(m->dense_loop) | KIR_BIT(m->row_loop));
  }
  return false;
}

static bool has_fitting_sizes(const kir_stage *stage, const kir_matvec *m) {
  double steps = kir_trip_count(stage, kir_loops_of_kind(stage, KIR_REDUCTION));
  double loaded = kir_trip_count(stage, m->load->loops), fields = kir_trip_count(stage, m->unpacking_loops);
  // Several vectors by a matrix of f32 are a product like any other.
  if (kir_trip_count(stage, m->vector_loops) > (m->weight_bits < 32 ? KIR_MAX_VECTORS : 1)) return false;
  return stage->loops[m->row_loop].extent >= LEAST_ROWS && stage->loops[m->dense_loop].extent >= LEAST_RUN &&
         steps >= LEAST_STEPS && steps <= MOST_STEPS && fields <= MOST_FIELDS && loaded * fields >= KIR_LEAST_WEIGHTS &&
         loaded <= (double)kir_element_count(m->load->buffer, m->load->type);
}

// Vectors that are the columns of a matrix would be gathered again for each few rows. A plain product packs them once.
static bool has_dense_vectors(const kir_stage *stage, const kir_matvec *m) {
  double widest_stride = TD_MAX(kir_trip_count(stage, m->unpacking_loops), MOST_VECTOR_STRIDE);
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->kind == KIR_LOAD && node->loops & m->vector_loops &&
        (double)llabs(kir_factor(node->operands[0], m->dense_loop)) > widest_stride)
      return false;
  }
  return true;
}

kir_matvec kir_find_matvec(const kir_stage *stage) {
  kir_matvec m = {sums_products(stage) ? largest_summed_load(stage) : NULL};
  if (!m.load || m.load->count > 1 || !find_loops(stage, &m) || !sort_factors(stage, &m)) return (kir_matvec){0};
  m.weight_bits = td_type_of(m.load->type)->bits / kir_trip_count(stage, m.unpacking_loops);
  return has_fitting_sizes(stage, &m) && has_dense_vectors(stage, &m) ? m : (kir_matvec){0};
}

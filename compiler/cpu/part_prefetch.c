#include "compiler/cpu/part_prefetch.h"

#include <math.h>

enum { LINE_BYTES = 64, MOST_LINES_AT_ONCE = 8 };

// An array that comes from beyond the core's cache, a dense run for each part.
typedef struct far_array {
  const kir_buffer *buffer;
  size_t first_stage;
} far_array;

typedef TD_VECTOR(far_array) far_arrays;

static far_arrays list_far_arrays(const ll_function *f) {
  far_arrays found = {0};
  for (size_t s = 0; s < f->kernel->stages.count; s++) {
    kir_accesses accesses = kir_list_accesses(f->kernel->stages.items[s]);
    for (const kir_access *a = accesses.items; a < TD_END(accesses); a++) {
      bool is_new = a->buffer->bytes > f->target->core_cache_bytes &&
                    kir_factor(a->index, 0) * f->kernel->part_count == kir_element_count(a->buffer, a->type);
      for (size_t i = 0; i < found.count; i++) is_new &= found.items[i].buffer != a->buffer;
      if (is_new) TD_PUSH(f->arena, &found, (far_array){a->buffer, s});
    }
  }
  return found;
}

// While a stage loads and stores, prefetches would only compete with it.
static double arithmetic_cost(const td_target *target, const kir_stage *stage) {
  double instructions = 0;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->kind == KIR_APPLY) instructions += kir_op_count(node) * kir_trip_count(stage, node->loops);
  }
  return instructions * td_instruction_cost(target);
}

// Each array goes to the stage that has the most time to spare.
void cpu_plan_part_prefetches(const ll_function *f, cpu_schedule *stages) {
  size_t count = f->kernel->stages.count;
  far_arrays all = f->kernel->part_count > 1 ? list_far_arrays(f) : (far_arrays){0};
  double *spare = TD_NEW(f->arena, double, count),
         byte = td_traffic_cost(f->target, (double)td_cached_bytes(f->target) * 1.2);
  for (size_t s = 0; s < count; s++)
    spare[s] = stages[s].prefetches ? arithmetic_cost(f->target, stages[s].stage) : -INFINITY;
  for (size_t i = 0; i < all.count; i++) spare[all.items[i].first_stage] -= byte * (double)all.items[i].buffer->bytes;
  for (const far_array *next = all.items; next < TD_END(all); next++) {
    size_t best = 0;
    for (size_t s = 1; s < count; s++) best = spare[s] > spare[best] ? s : best;
    double cost = byte * (double)next->buffer->bytes;
    if (spare[best] < cost || best == next->first_stage) continue;
    spare[best] -= cost;
    TD_PUSH(f->arena, stages[best].prefetches, (cpu_prefetch){next->buffer, best > next->first_stage});
  }
}

// How many points of its part the stage has been through.
static ll_value count_points_done(ll_scope *s, const ll_tiling *outer, const ll_tiling *inner) {
  ll_value done = ll_index(s->f, 0);
  int lanes = 1;
  for (size_t i = 0; i < outer->count + inner->count; i++) {
    size_t loop = i < outer->count ? outer->loops[i] : inner->loops[i - outer->count];
    done = ll_scale_add(s->f, done, s->stage->loops[loop].extent,
                        ll_scale_add(s->f, s->counters[loop], lanes, ll_index(s->f, 0)));
    if (loop == s->vector_loop) lanes = s->lanes;
  }
  return done;
}

void cpu_prefetch_rows(ll_scope *s, cpu_prefetches prefetches, const ll_tiling *outer, const ll_tiling *inner) {
  ll_function *f = s->f;
  for (const cpu_prefetch *p = prefetches.items; p < TD_END(prefetches); p++) {
    int64_t part_bytes = p->buffer->bytes / f->kernel->part_count;
    int64_t point_bytes = kir_ceil_div(part_bytes, outer->tile_points * inner->tile_points);
    if (point_bytes * s->lanes > MOST_LINES_AT_ONCE * LINE_BYTES) continue;
    ll_value part = ll_scale_add(f, s->counters[0], part_bytes, ll_index(f, p->is_for_next_part ? part_bytes : 0));
    ll_value first = ll_address(f, TD_U8, ll_address(f, TD_U8, ll_buffer(s, p->buffer), part),
                                ll_scale_add(f, count_points_done(s, outer, inner), point_bytes, ll_index(f, 0)));
    for (int64_t offset = 0; offset < point_bytes * s->lanes; offset += LINE_BYTES)
      ll_prefetch(f, ll_address(f, TD_U8, first, ll_index(f, offset)));
  }
}

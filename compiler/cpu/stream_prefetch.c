#include "compiler/cpu/stream_prefetch.h"

#include <stdlib.h>

#include "compiler/target/cost.h"

enum { AHEAD_BYTES = 2048, LINE_BYTES = 64, MOST_LINES = 24 };

static bool is_stream(const ll_scope *s, const kir_access *access) {
  const kir_node *index = access->index;
  int64_t stride = llabs(kir_factor(index, s->vector_loop));
  double covered = kir_trip_count(s->stage, index->loops) * (s->folded_loops ? 1 : (double)stride);
  bool is_whole = 2 * covered >= (double)kir_element_count(access->buffer, access->type);
  bool is_long_run =
      index->loops == KIR_BIT(s->vector_loop) && covered * (double)td_type_size(access->type) >= 2 * AHEAD_BYTES;
  return access->buffer->bytes > 2 * td_cache_share_bytes(s->f->target) && stride && stride <= LL_MAX_DENSE_STRIDE &&
         kir_is_linear_in(index, UINT64_MAX) && (is_whole || is_long_run);
}

// Whether the stage sums the columns of one dense block of rows after another, and two blocks fit in the cache. Wide
// elements gain nothing, as a vector of them is a long run already.
static bool sums_blocks(const ll_scope *s, const kir_access *access) {
  const kir_stage *stage = s->stage;
  uint64_t steps = kir_loops_of_kind(stage, KIR_REDUCTION);
  if (!access->load || td_type_of(access->type)->bits >= 32) return false;
  if (!steps || s->folded_loops || !s->vector_loop || !kir_is_linear_in(access->index, UINT64_MAX)) return false;
  if (steps != KIR_BIT(stage->loop_count) - KIR_BIT(s->vector_loop + 1) ||
      kir_factor(access->index, s->vector_loop) != 1)
    return false;
  int64_t size = stage->loops[s->vector_loop].extent;
  for (size_t loop = stage->loop_count; --loop > s->vector_loop; size *= stage->loops[loop].extent) {
    if (kir_factor(access->index, loop) != size) return false;
  }
  int64_t bytes = size * td_type_of(access->type)->bits / 8;
  return kir_factor(access->index, s->vector_loop - 1) == size && bytes >= AHEAD_BYTES &&
         bytes <= s->f->target->core_cache_bytes / 2;
}

// Memory is slow down a column, so the next block is fetched in the order of its addresses.
static void prefetch_next_block(ll_scope *s, const kir_access *access) {
  const kir_stage *stage = s->stage;
  ll_function *f = s->f;
  int64_t width = stage->loops[s->vector_loop].extent, size = kir_factor(access->index, s->vector_loop - 1);
  ll_value index = ll_offset(f, ll_emit_first_lane(s, access->index), size);
  index = ll_scale_add(f, s->counters[s->vector_loop], size / width - 1, index);
  for (size_t loop = s->vector_loop + 1; loop < stage->loop_count; loop++)
    index = ll_scale_add(f, s->counters[loop], kir_factor(access->index, loop) / width * (s->lanes - width), index);
  ll_value first = ll_element_address(s, access->buffer, access->type, index);
  for (int64_t offset = 0; offset < s->lanes * td_type_of(access->type)->bits / 8; offset += LINE_BYTES)
    ll_prefetch(f, ll_address(f, TD_U8, first, ll_index(f, offset)));
}

void cpu_prefetch_streams(ll_scope *s) {
  if (s->lanes == 1) return;
  kir_accesses accesses = kir_list_accesses(s->stage);
  int64_t points = s->folded_loops ? s->used_lanes / (int64_t)kir_trip_count(s->stage, s->folded_loops) : s->lanes;
  uint64_t steps = kir_loops_of_kind(s->stage, KIR_REDUCTION);
  int64_t lines = 0;
  for (const kir_access *a = accesses.items; a < TD_END(accesses) && lines < MOST_LINES; a++) {
    if (sums_blocks(s, a)) {
      prefetch_next_block(s, a);
      continue;
    }
    bool is_new = (a->index->loops & steps) == steps && is_stream(s, a);
    for (const kir_access *earlier = accesses.items; is_new && earlier < a; earlier++)
      is_new = earlier->buffer != a->buffer;
    if (!is_new) continue;
    int64_t factor = kir_factor(a->index, s->vector_loop),
            bytes = points * llabs(factor) * td_type_of(a->type)->bits / 8;
    ll_value first = ll_element_address(s, a->buffer, a->type, ll_emit_first_lane(s, a->index));
    for (int64_t offset = AHEAD_BYTES; offset < AHEAD_BYTES + bytes; offset += LINE_BYTES, lines++)
      ll_prefetch(s->f, ll_address(s->f, TD_U8, first, ll_index(s->f, factor < 0 ? -offset : offset)));
  }
}

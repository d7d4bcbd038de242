#include "compiler/cpu/stream_prefetch.h"

#include <stdlib.h>

#include "compiler/target/cost.h"

enum { AHEAD_BYTES = 2048, LINE_BYTES = 64, MOST_LINES = 24 };

static bool is_stream(const ll_scope *s, const kir_access *access) {
  const kir_node *index = access->index;
  int64_t stride = llabs(kir_factor(index, s->vector_loop));
  double covered = kir_trip_count(s->stage, index->loops) * (s->folded_loops ? 1 : (double)stride);
  return access->buffer->bytes > 2 * td_cache_share_bytes(s->f->target) && stride && stride <= LL_MAX_DENSE_STRIDE &&
         kir_is_linear_in(index, UINT64_MAX) && 2 * covered >= (double)kir_element_count(access->buffer, access->type);
}

void cpu_prefetch_streams(ll_scope *s) {
  if (s->lanes == 1) return;
  kir_accesses accesses = kir_list_accesses(s->stage);
  int64_t points = s->folded_loops ? s->used_lanes / (int64_t)kir_trip_count(s->stage, s->folded_loops) : s->lanes;
  uint64_t steps = kir_loops_of_kind(s->stage, KIR_REDUCTION);
  int64_t lines = 0;
  for (const kir_access *a = accesses.items; a < TD_END(accesses) && lines < MOST_LINES; a++) {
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

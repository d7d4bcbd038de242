// Vectors that hold several short rows, such as five points of three coordinates or one matrix of 3 by 3. An access
// takes the run of memory that they span, and moves each element to its lane.
#include "compiler/llvm/scope.h"

enum { MOST_LANES = 64, MOST_SPANNED_VECTORS = 4 };

typedef struct lane_places {
  int count;
  int64_t offsets[MOST_LANES];  // From what ll_emit_first_lane gives.
  int64_t ramp[MOST_LANES];     // The part of those that comes from plain counters.
  int64_t least, length;        // Of the run that holds them all.
  bool is_whole;                // No other term differs between the lanes.
} lane_places;

// Whether the node is a quotient or a modulus of folded loops alone, and so is known for each lane.
static bool is_known(const kir_node *node, uint64_t folded_loops) {
  if (node->kind == KIR_CLAMP || (node->loops & ~folded_loops)) return false;
  for (size_t i = 0; i < node->count; i++) {
    if (!is_known(node->operands[i], folded_loops)) return false;
  }
  return true;
}

static int64_t evaluate(const kir_node *node, const int64_t *counters) {
  if (node->kind == KIR_LOOP) return counters[node->value];
  if (node->kind == KIR_QUOTIENT) return evaluate(node->operands[0], counters) / node->value;
  if (node->kind == KIR_MODULUS) return evaluate(node->operands[0], counters) % node->value;
  int64_t sum = node->value;
  for (size_t i = 0; i < node->count; i++) sum += node->factors[i] * evaluate(node->operands[i], counters);
  return sum;
}

static lane_places find_places(const kir_node *index, size_t vector_loop, uint64_t folded_loops, int count) {
  const kir_stage *stage = index->stage;
  lane_places places = {count, .least = INT64_MAX, .is_whole = true};
  int64_t most = INT64_MIN, counters[KIR_MAX_LOOPS] = {0};
  for (int lane = 0; lane < count; lane++) {
    counters[vector_loop] = lane;
    for (size_t loop = stage->loop_count; loop--;) {
      if (!(folded_loops & KIR_BIT(loop))) continue;
      counters[loop] = counters[vector_loop] % stage->loops[loop].extent;
      counters[vector_loop] /= stage->loops[loop].extent;
    }
    for (size_t i = 0; i < index->count; i++) {
      const kir_node *atom = index->operands[i];
      if (!(atom->loops & (folded_loops | KIR_BIT(vector_loop)))) continue;
      bool is_counted = atom->kind == KIR_LOOP || is_known(atom, folded_loops);
      places.is_whole &= is_counted;
      if (is_counted) places.offsets[lane] += index->factors[i] * evaluate(atom, counters);
      if (atom->kind == KIR_LOOP) places.ramp[lane] += index->factors[i] * counters[atom->value];
    }
    places.least = TD_MIN(places.least, places.offsets[lane]);
    most = TD_MAX(most, places.offsets[lane]);
  }
  places.length = most - places.least + 1;
  return places;
}

static lane_places places_in(const ll_scope *s, const kir_node *index) {
  return find_places(index, s->vector_loop, s->folded_loops, s->used_lanes);
}

static bool is_span(const lane_places *places, int lanes) {
  return places->is_whole && places->length <= MOST_SPANNED_VECTORS * lanes;
}

bool ll_is_folded_span(const ll_scope *s, const kir_node *index) {
  lane_places places = places_in(s, index);
  return is_span(&places, s->lanes);
}

double ll_folded_access_cost(const kir_node *index, bool is_store, size_t loop, uint64_t folded_loops, int lanes) {
  uint64_t loops = folded_loops | KIR_BIT(loop);
  if (!(index->loops & loops)) return 1;
  int row = (int)kir_trip_count(index->stage, folded_loops);
  lane_places places = find_places(index, loop, folded_loops, lanes / row * row);
  if (!is_span(&places, lanes)) return (is_store ? 3.0 : 2.0) * places.count;
  bool is_in_order = true;
  for (int lane = 0; lane < places.count; lane++) is_in_order &= places.offsets[lane] == lane;
  return is_in_order ? 1 : 1.5 * (double)kir_ceil_div(places.length, lanes);
}

ll_value ll_folded_ramp(const ll_scope *s, const kir_node *index, td_type type) {
  lane_places places = places_in(s, index);
  ll_value offsets[MOST_LANES];
  for (int lane = 0; lane < s->lanes; lane++)
    offsets[lane] = LLVMConstInt(ll_type(s->f, type, 1), (uint64_t)places.ramp[lane], true);
  return LLVMConstVector(offsets, (unsigned)s->lanes);
}

static int span_lanes(const ll_scope *s, const lane_places *places) {
  int lanes = s->lanes;
  while (lanes < places->length) lanes *= 2;
  return lanes;
}

ll_value ll_load_folded(ll_scope *s, const kir_node *load, ll_value first) {
  ll_function *f = s->f;
  const kir_node *index = load->operands[0];
  lane_places places = places_in(s, index);
  int lanes = span_lanes(s, &places), picks[MOST_LANES];
  first = ll_offset(f, first, places.least);
  ll_value mask = lanes == places.length ? NULL : ll_lanes_below(f, lanes, ll_index(f, places.length));
  ll_value span = load->count > 1
                      ? ll_load_within_buffer(s, load, first, (int)places.length, lanes)
                      : ll_load(f, load->type, lanes, ll_element_address(s, load->buffer, load->type, first), mask);
  for (int lane = 0; lane < s->lanes; lane++)
    picks[lane] = lane < places.count ? (int)(places.offsets[lane] - places.least) : lane;
  return ll_shuffle(f, span, span, s->lanes, picks);
}

void ll_store_folded(ll_scope *s, const kir_store *store, ll_value first, ll_value value, ll_value mask) {
  ll_function *f = s->f;
  lane_places places = places_in(s, store->index);
  int lanes = span_lanes(s, &places), picks[MOST_SPANNED_VECTORS * MOST_LANES];
  for (int i = 0; i < lanes; i++) picks[i] = s->lanes;
  for (int lane = 0; lane < places.count; lane++) picks[places.offsets[lane] - places.least] = lane;
  mask = mask ? ll_splat(f, mask, s->lanes) : LLVMConstAllOnes(ll_type(f, TD_PRED, s->lanes));
  mask = ll_shuffle(f, mask, LLVMConstNull(LLVMTypeOf(mask)), lanes, picks);
  value = ll_shuffle(f, value, LLVMGetPoison(LLVMTypeOf(value)), lanes, picks);
  td_type type = store->value->type;
  ll_store(f, type, value, ll_element_address(s, store->buffer, type, ll_offset(f, first, places.least)), mask);
}

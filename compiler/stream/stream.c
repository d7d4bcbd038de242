// Finds the regions. Each sink that is in none yet starts one along each of its axes, which later sinks join if they
// can. The cheapest of those becomes a loop, if that is cheaper than none.
#include "compiler/stream/stream.h"

#include <math.h>

#include "compiler/lower/fusion.h"
#include "compiler/rewrite/compared.h"
#include "compiler/rewrite/emit.h"
#include "compiler/stream/region.h"
#include "compiler/target/cost.h"
#include "core/base/map.h"

enum {
  MOST_NODES = 1024,
  MOST_VISITS = 1 << 27,  // Each region looks at the whole computation, and that must not take quadratic time.
};

typedef struct note {
  bool is_large, is_stored;
  bool holds_memory;     // It is large, and it or a large array that it is made from is stored.
  int64_t source_count;  // The elements of the largest array that it is made from and that is not large.
  td_region *region;     // Of a sink, once it has one.
  bool is_copied;        // Into a region.
  // For the region that is being tried.
  bool is_member, is_own_sink;
  bool shares;   // It is made from a costly array of the region.
  bool depends;  // On a sink of the region.
  bool is_needed;
} note;

typedef struct streamer {
  td_arena *arena;
  const td_target *target;
  const td_computation *computation;
  const bool *effects, *is_compared;
  note *notes;            // By id.
  td_instructions order;  // Each region's sinks follow all its inputs.
  td_instructions delayed;
  td_region tried;
  td_instruction *left_out;  // The first sink that shares its arrays and could not join, or NULL.
  size_t visits;
  td_map regions;  // By sink.
} streamer;

// ---- Large arrays and sinks ----

static bool any_operand(const streamer *s, const td_instruction *x, bool (*holds)(const note *)) {
  for (size_t i = 0; i < x->operand_count; i++) {
    if (holds(&s->notes[x->operands[i]->id])) return true;
  }
  return false;
}

static bool holds_memory(const note *n) {
  return n->holds_memory;
}

static bool shares(const note *n) {
  return n->shares;
}

static bool depends(const note *n) {
  return n->depends;
}

// Whether computing the array again takes real work. A mask that is made from positions alone takes little.
static bool is_costly(const note *n) {
  return n->is_stored && n->source_count > 1;
}

static bool is_free_sink(const streamer *s, const td_instruction *x) {
  const note *n = &s->notes[x->id];
  return !n->is_large && !n->region && any_operand(s, x, holds_memory) && td_axis_count(x);
}

// Returns whether there are any.
static bool find_grown_arrays(streamer *s) {
  bool has_any = false;
  for (size_t id = 0; id < s->order.count; id++) {
    const td_instruction *x = s->order.items[id];
    note *n = &s->notes[id];
    if (!td_shape_is_array(x->shape)) continue;
    for (size_t i = 0; i < x->operand_count; i++)
      n->source_count = TD_MAX(n->source_count, s->notes[x->operands[i]->id].source_count);
    n->is_large = x != s->computation->root && td_axis_count(x) &&
                  td_count_of(x) / TD_LEAST_GROWTH >= n->source_count &&
                  td_count_of(x) > td_cached_bytes(s->target) / 4;
    if (!n->is_large) n->source_count = td_count_of(x);
    has_any |= n->is_large && !td_op_is(x->opcode, TD_IS_VIEW);
  }
  return has_any;
}

static void find_holders(streamer *s, const bool *fused) {
  for (size_t id = 0; id < s->order.count; id++) {
    note *n = &s->notes[id];
    n->is_stored = n->is_large && !fused[id];
    n->holds_memory = n->is_stored || (n->is_large && any_operand(s, s->order.items[id], holds_memory));
  }
}

// An array is not worth streaming if a reader needs it whole, or makes one of about its size that is kept.
static void drop_kept_arrays(streamer *s) {
  for (size_t id = s->order.count; id--;) {
    const td_instruction *x = s->order.items[id];
    for (size_t i = 0; !s->notes[id].is_large && i < x->operand_count; i++) {
      note *n = &s->notes[x->operands[i]->id];
      if (n->holds_memory && (!td_axis_count(x) || td_count_of(x->operands[i]) / TD_LEAST_GROWTH < td_count_of(x)))
        n->is_large = false;
    }
  }
}

// ---- Growing a region ----

static bool add_op(streamer *s, td_instruction *x, int64_t axis, int depth);

// Sets `*number` to the node for `x`, cut along a dimension. False if the region cannot have one.
static bool add_operand(streamer *s, td_instruction *x, int64_t dimension, int depth, size_t *number) {
  const note *n = &s->notes[x->id];
  s->visits += s->tried.nodes.count;
  for (*number = 0; *number < s->tried.nodes.count; ++*number) {
    if (s->tried.nodes.items[*number].x == x && s->tried.nodes.items[*number].axis == dimension) return true;
    if (s->tried.nodes.items[*number].x == x && n->is_large && s->is_compared[x->id]) return false;
  }
  if (!n->is_large && !n->depends) {
    TD_PUSH(s->arena, &s->tried.nodes, (td_region_node){x, dimension});
    return true;
  }
  // Small ops between the sinks come along. A product would bring in more of the program than it is worth.
  bool may_come_along = !any_operand(s, x, holds_memory) && x->opcode != TD_OP_DOT && td_axis_count(x);
  if (!(n->is_large || may_come_along) || !add_op(s, x, dimension, depth + 1)) return false;
  *number = s->tried.nodes.count - 1;
  return true;
}

static bool add_op(streamer *s, td_instruction *x, int64_t axis, int depth) {
  if (s->tried.nodes.count + (size_t)depth > MOST_NODES) return false;
  size_t *operands = TD_NEW(s->arena, size_t, x->operand_count + 1);
  for (size_t i = 0; i < x->operand_count; i++) {
    int64_t dimension = axis == TD_WHOLE ? TD_WHOLE : td_operand_dimension(x, (size_t)axis, i);
    if (dimension == TD_MIXED || !add_operand(s, x->operands[i], dimension, depth, &operands[i])) return false;
  }
  TD_PUSH(s->arena, &s->tried.nodes, (td_region_node){x, axis, operands, .is_stored = s->notes[x->id].is_stored});
  return true;
}

// A sink must use the stored arrays as the region has cut them. Otherwise nothing is gained by having it there.
static bool add_sink(streamer *s, td_instruction *sink, size_t axis) {
  td_region *region = &s->tried;
  size_t old_count = region->nodes.count;
  bool fits = td_axis_extent(sink, axis) == region->extent && add_op(s, sink, (int64_t)axis, 0);
  for (size_t i = old_count; fits && i < region->nodes.count; i++)
    fits = !region->nodes.items[i].is_stored || !s->notes[region->nodes.items[i].x->id].is_member;
  if (!fits) {
    region->nodes.count = old_count;
    return false;
  }
  for (size_t i = old_count; i < region->nodes.count; i++)
    s->notes[region->nodes.items[i].x->id].is_member |= region->nodes.items[i].operands != NULL;
  region->nodes.items[region->nodes.count - 1].is_sink = true;
  s->notes[sink->id].is_own_sink = s->notes[sink->id].depends = true;
  return true;
}

static bool any_input_depends(const streamer *s, const td_region *region) {
  for (const td_region_node *n = region->nodes.items; n < TD_END(region->nodes); n++) {
    if (!n->operands && s->notes[n->x->id].depends) return true;
  }
  return false;
}

static void add_later_sinks(streamer *s, const td_instruction *first) {
  s->left_out = NULL;
  bool is_later = false, has_delayed_effect = false;
  for (size_t t = 0; t < s->order.count; t++) {
    td_instruction *x = s->order.items[t];
    note *n = &s->notes[x->id];
    // Effects, and loops that may never end, keep their order.
    bool is_ordered =
        x->opcode == TD_OP_WHILE || x->opcode == TD_OP_CONDITIONAL || td_instruction_has_effect(x, s->effects);
    is_ordered &= s->effects[s->computation->id];
    n->depends |= any_operand(s, x, depends) || (n->region && any_input_depends(s, n->region)) ||
                  (is_ordered && has_delayed_effect);
    has_delayed_effect |= is_ordered && n->depends;
    n->shares = n->is_large && ((n->is_member && is_costly(n)) || any_operand(s, x, shares));
    bool may_join = is_later && is_free_sink(s, x) && any_operand(s, x, shares);
    for (size_t axis = 0; may_join && axis < td_axis_count(x) && !add_sink(s, x, axis);) axis++;
    if (may_join && !n->is_own_sink && !s->left_out) s->left_out = x;
    is_later |= x == first;
  }
}

static void find_needed(streamer *s) {
  s->notes[s->computation->root->id].is_needed = true;
  for (size_t t = s->order.count; t--;) {
    const td_instruction *x = s->order.items[t];
    note *n = &s->notes[x->id];
    n->is_needed |= !td_axis_count(x);
    for (size_t i = 0; n->region && i < n->region->nodes.count; i++)
      s->notes[n->region->nodes.items[i].x->id].is_needed |= !n->region->nodes.items[i].operands;
    if (!n->is_needed || n->is_own_sink || n->region) continue;
    for (size_t i = 0; i < x->operand_count; i++) s->notes[x->operands[i]->id].is_needed = true;
  }
  for (td_region_node *n = s->tried.nodes.items; n < TD_END(s->tried.nodes); n++)
    n->is_needed = s->notes[n->x->id].is_needed;
}

static bool try_region(streamer *s, td_instruction *sink, size_t axis) {
  s->visits += s->order.count;
  for (note *n = s->notes; n < s->notes + s->order.count; n++)
    n->is_member = n->is_own_sink = n->shares = n->depends = n->is_needed = false;
  s->tried.nodes.count = 0;
  s->tried.extent = td_axis_extent(sink, axis);
  s->tried.later_cost = 0;
  if (s->tried.extent < 2 || !add_sink(s, sink, axis)) return false;
  add_later_sinks(s, sink);
  find_needed(s);
  for (const td_region_node *n = s->tried.nodes.items; n < TD_END(s->tried.nodes); n++) {
    const note *own = &s->notes[n->x->id];
    bool may_repeat = !s->is_compared[n->x->id] && !(own->is_copied && is_costly(own));
    if (n->operands && !n->is_sink && n->is_needed && !may_repeat) return false;
  }
  return true;
}

// ---- Choosing ----

// What depends on the region waits until its last sink, where its loop will be.
static void gather_sinks(streamer *s) {
  size_t end = s->order.count, placed = 0;
  while (!s->notes[s->order.items[end - 1]->id].is_own_sink) end--;
  s->delayed.count = 0;
  for (size_t t = 0; t < end; t++) {
    td_instruction *x = s->order.items[t];
    if (!s->notes[x->id].depends) s->order.items[placed++] = x;
    if (s->notes[x->id].depends) TD_PUSH(s->arena, &s->delayed, x);
  }
  for (size_t t = 0; t < s->delayed.count; t++) s->order.items[placed++] = s->delayed.items[t];
}

static void keep_region(streamer *s) {
  td_region *region = TD_COPY(s->arena, td_region, &s->tried, 1);
  region->nodes.items = TD_COPY(s->arena, td_region_node, region->nodes.items, region->nodes.count);
  for (const td_region_node *n = region->nodes.items; n < TD_END(region->nodes); n++) {
    s->notes[n->x->id].is_copied |= n->operands != NULL;
    if (n->is_sink) *td_map_slot(s->arena, &s->regions, &n->x, sizeof n->x) = s->notes[n->x->id].region = region;
  }
  gather_sinks(s);
}

// These arrays will be in memory, so other regions read them there.
static void give_up_on(streamer *s, const td_instruction *x, int depth) {
  for (size_t i = 0; i < x->operand_count && depth < MOST_NODES; i++) {
    note *n = &s->notes[x->operands[i]->id];
    if (!n->holds_memory) continue;
    n->is_large = n->holds_memory = n->is_stored = false;
    give_up_on(s, x->operands[i], depth + 1);
  }
}

typedef struct later_region {
  td_instruction *sink;
  double cost;
} later_region;

// The cost of one more region for all the sinks that were left out. Infinite if they need several: an array with so
// many readers, as in an iterative solver, is better kept.
static double find_later_cost(streamer *s, td_instruction *sink) {
  for (size_t axis = 0; axis < td_axis_count(sink); axis++) {
    if (try_region(s, sink, axis) && !s->left_out) return td_cost_without_loop(s->target, &s->tried);
  }
  return INFINITY;
}

// Gives the region's cost as a share of that without a loop, and leaves it in `tried`.
static double try_axis(streamer *s, td_instruction *sink, size_t axis, later_region *later) {
  if (!try_region(s, sink, axis)) return INFINITY;
  if (s->left_out && s->left_out != later->sink) {
    later->sink = s->left_out;
    later->cost = find_later_cost(s, later->sink);
    try_region(s, sink, axis);
  }
  if (s->left_out) s->tried.later_cost = later->cost;
  return isinf(s->tried.later_cost) ? INFINITY : td_choose_chunk(s->target, &s->tried);
}

// An axis of independent problems goes first if it pays at all. The next round then cuts each problem.
static void consider(streamer *s, td_instruction *sink) {
  later_region later = {0};
  size_t best = SIZE_MAX;
  double least = 1;
  for (size_t axis = 0; axis < td_axis_count(sink) && least >= 0; axis++) {
    double share = try_axis(s, sink, axis, &later);
    if (share < 1 && td_chunks_are_independent(&s->tried)) share -= 1;
    if (share >= least) continue;
    least = share;
    best = axis;
  }
  if (best == SIZE_MAX) {
    give_up_on(s, sink, 0);
    return;
  }
  try_axis(s, sink, best, &later);
  keep_region(s);
}

// ---- Rewriting ----

static hlo_value result_of(td_map *regions, td_instruction *x) {
  const td_region *region = td_map_get(regions, &x, sizeof x);
  for (size_t i = 0; region && i < region->nodes.count; i++) {
    if (region->nodes.items[i].x == x) return region->nodes.items[i].result;
  }
  return NULL;
}

static hlo_value replace_sink(td_rewriter *r, td_instruction *x) {
  td_map *regions = r->pass->context;
  td_region *region = td_map_get(regions, &x, sizeof x);
  if (!region) return NULL;
  for (td_region_node *n = region->nodes.items; !region->is_emitted && n < TD_END(region->nodes); n++) {
    if (n->operands) continue;
    hlo_value replaced = result_of(regions, n->x);
    n->result = replaced ? replaced : n->x;
  }
  if (!region->is_emitted) td_emit_region(r, region);
  region->is_emitted = true;
  return result_of(regions, x);
}

static td_status stream_computation(td_computation *computation, const td_target *target, const bool *effects,
                                    bool *changes) {
  td_arena *arena = computation->module->arena;
  td_instructions all = computation->instructions;
  streamer s = {arena, target, computation, effects, NULL, TD_NEW(arena, note, all.count), all};
  if (!find_grown_arrays(&s)) return NULL;
  const bool *fused = td_choose_fused(computation, true, target);
  s.is_compared = td_find_compared(computation);
  find_holders(&s, fused);
  drop_kept_arrays(&s);
  find_holders(&s, fused);
  s.order.items = TD_COPY(arena, hlo_value, all.items, all.count);
  for (size_t id = 0; id < all.count && s.visits < MOST_VISITS; id++) {
    if (is_free_sink(&s, all.items[id])) consider(&s, all.items[id]);
  }
  if (!s.regions.entries) return NULL;
  *changes = true;
  for (size_t id = 0; id < all.count; id++) (all.items[id] = s.order.items[id])->id = id;
  return td_rewrite_computation(&(td_rewrite){replace_sink, &s.regions}, computation);
}

td_status td_stream_once(td_module *module, const td_target *target, bool *changes) {
  const bool *effects = td_module_effects(module);
  for (size_t id = 0, count = module->computations.count; id < count; id++)
    TD_TRY(stream_computation(module->computations.items[id], target, effects, changes));
  if (*changes) td_module_sort(module);
  return NULL;
}

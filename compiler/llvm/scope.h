// Kernel IR nodes as LLVM values, at one place in a loop nest.
#pragma once

#include "compiler/kernel/analysis.h"
#include "compiler/llvm/builder.h"

#define LL_NO_LOOP KIR_MAX_LOOPS
// Up to this stride, an access takes every element in its span and picks some.
#define LL_MAX_DENSE_STRIDE 12
// A mask that is only known at run time takes too long to spread over a longer span.
#define LL_MAX_MASKED_STRIDE 4

// A node is a vector if it varies with the vector loop, and a scalar if not.
typedef struct ll_scope {
  ll_function *f;
  const kir_stage *stage;
  ll_value counters[KIR_MAX_LOOPS];  // The vector loop's is that of its first lane.
  uint64_t bound;                    // The loops that have one.
  size_t vector_loop;
  int lanes;
  // Short loops that lie whole in the lanes, within the vector loop. Their counters are 0. Only the first `used_lanes`
  // then exist.
  uint64_t folded_loops;
  int used_lanes;
  ll_value mask;     // The lanes that exist, or NULL for all.
  ll_value *values;  // By node id: what is emitted already.
} ll_scope;

static inline bool ll_varies(const ll_scope *s, const kir_node *node) {
  return s->lanes > 1 && (node->loops & (KIR_BIT(s->vector_loop) | s->folded_loops));
}

// ---- values.c ----

ll_scope ll_stage_scope(ll_function *f, const kir_stage *stage);
// For code within or beside which `outer` stays valid.
ll_scope ll_inner_scope(const ll_scope *outer);
void ll_bind(ll_scope *s, size_t loop, ll_value counter);
void ll_bind_lanes(ll_scope *s, size_t loop, ll_value first, int lanes, ll_value mask);
// Binds `loops`, outermost first, to the point that is number `position` in their order.
void ll_bind_flat(ll_scope *s, const size_t *loops, size_t count, ll_value position);
// Gives the nodes of a kind, KIR_ACCUMULATOR or KIR_REDUCED, their values.
void ll_bind_accumulators(ll_scope *s, kir_kind kind, const ll_value *values);

ll_value ll_emit(ll_scope *s, const kir_node *node);
// The same, but an index is widened to s64.
ll_value ll_emit_value(ll_scope *s, const kir_node *node);
// With all the scope's lanes, even if it does not vary.
ll_value ll_emit_lanes(ll_scope *s, const kir_node *node);
// Of an index that moves evenly with the vector loop.
ll_value ll_emit_first_lane(ll_scope *s, const kir_node *index);
// Emits all that needs no further loop.
void ll_hoist(ll_scope *s);
ll_value ll_buffer(const ll_scope *s, const kir_buffer *buffer);

// ---- memory.c ----

ll_value ll_emit_load(ll_scope *s, const kir_node *load);
void ll_emit_stores(ll_scope *s);
// Lane i is element `first + i * stride` of those that the bytes hold, extended to a byte.
ll_value ll_unpack_nibbles(ll_function *f, td_type type, ll_value bytes, int lanes, int first, int stride);
// The address of an element, or of the byte that holds it.
ll_value ll_element_address(const ll_scope *s, const kir_buffer *buffer, td_type type, ll_value index);
// For a guarded load: `length` elements from the index `first` on, with zeros outside the buffer and in any further
// lanes.
ll_value ll_load_within_buffer(ll_scope *s, const kir_node *load, ll_value first, int length, int lanes);

// Where the scope's vector will be once `loop` is `distance` further on. NULL unless its lanes are neighbours, and
// it moves evenly with the loop.
ll_value ll_address_ahead(ll_scope *s, const kir_access *access, size_t loop, int64_t distance);

// Whether lanes along the loop neither store to one place nor change the order of what is done in order.
bool ll_may_vectorize(const kir_stage *stage, size_t loop);
// Whether lanes that start at a multiple of their count are neighbours in memory that do so too.
bool ll_is_aligned(const kir_node *index, size_t loop, int lanes);
// Rough cycles for one access to `lanes` consecutive points of a loop.
double ll_access_cost(const kir_node *index, bool is_store, size_t loop, int lanes);

// ---- folded.c: for a scope with folded loops ----

// How far each lane's index is from the first one's, by the terms that are plain counters.
ll_value ll_folded_ramp(const ll_scope *s, const kir_node *index, td_type type);
// Whether the lanes lie at known places in a short run of memory. Only then may the next two be called.
bool ll_is_folded_span(const ll_scope *s, const kir_node *index);
// `first` is the first lane's index.
ll_value ll_load_folded(ll_scope *s, const kir_node *load, ll_value first);
void ll_store_folded(ll_scope *s, const kir_store *store, ll_value first, ll_value value, ll_value mask);
// As ll_access_cost.
double ll_folded_access_cost(const kir_node *index, bool is_store, size_t loop, uint64_t folded_loops, int lanes);

// ---- arithmetic.c ----

ll_value ll_binary(ll_function *f, td_opcode opcode, td_type type, ll_value a, ll_value b);
// The operands have equal lanes.
ll_value ll_apply(ll_function *f, const kir_node *node, ll_value *operands);
// Combines the lanes of a reduction in any order, until `lanes` are left.
ll_value ll_fold_lanes(ll_function *f, const kir_accumulator *accumulator, ll_value value, int lanes);

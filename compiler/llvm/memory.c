// Loads and stores, whose lanes may be neighbours, evenly spaced or anywhere.
#include <stdlib.h>

#include "compiler/llvm/scope.h"

ll_value ll_element_address(const ll_scope *s, const kir_buffer *buffer, td_type type, ll_value index) {
  if (td_type_is_packed(type)) index = LLVMBuildAShr(s->f->builder, index, ll_integer_like(s->f, index, 1), "");
  return ll_address(s->f, type, ll_buffer(s, buffer), index);
}

// 0 if the lanes are too far apart, or not evenly so.
static int dense_stride(const kir_node *index, size_t loop) {
  int64_t stride = kir_is_linear(index, loop) ? kir_factor(index, loop) : 0;
  return llabs(stride) <= LL_MAX_DENSE_STRIDE ? (int)stride : 0;
}

double ll_access_cost(const kir_node *index, bool is_store, size_t loop, int lanes) {
  if (lanes == 1 || !(index->loops & KIR_BIT(loop))) return 1;
  int stride = abs(dense_stride(index, loop));
  return stride ? 2 * stride - 1 : (is_store ? 3.0 : 2.0) * lanes;
}

bool ll_may_vectorize(const kir_stage *stage, size_t loop) {
  if (stage->loops[loop].kind != KIR_PARALLEL)
    return stage->loops[loop].kind == KIR_REDUCTION && kir_is_reorderable(stage);
  for (size_t i = 0; i < stage->stores.count; i++) {
    const kir_node *index = stage->stores.items[i].index;
    if (!kir_is_linear(index, loop) || !kir_factor(index, loop)) return false;
  }
  return true;
}

bool ll_is_aligned(const kir_node *index, size_t loop, int lanes) {
  int stride = dense_stride(index, loop);
  if (abs(stride) != 1 || (index->value + (stride < 0)) % lanes) return false;
  for (size_t i = 0; i < index->count; i++) {
    if (!(index->operands[i]->loops & KIR_BIT(loop)) && index->factors[i] % lanes) return false;
  }
  return true;
}

// The run of memory in which evenly spaced lanes lie.
typedef struct span {
  ll_value address, mask;
  int length, first, stride;  // Lane i is element first + i * stride.
} span;

// The span with each lane in its place, and zero between them.
static ll_value spread(ll_scope *s, const span *run, ll_value lanes) {
  if (run->stride == 1) return lanes;
  int *picks = TD_NEW(s->f->arena, int, (size_t)run->length);
  for (int i = 0; i < run->length; i++) picks[i] = s->lanes;
  for (int i = 0; i < s->lanes; i++) picks[run->first + i * run->stride] = i;
  return ll_shuffle(s->f, lanes, LLVMConstNull(LLVMTypeOf(lanes)), run->length, picks);
}

// 0 if each lane needs an address of its own.
static int span_stride(const ll_scope *s, const kir_node *index, ll_value mask) {
  int stride = dense_stride(index, s->vector_loop);
  if (abs(stride) > LL_MAX_MASKED_STRIDE && mask && !LLVMIsConstant(mask)) return 0;
  return s->folded_loops || (abs(stride) > 1 && !s->f->loads_spans) ? 0 : stride;
}

// Without its address.
static span lay_out_span(ll_scope *s, int stride, ll_value mask) {
  span run = {NULL, mask, s->lanes * ll_power_of_two_above(abs(stride)), stride < 0 ? -stride * (s->lanes - 1) : 0,
              stride};
  if (!mask && run.length > s->lanes) mask = LLVMConstAllOnes(ll_type(s->f, TD_PRED, s->lanes));
  if (mask && stride != 1) run.mask = spread(s, &run, ll_splat(s->f, mask, s->lanes));
  return run;
}

static span find_span(ll_scope *s, const kir_buffer *buffer, td_type type, const kir_node *index, ll_value mask) {
  int stride = span_stride(s, index, mask);
  if (!stride) return (span){ll_element_address(s, buffer, type, ll_emit(s, index)), mask, s->lanes, 0, 1};
  span run = lay_out_span(s, stride, mask);
  run.address = ll_element_address(s, buffer, type, ll_offset(s->f, ll_emit_first_lane(s, index), -run.first));
  return run;
}

static ll_value with_alignment(const ll_scope *s, ll_value access, td_type type, const kir_node *index,
                               const span *run) {
  if (!s->f->buffer_alignment || !(LLVMIsALoadInst(access) || LLVMIsAStoreInst(access))) return access;
  int64_t multiple = llabs(index->value - run->first);
  for (size_t i = 0; i < index->count; i++)
    multiple = kir_gcd(multiple, llabs(index->factors[i]) * (ll_varies(s, index->operands[i]) ? s->lanes : 1));
  if (td_type_is_packed(type)) multiple = multiple % 2 ? 1 : multiple / 2;
  LLVMSetAlignment(access, (unsigned)kir_gcd(multiple % s->f->buffer_alignment * (int64_t)td_type_size(type),
                                             s->f->buffer_alignment));
  return access;
}

// For a guarded load from `first` on. A CPU takes hundreds of cycles for a masked load from a page that is not mapped,
// even if no lane is set. So one that lies wholly outside goes to the buffer's start.
static ll_value address_near_buffer(ll_scope *s, const kir_node *load, ll_value first, int length) {
  enum { RARE_SHARE = 64 };
  ll_function *f = s->f;
  const kir_node *index = load->operands[0];
  int64_t count = kir_element_count(load->buffer, load->type);
  if (TD_MAX(-index->min, index->max - count) > count / RARE_SHARE) {
    ll_value overlaps =
        LLVMBuildICmp(f->builder, LLVMIntULT, ll_offset(f, first, length), ll_index(f, count + length), "");
    first = LLVMBuildSelect(f->builder, overlaps, first, ll_index(f, 0), "");
  }
  return ll_element_address(s, load->buffer, load->type, first);
}

ll_value ll_load_within_buffer(ll_scope *s, const kir_node *load, ll_value first, int length, int lanes) {
  ll_function *f = s->f;
  // Clamped, so that they fit in the 32 bits of a lane.
  ll_value ends[] = {LLVMBuildNeg(f->builder, first, ""),
                     ll_scale_add(f, first, -1, ll_index(f, kir_element_count(load->buffer, load->type)))};
  for (int i = 0; i < 2; i++)
    ends[i] =
        ll_lanes_below(f, lanes, ll_min(f, LL_CALL(f, "llvm.smax", ends[i], ll_index(f, 0)), ll_index(f, length)));
  ll_value mask = LLVMBuildAnd(f->builder, LLVMBuildNot(f->builder, ends[0], ""), ends[1], "");
  return ll_load(f, load->type, lanes, address_near_buffer(s, load, first, lanes), mask);
}

static ll_value access_mask(ll_scope *s, const kir_node *index, const kir_node *guard) {
  ll_value existing = ll_varies(s, index) ? s->mask : NULL;
  if (!guard) return existing;
  return existing ? LLVMBuildAnd(s->f->builder, existing, ll_emit_lanes(s, guard), "") : ll_emit(s, guard);
}

// An aligned vector lies wholly inside a buffer of whole vectors or wholly outside, so one test serves all its lanes.
static bool has_uniform_guard(const ll_scope *s, const kir_node *load) {
  if (!s->f->buffer_alignment || s->mask || load->count < 2) return false;
  const kir_node *guard = load->operands[1];
  return guard->kind == KIR_IN_RANGE && guard->value % s->lanes == 0 &&
         ll_is_aligned(guard->operands[0], s->vector_loop, s->lanes);
}

// ---- Loads from packed arrays ----

static ll_value is_odd(ll_function *f, ll_value index) {
  return LLVMBuildTrunc(f->builder, index, ll_type(f, TD_PRED, ll_lanes(index)), "");
}

// The top four bits of each word, extended to a byte.
static ll_value take_top_nibbles(ll_function *f, td_type type, ll_value words, int bits) {
  words = (type == TD_S4 ? LLVMBuildAShr : LLVMBuildLShr)(f->builder, words, ll_integer_like(f, words, bits - 4), "");
  return LLVMBuildTrunc(f->builder, words, ll_type(f, type, ll_lanes(words)), "");
}

// Each lane has a byte of its own. With an even stride, those are a span of half that stride.
static ll_value load_by_bytes(ll_scope *s, const kir_node *load, int stride, ll_value mask) {
  ll_function *f = s->f;
  ll_value index = stride ? ll_emit_first_lane(s, load->operands[0]) : ll_emit(s, load->operands[0]);
  span run = stride ? lay_out_span(s, stride / 2, mask) : (span){NULL, mask, ll_lanes(index), 0, 1};
  ll_value first = ll_scale_add(f, index, 1, ll_integer_like(f, index, -2 * run.first));
  ll_value bytes = ll_load(f, TD_U8, run.length, ll_element_address(s, load->buffer, load->type, first), run.mask);
  if (stride) bytes = ll_pick_lanes(f, bytes, s->lanes, run.first, run.stride);
  ll_value raised = LLVMBuildShl(f->builder, bytes, ll_integer_like(f, bytes, 4), "");
  return take_top_nibbles(f, load->type, LLVMBuildSelect(f->builder, is_odd(f, index), bytes, raised, ""), 8);
}

// The elements of a span, two to a byte. If it starts in the middle of a byte, they come from two loads a byte apart.
// LLVM mostly knows that it does not, and then one load remains.
static ll_value load_pairs(ll_scope *s, const kir_node *load, const span *run) {
  ll_function *f = s->f;
  LLVMBuilderRef b = f->builder;
  int count = run->length / 2;
  ll_value start = ll_offset(f, ll_emit_first_lane(s, load->operands[0]), -run->first), is_skewed = is_odd(f, start);
  ll_value masks[2] = {run->mask, run->mask}, bytes[2];
  if (run->mask && ll_lanes(run->mask) > 1) {
    ll_value evens = ll_pick_lanes(f, run->mask, count, 0, 2);
    masks[1] = ll_pick_lanes(f, run->mask, count, 1, 2);
    masks[0] = LLVMBuildSelect(b, is_skewed, evens, LLVMBuildOr(b, evens, masks[1], ""), "");
  }
  for (int i = 0; i < 2; i++) {
    ll_value address = ll_element_address(s, load->buffer, load->type, ll_offset(f, start, i));
    bytes[i] = with_alignment(s, ll_load(f, TD_U8, count, address, masks[i]), load->type, load->operands[0], run);
  }
  ll_value shifted = LL_CALL(f, "llvm.fshl", bytes[1], bytes[0], ll_integer_like(f, bytes[0], 4));
  return LLVMBuildSelect(b, is_skewed, shifted, bytes[0], "");
}

// Each lane takes the word of 32 bits that holds its element, as narrower ones have no shifts by the lane.
ll_value ll_unpack_nibbles(ll_function *f, td_type type, ll_value bytes, int lanes, int first, int stride) {
  enum { WORD_ELEMENTS = 8 };
  int length = 2 * ll_lanes(bytes), count = (int)kir_ceil_div(length, WORD_ELEMENTS);
  int *picks = TD_NEW(f->arena, int, (size_t)lanes);
  LLVMTypeRef word = LLVMIntTypeInContext(f->context, (unsigned)(4 * length / count));
  ll_value words = LLVMBuildBitCast(f->builder, bytes, ll_vector_of(word, count), "");
  words = LLVMBuildIntCast2(f->builder, words, ll_type(f, TD_S32, count), true, "");
  ll_value *shifts = TD_NEW(f->arena, ll_value, (size_t)lanes);
  for (int i = 0, element = first; i < lanes; i++, element += stride) {
    picks[i] = element / WORD_ELEMENTS;
    shifts[i] = LLVMConstInt(ll_type(f, TD_S32, 1), (uint64_t)(28 - element % WORD_ELEMENTS * 4), false);
  }
  words = count > 1 ? ll_shuffle(f, words, words, lanes, picks) : ll_splat(f, words, lanes);
  return take_top_nibbles(f, type, LLVMBuildShl(f->builder, words, LLVMConstVector(shifts, (unsigned)lanes), ""), 32);
}

static ll_value load_by_words(ll_scope *s, const kir_node *load, int stride, ll_value mask) {
  span run = lay_out_span(s, stride, mask);
  return ll_unpack_nibbles(s->f, load->type, load_pairs(s, load, &run), s->lanes, run.first, stride);
}

static ll_value emit_packed_load(ll_scope *s, const kir_node *load, ll_value mask) {
  int stride = ll_varies(s, load->operands[0]) ? span_stride(s, load->operands[0], mask) : 0;
  if (abs(stride) > LL_MAX_MASKED_STRIDE) stride = 0;
  return stride % 2 ? load_by_words(s, load, stride, mask) : load_by_bytes(s, load, stride, mask);
}

// ---- Loads and stores ----

// A span needs no mask if it always lies in the buffer. It starts as early as it can, so that the loads of the even and
// the odd elements become one.
static void load_gaps_too(ll_scope *s, const kir_node *load, span *run) {
  const kir_node *index = load->operands[0];
  int spare = run->stride - 1, before = (int)TD_MIN(index->min, spare);
  if (index->max + spare - before >= kir_element_count(load->buffer, load->type)) return;
  run->address = ll_address(s->f, load->type, run->address, ll_index(s->f, -before));
  run->first = before;
  run->length = run->stride * s->lanes;
  run->mask = NULL;
}

ll_value ll_emit_load(ll_scope *s, const kir_node *load) {
  const kir_node *index = load->operands[0];
  ll_value mask = access_mask(s, index, load->count > 1 ? load->operands[1] : NULL);
  if (td_type_is_packed(load->type)) return emit_packed_load(s, load, mask);
  if (!ll_varies(s, index))
    return ll_load(s->f, load->type, 1, ll_address(s->f, load->type, ll_buffer(s, load->buffer), ll_emit(s, index)),
                   mask);
  if (s->folded_loops && ll_is_folded_span(s, index)) return ll_load_folded(s, load, ll_emit_first_lane(s, index));
  int guarded_stride = load->count > 1 && s->f->loads_spans ? span_stride(s, index, NULL) : 0;
  if (guarded_stride && guarded_stride != 1) {
    span all = lay_out_span(s, guarded_stride, NULL);
    ll_value first = ll_offset(s->f, ll_emit_first_lane(s, index), -all.first);
    return ll_pick_lanes(s->f, ll_load_within_buffer(s, load, first, all.length, all.length), s->lanes, all.first,
                         all.stride);
  }
  bool branches = has_uniform_guard(s, load);
  span run = find_span(s, load->buffer, load->type, index, branches ? NULL : mask);
  if (guarded_stride) run.address = address_near_buffer(s, load, ll_emit_first_lane(s, index), run.length);
  if (!mask && run.stride > 1) load_gaps_too(s, load, &run);
  ll_value loaded = LLVMConstNull(ll_type(s->f, load->type, run.length));
  ll_region inside = branches ? ll_begin_if(s->f, ll_pick_lanes(s->f, mask, 1, 0, 1), &loaded, 1) : (ll_region){0};
  loaded = with_alignment(s, ll_load(s->f, load->type, run.length, run.address, run.mask), load->type, index, &run);
  if (branches) ll_end_if(s->f, &inside);
  return ll_pick_lanes(s->f, loaded, s->lanes, run.first, run.stride);
}

// Whether the index is the first one's plus `distance`.
static bool lies_after(const kir_node *first, const kir_node *index, int64_t distance) {
  if (index->count != first->count || index->value != first->value + distance) return false;
  for (size_t i = 0; i < index->count; i++) {
    if (index->operands[i] != first->operands[i] || index->factors[i] != first->factors[i]) return false;
  }
  return true;
}

// How many stores from `first` on fill each other's gaps, as the parts of complex numbers do. 0 if gaps remain.
static int count_interleaved(const ll_scope *s, const kir_store *first) {
  int stride = s->lanes > 1 ? span_stride(s, first->index, s->mask) : 0;
  if (stride < 2 || stride > TD_END(s->stage->stores) - first) return 0;
  for (int i = 0; i < stride; i++) {
    if (first[i].buffer != first->buffer || first[i].guard != first->guard ||
        first[i].value->type != first->value->type || !lies_after(first->index, first[i].index, i))
      return 0;
  }
  return stride;
}

static void store_interleaved(ll_scope *s, const kir_store *first, int count) {
  ll_function *f = s->f;
  int length = count * s->lanes, padded = ll_power_of_two_above(count);
  int *picks = TD_NEW(f->arena, int, (size_t)length);
  ll_value parts[2 * LL_MAX_DENSE_STRIDE], mask = access_mask(s, first->index, first->guard);
  for (int i = 0; i < padded; i++)
    parts[i] = i < count ? ll_emit_lanes(s, first[i].value) : LLVMGetPoison(LLVMTypeOf(parts[0]));
  for (; padded > 2; padded /= 2) {
    for (int i = 0; i < padded; i += 2) parts[i / 2] = ll_join_lanes(f, parts[i], parts[i + 1], 2 * ll_lanes(parts[i]));
  }
  for (int i = 0; i < length; i++) picks[i] = i / count;
  if (mask && ll_lanes(mask) > 1) mask = ll_shuffle(f, mask, mask, length, picks);
  for (int i = 0; i < length; i++) picks[i] += i % count * s->lanes;
  td_type type = first->value->type;
  ll_store(f, type, ll_shuffle(f, parts[0], parts[1], length, picks),
           ll_element_address(s, first->buffer, type, ll_emit_first_lane(s, first->index)), mask);
}

void ll_emit_stores(ll_scope *s) {
  const kir_store *stores = s->stage->stores.items;
  for (size_t i = 0; i < s->stage->stores.count; i++) ll_emit(s, stores[i].value);
  for (const kir_store *store = stores; store < stores + s->stage->stores.count; store++) {
    int interleaved = count_interleaved(s, store);
    if (interleaved) {
      store_interleaved(s, store, interleaved);
      store += interleaved - 1;
      continue;
    }
    td_type type = store->value->type;
    ll_value mask = access_mask(s, store->index, store->guard), value = ll_emit_value(s, store->value);
    if (s->folded_loops && ll_is_folded_span(s, store->index)) {
      ll_store_folded(s, store, ll_emit_first_lane(s, store->index), ll_splat(s->f, value, s->lanes), mask);
    } else if (ll_varies(s, store->index)) {
      span run = find_span(s, store->buffer, type, store->index, mask);
      value = spread(s, &run, ll_splat(s->f, value, s->lanes));
      with_alignment(s, ll_store(s->f, type, value, run.address, run.mask), type, store->index, &run);
    } else {
      ll_store(s->f, type, value, ll_address(s->f, type, ll_buffer(s, store->buffer), ll_emit(s, store->index)), mask);
    }
  }
}

ll_value ll_address_ahead(ll_scope *s, const kir_access *access, size_t loop, int64_t distance) {
  const kir_node *index = access->index;
  if (s->lanes == 1 || dense_stride(index, s->vector_loop) != 1) return NULL;
  if (!kir_is_linear(index, loop) || !kir_factor(index, loop)) return NULL;
  ll_value ahead = ll_offset(s->f, ll_emit_first_lane(s, index), distance * kir_factor(index, loop));
  return ll_element_address(s, access->buffer, access->type, ahead);
}

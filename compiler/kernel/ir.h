// The kernel IR: what a fused group of instructions computes, with nothing said about vectors or threads.
//
// A stage is one loop nest. For each point of its parallel loops it folds accumulators over its reduction loops, and
// then stores. Values are expressions without effects, shared by hash-consing, and each knows the loops that it
// varies with; so an emitter can order loops, pick one to vectorize and hoist the rest without further analysis.
#pragma once

#include "core/base/map.h"
#include "core/base/nibbles.h"
#include "core/hlo/attributes.h"

typedef struct kir_stage kir_stage;

typedef struct kir_buffer {
  size_t id;
  int64_t bytes;
  bool is_local;            // Lives for one part of one kernel, in memory that the emitter provides.
  struct kir_buffer *slab;  // The local buffer that a rewrite puts in this one's place, or NULL.
  bool is_packed;           // Tells the lowering that it holds s4 or u4 with two elements in each byte.
  bool is_fixed;            // It holds weights or a constant, or is made from only those.
  int panel_width;          // If not 0, it holds a factor of a product in panels of so many columns.
} kir_buffer;

typedef enum kir_kind {
  // An index is always an AFFINE node: value + the sum of factors[i] * operands[i]. Its operands are of the next four
  // kinds. Indices are s64, with a known range, and never overflow.
  KIR_AFFINE,
  KIR_LOOP,      // The counter of loop number `value`.
  KIR_QUOTIENT,  // A non-negative index, divided by `value`.
  KIR_MODULUS,
  KIR_CLAMP,  // Any s64, clamped to [0, value].

  KIR_IN_RANGE,     // pred: 0 <= index < value.
  KIR_CONSTANT,     // `value` has the bits.
  KIR_LOAD,         // buffer[operands[0]]. With a second operand, zero where that is false.
  KIR_APPLY,        // An elementwise `opcode`. See kir_unary.
  KIR_INNER_SUM,    // The sum of operands[0], a product of two f32, over the inner loop number `value`.
  KIR_ACCUMULATOR,  // Accumulator number `value` during the reduction,
  KIR_REDUCED,      // and after it.
} kir_kind;

// Two bits of a node's `loops` are no loops, and keep it from being hoisted.
#define KIR_MAX_LOOPS 62
// The last two are inner loops, which only a KIR_INNER_SUM runs. A stage's `loop_count` leaves them out.
#define KIR_FIRST_INNER_LOOP 60
#define KIR_INNER_LOOPS (UINT64_C(3) << KIR_FIRST_INNER_LOOP)
#define KIR_AFTER_REDUCTION (UINT64_C(1) << 62)
#define KIR_EACH_TIME (UINT64_C(1) << 63)
// Nodes are walked by recursion.
#define KIR_MAX_DEPTH 10000
#define KIR_BIT(loop) (UINT64_C(1) << (loop))

typedef struct kir_node {
  kir_kind kind;
  td_opcode opcode;
  // pred, an integer of 8 to 64 bits, or a float. Memory holds no pred. A float narrower than f32 is only loaded,
  // stored, selected, bitcast, and converted to f32 or from f32 or f64. An s4 or u4 is only loaded, from half a
  // byte, and converted to the integer of 8 bits with its sign.
  td_type type;
  int64_t value;
  kir_buffer *buffer;
  size_t count;
  struct kir_node **operands;
  int64_t *factors;

  kir_stage *stage;
  size_t id;
  uint64_t loops;
  int depth;         // The longest chain of operands.
  int64_t min, max;  // Of an index.
} kir_node;

typedef TD_VECTOR(kir_node *) kir_nodes;

typedef enum kir_loop_kind {
  KIR_PART,  // Loop 0 of the stages of a kernel that has several parts.
  KIR_PARALLEL,
  KIR_REDUCTION,
} kir_loop_kind;

typedef struct kir_loop {
  kir_loop_kind kind;
  int64_t extent;  // At least 2.
} kir_loop;

// With a `combiner`, `start` is neutral and the `term`s may be combined in any order. With KIR_IN_ORDER, `term` is the
// next value, given the present ones, and the reduction loops run in order.
#define KIR_IN_ORDER TD_OPCODE_COUNT
typedef struct kir_accumulator {
  td_opcode combiner;
  kir_node *start, *term;
} kir_accumulator;

typedef struct kir_store {
  kir_buffer *buffer;
  kir_node *index, *value;
  kir_node *guard;  // NULL means always.
} kir_store;

// An array that a sort moves back and forth between two buffers, in both of which each row is dense.
typedef struct kir_moved_array {
  kir_buffer *buffers[2];  // It starts in the first, which is what the comparison loads from.
  int64_t element_bytes;
} kir_moved_array;

// A stable sort of each row. The stage's last two loops stand for the two positions that are compared.
typedef struct kir_sort {
  kir_node *before;  // Whether the first position's element goes before the second's.
  kir_node *row;     // Where the row starts in the buffers below.
  // It either writes the rows' positions in their sorted order, or moves the arrays themselves.
  td_type position_type;
  kir_buffer *positions;
  TD_VECTOR(kir_moved_array) moved;
  // If `before` only compares an integer that it makes from each element: that of the first position. Else NULL.
  kir_node *key;
  bool descends;
  kir_buffer *digit_counts;  // For moving by a key: an s64 for each row, digit, and chunk, and one more for their sum.
} kir_sort;

enum {
  KIR_LOCAL_SORT_LENGTH = 1 << 15,  // The longest row whose positions a CPU finds, in one tile.
  KIR_SORT_CHUNK = 1 << 14,
  KIR_SORT_DIGITS = 256,
};

struct kir_stage {
  td_arena *arena;
  size_t loop_count;
  kir_loop loops[KIR_MAX_LOOPS];  // Outermost first; reduction loops come last.
  TD_VECTOR(kir_accumulator) accumulators;
  TD_VECTOR(kir_store) stores;  // All values are computed before any is stored.
  kir_sort *sort;               // In place of accumulators and stores.
  bool is_ordered;              // Points may store to one place, and load from it, so they run in order.
  // If set, only runs of loop 0 are in order: this says whether a point is in the run of the one before it.
  kir_node *follows;
  kir_node *leap;  // If set, an index: the point also does the work of this many after it in its run.
  // The one reduction loop runs in order, and the stores follow each of its steps. KIR_REDUCED is the value so far.
  bool is_scan;
  bool is_too_large;        // Too many loops, too deep a node, or an index that overflows. The stage means nothing.
  const char *unsupported;  // An op that has no lowering for its type. The stage means nothing.

  kir_nodes live;  // Set by kir_finish: the nodes in use, operands first.
  size_t node_count;
  td_map unique;
};

// Stages that run one after another for each part. Parts are independent.
typedef struct kir_kernel {
  TD_VECTOR(kir_stage *) stages;
  int64_t part_count;
  TD_VECTOR(kir_buffer *) buffers;  // Set by kir_list_buffers: in the order of first use, local ones last.
  size_t argument_count;            // Those that are not local.
} kir_kernel;

// ---- Stages ----

kir_stage *kir_stage_new(td_arena *arena);
// Returns the counter. An extent of 1 adds no loop.
kir_node *kir_add_loop(kir_stage *stage, kir_loop_kind kind, int64_t extent);
// The counter of the inner loop with this extent, which is at least 2.
kir_node *kir_inner_counter(kir_stage *stage, int64_t extent);
// Returns the KIR_REDUCED node.
kir_node *kir_add_accumulator(kir_stage *stage, kir_accumulator accumulator);
// Like a load, a store whose index is not proved to be inside the buffer gets a guard. `guard` may be NULL.
void kir_add_store(kir_stage *stage, kir_buffer *buffer, kir_node *index, kir_node *value, kir_node *guard);
void kir_finish(kir_stage *stage);
void kir_list_buffers(td_arena *arena, kir_kernel *kernel);
// The position in `kernel->buffers`, or their count.
size_t kir_buffer_slot(const kir_kernel *kernel, const kir_buffer *buffer);
void kir_print(td_arena *arena, td_text *text, const kir_kernel *kernel);

// ---- Indices ----

kir_node *kir_index(kir_stage *stage, int64_t value);
// a * factor + b
kir_node *kir_scale_add(kir_node *a, int64_t factor, kir_node *b);
// a * factor + offset
kir_node *kir_scale_offset(kir_node *a, int64_t factor, int64_t offset);
// These two round down.
kir_node *kir_quotient(kir_node *index, int64_t divisor);
kir_node *kir_modulus(kir_node *index, int64_t divisor);
// From a value of type s64.
kir_node *kir_clamp(kir_node *value, int64_t max);
kir_node *kir_in_range(kir_node *index, int64_t limit);
// The factor of a loop's own counter.
int64_t kir_factor(const kir_node *index, size_t loop);
// Whether the index moves with each of the loops by its factor alone.
bool kir_is_linear_in(const kir_node *index, uint64_t loops);
static inline bool kir_is_linear(const kir_node *index, size_t loop) {
  return kir_is_linear_in(index, KIR_BIT(loop));
}

// ---- Values ----

// The one node of the stage with these fields, up to `factors`.
kir_node *kir_intern(kir_stage *stage, kir_node fields);
kir_node *kir_integer(kir_stage *stage, td_type type, int64_t value);
kir_node *kir_real(kir_stage *stage, td_type type, double value);
// A constant of the type of `like`.
kir_node *kir_like(const kir_node *like, double value);
kir_node *kir_bits_like(const kir_node *like, uint64_t bits);
// Zero outside the buffer: generated code cannot leave its buffers, whatever the index.
kir_node *kir_load(kir_buffer *buffer, td_type type, kir_node *index);
// A load of what this stage stores.
kir_node *kir_reload(kir_buffer *buffer, td_type type, kir_node *index);
kir_node *kir_accumulator_value(kir_stage *stage, size_t number, td_type type);

// These mean what the HLO op does, except that the machine's rules hold at the edges: integer division must not
// overflow or be by zero, and an oversized shift or a conversion out of range may only be selected away.
kir_node *kir_unary(td_opcode opcode, kir_node *a);
kir_node *kir_binary(td_opcode opcode, kir_node *a, kir_node *b);
kir_node *kir_compare(kir_node *a, td_direction direction, kir_node *b);
kir_node *kir_select(kir_node *condition, kir_node *a, kir_node *b);
kir_node *kir_fma(kir_node *a, kir_node *b, kir_node *c);
// A multiplication, which tensor cores may do on the first 11 bits of each f32 if it `allows_tf32`.
kir_node *kir_product_term(kir_node *a, kir_node *b, bool allows_tf32);
kir_node *kir_inner_sum(kir_node *counter, kir_node *term);
kir_node *kir_convert(td_type type, kir_node *a);
kir_node *kir_bitcast(td_type type, kir_node *a);

#define kir_add(a, b) kir_binary(TD_OP_ADD, a, b)
#define kir_sub(a, b) kir_binary(TD_OP_SUBTRACT, a, b)
#define kir_mul(a, b) kir_binary(TD_OP_MULTIPLY, a, b)
#define kir_div(a, b) kir_binary(TD_OP_DIVIDE, a, b)
#define kir_and(a, b) kir_binary(TD_OP_AND, a, b)
#define kir_or(a, b) kir_binary(TD_OP_OR, a, b)
#define kir_min(a, b) kir_binary(TD_OP_MINIMUM, a, b)
#define kir_max(a, b) kir_binary(TD_OP_MAXIMUM, a, b)
#define kir_abs(a) kir_unary(TD_OP_ABS, a)
#define kir_negate(a) kir_unary(TD_OP_NEGATE, a)
kir_node *kir_shift_left(kir_node *a, int count);
// Arithmetic for a signed type.
kir_node *kir_shift_right(kir_node *a, int count);
// Compares with a constant.
kir_node *kir_is(kir_node *a, td_direction direction, double b);
kir_node *kir_is_nan(kir_node *a);
kir_node *kir_copy_sign(kir_node *magnitude, kir_node *sign);

static inline bool kir_applies(const kir_node *node, td_opcode opcode) {
  return node->kind == KIR_APPLY && node->opcode == opcode;
}

static inline bool kir_allows_tf32(const kir_node *term) {
  return kir_applies(term, TD_OP_MULTIPLY) && term->value;
}

static inline bool kir_is_narrow_float(td_type type) {
  return td_type_is(type, TD_CLASS_FLOAT) && td_type_of(type)->bits < 32;
}

// The unsigned integer that fills the same bytes.
static inline td_type kir_word_type(td_type type) {
  return td_type_with(TD_CLASS_UNSIGNED, 8 * td_type_of(type)->bytes);
}

static inline int64_t kir_element_count(const kir_buffer *buffer, td_type type) {
  return td_type_is_packed(type) ? 2 * buffer->bytes : buffer->bytes / (int64_t)td_type_size(type);
}

static inline int64_t kir_ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

static inline int64_t kir_gcd(int64_t a, int64_t b) {
  return b ? kir_gcd(b, a % b) : a;
}

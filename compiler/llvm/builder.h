// A kernel's function as it is being emitted, and short ways to write LLVM IR into it.
#pragma once

#include <llvm-c/Core.h>

#include "compiler/kernel/legalize.h"

typedef LLVMValueRef ll_value;

typedef struct ll_function {
  td_arena *arena;
  struct ll_job *job;
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMBuilderRef builder;
  ll_value function;
  const kir_kernel *kernel;
  ll_value *buffers;  // By slot.
  ll_value scratch;   // Fast memory for a stage's own use.

  // What the target decides.
  const td_target *target;
  td_type index_type;    // Of counters and scalar indices: s64, or s32 if that holds them all.
  int buffer_alignment;  // Beyond that of the elements. The vector loop then starts at a multiple of its lanes.
  bool loads_spans;      // Lanes a few elements apart are picked from one wider access.
  // The conversions of narrow floats that it has. Their codes are integers.
  ll_value (*convert_narrow)(struct ll_function *f, td_type to, td_type from, ll_value value);
  // If it has them: sums, differences, products and extremes of such floats.
  ll_value (*narrow_arithmetic)(struct ll_function *f, td_opcode opcode, td_type type, ll_value a, ll_value b);
  // The transcendental functions and the remainder, on f32 or f64.
  ll_value (*math)(struct ll_function *f, td_opcode opcode, td_type type, ll_value *operands);
  // If set, takes the place of a division of f32.
  ll_value (*divide)(struct ll_function *f, ll_value a, ll_value b);
  // If set, the maximum or minimum of two floats that are not constants.
  ll_value (*extreme)(struct ll_function *f, td_opcode opcode, td_type type, ll_value a, ll_value b);
  // If set, takes the place of llvm.masked.load unless it returns NULL.
  ll_value (*masked_load)(struct ll_function *f, td_type type, ll_value address, ll_value mask);
} ll_function;

// Sets `f->kernel` to a copy with legalized stages.
void ll_set_kernel(ll_function *f, const kir_kernel *kernel);

// One lane means a scalar. An s4 or u4 is held extended to a byte, in registers and in scratch memory.
LLVMTypeRef ll_type(ll_function *f, td_type type, int lanes);
LLVMTypeRef ll_vector_of(LLVMTypeRef element, int lanes);
int ll_lanes(ll_value value);
ll_value ll_splat(ll_function *f, ll_value value, int lanes);
ll_value ll_index(ll_function *f, int64_t value);
// Constants of the type of `like`.
ll_value ll_integer_like(ll_function *f, ll_value like, int64_t value);
ll_value ll_real_like(ll_function *f, ll_value like, double value);
// {0, step, 2 * step, ...}
ll_value ll_ramp(ll_function *f, td_type type, int lanes, int64_t step);
// The lanes below `count`, which is an index that fits in 32 bits.
ll_value ll_lanes_below(ll_function *f, int lanes, ll_value count);
// Lane i is lane `first + i * step` of a.
ll_value ll_pick_lanes(ll_function *f, ll_value a, int lanes, int first, int step);
// Lane i is lane picks[i] of a and b in a row.
ll_value ll_shuffle(ll_function *f, ll_value a, ll_value b, int lanes, const int *picks);
// The lanes of `a`, and then those of `b`, which has as many. Any further lanes repeat the last.
ll_value ll_join_lanes(ll_function *f, ll_value a, ll_value b, int lanes);
// Transposes as many vectors as each has lanes.
void ll_transpose(ll_function *f, ll_value *rows);

// `overloads` are the types in the intrinsic's name.
ll_value ll_intrinsic(ll_function *f, const char *name, size_t overload_count, LLVMTypeRef *overloads, size_t count,
                      ll_value *arguments);
// An intrinsic whose name has only the type of its first argument.
#define LL_CALL(f, name, ...) ll_call_on(f, name, TD_COUNT(((ll_value[]){__VA_ARGS__})), (ll_value[]){__VA_ARGS__})
ll_value ll_call_on(ll_function *f, const char *name, size_t count, ll_value *arguments);

// A function whose arguments and result have one type.
ll_value ll_call_by_name(ll_function *f, const char *name, size_t count, ll_value *arguments);
// What C calls the function for doubles.
const char *ll_math_name(td_opcode opcode);

// On indices: a * factor + b, and min(a, b).
ll_value ll_scale_add(ll_function *f, ll_value a, int64_t factor, ll_value b);
ll_value ll_offset(ll_function *f, ll_value a, int64_t offset);
ll_value ll_min(ll_function *f, ll_value a, ll_value b);
ll_value ll_less(ll_function *f, ll_value a, ll_value b);

// The address of element `index`. It may lie outside the array.
ll_value ll_address(ll_function *f, td_type type, ll_value array, ll_value index);
// These return the instruction. `mask` may be NULL. Lanes that it leaves out are not touched, and load as zero.
ll_value ll_load(ll_function *f, td_type type, int lanes, ll_value address, ll_value mask);
ll_value ll_store(ll_function *f, td_type type, ll_value value, ll_value address, ll_value mask);

// Into the second-level cache. The address may be any.
void ll_prefetch(ll_function *f, ll_value address);
// The same, into the first level.
void ll_prefetch_near(ll_function *f, ll_value address);
// The address of a read-only copy, aligned to 8.
ll_value ll_constant_bytes(ll_function *f, td_bytes bytes);

void ll_add_attribute(ll_function *f, ll_value function, LLVMAttributeIndex position, const char *name);

// A loop or a conditional block. `carried` are values that it may replace; they are updated in place.
typedef struct ll_region {
  LLVMBasicBlockRef before, other;
  ll_value counter;
  size_t count;
  ll_value *carried, *kept;
} ll_region;

// The body runs at least once.
ll_region ll_begin_loop(ll_function *f, ll_value first, ll_value *carried, size_t count);
void ll_end_loop(ll_function *f, ll_region *loop, int64_t step, ll_value end);
// Goes on with `next` if `condition` holds.
void ll_end_loop_if(ll_function *f, ll_region *loop, ll_value next, ll_value condition);
ll_region ll_begin_if(ll_function *f, ll_value condition, ll_value *carried, size_t count);
void ll_end_if(ll_function *f, ll_region *block);

static inline int ll_power_of_two_above(int64_t count) {
  return count <= 1 ? 1 : 1 << (64 - __builtin_clzll((uint64_t)count - 1));
}

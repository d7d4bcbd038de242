// Inner loops that depend on no shape, so that all of a program's kernels share one copy of each.
#pragma once

#include "compiler/llvm/module.h"

// Sums of products in `rows` by `vectors` registers.
typedef struct cpu_registers {
  td_type type;
  // If more than 1, each factor is a u32 that holds so many: two bf16 for sums in f32; two s16 or four s8 for integers.
  int steps_per_word;
  int lanes, rows, vectors;
  bool unpacks;        // Takes pairs of bf16 apart, and does not use their instruction.
  bool has_spare_row;  // One more row sums the bias, which is then taken off the others.
  bool sums_bias;      // Does only that, and reads no A.
  // If not 0, the steps of B are neighbours, and each prefetches so many lines from a stream.
  int streamed_lines;
} cpu_registers;

static inline td_type cpu_factor_type(const cpu_registers *r) {
  return r->steps_per_word > 1 ? TD_U32 : r->type;
}

// The instruction for bf16 takes subnormal factors and sums for zero.
static inline bool cpu_may_flush(const cpu_registers *r) {
  return r->steps_per_word == 2 && r->type == TD_F32;
}

// The instruction for bytes takes one factor as unsigned. So A gets 128 added, which gives each column a bias.
static inline bool cpu_is_biased(const cpu_registers *r) {
  return r->steps_per_word == 4;
}

static inline size_t cpu_total_count(const cpu_registers *r) {
  return (size_t)(r->rows + r->has_spare_row) * (size_t)r->vectors;
}

ll_value *cpu_zero_totals(ll_function *f, const cpu_registers *r);
// Adds the product of the scalar `a` with each vector of `b` to one row of the totals. Rows come in order.
void cpu_multiply_row(ll_function *f, const cpu_registers *r, int row, ll_value a, const ll_value *b, ll_value *totals);
// Rows of `sums` are `stride` elements apart. What they hold is added if `block` is not 0.
void cpu_store_totals(ll_function *f, const cpu_registers *r, ll_value *totals, ll_value sums, ll_value stride,
                      ll_value block);

// Sums A[row, step] * B[step, column], and stores as above. A[row, step] is at rows[row] + a_offset + offsets[step].
// Offsets and strides count elements, and `offsets` holds s64. `wanted` has an address for each step, to prefetch.
// With `streamed_lines`, it is the stream's start instead, and `b_stride` is the bytes by which that moves at each
// step.
typedef struct cpu_multiplication {
  ll_value rows, a_offset, offsets, step_count, b, b_stride, sums, sums_stride, block, wanted;
} cpu_multiplication;
void cpu_call_multiply(ll_function *f, const cpu_registers *r, cpu_multiplication m);

// Lowers the u16 at `least` to just under the least magnitude, times 2, of the bf16 other than zero in `count` words.
void cpu_call_find_least(ll_function *f, ll_value words, ll_value count, ll_value least);
// From two such numbers: whether a factor, or a sum of products, may be subnormal.
ll_value cpu_may_underflow(ll_function *f, ll_value least_a, ll_value least_b);

// to[column, row] = from[row, column], for `lanes` rows and for `columns` columns, or `lanes` if that is more.
void cpu_call_transpose(ll_function *f, td_type type, int lanes, ll_value from, int64_t from_stride, ll_value to,
                        int64_t to_stride, ll_value columns);

#include "compiler/cpu/routines.h"

#include <string.h>

#include "compiler/llvm/scope.h"

ll_value *cpu_zero_totals(ll_function *f, const cpu_registers *r) {
  ll_value *totals = TD_NEW(f->arena, ll_value, cpu_total_count(r));
  for (size_t i = 0; i < cpu_total_count(r); i++) totals[i] = LLVMConstNull(ll_type(f, r->type, r->lanes));
  return totals;
}

static ll_value add_pair_products(ll_function *f, const cpu_registers *r, ll_value a, ll_value b, ll_value total) {
  for (int shift = 0; r->unpacks && shift <= 16; shift += 16) {
    ll_value factors[] = {a, b};
    for (int i = 0; i < 2; i++) {
      ll_value bits = LLVMBuildShl(f->builder, factors[i], ll_integer_like(f, a, shift), "");
      bits = LLVMBuildAnd(f->builder, bits, ll_integer_like(f, a, 0xffff0000), "");
      factors[i] = LLVMBuildBitCast(f->builder, bits, LLVMTypeOf(total), "");
    }
    total = LL_CALL(f, "llvm.fmuladd", factors[0], factors[1], total);
  }
  if (r->unpacks) return total;
  LLVMTypeRef half = r->type == TD_F32 ? LLVMBFloatTypeInContext(f->context) : ll_type(f, TD_S16, 1);
  a = LLVMBuildBitCast(f->builder, a, ll_vector_of(half, 2 * r->lanes), "");
  b = LLVMBuildBitCast(f->builder, b, ll_vector_of(half, 2 * r->lanes), "");
  if (r->type == TD_F32)
    return ll_intrinsic(f, "llvm.x86.avx512bf16.dpbf16ps.512", 0, NULL, 3, (ll_value[]){total, a, b});
  // LLVM joins this and the addition into one instruction where there is VNNI.
  const char *name = r->lanes == 16  ? "llvm.x86.avx512.pmaddw.d.512"
                     : r->lanes == 8 ? "llvm.x86.avx2.pmadd.wd"
                                     : "llvm.x86.sse2.pmadd.wd";
  return ll_binary(f, TD_OP_ADD, r->type, ll_intrinsic(f, name, 0, NULL, 2, (ll_value[]){a, b}), total);
}

void cpu_multiply_row(ll_function *f, const cpu_registers *r, int row, ll_value a, const ll_value *b,
                      ll_value *totals) {
  if (row == 0 && r->has_spare_row) cpu_multiply_row(f, r, r->rows, LLVMConstNull(LLVMTypeOf(a)), b, totals);
  totals += row * r->vectors;
  a = ll_splat(f, a, r->lanes);
  if (cpu_is_biased(r)) a = LLVMBuildXor(f->builder, a, ll_integer_like(f, a, 0x80808080), "");
  for (int v = 0; v < r->vectors; v++) {
    if (r->steps_per_word == 4) {
      const char *name = r->lanes == 16 ? "llvm.x86.avx512.vpdpbusd.512" : "llvm.x86.avx512.vpdpbusd.256";
      totals[v] = ll_intrinsic(f, name, 0, NULL, 3, (ll_value[]){totals[v], a, b[v]});
    } else if (r->steps_per_word == 2) {
      totals[v] = add_pair_products(f, r, a, b[v], totals[v]);
    } else if (td_type_is(r->type, TD_CLASS_FLOAT)) {
      totals[v] = LL_CALL(f, "llvm.fmuladd", a, b[v], totals[v]);
    } else {
      totals[v] = ll_binary(f, TD_OP_ADD, r->type, ll_binary(f, TD_OP_MULTIPLY, r->type, a, b[v]), totals[v]);
    }
  }
}

void cpu_store_totals(ll_function *f, const cpu_registers *r, ll_value *totals, ll_value sums, ll_value stride,
                      ll_value block) {
  size_t count = (size_t)r->rows * (size_t)r->vectors;
  for (size_t i = 0; i < count && r->has_spare_row; i++)
    totals[i] = ll_binary(f, TD_OP_SUBTRACT, r->type, totals[i], totals[count + i % (size_t)r->vectors]);
  ll_value *places = TD_NEW(f->arena, ll_value, count);
  for (size_t i = 0; i < count; i++) {
    int vector = (int)i % r->vectors;
    if (i && !vector) sums = ll_address(f, r->type, sums, stride);
    places[i] = ll_address(f, r->type, sums, ll_index(f, vector * r->lanes));
  }
  if (!LLVMIsNull(block)) {
    ll_region later = ll_begin_if(f, ll_less(f, ll_index(f, 0), block), totals, count);
    for (size_t i = 0; i < count; i++)
      totals[i] = ll_binary(f, TD_OP_ADD, r->type, totals[i], ll_load(f, r->type, r->lanes, places[i], NULL));
    ll_end_if(f, &later);
  }
  for (size_t i = 0; i < count; i++) ll_store(f, r->type, totals[i], places[i], NULL);
}

static void emit_multiply(ll_function *f, const void *detail, const ll_value *p) {
  const cpu_registers *r = detail;
  cpu_multiplication m = {p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9]};
  td_type factor = cpu_factor_type(r);
  LLVMTypeRef pointer = LLVMTypeOf(m.rows);
  ll_value *rows = TD_NEW(f->arena, ll_value, (size_t)r->rows), *b = TD_NEW(f->arena, ll_value, (size_t)r->vectors);
  for (int i = 0; i < r->rows; i++) {
    ll_value row = LLVMBuildLoad2(f->builder, pointer, ll_address(f, TD_S64, m.rows, ll_index(f, i)), "");
    rows[i] = ll_address(f, factor, row, m.a_offset);
  }
  size_t count = cpu_total_count(r);
  ll_value *carried = memcpy(TD_NEW(f->arena, ll_value, count + 2), cpu_zero_totals(f, r), count * sizeof(ll_value));
  carried[count] = m.b;
  carried[count + 1] = m.wanted;
  ll_region steps = ll_begin_loop(f, ll_index(f, 0), carried, count + 1 + (r->streamed_lines > 0));
  ll_value offset = ll_load(f, TD_S64, 1, ll_address(f, TD_S64, m.offsets, steps.counter), NULL);
  for (int i = 0; i < r->streamed_lines; i++)
    ll_prefetch(f, ll_address(f, TD_U8, carried[count + 1], ll_index(f, 64 * i)));
  if (!r->streamed_lines)
    ll_prefetch(f, LLVMBuildLoad2(f->builder, pointer, ll_address(f, TD_S64, m.wanted, steps.counter), ""));
  for (int v = 0; v < r->vectors; v++)
    b[v] = ll_load(f, factor, r->lanes, ll_address(f, factor, carried[count], ll_index(f, v * r->lanes)), NULL);
  for (int i = 0; i < r->rows; i++) {
    ll_value a = r->sums_bias ? LLVMConstNull(ll_type(f, factor, 1))
                              : ll_load(f, factor, 1, ll_address(f, factor, rows[i], offset), NULL);
    cpu_multiply_row(f, r, i, a, b, carried);
  }
  carried[count] =
      ll_address(f, factor, carried[count], r->streamed_lines ? ll_index(f, r->lanes * r->vectors) : m.b_stride);
  if (r->streamed_lines) carried[count + 1] = ll_address(f, TD_U8, carried[count + 1], m.b_stride);
  ll_end_loop(f, &steps, 1, m.step_count);
  cpu_store_totals(f, r, carried, m.sums, m.sums_stride, m.block);
}

void cpu_call_multiply(ll_function *f, const cpu_registers *r, cpu_multiplication m) {
  const char *name =
      td_arena_printf(f->arena, "multiply_%s_by%d%s_%dx%dx%d_%d", td_type_name(r->type), r->steps_per_word,
                      r->unpacks     ? "_unpacked"
                      : r->sums_bias ? "_bias"
                                     : "",
                      r->rows, r->vectors, r->lanes, r->streamed_lines);
  ll_call_routine(f, (ll_routine){name, "pipipipiip", r, emit_multiply},
                  (ll_value[]){m.rows, m.a_offset, m.offsets, m.step_count, m.b, m.b_stride, m.sums, m.sums_stride,
                               m.block, m.wanted});
}

static void emit_find_least(ll_function *f, const void *detail, const ll_value *p) {
  enum { LANES = 16 };
  (void)detail;
  ll_value words = p[0], count = p[1], place = p[2];
  ll_value least = ll_splat(f, ll_load(f, TD_U16, 1, place, NULL), 2 * LANES);
  ll_region vectors = ll_begin_loop(f, ll_index(f, 0), &least, 1);
  ll_value mask = ll_lanes_below(f, LANES, LLVMBuildSub(f->builder, count, vectors.counter, ""));
  ll_value codes = ll_load(f, TD_U32, LANES, ll_address(f, TD_U32, words, vectors.counter), mask);
  codes = LLVMBuildBitCast(f->builder, codes, LLVMTypeOf(least), "");
  // Doubling drops the sign, and taking 1 away makes zero the largest.
  least = LL_CALL(f, "llvm.umin", least, ll_scale_add(f, codes, 2, ll_integer_like(f, codes, -1)));
  ll_end_loop(f, &vectors, LANES, count);
  ll_store(f, TD_U16, LL_CALL(f, "llvm.vector.reduce.umin", least), place, NULL);
}

void cpu_call_find_least(ll_function *f, ll_value words, ll_value count, ll_value least) {
  ll_call_routine(f, (ll_routine){"find_least_bf16", "pip", NULL, emit_find_least}, (ll_value[]){words, count, least});
}

ll_value cpu_may_underflow(ll_function *f, ll_value least_a, ll_value least_b) {
  // With biased exponents that add up to this, every product is a multiple of the least normal number.
  enum { SAFE_EXPONENTS = 2 * (127 + 7) - 126 };
  LLVMBuilderRef b = f->builder;
  ll_value eight = ll_integer_like(f, least_a, 8), x = LLVMBuildLShr(b, least_a, eight, ""),
           y = LLVMBuildLShr(b, least_b, eight, "");
  ll_value is_subnormal = LLVMBuildIsNull(b, LL_CALL(f, "llvm.umin", x, y), "");
  return LLVMBuildOr(b, is_subnormal, ll_less(f, LLVMBuildAdd(b, x, y, ""), ll_integer_like(f, x, SAFE_EXPONENTS)), "");
}

typedef struct square {
  td_type type;
  int lanes;
} square;

static void emit_transpose(ll_function *f, const void *detail, const ll_value *p) {
  const square *q = detail;
  ll_value from = p[0], from_stride = p[1], to = p[2], to_stride = p[3], columns = p[4];
  ll_value *rows = TD_NEW(f->arena, ll_value, (size_t)q->lanes);
  ll_value last = LL_CALL(f, "llvm.smax", ll_offset(f, columns, -q->lanes), ll_index(f, 0));
  ll_region squares = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_value column = ll_min(f, squares.counter, last);
  from = ll_address(f, q->type, from, column);
  to = ll_address(f, q->type, to, LLVMBuildMul(f->builder, column, to_stride, ""));
  for (int i = 0; i < q->lanes; i++, from = ll_address(f, q->type, from, from_stride))
    rows[i] = ll_load(f, q->type, q->lanes, from, NULL);
  ll_transpose(f, rows);
  for (int i = 0; i < q->lanes; i++, to = ll_address(f, q->type, to, to_stride))
    ll_store(f, q->type, rows[i], to, NULL);
  ll_end_loop(f, &squares, q->lanes, columns);
}

void cpu_call_transpose(ll_function *f, td_type type, int lanes, ll_value from, int64_t from_stride, ll_value to,
                        int64_t to_stride, ll_value columns) {
  square q = {td_type_with(TD_CLASS_UNSIGNED, td_type_of(type)->bits), lanes};
  const char *name = td_arena_printf(f->arena, "transpose_%s_%d", td_type_name(q.type), lanes);
  ll_call_routine(f, (ll_routine){name, "pipii", TD_COPY(f->arena, square, &q, 1), emit_transpose},
                  (ll_value[]){from, ll_index(f, from_stride), to, ll_index(f, to_stride), columns});
}

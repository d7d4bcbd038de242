#include "tests/simulator/ptx/operations.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

#include "core/base/types.h"

typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef float f32;
typedef double f64;
typedef uint64_t pred;

typedef union {
  u32 bits;
  f32 value;
} f32_bits;
typedef union {
  u64 bits;
  f64 value;
} f64_bits;

#define READ_u16(bits) ((u16)(bits))
#define READ_u32(bits) ((u32)(bits))
#define READ_u64(bits) (bits)
#define READ_s16(bits) ((s16)(bits))
#define READ_s32(bits) ((s32)(bits))
#define READ_s64(bits) ((s64)(bits))
#define READ_pred(bits) ((bits) & 1)
#define READ_f32(bits) ((f32_bits){(u32)(bits)}.value)
#define READ_f64(bits) ((f64_bits){bits}.value)

// Single-precision hardware makes only this NaN, whatever the sign and payload of its operands.
static inline u64 bits_f32(f32 value) {
  return isnan(value) ? 0x7FFFFFFF : (f32_bits){.value = value}.bits;
}

static inline u64 bits_f64(f64 value) {
  return (f64_bits){.value = value}.bits;
}

static inline f64 minimum(f64 a, f64 b) {
  return isnan(b) || a < b || (a == b && bits_f64(a) >> 63) ? a : b;
}

static inline f64 maximum(f64 a, f64 b) {
  return isnan(b) || a > b || (a == b && bits_f64(b) >> 63) ? a : b;
}

static inline u64 shift_left(u64 value, u32 count) {
  return count > 63 ? 0 : value << count;
}

static inline u64 shift_right(u64 value, u32 count) {
  return count > 63 ? 0 : value >> count;
}

static inline u64 extract_field(u64 value, u32 start, u32 length, u32 width, bool is_signed) {
  start &= 255;
  length &= 255;
  u64 inside = shift_left(1, start >= width ? 0 : TD_MIN(length, width - start)) - 1;
  bool negative = is_signed && length && (value >> TD_MIN(start + length - 1, width - 1) & 1);
  return (shift_right(value, start) & inside) | (negative ? ~inside : 0);
}

static inline u64 insert_field(u64 field, u64 base, u32 start, u32 length) {
  u64 inside = shift_left(shift_left(1, length & 255) - 1, start & 255);
  return (base & ~inside) | (shift_left(field, start & 255) & inside);
}

static inline u64 permuted_byte(u64 bytes, u64 selector) {
  u64 byte = bytes >> (selector & 7) * 8 & 255;
  return selector & 8 ? (byte >> 7) * 255 : byte;
}

static inline u64 permute(u64 bytes, u64 selectors) {
  return permuted_byte(bytes, selectors) | permuted_byte(bytes, selectors >> 4) << 8 |
         permuted_byte(bytes, selectors >> 8) << 16 | permuted_byte(bytes, selectors >> 12) << 24;
}

static u64 reverse_bits(u64 value, int width) {
  u64 reversed = 0;
  for (int i = 0; i < width; i++) reversed = reversed << 1 | (value >> i & 1);
  return reversed;
}

static inline u64 to_integer(f64 value, s64 lowest, u64 highest, u64 for_nan) {
  if (isnan(value)) return for_nan;
  if (value <= (f64)lowest) return lowest;
  if (value >= (f64)highest) return highest;
  return value < 0 ? (u64)(s64)value : (u64)value;
}

static u64 to_half(td_type type, f64 value) {
  return isnan(value) ? 0x7FFF : td_float_encode(type, value);
}

// The product is exact in f64. The sum is rounded twice, which is harmless for the forms that we generate: those that
// multiply by one or add zero.
static u64 half_fma(td_type type, u16 a, u16 b, u16 c) {
  return to_half(type, td_float_decode(type, a) * td_float_decode(type, b) + td_float_decode(type, c));
}

static u64 half_extreme(td_type type, f64 (*choose)(f64, f64), u16 a, u16 b) {
  f64 x = td_float_decode(type, a), y = td_float_decode(type, b);
  return to_half(type, isunordered(x, y) ? NAN : choose(x, y));
}

static u64 widen_e4m3(uint8_t code) {
  return to_half(TD_F16, td_float_decode(TD_F8E4M3FN, code));
}

// What PTX leaves unspecified, such as a quotient by zero.
#define UNSPECIFIED (UINT64_C(0x0101010101010101) * SIM_POISON)
#define WIDTH(value) (8 * (u32)sizeof(value))

// X(how, identifier, name, type, sources, result). In `result`, a, b and c are the sources as `type`, and A, B, C and D
// their bits. ALL computes every lane and keeps the active ones, which vectorizes; EACH visits only those.
// clang-format off
#define ORDER(X, T)                                     \
  X(ALL, eq_##T, "setp.eq." #T, T, 2, a == b)           \
  X(ALL, ne_##T, "setp.ne." #T, T, 2, a < b || a > b)   \
  X(ALL, lt_##T, "setp.lt." #T, T, 2, a < b)            \
  X(ALL, le_##T, "setp.le." #T, T, 2, a <= b)           \
  X(ALL, gt_##T, "setp.gt." #T, T, 2, a > b)            \
  X(ALL, ge_##T, "setp.ge." #T, T, 2, a >= b)           \
  X(ALL, selp_##T, "selp." #T, T, 3, C & 1 ? A : B)

#define INTEGER(X, T, Wide)                                                                \
  ORDER(X, T)                                                                              \
  X(ALL, add_##T, "add." #T, T, 2, A + B)                                                  \
  X(ALL, sub_##T, "sub." #T, T, 2, A - B)                                                  \
  X(ALL, mul_##T, "mul.lo." #T, T, 2, A * B)                                               \
  X(ALL, mad_##T, "mad.lo." #T, T, 3, A * B + C)                                           \
  X(ALL, high_##T, "mul.hi." #T, T, 2, (Wide)a * b >> WIDTH(a))                            \
  X(ALL, min_##T, "min." #T, T, 2, TD_MIN(a, b))                                           \
  X(ALL, max_##T, "max." #T, T, 2, TD_MAX(a, b))

#define LOGIC(X, T)                                     \
  X(ALL, and_##T, "and." #T, T, 2, A & B)               \
  X(ALL, or_##T, "or." #T, T, 2, A | B)                 \
  X(ALL, xor_##T, "xor." #T, T, 2, A ^ B)               \
  X(ALL, not_##T, "not." #T, T, 1, ~A)

#define UNSIGNED(X, T, Wide)                                                               \
  INTEGER(X, T, Wide)                                                                      \
  LOGIC(X, T)                                                                              \
  X(ALL, lo_##T, "setp.lo." #T, T, 2, a < b)                                               \
  X(ALL, ls_##T, "setp.ls." #T, T, 2, a <= b)                                              \
  X(ALL, hi_##T, "setp.hi." #T, T, 2, a > b)                                               \
  X(ALL, hs_##T, "setp.hs." #T, T, 2, a >= b)                                              \
  X(ALL, shl_##T, "shl." #T, T, 2, shift_left(a, B))                                       \
  X(ALL, shr_##T, "shr." #T, T, 2, shift_right(a, B))                                      \
  X(EACH, div_##T, "div." #T, T, 2, b ? (u64)(a / b) : UNSPECIFIED)                        \
  X(EACH, rem_##T, "rem." #T, T, 2, b ? (u64)(a % b) : UNSPECIFIED)

#define SIGNED(X, T, Wide)                                                                 \
  INTEGER(X, T, Wide)                                                                      \
  X(ALL, neg_##T, "neg." #T, T, 1, -A)                                                     \
  X(ALL, abs_##T, "abs." #T, T, 1, a < 0 ? -A : A)                                         \
  X(ALL, shr_##T, "shr." #T, T, 2, (s64)a >> TD_MIN((u32)B, 63))                           \
  X(EACH, div_##T, "div." #T, T, 2, !b ? UNSPECIFIED : b == -1 ? -A : (u64)(a / b))        \
  X(EACH, rem_##T, "rem." #T, T, 2, !b ? UNSPECIFIED : b == -1 ? 0 : (u64)(a % b))

#define PAIR(how, T) ((how((T)A, (T)B) & 0xFFFF) | (u32)how((T)(A >> 16), (T)(B >> 16)) << 16)
#define SUM(a, b) ((a) + (b))
#define PACKED(X, T)                                                                       \
  X(ALL, add_##T##x2, "add." #T "x2", T, 2, PAIR(SUM, T))                                  \
  X(ALL, min_##T##x2, "min." #T "x2", T, 2, PAIR(TD_MIN, T))                               \
  X(ALL, max_##T##x2, "max." #T "x2", T, 2, PAIR(TD_MAX, T))

#define WIDENING(X, T)                                                                     \
  X(ALL, wide_##T, "mul.wide." #T, T, 2, (u64)a * (u64)b)                                  \
  X(ALL, mad_wide_##T, "mad.wide." #T, T, 3, (u64)a * (u64)b + C)

#define WORD(X, T, Signed)                                                                              \
  X(ALL, bfe_##T, "bfe." #T, T, 3, extract_field(A, B, C, WIDTH(a), false))                             \
  X(ALL, bfe_##Signed, "bfe." #Signed, T, 3, extract_field(A, B, C, WIDTH(a), true))                    \
  X(ALL, bfi_##T, "bfi." #T, T, 4, insert_field(A, B, C, D))                                            \
  X(EACH, popc_##T, "popc." #T, T, 1, __builtin_popcountll(a))                                          \
  X(EACH, clz_##T, "clz." #T, T, 1, a ? __builtin_clzll(a) - (64 - WIDTH(a)) : WIDTH(a))                \
  X(EACH, brev_##T, "brev." #T, T, 1, reverse_bits(a, WIDTH(a)))                                        \
  X(ALL, carry_##T, "Carry." #T, T, 3, (T)(a + b) < a || (T)(a + b + c) < c)                            \
  X(ALL, borrow_##T, "Borrow." #T, T, 3, a < b || (T)(a - b) < c)

// Approximate instructions are computed exactly.
#define FLOAT(X, T, suffix)                                                                \
  ORDER(X, T)                                                                              \
  X(ALL, equ_##T, "setp.equ." #T, T, 2, !(a < b || a > b))                                 \
  X(ALL, neu_##T, "setp.neu." #T, T, 2, a != b)                                            \
  X(ALL, ltu_##T, "setp.ltu." #T, T, 2, !(a >= b))                                         \
  X(ALL, leu_##T, "setp.leu." #T, T, 2, !(a > b))                                          \
  X(ALL, gtu_##T, "setp.gtu." #T, T, 2, !(a <= b))                                         \
  X(ALL, geu_##T, "setp.geu." #T, T, 2, !(a < b))                                          \
  X(ALL, num_##T, "setp.num." #T, T, 2, !isunordered(a, b))                                \
  X(ALL, nan_##T, "setp.nan." #T, T, 2, isunordered(a, b))                                 \
  X(ALL, add_##T, "add." #T, T, 2, bits_##T(a + b))                                        \
  X(ALL, sub_##T, "sub." #T, T, 2, bits_##T(a - b))                                        \
  X(ALL, mul_##T, "mul." #T, T, 2, bits_##T(a * b))                                        \
  X(ALL, div_##T, "div." #T, T, 2, bits_##T(a / b))                                        \
  X(ALL, fma_##T, "fma." #T, T, 3, bits_##T(fma##suffix(a, b, c)))                         \
  X(ALL, rcp_##T, "rcp." #T, T, 1, bits_##T(1 / a))                                        \
  X(ALL, sqrt_##T, "sqrt." #T, T, 1, bits_##T(sqrt##suffix(a)))                            \
  X(ALL, rsqrt_##T, "rsqrt." #T, T, 1, bits_##T(1 / sqrt((f64)a)))                         \
  X(ALL, neg_##T, "neg." #T, T, 1, bits_##T(-a))                                           \
  X(ALL, abs_##T, "abs." #T, T, 1, bits_##T(isnan(a) ? a : fabs##suffix(a)))               \
  X(ALL, min_##T, "min." #T, T, 2, bits_##T(minimum(a, b)))                                \
  X(ALL, max_##T, "max." #T, T, 2, bits_##T(maximum(a, b)))                                \
  X(ALL, saturate_##T, "Saturate." #T, T, 1, bits_##T(a > 0 ? TD_MIN(a, 1) : 0))           \
  X(ALL, rni_##T, "Round.rni." #T, T, 1, bits_##T(nearbyint##suffix(a)))                   \
  X(ALL, rzi_##T, "Round.rzi." #T, T, 1, bits_##T(trunc##suffix(a)))                       \
  X(ALL, rmi_##T, "Round.rmi." #T, T, 1, bits_##T(floor##suffix(a)))                       \
  X(ALL, rpi_##T, "Round.rpi." #T, T, 1, bits_##T(ceil##suffix(a)))                        \
  X(ALL, signed_##T, "FromSigned." #T, s64, 1, bits_##T((T)a))                             \
  X(ALL, unsigned_##T, "FromUnsigned." #T, u64, 1, bits_##T((T)a))

#define BOTH_HALVES(how) (how(A >> 16, B >> 16, C >> 16, 0) << 16 | how(A, B, C, 0))
#define HALF(X, T, type)                                                                                        \
  X(EACH, fma_##T, "fma." #T, u16, 3, half_fma(type, A, B, C))                                                   \
  X(EACH, min_##T, "min.NaN." #T, u16, 2, half_extreme(type, minimum, A, B))                                     \
  X(EACH, max_##T, "max.NaN." #T, u16, 2, half_extreme(type, maximum, A, B))                                     \
  X(EACH, fma_##T##x2, "fma." #T "x2", u32, 3, BOTH_HALVES(lane_fma_##T))                                        \
  X(EACH, min_##T##x2, "min.NaN." #T "x2", u32, 2, BOTH_HALVES(lane_min_##T))                                    \
  X(EACH, max_##T##x2, "max.NaN." #T "x2", u32, 2, BOTH_HALVES(lane_max_##T))                                    \
  X(EACH, pack_##T, "cvt." #T "x2.f32", f32, 2, to_half(type, a) << 16 | to_half(type, b))

#define OPERATIONS(X)                                                                                  \
  UNSIGNED(X, u16, u64) UNSIGNED(X, u32, u64) UNSIGNED(X, u64, unsigned __int128)                      \
  SIGNED(X, s16, s64) SIGNED(X, s32, s64) SIGNED(X, s64, __int128)                                     \
  WIDENING(X, u16) WIDENING(X, u32) WIDENING(X, s16) WIDENING(X, s32)                                  \
  PACKED(X, u16) PACKED(X, s16)                                                                        \
  WORD(X, u32, s32) WORD(X, u64, s64)                                                                  \
  LOGIC(X, pred)                                                                                       \
  FLOAT(X, f32, f) FLOAT(X, f64, )                                                                     \
  HALF(X, f16, TD_F16) HALF(X, bf16, TD_BF16)                                                          \
  X(EACH, widen_e4m3, "cvt.f16x2.e4m3x2", u16, 1, widen_e4m3(a >> 8) << 16 | widen_e4m3(a))            \
  X(ALL, tf32, "cvt.rna.tf32.f32", f32, 1, isnan(a) ? 0x7FFFE000 : ((u32)A + 0x1000) & ~0x1FFFU)       \
  X(ALL, min_nan, "min.NaN.f32", f32, 2, bits_f32(isunordered(a, b) ? NAN : minimum(a, b)))            \
  X(ALL, max_nan, "max.NaN.f32", f32, 2, bits_f32(isunordered(a, b) ? NAN : maximum(a, b)))            \
  X(EACH, ex2, "ex2.f32", f32, 1, bits_f32(exp2f(a)))                                                  \
  X(EACH, lg2, "lg2.f32", f32, 1, bits_f32(log2f(a)))                                                  \
  X(ALL, prmt, "prmt.u32", u32, 3, permute(B << 32 | a, C))                                            \
  X(ALL, left_wrap, "shf.l.wrap.u32", u32, 3, (B << 32 | a) << (c & 31) >> 32)                         \
  X(ALL, right_wrap, "shf.r.wrap.u32", u32, 3, (B << 32 | a) >> (c & 31))                              \
  X(ALL, left_clamp, "shf.l.clamp.u32", u32, 3, (B << 32 | a) << TD_MIN(c, 32) >> 32)                  \
  X(ALL, right_clamp, "shf.r.clamp.u32", u32, 3, (B << 32 | a) >> TD_MIN(c, 32))                       \
  X(ALL, move, "Move", u64, 1, A)                                                                      \
  X(ALL, sum, "Sum", u64, 3, A + B + C)                                                                \
  X(ALL, difference, "Difference", u64, 3, A - B - C)                                                  \
  X(ALL, zero_extend, "ZeroExtend", u64, 2, A << (B & 63) >> (B & 63))                                 \
  X(ALL, sign_extend, "SignExtend", u64, 2, (s64)(A << (B & 63)) >> (B & 63))                          \
  X(ALL, flush_f32, "Flush.f32", u32, 1, a & 0x7F800000 ? a : a & 0x80000000)                          \
  X(ALL, flush_f64, "Flush.f64", u64, 1, a << 1 >> 53 ? a : a >> 63 << 63)                             \
  X(ALL, widen_f32, "Widen.f32", f32, 1, bits_f64(a))                                                  \
  X(EACH, widen_f16, "Widen.f16", u16, 1, bits_f64(td_float_decode(TD_F16, a)))                        \
  X(EACH, widen_bf16, "Widen.bf16", u16, 1, bits_f64(td_float_decode(TD_BF16, a)))                     \
  X(ALL, narrow_f32, "Narrow.f32", f64, 1, bits_f32((f32)a))                                           \
  X(EACH, narrow_f16, "Narrow.f16", f64, 1, to_half(TD_F16, a))                                        \
  X(EACH, narrow_bf16, "Narrow.bf16", f64, 1, to_half(TD_BF16, a))                                     \
  X(EACH, to_integer, "ToInteger", f64, 4, to_integer(a, B, C, D))
// clang-format on

#define LOOP_ALL _Pragma("omp simd") for (u64 lane = 0; lane < SIM_LANES; lane++)
#define LOOP_EACH for (u64 rest = lanes, lane; rest && (lane = __builtin_ctzll(rest), true); rest &= rest - 1)

#define DEFINE(how, identifier, name, T, sources, result)                                                     \
  static inline u64 lane_##identifier(u64 A, u64 B, u64 C, u64 D) {                                           \
    T a = READ_##T(A), b = READ_##T(B), c = READ_##T(C);                                                      \
    (void)a, (void)b, (void)c, (void)D;                                                                       \
    return (u64)(result);                                                                                     \
  }                                                                                                           \
  static void warp_##identifier(const sim_instruction *instruction, sim_row *rows, uint32_t lanes) {          \
    const uint32_t *operands = instruction->operands;                                                         \
    u64 *to = rows[operands[0]];                                                                              \
    const u64 *a = rows[operands[1]], *b = rows[operands[2]], *c = rows[operands[3]], *d = rows[operands[4]]; \
    LOOP_##how {                                                                                              \
      u64 active = -((u64)lanes >> lane & 1);                                                                 \
      to[lane] = (lane_##identifier(a[lane], b[lane], c[lane], d[lane]) & active) | (to[lane] & ~active);     \
    }                                                                                                         \
  }
OPERATIONS(DEFINE)

#define ROW(how, identifier, name, T, sources, result) {name, warp_##identifier, sources},
static sim_operation operations[] = {OPERATIONS(ROW)};

static td_arena arena;
static td_map by_name;

static void index_operations(void) {
  for (size_t i = 0; i < TD_COUNT(operations); i++) {
    *td_map_slot(&arena, &by_name, operations[i].name, strlen(operations[i].name)) = &operations[i];
  }
}

const sim_operation *sim_find_operation(const char *name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, index_operations);
  return td_map_get(&by_name, name, strlen(name));
}

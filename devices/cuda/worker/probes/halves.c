// A lane's input is three pairs of halves, two f32, and a pair of e4m3. Its output has a word for each instruction.
#include "devices/cuda/worker/probes/halves.h"

#include <math.h>

#include "core/base/types.h"

enum { A, B, C, LOW, HIGH, BYTES };
enum { ROUND, FMA, MAXIMUM, MINIMUM, SINGLE_FMA, WIDEN };
enum { E4M3_CAPABILITY = 89 };

static const td_type types[] = {TD_F16, TD_BF16};

static const char *kernel_name(td_type type) {
  return type == TD_F16 ? "halves_f16" : "halves_bf16";
}

static void write_kernel(td_arena *arena, td_text *ptx, td_type type, int capability) {
  td_probe_begin_kernel(arena, ptx, kernel_name(type));
  const char *name = td_type_name(type);
  td_text_printf(arena, ptx, "  .reg .b16 %%h<%d>;\n", BYTES + 1);
  for (int i = 0; i <= BYTES; i++) td_text_printf(arena, ptx, "  cvt.u16.u32 %%h%d, %%i%d;\n", i, i);
  td_text_printf(arena, ptx, "  cvt.rn.%sx2.f32 %%o%d, %%i%d, %%i%d;\n", name, ROUND, HIGH, LOW);
  td_text_printf(arena, ptx, "  fma.rn.%sx2 %%o%d, %%i%d, %%i%d, %%i%d;\n", name, FMA, A, B, C);
  td_text_printf(arena, ptx, "  max.NaN.%sx2 %%o%d, %%i%d, %%i%d;\n", name, MAXIMUM, A, C);
  td_text_printf(arena, ptx, "  min.NaN.%sx2 %%o%d, %%i%d, %%i%d;\n", name, MINIMUM, A, C);
  td_text_printf(arena, ptx, "  fma.rn.%s %%h%d, %%h%d, %%h%d, %%h%d;\n", name, A, A, B, C);
  td_text_printf(arena, ptx, "  cvt.u32.u16 %%o%d, %%h%d;\n", SINGLE_FMA, A);
  if (capability >= E4M3_CAPABILITY) td_text_printf(arena, ptx, "  cvt.rn.f16x2.e4m3x2 %%o%d, %%h%d;\n", WIDEN, BYTES);
  td_probe_end_kernel(arena, ptx);
}

void td_probe_write_halves(td_arena *arena, td_text *ptx, int capability) {
  for (size_t i = 0; i < TD_COUNT(types); i++) write_kernel(arena, ptx, types[i], capability);
}

// ---- The input ----

// Most need rounding. The last lanes have a NaN, subnormals, and zeros of both signs.
static double value_of(td_type type, size_t operand, size_t lane, size_t half) {
  double value = td_probe_number(operand, lane, half) + (double)(lane + 1) / 37;
  if (lane == TD_PROBE_LANES - 1 && operand == (half ? A : C)) return NAN;
  if (lane == TD_PROBE_LANES - 2 && operand != B) return value * td_float_decode(type, 1);
  if (lane == TD_PROBE_LANES - 3 && operand != B) return (operand == A) == half ? 0.0 : -0.0;
  return value;
}

static uint32_t pair_of(td_type type, double low, double high) {
  return (uint32_t)(td_float_encode(type, low) | td_float_encode(type, high) << td_type_of(type)->bits);
}

static void fill_lane(td_type type, size_t lane, uint32_t *words) {
  for (size_t i = A; i <= C; i++) words[i] = pair_of(type, value_of(type, i, lane, 0), value_of(type, i, lane, 1));
  for (size_t i = LOW; i <= HIGH; i++) words[i] = (uint32_t)td_float_encode(TD_F32, value_of(type, i, lane, 0));
  words[BYTES] = pair_of(TD_F8E4M3FN, value_of(type, BYTES, lane, 0), value_of(type, BYTES, lane, 1));
}

// ---- The answer ----

static double half_of(td_type type, uint32_t word, int half) {
  return td_float_decode(type, td_load_bits(type, &word, half));
}

static double maximum(double a, double b) {
  return isunordered(a, b) ? NAN : a > b || (a == b && signbit(b)) ? a : b;
}

static double answer(td_type type, int instruction, const uint32_t *input, int half) {
  double a = half_of(type, input[A], half), b = half_of(type, input[B], half), c = half_of(type, input[C], half);
  switch (instruction) {
  case ROUND: return td_float_decode(TD_F32, input[half ? HIGH : LOW]);
  case FMA: return a * b + c;
  case MAXIMUM: return maximum(a, c);
  case MINIMUM: return -maximum(-a, -c);
  case SINGLE_FMA: return half ? 0 : a * b + c;
  default: return half_of(TD_F8E4M3FN, input[BYTES], half);
  }
}

// Any NaN will do for another.
static double settle(double value) {
  return isnan(value) ? NAN : value;
}

static td_status check_lane(td_type type, int capability, size_t lane, const uint32_t *input, const uint32_t *output) {
  static const char *const names[] = {"cvt to a pair", "fma on pairs", "max on pairs",
                                      "min on pairs",  "fma",          "cvt from e4m3"};
  for (int i = ROUND; i <= (capability >= E4M3_CAPABILITY ? WIDEN : SINGLE_FMA); i++) {
    td_type to = i == WIDEN ? TD_F16 : type;
    uint32_t got = pair_of(to, settle(half_of(to, output[i], 0)), settle(half_of(to, output[i], 1)));
    uint32_t wanted = pair_of(to, settle(answer(type, i, input, 0)), settle(answer(type, i, input, 1)));
    TD_TRY(td_status_prefix(td_probe_expect(names[i], lane, got, wanted), "%s", td_type_name(to)));
  }
  return NULL;
}

td_status td_probe_check_halves(td_gpu_module *module, int capability) {
  for (size_t i = 0; i < TD_COUNT(types); i++) {
    td_probe_data input = {0};
    for (size_t lane = 0; lane < TD_PROBE_LANES; lane++) fill_lane(types[i], lane, input.words[lane]);
    td_probe_data output = input;
    TD_TRY(td_probe_run(module, kernel_name(types[i]), &output));
    for (size_t lane = 0; lane < TD_PROBE_LANES; lane++)
      TD_TRY(check_lane(types[i], capability, lane, input.words[lane], output.words[lane]));
  }
  return NULL;
}

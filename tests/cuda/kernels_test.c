// A program for each way in which a kernel is emitted. The sizes are the least that take that way, and are awkward.
#include <math.h>
#include <stdlib.h>

#include "tests/cuda/gpu.h"

#define WIDE_LOAD "ld.global.nc.v4"
#define SHUFFLE "shfl.sync"
#define TILE "ld.shared.v4"
#define ROW_SCATTER \
  "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
#define ELEMENT_SCATTER \
  "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
#define MMA "mma.sync"
#define TF32 ", operand_precision={high,high}"
#define SCORES "lhs_contracting_dims={1}, rhs_contracting_dims={1}"
// `p` is the softmax of the scores of q and k, where a query sees no later key.
#define CAUSAL_SOFTMAX(type, shape, precision)                                                    \
  "s = f32" shape " dot(q, k), " SCORES precision                                                 \
  " c = f32[] constant(0.015625)\n"                                                               \
  "cs = f32" shape " broadcast(c), dimensions={} t = f32" shape                                   \
  " multiply(s, cs)\n"                                                                            \
  "i = s32" shape " iota(), iota_dimension=0 j = s32" shape                                       \
  " iota(), iota_dimension=1\n"                                                                   \
  "sees = pred" shape " compare(i, j), direction=GE lows = f32" shape                             \
  " broadcast(low), dimensions={}\n"                                                              \
  "x = f32" shape                                                                                 \
  " select(sees, t, lows) m = f32[200] reduce(x, low), dimensions={1}, to_apply=maximum_f32\n"    \
  "ms = f32" shape " broadcast(m), dimensions={0} d = f32" shape " subtract(x, ms) e = f32" shape \
  " exponential(d)\n"                                                                             \
  "l = f32[200] reduce(e, zero), dimensions={1}, to_apply=add_f32 ls = f32" shape                 \
  " broadcast(l), dimensions={0}\n"                                                               \
  "w = f32" shape " divide(e, ls) p = " type shape " convert(w)\n"
// Every code of the type, as x, and some of them for each row, as y.
#define ALL_HALVES(type)                                                                 \
  "i = u16[65536] iota(), iota_dimension=0 all = " type                                  \
  "[65536] bitcast-convert(i)\n"                                                         \
  "x = " type                                                                            \
  "[9,65536] broadcast(all), dimensions={1}\n"                                           \
  "k = u16[9] constant({0, 1, 37, 1234, 15361, 16321, 31743, 49153, 65408}) few = " type \
  "[9] bitcast-convert(k)\n"                                                             \
  "y = " type "[9,65536] broadcast(few), dimensions={0} q = " type                       \
  "[9,65536] divide(x, y)\n"                                                             \
  "d = " type "[9,65536] subtract(x, y) p = " type "[9,65536] multiply(x, y) m = " type  \
  "[9,65536] maximum(d, p)\n"                                                            \
  "ROOT t = (" type "[9,65536], " type "[9,65536]) tuple(q, m)"
#define PRODUCT "lhs_contracting_dims={1}, rhs_contracting_dims={0}"

static const struct {
  const char *name;
  size_t kernels;      // 0 for any number.
  const char *in_ptx;  // Shows that the way was taken.
  double tolerance;
  const char *lines;
} cases[] = {
    {"a long loop with a short last vector", 1, "ld.global.v4", 0,
     "x = f32[65539] parameter(0) y = f32[65539] parameter(1) ROOT z = f32[65539] multiply(x, y)"},
    {"masks of -1 and 0 as floats", 1, "selp", 0,
     "x = f32[12] parameter(0) y = f32[12] parameter(1) p = pred[12] parameter(2) q = pred[12] compare(x, y), "
     "direction=LT\n"
     "m = pred[12] xor(p, q) i = s32[12] convert(m) n = s32[12] negate(i) ROOT z = f32[12] convert(n)"},
    {"a choice between zeros of either sign", 1, "selp", 0,
     "x = f32[2,37,4,3] parameter(0) y = f32[2,37,2,3] parameter(1) c = f32[2,37,6,3] concatenate(y, x), "
     "dimensions={2}\n"
     "m = f32[2,37,6,3] negate(c) i = f32[2,37,6,3] iota(), iota_dimension=0\n"
     "p = pred[2,37,6,3] compare(m, i), direction=LT s = f32[2,37,6,3] select(p, m, i)\n"
     "ROOT z = s32[2,37,6,3] bitcast-convert(s)"},
    {"bytes, sixteen at a time", 1, "ld.global.v4", 0, "x = s8[48,32] parameter(0) ROOT y = s8[48,32] add(x, x)"},
    {"bytes that are not aligned", 1, "ld.global.nc", 0,
     "x = s8[17,19] parameter(0) ROOT y = s8[16,16] slice(x), slice={[1:17], [0:16]}"},
    {"packed integers, a word at a time", 1, "ld.global.nc", 0,
     "x = s4[48,32] parameter(0) ROOT y = s8[48,32] convert(x)"},
    {"packed rows of odd length", 1, "st.global.u8", 0,
     "x = u4[17,19] parameter(0) ROOT y = u4[19,17] transpose(x), dimensions={1,0}"},
    {"a packed window that ends within bytes", 1, "st.global.u8", 0,
     "x = s4[9,35] parameter(0) u = s4[7,34] parameter(1) i = s32[] parameter(2)\n"
     "ROOT y = s4[9,35] dynamic-update-slice(x, u, i, i)"},
    {"a packed window that ends with the array", 0, "st.global.u8", 0,
     "x = s4[48,9] parameter(0) u = s4[48,8] parameter(1) i = s32[] parameter(2) k = s32[] constant(1)\n"
     "j = s32[] maximum(i, k) ROOT y = s4[48,9] dynamic-update-slice(x, u, j, j)"},
    {"a scatter of packed rows", 0, "st.global.u8", 0,
     "x = s4[7,6] parameter(0) i = s32[50,1] parameter(1) u = s4[50,6] parameter(2)\n"
     "ROOT y = s4[7,6] scatter(x, i, u), " ROW_SCATTER ", to_apply=add_s4"},
    {"rows of odd length, as one", 1, "st.global.v4", 0,
     "x = bf16[23,3001] parameter(0) b = bf16[3001] parameter(1) c = bf16[23,3001] broadcast(b), dimensions={1}\n"
     "ROOT y = bf16[23,3001] add(x, c)"},
    {"reversed vectors", 1, WIDE_LOAD, 0, "x = f32[9,64] parameter(0) ROOT y = f32[9,64] reverse(x), dimensions={1}"},
    {"guarded vectors", 1, WIDE_LOAD, 0, "x = f32[9,64] parameter(0) ROOT y = f32[12,72] pad(x, low), padding=1_2x4_4"},
    {"guarded lanes", 1, "ld.global.v4", 0,
     "x = f32[9,62] parameter(0) y = f32[12,64] parameter(1) p = f32[12,64] pad(x, zero), padding=1_2x1_1\n"
     "ROOT z = f32[12,64] add(p, y)"},
    {"libdevice", 1, "ex2.approx", 1e-5,
     "x = f32[300] parameter(0) e = f32[300] exponential(x) s = f32[300] sine(x) t = f32[300] tanh(s)\n"
     "ROOT y = f32[300] add(e, t)"},
    {"a gather of rows", 1, WIDE_LOAD, 0,
     "x = f32[7,32] parameter(0) i = s32[50,1] parameter(1) ROOT y = f32[50,32] gather(x, i), offset_dims={1},\n"
     "collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,32}"},
    {"a tiled transpose", 1, "st.shared", 0,
     "x = f32[3,70,45] parameter(0) y = f32[3,45,70] parameter(1) t = f32[3,45,70] transpose(x), dimensions={0,2,1}\n"
     "ROOT z = f32[3,45,70] add(t, y)"},

    {"short rows", 1, SHUFFLE, 0,
     "x = f32[301,21] parameter(0) ROOT y = f32[301] reduce(x, low), dimensions={1}, to_apply=maximum_f32"},
    {"rows that end in a short vector", 1, WIDE_LOAD, 0,
     "x = f32[3,1032] parameter(0) s = f32[3,1029] slice(x), slice={[0:3], [0:1029]}\n"
     "ROOT y = f32[3] reduce(s, zero), dimensions={1}, to_apply=add_f32"},
    {"rows for several warps", 1, "bar.sync", 0,
     "x = f64[3,1030] parameter(0) z = f64[] constant(1) ROOT y = f64[3] reduce(x, z), dimensions={1}, "
     "to_apply=add_f64"},
    {"a row in two stages", 2, SHUFFLE, 0,
     "x = f32[70001] parameter(0) ROOT y = f32[] reduce(x, zero), dimensions={0}, to_apply=add_f32"},
    {"columns", 1, "st.shared.v4", 0,
     "x = f32[133,100] parameter(0) ROOT y = f32[100] reduce(x, zero), dimensions={0}, to_apply=add_f32"},
    {"complex columns", 1, "st.shared", 0,
     "x = c64[70,3] parameter(0) z = c64[] constant((0, 1)) ROOT y = c64[3] reduce(x, z), dimensions={0}, "
     "to_apply=add_c64"},
    {"columns of pred", 1, "st.shared", 0,
     "x = s8[40,48] parameter(0) k = s8[] constant(8) ks = s8[40,48] broadcast(k), dimensions={}\n"
     "p = pred[40,48] compare(x, ks), direction=EQ no = pred[] constant(false)\n"
     "ROOT y = pred[48] reduce(p, no), dimensions={0}, to_apply=either"},
    {"columns in two stages", 2, "st.shared.v4", 0,
     "x = f32[2053,12] parameter(0) ROOT y = f32[12] reduce(x, zero), dimensions={0}, to_apply=add_f32"},
    {"a reduction in order", 1, "sub", 0,
     "x = f32[5,300] parameter(0) ROOT y = f32[5] reduce(x, zero), dimensions={1}, to_apply=subtract_f32"},
    {"rows fused across reductions", 1, SHUFFLE, 1e-5,
     "x = f32[60,1024] parameter(0) m = f32[60] reduce(x, low), dimensions={1}, to_apply=maximum_f32\n"
     "ms = f32[60,1024] broadcast(m), dimensions={0} d = f32[60,1024] subtract(x, ms)\n"
     "e = f32[60,1024] exponential(d) s = f32[60] reduce(e, zero), dimensions={1}, to_apply=add_f32\n"
     "ss = f32[60,1024] broadcast(s), dimensions={0} ROOT y = f32[60,1024] divide(e, ss)"},
    {"argmax, with ties, NaN and a row of the init value", 0, SHUFFLE, 0,
     "x = f32[40,100] parameter(0) y = f32[40,1] parameter(1) r = f32[40] reshape(y)\n"
     "ys = f32[40,100] broadcast(r), dimensions={0} m = f32[40,100] maximum(ys, x) p = f32[40,100] multiply(m, ys)\n"
     "l = f32[40,100] log(p) i = s32[40,100] iota(), iota_dimension=1\n"
     "t = (f32[40], s32[40]) reduce(l, i, low, none), dimensions={1}, to_apply=argmax\n"
     "ROOT k = s32[40] get-tuple-element(t), index=1"},
    {"a reduction that reads what its result could replace", 0, SHUFFLE, 0,
     "x = f32[1001,21] parameter(0) c = f32[21,1001] parameter(1) z = f32[1001] reduce(c, zero), dimensions={0},\n"
     "to_apply=subtract_f32 zs = f32[1001,21] broadcast(z), dimensions={0} p = f32[1001,21] multiply(x, zs)\n"
     "ROOT y = f32[1001] reduce(p, low), dimensions={1}, to_apply=maximum_f32"},
    {"argmax down columns", 0, "st.shared", 0,
     "x = f32[300,36] parameter(0) n = s32[300] iota(), iota_dimension=0 i = s32[300,36] broadcast(n), dimensions={0}\n"
     "t = (f32[36], s32[36]) reduce(x, i, low, none), dimensions={0}, to_apply=argmax\n"
     "ROOT k = s32[36] get-tuple-element(t), index=1"},
    {"a scan of rows in chunks", 1, "st.global.v4", 0,
     "x = f32[2,1100] parameter(0) ROOT y = f32[2,1100] reduce-window(x, zero),\n"
     "window={size=1x1100 pad=0_0x1099_0}, to_apply=add_f32"},
    {"a scan of short rows, from their ends", 1, SHUFFLE, 0,
     "x = f32[37,12] parameter(0) ROOT y = f32[37,12] reduce-window(x, low),\n"
     "window={size=1x12 pad=0_0x0_11}, to_apply=maximum_f32"},
    {"a scan of many columns", 1, "st.global", 0,
     "x = s32[5,4099] parameter(0) ROOT y = s32[5,4099] reduce-window(x, none),\n"
     "window={size=5x1 pad=4_0x0_0}, to_apply=add_s32"},
    {"a scan of a few columns, in blocks", 0, SHUFFLE, 0,
     "x = s32[300,3] parameter(0) ROOT y = s32[300,3] reduce-window(x, none),\n"
     "window={size=300x1 pad=299_0x0_0}, to_apply=add_s32"},
    {"pooling", 1, "max", 0,
     "x = f32[2,9,9,8] parameter(0) ROOT y = f32[2,5,5,8] reduce-window(x, low),\n"
     "window={size=1x3x3x1 stride=1x2x2x1 pad=0_0x1_1x1_1x0_0}, to_apply=maximum_f32"},

    {"a tiled product", 1, TILE, 0,
     "x = f32[70,37] parameter(0) y = f32[37,67] parameter(1) ROOT z = f32[70,67] dot(x, y), " PRODUCT},
    {"a tiled product of integers", 1, TILE, 0,
     "x = s32[17,9] parameter(0) y = s32[9,20] parameter(1) ROOT z = s32[17,20] dot(x, y), " PRODUCT},
    {"a product with a split sum", 2, TILE, 0,
     "x = f32[17,1031] parameter(0) y = f32[1031,19] parameter(1) ROOT z = f32[17,19] dot(x, y), " PRODUCT},
    {"a narrow product", 1, WIDE_LOAD, 0,
     "x = f32[3,130] parameter(0) y = f32[130,64] parameter(1) ROOT z = f32[3,64] dot(x, y), " PRODUCT},
    {"a tiled convolution", 1, TILE, 0,
     "x = f32[2,9,8,5] parameter(0) w = f32[3,3,5,18] parameter(1) ROOT y = f32[2,5,8,18] convolution(x, w),\n"
     "window={size=3x3 stride=2x1 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"},
    {"a transposed convolution, in phases", 0, TILE, 0,
     "x = f32[1,9,8,16] parameter(0) w = f32[3,3,16,17] parameter(1) ROOT y = f32[1,18,16,17] convolution(x, w),\n"
     "window={size=3x3 pad=2_1x2_1 lhs_dilate=2x2}, dim_labels=b01f_01io->b01f"},

    {"bf16 in pairs", 0, "fma.rn.bf16x2", 0, ALL_HALVES("bf16")},
    {"f16 in pairs", 0, "fma.rn.f16x2", 0, ALL_HALVES("f16")},
    {"tensor cores", 1, "x4.trans", 0,
     "x = bf16[70,136] parameter(0) y = bf16[136,72] parameter(1) ROOT z = bf16[70,72] dot(x, y), " PRODUCT},
    {"tensor cores with odd sizes", 1, MMA, 0,
     "x = f16[2,77] parameter(0) y = f16[131,77] parameter(1) ROOT z = f32[2,131] dot(x, y), " SCORES},
    {"tensor cores with results that run down", 1, MMA, 0,
     "x = bf16[40,32] parameter(0) y = bf16[32,24] parameter(1) z = bf16[40,24] dot(x, y), " PRODUCT
     " ROOT t = bf16[24,40] transpose(z), dimensions={1,0}"},
    {"TF32", 1, "tf32.tf32", 0,
     "x = f32[33,52] parameter(0) y = f32[52,68] parameter(1) ROOT z = f32[33,68] dot(x, y), " PRODUCT TF32},
    {"a product of bytes", 1, "s8.s8", 0,
     "x = s8[33,96] parameter(0) y = s8[96,80] parameter(1) ROOT z = s32[33,80] dot(x, y), " PRODUCT},
    {"a product of fp8", 1, MMA, 0,
     "x = f8e4m3fn[33,64] parameter(0) y = f8e5m2[48,64] parameter(1) ROOT z = f32[33,48] dot(x, y), " SCORES},
    {"int8 weights, widened in flight for a split sum", 2, MMA, 0,
     "x = bf16[4,2048] parameter(0) w = s8[2048,128] parameter(1) s = bf16[128] parameter(2)\n"
     "c = bf16[2048,128] convert(w) b = bf16[2048,128] broadcast(s), dimensions={1} y = bf16[2048,128] multiply(c, b)\n"
     "ROOT z = f32[4,128] dot(x, y), " PRODUCT},
    {"int4 weights, widened in flight", 1, MMA, 0,
     "x = f16[3,256] parameter(0) w = s4[96,256] parameter(1) y = f16[96,256] convert(w)\n"
     "ROOT z = f32[3,96] dot(x, y), " SCORES},
    {"sums that are widened to f64, eight at a time", 1, MMA, 0,
     "x = bf16[64,16] parameter(0) y = bf16[64,16] parameter(1) s = f32[64,64] dot(x, y), " SCORES
     " ROOT z = f64[64,64] convert(s)"},
    {"f32 weights, rounded in flight", 1, MMA, 0,
     "x = bf16[5,72] parameter(0) w = f32[72,40] parameter(1) y = bf16[72,40] convert(w)\n"
     "ROOT z = f32[5,40] dot(x, y), " PRODUCT},
    {"one layer's weights, copied from where they lie", 1, "cp.async", 0,
     "x = bf16[5,67] parameter(0) w = bf16[9,67,40] parameter(1) j = s32[] parameter(2) i = s32[] abs(j)\n"
     "o = s32[] constant(0) l = bf16[1,67,40] dynamic-slice(w, i, o, o), dynamic_slice_sizes={1,67,40}\n"
     "y = bf16[67,40] reshape(l) ROOT z = f32[5,40] dot(x, y), " PRODUCT},
    {"a convolution on the tensor cores", 1, MMA, 0,
     "x = bf16[2,9,8,8] parameter(0) w = bf16[3,3,8,24] parameter(1) ROOT y = bf16[2,5,8,24] convolution(x, w),\n"
     "window={size=3x3 stride=2x1 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"},
    {"attention", 3, "div.full", 2e-2,
     "q = bf16[200,40] parameter(0) k = bf16[200,40] parameter(1) v = bf16[200,24] parameter(2)\n" CAUSAL_SOFTMAX(
         "bf16", "[200,200]", "") "ROOT o = f32[200,24] dot(p, v), " PRODUCT},
    {"attention in TF32, summed over the queries", 3, "div.full", 2e-2,
     "q = f32[200,16] parameter(0) k = f32[131,16] parameter(1) g = f32[200,20] parameter(2)\n" CAUSAL_SOFTMAX(
         "f32", "[200,131]",
         TF32) "ROOT o = f32[131,20] dot(p, g), lhs_contracting_dims={0}, rhs_contracting_dims={0}" TF32},
    {"an infinity that a mask hides", 4, "div.full", 2e-2,
     "q = bf16[200,40] parameter(0) k = bf16[200,40] parameter(1) u = bf16[199,24] parameter(2)\n"
     "far = bf16[] constant(inf) v = bf16[200,24] pad(u, far), padding=0_1x0_0\n" CAUSAL_SOFTMAX(
         "bf16", "[200,200]", "") "ROOT o = f32[200,24] dot(p, v), " PRODUCT},

    {"a sort of short rows", 0, "st.shared", 0,
     "x = f32[40,37] parameter(0) i = s32[40,37] iota(), iota_dimension=1\n"
     "ROOT y = (f32[40,37], s32[40,37]) sort(x, i), dimensions={1}, is_stable=true, to_apply=less"},
    {"a sort in several passes", 0, "st.shared", 0,
     "x = f32[4500,2] parameter(0) i = s32[4500,2] iota(), iota_dimension=0\n"
     "ROOT y = (f32[4500,2], s32[4500,2]) sort(x, i), dimensions={0}, is_stable=true, to_apply=less"},

    {"a scatter of one element for each row, as a select", 1, "selp", 0,
     "x = f32[9,8] parameter(0) i = s32[9,1] parameter(1) u = f32[9] parameter(2) z = f32[9,8] broadcast(zero), "
     "dimensions={}\n"
     "s = f32[9,8] scatter(z, i, u), update_window_dims={}, inserted_window_dims={1}, "
     "scatter_dims_to_operand_dims={1},\n"
     "input_batching_dims={0}, scatter_indices_batching_dims={0}, index_vector_dim=1, to_apply=add_f32\n"
     "ROOT y = f32[9,8] add(x, s)"},
    {"an update that is only read, as a select", 1, SHUFFLE, 0,
     "x = f32[9,64] parameter(0) u = f32[2,64] parameter(1) i = s32[] parameter(2)\n"
     "c = f32[9,64] dynamic-update-slice(x, u, i, none) ROOT y = f32[9] reduce(c, zero), dimensions={1}, "
     "to_apply=add_f32"},
    {"a scatter of a few rows", 1, "st.global", 0,
     "x = f32[6,8] parameter(0) i = s32[20,1] parameter(1) u = f32[20,8] parameter(2)\n"
     "ROOT y = f32[6,8] scatter(x, i, u), " ROW_SCATTER ", to_apply=subtract_f32"},
    {"a scatter in sorted runs", 2, "st.global.v4", 0,
     "x = f32[6,8] parameter(0) i = s32[600,1] parameter(1) u = f32[600,8] parameter(2)\n"
     "ROOT y = f32[6,8] scatter(x, i, u), " ROW_SCATTER ", to_apply=subtract_f32"},
    {"a scatter that folds long runs", 0, "st.global.v4", 0,
     "x = f32[6,4] parameter(0) i = s32[2003,1] parameter(1) u = f32[2003,4] parameter(2)\n"
     "four = s32[] constant(4) fours = s32[2003,1] broadcast(four), dimensions={} j = s32[2003,1] divide(i, fours)\n"
     "ROOT y = f32[6,4] scatter(x, j, u), " ROW_SCATTER ", to_apply=add_f32"},
    {"a scatter that leaps to the last update", 2, "st.global", 0,
     "x = f32[6] parameter(0) i = s32[1100,1] parameter(1) u = f32[1100] iota(), iota_dimension=0\n"
     "ROOT y = f32[6] scatter(x, i, u), " ELEMENT_SCATTER ", to_apply=last"},
    {"a scatter of windows that overlap", 0, "st.global", 0,
     "x = s32[12] parameter(0) i = s32[600,1] parameter(1) u = s32[600,3] parameter(2)\n"
     "ROOT y = s32[12] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={},\n"
     "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add_s32"},
};

START_TEST(kernels_agree_with_the_interpreter) {
  start_on_gpu(NULL);
  const char *ptx = expect_as_interpreted(module_of(cases[_i].lines), cases[_i].tolerance);
  size_t kernels = occurrences(ptx, ".entry");
  ck_assert_msg(strstr(ptx, cases[_i].in_ptx), "%s: no %s", cases[_i].name, cases[_i].in_ptx);
  ck_assert_msg(!cases[_i].kernels || kernels == cases[_i].kernels, "%s: %zu kernels", cases[_i].name, kernels);
}
END_TEST

// For a sanitizer, under which a server takes long to start.
START_TEST(all_kernels_run_in_one_server) {
  start_on_gpu(NULL);
  for (size_t i = 0; i < TD_COUNT(cases); i++) expect_as_interpreted(module_of(cases[i].lines), cases[i].tolerance);
}
END_TEST

START_TEST(scores_that_nothing_reads_do_no_harm) {
  start_on_gpu(NULL);
  const char *lines = "q = bf16[64,16] parameter(0) k = bf16[64,16] parameter(1) s = f32[64,64] dot(q, k), " SCORES
                      " dead = f32[64,64] negate(s) ROOT y = bf16[64,16] add(q, k)";
  expect_as_interpreted_without(FLAGS("dce", "barriers"), module_of(lines), 0);
}
END_TEST

START_TEST(indices_past_32_bits_are_right) {
  enum { SIZE = 700 };
  uint32_t gpu = start_on_gpu(NULL);
  const char *module = module_of(
      "i = s64[] parameter(0) all = s64[6000000000] iota(), iota_dimension=0\n"
      "ROOT some = s64[700] dynamic-slice(all, i), dynamic_slice_sizes={700}");
  int64_t first = (INT64_C(1) << 32) - SIZE / 2, got[SIZE];
  td_handle start = 0, result = 0;
  ASSERT_OK(td_upload(session, gpu, TD_LITERAL(TD_SCALAR(TD_S64), &first), &start, NULL));
  ASSERT_OK(
      td_execute(session, compile(session, gpu, module), TD_HANDLES(start), &(td_execute_options){gpu}, &result, NULL));
  ASSERT_OK(td_download_into(session, result, TD_LITERAL(TD_SHAPE(TD_S64, SIZE), got), NULL));
  for (int i = 0; i < SIZE; i++) ck_assert_int_eq(got[i], first + i);
}
END_TEST

// Every sign and exponent, with significands that differ from one to the next.
START_TEST(sine_and_cosine_are_within_two_ulp) {
  enum { SIZE = 1 << 16 };
  uint32_t gpu = start_on_gpu(NULL), *bits = TD_NEW(&arena, uint32_t, SIZE);
  for (uint32_t i = 0; i < SIZE; i++) bits[i] = i << 16 | (i % 128 ? i * 40503 % SIZE : 0);
  bits[1] = 0x6f79be45;  // The nearest that an f32 comes to a multiple of pi/2.
  for (int i = 2; i < 4000; i++) memcpy(&bits[i], &(float){(float)(M_PI_2 * 11 * i)}, sizeof(float));
  const char *lines =
      td_arena_printf(&arena, "x = f32[%d] parameter(0) ROOT y = f32[%d] %s(x)", SIZE, SIZE, _i ? "cosine" : "sine");
  td_handle x = 0, y = 0;
  float *got = TD_NEW(&arena, float, SIZE);
  ASSERT_OK(td_upload(session, gpu, TD_LITERAL(TD_SHAPE(TD_F32, SIZE), bits), &x, NULL));
  ASSERT_OK(td_execute(session, compile(session, gpu, module_of(lines)), TD_HANDLES(x), &(td_execute_options){gpu}, &y,
                       NULL));
  ASSERT_OK(td_download_into(session, y, TD_LITERAL(TD_SHAPE(TD_F32, SIZE), got), NULL));
  for (int i = 0; i < SIZE; i++) {
    float angle = 0;
    memcpy(&angle, &bits[i], sizeof angle);
    double want = (_i ? cos : sin)(angle), ulp = nextafterf(fabsf(got[i]), INFINITY) - fabsf(got[i]);
    bool is_right = isnan(want) ? isnan(got[i]) : fabs(got[i] - want) <= 2 * ulp && !signbit(got[i]) == !signbit(want);
    if (!is_right) ck_abort_msg("of %a: %a, not %a", angle, got[i], want);
  }
}
END_TEST

START_TEST(gamma_functions_agree_with_the_interpreter) {
  start_on_gpu(NULL);
  expect_as_interpreted(
      module_of(
          "i = f64[200] iota(), iota_dimension=0 c = f64[] constant(-25) shift = f64[200] broadcast(c), dimensions={}\n"
          "q = f64[] constant(0.25) step = f64[200] broadcast(q), dimensions={} x = f64[200] fma(i, step, shift)\n"
          "p = f64[200] parameter(0) z = f64[200] subtract(p, p) y = f64[200] add(x, z) n = f32[200] convert(y)\n"
          "a = f64[200] lgamma(y) b = f64[200] digamma(y) d = f32[200] lgamma(n) e = f32[200] digamma(n)\n"
          "ROOT t = (f64[200], f64[200], f32[200], f32[200]) tuple(a, b, d, e)"),
      1e-14);
}
END_TEST

START_TEST(each_architecture_gets_its_own_code) {
  static const struct {
    const char *capability, *target;
  } gpus[] = {{"75", ".target sm_75"}, {"86", ".target sm_86"}, {"120", ".target sm_90"}};
  setenv("TENSORD_SIM_CAPABILITY", gpus[_i].capability, 1);
  start_on_gpu(NULL);
  const char *ptx = expect_as_interpreted(
      module_of("x = bf16[9,200] parameter(0) r = bf16[9,200] sqrt(x) z = bf16[] constant(-inf)\n"
                "m = bf16[9] reduce(x, z), dimensions={1}, to_apply=maximum_bf16 h = f16[9,200] convert(r)\n"
                "ROOT t = (bf16[9], f16[9,200]) tuple(m, h)"),
      0);
  ck_assert_ptr_nonnull(strstr(ptx, gpus[_i].target));
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("GPU kernels");
  TCase *tests = add_case(suite, "kernels");
  if (getenv("TENSORD_TEST_ONE_SERVER")) {
    tcase_add_test(tests, all_kernels_run_in_one_server);
    return suite;
  }
  tcase_add_loop_test(tests, kernels_agree_with_the_interpreter, 0, TD_COUNT(cases));
  tcase_add_test(tests, scores_that_nothing_reads_do_no_harm);
  tcase_add_test(tests, indices_past_32_bits_are_right);
  tcase_add_loop_test(tests, sine_and_cosine_are_within_two_ulp, 0, 2);
  tcase_add_test(tests, gamma_functions_agree_with_the_interpreter);
  if (is_simulated()) tcase_add_loop_test(tests, each_architecture_gets_its_own_code, 0, 3);
  return suite;
}

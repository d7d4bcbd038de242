// Programs large enough for each way in which the CPU back end blocks, fuses or rewrites. Each must agree with the
// evaluator, and must show in a dump that it went that way.
#include "compiler/compile.h"
#include "tests/fuzz/samples.h"
#include "tests/support/networks.h"
#include "tests/support/testing.h"

typedef struct schedule_case {
  const char *body;
  const char *sign;  // Occurs in a dump of the program, the plan or the LLVM code, for x86-64-v3.
  int kernel_steps;  // 0 for any number.
  const char *callees;
  style kind;
} schedule_case;

#define DOT(type, result, a, b, c, dims) \
  "a = " type "[" a "] parameter(0)\n b = " type "[" b "] parameter(1)\n d = " result "[" c "] dot(a, b), " dims "\n"
#define ROWS_BY_COLUMNS "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
#define ROWS_BY_ROWS "lhs_contracting_dims={1}, rhs_contracting_dims={1}"
#define COLUMNS_BY_COLUMNS "lhs_contracting_dims={0}, rhs_contracting_dims={0}"
#define CONVOLUTION(a, b, c, window)                                                                              \
  "a = f32[" a "] parameter(0)\n b = f32[" b "] parameter(1)\n c = f32[" c "] convolution(a, b), window={" window \
  "}, dim_labels=b01f_01io->b01f"
#define POINTWISE                                                                                               \
  "a = f32[2,6,14,16] parameter(0)\n b = f32[32,6,1,1] parameter(1)\n"                                          \
  "o = f32[2,32,14,16] convolution(a, b), window={size=1x1}, dim_labels=bf01_oi01->bf01\n p = f32[2,32,14,16] " \
  "abs(o)\n"
#define ZERO "z = f32[] constant(0)\n"
#define REDUCER(name, type, op) name " {\n x = " type "[] parameter(0)\n y = " type "[] parameter(1)\n r = " op "\n}\n"
#define ORDER(type, how)                                                \
  "order {\n x = " type "[] parameter(0)\n y = " type                   \
  "[] parameter(1)\n i = s32[] parameter(2)\n j = s32[] parameter(3)\n" \
  "r = pred[] compare(x, y), direction=" how "\n}\n"
#define ARGSORT(type, dims)                             \
  "a = " type "[" dims "] parameter(0)\n i = s32[" dims \
  "] iota(), iota_dimension=1\n"                        \
  "s = (" type "[" dims "], s32[" dims "]) sort(a, i), dimensions={1}, is_stable=true, to_apply=order"
// The state is a counter, a bound and an array, which `turn` takes from x to y.
#define LOOP_CALLEES(dims, turn)                                                          \
  "test {\n s = (s32[], s32[], f32[" dims                                                 \
  "]) parameter(0)\n i = s32[] get-tuple-element(s), index=0\n"                           \
  "n = s32[] get-tuple-element(s), index=1\n r = pred[] compare(i, n), direction=LT\n}\n" \
  "turn {\n s = (s32[], s32[], f32[" dims                                                 \
  "]) parameter(0)\n i = s32[] get-tuple-element(s), index=0\n"                           \
  "n = s32[] get-tuple-element(s), index=1\n x = f32[" dims                               \
  "] get-tuple-element(s), index=2\n"                                                     \
  "one = s32[] constant(1)\n j = s32[] add(i, one)\n" turn "\n r = (s32[], s32[], f32[" dims "]) tuple(j, n, y)\n}\n"
#define LOOP(dims, bound)                                                                            \
  "a = f32[" dims "] parameter(0)\n i = s32[] constant(0)\n" bound "\n s = (s32[], s32[], f32[" dims \
  "]) tuple(i, n, a)\n"                                                                              \
  "w = (s32[], s32[], f32[" dims "]) while(s), condition=test, body=turn\n r = f32[" dims            \
  "] get-tuple-element(w), index=2"
// A bound that is not known when compiling.
#define HIDDEN_BOUND(n) "p = s32[] parameter(1)\n k = s32[] constant(" n ")\n n = s32[] clamp(k, p, k)"
#define STENCIL                                                                                         \
  "u = f32[30,38] slice(x), slice={[0:30], [1:39]}\n v = f32[30,38] slice(x), slice={[2:32], [2:40]}\n" \
  "m = f32[30,38] subtract(u, v)\n at = s32[2] constant({1, 1})\n"                                      \
  "y = f32[32,40] scatter(x, at, m), update_window_dims={0,1}, inserted_window_dims={}, "               \
  "scatter_dims_to_operand_dims={0,1}, index_vector_dim=0, to_apply=second"
#define AGAIN(number, state)                                                                        \
  "w" number " = (s32[], s32[], f32[32,40]) while(" state "), condition=test, body=turn\n r" number \
  " = f32[32,40] get-tuple-element(w" number "), index=2\n t" number                                \
  " = (s32[], s32[], f32[32,40]) tuple(i, n, r" number ")\n"
#define SECOND "second {\n x = f32[] parameter(0)\n ROOT y = f32[] parameter(1)\n}\n"
#define SCATTER(type, array, count, updates, window, combiner)                                      \
  "a = " type "[" array "] parameter(0)\n i = s8[" count ",1] parameter(1)\n u = " type "[" updates \
  "] parameter(2)\n r = " type "[" array "] scatter(a, i, u), update_window_dims={" window          \
  "}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=" combiner
#define BATCHED "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}"
// Weights `w` from integers, with a scale and a zero point for each block.
#define BLOCKS(type, outer, block, whole)                                                                        \
  "q = " type "[" outer "," block "] parameter(0)\n s = f16[" outer "] parameter(1)\n z = " type "[" outer       \
  "] parameter(2)\n qf = f32[" outer "," block "] convert(q)\n sf = f32[" outer "] convert(s)\n zf = f32[" outer \
  "] convert(z)\n sb = f32[" outer "," block "] broadcast(sf), dimensions={0,1}\n zb = f32[" outer "," block     \
  "] broadcast(zf), dimensions={0,1}\n c = f32[" outer "," block "] subtract(qf, zb)\n m = f32[" outer "," block \
  "] multiply(c, sb)\n w = f32[" whole "] reshape(m)\n"
#define BY_VECTOR(steps, rows) "x = f32[" steps "] parameter(3)\n d = f32[" rows "] dot(w, x), " ROWS_BY_COLUMNS

static const schedule_case cases[] = {
    // Products: B packed, in place, transposed, inline and streamed; several blocks of steps; A packed.
    {DOT("f32", "f32", "37,300", "300,70", "37,70", ROWS_BY_COLUMNS), "@multiply_f32", 1},
    {DOT("f32", "f32", "29,270", "270,64", "29,64", ROWS_BY_COLUMNS), "@multiply_f32", 1},
    {DOT("f32", "f32", "41,290", "53,290", "41,53", ROWS_BY_ROWS), "@transpose_u32", 1},
    {DOT("f64", "f64", "70,35", "70,45", "35,45", COLUMNS_BY_COLUMNS), "@multiply_f64", 1},
    {DOT("f32", "f32", "5,100", "100,301", "5,301", ROWS_BY_COLUMNS), "llvm.fmuladd", 1},
    {DOT("f64", "f64", "9,1030", "1030,256", "9,256", ROWS_BY_COLUMNS), "llvm.prefetch", 1},
    {DOT("f16", "f32", "20,261", "261,33", "20,33", ROWS_BY_COLUMNS), "@multiply_f32", 1},
    {DOT("f32", "f32", "4201,17", "4201,18", "17,18", COLUMNS_BY_COLUMNS), "@multiply_f32"},
    // B along its steps: with a short last vector, several blocks and groups of rows, and as the wider factor.
    {DOT("f32", "f32", "5,1203", "37,1203", "5,37", ROWS_BY_ROWS), "i32 0, i32 2, i32 4", 1},
    {DOT("f64", "f64", "11,2100", "70,2100", "11,70", ROWS_BY_ROWS), "i32 0, i32 2, i32 4", 1},
    {DOT("bf16", "f32", "301,250", "250,3", "301,3", ROWS_BY_COLUMNS), "i32 0, i32 2, i32 4", 1},
    {DOT("c64", "c64", "3,21,40", "3,40,19", "3,21,19", BATCHED), "@multiply_f32"},
    // A matrix and a vector: with short last vectors of rows and of steps, in blocks of several sizes, and with a
    // codebook.
    {DOT("f32", "f32", "131,259", "259", "131", ROWS_BY_COLUMNS), "llvm.prefetch", 1},
    {DOT("bf16", "f32", "67,523", "523", "67", ROWS_BY_COLUMNS), "kernel0_shared", 1},
    {BLOCKS("s4", "61,19", "32", "61,608") BY_VECTOR("608", "61"), "kernel0_shared", 1},
    {BLOCKS("u4", "48,5", "144", "48,720") BY_VECTOR("720", "48"), "kernel0_shared", 1},
    {BLOCKS("s4", "83,19", "21", "83,399") BY_VECTOR("399", "83"), "kernel0_shared", 1},
    {BLOCKS("s8", "70,11", "44", "70,484") BY_VECTOR("484", "70"), "kernel0_shared", 1},
    {"q = u4[72,512] parameter(0)\n t = f32[16] parameter(1)\n x = f32[512] parameter(2)\n i = s32[72,512] convert(q)\n"
     "w = f32[72,512] gather(t, i), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, "
     "index_vector_dim=2, slice_sizes={1}\n d = f32[72] dot(w, x), " ROWS_BY_COLUMNS,
     "kernel0_shared", 1},
    // Bytes that pass through bf16, and narrow weights whose columns are summed.
    {"q = s8[70,520] parameter(0)\n x = bf16[520] parameter(1)\n w = bf16[70,520] convert(q)\n"
     "d = f32[70] dot(w, x), " ROWS_BY_COLUMNS,
     "kernel0_shared", 1},
    {"q = u8[530,331] parameter(0)\n x = f16[530] parameter(1)\n w = f16[530,331] convert(q)\n"
     "d = f32[331] dot(w, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
     "accumulate 0", 2},
    {"q = s4[512,650] parameter(0)\n x = f32[512] parameter(1)\n w = f32[512,650] convert(q)\n"
     "d = f32[650] dot(w, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
     "llvm.prefetch", 2},
    // Fields that the program takes out of words itself.
    {"q = u32[65,67] parameter(0)\n x = f32[536] parameter(1)\n k = u32[8] constant({0, 4, 8, 12, 16, 20, 24, 28})\n"
     "qb = u32[65,67,8] broadcast(q), dimensions={0,1}\n kb = u32[65,67,8] broadcast(k), dimensions={2}\n"
     "h = u32[65,67,8] shift-right-logical(qb, kb)\n n = u32[] constant(15)\n nb = u32[65,67,8] broadcast(n), "
     "dimensions={}\n c = u32[65,67,8] and(h, nb)\n f = f32[65,67,8] convert(c)\n w = f32[65,536] reshape(f)\n"
     "d = f32[65] dot(w, x), " ROWS_BY_COLUMNS,
     "kernel0_shared", 1, .kind = STYLE_SMALL},
    // Two matrices at once, and several vectors that do not fill their last group.
    {"a = s8[40,1100] parameter(0)\n b = bf16[40,1100] parameter(1)\n x = f32[1100] parameter(2)\n"
     "u = f32[40,1100] convert(a)\n v = f32[40,1100] convert(b)\n d = f32[40] dot(u, x), " ROWS_BY_COLUMNS
     "\n e = f32[40] dot(v, x), " ROWS_BY_COLUMNS "\n r = f32[40] maximum(d, e)",
     "accumulate 1", 1},
    {BLOCKS("u4", "53,10", "64", "53,640") "x = f32[7,640] parameter(3)\n d = f32[7,53] dot(x, w), " ROWS_BY_ROWS,
     "llvm.prefetch", 1},
    {"a = bf16[3,40,300] parameter(0)\n b = bf16[3,300,2] parameter(1)\n d = f32[3,40,2] dot(a, b), " BATCHED,
     "llvm.prefetch", 1},
    // Short rows, several to a vector: tiny matrices, and points that are reversed, padded and scaled.
    {DOT("f32", "f32", "1001,2,3", "1001,3,2", "1001,2,2", BATCHED), "i32 0, i32 0, i32 3, i32 3", 1},
    {DOT("f64", "f64", "77,3,3", "77,3,3", "77,3,3", BATCHED), "llvm.masked.store", 1},
    {"a = f32[5003,3] parameter(0)\n s = f32[5004] parameter(1)\n" ZERO "v = f32[5003,3] reverse(a), dimensions={1}\n"
     "p = f32[5004,3] pad(v, z), padding=2_-1x0_0\n b = f32[5004,3] broadcast(s), dimensions={0}\n"
     "r = f32[5004,3] multiply(p, b)",
     "i32 0, i32 0, i32 0, i32 1, i32 1, i32 1", 1},
    // One window of short rows, which is stored whole or not at all.
    {"a = f32[9,4] parameter(0)\n i = u2[1] parameter(1)\n p = f32[8] parameter(2)\n u = f32[8,4] broadcast(p), "
     "dimensions={0}\n"
     "r = f32[9,4] scatter(a, i, u), update_window_dims={0,1}, inserted_window_dims={}, "
     "scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=add",
     "i32 0, i32 0, i32 0, i32 0, i32 1", 1},
    // Thin pieces that have sums of their own cannot share a stage.
    {"x = s32[5,3,8] parameter(0)\n v = s32[1,8,40] parameter(1)\n w = s32[3,8,40] parameter(2)\n"
     "c = s32[5,3,40] convolution(x, v), window={size=1}, dim_labels=b0f_0io->b0f\n"
     "d = s32[5,3,40] convolution(x, w), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f\n"
     "e = s32[5,3,40,1] reshape(c)\n g = s32[5,3,40,1] reshape(d)\n"
     "r = s32[5,3,40,2] concatenate(e, g), dimensions={3}",
     "accumulate 0"},
    // A reflecting pad, whose inner concatenate is never stored.
    {"a = f32[300,90] parameter(0)\n t = f32[4,90] slice(a), slice={[1:5], [0:90]}\n"
     "u = f32[4,90] reverse(t), dimensions={0}\n c = f32[304,90] concatenate(u, a), dimensions={0}\n"
     "l = f32[304,3] slice(c), slice={[0:304], [1:4]}\n m = f32[304,3] reverse(l), dimensions={1}\n"
     "r = f32[304,93] concatenate(m, c), dimensions={1}",
     "select"},
    // Scatters: in strips of columns, and in blocks with a rest.
    {SCATTER("f32", "90,203", "2001", "2001,203", "1", "second"), ", 203", 1, SECOND, STYLE_BITS},
    {SCATTER("s32", "100", "70001", "70001", "", "sum"), "i0<4 for i1<17500", 0,
     REDUCER("sum", "s32", "s32[] add(x, y)"), STYLE_BITS},
    {SCATTER("f32", "50,5", "30003", "30003,5", "1", "max"), "i0<8 for i1<3750", 0,
     REDUCER("max", "f32", "f32[] maximum(x, y)"), STYLE_BITS},
    // A scatter whose threads own pages.
    {"a = s64[360000,3] parameter(0)\n k = u16[20000,1] parameter(1)\n u = s64[20000,3] parameter(2)\n"
     "i = s32[20000,1] convert(k)\n r = s64[360000,3] scatter(a, i, u), update_window_dims={1}, "
     "inserted_window_dims={0}, "
     "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=mix",
     "zext i1", 0, REDUCER("mix", "s64", "s64[] subtract(y, x)"), STYLE_BITS},
    // Zeros between the elements, with a period that does not divide the row.
    {"a = f32[4,301] parameter(0)\n" ZERO "r = f32[7,904] pad(a, z), padding=0_0_1x1_2_2", "llvm.masked.store", 1},
    // A packed across its rows, and a large operand computed as it is packed.
    {DOT("f32", "f32", "30,128", "30,70", "128,70", COLUMNS_BY_COLUMNS), "maskload", 1},
    {"a = f32[3,300] parameter(0)\n w = s8[300,450] parameter(1)\n b = f32[300,450] convert(w)\n"
     "d = f32[3,450] dot(a, b), " ROWS_BY_COLUMNS,
     "sitofp", 1},
    // Attention, whose scores stay in a slab of some rows of one head.
    {"q = f32[2,320,4] parameter(0)\n k = f32[2,400,4] parameter(1)\n v = f32[2,400,3] parameter(2)\n"
     "s = f32[2,320,400] dot(q, k), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, "
     "rhs_contracting_dims={2}\n" ZERO "m = f32[2,320] reduce(s, z), dimensions={2}, to_apply=max\n"
     "b = f32[2,320,400] broadcast(m), dimensions={0,1}\n p = f32[2,320,400] subtract(s, b)\n"
     "o = f32[2,320,3] dot(p, v), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, "
     "rhs_contracting_dims={1}\n r = f32[320,2,3] transpose(o), dimensions={1,0,2}",
     "stage part", 1, REDUCER("max", "f32", "f32[] maximum(x, y)")},
    // Two or four steps at a time.
    {DOT("s8", "s32", "23,600", "600,37", "23,37", ROWS_BY_COLUMNS), "@multiply_s32_by2", 1, .kind = STYLE_BITS},
    {DOT("s8", "s32", "21,1100", "40,1100", "21,40", ROWS_BY_ROWS), "@multiply_s32_by2", 1, .kind = STYLE_BITS},
    {DOT("s8", "s32", "5,200", "200,70", "5,70", ROWS_BY_COLUMNS), "pmadd", 1, .kind = STYLE_BITS},
    {DOT("u8", "u32", "33,70", "45,70", "33,45", ROWS_BY_ROWS), "@multiply_u32_by2", 1, .kind = STYLE_BITS},
    {DOT("s16", "s32", "3,300", "300,99", "3,99", ROWS_BY_COLUMNS), "pmadd", 1, .kind = STYLE_BITS},
    {DOT("bf16", "f32", "23,600", "600,37", "23,37", ROWS_BY_COLUMNS), "@multiply_f32", 1},
    {DOT("bf16", "f32", "43,157", "157,37", "43,37", ROWS_BY_COLUMNS), "@multiply_f32", 1},
    {DOT("s8", "s32", "43,151", "37,151", "43,37", ROWS_BY_ROWS), "@multiply_s32_by2", 1, .kind = STYLE_BITS},
    {DOT("bf16", "f32", "70,33", "70,45", "33,45", COLUMNS_BY_COLUMNS), "@multiply_f32", 1},
    // Convolutions: padded first, and by phases, with even and odd sizes and a phase that meets no tap.
    {CONVOLUTION("2,9,11,5", "3,3,5,24", "2,9,11,24", "size=3x3 pad=1_1x1_1"), "@multiply_f32"},
    {CONVOLUTION("2,6,7,9", "3,3,9,17", "2,12,13,17", "size=3x3 pad=2_1x1_1 lhs_dilate=2x2"), "concatenate("},
    {CONVOLUTION("2,6,7,9", "4,2,9,17", "2,12,20,17", "size=4x2 pad=2_2x1_1 lhs_dilate=2x3"), "concatenate("},
    {CONVOLUTION("1,4,5,30", "7,7,30,3", "1,28,35,3", "size=7x7 pad=6_6x6_6 lhs_dilate=7x7"), "f32[1,4,5,147]"},
    {"a = f32[2,12,7,6] parameter(0)\n b = f32[3,12,11,4] parameter(1)\n c = f32[2,3,33,17] convolution(a, b), "
     "window={size=11x4 pad=3_9x2_2 lhs_dilate=5x3}, dim_labels=bf01_oi01->bf01",
     "concatenate("},
    {"a = f32[4,20,21,16] parameter(0)\n b = f32[3,3,1,16] parameter(1)\n c = f32[4,40,42,16] convolution(a, b), "
     "window={size=3x3 pad=2_1x1_2 lhs_dilate=2x2}, dim_labels=b01f_01io->b01f, feature_group_count=16",
     "concatenate("},
    // Networks with their features first: a pointwise layer, then a full or a depthwise one that reads between borders.
    {POINTWISE "w = f32[20,32,3,3] parameter(2)\n"
               "c = f32[2,20,14,16] convolution(p, w), window={size=3x3 pad=1_1x1_1}, dim_labels=bf01_oi01->bf01",
     "576*i1 + 32*i2 + 1*i3 + 608) = v4", 3},
    {POINTWISE "w = f32[32,1,5,5] parameter(2)\n"
               "c = f32[2,32,14,16] convolution(p, w), window={size=5x5 pad=2_2x3_1}, dim_labels=bf01_oi01->bf01, "
               "feature_group_count=32",
     "640*i1 + 32*i2 + 1*i3 + 1376) = v4", 3},
    {POINTWISE ZERO "w = f32[32,1,3,3] parameter(2)\n"
                    "c = f32[2,32,7,8] convolution(p, w), window={size=3x3 stride=2x2 pad=0_1x1_0}, "
                    "dim_labels=bf01_oi01->bf01, feature_group_count=32\n"
                    "s = f32[2,32,7,4] slice(c), slice={[0:2], [0:32], [0:7], [0:8:2]}\n"
                    "e = f32[2,32,8,6] pad(s, z), padding=0_0x0_0x1_0x0_2\n"
                    "r = f32[2,32] reduce(e, z), dimensions={2,3}, to_apply=sum",
     "544*i1 + 32*i2 + 1*i3 + 32) = v4", .callees = REDUCER("sum", "f32", "f32[] add(x, y)")},
    // Enough channels for blocks of them to go through a product, a depthwise layer and its mean.
    {"a = f32[2,9,8,12] parameter(0)\n b = f32[12,192] parameter(1)\n w = f32[3,3,1,192] parameter(2)\n"
     "p = f32[2,9,8,192] dot(a, b), lhs_contracting_dims={3}, rhs_contracting_dims={0}\n"
     "c = f32[2,5,8,192] convolution(p, w), window={size=3x3 stride=2x1 pad=1_1x2_0}, dim_labels=b01f_01io->b01f, "
     "feature_group_count=192\n" ZERO "m = f32[2,192] reduce(c, z), dimensions={1,2}, to_apply=add\n"
     "r = (f32[2,5,8,192], f32[2,192]) tuple(c, m)",
     "stage part i0<12 ", 1},
    // A gradient, transposed, and two uses of it: one kernel with two outputs.
    {DOT("f32", "f32", "20,48", "20,64", "48,64",
         COLUMNS_BY_COLUMNS) "g = f32[64,48] transpose(d), dimensions={1,0}\n"
                             "m = f32[64,48] parameter(2)\n u = f32[64,48] add(m, g)\n v = f32[64,48] multiply(g, g)\n"
                             "w = f32[64,48] subtract(u, v)\n r = (f32[64,48], f32[64,48]) tuple(u, w)",
     "store b4", 1},
    // An epilogue with two streams to prefetch.
    {DOT("f32", "f32", "401,5", "5,333", "401,333",
         ROWS_BY_COLUMNS) "m = f32[401,333] parameter(2)\n r = f32[401,333] add(m, d)",
     "llvm.prefetch", 1},
    // Shortcuts for the interior of a stencil, with a short last vector, and for the part of an array that is masked
    // out.
    {"a = f32[400,701] parameter(0)\n" ZERO "u = f32[400,701] pad(a, z), padding=1_-1x3_-3\n"
     "v = f32[400,701] pad(a, z), padding=-2_2x-40_40\n f = f32[400,701] reverse(v), dimensions={1}\n"
     "r = f32[400,701] subtract(u, f)",
     "shortcut", 1},
    {"a = f32[600,700] parameter(0)\n" ZERO "i = s32[600,700] iota(), iota_dimension=0\n"
     "j = s32[600,700] iota(), iota_dimension=1\n m = pred[600,700] compare(i, j), direction=GE\n"
     "b = f32[600,700] broadcast(z), dimensions={}\n r = f32[600,700] select(m, b, a)",
     "shortcut", 1},
    // The stage with the exponential fetches the next rows.
    {"a = f32[400,800] parameter(0)\n" ZERO "m = f32[400] reduce(a, z), dimensions={1}, to_apply=max\n"
     "b = f32[400,800] broadcast(m), dimensions={0}\n d = f32[400,800] subtract(a, b)\n r = f32[400,800] "
     "exponential(d)",
     "llvm.prefetch", 1, REDUCER("max", "f32", "f32[] maximum(x, y)")},
    // Two reductions of one array share their loads.
    {"a = f32[40,300] parameter(0)\n" ZERO "s = f32[300] reduce(a, z), dimensions={0}, to_apply=add\n"
     "m = f32[300] reduce(a, z), dimensions={0}, to_apply=max\n r = (f32[300], f32[300]) tuple(s, m)",
     "accumulate 1 maximum", 1, REDUCER("max", "f32", "f32[] maximum(x, y)")},
    // Rows fused across a reduction.
    {"a = f32[300,200] parameter(0)\n" ZERO "s = f32[300] reduce(a, z), dimensions={1}, to_apply=add\n"
     "b = f32[300,200] broadcast(s), dimensions={0}\n r = f32[300,200] subtract(a, b)",
     "stage part", 1},
    // Short rows whose results are gathered into vectors, and a column with several accumulators.
    {"a = f32[77,19] parameter(0)\n" ZERO "s = f32[77] reduce(a, z), dimensions={1}, to_apply=max\n r = f32[77] abs(s)",
     "i32 0, i32 2, i32 4", 1, REDUCER("max", "f32", "f32[] maximum(x, y)"), STYLE_SPECIAL},
    {"a = f32[64,7] parameter(0)\n" ZERO "r = f32[7] reduce(a, z), dimensions={0}, to_apply=add", "fadd", 1},
    {"a = f32[2,50,4,5] parameter(0)\n" ZERO "s = f32[2,4] reduce(a, z), dimensions={1,3}, to_apply=add\n"
     "b = f32[2,50,4,5] broadcast(s), dimensions={0,2}\n r = f32[2,50,4,5] subtract(a, b)",
     "i1<50 for i2<20"},
    // Transposes.
    {"a = f32[3,275,70] parameter(0)\n b = f32[3,70,275] parameter(1)\n t = f32[3,70,275] transpose(a), "
     "dimensions={0,2,1}\n"
     "r = f32[3,70,275] add(t, b)",
     "@transpose_u32", 1},
    {"a = s8[37,90] parameter(0)\n r = s8[90,37] transpose(a), dimensions={1,0}", "@transpose_u8", 1},
    {"a = f64[400,200] parameter(0)\n t = f64[200,400] transpose(a), dimensions={1,0}\n r = f64[200,400] abs(t)",
     "llvm.prefetch", 1},
    {"a = c64[3,7,301] parameter(0)\n r = c64[301,3,7] transpose(a), dimensions={2,0,1}", "@transpose_u64", 1},
    {"a = f32[37,90] parameter(0)\n v = f32[37,90] reverse(a), dimensions={1}\n r = f32[90,37] transpose(v), "
     "dimensions={1,0}",
     "@transpose_u32", 1},
    // Rows that share sets of the cache, and sides that are each made of several short dimensions.
    {"a = f32[512,37] parameter(0)\n r = f32[37,512] transpose(a), dimensions={1,0}", "@transpose_u32", 1},
    {"a = s32[3,5,4,3,7,3] parameter(0)\n r = s32[4,3,3,7,3,5] transpose(a), dimensions={2,0,5,4,3,1}",
     "@transpose_u32", 1},
    {"a = c64[37,90] parameter(0)\n v = f32[37,90] imag(a)\n r = f32[90,37] transpose(v), dimensions={1,0}",
     "@transpose_u32", 1},
    {"a = f32[37,90] parameter(0)\n t = f32[90,37] transpose(a), dimensions={1,0}\n r = c64[90,37] convert(t)",
     "@transpose_u32", 1},
    // Narrow weights by the columns of a matrix are packed, not gathered.
    {DOT("bf16", "f32", "200,170", "170,24", "200,24", ROWS_BY_COLUMNS), "@multiply", 1},
    // A pad of a reshape needs no divisions.
    {"a = f32[3,2,4,9,9] parameter(0)\n t = f32[2,3,4,9,9] transpose(a), dimensions={1,0,2,3,4}\n"
     "s = f32[2,12,9,9] reshape(t)\n" ZERO "r = f32[2,12,11,11] pad(s, z), padding=0_0x0_0x1_1x1_1",
     "stage for i0<2 for i1<3 for i2<4 for i3<11 for i4<11", 1},
    // Short rows, whose steps are written out.
    {"a = f32[203,5] parameter(0)\n" ZERO "r = f32[203] reduce(a, z), dimensions={1}, to_apply=add",
     "load <40 x float>", 1},
    // Ops on narrow floats that need no rounding.
    {"a = bf16[301] parameter(0)\n b = bf16[301] parameter(1)\n n = bf16[301] negate(a)\n m = bf16[301] maximum(n, b)\n"
     "c = pred[301] compare(a, b), direction=LT\n s = bf16[301] select(c, m, b)\n u = bf16[301] abs(s)\n"
     "r = bf16[301] add(u, m)",
     "select <8 x i1> %", 1, NULL, STYLE_SPECIAL},
    // Planes that are interleaved in whole vectors.
    {"a = f32[3,1001] parameter(0)\n r = f32[1001,3] transpose(a), dimensions={1,0}", "store <24 x float>", 1},
    {"a = s16[1,999] parameter(0)\n b = s16[1,999] negate(a)\n c = s16[5,999] concatenate(a, b, b, a, b), "
     "dimensions={0}\n"
     "r = s16[999,5] transpose(c), dimensions={1,0}",
     "store <40 x i16>", 1},
    // Long runs, long strides, and a join of many arguments.
    {"a = f32[5,40001] parameter(0)\n r = f32[3,39000] slice(a), slice={[0:5:2], [7:39007]}", "memmove", 1},
    {"a = s16[333,11] parameter(0)\n r = s16[333,1] slice(a), slice={[0:333], [9:10]}", "i32 11, i32 22", 1},
    {"a = s8[900,3] parameter(0)\n b = s8[900,37] parameter(1)\n c = s8[900,1] parameter(2)\n d = s8[900,200] "
     "parameter(3)\n"
     "e = s8[900,57] concatenate(a, b, c, c, a, a, a, a, a), dimensions={1}\n"
     "r = s8[900,505] concatenate(d, e, c, d, a, b, a, a, c), dimensions={1}",
     "ROUTINE"},
    // Scans: along rows, backwards, and down columns.
    {"a = f32[3,203] parameter(0)\n" ZERO
     "r = f32[3,203] reduce-window(a, z), window={size=1x203 pad=0_0x202_0}, to_apply=add",
     "stage scan", 1},
    {"a = s32[150] parameter(0)\n z = s32[] parameter(1)\n r = s32[150] reduce-window(a, z), window={size=150 "
     "pad=0_149}, to_apply=min",
     "stage scan", 1, REDUCER("min", "s32", "s32[] minimum(x, y)"), STYLE_BITS},
    {"a = f32[40,21] parameter(0)\n" ZERO
     "r = f32[40,21] reduce-window(a, z), window={size=40x1 pad=39_0x0_0}, to_apply=add",
     "stage scan", 1},
    // Sorts by key: by rank, by digits, and in rows too long for scratch.
    {ARGSORT("u64", "5,61"), "icmp ult <16 x i64>", 2, ORDER("u64", "GT"), STYLE_SMALL},
    {ARGSORT("pred", "1,32769"), "@td_move_by_digits", 2, ORDER("pred", "LT"), STYLE_BITS},
    {ARGSORT("f32", "3,40"), "icmp ult <32 x i32>", 2, ORDER("f32", "LT, type=TOTALORDER"), STYLE_SPECIAL},
    {ARGSORT("s64", "2,501"), "@td_sort_keys", 2, ORDER("s64", "GT"), STYLE_BITS},
    {ARGSORT("s8", "2,33001"), "@td_move_by_digits", 2, ORDER("s8", "LT"), STYLE_BITS},
    {ARGSORT("f32", "1,32769"), "@td_move_by_digits", 2, ORDER("f32", "GT, type=TOTALORDER"), STYLE_SPECIAL},
    {ARGSORT("u64", "1,32769"), "@td_move_by_digits", 2, ORDER("u64", "LT"), STYLE_SMALL},
    // Merges: of many rows in a tile, of one row in many tiles, and down columns.
    {ARGSORT("f32", "300,7"), "b0/b1 of 4 bytes", 2, ORDER("f32", "LT"), STYLE_SMALL},
    {ARGSORT("f64", "2,20011"), "b0/b1 of 8 bytes", 2, ORDER("f64", "GT"), STYLE_SMALL},
    {"a = f32[9001,3] parameter(0)\n b = c128[9001,3] parameter(1)\n"
     "s = (f32[9001,3], c128[9001,3]) sort(a, b), dimensions={0}, to_apply=order",
     "of 16 bytes", 3,
     "order {\n x = f32[] parameter(0)\n y = f32[] parameter(1)\n u = c128[] parameter(2)\n v = c128[] parameter(3)\n"
     "r = pred[] compare(x, y), direction=LT\n}\n",
     STYLE_SMALL},
    // Loops: unrolled, and two turns at a time, for even and odd counts that are known or not.
    {LOOP("99", "n = s32[] constant(5)"), "store", 1, LOOP_CALLEES("99", "y = f32[99] add(x, x)")},
    {LOOP("32,40", "n = s32[] constant(4)"), "REPEAT", 0, SECOND LOOP_CALLEES("32,40", STENCIL)},
    {LOOP("32,40", "n = s32[] constant(5)"), "REPEAT", 0, SECOND LOOP_CALLEES("32,40", STENCIL)},
    {LOOP("32,40", HIDDEN_BOUND("4")), "BRANCH", 0, SECOND LOOP_CALLEES("32,40", STENCIL)},
    {LOOP("32,40", HIDDEN_BOUND("3")), "BRANCH", 0, SECOND LOOP_CALLEES("32,40", STENCIL)},
    // An array outlives three loops that leave it alone.
    {LOOP("32,40", HIDDEN_BOUND("3")) "\n keep = f32[32,40] reverse(r), dimensions={0}\n"
                                      "t = (s32[], s32[], f32[32,40]) tuple(i, n, keep)\n" AGAIN("1", "t")
                                          AGAIN("2", "t1") AGAIN("3", "t2") "out = f32[32,40] add(keep, r3)",
     "BRANCH", 0, SECOND LOOP_CALLEES("32,40", STENCIL)},
};

static td_arena arena;

static void free_arena(void) {
  td_arena_free(&arena);
}

static program program_of(const schedule_case *c) {
  return sample_program(&arena, c->callees ? c->callees : "", c->body, c->kind);
}

static void keep_dump(void *context, const char *pass, const char *text) {
  (void)pass;
  td_text_printf(&arena, context, "%s", text);
}

static int count_occurrences(const char *text, const char *word) {
  int count = 0;
  for (const char *at = text; (at = strstr(at, word)); at++) count++;
  return count;
}

static const char *agree_and_dump(program p, const char *cpu) {
  td_text dumps = {0};
  td_compile_options options = cpu_options(cpu);
  options.target.cores = 2;
  options.dumped_pass_count = 3;
  options.dumped_passes = (const char *[]){"phases", "buffer-reuse", "llvm"};
  options.dump = keep_dump;
  options.dump_context = &dumps;
  assert_agreement(p, options);
  return dumps.items;
}

START_TEST(takes_the_way_that_was_meant) {
  const char *dumps = agree_and_dump(program_of(&cases[_i]), "x86-64-v3");
  ck_assert_msg(strstr(dumps, cases[_i].sign), "no %s in %.1500s", cases[_i].sign, dumps);
  if (cases[_i].kernel_steps) ck_assert_int_eq(count_occurrences(dumps, ": KERNEL"), cases[_i].kernel_steps);
}

START_TEST(agrees_when_all_arguments_are_weights) {
  program p = program_of(&cases[_i]);
  p.seed = 2;
  if (strstr(cases[_i].body, " dot(") || strstr(cases[_i].body, " convolution("))
    assert_agreement(p, cpu_options(NULL));
}

START_TEST(agrees_on_this_machine_with_many_threads) {
  program p = program_of(&cases[_i]);
  p.donates = true;
  td_compile_options options = cpu_options(NULL);
  options.target.cores = 3 + _i % 2 * 61;
  assert_agreement(p, options);
}

// All of A is one number and all of B another.
START_TEST(products_of_bf16_keep_subnormals) {
  static const double factors[][2] = {{0x1p-130, 0x1p100}, {0x1p100, 0x1p-133}, {0x1p-70, 0x1p-70}, {0x1p-50, 0x1p-50}};
  const char *body = DOT("bf16", "f32", "40,64", "64,40", "40,40", ROWS_BY_COLUMNS);
  program p = sample_program(&arena, "", body, STYLE_SMALL);
  for (size_t side = 0; side < 2; side++) {
    for (size_t i = 0; i < 40 * 64; i++)
      td_store_bits(TD_BF16, p.arguments.items[side]->data, i, td_float_encode(TD_BF16, factors[_i][side]));
  }
  datum *sums = blank_datum(&arena, p.module->entry->root->shape);
  for (size_t i = 0; i < 40 * 40; i++) ((float *)sums->data)[i] = (float)(64 * factors[_i][0] * factors[_i][1]);
  trial t = {&arena, .arguments = p.arguments};
  TD_PUSH(&arena, &t.results, sums);
  td_compile_options options = cpu_options(NULL);
  Td__Executable *executable = NULL;
  ASSERT_OK(td_compile(p.module, &options, &executable));
  ck_assert_pstr_eq(run_plan(&t, executable), NULL);
}

// Returns the most passes that one of its kernels has.
static uint64_t agree_in_passes(const char *callees, const char *body, style kind, int threads) {
  td_compile_options options = cpu_options(NULL);
  options.target.cores = threads;
  assert_agreement(sample_program(&arena, callees, body, kind), options);
  Td__Executable *executable = NULL;
  ASSERT_OK(td_compile(sample_program(&arena, callees, body, kind).module, &options, &executable));
  uint64_t most = 0;
  for (size_t k = 0; k < executable->plan->n_kernels; k++)
    most = TD_MAX(most, executable->plan->kernels[k]->pass_count);
  return most;
}

#define FOLD(from, to, dimensions)                                                                                 \
  "a = s32[" from "] parameter(0)\n z = s32[] constant(1)\n r = s32[" to "] reduce(a, z), dimensions={" dimensions \
  "}, to_apply=mix"

START_TEST(a_long_fold_goes_on_where_its_last_pass_ended) {
  // It depends on the order, and a division makes it count as slow.
  static const char mix[] = REDUCER("mix", "s32",
                                    "s32[] divide(y, x)\n m = s32[] multiply(x, y)\n"
                                    "d = s32[] subtract(m, r)\n e = s32[] xor(d, x)\n f = s32[] add(e, y)");
  static const char *const bodies[] = {FOLD("90011", "", "0"), FOLD("5,3,9001", "5", "1,2"),
                                       FOLD("3001,37", "37", "0")};
  ck_assert_uint_gt(agree_in_passes(mix, bodies[_i], STYLE_BITS, 1 + _i), 1);
}

// Too large for the evaluator. A[i, k] is i + k and B[k, j] is j - k, so each sum has a formula.
START_TEST(a_long_product_goes_on_where_its_last_pass_ended) {
  enum { ROWS = 800, COLUMNS = 250, STEPS = 3301 };
  program p =
      sample_program(&arena, "", DOT("s64", "s64", "800,3301", "3301,250", "800,250", ROWS_BY_COLUMNS), STYLE_SMALL);
  datum *sums = blank_datum(&arena, p.module->entry->root->shape);
  int64_t *a = p.arguments.items[0]->data, *b = p.arguments.items[1]->data, *c = sums->data, sum = 0, squares = 0;
  for (int64_t k = 0; k < STEPS; k++) {
    for (int64_t i = 0; i < ROWS; i++) a[i * STEPS + k] = i + k;
    for (int64_t j = 0; j < COLUMNS; j++) b[k * COLUMNS + j] = j - k;
    sum += k;
    squares += k * k;
  }
  for (int64_t i = 0; i < ROWS; i++) {
    for (int64_t j = 0; j < COLUMNS; j++) c[i * COLUMNS + j] = i * j * STEPS + (j - i) * sum - squares;
  }
  trial t = {&arena, .arguments = p.arguments};
  TD_PUSH(&arena, &t.results, sums);
  td_compile_options options = cpu_options(NULL);
  options.target.cores = 1;
  Td__Executable *executable = NULL;
  ASSERT_OK(td_compile(p.module, &options, &executable));
  ck_assert_uint_gt(executable->plan->kernels[0]->state_bytes, 0);
  ck_assert_pstr_eq(run_plan(&t, executable), NULL);
}

// Rows of scores as attention has them, but in integers, and too large for the evaluator. They would take 46 MB.
START_TEST(a_product_with_huge_rows_keeps_only_a_few_of_them) {
  enum { QUERIES = 288, KEYS = 40001 };
  static const char reducers[] = REDUCER("max", "s32", "s32[] maximum(x, y)") REDUCER("sum", "s32", "s32[] add(x, y)");
  program p = sample_program(&arena, reducers,
                             "q = s32[288,2] parameter(0)\n k = s32[2,40001] parameter(1)\n z = s32[] constant(0)\n"
                             "s = s32[288,40001] dot(q, k), " ROWS_BY_COLUMNS
                             "\n"
                             "m = s32[288] reduce(s, z), dimensions={1}, to_apply=max\n"
                             "b = s32[288,40001] broadcast(m), dimensions={0}\n w = s32[288,40001] xor(s, b)\n"
                             "r = s32[288] reduce(w, z), dimensions={1}, to_apply=sum",
                             STYLE_SMALL);
  datum *sums = blank_datum(&arena, p.module->entry->root->shape);
  const int32_t *q = p.arguments.items[0]->data, *k = p.arguments.items[1]->data;
  int32_t *r = sums->data, *scores = TD_NEW(&arena, int32_t, KEYS);
  for (int64_t i = 0; i < QUERIES; i++) {
    int32_t most = 0;
    for (int64_t j = 0; j < KEYS; j++) {
      scores[j] = q[2 * i] * k[j] + q[2 * i + 1] * k[KEYS + j];
      most = TD_MAX(most, scores[j]);
    }
    for (int64_t j = 0; j < KEYS; j++) r[i] += scores[j] ^ most;
  }
  trial t = {&arena, .arguments = p.arguments};
  TD_PUSH(&arena, &t.results, sums);
  td_compile_options options = cpu_options(NULL);
  options.target.cores = 1;
  Td__Executable *executable = NULL;
  ASSERT_OK(td_compile(p.module, &options, &executable));
  ck_assert_uint_lt(executable->signature->temp_bytes, 16 << 20);
  ck_assert_pstr_eq(run_plan(&t, executable), NULL);
}

// With NaNs, `<` is no order, and the tiles of one merge could disagree about whose an element is.
START_TEST(a_sort_loses_nothing_whatever_its_comparison_answers) {
  const char *body = ARGSORT("f32", "1,20011") "\n p = s32[1,20011] get-tuple-element(s), index=1\n"
                                               "r = s32[1,20011] sort(p), dimensions={1}, to_apply=less";
  const char *callees = ORDER("f32", "LT") REDUCER("less", "s32", "pred[] compare(x, y), direction=LT");
  program p = sample_program(&arena, callees, body, STYLE_SPECIAL);
  datum *positions = blank_datum(&arena, p.module->entry->root->shape);
  for (int32_t i = 0; i < 20011; i++) ((int32_t *)positions->data)[i] = i;
  trial t = {&arena, .arguments = p.arguments};
  TD_PUSH(&arena, &t.results, positions);
  td_compile_options options = cpu_options(NULL);
  Td__Executable *executable = NULL;
  ASSERT_OK(td_compile(p.module, &options, &executable));
  ck_assert_pstr_eq(run_plan(&t, executable), NULL);
}

START_TEST(a_gradient_is_the_same_when_it_is_reordered_and_recomputed) {
  td_network network = {.layers = 2, .rows = 1024, .width = 1, .hidden = 520, .has_checkpoints = _i};
  td_text dumps = {0};
  td_compile_options options = cpu_options(NULL);
  options.dumped_pass_count = 1;
  options.dumped_passes = (const char *[]){"recompute"};
  options.dump = keep_dump;
  options.dump_context = &dumps;
  program p = sample_program(&arena, "", td_write_gradient(&arena, network), STYLE_SMALL);
  disable_optimization(&p, "stream");
  assert_agreement(p, options);
  // The program has two for each layer. Another is the pass's copy, or the checkpoint's, which must not be merged.
  ck_assert_int_gt(count_occurrences(dumps.items, " multiply("), 2 * network.layers + _i);
}

START_TEST(loop_state_is_not_copied_at_each_turn) {
  const char *callees = SECOND LOOP_CALLEES("32,40", STENCIL);
  const char *dumps =
      agree_and_dump(sample_program(&arena, callees, LOOP("32,40", "n = s32[] constant(4)"), STYLE_SMALL), NULL);
  const char *loop = strstr(dumps, ": REPEAT"), *end = strstr(dumps, ": JUMP");
  ck_assert(loop && end);
  ck_assert_ptr_null(memmem(loop, (size_t)(end - loop), ": COPY", 6));
}

// In one vector for each row, the divisor is a constant with lanes of -1 and 0.
START_TEST(a_zero_among_constant_divisors_spares_the_other_lanes) {
  const char *body =
      "x = s32[16,8] parameter(0)\n i = s32[16,8] iota(), iota_dimension=1\n k = s32[] constant(3)\n"
      "b = s32[16,8] broadcast(k), dimensions={}\n y = s32[16,8] subtract(i, b)\n"
      "q = s32[16,8] divide(x, y)\n m = s32[16,8] remainder(x, y)\n r = (s32[16,8], s32[16,8]) tuple(q, m)";
  program p = sample_program(&arena, "", body, STYLE_BITS);
  disable_optimization(&p, "fold");
  assert_agreement(p, cpu_options("x86-64-v3"));
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("schedules");
  TCase *tests = tcase_create("schedules");
  tcase_add_checked_fixture(tests, NULL, free_arena);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) tcase_add_loop_test(tests, takes_the_way_that_was_meant, 0, TD_COUNT(cases));
#endif
  tcase_add_loop_test(tests, agrees_on_this_machine_with_many_threads, 0, TD_COUNT(cases));
  tcase_add_loop_test(tests, agrees_when_all_arguments_are_weights, 0, TD_COUNT(cases));
  tcase_add_loop_test(tests, products_of_bf16_keep_subnormals, 0, 4);
  tcase_add_loop_test(tests, a_long_fold_goes_on_where_its_last_pass_ended, 0, 3);
  tcase_add_test(tests, a_long_product_goes_on_where_its_last_pass_ended);
  tcase_add_test(tests, a_product_with_huge_rows_keeps_only_a_few_of_them);
  tcase_add_test(tests, a_sort_loses_nothing_whatever_its_comparison_answers);
  tcase_add_loop_test(tests, a_gradient_is_the_same_when_it_is_reordered_and_recomputed, 0, 2);
  tcase_add_test(tests, loop_state_is_not_copied_at_each_turn);
  tcase_add_test(tests, a_zero_among_constant_divisors_spares_the_other_lanes);
  suite_add_tcase(suite, tests);
  return suite;
}

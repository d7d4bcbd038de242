// The optimizations: what each rule rewrites, and what it must leave alone.
#include "tests/compiler/rewriting.h"

#define X "x = f32[4,6] parameter(0)\n"
#define SPLAT(type, value) "c = " type "[] constant(" value ")\n k = " type "[4,6] broadcast(c), dimensions={}\n"
#define WITH(type, op, value) \
  ENTRY("x = " type "[4,6] parameter(0)\n" SPLAT(type, value) "y = " type "[4,6] " op "(x, k)")
#define KEPT(op) "constant broadcast " op
#define CONVERTS(from, middle, to) \
  ENTRY("x = " from "[24] parameter(0)\n y = " middle "[24] convert(x)\n z = " to "[24] convert(y)")

static const rewrite_case algebra[] = {
    {WITH("f32", "multiply", "1"), ""},
    {WITH("c64", "multiply", "(1, 0)"), KEPT("multiply")},
    {WITH("f32", "multiply", "0"), KEPT("multiply")},
    {WITH("f32", "add", "-0"), ""},
    {WITH("f32", "add", "0"), KEPT("add")},
    {WITH("s32", "add", "0"), ""},
    {WITH("f32", "subtract", "0"), ""},
    {WITH("f32", "subtract", "-0"), KEPT("subtract")},
    {WITH("s8", "and", "-1"), ""},
    {WITH("s8", "and", "1"), KEPT("and")},
    {WITH("pred", "and", "true"), ""},
    {WITH("pred", "or", "false"), ""},
    {WITH("u32", "shift-left", "0"), ""},
    {WITH("f32", "maximum", "-inf"), ""},
    {WITH("f32", "maximum", "inf"), KEPT("maximum")},
    {WITH("bf16", "minimum", "inf"), ""},
    {WITH("s32", "divide", "1"), ""},
    {WITH("f32", "divide", "-8"), KEPT("multiply")},
    {WITH("f16", "divide", "0.25"), KEPT("multiply")},
    {WITH("f32", "divide", "3"), KEPT("divide")},
    {WITH("f32", "divide", "0"), KEPT("divide")},
    {WITH("f32", "divide", "inf"), KEPT("divide")},
    {WITH("f16", "divide", "32768"), KEPT("divide")},
    {WITH("f16", "divide", "5.9604644775390625e-8"), KEPT("divide")},
    {WITH("s32", "divide", "4"), KEPT("divide")},
    {WITH("f32", "power", "2"), "multiply"},
    {WITH("s32", "power", "2"), "multiply"},
    {WITH("f32", "power", "1"), ""},
    {WITH("f32", "power", "0"), "constant broadcast"},
    {WITH("f32", "power", "-1"), KEPT("divide")},
    {WITH("s32", "power", "-1"), KEPT("power")},
    {WITH("f32", "power", "0.5"), KEPT("power")},
    {ENTRY(X SPLAT("f32", "1") "y = f32[4,6] multiply(k, x)"), ""},
    {ENTRY(X SPLAT("f32", "1") "y = f32[4,6] divide(k, x)"), KEPT("divide")},
    {ENTRY(X "y = f32[4,6] subtract(x, x)"), "subtract"},
    {ENTRY(X SPLAT("pred", "false") "n = f32[4,6] negate(x)\n y = f32[4,6] select(k, x, n)"), "negate"},
    {ENTRY(X "p = pred[4,6] parameter(1)\n y = f32[4,6] select(p, x, x)"), ""},
    {ENTRY("x = u8[4] parameter(0)\n y = u8[4] not(x)\n z = u8[4] not(y)"), ""},
    {ENTRY(X "n = f32[4,6] negate(x)\n c = c64[4,6] complex(x, n)\n i = f32[4,6] imag(c)"), "negate"},
    {ENTRY(X "n = f32[4,6] negate(x)\n c = c64[4,6] complex(x, n)\n i = f32[4,6] real(c)"), ""},
    {ENTRY(X "y = f32[4,6] bitcast-convert(x)"), ""},
    {CONVERTS("bf16", "f32", "bf16"), ""},
    {CONVERTS("u8", "s32", "f32"), "convert"},
    {CONVERTS("f32", "bf16", "f32"), "convert convert"},
    {CONVERTS("f16", "bf16", "f32"), "convert convert"},
    {CONVERTS("s8", "u32", "s64"), "convert convert"},
    {CONVERTS("s16", "f32", "u8"), "convert convert"},
    // Ops on broadcasts run on the small shape.
    {ENTRY("x = f32[6] parameter(0)\n b = f32[4,6] broadcast(x), dimensions={1}\n" SPLAT(
         "f32", "3") "y = f32[4,6] add(b, k)\n z = f32[4,6] exponential(y)"),
     "constant broadcast add exponential broadcast"},
    {ENTRY("x = f32[4] parameter(0)\n y = f32[6] parameter(1)\n a = f32[4,5,6] broadcast(x), dimensions={0}\n"
           "b = f32[4,5,6] broadcast(y), dimensions={2}\n z = pred[4,5,6] compare(a, b), direction=LT"),
     "broadcast broadcast compare broadcast"},
    {ENTRY("x = f32[4] parameter(0)\n a = f32[4,1] reshape(x)\n b = f32[4,1] rsqrt(a)\n c = f32[4] reshape(b)"),
     "rsqrt"},
};

#define ROW "x = f32[6] parameter(0)\n b = f32[4,6] broadcast(x), dimensions={1}\n"
#define JOINED X "y = f32[4,3] parameter(1)\n c = f32[4,9] concatenate(x, y), dimensions={1}\n"
#define ZERO "z = f32[] constant(0)\n"
#define STARTS(type, row, column)                                        \
  X "i = " type "[] constant(" row ")\n j = " type "[] constant(" column \
    ")\n"                                                                \
    "y = f32[2,3] dynamic-slice(x, i, j), dynamic_slice_sizes={2,3}"

static const rewrite_case movement[] = {
    // How JAX spells an implicit broadcast.
    {ENTRY("x = f32[6] parameter(0)\n a = f32[1,6] reshape(x)\n b = f32[1,6] broadcast(a), dimensions={0,1}\n"
           "c = f32[6] reshape(b)\n d = f32[4,6] broadcast(c), dimensions={1}"),
     "broadcast"},
    {ENTRY("x = f32[6] parameter(0)\n a = f32[6,1] reshape(x)\n b = f32[4,6,1] broadcast(a), dimensions={1,2}"),
     "broadcast"},
    {ENTRY(ROW "c = f32[4,2,6] broadcast(b), dimensions={0,2}"), "broadcast"},
    {ENTRY(ROW "c = f32[2,2,1,6] reshape(b)"), "broadcast"},
    {ENTRY(ROW "c = f32[6,4] reshape(b)"), "broadcast reshape"},
    {ENTRY(ROW "c = f32[6,4] transpose(b), dimensions={1,0}"), "broadcast"},
    {ENTRY(ROW "c = f32[2,2] slice(b), slice={[1:3], [1:6:3]}"), "slice broadcast"},
    {ENTRY(X "b = f32[4,1,6] broadcast(x), dimensions={0,2}"), "reshape"},
    {ENTRY(X "a = f32[24] reshape(x)\n b = f32[4,6] reshape(a)"), ""},
    {ENTRY("x = f32[2,3,4] parameter(0)\n a = f32[3,4,2] transpose(x), dimensions={1,2,0}\n"
           "b = f32[4,3,2] transpose(a), dimensions={1,0,2}"),
     "transpose"},
    {ENTRY(X "a = f32[6,4] transpose(x), dimensions={1,0}\n b = f32[4,6] transpose(a), dimensions={1,0}"), ""},
    {ENTRY("x = f32[2,1,4] parameter(0)\n a = f32[1,2,4] transpose(x), dimensions={1,0,2}"), "reshape"},
    {ENTRY(X "a = f32[4,6] reverse(x), dimensions={1}\n b = f32[4,6] reverse(a), dimensions={1}"), ""},
    {ENTRY(X "a = f32[4,6] reverse(x), dimensions={1}\n b = f32[4,6] reverse(a), dimensions={0}"), "reverse reverse"},
    {ENTRY("x = f32[1,4] parameter(0)\n a = f32[1,4] reverse(x), dimensions={0}"), ""},
    {ENTRY(X "a = f32[4,6] slice(x), slice={[0:4], [0:6]}"), ""},
    {ENTRY(X "a = f32[3,3] slice(x), slice={[1:4], [1:6:2]}\n b = f32[2,2] slice(a), slice={[0:3:2], [1:3]}"), "slice"},
    {ENTRY(JOINED "s = f32[4,3] slice(c), slice={[0:4], [6:9]}"), ""},
    {ENTRY(JOINED "s = f32[2,2] slice(c), slice={[1:3], [1:9:4]}"), "slice"},
    {ENTRY(JOINED "s = f32[4,2] slice(c), slice={[0:4], [5:7]}"), "concatenate slice"},
    {ENTRY(X "e = f32[4,0] parameter(1)\n c = f32[4,6] concatenate(e, x, e), dimensions={1}"), ""},
    {ENTRY(STARTS("s32", "-1", "2")), "slice"},
    {ENTRY(STARTS("u8", "255", "4")), "slice"},
    {ENTRY(STARTS("u64", "18446744073709551615", "0")), "slice"},
    {ENTRY(X "i = s32[] parameter(1)\n y = f32[4,6] dynamic-slice(x, i, i), dynamic_slice_sizes={4,6}"), ""},
    {ENTRY(X "i = s32[] parameter(1)\n y = f32[4,5] dynamic-slice(x, i, i), dynamic_slice_sizes={4,5}"),
     "dynamic-slice"},
    {ENTRY(SPLAT("f32", "2") "i = s32[] parameter(0)\n y = f32[2,5] dynamic-slice(k, i, i), dynamic_slice_sizes={2,5}"),
     "constant broadcast"},
    {ENTRY(X "u = f32[4,6] parameter(1)\n i = s32[] parameter(2)\n y = f32[4,6] dynamic-update-slice(x, u, i, i)"), ""},
    {ENTRY(X "u = f32[0,6] parameter(1)\n i = s32[] parameter(2)\n y = f32[4,6] dynamic-update-slice(x, u, i, i)"), ""},
    {ENTRY(X ZERO "y = f32[4,6] pad(x, z), padding=0_0x0_0"), ""},
    {ENTRY(X ZERO "y = f32[3,3] pad(x, z), padding=-1_0x-1_-2"), "slice"},
    {ENTRY(X ZERO "y = f32[4,6] pad(x, z), padding=-1_1x0_0"), "constant pad"},
    {ENTRY(X ZERO "y = f32[4,6] pad(x, z), padding=-3_0_1x0_0_0"), "constant pad"},
    {ENTRY("x = f32[0] parameter(0)\n z = f32[] parameter(1)\n y = f32[3] pad(x, z), padding=1_2"), "broadcast"},
};

#define SUM(name) name " {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n s = f32[] add(a, b)\n}\n"
#define BRANCHES                                                                                                  \
  "f {\n a = f32[4,6] parameter(0)\n b = f32[4,6] negate(a)\n}\n g {\n a = f32[4,6] parameter(0)\n b = f32[4,6] " \
  "abs(a)\n}\n"
#define BRANCH(index) \
  PROGRAM(BRANCHES, X "i = s32[] constant(" index ")\n y = f32[4,6] conditional(i, x, x), branch_computations={f, g}")
#define CUBE "x = f32[2,3,4] parameter(0)\n"

static const rewrite_case others[] = {
    {ENTRY(
         X
         "n = f32[4,6] negate(x)\n t = (f32[4,6], f32[4,6]) tuple(x, n)\n y = f32[4,6] get-tuple-element(t), index=1"),
     "negate"},
    {ENTRY("c = f32[3] constant({2, 2, 2})"), "constant broadcast"},
    {ENTRY("c = f32[3] constant({0, 0, -0})"), "constant"},
    {ENTRY("x = f32[0,3] parameter(0)\n y = f32[0,3] tanh(x)"), "constant"},
    {ENTRY("x = f32[2,3] parameter(0)\n w = f32[2,3,6] parameter(1)\n b = f32[4,2,5,3] broadcast(x), dimensions={1,3}\n"
           "y = f32[2,4,5,6] dot(b, w), lhs_batch_dims={1}, rhs_batch_dims={0}, lhs_contracting_dims={3}, "
           "rhs_contracting_dims={1}"),
     "dot broadcast"},
    {ENTRY("x = f32[3,0] parameter(0)\n y = f32[3,3] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}"),
     "constant broadcast"},
    {PROGRAM(
         SUM("sum"),
         "x = f32[3,0] parameter(0)\n z = f32[] parameter(1)\n y = f32[3] reduce(x, z), dimensions={1}, to_apply=sum"),
     "broadcast"},
    {BRANCH("0"), "negate"},
    {BRANCH("-1"), "abs"},
    {BRANCH("7"), "abs"},
    {PROGRAM(BRANCHES, X
             "p = pred[] constant(true)\n y = f32[4,6] conditional(p, x, x), true_computation=f, false_computation=g"),
     "negate"},
    {ENTRY(CUBE "t = f32[4,2,3] transpose(x), dimensions={2,0,1}\n y = f32[2,4,4] dot(t, t), lhs_batch_dims={1},"
                "rhs_batch_dims={1}, lhs_contracting_dims={2}, rhs_contracting_dims={2}"),
     "dot"},
    {ENTRY(CUBE "t = f32[3,2,4] transpose(x), dimensions={1,0,2}\n v = f32[4] parameter(1)\n"
                "y = f32[3,2] dot(t, v), lhs_contracting_dims={2}, rhs_contracting_dims={0}"),
     "transpose dot"},
    // Folding.
    {ENTRY("a = s32[3] constant({1, 2, 3})\n i = s32[3] iota(), iota_dimension=0\n b = s32[3] multiply(a, i)\n c = "
           "f32[3] convert(b)"),
     "constant"},
    {ENTRY(X SPLAT("s32", "1") "f = f32[4,6] convert(k)\n y = f32[4,6] multiply(x, f)"), ""},
    {ENTRY("i = s32[1000] iota(), iota_dimension=0\n b = s32[1000] negate(i)"), "iota negate"},
    {PROGRAM("go {\n i = s32[] parameter(0)\n n = s32[] constant(20000)\n p = pred[] compare(i, n), direction=LT\n}\n"
             "step {\n i = s32[] parameter(0)\n o = s32[] constant(1)\n j = s32[] add(i, o)\n}\n",
             "z = s32[] constant(0)\n w = s32[] while(z), condition=go, body=step"),
     "constant while"},
    // Merging.
    {ENTRY(X "y = f32[4,6] parameter(1)\n a = f32[4,6] add(x, y)\n b = f32[4,6] add(y, x)\n c = f32[4,6] divide(a, b)"),
     "add divide"},
    {ENTRY(X "y = f32[4,6] parameter(1)\n a = f32[4,6] subtract(x, y)\n b = f32[4,6] subtract(y, x)\n c = f32[4,6] "
             "divide(a, b)"),
     "subtract subtract divide"},
    {ENTRY(X "a = f32[1,6] slice(x), slice={[0:1], [0:6]}\n b = f32[1,6] slice(x), slice={[1:2], [0:6]}\n c = f32[1,6] "
             "add(a, b)"),
     "slice slice add"},
    {ENTRY("a = f32[] constant(0)\n b = f32[] constant(-0)\n c = s32[] constant(0)\n d = f32[] constant(0)\n"
           "t = (f32[], f32[], s32[], f32[]) tuple(a, b, c, d)"),
     "constant constant constant tuple"},
    {PROGRAM(SUM("one") SUM("two"),
             X ZERO "a = f32[4] reduce(x, z), dimensions={1}, to_apply=one\n"
                    "b = f32[4] reduce(x, z), dimensions={1}, to_apply=two\n c = f32[4] multiply(a, b)"),
     "constant reduce multiply"},
    // Effects are neither merged nor removed, however deep they lie.
    {ENTRY(X "t = token[] after-all()\n a = token[] outfeed(x, t), outfeed_shape=f32[4,6]\n b = token[] outfeed(x, t), "
             "outfeed_shape=f32[4,6]\n"
             "d = f32[4,6] abs(x)\n y = f32[4,6] negate(x)"),
     "after-all outfeed outfeed negate"},
    {PROGRAM("f {\n a = f32[0] parameter(0)\n t = token[] after-all()\n o = token[] outfeed(a, t), "
             "outfeed_shape=f32[0]\n b = f32[0] abs(a)\n}\n",
             "p = pred[] parameter(0)\n e = f32[0] parameter(1)\n c = f32[0] conditional(p, e, e), true_computation=f, "
             "false_computation=f\n"
             "n = pred[] not(p)"),
     "conditional not"},
};

START_TEST(simplifies_algebra) {
  check_rewrite(&algebra[_i]);
}
END_TEST

START_TEST(simplifies_movement) {
  check_rewrite(&movement[_i]);
}
END_TEST

START_TEST(optimizes_the_rest) {
  check_rewrite(&others[_i]);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("simplify");
  TCase *rules = tcase_create("rules");
  tcase_add_loop_test(rules, simplifies_algebra, 0, TD_COUNT(algebra));
  tcase_add_loop_test(rules, simplifies_movement, 0, TD_COUNT(movement));
  tcase_add_loop_test(rules, optimizes_the_rest, 0, TD_COUNT(others));
  suite_add_tcase(suite, rules);
  return suite;
}

// The passes that leave a back end only its primitives. td_run_hlo_passes itself checks that they did.
#include "tests/compiler/rewriting.h"

#define X "x = f32[4,6] parameter(0)\n"
#define BINARY(name, body) name " {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n" body "\n}\n"
#define SUM BINARY("sum", "s = f32[] add(a, b)")
#define UNARY(name, op) name " {\n a = f32[] parameter(0)\n b = f32[] " op "(a)\n}\n"
#define MAP(callees, body)           \
  PROGRAM(callees BINARY("f", body), \
          X "y = f32[4,6] parameter(1)\n m = f32[4,6] map(x, y), dimensions={0,1}, to_apply=f")
// A sum that goes through an array, which no kernel can hold.
#define LOOKUP                                                                                                \
  BINARY("f",                                                                                                 \
         "c = f32[1] reshape(b)\n pair = f32[2] concatenate(c, c), dimensions={0}\n e = f32[1] slice(pair), " \
         "slice={[1:2]}\n"                                                                                    \
         "g = f32[] reshape(e)\n s = f32[] add(a, g)")
#define MIXED_DOT(left, right, result)                                                 \
  ENTRY("x = " left "[3,5] parameter(0)\n y = " right "[5] parameter(1)\n d = " result \
        "[3] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}")

static const rewrite_case structure[] = {
    {PROGRAM(SUM BINARY("twice", "c = f32[] call(a, b), to_apply=sum\n d = f32[] call(c, a), to_apply=sum"),
             "x = f32[] parameter(0)\n y = f32[] parameter(1)\n f = f32[] fusion(y, x), kind=kLoop, calls=twice"),
     "add add"},
    {ENTRY(X "a = f32[4,6] copy(x)\n b = f32[4,6] opt-barrier(a)\n t = token[] after-all()\n c = f32[4,6] "
             "add-dependency(b, t)\n"
             "d = f32[4,6] custom-call(c), custom_call_target=\"Sharding\""),
     ""},
    {ENTRY("a = u32[] partition-id()\n b = u32[] replica-id()\n t = (u32[], u32[]) tuple(a, b)"), "constant tuple"},
    {PROGRAM(SUM, X "a = f32[4,6] all-gather(x), dimensions={0}, replica_groups={{0}}\n"
                    "b = (f32[4,6], f32[4,6]) all-reduce(a, x), replica_groups={}, to_apply=sum"),
     "tuple"},
    {ENTRY(X "a = f32[4,6] collective-permute(x), source_target_pairs={{0,0}}"), ""},
    {ENTRY(X "a = f32[4,6] collective-permute(x), source_target_pairs={}"), "constant broadcast"},
    {ENTRY(X "a = f32[6,4]{0,1} bitcast(x)"), "transpose"},
    {ENTRY("x = f32[2,3,4]{0,2,1} parameter(0)\n c = f32[2,3,4]{1,0,2} copy(x)\n a = f32[4,3,2]{1,0,2} bitcast(c)\n b "
           "= s32[24] bitcast(a)"),
     "+bitcast-convert"},
    {ENTRY(X "a = f32[] parameter(1)\n b = f32[4,6] parameter(2)\n c = f32[4,6] clamp(a, x, b)"), "broadcast clamp"},
    {ENTRY(X "p = pred[] parameter(1)\n b = f32[4,6] parameter(2)\n c = f32[4,6] select(p, x, b)"), "broadcast select"},
    {ENTRY("x = c64[2,3] parameter(0)\n y = u64[6] bitcast(x)"), "+bitcast-convert"},
    {ENTRY("x = u64[2,3] parameter(0)\n y = c64[3,2]{0,1} bitcast(x)"), "+complex"},
    {MIXED_DOT("bf16", "f32", "f32"), "convert dot", 1e-7},
    {MIXED_DOT("bf16", "f16", "bf16"), "convert convert dot", 1e-7},
    {MIXED_DOT("s8", "u8", "s32"), "convert convert dot"},
    {MIXED_DOT("s64", "u64", "s64"), "convert dot"},
    {MAP("", "k = f32[] constant(3)\n c = f32[] multiply(a, k)\n d = f32[] subtract(c, b)"),
     "constant broadcast multiply subtract"},
    {MAP("", "k = f32[] constant(3)"), "constant broadcast"},
    {MAP(SUM,
         "c = f32[] map(a, b), dimensions={}, to_apply=sum\n d = f32[1,1] reshape(c)\n e = f32[1,1] abs(d)\n g = f32[] "
         "reshape(e)"),
     "add abs"},
    {MAP(UNARY("g", "negate") UNARY("h", "abs"),
         "p = pred[] compare(a, b), direction=LT\n c = f32[] conditional(p, a, b), true_computation=g, "
         "false_computation=h"),
     "compare abs negate select"},
    {MAP(UNARY("g", "negate") UNARY("h", "abs"),
         "i = s32[] convert(a)\n c = f32[] conditional(i, a, b, b), branch_computations={g, g, h}"),
     "+select"},
    {MAP(SUM, "v = f32[3] broadcast(a), dimensions={}\n s = f32[] reduce(v, b), dimensions={0}, to_apply=sum"),
     "+while"},
    {PROGRAM(
         BINARY(
             "f",
             "t = (f32[], f32[]) tuple(b, a)\n c = f32[] get-tuple-element(t), index=0\n d = f32[1] broadcast(c), "
             "dimensions={}\n"
             "k = f32[1] constant({2})\n e = f32[1] multiply(d, k)\n g = f32[] reshape(e)\n h = f32[] subtract(a, g)"),
         X "z = f32[] constant(0)\n r = f32[4] reduce(x, z), dimensions={1}, to_apply=f"),
     "constant reduce", 1e-7},
    {ENTRY("a = f32[3] custom-call(), custom_call_target=\"AllocateBuffer\""), "constant broadcast"},
    {PROGRAM(LOOKUP, X "z = f32[] constant(1)\n r = f32[6] reduce(x, z), dimensions={0}, to_apply=f"), "+while", 1e-6},
    {PROGRAM(LOOKUP, X "z = f32[] constant(0)\n"
                       "r = f32[3,9] reduce-window(x, z), to_apply=f, "
                       "window={size=2x2 stride=2x1 pad=1_1x-1_1 lhs_dilate=1x2 rhs_dilate=1x2}"),
     "+while", 1e-6},
    {PROGRAM(LOOKUP, X "i = s32[5,2] constant({{0, 0}, {3, 4}, {0, 1}, {1, 5}, {-1, 0}})\n u = f32[5,2] parameter(1)\n"
                       "r = f32[4,6] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0}, "
                       "scatter_dims_to_operand_dims={0,1}, index_vector_dim=1, to_apply=f"),
     "+while", 1e-6},
};

#define TOPK(type, k, largest) \
  ENTRY("x = " type "[3,40] parameter(0)\n t = (" type "[3," k "], s32[3," k "]) topk(x), k=" k ", largest=" largest)
#define LONG_TOPK(type, k, largest)                                                                     \
  ENTRY("x = " type "[2,1,1501] parameter(0)\n t = (" type "[2,1," k "], s32[2,1," k "]) topk(x), k=" k \
        ", largest=" largest)
#define POOL(direction, source, window)                                                                               \
  PROGRAM(BINARY("pick", "p = pred[] compare(a, b), direction=" direction) BINARY("put", "s = f32[] subtract(a, b)"), \
          "x = f32[5,8] parameter(0)\n s = f32[" source                                                               \
          "] parameter(1)\n z = f32[] constant(2)\n"                                                                  \
          "y = f32[5,8] select-and-scatter(x, s, z), window={" window "}, select=pick, scatter=put")
#define FEATURES                                                                                                     \
  "x = f32[4,3,5] parameter(0)\n a = f32[3] parameter(1)\n b = f32[3] parameter(2)\n c = f32[3] parameter(3)\n v = " \
  "f32[3] abs(c)\n"
#define NORMALIZE(rest) ENTRY(FEATURES rest ", epsilon=0.001, feature_index=1")

static const rewrite_case composites[] = {
    {TOPK("f32", "30", "true"), "+sort"},
    {TOPK("bf16", "40", "false"), "+sort"},
    {TOPK("s4", "5", "true"), "+sort"},
    {TOPK("pred", "2", "true"), "+sort"},
    {TOPK("f8e4m3fnuz", "2", "true"), "+sort"},
    {LONG_TOPK("f32", "5", "true"), "+gather"},
    {LONG_TOPK("bf16", "1", "false"), "+gather"},
    {LONG_TOPK("f8e5m2", "9", "false"), "+gather"},
    {LONG_TOPK("s8", "20", "true"), "+gather"},
    {LONG_TOPK("u2", "7", "false"), "+gather"},
    {LONG_TOPK("u64", "7", "true"), "+gather"},
    {TOPK("u8", "0", "true"), "constant constant tuple"},
    {POOL("GE", "2,4", "size=2x2 stride=2x2"), "+pad"},
    {POOL("GE", "3,3", "size=2x2 stride=2x3 pad=1_0x0_2"), "+slice"},
    {POOL("GT", "3,2", "size=1x3 stride=3x3 pad=2_0x-1_0"), "+pad"},
    {POOL("GE", "3,4", "size=3x3 stride=2x2 pad=1_1x1_1"), "+pad"},
    {POOL("LT", "8,7", "size=2x2 pad=3_1x0_0"), "+pad"},
    {POOL("LT", "5,5", "size=4x4 pad=2_1x0_0"), "+scatter"},
    {NORMALIZE("y = f32[4,3,5] batch-norm-inference(x, a, b, c, v)"), "+rsqrt", 1e-6},
    {NORMALIZE("y = (f32[4,3,5], f32[3], f32[3]) batch-norm-training(x, a, b)"), "+reduce", 1e-5},
    {NORMALIZE("g = f32[4,3,5] parameter(4)\n y = (f32[4,3,5], f32[3], f32[3]) batch-norm-grad(x, a, b, v, g)"),
     "+reduce", 1e-5},
};

START_TEST(lowers_structure) {
  check_rewrite(&structure[_i]);
}
END_TEST

START_TEST(expands_composites) {
  check_rewrite(&composites[_i]);
}
END_TEST

START_TEST(generates_the_same_bits) {
  static const char *const shapes[] = {"u32[]",  "u32[3,5,3]", "u32[3,4,2]", "u64[7]", "u64[]",
                                       "u16[5]", "u8[3,1]",    "s32[6]",     "u32[0]"};
  static const char *const algorithms[] = {"rng_three_fry", "rng_philox", "rng_default"};
  // The low half of the counter is about to carry.
  static const char *const states[] = {"u64[2] constant({7, 18446744073709551614})",
                                       "u64[3] constant({81985529216486895, 18446744073709551614, 5})"};
  td_arena arena = {0};
  for (size_t i = 0; i < TD_COUNT(shapes); i++) {
    const char *state = states[_i > 2];
    char *text = td_arena_printf(&arena, ENTRY("s = %s\n r = (%.6s, %s) rng-bit-generator(s), algorithm=%s"), state,
                                 state, shapes[i], algorithms[_i > 2 ? _i - 2 : _i]);
    check_rewrite(&(rewrite_case){text, "+tuple"});
  }
  td_arena_free(&arena);
}
END_TEST

static const struct {
  const char *type, *a, *b, *distribution;
  double lowest, limit, mean, deviation;
} draws[] = {
    {"f32", "-2", "6", "uniform", -2, 6, 2, 2.309},
    {"f64", "1", "2", "uniform", 1, 2, 1.5, 0.2887},
    {"f32", "-3e38", "3e38", "uniform", -3.1e38, 3e38, 0, 1.732e38},
    {"bf16", "256", "264", "uniform", 256, 264, 259, 2.236},
    {"s8", "-128", "127", "uniform", -128, 127, -1, 73.6},
    {"u64", "3", "5", "uniform", 3, 5, 3.5, 0.5},
    {"f32", "5", "2", "normal", -10, 20, 5, 2},
};

START_TEST(draws_from_the_distribution) {
  enum { COUNT = 4000 };
  td_arena arena = {0};
  const char *type = draws[_i].type;
  td_module *module = parse_module(
      &arena, td_arena_printf(&arena,
                              ENTRY("a = %s[] constant(%s)\n b = %s[] constant(%s)\n r = %s[%d] rng(a, b), "
                                    "distribution=rng_%s\n d = f64[%d] convert(r)"),
                              type, draws[_i].a, type, draws[_i].b, type, COUNT, draws[_i].distribution, COUNT));
  ASSERT_OK(run_passes(module, true));
  const double *x = evaluate_module(module, false)[0];
  double sum = 0, squares = 0;
  for (int i = 0; i < COUNT; i++) {
    if (!(x[i] >= draws[_i].lowest && x[i] < draws[_i].limit)) ck_abort_msg("%g is out of range", x[i]);
    double standard = (x[i] - draws[_i].mean) / draws[_i].deviation;
    sum += standard;
    squares += standard * standard;
  }
  ck_assert_double_eq_tol(sum / COUNT, 0, 0.06);
  ck_assert_double_eq_tol(squares / COUNT, 1, 0.08);
  td_arena_free(&arena);
}
END_TEST

START_TEST(draws_afresh) {
  td_arena arena = {0};
  td_module *module = parse_module(&arena, ENTRY("a = f64[] constant(0)\n b = f64[] constant(1)\n"
                                                 "x = f64[] rng(a, b), distribution=rng_uniform\n y = f64[] rng(a, b), "
                                                 "distribution=rng_uniform\n d = f64[] subtract(x, y)"));
  ASSERT_OK(run_passes(module, true));
  ck_assert_double_ne(*(double *)evaluate_module(module, false)[0], 0);
  td_arena_free(&arena);
}
END_TEST

// Instructions that make `a`: two random matrices with this added to the diagonal, and NaN in the unused triangle.
static const char *triangles(td_arena *arena, const char *type, int n, int diagonal, bool lower) {
  const char *dims = td_arena_printf(arena, "[2,%d,%d]", n, n), *shape = td_arena_printf(arena, "%s%s", type, dims);
  return td_arena_printf(
      arena,
      "x = %s parameter(0)\n i = s32%s iota(), iota_dimension=1\n j = s32%s iota(), iota_dimension=2\n"
      "on = pred%s compare(i, j), direction=EQ\n used = pred%s compare(i, j), direction=%s\n"
      "c = f32[] constant(%d)\n cs = f32%s broadcast(c), dimensions={}\n d = %s convert(cs)\n heavy = %s add(x, d)\n"
      "n = f32[] constant(nan)\n ns = f32%s broadcast(n), dimensions={}\n junk = %s convert(ns)\n"
      "full = %s select(on, heavy, x)\n a = %s select(used, full, junk)\n",
      shape, dims, dims, dims, dims, lower ? "GE" : "LE", diagonal, dims, shape, shape, dims, shape, shape, shape);
}

static const struct {
  const char *type;
  int n, diagonal;
  double tolerance;
} matrices[] = {
    {"f32", 1, 3, 1e-6},     {"f32", 7, 9, 1e-6},  {"bf16", 5, 9, 1e-2}, {"f64", 37, 40, 1e-13},
    {"c128", 33, 50, 1e-13}, {"f64", 6, 0, 1e-10}, {"c64", 6, -3, 1e-5},  // Not positive definite.
};

START_TEST(factors_matrices) {
  td_arena arena = {0};
  const char *type = matrices[_i / 2].type;
  int n = matrices[_i / 2].n, lower = _i % 2;
  char *text = td_arena_printf(&arena, ENTRY("%s l = %s[2,%d,%d] cholesky(a), lower=%s"),
                               triangles(&arena, type, n, matrices[_i / 2].diagonal, lower), type, n, n,
                               lower ? "true" : "false");
  check_rewrite(&(rewrite_case){text, "+while", matrices[_i / 2].tolerance});
  td_arena_free(&arena);
}
END_TEST

START_TEST(solves_triangles) {
  static const char *const truth[] = {"false", "true"}, *const transposes[] = {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"};
  int lower = _i & 1, left = _i >> 1 & 1, unit = _i >> 2 & 1;
  td_arena arena = {0};
  for (size_t m = 0; m < TD_COUNT(matrices); m++) {
    int n = matrices[m].n;
    const char *shape = td_arena_printf(&arena, "%s[2,%d,%d]", matrices[m].type, left ? n : 3, left ? 3 : n);
    char *text = td_arena_printf(&arena,
                                 ENTRY("%s b = %s parameter(1)\n s = %s triangular-solve(a, b), lower=%s, "
                                       "left_side=%s, unit_diagonal=%s, transpose_a=%s"),
                                 triangles(&arena, matrices[m].type, n, matrices[m].diagonal, lower), shape, shape,
                                 truth[lower], truth[left], truth[unit], transposes[_i >> 3]);
    check_rewrite(&(rewrite_case){text, "+while", matrices[m].tolerance});
  }
  td_arena_free(&arena);
}
END_TEST

static const struct {
  const char *type;
  int rows, columns;
  double tolerance;
} eliminations[] = {{"f32", 1, 1, 1e-6},    {"f32", 7, 7, 1e-5},     {"c64", 5, 9, 1e-5},   {"f64", 9, 4, 1e-14},
                    {"f64", 45, 45, 1e-12}, {"c128", 70, 37, 1e-12}, {"f64", 37, 70, 1e-12}};

START_TEST(eliminates_with_pivots) {
  td_arena arena = {0};
  int rows = eliminations[_i].rows, columns = eliminations[_i].columns;
  const char *shape = td_arena_printf(&arena, "%s[2,%d,%d]", eliminations[_i].type, rows, columns);
  char *text = td_arena_printf(&arena,
                               ENTRY("a = %s parameter(0)\n r = (%s, s32[2,%d], s32[2,%d]) custom-call(a), "
                                     "custom_call_target=\"LuDecomposition\""),
                               shape, shape, TD_MIN(rows, columns), rows);
  check_rewrite(&(rewrite_case){text, "+while", eliminations[_i].tolerance});
  td_arena_free(&arena);
}
END_TEST

static const struct {
  const char *type, *real;
  int rows, columns;
  double tolerance;
} factorings[] = {{"f32", "f32", 1, 1, 1e-6},     {"c64", "f32", 1, 1, 1e-6},   {"f32", "f32", 0, 3},
                  {"f32", "f32", 3, 0},           {"f32", "f32", 7, 4, 1e-5},   {"c64", "f32", 4, 7, 1e-5},
                  {"bf16", "bf16", 5, 5, 1e-2},   {"c128", "f64", 6, 6, 1e-13}, {"f64", "f64", 35, 35, 1e-12},
                  {"c128", "f64", 40, 33, 1e-12}, {"f64", "f64", 33, 40, 1e-12}};

START_TEST(factors_by_reflections) {
  td_arena arena = {0};
  const char *type = factorings[_i].type;
  int rows = factorings[_i].rows, columns = factorings[_i].columns, steps = TD_MIN(rows, columns);
  const char *a = td_arena_printf(&arena, "%s[2,%d,%d]", type, rows, columns);
  const char *q = td_arena_printf(&arena, "%s[2,%d,%d]", type, rows, steps);
  char *text = td_arena_printf(
      &arena,
      ENTRY("a = %s parameter(0)\n qr = (%s, %s[2,%d]) custom-call(a), custom_call_target=\"Qr\"\n"
            "packed = %s get-tuple-element(qr), index=0\n taus = %s[2,%d] get-tuple-element(qr), index=1\n"
            "left = %s slice(packed), slice={[0:2], [0:%d], [0:%d]}\n"
            "q = %s custom-call(left, taus), custom_call_target=\"ProductOfElementaryHouseholderReflectors\"\n"
            "r = (%s, %s[2,%d], %s) tuple(packed, taus, q)"),
      a, a, type, steps, a, type, steps, q, rows, steps, q, a, type, steps, q);
  check_rewrite(&(rewrite_case){text, "+tuple", factorings[_i].tolerance});
  td_arena_free(&arena);
}
END_TEST

START_TEST(multiplies_any_reflectors) {
  const char *text = ENTRY(
      "a = c64[9,12,8] parameter(0)\n taus = c64[9,7] parameter(1)\n q = c64[9,12,8] "
      "custom-call(a, taus), custom_call_target=\"ProductOfElementaryHouseholderReflectors\"");
  check_rewrite(&(rewrite_case){text, "+dot", 1e-5});
}
END_TEST

START_TEST(diagonalizes_by_rotations) {
  td_arena arena = {0};
  int n = TD_MIN(factorings[_i].rows, 12 + _i);
  const char *a = td_arena_printf(&arena, "%s[2,%d,%d]", factorings[_i].type, n, n);
  char *text = td_arena_printf(&arena,
                               ENTRY("a = %s parameter(0)\n r = (%s, %s[2,%d]) custom-call(a), "
                                     "custom_call_target=\"Eigh\", backend_config=\"%d,%d,100,1e-6\""),
                               a, a, factorings[_i].real, n, _i % 2, _i % 3 > 0);
  check_rewrite(&(rewrite_case){text, "+tuple", factorings[_i].tolerance});
  td_arena_free(&arena);
}
END_TEST

// The vectors are multiplied together, as their phases are open.
START_TEST(finds_singular_values) {
  td_arena arena = {0};
  const char *type = factorings[_i].type;
  int m = 4 + 3 * (_i % 3), n = 7, k = TD_MIN(m, n);
  const char *u = td_arena_printf(&arena, "%s[%d,%d]", type, m, k),
             *vh = td_arena_printf(&arena, "%s[%d,%d]", type, k, n);
  const char *a = td_arena_printf(&arena, "%s[%d,%d]", type, m, n),
             *s = td_arena_printf(&arena, "%s[%d]", factorings[_i].real, k);
  char *text = td_arena_printf(
      &arena,
      ENTRY("a = %s parameter(0)\n f = (%s, %s, %s) custom-call(a), custom_call_target=\"Svd\"\n"
            "s = %s get-tuple-element(f), index=0\n u = %s get-tuple-element(f), index=1\n"
            "vh = %s get-tuple-element(f), index=2\n"
            "p = %s dot(u, vh), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n r = (%s, %s) tuple(s, p)"),
      a, s, u, vh, s, u, vh, a, s, a);
  check_rewrite(&(rewrite_case){text, "+while", factorings[_i].tolerance});
  td_arena_free(&arena);
}
END_TEST

#define TRIDIAGONAL(type, rows, target)                                                                        \
  ENTRY("l = " type "[3," rows "] parameter(0)\n d = " type "[3," rows "] parameter(1)\n u = " type "[3," rows \
        "] parameter(2)\n b = " type "[3," rows ",2] parameter(3)\n x = " type "[3," rows                      \
        ",2] custom-call(l, d, u, b), custom_call_target=\"" target "\"")

static const rewrite_case tridiagonal_systems[] = {
    {TRIDIAGONAL("f64", "9", "TridiagonalSolve"), "+while", 1e-12},
    {TRIDIAGONAL("f32", "1", "TridiagonalSolve"), "+divide", 1e-6},
    {TRIDIAGONAL("c64", "6", "PerturbedTridiagonalSolve"), "+while", 1e-4},
};

START_TEST(solves_tridiagonal_systems) {
  check_rewrite(&tridiagonal_systems[_i]);
}
END_TEST

// Only the vectors are compared, as their digits do not depend on the scale.
#define VECTORS(type, scale, second, call)                                                                 \
  ENTRY("x = " type "[6,6] parameter(0)\n k = " type "[] constant(" scale ")\n s = " type                  \
        "[6,6] broadcast(k), dimensions={}\n a = " type "[6,6] multiply(x, s)\n r = (" type "[6,6], " type \
        "[6]) custom-call(a), custom_call_target=" call "\n v = " second)
#define TAUS(type, scale) VECTORS(type, scale, type "[6] get-tuple-element(r), index=1", "\"Qr\"")
#define EIGENVECTORS(scale) \
  VECTORS("f64", scale, "f64[6,6] get-tuple-element(r), index=0", "\"Eigh\", backend_config=\"1,1,100,1e-6\"")

static const rewrite_case extremes[] = {
    {TAUS("f32", "1e-42"), "+while", 1e-5},    {TAUS("f32", "3e38"), "+while", 1e-5},
    {TAUS("f64", "1e-320"), "+while", 1e-13},  {TAUS("f64", "1.7e308"), "+while", 1e-13},
    {EIGENVECTORS("1e-322"), "+while", 1e-13}, {EIGENVECTORS("1.7e308"), "+while", 1e-13},
};

START_TEST(factors_at_the_ends_of_the_range) {
  check_rewrite(&extremes[_i]);
}
END_TEST

#define FFT(from, to, type, lengths) \
  ENTRY("x = " from " parameter(0)\n y = " to " fft(x), fft_type=" type ", fft_length={" lengths "}")

static const rewrite_case transforms[] = {
    {FFT("c64[3,1]", "c64[3,1]", "FFT", "1"), "real imag complex", 1e-7},
    {FFT("c64[2,12]", "c64[2,12]", "FFT", "12"), "+dot", 1e-6},
    {FFT("c128[2,360]", "c128[2,360]", "IFFT", "360"), "+dot", 1e-15},
    {FFT("c64[4096]", "c64[4096]", "FFT", "4096"), "+dot", 1e-6},
    {FFT("c128[1830]", "c128[1830]", "FFT", "1830"), "+dot", 2e-15},
    {FFT("c128[2,67]", "c128[2,67]", "FFT", "67"), "+sine", 4e-15},
    {FFT("c64[303]", "c64[303]", "IFFT", "303"), "+sine", 2e-6},
    {FFT("c64[2,3,4,5]", "c64[2,3,4,5]", "IFFT", "3,4,5"), "+dot", 1e-6},
    {FFT("f32[2,6,20]", "c64[2,6,11]", "RFFT", "6,20"), "+dot", 1e-6},
    {FFT("f64[9]", "c128[5]", "RFFT", "9"), "+dot", 1e-15},
    {FFT("c64[2,6,11]", "f32[2,6,20]", "IRFFT", "6,20"), "+dot", 1e-6},
    {FFT("c128[3,5]", "f64[3,9]", "IRFFT", "9"), "+dot", 1e-15},
    {FFT("c64[3,2]", "f32[3,2]", "IRFFT", "2"), "+dot", 1e-6},
    {FFT("c64[3,1]", "f32[3,1]", "IRFFT", "1"), "real", 1e-6},
    {ENTRY("x = c64[3] constant({(4, nan), (0, 4), (8, inf)})\n y = f32[4] fft(x), fft_type=IRFFT, fft_length={4}"),
     "constant", 1e-6},
    {FFT("c64[0,4]", "c64[0,4]", "FFT", "4"), "constant"},
};

START_TEST(transforms_signals) {
  check_rewrite(&transforms[_i]);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("expand");
  TCase *ops = tcase_create("ops");
  tcase_add_loop_test(ops, lowers_structure, 0, TD_COUNT(structure));
  tcase_add_loop_test(ops, expands_composites, 0, TD_COUNT(composites));
  tcase_add_loop_test(ops, generates_the_same_bits, 0, 5);
  tcase_add_loop_test(ops, draws_from_the_distribution, 0, TD_COUNT(draws));
  tcase_add_test(ops, draws_afresh);
  tcase_add_loop_test(ops, factors_matrices, 0, 2 * TD_COUNT(matrices));
  tcase_add_loop_test(ops, solves_triangles, 0, 24);
  tcase_add_loop_test(ops, eliminates_with_pivots, 0, TD_COUNT(eliminations));
  tcase_add_loop_test(ops, factors_by_reflections, 0, TD_COUNT(factorings));
  tcase_add_test(ops, multiplies_any_reflectors);
  tcase_add_loop_test(ops, diagonalizes_by_rotations, 0, TD_COUNT(factorings));
  tcase_add_loop_test(ops, finds_singular_values, 0, TD_COUNT(factorings));
  tcase_add_loop_test(ops, solves_tridiagonal_systems, 0, TD_COUNT(tridiagonal_systems));
  tcase_add_loop_test(ops, factors_at_the_ends_of_the_range, 0, TD_COUNT(extremes));
  tcase_add_loop_test(ops, transforms_signals, 0, TD_COUNT(transforms));
  suite_add_tcase(suite, ops);
  return suite;
}

// The explain command.
#include <jansson.h>
#include <stdlib.h>

#include "tests/client/tensorctl/harness.h"

static const char dense[] = SOURCE "/examples/dense.hlo";
static const char stablehlo[] = SOURCE "/tests/compiler/artifacts/named_one_way.mlirbc";

// Until x[0] is 100: x is doubled if the flag is set, and otherwise has a table added.
static const char control_flow[] =
    "HloModule m\n"
    "twice {\n x = f32[3] parameter(0)\n doubled = f32[3] add(x, x)\n}\n"
    "more {\n x = f32[3] parameter(0)\n table = f32[3] constant({1, 2, 3})\n grown = f32[3] add(x, table)\n}\n"
    "test {\n s = (f32[3], pred[]) parameter(0)\n x = f32[3] get-tuple-element(s), index=0\n"
    " first = f32[1] slice(x), slice={[0:1]}\n one = f32[] reshape(first)\n n = f32[] constant(100)\n"
    " small = pred[] compare(one, n), direction=LT\n}\n"
    "turn {\n s = (f32[3], pred[]) parameter(0)\n x = f32[3] get-tuple-element(s), index=0\n"
    " p = pred[] get-tuple-element(s), index=1\n"
    " choice = f32[3] conditional(p, x, x), true_computation=twice, false_computation=more\n"
    " r = (f32[3], pred[]) tuple(choice, p)\n}\n"
    "ENTRY e {\n x = f32[3] parameter(0)\n flag = pred[] parameter(1)\n s = (f32[3], pred[]) tuple(x, flag)\n"
    " growth = (f32[3], pred[]) while(s), condition=test, body=turn\n y = f32[3] get-tuple-element(growth), "
    "index=0\n}\n";

static void expect_all(const char *const *words) {
  for (; *words; words++) ck_assert_msg(strstr(output, *words), "no \"%s\" in: %.3000s", *words, output);
}
#define EXPECT_ALL(...) expect_all((const char *[]){__VA_ARGS__, NULL})

START_TEST(the_summary_has_signature_steps_and_memory) {
  TENSORCTL_GIVES(0, "", "explain", dense);
  EXPECT_ALL("parameter 0  weights  f32[3,2]  24 B\n", "result 0              f32[2,2]  16 B\n",
             "   0  kernel0  f32[2,2]  product=dot relu=maximum\n", "arguments  48 B\nresults    16 B\n",
             "in all     64 B\n", "1 kernel, and 28 floating-point");
  TENSORCTL_GIVES(0, "", "explain", "echo.hlo");
  EXPECT_ALL("\ninfeed  ", "\noutfeed ", "   0  infeed ");
  TENSORCTL_GIVES(0, "On interpreter:0: 28 floating-point", "explain", dense, "--device", "interpreter");
}
END_TEST

START_TEST(each_collective_is_shown_with_its_bytes) {
  write_text(
      "ranks.hlo",
      "HloModule m, replica_count=4\nsum {a = f32[] parameter(0)\n b = f32[] parameter(1)\n c = f32[] add(a, b)}\n"
      "ENTRY e {x = f32[3] parameter(0)\n y = f32[6] all-gather(x), dimensions={0}, replica_groups={{0,2},{1,3}}\n"
      "z = f32[6] all-reduce(y), to_apply=sum}\n");
  TENSORCTL_GIVES(0, "", "explain", "ranks.hlo");
  EXPECT_ALL("   0  all-gather   12 B  24 B  {0,2} {1,3}\n", "   1  all-reduce   24 B  24 B  {0,1,2,3}\n",
             "in all       36 B  48 B", "It runs on 4 devices.");
}
END_TEST

START_TEST(the_memory_is_what_a_run_needs) {
  write_text("flow.hlo", control_flow);
  json_int_t explained = -1, needed = 0, constants = 0;
  TENSORCTL_GIVES(0, "", "explain", "flow.hlo", "--json");
  json_t *plan = json_loads(output, 0, NULL);
  TENSORCTL_GIVES(0, "", "bench", "flow.hlo", "--json");
  json_t *report = json_loads(output, 0, NULL);
  ck_assert_int_eq(json_unpack(plan, "{sI sI}", "temp_bytes", &explained, "constant_bytes", &constants), 0);
  ck_assert_int_eq(json_unpack(report, "{sI}", "temp_bytes", &needed), 0);
  // The table, and the word that the compiled loop starts from.
  ck_assert(needed > 0 && explained == needed && constants == 12 + 8);
  json_decref(plan);
  json_decref(report);
}
END_TEST

START_TEST(each_listed_pass_can_be_shown) {
  TENSORCTL_GIVES(0, "\ninput ", "explain", dense, "--passes");
  char *list = strdup(output), *rest = strchr(list, '\n') + 1, heading[64];
  TENSORCTL_GIVES(0, "", "explain", dense, "--after", "all");
  const char *at = output;
  for (const char *line; *(line = strsep(&rest, "\n"));) {
    snprintf(heading, sizeof heading, "// ---- after %.*s ----\n", (int)strcspn(line, " "), line);
    at = strstr(at, "// ---- after");
    ck_assert_msg(at && strncmp(at, heading, strlen(heading)) == 0, "%s is out of order", heading);
    at++;
  }
  ck_assert_ptr_null(strstr(at, "// ---- after"));
  free(list);
  TENSORCTL_GIVES(0, "define void @kernel0(", "explain", dense, "--after", "llvm");
  TENSORCTL_GIVES(0, "\nkernel0:\n\t", "explain", dense, "--after", "assembly");
  SHELL_GIVES(0, "-2.5", "tensorctl explain negate.hlo --after cse > last.hlo && tensorctl run last.hlo pair.npy");
  TENSORCTL_GIVES(1, "there are: input, ", "explain", dense, "--after", "fusoin");
  TENSORCTL_GIVES(1, "it is not for interpreter:0", "explain", dense, "--after", "llvm", "--device", "interpreter");
}
END_TEST

START_TEST(ptx_needs_no_gpu) {
#ifdef TD_HAS_CUDA
  TENSORCTL_GIVES(0, ".target sm_86", "explain", dense, "--gpu", "sm_86", "--after", "assembly");
  TENSORCTL_GIVES(0, "On sm_90: 1 kernel", "explain", dense, "--gpu", "sm_90");
  TENSORCTL_GIVES(1, "7.5 or later", "explain", dense, "--gpu", "sm_50");
#else
  TENSORCTL_GIVES(1, "without the CUDA toolkit", "explain", dense, "--gpu", "sm_86");
#endif
  TENSORCTL_GIVES(2, "such as sm_80", "explain", dense, "--gpu", "h100");
}
END_TEST

#ifdef TD_HAS_CUDA
// Three turns of a product, and a last one that is not on the tensor cores.
static const char products[] =
    "HloModule m\n"
    "test {\n s = (s32[], f32[64,64]) parameter(0)\n i = s32[] get-tuple-element(s), index=0\n n = s32[] constant(3)\n"
    " more = pred[] compare(i, n), direction=LT\n}\n"
    "turn {\n s = (s32[], f32[64,64]) parameter(0)\n i = s32[] get-tuple-element(s), index=0\n"
    " x = f32[64,64] get-tuple-element(s), index=1\n one = s32[] constant(1)\n j = s32[] add(i, one)\n"
    " y = f32[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
    " r = (s32[], f32[64,64]) tuple(j, y)\n}\n"
    "ENTRY e {\n x = f32[64,64] parameter(0)\n zero = s32[] constant(0)\n s = (s32[], f32[64,64]) tuple(zero, x)\n"
    " t = (s32[], f32[64,64]) while(s), condition=test, body=turn\n y = f32[64,64] get-tuple-element(t), index=1\n"
    " z = f32[64,64] dot(y, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}, "
    "operand_precision={highest,highest}\n}\n";

static double gpu_figure(const char *key) {
  json_t *plan = json_loads(output, 0, NULL), *value = json_object_get(json_object_get(plan, "gpu"), key);
  ck_assert_msg(json_is_number(value), "no %s in: %.3000s", key, output);
  double figure = json_number_value(value);
  json_decref(plan);
  return figure;
}

START_TEST(a_gpus_run_is_counted) {
  write_text("products.hlo", products);
  TENSORCTL_GIVES(0, " 100.00%\n", "explain", "products.hlo", "--gpu", "sm_90");
  TENSORCTL_GIVES(0, " 25.00%\n", "explain", "products.hlo", "--gpu", "sm_90", "--tf32", "--disable-pass", "unroll");
  TENSORCTL_GIVES(0, "\"loop\"", "explain", "products.hlo", "--gpu", "sm_90", "--json", "--disable-pass", "unroll");
  ck_assert(gpu_figure("multiplications") == 4 * 64 * 64 * 64 && gpu_figure("moved_bytes") >= 9 * 64 * 64 * 4);
  ck_assert(gpu_figure("launches") >= 4 && gpu_figure("graphs") == 1 && gpu_figure("launches_outside_graphs") == 0);
  write_text("vector.hlo",
             "HloModule m ENTRY e { x = bf16[64] parameter(0) w = bf16[64,64] parameter(1)\n"
             "ROOT y = bf16[64] dot(x, w), lhs_contracting_dims={0}, rhs_contracting_dims={0} }");
  TENSORCTL_GIVES(0, "", "explain", "vector.hlo", "--gpu", "sm_90", "--json");
  ck_assert(gpu_figure("multiplications_by_vectors") == 64 * 64);
  write_text("holes.hlo",
             "HloModule m ENTRY e { g = bf16[8,16,16,64] parameter(0) w = bf16[3,3,64,64] parameter(1)\n"
             "r = bf16[3,3,64,64] reverse(w), dimensions={0,1} ROOT d = bf16[8,32,32,64] convolution(g, r),\n"
             "window={size=3x3 pad=2_1x2_1 lhs_dilate=2x2}, dim_labels=b01f_01oi->b01f }");
  TENSORCTL_GIVES(0, "cuDNN", "explain", "holes.hlo", "--gpu", "sm_90", "--json");
  ck_assert_double_eq(gpu_figure("multiplications"), 8 * 16 * 16 * 64 * 3 * 3 * 64);
  write_text("flow.hlo", control_flow);
  TENSORCTL_GIVES(0, "", "explain", "flow.hlo", "--gpu", "sm_90", "--json");
  // The body is there twice, each with a test of the loop and one of the flag.
  ck_assert(gpu_figure("host_waits") == 4 && gpu_figure("launches_outside_graphs") == 4 && gpu_figure("graphs") > 3);
}
END_TEST

// This takes the real nvJitLink, in the compile worker's sandbox.
START_TEST(a_gpus_machine_code_is_measured) {
  write_text("sum.hlo", "HloModule m\nENTRY e {\n x = f32[65536] parameter(0)\n y = f32[65536] add(x, x)\n}\n");
  TENSORCTL_GIVES(0, "", "explain", "sum.hlo", "--gpu", _i ? "sm_100" : "sm_80", "--json");
  if (strstr(output, "cannot load libnvJitLink")) return;
  json_t *plan = json_loads(output, 0, NULL);
  int moved = 0, length = 0, registers = 0, spilled = -1;
  double each = 0;
  ck_assert_int_eq(json_unpack(json_array_get(json_object_get(plan, "nodes"), 1), "{si si sf si si}", "moved_bytes",
                               &moved, "instructions", &length, "instructions_per_element", &each, "registers",
                               &registers, "spilled_bytes", &spilled),
                   0);
  // A thread takes four elements.
  ck_assert(moved == 2 * 4 * 65536 && length > 8 && length < 24 && each == length / 4.0);
  ck_assert(registers > 4 && registers < 32 && spilled == 0);
  json_decref(plan);
  write_text("long.hlo",
             "HloModule m\nENTRY e {\n x = f32[64,500] parameter(0)\n"
             " y = f32[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n}\n");
  TENSORCTL_GIVES(0, "\"instructions\"", "explain", "long.hlo", "--gpu", "sm_90", "--json");
  plan = json_loads(output, 0, NULL);
  const json_t *with_loop = json_array_get(json_object_get(plan, "nodes"), 1);
  ck_assert(json_object_get(with_loop, "instructions") && !json_object_get(with_loop, "instructions_per_element"));
  json_decref(plan);
  TENSORCTL_GIVES(0, "no machine code to show: nvJitLink", "explain", "sum.hlo", "--gpu", "sm_99");
}
END_TEST
#endif

// gvpr, of Graphviz, reads the drawing back.
#define EDGES(options)                                                                                             \
  "tensorctl explain flow.hlo --graph - " options                                                                  \
  " | gvpr 'E [style != \"invis\"] { printf(\"%s >%s %s> %s\\n\", tail.label, label, style, head.label) }' | sed " \
  "'s/\\\\[nl]/ /g; s/[0-9]*: kernel[0-9]*//g; s/[0-9][0-9]*: \\(copy\\|test\\)/\\1/g' | tr -s ' '"

START_TEST(the_drawing_follows_arrays_through_loops_and_branches) {
  write_text("flow.hlo", control_flow);
  SHELL_GIVES(0, "", EDGES(""));
  EXPECT_ALL("parameter 0: x > f32[3] > copy \n", "copy > f32[3] > merge \n", "merge > f32[3] > doubled=add \n",
             "constant > f32[3] > grown=add \n", "small=compare > pred[] > test \n",
             "parameter 1: flag > pred[] > test \n", "test > dotted> \n", "merge > f32[3] dashed> merge \n",
             "merge > f32[3] > result 0 \n");
  TENSORCTL_GIVES(0, "", "explain", "flow.hlo", "--graph", "-");
  EXPECT_ALL("label=\"loop: growth", "label=\"branch: choice, if true", "label=\"branch: choice, if false");
}
END_TEST

static void write_with_source_file(const char name[6]) {
  static char artifact[4096];
  FILE *file = fopen(stablehlo, "r");
  size_t bytes = fread(artifact, 1, sizeof artifact, file);
  ck_assert(feof(file) && fclose(file) == 0);
  memcpy(memmem(artifact, bytes, "one.py", 6), name, 6);
  ck_assert((file = fopen("odd.mlirbc", "w")) && fwrite(artifact, bytes, 1, file) && fclose(file) == 0);
}

// Other names are made plain when they are read, but that of a source file can hold anything.
START_TEST(names_stay_text_in_the_drawing) {
  static const char *const names[][2] = {{"\"]\\N<>", ">at &quot;]\\N&lt;&gt;:1<"}, {"&lt;{\\", ">at &amp;lt;{\\:1<"}};
  write_with_source_file(names[_i][0]);
  SHELL_GIVES(0, names[_i][1], "tensorctl explain odd.mlirbc --graph odd.svg && cat odd.svg");
}
END_TEST

START_TEST(a_source_file_keeps_its_letters) {
  static const char *const names[][2] = {
      {"\u6a21.py", "(\u6a21.py:1)"}, {"\xe9t\xe9.py", "(?t?.py:1)"}, {"\xc2\x9b\n.py", "(??.py:1)"}};
  write_with_source_file(names[_i][0]);
  TENSORCTL_GIVES(0, names[_i][1], "explain", "odd.mlirbc");
  TENSORCTL_GIVES(0, names[_i][1], "profile", "odd.mlirbc");
}
END_TEST

// One would otherwise widen every row, and come again for each copy of its instruction.
START_TEST(a_long_name_is_not_multiplied) {
  enum { NAME_BYTES = 10000, COPIES = 20 };
  FILE *file = fopen("long.hlo", "w");
  fprintf(file, "HloModule m\nf {\n x = f32[9] parameter(0)\n y%0*d = f32[9] sine(x)\n}\n", NAME_BYTES, 0);
  fprintf(file, "ENTRY e {\n z%0*d = (f32[], f32[], f32[]) parameter(0)\n x0 = f32[9] parameter(1)\n", NAME_BYTES, 0);
  for (int i = 0; i < COPIES; i++) fprintf(file, " x%d = f32[9] call(x%d), to_apply=f\n", i + 1, i);
  ck_assert(fputs("}\n", file) >= 0 && fclose(file) == 0);
  TENSORCTL_GIVES(0, "z0000", "explain", "long.hlo");
  ck_assert_uint_lt(strlen(output), NAME_BYTES);
  TENSORCTL_GIVES(0, "y0000", "profile", "long.hlo");
  ck_assert_uint_lt(strlen(output), NAME_BYTES);
  TENSORCTL_GIVES(0, "y0000", "explain", "long.hlo", "--json");
  ck_assert_uint_lt(strlen(output), 3UL * NAME_BYTES);
}
END_TEST

START_TEST(every_form_of_program_is_explained) {
  TENSORCTL_GIVES(0, "(one.py:1)", "explain", stablehlo);
  TENSORCTL_GIVES(0, "ENTRY ", "explain", stablehlo, "--after", "input");
  // An HloModuleProto that returns its one parameter.
  write_text("same.pb",
             "\x0a\x01m\x1a\x1b\x12\x15\x0a\x01x\x12\x09parameter\x1a\x02\x10\x0b\x98\x02\x01\x28\x01\x30\x01\x30\x01");
  TENSORCTL_GIVES(0, "parameter 0  x     f32[]", "explain", "same.pb");
  TENSORCTL_GIVES(1, "had no kernel", "explain", "same.pb", "--after", "assembly");
}
END_TEST

START_TEST(a_picture_is_whole_or_not_there) {
  SHELL_GIVES(0, "PNG", "tensorctl explain negate.hlo --graph a.png && head -c 4 a.png");
  SHELL_GIVES(0, "%PDF", "tensorctl explain negate.hlo --graph a.pdf && head -c 4 a.pdf");
  write_text("kept.svg", "as it was");
  SHELL_GIVES(1, "Install Graphviz", "PATH=" PROGRAM_FOLDERS " tensorctl explain negate.hlo --graph kept.svg");
  SHELL_GIVES(0, "as it was", "cat kept.svg*");
  SHELL_GIVES(0, "digraph", "PATH=" PROGRAM_FOLDERS " tensorctl explain negate.hlo --graph a.dot && cat a.dot");
  TENSORCTL_GIVES(2, "does not end in .svg", "explain", "negate.hlo", "--graph", "a.jpg");
  TENSORCTL_GIVES(1, "no kernels to draw", "explain", "negate.hlo", "--graph", "-", "--device", "interpreter");
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("tensorctl");
  TCase *tests = add_command_case(suite, "explain");
  tcase_add_test(tests, the_summary_has_signature_steps_and_memory);
  tcase_add_test(tests, each_collective_is_shown_with_its_bytes);
  tcase_add_test(tests, the_memory_is_what_a_run_needs);
  tcase_add_test(tests, each_listed_pass_can_be_shown);
  tcase_add_test(tests, ptx_needs_no_gpu);
#ifdef TD_HAS_CUDA
  tcase_add_test(tests, a_gpus_run_is_counted);
  tcase_add_loop_test(tests, a_gpus_machine_code_is_measured, 0, 2);
#endif
  tcase_add_test(tests, the_drawing_follows_arrays_through_loops_and_branches);
  tcase_add_loop_test(tests, names_stay_text_in_the_drawing, 0, 2);
  tcase_add_loop_test(tests, a_source_file_keeps_its_letters, 0, 3);
  tcase_add_test(tests, a_long_name_is_not_multiplied);
  tcase_add_test(tests, every_form_of_program_is_explained);
  tcase_add_test(tests, a_picture_is_whole_or_not_there);
  return suite;
}

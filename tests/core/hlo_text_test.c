// Reading and printing HLO text.
#include "core/base/limits.h"
#include "core/formats/text.h"
#include "tests/core/hlo_testing.h"
#include "tests/support/round_trip.h"

static const char *const programs[] = {"algebra",     "constants", "control",    "dumped",
                                       "elementwise", "movement",  "reductions", "spellings"};

static const char *printed(const td_module *module) {
  td_text text = {0};
  td_print_module(&arena, &text, module);
  return text.items;
}

static const char *plain_use_of(const td_op_info *op) {
  const char *type = op->type_classes & TD_CLASS_FLOAT ? "f32" : "s32";
  return td_arena_printf(&arena, "HloModule m ENTRY e { x = %s[2] parameter(0) ROOT y = %s[2] %s(%.*s) }", type, type,
                         op->name, 2 * op->arity - 1, "x,x,x");
}

START_TEST(every_op_survives_both_forms) {
  bool seen[TD_OPCODE_COUNT] = {0};
  for (size_t i = 0; i < TD_COUNT(programs); i++) {
    td_module *module = must_read(load_program(programs[i]));
    ASSERT_OK(td_check_round_trips(module));
    const td_instructions *instructions = &module->entry->instructions;
    for (size_t j = 0; j < instructions->count; j++) seen[instructions->items[j]->opcode] = true;
  }
  for (td_opcode op = 0; op < TD_OPCODE_COUNT; op++) {
    if (seen[op]) continue;
    ck_assert_msg(td_op_is(op, TD_IS_ELEMENTWISE), "no program has %s", td_op_of(op)->name);
    td_module *module = must_read(plain_use_of(td_op_of(op)));
    ck_assert_int_eq(module->entry->root->opcode, op);
    ASSERT_OK(td_check_round_trips(module));
  }
}

START_TEST(hints_leave_no_trace) {
  ck_assert_str_eq(printed(must_read(load_program("spellings"))),
                   "HloModule spellings\n\n"
                   "%sum.1 {\n"
                   "  %a = f32[] parameter(0)\n"
                   "  %b = f32[] parameter(1)\n"
                   "  ROOT %r = f32[] add(%a, %b)\n"
                   "}\n\n"
                   "ENTRY %main.2 {\n"
                   "  %x = f32[2,3]{1,0} parameter(0)\n"
                   "  %zero = f32[] constant(0)\n"
                   "  ROOT %total = f32[3]{0} reduce(%x, %zero), dimensions={0}, to_apply=%sum.1\n"
                   "}\n");
}

START_TEST(a_byte_order_mark_and_crlf_change_nothing) {
  const char *clean = load_program(programs[_i]);
  td_text saved = {0};
  td_text_printf(&arena, &saved, "\xef\xbb\xbf");
  for (const char *c = clean; *c; c++) td_text_printf(&arena, &saved, "%s%c", *c == '\n' ? "\r" : "", *c);
  ck_assert_str_eq(printed(must_read(saved.items)), printed(must_read(clean)));
}

START_TEST(a_comment_ends_at_a_lone_carriage_return) {
  const td_module *module = must_read(entry_of("x = f32[] parameter(0) // The input.\ry = f32[] abs(x)"));
  ck_assert_str_eq(module->entry->root->name, "y");
}

static const td_instruction *named(const td_module *module, const char *name) {
  td_instruction **instruction = module->entry->instructions.items;
  while (!(*instruction)->name || strcmp((*instruction)->name, name) != 0) instruction++;
  return *instruction;
}

#define ASSERT_INTS(list, ...) ck_assert(td_ints_equal(list, TD_INTS(__VA_ARGS__)))

START_TEST(attributes_reach_their_fields) {
  const td_attributes *conv = named(must_read(load_program("algebra")), "features")->attributes;
  ASSERT_INTS(conv->window.stride, 2, 1);
  ASSERT_INTS(conv->window.pad_high, 1, 0);
  ASSERT_INTS(conv->window.base_dilation, 1, 1);
  ASSERT_INTS(conv->window.reversal, 1, 0);
  ASSERT_INTS(conv->conv.kernel_spatial, 2, 3);
  ck_assert(conv->conv.input_feature == 3 && conv->conv.kernel_input_feature == 1 && conv->conv.output_feature == 1);
  ck_assert(conv->feature_group_count == 2 && conv->batch_group_count == 1);
  ck_assert(named(must_read(load_program("elementwise")), "less")->attributes->total_order);
  const td_module *control = must_read(load_program("control"));
  ck_assert_str_eq(named(control, "looped")->called[0]->name, "never");
  ck_assert_str_eq(named(control, "either")->called[0]->name, "same");
  const td_module *movement = must_read(load_program("movement"));
  ASSERT_INTS(named(movement, "padded")->attributes->pad_low, -1, 1);
  ck_assert(movement->aliases.items[0].result_leaf == 1 && movement->aliases.items[0].parameter_leaf == 2);
}

static const struct {
  const char *type, *text;
  uint64_t code;
} elements[] = {
    {"f32", "0.1", 0x3dcccccd},
    {"f32", "-0", 0x80000000},
    {"f32", "1e-46", 0},
    {"f32", "-nan(0x1)", 0xff800001},
    // Each of these is so near a tie that rounding to a double first would go the wrong way.
    {"f32", "1.00000005960464477539062500000000001", 0x3f800001},
    {"f16", "1.00048828125000000000000000000000001", 0x3c01},
    {"f16", "1.00146484374999999999999999999999999", 0x3c01},
    {"bf16", "-1.00390625000000000000000000000000001", 0xbf81},
    {"f16", "1.00048828125", 0x3c00},
    {"f16", "65519.99999999999999999999", 0x7bff},
    {"f64", "4.94065645841247e-324", 1},
    {"f8e8m0fnu", "5.9e-39", 0},
    {"f8e4m3fnuz", "nan", 0x80},
    {"f4e2m1fn", "-6", 0xf},
    {"s4", "-2", 0xe},
    {"u64", "18446744073709551615", UINT64_MAX},
    {"pred", "true", 1},
};

START_TEST(elements_round_correctly) {
  const td_instruction *root =
      must_read(entry_of(td_arena_printf(&arena, "c = %s[] constant(%s)", elements[_i].type, elements[_i].text)))
          ->entry->root;
  uint64_t code = 0;
  memcpy(&code, root->attributes->literal.data, root->attributes->literal.size);
  ck_assert_uint_eq(code, elements[_i].code);
}

// Every code of the narrow types, and a seeded sample of the others.
START_TEST(every_type_keeps_its_bits) {
  td_type type = (td_type)_i;
  if (!td_type_size(type)) return;
  int64_t count = INT64_C(1) << TD_MIN(td_type_of(type)->bits, 16);
  td_type part = td_type_of(type)->component ? td_type_of(type)->component : type;
  td_attributes attributes = {.literal.size = (size_t)count * td_type_size(type)};
  void *data = td_arena_alloc(&arena, 1, attributes.literal.size);
  for (int64_t i = 0; i < count * (part == type ? 1 : 2); i++)
    td_store_bits(part, data, i, (uint64_t)i * 0x9e3779b97f4a7c15);
  attributes.literal.data = data;
  td_module *module = td_module_new(&arena, NULL);
  module->entry = td_computation_new(module, NULL);
  module->entry->root = td_computation_append(
      module->entry,
      &(td_instruction){TD_OP_CONSTANT, .shape = td_array_shape(&arena, type, 1, &count), .attributes = &attributes});
  ASSERT_OK(td_check_round_trips(module));
}

START_TEST(the_printer_mends_names) {
  td_module *module =
      must_read(entry_of("a = f32[] parameter(0)\nb = f32[] abs(a)\nc = f32[] abs(b)\nd = f32[] abs(c)"));
  const char *names[] = {"x\n\x1b", "x__", NULL, "ROOT"};
  for (size_t i = 0; i < TD_COUNT(names); i++) module->entry->instructions.items[i]->name = names[i];
  ck_assert_ptr_nonnull(strstr(printed(module), "%abs.2 = f32[] abs(%x__.1)"));
  ASSERT_OK(td_check_round_trips(module));
}

// The type in which the function is computed.
static const struct {
  const char *type, *accuracy;
  td_type computed_in;
} accuracies[] = {
    {"f32", "mode=default", TD_F32},
    {"f32", "mode=highest", TD_F64},
    {"f32", "tolerance={atol=0,rtol=0,ulps=1}", TD_F64},
    {"f64", "tolerance={atol=0,rtol=1e-14,ulps=0}", TD_F64},
};

START_TEST(accuracy_on_request) {
  const char *type = accuracies[_i].type;
  const td_module *module = must_read(
      entry_of(td_arena_printf(&arena, "x = %s[2] parameter(0)\ny = %s[2] exponential(x), result_accuracy={%s}", type,
                               type, accuracies[_i].accuracy)));
  const td_instruction *function = module->entry->root;
  if (function->opcode == TD_OP_CONVERT) function = function->operands[0];
  ck_assert_int_eq(function->opcode, TD_OP_EXP);
  ck_assert_int_eq(function->shape->type, accuracies[_i].computed_in);
}

START_TEST(a_dot_algorithm_sets_the_precision) {
  const td_module *module =
      must_read(entry_of("x = f32[] parameter(0)\n"
                         "low = f32[] dot(x, x), algorithm=dot_tf32_tf32_f32\n"
                         "half = f32[] dot(x, x), algorithm=dot_bf16_bf16_f32\n"
                         "full = f32[] dot(x, x), algorithm=dot_bf16_bf16_f32_x6"));
  ck_assert_int_eq(named(module, "low")->attributes->operand_precision.items[1], TD_PRECISION_HIGH);
  ck_assert_int_eq(named(module, "half")->operands[1]->shape->type, TD_BF16);
  ck_assert_int_eq(named(module, "full")->attributes->operand_precision.items[1], TD_PRECISION_HIGHEST);
}

static const refusal bad_instructions[] = {
    {"  x = f32[] parameter(0)\n  y = f32[] abs(z)", "line 4, column 17: no instruction z"},
    {"x = f32[] parameter(0)\r\ny = f32[] abs(s32[] x)", "line 4, column 21: x is f32[], not s32[]"},
    {"x = f32[] parameter(0), colour=red", "line 3, column 25: attribute colour"},
    {"x = f32[2] iota(), iota_dimension=0, iota_dimension=0", "iota_dimension is repeated"},
    {"x = f32[2] iota()", "needs the attribute iota_dimension"},
    {"x = f32[] parameter(0)\ny = pred[] compare(x, x), direction=UP", "direction cannot be UP"},
    {"x = u8[] parameter(0)\ny = pred[] compare(x, x), direction=LT, type=SIGNED", "does not suit u8"},
    {"x = f32[] parameter(0) /* open", "line 3, column 24: this comment is never closed"},
    {"x = f32[] parameter(0), metadata={{", "column 34: a bracket in this value is never closed"},
    {"x = f32[] \x1b[2J", "found the byte 0x1b"},
    {"x = f32[2,3]{0} parameter(0)", "rank 2 has a layout of 1"},
    {"x = f32[] parameter(4000000000000)", "out of range"},
    {"x = f32[] parameter(1)", "has no parameter 0"},
    {"x = f32[] constant(1e39)", "1e39 is out of range for f32"},
    {"x = f64[] constant(1e999)", "out of range"},
    {"x = f16[] constant(65520)", "out of range"},
    {"x = f8e4m3fn[] constant(inf)", "out of range"},
    {"x = f4e2m1fn[] constant(8)", "out of range"},
    {"x = f32[] constant(nan(0x800000))", "no NaN payload"},
    {"x = f32[] constant(1,5)", "expected ')'"},
    {"x = u8[] constant(-1)", "out of range"},
    {"x = s4[] constant(8)", "out of range"},
    {"x = s32[] constant(1.5)", "expected ')'"},
    {"x = f32[2,2] constant({{1, 2}, {3}})", "column 32: this list has too few"},
    {"x = f32[1000000000000] constant({1})", "too few entries"},
    {"x = f32[1000000000000] constant({...})", "as_serialized_hlo_module_proto"},
    {"x = f32[] parameter(0)\ny = f32[] fma(x, x)", "3 operands"},
    {"x = f32[] parameter(0)\ny = f32[2] exp2(x)", "should be f32[]"},
    {"x = f32[2] parameter(0)\ny = f32[2] convolution(x, x), dim_labels=bb_io->bf", "labels must be b, f"},
    {"x = f32[2] parameter(0)\ny = f32[2] convolution(x, x), window={size=1 size=1}", "no second size"},
    {"x = f64[] parameter(0)\ny = f64[] sine(x), result_accuracy={tolerance={atol=0,rtol=0,ulps=1}}",
     "asks for more than", TD_UNIMPLEMENTED},
    {"x = f32[] parameter(0)\ny = f32[] dot(x, x), algorithm=dot_f64_f64_f64", "result of f64", TD_UNIMPLEMENTED},
    {"x = f32[<=4] parameter(0)", "dynamic shapes", TD_UNIMPLEMENTED},
    {"x = f32[?] parameter(0)", "dynamic shapes", TD_UNIMPLEMENTED},
    {"x = s32[] get-dimension-size()", "dynamic shapes", TD_UNIMPLEMENTED},
    {"x = s1[] parameter(0)", "element type s1", TD_UNIMPLEMENTED},
    {"x = f32[] launch-start()", "op launch-start", TD_UNIMPLEMENTED},
    {"x = f32[] parameter(0)\ny = f32[] copy-start(x)", "an op that starts gives a tuple"},
    {"x = (f32[]) parameter(0)\ny = f32[] abs(x#1)", "line 4, column 17: (f32[]) has no element 1"},
    {"x = (f32[]) parameter(0)\ny = f32[] abs(x#0#0)", "f32[] has no element 0"},
    {"x = f32[8]{0:T(4)} parameter(0)\ny = f32[2,4] bitcast(x)", "tiled", TD_UNIMPLEMENTED},
    {"x = f32[2] parameter(0)\ny = f32[2] collective-broadcast(x), replica_groups=[1,2]<=[2]", "names replica 1"},
};

START_TEST(bad_instructions_are_refused) {
  assert_refused(entry_of(bad_instructions[_i].text), &bad_instructions[_i]);
}

static const refusal bad_programs[] = {
    {"", "empty"},
    {"HloModule m\n", "line 2, column 1: expected a computation"},
    {"main { }", "has no instructions"},
    {"f { x = f32[] parameter(0) } f { x = f32[] parameter(0) }", "column 30: f is defined twice"},
    {"HloModule m, flavour=1", "attribute flavour"},
    {"HloModule m, input_output_alias={ {1}: (0, {}) } f { x = f32[] parameter(0) }", "no array of the result"},
    {"HloModule m, input_output_alias={ {}: (1, {}) } f { x = f32[] parameter(0) }", "no array of the parameters"},
    {"\xff\xfeH", "UTF-16"},
    {"HloModule m, replica_count=0\nENTRY e {x = f32[] parameter(0)}", "0 replicas"},
    {"HloModule m, num_partitions=2000\nENTRY e {x = f32[] parameter(0)}", "1 to 1024 devices"},
    {"module @jit_f attributes {}", "StableHLO text", TD_UNIMPLEMENTED},
};

START_TEST(bad_programs_are_refused) {
  assert_refused(bad_programs[_i].text, &bad_programs[_i]);
}

START_TEST(text_cut_anywhere_is_refused) {
  const char *text = load_program(programs[_i]), *entry = strstr(text, "ENTRY"), *end = strrchr(text, '}');
  for (const char *cut = entry ? entry + 1 : strstr(text, "%main") + 1; cut <= end; cut++) {
    td_arena own = {0};
    td_module *module = NULL;
    size_t size = (size_t)(cut - text);
    td_status status = td_parse_module(&own, (td_bytes){TD_COPY(&own, char, text, size), size}, &module);
    ck_assert_msg(strncmp(td_status_message(status), "line ", 5) == 0, "cut at %zu: %s", size,
                  td_status_message(status));
    td_status_free(status);
    td_arena_free(&own);
  }
}

static const char *repeated(const char *text, int times) {
  td_text result = {0};
  for (int i = 0; i < times; i++) td_text_printf(&arena, &result, "%s", text);
  return result.items;
}

START_TEST(shapes_stop_at_their_limits) {
  for (int over = 0; over <= 1; over++) {
    int depth = TD_MAX_TUPLE_DEPTH + over;
    const char *nested = entry_of(td_arena_printf(&arena, "x = %sf32[]%s constant(%s1%s)", repeated("(", depth),
                                                  repeated(")", depth), repeated("(", depth), repeated(")", depth)));
    const char *wide =
        entry_of(td_arena_printf(&arena, "x = f32[1%s] parameter(0)", repeated(",1", TD_MAX_RANK - 1 + over)));
    if (over) {
      assert_refused(nested, &(refusal){.words = "nested more than"});
      assert_refused(wide, &(refusal){.words = "rank 65"});
    } else {
      ASSERT_OK(td_check_round_trips(must_read(nested)));
      ASSERT_OK(td_check_round_trips(must_read(wide)));
    }
  }
  assert_refused(entry_of(td_arena_printf(&arena, "x = %s", repeated("(", 1000000))),
                 &(refusal){.words = "nested more than"});
}

// Memory stands in for time, which a test cannot measure well.
static void assert_linear(const char *text, size_t instruction_count) {
  size_t before = arena.bytes;
  td_module *module = must_read(text);
  ck_assert_uint_eq(module->entry->instructions.count, instruction_count);
  ck_assert_uint_lt(arena.bytes - before, 50 * strlen(text));
  ASSERT_OK(td_check_round_trips(module));
}

START_TEST(a_long_chain_is_read) {
  td_text body = {0};
  td_text_printf(&arena, &body, "v0 = f32[8] parameter(0)\n");
  for (int i = 1; i < 100000; i++) td_text_printf(&arena, &body, "v%d = f32[8] add(v%d, v0)\n", i, i - 1);
  assert_linear(entry_of(body.items), 100000);
}

START_TEST(many_parameters_elements_and_aliases_are_read) {
  enum { COUNT = 10000 };
  const char *shape = td_arena_printf(&arena, "(f32[2]%s)", repeated(", f32[2]", COUNT - 1));
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule m, input_output_alias={");
  for (int i = 0; i < COUNT; i++) td_text_printf(&arena, &text, "%s{%d}: (%d, {})", i ? ", " : "", i, i);
  td_text_printf(&arena, &text, "}\nmain {\n");
  for (int i = 0; i < COUNT; i++) td_text_printf(&arena, &text, "p%d = f32[2] parameter(%d)\n", i, i);
  td_text_printf(&arena, &text, "ROOT all = %s tuple(p0", shape);
  for (int i = 1; i < COUNT; i++) td_text_printf(&arena, &text, ", p%d", i);
  td_text_printf(&arena, &text, ")\n");
  for (int i = 0; i < COUNT; i++)
    td_text_printf(&arena, &text, "e%d = f32[2] get-tuple-element(all), index=%d\n", i, i);
  td_text_printf(&arena, &text, "}");
  assert_linear(text.items, 2 * COUNT + 1);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("hlo_text");
  TCase *tests = add_case(suite);
  tcase_add_test(tests, every_op_survives_both_forms);
  tcase_add_test(tests, hints_leave_no_trace);
  tcase_add_loop_test(tests, a_byte_order_mark_and_crlf_change_nothing, 0, TD_COUNT(programs));
  tcase_add_test(tests, a_comment_ends_at_a_lone_carriage_return);
  tcase_add_test(tests, attributes_reach_their_fields);
  tcase_add_loop_test(tests, elements_round_correctly, 0, TD_COUNT(elements));
  tcase_add_loop_test(tests, every_type_keeps_its_bits, 0, TD_TYPE_LIMIT);
  tcase_add_test(tests, the_printer_mends_names);
  tcase_add_loop_test(tests, accuracy_on_request, 0, TD_COUNT(accuracies));
  tcase_add_test(tests, a_dot_algorithm_sets_the_precision);
  tcase_add_loop_test(tests, bad_instructions_are_refused, 0, TD_COUNT(bad_instructions));
  tcase_add_loop_test(tests, bad_programs_are_refused, 0, TD_COUNT(bad_programs));
  tcase_add_loop_test(tests, text_cut_anywhere_is_refused, 0, TD_COUNT(programs));
  tcase_add_test(tests, shapes_stop_at_their_limits);
  tcase_add_test(tests, a_long_chain_is_read);
  tcase_add_test(tests, many_parameters_elements_and_aliases_are_read);
  return suite;
}

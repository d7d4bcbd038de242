#include "tests/compiler/rewriting.h"

#include <math.h>
#include <stdlib.h>

#include "core/evaluator/evaluator.h"
#include "core/formats/serialize.h"
#include "tests/support/targets.h"

td_module *parse_module(td_arena *arena, const char *text) {
  td_module *module = NULL;
  ASSERT_OK(td_read_program(arena, (td_bytes){text, strlen(text)}, &module));
  return module;
}

td_status run_passes(td_module *module, bool optimize) {
  // The tests' loops are short, and are to stay loops.
  TD_VECTOR(const char *) disabled = {0};
  for (const td_pass *pass = td_hlo_passes; pass < td_hlo_passes + td_hlo_pass_count; pass++) {
    if (pass->is_optimization && (!optimize || strcmp(pass->name, "unroll") == 0))
      TD_PUSH(module->arena, &disabled, pass->name);
  }
  td_compile_options options = {passes_alone(), .disabled_pass_count = disabled.count,
                                .disabled_passes = disabled.items};
  return td_run_hlo_passes(module, &options);
}

size_t count_instructions(const td_module *module) {
  size_t count = 0;
  for (size_t id = 0; id < module->computations.count; id++)
    count += module->computations.items[id]->instructions.count;
  return count;
}

// An array as real numbers, two for each complex one.
typedef struct parts {
  td_type type;
  int64_t count;
} parts;

static parts parts_of(const td_shape *array) {
  td_type component = td_type_of(array->type)->component;
  return (parts){component ? component : array->type, td_shape_element_count(array) * (component ? 2 : 1)};
}

static void *make_argument(td_arena *arena, const td_shape *array, bool with_extremes, unsigned short *seed) {
  static const double extremes[] = {-0.0, NAN, INFINITY, 0, -INFINITY, 3e38, 1e-40, 1, 1};
  parts all = parts_of(array);
  void *data = td_arena_alloc(arena, 1, td_shape_bytes(array));
  for (int64_t i = 0; i < all.count; i++) {
    uint64_t code = (uint64_t)jrand48(seed) << 32 ^ (uint32_t)jrand48(seed);
    if (td_type_is(all.type, TD_CLASS_FLOAT)) {
      double value = with_extremes && i % 2 == 0 ? extremes[i / 2 % TD_COUNT(extremes)] : 2 * erand48(seed) - 1;
      code = td_float_encode(all.type, value);
    }
    td_store_bits(all.type, data, i, all.type == TD_PRED ? code >> 63 : code);
  }
  return data;
}

typedef TD_VECTOR(const td_shape *) shapes;

static void add_leaves(td_arena *arena, shapes *leaves, const td_shape *shape) {
  if (shape->type != TD_TUPLE) TD_PUSH(arena, leaves, shape);
  for (size_t i = 0; i < shape->tuple_size; i++) add_leaves(arena, leaves, &shape->elements[i]);
}

void **evaluate_module(const td_module *module, bool with_extremes) {
  td_arena *arena = module->arena;
  shapes inputs = {0}, outputs = {0};
  for (size_t i = 0; i < module->entry->parameters.count; i++) {
    add_leaves(arena, &inputs, module->entry->parameters.items[i]->shape);
  }
  add_leaves(arena, &outputs, module->entry->root->shape);
  unsigned short seed[3] = {1, 2, 3};
  const void **arguments = TD_NEW(arena, const void *, inputs.count);
  for (size_t i = 0; i < inputs.count; i++) arguments[i] = make_argument(arena, inputs.items[i], with_extremes, seed);
  void **results = TD_NEW(arena, void *, outputs.count);
  for (size_t i = 0; i < outputs.count; i++) results[i] = td_arena_alloc(arena, 1, td_shape_bytes(outputs.items[i]));

  td_evaluation *evaluation = NULL;
  ASSERT_OK(td_evaluation_create(module, arguments, results, 1, NULL, &evaluation));
  for (td_evaluation_state state = TD_EVALUATION_YIELDED; state != TD_EVALUATION_DONE;) {
    ASSERT_OK(td_evaluation_run(evaluation, INT32_MAX, &state));
  }
  td_evaluation_free(evaluation);
  return results;
}

static void compare_arrays(const rewrite_case *test, const td_shape *array, const void *got, const void *want) {
  parts all = parts_of(array);
  bool is_float = td_type_is(all.type, TD_CLASS_FLOAT);
  double largest = 0;
  for (int64_t i = 0; is_float && i < all.count; i++) {
    double size = fabs(td_float_decode(all.type, td_load_bits(all.type, want, i)));
    if (isfinite(size)) largest = fmax(largest, size);
  }
  for (int64_t i = 0; i < all.count; i++) {
    uint64_t a = td_load_bits(all.type, got, i), b = td_load_bits(all.type, want, i);
    double x = is_float ? td_float_decode(all.type, a) : (double)a,
           y = is_float ? td_float_decode(all.type, b) : (double)b;
    if (a == b || (isnan(x) && isnan(y)) || (is_float && fabs(x - y) < test->tolerance * largest)) continue;
    ck_abort_msg("number %lld of %s is %.17g, not %.17g, in\n%s", (long long)i, td_shape_brief(array).text, x, y,
                 test->text);
  }
}

static void check_opcodes(const rewrite_case *test, const td_module *module) {
  bool anywhere = test->expected[0] == '+', found = false;
  td_text listed = {0};
  td_text_append(module->arena, &listed, "", 0);
  for (size_t id = anywhere ? 0 : module->entry->id; id < module->computations.count; id++) {
    const td_instructions *instructions = &module->computations.items[id]->instructions;
    for (size_t i = 0; i < instructions->count; i++) {
      if (instructions->items[i]->opcode == TD_OP_PARAMETER) continue;
      const char *name = td_op_of(instructions->items[i]->opcode)->name;
      found |= anywhere && strcmp(name, test->expected + 1) == 0;
      td_text_printf(module->arena, &listed, "%s%s", listed.count ? " " : "", name);
    }
  }
  ck_assert_msg(found || strcmp(listed.items, test->expected) == 0, "expected \"%s\", got \"%.500s\", from\n%s",
                test->expected, listed.items, test->text);
}

void check_rewrite(const rewrite_case *test) {
  td_arena arena = {0};
  const td_module *original = parse_module(&arena, test->text);
  void **want = evaluate_module(original, test->tolerance == 0);
  shapes leaves = {0};
  add_leaves(&arena, &leaves, original->entry->root->shape);
  for (int optimize = 0; optimize < 2; optimize++) {
    td_module *module = parse_module(&arena, test->text);
    ASSERT_OK(run_passes(module, optimize));
    if (optimize) check_opcodes(test, module);
    void **got = evaluate_module(module, test->tolerance == 0);
    for (size_t i = 0; i < leaves.count; i++) compare_arrays(test, leaves.items[i], got[i], want[i]);
  }
  td_arena_free(&arena);
}

#include "tests/fuzz/samples.h"

#include "compiler/compile.h"
#include "core/formats/serialize.h"
#include "tests/support/targets.h"
#include "tests/support/testing.h"

program sample_program(td_arena *arena, const char *callees, const char *body, style kind) {
  const char *text = td_arena_printf(
      arena,
      "HloModule test\nadd {\n x = f32[] parameter(0)\n y = f32[] parameter(1)\n r = f32[] add(x, y)\n}\n%s\n"
      "ENTRY main {\n%s\n}\n",
      callees, body);
  program p = {0};
  ASSERT_OK(td_read_program(arena, (td_bytes){text, strlen(text)}, &p.module));
  dice d = {0};
  const td_instructions *parameters = &p.module->entry->parameters;
  for (size_t i = 0; i < parameters->count; i++)
    TD_PUSH(arena, &p.arguments, random_datum(arena, &d, parameters->items[i]->shape, kind));
  return p;
}

td_compile_options cpu_options(const char *level) {
  return (td_compile_options){cpu_with_typical_caches(level)};
}

void disable_optimization(program *p, const char *name) {
  size_t number = 0;
  while (strcmp(optimization_name(number), name) != 0) number++;
  p->disabled |= UINT64_C(1) << number;
}

void assert_agreement(program p, td_compile_options target) {
  const char *fault = "turned down";
  ck_assert_msg(check(&p, &target, &fault) == VERDICT_AGREED, "%s", fault);
}

#include "tests/cuda/gpu.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/base/types.h"

bool is_simulated(void) {
  return getenv("TENSORD_SIM_DEVICES") != NULL;
}

uint32_t device_called(const char *name) {
  uint32_t device = 0;
  ASSERT_OK(td_find_device(session, name, &device));
  return device;
}

uint32_t start_on_gpu(const char *const *flags) {
  setenv("TENSORD_SIM_FAULT_FILE", path_of("fault"), 1);
  if (getenv("TENSORD_SIM_TRACE")) setenv("TENSORD_SIM_LOG", path_of("trace"), 1);
  const char *all[16] = {"--metrics-listen", metrics_address()};
  for (size_t i = 0; flags && flags[i]; i++) all[2 + i] = flags[i];
  start_server(all);
  return device_called("cuda");
}

pid_t gpu_worker(void) {
  return worker_of_gpu(0);
}

pid_t worker_of_gpu(int number) {
  char *list = (char *)read_file(td_arena_printf(&arena, "/proc/%d/task/%d/children", server_pid, server_pid));
  for (pid_t child; (child = (pid_t)strtol(list, &list, 10));) {
    const char *command = read_file(td_arena_printf(&arena, "/proc/%d/cmdline", child));
    if (!strstr(command, "tensord-cuda")) continue;
    const char *version = command + strlen(command) + 1, *ordinal = version + strlen(version) + 1;
    if (strtol(ordinal, NULL, 10) == number) return child;
  }
  ck_abort_msg("the server has no executor for cuda:%d", number);
  return 0;
}

td_handle start_run(td_session *owner, uint32_t device, td_handle program, td_handle argument, td_future **run) {
  td_handle result = 0;
  ASSERT_OK(td_execute(owner, program, TD_HANDLES(argument), &(td_execute_options){device}, &result, run));
  return result;
}

const char *control(const char *command, const char *program, const char *flags) {
  write_file(path_of("program.hlo"), program);
  const char *line = td_arena_printf(&arena, "client/tensorctl --server %s %s %s --device cuda %s >%s",
                                     server_address(), command, path_of("program.hlo"), flags, path_of("output"));
  ck_assert_int_eq(system(line), 0);  // NOLINT(cert-env33-c)
  return read_file(path_of("output"));
}

void inject(const char *fault) {
  write_file(path_of("next fault"), fault);
  ck_assert_int_eq(rename(path_of("next fault"), path_of("fault")), 0);
}

size_t occurrences(const char *text, const char *words) {
  size_t count = 0;
  for (; (text = strstr(text, words)); text++) count++;
  return count;
}

size_t visits(const char *place) {
  return occurrences(read_file(path_of("trace")), td_arena_printf(&arena, ": %s\n", place));
}

void forget_visits(void) {
  write_file(path_of("trace"), "");
}

uint64_t library_calls(const char *library, const char *outcome) {
  if (!library) return library_calls("cublaslt", outcome) + library_calls("cudnn", outcome);
  return metric(td_arena_printf(&arena, "tensord_library_calls_total{device=\"cuda:0\",library=\"%s\",outcome=\"%s\"}",
                                library, outcome));
}

uint64_t graph_launches(const char *outcome) {
  return metric(td_arena_printf(&arena, "tensord_graph_launches_total{device=\"cuda:0\",outcome=\"%s\"}", outcome));
}

const char *module_of(const char *lines) {
  static const char *const types[] = {"f32", "f64", "bf16", "s32", "s8", "s4", "c64"};
  static const char *const ops[] = {"add", "subtract", "multiply", "maximum"};
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule test\n");
  for (size_t i = 0; i < TD_COUNT(types) * TD_COUNT(ops); i++) {
    const char *type = types[i / TD_COUNT(ops)], *op = ops[i % TD_COUNT(ops)];
    const char *name = td_arena_printf(&arena, "%s_%s", op, type);
    if (!strstr(lines, name)) continue;
    td_text_printf(&arena, &text, "%s { a = %s[] parameter(0) b = %s[] parameter(1) ROOT c = %s[] %s(a, b) }\n", name,
                   type, type, type, op);
  }
  td_text_printf(
      &arena, &text, "%s",
      "last { a = f32[] parameter(0) ROOT b = f32[] parameter(1) }\n"
      "before { a = s32[] parameter(0) b = s32[] parameter(1) ROOT c = pred[] compare(a, b), direction=LT }\n"
      "either { a = pred[] parameter(0) b = pred[] parameter(1) ROOT c = pred[] or(a, b) }\n"
      "less { a = f32[] parameter(0) b = f32[] parameter(1) i = s32[] parameter(2) j = s32[] parameter(3)\n"
      "  ROOT c = pred[] compare(a, b), direction=LT }\n"
      "argmax { a = f32[] parameter(0) i = s32[] parameter(1) b = f32[] parameter(2) j = s32[] parameter(3)\n"
      "  more = pred[] compare(a, b), direction=GT  nan = pred[] compare(a, a), direction=NE\n"
      "  same = pred[] compare(a, b), direction=EQ  early = pred[] compare(i, j), direction=LT\n"
      "  wins = pred[] or(more, nan)  ties = pred[] and(same, early)  stays = pred[] or(wins, ties)\n"
      "  v = f32[] select(wins, a, b)  k = s32[] select(stays, i, j)\n"
      "  ROOT both = (f32[], s32[]) tuple(v, k) }\n");
  td_text_printf(&arena, &text,
                 "ENTRY main {\n zero = f32[] constant(0) low = f32[] constant(-inf) none = s32[] constant(0)\n%s\n}\n",
                 lines);
  return text.items;
}

const char *loop_program(int size, int turns, const char *body) {
  return td_arena_printf(&arena,
                         "HloModule loop\n"
                         "more { s = (s32[], s32[%1$d]) parameter(0) i = s32[] get-tuple-element(s), index=0\n"
                         "  n = s32[] constant(%2$d) ROOT go = pred[] compare(i, n), direction=LT }\n"
                         "turn { s = (s32[], s32[%1$d]) parameter(0) i = s32[] get-tuple-element(s), index=0\n"
                         "  x = s32[%1$d] get-tuple-element(s), index=1\n%3$s\n"
                         "  one = s32[] constant(1) j = s32[] add(i, one) ROOT t = (s32[], s32[%1$d]) tuple(j, y) }\n"
                         "ENTRY main { x = s32[%1$d] parameter(0) zero = s32[] constant(0)\n"
                         "  s = (s32[], s32[%1$d]) tuple(zero, x)\n"
                         "  t = (s32[], s32[%1$d]) while(s), condition=more, body=turn\n"
                         "  ROOT y = s32[%1$d] get-tuple-element(t), index=1 }\n",
                         size, turns, body);
}

static td_literal make_argument(td_shape shape, uint32_t *seed) {
  td_type type = td_type_is(shape.type, TD_CLASS_COMPLEX) ? td_type_of(shape.type)->component : shape.type;
  void **leaf = TD_NEW(&arena, void *, 1);
  *leaf = TD_NEW(&arena, uint64_t, td_shape_bytes(&shape) / sizeof(uint64_t) + 1);
  for (int64_t i = 0; i < (int64_t)(td_shape_bytes(&shape) / td_type_size(type)); i++) {
    int number = rand_r(seed) % 17 - 8;
    td_store_bits(type, *leaf, i, td_type_is(type, TD_CLASS_FLOAT) ? td_float_encode(type, number) : (uint64_t)number);
  }
  return (td_literal){shape, leaf};
}

static td_literal *run_seeded(uint32_t device, const char *module, const char *const *disabled_passes,
                              const char **ptx) {
  td_program_options options = {device, .disabled_passes = disabled_passes,
                                .dumped_passes = ptx ? FLAGS("assembly") : NULL};
  td_handle program = 0, result = 0;
  td_program_info *info = NULL;
  ASSERT_OK(td_compile_program(session, module, strlen(module), &options, &program, &info, NULL));
  if (ptx)
    *ptx = info->dump_count ? td_arena_printf(&arena, "%.*s", (int)info->dumps->text_bytes, info->dumps->text) : "";
  td_handle *arguments = TD_NEW(&arena, td_handle, info->parameter_count);
  uint32_t seed = 1;
  for (size_t i = 0; i < info->parameter_count; i++) {
    ASSERT_OK(td_upload(session, device, make_argument(info->parameters[i], &seed), &arguments[i], NULL));
  }
  ASSERT_OK(td_execute(session, program, (td_handles){info->parameter_count, arguments},
                       &(td_execute_options){device, .donate = true}, &result, NULL));
  td_literal *got = NULL;
  ASSERT_OK(td_download(session, result, &got, NULL));
  td_release(session, result);
  td_release(session, program);
  td_free(info);
  return got;
}

const char *expect_as_interpreted(const char *module, double tolerance) {
  return expect_as_interpreted_without(NULL, module, tolerance);
}

const char *expect_as_interpreted_without(const char *const *passes, const char *module, double tolerance) {
  const char *ptx = NULL;
  td_literal *got = run_seeded(device_called("cuda"), module, passes, &ptx);
  td_literal *want = run_seeded(device_called("interpreter"), module, NULL, NULL);
  ASSERT_OK(td_literal_expect_near(*got, *want, tolerance, tolerance));
  td_literal_free(got);
  td_literal_free(want);
  return ptx;
}

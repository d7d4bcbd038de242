// Compiling a program and comparing what it gives.
#include <stdlib.h>
#include <string.h>

#include "compiler/compile.h"
#include "compiler/passes/passes.h"
#include "core/base/nibbles.h"
#include "core/evaluator/evaluator.h"
#include "core/verify/verify.h"
#include "tests/fuzz/differential/fuzzer.h"

// What an input has after its last element, if that ends in the middle of a byte. Junk in memory has other bits.
enum { SPARE_BITS = 0x80 };

const char *optimization_name(size_t number) {
  for (size_t i = 0; i < td_hlo_pass_count; i++) {
    size_t first = 0;
    while (strcmp(td_hlo_passes[first].name, td_hlo_passes[i].name) != 0) first++;
    if (first == i && td_hlo_passes[i].is_optimization && number-- == 0) return td_hlo_passes[i].name;
  }
  static const char *const of_back_end[] = {"fusion", "stage-fusion", "row-fusion", "buffer-reuse", "loop-nests"};
  return number < TD_COUNT(of_back_end) ? of_back_end[number] : NULL;
}

void put_array(const trial *t, const datum *array, void *to) {
  size_t bytes = td_shape_bytes(array->shape);
  if (!t->packs || !td_type_is_packed(array->shape->type)) {
    if (bytes) memcpy(to, array->data, bytes);
    return;
  }
  td_pack_nibbles(to, array->data, bytes);
  if (bytes % 2) ((uint8_t *)to)[bytes / 2] |= SPARE_BITS;
}

static const char *compare_array(const trial *t, const datum *want, const void *got) {
  if (!t->packs || !td_type_is_packed(want->shape->type)) return difference(t->arena, want, got);
  size_t count = td_shape_bytes(want->shape);
  if (count % 2 && ((const uint8_t *)got)[count / 2] & 0xf0 & ~SPARE_BITS) return "its spare bits are old memory";
  void *elements = td_arena_alloc(t->arena, count, 1);
  td_unpack_nibbles(elements, got, count);
  return difference(t->arena, want, elements);
}

const char *check_results(const trial *t, void *const *results) {
  for (size_t i = 0; i < t->results.count; i++) {
    const char *fault = compare_array(t, t->results.items[i], results[i]);
    if (fault) return td_arena_printf(t->arena, "result %zu: %s", i, fault);
  }
  return t->transfers_done == t->transfers.count ? NULL : "a transfer is missing";
}

const char *serve_feed(trial *t, const td_shape *shape, bool to_device, void *const *leaves) {
  if (t->transfers_done == t->transfers.count) return "there is a transfer too many";
  datum *moved = t->transfers.items[t->transfers_done++];
  if (!td_shape_equal(shape, moved->shape)) return "a transfer is out of order";
  data_list arrays = {0};
  append_leaves(t->arena, &arrays, moved);
  for (size_t i = 0; i < arrays.count; i++) {
    if (to_device) put_array(t, arrays.items[i], leaves[i]);
    const char *fault = to_device ? NULL : compare_array(t, arrays.items[i], leaves[i]);
    if (fault) return td_arena_printf(t->arena, "transfer %zu: %s", t->transfers_done - 1, fault);
  }
  return NULL;
}

static const char *run_module(trial *t, const td_module *module) {
  void **arguments = leaf_data(t->arena, &t->arguments), **results = TD_NEW(t->arena, void *, t->results.count);
  for (size_t i = 0; i < t->results.count; i++) results[i] = blank_datum(t->arena, t->results.items[i]->shape)->data;
  td_evaluation *evaluation = NULL;
  td_evaluation_state state = TD_EVALUATION_YIELDED;
  td_status status = td_evaluation_create(module, (const void *const *)arguments, results, 1, NULL, &evaluation);
  const char *fault = NULL;
  while (!status && !fault && state != TD_EVALUATION_DONE) {
    status = td_evaluation_run(evaluation, between(&t->choices, 0, 1000), &state);
    void *const *leaves = NULL;
    const td_instruction *feed = status ? NULL : td_evaluation_feed(evaluation, &leaves);
    if (feed)
      fault = serve_feed(t, td_feed_shape(feed), feed->opcode == TD_OP_INFEED || feed->opcode == TD_OP_RECV, leaves);
  }
  td_evaluation_free(evaluation);
  if (status) fault = td_arena_printf(t->arena, "%s", td_status_message(status));
  td_status_free(status);
  return fault ? fault : check_results(t, results);
}

static void ask_for_aliases(td_module *module, const trial *t) {
  bool *is_taken = TD_NEW(t->arena, bool, t->arguments.count);
  for (size_t result = 0; result < t->results.count; result++) {
    for (size_t argument = 0; argument < t->arguments.count; argument++) {
      if (is_taken[argument] || !td_shape_equal(t->results.items[result]->shape, t->arguments.items[argument]->shape))
        continue;
      TD_PUSH(t->arena, &module->aliases, (td_alias){result, argument});
      is_taken[argument] = true;
      break;
    }
  }
}

// On a device with tiny caches and quick launches, small programs are cut up as large ones are on a real one.
static void vary_size(td_target *target, uint64_t seed) {
  static const int shifts[] = {0, 0, 4, 8, 11};
  int shift = shifts[seed % TD_COUNT(shifts)];
  target->cores = 1 << seed % 8;
  if (target->kind != TD_TARGET_CUDA) target->local_bytes >>= shift;
  target->launch_ns >>= shift;
  target->core_cache_bytes >>= shift;
  target->shared_cache_bytes >>= shift;
}

static td_ints choose_weights(const td_module *module, uint64_t seed, trial *t) {
  TD_VECTOR(int64_t) weights = {0};
  int percent = (int)(seed % 3) * 50;
  for (size_t i = 0; i < module->entry->parameters.count; i++) {
    if (chance(&t->choices, percent)) TD_PUSH(t->arena, &weights, (int64_t)i);
  }
  return (td_ints){weights.count, weights.items};
}

verdict check(program *p, const td_compile_options *target, const char **fault) {
  td_module *module = p->module;
  td_arena *arena = module->arena;
  td_status status = td_status_prefix(td_verify(module), "the generator's fault");
  judge oracle = {arena, p->seed, .is_sharded = p->is_sharded};
  datum **values = status ? NULL : judge_computation(&oracle, module->entry, p->arguments.items);
  if (!status && !values) return VERDICT_TURNED_DOWN;

  trial t = {arena, {p->seed}, .transfers = oracle.transfers, .packs = target->target.kind != TD_TARGET_INTERPRETER};
  for (size_t i = 0; i < p->arguments.count; i++) append_leaves(arena, &t.arguments, p->arguments.items[i]);
  if (values) append_leaves(arena, &t.results, values[module->entry->root->id]);
  if (p->donates) ask_for_aliases(module, &t);
  TD_VECTOR(const char *) disabled = {0};
  for (size_t i = 0; optimization_name(i); i++) {
    if (p->disabled >> i & 1) TD_PUSH(arena, &disabled, optimization_name(i));
  }
  td_compile_options options = *target;
  options.verifies = true;
  options.disabled_pass_count = disabled.count;
  options.disabled_passes = disabled.items;
  options.weights = choose_weights(module, p->seed, &t);

  if (p->is_sharded && !status) {
    t.packs = false;
    if (module->counts.partitions == 1) add_shardings(module, p->seed, &options);
    return run_sharded(&t, module, &options, fault);
  }

  Td__Executable *executable = NULL;
  bool compiles = options.target.kind != TD_TARGET_INTERPRETER, is_for_gpu = options.target.kind == TD_TARGET_CUDA;
  if (!status && is_for_gpu) status = open_gpu(&options.target);
  if (!target->target.cores) vary_size(&options.target, p->seed);
  if (!status) status = compiles ? td_compile(module, &options, &executable) : td_run_hlo_passes(module, &options);
  if (status) {
    *fault = td_arena_printf(arena, "%s: %s", td_code_name(td_status_code(status)), td_status_message(status));
    td_status_free(status);
    return VERDICT_NOT_COMPILED;
  }
  *fault = compiles ? (is_for_gpu ? run_on_gpu : run_plan)(&t, executable) : run_module(&t, module);
  return *fault ? VERDICT_WRONG : VERDICT_AGREED;
}

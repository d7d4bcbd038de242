#include "compiler/describe.h"

#include <float.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "compiler/figures.h"
#include "compiler/kernel/analysis.h"
#include "compiler/pass_list.h"
#include "compiler/plan/flow.h"
#include "compiler/plan/sources.h"
#include "core/base/nibbles.h"
#include "core/hlo/names.h"
#include "core/plan/libraries.h"

// Each value joins `root` as soon as it is made, so none is lost if the arena runs out.
typedef struct writer {
  td_arena *arena;
  const td_compile_options *options;
  const td_module *module;
  const td_plan_draft *draft;
  const Td__Executable *executable;
  td_assembly assembly;
  json_t *root;
  const td_machine_code *machine_code;  // By kernel. NULL unless the plan is for a GPU.
  bool lacks_memory;
  td_map shapes;  // As text, by buffer.
} writer;

// `key` is NULL for a list.
static json_t *put(writer *w, json_t *parent, const char *key, json_t *value) {
  bool has_failed = key ? json_object_set_new(parent, key, value) : json_array_append_new(parent, value);
  w->lacks_memory |= has_failed;
  return has_failed ? NULL : value;
}

static void put_count(writer *w, json_t *parent, const char *key, uint64_t count) {
  put(w, parent, key, json_integer((json_int_t)TD_MIN(count, INT64_MAX)));
}

static void put_real(writer *w, json_t *parent, const char *key, double value) {
  put(w, parent, key, json_real(fmin(value, DBL_MAX)));
}

static void put_large_count(writer *w, json_t *parent, const char *key, double count) {
  put_count(w, parent, key, count < 0x1p63 ? (uint64_t)count : UINT64_MAX);
}

// Nothing for NULL.
static void put_text(writer *w, json_t *parent, const char *key, const char *text) {
  if (text) put(w, parent, key, json_string(text));
}

// Inlining makes many instructions of one name, so a long one is cut.
static void put_name(writer *w, json_t *parent, const td_instruction *instruction) {
  if (instruction->name) put_text(w, parent, "name", td_brief_name(instruction->name).text);
}

// ---- Nodes ----

// What the compiler adds, such as partial sums, has only the type that it is written with.
static const char *shape_of(writer *w, const td_planned_buffer *buffer, const td_step *writing) {
  void **slot = td_map_slot(w->arena, &w->shapes, &buffer, sizeof buffer);
  if (*slot) return *slot;
  td_type type = TD_U8;
  for (size_t s = 0; !buffer->shape && writing && s < writing->kernel.stages.count; s++) {
    kir_accesses accesses = kir_list_accesses(writing->kernel.stages.items[s]);
    for (size_t i = 0; i < accesses.count; i++) {
      if (accesses.items[i].buffer == &buffer->buffer) type = accesses.items[i].type;
    }
  }
  td_shape flat = TD_SHAPE(type, kir_element_count(&buffer->buffer, type));
  return *slot = td_arena_printf(w->arena, "%s", td_shape_brief(buffer->shape ? buffer->shape : &flat).text);
}

static void put_arrays(writer *w, json_t *object, const td_flow_node *node) {
  json_t *inputs = put(w, object, "inputs", json_array()), *outputs = put(w, object, "outputs", json_array());
  for (size_t i = 0; i < node->inputs.count; i++) {
    td_flow_edge edge = node->inputs.items[i];
    json_t *input = put(w, inputs, NULL, json_object());
    put_count(w, input, "id", edge.from->id);
    if (edge.buffer) put_text(w, input, "shape", shape_of(w, edge.buffer, edge.from->step));
    if (edge.is_carried) put(w, input, "carried", json_true());
  }
  for (size_t i = 0; i < node->outputs.count; i++)
    put_text(w, outputs, NULL, shape_of(w, node->outputs.items[i], node->step));
}

static void put_work(writer *w, json_t *object, td_gpu_figures figures) {
  put_large_count(w, object, "moved_bytes", figures.bytes);
  put_real(w, object, "multiplications", figures.multiplications);
  put_real(w, object, "multiplications_off_tensor_cores", figures.slow_multiplications);
  put_real(w, object, "multiplications_by_vectors", figures.vector_multiplications);
}

static void put_gpu_kernel(writer *w, json_t *object, const td_step *step, uint32_t number) {
  const Td__Kernel *kernel = w->executable->plan->kernels[number];
  put_real(w, object, "estimated_ns",
           kernel->library ? kernel->library_ns : kernel->pass_ns * (double)kernel->pass_count);
  const td_machine_code *code = &w->machine_code[number];
  if (!code->instructions) return;
  put_count(w, object, "instructions", code->instructions);
  double each = td_instructions_per_element(step, kernel, code);
  if (each > 0) put_real(w, object, "instructions_per_element", each);
  put_count(w, object, "registers", code->registers);
  put_count(w, object, "spilled_bytes", code->spilled_bytes);
}

static void put_ops(writer *w, json_t *object, const td_step *step) {
  json_t *ops = put(w, object, "ops", json_array());
  td_sources sources = td_rank_sources(w->arena, step);
  for (size_t i = 0; i < sources.count; i++) {
    const td_instruction *source = sources.items[i];
    json_t *op = put(w, ops, NULL, json_object());
    put_text(w, op, "op", td_op_of(source->opcode)->name);
    put_name(w, op, source);
    put_text(w, op, "file", source->file);
    if (source->file) put_count(w, op, "line", (uint64_t)source->line);
  }
}

static void put_kernel(writer *w, json_t *object, const td_step *step) {
  uint32_t number = w->executable->plan->steps[step->position]->kernel;
  put_text(w, object, "name", td_arena_printf(w->arena, "kernel%" PRIu32, number));
  put_text(w, object, "library", td_library_of_step(step));
  if (w->machine_code) put_gpu_kernel(w, object, step, number);
  put_ops(w, object, step);
}

static void put_routine(writer *w, json_t *object, const td_step *step) {
  put_text(w, object, "name", td_routine_name(step->routine->message->call->routine));
  put_text(w, object, "library", td_library_of_step(step));
  put_real(w, object, "estimated_ns", step->routine->message->ns);
  put_ops(w, object, step);
}

static void put_exchange(writer *w, json_t *object, const td_step *step) {
  put_text(w, object, "name", td_op_of(step->sources.items[0]->opcode)->name);
  uint64_t bytes[2] = {0};
  for (size_t i = 0; i < step->operands.count; i++) bytes[i % 2] += (uint64_t)step->operands.items[i].buffer->bytes;
  put_count(w, object, "operand_bytes", bytes[0]);
  put_count(w, object, "result_bytes", bytes[1]);
  json_t *groups = put(w, object, "groups", json_array());
  for (size_t g = 0; g < step->exchange->n_groups; g++) {
    json_t *ranks = put(w, groups, NULL, json_array());
    const Td__Exchange__Group *group = step->exchange->groups[g];
    for (size_t i = 0; i < group->n_ranks; i++) put_count(w, ranks, NULL, group->ranks[i]);
  }
  put_ops(w, object, step);
}

static const char *kind_of_step(const writer *w, const td_step *step) {
  if (step->kind == TD__STEP__KIND__FEED) {
    const Td__Signature__Feed *feed = w->executable->signature->feeds[step->feed];
    return feed->channel ? (feed->to_device ? "recv" : "send") : feed->to_device ? "infeed" : "outfeed";
  }
  switch (step->kind) {
  case TD__STEP__KIND__KERNEL: return "kernel";
  case TD__STEP__KIND__COPY: return "copy";
  case TD__STEP__KIND__ROUTINE: return "routine";
  case TD__STEP__KIND__EXCHANGE: return "exchange";
  case TD__STEP__KIND__RANDOM_SEED: return "seed";
  default: return "test";
  }
}

static const char *case_of(writer *w, const td_flow_node *branch) {
  if (branch->step->opens->attributes->routine) return "the library does not run";
  bool is_binary = branch->step->opens->operands[0]->shape->type == TD_PRED;
  return !is_binary ? td_arena_printf(w->arena, "%zu", branch->number) : branch->number ? "false" : "true";
}

static void put_nodes(writer *w, json_t *parent, td_flow_nodes nodes) {
  static const char *const kinds[] = {
      [TD_FLOW_PARAMETER] = "parameter", [TD_FLOW_CONSTANT] = "constant", [TD_FLOW_RESULT] = "result",
      [TD_FLOW_MERGE] = "merge",         [TD_FLOW_LOOP] = "loop",         [TD_FLOW_BRANCH] = "branch"};
  json_t *list = put(w, parent, "nodes", json_array());
  for (size_t i = 0; i < nodes.count; i++) {
    const td_flow_node *node = nodes.items[i];
    const td_step *step = node->step;
    json_t *object = put(w, list, NULL, json_object());
    put_count(w, object, "id", node->id);
    put_text(w, object, "kind", node->kind == TD_FLOW_STEP ? kind_of_step(w, step) : kinds[node->kind]);
    if (node->kind == TD_FLOW_PARAMETER)
      put_text(w, object, "name", w->module->entry->parameters.items[node->number]->name);
    if (node->kind == TD_FLOW_PARAMETER || node->kind == TD_FLOW_RESULT) put_count(w, object, "number", node->number);
    if (node->kind == TD_FLOW_STEP) put_count(w, object, "step", step->position);
    if (step && step->kind == TD__STEP__KIND__KERNEL) put_kernel(w, object, step);
    if (step && step->routine) put_routine(w, object, step);
    if (step && step->exchange) put_exchange(w, object, step);
    if (node->kind == TD_FLOW_STEP && w->machine_code) put_work(w, object, td_count_step(w->draft, step));
    if (step && step->opens) put_name(w, object, step->opens);
    if (node->kind == TD_FLOW_BRANCH) put_text(w, object, "case", case_of(w, node));
    if (node->repeat) put_count(w, object, "count", node->repeat->count);
    if (step && step->is_doubled) put(w, object, "doubled", json_true());
    put_arrays(w, object, node);
    if (step && step->opens) put_nodes(w, object, node->nodes);
  }
}

// ---- The whole ----

static void put_passes(writer *w) {
  td_named_passes passes = td_list_passes(w->arena, w->options);
  json_t *list = put(w, w->root, "passes", json_array());
  for (const td_named_pass *pass = passes.items; pass < TD_END(passes); pass++)
    put(w, list, NULL,
        json_pack("{ss ss sb}", "name", pass->name, "gives", pass->gives, "optional", pass->is_optimization));
}

static void put_shape(writer *w, json_t *parent, const char *key, const td_shape *shape) {
  td_text text = {0};
  td_shape_print(w->arena, &text, shape, false);
  put_text(w, parent, key, text.items);
}

static void put_signature(writer *w) {
  const td_computation *entry = w->module->entry;
  json_t *parameters = put(w, w->root, "parameters", json_array());
  uint64_t bytes = 0;
  for (size_t i = 0; i < entry->parameters.count; i++) {
    const td_instruction *parameter = entry->parameters.items[i];
    json_t *object = put(w, parameters, NULL, json_object());
    put_text(w, object, "name", parameter->name);
    put_shape(w, object, "shape", parameter->shape);
    if (__builtin_add_overflow(bytes, td_shape_total_device_bytes(parameter->shape), &bytes)) bytes = UINT64_MAX;
  }
  put_shape(w, w->root, "result", entry->root->shape);
  put_count(w, w->root, "replica_count", w->module->counts.replicas);
  put_count(w, w->root, "partition_count", w->module->counts.partitions);
  put_real(w, w->root, "flops", w->executable->signature->flops);
  put_count(w, w->root, "argument_bytes", bytes);
  put_count(w, w->root, "result_bytes", td_shape_total_device_bytes(entry->root->shape));
  put_count(w, w->root, "temp_bytes", w->executable->signature->temp_bytes);
}

static void put_gpu_run(writer *w, td_flow_nodes nodes) {
  td_gpu_figures run = td_count_run(w->draft, w->executable->plan, nodes);
  json_t *object = put(w, w->root, "gpu", json_object());
  put_work(w, object, run);
  put_large_count(w, object, "launches", run.launches);
  put_large_count(w, object, "graphs", run.graphs);
  put_large_count(w, object, "launches_outside_graphs", run.launches_outside_graphs);
  put_large_count(w, object, "host_waits", run.host_waits);
  put_text(w, object, "assembler_error", w->assembly.failure);
  w->machine_code = td_inspect_kernels(w->arena, w->executable->plan, w->assembly.report);
}

static void put_plan(writer *w, const td_plan_draft *draft) {
  const Td__Plan *plan = w->executable->plan;
  uint64_t constant_bytes = 0, reused_bytes = 0, kernel_count = 0;
  for (size_t i = 0; i < plan->n_constants; i++) constant_bytes += plan->constants[i].len;
  for (size_t i = 0; i < draft->reusable.count; i++)
    reused_bytes += (uint64_t)draft->buffers.items[draft->reusable.items[i].parameter_leaf]->buffer.bytes;
  for (size_t i = 0; i < plan->n_steps; i++) {
    if (plan->steps[i]->kind == TD__STEP__KIND__KERNEL) kernel_count = TD_MAX(kernel_count, plan->steps[i]->kernel + 1);
  }
  put_count(w, w->root, "constant_bytes", constant_bytes);
  put_count(w, w->root, "reused_bytes", reused_bytes);
  put_count(w, w->root, "kernel_count", kernel_count);
  td_flow_nodes nodes = td_trace_flow(draft, w->module);
  if (draft->target->kind == TD_TARGET_CUDA) put_gpu_run(w, nodes);
  put_nodes(w, w->root, nodes);
}

static uint64_t count_literal_bytes(const td_module *module) {
  uint64_t bytes = 0;
  for (size_t c = 0; c < module->computations.count; c++) {
    const td_instructions *instructions = &module->computations.items[c]->instructions;
    for (size_t i = 0; i < instructions->count; i++) bytes += instructions->items[i]->attributes->literal.size;
  }
  return bytes;
}

static td_status describe(void *context) {
  writer *w = context;
  put_passes(w);
  put_signature(w);
  if (w->draft) {
    put_plan(w, w->draft);
  } else {
    put_count(w, w->root, "constant_bytes", count_literal_bytes(w->module));
  }
  char *text = w->lacks_memory ? NULL : json_dumps(w->root, JSON_COMPACT);
  if (!text) return td_out_of_memory();
  w->options->dump(w->options->dump_context, "plan", text);
  free(text);
  return NULL;
}

td_status td_dump_plan(const td_compile_options *options, const td_module *module, const td_plan_draft *draft,
                       const Td__Executable *executable, td_assembly assembly) {
  if (!td_plan_is_dumped(options)) return NULL;
  writer w = {module->arena, options, module, draft, executable, assembly, json_object()};
  td_status status = td_arena_guard(w.arena, describe, &w);
  json_decref(w.root);
  return status;
}

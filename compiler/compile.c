#include "compiler/compile.h"

#include <inttypes.h>

#include "compiler/assembler/assembler.h"
#include "compiler/cpu/backend.h"
#include "compiler/cpu/product_weights.h"
#include "compiler/cuda/backend.h"
#include "compiler/cuda/estimate.h"
#include "compiler/describe.h"
#include "compiler/expand/precision.h"
#include "compiler/kernel/verify.h"
#include "compiler/partition/partition.h"
#include "compiler/pass_list.h"
#include "compiler/passes/passes.h"
#include "core/base/message.h"
#include "core/evaluator/evaluator.h"
#include "core/formats/serialize.h"
#include "core/formats/text.h"
#include "core/hlo/collectives.h"
#include "core/hlo/signature.h"

static void dump_module(const td_compile_options *options, const char *pass, const td_module *module) {
  if (!td_pass_is_dumped(options, pass)) return;
  td_text text = {0};
  td_print_module(module->arena, &text, module);
  options->dump(options->dump_context, pass, text.items);
}

static void dump_draft(const td_compile_options *options, const char *pass, td_plan_draft *draft, bool with_places) {
  if (!td_pass_is_dumped(options, pass)) return;
  td_text text = {0};
  td_print_draft(draft, &text, with_places);
  options->dump(options->dump_context, pass, text.count ? text.items : "");
}

static td_status end_kernel_pass(const td_compile_options *options, const char *pass, td_plan_draft *draft) {
  dump_draft(options, pass, draft, false);
  for (size_t t = 0; td_passes_are_verified(options) && t < draft->steps.count; t++)
    TD_TRY(td_status_prefix(kir_verify(&draft->steps.items[t]->kernel), "after %s", pass));
  return NULL;
}

static void list_largest_temporaries(const td_plan_draft *draft, Td__Signature *signature) {
  enum { MOST_LISTED = 3 };
  const td_planned_buffer *largest[MOST_LISTED + 1] = {0};
  for (size_t id = 0; id < draft->buffers.count; id++) {
    const td_planned_buffer *buffer = draft->buffers.items[id];
    if (!buffer->is_placed || !buffer->shape) continue;
    size_t rank = MOST_LISTED;
    for (; rank && (!largest[rank - 1] || largest[rank - 1]->buffer.bytes < buffer->buffer.bytes); rank--)
      largest[rank] = largest[rank - 1];
    largest[rank] = buffer;
  }
  signature->largest_temporaries = TD_NEW(draft->arena, Td__ShapeProto *, MOST_LISTED);
  for (size_t i = 0; i < MOST_LISTED && largest[i]; i++)
    signature->largest_temporaries[signature->n_largest_temporaries++] =
        td_shape_to_proto(draft->arena, largest[i]->shape);
}

// Only the back end knows what a kernel carries from pass to pass. It goes after the temporaries.
static void add_kernel_state(td_arena *arena, Td__Executable *executable) {
  Td__Plan *plan = executable->plan;
  uint64_t offset = executable->signature->temp_bytes;
  for (size_t i = 0; i < plan->n_steps; i++) {
    Td__Step *step = plan->steps[i];
    if (step->kind != TD__STEP__KIND__KERNEL || !plan->kernels[step->kernel]->state_bytes) continue;
    Td__Slice *state = td_message_new(arena, &td__slice__descriptor);
    state->offset = offset;
    state->bytes = plan->kernels[step->kernel]->state_bytes;
    TD_VECTOR(Td__Slice *) slices = {step->slices, step->n_slices, step->n_slices};
    TD_PUSH(arena, &slices, state);
    step->slices = slices.items;
    step->n_slices = slices.count;
    executable->signature->temp_bytes = TD_MAX(executable->signature->temp_bytes, offset + state->bytes);
  }
}

static td_status generate_code(const td_code_request *request) {
  if (request->options->target.kind == TD_TARGET_CPU) return td_generate_cpu_code(request);
#ifdef TD_HAS_CUDA
  return td_generate_cuda_code(request);
#else
  return td_error(TD_UNIMPLEMENTED, "this tensord was built without the CUDA toolkit");
#endif
}

// If this fails, the driver has its own try at the PTX.
static td_assembly assemble(td_arena *arena, const td_compile_options *options, Td__Plan *plan) {
  td_assembly outcome = {0};
  if (options->target.kind != TD_TARGET_CUDA || !plan->n_objects) return outcome;
  td_status status = td_assemble(arena, options->assembler, options->target.compute_capability, plan, &outcome.report);
  if (status) outcome.failure = td_arena_printf(arena, "%s", td_status_message(status));
  td_status_free(status);
  return outcome;
}

static td_status compile_plan(td_module *module, const td_compile_options *options, Td__Executable *executable) {
  td_plan_draft draft;
  TD_TRY(td_schedule(module, options, &draft));
  TD_TRY(end_kernel_pass(options, "fusion", &draft));
  if (td_pass_is_enabled(options, "stage-fusion")) td_fuse_stages(&draft, module);
  TD_TRY(end_kernel_pass(options, "stage-fusion", &draft));
  if (options->target.kind == TD_TARGET_CPU && td_pass_is_enabled(options, "channel-fusion")) {
    td_fuse_channels(&draft);
    TD_TRY(end_kernel_pass(options, "channel-fusion", &draft));
  }
  if (td_pass_is_enabled(options, "row-fusion")) td_fuse_rows(&draft);
  TD_TRY(end_kernel_pass(options, "row-fusion", &draft));
  if (options->target.kind == TD_TARGET_CPU && td_pass_is_enabled(options, "weights")) {
    td_prepare_weights(&draft, module, options->weights, cpu_pack_weights);
    TD_TRY(end_kernel_pass(options, "weights", &draft));
  }
#ifdef TD_HAS_CUDA
  if (options->target.kind == TD_TARGET_CUDA && td_pass_is_enabled(options, "overlap")) {
    // A profile times each step by itself.
    if (td_rank_count(module->counts) > 1 && !options->profiles) td_overlap_exchanges(&draft, gpu_guess_time);
    dump_draft(options, "overlap", &draft, false);
  }
#endif
  TD_TRY(td_assign_memory(&draft, module, td_pass_is_enabled(options, "buffer-reuse")));
  dump_draft(options, "buffer-reuse", &draft, true);
  // A profile times each step by itself.
  if (options->target.kind == TD_TARGET_CPU && !options->profiles && td_pass_is_enabled(options, "loop-nests")) {
    td_compile_small_loops(&draft);
    dump_draft(options, "loop-nests", &draft, true);
  }
  if (options->profiles)
    options->dump(options->dump_context, "profile", td_add_clocks(&draft, module, executable->signature));

  td_code_request request = {module->arena, options};
  executable->code_case = TD__EXECUTABLE__CODE_PLAN;
  executable->plan = request.plan = td_encode_plan(&draft, &request.kernels);
  executable->signature->temp_bytes = (uint64_t)draft.temp_bytes;
  executable->signature->has_exchanges = request.plan->n_exchanges;
  for (size_t i = 0; i < request.plan->n_routines; i++)
    executable->signature->table_bytes += request.plan->routines[i]->table_bytes;
  list_largest_temporaries(&draft, executable->signature);
  TD_TRY(generate_code(&request));
  add_kernel_state(module->arena, executable);
  return td_dump_plan(options, module, &draft, executable, assemble(module->arena, options, executable->plan));
}

static td_status check_weights(const td_module *module, td_ints weights) {
  size_t count = module->entry->parameters.count;
  for (size_t i = 0; i < weights.count; i++) {
    if ((uint64_t)weights.items[i] >= count)
      return td_invalid("parameter %" PRId64 " cannot be a weight, as the program has only %zu", weights.items[i],
                        count);
  }
  return NULL;
}

static void add_tiles(Td__Signature *signature, const td_partitioning *tiles) {
  signature->n_parameter_shardings = signature->n_whole_parameters = tiles->parameters.count;
  signature->parameter_shardings = tiles->parameters.items;
  signature->whole_parameters = tiles->parameters.wholes;
  signature->n_result_shardings = signature->n_whole_results = tiles->results.count;
  signature->result_shardings = tiles->results.items;
  signature->whole_results = tiles->results.wholes;
}

td_status td_compile(td_module *module, const td_compile_options *options, Td__Executable **executable) {
  td_arena *arena = module->arena;
  TD_TRY(td_check_pass_names(arena, options));
  TD_TRY(check_weights(module, options->weights));
  if (options->profiles && options->target.kind == TD_TARGET_INTERPRETER)
    return td_error(TD_UNIMPLEMENTED, "only the cpu and cuda devices can profile a program");
  dump_module(options, "input", module);
  td_partitioning tiles;
  TD_TRY(td_partition(module, options->chosen_parameters, options->chosen_results, &tiles));
  dump_module(options, "partition", module);
  if (options->defaults_to_tf32 && options->target.kind == TD_TARGET_CUDA) td_default_to_tf32(module);
  // The interpreter is the check on the passes, so it gets the program as it came.
  if (options->target.kind != TD_TARGET_INTERPRETER) TD_TRY(td_run_hlo_passes(module, options));
  Td__Executable *result = *executable = td_message_new(arena, &td__executable__descriptor);
  result->signature = td_module_signature(module);
  add_tiles(result->signature, &tiles);
  if (options->target.kind != TD_TARGET_INTERPRETER) return compile_plan(module, options, result);

  td_bytes bytes = td_serialize_module(arena, module, false);
  result->code_case = TD__EXECUTABLE__CODE_MODULE;
  result->module = (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
  result->signature->temp_bytes = td_evaluation_temp_bytes(module);
  result->signature->has_exchanges = module->counts.replicas * module->counts.partitions > 1;
  return td_dump_plan(options, module, NULL, result, (td_assembly){0});
}

#include "compiler/passes/passes.h"

#include <string.h>

#include "compiler/collectives/collectives.h"
#include "compiler/expand/expand.h"
#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"
#include "compiler/routines/routines.h"
#include "compiler/stream/stream.h"
#include "core/base/limits.h"
#include "core/formats/text.h"
#include "core/verify/verify.h"

static td_status repeat(td_status (*run_once)(td_module *, const td_target *, bool *changes), int most_rounds,
                        td_module *module, const td_target *target) {
  for (int round = 0; round < most_rounds; round++) {
    bool changes = false;
    TD_TRY(run_once(module, target, &changes));
    if (!changes) break;
    TD_TRY(td_remove_dead_code(module));
  }
  return NULL;
}

static td_status route_attention(td_module *module, const td_target *target) {
  TD_TRY(td_route_attention(module, target));
  return td_remove_dead_code(module);
}

// Attention takes a round each for its batch, its heads and its queries.
static td_status stream(td_module *module, const td_target *target) {
  return repeat(td_stream_once, 6, module, target);
}

// Once some readers have their own copies, fusion may store what it would have repeated.
static td_status recompute(td_module *module, const td_target *target) {
  return repeat(td_recompute_once, 2, module, target);
}

static td_status regather(td_module *module, const td_target *target) {
  return repeat(td_regather_once, 1, module, target);
}

const td_pass td_hlo_passes[] = {
    {"bitcast", td_resolve_bitcasts, false},  // First, since no other pass keeps layouts.
    {"inline", td_inline_calls, false},
    {"collectives", .run_for = td_lower_collectives},
    {"svd", td_expand_svds, true, 1U << TD_TARGET_CUDA},
    {"lapack", NULL, false, 1U << TD_TARGET_CPU, td_use_needed_routines},
    {"routines", NULL, true, 1U << TD_TARGET_CPU | 1U << TD_TARGET_CUDA, td_use_routines},
    {"expand", td_expand_ops, false},
    {"scalarize", td_scalarize, false},
    {"canonicalize", td_canonicalize, false},
    {"argmax", td_split_argmax, true},
    {"simplify", td_simplify, true},
    {"fold", td_fold_constants, true},
    {"unroll", td_unroll_loops, true},
    {"sparse-adds", td_add_sparsely, true},
    {"turn-weights", td_turn_weights, true, 1U << TD_TARGET_CPU},
    {"dce", td_remove_dead_code, true},  // So that the next sees which results of a loop are used.
    {"attention", NULL, true, 1U << TD_TARGET_CPU | 1U << TD_TARGET_CUDA, route_attention},
    {"stream", .is_optimization = true, .run_for = stream},
    {"loops", td_optimize_loops, true},
    {"scan", .is_optimization = true, .run_for = td_block_scans},
    {"phases", NULL, true, 1U << TD_TARGET_CPU | 1U << TD_TARGET_CUDA, td_split_phases},
    {"scatter-blocks", NULL, true, 1U << TD_TARGET_CPU, td_split_scatters},
    {"real-products", td_make_products_real, true, 1U << TD_TARGET_CPU},
    {"fold", td_fold_constants, true},
    {"simplify", td_simplify, true},
    {"network-layouts", td_lay_out_networks, true, 1U << TD_TARGET_CPU},
    {"joins", NULL, true, 1U << TD_TARGET_CPU, td_route_concatenates},
    {"short-rows", td_split_short_rows, true, 1U << TD_TARGET_CPU},
    {"pad-convolutions", td_pad_convolutions, true, 1U << TD_TARGET_CPU},
    {"convolution-layouts", NULL, true, 1U << TD_TARGET_CUDA, td_lay_out_convolutions},
    {"dce", td_remove_dead_code, true, 1U << TD_TARGET_CUDA},  // The next counts users.
    {"product-layouts", NULL, true, 1U << TD_TARGET_CUDA, td_lay_out_products},
    {"dce", td_remove_dead_code, true},
    {"cse", td_merge_duplicates, true},
    // No merging may follow these.
    {"eigenvalues", td_drop_unused_eigenvectors, true, 1U << TD_TARGET_CPU},
    {"barriers", td_narrow_barriers, true},
    {"order", .is_optimization = true, .run_for = td_order_for_memory},
    {"regather", .is_optimization = true, .run_for = regather},
    {"recompute", .is_optimization = true, .run_for = recompute},
    {"combine", .is_optimization = true, .run_for = td_combine_collectives},
};
const size_t td_hlo_pass_count = TD_COUNT(td_hlo_passes);

// Which promise of passes.h the instruction breaks, or NULL.
static const char *broken_promise(const td_instruction *instruction, const bool *is_scalar) {
  td_opcode opcode = instruction->opcode;
  if (td_op_is(opcode, TD_IS_EXPANDED) && !instruction->attributes->routine) return "was not expanded";
  for (size_t i = 0; td_op_is(opcode, TD_IS_ELEMENTWISE) && i < instruction->operand_count; i++) {
    if (instruction->operands[i]->shape->rank != instruction->shape->rank) return "has an implicit broadcast";
  }
  if (td_calls_on_scalars(opcode) && !is_scalar[instruction->called[0]->id]) return "calls more than scalar ops";
  bool multiplies = opcode == TD_OP_DOT || opcode == TD_OP_CONVOLUTION;
  if (multiplies && instruction->operands[0]->shape->type != instruction->operands[1]->shape->type)
    return "mixes types";
  return NULL;
}

static td_status check_ready(const td_module *module) {
  bool *is_scalar = TD_NEW(module->arena, bool, module->computations.count);
  for (size_t id = 0; id < module->computations.count; id++) {
    const td_computation *computation = module->computations.items[id];
    is_scalar[id] = td_is_scalar_computation(computation);
    for (size_t i = 0; i < computation->instructions.count; i++) {
      const td_instruction *instruction = computation->instructions.items[i];
      const char *fault = broken_promise(instruction, is_scalar);
      if (fault) return td_error(TD_INTERNAL, "after the passes, a %s %s", td_op_of(instruction->opcode)->name, fault);
    }
  }
  return NULL;
}

// The loops and reducers that passes add can take a valid program past the limit.
static td_status check_call_depth(const td_module *module) {
  int *depths = TD_NEW(module->arena, int, module->computations.count);
  for (size_t id = 0; id < module->computations.count; id++) {
    const td_instructions *instructions = &module->computations.items[id]->instructions;
    for (size_t i = 0; i < instructions->count; i++) {
      for (size_t k = 0; k < instructions->items[i]->called_count; k++) {
        depths[id] = TD_MAX(depths[id], depths[instructions->items[i]->called[k]->id] + 1);
      }
    }
  }
  if (depths[module->entry->id] <= TD_MAX_CALL_DEPTH) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "with its ops expanded, the program nests calls more than %d deep",
                  TD_MAX_CALL_DEPTH);
}

static td_status verify_after(const td_module *module, const char *what) {
  TD_TRY(check_call_depth(module));
  td_status status = td_verify(module);
  if (!status || td_status_code(status) == TD_RESOURCE_EXHAUSTED) return status;
  td_status fault = td_error(TD_INTERNAL, "the module is invalid after %s: %s", what, td_status_message(status));
  td_status_free(status);
  return fault;
}

static const char *with_layouts(td_arena *arena, const td_shape *shape) {
  td_text text = {0};
  td_shape_print(arena, &text, shape, true);
  return text.items;
}

// A root that has taken the place of another may have other layouts.
static void restore_result_shape(td_computation *entry, const td_shape *shape) {
  td_instruction *root = entry->root;
  td_arena *arena = entry->module->arena;
  if (root->shape == shape || strcmp(with_layouts(arena, root->shape), with_layouts(arena, shape)) == 0) return;
  if (root->opcode == TD_OP_PARAMETER) {
    td_instruction wrapper = {TD_OP_TUPLE, .shape = td_tuple_shape(arena, 1, &root->shape), .operand_count = 1,
                              .operands = &root};
    td_instruction *tuple = td_computation_append(entry, &wrapper);
    entry->root = td_computation_append(
        entry, &(td_instruction){TD_OP_GET_TUPLE_ELEMENT, .operand_count = 1, .operands = &tuple});
  }
  entry->root->shape = shape;
}

td_status td_run_hlo_passes(td_module *module, const td_compile_options *options) {
  const td_shape *result_shape = module->entry->root->shape;
  for (const td_pass *pass = td_hlo_passes; pass < td_hlo_passes + td_hlo_pass_count; pass++) {
    if (pass->is_optimization && !td_pass_is_enabled(options, pass->name)) continue;
    if (pass->targets && !(pass->targets & (1U << options->target.kind))) continue;
    TD_TRY(pass->run ? pass->run(module) : pass->run_for(module, &options->target));
    if (td_pass_is_dumped(options, pass->name)) {
      td_text text = {0};
      td_print_module(module->arena, &text, module);
      options->dump(options->dump_context, pass->name, text.items);
    }
    if (td_passes_are_verified(options)) TD_TRY(verify_after(module, pass->name));
  }
  restore_result_shape(module->entry, result_shape);
  TD_TRY(verify_after(module, "the passes"));
  return check_ready(module);
}

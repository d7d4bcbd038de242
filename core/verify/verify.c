#include "core/verify/verify.h"

#include <stdio.h>

#include "core/base/limits.h"
#include "core/hlo/collectives.h"
#include "core/hlo/names.h"

enum { OPERANDS_IN_MESSAGE = 6 };

typedef struct verifier {
  td_arena arena;
  const td_module *module;
  // By computation, as far as they are verified.
  bool *effects;
  int *depths;
} verifier;

static td_status locate(td_status status, const td_computation *computation, const td_instruction *instruction) {
  if (instruction->line) return td_status_at(status, instruction);
  return td_status_prefix(status, "computation %s, instruction %zu", td_brief_name(computation->name).text,
                          instruction->id);
}

static td_status describe(td_status status, const td_instruction *instruction) {
  char operands[(OPERANDS_IN_MESSAGE + 1) * (sizeof(td_shape_brief_text) + 2)] = "";
  for (size_t i = 0, length = 0; i < instruction->operand_count && i <= OPERANDS_IN_MESSAGE; i++) {
    length += (size_t)snprintf(operands + length, sizeof operands - length, "%s%s", i ? ", " : "",
                               i < OPERANDS_IN_MESSAGE ? td_shape_brief(instruction->operands[i]->shape).text : "...");
  }
  return td_status_prefix(status, "%s%s%s %s(%s)", instruction->name ? td_brief_name(instruction->name).text : "",
                          instruction->name ? " = " : "", td_shape_brief(instruction->shape).text,
                          td_op_of(instruction->opcode)->name, operands);
}

static bool is_among(const td_computation *computation, const td_instruction *instruction, size_t count) {
  return instruction && instruction->id < count && computation->instructions.items[instruction->id] == instruction;
}

static bool is_listed(const td_module *module, const td_computation *computation, size_t count) {
  return computation && computation->id < count && module->computations.items[computation->id] == computation;
}

static td_status check_links(const td_computation *computation, const td_instruction *instruction, size_t position) {
  TD_REQUIRE(instruction->id == position, "its id is not its position, %zu", position);
  TD_REQUIRE((unsigned)instruction->opcode < TD_OPCODE_COUNT && instruction->shape && instruction->attributes,
             "it lacks an opcode, a shape or attributes");
  for (size_t i = 0; i < instruction->operand_count; i++) {
    TD_REQUIRE(is_among(computation, instruction->operands[i], position),
               "operand %zu is no earlier instruction of this computation", i);
  }
  for (size_t i = 0; i < instruction->called_count; i++) {
    TD_REQUIRE(is_listed(computation->module, instruction->called[i], computation->id),
               "called computation %zu is missing, or does not come before its caller", i);
  }
  return NULL;
}

static td_status check_calls(verifier *v, const td_computation *computation, const td_instruction *instruction) {
  td_opcode opcode = instruction->opcode;
  bool is_control_flow =
      opcode == TD_OP_CALL || opcode == TD_OP_FUSION || opcode == TD_OP_WHILE || opcode == TD_OP_CONDITIONAL;
  for (size_t i = 0; i < instruction->called_count; i++) {
    const td_computation *callee = instruction->called[i];
    TD_REQUIRE(is_control_flow || !v->effects[callee->id],
               "computation %s has an effect, such as a feed, rng or a collective, so it cannot be applied to elements",
               td_brief_name(callee->name).text);
    TD_REQUIRE(v->depths[callee->id] < TD_MAX_CALL_DEPTH, "calls are nested more than %d deep", TD_MAX_CALL_DEPTH);
    v->depths[computation->id] = TD_MAX(v->depths[computation->id], v->depths[callee->id] + 1);
  }
  if (td_op_is(opcode, TD_IS_RANKED) && td_rank_count(v->module->counts) == 1) return NULL;
  v->effects[computation->id] |= td_instruction_has_effect(instruction, v->effects);
  return NULL;
}

static td_status check_meaning(verifier *v, const td_computation *computation, const td_instruction *instruction) {
  const td_shape *inferred = NULL;
  if (instruction->shardings) TD_TRY(td_shardings_check(instruction->shardings, td_sharded_shape(instruction)));
  TD_TRY(td_infer_shape(&v->arena, instruction, &inferred));
  TD_REQUIRE(td_shape_equal(inferred, instruction->shape), "the result should be %s", td_shape_brief(inferred).text);
  if (td_op_is(instruction->opcode, TD_IS_COLLECTIVE)) TD_TRY(td_verify_collective(v->module->counts, instruction));
  if (instruction->opcode == TD_OP_PARAMETER) {
    size_t number = (size_t)instruction->attributes->index;
    TD_REQUIRE(number < computation->parameters.count && computation->parameters.items[number] == instruction,
               "parameter number %zu is used twice", number);
  }
  return check_calls(v, computation, instruction);
}

td_status td_verify_parameters(const td_computation *computation) {
  for (size_t i = 0; i < computation->parameters.count; i++) {
    const td_instruction *parameter = computation->parameters.items[i];
    TD_REQUIRE(is_among(computation, parameter, computation->instructions.count) &&
                   parameter->opcode == TD_OP_PARAMETER && parameter->attributes->index == (int64_t)i,
               "computation %s has no parameter %zu, but has parameter %zu", td_brief_name(computation->name).text, i,
               computation->parameters.count - 1);
  }
  return NULL;
}

static td_status verify_computation(verifier *v, const td_computation *computation) {
  TD_TRY(td_verify_parameters(computation));
  for (size_t i = 0; i < computation->instructions.count; i++) {
    const td_instruction *instruction = computation->instructions.items[i];
    td_status status = check_links(computation, instruction, i);
    if (!status && (status = check_meaning(v, computation, instruction))) status = describe(status, instruction);
    if (status) return locate(status, computation, instruction);
  }
  TD_REQUIRE(is_among(computation, computation->root, computation->instructions.count), "computation %s has no root",
             td_brief_name(computation->name).text);
  return NULL;
}

static td_status verify_aliases(verifier *v) {
  const td_computation *entry = v->module->entry;
  size_t result_count = td_shape_leaf_count(entry->root->shape), count = result_count;
  for (size_t i = 0; i < entry->parameters.count; i++) count += td_shape_leaf_count(entry->parameters.items[i]->shape);
  // Those of the result, then those of the parameters.
  const td_shape **leaves = TD_NEW(&v->arena, const td_shape *, count);
  bool *aliased = TD_NEW(&v->arena, bool, count);
  size_t filled = td_shape_leaves(entry->root->shape, leaves);
  for (size_t i = 0; i < entry->parameters.count; i++) {
    filled += td_shape_leaves(entry->parameters.items[i]->shape, leaves + filled);
  }
  for (size_t i = 0; i < v->module->aliases.count; i++) {
    td_alias alias = v->module->aliases.items[i];
    TD_REQUIRE(alias.result_leaf < result_count && alias.parameter_leaf < count - result_count,
               "input_output_alias %zu is out of range", i);
    size_t result = alias.result_leaf, parameter = result_count + alias.parameter_leaf;
    TD_REQUIRE(!aliased[result] && !aliased[parameter], "input_output_alias %zu names an array a second time", i);
    TD_REQUIRE(td_shape_bytes(leaves[result]) == td_shape_bytes(leaves[parameter]),
               "input_output_alias %zu joins %s and %s, which differ in size", i, td_shape_brief(leaves[result]).text,
               td_shape_brief(leaves[parameter]).text);
    aliased[result] = aliased[parameter] = true;
  }
  return NULL;
}

static td_status verify_module(void *context) {
  verifier *v = context;
  const td_module *module = v->module;
  size_t count = module->computations.count;
  TD_REQUIRE(is_listed(module, module->entry, count), "the module has no entry computation");
  TD_TRY(td_verify_device_counts(module->counts));
  TD_REQUIRE(!module->sharding_fault || module->counts.partitions == 1, "%s", module->sharding_fault);
  v->effects = TD_NEW(&v->arena, bool, count);
  v->depths = TD_NEW(&v->arena, int, count);
  for (size_t i = 0; i < count; i++) {
    const td_computation *computation = module->computations.items[i];
    TD_REQUIRE(computation->id == i && computation->module == module, "computation %zu is out of its place", i);
    TD_TRY(verify_computation(v, computation));
  }
  return module->aliases.count ? verify_aliases(v) : NULL;
}

td_status td_verify(const td_module *module) {
  verifier v = {.module = module};
  td_status status = td_arena_guard(&v.arena, verify_module, &v);
  td_arena_free(&v.arena);
  return status;
}

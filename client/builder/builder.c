// Builders, their first error, and adding one instruction.
#include "client/builder/builder.h"

#include <stdlib.h>

#include "core/base/literal.h"
#include "core/formats/serialize.h"
#include "core/formats/text.h"
#include "core/hlo/attribute_walk.h"
#include "core/hlo/collectives.h"
#include "core/verify/verify.h"

enum { OPERANDS_IN_MESSAGE = 6 };

typedef struct td_unfinished_program {
  td_arena arena;
  td_status error;
  td_module *module;
} td_unfinished_program;

// What the guarded steps below take and give.
typedef struct step {
  td_unfinished_program *program;
  const void *input;
  void *output;
  size_t output_bytes;
} step;

// Gives the step's output, or NULL if this or an earlier step has failed.
static void *take_step(td_status (*body)(void *), step *state) {
  td_unfinished_program *program = state->program;
  if (!program->error) program->error = td_arena_guard(&program->arena, body, state);
  return program->error ? NULL : state->output;
}

td_op *td_builder_fail(td_program_builder *builder, td_status status) {
  if (builder && !builder->program->error) {
    builder->program->error = status;
  } else {
    td_status_free(status);
  }
  return builder ? &builder->failed : NULL;
}

static td_status add_builder(void *context) {
  step *state = context;
  td_unfinished_program *program = state->program;
  const char *name = state->input ? td_arena_printf(&program->arena, "%s", (const char *)state->input) : NULL;
  if (!program->module) program->module = td_module_new(&program->arena, name);
  if (program->module->entry && program->module->entry->root) return td_invalid("the program has already ended");
  td_program_builder *builder = state->output = TD_NEW(&program->arena, td_program_builder, 1);
  *builder = (td_program_builder){program, td_computation_new(program->module, name), NULL, {builder}, {builder}};
  if (!program->module->entry) program->module->entry = builder->computation;
  return NULL;
}

static void free_program(td_unfinished_program *program) {
  td_status_free(program->error);
  td_arena_free(&program->arena);
  free(program);
}

td_program_builder *td_builder_new(const char *name) {
  td_unfinished_program *program = calloc(1, sizeof *program);
  if (!program) return NULL;
  td_program_builder *builder = take_step(add_builder, &(step){program, name});
  if (!builder) free_program(program);
  return builder;
}

static bool is_entry(const td_program_builder *builder) {
  return builder->computation == builder->program->module->entry;
}

void td_builder_free(td_program_builder *builder) {
  if (builder && is_entry(builder)) free_program(builder->program);
}

td_program_builder *td_builder_nested(td_program_builder *builder, const char *name) {
  if (!builder) return NULL;
  // After an error any builder of the program will do, since none adds anything.
  td_program_builder *nested = take_step(add_builder, &(step){builder->program, name});
  return nested ? nested : builder;
}

td_program_builder *td_builder_of(td_ops ops) {
  for (size_t i = 0; i < ops.count; i++) {
    if (ops.items[i]) return ops.items[i]->builder;
  }
  return NULL;
}

td_shape td_op_shape(const td_op *op) {
  return op && op->instruction ? *op->instruction->shape : (td_shape){0};
}

static td_status link_operands(td_arena *arena, const td_op_request *request, td_instruction *instruction) {
  td_instructions operands = {0};
  for (const td_ops *list = request->operands; list < request->operands + TD_COUNT(request->operands); list++) {
    for (size_t i = 0; i < list->count; i++) {
      const td_op *op = list->items[i];
      if (!op) return td_invalid("operand %zu is NULL", operands.count);
      if (op->builder != request->builder) return td_invalid("operand %zu is from another builder", operands.count);
      if (op->along)
        return td_invalid("operand %zu is from td_op_along, which is for broadcasting ops", operands.count);
      TD_PUSH(arena, &operands, op->instruction);
    }
  }
  instruction->operand_count = operands.count;
  instruction->operands = operands.items;
  return NULL;
}

static td_status link_callees(td_arena *arena, const td_op_request *request, td_instruction *instruction) {
  instruction->called_count = request->called_count;
  instruction->called = TD_NEW(arena, td_computation *, request->called_count);
  for (size_t i = 0; i < request->called_count; i++) {
    const td_subroutine *callee = request->called ? request->called[i] : NULL;
    if (!callee || callee->builder->program != request->builder->program) {
      return td_invalid("subroutine %zu is %s", i, callee ? "from another program" : "NULL");
    }
    instruction->called[i] = callee->builder->computation;
  }
  return NULL;
}

// A group of all is written out, since the shape of a result may depend on its size.
static void set_groups(td_arena *arena, const td_op_request *request, td_device_counts counts,
                       td_attributes *attributes) {
  size_t id_count = request->groups ? td_rank_count(counts) : counts.replicas;
  td_ints all = td_ints_others(arena, id_count, (td_ints){0});
  attributes->use_global_device_ids = request->groups;
  attributes->channel_id = attributes->use_global_device_ids;
  if (request->groups && request->groups->count) {
    td_set_groups(arena, attributes, *request->groups);
  } else if (id_count > 1 && request->opcode != TD_OP_COLLECTIVE_PERMUTE) {
    td_set_groups(arena, attributes, (td_groups){1, &all});
  }
}

static td_status make_instruction(td_arena *arena, const td_op_request *request, td_instruction *instruction) {
  if (request->builder->computation->root) return td_invalid("its builder has ended");
  TD_TRY(link_operands(arena, request, instruction));
  TD_TRY(link_callees(arena, request, instruction));
  td_attributes attributes = request->attributes;
  if (request->shape) {
    TD_TRY(td_shape_check(request->shape));
    instruction->shape = td_shape_copy(arena, request->shape);
  }
  if (request->literal) {
    void *data = td_arena_alloc(arena, 1, td_shape_bytes(request->shape));
    td_relayout(request->shape, data, &request->literal->shape, request->literal->leaves[0]);
    attributes.literal = (td_bytes){data, td_shape_bytes(request->shape)};
  }
  td_device_counts counts = request->builder->program->module->counts;
  bool is_collective = td_op_is(request->opcode, TD_IS_COLLECTIVE);
  if (is_collective) set_groups(arena, request, counts, &attributes);
  instruction->attributes = td_attributes_copy(arena, &attributes);
  TD_TRY(td_infer_shape(arena, instruction, &instruction->shape));
  TD_TRY(td_shape_check(instruction->shape));
  return is_collective ? td_verify_collective(counts, instruction) : NULL;
}

static td_status add_op(void *context) {
  step *state = context;
  td_arena *arena = &state->program->arena;
  const td_op_request *request = state->input;
  td_computation *computation = request->builder->computation;
  td_instruction instruction = {request->opcode};
  td_status status = make_instruction(arena, request, &instruction);
  if (!status) {
    td_op op = {request->builder, td_computation_append(computation, &instruction)};
    state->output = TD_COPY(arena, td_op, &op, 1);
    return NULL;
  }
  char operands[OPERANDS_IN_MESSAGE * (sizeof(td_shape_brief_text) + 2)] = "";
  for (size_t i = 0, length = 0; i < TD_MIN(instruction.operand_count, OPERANDS_IN_MESSAGE); i++) {
    length += (size_t)snprintf(operands + length, sizeof operands - length, "%s%s", i ? ", " : "",
                               td_shape_brief(instruction.operands[i]->shape).text);
  }
  return td_status_prefix(status, "%s(%s%s) in %s", td_op_of(request->opcode)->name, operands,
                          instruction.operand_count > OPERANDS_IN_MESSAGE ? ", ..." : "",
                          computation->name ? computation->name : "a computation");
}

td_op *td_add_op(const td_op_request *request) {
  td_op_request whole = *request;
  for (size_t i = 0; i < TD_COUNT(whole.operands) && !whole.builder; i++) {
    whole.builder = td_builder_of(whole.operands[i]);
  }
  if (!whole.builder) return NULL;
  td_op *op = take_step(add_op, &(step){whole.builder->program, &whole});
  return op ? op : &whole.builder->failed;
}

static td_status copy_op(void *context) {
  step *state = context;
  td_arena *arena = &state->program->arena;
  td_op *op = state->output = TD_COPY(arena, td_op, state->input, 1);
  td_ints along = td_ints_copy(arena, *op->along);
  op->along = TD_COPY(arena, td_ints, &along, 1);
  return NULL;
}

td_op *td_op_along(td_op *x, td_ints dimensions) {
  if (!x) return NULL;
  td_op *op = take_step(copy_op, &(step){x->builder->program, &(td_op){x->builder, x->instruction, &dimensions}});
  return op ? op : &x->builder->failed;
}

static td_status add_alias(void *context) {
  step *state = context;
  td_module *module = state->program->module;
  if (module->entry->root) return td_invalid("an alias is added after the program has ended");
  TD_PUSH(module->arena, &module->aliases, *(const td_alias *)state->input);
  return NULL;
}

void td_builder_alias(td_program_builder *builder, td_alias alias) {
  if (builder) take_step(add_alias, &(step){builder->program, &alias});
}

static td_status set_devices(void *context) {
  step *state = context;
  td_device_counts counts = *(const td_device_counts *)state->input;
  if (state->program->module->entry->root) return td_invalid("the devices are set after the program has ended");
  TD_TRY(td_verify_device_counts(counts));
  state->program->module->counts = counts;
  return NULL;
}

void td_builder_set_devices(td_program_builder *builder, size_t replicas, size_t partitions) {
  if (builder) take_step(set_devices, &(step){builder->program, &(td_device_counts){replicas, partitions}});
}

static td_status set_root(const td_op *root, bool of_entry) {
  td_computation *computation = root->builder->computation;
  if (is_entry(root->builder) != of_entry) {
    return td_invalid(of_entry ? "the program's root is from a nested builder" : "only a nested builder is finished");
  }
  if (computation->root && computation->root != root->instruction) {
    return td_invalid("the builder has already ended, with another root");
  }
  computation->root = root->instruction;
  return td_verify_parameters(computation);
}

static td_status end_subroutine(void *context) {
  step *state = context;
  const td_op *root = state->input;
  state->output = &root->builder->subroutine;
  return set_root(root, false);
}

td_subroutine *td_builder_finish(td_op *root) {
  return root ? take_step(end_subroutine, &(step){root->builder->program, root}) : NULL;
}

static td_status end_program(const step *state) {
  TD_TRY(set_root(state->input, true));
  td_module_sort(state->program->module);
  return td_verify(state->program->module);
}

static td_status write_proto(void *context) {
  step *state = context;
  TD_TRY(end_program(state));
  td_bytes bytes = td_serialize_module(&state->program->arena, state->program->module, true);
  state->output = (void *)bytes.data;
  state->output_bytes = bytes.size;
  return NULL;
}

static td_status write_text(void *context) {
  step *state = context;
  TD_TRY(end_program(state));
  td_text text = {0};
  td_print_module(&state->program->arena, &text, state->program->module);
  state->output = text.items;
  return NULL;
}

static td_status write_program(td_op *root, td_status (*writer)(void *), step *state) {
  if (!root) return td_invalid("the root is NULL: an op had no operand with a builder, or there was no memory for one");
  *state = (step){root->builder->program, root};
  take_step(writer, state);
  return td_status_clone(state->program->error);
}

td_status td_builder_program(td_op *root, const void **code, size_t *code_bytes) {
  step state = {0};
  td_status status = write_program(root, write_proto, &state);
  *code = state.output;
  *code_bytes = state.output_bytes;
  return status;
}

td_status td_builder_text(td_op *root, const char **text) {
  step state = {0};
  td_status status = write_program(root, write_text, &state);
  *text = state.output;
  return status;
}

td_status td_compile_built(td_session *session, td_op *root, const td_program_options *options, td_handle *program,
                           td_program_info **info, td_future **done) {
  const void *code = NULL;
  size_t code_bytes = 0;
  *program = 0;
  if (info) *info = NULL;
  if (done) *done = NULL;
  TD_TRY(td_builder_program(root, &code, &code_bytes));
  return td_compile_program(session, code, code_bytes, options, program, info, done);
}

// Control flow, on a stack of frames that lives on the heap so that a run can stop between any two instructions.
#include "core/evaluator/evaluator.h"

#include <stdlib.h>

#include "core/evaluator/step.h"
#include "core/hlo/collectives.h"

typedef struct slot {
  td_eval_value *value;
  size_t uses;  // Still to come.
} slot;

typedef struct frame {
  struct frame *caller;
  const td_computation *computation;
  size_t position;
  td_eval_value **operands;   // Of the instruction at `position`.
  td_eval_value *loop_state;  // While that instruction is a while.
  bool in_loop_body;
  slot slots[];
} frame;

struct td_evaluation {
  td_eval_run *run, own_run;
  frame *top;  // NULL once done.
  void *const *results;
  const td_instruction *feed;
  td_eval_value *feed_data;
  void **feed_leaves;
  const td_instruction *collective;  // That waits for the run's `met` to be filled.
};

// The caller fills in the parameters.
static td_status push(td_evaluation *evaluation, const td_computation *computation) {
  const td_instructions *instructions = &computation->instructions;
  size_t most_operands = 0;
  for (size_t id = 0; id < instructions->count; id++) {
    most_operands = TD_MAX(most_operands, instructions->items[id]->operand_count);
  }
  frame *top = calloc(1, sizeof *top + instructions->count * sizeof(slot) + most_operands * sizeof(td_eval_value *));
  if (!top) return td_out_of_memory();
  top->caller = evaluation->top;
  top->computation = computation;
  top->operands = (td_eval_value **)(top->slots + instructions->count);
  for (size_t id = 0; id < instructions->count; id++) {
    const td_instruction *instruction = instructions->items[id];
    for (size_t i = 0; i < instruction->operand_count; i++) top->slots[instruction->operands[i]->id].uses++;
  }
  top->slots[computation->root->id].uses++;
  evaluation->top = top;
  return NULL;
}

static void pop(td_evaluation *evaluation) {
  frame *top = evaluation->top;
  for (size_t id = 0; id < top->computation->instructions.count; id++) td_eval_release(top->slots[id].value);
  td_eval_release(top->loop_state);
  evaluation->top = top->caller;
  free(top);
}

static td_status call(td_evaluation *evaluation, const td_computation *computation, td_eval_value *const *arguments) {
  TD_TRY(push(evaluation, computation));
  for (size_t i = 0; i < computation->parameters.count; i++) {
    evaluation->top->slots[computation->parameters.items[i]->id].value = td_eval_retain(arguments[i]);
  }
  return NULL;
}

static td_status start(td_evaluation *evaluation, const td_computation *computation, const void *const *arguments) {
  TD_TRY(push(evaluation, computation));
  for (size_t i = 0; i < computation->parameters.count; i++) {
    const td_instruction *parameter = computation->parameters.items[i];
    td_eval_value *value = td_eval_borrow(parameter->shape, &arguments);
    if (!value) return td_out_of_memory();
    evaluation->top->slots[parameter->id].value = value;
  }
  return NULL;
}

static void drop_if_unused(slot *held) {
  if (held->uses) return;
  td_eval_release(held->value);
  held->value = NULL;
}

// Takes the value of the current instruction, and moves on.
static void finish(frame *top, td_eval_value *value) {
  const td_instruction *instruction = top->computation->instructions.items[top->position];
  top->slots[top->position].value = value;
  drop_if_unused(&top->slots[top->position++]);
  for (size_t i = 0; i < instruction->operand_count; i++) {
    slot *operand = &top->slots[instruction->operands[i]->id];
    operand->uses--;
    drop_if_unused(operand);
  }
}

static td_status export_leaves(td_eval_run *run, const td_eval_value *value, void *const **leaves) {
  if (value->shape->type != TD_TUPLE) {
    void *const *leaf = (*leaves)++;
    return value->count ? td_eval_export(run, *leaf, value) : NULL;
  }
  for (size_t i = 0; i < value->shape->tuple_size; i++) TD_TRY(export_leaves(run, value->elements[i], leaves));
  return NULL;
}

// Takes what the condition or the body of a while gave.
static td_status continue_loop(td_evaluation *evaluation, const td_instruction *loop, td_eval_value *result) {
  frame *top = evaluation->top;
  if (top->in_loop_body) {
    td_eval_release(top->loop_state);
    top->loop_state = result;
  } else {
    bool again = td_eval_get(result, 0).bits;
    td_eval_release(result);
    if (!again) {
      finish(top, top->loop_state);
      top->loop_state = NULL;
      return NULL;
    }
  }
  top->in_loop_body = !top->in_loop_body;
  return call(evaluation, loop->called[top->in_loop_body], &top->loop_state);
}

static td_status return_to_caller(td_evaluation *evaluation) {
  td_eval_value *result = evaluation->top->slots[evaluation->top->computation->root->id].value;
  frame *caller = evaluation->top->caller;
  if (!caller) {
    TD_TRY(export_leaves(evaluation->run, result, &(void *const *){evaluation->results}));
    pop(evaluation);
    return NULL;
  }
  td_eval_retain(result);
  pop(evaluation);
  const td_instruction *instruction = caller->computation->instructions.items[caller->position];
  if (instruction->opcode == TD_OP_WHILE) return continue_loop(evaluation, instruction, result);
  finish(caller, result);
  return NULL;
}

static size_t chosen_branch(const td_instruction *conditional, const td_eval_value *selector) {
  uint64_t bits = td_eval_get(selector, 0).bits;
  return selector->shape->type == TD_PRED ? !bits : TD_MIN(bits, conditional->called_count - 1);
}

static void **list_leaves(const td_eval_value *value, void **leaves) {
  if (value->shape->type != TD_TUPLE) *leaves++ = value->data;
  for (size_t i = 0; i < value->shape->tuple_size; i++) leaves = list_leaves(value->elements[i], leaves);
  return leaves;
}

// The instruction is done at once. What comes in is written to its value before anything reads that.
static td_status open_feed(td_evaluation *evaluation, const td_instruction *instruction) {
  const td_shape *shape = td_feed_shape(instruction);
  td_eval_value *result = td_eval_zeros(instruction->shape);
  if (!result) return td_out_of_memory();
  evaluation->feed = instruction;
  evaluation->feed_data = result->shape->tuple_size ? td_eval_retain(result->elements[0]) : td_eval_zeros(shape);
  evaluation->feed_leaves = (void **)calloc(td_shape_leaf_count(shape) + 1, sizeof(void *));
  td_status status = evaluation->feed_data && evaluation->feed_leaves ? NULL : td_out_of_memory();
  if (!status) list_leaves(evaluation->feed_data, evaluation->feed_leaves);
  if (!status && (instruction->opcode == TD_OP_OUTFEED || instruction->opcode == TD_OP_SEND)) {
    status = export_leaves(evaluation->run, evaluation->top->operands[0], &(void *const *){evaluation->feed_leaves});
  }
  finish(evaluation->top, result);
  return status;
}

static void close_feed(td_evaluation *evaluation) {
  td_eval_release(evaluation->feed_data);
  free((void *)evaluation->feed_leaves);
  evaluation->feed = NULL;
  evaluation->feed_data = NULL;
  evaluation->feed_leaves = NULL;
}

static td_status open_collective(td_evaluation *evaluation, const td_instruction *instruction) {
  void **met = evaluation->run->met = (void **)calloc(2 * instruction->operand_count, sizeof *met);
  if (!met) return td_out_of_memory();
  evaluation->collective = instruction;
  for (size_t i = 0; i < instruction->operand_count; i++) {
    met[2 * i] = evaluation->top->operands[i]->data;
    met[2 * i + 1] = malloc(TD_MAX(td_eval_met_bytes(evaluation->run->counts, instruction, i), 1));
    if (!met[2 * i + 1]) return td_out_of_memory();
  }
  return NULL;
}

static void close_collective(td_evaluation *evaluation) {
  if (!evaluation->collective) return;
  for (size_t i = 0; i < evaluation->collective->operand_count; i++) free(evaluation->run->met[2 * i + 1]);
  free((void *)evaluation->run->met);
  evaluation->run->met = NULL;
  evaluation->collective = NULL;
}

static td_status finish_collective(td_evaluation *evaluation) {
  td_eval_value *value = NULL;
  TD_TRY(td_eval_execute(evaluation->run, evaluation->collective, evaluation->top->operands, &value));
  close_collective(evaluation);
  finish(evaluation->top, value);
  return NULL;
}

static td_status advance(td_evaluation *evaluation) {
  frame *top = evaluation->top;
  if (top->position == top->computation->instructions.count) return return_to_caller(evaluation);
  const td_instruction *instruction = top->computation->instructions.items[top->position];
  TD_TRY(td_eval_spend(evaluation->run, 1 + (int64_t)instruction->operand_count));
  td_eval_value **operands = top->operands;
  for (size_t i = 0; i < instruction->operand_count; i++) operands[i] = top->slots[instruction->operands[i]->id].value;
  if (td_feed_shape(instruction)) return open_feed(evaluation, instruction);
  if (td_op_is(instruction->opcode, TD_IS_COLLECTIVE) && td_rank_count(evaluation->run->counts) > 1)
    return open_collective(evaluation, instruction);
  td_eval_value *value = NULL;
  switch (instruction->opcode) {
  case TD_OP_CALL:
  case TD_OP_FUSION: return call(evaluation, instruction->called[0], operands);
  case TD_OP_CONDITIONAL: {
    size_t branch = chosen_branch(instruction, operands[0]);
    return call(evaluation, instruction->called[branch], &operands[1 + branch]);
  }
  case TD_OP_WHILE:
    top->loop_state = td_eval_retain(operands[0]);
    return call(evaluation, instruction->called[0], operands);
  case TD_OP_PARAMETER: value = top->slots[top->position].value; break;
  default: TD_TRY(td_eval_execute(evaluation->run, instruction, operands, &value));
  }
  finish(top, value);
  return NULL;
}

static void unwind(td_evaluation *evaluation) {
  close_feed(evaluation);
  close_collective(evaluation);
  while (evaluation->top) pop(evaluation);
}

td_status td_evaluation_create(const td_module *module, const void *const *arguments, void *const *results,
                               uint64_t random_seed, const atomic_bool *cancelled, td_evaluation **evaluation) {
  *evaluation = NULL;
  td_evaluation *created = malloc(sizeof *created);
  if (!created) return td_out_of_memory();
  *created = (td_evaluation){
      .run = &created->own_run,
      .own_run = {.limit = UINT64_MAX, .cancelled = cancelled, .random_key = random_seed, .counts = module->counts},
      .results = results};
  td_status status = start(created, module->entry, arguments);
  if (status) td_evaluation_free(created);
  *evaluation = status ? NULL : created;
  return status;
}

void td_evaluation_set_rank(td_evaluation *evaluation, size_t rank) {
  evaluation->run->rank = rank;
}

td_status td_evaluation_run(td_evaluation *evaluation, int64_t budget, td_evaluation_state *state) {
  close_feed(evaluation);
  uint64_t spent_before = evaluation->run->spent;
  if (evaluation->collective) TD_TRY(finish_collective(evaluation));
  while (evaluation->top && !evaluation->feed && !evaluation->collective) {
    TD_TRY(advance(evaluation));
    if (evaluation->run->spent - spent_before >= (uint64_t)TD_MAX(budget, 1)) break;
  }
  *state = evaluation->feed         ? TD_EVALUATION_AT_FEED
           : evaluation->collective ? TD_EVALUATION_AT_COLLECTIVE
           : evaluation->top        ? TD_EVALUATION_YIELDED
                                    : TD_EVALUATION_DONE;
  return NULL;
}

const td_instruction *td_evaluation_feed(const td_evaluation *evaluation, void *const **leaves) {
  *leaves = evaluation->feed_leaves;
  return evaluation->feed;
}

const td_instruction *td_evaluation_collective(const td_evaluation *evaluation, void *const **arrays) {
  *arrays = evaluation->run->met;
  return evaluation->collective;
}

void td_evaluation_free(td_evaluation *evaluation) {
  if (!evaluation) return;
  unwind(evaluation);
  free(evaluation);
}

td_status td_eval_compute(td_eval_run *run, const td_computation *computation, const void *const *arguments,
                          void *const *results) {
  td_evaluation evaluation = {.run = run, .results = results};
  td_status status = start(&evaluation, computation, arguments);
  while (!status && evaluation.top) status = advance(&evaluation);
  unwind(&evaluation);
  return status;
}

typedef struct isolation {
  td_arena arena;
  const td_instruction *instruction;
  td_computation *computation;
} isolation;

// Makes a computation of the instruction alone, with a parameter for each operand.
static td_status isolate(void *context) {
  isolation *job = context;
  job->computation = td_computation_new(td_module_new(&job->arena, NULL), NULL);
  td_instruction root = *job->instruction;
  for (size_t i = 0; i < root.operand_count; i++) {
    td_attributes *number = TD_NEW(&job->arena, td_attributes, 1);
    number->index = (int64_t)i;
    td_instruction parameter = {.opcode = TD_OP_PARAMETER, .shape = root.operands[i]->shape, .attributes = number};
    td_computation_append(job->computation, &parameter);
  }
  root.operands = job->computation->parameters.items;
  job->computation->root = td_computation_append(job->computation, &root);
  return NULL;
}

td_status td_evaluate_instruction(const td_instruction *instruction, const void *const *operands, void *const *results,
                                  int64_t budget) {
  if (instruction->opcode == TD_OP_PARAMETER) return td_invalid("a parameter has no value of its own");
  isolation job = {.instruction = instruction};
  td_eval_run run = {.limit = (uint64_t)TD_MAX(budget, 0), .counts = {1, 1}};
  td_status status = td_arena_guard(&job.arena, isolate, &job);
  if (!status) status = td_eval_compute(&run, job.computation, operands, results);
  td_arena_free(&job.arena);
  return status;
}

// Computations on single elements: map becomes elementwise ops, and reducers and comparators become plain scalar ops.
#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"

// What is known of a computation, from the first time that it is asked.
typedef struct callee_facts {
  bool is_examined;
  const td_instruction *obstacle;  // Keeps it from being lifted.
  td_computation *scalar_form;
} callee_facts;

// Where the result and the operands have one element each, which operand the result is. Otherwise -1.
static int forwarded_operand(const td_instruction *instruction) {
  td_opcode opcode = instruction->opcode;
  if (opcode == TD_OP_DYNAMIC_UPDATE_SLICE) return 1;
  if (opcode == TD_OP_OPT_BARRIER) return 0;
  return td_op_is(opcode, TD_IS_VIEW) || opcode == TD_OP_DYNAMIC_SLICE || opcode == TD_OP_CONCATENATE ? 0 : -1;
}

static const td_instruction *find_obstacle(callee_facts *facts, const td_computation *computation);

static const td_instruction *obstacle_in(callee_facts *facts, const td_instruction *instruction) {
  if (instruction->shape->type != TD_TUPLE && td_count_of(instruction) != 1) return instruction;
  switch (instruction->opcode) {
  case TD_OP_PARAMETER:
  case TD_OP_CONSTANT:
  case TD_OP_IOTA:
  case TD_OP_TUPLE:
  case TD_OP_GET_TUPLE_ELEMENT:
  case TD_OP_BITCAST_CONVERT: return NULL;
  case TD_OP_CONDITIONAL:
    for (size_t i = 0; i < instruction->called_count; i++) {
      const td_instruction *obstacle = find_obstacle(facts, instruction->called[i]);
      if (obstacle) return obstacle;
    }
    return NULL;
  default:
    return td_op_is(instruction->opcode, TD_IS_ELEMENTWISE) || forwarded_operand(instruction) >= 0 ? NULL : instruction;
  }
}

static const td_instruction *find_obstacle(callee_facts *facts, const td_computation *computation) {
  callee_facts *known = &facts[computation->id];
  for (size_t i = 0; !known->is_examined && !known->obstacle && i < computation->instructions.count; i++) {
    known->obstacle = obstacle_in(facts, computation->instructions.items[i]);
  }
  known->is_examined = true;
  return known->obstacle;
}

// The value of an instruction on single elements, taken for many elements at once.
typedef struct lifted {
  hlo_value array;  // A scalar where it is the same for all elements. NULL for a tuple.
  size_t count;
  const struct lifted *elements;
} lifted;

static lifted lift(td_rewriter *r, const td_computation *computation, const lifted *arguments);

static lifted choose(td_rewriter *r, hlo_value predicate, lifted on_true, lifted on_false) {
  if (on_true.array) return (lifted){td_emit_select(r, predicate, on_true.array, on_false.array)};
  lifted *elements = TD_NEW(r->arena, lifted, on_true.count);
  for (size_t i = 0; i < on_true.count; i++)
    elements[i] = choose(r, predicate, on_true.elements[i], on_false.elements[i]);
  return (lifted){.count = on_true.count, .elements = elements};
}

// No liftable op traps or has an effect, so all branches can run. An index out of range picks the last.
static lifted lift_conditional(td_rewriter *r, const td_instruction *conditional, const lifted *operands) {
  hlo_value index = operands[0].array;
  size_t branch = conditional->called_count - 1;
  lifted result = lift(r, conditional->called[branch], &operands[branch + 1]);
  while (branch-- > 0) {
    td_type type = index->shape->type;
    hlo_value taken = type == TD_PRED ? index : td_emit_compare(r, TD_DIR_EQ, index, td_emit_bits(r, type, branch));
    result = choose(r, taken, lift(r, conditional->called[branch], &operands[branch + 1]), result);
  }
  return result;
}

static lifted lift_instruction(td_rewriter *r, const td_instruction *instruction, const lifted *operands) {
  td_type type = instruction->shape->type;
  switch (instruction->opcode) {
  case TD_OP_CONSTANT: return (lifted){td_emit_constant(r, type, (td_ints){0}, instruction->attributes->literal.data)};
  case TD_OP_IOTA: return (lifted){td_emit_number(r, type, 0)};
  case TD_OP_TUPLE: return (lifted){.count = instruction->operand_count, .elements = operands};
  case TD_OP_GET_TUPLE_ELEMENT: return operands[0].elements[instruction->attributes->index];
  case TD_OP_CONDITIONAL: return lift_conditional(r, instruction, operands);
  default: break;
  }
  if (forwarded_operand(instruction) >= 0) return operands[forwarded_operand(instruction)];
  hlo_value arrays[3];
  for (size_t i = 0; i < instruction->operand_count; i++) arrays[i] = operands[i].array;
  return (lifted){td_emit_like(r, instruction, arrays)};
}

static lifted lift(td_rewriter *r, const td_computation *computation, const lifted *arguments) {
  td_rewrite_charge(r, computation);
  lifted *values = TD_NEW(r->arena, lifted, computation->instructions.count);
  for (size_t i = 0; i < computation->instructions.count; i++) {
    const td_instruction *instruction = computation->instructions.items[i];
    lifted *operands = TD_NEW(r->arena, lifted, instruction->operand_count);
    for (size_t k = 0; k < instruction->operand_count; k++) operands[k] = values[instruction->operands[k]->id];
    values[i] = instruction->opcode == TD_OP_PARAMETER ? arguments[instruction->attributes->index]
                                                       : lift_instruction(r, instruction, operands);
  }
  return values[computation->root->id];
}

// The state is the flattened operands, then the result.
static void map_one_element(td_rewriter *r, hlo_value index, hlo_value *state, const void *context) {
  const td_computation *function = context;
  size_t count = function->parameters.count;
  hlo_value *arguments = TD_NEW(r->arena, hlo_value, count);
  for (size_t i = 0; i < count; i++) {
    arguments[i] = td_emit_reshape(r, td_emit_dynamic_range(r, state[i], 0, index, 1), (td_ints){0});
  }
  hlo_value element = td_emit_reshape(r, td_emit_body(r, function, arguments), TD_INTS(1));
  state[count] = td_emit_update_range(r, state[count], 0, index, element);
}

static hlo_value map_by_loop(td_rewriter *r, const td_instruction *map) {
  size_t count = map->operand_count;
  int64_t length = td_count_of(map);
  hlo_value *state = TD_NEW(r->arena, hlo_value, count + 1);
  for (size_t i = 0; i < count; i++) state[i] = td_emit_reshape(r, map->operands[i], TD_INTS(length));
  state[count] = td_emit_zeros(r, map->shape->type, TD_INTS(length));
  if (length) td_emit_loop(r, length, 1, count + 1, state, map_one_element, map->called[0]);
  return td_emit_reshape(r, state[count], td_dims_of(map));
}

static hlo_value expand_map(td_rewriter *r, const td_instruction *map) {
  if (find_obstacle(r->pass->context, map->called[0])) return map_by_loop(r, map);
  lifted *arguments = TD_NEW(r->arena, lifted, map->operand_count);
  for (size_t i = 0; i < map->operand_count; i++) arguments[i].array = map->operands[i];
  return td_emit_splat(r, lift(r, map->called[0], arguments).array, td_dims_of(map));
}

static td_computation *make_scalar_form(td_rewriter *r, td_computation *computation) {
  if (td_is_scalar_computation(computation)) return computation;
  const td_instruction *obstacle = find_obstacle(r->pass->context, computation);
  if (obstacle) {
    td_rewrite_fail(r, td_error(TD_UNIMPLEMENTED,
                                "its computation holds a %s of shape %s; only elementwise ops and conditionals on "
                                "single elements can be compiled there",
                                td_op_of(obstacle->opcode)->name, td_shape_brief(obstacle->shape).text));
  }
  td_rewriter form = td_rewrite_callee(r, computation->name);
  lifted *arguments = TD_NEW(r->arena, lifted, computation->parameters.count);
  for (size_t i = 0; i < computation->parameters.count; i++) {
    arguments[i].array = td_emit_parameter(&form, computation->parameters.items[i]->shape);
  }
  lifted result = lift(&form, computation, arguments);
  hlo_value *elements = TD_NEW(r->arena, hlo_value, result.count);
  for (size_t i = 0; i < result.count; i++) elements[i] = result.elements[i].array;
  form.computation->root = result.array ? result.array : td_emit_tuple(&form, result.count, elements);
  return form.computation;
}

static hlo_value scalarize(td_rewriter *r, td_instruction *instruction) {
  if (r->depth) return NULL;  // Callees come first, so what is copied from them is done.
  if (instruction->opcode == TD_OP_MAP) return expand_map(r, instruction);
  if (!td_calls_on_scalars(instruction->opcode)) return NULL;
  if (instruction->opcode != TD_OP_SORT && find_obstacle(r->pass->context, instruction->called[0]))
    return td_fold_by_loop(r, instruction);
  callee_facts *known = (callee_facts *)r->pass->context + instruction->called[0]->id;
  if (!known->scalar_form) known->scalar_form = make_scalar_form(r, instruction->called[0]);
  instruction->called[0] = known->scalar_form;
  return NULL;
}

td_status td_scalarize(td_module *module) {
  return td_rewrite_module(module, scalarize, TD_NEW(module->arena, callee_facts, module->computations.count));
}

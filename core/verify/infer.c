// From an instruction to the rule that gives its shape.
#include "core/hlo/attribute_table.h"
#include "core/verify/rules.h"
#include "core/verify/verify.h"

static td_shape_rule rule_of(td_opcode opcode) {
  const td_shape_rule *const families[] = {td_movement_rules, td_indexing_rules, td_reduction_rules,
                                           td_algebra_rules,  td_control_rules,  td_collective_rules};
  for (size_t i = 0; i < TD_COUNT(families); i++) {
    if (families[i][opcode].infer) return families[i][opcode];
  }
  return (td_shape_rule){td_infer_elementwise, opcode == TD_OP_CONVERT ? TD_RULE_DECLARED : 0};
}

static td_status check_operands(const td_inference *in, unsigned flags) {
  const td_op_info *op = td_op_of(in->instruction->opcode);
  TD_REQUIRE(op->arity < 0 || in->operand_count == (size_t)op->arity, "%s takes %d operands, not %zu", op->name,
             op->arity, in->operand_count);
  if (flags & TD_RULE_ANY_OPERANDS) return NULL;
  TD_REQUIRE(op->arity == 0 || in->operand_count, "%s needs an operand", op->name);
  for (size_t i = 0; i < in->operand_count; i++) {
    const td_shape *operand = td_operand(in, i);
    TD_REQUIRE(td_shape_is_array(operand), "operand %zu must be an array", i);
    TD_REQUIRE(td_type_is(operand->type, op->type_classes), "%s is not defined on %s", op->name,
               td_type_name(operand->type));
  }
  TD_REQUIRE(!(flags & TD_RULE_DECLARED) || td_shape_is_array(in->declared), "the result must be an array");
  return NULL;
}

static td_status check_words(td_opcode opcode, const td_attributes *attributes) {
  TD_EACH_ATTRIBUTE(row, opcode) {
    if (!row->words || row->use == TD_ATTRIBUTE_READ_ONLY) continue;
    int64_t number = td_attribute_is_number(row) ? td_attribute_number(row, attributes) : 0;
    td_ints values = {1, &number};
    if (td_attribute_is_list(row)) values = TD_ATTRIBUTE_FIELD(const td_ints, row, attributes);
    for (size_t i = 0; i < values.count; i++) {
      TD_REQUIRE(td_attribute_word(row, values.items[i]), "%s cannot be %" PRId64, row->name, values.items[i]);
    }
  }
  return NULL;
}

td_status td_infer_shape(td_arena *arena, const td_instruction *instruction, const td_shape **shape) {
  static const td_attributes none;
  td_inference in = {arena, instruction, instruction->attributes ? instruction->attributes : &none,
                     instruction->operand_count, instruction->shape};
  td_shape_rule rule = rule_of(instruction->opcode);
  const char *name = td_op_of(instruction->opcode)->name;
  TD_REQUIRE(in.declared || !(rule.flags & TD_RULE_DECLARED), "%s needs the shape of its result", name);
  TD_TRY(check_operands(&in, rule.flags));
  TD_REQUIRE(rule.callees < 0 || instruction->called_count == (size_t)rule.callees, "%s calls %d computations, not %zu",
             name, rule.callees, instruction->called_count);
  for (size_t i = 0; i < instruction->called_count; i++) {
    TD_REQUIRE(instruction->called[i] && instruction->called[i]->root, "called computation %zu is missing", i);
  }
  TD_TRY(check_words(instruction->opcode, in.attributes));
  TD_TRY(rule.infer(&in));
  *shape = in.result;
  return NULL;
}

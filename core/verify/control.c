// Shape rules of tuples, control flow and transfers.
#include "core/verify/rules.h"

static const td_shape token = {.type = TD_TOKEN}, u32_scalar = {.type = TD_U32};

static td_status infer_parameter(td_inference *in) {
  TD_REQUIRE(in->attributes->index >= 0, "a parameter's number cannot be negative");
  return td_result_is(in, in->declared);
}

static td_status infer_identity(td_inference *in) {
  return td_result_is(in, td_operand(in, 0));
}

static td_status infer_get_tuple_element(td_inference *in) {
  const td_shape *tuple = td_operand(in, 0);
  TD_REQUIRE(tuple->type == TD_TUPLE, "the operand must be a tuple");
  TD_REQUIRE((uint64_t)in->attributes->index < tuple->tuple_size, "index %" PRId64 " is outside a tuple of %zu",
             in->attributes->index, tuple->tuple_size);
  return td_result_is(in, &tuple->elements[in->attributes->index]);
}

static td_status infer_call(td_inference *in) {
  const td_computation *callee = in->instruction->called[0];
  TD_TRY(td_check_parameter_count(callee, in->operand_count));
  for (size_t i = 0; i < in->operand_count; i++) TD_TRY(td_check_parameter(callee, i, td_operand(in, i)));
  return td_result_is(in, callee->root->shape);
}

static td_status check_unary(const td_computation *callee, const td_shape *argument, const td_shape *result) {
  TD_TRY(td_check_parameter_count(callee, 1));
  TD_TRY(td_check_parameter(callee, 0, argument));
  return td_check_root(callee, result);
}

static td_status infer_while(td_inference *in) {
  const td_shape *state = td_operand(in, 0);
  TD_TRY(check_unary(in->instruction->called[0], state, &(td_shape){.type = TD_PRED}));
  TD_TRY(check_unary(in->instruction->called[1], state, state));
  return td_result_is(in, state);
}

static td_status infer_conditional(td_inference *in) {
  size_t branches = in->instruction->called_count;
  TD_REQUIRE(branches && in->operand_count == branches + 1,
             "conditional takes a selector and an operand for each branch, but has %zu operands and %zu branches",
             in->operand_count, branches);
  TD_REQUIRE(
      td_is_scalar_of(td_operand(in, 0), TD_S32) || (td_is_scalar_of(td_operand(in, 0), TD_PRED) && branches == 2),
      "the selector must be s32[], or pred[] for two branches");
  const td_shape *result = in->instruction->called[0]->root->shape;
  for (size_t i = 0; i < branches; i++) TD_TRY(check_unary(in->instruction->called[i], td_operand(in, i + 1), result));
  return td_result_is(in, result);
}

static td_status check_token(const td_inference *in, size_t operand) {
  TD_REQUIRE(td_operand(in, operand)->type == TD_TOKEN, "operand %zu must be a token", operand);
  return NULL;
}

static td_status infer_after_all(td_inference *in) {
  for (size_t i = 0; i < in->operand_count; i++) TD_TRY(check_token(in, i));
  return td_result_is(in, &token);
}

static td_status infer_add_dependency(td_inference *in) {
  TD_TRY(check_token(in, 1));
  return infer_identity(in);
}

static td_status check_receiver(const td_inference *in) {
  TD_REQUIRE(in->declared->tuple_size, "the result must be a tuple that starts with the data");
  return check_token(in, 0);
}

static td_status infer_infeed(td_inference *in) {
  TD_TRY(check_receiver(in));
  return td_result_tuple(in, 2, (td_shape[]){in->declared->elements[0], token});
}

static td_status infer_outfeed(td_inference *in) {
  TD_TRY(check_token(in, 1));
  return td_result_is(in, &token);
}

static td_status check_channel(const td_inference *in) {
  TD_SUPPORT(in->attributes->is_host_transfer,
             "send and recv between devices are not supported, only with is_host_transfer=true");
  TD_REQUIRE(in->attributes->channel_id, "a transfer with the host needs a channel_id other than 0");
  return NULL;
}

static td_status infer_send(td_inference *in) {
  TD_TRY(check_channel(in));
  TD_TRY(check_token(in, 1));
  return td_result_tuple(in, 3, (td_shape[]){*td_operand(in, 0), u32_scalar, token});
}

static td_status infer_recv(td_inference *in) {
  TD_TRY(check_channel(in));
  TD_TRY(check_receiver(in));
  return td_result_tuple(in, 3, (td_shape[]){in->declared->elements[0], u32_scalar, token});
}

static td_status infer_done(td_inference *in) {
  const td_shape *started = td_operand(in, 0);
  TD_TRY(check_channel(in));
  TD_REQUIRE(started->tuple_size == 3 && td_shape_equal(&started->elements[1], &u32_scalar) &&
                 started->elements[2].type == TD_TOKEN,
             "the operand must be the result of a send or a recv");
  if (in->instruction->opcode == TD_OP_SEND_DONE) return td_result_is(in, &token);
  return td_result_tuple(in, 2, (td_shape[]){started->elements[0], token});
}

#define ANY TD_RULE_ANY_OPERANDS
const td_shape_rule td_control_rules[TD_OPCODE_COUNT] = {
    [TD_OP_PARAMETER] = {infer_parameter, ANY | TD_RULE_DECLARED},
    [TD_OP_COPY] = {infer_identity, ANY},
    [TD_OP_OPT_BARRIER] = {infer_identity, ANY},
    [TD_OP_TUPLE] = {td_infer_tuple, ANY},
    [TD_OP_GET_TUPLE_ELEMENT] = {infer_get_tuple_element, ANY},
    [TD_OP_CALL] = {infer_call, ANY, 1},
    [TD_OP_FUSION] = {infer_call, ANY, 1},
    [TD_OP_WHILE] = {infer_while, ANY, 2},
    [TD_OP_CONDITIONAL] = {infer_conditional, ANY, -1},
    [TD_OP_CUSTOM_CALL] = {td_infer_custom_call, ANY},
    [TD_OP_AFTER_ALL] = {infer_after_all, ANY},
    [TD_OP_ADD_DEPENDENCY] = {infer_add_dependency, ANY},
    [TD_OP_INFEED] = {infer_infeed, ANY | TD_RULE_DECLARED},
    [TD_OP_OUTFEED] = {infer_outfeed, ANY},
    [TD_OP_SEND] = {infer_send, ANY},
    [TD_OP_RECV] = {infer_recv, ANY | TD_RULE_DECLARED},
    [TD_OP_SEND_DONE] = {infer_done, ANY},
    [TD_OP_RECV_DONE] = {infer_done, ANY},
};

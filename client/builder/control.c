// Tuples, control flow and feeds.
#include "client/builder/builder.h"

td_op *td_op_tuple(td_program_builder *builder, td_ops elements) {
  return TD_ADD_OP(TUPLE, {elements}, builder);
}

td_op *td_op_get_tuple_element(td_op *tuple, size_t index) {
  return TD_ADD_OP(GET_TUPLE_ELEMENT, {TD_OPS(tuple)}, .attributes.index = (int64_t)index);
}

td_op *td_op_call(td_program_builder *builder, td_subroutine *callee, td_ops arguments) {
  return TD_ADD_OP(CALL, {arguments}, builder, TD_CALLING(callee));
}

td_op *td_op_while(td_subroutine *condition, td_subroutine *body, td_op *initial) {
  return TD_ADD_OP(WHILE, {TD_OPS(initial)}, TD_CALLING(condition, body));
}

td_op *td_op_conditional(td_op *selector, td_ops arguments, td_subroutine *const *branches) {
  return TD_ADD_OP(CONDITIONAL, {TD_OPS(selector), arguments}, .called_count = arguments.count, .called = branches);
}

td_op *td_op_after_all(td_program_builder *builder, td_ops tokens) {
  return TD_ADD_OP(AFTER_ALL, {tokens}, builder);
}

td_op *td_op_add_dependency(td_op *x, td_op *token) {
  return TD_ADD_OP(ADD_DEPENDENCY, {TD_OPS(x, token)});
}

// Feeds are chained by tokens, so that their order is stated in the program.
static td_op *last_token(td_program_builder *builder) {
  return builder && builder->last_token ? builder->last_token : td_op_after_all(builder, TD_NO_OPS);
}

static td_op *keep_token(td_op *token) {
  if (token) token->builder->last_token = token;
  return token;
}

static td_op *received_data(td_op *data_and_token) {
  keep_token(td_op_get_tuple_element(data_and_token, 1));
  return td_op_get_tuple_element(data_and_token, 0);
}

td_op *td_op_infeed(td_program_builder *builder, td_shape shape) {
  return received_data(TD_ADD_OP(INFEED, {TD_OPS(last_token(builder))}, .shape = &TD_TUPLE_SHAPE(shape)));
}

td_op *td_op_outfeed(td_op *x) {
  return keep_token(TD_ADD_OP(OUTFEED, {TD_OPS(x, last_token(td_builder_of(TD_OPS(x))))}));
}

td_op *td_op_recv(td_program_builder *builder, td_shape shape, int64_t channel) {
  td_attributes host = {.channel_id = channel, .is_host_transfer = true};
  td_op *started = TD_ADD_OP(RECV, {TD_OPS(last_token(builder))}, .shape = &TD_TUPLE_SHAPE(shape), .attributes = host);
  return received_data(TD_ADD_OP(RECV_DONE, {TD_OPS(started)}, .attributes = host));
}

td_op *td_op_send(td_op *x, int64_t channel) {
  td_attributes host = {.channel_id = channel, .is_host_transfer = true};
  td_op *started = TD_ADD_OP(SEND, {TD_OPS(x, last_token(td_builder_of(TD_OPS(x))))}, .attributes = host);
  return keep_token(TD_ADD_OP(SEND_DONE, {TD_OPS(started)}, .attributes = host));
}

// Moving values to and from the server.
#include <stdlib.h>
#include <string.h>

#include "client/session/answers.h"
#include "client/session/call.h"
#include "core/base/limits.h"

// Makes a call that creates `count` handles, which are cleared again if it fails.
static td_status make_handles(td_session *session, td_client_call *call, size_t count, td_handle *handles,
                              td_future **done) {
  td_status status = td_make_call(session, call, done);
  for (size_t i = 0; status && i < count; i++) handles[i] = 0;
  return status;
}

td_status td_upload(td_session *session, uint32_t device, td_literal literal, td_handle *value, td_future **done) {
  Td__TransferToServer body = TD__TRANSFER_TO_SERVER__INIT;
  body.handle = *value = ++session->last_id;
  body.device = device;
  td_client_call *call = TD_CALL(TRANSFER_TO_SERVER, transfer_to_server, &body, .literal = &literal,
                                 .shape_field = &body.shape, .quiet = true);
  return make_handles(session, call, 1, value, done);
}

td_status td_copy_to_device(td_session *session, td_handle value, uint32_t device, td_handle *copy, td_future **done) {
  Td__CopyToDevice body = TD__COPY_TO_DEVICE__INIT;
  body.handle = *copy = ++session->last_id;
  body.device = device;
  body.source = value;
  return make_handles(session, TD_CALL(COPY_TO_DEVICE, copy_to_device, &body, .quiet = true), 1, copy, done);
}

static td_status place_download(td_future *future) {
  return td_place_new_literal(future, future->response->shape);
}

td_status td_download(td_session *session, td_handle value, td_literal **literal, td_future **done) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_SHAPE, place_download, td_deliver_literal};
  Td__TransferToClient body = TD__TRANSFER_TO_CLIENT__INIT;
  body.handle = value;
  *literal = NULL;
  td_client_call *call = TD_CALL(TRANSFER_TO_CLIENT, transfer_to_client, &body, .answer = &answer, .result = literal);
  return td_make_call(session, call, done);
}

static td_status place_in_target(td_future *future) {
  const td_shape *shape = NULL;
  TD_TRY(td_read_shape(&future->arena, future->response->shape, &shape));
  if (!td_shape_equal(shape, &future->target.shape)) {
    return td_invalid("cannot download %s into %s", td_shape_brief(shape).text,
                      td_shape_brief(&future->target.shape).text);
  }
  return td_place_literal(future, future->target) ? NULL : place_download(future);
}

static td_status relayout_into_target(td_future *future) {
  return future->literal ? td_literal_copy(future->target, *future->literal) : NULL;
}

td_status td_download_into(td_session *session, td_handle value, td_literal literal, td_future **done) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_SHAPE, place_in_target, relayout_into_target};
  Td__TransferToClient body = TD__TRANSFER_TO_CLIENT__INIT;
  body.handle = value;
  td_client_call *call = TD_CALL(TRANSFER_TO_CLIENT, transfer_to_client, &body, .answer = &answer, .target = &literal);
  return td_make_call(session, call, done);
}

static td_status deliver_shape(td_future *future) {
  return td_shape_answer(&future->arena, future->response->shape, future->result);
}

td_status td_get_shape(td_session *session, td_handle value, td_shape **shape, td_future **done) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_SHAPE, NULL, deliver_shape};
  Td__GetShape body = TD__GET_SHAPE__INIT;
  body.handle = value;
  *shape = NULL;
  return td_make_call(session, TD_CALL(GET_SHAPE, get_shape, &body, .answer = &answer, .result = shape), done);
}

td_status td_wait(td_session *session, td_handle handle, td_future **done) {
  Td__WaitForExecution body = TD__WAIT_FOR_EXECUTION__INIT;
  body.handle = handle;
  return td_make_call(session, TD_CALL(WAIT_FOR_EXECUTION, wait_for_execution, &body), done);
}

td_status td_construct_tuple(td_session *session, uint32_t device, td_handles elements, td_handle *tuple) {
  Td__ConstructTuple body = TD__CONSTRUCT_TUPLE__INIT;
  body.handle = ++session->last_id;
  body.device = device;
  body.n_elements = elements.count;
  body.elements = (td_handle *)elements.items;
  td_status status = td_make_call(session, TD_CALL(CONSTRUCT_TUPLE, construct_tuple, &body, .quiet = true), NULL);
  *tuple = status ? 0 : body.handle;
  return status;
}

td_status td_deconstruct_tuple(td_session *session, td_handle tuple, size_t count, td_handle *elements) {
  Td__DeconstructTuple body = TD__DECONSTRUCT_TUPLE__INIT;
  td_handle *named = calloc(count + 1, sizeof *named);
  td_status status = named ? NULL : td_out_of_memory();
  body.handle = tuple;
  body.n_elements = count;
  body.elements = named;
  // One request makes only so many handles, and skips the other elements.
  for (size_t first = 0; !status && (!first || first < count); first += TD_MAX_NEW_PARTS) {
    size_t made = TD_MIN(count - first, TD_MAX_NEW_PARTS);
    for (size_t i = first; i < first + made; i++) named[i] = elements[i] = ++session->last_id;
    status = td_make_call(session, TD_CALL(DECONSTRUCT_TUPLE, deconstruct_tuple, &body, .quiet = true), NULL);
    memset(named + first, 0, made * sizeof *named);
  }
  free(named);
  for (size_t i = 0; status && i < count; i++) elements[i] = 0;
  return status;
}

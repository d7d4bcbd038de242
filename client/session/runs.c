// Running programs, on one device or on several.
#include <inttypes.h>
#include <stdlib.h>

#include "client/session/call.h"
#include "core/wire/rows.h"

// The list is for free(). A number that is not below `end` is refused as no such `what`.
static td_status narrow(td_ints numbers, uint64_t end, const char *what, const char *purpose, size_t *count,
                        uint32_t **list) {
  if (!numbers.count) return NULL;
  if (!(*list = calloc(numbers.count, sizeof **list))) return td_out_of_memory();
  *count = numbers.count;
  for (size_t i = 0; i < numbers.count; i++) {
    if ((uint64_t)numbers.items[i] >= end)
      return td_invalid("there is no %s %" PRId64 "%s", what, numbers.items[i], purpose);
    (*list)[i] = (uint32_t)numbers.items[i];
  }
  return NULL;
}

static td_status name_results(td_session *session, size_t leaves, Td__Execute *body) {
  size_t rows = td_execute_row_count(body);
  if (rows == 1 && !leaves) {
    body->result = ++session->last_id;
    return NULL;
  }
  td_handle *handles = calloc(leaves ? leaves : 1, rows * sizeof *handles);
  if (!handles) return td_out_of_memory();
  size_t count = (leaves ? leaves : 1) * rows;
  td_handle before = atomic_fetch_add(&session->last_id, count);
  for (size_t i = 0; i < count; i++) handles[i] = before + 1 + i;
  *(leaves ? &body->n_result_leaves : &body->n_results) = count;
  *(leaves ? &body->result_leaves : &body->results) = handles;
  return NULL;
}

// `body` has its devices. The new handles are written to `results` only after the call, since it may be the arguments.
static td_status execute(td_session *session, Td__Execute *body, td_handle program, td_handles arguments,
                         const td_execute_options *options, td_handle *results, td_future **done) {
  td_execute_options given = options ? *options : (td_execute_options){0};
  body->executable = program;
  body->n_arguments = arguments.count;
  body->arguments = (td_handle *)arguments.items;
  body->donate = given.donate;
  body->donate_on_start = given.donate_on_start;
  if (done) *done = NULL;
  td_status status = results ? name_results(session, given.result_leaves, body) : NULL;
  if (!status) {
    status = narrow(given.kept_arguments, arguments.count / td_execute_row_count(body), "argument", " to keep",
                    &body->n_kept_arguments, &body->kept_arguments);
  }
  td_client_call *call =
      TD_CALL(EXECUTE, execute, body, .timeout_seconds = given.timeout_seconds, .quiet = results != NULL);
  if (!status) status = td_make_call(session, call, done);
  if (body->result) *results = status ? 0 : body->result;
  for (size_t i = 0; i < body->n_results; i++) results[i] = status ? 0 : body->results[i];
  for (size_t i = 0; i < body->n_result_leaves; i++) results[i] = status ? 0 : body->result_leaves[i];
  free(body->kept_arguments);
  free(body->results);
  free(body->result_leaves);
  return status;
}

static td_status execute_alone(td_session *session, td_handle program, td_handles arguments,
                               const td_execute_options *options, bool only_for_results, td_handle *result,
                               td_future **done) {
  Td__Execute body = TD__EXECUTE__INIT;
  body.n_devices = 1;
  body.devices = &(uint32_t){options ? options->device : 0};
  body.only_for_results = only_for_results;
  return execute(session, &body, program, arguments, options, result, done);
}

td_status td_execute(td_session *session, td_handle program, td_handles arguments, const td_execute_options *options,
                     td_handle *result, td_future **done) {
  return execute_alone(session, program, arguments, options, false, result, done);
}

td_status td_execute_for_results(td_session *session, td_handle program, td_handles arguments,
                                 const td_execute_options *options, td_handle *result, td_future **done) {
  return execute_alone(session, program, arguments, options, true, result, done);
}

static td_status place_ranks(const td_gang_options *gang, size_t argument_count, Td__Execute *body) {
  if (!gang || !gang->devices.count) return td_invalid("a gang needs a device for each rank");
  TD_TRY(narrow(gang->devices, UINT32_MAX, "device number", "", &body->n_devices, &body->devices));
  body->only_for_results = gang->only_for_results;
  Td__Launch *launch = body->launch;
  if (launch) {
    launch->number = gang->launch;
    launch->member = gang->member;
    TD_TRY(narrow(gang->members, UINT32_MAX, "member", "", &launch->n_members, &launch->members));
  }
  size_t rows = td_execute_row_count(body);
  if (!rows) return td_invalid("member %u has no rank of the gang", gang->member);
  if (argument_count % rows) return td_invalid("%zu arguments are not %zu equal rows", argument_count, rows);
  return NULL;
}

td_status td_execute_gang(td_session *session, td_handle program, td_handles arguments, const td_gang_options *gang,
                          const td_execute_options *options, td_handle *results, td_future **done) {
  Td__Execute body = TD__EXECUTE__INIT;
  Td__Launch launch = TD__LAUNCH__INIT;
  if (gang && gang->members.count) body.launch = &launch;
  if (done) *done = NULL;
  td_status status = place_ranks(gang, arguments.count, &body);
  if (!status) status = execute(session, &body, program, arguments, options, results, done);
  free(body.devices);
  free(launch.members);
  return status;
}

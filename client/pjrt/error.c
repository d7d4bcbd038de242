#include "client/pjrt/error.h"

#include <stdlib.h>

#include "client/pjrt/calls.h"

struct pjrt_error {
  const pjrt_error_calls *calls;
  td_status status;  // NULL in the one that stands for running out of memory.
};

static td_status status_of(const pjrt_error *error) {
  return error->status ? error->status : td_out_of_memory();
}

static void destroy_error(pjrt_error *error) {
  td_status_free(pjrt_status_from(error));
}

static void get_message(const pjrt_error *error, const char **bytes, size_t *size) {
  *bytes = td_status_message(status_of(error));
  *size = strlen(*bytes);
}

static int get_code(const pjrt_error *error) {
  return (int)td_status_code(status_of(error));
}

static void visit_payloads(const pjrt_error *error, void *visitor, void *user) {
  (void)error;
  (void)visitor;
  (void)user;
}

static const pjrt_error_calls error_calls = {sizeof error_calls, sizeof(pjrt_error), NULL,          destroy_error,
                                             get_message,        get_code,           visit_payloads};

pjrt_error *pjrt_error_from(td_status status) {
  static pjrt_error out_of_memory = {&error_calls};
  if (!status) return NULL;
  pjrt_error *error = malloc(sizeof *error);
  if (!error) {
    td_status_free(status);
    return &out_of_memory;
  }
  *error = (pjrt_error){&error_calls, status};
  return error;
}

td_status pjrt_status_from(pjrt_error *error) {
  if (!error) return NULL;
  td_status status = status_of(error);
  if (error->status) free(error);
  return status;
}

pjrt_error *pjrt_make_error(int code, const char *message, size_t size) {
  return pjrt_error_from(td_error((td_code)code, "%.*s", (int)size, message));
}

td_status pjrt_error_destroy(pjrt_object_args *args) {
  destroy_error(args->self);
  return NULL;
}

td_status pjrt_error_message(pjrt_text_args *args) {
  get_message(args->self, &args->out.bytes, &args->out.size);
  return NULL;
}

td_status pjrt_error_code(pjrt_int_args *args) {
  args->out = get_code(args->self);
  return NULL;
}

#include "client/session/weights.h"

#include <stdlib.h>
#include <string.h>

#include "client/session/releases.h"

// A program that runs once or twice is not worth a second compile.
enum { RUNS_BEFORE_COMPILING = 3 };

void td_variant_clear(td_variant *variant) {
  td_future_free(variant->compiling);
  free(variant->weights);
  *variant = (td_variant){0};
}

static bool is_published(const td_session *session, const Td__Execute *run, size_t argument) {
  return argument < run->n_arguments && td_find_origin(&session->origins, run->arguments[argument]);
}

static size_t list_published(const td_session *session, const Td__Execute *run, int64_t *positions) {
  size_t count = 0;
  for (size_t i = 0; i < run->n_arguments; i++) {
    if (!is_published(session, run, i)) continue;
    if (positions) positions[count] = (int64_t)i;
    count++;
  }
  return count;
}

// Only the CPU prepares weights, and a caller that has declared some knows best.
static bool may_gain(const td_session *session, const Td__Compile *compile) {
  return !compile->n_weights && !compile->profile && compile->device < session->devices->count &&
         strcmp(session->devices->items[compile->device].kind, "cpu") == 0;
}

// If anything fails, the program goes on as it is.
static void compile_variant(td_session *session, td_origin *program, const td_client_call *run) {
  td_variant *variant = &program->variant;
  Td__Request *first = td__request__unpack(NULL, program->request.size, program->request.data);
  if (!first) return;
  Td__Compile body = *first->compile;
  if (may_gain(session, &body)) variant->weights = calloc(run->request.execute->n_arguments, sizeof(int64_t));
  if (variant->weights) {
    body.n_weights = variant->weight_count = list_published(session, run->request.execute, variant->weights);
    body.weights = variant->weights;
    body.n_dumped_passes = 0;
    body.handle = ++session->last_id;
    static const td_answer_type ignored = {TD__RESPONSE__BODY_COMPILED};
    td_client_call *call =
        TD_CALL(COMPILE, compile, &body, .bytes = program->data, .answer = &ignored, .connection = run->connection);
    td_status_free(td_send_request(session, call, &variant->compiling));
    variant->handle = variant->compiling ? body.handle : 0;
  }
  td__request__free_unpacked(first, NULL);
}

static bool is_ready(td_session *session, td_variant *variant) {
  if (!variant->compiling) return variant->handle;
  if (!td_future_is_ready(variant->compiling, 0)) return false;
  if (variant->compiling->status) {
    td_release_soon(session, variant->handle);
    variant->handle = 0;
  }
  td_future_free(variant->compiling);
  variant->compiling = NULL;
  return variant->handle;
}

static bool suits(const td_session *session, const td_variant *variant, const Td__Execute *run) {
  for (size_t i = 0; i < variant->weight_count; i++) {
    if (!is_published(session, run, (size_t)variant->weights[i])) return false;
  }
  return true;
}

static void choose(td_session *session, td_origin *program, td_client_call *call) {
  td_variant *variant = &program->variant;
  Td__Execute *run = call->request.execute;
  if (variant->connection != call->connection) td_variant_clear(variant);
  variant->connection = call->connection;
  if (variant->runs == RUNS_BEFORE_COMPILING) {
    if (is_ready(session, variant) && suits(session, variant, run)) run->executable = variant->handle;
  } else if (list_published(session, run, NULL) && ++variant->runs == RUNS_BEFORE_COMPILING) {
    compile_variant(session, program, call);
  }
}

void td_choose_variant(td_session *session, td_client_call *run) {
  if (run->request.execute->n_devices > 1) return;
  td_origins *origins = &session->origins;
  pthread_mutex_lock(&origins->lock);
  td_origin *program = origins->value_count ? td_find_origin(origins, run->request.execute->executable) : NULL;
  if (program && program->device == TD_NO_DEVICE) choose(session, program, run);
  pthread_mutex_unlock(&origins->lock);
}

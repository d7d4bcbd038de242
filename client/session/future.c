#include "client/session/future.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <utlist.h>

#include "client/session/threads.h"

// The caller's shape may be a compound literal, which does not last until the answer.
static td_status keep_target(void *context) {
  td_future *future = context;
  td_literal *target = &future->target;
  TD_TRY(td_literal_check(*target));
  target->shape = *td_shape_copy(&future->arena, &target->shape);
  target->leaves = TD_COPY(&future->arena, void *, target->leaves, td_shape_leaf_count(&target->shape));
  return NULL;
}

td_status td_future_new(td_session *session, uint64_t id, const td_answer_type *type, void *result,
                        const td_literal *target, td_future **made) {
  static const td_answer_type no_body;
  td_future *future = malloc(sizeof *future);
  if (!future) return td_out_of_memory();
  *future = (td_future){session, id, type ? type : &no_body, result};
  td_status status = NULL;
  if (target) {
    future->target = *target;
    status = td_arena_guard(&future->arena, keep_target, future);
  }
  if (!status) {
    pthread_mutex_lock(&session->lock);
    HASH_ADD(hh, session->pending, id, sizeof future->id, future);
    if (!future->hh.tbl) status = td_out_of_memory();
    pthread_mutex_unlock(&session->lock);
  }
  if (status) {
    td_arena_free(&future->arena);
    free(future);
  }
  *made = status ? NULL : future;
  return status;
}

td_future *td_future_find(td_session *session, uint64_t id) {
  td_future *future = NULL;
  HASH_FIND(hh, session->pending, &id, sizeof id, future);
  return future;
}

void td_future_finish(td_future *future, td_status status) {
  HASH_DEL(future->session->pending, future);
  td_literal_free(future->literal);
  td_arena_free(&future->arena);
  future->ready = true;
  future->status = status;
  if (future->tag) DL_APPEND(future->session->announced, future);
}

void td_session_lose(td_session *session, td_status cause) {
  if (session->lost) {
    td_status_free(cause);
    return;
  }
  session->lost = cause;
  session->loss_time = td_monotonic_seconds();
  session->next_check_time = 0;
  // Any other code means that the connection was ended on purpose, as by a kill or a revoked token.
  session->has_ended = !session->can_reconnect || td_status_code(cause) != TD_UNAVAILABLE;
  shutdown(session->socket, SHUT_RDWR);  // Wakes the threads that wait on it.
  while (session->pending) td_future_finish(session->pending, td_status_clone(cause));
  pthread_cond_broadcast(&session->changed);
}

void td_session_end(td_session *session, td_status cause) {
  if (session->lost && !session->has_ended) {
    td_status_free(session->lost);
    session->lost = cause;
  } else {
    td_session_lose(session, cause);
  }
  session->has_ended = true;
  pthread_cond_broadcast(&session->changed);
}

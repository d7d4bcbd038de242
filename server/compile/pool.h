// The compile workers, as the server sees them: started on demand, kept warm, and replaced when they die. A worker that
// has read one user's program serves no other user.
#pragma once

#include <uv.h>

#include "compiler/options.h"
#include "server/base/options.h"
#include "server/compile/worker.h"

typedef struct td_pool td_pool;

typedef struct td_work {
  const char *user;  // These two are read when it is submitted.
  uint32_t share;
  // From malloc. The pool takes each, and sets it to NULL, when it sends it.
  td_bytes options, program;
  bool is_for_gpu;
  bool expects_key;  // Then there are no dumps.
  // Gets KEY, DUMP and EXECUTABLE. `bytes` is from malloc, ends in an extra NUL, and is for this to free.
  void (*on_note)(struct td_work *work, td_note_kind kind, td_bytes bytes);
  // The program's error, or the worker's crash or timeout. After this or EXECUTABLE the pool has let go of the work.
  void (*on_failure)(struct td_work *work, td_status error);

  struct td_pool_user *owner;
  struct td_pool_worker *worker;
  struct td_work *prev, *next;  // In its user's queue, if `prev` is set.
} td_work;

// Waits for the first worker to warm up. The options must outlive the pool.
TD_MUST_USE td_status td_pool_create(uv_loop_t *loop, const td_options *options, bool has_gpu, td_pool **pool);
// Kills the workers. Free the pool with free() once the loop has run dry.
void td_pool_stop(td_pool *pool);

// May call `on_failure` before it returns.
void td_pool_submit(td_pool *pool, td_work *work);
// Answers KEY.
void td_pool_go_on(td_work *work);
// Lets go of the work at any point, which costs its worker's life unless that has just sent KEY.
void td_pool_withdraw(td_pool *pool, td_work *work);

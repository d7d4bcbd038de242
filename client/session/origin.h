// What a session knows of one program or looked-up value. All of it is under the origins' lock.
#pragma once

#include "client/session/request.h"
#include "core/base/handle_table.h"

#define TD_NO_DEVICE UINT32_MAX

// A second compile of a program, for which its published arguments are weights.
typedef struct td_variant {
  unsigned runs;  // With published arguments, until it is asked for.
  td_handle handle;
  uint64_t connection;
  td_future *compiling;
  size_t weight_count;
  int64_t *weights;
} td_variant;

typedef struct td_origin {
  td_handle handle;
  size_t references;    // The caller's while `is_held`, and one for each origin that has it as an input.
  uint64_t connection;  // The last on which the handle was made, unless it has been freed there.
  uint32_t device;      // TD_NO_DEVICE for a program.
  uint32_t depth;
  bool is_held, is_kept;
  // It has been made again, and how that went is not yet known. The future, if there is one yet, will tell.
  bool is_in_doubt;
  td_future *verdict;
  // A quiet Request and its data, which follow `inputs`. An element of a tuple has none, but the two numbers instead.
  td_bytes request, data;
  size_t position, tuple_size;
  td_variant variant;
  struct td_origin *elements, *prev, *next;
  struct td_origin *next_step;
  UT_hash_handle hh;
  size_t input_count;
  struct td_origin *inputs[];
} td_origin;

static inline td_origin *td_find_origin(const td_origins *origins, td_handle handle) {
  td_origin *found = NULL;
  TD_FIND_HANDLE(origins->held, handle, found);
  return found;
}

// Variables that hold a value on the server. Python owns them, but only C changes them, each in one step. So neither
// Ctrl-C nor another thread can find one that has lost its value.
#pragma once

#include <pthread.h>

#include "tensord.h"

typedef struct td_torch_array {
  td_handle handle;       // 0 while it has no value.
  uint64_t forks;         // Those of the process that gave it the value.
  const td_shape *shape;  // NULL if the value is a program.
} td_torch_array;

// Held from reading the handles of a request until it is sent, and while a handle is replaced.
extern pthread_mutex_t td_torch_arrays_lock;

// These two need the lock.
TD_MUST_USE td_status td_torch_read_handles(td_torch_array *const *arrays, size_t count, td_handle *handles);
void td_torch_replace_handle(td_torch_array *array, td_handle handle);

// Takes the handle, which may be 0, and releases the one before.
TD_API void td_torch_assign(td_torch_array *array, td_handle handle);
// Gives the array the handle of `spare`, unless another thread has given it a value meanwhile.
TD_API void td_torch_initialize(td_torch_array *array, td_torch_array *spare);
// `to` gets the value of `from`, and no data is copied.
TD_API TD_MUST_USE td_status td_torch_share(td_torch_array *to, td_torch_array *from);
TD_API TD_MUST_USE td_status td_torch_upload(td_torch_array *array, const void *data);
// Waits until it has its value, or gives its error. Ctrl-C ends the wait.
TD_API TD_MUST_USE td_status td_torch_await(td_torch_array *array);
// Waits for all in one round trip. Ctrl-C ends the wait.
TD_API TD_MUST_USE td_status td_torch_download(td_torch_array *const *arrays, void *const *data, size_t count);

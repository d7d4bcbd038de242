#include "client/torch/arrays.h"

#include <stdlib.h>

#include "client/pjrt/interrupt.h"
#include "client/torch/connection.h"
#include "client/torch/undo.h"
#include "core/base/huge_pages.h"
#include "core/base/status.h"

pthread_mutex_t td_torch_arrays_lock = PTHREAD_MUTEX_INITIALIZER;

static void begin_child(void) {
  pthread_mutex_init(&td_torch_arrays_lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, begin_child);
}

td_status td_torch_read_handles(td_torch_array *const *arrays, size_t count, td_handle *handles) {
  for (size_t i = 0; i < count; i++) {
    handles[i] = arrays[i]->handle;
    if (arrays[i]->forks == td_torch.forks) continue;
    return td_error(TD_FAILED_PRECONDITION,
                    "a forked child cannot use its parent's tensors on the tensord device: start it with 'spawn', "
                    "and share them with tensord.publish");
  }
  return NULL;
}

void td_torch_replace_handle(td_torch_array *array, td_handle handle) {
  td_undo_forget(&array->handle);
  if (array->forks == td_torch.forks) td_release(td_torch.session, array->handle);
  array->handle = handle;
  array->forks = td_torch.forks;
}

void td_torch_assign(td_torch_array *array, td_handle handle) {
  pthread_mutex_lock(&td_torch_arrays_lock);
  td_torch_replace_handle(array, handle);
  pthread_mutex_unlock(&td_torch_arrays_lock);
}

void td_torch_initialize(td_torch_array *array, td_torch_array *spare) {
  pthread_mutex_lock(&td_torch_arrays_lock);
  if (!array->handle) {
    td_torch_replace_handle(array, spare->handle);
    spare->handle = 0;
  }
  pthread_mutex_unlock(&td_torch_arrays_lock);
}

td_status td_torch_share(td_torch_array *to, td_torch_array *from) {
  td_handle source = 0, copy = 0;
  pthread_mutex_lock(&td_torch_arrays_lock);
  td_status status = td_torch_read_handles(&from, 1, &source);
  if (!status) status = td_copy_to_device(td_torch.session, source, td_torch.device, &copy, NULL);
  if (!status) td_torch_replace_handle(to, copy);
  pthread_mutex_unlock(&td_torch_arrays_lock);
  return status;
}

td_status td_torch_upload(td_torch_array *array, const void *data) {
  td_handle handle = 0;
  TD_TRY(td_upload(td_torch.session, td_torch.device, TD_LITERAL(*array->shape, data), &handle, NULL));
  td_torch_assign(array, handle);
  return NULL;
}

td_status td_torch_await(td_torch_array *array) {
  td_handle handle = 0;
  td_future *done = NULL;
  pthread_mutex_lock(&td_torch_arrays_lock);
  td_status status = td_torch_read_handles(&array, 1, &handle);
  if (!status) status = td_wait(td_torch.session, handle, &done);
  pthread_mutex_unlock(&td_torch_arrays_lock);
  return status ? status : pjrt_await_interruptibly(done);
}

static td_status ask_for(td_torch_array *const *arrays, void *const *data, size_t count, td_future **futures) {
  for (size_t i = 0; i < count; i++) {
    td_handle handle = 0;
    TD_TRY(td_torch_read_handles(&arrays[i], 1, &handle));
    td_prefer_huge_pages(data[i], td_shape_bytes(arrays[i]->shape));
    TD_TRY(td_download_into(td_torch.session, handle, TD_LITERAL(*arrays[i]->shape, data[i]), &futures[i]));
  }
  return NULL;
}

td_status td_torch_download(td_torch_array *const *arrays, void *const *data, size_t count) {
  td_future **futures = calloc(count + 1, sizeof(td_future *));
  if (!futures) return td_out_of_memory();
  pthread_mutex_lock(&td_torch_arrays_lock);
  td_status status = ask_for(arrays, data, count, futures);
  pthread_mutex_unlock(&td_torch_arrays_lock);
  for (size_t i = 0; futures[i]; i++) {
    if (status) {
      td_future_cancel(futures[i]);
      td_future_free(futures[i]);
    } else {
      status = pjrt_await_interruptibly(futures[i]);
    }
  }
  free(futures);
  return status;
}

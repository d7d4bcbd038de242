#include "client/torch/weights.h"

#include <stdlib.h>

#include "client/pjrt/interrupt.h"
#include "client/torch/connection.h"
#include "client/torch/watch.h"
#include "core/base/status.h"

static td_status upload(td_torch_weight *weight) {
  td_handle handle = 0;
  td_torch_replace_handle(&weight->array, 0);  // The server need not hold both.
  TD_TRY(td_upload(td_torch.session, td_torch.device, TD_LITERAL(*weight->array.shape, weight->data), &handle, NULL));
  weight->array.handle = handle;
  return NULL;
}

// Needs the lock, and may let go of it.
static td_status refresh(td_torch_weight *weight, td_private_ranges *ranges) {
  if (!weight->watch)
    weight->watch = td_watch_new(weight->data, td_shape_bytes(weight->array.shape), weight->is_pinned);
  if (!weight->watch) return td_out_of_memory();
  bool has_changed = td_watch_has_changed(weight->watch, ranges);
  if (!has_changed && weight->array.handle && weight->array.forks == td_torch.forks) return NULL;
  TD_TRY(upload(weight));
  pthread_mutex_unlock(&td_torch_arrays_lock);
  bool is_interrupted = pjrt_is_interrupted();
  pthread_mutex_lock(&td_torch_arrays_lock);
  return is_interrupted ? td_error(TD_CANCELLED, "the upload was interrupted") : NULL;
}

td_status td_torch_refresh(td_torch_weight *const *weights, size_t count) {
  td_private_ranges ranges = {0};
  td_status status = NULL;
  pthread_mutex_lock(&td_torch_arrays_lock);
  for (size_t i = 0; i < count && !status; i++) status = refresh(weights[i], &ranges);
  pthread_mutex_unlock(&td_torch_arrays_lock);
  free(ranges.items);
  return status;
}

void td_torch_drop(td_torch_weight *weight) {
  pthread_mutex_lock(&td_torch_arrays_lock);
  td_torch_replace_handle(&weight->array, 0);
  td_watch_free(weight->watch);
  weight->watch = NULL;
  pthread_mutex_unlock(&td_torch_arrays_lock);
}

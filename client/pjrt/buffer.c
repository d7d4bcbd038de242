#include "client/pjrt/buffer.h"

#include <stdlib.h>

#include "client/pjrt/calls.h"
#include "client/pjrt/types.h"
#include "core/base/nibbles.h"

// The answer to a smaller upload would be a fair part of its cost.
enum { LEAST_ASKED_BYTES = 64 << 10 };

// ---- Life ----

pjrt_buffer *pjrt_buffer_new(pjrt_memory *memory, const td_shape *shape, pjrt_outcome *run, size_t row) {
  pjrt_buffer *buffer = malloc(sizeof *buffer + shape->rank * sizeof(int64_t));
  if (!buffer) return NULL;
  pjrt_outcome *maker = run ? pjrt_outcome_retain(run) : pjrt_outcome_new(memory->device->client);
  if (!maker) {
    free(buffer);
    return NULL;
  }
  *buffer = (pjrt_buffer){memory->device, memory, .maker = maker, .charge = &maker->charges[row],
                          .shape = {shape->type, shape->rank, buffer->dims}};
  for (size_t i = 0; i < shape->rank; i++) buffer->dims[i] = shape->dims[i];
  pjrt_client_retain(memory->device->client);
  return buffer;
}

void pjrt_buffer_fill(pjrt_buffer *buffer, td_handle handle) {
  pjrt_device *device = buffer->device;
  buffer->handle = handle;
  if (buffer->memory->kind != PJRT_DEVICE_MEMORY) return;
  pthread_mutex_lock(&device->client->lock);
  pjrt_charge_add(buffer->charge, &device->usage, (int64_t)td_shape_device_bytes(&buffer->shape));
  pthread_mutex_unlock(&device->client->lock);
}

static void ask_if_made(pjrt_buffer *buffer) {
  td_handle handle = 0;
  td_status status = pjrt_buffer_handle(buffer, &handle);
  if (!status) status = td_wait(buffer->device->client->session, handle, &buffer->maker->future);
  if (status) {
    pjrt_outcome_finish(buffer->maker, status);
  } else {
    pjrt_outcome_follow(buffer->maker);
  }
}

// A small array is taken to be made, unless the device is filling up.
void pjrt_buffer_fill_moved(pjrt_buffer *buffer, td_handle handle) {
  pjrt_device *device = buffer->device;
  pjrt_buffer_fill(buffer, handle);
  pthread_mutex_lock(&device->client->lock);
  bool is_trusted = td_shape_device_bytes(&buffer->shape) < LEAST_ASKED_BYTES &&
                    (uint64_t)device->usage.bytes < device->described->memory_limit / 2;
  if (is_trusted) pjrt_charge_settle(buffer->charge, true);
  pthread_mutex_unlock(&device->client->lock);
  buffer->is_unasked = is_trusted;
  if (!is_trusted) ask_if_made(buffer);
}

void pjrt_buffer_count_freed(const pjrt_buffer *buffer) {
  if (buffer->memory->kind != PJRT_DEVICE_MEMORY) return;
  pthread_mutex_lock(&buffer->device->client->lock);
  pjrt_charge_remove(buffer->charge, (int64_t)td_shape_device_bytes(&buffer->shape));
  pthread_mutex_unlock(&buffer->device->client->lock);
}

static void delete_buffer(pjrt_buffer *buffer) {
  td_handle handle = atomic_exchange(&buffer->handle, 0);
  if (!handle || pjrt_is_inherited(buffer->device->client)) return;
  td_release(buffer->device->client->session, handle);
  pjrt_buffer_count_freed(buffer);
}

// The server goes on with a run for as long as a request waits for a copy of its result.
static void stop_asking(const pjrt_buffer *buffer) {
  if (!buffer->is_copy || !buffer->maker->future || pjrt_is_inherited(buffer->device->client)) return;
  if (!pjrt_outcome_is_ready(buffer->maker)) td_future_cancel(buffer->maker->future);
}

void pjrt_buffer_free(pjrt_buffer *buffer) {
  if (!buffer) return;
  delete_buffer(buffer);
  stop_asking(buffer);
  pjrt_outcome_release(buffer->maker);
  pjrt_client_release(buffer->device->client);
  free(buffer);
}

td_status pjrt_buffer_handle(const pjrt_buffer *buffer, td_handle *handle) {
  TD_TRY(pjrt_check_process(buffer->device->client));
  *handle = buffer->handle;
  return *handle ? NULL : td_invalid("Buffer has been deleted or donated.");
}

td_status pjrt_buffer_destroy(pjrt_object_args *args) {
  pjrt_buffer_free(args->self);
  return NULL;
}

td_status pjrt_buffer_delete(pjrt_object_args *args) {
  delete_buffer(args->self);
  return NULL;
}

// ---- Getters ----

td_status pjrt_buffer_is_deleted(pjrt_bool_args *args) {
  args->out = !((pjrt_buffer *)args->self)->handle;
  return NULL;
}

td_status pjrt_buffer_type(pjrt_int_args *args) {
  args->out = pjrt_type_number(((pjrt_buffer *)args->self)->shape.type);
  return NULL;
}

td_status pjrt_buffer_dims(pjrt_list_args *args) {
  const pjrt_buffer *buffer = args->self;
  args->out = (pjrt_list){buffer->dims, buffer->shape.rank};
  return NULL;
}

td_status pjrt_buffer_bytes(pjrt_size_args *args) {
  args->out = td_shape_device_bytes(&((pjrt_buffer *)args->self)->shape);
  return NULL;
}

td_status pjrt_buffer_device(pjrt_pointer_args *args) {
  args->out = ((pjrt_buffer *)args->self)->device;
  return NULL;
}

td_status pjrt_buffer_memory(pjrt_pointer_args *args) {
  args->out = ((pjrt_buffer *)args->self)->memory;
  return NULL;
}

// As on a GPU, this names the array but cannot be followed.
td_status pjrt_buffer_address(pjrt_size_args *args) {
  td_handle handle = 0;
  TD_TRY(pjrt_buffer_handle(args->self, &handle));
  args->out = handle | PJRT_ADDRESS_BIT;
  return NULL;
}

// JAX aborts if this call fails, so an error goes into the event.
td_status pjrt_buffer_ready_event(pjrt_pointer_args *args) {
  pjrt_buffer *buffer = args->self;
  if (!pjrt_is_inherited(buffer->device->client) && atomic_exchange(&buffer->is_unasked, false)) ask_if_made(buffer);
  args->out = &pjrt_outcome_retain(buffer->maker)->urgent;
  return NULL;
}

// Moving buffers to the server, from it, and between its devices.
#include <stdlib.h>

#include "client/pjrt/adoption.h"
#include "client/pjrt/buffer.h"
#include "client/pjrt/calls.h"
#include "client/pjrt/types.h"
#include "core/base/limits.h"
#include "core/base/nibbles.h"
#include "core/base/strided.h"

// ---- To the server ----

static bool is_dense(const td_shape *shape, pjrt_ints strides) {
  int64_t stride = (int64_t)td_type_size(shape->type);
  for (size_t i = strides.count; i-- > 0; stride *= shape->dims[i]) {
    if (shape->dims[i] != 1 && strides.items[i] != stride) return false;
  }
  return true;
}

static void gather(td_literal *dense, const void *from, const int64_t *strides) {
  const td_shape *shape = &dense->shape;
  td_copy_axis axes[TD_MAX_RANK];
  int64_t stride = (int64_t)td_type_size(shape->type);
  for (size_t i = shape->rank; i-- > 0; stride *= shape->dims[i]) {
    axes[shape->rank - 1 - i] = (td_copy_axis){shape->dims[i], stride, strides[i]};
  }
  td_copy_strided(dense->leaves[0], from, axes, shape->rank, td_type_size(shape->type));
}

static td_status send_data(const pjrt_upload_args *args, const pjrt_buffer *buffer, td_handle *handle) {
  const td_shape *shape = &buffer->shape;
  size_t bytes = td_shape_bytes(shape);
  td_literal *dense = NULL;
  if (bytes && !is_dense(shape, args->byte_strides)) {
    TD_TRY(td_literal_new(*shape, &dense));
    gather(dense, args->data, args->byte_strides.items);
  }
  td_literal literal = dense ? *dense : TD_LITERAL(*shape, args->data);
  td_status status = td_upload(args->client->session, buffer->memory->number, literal, handle, NULL);
  td_literal_free(dense);
  args->client->uploaded_since_run += bytes;
  return status;
}

static td_status apply_layout(const pjrt_layout *layout, td_shape *shape) {
  if (!layout) return NULL;
  if (layout->kind != PJRT_TILED || layout->body.tile_count || layout->body.numbers.count != shape->rank) {
    return td_error(TD_UNIMPLEMENTED, "tensord takes a layout only as an order of the dimensions, without tiles");
  }
  shape->minor_to_major = layout->body.numbers.items;
  return td_shape_check(shape);
}

// The data has been sent when this returns, whatever the caller allows.
td_status pjrt_upload(pjrt_upload_args *args) {
  TD_TRY(pjrt_check_process(args->client));
  td_shape shape = {pjrt_type_from(args->type), args->dims.count, args->dims.items};
  if (!shape.type) return td_error(TD_UNIMPLEMENTED, "tensord has no integers of one bit");
  TD_TRY(td_shape_check(&shape));
  TD_TRY(apply_layout(args->layout, &shape));
  if (!td_shape_is_row_major(&shape)) return td_error(TD_UNIMPLEMENTED, "every array on a tensord device is row-major");
  if (args->byte_strides.count && args->byte_strides.count != shape.rank) {
    return td_invalid("%s cannot have %zu strides", td_shape_brief(&shape).text, args->byte_strides.count);
  }
  if (!args->memory) TD_TRY(pjrt_check_local(args->device));
  pjrt_memory *memory = args->memory ? args->memory : &args->device->memories[PJRT_DEVICE_MEMORY];
  pjrt_buffer *buffer = pjrt_buffer_new(memory, &shape, NULL, 0);
  if (!buffer) return td_out_of_memory();
  td_handle handle = pjrt_take_adopted(&shape);
  td_status status = handle ? NULL : send_data(args, buffer, &handle);
  if (status) {
    pjrt_buffer_free(buffer);
    return status;
  }
  pjrt_buffer_fill_moved(buffer, handle);
  args->done_with_data = &pjrt_outcome_retain(args->client->success)->leisurely;
  args->out = buffer;
  return NULL;
}

// ---- From the server ----

td_status pjrt_download(pjrt_download_args *args) {
  pjrt_client *client = args->buffer->device->client;
  td_shape shape = args->buffer->shape;
  if (!args->data) {
    args->size = td_shape_bytes(&shape);
    args->out = NULL;
    return NULL;
  }
  if (args->size < td_shape_bytes(&shape)) {
    return td_invalid("%s does not fit in %zu bytes", td_shape_brief(&shape).text, args->size);
  }
  td_handle handle = 0;
  TD_TRY(pjrt_buffer_handle(args->buffer, &handle));
  if (td_shape_is_array(&shape)) TD_TRY(apply_layout(args->layout, &shape));
  pjrt_outcome *outcome = pjrt_outcome_new(client);
  if (!outcome) return td_out_of_memory();
  td_status status = td_download_into(client->session, handle, TD_LITERAL(shape, args->data), &outcome->future);
  if (status) {
    pjrt_outcome_release(outcome);
    return status;
  }
  outcome->ledger = &client->reads;
  outcome->read_handle = handle;
  pjrt_outcome_follow(outcome);
  args->out = &outcome->urgent;
  return NULL;
}

// ---- Between memories ----

static td_status copy_buffer(const pjrt_buffer *from, pjrt_memory *memory, pjrt_buffer **copy) {
  pjrt_device *device = memory->device;
  td_handle source = 0, handle = 0;
  TD_TRY(pjrt_buffer_handle(from, &source));
  if (from->device->client != device->client) return td_invalid("the array belongs to another connection to tensord");
  pjrt_buffer *buffer = pjrt_buffer_new(memory, &from->shape, NULL, 0);
  if (!buffer) return td_out_of_memory();
  td_status status = td_copy_to_device(device->client->session, source, memory->number, &handle, NULL);
  if (status) {
    pjrt_buffer_free(buffer);
    return status;
  }
  if (memory->number != from->memory->number) device->client->uploaded_since_run += td_shape_device_bytes(&from->shape);
  buffer->is_copy = true;
  pjrt_buffer_fill_moved(buffer, handle);
  *copy = buffer;
  return NULL;
}

td_status pjrt_copy_to_device(pjrt_copy_args *args) {
  TD_TRY(pjrt_check_local(args->place));
  return copy_buffer(args->buffer, &((pjrt_device *)args->place)->memories[PJRT_DEVICE_MEMORY], &args->out);
}

td_status pjrt_copy_to_memory(pjrt_copy_args *args) {
  return copy_buffer(args->buffer, args->place, &args->out);
}

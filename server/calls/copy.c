// Copying a value from one device to another, without the client.
#include <stdlib.h>

#include "server/calls/admission.h"
#include "server/calls/calls.h"
#include "server/state/binding.h"

enum { CHUNK_BYTES = 256 << 10 };

// One chunk is under way at a time: it is read from the source's device, and then written to the request's.
typedef struct copy {
  td_request request;
  td_data_cursor from, to;
  td_read read;
  td_buffer_range range;
  td_command room;
  bool is_busy;
} copy;

static void end_command(copy *self, td_status status) {
  self->is_busy = false;
  if (status) td_request_finish(&self->request, status);
  td_request_wake(&self->request);
  td_request_release(&self->request);
}

static void on_room(td_command *command) {
  end_command(TD_CONTAINER(command, copy, room), command->status);
}

static void on_read(td_command *command) {
  copy *self = TD_CONTAINER(command, copy, read.command);
  if (!command->status && !self->request.is_finished) {
    td_device *device = td_request_place(&self->request)->device;
    td_buffer_range range = td_data_cursor_next(&self->to, self->range.bytes);
    if (!device->calls->write(device, range.buffer, range.offset, (td_bytes){self->read.destination, range.bytes})) {
      self->room = (td_command){on_room};
      device->calls->await_room(device, &self->room);
      return;
    }
  }
  end_command(self, command->status);
}

static td_status open_cursors(td_request *request) {
  copy *self = (copy *)request;
  td_value *source = request->inputs[0]->value;
  if (!source) return td_status_clone(request->inputs[0]->error);  // Its device has failed meanwhile.
  TD_TRY(td_data_cursor_create(&self->to, td_request_place(request), &source->shape));
  td_data_cursor_open(&self->from, source);
  self->read.destination = malloc(TD_MIN(self->from.bytes_left + 1, CHUNK_BYTES));
  return self->read.destination ? NULL : td_out_of_memory();
}

static td_status deliver(td_request *request, td_value *value) {
  td_slot_set_value(request->outputs[0], value);
  td_request_finish(request, NULL);
  return NULL;
}

static td_status advance_copy(td_request *request) {
  copy *self = (copy *)request;
  if (self->is_busy || !td_request_await_inputs(request, false)) return NULL;
  td_value *source = request->inputs[0]->value;
  if (source->place->device == td_request_place(request)->device) return deliver(request, source);
  TD_TRY(td_check_new_parts(source->node_count, "the copy"));
  td_need need = {td_request_place(request)->memory, source->cost, "the copy", open_cursors};
  if (!self->to.value) TD_TRY(td_request_admit(request, need));
  if (request->detour) return NULL;
  if (!self->from.bytes_left) return deliver(request, self->to.value);
  self->range = td_data_cursor_next(&self->from, CHUNK_BYTES);
  self->read = (td_read){{on_read}, 1, &self->range, self->read.destination};
  self->is_busy = true;
  request->references++;
  source->place->device->calls->read(source->place->device, &self->read);
  return NULL;
}

static td_status start_copy(td_request *request, const void *message) {
  const Td__CopyToDevice *call = message;
  TD_TRY(td_request_bind_one(request, (td_handles){1, &call->source}, call->handle, call->device));
  return td_request_check_input(request, 0, false);
}

static void destroy_copy(td_request *request) {
  copy *self = (copy *)request;
  td_data_cursor_close(&self->from);
  td_data_cursor_close(&self->to);
  free(self->read.destination);
}

const td_call td_copy_to_device_call = {.bytes = sizeof(copy),
                                        .only_makes_values = true,
                                        .start = start_copy,
                                        .advance = advance_copy,
                                        .destroy = destroy_copy};

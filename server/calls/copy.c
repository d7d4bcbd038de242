// Copying a value from one device to another, without the client.
#include "server/arrays/move.h"
#include "server/calls/admission.h"
#include "server/calls/calls.h"
#include "server/state/binding.h"

typedef struct copy {
  td_request request;
  td_data_cursor to;
  td_move *move;
} copy;

static void deliver(td_request *request, td_value *value) {
  td_slot_set_value(request->outputs[0], value);
  td_request_finish(request, NULL);
}

static void on_copied(td_move *move, td_status status) {
  copy *self = move->context;
  td_request *request = &self->request;
  if (!status && !request->is_finished) deliver(request, self->to.value);
  td_request_finish(request, status);
  td_request_release(request);
}

static td_status create_value(td_request *request) {
  td_value *source = request->inputs[0]->value;
  if (!source) return td_status_clone(request->inputs[0]->error);  // Its device has failed meanwhile.
  return td_data_cursor_create(&((copy *)request)->to, td_request_scratch(request), td_request_place(request),
                               &source->shape);
}

static td_status start_move(copy *self, const td_value *source) {
  td_request *request = &self->request;
  td_blocks blocks = td_value_blocks(td_request_scratch(request), source);
  if (td_blocks_are_in_transit(blocks)) {
    td_request_await_move(request);
    return NULL;
  }
  td_move *move = self->move = td_move_create(td_request_place(request), blocks.count);
  if (!move) return td_out_of_memory();
  for (size_t i = 0; i < blocks.count; i++) {
    if (blocks.items[i]) TD_TRY(td_move_add(move, blocks.items[i], self->to.pins.copies[i], 0));
  }
  move->device = td_request_place(request)->device;
  move->done = on_copied;
  move->context = self;
  move->is_cancelled = &request->is_finished;
  request->references++;
  td_move_start(move);
  return NULL;
}

static void mark_shared(const td_value *value) {
  if (value->block) value->block->spans_lanes = true;
  for (size_t i = 0; i < value->shape.tuple_size; i++) mark_shared(value->elements[i]);
}

static td_status advance_copy(td_request *request) {
  copy *self = (copy *)request;
  if (self->move || !td_request_await_inputs(request, false)) return NULL;
  td_value *source = request->inputs[0]->value;
  if (source->place->number == td_request_place(request)->number) {
    if (request->inputs[0]->device != request->device) mark_shared(source);
    deliver(request, source);
    return NULL;
  }
  TD_TRY(td_check_new_parts(source->node_count, "the copy"));
  td_need need = {td_request_place(request)->memory, source->cost, "the copy", create_value};
  if (!self->to.value) TD_TRY(td_request_admit(request, need));
  return request->detour ? NULL : start_move(self, source);
}

static td_status start_copy(td_request *request, const void *message) {
  const Td__CopyToDevice *call = message;
  TD_TRY(td_request_bind_one(request, (td_handles){1, &call->source}, call->handle, call->device));
  return td_request_check_input(request, 0, false);
}

static void destroy_copy(td_request *request) {
  copy *self = (copy *)request;
  td_move_free(self->move);
  td_data_cursor_close(&self->to);
}

const td_call td_copy_to_device_call = {.bytes = sizeof(copy),
                                        .only_makes_values = true,
                                        .start = start_copy,
                                        .advance = advance_copy,
                                        .destroy = destroy_copy};

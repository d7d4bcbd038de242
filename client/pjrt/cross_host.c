// A copy is a gang of two, whose program hands rank 0's argument to rank 1.
#include "client/pjrt/cross_host.h"

#include <string.h>

#include "client/pjrt/buffer.h"
#include "client/pjrt/error.h"
#include "client/pjrt/job.h"
#include "client/pjrt/types.h"

typedef struct copy {
  td_arena arena;
  pjrt_client *client;
  const pjrt_device *from, *to;
  int64_t key;
  td_shape shape;
  // The handles to free.
  td_handle filler, mover, argument;
} copy;

static td_status compile(copy *self, uint32_t device, const char *counts, const char *body, td_handle *program) {
  const char *text = td_arena_printf(&self->arena, "HloModule device_put%s\nENTRY main {\n%s\n}\n", counts, body);
  return td_compile_named_program(self->client->session, "device_put", text, strlen(text),
                                  &(td_program_options){.device = device}, program, NULL, NULL);
}

static const char *spell(copy *self, const td_shape *shape) {
  td_text text = {0};
  td_shape_print(&self->arena, &text, shape, false);
  return text.items;
}

// The receiver needs an argument too, though nothing reads it.
static td_status make_filler(copy *self) {
  td_session *session = self->client->session;
  const char *body =
      td_arena_printf(&self->arena, "a = pred[] constant(false)\nb = %s convert(a)\nc = %s broadcast(b), dimensions={}",
                      spell(self, &TD_SCALAR(self->shape.type)), spell(self, &self->shape));
  TD_TRY(compile(self, self->to->number, "", body, &self->filler));
  return td_execute(session, self->filler, (td_handles){0}, &(td_execute_options){.device = self->to->number},
                    &self->argument, NULL);
}

static td_status prepare(void *context) {
  copy *self = context;
  TD_TRY(pjrt_check_process(self->client));
  TD_TRY(td_status_clone(self->client->job_refusal));
  TD_REQUIRE(strcmp(self->from->described->kind, self->to->described->kind) == 0,
             "an array can go to another process only between devices of one kind, but %s is %s and %s is %s",
             self->from->name, self->from->described->kind, self->to->name, self->to->described->kind);
  const char *shape = spell(self, &self->shape);
  const char *body = td_arena_printf(
      &self->arena, "x = %s parameter(0)\ny = %s collective-permute(x), source_target_pairs={{0,1}}", shape, shape);
  bool receives = self->to->local_id >= 0;
  TD_TRY(compile(self, (receives ? self->to : self->from)->number, ", replica_count=2", body, &self->mover));
  return receives ? make_filler(self) : NULL;
}

// `source` is 0 for the receiver, and `result` NULL for the sender.
static td_status send_copy(copy *self, td_handle source, td_handle *result, pjrt_outcome *outcome) {
  td_session *session = self->client->session;
  td_status status = td_arena_guard(&self->arena, prepare, self);
  if (!status && source) status = td_copy_to_device(session, source, self->from->number, &self->argument, NULL);
  td_gang_options gang = {TD_INTS(self->from->number, self->to->number),
                          .members = TD_INTS(self->from->process, self->to->process),
                          .member = (uint32_t)self->client->process, .launch = pjrt_copy_launch(self->key)};
  if (!status)
    status = td_execute_gang(session, self->mover, TD_HANDLES(self->argument), &gang, NULL, result, &outcome->future);
  td_release(session, self->filler);
  td_release(session, self->mover);
  td_release(session, self->argument);
  td_arena_free(&self->arena);
  return status;
}

static td_status find_far_device(const pjrt_client *client, int id, const pjrt_device **device) {
  TD_REQUIRE((size_t)id < client->all_device_count && client->all_devices[id]->local_id < 0,
             "no other process has a device with the id %d", id);
  *device = client->all_devices[id];
  return NULL;
}

static td_status send_buffer(const pjrt_send_args *args, size_t index) {
  const pjrt_buffer *buffer = args->buffers[index];
  copy self = {.client = args->client, .from = buffer->device, .key = args->keys[index], .shape = buffer->shape};
  td_handle source = 0;
  TD_TRY(find_far_device(args->client, args->targets[index], &self.to));
  TD_TRY(pjrt_buffer_handle(buffer, &source));
  pjrt_outcome *sent = pjrt_outcome_new(args->client);
  td_status status = sent ? send_copy(&self, source, NULL, sent) : td_out_of_memory();
  if (status) {
    pjrt_outcome_release(sent);
    return status;
  }
  pjrt_outcome_follow(sent);
  args->done[index] = &sent->leisurely;
  return NULL;
}

static td_status receive_buffer(const pjrt_receive_args *args, size_t index) {
  td_shape shape = {pjrt_type_from(args->types[index]), args->ranks[index], args->dims[index]};
  copy self = {.client = args->client, .to = args->device, .key = args->keys[index], .shape = shape};
  TD_TRY(td_shape_check(&shape));
  TD_TRY(pjrt_check_local(args->device));
  TD_TRY(find_far_device(args->client, args->sources[index], &self.from));
  pjrt_buffer *buffer = pjrt_buffer_new(&args->device->memories[PJRT_DEVICE_MEMORY], &shape, NULL, 0);
  td_handle result = 0;
  td_status status = buffer ? send_copy(&self, 0, &result, buffer->maker) : td_out_of_memory();
  if (status) {
    pjrt_buffer_free(buffer);
    return status;
  }
  pjrt_buffer_fill(buffer, result);
  pjrt_outcome_follow(buffer->maker);
  args->out[index] = buffer;
  return NULL;
}

pjrt_error *pjrt_send_buffers(void *context) {
  const pjrt_send_args *args = context;
  td_status status = NULL;
  size_t sent = 0;
  while (sent < args->count && !(status = send_buffer(args, sent))) sent++;
  while (status && sent) pjrt_outcome_release(args->done[--sent]->outcome);
  return pjrt_error_from(status);
}

pjrt_error *pjrt_receive_buffers(void *context) {
  const pjrt_receive_args *args = context;
  td_status status = NULL;
  size_t made = 0;
  while (made < args->count && !(status = receive_buffer(args, made))) made++;
  while (status && made) pjrt_buffer_free(args->out[--made]);
  return pjrt_error_from(status);
}

#include "tests/devices/jobs.h"

#include <semaphore.h>

#include "core/base/message.h"

const size_t thread_counts[] = {1, 2, 5};
td_device *device;
td_completions completions;
static sem_t posted;

static void notify(td_completions *unused) {
  (void)unused;
  sem_post(&posted);
}

void open_device(size_t threads) {
  sem_init(&posted, 0, 0);
  completions.notify = notify;
  ASSERT_OK(td_cpu_device_create(&(td_device_options){&completions, threads, 64 << 20}, &device));
}

void close_device(void) {
  device->calls->destroy(device);
  td_arena_free(&plan_arena);
}

void mark_done(td_command *command) {
  command->done = NULL;
}

td_status await(td_command *command) {
  while (command->done) {
    sem_wait(&posted);
    td_completions_deliver(&completions);
  }
  return command->status;
}

td_status load(const Td__Executable *executable, td_program **program) {
  td_load command = {{mark_done}, td_message_pack(&plan_arena, &executable->base)};
  device->calls->load(device, &command);
  td_status status = await(&command.command);
  *program = command.program;
  return status;
}

job *start(const Td__Executable *executable, const int32_t *argument) {
  job *self = TD_NEW(&plan_arena, job, 1);
  ASSERT_OK(load(executable, &self->program));
  self->bytes = td_shape_bytes(self->program->result);
  ASSERT_OK(device->calls->open_stream(device, &self->stream));
  ASSERT_OK(device->calls->allocate(device, self->bytes, &self->argument));
  ASSERT_OK(device->calls->allocate(device, self->bytes, &self->result));
  td_bytes data = {argument ? (const void *)argument : TD_NEW(&plan_arena, char, self->bytes), self->bytes};
  device->calls->write(device, self->argument, 0, data);
  self->run = (td_run){{mark_done}, self->program, &self->argument, &self->result};
  device->calls->run(self->stream, &self->run);
  return self;
}

void discard(job *self) {
  device->calls->close_stream(self->stream);
  device->calls->release(device, self->argument);
  device->calls->release(device, self->result);
  self->program->unload(self->program);
}

int32_t *read_back(td_buffer *buffer, size_t bytes) {
  td_read command = {{mark_done}, 1, &(td_buffer_range){buffer, 0, bytes}, TD_NEW(&plan_arena, char, bytes)};
  device->calls->read(device, &command);
  ASSERT_OK(await(&command.command));
  return command.destination;
}

int32_t *finish(job *self) {
  ASSERT_OK(await(&self->run.command));
  ck_assert_ptr_null(self->run.feed);
  int32_t *result = read_back(self->result, self->bytes);
  discard(self);
  return result;
}

void cancel(job *self) {
  device->calls->cancel(self->stream, &self->run);
  ASSERT_FAILS(await(&self->run.command), TD_CANCELLED, "cancelled");
  discard(self);
}

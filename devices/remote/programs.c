#include "devices/remote/programs.h"

#include <stdlib.h>
#include <utlist.h>

#include "core/base/limits.h"
#include "core/base/message.h"

// A larger executable is decoded off the event loop.
enum { SMALL_EXECUTABLE_BYTES = 256 << 10 };

// It is loaded on one device, and on another of the same model when it first runs there.
typedef struct remote_program {
  td_program base;
  uint64_t name;
  td_bytes executable;              // Kept for the next executor.
  remote_life *lives[TD_MAX_GPUS];  // The last in which each device loaded it.
  // While it is loading.
  td_load *load;
  uv_work_t decoding;
  uint64_t message_number;
  bool was_interrupted;  // A fault came meanwhile. A second one may be its own doing.
  struct remote_program *prev, *next;
} remote_program;

static bool is_loaded(const remote_device *self, const remote_program *program) {
  return program->lives[self->options.ordinal] == self->life;
}

// The bytes last long enough, since neither the load nor the run that follows can end before they have been sent.
static void send_program(remote_device *self, remote_program *program, bool wants_answer) {
  remote_life_release(program->lives[self->options.ordinal]);
  program->lives[self->options.ordinal] = remote_life_retain(self->life);
  td_link_message message = {TD_REMOTE_LOAD, wants_answer, program->name, .bytes = program->executable.size};
  td_child_lend(self->life->child, message, program->executable.data);
  program->message_number = td_child_last_number(self->life->child);
  td_child_flush(self->life->child);
}

static void unload(td_program *base) {
  remote_program *program = (remote_program *)base;
  for (size_t i = 0; i < TD_MAX_GPUS; i++) {
    if (program->lives[i])
      remote_tell(program->lives[i], (td_link_message){TD_REMOTE_UNLOAD, .subject = program->name});
    remote_life_release(program->lives[i]);
  }
  td_arena_free(&base->arena);
  free(program);
}

static void end_load(remote_device *self, remote_program *program, td_status status) {
  td_load *load = program->load;
  DL_DELETE(self->loading, program);
  self->loads_ended++;
  load->program = status ? NULL : &program->base;
  if (status) unload(&program->base);
  remote_post(self, &load->command, status);
}

typedef struct decoding {
  remote_program *program;
  td_arena arena;
  ProtobufCMessage *executable;
} decoding;

static td_status unpack(void *context) {
  decoding *job = context;
  return td_message_unpack(&job->arena, &td__executable__descriptor, job->program->load->executable, &job->executable);
}

static td_status describe(void *context) {
  const decoding *job = context;
  td_program *program = &job->program->base;
  td_bytes packed = job->program->load->executable;
  TD_TRY(td_program_describe(program, (const Td__Executable *)job->executable));
  job->program->executable = (td_bytes){td_arena_copy(&program->arena, packed.data, packed.size, 1), packed.size};
  program->bytes = program->arena.bytes + TD_MIN(program->signature->table_bytes, (uint64_t)TD_MAX_ARRAY_BYTES);
  return NULL;
}

static void decode(uv_work_t *work) {
  remote_program *program = TD_CONTAINER(work, remote_program, decoding);
  decoding job = {program};
  td_status status = td_arena_guard(&job.arena, unpack, &job);
  program->load->command.status = status ? status : td_arena_guard(&program->base.arena, describe, &job);
  td_arena_free(&job.arena);
}

static void on_decoded(uv_work_t *work, int result) {
  (void)result;
  remote_program *program = TD_CONTAINER(work, remote_program, decoding);
  remote_device *self = (remote_device *)program->base.device;
  td_status status = program->load->command.status;
  if (!status) self->rouse(self);
  if (!status) status = td_status_clone(self->life->cause);
  self->decoding_count--;
  DL_APPEND(self->loading, program);
  if (status) {
    end_load(self, program, status);
  } else {
    send_program(self, program, true);
  }
}

void remote_load(td_device *device, td_load *command) {
  remote_device *self = (remote_device *)device;
  remote_program *program = malloc(sizeof *program);
  if (!program) {
    remote_post(self, &command->command, td_out_of_memory());
    return;
  }
  *program = (remote_program){{.device = device, .unload = unload}, remote_new_name(), .load = command};
  self->decoding_count++;
  if (command->executable.size > SMALL_EXECUTABLE_BYTES) {
    uv_queue_work(self->options.device.loop, &program->decoding, decode, on_decoded);
    return;
  }
  decode(&program->decoding);
  on_decoded(&program->decoding, 0);
}

uint64_t remote_supply_program(remote_device *self, const td_program *program) {
  remote_program *own = (remote_program *)program;
  if (!is_loaded(self, own)) send_program(self, own, false);
  return own->name;
}

td_status remote_on_loaded(remote_device *self, td_link_message message, const char *body) {
  remote_program *program = NULL;
  DL_SEARCH_SCALAR(self->loading, program, name, message.subject);
  if (!program || !td_child_has_sent(self->life->child, program->message_number) || message.detail > TD_MAX_ARRAY_BYTES)
    return remote_breach();
  program->base.workspace_bytes = message.detail;
  end_load(self, program, td_link_outcome(message, body));
  return NULL;
}

void remote_retry_loads(remote_device *self) {
  for (remote_program *program = self->loading; program; program = program->next) send_program(self, program, true);
}

void remote_interrupt_loads(remote_device *self, td_status cause, bool may_retry) {
  remote_program *program = NULL, *later = NULL;
  DL_FOREACH_SAFE(self->loading, program, later) {
    bool is_retried = may_retry && !program->was_interrupted;
    program->was_interrupted = true;
    if (!is_retried) end_load(self, program, td_status_clone(cause));
  }
}

#include "server/compile/worker.h"

#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "compiler/assembler/assembler.h"
#include "compiler/compile.h"
#include "compiler/stablehlo/stablehlo.h"
#include "core/base/message.h"
#include "core/formats/serialize.h"
#include "devices/child/parent.h"
#include "devices/child/sandbox.h"
#include "devices/host/resident.h"
#include "proto/service.pb-c.h"
#include "server/base/key.h"

enum { TRIM_ABOVE_BYTES = 64 << 20 };

typedef struct worker {
  td_target cpu;                  // For warming up.
  const td_assembler *assembler;  // May be NULL.
  // The present job.
  td_arena arena;
  td_bytes options, program;
} worker;

static void send_note(td_note_kind kind, td_bytes bytes) {
  td_parent_send((td_link_message){kind, .bytes = bytes.size}, bytes.data);
}

// The bytes are from malloc. They are NULL if there is no memory for them.
static td_note_kind receive_note(td_bytes *bytes) {
  td_link_message note;
  char *body = NULL;
  if (!td_parent_receive(&note, &body)) _exit(EXIT_SUCCESS);
  if (bytes) *bytes = (td_bytes){body, note.bytes};
  if (!bytes) free(body);
  return (td_note_kind)note.kind;
}

static void send_dump(void *context, const char *pass, const char *text) {
  td_text both = {0};
  td_arena *arena = &((worker *)context)->arena;
  td_text_append(arena, &both, pass, strlen(pass) + 1);
  td_text_append(arena, &both, text, strlen(text));
  send_note(TD_NOTE_DUMP, (td_bytes){both.items, both.count});
}

// Compiling changes a module, so this reads its own.
static td_status dump_for_gpu(worker *self, td_compile_options options, td_device_counts counts, uint32_t capability) {
  options.target = td_typical_gpu((int)TD_MIN(capability, INT32_MAX));
  if (!td_plan_is_dumped(&options)) options.assembler = NULL;
  td_module *module = NULL;
  TD_TRY(td_load_program_for(&self->arena, self->program, counts, &module));
  return td_compile(module, &options, &(Td__Executable *){NULL});
}

static td_status do_job(void *context) {
  worker *self = context;
  if (!self->options.data || !self->program.data) return td_out_of_memory();
  const td_target *target = self->options.data;
  td_bytes packed_call = {target + 1, self->options.size - sizeof *target};
  ProtobufCMessage *message = NULL;
  TD_TRY(td_message_unpack(&self->arena, &td__compile__descriptor, packed_call, &message));
  const Td__Compile *call = (const Td__Compile *)message;
  td_module *module = NULL;
  td_device_counts counts = {call->replica_count, call->partition_count};
  TD_TRY(td_load_program_for(&self->arena, self->program, counts, &module));
  if (!call->bypass_cache) {
    td_key key;
    td_bytes nameless = td_serialize_module(&self->arena, module, false);
    TD_TRY(TD_KEY_OF(&key, nameless));
    send_note(TD_NOTE_KEY, (td_bytes){&key, sizeof key});
    if (receive_note(NULL) == TD_NOTE_STOP) return NULL;
  }
  td_compile_options options = {
      .target = *target,
      .disabled_pass_count = call->n_disabled_passes,
      .disabled_passes = (const char *const *)call->disabled_passes,
      .dumped_pass_count = call->n_dumped_passes,
      .dumped_passes = (const char *const *)call->dumped_passes,
      .dump = send_dump,
      .dump_context = self,
      .profiles = call->profile,
      .defaults_to_tf32 = call->default_to_tf32,
      .weights = {call->n_weights, call->weights},
      .chosen_parameters = {call->n_chosen_parameters, call->chosen_parameters},
      .chosen_results = {call->n_chosen_results, call->chosen_results},
      .assembler = self->assembler,
  };
  if (call->dumped_capability) {
    TD_TRY(dump_for_gpu(self, options, counts, call->dumped_capability));
    options.dumped_pass_count = 0;
  }
  Td__Executable *executable = NULL;
  TD_TRY(td_compile(module, &options, &executable));
  size_t bytes = td__executable__get_packed_size(executable);
  if (bytes > INT32_MAX) {
    return td_error(TD_RESOURCE_EXHAUSTED, "an executable of %zu bytes is over the limit of %d", bytes, INT32_MAX);
  }
  send_note(TD_NOTE_EXECUTABLE, td_message_pack(&self->arena, &executable->base));
  return NULL;
}

static void serve_job(worker *self) {
  receive_note(&self->options);
  receive_note(&self->program);
  td_status status = td_arena_guard(&self->arena, do_job, self);
  bool is_short = td_status_code(status) == TD_RESOURCE_EXHAUSTED && strstr(td_status_message(status), "out of memory");
  if (is_short) status = td_status_prefix(status, "the compile is over --compile-memory-limit");
  if (status) td_parent_send_outcome((td_link_message){TD_NOTE_ERROR}, status);
  bool was_large = self->arena.bytes > TRIM_ABOVE_BYTES;
  td_arena_free(&self->arena);
  free((void *)self->options.data);
  free((void *)self->program.data);
  if (was_large) malloc_trim(0);
}

// LLVM sets itself up and is paged in on first use, which takes longer than a small compile.
static td_status warm_up(void *context) {
  static const char program[] =
      "HloModule warm_up\nENTRY main {\n x = f32[99,99] parameter(0)\n"
      "y = f32[99,99] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
      "ROOT z = f32[99,99] exponential(y)\n}\n";
  worker *self = context;
  td_module *module = NULL;
  Td__Executable *executable = NULL;
  TD_TRY(td_read_program(&self->arena, (td_bytes){program, sizeof program - 1}, &module));
  return td_compile(module, &(td_compile_options){self->cpu}, &executable);
}

static td_status confine(void) {
  // OpenSSL reads its configuration on first use.
  TD_TRY(TD_KEY_OF(&(td_key){0}, {"", 0}));
  return td_enter_sandbox();
}

int td_worker_main(char **arguments) {
  td_parent_greet("tensord-compile", true);
  // LLVM frees and takes the same memory many times over, and each new page is a fault.
  mallopt(M_TRIM_THRESHOLD, TRIM_ABOVE_BYTES);
  mallopt(M_MMAP_THRESHOLD, TRIM_ABOVE_BYTES / 4);
  rlim_t memory_limit = strtoull(arguments[2], NULL, 10);
  if (!TD_HAS_SHADOW_MEMORY) setrlimit(RLIMIT_DATA, &(struct rlimit){memory_limit, memory_limit});

  worker self = {0};
  td_status status =
      td_describe_cpu(*arguments[3] ? arguments[3] : NULL, (int)strtol(arguments[4], NULL, 10), &self.cpu);
  if (*arguments[5] == '1') self.assembler = td_load_assembler();
  if (!status) status = confine();
  if (status) {
    fputs(td_status_message(status), stderr);
    _exit(EXIT_FAILURE);
  }
  bool has_job = poll(&(struct pollfd){.fd = TD_LINK_SOCKET_FD, .events = POLLIN}, 1, 0) > 0;
  if (!has_job) td_status_free(td_arena_guard(&self.arena, warm_up, &self));
  td_arena_free(&self.arena);
  send_note(TD_NOTE_READY, (td_bytes){0});
  for (;;) serve_job(&self);
}

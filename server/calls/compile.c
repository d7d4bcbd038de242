// The calls about programs.
#include "server/calls/admission.h"
#include "server/calls/calls.h"
#include "server/calls/transfer.h"
#include "server/compile/compiler.h"
#include "server/state/binding.h"
#include "server/state/meter.h"

typedef struct compile_request {
  td_transfer transfer;
  td_compilation compilation;
  bool is_submitted, is_held;
  uint64_t start_time;
} compile_request;

static Td__Compiled describe_executable(const td_executable *executable, bool was_cache_hit, double compile_ms) {
  Td__Compiled body = TD__COMPILED__INIT;
  body.signature = executable->program->signature;
  body.cache_hit = was_cache_hit;
  body.compile_ms = compile_ms;
  return body;
}

static void on_compiled(td_compilation *compilation) {
  td_request_wake(&TD_CONTAINER(compilation, compile_request, compilation)->transfer.request);
}

static td_status reserve_program(td_request *request) {
  return td_compilation_reserve(&((compile_request *)request)->compilation);
}

static td_status start_compile(td_request *request, const void *message) {
  const Td__Compile *call = message;
  td_service *service = request->client->service;
  TD_TRY(td_request_bind_one(request, (td_handles){0}, call->handle, call->device));
  const td_place *place = td_request_place(request);
  // Executables belong to no one device, and outlast its reset.
  request->device = request->outputs[0]->device = TD_NO_DEVICE;
  if (request->data_bytes > TD_MAX_PROGRAM_BYTES) {
    return td_error(TD_RESOURCE_EXHAUSTED, "a program of %" PRIu64 " bytes is over the limit of %d",
                    request->data_bytes, TD_MAX_PROGRAM_BYTES);
  }
  td_compilation *compilation = &((compile_request *)request)->compilation;
  compilation->done = on_compiled;
  compilation->account = td_client_account(request->client);
  compilation->share = request->client->user->share;
  compilation->device = place->device;
  TD_TRY(td_slot_name_function(request->outputs[0], call->name));
  td_request_name_function(request, request->outputs[0]->function);
  TD_TRY(
      td_compilation_open(compilation, service->compiler, &service->places[place->number], call, request->data_bytes));
  return td_request_admit(request,
                          (td_need){compilation->account, request->data_bytes, "the program", reserve_program});
}

static td_status receive_program(td_request *request, td_bytes piece) {
  td_compilation_add(&((compile_request *)request)->compilation, piece);
  return NULL;
}

static td_status load_executable(td_request *request) {
  td_compilation_load(&((compile_request *)request)->compilation);
  return NULL;
}

static td_status hold_executable(td_request *request) {
  compile_request *self = (compile_request *)request;
  td_executable *executable = self->compilation.executable;
  self->is_held = true;
  if (!request->outputs[0]) return NULL;
  TD_TRY(td_executable_hold(executable, td_client_account_for(request->client, executable)));
  request->outputs[0]->executable = executable;
  return NULL;
}

static td_status answer(compile_request *self) {
  td_request *request = &self->transfer.request;
  td_compilation *compilation = &self->compilation;
  td_executable *executable = compilation->executable;
  td_slot *output = request->outputs[0];
  bool was_cache_hit = compilation->source != TD_SOURCE_COMPILER;
  double compile_ms = (double)(uv_hrtime() - self->start_time) / 1e6;
  static const char *const sources[] = {"compiler", "shared", "memory", "disk"};
  if (!was_cache_hit) td_meter_compile(request->client->user, uv_hrtime() - self->start_time);
  if (!was_cache_hit) td_histogram_add(&request->client->service->counters.compiles, uv_hrtime() - self->start_time);
  TD_LOG_CLIENT(request->client, TD_TOPIC_WORK, TD_INFO, "compile", TD_LOG_COUNT("request", request->id),
                TD_LOG_TEXT("program", request->program.text), TD_LOG_TEXT("device", executable->place->name),
                TD_LOG_COUNT("bytes", request->data_bytes), TD_LOG_TEXT("source", sources[compilation->source]),
                TD_LOG_SINCE(self->start_time), TD_LOG_TEXT("function", output ? output->function : NULL));

  if (output) {
    output->program = request->program;
    output->was_cache_hit = was_cache_hit;
    output->compile_ms = compile_ms;
  }
  Td__Compiled body = describe_executable(executable, was_cache_hit, compile_ms);
  body.n_dumps = compilation->dumps.list.count;
  body.dumps = compilation->dumps.list.items;
  self->transfer.text = (td_bytes){compilation->dumps.text.items, compilation->dumps.text.count};
  return td_transfer_send(&self->transfer, TD_RESPONSE(COMPILED, compiled, &body), NULL);
}

static td_status advance_compile(td_request *request) {
  compile_request *self = (compile_request *)request;
  if (!self->is_submitted) {
    self->is_submitted = true;
    self->start_time = uv_hrtime();
    td_compilation_submit(&self->compilation);
    request->program = self->compilation.label;
    return NULL;
  }
  size_t load_bytes = 0;
  if (td_compilation_wants_memory(&self->compilation, &load_bytes)) {
    return td_request_admit(
        request, (td_need){self->compilation.account, load_bytes, "loading the executable", load_executable});
  }
  td_executable *executable = self->compilation.executable;
  if (!executable) return td_status_clone(self->compilation.error);
  if (!self->is_held) {
    td_memory *account = td_client_account_for(request->client, executable);
    uint64_t bytes = request->outputs[0] ? td_executable_cost(executable, account) : 0;
    TD_TRY(td_request_admit(request, (td_need){account, bytes, "the executable", hold_executable}));
  }
  return request->detour ? NULL : answer(self);
}

static void compile_finished(td_request *request, td_status status) {
  (void)status;
  td_compilation_close(&((compile_request *)request)->compilation);
}

static const char *describe_compile(const td_request *request) {
  return td_compilation_state(&((const compile_request *)request)->compilation);
}

const td_call td_compile_call = {.bytes = sizeof(compile_request),
                                 .makes_executable = true,
                                 .start = start_compile,
                                 .receive = receive_program,
                                 .advance = advance_compile,
                                 .finished = compile_finished,
                                 .describe = describe_compile};

static td_status start_stats(td_request *request, const void *message) {
  const Td__GetComputationStats *call = message;
  TD_TRY(td_request_bind(request, (td_handles){1, &call->handle}, (td_handles){0}));
  return td_request_check_input(request, 0, true);
}

static td_status advance_stats(td_request *request) {
  if (!td_request_await_inputs(request, false)) return NULL;
  const td_slot *input = request->inputs[0];
  Td__Compiled body = describe_executable(input->executable, input->was_cache_hit, input->compile_ms);
  td_request_finish(request, td_request_respond(request, TD_RESPONSE(COMPILED, compiled, &body)));
  return NULL;
}

const td_call td_get_computation_stats_call = {
    .bytes = sizeof(td_request), .start = start_stats, .advance = advance_stats};

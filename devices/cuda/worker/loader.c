#include "devices/cuda/worker/loader.h"

#include "core/base/message.h"
#include "devices/cuda/worker/graph.h"
#include "devices/cuda/worker/memory.h"

static td_gpu_program *programs;
static pthread_mutex_t programs_mutex = PTHREAD_MUTEX_INITIALIZER;

// ---- Preparing ----

static td_status load_kernel(td_gpu_module *module, const Td__Kernel *source, td_gpu_kernel *kernel) {
  if (source->tile_count > INT32_MAX) return td_error(TD_INTERNAL, "kernel %s: its grid is too large", source->symbol);
  kernel->source = source;
  TD_TRY(td_gpu_module_get_kernel(module, source->symbol, &kernel->function));
  if (!source->shared_bytes) return NULL;
  cudaError_t error =
      cudaFuncSetAttribute(kernel->function, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)source->shared_bytes);
  return td_status_prefix(td_gpu_check(error, "cannot give it shared memory"), "kernel %s", source->symbol);
}

static td_status load_code(td_gpu_program *program, const void *code) {
  TD_TRY(td_gpu_module_load(&program->module, code));
  for (size_t i = 0; i < program->source->n_kernels; i++)
    TD_TRY(load_kernel(&program->module, program->source->kernels[i], &program->kernels[i]));
  return NULL;
}

static td_status load_cubin_or_ptx(td_gpu_program *program) {
  const Td__Plan *plan = program->source;
  if (plan->cubin.len) {
    td_status refusal = load_code(program, plan->cubin.data);
    if (!refusal || td_status_code(refusal) == TD_RESOURCE_EXHAUSTED) return refusal;
    td_gpu_notice(td_status_prefix(refusal, "the driver refuses a program's machine code, and compiles its PTX"));
    td_gpu_module_unload(&program->module);
  }
  return load_code(program, plan->objects[0].data);
}

static td_status load_kernels(td_gpu_program *program) {
  const Td__Plan *plan = program->source;
  if (!plan->n_kernels) return NULL;
  if (plan->n_objects != 1 || !plan->objects[0].len || plan->objects[0].data[plan->objects[0].len - 1]) {
    return td_error(TD_INTERNAL, "the plan does not hold one PTX module");
  }
  program->kernels = TD_NEW(&program->base.arena, td_gpu_kernel, plan->n_kernels);
  return load_cubin_or_ptx(program);
}

static void plan_call(td_gpu_program *program, const Td__LibraryCall *source, td_gpu_library_step *step) {
  if (source) td_gpu_plan_call(source, step);
  if (step->call) program->base.workspace_bytes = TD_MAX(program->base.workspace_bytes, step->call->workspace_bytes);
}

static void plan_calls(td_gpu_program *program) {
  const Td__Plan *plan = program->source;
  program->routines = TD_NEW(&program->base.arena, td_gpu_library_step, plan->n_routines);
  for (size_t i = 0; i < plan->n_routines; i++) plan_call(program, plan->routines[i]->call, &program->routines[i]);
  for (size_t i = 0; i < plan->n_kernels; i++)
    plan_call(program, plan->kernels[i]->library, &program->kernels[i].library_step);
}

static void find_segments(td_gpu_program *program) {
  bool *calls_library = TD_NEW(&program->base.arena, bool, program->plan.step_count);
  for (size_t i = 0; i < program->plan.step_count; i++) {
    const td_gpu_library_step *step = td_gpu_library_step_of(program, &program->plan.steps[i]);
    calls_library[i] = step && step->call;
  }
  program->segments = td_find_segments(&program->base.arena, program->source, calls_library);
  td_gpu_list_stretches(program);
}

static td_status build(void *context) {
  td_gpu_program *program = context;
  ProtobufCMessage *message = NULL;
  TD_TRY(td_message_unpack(&program->base.arena, &td__executable__descriptor, program->packed, &message));
  const Td__Executable *executable = (const Td__Executable *)message;
  if (executable->code_case != TD__EXECUTABLE__CODE_PLAN) return td_error(TD_INTERNAL, "the executable has no plan");
  program->source = executable->plan;
  TD_TRY(td_program_describe(&program->base, executable));
  TD_TRY(td_plan_decode(&program->base, program->source, &program->plan));
  TD_TRY(load_kernels(program));
  plan_calls(program);
  find_segments(program);
  return NULL;
}

// Needs the program's mutex.
static td_status prepare(td_gpu_program *program) {
  if (program->is_prepared) return NULL;
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  td_status status = program->failure ? NULL : td_arena_guard(&program->base.arena, build, program);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  if (status) program->failure = status;
  program->is_prepared = !program->failure;
  free((void *)program->packed.data);
  program->packed = (td_bytes){0};
  return td_status_clone(program->failure);
}

static void prepare_and_answer(td_gpu_task *task) {
  td_gpu_program *program = TD_CONTAINER(task, td_gpu_program, task);
  pthread_mutex_lock(&program->mutex);
  td_status status = prepare(program);
  td_link_message answer = {TD_REMOTE_LOADED, .subject = program->name, .detail = program->base.workspace_bytes};
  pthread_mutex_unlock(&program->mutex);
  td_parent_send_outcome(answer, status);
}

void td_gpu_load(const td_link_message *message, void *body) {
  td_gpu_program *program = td_gpu_new(sizeof *program);
  *program = (td_gpu_program){.mutex = PTHREAD_MUTEX_INITIALIZER,
                              .name = message->subject,
                              .packed = {body, message->bytes},
                              .task = {prepare_and_answer}};
  pthread_mutex_lock(&programs_mutex);
  HASH_ADD(hh, programs, name, sizeof program->name, program);
  pthread_mutex_unlock(&programs_mutex);
  if (message->number) td_gpu_start(&program->task);
}

// Without the mutex, since only the caller's thread changes the table.
td_gpu_program *td_gpu_program_named(uint64_t name) {
  td_gpu_program *program = NULL;
  HASH_FIND(hh, programs, &name, sizeof name, program);
  return program;
}

// ---- Using ----

static td_status upload_constants(td_gpu_program *program, cudaStream_t stream) {
  TD_TRY(td_gpu_allocate(program->plan.constant_bytes, stream, &program->constants));
  for (size_t i = 0; i < program->source->n_constants; i++) {
    ProtobufCBinaryData constant = program->source->constants[i];
    char *address = (char *)program->constants + program->plan.constant_offsets[i];
    if (!constant.len) continue;
    td_gpu_require(cudaMemcpyAsync(address, constant.data, constant.len, cudaMemcpyHostToDevice, stream), "a fault");
  }
  td_gpu_require(cudaStreamSynchronize(stream), "a fault");  // Other streams use them too.
  return NULL;
}

td_status td_gpu_program_use(td_gpu_program *program, cudaStream_t stream, bool *has_run_before) {
  pthread_mutex_lock(&program->mutex);
  td_status status = prepare(program);
  if (!status && program->plan.constant_bytes && !program->constants) status = upload_constants(program, stream);
  program->users += !status;
  *has_run_before = program->run_count++;
  pthread_mutex_unlock(&program->mutex);
  return status;
}

void td_gpu_program_let_go(td_gpu_program *program) {
  pthread_mutex_lock(&program->mutex);
  program->users--;
  pthread_mutex_unlock(&program->mutex);
}

// ---- Freeing ----

static void leave_card(td_gpu_program *program) {
  if (program->is_prepared) td_gpu_drop_graphs(program);
  td_gpu_free(program->constants, program->plan.constant_bytes, NULL);
  program->constants = NULL;
}

void td_gpu_programs_reclaim(void) {
  pthread_mutex_lock(&programs_mutex);
  for (td_gpu_program *program = programs; program; program = program->hh.next) {
    if (pthread_mutex_trylock(&program->mutex) != 0) continue;
    if (!program->users) leave_card(program);
    pthread_mutex_unlock(&program->mutex);
  }
  pthread_mutex_unlock(&programs_mutex);
}

// As a task, because unloading may wait for the card.
static void destroy(td_gpu_task *task) {
  td_gpu_program *program = TD_CONTAINER(task, td_gpu_program, task);
  pthread_mutex_lock(&program->mutex);
  leave_card(program);
  pthread_mutex_unlock(&program->mutex);
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  for (size_t i = 0; program->kernels && i < program->source->n_kernels; i++)
    td_gpu_drop_call(&program->kernels[i].library_step);
  for (size_t i = 0; program->routines && i < program->source->n_routines; i++) td_gpu_drop_call(&program->routines[i]);
  td_gpu_module_unload(&program->module);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  free((void *)program->packed.data);
  td_status_free(program->failure);
  td_arena_free(&program->base.arena);
  pthread_mutex_destroy(&program->mutex);
  free(program);
}

void td_gpu_unload(const td_link_message *message, void *body) {
  (void)body;
  td_gpu_program *program = td_gpu_program_named(message->subject);
  pthread_mutex_lock(&programs_mutex);
  HASH_DELETE(hh, programs, program);
  pthread_mutex_unlock(&programs_mutex);
  program->task.run = destroy;
  td_gpu_start(&program->task);
}

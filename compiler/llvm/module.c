#include "compiler/llvm/module.h"

#include <llvm-c/Support.h>
#include <pthread.h>
#include <string.h>

#include "core/base/cores.h"
#include "core/base/message.h"

enum {
  MAX_FILES = 8,
  // What LLVM spends on these, measured in what it spends on an instruction.
  BLOCK_COST = 4,
  FILE_COST = 40,
  STACK_BYTES = 8 << 20,
};

typedef struct file {
  const ll_backend *backend;
  ll_unit unit;
  size_t cost;
  bool is_optimized, has_thread;
  pthread_t thread;
  int makers_core;
  LLVMMemoryBufferRef bytes;
  td_status status;
} file;

typedef struct ll_job {
  const ll_backend *backend;
  const td_code_request *request;
  file files[MAX_FILES];
  size_t file_count, most_files;
  TD_VECTOR(ll_routine) routines;
  td_map routine_names;
} ll_job;

// ---- Emitting ----

// The next function goes to the file with the least code, or to a new one once that pays.
static td_status choose_file(ll_job *j, file **chosen, ll_function *f) {
  *chosen = j->files;
  for (size_t i = 1; i < j->file_count; i++) {
    if (j->files[i].cost < (*chosen)->cost) *chosen = &j->files[i];
  }
  bool all_have_enough = (*chosen)->cost >= FILE_COST * j->file_count;
  if (all_have_enough && j->file_count < j->most_files) {
    *chosen = &j->files[j->file_count++];
    (*chosen)->backend = j->backend;
    TD_TRY(ll_open_unit(&j->backend->machine, &(*chosen)->unit));
  }
  *f = j->backend->function;
  f->arena = j->request->arena;
  f->job = j;
  f->context = (*chosen)->unit.context;
  f->module = (*chosen)->unit.module;
  f->builder = (*chosen)->unit.builder;
  return NULL;
}

static size_t cost_of(ll_value function) {
  size_t cost = (size_t)BLOCK_COST * LLVMCountBasicBlocks(function);
  for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block; block = LLVMGetNextBasicBlock(block)) {
    for (ll_value at = LLVMGetFirstInstruction(block); at; at = LLVMGetNextInstruction(at)) cost++;
  }
  return cost;
}

static ll_value declare_routine(ll_function *f, const ll_routine *routine) {
  ll_value function = LLVMGetNamedFunction(f->module, routine->name);
  if (function) return function;
  size_t count = strlen(routine->types);
  LLVMTypeRef *types = TD_NEW(f->arena, LLVMTypeRef, count);
  for (size_t i = 0; i < count; i++)
    types[i] = routine->types[i] == 'p' ? LLVMPointerTypeInContext(f->context, 0) : ll_type(f, f->index_type, 1);
  function = LLVMAddFunction(f->module, routine->name,
                             LLVMFunctionType(LLVMVoidTypeInContext(f->context), types, (unsigned)count, false));
  ll_add_attribute(f, function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, "nounwind");
  return function;
}

void ll_call_routine(ll_function *f, ll_routine routine, ll_value *arguments) {
  void **slot = td_map_slot(f->arena, &f->job->routine_names, routine.name, strlen(routine.name));
  if (!*slot && routine.emit) TD_PUSH(f->arena, &f->job->routines, routine);
  *slot = f->job;
  ll_value callee = declare_routine(f, &routine);
  LLVMBuildCall2(f->builder, LLVMGlobalGetValueType(callee), callee, arguments, LLVMCountParams(callee), "");
}

static td_status emit_routine(ll_job *j, ll_routine routine) {
  file *chosen = NULL;
  ll_function f;
  TD_TRY(choose_file(j, &chosen, &f));
  f.function = declare_routine(&f, &routine);
  LLVMPositionBuilderAtEnd(f.builder, LLVMAppendBasicBlockInContext(f.context, f.function, ""));
  ll_value *parameters = TD_NEW(f.arena, ll_value, LLVMCountParams(f.function));
  LLVMGetParams(f.function, parameters);
  routine.emit(&f, routine.detail, parameters);
  LLVMBuildRetVoid(f.builder);
  chosen->cost += cost_of(f.function);
  return NULL;
}

static td_status emit_functions(ll_job *j) {
  Td__Plan *plan = j->request->plan;
  td_arena *arena = j->request->arena;
  plan->n_kernels = j->request->kernels.count;
  plan->kernels = TD_NEW(arena, Td__Kernel *, plan->n_kernels);
  ll_function f = {0};
  for (size_t i = 0, routines_done = 0; i < plan->n_kernels; i++) {
    plan->kernels[i] = td_message_new(arena, &td__kernel__descriptor);
    plan->kernels[i]->symbol = td_arena_printf(arena, "kernel%zu", i);
    const td_step *step = j->request->kernels.items[i];
    if (step->library_call) plan->kernels[i]->library = step->library_call->message;
    file *chosen = NULL;
    TD_TRY(choose_file(j, &chosen, &f));
    ll_set_kernel(&f, &step->kernel);
    if (step->kind == TD__STEP__KIND__KERNEL) {
      TD_TRY(j->backend->emit_kernel(f, plan->kernels[i]));
    } else {
      TD_TRY(j->backend->emit_loop_nest(f, &step->loop->nest, plan->kernels, plan->kernels[i]));
    }
    chosen->cost += cost_of(LLVMGetNamedFunction(f.module, plan->kernels[i]->symbol));
    while (routines_done < j->routines.count) TD_TRY(emit_routine(j, j->routines.items[routines_done++]));
  }
  return j->backend->link ? j->backend->link(&f) : NULL;
}

// ---- Compiling ----

// LLVM has these only as settings of the whole process. The emitters' own order of instructions is as good as a
// scheduler's on a core that runs them out of order, and ptxas schedules again. A load that is merged with its
// neighbours must wait until the stores that it overlaps have reached the cache.
static void set_llvm_options(td_arena *arena, const ll_backend *backend) {
  static const char *const always[] = {
      "tensord",           "-enable-misched=false",         "-disable-post-ra",
      "-disable-copyprop", "-combiner-store-merging=false", "-disable-x86-domain-reassignment"};
  // These find little to improve in a CPU's kernels. The first would take a third of LLVM's time.
  static const char *const minor_passes[] = {"lsr",
                                             "constant-hoisting",
                                             "partial-libcall-inlining",
                                             "mergeicmps",
                                             "ssc",
                                             "replace-with-vec-lib",
                                             "cfi-fixup",
                                             "early-ifcvt",
                                             "x86-lea-opt",
                                             "machine-cse",
                                             "machine-sink",
                                             "postra-machine-sink",
                                             "postra-machine-licm",
                                             "tail-duplicate",
                                             "early-taildup"};
  const char *options[TD_COUNT(always) + TD_COUNT(minor_passes)];
  memcpy((void *)options, (const void *)always, sizeof always);
  for (size_t i = 0; i < TD_COUNT(minor_passes); i++)
    options[TD_COUNT(always) + i] =
        td_arena_printf(arena, "-disable-%s=%d", minor_passes[i], !backend->runs_minor_passes);
  LLVMParseCommandLineOptions(TD_COUNT(options), options, NULL);
}

static td_status optimize(file *self) {
  self->is_optimized = true;
  TD_TRY(ll_optimize(&self->unit, self->backend->passes));
  if (self->backend->mend) self->backend->mend(self->unit.module);
  return NULL;
}

static bool is_dumped(const td_compile_options *options) {
  return td_pass_is_dumped(options, "llvm") || td_pass_is_dumped(options, "assembly");
}

static td_status dump(const ll_job *j, file *source) {
  const td_compile_options *options = j->request->options;
  TD_TRY(optimize(source));
  if (td_pass_is_dumped(options, "llvm")) {
    char *text = LLVMPrintModuleToString(source->unit.module);
    options->dump(options->dump_context, "llvm", text);
    LLVMDisposeMessage(text);
  }
  if (!td_pass_is_dumped(options, "assembly")) return NULL;
  // The context owns the copy.
  TD_TRY(ll_write_file(&source->unit, LLVMCloneModule(source->unit.module), LLVMAssemblyFile, &source->bytes));
  td_text text = {0};
  td_text_append(j->request->arena, &text, LLVMGetBufferStart(source->bytes), LLVMGetBufferSize(source->bytes));
  LLVMDisposeMemoryBuffer(source->bytes);
  source->bytes = NULL;
  options->dump(options->dump_context, "assembly", text.items);
  return NULL;
}

// Touches no arena.
static void *compile_file(void *context) {
  file *self = context;
  if (!self->is_optimized) self->status = optimize(self);
  if (!self->status)
    self->status = ll_write_file(&self->unit, self->unit.module, self->backend->file_type, &self->bytes);
  ll_close_unit(&self->unit);
  return NULL;
}

static void *compile_file_apart(void *context) {
  td_leave_core(((file *)context)->makers_core);
  return compile_file(context);
}

static void compile_files(ll_job *j) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  for (file *other = j->files + 1; other < j->files + j->file_count; other++) {
    other->makers_core = sched_getcpu();
    other->has_thread = pthread_create(&other->thread, &attributes, compile_file_apart, other) == 0;
    sched_yield();  // If it starts on this core, it must run to leave it.
  }
  pthread_attr_destroy(&attributes);
  for (file *each = j->files; each < j->files + j->file_count; each++) {
    if (each->has_thread) {
      pthread_join(each->thread, NULL);
    } else {
      compile_file(each);
    }
  }
}

static td_status generate(void *context) {
  ll_job *j = context;
  TD_TRY(emit_functions(j));
  set_llvm_options(j->request->arena, j->backend);
  if (is_dumped(j->request->options)) TD_TRY(dump(j, j->files));
  compile_files(j);
  Td__Plan *plan = j->request->plan;
  plan->n_objects = j->file_count;
  plan->objects = TD_NEW(j->request->arena, ProtobufCBinaryData, j->file_count);
  for (size_t i = 0; i < j->file_count; i++) {
    const file *done = &j->files[i];
    TD_TRY(td_status_clone(done->status));
    td_text bytes = {0};
    td_text_append(j->request->arena, &bytes, LLVMGetBufferStart(done->bytes), LLVMGetBufferSize(done->bytes));
    plan->objects[i] =
        (ProtobufCBinaryData){bytes.count + (j->backend->file_type == LLVMAssemblyFile), (uint8_t *)bytes.items};
  }
  return NULL;
}

td_status ll_generate(const ll_backend *backend, const td_code_request *request) {
  if (!request->kernels.count) return NULL;
  int most_files = is_dumped(request->options) ? 1 : TD_MIN(TD_MAX(backend->most_files, 1), MAX_FILES);
  ll_job j = {backend, request, .most_files = (size_t)most_files};
  td_status status = td_arena_guard(request->arena, generate, &j);
  for (file *each = j.files; each < j.files + j.file_count; each++) {
    ll_close_unit(&each->unit);
    td_status_free(each->status);
    if (each->bytes) LLVMDisposeMemoryBuffer(each->bytes);
  }
  return status;
}

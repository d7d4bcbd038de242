#include "devices/cpu/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/clock.h"
#include "core/base/limits.h"
#include "devices/cpu/convoy.h"
#include "devices/cpu/routine_table.h"

enum {
  // A run of at most this is done by the thread that submits it.
  BRIEF_NS = 4000,
  UNSHARED_RUN_NS = 16000,
  SHORT_NS = TD_CALLER_TURN_NS * 5 / 6,
  // LLVM's own records and the unused parts of pages, for each object.
  OBJECT_OVERHEAD_BYTES = 32 << 10,
};

static td_status prepare_kernel(td_arena *arena, const Td__Kernel *source, td_tile_function *function,
                                td_tile_function *shared_function, td_cpu_kernel *prepared) {
  uint64_t passes = TD_MAX(source->pass_count, 1);
  if (source->scratch_bytes > TD_MAX_KERNEL_SCRATCH_BYTES || TD_MAX(source->tile_count, 1) > INT64_MAX / 2 / passes) {
    return td_error(TD_INTERNAL, "the kernel %s asks for too much scratch or too many tiles", source->symbol);
  }
  int64_t count = (int64_t)source->tile_count, tile_ns = (int64_t)fmin(fmax(source->tile_cost, 1), TD_LONGEST_TILE_NS);
  int64_t all = count * (int64_t)passes;
  bool is_small = all == 1 || (all > 1 && all < TD_LEAST_SHARED_NS / tile_ns);
  *prepared = (td_cpu_kernel){{function, count, tile_ns, source->ordered, (int64_t)passes},
                              all,
                              (int64_t)fmin((double)all * (double)tile_ns, TD_LONGEST_TILE_NS),
                              is_small ? all * tile_ns : 0,
                              source->n_spread_slices,
                              TD_COPY(arena, uint32_t, source->spread_slices, source->n_spread_slices),
                              shared_function,
                              source->n_shared_slices,
                              TD_COPY(arena, uint32_t, source->shared_slices, source->n_shared_slices)};
  return NULL;
}

static td_status prepare_routine(td_arena *arena, const Td__LibraryCall *call, td_prepared_routine *prepared) {
  bool is_routine = call && call->kind_case == TD__LIBRARY_CALL__KIND_ROUTINE;
  prepared->code = is_routine ? td_find_cpu_routine(call->routine->kind) : NULL;
  if (!prepared->code) return td_error(TD_INTERNAL, "the plan has a routine that the CPU lacks");
  return prepared->code->prepare(arena, call->routine, &prepared->prepared);
}

// A run that is over in a moment would gain less from a helper than it takes to wake one.
static void keep_tiny_run_on_one_thread(td_cpu_program *program) {
  int64_t ns = 0;
  for (size_t i = 0; i < program->plan.step_count; i++) {
    const td_plan_step *step = &program->plan.steps[i];
    if (step->kind != TD__STEP__KIND__KERNEL && step->kind != TD__STEP__KIND__COPY) return;
    if (step->kind == TD__STEP__KIND__KERNEL && (ns += program->kernels[step->index].whole_ns) > UNSHARED_RUN_NS)
      return;
  }
  for (size_t i = 0; i < program->plan.step_count; i++) {
    const td_plan_step *step = &program->plan.steps[i];
    if (step->kind == TD__STEP__KIND__KERNEL)
      program->kernels[step->index].inline_ns = program->kernels[step->index].whole_ns;
  }
}

static bool may_be_brief(const td_cpu_program *program) {
  int64_t ns = 0;
  for (size_t i = 0; i < program->plan.step_count && ns <= BRIEF_NS; i++) {
    const td_plan_step *step = &program->plan.steps[i];
    if (step->kind == TD__STEP__KIND__COPY) {
      ns += 1 + (int64_t)(step->slices[0].bytes / (TD_COPY_TILE_BYTES / TD_COPY_TILE_NS));
    } else if (step->kind == TD__STEP__KIND__KERNEL && program->kernels[step->index].inline_ns) {
      ns += program->kernels[step->index].inline_ns;
    } else if (step->kind == TD__STEP__KIND__ROUTINE) {
      ns += td_prepared_routine_ns(&program->routines[step->index]);
    } else {
      return false;
    }
  }
  return ns <= BRIEF_NS;
}

static bool may_be_short(const td_cpu_program *program, const Td__Plan *plan) {
  if (plan->n_exchanges) return false;  // The time from one to the next says nothing of the others.
  for (size_t i = 0; i < plan->n_kernels; i++) {
    if (program->kernels[i].tiles.tile_ns > TD_CALLER_TURN_NS) return false;
  }
  bool has_unknown_cost = false;
  for (size_t i = 0; i < plan->n_routines; i++) {
    has_unknown_cost |= !program->routines[i].code->whole_ns;
    if (program->routines[i].code->whole_ns && td_prepared_routine_ns(&program->routines[i]) > TD_CALLER_TURN_NS)
      return false;
  }
  // The clock vouches for a routine without an estimate only if every run has the same steps.
  for (size_t i = 0; has_unknown_cost && i < plan->n_steps; i++) {
    Td__Step__Kind kind = plan->steps[i]->kind;
    if (kind == TD__STEP__KIND__BRANCH || kind == TD__STEP__KIND__SWITCH || kind == TD__STEP__KIND__FEED) return false;
  }
  return true;
}

static td_run_length length(const td_program *program) {
  return atomic_load_explicit(&((const td_cpu_program *)program)->last_length, memory_order_relaxed);
}

static void note_length(td_cpu_program *program, int64_t ns) {
  td_run_length found = ns <= BRIEF_NS ? TD_RUN_BRIEF : ns <= SHORT_NS ? TD_RUN_SHORT : TD_RUN_LONG;
  atomic_store_explicit(&program->last_length, TD_MIN(found, program->least_length), memory_order_relaxed);
}

static td_status load(td_host_device *device, const Td__Executable *executable, td_program *program) {
  if (executable->code_case != TD__EXECUTABLE__CODE_PLAN) return td_error(TD_INTERNAL, "the executable has no plan");
  td_cpu_program *loaded = (td_cpu_program *)program;
  const Td__Plan *plan = executable->plan;
  TD_TRY(td_plan_decode(program, plan, &loaded->plan));

  TD_TRY(td_host_allocate(loaded->plan.constant_bytes, &loaded->constants));
  for (size_t i = 0; i < plan->n_constants; i++) {
    ProtobufCBinaryData constant = plan->constants[i];
    if (constant.len) memcpy((char *)loaded->constants + loaded->plan.constant_offsets[i], constant.data, constant.len);
  }
  program->bytes = loaded->plan.constant_bytes;
  for (size_t i = 0; i < plan->n_objects; i++) program->bytes += plan->objects[i].len + OBJECT_OVERHEAD_BYTES;

  td_tile_function **functions = TD_NEW(&program->arena, td_tile_function *, 2 * plan->n_kernels);
  loaded->kernels = TD_NEW(&program->arena, td_cpu_kernel, plan->n_kernels);
  TD_TRY(td_loader_load(device->own, plan, functions, &loaded->code));
  for (size_t i = 0; i < plan->n_kernels; i++) {
    TD_TRY(prepare_kernel(&program->arena, plan->kernels[i], functions[i], functions[plan->n_kernels + i],
                          &loaded->kernels[i]));
  }
  loaded->routines = TD_NEW(&program->arena, td_prepared_routine, plan->n_routines);
  for (size_t i = 0; i < plan->n_routines; i++)
    TD_TRY(prepare_routine(&program->arena, plan->routines[i]->call, &loaded->routines[i]));
  keep_tiny_run_on_one_thread(loaded);
  const td_streaming *streaming = td_plan_streaming(loaded);
  if (streaming && !plan->n_exchanges) loaded->convoys = td_convoys_create(loaded, streaming);
  loaded->least_length = may_be_brief(loaded) ? TD_RUN_BRIEF : may_be_short(loaded, plan) ? TD_RUN_SHORT : TD_RUN_LONG;
  return NULL;
}

static void unload(td_host_device *device, td_program *program) {
  td_cpu_program *loaded = (td_cpu_program *)program;
  if (loaded->code) td_loader_unload(device->own, loaded->code);
  td_host_release(loaded->constants);
}

static td_status start(td_engine_run *run, const td_thread *thread) {
  const td_cpu_program *program = (const td_cpu_program *)run->program;
  td_cpu_run *own = run->own = malloc(sizeof *own);
  if (!own) return td_out_of_memory();
  *own = (td_cpu_run){
      .kernels = program->kernels, .routines = program->routines, .ahead = program->ahead, .cancelled = run->cancelled};
  TD_TRY(td_host_allocate(program->base.signature->temp_bytes, &own->temp));
  TD_TRY(td_tile_progress_create(thread, &own->progress));
  TD_TRY(td_plan_start(&program->plan, own->temp, program->constants, run->arguments, run->results, &own->cursor));
  td_plan_use_prepared(own->cursor, run->prepared);
  td_plan_set_rank(own->cursor, run->rank);
  return NULL;
}

static td_status advance(td_host_device *device, td_engine_run *run, td_thread *thread) {
  (void)device;
  static const td_engine_state states[] = {[TD_PLAN_DONE] = TD_ENGINE_DONE,
                                           [TD_PLAN_STOPPED] = TD_ENGINE_YIELDED,
                                           [TD_PLAN_AT_FEED] = TD_ENGINE_AT_FEED,
                                           [TD_PLAN_AT_EXCHANGE] = TD_ENGINE_AT_EXCHANGE};
  if (!run->own) TD_TRY(start(run, thread));
  td_cpu_run *own = run->own;
  td_convoys *convoys = ((const td_cpu_program *)run->program)->convoys;
  if (convoys && !own->place) td_convoy_enlist(convoys, own, thread);
  if (td_convoy_has_run(own)) {
    run->state = states[td_convoy_advance(own, thread, &run->feed)];
    // Other threads do its work too, so this one's clock says nothing.
    own->stretch_ns = SHORT_NS + 1;
  } else {
    own->thread = thread;
    int64_t start_time = td_now_ns();
    run->state = states[td_cpu_run_advance(own, &run->feed)];
    own->stretch_ns += td_now_ns() - start_time;
  }
  if (run->state == TD_ENGINE_YIELDED && td_convoy_has_run(own)) return NULL;  // It may be in other hands.
  if (run->state != TD_ENGINE_YIELDED) {
    td_convoy_withdraw(own);
    note_length((td_cpu_program *)run->program, own->stretch_ns);
    own->stretch_ns = 0;
  }
  run->feed_leaves = run->exchange_slices = own->cursor->slices;
  if (run->state == TD_ENGINE_AT_EXCHANGE) run->exchange = td_plan_exchange(own->cursor);
  return own->call.failure;
}

static void finish(td_host_device *device, td_engine_run *run) {
  (void)device;
  td_cpu_run *own = run->own;
  if (!own) return;
  td_convoy_withdraw(own);
  td_cpu_run_end_routine(own);
  td_host_release(own->temp);
  free(own->progress);
  free(own->cursor);
  free(own);
}

static void destroy(td_host_device *device) {
  if (device->own) td_loader_destroy(device->own);
}

td_status td_cpu_device_create(const td_device_options *options, td_device **device) {
  static const td_engine engine = {"cpu", sizeof(td_cpu_program), load, unload, advance, finish, destroy, length};
  td_loader *loader = NULL;
  TD_TRY(td_loader_create(&loader));
  td_status status = td_host_device_create(&engine, options, device);
  if (status) {
    td_loader_destroy(loader);
    return status;
  }
  ((td_host_device *)*device)->own = loader;
  return NULL;
}

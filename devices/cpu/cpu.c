#include "devices/cpu/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/clock.h"
#include "core/base/limits.h"
#include "devices/cpu/loader.h"
#include "devices/cpu/routine_table.h"
#include "devices/host/host.h"
#include "devices/plan.h"

enum {
  // A run of at most this is done by the thread that submits it.
  BRIEF_NS = 4000,
  SHORT_NS = TD_CALLER_TURN_NS * 5 / 6,
  COPY_TILE_BYTES = 128 << 10,
  COPY_TILE_NS = 4000,
  HUGE_PAGE_BYTES = 2 << 20,
  HUGE_PAGE_NS = 100000,  // If it is new.
  // LLVM's own records and the unused parts of pages, for each object.
  OBJECT_OVERHEAD_BYTES = 32 << 10,
};

typedef struct kernel {
  td_tiles tiles;
  int64_t all_tiles;  // Of all passes.
  int64_t inline_ns;  // The whole cost if it is simply called, or else 0.
  size_t spread_count;
  const uint32_t *spread_slices;
} kernel;

typedef struct routine {
  const td_cpu_routine *code;
  const void *prepared;
} routine;

typedef struct cpu_program {
  td_program base;
  td_plan plan;
  kernel *kernels;
  routine *routines;
  void *constants;
  td_loaded_code *code;
  // By its plan and estimates, and by the clock when it last ran.
  td_run_length least_length;
  _Atomic td_run_length last_length;
} cpu_program;

typedef struct cpu_run {
  const kernel *kernels;
  const routine *routines;
  const atomic_bool *cancelled;
  td_thread *thread;
  int64_t last_step_ns;
  int64_t stretch_ns;  // Since the start, or the last feed.
  void *temp;
  td_plan_cursor *cursor;
  td_tile_progress *progress;
  size_t touched_slices;  // Of the present kernel's spread ones.
  const routine *called;  // The one that has begun, or NULL.
  td_routine_run call;
} cpu_run;

static td_status prepare_kernel(td_arena *arena, const Td__Kernel *source, td_tile_function *function,
                                kernel *prepared) {
  uint64_t passes = TD_MAX(source->pass_count, 1);
  if (source->scratch_bytes > TD_MAX_KERNEL_SCRATCH_BYTES || TD_MAX(source->tile_count, 1) > INT64_MAX / 2 / passes) {
    return td_error(TD_INTERNAL, "the kernel %s asks for too much scratch or too many tiles", source->symbol);
  }
  int64_t count = (int64_t)source->tile_count, tile_ns = (int64_t)fmin(fmax(source->tile_cost, 1), TD_LONGEST_TILE_NS);
  int64_t all = count * (int64_t)passes;
  bool is_small = all == 1 || (all > 1 && all < TD_LEAST_SHARED_NS / tile_ns);
  *prepared = (kernel){{function, count, tile_ns, source->ordered, (int64_t)passes},
                       all,
                       is_small ? all * tile_ns : 0,
                       source->n_spread_slices,
                       TD_COPY(arena, uint32_t, source->spread_slices, source->n_spread_slices)};
  return NULL;
}

static td_status prepare_routine(td_arena *arena, const Td__LibraryCall *call, routine *prepared) {
  bool is_routine = call && call->kind_case == TD__LIBRARY_CALL__KIND_ROUTINE;
  prepared->code = is_routine ? td_find_cpu_routine(call->routine->kind) : NULL;
  if (!prepared->code) return td_error(TD_INTERNAL, "the plan has a routine that the CPU lacks");
  return prepared->code->prepare(arena, call->routine, &prepared->prepared);
}

static int64_t routine_ns(const routine *called) {
  return (int64_t)fmin(called->code->whole_ns ? called->code->whole_ns(called->prepared) : INFINITY,
                       TD_LONGEST_TILE_NS);
}

static bool may_be_brief(const cpu_program *program) {
  int64_t ns = 0;
  for (size_t i = 0; i < program->plan.step_count && ns <= BRIEF_NS; i++) {
    const td_plan_step *step = &program->plan.steps[i];
    if (step->kind == TD__STEP__KIND__COPY) {
      ns += 1 + (int64_t)(step->slices[0].bytes / (COPY_TILE_BYTES / COPY_TILE_NS));
    } else if (step->kind == TD__STEP__KIND__KERNEL && program->kernels[step->index].inline_ns) {
      ns += program->kernels[step->index].inline_ns;
    } else if (step->kind == TD__STEP__KIND__ROUTINE) {
      ns += routine_ns(&program->routines[step->index]);
    } else {
      return false;
    }
  }
  return ns <= BRIEF_NS;
}

static bool may_be_short(const cpu_program *program, const Td__Plan *plan) {
  for (size_t i = 0; i < plan->n_kernels; i++) {
    if (program->kernels[i].tiles.tile_ns > TD_CALLER_TURN_NS) return false;
  }
  bool has_unknown_cost = false;
  for (size_t i = 0; i < plan->n_routines; i++) {
    has_unknown_cost |= !program->routines[i].code->whole_ns;
    if (program->routines[i].code->whole_ns && routine_ns(&program->routines[i]) > TD_CALLER_TURN_NS) return false;
  }
  // The clock vouches for a routine without an estimate only if every run has the same steps.
  for (size_t i = 0; has_unknown_cost && i < plan->n_steps; i++) {
    Td__Step__Kind kind = plan->steps[i]->kind;
    if (kind == TD__STEP__KIND__BRANCH || kind == TD__STEP__KIND__SWITCH || kind == TD__STEP__KIND__FEED) return false;
  }
  return true;
}

static td_run_length length(const td_program *program) {
  return atomic_load_explicit(&((const cpu_program *)program)->last_length, memory_order_relaxed);
}

static void note_length(cpu_program *program, int64_t ns) {
  td_run_length found = ns <= BRIEF_NS ? TD_RUN_BRIEF : ns <= SHORT_NS ? TD_RUN_SHORT : TD_RUN_LONG;
  atomic_store_explicit(&program->last_length, TD_MIN(found, program->least_length), memory_order_relaxed);
}

static td_status load(td_host_device *device, const Td__Executable *executable, td_program *program) {
  if (executable->code_case != TD__EXECUTABLE__CODE_PLAN) return td_error(TD_INTERNAL, "the executable has no plan");
  cpu_program *loaded = (cpu_program *)program;
  const Td__Plan *plan = executable->plan;
  TD_TRY(td_plan_decode(program, plan, &loaded->plan));

  TD_TRY(td_host_allocate(loaded->plan.constant_bytes, &loaded->constants));
  for (size_t i = 0; i < plan->n_constants; i++) {
    ProtobufCBinaryData constant = plan->constants[i];
    if (constant.len) memcpy((char *)loaded->constants + loaded->plan.constant_offsets[i], constant.data, constant.len);
  }
  program->bytes = loaded->plan.constant_bytes;
  for (size_t i = 0; i < plan->n_objects; i++) program->bytes += plan->objects[i].len + OBJECT_OVERHEAD_BYTES;

  td_tile_function **functions = TD_NEW(&program->arena, td_tile_function *, plan->n_kernels);
  loaded->kernels = TD_NEW(&program->arena, kernel, plan->n_kernels);
  TD_TRY(td_loader_load(device->own, plan, functions, &loaded->code));
  for (size_t i = 0; i < plan->n_kernels; i++) {
    TD_TRY(prepare_kernel(&program->arena, plan->kernels[i], functions[i], &loaded->kernels[i]));
  }
  loaded->routines = TD_NEW(&program->arena, routine, plan->n_routines);
  for (size_t i = 0; i < plan->n_routines; i++)
    TD_TRY(prepare_routine(&program->arena, plan->routines[i]->call, &loaded->routines[i]));
  loaded->least_length = may_be_brief(loaded) ? TD_RUN_BRIEF : may_be_short(loaded, plan) ? TD_RUN_SHORT : TD_RUN_LONG;
  return NULL;
}

static void unload(td_host_device *device, td_program *program) {
  cpu_program *loaded = (cpu_program *)program;
  if (loaded->code) td_loader_unload(device->own, loaded->code);
  td_host_release(loaded->constants);
}

// The slices are the destination, the source, and the destination's end.
static void copy_tiles(void *const *slices, int64_t first_tile, int64_t end_tile, void *scratch) {
  (void)scratch;
  char *to = slices[0];
  int64_t first = first_tile * COPY_TILE_BYTES, end = TD_MIN(end_tile * COPY_TILE_BYTES, (char *)slices[2] - to);
  memcpy(to + first, (const char *)slices[1] + first, (size_t)(end - first));
}

static bool copy(cpu_run *run, char *to, char *from, size_t bytes) {
  if (to == from) return true;
  if (bytes <= 2 * COPY_TILE_BYTES) {
    memcpy(to, from, bytes);
    return true;
  }
  td_tiles tiles = {copy_tiles, (int64_t)((bytes - 1) / COPY_TILE_BYTES + 1), COPY_TILE_NS};
  return td_thread_run_tiles(run->thread, &tiles, (void *[]){to, from, to + bytes}, run->progress, run->cancelled);
}

// A write that changes nothing, as the array may be an operand too.
static void touch_pages(void *const *slices, int64_t first_tile, int64_t end_tile, void *scratch) {
  (void)scratch;
  for (int64_t page = first_tile; page < end_tile; page++)
    atomic_fetch_or_explicit((atomic_char *)slices[0] + page * HUGE_PAGE_BYTES, 0, memory_order_relaxed);
}

static bool run_tiles(cpu_run *run, const kernel *called, const td_plan_step *step, void *const *slices) {
  for (; run->touched_slices < called->spread_count; run->touched_slices++) {
    size_t number = called->spread_slices[run->touched_slices];
    td_tiles pages = {touch_pages, (int64_t)(step->slices[number].bytes / HUGE_PAGE_BYTES), HUGE_PAGE_NS};
    if (!td_thread_run_tiles(run->thread, &pages, &slices[number], run->progress, run->cancelled)) return false;
  }
  if (!td_thread_run_tiles(run->thread, &called->tiles, slices, run->progress, run->cancelled)) return false;
  run->touched_slices = 0;
  return true;
}

static void end_routine(cpu_run *run) {
  if (run->call.own) run->called->code->release(run->call.own);
  run->call = (td_routine_run){0};
  run->called = NULL;
}

static bool run_routine(cpu_run *run, const routine *called, void *const *slices) {
  run->called = called;
  run->call = (td_routine_run){slices, run->call.pass, run->call.own, NULL, run->thread, run->progress, run->cancelled};
  run->last_step_ns = TD_LEAST_SHARED_NS;
  if (!called->code->advance(called->prepared, &run->call)) return false;
  end_routine(run);
  return true;
}

static void book_time(const td_plan_step *step, uint64_t (*totals)[2], uint64_t (*events)[2]) {
  if (!step->count) {
    memset(totals, 0, step->slices[0].bytes);
    memset(events, 0, step->slices[1].bytes);
  }
  uint64_t now = (uint64_t)td_now_ns(), *event_count = &totals[0][0];
  uint64_t spent = now - totals[0][1];
  totals[0][1] = now;
  if (!step->count) return;
  totals[step->count][0]++;
  totals[step->count][1] += spent;
  if (*event_count >= step->slices[1].bytes / sizeof *events) return;
  events[*event_count][0] = step->count;
  events[(*event_count)++][1] = spent;
}

static inline bool work(void *context, const td_plan_step *step, void *const *slices) {
  cpu_run *run = context;
  if (step->kind == TD__STEP__KIND__COPY) return copy(run, slices[0], slices[1], step->slices[0].bytes);
  if (step->kind == TD__STEP__KIND__RANDOM_SEED) {
    arc4random_buf(slices[0], step->slices[0].bytes);
    return true;
  }
  if (step->kind == TD__STEP__KIND__CLOCK) {
    book_time(step, slices[0], slices[1]);
    return true;
  }
  if (step->kind == TD__STEP__KIND__ROUTINE) return run_routine(run, &run->routines[step->index], slices);
  const kernel *called = &run->kernels[step->index];
  run->last_step_ns = called->inline_ns;
  if (!called->inline_ns) return run_tiles(run, called, step, slices);
  called->tiles.function(slices, 0, called->all_tiles, run->thread->scratch);
  return true;
}

static void fetch(void *context, void *value, const void *slice, size_t bytes) {
  (void)context;
  memcpy(value, slice, bytes);
}

static bool should_stop(void *context) {
  cpu_run *run = context;
  return atomic_load_explicit(run->cancelled, memory_order_relaxed) ||
         td_thread_turn_is_over(run->thread, run->last_step_ns);
}

static td_status start(td_engine_run *run, const td_thread *thread) {
  const cpu_program *program = (const cpu_program *)run->program;
  cpu_run *own = run->own = malloc(sizeof *own);
  if (!own) return td_out_of_memory();
  *own = (cpu_run){.kernels = program->kernels, .routines = program->routines, .cancelled = run->cancelled};
  TD_TRY(td_host_allocate(program->base.signature->temp_bytes, &own->temp));
  TD_TRY(td_tile_progress_create(thread, &own->progress));
  TD_TRY(td_plan_start(&program->plan, own->temp, program->constants, run->arguments, run->results, &own->cursor));
  td_plan_use_prepared(own->cursor, run->prepared);
  return NULL;
}

static td_status advance(td_host_device *device, td_engine_run *run, td_thread *thread) {
  (void)device;
  static const td_plan_backend backend = {work, fetch, should_stop};
  static const td_engine_state states[] = {
      [TD_PLAN_DONE] = TD_ENGINE_DONE, [TD_PLAN_STOPPED] = TD_ENGINE_YIELDED, [TD_PLAN_AT_FEED] = TD_ENGINE_AT_FEED};
  if (!run->own) TD_TRY(start(run, thread));
  cpu_run *own = run->own;
  own->thread = thread;
  int64_t start_time = td_now_ns();
  run->state = states[td_plan_advance(own->cursor, &backend, own, &run->feed)];
  own->stretch_ns += td_now_ns() - start_time;
  if (run->state != TD_ENGINE_YIELDED) {
    note_length((cpu_program *)run->program, own->stretch_ns);
    own->stretch_ns = 0;
  }
  run->feed_leaves = own->cursor->slices;
  return own->call.failure;
}

static void finish(td_host_device *device, td_engine_run *run) {
  (void)device;
  cpu_run *own = run->own;
  if (!own) return;
  end_routine(own);
  td_host_release(own->temp);
  free(own->progress);
  free(own->cursor);
  free(own);
}

static void destroy(td_host_device *device) {
  if (device->own) td_loader_destroy(device->own);
}

td_status td_cpu_device_create(const td_device_options *options, td_device **device) {
  static const td_engine engine = {"cpu", sizeof(cpu_program), load, unload, advance, finish, destroy, length};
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

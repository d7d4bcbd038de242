#include "devices/cuda/worker/graph.h"

#include <utlist.h>

enum {
  LEAST_LAUNCHES = 3,
  // For one stretch. Several clients may run it, and results that become arguments take turns at a few addresses.
  MOST_GRAPHS = 8,
  // Making a graph costs several times what launching its kernels does, so addresses first have to come back.
  USES_BEFORE_CAPTURE = 2,
  // After this many the addresses are taken to move, as the pool is free to let them.
  MISSES_BEFORE_UPDATES = 2 * USES_BEFORE_CAPTURE,
  // After a failure a stretch is launched step by step this many times, and twice as many after each further one.
  FIRST_PAUSE = 16,
  LONGEST_PAUSE = 1 << 16,
  // In all graphs together. Each takes a few KiB of the card.
  MOST_NODES = 1 << 15,
};

// Two runs never use one graph at once, since it writes to memory that only one of them can have.
typedef struct graph {
  cudaGraphExec_t instance;
  uint64_t uses, last_use;
  void **addresses;  // Of the stretch's bases, and then of the workspace.
} graph;

// A graph that is updated to whatever addresses one stream's run has. Launches of a graph wait for each other, so
// streams do not share one.
typedef struct moving_graph {
  graph graph;
  cudaStream_t stream;
  struct moving_graph *next;
  void *addresses[];
} moving_graph;

// KERNEL and COPY steps in a row that are entered only at the first, and are no longer than a batch.
typedef struct td_gpu_stretch {
  size_t first, end, launches;
  int64_t ns;
  TD_VECTOR(size_t) bases;
  TD_VECTOR(const td_gpu_library_step *) library_steps;
  uint64_t clock, misses, pause, paused_until;
  graph *graphs;  // NULL until it runs.
  moving_graph *moving_graphs;
} stretch;

static _Atomic size_t node_count;

// ---- Finding ----

// 0 for a step that cannot be in a stretch.
static int64_t step_ns(const td_gpu_program *program, const td_plan_step *step, size_t *launches) {
  *launches = 1;
  if (step->kind == TD__STEP__KIND__COPY) return td_gpu_copy_ns(step->slices[0].bytes);
  if (step->kind != TD__STEP__KIND__KERNEL) return 0;
  const td_gpu_kernel *kernel = &program->kernels[step->index];
  *launches = kernel->source->pass_count;
  return kernel->pass_ns * kernel->source->pass_count;
}

static stretch measure(const td_gpu_program *program, const bool *is_target, size_t first) {
  stretch found = {.first = first, .end = first};
  for (; found.end < program->plan.step_count && (found.end == first || !is_target[found.end]); found.end++) {
    size_t launches = 0;
    int64_t ns = step_ns(program, &program->plan.steps[found.end], &launches);
    if (!ns || found.ns + ns > TD_GPU_BATCH_NS) break;
    found.ns += ns;
    found.launches += launches;
  }
  return found;
}

void td_gpu_find_stretches(td_gpu_program *program) {
  td_arena *arena = &program->base.arena;
  const td_plan *plan = &program->plan;
  bool *is_target = TD_NEW(arena, bool, plan->step_count + 1);
  for (const td_plan_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
    for (size_t i = 0; i < step->target_count; i++) is_target[step->targets[i]] = true;
  }
  const stretch **last_user = TD_NEW(arena, const stretch *, plan->base_count);
  program->stretches = TD_NEW(arena, stretch *, plan->step_count);
  for (size_t first = 0; first < plan->step_count;) {
    stretch found = measure(program, is_target, first);
    first = TD_MAX(found.end, first + 1);
    if (found.launches < LEAST_LAUNCHES) continue;
    stretch *kept = program->stretches[found.first] = TD_COPY(arena, stretch, &found, 1);
    for (const td_plan_step *step = &plan->steps[found.first]; step < &plan->steps[found.end]; step++) {
      for (const td_plan_slice *slice = step->slices; slice < step->slices + step->slice_count; slice++) {
        if (last_user[slice->base] != kept) TD_PUSH(arena, &kept->bases, slice->base);
        last_user[slice->base] = kept;
      }
      if (step->kind != TD__STEP__KIND__KERNEL) continue;
      const td_gpu_library_step *library_step = &program->kernels[step->index].library_step;
      if (library_step->source) TD_PUSH(arena, &kept->library_steps, library_step);
    }
  }
}

// ---- Making ----

static td_status launch_steps(td_gpu_launcher *launcher, const stretch *steps) {
  for (size_t i = steps->first; i < steps->end; i++) {
    const td_plan_step *step = &launcher->program->plan.steps[i];
    td_plan_locate(launcher->cursor, step);
    uint32_t pass = 0;
    do {
      TD_TRY(td_gpu_launch(launcher, step, &pass, &(int64_t){0}));
    } while (pass);
  }
  return NULL;
}

static td_status capture(td_gpu_launcher launcher, const stretch *steps, cudaGraph_t *captured) {
  launcher.is_capturing = true;
  // In this mode other threads may go on with their own streams.
  TD_TRY(td_gpu_check(cudaStreamBeginCapture(launcher.stream, cudaStreamCaptureModeThreadLocal), "cannot capture it"));
  td_status status = launch_steps(&launcher, steps);
  td_status ending = td_gpu_check(cudaStreamEndCapture(launcher.stream, captured), "cannot capture it");
  if (ending) *captured = NULL;
  td_plan_locate(launcher.cursor, &launcher.program->plan.steps[steps->first]);
  if (status) td_status_free(ending);
  return status ? status : ending;
}

// An update leaves the launches that are queued already as they were.
static td_status install(const stretch *steps, cudaGraph_t captured, graph *target) {
  if (target->instance) {
    cudaGraphExecUpdateResultInfo info = {0};
    td_status status = td_gpu_check(cudaGraphExecUpdate(target->instance, captured, &info), "cannot update it");
    return td_status_append(status, ", with the result %d", info.result);
  }
  cudaGraphExec_t instance = NULL;
  TD_TRY(td_gpu_check(cudaGraphInstantiate(&instance, captured, 0), "cannot instantiate it"));
  target->instance = instance;
  node_count += steps->launches;
  return NULL;
}

// A graph that is still running is freed when it ends.
static void forget(const stretch *steps, graph *old) {
  if (old->instance) {
    td_gpu_require(cudaGraphExecDestroy(old->instance), "a fault");
    node_count -= steps->launches;
  }
  *old = (graph){.addresses = old->addresses};
}

// ---- Choosing ----

static size_t address_count(const stretch *steps) {
  return steps->bases.count + 1;
}

static void *address_of(const td_gpu_launcher *launcher, const stretch *steps, size_t index) {
  return index < steps->bases.count ? launcher->cursor->bases[steps->bases.items[index]] : launcher->workspace;
}

static bool has_addresses(const td_gpu_launcher *launcher, const stretch *steps, const graph *candidate) {
  for (size_t i = 0; i < address_count(steps); i++) {
    if (candidate->addresses[i] != address_of(launcher, steps, i)) return false;
  }
  return true;
}

static void note_addresses(const td_gpu_launcher *launcher, const stretch *steps, graph *target) {
  for (size_t i = 0; i < address_count(steps); i++) target->addresses[i] = address_of(launcher, steps, i);
}

// The one for this run's addresses, which may take the place of the least recently used.
static graph *find_graph(const td_gpu_launcher *launcher, stretch *steps) {
  if (!steps->graphs) {
    steps->graphs = td_gpu_new(MOST_GRAPHS * (sizeof(graph) + address_count(steps) * sizeof(void *)));
    void **addresses = (void **)(steps->graphs + MOST_GRAPHS);
    for (size_t i = 0; i < MOST_GRAPHS; i++) steps->graphs[i].addresses = addresses + i * address_count(steps);
  }
  graph *oldest = steps->graphs;
  for (graph *candidate = steps->graphs; candidate < steps->graphs + MOST_GRAPHS; candidate++) {
    if (has_addresses(launcher, steps, candidate)) return candidate;
    if (candidate->last_use < oldest->last_use) oldest = candidate;
  }
  forget(steps, oldest);
  note_addresses(launcher, steps, oldest);
  return oldest;
}

static moving_graph *add_moving_graph(stretch *steps, cudaStream_t stream) {
  moving_graph *added = td_gpu_new(sizeof *added + address_count(steps) * sizeof(void *));
  added->graph.addresses = added->addresses;
  added->stream = stream;
  LL_PREPEND(steps->moving_graphs, added);
  return added;
}

// NULL if none is worth making yet. Unless `*is_ready` is set, the steps must first be captured into it.
static graph *choose_graph(const td_gpu_launcher *launcher, stretch *steps, bool *is_ready) {
  moving_graph *own = NULL;
  LL_SEARCH_SCALAR(steps->moving_graphs, own, stream, launcher->stream);
  *is_ready = own && own->graph.instance && has_addresses(launcher, steps, &own->graph);
  if (*is_ready) return &own->graph;
  graph *fixed = find_graph(launcher, steps);
  fixed->last_use = steps->clock;
  *is_ready = fixed->instance != NULL;
  if (*is_ready || fixed->uses++ >= USES_BEFORE_CAPTURE) return fixed;
  if (steps->misses++ < MISSES_BEFORE_UPDATES) return NULL;
  return &(own ? own : add_moving_graph(steps, launcher->stream))->graph;
}

// ---- Launching ----

// Takes `cause`. Launching the steps one by one then shows whether that was more than the graph's fault.
static void pause_after_failure(stretch *steps, graph *failed, td_status cause) {
  forget(steps, failed);
  steps->pause = steps->pause ? TD_MIN(2 * steps->pause, LONGEST_PAUSE) : FIRST_PAUSE;
  steps->paused_until = steps->clock + steps->pause;
  td_gpu_notice(td_status_prefix(cause, "a graph of %zu launches failed, so they go one by one the next %zu times",
                                 steps->launches, (size_t)steps->pause));
}

static td_graph_outcome launch_stretch(const td_gpu_launcher *launcher, stretch *steps) {
  bool is_ready = false;
  graph *chosen = ++steps->clock > steps->paused_until ? choose_graph(launcher, steps, &is_ready) : NULL;
  if (!chosen) return TD_GRAPH_MISSED;
  td_status status = NULL;
  if (!is_ready) {
    bool has_room = chosen->instance || node_count + steps->launches <= MOST_NODES;
    if (!has_room || pthread_rwlock_trywrlock(&td_gpu_capture_lock)) return TD_GRAPH_MISSED;
    cudaGraph_t captured = NULL;
    status = capture(*launcher, steps, &captured);
    if (!status) status = install(steps, captured, chosen);
    if (captured) td_gpu_require(cudaGraphDestroy(captured), "a fault");
    pthread_rwlock_unlock(&td_gpu_capture_lock);
    note_addresses(launcher, steps, chosen);
  }
  if (!status) status = td_gpu_check(cudaGraphLaunch(chosen->instance, launcher->stream), "cannot launch it");
  if (!status) return is_ready ? TD_GRAPH_HIT : TD_GRAPH_CAPTURED;
  pause_after_failure(steps, chosen, status);
  return TD_GRAPH_FAILED;
}

bool td_gpu_launch_graph(const td_gpu_launcher *launcher, int64_t *ns) {
  td_gpu_program *program = launcher->program;
  stretch *steps = program->stretches[launcher->cursor->step];
  if (!steps) return false;
  pthread_mutex_lock(&program->mutex);
  td_graph_outcome outcome = launch_stretch(launcher, steps);
  pthread_mutex_unlock(&program->mutex);
  td_gpu_counted->graph_launches[outcome]++;
  if (outcome == TD_GRAPH_MISSED || outcome == TD_GRAPH_FAILED) return false;
  for (size_t i = 0; i < steps->library_steps.count; i++) td_gpu_count_call(steps->library_steps.items[i]);
  *ns += steps->ns;
  launcher->cursor->step = steps->end - 1;
  return true;
}

void td_gpu_drop_graphs(td_gpu_program *program) {
  for (size_t i = 0; i < program->plan.step_count; i++) {
    stretch *steps = program->stretches[i];
    if (!steps || !steps->graphs) continue;
    for (size_t j = 0; j < MOST_GRAPHS; j++) forget(steps, &steps->graphs[j]);
    free(steps->graphs);
    steps->graphs = NULL;
    while (steps->moving_graphs) {
      moving_graph *first = steps->moving_graphs;
      steps->moving_graphs = first->next;
      forget(steps, &first->graph);
      free(first);
    }
  }
}

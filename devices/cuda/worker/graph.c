#include "devices/cuda/worker/graph.h"

#include <utlist.h>

enum {
  // For one stretch. Several clients may run it, and results that become arguments take turns at a few addresses.
  MOST_GRAPHS = 8,
  // Making a graph costs several times what launching its kernels does, so addresses first have to come back.
  USES_BEFORE_CAPTURE = 2,
  // After this many the addresses are taken to move, as the pool is free to let them.
  MISSES_BEFORE_UPDATES = 2 * USES_BEFORE_CAPTURE,
  // After a failure a stretch is launched step by step this many times, and twice as many after each further one.
  FIRST_PAUSE = 16,
  LONGEST_PAUSE = 1 << 16,
  // In all graphs together. Each takes a few KiB of the card, and a graph itself counts as some.
  MOST_NODES = 1 << 15,
  NODES_OF_A_GRAPH = 8,
};

// Two runs never use one graph at once, since it writes to memory that only one of them can have.
typedef struct graph {
  cudaGraphExec_t instance;
  uint64_t uses, last_use;
  void **addresses;  // Of the stretch's bases, and then of the workspace.
  td_gpu_stretch *owner;
  struct graph *prev, *next;  // Among all that have an instance.
} graph;

// A graph that is updated to whatever addresses one stream's run has. Launches of a graph wait for each other, so
// streams do not share one.
typedef struct moving_graph {
  graph graph;
  cudaStream_t stream;
  struct moving_graph *next;
  void *addresses[];
} moving_graph;

// The program's mutex guards it and its graphs.
typedef struct td_gpu_stretch {
  td_gpu_program *program;
  const td_stretch *source;
  TD_VECTOR(size_t) bases;
  TD_VECTOR(const td_gpu_library_step *) library_steps;
  uint64_t last_use, misses, pause, pause_left;
  graph *graphs;  // NULL until it runs.
  moving_graph *moving_graphs;
} stretch;

// The graphs of all programs. No program's mutex may be waited for while this one is held.
static struct {
  pthread_mutex_t mutex;
  graph *least_recent;
  size_t nodes;
  _Atomic uint64_t clock;
} all = {PTHREAD_MUTEX_INITIALIZER};

// ---- Listing ----

// `last_user` is by base.
static void describe_stretch(stretch *steps, const stretch **last_user) {
  td_gpu_program *program = steps->program;
  const td_stretch *source = steps->source;
  for (const td_launch *launch = source->launches; launch < source->launches + source->count; launch++) {
    const td_plan_step *step = &program->plan.steps[launch->step];
    for (const td_plan_slice *slice = step->slices; slice < step->slices + step->slice_count; slice++) {
      if (last_user[slice->base] != steps) TD_PUSH(&program->base.arena, &steps->bases, slice->base);
      last_user[slice->base] = steps;
    }
    const td_gpu_library_step *library_step = launch->pass ? NULL : td_gpu_library_step_of(program, step);
    if (library_step && library_step->source) TD_PUSH(&program->base.arena, &steps->library_steps, library_step);
  }
}

static size_t stretch_count(const td_gpu_program *program, size_t step) {
  return program->segments[step] ? program->segments[step]->stretches.count : 0;
}

void td_gpu_list_stretches(td_gpu_program *program) {
  td_arena *arena = &program->base.arena;
  const stretch **last_user = TD_NEW(arena, const stretch *, program->plan.base_count);
  program->stretches = TD_NEW(arena, stretch *, program->plan.step_count);
  for (size_t step = 0; step < program->plan.step_count; step++) {
    stretch *list = program->stretches[step] = TD_NEW(arena, stretch, stretch_count(program, step));
    for (size_t i = 0; i < stretch_count(program, step); i++) {
      list[i] = (stretch){program, &program->segments[step]->stretches.items[i]};
      describe_stretch(&list[i], last_user);
    }
  }
}

// ---- Room ----

static size_t node_count(const stretch *steps) {
  return NODES_OF_A_GRAPH + steps->source->count;
}

// A graph that is still running is freed when it ends.
static void destroy_instance(graph *old) {
  if (!old->instance) return;
  td_gpu_require(cudaGraphExecDestroy(old->instance), "a fault");
  old->instance = NULL;
  pthread_mutex_lock(&all.mutex);
  DL_DELETE(all.least_recent, old);
  all.nodes -= node_count(old->owner);
  pthread_mutex_unlock(&all.mutex);
}

static void forget(graph *old) {
  destroy_instance(old);
  old->uses = old->last_use = 0;
}

static void note_use(graph *used, uint64_t now) {
  pthread_mutex_lock(&all.mutex);
  used->last_use = now;
  if (used->instance) {
    DL_DELETE(all.least_recent, used);
    DL_APPEND(all.least_recent, used);
  }
  pthread_mutex_unlock(&all.mutex);
}

// Only a graph that has not run since this stretch last did gives way. Otherwise too many that take turns would each
// be made anew every time.
static bool make_room(const stretch *steps) {
  for (;;) {
    pthread_mutex_lock(&all.mutex);
    graph *victim = all.nodes + node_count(steps) > MOST_NODES ? all.least_recent : NULL;
    td_gpu_program *other = victim && victim->owner->program != steps->program ? victim->owner->program : NULL;
    bool gives_way = victim && victim->last_use < steps->last_use && !(other && pthread_mutex_trylock(&other->mutex));
    pthread_mutex_unlock(&all.mutex);
    if (!gives_way) return !victim;
    forget(victim);
    if (other) pthread_mutex_unlock(&other->mutex);
  }
}

// ---- Making ----

static td_status capture(td_gpu_launcher launcher, const td_stretch *steps, cudaGraph_t *captured) {
  launcher.is_capturing = true;
  // In this mode other threads may go on with their own streams.
  TD_TRY(td_gpu_check(cudaStreamBeginCapture(launcher.stream, cudaStreamCaptureModeThreadLocal), "cannot capture it"));
  td_status status = NULL;
  for (size_t i = 0; i < steps->count && !status; i++) status = td_gpu_launch(&launcher, steps->launches[i]);
  td_status ending = td_gpu_check(cudaStreamEndCapture(launcher.stream, captured), "cannot capture it");
  if (ending) *captured = NULL;
  if (status) td_status_free(ending);
  return status ? status : ending;
}

static td_status instantiate(cudaGraph_t captured, graph *target) {
  cudaGraphExec_t instance = NULL;
  TD_TRY(td_gpu_check(cudaGraphInstantiate(&instance, captured, 0), "cannot instantiate it"));
  target->instance = instance;
  pthread_mutex_lock(&all.mutex);
  DL_APPEND(all.least_recent, target);
  all.nodes += node_count(target->owner);
  pthread_mutex_unlock(&all.mutex);
  return NULL;
}

// An update leaves the launches that are queued already as they were.
static td_status install(cudaGraph_t captured, graph *target) {
  if (!target->instance) return instantiate(captured, target);
  cudaError_t error = cudaGraphExecUpdate(target->instance, captured, &(cudaGraphExecUpdateResultInfo){0});
  if (error != cudaErrorGraphExecUpdateFailure) return td_gpu_check(error, "cannot update it");
  // It has other nodes now: a copy is left out when a donation makes both sides the same.
  cudaGetLastError();
  destroy_instance(target);
  return instantiate(captured, target);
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
    for (size_t i = 0; i < MOST_GRAPHS; i++)
      steps->graphs[i] = (graph){.addresses = addresses + i * address_count(steps), .owner = steps};
  }
  graph *oldest = steps->graphs;
  for (graph *candidate = steps->graphs; candidate < steps->graphs + MOST_GRAPHS; candidate++) {
    if (has_addresses(launcher, steps, candidate)) return candidate;
    if (candidate->last_use < oldest->last_use) oldest = candidate;
  }
  forget(oldest);
  note_addresses(launcher, steps, oldest);
  return oldest;
}

static moving_graph *add_moving_graph(stretch *steps, cudaStream_t stream) {
  moving_graph *added = td_gpu_new(sizeof *added + address_count(steps) * sizeof(void *));
  added->graph = (graph){.addresses = added->addresses, .owner = steps};
  added->stream = stream;
  LL_PREPEND(steps->moving_graphs, added);
  return added;
}

// NULL if none is worth making yet. Unless `*is_ready` is set, the steps must first be captured into it.
static graph *choose_graph(const td_gpu_launcher *launcher, stretch *steps, uint64_t now, bool *is_ready) {
  moving_graph *own = NULL;
  LL_SEARCH_SCALAR(steps->moving_graphs, own, stream, launcher->stream);
  *is_ready = own && own->graph.instance && has_addresses(launcher, steps, &own->graph);
  if (*is_ready) return &own->graph;
  graph *fixed = find_graph(launcher, steps);
  note_use(fixed, now);
  *is_ready = fixed->instance != NULL;
  if (*is_ready || fixed->uses++ >= USES_BEFORE_CAPTURE) return fixed;
  if (steps->misses++ < MISSES_BEFORE_UPDATES) return NULL;
  return &(own ? own : add_moving_graph(steps, launcher->stream))->graph;
}

// ---- Launching ----

// Takes `cause`. Launching the steps one by one then shows whether that was more than the graph's fault.
static void pause_after_failure(stretch *steps, graph *failed, td_status cause) {
  forget(failed);
  steps->pause_left = steps->pause = steps->pause ? TD_MIN(2 * steps->pause, LONGEST_PAUSE) : FIRST_PAUSE;
  td_gpu_notice(td_status_prefix(cause, "a graph of %zu launches failed, so they go one by one the next %zu times",
                                 steps->source->count, (size_t)steps->pause));
}

// Needs the capture lock, for writing.
static td_status make_graph(const td_gpu_launcher *launcher, const stretch *steps, graph *target) {
  cudaGraph_t captured = NULL;
  td_status status = capture(*launcher, steps->source, &captured);
  if (!status) status = install(captured, target);
  if (captured) td_gpu_require(cudaGraphDestroy(captured), "a fault");
  note_addresses(launcher, steps, target);
  return status;
}

static td_graph_outcome launch_stretch(const td_gpu_launcher *launcher, stretch *steps, uint64_t now) {
  bool is_ready = false;
  graph *chosen = steps->pause_left ? NULL : choose_graph(launcher, steps, now, &is_ready);
  if (steps->pause_left) steps->pause_left--;
  if (!chosen) return TD_GRAPH_MISSED;
  td_status status = NULL;
  if (!is_ready) {
    bool has_room = chosen->instance || make_room(steps);
    if (!has_room || pthread_rwlock_trywrlock(&td_gpu_capture_lock)) return TD_GRAPH_MISSED;
    status = make_graph(launcher, steps, chosen);
    pthread_rwlock_unlock(&td_gpu_capture_lock);
  }
  note_use(chosen, now);
  if (!status) status = td_gpu_check(cudaGraphLaunch(chosen->instance, launcher->stream), "cannot launch it");
  if (!status) return is_ready ? TD_GRAPH_HIT : TD_GRAPH_CAPTURED;
  pause_after_failure(steps, chosen, status);
  return TD_GRAPH_FAILED;
}

bool td_gpu_launch_graph(const td_gpu_launcher *launcher, size_t number) {
  td_gpu_program *program = launcher->program;
  stretch *steps = &program->stretches[launcher->cursor->step][number];
  pthread_mutex_lock(&program->mutex);
  uint64_t now = ++all.clock;
  td_graph_outcome outcome = launch_stretch(launcher, steps, now);
  steps->last_use = now;
  pthread_mutex_unlock(&program->mutex);
  td_gpu_counted->graph_launches[outcome]++;
  if (outcome == TD_GRAPH_MISSED || outcome == TD_GRAPH_FAILED) return false;
  for (size_t i = 0; i < steps->library_steps.count; i++) td_gpu_count_call(steps->library_steps.items[i]);
  return true;
}

static void drop_graphs(stretch *steps) {
  for (size_t i = 0; steps->graphs && i < MOST_GRAPHS; i++) forget(&steps->graphs[i]);
  free(steps->graphs);
  steps->graphs = NULL;
  steps->misses = 0;
  while (steps->moving_graphs) {
    moving_graph *first = steps->moving_graphs;
    steps->moving_graphs = first->next;
    forget(&first->graph);
    free(first);
  }
}

void td_gpu_drop_graphs(td_gpu_program *program) {
  for (size_t step = 0; step < program->plan.step_count; step++) {
    for (size_t i = 0; i < stretch_count(program, step); i++) drop_graphs(&program->stretches[step][i]);
  }
}

// Running a plan where every stray access shows: each buffer lies against a page that cannot be touched, with marked
// bytes on its other side, and starts as junk.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/limits.h"
#include "core/base/nibbles.h"
#include "devices/cpu/loader.h"
#include "devices/cpu/routine_table.h"
#include "devices/plan.h"
#include "tests/fuzz/differential/fuzzer.h"

// Working memory up to this size is searched for stray writes after every kernel.
enum { MOST_WATCHED_BYTES = 1 << 16 };

typedef struct buffer {
  char *pages, *data;  // The pages lie between two guards.
  size_t page_bytes, bytes;
} buffer;

typedef struct runner {
  trial *t;
  const Td__Plan *source;
  td_tile_function **functions;
  TD_VECTOR(buffer) buffers;
  char junk;
  buffer temp, *scratch;  // Scratch is by kernel.
  char *temp_before;
  const char *fault;
} runner;

static size_t guard_bytes(void) {
  return 16 * (size_t)getpagesize();
}

static buffer new_buffer(runner *r, size_t bytes, size_t alignment) {
  buffer made = {.page_bytes = TD_ROUND_UP(bytes + 1, (size_t)getpagesize()), .bytes = bytes};
  char *mapping = mmap(NULL, made.page_bytes + 2 * guard_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED || mprotect(mapping + guard_bytes(), made.page_bytes, PROT_READ | PROT_WRITE)) abort();
  made.pages = memset(mapping + guard_bytes(), r->junk, made.page_bytes);
  made.data = made.pages + (chance(&r->t->choices, 30) ? 0 : (made.page_bytes - bytes) / alignment * alignment);
  TD_PUSH(r->t->arena, &r->buffers, made);
  return made;
}

static void freeze(buffer frozen) {
  if (mprotect(frozen.pages, frozen.page_bytes, PROT_READ)) abort();
}

static void free_buffers(runner *r) {
  for (const buffer *b = r->buffers.items; b < TD_END(r->buffers); b++) {
    for (const char *byte = b->pages; byte < b->pages + b->page_bytes; byte++) {
      if (byte == b->data) byte += b->bytes;
      if (byte < b->pages + b->page_bytes && *byte != r->junk) r->fault = "bytes beside a buffer were written";
    }
    munmap(b->pages - guard_bytes(), b->page_bytes + 2 * guard_bytes());
  }
}

// In pieces, and in any order if the kernel allows that.
static void run_pass(runner *r, size_t kernel, int64_t pass, void *const *slices) {
  const Td__Kernel *described = r->source->kernels[kernel];
  buffer scratch = r->scratch[kernel];
  int64_t tile_count = (int64_t)described->tile_count;
  void *lists[TD_RUNS_AT_ONCE];
  for (size_t i = 0; i < TD_RUNS_AT_ONCE; i++) lists[i] = (void *)slices;
  for (int64_t first = pass * tile_count, end = first + tile_count; first < end;) {
    int64_t count = between(&r->t->choices, 1, (end - first + 1) / 2 + (end - first > 1));
    bool from_front = described->ordered || chance(&r->t->choices, 50);
    memset(scratch.data, r->junk, scratch.bytes);
    bool is_shared = *described->shared_symbol && chance(&r->t->choices, 50);
    td_tile_function *function = r->functions[is_shared ? r->source->n_kernels + kernel : kernel];
    function(is_shared ? lists : slices, from_front ? first : end - count, from_front ? first + count : end,
             scratch.data);
    first += from_front ? count : 0;
    end -= from_front ? 0 : count;
  }
}

static void run_kernel(runner *r, const td_plan_step *step, void *const *slices) {
  if (r->temp_before) memcpy(r->temp_before, r->temp.data, r->temp.bytes);
  for (uint64_t pass = 0; pass < TD_MAX(r->source->kernels[step->index]->pass_count, 1); pass++)
    run_pass(r, step->index, (int64_t)pass, slices);
  if (!r->temp_before) return;
  for (size_t i = 0; i < step->slice_count; i++) {
    uintptr_t offset = (uintptr_t)slices[i] - (uintptr_t)r->temp.data;
    if (offset < r->temp.bytes) memcpy(r->temp_before + offset, slices[i], step->slices[i].bytes);
  }
  if (memcmp(r->temp_before, r->temp.data, r->temp.bytes) != 0) r->fault = "a kernel wrote outside its slices";
}

static void run_routine(runner *r, const td_plan_step *step, void *const *slices) {
  static td_threads *threads;
  static const atomic_bool never;
  if (!threads && td_threads_create(1, TD_MAX_KERNEL_SCRATCH_BYTES, NULL, &threads)) abort();
  const Td__LibraryRoutine *call = r->source->routines[step->index]->call->routine;
  const td_cpu_routine *routine = td_find_cpu_routine(call->kind);
  td_routine_run run = {slices, .thread = td_threads_caller(threads), .cancelled = &never};
  const void *prepared = NULL;
  if (routine->prepare(r->t->arena, call, &prepared) || td_tile_progress_create(run.thread, &run.progress)) abort();
  if (!routine->advance(prepared, &run)) r->fault = "a routine stopped";
  if (run.own) routine->release(run.own);
  free(run.progress);
}

static bool work(void *context, const td_plan_step *step, void *const *slices) {
  runner *r = context;
  if (step->kind == TD__STEP__KIND__KERNEL) {
    run_kernel(r, step, slices);
  } else if (step->kind == TD__STEP__KIND__ROUTINE) {
    run_routine(r, step, slices);
  } else if (step->kind == TD__STEP__KIND__RANDOM_SEED) {
    for (size_t i = 0; i < step->slices[0].bytes; i++) ((uint8_t *)slices[0])[i] = (uint8_t)roll(&r->t->choices);
  } else if (slices[0] != slices[1]) {
    uintptr_t to = (uintptr_t)slices[0], from = (uintptr_t)slices[1];
    if (TD_MAX(to, from) - TD_MIN(to, from) < step->slices[0].bytes) r->fault = "a copy overlaps itself";
    memmove(slices[0], slices[1], step->slices[0].bytes);
  }
  return true;
}

static void fetch(void *context, void *value, const void *slice, size_t bytes) {
  (void)context;
  memcpy(value, slice, bytes);
}

static bool has_failed(void *context) {
  return ((const runner *)context)->fault != NULL;
}

// Clients may leave anything in the bits that a narrow type does not use.
static void add_junk(runner *r, td_type type, buffer array) {
  int bits = td_type_of(type)->bits;
  if (bits >= 8 || td_type_is_packed(type) || chance(&r->t->choices, 50)) return;
  for (size_t i = 0; i < array.bytes; i++) {
    if (type != TD_PRED) array.data[i] = (char)(array.data[i] | roll(&r->t->choices) << bits);
    if (type == TD_PRED && array.data[i]) array.data[i] = (char)between(&r->t->choices, 1, 255);
  }
}

static buffer new_array(runner *r, const td_shape *shape) {
  td_type part = td_type_of(shape->type)->component;
  return new_buffer(r, td_shape_device_bytes(shape), td_type_size(part ? part : shape->type));
}

// Fills a buffer for each preparation, as an earlier run would. The run then gets it ready, or to fill, or not at all.
static void **prepare(runner *r, td_plan_cursor *earlier) {
  const td_plan *plan = earlier->plan;
  size_t count = plan->program->preparation_count;
  void **prepared = TD_NEW(r->t->arena, void *, 2 * count);
  buffer *buffers = TD_NEW(r->t->arena, buffer, count);
  for (size_t i = 0; i < count; i++) {
    buffers[i] = new_buffer(r, plan->program->preparations[i].bytes, TD_PREPARED_ALIGNMENT);
    prepared[2 * i + 1] = buffers[i].data;
  }
  td_plan_use_prepared(earlier, prepared);
  for (const td_plan_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
    td_plan_locate(earlier, step);
    if (step->preparation_count) work(r, step, earlier->slices);
  }
  free(earlier);
  memset(r->temp.data, r->junk, r->temp.bytes);
  for (size_t i = 0; i < count; i++) {
    bool is_ready = chance(&r->t->choices, 60);
    if (is_ready) freeze(buffers[i]);
    if (!is_ready) memset(buffers[i].data, r->junk, buffers[i].bytes);
    prepared[2 * i] = is_ready ? buffers[i].data : NULL;
    prepared[2 * i + 1] = !is_ready && chance(&r->t->choices, 50) ? buffers[i].data : NULL;
  }
  return prepared;
}

static void run_decoded(runner *r, const td_plan *plan) {
  trial *t = r->t;
  void **arguments = TD_NEW(t->arena, void *, t->arguments.count),
       **results = TD_NEW(t->arena, void *, t->results.count);
  for (size_t i = 0; i < t->arguments.count; i++) {
    const datum *argument = t->arguments.items[i];
    buffer array = new_array(r, argument->shape);
    put_array(t, argument, arguments[i] = array.data);
    add_junk(r, argument->shape->type, array);
    int64_t heir = td_ints_find((td_ints){t->results.count, plan->program->reusable}, (int64_t)i);
    if (heir >= 0 && chance(&t->choices, 80)) {
      results[heir] = array.data;
    } else {
      freeze(array);
    }
  }
  for (size_t i = 0; i < t->results.count; i++) {
    if (!results[i]) results[i] = new_array(r, t->results.items[i]->shape).data;
  }
  buffer constants = new_buffer(r, plan->constant_bytes, 64);
  for (size_t i = 0; i < r->source->n_constants; i++) {
    ProtobufCBinaryData constant = r->source->constants[i];
    if (constant.len) memcpy(constants.data + plan->constant_offsets[i], constant.data, constant.len);
  }
  freeze(constants);
  r->temp = new_buffer(r, plan->program->signature->temp_bytes, 64);
  if (r->temp.bytes <= MOST_WATCHED_BYTES) r->temp_before = TD_NEW(t->arena, char, r->temp.bytes);
  r->scratch = TD_NEW(t->arena, buffer, r->source->n_kernels);
  for (size_t i = 0; i < r->source->n_kernels; i++)
    r->scratch[i] = new_buffer(r, r->source->kernels[i]->scratch_bytes, 64);

  td_plan_cursor *cursor = NULL;
  if (td_plan_start(plan, r->temp.data, constants.data, arguments, results, &cursor)) abort();
  if (plan->program->preparation_count) {
    void **prepared = prepare(r, cursor);
    if (td_plan_start(plan, r->temp.data, constants.data, arguments, results, &cursor)) abort();
    td_plan_use_prepared(cursor, prepared);
  }
  const td_feed *feed = NULL;
  while (td_plan_advance(cursor, &(td_plan_backend){work, fetch, has_failed}, r, &feed) == TD_PLAN_AT_FEED) {
    r->fault = serve_feed(t, feed->shape, feed->to_device, cursor->slices);
  }
  free(cursor);
  if (!r->fault) r->fault = check_results(t, results);
  free_buffers(r);
}

const char *run_plan(trial *t, const Td__Executable *executable) {
  static td_loader *loader;
  runner r = {t, executable->plan, TD_NEW(t->arena, td_tile_function *, 2 * executable->plan->n_kernels),
              .junk = ONE_OF(&t->choices, char, -1, 0x5a, 0x43)};
  td_program described = {0};
  td_plan plan = {0};
  td_loaded_code *code = NULL;
  td_status status = loader ? NULL : td_loader_create(&loader);
  if (!status) status = td_program_describe(&described, executable);
  if (!status) status = td_plan_decode(&described, r.source, &plan);
  if (!status) status = td_loader_load(loader, r.source, r.functions, &code);
  if (status) {
    r.fault = td_arena_printf(t->arena, "%s", td_status_message(status));
  } else {
    run_decoded(&r, &plan);
    td_loader_unload(loader, code);
  }
  td_status_free(status);
  td_arena_free(&described.arena);
  return r.fault;
}

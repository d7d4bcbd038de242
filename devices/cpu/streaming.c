#include "devices/cpu/streaming.h"

enum {
  // Less stays in the caches anyway.
  LEAST_BYTES = 8 << 20,
  // No kernel reads faster, so one that takes less time reads only a part of its array.
  MOST_BYTES_PER_NS = 100,
  // Reading takes at least a fifth of the time.
  LEAST_BYTES_PER_NS = TD_MEMORY_BYTES_PER_NS / 5,
  // Weights are in no thread's cache, so even a short kernel gains by help. Small batches let the threads end together.
  LEAST_SHARED_NS = 1200,
  BATCH_NS = 600,
  LEAST_AHEAD_BYTES = 4096,
};

static size_t bytes_read(const td_cpu_kernel *kernel, const td_plan_slice *slice) {
  return TD_MIN(slice->bytes, (size_t)kernel->whole_ns * MOST_BYTES_PER_NS);
}

// The body of a loop counts once, in bytes and in time. Weights are taken to be prepared.
static td_streaming measure(td_cpu_program *program) {
  const td_plan *plan = &program->plan;
  td_streaming all = {TD_NEW(&program->base.arena, td_reading, plan->base_count)};
  for (const td_plan_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
    if (step->preparation_count) continue;
    if (step->kind == TD__STEP__KIND__ROUTINE) all.plan_ns += td_prepared_routine_ns(&program->routines[step->index]);
    if (step->kind != TD__STEP__KIND__KERNEL) continue;
    const td_cpu_kernel *kernel = &program->kernels[step->index];
    all.plan_ns += kernel->whole_ns;
    for (const td_plan_slice *slice = step->slices; slice < step->slices + step->slice_count; slice++) {
      if (!td_plan_is_input(plan, slice->base)) continue;
      td_reading *r = &all.readings[slice->base];
      r->extent = TD_MAX(r->extent, slice->offset + slice->bytes);
      r->bytes = TD_MIN(r->bytes + bytes_read(kernel, slice), r->extent);
    }
  }
  all.least_bytes = TD_MAX((size_t)all.plan_ns * LEAST_BYTES_PER_NS, LEAST_BYTES);
  return all;
}

// False unless the step's time goes to its weights. Those that it reads whole go to `weights`.
static bool find_weights(const td_cpu_program *program, const td_plan_step *step, td_weights_ahead *weights) {
  if (step->kind != TD__STEP__KIND__KERNEL || step->preparation_count) return false;
  const td_cpu_kernel *kernel = &program->kernels[step->index];
  if (kernel->tiles.count < 2 || kernel->tiles.is_ordered || kernel->whole_ns < LEAST_SHARED_NS) return false;
  size_t bytes = 0, count = 0;
  for (const td_plan_slice *slice = step->slices; slice < step->slices + step->slice_count; slice++) {
    if (!td_plan_is_input(&program->plan, slice->base) || slice->bytes < LEAST_AHEAD_BYTES) continue;
    bytes += bytes_read(kernel, slice);
    if (bytes_read(kernel, slice) == slice->bytes && count < TD_MOST_ARRAYS_AHEAD) weights->slices[count++] = slice;
  }
  weights->tile_count = count ? kernel->tiles.count : 0;
  return bytes >= (size_t)kernel->whole_ns * LEAST_BYTES_PER_NS;
}

static void tune_kernels(td_cpu_program *program) {
  const td_plan *plan = &program->plan;
  program->ahead = TD_NEW(&program->base.arena, td_weights_ahead, plan->step_count);
  td_weights_ahead next = {0};
  for (size_t i = plan->step_count; i--;) {
    td_weights_ahead own = {0};
    program->ahead[i] = next;
    if (!find_weights(program, &plan->steps[i], &own)) continue;
    next = own;
    td_cpu_kernel *kernel = &program->kernels[plan->steps[i].index];
    kernel->inline_ns = 0;
    kernel->tiles.batch_ns = BATCH_NS;
  }
}

const td_streaming *td_plan_streaming(td_cpu_program *program) {
  td_streaming all = measure(program);
  size_t bytes = 0;
  for (size_t base = 0; base < program->plan.base_count; base++) bytes += all.readings[base].bytes;
  if (bytes < all.least_bytes) return NULL;
  tune_kernels(program);
  return TD_COPY(&program->base.arena, td_streaming, &all, 1);
}

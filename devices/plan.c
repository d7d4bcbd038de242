#include "devices/plan.h"
#include "core/base/limits.h"
#include "core/base/nibbles.h"
#include "core/plan/stretches.h"

#include <stdlib.h>

enum { CONSTANT_ALIGNMENT = 64 };
// A run's bases are these, then the parameter leaves, the result leaves, and the prepared arrays.
enum { TEMP_BASE, CONSTANT_BASE, RANK_BASE, FIRST_LEAF_BASE };

static size_t first_prepared_base(const td_program *program) {
  return FIRST_LEAF_BASE + program->parameter_leaf_count + program->result_leaf_count;
}

static bool decode_slice(const td_plan *plan, const Td__Plan *source, const Td__Slice *slice, td_plan_slice *decoded) {
  const td_program *program = plan->program;
  size_t index = slice->index, room = 0;
  *decoded = (td_plan_slice){TEMP_BASE, slice->offset, slice->bytes};
  switch (slice->space) {
  case TD__SLICE__SPACE__TEMP: room = program->signature->temp_bytes; break;
  case TD__SLICE__SPACE__PARAMETER:
    if (index >= program->parameter_leaf_count) return false;
    decoded->base = FIRST_LEAF_BASE + index;
    room = td_shape_device_bytes(program->parameter_leaves[index]);
    break;
  case TD__SLICE__SPACE__RESULT:
    if (index >= program->result_leaf_count) return false;
    decoded->base = FIRST_LEAF_BASE + program->parameter_leaf_count + index;
    room = td_shape_device_bytes(program->result_leaves[index]);
    break;
  case TD__SLICE__SPACE__CONSTANT:
    if (index >= source->n_constants) return false;
    decoded->base = CONSTANT_BASE;
    decoded->offset += plan->constant_offsets[index];
    room = source->constants[index].len;
    break;
  case TD__SLICE__SPACE__RANK:
    if (index >= source->n_constants || source->constants[index].len / TD_RANK_ENTRY_BYTES < plan->rank_count)
      return false;
    decoded->base = RANK_BASE;
    decoded->offset += plan->constant_offsets[index];
    room = TD_RANK_ENTRY_BYTES;
    break;
  case TD__SLICE__SPACE__PREPARED:
    if (index >= plan->prepared_count) return false;
    decoded->base = first_prepared_base(program) + index;
    room = plan->prepared[index].unkept.bytes;
    break;
  default: return false;
  }
  // A token has no buffer to point into.
  if (slice->bytes == 0) *decoded = (td_plan_slice){TEMP_BASE};
  return slice->bytes == 0 || (slice->offset <= room && slice->bytes <= room - slice->offset);
}

static bool fits_feed(td_program *program, const td_plan_step *step) {
  if (step->index >= program->signature->n_feeds) return false;
  const td_shape *shape = program->feeds[step->index].shape;
  if (td_shape_leaf_count(shape) != step->slice_count) return false;
  const td_shape **leaves = TD_NEW(&program->arena, const td_shape *, step->slice_count);
  td_shape_leaves(shape, leaves);
  for (size_t i = 0; i < step->slice_count; i++) {
    if (step->slices[i].bytes != td_shape_device_bytes(leaves[i])) return false;
  }
  return true;
}

static bool fits_exchange(const td_plan *plan, const td_plan_step *step) {
  if (step->index >= plan->exchange_count || step->preparation_count) return false;
  const td_exchange *exchange = &plan->exchanges[step->index];
  if (step->slice_count != td_exchange_slice_count(exchange)) return false;
  for (size_t i = 0; i < step->slice_count; i++) {
    if (step->slices[i].bytes != td_exchange_slice_bytes(exchange, i)) return false;
  }
  return true;
}

static bool fits_kernel(const Td__Kernel *kernel, const td_plan_step *step) {
  for (size_t i = 0; i < kernel->n_spread_slices; i++) {
    if (kernel->spread_slices[i] >= step->slice_count) return false;
  }
  for (size_t i = 0; i < kernel->n_shared_slices; i++) {
    if (kernel->shared_slices[i] >= step->slice_count) return false;
  }
  return true;
}

static bool fits_routine(const td_plan *plan, const Td__Plan *source, const td_plan_step *step) {
  if (step->index >= source->n_routines) return false;
  const Td__LibraryCall *call = source->routines[step->index]->call;
  if (!call || call->kind_case != TD__LIBRARY_CALL__KIND_ROUTINE) return false;
  size_t array_count = call->routine->n_operands + call->routine->n_results;
  if (!step->target_count) return step->slice_count == array_count + 1;
  return step->slice_count == array_count && step->target_count == 2 && step->targets[1] == step - plan->steps + 1 &&
         step->targets[0] > step->targets[1];
}

static bool fits_kind(td_program *program, const td_plan *plan, const Td__Plan *source, const td_plan_step *step) {
  bool has_one_slice = step->slice_count == 1;
  switch (step->kind) {
  case TD__STEP__KIND__KERNEL:
    return step->index < source->n_kernels && fits_kernel(source->kernels[step->index], step);
  case TD__STEP__KIND__COPY: return step->slice_count == 2 && step->slices[0].bytes == step->slices[1].bytes;
  case TD__STEP__KIND__JUMP: return step->target_count == 1;
  case TD__STEP__KIND__BRANCH: return has_one_slice && step->slices[0].bytes >= 1 && step->target_count == 2;
  case TD__STEP__KIND__SWITCH: return has_one_slice && step->slices[0].bytes >= 4 && step->target_count >= 1;
  case TD__STEP__KIND__REPEAT: return step->target_count == 2;
  case TD__STEP__KIND__ROUTINE: return fits_routine(plan, source, step);
  case TD__STEP__KIND__FEED: return fits_feed(program, step);
  case TD__STEP__KIND__EXCHANGE: return fits_exchange(plan, step);
  case TD__STEP__KIND__AWAIT: return step->count < TD_MOST_OPEN_EXCHANGES;
  case TD__STEP__KIND__RANDOM_SEED: return has_one_slice;
  case TD__STEP__KIND__CLOCK:
    return step->slice_count == 2 && step->count < step->slices[0].bytes / sizeof(uint64_t[2]);
  default: return false;
  }
}

static td_status decode_step(td_program *program, const td_plan *plan, const Td__Plan *source, const Td__Step *step,
                             td_plan_step *decoded) {
  td_plan_slice *slices = TD_NEW(&program->arena, td_plan_slice, step->n_slices);
  for (size_t i = 0; i < step->n_slices; i++) {
    if (!decode_slice(plan, source, step->slices[i], &slices[i])) {
      return td_error(TD_INTERNAL, "slice %zu lies outside its buffer", i);
    }
  }
  for (size_t i = 0; i < step->n_targets; i++) {
    if (step->targets[i] > source->n_steps) return td_error(TD_INTERNAL, "it jumps out of the plan");
  }
  for (size_t i = 0; i < step->n_preparations; i++) {
    if (step->preparations[i] >= source->n_preparations) return td_error(TD_INTERNAL, "it serves no preparation");
  }
  *decoded = (td_plan_step){
      .kind = step->kind,
      .index = step->kind == TD__STEP__KIND__FEED       ? step->feed
               : step->kind == TD__STEP__KIND__ROUTINE  ? step->routine
               : step->kind == TD__STEP__KIND__EXCHANGE ? step->exchange
                                                        : step->kernel,
      .slice_count = (uint32_t)step->n_slices,
      .target_count = (uint32_t)step->n_targets,
      .slices = slices,
      .targets = TD_COPY(&program->arena, uint32_t, step->targets, step->n_targets),
      .count = step->count,
      .preparation_count = step->n_preparations,
      .preparations = TD_COPY(&program->arena, uint32_t, step->preparations, step->n_preparations),
  };
  return fits_kind(program, plan, source, decoded) ? NULL
                                                   : td_error(TD_INTERNAL, "it does not fit its kind, %d", step->kind);
}

static td_status decode_prepared(td_program *program, const Td__Plan *source, td_plan *plan) {
  TD_VECTOR(td_prepared_array) arrays = {0};
  for (size_t i = 0; i < source->n_preparations; i++) {
    for (size_t k = 0, offset = 0; k < source->preparations[i]->n_arrays; k++) {
      td_prepared_array array = {i, offset};
      if (!decode_slice(plan, source, source->preparations[i]->arrays[k], &array.unkept))
        return td_error(TD_INTERNAL, "an array of preparation %zu lies outside its buffer", i);
      TD_PUSH(&program->arena, &arrays, array);
      offset += TD_ROUND_UP(array.unkept.bytes, TD_PREPARED_ALIGNMENT);
    }
  }
  plan->prepared_count = arrays.count;
  plan->prepared = arrays.items;
  return NULL;
}

static td_status decode_exchanges(td_program *program, const Td__Plan *source, td_plan *plan) {
  const Td__Signature *signature = program->signature;
  td_exchange *exchanges = TD_NEW(&program->arena, td_exchange, source->n_exchanges);
  plan->rank_count = (size_t)TD_MAX(signature->replica_count, 1) * TD_MAX(signature->partition_count, 1);
  plan->exchange_count = source->n_exchanges;
  plan->exchanges = exchanges;
  for (uint32_t i = 0; i < source->n_exchanges; i++)
    TD_TRY(td_exchange_decode(&program->arena, source->exchanges[i], i, plan->rank_count, &exchanges[i]));
  return NULL;
}

td_status td_plan_decode(td_program *program, const Td__Plan *source, td_plan *plan) {
  size_t *offsets = TD_NEW(&program->arena, size_t, source->n_constants);
  td_plan_step *steps = TD_NEW(&program->arena, td_plan_step, source->n_steps);
  *plan = (td_plan){.program = program, .step_count = source->n_steps, .steps = steps, .constant_offsets = offsets};
  for (size_t i = 0; i < source->n_constants; i++) {
    offsets[i] = plan->constant_bytes;
    plan->constant_bytes += TD_ROUND_UP(source->constants[i].len, CONSTANT_ALIGNMENT);
  }
  TD_TRY(decode_exchanges(program, source, plan));
  TD_TRY(decode_prepared(program, source, plan));
  plan->base_count = first_prepared_base(program) + plan->prepared_count;
  for (size_t i = 0; i < source->n_steps; i++) {
    TD_TRY(
        td_status_prefix(decode_step(program, plan, source, source->steps[i], &steps[i]), "step %zu of the plan", i));
    if (steps[i].kind == TD__STEP__KIND__REPEAT) steps[i].index = (uint32_t)plan->counter_count++;
    plan->most_slices = TD_MAX(plan->most_slices, steps[i].slice_count);
  }
  return NULL;
}

bool td_plan_is_input(const td_plan *plan, size_t base) {
  if (base >= first_prepared_base(plan->program)) return true;
  return base != TEMP_BASE && base < FIRST_LEAF_BASE + plan->program->parameter_leaf_count;
}

td_status td_plan_start(const td_plan *plan, void *temp, void *constants, void *const *arguments, void *const *results,
                        td_plan_cursor **cursor) {
  size_t argument_count = plan->program->parameter_leaf_count, result_count = plan->program->result_leaf_count;
  size_t base_count = plan->base_count;
  *cursor = calloc(
      1, sizeof **cursor + plan->counter_count * sizeof(uint64_t) + (base_count + plan->most_slices) * sizeof(void *));
  if (!*cursor) return td_out_of_memory();
  uint64_t *counters = (uint64_t *)(*cursor + 1);
  char **bases = (char **)(counters + plan->counter_count);
  **cursor = (td_plan_cursor){.plan = plan,
                              .end = plan->step_count,
                              .bases = bases,
                              .counters = counters,
                              .slices = (void **)(bases + base_count)};
  bases[TEMP_BASE] = temp;
  bases[CONSTANT_BASE] = bases[RANK_BASE] = constants;
  for (size_t i = 0; i < argument_count; i++) bases[FIRST_LEAF_BASE + i] = arguments[i];
  for (size_t i = 0; i < result_count; i++) bases[FIRST_LEAF_BASE + argument_count + i] = results[i];
  for (size_t i = 0; i < plan->prepared_count; i++)
    bases[first_prepared_base(plan->program) + i] =
        bases[plan->prepared[i].unkept.base] + plan->prepared[i].unkept.offset;
  return NULL;
}

void td_plan_set_rank(td_plan_cursor *cursor, size_t rank) {
  if (cursor->plan->constant_bytes)
    cursor->bases[RANK_BASE] = cursor->bases[CONSTANT_BASE] + rank * TD_RANK_ENTRY_BYTES;
}

void td_plan_use_prepared(td_plan_cursor *cursor, void *const *prepared) {
  const td_plan *plan = cursor->plan;
  cursor->prepared = prepared;
  for (size_t i = 0; prepared && i < plan->prepared_count; i++) {
    void *const *given = &prepared[2 * plan->prepared[i].preparation];
    char *buffer = given[0] ? given[0] : given[1];
    if (buffer) cursor->bases[first_prepared_base(plan->program) + i] = buffer + plan->prepared[i].offset;
  }
}

#include "compiler/cpu/kernel.h"

#include "compiler/cpu/part_prefetch.h"
#include "compiler/cpu/schedule.h"
#include "compiler/kernel/analysis.h"
#include "compiler/kernel/matvec.h"
#include "core/base/limits.h"

enum { SLICES, FIRST_TILE, END_TILE, SCRATCH };

static ll_value load_pointer(ll_function *f, ll_value list, ll_value slot) {
  LLVMTypeRef pointer = LLVMPointerTypeInContext(f->context, 0);
  return LLVMBuildLoad2(f->builder, pointer, LLVMBuildGEP2(f->builder, pointer, list, &slot, 1, ""), "");
}

ll_value cpu_load_slice(ll_function *f, size_t number) {
  return load_pointer(f, LLVMGetParam(f->function, SLICES), ll_index(f, (int64_t)number));
}

ll_value cpu_count_runs(ll_function *f) {
  ll_value count = ll_index(f, 1);
  for (size_t i = 1; i < TD_RUNS_AT_ONCE; i++) {
    ll_value is_new = LLVMBuildICmp(f->builder, LLVMIntNE, cpu_load_slice(f, i), cpu_load_slice(f, 0), "");
    count = ll_scale_add(f, LLVMBuildZExt(f->builder, is_new, LLVMTypeOf(count), ""), 1, count);
  }
  return count;
}

ll_function cpu_enter_run(ll_function *f, ll_value number) {
  ll_function run = *f;
  ll_value slices = load_pointer(f, LLVMGetParam(f->function, SLICES), number);
  run.buffers = TD_NEW(f->arena, ll_value, f->kernel->buffers.count);
  for (size_t i = 0; i < f->kernel->argument_count; i++)
    run.buffers[i] = load_pointer(f, slices, ll_index(f, (int64_t)i));
  return run;
}

void cpu_begin_function(ll_function *f, const char *symbol) {
  LLVMTypeRef pointer = LLVMPointerTypeInContext(f->context, 0), i64 = ll_type(f, TD_S64, 1);
  LLVMTypeRef signature =
      LLVMFunctionType(LLVMVoidTypeInContext(f->context), (LLVMTypeRef[]){pointer, i64, i64, pointer}, 4, false);
  f->function = LLVMAddFunction(f->module, symbol, signature);
  ll_add_attribute(f, f->function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, "nounwind");
  ll_add_attribute(f, f->function, 1 + SCRATCH, "noalias");
  LLVMPositionBuilderAtEnd(f->builder, LLVMAppendBasicBlockInContext(f->context, f->function, ""));
  f->scratch = LLVMGetParam(f->function, SCRATCH);
}

// Where all of a product's results, or all of its one factor, fit in a vector, nothing is gained by packing.
bool cpu_is_blocked(const kir_stage *stage) {
  enum { MOST_PLAIN_ELEMENTS = 16, MOST_PLAIN_STEPS = 8 };
  kir_contraction c = kir_find_contraction(stage);
  double steps = kir_trip_count(stage, c.summed), rows = kir_trip_count(stage, c.rows | c.broadcast),
         columns = kir_trip_count(stage, c.columns);
  return c.a &&
         (steps > MOST_PLAIN_STEPS || TD_MIN(rows * columns, steps * TD_MIN(rows, columns)) > MOST_PLAIN_ELEMENTS);
}

static cpu_schedule schedule_stage(const td_target *target, const kir_stage *stage, bool is_alone) {
  if (stage->sort && stage->sort->positions) return cpu_schedule_sort(target, stage);
  if (stage->sort) return stage->sort->key ? cpu_schedule_radix_sort(stage) : cpu_schedule_merge_sort(target, stage);
  if (stage->is_ordered && is_alone) return cpu_schedule_ordered(target, stage);
  if (kir_find_matvec(stage).load) return cpu_schedule_matvec(target, stage, is_alone);
  stage = cpu_join_moved_pairs(stage);
  cpu_schedule move = cpu_schedule_copy(target, stage);
  if (!move.stage) move = cpu_schedule_transpose(target, stage);
  if (move.stage) return move;
  if (cpu_is_blocked(stage)) return cpu_schedule_product(target, stage, is_alone);
  return cpu_schedule_nest(target, cpu_share_window(stage), is_alone);
}

static void emit_stage_of_part(ll_scope *s, const cpu_schedule *schedule, ll_value part) {
  if (s->f->kernel->part_count > 1) ll_bind(s, 0, part);
  if (schedule->tile_count == 1) {
    schedule->emit_tile(s, schedule->plan, ll_index(s->f, 0), ll_index(s->f, 0));
    return;
  }
  ll_region tiles = ll_begin_loop(s->f, ll_index(s->f, 0), NULL, 0);
  schedule->emit_tile(s, schedule->plan, tiles.counter, ll_index(s->f, 0));
  ll_end_loop(s->f, &tiles, 1, ll_index(s->f, schedule->tile_count));
}

// Tiles that keep their scratch go in waves of a few for each thread, so that there is little of it to keep.
static td_status describe_passes(const td_target *target, const cpu_schedule *schedule, Td__Kernel *description) {
  enum { WAVE_TILES_PER_THREAD = 2 };
  int64_t wave = schedule->tile_count, all = 0;
  if (schedule->keeps_scratch) {
    wave = TD_MIN(wave, WAVE_TILES_PER_THREAD * target->cores);
    description->state_bytes = (uint64_t)(wave * TD_ROUND_UP(schedule->scratch_bytes, 64));
    description->scratch_bytes = 0;
  }
  if (__builtin_mul_overflow(TD_ROUND_UP(schedule->tile_count, wave), schedule->pass_count, &all) ||
      all > INT64_MAX / 2)
    return td_error(TD_RESOURCE_EXHAUSTED, "a kernel has more work than can be counted");
  description->tile_count = (uint64_t)wave;
  description->pass_count = (uint64_t)(all / wave);
  description->tile_cost /= (double)schedule->pass_count;
  return NULL;
}

static void list_spread_slices(const ll_function *f, const kir_stage *stage, Td__Kernel *description) {
  enum { LEAST_BYTES = 16 << 20 };
  kir_accesses accesses = kir_list_accesses(stage);
  description->spread_slices = TD_NEW(f->arena, uint32_t, accesses.count);
  // An ordered stage updates an array that is there already.
  for (const kir_access *a = accesses.items; !stage->is_ordered && a < TD_END(accesses); a++) {
    if (!a->load && a->buffer->bytes >= LEAST_BYTES)
      description->spread_slices[description->n_spread_slices++] = (uint32_t)kir_buffer_slot(f->kernel, a->buffer);
  }
}

static void emit_tile_of_pass(ll_scope *s, const cpu_schedule *schedule, const Td__Kernel *description,
                              ll_value number) {
  ll_function *f = s->f;
  int64_t wave = (int64_t)description->tile_count;
  ll_value slot = NULL, pass = NULL;
  number = ll_take_range(f, number, wave, 1, &slot, NULL);
  ll_value tile = ll_scale_add(f, ll_take_range(f, number, schedule->pass_count, 1, &pass, NULL), wave, slot);
  if (schedule->keeps_scratch) {
    ll_value offset = ll_scale_add(f, slot, (int64_t)description->state_bytes / wave, ll_index(f, 0));
    f->scratch = ll_address(f, TD_U8, cpu_load_slice(f, f->kernel->argument_count), offset);
  }
  ll_region exists = ll_begin_if(f, ll_less(f, tile, ll_index(f, schedule->tile_count)), NULL, 0);
  schedule->emit_tile(s, schedule->plan, tile, pass);
  ll_end_if(f, &exists);
}

static int64_t local_bytes(const kir_kernel *kernel, size_t buffer) {
  return TD_ROUND_UP(kernel->buffers.items[buffer]->bytes, 64);
}

static void emit_part(ll_scope *outer, const void *plan, ll_value part, ll_value pass) {
  (void)pass;
  const cpu_schedule *stages = plan;
  ll_function *f = outer->f;
  for (size_t i = f->kernel->argument_count; i < f->kernel->buffers.count; i++) {
    f->buffers[i] = f->scratch;
    f->scratch = ll_address(f, TD_U8, f->scratch, ll_index(f, local_bytes(f->kernel, i)));
  }
  for (size_t i = 0; i < f->kernel->stages.count; i++) {
    ll_scope s = ll_stage_scope(f, stages[i].stage);
    emit_stage_of_part(&s, &stages[i], part);
  }
}

// A kernel of several stages has a tile for each part.
static cpu_schedule schedule_parts(const ll_function *f) {
  const kir_kernel *kernel = f->kernel;
  cpu_schedule *stages = TD_NEW(f->arena, cpu_schedule, kernel->stages.count);
  int64_t bytes = 0;
  for (size_t i = 0; i < kernel->stages.count; i++) {
    stages[i] = schedule_stage(f->target, kernel->stages.items[i], false);
    bytes = TD_MAX(bytes, stages[i].scratch_bytes);
  }
  for (size_t i = kernel->argument_count; i < kernel->buffers.count; i++) bytes += local_bytes(kernel, i);
  cpu_plan_part_prefetches(f, stages);
  return (cpu_schedule){stages[0].stage, kernel->part_count, bytes, emit_part, stages, .writes_in_order = true};
}

static void emit_shared_function(ll_function f, const cpu_schedule *schedule, Td__Kernel *description) {
  description->shared_symbol = td_arena_printf(f.arena, "%s_shared", description->symbol);
  description->shared_slices = TD_NEW(f.arena, uint32_t, schedule->shared_buffers.count);
  for (size_t i = 0; i < schedule->shared_buffers.count; i++) {
    description->shared_slices[description->n_shared_slices++] =
        (uint32_t)kir_buffer_slot(f.kernel, schedule->shared_buffers.items[i]);
  }
  cpu_begin_function(&f, description->shared_symbol);
  f = cpu_enter_run(&f, ll_index(&f, 0));
  ll_region tiles = ll_begin_loop(&f, LLVMGetParam(f.function, FIRST_TILE), NULL, 0);
  ll_scope s = ll_stage_scope(&f, schedule->stage);
  schedule->emit_tile(&s, schedule->shared_plan, tiles.counter, ll_index(&f, 0));
  ll_end_loop(&f, &tiles, 1, LLVMGetParam(f.function, END_TILE));
  LLVMBuildRetVoid(f.builder);
}

td_status cpu_emit_kernel(ll_function f, Td__Kernel *description) {
  const kir_kernel *kernel = f.kernel;
  cpu_begin_function(&f, description->symbol);
  f.buffers = TD_NEW(f.arena, ll_value, kernel->buffers.count);
  for (size_t i = 0; i < kernel->argument_count; i++) f.buffers[i] = cpu_load_slice(&f, i);
  double cost = 0;
  for (size_t i = 0; i < kernel->stages.count; i++) cost += kir_stage_cost(f.target, kernel->stages.items[i]);
  cpu_schedule schedule =
      kernel->stages.count == 1 ? schedule_stage(f.target, kernel->stages.items[0], true) : schedule_parts(&f);
  description->tile_count = (uint64_t)schedule.tile_count;
  description->tile_cost = (schedule.cost > 0 ? schedule.cost : cost) / (double)schedule.tile_count;
  description->ordered = schedule.is_ordered;
  description->scratch_bytes = (uint64_t)schedule.scratch_bytes;
  if (schedule.tile_count > 1 && !schedule.writes_in_order) list_spread_slices(&f, schedule.stage, description);
  bool has_passes = schedule.pass_count > 1, has_loop = has_passes || schedule.tile_count > 1;
  if (has_passes) TD_TRY(describe_passes(f.target, &schedule, description));

  ll_region tiles = {.counter = ll_index(&f, 0)};
  if (has_loop) tiles = ll_begin_loop(&f, LLVMGetParam(f.function, FIRST_TILE), NULL, 0);
  ll_scope s = ll_stage_scope(&f, schedule.stage);
  if (has_passes) {
    emit_tile_of_pass(&s, &schedule, description, tiles.counter);
  } else {
    schedule.emit_tile(&s, schedule.plan, tiles.counter, ll_index(&f, 0));
  }
  if (has_loop) ll_end_loop(&f, &tiles, 1, LLVMGetParam(f.function, END_TILE));
  LLVMBuildRetVoid(f.builder);
  if (schedule.shared_plan) emit_shared_function(f, &schedule, description);
  if (description->scratch_bytes <= TD_MAX_KERNEL_SCRATCH_BYTES) return NULL;
  return td_error(TD_INTERNAL, "a kernel needs too much scratch memory");
}

int64_t cpu_emit_inline(ll_function *f, bool in_scalars) {
  int64_t scratch_bytes = 0;
  for (size_t i = 0; i < f->kernel->stages.count; i++) {
    const kir_stage *stage = f->kernel->stages.items[i];
    cpu_schedule schedule = in_scalars ? cpu_schedule_scalars(stage) : schedule_stage(f->target, stage, false);
    ll_scope s = ll_stage_scope(f, schedule.stage);
    emit_stage_of_part(&s, &schedule, NULL);
    scratch_bytes = TD_MAX(scratch_bytes, schedule.scratch_bytes);
  }
  return scratch_bytes;
}

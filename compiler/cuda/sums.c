// Sums leave the tensor cores' registers through shared memory, a patch at a time. So the rest of the stage is emitted
// once, and its accesses are wide.
#include "compiler/cuda/tiles.h"

enum {
  PATCH_MMAS = 4,                              // Side by side.
  PITCH = (PATCH_MMAS + 1) * GPU_MMA_COLUMNS,  // Spreads the groups over the banks.
  MOST_LANES = 8,
  MOST_VECTOR_NODES = 2048,
};

size_t gpu_clear_sums(ll_function *f, gpu_sums *sums, td_type type) {
  size_t count = (size_t)sums->row_count * (size_t)sums->column_count * GPU_MMA_SUMS;
  sums->values = TD_NEW(f->arena, ll_value, count);
  for (size_t i = 0; i < count; i++) sums->values[i] = LLVMConstNull(ll_type(f, type, 1));
  return count;
}

static void write_patch(ll_function *f, td_type type, const ll_value *values, int count, const gpu_lane *lane,
                        ll_value patch) {
  ll_value own = ll_scale_add(f, lane->group, PITCH, ll_scale_add(f, lane->member, 2, ll_index(f, 0)));
  for (int64_t pair = 0; pair < 2 * count; pair++) {
    ll_value slot = ll_offset(f, own, pair % 2 * 8 * PITCH + pair / 2 * GPU_MMA_COLUMNS);
    gpu_store_shared(f, type, gpu_gather(f, values + 2 * pair, 2), patch, slot);
  }
}

static int choose_lanes(const kir_stage *stage, const gpu_axis *axis, int width) {
  int most = TD_MIN(MOST_LANES, width * GPU_MMA_ROWS / GPU_WARP);
  while (most > 1 && (size_t)most * stage->live.count > MOST_VECTOR_NODES) most /= 2;
  return ll_may_vectorize(stage, gpu_innermost(axis)) ? gpu_axis_lanes(stage, axis, most) : 1;
}

static ll_value read_patch(ll_function *f, td_type type, int lanes, bool runs_down, ll_value patch, ll_value slot) {
  if (!runs_down) return gpu_load_shared(f, type, lanes, patch, slot);
  ll_value values[MOST_LANES];
  for (int64_t i = 0; i < lanes; i++) values[i] = gpu_load_shared(f, type, 1, patch, ll_offset(f, slot, i * PITCH));
  return gpu_gather(f, values, lanes);
}

// The patch is `width` sums wide, and begins at this row and column of the tile.
static void finish_patch(const ll_scope *outer, const gpu_sums *sums, const gpu_lane *lane, ll_value patch, int width,
                         ll_value first_row, ll_value first_column) {
  ll_function *f = outer->f;
  bool runs_down = kir_factor(outer->stage->stores.items[0].index, gpu_innermost(sums->rows)) == 1;
  int lanes = choose_lanes(outer->stage, runs_down ? sums->rows : sums->columns, width);
  int vectors = (runs_down ? GPU_MMA_ROWS : width) / lanes;
  ll_region turns = ll_begin_loop(f, lane->number, NULL, 0);
  ll_value slow = gpu_quotient(f, turns.counter, vectors);
  ll_value fast = ll_scale_add(f, gpu_modulus(f, turns.counter, vectors), lanes, ll_index(f, 0));
  ll_value row = runs_down ? fast : slow, column = runs_down ? slow : fast;
  ll_scope s = ll_inner_scope(outer);
  ll_value exists[] = {
      gpu_bind_axis(&s, sums->rows, ll_scale_add(f, row, 1, first_row), runs_down ? lanes : 1),
      gpu_bind_axis(&s, sums->columns, ll_scale_add(f, column, 1, first_column), runs_down ? 1 : lanes)};
  ll_value both = LLVMBuildIsNull(f->builder, gpu_modulus(f, lane->warp, sums->ways), "");
  for (size_t i = 0; i < TD_COUNT(exists); i++) both = exists[i] ? LLVMBuildAnd(f->builder, both, exists[i], "") : both;
  ll_region inside = ll_begin_if(f, both, NULL, 0);
  td_type type = s.stage->accumulators.items[0].term->type;
  ll_value slot = ll_scale_add(f, row, PITCH, column), values = read_patch(f, type, lanes, runs_down, patch, slot);
  for (int64_t way = 1; way < sums->ways; way++) {
    ll_value part = read_patch(f, type, lanes, runs_down, patch, ll_offset(f, slot, way * GPU_MMA_ROWS * PITCH));
    values = ll_binary(f, TD_OP_ADD, type, values, part);
  }
  ll_bind_accumulators(&s, KIR_REDUCED, &values);
  ll_emit_stores(&s);
  ll_end_if(f, &inside);
  ll_end_loop(f, &turns, GPU_WARP, ll_index(f, GPU_MMA_ROWS * width / lanes));
}

int64_t gpu_store_sums(const ll_scope *s, const gpu_sums *sums, const gpu_lane *lane) {
  ll_function *f = s->f;
  td_type type = s->stage->accumulators.items[0].term->type;
  int64_t across = kir_gcd(sums->column_count, PATCH_MMAS), in_row = sums->column_count / across;
  int64_t count = sums->row_count * in_row, width = across * GPU_MMA_COLUMNS;
  ll_value patch = ll_address(f, type, gpu_dynamic_shared_array(f),
                              ll_scale_add(f, lane->warp, GPU_MMA_ROWS * PITCH, ll_index(f, 0)));
  ll_region turns = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  // Registers have no addresses.
  for (int64_t i = 0; i < count; i++) {
    ll_region is_next =
        ll_begin_if(f, LLVMBuildICmp(f->builder, LLVMIntEQ, turns.counter, ll_index(f, i), ""), NULL, 0);
    write_patch(f, type, sums->values + i * across * GPU_MMA_SUMS, (int)across, lane, patch);
    ll_end_if(f, &is_next);
  }
  gpu_barrier(f);
  finish_patch(s, sums, lane, patch, (int)width,
               ll_scale_add(f, gpu_quotient(f, turns.counter, in_row), GPU_MMA_ROWS, sums->first_row),
               ll_scale_add(f, gpu_modulus(f, turns.counter, in_row), width, sums->first_column));
  gpu_barrier(f);
  ll_end_loop(f, &turns, 1, ll_index(f, count));
  return GPU_BLOCK_THREADS / GPU_WARP * GPU_MMA_ROWS * PITCH * (int64_t)td_type_size(type);
}

// A sum of products on the tensor cores. A block takes a tile of the results, and each of its warps a rectangle of
// that.
#include "compiler/cuda/tiles.h"
#include "compiler/kernel/tensor_cores.h"
#include "compiler/plan/gpu_splits.h"

enum { WARPS = GPU_BLOCK_THREADS / GPU_WARP };
// Of both factors for one turn. More would take too many registers while they are loaded, and fewer would leave too
// little on its way from memory.
enum { TURN_BYTES = 20 << 10, MOST_DEPTH_BYTES = 512 };

static int64_t choose_depth(td_gpu_tiling tiling, int ways, int64_t steps, int64_t element_bytes) {
  int64_t bytes = (int64_t)KIR_DEPTH_BYTES * ways;
  while (bytes < TD_MIN(steps * element_bytes, MOST_DEPTH_BYTES) &&
         2 * bytes * (tiling.rows + tiling.columns) <= TURN_BYTES)
    bytes *= 2;
  return bytes / element_bytes;
}

// The warps' rectangles are as near to squares as they can be.
static void share_out(ll_function *f, gpu_sums *sums, ll_value warp) {
  sums->row_count = (int)(sums->rows->size / GPU_MMA_ROWS);
  sums->column_count = (int)(sums->columns->size / GPU_MMA_COLUMNS);
  for (int warps = sums->ways; warps < WARPS; warps *= 2) {
    bool cuts_rows = sums->row_count > 1 && 2 * sums->row_count > sums->column_count;
    *(cuts_rows ? &sums->row_count : &sums->column_count) /= 2;
  }
  warp = ll_take_range(f, gpu_quotient(f, warp, sums->ways), sums->columns->size, sums->column_count * GPU_MMA_COLUMNS,
                       &sums->first_column, NULL);
  ll_take_range(f, warp, sums->rows->size, sums->row_count * GPU_MMA_ROWS, &sums->first_row, NULL);
}

static void multiply(const gpu_pipeline *p, const gpu_lane *lane, gpu_sums *sums) {
  ll_function *f = p->s->f;
  const gpu_tile *left = p->tiles[0], *right = p->tiles[1];
  ll_value rows[4], *columns = TD_NEW(f->arena, ll_value, 4 * (size_t)sums->column_count);
  int64_t own_bytes = p->axis->size * (int64_t)td_type_size(left->type) / sums->ways;
  for (int64_t done = 0; done < own_bytes; done += GPU_MMA_BYTES) {
    int64_t half = done / GPU_MMA_BYTES % 2;
    ll_value depth = ll_scale_add(f, gpu_modulus(f, lane->warp, sums->ways), own_bytes, ll_index(f, done));
    for (int64_t j = 0; !half && j < sums->column_count; j++)
      gpu_load_columns(f, right, lane, p->shared, ll_offset(f, sums->first_column, j * GPU_MMA_COLUMNS), depth,
                       columns + 4 * j);
    for (int64_t i = 0; i < sums->row_count; i++) {
      gpu_load_rows(f, left, lane, p->shared, ll_offset(f, sums->first_row, i * GPU_MMA_ROWS), depth, rows);
      for (int64_t j = 0; j < sums->column_count; j++)
        gpu_multiply_fragments(f, left->type, rows, columns + 4 * j + 2 * half,
                               sums->values + (i * sums->column_count + j) * GPU_MMA_SUMS);
    }
  }
}

gpu_launch gpu_emit_tensor_product(ll_scope *s, const gpu_place *place) {
  ll_function *f = s->f;
  const kir_stage *stage = s->stage;
  if (!kir_uses_tensor_cores(f->target, stage)) return (gpu_launch){0};
  td_gpu_tiling tiling = td_gpu_tile_product(f->target, stage);
  kir_contraction c = tiling.product;
  const kir_node *term = stage->accumulators.items[0].term;
  td_type type = kir_tensor_core_type(f->target, term);
  gpu_axis rows = {ll_order_loops(stage, c.rows, LL_NO_LOOP), tiling.rows};
  gpu_axis columns = {ll_order_loops(stage, c.columns, LL_NO_LOOP), tiling.columns};
  gpu_axis steps = {ll_order_loops(stage, c.summed, LL_NO_LOOP)};
  int mmas = (int)(rows.size / GPU_MMA_ROWS * columns.size / GPU_MMA_COLUMNS);
  gpu_sums sums = {&rows, &columns, .ways = TD_MAX(WARPS / mmas, 1)};
  steps.size = choose_depth(tiling, sums.ways, steps.loops.tile_points, (int64_t)td_type_size(type));
  gpu_pipeline p = {
      s, place->thread, &steps, 2, {&(gpu_tile){c.a, type, &rows, &steps}, &(gpu_tile){c.b, type, &columns, &steps}}};
  for (size_t i = 0; i < p.count; i++) gpu_lay_out_tile(p.tiles[i], &p.bytes);

  // Blocks that run together share the tiles of the larger factor.
  gpu_axis *fast = rows.loops.tile_points < columns.loops.tile_points ? &rows : &columns,
           *slow = fast == &rows ? &columns : &rows;
  ll_value number = ll_take_range(f, place->block, fast->loops.tile_points, fast->size, &fast->origin, NULL);
  ll_tiling batch = ll_order_loops(stage, c.batch | c.broadcast, LL_NO_LOOP);
  ll_bind_flat(s, batch.loops, batch.count,
               ll_take_range(f, number, slow->loops.tile_points, slow->size, &slow->origin, NULL));
  gpu_lane lane = gpu_find_lane(f, place->thread);
  share_out(f, &sums, lane.warp);

  size_t count = gpu_clear_sums(f, &sums, term->type);
  gpu_begin_pipeline(&p, ll_index(f, 0), ll_index(f, steps.loops.tile_points), sums.values, count);
  multiply(&p, &lane, &sums);
  gpu_end_pipeline(&p);
  int64_t patch_bytes = gpu_store_sums(s, &sums, &lane);
  return (gpu_launch){(int64_t)tiling.count, 1, TD_MAX(2 * p.bytes, patch_bytes)};
}

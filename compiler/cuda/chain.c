// A reduction whose terms are made from scores that never reach memory, as in attention. Each warp keeps the fixed
// factors of 16 rows in registers. For each tile of steps it multiplies them by the moving factors, computes the terms
// where the scores lie, and folds them, or hands them to the tensor cores again as the rows of a second product.
#include "compiler/cuda/masks.h"
#include "compiler/plan/gpu_splits.h"

typedef struct score {
  gpu_axis depth;
  gpu_tile moving;
  ll_value *fixed;  // Four words for each mma in depth.
  int64_t depth_bytes;
} score;

typedef struct chain {
  kir_chain found;
  gpu_mask mask;
  ll_value thread;
  gpu_lane lane;
  gpu_axis rows, steps, columns;
  score scores[KIR_MOST_INNER_SUMS];
  gpu_tile other;  // The second product's.
  int64_t turn_bytes, fixed_bytes;
  // Those of the second product, or else each accumulator for the upper and then the lower row of a lane.
  gpu_sums sums;
  size_t sum_count;
} chain;

static bool multiplies(const chain *c) {
  return c->found.product.a != NULL;
}

static void lay_out(const ll_scope *s, chain *c) {
  bool is_interleaved = multiplies(c) && c->other.type == TD_F32;
  for (size_t i = 0; i < c->found.count; i++) {
    const kir_score_product *product = &c->found.scores[i];
    score *own = &c->scores[i];
    size_t loop = (size_t)product->sum->value;
    int64_t size = (int64_t)td_type_size(product->type);
    own->depth_bytes = TD_ROUND_UP(s->stage->loops[loop].extent * size, KIR_DEPTH_BYTES);
    own->depth = gpu_axis_of_loop(s->stage, loop, own->depth_bytes / size);
    own->depth.origin = ll_index(s->f, 0);
    own->moving = (gpu_tile){product->moving, product->type, &c->steps, &own->depth, is_interleaved};
    gpu_lay_out_tile(&own->moving, &c->turn_bytes);
  }
  if (multiplies(c)) gpu_lay_out_tile(&c->other, &c->turn_bytes);
}

static void load_fixed_factors(const ll_scope *s, chain *c) {
  ll_function *f = s->f;
  gpu_tile *tiles[KIR_MOST_INNER_SUMS];
  for (size_t i = 0; i < c->found.count; i++) {
    tiles[i] = TD_NEW(f->arena, gpu_tile, 1);
    *tiles[i] = (gpu_tile){c->found.scores[i].fixed, c->found.scores[i].type, &c->rows, &c->scores[i].depth};
    gpu_lay_out_tile(tiles[i], &c->fixed_bytes);
  }
  gpu_fill_tiles(s, tiles, c->found.count, c->thread, gpu_dynamic_shared_array(f));
  for (size_t i = 0; i < c->found.count; i++) {
    score *own = &c->scores[i];
    own->fixed = TD_NEW(f->arena, ll_value, (size_t)own->depth_bytes / GPU_MMA_BYTES * 4);
    for (int64_t depth = 0; depth < own->depth_bytes; depth += GPU_MMA_BYTES)
      gpu_load_rows(f, tiles[i], &c->lane, gpu_dynamic_shared_array(f), c->sums.first_row, ll_index(f, depth),
                    own->fixed + depth / GPU_MMA_BYTES * 4);
  }
  gpu_barrier(f);
}

// ---- One tile of steps ----

typedef struct turn {
  chain *c;
  const ll_scope *rows;  // Two: for the lane's upper and lower row.
  bool is_hidden;
  ll_value shared;
} turn;

static bool needs_scores(const turn *t, size_t number) {
  return !t->is_hidden || !t->c->mask.hides[number];
}

// For the 8 steps from `first`.
static void compute_scores(const turn *t, int64_t first, ll_value sums[KIR_MOST_INNER_SUMS][GPU_MMA_SUMS]) {
  ll_function *f = t->rows->f;
  for (size_t i = 0; i < t->c->found.count; i++) {
    const score *own = &t->c->scores[i];
    for (int k = 0; k < GPU_MMA_SUMS; k++) sums[i][k] = LLVMConstNull(ll_type(f, TD_F32, 1));
    ll_value columns[4];
    for (int64_t mma = 0; needs_scores(t, i) && mma < own->depth_bytes / GPU_MMA_BYTES; mma++) {
      if (mma % 2 == 0)
        gpu_load_columns(f, &own->moving, &t->c->lane, t->shared, ll_index(f, first), ll_index(f, mma * GPU_MMA_BYTES),
                         columns);
      gpu_multiply_fragments(f, own->moving.type, own->fixed + 4 * mma, columns + mma % 2 * 2, sums[i]);
    }
  }
}

// Some of a lane's scores of one row, with which the stage's nodes can be emitted.
typedef struct spot {
  ll_scope s;
  ll_value exists;
} spot;

// Of the `lanes` sums from number `sum` of each mma.
static spot enter_spot(const turn *t, int64_t first, ll_value scores[][GPU_MMA_SUMS], int sum, int lanes) {
  const chain *c = t->c;
  spot at = {ll_inner_scope(&t->rows[sum / 2])};
  ll_function *f = at.s.f;
  bool is_interleaved = c->scores[0].moving.is_interleaved;
  ll_value step =
      ll_scale_add(f, c->lane.member, is_interleaved ? 1 : 2, ll_index(f, first + sum % 2 * (is_interleaved ? 4 : 1)));
  at.exists = gpu_bind_axis(&at.s, &c->steps, step, lanes);
  for (size_t i = 0; i < c->found.count; i++)
    at.s.values[c->found.scores[i].sum->id] = gpu_gather(f, &scores[i][sum], lanes);
  if (t->is_hidden)
    at.s.values[c->mask.condition->id] =
        ll_splat(f, LLVMConstInt(ll_type(f, TD_PRED, 1), c->mask.hiding_value, false), lanes);
  return at;
}

static ll_value emit_at(spot *at, const kir_node *node, ll_value past_the_end) {
  ll_function *f = at->s.f;
  ll_value value = ll_emit_lanes(&at->s, node);
  if (!at->exists) return value;
  past_the_end = past_the_end ? ll_splat(f, past_the_end, at->s.lanes) : LLVMConstNull(LLVMTypeOf(value));
  return LLVMBuildSelect(f->builder, at->exists, value, past_the_end, "");
}

static void fold_terms(spot *at, ll_value *sums) {
  for (size_t i = 0; i < at->s.stage->accumulators.count; i++) {
    const kir_accumulator *a = &at->s.stage->accumulators.items[i];
    ll_value terms = emit_at(at, a->term, ll_emit(&at->s, a->start));
    sums[i] = ll_binary(at->s.f, a->combiner, a->term->type, sums[i], ll_fold_lanes(at->s.f, a, terms, 1));
  }
}

// `words` has the upper and the lower row's for each 16 bytes of depth in turn, as an mma takes them.
static void multiply_terms(const turn *t, const ll_value *words) {
  chain *c = t->c;
  ll_function *f = t->rows->f;
  for (int64_t depth = 0; depth < c->steps.size * (int64_t)td_type_size(c->other.type); depth += 2 * GPU_MMA_BYTES) {
    for (int64_t j = 0; j < c->sums.column_count; j++) {
      ll_value columns[4];
      gpu_load_columns(f, &c->other, &c->lane, t->shared, ll_index(f, j * GPU_MMA_COLUMNS), ll_index(f, depth),
                       columns);
      for (int64_t half = 0; half < 2; half++)
        gpu_multiply_fragments(f, c->other.type, words + (depth / GPU_MMA_BYTES + half) * 4, columns + 2 * half,
                               c->sums.values + j * GPU_MMA_SUMS);
    }
  }
}

// From the terms of one mma's sums. Returns the end of the words.
static ll_value *make_words(ll_function *f, td_type type, const ll_value terms[GPU_MMA_SUMS], int lanes,
                            ll_value *words) {
  for (int i = 0; type == TD_F32 && i < GPU_MMA_SUMS; i++) *words++ = gpu_round_to_tf32(f, terms[i % 2 * 2 + i / 2]);
  for (int i = 0; type != TD_F32 && i < GPU_MMA_SUMS; i += 2)
    *words++ = LLVMBuildBitCast(f->builder, gpu_gather(f, &terms[i], 2 / lanes), ll_type(f, TD_U32, 1), "");
  return words;
}

// Within 2 ULP. An exact division is a branch, which would keep the tensor cores waiting.
static ll_value divide_quickly(ll_function *f, ll_value a, ll_value b) {
  ll_value quotients[2];
  for (int i = 0; i < ll_lanes(a); i++) {
    ll_value operands[] = {ll_pick_lanes(f, a, 1, i, 1), ll_pick_lanes(f, b, 1, i, 1)};
    quotients[i] = gpu_assembly(f, GPU_PURE, ll_type(f, TD_F32, 1), "div.full.f32 $0, $1, $2;", 2, operands);
  }
  return gpu_gather(f, quotients, ll_lanes(a));
}

static void take_turn(const turn *t) {
  chain *c = t->c;
  const kir_stage *stage = t->rows->stage;
  ll_function *f = t->rows->f;
  int lanes = c->scores[0].moving.is_interleaved ? 1 : gpu_axis_lanes(stage, &c->steps, 2);
  ll_value *words = TD_NEW(f->arena, ll_value, (size_t)c->steps.size), *end = words;
  for (int64_t first = 0; first < c->steps.size; first += GPU_MMA_COLUMNS) {
    ll_value scores[KIR_MOST_INNER_SUMS][GPU_MMA_SUMS], terms[GPU_MMA_SUMS] = {0};
    compute_scores(t, first, scores);
    for (int sum = 0; sum < GPU_MMA_SUMS; sum += lanes) {
      spot at = enter_spot(t, first, scores, sum, lanes);
      if (multiplies(c)) terms[sum] = emit_at(&at, c->found.product.a, NULL);
      if (!multiplies(c)) fold_terms(&at, c->sums.values + (size_t)sum / 2 * stage->accumulators.count);
    }
    if (multiplies(c)) end = make_words(f, c->other.type, terms, lanes, end);
  }
  if (multiplies(c)) multiply_terms(t, words);
}

// ---- The steps ----

static void take_steps(const ll_scope *s, turn t, ll_value first, ll_value end) {
  chain *c = t.c;
  gpu_pipeline p = {s, c->thread, &c->steps, .bytes = c->turn_bytes};
  for (size_t i = 0; i < c->found.count; i++) {
    if (needs_scores(&t, i)) p.tiles[p.count++] = &c->scores[i].moving;
  }
  if (multiplies(c)) p.tiles[p.count++] = &c->other;
  ll_region any = ll_begin_if(s->f, ll_less(s->f, first, end), c->sums.values, c->sum_count);
  gpu_begin_pipeline(&p, first, end, c->sums.values, c->sum_count);
  t.shared = p.shared;
  s->f->divide = divide_quickly;
  take_turn(&t);
  s->f->divide = NULL;
  gpu_end_pipeline(&p);
  ll_end_if(s->f, &any);
}

// A hidden score still has a term, which may be any number. But it does not have to be computed.
static void take_all_steps(const ll_scope *s, chain *c) {
  ll_function *f = s->f;
  load_fixed_factors(s, c);
  ll_scope rows[2];
  for (int64_t i = 0; i < 2; i++) {
    rows[i] = ll_inner_scope(s);
    gpu_bind_axis(&rows[i], &c->rows, ll_scale_add(f, c->lane.group, 1, ll_offset(f, c->sums.first_row, 8 * i)), 1);
    ll_hoist(&rows[i]);
  }
  ll_value zero = ll_index(f, 0), end = ll_index(f, c->steps.loops.tile_points), visible[] = {zero, end};
  if (c->mask.condition) gpu_find_visible_steps(s, &c->mask, &c->rows, &c->steps, &c->lane, visible);
  take_steps(s, (turn){c, rows}, visible[0], visible[1]);
  if (!c->mask.condition) return;
  ll_region sides = ll_begin_loop(f, zero, c->sums.values, c->sum_count);
  ll_value is_before = LLVMBuildIsNull(f->builder, sides.counter, "");
  take_steps(s, (turn){c, rows, true}, LLVMBuildSelect(f->builder, is_before, zero, visible[1], ""),
             LLVMBuildSelect(f->builder, is_before, visible[0], end, ""));
  ll_end_loop(f, &sides, 1, ll_index(f, 2));
}

// The first two members of a group store its two rows.
static void store_folds(const ll_scope *outer, const chain *c) {
  ll_function *f = outer->f;
  ll_scope s = ll_inner_scope(outer);
  size_t count = s.stage->accumulators.count;
  ll_value *sums = c->sums.values, is_upper = LLVMBuildIsNull(f->builder, c->lane.member, "");
  for (size_t i = 0; i < 2 * count; i++)
    sums[i] = gpu_combine_lanes(f, &s.stage->accumulators.items[i % count], sums[i], 1, 4);
  for (size_t i = 0; i < count; i++) sums[i] = LLVMBuildSelect(f->builder, is_upper, sums[i], sums[count + i], "");
  ll_value row = ll_scale_add(f, c->lane.member, 8, ll_scale_add(f, c->lane.group, 1, c->sums.first_row));
  ll_value stores = ll_less(f, c->lane.member, ll_index(f, 2)), exists = gpu_bind_axis(&s, &c->rows, row, 1);
  ll_region storing = ll_begin_if(f, exists ? LLVMBuildAnd(f->builder, stores, exists, "") : stores, NULL, 0);
  ll_bind_accumulators(&s, KIR_REDUCED, sums);
  ll_emit_stores(&s);
  ll_end_if(f, &storing);
}

static void start_sums(ll_scope *s, chain *c) {
  ll_function *f = s->f;
  c->sums = (gpu_sums){&c->rows,
                       &c->columns,
                       1,
                       (int)(c->columns.size / GPU_MMA_COLUMNS),
                       ll_scale_add(f, c->lane.warp, GPU_MMA_ROWS, ll_index(f, 0)),
                       ll_index(f, 0),
                       .ways = 1};
  if (multiplies(c)) {
    c->sum_count = gpu_clear_sums(f, &c->sums, TD_F32);
    return;
  }
  size_t count = s->stage->accumulators.count;
  c->sums.values = TD_NEW(f->arena, ll_value, c->sum_count = 2 * count);
  for (size_t i = 0; i < c->sum_count; i++)
    c->sums.values[i] = ll_emit(s, s->stage->accumulators.items[i % count].start);
}

// Enough for a turn to outlast its loads, and few enough to leave registers for a second block.
static int64_t choose_steps(const kir_stage *stage, const chain *c) {
  const kir_score_product *first = c->found.scores;
  if (multiplies(c)) return c->other.type == TD_F32 && c->columns.size > 64 ? 16 : 32;
  int64_t bytes = stage->loops[first->sum->value].extent * (int64_t)td_type_size(first->type);
  return c->found.count > 1 || bytes > 2 * KIR_DEPTH_BYTES ? 32 : 64;
}

gpu_launch gpu_emit_chain(ll_scope *s, const gpu_place *place) {
  ll_function *f = s->f;
  const kir_stage *stage = s->stage;
  chain c = {kir_find_chain(f->target, stage), .thread = place->thread};
  if (!c.found.count) return (gpu_launch){0};
  td_gpu_tiling tiling = td_gpu_tile_product(f->target, stage);
  c.mask = gpu_find_mask(stage, &c.found);
  c.lane = gpu_find_lane(f, place->thread);
  c.rows = gpu_axis_of_loop(stage, c.found.row_loop, tiling.rows);
  c.columns = (gpu_axis){ll_order_loops(stage, c.found.product.columns, LL_NO_LOOP), tiling.columns};
  c.other = (gpu_tile){c.found.product.b, kir_tensor_core_type(f->target, stage->accumulators.items[0].term),
                       &c.columns, &c.steps};
  c.steps = gpu_axis_of_loop(stage, c.found.step_loop, choose_steps(stage, &c));
  lay_out(s, &c);

  uint64_t tiled = KIR_BIT(c.found.row_loop) | c.found.product.columns | KIR_BIT(c.found.step_loop);
  ll_tiling batch = ll_order_loops(stage, kir_loops_of_kind(stage, KIR_PARALLEL) & ~tiled, LL_NO_LOOP);
  ll_tiling summed = ll_order_loops(stage, kir_loops_of_kind(stage, KIR_REDUCTION) & ~tiled, LL_NO_LOOP);
  ll_value number =
      ll_take_range(f, place->block, c.columns.loops.tile_points, c.columns.size, &c.columns.origin, NULL);
  ll_bind_flat(s, batch.loops, batch.count,
               ll_take_range(f, number, c.rows.loops.tile_points, c.rows.size, &c.rows.origin, NULL));
  start_sums(s, &c);
  ll_region turns = ll_begin_loop(f, ll_index(f, 0), c.sums.values, c.sum_count);
  ll_scope inner = ll_inner_scope(s);
  ll_bind_flat(&inner, summed.loops, summed.count, turns.counter);
  take_all_steps(&inner, &c);
  ll_end_loop(f, &turns, 1, ll_index(f, summed.tile_points));
  if (!multiplies(&c)) store_folds(s, &c);
  int64_t patch_bytes = multiplies(&c) ? gpu_store_sums(s, &c.sums, &c.lane) : 0;
  return (gpu_launch){(int64_t)tiling.count, 1, TD_MAX(TD_MAX(2 * c.turn_bytes, c.fixed_bytes), patch_bytes)};
}

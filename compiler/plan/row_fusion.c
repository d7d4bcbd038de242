// Row fusion. Neighbouring stages that all work row by row become one kernel, which takes a few rows through every
// stage before it starts on the next few. An array that only those stages use shrinks to a slab that stays in cache.
// Stages too small to share between threads are joined in the same way, as one part.
#include <math.h>
#include <stdlib.h>

#include "compiler/kernel/analysis.h"
#include "compiler/kernel/loops.h"
#include "compiler/plan/draft.h"

enum {
  MAX_STAGES = 16,
  MAX_BUFFERS = 256,
  SMALL_BYTES = 8 << 10,
  LARGEST_ROW_BYTES = 256 << 10,
  // A part of a product's rows goes through all of the other operand, as in attention. So it takes many, even if its
  // slabs then outgrow the second-level cache and it takes longer than other tiles.
  LEAST_PRODUCT_ROWS = 32,
  PRODUCT_ALLOWANCE = 6,
  // An array of this size, and so many times that of any input, is worth cutting up for the memory alone.
  HUGE_BYTES = 32 << 20,
  HUGE_GROWTH = 32,
  MOST_SEARCHED_ROWS = 1 << 15,  // For a divisor of the rows. A larger part would not be worth making.
};
// Nanoseconds, as kir_stage_cost counts them.
static const double small_cost = 2000, part_cost = 20000, max_part_cost = 200000, max_huge_stage_cost = 4e6;

// On a CPU a part is a tile and its slabs are in the cache. On a GPU it is a block and they are in shared memory.
typedef struct budget {
  double part_bytes, max_part_bytes;
  int64_t local_bytes;
  double wanted_parts;
  double small_steps;    // The most that a stage may have to be left to one part.
  bool takes_any_stage;  // Products, scans and ordered stages too.
} budget;

static const budget budgets[] = {
    [TD_TARGET_CPU] = {32 << 10, 512 << 10, 512 << 10, 1, INFINITY, true},
    [TD_TARGET_CUDA] = {48 << 10, 128 << 10, 40 << 10, 512, 8192, false},
};

// How a group uses one buffer.
typedef struct touch {
  kir_buffer *buffer;
  bool is_written, is_by_rows;
  size_t access_count;
} touch;

typedef struct group {
  td_steps steps;
  TD_VECTOR(touch) touches;
  // The number of parts must divide `rows`, which is 1 if cutting is of no use, and be a multiple of `part_unit`.
  int64_t rows, part_unit;
  int64_t most_parts;  // Less than INT64_MAX only if the rows of a product are cut.
  double cost, costliest_stage;
  bool needs_parts;
} group;

typedef struct fuser {
  td_plan_draft *draft;
  const budget *budget;
  size_t *access_counts;  // By buffer id.
} fuser;

// A row is one point of a stage's first `depth` loops.
static int64_t count_rows(const kir_stage *stage, size_t depth) {
  int64_t rows = 1;
  for (size_t i = 0; i < depth; i++) rows *= stage->loops[i].extent;
  return rows;
}

// Whether row r stays within the r-th equal slab of the buffer.
static bool is_by_rows(const kir_stage *stage, size_t depth, const kir_access *access) {
  if (!access->index || !depth) return false;
  int64_t width = kir_element_count(access->buffer, access->type), rest = access->index->max;
  for (size_t i = 0; i < depth; i++) {
    int64_t extent = stage->loops[i].extent;
    if (width % extent || kir_factor(access->index, i) != (width /= extent)) return false;
    rest -= width * (extent - 1);
  }
  return access->index->min >= 0 && rest < width;
}

static const kir_access *largest_access(kir_accesses accesses) {
  const kir_access *largest = accesses.items;
  for (size_t i = 1; i < accesses.count; i++) {
    if (accesses.items[i].buffer->bytes > largest->buffer->bytes) largest = &accesses.items[i];
  }
  return largest;
}

static bool is_huge_beside(int64_t bytes, int64_t other_bytes) {
  return bytes >= HUGE_BYTES && bytes / HUGE_GROWTH >= other_bytes;
}

// Whether one array is huge beside all the others.
static bool has_huge_array(kir_accesses accesses) {
  const kir_buffer *largest = largest_access(accesses)->buffer;
  for (const kir_access *a = accesses.items; a < accesses.items + accesses.count; a++) {
    if (a->buffer != largest && !is_huge_beside(largest->bytes, a->buffer->bytes)) return false;
  }
  return largest->bytes >= HUGE_BYTES;
}

// Cutting a loop short must not cost the stage its vectors or its reuse.
static bool may_cut(const kir_stage *stage, size_t loop, kir_accesses accesses) {
  if (loop >= stage->loop_count || stage->loops[loop].kind != KIR_PARALLEL || stage->is_ordered) return false;
  kir_contraction product = kir_find_contraction(stage);
  bool follows_batch = product.batch & (KIR_BIT(loop) | KIR_BIT(loop) >> 1);
  if (product.a && !follows_batch && !(loop == 0 && has_huge_array(accesses))) return false;
  for (size_t i = 0; i < accesses.count; i++) {
    const kir_node *index = accesses.items[i].index;
    if (llabs(kir_factor(index, loop)) == 1 && index->loops >> loop > 1) return false;
  }
  return true;
}

// As few loops as make the rows of the largest array fit the cache.
static size_t choose_depth(const budget *b, const kir_stage *stage, kir_accesses accesses) {
  if (!accesses.count || !may_cut(stage, 0, accesses)) return 0;
  const kir_access *largest = largest_access(accesses);
  size_t depth = 1;
  while (b->takes_any_stage && largest->buffer->bytes / count_rows(stage, depth) > LARGEST_ROW_BYTES &&
         may_cut(stage, depth, accesses) && is_by_rows(stage, depth + 1, largest)) {
    depth++;
  }
  return depth;
}

static touch *find_touch(const group *g, const kir_buffer *buffer) {
  for (size_t i = 0; i < g->touches.count; i++) {
    if (g->touches.items[i].buffer == buffer) return &g->touches.items[i];
  }
  return NULL;
}

static void add_touch(td_arena *arena, group *g, touch another) {
  touch *known = find_touch(g, another.buffer);
  if (!known) {
    TD_PUSH(arena, &g->touches, another);
    return;
  }
  known->is_written |= another.is_written;
  known->is_by_rows &= another.is_by_rows;
  known->access_count += another.access_count;
}

static group group_of_step(td_arena *arena, const budget *b, td_step *step) {
  kir_stage **only = step->kernel.stages.items;
  if (kir_is_matrix_product(*only)) *only = kir_put_loops_first(*only, kir_find_contraction(*only).batch);
  const kir_stage *stage = *only;
  kir_accesses accesses = kir_list_accesses(stage);
  size_t depth = choose_depth(b, stage, accesses);
  group g = {.rows = count_rows(stage, depth),
             .part_unit = count_rows(stage, depth ? depth - 1 : 0),
             .most_parts = INT64_MAX,
             .cost = kir_stage_cost(stage)};
  g.costliest_stage = g.cost;
  kir_contraction product = kir_find_contraction(stage);
  if (depth && product.a && !(product.batch & KIR_BIT(depth - 1)))
    g.most_parts = TD_MAX(g.rows / LEAST_PRODUCT_ROWS, g.part_unit);
  g.needs_parts = kir_trip_count(stage, UINT64_MAX) > b->small_steps;
  TD_PUSH(arena, &g.steps, step);
  for (size_t i = 0; i < accesses.count; i++) {
    const kir_access *access = &accesses.items[i];
    add_touch(arena, &g, (touch){access->buffer, !access->load, is_by_rows(stage, depth, access), 1});
  }
  return g;
}

static group join(td_arena *arena, const group *a, const group *b) {
  group both = {
      .rows = kir_gcd(a->rows, b->rows), .cost = a->cost + b->cost, .needs_parts = a->needs_parts || b->needs_parts};
  both.costliest_stage = TD_MAX(a->costliest_stage, b->costliest_stage);
  both.most_parts = TD_MIN(a->most_parts, b->most_parts);
  both.part_unit = TD_MAX(a->part_unit, b->part_unit);
  if (both.part_unit % a->part_unit || both.part_unit % b->part_unit || both.rows % both.part_unit)
    both.rows = both.part_unit = 1;
  for (const group *g = a; g; g = g == a ? b : NULL) {
    for (size_t i = 0; i < g->steps.count; i++) TD_PUSH(arena, &both.steps, g->steps.items[i]);
    for (size_t i = 0; i < g->touches.count; i++) add_touch(arena, &both, g->touches.items[i]);
  }
  return both;
}

static double row_bytes(const group *g) {
  double bytes = 0;
  for (size_t i = 0; i < g->touches.count; i++) {
    if (g->touches.items[i].is_by_rows) bytes += (double)g->touches.items[i].buffer->bytes / (double)g->rows;
  }
  return bytes;
}

static bool is_small(const group *g) {
  return !g->needs_parts && g->cost <= small_cost * (double)g->steps.count && g->cost <= part_cost;
}

// As few parts as keep each within the cache and the time of a tile.
static int64_t count_parts(const budget *b, const group *g) {
  if (is_small(g)) return 1;
  double fitting = TD_MIN(b->part_bytes / TD_MAX(row_bytes(g), 1), part_cost / g->cost * (double)g->rows);
  int64_t whole = g->rows / g->part_unit, rows = (int64_t)TD_MAX(1, TD_MIN(fitting, (double)whole / b->wanted_parts));
  while (whole % rows) rows--;
  while (whole % rows || g->rows / rows > g->most_parts) rows = rows < MOST_SEARCHED_ROWS ? rows + 1 : whole;
  return g->rows / rows;
}

static int allowance(const group *g) {
  return g->most_parts < INT64_MAX ? PRODUCT_ALLOWANCE : 1;
}

// Whether it cuts the rows of a product, and passes a huge array from stage to stage, as long attention does.
static bool passes_on_huge_rows(const group *g) {
  int64_t passed = 0, input = 0;
  for (const touch *t = g->touches.items; t < g->touches.items + g->touches.count; t++) {
    if (!t->is_written) input = TD_MAX(input, t->buffer->bytes);
    if (t->is_written && t->access_count > 1) passed = TD_MAX(passed, t->buffer->bytes);
  }
  return g->most_parts < INT64_MAX && is_huge_beside(passed, input);
}

typedef struct relation {
  bool is_dependent;  // One writes what the other uses.
  bool shares_rows;   // They use an array that is worth keeping in cache.
} relation;

static relation relate(const group *a, const group *b) {
  relation r = {0};
  for (size_t i = 0; i < b->touches.count; i++) {
    const touch *second = &b->touches.items[i], *first = find_touch(a, second->buffer);
    if (!first) continue;
    bool depends = first->is_written || second->is_written, by_rows = first->is_by_rows && second->is_by_rows;
    r.is_dependent |= depends;
    r.shares_rows |= by_rows && (depends || second->buffer->bytes > SMALL_BYTES);
  }
  return r;
}

// Whether parts of the group are independent, which steps that were joined as small ones need not be.
static bool works_by_rows(const group *g) {
  for (size_t i = 0; i < g->touches.count; i++) {
    const touch *t = &g->touches.items[i];
    if (t->is_written && t->access_count > 1 && !t->is_by_rows) return false;
  }
  return g->rows > 1;
}

static bool is_worth_joining(const budget *b, const group *both, relation r) {
  if (both->steps.count > MAX_STAGES || both->touches.count > MAX_BUFFERS) return false;
  if (is_small(both)) return r.is_dependent;
  if (!r.shares_rows || !works_by_rows(both) || both->most_parts < both->part_unit) return false;
  int64_t parts = count_parts(b, both);
  if (passes_on_huge_rows(both) && parts >= 8) return both->costliest_stage / (double)parts <= max_huge_stage_cost;
  double cost = both->cost / (double)parts;
  if (row_bytes(both) * (double)both->rows / (double)parts > b->max_part_bytes * allowance(both)) return false;
  return cost > 100 && cost <= max_part_cost * allowance(both) && (cost <= 2 * part_cost || parts >= 8);
}

// Stage s reads in place at moment 2s, and does all else at 2s + 1.
typedef struct usage_span {
  size_t first, last;
  bool is_overwritten;
} usage_span;

static usage_span find_span(const group *g, const kir_buffer *buffer) {
  usage_span span = {SIZE_MAX};
  for (size_t s = 0; s < g->steps.count; s++) {
    const td_step *step = g->steps.items[s];
    for (const td_step_operand *o = step->operands.items; o < step->operands.items + step->operands.count; o++) {
      if (o->buffer != buffer) continue;
      size_t moment = 2 * s + (o->usage != TD_READ_IN_PLACE);
      span = (usage_span){TD_MIN(span.first, moment), TD_MAX(span.last, moment),
                          span.is_overwritten || o->usage == TD_WRITE};
    }
  }
  return span;
}

// Whether each part is done with its rows of the array before it writes its rows of any array of that size.
static bool is_read_in_place(const group *g, const usage_span *spans, size_t read) {
  const touch *touches = g->touches.items;
  for (size_t t = 0; t < g->touches.count; t++) {
    if (!touches[t].is_written || touches[t].buffer->slab || touches[t].buffer->bytes != touches[read].buffer->bytes)
      continue;
    if (!touches[t].is_by_rows || spans[t].first <= spans[read].last) return false;
  }
  return touches[read].is_by_rows;
}

static void merge_operands(td_arena *arena, const group *g, td_step *merged) {
  usage_span *spans = TD_NEW(arena, usage_span, g->touches.count);
  for (size_t t = 0; t < g->touches.count; t++) spans[t] = find_span(g, g->touches.items[t].buffer);
  for (size_t t = 0; t < g->touches.count; t++) {
    const touch *use = &g->touches.items[t];
    if (use->buffer->slab) continue;
    td_usage usage = spans[t].is_overwritten         ? TD_WRITE
                     : use->is_written               ? TD_UPDATE
                     : is_read_in_place(g, spans, t) ? TD_READ_IN_PLACE
                                                     : TD_READ;
    TD_PUSH(arena, &merged->operands, (td_step_operand){use->buffer, usage});
  }
}

static void close_group(fuser *f, group *g) {
  td_arena *arena = f->draft->arena;
  if (g->steps.count == 1) TD_PUSH(arena, &f->draft->steps, g->steps.items[0]);
  if (g->steps.count > 1) {
    td_step *merged = td_new_step(f->draft, TD__STEP__KIND__KERNEL);
    int64_t parts = merged->kernel.part_count = count_parts(f->budget, g);
    int64_t room = passes_on_huge_rows(g) ? INT64_MAX : f->budget->local_bytes * allowance(g);
    for (size_t i = 0; i < g->touches.count; i++) {
      const touch *t = &g->touches.items[i];
      bool fits = (parts == 1 || t->is_by_rows) && t->buffer->bytes / parts <= room;
      if (!t->is_written || t->access_count != f->access_counts[t->buffer->id] || !fits) continue;
      room -= t->buffer->bytes / parts;
      t->buffer->slab = TD_COPY(arena, kir_buffer, (&(kir_buffer){t->buffer->id, t->buffer->bytes / parts, true}), 1);
    }
    for (size_t s = 0; s < g->steps.count; s++) {
      TD_PUSH(arena, &merged->kernel.stages, kir_cut_into_parts(g->steps.items[s]->kernel.stages.items[0], parts));
      td_add_sources(f->draft, merged, g->steps.items[s]->sources);
    }
    merge_operands(arena, g, merged);
  }
  *g = (group){0};
}

static void add_kernel_step(fuser *f, group *open, td_step *step) {
  td_arena *arena = f->draft->arena;
  group next = group_of_step(arena, f->budget, step);
  relation r = relate(open, &next);
  if (r.is_dependent || r.shares_rows) {
    group both = join(arena, open, &next);
    if (is_worth_joining(f->budget, &both, r)) {
      *open = both;
      return;
    }
  }
  // A small step that stands between two large ones steps aside.
  bool steps_aside = open->steps.count && !r.is_dependent && is_small(&next) && !is_small(open);
  close_group(f, steps_aside ? &next : open);
  if (!steps_aside) *open = next;
}

static bool may_join(const fuser *f, const td_step *step) {
  if (step->kind != TD__STEP__KIND__KERNEL || step->library_call) return false;
  const kir_stage *stage = step->kernel.stages.items[0];
  return !stage->sort &&
         (f->budget->takes_any_stage || !(stage->is_ordered || stage->is_scan || kir_is_matrix_product(stage)));
}

void td_fuse_rows(td_plan_draft *draft) {
  fuser f = {draft, &budgets[draft->target], TD_NEW(draft->arena, size_t, draft->buffers.count)};
  td_steps steps = draft->steps;
  for (size_t s = 0; s < steps.count; s++) {
    for (size_t i = 0; i < steps.items[s]->operands.count; i++)
      f.access_counts[steps.items[s]->operands.items[i].buffer->id]++;
  }
  draft->steps = (td_steps){0};
  group open = {0};
  for (size_t s = 0; s < steps.count; s++) {
    td_step *step = steps.items[s];
    if (may_join(&f, step)) {
      add_kernel_step(&f, &open, step);
    } else {
      close_group(&f, &open);
      TD_PUSH(draft->arena, &draft->steps, step);
    }
  }
}

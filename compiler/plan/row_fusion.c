// Row fusion. Neighbouring stages that all work row by row become one kernel, which takes a few rows through every
// stage before it starts on the next few. An array that only those stages use shrinks to a slab that stays in cache.
// Stages too small to share between threads are joined in the same way, as one part.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/kernel/analysis.h"
#include "compiler/kernel/cost.h"
#include "compiler/kernel/key.h"
#include "compiler/kernel/loops.h"
#include "compiler/kernel/matvec.h"
#include "compiler/plan/draft.h"
#include "core/base/limits.h"

enum { MAX_STAGES = 16, MAX_BUFFERS = 256 };
static const double small_stage_cost = 2000, small_kernel_cost = 20000;
// A part cannot be interrupted. The cost of a product is known well, and others can be far above their estimate.
static const double longest_part_cost = 200e3, longest_product_part_cost = 1.2e6;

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
  double cost;
  bool needs_parts;
  // Products whose rows are cut pack their other factor anew for each part. This is that of all of them, for one part.
  double repacking_cost;
  bool has_product;
  // The best way to cut it, and what that saves over running its stages one by one.
  int64_t parts;
  double gain;
} group;

typedef struct fuser {
  td_plan_draft *draft;
  const td_target *target;
  bool is_gpu;            // A part is then a block, and its slabs are in shared memory.
  size_t *access_counts;  // By buffer id.
} fuser;

// ---- What can be cut ----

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

// Cutting a loop short must not cost the stage its vectors.
static bool may_cut(const kir_stage *stage, size_t loop, kir_accesses accesses) {
  if (loop >= stage->loop_count || stage->loops[loop].kind != KIR_PARALLEL || stage->is_ordered) return false;
  kir_contraction product = kir_find_contraction(stage);
  bool follows_batch = product.batch & (KIR_BIT(loop) | KIR_BIT(loop) >> 1);
  if (product.a && !follows_batch && loop > 0) return false;
  for (size_t i = 0; i < accesses.count; i++) {
    const kir_node *index = accesses.items[i].index;
    if (llabs(kir_factor(index, loop)) == 1 && index->loops >> loop > 1) return false;
  }
  return true;
}

// The CPU's schedule for a matrix and a few vectors has its own tiles, and reads the matrix once.
static bool needs_loop_whole(const fuser *f, const kir_stage *stage, size_t loop) {
  kir_matvec m = f->is_gpu ? (kir_matvec){0} : kir_find_matvec(stage);
  return m.load && (loop == m.row_loop || (m.vector_loops & KIR_BIT(loop)));
}

// As few loops as make the rows of the largest array fit the cache.
static size_t choose_depth(const fuser *f, const kir_stage *stage, kir_accesses accesses) {
  if (!accesses.count || !may_cut(stage, 0, accesses) || needs_loop_whole(f, stage, 0)) return 0;
  const kir_access *largest = largest_access(accesses);
  size_t depth = 1;
  while (!f->is_gpu && largest->buffer->bytes / count_rows(stage, depth) > td_cached_bytes(f->target) / 2 &&
         may_cut(stage, depth, accesses) && !needs_loop_whole(f, stage, depth) &&
         is_by_rows(stage, depth + 1, largest)) {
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

static double repacking_cost(const fuser *f, const kir_stage *stage, size_t cut_loop) {
  kir_contraction c = kir_find_contraction(stage);
  if (!c.a || (c.batch & KIR_BIT(cut_loop))) return 0;
  const kir_node *other = c.rows & KIR_BIT(cut_loop) ? c.b : c.a;
  double count = kir_trip_count(stage, other->loops & ~c.batch), size = (double)td_type_size(other->type);
  return count * (td_packing_cost(f->target) + size * td_traffic_cost(f->target, 2 * count * size));
}

static group group_of_step(const fuser *f, td_step *step) {
  enum { MOST_STEPS_OF_ONE_BLOCK = 8192 };
  td_arena *arena = f->draft->arena;
  kir_stage **only = step->kernel.stages.items;
  if (kir_is_matrix_product(*only)) *only = kir_put_loops_first(*only, kir_find_contraction(*only).batch);
  const kir_stage *stage = *only;
  kir_accesses accesses = kir_list_accesses(stage);
  size_t depth = choose_depth(f, stage, accesses);
  group g = {.rows = count_rows(stage, depth),
             .part_unit = count_rows(stage, depth ? depth - 1 : 0),
             .cost = kir_stage_cost(f->target, stage),
             .needs_parts = f->is_gpu && kir_trip_count(stage, UINT64_MAX) > MOST_STEPS_OF_ONE_BLOCK,
             .repacking_cost = depth ? repacking_cost(f, stage, depth - 1) : 0,
             .has_product = kir_is_matrix_product(stage)};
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
  both.repacking_cost = a->repacking_cost + b->repacking_cost;
  both.has_product = a->has_product || b->has_product;
  both.part_unit = TD_MAX(a->part_unit, b->part_unit);
  if (both.part_unit % a->part_unit || both.part_unit % b->part_unit || both.rows % both.part_unit)
    both.rows = both.part_unit = 1;
  for (const group *g = a; g; g = g == a ? b : NULL) {
    for (size_t i = 0; i < g->steps.count; i++) TD_PUSH(arena, &both.steps, g->steps.items[i]);
    for (size_t i = 0; i < g->touches.count; i++) add_touch(arena, &both, g->touches.items[i]);
  }
  return both;
}

typedef struct relation {
  bool is_dependent;  // One writes what the other uses.
  bool shares_rows;   // They use an array by rows.
} relation;

static relation relate(const group *a, const group *b) {
  relation r = {0};
  for (size_t i = 0; i < b->touches.count; i++) {
    const touch *second = &b->touches.items[i], *first = find_touch(a, second->buffer);
    if (!first) continue;
    bool depends = first->is_written || second->is_written, by_rows = first->is_by_rows && second->is_by_rows;
    r.is_dependent |= depends;
    r.shares_rows |= by_rows;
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

// ---- The number of parts ----

static bool is_small(const group *g) {
  return !g->needs_parts && g->cost <= small_stage_cost * (double)g->steps.count && g->cost <= small_kernel_cost;
}

static bool is_internal(const fuser *f, const touch *t) {
  return t->is_written && t->access_count == f->access_counts[t->buffer->id];
}

// For the slabs. The rest of a thread's scratch, or of a block's shared memory, is the stages' own.
static int64_t local_room(const fuser *f) {
  return f->is_gpu ? f->target->local_bytes * 5 / 6
                   : TD_MIN(f->target->core_cache_bytes * 3, TD_MAX_KERNEL_SCRATCH_BYTES * 3 / 4);
}

// Of the arrays that are used by rows.
typedef struct traffic {
  double bytes;
  double reused_bytes;  // Of the accesses that find their rows as the same part has left them.
} traffic;

static traffic count_traffic(const fuser *f, const group *g) {
  traffic sum = {0};
  for (const touch *t = g->touches.items; t < TD_END(g->touches); t++) {
    if (!t->is_by_rows) continue;
    sum.bytes += (double)t->buffer->bytes;
    sum.reused_bytes += (double)t->buffer->bytes * (double)(t->access_count - !is_internal(f, t));
  }
  return sum;
}

static double gain_with(const fuser *f, const group *g, traffic t, int64_t part_count, double stage_entry_cost) {
  double parts = (double)part_count, stages = (double)g->steps.count, part_cost = g->cost / parts;
  if (part_cost > (g->has_product ? longest_product_part_cost : longest_part_cost)) return -INFINITY;
  if (t.bytes / parts > (double)(f->is_gpu ? td_cached_bytes(f->target) : local_room(f))) return -INFINITY;
  double saved = t.reused_bytes * (td_traffic_cost(f->target, t.bytes) - td_traffic_cost(f->target, t.bytes / parts));
  // Alone, the stages would be shared by as many cores as their work is worth.
  double sharers = TD_MIN(td_busy_tiles(f->target), g->cost / stages / td_tile_cost(f->target));
  saved += (stages - 1) * td_step_cost(f->target) * sharers / td_busy_tiles(f->target);
  double idle = part_cost * (TD_MAX(sharers - parts, 0) + 0.5);
  return saved - idle - parts * stages * stage_entry_cost - (parts - (double)g->part_unit) * g->repacking_cost;
}

// Parts are equal, so the choices are the divisors of the rows. Tiny parts are the last choice, but a CPU overlaps
// them well enough that they beat no fusion.
static void choose_parts(const fuser *f, group *g) {
  enum { MOST_TRIED_DIVISOR = 1 << 12 };
  const double entry_cost = 25, least_entry_cost = 6;
  traffic t = count_traffic(f, g);
  int64_t whole = g->rows / g->part_unit;
  g->gain = -INFINITY;
  for (int64_t divisor = 1; divisor <= MOST_TRIED_DIVISOR && divisor * divisor <= whole; divisor++) {
    for (int side = 0; side < 2 && whole % divisor == 0; side++) {
      int64_t parts = g->part_unit * (side ? whole / divisor : divisor);
      double gain = gain_with(f, g, t, parts, entry_cost);
      if (gain <= g->gain) continue;
      g->gain = gain;
      g->parts = parts;
    }
  }
  if (!f->is_gpu && g->gain > -INFINITY) g->gain = gain_with(f, g, t, g->parts, least_entry_cost);
}

static td_text key_of(td_arena *arena, const td_step *step) {
  kir_kernel kernel = step->kernel;
  td_text key = {0};
  kir_list_buffers(arena, &kernel);
  kir_add_kernel_key(arena, &key, &kernel);
  return key;
}

// Whether the last step does what the first does. Groups that end just before such a step repeat with the layers of a
// network, and so are compiled once.
static bool begins_again(td_arena *arena, const group *g) {
  enum { LEAST_STAGES = 3 };
  if (g->steps.count <= LEAST_STAGES) return false;
  td_text first = key_of(arena, g->steps.items[0]), last = key_of(arena, g->steps.items[g->steps.count - 1]);
  return first.count == last.count && memcmp(first.items, last.items, first.count) == 0;
}

// Sets the parts of `both`. `old_gain` is that of the group that would grow.
static bool is_worth_joining(const fuser *f, group *both, relation r, double old_gain) {
  if (both->steps.count > MAX_STAGES || both->touches.count > MAX_BUFFERS) return false;
  both->parts = 1;
  if (is_small(both)) return r.is_dependent && (f->is_gpu || !begins_again(f->draft->arena, both));
  if (!r.shares_rows || !works_by_rows(both)) return false;
  choose_parts(f, both);
  return both->gain > old_gain;
}

// ---- Making the kernels ----

// Stage s reads in place at moment 2s, and does all else at 2s + 1.
typedef struct usage_span {
  size_t first, last;
  bool is_overwritten;
} usage_span;

static usage_span find_span(const group *g, const kir_buffer *buffer) {
  usage_span span = {SIZE_MAX};
  for (size_t s = 0; s < g->steps.count; s++) {
    const td_step *step = g->steps.items[s];
    for (const td_step_operand *o = step->operands.items; o < TD_END(step->operands); o++) {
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
    int64_t parts = merged->kernel.part_count = g->parts, room = local_room(f);
    for (size_t i = 0; i < g->touches.count; i++) {
      const touch *t = &g->touches.items[i];
      bool fits = (parts == 1 || t->is_by_rows) && t->buffer->bytes / parts <= room;
      if (!is_internal(f, t) || !fits) continue;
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

// The largest array that the group makes by rows for a later step.
static int64_t pending_bytes(const fuser *f, const group *g) {
  int64_t bytes = 0;
  for (const touch *t = g->touches.items; t < TD_END(g->touches); t++) {
    if (t->is_written && t->is_by_rows && !is_internal(f, t)) bytes = TD_MAX(bytes, t->buffer->bytes);
  }
  return bytes;
}

// A lesser step that stands between two large ones goes first, so that those can be joined.
static bool steps_aside(const fuser *f, const group *open, const group *next) {
  enum { SMALLER_SHARE = 16 };
  if (!open->steps.count || is_small(open)) return false;
  int64_t largest = 0, written = 0;
  for (const touch *t = next->touches.items; t < TD_END(next->touches); t++) {
    largest = TD_MAX(largest, t->buffer->bytes);
    written += t->is_written ? t->buffer->bytes : 0;
  }
  // On a GPU so does one that sums columns, as the gradient of a norm has between its steps along rows.
  if (f->is_gpu && written <= largest / SMALLER_SHARE && pending_bytes(f, open)) return true;
  return is_small(next) || largest <= pending_bytes(f, open) / SMALLER_SHARE;
}

static void add_kernel_step(fuser *f, group *open, td_step *step) {
  group next = group_of_step(f, step);
  relation r = relate(open, &next);
  if (r.is_dependent || r.shares_rows) {
    group both = join(f->draft->arena, open, &next);
    if (is_worth_joining(f, &both, r, open->gain)) {
      *open = both;
      return;
    }
  }
  bool goes_first = !r.is_dependent && steps_aside(f, open, &next);
  close_group(f, goes_first ? &next : open);
  if (!goes_first) *open = next;
}

static bool may_join(const fuser *f, const td_step *step) {
  if (step->kind != TD__STEP__KIND__KERNEL || step->library_call || step->kernel.stages.count > 1) return false;
  const kir_stage *stage = step->kernel.stages.items[0];
  return !stage->sort && !(f->is_gpu && (stage->is_ordered || stage->is_scan || kir_multiplication_count(stage) > 0));
}

// Such as the copy that starts an update, which memory assignment then removes.
static bool is_unrelated_copy(const group *open, const td_step *step) {
  return step->kind == TD__STEP__KIND__COPY && !find_touch(open, step->operands.items[0].buffer) &&
         !find_touch(open, step->operands.items[1].buffer);
}

void td_fuse_rows(td_plan_draft *draft) {
  fuser f = {draft, draft->target, draft->target->kind == TD_TARGET_CUDA, td_count_accesses(draft)};
  td_steps steps = draft->steps;
  draft->steps = (td_steps){0};
  group open = {0};
  for (size_t s = 0; s < steps.count; s++) {
    td_step *step = steps.items[s];
    if (may_join(&f, step)) {
      add_kernel_step(&f, &open, step);
    } else {
      if (is_small(&open) || !is_unrelated_copy(&open, step)) close_group(&f, &open);
      TD_PUSH(draft->arena, &draft->steps, step);
    }
  }
}

// Channel fusion. A depthwise layer needs its neighbours' rows, but only its own channel. So a few channels at a time
// go through the product that makes them, the depthwise layer and a mean of that. The array between the first two
// shrinks to a slab that stays with one core.
#include "compiler/kernel/analysis.h"
#include "compiler/kernel/rewriter.h"
#include "compiler/plan/draft.h"
#include "core/base/limits.h"

enum { MOST_MEMBERS = 8, MOST_DISTANCE = 24, MOST_TAPS = 81, LEAST_PARTS = 6 };

typedef struct chain {
  kir_buffer *between;
  int64_t channels, block;
  size_t count;
  td_step *members[MOST_MEMBERS];
} chain;

static kir_stage *stage_of(const td_step *step) {
  bool is_plain = step->kind == TD__STEP__KIND__KERNEL && !step->is_void && step->kernel.stages.count == 1;
  kir_stage *stage = is_plain ? step->kernel.stages.items[0] : NULL;
  return stage && kir_loops_of_kind(stage, KIR_PARALLEL) && !stage->sort && !stage->is_ordered && !stage->is_scan
             ? stage
             : NULL;
}

static size_t last_parallel_loop(const kir_stage *stage) {
  return (size_t)(63 - __builtin_clzll(kir_loops_of_kind(stage, KIR_PARALLEL)));
}

// ---- What can be joined ----

// Whether the element's channel is that of the stage's last parallel loop.
static bool is_by_channel(const kir_stage *stage, const kir_access *access, int64_t channels) {
  const kir_node *index = access->index;
  size_t loop = last_parallel_loop(stage);
  if (!index || access->type != TD_F32 || (access->load && access->load->count > 1)) return false;
  if (!kir_is_linear(index, loop) || kir_factor(index, loop) != 1 || index->value % channels) return false;
  size_t strays = 0;
  for (size_t i = 0; i < index->count; i++) strays += index->factors[i] % channels != 0;
  return strays == 1 && stage->loops[loop].extent % channels == 0;
}

static bool uses_by_channel(const td_step *step, const kir_buffer *buffer, int64_t channels) {
  kir_accesses accesses = kir_list_accesses(stage_of(step));
  for (const kir_access *a = accesses.items; a < TD_END(accesses); a++) {
    if (a->buffer == buffer && !is_by_channel(stage_of(step), a, channels)) return false;
  }
  return true;
}

// With `channels`, what both use by channel does not count.
static bool depends(const td_step *a, const td_step *b, int64_t channels) {
  for (const td_step_operand *x = a->operands.items; x < TD_END(a->operands); x++) {
    for (const td_step_operand *y = b->operands.items; y < TD_END(b->operands); y++) {
      if (x->buffer != y->buffer || !(td_is_written(*x) || td_is_written(*y))) continue;
      if (!channels || !uses_by_channel(a, x->buffer, channels) || !uses_by_channel(b, x->buffer, channels))
        return true;
    }
  }
  return false;
}

static size_t count_accesses(const td_step *step, const kir_buffer *buffer, bool only_writes) {
  size_t count = 0;
  for (const td_step_operand *o = step->operands.items; o < TD_END(step->operands); o++)
    count += o->buffer == buffer && (td_is_written(*o) || !only_writes);
  return count;
}

static bool may_join(const chain *c, const td_step *step) {
  const kir_stage *stage = stage_of(step);
  if (!stage || c->count == MOST_MEMBERS || stage->loop_count + 2 > KIR_FIRST_INNER_LOOP) return false;
  for (size_t i = 0; i < c->count; i++) {
    if (depends(c->members[i], step, c->channels)) return false;
  }
  return stage->loops[last_parallel_loop(stage)].extent % c->channels == 0;
}

// The array that a window slides over, or NULL.
static kir_buffer *find_windowed(const kir_stage *stage, int64_t channels) {
  uint64_t taps = kir_loops_of_kind(stage, KIR_REDUCTION);
  if (!taps || kir_trip_count(stage, taps) > MOST_TAPS) return NULL;
  kir_accesses accesses = kir_list_accesses(stage);
  for (const kir_access *a = accesses.items; a < TD_END(accesses); a++) {
    bool slides = a->load && a->index && a->index->loops == KIR_BIT(stage->loop_count) - 1;
    if (slides && is_by_channel(stage, a, channels)) return a->buffer;
  }
  return NULL;
}

// Each part reads all of the product's other factor, so that must stay in the cache too.
static bool is_fit_product(const td_target *target, const kir_stage *stage) {
  kir_contraction c = kir_find_contraction(stage);
  if (c.rows & KIR_BIT(last_parallel_loop(stage))) c = kir_swap_factors(c);
  return kir_is_matrix_product(stage) && c.columns == KIR_BIT(last_parallel_loop(stage)) && c.a->kind == KIR_LOAD &&
         c.a->buffer->bytes <= target->core_cache_bytes;
}

// Takes the steps before `end` that write the array. They move past the others, which must not mind.
static bool add_writers(chain *c, const td_plan_draft *draft, size_t end, size_t missing) {
  td_step *const *steps = draft->steps.items;
  size_t first = end, products = 0;
  while (missing && first && end - first < MOST_DISTANCE)
    missing -= steps[--first]->kind == TD__STEP__KIND__KERNEL ? count_accesses(steps[first], c->between, true) : 0;
  for (size_t t = first; t < end && !missing; t++) {
    if (count_accesses(steps[t], c->between, true)) {
      const kir_stage *stage = stage_of(steps[t]);
      if (!may_join(c, steps[t]) || !uses_by_channel(steps[t], c->between, c->channels)) return false;
      if (stage->accumulators.count && (products++ || !is_fit_product(draft->target, stage))) return false;
      c->members[c->count++] = steps[t];
      continue;
    }
    if (steps[t]->kind != TD__STEP__KIND__KERNEL || steps[t]->is_void) return false;
    for (size_t i = 0; i < c->count; i++) {
      if (depends(c->members[i], steps[t], 0)) return false;
    }
  }
  return products;
}

// As wide as a product's panel can be, while the cores have enough parts. 0 if there is no such block.
static int64_t choose_block(const td_target *target, const chain *c) {
  int64_t lanes = target->vector_bytes / (int64_t)sizeof(float);
  int64_t room = TD_MIN(target->core_cache_bytes, TD_MAX_KERNEL_SCRATCH_BYTES / 4);
  for (int64_t block = target->vector_registers / 8 * lanes; block >= lanes; block -= lanes) {
    int64_t parts = c->channels / block;
    if (c->channels % block == 0 && parts >= LEAST_PARTS && c->between->bytes / parts <= room) return block;
  }
  return 0;
}

// ---- Making the kernel ----

static kir_node *index_in_slab(kir_rewriter *r, const chain *c, const kir_node *index, kir_node *lane) {
  return kir_scale_add(kir_quotient(kir_translate(r, index), c->channels), c->block, lane);
}

static kir_stage *cut_by_channel(const kir_stage *stage, const chain *c, kir_buffer *slab) {
  size_t loop = last_parallel_loop(stage);
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  kir_node *part = kir_add_loop(r.to, KIR_PART, c->channels / c->block);
  kir_keep_loops(&r, 0, loop);
  kir_node *pixel = kir_add_loop(r.to, KIR_PARALLEL, stage->loops[loop].extent / c->channels);
  kir_node *lane = kir_add_loop(r.to, KIR_PARALLEL, c->block);
  r.counters[loop] = kir_scale_add(pixel, c->channels, kir_scale_add(part, c->block, lane));
  kir_keep_loops(&r, loop + 1, stage->loop_count);
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->kind == KIR_LOAD && node->buffer == c->between)
      r.done[node->id] = kir_load(slab, node->type, index_in_slab(&r, c, node->operands[0], lane));
  }
  kir_translate_accumulators(&r);
  for (const kir_store *store = stage->stores.items; store < TD_END(stage->stores); store++) {
    bool is_local = store->buffer == c->between;
    kir_add_store(r.to, is_local ? slab : store->buffer,
                  is_local ? index_in_slab(&r, c, store->index, lane) : kir_translate(&r, store->index),
                  kir_translate(&r, store->value), kir_translate(&r, store->guard));
  }
  kir_finish(r.to);
  return r.to;
}

static void add_operand(td_arena *arena, td_step *merged, td_step_operand operand) {
  for (td_step_operand *known = merged->operands.items; known < TD_END(merged->operands); known++) {
    if (known->buffer != operand.buffer) continue;
    if (td_is_written(operand) && !td_is_written(*known)) known->usage = TD_UPDATE;
    return;
  }
  TD_PUSH(arena, &merged->operands,
          (td_step_operand){operand.buffer, td_is_written(operand) ? operand.usage : TD_READ});
}

// The members are among the draft's last steps. The kernel comes after all others.
static void merge(td_plan_draft *draft, const chain *c) {
  td_steps *steps = &draft->steps;
  size_t first = steps->count;
  while (steps->items[--first] != c->members[0]) {
  }
  for (size_t t = first, member = 0; t < steps->count; t++) {
    bool is_member = member < c->count && steps->items[t] == c->members[member];
    member += is_member;
    if (!is_member) steps->items[first++] = steps->items[t];
  }
  steps->count = first;

  td_step *merged = td_new_step(draft, TD__STEP__KIND__KERNEL);
  merged->kernel.part_count = c->channels / c->block;
  kir_buffer slab = {c->between->id, c->between->bytes / merged->kernel.part_count, .is_local = true};
  kir_buffer *local = TD_COPY(draft->arena, kir_buffer, &slab, 1);
  for (size_t i = 0; i < c->count; i++) {
    const td_step *step = c->members[i];
    TD_PUSH(draft->arena, &merged->kernel.stages, cut_by_channel(stage_of(step), c, local));
    td_add_sources(draft, merged, step->sources);
    for (const td_step_operand *o = step->operands.items; o < TD_END(step->operands); o++) {
      if (o->buffer != c->between) add_operand(draft->arena, merged, *o);
    }
  }
}

// For a chain that ends with the draft's last step.
static bool find_chain(const td_plan_draft *draft, const size_t *access_counts, chain *c) {
  td_step *last = TD_END(draft->steps)[-1];
  const kir_stage *stage = stage_of(last);
  if (!stage) return false;
  *c = (chain){.channels = stage->loops[last_parallel_loop(stage)].extent};
  c->between = find_windowed(stage, c->channels);
  if (!c->between || td_planned(c->between)->space != TD__SLICE__SPACE__TEMP || count_accesses(last, c->between, true))
    return false;
  size_t missing = access_counts[c->between->id] - count_accesses(last, c->between, false);
  if (!(c->block = choose_block(draft->target, c)) || !add_writers(c, draft, draft->steps.count - 1, missing) ||
      !may_join(c, last))
    return false;
  c->members[c->count++] = last;
  return true;
}

void td_fuse_channels(td_plan_draft *draft) {
  size_t *access_counts = td_count_accesses(draft);
  td_steps steps = draft->steps;
  draft->steps = (td_steps){0};
  for (size_t t = 0; t < steps.count; t++) {
    TD_PUSH(draft->arena, &draft->steps, steps.items[t]);
    chain c;
    if (!find_chain(draft, access_counts, &c)) continue;
    td_step *next = t + 1 < steps.count ? steps.items[t + 1] : NULL;
    if (next && depends(steps.items[t], next, 0) && may_join(&c, next) && !kir_is_matrix_product(stage_of(next))) {
      TD_PUSH(draft->arena, &draft->steps, next);
      c.members[c.count++] = steps.items[t + 1];
      t++;
    }
    merge(draft, &c);
  }
}

// Prepared weights. A step that only re-lays or folds weights stays where it is, and is marked so that a run can keep
// its results and later runs can skip it. So a run that keeps nothing does the same arithmetic, in little memory.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "compiler/kernel/key.h"
#include "compiler/plan/compute_steps.h"

enum {
  // What is kept may be so much larger than the weights that it is made from, unless it is small anyway.
  MOST_GROWTH = 2,
  SMALL_BYTES = 256 << 10,
  MOST_WEIGHTS = 1024,  // Of one preparation.
  MOST_SERVED = 64,     // By a step whose results are not kept.
};

// How the results of a fixed step are made.
typedef struct origin {
  td_step *step;
  td_planned_preparation preparation;
  double weight_bytes;
  bool is_kept;
} origin;

typedef struct preparer {
  td_plan_draft *draft;
  td_map origins;  // By buffer.
  TD_VECTOR(origin *) in_order;
} preparer;

static origin *origin_of(preparer *p, const kir_buffer *buffer) {
  return td_map_get(&p->origins, &buffer, sizeof buffer);
}

// A parameter whose memory may go to a result is no weight.
static void mark_given(td_plan_draft *draft, const td_module *module, td_ints weights) {
  const td_instructions *parameters = &module->entry->parameters;
  bool *is_weight = TD_NEW(draft->arena, bool, parameters->count);
  for (size_t i = 0; i < weights.count; i++) is_weight[weights.items[i]] = true;
  for (size_t i = 0, leaf = 0; i < parameters->count; i++) {
    for (size_t end = leaf + td_shape_leaf_count(parameters->items[i]->shape); leaf < end; leaf++)
      draft->buffers.items[leaf]->buffer.is_fixed = is_weight[i] && draft->buffers.items[leaf]->buffer.bytes;
  }
  for (size_t i = 0; i < module->aliases.count; i++)
    draft->buffers.items[module->aliases.items[i].parameter_leaf]->buffer.is_fixed = false;
  for (size_t id = 0; id < draft->buffers.count; id++)
    draft->buffers.items[id]->buffer.is_fixed |= draft->buffers.items[id]->space == TD__SLICE__SPACE__CONSTANT;
}

// By buffer id.
static size_t *count_writers(td_plan_draft *draft) {
  size_t *counts = TD_NEW(draft->arena, size_t, draft->buffers.count);
  for (size_t t = 0; t < draft->steps.count; t++) {
    const td_step *step = draft->steps.items[t];
    for (size_t i = 0; i < step->operands.count; i++)
      counts[step->operands.items[i].buffer->id] += td_is_written(step->operands.items[i]);
  }
  return counts;
}

static bool only_relays(const td_step *step, const size_t *writer_counts) {
  if (step->kind != TD__STEP__KIND__KERNEL) return false;
  for (size_t s = 0; s < step->kernel.stages.count; s++) {
    const kir_stage *stage = step->kernel.stages.items[s];
    if (stage->accumulators.count || stage->sort || stage->is_ordered) return false;
  }
  for (const td_step_operand *o = step->operands.items; o < TD_END(step->operands); o++) {
    bool is_own = o->usage == TD_WRITE && writer_counts[o->buffer->id] == 1 &&
                  td_planned(o->buffer)->space == TD__SLICE__SPACE__TEMP;
    if (td_is_written(*o) ? !is_own : !o->buffer->is_fixed) return false;
  }
  return true;
}

// ---- Recipes ----

static void add_weight(const td_plan_draft *draft, origin *o, uint32_t leaf, td_text *key) {
  size_t position = 0;
  while (position < o->preparation.weights.count && o->preparation.weights.items[position] != leaf) position++;
  td_text_printf(draft->arena, key, "weight %zu of %lld;", position,
                 (long long)draft->buffers.items[leaf]->buffer.bytes);
  if (position < o->preparation.weights.count) return;
  TD_PUSH(draft->arena, &o->preparation.weights, leaf);
  o->weight_bytes += (double)draft->buffers.items[leaf]->buffer.bytes;
}

static void add_input(preparer *p, origin *o, kir_buffer *buffer, td_text *key) {
  td_arena *arena = p->draft->arena;
  const td_planned_buffer *planned = td_planned(buffer);
  const origin *earlier = origin_of(p, buffer);
  if (planned->space == TD__SLICE__SPACE__PARAMETER) {
    add_weight(p->draft, o, (uint32_t)planned->index, key);
  } else if (earlier) {
    td_text_printf(arena, key, "slot %zu of ", kir_buffer_slot(&earlier->step->kernel, buffer));
    td_text_append(arena, key, earlier->preparation.recipe.data, earlier->preparation.recipe.size);
    for (size_t i = 0; i < earlier->preparation.weights.count; i++)
      add_weight(p->draft, o, earlier->preparation.weights.items[i], key);
  } else {
    td_text_printf(arena, key, "constant of %zu;", planned->literal.size);
    td_text_append(arena, key, planned->literal.data, planned->literal.size);
  }
}

// For a step that reads only fixed buffers. Its results are fixed too, unless they are too large to keep.
static void add_origin(preparer *p, td_step *step, bool is_wanted) {
  td_arena *arena = p->draft->arena;
  origin *o = TD_COPY(arena, origin, &(origin){step}, 1);
  td_text key = {0};
  double bytes = 0;
  kir_list_buffers(arena, &step->kernel);
  kir_add_kernel_key(arena, &key, &step->kernel);
  for (size_t i = 0; i < step->kernel.argument_count; i++) {
    kir_buffer *buffer = step->kernel.buffers.items[i];
    if (buffer->is_fixed) {
      add_input(p, o, buffer, &key);
    } else {
      td_text_printf(arena, &key, "result of %lld;", (long long)buffer->bytes);
      TD_PUSH(arena, &o->preparation.arrays, td_planned(buffer));
      bytes += (double)buffer->bytes;
    }
    if (o->preparation.weights.count > MOST_WEIGHTS) return;
  }
  if (!o->preparation.weights.count || (!is_wanted && bytes > TD_MAX(MOST_GROWTH * o->weight_bytes, SMALL_BYTES)))
    return;
  XXH128_hash_t hash = XXH3_128bits(key.items, key.count);
  o->preparation.recipe = (td_bytes){TD_COPY(arena, XXH128_hash_t, &hash, 1), sizeof hash};
  for (size_t i = 0; i < o->preparation.arrays.count; i++) {
    kir_buffer *result = &o->preparation.arrays.items[i]->buffer;
    result->is_fixed = true;
    *td_map_slot(arena, &p->origins, &result, sizeof result) = o;
  }
  TD_PUSH(arena, &p->in_order, o);
}

// ---- Packing ----

// Appends the steps that pack this one's factors.
static void pack_factors(preparer *p, td_step *step, td_weight_packer *pack) {
  td_plan_draft *draft = p->draft;
  for (size_t s = 0; step->kind == TD__STEP__KIND__KERNEL && s < step->kernel.stages.count; s++) {
    kir_stage *packing = pack(draft, step, s);
    if (!packing) continue;
    td_step *added = td_new_step(draft, TD__STEP__KIND__KERNEL);
    td_set_stage(draft, added, packing, TD_WRITE);
    td_add_sources(draft, added, step->sources);
    add_origin(p, added, true);
    TD_PUSH(draft->arena, &step->operands, (td_step_operand){packing->stores.items[0].buffer, TD_READ});
    kir_list_buffers(draft->arena, &step->kernel);
    size_t count = 0;
    for (const td_step_operand *o = step->operands.items; o < TD_END(step->operands); o++) {
      if (kir_buffer_slot(&step->kernel, o->buffer) < step->kernel.buffers.count) step->operands.items[count++] = *o;
    }
    step->operands.count = count;
  }
}

// The factors of a loop or a branch are packed before it.
static void find_origins(preparer *p, td_weight_packer *pack) {
  td_plan_draft *draft = p->draft;
  const bool *is_gate = td_find_gates(draft);
  const size_t *writer_counts = count_writers(draft);
  td_steps steps = draft->steps;
  draft->steps = (td_steps){0};
  for (size_t first = 0, end = 0; first < steps.count; first = end) {
    for (end = first + 1; end < steps.count && (!is_gate[end] || steps.items[end - 1]->targets.count);) end++;
    if (is_gate[first] && only_relays(steps.items[first], writer_counts)) add_origin(p, steps.items[first], false);
    for (size_t t = first; t < end; t++) pack_factors(p, steps.items[t], pack);
    for (size_t t = first; t < end; t++) TD_PUSH(draft->arena, &draft->steps, steps.items[t]);
  }
}

// ---- What is kept ----

static void keep(td_plan_draft *draft, origin *o, size_t *array_count) {
  o->step->preparations.count = 0;
  TD_PUSH(draft->arena, &o->step->preparations, (uint32_t)draft->preparations.count);
  TD_PUSH(draft->arena, &draft->preparations, &o->preparation);
  for (size_t i = 0; i < o->preparation.arrays.count; i++)
    o->preparation.arrays.items[i]->prepared_number = ++*array_count;
}

static void serve(td_arena *arena, origin *o, const td_step *reader) {
  for (size_t i = 0; i < reader->preparations.count && !o->is_kept; i++) {
    TD_PUSH(arena, &o->step->preparations, reader->preparations.items[i]);
    o->is_kept = o->step->preparations.count > MOST_SERVED;
  }
  o->is_kept |= !reader->preparations.count;
}

// A step's results are kept if a step that always runs reads them. Any other runs only for the sake of later ones.
static void choose_kept(preparer *p) {
  td_plan_draft *draft = p->draft;
  for (size_t t = draft->steps.count, left = p->in_order.count, array_count = 0; t--;) {
    const td_step *step = draft->steps.items[t];
    origin *own = left && p->in_order.items[left - 1]->step == step ? p->in_order.items[left - 1] : NULL;
    left -= own != NULL;
    if (own && own->is_kept) keep(draft, own, &array_count);
    for (const td_step_operand *o = step->operands.items; o < TD_END(step->operands); o++) {
      origin *earlier = origin_of(p, o->buffer);
      if (earlier && earlier->step != step) serve(draft->arena, earlier, step);
    }
  }
}

void td_prepare_weights(td_plan_draft *draft, const td_module *module, td_ints weights, td_weight_packer *pack) {
  if (!weights.count) return;
  preparer p = {draft};
  mark_given(draft, module, weights);
  find_origins(&p, pack);
  choose_kept(&p);
}

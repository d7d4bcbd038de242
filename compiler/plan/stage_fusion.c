// Stage fusion. A stage joins an earlier one over the same points, if it uses that one's results or shares its inputs.
// This is where kernels get several outputs: an optimizer's updates, say, end up in the product that makes the
// gradient.
#include <string.h>

#include "compiler/kernel/cost.h"
#include "compiler/kernel/loops.h"
#include "compiler/kernel/merge.h"
#include "compiler/kernel/tensor_cores.h"
#include "compiler/plan/compute_steps.h"

enum {
  MAX_NODES = 400,
  MAX_OPERANDS = 24,
  // How many steps back a stage looks for its producer, and for a stage that only shares an input.
  PRODUCER_REACH = 1024,
  SIBLING_REACH = 16,
  SHARED_BYTES = 4 << 10,
};

// What some steps do to a buffer.
enum { READS = 1, WRITES = 2 };

typedef struct buffer_notes {
  size_t access_count, placed_count;  // By all steps, and by those that have been put in order.
  bool is_donated;
  // These hold if `search` is the present one.
  size_t search;
  unsigned by_newest, by_needed;
} buffer_notes;

typedef struct fuser {
  td_plan_draft *draft;
  buffer_notes *notes;  // By id.
  size_t search;
  size_t first_movable;  // The steps before it are beyond a jump.
  td_steps needed;       // Steps that the newest must follow, latest first.
} fuser;

static kir_stage *stage_of(const td_step *step) {
  return step->kernel.stages.items[0];
}

static bool may_merge(const td_step *step) {
  if (step->kind != TD__STEP__KIND__KERNEL || step->library_call || step->operands.count > MAX_OPERANDS) return false;
  for (size_t i = 0; i < step->operands.count; i++) {
    if (step->operands.items[i].usage == TD_UPDATE) return false;
  }
  return !stage_of(step)->sort && !stage_of(step)->is_ordered && !stage_of(step)->is_scan;
}

static void count_accesses(fuser *f, const td_step *step, int change) {
  for (size_t i = 0; i < step->operands.count; i++) {
    f->notes[step->operands.items[i].buffer->id].access_count += (size_t)change;
    f->notes[step->operands.items[i].buffer->id].placed_count += (size_t)change;
  }
}

static buffer_notes *notes_on(fuser *f, const kir_buffer *buffer) {
  buffer_notes *notes = &f->notes[buffer->id];
  if (notes->search != f->search) notes->by_newest = notes->by_needed = 0;
  notes->search = f->search;
  return notes;
}

static unsigned effect_of(td_step_operand operand) {
  return operand.usage == TD_WRITE || operand.usage == TD_UPDATE ? WRITES : READS;
}

static bool conflict(unsigned a, unsigned b) {
  return a && b && ((a | b) & WRITES);
}

static size_t count_uses(const td_step *step, const kir_buffer *buffer) {
  size_t count = 0;
  for (size_t i = 0; i < step->operands.count; i++) count += step->operands.items[i].buffer == buffer;
  return count;
}

// The stores of `first` that only `second` would load, if that is not NULL.
static uint64_t find_unneeded_stores(const fuser *f, const td_step *first, const td_step *second) {
  uint64_t unneeded = 0;
  for (size_t i = 0; i < stage_of(first)->stores.count; i++) {
    const kir_buffer *buffer = stage_of(first)->stores.items[i].buffer;
    if (f->notes[buffer->id].access_count == count_uses(first, buffer) + (second ? count_uses(second, buffer) : 0))
      unneeded |= KIR_BIT(i);
  }
  return unneeded;
}

static int64_t innermost_extent(const kir_stage *stage) {
  int count = __builtin_popcountll(kir_loops_of_kind(stage, KIR_PARALLEL));
  return count ? stage->loops[count - 1].extent : 1;
}

static bool stores_across(const kir_stage *stage) {
  int count = __builtin_popcountll(kir_loops_of_kind(stage, KIR_PARALLEL));
  for (size_t i = 0; count && i < stage->stores.count; i++) {
    if (kir_factor(stage->stores.items[i].index, (size_t)count - 1) > 2) return true;
  }
  return false;
}

// A merge must cost neither stage its vectors or its tensor cores.
static bool keeps_speed(const td_target *target, const kir_stage *old, const kir_stage *merged) {
  int64_t before = innermost_extent(old), after = innermost_extent(merged);
  if (stores_across(merged) && !stores_across(old)) return false;
  if (kir_uses_tensor_cores(target, old) && !kir_uses_tensor_cores(target, merged)) return false;
  if (kir_is_matrix_product(old))
    return kir_is_matrix_product(merged) && (after >= before || after >= 256 || after % 64 == 0);
  return after >= before || after >= 64 || after % 16 == 0;
}

static kir_stage *merge_stages(const fuser *f, const td_step *first, const td_step *second, bool may_be_siblings) {
  kir_merge_request request = {stage_of(first), stage_of(second),
                               .dropped_stores = find_unneeded_stores(f, first, second)};
  if (kir_stage_size(request.first) + kir_stage_size(request.second) > MAX_NODES) return NULL;
  kir_accesses earlier = kir_list_accesses(request.first), later = kir_list_accesses(request.second);
  // Stores come last.
  for (size_t i = earlier.count, tries = 0; i-- && tries < 2;) {
    request.first_key = &earlier.items[i];
    if (request.first_key->load && (!may_be_siblings || request.first_key->buffer->bytes < SHARED_BYTES)) continue;
    request.second_key = later.items;
    while (request.second_key < TD_END(later) && request.second_key->buffer != request.first_key->buffer)
      request.second_key++;
    if (request.second_key == TD_END(later)) continue;
    tries++;
    kir_stage *merged = kir_merge(&request);
    if (merged) merged = kir_simplify_loops(merged);
    if (merged && keeps_speed(f->draft->target, request.first, merged) &&
        keeps_speed(f->draft->target, request.second, merged))
      return merged;
  }
  return NULL;
}

// Puts the merged step where the earlier one was, after the steps that it needs. Returns its position.
static size_t replace_pair(fuser *f, size_t earlier, size_t later, kir_stage *merged) {
  td_steps *steps = &f->draft->steps;
  td_step *step = steps->items[earlier];
  count_accesses(f, step, -1);
  count_accesses(f, steps->items[later], -1);
  td_set_stage(f->draft, step, merged, TD_WRITE);
  td_add_sources(f->draft, step, steps->items[later]->sources);
  count_accesses(f, step, 1);
  size_t to = later;
  for (size_t from = later, next_needed = 0; --from > earlier;) {
    bool is_needed = next_needed < f->needed.count && f->needed.items[next_needed] == steps->items[from];
    next_needed += is_needed;
    if (!is_needed) steps->items[--to] = steps->items[from];
  }
  steps->items[--to] = step;
  for (size_t i = 0; i < f->needed.count; i++) steps->items[to - 1 - i] = f->needed.items[i];
  memmove(&steps->items[later], &steps->items[later + 1], (--steps->count - later) * sizeof *steps->items);
  return to;
}

// Returns how many accesses by other steps there are to the step's buffers.
static size_t begin_search(fuser *f, const td_step *newest) {
  size_t others = 0;
  f->search++;
  f->needed.count = 0;
  for (size_t i = 0; i < newest->operands.count; i++) {
    td_step_operand operand = newest->operands.items[i];
    buffer_notes *notes = notes_on(f, operand.buffer);
    if (!notes->by_newest) others += notes->placed_count;
    // The step could take this buffer's memory only as its last reader, so it does not pass other readers.
    bool may_overwrite = notes->is_donated || td_planned(operand.buffer)->space == TD__SLICE__SPACE__TEMP;
    notes->by_newest |= effect_of(operand) | (operand.usage == TD_READ_IN_PLACE && may_overwrite ? WRITES : 0);
  }
  return others - newest->operands.count;
}

static double bytes_written_by(const td_step *step) {
  double bytes = 0;
  for (size_t i = 0; i < step->operands.count; i++)
    bytes += step->operands.items[i].usage == TD_WRITE ? (double)step->operands.items[i].buffer->bytes : 0;
  return bytes;
}

// Whether results that are made so much earlier would have to wait in memory, with no other array spared in return.
static bool would_wait(const fuser *f, const td_step *earlier, const td_step *newest, double passed_bytes) {
  enum { SMALLER_SHARE = 16 };
  double bytes = bytes_written_by(newest);
  return bytes > (double)td_cached_bytes(f->draft->target) && td_is_far(f->draft->target, passed_bytes, 0) &&
         bytes * SMALLER_SHARE > bytes_written_by(earlier) && !find_unneeded_stores(f, earlier, newest);
}

// Returns the position of the merged step, or SIZE_MAX.
static size_t merge_backwards(fuser *f, size_t position) {
  const td_step *newest = f->draft->steps.items[position];
  size_t unseen = begin_search(f, newest);
  double passed_bytes = 0;
  for (size_t t = position; unseen && t > f->first_movable && position - t < PRODUCER_REACH;) {
    td_step *step = f->draft->steps.items[--t];
    bool is_near = position - t <= SIBLING_REACH, is_related = false, is_needed = false, is_blocked = false;
    for (size_t i = 0; i < step->operands.count; i++) {
      const buffer_notes *notes = notes_on(f, step->operands.items[i].buffer);
      unseen -= notes->by_newest != 0;
      is_related |= notes->by_newest && (is_near || effect_of(step->operands.items[i]) == WRITES);
      is_needed |= conflict(effect_of(step->operands.items[i]), notes->by_newest);
      is_blocked |= conflict(effect_of(step->operands.items[i]), notes->by_needed);
    }
    bool is_candidate = is_related && !is_blocked && may_merge(step) && !would_wait(f, step, newest, passed_bytes);
    kir_stage *merged = is_candidate ? merge_stages(f, step, newest, is_near) : NULL;
    if (merged) return replace_pair(f, t, position, merged);
    if (!is_needed && !is_blocked) passed_bytes += bytes_written_by(step);
    if (!is_needed && !is_blocked) continue;
    // Ahead of other readers of its source, a copy could no longer be removed.
    if (step->kind == TD__STEP__KIND__COPY) break;
    TD_PUSH(f->draft->arena, &f->needed, step);
    for (size_t i = 0; i < step->operands.count; i++)
      notes_on(f, step->operands.items[i].buffer)->by_needed |= effect_of(step->operands.items[i]);
  }
  return SIZE_MAX;
}

// Such as the keys of a sort that is done for its positions.
static void drop_unread_stores(fuser *f, td_step *step) {
  kir_stage *stage = stage_of(step);
  uint64_t unneeded = find_unneeded_stores(f, step, NULL);
  if (!unneeded || (size_t)__builtin_popcountll(unneeded) == stage->stores.count) return;
  size_t kept = 0;
  for (size_t i = 0; i < stage->stores.count; i++) {
    if (!(unneeded >> i & 1)) stage->stores.items[kept++] = stage->stores.items[i];
  }
  stage->stores.count = kept;
  kir_finish(stage);
  count_accesses(f, step, -1);
  td_set_stage(f->draft, step, stage, TD_WRITE);
  count_accesses(f, step, 1);
}

void td_fuse_stages(td_plan_draft *draft, const td_module *module) {
  fuser f = {draft, TD_NEW(draft->arena, buffer_notes, draft->buffers.count)};
  td_steps steps = draft->steps;
  for (size_t t = 0; t < steps.count; t++) count_accesses(&f, steps.items[t], 1);
  for (size_t i = 0; i < module->aliases.count; i++) f.notes[module->aliases.items[i].parameter_leaf].is_donated = true;
  for (size_t id = 0; id < draft->buffers.count; id++) f.notes[id].placed_count = 0;
  draft->steps = (td_steps){0};
  for (size_t t = 0; t < steps.count; t++) {
    td_step *step = steps.items[t];
    TD_PUSH(draft->arena, &draft->steps, step);
    for (size_t i = 0; i < step->operands.count; i++) f.notes[step->operands.items[i].buffer->id].placed_count++;
    if (step->kind != TD__STEP__KIND__KERNEL && step->kind != TD__STEP__KIND__COPY)
      f.first_movable = draft->steps.count;
    if (may_merge(step)) drop_unread_stores(&f, step);
    for (size_t at = draft->steps.count - 1; at != SIZE_MAX && may_merge(draft->steps.items[at]);)
      at = merge_backwards(&f, at);
  }
}

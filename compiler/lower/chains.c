// A region is some dots, and the ops that keep their points. Its sinks are the other ops that read it. Whether a sink
// fits the tensor cores is found by lowering it.
#include "compiler/lower/chains.h"

#include "compiler/kernel/loops.h"
#include "compiler/kernel/tensor_cores.h"
#include "compiler/lower/stages.h"
#include "compiler/rewrite/emit.h"
#include "compiler/rewrite/match.h"

enum {
  LEAST_SIDE = 64,  // Of the scores. Smaller ones would leave most of a block idle.
  MOST_COLUMNS = 256,
  // Every sink repeats the ops that it needs.
  MOST_SINKS = 8,
  MOST_MEMBERS = 128,
};

typedef struct region {
  struct region *same_as;
  size_t member_count;
  td_instructions sinks;
  bool is_kept, is_compared;
} region;

typedef struct finder {
  td_arena *arena;
  const td_target *target;
  // By id.
  region **regions;  // NULL for an op that is in none.
  bool *is_read;
} finder;

static region *region_of(const finder *f, const td_instruction *x) {
  region *r = f->regions[x->id];
  while (r && r->same_as) r = r->same_as;
  return f->regions[x->id] = r;
}

static bool makes_scores(const td_instruction *x) {
  if (x->opcode != TD_OP_DOT || x->attributes->dot.lhs_contracting.count != 1) return false;
  const td_shape *lhs = x->operands[0]->shape;
  int64_t depth = lhs->dims[x->attributes->dot.lhs_contracting.items[0]], count = td_count_of(x);
  return td_type_is(lhs->type, TD_CLASS_FLOAT) && lhs->type != TD_F64 && td_working_type(x->shape->type) == TD_F32 &&
         depth > 1 && depth <= KIR_MOST_INNER_BYTES / 2 && count >= LEAST_SIDE * LEAST_SIDE &&
         td_count_of(x->operands[0]) <= count && td_count_of(x->operands[1]) <= count;
}

static bool keeps_points(const td_instruction *x) {
  bool is_view = x->opcode == TD_OP_RESHAPE || x->opcode == TD_OP_TRANSPOSE || x->opcode == TD_OP_BROADCAST;
  return td_is_pointwise(x) || (is_view && td_count_of(x) == td_count_of(x->operands[0]));
}

static void grow_regions(finder *f, const td_computation *computation) {
  for (size_t id = 0; id < computation->instructions.count; id++) {
    const td_instruction *x = computation->instructions.items[id];
    bool reads_region = false;
    for (size_t i = 0; i < x->operand_count; i++) {
      region *r = region_of(f, x->operands[i]);
      reads_region |= r != NULL;
      f->is_read[x->operands[i]->id] = true;
      if (!r || !keeps_points(x)) continue;
      if (!f->regions[id]) f->regions[id] = r;
      if (f->regions[id] != r) r->same_as = f->regions[id];
    }
    if (!reads_region && makes_scores(x)) f->regions[id] = TD_NEW(f->arena, region, 1);
  }
}

static void find_sinks(finder *f, const td_computation *computation, const bool *is_compared) {
  for (size_t id = 0; id < computation->instructions.count; id++) {
    td_instruction *x = computation->instructions.items[id];
    region *own = region_of(f, x), *read = NULL;
    if (own) {
      own->member_count++;
      own->is_kept |= x == computation->root || !f->is_read[id];  // A dead op has no stage to be fused into.
      own->is_compared |= is_compared[id];
      continue;
    }
    for (size_t i = 0; i < x->operand_count; i++) {
      region *r = region_of(f, x->operands[i]);
      if (r && read) r->is_kept = read->is_kept = true;
      if (!r) continue;
      TD_PUSH(f->arena, &r->sinks, x);
      read = r;
    }
  }
}

// ---- Trying a sink ----

static kir_buffer *stand_in(const finder *f, const td_shape *shape) {
  return TD_COPY(f->arena, kir_buffer, &(kir_buffer){.bytes = (int64_t)td_shape_bytes(shape)}, 1);
}

// Views and conversions are taken to be fused, as they nearly always are. All else is taken to be in memory.
static td_storage *guess_storage(const finder *f, const td_computation *computation) {
  enum { LONGEST_CHAIN = 16 };
  size_t count = computation->instructions.count;
  td_storage *storage = TD_NEW(f->arena, td_storage, count);
  int *lengths = TD_NEW(f->arena, int, count);
  for (size_t id = 0; id < count; id++) {
    const td_instruction *x = computation->instructions.items[id];
    if (!td_shape_is_array(x->shape) || f->regions[id]) continue;
    bool is_fused = (td_op_is(x->opcode, TD_IS_VIEW) || x->opcode == TD_OP_CONVERT) && !f->regions[x->operands[0]->id];
    lengths[id] = is_fused ? (lengths[x->operands[0]->id] + 1) % LONGEST_CHAIN : 0;
    if (!lengths[id]) storage[id].buffer = stand_in(f, x->shape);
  }
  return storage;
}

static bool fits(const finder *f, const td_stage_inputs *inputs, const td_instruction *sink) {
  if ((sink->opcode != TD_OP_DOT && sink->opcode != TD_OP_REDUCE) || !td_shape_is_array(sink->shape) ||
      !td_count_of(sink) || td_type_is_packed(sink->shape->type))
    return false;
  kir_stage *stage = td_lower_whole(inputs, sink, (kir_buffer *[]){stand_in(f, sink->shape)});
  if (stage->is_too_large || stage->unsupported) return false;
  kir_finish(stage);
  stage = kir_simplify_loops(stage);
  kir_chain chain = kir_find_chain(f->target, stage);
  if (!chain.count) return false;
  // Along any other loop, each point would compute the same scores.
  uint64_t repeating = kir_loops_of_kind(stage, KIR_PARALLEL) & ~chain.scores[0].sum->loops;
  return TD_MIN(stage->loops[chain.row_loop].extent, stage->loops[chain.step_loop].extent) >= LEAST_SIDE &&
         repeating == chain.product.columns && kir_trip_count(stage, repeating) <= MOST_COLUMNS;
}

static bool is_chained(const finder *f, const td_stage_inputs *inputs, const region *r) {
  if (r->member_count > MOST_MEMBERS || r->sinks.count > (r->is_compared ? 1 : MOST_SINKS)) return false;
  for (size_t i = 0; i < r->sinks.count; i++) {
    if (!fits(f, inputs, r->sinks.items[i])) return false;
  }
  return true;
}

void td_place_chains(const td_computation *computation, const td_target *target, const bool *is_compared,
                     td_placement *placements) {
  if (!target->tensor_core_types) return;
  size_t count = computation->instructions.count;
  td_arena *arena = computation->module->arena;
  finder f = {arena, target, TD_NEW(arena, region *, count), TD_NEW(arena, bool, count)};
  grow_regions(&f, computation);
  find_sinks(&f, computation, is_compared);
  td_stage_inputs inputs = {f.arena, NULL, target};
  for (size_t id = 0; id < count; id++) {
    region *r = region_of(&f, computation->instructions.items[id]);
    if (r && !r->is_kept && r->sinks.count) {
      if (!inputs.storage) inputs.storage = guess_storage(&f, computation);
      r->is_kept = !is_chained(&f, &inputs, r);
      r->sinks.count = 0;
    }
    if (r && !r->is_kept) placements[id] = TD_FUSED;
  }
}

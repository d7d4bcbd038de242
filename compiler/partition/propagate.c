// Spreads shardings from the arrays that have them, forward and backward, until nothing changes. Users see what comes
// out for the results, so conflicts are settled as Shardy's manual says that it settles them.
#include "compiler/partition/factors.h"

// Each stage runs to its end before the next lets more through.
typedef enum stage {
  SINGLE_USES,  // Ops that only pass elements on, if nothing else uses their operands.
  PASSING_OPS,
  FREE_FACTORS,  // Of all ops, but only backward through a broadcast.
  ALL_FACTORS,
  ALL_WAYS,
  STAGE_COUNT,
} stage;

typedef enum direction { NO_WAY, FORWARD, BACKWARD, BOTH_WAYS } direction;

// What a node's tensors agree on for one factor.
typedef struct proposal {
  spmd_split split;
  bool is_final;
  int64_t source_size;  // Of the largest tensor that is split so.
  size_t source;
} proposal;

typedef struct propagator {
  spmd_program *program;
  const spmd_grid *grid;
  stage stage;
  spmd_nodes stack;
  proposal proposals[SPMD_MOST_FACTORS];
  spmd_split splits[SPMD_MOST_FACTORS];
} propagator;

static bool is_elementwise(const spmd_node *node) {
  return node->kind == SPMD_CONSTRAINT ||
         (node->kind == SPMD_OP && td_op_is(node->instruction->opcode, TD_IS_ELEMENTWISE));
}

static bool has_shared_operand(const spmd_node *node) {
  for (size_t i = 0; i < node->operand_count; i++) {
    for (const spmd_value *value = node->tensors.items[i]; value; value = value->given) {
      if (value->shape->rank && value->uses > 1) return true;
    }
  }
  return false;
}

static bool only_rearranges(const td_instruction *x) {
  if (x->opcode == TD_OP_BROADCAST) return td_count_of(x) == td_count_of(x->operands[0]);
  return x->opcode == TD_OP_RESHAPE || x->opcode == TD_OP_TRANSPOSE;
}

static direction direction_of(const propagator *p, const spmd_node *node, const spmd_factor *factor) {
  td_opcode opcode = node->instruction->opcode;
  if (p->stage == SINGLE_USES && has_shared_operand(node)) return NO_WAY;
  if (node->kind != SPMD_OP || is_elementwise(node) || only_rearranges(node->instruction)) return BOTH_WAYS;
  if (p->stage <= PASSING_OPS)
    return opcode == TD_OP_DYNAMIC_SLICE || opcode == TD_OP_DYNAMIC_UPDATE_SLICE ? FORWARD : NO_WAY;
  if (p->stage == FREE_FACTORS && factor->kind != SPMD_FREE) return NO_WAY;
  return opcode == TD_OP_BROADCAST && p->stage != ALL_WAYS ? BACKWARD : BOTH_WAYS;
}

static void merge(proposal *so_far, spmd_split split, bool may_grow) {
  size_t common = spmd_common(so_far->split, split);
  if (common < so_far->split.count && common < split.count) {
    so_far->split.count = (uint8_t)common;
    so_far->is_final = true;
  } else if (may_grow && !so_far->is_final && split.count > common) {
    so_far->split = split;
  }
}

typedef enum visit { MERGE_SOURCES, MERGE_OTHERS, FIND_LARGEST } visit;

static void visit_factors(propagator *p, const spmd_node *node, const direction *directions, visit what) {
  for (size_t t = 0; t < node->tensors.count; t++) {
    const spmd_value *tensor = node->tensors.items[t];
    direction own = t < node->operand_count ? FORWARD : BACKWARD;
    for (size_t d = 0; d < tensor->shape->rank; d++) {
      spmd_dimension dimension = node->rule->dims[t][d];
      if (!tensor->wish->tiling.dims[d].count) continue;
      spmd_project(p->grid, node->rule, dimension, tensor->wish->tiling.dims[d], p->splits);
      for (const uint8_t *f = dimension.factors; f < dimension.factors + dimension.count; f++) {
        proposal *so_far = &p->proposals[*f];
        bool is_source = directions[*f] & own;
        if (what == (is_source ? MERGE_SOURCES : MERGE_OTHERS)) merge(so_far, p->splits[*f], is_source);
        if (what != FIND_LARGEST || !spmd_is_prefix(so_far->split, p->splits[*f])) continue;
        int64_t size = td_shape_element_count(tensor->shape);
        if (size > so_far->source_size) *so_far = (proposal){so_far->split, true, size, t};
      }
    }
  }
}

static bool goes_first(const propagator *p, const spmd_node *node, const proposal *a, const proposal *b) {
  int64_t more_pieces = spmd_pieces(p->grid, a->split) - spmd_pieces(p->grid, b->split);
  if (a->source_size != b->source_size) return a->source_size > b->source_size;
  return is_elementwise(node) && more_pieces ? more_pieces > 0 : a->source < b->source;
}

// Lists the factors that have something to spread, those first that win where two want the same axis.
static size_t propose(propagator *p, const spmd_node *node, uint8_t *order) {
  size_t count = 0, factor_count = node->rule->factors.count;
  direction directions[SPMD_MOST_FACTORS];
  for (size_t f = 0; f < factor_count; f++) {
    directions[f] = direction_of(p, node, &node->rule->factors.items[f]);
    p->proposals[f] = (proposal){.source_size = -1};
  }
  for (visit what = MERGE_SOURCES; what <= FIND_LARGEST; what++) visit_factors(p, node, directions, what);
  for (size_t f = 0; f < factor_count; f++) {
    if (!p->proposals[f].split.count) continue;
    size_t at = count++;
    for (; at && goes_first(p, node, &p->proposals[f], &p->proposals[order[at - 1]]); at--) order[at] = order[at - 1];
    order[at] = (uint8_t)f;
  }
  return count;
}

static bool has_factor(spmd_dimension dimension, size_t factor) {
  for (size_t i = 0; i < dimension.count; i++) {
    if (dimension.factors[i] == factor) return true;
  }
  return false;
}

static bool extend(propagator *p, const spmd_node *node, size_t t, size_t f) {
  const spmd_value *tensor = node->tensors.items[t];
  spmd_wish *wish = tensor->wish;
  size_t d = 0, rank = tensor->shape->rank;
  while (d < rank && !has_factor(node->rule->dims[t][d], f)) d++;
  if (d == rank || !(wish->open >> d & 1)) return false;
  spmd_split wanted = p->proposals[f].split, *own = &p->splits[f];
  // One operand does not split another further than the result is.
  if (is_elementwise(node) && t < node->operand_count) {
    spmd_split of_result = spmd_result(node, 0)->wish->tiling.dims[d];
    if (spmd_is_prefix(of_result, wanted)) wanted = of_result;
  }
  spmd_project(p->grid, node->rule, node->rule->dims[t][d], wish->tiling.dims[d], p->splits);
  if (!spmd_is_prefix(*own, wanted)) return false;
  spmd_set taken = spmd_axes_of(wish->tiling.dims, rank) | wish->tiling.partial | wish->replicated | wish->manual;
  while (own->count < wanted.count && !spmd_has(taken, wanted.axes[own->count]))
    spmd_append(own, wanted.axes[own->count]);
  spmd_split longer = spmd_compose(p->grid, node->rule, node->rule->dims[t][d], p->splits);
  if (longer.count <= wish->tiling.dims[d].count || !spmd_is_prefix(wish->tiling.dims[d], longer)) return false;
  wish->tiling.dims[d] = longer;
  if (!wish->firsts) wish->firsts = node->tensors.items[p->proposals[f].source]->wish->firsts;
  return true;
}

static void enqueue(propagator *p, spmd_node *node) {
  if (!node->is_queued && node->rule->factors.count) TD_PUSH(p->program->arena, &p->stack, node);
  node->is_queued = true;
}

static void spread_across(propagator *p, const spmd_node *node) {
  uint8_t order[SPMD_MOST_FACTORS];
  size_t count = propose(p, node, order);
  for (size_t i = 0; count && i < node->tensors.count; i++) {
    size_t t = (node->operand_count + i) % node->tensors.count;  // The results first.
    bool changes = false;
    for (size_t k = 0; k < count; k++) changes |= extend(p, node, t, order[k]);
    const spmd_nodes *neighbours = &node->tensors.items[t]->wish->nodes;
    for (size_t k = neighbours->count; changes && k-- > 0;) enqueue(p, neighbours->items[k]);
  }
}

static void spread_across_results(propagator *p) {
  stage present = p->stage;
  p->stage = ALL_WAYS;
  for (size_t i = 0; i < p->program->result_links.count; i++) spread_across(p, p->program->result_links.items[i]);
  p->stage = present;
}

static void run_stage(propagator *p) {
  const spmd_nodes *nodes = &p->program->nodes;
  p->stack.count = 0;
  for (size_t n = nodes->count; n-- > 0;) {
    nodes->items[n]->is_queued = false;
    enqueue(p, nodes->items[n]);
  }
  spread_across_results(p);
  while (p->stack.count) {
    spmd_node *node = p->stack.items[--p->stack.count];
    spread_across(p, node);
    node->is_queued = false;
  }
  spread_across_results(p);
}

// ---- Before the stages ----

static bool is_closed(const spmd_value *value) {
  return value->wish->is_stated && !(value->wish->open & td_low_bits((int)value->shape->rank));
}

// A closed constraint also holds for its operand, unless that has a sharding or is constrained in another way too.
static void apply_to_operand(td_arena *arena, const spmd_node *constraint) {
  const spmd_value *operand = constraint->tensors.items[0], *result = spmd_result(constraint, 0);
  spmd_wish *wish = operand->wish;
  size_t rank = operand->shape->rank;
  if (wish->is_stated || !is_closed(result)) return;
  for (size_t n = 0; n < wish->nodes.count; n++) {
    const spmd_node *other = wish->nodes.items[n];
    if (other->kind == SPMD_LINK && other->operand_count && spmd_result(other, 0)->wish == wish) return;
    if (other->kind == SPMD_CONSTRAINT &&
        !spmd_same_tiling(spmd_result(other, 0)->wish->tiling, result->wish->tiling, rank))
      return;
  }
  wish->tiling = result->wish->tiling;
  wish->tiling.dims = TD_COPY(arena, spmd_split, wish->tiling.dims, rank);
  wish->open = 0;
  wish->firsts = result->wish->firsts;
  wish->is_stated = true;
}

// What goes into a loop or comes out of a branch unreduced stays so.
static void keep_unreduced(const spmd_node *link) {
  spmd_wish *target = spmd_result(link, 0)->wish;
  for (size_t i = 0; i < link->operand_count && !target->tiling.partial; i++) {
    const spmd_tiling *source = &link->tensors.items[i]->wish->tiling;
    target->tiling.partial = source->partial & ~target->manual;
    target->tiling.combiner = source->combiner;
  }
}

void spmd_propagate(spmd_program *program) {
  td_arena *arena = program->arena;
  propagator *p = TD_NEW(arena, propagator, 1);
  p->program = program;
  p->grid = &program->grid;
  for (size_t n = 0; n < program->nodes.count; n++) {
    spmd_node *node = program->nodes.items[n];
    node->rule = spmd_make_rule(arena, p->grid, node);
    for (size_t t = 0; t < node->tensors.count; t++) TD_PUSH(arena, &node->tensors.items[t]->wish->nodes, node);
  }
  for (size_t n = 0; n < program->result_links.count; n++)
    program->result_links.items[n]->rule = spmd_make_rule(arena, p->grid, program->result_links.items[n]);
  for (size_t n = 0; n < program->nodes.count; n++) {
    const spmd_node *node = program->nodes.items[n];
    if (node->kind == SPMD_CONSTRAINT) apply_to_operand(arena, node);
    if (node->kind == SPMD_LINK && node->operand_count) keep_unreduced(node);
  }
  for (p->stage = SINGLE_USES; p->stage < STAGE_COUNT; p->stage++) run_stage(p);
}

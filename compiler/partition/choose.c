// Each candidate lets the tensors claim axes for their factors in another order. The one that moves least wins.
#include "compiler/partition/choose.h"

#include "compiler/partition/reshard.h"
#include "compiler/partition/values.h"

enum {
  MOST_LEADERS = 4,  // Operands that are tried as the first to claim.
  // A product's wishes say whether the user means weights or activations to travel. It leaves them only for this gain.
  PRODUCT_LOYALTY = 4,
  PRODUCTS_PER_BYTE = 64,  // That a device does while it receives one.
};

typedef struct chooser {
  spmd_emitter *e;
  const spmd_node *node;
  const spmd_rule *rule;
  const spmd_split **held;  // By tensor: how an operand is split, and how a result should be.
  // The axes along which each operand is taken unreduced, which the op then passes on.
  spmd_set *carried, all_carried;
  td_opcode combiner;
  spmd_split *agreed, *splits, *scratch;  // By factor.
} chooser;

// ---- Partial results that pass through an op ----

typedef struct linearity {
  unsigned operands;  // A bit for each. The highest also stands for all after it.
  bool is_product;    // It is linear in each of them alone, and not in all together.
} linearity;

static bool is_linear_in(linearity op, size_t operand) {
  return op.operands >> TD_MIN(operand, 31) & 1;
}

// Integers wrap, so their terms cannot be converted one by one.
static bool keeps_sums(const td_instruction *x, size_t operand) {
  td_type from = x->operands[operand]->shape->type, to = x->shape->type;
  return from == to || (td_type_is(from, TD_CLASS_INEXACT) && td_type_is(to, TD_CLASS_INEXACT));
}

static linearity linearity_of(const td_instruction *x, td_opcode combiner) {
  bool sums = combiner == TD_OP_ADD;
  if (td_op_is(x->opcode, TD_IS_VIEW) || x->opcode == combiner) return (linearity){~0U};
  switch (x->opcode) {
  case TD_OP_CONCATENATE:
  case TD_OP_PAD: return (linearity){~0U};
  case TD_OP_SELECT: return (linearity){6};
  case TD_OP_DYNAMIC_UPDATE_SLICE: return (linearity){3};
  case TD_OP_REDUCE: return (linearity){spmd_combiner_of(x->called[0]) == combiner ? 3 : 0};
  case TD_OP_SCATTER: return (linearity){spmd_combiner_of(x->called[0]) == combiner ? 5 : 0};
  case TD_OP_CONVERT: return (linearity){keeps_sums(x, 0)};
  case TD_OP_COMPLEX:
  case TD_OP_IMAG:
  case TD_OP_NEGATE:
  case TD_OP_REAL:
  case TD_OP_SUBTRACT: return (linearity){sums ? ~0U : 0};
  case TD_OP_DYNAMIC_SLICE:
  case TD_OP_GATHER: return (linearity){sums};
  case TD_OP_DIVIDE: return (linearity){sums && td_type_is(x->shape->type, TD_CLASS_INEXACT)};
  case TD_OP_CONVOLUTION:
  case TD_OP_DOT:
  case TD_OP_MULTIPLY: return (linearity){sums ? keeps_sums(x, 0) | (unsigned)keeps_sums(x, 1) << 1 : 0, true};
  default: return (linearity){0};
  }
}

static const spmd_tiling *first_tiling(const spmd_value *value) {
  while (spmd_is_made_on_demand(value)) {
    if (value->maker->instruction->opcode != TD_OP_BROADCAST) return NULL;
    value = value->maker->tensors.items[0];
  }
  return &value->versions.items[0].tiling;
}

// The program wants the result unreduced, so what the operands have not reduced stays so.
static void carry_as_stated(chooser *c) {
  spmd_tiling wanted = spmd_result(c->node, 0)->wish->tiling;
  linearity op = linearity_of(c->node->instruction, wanted.combiner);
  c->combiner = wanted.combiner;
  for (size_t i = 0; i < c->node->operand_count; i++) {
    const spmd_tiling *given = first_tiling(c->node->tensors.items[i]);
    if (!is_linear_in(op, i) || !given || given->combiner != wanted.combiner) continue;
    c->carried[i] = given->partial & wanted.partial & ~c->all_carried;
    c->all_carried |= c->carried[i];
  }
  for (size_t i = 0; !op.is_product && i < c->node->operand_count; i++)
    c->carried[i] = is_linear_in(op, i) ? c->all_carried : 0;
}

// A sum of partial sums needs one reduction in place of two. Its terms may come by way of views. A difference
// would lose the sign of a zero.
static bool carry_to_save(chooser *c) {
  td_opcode opcode = c->node->instruction->opcode;
  if (opcode != TD_OP_ADD && opcode != TD_OP_RESHAPE && opcode != TD_OP_TRANSPOSE) return false;
  const spmd_tiling *first = NULL;
  for (size_t i = 0; i < c->node->operand_count; i++) {
    const spmd_value *operand = c->node->tensors.items[i];
    if (operand->uses > 1 || !operand->home || spmd_is_made_on_demand(operand)) return false;
    const spmd_tiling *own = first_tiling(operand);
    if (!first) first = own;
    if (own->combiner != TD_OP_ADD || !spmd_same_tiling(*own, *first, operand->shape->rank)) return false;
  }
  if (!first || !first->partial || first->partial & c->node->manual) return false;
  for (size_t i = 0; i < c->node->operand_count; i++) {
    c->carried[i] = c->all_carried = first->partial;
    c->held[i] = first->dims;
  }
  return true;
}

// ---- Candidates ----

// What the operands have in common for each reduced factor.
static void find_agreement(chooser *c) {
  bool is_met[SPMD_MOST_FACTORS] = {0};
  for (size_t t = 0; t < c->node->operand_count; t++) {
    for (size_t d = 0; d < c->node->tensors.items[t]->shape->rank; d++) {
      spmd_dimension dimension = c->rule->dims[t][d];
      size_t f = dimension.factors[0];
      if (!dimension.count || c->rule->factors.items[f].kind != SPMD_REDUCED) continue;
      spmd_split own = c->held[t][d];
      c->agreed[f] = is_met[f] ? spmd_part(own, 0, spmd_common(c->agreed[f], own)) : own;
      is_met[f] = true;
    }
  }
}

static void claim_factor(chooser *c, size_t f, spmd_split wanted) {
  const spmd_factor *factor = &c->rule->factors.items[f];
  spmd_split *own = &c->splits[f];
  if (factor->kind == SPMD_WHOLE || !factor->size || !spmd_is_prefix(*own, wanted)) return;
  spmd_set taken = c->node->manual | c->all_carried | spmd_axes_of(c->splits, c->rule->factors.count);
  while (own->count < wanted.count && !spmd_has(taken, wanted.axes[own->count]))
    spmd_append(own, wanted.axes[own->count]);
  *own = spmd_fit(c->e->grid, *own, factor->size, factor->must_divide);
}

static void claim(chooser *c, size_t t, bool needs_agreement) {
  for (size_t d = 0; d < c->node->tensors.items[t]->shape->rank; d++) {
    spmd_dimension dimension = c->rule->dims[t][d];
    spmd_project(c->e->grid, c->rule, dimension, c->held[t][d], c->scratch);
    for (const uint8_t *f = dimension.factors; f < dimension.factors + dimension.count; f++)
      claim_factor(c, *f,
                   needs_agreement && c->rule->factors.items[*f].kind == SPMD_REDUCED ? c->agreed[*f] : c->scratch[*f]);
  }
}

// A factor can only be split if those before it in its dimensions are split all the way.
static bool drop_gaps(chooser *c) {
  bool drops = false;
  for (size_t t = 0; t < c->node->tensors.count; t++) {
    for (size_t d = 0; d < c->node->tensors.items[t]->shape->rank; d++) {
      spmd_dimension dimension = c->rule->dims[t][d];
      for (size_t i = 1; i < dimension.count; i++) {
        size_t before = dimension.factors[i - 1], f = dimension.factors[i];
        if (!c->splits[f].count || spmd_pieces(c->e->grid, c->splits[before]) == c->rule->factors.items[before].size)
          continue;
        c->splits[f].count = 0;
        drops = true;
      }
    }
  }
  return drops;
}

// An axis that an operand has, but that no factor could take, moves to a free factor. Otherwise it would be gathered.
static void house_stray_axes(chooser *c) {
  spmd_set strays = 0;
  for (size_t t = 0; t < c->node->operand_count; t++)
    strays |= spmd_axes_of(c->held[t], c->node->tensors.items[t]->shape->rank);
  for (size_t f = 0; f < c->rule->factors.count; f++) {
    const spmd_factor *factor = &c->rule->factors.items[f];
    if (factor->kind != SPMD_FREE) continue;
    spmd_split left = spmd_split_of(strays & ~spmd_axes_of(c->splits, c->rule->factors.count));
    claim_factor(c, f, spmd_fit(c->e->grid, spmd_join(c->splits[f], left), factor->size, true));
  }
}

typedef struct strategy {
  // The tensor that claims first. With NULL, the sums on which the operands agree do, and then the results.
  const size_t *leader;
  bool needs_agreement;  // For splitting a sum.
  bool houses_strays;
} strategy;

static spmd_step make_candidate(chooser *c, strategy how) {
  const spmd_node *node = c->node;
  for (size_t f = 0; f < c->rule->factors.count; f++) c->splits[f].count = 0;
  if (how.leader) claim(c, *how.leader, how.needs_agreement);
  for (size_t f = 0; !how.leader && f < c->rule->factors.count; f++) claim_factor(c, f, c->agreed[f]);
  for (size_t i = 0; i < node->tensors.count; i++)
    claim(c, (node->operand_count + i) % node->tensors.count, how.needs_agreement);
  if (how.houses_strays) house_stray_axes(c);
  while (drop_gaps(c)) continue;
  spmd_step step = spmd_make_step(c->e, node, c->splits);
  for (size_t t = 0; c->all_carried && t <= node->operand_count; t++) {
    spmd_set carried = t < node->operand_count ? c->carried[t] : c->all_carried;
    step.tilings[t].partial |= carried;
    if (carried) step.tilings[t].combiner = c->combiner;
  }
  return step;
}

static double operand_traffic(const spmd_step *step) {
  double cost = 0;
  for (size_t i = 0; i < step->node->operand_count; i++)
    cost += spmd_fetch_cost(step->e, step->node->tensors.items[i], step->tilings[i]);
  return cost;
}

static double traffic(const spmd_step *step) {
  double cost = operand_traffic(step);
  for (size_t i = 0; i < spmd_result_count(step->node); i++) {
    const spmd_value *result = spmd_result(step->node, i);
    cost += spmd_reshard_cost(step->e->grid, result->shape, step->tilings[step->node->operand_count + i],
                              spmd_wished_tiling(step->e, result, false));
  }
  return cost;
}

static bool is_product(const spmd_node *node) {
  td_opcode opcode = node->instruction->opcode;
  return opcode == TD_OP_DOT || opcode == TD_OP_RAGGED_DOT || opcode == TD_OP_CONVOLUTION;
}

// In the units of traffic.
static double work(const chooser *c) {
  double points = 1;
  for (size_t f = 0; f < c->rule->factors.count; f++)
    points *= (double)spmd_piece_size(c->e->grid, c->splits[f], c->rule->factors.items[f].size);
  return is_product(c->node) ? points / PRODUCTS_PER_BYTE : 0;
}

static void consider(chooser *c, strategy how, spmd_step *best, double *least) {
  spmd_step step = make_candidate(c, how);
  bool is_disloyal = is_product(c->node) && (how.leader || how.houses_strays);
  double cost = (traffic(&step) + work(c)) * (is_disloyal ? PRODUCT_LOYALTY : 1);
  if (cost >= *least) return;
  *best = step;
  *least = cost;
}

static spmd_step best_candidate(chooser *c) {
  find_agreement(c);
  spmd_step best = make_candidate(c, (strategy){0});
  double least = traffic(&best);
  if (!least) return best;
  least += work(c);
  consider(c, (strategy){.needs_agreement = true}, &best, &least);
  consider(c, (strategy){.houses_strays = true}, &best, &least);
  size_t count = c->node->operand_count;
  for (size_t i = 0; i <= TD_MIN(count, MOST_LEADERS); i++) {
    size_t leader = i ? i - 1 : count;
    consider(c, (strategy){&leader}, &best, &least);
    consider(c, (strategy){&leader, true}, &best, &least);
  }
  return best;
}

static chooser new_chooser(spmd_emitter *e, const spmd_node *node) {
  td_arena *arena = e->r.arena;
  size_t count = node->rule->factors.count;
  spmd_split *lists = TD_NEW(arena, spmd_split, 3 * count);
  chooser c = {e,
               node,
               node->rule,
               TD_NEW(arena, const spmd_split *, node->tensors.count),
               TD_NEW(arena, spmd_set, node->operand_count),
               0,
               TD_OP_ADD,
               lists,
               lists + count,
               lists + 2 * count};
  for (size_t t = 0; t < node->tensors.count; t++) {
    const spmd_value *tensor = node->tensors.items[t];
    bool is_held = t < node->operand_count && !spmd_is_made_on_demand(tensor);
    c.held[t] = is_held ? tensor->versions.items[tensor->home].tiling.dims : spmd_wished_tiling(e, tensor, false).dims;
  }
  return c;
}

spmd_step spmd_choose_step(spmd_emitter *e, const spmd_node *node) {
  chooser c = new_chooser(e, node);
  if (spmd_result_count(node) == 1 && spmd_result(node, 0)->wish->tiling.partial) {
    carry_as_stated(&c);
  } else if (carry_to_save(&c)) {
    c.held[node->operand_count] = spmd_replicated(e->r.arena, spmd_result(node, 0)->shape->rank).dims;
    spmd_step step = make_candidate(&c, (strategy){0});
    if (!operand_traffic(&step)) return step;
    c = new_chooser(e, node);
  }
  return best_candidate(&c);
}

#include "compiler/partition/values.h"

#include <math.h>

#include "compiler/partition/ops.h"
#include "compiler/partition/reshard.h"

spmd_tiling spmd_wished_tiling(const spmd_emitter *e, const spmd_value *value, bool must_divide) {
  spmd_tiling tiling = value->wish->tiling;
  tiling.dims = TD_NEW(e->r.arena, spmd_split, value->shape->rank);
  for (size_t d = 0; d < value->shape->rank; d++)
    tiling.dims[d] = spmd_fit(e->grid, value->wish->tiling.dims[d], value->shape->dims[d], must_divide);
  return tiling;
}

void spmd_define(spmd_emitter *e, spmd_value *value, spmd_tiling tiling, hlo_value local) {
  value->home = value->versions.count;
  TD_PUSH(e->r.arena, &value->versions, (spmd_version){tiling, local});
}

// A broadcast of partial results is partial too. Other ops can only give the whole value.
static spmd_step step_that_gives(spmd_emitter *e, const spmd_value *value, spmd_tiling tiling) {
  const spmd_node *node = value->maker;
  spmd_split *splits = TD_NEW(e->r.arena, spmd_split, node->rule->factors.count);
  for (size_t d = 0; d < value->shape->rank; d++)
    spmd_project(e->grid, node->rule, node->rule->dims[node->operand_count][d], tiling.dims[d], splits);
  spmd_step step = spmd_make_step(e, node, splits);
  for (size_t t = 0; node->instruction->opcode == TD_OP_BROADCAST && t < 2; t++) {
    step.tilings[t].partial = tiling.partial;
    step.tilings[t].combiner = tiling.combiner;
  }
  return step;
}

// What its maker has reduced is never reduced a second time, so that all users see the same bits.
static const spmd_version *cheapest_version(const spmd_emitter *e, const spmd_value *value, spmd_tiling tiling,
                                            double *cost) {
  const spmd_version *best = NULL;
  *cost = INFINITY;
  for (size_t i = 0; i < value->versions.count; i++) {
    const spmd_version *version = &value->versions.items[i];
    if (spmd_same_tiling(version->tiling, tiling, value->shape->rank)) {
      *cost = 0;
      return version;
    }
    if (i != value->home && version->tiling.partial &&
        (version->tiling.partial & ~tiling.partial || version->tiling.combiner != tiling.combiner))
      continue;
    double own = spmd_reshard_cost(e->grid, value->shape, version->tiling, tiling);
    if (own < *cost) best = version;
    *cost = fmin(*cost, own);
  }
  return best;
}

static bool is_transposed(const spmd_value *value) {
  return value->maker && value->maker->kind == SPMD_OP && value->maker->instruction->opcode == TD_OP_TRANSPOSE;
}

// An array and its transpose can share what is gathered for either. Not if the array's own reduction was left out.
static bool may_come_by_operand(const spmd_value *value, spmd_tiling tiling) {
  const spmd_value *operand = is_transposed(value) ? value->maker->tensors.items[0] : NULL;
  return operand && !is_transposed(operand) && !tiling.partial && !value->versions.items[0].tiling.partial;
}

// NULL if it is best made anew.
static const spmd_version *find_source(spmd_emitter *e, const spmd_value *value, spmd_tiling tiling, double *cost) {
  const spmd_version *version = cheapest_version(e, value, tiling, cost);
  if (version && spmd_same_tiling(version->tiling, tiling, value->shape->rank)) return version;
  if (!spmd_is_made_on_demand(value) && !may_come_by_operand(value, tiling)) return version;
  const spmd_node *maker = value->maker;
  double anew = maker->constant_size
                    ? 0
                    : spmd_fetch_cost(e, maker->tensors.items[0], step_that_gives(e, value, tiling).tilings[0]);
  if (anew > *cost) return version;
  *cost = anew;
  return NULL;
}

double spmd_fetch_cost(spmd_emitter *e, const spmd_value *value, spmd_tiling tiling) {
  double cost = 0;
  find_source(e, value, tiling, &cost);
  return cost;
}

void spmd_run_step(spmd_step *step, hlo_value *results) {
  const spmd_node *node = step->node;
  hlo_value *operands = TD_NEW(step->r->arena, hlo_value, node->operand_count);
  for (size_t i = 0; i < node->operand_count; i++)
    operands[i] = spmd_fetch(step->e, node->tensors.items[i], step->tilings[i]);
  const td_instruction *user = step->r->origin;
  step->r->origin = node->instruction;
  spmd_emit_step(step, operands, results);
  step->r->origin = user;
}

static spmd_version make_anew(spmd_emitter *e, const spmd_value *value, spmd_tiling tiling) {
  spmd_step step = step_that_gives(e, value, tiling);
  spmd_version made = {step.tilings[value->maker->operand_count]};
  spmd_run_step(&step, &made.local);
  return made;
}

hlo_value spmd_fetch(spmd_emitter *e, spmd_value *value, spmd_tiling tiling) {
  const spmd_version *found = find_source(e, value, tiling, &(double){0});
  if (found && spmd_same_tiling(found->tiling, tiling, value->shape->rank)) return found->local;
  spmd_version source = found ? *found : make_anew(e, value, tiling);
  hlo_value local = spmd_emit_reshard(e, value->shape, source.local, source.tiling, tiling);
  TD_PUSH(e->r.arena, &value->versions, (spmd_version){tiling, local});
  return local;
}

#include "compiler/partition/partition.h"

#include "compiler/partition/emit.h"
#include "compiler/passes/list.h"
#include "core/formats/sharding_proto.h"
#include "core/hlo/custom_calls.h"

static bool has_shardings(const td_module *module) {
  for (size_t id = 0; id < module->computations.count; id++) {
    const td_instructions *instructions = &module->computations.items[id]->instructions;
    for (size_t i = 0; i < instructions->count; i++) {
      if (instructions->items[i]->shardings) return true;
    }
  }
  return false;
}

static hlo_value drop_sharding(td_rewriter *r, td_instruction *x) {
  bool is_edge = td_custom_call_has(x->attributes, TD_ENTERS_MANUAL | TD_LEAVES_MANUAL) && x->operand_count == 1;
  if (is_edge && !td_shape_equal(x->shape, x->operands[0]->shape)) {
    td_rewrite_fail(r, td_invalid(r->computation->module->counts.partitions > 1
                                      ? "a manual region cannot be in a computation on scalars"
                                      : "a manual region splits an array, but the program is for one partition"));
  }
  x->shardings = NULL;
  return NULL;
}

static td_status drop_shardings(td_module *module) {
  for (size_t id = 0; id < module->computations.count; id++) {
    const td_instructions *parameters = &module->computations.items[id]->parameters;
    for (size_t i = 0; i < parameters->count; i++) parameters->items[i]->shardings = NULL;
  }
  return td_rewrite_module(module, drop_sharding, NULL);
}

static size_t local_bytes(const spmd_program *program, const spmd_port *port) {
  return td_shape_bytes(spmd_local_shape(program->arena, &program->grid, port->value->shape, port->tiling));
}

// A donated argument whose pieces no longer fit its result may fit another.
static void match_aliases(const spmd_program *program) {
  td_module *module = program->module;
  bool *is_taken = TD_NEW(program->arena, bool, program->results.count);
  td_alias *given = TD_COPY(program->arena, td_alias, module->aliases.items, module->aliases.count);
  size_t count = module->aliases.count;
  module->aliases.count = 0;
  for (int round = 0; round < 2; round++) {
    for (td_alias *alias = given; alias < given + count; alias++) {
      size_t bytes = local_bytes(program, &program->parameters.items[alias->parameter_leaf]), leaf = alias->result_leaf;
      bool fits = bytes == local_bytes(program, &program->results.items[leaf]);
      if (fits != (round == 0)) continue;
      for (leaf = fits ? leaf : 0; leaf < program->results.count; leaf++) {
        if (!is_taken[leaf] && bytes == local_bytes(program, &program->results.items[leaf])) break;
      }
      if (leaf == program->results.count) continue;
      is_taken[leaf] = true;
      module->aliases.items[module->aliases.count++] = (td_alias){leaf, alias->parameter_leaf};
    }
  }
}

static td_tile_lists list_tiles(const spmd_program *program, spmd_ports ports) {
  td_tile_lists lists = {ports.count, TD_NEW(program->arena, Td__OpSharding *, ports.count),
                         TD_NEW(program->arena, Td__ShapeProto *, ports.count)};
  for (size_t i = 0; i < ports.count; i++) {
    const spmd_port *port = &ports.items[i];
    size_t rank = port->value->shape->rank;
    td_sharding sharding = *port->stated.source;
    if (!spmd_same_tiling(port->tiling, port->stated.tiling, rank))
      sharding = spmd_describe(program->arena, &program->grid, port->tiling, rank);
    lists.items[i] = td_sharding_to_tiles(program->arena, &sharding, rank, program->grid.size);
    lists.wholes[i] = td_shape_to_proto(program->arena, port->value->shape);
  }
  return lists;
}

static hlo_value keep(td_rewriter *r, td_instruction *x) {
  (void)r;
  (void)x;
  return NULL;
}

static td_status rewrite(spmd_program *program, td_ints chosen_parameters, td_ints chosen_results) {
  if (setjmp(program->pass.escape)) return program->pass.failure;
  spmd_flatten(program, chosen_parameters, chosen_results);
  spmd_find_manual_axes(program);
  spmd_propagate(program);
  spmd_emit_program(program);
  return NULL;
}

td_status td_partition(td_module *module, td_ints chosen_parameters, td_ints chosen_results, td_partitioning *outcome) {
  *outcome = (td_partitioning){0};
  bool is_split = module->counts.partitions > 1;
  if (!has_shardings(module) && !(is_split && chosen_parameters.count + chosen_results.count)) return NULL;
  if (!is_split) return drop_shardings(module);
  spmd_program *program = TD_COPY(module->arena, spmd_program, (&(spmd_program){module, module->arena, {keep}}), 1);
  TD_TRY(spmd_make_grid(module, &program->grid));
  TD_TRY(td_remove_dead_code(module));  // No sharding may spread through it.
  TD_TRY(td_resolve_bitcasts(module));
  TD_TRY(rewrite(program, chosen_parameters, chosen_results));
  match_aliases(program);
  *outcome = (td_partitioning){list_tiles(program, program->parameters), list_tiles(program, program->results)};
  td_module_sort(module);
  TD_TRY(drop_shardings(module));
  return td_remove_dead_code(module);
}

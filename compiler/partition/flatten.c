// From a module to the partitioner's program.
#include "compiler/expand/rules.h"
#include "compiler/partition/program.h"
#include "core/base/limits.h"
#include "core/base/literal.h"
#include "core/base/map.h"
#include "core/hlo/custom_calls.h"

// Enough for a mask that is made of iotas.
enum { MOST_CONSTANT_NODES = 16 };

// What an instruction gives: a leaf, or a tuple of such.
typedef struct bundle {
  spmd_value *leaf;
  struct bundle *elements;
} bundle;

typedef struct flattener {
  spmd_program *program;
  td_arena *arena;
  td_rewriter r;  // Its origin is the instruction at hand.
  spmd_region *region;
  spmd_set manual;  // By the calls around it.
  td_map *groups;   // Their links, by number.
} flattener;

static bundle flatten_computation(flattener f, const td_computation *computation, const bundle *arguments);

// ---- Values and nodes ----

static void charge(flattener *f) {
  if (++f->program->pass.copied <= TD_MAX_INLINED_SIZE) return;
  td_rewrite_fail(&f->r, td_error(TD_RESOURCE_EXHAUSTED, "partitioning passes the limit of %d arrays and operands",
                                  TD_MAX_INLINED_SIZE));
}

static spmd_value *value_sharing(flattener *f, const td_shape *shape, spmd_wish *wish) {
  charge(f);
  if (shape->rank > TD_MAX_RANK)
    td_rewrite_fail(&f->r, td_error(TD_UNIMPLEMENTED, "an array of rank %zu cannot be partitioned", shape->rank));
  for (size_t d = 0; d < shape->rank; d++) f->program->longest = TD_MAX(f->program->longest, shape->dims[d]);
  return TD_COPY(f->arena, spmd_value, (&(spmd_value){shape, wish}), 1);
}

static spmd_value *new_value(flattener *f, const td_shape *shape) {
  spmd_wish wish = {spmd_replicated(f->arena, shape->rank), UINT64_MAX, .manual = f->manual};
  return value_sharing(f, shape, TD_COPY(f->arena, spmd_wish, &wish, 1));
}

static void add_tensor(flattener *f, spmd_node *node, spmd_value *value) {
  charge(f);
  TD_PUSH(f->arena, &node->tensors, value);
}

static spmd_node *new_node(flattener *f, spmd_node_kind kind, size_t count, spmd_value *const *operands) {
  spmd_node *node = TD_COPY(f->arena, spmd_node, (&(spmd_node){kind, f->r.origin, count, .manual = f->manual}), 1);
  for (size_t i = 0; i < count; i++) {
    add_tensor(f, node, operands[i]);
    operands[i]->uses += kind != SPMD_LINK;
  }
  return node;
}

static spmd_node *place(flattener *f, spmd_node *node) {
  TD_PUSH(f->arena, &f->region->nodes, node);
  TD_PUSH(f->arena, &f->program->nodes, node);
  return node;
}

static spmd_value *add_result(flattener *f, spmd_node *node, const td_shape *shape) {
  spmd_value *value = new_value(f, shape);
  value->maker = node;
  add_tensor(f, node, value);
  return value;
}

static void add_link(flattener *f, size_t count, spmd_value *const *sources, spmd_value *target) {
  add_tensor(f, place(f, new_node(f, SPMD_LINK, count, sources)), target);
}

static size_t constant_size(const spmd_value *value) {
  return value->maker && !value->wish->is_stated ? value->maker->constant_size : 0;
}

// A constant must not carry one user's sharding to another.
static spmd_value *use(flattener *f, spmd_value *value) {
  if (!constant_size(value)) return value;
  const spmd_node *model = value->maker;
  spmd_value *operands[3];
  for (size_t i = 0; i < model->operand_count; i++) operands[i] = use(f, model->tensors.items[i]);
  spmd_node *copy = place(f, new_node(f, SPMD_OP, model->operand_count, operands));
  copy->instruction = model->instruction;
  copy->constant_size = copy->demand_depth = model->constant_size;
  return add_result(f, copy, value->shape);
}

static void use_leaves(flattener *f, bundle whole, const td_shape *shape, spmd_values *leaves) {
  if (shape->type != TD_TUPLE) TD_PUSH(f->arena, leaves, use(f, whole.leaf));
  for (size_t i = 0; i < shape->tuple_size; i++) use_leaves(f, whole.elements[i], &shape->elements[i], leaves);
}

static spmd_values use_operands(flattener *f, const td_instruction *x, const bundle *operands) {
  spmd_values leaves = {0};
  for (size_t i = 0; i < x->operand_count; i++) use_leaves(f, operands[i], x->operands[i]->shape, &leaves);
  return leaves;
}

static bundle bundle_from(flattener *f, const td_shape *shape, spmd_value *const *leaves, size_t *next) {
  if (shape->type != TD_TUPLE) return (bundle){leaves[(*next)++]};
  bundle *elements = TD_NEW(f->arena, bundle, shape->tuple_size);
  for (size_t i = 0; i < shape->tuple_size; i++) elements[i] = bundle_from(f, &shape->elements[i], leaves, next);
  return (bundle){NULL, elements};
}

static bundle add_results(flattener *f, spmd_node *node, const td_shape *shape) {
  size_t count = 0;
  const td_shape **leaves = td_list_leaves(f->arena, shape, &count);
  for (size_t i = 0; i < count; i++) add_result(f, node, leaves[i]);
  return bundle_from(f, shape, node->tensors.items, &(size_t){node->operand_count});
}

// ---- Stated shardings ----

static spmd_stated translate(const flattener *f, const td_sharding *sharding, const td_shape *leaf) {
  return spmd_translate(f->arena, &f->program->grid, sharding, leaf->rank);
}

static void join_group(flattener *f, int64_t group, spmd_value *member) {
  spmd_node **link = (spmd_node **)td_map_slot(f->arena, f->groups, &group, sizeof group);
  if (!*link) {
    *link = new_node(f, SPMD_LINK, 0, NULL);
    TD_PUSH(f->arena, &f->program->nodes, *link);
  } else if (!td_ints_equal(td_shape_dims(member->shape), td_shape_dims((*link)->tensors.items[0]->shape))) {
    return;
  }
  add_tensor(f, *link, member);
}

static spmd_stated state(flattener *f, spmd_value *value, const td_sharding *sharding) {
  spmd_stated stated = translate(f, sharding, value->shape);
  spmd_wish *wish = value->wish;
  if (sharding->group) join_group(f, sharding->group, value);
  wish->manual |= stated.manual;
  if (!sharding->mesh.sizes.count && sharding->open == UINT64_MAX) return stated;
  wish->tiling = stated.tiling;
  wish->tiling.dims = TD_COPY(f->arena, spmd_split, stated.tiling.dims, value->shape->rank);
  if (!td_shape_is_array(value->shape)) wish->tiling.partial = 0;
  wish->open = stated.open;
  wish->replicated = stated.replicated;
  wish->firsts = stated.firsts;
  wish->is_stated = true;
  return stated;
}

static bundle constrain(flattener *f, bundle whole, const td_instruction *x) {
  spmd_values leaves = {0};
  use_leaves(f, whole, x->shape, &leaves);
  for (size_t i = 0; i < leaves.count; i++) {
    if (!td_shape_is_array(leaves.items[i]->shape)) continue;
    spmd_node *node = place(f, new_node(f, SPMD_CONSTRAINT, 1, &leaves.items[i]));
    leaves.items[i] = add_result(f, node, leaves.items[i]->shape);
    state(f, leaves.items[i], &x->shardings[i]);
  }
  return bundle_from(f, x->shape, leaves.items, &(size_t){0});
}

// ---- Control flow ----

static spmd_value *add_parameter(flattener *f, spmd_region *region, spmd_value *parameter) {
  TD_PUSH(f->arena, &region->parameters, parameter);
  return parameter;
}

static void flatten_region(flattener f, spmd_region *region, const td_computation *computation) {
  bundle argument = bundle_from(&f, computation->parameters.items[0]->shape, region->parameters.items, &(size_t){0});
  f.region = region;
  region->name = computation->name;
  use_leaves(&f, flatten_computation(f, computation, &argument), computation->root->shape, &region->results);
  for (size_t i = 0; i < region->results.count; i++) region->results.items[i]->uses++;
}

static bundle flatten_while(flattener *f, spmd_node *node) {
  bundle result = add_results(f, node, node->instruction->shape);
  for (size_t k = 0; k < 2; k++) {
    for (size_t i = 0; i < node->operand_count; i++) {
      const spmd_value *carried = spmd_result(node, i);
      add_parameter(f, &node->regions[k], value_sharing(f, carried->shape, carried->wish));
    }
    flatten_region(*f, &node->regions[k], node->instruction->called[k]);
  }
  for (size_t i = 0; i < node->operand_count; i++)
    add_link(f, 2, (spmd_value *[]){node->tensors.items[i], node->regions[1].results.items[i]}, spmd_result(node, i));
  return result;
}

static bundle flatten_conditional(flattener *f, spmd_node *node) {
  const td_instruction *x = node->instruction;
  for (size_t k = 0, next = 1; k < x->called_count; k++) {
    for (size_t left = td_shape_leaf_count(x->operands[k + 1]->shape); left; left--, next++) {
      spmd_value *given = node->tensors.items[next];
      spmd_value *parameter = add_parameter(f, &node->regions[k], new_value(f, given->shape));
      parameter->given = given;
      add_link(f, 1, &given, parameter);
    }
    flatten_region(*f, &node->regions[k], x->called[k]);
  }
  bundle result = add_results(f, node, x->shape);
  spmd_value **sources = TD_NEW(f->arena, spmd_value *, x->called_count);
  for (size_t i = 0; i < spmd_result_count(node); i++) {
    for (size_t k = 0; k < x->called_count; k++) sources[k] = node->regions[k].results.items[i];
    add_link(f, x->called_count, sources, spmd_result(node, i));
  }
  return result;
}

static bundle flatten_control(flattener *f, const td_instruction *x, const bundle *operands) {
  spmd_values leaves = use_operands(f, x, operands);
  spmd_node *node = place(f, new_node(f, SPMD_CONTROL, leaves.count, leaves.items));
  node->regions = TD_NEW(f->arena, spmd_region, x->called_count);
  if (x->opcode == TD_OP_WHILE) return flatten_while(f, node);
  if (x->opcode == TD_OP_CONDITIONAL) return flatten_conditional(f, node);
  bundle result = add_results(f, node, x->shape);
  for (size_t i = 0; i < leaves.count; i++) add_link(f, 1, &leaves.items[i], spmd_result(node, i));
  return result;
}

static bundle flatten_call(flattener f, const td_instruction *x, const bundle *operands) {
  if (x->shardings) f.manual |= spmd_translate(f.arena, &f.program->grid, x->shardings, 0).manual;
  return flatten_computation(f, x->called[0], operands);
}

// ---- Other ops ----

static bundle flatten_feed(flattener *f, const td_instruction *x, const bundle *operands) {
  static const td_sharding replicated;
  spmd_values leaves = use_operands(f, x, operands);
  spmd_node *node = place(f, new_node(f, SPMD_FEED, leaves.count, leaves.items));
  size_t count = 0;
  const td_shape **data = td_list_leaves(f->arena, td_feed_shape(x), &count);
  spmd_stated *stated = TD_NEW(f->arena, spmd_stated, count);
  for (size_t i = 0; i < count; i++) {
    stated[i] = translate(f, x->shardings ? &x->shardings[i] : &replicated, data[i]);
    node->manual |= stated[i].manual;
  }
  node->stated = stated;
  if (x->opcode == TD_OP_INFEED || x->opcode == TD_OP_OUTFEED) return add_results(f, node, x->shape);
  // The two that are done only pick from this, and nothing else can have the number in the middle.
  bundle *parts = TD_NEW(f->arena, bundle, 3);
  parts[0] = x->opcode == TD_OP_SEND ? operands[0] : add_results(f, node, &x->shape->elements[0]);
  for (size_t i = 1; i < 3; i++) parts[i].leaf = add_result(f, node, &x->shape->elements[i]);
  return (bundle){NULL, parts};
}

static size_t count_constant_nodes(const spmd_node *node) {
  const td_instruction *x = node->instruction;
  bool is_source =
      x->opcode == TD_OP_CONSTANT || x->opcode == TD_OP_IOTA || td_custom_call_of(x->attributes) == TD_CUSTOM_ALLOCATE;
  if (!x->shape->rank || !(is_source || x->opcode == TD_OP_BROADCAST || td_op_is(x->opcode, TD_IS_ELEMENTWISE)))
    return 0;
  size_t size = 1;
  for (size_t i = 0; i < node->operand_count; i++) {
    const spmd_value *operand = node->tensors.items[i];
    if (operand->shape->rank && !constant_size(operand)) return 0;
    size += constant_size(operand);
  }
  return size <= MOST_CONSTANT_NODES ? size : 0;
}

static bundle flatten_op(flattener *f, const td_instruction *x, const bundle *operands) {
  spmd_values leaves = use_operands(f, x, operands);
  spmd_node *node = place(f, new_node(f, SPMD_OP, leaves.count, leaves.items));
  bundle result = add_results(f, node, x->shape);
  for (size_t i = 0; x->shardings && i < spmd_result_count(node); i++) state(f, spmd_result(node, i), &x->shardings[i]);
  node->constant_size = node->demand_depth = count_constant_nodes(node);
  if (x->opcode == TD_OP_BROADCAST && !node->constant_size) {
    size_t depth = leaves.items[0]->maker ? leaves.items[0]->maker->demand_depth : 0;
    node->demand_depth = depth < 2 * MOST_CONSTANT_NODES ? depth + 1 : 0;
  }
  return result;
}

static bundle flatten_edge(flattener *f, const td_instruction *x, bundle operand, spmd_node_kind kind) {
  spmd_value *given = use(f, operand.leaf);
  spmd_node *node = place(f, new_node(f, kind, 1, &given));
  node->edge = spmd_find_edge(&f->r, &f->program->grid, f->manual);
  spmd_value *result = add_result(f, node, x->shape);
  state(f, result, x->shardings);
  return (bundle){result};
}

// The ops of the expansion each have a rule.
static bundle flatten_expansion(flattener *f, const td_instruction *x, const bundle *operands, td_rule expand) {
  td_rewriter r = f->r;
  r.computation = td_computation_new(f->program->module, NULL);
  td_instruction model = *x;
  model.operands = TD_NEW(f->arena, hlo_value, x->operand_count);
  for (size_t i = 0; i < x->operand_count; i++) model.operands[i] = td_emit_parameter(&r, x->operands[i]->shape);
  r.computation->root = expand(&r, &model);
  return flatten_computation(*f, r.computation, operands);
}

// For the instructions that get no node with results of their own. False for all others.
static bool pass_on(flattener *f, const td_instruction *x, bundle *operands, const bundle *arguments, bundle *result) {
  switch (x->opcode) {
  case TD_OP_PARAMETER: *result = arguments[x->attributes->index]; break;
  case TD_OP_TUPLE: *result = (bundle){NULL, operands}; break;
  case TD_OP_GET_TUPLE_ELEMENT: *result = operands[0].elements[x->attributes->index]; break;
  case TD_OP_COPY:
  case TD_OP_ADD_DEPENDENCY: *result = operands[0]; break;
  case TD_OP_SEND_DONE: *result = operands[0].elements[2]; break;
  case TD_OP_RECV_DONE:
    *result = (bundle){NULL, TD_COPY(f->arena, bundle, ((bundle[]){operands->elements[0], operands->elements[2]}), 2)};
    break;
  case TD_OP_CALL:
  case TD_OP_FUSION: *result = flatten_call(*f, x, operands); break;
  case TD_OP_WHILE:
  case TD_OP_CONDITIONAL:
  case TD_OP_OPT_BARRIER: *result = flatten_control(f, x, operands); break;
  case TD_OP_BATCH_NORM_GRAD:
  case TD_OP_BATCH_NORM_INFERENCE:
  case TD_OP_BATCH_NORM_TRAINING: *result = flatten_expansion(f, x, operands, td_expand_batch_norm); break;
  case TD_OP_RNG_BIT_GENERATOR: *result = flatten_expansion(f, x, operands, td_expand_rng_bit_generator); break;
  default:
    if (td_custom_call_of(x->attributes) != TD_CUSTOM_ANNOTATION) return false;
    *result = x->operand_count == 1 ? operands[0] : (bundle){NULL, operands};
  }
  return true;
}

// Otherwise the shardings are those of the entry's ports, or only make a call manual.
static bool is_constrained(const td_instruction *x, const td_computation *computation) {
  if (!x->shardings || (x->opcode == TD_OP_CALL && x->shardings->open == UINT64_MAX)) return false;
  bool is_port = x->opcode == TD_OP_PARAMETER || (x == computation->root && x->opcode == TD_OP_TUPLE);
  return !is_port || computation != computation->module->entry;
}

static bundle flatten_computation(flattener f, const td_computation *computation, const bundle *arguments) {
  bundle *bundles = TD_NEW(f.arena, bundle, computation->instructions.count);
  for (size_t id = 0; id < computation->instructions.count; id++) {
    const td_instruction *x = f.r.origin = computation->instructions.items[id];
    bundle *operands = TD_NEW(f.arena, bundle, x->operand_count);
    charge(&f);
    for (size_t i = 0; i < x->operand_count; i++) operands[i] = bundles[x->operands[i]->id];
    bool has_edge = x->shardings && x->operand_count == 1 && td_shape_is_array(x->shape);
    if (has_edge && td_custom_call_has(x->attributes, TD_ENTERS_MANUAL)) {
      bundles[id] = flatten_edge(&f, x, operands[0], SPMD_ENTER);
    } else if (has_edge && td_custom_call_has(x->attributes, TD_LEAVES_MANUAL)) {
      bundles[id] = flatten_edge(&f, x, operands[0], SPMD_LEAVE);
    } else if (td_feed_shape(x)) {
      bundles[id] = flatten_feed(&f, x, operands);
    } else if (!pass_on(&f, x, operands, arguments, &bundles[id])) {
      bundles[id] = flatten_op(&f, x, operands);
    } else if (is_constrained(x, computation)) {
      bundles[id] = constrain(&f, bundles[id], x);
    }
  }
  return bundles[computation->root->id];
}

// ---- The entry ----

static void add_ports(flattener *f, const td_instruction *x, const bool *is_chosen, spmd_ports *ports) {
  static const td_sharding replicated, open = {.open = UINT64_MAX};
  size_t count = 0;
  const td_shape **leaves = td_list_leaves(f->arena, x->shape, &count);
  bool has_own = x->shardings && td_sharded_shape(x) == x->shape;
  f->r.origin = x;
  for (size_t i = 0; i < count; i++) {
    spmd_value *value = new_value(f, leaves[i]);
    const td_sharding *sharding = has_own ? &x->shardings[i] : is_chosen[ports->count] ? &open : &replicated;
    TD_PUSH(f->arena, ports, (spmd_port){value, state(f, value, sharding)});
  }
}

static const bool *mark(flattener *f, td_ints leaves, size_t count) {
  bool *marks = TD_NEW(f->arena, bool, count);
  for (size_t i = 0; i < leaves.count; i++) {
    if ((uint64_t)leaves.items[i] < count) marks[leaves.items[i]] = true;
  }
  return marks;
}

void spmd_flatten(spmd_program *program, td_ints chosen_parameters, td_ints chosen_results) {
  const td_computation *entry = program->module->entry;
  td_arena *arena = program->arena;
  flattener f = {program, arena, {&program->pass, arena}, &program->entry, .groups = TD_NEW(arena, td_map, 1)};
  size_t count = 0;
  for (size_t i = 0; i < entry->parameters.count; i++) count += td_shape_leaf_count(entry->parameters.items[i]->shape);
  const bool *is_chosen = mark(&f, chosen_parameters, count);
  bundle *arguments = TD_NEW(arena, bundle, entry->parameters.count);
  for (size_t i = 0, next = 0; i < entry->parameters.count; i++) {
    add_ports(&f, entry->parameters.items[i], is_chosen, &program->parameters);
    for (size_t k = next; k < program->parameters.count; k++)
      add_parameter(&f, f.region, program->parameters.items[k].value);
    arguments[i] = bundle_from(&f, entry->parameters.items[i]->shape, f.region->parameters.items, &next);
  }
  spmd_values *results = &f.region->results;
  f.r.origin = entry->root;
  use_leaves(&f, flatten_computation(f, entry, arguments), entry->root->shape, results);
  add_ports(&f, entry->root, mark(&f, chosen_results, results->count), &program->results);
  for (size_t i = 0; i < results->count; i++) {
    spmd_node *link = new_node(&f, SPMD_LINK, 1, &results->items[i]);
    results->items[i]->uses++;
    add_tensor(&f, link, program->results.items[i].value);
    TD_PUSH(arena, &program->result_links, link);
  }
}

// A program as the partitioner sees it: calls are inlined, and tuples are taken apart into arrays and tokens.
#pragma once

#include "compiler/partition/grid.h"
#include "compiler/rewrite/emit.h"

typedef struct spmd_node spmd_node;
typedef TD_VECTOR(spmd_node *) spmd_nodes;

// How an array should be split. Propagation fills it in. The values of a loop's state share one.
typedef struct spmd_wish {
  spmd_tiling tiling;  // Its pieces need not fit the array.
  uint64_t open;
  spmd_set replicated;
  spmd_set manual;  // The array differs along these axes although they do not split it, so none of them can.
  spmd_set firsts;  // Of the mesh from which it got its first axes. See spmd_stated.
  bool is_stated;
  spmd_nodes nodes;  // All that it is a tensor of.
} spmd_wish;

// One way in which the emitted program has a value.
typedef struct spmd_version {
  spmd_tiling tiling;
  hlo_value local;
} spmd_version;

typedef struct spmd_value {
  const td_shape *shape;
  spmd_wish *wish;
  spmd_node *maker;  // NULL for a parameter.
  size_t uses;
  const struct spmd_value *given;  // What a branch's parameter stands for.
  TD_VECTOR(spmd_version) versions;
  size_t home;  // The version that its maker left for the users.
} spmd_value;
typedef TD_VECTOR(spmd_value *) spmd_values;

typedef struct spmd_region {
  spmd_values parameters, results;
  spmd_nodes nodes;
  const char *name;
} spmd_region;

typedef enum spmd_node_kind {
  SPMD_OP,
  SPMD_CONSTRAINT,
  SPMD_ENTER,    // Into a manual region.
  SPMD_LEAVE,    // Out of one.
  SPMD_CONTROL,  // A while, a conditional or an opt-barrier. Its arrays are joined by links.
  SPMD_FEED,
  SPMD_LINK,  // Its tensors should be split alike. It computes nothing.
} spmd_node_kind;

// The same pieces of an array, seen from both sides of the edge of a manual region.
typedef struct spmd_edge {
  spmd_tiling outside, inside;
  uint64_t open;           // The dimensions where both may go on with the same free axes.
  const int64_t *holders;  // See spmd_stated.
} spmd_edge;

struct spmd_node {
  spmd_node_kind kind;
  const td_instruction *instruction;
  size_t operand_count;
  spmd_values tensors;  // The operands, then the results.
  spmd_set manual;
  spmd_region *regions;       // One for each computation that the instruction calls.
  const spmd_edge *edge;      // Of SPMD_ENTER and SPMD_LEAVE.
  const spmd_stated *stated;  // Of a feed: one for each leaf of its data.
  size_t constant_size;       // If not 0, it is made from scalars by so many nodes, and each user has its own copy.
  size_t demand_depth;        // If not 0, it is emitted where it is used, by a chain of at most so many such nodes.
  const struct spmd_rule *rule;
  bool is_queued;
};

// A leaf of a parameter or of the result.
typedef struct spmd_port {
  spmd_value *value;
  spmd_stated stated;
  spmd_tiling tiling;  // The outcome.
} spmd_port;
typedef TD_VECTOR(spmd_port) spmd_ports;

typedef struct spmd_program {
  td_module *module;
  td_arena *arena;
  td_rewrite pass;  // For failing.
  spmd_grid grid;
  spmd_region entry;
  spmd_ports parameters, results;
  spmd_nodes nodes;         // Of all regions, in the order of the program.
  spmd_nodes result_links;  // These are in no other list.
  int64_t longest;          // Of all dimensions.
} spmd_program;

static inline size_t spmd_result_count(const spmd_node *node) {
  return node->tensors.count - node->operand_count;
}
static inline spmd_value *spmd_result(const spmd_node *node, size_t index) {
  return node->tensors.items[node->operand_count + index];
}

// The steps, in their order. They fail through `pass`.
void spmd_flatten(spmd_program *program, td_ints chosen_parameters, td_ints chosen_results);
void spmd_find_manual_axes(spmd_program *program);
void spmd_propagate(spmd_program *program);

// A part of flattening: what crosses the edge of a manual region at this custom-call.
const spmd_edge *spmd_find_edge(td_rewriter *r, const spmd_grid *grid, spmd_set around);

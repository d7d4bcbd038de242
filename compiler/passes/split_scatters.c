// A scatter that adds many updates into a small array, as a histogram does, would run on one thread. Here blocks of the
// updates go into copies of their own, which are combined afterwards. The blocks depend only on the shapes.
#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"
#include "compiler/target/cost.h"
#include "core/base/limits.h"

enum {
  MOST_BLOCKS = 8,
  WIDE_ROW_BYTES = 2048,  // Threads share such rows in strips, with no copies.
  UPDATES_PER_COPIED_ELEMENT = 3,
  APART_BYTES = 128,  // Copies that share a line of the cache would slow each other's threads.
};

// The op that the scatter applies, if its terms may be regrouped. Else TD_OPCODE_COUNT.
static td_opcode find_op(const td_instruction *scatter) {
  const td_instruction *root = scatter->called[0]->root;
  td_opcode op = root->opcode;
  bool is_listed = op == TD_OP_ADD || op == TD_OP_MAXIMUM || op == TD_OP_MINIMUM || op == TD_OP_OR || op == TD_OP_AND;
  bool is_plain = is_listed && root->operands[0] != root->operands[1] && root->operands[0]->opcode == TD_OP_PARAMETER &&
                  root->operands[1]->opcode == TD_OP_PARAMETER;
  td_type type = scatter->shape->type;
  return is_plain && td_working_type(type) == type && td_type_of(type)->bits >= 8 && !td_type_is(type, TD_CLASS_COMPLEX)
             ? op
             : TD_OPCODE_COUNT;
}

static td_ints shifted(td_rewriter *r, td_ints first, td_ints list, int64_t distance) {
  int64_t *items = TD_NEW(r->arena, int64_t, first.count + list.count);
  for (size_t i = 0; i < first.count + list.count; i++)
    items[i] = i < first.count ? first.items[i] : list.items[i - first.count] + distance;
  return (td_ints){first.count + list.count, items};
}

static hlo_value cut_into_blocks(td_rewriter *r, hlo_value x, int64_t blocks) {
  int64_t length = x->shape->dims[0] / blocks;
  td_ints others = {x->shape->rank - 1, x->shape->dims + 1};
  return td_emit_reshape(r, td_emit_range(r, x, 0, 0, blocks * length), shifted(r, TD_INTS(blocks, length), others, 0));
}

// The result has two more dimensions: the block, and one that keeps the copies apart.
static hlo_value scatter_blocks(td_rewriter *r, const td_instruction *scatter, td_opcode op, int64_t blocks) {
  hlo_value x = scatter->operands[0];
  int64_t bytes = (int64_t)td_shape_bytes(x->shape), spacing = bytes < 8 * APART_BYTES ? 2 + APART_BYTES / bytes : 1;
  td_ints dims = shifted(r, TD_INTS(blocks, spacing), td_dims_of(x), 0), none = {0};
  // The other ops give the same if they meet the operand once for each block.
  hlo_value copies =
      op == TD_OP_ADD ? td_emit_splat(r, td_emit_number(r, x->shape->type, -0.0), dims)
                      : td_emit_broadcast(r, x, dims, (td_ints){x->shape->rank, td_sequence(r->arena, dims.count) + 2});
  const td_index_dims *old = &scatter->attributes->index_dims;
  td_attributes *a = TD_ATTRIBUTES(r, .index_dims = {.window_dims = shifted(r, none, old->window_dims, 1),
                                                     .collapsed_dims = shifted(r, TD_INTS(1), old->collapsed_dims, 2),
                                                     .index_map = shifted(r, none, old->index_map, 2),
                                                     .operand_batching_dims = shifted(r, TD_INTS(0), none, 0),
                                                     .indices_batching_dims = shifted(r, TD_INTS(0), none, 0),
                                                     .index_vector_dim = old->index_vector_dim + 1});
  return td_emit_calling(r, TD_OP_SCATTER, a, scatter->called[0],
                         TD_VALUES(copies, cut_into_blocks(r, scatter->operands[1], blocks),
                                   cut_into_blocks(r, scatter->operands[2], blocks)));
}

static hlo_value split(td_rewriter *r, td_instruction *scatter) {
  if (scatter->opcode != TD_OP_SCATTER || scatter->operand_count != 3 || scatter->attributes->unique_indices)
    return NULL;
  const td_index_dims *dims = &scatter->attributes->index_dims;
  hlo_value x = scatter->operands[0], indices = scatter->operands[1], updates = scatter->operands[2];
  td_opcode op = find_op(scatter);
  if (op == TD_OPCODE_COUNT || dims->operand_batching_dims.count || dims->index_vector_dim == 0 ||
      td_ints_contain(dims->window_dims, 0) || !td_count_of(x))
    return NULL;
  if (TD_MAX(x->shape->rank, TD_MAX(indices->shape->rank, updates->shape->rank)) + 2 > TD_MAX_RANK) return NULL;
  int64_t last = (int64_t)updates->shape->rank - 1;
  if (td_ints_contain(dims->window_dims, last) &&
      updates->shape->dims[last] * (int64_t)td_type_size(x->shape->type) >= WIDE_ROW_BYTES)
    return NULL;
  int64_t length = updates->shape->dims[0], blocks = MOST_BLOCKS;
  int64_t least_block = td_cached_bytes(r->pass->context) / 32;
  while (blocks > length ||
         td_count_of(updates) / blocks < TD_MAX(UPDATES_PER_COPIED_ELEMENT * td_count_of(x), least_block)) {
    if ((blocks /= 2) == 1) return NULL;
  }

  hlo_value copies = scatter_blocks(r, scatter, op, blocks);
  for (int64_t block = 0; block < blocks; block++) {
    hlo_value copy = td_emit_range(r, td_emit_range(r, copies, 0, block, 1), 1, 0, 1);
    x = td_emit_binary(r, op, x, td_emit_reshape(r, copy, td_dims_of(x)));
  }
  int64_t rest = length % blocks;
  if (!rest) return x;
  return td_emit_calling(r, TD_OP_SCATTER, scatter->attributes, scatter->called[0],
                         TD_VALUES(x, td_emit_range(r, indices, 0, length - rest, rest),
                                   td_emit_range(r, updates, 0, length - rest, rest)));
}

td_status td_split_scatters(td_module *module, const td_target *target) {
  return td_rewrite_module(module, split, (void *)target);
}

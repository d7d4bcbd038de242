#include "compiler/partition/feeds.h"

#include "compiler/partition/values.h"
#include "core/base/literal.h"

typedef struct feed {
  const td_instruction *x;
  bool receives;
  size_t count;  // Leaves of its data.
  const td_shape **leaves;
  const td_shape *data;  // On one device.
} feed;

int64_t spmd_position_of(const spmd_grid *grid, int64_t partition) {
  int64_t position = 0;
  while (grid->partitions[position] != partition) position++;
  return position;
}

// `values` has the leaves of the data and then the token. Those that the op does not take are set.
static void transfer(td_rewriter *r, const feed *f, hlo_value *values) {
  static const td_shape token = {TD_TOKEN};
  td_opcode opcode = f->x->opcode;
  hlo_value operands[] = {f->receives ? NULL : spmd_emit_pack(r, f->data, values, &(size_t){0}), values[f->count]};
  hlo_value done =
      td_emit(r, (td_instruction){opcode, .shape = td_tuple_shape(r->arena, 2, (const td_shape *[]){f->data, &token}),
                                  .attributes = f->x->attributes, .operand_count = 2 - f->receives,
                                  .operands = operands + f->receives});
  if (opcode == TD_OP_SEND || opcode == TD_OP_RECV)
    done = td_emit_plain(r, f->receives ? TD_OP_RECV_DONE : TD_OP_SEND_DONE, f->x->attributes, 1, &done);
  spmd_emit_unpack(r, done, values, &(size_t){f->receives ? 0 : f->count});
}

static td_computation *emit_branch(spmd_emitter *e, const feed *f, const td_shape *given, bool transfers) {
  td_rewriter r = td_rewrite_callee(&e->r, transfers ? "transfer" : "skip");
  hlo_value *values = TD_NEW(r.arena, hlo_value, f->count + 1);
  spmd_emit_unpack(&r, td_emit_parameter(&r, given), values, &(size_t){f->receives ? f->count : 0});
  if (transfers) transfer(&r, f, values);
  for (size_t i = 0; f->receives && !transfers && i < f->count; i++) {
    const td_shape *leaf = f->leaves[i];
    values[i] = td_shape_is_array(leaf) ? td_emit_zeros(&r, leaf->type, td_shape_dims(leaf)) : values[f->count];
  }
  size_t first = f->receives ? 0 : f->count;
  r.computation->root = td_emit_tuple(&r, f->count + 1 - first, values + first);
  return r.computation;
}

// One device along the axes does it, and the others get what that one has received.
static void transfer_once(spmd_emitter *e, const feed *f, hlo_value *values, spmd_split axes, int64_t partition) {
  int64_t piece = spmd_coordinate(e->grid, axes, spmd_position_of(e->grid, partition));
  size_t first = f->receives ? f->count : 0;
  hlo_value given = td_emit_tuple(&e->r, f->count + 1 - first, values + first);
  hlo_value operands[] = {spmd_emit_holds_piece(e, axes, piece), given, given};
  td_computation *branches[] = {emit_branch(e, f, given->shape, true), emit_branch(e, f, given->shape, false)};
  hlo_value done = td_emit(&e->r, (td_instruction){TD_OP_CONDITIONAL, .operand_count = 3, .operands = operands,
                                                   .called_count = 2, .called = branches});
  spmd_emit_unpack(&e->r, done, values, &(size_t){f->count - first});
  for (size_t i = 0; f->receives && i < f->count; i++) values[i] = spmd_emit_copy_from(e, values[i], axes, piece);
}

static const td_shape *with_leaves(td_arena *arena, const td_shape *form, const td_shape *const **leaves) {
  if (form->type != TD_TUPLE) return *(*leaves)++;
  const td_shape **elements = TD_NEW(arena, const td_shape *, form->tuple_size);
  for (size_t i = 0; i < form->tuple_size; i++) elements[i] = with_leaves(arena, &form->elements[i], leaves);
  return td_tuple_shape(arena, form->tuple_size, elements);
}

void spmd_emit_feed(spmd_emitter *e, const spmd_node *node) {
  td_arena *arena = e->r.arena;
  const td_instruction *x = node->instruction;
  feed f = {x, x->opcode == TD_OP_INFEED || x->opcode == TD_OP_RECV};
  f.leaves = td_list_leaves(arena, td_feed_shape(x), &f.count);
  bool has_device = x->shardings && x->shardings->kind == TD_ON_ONE_DEVICE;
  bool is_once = has_device || x->opcode == TD_OP_SEND || x->opcode == TD_OP_RECV;
  hlo_value *values = TD_NEW(arena, hlo_value, f.count + 1);
  spmd_tiling *tilings = TD_NEW(arena, spmd_tiling, f.count), none = spmd_replicated(arena, 0);
  for (size_t i = 0; i < f.count; i++) {
    tilings[i] = is_once ? spmd_replicated(arena, f.leaves[i]->rank) : node->stated[i].tiling;
    f.leaves[i] = spmd_local_shape(arena, e->grid, f.leaves[i], tilings[i]);
    if (f.receives) continue;
    values[i] =
        spmd_emit_to_holders(e, spmd_fetch(e, node->tensors.items[i], tilings[i]), tilings[i], node->stated[i].holders);
  }
  f.data = with_leaves(arena, td_feed_shape(x), &(const td_shape *const *){f.leaves});
  values[f.count] = spmd_fetch(e, node->tensors.items[node->operand_count - 1], none);
  spmd_split axes = spmd_split_of(has_device ? e->grid->all : is_once ? e->grid->all & ~node->manual : 0);
  if (axes.count) {
    transfer_once(e, &f, values, axes, has_device ? x->shardings->device : 0);
  } else {
    transfer(&e->r, &f, values);
  }
  size_t last = spmd_result_count(node) - 1;
  for (size_t i = 0; i < last; i++) {
    bool is_data = f.receives && i < f.count;
    spmd_define(e, spmd_result(node, i), is_data ? tilings[i] : none,
                is_data ? spmd_emit_from_holders(e, values[i], tilings[i], node->stated[i].holders)
                        : td_emit_bits(&e->r, TD_U32, 0));
  }
  spmd_define(e, spmd_result(node, last), none, values[f.count]);
}

// Control flow and transfers. A region may use the values around it; an HLO computation gets them as a parameter.
#include "compiler/stablehlo/import.h"

// A larger constant is passed in like any value, so that the program holds it once.
enum { MOST_COPIED_BYTES = 1024 };

typedef struct captures {
  mlir_values values;
  td_map listed;
} captures;

static void add_captures(shlo_importer *im, captures *all, const mlir_region *region) {
  for (size_t i = 0; i < region->captures.count; i++) {
    mlir_value *value = region->captures.items[i];
    if (value->constant && value->constant->data.size <= MOST_COPIED_BYTES) continue;
    void **slot = td_map_slot(im->file.arena, &all->listed, (const void *)&value, sizeof value);
    if (!*slot) TD_PUSH(im->file.arena, &all->values, value);
    *slot = value;
  }
}

// A tuple of `own`, then the captured values as the present computation has them.
static shlo_value pack(shlo_importer *im, shlo_values own, const captures *captured) {
  size_t count = own.count + captured->values.count;
  shlo_value *items = TD_NEW(im->file.arena, shlo_value, count);
  for (size_t i = 0; i < count; i++) {
    items[i] = i < own.count ? own.items[i] : shlo_use(im, captured->values.items[i - own.count]);
  }
  return shlo_tuple(im, (shlo_values){count, items});
}

// Undoes `pack` in a new computation, and converts the region there.
static shlo_values convert_packed(shlo_importer *im, const mlir_region *region, const td_shape *packed,
                                  const captures *captured) {
  size_t own = packed->tuple_size - captured->values.count;
  MLIR_REQUIRE(&im->file, region->argument_count == own, "a region has %zu arguments, but is given %zu",
               region->argument_count, own);
  shlo_value parameter = shlo_parameter(im, packed);
  for (size_t i = 0; i < own; i++) shlo_bind(im, &region->arguments[i], shlo_element(im, parameter, i));
  for (size_t i = 0; i < captured->values.count; i++) {
    const void *key = (const void *)&captured->values.items[i];
    *td_map_slot(im->file.arena, &im->scope->brought_in, key, sizeof(mlir_value *)) =
        shlo_element(im, parameter, own + i);
  }
  return shlo_convert_ops(im, region);
}

void shlo_while(shlo_step *s) {
  shlo_importer *im = s->im;
  MLIR_REQUIRE(s->file, s->op->region_count == 2 && s->op->result_count == s->operands.count,
               "it needs two regions, and a result for each operand");
  const mlir_region *condition = &s->op->regions[0], *body = &s->op->regions[1];
  captures captured = {0};
  add_captures(im, &captured, condition);
  add_captures(im, &captured, body);
  shlo_value state = pack(im, s->operands, &captured);

  td_computation *called[2];
  shlo_scope *outer = shlo_enter(im, "condition");
  called[0] = shlo_leave(im, outer, shlo_join(im, convert_packed(im, condition, state->shape, &captured)));
  shlo_enter(im, "body");
  called[1] = shlo_leave(im, outer, pack(im, convert_packed(im, body, state->shape, &captured), &captured));
  s->draft.instruction.called_count = TD_COUNT(called);
  s->draft.instruction.called = TD_COPY(s->file->arena, td_computation *, called, TD_COUNT(called));
  shlo_give_elements(s, shlo_emit_draft(s, state->shape, SHLO_VALUES(state)), s->op->result_count);
}

// An index that is out of range means the last branch.
static void convert_chosen_branch(shlo_step *s, size_t index) {
  const mlir_region *branch = &s->op->regions[TD_MIN(index, s->op->region_count - 1)];
  MLIR_REQUIRE(s->file, !branch->argument_count, "a branch has no arguments");
  s->im->widest_choice = TD_MAX(s->im->widest_choice, s->op->region_count);
  s->operands = shlo_convert_ops(s->im, branch);
  shlo_identity(s);
}

void shlo_conditional(shlo_step *s) {
  shlo_importer *im = s->im;
  MLIR_REQUIRE(s->file, s->operands.count == 1, "it takes one operand");
  size_t count = s->op->region_count;
  int index = shlo_known_index(im, s->operands.items[0]);
  if (count && index != SHLO_NO_INDEX) {
    convert_chosen_branch(s, (size_t)index);
    return;
  }
  shlo_value *operands = TD_NEW(s->file->arena, shlo_value, count + 1);
  td_computation **branches = TD_NEW(s->file->arena, td_computation *, count);
  operands[0] = s->operands.items[0];
  for (size_t i = 0; i < count; i++) {
    captures captured = {0};
    add_captures(im, &captured, &s->op->regions[i]);
    operands[i + 1] = pack(im, (shlo_values){0}, &captured);
    shlo_scope *outer = shlo_enter(im, "branch");
    shlo_values returned = convert_packed(im, &s->op->regions[i], operands[i + 1]->shape, &captured);
    branches[i] = shlo_leave(im, outer, shlo_join(im, returned));
  }
  s->draft.instruction.called_count = count;
  s->draft.instruction.called = branches;
  shlo_give(s, shlo_emit_draft(s, shlo_joined_shape(s, s->op->result_count), (shlo_values){count + 1, operands}));
}

void shlo_expect_one_region(const shlo_step *s) {
  MLIR_REQUIRE(s->file, s->op->region_count == 1 && s->op->regions->argument_count == s->operands.count,
               "it needs one region, with an argument for each operand");
}

// The region runs once, on the operands.
void shlo_inlined(shlo_step *s) {
  const mlir_region *region = s->op->regions;
  shlo_expect_one_region(s);
  for (size_t i = 0; i < s->operands.count; i++) shlo_bind(s->im, &region->arguments[i], s->operands.items[i]);
  s->operands = shlo_convert_ops(s->im, region);
  shlo_identity(s);
}

void shlo_barrier(shlo_step *s) {
  shlo_value joined = shlo_join(s->im, s->operands);
  shlo_give(s, shlo_emit_draft(s, shlo_joined_shape(s, s->op->result_count), SHLO_VALUES(joined)));
}

// ---- Transfers ----

static const td_shape token = {TD_TOKEN}, u32_scalar = {TD_U32};

// HLO has two instructions for a send or a recv.
static shlo_value transfer(shlo_step *s, const td_shape *data, shlo_values operands, td_opcode end,
                           const td_shape *result) {
  const td_shape *pending = mlir_tuple_shape(s->file, 3, (const td_shape *[]){data, &u32_scalar, &token});
  shlo_value started = shlo_emit_draft(s, pending, operands);
  shlo_place_transfer(s, started);
  s->draft.instruction.opcode = end;
  return shlo_emit_draft(s, result, SHLO_VALUES(started));
}

// The results are the data, then a token. As in XLA, a feed always moves a tuple.
void shlo_receive(shlo_step *s) {
  MLIR_REQUIRE(s->file, s->op->result_count, "it gives a token last");
  bool is_feed = s->draft.instruction.opcode == TD_OP_INFEED;
  size_t count = s->op->result_count - 1;
  const td_shape *data = is_feed ? shlo_tuple_shape(s, count) : shlo_joined_shape(s, count);
  const td_shape *pair = mlir_tuple_shape(s->file, 2, (const td_shape *[]){data, &token});
  shlo_value done =
      is_feed ? shlo_emit_draft(s, pair, s->operands) : transfer(s, data, s->operands, TD_OP_RECV_DONE, pair);
  shlo_value received = shlo_element(s->im, done, 0);
  if (count == 1 && !is_feed) {
    shlo_bind(s->im, s->op->results, received);
  } else {
    shlo_give_elements(s, received, count);
  }
  shlo_bind(s->im, &s->op->results[count], shlo_element(s->im, done, 1));
}

// The operands are the data, then a token.
void shlo_send(shlo_step *s) {
  MLIR_REQUIRE(s->file, s->operands.count && s->op->result_count == 1, "it takes a token last, and gives one");
  bool is_feed = s->draft.instruction.opcode == TD_OP_OUTFEED;
  shlo_values arrays = {s->operands.count - 1, s->operands.items};
  shlo_value data = is_feed ? shlo_tuple(s->im, arrays) : shlo_join(s->im, arrays);
  shlo_values operands = SHLO_VALUES(data, s->operands.items[arrays.count]);
  shlo_give(
      s, is_feed ? shlo_emit_draft(s, &token, operands) : transfer(s, data->shape, operands, TD_OP_SEND_DONE, &token));
}

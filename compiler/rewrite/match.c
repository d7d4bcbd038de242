#include "compiler/rewrite/match.h"

enum { MAX_FORMULA_BYTES = 256 };

const void *td_splat_constant(const td_instruction *x) {
  if (x->opcode == TD_OP_BROADCAST) x = x->operands[0];
  return x->opcode == TD_OP_CONSTANT && x->shape->rank == 0 ? x->attributes->literal.data : NULL;
}

bool td_splat_number(const td_instruction *x, double *value) {
  const void *data = td_splat_constant(x);
  td_type type = x->shape->type;
  if (!data || td_type_is(type, TD_CLASS_COMPLEX)) return false;
  uint64_t code = td_load_bits(type, data, 0);
  if (td_type_is(type, TD_CLASS_FLOAT)) {
    *value = td_float_decode(type, code);
  } else {
    *value = td_type_is(type, TD_CLASS_SIGNED) ? (double)td_sign_extend(type, code) : (double)code;
  }
  return true;
}

bool td_has_simple_reducer(const td_instruction *instruction) {
  if (instruction->operand_count != 2) return false;
  if (!td_shape_is_array(instruction->shape) || td_type_is(instruction->shape->type, TD_CLASS_COMPLEX)) return false;
  const td_instruction *root = instruction->called[0]->root;
  if (root->operand_count != 2 || root->operands[0] == root->operands[1]) return false;
  if (root->operands[0]->opcode != TD_OP_PARAMETER || root->operands[1]->opcode != TD_OP_PARAMETER) return false;
  double init = 0;
  bool is_known = td_splat_number(instruction->operands[1], &init);
  if (root->opcode == TD_OP_ADD || root->opcode == TD_OP_XOR) return is_known && init == 0;
  if (root->opcode == TD_OP_MULTIPLY) return is_known && init == 1;
  return root->opcode == TD_OP_AND || root->opcode == TD_OP_OR || root->opcode == TD_OP_MAXIMUM ||
         root->opcode == TD_OP_MINIMUM;
}

static void spell(td_arena *arena, td_text *text, const td_instruction *x, const char *names) {
  static const char *const directions[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
  if (x->opcode == TD_OP_PARAMETER) {
    td_text_printf(arena, text, "%c", names[x->attributes->index]);
    return;
  }
  bool is_plain_comparison = x->opcode == TD_OP_COMPARE && !x->attributes->total_order;
  td_text_printf(arena, text, "%s(",
                 is_plain_comparison ? directions[x->attributes->direction] : td_op_of(x->opcode)->name);
  for (size_t i = 0; i < x->operand_count && text->count < MAX_FORMULA_BYTES; i++) {
    if (i) td_text_printf(arena, text, ",");
    spell(arena, text, x->operands[i], names);
  }
  td_text_printf(arena, text, ")");
}

const char *td_spell_formula(td_arena *arena, const td_computation *computation, const char *names) {
  td_text text = {0};
  spell(arena, &text, computation->root, names);
  return text.items;
}

bool td_is_scalar_computation(const td_computation *computation) {
  for (size_t i = 0; i < computation->instructions.count; i++) {
    const td_instruction *instruction = computation->instructions.items[i];
    td_opcode opcode = instruction->opcode;
    if (opcode == TD_OP_TUPLE && instruction == computation->root) continue;
    if (!td_shape_is_array(instruction->shape) || instruction->shape->rank) return false;
    if (!td_op_is(opcode, TD_IS_ELEMENTWISE) && opcode != TD_OP_PARAMETER && opcode != TD_OP_CONSTANT &&
        opcode != TD_OP_BITCAST_CONVERT) {
      return false;
    }
  }
  return true;
}

td_window td_cumulative_window(td_arena *arena, td_ints dims, size_t axis, bool is_reversed) {
  size_t rank = dims.count;
  int64_t *units = TD_NEW(arena, int64_t, 4 * rank), *size = units + rank, *padding = size + rank;
  for (size_t d = 0; d < rank; d++) units[d] = size[d] = 1;
  size[axis] = dims.items[axis];
  padding[axis] = dims.items[axis] - 1;
  td_ints ones = {rank, units}, reach = {rank, padding}, zeros = {rank, padding + rank};
  return (td_window){{rank, size}, ones, is_reversed ? zeros : reach, is_reversed ? reach : zeros, ones, ones, zeros};
}

int64_t td_scanned_dimension(const td_instruction *instruction) {
  const td_window *window = &instruction->attributes->window;
  int64_t found = -1;
  for (size_t d = 0; d < window->size.count; d++) {
    int64_t size = window->size.items[d], low = window->pad_low.items[d], high = window->pad_high.items[d];
    if (window->stride.items[d] != 1 || window->base_dilation.items[d] != 1 || window->window_dilation.items[d] != 1)
      return -1;
    if ((low && high) || low + high != size - 1) return -1;
    if (size == 1) continue;
    if (found >= 0 || size < instruction->shape->dims[d]) return -1;
    found = (int64_t)d;
  }
  return found;
}

int64_t td_simple_scan_dimension(const td_instruction *instruction) {
  bool is_simple = instruction->opcode == TD_OP_REDUCE_WINDOW && td_has_simple_reducer(instruction);
  return is_simple ? td_scanned_dimension(instruction) : -1;
}

// JAX's "tensorfloat32" is the precision HIGH. The default stays exact.
bool td_allows_tf32(const td_instruction *product) {
  enum { HIGH = 1 };
  return product->operands[0]->shape->type == TD_F32 &&
         td_ints_equal(product->attributes->operand_precision, TD_INTS(HIGH, HIGH));
}

const td_instruction **td_find_only_users(const td_computation *computation) {
  td_instructions all = computation->instructions;
  const td_instruction **users = TD_NEW(computation->module->arena, const td_instruction *, all.count);
  bool *is_read = TD_NEW(computation->module->arena, bool, all.count);
  is_read[computation->root->id] = true;
  for (td_instruction **user = all.items; user < TD_END(all); user++) {
    for (size_t i = 0; i < (*user)->operand_count; i++) {
      size_t id = (*user)->operands[i]->id;
      users[id] = !is_read[id] || users[id] == *user ? *user : NULL;
      is_read[id] = true;
    }
  }
  return users;
}

bool td_is_pointwise(const td_instruction *x) {
  return td_op_is(x->opcode, TD_IS_ELEMENTWISE) ||
         (x->opcode == TD_OP_BITCAST_CONVERT && x->shape->rank == x->operands[0]->shape->rank);
}

bool td_has_thin_pieces(const td_instruction *x) {
  enum { MOST_PIECES = 8 };
  if (x->opcode != TD_OP_CONCATENATE || x->operand_count > MOST_PIECES) return false;
  for (size_t i = 0; i < x->operand_count; i++) {
    if (x->operands[i]->shape->dims[x->attributes->dimensions.items[0]] != 1) return false;
  }
  return true;
}

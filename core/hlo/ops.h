// Opcodes and their rows in the op table.
#pragma once

#include "core/base/types.h"

typedef enum td_opcode {
#define TD_OP(id, name, arity, flags, classes) TD_OP_##id,
#include "core/hlo/ops.def"
#undef TD_OP
  TD_OPCODE_COUNT
} td_opcode;

// Some flags include others, so test them with td_op_is.
typedef enum td_op_flags {
  TD_IS_PLAIN = 0,
  TD_IS_ELEMENTWISE = 1,
  TD_IS_TRANSCENDENTAL = 2 | TD_IS_ELEMENTWISE,
  TD_IS_COMMUTATIVE = 4 | TD_IS_ELEMENTWISE,
  TD_IS_VIEW = 8,       // Each element is one element of the operand, at a place known when compiling.
  TD_IS_EFFECT = 16,    // Never removed, merged or reordered.
  TD_IS_EXPANDED = 32,  // A pass replaces it with other ops, so no back end meets it.
  TD_IS_EXPANDED_EFFECT = TD_IS_EXPANDED | TD_IS_EFFECT,
  TD_IS_RANKED = 64 | TD_IS_EFFECT,  // Its result depends on the device that runs it. It may go if nothing uses that.
  TD_IS_COLLECTIVE = 128 | TD_IS_RANKED,
} td_op_flags;

typedef struct td_op_info {
  const char *name;
  int arity;  // -1 if it varies.
  unsigned flags;
  unsigned type_classes;
} td_op_info;

const td_op_info *td_op_of(td_opcode opcode);
// TD_OPCODE_COUNT if there is none.
td_opcode td_opcode_by_name(const char *name, size_t length);

static inline bool td_op_is(td_opcode opcode, td_op_flags flags) {
  return (td_op_of(opcode)->flags & flags) == flags;
}

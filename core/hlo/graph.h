// The HLO graph. All of it lives in the module's arena. Shapes and attributes never change, and may be shared.
#pragma once

#include "core/hlo/attributes.h"
#include "core/hlo/sharding.h"

typedef struct td_computation td_computation;
typedef struct td_module td_module;

typedef struct td_instruction {
  td_opcode opcode;
  size_t id;  // Its position in the computation, so side tables are plain arrays.
  const td_shape *shape;
  const td_attributes *attributes;  // Never NULL.
  size_t operand_count;
  struct td_instruction **operands;
  // while: condition, body. conditional: by branch number, or true then false. select-and-scatter: select, scatter.
  size_t called_count;
  td_computation **called;
  const char *name;              // May be NULL.
  const char *file;              // Of the user's source code, as plain text. NULL if the place is in HLO text.
  int line, column;              // Or 0.
  const td_sharding *shardings;  // NULL, or td_sharding_count of them. Nothing after the partitioner has any.
} td_instruction;

typedef TD_VECTOR(td_instruction *) td_instructions;

struct td_computation {
  td_module *module;
  size_t id;         // Its position in the module.
  const char *name;  // May be NULL.
  // Operands come before their users. Effects happen in this order.
  td_instructions instructions;
  td_instructions parameters;  // By number.
  td_instruction *root;
};

// A module runs on replicas x partitions devices.
typedef struct td_device_counts {
  size_t replicas, partitions;
} td_device_counts;

struct td_module {
  td_arena *arena;
  const char *name;  // May be NULL.
  // Callees come before their callers. Several instructions may call one computation.
  TD_VECTOR(td_computation *) computations;
  td_computation *entry;
  // About the first sharding that a reader could not take. It is an error only with several partitions.
  const char *sharding_fault;
  TD_VECTOR(td_alias) aliases;
  td_device_counts counts;  // Each is 1 at first.
};

td_module *td_module_new(td_arena *arena, const char *name);
// Sets those of the counts that are not 0.
void td_module_set_counts(td_module *module, td_device_counts counts);
// Appends an empty computation. One that is added after its caller needs a td_module_sort.
td_computation *td_computation_new(td_module *module, const char *name);
// Puts callees before callers again, and drops what the entry does not reach. The calls must not form a cycle.
void td_module_sort(td_module *module);

// Appends a copy of `prototype` with its own operand and callee lists, and checks nothing. NULL attributes mean
// none. The shape, attributes and name must live in the arena. A parameter is also entered in `parameters`, which
// grows to hold its number (so bound that first) and has NULL in any gap.
td_instruction *td_computation_append(td_computation *computation, const td_instruction *prototype);

// Takes `status` and puts the instruction's place before its message, if it has one.
TD_MUST_USE td_status td_status_at(td_status status, const td_instruction *instruction);

// For each computation, by id: whether it or anything that it calls has an effect.
bool *td_module_effects(const td_module *module);
bool td_instruction_has_effect(const td_instruction *instruction, const bool *computation_effects);
// The same, without the ops that are TD_IS_RANKED. All ranks run one plan, so they agree if such an op is dropped, or
// moved among the others of its computation. It must not pass a lasting effect, at which a rank may wait for the
// client.
bool *td_module_lasting_effects(const td_module *module);
bool td_has_lasting_effect(const td_instruction *instruction, const bool *lasting_effects);

// The shape of the data that infeed, outfeed, recv or send moves; NULL for any other op. The data moves at recv and
// send, whose results are (data, u32[] 0, token); recv-done and send-done only pick from those.
const td_shape *td_feed_shape(const td_instruction *instruction);
// The shape that an instruction's shardings are for: its own, or that of an outfeed's data.
static inline const td_shape *td_sharded_shape(const td_instruction *x) {
  return x->opcode == TD_OP_OUTFEED && x->operand_count ? x->operands[0]->shape : x->shape;
}

// What the readers of HLO text and of HloModuleProto share.
#pragma once

#include "core/hlo/attribute_table.h"
#include "core/hlo/graph.h"

typedef struct td_reader {
  td_computation *computation;
  size_t most_parameters;  // That the input has room for.
  bool saw_tiles;          // In any layout so far.
  bool saw_shardings;
  bool is_partitioned;  // XLA has compiled the module. Its shapes are local, and its shardings are only a record.
} td_reader;

// A result_accuracy. Any one of the three tolerances is enough.
typedef struct td_accuracy {
  bool is_highest, has_tolerance;
  double absolute, relative;
  int64_t ulps;
} td_accuracy;

// An asynchronous op is done where it starts. The ops that wait for it only pass its result on.
typedef enum td_phase { TD_SYNCHRONOUS, TD_STARTING, TD_UPDATING, TD_FINISHING } td_phase;

// An instruction as it was read.
typedef struct td_instruction_draft {
  td_instruction instruction;  // Without attributes.
  td_phase phase;
  td_accuracy accuracy;
  const Td__OpSharding *sharding;  // Or NULL.
  td_read_attributes attributes;
  const void *const *leaves;  // Of a constant, row-major.
} td_instruction_draft;

TD_MUST_USE td_status td_read_opcode(const char *name, size_t length, td_instruction_draft *draft);
// Takes `fault`, and keeps it as the module's sharding_fault.
void td_note_sharding_fault(td_reader *reader, td_status fault);
// Settles what the read-only attributes say, and appends the instruction. A tuple constant becomes a tuple of
// constants.
TD_MUST_USE td_status td_append_draft(td_reader *reader, td_instruction_draft *draft, td_instruction **instruction);

// Where the arrays that a stage reads are.
#pragma once

#include "compiler/kernel/ir.h"
#include "compiler/options.h"
#include "compiler/target/target.h"

// Where an instruction's result is: a tree like its shape.
typedef struct td_storage {
  kir_buffer *buffer;
  struct td_storage *elements;
} td_storage;

typedef struct td_stage_inputs {
  td_arena *arena;
  td_storage *storage;  // By instruction id. An array without a buffer is fused.
  const td_target *target;
} td_stage_inputs;

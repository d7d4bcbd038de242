// The dots and convolutions that a GPU vendor's library can do, in the terms of library.proto.
#pragma once

#include "compiler/rewrite/placement.h"
#include "compiler/target/target.h"
#include "core/hlo/graph.h"
#include "proto/library.pb-c.h"

typedef struct td_library_call {
  Td__LibraryCall *message;
  Td__LibraryArray *arrays[3];  // Its two operands and its result. Their slices are not set yet.
  bool allows_tf32;
} td_library_call;

// Whether the types suit a library, and the work is enough to make up for what is then not fused.
bool td_suits_library(const td_instruction *instruction);
// Whether an operand of such a dot is a batch of matrices as it lies in memory.
bool td_is_matrix_operand(td_arena *arena, const td_instruction *dot, size_t number);
// NULL unless it suits a library and is laid out for one.
td_library_call *td_describe_library_call(td_arena *arena, const td_instruction *instruction);

const char *td_library_name(const td_library_call *call);
// As far as the types and sizes of its arrays tell.
bool td_library_uses_tensor_cores(const td_library_call *call, const td_target *target);

// `placements` is by id. A product that is TD_FUSED already, or has such an operand, is left to our own kernels.
void td_place_for_libraries(const td_computation *computation, td_placement *placements);

// The dimensions of a dot's operand that are neither batch nor contracting ones.
td_ints td_free_dimensions(td_arena *arena, const td_instruction *dot, size_t number);

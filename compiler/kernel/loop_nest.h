// A nest of sequential loops and branches around small kernels, which becomes one native function. Its control flow is
// jumps, as a plan's is. It can stop at the head of any loop, and goes on there when it is called again.
#pragma once

#include "compiler/kernel/ir.h"

// These mean what the plan's steps of the same names do.
typedef enum kir_statement_kind {
  KIR_KERNEL,
  KIR_COPY,
  KIR_JUMP,
  KIR_BRANCH,
  KIR_SWITCH,
  KIR_REPEAT
} kir_statement_kind;

typedef TD_VECTOR(size_t) kir_numbers;

// An integer that a counted loop steps evenly. The loop sets it from its turn, so that its range is known.
typedef struct kir_induction {
  td_type type;
  uint64_t start, step;
} kir_induction;

typedef TD_VECTOR(kir_induction) kir_inductions;

typedef struct kir_statement {
  kir_statement_kind kind;
  kir_numbers arrays;         // For a kernel, its arguments.
  kir_numbers targets;        // Statements. The numbers after the last statement's stand for the exits.
  uint64_t count;             // Of a REPEAT.
  kir_inductions inductions;  // Of a REPEAT: one for each of its arrays.
  const kir_kernel *kernel;
  bool is_in_scalars;  // All its loops are written out.
  bool is_inline;      // Otherwise the kernel is compiled by itself, and called.
  uint32_t callee;     // Its number in the plan.
} kir_statement;

typedef struct kir_carried_array {
  int64_t bytes;
  bool is_private;  // It is small, and the function keeps it in registers or on its stack while it runs.
} kir_carried_array;

// Where the function can return: at a loop's head, or by an exit.
typedef struct kir_stop {
  size_t target;
  const bool *is_live;  // By array.
  double turn_cost;     // Nanoseconds for a turn of its loop, with one turn of each loop within.
} kir_stop;

// The function's slices are its arrays, and then its progress: a u64 with the number of the stop where it returned, and
// a u64 for each REPEAT. It starts as if it had stopped at its first statement, with those counters at 0.
typedef struct kir_loop_nest {
  TD_VECTOR(kir_statement) statements;
  TD_VECTOR(kir_carried_array) arrays;
  TD_VECTOR(kir_stop) stops;  // The exits, and then the heads, of which the first is at statement 0.
  size_t exit_count, repeat_count;
} kir_loop_nest;

// It stops after about so many nanoseconds.
#define KIR_LOOP_NEST_BUDGET 50000.0
enum { KIR_MOST_PRIVATE_BYTES = 256 };

void kir_print_loop_nest(td_arena *arena, td_text *text, const kir_loop_nest *nest);

// How a sum of products is blocked: C[row, column] = sum over steps of A[row, step] * B[step, column].
//
// A and B are any two expressions. The columns are one loop that only B varies with, the rows all loops that only A
// varies with, and the steps all reduction loops. So a convolution needs no patch matrix, and a transpose no copy.
#pragma once

#include "compiler/cpu/routines.h"
#include "compiler/cpu/schedule.h"
#include "compiler/kernel/analysis.h"

typedef enum cpu_packing {
  CPU_IN_PLACE,    // A load, whose addresses go to the multiplying routine.
  CPU_PACKED,      // Computed into scratch, a vector of columns at a time (for A, of steps).
  CPU_TRANSPOSED,  // Computed a vector of steps at a time, and transposed into scratch.
  CPU_ACROSS,      // Of A: computed into scratch, the rows in registers as one vector.
  CPU_INLINE,      // Of B, with so few rows that it is computed where it is used, without the routine.
  CPU_ALONG,       // Of B, with few rows: the same, but a vector holds steps. Its lanes are added up at the end.
  CPU_PREPARED,    // Of B: a load of weights that an earlier step has laid out in panels.
} cpu_packing;

typedef struct cpu_product {
  const kir_node *a, *b;
  cpu_packing a_packing, b_packing;
  ll_tiling batch, rows;  // Only their lists of loops and their points are used.
  ll_tiling steps;        // Its tiles are the blocks that one packing of B covers.
  int64_t pass_blocks;    // How many of those blocks a tile takes before it can be interrupted.
  size_t column_loop;
  int64_t columns;
  cpu_registers registers;
  int along_columns;  // With B along its steps, the registers hold so many columns, and a panel is one vector.
  int64_t tile_rows, tile_columns;  // Whole multiples of what the registers hold.
  int64_t packed_steps;             // The room for a block of steps.
  const kir_node *streamed;         // A load in B that is too large for the cache, or NULL.
  // Bytes into scratch. Packed B comes first.
  int64_t transposing_offset, a_offset, row_table_offset, least_offset, wanted_offset, bias_offset, sums_offset,
      scratch_bytes;
} cpu_product;

static inline int64_t cpu_panel_width(const cpu_product *p) {
  return (int64_t)p->registers.lanes * p->registers.vectors;
}

static inline bool cpu_calls_routine(const cpu_product *p) {
  return p->b_packing != CPU_INLINE && p->b_packing != CPU_ALONG;
}

static inline int cpu_across_lanes(const cpu_product *p) {
  return ll_power_of_two_above(TD_MAX(p->registers.rows, 2));
}

static inline int64_t cpu_panel_step_count(const cpu_product *p) {
  return (int64_t)kir_trip_count(p->b->stage, kir_loops_of_kind(p->b->stage, KIR_REDUCTION));
}

// The steps from the start of one panel to that of the next.
static inline int64_t cpu_panel_room(const cpu_product *p) {
  return p->b_packing == CPU_PREPARED ? cpu_panel_step_count(p) : p->packed_steps;
}

// Of the next prepared panel, what each group of rows prefetches at one step.
static inline int64_t cpu_streamed_bytes(const cpu_product *p) {
  return kir_ceil_div(cpu_panel_width(p) * (int64_t)td_type_size(p->b->type), p->tile_rows / p->registers.rows);
}

// The plan may be for a rewrite of the stage, which is then that of its factors.
cpu_product cpu_plan_product(const td_target *target, const kir_stage *stage, bool is_alone);
// The best plan if a fixed B were packed already. False unless it has such a B, and sums as the other plan does.
bool cpu_plan_prepared_product(const td_target *target, const kir_stage *stage, cpu_product *p);
int64_t cpu_product_tile_count(const cpu_product *p);
// How far an index moves from one step to the next. 0 unless that is the same throughout a block.
int64_t cpu_step_stride(const cpu_product *p, const kir_node *index);

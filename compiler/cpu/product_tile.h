// One tile of a product as it is being emitted.
#pragma once

#include "compiler/cpu/product_plan.h"

typedef struct cpu_tile {
  ll_function *f;
  const cpu_product *p;
  td_type factor;
  ll_value first_row, end_row, first_column, end_column;
  ll_value block, panels;  // The second is where the block of B has its first panel.
  ll_walk steps;           // Over the present block.
  ll_value row;            // The first of those in registers.
  ll_value column;         // Of the present panel or vector, from the tile's first.
  // Where packing along steps puts `packed`.
  const kir_node *packed;
  ll_value packed_row;
  ll_scope *rows;  // With B inline: has only the counters of each row in registers.
  ll_value step_offsets, wanted, next_b;
} cpu_tile;

ll_value tile_scratch_at(const cpu_tile *t, int64_t byte_offset, ll_value index);
ll_value tile_sum(const cpu_tile *t, ll_value a, ll_value b);
ll_value tile_difference(const cpu_tile *t, ll_value a, ll_value b);
ll_value tile_times(const cpu_tile *t, ll_value a, int64_t factor);
ll_value tile_column_count(const cpu_tile *t);
ll_value tile_step_count(const cpu_tile *t);
// `granule` is what the loop over columns ends on a multiple of.
ll_scope tile_column_scope(const cpu_tile *t, const ll_scope *outer, ll_value column, int lanes, int64_t granule);
// Rows past the last repeat it; their sums are not used.
void tile_bind_row(const cpu_tile *t, ll_scope *s, ll_value row);
void tile_walk_steps(const cpu_tile *t, const ll_scope *outer, int lanes, void (*body)(ll_scope *, const ll_walk *),
                     ll_value *carried, size_t count);
ll_value tile_address_of(ll_scope *s, const kir_node *load);
// Where a load in B is at the block's first step and the tile's first column.
ll_value tile_block_address(const cpu_tile *t, const ll_scope *outer, const kir_node *load);
// Where a step of the panel that starts at `column` is.
ll_value tile_packed_b(const cpu_tile *t, ll_value column, ll_value step);
void tile_enter(cpu_tile *t, ll_scope *s, ll_value number);

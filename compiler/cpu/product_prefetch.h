// Fetches a product's memory while it multiplies: the next block of B, and what the rest of the stage will touch.
// Many prefetches in a row stall the core, so their addresses go into a list, of which each step takes one.
#pragma once

#include "compiler/cpu/product_tile.h"

// `outside` is the scope around the tile, and `number` the tile's.
ll_value cpu_locate_next_b(const cpu_tile *t, const ll_scope *outside, ll_value number);
// Returns the list of addresses for the multiplying routine to prefetch, with nothing wanted yet.
ll_value cpu_clear_wanted(const cpu_tile *t);
// For each panel of each group of rows. `*runs_done` starts at 0 for each block.
void cpu_list_wanted(const cpu_tile *t, const ll_scope *s, ll_value *runs_done);
// For prepared weights, in place of the list.
void cpu_stream_next_b(const cpu_tile *t, cpu_multiplication *m);

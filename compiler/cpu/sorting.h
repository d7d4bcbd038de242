// What the ways to sort share.
#pragma once

#include "compiler/cpu/schedule.h"

// A tile of a sort that moves arrays is one chunk of a row, or some whole rows.
typedef struct cpu_sort_tiling {
  ll_tiling rows;
  int64_t length, chunk;
} cpu_sort_tiling;

typedef struct cpu_sort_tile {
  const cpu_sort_tiling *tiling;
  ll_value pass;
  ll_value first, end;  // Of the chunk.
  ll_value *from, *to;  // For each array.
} cpu_sort_tile;

cpu_sort_tiling cpu_tile_sort(const kir_stage *stage, int64_t chunk);
int64_t cpu_sort_tile_count(const cpu_sort_tiling *tiling);
// Emits `body` for each row of the tile, with a cpu_sort_tile as its walk's context. The arrays have been moved `moves`
// times, and the stage's loads find them where they now are.
void cpu_walk_sort_tile(ll_scope *s, const cpu_sort_tiling *tiling, ll_value tile, ll_value pass, ll_value moves,
                        void (*body)(ll_scope *, const ll_walk *));
// The address of a position in the present row of one array. `buffers` is the tile's `from` or `to`.
ll_value cpu_sorted_element(ll_scope *s, const ll_value *buffers, size_t array, ll_value position);

// The keys of the scope's lanes as unsigned numbers, which are the lower the earlier.
ll_value cpu_emit_sort_key(ll_scope *s);

// The partitioner: from a program on whole arrays with shardings, to the one program that each device runs on its
// pieces, with collectives and without shardings.
#pragma once

#include "core/hlo/graph.h"

// By leaf: which partition holds which tile, and of what array.
typedef struct td_tile_lists {
  size_t count;
  Td__OpSharding **items;
  Td__ShapeProto **wholes;
} td_tile_lists;

typedef struct td_partitioning {
  td_tile_lists parameters, results;
} td_partitioning;

// The chosen leaves of the entry get the shardings that suit the program, unless it states some. On one partition the
// shardings are only dropped. A module that has none and chooses none is left as it is, and gets no lists.
TD_MUST_USE td_status td_partition(td_module *module, td_ints chosen_parameters, td_ints chosen_results,
                                   td_partitioning *outcome);

// Feeds and callbacks. Each partition has its own infeed and outfeed, which move its pieces. A send or recv happens
// once, with whole arrays, as does a feed that is on one device.
#pragma once

#include "compiler/partition/step.h"

void spmd_emit_feed(spmd_emitter *e, const spmd_node *node);
// The piece that a partition holds when all axes split an array.
int64_t spmd_position_of(const spmd_grid *grid, int64_t partition);

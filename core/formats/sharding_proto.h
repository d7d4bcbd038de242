// Shardings as XLA's OpSharding.
#pragma once

#include "core/hlo/sharding.h"

// Gives td_sharding_count of them. They have passed td_sharding_check, but for their ranks.
TD_MUST_USE td_status td_shardings_from_proto(td_arena *arena, const Td__OpSharding *proto, const td_shape *shape,
                                              td_sharding **shardings);
// Loses nothing, so it names the axes of a mesh where there is one.
Td__OpSharding *td_shardings_to_proto(td_arena *arena, const td_sharding *shardings, const td_shape *shape);
// For clients: only which partition holds which tile of an array of this rank. The axes need not lie in the mesh.
Td__OpSharding *td_sharding_to_tiles(td_arena *arena, const td_sharding *sharding, size_t rank, int64_t partitions);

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

// 0, 1, 2... as an array of `dims`, transposed. There must be `count` of them.
TD_MUST_USE td_status td_list_iota(td_ints dims, size_t order_count, const int32_t *order, int64_t count,
                                   int64_t *devices);
TD_MUST_USE td_status td_mesh_from_proto(td_arena *arena, const Td__NamedShardingProto__Mesh *proto, td_mesh *mesh);

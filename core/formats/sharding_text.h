// Shardings in HLO text.
#pragma once

#include "core/formats/scanner.h"
#include "core/hlo/sharding.h"

// Checks only the syntax. The rest is left to the reader of the message.
Td__OpSharding *td_scan_sharding(td_scanner *s);
void td_print_shardings(td_arena *arena, td_text *text, const td_sharding *shardings, const td_shape *shape);

// ---- The parts that the groups of collectives have too ----

int64_t *td_scan_enclosed(td_scanner *s, const char *open, const char *close, size_t *count);
// [4,2]T(1,0)
void td_scan_iota(td_scanner *s, size_t *rank, int64_t **dims, size_t *order_count, int32_t **order);
// What follows the words `mesh` and `device_ids`.
Td__NamedShardingProto__Mesh *td_scan_mesh(td_scanner *s);
void td_scan_mesh_devices(td_scanner *s, Td__NamedShardingProto__Mesh *mesh);
// `is_closed` is NULL if a question mark is not allowed.
Td__NamedShardingProto__Axis **td_scan_mesh_axes(td_scanner *s, const Td__NamedShardingProto__Mesh *mesh, size_t *count,
                                                 protobuf_c_boolean *is_closed);

// The devices that an executable runs on.
#pragma once

#include "client/pjrt/device.h"
#include "core/base/shape.h"
#include "proto/pjrt.pb-c.h"

typedef struct pjrt_assignment {
  uint32_t replicas, partitions;
  size_t count;
  pjrt_device **devices;  // By rank, which is replica * partitions + partition.
  int64_t *numbers;       // Theirs on their servers.
  int64_t *processes;
  // Those of this process, in the same order. Execute has a row for each. There may be none.
  size_t local_count;
  pjrt_device **local;
  int (*logical_ids)[2];  // Their replicas and partitions.
  uint32_t target;        // The number of a device of this process to compile for.
  td_bytes bytes;         // A DeviceAssignmentProto.
} pjrt_assignment;

// `build` may be NULL. Needs the arena's guard.
TD_MUST_USE td_status pjrt_assign(td_arena *arena, pjrt_client *client, const Td__CompileOptionsProto__Build *build,
                                  pjrt_assignment *assignment);

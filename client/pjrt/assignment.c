#include "client/pjrt/assignment.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/message.h"

// Without a list, a program for one device runs on this process's own, and any other on the first of all.
static td_status find_id(const pjrt_client *client, const Td__CompileOptionsProto__Build *build,
                         const pjrt_assignment *self, size_t rank, int64_t *id) {
  const Td__DeviceAssignmentProto *given = build ? build->assignment : NULL;
  size_t replica = rank / self->partitions, partition = rank % self->partitions;
  if (given && given->n_computations) {
    TD_REQUIRE(given->n_computations == self->partitions &&
                   given->computations[partition]->n_replica_devices == self->replicas,
               "the device assignment is not one of %u replicas and %u partitions", self->replicas, self->partitions);
    *id = given->computations[partition]->replica_devices[replica];
  } else {
    *id = self->count > 1 ? (int64_t)rank : client->devices[0]->id + (build ? TD_MAX(build->device_ordinal, 0) : 0);
  }
  TD_REQUIRE((uint64_t)*id < client->all_device_count, "there is no device with the id %" PRId64, *id);
  return NULL;
}

static td_status add_rank(pjrt_assignment *self, size_t rank, pjrt_device *device) {
  const pjrt_device *first = rank ? self->devices[0] : device;
  TD_REQUIRE(strcmp(first->described->kind, device->described->kind) == 0,
             "the devices of one program must be of one kind, but %s is %s and %s is %s. To show JAX only one kind, "
             "set TENSORD_DEVICES=%s",
             first->name, first->described->kind, device->name, device->described->kind, first->described->kind);
  self->devices[rank] = device;
  self->numbers[rank] = device->number;
  self->processes[rank] = device->process;
  if (device->local_id < 0) return NULL;
  self->logical_ids[self->local_count][0] = (int)(rank / self->partitions);
  self->logical_ids[self->local_count][1] = (int)(rank % self->partitions);
  self->local[self->local_count++] = device;
  return NULL;
}

static td_bytes pack(td_arena *arena, const pjrt_assignment *self) {
  Td__DeviceAssignmentProto proto = TD__DEVICE_ASSIGNMENT_PROTO__INIT;
  proto.replica_count = (int32_t)self->replicas;
  proto.computation_count = (int32_t)self->partitions;
  proto.n_computations = self->partitions;
  proto.computations = TD_NEW(arena, Td__DeviceAssignmentProto__Computation *, self->partitions);
  for (size_t partition = 0; partition < self->partitions; partition++) {
    Td__DeviceAssignmentProto__Computation *column = TD_NEW(arena, Td__DeviceAssignmentProto__Computation, 1);
    td__device_assignment_proto__computation__init(column);
    column->n_replica_devices = self->replicas;
    column->replica_devices = TD_NEW(arena, int64_t, self->replicas);
    for (size_t replica = 0; replica < self->replicas; replica++)
      column->replica_devices[replica] = self->devices[replica * self->partitions + partition]->id;
    proto.computations[partition] = column;
  }
  return td_message_pack(arena, &proto.base);
}

td_status pjrt_assign(td_arena *arena, pjrt_client *client, const Td__CompileOptionsProto__Build *build,
                      pjrt_assignment *assignment) {
  uint64_t replicas = build ? (uint64_t)TD_MAX(build->replica_count, 1) : 1;
  uint64_t partitions = build ? (uint64_t)TD_MAX(build->partition_count, 1) : 1;
  TD_REQUIRE(replicas <= client->all_device_count / partitions,
             "the program is for %" PRIu64 " replicas of %" PRIu64 " partitions, and there are %zu devices", replicas,
             partitions, client->all_device_count);
  size_t count = replicas * partitions;
  *assignment = (pjrt_assignment){.replicas = (uint32_t)replicas,
                                  .partitions = (uint32_t)partitions,
                                  .count = count,
                                  .devices = TD_NEW(arena, pjrt_device *, count),
                                  .numbers = TD_NEW(arena, int64_t, count),
                                  .processes = TD_NEW(arena, int64_t, count),
                                  .local = TD_NEW(arena, pjrt_device *, count),
                                  .logical_ids = (void *)TD_NEW(arena, int, 2 * count)};
  for (size_t rank = 0; rank < count; rank++) {
    int64_t id = 0;
    TD_TRY(find_id(client, build, assignment, rank, &id));
    TD_TRY(add_rank(assignment, rank, client->all_devices[id]));
  }
  // A process that has no part in a program must still learn what its results are like.
  assignment->target = (assignment->local_count ? assignment->local[0] : client->devices[0])->number;
  assignment->bytes = pack(arena, assignment);
  return NULL;
}

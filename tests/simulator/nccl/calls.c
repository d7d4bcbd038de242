// Collectives, sends and receives as the host sees them: their arguments, and groups.
#include <stdlib.h>

#include "tests/simulator/nccl/stand_in.h"

static _Thread_local sim_group *group;

static bool overlap(const char *one, size_t bytes, const char *other, size_t other_bytes) {
  return bytes && other_bytes && one < other + other_bytes && other < one + bytes;
}

static bool is_in_place(const sim_call *call) {
  size_t rank = (size_t)call->comm->rank;
  switch (call->signature.function) {
  case SIM_ALL_REDUCE: return call->to == call->from;
  case SIM_REDUCE_SCATTER: return call->to == call->from + rank * sim_bytes_written(call);
  case SIM_ALL_GATHER: return call->from == call->to + rank * sim_bytes_read(call);
  default: return false;
  }
}

// The calls of a group run side by side.
static bool disturbs(const sim_call *writer, const sim_call *other) {
  size_t bytes = sim_bytes_written(writer);
  return overlap(writer->to, bytes, other->from, sim_bytes_read(other)) ||
         overlap(writer->to, bytes, other->to, sim_bytes_written(other));
}

static ncclResult_t check_call(const sim_call *call, cudaStream_t stream) {
  ncclResult_t refusal = sim_check_ready(call->comm);
  if (refusal) return refusal;
  SIM_NCCL_REQUIRE(sim_element_type(call->signature.type), "an element type that is simulated");
  SIM_NCCL_REQUIRE(call->signature.op < ncclAvg, "an operator that is simulated");
  SIM_NCCL_REQUIRE(call->peer >= 0 && call->peer < call->comm->size, "a peer below the number of ranks");
  SIM_NCCL_REQUIRE(!sim_is_capturing(stream), "a stream that is not capturing, as graphs are not simulated");
  SIM_NCCL_REQUIRE(is_in_place(call) || !overlap(call->to, sim_bytes_written(call), call->from, sim_bytes_read(call)),
                   "buffers that are apart, or exactly in place");
  for (size_t i = 0; group && i < group->count; i++) {
    const sim_call *other = &group->calls[i];
    SIM_NCCL_REQUIRE(other->comm == call->comm && group->stream == stream,
                     "one communicator and one stream in a group, as more are not simulated");
    SIM_NCCL_REQUIRE(!disturbs(call, other) && !disturbs(other, call),
                     "that no call of a group writes what another uses");
  }
  return ncclSuccess;
}

static ncclResult_t end_group(void) {
  SIM_NCCL_REQUIRE(sim_group_depth, "a group that has been started");
  if (--sim_group_depth) return ncclSuccess;
  sim_finish_aborts();
  if (!group) return ncclSuccess;
  for (ncclComm_t other = sim_communicators; other; other = other->next) {
    SIM_NCCL_REQUIRE(!other->launch || other->is_aborted,
                     "one order of launches on a device, so none while another is in progress");
  }
  ncclComm_t comm = group->calls[0].comm;
  comm->launch = group;
  group = NULL;
  return sim_proceed(comm);
}

static ncclResult_t add_call(sim_call call, cudaStream_t stream) {
  ncclResult_t refusal = check_call(&call, stream);
  if (refusal) return refusal;
  if (!group) group = sim_allocate(sizeof *group);
  group->stream = stream;
  sim_call *calls = realloc(group->calls, (group->count + 1) * sizeof call);
  if (!calls) abort();
  group->calls = calls;
  group->calls[group->count++] = call;
  sim_group_depth++;
  return end_group();
}

// NVIDIA's header gives these two no prototype. They take no injected fault, which would leave a group open.
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
ncclResult_t ncclGroupStart(void) {
  sim_nccl_enter("a group's start");
  sim_group_depth++;
  return sim_nccl_leave(ncclSuccess);
}

ncclResult_t ncclGroupEnd(void) {
  sim_nccl_enter("a group's end");
  return sim_nccl_leave(end_group());
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  SIM_NCCL_CALL(add_call((sim_call){comm, {SIM_ALL_REDUCE, datatype, op, count}, sendbuff, recvbuff}, stream));
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  SIM_NCCL_CALL(add_call((sim_call){comm, {SIM_REDUCE_SCATTER, datatype, op, recvcount}, sendbuff, recvbuff}, stream));
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  SIM_NCCL_CALL(add_call((sim_call){comm, {SIM_ALL_GATHER, datatype, 0, sendcount}, sendbuff, recvbuff}, stream));
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  SIM_NCCL_CALL(add_call((sim_call){comm, {SIM_SEND, datatype, 0, count}, sendbuff, NULL, peer}, stream));
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  SIM_NCCL_CALL(add_call((sim_call){comm, {SIM_RECEIVE, datatype, 0, count}, NULL, recvbuff, peer}, stream));
}

#include "devices/cuda/worker/gangs/nccl.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/child/file_rules.h"
#include "devices/cuda/worker/gangs/sockets.h"
#include "devices/cuda/worker/libraries/library.h"

static bool is_guests;

// ---- Settings ----

// NCCL would listen on the first outside interface, use any RDMA device and load any plugin. It does not encrypt.
static void bind_to(const char *network) {
  char exactly[1 + IFNAMSIZ];
  snprintf(exactly, sizeof exactly, "=%s", network);
  setenv("NCCL_SOCKET_IFNAME", exactly, 1);
  setenv("NCCL_SOCKET_FAMILY", "AF_INET", 1);
  setenv("NCCL_OOB_NET_ENABLE", "0", 1);
  setenv("NCCL_RAS_ENABLE", "0", 1);
  unsetenv("NCCL_COMM_ID");
  // Beside the network, an operator may name RDMA devices or a plugin in NCCL's own variables.
  bool may_name_more = !is_guests && strcmp(network, TD_CUDA_LOOPBACK) != 0;
  setenv("NCCL_MNNVL_ENABLE", "0", !may_name_more);
  setenv("NCCL_NET_PLUGIN", "none", !may_name_more);
  if (may_name_more && (getenv("NCCL_IB_HCA") || strcmp(getenv("NCCL_NET_PLUGIN"), "none") != 0)) return;
  setenv("NCCL_IB_DISABLE", "1", 1);
  setenv("NCCL_NET", "Socket", 1);
}

void td_nccl_configure(const char *network, bool is_for_guest) {
  is_guests = is_for_guest;
  bind_to(network);
  // Only such a communicator can be aborted at any time.
  setenv("NCCL_COMM_BLOCKING", "0", 1);
  // Switches that add do not promise the same order each time.
  setenv("NCCL_NVLS_ENABLE", "0", is_for_guest);
  setenv("NCCL_COLLNET_ENABLE", "0", is_for_guest);
  if (!is_for_guest) return;
  // That way of sharing memory sends descriptors to named sockets, which the sandbox forbids.
  setenv("NCCL_CUMEM_ENABLE", "0", 1);
  setenv("NCCL_CUMEM_HOST_ENABLE", "0", 1);
}

#if __has_include(<nccl.h>)
#include <nccl.h>

// The first for CUDA 13.
enum { LEAST_VERSION = NCCL_VERSION(2, 27, 0) };
_Static_assert(sizeof(td_clique_id) == sizeof(ncclUniqueId), "an id is NCCL's");

// clang-format off
#define FUNCTIONS(X) \
  X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetUniqueId) X(ncclCommInitRankConfig) \
  X(ncclCommSplit) X(ncclCommGetAsyncError) X(ncclCommAbort) X(ncclGroupStart) X(ncclGroupEnd) X(ncclAllReduce) \
  X(ncclReduceScatter) X(ncclAllGather) X(ncclSend) X(ncclRecv)
// clang-format on
static struct {
  FUNCTIONS(TD_GPU_FUNCTION_MEMBER)
} nccl;

static td_status check(ncclResult_t result, const char *what) {
  if (result == ncclSuccess || result == ncclInProgress) return NULL;
  const char *detail = nccl.ncclGetLastError(NULL);
  return td_error(result == ncclRemoteError ? TD_UNAVAILABLE : TD_ABORTED, "NCCL %s: %s%s%s", what,
                  nccl.ncclGetErrorString(result), *detail ? ": " : "", detail);
}

// ---- Communicators ----

static td_status make_id(td_clique_id *id) {
  return check(nccl.ncclGetUniqueId((ncclUniqueId *)id), "cannot listen");
}

static td_status join(const td_clique_id *id, size_t rank_count, size_t rank, td_communicator *all) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclUniqueId own;
  memcpy(&own, id, sizeof own);
  return check(nccl.ncclCommInitRankConfig(all, (int)rank_count, own, (int)rank, &config), "cannot connect the GPUs");
}

static td_status split(td_communicator all, int number, size_t position, td_communicator *group) {
  return check(nccl.ncclCommSplit(all, number < 0 ? NCCL_SPLIT_NOCOLOR : number, (int)position, group, NULL),
               "cannot connect a group of the GPUs");
}

static td_status poll_state(td_communicator communicator, bool *is_busy) {
  ncclResult_t state = ncclSuccess;
  TD_TRY(check(nccl.ncclCommGetAsyncError(communicator, &state), "failed"));
  *is_busy = state == ncclInProgress;
  return check(state, "failed");
}

// In a group all are told to stop before any is waited for. One may be behind another in the stream.
static void abort_all(const td_communicator *communicators, size_t count) {
  ncclResult_t result = nccl.ncclGroupStart();
  for (size_t i = 0; i < count && !result; i++) result = nccl.ncclCommAbort(communicators[i]);
  td_status failure = check(result ? result : nccl.ncclGroupEnd(), "cannot abort");
  if (failure) td_gpu_die(failure);
}

// ---- Exchanges ----

typedef struct transfer {
  td_communicator among;
  cudaStream_t stream;
  const char *operand;
  char *result;
  size_t piece_bytes;
} transfer;

static td_status sum(const transfer *t, const td_exchange *exchange) {
  static const struct {
    td_type type;
    ncclDataType_t own;
  } rows[] = {{TD_F16, ncclFloat16}, {TD_BF16, ncclBfloat16}, {TD_F32, ncclFloat32}, {TD_F64, ncclFloat64},
              {TD_S32, ncclInt32},   {TD_U32, ncclUint32},    {TD_S64, ncclInt64},   {TD_U64, ncclUint64}};
  __typeof__(ncclAllReduce) *call =
      exchange->kind == TD__EXCHANGE__KIND__ALL_REDUCE ? nccl.ncclAllReduce : nccl.ncclReduceScatter;
  for (size_t i = 0; i < TD_COUNT(rows); i++) {
    if (rows[i].type != exchange->type) continue;
    size_t count = t->piece_bytes / td_type_size(exchange->type);
    return check(call(t->operand, t->result, count, rows[i].own, ncclSum, t->among, t->stream), "cannot sum");
  }
  return td_error(TD_INTERNAL, "the plan asks NCCL for a sum of a type that it lacks");
}

static td_status send_piece(const transfer *t, size_t piece, uint32_t peer) {
  const char *start = t->operand + piece * t->piece_bytes;
  return check(nccl.ncclSend(start, t->piece_bytes, ncclUint8, (int)peer, t->among, t->stream), "cannot send");
}

static td_status receive_piece(const transfer *t, size_t piece, uint32_t peer) {
  char *start = t->result + piece * t->piece_bytes;
  return check(nccl.ncclRecv(start, t->piece_bytes, ncclUint8, (int)peer, t->among, t->stream), "cannot receive");
}

static td_status launch_array(const transfer *t, const td_exchange *exchange, const td_exchange_member *self) {
  if (exchange->kind == TD__EXCHANGE__KIND__ALL_GATHER)
    return check(nccl.ncclAllGather(t->operand, t->result, t->piece_bytes, ncclUint8, t->among, t->stream),
                 "cannot gather");
  if (td_nccl_is_collective(exchange)) return sum(t, exchange);
  bool is_with_all = exchange->kind == TD__EXCHANGE__KIND__ALL_TO_ALL;
  for (size_t position = 0; position < self->group->size; position++) {
    uint32_t peer = self->group->ranks[position];
    size_t piece = is_with_all ? position : 0;
    if (position == self->position) continue;
    if (is_with_all || exchange->members[peer].source == (int64_t)self->position) TD_TRY(send_piece(t, piece, peer));
    if (is_with_all || self->source == (int64_t)position) TD_TRY(receive_piece(t, piece, peer));
  }
  return NULL;
}

static td_status launch(td_communicator among, const td_exchange *exchange, size_t rank, void *const *slices,
                        cudaStream_t stream) {
  TD_TRY(check(nccl.ncclGroupStart(), "cannot launch"));
  td_status status = NULL;
  for (size_t i = 0; i < exchange->array_count && !status; i++) {
    transfer array = {among, stream, slices[2 * i], slices[2 * i + 1], exchange->piece_bytes[i]};
    status = launch_array(&array, exchange, &exchange->members[rank]);
  }
  ncclResult_t ending = nccl.ncclGroupEnd();
  return status ? status : check(ending, "cannot launch");
}

// ---- Loading ----

static td_status check_version(void) {
  int version = 0;
  TD_TRY(check(nccl.ncclGetVersion(&version), "does not give its version"));
  if (version >= LEAST_VERSION) return NULL;
  return td_error(TD_UNAVAILABLE, "its version is %d.%d, and 2.27 is needed", version / 10000, version / 100 % 100);
}

td_status td_nccl_open(const td_nccl **calls) {
  static const td_nccl own = {make_id, join, split, launch, poll_state, abort_all};
  static const char *const names[] = {FUNCTIONS(TD_GPU_FUNCTION_NAME) NULL};
  static td_gpu_library library = {"libnccl.so.2", names, &nccl, check_version};
  *calls = &own;
  if (is_guests && !td_can_restrict_ports()) {
    return td_error(TD_FAILED_PRECONDITION,
                    "other users than the server's own can exchange arrays between GPUs only on Linux 6.7 or later");
  }
  if (is_guests) td_gpu_sockets_start();
  return td_status_prefix(td_gpu_library_open(&library), "exchanges between GPUs need NCCL");
}

#else
td_status td_nccl_open(const td_nccl **calls) {
  *calls = NULL;
  return td_error(TD_UNAVAILABLE, "exchanges between GPUs need NCCL, and this tensord was built without nccl.h");
}
#endif

// What a group does on the card. When its turn in the stream comes, it writes to each rank that it deals with, and
// holds its stream until each has written back. Like all work it runs only when it is waited for: here, or by a peer.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "tests/simulator/nccl/stand_in.h"

// About a minute. They are counted, and not timed, since the process may be stopped for a while.
enum { MOST_TRIES = 150000 };

// What a call waits for from one rank.
typedef struct answer {
  const sim_call *call;
  int rank;
  sim_letter *letter;
} answer;

typedef struct kernel {
  sim_group *launch;
  ncclComm_t comm;
  sim_mark end;
  size_t answer_count, tries;
  answer *answers;  // NULL until it has started. Those of a collective are together, by rank.
  bool is_stuck;
  struct kernel *prev, *next;
} kernel;

typedef struct kernel_command {
  sim_command command;
  kernel *kernel;
} kernel_command;

// Those that have not ended, in the order of their launches.
static kernel *kernels;

static const char *const function_names[] = {"ncclAllReduce", "ncclReduceScatter", "ncclAllGather", "ncclSend",
                                             "ncclRecv"};

// ---- Calls ----

td_type sim_element_type(ncclDataType_t type) {
  static const td_type types[] = {
      [ncclInt8] = TD_S8,     [ncclUint8] = TD_U8,     [ncclInt32] = TD_S32,   [ncclUint32] = TD_U32,
      [ncclInt64] = TD_S64,   [ncclUint64] = TD_U64,   [ncclFloat16] = TD_F16, [ncclFloat32] = TD_F32,
      [ncclFloat64] = TD_F64, [ncclBfloat16] = TD_BF16};
  return (size_t)type < TD_COUNT(types) ? types[type] : TD_INVALID_TYPE;
}

static size_t piece_bytes(const sim_call *call) {
  return call->signature.count * td_type_size(sim_element_type(call->signature.type));
}

size_t sim_bytes_read(const sim_call *call) {
  sim_function function = call->signature.function;
  return piece_bytes(call) * (function == SIM_REDUCE_SCATTER ? (size_t)call->comm->size : function != SIM_RECEIVE);
}

size_t sim_bytes_written(const sim_call *call) {
  sim_function function = call->signature.function;
  return piece_bytes(call) * (function == SIM_ALL_GATHER ? (size_t)call->comm->size : function != SIM_SEND);
}

static bool is_collective(const sim_call *call) {
  return call->signature.function < SIM_SEND;
}

static sim_letter_kind kind_of(sim_function function) {
  return function == SIM_SEND ? SIM_SENT : function == SIM_RECEIVE ? SIM_RECEIVING : SIM_SHARE;
}

static sim_function counterpart_of(sim_function function) {
  return function == SIM_SEND ? SIM_RECEIVE : function == SIM_RECEIVE ? SIM_SEND : function;
}

static bool has_live_memory(const sim_call *call, int device) {
  return (!sim_bytes_read(call) || sim_device_bytes(call->from, sim_bytes_read(call), device)) &&
         (!sim_bytes_written(call) || sim_device_bytes(call->to, sim_bytes_written(call), device));
}

// ---- Results ----

// As in NCCL, a float's minimum and maximum drop a NaN, and each step rounds.
static uint64_t combine(td_type type, ncclRedOp_t op, uint64_t one, uint64_t other) {
  if (td_type_is(type, TD_CLASS_FLOAT)) {
    double x = td_float_decode(type, one), y = td_float_decode(type, other);
    return td_float_encode(type, op == ncclSum    ? x + y
                                 : op == ncclProd ? x * y
                                 : op == ncclMax  ? fmax(x, y)
                                                  : fmin(x, y));
  }
  bool is_less =
      td_type_is(type, TD_CLASS_SIGNED) ? td_sign_extend(type, one) < td_sign_extend(type, other) : one < other;
  return op == ncclSum ? one + other : op == ncclProd ? one * other : (op == ncclMin) == is_less ? one : other;
}

// As on a ring, each part of the array starts at another rank. So the order repeats, but is not that of the ranks.
static void reduce(const sim_call *call, const answer *answers, char *to) {
  td_type type = sim_element_type(call->signature.type);
  int64_t count = (int64_t)call->signature.count, size = call->comm->size;
  for (int64_t i = 0; i < count; i++) {
    int64_t last = call->signature.function == SIM_ALL_REDUCE ? i * size / count : call->comm->rank;
    uint64_t total = td_load_bits(type, answers[(last + 1) % size].letter->body, i);
    for (int64_t k = 2; k <= size; k++)
      total = combine(type, call->signature.op, total, td_load_bits(type, answers[(last + k) % size].letter->body, i));
    td_store_bits(type, to, i, total);
  }
}

static void write_results(const kernel *self, int device) {
  for (const answer *each = self->answers; each < self->answers + self->answer_count; each++) {
    const sim_call *call = each->call;
    char *to = sim_bytes_written(call) ? sim_device_bytes(call->to, sim_bytes_written(call), device) : NULL;
    if (!to) continue;
    if (self->comm->is_aborted) {
      memset(to, SIM_POISON, sim_bytes_written(call));
    } else if (call->signature.function == SIM_RECEIVE || call->signature.function == SIM_ALL_GATHER) {
      memcpy(to + (is_collective(call) ? (size_t)each->rank * piece_bytes(call) : 0), each->letter->body,
             piece_bytes(call));
    } else if (!each->rank) {
      reduce(call, each, to);
    }
  }
}

// ---- Running ----

// A kernel that has been aborted waits for nothing, and so may pass garbage to peers that have not.
static void write_to(kernel *self, const sim_call *call, int rank, int device) {
  sim_function function = call->signature.function;
  size_t bytes = function == SIM_RECEIVE ? 0 : piece_bytes(call);
  const char *from = bytes && !self->comm->is_aborted ? sim_device_bytes(call->from, bytes, device) : NULL;
  if (from && function == SIM_REDUCE_SCATTER) from += (size_t)rank * bytes;
  sim_letter head = {.communicator = self->comm->key, kind_of(function), self->comm->rank, call->signature, bytes};
  sim_post(self->comm->members[rank].peer, head, from);
  self->answers[self->answer_count++] = (answer){call, rank};
}

static void start(kernel *self, int device) {
  const sim_group *launch = self->launch;
  self->answers = sim_allocate(launch->count * (size_t)self->comm->size * sizeof(answer));
  self->is_stuck = sim_injected_error("nccl-kernel", 1);
  if (self->is_stuck) self->comm->state = ncclSystemError;
  for (const sim_call *call = launch->calls; call < launch->calls + launch->count && !self->is_stuck; call++) {
    for (int rank = 0; rank < self->comm->size; rank++) {
      if (is_collective(call) || rank == call->peer) write_to(self, call, rank, device);
    }
  }
  sim_flush();
}

// Whether a kernel of its sender is held up until this process answers.
static bool holds_sender(const sim_letter *letter) {
  ncclComm_t comm = sim_find_communicator(letter->communicator);
  return letter->kind >= SIM_SHARE && comm && comm->members && !comm->members[letter->rank].is_gone;
}

static const sim_letter *find_holding_letter(sim_peer sender) {
  const sim_letter *each = sim_inbox;
  while (each && ((sender && each->sender != sender) || !holds_sender(each))) each = each->next;
  return each;
}

static cudaError_t take_answer(answer *wanted, char message[SIM_MESSAGE_BYTES]) {
  ncclComm_t comm = wanted->call->comm;
  sim_signature own = wanted->call->signature;
  wanted->letter = sim_take_letter(comm->key, kind_of(counterpart_of(own.function)), wanted->rank);
  if (!wanted->letter) return cudaSuccess;
  sim_signature other = wanted->letter->signature;
  if (other.function == counterpart_of(own.function) && other.count == own.count && other.type == own.type &&
      other.op == own.op)
    return cudaSuccess;
  snprintf(message, SIM_MESSAGE_BYTES,
           "NCCL's calls do not match: rank %d has %s of %zu of type %u with operator %u, and rank %d has %s of %zu of "
           "type %u with operator %u",
           comm->rank, function_names[own.function], (size_t)own.count, own.type, own.op, wanted->rank,
           function_names[other.function], (size_t)other.count, other.type, other.op);
  return cudaErrorLaunchFailure;
}

static cudaError_t check_waiting(kernel *self, const answer *missing, char message[SIM_MESSAGE_BYTES]) {
  const sim_member *member = &self->comm->members[missing->rank];
  const sim_letter *other = member->is_gone ? NULL : find_holding_letter(member->peer);
  if (member->is_gone || (!other && ++self->tries < MOST_TRIES)) return cudaErrorNotReady;
  snprintf(message, SIM_MESSAGE_BYTES, "NCCL would hang: rank %d waits in %s for rank %d, which %s%s", self->comm->rank,
           function_names[missing->call->signature.function], missing->rank, other ? "waits for it in " : "never comes",
           other ? function_names[other->signature.function] : "");
  return cudaErrorLaunchFailure;
}

static cudaError_t gather_answers(kernel *self, char message[SIM_MESSAGE_BYTES]) {
  const answer *missing = NULL;
  for (answer *each = self->answers; each < self->answers + self->answer_count; each++) {
    if (!each->letter && take_answer(each, message)) return cudaErrorLaunchFailure;
    if (!each->letter && !missing) missing = each;
  }
  return missing ? check_waiting(self, missing, message) : self->is_stuck ? cudaErrorNotReady : cudaSuccess;
}

static void end(kernel *self) {
  for (size_t i = 0; i < self->answer_count; i++) free(self->answers[i].letter);
  DL_DELETE(kernels, self);
  free(self->answers);
  free(self->launch->calls);
  free(self->launch);
  free(self);
}

static const char *broken_rule(const kernel *self, int device) {
  if (device != self->comm->device) return "a stream of the communicator's device";
  if (self != kernels) return "that streams order all of its kernels on a device as they were launched";
  for (size_t i = 0; i < self->launch->count; i++) {
    if (!has_live_memory(&self->launch->calls[i], device)) return "live memory of the device, until its kernel ends";
  }
  return NULL;
}

static cudaError_t advance(kernel *self, int device, char message[SIM_MESSAGE_BYTES]) {
  const char *rule = broken_rule(self, device);
  if (rule) {
    snprintf(message, SIM_MESSAGE_BYTES, "NCCL requires %s", rule);
    return cudaErrorLaunchFailure;
  }
  if (!self->answers) start(self, device);
  cudaError_t error = self->comm->is_aborted ? cudaSuccess : gather_answers(self, message);
  if (error) return error;
  write_results(self, device);
  end(self);
  return cudaSuccess;
}

static cudaError_t run(const sim_command *command, int device, char message[SIM_MESSAGE_BYTES]) {
  pthread_mutex_lock(&sim_nccl_lock);
  cudaError_t error = advance(((const kernel_command *)command)->kernel, device, message);
  pthread_mutex_unlock(&sim_nccl_lock);
  return error;
}

// ---- Queuing ----

ncclResult_t sim_queue_kernel(sim_group *launch) {
  kernel *added = sim_allocate(sizeof *added);
  *added = (kernel){launch, launch->calls[0].comm};
  DL_APPEND(kernels, added);
  bool is_good = true;
  for (const sim_call *call = launch->calls; call < launch->calls + launch->count && is_good; call++)
    is_good = is_collective(call) || sim_connect(call->comm, call->peer);
  kernel_command command = {{run, NULL, sizeof command}, added};
  if (!is_good || sim_submit_from_library(launch->stream, &command.command)) {
    end(added);
    return ncclUnhandledCudaError;
  }
  added->end = sim_stream_end_from_library(launch->stream);
  pthread_cond_broadcast(&sim_nccl_news);
  return ncclSuccess;
}

static cudaError_t finish_oldest_kernel(void) {
  sim_mark end = kernels->end;
  pthread_mutex_unlock(&sim_nccl_lock);
  cudaError_t error = sim_reach_from_library(end);
  pthread_mutex_lock(&sim_nccl_lock);
  return error;
}

void sim_finish_kernels(void) {
  while (kernels && !finish_oldest_kernel()) continue;
}

static void *drive(void *unused) {
  pthread_mutex_lock(&sim_nccl_lock);
  do {
    while (!kernels || !find_holding_letter(0)) pthread_cond_wait(&sim_nccl_news, &sim_nccl_lock);
  } while (!finish_oldest_kernel());
  pthread_mutex_unlock(&sim_nccl_lock);
  return unused;
}

void sim_start_driver(void) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, drive, NULL) != 0) abort();
  pthread_detach(thread);
}

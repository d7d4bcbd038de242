// The life of a communicator: joining, splitting, errors and the end.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "tests/simulator/nccl/stand_in.h"

// A simple model of what NCCL takes of the card. It is not measured.
enum { COMMUNICATOR_BYTES = 8 << 20, CONNECTION_BYTES = 1 << 20 };

typedef struct identity {
  uint64_t key;
  sim_peer root;
} identity;

_Thread_local int sim_group_depth;
ncclComm_t sim_communicators;
sim_letter *sim_inbox;

static _Thread_local const char *current_function;
static _Thread_local bool has_aborted;
static const char *last_error = "";

// ---- The way in and out ----

static atomic_int callers;
static _Thread_local bool is_caller;

ncclResult_t sim_nccl_breach(const char *rule) {
  sim_break_device(current_function ? current_function : "NCCL", rule);
  last_error = rule;
  return ncclInvalidUsage;
}

ncclResult_t sim_nccl_enter(const char *function) {
  bool is_alone = is_caller || !callers++;
  is_caller = true;
  current_function = function;
  pthread_mutex_lock(&sim_nccl_lock);
  SIM_NCCL_REQUIRE(is_alone, "that only one thread at a time calls NCCL for a device");
  return (ncclResult_t)sim_injected_error(function, ncclSystemError);
}

ncclResult_t sim_nccl_leave(ncclResult_t result) {
  pthread_mutex_unlock(&sim_nccl_lock);
  is_caller = sim_group_depth > 0;
  if (!is_caller) callers--;
  return result;
}

ncclResult_t ncclGetVersion(int *version) {
  *version = sim_injected_error("old-nccl", 1) ? NCCL_VERSION(2, 18, 0) : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
  static const char *const words[] = {"no error",        "a CUDA call failed", "a system call failed",
                                      "a fault of NCCL", "a wrong argument",   "a wrong use",
                                      "a peer is lost",  "in progress"};
  return (size_t)result < TD_COUNT(words) ? words[result] : "an unknown result";
}

const char *ncclGetLastError(ncclComm_t comm) {
  (void)comm;
  return last_error;
}

// ---- Letters ----

ncclComm_t sim_find_communicator(uint64_t key) {
  ncclComm_t found = NULL;
  LL_SEARCH_SCALAR(sim_communicators, found, key, key);
  return found;
}

static sim_letter *find_letter(uint64_t communicator, sim_letter_kind kind, int rank) {
  sim_letter *each = sim_inbox;
  while (each && (each->communicator != communicator || each->kind != (int)kind || each->rank != rank))
    each = each->next;
  return each;
}

sim_letter *sim_take_letter(uint64_t communicator, sim_letter_kind kind, int rank) {
  sim_letter *found = find_letter(communicator, kind, rank);
  if (found) DL_DELETE(sim_inbox, found);
  return found;
}

// What each rank has said of itself, for the caller to free. NULL until all have.
static sim_member *collect(uint64_t communicator, sim_letter_kind kind, int size) {
  for (int rank = 0; rank < size; rank++) {
    if (!find_letter(communicator, kind, rank)) return NULL;
  }
  sim_member *members = sim_allocate((size_t)size * sizeof *members);
  for (int rank = 0; rank < size; rank++) {
    sim_letter *letter = sim_take_letter(communicator, kind, rank);
    memcpy(&members[rank], letter->body, sizeof *members);
    free(letter);
  }
  return members;
}

static void introduce_members(uint64_t key, int size) {
  sim_member *members = collect(key, SIM_JOIN, size);
  sim_letter answer = {.communicator = key, .kind = SIM_MEMBERS, .bytes = (size_t)size * sizeof *members};
  for (int rank = 0; members && rank < size; rank++) sim_post(members[rank].peer, answer, members);
  sim_flush();
  free(members);
}

// Between the GPUs of one host, nothing tells NCCL of it, and a kernel waits for ever.
static void lose_member(ncclComm_t comm, sim_member *member) {
  member->is_gone = true;
  if (!sim_is_same_host(member->peer, sim_own_address)) comm->state = ncclRemoteError;
}

static void on_death(sim_peer peer) {
  for (ncclComm_t comm = sim_communicators; comm; comm = comm->next) {
    for (int rank = 0; comm->members && rank < comm->size; rank++) {
      if (comm->members[rank].peer == peer) lose_member(comm, &comm->members[rank]);
    }
  }
}

static void on_letter(sim_letter *letter) {
  ncclComm_t comm = sim_find_communicator(letter->communicator);
  if (letter->kind == SIM_ABORTED && comm && comm->members) lose_member(comm, &comm->members[letter->rank]);
  if (letter->kind == SIM_ABORTED || (comm && comm->is_aborted && letter->kind != SIM_JOIN)) {
    free(letter);
    return;
  }
  if (letter->kind == SIM_JOIN && find_letter(letter->communicator, SIM_JOIN, letter->rank))
    sim_nccl_breach("that no two processes join with one rank");
  DL_APPEND(sim_inbox, letter);
  if (letter->kind == SIM_JOIN) introduce_members(letter->communicator, ((const sim_member *)letter->body)->size);
}

static bool is_set_to(const char *name, const char *value) {
  const char *set = getenv(name);
  return set && strcmp(set, value) == 0;
}

static ncclResult_t start(void) {
  static const sim_network_calls calls = {on_letter, on_death};
  if (sim_own_address) return ncclSuccess;
  SIM_NCCL_REQUIRE(is_set_to("NCCL_RAS_ENABLE", "0"), "NCCL_RAS_ENABLE=0, or it takes commands from any local user");
  const char *failure = sim_network_open(&calls);
  SIM_NCCL_REQUIRE(!failure, failure);
  sim_start_driver();
  return ncclSuccess;
}

// ---- Joining and splitting ----

static bool take_memory(ncclComm_t comm, int64_t bytes) {
  bool has_room = sim_take_memory(comm->device, bytes);
  if (has_room) comm->memory_bytes += bytes;
  if (!has_room) last_error = "out of memory";
  return has_room;
}

bool sim_connect(ncclComm_t comm, int peer) {
  sim_member *member = &comm->members[peer];
  return member->is_connected || (member->is_connected = take_memory(comm, CONNECTION_BYTES));
}

static ncclComm_t add_communicator(uint64_t key, int size, int rank, int device, bool is_blocking) {
  ncclComm_t comm = sim_allocate(sizeof *comm);
  *comm = (struct ncclComm){key, rank, size, device, .is_blocking = is_blocking};
  LL_PREPEND(sim_communicators, comm);
  return comm;
}

static ncclResult_t settle_in(ncclComm_t comm) {
  const sim_member *members = comm->members;
  for (int i = 0; i < comm->size; i++) {
    for (int k = 0; k < i; k++) {
      SIM_NCCL_REQUIRE(members[i].device != members[k].device || !sim_is_same_host(members[i].peer, members[k].peer),
                       "a distinct GPU for each rank");
    }
  }
  return take_memory(comm, COMMUNICATOR_BYTES) ? ncclSuccess : ncclUnhandledCudaError;
}

static ncclResult_t finish_joining(ncclComm_t comm) {
  sim_letter *answer = sim_take_letter(comm->key, SIM_MEMBERS, 0);
  if (!answer) return ncclInProgress;
  sim_member *members = memcpy(sim_allocate(answer->bytes), answer->body, answer->bytes);
  bool agree = answer->bytes == (size_t)comm->size * sizeof *members;
  for (int rank = 0; agree && rank < comm->size; rank++) agree = members[rank].size == comm->size;
  free(answer);
  if (!agree) free(members);
  SIM_NCCL_REQUIRE(agree, "that all ranks give the same number of ranks");
  comm->members = members;
  return settle_in(comm);
}

static uint64_t key_of_child(ncclComm_t parent, int color) {
  const uint64_t odd = 0x9E3779B97F4A7C15;
  return ((parent->key * odd + parent->split_count) * odd + (uint64_t)color) * odd;
}

static ncclResult_t finish_splitting(ncclComm_t parent) {
  sim_member *all = collect(parent->key, SIM_SPLIT, parent->size);
  if (!all) return ncclInProgress;
  int color = all[parent->rank].color;
  ncclComm_t child = NULL;
  if (color != NCCL_SPLIT_NOCOLOR) {
    child = add_communicator(key_of_child(parent, color), 0, 0, parent->device, parent->child_is_blocking);
    child->members = sim_allocate((size_t)parent->size * sizeof *all);
  }
  for (int i = 0; child && i < parent->size; i++) {
    if (all[i].color != color) continue;
    int rank = 0;
    for (int k = 0; k < parent->size; k++)
      rank += all[k].color == color && (all[k].key < all[i].key || (all[k].key == all[i].key && k < i));
    child->members[rank] = all[i];
    child->size++;
    if (i == parent->rank) child->rank = rank;
  }
  free(all);
  *parent->child = child;
  parent->child = NULL;
  parent->split_count++;
  return child ? settle_in(child) : ncclSuccess;
}

static ncclResult_t finish_launching(ncclComm_t comm) {
  sim_group *launch = comm->launch;
  comm->launch = NULL;
  return sim_queue_kernel(launch);
}

// Nothing is done until it is asked about twice, so that a caller who does not wait is found out.
static ncclResult_t poll_state(ncclComm_t comm) {
  if (comm->state != ncclInProgress || comm->polls_left-- > 0) return comm->state;
  return comm->state = comm->launch  ? finish_launching(comm)
                       : comm->child ? finish_splitting(comm)
                                     : finish_joining(comm);
}

ncclResult_t sim_proceed(ncclComm_t comm) {
  comm->state = ncclInProgress;
  comm->polls_left = !comm->is_blocking;
  while (comm->is_blocking && poll_state(comm) == ncclInProgress) pthread_cond_wait(&sim_nccl_news, &sim_nccl_lock);
  return comm->state;
}

static ncclResult_t make_id(ncclUniqueId *id) {
  ncclResult_t result = start();
  identity made = {.root = sim_own_address};
  arc4random_buf(&made.key, sizeof made.key);
  *id = (ncclUniqueId){0};
  memcpy(id->internal, &made, sizeof made);
  return result;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  SIM_NCCL_CALL(make_id(uniqueId));
}

static ncclResult_t check_config(const ncclConfig_t *config) {
  static const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
  SIM_NCCL_REQUIRE(!sim_group_depth, "no group around it, as that is not simulated");
  SIM_NCCL_REQUIRE(!config || (config->magic == fresh.magic && config->size == fresh.size),
                   "a configuration that began as NCCL_CONFIG_INITIALIZER");
  return ncclSuccess;
}

static ncclResult_t join(ncclComm_t *result, int size, ncclUniqueId id, int rank, const ncclConfig_t *config) {
  *result = NULL;
  identity given;
  memcpy(&given, id.internal, sizeof given);
  if (check_config(config) || start()) return ncclInvalidUsage;
  SIM_NCCL_REQUIRE(given.root && !sim_find_communicator(given.key), "an id from ncclGetUniqueId, used once");
  SIM_NCCL_REQUIRE(rank >= 0 && rank < size, "a rank below the number of ranks");
  *result = add_communicator(given.key, size, rank, sim_device(), !config || config->blocking);
  sim_member self = {sim_own_address, sim_device(), size};
  sim_post(given.root, (sim_letter){.communicator = given.key, SIM_JOIN, rank, .bytes = sizeof self}, &self);
  sim_flush();
  return sim_proceed(*result);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t *config) {
  SIM_NCCL_CALL(join(comm, nranks, commId, rank, config));
}

ncclResult_t sim_check_ready(ncclComm_t comm) {
  SIM_NCCL_REQUIRE(comm && !comm->is_aborted, "a communicator that has not been aborted");
  SIM_NCCL_REQUIRE(comm->state != ncclInProgress, "that the last call on the communicator is no longer in progress");
  return comm->state;
}

static ncclResult_t split(ncclComm_t parent, int color, int key, ncclComm_t *child, const ncclConfig_t *config) {
  ncclResult_t refusal = check_config(config) ? ncclInvalidUsage : sim_check_ready(parent);
  if (refusal) return refusal;
  *child = NULL;
  parent->child = child;
  parent->child_is_blocking = config ? config->blocking : parent->is_blocking;
  sim_member self = {sim_own_address, parent->device, parent->size, color, key};
  sim_letter head = {.communicator = parent->key, SIM_SPLIT, parent->rank, .bytes = sizeof self};
  for (int rank = 0; rank < parent->size; rank++) sim_post(parent->members[rank].peer, head, &self);
  sim_flush();
  return sim_proceed(parent);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config) {
  SIM_NCCL_CALL(split(comm, color, key, newcomm, config));
}

// ---- Errors, and the end ----

static ncclResult_t get_state(ncclComm_t comm, ncclResult_t *state) {
  SIM_NCCL_REQUIRE(comm && !comm->is_aborted, "a communicator that has not been aborted");
  *state = poll_state(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  SIM_NCCL_CALL(get_state(comm, asyncError));
}

// Freeing a communicator's memory waits for the whole card, so for the kernels of other communicators too.
void sim_finish_aborts(void) {
  if (has_aborted) sim_finish_kernels();
  has_aborted = false;
}

static void drop_letters(uint64_t key) {
  sim_letter *each = NULL, *after = NULL;
  DL_FOREACH_SAFE(sim_inbox, each, after) {
    if (each->communicator != key || each->kind == SIM_JOIN) continue;
    DL_DELETE(sim_inbox, each);
    free(each);
  }
}

static ncclResult_t abort_communicator(ncclComm_t comm) {
  if (!comm) return ncclSuccess;
  SIM_NCCL_REQUIRE(!comm->is_aborted, "a communicator that has not been aborted");
  SIM_NCCL_REQUIRE(!comm->is_blocking, "a non-blocking communicator");
  comm->is_aborted = has_aborted = true;
  for (int rank = 0; comm->members && rank < comm->size; rank++)
    sim_post(comm->members[rank].peer, (sim_letter){.communicator = comm->key, SIM_ABORTED, comm->rank}, NULL);
  sim_flush();
  drop_letters(comm->key);
  sim_take_memory(comm->device, -comm->memory_bytes);
  if (!sim_group_depth) sim_finish_aborts();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  SIM_NCCL_CALL(abort_communicator(comm));
}

// The stand-in for NCCL itself: each rule that it is there to enforce is broken by two processes, and must be found.
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/base/arena.h"
#include "tests/support/testing.h"

enum { RANKS = 2, COUNT = 4 };

// What the processes and the test share.
static struct board {
  ncclUniqueId id;
  _Atomic bool has_id, has_ended[RANKS];
  float results[RANKS][COUNT];
} *board;

// One process's.
static int rank;
static ncclComm_t comm;
static cudaStream_t stream, other_stream;
static float *numbers;  // Rank r has r + 1 in its first COUNT, and as many again follow.

static ncclResult_t settle(ncclComm_t subject, ncclResult_t result) {
  while (result == ncclInProgress && !ncclCommGetAsyncError(subject, &result)) usleep(100);
  return result;
}

static void join(int device) {
  cudaSetDevice(device);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&other_stream, cudaStreamNonBlocking);
  cudaMemPool_t pool = NULL;
  cudaMemPoolCreate(&pool, &(struct cudaMemPoolProps){.allocType = cudaMemAllocationTypePinned,
                                                      .location = {cudaMemLocationTypeDevice, device}});
  cudaMallocFromPoolAsync((void **)&numbers, sizeof(float[2 * COUNT]), pool, stream);
  float own[2 * COUNT] = {0};
  for (int i = 0; i < COUNT; i++) own[i] = (float)rank + 1;
  cudaMemcpyAsync(numbers, own, sizeof own, cudaMemcpyHostToDevice, stream);
  cudaStreamSynchronize(stream);
  if (!rank) board->has_id = !ncclGetUniqueId(&board->id);
  while (!board->has_id) usleep(100);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclResult_t result = ncclCommInitRankConfig(&comm, RANKS, board->id, rank, &config);
  settle(comm, result);
}

static void sum(ncclComm_t among, size_t count, ncclDataType_t type, ncclRedOp_t op, cudaStream_t where) {
  settle(among, ncclAllReduce(numbers, numbers + COUNT, count, type, op, among, where));
}

static ncclComm_t duplicate(void) {
  ncclComm_t child = NULL;
  settle(comm, ncclCommSplit(comm, 0, rank, &child, NULL));
  return child;
}

static void download(cudaStream_t where) {
  cudaMemcpyAsync(board->results[rank], numbers + COUNT, sizeof(float[COUNT]), cudaMemcpyDeviceToHost, where);
}

// ---- What the ranks do ----

static void sum_rightly(void) {
  sum(duplicate(), COUNT, ncclFloat, ncclSum, stream);
  download(stream);
}

static void swap_in_a_group(void) {
  ncclGroupStart();
  ncclSend(numbers, COUNT, ncclFloat, !rank, comm, stream);
  ncclRecv(numbers + COUNT, COUNT, ncclFloat, !rank, comm, stream);
  settle(comm, ncclGroupEnd());
  download(stream);
}

static void read_with_no_wait(void) {
  sum(comm, COUNT, ncclFloat, ncclSum, stream);
  download(other_stream);
}

static void read_while_in_progress(void) {
  ncclAllReduce(numbers, numbers + COUNT, COUNT, ncclFloat, ncclSum, comm, stream);
  download(stream);
}

static void abort_a_lone_call(void) {
  if (rank) return;
  sum(comm, COUNT, ncclFloat, ncclSum, stream);
  ncclCommAbort(comm);
  download(stream);
}

static void differ_in_count(void) {
  sum(comm, COUNT - (size_t)rank, ncclFloat, ncclSum, stream);
}

static void differ_in_type(void) {
  sum(comm, COUNT, rank ? ncclInt32 : ncclFloat, ncclSum, stream);
}

static void differ_in_operator(void) {
  sum(comm, COUNT, ncclFloat, rank ? ncclMax : ncclSum, stream);
}

static void differ_in_order(void) {
  ncclComm_t both[] = {comm, duplicate()};
  sum(both[rank], COUNT, ncclFloat, ncclSum, stream);
  sum(both[!rank], COUNT, ncclFloat, ncclSum, stream);
}

static void leave_streams_unordered(void) {
  ncclComm_t second = duplicate();
  sum(comm, COUNT, ncclFloat, ncclSum, stream);
  sum(second, COUNT, ncclFloat, ncclSum, other_stream);
  cudaStreamSynchronize(other_stream);
}

static void swap_with_no_group(void) {
  settle(comm, ncclSend(numbers, COUNT, ncclFloat, !rank, comm, stream));
  settle(comm, ncclRecv(numbers + COUNT, COUNT, ncclFloat, !rank, comm, stream));
}

static void overlap_buffers(void) {
  ncclAllGather(numbers + 1, numbers, 2, ncclFloat, comm, stream);
}

static void call_while_in_progress(void) {
  for (int i = 0; i < 2; i++) ncclAllReduce(numbers, numbers, COUNT, ncclFloat, ncclSum, comm, stream);
}

static void call_after_abort(void) {
  ncclCommAbort(comm);
  ncclAllReduce(numbers, numbers, COUNT, ncclFloat, ncclSum, comm, stream);
}

static void free_too_soon(void) {
  sum(comm, COUNT, ncclFloat, ncclSum, stream);
  cudaFreeAsync(numbers, other_stream);
  cudaStreamSynchronize(other_stream);
}

static void do_nothing(void) {}

// ---- The tests ----

// A rank that has been found out ends the other, which would wait for it.
static _Noreturn void play(void (*part)(void), int device) {
  join(device);
  part();
  bool is_good = cudaDeviceSynchronize() == cudaSuccess;
  board->has_ended[rank] = true;
  while (is_good && !board->has_ended[!rank]) usleep(100);
  _exit(!is_good);
}

// Returns the simulator's log.
static const char *run_ranks(void (*part)(void), bool share_a_gpu) {
  board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  setenv("TENSORD_SIM_DEVICES", "2", 1);
  setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  setenv("NCCL_RAS_ENABLE", "0", 1);
  int log = memfd_create("log", 0);
  pid_t pids[RANKS];
  for (rank = 0; rank < RANKS; rank++) {
    if ((pids[rank] = fork())) continue;
    dup2(log, STDERR_FILENO);
    play(part, share_a_gpu ? 0 : rank);
  }
  int outcome = 0;
  pid_t first = wait(&outcome), second = pids[first == pids[0]];
  if (outcome) kill(second, SIGKILL);
  waitpid(second, NULL, 0);
  static char text[4096];
  text[TD_MAX(pread(log, text, sizeof text - 1, 0), 0)] = '\0';
  close(log);
  return text;
}

START_TEST(right_calls_give_right_results) {
  ck_assert_str_eq(run_ranks(sum_rightly, false), "");
  ck_assert(board->results[0][0] == 3 && board->results[1][COUNT - 1] == 3);
  ck_assert_str_eq(run_ranks(swap_in_a_group, false), "");
  ck_assert(board->results[0][0] == 2 && board->results[1][COUNT - 1] == 1);
}

START_TEST(a_missing_wait_gives_a_wrong_result) {
  run_ranks(_i ? read_with_no_wait : read_while_in_progress, false);
  ck_assert(board->results[0][0] == 0 || board->results[1][0] == 0);
}

START_TEST(an_abort_frees_the_stream_and_leaves_garbage) {
  ck_assert_str_eq(run_ranks(abort_a_lone_call, false), "");
  ck_assert(board->results[0][0] < -1e30);
}

static const struct {
  void (*part)(void);
  const char *words;
} breaches[] = {
    {do_nothing, "a distinct GPU for each rank"},
    {differ_in_count, "do not match"},
    {differ_in_type, "do not match"},
    {differ_in_operator, "do not match"},
    {differ_in_order, "would hang"},
    {leave_streams_unordered, "that streams order all of its kernels"},
    {swap_with_no_group, "waits for it in ncclSend"},
    {overlap_buffers, "apart, or exactly in place"},
    {call_while_in_progress, "no longer in progress"},
    {call_after_abort, "has not been aborted"},
    {free_too_soon, "live memory"},
};

START_TEST(a_breach_is_found) {
  const char *log = run_ranks(breaches[_i].part, breaches[_i].part == do_nothing);
  ck_assert_msg(strstr(log, breaches[_i].words), "the log has: %s", log);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("nccl rules");
  TCase *tests = tcase_create("two ranks");
  tcase_add_test(tests, right_calls_give_right_results);
  tcase_add_loop_test(tests, a_missing_wait_gives_a_wrong_result, 0, 2);
  tcase_add_test(tests, an_abort_frees_the_stream_and_leaves_garbage);
  tcase_add_loop_test(tests, a_breach_is_found, 0, TD_COUNT(breaches));
  suite_add_tcase(suite, tests);
  return suite;
}

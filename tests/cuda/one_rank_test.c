// All that one card can show of NCCL: the worker's own calls and settings, on a communicator of one rank.
#include <netinet/in.h>
#include <unistd.h>

#include "devices/cuda/worker/gangs/nccl.h"
#include "tests/support/testing.h"

enum { BYTES = 1 << 16, MOST_FILES = 1024 };

static const td_nccl *nccl;

static void settle(td_communicator communicator) {
  for (bool is_busy = true; is_busy; usleep(100)) ASSERT_OK(nccl->poll(communicator, &is_busy));
}

static void expect_only_loopback_listeners(void) {
  size_t listeners = 0;
  for (int file = 0; file < MOST_FILES; file++) {
    int listens = 0;
    struct sockaddr_in address = {0};
    if (getsockopt(file, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) != 0 || !listens) continue;
    getsockname(file, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    if (address.sin_family == AF_UNIX) continue;
    ck_assert(address.sin_family == AF_INET && address.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
    listeners++;
  }
  ck_assert_uint_gt(listeners, 0);
}

// With one rank each collective is a copy. The bytes are numbers in every type.
static void expect_copy(td_communicator among, Td__Exchange__Kind kind, td_type type, cudaMemPool_t pool,
                        cudaStream_t stream) {
  static char given[BYTES], got[BYTES];
  for (size_t i = 0; i < BYTES; i++) given[i] = (char)(1 + (i + kind + type) % 60);
  void *slices[2];
  for (size_t i = 0; i < 2; i++) ck_assert(!cudaMallocFromPoolAsync(&slices[i], BYTES, pool, stream));
  ck_assert(!cudaMemcpyAsync(slices[0], given, BYTES, cudaMemcpyHostToDevice, stream));
  td_exchange_group alone = {1, &(uint32_t){0}};
  td_exchange exchange = {.kind = kind,
                          .type = type,
                          .rank_count = 1,
                          .members = &(td_exchange_member){&alone},
                          .array_count = 1,
                          .piece_bytes = &(uint64_t){BYTES}};
  ASSERT_OK(nccl->launch(among, &exchange, 0, slices, stream));
  settle(among);
  ck_assert(!cudaMemcpyAsync(got, slices[1], BYTES, cudaMemcpyDeviceToHost, stream) && !cudaStreamSynchronize(stream));
  ck_assert_mem_eq(got, given, BYTES);
  for (size_t i = 0; i < 2; i++) ck_assert(!cudaFreeAsync(slices[i], stream));
}

START_TEST(communicators_are_made_used_aborted_and_made_again) {
  static const td_type types[] = {TD_F16, TD_BF16, TD_F32, TD_F64, TD_S32, TD_U32, TD_S64, TD_U64};
  td_nccl_configure(TD_CUDA_LOOPBACK, false);
  ASSERT_OK(td_nccl_open(&nccl));
  static cudaStream_t stream;
  static cudaMemPool_t pool;
  ck_assert(!cudaSetDevice(0) && !cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -1));
  ck_assert(!cudaMemPoolCreate(&pool, &(struct cudaMemPoolProps){.allocType = cudaMemAllocationTypePinned,
                                                                 .location = {cudaMemLocationTypeDevice, 0}}));
  for (int round = 0; round < 2; round++) {
    td_clique_id id;
    td_communicator both[2];
    ASSERT_OK(nccl->make_id(&id));
    ASSERT_OK(nccl->join(&id, 1, 0, &both[0]));
    settle(both[0]);
    ASSERT_OK(nccl->split(both[0], 0, 0, &both[1]));
    settle(both[0]);
    expect_only_loopback_listeners();
    expect_copy(both[0], TD__EXCHANGE__KIND__ALL_GATHER, TD_INVALID_TYPE, pool, stream);
    expect_copy(both[1], TD__EXCHANGE__KIND__REDUCE_SCATTER, TD_F32, pool, stream);
    for (size_t i = 0; i < TD_COUNT(types); i++)
      expect_copy(both[round], TD__EXCHANGE__KIND__ALL_REDUCE, types[i], pool, stream);
    nccl->abort(both, 2);
  }
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("NCCL with one rank");
  TCase *tests = tcase_create("one rank");
  tcase_add_test(tests, communicators_are_made_used_aborted_and_made_again);
  suite_add_tcase(suite, tests);
  return suite;
}

// The ring of shared memory.
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/wire/ring.h"
#include "tests/server/peer.h"

enum { SIZE = 3 << 20 };

static bool has_ring(pid_t pid) {
  return strstr(read_file(td_arena_printf(&arena, "/proc/%d/maps", pid)), "tensord ring") != NULL;
}

static void *move_arrays(void *context) {
  int64_t size = *(int *)context;
  td_shape shape = TD_TUPLE_SHAPE(TD_SHAPE(TD_S32, size), TD_SHAPE(TD_U8, 3), TD_SHAPE(TD_S32, size));
  td_literal *sent = NULL, *got = NULL;
  td_status status = td_literal_new(shape, &sent);
  for (int round = 0; round < 4 && !status; round++) {
    for (int i = 0; i < size; i++) ((int32_t *)sent->leaves[2 * (round % 2)])[i] = (int32_t)(size * round + i);
    td_handle value = 0;
    status = td_upload(session, CPU, *sent, &value, NULL);
    if (!status) status = td_download(session, value, &got, NULL);
    if (!status && (memcmp(got->leaves[0], sent->leaves[0], 4 * size) != 0 ||
                    memcmp(got->leaves[2], sent->leaves[2], 4 * size) != 0)) {
      status = td_error(TD_DATA_LOSS, "other bytes came back");
    }
    td_literal_free(got);
    td_release(session, value);
  }
  td_literal_free(sent);
  return status;
}

START_TEST(threads_share_a_ring) {
  start_server(NULL);
  run_scale(session, CPU, 1000, 2, "x");
  ck_assert(!has_ring(server_pid));
  int sizes[] = {1000003, 131072, 8191, 400001};
  pthread_t threads[TD_COUNT(sizes)];
  for (size_t i = 0; i < TD_COUNT(sizes); i++)
    ck_assert_int_eq(pthread_create(&threads[i], NULL, move_arrays, &sizes[i]), 0);
  for (size_t i = 0; i < TD_COUNT(sizes); i++) {
    void *status = NULL;
    pthread_join(threads[i], &status);
    ASSERT_OK(status);
  }
  ck_assert(has_ring(server_pid) && has_ring(getpid()));
}

START_TEST(a_cancelled_download_frees_its_slots) {
  start_server(NULL);
  td_handle value = upload_ramp(session, CPU, SIZE);
  for (int i = 0; i < 3 * TD_RING_SLOTS; i++) {
    td_literal *got = NULL;
    td_future *download = NULL;
    ASSERT_OK(td_download(session, value, &got, &download));
    td_future_cancel(download);
    td_status_free(outcome_of(download));
    td_literal_free(got);
  }
  expect_ramp(session, value, SIZE, 1);
}

START_TEST(a_wrong_slot_ends_only_that_connection) {
  start_server(NULL);
  int passed[2], peer = greet_with_ring(passed);
  ck_assert(ftruncate(passed[0], 0) != 0 && ftruncate(passed[0], 2 * td_ring_bytes(TD_RING_SLOTS)) != 0);
  switch (_i) {
  case 0: send_slots(peer, TD_RING_SLOTS + 1, 4, 1); break;
  case 1: send_slots(peer, TD_RING_SLOTS, TD_RING_SLOT_BYTES + 1, 1); break;
  case 2: send_slots(peer, 1, 4, TD_RING_SLOTS + 1); break;
  default: close(peer); send_slots(peer = greet(), 1, 4, 1);
  }
  ASSERT_FAILS(receive(peer, 0, NULL), TD_INVALID_ARGUMENT, "slot");
  expect_end(peer);
  run_scale(session, CPU, SIZE, 2, "x");
}

START_TEST(a_client_that_drops_the_ring_is_served_by_the_socket) {
  start_server(NULL);
  int passed[2], peer = greet_with_ring(passed);
  if (_i) send_bytes(passed[1], "\x00\xff\x09", 3);
  close(passed[1]);
  td_bytes data = {TD_NEW(&arena, char, TD_MAX_PAYLOAD_BYTES), TD_MAX_PAYLOAD_BYTES};
  ASSERT_OK(call(peer, upload_request(8, TD_SHAPE(TD_U8, TD_MAX_PAYLOAD_BYTES)), data, NULL));
  ASSERT_OK(call(peer, download_request(8), NO_BYTES, NULL));
  for (size_t left = data.size; left;) left -= next_frame(peer).payload.size;
  close(peer);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("ring");
  TCase *tests = add_case(suite, "ring");
  tcase_add_test(tests, threads_share_a_ring);
  tcase_add_test(tests, a_cancelled_download_frees_its_slots);
  tcase_add_loop_test(tests, a_wrong_slot_ends_only_that_connection, 0, 4);
  tcase_add_loop_test(tests, a_client_that_drops_the_ring_is_served_by_the_socket, 0, 2);
  return suite;
}

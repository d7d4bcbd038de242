// Arrays on their way between a client and the card.
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/wire/ring.h"
#include "tests/cuda/gpu.h"
#include "tests/server/peer.h"

enum { WHOLE_SLOTS = 5 << 20, ODD_SIZE = 10000019 };

static const char through_staging[] = "a copy within 32 pinned MiB", straight[] = "a copy within 16 pinned MiB";

static void move_ramp(td_session *owner, int size) {
  td_handle ramp = upload_ramp(owner, 0, size);
  expect_ramp(owner, ramp, size, 1);
  td_release(owner, ramp);
}

static bool moves_straight(td_session *owner) {
  forget_visits();
  move_ramp(owner, WHOLE_SLOTS);
  size_t slots = WHOLE_SLOTS * sizeof(int32_t) / TD_RING_SLOT_BYTES;
  return visits(straight) == 2 * slots && !visits(through_staging);
}

// The first ones go the longer way while the ring is being pinned.
static void await_straight_moves(td_session *owner) {
  for (int tries = 0; !moves_straight(owner); tries++) ck_assert_int_lt(tries, 20);
}

START_TEST(arrays_larger_than_the_rings_pass) {
  start_on_gpu(NULL);
  move_ramp(session, ODD_SIZE);
  move_ramp(session, ODD_SIZE);
  ck_assert_msg(!strstr(server_log(), "slow-device"), "%s", server_log());
}
END_TEST

START_TEST(small_and_large_arrays_share_slots) {
  start_on_gpu(NULL);
  move_ramp(session, WHOLE_SLOTS);
  td_literal *sent = NULL, *got = NULL;
  ASSERT_OK(td_literal_new(TD_TUPLE_SHAPE(TD_SHAPE(TD_U8, 3), TD_SHAPE(TD_U8, 200001), TD_SHAPE(TD_U8, 77),
                                          TD_SHAPE(TD_U8, 3000001), TD_SHAPE(TD_U8, 5)),
                           &sent));
  for (size_t leaf = 0; leaf < sent->shape.tuple_size; leaf++)
    arc4random_buf(sent->leaves[leaf], td_shape_bytes(&sent->shape.elements[leaf]));
  td_handle value = 0;
  ASSERT_OK(td_upload(session, 0, *sent, &value, NULL));
  ASSERT_OK(td_download(session, value, &got, NULL));
  ASSERT_OK(td_literal_expect_equal(*got, *sent));
  td_literal_free(sent);
  td_literal_free(got);
}
END_TEST

START_TEST(the_card_copies_straight_from_a_clients_ring_until_it_leaves) {
  setenv("TENSORD_SIM_TRACE", "1", 1);
  start_on_gpu(NULL);
  td_session *client = open_session();
  await_straight_moves(client);
  ck_assert_int_eq(kill(gpu_worker(), SIGKILL), 0);
  AWAIT(strstr(server_log(), "cuda:0 failed"));
  await_straight_moves(client);
  const char *maps = td_arena_printf(&arena, "/proc/%d/maps", gpu_worker());
  ck_assert_ptr_nonnull(strstr(read_file(maps), "tensord ring"));
  td_disconnect(client);
  AWAIT(!strstr(read_file(maps), "tensord ring"));
  ck_assert_uint_eq(visits("cudaHostUnregister"), 1);
}
END_TEST

START_TEST(a_ring_that_cannot_be_pinned_costs_one_copy) {
  setenv("TENSORD_SIM_TRACE", "1", 1);
  start_on_gpu(NULL);
  forget_visits();
  inject("cudaHostRegister");
  move_ramp(session, ODD_SIZE);
  AWAIT(strstr(server_log(), "take one more copy: cannot pin its ring"));
  ck_assert_uint_eq(visits(straight) + visits("a copy of pageable memory"), 0);
}
END_TEST

static bool fills_pinned_slot(int peer, int bell) {
  uint8_t freed = 0;
  send_slots(peer, 1, TD_RING_LEAST_BYTES, 1);
  ck_assert(read(bell, &freed, 1) == 1 && freed == 1);
  return visits("a copy within 4 pinned MiB");
}

START_TEST(a_slot_is_not_free_until_the_card_has_read_it) {
  setenv("TENSORD_SIM_TRACE", "1", 1);
  start_on_gpu(NULL);
  int passed[2], peer = greet_with_ring(passed);
  AWAIT(fills_pinned_slot(peer, passed[1]));
  pid_t worker = gpu_worker();
  ck_assert_int_eq(kill(worker, SIGSTOP), 0);
  send_slots(peer, 1, TD_RING_LEAST_BYTES, 2);
  ASSERT_FAILS(receive(peer, 0, NULL), TD_INVALID_ARGUMENT, "slot");
  ck_assert_int_eq(kill(worker, _i ? SIGKILL : SIGCONT), 0);
  AWAIT(!strstr(read_file(td_arena_printf(&arena, "/proc/%d/maps", server_pid)), "tensord ring"));
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("cuda transfers");
  TCase *tests = add_case(suite, "any GPU");
  tcase_add_test(tests, arrays_larger_than_the_rings_pass);
  tcase_add_test(tests, small_and_large_arrays_share_slots);
  if (!is_simulated()) return suite;
  tests = add_case(suite, "simulated GPU");
  tcase_add_test(tests, the_card_copies_straight_from_a_clients_ring_until_it_leaves);
  tcase_add_test(tests, a_ring_that_cannot_be_pinned_costs_one_copy);
  tcase_add_loop_test(tests, a_slot_is_not_free_until_the_card_has_read_it, 0, 2);
  return suite;
}

// Several users on one GPU, each with an executor of its own.
#include <signal.h>
#include <stdlib.h>

#include "tests/cuda/gpu.h"

enum { WEIGHTS = 1 << 20, SMALL = 100 };

static uint32_t start_for_team(const char *const *flags) {
  setenv("TENSORD_SIM_FAULT_FILE", path_of("fault"), 1);
  start_team_server(flags);
  return device_called("cuda");
}

// A sticky error in the server's own executor, a kill of that, and a kill of a guest's.
START_TEST(a_fault_leaves_another_users_loop_running) {
  uint32_t gpu = start_for_team(NULL);
  const char *victim_name = NULL, *other_name = NULL;
  td_session *other = open_guest(1, &other_name), *victim = _i == 2 ? open_guest(0, &victim_name) : open_session();
  td_feed_queue queue = {gpu};
  const char *body =
      "k = token[] after-all() in = (s32[100], token[]) infeed(k)\n"
      "e = s32[100] get-tuple-element(in), index=0 y = s32[100] add(x, e)";
  td_handle sum = start_run(other, gpu, compile(other, gpu, loop_program(SMALL, 2, body)),
                            upload_ramp(other, gpu, SMALL), &queue.run);
  int32_t ramp[SMALL];
  for (int i = 0; i < SMALL; i++) ramp[i] = i;
  ASSERT_OK(td_infeed_put(other, queue, TD_LITERAL(TD_SHAPE(TD_S32, SMALL), ramp), NULL));

  td_handle lost = upload_ramp(victim, gpu, SMALL), program = compile(victim, gpu, scale_program(SMALL, 3, "x"));
  expect_ramp(victim, start_run(victim, gpu, program, lost, NULL), SMALL, 3);
  if (_i == 0) inject("kernel");
  if (_i == 0) start_run(victim, gpu, program, lost, NULL);
  if (_i) kill(_i == 1 ? gpu_worker() : executor_of(victim_name, "cuda:0"), SIGKILL);
  AWAIT(strstr(server_log(), "error fault device=cuda:0"));
  ASSERT_FAILS(td_wait(victim, lost, NULL), TD_ABORTED, _i ? "its executor died" : "cudaErrorIllegalAddress");

  ASSERT_OK(td_infeed_put(other, queue, TD_LITERAL(TD_SHAPE(TD_S32, SMALL), ramp), NULL));
  ASSERT_OK(outcome_of(queue.run));
  expect_ramp(other, sum, SMALL, 3);
  expect_ramp(victim, start_run(victim, gpu, program, upload_ramp(victim, gpu, SMALL), NULL), SMALL, 3);
  td_disconnect(victim);
  td_disconnect(other);
}

static td_handle look_up_and_use(td_session *user, uint32_t gpu) {
  td_handle weights = 0;
  ASSERT_OK(td_lookup(user, "alice:w", &weights, NULL));
  td_handle result = start_run(user, gpu, compile(user, gpu, scale_program(WEIGHTS, 3, "x")), weights, NULL);
  expect_ramp(user, result, WEIGHTS, 3);
  td_release(user, result);
  return weights;
}

static td_session *share_weights(uint32_t gpu) {
  td_session *alice = open_as("alice");
  td_handle weights = upload_ramp(alice, gpu, WEIGHTS);
  ASSERT_OK(td_publish(alice, "w", weights, &(td_publish_options){.shared = true}));
  td_release(alice, weights);
  return alice;
}

static uint64_t held_on_gpu(void) {
  td_client_list *list = NULL;
  ASSERT_OK(td_list_clients(session, &list));
  uint64_t held = 0;
  for (size_t i = 0; i < list->account_count; i++)
    held += strcmp(list->accounts[i].memory, "cuda:0") == 0 ? list->accounts[i].held : 0;
  td_free(list);
  return held;
}

START_TEST(shared_weights_are_held_once_and_outlast_every_executor) {
  uint32_t gpu = start_for_team(NULL);
  td_session *alice = share_weights(gpu), *bob = open_as("bob");
  look_up_and_use(alice, gpu);
  td_handle weights = look_up_and_use(bob, gpu);
  look_up_and_use(session, gpu);
  AWAIT(held_on_gpu() / (WEIGHTS * sizeof(int32_t)) == 1);
  if (is_simulated()) ck_assert(maps_read_only(executor_of("bob", "cuda:0"), "simulated GPU memory"));
  pid_t all[] = {gpu_worker(), executor_of("alice", "cuda:0"), executor_of("bob", "cuda:0")};
  for (size_t i = 0; i < TD_COUNT(all); i++) kill(all[i], SIGKILL);
  AWAIT(occurrences(server_log(), "error fault") == TD_COUNT(all));
  expect_ramp(bob, weights, WEIGHTS, 1);
  look_up_and_use(alice, gpu);
  ck_assert_ptr_null(strstr(server_log(), "slow-device"));
  td_disconnect(alice);
  td_disconnect(bob);
}

START_TEST(where_memory_cannot_be_shared_each_user_gets_a_copy) {
  setenv("TENSORD_SIM_FAULT", "export_handle:801", 1);
  uint32_t gpu = start_for_team(NULL);
  ck_assert_ptr_nonnull(strstr(server_log(), "each user gets a copy of a shared value: cannot export"));
  td_session *alice = share_weights(gpu), *bob = open_as("bob");
  look_up_and_use(bob, gpu);
  td_disconnect(alice);
  td_disconnect(bob);
}

// The card has 64 MiB, of which a context takes 20.
START_TEST(each_guests_context_takes_room) {
  enum { ARRAY = 22 << 18 };
  setenv("TENSORD_SIM_MEMORY_MIB", "64", 1);
  setenv("TENSORD_SIM_CONTEXT_MIB", "20", 1);
  uint32_t gpu = start_for_team(NULL);
  td_handle fits = upload_ramp(session, gpu, ARRAY);
  ASSERT_OK(td_wait(session, fits, NULL));
  td_release(session, fits);
  td_session *alice = open_as("alice");
  run_scale(alice, gpu, SMALL, 3, "x");
  ASSERT_FAILS(td_wait(session, upload_ramp(session, gpu, ARRAY), NULL), TD_RESOURCE_EXHAUSTED,
               "other users' executors");
  td_disconnect(alice);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("cuda executors");
  TCase *tests = add_case(suite, "any GPU");
  tcase_add_loop_test(tests, a_fault_leaves_another_users_loop_running, !is_simulated(), 3);
  tcase_add_test(tests, shared_weights_are_held_once_and_outlast_every_executor);
  if (!is_simulated()) return suite;
  tests = add_case(suite, "simulated GPU");
  tcase_add_test(tests, where_memory_cannot_be_shared_each_user_gets_a_copy);
  tcase_add_test(tests, each_guests_context_takes_room);
  return suite;
}

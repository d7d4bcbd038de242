// A job across two hosts with two simulated GPUs each.
#include <signal.h>
#include <stdlib.h>

#include "tests/cuda/ranks.h"
#include "tests/server/members.h"

static const char sum[] = "r = s32[] all-reduce(rank), to_apply=sum";
static const char count_down[] =
    "positive {n = s32[] parameter(0) zero = s32[] constant(0) r = pred[] compare(n, zero), direction=GT}\n"
    "turn {n = s32[] parameter(0) both = s32[] all-reduce(n), replica_groups={{0,1},{2,3}}, to_apply=sum\n"
    "  one = s32[] constant(1) less = s32[] subtract(n, one) r = s32[] minimum(less, both)}";
static gang parts[MEMBERS];

static void start_job(int timeout) {
  setenv("TENSORD_SIM_DEVICES", "2", 1);
  setenv("TENSORD_SIM_FAULT_FILE", path_of("fault"), 1);
  start_servers(timeout);
  join();
}

// Member 1 has the ranks 0 and 2.
static void launch_each(const char *computations, const char *const bodies[MEMBERS]) {
  static uint64_t count;
  count++;
  for (uint32_t i = 0; i < MEMBERS; i++) {
    td_gang_options options = {TD_INTS(0, 0, 1, 1), .members = TD_INTS(1, 0, 1, 0), .member = i, .launch = count};
    parts[i] = (gang){members[i], {2}};
    ASSERT_OK(td_execute_gang(members[i], compile_ranks(members[i], 4, computations, bodies[i]), TD_NO_HANDLES,
                              &options, NULL, parts[i].results, &parts[i].done));
  }
}

static void launch(const char *computations, const char *body) {
  launch_each(computations, (const char *[]){body, body});
}

static void expect_sum(void) {
  launch("", sum);
  for (size_t i = 0; i < MEMBERS; i++) expect_results(parts[i], "6 | 6");
}

static void launch_for_ever(void) {
  launch(
      "yes {n = s32[] parameter(0) r = pred[] constant(true)}\n"
      "turn {n = s32[] parameter(0) r = s32[] all-reduce(n), to_apply=sum}",
      "w = s32[] while(rank), condition=yes, body=turn");
  ck_assert(!td_future_is_ready(parts[0].done, 0.05));
}

static void expect_failure_of_both(const char *words) {
  size_t causes = 0;
  for (size_t i = 0; i < MEMBERS; i++) {
    td_status cause = outcome_of(parts[i].done);
    ck_assert_ptr_nonnull(cause);
    causes += strstr(td_status_message(cause), words) != NULL;
    td_status_free(cause);
  }
  ck_assert_uint_gt(causes, 0);
}

START_TEST(a_job_on_gpus_outlives_the_runs_that_fail) {
  start_job(PATIENT);
  launch("",
         "g = s32[8] all-gather(x), dimensions={0}, replica_groups={{1,0},{2,3}}\n"
         "t = s32[8] all-to-all(g), dimensions={0} s = s32[2] reduce-scatter(t), dimensions={0}, to_apply=sum");
  for (size_t i = 0; i < MEMBERS; i++) expect_results(parts[i], "24 28 | 104 108");

  td_session *rival = open_as("alice");
  ASSERT_FAILS(outcome_of(start_sum(rival, TD_INTS(0, 1)).done), TD_FAILED_PRECONDITION, "in a job across hosts");
  td_disconnect(rival);

  launch_for_ever();
  td_future_cancel(parts[0].done);
  expect_failure_of_both("cancel");
  expect_sum();
  inject("nccl-kernel");
  launch("", sum);
  expect_failure_of_both("NCCL failed");
  expect_sum();

  // To NCCL these are the same calls, so it would give a result.
  launch(
      "one {a = s32[] parameter(0) r = s32[] collective-permute(a), source_target_pairs={{0,1},{1,0},{2,3},{3,2}}}\n"
      "other {a = s32[] parameter(0) v = s32[1] reshape(a) w = s32[2] concatenate(v, v), dimensions={0}\n"
      "  t = s32[2] all-to-all(w), dimensions={0}, replica_groups={{0,1},{2,3}} s = s32[1] slice(t), slice={[0:1]}\n"
      "  r = s32[] reshape(s)}",
      "one = s32[] constant(1) odd = s32[] and(rank, one)\n"
      "c = s32[] conditional(odd, rank, rank), branch_computations={one, other}");
  expect_failure_of_both("do not reach the same collectives");
  // Here it would wait for ever, as one host leaves the loop before the other.
  launch(count_down,
         "one = s32[] constant(1) odd = s32[] and(rank, one) n = s32[] add(odd, one)\n"
         "w = s32[] while(n), condition=positive, body=turn");
  expect_failure_of_both("do not reach the same collectives");
  launch_each("plus {a = f32[] parameter(0) b = f32[] parameter(1) r = f32[] add(a, b)}",
              (const char *[]){sum, "f = f32[] convert(rank) s = f32[] all-reduce(f), to_apply=plus"});
  expect_failure_of_both("have different collectives");

  // Groups need not keep in step with each other.
  launch(count_down,
         "two = s32[] constant(2) n = s32[] and(rank, two) w = s32[] while(n), condition=positive, body=turn");
  for (size_t i = 0; i < MEMBERS; i++) expect_results(parts[i], "0 | 0");

  // Together these have more communicators than a list may, so the second gets new ones.
  for (int first = 0; first < 40; first += 20) {
    launch(many_gathers(first, first + 20), CALL_OF_GATHERS);
    for (size_t i = 0; i < MEMBERS; i++) ASSERT_OK(outcome_of(parts[i].done));
  }
  expect_sum();
  leave();
}

// No server can check the numbers of another's devices, so a client can name lists without end.
START_TEST(a_jobs_lists_of_gpus_are_bounded) {
  start_job(PATIENT);
  td_handle program = compile_ranks(members[0], 2, "", sum), far_program = compile_ranks(members[1], 2, "", sum);
  for (int64_t list = 1; list <= 33; list++) {
    for (uint32_t i = 0; i < MEMBERS; i++) {
      td_gang_options options = {TD_INTS(0, i ? 0 : list), .members = TD_INTS(0, 1), .member = i,
                                 .launch = (uint64_t)list};
      ASSERT_OK(td_execute_gang(members[i], i ? far_program : program, TD_NO_HANDLES, &options, NULL, parts[i].results,
                                &parts[i].done));
    }
    for (size_t i = 0; i < MEMBERS && list <= 32; i++) ASSERT_OK(outcome_of(parts[i].done));
  }
  expect_failure_of_both("at most 32 lists");
  leave();
}

START_TEST(a_host_that_dies_leaves_the_others_gpus_free) {
  start_job(PATIENT);
  expect_sum();
  launch_for_ever();
  stop_second_server(SIGKILL);
  for (size_t i = 0; i < MEMBERS; i++) ASSERT_FAILS(outcome_of(parts[i].done), TD_UNAVAILABLE, "");
  expect_results(start_sum(members[0], TD_INTS(0, 1)), "1 | 1");
  leave();
}

Suite *td_test_suite(void) {
  skip_without_namespaces();
  Suite *suite = suite_create("a job on GPUs");
  TCase *tests = add_case(suite, "job");
  tcase_add_test(tests, a_job_on_gpus_outlives_the_runs_that_fail);
  // It connects 32 times, which is slow.
  if (getenv("TENSORD_TEST_LISTS")) tcase_add_test(tests, a_jobs_lists_of_gpus_are_bounded);
  tcase_add_test(tests, a_host_that_dies_leaves_the_others_gpus_free);
  return suite;
}

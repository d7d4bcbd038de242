// Runs on several GPUs, whose exchanges are NCCL's. It takes four, or on a real host $TENSORD_TEST_GPUS, which is at
// least 2.
#include <signal.h>
#include <stdlib.h>

#include "tests/cuda/ranks.h"

// GPUs are numbered from 0, before the server's other devices.
static size_t gpu_count;

static void start_on_gpus(void) {
  if (is_simulated()) setenv("TENSORD_SIM_DEVICES", "4", 1);
  start_on_gpu(NULL);
}

static td_ints first_gpus(size_t count) {
  static const int64_t all[] = {0, 1, 2, 3};
  return (td_ints){count, all};
}

static void expect_sum(td_session *owner, td_ints gpus) {
  static const char *const sums[] = {[2] = "1 | 1", "3 | 3 | 3", "6 | 6 | 6 | 6"};
  expect_results(start_sum(owner, gpus), sums[gpus.count]);
}

// Each turn adds the count of ranks, by an all-reduce, after `extra`, which makes `one`. The ranks meet once before
// the loop, and then each puts an entry into its outfeed.
static gang start_loop(td_session *owner, td_ints gpus, int limit, const char *extra) {
  const char *computations = td_arena_printf(
      &arena,
      "goes_on {n = s32[] parameter(0) l = s32[] constant(%d) r = pred[] compare(n, l), direction=NE}\n"
      "turn {n = s32[] parameter(0) %s\n all = s32[] all-reduce(one), to_apply=sum r = s32[] add(n, all)}",
      limit, extra);
  const char *body =
      "met = s32[] all-reduce(rank), to_apply=sum k = token[] after-all()\n"
      "told = token[] outfeed(met, k), outfeed_shape=s32[] zero = s32[] constant(0)\n"
      "w = s32[] while(zero), condition=goes_on, body=turn";
  return start_gang(owner, gpus, compile_ranks(owner, gpus.count, computations, body));
}

static const char plain_turn[] = "one = s32[] constant(1)";
static const char fed_turn[] =
    "k = token[] after-all() in = (s32[], token[]) infeed(k) one = s32[] get-tuple-element(in), index=0";

static void feed(gang fed, size_t rank) {
  td_feed_queue queue = {(uint32_t)fed.gpus.items[rank], .run = fed.done};
  ASSERT_OK(td_infeed_put(fed.owner, queue, TD_LITERAL(TD_SCALAR(TD_S32), &(int32_t){1}), NULL));
}

// It returns once the loop has begun. No even count reaches -1.
static gang start_for_ever(td_session *owner, td_ints gpus) {
  gang started = start_loop(owner, gpus, -1, plain_turn);
  for (size_t rank = 0; rank < gpus.count; rank++) {
    td_literal *entry = NULL;
    ASSERT_OK(td_outfeed_take(owner, (td_feed_queue){(uint32_t)gpus.items[rank], .run = started.done}, &entry, NULL));
    ck_assert_ptr_nonnull(entry);
    td_literal_free(entry);
  }
  return started;
}

static void cancel(gang started) {
  td_future_cancel(started.done);
  ASSERT_FAILS(outcome_of(started.done), TD_CANCELLED, "");
}

static uint64_t communicator_bytes(int gpu) {
  return metric(td_arena_printf(&arena, "tensord_communicator_bytes{device=\"cuda:%d\"}", gpu));
}

// ---- Results ----

START_TEST(all_collectives_give_known_results) {
  start_on_gpus();
  for (const collective_case *each = collective_cases; each < collective_cases + collective_case_count; each++) {
    size_t ranks = each->replicas * each->partitions;
    if (ranks > gpu_count) continue;
    td_handle program = compile(session, 0, collective_program(each));
    expect_results(start_gang(session, first_gpus(ranks), program), each->expected);
  }
}

// NCCL's own maximum would drop the NaN.
START_TEST(each_type_is_summed_and_a_nan_is_kept) {
  start_on_gpus();
  static const char *const types[] = {"f16", "bf16", "f32", "f64", "s64", "u32", "u64", "s16", "u8"};
  td_text reducers = {0}, body = {0};
  td_text_printf(&arena, &reducers, "top {a = f32[] parameter(0) b = f32[] parameter(1) r = f32[] maximum(a, b)}\n");
  td_text_printf(&arena, &body,
                 "f = f32[4] convert(x) q = f32[4] divide(f, f) m = f32[4] all-reduce(q), to_apply=top\n"
                 "n = pred[4] compare(m, m), direction=NE t0 = s32[4] convert(n)\n");
  for (size_t i = 0; i < TD_COUNT(types); i++) {
    const char *t = types[i];
    td_text_printf(&arena, &reducers, "sum%zu {a = %s[] parameter(0) b = %s[] parameter(1) r = %s[] add(a, b)}\n", i, t,
                   t, t);
    td_text_printf(&arena, &body,
                   "a%zu = %s[4] convert(x) b%zu = %s[4] all-reduce(a%zu), to_apply=sum%zu\n"
                   "c%zu = s32[4] convert(b%zu) t%zu = s32[4] add(t%zu, c%zu)\n",
                   i, t, i, t, i, i, i, i, i + 1, i, i);
  }
  td_handle program = compile_ranks(session, 2, reducers.items, body.items);
  // The later runs are graphs, between the exchanges.
  for (int run = 0; run < 5; run++)
    expect_results(start_gang(session, first_gpus(2), program), "91 108 126 144 | 91 108 126 144");
  ck_assert_uint_gt(graph_launches("hit"), 0);
}

// Each of its steps takes two of the last few arrays, so that some wait for an exchange and others need not.
static const char *random_turn(unsigned seed) {
  enum { STEPS = 24 };
  // `a` and `b` are the operands, `t` a temporary, and `r` the result.
  static const char *const steps[] = {
      "%r = s32[4] add(%a, %b)",
      "%t = s32[4] reverse(%a), dimensions={0} %r = s32[4] xor(%t, %b)",
      "%t = s32[4] subtract(%a, %b) %r = s32[4] opt-barrier(%t)",
      "%t = s32[1] slice(%a), slice={[2:3]} %r = s32[4] dynamic-update-slice(%b, %t, i)",
      "%r = s32[4] all-reduce(%a), to_apply=sum",
      "%r = s32[4] all-reduce(%a), replica_groups={{0,3},{2,1}}, to_apply=sum",
      "%r = s32[4] all-to-all(%a), dimensions={0}, replica_groups={{1,0},{2,3}}",
      "%r = s32[4] collective-permute(%a), source_target_pairs={{0,1},{1,2},{2,0},{3,3}}",
      "%t = s32[8] all-gather(%a), dimensions={0}, replica_groups={{2,0},{1,3}} %r = s32[4] slice(%t), slice={[1:5]}",
      "%t = s32[16] broadcast(i), dimensions={} %r = s32[4] reduce-scatter(%t), dimensions={0}, to_apply=sum"};
  td_text text = {0};
  td_text_printf(&arena, &text,
                 "goes_on {s = (s32[], s32[4], s32[4]) parameter(0) i = s32[] get-tuple-element(s), index=0\n"
                 "l = s32[] constant(3) r = pred[] compare(i, l), direction=LT}\n"
                 "turn {s = (s32[], s32[4], s32[4]) parameter(0) i = s32[] get-tuple-element(s), index=0\n"
                 "v0 = s32[4] get-tuple-element(s), index=1 v1 = s32[4] get-tuple-element(s), index=2\n");
  const char *total = "v0";
  for (int i = 2; i < STEPS; i++) {
    const char *names[] = {td_arena_printf(&arena, "v%d", i - 1 - rand_r(&seed) % TD_MIN(i, 6)),
                           td_arena_printf(&arena, "v%d", rand_r(&seed) % i), td_arena_printf(&arena, "t%d", i),
                           td_arena_printf(&arena, "v%d", i)};
    for (const char *at = steps[(size_t)rand_r(&seed) % TD_COUNT(steps)]; *at; at += *at == '%' ? 2 : 1) {
      if (*at != '%') td_text_append(&arena, &text, at, 1);
      if (*at == '%') td_text_printf(&arena, &text, "%s", names[strcspn("abtr", (char[]){at[1], 0})]);
    }
    td_text_printf(&arena, &text, " w%d = s32[4] xor(%s, v%d)\n", i, total, i);
    total = td_arena_printf(&arena, "w%d", i);
  }
  td_text_printf(&arena, &text,
                 "one = s32[] constant(1) j = s32[] add(i, one) r = (s32[], s32[4], s32[4]) tuple(j, %s, v%d)}", total,
                 STEPS - 1);
  return text.items;
}

// A stream of the simulator runs only when it is waited for, so an AWAIT that is missing or late gives a wrong result.
START_TEST(exchanges_that_overlap_with_compute_agree_with_the_cpu) {
  setenv("TENSORD_CPU_DEVICES", "4", 1);
  start_on_gpus();
  td_ints cpus = TD_INTS(device_called("cpu"), device_called("cpu:1"), device_called("cpu:2"), device_called("cpu:3"));
  const char *count = getenv("TENSORD_TEST_PROGRAMS");
  const char *body =
      "zero = s32[] constant(0) y = s32[4] multiply(x, x) s = (s32[], s32[4], s32[4]) tuple(zero, x, y)\n"
      "w = (s32[], s32[4], s32[4]) while(s), condition=goes_on, body=turn r = s32[4] get-tuple-element(w), index=1";
  for (unsigned seed = 0; seed < (count ? strtoul(count, NULL, 10) : 3); seed++) {
    const char *text = program_of(4, random_turn(seed), body);
    expect_results(start_gang(session, first_gpus(4), compile(session, 0, text)),
                   results_of(start_gang(session, cpus, compile(session, (uint32_t)cpus.items[0], text))));
  }
}

START_TEST(a_value_is_copied_between_gpus) {
  start_on_gpus();
  enum { LARGE = 700000 };
  td_handle copy = 0;
  ASSERT_OK(td_copy_to_device(session, upload_ramp(session, 0, LARGE), 1, &copy, NULL));
  expect_ramp(session, start_run(session, 1, compile(session, 1, scale_program(LARGE, 1, "x")), copy, NULL), LARGE, 1);
}

START_TEST(a_guest_exchanges_from_its_sandbox) {
  if (is_simulated()) setenv("TENSORD_SIM_DEVICES", "2", 1);
  start_team_server(NULL);
  td_session *guest = open_as("alice");
  expect_sum(guest, TD_INTS(1, 0));
  expect_results(
      start_gang(guest, TD_INTS(1, 0), compile_ranks(guest, 2, "", "t = s32[4] all-to-all(x), dimensions={0}")),
      "0 1 10 11 | 2 3 12 13");
  td_disconnect(guest);
}

START_TEST(a_profile_times_an_exchange) {
  start_on_gpus();
  const char *program = program_of(2, "", "the_sum = s32[4] all-reduce(x), to_apply=sum");
  ck_assert_ptr_nonnull(strstr(control("profile", program, "--device cuda:0-1"), "the_sum"));
}

// ---- Order ----

START_TEST(ranks_that_disagree_get_an_error) {
  start_on_gpus();
  static const char *const others[] = {"r = s32[] negate(a)", "r = s32[] all-reduce(a), to_apply=max"};
  for (size_t i = 0; i < TD_COUNT(others); i++) {
    const char *branches = td_arena_printf(
        &arena, "one {a = s32[] parameter(0) r = s32[] all-reduce(a), to_apply=sum} other {a = s32[] parameter(0) %s}",
        others[i]);
    const char *body = "c = s32[] conditional(rank, rank, rank), branch_computations={one, other}";
    ASSERT_FAILS(outcome_of(start_gang(session, TD_INTS(0, 1), compile_ranks(session, 2, branches, body)).done),
                 TD_FAILED_PRECONDITION, "do not reach the same collectives");
  }
  expect_sum(session, TD_INTS(0, 1));
}

// One runs for ever and one waits for an entry on one rank, while two more go round the same GPUs in other orders.
START_TEST(clients_whose_gpus_overlap_hold_nobody_up) {
  start_on_gpus();
  td_session *clients[] = {open_session(), open_session(), open_session()};
  td_ints pair = TD_INTS(0, 1), other_pair = gpu_count < 4 ? TD_INTS(1, 0) : TD_INTS(2, 1),
          all = gpu_count < 4 ? pair : TD_INTS(3, 2, 1, 0);
  gang endless = start_for_ever(clients[0], pair), fed = start_loop(clients[1], pair, 2, fed_turn);
  feed(fed, 0);
  gang one = start_loop(clients[2], other_pair, 40, plain_turn), other = start_loop(session, all, 40, plain_turn);
  expect_results(one, "40 | 40");
  expect_results(other, gpu_count < 4 ? "40 | 40" : "40 | 40 | 40 | 40");
  cancel(endless);
  feed(fed, 1);
  expect_results(fed, "2 | 2");
  for (size_t i = 0; i < TD_COUNT(clients); i++) td_disconnect(clients[i]);
}

// ---- Communicators ----

START_TEST(communicators_are_kept_counted_and_bounded) {
  setenv("TENSORD_SIM_TRACE", "1", 1);
  start_on_gpus();
  td_session *other = open_session();
  cancel(start_for_ever(session, first_gpus(4)));
  expect_sum(other, first_gpus(4));
  ck_assert_uint_eq(visits("ncclCommInitRankConfig"), 4);
  ck_assert_uint_eq(visits("ncclCommAbort"), 0);
  uint64_t each = communicator_bytes(3);
  ck_assert_uint_eq(each, 8 << 20);

  const char *body = "r = s32[] all-reduce(rank), replica_groups={{0,2},{1,3}}, to_apply=sum";
  for (int run = 0; run < 2; run++)
    expect_results(start_gang(session, first_gpus(4), compile_ranks(session, 4, "", body)), "2 | 4 | 2 | 4");
  ck_assert_uint_eq(visits("ncclCommSplit"), 4);
  ck_assert_uint_eq(communicator_bytes(3), 2 * each);

  for (int64_t peer = 0; peer < 3; peer++) {
    expect_sum(session, TD_INTS(3, peer));
    expect_sum(session, TD_INTS(peer, 3));
    expect_sum(session, TD_INTS(3, peer, (peer + 1) % 3));
  }
  ck_assert_uint_eq(communicator_bytes(3), 8 * each);
  td_disconnect(other);
}

START_TEST(communicators_lower_the_memory_limit) {
  setenv("TENSORD_SIM_MEMORY_MIB", "32", 1);
  start_on_gpus();
  expect_sum(session, TD_INTS(0, 1));
  const char *text = "HloModule m ENTRY main {x = s32[] constant(1) y = s32[6000000] broadcast(x), dimensions={}}";
  td_future *run = NULL;
  ASSERT_OK(td_execute(session, compile(session, 0, text), TD_NO_HANDLES, NULL, NULL, &run));
  ASSERT_FAILS(outcome_of(run), TD_RESOURCE_EXHAUSTED, "take 8.0 MiB more");
}

START_TEST(a_guests_communicators_count_against_its_limit) {
  setenv("TENSORD_SIM_DEVICES", "2", 1);
  start_team_server(FLAGS("--user-gpu-memory-limit", "12M"));
  td_session *alice = open_as("alice"), *bob = open_as("bob");
  expect_sum(alice, TD_INTS(0, 1));
  const char *text = "HloModule m ENTRY main {x = s32[] constant(1) y = s32[1100000] broadcast(x), dimensions={}}";
  td_future *run = NULL;
  ASSERT_OK(td_execute(alice, compile(alice, 0, text), TD_NO_HANDLES, NULL, NULL, &run));
  ASSERT_FAILS(outcome_of(run), TD_RESOURCE_EXHAUSTED, "its communicators for NCCL take 8.0 MiB more");
  expect_sum(bob, TD_INTS(0, 1));
  td_disconnect(alice);
  td_disconnect(bob);
}

START_TEST(a_program_cannot_have_communicators_without_end) {
  start_on_gpus();
  td_handle program = compile_ranks(session, 4, many_gathers(0, 48), CALL_OF_GATHERS);
  gang started = start_gang(session, first_gpus(4), program);
  ASSERT_FAILS(outcome_of(started.done), TD_RESOURCE_EXHAUSTED, "more than 32 communicators");
  ck_assert_uint_eq(communicator_bytes(0), 0);
  expect_sum(session, first_gpus(4));
}

// ---- Faults ----

static const struct {
  const char *fault, *words;
  bool comes_later;  // Than the making of the communicators.
} faults[] = {
    {"old-nccl", "2.27 is needed"},
    {"ncclGetUniqueId", "NCCL cannot listen"},
    {"ncclCommInitRankConfig", "NCCL cannot connect the GPUs"},
    {"ncclAllReduce", "NCCL cannot sum", true},
    {"nccl-kernel", "NCCL failed", true},
    {"cudaLaunchKernel", "cannot launch", true},
    {"kernel", "cudaErrorIllegalAddress", true},
};

// Each strikes one rank, on a list of GPUs that is new.
START_TEST(a_fault_fails_the_whole_run_and_the_next_works) {
  start_on_gpus();
  for (size_t i = 0; i < TD_COUNT(faults); i++) {
    int64_t first = (int64_t)i % 4, step = i < 4 ? 1 : 3;
    td_ints gpus = TD_INTS(first, (first + step) % 4, (first + 2) % 4, (first + 3 * step) % 4);
    if (faults[i].comes_later) expect_sum(session, gpus);
    // A new program, as one that has run before is launched as a graph.
    const char *body = td_arena_printf(
        &arena, "c = s32[] constant(%zu) v = s32[] xor(rank, c) r = s32[] all-reduce(v), to_apply=sum", i + 1);
    td_handle program = compile_ranks(session, gpus.count, "", body);
    inject(faults[i].fault);
    gang failed = start_gang(session, gpus, program);
    td_status cause = outcome_of(failed.done);
    ck_assert_msg(cause && strstr(td_status_message(cause), faults[i].words), "%s", td_status_message(cause));
    for (size_t rank = 0; rank < gpus.count; rank++)
      ASSERT_FAILS(td_wait(session, failed.results[rank], NULL), td_status_code(cause), faults[i].words);
    td_status_free(cause);
    expect_sum(session, gpus);
  }
}

START_TEST(a_dead_executor_fails_its_gangs_and_no_other) {
  if (is_simulated()) setenv("TENSORD_SIM_DEVICES", "2", 1);
  start_team_server(NULL);
  td_session *alice = open_as("alice"), *own = open_session();
  td_ints pair = TD_INTS(0, 1);
  gang bystander = start_loop(alice, pair, 2, fed_turn), victim = start_for_ever(own, pair);
  kill(worker_of_gpu(1), SIGKILL);
  ASSERT_FAILS(outcome_of(victim.done), TD_ABORTED, "its executor died");
  for (size_t rank = 0; rank < 2; rank++) feed(bystander, rank);
  expect_results(bystander, "2 | 2");
  expect_sum(own, TD_INTS(0, 1));
  td_disconnect(alice);
  td_disconnect(own);
}

// Its loop is counted, so the ranks have turns far ahead, and cuda:0 is left in a kernel that waits for cuda:1.
START_TEST(a_gpu_is_freed_from_a_peer_that_hangs_or_dies) {
  start_on_gpus();
  td_session *other = open_session();
  const char *computations =
      "goes_on {s = (s32[], s32[]) parameter(0) i = s32[] get-tuple-element(s), index=0 l = s32[] "
      "constant(1000000000)\n"
      "  r = pred[] compare(i, l), direction=LT}\n"
      "turn {s = (s32[], s32[]) parameter(0) i = s32[] get-tuple-element(s), index=0 one = s32[] constant(1)\n"
      "  v = s32[] get-tuple-element(s), index=1 j = s32[] add(i, one) w = s32[] all-reduce(v), to_apply=sum\n"
      "  r = (s32[], s32[]) tuple(j, w)}";
  const char *body =
      "zero = s32[] constant(0) s = (s32[], s32[]) tuple(zero, rank)\n"
      "w = (s32[], s32[]) while(s), condition=goes_on, body=turn r = s32[] get-tuple-element(w), index=1";
  td_future *stuck = start_gang(session, TD_INTS(0, 1), compile_ranks(session, 2, computations, body)).done;
  AWAIT(communicator_bytes(0) && communicator_bytes(1));
  ck_assert(!td_future_is_ready(stuck, 0.05));
  pid_t peer = worker_of_gpu(1);
  kill(peer, SIGSTOP);
  gang behind = start_sum(other, TD_INTS(0, 2));
  if (_i) td_future_cancel(stuck);
  if (!_i) kill(peer, SIGKILL);
  expect_results(behind, "1 | 1");
  if (_i) kill(peer, SIGCONT);
  ASSERT_FAILS(outcome_of(stuck), _i ? TD_CANCELLED : TD_ABORTED, "");
  expect_sum(session, TD_INTS(0, 1));
  td_disconnect(other);
}

START_TEST(a_server_stops_in_the_middle_of_a_gang) {
  start_on_gpus();
  td_future *run = start_for_ever(session, TD_INTS(0, 1)).done;
  td_future_free(run);
}

Suite *td_test_suite(void) {
  const char *real_count = getenv("TENSORD_TEST_GPUS");
  gpu_count = is_simulated() || !real_count ? MOST_GPUS : TD_MIN(strtoul(real_count, NULL, 10), MOST_GPUS);
  Suite *suite = suite_create("gangs on GPUs");
  TCase *tests = add_case(suite, "gangs");
  tcase_add_test(tests, all_collectives_give_known_results);
  tcase_add_test(tests, each_type_is_summed_and_a_nan_is_kept);
  tcase_add_test(tests, a_value_is_copied_between_gpus);
  tcase_add_test(tests, a_guest_exchanges_from_its_sandbox);
  tcase_add_test(tests, a_profile_times_an_exchange);
  tcase_add_test(tests, ranks_that_disagree_get_an_error);
  tcase_add_test(tests, clients_whose_gpus_overlap_hold_nobody_up);
  tcase_add_test(tests, a_dead_executor_fails_its_gangs_and_no_other);
  tcase_add_test(tests, a_server_stops_in_the_middle_of_a_gang);
  if (gpu_count == MOST_GPUS) tcase_add_test(tests, exchanges_that_overlap_with_compute_agree_with_the_cpu);
  if (gpu_count > 2) tcase_add_loop_test(tests, a_gpu_is_freed_from_a_peer_that_hangs_or_dies, 0, 2);
  if (!is_simulated()) return suite;
  tcase_add_test(tests, communicators_are_kept_counted_and_bounded);
  tcase_add_test(tests, communicators_lower_the_memory_limit);
  tcase_add_test(tests, a_guests_communicators_count_against_its_limit);
  tcase_add_test(tests, a_program_cannot_have_communicators_without_end);
  tcase_add_test(tests, a_fault_fails_the_whole_run_and_the_next_works);
  return suite;
}

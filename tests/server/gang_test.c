// A client's CPU devices, and runs on several of them.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/server/peer.h"

enum { MIB = 1 << 20, RANKS = 4, GUEST = DEVICE_COUNT };

#define ADD "add {\n a = s32[] parameter(0)\n b = s32[] parameter(1)\n ROOT c = s32[] add(a, b)\n}\n"

static int64_t devices[RANKS];

static void find_devices(td_session *owner, const char *kind) {
  ASSERT_OK(td_want_cpu_devices(owner, RANKS));
  for (int i = 0; i < RANKS; i++) {
    uint32_t found = 0;
    ASSERT_OK(td_find_device(owner, td_arena_printf(&arena, "%s:%d", kind, i), &found));
    devices[i] = found;
  }
}

// `setting` is a kind of device, or GUEST for the CPU of another user than the server's.
static td_session *start_for(int setting, const char *const *flags) {
  (setting == GUEST ? start_team_server : start_server)(flags);
  td_session *owner = setting == GUEST ? open_as("alice") : open_session();
  find_devices(owner, setting == INTERPRETER ? "interpreter" : "cpu");
  return owner;
}

static td_handle compile_for(td_session *owner, uint32_t replicas, const char *text) {
  td_handle program = 0;
  td_program_info *info = NULL;
  ASSERT_OK(td_compile_gang_program(owner, NULL, text, strlen(text), &(td_program_options){(uint32_t)devices[0]},
                                    &(td_gang_program_options){replicas}, &program, &info, NULL));
  ck_assert(info->replica_count == replicas && info->partition_count == 1);
  td_free(info);
  return program;
}

static const char *sum_program(int size) {
  return td_arena_printf(&arena,
                         "HloModule m\n" ADD
                         "ENTRY e {\n x = s32[%d] parameter(0)\n"
                         " ROOT y = s32[%d] all-reduce(x), replica_groups={}, to_apply=add\n}\n",
                         size, size);
}

// Each rank sums as many times as its argument says, and uses another all-reduce if that is negative.
static const char counting_program[] =
    "HloModule m\n" ADD
    "same {\n x = s32[] parameter(0)\n ROOT y = s32[] all-reduce(x), replica_groups={}, to_apply=add\n}\n"
    "other {\n x = s32[] parameter(0)\n w = s32[2] broadcast(x), dimensions={}\n"
    " y = s32[2] all-reduce(w), replica_groups={}, to_apply=add\n ROOT z = s32[] reduce(y, x), dimensions={0}, "
    "to_apply=add\n}\n"
    "test {\n s = (s32[], s32[]) parameter(0)\n n = s32[] get-tuple-element(s), index=0\n zero = s32[] constant(0)\n"
    " ROOT r = pred[] compare(n, zero), direction=NE\n}\n"
    "turn {\n s = (s32[], s32[]) parameter(0)\n n = s32[] get-tuple-element(s), index=0\n x = s32[] "
    "get-tuple-element(s), index=1\n"
    " zero = s32[] constant(0)\n one = s32[] constant(1)\n p = pred[] compare(n, zero), direction=GT\n"
    " y = s32[] conditional(p, x, x), true_computation=same, false_computation=other\n"
    " m = s32[] subtract(n, one)\n ROOT t = (s32[], s32[]) tuple(m, y)\n}\n"
    "ENTRY e {\n n = s32[] parameter(0)\n one = s32[] constant(1)\n s = (s32[], s32[]) tuple(n, one)\n"
    " w = (s32[], s32[]) while(s), condition=test, body=turn\n ROOT r = s32[] get-tuple-element(w), index=1\n}\n";

// Gives the sum of the ranks' infeed on outfeed. The result is the rank's next entry.
static const char feeding_program[] =
    "HloModule m\n" ADD
    "ENTRY e {\n t = token[] after-all()\n fed = (s32[], token[]) infeed(t)\n"
    " x = s32[] get-tuple-element(fed), index=0\n u = token[] get-tuple-element(fed), index=1\n"
    " sum = s32[] all-reduce(x), replica_groups={}, to_apply=add\n v = token[] outfeed(sum, u), outfeed_shape=s32[]\n"
    " last = (s32[], token[]) infeed(v)\n ROOT y = s32[] get-tuple-element(last), index=0\n}\n";

#define S32(value) TD_LITERAL(TD_SCALAR(TD_S32), &(int32_t){value})

typedef struct row {
  td_handle of[RANKS];
} row;

static td_future *launch(td_session *owner, td_handle program, const row *arguments, td_execute_options options,
                         row *results) {
  td_future *run = NULL;
  ASSERT_OK(td_execute_gang(owner, program, arguments ? (td_handles){RANKS, arguments->of} : TD_NO_HANDLES,
                            &(td_gang_options){{RANKS, devices}}, &options, results ? results->of : NULL, &run));
  return run;
}

static row upload_ramps(td_session *owner, int size) {
  row ramps;
  for (int i = 0; i < RANKS; i++) ramps.of[i] = upload_ramp(owner, (uint32_t)devices[i], size);
  return ramps;
}

static td_future *count_to(td_session *owner, td_ints counts, double timeout_seconds, row *results) {
  row arguments;
  for (int i = 0; i < RANKS; i++)
    ASSERT_OK(td_upload(owner, (uint32_t)devices[i], S32((int32_t)counts.items[i]), &arguments.of[i], NULL));
  return launch(owner, compile_for(owner, RANKS, counting_program), &arguments,
                (td_execute_options){.donate = true, .timeout_seconds = timeout_seconds}, results);
}
#define FOR_EVER TD_INTS(INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX)

static void expect_scalar(td_session *owner, td_handle value, int32_t want) {
  int32_t got = 0;
  ASSERT_OK(td_download_into(owner, value, TD_LITERAL(TD_SCALAR(TD_S32), &got), NULL));
  ck_assert_int_eq(got, want);
}

static void expect_working(td_session *owner) {
  row results;
  ASSERT_OK(outcome_of(count_to(owner, TD_INTS(3, 3, 3, 3), 0, &results)));
  for (int i = 0; i < RANKS; i++) expect_scalar(owner, results.of[i], RANKS * RANKS * RANKS);
}

static void put(td_session *owner, int rank, int32_t value) {
  ASSERT_OK(td_infeed_put(owner, (td_feed_queue){(uint32_t)devices[rank]}, S32(value), NULL));
}

// All ranks but the last then wait at the exchange.
static td_future *start_starved(td_session *owner, row *results) {
  td_future *run = launch(owner, compile_for(owner, RANKS, feeding_program), NULL, (td_execute_options){0}, results);
  for (int i = 0; i < RANKS - 1; i++) put(owner, i, i);
  td_shape *wanted = NULL;
  ASSERT_OK(td_infeed_wanted(owner, (td_feed_queue){(uint32_t)devices[RANKS - 1], .run = run}, &wanted));
  ck_assert_ptr_nonnull(wanted);
  td_free(wanted);
  return run;
}

// ---- Devices ----

START_TEST(a_client_has_the_devices_that_it_asks_for) {
  start_server(NULL);
  td_session *other = NULL;
  size_t count = 0;
  setenv("TENSORD_CPU_DEVICES", "3", 1);
  td_session *owner = open_session();
  const td_device_description *first = td_list_devices(owner, &count);
  ck_assert_int_eq(count, 6);
  td_future *endless = start_endless(owner, 4, NULL);
  ASSERT_OK(td_want_cpu_devices(owner, 256));
  ASSERT_OK(td_want_cpu_devices(owner, 2));
  ck_assert(td_list_devices(owner, &count)[510].ordinal == 255 && count == 512);
  ck_assert(strcmp(first[4].kind, "cpu") == 0 && first[4].ordinal == 2);
  run_scale(owner, 510, 4, 2, "x");
  td_future_cancel(endless);
  ASSERT_FAILS(outcome_of(endless), TD_CANCELLED, "cancelled");
  ASSERT_FAILS(td_want_cpu_devices(owner, 257), TD_RESOURCE_EXHAUSTED, "at most 256");
  ASSERT_FAILS(td_find_device(session, "cpu:1", &(uint32_t){0}), TD_NOT_FOUND, "no device cpu:1");
  setenv("TENSORD_CPU_DEVICES", "many", 1);
  ASSERT_FAILS(td_connect(&(td_connect_options){server_address()}, &other), TD_INVALID_ARGUMENT, "not many");
  unsetenv("TENSORD_CPU_DEVICES");
  td_disconnect(owner);
}

START_TEST(a_copy_shares_its_bytes_and_donation_spares_them) {
  td_session *owner = start_for(CPU, NULL);
  static const char late_reader[] =
      "HloModule m\nENTRY e {\n x = s32[1048576] parameter(0)\n t = token[] after-all()\n"
      " fed = (s32[], token[]) infeed(t)\n n = s32[] get-tuple-element(fed), index=0\n"
      " f = s32[1048576] broadcast(n), dimensions={}\n ROOT y = s32[1048576] multiply(x, f)\n}\n";
  td_handle first = upload_ramp(owner, CPU, MIB), second = 0, read = 0, scaled = 0;
  ASSERT_OK(td_copy_to_device(owner, first, (uint32_t)devices[1], &second, NULL));
  ASSERT_OK(td_wait(owner, second, NULL));
  ck_assert_uint_lt(report().live_bytes, 5 * MIB);

  td_future *run = NULL;
  td_shape *wanted = NULL;
  ASSERT_OK(td_execute(owner, compile(owner, CPU, late_reader), TD_HANDLES(second),
                       &(td_execute_options){(uint32_t)devices[1]}, &read, &run));
  ASSERT_OK(td_infeed_wanted(owner, (td_feed_queue){(uint32_t)devices[1], .run = run}, &wanted));
  td_free(wanted);
  td_release(owner, second);
  ASSERT_OK(td_execute(owner, compile(owner, CPU, scale_program(MIB, 5, "x")), TD_HANDLES(first),
                       &(td_execute_options){CPU, true}, &scaled, NULL));
  expect_ramp(owner, scaled, MIB, 5);
  put(owner, 1, 3);
  ASSERT_OK(outcome_of(run));
  expect_ramp(owner, read, MIB, 3);
  td_disconnect(owner);
}

START_TEST(a_value_of_a_further_device_is_published_on_the_first) {
  td_session *owner = start_for(CPU, NULL);
  ASSERT_OK(td_publish(owner, "ramp", upload_ramp(owner, (uint32_t)devices[3], 4), NULL));
  ASSERT_FAILS(td_publish_queue(owner, "queue", (td_feed_queue){(uint32_t)devices[3]}, NULL), TD_INVALID_ARGUMENT,
               "cpu:3");
  td_disconnect(owner);
  td_handle result = 0;
  ASSERT_OK(td_execute(session, compile(session, CPU, scale_program(4, 2, "x")), TD_HANDLES(look_up(session, "ramp")),
                       NULL, &result, NULL));
  expect_ramp(session, result, 4, 2);
  ASSERT_OK(td_unpublish(session, "ramp"));
}

START_TEST(the_devices_and_programs_outlast_a_restart) {
  td_session *owner = start_for(CPU, NULL);
  td_handle program = compile_for(owner, RANKS, sum_program(4));
  restart_server(SIGKILL);
  td_status_free(td_wait(owner, program, NULL));
  row values = upload_ramps(owner, 4);
  ASSERT_OK(outcome_of(launch(owner, program, &values, (td_execute_options){0}, &values)));
  expect_ramp(owner, values.of[RANKS - 1], 4, RANKS);
  td_disconnect(owner);
}

// ---- Runs that go well ----

// The one buffer is donated on all devices at once.
START_TEST(a_pipeline_of_gangs_sums) {
  td_session *owner = start_for(_i, NULL);
  const int sizes[] = {3, _i == INTERPRETER ? 1000 : 300001};
  for (size_t s = 0; s < TD_COUNT(sizes); s++) {
    td_handle program = compile_for(owner, RANKS, sum_program(sizes[s]));
    row values = {{upload_ramp(owner, (uint32_t)devices[0], sizes[s])}};
    for (int i = 1; i < RANKS; i++)
      ASSERT_OK(td_copy_to_device(owner, values.of[0], (uint32_t)devices[i], &values.of[i], NULL));
    for (int i = 0; i < 5; i++)
      td_future_free(launch(owner, program, &values, (td_execute_options){.donate = true}, &values));
    for (int i = 0; i < RANKS; i++) expect_ramp(owner, values.of[i], sizes[s], 1024);
  }
  ck_assert_uint_eq(report().runs, 10);
  td_disconnect(owner);
}

START_TEST(each_rank_has_its_own_feeds) {
  td_session *owner = start_for(_i, FLAGS("--threads", "1"));
  row results;
  td_future *run = start_starved(owner, &results);
  run_scale(session, CPU, 4, 2, "x");
  td_session *asker = _i == GUEST ? open_as("alice") : open_session();
  td_client_list *list = NULL;
  ASSERT_OK(td_list_clients(asker, &list));
  const td_client_info *seen = &list->clients[list->client_count - 1];
  ck_assert_uint_eq(seen->requests, 1);
  ck_assert_str_eq(seen->jobs[0].device, _i == INTERPRETER ? "interpreter:0-3" : "cpu:0-3");
  ck_assert_str_eq(seen->jobs[0].state, "waits for infeed");
  td_free(list);
  td_disconnect(asker);

  put(owner, RANKS - 1, 100);
  for (int i = RANKS; i--;) {
    td_literal *entry = NULL;
    ASSERT_OK(td_outfeed_take(owner, (td_feed_queue){(uint32_t)devices[i], .run = run}, &entry, NULL));
    ASSERT_OK(td_literal_expect_equal(*entry, S32(103)));
    td_literal_free(entry);
    put(owner, i, 10 * i);
  }
  ASSERT_OK(outcome_of(run));
  for (int i = 0; i < RANKS; i++) expect_scalar(owner, results.of[i], 10 * i);
  td_disconnect(owner);
}

typedef struct pairing {
  td_session *owner;
  td_handle program, values[2];
  int64_t devices[2];
  pthread_t thread;
} pairing;

enum { PAIR_ROUNDS = 15, PAIR_SIZE = 100000 };

static void *run_pair(void *context) {
  pairing *self = context;
  for (int i = 0; i < PAIR_ROUNDS; i++) {
    ASSERT_OK(td_execute_gang(self->owner, self->program, (td_handles){2, self->values},
                              &(td_gang_options){{2, self->devices}}, &(td_execute_options){.donate = true},
                              self->values, NULL));
  }
  return NULL;
}

// Each device has a gang with each neighbour, in both directions.
START_TEST(gangs_whose_devices_overlap_all_end) {
  td_session *owner = start_for(_i ? GUEST : CPU, FLAGS("--threads", "2"));
  td_handle program = compile_for(owner, 2, sum_program(PAIR_SIZE));
  pairing pairs[2 * RANKS];
  for (int i = 0; i < 2 * RANKS; i++) {
    pairs[i] =
        (pairing){owner, program, .devices = {devices[(i + i / RANKS) % RANKS], devices[(i + 1 - i / RANKS) % RANKS]}};
    for (int k = 0; k < 2; k++) pairs[i].values[k] = upload_ramp(owner, (uint32_t)pairs[i].devices[k], PAIR_SIZE);
  }
  for (int i = 0; i < 2 * RANKS; i++) ck_assert_int_eq(pthread_create(&pairs[i].thread, NULL, run_pair, &pairs[i]), 0);
  for (int i = 0; i < 2 * RANKS; i++) {
    pthread_join(pairs[i].thread, NULL);
    expect_ramp(owner, pairs[i].values[i % 2], PAIR_SIZE, 1 << PAIR_ROUNDS);
  }
  td_disconnect(owner);
}

// ---- Runs that fail ----

static td_status run_on(td_session *owner, td_handle program, td_ints chosen, td_handles arguments) {
  td_handle results[RANKS];
  TD_TRY(td_execute_gang(owner, program, arguments, &(td_gang_options){chosen}, NULL, results, NULL));
  return td_wait(owner, results[chosen.count - 1], NULL);
}

START_TEST(a_wrong_call_fails_with_its_cause) {
  td_session *owner = start_for(CPU, NULL);
  td_handle program = compile_for(owner, 2, sum_program(4)), failed = 0;
  row ramps = upload_ramps(owner, 4);
  const td_handle *x = ramps.of;
  td_ints pair = {2, devices};
  ASSERT_OK(run_on(owner, program, pair, TD_HANDLES(x[0], x[1])));
  ASSERT_FAILS(run_on(owner, program, TD_INTS(CPU), TD_HANDLES(x[0])), TD_INVALID_ARGUMENT, "cannot run on 1 device");
  ASSERT_FAILS(run_on(owner, program, (td_ints){RANKS, devices}, (td_handles){RANKS, x}), TD_INVALID_ARGUMENT,
               "cannot run on 4");
  ASSERT_FAILS(run_on(owner, program, TD_INTS(CPU, CPU), TD_HANDLES(x[0], x[0])), TD_INVALID_ARGUMENT,
               "cpu has two ranks");
  ASSERT_FAILS(run_on(owner, program, TD_INTS(CPU, 99), TD_HANDLES(x[0], x[1])), TD_NOT_FOUND, "no device number 99");
  ASSERT_FAILS(run_on(owner, program, TD_INTS(CPU, INTERPRETER), TD_HANDLES(x[0], x[1])), TD_INVALID_ARGUMENT,
               "compiled for cpu");
  ASSERT_FAILS(run_on(owner, program, pair, TD_HANDLES(x[0], x[2])), TD_INVALID_ARGUMENT,
               "rank 1, on cpu:1: argument 0 is on the device cpu:2, not cpu:1");
  ASSERT_FAILS(run_on(owner, program, pair, TD_HANDLES(x[0], x[1], x[2])), TD_INVALID_ARGUMENT, "not 2 equal rows");
  ASSERT_FAILS(run_on(owner, program, pair, TD_HANDLES(123456, x[1])), TD_NOT_FOUND, "123456 is unknown");
  ASSERT_OK(td_execute(owner, compile(owner, CPU, scale_program(5, 2, "x")), TD_HANDLES(x[0]), NULL, &failed, NULL));
  ASSERT_FAILS(run_on(owner, program, pair, TD_HANDLES(failed, x[1])), TD_INVALID_ARGUMENT, "the parameter is s32[5]");
  td_disconnect(owner);
}

START_TEST(rows_that_the_library_would_not_send_are_refused) {
  start_server(NULL);
  int peer = greet();
  Td__Request *more = NEW_CALL(get_device_handles), *compiling = NEW_CALL(compile), *request = NEW_CALL(execute);
  more->get_device_handles->cpu_devices = 2;
  ASSERT_OK(call(peer, more, NO_BYTES, NULL));
  const char *text = sum_program(1);
  compiling->compile->handle = 1;
  compiling->compile->replica_count = 2;
  compiling->data_bytes = strlen(text);
  ASSERT_OK(call(peer, compiling, (td_bytes){text, strlen(text)}, NULL));
  ASSERT_OK(call(peer, upload_request(2, TD_SHAPE(TD_S32, 1)), (td_bytes){&(int32_t){7}, sizeof(int32_t)}, NULL));

  Td__Execute *run = request->execute;
  run->executable = 1;
  run->devices = (uint32_t[]){0, 2, 0, 0, 0};
  run->arguments = (uint64_t[]){2, 3};
  run->results = (uint64_t[]){3, 4};
  run->n_devices = run->n_arguments = 2;
  run->n_results = 1;
  ASSERT_FAILS(call(peer, request, NO_BYTES, NULL), TD_INVALID_ARGUMENT, "not a row for each of 2");
  run->n_results = 2;
  run->donate = true;
  ASSERT_FAILS(call(peer, request, NO_BYTES, NULL), TD_INVALID_ARGUMENT, "a result of the same run");
  ASSERT_FAILS(call(peer, download_request(4), NO_BYTES, NULL), TD_INVALID_ARGUMENT, "a result of the same run");
  run->n_arguments = 0;
  run->results = (uint64_t[]){5, 5};
  ASSERT_FAILS(call(peer, request, NO_BYTES, NULL), TD_ALREADY_EXISTS, "5");
  run->n_results = 0;
  run->n_devices = 5;
  ASSERT_FAILS(call(peer, request, NO_BYTES, NULL), TD_INVALID_ARGUMENT, "cannot have 5 devices");
  close(peer);
}

START_TEST(ranks_that_do_not_match_fail) {
  td_session *owner = start_for(_i, NULL);
  row results;
  ASSERT_FAILS(outcome_of(count_to(owner, TD_INTS(2, 2, 1, 2), 0, &results)), TD_FAILED_PRECONDITION,
               "for rank 2, which has ended");
  ASSERT_FAILS(td_wait(owner, results.of[2], NULL), TD_FAILED_PRECONDITION, "do not reach the same collectives");
  ASSERT_FAILS(outcome_of(count_to(owner, TD_INTS(2, 2, 2, -1), 0, NULL)), TD_FAILED_PRECONDITION,
               "for rank 3, which waits at");
  expect_working(owner);
  td_disconnect(owner);
}

START_TEST(a_gang_stops_as_one) {
  td_session *owner = start_for(_i, FLAGS("--threads", "2"));
  ASSERT_FAILS(outcome_of(count_to(owner, FOR_EVER, 0.02, NULL)), TD_DEADLINE_EXCEEDED, "0.02 s");
  td_future *run = count_to(owner, FOR_EVER, 0, NULL), *queued = count_to(owner, FOR_EVER, 0, NULL);
  td_future_cancel(queued);
  ASSERT_OK(td_reset_device(owner, (uint32_t)devices[2]));
  ASSERT_FAILS(outcome_of(run), TD_CANCELLED, "the device was reset");
  ASSERT_FAILS(outcome_of(queued), TD_CANCELLED, "was cancelled");
  run = start_starved(owner, NULL);
  td_future_fail(run, TD_ABORTED, "no data");
  ASSERT_FAILS(outcome_of(run), TD_ABORTED, "no data");
  expect_working(owner);
  td_future_free(start_starved(owner, NULL));
  td_future_free(count_to(owner, FOR_EVER, 0, NULL));
  td_disconnect(owner);
}

// The first rank has ended by then, and so has a run that took its result.
START_TEST(a_late_failure_reaches_all_that_used_the_gang) {
  td_session *owner = start_for(_i, NULL);
  row results;
  td_future *run = start_starved(owner, &results), *later = NULL;
  td_handle negated = 0,
            program = compile(owner, (uint32_t)devices[0],
                              "HloModule m\nENTRY e {\n x = s32[] parameter(0)\n t = token[] after-all()\n"
                              " u = token[] outfeed(x, t), outfeed_shape=s32[]\n ROOT y = s32[] negate(x)\n}\n");
  ASSERT_OK(td_execute(owner, program, TD_HANDLES(results.of[0]), &(td_execute_options){(uint32_t)devices[0]}, &negated,
                       &later));
  put(owner, RANKS - 1, 0);
  put(owner, 0, 7);
  for (int i = 0; i < 2; i++) {
    td_literal *entry = NULL;
    ASSERT_OK(td_outfeed_take(owner, (td_feed_queue){(uint32_t)devices[0]}, &entry, NULL));
    td_literal_free(entry);
  }
  ck_assert(!td_future_is_ready(later, 0.01));
  ASSERT_OK(td_infeed_close(owner, (td_feed_queue){(uint32_t)devices[2]}));
  ASSERT_FAILS(outcome_of(run), TD_OUT_OF_RANGE, "rank 2, on ");
  ASSERT_FAILS(outcome_of(later), TD_OUT_OF_RANGE, "closed and empty");
  ASSERT_FAILS(td_wait(owner, results.of[0], NULL), TD_OUT_OF_RANGE, "closed and empty");
  td_disconnect(owner);
}

START_TEST(a_gang_is_dropped_once_no_result_is_wanted) {
  td_session *owner = start_for(CPU, NULL);
  row results;
  td_future *run = NULL;
  ASSERT_OK(td_execute_gang(owner, compile_for(owner, RANKS, feeding_program), TD_NO_HANDLES,
                            &(td_gang_options){{RANKS, devices}, true}, NULL, results.of, &run));
  for (int i = 0; i < RANKS - 1; i++) td_release(owner, results.of[i]);
  ck_assert(!td_future_is_ready(run, 0.8));
  td_release(owner, results.of[RANKS - 1]);
  ASSERT_FAILS(outcome_of(run), TD_CANCELLED, "dropped");
  td_disconnect(owner);
}

START_TEST(the_end_of_an_executor_fails_its_gangs) {
  td_session *owner = start_for(GUEST, NULL);
  td_handle lost = upload_ramp(owner, (uint32_t)devices[3], 4);
  td_future *run = start_starved(owner, NULL);
  kill(executor_of("alice", "cpu"), SIGKILL);
  td_status cause = outcome_of(run);
  ck_assert_ptr_nonnull(cause);
  ASSERT_FAILS(td_wait(owner, lost, NULL), td_status_code(cause), "executor");
  td_status_free(cause);
  expect_working(owner);
  td_disconnect(owner);
}

// ---- Memory ----

START_TEST(a_gang_is_admitted_as_a_whole) {
  td_session *owner = start_for(CPU, FLAGS("--memory-limit", "64M"));
  static const char text[] =
      "HloModule m\nENTRY e {\n r = u32[] replica-id()\n x = u32[1] reshape(r)\n"
      " all = u32[4] all-gather(x), dimensions={0}, replica_groups={}\n ROOT y = u32[%d,4] broadcast(all), "
      "dimensions={1}\n}\n";
  td_handle large = compile_for(owner, RANKS, td_arena_printf(&arena, text, MIB)),
            small = compile_for(owner, RANKS, td_arena_printf(&arena, text, MIB / 2));
  ASSERT_FAILS(outcome_of(launch(owner, large, NULL, (td_execute_options){0}, NULL)), TD_RESOURCE_EXHAUSTED,
               "for each of its 4 devices");
  td_future *holder = hold_memory(session, 40 * MIB);
  AWAIT(report().live_bytes >= 40 * MIB);
  td_future *run = launch(owner, small, NULL, (td_execute_options){0}, NULL);
  ck_assert(!td_future_is_ready(run, 0.05));
  ck_assert_uint_lt(report().live_bytes, 41 * MIB);
  td_future_cancel(holder);
  ASSERT_FAILS(outcome_of(holder), TD_CANCELLED, "cancelled");
  ASSERT_OK(outcome_of(run));
  td_disconnect(owner);
}

// ---- All at once ----

enum { CROWD = 4, CROWD_SIZE = 60000, STEPS_PER_ROUND = 12 };

typedef struct member {
  td_session *owner;
  int64_t devices[RANKS];
  td_handle sums[RANKS + 1];  // By the number of replicas.
  long rounds, good_results;
  unsigned seed;
  pthread_t thread;
  uint32_t numbers[CROWD_SIZE];
} member;

// The harness's ramps are for one thread.
static td_handle upload_own_ramp(member *self, int rank) {
  td_handle value = 0;
  for (uint32_t i = 0; i < CROWD_SIZE; i++) self->numbers[i] = i;
  ASSERT_OK(td_upload(self->owner, (uint32_t)self->devices[rank],
                      TD_LITERAL(TD_SHAPE(TD_S32, CROWD_SIZE), self->numbers), &value, NULL));
  return value;
}

static td_status check_own_ramp(member *self, td_handle value, uint32_t factor) {
  TD_TRY(td_download_into(self->owner, value, TD_LITERAL(TD_SHAPE(TD_S32, CROWD_SIZE), self->numbers), NULL));
  uint32_t right = 0;
  while (right < CROWD_SIZE && self->numbers[right] == right * factor) right++;
  ck_assert_uint_eq(right, CROWD_SIZE);
  return NULL;
}

// Each device has a ramp times its factor. Random gangs sum them, some of which are stopped.
static void play_round(member *self) {
  td_handle values[RANKS];
  uint32_t factors[RANKS];
  bool may_fail[RANKS] = {0};
  for (int i = 0; i < RANKS; i++) {
    values[i] = 0;
    factors[i] = 1;
    if (i && rand_r(&self->seed) % 2)
      ASSERT_OK(td_copy_to_device(self->owner, values[0], (uint32_t)self->devices[i], &values[i], NULL));
    if (!values[i]) values[i] = upload_own_ramp(self, i);
  }
  int order[RANKS] = {0, 1, 2, 3};
  for (int step = 0; step < STEPS_PER_ROUND; step++) {
    size_t count = 1 + (size_t)rand_r(&self->seed) % RANKS;
    int64_t chosen[RANKS];
    td_handle taken[RANKS];
    uint32_t sum = 0;
    bool is_stopped = rand_r(&self->seed) % (2 * STEPS_PER_ROUND) == 0, is_doubtful = is_stopped;
    for (size_t i = 0; i < count; i++) {
      size_t other = i + (size_t)rand_r(&self->seed) % (RANKS - i);
      int device = order[other];
      order[other] = order[i];
      order[i] = device;
      chosen[i] = self->devices[device];
      taken[i] = values[device];
      sum += factors[device];
      is_doubtful |= may_fail[device];
    }
    td_future *run = NULL;
    ASSERT_OK(td_execute_gang(self->owner, self->sums[count], (td_handles){count, taken},
                              &(td_gang_options){{count, chosen}}, &(td_execute_options){.donate = true}, taken, &run));
    if (is_stopped && !td_future_is_ready(run, 1e-5 * (rand_r(&self->seed) % 200))) td_future_cancel(run);
    td_future_free(run);
    for (size_t i = 0; i < count; i++) {
      values[order[i]] = taken[i];
      factors[order[i]] = sum;
      may_fail[order[i]] = is_doubtful;
    }
  }
  for (int i = 0; i < RANKS; i++) {
    td_status failure = check_own_ramp(self, values[i], factors[i]);
    ck_assert_msg(!failure || (may_fail[i] && td_status_code(failure) == TD_CANCELLED), "%s",
                  td_status_message(failure));
    self->good_results += !failure;
    td_status_free(failure);
    td_release(self->owner, values[i]);
  }
}

static void *play(void *context) {
  member *self = context;
  for (long round = 0; round < self->rounds; round++) play_round(self);
  return NULL;
}

// GANG_ROUNDS makes it longer. With GANG_KIND=cuda it uses four GPUs, on which GANG_MEMORY can make arrays move.
START_TEST(a_crowd_of_random_gangs_gets_right_results) {
  const char *rounds = getenv("GANG_ROUNDS"), *kind = getenv("GANG_KIND"), *memory = getenv("GANG_MEMORY");
  start_team_server(FLAGS("--threads", "3", "--gpu-memory-limit", memory ? memory : "1G"));
  static member crowd[CROWD];
  for (unsigned i = 0; i < CROWD; i++) {
    member *self = &crowd[i];
    *self =
        (member){i % 2 ? open_as("alice") : open_session(), .rounds = rounds ? strtol(rounds, NULL, 10) : 4, .seed = i};
    find_devices(self->owner, kind ? kind : "cpu");
    memcpy(self->devices, devices, sizeof devices);
    for (uint32_t count = 1; count <= RANKS; count++)
      self->sums[count] = compile_for(self->owner, count, sum_program(CROWD_SIZE));
  }
  for (int i = 0; i < CROWD; i++) ck_assert_int_eq(pthread_create(&crowd[i].thread, NULL, play, &crowd[i]), 0);
  for (int i = 0; i < CROWD; i++) {
    pthread_join(crowd[i].thread, NULL);
    ck_assert_int_gt(crowd[i].good_results, 0);
    td_disconnect(crowd[i].owner);
  }
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("gang");
  TCase *tests = add_case(suite, "gang");
  tcase_add_test(tests, a_client_has_the_devices_that_it_asks_for);
  tcase_add_test(tests, a_copy_shares_its_bytes_and_donation_spares_them);
  tcase_add_test(tests, a_value_of_a_further_device_is_published_on_the_first);
  tcase_add_test(tests, the_devices_and_programs_outlast_a_restart);
  tcase_add_loop_test(tests, a_pipeline_of_gangs_sums, CPU, GUEST + 1);
  tcase_add_loop_test(tests, each_rank_has_its_own_feeds, CPU, GUEST + 1);
  tcase_add_loop_test(tests, gangs_whose_devices_overlap_all_end, 0, 2);
  tcase_add_test(tests, a_wrong_call_fails_with_its_cause);
  tcase_add_test(tests, rows_that_the_library_would_not_send_are_refused);
  tcase_add_loop_test(tests, ranks_that_do_not_match_fail, CPU, GUEST + 1);
  tcase_add_loop_test(tests, a_gang_stops_as_one, CPU, GUEST + 1);
  tcase_add_loop_test(tests, a_late_failure_reaches_all_that_used_the_gang, CPU, GUEST + 1);
  tcase_add_test(tests, a_gang_is_dropped_once_no_result_is_wanted);
  tcase_add_test(tests, the_end_of_an_executor_fails_its_gangs);
  tcase_add_test(tests, a_gang_is_admitted_as_a_whole);
  tcase_add_test(add_case(suite, "crowd"), a_crowd_of_random_gangs_gets_right_results);
  return suite;
}

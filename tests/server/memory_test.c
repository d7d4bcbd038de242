// The memory limit: what is resident, what waits, and what a refusal says.
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/server/peer.h"

enum { KIB = 1 << 10, MIB = 1 << 20, LARGEST_BYTES = 32 * MIB };

static const void *zeros(void) {
  static void *bytes;
  return bytes ? bytes : (bytes = calloc(1, LARGEST_BYTES));
}

static td_handle upload(td_session *owner, uint32_t device, int64_t bytes, td_future **done) {
  td_handle value = 0;
  ASSERT_OK(td_upload(owner, device, TD_LITERAL(TD_SHAPE(TD_U8, bytes), zeros()), &value, done));
  return value;
}

static td_handle compile_constant(int bytes) {
  td_program_builder *builder = td_builder_new("constant");
  td_op *root = td_op_constant(builder, TD_LITERAL(TD_SHAPE(TD_U8, bytes), memset(TD_NEW(&arena, char, bytes), 1, 9)));
  td_handle program = 0;
  ASSERT_OK(td_compile_built(session, root, NULL, &program, NULL, NULL));
  td_builder_free(builder);
  return program;
}

// ---- Resident memory ----

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// The allowance is that of docs/server.md, for one thread.
enum { LIMIT_MIB = 96, ALLOWANCE_MIB = 32 + 4, EXECUTOR_ALLOWANCE_MIB = 24 + 4 };

static long resident_kib(pid_t pid, const char *field) {
  const char *status = read_file(td_arena_printf(&arena, "/proc/%d/status", pid));
  return strtol(strstr(status, field) + strlen(field), NULL, 10);
}

// What an executor shares, the server has too. Executors hear a moment late that they must give memory back.
static void check_resident(void) {
  static const char *const guests[] = {"alice", "bob"};
  for (int tries = 0;; tries++, pause_briefly()) {
    long kib = resident_kib(server_pid, "RssAnon:") + resident_kib(server_pid, "RssShmem:"), executors = 0;
    for (size_t i = 0; i < TD_COUNT(guests); i++) {
      pid_t executor = last_executor_of(guests[i], "cpu");
      kib += executor ? resident_kib(executor, "RssAnon:") : 0;
      executors += executor != 0;
    }
    long most_mib = LIMIT_MIB + ALLOWANCE_MIB + executors * EXECUTOR_ALLOWANCE_MIB;
    if (kib / KIB <= most_mib) return;
    if (!executors || tries == 250) ck_abort_msg("%ld MiB are resident, over %ld", kib / KIB, most_mib);
  }
}

typedef TD_VECTOR(td_handle) handle_list;

// Until one is refused. Returns the bytes that were taken.
static int64_t fill(handle_list *held, uint32_t device, int64_t bytes) {
  int64_t taken = 0, batch = TD_MIN(TD_MAX(MIB / bytes, 1), 500);
  for (td_status refusal = NULL;; taken += batch * bytes) {
    for (int i = 0; i < batch; i++) TD_PUSH(&arena, held, upload(session, device, bytes, NULL));
    if (!(refusal = td_wait(session, held->items[held->count - 1], NULL))) continue;
    ASSERT_FAILS(refusal, TD_RESOURCE_EXHAUSTED, "limit of 96.0 MiB");
    check_resident();
    return taken;
  }
}

static void free_some(handle_list *held, size_t kept_one_in, unsigned *seed) {
  size_t kept = 0;
  for (size_t i = 0; i < held->count; i++) {
    bool stays = kept_one_in && (seed ? (size_t)rand_r(seed) : i) % kept_one_in == 0;
    if (stays) held->items[kept++] = held->items[i];
    if (!stays) td_release(session, held->items[i]);
  }
  held->count = kept;
}

START_TEST(resident_memory_stays_within_the_limit) {
  static const int64_t sizes[] = {700, 4 * KIB, 9 * KIB,           100 * KIB, 128 * KIB,
                                  MIB, 2 * MIB, 2 * MIB + MIB / 4, 9 * MIB};
  unsigned seed = 12 + (unsigned)_i;
  handle_list held = {0};
  start_server(FLAGS("--memory-limit", "96M", "--threads", "1"));
  for (int round = 0; round < 6; round++) {
    // Small ones leave gaps, and then large ones want the room.
    int64_t bytes = sizes[round % 2 * 4 + rand_r(&seed) % 5];
    fill(&held, (uint32_t)rand_r(&seed) % DEVICE_COUNT, bytes + rand_r(&seed) % 2 * (rand_r(&seed) % (bytes / 8)));
    free_some(&held, (size_t[]){0, 2, 3, 16}[rand_r(&seed) % 4], rand_r(&seed) % 2 ? &seed : NULL);
  }
  // All of it can be had again.
  free_some(&held, 0, NULL);
  ck_assert_int_ge(fill(&held, CPU, 2 * MIB + MIB / 4), (LIMIT_MIB - 10) * MIB);
}

// Each user in turn fills the server, and then leaves gaps or spare memory behind.
START_TEST(executors_count_too) {
  static const int64_t sizes[] = {9 * KIB, 9 * MIB, 100 * KIB, 2 * MIB + MIB / 4, 4 * KIB, MIB};
  start_team_server(FLAGS("--memory-limit", "96M", "--user-memory-limit", "96M", "--threads", "1"));
  td_session *users[] = {open_as("alice"), open_as("bob"), session};
  handle_list held[TD_COUNT(users)] = {0};
  for (size_t round = 0; round < 2 * TD_COUNT(sizes); round++) {
    size_t user = (round + round / TD_COUNT(sizes)) % TD_COUNT(users);
    session = users[user];
    int64_t bytes = sizes[round % TD_COUNT(sizes)];
    fill(&held[user], CPU, bytes);
    free_some(&held[user], bytes < MIB ? 16 : 0, NULL);
    // It is answered after the frees.
    expect_ramp(session, upload_ramp(session, CPU, 0), 0, 1);
  }
  for (size_t user = 0; user < TD_COUNT(users); user++) {
    session = users[user];
    free_some(&held[user], 0, NULL);
    if (user < 2) td_disconnect(session);
  }
  AWAIT(report().live_bytes == 0);
  AWAIT((free_some(held, 0, NULL), fill(held, CPU, MIB) >= (LIMIT_MIB - 10) * MIB));
}

// The server does not see the pages of an image that only an executor maps. They must not hide its gaps.
START_TEST(an_image_counts_too) {
  enum { PARTS = 5, PART_MIB = 8, SIZE = PART_MIB * MIB / 4 };
  start_team_server(FLAGS("--memory-limit", "96M", "--threads", "1"));
  td_session *alice = open_as("alice");
  long first_kib = resident_kib(server_pid, "RssAnon:");
  td_handle parts[PARTS], tuple = 0, result = 0;
  for (size_t i = 0; i < PARTS; i++) parts[i] = upload_ramp(alice, CPU, SIZE);
  ASSERT_OK(td_construct_tuple(alice, CPU, (td_handles){PARTS, parts}, &tuple));
  ASSERT_OK(td_publish(alice, "w", tuple, &(td_publish_options){.memory_only = true}));
  ASSERT_OK(
      td_execute(alice, compile(alice, CPU, scale_program(SIZE, 2, "x")), TD_HANDLES(parts[0]), NULL, &result, NULL));
  expect_ramp(alice, result, SIZE, 2);
  td_release(alice, result);
  ck_assert(maps_read_only(executor_of("alice", "cpu"), "tensord-image"));
  handle_list held = {0};
  fill(&held, CPU, 700);
  free_some(&held, 4, NULL);
  fill(&held, CPU, MIB);
  ck_assert_int_le((resident_kib(server_pid, "RssAnon:") - first_kib) / KIB + PARTS * PART_MIB,
                   LIMIT_MIB + EXECUTOR_ALLOWANCE_MIB);
  td_disconnect(alice);
}

START_TEST(the_cache_gives_way_to_arrays) {
  start_server(FLAGS("--memory-limit", "96M", "--threads", "1"));
  for (int i = 0; i < 12; i++) {
    td_handle program = compile_constant(5 * MIB + i);
    ASSERT_OK(td_wait(session, program, NULL));
    td_release(session, program);
  }
  ck_assert_uint_ge(report().cache_bytes, 50 * MIB);
  ck_assert_int_ge(fill(&(handle_list){0}, CPU, MIB), (LIMIT_MIB - 10) * MIB);
}
#endif

// ---- Waiting ----

// Another client's run holds 20 MiB of the 32, until it is fed.
static td_session *start_crowded_server(td_future **holder) {
  start_server(FLAGS("--memory-limit", "32M"));
  td_session *other = open_session();
  *holder = hold_memory(other, 20 * MIB);
  AWAIT(report().live_bytes >= 20 * MIB);
  return other;
}

static void feed_holder(td_session *owner, td_future *holder) {
  ASSERT_OK(td_infeed_put(owner, (td_feed_queue){CPU}, TD_LITERAL(TD_SCALAR(TD_U8), zeros()), NULL));
  ASSERT_OK(outcome_of(holder));
}

static td_future *wait_for(td_handle handle) {
  td_future *future = NULL;
  ASSERT_OK(td_wait(session, handle, &future));
  return future;
}

START_TEST(a_request_waits_for_the_memory_of_a_run) {
  enum { UPLOAD, COPY, ENTRY, COMPILE, LOAD };
  enum { SIZE = 2 * MIB };
  td_future *holder = NULL, *waiter = NULL;
  td_session *other = start_crowded_server(&holder);
  td_handle ballast = upload_ramp(session, INTERPRETER, SIZE), made = 0;
  if (_i == UPLOAD) made = upload_ramp(session, CPU, SIZE);
  if (_i == COPY) ASSERT_OK(td_copy_to_device(session, ballast, CPU, &made, NULL));
  if (_i == ENTRY) {
    ASSERT_OK(td_infeed_put(session, (td_feed_queue){CPU}, TD_LITERAL(TD_SHAPE(TD_S32, SIZE), zeros()), &waiter));
  }
  if (_i == COMPILE)
    made = compile(session, CPU, td_arena_printf(&arena, "%s%*s", scale_program(4, 2, "x"), 4 * SIZE, ""));
  if (_i == LOAD) made = compile_constant(2 * MIB);
  if (!waiter) waiter = wait_for(made);
  expect_ramp(session, ballast, SIZE, 1);
  ck_assert(!td_future_is_ready(waiter, _i == LOAD ? 0.5 : 0.1));
  feed_holder(other, holder);
  ASSERT_OK(outcome_of(waiter));
  if (_i == UPLOAD || _i == COPY) expect_ramp(session, made, SIZE, 1);
  td_disconnect(other);
}

START_TEST(a_feed_or_a_cancel_passes_an_upload_that_waits) {
  start_server(FLAGS("--memory-limit", "32M"));
  td_future *holder = hold_memory(session, 20 * MIB);
  AWAIT(report().live_bytes >= 20 * MIB);
  td_future *given_up = NULL;
  upload(session, CPU, 14 * MIB, &given_up);
  td_handle value = upload_ramp(session, CPU, 4 * MIB);
  td_future_cancel(given_up);
  ASSERT_FAILS(outcome_of(given_up), TD_CANCELLED, "cancelled");
  if (_i) feed_holder(session, holder);
  if (!_i) td_future_cancel(holder);
  if (!_i) td_future_free(holder);
  expect_ramp(session, value, 4 * MIB, 1);
}

START_TEST(what_no_run_will_make_room_for_is_refused) {
  td_future *holder = NULL;
  td_session *other = start_crowded_server(&holder);
  upload(session, CPU, 8 * MIB, NULL);
  ASSERT_FAILS(td_wait(session, upload(session, CPU, 25 * MIB, NULL), NULL), TD_RESOURCE_EXHAUSTED,
               "the value needs 25.0 MiB of host memory");
  // The run that holds the memory waits for this very entry.
  td_future *entry = NULL;
  ASSERT_OK(td_infeed_put(other, (td_feed_queue){CPU}, TD_LITERAL(TD_SHAPE(TD_U8, 8 * MIB), zeros()), &entry));
  ASSERT_FAILS(outcome_of(entry), TD_RESOURCE_EXHAUSTED, "the value needs 8.0 MiB");
  td_future_free(holder);
  td_disconnect(other);
}

// The uploads are far more than the limit, and would fit if each step were waited for.
START_TEST(uploads_leave_room_for_the_runs_before_them) {
  enum { SIZE = MIB, STEPS = 24 };
  static const char step[] =
      "HloModule step\nadd {\n a = s32[] parameter(0)\n b = s32[] parameter(1)\n ROOT c = s32[] add(a, b)\n}\n"
      "ENTRY main {\n x = s32[1048576] parameter(0)\n total = s32[] parameter(1)\n"
      " wide = s32[3,1048576] broadcast(x), dimensions={1}\n"
      " sum = s32[] reduce(x, total), dimensions={0}, to_apply=add\n"
      " ROOT both = (s32[], s32[3,1048576]) tuple(sum, wide)\n}\n";
  start_server(FLAGS("--memory-limit", "32M"));
  pid_t worker = stop_worker();
  td_handle program = compile(session, CPU, step), total = 0;
  ASSERT_OK(td_upload(session, CPU, TD_LITERAL(TD_SCALAR(TD_S32), zeros()), &total, NULL));
  for (int i = 0; i < STEPS; i++) {
    if (i == 9) kill(worker, SIGCONT);
    td_handle results[2];
    td_execute_options options = {CPU, .donate = true, .result_leaves = 2};
    ASSERT_OK(
        td_execute(session, program, TD_HANDLES(upload_ramp(session, CPU, SIZE), total), &options, results, NULL));
    td_release(session, results[1]);
    total = results[0];
  }
  uint32_t sum = 0;
  ASSERT_OK(td_download_into(session, total, TD_LITERAL(TD_SCALAR(TD_S32), &sum), NULL));
  ck_assert_uint_eq(sum, (uint32_t)((uint64_t)SIZE * (SIZE - 1) / 2 * STEPS));
}

// Of the 32 MiB, the run needs 20, and the uploads would take 16.
START_TEST(small_uploads_leave_room_too) {
  enum { BEHIND_A_LOOP, BEHIND_A_FEED };
  start_server(FLAGS("--memory-limit", "32M"));
  td_future *first = _i == BEHIND_A_LOOP ? start_endless(session, CPU, NULL) : hold_memory(session, 1);
  td_future *second = hold_memory(session, 20 * MIB);
  AWAIT(report().cache_entries == 2);
  td_handle values[512];
  for (size_t i = 0; i < TD_COUNT(values); i++) values[i] = upload(session, CPU, 32 * KIB, NULL);
  // A client that waits for them before it feeds gets them in the end.
  if (_i == BEHIND_A_FEED) ASSERT_OK(td_wait(session, values[TD_COUNT(values) - 1], NULL));
  td_future_cancel(first);
  td_future_free(first);
  if (_i == BEHIND_A_FEED) ASSERT_FAILS(outcome_of(second), TD_RESOURCE_EXHAUSTED, "the run needs");
  if (_i == BEHIND_A_LOOP) feed_holder(session, second);
  ASSERT_OK(td_wait(session, values[TD_COUNT(values) - 1], NULL));
}

// There is room for the run and one entry.
START_TEST(an_outfeed_entry_waits_for_the_memory_of_the_one_before) {
  static const char text[] =
      "HloModule m\nENTRY main {\n t = token[] after-all()\n x = u8[] parameter(0)\n"
      " a = u8[12582912] broadcast(x), dimensions={}\n"
      " u = token[] outfeed(a, t), outfeed_shape=u8[12582912]\n"
      " ROOT v = token[] outfeed(a, u), outfeed_shape=u8[12582912]\n}\n";
  start_server(FLAGS("--memory-limit", "32M"));
  td_handle program = compile(session, CPU, text), seven = 0;
  ASSERT_OK(td_wait(session, program, NULL));
  ASSERT_OK(td_upload(session, CPU, TD_LITERAL(TD_SCALAR(TD_U8), &(uint8_t){7}), &seven, NULL));
  td_future *run = NULL;
  ASSERT_OK(td_execute(session, program, TD_HANDLES(seven), NULL, NULL, &run));
  // It would fit beside the run, but not beside an entry too.
  td_handle later = upload(session, CPU, 10 * MIB, NULL);
  for (int i = 0; i < 2; i++) {
    td_literal *entry = NULL;
    ASSERT_OK(td_outfeed_take(session, (td_feed_queue){CPU, .run = run}, &entry, NULL));
    ck_assert_ptr_nonnull(entry);
    ck_assert_uint_eq(((const uint8_t *)entry->leaves[0])[12 * MIB - 1], 7);
    td_literal_free(entry);
  }
  ASSERT_OK(outcome_of(run));
  ASSERT_OK(td_wait(session, later, NULL));
}

START_TEST(without_a_folder_only_what_fits_now_is_taken) {
  setenv("TMPDIR", path_of("missing"), 1);
  start_server(FLAGS("--memory-limit", "32M"));
  td_future *first = hold_memory(session, 20 * MIB), *second = hold_memory(session, 21 * MIB);
  AWAIT(report().live_bytes >= 20 * MIB);
  ASSERT_FAILS(td_wait(session, upload(session, CPU, 14 * MIB, NULL), NULL), TD_RESOURCE_EXHAUSTED, "missing: No such");
  expect_ramp(session, upload_ramp(session, CPU, MIB), MIB, 1);
  feed_holder(session, first);
  feed_holder(session, second);
}

// The second upload is past the spool's bound. The first client's own run needs what comes after it.
START_TEST(no_more_data_waits_than_the_limit) {
  td_future *holder = NULL, *first = NULL, *last = NULL;
  td_session *other = start_crowded_server(&holder);
  upload(other, CPU, 20 * MIB, &first);
  ASSERT_OK(td_wait(other, upload(other, CPU, 1, NULL), NULL));
  int patient = greet(), leaving = greet();
  Td__Request *request = upload_request(1, TD_SHAPE(TD_U8, 14 * MIB));
  send_request(patient, 2, request, NO_BYTES);
  send_request(leaving, 2, request, NO_BYTES);
  upload(other, CPU, 20 * MIB, &last);
  ASSERT_FAILS(outcome_of(last), TD_RESOURCE_EXHAUSTED, "of data have been waiting for 3 s");
  close(leaving);
  AWAIT(report().clients == 2);
  td_future_cancel(first);
  td_future_free(first);
  feed_holder(other, holder);
  for (int i = 0; i < 14; i++) send_frame(patient, 2, NO_BYTES, (td_bytes){zeros(), MIB});
  ASSERT_OK(receive(patient, 2, NULL));
  close(patient);
  td_disconnect(other);
}

// ---- Refusals ----

START_TEST(a_handle_that_could_not_be_made_says_why) {
  start_server(FLAGS("--memory-limit", "8M"));
  td_handle first = upload_ramp(session, CPU, 4), last = 0, tuple = 0;
  for (int i = 0; i < 60000; i++) ASSERT_OK(td_copy_to_device(session, first, CPU, &last, NULL));
  ASSERT_FAILS(td_wait(session, last, NULL), TD_RESOURCE_EXHAUSTED, "could not be made: a handle needs");
  ASSERT_OK(td_construct_tuple(session, CPU, TD_HANDLES(last), &tuple));
  ASSERT_FAILS(td_wait(session, tuple, NULL), TD_RESOURCE_EXHAUSTED, "could not be made");
  ASSERT_FAILS(td_wait(session, 1 << 30, NULL), TD_NOT_FOUND, "unknown");
  expect_ramp(session, first, 4, 1);
}

START_TEST(a_user_whose_handles_fill_its_memory_can_free_them_at_once) {
  enum { COUNT = 40000, FIRST = 1 << 30 };
  start_server(FLAGS("--memory-limit", "8M"));
  int peer = greet();
  Td__Request *upload = upload_request(0, TD_EMPTY_TUPLE_SHAPE), *all = NEW_CALL(unregister);
  upload->quiet = true;
  all->unregister->handles = TD_NEW(&arena, uint64_t, COUNT);
  all->unregister->n_handles = COUNT;
  for (int round = 0; round < 2; round++) {
    for (uint64_t i = 0; i < COUNT; i++) {
      all->unregister->handles[i] = upload->transfer_to_server->handle = FIRST + i;
      send_request(peer, FIRST + i, upload, NO_BYTES);
    }
    ASSERT_FAILS(call(peer, download_request(FIRST + COUNT - 1), NO_BYTES, NULL), TD_RESOURCE_EXHAUSTED, "needs");
    ASSERT_OK(call(peer, all, NO_BYTES, NULL));
  }
  close(peer);
}

START_TEST(a_refused_run_names_its_function_and_arrays) {
  static const char text[] =
      "HloModule m\nENTRY main {\n x = s32[4] parameter(0)\n"
      " a = s32[4,67108864] broadcast(x), dimensions={0}\n b = s32[7] iota(), iota_dimension=0\n"
      " ROOT c = (s32[7], s32[4,67108864]) tuple(b, a)\n}\n";
  start_server(FLAGS("--memory-limit", "32M"));
  td_handle programs[2], result = 0, input = upload_ramp(session, CPU, 4);
  const char *names[] = {"first", "second\n"}, *starts[] = {"first: the run needs 1.0 GiB", "second?: the run needs"};
  for (int i = 0; i < 2; i++) {
    ASSERT_OK(td_compile_named_program(session, names[i], text, strlen(text), NULL, &programs[i], NULL, NULL));
  }
  for (int i = 0; i < 2; i++) {
    ASSERT_OK(td_execute(session, programs[i], TD_HANDLES(input), NULL, &result, NULL));
    ASSERT_FAILS(td_wait(session, result, NULL), TD_RESOURCE_EXHAUSTED, starts[i]);
  }
  ASSERT_FAILS(td_wait(session, result, NULL), TD_RESOURCE_EXHAUSTED,
               "largest results: s32[4,67108864] (1.0 GiB), s32[7] (28 B); largest arguments: s32[4] (16 B)");
}

// Each has about 2 MiB of tables.
static td_status compile_transforms(td_session *owner, int first, int count) {
  td_text text = {0};
  td_text_printf(&arena, &text, "HloModule transforms\nENTRY main {\n x = c64[99999999] parameter(0)\n");
  td_text_printf(&arena, &text, " s%d = c64[1] slice(x), slice={[0:1]}\n", first);
  for (int i = first; i < first + count; i++) {
    int n = 99999999 - 2 * i;
    td_text_printf(&arena, &text,
                   "a%d = c64[%d] slice(x), slice={[0:%d]}\n b%d = c64[%d] fft(a%d), fft_type=FFT, fft_length={%d}\n"
                   "c%d = c64[1] slice(b%d), slice={[0:1]}\n s%d = c64[1] add(s%d, c%d)\n",
                   i, n, n, i, n, i, n, i, i, i + 1, i, i);
  }
  td_text_printf(&arena, &text, "}\n");
  td_handle program = 0;
  TD_TRY(td_compile_program(owner, text.items, text.count, NULL, &program, NULL, NULL));
  return td_wait(owner, program, NULL);
}

START_TEST(the_tables_of_transforms_count_before_they_are_made) {
  start_team_server(FLAGS("--memory-limit", "16M"));
  td_session *owner = _i ? open_as("alice") : open_session();
  ASSERT_FAILS(compile_transforms(owner, 0, 30), TD_RESOURCE_EXHAUSTED, "loading the executable needs");
  td_status refusal = NULL;
  int held = 0;
  while (held < 10 && !(refusal = compile_transforms(owner, 3 * held, 3))) held++;
  ASSERT_FAILS(refusal, TD_RESOURCE_EXHAUSTED, "the executable needs");
  ck_assert_int_gt(held, 0);
  td_disconnect(owner);
}

START_TEST(connections_are_limited_to_the_descriptors) {
  enum { DESCRIPTORS = 256 };
  ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}), 0);
  start_server(FLAGS("--compile-workers", "2"));
  td_session *sessions[DESCRIPTORS];
  td_status refusal = NULL;
  size_t count = 0;
  while (!(refusal = td_connect(&(td_connect_options){.address = server_address()}, &sessions[count]))) count++;
  ASSERT_FAILS(refusal, TD_RESOURCE_EXHAUSTED, "connections that --max-user-connections allows");
  run_scale(session, CPU, 4, 2, "x");
  while (count) td_disconnect(sessions[--count]);
  AWAIT(report().clients == 0);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("memory");
  TCase *tests = add_case(suite, "waiting");
  tcase_add_loop_test(tests, a_request_waits_for_the_memory_of_a_run, 0, 5);
  tcase_add_loop_test(tests, a_feed_or_a_cancel_passes_an_upload_that_waits, 0, 2);
  tcase_add_test(tests, what_no_run_will_make_room_for_is_refused);
  tcase_add_test(tests, uploads_leave_room_for_the_runs_before_them);
  tcase_add_loop_test(tests, small_uploads_leave_room_too, 0, 2);
  tcase_add_test(tests, an_outfeed_entry_waits_for_the_memory_of_the_one_before);
  tcase_add_test(tests, without_a_folder_only_what_fits_now_is_taken);
  tcase_add_test(tests, no_more_data_waits_than_the_limit);
  tests = add_case(suite, "refusals");
  tcase_add_test(tests, a_handle_that_could_not_be_made_says_why);
  tcase_add_test(tests, a_user_whose_handles_fill_its_memory_can_free_them_at_once);
  tcase_add_test(tests, a_refused_run_names_its_function_and_arrays);
  tcase_add_loop_test(tests, the_tables_of_transforms_count_before_they_are_made, 0, 2);
  tcase_add_test(tests, connections_are_limited_to_the_descriptors);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  tests = add_case(suite, "resident");
  tcase_add_loop_test(tests, resident_memory_stays_within_the_limit, 0, 2);
  tcase_add_test(tests, an_image_counts_too);
  tcase_add_test(tests, the_cache_gives_way_to_arrays);
  tcase_add_test(tests, executors_count_too);
#endif
  return suite;
}

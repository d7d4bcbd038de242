// Several users on one server: limits, deadlines, what they cannot reach, and what an operator can.
#include "tests/server/harness.h"

enum { MIB = 1 << 20 };

static td_status try_upload(td_session *owner, int bytes, td_handle *value) {
  *value = upload_ramp(owner, CPU, bytes / 4);
  return td_wait(owner, *value, NULL);
}

START_TEST(a_users_limit_spans_its_connections_and_names) {
  start_team_server(FLAGS("--memory-limit", "16M"));
  td_session *alice = open_as("alice"), *again = open_as("alice"), *bob = open_as("bob");
  td_handle value = 0;
  ck_assert_uint_eq(td_list_devices(alice, &(size_t){0})->memory_limit, 12 * MIB);
  ck_assert_uint_eq(td_list_devices(session, &(size_t){0})->memory_limit, 16 * MIB);
  ASSERT_OK(try_upload(alice, 7 * MIB, &value));
  ASSERT_OK(td_publish(alice, "w", value, &(td_publish_options){.memory_only = true}));
  td_disconnect(alice);
  ASSERT_FAILS(try_upload(again, 6 * MIB, &value), TD_RESOURCE_EXHAUSTED, "are held of user alice's limit of 12.0 MiB");
  ASSERT_FAILS(outcome_of(hold_memory(again, 6 * MIB)), TD_RESOURCE_EXHAUSTED, "user alice's limit");
  ASSERT_OK(try_upload(bob, 6 * MIB, &value));
  ASSERT_FAILS(try_upload(bob, 4 * MIB, &value), TD_RESOURCE_EXHAUSTED, "the server's limit of 16.0 MiB");
  ASSERT_OK(td_unpublish(again, "w"));
  ASSERT_OK(try_upload(again, 6 * MIB, &value));
  ck_assert_ptr_nonnull(strstr(server_log(), "warning refusal"));
  td_disconnect(again);
  td_disconnect(bob);
}

// No array is involved: handles alone fill the account, and the user can still free them.
START_TEST(records_count_too) {
  start_team_server(FLAGS("--user-memory-limit", "5M"));
  td_handle empty = 0, last = 0;
  ASSERT_OK(td_construct_tuple(session, CPU, TD_NO_HANDLES, &empty));
  for (int i = 0; i < 60000; i++) ASSERT_OK(td_copy_to_device(session, empty, CPU, &last, NULL));
  ASSERT_FAILS(td_wait(session, last, NULL), TD_RESOURCE_EXHAUSTED, "could not be made");
  ck_assert_ptr_nonnull(strstr(server_log(), "a handle needs"));
  td_session *bob = open_as("bob");
  run_scale(bob, CPU, 4, 2, "x");
  td_disconnect(bob);
  ASSERT_OK(td_reset_device(session, CPU));
  run_scale(session, CPU, 4, 2, "x");
}

static td_client_info *find_job(td_client_list *list, const char *state) {
  for (size_t i = 0; i < list->client_count; i++) {
    const td_client_info *client = &list->clients[i];
    if (client->job_count && strcmp(client->jobs->state, state) == 0) return (td_client_info *)client;
  }
  return NULL;
}

static size_t count_jobs(const char *state) {
  td_client_list *list = NULL;
  ASSERT_OK(td_list_clients(session, &list));
  size_t count = 0;
  for (size_t i = 0; i < list->client_count; i++) {
    count += list->clients[i].job_count && strcmp(list->clients[i].jobs->state, state) == 0;
  }
  td_free(list);
  return count;
}

static void let_go(td_session *holder, td_future *run) {
  ASSERT_OK(td_infeed_put(holder, (td_feed_queue){CPU}, TD_LITERAL(TD_SCALAR(TD_U8), &(uint8_t){1}), NULL));
  ASSERT_OK(outcome_of(run));
}

// The limit is the server's, or the user's.
START_TEST(a_large_run_is_not_starved_by_later_ones) {
  start_server(FLAGS(_i ? "--user-memory-limit" : "--memory-limit", "32M"));
  td_session *first = open_session(), *large = open_session(), *modest = open_session(), *late = open_session();
  td_future *first_run = hold_memory(first, 12 * MIB);
  AWAIT(count_jobs("waits for infeed") == 1);
  td_future *large_run = hold_memory(large, 24 * MIB);
  AWAIT(count_jobs("waits for memory") == 1);
  // This one will not be in the large run's way, and the next would be.
  td_future *modest_run = hold_memory(modest, 5 * MIB);
  AWAIT(count_jobs("waits for infeed") == 2);
  td_future *late_run = hold_memory(late, 5 * MIB);
  AWAIT(count_jobs("waits for memory") == 2);
  run_scale(session, CPU, 100, 2, "x");
  let_go(first, first_run);
  let_go(large, large_run);
  let_go(late, late_run);
  let_go(modest, modest_run);
  td_session *all[] = {first, large, modest, late};
  for (size_t i = 0; i < TD_COUNT(all); i++) td_disconnect(all[i]);
}

START_TEST(a_deadline_ends_any_wait) {
  start_server(FLAGS("--compile-workers", "1"));
  td_handle endless = compile(session, _i, endless_program), odd = 0, result = 0;
  ASSERT_OK(td_upload(session, _i, TD_LITERAL(TD_SCALAR(TD_U32), &(uint32_t){3}), &odd, NULL));
  ASSERT_OK(td_wait(session, endless, NULL));
  td_execute_options brief = {_i, .timeout_seconds = 0.02};
  ASSERT_OK(td_execute(session, endless, TD_HANDLES(odd), &brief, &result, NULL));
  ASSERT_FAILS(td_wait(session, result, NULL), TD_DEADLINE_EXCEEDED, "0.02 s");
  run_scale(session, _i, 4, 2, "x");
  td_future *ahead = start_endless(session, _i, NULL);
  ASSERT_FAILS(td_execute(session, endless, TD_HANDLES(odd), &brief, NULL, NULL), TD_DEADLINE_EXCEEDED, "Execute");
  ASSERT_FAILS(td_outfeed_take(session, (td_feed_queue){_i, .timeout_seconds = 0.02}, &(td_literal *){0}, NULL),
               TD_DEADLINE_EXCEEDED, "TransferFromOutfeed");
  td_future_cancel(ahead);
  ASSERT_FAILS(outcome_of(ahead), TD_CANCELLED, "");
  stop_worker();
  const char *text = scale_program(4, 3, "x");
  ASSERT_OK(td_compile_program(session, text, strlen(text), &(td_program_options){_i, .timeout_seconds = 0.02}, &result,
                               NULL, NULL));
  ASSERT_FAILS(td_wait(session, result, NULL), TD_DEADLINE_EXCEEDED, "Compile");
  run_scale(session, _i, 4, 3, "x");
  brief.timeout_seconds = -1;
  ASSERT_FAILS(td_execute(session, endless, TD_HANDLES(odd), &brief, NULL, NULL), TD_INVALID_ARGUMENT, "timeout");
}

START_TEST(one_user_cannot_take_every_compile_worker) {
  start_team_server(FLAGS("--compile-workers", "1"));
  td_session *alice = open_as("alice"), *bob = open_as("bob");
  stop_worker();
  for (int factor = 2; factor < 5; factor++) compile(alice, CPU, scale_program(4, factor, "x"));
  AWAIT(count_jobs("compiling") == 1);
  run_scale(bob, CPU, 4, 9, "x");
  ck_assert_uint_eq(report().compiles, 1);
  td_disconnect(alice);
  td_disconnect(bob);
}

START_TEST(only_an_operator_sees_or_ends_another_users_work) {
  start_team_server(NULL);
  td_session *alice = open_as("alice"), *again = open_as("alice"), *bob = open_as("bob"), *olga = open_as("olga");
  td_future *run = start_endless(alice, CPU, NULL);
  td_client_list *list = NULL;
  ASSERT_OK(td_list_clients(olga, &list));
  const td_client_info *runner = find_job(list, "running");
  ck_assert(list->client_count == 4 && list->account_count == 4 && runner && strcmp(runner->user, "alice") == 0);
  ck_assert(strlen(runner->jobs->program) == 12 && strcmp(runner->jobs->device, "cpu") == 0);
  uint64_t number = runner->number, request = runner->jobs->request;
  td_free(list);
  ASSERT_OK(td_list_clients(bob, &list));
  ck_assert(list->client_count == 0 && list->account_count == 1 && strcmp(list->accounts->user, "bob") == 0);
  td_free(list);
  ASSERT_FAILS(td_kill(bob, number, request), TD_NOT_FOUND, "only an operator");
  ASSERT_FAILS(td_kill(bob, number, 0), TD_NOT_FOUND, "only an operator");
  ASSERT_FAILS(td_kill(again, number, request + 1000), TD_NOT_FOUND, "no unfinished request");
  ASSERT_OK(td_kill(again, number, request));
  ASSERT_FAILS(outcome_of(run), TD_ABORTED, "killed by alice");
  run = start_endless(alice, CPU, NULL);
  ASSERT_OK(td_kill(olga, number, 0));
  ASSERT_FAILS(outcome_of(run), TD_ABORTED, "killed by olga");
  ck_assert_ptr_nonnull(strstr(server_log(), " target_user=alice"));
  td_session *all[] = {alice, again, bob, olga};
  for (size_t i = 0; i < TD_COUNT(all); i++) td_disconnect(all[i]);
}

START_TEST(handles_and_queues_are_a_connections_own) {
  start_server(NULL);
  td_session *other = open_session();
  td_handle value = upload_ramp(other, CPU, 4);
  ASSERT_OK(td_infeed_put(other, (td_feed_queue){CPU}, TD_LITERAL(TD_SCALAR(TD_U8), &(uint8_t){1}), NULL));
  for (td_handle guess = 1; guess < 50; guess++) {
    ASSERT_FAILS(td_download(session, guess, &(td_literal *){0}, NULL), TD_NOT_FOUND, "unknown");
    td_release(session, guess);
  }
  ASSERT_OK(td_infeed_close(session, (td_feed_queue){CPU}));
  ASSERT_FAILS(outcome_of(hold_memory(session, 1)), TD_OUT_OF_RANGE, "closed and empty");
  ASSERT_OK(td_reset_device(session, CPU));
  expect_ramp(other, value, 4, 1);
  ASSERT_OK(outcome_of(hold_memory(other, 1)));
  td_disconnect(other);
}

// Each gives zeros, by ops that write only a part of their result or nothing at all. # stands for its size.
static const char *const sparse_roots[] = {
    " e = s32[0] constant({})\n ROOT y = s32[#] pad(e, z), padding=0_#\n",
    " e = s32[#,0] broadcast(z), dimensions={}\n ROOT y = s32[#] reduce(e, z), dimensions={1}, to_apply=add\n",
    (" a = s32[#,0] broadcast(z), dimensions={}\n b = s32[0] constant({})\n"
     " ROOT y = s32[#] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"),
    " b = s32[#] broadcast(z), dimensions={}\n u = s32[1] reshape(z)\n ROOT y = s32[#] dynamic-update-slice(b, u, z)\n",
};

START_TEST(a_result_never_holds_leftover_bytes) {
  static const int sizes[] = {100, 100000};
  start_server(FLAGS("--threads", "1"));
  for (size_t i = 0; i < TD_COUNT(sizes) * TD_COUNT(sparse_roots); i++) {
    int size = sizes[i % TD_COUNT(sizes)];
    td_text text = {0};
    td_text_printf(&arena, &text,
                   "HloModule m\nadd {\n a = s32[] parameter(0)\n b = s32[] parameter(1)\n"
                   " ROOT c = s32[] add(a, b)\n}\nENTRY main {\n z = s32[] parameter(0)\n");
    for (const char *at = sparse_roots[i / TD_COUNT(sizes)]; *at; at++) {
      td_text_printf(&arena, &text, *at == '#' ? "%d" : "%c", *at == '#' ? size : *at);
    }
    td_text_printf(&arena, &text, "}\n");
    td_handle program = compile(session, _i, text.items), zero = 0, result = 0;
    ASSERT_OK(td_upload(session, _i, TD_LITERAL(TD_SCALAR(TD_S32), &(int32_t){0}), &zero, NULL));
    ASSERT_OK(td_wait(session, program, NULL));
    td_session *other = open_session();
    for (int j = 0; j < 4; j++) ASSERT_OK(td_wait(other, upload_ramp(other, _i, size), NULL));
    td_disconnect(other);
    AWAIT(report().clients == 0);
    ASSERT_OK(td_execute(session, program, TD_HANDLES(zero), &(td_execute_options){_i}, &result, NULL));
    expect_ramp(session, result, size, 0);
  }
}

START_TEST(connections_are_limited_but_an_operator_gets_in) {
  start_team_server(FLAGS("--max-connections", "4", "--max-user-connections", "2"));
  td_session *all[] = {open_as("alice"), open_as("alice"), NULL, NULL}, *refused = NULL;
  ASSERT_FAILS(td_connect(&(td_connect_options){tcp_address(), .token_file = path_of("alice")}, &refused),
               TD_RESOURCE_EXHAUSTED, "--max-user-connections");
  all[2] = open_as("bob");
  ASSERT_FAILS(td_connect(&(td_connect_options){tcp_address(), .token_file = path_of("bob")}, &refused),
               TD_RESOURCE_EXHAUSTED, "--max-connections");
  all[3] = open_as("olga");
  for (size_t i = 0; i < TD_COUNT(all); i++) td_disconnect(all[i]);
}

// With more threads than streams, threads choose whom to help.
START_TEST(helped_kernels_stay_right) {
  enum { SIZE = 1 << 19, CLIENTS = 5, RUNS = 20 };
  start_team_server(FLAGS("--threads", _i ? "8" : "3"));
  td_session *clients[CLIENTS];
  td_handle values[CLIENTS], programs[CLIENTS];
  for (int i = 0; i < CLIENTS; i++) {
    clients[i] = i ? open_session() : open_as("alice");
    programs[i] = compile(clients[i], CPU, scale_program(SIZE, 3, "x"));
    ASSERT_OK(td_wait(clients[i], values[i] = upload_ramp(clients[i], CPU, SIZE), NULL));
  }
  uint32_t factor = 1;
  for (int run = 0; run < RUNS; run++, factor *= 3) {
    for (int i = 0; i < CLIENTS; i++) {
      ASSERT_OK(td_execute(clients[i], programs[i], TD_HANDLES(values[i]), &(td_execute_options){.donate = true},
                           &values[i], NULL));
    }
  }
  for (int i = 0; i < CLIENTS; i++) {
    expect_ramp(clients[i], values[i], SIZE, (int)factor);
    td_disconnect(clients[i]);
  }
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("sharing");
  TCase *tests = add_case(suite, "sharing");
  tcase_add_test(tests, a_users_limit_spans_its_connections_and_names);
  tcase_add_test(tests, records_count_too);
  tcase_add_loop_test(tests, a_large_run_is_not_starved_by_later_ones, 0, 2);
  tcase_add_loop_test(tests, a_deadline_ends_any_wait, 0, DEVICE_COUNT);
  tcase_add_test(tests, one_user_cannot_take_every_compile_worker);
  tcase_add_test(tests, only_an_operator_sees_or_ends_another_users_work);
  tcase_add_test(tests, handles_and_queues_are_a_connections_own);
  tcase_add_loop_test(tests, a_result_never_holds_leftover_bytes, 0, DEVICE_COUNT);
  tcase_add_test(tests, connections_are_limited_but_an_operator_gets_in);
  tcase_add_loop_test(tests, helped_kernels_stay_right, 0, 2);
  return suite;
}

// Sessions that outlive their server.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/session/session.h"
#include "client/session/threads.h"
#include "tests/server/harness.h"

// Enough for the ring.
enum { SIZE = 100000 };

static void start(void) {
  start_team_server(FLAGS("--drain-timeout", "0", "--cache-dir", path_of("cache")));
}

static void expect_scaled(td_session *owner, td_handle program, td_handle argument, int factor) {
  td_handle result = 0;
  ASSERT_OK(td_execute(owner, program, TD_HANDLES(argument), NULL, &result, NULL));
  expect_ramp(owner, result, SIZE, factor);
  td_release(owner, result);
}

static td_status ask(td_session *owner) {
  return td_find_device(owner, "cpu", &(uint32_t){0});
}

START_TEST(programs_come_back_and_arrays_say_why_they_do_not) {
  start();
  td_session *client = _i % 2 ? open_as("alice") : open_session();
  ASSERT_OK(td_set_client_name(client, "survivor"));
  td_handle program = compile(client, CPU, scale_program(SIZE, 3, "x")), unused = compile(client, CPU, endless_program);
  for (int round = 0; round < 2; round++) {
    td_handle old = upload_ramp(client, CPU, SIZE), result = 0;
    expect_scaled(client, program, old, 3);
    td_future *waiting = hold_memory(client, 8);
    ASSERT_OK(ask(client));
    restart_server(_i / 2 ? SIGKILL : SIGTERM);
    expect_scaled(client, program, upload_ramp(client, CPU, SIZE), 3);
    ASSERT_FAILS(outcome_of(waiting), TD_UNAVAILABLE, "the server");
    ck_assert_uint_eq(report().compiles + report().cache_hits, 1);
    ck_assert_ptr_nonnull(strstr(server_log(), "name=survivor via="));
    td_release(client, old);
    ASSERT_OK(ask(client));
    ck_assert_ptr_null(strstr(server_log(), " failure "));
    ASSERT_OK(td_execute(client, program, TD_HANDLES(old), NULL, &result, NULL));
    ASSERT_FAILS(td_wait(client, result, NULL), TD_DATA_LOSS, "the server restarted");
  }
  td_release(client, unused);
  ASSERT_FAILS(td_wait(client, unused, NULL), TD_DATA_LOSS, "the server restarted");
  td_disconnect(client);
}
END_TEST

START_TEST(a_program_that_could_not_come_back_is_tried_again) {
  umask(022);
  write_file(path_of("limits"), "");
  start_team_server(FLAGS("--drain-timeout", "0", "--config", path_of("limits")));
  td_session *client = open_as("alice");
  td_handle program = compile(client, CPU, scale_program(SIZE, 3, "x"));
  ASSERT_OK(td_wait(client, program, NULL));
  write_file(path_of("limits"), "[user alice]\nmemory = 1\n");
  restart_server(SIGTERM);
  ASSERT_FAILS(td_wait(client, program, NULL), TD_RESOURCE_EXHAUSTED, "alice's limit");
  ASSERT_OK(ask(client));
  write_file(path_of("limits"), "");
  kill(server_pid, SIGHUP);
  AWAIT(strstr(server_log(), " config "));
  expect_scaled(client, program, upload_ramp(client, CPU, SIZE), 3);
  td_disconnect(client);
}
END_TEST

static void *ask_on_thread(void *client) {
  return ask(client);
}

START_TEST(new_work_waits_for_a_server_that_is_away) {
  start();
  td_session *client = open_session(), *leaving = open_session(), *plain = NULL;
  ASSERT_OK(td_connect(&(td_connect_options){server_address(), .never_reconnects = true}, &plain));
  end_server(SIGTERM);
  setenv("TENSORD_RECONNECT_SECONDS", "soon", 1);
  ASSERT_FAILS(ask(client), TD_INVALID_ARGUMENT, "TENSORD_RECONNECT_SECONDS is 'soon'");
  setenv("TENSORD_RECONNECT_SECONDS", "0", 1);
  ASSERT_FAILS(ask(client), TD_UNAVAILABLE, "the server is stopping; cannot connect to unix:");
  setenv("TENSORD_RECONNECT_SECONDS", "inf", 1);
  pthread_t threads[2];
  void *status = NULL;
  ck_assert_int_eq(pthread_create(&threads[0], NULL, ask_on_thread, client), 0);
  ck_assert_int_eq(pthread_create(&threads[1], NULL, ask_on_thread, leaving), 0);
  pause_briefly();
  td_hang_up(leaving);
  ck_assert_int_eq(pthread_join(threads[1], &status), 0);
  ASSERT_FAILS(status, TD_CANCELLED, "closed");
  start_server_again();
  ck_assert_int_eq(pthread_join(threads[0], &status), 0);
  ASSERT_OK(status);
  ASSERT_FAILS(ask(leaving), TD_CANCELLED, "closed");
  ASSERT_FAILS(ask(plain), TD_UNAVAILABLE, "the server");
  td_disconnect(client);
  td_disconnect(leaving);
  td_disconnect(plain);
}
END_TEST

static void ignore_signal(int number) {
  (void)number;
}

static atomic_bool has_given_up;

static void *ask_and_tell(void *owner) {
  td_status status = ask(owner);
  has_given_up = true;
  return status;
}

START_TEST(only_ctrl_c_ends_the_wait_for_a_server) {
  start();
  td_session *client = open_session();
  end_server(SIGTERM);
  setenv("TENSORD_RECONNECT_SECONDS", "inf", 1);
  signal(SIGINT, ignore_signal);
  signal(SIGUSR1, ignore_signal);
  pthread_t thread;
  void *status = NULL;
  ck_assert_int_eq(pthread_create(&thread, NULL, ask_and_tell, client), 0);
  for (int i = 0; i < 60; i++, pause_briefly()) pthread_kill(thread, SIGUSR1);
  ck_assert(!has_given_up);
  AWAIT(has_given_up || (pthread_kill(thread, SIGINT), false));
  ck_assert_int_eq(pthread_join(thread, &status), 0);
  ASSERT_FAILS(status, TD_UNAVAILABLE, "cannot connect to unix:");
  ASSERT_FAILS(ask(client), TD_UNAVAILABLE, "cannot connect to unix:");
  start_server_again();
  ASSERT_OK(ask(client));
  td_disconnect(client);
}
END_TEST

START_TEST(a_client_that_was_ended_stays_so) {
  start();
  td_session *killed = open_as("alice"), *revoked = open_as("bob"), *late = open_as("olga"), *cut = open_session();
  ASSERT_OK(td_kill_user(session, "alice"));
  ck_assert_int_eq(run_token_command("output", FLAGS("revoke", "bob")), 0);
  AWAIT(strstr(server_log(), "the token has been revoked"));
  // As if the server had ended it, and its last word had not come.
  shutdown(cut->socket, SHUT_RD);
  AWAIT(cut->next_check_time < td_monotonic_seconds());
  ASSERT_FAILS(ask(cut), TD_UNAVAILABLE, "lost the server");
  end_server(SIGTERM);
  ck_assert_int_eq(run_token_command("output", FLAGS("revoke", "olga")), 0);
  start_server_again();
  for (int i = 0; i < 2; i++) {
    ASSERT_FAILS(ask(killed), TD_ABORTED, "killed by");
    ASSERT_FAILS(ask(revoked), TD_UNAUTHENTICATED, "revoked");
    ASSERT_FAILS(ask(late), TD_UNAUTHENTICATED, "again: the token is wrong");
    ASSERT_FAILS(ask(cut), TD_UNAVAILABLE, "lost the server");
  }
  td_session *all[] = {killed, revoked, late, cut};
  for (size_t i = 0; i < TD_COUNT(all); i++) td_disconnect(all[i]);
}
END_TEST

START_TEST(the_new_server_must_prove_who_it_is) {
  start();
  td_session *remote = open_as("alice"), *local = open_session();
  end_server(SIGTERM);
  ck_assert(unlink(path_of("state/certificate.pem")) == 0 && unlink(path_of("state/key.pem")) == 0);
  ck_assert_int_eq(run_token_command("carol", FLAGS("add", "carol")), 0);
  start_server_again();
  ASSERT_FAILS(ask(remote), TD_UNAUTHENTICATED, "not that in the token file");
  end_server(SIGTERM);
  // Only root can listen as somebody else.
  if (geteuid() == 0) {
    td_address bound;
    ASSERT_OK(td_address_parse(server_address(), &bound));
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    ck_assert(chmod(path_of("."), 01777) == 0 && seteuid(54322) == 0);
    ck_assert(bind(listener, (struct sockaddr *)&bound.local, sizeof bound.local) == 0 && listen(listener, 2) == 0);
    ck_assert(seteuid(0) == 0 && chmod(path_of("socket"), 0600) == 0);
    ASSERT_FAILS(ask(local), TD_PERMISSION_DENIED, "whose uid is 54322");
    ck_assert_int_eq(read(accept(listener, NULL, NULL), &(char){0}, 1), 0);
  }
  td_disconnect(remote);
  td_disconnect(local);
}
END_TEST

// Publishes (ramp, (short ramp,)).
static void publish_tree(const char *name) {
  td_handle inner = 0, outer = 0;
  ASSERT_OK(td_construct_tuple(session, CPU, TD_HANDLES(upload_ramp(session, CPU, 5)), &inner));
  ASSERT_OK(td_construct_tuple(session, CPU, TD_HANDLES(upload_ramp(session, CPU, SIZE), inner), &outer));
  ASSERT_OK(td_publish(session, name, outer, &(td_publish_options){.replace = true}));
}

START_TEST(looked_up_values_and_their_parts_come_back) {
  start();
  publish_tree("tree");
  td_session *client = open_session();
  td_handle program = compile(client, CPU, scale_program(SIZE, 3, "x")), tree = look_up(client, "tree");
  td_handle parts[2], twins[2], leaf = 0, copy = 0, pair = 0, result = 0;
  ASSERT_OK(td_deconstruct_tuple(client, tree, 2, parts));
  ASSERT_OK(td_deconstruct_tuple(client, tree, 2, twins));
  ASSERT_OK(td_deconstruct_tuple(client, parts[1], 1, &leaf));
  ASSERT_OK(td_copy_to_device(client, leaf, INTERPRETER, &copy, NULL));
  ASSERT_OK(td_construct_tuple(client, CPU, TD_HANDLES(leaf, parts[0]), &pair));
  td_handle freed[] = {tree, parts[1], twins[1], leaf};
  for (size_t i = 0; i < TD_COUNT(freed); i++) td_release(client, freed[i]);
  for (int round = 0; round < 2; round++) {
    restart_server(round ? SIGKILL : SIGTERM);
    expect_ramp(client, copy, 5, 1);
    expect_scaled(client, program, twins[0], 3);
    expect_scaled(client, program, parts[0], 3);
    ASSERT_OK(td_wait(client, pair, NULL));
    td_client_list *list = NULL;
    ASSERT_OK(td_list_clients(session, &list));
    ck_assert_uint_eq(list->clients[0].handles, 5);
    td_free(list);
  }
  // What a donation or a reset has freed stays so.
  ASSERT_OK(td_execute(client, program, TD_HANDLES(twins[0]), &(td_execute_options){.donate = true}, &result, NULL));
  ASSERT_OK(td_reset_device(client, INTERPRETER));
  ASSERT_OK(td_execute(client, program, TD_HANDLES(parts[0]),
                       &(td_execute_options){.donate = true, .kept_arguments = TD_INTS(0)}, &result, NULL));
  restart_server(SIGTERM);
  ASSERT_FAILS(td_wait(client, twins[0], NULL), TD_DATA_LOSS, "the server restarted");
  ASSERT_FAILS(td_wait(client, copy, NULL), TD_DATA_LOSS, "the server restarted");
  expect_ramp(client, parts[0], SIZE, 1);
  td_disconnect(client);
}
END_TEST

START_TEST(a_name_that_has_changed_does_not_come_back) {
  start();
  publish_tree("replaced");
  publish_tree("removed");
  td_session *client = open_session();
  td_handle replaced[2], removed = look_up(client, "removed");
  ASSERT_OK(td_deconstruct_tuple(client, look_up(client, "replaced"), 2, replaced));
  if (_i) restart_server(SIGTERM);
  publish_tree("replaced");
  ASSERT_OK(td_unpublish(session, "removed"));
  if (!_i) restart_server(SIGTERM);
  for (int i = 0; i < 3; i++) {
    ASSERT_FAILS(td_wait(client, replaced[0], NULL), TD_DATA_LOSS, "restarted, and replaced, which this array is from");
    ASSERT_FAILS(td_wait(client, removed, NULL), TD_DATA_LOSS, "is no longer published");
  }
  ASSERT_OK(td_wait(client, look_up(client, "replaced"), NULL));
  td_disconnect(client);
}
END_TEST

START_TEST(a_published_queue_is_attached_again) {
  start();
  td_session *reader = open_session(), *feeder = open_session();
  td_feed_queue fed = {0};
  td_literal entry = TD_LITERAL(TD_SCALAR(TD_U8), &(uint8_t){1});
  ASSERT_OK(td_publish_queue(reader, "batches", (td_feed_queue){0}, NULL));
  ASSERT_OK(td_attach_queue(feeder, "batches", 7, &fed));
  ASSERT_OK(td_infeed_put(feeder, fed, entry, NULL));
  restart_server(SIGTERM);
  ASSERT_OK(td_infeed_put(feeder, fed, entry, NULL));
  for (int i = 0; i < 2; i++) ASSERT_OK(outcome_of(hold_memory(reader, 8)));
  ASSERT_OK(td_unpublish(reader, "batches"));
  restart_server(SIGTERM);
  ASSERT_FAILS(td_infeed_put(feeder, fed, entry, NULL), TD_NOT_FOUND, "the queue batches did not come back");
  ASSERT_OK(ask(reader));
  td_disconnect(reader);
  td_disconnect(feeder);
}
END_TEST

START_TEST(a_private_queue_tells_once_that_it_was_emptied) {
  start();
  td_session *client = open_session();
  td_literal entry = TD_LITERAL(TD_SCALAR(TD_U8), &(uint8_t){1});
  ASSERT_OK(td_infeed_put(client, (td_feed_queue){0}, entry, NULL));
  restart_server(SIGTERM);
  ASSERT_FAILS(td_infeed_put(client, (td_feed_queue){0}, entry, NULL), TD_DATA_LOSS, "the server restarted");
  ASSERT_OK(td_infeed_put(client, (td_feed_queue){0}, entry, NULL));
  ASSERT_OK(outcome_of(hold_memory(client, 8)));
  td_disconnect(client);
}
END_TEST

typedef struct worker {
  pthread_t thread;
  td_session *client;
  td_handle program;
  atomic_int successes;
  atomic_bool must_stop;
} worker;

static td_status scale_once(const worker *self, int32_t *numbers) {
  td_literal literal = TD_LITERAL(TD_SHAPE(TD_S32, SIZE), numbers);
  td_handle value = 0, result = 0;
  for (int i = 0; i < SIZE; i++) numbers[i] = i;
  td_status status = td_upload(self->client, CPU, literal, &value, NULL);
  if (!status) status = td_execute(self->client, self->program, TD_HANDLES(value), NULL, &result, NULL);
  if (!status) status = td_download_into(self->client, result, literal, NULL);
  td_release(self->client, value);
  td_release(self->client, result);
  for (int i = 0; i < SIZE && !status; i++) {
    if (numbers[i] != 3 * i) return td_error(TD_INTERNAL, "element %d is %d", i, numbers[i]);
  }
  return status;
}

static void *work(void *context) {
  worker *self = context;
  int32_t *numbers = malloc(SIZE * sizeof *numbers);
  td_status status = NULL;
  while (!self->must_stop && !status) {
    status = scale_once(self, numbers);
    self->successes += !status;
    if (td_status_code(status) != TD_UNAVAILABLE && td_status_code(status) != TD_DATA_LOSS) continue;
    td_status_free(status);
    status = NULL;
  }
  free(numbers);
  return status;
}

START_TEST(busy_threads_get_right_results_or_errors_and_go_on) {
  start();
  td_session *client = _i ? open_as("alice") : open_session();
  td_handle program = compile(client, CPU, scale_program(SIZE, 3, "x"));
  worker workers[4];
  for (worker *one = workers; one < workers + TD_COUNT(workers); one++) {
    *one = (worker){.client = client, .program = program};
    ck_assert_int_eq(pthread_create(&one->thread, NULL, work, one), 0);
  }
  for (int round = 0; round < 6; round++) {
    restart_server(round % 2 ? SIGKILL : SIGTERM);
    for (worker *one = workers; one < workers + TD_COUNT(workers); one++) {
      int before = one->successes;
      AWAIT(one->successes > before + 1);
    }
  }
  for (worker *one = workers; one < workers + TD_COUNT(workers); one++) {
    void *status = NULL;
    one->must_stop = true;
    ck_assert_int_eq(pthread_join(one->thread, &status), 0);
    ASSERT_OK(status);
  }
  td_disconnect(client);
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("restart");
  TCase *tests = add_case(suite, "restart");
  tcase_add_loop_test(tests, programs_come_back_and_arrays_say_why_they_do_not, 0, 4);
  tcase_add_test(tests, a_program_that_could_not_come_back_is_tried_again);
  tcase_add_test(tests, new_work_waits_for_a_server_that_is_away);
  tcase_add_test(tests, only_ctrl_c_ends_the_wait_for_a_server);
  tcase_add_test(tests, a_client_that_was_ended_stays_so);
  tcase_add_test(tests, the_new_server_must_prove_who_it_is);
  tcase_add_test(tests, looked_up_values_and_their_parts_come_back);
  tcase_add_loop_test(tests, a_name_that_has_changed_does_not_come_back, 0, 2);
  tcase_add_test(tests, a_published_queue_is_attached_again);
  tcase_add_test(tests, a_private_queue_tells_once_that_it_was_emptied);
  tcase_add_loop_test(tests, busy_threads_get_right_results_or_errors_and_go_on, 0, 2);
  return suite;
}

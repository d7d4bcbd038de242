// The mailbox in shared memory.
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/session/session.h"
#include "tests/server/peer.h"

// Sizes on both sides of a box's, and pauses that put the server to sleep, make the bytes change ways all the time.
static void *move_arrays(void *context) {
  unsigned seed = *(unsigned *)context;
  enum { MOST_BYTES = 2 * TD_BOX_BYTES };
  uint8_t *sent = malloc(2 * MOST_BYTES), *got = sent + MOST_BYTES;
  for (size_t i = 0; i < MOST_BYTES; i++) sent[i] = (uint8_t)rand_r(&seed);
  td_status status = NULL;
  for (int round = 0; round < 1000 && !status; round++) {
    int64_t bytes = rand_r(&seed) % (MOST_BYTES >> rand_r(&seed) % 12);
    uint8_t *data = sent + rand_r(&seed) % (MOST_BYTES - bytes);
    td_handle value = 0;
    status = td_upload(session, CPU, TD_LITERAL(TD_SHAPE(TD_U8, bytes), data), &value, NULL);
    if (rand_r(&seed) % 8 == 0) usleep(rand_r(&seed) % 150);
    if (!status) status = td_download_into(session, value, TD_LITERAL(TD_SHAPE(TD_U8, bytes), got), NULL);
    if (!status && memcmp(got, data, bytes) != 0) status = td_error(TD_DATA_LOSS, "other bytes came back");
    td_release(session, value);
  }
  free(sent);
  return status;
}

START_TEST(the_mailbox_and_the_socket_make_one_stream) {
  start_server(NULL);
  unsigned seeds[] = {1, 2, 3};
  pthread_t threads[TD_COUNT(seeds)];
  for (int i = 0; i < _i; i++) ck_assert_int_eq(pthread_create(&threads[i], NULL, move_arrays, &seeds[i]), 0);
  for (int i = 0; i < _i; i++) {
    void *status = NULL;
    pthread_join(threads[i], &status);
    ASSERT_OK(status);
  }
  ck_assert(session->mailbox.in && session->mailbox.in->taken && session->mailbox.out->taken);
}

static int greet_with_mailbox(td_mailbox *mailbox) {
  int peer = dial(), memory = -1;
  Td__Request *hello = NEW_CALL(hello);
  hello->hello->version = TD_PROTOCOL_VERSION;
  hello->hello->takes_mailbox = true;
  ASSERT_OK(call(peer, hello, NO_BYTES, NULL));
  Td__Request *nothing = NEW_CALL(unregister);
  nothing->quiet = true;
  for (uint64_t id = 100; id < 200; id++) send_request(peer, id, nothing, NO_BYTES);
  ASSERT_OK(call(peer, NEW_CALL(unregister), NO_BYTES, NULL));
  peek_descriptors(peer, &memory, 1);
  ck_assert(ftruncate(memory, 0) != 0);
  td_mailbox_accept(mailbox, memory);
  ck_assert_int_eq(next_frame(peer).response->body_case, TD__RESPONSE__BODY_MAILBOX);
  return peer;
}

START_TEST(a_client_that_ignores_it_is_served_by_the_socket) {
  start_server(NULL);
  td_mailbox mailbox = {0};
  int peer = greet_with_mailbox(&mailbox);
  for (int i = 0; i < 100; i++) ASSERT_OK(call(peer, NEW_CALL(unregister), NO_BYTES, NULL));
  ck_assert_uint_eq(mailbox.in->state, 0);
  td_mailbox_destroy(&mailbox);
  close(peer);
}

START_TEST(wrong_counts_end_only_that_connection) {
  start_server(NULL);
  td_mailbox mailbox = {0};
  int peer = greet_with_mailbox(&mailbox);
  *(_i ? &mailbox.out->taken : &mailbox.out->state) = UINT64_MAX - 99;
  send(peer, "", 1, MSG_NOSIGNAL);  // The server may have looked already, and hung up.
  ASSERT_FAILS(receive(peer, 0, NULL), TD_INVALID_ARGUMENT, "malformed frame");
  expect_end(peer);
  td_mailbox_destroy(&mailbox);
  run_scale(session, CPU, 10, 2, "x");
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("mailbox");
  TCase *tests = add_case(suite, "mailbox");
  tcase_add_loop_test(tests, the_mailbox_and_the_socket_make_one_stream, 1, 4);
  tcase_add_test(tests, a_client_that_ignores_it_is_served_by_the_socket);
  tcase_add_loop_test(tests, wrong_counts_end_only_that_connection, 0, 2);
  return suite;
}

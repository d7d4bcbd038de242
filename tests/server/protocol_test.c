// Frames, chunks, handles and credits, as proto/service.proto states them.
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/server/peer.h"

#define WORDS(...) ((td_bytes){(const int32_t[]){__VA_ARGS__}, sizeof((const int32_t[]){__VA_ARGS__})})

static int peer;

static void start(void) {
  start_server(NULL);
  peer = greet();
}

static void leave(void) {
  close(peer);
}

static td_status get_status(void) {
  return call(peer, NEW_CALL(get_status), NO_BYTES, NULL);
}

static td_bytes zeros(size_t size) {
  return (td_bytes){TD_NEW(&arena, char, size), size};
}

static void send_zeros(uint64_t id, size_t size) {
  for (size_t sent = 0; sent < size; sent += TD_MAX_PAYLOAD_BYTES) {
    send_frame(peer, id, NO_BYTES, zeros(TD_MIN(size - sent, TD_MAX_PAYLOAD_BYTES)));
  }
}

static void send_cancel(uint64_t id) {
  Td__Request *request = NEW_CALL(cancel);
  request->cancel->request = id;
  request->quiet = true;
  send_request(peer, UINT64_MAX, request, NO_BYTES);
}

START_TEST(a_malformed_message_fails_only_its_request) {
  send_frame(peer, 1, (td_bytes){"\xff\xff\xff", 3}, WORDS(1, 2));
  ASSERT_FAILS(receive(peer, 1, NULL), TD_INVALID_ARGUMENT, "malformed");
  send_frame(peer, 2, NO_BYTES, NO_BYTES);
  ASSERT_FAILS(receive(peer, 2, NULL), TD_INVALID_ARGUMENT, "no call");
  send_frame(peer, 3, (td_bytes){"\xfa\x7f\x00", 3}, NO_BYTES);
  ASSERT_FAILS(receive(peer, 3, NULL), TD_UNIMPLEMENTED, "does not know the call");
  send_frame(peer, 4, NO_BYTES, WORDS(1));

  Td__Request *request = NEW_CALL(get_device_handles);
  request->get_device_handles->name = "tpu";
  ASSERT_FAILS(call(peer, request, NO_BYTES, NULL), TD_NOT_FOUND, "it has cpu:0, interpreter:0");
  request = NEW_CALL(get_status);
  request->data_bytes = 4;
  ASSERT_FAILS(call(peer, request, WORDS(1), NULL), TD_INVALID_ARGUMENT, "takes no data");
  ASSERT_OK(get_status());
}

START_TEST(a_message_of_countless_parts_is_refused) {
  enum { PARTS = 4000000 };
  Td__Request *request = upload_request(1, TD_EMPTY_TUPLE_SHAPE);
  Td__ShapeProto *shape = request->transfer_to_server->shape, empty = TD__SHAPE_PROTO__INIT;
  shape->tuple_shapes = TD_NEW(&arena, Td__ShapeProto *, PARTS);
  while (shape->n_tuple_shapes < PARTS) shape->tuple_shapes[shape->n_tuple_shapes++] = &empty;
  ASSERT_FAILS(call(peer, request, NO_BYTES, NULL), TD_RESOURCE_EXHAUSTED, "once decoded");
  ASSERT_OK(get_status());
}

START_TEST(broken_framing_ends_only_that_connection) {
  static const struct {
    td_frame frame;
    const char *words;
  } cases[] = {
      {{TD_MAX_MESSAGE_BYTES + 1, 0, 2}, "a message of"},
      {{0, TD_MAX_PAYLOAD_BYTES + 1, 2}, "a payload of"},
      {{0, 0, 0}, "is 0 or in use"},
      {{0, 0, 1}, "is 0 or in use"},
  };
  for (size_t i = 0; i < TD_COUNT(cases); i++) {
    int broken = greet();
    send_request(broken, 1, upload_request(1, TD_SHAPE(TD_S32, 1000)), WORDS(1));
    uint8_t prefix[TD_FRAME_PREFIX_BYTES];
    td_frame_encode(cases[i].frame, prefix);
    send_bytes(broken, prefix, sizeof prefix);
    ASSERT_FAILS(receive(broken, 0, NULL), TD_INVALID_ARGUMENT, cases[i].words);
    expect_end(broken);
  }
  ASSERT_OK(get_status());
}

START_TEST(hello_comes_first_and_once) {
  int stranger = dial();
  ASSERT_FAILS(call(stranger, NEW_CALL(get_status), NO_BYTES, NULL), TD_UNAUTHENTICATED, "must be Hello");
  expect_end(stranger);
  Td__Request *request = NEW_CALL(hello);
  request->hello->version = 99;
  ASSERT_FAILS(call(stranger = dial(), request, NO_BYTES, NULL), TD_FAILED_PRECONDITION, "version 99");
  expect_end(stranger);
  send_frame(stranger = dial(), 1, zeros(TD_MAX_HELLO_BYTES + 1), NO_BYTES);
  ASSERT_FAILS(receive(stranger, 0, NULL), TD_INVALID_ARGUMENT, "first message");
  expect_end(stranger);
  request->hello->version = TD_PROTOCOL_VERSION;
  ASSERT_FAILS(call(peer, request, NO_BYTES, NULL), TD_FAILED_PRECONDITION, "only once");
}

START_TEST(frames_may_come_byte_by_byte_and_interleaved) {
  td_shape pair = TD_TUPLE_SHAPE(TD_SHAPE(TD_S32, 2), TD_SCALAR(TD_TOKEN), TD_SHAPE(TD_S32, 0), TD_SCALAR(TD_S32));
  td_bytes message = td_message_pack(&arena, &upload_request(7, pair)->base);
  uint8_t prefix[TD_FRAME_PREFIX_BYTES];
  td_frame_encode((td_frame){(uint32_t)message.size, 4, 1}, prefix);
  td_bytes parts[] = {{prefix, sizeof prefix}, message, WORDS(10)};
  for (size_t i = 0; i < TD_COUNT(parts); i++) {
    for (size_t at = 0; at < parts[i].size; at++, usleep(200)) send_bytes(peer, (const char *)parts[i].data + at, 1);
  }
  send_request(peer, 2, download_request(7), NO_BYTES);
  ASSERT_OK(get_status());
  send_frame(peer, 1, NO_BYTES, WORDS(20, 30));
  ASSERT_OK(receive(peer, 1, NULL));
  Td__Response *response = NULL;
  ASSERT_OK(receive(peer, 2, &response));
  ck_assert_uint_eq(response->shape->n_tuple_shapes, 4);
  ck_assert_uint_eq(response->data_bytes, 12);
  ck_assert_mem_eq(next_frame(peer).payload.data, WORDS(10, 20, 30).data, 12);
}

START_TEST(an_incomplete_upload_is_never_read) {
  send_request(peer, 1, upload_request(7, TD_SHAPE(TD_S32, 1000)), WORDS(1));
  send_request(peer, 2, download_request(7), NO_BYTES);
  send_cancel(1);
  ASSERT_FAILS(receive(peer, 1, NULL), TD_CANCELLED, "cancelled");
  ASSERT_FAILS(receive(peer, 2, NULL), TD_CANCELLED, "cancelled");
  send_zeros(1, 3996);
  ASSERT_FAILS(call(peer, download_request(7), NO_BYTES, NULL), TD_CANCELLED, "cancelled");
  ck_assert_uint_eq(report().live_bytes, 0);
}

START_TEST(a_bad_upload_sticks_to_its_handle) {
  Td__Request *request = upload_request(1, TD_SHAPE(TD_S32, 2));
  request->quiet = true;
  static const struct {
    td_code code;
    const char *words;
  } errors[] = {{TD_INVALID_ARGUMENT, "s32[2] has 8 bytes"}, {TD_INVALID_ARGUMENT, "more data"},
                {TD_INVALID_ARGUMENT, "negative"},           {TD_INVALID_ARGUMENT, "shape is missing"},
                {TD_NOT_FOUND, "no device number 9"},        {TD_RESOURCE_EXHAUSTED, "server's limit"}};
  switch (_i) {
  case 0: request->data_bytes = 12; break;
  case 1: break;
  case 2: request->transfer_to_server->shape->dimensions[0] = -2; break;
  case 3: request->transfer_to_server->shape = NULL; break;
  case 4: request->transfer_to_server->device = 9; break;
  default: request->data_bytes = 4 * (request->transfer_to_server->shape->dimensions[0] = INT64_C(1) << 43);
  }
  send_request(peer, 1, request, WORDS(1, 2, 3));
  ASSERT_FAILS(call(peer, download_request(1), NO_BYTES, NULL), errors[_i].code, errors[_i].words);
}

START_TEST(handles_are_private_and_made_once) {
  ASSERT_OK(call(peer, upload_request(5, TD_SCALAR(TD_S32)), WORDS(42), NULL));
  ASSERT_FAILS(call(peer, upload_request(5, TD_SCALAR(TD_S32)), WORDS(1), NULL), TD_ALREADY_EXISTS, "handle 5");
  ASSERT_FAILS(call(peer, upload_request(0, TD_SCALAR(TD_S32)), WORDS(1), NULL), TD_INVALID_ARGUMENT, "0 cannot");
  int other = greet();
  ASSERT_FAILS(call(other, download_request(5), NO_BYTES, NULL), TD_NOT_FOUND, "handle 5 is unknown");
  close(other);

  Td__Request *request = NEW_CALL(deconstruct_tuple);
  request->deconstruct_tuple->handle = 5;
  request->deconstruct_tuple->n_elements = 2;
  request->deconstruct_tuple->elements = (uint64_t[]){8, 8};
  ASSERT_FAILS(call(peer, request, NO_BYTES, NULL), TD_ALREADY_EXISTS, "handle 8");
  ASSERT_FAILS(call(peer, download_request(8), NO_BYTES, NULL), TD_NOT_FOUND, "handle 8");
  ASSERT_OK(call(peer, download_request(5), NO_BYTES, NULL));
  ck_assert_mem_eq(next_frame(peer).payload.data, WORDS(42).data, 4);

  request = NEW_CALL(unregister);
  request->unregister->n_handles = 2;
  request->unregister->handles = (uint64_t[]){4, 5};
  ASSERT_FAILS(call(peer, request, NO_BYTES, NULL), TD_NOT_FOUND, "handle 4");
  ASSERT_FAILS(call(peer, download_request(5), NO_BYTES, NULL), TD_NOT_FOUND, "has been freed");
}

START_TEST(small_requests_and_cancel_pass_a_large_download) {
  enum { BYTES = 32 << 20 };
  send_request(peer, 1, upload_request(1, TD_SHAPE(TD_U8, BYTES)), NO_BYTES);
  send_zeros(1, BYTES);
  ASSERT_OK(receive(peer, 1, NULL));
  send_request(peer, 2, download_request(1), NO_BYTES);
  ASSERT_OK(receive(peer, 2, NULL));
  send_cancel(2);
  size_t received = 0;
  frame next;
  while (!(next = next_frame(peer)).response) received += next.payload.size;
  ck_assert(next.id == 2 && next.response->error->code == TD_CANCELLED);
  ck_assert_uint_lt(received, BYTES / 2);
  ASSERT_OK(get_status());
}

START_TEST(unread_dumps_stay_charged) {
  enum { BYTES = 1 << 20, DOWNLOADS = 64 };
  send_request(peer, 1, upload_request(7, TD_SHAPE(TD_U8, BYTES)), NO_BYTES);
  send_zeros(1, BYTES);
  ASSERT_OK(receive(peer, 1, NULL));
  // These fill the socket, and have their turns first.
  for (uint64_t i = 0; i < DOWNLOADS; i++) send_request(peer, 100 + i, download_request(7), NO_BYTES);
  const char *program = scale_program(8, 2, "x");
  Td__Request *request = NEW_CALL(compile);
  request->compile->handle = 8;
  request->compile->n_dumped_passes = 1;
  request->compile->dumped_passes = (char *[]){"all"};
  request->data_bytes = strlen(program);
  send_request(peer, 2, request, (td_bytes){program, strlen(program)});
  AWAIT(strstr(server_log(), "source=compiler"));
  ck_assert_uint_gt(report().live_bytes, BYTES);
}

START_TEST(a_client_that_does_not_read_is_not_read_from) {
  Td__Request *request = NEW_CALL(get_status);
  td_bytes message = td_message_pack(&arena, &request->base);
  uint8_t whole[TD_FRAME_PREFIX_BYTES + 8];
  td_frame_encode((td_frame){(uint32_t)message.size, 0, 1}, whole);
  memcpy(whole + TD_FRAME_PREFIX_BYTES, message.data, message.size);
  setsockopt(peer, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 1}, sizeof(struct timeval));
  size_t sent = 0, most = 1000000;
  while (sent < most && send(peer, whole, TD_FRAME_PREFIX_BYTES + message.size, MSG_NOSIGNAL) > 0) sent++;
  ck_assert_uint_lt(sent, most);
  run_scale(session, CPU, 10, 2, "x");
  for (size_t i = 0; i < sent; i++) ck_assert(next_frame(peer).response->status);
  ASSERT_OK(get_status());
}

static Td__Request *infeed_request(int64_t bytes) {
  Td__Request *request = NEW_CALL(transfer_to_infeed);
  request->transfer_to_infeed->shape = td_shape_to_proto(&arena, &TD_SHAPE(TD_U8, bytes));
  request->data_bytes = (uint64_t)bytes;
  return request;
}

static void expect_credit(uint64_t cost) {
  Td__Response *event = NULL;
  ASSERT_OK(receive(peer, 0, &event));
  ck_assert_int_eq(event->body_case, TD__RESPONSE__BODY_INFEED_CREDIT);
  ck_assert_uint_eq(event->infeed_credit->cost, cost);
}

START_TEST(every_infeed_request_gets_its_credit_back) {
  enum { OVERSIZE = TD_FEED_QUEUE_BYTES + 1 };
  send_request(peer, 1, infeed_request(OVERSIZE), NO_BYTES);
  send_zeros(1, OVERSIZE);
  ASSERT_OK(receive(peer, 1, NULL));
  ASSERT_FAILS(call(peer, infeed_request(1), zeros(1), NULL), TD_RESOURCE_EXHAUSTED, "infeed is full");
  expect_credit(td_feed_cost(1));
  ASSERT_OK(call(peer, NEW_CALL(close_infeed), NO_BYTES, NULL));
  ASSERT_FAILS(call(peer, infeed_request(2), zeros(2), NULL), TD_FAILED_PRECONDITION, "closed");
  expect_credit(td_feed_cost(2));
  send_request(peer, 2, NEW_CALL(reset_device), NO_BYTES);
  expect_credit(td_feed_cost(OVERSIZE));
  ASSERT_OK(receive(peer, 2, NULL));
  ck_assert_uint_eq(report().live_bytes, 0);
  ASSERT_OK(call(peer, infeed_request(3), zeros(3), NULL));
}

static void expect_wanted(uint64_t execution, uint64_t entries_seen) {
  Td__Response *event = NULL;
  ASSERT_OK(receive(peer, 0, &event));
  ck_assert_int_eq(event->body_case, TD__RESPONSE__BODY_INFEED_WANTED);
  const Td__InfeedWanted *wanted = event->infeed_wanted;
  ck_assert(wanted->execution == execution && wanted->entries_seen == entries_seen);
  ck_assert_int_eq(wanted->shape->dimensions[0], 4);
}

static const char hungry_program[] =
    "HloModule hungry\nENTRY main {\n t = token[] after-all()\n fed = (u8[4], token[]) infeed(t)\n"
    " x = u8[4] get-tuple-element(fed), index=0\n ROOT done = token[] outfeed(x, t), outfeed_shape=u8[4]\n}\n";

static Td__Request *compile_request(uint64_t handle, const char *text) {
  Td__Request *request = NEW_CALL(compile);
  request->compile->handle = handle;
  request->data_bytes = strlen(text);
  return request;
}

static Td__Request *execute_request(uint64_t executable) {
  Td__Request *request = NEW_CALL(execute);
  request->execute->executable = executable;
  return request;
}

START_TEST(a_waiting_run_says_what_it_wants) {
  ASSERT_OK(call(peer, compile_request(1, hungry_program), (td_bytes){hungry_program, strlen(hungry_program)}, NULL));
  send_request(peer, 10, execute_request(1), NO_BYTES);
  expect_wanted(10, 0);
  Td__Request *reader = NEW_CALL(transfer_from_outfeed);
  reader->transfer_from_outfeed->execution = 10;
  send_request(peer, 11, reader, NO_BYTES);

  send_request(peer, 12, infeed_request(4), zeros(1));
  send_cancel(12);
  ASSERT_FAILS(receive(peer, 12, NULL), TD_CANCELLED, "cancelled");
  expect_credit(td_feed_cost(4));
  expect_wanted(10, 1);

  ASSERT_OK(call(peer, infeed_request(5), zeros(5), NULL));
  expect_credit(td_feed_cost(5));
  ASSERT_FAILS(receive(peer, 10, NULL), TD_INVALID_ARGUMENT, "infeed holds u8[5], but the program wants u8[4]");
  Td__Response *response = NULL;
  ASSERT_OK(receive(peer, 11, &response));
  ck_assert(response->outfeed->ended);
}

// Few handles and ids, so that the requests meet each other in every state.
static Td__Request *random_request(unsigned short seed[3], td_bytes *payload) {
  uint64_t *numbers = TD_NEW(&arena, uint64_t, 4);
  for (int i = 0; i < 4; i++) numbers[i] = (uint64_t)nrand48(seed) % 8;
  const char *text = numbers[1] % 2 ? hungry_program : scale_program(1, 2, "x");
  Td__Request *request = NULL;
  *payload = NO_BYTES;
  switch (nrand48(seed) % 16) {
  case 0:
  case 1: *payload = zeros(numbers[1] ? 4 : 2); return upload_request(numbers[0], TD_SHAPE(TD_S32, 1));
  case 2: *payload = (td_bytes){text, strlen(text)}; return compile_request(8 + numbers[1] % 2, text);
  case 3: return download_request(numbers[0]);
  case 4: *payload = zeros(numbers[1] ? 4 : 2); return infeed_request(numbers[0] ? 4 : 5);
  case 5:
    return numbers[0]       ? NEW_CALL(transfer_from_outfeed)
           : numbers[1] % 2 ? NEW_CALL(close_infeed)
                            : NEW_CALL(reset_device);
  case 6:
    request = NEW_CALL(construct_tuple);
    request->construct_tuple->handle = numbers[3];
    request->construct_tuple->elements = numbers;
    request->construct_tuple->n_elements = 2;
    return request;
  case 7:
    request = NEW_CALL(deconstruct_tuple);
    request->deconstruct_tuple->handle = numbers[3];
    request->deconstruct_tuple->elements = numbers;
    request->deconstruct_tuple->n_elements = 2;
    return request;
  case 8:
  case 9:
  case 10:
    request = NEW_CALL(unregister);
    request->unregister->handles = numbers;
    request->unregister->n_handles = 2;
    return request;
  default:
    request = execute_request(8 + (numbers[2] == 0));
    request->execute->arguments = numbers;
    request->execute->n_arguments = numbers[2] != 0;
    request->execute->result = numbers[1];
    request->execute->donate = numbers[3] % 2;
    return request;
  }
}

// The fixture then checks that the server is alive and holds nothing.
START_TEST(random_requests_leave_nothing_behind) {
  unsigned short seed[3] = {1, 2, 3};
  for (int round = 0; round < 100; round++) {
    for (int i = 0; i < 2 && round % 4; i++) {
      const char *text = i ? hungry_program : scale_program(1, 2, "x");
      ASSERT_OK(call(peer, compile_request(8 + i, text), (td_bytes){text, strlen(text)}, NULL));
    }
    for (uint64_t id = 1; id <= 200; id++) {
      td_bytes payload;
      Td__Request *request = random_request(seed, &payload);
      send_request(peer, id, request, payload);
      if (nrand48(seed) % 4 == 0) send_cancel(id - (uint64_t)nrand48(seed) % 12);
      if (nrand48(seed) % 16 == 0) usleep(100);
    }
    send_request(peer, 1000, NEW_CALL(get_status), NO_BYTES);
    for (frame next = {0}; next.id != 1000;) {
      next = next_frame(peer);
      ck_assert(!next.response || !next.response->error || next.response->error->code != TD_INTERNAL);
    }
    close(peer);
    peer = greet();
  }
  ck_assert_uint_gt(report().runs, 100);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("protocol");
  TCase *tests = add_case(suite, "protocol");
  tcase_add_checked_fixture(tests, start, leave);
  tcase_add_test(tests, a_malformed_message_fails_only_its_request);
  tcase_add_test(tests, a_message_of_countless_parts_is_refused);
  tcase_add_test(tests, broken_framing_ends_only_that_connection);
  tcase_add_test(tests, hello_comes_first_and_once);
  tcase_add_test(tests, frames_may_come_byte_by_byte_and_interleaved);
  tcase_add_test(tests, an_incomplete_upload_is_never_read);
  tcase_add_loop_test(tests, a_bad_upload_sticks_to_its_handle, 0, 6);
  tcase_add_test(tests, handles_are_private_and_made_once);
  tcase_add_test(tests, small_requests_and_cancel_pass_a_large_download);
  tcase_add_test(tests, unread_dumps_stay_charged);
  tcase_add_test(tests, a_client_that_does_not_read_is_not_read_from);
  tcase_add_test(tests, every_infeed_request_gets_its_credit_back);
  tcase_add_test(tests, a_waiting_run_says_what_it_wants);
  tcase_add_test(tests, random_requests_leave_nothing_behind);
  return suite;
}
